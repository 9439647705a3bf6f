"""The import path ``statsmodels.tools.tools``."""

from linstat.api.tools import *
