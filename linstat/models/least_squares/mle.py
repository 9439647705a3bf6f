"""The normal linear model fitted by maximum likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_positive
from linstat.data import prepare
from linstat.data.survey import SurveyDesign
from linstat.exceptions import ArgumentError
from linstat.inference.covariance.request import kind_of
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.distributions import by_labels
from linstat.inference.estimates import critical
from linstat.inference.working import warn_of_degeneracy
from linstat.linalg.types import Matrix, Vector
from linstat.report.summary import headings, summarise
from linstat.report.tables import Summary, Table
from linstat.results.base import FromFormula, Scope, build
from linstat.results.normal import LinearModel, NormalResults, data_options, error_log_det
from linstat.results.survey import takes_design
from linstat.stored import stored


def mle(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    weights: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "MLE":
    """Make a normal linear model, whose ``fit()`` maximises the likelihood.

    That is ``-log L = n/2 log(2 pi scale) + RSS(b) / (2 scale)``.

    Parameters
    ----------
    formula, data, subset, weights, design, panel, missing, eval_env
        As for `ols`.

    Returns
    -------
    MLE

    Examples
    --------
    >>> from linstat import datasets, mle
    >>> fit = mle("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> round(fit.llf, 2), round(fit.model.loglike(fit.params), 2)
    (-2528.43, -2528.43)
    """
    wanted = data_options(missing, subset, weights)
    return build(
        MLE,
        prepare.from_formula(formula, data, wanted, eval_env=eval_env, design=design, panel=panel),
    )


@stored("mle_results")
@dataclass(frozen=True, eq=False, repr=False)
class MLEResults(NormalResults):
    """A maximum-likelihood fit. Intervals are normal, from the Fisher information.

    Examples
    --------
    >>> from linstat import datasets, mle
    >>> fit = mle("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> round(fit.scale), round(fit.scale_se)
    (154546, 11818)
    """

    @property
    def scale_se(self) -> float:
        """The standard error of `scale`: ``scale * sqrt(2 / n)``."""
        return float((self.scale or np.nan) * np.sqrt(2 / self.nobs))

    def scale_conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return the ``1 - alpha`` interval of `scale`, made on the log scale to stay positive."""
        factor = float(np.exp(critical(alpha, np.inf) * self.scale_se / (self.scale or np.nan)))
        return self.scale / factor, self.scale * factor

    def summary(
        self, alpha: float = 0.05, *, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Return the tables of the fit, the coefficients and the variance, with notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        facts = [
            ("Dep. Variable", self.model.endog_names),
            ("Method", "Maximum Likelihood"),
            ("No. Observations", self.nobs),
            ("Df Model", self.df_model),
            ("R-squared", self.rsquared),
            *self._likelihood_facts,
        ]
        errors = "Errors come" if self._covariance.matrix is None else "Its own error comes"
        method = (
            "Minimised n/2 log(2 pi scale) + RSS/(2 scale), so the error variance is RSS/n. "
            f"{errors} from the Fisher information, which suits large "
            "samples; ols gives exact intervals."
        )
        variance = pd.DataFrame(
            [[self.scale, self.scale_se, *self.scale_conf_int(alpha)]],
            index=["Error variance"],
            columns=["estimate", "se", "ci_lower", "ci_upper"],
        )
        after = [Table(variance.rename(columns=headings(alpha)))]
        table, notes = self._tested_table(alpha, exponentiate, standardize), [method, *self._notes]
        return summarise(
            "MLE Regression Results",
            facts,
            table,
            notes,
            alpha=alpha,
            statistic=self._statistic,
            after=after,
        )


@stored("mle_model")
class MLE(LinearModel):
    """The normal linear model from arrays, for maximum likelihood.

    In `loglike`, `score` and `hessian`, `params` holds the coefficients. The variance is `scale`
    if that is given, or a further last entry of `params`, or else its best value ``RSS / n``.
    Derivatives are with respect to the entries of `params`.

    Parameters
    ----------
    endog, exog, missing, hasconst, subset
        As for `linstat.OLS`.

    Examples
    --------
    >>> from linstat import MLE, add_constant
    >>> model = MLE([2.1, 3.9, 6.2, 7.8], add_constant([1, 2, 3, 4]))
    >>> model.score([0, 2], scale=1).round(2) + 0.0
    array([ 0. , -0.3])
    """

    _name = "MLE"

    from_formula = FromFormula(mle)

    @takes_design
    def fit(
        self,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        *,
        cluster: Any = None,
    ) -> MLEResults:
        """Return the least-squares coefficients with the variance ``RSS / n``.

        With `cov_type` or `cluster`, the coefficients' errors are those of `linstat.OLS.fit`.
        """
        solution, use_t = (
            self._solution,
            False if kind_of(cov_type, cluster) == "nonrobust" else None,
        )
        warnings = warn_of_degeneracy(self._sample, solution)
        unbiased = covariance_of_fit(self._sample, solution, cov_type, cov_kwds, use_t, cluster)
        covariance = replace(unbiased, scale=unbiased.scale * solution.df_resid / solution.nobs)
        return MLEResults(self, solution, warnings, covariance)

    def loglike(self, params: Any, scale: float | None = None) -> float:
        """Return ``-n/2 log(2 pi scale) - RSS(params) / (2 scale)``."""
        _, residuals, variance, _ = self._at(params, scale)
        misfit = self.nobs * np.log(2 * np.pi * variance) + residuals @ residuals / variance
        return float(-(misfit + error_log_det(self._sample)) / 2)

    def score(self, params: Any, scale: float | None = None) -> Vector:
        """Return the gradient of `loglike`."""
        x, residuals, variance, is_parameter = self._at(params, scale)
        slopes = residuals @ x / variance
        last = (residuals @ residuals / variance - self.nobs) / (2 * variance)
        return np.append(slopes, last) if is_parameter else slopes

    def hessian(self, params: Any, scale: float | None = None) -> Matrix:
        """Return the matrix of second derivatives of `loglike`."""
        x, residuals, variance, is_parameter = self._at(params, scale)
        inner, mixed = -x.T @ x / variance, -residuals @ x / variance**2
        corner = (self.nobs / 2 - residuals @ residuals / variance) / variance**2
        if is_parameter:
            return np.block([[inner, mixed[:, None]], [mixed, corner]])
        return np.asarray(inner - np.outer(mixed, mixed) / corner if scale is None else inner)

    def _at(self, params: Any, scale: float | None) -> tuple[Matrix, Vector, float, bool]:
        """Return short stand-ins for X and e, the variance, and whether `params` held it."""
        design, factor = self._sample.design, self._sample.factor()
        is_parameter = np.shape(params) == (len(design.names) + 1,)
        if is_parameter:
            if scale is not None:
                raise ArgumentError(
                    "Give the variance as scale or as the last of params, not both."
                )
            *params, scale = params
        beta = by_labels(params, design.index, "params")
        beta = np.where(np.isnan(beta) & np.isnan(self._solution.params()), 0.0, beta)
        slopes = beta[design.intercept :]
        level = factor.shift[-1] - factor.shift[:-1] @ slopes - beta[0] * design.intercept
        residuals = factor.r @ np.r_[level, -slopes, 1.0]
        x = factor.about(0 * factor.shift)[:, 1 - design.intercept : -1]
        variance = (
            residuals @ residuals / self.nobs if scale is None else check_positive("scale", scale)
        )
        return x, residuals, float(variance) or np.nan, is_parameter
