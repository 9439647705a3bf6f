"""The sandwich of an estimate that sets a sum of scores to zero: a robust or a quantile fit."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, RankWarning, warn
from linstat.inference.covariance.request import CLUSTERED, kind_of
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.estimates import Covariance
from linstat.inference.working import WorkingRule, WorkingScores, working_rows
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector


@dataclass(frozen=True, eq=False)
class ScoreRule(WorkingRule):
    """An M-estimate. Its `solution` has the coordinates of least squares on the same rows."""

    @abstractmethod
    def scores(self, residuals: Vector) -> Vector:
        """Return psi of each residual: the estimate makes these orthogonal to the columns."""

    @abstractmethod
    def slopes(self, residuals: Vector) -> Vector:
        """Return what stands for the derivative of `scores`."""

    def units(self, block: Block) -> Vector | float:
        """Return the part of each whitened residual that is no measure of its size."""
        return 1.0

    def whitened(self, block: Block) -> tuple[Matrix, Vector, Vector]:
        """Return q, the scores, and the residuals by which rows are judged."""
        (q, residuals), units = self.solution.whitened(block), self.units(block)
        return q, units * self.scores(residuals / units), residuals / units

    def working(self, block: Block) -> Block:
        """Return the rows as they are."""
        return block

    def residuals(self, block: Block) -> Vector:
        """Return the response less the prediction."""
        return self.solution.residuals(block)

    def sums(self, block: Block) -> Matrix:
        """Return the products of [psi q] with psi, over those of q with itself times `slopes`."""
        q, scores, residuals = self.whitened(block)
        slopes = self.slopes(residuals)
        sums, used = np.zeros((self.solution.rank + 1,) * 2), q[slopes != 0]
        sums[0], sums[1:, 1:] = (
            np.r_[scores @ scores, scores @ q],
            used.T * slopes[slopes != 0] @ used,
        )
        return sums


@dataclass(frozen=True, eq=False, kw_only=True)
class PsiScores(WorkingScores):
    """Each row's q times psi of its residual, whose squares sum to `squares`.

    A quantile's scores only nearly cancel. In clusters what is `left` would pass for a variance,
    so it is taken out there.
    """

    rule: ScoreRule
    squares: float
    left: Vector
    # In clusters, what makes the rows q that are not rejected orthonormal again.
    turn: Matrix | None = None

    @property
    def classical(self) -> Covariance:
        """The variance of psi."""
        df = self.df_resid or np.nan
        return Covariance("nonrobust", self.squares / df, df, True)

    def whitened(self, block: Block) -> tuple[Matrix, Vector]:
        """Return q and psi."""
        q, scores, _ = self.rule.whitened(block)
        # A rejected row has no part in the errors, however far out its predictors are.
        q[scores == 0] = 0.0
        return (q, scores) if self.turn is None else (q @ self.turn, scores - q @ self.left)


def psi_scores(sample: Sample, rule: ScoreRule) -> tuple[PsiScores, Matrix | None]:
    """Return the scores of an M-estimate, and any rows q along which its loss is flat."""
    sums = working_rows(sample, rule)[0].sum_blocks(rule.sums)
    bread, non_estimable = inverse_curvature(sums[1:, 1:])
    return PsiScores(
        rule=rule, inverse=bread, squares=float(sums[0, 0]), left=sums[0, 1:]
    ), non_estimable


def sandwich(
    sample: Sample,
    rule: ScoreRule,
    cov_type: str,
    cov_kwds: Mapping[str, Any] | None,
    use_t: bool | None,
    cluster: Any,
) -> Covariance:
    """Return ``A^-1 M A^-1``, where M is a robust sum of the scores' products."""
    scores, non_estimable = psi_scores(sample, rule)
    kind = kind_of(cov_type, cluster)
    if kind in ("nonrobust", "fixed scale"):
        raise ArgumentError(f"cov_type={kind!r} rests on least squares. Use 'HC1', or cluster=.")
    if kind in CLUSTERED:
        values, axes = np.linalg.eigh(scores.rows(sample).sum_blocks(partial(_products, scores)))
        roots = np.sqrt(np.where(values > 1e-14, values, 1.0))
        inverse = scores.inverse @ (axes * roots) @ axes.T
        scores = replace(scores, turn=(axes / roots) @ axes.T, inverse=inverse)
    covariance = covariance_of_fit(sample, scores, cov_type, cov_kwds, use_t, cluster)
    if covariance.matrix is None:
        return covariance
    covariance = replace(
        covariance, scale=float(np.trace(covariance.matrix)) / len(covariance.matrix)
    )
    return with_non_estimable(covariance, non_estimable)


def _products(scores: PsiScores, block: Block) -> Matrix:
    q, _ = scores.whitened(block)
    return q.T @ q


def inverse_curvature(curvature: Matrix) -> tuple[Matrix, Matrix | None]:
    """Return its inverse, and any rows q along which it is flat."""
    values, axes = np.linalg.eigh(curvature)
    known = values > 1e-10 * values.max(initial=0)
    inverse = (axes[:, known] / values[known]) @ axes[:, known].T
    return inverse, None if known.all() else axes[:, ~known].T


def with_non_estimable(covariance: Covariance, non_estimable: Matrix | None) -> Covariance:
    """Withhold the errors along any rows q where the loss is flat, and warn of them."""
    if non_estimable is None:
        return covariance
    message = "Too few rows lie near the fit to give every coefficient an error. Use bootstrap()."
    non_estimable = (
        non_estimable
        if covariance.non_estimable is None
        else np.vstack([covariance.non_estimable, non_estimable])
    )
    return replace(
        covariance,
        non_estimable=non_estimable,
        notes=[*covariance.notes, warn(message, RankWarning)],
    )
