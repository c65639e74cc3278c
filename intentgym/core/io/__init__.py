"""Atomic writes, locks and versioned file formats."""
