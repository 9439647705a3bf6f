"""The results of a conditional logit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linstat.data.sample import Aligned, Sample
from linstat.derived import derived, kept
from linstat.inference.absorbed import level_counts
from linstat.inference.covariance.request import kind_of
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.diagnostics.assumptions import CURVED, Check
from linstat.inference.diagnostics.one_step import Hat, OneStepInfluence
from linstat.inference.diagnostics.residual_checks import ResidualChecks
from linstat.inference.estimates import Covariance, Estimates
from linstat.inference.hypotheses.likelihood_ratio import LRComparison, likelihood_ratio_test
from linstat.inference.mean_rule import Means
from linstat.inference.plotting.residuals import ResidualRows, one_step_rows
from linstat.inference.resampling.units import Units
from linstat.inference.working import WorkingScores, working_rows
from linstat.linalg.solution import Solution
from linstat.linalg.types import Vector
from linstat.models.glm.absorbed.conditional import (
    ConditionalMeans,
    ConditionalProblem,
    ConditionalScores,
    curvature_test,
)
from linstat.models.glm.absorbed.refit import AbsorbedRefit
from linstat.models.glm.absorbed.results import AbsorbedGLMResults
from linstat.models.glm.fitting import log_likelihood
from linstat.report.summary import Facts
from linstat.stored import stored

# Rows are not independent given their total, so each of these becomes its clustered form.
_BY_SET = {"HC0": "CR0", "HC1": "CR1", "HC2": "CR2", "HC3": "CR3"}
_SMALL_SET = 30
# Fewer sets give their scores no usable variance, and their effects too little bias to show.
_ENOUGH_SETS = 50


@stored("conditional_logit_results")
@dataclass(frozen=True, eq=False, repr=False)
class ConditionalLogitResults(AbsorbedGLMResults):
    """A logit whose likelihood is conditional on the number of successes in each set.

    That removes the sets' effects, and with them any bias. `llf`, the deviances, tests and
    influence are those of this likelihood. Predictions, residuals and marginal effects need the
    effects, so each is estimated with the coefficients held. In a matched case-control study they
    describe the sampled sets, and are no risks.

    Examples
    --------
    >>> from linstat import logit
    >>> pairs = {"pair": sorted([*range(8)] * 2), "case": [1, 0] * 8, "x": [1, 0] * 6 + [0, 1] * 2}
    >>> logit("case ~ x | pair", pairs).fit().coef_table(exponentiate=True)["coef"].round(6).item()
    3.0
    """

    @property
    def deviance(self) -> float:
        """``-2 llf``."""
        return -2 * self.llf

    @kept
    def null_deviance(self) -> float:
        """``-2 llnull``."""
        return -2 * self.llnull

    @kept
    def llf(self) -> float:
        """The conditional log-likelihood."""
        return log_likelihood(self._sample, self._likelihood, self._outcome.objective, 1.0)

    @kept
    def llnull(self) -> float:
        """That with every coefficient at zero."""
        null = self._conditional_problem.evaluate(np.zeros(self._solution.rank))
        return log_likelihood(self._sample, self._likelihood, null.objective, 1.0)

    @property
    def df_model(self) -> int:
        """The number of coefficients."""
        return self._solution.rank

    @property
    def hat_matrix(self) -> Any:
        """Not defined for a conditional likelihood."""
        return self._require("hat_matrix")

    @property
    def _coordinates(self) -> Solution:
        assert self._incidental.conditional is not None
        return replace(self._incidental.conditional, known_scale=self._solution.known_scale)

    @derived
    def _estimates(self) -> Estimates:
        return Estimates.of(self._design, self._coordinates, self._covariance)

    @derived
    def _conditional_problem(self) -> ConditionalProblem:
        return ConditionalProblem.of(self._sample, self._rule)

    @property
    def _scores(self) -> ConditionalScores:
        point = self._conditional_problem.evaluate(self._solution.r @ self._solution.coefficients)
        return ConditionalScores(self._coordinates, point)

    @derived
    def _working(self) -> Sample:
        return working_rows(self._sample, self._rule)[0]

    @derived
    def _refit(self) -> AbsorbedRefit:
        self._require_refit()
        rest = self._coordinates, self._spans[0].solution, self._totals.weight
        problem, objective = self._conditional_problem, self._outcome.objective
        return AbsorbedRefit(problem, self._design, self._rule, *rest, objective)

    @property
    def _is_adjusted(self) -> bool:
        return False

    @property
    def _parameter_count(self) -> int:
        return self._solution.rank

    @property
    def _overall(self) -> LRComparison:
        if not self.df_model:
            return LRComparison(0.0, np.nan, 0)
        statistic = (self.null_deviance - self.deviance) / self.scale
        return likelihood_ratio_test(self._estimates, statistic, np.eye(self.df_model))

    @property
    def _title(self) -> str:
        return "Conditional Logit Regression Results"

    @property
    def _facts(self) -> Facts:
        sets = "Sets", level_counts(self._design)[0]
        return [sets if fact[0] == "Pearson chi2" else fact for fact in super()._facts]

    @property
    def _notes(self) -> list[str]:
        note = (
            "The likelihood is conditional on the number of successes in each set. If the design "
            "fixed that, as in a matched study, predictions and marginal effects are no risks."
        )
        return [*super()._notes, note]

    def _refusals(self) -> dict[str, str]:
        reason = "The conditional likelihood is no weighted least squares. See leverage."
        return super()._refusals() | {"hat_matrix": reason}

    def _covariance_for(
        self,
        cov_type: str,
        cov_kwds: Mapping[str, Any] | None,
        use_t: bool | None,
        cluster: Any,
    ) -> Covariance:
        kind, sample = kind_of(cov_type, cluster), self._sample
        if kind in ("nonrobust", "fixed scale"):
            # These need no rows, so no pass is spent on the scores.
            scores = WorkingScores(self._coordinates)
            return covariance_of_fit(sample, scores, cov_type, cov_kwds, use_t, cluster)
        if kind in _BY_SET and cluster is None:
            cov_type, cluster = _BY_SET[kind], self._design.parts_of("absorbed")[0].name
            if sample.in_memory:
                cluster = Aligned(sample.rows().groups("absorbed")[0])
        return super()._covariance_for(cov_type, cov_kwds, use_t, cluster)

    def _checks(self, lags: int) -> list[Check]:
        if level_counts(self._design)[0] < _ENOUGH_SETS:
            checks = ResidualChecks(self._working, self._solution.fitted)
            return [checks.curvature(self._solution.whitened), *super()._checks(lags)]
        slopes = np.nan_to_num(self._rule.params(), posinf=0.0, neginf=0.0)
        test = curvature_test(self._sample, self._scores.point, slopes)
        return [Check("RESET", "linear predictor", *test, CURVED), *super()._checks(lags)]

    @property
    def _checked_rule(self) -> Means:
        if not self._likelihood.whole:
            return super()._checked_rule
        return ConditionalMeans(self._likelihood, self._scores.point)

    @property
    def _effect_dispersion(self) -> float:
        # The correction is for totals that vary by chance, not for those that a design fixed.
        is_whole = not any(each.nobs for each in self._lost)
        is_matched = is_whole and self._conditional_problem.has_one_total
        return 0.0 if is_matched else super()._effect_dispersion

    def _independent_units(self) -> Units | Callable[[np.random.Generator], Vector]:
        if self._totals.weight > _SMALL_SET * level_counts(self._design)[0]:
            return super()._independent_units()
        return Units.of_clusters([self._sample.rows().groups("absorbed")[0]], "sets")

    @derived
    def _hat(self) -> Hat:
        scores = self._scores
        return Hat.of(scores, scores.pearson, self._estimates)

    @derived
    def leverage(self) -> Any:
        """Each row's part in the conditional information. The sum is the number of coefficients."""
        return self._sample.per_row(self._hat.leverage)

    def _influence(self) -> OneStepInfluence:  # type: ignore[override]
        return OneStepInfluence(self._sample, self._hat)

    def _digest_influence(self) -> ResidualRows:
        return one_step_rows(self._sample, self._hat, self._rule)
