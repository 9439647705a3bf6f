"""The import path ``statsmodels.genmod.families``."""

from linstat.api.families import *
