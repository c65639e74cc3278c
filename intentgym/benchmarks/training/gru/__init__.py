"""Supervised training of the GRU estimator."""
