"""The wild cluster bootstrap of one coefficient, with the null imposed.

With a = q @ c the rows' part in the coefficient, and d its distance from the null, the restricted
residuals are e + d a. Each draw's statistic is therefore a linear function of d over the root of a
quadratic one, and follows from sums by cluster (Roodman, MacKinnon, Nielsen and Webb, 2019).
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_count, check_probability
from linstat.data.frames import listing
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, LimitError
from linstat.inference.absorbed import dummies_of, level_counts, nested_factors, row_slopes
from linstat.inference.covariance.clustered import check_clusters
from linstat.inference.covariance.clusters import number
from linstat.inference.covariance.request import CLUSTERED, read_request
from linstat.inference.estimates import Estimates
from linstat.inference.working import solution_of
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector
from linstat.linalg.whitening import group_sums

# Signs alone give few clusters too few distinct draws (Webb, 2023).
_FEW_CLUSTERS = 12
_WEBB = np.sqrt([0.5, 1, 1.5]) * np.array([[-1], [1]])
_BATCH_CELLS, _MOST_CELLS, _DENSE_LEVELS = 2_000_000, 50_000_000, 500


@dataclass(frozen=True, eq=False, repr=False)
class WildBootstrap:
    """The test that the coefficient `name` equals `null`, and the intervals that invert it."""

    name: Any
    estimate: float
    null: float
    n_clusters: int
    _se: float
    # Each draw's t at d standard errors from the null is (n0 + n1 d) / sqrt(v0 + v1 d + v2 d^2).
    _terms: Matrix

    @property
    def _distance(self) -> float:
        """The clustered t statistic, without a small-sample factor, which would cancel."""
        return (self.estimate - self.null) / self._se

    @property
    def pvalue(self) -> float:
        """The share of the draws, and the data, whose ``|t|`` is at least that observed."""
        return self._pvalue(self._distance)

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return the ends of the null values around the estimate that the test does not reject."""
        check_probability("alpha", alpha)
        lower, upper = (self.estimate - self._se * self._reach(side, alpha) for side in (1, -1))
        return lower, upper

    def __repr__(self) -> str:
        lower, upper = self.conf_int()
        return (
            f"<Wild cluster bootstrap of {self.name} = {self.null:g}: p={self.pvalue:.4g}, 95% "
            f"interval [{lower:.4g}, {upper:.4g}]; {self._terms.shape[1]:,} draws, "
            f"{self.n_clusters:,} clusters>"
        )

    def _pvalue(self, d: float) -> float:
        n0, n1, v0, v1, v2 = self._terms
        # A draw that gives every cluster one weight ties with the data, but for rounding.
        extreme = (n0 + n1 * d) ** 2 >= (1 - 1e-9) * d * d * (v0 + d * (v1 + d * v2))
        return (1 + int(extreme.sum())) / (1 + len(extreme))

    def _reach(self, side: int, alpha: float) -> float:
        inside, outside = 0.0, 2.0 * side
        while self._pvalue(outside) > alpha:
            inside, outside = outside, 1.5 * outside
            if abs(outside) > 1e6:
                return side * np.inf
        for _ in range(30):
            middle = (inside + outside) / 2
            inside, outside = (
                (middle, outside) if self._pvalue(middle) > alpha else (inside, middle)
            )
        return inside


def wild_bootstrap(
    sample: Sample,
    estimates: Estimates,
    name: Any,
    null: float,
    cluster: Any,
    draws: int,
    generator: np.random.Generator,
) -> WildBootstrap:
    """Bootstrap one coefficient of least squares on the working rows `sample`."""
    solution, names = solution_of(estimates), sample.design.names
    if not isinstance(name, Hashable) or name not in names:
        raise ArgumentError(f"{name!r} is not a coefficient. They are {listing(map(repr, names))}.")
    if not isinstance(null, Real) or not np.isfinite(null):
        raise ArgumentError(f"null must be a finite number, not {null!r}.")
    row = estimates.coefficient_rows[names.index(name)]
    if solution.is_perfect or not (length := float(np.linalg.norm(row))):
        raise DataError(f"{name!r} cannot be tested: it is aliased, or the fit is perfect.")
    request = estimates.covariance.request
    if cluster is not None or not (sample.in_memory or sample.is_lazy):
        sample.reduce(len, max)
        request = read_request(sample, cluster=cluster)
    if request is None or request.kind not in CLUSTERED or len(request.labels) != 1:
        raise ArgumentError("The wild bootstrap needs one way of clustering. Pass cluster='firm'.")
    sample, (way,), direction = sample.attach(**request.labels), request.labels, row / length
    labels = sample.reduce(partial(_labels, way), lambda a, b: a.append(b).unique())
    count, nested = check_clusters(len(labels)), nested_factors(sample, [way])
    summed = partial(_sums, solution, direction, way, labels.to_numpy(), nested)
    errors, parts, *by_level = sample.reduce(summed, lambda a, b: list(map(add, a, b)))
    own = errors @ direction, parts @ direction
    if (se := float(np.linalg.norm(own[0]))) <= 1e-9 * np.sqrt(solution.rss / solution.nobs):
        raise DataError(f"{name!r} rests on one cluster, so it has no clustered test.")
    # Refitting takes sum(left @ right.T @ v) from the clusters' scores, over these triples.
    refits = [(parts, errors, parts), *_absorbed(sample, nested, by_level[::2], by_level[1::2])]
    if count <= 2 * sum(left.shape[1] for left, _, _ in refits) and count**2 <= _BATCH_CELLS:
        pulls = [sum(_dense(each[0] @ each[at].T) for each in refits) for at in (1, 2)]
        refits = [(np.eye(count), *(np.transpose(each) for each in pulls))]
    points = _WEBB.ravel() if count <= _FEW_CLUSTERS else np.array([-1.0, 1.0])
    step, terms = 1 + _BATCH_CELLS // max(count, *(each[0].shape[1] for each in refits)), []
    for start in range(0, check_count("draws", draws), step):
        v = generator.choice(points, (min(step, draws - start), count)).T
        fixed, moving = (
            v * own[at][:, None] - sum(each[0] @ (each[at + 1].T @ v) for each in refits)
            for at in (0, 1)
        )
        fixed /= se
        pairs = (fixed, fixed), (2 * fixed, moving), (moving, moving)
        terms.append([own[0] @ v / se, own[1] @ v, *(np.einsum("gb,gb->b", *p) for p in pairs)])
    estimate = float(solution.params()[names.index(name)])
    return WildBootstrap(name, estimate, float(null), count, se * length, np.hstack(terms))


def _dense(matrix: Any) -> Matrix:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def _labels(way: str, rows: Rows) -> pd.Index:
    return number([rows.extras[way]])[1][0]


def _absorbed(
    sample: Sample, nested: list[int], errors: list[Any], parts: list[Any]
) -> list[tuple[Any, Any, Any]]:
    """Return how refitting the effects that span several clusters moves the clusters' scores."""
    if len(nested) == len(parts):
        return []
    dummies, count = dummies_of(sample, nested), parts[0].shape[0]
    refits = []
    if (first := dummies.first) not in nested:
        refits.append(
            (parts[first].multiply(1 / dummies.totals).tocsr(), errors[first], parts[first])
        )
    if (
        count * max(dummies.width, len(dummies.totals) * (dummies.width > _DENSE_LEVELS))
        > _MOST_CELLS
    ):
        raise LimitError(
            f"The wild bootstrap is too costly with {count:,} clusters across so many "
            "absorbed levels. With that many clusters the fit's own tests serve."
        )
    if dummies.rest:
        part, error = dummies.reduced(parts).toarray(), dummies.reduced(errors).toarray()
        if dummies.width <= _DENSE_LEVELS:
            left = part @ dummies.root @ dummies.root.T
        else:
            left = dummies.solve_rest(part.T, np.full(len(part), 1e-9)).T
        refits.append((left, error, part))
    return refits


def _sums(
    solution: Solution, direction: Vector, way: str, labels: Vector, nested: list[int], rows: Rows
) -> list[Any]:
    """Return the sums of qe and qa by cluster, and then of we and wa by cluster and level."""
    from scipy import sparse

    codes, (own,) = number([rows.extras[way]])
    clusters = pd.Index(labels).get_indexer(own)[codes].astype(np.int32)
    totals = np.zeros((2, solution.rank, len(labels)))

    def add_up(block: Block) -> Matrix:
        q, residuals = solution.whitened(block)
        both, members = np.array([residuals, q @ direction]), clusters[block.start - rows.start :]
        for each, values in zip(totals, both, strict=True):
            for total, column in zip(each, q.T, strict=True):
                np.add.at(total, members[: len(block)], column * values)
        return block.whitener.whiten(both.T)

    plain, sizes = rows.gather(add_up), level_counts(rows.design)
    sums = [totals[0].T, totals[1].T]
    slopes = row_slopes(rows)
    for at, groups in enumerate(rows.groups("absorbed")):
        weighted = plain * slopes[at][:, None] if at in slopes else plain
        # Both sum to zero within a level, so a nested factor has only zeros.
        used, shape = slice(0 if at in nested else None), (len(labels), sizes[at])
        cells = clusters[used], groups[used].astype(np.int32)
        if np.prod(shape) < len(cells[0]):
            flat = cells[0] * sizes[at] + cells[1]
            dense = group_sums(weighted, flat, len(labels) * sizes[at])
            sums += [sparse.csr_array(column.reshape(shape)) for column in dense.T]
        else:
            sums += [sparse.csr_array((column[used], cells), shape) for column in weighted.T]
    return sums
