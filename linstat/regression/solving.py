"""From a sample to its least-squares solution, with the warnings that it deserves."""

import math

import numpy as np

from linstat.core.refine import refine
from linstat.core.solution import Solution, solve
from linstat.core.triangular import column_norms
from linstat.data.frames import listing, plural
from linstat.data.sample import Sample
from linstat.exceptions import DataError, RankWarning, warn
from linstat.inference.estimates import Estimates, Linear

MAX_COLUMNS = 10_000


def solve_sample(sample: Sample) -> Solution:
    """Return the refined solution."""
    factor = sample.factor()
    with np.errstate(all="ignore"):
        lengths = column_norms(factor.r[:, 1:]) + np.abs(factor.shift) * factor.r[0, 0]
    if not (usable := (lengths < 1e150) & ((lengths > 1e-150) | (lengths == 0))).all():
        assert sample.design.response is not None
        name = [*sample.design.predictors, sample.design.response.name][int(usable.argmin())]
        raise DataError(
            f"{name!r} is so large or so small that its squares do not fit in float64. Change "
            "its units."
        )
    solution = solve(factor, sample.design.intercept)
    return refine(solution, sample.reduce_blocks, in_memory=sample.in_memory)


def warn_of_degeneracy(sample: Sample, solution: Solution) -> list[str]:
    """Warn of aliased columns and of a fit that leaves no error to estimate."""
    messages = []
    if len(aliased := solution.basis.aliased):
        names = listing(repr(sample.design.predictors[column]) for column in aliased)
        verb = "is a linear combination" if len(aliased) == 1 else "are linear combinations"
        messages.append(
            f"The design has rank {solution.rank:,}, with {len(sample.design.names):,} columns: "
            f"{names} {verb} of earlier columns in the rows used. Aliased columns are left out, "
            "and their coefficients are NaN."
        )
    if solution.is_perfect:
        if not solution.df_resid:
            cause = f"With {plural(solution.nobs, 'row')} there are no residual degrees of freedom"
        elif solution.is_flat:
            cause = "The response is constant"
        else:
            cause = "The fit is perfect, up to rounding error"
        messages.append(f"{cause}, so tests and intervals are undefined and are NaN.")
    return [warn(message, RankWarning) for message in messages]


def coefficients_with_errors(sample: Sample, estimates: Estimates) -> tuple[Linear, list[str]]:
    """Return the coefficients, warning of any for which a robust covariance has no variance."""
    coefficients, covariance = estimates.coefficients(), estimates.covariance
    if covariance.meat is None or math.isnan(covariance.df):
        return coefficients, []
    lost = np.flatnonzero(np.isnan(coefficients.se) & ~np.isnan(coefficients.value))
    if not len(lost) or covariance.blind is not None:
        return coefficients, []
    message = (
        f"The robust variance of {listing(repr(sample.design.names[at]) for at in lost)} is zero "
        "or negative, so its error is NaN. This happens when a coefficient rests on one row or "
        "cluster, or with two ways of clustering."
    )
    return coefficients, [warn(message, RankWarning)]
