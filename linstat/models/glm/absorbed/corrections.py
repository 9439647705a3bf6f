"""Corrections for incidental parameters: the error in each effect biases what all rows share.

Each bias is of the order of one over the rows in a level, however many levels there are, and
follows from the variance v of a row's effects. That is taken as the sum over its levels of one over
their information, which is exact for one factor (Fernandez-Val and Weidner, 2016).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.inference.absorbed import level_counts, sums_by_level
from linstat.likelihood.families import NegativeBinomial
from linstat.likelihood.glm import Likelihood
from linstat.likelihood.links import Link
from linstat.linalg.absorbing import Crossing, Dummies, groups_of
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector
from linstat.models.glm.absorbed.rule import AbsorbedMeanRule
from linstat.models.glm.absorbed.solver import Eta

# No correction multiplies or divides a dispersion by more than this.
_MOST_FACTOR = 4.0


def biases_slopes(likelihood: Likelihood) -> bool:
    """Tell whether the effects bias the slopes. Under these two links the first term vanishes."""
    return likelihood.link_name not in ("log", "identity")


def bend(link: Link, eta: Vector) -> Vector:
    """Return the second derivative of the mean in eta, over the first; 0 where eta is infinite."""
    step = 1e-4 * (np.abs(eta) if link.has_units else 1.0)
    with np.errstate(all="ignore"):
        up, down = (
            link.tails(at)[2] if link.tails else np.log(np.abs(link.slope(at)))
            for at in (eta + step, eta - step)
        )
        return np.asarray(np.nan_to_num((up - down) / (2 * step), posinf=0, neginf=0))


@dataclass(frozen=True, eq=False)
class EffectVariances:
    """One over the information of each level at `eta`, for the factors that add something."""

    likelihood: Likelihood
    eta: Eta
    tables: dict[int, Vector]

    @classmethod
    def of(
        cls, sample: Sample, likelihood: Likelihood, eta: Eta, factors: list[int]
    ) -> "EffectVariances":
        """Sum the information of the levels of some `factors`."""
        totals = sums_by_level(sample, cls(likelihood, eta, {}).information)
        return cls(likelihood, eta, {at: 1 / totals[at][:, 0] for at in factors})

    def information(self, block: Block) -> Vector:
        """Return the expected information of each row."""
        y, weights = self.likelihood.observed(block)
        own = self.likelihood.derivatives(y, self.eta.with_offset(block))[1]
        return np.asarray(weights * np.maximum(own, 1e-100))

    def at(self, block: Block) -> Vector:
        """Return the variance of each row's effects, at a dispersion of 1."""
        groups = groups_of(block)
        return np.asarray(sum(table[groups[at]] for at, table in self.tables.items()))

    def leverage(self, block: Block) -> Vector:
        """Return each row's leverage, scaled so that a constant is counted only once."""
        return np.asarray(np.minimum(self._share * self.at(block) * self.information(block), 1.0))

    def drift(self, block: Block) -> Vector:
        """Return the scores whose regression on the columns is the bias of their coefficients."""
        bent = bend(self.likelihood.link, self.eta.with_offset(block))
        return np.asarray(self.at(block) * self.information(block) * bent / -2)

    @property
    def log_determinant(self) -> float:
        """That of the information of the effects."""
        return -self._share * float(sum(np.log(table).sum() for table in self.tables.values()))

    @property
    def _share(self) -> float:
        return 1 - (len(self.tables) - 1) / sum(map(len, self.tables.values()))


def needed_factors(sample: Sample) -> list[int]:
    """Return the absorbed factors that are no mere grouping of another's levels."""
    if len(level_counts(sample.design)) == 1:
        return [0]
    dummies = Dummies(sample.reduce(_crossing, Crossing.merge))
    return [dummies.first, *dummies.rest]


def _crossing(rows: Rows) -> Crossing:
    return Crossing.of(rows.groups("absorbed"), level_counts(rows.design), None)


def slope_step(
    sample: Sample, rule: AbsorbedMeanRule, variances: EffectVariances, dispersion: float
) -> Vector:
    """Return the step in the working coefficients for the score less its bias."""
    effects = sample.sum_blocks(partial(_adjusted_score, rule, variances, dispersion))
    return np.asarray(rule.solution.root @ effects)


def _adjusted_score(
    rule: AbsorbedMeanRule, variances: EffectVariances, dispersion: float, block: Block
) -> Vector:
    (y, weights), eta = rule.likelihood.observed(block), variances.eta.with_offset(block)
    scores = weights * rule.likelihood.derivatives(y, eta)[0] - dispersion * variances.drift(block)
    return np.asarray(scores @ rule.solution.unwhitened(rule.effects.sweep(block)))


def alpha_sums(variances: EffectVariances, is_adjusted: bool, block: Block) -> Vector:
    """Return the score and information of log(alpha), or at alpha = 0 their limits' parts.

    Cox and Reid's (1987) adjustment takes half the log determinant of the information of the
    effects from the likelihood, as REML does.
    """
    likelihood = variances.likelihood
    (y, weights), eta = likelihood.observed(block), variances.eta.with_offset(block)
    mean, leverage = likelihood.link.mean(eta), variances.leverage(block) * is_adjusted
    if not isinstance(family := likelihood.family, NegativeBinomial):
        return np.array([weights @ ((y - mean) ** 2 - y) + leverage @ mean, weights @ mean**2])
    score, information = (weights @ each for each in family.alpha_derivatives(y, mean))
    excess = (likelihood.alpha or 0.0) * mean
    return np.array([score + leverage @ (excess / (1 + excess)) / 2, information])


def corrected_dispersion(sample: Sample, variances: EffectVariances, pearson: float) -> float:
    """Return the dispersion at which Pearson's estimate would be expected to be `pearson`.

    The variance at a fitted mean is on average ``1 + dispersion * leverage * V'' / (2 weight)``
    times the true one. For one factor and a quadratic V that is exact.
    """
    from scipy.optimize import brentq

    if not pearson > 0:
        return pearson
    # The expectation is smooth, so one pass over a few trial values is enough.
    nodes = np.polynomial.chebyshev.chebpts2(12)
    tried = pearson * _MOST_FACTOR**nodes
    sums = sample.sum_blocks(partial(_expected_pearson, variances, np.append(0.0, tried)))
    if not sums[0] > 0:
        return pearson
    excess = np.log(tried * sums[1:] / sums[0] / pearson)
    if excess[0] * excess[-1] > 0:
        return float(tried[np.abs(excess).argmin()])
    curve = np.polynomial.Chebyshev.fit(nodes, excess, len(nodes) - 1, domain=[-1, 1])
    return float(pearson * _MOST_FACTOR ** brentq(curve, -1, 1, xtol=1e-14))


def _expected_pearson(variances: EffectVariances, dispersions: Vector, block: Block) -> Vector:
    likelihood, variance = variances.likelihood, variances.likelihood.family.variance
    mean, (low, high) = (
        likelihood.link.mean(variances.eta.with_offset(block)),
        likelihood.family.bounds,
    )
    weights, copies = likelihood.observed(block)[1], likelihood.copies(block)
    leverage = variances.leverage(block)
    step = 1e-2 * np.minimum(np.minimum(mean - low, high - mean), np.abs(mean))
    with np.errstate(all="ignore"):
        second = (variance(mean + step) - 2 * variance(mean) + variance(mean - step)) / step**2
    # Rounding error is no curvature.
    second = np.where(np.abs(second) * step**2 > 1e-13 * variance(mean), second, 0.0)
    growth = 1 + np.outer(leverage * second / (2 * weights), dispersions)
    left = (copies if likelihood.counted else 1.0) - leverage
    return np.asarray(left @ (1 / np.maximum(growth, 1 / _MOST_FACTOR)))


def observed_bread(sample: Sample, rule: AbsorbedMeanRule, factors: list[int]) -> Matrix | None:
    """Return the inverse curvature of the profile likelihood, in orthonormal coordinates.

    Under a link that is not canonical the effects take more than the expected information allows.
    """
    by_level = sums_by_level(sample, partial(_observed_rows, rule))
    curvature = sample.sum_blocks(partial(_observed_products, rule))
    for sums in (by_level[at] for at in factors):
        sums = sums[sums[:, 0] > 0]
        curvature = curvature - (sums[:, 1:] / sums[:, :1]).T @ sums[:, 1:]
    if not np.isfinite(curvature).all() or np.linalg.eigvalsh(curvature).min(initial=1) < 0.05:
        return None
    return np.asarray(np.linalg.inv(curvature))


def _observed(rule: AbsorbedMeanRule, block: Block) -> tuple[Vector, Matrix]:
    likelihood, eta = rule.likelihood, rule.linear(block)
    y, weights = likelihood.observed(block)
    curvature = weights * likelihood.curvature(y, eta, likelihood.derivatives(y, eta)[0])
    return curvature, rule.solution.unwhitened(rule.effects.sweep(block))


def _observed_rows(rule: AbsorbedMeanRule, block: Block) -> Matrix:
    curvature, q = _observed(rule, block)
    return np.column_stack([curvature, q * curvature[:, None]])


def _observed_products(rule: AbsorbedMeanRule, block: Block) -> Matrix:
    curvature, q = _observed(rule, block)
    return np.asarray((q.T * curvature) @ q)
