"""Families, links, and the drivers that maximise a likelihood."""
