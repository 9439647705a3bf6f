"""The sandwich of an estimate that sets a sum of scores to zero: a robust or a quantile fit."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from linstat.data.frames import listing
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, RankWarning, warn
from linstat.inference.covariance.sandwich import USE_CR2, covariance_of_fit
from linstat.inference.estimates import Covariance
from linstat.inference.working import WorkingRule
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector

_KINDS = ("HC0", "HC1", "cluster", "HAC", "hac-panel", "hac-groupsum")


@dataclass(frozen=True, eq=False)
class ScoreRule(WorkingRule):
    """Working rows whose residuals are the scores. `solution` has the triangle of least squares."""

    @abstractmethod
    def scores(self, residuals: Vector) -> Vector:
        """Return psi of each residual: the estimate makes these orthogonal to the columns."""

    @abstractmethod
    def slopes(self, residuals: Vector) -> Vector:
        """Return what stands for the derivative of `scores`."""

    def working(self, block: Block) -> Block:
        """Return the rows with their scores in place of their residuals."""
        return replace(block, y=self.fitted(block) + self.scores(self.residuals(block)))

    def residuals(self, block: Block) -> Vector:
        """Return the response less the prediction."""
        return self.solution.residuals(block)

    def curvature(self, block: Block) -> Matrix:
        """Return the products of q, weighted by `slopes`."""
        q, residuals = self.solution.whitened(block)
        slopes = self.slopes(residuals)
        used = q[slopes != 0]
        return np.asarray((used.T * slopes[slopes != 0]) @ used)


@dataclass(frozen=True, eq=False)
class _BareScores(WorkingRule):
    rule: ScoreRule

    def working(self, block: Block) -> Block:
        scores = self.rule.scores(self.rule.residuals(block))
        # A rejected row has no part in the errors, however far out its predictors are.
        return replace(block, y=scores, weights=None if scores.all() else 1.0 * (scores != 0))


def bare_scores(sample: Sample, rule: ScoreRule) -> WorkingRule:
    """Return rows whose response is the scores, which a large prediction would round away."""
    solution, zeros = rule.solution, np.zeros(rule.solution.rank)
    solution = replace(solution, coefficients=zeros, remainder=zeros, y_shift=0.0, noise=0.0)
    rss = float(sample.sum_blocks(partial(_squared_scores, rule))[0])
    return _BareScores(replace(solution, rss=rss, ess=0.0), rule)


def _squared_scores(rule: ScoreRule, block: Block) -> Vector:
    return np.array([np.sum(rule.scores(rule.residuals(block)) ** 2)])


def _total_score(scores: WorkingRule, block: Block) -> Vector:
    q, values = scores.solution.whitened(scores.working(block))
    return np.asarray(values @ q)


def sandwich(
    sample: Sample,
    rule: ScoreRule,
    cov_type: str,
    cov_kwds: Mapping[str, Any] | None,
    use_t: bool | None,
    cluster: Any,
) -> Covariance:
    """Return ``A^-1 M A^-1``, where M is that robust sum of the scores' products."""
    scores = bare_scores(sample, rule)
    if cluster is not None:
        # A quantile's scores only nearly cancel, and what is left would pass for a variance.
        left = scores.solution.root @ sample.sum_blocks(partial(_total_score, scores))
        scores = replace(scores, solution=replace(scores.solution, coefficients=left))
    covariance = covariance_of_fit(sample, scores, cov_type, cov_kwds, use_t, cluster)
    if covariance.meat is None or covariance.kind not in _KINDS:
        raise ArgumentError(
            f"cov_type={covariance.kind!r} rests on least squares. This model takes "
            f"{listing(map(repr, _KINDS), 6, 'or')}."
        )
    bread, blind, notes = inverse_curvature(sample.sum_blocks(rule.curvature))
    # Scores that cancel in every cluster leave only rounding error, which is no variance.
    is_lost = np.abs(covariance.meat).max(initial=0) <= covariance.floor
    meat = bread @ (covariance.meat * (not is_lost)) @ bread
    return replace(
        covariance,
        scale=float(np.trace(meat)) / len(meat),
        meat=meat,
        blind=blind,
        noise=0.0,
        notes=[*(note.partition(USE_CR2)[0] for note in covariance.notes), *notes],
    )


def inverse_curvature(curvature: Matrix) -> tuple[Matrix, Matrix | None, list[str]]:
    """Return its inverse, any rows q along which it is flat, and the warning of those."""
    values, axes = np.linalg.eigh(curvature)
    known = values > 1e-10 * max(values[-1], 0)
    inverse = (axes[:, known] / values[known]) @ axes[:, known].T
    if known.all():
        return inverse, None, []
    message = "Too few rows lie near the fit to give every coefficient an error. Use bootstrap()."
    return inverse, axes[:, ~known].T, [warn(message, RankWarning)]
