"""Unordered outcomes."""
