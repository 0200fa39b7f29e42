"""Sharing the budget among candidates, and turning their best trials into saved models."""
