"""The import path ``statsmodels.genmod``."""

from linstat.genmod import families, generalized_linear_model
