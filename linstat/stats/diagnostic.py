"""The import path ``statsmodels.stats.diagnostic``."""

from linstat.api.stats import *
