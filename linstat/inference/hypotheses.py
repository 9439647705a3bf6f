"""Tests of constraints on the coefficients, with the warnings that they deserve."""

from dataclasses import replace
from typing import Any

import numpy as np

from linstat.core.rank import eliminate, rounding_noise
from linstat.core.triangular import column_norms, triangle
from linstat.core.types import Indices, Mask, Matrix, Vector
from linstat.data.frames import listing, plural
from linstat.exceptions import ArgumentError, RankWarning, warn
from linstat.inference.estimates import Estimates, Linear, Wald


def unaliased(estimates: Estimates) -> Indices:
    """Return the positions of the coefficients that are not NaN."""
    basis = estimates.solution.basis
    everything = np.arange(basis.intercept + len(basis.shift))
    return np.delete(everything, basis.aliased + basis.intercept)


def with_covariance(estimates: Estimates, cov_p: Any) -> Estimates:
    """Return the estimates under a covariance of the coefficients that the user supplies."""
    if cov_p is None:
        return estimates
    kept, count = unaliased(estimates), len(estimates.coefficient_rows)
    matrix = square_matrix(cov_p, count, "cov_p")[np.ix_(kept, kept)]
    if not np.isfinite(matrix).all():
        raise ArgumentError("cov_p must hold finite numbers.")
    rows = estimates.coefficient_rows[kept]
    meat = np.linalg.solve(rows, np.linalg.solve(rows, matrix).T)
    changed = replace(estimates.covariance, kind="given", meat=(meat + meat.T) / 2, blind=None)
    return Estimates(estimates.solution, changed)


def square_matrix(given: Any, size: int, name: str) -> Matrix:
    """Return a user's matrix as floats."""
    matrix = np.atleast_2d(given)
    if matrix.shape != (size, size) or matrix.dtype.kind not in "iuf":
        raise ArgumentError(f"{name} must be a {size} x {size} matrix of numbers.")
    return matrix.astype(np.float64)


def separately(estimates: Estimates, contrasts: Matrix, known: Mask, labels: list[Any]) -> Linear:
    """Return each contrast with its error; NaN, with a warning, where it is not `known`."""
    values, q = estimates.functions(contrasts)
    if not known.all():
        lost = listing(repr(labels[at]) for at in np.flatnonzero(~known))
        warn(
            f"The data do not determine {lost}, because of an empty cell or an aliased column. "
            "The result there is NaN.",
            RankWarning,
        )
    linear = estimates.at(np.where(known, values, np.nan), q)
    if len(lost_at := np.flatnonzero(known & np.isnan(linear.se))):
        warn_untestable(estimates, listing(repr(labels[at]) for at in lost_at))
    return linear


def jointly(estimates: Estimates, contrasts: Matrix, nulls: Vector) -> Wald:
    """Test all constraints together, leaving out those that the others imply."""
    if not estimates.answerable(contrasts).all():
        warn(
            "The hypothesis involves an aliased coefficient that the data do not determine, so "
            "the test is NaN. Leave out the coefficients that are listed in aliased.",
            RankWarning,
        )
        return Wald(np.nan, np.nan, len(contrasts), estimates.covariance.df)
    kept = _independent(contrasts, nulls)
    values, q = estimates.functions(contrasts[kept])
    test = estimates.wald(values - nulls[kept], q)
    if np.isnan(test.chi2):
        warn_untestable(estimates, f"{plural(len(kept), 'constraint')} at once")
    return test


def warn_untestable(estimates: Estimates, what: str) -> None:
    """Say why a test is NaN, unless the fit is perfect and has said so already."""
    if not np.isnan(estimates.covariance.df):
        warn(
            f"The {estimates.covariance.kind} covariance cannot test {what}, so the result is "
            "NaN. There are too few clusters for that, or it rests on a single row or cluster.",
            RankWarning,
        )


def _independent(contrasts: Matrix, nulls: Vector) -> Indices:
    """Return the constraints that earlier ones do not imply."""
    sizes = np.abs(contrasts).max(axis=0)
    r = triangle((contrasts[:, sizes > 0] / sizes[sizes > 0]).T)
    echelon = eliminate(r, rounding_noise(column_norms(r), np.zeros(len(contrasts))))
    if len(echelon.dropped):
        given, implied = nulls[echelon.dropped], nulls[echelon.kept] @ echelon.relations
        if (np.abs(given - implied) > 1e-9 * np.abs(nulls).max()).any():
            raise ArgumentError("The constraints contradict each other, so they cannot all hold.")
        warn(
            f"Only {len(echelon.kept)} of the {len(contrasts)} constraints are independent. The "
            "others follow from them, and are not counted.",
            RankWarning,
        )
    return echelon.kept
