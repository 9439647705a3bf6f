"""Choosing a setting by cross-validation."""
