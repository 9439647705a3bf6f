"""statsmodels' family classes, for `linstat.glm`."""

from linstat.api import links
from linstat.likelihood.families import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
)
from linstat.likelihood.family import Family
from linstat.likelihood.tweedie import Tweedie

__all__ = [
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "NegativeBinomial",
    "Poisson",
    "Tweedie",
    "links",
]
