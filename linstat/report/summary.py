"""The one builder of a regression's printed summary."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linstat.data.spectra import is_spectrum
from linstat.exceptions import ArgumentError
from linstat.linalg.types import Vector
from linstat.report.tables import FramedSummary, Summary, Table, facts_table

_MOST_LISTED = 60

Facts = Sequence[tuple[str, object]]
Format = Callable[[float], str]


def summarise(
    title: str,
    facts: Facts,
    coefficients: pd.DataFrame,
    notes: Sequence[str],
    *,
    alpha: float = 0.05,
    statistic: str = "t",
    importance: Vector | None = None,
    most: int = _MOST_LISTED,
    caption: str | None = None,
    before: Sequence[Table] = (),
    after: Sequence[Table] = (),
) -> Summary:
    """Return the facts, then a ``coef_table`` between any other tables, then the notes.

    With `importance`, a long table is cut to the `most` rows where that is largest in size.
    """
    if importance is not None and len(coefficients) > most:
        strength = np.nan_to_num(np.abs(importance))
        strength[coefficients.index == "Intercept"] = np.inf
        notes = [
            *notes,
            f"Only the {most} strongest of {len(coefficients):,} coefficients are listed; "
            "coef_table() has them all.",
        ]
        strongest = np.argsort(-strength, kind="stable")[:most]
        coefficients = coefficients.iloc[np.sort(strongest)]
    table = Table(coefficients.rename(columns=headings(alpha, statistic)), caption)
    return Summary(title, [facts_table(facts), *before, table, *after], notes)


def most_listed(names: Sequence[object]) -> int:
    """Return how many variables a summary lists. Neighbours in a spectrum say much the same."""
    return 20 if is_spectrum(names) else _MOST_LISTED


def headings(alpha: float, statistic: str = "t") -> dict[str, str]:
    """Return the printed names of the columns of a ``coef_table``."""
    return {
        "se": "std err",
        "tvalue": statistic,
        "pvalue": f"P>|{statistic}|",
        "ci_lower": f"[{alpha / 2:.6g}",
        "ci_upper": f"{1 - alpha / 2:.10g}]",
    }


def formatter(float_format: Any) -> Format:
    """Return the function that writes a number as `float_format` asks."""
    if float_format is None:
        return lambda value: f"{value:.3e}" if 0 < abs(value) < 5e-5 else f"{value:z.4f}"
    if not isinstance(float_format, str) or not re.fullmatch(
        r"([^%]|%%)*%[-+ #0]*\d{0,2}(\.\d{1,2})?[eEfFgG]([^%]|%%)*", float_format
    ):
        raise ArgumentError(f"float_format must be like '%.4f' or '%.3g', not {float_format!r}.")
    return lambda value: float_format % value


def with_frames(summary: Summary, float_format: str | None) -> Summary:
    """Return the summary with its tables as frames."""
    facts, coefficients, residuals = (
        table.frame if isinstance(table, Table) else table for table in summary.tables
    )
    renamed: pd.DataFrame = coefficients.rename(columns={"coef": "Coef.", "std err": "Std.Err."})
    tables = [facts[facts.index != ""], renamed, residuals]
    return FramedSummary(summary, tables, None if float_format is None else formatter(float_format))
