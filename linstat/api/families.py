"""statsmodels' family classes. They only name a family and a link for `linstat.glm`."""

from dataclasses import dataclass

from linstat.api import links

__all__ = [
    "Binomial",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "NegativeBinomial",
    "Poisson",
    "links",
]


@dataclass
class _Family:
    link: object = None


class Gaussian(_Family):
    """``V = 1``, by default with the identity link."""


class Binomial(_Family):
    """``V = mean (1 - mean)``, by default with the logit link."""


class Poisson(_Family):
    """``V = mean``, by default with the log link."""


class Gamma(_Family):
    """``V = mean^2``, by default with the inverse link."""


class InverseGaussian(_Family):
    """``V = mean^3``, by default with the inverse squared link."""


@dataclass
class NegativeBinomial(_Family):
    """``V = mean + alpha mean^2`` with a given `alpha`. `linstat.negativebinomial` estimates it."""

    alpha: float = 1.0
