"""What estimates with a covariance give: the coefficient table and tests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.design import Design
from linstat.data.frames import is_dask, plural
from linstat.data.labelled import Frame, Values
from linstat.data.sample import Sample
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, RankWarning, warn
from linstat.inference.absorbed import with_leverage
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.diagnostics.assumptions import Check, collinearity_check
from linstat.inference.diagnostics.collinearity import (
    collinearity_notes,
    inflation_table,
    warn_about_inflation,
)
from linstat.inference.diagnostics.one_step import Hat, scaled_residuals
from linstat.inference.diagnostics.residual_checks import ResidualChecks
from linstat.inference.distributions import Normal, SamplingDistributions, by_labels
from linstat.inference.effects.predictors import LinkPredictor
from linstat.inference.estimates import Covariance, Estimates, Linear
from linstat.inference.hypotheses import wald as hypotheses
from linstat.inference.hypotheses.anova import check_type, term_sources, wald_table
from linstat.inference.hypotheses.comparison import (
    FComparison,
    added_directions,
    compare_f,
    nested_table,
)
from linstat.inference.hypotheses.likelihood_ratio import deviance_table
from linstat.inference.hypotheses.wald import PairwiseTests, TermTests, TTest, WaldTest
from linstat.inference.identified import unidentified, unidentified_notes
from linstat.inference.nesting import Span, removed_directions
from linstat.inference.plotting.effects import Effect, effects
from linstat.inference.protocols import Predictor, Refit, Scores
from linstat.inference.resampling.units import Units, units_of_covariance
from linstat.inference.working import WorkingRule, WorkingScores, plain_solution
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.rule import Rule
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.report.tables import Summary
from linstat.results.base import family_name
from linstat.results.diagnostics import DiagnosticMethods
from linstat.results.means import MeansMethods


@dataclass(frozen=True, eq=False, repr=False)
class WaldResults(MeansMethods, DiagnosticMethods):
    """A fit whose errors, tests and intervals follow from its covariance and degrees of freedom."""

    _rule: Rule
    _covariance: Covariance

    _anova_type: ClassVar[int] = 1

    @derived
    def bse(self) -> Values:
        """The standard errors of the coefficients."""
        errors = self._estimates.errors(self._estimates.coefficient_rows)
        return self._by_parameter(np.where(np.isnan(self._rule.params()), np.nan, errors))

    @derived
    def tvalues(self) -> Values:
        """Each coefficient over its standard error."""
        return self._by_parameter(self._coefficients.statistics())

    @derived
    def pvalues(self) -> Values:
        """The two-sided p-value of each coefficient."""
        return self._by_parameter(self._coefficients.pvalues())

    @property
    def aliased(self) -> list[Any]:
        """The columns that are combinations of earlier ones, and whose coefficients are NaN."""
        return [self._parameters.names[at] for at in self._estimates.coordinates.aliased]

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t, or else the normal distribution."""
        return self._covariance.use_t

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind every error, test and interval."""
        return self._covariance.kind

    @property
    def cov_kwds(self) -> dict[str, Any]:
        """The settings of that covariance."""
        return dict(self._covariance.settings)

    @property
    def df_resid_inference(self) -> float:
        """The degrees of freedom of t and F tests; with clusters, one less than their number."""
        return self._covariance.df

    @property
    def df_resid(self) -> int:
        """The number of rows less the rank of the design."""
        return self._solution.df_resid

    @property
    def df_model(self) -> int:
        """The rank of the design, not counting a constant."""
        return self._solution.rank + self._solution.absorbed - self.k_constant

    @property
    def k_constant(self) -> int:
        """1 if the design spans a constant, as an intercept or otherwise; else 0."""
        return int(self._solution.basis.constant or self._solution.absorbed > 0)

    def conf_int(self, alpha: float = 0.05) -> Frame:
        """Return the ``1 - alpha`` confidence interval of each coefficient, in columns 0 and 1."""
        return self._coefficients.conf_int(self._parameters, alpha)

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each coefficient with its error, test and ``1 - alpha`` interval."""
        return self._coefficients.table(
            self._parameters.index, alpha, df=self._covariance.adjusts_df
        )

    def cov_params(self, r_matrix: Any = None, column: Any = None) -> Frame:
        """Return the covariance of the coefficients, or of ``r_matrix @ params``.

        `column` picks some coefficients by name or position.
        """
        if r_matrix is not None:
            if column is not None:
                raise ArgumentError("Give r_matrix or column, not both.")
            contrasts = np.atleast_2d(by_labels(r_matrix, self._parameters.index, "r_matrix"))
            known = self._estimates.answerable(contrasts)
            matrix = self._estimates.between(self._estimates.functions(contrasts)[1])
            return np.where(known & known[:, None], matrix, np.nan)
        matrix = self._by_coefficient(self._estimates.between(self._estimates.coefficient_rows))
        if column is None:
            return self._parameters.label(matrix)
        names = self._parameters.names
        try:
            at = [names.index(c) if c in names else range(len(names))[c] for c in np.ravel(column)]
        except (IndexError, TypeError):
            raise ArgumentError(
                f"column={column!r} does not name or number coefficients."
            ) from None
        return matrix[np.ix_(at, at)] if np.ndim(column) else matrix[at[0], at[0]]

    def coef_distribution(self, beta: Any = None, sigma2: float | None = None) -> Normal:
        """Return the distribution of the coefficients, ``N(beta, sigma2 (X'S^-1 X)^-1)``.

        Parameters
        ----------
        beta : Series, dict or array, optional
            The true coefficients; by default their estimates.
        sigma2 : float, optional
            The true error variance. Without it the covariance is `cov_params`, robust or not.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ sex", datasets.load("penguins")).fit()
        >>> fit.coef_distribution(beta=[4000, 0], sigma2=700**2).interval(0.95).round()
                      lower   upper
        Intercept    3893.0  4107.0
        sex[T.male]  -150.0   150.0
        """
        return SamplingDistributions(self._sample, self._estimates, beta, sigma2).coefficients()

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> TTest:
        """Test each constraint ``r @ params = q`` by itself, with ``t = (r @ params - q) / se``.

        Parameters
        ----------
        r_matrix : str, list of str, dict, array or tuple
            Text such as ``"x = 1, g[T.b] = 2 * g[T.c]"``, a dict of null values by name, a matrix
            R with a column for each coefficient, or a pair ``(R, q)``.
        cov_p : array, optional
            A covariance of the coefficients to use in place of the fit's.
        use_t : bool, optional
            Use Student's t, or else the normal distribution; by default as the fit does.

        Returns
        -------
        TTest
            With ``effect``, ``sd``, ``tvalue``, ``pvalue``, ``conf_int`` and ``summary_frame``.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
        >>> fit.t_test("species[T.Gentoo] - species[T.Chinstrap] = 1000").tvalue.round(2)
        array([[4.91]])
        """
        return hypotheses.t_test(self._estimates, r_matrix, cov_p, use_t)

    def f_test(self, r_matrix: Any, cov_p: Any = None, invcov: Any = None) -> WaldTest:
        """Return `wald_test` in its F form.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value + capital", datasets.load("grunfeld")).fit()
        >>> fit.f_test("value = capital")
        <F test: F=..., df_denom=217, df_num=1>
        """
        return hypotheses.wald_test(self._estimates, r_matrix, cov_p, invcov, use_f=True)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> WaldTest:
        """Test constraints together: ``W = d' (R cov_params R')^-1 d``, with ``d = R params - q``.

        Parameters
        ----------
        r_matrix, cov_p
            As for `t_test`.
        invcov : array, optional
            The inverse of the covariance of d.
        use_f : bool, optional
            Refer ``W / df_num`` to F, or else W to chi-squared; by default F if the fit uses t.
            Under CR2 the F form is the approximate Hotelling test, clubSandwich's "HTZ".
        df_constraints : int, optional
            The degrees of freedom, in place of the number of independent constraints.
        scalar : bool
            If False, the statistic is a 1 x 1 array.

        Returns
        -------
        WaldTest
            With ``statistic``, ``pvalue``, ``df_num`` and ``df_denom``.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value + capital", datasets.load("grunfeld")).fit(cov_type="HC3")
        >>> fit.wald_test("value = 0.1, capital = 0.2").distribution
        'chi2'
        """
        return hypotheses.wald_test(
            self._estimates, r_matrix, cov_p, invcov, use_f, df_constraints, scalar
        )

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> TermTests:
        """Test that all the coefficients of each term are zero.

        For a term inside an interaction this depends on the coding; `anova` does not.

        Parameters
        ----------
        skip_single : bool
            Leave out the terms that have one column.
        extra_constraints : list of pairs, optional
            Further tests: each is a name, and constraints as for `wald_test`.
        combine_terms : list of str, optional
            For each, also test together all terms that have it in their name.
        scalar : bool
            For ported code. The table always holds plain numbers.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species + sex", datasets.load("penguins")).fit()
        >>> fit.wald_test_terms().table["df_constraint"].to_dict()
        {'Intercept': 1, 'species': 2, 'sex': 1}
        """
        return hypotheses.wald_test_terms(
            self._estimates, skip_single, extra_constraints, combine_terms
        )

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | Sequence[str] = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
    ) -> PairwiseTests:
        """Test all differences between the coefficients of a factor's levels.

        If the factor is in an interaction, these are its effects where the other columns are
        zero; `adjusted_differences` averages over them instead.

        Parameters
        ----------
        term_name : str
            The factor.
        method : str or list of str
            Adjustments of the p-values, as for `adjusted_differences`. "hs" is Holm-Sidak.
        alpha : float
            The level of the tests. As in statsmodels, the intervals are unadjusted 95% ones.
        factor_labels : list of str, optional
            Other names for the levels.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
        >>> fit.t_test_pairwise("species").result_frame["reject-hs"].to_dict()
        {'Chinstrap-Adelie': False, 'Gentoo-Adelie': True, 'Gentoo-Chinstrap': True}
        """
        return hypotheses.t_test_pairwise(self._estimates, term_name, method, alpha, factor_labels)

    def anova(self, typ: int | str | None = None, *, test: str | None = None) -> pd.DataFrame:
        """Test each term, under the fit's covariance and with the summary's degrees of freedom.

        A generalised linear fit with the classical covariance tests the rise in ``deviance``
        without the term. Other tests are Wald's.

        Parameters
        ----------
        typ : {1, 2, 3}, optional
            As in `linstat.anova_lm`. The default is 1, or for a mixed fit 3, as in lmerTest.
        test : {"F", "Chisq"}, optional
            By default F if the fit has t tests.

        Examples
        --------
        >>> from linstat import datasets, rlm
        >>> fit = rlm("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.anova(2)["df"].tolist()
        [2.0, 1.0, 2.0]
        """
        return self._anova(check_type(self._anova_type if typ is None else typ), self._test(test))

    def compare_f_test(self, restricted: "WaldResults") -> FComparison:
        """Return F, its p-value and the number of restrictions, against a nested smaller fit.

        It is the Wald test, under this fit's covariance, of what the other leaves out. For least
        squares with classical errors that is ``(restricted.ssr - ssr) / (df_diff * scale)``.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> firms = datasets.load("grunfeld")
        >>> small, large = (ols(f"invest ~ {x}", firms).fit() for x in ("value", "value + firm"))
        >>> large.compare_f_test(small).df_diff
        10
        """
        self._require("compare_f_test")
        return compare_f(self._f_estimates, self._added([restricted])[0])

    def vif(self) -> pd.DataFrame:
        """Return how far correlation with the other terms inflates each term's variance.

        Returns
        -------
        DataFrame
            ``vif`` is ``1 / (1 - R^2)`` for one column, and Fox and Monette's generalisation for
            a term with ``df`` of them. ``se_factor``, ``vif ** (1 / (2 df))``, compares across
            terms: it is the inflation of a typical standard error.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ flipper_length_mm + species", datasets.load("penguins")).fit()
        >>> fit.vif().round(2)
                            vif  df  se_factor
        species            4.51   2       1.46
        flipper_length_mm  4.51   1       2.12
        """
        warn_about_inflation(self._main_design, self._overlap)
        return inflation_table(self._main_design, self._overlap)

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any
    ) -> Self:
        """Return the same fit under another covariance, whose ``cov_kwds`` are `kwargs`.

        As in statsmodels, `use_t` is by default that of this fit. CR2 uses t unless told not to.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value", datasets.load("grunfeld")).fit()
        >>> fit.get_robustcov_results("CR2", groups="firm").coef_table()["df"].round(1).tolist()
        [7.9, 2.0]
        """
        self._require("get_robustcov_results")
        if not self._sample.in_memory and not self._sample.is_lazy:
            self._sample.rows("Another covariance")
        use_t = self.use_t if use_t is None and str(cov_type).upper() != "CR2" else use_t
        return replace(self, _covariance=self._other_covariance(cov_type, kwargs, use_t))

    def summary(
        self, alpha: float = 0.05, *, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Return the coefficients with their ``1 - alpha`` intervals, and notes on the fit.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        title, facts = f"{family_name(self.model)} Results", [("Covariance Type", self.cov_type)]
        return self._summary(
            title,
            facts,
            self._tested_table(alpha, exponentiate, standardize),
            alpha=alpha,
            statistic=self._statistic,
        )

    @property
    def _solution(self) -> Solution:
        """Least squares on the design or on its working rows, which has the design's rank."""
        assert isinstance(self._rule, Solution | WorkingRule)
        return self._rule if isinstance(self._rule, Solution) else self._rule.solution

    @derived
    def _estimates(self) -> Estimates:
        return Estimates.of(self._design, self._solution, self._covariance)

    @property
    def _population_scores(self) -> Scores | None:
        # Absorbed and random effects have no scores, and their averages have errors of their own.
        has_effects = self._design.parts_of("absorbed") or self._design.parts_of("random")
        return None if self._sample.survey is None or has_effects else self._scores

    @property
    def _scores(self) -> Scores:
        assert isinstance(self._rule, Solution | WorkingRule)
        return WorkingScores(self._rule)

    @property
    def _refit(self) -> Refit | None:
        """The deviance under constraints, if terms are tested by it."""
        return None

    @derived
    def _working(self) -> Sample:
        return self._scores.rows(self._sample)

    @derived
    def _hat_rows(self) -> Sample:
        return with_leverage(self._working)

    @property
    def _hat(self) -> Hat:
        return Hat.of(self._scores, self._scaled_residuals, self._estimates)

    @property
    def _scaled_residuals(self) -> RowFunction:
        """What gives each working row's residual, over its standard deviation."""
        return partial(scaled_residuals, self._solution.residuals, self._noise or np.nan)

    @property
    def _mean(self) -> Predictor:
        solution = self._solution
        return LinkPredictor(solution.basis, np.nan_to_num(solution.params()), self._rule.fitted)

    @derived
    def _spans(self) -> list[Span]:
        """Least squares on the columns of each equation, by which nesting is judged."""
        return [Span(self._sample, plain_solution(self._sample))]

    @kept
    def _coefficients(self) -> Linear:
        return self._estimates.at(self._rule.params(), self._estimates.coefficient_rows)

    @property
    def _statistic(self) -> str:
        return "t" if self.use_t else "z"

    @property
    def _overlap(self) -> Solution:
        """The solution in which the summary looks for collinear predictors."""
        return self._solution

    @property
    def _notes(self) -> list[str]:
        collinear = collinearity_notes(self._main_design, self._overlap)
        arbitrary = unidentified_notes(self._unidentified)
        return [*super()._notes, *arbitrary, *self._covariance.notes, *collinear]

    @property
    def _main_design(self) -> Design:
        return self._design.equations[0][0]

    @property
    def _unidentified(self) -> list[Any]:
        return unidentified(self._design, self._solution)

    def _tested_table(
        self, alpha: float, exponentiate: bool = False, standardize: bool = False
    ) -> pd.DataFrame:
        """Return the table of a summary, which has no tests of what is not identified."""
        table = self.coef_table(alpha).drop(self._parameters.basis_names)
        arbitrary = table.index.isin(self._unidentified)
        table.loc[arbitrary, ["tvalue", "pvalue", "ci_lower", "ci_upper"]] = np.nan
        name = "std. coef" if standardize else "coef"
        table = self._rescaled(table, exponentiate, standardize)
        return table.rename(columns={"coef": f"exp({name})" if exponentiate else name})

    def _brief_table(self) -> pd.DataFrame:
        return self._tested_table(0.05)

    def _interval_ends(self, alpha: float) -> Matrix:
        return self._coefficients.intervals(alpha)

    @property
    def _constant_columns(self) -> list[int]:
        return self._solution.constant_columns

    def _effects_along(self, variable: Any, alpha: float, by: Any) -> list[Effect]:
        plots = effects(self._sample, self._estimates, variable, alpha, by=by, rule=self._rule)
        # These estimators say nothing of where one new response would lie.
        return [
            replace(plot, curves=[replace(curve, prediction=None) for curve in plot.curves])
            for plot in plots
        ]

    @property
    def _f_estimates(self) -> Estimates:
        return self._summary_estimates

    @property
    def _summary_estimates(self) -> Estimates:
        """The estimates, such that an F test is a chi-squared one if the summary has z tests."""
        covariance = self._covariance
        if covariance.use_t or np.isnan(covariance.df):
            return self._estimates
        return self._estimates.under(replace(covariance, df=np.inf))

    def _test(self, test: str | None) -> str:
        return check_choice("test", test or ("F" if self.use_t else "Chisq"), ("F", "Chisq"))

    def _anova(self, typ: int, test: str) -> pd.DataFrame:
        estimates = self._summary_estimates
        if not self._covariance.is_robust and (refit := self._refit) is not None:
            return deviance_table(refit, self._estimates, typ, test)
        return wald_table(estimates, term_sources(estimates, typ), test)

    def _check_comparable(self, other: object) -> None:
        """Raise unless `other` is the same estimator, so that only their columns can differ."""
        if not isinstance(other, type(self)):
            advice = " Call .fit() first." if hasattr(other, "fit") else ""
            raise ArgumentError(
                f"This {self._family_name} fit can be compared only with another, not with "
                f"{type(other).__name__}.{advice}"
            )

    def _removed(self, other: "WaldResults") -> list[Matrix]:
        """Return the rows of each of `_spans` that a nested fit sets to zero."""
        self._check_comparable(other)
        return list(map(removed_directions, self._spans, spans_of(other)))

    def _added(self, smaller: Sequence["WaldResults"]) -> list[Matrix]:
        """Return the rows q that each fit after the first adds, with this one as the last."""
        return added_directions(self._estimates, self._spans, list(map(self._removed, smaller)))

    def _compare(self, fits: Sequence[Any], test: str | None) -> pd.DataFrame:
        """Test what each of some nested `fits` adds. This fit is the last and largest."""
        table = nested_table(
            self._summary_estimates, self._added(fits[:-1]), test := self._test(test)
        )
        table.insert(0, "df_resid", [float(fit.df_resid) for fit in fits])
        return table.drop(columns="sum_sq").rename(columns={test: "statistic"})

    def _checks(self, lags: int) -> list[Check]:
        """Return the checks that any estimating equations allow."""
        scores, solution = self._scores, self._solution
        curvature = []
        if isinstance(scores, WorkingScores) and not np.isnan(self._covariance.df):
            curvature = [ResidualChecks(self._working, solution.fitted).curvature(scores.whitened)]
        return [
            *curvature,
            *self._error_checks(),
            collinearity_check(self._main_design, self._overlap),
        ]

    def _error_checks(self) -> list[Check]:
        """Return the checks of what the family assumes of the errors."""
        return []

    def _units(self) -> Units | Callable[[np.random.Generator], Vector]:
        return units_of_covariance(self._sample, self._covariance) or self._independent_units()

    def _independent_units(self) -> Units | Callable[[np.random.Generator], Vector]:
        """Return what a bootstrap draws if the covariance is not clustered."""
        return super()._units()

    def _other_covariance(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None
    ) -> Covariance:
        return covariance_of_fit(self._sample, self._scores, cov_type, cov_kwds, use_t)

    def _by_coefficient(self, matrix: Matrix) -> Matrix:
        """Put NaN in the rows and columns of aliased coefficients."""
        aliased = self._estimates.coordinates.aliased
        matrix[aliased] = matrix[:, aliased] = np.nan
        return matrix

    def _predictor(self, exog: Any, predict: RowFunction | None = None) -> RowFunction:
        predict = predict or self._rule.fitted
        if exog is None or not self.aliased:
            return predict
        return where_determined(predict, partial(_determined, self._solution), exog)


def compare_nested(fits: Sequence[WaldResults], test: str | None) -> pd.DataFrame:
    """Return the tests of nested fits, as their family makes them."""
    return fits[-1]._compare(fits, test)  # noqa: SLF001


def unidentified_of(fit: WaldResults) -> list[Any]:
    """Name the parameters that depend on which aliased column is left out."""
    return fit._unidentified  # noqa: SLF001


def spans_of(fit: WaldResults) -> list[Span]:
    """Return least squares on the columns of each of a fit's equations."""
    return fit._spans  # noqa: SLF001


def working_rows_of(fit: WaldResults) -> Sample:
    """Return the working rows, for a use that needs no leverage."""
    return fit._working  # noqa: SLF001


def estimates_of(fit: WaldResults) -> Estimates:
    """Return a fit's parameters with their covariance."""
    return fit._estimates  # noqa: SLF001


def where_determined(
    predict: RowFunction, determined: Callable[[Block], Mask], exog: object
) -> RowFunction:
    """Return `predict`, with a warning of the rows that aliasing leaves open."""
    if is_dask(exog):
        message = "The fit has aliased columns, so rows that it does not determine get NaN."
        warn(message, RankWarning)
    return partial(_predict_where_determined, predict, determined, is_dask(exog))


def _determined(solution: Solution, block: Block) -> Mask:
    z = solution.basis.rows(block.x)
    return solution.basis.determined(block.x, z, column_norms(solution.orthonormal(z).T))


def _predict_where_determined(
    predict: RowFunction, is_determined: Callable[[Block], Mask], is_lazy: bool, block: Block
) -> Vector:
    fitted, determined = predict(block), is_determined(block)
    if is_lazy:
        # A warning raised on a worker might never reach the user.
        return np.where(determined, fitted.T, np.nan).T
    if not determined.all():
        warn(
            "The fitted rows do not determine the prediction for "
            f"{plural(int(np.sum(~determined)), 'new row')}: it would change with the choice of "
            "which aliased column to leave out.",
            RankWarning,
        )
    return fitted


def added_by(fits: Sequence[WaldResults]) -> list[Matrix]:
    """Return the rows q of the last of some nested fits that each adds to the one before."""
    return fits[-1]._added(fits[:-1])  # noqa: SLF001


def f_estimates_of(fit: WaldResults) -> Estimates:
    """Return the estimates behind a fit's F tests of nested fits."""
    return fit._f_estimates  # noqa: SLF001
