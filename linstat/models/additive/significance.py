"""Tests of what is penalised, whose estimates have fewer degrees of freedom than coefficients."""

from typing import NamedTuple

import numpy as np

from linstat.data.design import Smooth
from linstat.inference.diagnostics.collinearity import working_columns
from linstat.inference.directions import orthonormalised
from linstat.inference.estimates import Estimates
from linstat.inference.hypotheses.quadratic_forms import weighted_tail
from linstat.linalg.types import Indices, Matrix
from linstat.models.additive.fitting import SmoothSolution


class SmoothTest(NamedTuple):
    """A statistic whose mean is about `df` if there is nothing to find."""

    chi2: float
    df: float
    pvalue: float


def columns_of(solution: SmoothSolution, term: Smooth) -> Indices:
    """Return a smooth's places among the working columns."""
    return working_columns(solution, term.start, term.stop) + solution.basis.constant


def smooth_of(estimates: Estimates) -> SmoothSolution:
    """Return the coordinates of a fit with smooths."""
    assert isinstance(estimates.coordinates, SmoothSolution)
    return estimates.coordinates


def term_test(estimates: Estimates, term: Smooth, rank: float) -> SmoothTest:
    """Test that a smooth is zero, on the `rank` directions in which it varies most (Wood, 2013)."""
    solution, covariance = smooth_of(estimates), estimates.covariance
    own = columns_of(solution, term)
    rows = solution.root[own]
    if not solution.is_bounded(rows).all() or np.isnan(covariance.df):
        return SmoothTest(np.nan, rank, np.nan)
    if solution.penalty[own].all():
        return shrunk_test(estimates, orthonormalised(rows))
    # The functions whose fitted values are uncorrelated, from the most uncertain on.
    span = orthonormalised(rows)
    spread = span @ rows.T
    columns = solution.r[:, own] + solution.r[:, :1] * solution.basis.shift[term.start : term.stop]
    gram = columns.T @ solution.share @ columns
    q = np.linalg.eigh(spread @ gram @ spread.T)[1].T[::-1] @ span
    rank = float(np.clip(rank, 1, len(own)))
    whole, part = int(rank), rank % 1
    if covariance.is_robust:
        return _wald(estimates, q[: round(rank)])
    values, df = solution.along(q) / np.sqrt(covariance.scale), _denominator(estimates)
    if not part:
        chi2 = float(values[:whole] @ values[:whole])
        return SmoothTest(chi2, rank, weighted_tail(chi2, np.ones(whole), df))
    # The last direction counts in part, with either sign.
    chi2 = float(values[:whole] @ values[:whole] + part * values[whole] ** 2)
    cross = np.sqrt(2 * part * (1 - part)) * values[whole - 1] * values[whole]
    gap = np.sqrt(1 - part**2)
    weights = np.r_[np.ones(whole - 1), (1 + part + gap) / 2, (1 + part - gap) / 2]
    tails = [weighted_tail(max(chi2 + side * cross, 0), weights, df) for side in (-1, 1)]
    return SmoothTest(chi2, rank, float(np.mean(tails)))


def shrunk_test(estimates: Estimates, q: Matrix, given: Matrix | None = None) -> SmoothTest:
    """Test that the orthonormal rows `q` are zero, in the model where those `given` are.

    The statistic is the rise in the penalised deviance, to second order. Without the effect, the
    estimate varies as the covariance less the prior's part says, which weights its chi-squares.
    """
    solution, covariance = smooth_of(estimates), estimates.covariance
    if not len(q) or not solution.is_bounded(q).all() or np.isnan(covariance.df):
        return SmoothTest(np.nan, len(q), np.nan)
    fixed = q if given is None else np.vstack([q, given])
    prior = np.sqrt(solution.penalty)[:, None] * solution.root
    own, free = prior @ q.T, prior @ np.linalg.qr(fixed.T, mode="complete")[0][:, len(fixed) :]
    axes, sizes, _ = np.linalg.svd(free, full_matrices=False)
    own -= axes[:, sizes > 1e-7] @ (axes[:, sizes > 1e-7].T @ own)
    if np.sum(own**2) < 1e-10:
        return _wald(estimates, q)
    variances = estimates.between(q) / covariance.scale - q @ solution.correction @ q.T
    if np.isnan(variances).any():
        return SmoothTest(np.nan, len(q), np.nan)
    weights, values = np.linalg.eigvalsh(variances - own.T @ own).clip(0), solution.along(q)
    statistic = float(values @ values) / covariance.scale
    # Satterthwaite's scaling gives a statistic and degrees of freedom that can be read as usual.
    size = weights.sum() / max(weights @ weights, 1e-300)
    pvalue = weighted_tail(statistic, weights, _denominator(estimates))
    return SmoothTest(statistic * size, float(weights.sum() * size), pvalue)


def _wald(estimates: Estimates, q: Matrix) -> SmoothTest:
    test = estimates.test_zero(q)
    if estimates.covariance.use_t:
        return SmoothTest(test.fvalue * len(q), len(q), test.f_pvalue)
    return SmoothTest(test.chi2, len(q), test.chi2_pvalue)


def _denominator(estimates: Estimates) -> float:
    return estimates.covariance.df if estimates.covariance.use_t else np.inf
