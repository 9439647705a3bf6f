"""Regressions on components."""
