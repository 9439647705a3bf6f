"""The import path ``statsmodels.robust``."""

from linstat.robust import norms, robust_linear_model
