"""The import path ``statsmodels.stats.stattools``."""

from linstat.api.stats import *
