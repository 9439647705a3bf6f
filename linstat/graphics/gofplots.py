"""The import path ``statsmodels.graphics.gofplots``."""

from linstat.api.graphics import *
