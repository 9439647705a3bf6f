"""Checks of a least-squares fit's assumptions, and of its rows and columns."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from linstat.core.solution import Solution
from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.data.sample import Sample
from linstat.exceptions import RankWarning, warn
from linstat.inference import auxiliary
from linstat.inference.collinearity import log_inflation, working_columns

# White's test has a column for each product of two predictors.
MOST_PRODUCTS = 300
_NOTABLE_INFLATION = 10
_HETEROSKEDASTIC = ("HC0", "HC1", "HC2", "HC3", "HAC", "cluster", "CR2")


class _Unabridged(pd.DataFrame):  # type: ignore[misc]
    """A frame that prints whole, since pandas would hide the verdicts in a narrow terminal."""

    def __repr__(self) -> str:
        return str(self.to_string(float_format="{:.4g}".format, na_rep=""))


def inflation_table(design: Design, solution: Solution) -> pd.DataFrame:
    """Return each term's generalised VIF; inf if all its columns are aliased."""
    aliased = set(solution.basis.aliased.tolist())
    found = [(term, working_columns(solution, term.start, term.stop)) for term in design.terms]
    found = [(term, columns) for term, columns in found if len(columns) or term.start in aliased]
    df = np.array([len(columns) for _, columns in found], dtype=int)
    logs = np.full(len(df), np.inf)
    if df.any():
        logs[df > 0] = log_inflation(solution, [columns for _, columns in found if len(columns)])
    with np.errstate(over="ignore"):
        columns = {"vif": np.exp(logs), "df": df, "se_factor": np.exp(logs / np.maximum(2 * df, 1))}
    return pd.DataFrame(columns, [term.name for term, _ in found])


def warn_about_inflation(design: Design, solution: Solution) -> None:
    """Say when `inflation_table` does not mean what it usually does."""
    if len(aliased := solution.basis.aliased):
        names = listing(repr(design.predictors[column]) for column in aliased)
        warn(f"These factors are those of the model without the aliased {names}.", RankWarning)
    if not solution.basis.constant:
        warn("The model has no constant, so these factors are uncentred: they grow with the means.")


def assumptions_table(
    sample: Sample,
    solution: Solution,
    shape: Mapping[str, float],
    cov_type: str,
    alpha: float,
    lags: int,
) -> pd.DataFrame:
    """Return a row for each check, with a verdict and, where that is doubtful, advice."""
    width = len(solution.basis.columns)
    is_narrow = width * (width + 3) / 2 <= min(MOST_PRODUCTS, solution.nobs - 2)
    reset = pagan = white = watson = godfrey = (np.nan, np.nan)
    if not solution.is_perfect:
        powers = partial(auxiliary.fitted_powers, solution, (2, 3))
        test = auxiliary.addition_test(sample, solution, powers)
        reset = test.fvalue, test.f_pvalue
        pagan, white = (
            auxiliary.variance_test(sample, solution, columns).lagrange()[:2]
            for columns in ("predictors", "products" if is_narrow else "fitted")
        )
        steps = shape["durbin_watson"]
        watson = steps, auxiliary.durbin_watson_pvalue(sample, solution, steps)
        godfrey = auxiliary.serial_test(sample, solution, lags).lagrange()[:2]
    spread = f"use cov_type='HC3', or {'other weights' if sample.weighted else 'wls'}"
    serial = "if rows are in order, use HAC, CR2 or gls"
    if cov_type in _HETEROSKEDASTIC:
        spread = f"the {cov_type} errors allow for this"
    if cov_type == "HAC":
        serial = "the HAC errors allow for this, up to maxlags"
    elif cov_type in ("cluster", "CR2"):
        serial = "the errors allow for this within clusters"
    tests = {
        "RESET": ("linear mean", *reset, "try a transform, spline or interaction"),
        "Breusch-Pagan": ("constant variance", *pagan, spread),
        "White" if is_narrow else "White (fitted values)": ("constant variance", *white, spread),
        "Durbin-Watson": ("uncorrelated errors", *watson, serial),
        "Breusch-Godfrey": ("uncorrelated errors", *godfrey, serial),
        "Jarque-Bera": (
            "normal errors",
            shape["jarque_bera"],
            shape["jarque_bera_pvalue"],
            "see plot_qq; prediction intervals suffer most",
        ),
    }
    rows = {
        name: (assumption, statistic, pvalue, *_verdict(pvalue, pvalue < alpha, advice))
        for name, (assumption, statistic, pvalue, advice) in tests.items()
    }
    factors = inflation_table(sample.design, solution)["se_factor"] ** 2
    worst = np.inf if len(solution.basis.aliased) else factors.max()
    advice = "see aliased" if np.isinf(worst) else "see vif(); separate effects are imprecise"
    verdict = _verdict(worst, worst > _NOTABLE_INFLATION, advice)
    rows["VIF"] = ("no collinearity", worst, np.nan, *verdict)
    columns = ["assumption", "statistic", "pvalue", "verdict", "advice"]
    return _Unabridged(list(rows.values()), pd.Index(list(rows), name="test"), columns)


def _verdict(evidence: float, is_doubtful: bool, advice: str) -> tuple[str, str]:
    if np.isnan(evidence):
        return "cannot be tested", ""
    return ("doubtful", advice) if is_doubtful else ("no evidence against", "")
