"""The curves that guide the eye in a diagnostic plot: a smoother and a Q-Q envelope."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri, stdtrit

from linstat.linalg.types import Indices, Matrix, Vector

_SPAN = 2 / 3
_ROBUST_STEPS = 3
_KNOTS = 100

# Sample sizes, and how many standard errors wide the envelope must be at each for 95% of normal
# samples to lie wholly inside. tests/reference/calibrate_envelope.py finds these by simulation.
_SIZES = (4, 6, 10, 30, 100, 1000, 10_000)
_WIDTHS = (1.73, 2.07, 2.41, 2.91, 3.21, 3.47, 3.55)
_STANDARD_WIDTHS = (2.41, 2.53, 2.68, 2.9, 3.06, 3.27, 3.4)
# A smoother is about four independent estimates, so its band is wider than a pointwise one.
_BAND = 2.6


class Trend(NamedTuple):
    """A smoother's `heights` at its `knots`, in a band that holds 95% of straight truths."""

    knots: Vector
    heights: Vector
    lower: Vector
    upper: Vector


def trend(
    x: Vector,
    y: Vector,
    *,
    weights: Vector | None = None,
    robust: bool = True,
    level: float | None = None,
) -> Trend:
    """Return Cleveland's (1979) local regression of `y` on `x`, or a local quantile at `level`.

    Each point is a straight-line fit to the nearest two thirds of the data, with tricube weights.
    If `robust`, that is repeated three times with less weight on large residuals, as in R. That
    would discard the events among skewed residuals, whose mean is what matters.
    """
    finite = np.isfinite(x) & np.isfinite(y)
    x, y, prior = (
        x[finite],
        y[finite],
        np.ones(finite.sum()) if weights is None else weights[finite],
    )
    knots = np.unique(x)
    if len(knots) < 2:
        return Trend(*[np.empty(0)] * 4)
    if len(knots) > _KNOTS:
        # Knots at values of x, spread evenly both by rank and along the axis.
        by_rank = np.linspace(0, len(knots) - 1, _KNOTS // 2).astype(int)
        along = np.searchsorted(knots, np.linspace(knots[0], knots[-1], _KNOTS // 2))
        knots = knots[np.union1d(by_rank, along)]
    offsets, closeness = _neighbours(x, knots, _SPAN)
    if level is not None:
        return Trend(knots, *_local_quantiles(y, closeness, level))
    trust = prior * (_trust(x, y, knots, _SPAN, _ROBUST_STEPS) if robust else 1.0)
    shares = _local_lines(offsets, _trusted(closeness, trust))
    heights = shares @ y
    misses = y - np.interp(x, knots, heights)
    errors = np.sqrt(shares**2 @ misses**2 * len(x) / max(len(x) - 4, 1))
    if robust:
        # The bisquare's slope is less than its weight, so the curve follows each point less.
        errors *= trust.mean() / max(
            np.mean(np.where(trust > 0, 5 * trust - 4 * np.sqrt(trust), 0)), 0.3
        )
    effective = 1 / np.sum(shares**2, axis=1)
    reach = -stdtrit(np.maximum(effective - 1, 1), ndtr(-_BAND)) * errors
    return Trend(knots, heights, heights - reach, heights + reach)


def local_regression(
    x: Vector, y: Vector, knots: Vector, at: Vector, span: float, steps: int
) -> Vector:
    """Return lowess `at` some points. The robust `steps` use the curve through `knots`."""
    return _curve(x, y, at, span, _trust(x, y, knots, span, steps))


def _neighbours(x: Vector, points: Vector, span: float) -> tuple[Matrix, Matrix]:
    """Return how far each x is from each point, and its tricube weight there."""
    count, offsets = max(2, int(span * len(x) + 1e-7)), (x - points[:, None]) / (np.ptp(x) or 1.0)
    distances = np.abs(offsets)
    radius = np.partition(distances, count - 1, axis=1)[:, [count - 1]]
    return offsets, (1 - np.minimum(distances / np.maximum(radius, 1e-12), 1) ** 3) ** 3


def _trusted(closeness: Matrix, trust: Vector) -> Matrix:
    weights = closeness * trust
    return np.where(weights.any(axis=1, keepdims=True), weights, closeness)


def _curve(x: Vector, y: Vector, points: Vector, span: float, trust: Vector) -> Vector:
    pieces = np.array_split(points, 1 + len(points) * len(x) // 2**18)
    near = (_neighbours(x, piece, span) for piece in pieces)
    return np.concatenate(
        [_local_lines(offsets, _trusted(each, trust)) @ y for offsets, each in near]
    )


def _trust(x: Vector, y: Vector, knots: Vector, span: float, steps: int) -> Vector:
    trust = np.ones(len(x))
    for _ in range(steps):
        misses = np.abs(y - np.interp(x, knots, _curve(x, y, knots, span, trust)))
        cutoff = 6 * np.median(misses)
        if cutoff <= 1e-7 * misses.mean():
            break
        trust = (1 - np.minimum(misses / cutoff, 1) ** 2) ** 2
    return trust


def _local_quantiles(y: Vector, weights: Matrix, level: float) -> list[Vector]:
    order = np.argsort(y)
    shares = weights[:, order] / weights.sum(axis=1, keepdims=True)
    reach, below = (
        _BAND * np.sqrt(level * (1 - level) * np.sum(shares**2, axis=1)),
        shares.cumsum(axis=1),
    )
    places = (np.sum(below < (level + side * reach)[:, None], axis=1) for side in (0, -1, 1))
    return [y[order][np.minimum(each, len(y) - 1)] for each in places]


def normal_scores(ranks: Vector | Indices, count: int) -> Vector:
    """Return the normal quantiles against which R plots the values of these ranks (from 1)."""
    offset = 3 / 8 if count <= 10 else 1 / 2
    scores: Vector = ndtri((ranks - offset) / (count + 1 - 2 * offset))
    return scores


def normal_envelope(ranks: Vector | Indices, count: int) -> tuple[Vector, Vector]:
    """Return bounds that hold all the order statistics of 95% of standardised normal samples."""
    return rank_bounds(ranks, count, np.interp(np.log(count), np.log(_SIZES), _WIDTHS))


def standard_envelope(ranks: Vector | Indices, count: int) -> tuple[Vector, Vector]:
    """Return the same for samples from N(0, 1) as they are (Aldor-Noiman and others, 2013)."""
    tail = ndtr(-np.interp(np.log(count), np.log(_SIZES), _STANDARD_WIDTHS))
    lower, upper = (ndtri(betaincinv(ranks, count + 1 - ranks, at)) for at in (tail, 1 - tail))
    return lower, upper


def rank_bounds(ranks: Vector | Indices, count: int, width: float) -> tuple[Vector, Vector]:
    """Return bounds, `width` standard errors out, for a standardised normal sample's `ranks`.

    The value of rank k among n uniform ones has the distribution Beta(k, n + 1 - k). Standardising
    by the sample's own mean and deviation takes the share f(z)^2 (1 + z^2 / 2) / (p (1 - p)) from
    its variance, where z is the quantile of p and f the normal density (Durbin, 1973).
    """
    tail = ndtr(-width)
    lower, middle, upper = (
        ndtri(betaincinv(ranks, count + 1 - ranks, level)) for level in (tail, 0.5, 1 - tail)
    )
    share = np.exp(-(middle**2)) / (2 * np.pi) * (1 + middle**2 / 2) / ndtr(middle) / ndtr(-middle)
    shrink = np.sqrt(1 - share)
    return middle + shrink * (lower - middle), middle + shrink * (upper - middle)


def _local_lines(offsets: Matrix, weights: Matrix) -> Matrix:
    """Return each value's share in the height at offset zero of a weighted line, for each row."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    centre = np.einsum("ij,ij->i", weights, offsets)
    centred = offsets - centre[:, None]
    weighted = weights * centred
    variance = np.einsum("ij,ij->i", weighted, centred)
    # Neighbours that all but share one x give no slope.
    lever = np.divide(centre, variance, out=np.zeros(len(centre)), where=variance > 1e-6)
    return np.asarray(weights - lever[:, None] * weighted)
