"""Families as objects: what `linstat.glm` takes in place of a name, and a fit gives back."""

from typing import Any

from linstat.exceptions import ArgumentError
from linstat.likelihood.families import Likelihood
from linstat.models.glm.links import BY_NAME, elementwise
from linstat.models.glm.response import named_likelihood


class Family:
    """A family with its link."""

    def __init__(self, link: object = None) -> None:
        self.given_link = link

    @property
    def link(self) -> Any:
        """The link: ``link(mean)`` is the linear predictor, and ``link.inverse`` goes back."""
        return BY_NAME[named_likelihood(self).link_name]()

    @link.setter
    def link(self, link: object) -> None:
        self.given_link = link

    def variance(self, mu: Any) -> Any:
        """Return the variance at the mean `mu`, for a dispersion of 1."""
        law = named_likelihood(self)
        if law.family == "negative_binomial" and not law.alpha:
            raise ArgumentError("Alpha is yet to be estimated. Use the family of the fit.")
        return elementwise(law.variance, mu)

    def __repr__(self) -> str:
        alpha = f", alpha={self.alpha!r}" if isinstance(self, NegativeBinomial) else ""
        return f"{type(self).__name__}({self.link!r}{alpha})"


class Gaussian(Family):
    """``V = 1``, by default with the identity link."""


class Binomial(Family):
    """``V = mean (1 - mean)``, by default with the logit link."""


class Poisson(Family):
    """``V = mean``, by default with the log link."""


class Gamma(Family):
    """``V = mean^2``, by default with the inverse link."""


class InverseGaussian(Family):
    """``V = mean^3``, by default with the inverse squared link."""


class NegativeBinomial(Family):
    """``V = mean + alpha mean^2`` with a given `alpha`, or else an estimated one."""

    def __init__(self, link: object = None, alpha: float | None = None) -> None:
        super().__init__(link)
        self.alpha = alpha


class QuasiBinomial(Family):
    """The binomial variance, times an estimated dispersion."""


class QuasiPoisson(Family):
    """The Poisson variance, times an estimated dispersion."""


_BY_NAME = {family.__name__.lower(): family for family in Family.__subclasses__()}


def family_of(law: Likelihood) -> Family:
    """Return the object that stands for a law. A negative binomial with alpha 0 is Poisson."""
    link = BY_NAME[law.link_name]()
    if law.kind == "negative_binomial":
        return NegativeBinomial(link, law.alpha)
    return _BY_NAME[(law.family if law.is_quasi else law.kind).replace("_", "")](link)
