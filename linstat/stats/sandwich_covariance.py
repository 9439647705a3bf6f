"""The import path ``statsmodels.stats.sandwich_covariance``."""

from linstat.api.stats import *
