"""The results of generalised linear models with absorbed effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import listed
from linstat.data.frames import listing
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.inference.absorbed import Within, level_counts
from linstat.inference.diagnostics.assumptions import Check
from linstat.inference.effects.margins import Averaging, averages
from linstat.inference.effects.predictors import LinkPredictor
from linstat.inference.effects.quantities import Contrast
from linstat.inference.nesting import Span
from linstat.inference.plotting.effects import Effect
from linstat.inference.protocols import Scores
from linstat.inference.working import WorkingScores
from linstat.likelihood.dense import GLMProblem
from linstat.likelihood.edges import Edges
from linstat.linalg.solution import Solution
from linstat.linalg.stacked import CONSTANT
from linstat.linalg.triangular import invert
from linstat.models.glm.absorbed.averages import (
    Drift,
    EffectsEstimates,
    EffectsPredictor,
    WithLostRows,
    check_groups,
)
from linstat.models.glm.absorbed.corrections import EffectVariances, needed_factors
from linstat.models.glm.absorbed.fitting import Incidental
from linstat.models.glm.absorbed.levels import drop_uninformative
from linstat.models.glm.absorbed.refit import AbsorbedRefit
from linstat.models.glm.absorbed.rule import AbsorbedMeanRule, plain_absorption
from linstat.models.glm.absorbed.solver import Problem
from linstat.models.glm.deviances import DevianceResults
from linstat.models.glm.results import GLMResults
from linstat.models.least_squares.absorbed import AbsorbingResults, sum_effects
from linstat.stored import stored


@stored("absorbed_glm_results")
@dataclass(frozen=True, eq=False, repr=False)
class AbsorbedGLMResults(AbsorbingResults, GLMResults):
    """A generalised linear fit with absorbed effects, which are on the scale of the link.

    Marginal effects and average predictions are over all complete rows. One that was dropped for
    its level is fitted exactly, as by dummies: a level whose response never varies has no slope.
    """

    _rule: AbsorbedMeanRule
    _incidental: Incidental
    # The rows that were dropped for their levels, or as separated.
    _lost: list[Sample]

    @property
    def _within(self) -> Within:
        return Within(self._solution, self._rule.effects)

    @property
    def _method(self) -> str:
        return self._incidental.method

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        method = {"ML": "ml", "Corrected": "corrected"}.get(self._method, "irls")
        return {"method": method, "scale": "X2"}

    @property
    def _parameter_count(self) -> int:
        return super()._parameter_count + self._solution.absorbed

    @property
    def _notes(self) -> list[str]:
        if self._method != "Corrected" or not self.converged:
            return super()._notes
        mended = {
            "the coefficients": self._incidental.dispersion,
            "alpha": self._outcome.alpha_se is not None,
            "the dispersion": self._likelihood.family.has_dispersion and self._solution.known_scale,
            "the standard errors": self._incidental.bread is not None,
        }
        if not (names := [name for name, is_mended in mended.items() if is_mended]):
            return super()._notes
        note = (
            f"The bias that the absorbed effects cause is taken from {listing(names)}. "
            "For the plain maximum likelihood use fit(method='ml')."
        )
        return [*super()._notes, note]

    def _refusals(self) -> dict[str, str]:
        refusals = super()._refusals()
        if self.cov_type.startswith("HC"):
            refusals.pop("average_predictions", None)
        return refusals

    @property
    def _scores(self) -> Scores:
        return WorkingScores(self._rule, self._incidental.bread)

    @property
    def _problem(self) -> GLMProblem:
        """That of a constant alone."""
        totals, read = self._totals, self._sample.reduce_blocks
        constant = replace(CONSTANT, shift=np.zeros(len(self._design.predictors)))
        return GLMProblem(
            read, self._likelihood, constant, np.ones((1, 1)), self.nobs, totals.weight, totals.mean
        )

    @derived
    def _spans(self) -> list[Span]:
        rows, absorption = plain_absorption(self._sample, self._likelihood)
        return [Span(rows, absorption.solve(self._design))]

    @property
    def _overlap(self) -> Solution:
        has_rows = self._sample.in_memory or self._sample.is_lazy
        return self._spans[0].solution if self._outcome.on_edge and has_rows else self._solution

    @derived
    def _refit(self) -> AbsorbedRefit:
        self._require_refit()
        problem = Problem.of(self._sample, self._likelihood, self._totals.mean)
        eta = self._rule.eta(level_counts(self._design), problem.zero.centre)
        if self._incidental.dispersion and (point := problem.evaluate(eta)):
            # Tilted so that the corrected estimates are its least, the deviance has no bias.
            problem = replace(problem, pull=-point.sums.gram[-1])
        own, plain, weight = self._solution, self._spans[0].solution, self._totals.weight
        if self._outcome.on_edge:
            r = plain.r * np.sqrt(Edges(self._likelihood, self._totals.mean).information)
            own = replace(own, r=r, root=invert(r))
        objective = problem.objective(eta)
        return AbsorbedRefit(problem, self._design, self._rule, own, plain, weight, objective)

    @property
    def _is_adjusted(self) -> bool:
        has_alpha = self._outcome.alpha_se is not None
        return self._method != "ML" and (has_alpha or bool(self._incidental.dispersion))

    def _is_like(self, other: DevianceResults) -> bool:
        # A Poisson fit needs no correction, and so is of either method.
        assert isinstance(other, AbsorbedGLMResults)
        return super()._is_like(other) or other._likelihood.name != self._likelihood.name

    def _rise(self, other: DevianceResults) -> float:
        assert isinstance(other, AbsorbedGLMResults)
        if not self._is_adjusted or other._likelihood.name == self._likelihood.name:
            return super()._rise(other)
        # Against a Poisson fit, by the adjusted likelihood that gave alpha.
        penalty = self._variances.log_determinant - other._variances.log_determinant
        return max(2 * (self.llf - other.llf) - float(penalty), 0.0)

    @derived
    def _variances(self) -> EffectVariances:
        eta = self._rule.eta(level_counts(self._design), self._rule.effects.shift[:-1])
        return EffectVariances.of(self._sample, self._likelihood, eta, needed_factors(self._sample))

    @property
    def _effect_dispersion(self) -> float:
        """The dispersion at which averages are corrected for the effects, or 0 if they are not."""
        return self._incidental.dispersion

    def _averages(
        self, contrasts: list[Contrast], how: Averaging, which: str, *, levels: bool
    ) -> pd.DataFrame:
        sample, rule, plain = self._sample, self._rule, self._mean
        assert isinstance(plain, LinkPredictor)
        # A mean of zero has no relative change.
        in_logs, dispersion = (how.elasticity or "").startswith("ey"), self._effect_dispersion
        lost = [] if in_logs else self._lost
        drift = Drift.at(sample, rule, self._variances, dispersion) if dispersion else None
        count = sum(each.nobs for each in lost)
        mean = EffectsPredictor(plain, rule, self._variances, count, drift, in_logs)
        own, rows = self._estimates, WithLostRows(sample, lost, rule)
        check_groups(rows, listed(how.by), count + sum(level_counts(self._design)))
        estimates = EffectsEstimates(
            own.coordinates,
            own.covariance,
            mean=mean,
            sample=sample,
            lost=lost,
        )
        table = averages(rows, estimates, mean.predicting(which), contrasts, how)
        table.attrs.update(response=self.model.endog_names, nobs=rows.nobs)
        return table

    def _family_checks(self, robust_advice: str) -> list[Check]:
        # The effects of small groups change the spread and the shape of their residuals.
        is_crowded = self._solution.absorbed > self._totals.count / 30
        return [] if is_crowded else super()._family_checks(robust_advice)

    def _effects_along(self, variable: Any, alpha: float, by: Any) -> list[Effect]:
        return list(map(self._on_response_scale, super()._effects_along(variable, alpha, by)))

    def _average_effect(self) -> float:
        if self._likelihood.link_name != "log":
            return super()._average_effect()
        # Averaged as factors of the mean, so that the curve is an average prediction.
        total = self._sample.sum_blocks(partial(sum_effects, self._within, np.exp))
        return float(np.log(total / self.nobs))

    def _informative(self, sample: Sample) -> Sample:
        return drop_uninformative(sample, self._likelihood)
