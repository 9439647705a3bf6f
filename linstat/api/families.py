"""statsmodels' family classes, for `linstat.glm`."""

from linstat.api import links
from linstat.models.glm.families import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
)

__all__ = [
    "Binomial",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "NegativeBinomial",
    "Poisson",
    "links",
]
