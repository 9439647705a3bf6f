"""A working correlation from the moments of Pearson residuals, as in Yan and Fine (2004)."""

import numpy as np

from linstat.exceptions import DataError
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.linalg.whitening import Autoregressive, Exchangeable, Whitener, in_sequence
from linstat.models.gls.correlation import is_poorly_negative
from linstat.models.gls.structure import ErrorStructure
from linstat.models.gls.unstructured import Unstructured

_NEARLY_ONE = 1 - 1e-6


def estimate_correlation(structure: ErrorStructure, residuals: Vector) -> tuple[Whitener, Matrix]:
    """Return the correlation, and its parameters: one number, or a matrix by time."""
    groups, cells = structure.groups, structure.cells
    assert groups is not None and cells is not None  # noqa: PT018
    scaled, sizes = residuals / (np.sqrt(np.mean(residuals**2)) or 1.0), np.bincount(groups)
    if structure.correlation == "independence" or sizes.max() == 1:
        return Exchangeable(0.0, groups), np.array(0.0)
    if structure.correlation == "exchangeable":
        rho = (np.sum(np.bincount(groups, scaled) ** 2) - scaled @ scaled) / (sizes @ (sizes - 1))
        rho = np.clip(rho, -_NEARLY_ONE / (sizes.max() - 1), _NEARLY_ONE)
        return Exchangeable(float(rho), groups), np.array(rho)
    if structure.correlation == "ar1":
        near = _autoregressive(structure, groups, scaled)
        return Autoregressive(near, groups, structure.times), np.array(
            near ** (1 / (structure.step or 1))
        )
    layout = Unstructured(np.eye(len(structure.labels)), groups, cells)
    values, seen = (layout.padded(each)[:, :, 0] for each in (scaled, np.ones(len(scaled))))
    pairs = seen.T @ seen
    correlation = values.T @ values / np.where(pairs > 0, pairs, np.nan)
    np.fill_diagonal(correlation, 1.0)
    whitener = Unstructured(correlation, groups, cells)
    try:
        whitener.log_det()
    except np.linalg.LinAlgError:
        raise DataError(
            "The correlations of the pairs of times do not fit together, as when groups are few or "
            "times are sparse. Use correlation='exchangeable' or 'ar1'; the standard errors hold "
            "either way."
        ) from None
    return whitener, correlation


def is_near_singular(structure: ErrorStructure, estimate: Matrix) -> bool:
    """Tell whether an exchangeable rho gives the largest groups' means hardly any variance."""
    if structure.correlation != "exchangeable" or (groups := structure.groups) is None:
        return False
    rho = float(estimate)
    return bool(rho * (np.bincount(groups).max() - 1) < -0.5) and is_poorly_negative(rho, groups)


def _autoregressive(structure: ErrorStructure, groups: Indices, scaled: Vector) -> float:
    """Return the rho whose powers are nearest to the products of all pairs in a group."""
    from scipy.optimize import brentq

    order, gaps = in_sequence(groups, structure.times)
    times, owners, scaled = np.r_[0, np.cumsum(gaps)], groups[order], scaled[order]
    found = []
    for apart in range(1, np.bincount(groups).max()):
        first = np.flatnonzero(owners[apart:] == owners[:-apart])
        lags, places = np.unique(times[first + apart] - times[first], return_inverse=True)
        found.append(
            [lags, np.bincount(places), np.bincount(places, scaled[first] * scaled[first + apart])]
        )
    lags, counts, sums = np.hstack(found)

    def slope(rho: float) -> float:
        return float(lags * rho ** (lags - 1) @ (counts * rho**lags - sums))

    grid = np.linspace(1e-6 if structure.step else -_NEARLY_ONE, _NEARLY_ONE, 40)
    best = int(np.argmin([rho**lags @ (counts * rho**lags - 2 * sums) for rho in grid]))
    low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return float(
        brentq(slope, low, high, xtol=1e-14) if slope(low) < 0 < slope(high) else grid[best]
    )
