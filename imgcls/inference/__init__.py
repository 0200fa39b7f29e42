"""Putting a saved model to work."""
