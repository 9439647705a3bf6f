"""The means and working rows of a fit with absorbed effects."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linstat.data.sample import Sample
from linstat.inference.absorbed import Absorption, absorb, extended, level_counts
from linstat.inference.mean_rule import MeanRule
from linstat.inference.working import WorkingSample
from linstat.likelihood.glm import Likelihood
from linstat.linalg.absorbing import Effects
from linstat.linalg.block import Block
from linstat.linalg.types import Vector
from linstat.models.glm.absorbed.solver import Eta, Problem
from linstat.stored import stored


@stored("absorbed_mean_rule")
@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedMeanRule(MeanRule):
    """Means whose eta also has `effects`: those of the predictors, and then of eta itself."""

    effects: Effects

    def working(self, block: Block) -> Block:
        """Return the swept rows of the last reweighted step."""
        return replace(super().working(block), x=self.effects.sweep(block).x)

    def eta(self, sizes: list[int], centre: Vector) -> Eta:
        """Return the linear predictor of the fitted levels, with its columns about `centre`."""
        slopes = np.nan_to_num(self.params())
        mix, pairs = np.append(-slopes, 1), zip(self.effects.tables, sizes, strict=True)
        eta = Eta(centre, slopes, [table[:size] @ mix for table, size in pairs])
        return eta.raised((self.effects.shift - np.append(centre, 0)) @ mix)

    def _linear(self, block: Block) -> tuple[Vector, Vector]:
        own, eta = super()._linear(self.effects.sweep(block))
        return own, eta + self.effects.level(block)


def rule_at(problem: Problem, eta: Eta, count: float) -> tuple[AbsorbedMeanRule, Absorption]:
    """Return the fit at `eta` to `count` observations, and the regression on the dummies there."""
    sample, likelihood = problem.sample, problem.terms.likelihood
    absorption = absorb(WorkingSample(sample, partial(_expected, likelihood, eta)))
    solution, own = absorption.solve(sample.design), absorption.effects
    basis, sizes = solution.basis, level_counts(sample.design)
    tables = [
        np.column_stack([table[:size, :-1], table[:size, :-1] @ eta.slopes + effects])
        for table, size, effects in zip(own.tables, sizes, eta.tables, strict=True)
    ]
    shift = np.append(own.shift[:-1], (own.shift[:-1] - eta.centre) @ eta.slopes)
    loose = [each[:size] for each, size in zip(own.loose, sizes, strict=True)]
    effects = Effects(shift, list(map(np.asfortranarray, tables)), loose)
    coefficients = eta.slopes[basis.columns] + basis.relations @ eta.slopes[basis.aliased]
    explained = solution.r @ coefficients
    solution = replace(
        solution,
        coefficients=coefficients,
        rss=solution.rss + solution.ess,
        ess=float(explained @ explained),
        # The search leaves about this much in the residuals of a perfect fit.
        noise=1e-13 * float(np.sqrt(absorption.factor.weight)) * _size(likelihood, eta),
        nobs=int(count) if count % 1 == 0 else count,  # type: ignore[arg-type]
    )
    effects = extended(effects, sample.design.singletons)
    return AbsorbedMeanRule(solution, likelihood, effects=effects), absorption


def plain_absorption(sample: Sample, likelihood: Likelihood) -> tuple[Sample, Absorption]:
    """Return the swept rows of least squares under the user's weights, and their absorption."""
    rows = WorkingSample(sample, partial(_plain, likelihood))
    absorption = absorb(rows, counts_rank=False)
    return WorkingSample(rows, absorption.effects.sweep), absorption


def _plain(likelihood: Likelihood, block: Block) -> Block:
    y, weights = likelihood.observed(block)
    return replace(block, y=y, weights=weights)


def _expected(likelihood: Likelihood, eta: Eta, block: Block) -> Block:
    y, weights = likelihood.observed(block)
    score, information = likelihood.derivatives(y, eta.with_offset(block))
    information = np.maximum(information, 1e-100)
    return replace(block, y=score / information, weights=weights * information)


def _size(likelihood: Likelihood, eta: Eta) -> float:
    return (
        max(float(np.abs(each).max()) for each in eta.tables) if likelihood.link.has_units else 1.0
    )
