"""Intervals and tests for the coefficients behind a lasso fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.core.debias import debias
from linstat.core.penalty import Problem
from linstat.core.types import Vector
from linstat.exceptions import RankWarning, warn
from linstat.inference.estimates import Linear
from linstat.models.base import Model, described
from linstat.models.penalised.base import PenalisedResults
from linstat.models.penalised.shrinkage import interval_headings, is_perfect, named, summarise
from linstat.report.progress import progress_bar
from linstat.storage import archive
from linstat.stored import stored

if TYPE_CHECKING:
    from linstat.report.tables import Summary

_EXACT = (
    "There are rows to spare, so the lasso's bias is removed in full: these are the least-squares "
    "estimates from all columns, selected or not, with exact t intervals."
)
_APPROXIMATE = (
    "Each lasso coefficient is corrected by the residual's regression on what other columns leave "
    "of its own. The intervals are approximate, and assume that few true coefficients are far "
    "from zero."
)
_UNDERFITTED = (
    "The lasso's residual still follows some predictors far more than chance would allow, so too "
    "much bias remains for these intervals to be trusted. Fit with a smaller alpha."
)
_MEANING = (
    "Each interval is for one true coefficient in the model with all columns, under independent "
    "errors of equal variance (after any weights). The p-values are not adjusted for making many "
    "tests."
)


@stored("debiased_results")
@dataclass(frozen=True, eq=False, repr=False)
class DebiasedResults(archive.Saveable):
    """The debiased lasso: an estimate, error, test and interval for every coefficient.

    Examples
    --------
    >>> from linstat import datasets, lasso
    >>> fit = lasso("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit(alpha=100)
    >>> fit.debiased().conf_int().round(1)
                            0       1
    Intercept         -6382.4 -5179.3
    flipper_length_mm    46.7    52.7
    """

    _fit: PenalisedResults
    _estimates: Linear
    _sigma: float
    _notes: list[str]

    @property
    def model(self) -> Model:
        """The lasso model."""
        return self._fit.model

    @property
    def params(self) -> Any:
        """The corrected coefficients, in the data's units. They are not sparse."""
        return self._fit._design.label(self._estimates.value.copy())

    @property
    def bse(self) -> Any:
        """Their standard errors."""
        return self._fit._design.label(self._estimates.se.copy())

    @property
    def tvalues(self) -> Any:
        """``params / bse``."""
        return self._fit._design.label(self._estimates.statistics())

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values for each true coefficient being zero."""
        return self._fit._design.label(self._estimates.pvalues())

    @property
    def df_resid(self) -> float:
        """The degrees of freedom of the tests and intervals."""
        return float(self._estimates.df[0])

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return the ``1 - alpha`` confidence interval of each coefficient, in columns 0 and 1."""
        design, ends = self._fit._design, self._estimates.intervals(alpha)
        return pd.DataFrame(ends, design.index.view()) if design.labelled else ends

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each coefficient with its error, test and ``1 - alpha`` interval."""
        estimates = self._estimates
        lower, upper = estimates.intervals(alpha).T
        columns = {"coef": estimates.value, "se": estimates.se, "tvalue": estimates.statistics()}
        columns |= {"pvalue": estimates.pvalues(), "ci_lower": lower, "ci_upper": upper}
        return pd.DataFrame(columns, self._fit._design.index.view())

    def summary(self, alpha: float = 0.05) -> "Summary":
        """Return the coefficients with their ``1 - alpha`` intervals, and what those mean."""
        facts = [
            ("Lasso alpha", f"{self._fit.alpha:.5g}"),
            ("Df Residuals", int(self.df_resid)),
            ("Residual Std. Error", self._sigma),
        ]
        headings = {"tvalue": "t", "pvalue": "P>|t|"} | interval_headings(alpha)
        table = self.coef_table(alpha).rename(columns=headings)
        importance = self._estimates.statistics()
        return summarise(self._fit, "Debiased Lasso Results", facts, table, importance, self._notes)

    def __has_rows__(self) -> bool:
        return self._fit.__has_rows__()

    def __repr__(self) -> str:
        return f"<Debiased lasso of {described(self._fit.model)}; see .summary()>"


def correct(
    fit: PenalisedResults, problem: Problem, slopes: Vector, progress: bool | None
) -> DebiasedResults:
    """Debias the lasso's `slopes`, and warn of whatever has no interval."""
    centring, scale = problem.centring, problem.scale
    with progress_bar(progress, "Debiasing", len(scale)) as step:
        free, means = problem.factors == 0, centring.means / scale
        found = debias(problem.x, problem.y, slopes * scale, free, means, problem.size, step)
    value, se = found.coef[:-1] / scale, found.se[:-1] / scale
    undefined = np.isnan(value)
    if centring.intercept:
        value = np.append(centring.shift[-1] + centring.rest[-1] - found.coef[-1], value)
        se = np.append(np.hypot(found.se[-1], found.sigma / np.sqrt(problem.nobs)), se)
    messages = []
    if not found.df_resid:
        messages.append(
            "The lasso uses as many columns as the rows allow, so nothing is left to estimate the "
            "errors from, and all results are NaN. Fit with a larger alpha."
        )
    elif undefined.any():
        messages.append(
            "The data cannot tell these columns from others or from a constant, so their results "
            f"are NaN: {named(fit._design, undefined)}."
        )
    if is_perfect(found.sigma**2 * found.df_resid, problem):
        se = np.full(len(se), np.nan)
        messages.append("The fit is perfect, so errors, tests and intervals are NaN.")
    notes = [warn(message, RankWarning) for message in messages]
    if found.underfitted:
        notes.append(warn(_UNDERFITTED))
    notes += [_EXACT if found.exact else _APPROXIMATE, _MEANING]
    estimates = Linear(value, se, np.full(len(se), float(found.df_resid)))
    return DebiasedResults(fit, estimates, found.sigma, notes)
