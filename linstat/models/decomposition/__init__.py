"""Decompositions of a table, which has no response."""
