"""Separation: a direction along which some rows are predicted ever better and none worse.

The iterations only suggest which rows those are. A direction must leave every other row alone, so
it lies in their null space, and a linear programme there decides (Konis, 2007). If the iterate's
own part in that space already separates all the suspects, that is proof enough.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from linstat.linalg.block import Block, Reducer
from linstat.linalg.rank import eliminate, rounding_noise
from linstat.linalg.solvers import linear_programme
from linstat.linalg.triangular import column_norms, merged_triangle, triangle
from linstat.linalg.types import Matrix, Vector
from linstat.stored import stored

# A margin this small beside the terms that make it is a tie.
_TIE = 1e-11

# Gives a block's working columns, and for each row the sign of the eta that it may be running to.
Suspects = Callable[[Block], tuple[Matrix, Vector]]


@stored("separation")
@dataclass(frozen=True, eq=False)
class Separation:
    """A `direction` that predicts `count` rows perfectly, and the `null` space of the others."""

    direction: Vector
    null: Matrix
    count: int

    def sides(self, z: Matrix) -> Vector:
        """Return the sign of each row's infinite eta, and 0 if that is finite."""
        return np.sign(products(z, self.direction[:, None])[:, 0])


def products(left: Matrix, right: Matrix) -> Matrix:
    """Return ``left @ right``, with zeros in place of what is only rounding error."""
    product = left @ right
    return np.where(np.abs(product) > _TIE * (np.abs(left) @ np.abs(right)), product, 0.0)


def find_separation(
    read: Reducer, suspects: Suspects, trial: Vector, metric: Matrix, shift: Vector
) -> Separation | None:
    """Return the separation of as many `suspects` as possible, if of any.

    `metric` is the triangle of the working columns, which were shifted by `shift`.
    """
    null = _null_space(read, partial(_others, suspects, None), metric, shift)
    if not null.shape[1]:
        return None
    weights = np.linalg.lstsq(metric @ null, metric @ trial, rcond=None)[0]
    if not read(partial(_separates, suspects, null, weights), min):
        rows = read(partial(_margins, suspects, null), _stacked)
        weights = _widest(np.unique(rows, axis=0))
    found = Separation(products(null, weights[:, None])[:, 0], null, 0)
    count = read(partial(_count, suspects, found), int.__add__)
    if not count:
        return None
    null = _null_space(read, partial(_others, suspects, found), metric, shift)
    return Separation(found.direction, null, count)


def untouched(read: Reducer, suspects: Suspects, metric: Matrix, shift: Vector) -> Matrix:
    """Return the directions, as columns, along which no row changes at all."""
    return _null_space(read, partial(_every, suspects), metric, shift)


def _every(suspects: Suspects, block: Block) -> tuple[Matrix, int]:
    z = suspects(block)[0]
    return triangle(z), len(z)


def _others(suspects: Suspects, found: Separation | None, block: Block) -> tuple[Matrix, int]:
    z, sides = suspects(block)
    others = z[(sides if found is None else found.sides(z)) == 0]
    return triangle(others), len(others)


def _null_space(
    read: Reducer, others: Callable[[Block], tuple[Matrix, int]], metric: Matrix, shift: Vector
) -> Matrix:
    r, count = read(others, lambda a, b: (merged_triangle(a[0], b[0]), a[1] + b[1]))
    if not count:
        return np.diag(1 / column_norms(metric))
    echelon = eliminate(r, rounding_noise(column_norms(r), np.sqrt(count) * shift))
    null = np.eye(len(shift))[:, echelon.dropped]
    null[echelon.kept] = -echelon.relations
    sizes = np.abs(null) * column_norms(metric)[:, None]
    largest = sizes.max(axis=0)
    return np.asarray(np.where(sizes > _TIE * largest, null, 0.0) / largest)


def _margins(suspects: Suspects, null: Matrix, block: Block) -> Matrix:
    z, sides = suspects(block)
    margins = products(z[sides != 0], null) * sides[sides != 0, None]
    return margins[margins.any(axis=1)]


def _separates(suspects: Suspects, null: Matrix, weights: Vector, block: Block) -> bool:
    return bool((products(_margins(suspects, null, block), weights[:, None]) > 0).all())


def _count(suspects: Suspects, found: Separation, block: Block) -> int:
    return int(np.count_nonzero(found.sides(suspects(block)[0])))


def _stacked(first: Matrix, second: Matrix) -> Matrix:
    return np.vstack([first, second])


def _widest(margins: Matrix) -> Vector:
    """Return weights that make no margin negative, and as many as possible positive."""
    from scipy import sparse

    count, width = margins.shape
    margins = margins / column_norms(margins.T)[:, None]
    # Each row has a slack between 0 and 1, which its margin must reach.
    limits: Any = sparse.hstack([sparse.csr_array(-margins), sparse.eye_array(count)])
    costs = np.r_[np.zeros(width), -np.ones(count)]
    bounds = [(None, None)] * width + [(0, 1)] * count
    answer = linear_programme("whether the responses are separated", costs, limits, bounds)
    if not (apart := answer[width:] > 0.5).any():
        return np.zeros(width)
    # The solver leaves ties to within its tolerance, and they must be exact.
    weights, tied = answer[:width], margins[~apart]
    weights = weights - np.linalg.lstsq(tied, tied @ weights, rcond=1e-10)[0]
    return np.where(np.abs(weights) > _TIE * np.abs(weights).max(), weights, 0.0)
