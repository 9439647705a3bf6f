"""Influence, and checks of assumptions."""
