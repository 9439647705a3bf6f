"""The import path ``statsmodels.tools``."""

from linstat.api.tools import *
from linstat.tools import eval_measures, sm_exceptions, tools
