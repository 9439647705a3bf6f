"""Limits for Hotelling's T-squared and the squared residual Q, for normal rows.

T-squared follows Tracy, Young and Mason (1992). Q is a weighted sum of chi-squares, matched to one
scaled chi-square (Box, 1954). A row that the components were fitted to lies closer to them than
a new row does, so each has its own limits.
"""

import numpy as np
from scipy import special

from linstat.core.types import Matrix


def residual_moments(residuals: Matrix) -> tuple[float, float]:
    """Return the trace of E'E, and the trace of its square as a share of the squared trace."""
    wide = residuals.shape[0] < residuals.shape[1]
    products = residuals @ residuals.T if wide else residuals.T @ residuals
    total = float(np.trace(products))
    return total, float(np.sum((products / total) ** 2)) if total else 1.0


def t2_limit(nobs: int, count: int, alpha: float, *, new: bool) -> float:
    """Return the value of T-squared that a share `alpha` of ordinary rows exceed."""
    spare = nobs - count - 1
    if new:
        scale = count * (nobs**2 - 1) / (nobs * (nobs - count))
        return float(scale * special.fdtri(count, nobs - count, 1 - alpha))
    if spare == 0:
        return np.nan
    return float((nobs - 1) ** 2 / nobs * special.betaincinv(count / 2, spare / 2, 1 - alpha))


def q_limit(
    moments: tuple[float, float], nobs: int, count: int, alpha: float, *, new: bool
) -> float:
    """Return the value of Q that about a share `alpha` of ordinary rows exceed."""
    total, concentration = moments
    spare = nobs - count - 1
    if spare < 2:
        return np.nan
    if total == 0:
        return 0.0
    # Sample eigenvalues spread more than true ones; this removes that bias (Srivastava, 2005).
    concentration = max(concentration - 1 / spare, 0) * spare**2 / ((spare - 1) * (spare + 2))
    # Q is also proportional to 1 + leverage for a new row, and to 1 - leverage for a fitted one.
    if new:
        leverage = 1 / nobs + count * (nobs + 1) / (nobs * (spare - 1))
        mean = total / spare * (1 + leverage)
        freedom = 1 / (concentration + count / (nobs * spare))
        return float(mean * special.fdtri(freedom, freedom * spare, 1 - alpha))
    freedom = 1 / (concentration + count / (nobs * spare))
    return float(total / nobs * special.chdtri(freedom, alpha) / freedom)
