"""The import path ``statsmodels.stats.anova``."""

from linstat.api.stats import *
