"""The likelihood and the deviances of a generalised linear fit, and the tests that rest on them."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.hypotheses.likelihood_ratio import (
    LRComparison,
    likelihood_ratio_test,
    with_tests,
)
from linstat.inference.mean_rule import MeanRule
from linstat.inference.nesting import Span
from linstat.inference.protocols import Refit
from linstat.likelihood.dense import GLMProblem
from linstat.likelihood.family import Family
from linstat.likelihood.glm import Likelihood
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix
from linstat.models.glm.fitting import (
    GLMOutcome,
    log_likelihood,
    null_deviance,
    set_up,
)
from linstat.models.glm.refit import GLMRefit
from linstat.models.glm.response import ResponseTotals
from linstat.models.glm.views import MeanViews
from linstat.results.likelihood import LikelihoodMethods
from linstat.results.linear import LinearResults
from linstat.results.wald import WaldResults


@dataclass(frozen=True, eq=False, repr=False)
class DevianceResults(MeanViews, LinearResults, LikelihoodMethods):
    """A fit that has a family, and an `_outcome` of the search for its maximum."""

    _rule: MeanRule
    _plain: Solution
    _totals: ResponseTotals
    _outcome: GLMOutcome

    @property
    def converged(self) -> bool:
        """Whether the maximum was found. If not, every error and test is NaN."""
        return self._outcome.converged

    @property
    def family(self) -> Family:
        """The family as an object; ``family.link.inverse`` turns a linear predictor into a mean."""
        likelihood = self._likelihood
        if likelihood.lacks_alpha:
            likelihood = Likelihood("poisson", likelihood.link_name)
        return likelihood.declared()

    @property
    def alpha(self) -> float:
        """The negative binomial's alpha, in ``Var y = mean + alpha mean^2``; R's 1 / theta."""
        if self._likelihood.alpha is None:
            raise AttributeError("Only a negative binomial fit has alpha.")
        return self._likelihood.alpha

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood that a perfect fit would add, at a dispersion of 1."""
        return max(self._outcome.deviance, 0.0)

    @kept
    def null_deviance(self) -> float:
        """The deviance of the constant and the offset alone."""
        if self._outcome.alpha_se is None:
            return self._null[1]
        return null_deviance(self._sample, self._problem)[1]

    @property
    def pearson_chi2(self) -> float:
        """The sum of the squared Pearson residuals."""
        return self._solution.rss

    @kept
    def llf(self) -> float:
        """The log-likelihood; NaN in a quasi family, which has none.

        As in R and in `linstat.ols`, an estimated dispersion enters as the deviance over n.
        """
        return self._log_likelihood(self._likelihood, self.deviance)

    @kept
    def llnull(self) -> float:
        """The log-likelihood of the constant and the offset alone."""
        return self._log_likelihood(*self._null)

    @property
    def llr(self) -> float:
        """The likelihood-ratio statistic of all coefficients but the constant.

        Under a robust covariance it is adjusted, as in `compare_lr_test`.
        """
        return self._overall.statistic

    @property
    def llr_pvalue(self) -> float:
        """The p-value of `llr`."""
        return self._overall.pvalue

    @property
    def bic_llf(self) -> float:
        """`bic`."""
        return self.bic

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared, ``1 - llf / llnull``."""
        return 1 - self.llf / self.llnull

    def pseudo_rsquared(self, kind: str = "cs") -> float:
        """Return Cox and Snell's ("cs") or McFadden's ("mcf") measure, or the "deviance" explained.

        They are ``1 - exp(2 (llnull - llf) / n)``, `prsquared` and
        ``1 - deviance / null_deviance``.
        """
        kind = check_choice("kind", kind, ("cs", "cox", "mcf", "mcfadden", "deviance"))
        if kind == "deviance":
            return 1 - self.deviance / (self.null_deviance or np.nan)
        if kind.startswith("mcf"):
            return self.prsquared
        return float(-np.expm1(2 * (self.llnull - self.llf) / self._totals.count))

    @property
    def _method(self) -> str:
        return "Firth" if self._outcome.is_firth else "ML"

    @property
    def _has_likelihood(self) -> bool:
        return self._likelihood.family.has_likelihood

    @property
    def _has_distribution(self) -> bool:
        family = self._likelihood.family
        if not (family.has_cdf and family.is_discrete):
            return family.has_cdf and self.scale > 0
        return self._solution.known_scale == 1 and self._totals.events

    @property
    def _parameter_count(self) -> int:
        return self._solution.rank + (self._outcome.alpha_se is not None)

    @property
    def _problem(self) -> GLMProblem:
        return set_up(self._sample, self._likelihood, self._plain, self._totals)

    @derived
    def _null(self) -> tuple[Likelihood, float]:
        likelihood = (
            self._likelihood
            if self._outcome.alpha_se is None
            else self._likelihood.with_alpha(None)
        )
        return null_deviance(self._sample, replace(self._problem, likelihood=likelihood))

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        return self.deviance, self.null_deviance

    def _log_likelihood(self, likelihood: Likelihood, deviance: float) -> float:
        scale = self.scale
        if not likelihood.family.has_dispersion and likelihood.family.is_discrete:
            scale = 1.0
        elif self._solution.known_scale is None and scale:
            scale = deviance / self._totals.count
        return log_likelihood(self._sample, likelihood, deviance, scale)

    @property
    def _dispersion(self) -> float:
        return self.scale

    @property
    def _noise(self) -> None:
        return None

    @property
    def _observations(self) -> float:
        return self._totals.count

    def _require_refit(self) -> None:
        self._require_convergence()
        if not self._sample.is_lazy:
            self._sample.rows("A likelihood-ratio test or a profile interval")

    @property
    def _refit(self) -> Refit:
        self._require_refit()
        problem = replace(self._problem, firth=self._outcome.is_firth)
        return GLMRefit(problem, self._design, self._plain, self._rule, self._outcome.objective)

    @derived
    def _spans(self) -> list[Span]:
        return [Span(self._sample, self._plain)]

    @property
    def _overall(self) -> LRComparison:
        statistic = (self.null_deviance - self.deviance) / (self.scale or np.nan)
        if self._outcome.alpha_se is not None:
            statistic = 2 * (self.llf - self.llnull)
        q = np.eye(self._solution.rank)[self._solution.basis.constant :]
        if not self.df_model or (self._solution.absorbed and self._covariance.is_robust):
            return LRComparison(statistic if not self.df_model else np.nan, np.nan, self.df_model)
        return likelihood_ratio_test(self._estimates, statistic, q, self.df_model - len(q))

    def _refusals(self) -> dict[str, str]:
        if self._has_likelihood:
            return super()._refusals()
        return super()._refusals() | {"aic": "A quasi family has no likelihood, so this is NaN."}

    def _needs_rows(self, name: str) -> bool:
        return super()._needs_rows(name) or (name == "anova" and not self._covariance.is_robust)

    def _test(self, test: str | None) -> str:
        # A dispersion that was estimated from the deviance is held as a known one, with t tests.
        is_known = self._solution.known_scale is not None and not self.use_t
        if is_known and test == "F" and not self._covariance.is_robust:
            raise ArgumentError("An F test is for an estimated dispersion. Use test='Chisq'.")
        return super()._test(test)

    def _check_comparable(self, other: object) -> None:
        super()._check_comparable(other)
        assert isinstance(other, DevianceResults)
        for fit in (self, other):
            fit._require_convergence()
        likelihood = other._likelihood
        if self._outcome.alpha_se is not None and (
            likelihood.name == "poisson" or other._outcome.alpha_se is not None
        ):
            likelihood = replace(
                self._likelihood, link_name=likelihood.link_name, counted=likelihood.counted
            )
        if likelihood != self._likelihood or not self._is_like(other):
            raise DataError(
                "The fits differ in family, link or method, so one is no restriction of the other. "
                "Compare them by evaluate() on new rows, or by aic if neither is quasi or Firth's."
            )

    def _is_like(self, other: "DevianceResults") -> bool:
        return self._method == other._method

    def _removed(self, other: WaldResults) -> list[Matrix]:
        removed = super()._removed(other)
        assert isinstance(other, DevianceResults)
        if not np.allclose(astuple(self._totals), astuple(other._totals), rtol=1e-9, atol=0):
            raise DataError("The fits differ in their response, weights or offset.")
        return removed

    def _likelihood_ratio(self, restricted: Any) -> tuple[float, bool]:
        on_edge = self._likelihood.name != restricted._likelihood.name
        return self._rise(restricted) / (self.scale or np.nan), on_edge

    def _require_convergence(self) -> None:
        if not self.converged:
            raise DataError("The fit did not converge, so it gives no tests. Raise maxiter.")

    @property
    def _is_adjusted(self) -> bool:
        """Whether what was maximised is not the plain likelihood."""
        return self._outcome.is_firth

    def _rise(self, other: "DevianceResults") -> float:
        """Return twice the log-likelihood, at a dispersion of 1, that a nested fit lacks."""
        if self._is_adjusted:
            # Both must carry the adjustment of the larger model.
            refit = self._refit
            rise = refit.restricted(self._removed(other)[0]) - refit.least
        elif self._outcome.alpha_se is not None:
            rise = 2 * (self.llf - other.llf)
        else:
            rise = other.deviance - self.deviance
        return float(np.maximum(rise, 0.0))

    def _compare(self, fits: Sequence[Any], test: str | None) -> pd.DataFrame:
        table = super()._compare(fits, test)
        if any(fit._likelihood.name != self._likelihood.name for fit in fits):
            raise DataError(
                "To test a Poisson fit against a negative binomial, use compare_lr_test."
            )
        if not self._covariance.is_robust:
            rises = -pd.Series([self._rise(fit) for fit in fits]).diff()
            table = table[["df_resid", "df"]].assign(deviance=rises.clip(lower=0))
            table = with_tests(table, self._covariance, self._test(test))
        table.insert(1, "resid_deviance", [fit.deviance for fit in fits])
        return table
