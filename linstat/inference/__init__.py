"""Distributions, tests and diagnostics of fitted models, as frames."""
