"""The import path ``statsmodels.regression.quantile_regression``."""

from linstat.api import QuantReg

__all__ = ["QuantReg"]
