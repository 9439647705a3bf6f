"""Decompositions of a table and their results."""
