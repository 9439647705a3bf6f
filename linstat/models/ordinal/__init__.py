"""Ordered outcomes."""
