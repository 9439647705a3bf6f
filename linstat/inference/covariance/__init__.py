"""Covariances of estimates, and their degrees of freedom."""
