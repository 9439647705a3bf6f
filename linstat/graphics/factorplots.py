"""The import path ``statsmodels.graphics.factorplots``."""

from linstat.api.graphics import *
