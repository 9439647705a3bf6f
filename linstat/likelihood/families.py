"""The usual families."""

from typing import Any

import numpy as np
from scipy import special

from linstat.arguments import check_positive
from linstat.exceptions import ArgumentError
from linstat.likelihood.family import Family, NaturalForm, RowTerms
from linstat.likelihood.links import LINKS
from linstat.linalg.types import Matrix, Vector

Tails = tuple[Vector, Vector, Vector]

# e^700 is the last round power that float64 holds with room for a sum.
_LARGEST_EXPONENT = 700.0


class PowerVariance(Family):
    """A family with ``V = mu ** var_power``."""

    var_power: float

    def variance(self, mu: Vector) -> Vector:
        return np.multiply(mu, 1.0) ** self.var_power

    def saturated(self, y: Vector, size: Vector) -> Vector:
        """Return the saddlepoint approximation, which is exact for the powers 0 and 3."""
        return np.asarray(-np.log(2 * np.pi * self.variance(y) / size) / 2)

    def anscombe(self, y: Vector, mu: Vector) -> Vector:
        power = 1 - self.var_power / 3
        return np.asarray((y**power - mu**power) / power if power else np.log(y / mu))


class Gaussian(PowerVariance, NaturalForm):
    """``V = 1``, by default with the identity link."""

    links, canonical_link = ("identity", "log", "inverse", "sqrt"), "identity"
    var_power, bounds = 0, (-np.inf, np.inf)

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        return np.asarray((y - mu) ** 2)

    def tails(self, y: Vector, mu: Vector, size: Vector) -> Tails:
        z = (y - mu) * np.sqrt(size)
        return special.ndtr(z), special.ndtr(-z), 0 * y

    def mean(self, theta: Matrix) -> Matrix:
        return theta.copy()

    def natural(self, mu: Matrix) -> Matrix:
        return mu.copy()

    def anchor(self, x: Matrix) -> Matrix:
        """Return zeros, which take no memory."""
        return np.broadcast_to(0.0, x.shape)

    def misfit(self, x: Matrix, anchor: Matrix, theta: Matrix) -> tuple[Matrix, Matrix]:
        half = theta - x
        half *= half
        half *= 0.5
        return half, theta.copy()


class Binomial(Family, NaturalForm):
    """``V = mu (1 - mu)``, by default with the logit link."""

    links = ("logit", "probit", "cloglog", "loglog", "cauchit", "log", "identity")
    canonical_link, bounds = "logit", (0.0, 1.0)
    includes_bounds, is_discrete, has_dispersion = True, True, False

    def variance(self, mu: Vector) -> Vector:
        return np.multiply(mu, np.subtract(1.0, mu))

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        return np.asarray(2 * (special.rel_entr(y, mu) + special.rel_entr(1 - y, 1 - mu)))

    def terms(self, y: Vector, eta: Vector, link: str) -> RowTerms:
        if link != "logit":
            success, failure, slope = LINKS[link].logs(eta)
            half = -y * success - (1 - y) * failure - self.anchor(y)
            up, down = np.exp(slope - success), np.exp(slope - failure)
            return RowTerms(2 * half, y * up - (1 - y) * down, up * down)
        # In terms of the less likely outcome, since one less the mean would lose its digits.
        size, is_up = np.abs(eta), eta > 0
        odds, share = np.exp(-size), np.abs(is_up - y)
        chance, half = odds / (1 + odds), _log_one_plus(odds) + share * size
        if not _is_binary(y):
            half -= self.anchor(y)
        return RowTerms(2 * half, (share - chance) * (1.0 - 2.0 * is_up), chance * (1 - chance))

    def starting_mean(self, y: Vector, weights: Vector, mean: float) -> Vector:
        return np.asarray((weights * y + 0.5) / (weights + 1))

    def saturated(self, y: Vector, size: Vector) -> Vector:
        count = size * y
        return np.asarray(_at_own_mean(count) + _at_own_mean(size - count) - _at_own_mean(size))

    def tails(self, y: Vector, mu: Vector, size: Vector) -> Tails:
        return _count_tails("binom", size * y, np.rint(size), mu)

    def anscombe(self, y: Vector, mu: Vector) -> Vector:
        gap = special.betainc(2 / 3, 2 / 3, y) - special.betainc(2 / 3, 2 / 3, mu)
        return np.asarray(gap * special.beta(2 / 3, 2 / 3))

    def mean(self, theta: Matrix) -> Matrix:
        return np.asarray(1 / (1 + np.exp(np.minimum(-theta, _LARGEST_EXPONENT))))

    def natural(self, mu: Matrix) -> Matrix:
        return np.asarray(special.logit(mu))

    def capped_natural(self, x: Matrix, m: float) -> Matrix:
        """Return the log-odds, which for binary data need no logarithms."""
        return (x - 0.5) * (2 * m) if _is_binary(x) else super().capped_natural(x, m)

    def anchor(self, x: Matrix) -> Matrix:
        """Return the entropy of each proportion."""
        if _is_binary(x):
            return np.broadcast_to(0.0, x.shape)
        return np.asarray(special.entr(x) + special.entr(1 - x))

    def misfit(self, x: Matrix, anchor: Matrix, theta: Matrix) -> tuple[Matrix, Matrix]:
        """Return log(1 + e^-|t|) + t ([t > 0] - x) - entropy, where nothing overflows."""
        step = (theta > 0).astype(np.float64)
        odds = np.abs(theta)
        np.exp(np.negative(odds, out=odds), out=odds)
        half = step - x
        half *= theta
        half += _log_one_plus(odds)
        half -= anchor
        mean = np.maximum(step, odds, out=step)
        odds += 1
        mean /= odds
        return half, mean


class Poisson(PowerVariance, NaturalForm):
    """``V = mu``, by default with the log link."""

    links, canonical_link, var_power = ("log", "identity", "sqrt"), "log", 1
    includes_bounds, is_discrete, has_dispersion = True, True, False

    def variance(self, mu: Vector) -> Vector:
        return np.multiply(mu, 1.0)

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        return np.asarray(2 * special.kl_div(y, mu))

    def terms(self, y: Vector, eta: Vector, link: str) -> RowTerms:
        if link != "log":
            return super().terms(y, eta, link)
        half, mean = self.misfit(y, self.anchor(y), eta)
        return RowTerms(2 * half, y - mean, mean)

    def derivatives(self, y: Vector, eta: Vector, link: str) -> tuple[Vector, Vector]:
        if link != "log":
            return super().derivatives(y, eta, link)
        mean = self.mean(eta)
        return y - mean, mean

    def saturated(self, y: Vector, size: Vector) -> Vector:
        return _at_own_mean(size * y)

    def tails(self, y: Vector, mu: Vector, size: Vector) -> Tails:
        return _count_tails("poisson", size * y, size * mu)

    def mean(self, theta: Matrix) -> Matrix:
        """Return e^t, which stops growing just short of overflow."""
        return np.asarray(np.exp(np.minimum(theta, _LARGEST_EXPONENT)))

    def natural(self, mu: Matrix) -> Matrix:
        return LINKS["log"].link(mu)

    def anchor(self, x: Matrix) -> Matrix:
        """Return log x, and 0 for a zero count."""
        return np.asarray(np.log(np.where(x > 0, x, 1.0)))

    def misfit(self, x: Matrix, anchor: Matrix, theta: Matrix) -> tuple[Matrix, Matrix]:
        """Return (e^t - x) - x (t - log x), grouped so that large counts do not cancel."""
        mean = self.mean(theta)
        half = anchor - theta
        half *= x
        half += mean - x
        return half, mean


class QuasiBinomial(Binomial):
    """The binomial variance, times an estimated dispersion."""

    name, has_dispersion, has_likelihood = "quasibinomial", True, False


class QuasiPoisson(Poisson):
    """The Poisson variance, times an estimated dispersion."""

    name, has_dispersion, has_likelihood = "quasipoisson", True, False


class NegativeBinomial(Family):
    """``V = mu + alpha mu^2`` with a given `alpha`, or else an estimated one."""

    links = Poisson.links
    includes_bounds, is_discrete, has_dispersion = True, True, False

    def __init__(self, link: object = None, alpha: float | None = None) -> None:
        super().__init__(link)
        self.alpha = alpha

    def variance(self, mu: Vector) -> Vector:
        variance: Vector = np.multiply(mu, 1 + np.multiply(self._alpha, mu))
        return variance

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        theta = 1 / self._alpha
        half = special.xlogy(y, y / mu) - (y + theta) * np.log1p((y - mu) / (mu + theta))
        return np.asarray(2 * half)

    def saturated(self, y: Vector, size: Vector) -> Vector:
        count, shape = size * y, size / self._alpha
        both = _at_own_mean(count) + _at_own_mean(shape) - _at_own_mean(count + shape)
        return np.asarray(both - np.log1p(count / shape))

    def tails(self, y: Vector, mu: Vector, size: Vector) -> Tails:
        return _count_tails("nbinom", size * y, size / self._alpha, 1 / (1 + self._alpha * mu))

    def anscombe(self, y: Vector, mu: Vector) -> Vector:
        upper, lower = (
            1.5 * at ** (2 / 3) * special.hyp2f1(2 / 3, 1 / 3, 5 / 3, -self._alpha * at)
            for at in (y, mu)
        )
        return np.asarray(upper - lower)

    def alpha_derivatives(self, y: Vector, mu: Vector) -> tuple[Vector, Vector]:
        """Return each row's score for log(alpha), and alpha^2 times its information for alpha."""
        theta = 1 / self._alpha
        share = (y - mu) / (mu + theta)
        first = _digamma_gap(y + theta) - _digamma_gap(theta) + np.log1p(share) - share
        second = _trigamma_gap(y + theta) - _trigamma_gap(theta) + share**2 / (y + theta)
        return -theta * first, -(theta**2) * second

    @property
    def _alpha(self) -> float:
        if self.alpha is None:
            raise ArgumentError("Alpha is yet to be estimated. Use the family of the fit.")
        return check_positive("alpha", self.alpha)


class Gamma(PowerVariance):
    """``V = mu^2``, by default with the inverse link."""

    links, canonical_link, var_power = ("inverse", "log", "identity", "sqrt"), "inverse", 2

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        ratio = (y - mu) / mu
        return np.asarray(2 * (ratio - np.where(ratio > -0.5, np.log1p(ratio), np.log(y / mu))))

    def saturated(self, y: Vector, size: Vector) -> Vector:
        return np.asarray(size * (np.log(size) - 1) - special.gammaln(size) - np.log(y))

    def tails(self, y: Vector, mu: Vector, size: Vector) -> Tails:
        return special.gammainc(size, size * y / mu), special.gammaincc(size, size * y / mu), 0 * y


class InverseGaussian(PowerVariance):
    """``V = mu^3``, by default with the inverse squared link."""

    links = ("inverse_squared", "inverse", "log", "identity")
    canonical_link, var_power = "inverse_squared", 3

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        return np.asarray(((y - mu) / mu) ** 2 / y)

    def tails(self, y: Vector, mu: Vector, size: Vector) -> Tails:
        from scipy.stats import invgauss

        below, above = invgauss.cdf(y / size, mu / size), invgauss.sf(y / size, mu / size)
        return np.asarray(below), np.asarray(above), 0 * y


NATURAL: dict[str, NaturalForm] = {
    "gaussian": Gaussian(),
    "binomial": Binomial(),
    "poisson": Poisson(),
}


def _count_tails(name: str, count: Vector, *shape: Vector) -> Tails:
    from scipy import stats

    distribution: Any = getattr(stats, name)
    count = np.rint(count)
    below = distribution.cdf(count - 1, *shape)
    return below, distribution.sf(count, *shape), distribution.pmf(count, *shape)


def _at_own_mean(count: Vector) -> Vector:
    """Return the Poisson log-probability of a count that equals its mean."""
    large = np.maximum(count, 1e3)
    series = -np.log(2 * np.pi * large) / 2 - 1 / (12 * large) + 1 / (360 * large**3)
    direct = special.xlogy(count, count) - count - special.gammaln(count + 1)
    return np.asarray(np.where(count < 1e3, direct, series))


def _digamma_gap(x: Vector | float) -> Vector:
    """Return digamma(x) - log(x), which for large x would cancel."""
    series = -1 / (2 * x) - 1 / (12 * x**2) + 1 / (120 * x**4)
    return np.where(x < 300, special.digamma(x) - np.log(x), series)


def _trigamma_gap(x: Vector | float) -> Vector:
    series = 1 / (2 * x**2) + 1 / (6 * x**3) - 1 / (30 * x**5)
    return np.where(x < 300, special.zeta(2, x) - 1 / x, series)


def _is_binary(x: Matrix) -> bool:
    return not np.any((x > 0) & (x < 1))


def _log_one_plus(small: Matrix) -> Matrix:
    """Return ``log1p`` of numbers from 0 to 1, as exactly and in less time."""
    rounded = small + 1
    logs = np.log(rounded)
    rounded -= 1
    rounded -= small
    logs -= rounded
    return np.asarray(logs)
