"""Choosing and scoring without flattery, and review thresholds."""
