"""The import path ``statsmodels.discrete.discrete_model``."""

from linstat.api import Logit, NegativeBinomial, Poisson, Probit

__all__ = ["Logit", "NegativeBinomial", "Poisson", "Probit"]
