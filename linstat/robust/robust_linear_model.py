"""The import path ``statsmodels.robust.robust_linear_model``."""

from linstat.api import RLM

__all__ = ["RLM"]
