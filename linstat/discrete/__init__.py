"""The import path ``statsmodels.discrete``."""

from linstat.discrete import discrete_model
