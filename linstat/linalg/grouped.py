"""Many small least-squares fits at once, by QR of a stack of padded groups."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linstat.linalg.types import Indices, Mask, Matrix

_BATCH_CELLS = 200_000
# Within this condition number, of [X y] with unit columns, QR keeps 12 digits unrefined.
_SAFE_CONDITION = 100.0


class GroupSolutions(NamedTuple):
    """`table`, (4, groups, p), has coefficients, errors, df and R-squared where `is_safe`."""

    table: Matrix
    is_safe: Mask


def solve_groups(
    read: Callable[[Indices], tuple[Matrix, Matrix | None]], ends: Indices, width: int
) -> GroupSolutions:
    """Fit a constant and X in each run between `ends`. `read` gives ``[X y]'`` and any weights."""
    sizes, rank = np.diff(ends), width + 1
    table, is_safe = np.full((4, len(sizes), rank), np.nan), np.zeros(len(sizes), dtype=bool)
    # A long group repays a fit of its own. Groups in one class differ in length by a quarter.
    is_short = (sizes > rank) & (sizes * (width + 1) <= _BATCH_CELLS) & (width > 0)
    classes = np.floor(np.log(sizes) / np.log(1.25))
    for each in np.unique(classes[is_short]):
        members = np.flatnonzero(is_short & (classes == each))
        length = int(sizes[members].max())
        batches = 1 + len(members) * length * (width + 1) // _BATCH_CELLS
        for some in np.array_split(members, min(batches, len(members))):
            is_real = np.arange(length) < sizes[some, None]
            columns, weights = read((ends[some, None] + np.arange(length) * is_real).ravel())
            weights = is_real * (1.0 if weights is None else weights.reshape(is_real.shape))
            stack = columns.reshape(width + 1, *is_real.shape).transpose(1, 0, 2)
            with np.errstate(all="ignore"):
                table[:, some], is_safe[some] = _solved(stack, weights, sizes[some] - rank)
    return GroupSolutions(table, is_safe)


def _solved(stack: Matrix, weights: Matrix, df: Indices) -> tuple[Matrix, Mask]:
    total, means = weights.sum(axis=1), np.zeros((*stack.shape[:2], 1))
    # The second round takes out the rounding error of the first.
    for _ in range(2):
        shift = stack @ (weights / total[:, None])[:, :, None]
        stack, means = stack - shift, means + shift
    r = np.asarray(np.linalg.qr((stack * np.sqrt(weights)[:, None]).transpose(0, 2, 1), mode="r"))
    lengths, diagonal = np.linalg.norm(r, axis=1), np.abs(np.diagonal(r, axis1=1, axis2=2))
    # A column that is constant but for rounding has no length to speak of.
    is_real = lengths > 1e-7 * np.abs(means[:, :, 0]) * np.sqrt(total)[:, None]
    is_safe = (is_real & (diagonal > lengths / _SAFE_CONDITION)).all(axis=1)
    inverse = np.linalg.inv(np.where(is_safe[:, None, None], r, np.eye(r.shape[1])))
    is_safe &= np.abs(inverse * lengths[:, :, None]).max(axis=(1, 2)) < _SAFE_CONDITION
    root = inverse[:, :-1, :-1]
    values, variances = (root @ r[:, :-1, -1:])[:, :, 0], np.sum(root**2, axis=2)
    level = means[:, -1, 0] - np.sum(means[:, :-1, 0] * values, axis=1)
    spread = 1 / total + np.sum((root.transpose(0, 2, 1) @ means[:, :-1]) ** 2, axis=(1, 2))
    values, variances = np.column_stack([level, values]), np.column_stack([spread, variances])
    errors = np.sqrt(variances / df[:, None]) * diagonal[:, -1:]
    explained = 1 - (diagonal[:, -1:] / lengths[:, -1:]) ** 2
    return np.array(np.broadcast_arrays(values, errors, df[:, None], explained)), is_safe
