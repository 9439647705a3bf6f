"""Repeating a search from its own answer, where least squares is too far off to start from."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from linstat.linalg.block import Reducer, gathered
from linstat.linalg.extended import two_sum
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Vector

T = TypeVar("T")


def settled(
    read: Reducer, plain: Solution, search: Callable[[Solution], tuple[Vector, T]]
) -> tuple[Solution, T]:
    """Return the solution at the shift that `search` finds, and what else it returns.

    One gross response swamps the digits of all residuals of least squares. The search is then
    repeated from its own answer, with the rounding error and the spread that are typical there.
    """
    start = plain
    while True:
        shift, found = search(start)
        solution = start.shifted(shift)
        nearer = _restarted(solution)
        sizes = np.abs(gathered(read, nearer.whitened_residuals))
        sizes = sizes[sizes > nearer.noise]
        rss = plain.nobs * np.median(sizes, overwrite_input=True) ** 2 if len(sizes) else np.inf
        if not rss < 1e-8 * start.rss:
            return replace(solution, rss=plain.rss, noise=max(start.noise, nearer.noise)), found
        start = replace(nearer, rss=float(rss))


def _restarted(solution: Solution) -> Solution:
    coefficients, level = solution.coefficients.copy(), solution.y_shift
    if solution.basis.constant:
        (level,), coefficients[:1] = two_sum(coefficients[:1], level)
    terms = column_norms(solution.r) @ np.abs(coefficients)
    return replace(
        solution,
        y_shift=float(level),
        coefficients=coefficients,
        remainder=np.zeros(solution.rank),
        noise=float(EPS * (8 * terms + np.sqrt(solution.nobs) * abs(level))),
    )
