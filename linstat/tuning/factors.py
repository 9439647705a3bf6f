"""The factors of all folds but one, and the error of a fit on the fold left out."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from scipy.linalg import blas, lapack

from linstat.linalg.block import Block
from linstat.linalg.factor import Factor
from linstat.linalg.triangular import cholesky
from linstat.linalg.types import Matrix, Vector

T = TypeVar("T")

# Cross-products are used down to these least eigenvalues, with columns of unit length. The whole
# factor gives the coefficients and keeps 12 digits; a training factor only ranks candidates.
_SAFE_FOR_WHOLE = 1e-4
_SAFE_FOR_TRAINING = 1e-6


def reflect(block: Block) -> Factor:
    """Return a factor of the rows in which only the constant's column is reduced.

    With more columns than rows a triangle is no shorter than the data, so one Householder
    reflection does in place of a QR. `centred` is not triangular: never merge the result.
    """
    (count, width), y = block.x.shape, block.y.reshape(len(block), -1)
    weights = np.ones(count) if block.weights is None else block.weights
    total = weights.sum()
    r = np.empty((count, 1 + width + y.shape[1]), order="F")
    origin = np.append(block.x[0], y[0])
    np.subtract(block.x, origin[:width], out=r[:, 1 : 1 + width])
    r[:, 0], r[:, 1 + width :] = 0.0, y - origin[width:]
    mean = blas.dgemv(1 / total, r, weights, trans=1)
    r -= mean / (1 + np.sqrt(weights[0] / total))
    if block.weights is not None:
        r *= np.sqrt(weights)[:, None]
    shift = origin + mean[1:]
    r[0] = np.sqrt(total) * np.append(1.0, mean[1:] - (shift - origin))
    return Factor(r, shift, count)


class FoldFactors:
    """Merges the factors of disjoint folds, by summing cross-products where that is safe.

    Nothing is ever subtracted, so a column that is constant outside one fold stays exactly so.
    """

    def __init__(self, parts: Sequence[Factor]) -> None:
        self.parts = parts
        self._nobs = sum(part.nobs for part in parts)
        self._shift = max(parts, key=lambda part: part.weight).shift
        width = len(self._shift) + 1
        # Short folds are cheaper to stack than to square.
        tall = self._nobs >= len(parts) * width
        self._grams = [part.products_about(self._shift) for part in parts] if tall else []
        whole = self._root(sum(self._grams), self._nobs, _SAFE_FOR_WHOLE) if tall else None
        self.whole = whole or functools.reduce(Factor.merge, parts)

    def training(self) -> Iterator[Factor]:
        """Yield, for each fold in turn, the factor of all the others."""
        stacked = enumerate(_all_but_one(self.parts, Factor.merge))
        grams = _all_but_one(self._grams, operator.add)
        for number, part in enumerate(self.parts):
            factor = None
            if self._grams:
                factor = self._root(next(grams), self._nobs - part.nobs, _SAFE_FOR_TRAINING)
            yield factor or next(merged for at, merged in stacked if at == number)

    def _root(self, gram: Matrix | int, nobs: int, least: float) -> Factor | None:
        squares = np.diagonal(gram)
        if not (squares.min() > 1e-280 and squares.max() < 1e280):
            return None
        root = cholesky(np.asarray(gram))
        if root is None or not lapack.dpocon(root / np.sqrt(squares), 1.0)[0] > least:
            return None
        return Factor(root, self._shift, nobs)


def held_out_squares(train: Factor, test: Factor, slopes: Matrix, intercept: bool) -> Vector:
    """Return the weighted sum of squared errors on `test` by response and candidate.

    `slopes` has shape (responses, candidates, predictors), or for one response two axes.
    """
    if intercept:
        r = test.about(train.shift)
        r[0] -= r[0, 0] * train.r[0] / train.r[0, 0]
    else:
        r = test.about(np.zeros_like(test.shift))
    x, y = np.split(r[:, 1:].T, [slopes.shape[-1]])
    errors = (slopes.reshape(-1, len(x)) @ x).reshape(len(y), -1, len(r)) - y[:, None]
    return np.asarray(np.einsum("kij,kij->ki", errors, errors))


def _all_but_one(
    parts: Sequence[T], merge: Callable[[T, T], T], outside: T | None = None
) -> Iterator[T]:
    """Halve the parts recursively: k log k merges, with log k results held at a time."""
    if len(parts) == 1:
        assert outside is not None
        yield outside
        return
    left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    for inside, others in ((left, right), (right, left)):
        merged = functools.reduce(merge, others if outside is None else [outside, *others])
        yield from _all_but_one(inside, merge, merged)
