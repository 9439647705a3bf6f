"""Leave-one-out errors for many rows at once, by matrix products in place of a fit for each.

Leaving out a row changes the centred cross-products by rank one. Each kernel here returns the
exact error of every left-out row, or NaN for a row that it cannot vouch for, to be refitted.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from linstat.linalg.block import Block
from linstat.linalg.factor import Factor
from linstat.linalg.rank import rounding_noise
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Mask, Matrix, Vector

_BATCH_CELLS = 2**17
# Taking away all but this share of a sum of squares would cancel digits.
_LEAST_LEFT = 1e-2
# Directions this far below the largest are left to the kernels that know each column's noise.
_RESOLVED = 1e-6
_RESOLVED_BY_SQUARES = 1e-3
_ROUNDS = 12
_TARGET = 1e-9


@dataclass(frozen=True, eq=False)
class LeftOut:
    """Without row i, ``root - outer(turns[i], rows[i])`` has the products of the centred [X y].

    Those products are ``root'root - outer(rows[i], rows[i])``. A residual of `rows[i]`, times
    `gains[i]`, is the weighted error of its prediction, and `totals[i]` is the others' weight.
    """

    root: Matrix
    rows: Matrix
    turns: Matrix
    gains: Vector
    totals: Vector
    safe: Mask

    @classmethod
    def batches(cls, whole: Factor, block: Block) -> Iterator[Self]:
        """Yield the rows of `block`, a batch at a time. `whole` is the factor of them all."""
        weights = np.ones(len(block)) if block.weights is None else block.weights
        totals = np.maximum(whole.weight - weights, _LEAST_LEFT**2 * whole.weight)
        gains, norms = np.sqrt(whole.weight / totals), column_norms(whole.centred)
        varies = norms > 1e6 * rounding_noise(norms, whole.r[0, 0] * whole.mean)
        kept = np.flatnonzero(norms > 0)
        usable = varies[kept].all() and varies[-1] and len(kept) > 1
        if not (usable and 1e-60 < norms[kept].min() < norms.max() < 1e60):
            return
        mean = (whole.r[0, 1:] / whole.r[0, 0])[kept]

        def centred(part: slice) -> Matrix:
            rows = (np.column_stack([block.x[part], block.y[part]]) - whole.shift)[:, kept] - mean
            return np.asarray(rows * np.sqrt(weights[part])[:, None])

        is_wide = len(block) <= len(norms)
        root = (
            centred(slice(None))
            if is_wide
            else np.asarray(np.linalg.qr(whole.centred[:, kept], mode="r"))
        )
        if not is_wide and (np.abs(root.diagonal()) < _RESOLVED * norms[kept]).any():
            return
        step = max(_BATCH_CELLS // len(kept), 1)
        for start in range(0, len(block), step):
            part = slice(start, start + step)
            rows = centred(part) * gains[part, None]
            safe = (rows**2 < (1 - _LEAST_LEFT) * norms[kept] ** 2).all(axis=1)
            safe &= totals[part] > _LEAST_LEFT * whole.weight
            if is_wide:
                shares = np.sqrt(weights / whole.weight)
                turns = np.eye(len(rows), len(block), start) - np.outer(shares[part], shares)
                turns *= gains[part, None]
            else:
                turns = solve_triangular(root, rows.T, trans="T", check_finite=False).T
                left = 1 - _dots(turns, turns)
                safe &= left > _LEAST_LEFT
                turns /= 1 + np.sqrt(np.maximum(left, 0))[:, None]
            rows[~safe], turns[~safe] = 0.0, 0.0
            yield cls(root, rows, turns, gains[part], totals[part], safe)

    def scales(self, standardize: bool) -> Matrix:
        """Return what each fit divides its predictors by."""
        if not standardize:
            return np.ones_like(self.rows[:, :-1])
        squares = column_norms(self.root[:, :-1]) ** 2 - self.rows[:, :-1] ** 2
        return np.asarray(np.sqrt(squares / self.totals[:, None]))

    def errors(self, predictions: Matrix, settled: Mask) -> Matrix:
        """Return the weighted errors of `predictions` of `rows`, a column for each candidate."""
        errors = (self.rows[:, -1:] - predictions) * self.gains[:, None]
        return np.where((settled & self.safe)[:, None], errors, np.nan)


def pls_errors(left: LeftOut, count: int, standardize: bool) -> Matrix:
    """Return the errors of partial least squares with 0, 1, ..., `count` components."""
    x, scales = left.root[:, :-1], left.scales(standardize)
    floor = _RESOLVED * np.sqrt((1 / scales**2) @ column_norms(x) ** 2)
    predictions, settled = np.zeros((len(scales), count + 1)), np.ones(len(scales), dtype=bool)
    step = max(4 * _BATCH_CELLS // (count * max(x.shape)), 1)
    for part in (slice(start, start + step) for start in range(0, len(scales), step)):
        rows, turns, scale = left.rows[part, :-1], left.turns[part], scales[part]
        y = left.root[:, -1] - turns * left.rows[part, -1:]
        directions, scores = (np.empty((len(y), count, size)) for size in x.shape[::-1])
        score, new = y / np.sqrt(_dots(y, y))[:, None], np.zeros(len(y))
        # Golub and Kahan's bidiagonalisation, in which the left-out row's scores follow along.
        for k in range(count):
            pull = (score @ x - _dots(score, turns)[:, None] * rows) / scale
            directions[:, k], above = _orthonormal(pull, directions[:, :k])
            slopes = directions[:, k] / scale
            own = _dots(rows, slopes)
            score, size = _orthonormal(slopes @ x.T - own[:, None] * turns, scores[:, :k])
            settled[part] &= (size > floor[part]) & (above > floor[part] * (1e-6 if k else 1))
            scores[:, k], new = score, (own - above * new) / np.maximum(size, floor[part])
            predictions[part, k + 1] = predictions[part, k] + new * _dots(score, y)
    return left.errors(predictions, settled)


def pcr_errors(left: LeftOut, count: int, standardize: bool) -> Matrix:
    """Return the errors of principal component regression with 0, 1, ..., `count` components."""
    x, rows, scales = left.root[:, :-1], left.rows[:, :-1], left.scales(standardize)
    _, values, axes = np.linalg.svd(x / scales.mean(axis=0), full_matrices=False)
    if not standardize:
        # In the coordinates of the whole data's axes, a fit is no wider than the rank.
        x, rows, scales = x @ axes.T, rows @ axes.T, scales[:, : len(values)]
    predictions, settled = np.zeros((len(rows), count + 1)), np.zeros(len(rows), dtype=bool)
    if count > len(values) or values[count - 1] < _RESOLVED * values[0]:
        return left.errors(predictions, settled)
    by_squares = values[count - 1] > _RESOLVED_BY_SQUARES * values[0]
    least = (_RESOLVED_BY_SQUARES / 2 if by_squares else _RESOLVED) * values[0]
    step = max(_BATCH_CELLS // x.size, 1)
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        new = rows[part] / scales[part]
        each = x / scales[part, None] - left.turns[part, :, None] * new[:, None]
        y = left.root[:, -1] - left.turns[part] * left.rows[part, -1:]
        if by_squares:
            vectors = np.linalg.eigh(each @ each.swapaxes(1, 2))[1][:, :, : -count - 1 : -1]
        else:
            vectors = np.linalg.svd(each, full_matrices=False)[0][:, :, :count]
        loadings = vectors.swapaxes(1, 2) @ each
        sizes = np.einsum("ikj,ikj->ik", loadings, loadings)
        settled[part] = sizes[:, -1] > least**2
        gains = (y[:, None] @ vectors)[:, 0] * (loadings @ new[:, :, None])[:, :, 0]
        predictions[part, 1:] = np.cumsum(gains / np.maximum(sizes, least**2), axis=1)
    return left.errors(predictions, settled)


def lasso_errors(left: LeftOut, path: Matrix, l1: Matrix, l2: Matrix, standardize: bool) -> Matrix:
    """Return the errors of an elastic net at each penalty, for a loss of RSS over twice the weight.

    `path` has the slopes of all rows in the data's units, and `l1` and `l2` each column's
    penalties, a row for each candidate. Every fit starts from `path`, and takes Newton steps on
    the columns that the optimality conditions call for until it meets them.
    """
    norms = column_norms(left.root)
    root, rows = left.root / norms, left.rows / norms
    predictions, settled = np.zeros((len(rows), len(path))), left.safe.copy()
    gram, moments = root[:, :-1].T @ root[:, :-1], root[:, -1] @ root[:, :-1]
    if path.shape[1] != len(gram) or len(root) < len(gram) or np.linalg.eigvalsh(gram)[0] < 1e-4:
        return left.errors(predictions, np.zeros_like(settled))
    x, y, scales = rows[:, :-1], rows[:, -1], left.scales(standardize) / norms[:-1]
    by_l1, by_l2 = left.totals[:, None] * scales / norms[-1], left.totals[:, None] * scales**2
    usual_l2 = np.median(by_l2, axis=0)
    for place, start in enumerate(path * norms[:-1] / norms[-1]):
        usual = (start != 0) | (l1[place] == 0)
        system = (gram + np.diag(usual_l2 * l2[place])) * np.outer(usual, usual)
        inverse = np.linalg.inv(system + np.diag(~usual)) * usual
        todo = np.flatnonzero(settled)
        own, bound, ridge = x[todo], by_l1[todo] * l1[place], by_l2[todo] * l2[place]
        coef = np.tile(start, (len(todo), 1))
        signs, active = np.sign(coef), np.tile(usual, (len(todo), 1))
        for turn in range(_ROUNDS):
            fitted = _dots(own, coef)
            slope = moments - coef @ gram - (y[todo] - fitted)[:, None] * own - ridge * coef
            if turn:
                slack = _TARGET * bound + 1e-14
                leaving = (coef * signs < 0) & (bound > 0)
                entering = ~active & (np.abs(slope) > bound + slack)
                astray = active & (np.abs(slope - bound * signs) > slack)
                going = (leaving | entering | astray).any(axis=1)
                predictions[todo, place] = fitted * norms[-1]
                active = (active | entering) & ~leaving
                signs = np.where(entering, np.sign(slope), signs) * active
                todo, own, bound, ridge = todo[going], own[going], bound[going], ridge[going]
                coef, slope, signs, active = coef[going], slope[going], signs[going], active[going]
                if not len(todo):
                    break
            pull = np.where(active, slope - bound * signs, -coef)
            same = (active == usual).all(axis=1) & (turn < 4) & ~(coef * ~active).any(axis=1)
            step, lever = pull[same] @ inverse, own[same] @ inverse
            share = _dots(own[same], step) / (1 - _dots(own[same], lever))
            coef[same] += step + share[:, None] * lever
            if not same.all():
                odd = ~same
                right = moments - y[todo[odd], None] * own[odd] - bound[odd] * signs[odd]
                coef[odd] = _solve_each(gram, own[odd], ridge[odd], active[odd], right)
        settled[todo] = False
    return left.errors(predictions, settled)


def _solve_each(gram: Matrix, rows: Matrix, ridge: Matrix, active: Mask, right: Matrix) -> Matrix:
    """Solve ``gram - row row' + diag(ridge)`` for each row, on its own `active` columns."""
    used = np.flatnonzero(active.any(axis=0))
    coef, gram = np.zeros_like(right), gram[np.ix_(used, used)]
    step = max(_BATCH_CELLS // max(gram.size, 1), 1)
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        mask, own = active[part][:, used], rows[part][:, used]
        systems = gram - own[:, :, None] * own[:, None]
        systems *= mask[:, :, None] & mask[:, None]
        np.einsum("ijj->ij", systems)[:] += ridge[part][:, used] + ~mask
        coef[part, used] = np.linalg.solve(systems, (right[part][:, used] * mask)[..., None])[
            ..., 0
        ]
    return coef


def _orthonormal(vectors: Matrix, earlier: Matrix) -> tuple[Matrix, Vector]:
    """Return the direction and length of what each vector's `earlier` unit vectors leave of it."""
    for _ in range(2):
        vectors = vectors - ((earlier @ vectors[:, :, None]).swapaxes(1, 2) @ earlier)[:, 0]
    lengths = np.sqrt(_dots(vectors, vectors))
    return vectors / np.where(lengths > 0, lengths, 1.0)[:, None], lengths


def _dots(left: Matrix, right: Matrix) -> Vector:
    return np.asarray(np.einsum("ij,ij->i", left, right))
