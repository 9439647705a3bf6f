"""The import path ``statsmodels.genmod.generalized_estimating_equations``."""

from linstat.api import GEE

__all__ = ["GEE"]
