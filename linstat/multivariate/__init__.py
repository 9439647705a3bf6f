"""The import path ``statsmodels.multivariate``."""

from linstat.multivariate import manova
