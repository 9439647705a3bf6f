"""Correlations of the normal variables behind ratings (Olsson, 1979), and their sampling error.

Each item's thresholds come from its own shares. Each pair's correlation then maximises the
likelihood of its table. All pairs are solved together, in tables padded to one size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from linstat.exceptions import DataError
from linstat.linalg.types import Indices, Matrix, Vector

MOST_LEVELS, LARGEST = 12, 0.999
_FAR, _LEAST_SHARE, _MOST_STEPS = 12.0, 1e-14, 60
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


@dataclass(frozen=True, eq=False)
class Polychoric:
    """Ratings as `codes`, each item's `cuts` from end to end, and the correlation of each pair.

    `padded` counts the tables of two by two that had an empty cell.
    """

    codes: Indices
    cuts: Matrix
    values: Vector
    padded: int

    @classmethod
    def of(cls, x: Matrix, names: Sequence[Any]) -> Self:
        """Estimate the correlations between columns of ratings, none of which is constant."""
        codes = np.array([np.unique(column, return_inverse=True)[1] for column in x.T])
        levels = codes.max(axis=1) + 1
        if (size := int(levels.max())) > MOST_LEVELS:
            raise DataError(
                f"{names[int(levels.argmax())]!r} has {size:,} different values, and polychoric "
                f"correlations are for ratings with at most {MOST_LEVELS}. Leave it out, or use "
                "correlation='pearson'."
            )
        below = np.cumsum([np.bincount(own + 1, minlength=size + 1) for own in codes], axis=1)
        cuts = np.clip(special.ndtri(below / len(x)), -_FAR, _FAR)
        first, second = np.triu_indices(len(codes), 1)
        cells = (codes[i] * size + codes[j] for i, j in zip(first, second, strict=True))
        tables = np.array([np.bincount(each, minlength=size**2) for each in cells], np.float64)
        tables = tables.reshape(-1, size, size)
        # An empty cell of four would give a correlation of 1. Half a row moves there.
        is_empty = (tables[:, :2, :2] == 0) & (levels[first] * levels[second] == 4)[:, None, None]
        signs = np.array([[1, -1], [-1, 1]])
        moves = np.sign(np.sum(is_empty * signs, axis=(1, 2)))
        tables[:, :2, :2] += moves[:, None, None] * signs / 2
        start = np.clip(np.corrcoef(codes)[first, second], -0.9, 0.9)
        values = _maximise(tables / len(x), cuts[first], cuts[second], start)
        return cls(codes, cuts, values, int(np.count_nonzero(moves)))

    @property
    def matrix(self) -> Matrix:
        """The correlations."""
        matrix, (first, second) = np.eye(len(self.codes)), np.triu_indices(len(self.codes), 1)
        matrix[first, second] = matrix[second, first] = self.values
        return matrix

    def cell_influences(self) -> Matrix:
        """Return n times how far a row in each cell moves its pair's correlation (Muthen, 1984)."""
        first, second = np.triu_indices(len(self.codes), 1)
        one, other, rho = self.cuts[first], self.cuts[second], self.values
        shares, slopes = _cells(one, other, rho)
        scores = slopes / shares
        through_cuts = _through_cuts(scores, one, other, rho)[:, :, None]
        through_cuts = through_cuts + _through_cuts(scores.swapaxes(1, 2), other, one, rho)[:, None]
        information = np.sum(scores * slopes, axis=(1, 2), keepdims=True)
        return np.asarray((scores - through_cuts) / information)

    def influences(self, cells: Matrix, rows: slice) -> Matrix:
        """Return the `cell_influences` of some rows, with a column for each pair."""
        (first, second), codes = np.triu_indices(len(self.codes), 1), self.codes[:, rows].T
        return np.asarray(cells[np.arange(len(first)), codes[:, first], codes[:, second]])


def _through_cuts(scores: Matrix, own: Matrix, other: Matrix, rho: Vector) -> Matrix:
    """Return what a row at each level takes from the pair's score, by moving its item's cuts."""
    inner, rho = own[:, 1:-1], rho[:, None, None]
    given = special.ndtr((other[:, None] - rho * inner[:, :, None]) / np.sqrt(1 - rho**2))
    pulls = -np.sum(np.diff(scores, axis=1) * np.diff(given, axis=2), axis=2)
    pulls[inner == _FAR] = 0
    is_below = np.tri(inner.shape[1], inner.shape[1] + 1)
    return np.asarray(pulls @ is_below - np.sum(pulls * special.ndtr(inner), axis=1, keepdims=True))


def _cells(one: Matrix, other: Matrix, rho: Vector) -> tuple[Matrix, Matrix]:
    """Return the chance of each cell, and its slope in the correlation.

    At a corner the slope is the normal density, which is integrated from a correlation of 0.
    """
    h, k = one[:, 1:-1, None], other[:, None, 1:-1]
    squares, products, angle = (h**2 + k**2) / 2, h * k, np.arcsin(rho)[:, None, None]

    def height(at: Matrix) -> Matrix:
        return np.asarray(np.exp((products * np.sin(at) - squares) / np.cos(at) ** 2) / (2 * np.pi))

    below = special.ndtr(one)[:, :, None] * special.ndtr(other)[:, None]
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        below[:, 1:-1, 1:-1] += weight * angle / 2 * height(angle * (1 + node) / 2)
    density = np.zeros_like(below)
    density[:, 1:-1, 1:-1] = height(angle) / np.cos(angle)
    shares, slopes = (np.diff(np.diff(each, axis=1), axis=2) for each in (below, density))
    return np.maximum(shares, _LEAST_SHARE), slopes


def _maximise(tables: Matrix, one: Matrix, other: Matrix, start: Vector) -> Vector:
    """Find each root of the score by secants, which bisection keeps within a bracket."""
    rho, active = start.copy(), np.arange(len(start))
    low, high = np.full(len(rho), -LARGEST), np.full(len(rho), LARGEST)
    last, last_score = np.full((2, len(rho)), np.nan)
    for _ in range(_MOST_STEPS):
        at, seen = rho[active], tables[active]
        shares, slopes = _cells(one[active], other[active], at)
        score = np.sum(seen * slopes / shares, axis=(1, 2))
        # A row in a cell that is all but impossible calls for a weaker correlation.
        is_lost = ((shares <= 10 * _LEAST_SHARE) & (seen > 0)).any(axis=(1, 2))
        is_low = np.where(is_lost, at < 0, np.where(score == 0, at > 0, score > 0))
        low[active[is_low]], high[active[~is_low]] = at[is_low], at[~is_low]
        with np.errstate(all="ignore"):
            secant = (last_score[active] - score) / (at - last[active])
            new = at + score / np.where(secant > 0, secant, np.sum(slopes**2 / shares, axis=(1, 2)))
        is_inside = ~is_lost & (new >= low[active]) & (new <= high[active])
        rho[active] = np.where(is_inside, new, (low[active] + high[active]) / 2)
        last[active], last_score[active] = at, score
        if not len(active := active[np.abs(rho[active] - at) > 1e-10]):
            break
    return rho
