"""Estimators of a person's goal from samples in any length unit and at any rate, from a log or a robot."""
