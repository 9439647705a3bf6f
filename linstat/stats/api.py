"""The import path ``statsmodels.stats.api``."""

from linstat.api.stats import *
