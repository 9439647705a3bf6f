"""Which columns are linear combinations of those before them.

A fixed tolerance is wrong both ways: a degree-10 polynomial or a timestamp is nearly, but not
truly, dependent, while ``end - start`` carries the rounding error of two huge numbers. So column
j counts as dependent when what is left of it, after regression on the earlier independent
columns, is no longer than ``noise[j] + sum(|coefficient[i]| * noise[i])``.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from linstat.linalg.triangular import column_norms, invert
from linstat.linalg.types import EPS, Indices, Matrix, Vector


@dataclass(frozen=True, eq=False)
class Echelon:
    """A triangular matrix with its dependent columns taken out.

    `r` is the triangle of the `kept` columns and `inverse` its inverse. `relations` has the
    coefficients of each `dropped` column on the kept ones, and `slack` the noise it was allowed.
    """

    kept: Indices
    dropped: Indices
    r: Matrix
    inverse: Matrix
    relations: Matrix
    slack: Vector


def rounding_noise(spread: Vector, offset: Vector) -> Vector:
    """Return the length of each column's rounding error.

    `spread` is the length of the shifted column, which bears the error of factorising and of
    printing to 15 digits. `offset` is the length of the shift, which bears only that of storage.
    """
    return np.asarray(EPS * (128 * spread + 2 * np.abs(offset)))


def eliminate(r: Matrix, noise: Vector) -> Echelon:
    """Scan the columns of the upper triangular `r` from left to right."""
    width = len(noise)
    if len(r) >= width:
        square = r[:width]
        with np.errstate(all="ignore"):
            inverse = invert(square)
            independent = (noise @ np.abs(inverse) < 1).all()
        if independent:
            none = np.empty(0, dtype=np.intp)
            return Echelon(np.arange(width), none, square, inverse, square[:, :0], noise[:0])
    return _eliminate_one_by_one(r, noise)


def _eliminate_one_by_one(r: Matrix, noise: Vector) -> Echelon:
    work = np.array(r, order="C")
    most = min(work.shape)
    inverse = np.zeros((most, most))
    kept: list[int] = []
    relations: dict[int, Vector] = {}
    slack = []
    for column in range(len(noise)):
        rank = len(kept)
        coefficients = inverse[:rank, :rank] @ work[:rank, column]
        allowed = noise[column] + np.abs(coefficients) @ noise[kept]
        # Each dropped column leaves one more row below the diagonal to clear.
        below = work[rank : column + 1, column:]
        length = column_norms(below[:, :1])[0]
        if length <= allowed:
            relations[column] = coefficients
            slack.append(allowed)
            continue
        _reflect(below, length)
        inverse[:rank, rank] = -coefficients / length
        inverse[rank, rank] = 1 / length
        kept.append(column)
    rank = len(kept)
    padded = np.zeros((rank, len(relations)))
    for position, coefficients in enumerate(relations.values()):
        padded[: len(coefficients), position] = coefficients
    return Echelon(
        kept=np.array(kept, dtype=np.intp),
        dropped=np.array(list(relations), dtype=np.intp),
        r=np.triu(work[:rank, kept]),
        inverse=inverse[:rank, :rank],
        relations=padded,
        slack=np.array(slack),
    )


def _reflect(rows: Matrix, length: float) -> None:
    """Turn `rows` in place so that their first column becomes (length, 0, ..., 0)."""
    direction = rows[:, 0] / length
    sign = 1.0 if direction[0] >= 0 else -1.0
    direction[0] += sign
    rows -= np.outer(direction / abs(direction[0]), direction @ rows)
    rows[0] *= -sign


def independent_rows(q: Matrix, priorities: Vector) -> Indices:
    """Return as many rows as `q` has columns: independent if possible, and of high priority."""
    scaled = q * (priorities / np.maximum(column_norms(q.T), 1e-300))[:, None]
    order = np.arange(len(q))
    for at, pivot in enumerate(lapack.dgetrf(scaled)[1]):
        order[[at, pivot]] = order[[pivot, at]]
    return order[: q.shape[1]]
