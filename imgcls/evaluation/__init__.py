"""Scores, their intervals, calibration and review thresholds."""
