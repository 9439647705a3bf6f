"""Predictions, adjusted means and marginal effects."""
