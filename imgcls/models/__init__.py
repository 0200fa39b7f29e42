"""Architectures, the modules and estimators built from them, and saved models."""
