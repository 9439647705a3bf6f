"""The import path ``statsmodels.multivariate``."""

from linstat.multivariate import factor, manova
