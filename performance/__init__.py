"""Timings beside peers, for `make speed`. This package is not part of the wheel."""
