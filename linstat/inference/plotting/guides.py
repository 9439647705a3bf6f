"""The curves that guide the eye in a diagnostic plot: a smoother and a Q-Q envelope."""

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from linstat.linalg.types import Indices, Vector

_SPAN = 2 / 3
_ROBUST_STEPS = 3
_KNOTS = 100

# Sample sizes, and how many standard errors wide the envelope must be at each for 95% of normal
# samples to lie wholly inside. tests/reference/calibrate_envelope.py finds these by simulation.
_SIZES = (4, 6, 10, 30, 100, 1000, 10_000)
_WIDTHS = (1.73, 2.07, 2.41, 2.91, 3.21, 3.47, 3.55)


def lowess(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """Return points along Cleveland's (1979) robust local regression of `y` on `x`.

    Each is a straight-line fit to the nearest two thirds of the data, with tricube weights,
    repeated three times with less weight on large residuals. These are the settings of R.
    """
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    knots = np.unique(x)
    if len(knots) < 2:
        return np.empty(0), np.empty(0)
    if len(knots) > _KNOTS:
        # Knots at values of x, spread evenly both by rank and along the axis.
        by_rank = np.linspace(0, len(knots) - 1, _KNOTS // 2).astype(int)
        along = np.searchsorted(knots, np.linspace(knots[0], knots[-1], _KNOTS // 2))
        knots = knots[np.union1d(by_rank, along)]
    return knots, local_regression(x, y, knots, knots, _SPAN, _ROBUST_STEPS)


def local_regression(
    x: Vector, y: Vector, knots: Vector, at: Vector, span: float, steps: int
) -> Vector:
    """Return lowess `at` some points. The robust `steps` use the curve through `knots`."""
    neighbours, trust = max(2, int(span * len(x) + 1e-7)), np.ones(len(x))

    def heights(points: Vector) -> Vector:
        offsets = (x - points[:, None]) / (np.ptp(x) or 1.0)
        distances = np.abs(offsets)
        radius = np.partition(distances, neighbours - 1, axis=1)[:, [neighbours - 1]]
        closeness = (1 - np.minimum(distances / np.maximum(radius, 1e-12), 1) ** 3) ** 3
        weights = closeness * trust
        return _local_lines(offsets, y, np.where(weights.any(axis=1)[:, None], weights, closeness))

    def curve(points: Vector) -> Vector:
        pieces = np.array_split(points, 1 + len(points) * len(x) // 2**18)
        return np.concatenate(list(map(heights, pieces)))

    for _ in range(steps):
        misses = np.abs(y - np.interp(x, knots, curve(knots)))
        cutoff = 6 * np.median(misses)
        if cutoff <= 1e-7 * misses.mean():
            break
        trust = (1 - np.minimum(misses / cutoff, 1) ** 2) ** 2
    return curve(at)


def normal_scores(ranks: Vector | Indices, count: int) -> Vector:
    """Return the normal quantiles against which R plots the values of these ranks (from 1)."""
    offset = 3 / 8 if count <= 10 else 1 / 2
    scores: Vector = ndtri((ranks - offset) / (count + 1 - 2 * offset))
    return scores


def normal_envelope(ranks: Vector | Indices, count: int) -> tuple[Vector, Vector]:
    """Return bounds that hold all the order statistics of 95% of standardised normal samples."""
    return rank_bounds(ranks, count, np.interp(np.log(count), np.log(_SIZES), _WIDTHS))


def rank_bounds(ranks: Vector | Indices, count: int, width: float) -> tuple[Vector, Vector]:
    """Return bounds, `width` standard errors out, for a standardised normal sample's `ranks`.

    The value of rank k among n uniform ones has the law Beta(k, n + 1 - k). Standardising by the
    sample's own mean and deviation takes the share f(z)^2 (1 + z^2 / 2) / (p (1 - p)) from its
    variance, where z is the quantile of p and f the normal density (Durbin, 1973).
    """
    tail = ndtr(-width)
    lower, middle, upper = (
        ndtri(betaincinv(ranks, count + 1 - ranks, level)) for level in (tail, 0.5, 1 - tail)
    )
    share = np.exp(-(middle**2)) / (2 * np.pi) * (1 + middle**2 / 2) / ndtr(middle) / ndtr(-middle)
    shrink = np.sqrt(1 - share)
    return middle + shrink * (lower - middle), middle + shrink * (upper - middle)


def _local_lines(offsets: Vector, y: Vector, weights: Vector) -> Vector:
    """Return the height at offset zero of the weighted line through `y`, for each row."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    centre = np.einsum("ij,ij->i", weights, offsets)
    centred = offsets - centre[:, None]
    weighted = weights * centred
    variance = np.einsum("ij,ij->i", weighted, centred)
    # Neighbours that all but share one x give no slope.
    slope = np.divide(weighted @ y, variance, out=np.zeros(len(centre)), where=variance > 1e-6)
    heights: Vector = weights @ y - slope * centre
    return heights
