"""Parsing and validation of the tables that `read_recording` reads."""
