"""The triangular factor of the data, from which every linear estimator follows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from linstat.linalg.block import Block, Blocks
from linstat.linalg.threads import serial_scipy
from linstat.linalg.triangular import cholesky, invert, triangle, with_positive_diagonal
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.stored import stored

# Cross-products lose a factor of about the summed variance inflation, so this keeps 12 digits.
_SAFE_INFLATION = 1e4
# Up to this width, keeping the cross-products costs less than finding them again from R.
_KEPT_PRODUCTS_WIDTH = 2000
_ESTIMATED_WIDTH = 200


@stored("factor")
@dataclass(frozen=True, eq=False)
class Factor:
    """R of the whitened matrix ``[1, X - shift[:-1], y - shift[-1]]``.

    The shift is near the column means, so large offsets cost no digits. Without a response the
    last column is absent. `r` has fewer rows than columns when the data have.
    """

    r: Matrix
    shift: Vector
    nobs: int

    @classmethod
    def empty(cls, width: int) -> "Factor":
        """Return the factor of no rows, for `width` columns besides the constant."""
        return cls(np.zeros((0, width + 1)), np.zeros(width), 0)

    @property
    def weight(self) -> float:
        """The sum of the weights."""
        return float(self.r[0, 0] ** 2)

    @property
    def mean(self) -> Vector:
        """The weighted mean of each column of ``[X y]``."""
        return np.asarray(self.shift + self.r[0, 1:] / self.r[0, 0])

    @property
    def centred(self) -> Matrix:
        """R of the centred ``[X y]``: a short matrix with the same cross-products."""
        return self.r[1:, 1:]

    @property
    def uncentred(self) -> Matrix:
        """A short matrix with the cross-products of ``[X y]`` itself."""
        return self.about(np.zeros_like(self.shift))[:, 1:]

    def about(self, shift: Vector) -> Matrix:
        """Return R of ``[1, [X y] - shift]``; only its first row depends on the shift."""
        r = self.r.copy()
        r[:1, 1:] += r[:1, :1] * (self.shift - shift)
        return r

    def products_about(self, shift: Vector) -> Matrix:
        """Return the cross-products of ``[1, [X y] - shift]``."""
        products, move = self._products, np.concatenate([[0.0], self.shift - shift])
        lever = products[0] + products[0, 0] / 2 * move
        moved = np.array([move, lever]).T @ np.array([lever, move])
        moved += products
        return np.asarray(moved)

    @cached_property
    def _products(self) -> Matrix:
        return np.asarray(self.r.T @ self.r)

    def __getstate__(self) -> dict[str, object]:
        # Workers send only the triangle.
        return {"r": self.r, "shift": self.shift, "nobs": self.nobs}

    def merge(self, other: "Factor") -> "Factor":
        """Return the factor of the rows of both."""
        if not other.nobs or not self.nobs:
            return self if self.nobs else other
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        r = _stack(heavy.r, light.about(heavy.shift), triangular=True)
        return Factor(with_positive_diagonal(r), heavy.shift, self.nobs + other.nobs)

    def each_response(self, predictors: int) -> list["Factor"]:
        """Return a factor for each column past the `predictors`. They are not to be merged."""
        if len(self.shift) == predictors + 1:
            return [self]
        picks = [np.r_[:predictors, at] for at in range(predictors, len(self.shift))]
        return [Factor(self.r[:, np.r_[0, at + 1]], self.shift[at], self.nobs) for at in picks]

    def select(self, columns: Indices | list[int]) -> "Factor":
        """Return the factor of the given columns of ``[X y]``, in that order."""
        chosen = np.asarray(columns, dtype=np.intp)
        return Factor(triangle(self.r[:, np.r_[0, chosen + 1]]), self.shift[chosen], self.nobs)


def factorise(
    blocks: Blocks,
    width: int,
    nobs: int,
    products: Callable[[], tuple[Matrix, Vector]] | None = None,
) -> Factor:
    """Return the factor of `nobs` rows whose ``[X y]`` has `width` columns.

    Cross-products are tried first, being several times faster. If they turn out too badly
    conditioned to trust, the blocks are read again for Householder QR. `products` is a faster way
    to those cross-products and their shift.
    """
    if not nobs:
        return Factor.empty(width)
    if nobs > width + 1:
        with np.errstate(over="ignore", invalid="ignore"):
            gram, shift = _summed(blocks, width) if products is None else products()
            r = _trusted_root(gram, blocks, shift)
        if r is not None:
            factor = Factor(r, shift, nobs)
            if width < _KEPT_PRODUCTS_WIDTH:
                vars(factor)["_products"] = gram
            return factor
    r = np.zeros((0, width + 1))
    for rows, shift in _shifted(blocks, width):  # noqa: B007
        r = _stack(r, rows, triangular=False)
    return Factor(with_positive_diagonal(r), shift, nobs)


def factorise_arrays(x: Matrix, y: Vector | None = None, weights: Vector | None = None) -> Factor:
    """Return the factor of rows that are already in memory."""
    block = Block(x, np.empty(0) if y is None else y, weights)
    return factorise(lambda: [block], x.shape[1] + (y is not None), len(x))


def _summed(blocks: Blocks, width: int) -> tuple[Matrix, Vector]:
    gram = np.zeros((width + 1, width + 1))
    for rows, shift in _shifted(blocks, width):  # noqa: B007
        gram += rows.T @ rows
    return gram, shift


def shifted_rows(block: Block, shift: Vector, rows: Matrix) -> Matrix:
    """Return the whitened ``[1, X - shift, y - shift]``, using the memory of `rows`."""
    p = block.x.shape[1]
    rows[:, 0] = 1.0
    np.subtract(block.x, shift[:p], out=rows[:, 1 : p + 1])
    if len(shift) > p:
        np.subtract(block.y.reshape(len(block), -1), shift[p:], out=rows[:, p + 1 :])
    return block.whitener.whiten(rows)


def _shifted(blocks: Blocks, width: int) -> Iterator[tuple[Matrix, Vector]]:
    """Yield each whitened ``[1, X - shift, y - shift]``, in a buffer that is used again."""
    shift, buffer = None, np.empty((0, 0))
    for block in blocks():
        if not len(block):
            continue
        if shift is None:
            shift = near_mean(block, width)
        if len(buffer) < len(block):
            buffer = np.empty((len(block), width + 1), order="F")
        yield shifted_rows(block, shift, buffer[: len(block)]), shift


def near_mean(block: Block, width: int) -> Vector:
    """Return the block's column means, exact for a constant column so that it shifts to zero."""
    step = 1 if block.weights is not None else max(1, len(block) // 256)
    rows = block.x[::step]
    if width > rows.shape[1]:
        rows = np.column_stack([rows, block.y[::step]])
    shares = np.ones(len(rows)) if block.weights is None else block.weights
    return np.asarray(rows[0] + np.einsum("i,ij->j", shares / shares.sum(), rows - rows[0]))


def _trusted_root(gram: Matrix, blocks: Blocks, shift: Vector) -> Matrix | None:
    """Return the Cholesky factor of `gram`, or None if that would lose digits."""
    squares = gram.diagonal()
    if not squares.max() < 1e280:
        return None
    varies = squares > 1e-280
    whole = bool(varies.all())
    if not whole and not (varies[0] and _all_constant(blocks, shift, ~varies[1:])):
        return None
    root = cholesky(gram if whole else gram[np.ix_(varies, varies)])
    if root is None:
        return None
    if not _is_well_conditioned(root / np.sqrt(squares[varies])):
        return None
    if whole:
        return root
    r = np.zeros_like(gram)
    r[np.ix_(varies, varies)] = root
    return r


def _is_well_conditioned(scaled: Matrix) -> bool:
    # On a large matrix LAPACK's estimate of the inverse's norm is much cheaper than the inverse.
    if len(scaled) > _ESTIMATED_WIDTH and lapack.dpocon(scaled, 1.0)[0] > 10 / _SAFE_INFLATION:
        return True
    inverse = invert(scaled)
    return bool(np.einsum("ij,ij->", inverse, inverse) < _SAFE_INFLATION + 4 * len(scaled))


def _all_constant(blocks: Blocks, shift: Vector, columns: Vector) -> bool:
    """Tell columns that are constant from those whose squares underflowed."""
    for block in blocks():
        p = block.x.shape[1]
        if (block.x[:, columns[:p]] != shift[:p][columns[:p]]).any():
            return False
        if columns[p:].any() and (block.y != shift[p]).any():
            return False
    return True


def _stack(r: Matrix, rows: Matrix, *, triangular: bool) -> Matrix:
    """Return R of `rows` stacked under the triangle `r`."""
    width = r.shape[1]
    if len(r) + len(rows) <= width:
        return triangle(np.vstack([r, rows]))
    square = np.zeros((width, width), order="F")
    square[: len(r)] = r
    known_triangle = len(rows) if triangular else 0
    with serial_scipy(square.size):
        stacked = lapack.dtpqrt(known_triangle, min(width, 8 + width // 32), square, rows)
    return np.asarray(stacked[0])
