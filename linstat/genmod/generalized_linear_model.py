"""The import path ``statsmodels.genmod.generalized_linear_model``."""

from linstat.api import GLM, families

__all__ = ["GLM", "families"]
