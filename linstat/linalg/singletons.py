"""Rows that are alone in a level: finding them, and the effects that fit them exactly.

Levels are numbered through all factors, so a row is a number for each factor.
"""

import numpy as np

from linstat.linalg.types import Indices, Matrix

# With fewer singletons than this, a loop costs less than operations on arrays.
_FEW = 40


def tally(groups: list[Indices], sizes: list[int]) -> Indices:
    """Return, for each level of some factors, the sum of its rows, and then their number."""
    starts, weights = np.cumsum([0, *sizes]), [g.astype(float) for g in groups]
    tables: list[Matrix] = []
    for own, size in zip(groups, sizes, strict=True):
        counts = np.bincount(own, minlength=size)
        sums = [
            counts * start
            + (counts * np.arange(size) if at == len(tables) else np.bincount(own, each, size))
            for at, (start, each) in enumerate(zip(starts, weights, strict=False))
        ]
        tables.append(np.column_stack([*sums, counts]))
    return np.vstack(tables).astype(np.intp)


def peel(sums: Indices, starts: Indices) -> tuple[Indices, Indices]:
    """Take rows out of a `tally`, in place, until none is alone in a level.

    Return those rows in turn, and the level in which each was alone. The sum of a single row is
    that row, so the rows are never read. `starts` has the first level of each factor.
    """
    width, counts = len(starts), sums[:, -1]
    found, pending = [np.empty((0, width + 1), np.intp)], np.flatnonzero(counts == 1)
    while len(pending) >= _FEW:
        reached = []
        # Singletons of one factor are different rows.
        for alone in np.split(pending, np.searchsorted(pending, starts[1:])):
            rows = sums[alone := alone[counts[alone] == 1]]
            for column, values in zip(sums.T, rows.T, strict=True):
                np.subtract.at(column, rows[:, :-1].ravel(), values.repeat(width))
            found.append(np.column_stack([rows[:, :-1], alone]))
            reached.append(rows[:, :-1].ravel())
        touched = np.concatenate(reached)
        pending = np.unique(touched[counts[touched] == 1])
    flat, stack, late = sums.reshape(-1).data, pending.tolist(), []
    while stack:
        first = (lone := stack.pop()) * (width + 1)
        if (row := flat[first : first + width + 1].tolist())[-1] != 1:
            continue
        late.append([*row[:-1], lone])
        for level in row[:-1]:
            for at, value in enumerate(row, level * (width + 1)):
                flat[at] -= value
            if flat[at] == 1:
                stack.append(level)
    taken = np.vstack([*found, np.array(late, np.intp).reshape(-1, width + 1)])
    return taken[:, :-1], taken[:, -1]


def fit_exactly(effects: Matrix, rows: Indices, alone: Indices, values: Matrix) -> None:
    """Change the `effects` of the levels `alone`, so that those of `rows` add up to `values`.

    In the order of `peel` the equations are triangular.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    starts = np.arange(0, rows.size + 1, rows.shape[1])
    dummies = sparse.csr_array(
        (np.ones(rows.size), rows.ravel(), starts), (len(rows), len(effects))
    )
    factors = splu(
        dummies[:, alone].tocsc(), "NATURAL", diag_pivot_thresh=0.0, relax=1, panel_size=1
    )
    effects[alone] += factors.solve(values - dummies @ effects)
