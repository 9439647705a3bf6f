"""The import path ``statsmodels.discrete.discrete_model``."""

from linstat.api import Logit, MNLogit, NegativeBinomial, Poisson, Probit

__all__ = ["Logit", "MNLogit", "NegativeBinomial", "Poisson", "Probit"]
