"""Generalised additive models: smooth terms whose penalties are chosen by REML."""
