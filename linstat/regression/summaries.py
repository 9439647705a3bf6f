"""The printed summary of a least-squares or likelihood fit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linstat.exceptions import ArgumentError
from linstat.inference.collinearity import collinearity_notes
from linstat.regression.linear import LinearResults
from linstat.regression.side_by_side import Format, formatter
from linstat.report.grids import Grid
from linstat.report.tables import Summary, Table, facts_table

if TYPE_CHECKING:
    from linstat.models.mle import MLEResults
    from linstat.regression.least_squares_results import LeastSquaresResults


def coefficient_table(fit: LinearResults, xname: Sequence[str] | None, alpha: float) -> Table:
    """Return the coefficients under statsmodels' headings."""
    letter = "t" if fit.use_t else "z"
    table = fit.coef_table(alpha)
    headings = {
        "se": "std err",
        "tvalue": letter,
        "pvalue": f"P>|{letter}|",
        "ci_lower": f"[{alpha / 2:.6g}",
        "ci_upper": f"{1 - alpha / 2:.10g}]",
    }
    if xname is not None:
        if isinstance(xname, str) or len(xname) != len(table):
            raise ArgumentError(f"xname must list {len(table)} names, one for each coefficient.")
        table.index = list(xname)
    return Table(table.rename(columns=headings))


def linear_notes(fit: LinearResults) -> list[str]:
    """Return what a careful reader should know about the fit; nothing if it is healthy."""
    notes = [*fit._notes, *fit._covariance.notes, *collinearity_notes(fit._design, fit._rule)]
    if not fit.k_constant:
        notes.append(
            "The model has no constant, so R-squared is uncentred: it compares the fit with "
            "predicting zero, and not with predicting the mean."
        )
    return notes


def least_squares_summary(
    fit: "LeastSquaresResults",
    yname: str | None,
    xname: Sequence[str] | None,
    title: str | None,
    alpha: float,
    *,
    slim: bool,
) -> Summary:
    """Return the three tables that statsmodels users know."""
    tables = [_facts(fit, yname), coefficient_table(fit, xname, alpha)]
    if not slim:
        tables.append(_residual_facts(fit))
    notes = linear_notes(fit)
    if fit.df_model and np.isnan(fit.fvalue) and not fit._rule.is_perfect:
        notes.append(
            f"The {fit.cov_type} covariance cannot test all {fit.df_model:,} coefficients "
            "together, so there is no F-statistic."
        )
    if fit._method == "reml":
        notes.append(
            "The likelihood, AIC and BIC are restricted (REML). They compare only fits with the "
            "same formula; to compare formulas, fit with method='ml'."
        )
    return Summary(title or f"{fit.model._name} Regression Results", tables, notes)


def _facts(fit: "LeastSquaresResults", yname: str | None) -> Table:
    centring = "" if fit.k_constant else " (uncentered)"
    left: list[tuple[str, object]] = [
        ("Dep. Variable", yname or fit.model.endog_names),
        ("Model", fit.model._name),
        ("Method", "Least Squares" if fit._method is None else fit._method.upper()),
        ("No. Observations", fit.nobs),
        ("Df Residuals", fit.df_resid),
        ("Df Model", fit.df_model),
        ("Covariance Type", fit.cov_type),
        ("Residual Std. Error", fit.scale**0.5),
    ]
    right: list[tuple[str, object]] = [
        (f"R-squared{centring}", fit.rsquared),
        (f"Adj. R-squared{centring}", fit.rsquared_adj),
        ("F-statistic", fit.fvalue),
        ("Prob (F-statistic)", fit.f_pvalue),
        ("Log-Likelihood", fit.llf),
        ("AIC", fit.aic),
        ("BIC", fit.bic),
        ("", "") if fit._rho is None else ("Correlation (rho)", fit._rho),
    ]
    return facts_table(left + right)


def _residual_facts(fit: "LeastSquaresResults") -> Table:
    shape = fit._shape
    return facts_table(
        [
            ("Omnibus", shape["omnibus"]),
            ("Prob(Omnibus)", shape["omnibus_pvalue"]),
            ("Skew", shape["skew"]),
            ("Kurtosis", shape["kurtosis"]),
            ("Durbin-Watson", shape["durbin_watson"]),
            ("Jarque-Bera (JB)", shape["jarque_bera"]),
            ("Prob(JB)", shape["jarque_bera_pvalue"]),
            ("Cond. No.", fit.condition_number),
        ]
    )


def likelihood_summary(fit: "MLEResults", alpha: float) -> Summary:
    """Return the fit, its coefficients and its variance."""
    facts = [
        ("Dep. Variable", fit.model.endog_names),
        ("Method", "Maximum Likelihood"),
        ("No. Observations", fit.nobs),
        ("Df Model", fit.df_model),
        ("R-squared", fit.rsquared),
        ("Log-Likelihood", fit.llf),
        ("AIC", fit.aic),
        ("BIC", fit.bic),
    ]
    coefficients = coefficient_table(fit, None, alpha)
    variance = pd.DataFrame(
        [[fit.scale, fit.scale_se, *fit.scale_conf_int(alpha)]],
        index=["Error variance"],
        columns=["estimate", "std err", *coefficients.frame.columns[-2:]],
    )
    method = (
        "Minimised n/2 log(2 pi scale) + RSS/(2 scale), so the error variance is RSS/n. Errors "
        "come from the Fisher information and intervals are normal, which suits large samples; "
        "ols gives exact ones."
    )
    tables = [facts_table(facts), coefficients, Table(variance)]
    return Summary("MLE Regression Results", tables, [method, *linear_notes(fit)])


class _Frames(Summary):
    """A summary whose `tables` are frames of numbers, and which prints as the plain one does."""

    def __init__(self, plain: Summary, tables: list[pd.DataFrame], number: Format | None) -> None:
        super().__init__(plain.title, tables, plain.notes)
        self._number = number

    def _grids(self) -> list[Grid]:
        return Summary(self.title, map(self._shown, self.tables))._grids()

    def _shown(self, table: Table | pd.DataFrame) -> Table | pd.DataFrame:
        if isinstance(table, Table):
            return table
        if list(table.columns) == ["value"]:
            return facts_table([(str(name), value) for name, value in table["value"].items()])
        return table if self._number is None else table.map(self._number)


def with_frames(summary: Summary, float_format: str | None) -> Summary:
    """Return the summary with its tables as frames."""
    facts, coefficients, residuals = (
        table.frame if isinstance(table, Table) else table for table in summary.tables
    )
    renamed: pd.DataFrame = coefficients.rename(columns={"coef": "Coef.", "std err": "Std.Err."})
    tables = [facts[facts.index != ""], renamed, residuals]
    return _Frames(summary, tables, None if float_format is None else formatter(float_format))
