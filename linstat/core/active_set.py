"""The equations (X'X + diag(ridge)) step = slope on a changing set of columns.

Every product goes through scipy's BLAS, because alternating with numpy's thread pool is slow.
"""

import numpy as np
from scipy.linalg import blas, lapack

from linstat.core.types import Indices, Matrix, Vector

# Columns join together only while each keeps this share of its sum of squares.
_INDEPENDENT = 1e-9
# A column in the span of the others gets this pivot, relative to its norm. The next step is then
# a long one along the null direction, which ends where another coefficient reaches zero: a swap.
_PIVOT_FLOOR = 1e-9
_REFLECTOR_BLOCK = 8


class ColumnSystem:
    """Keeps the Cholesky factor of X'X + diag(ridge) as columns come and go, at O(k^2) each."""

    def __init__(self, x: Matrix, ridge: Vector, *, by_qr: bool = False) -> None:
        self._size = 0
        self._x = np.empty((len(x), 0), order="F")
        self._r = np.empty((0, 0), order="F")
        self._reserve(x.shape[1])
        self._size = k = x.shape[1]
        if k:
            self._x[:, :k] = x
            self._r[:k, :k] = _triangle(self.x, ridge, by_qr)

    @property
    def x(self) -> Matrix:
        """The current columns."""
        return self._x[:, : self._size]

    def solve(self, slope: Vector) -> Vector:
        """Return the step for `slope`."""
        return self._substitute(self._substitute(slope, transposed=True), transposed=False)

    def add(self, new: Matrix, ridge: Vector) -> Indices:
        """Append the columns of `new` that are independent, or else its first; return which."""
        k = self._size
        inner = _gram(new, ridge)
        norms = np.sqrt(inner.diagonal())
        above = np.empty((0, len(ridge)))
        if k:
            above = self._substitute(blas.dgemm(1.0, self.x, new, trans_a=1), transposed=True)
            inner -= blas.dsyrk(1.0, above, trans=1)
        inner /= np.outer(norms, norms)
        # Rounding must not reorder columns that tie: of two duplicates, the first is taken.
        inner.flat[:: len(ridge) + 1] *= 1 - 1e-14 * np.arange(len(ridge)) / len(ridge)
        if inner.diagonal().max() > _INDEPENDENT:
            corner, order, rank, _ = lapack.dpstrf(inner, tol=_INDEPENDENT)
            taken: Indices = order[:rank] - 1
            corner = corner[:rank, :rank] * norms[taken]
        else:
            taken = np.zeros(1, dtype=np.intp)
            left = new[:, 0] - blas.dgemv(1.0, self.x, self._substitute(above[:, 0], False))
            pivot = np.sqrt(max(left @ left + ridge[0], inner[0, 0] * norms[0] ** 2))
            corner = max(pivot, _PIVOT_FLOOR * norms[0])
        end = k + len(taken)
        self._reserve(end)
        self._x[:, k:end] = new[:, taken]
        self._r[:k, k:end] = above[:, taken]
        self._r[k:end, k:end] = corner
        self._size = end
        return taken

    def remove(self, position: int) -> None:
        """Take out one column; those after it move up."""
        j, k, r = position, self._size, self._r
        self._size = k - 1
        if j == k - 1:
            return
        self._x[:, j : k - 1] = self._x[:, j + 1 : k]
        block = min(_REFLECTOR_BLOCK, k - j - 1)
        corner = lapack.dtpqrt(0, block, r[j + 1 : k, j + 1 : k], r[j : j + 1, j + 1 : k])[0]
        r[:j, j : k - 1] = r[:j, j + 1 : k]
        r[j : k - 1, j : k - 1] = corner

    def _substitute(self, right: Matrix, transposed: bool) -> Matrix:
        # LAPACK reads only the leading upper triangle of the buffer, so nothing is copied.
        solution: Matrix = lapack.dtrtrs(self._r[:, : self._size], right, trans=transposed)[0]
        return solution

    def _reserve(self, size: int) -> None:
        if size > len(self._r):
            k, room = self._size, size + size // 2 + 8
            x, r = np.empty((len(self._x), room), order="F"), np.zeros((room, room), order="F")
            x[:, :k], r[:k, :k] = self.x, self._r[:k, :k]
            self._x, self._r = x, r


class RowSystem:
    """The same equations by Woodbury's identity, for an elastic net with more columns than rows."""

    def __init__(self, x: Matrix, ridge: Vector) -> None:
        self.x, self._ridge = np.asfortranarray(x), ridge
        self._kernel = blas.dsyrk(1.0, self.x / np.sqrt(ridge)) + np.eye(len(x))

    def solve(self, slope: Vector) -> Vector:
        """Return the step for `slope`."""
        right = blas.dgemv(1.0, self.x, slope / self._ridge)
        dual = lapack.dposv(self._kernel, right)[1]
        step: Vector = (slope - blas.dgemv(1.0, self.x, dual, trans=1)) / self._ridge
        return step

    def add(self, new: Matrix, ridge: Vector) -> Indices:
        """Append all the columns of `new`; return which."""
        self.x = np.concatenate([self.x.T, new.T]).T
        self._ridge = np.concatenate([self._ridge, ridge])
        self._kernel += blas.dsyrk(1.0, new / np.sqrt(ridge))
        return np.arange(len(ridge))

    def remove(self, position: int) -> None:
        """Take out one column; those after it move up."""
        self._kernel -= blas.dsyrk(1 / self._ridge[position], self.x[:, [position]])
        self.x[:, position:-1] = self.x[:, position + 1 :]
        self.x = self.x[:, :-1]
        self._ridge = np.delete(self._ridge, position)


def _gram(x: Matrix, ridge: Vector) -> Matrix:
    """Return the upper triangle of X'X + diag(ridge)."""
    gram: Matrix = blas.dsyrk(1.0, x, trans=1)
    gram.flat[:: len(ridge) + 1] += ridge
    return gram


def _triangle(x: Matrix, ridge: Vector, by_qr: bool) -> Matrix:
    if not by_qr:
        r: Matrix
        r, failed = lapack.dpotrf(_gram(x, ridge), overwrite_a=True)
        if not failed:
            return r
    k = len(ridge)
    floor = _PIVOT_FLOOR**2 * np.einsum("ij,ij->j", x, x)
    r = lapack.dtpqrt(0, min(k, 32), np.diag(np.sqrt(ridge + floor)), x)[0]
    return r
