"""User models and estimators for a three-button switch."""
