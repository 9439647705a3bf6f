"""The import path ``statsmodels.discrete.count_model``."""

from linstat.api import ZeroInflatedNegativeBinomialP, ZeroInflatedPoisson

__all__ = ["ZeroInflatedNegativeBinomialP", "ZeroInflatedPoisson"]
