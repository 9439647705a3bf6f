"""The import path ``statsmodels.regression``."""

from linstat.regression import linear_model, mixed_linear_model, quantile_regression
