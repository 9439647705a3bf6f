"""Saving and loading fits as versioned plain data."""
