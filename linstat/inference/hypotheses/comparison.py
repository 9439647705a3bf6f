"""Wald tests of what each of some nested fits adds to the one before."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from linstat.exceptions import DataError
from linstat.inference.directions import orthonormalised
from linstat.inference.estimates import Estimates
from linstat.inference.hypotheses.anova import source, tests_frame
from linstat.inference.nesting import SAME_MODEL, Span, in_equation, successive
from linstat.linalg.types import Matrix


class FComparison(NamedTuple):
    """The F test of a restricted fit."""

    statistic: float
    pvalue: float
    df_diff: int


def added_directions(
    estimates: Estimates, spans: Sequence[Span], removed: Sequence[Sequence[Matrix]]
) -> list[Matrix]:
    """Return the orthonormal rows q of the largest fit that each fit adds to the one before.

    `removed` has, for each smaller fit, what it lacks in each of the largest one's `spans`.
    """
    by_equation = [
        [
            in_equation(span, equation, q)
            for q in successive([*lacking, np.empty((0, span.solution.rank))])
        ]
        for span, equation, lacking in zip(
            spans, estimates.equations, zip(*removed, strict=True), strict=True
        )
    ]
    steps = [np.vstack(each) for each in zip(*by_equation, strict=True)][::-1]
    # Each step is taken within the fit that it leads to, as in an analysis of type I.
    rows, ends = orthonormalised(np.vstack(steps)), np.cumsum([0, *map(len, steps)])
    return [rows[start:stop] for start, stop in itertools.pairwise(ends)][::-1]


def compare_f(estimates: Estimates, q: Matrix) -> FComparison:
    """Return the Wald test, in its F form, of the rows `q` that a restricted fit sets to zero."""
    if not len(q):
        raise DataError(SAME_MODEL)
    line = nested_table(estimates, [q], "F").iloc[1]
    return FComparison(float(line["F"]), float(line["pvalue"]), len(q))


def nested_table(estimates: Estimates, added: Sequence[Matrix], test: str) -> pd.DataFrame:
    """Return a row for each fit, with the test of what it adds under the largest one's errors."""
    sources = [source(estimates, f"what fit {at} adds", q) for at, q in enumerate(added, 1)]
    table = tests_frame(estimates, sources, test).set_axis(range(1, len(added) + 1))
    return table.reindex(range(len(added) + 1)).fillna({"df": 0.0})
