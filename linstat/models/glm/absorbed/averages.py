"""Averages of the mean over rows, with the errors and the bias that the effects give them.

The effects count as further coefficients, so each average has a gradient with a place for every
level. Its variance is then that of the regression with dummies, at one solve of their equations.

Rows that were dropped from the fit belong in the average: leaving out the levels whose response
never varies would overstate every effect. As with dummies, each is fitted exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import LimitError
from linstat.inference.absorbed import dummies_of, sums_by_level
from linstat.inference.effects.predictors import LinkPredictor
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.protocols import Predictor
from linstat.inference.working import WorkingSample
from linstat.linalg.absorbing import groups_of
from linstat.linalg.block import Block
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.models.glm.absorbed.corrections import EffectVariances, bend
from linstat.models.glm.absorbed.levels import exact_eta
from linstat.models.glm.absorbed.rule import AbsorbedMeanRule
from linstat.models.glm.absorbed.solver import Eta

T = TypeVar("T")

# For a row that is fitted exactly: its place, eta, the variance and bias of that, and its x.
_OWN = "own fit"
_MOST_CELLS = 50_000_000


class WithLostRows(Sample):
    """The `fitted` rows and then those that were `lost`, which carry their own fit."""

    def __init__(self, fitted: Sample, lost: list[Sample], rule: AbsorbedMeanRule) -> None:
        self._fitted, self._lost, self._rule = fitted, lost, rule
        shared = "design nobs notes weighted weight_column in_memory is_lazy".split()
        vars(self).update({name: getattr(fitted, name) for name in shared})
        self.nobs += sum(each.nobs for each in lost)

    def reduce(
        self, function: Callable[[Rows], T], merge: Callable[[T, T], T], *, ordered: bool = False
    ) -> T:
        """Map over the partitions of each sample in turn."""
        found, start = [self._fitted.reduce(function, merge)], 0
        for each in self._lost:
            exact = partial(_fitted_exactly, self._rule, start, function)
            found.append(each.reduce(exact, merge, ordered=True))
            start += each.nobs
        return reduce(merge, found)

    def attach(self, *, allow_missing: bool = False, **values: Any) -> Sample:
        """Return a sample whose blocks carry `values` in their `extras`."""
        fitted, *lost = (each.attach(**values) for each in (self._fitted, *self._lost))
        return WithLostRows(fitted, lost, self._rule)


def _fitted_exactly(
    rule: AbsorbedMeanRule, start: int, function: Callable[[Rows], T], rows: Rows
) -> T:
    own = rows.gather(partial(_own_fit, rule, start))
    return function(replace(rows, extras=rows.extras | {_OWN: own}))


def _own_fit(rule: AbsorbedMeanRule, start: int, block: Block) -> Matrix:
    likelihood, eta = rule.likelihood, exact_eta(rule.likelihood, block)
    (y, weights), whole = (
        likelihood.observed(block),
        eta if block.offset is None else eta + block.offset,
    )
    information = weights * likelihood.derivatives(y, whole)[1]
    is_known = np.isfinite(eta) & (information > 0)
    variance = is_known / np.where(is_known, information, 1.0)
    places = start + block.start + np.arange(len(block))
    bias = variance * bend(likelihood.link, whole) / -2
    return np.column_stack([places, eta, variance, bias, block.x])


def _own_variances(rule: AbsorbedMeanRule, block: Block) -> list[Vector]:
    return [_own_fit(rule, 0, block)[:, 2]]


@dataclass(frozen=True, eq=False)
class Drift:
    """The `bias` and the `variances` of the effects at a dispersion of 1, and the `dispersion`."""

    bias: Eta
    variances: EffectVariances
    dispersion: float

    @classmethod
    def at(
        cls, sample: Sample, rule: AbsorbedMeanRule, variances: EffectVariances, dispersion: float
    ) -> "Drift":
        """Find them where the slopes have no bias."""
        if rule.likelihood.is_binomial:
            # Information at a fitted chance is too small by one trial in each level. Allowing for
            # that makes a logit's marginal effects exact near zero, even with pairs.
            counts = [each[:, 0] for each in sums_by_level(sample, rule.likelihood.observations)]
            tables = {k: v * (1 + 1 / (counts[k].clip(2) - 1)) for k, v in variances.tables.items()}
            variances = replace(variances, tables=tables)
        bias = [
            each[:, 0] for each in _solved(sample, rule, sums_by_level(sample, variances.drift))
        ]
        return cls(Eta(variances.eta.centre, 0 * variances.eta.slopes, bias), variances, dispersion)

    def of(
        self, plain: LinkPredictor, block: Block, eta: Vector, in_logs: bool
    ) -> tuple[Vector, Vector]:
        """Return the bias of each row's mean at `eta`, and its derivative."""
        own, link, is_finite = block.extras.get(_OWN), plain.link, np.isfinite(eta)
        variance = self.dispersion * (self.variances.at(block) if own is None else own[:, 2])
        bias = self.dispersion * (self.bias.at(block) if own is None else own[:, 3])
        # These differences are differenced again for slopes, so their step is long.
        step = 1e-2 * (np.abs(eta) if link.has_units else 1.0)
        with np.errstate(all="ignore"):
            low, first, high = (link.slope(eta + side * step) for side in (-1, 0, 1))
            second, third = (high - low) / (2 * step), (high - 2 * first + low) / step**2
            steer = (second * bias + third * variance / 2) * (not in_logs)
            second = second - first**2 / link.mean(eta) if in_logs else second
            total = first * bias + second * variance / 2
        return np.where(is_finite, total, 0.0), np.where(is_finite, steer, 0.0)


@dataclass(frozen=True, eq=False)
class EffectsPredictor(Predictor):
    """The mean of `rule`, whose totals have derivatives in the effects too, and then their bias.

    The derivatives are in the swept columns, in each level's effect, and in each of `lost` rows'.
    With a `drift`, those in the columns are of the mean less its bias; `in_logs` says that
    the totals will serve for those of the logarithm.
    """

    plain: LinkPredictor
    rule: AbsorbedMeanRule
    variances: EffectVariances
    lost: int
    drift: Drift | None
    in_logs: bool

    @property
    def range_link(self) -> str:
        """The link that maps the range of the mean onto all numbers."""
        return self.plain.range_link

    def mean(self, block: Block) -> Matrix:
        """Return the means, as one column."""
        with np.errstate(all="ignore"):
            return self.plain.link.mean(self._rows(block)[1])[:, None]

    def jacobian(self, block: Block) -> Matrix:
        """Return their derivatives in the slopes, with each level's mean eta held."""
        x, eta = self._rows(block)
        return np.asarray(self.plain.derivatives(eta)[0][:, None] * self.plain.basis.rows(x))[
            :, None
        ]

    def weights(self, block: Block) -> Vector:
        """Return how many observations each row stands for."""
        return self.plain.weights(block)

    def total(self, block: Block, weights: Vector) -> Matrix:
        """Return the weighted sums of the mean, of its derivatives and of its bias."""
        (x, eta), own = self._rows(block), block.extras.get(_OWN)
        with np.errstate(all="ignore"):
            mean, first = self.plain.link.mean(eta), self.plain.derivatives(eta)[0]
        pull, sizes, bias = weights * first, list(map(len, self.variances.eta.tables)), 0.0
        if own is None:
            pairs = zip(groups_of(block), sizes, strict=True)
            effects = [*(np.bincount(groups, pull, n) for groups, n in pairs), np.zeros(self.lost)]
        else:
            effects = [
                np.zeros(sum(sizes)),
                np.bincount(own[:, 0].astype(np.intp), pull, self.lost),
            ]
        if self.drift is not None:
            biases, steer = self.drift.of(self.plain, block, eta, self.in_logs)
            bias, pull = float(weights @ biases), pull - weights * steer
        return np.concatenate([[weights @ mean], pull @ x, *effects, [bias]])[None]

    def with_errors(
        self, estimates: Estimates, values: Vector, gradients: Matrix, cells: pd.DataFrame
    ) -> Linear:
        """Return averages with their errors."""
        assert isinstance(estimates, EffectsEstimates)
        return estimates.averages(values, gradients)

    def _rows(self, block: Block) -> tuple[Matrix, Vector]:
        """Return the swept columns and eta."""
        if (own := block.extras.get(_OWN)) is None:
            x = self.rule.effects.sweep(block).x
            eta = self.rule.effects.level(block)
        else:
            x, eta = block.x - own[:, 4:], own[:, 1]
        eta = eta + x @ self.plain.slopes
        return x, eta if block.offset is None else eta + block.offset


@dataclass(frozen=True, eq=False, kw_only=True)
class EffectsEstimates(Estimates):
    """The slopes, and what gives the errors of the effects: the `sample` and its `lost` rows."""

    mean: EffectsPredictor
    sample: Sample
    lost: list[Sample]

    def determines_rows(self, rows: Matrix) -> tuple[Mask, Mask]:
        """Say yes. Only the swept rows can tell, and `averages` has those."""
        return np.ones(len(rows), bool), np.ones(len(rows), bool)

    def averages(self, values: Vector, gradients: Matrix) -> Linear:
        """Return averages less their bias, with the errors of the slopes and of the effects."""
        rule, coordinates = self.mean.rule, self.coordinates
        basis, sizes = rule.solution.basis, list(map(len, self.mean.variances.eta.tables))
        ends = np.cumsum([len(basis.shift), *sizes, self.mean.lost])
        x, *by_level, lost, bias = np.split(gradients, ends, axis=1)
        q = coordinates.orthonormal(z := basis.rows(x))
        covariance, sums = self.covariance, [each.T for each in by_level]
        tables = _solved(self.sample, rule, sums)
        variance = sum(np.einsum("ij,ij->j", a, b) for a, b in zip(sums, tables, strict=True))
        # An average is determined unless it moves a column that the effects swallowed.
        reach = 1e4 * (column_norms(q.T) + np.sqrt(np.abs(variance)))
        values = np.where(basis.determined(x, z, reach), values - bias[:, 0], np.nan)
        scale = covariance.scale
        if covariance.is_robust:
            scale = rule.solution.rss / rule.solution.df_resid
            variance = self.sample.sum_blocks(partial(_robust, self.mean, tables)) / scale
        own = [
            each.reduce_blocks(partial(_own_variances, rule), list.__add__) for each in self.lost
        ]
        variance = variance + lost**2 @ np.concatenate([np.empty(0), *chain(*own)])
        found = self.at(values, q)
        return replace(found, se=np.sqrt(found.se**2 + scale * np.maximum(variance, 0)))


def _robust(predictor: EffectsPredictor, tables: list[Matrix], block: Block) -> Vector:
    """Sum the squares of what each row adds to the averages through the effects, as HC2 does."""
    likelihood = predictor.rule.likelihood
    y, weights = likelihood.observed(block)
    scores = weights * likelihood.derivatives(y, predictor.rule.linear(block))[0]
    copies = likelihood.copies(block) if likelihood.counted else 1.0
    squares = scores**2 / np.maximum(copies - predictor.variances.leverage(block), 0.05 * copies)
    moves = sum(table[groups] for table, groups in zip(tables, groups_of(block), strict=True))
    return np.asarray(squares @ moves**2)


def _solved(sample: Sample, rule: AbsorbedMeanRule, sums: list[Matrix]) -> list[Matrix]:
    """Return the inverse information of the effects times some `sums` by level."""
    dummies = dummies_of(WorkingSample(sample, rule.working))
    typical = np.sqrt(dummies.totals.mean())
    return dummies.solve(sums, 1e-7 * column_norms(np.vstack(sums)) / typical)


def check_groups(sample: Sample, by: list[str], levels: int) -> None:
    """Refuse averages `by` so many groups that their gradients would not fit in memory."""
    if not by or sample.nobs * levels <= _MOST_CELLS:
        return
    outside: dict[str, Any] = {f"by={n}": n for n in by if n not in sample.design.columns}
    groups = len(sample.attach(**outside).reduce(partial(_groups, by), lambda a, b: a | b))
    if groups * levels > _MOST_CELLS:
        raise LimitError(
            f"The standard errors of averages in {groups:,} groups need a number for each of "
            f"{levels:,} absorbed levels and dropped rows in each. Use fewer groups."
        )


def _groups(by: list[str], rows: Rows) -> set[tuple[Any, ...]]:
    keys = [
        rows.extras[f"by={n}"] if f"by={n}" in rows.extras else rows.column(n).array for n in by
    ]
    return set(pd.MultiIndex.from_arrays(keys).unique())
