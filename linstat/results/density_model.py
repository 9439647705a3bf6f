"""The model of any `Density`: from a family's few declarations to the maximum and its warnings."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from scipy.linalg import block_diag

from linstat.arguments import check_count
from linstat.data import prepare
from linstat.data.design import Design
from linstat.data.formula.outline import Feature
from linstat.data.frames import listing, name_rows, plural
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, RankWarning, warn
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.covariance.survey import warn_of_sampling_weights
from linstat.inference.density import DensityRule, DensityScores
from linstat.inference.estimates import Covariance
from linstat.inference.working import plain_solution, warn_of_aliasing
from linstat.likelihood.density import VANISHING, Density, Predictors
from linstat.likelihood.newton import Problem
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.stacked import CONSTANT
from linstat.linalg.types import Matrix, Vector
from linstat.results.base import Model
from linstat.results.normal import data_options
from linstat.results.survey import takes_design
from linstat.stored import stored

Results = TypeVar("Results", covariant=True)


class Declared(NamedTuple):
    """One linear predictor: of an `equation` of the design, or the same in every row.

    It begins at the constant `start`, or at those working coefficients, and is measured in `unit`.
    If it runs to minus infinity in every row, the summary has the note `at_boundary`.
    """

    equation: int | None
    start: float | Vector
    unit: float = 1.0
    at_boundary: str = ""


@stored("density_outcome")
@dataclass(frozen=True, eq=False)
class Outcome:
    """How the search ended, and what it needs to begin again.

    `sums` has those of the weights, and of what tells one response and offset from another.
    """

    llf: float
    converged: bool
    steps: int
    plains: list[Solution]
    root: Matrix
    start: Vector
    sums: Vector


def density_options(
    takes: Sequence[Feature],
    missing: str,
    subset: object,
    weights: object,
    freq_weights: object,
    offset: object = None,
    exposure: object = None,
) -> prepare.Options:
    """Return how such a model wants its data."""
    if weights is not None and freq_weights is not None:
        raise ArgumentError("Give weights or freq_weights, not both.")
    options = data_options(missing, subset, freq_weights if weights is None else weights, takes)
    return replace(options, offset=offset, exposure=exposure)


class DensityModel(Model, Generic[Results]):
    """A family supplies its `_density`, and declares its linear predictors."""

    _density: Density
    _counted: bool
    _results: ClassVar[Any]

    @takes_design
    def fit(
        self,
        start_params: object = None,
        method: str | None = None,
        maxiter: int = 200,
        *,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        cluster: object = None,
        disp: object = None,
    ) -> Results:
        """Maximise the likelihood by Newton's method.

        Parameters
        ----------
        start_params, method, disp
            Accepted for statsmodels' sake, and not needed.
        maxiter : int
            The most steps to take.
        cov_type, cov_kwds, use_t, cluster
            As in `linstat.ols`. The classical covariance is the inverse of the observed
            information of all parameters, and has z tests.
        """
        sample, most = self._sample, check_count("maxiter", maxiter)
        sample.reduce(partial(check_possible, self._density), max)
        spans = equation_samples(sample)
        plains, sums = list(map(plain_solution, spans)), sample.sum_blocks(_sums)
        if self._counted and sums[-1]:
            raise DataError("freq_weights must be whole numbers. For any others use weights=.")
        declared = self._declare(plains)
        predictors, root, start = _laid_out(sample.design, plains, declared, sums[0])
        mean_weight = sums[0] / sample.nobs
        problem = Problem(sample.reduce_blocks, self._density, predictors, root, mean_weight, most)
        starts = [start, *self._other_starts(problem, start)]
        # Where there are several peaks, a few rows could choose the wrong one.
        if not self._density.has_plateaus and (few := sample.pilot(len(start))) is not None:
            starts[0] = problem.approached(start, few.reduce_blocks)
        coordinates, separation, point = problem.maximise(*starts)
        coordinates = replace(coordinates, report=self._report(predictors, declared))
        direction = None if separation is None else separation.direction
        rule = DensityRule(
            self._density, predictors, coordinates, direction, sample.design.response_levels
        )
        notes = [
            message
            for span, plain in zip(spans, plains, strict=True)
            for message in warn_of_aliasing(span, plain)
        ]
        if separation is not None:
            rule, more = self._at_infinity(rule, declared)
            notes += more
        if not point.converged:
            notes.append(warn(_unsettled(point.steps, most), ConvergenceWarning))
        if sums[-1] and cov_type == "nonrobust" and cluster is None:
            notes.append(warn(_NOT_FREQUENCIES))
        elif not self._counted and cov_type == "nonrobust" and cluster is None:
            notes += warn_of_sampling_weights(sample)
        outcome = Outcome(point.value, point.converged, point.steps, plains, root, start, sums[:-1])
        scores = self._scores(rule, outcome)
        covariance = Covariance("nonrobust", np.nan, np.nan, False)
        if point.converged:
            if use_t is None and cov_type == "nonrobust" and cluster is None:
                use_t = False
            covariance = covariance_of_fit(sample, scores, cov_type, cov_kwds, use_t, cluster)
        results: Results = self._results(self, rule, notes, covariance, outcome)
        return results

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        self._sample, (self._density, self._counted) = sample, settings

    @abstractmethod
    def _declare(self, plains: list[Solution]) -> list[Declared]:
        """Return the linear predictors. `plains` are by equation."""

    def _other_starts(self, problem: Problem, start: Vector) -> list[Vector]:
        """Return any further working coefficients from which to look for a higher peak."""
        return []

    def _report(self, predictors: Predictors, declared: list[Declared]) -> Matrix:
        """Return the map from the coefficients of every predictor's columns to the parameters."""
        widths = [basis.width for basis in predictors.bases]
        shown = np.repeat([each.equation is not None for each in declared], widths)
        return np.asarray(np.eye(sum(widths))[shown])

    def _names(self) -> list[Any]:
        """Return the names of the parameters."""
        return self._sample.design.names

    def _scores(self, rule: DensityRule, outcome: Outcome) -> DensityScores:
        count = round(outcome.sums[0]) if self._counted else self.nobs
        return DensityScores(rule, count, self._counted, self._names())

    def _at_infinity(
        self, rule: DensityRule, declared: list[Declared]
    ) -> tuple[DensityRule, list[str]]:
        """Tell boundaries, which get a note, from separation, which gets a warning."""
        assert rule.direction is not None
        highest = self._sample.reduce_blocks(partial(_highest, rule), _higher)
        coordinates, direction, notes = rule.coordinates, rule.direction.copy(), []
        explained = np.zeros(len(direction), dtype=bool)
        for each, top, basis, at in zip(
            declared, highest, coordinates.bases, coordinates.places, strict=True
        ):
            is_free = not coordinates.is_bounded(coordinates.root[at]).any()
            if each.at_boundary and is_free and top < np.log(VANISHING):
                notes.append(each.at_boundary)
                explained[at] = True
                if basis.constant:
                    direction[at] = -np.eye(1, basis.rank)[0]
        rule = replace(rule, direction=direction)
        others = replace(coordinates, root=coordinates.root * ~explained[:, None])
        if len(lost := np.flatnonzero(~others.is_bounded(others.coefficient_rows()))):
            names, params = self._names(), rule.params()
            named = listing((repr(names[at]) for at in lost), 10)
            message = (
                f"Separation: {named} can predict some rows perfectly. Such coefficients are "
                "infinite, or NaN if they then make no difference, and have no standard errors. "
                "Under the classical covariance, anova() holds as it is."
                if np.isinf(params[lost]).any()
                else f"The rows do not determine {named}, which is NaN."
            ) + " Merge sparse levels, or leave out a term."
            notes.append(warn(message, RankWarning))
        return rule, notes


_NOT_FREQUENCIES = (
    "The weights are not whole numbers, and these standard errors take them for numbers of "
    "observations. For sampling weights use design=, and for any others cov_type='HC1'."
)


def equation_samples(sample: Sample) -> list[Sample]:
    """Return the rows under the design of each equation."""
    if sample.design.second is None:
        return [sample]
    return [sample.redesigned(design) for design, _ in sample.design.equations]


def check_possible(density: Density, rows: Rows) -> int:
    """Raise if a response cannot occur. Otherwise return the number of rows."""
    wrong, allowed = density.impossible(rows.y)
    if wrong.any():
        raise DataError(
            f"The response {rows.design.responses[0].name!r} must be {allowed}, but is not in "
            f"{name_rows(rows.index[wrong])}. The first such value is {rows.y[wrong][0].item()!r}."
        )
    return len(rows)


def level_totals(sample: Sample) -> Vector:
    """Return the weight at each level of the response."""
    levels = sample.design.response_levels or []
    totals = sample.sum_blocks(partial(_by_level, len(levels)))
    if not totals.all():
        raise DataError(f"No row has the response at {levels[int(totals.argmin())]!r}.")
    return totals


def mean_offset(sample: Sample) -> float:
    """Return the mean of any offset."""
    has_offset = sample.design.parts_of("offset")
    return float(sample.sum_blocks(_summed_offset)) / sample.nobs if has_offset else 0.0


def _summed_offset(block: Block) -> Any:
    return np.sum(0.0 if block.offset is None else block.offset)


def scores_of(model: DensityModel[Any], rule: DensityRule, outcome: Outcome) -> DensityScores:
    """Return the scores of a fit of the model."""
    return model._scores(rule, outcome)  # noqa: SLF001


def _by_level(count: int, block: Block) -> Vector:
    return np.bincount(block.y.astype(np.intp), block.weights, count).astype(np.float64)


def _sums(block: Block) -> Vector:
    weights = np.ones(len(block)) if block.weights is None else block.weights
    offset = 0.0 if block.offset is None else weights @ (block.offset * np.hypot(1, block.y))
    fractions = np.sum(np.abs(weights - np.rint(weights)) > 1e-9 * weights)
    return np.array([weights.sum(), weights @ block.y, offset, fractions])


def _highest(rule: DensityRule, block: Block) -> Vector:
    return np.asarray(rule.predictors_of(block).max(axis=1, initial=-np.inf))


def _higher(one: Vector, other: Vector) -> Vector:
    return np.maximum(one, other)


def _laid_out(
    design: Design, plains: list[Solution], declared: list[Declared], weight: float
) -> tuple[Predictors, Matrix, Vector]:
    """Return the predictors, what makes their columns orthonormal, and where to begin."""
    bases, columns, roots, starts = [], [], [], []
    for equation, start, unit, _ in declared:
        basis = CONSTANT if equation is None else plains[equation].basis
        bases.append(basis)
        columns.append(-1 if equation is None else design.equations[equation][1])
        roots.append(
            unit * (np.eye(1) / np.sqrt(weight) if equation is None else plains[equation].root)
        )
        starts.append(
            start if np.ndim(start) else np.eye(1, basis.rank)[0] * basis.constant * start
        )
    return Predictors(bases, columns), block_diag(*roots), np.concatenate(starts)


def _unsettled(steps: int, most: int) -> str:
    advice = "Raise maxiter." if steps == most else "The data may not determine so large a model."
    return (
        f"The fit did not converge in {plural(steps, 'step')}, so its coefficients are not the "
        f"estimates, and its standard errors and tests are NaN. {advice}"
    )
