"""The import path ``statsmodels.stats.multitest``."""

from linstat.api.stats import *
