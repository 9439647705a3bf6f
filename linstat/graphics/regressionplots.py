"""The import path ``statsmodels.graphics.regressionplots``."""

from linstat.api.graphics import *
