"""The wild cluster bootstrap of one coefficient, with the null imposed.

With a = q @ c the rows' part in the coefficient, and d its distance from the null, the restricted
residuals are e + d a. Each draw's statistic is therefore a linear function of d over the root of a
quadratic one, and follows from sums by cluster (Roodman, MacKinnon, Nielsen and Webb, 2019).
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Real
from operator import add
from typing import Any, NamedTuple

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

# Gives a block's q, and a row for each of some whitened columns that the effects were taken from.
Columns = Callable[[Block], tuple[Matrix, Matrix]]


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

    def _statistics(self, d: float) -> tuple[Vector, Vector]:
        """Return each draw's departure and its variance, for a null d standard errors away."""
        n0, n1, v0, v1, v2 = self._terms
        return n0 + n1 * d, v0 + d * (v1 + d * v2)

    def _pvalue(self, d: float) -> float:
        departures, variances = self._statistics(d)
        # A draw that gives every cluster one weight ties with the data, but for rounding.
        extreme = departures**2 >= (1 - 1e-9) * d * d * variances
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


class Sums(NamedTuple):
    """Sums by cluster, for each of some columns, of its products with the orthonormal columns q.

    `absorbed` has pairs of lists, with a matrix for each column. With weights v on the clusters of
    column j, fitting the effects again takes ``sum(left[i] @ right[j].T @ v)`` from the clusters'
    products with column i.
    """

    products: Matrix
    absorbed: list[tuple[list[Any], list[Any]]]

    @property
    def n_clusters(self) -> int:
        """The number of clusters."""
        return int(self.products.shape[1])

    def weights(self, draws: int, generator: np.random.Generator) -> Iterator[Matrix]:
        """Yield the clusters' weights, with a column for each of some draws."""
        points = _WEBB.ravel() if self.n_clusters <= _FEW_CLUSTERS else np.array([-1.0, 1.0])
        widths = (left[0].shape[1] for left, _ in self.absorbed)
        step = 1 + _BATCH_CELLS // max(*self.products.shape[1:], *widths)
        for start in range(0, check_count("draws", draws), step):
            yield generator.choice(points, (min(step, draws - start), self.n_clusters)).T


def tested_row(
    sample: Sample, estimates: Estimates, name: Any, null: object
) -> tuple[float, Vector]:
    """Check what is to be tested, and return its estimate and its row q."""
    solution, names = solution_of(estimates), sample.design.names
    if not isinstance(name, Hashable) or name not in names:
        raise ArgumentError(f"{name!r} is not a coefficient. They are {listing(map(repr, names))}.")
    if not isinstance(null, Real) or not np.isfinite(float(null)):
        raise ArgumentError(f"null must be a finite number, not {null!r}.")
    row = estimates.coefficient_rows[names.index(name)]
    if solution.is_perfect or not row.any():
        raise DataError(f"{name!r} cannot be tested: it is aliased, or the fit is perfect.")
    return float(solution.params()[names.index(name)]), row


def cluster_sums(sample: Sample, estimates: Estimates, cluster: Any, columns: Columns) -> Sums:
    """Sum over the clusters that are given, or else over those of the `estimates`."""
    request = estimates.covariance.request
    if cluster is not None or not (sample.in_memory or sample.is_lazy):
        sample.reduce(len, max)
        request = read_request(sample, cluster=cluster)
    if request is None or request.kind not in CLUSTERED or len(request.labels) != 1:
        raise ArgumentError("The wild bootstrap needs one way of clustering. Pass cluster='firm'.")
    sample, (way,) = sample.attach(**request.labels), request.labels
    labels = sample.reduce(partial(_labels, way), lambda a, b: a.append(b).unique())
    check_clusters(len(labels))
    nested = nested_factors(sample, [way])
    summed = partial(_sums, columns, way, labels.to_numpy(), nested)
    products, *by_level = sample.reduce(summed, lambda a, b: list(map(add, a, b)))
    by_column = [by_level[at :: len(products)] for at in range(len(products))]
    return Sums(products, _absorbed(sample, nested, by_column))


def clustered_error(name: Any, scores: Vector, solution: Solution) -> float:
    """Return the root of the clusters' squared `scores`, for a row q of length 1."""
    if (se := float(np.linalg.norm(scores))) <= 1e-9 * np.sqrt(solution.rss / solution.nobs):
        raise DataError(f"{name!r} rests on one cluster, so it has no clustered test.")
    return se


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
    solution, (estimate, row) = solution_of(estimates), tested_row(sample, estimates, name, null)
    direction = row / (length := float(np.linalg.norm(row)))
    sums = cluster_sums(sample, estimates, cluster, partial(_error_and_part, solution, direction))
    (errors, parts), count = sums.products, sums.n_clusters
    own = errors @ direction, parts @ direction
    se = clustered_error(name, own[0], solution)
    # Refitting takes sum(left @ right.T @ v) from the clusters' scores, over these triples.
    refits = [(parts, errors, parts), *((left[1], *right) for left, right in sums.absorbed)]
    if count <= 2 * sum(left.shape[1] for left, _, _ in refits) and count**2 <= _BATCH_CELLS:
        pulls = [sum(_dense(each[0] @ each[at].T) for each in refits) for at in (1, 2)]
        refits = [(np.eye(count), *(np.transpose(each) for each in pulls))]
    terms = []
    for v in sums.weights(draws, generator):
        fixed, moving = (
            v * own[at][:, None] - sum(each[0] @ (each[at + 1].T @ v) for each in refits)
            for at in (0, 1)
        )
        fixed /= se
        pairs = (fixed, fixed), (2 * fixed, moving), (moving, moving)
        terms.append([own[0] @ v / se, own[1] @ v, *(np.einsum("gb,gb->b", *p) for p in pairs)])
    return WildBootstrap(name, estimate, float(null), count, se * length, np.hstack(terms))


def _error_and_part(solution: Solution, direction: Vector, block: Block) -> tuple[Matrix, Matrix]:
    q, residuals = solution.whitened(block)
    return q, np.array([residuals, q @ direction])


def _dense(matrix: Any) -> Matrix:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def _labels(way: str, rows: Rows) -> pd.Index:
    return number([rows.extras[way]])[1][0]


def _absorbed(
    sample: Sample, nested: list[int], columns: list[list[Any]]
) -> list[tuple[list[Any], list[Any]]]:
    """Return how refitting the effects that span several clusters moves the clusters' scores."""
    if len(nested) == len(columns[0]):
        return []
    dummies, count = dummies_of(sample, nested), columns[0][0].shape[0]
    refits = []
    if (first := dummies.first) not in nested:
        right = [each[first] for each in columns]
        refits.append(([each.multiply(1 / dummies.totals).tocsr() for each in right], right))
    if (
        count * max(dummies.width, len(dummies.totals) * (dummies.width > _DENSE_LEVELS))
        > _MOST_CELLS
    ):
        raise LimitError(
            f"The wild bootstrap is too costly with {count:,} clusters across so many "
            "absorbed levels. With that many clusters the fit's own tests serve."
        )
    if dummies.rest:
        right = [dummies.reduced(each).toarray() for each in columns]
        # The first column is the errors, whose products no score needs.
        if dummies.width <= _DENSE_LEVELS:
            left = [each @ dummies.root @ dummies.root.T for each in right[1:]]
        else:
            left = [dummies.solve_rest(each.T, np.full(count, 1e-9)).T for each in right[1:]]
        refits.append(([0 * right[0], *left], right))
    return refits


def _sums(columns: Columns, way: str, labels: Vector, nested: list[int], rows: Rows) -> list[Any]:
    """Return the columns' products with q by cluster, and then their sums by cluster and level."""
    from scipy import sparse

    codes, (own,) = number([rows.extras[way]])
    clusters = pd.Index(labels).get_indexer(own)[codes].astype(np.int32)
    q, values = columns(rows.block(0, 1))
    totals = np.zeros((len(values), q.shape[1], len(labels)))

    def add_up(block: Block) -> Matrix:
        (q, both), members = columns(block), clusters[block.start - rows.start :]
        for each, values in zip(totals, both, strict=True):
            for total, column in zip(each, q.T, strict=True):
                np.add.at(total, members[: len(block)], column * values)
        return block.whitener.whiten(both.T)

    plain, sizes = rows.gather(add_up), level_counts(rows.design)
    sums: list[Any] = [totals.swapaxes(1, 2)]
    slopes = row_slopes(rows)
    for at, groups in enumerate(rows.groups("absorbed")):
        weighted = plain * slopes[at][:, None] if at in slopes else plain
        # The columns sum to zero within a level, so a nested factor has only zeros.
        used, shape = slice(0 if at in nested else None), (len(labels), sizes[at])
        cells = clusters[used], groups[used].astype(np.int32)
        if np.prod(shape) < len(cells[0]):
            flat = cells[0] * sizes[at] + cells[1]
            dense = group_sums(weighted, flat, len(labels) * sizes[at])
            sums += [sparse.csr_array(column.reshape(shape)) for column in dense.T]
        else:
            sums += [sparse.csr_array((column[used], cells), shape) for column in weighted.T]
    return sums
