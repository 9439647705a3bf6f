"""The import path ``statsmodels.stats.outliers_influence``."""

from linstat.api.stats import *
