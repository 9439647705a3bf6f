"""The import path ``statsmodels.discrete``."""

from linstat.discrete import conditional_models, discrete_model
