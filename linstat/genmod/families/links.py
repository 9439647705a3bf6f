"""The import path ``statsmodels.genmod.families.links``."""

from linstat.api.links import *
from linstat.api.links import cloglog, identity, inverse_power, log, logit, probit, sqrt
