"""The import path ``statsmodels.nonparametric``."""

from linstat.api.nonparametric import *
from linstat.nonparametric import smoothers_lowess
