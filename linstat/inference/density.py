"""The four protocols, for any fit of a `Density`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from linstat.arguments import check_choice
from linstat.data.sample import Sample
from linstat.inference.estimates import Covariance, CovarianceRequest, Equation
from linstat.inference.protocols import Predictor, Refit, RowScores, Scores
from linstat.inference.working import WorkingSample
from linstat.likelihood.density import Density, Derivatives, Predictors
from linstat.likelihood.newton import Problem
from linstat.linalg.block import Block
from linstat.linalg.scramble import randomised_scores
from linstat.linalg.stacked import Stacked
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector
from linstat.stored import stored


@stored("density_rule")
@dataclass(frozen=True, eq=False)
class DensityRule(Predictor):
    """A fitted density, and the prediction `which` of it.

    Infinite coefficients are held so far along their `direction` that the chances are at their
    limits. `levels` names the outcomes of a response that has some.
    """

    density: Density
    predictors: Predictors
    coordinates: Stacked
    direction: Vector | None
    levels: list[Any] | None
    which: str = "mean"

    @property
    def outcomes(self) -> list[Any] | None:
        """The levels of the response."""
        return self.levels if self.which == "mean" else None

    @property
    def range_link(self) -> str:
        """The link that maps the range of the prediction onto all numbers."""
        return self.density.ranges[self.which]

    def predicting(self, which: str) -> "DensityRule":
        """Return the same fit with another prediction."""
        return replace(self, which=check_choice("which", which, self.density.ranges))

    def params(self) -> Vector:
        """Return the parameters: infinite under separation, or NaN if they then do not matter."""
        params, coordinates = self.coordinates.params(), self.coordinates
        if self.direction is None:
            return params
        rows = coordinates.coefficient_rows()
        along = coordinates.r @ self.direction
        least = 1e-9 * column_norms(rows.T) * np.linalg.norm(along)
        signs = np.where(np.abs(rows @ along) > least, rows @ along, np.nan)
        return np.where(coordinates.is_bounded(rows), params, signs * np.inf)

    def predictors_of(self, block: Block) -> Matrix:
        """Return the linear predictors, a row for each."""
        rows = self.predictors.rows(block)
        return self.predictors.linear(rows, self.coordinates.coefficients, block)

    def linear(self, block: Block) -> Vector:
        """Return the first linear predictor."""
        return np.asarray(self.predictors_of(block)[0])

    def derivatives(self, block: Block) -> Derivatives:
        """Return each row's log-likelihood, unweighted, with its derivatives."""
        with np.errstate(all="ignore"):
            return self.density.derivatives(block.y, self.predictors_of(block))

    def mean(self, block: Block) -> Matrix:
        """Return the prediction, with a column for each outcome."""
        with np.errstate(all="ignore"):
            return self.density.means(self.which, self.predictors_of(block)).T

    def jacobian(self, block: Block) -> Matrix:
        """Return its derivatives in the working coefficients."""
        pairs = self._slopes(block)
        return np.concatenate([slope.T[:, :, None] * z[:, None] for slope, z in pairs], axis=2)

    def total(self, block: Block, weights: Vector) -> Matrix:
        """Return the weighted sums of the prediction and of its derivatives."""
        gradients = [(slope * weights) @ z for slope, z in self._slopes(block)]
        return np.column_stack([weights @ self.mean(block), *gradients])

    def weights(self, block: Block) -> Vector:
        """Return how many observations each row stands for."""
        return super().weights(block) if block.weights is None else block.weights

    def fitted(self, block: Block) -> Vector:
        """Return the prediction; for levels, the expected place among them."""
        means = self.mean(block)
        return means[:, 0] if self.outcomes is None else means @ np.arange(means.shape[1])

    def residuals(self, block: Block) -> Vector:
        """Return the response less `fitted`."""
        return block.y - self.fitted(block)

    def quantile_residuals(self, seed: int | None, block: Block) -> Vector:
        """Return the normal quantile of each response's cdf (Dunn and Smyth, 1996)."""
        with np.errstate(all="ignore"):
            return randomised_scores(
                *self.density.tails(block.y, self.predictors_of(block)), block.start, seed
            )

    def _slopes(self, block: Block) -> list[tuple[Matrix, Matrix]]:
        """Return, for each linear predictor, the derivatives in it and its working columns."""
        with np.errstate(all="ignore"):
            slopes = self.density.slopes(self.which, self.predictors_of(block))
        return list(zip(slopes.swapaxes(0, 1), self.predictors.rows(block), strict=True))


@dataclass(frozen=True, eq=False)
class DensityScores(Scores):
    """The scores of `count` observations. If `counted`, each row's weight is a frequency."""

    rule: DensityRule
    count: int
    counted: bool
    labels: list[Any]

    @property
    def coordinates(self) -> Stacked:
        """The fit's own."""
        return self.rule.coordinates

    @property
    def classical(self) -> Covariance:
        """The inverse of the observed information."""
        return Covariance("nonrobust", 1.0, self.df_resid if self.df_resid > 0 else np.inf, False)

    @property
    def nobs(self) -> int:
        """The number of observations."""
        return self.count

    def names(self, design: object) -> list[Any]:
        """Return the names of the parameters."""
        return self.labels

    def rows(self, sample: Sample, request: CovarianceRequest | None = None) -> Sample:
        """Return the rows with any frequencies."""
        return WorkingSample(sample, _with_frequency) if self.counted else sample

    def of(self, block: Block) -> RowScores:
        """Return the scores of a block."""
        rule, root = self.rule, self.coordinates.root
        found, weights = rule.derivatives(block), rule.weights(block)
        rows = rule.predictors.rows(block)
        scores = np.hstack(
            [(weights * own)[:, None] * z for own, z in zip(found.first, rows, strict=True)]
        )

        def information() -> tuple[Matrix, Matrix]:
            pairs = zip(rows, rule.predictors.places, strict=True)
            left = np.stack([z @ root[at] for z, at in pairs])
            right = np.zeros_like(left)
            for (a, b), second in found.information.items():
                for one, other in {(a, b), (b, a)}:
                    right[one] += (weights * second)[:, None] * left[other]
            return left.swapaxes(0, 1), right.swapaxes(0, 1)

        return RowScores(scores @ root, information)


def _with_frequency(block: Block) -> Block:
    return replace(block, extras={**block.extras, "frequency": block.weights})


@dataclass(frozen=True, eq=False)
class DensityRefit(Refit):
    """Minus twice the log-likelihood, whose greatest value is `llf`.

    A search that cannot begin at the estimates begins at the working coefficients `start`.
    """

    problem: Problem
    rule: DensityRule
    fitted: Sequence[Equation]
    start: Vector
    llf: float
    total_weight: float

    @property
    def coordinates(self) -> Stacked:
        """The fit's own."""
        return self.rule.coordinates

    @property
    def geometry(self) -> Stacked:
        """Those of the search."""
        return self._plain(self.coordinates)

    @property
    def equations(self) -> list[Equation]:
        """The fit's equations, in `geometry`."""
        return [replace(each, coordinates=self._plain(each.coordinates)) for each in self.fitted]

    @property
    def weight(self) -> float:
        """The sum of the weights."""
        return self.total_weight

    @property
    def least(self) -> float:
        """The deviance at the estimates."""
        return -2 * self.llf

    def restricted(self, q: Matrix, origin: Vector | None = None) -> float:
        """Return the least deviance where rows `q` are as at `origin`, or are zero."""
        problem, free = self.problem, np.linalg.qr(q.T, mode="complete")[0][:, len(q) :]
        held = np.zeros(len(q)) if origin is None else q @ problem.r @ origin
        starts = [self.start, self.coordinates.coefficients if origin is None else origin]
        # The estimates are the nearer start, but far from them lie plateaus.
        if origin is not None and self.rule.direction is None:
            starts.reverse()
        found = []
        for start in starts:
            at = problem.r @ start
            point = problem.maximise_from(problem.evaluate(at + (held - q @ at) @ q), free)
            found.append(
                np.nan if np.isfinite(point.value) and not point.converged else -2 * point.value
            )
            if point.converged and not problem.density.has_plateaus:
                break
        least = float(np.fmin.reduce(found))
        return np.nan if np.isinf(least) and np.isnan(found).any() else least

    def _plain(self, coordinates: Any) -> Stacked:
        plain: Stacked = replace(coordinates, root=self.problem.root, unbounded=None)
        return plain


def curvature_test(sample: Sample, scores: DensityScores, numbers: range) -> tuple[float, float]:
    """Return F, and its p-value, for adding to some linear predictors their squares and cubes.

    It is a score test whose variance is that of the rows' own scores.
    """
    rule = scores.rule
    count, *sums = sample.sum_blocks(partial(_moments, rule, numbers))
    centre, squares = np.reshape(sums, (2, -1)) / count
    size = np.sqrt(np.maximum(squares - centre**2, 0)) + 1e-6 * np.sqrt(squares) + 1e-300
    powers = partial(_powers, rule, numbers, centre, size)
    overlap = sample.sum_blocks(partial(_overlap, rule, numbers, powers))
    both = sample.sum_blocks(partial(_net_scores, scores, numbers, powers, overlap))
    variances, axes = np.linalg.eigh(both[1:])
    # The powers of a predictor that takes two values are nothing new.
    kept = variances > 1e-9 * np.abs(overlap).max() ** 2
    if not kept.any():
        return np.nan, np.nan
    statistic = float(np.sum((both[0] @ axes[:, kept]) ** 2 / variances[kept]))
    return statistic / kept.sum(), float(special.chdtrc(kept.sum(), statistic))


def _moments(rule: DensityRule, numbers: range, block: Block) -> Vector:
    eta = rule.predictors_of(block)[numbers]
    return np.concatenate([[len(block)], eta.sum(axis=1), np.sum(eta**2, axis=1)])


def _powers(
    rule: DensityRule, numbers: range, centre: Vector, size: Vector, block: Block
) -> Matrix:
    standard = (rule.predictors_of(block)[numbers] - centre[:, None]) / size[:, None]
    return np.stack([standard**2, standard**3], axis=1)


def _overlap(rule: DensityRule, numbers: range, powers: Any, block: Block) -> Matrix:
    """Return the information between the powers and the orthonormal coordinates."""
    added, rows = powers(block) * rule.weights(block), rule.predictors.rows(block)
    sums = np.zeros((len(numbers), 2, rule.coordinates.rank))
    for (a, b), second in rule.derivatives(block).information.items():
        for one, other in {(a, b), (b, a)}:
            if one in numbers:
                sums[one, :, rule.predictors.places[other]] = (added[one] * second) @ rows[other]
    return np.asarray(sums.reshape(2 * len(numbers), -1) @ rule.coordinates.root)


def _net_scores(
    scores: DensityScores, numbers: range, powers: Any, overlap: Matrix, block: Block
) -> Matrix:
    """Return the sum of the powers' scores, less what the fit absorbs, over their products."""
    rule = scores.rule
    first = np.array(rule.derivatives(block).first)[numbers, None] * rule.weights(block)
    net = (powers(block) * first).reshape(len(overlap), -1) - overlap @ scores.of(block).scores.T
    each = net / rule.weights(block) if scores.counted else net
    return np.vstack([net.sum(axis=1), each @ net.T])
