"""The import path ``statsmodels.multivariate.factor``."""

from linstat.models.factors.model import Factor, FactorResults

__all__ = ["Factor", "FactorResults"]
