"""The results of generalised linear models."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_probability, seed_of
from linstat.data.labelled import Frame, Values
from linstat.data.new_data import map_new
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.inference.absorbed import refuse_absorbed
from linstat.inference.covariance.survey import warn_of_sampling_weights
from linstat.inference.diagnostics.assumptions import Check, variance_advice
from linstat.inference.diagnostics.zeros import ExcessZeros, excess_zeros
from linstat.inference.effects.column_effects import ColumnEffects, column_effects
from linstat.inference.effects.delta import delta_table
from linstat.inference.effects.prediction import MeanPrediction
from linstat.inference.estimates import Covariance, Estimates, two_sided
from linstat.inference.hypotheses.likelihood_ratio import (
    signed_roots,
)
from linstat.inference.mean_rule import MeanRule
from linstat.inference.plotting.effects import Effect
from linstat.inference.resampling.units import Units
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector
from linstat.models.glm.alpha import with_alpha
from linstat.models.glm.deviances import DevianceResults
from linstat.models.glm.fitting import (
    glm_covariance,
)
from linstat.models.glm.response import ResponseTotals
from linstat.report.summary import Facts, summarise
from linstat.report.tables import Summary, Table
from linstat.results.base import family_name
from linstat.stored import stored

Fit = TypeVar("Fit", bound="GLMResults")

# Overdispersion is noted when its score is this far out (p = 0.001), and it is this large.
_EXCESS_SCORE, _EXCESS_RATIO = 3.09, 1.1
_NOT_COUNTS = (
    "{!r} does not hold whole counts, so the {} variance, on which these standard errors rest, is "
    "unlikely to hold. Give the trials as weights or the exposure as exposure; or use a quasi "
    "family, or cov_type='HC1'."
)
_WEIGHTED_NOT_COUNTS = (
    "The weights times {!r} are not whole counts, so the {} variance, on which these standard "
    "errors rest, is unlikely to hold. Weights are numbers of trials or of observations. For "
    "sampling weights use design=, and for any others cov_type='HC1'."
)


@stored("glm_results")
@dataclass(frozen=True, eq=False, repr=False)
class GLMResults(DevianceResults):
    """A generalised linear fit, with ``cov_params = scale (X'WX)^-1`` at the working weights W.

    `fittedvalues` are means, and `resid` is the response less its mean. The hat matrix is
    ``W^(1/2) X (X'WX)^-1 X' W^(1/2)``, and influence is measured by one reweighted step.
    """

    _hat_is_symmetric = True

    @property
    def alpha_se(self) -> float:
        """The error of an estimated `alpha`, under the fit's covariance; NaN if alpha is 0."""
        if self._outcome.alpha_se is None:
            raise AttributeError("Only a fit that estimated alpha has alpha_se.")
        return self._alpha_error

    @derived
    def tvalues(self) -> Values:
        """Each coefficient over its error; on an edge, the signed root of its likelihood ratio."""
        return self._parameters.label(self._statistics)

    @derived
    def pvalues(self) -> Values:
        """The two-sided p-value of each of `tvalues`."""
        return self._parameters.label(two_sided(self._statistics, self._coefficients.df))

    @property
    def mu(self) -> Values:
        """`fittedvalues`."""
        return self.fittedvalues

    @property
    def resid_response(self) -> Values:
        """`resid`."""
        return self.resid

    @derived
    def resid_pearson(self) -> Values:
        """``(y - mean) sqrt(weight / V(mean))``."""
        return self._residuals("pearson")

    @derived
    def resid_deviance(self) -> Values:
        """The signed root of each row's part of the deviance."""
        return self._residuals("deviance")

    resid_dev = resid_deviance

    @derived
    def resid_working(self) -> Values:
        """``(y - mean) g'(mean)``: the residuals on the scale of the linear predictor."""
        return self._residuals("working")

    @derived
    def resid_anscombe(self) -> Values:
        """The residuals of the most nearly normal transform of the response, scaled."""
        return self._residuals("anscombe") / np.sqrt(self.scale or np.nan)

    def resid_quantile(self, random_state: Any = 0) -> Values:
        """Return ``Phi^-1(F(y))``, which is standard normal if the model holds.

        F is each row's fitted cdf. A discrete response gets a random place within its step of F.
        """
        if not self._has_distribution:
            raise DataError(
                "Quantile residuals need the distribution of the response, which a quasi family, "
                "an estimated scale or counts that are not whole do not give. Use resid_deviance."
            )
        seed = seed_of(random_state)
        return self._sample.per_row(partial(self._rule.quantile_residuals, self.scale, seed))

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
        unseen: str = "error",
    ) -> Values:
        """Return the "mean" or the "linear" predictor, of new rows or else of the fitted ones.

        `offset` and `exposure` are needed only if the model's were given as values; a number, such
        as ``exposure=1``, holds for every row. ``unseen="average"`` averages a factor's levels on
        the scale of the link.
        """
        _check_transform(transform)
        requested = replace(self._asked(exog, which, offset, exposure), unseen=unseen)
        function = self._predictor(exog, self._rule.linear if which == "linear" else None)
        if exog is None:
            return self._sample.per_row(function)
        return map_new(self._design, exog, function, transform=transform, requested=requested)

    def get_prediction(  # type: ignore[override]
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
    ) -> MeanPrediction:
        """Return what `predict` does, with standard errors and confidence intervals."""
        _check_transform(transform)
        found = self._prediction(exog, transform, self._asked(exog, which, offset, exposure))
        assert isinstance(found, MeanPrediction)
        return found if which == "mean" else found.linpred

    def conf_int(
        self, alpha: float = 0.05, *, method: str | None = None, exponentiate: bool = False
    ) -> Frame:
        """Return the ``1 - alpha`` interval of each coefficient, in columns 0 and 1.

        A "profile" interval holds the values that a likelihood-ratio test would not reject, as R's
        ``confint`` does. It is the better one in small samples, and is one-sided under separation.
        The default is "wald", or "profile" if the fit puts a mean on the edge of its range.
        """
        if method is not None or not self._tests_ratios:
            return self._as_ratios(
                self._conf_int(alpha, "wald" if method is None else method), exponentiate
            )
        ends, design = (
            self._as_ratios(self._interval_ends(alpha).copy(), exponentiate),
            self._parameters,
        )
        return pd.DataFrame(ends, design.index.view()) if design.labelled else ends

    def coef_table(self, alpha: float = 0.05, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return each coefficient with its error, test and ``1 - alpha`` interval.

        With `exponentiate` they are ratios: of odds under a logit link, and of means under a log
        link. The error is then by the delta method, and the test is unchanged.
        """
        table = super().coef_table(alpha)
        if self._tests_ratios:
            table[["tvalue", "pvalue"]] = np.column_stack([self.tvalues, self.pvalues])
            table[["ci_lower", "ci_upper"]] = self._interval_ends(alpha)
        return self._rescaled(table, exponentiate, False)

    def delta_method(
        self, expression: str | Sequence[str] | Mapping[str, str], *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return a function of the coefficients, as `linstat.ols` does, with its error.

        In a negative binomial fit it may also have ``alpha``, unless a coefficient has that name.

        Examples
        --------
        >>> from linstat import negativebinomial
        >>> data = {"eggs": [0, 9, 2, 1, 27, 4, 11, 3], "site": list("aaaabbbb")}
        >>> fit = negativebinomial("eggs ~ site", data).fit()
        >>> fit.delta_method("1 / alpha")["estimate"].round(1).tolist()
        [1.3]
        """
        texts = expression.values() if isinstance(expression, Mapping) else expression
        is_named = re.search(r"\balpha\b", str(texts)) and "alpha" not in self._design.names
        if self._outcome.alpha_se is None or not is_named:
            return super().delta_method(expression, alpha=alpha)
        self._require_convergence()
        if not self.alpha:
            raise DataError("Alpha is 0, the edge of its range, where it has no standard error.")
        params = np.append(self._rule.params(), self.alpha)
        return delta_table(self._with_alpha, params, expression, alpha)

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Any = None,
        dummy: bool = False,
    ) -> ColumnEffects:
        """Return statsmodels' effect of each column. New code should use `marginal_effects`.

        `at` is "overall", "mean", "median" or "zero"; `method` is "dydx", "eyex", "dyex" or "eydx";
        `atexog` is a dict that fixes columns by name or position, or a value for every column; and
        `dummy` asks for changes from 0 to 1.
        """
        refuse_absorbed(self._design, "get_margeff")
        return column_effects(self._sample, self._estimates, self._mean, at, method, atexog, dummy)

    def excess_zeros(self) -> ExcessZeros:
        """Test whether counts have more zeros than the fit expects, allowing for its estimation.

        If so, try a negative binomial family, and then `linstat.zeroinflated` or `linstat.hurdle`.
        """
        if not self._counts_zeros:
            raise ArgumentError(
                "excess_zeros is for whole counts in a Poisson or negative binomial fit with a log "
                "link, an estimated alpha, and no weights, absorbed effects or Firth's penalty."
            )
        return excess_zeros(self._sample, self._plain, self._outcome.alpha_se is not None)

    def summary(
        self,
        alpha: float = 0.05,
        *,
        title: str | None = None,
        exponentiate: bool = False,
        standardize: bool = False,
    ) -> Summary:
        """Return the facts of the fit, the coefficients with ``1 - alpha`` intervals, and notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        title = (title or self._title) + ("" if self.converged else " (NOT CONVERGED)")
        table, notes = self._tested_table(alpha, exponentiate, standardize), self._notes
        after, statistic = self._further_tables, self._statistic
        return summarise(
            title, self._facts, table, notes, alpha=alpha, statistic=statistic, after=after
        )

    @property
    def _further_tables(self) -> list[Table]:
        return []

    @property
    def _title(self) -> str:
        return f"{family_name(self.model)} Regression Results"

    @property
    def _facts(self) -> Facts:
        likelihood = self._likelihood
        alpha_or_scale = (
            ("Dispersion", float(self.scale))
            if likelihood.alpha is None
            else ("Alpha", likelihood.alpha)
        )
        return [
            ("Dep. Variable", self._response),
            ("Family", likelihood.title),
            ("Link", likelihood.link_name.replace("_", " ")),
            ("Method", self._method if self._has_likelihood or self._method != "ML" else "Quasi"),
            ("No. Observations", self.nobs),
            ("Df Residuals", self.df_resid),
            ("Df Model", self.df_model),
            ("Covariance Type", self.cov_type),
            alpha_or_scale,
            ("Deviance", self.deviance),
            ("Null Deviance", self.null_deviance),
            ("Pearson chi2", self.pearson_chi2),
            ("Deviance Explained", self.pseudo_rsquared("deviance")),
            *(self._likelihood_facts if self._has_likelihood else [("", "")] * 3),
        ]

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        # An estimated scale keeps a draw from warning about errors that nobody reads.
        method = "firth" if self._outcome.is_firth else "irls"
        return {"method": method, "scale": "X2", "start_params": self._solution.params()}

    @property
    def _tests_ratios(self) -> bool:
        """Whether the coefficients' tests and intervals are likelihood-ratio ones."""
        return self._outcome.on_edge and not self._covariance.is_robust

    @kept
    def _firth_roots(self) -> Vector | None:
        """The signed roots of the penalised likelihood ratios, which a Firth summary shows."""
        if not (self._outcome.is_firth and self.converged) or self._covariance.is_robust:
            return None
        return signed_roots(self._refit, self._estimates, self._rule.params())

    def _tested_table(
        self, alpha: float, exponentiate: bool = False, standardize: bool = False
    ) -> pd.DataFrame:
        table = super()._tested_table(alpha, exponentiate, standardize)
        if self._firth_roots is None:
            return table
        roots = pd.Series(self._firth_roots, self._parameters.index)[table.index].where(
            table["pvalue"].notna()
        )
        return table.assign(
            tvalue=roots, pvalue=two_sided(roots.to_numpy(), self._coefficients.df[0])
        )

    @kept
    def _signed_roots(self) -> Vector | None:
        if not self._tests_ratios:
            return None
        return signed_roots(self._refit, self._estimates, self._rule.params())

    @kept
    def _usual_profile(self) -> Matrix | None:
        return np.asarray(self._conf_int(0.05, "profile")) if self._tests_ratios else None

    @property
    def _statistics(self) -> Vector:
        roots = self._signed_roots
        return self._coefficients.statistics() if roots is None else roots

    def _interval_ends(self, alpha: float) -> Matrix:
        if not self._tests_ratios:
            return super()._interval_ends(alpha)
        is_usual = check_probability("alpha", alpha) == 0.05
        return np.asarray(self._usual_profile if is_usual else self._conf_int(alpha, "profile"))

    @derived
    def _with_alpha(self) -> Estimates:
        assert self._outcome.alpha_se is not None
        error = self._outcome.alpha_se
        return with_alpha(self._sample, self._rule, self._covariance, self.alpha, error)

    @kept
    def _alpha_error(self) -> float:
        if self._outcome.alpha_se is None:
            return np.nan
        if not (self._covariance.is_robust and self.alpha):
            return self._outcome.alpha_se
        return float(self._with_alpha.coefficients().se[-1])

    @property
    def _choices(self) -> Mapping[str, str]:
        return {"Method": self._method, **super()._choices}

    @property
    def _overlap(self) -> Solution:
        # A row near the edge outweighs the rest, which makes any predictors look alike.
        return self._plain if self._likelihood.has_edge else self._solution

    @property
    def _notes(self) -> list[str]:
        notes, outcome = super()._notes, self._outcome
        if self._firth_roots is not None:
            notes.append(
                "These tests are penalised likelihood-ratio tests, and pvalues has Wald's. For the "
                "intervals that agree with them, use conf_int(method='profile')."
            )
        if self._tests_ratios:
            notes.append(
                f"Tests are likelihood-ratio tests, with {self._statistic} the signed root of the "
                "statistic, and intervals are from the profile likelihood."
            )
        if outcome.alpha_se is not None and self.converged:
            notes.append(
                f"Alpha has a standard error of {self.alpha_se:.3g}."
                if self.alpha
                else "The counts vary no more than Poisson ones, so alpha is 0."
            )
        ratio = self.pearson_chi2 / (self.df_resid or np.nan)
        if self.cov_type == "nonrobust" and ratio > _EXCESS_RATIO and self._excess > _EXCESS_SCORE:
            is_absorbed = bool(self._design.parts_of("absorbed"))
            others = f"'quasi{self._likelihood.name}'"
            if self._likelihood.is_poisson and not outcome.is_firth:
                others += " or 'negative_binomial'"
            notes.append(
                f"The response is overdispersed: it varies {ratio:.3g} times as much as the "
                f"{self._likelihood.name} family allows, so these standard errors are too small. "
                "Fit with "
                + ("cluster=" if is_absorbed else "cov_type='HC3'")
                + f", or use glm with family={others}."
            )
        return notes

    @kept
    def _excess(self) -> float:
        """The z score of extra variance, in a family that allows none."""
        if not (
            self._likelihood.name in ("binomial", "poisson")
            and self._has_distribution
            and self.converged
        ):
            return 0.0
        score, variance = self._sample.sum_blocks(self._rule.excess_variance)
        return float(score / np.sqrt(variance)) if variance else 0.0

    def _residuals(self, kind: str) -> Any:
        return self._sample.per_row(partial(self._rule.residuals_of, kind))

    def _independent_units(self) -> Units | Callable[[np.random.Generator], Vector]:
        if self._likelihood.counted:
            return Units.of_rows(self.nobs, self._sample.rows().weights)
        return super()._independent_units()

    @property
    def _counts_zeros(self) -> bool:
        likelihood, outcome = self._likelihood, self._outcome
        is_count = likelihood.name == "poisson" or outcome.alpha_se is not None
        is_plain = not (outcome.is_firth or self._design.parts_of("absorbed"))
        is_whole = self._has_distribution and (likelihood.counted or not self._sample.weighted)
        return is_count and is_plain and is_whole and likelihood.link_name == "log"

    def _error_checks(self) -> list[Check]:
        if not self.converged:
            return []
        advice = variance_advice(self.cov_type, "use cov_type='HC3', or another family")
        checks = self._family_checks(advice)
        if self._counts_zeros:
            more = "family='negative_binomial', " * self._likelihood.is_poisson
            advice, test = f"try {more}zeroinflated or hurdle", self.excess_zeros()
            checks.append(Check("Zeros", "no excess zeros", test.statistic, test.pvalue, advice))
        if self._excess:
            advice = variance_advice(self.cov_type, f"use family='quasi{self._likelihood.name}'")
            ratio, pvalue = self.pearson_chi2 / self.df_resid, float(special.ndtr(-self._excess))
            checks.insert(0, Check("Dean", "no overdispersion", ratio, pvalue, advice))
        return checks

    def _other_covariance(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None
    ) -> Covariance:
        return self._covariance_for(cov_type, cov_kwds, use_t, None)

    def _covariance_for(
        self,
        cov_type: str,
        cov_kwds: Mapping[str, Any] | None,
        use_t: bool | None,
        cluster: Any,
    ) -> Covariance:
        asked = cov_type, cov_kwds, use_t, cluster
        return glm_covariance(self._sample, self._scores, self.converged, *asked)

    def _finished(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None, cluster: Any
    ) -> Self:
        likelihood, totals, warnings = self._likelihood, self._totals, self._warnings
        trusts_variance = cov_type == "nonrobust" and cluster is None and self._solution.known_scale
        if (
            likelihood.family.is_discrete
            and trusts_variance
            and not totals.events
            and not likelihood.family.has_dispersion
        ):
            has_weights = totals.whole or (self._sample.weighted and not likelihood.counted)
            message = _WEIGHTED_NOT_COUNTS if has_weights else _NOT_COUNTS
            warnings = [*warnings, warn(message.format(self.model.endog_names, likelihood.name))]
        elif (
            trusts_variance
            and likelihood.family.is_discrete
            and totals.whole
            and not likelihood.counted
        ):
            warnings = warnings + warn_of_sampling_weights(self._sample)
        covariance = self._covariance_for(cov_type, cov_kwds, use_t, cluster)
        return replace(self, _warnings=warnings, _covariance=covariance)

    def _on_response_scale(self, effect: Effect) -> Effect:
        is_rate = self._likelihood.link_name == "log" and bool(self._design.parts_of("offset"))
        name = self._response + " per exposure" * is_rate
        return replace(effect.through(self._likelihood.link), response=name)


def with_covariance(
    fit: Fit,
    cov_type: str,
    cov_kwds: Mapping[str, Any] | None,
    use_t: bool | None,
    cluster: Any,
) -> Fit:
    """Return a new fit with the covariance that was asked for."""
    return fit._finished(cov_type, cov_kwds, use_t, cluster)


def _check_transform(transform: object) -> None:
    """Refuse an exposure in the place that statsmodels' ``GLM`` has for it."""
    if not isinstance(transform, bool | np.bool_):
        raise ArgumentError(
            "The second argument is transform, which is True or False. Give exposure= and offset= "
            "by name."
        )


def parts_of(fit: GLMResults) -> tuple[MeanRule, Solution, ResponseTotals]:
    """Return a fit's rule, least squares on its columns, and the totals of its response."""
    return fit._rule, fit._plain, fit._totals
