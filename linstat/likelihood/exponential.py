"""Exponential families: densities exp(x t - b(t) + c(x)) with natural parameter t."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import entr, logit

from linstat.linalg.types import Matrix

# e^700 is the last round power that float64 holds with room for a sum.
_LARGEST_EXPONENT = 700.0


class Family(ABC):
    """The functions of one family. Each works cell by cell on an array of shape (n, p)."""

    @abstractmethod
    def mean(self, theta: Matrix) -> Matrix:
        """Return b'(t), the expected value."""

    @abstractmethod
    def variance(self, mean: Matrix) -> Matrix:
        """Return b''(t), given the mean."""

    @abstractmethod
    def link(self, mean: Matrix) -> Matrix:
        """Return the t that has this mean, infinite at the ends of the range."""

    @abstractmethod
    def anchor(self, x: Matrix) -> Matrix:
        """Return what `misfit` needs of `x` alone, so that a search computes it once."""

    @abstractmethod
    def misfit(self, x: Matrix, anchor: Matrix, theta: Matrix) -> tuple[Matrix, Matrix]:
        """Return half the deviance and the mean, as new arrays."""

    def deviance(self, x: Matrix, theta: Matrix) -> Matrix:
        """Return twice the log-likelihood gap to the saturated model."""
        return 2 * self.misfit(x, self.anchor(x), theta)[0]

    def saturated(self, x: Matrix, m: float) -> Matrix:
        """Return the t that reproduces `x`, with -m and m in place of the infinities."""
        theta = self.link(x)
        return np.where(np.isinf(theta), np.copysign(m, theta), theta)


class GaussianFamily(Family):
    """Real numbers of unit variance: b(t) = t^2 / 2."""

    def mean(self, theta: Matrix) -> Matrix:
        """Return t."""
        return theta.copy()

    def variance(self, mean: Matrix) -> Matrix:
        """Return 1."""
        return np.ones_like(mean)

    def link(self, mean: Matrix) -> Matrix:
        """Return the mean."""
        return mean.copy()

    def anchor(self, x: Matrix) -> Matrix:
        """Return zeros, which take no memory."""
        return np.broadcast_to(0.0, x.shape)

    def misfit(self, x: Matrix, anchor: Matrix, theta: Matrix) -> tuple[Matrix, Matrix]:
        """Return (x - t)^2 / 2 and t."""
        half = theta - x
        half *= half
        half *= 0.5
        return half, theta.copy()


class BinomialFamily(Family):
    """Outcomes 0 and 1, or proportions: b(t) = log(1 + e^t)."""

    def mean(self, theta: Matrix) -> Matrix:
        """Return 1 / (1 + e^-t)."""
        return np.asarray(1 / (1 + np.exp(np.minimum(-theta, _LARGEST_EXPONENT))))

    def variance(self, mean: Matrix) -> Matrix:
        """Return p (1 - p)."""
        return np.asarray(mean * (1 - mean))

    def link(self, mean: Matrix) -> Matrix:
        """Return the log-odds."""
        return np.asarray(logit(mean))

    def saturated(self, x: Matrix, m: float) -> Matrix:
        """Return the log-odds, which for binary data need no logarithms."""
        return (x - 0.5) * (2 * m) if _is_binary(x) else super().saturated(x, m)

    def anchor(self, x: Matrix) -> Matrix:
        """Return the entropy of each proportion."""
        if _is_binary(x):
            return np.broadcast_to(0.0, x.shape)
        return np.asarray(entr(x) + entr(1 - x))

    def misfit(self, x: Matrix, anchor: Matrix, theta: Matrix) -> tuple[Matrix, Matrix]:
        """Return log(1 + e^-|t|) + t ([t > 0] - x) - entropy, where nothing overflows."""
        step = (theta > 0).astype(np.float64)
        odds = np.abs(theta)
        np.exp(np.negative(odds, out=odds), out=odds)
        half = step - x
        half *= theta
        half += log_one_plus(odds)
        half -= anchor
        mean = np.maximum(step, odds, out=step)
        odds += 1
        mean /= odds
        return half, mean


class PoissonFamily(Family):
    """Counts: b(t) = e^t."""

    def mean(self, theta: Matrix) -> Matrix:
        """Return e^t, which stops growing just short of overflow."""
        return np.asarray(np.exp(np.minimum(theta, _LARGEST_EXPONENT)))

    def variance(self, mean: Matrix) -> Matrix:
        """Return the mean."""
        return mean.copy()

    def link(self, mean: Matrix) -> Matrix:
        """Return the logarithm."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(mean))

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


FAMILIES: dict[str, Family] = {
    "gaussian": GaussianFamily(),
    "binomial": BinomialFamily(),
    "poisson": PoissonFamily(),
}


class Mixed(Family):
    """A family for each column."""

    def __init__(self, names: Sequence[str]) -> None:
        labels = np.asarray(names)
        self._parts = [(FAMILIES[name], np.flatnonzero(labels == name)) for name in set(names)]

    def mean(self, theta: Matrix) -> Matrix:
        """Return each column's mean."""
        return self._gather(theta, lambda family, part: family.mean(part))

    def variance(self, mean: Matrix) -> Matrix:
        """Return each column's variance."""
        return self._gather(mean, lambda family, part: family.variance(part))

    def link(self, mean: Matrix) -> Matrix:
        """Return each column's natural parameter."""
        return self._gather(mean, lambda family, part: family.link(part))

    def anchor(self, x: Matrix) -> Matrix:
        """Return each column's anchor."""
        return self._gather(x, lambda family, part: family.anchor(part))

    def misfit(self, x: Matrix, anchor: Matrix, theta: Matrix) -> tuple[Matrix, Matrix]:
        """Return each column's half deviance and mean."""
        half, mean = np.empty(x.shape), np.empty(x.shape)
        for family, at in self._parts:
            half[:, at], mean[:, at] = family.misfit(x[:, at], anchor[:, at], theta[:, at])
        return half, mean

    def _gather(self, cells: Matrix, function: Callable[[Family, Matrix], Any]) -> Matrix:
        result = np.empty(cells.shape)
        for family, at in self._parts:
            result[:, at] = function(family, cells[:, at])
        return result


def family_of(names: Sequence[str]) -> Family:
    """Return the family of a table whose columns have these families."""
    return FAMILIES[names[0]] if len(set(names)) == 1 else Mixed(names)


def _is_binary(x: Matrix) -> bool:
    return not np.any((x > 0) & (x < 1))


def log_one_plus(small: Matrix) -> Matrix:
    """Return ``log1p`` of numbers from 0 to 1, as exactly and in less time."""
    rounded = small + 1
    logs = np.log(rounded)
    rounded -= 1
    rounded -= small
    logs -= rounded
    return np.asarray(logs)
