"""Exact quantile regression: the simplex method of Barrodale and Roberts (1974), on few rows.

Many rows are first thinned as by Portnoy and Koenker (1997). A fit to some of them shows which are
near the plane; the rest enter only as one sum, and a bound proves that none of them changes side.
Everything is in the orthonormal coordinates of least squares, on its residuals.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from linstat.linalg.block import Block, Reducer
from linstat.linalg.rank import independent_rows
from linstat.linalg.scramble import uniforms
from linstat.linalg.solution import Solution
from linstat.linalg.solvers import linear_programme
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Mask, Matrix, Vector

# The responses are jittered by this share of their spread, so that ties cannot stall the search.
_JITTER = 1e-11
_PILOT_ROWS, _LEAST_THINNING = 3000, 4


class Vertex(NamedTuple):
    """The `shift` of the orthonormal effects from those of least squares."""

    shift: Vector
    is_unique: bool


class _Part(NamedTuple):
    """Some rows, as q, residual and jitter, and the summed scores of the others."""

    rows: list[Matrix]
    outside: Vector

    def merge(self, other: "_Part") -> "_Part":
        return _Part(self.rows + other.rows, self.outside + other.outside)


def fit_quantile(read: Reducer, plain: Solution, level: float) -> Vertex | None:
    """Minimise the check loss, or return None if that fails. `read` must keep the rows' order."""
    n, p = plain.nobs, plain.rank
    size, noise = max((n * p) ** (2 / 3), _PILOT_ROWS), _JITTER * np.sqrt(plain.rss / n)
    share = 1.0 if n < _LEAST_THINNING * size else size / n
    pilot = np.vstack(read(partial(_sampled, plain, share), _Part.merge).rows)
    found = _simplex(pilot, np.zeros(p), level, np.zeros(p), noise)
    if share == 1:
        return found
    centre = np.zeros(p) if found is None else found.shift
    distances = np.abs(pilot[:, p] - pilot[:, :p] @ centre) / np.maximum(
        column_norms(pilot[:, :p].T), 1e-300
    )
    share = 2.6 * (p + 2) * np.sqrt(level * (1 - level) / size)
    for attempt in range(40):
        reach = np.quantile(distances, share) + noise * np.sqrt(n) if share < 1 else np.inf
        band = read(partial(_near, plain, level, centre, reach), _Part.merge)
        found = _simplex(np.vstack(band.rows), band.outside, level, centre, noise)
        if np.isinf(reach) or (found and np.linalg.norm(found.shift - centre) < 0.99 * reach):
            return found
        centre = centre if found is None else found.shift
        share *= 2 if found is None or attempt else 1
    return None


def _taken(q: Matrix, residuals: Vector, keep: Mask, block: Block) -> list[Matrix]:
    kept = np.flatnonzero(keep)
    return [np.column_stack([q[kept], residuals[kept], uniforms(block.start + kept, 1)])]


def _sampled(plain: Solution, share: float, block: Block) -> _Part:
    q, residuals = plain.whitened(block)
    # Rows of high leverage are always taken, or the pilot could lose a rare level.
    keep = np.einsum("ij,ij->i", q, q) > max(share / 10, 5 * plain.rank / plain.nobs)
    keep |= uniforms(block.start + np.arange(len(block))) < share
    return _Part(_taken(q, residuals, keep, block), np.zeros(0))


def _near(plain: Solution, level: float, centre: Vector, reach: float, block: Block) -> _Part:
    q, residuals = plain.whitened(block)
    gaps = residuals - q @ centre
    with np.errstate(invalid="ignore"):
        is_far = gaps**2 > reach**2 * np.einsum("ij,ij->i", q, q)
    return _Part(_taken(q, residuals, ~is_far, block), (is_far * (level - (gaps < 0))) @ q)


def _simplex(
    rows: Matrix, outside: Vector, level: float, start: Vector, noise: float
) -> Vertex | None:
    q, exact, width = np.asfortranarray(rows[:, :-2]), rows[:, -2], len(start)
    if len(q) < width:
        return None
    y = exact + noise * rows[:, -1]
    closeness = 1 / (1.0 + np.argsort(np.argsort(np.abs(y - q @ start))))
    basis, lengths = independent_rows(q, closeness), column_norms(q.T)
    if np.linalg.matrix_rank(q[basis]) < width:
        return None
    inverse = np.linalg.inv(q[basis])
    residuals = y - q @ (inverse @ y[basis])
    signs = np.where(residuals < 0, -1.0, 1.0)
    signs[basis] = 0.0
    for step in range(200 * width + 2000):
        if step % 32 == 0:
            inverse = np.linalg.inv(q[basis])
            residuals = y - q @ (inverse @ y[basis])
            total = outside + (np.abs(signs) * (level - (signs < 0))) @ q
        duals = -total @ inverse
        excess = np.maximum(duals - level, level - 1 - duals)
        if excess.max(initial=0) < 1e-9:
            edges = (
                inverse[:, excess > -1e-9] * np.where(duals > level - 0.5, -1, 1)[excess > -1e-9]
            )
            shift = np.linalg.solve(q[basis], exact[basis])
            is_tied = (np.abs(exact - q @ shift) <= 100 * noise) & (signs != 0)
            return Vertex(shift, not _is_open(signs[is_tied, None] * (q[is_tied] @ edges)))
        leaving = int(np.argmax(excess / column_norms(inverse)))
        side = 1.0 if duals[leaving] > level else -1.0
        speeds = q @ (-side * inverse[:, leaving])
        crossed = _crossed(
            residuals,
            speeds,
            signs * speeds > 1e-11 * np.linalg.norm(inverse[:, leaving]) * lengths,
            excess[leaving],
        )
        if crossed is None:
            return None
        entering, changed = crossed[-1], np.append(crossed, basis[leaving])
        total -= (np.abs(signs[changed]) * (level - (signs[changed] < 0))) @ q[changed]
        signs[crossed], signs[entering], signs[basis[leaving]] = -signs[crossed], 0.0, side
        total += (np.abs(signs[changed]) * (level - (signs[changed] < 0))) @ q[changed]
        residuals -= residuals[entering] / speeds[entering] * speeds
        row = q[entering] @ inverse
        column = inverse[:, leaving] / row[leaving]
        inverse -= np.outer(column, row)
        inverse[:, leaving], basis[leaving] = column, entering
    return None


def _crossed(residuals: Vector, speeds: Vector, nearing: Mask, descent: float) -> Indices | None:
    """Return the rows that an edge meets, in order, until the loss stops falling."""
    rows = np.flatnonzero(nearing)
    times, count = residuals[rows] / speeds[rows], 64
    while True:
        first = np.argpartition(times, count)[:count] if count < len(rows) else np.arange(len(rows))
        first = rows[first[np.argsort(times[first])]]
        stop = np.searchsorted(np.cumsum(np.abs(speeds[first])), descent - 1e-10)
        if stop < len(first) or count >= len(rows):
            return first[: stop + 1] if stop < len(first) else None
        count *= 8


def _is_open(blocking: Matrix) -> bool:
    """Tell whether some mix of the level edges, a column each, is blocked by no tied row."""
    if not blocking.size:
        return bool(blocking.shape[1])
    limits = np.unique(np.round(blocking, 9), axis=0)
    mix = linear_programme("whether the fit is unique", -np.ones(limits.shape[1]), limits, (0, 1))
    return bool(mix.sum() > 1e-6)
