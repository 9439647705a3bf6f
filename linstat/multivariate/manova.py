"""The import path ``statsmodels.multivariate.manova``."""

from linstat.api import MANOVA

__all__ = ["MANOVA"]
