"""The import path ``statsmodels.sandbox.regression.predstd``."""

from linstat.api.stats import wls_prediction_std

__all__ = ["wls_prediction_std"]
