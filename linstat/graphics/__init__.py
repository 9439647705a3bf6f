"""The import path ``statsmodels.graphics``."""

from linstat.api.graphics import *
from linstat.graphics import api, factorplots, gofplots, regressionplots
