"""The import path ``statsmodels.robust.norms``."""

from linstat.api.norms import *
