"""The import path ``statsmodels.tools.eval_measures``."""

from linstat.api.tools import *
