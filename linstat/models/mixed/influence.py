"""The scores and the influence of each row on a mixed fit, with its variances held."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.absorbed import nested_factors
from linstat.inference.covariance.request import CLUSTERED
from linstat.inference.diagnostics.one_step import Hat, OneStepInfluence, scaled_residuals
from linstat.inference.estimates import Covariance, CovarianceRequest
from linstat.inference.protocols import RowScores, Scores
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix
from linstat.models.mixed.random_effects import MixedRule


@dataclass(frozen=True, eq=False)
class MixedScores(Scores):
    """``X'V^-1 (y - X b)`` by row, which is x times the weighted residual within groups.

    Only the sums over whole groups are independent.
    """

    rule: MixedRule

    @property
    def coordinates(self) -> Solution:
        """Those of the fixed effects."""
        return self.rule.solution

    @property
    def classical(self) -> Covariance:
        """The covariance at the estimated variances."""
        return Covariance("nonrobust", self.rule.state.scale, self.df_resid, True)

    @property
    def nobs(self) -> int:
        """The number of rows."""
        return self.rule.data.nobs

    def rows(self, sample: Sample, request: CovarianceRequest | None = None) -> Sample:
        """Return the rows, if the clusters that are asked for hold whole groups."""
        if request is None or request.kind == "survey":
            return sample
        names = [part.grouping.name for part in sample.design.parts_of("random") if part.grouping]
        if request.kind not in CLUSTERED:
            raise ArgumentError(
                f"{request.kind} errors take the rows of a group as independent. For errors that "
                f"do not trust the variances of a mixed fit, give cluster={names[0]!r}."
            )
        attached = sample.attach(**request.labels)
        for way in request.labels:
            nested = nested_factors(attached, [way], "random")
            if split := [name for at, name in enumerate(names) if at not in nested]:
                raise DataError(
                    f"The groups of {split[0]!r} lie in several clusters, so the fit correlates "
                    "rows that the clusters take as independent. Choose clusters that hold whole "
                    "groups."
                )
        return sample

    def of(self, block: Block) -> RowScores:
        """Return the scores of a block."""
        rule, whiten = self.rule, block.whitener.whiten
        q = whiten(rule.solution.unwhitened(block))
        return RowScores(
            q * whiten(rule.residuals(block))[:, None],
            lambda: (q[:, None], whiten(rule.unexplained(block))[:, None]),
        )


def mixed_hat(rule: MixedRule, names: Sequence[Any]) -> Hat:
    """Return the measures of leaving out a row. Cook's distance is lme4's."""
    scale, rows = rule.state.scale, rule.solution.coefficient_rows()
    rows[rule.solution.aliased] = np.nan
    residuals = partial(scaled_residuals, rule.residuals, scale)
    changes, rank = partial(_changes, rule, residuals), rule.solution.rank
    return Hat(rule.leverage, residuals, rank, changes, np.sqrt(scale) * rows, names, False)


def _changes(rule: MixedRule, residuals: RowFunction, block: Block) -> Matrix:
    return np.asarray(block.whitener.whiten(rule.unexplained(block)) * residuals(block)[:, None])


class MixedInfluence(OneStepInfluence):
    """The influence on a mixed fit, as a pickle of 0.2.0 holds it."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        sample, rule = state["_sample"], state["_rule"]
        super().__init__(sample, mixed_hat(rule, sample.design.names))

    def __reduce__(self) -> tuple[Any, ...]:
        return OneStepInfluence, (self._sample, self._hat)
