"""Conley's (1999) covariance: the scores' products, summed over all pairs of rows that are near.

Places are points on the unit sphere, where a distance is a chord. A k-d tree halves them again and
again, and each node keeps only the other points that can reach it. Those that reach all of it are
summed at once. So time follows the number of pairs near the cutoff, and memory that of the places.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linstat.data.sample import Sample
from linstat.exceptions import DataError
from linstat.inference.covariance.clusters import cluster_sums
from linstat.inference.estimates import Covariance, CovarianceRequest
from linstat.inference.protocols import Scores
from linstat.linalg.block import Block
from linstat.linalg.types import EPS, Indices, Matrix, Vector

EARTH_RADIUS = 6371.0088
# A node with so few pairs takes them all in one product, which stays in the cache.
_LEAF_PAIRS = 120_000
_FEW_AREAS = 50


def conley(
    base: Covariance, sample: Sample, scores: Scores, request: CovarianceRequest
) -> Covariance:
    """Return the covariance that allows any correlation within the cutoff."""
    options = request.options
    cutoff, kernel = options["cutoff"], options["kernel"]
    places = cluster_sums(sample, ["lat", "lon"], partial(_scores_and_ones, scores))
    angle = cutoff / EARTH_RADIUS
    pairs = _Pairs(_on_sphere(*places.labels), np.ascontiguousarray(places.rows), angle, kernel)
    half = pairs.products(np.arange(len(places.rows)), np.empty(0, np.intp))
    sums = half + half.T
    # Equal clusters that lie far apart would give their number.
    areas = float(places.rows[:, -1].sum() ** 2 / sums[-1, -1])
    if areas < 1.5:
        raise DataError(
            f"Most rows are within {cutoff:,.6g} km of each other, so little shows how their "
            "errors vary. Lower the cutoff, and check that lat and lon are in degrees."
        )
    corrected = options.get("use_correction", True)
    notes = [
        f"Standard errors are robust to correlation within {cutoff:,.6g} km (Conley, {kernel} "
        f"kernel), from {len(places.rows):,} places."
    ]
    if areas < _FEW_AREAS:
        notes.append(
            f"The data hold only about {areas:.0f} areas of that size, so these standard errors "
            "may be too small. Compare those of cluster=, by region."
        )
    return replace(
        base,
        matrix=sums[:-1, :-1] * (scores.nobs / scores.df_resid if corrected else 1.0),
        df=min(max(round(areas) - 1, 1), base.df)
        if options.get("df_correction", True)
        else base.df,
        noise=64 * EPS * float(np.sum(places.rows[:, :-1] ** 2)),
        settings={"cutoff": cutoff, "kernel": kernel, "use_correction": corrected}
        | request.columns,
        notes=notes,
    )


def _scores_and_ones(scores: Scores, block: Block) -> Matrix:
    return np.column_stack([scores.of(block).scores, np.ones(len(block))])


def _on_sphere(*degrees: object) -> Matrix:
    """Return the points of some latitudes and longitudes, shape (3, n)."""
    angles = []
    for name, most, given in zip(("lat", "lon"), (90, 360), degrees, strict=True):
        values = np.asarray(given)
        if values.dtype.kind not in "iuf" or not (np.abs(values) <= most).all():
            raise DataError(
                f"{name} must be numbers of degrees, from -{most} to {most}. Check that lat and "
                "lon are not swapped, and are not projected coordinates or text."
            )
        angles.append(np.radians(values, dtype=float))
    lat, lon = angles
    return np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


@dataclass(frozen=True, eq=False)
class _Pairs:
    """The `points`, the sums of the scores at each, and the cutoff as an `angle`."""

    points: Matrix
    sums: Matrix
    angle: float
    kernel: str

    def products(self, own: Indices, others: Indices) -> Matrix:
        """Sum over the pairs of `own` with `others`, and half of those within `own`."""
        inside = self.points.take(own, axis=1)
        low, high = inside.min(axis=1, keepdims=True), inside.max(axis=1, keepdims=True)
        centre, chord = (low + high) / 2, 2 * np.sin(min(self.angle, np.pi) / 2)
        inside -= centre
        outside = self.points.take(others, axis=1) - centre
        radius, squares = np.sqrt(_squares(inside).max()), _squares(outside)
        total, is_open = np.zeros((self.sums.shape[1],) * 2), squares <= (chord + radius) ** 2
        if self.kernel == "uniform" and radius < chord:
            is_sure = squares <= (chord - radius) ** 2
            total += np.outer(self._total(own), self._total(others[is_sure]))
            is_open &= ~is_sure
        others = others[is_open]
        if len(own) > 1 and len(own) * (len(own) + len(others)) > _LEAF_PAIRS:
            middle = len(own) // 2
            own = own[np.argpartition(inside[np.argmax(high - low)], middle)]
            left, right = own[:middle], own[middle:]
            total += self.products(left, np.concatenate([right, others]))
            return total + self.products(right, others)
        both = np.hstack([inside, outside.compress(is_open, axis=1)])
        # Squared chords, as one product. About the node's centre they lose no digits.
        lengths, ones = _squares(both), np.ones(both.shape[1])
        first = np.vstack([-2 * inside, lengths[: len(own)], ones[: len(own)]])
        weights = first.T @ np.vstack([both, ones, lengths])
        np.fill_diagonal(weights, 0.0)
        if self.kernel == "uniform":
            np.less_equal(weights, chord**2, out=weights)
        else:
            angles = 2 * np.arcsin(np.sqrt(weights.clip(0, 4)) / 2)
            weights = np.maximum(1 - angles / self.angle, 0)
        near = self.sums.take(np.concatenate([own, others]), axis=0)
        near[: len(own)] /= 2
        return np.asarray(total + 2 * near[: len(own)].T @ (weights @ near))

    def _total(self, which: Indices) -> Vector:
        return np.asarray(np.ones(len(which)) @ self.sums.take(which, axis=0))


def _squares(points: Matrix) -> Vector:
    return np.asarray(np.einsum("ij,ij->j", points, points))
