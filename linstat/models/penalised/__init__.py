"""Regressions that shrink their coefficients by a penalty."""
