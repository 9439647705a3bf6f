"""The results of fits with absorbed effects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import block_diag

from linstat.data.frames import is_dask, listing, plural
from linstat.data.sample import MemorySample, Sample
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError, LimitError, RankWarning, warn
from linstat.inference.absorbed import (
    Within,
    count_singletons,
    drop_singletons,
    dummies_of,
    effects_by_level,
    exact_dummies,
    level_counts,
    refuse_absorbed,
    sloped_factors,
    sums_by_level,
    with_leverage,
)
from linstat.inference.diagnostics.assumptions import Check
from linstat.inference.effects.margins import Averaging
from linstat.inference.effects.prediction import Moments
from linstat.inference.effects.predictors import LinkPredictor
from linstat.inference.estimates import Estimates
from linstat.inference.hypotheses.comparison import FComparison
from linstat.inference.nesting import NOT_NESTED, SAME_MODEL
from linstat.inference.plotting.effects import Curves, Effect, effects
from linstat.inference.plotting.residuals import ResidualRows, standardised_rows, studentised_rows
from linstat.inference.protocols import Predictor
from linstat.inference.resampling.units import Units
from linstat.inference.working import WorkingSample
from linstat.linalg.absorbing import Dummies, groups_of, slopes_of
from linstat.linalg.basis import Basis
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.solution import Solution
from linstat.linalg.stacked import Stacked
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Vector
from linstat.models.least_squares.results import LeastSquaresResults
from linstat.models.least_squares.staggered import staggered_notes
from linstat.report.summary import Facts
from linstat.results.base import RegressionResults, sample_of
from linstat.results.wald import WaldResults
from linstat.stored import stored

_FEW_LEVELS, _SMALL_GROUP = 15, 30


@dataclass(frozen=True, eq=False, repr=False)
class AbsorbingResults(WaldResults):
    """What least squares, instrumental variables and generalised fits with effects share."""

    @derived
    def absorbed_effects(self) -> dict[str, pd.Series]:
        """For each absorbed factor, a Series of its effects by level.

        A row's prediction is ``x @ params`` plus its effects. Factors after the first are zero at
        their first level. Levels that no chain of rows connects cannot be compared.
        """
        if not self._solution.absorbed:
            raise AttributeError(
                "This fit absorbs no effects. Write them after a bar: y ~ x | firm."
            )
        return effects_by_level(self._design, self._within)

    @property
    def _within(self) -> Within:
        assert isinstance(self._rule, Within)
        return self._rule

    @property
    def _notes(self) -> list[str]:
        parts, sizes = self._design.parts_of("absorbed"), level_counts(self._design)
        if not parts:
            return super()._notes
        named = (f"{p.name} ({plural(n, 'level')})" for p, n in zip(parts, sizes, strict=True))
        note = f"Absorbed effects: {listing(named, len(parts))}."
        constants = len(sizes) - len(sloped_factors(self._design))
        if (redundant := sum(sizes) - constants + 1 - self._solution.absorbed) > 0:
            note += (
                f" They overlap or fall into unconnected sets, which makes {redundant:,} more of "
                "them redundant and their values in absorbed_effects partly arbitrary."
            )
        return [note, *super()._notes]

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {}

    def _refitter(self) -> Callable[[Sample], Vector]:
        refit = RegressionResults._refitter(self)  # noqa: SLF001
        assert not isinstance(refit, Solution)
        return lambda sample: refit(self._informative(sample))

    def _refusals(self) -> dict[str, str]:
        if not (self._solution.absorbed and self._covariance.is_robust):
            return super()._refusals()
        reason = (
            f"It needs the standard errors of the absorbed effects, which a {self.cov_type} "
            "covariance does not give. Use the classical covariance, or compare predictions by "
            "marginal_effects()."
        )
        levels = "get_prediction", "adjusted_means", "average_predictions"
        return super()._refusals() | dict.fromkeys(levels, reason)

    def _needs_rows(self, name: str) -> bool:
        reads_effects = name in ("get_prediction", "adjusted_means")
        return super()._needs_rows(name) or (reads_effects and bool(self._solution.absorbed))

    def _moments(self, exog: Any, outcome: int) -> Moments:
        if not self._solution.absorbed:
            return super()._moments(exog, outcome)
        mean = self._mean
        assert isinstance(mean, LinkPredictor)
        dummies = exact_dummies(self._working, "get_prediction", self.nobs * (exog is None))
        linear = self._predictor(exog, mean.linear)
        return partial(_with_effects, self._estimates, self._within, dummies, linear)

    def _averaged(self, how: Averaging, *, levels: bool) -> tuple[Sample, Estimates, Predictor]:
        if not (levels and self._solution.absorbed):
            return super()._averaged(how, levels=levels)
        self._require("average_predictions")
        if how.by is not None or how.weights is not None or how.elasticity:
            refuse_absorbed(self._design, "A prediction by group, by row or under weights")
        # The effects' average over the rows serves as an intercept, uncorrelated with the slopes.
        solution, own = self._estimates.coordinates, self._solution.basis
        counts, covariance = self._mean.weights, self._covariance
        shares = sums_by_level(self._sample, counts)
        count = float(shares[0].sum())
        means = self._sample.sum_blocks(partial(_absorbed_part, self._within, counts)) / count
        basis = replace(
            own,
            intercept=True,
            unit=np.eye(1, len(means))[0],
            shift=means[1:],
            relations=np.vstack([np.zeros(len(own.aliased)), own.relations]),
        )
        tables = dummies_of(self._working).solve(shares, np.array([1e-10]))
        variance = sum(float(np.sum(a * b)) for a, b in zip(shares, tables, strict=True))
        root = block_diag(np.sqrt(variance) / count, solution.root)
        coordinates = Stacked([basis], np.r_[means[0], solution.coefficients], root)
        design = replace(self._design, intercept=True)
        if covariance.matrix is not None:
            covariance = replace(
                covariance, matrix=block_diag([covariance.scale], covariance.matrix)
            )
        estimates = Estimates.of(design, coordinates, covariance)
        tests = self._estimates.tests
        estimates = replace(estimates, tests=tests and tests.after_level())
        linear = partial(_at_average, basis, coordinates.coefficients)
        mean = LinkPredictor(basis, np.nan_to_num(coordinates.params()), linear)
        return self._sample.redesigned(design), estimates, mean

    def _independent_units(self) -> Units | Callable[[np.random.Generator], Vector]:
        sizes = level_counts(self._design)
        # Rows drawn from a small group vary less within it than the rows themselves do.
        if sizes and max(sizes) >= max(_FEW_LEVELS, self.nobs / _SMALL_GROUP):
            groups = self._sample.rows().groups("absorbed")[int(np.argmax(sizes))]
            return Units.of_clusters([groups], "absorbed levels")
        return super()._independent_units()

    def _informative(self, sample: Sample) -> Sample:
        return drop_singletons(sample)

    def _effects_along(self, variable: Any, alpha: float, by: Any) -> list[Effect]:
        if not (parts := self._design.parts_of("absorbed")):
            return super()._effects_along(variable, alpha, by)
        moments = Curves(partial(_at_level, self._solution.params(), self._average_effect()))
        rows, solution = self._working, self._solution
        plots = effects(rows, moments, variable, alpha, by=by, rule=solution)
        held = {part.name: "average" for part in parts}
        return [replace(plot, held=held | plot.held) for plot in plots]

    def _average_effect(self) -> float:
        return float(self._sample.sum_blocks(partial(sum_effects, self._within, None)) / self.nobs)

    def _predictor(self, exog: Any, predict: RowFunction | None = None) -> RowFunction:
        if not self._solution.absorbed:
            return super()._predictor(exog, predict)
        predict = predict or self._rule.fitted
        return (
            predict if exog is None else partial(_connected, predict, self._within, is_dask(exog))
        )


def sum_effects(rule: Within, through: Callable[[Vector], Vector] | None, block: Block) -> Any:
    """Return the sum of what the effects add to ``x @ params``, perhaps `through` a function."""
    added = rule.fitted(block) - block.x @ np.nan_to_num(rule.solution.params())
    return np.sum(added if through is None else through(added))


def _at_level(params: Vector, level: float, block: Block) -> tuple[Vector, float, float, float]:
    # The fit says nothing of a change in a column that the effects swallowed.
    is_known = not np.ptp(block.x[:, np.isnan(params)], axis=0).any()
    means = block.x @ np.nan_to_num(params) + (level if is_known else np.nan)
    return means, np.nan, np.nan, np.inf


def _connected(predict: RowFunction, rule: Within, is_lazy: bool, block: Block) -> Vector:
    """Predict the rows that the fit determines, and give NaN for the others."""
    solution, determined = rule.solution, rule.effects.determined(block)
    if len(solution.basis.aliased):
        x = rule.effects.sweep(block).x
        z = solution.basis.rows(x)
        reach = column_norms(solution.orthonormal(z).T) + solution.nobs**-0.5
        determined &= solution.basis.determined(x, z, reach)
    if not is_lazy and not determined.all():
        warn(
            "The fitted rows do not determine the prediction for "
            f"{plural(int(np.sum(~determined)), 'new row')}, so it is NaN: no chain of rows "
            "connects its levels, or it changes a column that the effects swallowed.",
            RankWarning,
        )
    return np.where(determined, predict(block), np.nan)


@stored("absorbed_results")
@dataclass(frozen=True, eq=False, repr=False)
class AbsorbedResults(AbsorbingResults, LeastSquaresResults):
    """Least squares with absorbed effects: the regression with dummies, less their coefficients.

    `fvalue` tests the coefficients shown, and not the effects.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("invest ~ value + capital | firm + year", datasets.load("grunfeld")).fit()
    >>> round(fit.rsquared, 3), round(fit.rsquared_within, 3)
    (0.953, 0.725)
    >>> float(fit.absorbed_effects["firm"]["IBM"].round(1))
    11.6
    """

    @property
    def rsquared_within(self) -> float:
        """The share that the predictors explain of what the effects leave unexplained."""
        ess = super().ess
        return ess / (ess + self.ssr) if ess + self.ssr else np.nan

    @kept
    def ess(self) -> float:
        """The sum of squares that the predictors and the effects explain, about the mean."""
        return max(float(np.sum(self._sample.factor().centred[:, -1] ** 2)) - self.ssr, 0.0)

    def compare_f_test(self, restricted: WaldResults) -> FComparison:
        """Return F, its p-value and the number of restrictions, against a nested smaller fit.

        The other may absorb fewer effects or none, and the test is then also of those. That takes
        the classical covariance, since no robust one can test an effect for each level.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> firms = datasets.load("grunfeld")
        >>> within, pooled = (ols(f"invest ~ value{fe}", firms).fit() for fe in (" | firm", ""))
        >>> within.compare_f_test(pooled).df_diff
        10
        """
        if not isinstance(restricted, LeastSquaresResults) or _factors(self) == _factors(
            restricted
        ):
            return super().compare_f_test(restricted)
        if self._covariance.kind != "nonrobust":
            raise ArgumentError(
                f"A {self.cov_type} covariance cannot test the absorbed effects themselves. Fit "
                "with the classical one, or test what they change by linstat.hausman."
            )
        if (count := restricted.df_resid - self.df_resid) < 0:
            raise DataError("The restricted fit has more coefficients than the other. Swap them.")
        self._check_nests(restricted)
        if not count:
            raise DataError(SAME_MODEL)
        statistic = (restricted.ssr - self.ssr) / count / (self.scale or np.nan)
        return FComparison(statistic, float(special.fdtrc(count, self.df_resid, statistic)), count)

    def _check_nests(self, restricted: LeastSquaresResults) -> None:
        """Raise unless the other has these rows, but for singletons, and spans no more in them."""
        sample, other = self._sample, sample_of(restricted)
        rows, others = (each.rows("A test of absorbed effects") for each in (sample, other))
        assert isinstance(sample, MemorySample) and isinstance(other, MemorySample)  # noqa: PT018
        ours, theirs = (
            np.arange(s.nobs) if s.positions is None else s.positions for s in (sample, other)
        )
        shared = np.flatnonzero(np.isin(theirs, ours))
        before = [each.nobs + count_singletons(each) for each in (sample, other)]
        if (
            before[0] != before[1]
            or len(shared) != len(ours)
            or not rows.index.equals(others.index[shared])
        ):
            raise DataError(
                "The fits use different rows. Drop the incomplete rows first, and fit both on what "
                "is left."
            )
        others = others.take(shared)
        weights = [
            np.ones(len(rows)) if each.weights is None else each.weights for each in (rows, others)
        ]
        if (
            not np.array_equal(rows.y, others.y)
            or not np.allclose(weights[0], weights[1], 1e-12, 0)
            or others.correlation
        ):
            raise DataError(
                "The fits have different responses or weights, so no test can compare them."
            )
        # Residuals are orthogonal to whatever the larger fit spans, the other's fitted values too.
        residuals = np.asarray(self.resid) * np.sqrt(weights[0])
        fitted = np.asarray(restricted.fittedvalues)[shared]
        fitted = (fitted - fitted.mean()) * np.sqrt(weights[0])
        allowed = 1e-9 * np.linalg.norm(fitted) + 1e-12 * np.linalg.norm(
            rows.y * np.sqrt(weights[0])
        )
        if abs(residuals @ fitted) > allowed * np.linalg.norm(residuals):
            raise DataError(NOT_NESTED)

    @property
    def _notes(self) -> list[str]:
        return [*super()._notes, *self._staggered]

    @kept
    def _staggered(self) -> list[str]:
        return staggered_notes(self._sample.rows()) if self._sample.in_memory else []

    def _checks(self, lags: int) -> list[Check]:
        # The effects leave the residuals of a group correlated, the more so the smaller it is.
        is_crowded = self._solution.absorbed > self.nobs / 8
        kept = ["RESET", "VIF"] if is_crowded else ["RESET", "Breusch-Pagan", "Jarque-Bera", "VIF"]
        return [check for check in super()._checks(lags) if check.name in kept]

    def _facts(self, yname: str | None) -> Facts:
        *facts, _ = super()._facts(yname)
        at = [name for name, _ in facts].index("F-statistic")
        return [*facts[:at], ("Within R-squared", self.rsquared_within), *facts[at:]]

    def _digest_residuals(self) -> ResidualRows:
        try:
            rows = with_leverage(WorkingSample(self._sample, partial(_with_level, self._within)))
        except LimitError:
            return standardised_rows(self._sample, self._rule)
        return studentised_rows(rows, self._solution)


def _with_level(rule: Within, block: Block) -> Block:
    return replace(
        rule.working(block), extras={**block.extras, "absorbed_level": rule.effects.level(block)}
    )


def _with_effects(
    estimates: Estimates, rule: Within, dummies: Dummies, predict: RowFunction, block: Block
) -> tuple[Vector, Vector, float, Vector]:
    if any((codes >= n).any() for codes, n in zip(groups_of(block), dummies.sizes, strict=True)):
        raise DataError(
            "Some new rows have a level that was dropped as a singleton, so its effect has no "
            "error here. Use predict, or fit the factor as predictors, as in C(firm)."
        )
    z = rule.solution.basis.rows(rule.effects.sweep(block).x)
    means = estimates.at(predict(block), estimates.coordinates.orthonormal(z))
    scale = estimates.covariance.scale
    return (
        means.value,
        means.se**2 + scale * dummies.variances(groups_of(block), slopes_of(block)),
        scale,
        means.df,
    )


def _absorbed_part(rule: Within, counts: RowFunction, block: Block) -> Vector:
    """Return the sums of the predictions, and of what the effects take of each predictor."""
    taken = block.x - rule.effects.sweep(block).x
    return np.asarray(counts(block) @ np.column_stack([rule.effects.level(block), taken]))


def _at_average(basis: Basis, coefficients: Vector, block: Block) -> Vector:
    return np.asarray(basis.rows(block.x) @ coefficients)


def _factors(fit: LeastSquaresResults) -> set[str]:
    return {part.name for part in sample_of(fit).design.parts_of("absorbed")}
