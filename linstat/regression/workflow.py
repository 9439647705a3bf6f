"""Tests, ANOVA, adjusted means and checks of assumptions on a least-squares fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from linstat.arguments import check_probability
from linstat.core.types import Vector
from linstat.derived import kept
from linstat.exceptions import ArgumentError
from linstat.inference import adjusted, assumptions
from linstat.inference.auxiliary import checked_lags
from linstat.inference.multiplicity import method_name
from linstat.inference.reference_grid import Grid, typical_values
from linstat.regression import comparison, testing
from linstat.regression.contrasts import PairwiseTests, TermTests, TTest, WaldTest
from linstat.regression.goodness import Goodness


class Workflow(Goodness):
    """Tests and checks. Tests of coefficients use the fit's covariance and degrees of freedom."""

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
        return testing.t_test(self, r_matrix, cov_p, use_t)

    def f_test(self, r_matrix: Any, cov_p: Any = None, invcov: Any = None) -> WaldTest:
        """Return `wald_test` in its F form.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value + capital", datasets.load("grunfeld")).fit()
        >>> fit.f_test("value = capital")
        <F test: F=..., df_denom=217, df_num=1>
        """
        return testing.wald_test(self, r_matrix, cov_p, invcov, use_f=True)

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
        return testing.wald_test(self, r_matrix, cov_p, invcov, use_f, df_constraints, scalar)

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
        return testing.wald_test_terms(self, skip_single, extra_constraints, combine_terms)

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
        return testing.t_test_pairwise(self, term_name, method, alpha, factor_labels)

    def compare_f_test(self, restricted: Any) -> comparison.FComparison:
        """Return F, its p-value and the number of restrictions, against a nested smaller fit.

        ``F = (restricted.ssr - ssr) / (df_diff * scale)``, or the Wald test of the same
        restrictions if this fit's covariance is robust.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> firms = datasets.load("grunfeld")
        >>> small, large = (ols(f"invest ~ {x}", firms).fit() for x in ("value", "value + firm"))
        >>> large.compare_f_test(small).df_diff
        10
        """
        return comparison.compare_f(self, restricted)

    def compare_lr_test(
        self, restricted: Any, large_sample: bool = False
    ) -> comparison.LRComparison:
        """Return ``2 (llf - restricted.llf)``, its chi-squared p-value and its degrees of freedom.

        A ``gls`` fit with a correlation needs ``method="ml"``. Against ``ols`` this tests rho = 0.

        Examples
        --------
        >>> from linstat import datasets, gls, ols
        >>> firms = datasets.load("grunfeld")
        >>> fit = gls("invest ~ value", firms, correlation="ar1", groups="firm").fit("ml")
        >>> fit.compare_lr_test(ols("invest ~ value", firms).fit()).df_diff
        1
        """
        if large_sample:
            raise ArgumentError(
                "large_sample=True is not offered. For a comparison that allows for unequal "
                "variances, fit with cov_type='HC3' and use compare_f_test."
            )
        return comparison.compare_lr(self, restricted)

    def outlier_test(
        self,
        method: str = "bonf",
        alpha: float = 0.05,
        labels: Any = None,
        order: bool = False,
        cutoff: float | None = None,
    ) -> Any:
        """Refer each externally studentised residual to t on ``df_resid - 1`` degrees of freedom.

        Parameters
        ----------
        method : str
            The adjustment for testing every row, as for `adjusted_differences` but not "tukey".
        alpha : float
            For ported code. No adjustment depends on it.
        labels : sequence, optional
            An index for the result.
        order : bool
            Put the largest residuals first.
        cutoff : float, optional
            Keep the rows whose adjusted p-value is below this.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value + capital", datasets.load("grunfeld")).fit()
        >>> fit.outlier_test(cutoff=0.05).columns.tolist()
        ['student_resid', 'unadj_p', 'bonf(p)']
        """
        return testing.outlier_test(self, method, alpha, labels, order, cutoff)

    def anova(self, typ: int | str = 1) -> pd.DataFrame:
        """Return the analysis of variance of type 1, 2 or 3. See `linstat.anova_lm`.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.anova(3)["df"].tolist()
        [1.0, 2.0, 1.0, 2.0, 327.0]
        """
        return comparison.anova_lm(self, typ=typ)

    def adjusted_means(
        self,
        factor: str | Sequence[str],
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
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

        Returns
        -------
        DataFrame
            ``mean``, ``se``, ``df``, ``ci_lower`` and ``ci_upper``, on the scale of the formula's
            left side. A mean that needs an empty cell is NaN, with a warning.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.adjusted_means("species")["mean"].round().tolist()
        [3706.0, 3733.0, 5082.0]
        """
        grid = Grid(self._design, self._typical_values, _listed(factor), at)
        return adjusted.means_table(self._estimates, grid, alpha)

    def adjusted_differences(
        self,
        factor: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        adjust: str = "tukey",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return all pairwise differences of `adjusted_means`, allowing for their number.

        Parameters
        ----------
        factor, at, alpha
            As for `adjusted_means`.
        by : str or list of str, optional
            Compare within each level of these factors, each as a family of its own.
        adjust : str
            "tukey", "holm", "bonferroni", "sidak", "holm-sidak", "simes-hochberg", "hommel",
            "fdr_bh", "fdr_by" or "none". A stepwise method gets Bonferroni's intervals.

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
        method = method_name("adjust", adjust, tukey=True)
        grid = Grid(self._design, self._typical_values, _listed(by) + _listed(factor), at)
        return adjusted.differences_table(self._estimates, grid, len(_listed(by)), method, alpha)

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
        assumptions.warn_about_inflation(self._design, self._rule)
        return assumptions.inflation_table(self._design, self._rule)

    def check_assumptions(self, alpha: float = 0.05, nlags: int | None = None) -> pd.DataFrame:
        """Test linearity, constant variance, independence, normality and collinearity.

        The tests are the classical ones, on the whitened residuals in the order of the rows.

        Parameters
        ----------
        alpha : float
            An assumption is "doubtful" if its test has a p-value below this.
        nlags : int, optional
            Lags in the Breusch-Godfrey test; by default a fifth of the rows, up to 10.

        Returns
        -------
        DataFrame
            A row for each test: ``assumption``, ``statistic``, ``pvalue``, ``verdict``, ``advice``.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value + capital", datasets.load("grunfeld")).fit()
        >>> fit.check_assumptions().loc["Breusch-Pagan", ["verdict", "advice"]].tolist()
        ['doubtful', "use cov_type='HC3', or wls"]
        """
        alpha, lags = check_probability("alpha", alpha), checked_lags(nlags, self.nobs)
        return assumptions.assumptions_table(
            self._sample, self._rule, self._shape, self.cov_type, alpha, lags
        )

    @kept
    def _typical_values(self) -> tuple[dict[str, list[float]], Vector]:
        return typical_values(self._sample)


def _listed(names: Any) -> list[Any]:
    if names is None:
        return []
    return list(names) if pd.api.types.is_list_like(names) else [names]
