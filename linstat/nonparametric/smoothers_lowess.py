"""The import path ``statsmodels.nonparametric.smoothers_lowess``."""

from linstat.api.nonparametric import *
