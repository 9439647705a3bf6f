"""The import path ``statsmodels.stats.multicomp``."""

from linstat.api.stats import *
