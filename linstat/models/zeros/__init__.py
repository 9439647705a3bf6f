"""Counts with many zeros."""
