"""The leading singular values and right singular vectors of a centred matrix.

The matrix may be the centred rows or any shorter matrix with the same cross-products, such as
their triangular factor. Every solver reaches the accuracy of a singular value decomposition.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, lapack

from linstat.linalg.rank import rounding_noise
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Matrix, Vector

SOLVERS = ("auto", "svd", "eigh", "truncated")

# Cross-products square the spread, so one round of them is trusted this far below its largest
# singular value.
RESOLVED = 1e-2
_EXTRA_VECTORS = 10
_PARTIAL_EIGH_SIDE = 600


@dataclass(frozen=True)
class Axes:
    """Singular `values` (k,), descending, and their orthonormal `vectors` (p, k)."""

    values: Vector
    vectors: Matrix


def principal_axes(x: Matrix, count: int, noise: Vector, solver: str = "auto") -> Axes:
    """Return the first `count` axes of `x`, or all of them if its rank is lower.

    `noise` is the norm of the rounding error in each column, from `column_noise`. An axis along
    which `x` varies no more than that does not count towards the rank.
    """
    count = min(count, *x.shape)
    size = float(np.abs(x).max(initial=0.0))
    if size == 0 or count == 0:
        return Axes(np.empty(0), np.empty((x.shape[1], 0)))
    if not 1e-100 < size < 1e100:
        axes = principal_axes(x / size, count, noise / size, solver)
        return Axes(axes.values * size, axes.vectors)

    solver = choose_solver(x.shape, count) if solver == "auto" else solver
    quick = _by_iteration(x, count) if solver == "truncated" else None
    if quick is None and solver != "svd":
        quick = _by_cross_products(x, count)
    if quick is not None and len(_above_noise(quick, noise).values) == count:
        axes = quick
    else:
        axes = _above_noise(Axes(*accurate_svd(x, count)), noise)
    vectors = axes.vectors[:, :count]
    return Axes(axes.values[:count], vectors * fixed_signs(vectors))


def choose_solver(shape: tuple[int, ...], count: int) -> str:
    """Return the quickest solver for `count` axes of a matrix of this shape."""
    side = min(shape)
    if side >= 50 * (count + _EXTRA_VECTORS):
        return "truncated"
    return "eigh" if max(shape) > 50 and 2 * count <= side else "svd"


def column_noise(centred: Matrix, mean: Vector, nobs: int) -> Vector:
    """Return the length of the rounding error in each column of `centred`."""
    # With more columns than rows, the errors of many columns add up along one axis.
    return rounding_noise(column_norms(centred), np.sqrt(max(nobs, centred.shape[1])) * mean)


def fixed_signs(vectors: Matrix) -> Vector:
    """Return the signs that make the entry of largest magnitude in each column positive.

    Among entries that tie but for rounding the first decides, as both do in every loading of two
    standardised variables.
    """
    size = np.abs(vectors)
    largest = np.argmax(size >= (1 - 1e-9) * size.max(axis=0), axis=0)
    return np.where(vectors[largest, np.arange(vectors.shape[1])] < 0, -1.0, 1.0)


def accurate_svd(x: Matrix, count: int) -> tuple[Vector, Matrix]:
    """Return d and V of x = U diag(d) V', whatever the units of the columns.

    The usual algorithm errs by eps times the largest value. Where that would spoil one of the
    first `count` only because some columns are small, Jacobi's method is used.
    """
    wide = x.shape[0] < x.shape[1]
    tall = x.T if wide else x
    left, values, right = np.linalg.svd(tall, full_matrices=False)
    right = right.T
    norms = column_norms(x)
    if values[count - 1] < 1e-5 * values[0] and norms[norms > 0].min() < 1e-2 * norms.max():
        # joba=2 pivots rows and columns, so the scaling may be on either side.
        values, left, right, work, _, info = lapack.dgejsv(tall, joba=2, jobr=0, jobp=1)
        if info:
            raise np.linalg.LinAlgError("SVD did not converge")
        values = values * (work[0] / work[1])
    else:
        values = np.where(values > 4 * EPS * np.sqrt(len(tall)) * values[0], values, 0.0)
    return values, left if wide else right


def _above_noise(axes: Axes, noise: Vector) -> Axes:
    real = axes.values > column_norms(noise[:, None] * axes.vectors)
    return Axes(axes.values[real], axes.vectors[:, real])


def _by_cross_products(x: Matrix, count: int) -> Axes | None:
    """Take eigenvectors of the smaller cross-product matrix, or None if the spread is too great.

    Each round keeps the axes that it resolves and removes them from the data for the next.
    """
    wide = x.shape[0] < x.shape[1]
    side = min(x.shape)
    rest, found, largest = x, np.empty((x.shape[1], 0)), 0.0
    while True:
        wanted = count - found.shape[1]
        gram = rest @ rest.T if wide else rest.T @ rest
        # Only on a large matrix does scipy's partial solver repay waking its threads.
        if side > max(_PARTIAL_EIGH_SIDE, 4 * wanted):
            squares, vectors = eigh(gram, subset_by_index=(side - wanted, side - 1), driver="evr")
        else:
            squares, vectors = np.linalg.eigh(gram)
        values = np.sqrt(np.maximum(squares[::-1][:wanted], 0))
        largest = max(largest, values[0])
        if values[0] <= 1e-5 * largest:
            return None
        values = values[values >= RESOLVED * values[0]]
        vectors = np.ascontiguousarray(vectors[:, ::-1][:, : len(values)])
        if wide:
            vectors = rest.T @ (vectors / values)
        if len(values) == count:
            return Axes(values, vectors)
        found = np.hstack([found, vectors])
        if found.shape[1] == count:
            basis = np.linalg.qr(found)[0]
            _, values, rotation = np.linalg.svd(x @ basis, full_matrices=False)
            return Axes(values, basis @ rotation.T)
        rest = rest - (rest @ vectors) @ vectors.T


def _by_iteration(x: Matrix, count: int) -> Axes | None:
    """Iterate on a small subspace until its residuals vanish, or None if that would be slow."""
    width = min(count + _EXTRA_VECTORS, *x.shape)
    steps = max(12, min(x.shape) // (4 * width))
    image = x @ np.random.default_rng(0).standard_normal((x.shape[1], width))
    for step in range(steps):
        left = np.linalg.qr(image)[0]
        vectors, values, rotation = np.linalg.svd((left.T @ x).T, full_matrices=False)
        if values[count - 1] <= 1e-5 * values[0]:
            return None
        image = x @ vectors
        errors = column_norms(image - (left @ rotation.T) * values)[:count]
        excess = float(np.max(errors / (1e-13 * values[:count] + 32 * EPS * values[0])))
        if excess <= 1:
            return Axes(values[:count], vectors[:, :count])
        rate = (values[-1] / values[count - 1]) ** 2
        if step > 0 and excess * rate ** (steps - step) > 1:
            return None
    return None


def chance_variances(
    spreads: Vector, nobs: int, rng: np.random.Generator, step: Callable[[], object]
) -> Vector:
    """Return the 95th percentile of each eigenvalue, for independent normal columns (Horn, 1965).

    The cross-products are drawn from their Wishart distribution by Bartlett's triangle, so the rows
    cost nothing. Every draw has the columns' own standard deviations, `spreads`: were those drawn
    too, the noise in the largest would hide any correlation.
    """
    width, side = len(spreads), min(len(spreads), nobs - 1)
    root, above, draws = np.zeros((side, width)), ~np.tri(side, width, dtype=bool), []
    count = int(above.sum())
    for _ in range(int(np.clip(10_000 // width, 100, 1000))):
        root[above] = rng.standard_normal(count)
        np.fill_diagonal(root, np.sqrt(rng.chisquare(nobs - 1 - np.arange(side))))
        scaled = root * (spreads / column_norms(root))
        draws.append(np.linalg.eigvalsh(scaled @ scaled.T)[::-1])
        step()
    return np.asarray(np.quantile(draws, 0.95, axis=0))
