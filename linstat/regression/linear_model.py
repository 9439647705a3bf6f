"""The import path ``statsmodels.regression.linear_model``."""

from linstat.api import GLS, OLS, WLS

__all__ = ["GLS", "OLS", "WLS"]
