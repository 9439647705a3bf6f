"""What every fit that shrinks its coefficients says about its data, and how it lists them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.core.penalty import Problem
from linstat.core.rank import rounding_noise
from linstat.core.triangular import column_norms
from linstat.core.types import Indices, Mask, Vector
from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.exceptions import DataError, RankWarning, warn
from linstat.models.base import RegressionResults

if TYPE_CHECKING:
    from linstat.report.tables import Summary

_MOST_LISTED = 60
_LARGEST = 1e140


def named(design: Design, columns: Indices | Mask) -> str:
    """Return the quoted names of some predictors."""
    positions = np.arange(len(design.predictors))[columns]
    return listing([repr(design.predictors[position]) for position in positions])


def check_problem(problem: Problem, response: Vector | None = None) -> list[str]:
    """Refuse numbers that cannot be squared, and warn of a response that does not vary.

    `response` is the centred one, for a `problem` that holds its constant as a column.
    """
    size = np.abs(problem.y).max()
    if column_norms(problem.x).max(initial=size) > _LARGEST or 0 < size < 1 / _LARGEST:
        raise DataError(
            "The response or a predictor is on so extreme a scale that its squares do not fit in "
            "a float. Change its units."
        )
    if (problem.y if response is None else response).any():
        return []
    return [
        warn(
            "The response is constant, so the predictors have nothing to explain, and R-squared "
            "and any estimate of the error variance are undefined."
        )
    ]


def is_perfect(rss: float, problem: Problem) -> bool:
    """Tell whether residuals with this sum of squares are only rounding error."""
    offset = np.sqrt(problem.nobs) * problem.centring.shift[-1:]
    noise = rounding_noise(np.array([np.linalg.norm(problem.y)]), offset)
    return bool(np.sqrt(rss) <= 8 * noise[0])


def is_interpolated(rss: float, problem: Problem) -> bool:
    """Tell whether the fit is perfect although the response varies."""
    return bool(problem.y.any()) and is_perfect(rss, problem)


def perfect_note() -> str:
    """Warn of a fit that leaves no residual."""
    message = (
        "The fit is perfect, up to rounding error, so the error variance is undefined. There are "
        "too few rows for so small a penalty, or the response is computed from the predictors."
    )
    return warn(message, RankWarning)


def interval_headings(alpha: float) -> dict[str, str]:
    """Return statsmodels' headings for the ends of an interval."""
    return {"ci_lower": f"[{alpha / 2:.6g}", "ci_upper": f"{1 - alpha / 2:.10g}]"}


def summarise(
    fit: RegressionResults,
    title: str,
    facts: list[tuple[str, Any]],
    table: pd.DataFrame,
    importance: Vector,
    notes: list[str],
) -> "Summary":
    """Return a summary. Of a long `table` it lists the rows of greatest `importance`."""
    from linstat.report.tables import Summary, Table, facts_table

    shared = [
        ("Dep. Variable", fit.model.endog_names),
        ("No. Observations", fit.nobs),
        ("Predictors", len(fit._design.predictors)),
    ]
    if len(table) > _MOST_LISTED:
        rank = np.nan_to_num(np.abs(importance))
        if fit._design.intercept:
            rank[0] = np.inf
        notes = [
            *notes,
            f"Only the {_MOST_LISTED} strongest of {len(table):,} coefficients are listed; "
            "coef_table() has them all.",
        ]
        table = table.iloc[np.sort(np.argsort(-rank, kind="stable")[:_MOST_LISTED])]
    tables = [facts_table(shared + facts), Table(table.rename(columns={"se": "std err"}))]
    return Summary(title, tables, [*fit._notes, *notes])
