"""Regression models and their results."""
