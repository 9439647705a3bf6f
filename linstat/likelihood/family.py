"""The base class of families, and the natural form that some of them also have."""

import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from linstat.likelihood.link_objects import BY_NAME, read_link
from linstat.likelihood.links import LINKS
from linstat.linalg.types import Matrix, Vector

# The least information that a row is given, so that its working response stays finite.
TINY = 1e-250


class RowTerms(NamedTuple):
    """Each row's deviance, and its score and expected information for eta, at weight 1."""

    deviance: Vector
    score: Vector
    information: Vector


class Family(ABC):
    """The distribution of a response with ``Var y = dispersion * variance(mu) / weight``.

    To define one, give `variance` and `unit_deviance`. That is enough for estimates, errors and
    tests. `log_density` adds ``llf`` and ``aic``, and `cdf` adds quantile residuals. Keep any
    parameters as attributes that are numbers or text, so that a fit can be saved.

    Parameters
    ----------
    link : str or link object, optional
        One of `links`; by default the first.

    Attributes
    ----------
    links : tuple of str
        The names of the links that are allowed.
    bounds : (float, float)
        The range of the mean.
    includes_bounds : bool
        Whether a response can equal a bound, as a count can be 0.
    has_dispersion : bool
        Whether the dispersion is estimated, or else is 1.
    is_discrete : bool
        Whether the response times its weight is a whole number.

    Examples
    --------
    >>> import numpy as np
    >>> from linstat import datasets, glm
    >>> from linstat.api.families import Family
    >>> class Quartic(Family):
    ...     def variance(self, mu):
    ...         return mu**4
    ...     def unit_deviance(self, y, mu):
    ...         return (y - mu) ** 2 * (mu + 2 * y) / (3 * y**2 * mu**3)
    >>> fit = glm("body_mass_g ~ sex", datasets.load("penguins"), family=Quartic()).fit()
    >>> np.exp(fit.params).round(2).tolist()
    [3862.27, 1.18]
    """

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]] = ("log", "identity", "sqrt", "inverse", "inverse_squared")
    # Under this link the observed information is the expected one.
    canonical_link: ClassVar[str | None] = None
    bounds: tuple[float, float] = (0.0, np.inf)
    includes_bounds: bool = False
    has_dispersion: bool = True
    is_discrete: bool = False
    given_link: object = None

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub("(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    def __init__(self, link: object = None) -> None:
        self.given_link = link

    @property
    def link(self) -> Any:
        """The link: ``link(mu)`` is the linear predictor, and ``link.inverse`` goes back."""
        return BY_NAME[read_link(self.given_link, self.name, self.links)]()

    @link.setter
    def link(self, link: object) -> None:
        self.given_link = link

    @property
    def parameters(self) -> dict[str, Any]:
        """The attributes that tell this family from others of its class, but for the link."""
        return {name: value for name, value in vars(self).items() if name != "given_link"}

    @abstractmethod
    def variance(self, mu: Vector) -> Vector:
        """Return the variance at the mean `mu`, for a dispersion of 1."""

    @abstractmethod
    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        """Return twice the integral of ``(y - t) / variance(t)`` from `mu` to `y`."""

    def log_density(self, y: Vector, mu: Vector, dispersion: Vector) -> Vector:
        """Return each row's log-likelihood. Its `dispersion` is already divided by its weight."""
        if not self.has_likelihood:
            return np.full(np.shape(y), np.nan)
        return self.saturated(y, 1 / dispersion) - self.unit_deviance(y, mu) / dispersion / 2

    def cdf(self, y: Vector, mu: Vector, dispersion: Vector) -> Vector:
        """Return the chance of a response of at most `y`."""
        if not self.has_cdf:
            return np.full(np.shape(y), np.nan)
        below, _, equal = self.tails(y, mu, 1 / dispersion)
        return below + equal

    @property
    def has_likelihood(self) -> bool:
        """Whether there is a log-likelihood, and not only a deviance."""
        return self._defines("log_density", "saturated")

    @property
    def has_cdf(self) -> bool:
        """Whether there is a distribution function."""
        return self._defines("cdf", "tails")

    # The drivers call the rest. A family overrides them only to gain digits or speed. Their `size`
    # is the weight over the dispersion: for a proportion, the number of trials.

    def terms(self, y: Vector, eta: Vector, link: str) -> RowTerms:
        """Return the terms of each row. The deviance is not finite where `eta` is impossible."""
        mean, slope, (low, high) = LINKS[link].mean(eta), LINKS[link].slope(eta), self.bounds
        if self.includes_bounds and link == "log":
            mean = slope = np.maximum(mean, TINY if self.is_discrete else 1e-150)
        if low > -np.inf:
            mean = np.where(mean > low, mean, np.nan)
        if high < np.inf:
            mean = np.where(mean < high, mean, np.nan)
        gain = slope / self.variance(mean)
        return RowTerms(self.unit_deviance(y, mean), (y - mean) * gain, slope * gain)

    def derivatives(self, y: Vector, eta: Vector, link: str) -> tuple[Vector, Vector]:
        """Return the score and the information of `terms`."""
        return self.terms(y, eta, link)[1:]

    def starting_mean(self, y: Vector, weights: Vector, mean: float) -> Vector:
        """Return a possible mean for each row that is near its response, given their `mean`."""
        if self.is_discrete:
            return y + min(mean, 1.0) / 2
        return (y + mean) / 2 if self.includes_bounds else y

    def saturated(self, y: Vector, size: Vector) -> Vector:
        """Return the log-likelihood of rows whose means are their responses."""
        low, high = self.bounds
        mean = np.where((y > low) & (y < high), y, min(low + 1, (low + high) / 2))
        return np.asarray(
            self.log_density(y, mean, 1 / size) + size * self.unit_deviance(y, mean) / 2
        )

    def tails(self, y: Vector, mu: Vector, size: Vector) -> tuple[Vector, Vector, Vector]:
        """Return the chances of a response below `y`, above it, and equal to it."""
        up_to = self.cdf(y, mu, 1 / size)
        below = self.cdf(y - 0.5 / size, mu, 1 / size) if self.is_discrete else up_to
        below = np.where(y > self.bounds[0], below, 0.0)
        return below, 1 - up_to, up_to - below

    def anscombe(self, y: Vector, mu: Vector) -> Vector:
        """Return the integral of ``variance ** (-1/3)`` from `mu` to `y`."""
        nodes, weights = np.polynomial.legendre.leggauss(24)
        # The substitution crowds the nodes towards y, where the variance may vanish.
        parts = (
            weight * 3 * at**5 * self.variance(y + (mu - y) * at**6) ** (-1 / 3)
            for at, weight in zip((nodes + 1) / 2, weights, strict=True)
            if at > 0.01
        )
        return np.asarray((y - mu) * sum(parts))

    def _defines(self, *names: str) -> bool:
        return any(getattr(type(self), name) is not getattr(Family, name) for name in names)

    def __repr__(self) -> str:
        parameters = "".join(f", {name}={value!r}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({self.link!r}{parameters})"


class NaturalForm(ABC):
    """A density ``exp(x t - b(t) + c(x))``, in its natural parameter t. Arrays have any shape."""

    @abstractmethod
    def mean(self, theta: Matrix) -> Matrix:
        """Return b'(t), the expected value."""

    @abstractmethod
    def variance(self, mu: Matrix) -> Matrix:
        """Return b''(t), given the mean, as a new array."""

    @abstractmethod
    def natural(self, mu: Matrix) -> Matrix:
        """Return the t that has this mean, infinite at the ends of the range."""

    @abstractmethod
    def anchor(self, x: Matrix) -> Matrix:
        """Return what `misfit` needs of `x` alone, so that a search computes it once."""

    @abstractmethod
    def misfit(self, x: Matrix, anchor: Matrix, theta: Matrix) -> tuple[Matrix, Matrix]:
        """Return half the deviance and the mean, as new arrays."""

    def capped_natural(self, x: Matrix, m: float) -> Matrix:
        """Return the t that reproduces `x`, with -m and m in place of the infinities."""
        theta = self.natural(x)
        return np.where(np.isinf(theta), np.copysign(m, theta), theta)
