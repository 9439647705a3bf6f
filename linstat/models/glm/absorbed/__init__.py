"""Generalised linear models with absorbed effects."""

# Pickles of 0.2.0 name the class by this path.
from linstat.models.glm.absorbed.rule import AbsorbedMeanRule

__all__ = ["AbsorbedMeanRule"]
