"""The results of ols, wls and gls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_probability, random_generator
from linstat.data.frames import is_dask
from linstat.data.labelled import Frame, Values
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError
from linstat.inference.absorbed import refuse_absorbed
from linstat.inference.covariance.sandwich import estimate_covariance, with_uncertainty
from linstat.inference.estimates import Covariance, CovarianceRequest, Estimates, Wald
from linstat.inference.hypotheses.likelihood_ratio import LRComparison
from linstat.inference.resampling.wild import WildBootstrap, wild_bootstrap
from linstat.inference.satterthwaite import ByCoefficient, Satterthwaite
from linstat.linalg.types import Matrix, Vector
from linstat.models.least_squares.anova import anova_table, score_test
from linstat.models.least_squares.box_cox import BoxCox, box_cox
from linstat.models.least_squares.withheld import Withheld
from linstat.report.summary import Facts, summarise, with_frames
from linstat.report.tables import Summary, facts_table
from linstat.results.base import family_name
from linstat.results.normal import NormalResults, check_fit
from linstat.stored import stored

_RESTRICTED = (
    "A restricted (REML) likelihood changes its meaning with the formula, so it gives no "
    "likelihood-ratio test. Fit with method='ml'."
)


@stored("least_squares_results")
@dataclass(frozen=True, eq=False, repr=False)
class LeastSquaresResults(NormalResults):
    """A least-squares fit: ``params = (X'S^-1 X)^-1 X'S^-1 y``, where Cov(e) is ``scale * S``.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> fit.coef_table()[["coef", "se"]].round(2)
                          coef      se
    Intercept         -5780.83  305.81
    flipper_length_mm    49.69    1.52
    """

    # "reml" or "ml" if a correlation was estimated, its value and its uncertainty.
    _method: str | None = None
    _rho: float | None = None
    _uncertainty: Satterthwaite | None = None
    # The places of the coefficients that a search chose on these rows.
    _selected: tuple[int, ...] = ()

    @property
    def rho(self) -> float:
        """The estimated correlation of a ``gls`` fit with ``correlation=``."""
        if self._rho is None:
            raise AttributeError("Only a gls fit with correlation= has rho.")
        return self._rho

    @property
    def llf(self) -> float:
        """The log-likelihood; the restricted one if a correlation was estimated by REML."""
        if self._method != "reml":
            return super().llf
        df, basis = self.df_resid, self._solution.basis
        determined = np.delete(self._estimates.coefficient_rows, basis.aliased + basis.intercept, 0)
        fit = -df / 2 * (np.log(2 * np.pi * (self.ssr or np.nan) / df) + 1)
        return float(fit - self._log_det / 2 + np.linalg.slogdet(determined)[1])

    @property
    def ess(self) -> float:
        """The explained sum of squares; centred if the design has a constant."""
        return 0.0 if self._solution.is_flat else self._solution.ess

    @kept
    def centered_tss(self) -> float:
        """The sum of squares of the response about its mean."""
        if self.k_constant:
            return self.ssr + self.ess
        return float(np.sum(self._sample.factor().centred[:, -1] ** 2))

    @kept
    def uncentered_tss(self) -> float:
        """The sum of squares of the response about zero."""
        return float(np.sum(self._sample.factor().uncentred[:, -1] ** 2))

    @property
    def rsquared(self) -> float:
        """The share of the total sum of squares that is explained; uncentred with no constant."""
        return _ratio(self.ess, self.ess + self.ssr)

    @property
    def rsquared_adj(self) -> float:
        """``1 - mse_resid / mse_total``."""
        return 1 - _ratio(self.mse_resid, self.mse_total)

    @property
    def mse_model(self) -> float:
        """``ess / df_model``."""
        return _ratio(self.ess, self.df_model)

    @property
    def mse_resid(self) -> float:
        """``ssr / df_resid``."""
        return _ratio(self.ssr, self.df_resid)

    @property
    def mse_total(self) -> float:
        """The total sum of squares over its degrees of freedom."""
        return _ratio(self.ess + self.ssr, self.df_model + self.df_resid)

    @property
    def fvalue(self) -> float:
        """The F statistic of all coefficients but the constant, under the fit's covariance."""
        return self._overall.fvalue

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return self._overall.f_pvalue

    @kept
    def condition_number(self) -> float:
        """The ratio of the whitened design's extreme singular values. It depends on the units."""
        if self.aliased:
            return np.inf
        if not (inverse := self._estimates.coefficient_rows).size:
            return np.nan
        return float(np.linalg.norm(self._design_triangle(), 2) * np.linalg.norm(inverse, 2))

    @derived
    def eigenvals(self) -> Vector:
        """The eigenvalues of ``X'S^-1 X``, largest first."""
        roots = np.linalg.svd(self._design_triangle(), compute_uv=False)[: self._solution.rank]
        return np.pad(roots**2, (0, len(self._design.names) - len(roots)))

    @derived
    def normalized_cov_params(self) -> Frame:
        """``(X'S^-1 X)^-1``."""
        rows = self._estimates.coefficient_rows
        return self._design.label(self._by_coefficient(rows @ rows.T))

    @derived
    def wresid(self) -> Values:
        """The whitened residuals, whose squares sum to `ssr`."""
        return self._working.per_row(self._solution.whitened_residuals)

    @property
    def resid_pearson(self) -> Values:
        """`wresid` over the square root of `scale`."""
        return self.wresid / np.sqrt(self.scale or np.nan)

    @derived
    def HC0_se(self) -> Values:
        """White's standard errors, whatever the fit's own covariance is."""
        return self._robust_errors("HC0")

    @derived
    def HC1_se(self) -> Values:
        """`HC0_se` times ``sqrt(n / (n - rank))``."""
        return self._robust_errors("HC1")

    @derived
    def HC2_se(self) -> Values:
        """Robust standard errors with each squared residual divided by ``1 - h``."""
        return self._robust_errors("HC2")

    @derived
    def HC3_se(self) -> Values:
        """Robust standard errors with each squared residual divided by ``(1 - h)**2``."""
        return self._robust_errors("HC3")

    @derived
    def cov_HC0(self) -> Matrix:
        """The covariance behind `HC0_se`, as an array."""
        return self._robust_matrix("HC0")

    @derived
    def cov_HC1(self) -> Matrix:
        """The covariance behind `HC1_se`, as an array."""
        return self._robust_matrix("HC1")

    @derived
    def cov_HC2(self) -> Matrix:
        """The covariance behind `HC2_se`, as an array."""
        return self._robust_matrix("HC2")

    @derived
    def cov_HC3(self) -> Matrix:
        """The covariance behind `HC3_se`, as an array."""
        return self._robust_matrix("HC3")

    def summary(  # type: ignore[override]
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        slim: bool = False,
        *,
        exponentiate: bool = False,
        standardize: bool = False,
    ) -> Summary:
        """Return the tables of the fit, the coefficients and the residuals, with notes.

        Parameters
        ----------
        yname, xname, title : optional
            Other names for the response, the coefficients and the whole.
        alpha : float
            The intervals have level ``1 - alpha``.
        slim : bool
            Leave out the table of the residuals.
        standardize : bool
            Show each slope in standard deviations of its column and of the response.
        exponentiate : bool
            Show ratios, in the families that have them.

        Returns
        -------
        Summary
            Text in a terminal and HTML in a notebook; see ``as_latex`` and ``as_markdown`` too.
        """
        table, notes = self._tested_table(alpha, exponentiate, standardize), self._notes
        if xname is not None:
            if isinstance(xname, str) or len(xname) != len(table):
                raise ArgumentError(
                    f"xname must list {len(table)} names, one for each coefficient."
                )
            table.index = pd.Index(xname)
        if (
            (count := self._overall.df_num)
            and np.isnan(self.fvalue)
            and not self._solution.is_perfect
        ):
            notes.append(
                f"The {self.cov_type} covariance cannot test all {count:,} coefficients "
                "together, so there is no F-statistic."
            )
        if self._method == "reml":
            notes.append(
                "The likelihood, AIC and BIC are restricted (REML). They compare only fits with "
                "the same formula; to compare formulas, fit with method='ml'."
            )
        title = title or f"{family_name(self.model)} Regression Results"
        after = [] if slim or self._sample.survey else [facts_table(self._residual_facts())]
        facts = self._facts(yname)
        return summarise(
            title, facts, table, notes, alpha=alpha, statistic=self._statistic, after=after
        )

    def summary2(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        float_format: str | None = None,
    ) -> Summary:
        """Return `summary` with frames as its ``tables``, under summary2's headings.

        `float_format`, such as ``"%.2f"``, is how the table of coefficients is printed.
        """
        return with_frames(self.summary(yname, xname, title, alpha), float_format)

    def anova(
        self, typ: int | str | None = None, *, test: str | None = None, effect_sizes: bool = False
    ) -> pd.DataFrame:
        """Return the analysis of variance of type 1, 2 or 3. See `linstat.anova_lm`.

        Each test has the summary's degrees of freedom, which for z tests are infinite.
        `effect_sizes` adds ``partial_eta_sq = SS / (SS + RSS)``, ``omega_sq = E / (TSS + MSE)`` and
        ``partial_omega_sq = E / (E + n MSE)``, where ``E = SS - df MSE`` may be negative.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.anova(3)["df"].tolist()
        [1.0, 2.0, 1.0, 2.0, 327.0]
        """
        table = super().anova(typ, test=test or "F")
        if not effect_sizes:
            return table
        squares, df = table["sum_sq"][:-1].drop("Intercept", errors="ignore"), table["df"][:-1]
        excess = squares - df[squares.index] * self.mse_resid
        return table.assign(
            partial_eta_sq=squares / (squares + self.ssr),
            omega_sq=excess / (self.ess + self.ssr + self.mse_resid),
            partial_omega_sq=excess / (excess + self.nobs * self.mse_resid),
        )

    def compare_lm_test(
        self, restricted: NormalResults, demean: bool = True, use_lr: bool = False
    ) -> LRComparison:
        """Return the score statistic ``n R^2`` against a nested fit, its p-value and its df.

        Under an HC covariance it is Wooldridge's robust form, whose scores are centred with
        `demean`. With `use_lr` their variance is from this fit's residuals instead.
        """
        other = check_fit(restricted, "compare_lm_test")
        if self._rho is not None or not (self.cov_type == "nonrobust" or self.cov_type[:2] == "HC"):
            raise ArgumentError(
                "compare_lm_test takes independent errors, classical or HC. Use compare_f_test."
            )
        (removed,), is_robust = self._removed(other), self.cov_type != "nonrobust"
        return score_test(self._spans[0], removed, other.ssr, is_robust, demean, use_lr)

    def wild_bootstrap(
        self,
        name: Any,
        null: float = 0.0,
        *,
        cluster: Any = None,
        draws: int = 9999,
        random_state: Any = 0,
    ) -> WildBootstrap:
        """Test a coefficient by the wild cluster bootstrap, which holds its size in few clusters.

        Each draw multiplies the residuals of the fit under the null by one random weight for each
        cluster: a sign, or with up to 12 clusters one of Webb's six values.

        Parameters
        ----------
        name : str
            The coefficient.
        null : float
            Its value under the hypothesis.
        cluster : column name, Series or array, optional
            By default, the clusters of the fit.
        draws, random_state
            The number of draws, and their seed or generator.

        Returns
        -------
        WildBootstrap
            With ``pvalue`` and ``conf_int(alpha)``.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> model = ols("invest ~ value + capital | firm", datasets.load("grunfeld"))
        >>> round(model.fit(cluster="firm").wild_bootstrap("capital").pvalue, 2)
        0.06
        """
        generator = random_generator(random_state)
        return wild_bootstrap(self._working, self._estimates, name, null, cluster, draws, generator)

    def box_cox(self, alpha: float = 0.05) -> BoxCox:
        """Return the power for which ``(y**power - 1) / power`` best suits this design.

        A power of 1 leaves the response as it is, and 0 is its logarithm.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> ols("STACKLOSS ~ .", datasets.load("stackloss")).fit().box_cox()
        Box-Cox power 0.297, with 95% interval -0.187 to 0.738
        """
        refuse_absorbed(self._design, "box_cox")
        return box_cox(self._sample, self._solution, alpha)

    def scheffe_band(self, exog: Any = None, alpha: float = 0.05) -> Frame:
        """Return ``mean +- sqrt(k F(k, df)) se``, which holds at all values of X at once.

        k is the rank of the design. The rows are those of `get_prediction`, and the columns
        ``mean``, ``mean_se``, ``lower`` and ``upper``.
        """
        refuse_absorbed(self._design, "scheffe_band")
        k, df, shrink = self._solution.rank, self.df_resid_inference, 1.0
        if self._covariance.adjusts_df:
            # The band is what the joint test of all coefficients does not reject.
            test = self._estimates.plain_wald(np.ones(k), np.eye(k))
            df, shrink = test.df_denom, test.fvalue * k / test.chi2
        alpha = check_probability("alpha", alpha)
        square = k * special.fdtri(k, df, 1 - alpha) if self.use_t else special.chdtri(k, alpha)
        weights = 1.0 if self._sample.weighted and not (exog is None or is_dask(exog)) else None
        band: Any = self.get_prediction(exog, weights=weights).summary_frame()
        band = band[["mean", "mean_se"]]
        reach = (square / shrink) ** 0.5 * band["mean_se"]
        return band.assign(lower=band["mean"] - reach, upper=band["mean"] + reach)

    @property
    def _parameter_count(self) -> int:
        return super()._parameter_count + (self._rho is not None)

    def _anova(self, typ: int, test: str) -> pd.DataFrame:
        return anova_table(self._summary_estimates, typ, test)

    def _likelihood_ratio(self, restricted: Any) -> tuple[float, bool]:
        if getattr(restricted, "_method", None) == "reml":
            raise ArgumentError(_RESTRICTED)
        return super()._likelihood_ratio(restricted)

    def _refusals(self) -> dict[str, str]:
        return super()._refusals() | (
            {"compare_lr_test": _RESTRICTED} if self._method == "reml" else {}
        )

    @derived
    def _estimates(self) -> Estimates:
        estimates = Estimates.of(self._design, self._solution, self._covariance)
        if not self._selected:
            return estimates
        duals = ByCoefficient.duals_of(estimates.coefficient_rows)[list(self._selected)]
        return replace(estimates, tests=Withheld(duals))

    @property
    def _overall(self) -> Wald:
        test = Wald(*self._overall_parts)
        return test._replace(df_denom=np.nan) if self._selected else test

    @kept
    def _overall_parts(self) -> tuple[float, float, int, float]:
        solution, covariance = self._solution, self._covariance
        count = solution.rank - solution.basis.constant
        if covariance.matrix is None and not covariance.adjusts_df:
            chi2 = _ratio(solution.ess * (not solution.is_flat), self.scale) if count else np.nan
            return chi2, _ratio(chi2, count), count, covariance.df
        tested = np.eye(solution.rank)[solution.basis.constant :]
        return (*self._estimates.test_zero(tested),)

    @kept
    def _shape(self) -> dict[str, float]:
        return super()._shape

    def _design_triangle(self) -> Matrix:
        """Return a small matrix with the cross-products of the whitened design."""
        factor = self._working.factor()
        return factor.about(0 * factor.shift)[:, 1 - self._design.intercept : -1]

    def _robust(self, kind: str) -> Estimates:
        request = CovarianceRequest(kind, False)
        return self._estimates.under(estimate_covariance(self._sample, self._scores, request))

    def _robust_errors(self, kind: str) -> Any:
        return self._design.label(self._robust(kind).coefficients().se)

    def _robust_matrix(self, kind: str) -> Matrix:
        estimates = self._robust(kind)
        return self._by_coefficient(estimates.between(estimates.coefficient_rows))

    def _facts(self, yname: str | None) -> Facts:
        centring = "" if self.k_constant else " (uncentered)"
        left: list[tuple[str, object]] = [
            ("Dep. Variable", yname or self.model.endog_names),
            ("Model", family_name(self.model)),
            ("Method", "Least Squares" if self._method is None else self._method.upper()),
            ("No. Observations", self.nobs),
            ("Df Residuals", self.df_resid),
            ("Df Model", self.df_model),
            ("Covariance Type", self.cov_type),
            ("Residual Std. Error", self.scale**0.5),
        ]
        right: list[tuple[str, object]] = [
            (f"R-squared{centring}", self.rsquared),
            (f"Adj. R-squared{centring}", self.rsquared_adj),
            ("F-statistic", self.fvalue),
            ("Prob (F-statistic)", self.f_pvalue),
            *self._likelihood_facts,
            ("", "") if self._rho is None else ("Correlation (rho)", self._rho),
        ]
        return left + right

    def _residual_facts(self) -> Facts:
        shape = self._shape
        return [
            ("Omnibus", shape["omnibus"]),
            ("Prob(Omnibus)", shape["omnibus_pvalue"]),
            ("Skew", shape["skew"]),
            ("Kurtosis", shape["kurtosis"]),
            ("Durbin-Watson", shape["durbin_watson"]),
            ("Jarque-Bera (JB)", shape["jarque_bera"]),
            ("Prob(JB)", shape["jarque_bera_pvalue"]),
            ("Cond. No.", self.condition_number),
        ]

    def _other_covariance(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None
    ) -> Covariance:
        other = super()._other_covariance(cov_type, cov_kwds, use_t)
        return with_uncertainty(other, self._uncertainty)

    @property
    def _choices(self) -> Mapping[str, str]:
        structure = getattr(self.model, "_structure", None)
        return {"Method": (self._method or "").upper(), "Correlation": structure or ""}


def _ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else np.nan
