"""The orthonormal rows q that span a set of contrasts."""

import numpy as np

from linstat.inference.protocols import Coordinates
from linstat.linalg.rank import eliminate
from linstat.linalg.triangular import column_norms, triangle
from linstat.linalg.types import Indices, Matrix


def directions(coordinates: Coordinates, contrasts: Matrix) -> tuple[Matrix, Indices]:
    """Return orthonormal rows q that span the estimable part of some independent contrasts.

    Also return, for each q, the contrast that added it to the span of those before.
    """
    owners: Indices = np.arange(len(contrasts))
    z = coordinates.working(contrasts)
    q = coordinates.orthonormal(z)
    if len(coordinates.aliased) and len(contrasts):
        r = triangle(coordinates.departures(contrasts, z, q).T)
        echelon = eliminate(r, 1e-8 * column_norms(r))
        owners = echelon.dropped
        q = q[owners] - echelon.relations.T @ q[echelon.kept]
    return orthonormalised(q), owners


def orthonormalised(q: Matrix) -> Matrix:
    """Return orthonormal rows, each of which spans with those before it what `q` does."""
    # With the constant's coordinate last it stays exactly zero, and a mean of y costs no digits.
    return np.linalg.qr(q[:, ::-1].T)[0].T[:, ::-1] if len(q) else q


def least_moves(rows: Matrix) -> Matrix:
    """Return the map from changes in the functions with these rows q to the shortest move."""
    lengths = column_norms(rows.T)
    lengths = np.where(lengths > 0, lengths, 1.0)
    return np.asarray(np.linalg.pinv(rows / lengths[:, None]) / lengths)
