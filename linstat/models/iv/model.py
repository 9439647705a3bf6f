"""Instrumental variables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_probability, random_generator
from linstat.data import prepare
from linstat.data.frames import listing
from linstat.data.sample import Sample
from linstat.data.survey import SurveyDesign
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError, FormulaError, collecting_warnings
from linstat.inference.absorbed import Absorption, absorb, drop_singletons
from linstat.inference.covariance.request import kind_of, read_request
from linstat.inference.covariance.sandwich import covariance_of_fit, estimate_covariance
from linstat.inference.diagnostics.assumptions import Check, variance_advice
from linstat.inference.diagnostics.residual_checks import ResidualChecks
from linstat.inference.distributions import by_labels
from linstat.inference.estimates import Covariance, CovarianceRequest, Estimates
from linstat.inference.nesting import Span
from linstat.inference.plotting.residuals import ResidualRows, one_step_rows
from linstat.inference.protocols import Scores
from linstat.inference.resampling.wild import (
    WildBootstrap,
    cluster_sums,
    clustered_error,
    tested_row,
)
from linstat.inference.working import WorkingSample, warn_of_degeneracy
from linstat.models.iv.equations import on_instruments
from linstat.models.iv.instruments import WEAK_F, AndersonRubin, Diagnostic, Instrumented, Stages
from linstat.models.iv.weak import ReducedForm
from linstat.models.iv.wild import Efficient, EfficientBootstrap
from linstat.models.least_squares.absorbed import AbsorbingResults
from linstat.models.least_squares.model import OLS, WLS
from linstat.models.least_squares.results import LeastSquaresResults
from linstat.report.summary import summarise
from linstat.report.tables import Summary, Table
from linstat.results.base import Model, Scope, build
from linstat.results.normal import data_options
from linstat.results.survey import takes_design
from linstat.stored import stored


def iv(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    weights: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "IV":
    """Make a model whose endogenous terms are instrumented: ``b = (X'PX)^-1 X'Py``.

    P projects on the controls and the instruments.

    Parameters
    ----------
    formula : str
        ``"y ~ x + [d ~ z]"``, with any absorbed effects after a bar; or fixest's
        ``"y ~ x | d ~ z"`` and ``"y ~ x | firm | d ~ z"``.
    data, subset, weights, design, panel, missing, eval_env
        As for `wls`.

    Returns
    -------
    IV

    Examples
    --------
    >>> from linstat import datasets, iv
    >>> fit = iv("realcons ~ [realgdp ~ realgovt + realinv]", datasets.load("macrodata")).fit()
    >>> round(float(fit.params["realgdp"]), 3)
    0.719
    """
    wanted = data_options(missing, subset, weights, ["absorbed", "instruments"])
    return IV(
        prepare.from_formula(formula, data, wanted, eval_env=eval_env, design=design, panel=panel)
    )


@stored("iv_model")
class IV(Model):
    """A model with instruments, made by `linstat.iv`."""

    @takes_design
    def fit(
        self,
        method: str = "2sls",
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        *,
        cluster: Any = None,
        inference: str = "auto",
    ) -> "IVResults":
        """Estimate the coefficients.

        Parameters
        ----------
        method : {"2sls", "liml", "gmm"}
            Two-stage least squares; limited-information maximum likelihood, which is less biased
            when there are many instruments; or two-step GMM, which weights the instruments by the
            robust covariance of the first step, by default "HC1".
        cov_type, cov_kwds, use_t, cluster
            As for `linstat.OLS.fit`. The first stage and the tests use the same covariance. Tests
            use t unless `use_t` is False.
        inference : {"auto", "wald", "clr"}
            "clr" tests whatever depends on an endogenous coefficient by the conditional likelihood
            ratio, which with no instrument to spare is Anderson and Rubin's test, and its intervals
            invert that. "auto" does so unless the first stage's F is above both 100 and 16 for
            each instrument. "wald" takes ``params / bse`` as t, as other packages do.
        """
        check_choice("inference", inference, ("auto", "wald", "clr"))
        method = check_choice("method", str(method).lower(), ("2sls", "liml", "gmm"))
        sample, stages = self._sample, Stages(self._sample, self._absorption)
        warnings = stages.check() + self._absorption.notes()
        rule = stages.rule(liml=method == "liml")
        warnings += warn_of_degeneracy(sample, rule.solution)
        use_t = True if use_t is None else use_t
        if method == "gmm":
            cov_type = "HC1" if kind_of(cov_type, cluster) == "nonrobust" else cov_type
            _refuse_classical(cov_type, cluster)
            with collecting_warnings([]):
                request = read_request(sample, cov_type, cov_kwds, use_t, cluster)
            rule = stages.efficient(rule, request)
        covariance = covariance_of_fit(sample, rule.scores, cov_type, cov_kwds, use_t, cluster)
        return IVResults(self, rule, warnings, covariance, method, inference)

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        if not sample.design.endogenous:
            raise FormulaError("iv needs instruments, as in 'y ~ x + [d ~ z]'. Without, use ols.")
        self._sample = drop_singletons(sample)

    @derived
    def _absorption(self) -> Absorption:
        return absorb(self._sample)


@stored("iv_results")
@dataclass(frozen=True, eq=False, repr=False)
class IVResults(AbsorbingResults):
    """A fit by instruments. `resid` is ``y - X b``, with the predictors themselves in X."""

    _rule: Instrumented
    _method: str
    _inference: str

    _lacks: ClassVar[Mapping[str, str]] = {
        "likelihood": "It assumes no distribution for the errors. Use compare_f_test().",
        "linearity": "Its fit is no projection. See leverage, which is that of the second stage.",
    }

    @property
    def scale(self) -> float:
        """The error variance at weight 1, ``RSS / df_resid``."""
        return self._covariance.scale

    @property
    def kappa(self) -> float:
        """The k of the k-class: 1 for two-stage least squares, and LIML's least variance ratio."""
        return self._rule.kappa

    @property
    def rsquared(self) -> float:
        """``1 - RSS / TSS``. It can be negative, since the fit does not minimise RSS."""
        return 1 - self._solution.rss / (self._total or np.nan)

    @property
    def rsquared_within(self) -> float:
        """`rsquared` of what the absorbed effects leave of the response."""
        if not self._solution.absorbed:
            return self.rsquared
        within = np.sum(self._rule.absorption.factor.centred[:, -1] ** 2)
        return float(1 - self._solution.rss / (within or np.nan))

    def first_stage(self) -> pd.DataFrame:
        """Return the strength of the instruments, in a row for each endogenous column.

        ``F`` tests the excluded instruments under the fit's covariance. ``effective_F`` is Montiel
        Olea and Pflueger's, which is the one to judge by when the errors are robust. With several
        endogenous columns, judge by Sanderson and Windmeijer's ``conditional_F``.
        """
        return self._first_stage.copy()

    def first_stage_fits(self) -> dict[str, LeastSquaresResults]:
        """Return by name each endogenous column's regression on the controls and the instruments.

        They have this fit's rows, weights, effects and covariance, and `linstat.summary_col` takes
        them.

        Examples
        --------
        >>> from linstat import datasets, iv
        >>> fit = iv("realcons ~ [realgdp ~ realinv]", datasets.load("macrodata")).fit()
        >>> first, reduced = fit.first_stage_fits()["realgdp"], fit.reduced_form()
        >>> float((reduced.params / first.params)["realinv"].round(4))
        0.7185
        """
        return {self._design.predictors[at]: self._equation(at) for at in self._stages.endogenous}

    def reduced_form(self) -> LeastSquaresResults:
        """Return the regression of the response on the controls and the instruments."""
        return self._equation(None)

    def kleibergen_paap(self) -> Diagnostic:
        """Return Kleibergen and Paap's rk Wald F, which judges all first stages together.

        With one endogenous column it is the first stage's F, and under the classical covariance
        Cragg and Donald's. Its ``pvalue``, with ``df`` and ``df_denom``, tests that the
        instruments fail to identify the coefficients.
        """
        self._sample.reduce(len, max)
        return self._stages.rank_test(self._request)

    def wild_bootstrap(
        self,
        name: Any,
        null: float = 0.0,
        *,
        cluster: Any = None,
        draws: int = 9999,
        random_state: Any = 0,
    ) -> WildBootstrap:
        """Test the endogenous coefficient by Davidson and MacKinnon's wild cluster bootstrap.

        It imposes the null, and draws the first stage again too, so it suits few clusters and
        weak instruments. The arguments and the result are those of a least-squares fit's.
        """
        estimate, row = tested_row(self._sample, self._estimates, name, null)
        if self._first_stage.index.tolist() != [name] or self._rule.inflation is not None:
            raise ArgumentError(
                "The wild bootstrap tests the one endogenous coefficient of two-stage least "
                "squares. For a control, for several endogenous columns or for another method, "
                "fit with cluster=, whose tests allow for few clusters."
            )
        rows, columns, instruments, gram = self._stages.bootstrap_columns(self._solution)
        sums = cluster_sums(rows, self._estimates, cluster, columns)
        drawn = Efficient.of(sums, instruments, gram, draws, random_generator(random_state))
        se = clustered_error(name, drawn.scores, self._solution) * float(np.linalg.norm(row))
        fields = name, estimate, float(null), sums.n_clusters, se, np.empty((0, draws))
        return EfficientBootstrap(*fields, drawn)

    def sargan(self) -> Diagnostic:
        """Test the instruments against each other, by n R-squared of the residuals on them.

        Under a robust covariance this is Hansen's J. It has ``statistic``, ``pvalue`` and ``df``.
        """
        if not (test := Diagnostic(*self._overidentification)).df:
            raise DataError(
                "There are just as many instruments as endogenous columns, so none is left to test."
            )
        return test

    def wu_hausman(self) -> Diagnostic:
        """Test that least squares would do: the F of the first stages' residuals in the equation.

        It is under the fit's covariance, and has ``statistic``, ``pvalue``, ``df``, ``df_denom``.
        """
        return Diagnostic(*self._endogeneity)

    def anderson_rubin(self, null: Any = 0.0, alpha: float = 0.05) -> AndersonRubin:
        """Test the endogenous coefficients in a way that holds however weak the instruments are.

        It is the F test of the instruments in the regression of ``y - d @ null``.

        Parameters
        ----------
        null : number, or one for each endogenous column
            Their values under the hypothesis.
        alpha : float
            The set has level ``1 - alpha``.

        Returns
        -------
        AndersonRubin
            With ``statistic``, ``pvalue`` and, for one endogenous column, the ``intervals`` that
            are not rejected. They are unbounded if the instruments may be irrelevant, and there
            are none if the instruments contradict each other.
        """
        stages, alpha = self._stages, check_probability("alpha", alpha)
        names = self._first_stage.index
        values = by_labels([null] * len(names) if np.isscalar(null) else null, names, "null")
        if values.ndim != 1 or not np.isfinite(values).all():
            raise ArgumentError("null must be a finite number, or one for each endogenous column.")
        return stages.anderson_rubin(self._solution, self._request, values, alpha)

    def summary(
        self, alpha: float = 0.05, *, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Return the coefficients, the first stage and the tests of the instruments, with notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        facts: list[tuple[str, object]] = [
            ("Dep. Variable", self.model.endog_names),
            ("Method", self._method.upper()),
            ("No. Observations", self.nobs),
            ("Df Residuals", self.df_resid),
            ("Covariance Type", self.cov_type),
            self._rsquared_fact,
        ]
        if self._solution.absorbed:
            facts += [
                ("Within R-squared", self.rsquared_within),
                ("Residual Std. Error", self.scale**0.5),
            ]
        tests = [Diagnostic(*each) for each in (self._endogeneity, self._overidentification)]
        lines = [(test.name, test.statistic, test.df, test.pvalue) for test in tests if test.df]
        first = self._first_stage.drop(columns=["df_num", "df_denom", "pvalue"])
        first.columns = pd.Index([_HEADINGS[name] for name in first.columns])
        frame = pd.DataFrame(lines, columns=["", "statistic", "df", "p-value"]).set_index("")
        return summarise(
            "IV Regression Results",
            facts,
            self._tested_table(alpha, exponentiate, standardize),
            self._notes,
            alpha=alpha,
            statistic=self._statistic,
            after=[Table(first), Table(frame.rename_axis(None))],
        )

    @property
    def _notes(self) -> list[str]:
        table, (part,) = self._first_stage, self._design.parts_of("instruments")
        given = listing(term.name for term in part.design.terms)
        notes = [f"Instruments for {listing(map(str, table.index))}: {given}.", *super()._notes]
        measure = "conditional" if len(table) > 1 else "effective"
        strength = table[f"{measure}_F"]
        if len(weak := strength[strength < WEAK_F]):
            notes.append(
                f"The instruments are weak: the {measure} F is below {WEAK_F} for "
                f"{listing(f'{name} ({value:.3g})' for name, value in weak.items())}. The "
                "estimates may be badly biased"
                + ("." if self._reduced_form else " and these tests wrong. Use anderson_rubin().")
            )
        if form := self._reduced_form:
            name = "conditional likelihood-ratio" if form.count > len(table) else "Anderson-Rubin"
            notes.append(
                f"Whatever depends on {listing(map(str, table.index))} has the {name} test, which "
                f"holds however weak the instruments are. Its {self._statistic} matches that "
                "p-value, and its interval spans all values not rejected, so may be unbounded."
            )
        return notes

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {"method": self._method}

    @property
    def _scores(self) -> Scores:
        return self._rule.scores

    def _equation(self, column: int | None) -> LeastSquaresResults:
        sample = on_instruments(self._sample, column)
        fit = build(WLS if sample.weighted else OLS, sample).fit()
        covariance = estimate_covariance(sample, fit._scores, self._request)  # noqa: SLF001
        found: LeastSquaresResults = replace(fit, _covariance=covariance)
        return found

    def _other_covariance(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None
    ) -> Covariance:
        if self._method == "gmm":
            _refuse_classical(cov_type, None)
        return super()._other_covariance(cov_type, cov_kwds, use_t)

    @derived
    def _spans(self) -> list[Span]:
        return [
            Span(
                WorkingSample(self._sample, self._rule.effects.sweep), self._stages.least_squares()
            )
        ]

    def _digest_residuals(self) -> ResidualRows:
        # The fitted values hold the endogenous columns, and so rise with the errors.
        return replace(self._digest_influence(), fitted_name="Fitted from the instruments")

    def _digest_influence(self) -> ResidualRows:
        return one_step_rows(self._hat_rows, self._hat, self._solution)

    def _error_checks(self) -> list[Check]:
        checks, residuals = (
            ResidualChecks(self._working, self._solution.fitted),
            self._scaled_residuals,
        )
        weakest, spare = self._strength, Diagnostic(*self._overidentification)
        found = [
            Check("First-stage F", "strong instruments", weakest, np.nan, _WEAK, weakest < WEAK_F),
            checks.variance(residuals, variance_advice(self.cov_type, "use cov_type='HC1'")),
        ]
        if spare.df:
            advice = "the instruments disagree, so at least one is not exogenous"
            found.append(
                Check(spare.name, "valid instruments", spare.statistic, spare.pvalue, advice)
            )
        return found

    @property
    def _request(self) -> CovarianceRequest:
        assert self._covariance.request is not None
        return self._covariance.request

    @derived
    def _stages(self) -> Stages:
        return Stages(self._sample, self._rule.absorption)

    @derived
    def _estimates(self) -> Estimates:
        estimates = Estimates.of(self._design, self._solution, self._covariance)
        return replace(estimates, tests=self._reduced_form)

    @property
    def _strength(self) -> float:
        table = self._first_stage
        return float(table["conditional_F" if len(table) > 1 else "effective_F"].min())

    @kept
    def _reduced_form(self) -> ReducedForm | None:
        """What the tests are made from, unless they are Wald's."""
        if self._inference == "wald" or self._solution.is_perfect:
            return None
        strong = max(_STRONG_F, _STRONG_F_EACH * self._first_stage["df_num"].iloc[0])
        if not self._strength < (strong if self._inference == "auto" else np.inf):
            return None
        return self._stages.reduced_form(self._solution, self._request)

    @kept
    def _total(self) -> float:
        factor = self._sample.factor()
        return float(np.sum((factor.centred if self.k_constant else factor.uncentred)[:, -1] ** 2))

    @kept
    def _first_stage(self) -> pd.DataFrame:
        return self._stages.first_stage(self._request)

    @kept
    def _overidentification(self) -> tuple[str, float, float, int, float]:
        # GMM's least criterion is the test of its first step.
        rule = self._stages.rule(liml=False) if self._method == "gmm" else self._rule
        return (*self._stages.overidentification(rule.solution, self._request),)

    @kept
    def _endogeneity(self) -> tuple[str, float, float, int, float]:
        return (*self._stages.endogeneity(self._request),)

    @property
    def _choices(self) -> Mapping[str, str]:
        return {"Method": self._method.upper()}


def _refuse_classical(cov_type: str, cluster: object) -> None:
    if kind_of(cov_type, cluster) in ("nonrobust", "fixed scale"):
        raise ArgumentError("GMM needs a robust covariance. Without one, use method='2sls'.")


# Wald's test holds from about this F with one instrument (Lee and others, 2022). With k of them the
# bias is about sqrt(k / F) standard errors, which is to be under a quarter.
_STRONG_F, _STRONG_F_EACH = 100, 16
_WEAK = "use anderson_rubin()"
_HEADINGS = {
    "F": "first-stage F",
    "effective_F": "effective F",
    "partial_rsquared": "partial R-squared",
    "conditional_F": "conditional F",
}
