"""In what order chained equations draw the columns, and from which others.

Columns that nearly fix each other, such as a weight in two units or items and their total, would
hand their random starting values back and forth wherever they are missing together. So each is
drawn without those that come after it and are missing in the same row (a collapsed Gibbs step).
"""

from dataclasses import dataclass

import numpy as np

from linstat.linalg.types import Indices, Mask, Matrix

# A column is tied if others explain this share of it. After ten plain steps 6% of a start is left.
_TIED = 0.75
# A pattern of gaps gets its own regression if it has this share of a column's missing rows.
_COMMON = 0.1
_SPARE_ROWS = 10


@dataclass(frozen=True, eq=False)
class Part:
    """Some `rows` among a column's missing ones, and the `predictors` in the table that serve."""

    rows: Indices
    predictors: Indices


def plan(table: Matrix, places: list[slice], missing: list[Indices]) -> dict[int, list[Part]]:
    """Return the parts of each incomplete column by its number, in the order of drawing.

    The columns have their `places` in the `table`, which is NaN in their `missing` rows.
    """
    incomplete = [at for at, rows in enumerate(missing) if len(rows)]
    is_tied = _tied(table) if len(incomplete) > 1 else np.zeros(table.shape[1], dtype=bool)
    tied = [at for at in incomplete if is_tied[places[at]].any()]
    tied.sort(key=lambda at: len(missing[at]))
    visits: dict[int, list[Part]] = {}
    for at in [*(each for each in incomplete if each not in tied), *tied]:
        later = [places[each] for each in tied[tied.index(at) + 1 :]] if at in tied else []
        gaps = np.isnan(table[np.ix_(missing[at], [each.start for each in later])])
        _, groups, counts = np.unique(gaps, return_inverse=True, return_counts=True, axis=0)
        groups = np.where(counts[groups] >= _COMMON * len(groups), groups, -1).ravel()
        visits[at] = []
        for group in np.unique(groups):
            rows, is_used = np.flatnonzero(groups == group), np.ones(table.shape[1], dtype=bool)
            for each, is_missing in zip(later, gaps[rows].all(axis=0), strict=True):
                is_used[each] = not is_missing
            is_used[places[at]] = False
            visits[at].append(Part(rows, np.flatnonzero(is_used)))
    return visits


def _tied(table: Matrix) -> Mask:
    """Tell which columns are mostly explained by one other, or in the complete rows by all."""
    is_seen = ~np.isnan(table)
    seen, values = is_seen.astype(np.float64), np.nan_to_num(table)
    counts, sums = np.maximum(seen.T @ seen, 1), values.T @ seen
    squares = (values**2).T @ seen - sums**2 / counts
    shared = (values.T @ values - sums * sums.T / counts) ** 2
    is_known = (counts >= _SPARE_ROWS) & (np.minimum(squares, squares.T) > 1e-8)
    is_pair = is_known & (shared > _TIED * squares * squares.T)
    np.fill_diagonal(is_pair, False)
    is_tied, rows = is_pair.any(axis=1), table[is_seen.all(axis=1)]
    if (spare := len(rows) - table.shape[1]) >= _SPARE_ROWS:
        rows = rows - rows.mean(axis=0)
        rows /= np.maximum(np.linalg.norm(rows, axis=0), 1e-8)
        left = 1 / np.linalg.inv(rows.T @ rows + 1e-9 * np.eye(rows.shape[1])).diagonal()
        is_tied |= (left * (len(rows) - 1) / spare < 1 - _TIED) & rows.any(axis=0)
    return np.asarray(is_tied)
