"""Newton's method for any `Density`, with sums by block.

The search is in coordinates where each predictor's weighted columns are orthonormal, so units,
offsets and collinearity do not matter. Where the information is not positive, its size is used.
"""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from linstat.likelihood.density import Density, Predictors
from linstat.likelihood.separation import Separation, find_separation, untouched
from linstat.linalg.block import Block, Reducer
from linstat.linalg.stacked import Stacked
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector

# The gains in twice the log-likelihood at which a search ends: at a peak, and on a slope that
# levels off towards infinity.
_EXACT, _LEVEL = 1e-14, 1e-9
# With a direction whose mean information is below this, separation is looked for.
_FLAT = 1e-7
# With plateaus, no step may move a predictor further than the first, within +- the second.
_LONGEST, _SATURATED = 5.0, 15.0


class Point(NamedTuple):
    """The log-likelihood and its derivatives `at` some orthonormal coordinates."""

    at: Vector
    value: float
    gradient: Vector
    information: Matrix
    converged: bool = False
    steps: int = 0


class Maximum(NamedTuple):
    """The estimates in the `coordinates` of their information, and how the search ended."""

    coordinates: Stacked
    separation: Separation | None
    point: Point


# Predictors on the same columns share their products, if there are few columns for each pair.
_SHARED, _PAIR_CELLS = 2, 250_000


@dataclass(frozen=True, eq=False)
class Problem:
    """A likelihood to maximise. The block-diagonal `root` makes the columns orthonormal."""

    read: Reducer
    density: Density
    predictors: Predictors
    root: Matrix
    mean_weight: float
    most_steps: int = 200

    @cached_property
    def r(self) -> Matrix:
        """The map from working coefficients to the coordinates of the search."""
        return np.asarray(np.linalg.inv(self.root))

    def evaluate(self, at: Vector, origin: Vector | None = None) -> Point:
        """Return the point, with no value if it is impossible or too long a step from `origin`."""
        origin = origin if self.density.has_plateaus else None
        summed = partial(_sums, self.density, self.predictors, self.root, at, origin)
        sums = self.read(summed, operator.add)
        value = float(sums[0, 0]) if np.isfinite(sums).all() else -np.inf
        upper = np.triu(sums[1:, 1:])
        return Point(at, value, sums[0, 1:], upper + np.triu(upper, 1).T)

    def maximise_from(self, point: Point, free: Matrix | None = None) -> Point:
        """Return the peak above a point, moving only along the orthonormal columns `free`."""
        free, last = np.eye(len(point.at)) if free is None else free, np.inf
        for step in range(self.most_steps if np.isfinite(point.value) else 0):
            bends, axes = np.linalg.eigh(free.T @ point.information @ free)
            slopes, noise = point.gradient @ free @ axes, 1e-15 * bends.max(initial=1.0)
            moves = slopes / np.maximum(np.abs(bends), noise)
            move, gain = free @ axes @ moves, float(moves @ slopes) / self.mean_weight
            is_peak = bends.min(initial=0) > -100 * noise
            if is_peak and (gain < _EXACT or last / 100 < gain < _LEVEL):
                at = point.at + move * (gain < _EXACT)
                return point._replace(at=at, converged=True, steps=step)
            for halving in range(60):
                trial = self.evaluate(point.at + move / 2**halving, point.at)
                if trial.value >= point.value - 1e-13 * (abs(point.value) + self.mean_weight):
                    break
            else:
                break
            point, last = trial._replace(steps=step + 1), gain
        return point

    def approached(self, start: Vector, few: Reducer) -> Vector:
        """Return the peak of a `few` of the rows if that is a sharp one, and else `start`."""
        small = replace(self, read=few, most_steps=10)
        point = small.maximise_from(small.evaluate(self.r @ start))
        bends = np.linalg.eigvalsh(point.information) if point.converged else np.zeros(1)
        return self.root @ point.at if bends[0] > 1e-4 * bends[-1] else start

    def maximise(self, *starts: Vector) -> Maximum:
        """Return the highest peak above some working coefficients, which may be at infinity."""
        point, *others = (self.maximise_from(self.evaluate(self.r @ start)) for start in starts)
        for other in others:
            margin = 1e-7 * self.mean_weight
            if (other.converged, other.value - margin) > (point.converged, point.value):
                point = other
        free, found, rank = np.eye(len(point.at)), None, len(point.at)
        if point.converged and np.linalg.eigvalsh(point.information)[0] < _FLAT:
            found = self._separation(self.root @ point.at)
        if found is not None:
            free = np.linalg.qr(self.r @ found.null, mode="complete")[0][:, found.null.shape[1] :]
            point = self.maximise_from(point._replace(converged=False), free)._replace(
                steps=point.steps
            )
        root, unbounded = self.root, None
        if point.converged:
            bends, axes = np.linalg.eigh(free.T @ point.information @ free)
            point = point._replace(converged=bends.min(initial=1) > 1e-14 * bends.max(initial=1))
        if point.converged:
            root = self.root @ free @ (axes / np.sqrt(bends))
            if found is not None:
                root, unbounded = np.hstack([root, found.null]), np.eye(rank)[len(bends) :]
        coordinates = Stacked(self.predictors.bases, self.root @ point.at, root, None, unbounded)
        return Maximum(coordinates, found if point.converged else None, point)

    def _separation(self, coefficients: Vector) -> Separation | None:
        shifts = [np.r_[[0.0] * b.constant, b.shift[b.columns]] for b in self.predictors.bases]
        suspects = partial(_margins, self.density, self.predictors, coefficients)
        found = find_separation(self.read, suspects, coefficients, self.r, np.concatenate(shifts))
        idle = untouched(self.read, suspects, self.r, np.concatenate(shifts))
        if not idle.shape[1]:
            return found
        if found is None:
            return Separation(0 * coefficients, idle, 0)
        # A coefficient that makes no difference runs in no direction.
        sizes = column_norms(self.r)
        part = idle @ np.linalg.lstsq(sizes[:, None] * idle, sizes * found.direction, rcond=None)[0]
        rest = found.direction - part
        return replace(found, direction=np.where(np.abs(rest) > 1e-9 * np.abs(part), rest, 0.0))


def _sums(
    density: Density,
    predictors: Predictors,
    root: Matrix,
    at: Vector,
    origin: Vector | None,
    block: Block,
) -> Matrix:
    """Return the log-likelihood and its gradient, over the upper triangle of the information."""
    sums, places = np.zeros((len(at) + 1,) * 2), predictors.places
    if not len(block):
        return sums
    rows, weights = predictors.rows(block, root), block.weights
    eta = predictors.linear(rows, at, block)
    if origin is not None:
        ends = np.clip([predictors.linear(rows, origin, block), eta], -_SATURATED, _SATURATED)
        if np.abs(ends[1] - ends[0]).max() > _LONGEST:
            return sums * np.nan
    weighted = rows if weights is None else [z * weights[:, None] for z in rows]
    with np.errstate(all="ignore"):
        value, first, information = density.derivatives(block.y, eta)
        sums[0, 0] = value.sum() if weights is None else weights @ value
        sums[0, 1:] = np.concatenate([np.dot(a, z) for a, z in zip(first, weighted, strict=True)])
        if all(z is rows[0] for z in rows) and rows[0].shape[1] < _SHARED * len(information):
            each = _shared_products(weighted[0], rows[0], np.array(list(information.values())))
        else:
            each = [np.dot(weighted[a].T, (rows[b].T * s).T) for (a, b), s in information.items()]
        for (a, b), products in zip(information, each, strict=True):
            sums[1:, 1:][places[a], places[b]] = products
    return sums


def _shared_products(weighted: Matrix, z: Matrix, seconds: Matrix) -> list[Matrix]:
    """Return the products of columns under each row of `seconds`, multiplying each pair once."""
    width, (left, right) = z.shape[1], np.triu_indices(z.shape[1])
    step, sums = 1 + _PAIR_CELLS // len(left), np.zeros((len(left), len(seconds)))
    for start in range(0, len(z), step):
        some = slice(start, start + step)
        pairs = np.empty((len(left), len(z[some])))
        for at, own in enumerate(np.split(pairs, np.cumsum(range(width, 1, -1)))):
            np.multiply(z[some, at:].T, weighted[some, at], out=own)
        sums += np.dot(pairs, seconds[:, some].T)
    products = np.empty((len(seconds), width, width))
    products[:, left, right] = products[:, right, left] = sums.T
    return list(products)


def _margins(
    density: Density, predictors: Predictors, coefficients: Vector, block: Block
) -> tuple[Matrix, Vector]:
    """Return every margin of every row as a function of the coefficients, and its side."""
    rows = predictors.rows(block)
    with np.errstate(all="ignore"):
        margins = density.margins(block.y, predictors.linear(rows, coefficients, block))
    stacked = np.zeros((len(margins), len(block), len(coefficients)))
    for own, margin in zip(stacked, margins, strict=True):
        for number, weights in margin.weights.items():
            own[:, predictors.places[number]] = np.reshape(weights, (-1, 1)) * rows[number]
    return stacked.reshape(-1, len(coefficients)), np.concatenate([m.side for m in margins])
