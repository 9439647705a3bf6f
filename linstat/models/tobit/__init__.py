"""Censored outcomes."""
