"""Turning loadings so that each variable loads on few components.

Each method returns T such that ``loadings @ T`` is the rotated pattern. The criteria are minimised
by gradient projection (Jennrich, 2001 and 2002), from the unrotated loadings.
"""

from collections.abc import Callable

import numpy as np

from linstat.linalg.types import Matrix

METHODS = ("varimax", "promax", "oblimin")

_MOST_STEPS = 20_000
# The gradient at which the search stops, and that which it must reach if rounding stops it sooner.
_SETTLED, _NEAR_ENOUGH = 1e-9, 1e-6
_PROMAX_POWER = 4


def rotation(loadings: Matrix, method: str, *, normalize: bool) -> tuple[Matrix, bool]:
    """Return T, and whether the search converged. `normalize` gives every row length 1 first."""
    lengths = np.linalg.norm(loadings := loadings / np.abs(loadings).max(), axis=1, keepdims=True)
    rows = loadings / (
        np.where(lengths > 0, lengths, 1.0) if normalize else np.sqrt(np.mean(lengths**2))
    )
    if method == "oblimin":
        axes, converged = _descend(rows, _quartimin, _unit_columns)
        return np.linalg.inv(axes).T, converged
    turn, converged = _descend(rows, _varimax, _orthogonal)
    if method == "promax":
        turned = loadings @ turn
        target = turned * np.abs(turned) ** (_PROMAX_POWER - 1)
        slant = np.linalg.lstsq(turned, target, rcond=None)[0]
        turn = turn @ slant * np.linalg.norm(np.linalg.inv(slant), axis=1)
    return turn, converged


def _varimax(rows: Matrix, turn: Matrix) -> tuple[float, Matrix]:
    """Return minus the variance of the squared loadings, and its gradient among rotations."""
    turned = rows @ turn
    spread = turned**2 - np.mean(turned**2, axis=0)
    pull = turned.T @ (turned * spread) / len(rows)
    return -float(np.sum(spread**2)) / (4 * len(rows)), turn @ (pull.T - pull) / 2


def _quartimin(rows: Matrix, axes: Matrix) -> tuple[float, Matrix]:
    """Return the overlap of the squared loadings, and its gradient among axes of unit length."""
    inverse = np.linalg.inv(axes)
    pattern = rows @ inverse.T
    others = np.sum(pattern**2, axis=1, keepdims=True) - pattern**2
    gradient = -(pattern.T @ (pattern * others) @ inverse).T / len(rows)
    overlap = float(np.sum(pattern**2 * others)) / (4 * len(rows))
    return overlap, gradient - axes * np.sum(axes * gradient, axis=0)


def _orthogonal(matrix: Matrix) -> Matrix:
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def _unit_columns(matrix: Matrix) -> Matrix:
    return np.asarray(matrix / np.linalg.norm(matrix, axis=0))


def _descend(
    rows: Matrix,
    criterion: Callable[[Matrix, Matrix], tuple[float, Matrix]],
    allowed: Callable[[Matrix], Matrix],
) -> tuple[Matrix, bool]:
    count = rows.shape[1]
    # Symmetric loadings sit on a saddle, which a slight twist leaves.
    twist = 1e-3 * np.sin(np.arange(count**2.0) ** 2).reshape(count, count)
    point, step = _orthogonal(np.eye(count) + twist - twist.T), 1.0
    value, gradient = criterion(rows, point)
    for _ in range(_MOST_STEPS):
        if (size := np.linalg.norm(gradient)) < _SETTLED or step < 1e-9:
            break
        trial = allowed(point - step * gradient)
        lower, slope = criterion(rows, trial)
        if value - lower > step * size**2 / 2:
            point, value, gradient, step = trial, lower, slope, 2 * step
        else:
            step /= 2
    return point, bool(np.linalg.norm(gradient) < _NEAR_ENOUGH)
