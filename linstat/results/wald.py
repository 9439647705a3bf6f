"""What estimates with a covariance give: the coefficient table, tests and adjusted means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, checked_settings, listed
from linstat.data.counterfactual import levels_of, spreads, unknown_variable
from linstat.data.frames import is_dask, plural
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, RankWarning, warn
from linstat.inference.absorbed import refuse_absorbed
from linstat.inference.diagnostics.collinearity import collinearity_notes
from linstat.inference.distributions import Laws, Normal, by_labels
from linstat.inference.effects.grid import (
    ReferenceGrid,
    Typical,
    typical_values,
)
from linstat.inference.effects.margins import (
    MeanFunction,
    Quantity,
    averages,
    delta_table,
    effect_quantities,
)
from linstat.inference.effects.means import BackTransform, Means
from linstat.inference.estimates import Covariance, Estimates, Linear
from linstat.inference.hypotheses import wald as hypotheses
from linstat.inference.hypotheses.wald import PairwiseTests, TermTests, TTest, WaldTest
from linstat.inference.identified import unidentified, unidentified_notes
from linstat.inference.plotting.effects import Effect, effects
from linstat.inference.terms import constant_columns
from linstat.inference.working import WorkingRule
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector
from linstat.report.tables import Summary
from linstat.results.base import RegressionResults, family_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class WaldResults(RegressionResults):
    """A fit whose errors, tests and intervals follow from its covariance and degrees of freedom."""

    _rule: Solution | WorkingRule
    _covariance: Covariance

    @derived
    def bse(self) -> Any:
        """The standard errors of the coefficients."""
        errors = self._estimates.errors(self._estimates.coefficient_rows)
        return self._design.label(np.where(np.isnan(self._rule.params()), np.nan, errors))

    @derived
    def tvalues(self) -> Any:
        """Each coefficient over its standard error."""
        return self._design.label(self._coefficients.statistics())

    @derived
    def pvalues(self) -> Any:
        """The two-sided p-value of each coefficient."""
        return self._design.label(self._coefficients.pvalues())

    @property
    def aliased(self) -> list[Any]:
        """The columns that are combinations of earlier ones, and whose coefficients are NaN."""
        return [self._design.predictors[column] for column in self._solution.basis.aliased]

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t, or else the normal law."""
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

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return the ``1 - alpha`` confidence interval of each coefficient, in columns 0 and 1."""
        return self._coefficients.conf_int(self._design, alpha)

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each coefficient with its error, test and ``1 - alpha`` interval."""
        return self._coefficients.table(self._design.index, alpha, df=self._covariance.adjusts_df)

    def cov_params(self, r_matrix: Any = None, column: Any = None) -> Any:
        """Return the covariance of the coefficients, or of ``r_matrix @ params``.

        `column` picks some coefficients by name or position.
        """
        if r_matrix is not None:
            if column is not None:
                raise ArgumentError("Give r_matrix or column, not both.")
            contrasts = np.atleast_2d(by_labels(r_matrix, self._design.index, "r_matrix"))
            known = self._estimates.answerable(contrasts)
            matrix = self._estimates.between(self._estimates.functions(contrasts)[1])
            return np.where(known & known[:, None], matrix, np.nan)
        matrix = self._by_coefficient(self._estimates.between(self._estimates.coefficient_rows))
        if column is None:
            return self._design.label(matrix)
        names = self._design.names
        try:
            at = [names.index(c) if c in names else range(len(names))[c] for c in np.ravel(column)]
        except (IndexError, TypeError):
            raise ArgumentError(
                f"column={column!r} does not name or number coefficients."
            ) from None
        return matrix[np.ix_(at, at)] if np.ndim(column) else matrix[at[0], at[0]]

    def coef_distribution(self, beta: Any = None, sigma2: float | None = None) -> Normal:
        """Return the law of the coefficients, ``N(beta, sigma2 (X'S^-1 X)^-1)``.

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
        return Laws(self._sample, self._estimates, beta, sigma2).coefficients()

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
            Use Student's t, or else the normal law; by default as the fit does.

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
        return hypotheses.t_test(self._design, self._estimates, r_matrix, cov_p, use_t)

    def f_test(self, r_matrix: Any, cov_p: Any = None, invcov: Any = None) -> WaldTest:
        """Return `wald_test` in its F form.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value + capital", datasets.load("grunfeld")).fit()
        >>> fit.f_test("value = capital")
        <F test: F=..., df_denom=217, df_num=1>
        """
        return hypotheses.wald_test(
            self._design, self._estimates, r_matrix, cov_p, invcov, use_f=True
        )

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
            self._design, self._estimates, r_matrix, cov_p, invcov, use_f, df_constraints, scalar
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
        extra_constraints : list of (name, constraints), optional
            Further tests, as for `wald_test`.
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
            self._design, self._estimates, skip_single, extra_constraints, combine_terms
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
        return hypotheses.t_test_pairwise(
            self._design, self._estimates, term_name, method, alpha, factor_labels
        )

    def adjusted_means(
        self,
        factor: str | Sequence[str],
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        scale: str = "link",
        weights: str = "equal",
        slope: str | None = None,
        letters: bool = False,
    ) -> pd.DataFrame:
        """Return the predicted mean at each level of a factor, as R's emmeans does.

        Predictions are averaged with equal weights over the levels of the other factors, and of
        numeric columns that take two values. Other numeric columns are held at their means.

        Parameters
        ----------
        factor : str or list of str
            A factor, or several for a row in each of their cells.
        at : dict, optional
            Values of columns, to use in place of their mean or their levels.
        alpha : float
            The intervals have level ``1 - alpha``.
        scale : {"link", "response"}
            "response" maps each mean and its interval back through the link, or through a
            logarithm, root, logit or reciprocal on the formula's left side.
        weights : {"equal", "observed"}
            "observed" weights the other factors' cells by how many rows they have.
        slope : str, optional
            A numeric column, to get the slopes along it in place of the means, as emtrends does.
        letters : bool
            Add letters, one of which two means share unless Tukey's test tells them apart.

        Returns
        -------
        DataFrame
            ``mean`` or ``slope``, ``se``, ``df``, ``ci_lower`` and ``ci_upper``. A mean that needs
            an empty cell is NaN, with a warning.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.adjusted_means("species")["mean"].round().tolist()
        [3706.0, 3733.0, 5082.0]
        """
        means = self._means(listed(factor), at, scale, weights, slope)
        table = means.table("mean" if slope is None else "slope", alpha)
        return table.assign(letters=means.letters(alpha)) if letters else table

    def adjusted_differences(
        self,
        factor: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        adjust: str | None = None,
        alpha: float = 0.05,
        control: Any = None,
        contrasts: str | Mapping[str, Any] | None = None,
        scale: str = "link",
        weights: str = "equal",
        slope: str | None = None,
    ) -> pd.DataFrame:
        """Compare `adjusted_means`, by default in all pairs, allowing for the number of tests.

        Parameters
        ----------
        factor, at, alpha, weights, slope
            As for `adjusted_means`.
        by : str or list of str, optional
            Compare within each level of these factors, each as a family of its own.
        adjust : str, optional
            "tukey", "dunnett", "holm", "bonferroni", "sidak", "holm-sidak", "simes-hochberg",
            "hommel", "fdr_bh", "fdr_by" or "none". A stepwise method gets Bonferroni's intervals.
            The default is "tukey" for pairs, "dunnett" for a control and "none" for `contrasts`.
        control : optional
            A level, to compare each of the others with it alone.
        contrasts : "poly" or dict, optional
            Trends over equally spaced levels, or named weights: ``{"a - rest": [1, -0.5, -0.5]}``.
            The weights may also be a dict by level.
        scale : {"link", "response"}
            With "response", differences of logarithms become a ``ratio`` and those of logits an
            ``odds_ratio``. Under any other transform they are differences of the responses.

        Returns
        -------
        DataFrame
            ``difference``, ``se``, ``df``, ``tvalue``, and the adjusted ``pvalue``, ``ci_lower``
            and ``ci_upper``.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.adjusted_differences("species")["pvalue"].round(2).to_dict()
        {'Adelie - Chinstrap': 0.82, 'Adelie - Gentoo': 0.0, 'Chinstrap - Gentoo': 0.0}
        """
        means = self._means(listed(by) + listed(factor), at, scale, weights, slope)
        return means.compare(len(listed(by)), control, contrasts, adjust, alpha)

    def marginal_effects(
        self,
        variable: str | Sequence[str] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return the average over rows of ``d E(y) / d variable``, through every term and the link.

        For a factor, or a column of 0 and 1, it is the average change from the reference level.

        Parameters
        ----------
        variable : str or list of str, optional
            Columns of the frame; by default all that the predictors are made from.
        by : str or list of str, optional
            Average within the groups of these columns, which need not be in the model.
        at : dict, optional
            Values to give a column in every row. Each combination has its own result.
        alpha : float
            The intervals have level ``1 - alpha``.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``df``, ``tvalue``, ``pvalue``, ``ci_lower`` and ``ci_upper``, by
            the delta method under the fit's covariance.

        Examples
        --------
        >>> from linstat import datasets, logit
        >>> fit = logit("sex ~ np.log(body_mass_g) + species", datasets.load("penguins")).fit()
        >>> effects = fit.marginal_effects("body_mass_g", by="species")
        >>> (100 * effects["estimate"]).round(3).tolist()
        [0.074, 0.097, 0.061]
        """
        if self._mean.link_name != "identity":
            refuse_absorbed(self._design, "marginal_effects on a count")
        quantities = effect_quantities(self._sample, self._solution.basis, variable)
        return averages(self._sample, self._estimates, self._mean, quantities, by, at, alpha)

    def average_predictions(
        self,
        at: Mapping[str, Any] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return the average over rows of ``E(y)``, with every row given the values in `at`.

        The arguments and the frame are those of `marginal_effects`.

        Examples
        --------
        >>> from linstat import datasets, logit
        >>> fit = logit("sex ~ body_mass_g + species", datasets.load("penguins")).fit()
        >>> fit.average_predictions({"body_mass_g": [3500, 4500]})["estimate"].round(2).tolist()
        [0.13, 0.65]
        """
        refuse_absorbed(self._design, "An average prediction")
        return averages(
            self._sample, self._estimates, self._mean, [Quantity("mean")], by, at, alpha
        )

    def delta_method(
        self, expression: str | Sequence[str] | Mapping[str, str], *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return a function f of the coefficients, whose variance is ``f' cov_params f'``.

        `expression` is text, a list of texts, or a dict of them by name. It may have the names in
        ``params``, numbers, ``+ - * / ** ^``, brackets, exp, log, log10, sqrt, abs and expit. It
        is never run as Python. The frame is that of `marginal_effects`.

        Examples
        --------
        >>> from linstat import datasets, logit
        >>> fit = logit("sex ~ body_mass_g + species", datasets.load("penguins")).fit()
        >>> fit.delta_method("-Intercept / body_mass_g")[["estimate", "se"]].round().values.tolist()
        [[3680.0, 36.0]]
        """
        return delta_table(self._design, self._estimates, self._rule.params(), expression, alpha)

    def plot_means(
        self,
        factor: str,
        by: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        scale: str = "link",
        weights: str = "equal",
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot `adjusted_means` with their intervals, and a line for each level of `by`.

        Lines that are not parallel show an interaction.
        """
        from linstat.report.plots import margins

        table = self._means([factor, *listed(by)], at, scale, weights, None).table(
            "estimate", alpha
        )
        name, link = self.model.endog_names, self._mean.link_name
        if scale == "response" and link == "identity":
            name = (self._design.responses[0].columns or [name])[0]
        elif scale == "link" and link != "identity":
            name = f"{name} ({link} scale)"
        return margins.estimates(ax, table, "Adjusted means", name, alpha, continuous=False)

    def plot_predictions(
        self,
        variable: str,
        by: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot `average_predictions` along a column, with their intervals.

        `by` gives a curve for each of its groups, or for each value that `at` gives it.
        """
        from linstat.report.plots import margins

        settings, levels = checked_settings(at), levels_of(self._design, variable)
        if variable not in self._design.columns:
            raise unknown_variable(variable, self._design.columns)
        values = settings.pop(variable, levels)
        if values is None and (spread := spreads(self._sample, [variable]).get(variable)):
            values = np.linspace(spread.low, spread.high, 2 if spread.two_valued else 40).tolist()
        table = self.average_predictions({variable: values, **settings}, by=by, alpha=alpha)
        is_smooth, name = levels is None and len(values or ()) > 2, self.model.endog_names
        return margins.estimates(
            ax, table, "Average predictions", name, alpha, continuous=is_smooth
        )

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the coefficients with their ``1 - alpha`` intervals, and notes on the fit."""
        title, facts = f"{family_name(self.model)} Results", [("Covariance Type", self.cov_type)]
        return self._summary(
            title, facts, self._tested_table(alpha), alpha=alpha, statistic=self._statistic
        )

    @property
    def _solution(self) -> Solution:
        return self._rule if isinstance(self._rule, Solution) else self._rule.solution

    @derived
    def _estimates(self) -> Estimates:
        return Estimates(self._solution, self._covariance)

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
        collinear = collinearity_notes(self._design, self._overlap)
        arbitrary = unidentified_notes(self._design, self._solution)
        return [*super()._notes, *arbitrary, *self._covariance.notes, *collinear]

    def _tested_table(self, alpha: float) -> pd.DataFrame:
        """Return `coef_table` without the tests and intervals of what is not identified."""
        table = self.coef_table(alpha)
        arbitrary = table.index.isin(unidentified(self._design, self._solution))
        table.loc[arbitrary, ["tvalue", "pvalue", "ci_lower", "ci_upper"]] = np.nan
        return table

    @kept
    def _typical_values(self) -> Typical:
        return typical_values(self._sample)

    @property
    def _mean(self) -> MeanFunction:
        return MeanFunction(self._solution, self._rule.fitted)

    def _interval_ends(self, alpha: float) -> Matrix:
        return self._coefficients.intervals(alpha)

    @property
    def _constant_columns(self) -> list[int]:
        return constant_columns(self._solution.basis)

    def _effects_along(self, variable: Any, alpha: float, by: Any) -> list[Effect]:
        plots = effects(self._sample, self._estimates, variable, alpha, by=by, rule=self._rule)
        # These estimators say nothing of where one new response would lie.
        return [
            replace(plot, curves=[replace(curve, prediction=None) for curve in plot.curves])
            for plot in plots
        ]

    def _means(
        self,
        factors: list[Any],
        at: Mapping[str, Any] | None,
        scale: str,
        weights: str,
        slope: str | None,
    ) -> Means:
        refuse_absorbed(self._design, "An adjusted mean")
        grid, back = ReferenceGrid(self._design, self._typical_values, factors, at), BackTransform()
        if check_choice("weights", weights, ("equal", "observed")) == "observed":
            grid.weigh_as_observed(self._sample, self._mean.counted)
        if check_choice("scale", scale, ("link", "response")) == "response":
            back = BackTransform.of(self._design, self._mean.link_name)
        offsets = np.zeros(len(grid.index))
        if slope is None:
            return Means(
                self._estimates, grid.index, grid.contrasts(), offsets + grid.offsets(), back
            )
        if back != BackTransform():
            raise ArgumentError("For slopes on the scale of the response, use marginal_effects.")
        return Means(self._estimates, grid.index, grid.slopes(self._sample, slope), offsets, back)

    def _compare(self, fits: Sequence[Any], test: str | None) -> pd.DataFrame:
        """Test what each of some nested `fits` adds. This fit is the last and largest."""
        raise ArgumentError(f"{family_name(self.model)} fits cannot be compared by anova_lm.")

    def _by_coefficient(self, matrix: Matrix) -> Matrix:
        """Put NaN in the rows and columns of aliased coefficients."""
        aliased = self._solution.basis.aliased + self._design.intercept
        matrix[aliased] = matrix[:, aliased] = np.nan
        return matrix

    def _predictor(self, exog: Any, predict: RowFunction | None = None) -> RowFunction:
        predict = predict or self._rule.fitted
        if exog is None or not self.aliased:
            return predict
        if is_dask(exog):
            message = "The fit has aliased columns, so rows that it does not determine get NaN."
            warn(message, RankWarning)
        return partial(_predict_where_determined, predict, self._solution, is_dask(exog))


def compare_nested(fits: Sequence[WaldResults], test: str | None) -> pd.DataFrame:
    """Return the tests of nested fits that are not least squares, as their family makes them."""
    return fits[-1]._compare(fits, test)  # noqa: SLF001


def estimates_of(fit: WaldResults) -> Estimates:
    """Return a fit's solution with its covariance."""
    return fit._estimates  # noqa: SLF001


def _predict_where_determined(
    predict: RowFunction, solution: Solution, is_lazy: bool, block: Block
) -> Vector:
    z = solution.basis.rows(block.x)
    determined = solution.basis.determined(block.x, z, column_norms(solution.orthonormal(z).T))
    fitted = predict(block)
    if is_lazy:
        # A warning raised on a worker might never reach the user.
        return np.where(determined, fitted, np.nan)
    if not determined.all():
        warn(
            "The fitted rows do not determine the prediction for "
            f"{plural(int(np.sum(~determined)), 'new row')}: it would change with the choice of "
            "which aliased column to leave out.",
            RankWarning,
        )
    return fitted
