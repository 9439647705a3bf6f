"""The log-likelihood of the rows given their random effects, with three derivatives in eta."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from linstat.likelihood.counts import rising_sums
from linstat.likelihood.glm import Likelihood
from linstat.likelihood.links import LINKS
from linstat.linalg.block import Block
from linstat.linalg.types import Vector

# The links of each family, the usual one first.
OFFERED = {
    "binomial": ("logit", "probit", "cloglog"),
    "poisson": ("log",),
    "negative_binomial": ("log",),
    "gamma": ("log",),
}


class Terms(NamedTuple):
    """Each row's `value` less a constant, its `score`, its `information` and the slope of that."""

    value: Vector
    score: Vector
    information: Vector
    third: Vector


@dataclass(frozen=True, eq=False)
class Conditional:
    """Responses `y`, whose log-likelihoods are multiplied by `weights`; a binomial one is a share.

    The dispersion is the square of `spread`, so that a negative binomial's can reach 0 smoothly.
    """

    likelihood: Likelihood
    y: Vector
    weights: Vector

    @classmethod
    def of(cls, likelihood: Likelihood, block: Block) -> "Conditional":
        """Take the rows of a block."""
        return cls(likelihood, *likelihood.observed(block))

    def terms(self, eta: Vector, spread: float, *, whole: bool = True) -> Terms:
        """Return the terms. Unless they are to be `whole`, only the first two are valid."""
        name, y, weights, dispersion = (
            self.likelihood.name,
            self.y,
            self.weights,
            max(spread**2, 1e-300),
        )
        if self.likelihood.link_name == "logit":
            odds = np.exp(np.minimum(eta, 300))
            mean = odds / (1 + odds)
            value, score = y * np.minimum(eta, 300) - np.log(1 + odds), y - mean
            bend = mean / (1 + odds) if whole else score
            third = bend * (1 - 2 * mean) if whole else score
        elif name == "binomial":
            value, score, bend, third = _binomial(self.likelihood.link_name, y, eta)
        elif name == "gamma":
            bend = y * np.exp(np.minimum(-eta, 300)) / dispersion
            value, score, third = -eta / dispersion - bend, bend - 1 / dispersion, -bend
        elif name == "poisson":
            bend = third = np.exp(np.minimum(eta, 300))
            value, score = y * eta - bend, y - bend
        else:
            mean = np.exp(np.minimum(eta, 300))
            shrunk = 1 / (1 + dispersion * mean)
            value = y * eta - (y + 1 / dispersion) * np.log1p(dispersion * mean)
            score, bend = (y - mean) * shrunk, mean * shrunk * (1 + dispersion * y) * shrunk
            third = bend * (2 * shrunk - 1)
        found = Terms(value, score, bend, third)
        return Terms(*(weights * each for each in found)) if self._is_weighted else found

    def constant(self, spread: float) -> float:
        """Return the sum of what `terms` leaves out of the log-likelihood."""
        dispersion = max(spread**2, 1e-300)
        if self.likelihood.name == "gamma":
            shape = 1 / dispersion
            own = shape * np.log(shape) - special.gammaln(shape)
            return float(self.weights.sum() * own + (shape - 1) * self._fixed)
        if self.likelihood.name == "negative_binomial":
            return float(self._fixed + self.weights @ rising_sums(self.y, dispersion)[0])
        return self._fixed

    def spread_slopes(self, eta: Vector, spread: float, *, whole: bool = True) -> Terms:
        """Return the derivatives of `terms` in the spread."""
        step = self._step(spread)
        up, down = (self.terms(eta, spread + each, whole=whole) for each in (step, -step))
        return Terms(*((a - b) / (2 * step) for a, b in zip(up, down, strict=True)))

    def constant_slope(self, spread: float) -> float:
        """Return the derivative of `constant`."""
        step = self._step(spread)
        return (self.constant(spread + step) - self.constant(spread - step)) / (2 * step)

    @property
    def has_spread(self) -> bool:
        """Whether there is a dispersion to estimate."""
        return self.likelihood.name in ("negative_binomial", "gamma")

    def draw(self, generator: np.random.Generator, eta: Vector, spread: float) -> Vector:
        """Return new responses, in the form of `y`."""
        mean, name = self.likelihood.link.mean(eta), self.likelihood.name
        if name == "binomial":
            trials = (
                np.ones(len(eta)) if self.likelihood.whole else np.maximum(np.rint(self.weights), 1)
            )
            return np.asarray(generator.binomial(trials.astype(np.int64), mean) / trials)
        if self.has_spread and spread:
            mean = generator.gamma(spread**-2, spread**2 * mean)
        return (
            mean
            if name == "gamma"
            else generator.poisson(np.minimum(mean, 1e18)).astype(np.float64)
        )

    def _step(self, spread: float) -> float:
        return 1e-5 * (abs(spread) + (0.0 if self.likelihood.name == "gamma" else 0.01))

    @cached_property
    def _is_weighted(self) -> bool:
        return bool((self.weights != 1).any())

    @cached_property
    def _fixed(self) -> float:
        y, weights = self.y, self.weights
        if self.likelihood.name == "binomial":
            counts = weights, weights * y, weights * (1 - y)
            return float(np.sum([1, -1, -1] @ special.gammaln(np.add(counts, 1))))
        return float(
            weights @ (np.log(y) if self.likelihood.name == "gamma" else -special.gammaln(y + 1))
        )


def _binomial(link: str, y: Vector, eta: Vector) -> Terms:
    eta = np.clip(eta, -300, 300 if link == "probit" else 10)
    success, failure, height = LINKS[link].logs(eta)
    # The first two derivatives of the log density, and then three of each log chance.
    tilt, bend = (-eta, -1.0) if link == "probit" else (1 - np.exp(eta), -np.exp(eta))
    sums = np.zeros((3, len(eta)))
    for share, first in ((y, np.exp(height - success)), (1 - y, -np.exp(height - failure))):
        second = first * (tilt - first)
        sums += share * np.array(
            [first, -second, -second * (tilt - first) - first * (bend - second)]
        )
    return Terms(y * success + (1 - y) * failure, sums[0], np.maximum(sums[1], 0), sums[2])
