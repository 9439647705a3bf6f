"""Regression on a few uncorrelated linear combinations of the predictors.

The kernels share one signature, `(x, y, count, noise) -> Components`. `x` and `y` are centred
rows, or any shorter matrix with the same cross-products; `noise` is each column's rounding error.
They give `count` components, or as many as the rank allows. A kernel only chooses directions:
`regress_on` does the rest. `y` may have a column for each of several responses.

PLS follows Bjorck and Indahl (2017), "Fast and stable partial least squares modelling".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.linalg import bandwidth, lapack

from linstat.linalg.principal import fixed_signs, principal_axes
from linstat.linalg.triangular import column_norms, triangle
from linstat.linalg.types import Matrix, Vector


@dataclass(frozen=True)
class Components:
    """Uncorrelated scores T = X `weights`, with X ~ T `loadings`' and y ~ T `slopes`."""

    weights: Matrix  # (p, k), columns of unit length
    loadings: Matrix  # (p, k)
    slopes: Vector  # (k,), or (responses, k)
    norms: Vector  # (k,), of the columns of T

    @property
    def count(self) -> int:
        """The number of components."""
        return len(self.norms)

    def path(self) -> Matrix:
        """Return the coefficients of x with 1, ..., k components: (p, k) for each response."""
        return np.cumsum(self.weights * self.slopes[..., None, :], axis=-1)

    def first(self, count: int) -> "Components":
        """Return the fit with the first `count` components."""
        return Components(
            self.weights[:, :count],
            self.loadings[:, :count],
            self.slopes[..., :count],
            self.norms[:count],
        )

    def importance(self) -> Vector:
        """Return each variable's importance in projection (VIP); the mean square is 1."""
        explained = np.sum(np.atleast_2d(self.slopes * self.norms) ** 2, axis=0)
        if not explained.any():
            return np.full(len(self.weights), np.nan)
        # Wold defines it on the orthonormal weights of the deflated predictors.
        orthonormal = np.linalg.qr(self.weights)[0]
        return np.asarray(np.sqrt(len(orthonormal) * orthonormal**2 @ explained / explained.sum()))


Kernel: TypeAlias = Callable[[Matrix, Vector, int, Vector], Components]


def pcr(x: Matrix, y: Vector, count: int, noise: Vector) -> Components:
    """Regress on the directions of greatest variance."""
    return regress_on(x, y, principal_axes(x, count, noise).vectors)


def pls(x: Matrix, y: Vector, count: int, noise: Vector) -> Components:
    """Regress on the directions of greatest covariance with y."""
    if _is_invertible_triangle(x, noise):
        return regress_on(x, y, krylov_basis(x, y, min(count, x.shape[1])))
    # Rounding would let the directions drift out of the row space, so work inside it.
    values, vectors, rotated = singular_coordinates(x, y, noise)
    basis = krylov_basis(np.diag(values), rotated, min(count, len(values)))
    return regress_on(x, y, vectors @ basis)


def regress_on(x: Matrix, y: Vector, directions: Matrix) -> Components:
    """Make the scores of `directions` uncorrelated, each with those before it, and regress."""
    unit_scores, overlaps = np.linalg.qr(x @ directions)
    weights = directions @ np.linalg.inv(overlaps)
    norms = 1 / column_norms(weights)
    loadings = x.T @ unit_scores / norms
    signs = fixed_signs(loadings)
    slopes = y.T @ unit_scores / norms
    return Components(weights * (norms * signs), loadings * signs, slopes * signs, norms)


def singular_coordinates(x: Matrix, y: Vector, noise: Vector) -> tuple[Vector, Matrix, Vector]:
    """Return d, V and U'y of x = U diag(d) V', without the axes that are rounding noise."""
    axes = principal_axes(x, min(x.shape), noise)
    rank = len(axes.values)
    rotated = triangle(np.column_stack([x @ axes.vectors, y]))[:rank, rank:]
    return axes.values, axes.vectors, rotated.reshape(rank, *y.shape[1:])


def krylov_basis(x: Matrix, y: Vector, count: int) -> Matrix:
    """Return orthonormal columns that span x'y, (x'x)x'y, ... in turn; `x` has full column rank.

    This is Golub and Kahan's bidiagonalisation, with both bases kept orthogonal. For several
    responses each direction is the leading left singular vector of x'y, once the earlier scores are
    taken out of y.
    """
    directions, scores = np.empty((count, x.shape[1])), np.empty((count, x.shape[0]))
    score = y
    for k in range(count):
        if y.ndim == 2:
            y = y - scores[:k].T @ (scores[:k] @ y)
            score = y @ np.linalg.svd(y.T @ x, full_matrices=False)[0][:, 0]
        directions[k] = _next_unit_vector(score @ x, directions[:k])
        score = scores[k] = _next_unit_vector(x @ directions[k], scores[:k])
    return directions.T


def _next_unit_vector(vector: Vector, earlier: Matrix) -> Vector:
    """Return the unit vector along the part of `vector` orthogonal to the rows of `earlier`."""
    for _ in range(6):
        size = np.sqrt(vector @ vector)
        if size == 0:
            break
        vector = vector / size
        vector -= (earlier @ vector) @ earlier
        if (left := vector @ vector) > 0.5:
            return np.asarray(vector / np.sqrt(left))
    # Nothing is left of y to explain, so any new direction serves and gets slope zero.
    fresh = np.zeros(len(vector))
    fresh[np.argmin(column_norms(earlier))] = 1
    return _next_unit_vector(fresh, earlier)


def _is_invertible_triangle(x: Matrix, noise: Vector) -> bool:
    """Tell cheaply that `x` is a triangular factor whose rank is full by a wide margin."""
    width = x.shape[1]
    if len(x) < width or not np.all(np.abs(np.diag(x)) > noise) or bandwidth(x)[0]:
        return False
    # With a norm of 1, this estimates the least eigenvalue of the scaled cross-products.
    least, _ = lapack.dpocon((x[:width] / noise).T, 1.0, uplo="L")
    return bool(least > 100)
