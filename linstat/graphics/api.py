"""The import path ``statsmodels.graphics.api``."""

from linstat.api.graphics import *
