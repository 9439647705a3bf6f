"""The import path ``statsmodels.regression.mixed_linear_model``."""

from linstat.api import MixedLM

__all__ = ["MixedLM"]
