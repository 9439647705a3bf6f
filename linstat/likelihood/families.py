"""The law of a response in a generalised linear model: Var y = phi V(mean) / weight."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from linstat.likelihood.exponential import FAMILIES, log_one_plus
from linstat.likelihood.links import LINKS, Link
from linstat.linalg.block import Block
from linstat.linalg.types import Vector
from linstat.stored import stored

_BINOMIAL_LINKS = ("logit", "probit", "cloglog", "loglog", "cauchit", "log", "identity")
_COUNT_LINKS = ("log", "identity", "sqrt")
# The first link of each family is its default.
FAMILY_LINKS = {
    "gaussian": ("identity", "log", "inverse", "sqrt"),
    "binomial": _BINOMIAL_LINKS,
    "poisson": _COUNT_LINKS,
    "negative_binomial": _COUNT_LINKS,
    "gamma": ("inverse", "log", "identity", "sqrt"),
    "inverse_gaussian": ("inverse_squared", "inverse", "log", "identity"),
    "quasibinomial": _BINOMIAL_LINKS,
    "quasipoisson": _COUNT_LINKS,
}
_VARIANCE_POWERS = {"gaussian": 0, "poisson": 1, "gamma": 2, "inverse_gaussian": 3}
# The least information that a row is given, so that its working response stays finite.
TINY = 1e-250


class RowTerms(NamedTuple):
    """Each row's deviance, and its score and expected information for eta, at weight 1."""

    deviance: Vector
    score: Vector
    information: Vector


@stored("likelihood")
@dataclass(frozen=True)
class Likelihood:
    """A family and a link. The negative binomial has V = mean + alpha mean^2.

    The weights of a `counted` sample are frequencies. If the response is `whole`, any weight of a
    discrete family repeats its row; otherwise it is the number of trials or the exposure.
    """

    family: str
    link_name: str
    alpha: float = 0.0
    counted: bool = False
    whole: bool = False

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def kind(self) -> str:
        """The family whose deviance and variance function this one has."""
        is_poisson = self.family == "negative_binomial" and not self.alpha
        return "poisson" if is_poisson else self.family.removeprefix("quasi")

    @property
    def is_quasi(self) -> bool:
        return self.family.startswith("quasi")

    @property
    def is_discrete(self) -> bool:
        return self.kind in ("binomial", "poisson", "negative_binomial")

    @property
    def has_dispersion(self) -> bool:
        return self.is_quasi or not self.is_discrete

    @property
    def has_edge(self) -> bool:
        """Whether a finite eta can give a possible response no variance, and so infinite weight."""
        is_log_chance = (self.link_name, self.kind) == ("log", "binomial")
        return self.is_discrete and (self.link.has_units or is_log_chance)

    @property
    def is_canonical(self) -> bool:
        """Whether the observed information is the expected one."""
        return self.kind != "negative_binomial" and self.link_name == FAMILY_LINKS[self.kind][0]

    def observed(self, block: Block) -> tuple[Vector, Vector]:
        """Return the response, as a proportion if it has two columns, and its weights."""
        weights = np.ones(len(block)) if block.weights is None else block.weights
        if "var_weights" in block.extras:
            weights = weights * np.asarray(block.extras["var_weights"], dtype=np.float64)
        if block.y.ndim == 1:
            return block.y, weights
        trials = block.y.sum(axis=1)
        return block.y[:, 0] / trials, weights * trials

    def copies(self, block: Block) -> Vector:
        """Return how many independent observations each row stands for."""
        repeats = self.counted or (self.is_discrete and self.whole)
        return block.weights if repeats and block.weights is not None else np.ones(len(block))

    def observations(self, block: Block) -> Vector:
        """Return how much each row counts in an average: its trials, or else its `copies`."""
        return self.observed(block)[1] if self.kind == "binomial" else self.copies(block)

    def sides(self, y: Vector) -> Vector:
        """Return -1 or 1 where only an infinite eta of that sign would give `y`, and else 0."""
        if self.link.has_units or not self.is_discrete:
            return np.zeros(len(y))
        has_top = self.kind == "binomial" and self.link_name != "log"
        return np.asarray((has_top & (y == 1)) * 1.0 - (y == 0))

    def first_guess(self, y: Vector, weights: Vector, mean: float) -> Vector:
        """Return an eta for each row that is near its response, given their `mean`."""
        if self.kind == "binomial":
            return self.link.link((weights * y + 0.5) / (weights + 1))
        if self.is_discrete:
            return self.link.link(y + min(mean, 1.0) / 2)
        return self.link.link(y if self.link_name == "identity" else np.where(y > 0, y, mean))

    def variance(self, mean: Vector) -> Vector:
        """Return V(mean)."""
        if self.kind == "binomial":
            return np.asarray(mean * (1 - mean))
        if self.kind == "negative_binomial":
            return np.asarray(mean * (1 + self.alpha * mean))
        return np.asarray(mean ** _VARIANCE_POWERS[self.kind])

    def terms(self, y: Vector, eta: Vector) -> RowTerms:
        """Return the terms of each row. The deviance is not finite where `eta` is impossible."""
        with np.errstate(all="ignore"):
            if self.is_canonical and self.kind in FAMILIES:
                return self._canonical(y, eta)
            return self._binomial(y, eta) if self.kind == "binomial" else self._general(y, eta)

    def curvature(self, y: Vector, eta: Vector, score: Vector) -> Vector:
        """Return the observed information. It only steers, so seven digits are plenty."""
        size = np.abs(eta) if self.link.has_units else 1.0
        moved = eta + 1e-7 * size
        with np.errstate(all="ignore"):
            return np.asarray((score - self.terms(y, moved).score) / (moved - eta))

    def tails(self, y: Vector, mean: Vector, size: Vector) -> tuple[Vector, Vector, Vector]:
        """Return the chances of a response below `y`, above it, and equal to it."""
        from scipy import stats

        law: stats.rv_continuous | stats.rv_discrete
        shape: tuple[Vector | float, ...]
        if self.kind == "gamma":
            law, value, shape = stats.gamma, size * y / mean, (size,)
        elif self.kind == "inverse_gaussian":
            law, value, shape = stats.invgauss, y / size, (mean / size,)
        elif self.kind == "binomial":
            law, value, shape = stats.binom, np.rint(size * y), (np.rint(size), mean)
        elif self.kind == "poisson":
            law, value, shape = stats.poisson, np.rint(size * y), (size * mean,)
        else:
            chance = 1 / (1 + self.alpha * mean)
            law, value, shape = stats.nbinom, np.rint(size * y), (size / self.alpha, chance)
        equal = law.pmf(value, *shape) if isinstance(law, stats.rv_discrete) else 0 * y
        below = law.cdf(value - self.is_discrete, *shape)
        return np.asarray(below), np.asarray(law.sf(value, *shape)), np.asarray(equal)

    def anscombe(self, values: Vector) -> Vector:
        """Return the integral of V^(-1/3), which makes the response as symmetric as can be."""
        if self.kind == "binomial":
            return np.asarray(special.betainc(2 / 3, 2 / 3, values) * special.beta(2 / 3, 2 / 3))
        if self.kind == "negative_binomial":
            series = special.hyp2f1(2 / 3, 1 / 3, 5 / 3, -self.alpha * values)
            return np.asarray(1.5 * values ** (2 / 3) * series)
        power = 1 - _VARIANCE_POWERS[self.kind] / 3
        return np.asarray(values**power / power if power else np.log(values))

    def _canonical(self, y: Vector, eta: Vector) -> RowTerms:
        family = FAMILIES[self.kind]
        if self.kind != "binomial":
            half, mean = family.misfit(y, family.anchor(y), eta)
            return RowTerms(2 * half, y - mean, family.variance(mean))
        # In terms of the less likely outcome, since one less the mean would lose its digits.
        size, is_up = np.abs(eta), eta > 0
        odds, share = np.exp(-size), np.abs(is_up - y)
        chance, half = odds / (1 + odds), log_one_plus(odds) + share * size
        if not self.whole:
            half -= family.anchor(y)
        return RowTerms(2 * half, (share - chance) * (1.0 - 2.0 * is_up), chance * (1 - chance))

    def _binomial(self, y: Vector, eta: Vector) -> RowTerms:
        success, failure, slope = self.link.logs(eta)
        half = -y * success - (1 - y) * failure - FAMILIES["binomial"].anchor(y)
        up, down = np.exp(slope - success), np.exp(slope - failure)
        return RowTerms(2 * half, y * up - (1 - y) * down, up * down)

    def _general(self, y: Vector, eta: Vector) -> RowTerms:
        mean, slope = self.link.mean(eta), self.link.slope(eta)
        if self.is_discrete and self.link_name == "log":
            mean = slope = np.maximum(mean, TINY)
        gap = y - mean
        if self.kind == "gaussian":
            return RowTerms(gap**2, gap * slope, slope**2)
        mean = np.where(mean > 0, mean, np.nan)
        if self.kind == "inverse_gaussian":
            half = (gap / mean) ** 2 / y / 2
        elif self.kind == "gamma":
            ratio = gap / mean
            half = ratio - np.where(ratio > -0.5, np.log1p(ratio), np.log(y / mean))
        elif self.kind == "poisson":
            half = special.kl_div(y, mean)
        else:
            theta = 1 / self.alpha
            half = special.xlogy(y, y / mean) - (y + theta) * np.log1p(gap / (mean + theta))
        gain = slope / self.variance(mean)
        return RowTerms(2 * half, gap * gain, slope * gain)

    def saturated(self, y: Vector, size: Vector) -> Vector:
        """Return the log-likelihood of rows whose means are their responses.

        `size` is the weight over the dispersion: for a proportion, the number of trials.
        """
        if self.kind == "gamma":
            return np.asarray(size * (np.log(size) - 1) - special.gammaln(size) - np.log(y))
        if not self.is_discrete:
            return np.asarray(-np.log(2 * np.pi * self.variance(y) / size) / 2)
        count = size * y
        if self.kind == "poisson":
            return _at_own_mean(count)
        if self.kind == "binomial":
            return np.asarray(_at_own_mean(count) + _at_own_mean(size - count) - _at_own_mean(size))
        shape = size / self.alpha
        both = _at_own_mean(count) + _at_own_mean(shape) - _at_own_mean(count + shape)
        return np.asarray(both - np.log1p(count / shape))


def _at_own_mean(count: Vector) -> Vector:
    """Return the Poisson log-probability of a count that equals its mean."""
    large = np.maximum(count, 1e3)
    series = -np.log(2 * np.pi * large) / 2 - 1 / (12 * large) + 1 / (360 * large**3)
    direct = special.xlogy(count, count) - count - special.gammaln(count + 1)
    return np.asarray(np.where(count < 1e3, direct, series))
