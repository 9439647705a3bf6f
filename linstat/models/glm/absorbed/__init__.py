"""Generalised linear models with absorbed effects."""
