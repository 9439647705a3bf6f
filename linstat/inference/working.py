"""Working rows: the rows on which a fit is least squares, and that solution.

For least squares they are the data. Another estimator says how a block of the data becomes a
block of working rows. Sandwiches, leverage, influence and Wald tests then read a `WorkingSample`
as they read any other, in memory or on Dask.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from linstat.data.frames import listing, plural
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import RankWarning, warn
from linstat.inference.estimates import Covariance, CovarianceRequest, Estimates
from linstat.inference.protocols import RowScores, Scores
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor
from linstat.linalg.refinement import refine
from linstat.linalg.solution import Solution, solve
from linstat.linalg.types import Matrix, Vector
from linstat.linalg.whitening import Whitener

T = TypeVar("T")
Step = Callable[[Block], Block]

MAX_COLUMNS = 10_000


@dataclass(frozen=True, eq=False)
class WorkingRule(ABC):
    """The rule of a fit whose coefficients are the `solution` of its `working` rows."""

    solution: Solution

    @abstractmethod
    def working(self, block: Block) -> Block:
        """Return the same rows with their working predictors, response and weights."""

    def fitted(self, block: Block) -> Vector:
        """Return the prediction for each row of the data."""
        return self.solution.fitted(block)

    def residuals(self, block: Block) -> Vector:
        """Return the response less the prediction."""
        return np.asarray(block.y - self.fitted(block))

    def params(self) -> Vector:
        """Return a coefficient for each column of the design."""
        return self.solution.params()


class WorkingSample(Sample):
    """The blocks of a sample after a `step`, which is taken anew at each reading."""

    def __init__(self, source: Sample, step: Step) -> None:
        self._source, self._step = source, step
        shared = "design nobs notes weighted weight_column survey in_memory is_lazy".split()
        vars(self).update({name: getattr(source, name) for name in shared})

    def rows(self, purpose: str = "This") -> Rows:
        """Return all rows."""
        return _stepped(self._step, self._source.rows(purpose))

    def reduce(
        self, function: Callable[[Rows], T], merge: Callable[[T, T], T], *, ordered: bool = False
    ) -> T:
        """Map over the partitions and merge neighbours."""
        stepped = partial(_after, partial(_stepped, self._step), function)
        return self._source.reduce(stepped, merge, ordered=ordered)

    def per_row(
        self,
        function: Callable[[Block], Matrix],
        columns: Sequence[Any] | pd.Index | None = None,
        name: str | None = None,
    ) -> Any:
        """Return what `function` gives for each block."""
        return self._source.per_row(partial(_after, self._step, function), columns, name)

    def attach(self, *, allow_missing: bool = False, **values: Any) -> "WorkingSample":
        """Return a sample whose blocks carry `values` in their `extras`."""
        return WorkingSample(self._source.attach(allow_missing=allow_missing, **values), self._step)


@dataclass(frozen=True, eq=False, kw_only=True)
class _WorkingRows(Rows):
    step: Step

    @property
    def whitener(self) -> Whitener:
        return self.block().whitener

    def block(self, start: int = 0, stop: int | None = None) -> Block:
        return self.step(super().block(start, stop))

    def _fast_products(self, responses: int) -> None:
        """Return none: that way reads dummies and weights as they were before the step."""


def _stepped(step: Step, rows: Rows) -> Rows:
    held = {each.name: getattr(rows, each.name) for each in fields(Rows)}
    if isinstance(rows, _WorkingRows):
        step = partial(_after, rows.step, step)
    return _WorkingRows(**held, step=step)


def _after(first: Callable[[Any], Any], second: Callable[[Any], T], value: object) -> T:
    return second(first(value))


def working_rows(sample: Sample, rule: Solution | WorkingRule) -> tuple[Sample, Solution]:
    """Return the rows on which a fit is least squares, and their solution."""
    if isinstance(rule, Solution):
        return sample, rule
    return WorkingSample(sample, rule.working), rule.solution


def classical(solution: Solution) -> Covariance:
    """Return ``RSS / (n - rank)`` times the identity."""
    if solution.known_scale is not None:
        return Covariance("nonrobust", solution.known_scale, solution.df_resid or np.inf, False)
    if solution.is_perfect:
        return Covariance("nonrobust", 0.0 if solution.df_resid else np.nan, np.nan, True)
    return Covariance("nonrobust", solution.rss / solution.df_resid, solution.df_resid, True)


@dataclass(frozen=True, eq=False)
class WorkingScores(Scores):
    """Each working row's q times its residual. A solution's working rows are the data."""

    rule: Solution | WorkingRule
    inverse: Matrix | None = None

    @property
    def coordinates(self) -> Solution:
        """The solution of the working rows."""
        return self.rule if isinstance(self.rule, Solution) else self.rule.solution

    @property
    def classical(self) -> Covariance:
        """The covariance of least squares."""
        return classical(self.coordinates)

    @property
    def nobs(self) -> int:
        """The number of observations."""
        return self.coordinates.nobs

    @property
    def df_resid(self) -> int:
        """That, less the rank and any absorbed effects."""
        return self.coordinates.df_resid

    @property
    def leverage_noise(self) -> float:
        """How close to 1 a leverage must be to count as 1."""
        return self.coordinates.leverage_noise

    @property
    def bread(self) -> Matrix | None:
        """The `inverse` derivative of the equations, if that is not the identity."""
        return self.inverse

    def rows(self, sample: Sample, request: CovarianceRequest | None = None) -> Sample:
        """Return the working rows."""
        return working_rows(sample, self.rule)[0]

    def whitened(self, block: Block) -> tuple[Matrix, Vector]:
        """Return q, and what it is multiplied by."""
        return self.coordinates.whitened(block)

    def of(self, block: Block) -> RowScores:
        """Return the scores of a block of working rows."""
        q, residuals = self.whitened(block)
        rows = q[:, None]
        return RowScores(q * residuals[:, None], lambda: (rows, rows))


def solution_of(estimates: Estimates) -> Solution:
    """Return the coordinates of estimates that are known to be those of least squares."""
    assert isinstance(estimates.coordinates, Solution)
    return estimates.coordinates


def plain_solution(sample: Sample) -> Solution:
    """Return least squares for the first response, which decides the rank and the coordinates."""
    factor, width = sample.factor(), len(sample.design.predictors) + 1
    first = Factor(factor.r[: width + 1, : width + 1], factor.shift[:width], factor.nobs)
    return solve(first, sample.design.intercept, None, sample.design.references)


def solve_sample(sample: Sample) -> Solution:
    """Return the refined solution."""
    solution = solve(sample.factor(), sample.design.intercept, None, sample.design.references)
    return refine(solution, sample.reduce_blocks, in_memory=sample.in_memory)


def warn_of_aliasing(sample: Sample, solution: Solution) -> list[str]:
    """Warn of aliased columns."""
    messages = []
    if len(aliased := solution.basis.aliased) and solution.absorbed:
        messages.append(
            f"The absorbed effects, with any earlier columns, explain all of "
            f"{listing(repr(sample.design.predictors[column]) for column in aliased)}. Such "
            "columns are left out, and their coefficients are NaN."
        )
    elif len(aliased):
        names = listing(repr(sample.design.predictors[column]) for column in aliased)
        verb = "is a linear combination" if len(aliased) == 1 else "are linear combinations"
        messages.append(
            f"The design has rank {solution.rank:,}, with {len(sample.design.names):,} columns: "
            f"{names} {verb} of earlier columns in the rows used. Aliased columns are left out, "
            "and their coefficients are NaN."
        )
    if len(aliased) and np.isin(aliased, sample.design.reference_columns).all():
        messages[0] = messages[0].replace("earlier", "other") + (
            " They stand for a reference level, so the rest of the term are differences from it."
        )
    return [warn(message, RankWarning) for message in messages]


def warn_of_degeneracy(sample: Sample, solution: Solution) -> list[str]:
    """Warn of aliased columns and of a fit that leaves no error to estimate."""
    messages = warn_of_aliasing(sample, solution)
    if solution.is_perfect:
        if not solution.df_resid:
            cause = f"With {plural(solution.nobs, 'row')} there are no residual degrees of freedom"
        elif solution.is_flat:
            cause = "The response is constant" + " but for the effects" * bool(solution.absorbed)
        else:
            cause = "The fit is perfect, up to rounding error"
        message = f"{cause}, so tests and intervals are undefined and are NaN."
        messages.append(warn(message, RankWarning))
    return messages
