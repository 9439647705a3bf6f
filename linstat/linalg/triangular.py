"""Thin calls into LAPACK for triangular matrices, without scipy's per-call checks."""

import numpy as np
from scipy.linalg import lapack

from linstat.linalg.threads import serial_scipy
from linstat.linalg.types import Matrix, Vector


def triangle(a: Matrix) -> Matrix:
    """Return R of a = QR, with a non-negative diagonal and at most as many rows as columns."""
    return with_positive_diagonal(
        np.asarray(np.linalg.qr(a, mode="r")) if a.size else a[: min(a.shape)]
    )


def with_positive_diagonal(r: Matrix) -> Matrix:
    """Return `r` with the sign of each row chosen to make its diagonal entry non-negative."""
    return np.asarray(r * np.where(r.diagonal() < 0, -1.0, 1.0)[:, None])


def invert(r: Matrix) -> Matrix:
    """Return the inverse of an upper triangular matrix, or NaN if it is singular."""
    if not r.size:
        return r
    with serial_scipy(r.size):
        inverse, failed = lapack.dtrtri(r)
    return np.full_like(r, np.nan) if failed else np.asarray(inverse)


def cholesky(gram: Matrix) -> Matrix | None:
    """Return the upper Cholesky factor, or None if the symmetric `gram` is not definite."""
    with serial_scipy(gram.size):
        r, failed = lapack.dpotrf(gram.T)
    return None if failed else np.asarray(r)


def column_norms(a: Matrix) -> Vector:
    """Return the length of each column, also where the squares would overflow or underflow."""
    squares = np.einsum("ij,ij->j", a, a)
    if not squares.size or (squares.min() > 1e-280 and squares.max() < 1e280):
        return np.asarray(np.sqrt(squares))
    largest = np.abs(a).max(axis=0, initial=0.0)
    scaled = a / np.where(largest > 0, largest, 1.0)
    return np.asarray(largest * np.sqrt(np.einsum("ij,ij->j", scaled, scaled)))


def merged_triangle(first: Matrix, second: Matrix) -> Matrix:
    """Return R of the rows of both."""
    return triangle(np.vstack([first, second]))
