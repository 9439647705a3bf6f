"""Error covariances S = LL', each able to apply L and its inverse without forming them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_banded, solve_triangular

from linstat.linalg.types import Indices, Matrix, Vector
from linstat.stored import stored


def by_row(values: Vector, like: Matrix) -> Matrix:
    """Return `values` shaped to broadcast over the rows of `like`."""
    return values if like.ndim == 1 else values[:, None]


def take_rows(a: Matrix, rows: Indices) -> Matrix:
    """Return ``a[rows]``, several times faster if `a` is column-major."""
    return a.T.take(rows, axis=-1).T if a.strides[0] <= a.strides[-1] else a[rows]


def group_sums(values: Matrix, codes: Indices, count: int) -> Matrix:
    """Return the sums of the rows of `values` within each of `count` groups."""
    if values.ndim == 1:
        return np.bincount(codes, values, count)
    sums = np.empty((count, values.shape[1]), order="F")
    for column in range(values.shape[1]):
        sums[:, column] = np.bincount(codes, values[:, column], count)
    return sums


class Whitener:
    """S = I, and the interface of the others. Arguments have a row for each observation."""

    def whiten(self, a: Matrix) -> Matrix:
        """Return L^-1 a."""
        return a

    def whiten_transposed(self, a: Matrix) -> Matrix:
        """Return L^-T a."""
        return self.whiten(a)

    def colour(self, a: Matrix) -> Matrix:
        """Return L a."""
        return a

    def variances(self) -> Vector | float:
        """Return the diagonal of S."""
        return 1.0

    def precisions(self) -> Vector | float:
        """Return the diagonal of S^-1."""
        return 1.0

    def log_det(self) -> float:
        """Return log det S."""
        return 0.0


@stored("error_weights")
@dataclass(frozen=True, eq=False)
class Weights(Whitener):
    """S = diag(1 / weights)."""

    weights: Vector

    @cached_property
    def _roots(self) -> Vector:
        return np.sqrt(self.weights)

    def whiten(self, a: Matrix) -> Matrix:
        return a * by_row(self._roots, a)

    def colour(self, a: Matrix) -> Matrix:
        return a / by_row(self._roots, a)

    def variances(self) -> Vector:
        return 1 / self.weights

    def precisions(self) -> Vector:
        return self.weights

    def log_det(self) -> float:
        return -float(np.log(self.weights).sum())


@stored("dense_covariance")
@dataclass(frozen=True, eq=False)
class Dense(Whitener):
    """Any S, given by its lower Cholesky factor."""

    lower: Matrix

    def whiten(self, a: Matrix) -> Matrix:
        return np.asarray(solve_triangular(self.lower, a, lower=True, check_finite=False))

    def whiten_transposed(self, a: Matrix) -> Matrix:
        return np.asarray(solve_triangular(self.lower, a, lower=True, trans=1, check_finite=False))

    def colour(self, a: Matrix) -> Matrix:
        return self.lower @ a

    def variances(self) -> Vector:
        return np.asarray(np.einsum("ij,ij->i", self.lower, self.lower))

    def precisions(self) -> Vector:
        inverse = self.whiten(np.eye(len(self.lower)))
        return np.asarray(np.einsum("ij,ij->j", inverse, inverse))

    def log_det(self) -> float:
        return 2 * float(np.log(np.diag(self.lower)).sum())


def in_sequence(groups: Indices, periods: Indices | None) -> tuple[Indices, Indices]:
    """Return the rows by group and time, and the steps from each to the next; 0 between groups."""
    order = np.argsort(groups, kind="stable") if periods is None else np.lexsort((periods, groups))
    steps = 1 if periods is None else np.diff(periods[order])
    return order, (np.diff(groups[order]) == 0) * steps


@stored("ar1")
@dataclass(frozen=True, eq=False)
class Autoregressive(Whitener):
    """Correlation rho^k between rows k steps apart in one group: by `periods`, or else as given."""

    rho: float
    groups: Indices
    periods: Indices | None = None

    @cached_property
    def _sequence(self) -> tuple[Indices, Indices]:
        return in_sequence(self.groups, self.periods)

    @property
    def _order(self) -> Indices:
        return self._sequence[0]

    @cached_property
    def _bands(self) -> tuple[Vector, Vector]:
        """The diagonal and subdiagonal of L^-1, with the rows sorted by group."""
        gaps = self._sequence[1]
        rho = np.where(gaps > 0, self.rho, 0.0)
        uneven = (gaps > 0) & (gaps != 1)
        rho[uneven] **= gaps[uneven]
        gain = 1 / np.sqrt((1 - rho) * (1 + rho))
        return np.r_[1.0, gain], -rho * gain

    @cached_property
    def _places(self) -> Indices:
        places = np.empty_like(self._order)
        places[self._order] = np.arange(len(places))
        return places

    def _unsorted(self, a: Matrix) -> Matrix:
        return take_rows(a, self._places)

    def _banded(self, a: Matrix, source: slice, target: slice) -> Matrix:
        diagonal, below = self._bands
        neighbours, weights = np.arange(len(a)), np.zeros(len(a))
        neighbours[self._order[target]], weights[self._order[target]] = self._order[source], below
        result, own = np.empty(a.shape, order="F"), self._unsorted(diagonal)
        for column, whitened in zip(np.atleast_2d(a.T), np.atleast_2d(result.T), strict=True):
            np.multiply(column[neighbours], weights, out=whitened)
            whitened += column * own
        return result

    def whiten(self, a: Matrix) -> Matrix:
        return self._banded(a, slice(-1), slice(1, None))

    def whiten_transposed(self, a: Matrix) -> Matrix:
        return self._banded(a, slice(1, None), slice(-1))

    def colour(self, a: Matrix) -> Matrix:
        diagonal, below = self._bands
        bands = np.array([diagonal, np.r_[below, 0.0]])
        return self._unsorted(solve_banded((1, 0), bands, a[self._order]))

    def precisions(self) -> Vector:
        diagonal, below = self._bands
        return self._unsorted(diagonal**2 + np.r_[below, 0.0] ** 2)

    def log_det(self) -> float:
        return -2 * float(np.log(self._bands[0]).sum())


@stored("exchangeable")
@dataclass(frozen=True, eq=False)
class Exchangeable(Whitener):
    """Correlation rho between any two rows of a group.

    L is the symmetric root, so nothing depends on the order of the rows.
    """

    rho: float
    groups: Indices

    @cached_property
    def _sizes(self) -> Indices:
        return np.bincount(self.groups)

    @cached_property
    def _mean_eigenvalues(self) -> Vector:
        """The eigenvalue of each group's mean; all the others are 1 - rho."""
        return np.asarray(1 + (self._sizes - 1) * self.rho)

    def _power(self, a: Matrix, exponent: float) -> Matrix:
        within, between = (1 - self.rho) ** exponent, self._mean_eigenvalues**exponent
        result = np.empty(a.shape, order="F")
        # A column at a time, so that the temporaries are not each as large as the design.
        for source, target in zip(np.atleast_2d(a.T), np.atleast_2d(result.T), strict=True):
            means = np.bincount(self.groups, source, len(self._sizes)) / self._sizes
            target[:] = (source - means[self.groups]) * within + (means * between)[self.groups]
        return result

    def whiten(self, a: Matrix) -> Matrix:
        return self._power(a, -0.5)

    def colour(self, a: Matrix) -> Matrix:
        return self._power(a, 0.5)

    def precisions(self) -> Vector:
        by_group = (1 - self.rho / self._mean_eigenvalues) / (1 - self.rho)
        return np.asarray(by_group[self.groups])

    def log_det(self) -> float:
        within = (len(self.groups) - len(self._sizes)) * np.log1p(-self.rho)
        return float(within + np.log(self._mean_eigenvalues).sum())


@stored("weighted_correlation")
@dataclass(frozen=True, eq=False)
class WeightedCorrelation(Whitener):
    """Errors with the variances ``1 / weights`` and a `correlation`."""

    weights: Vector
    correlation: Whitener

    @cached_property
    def _sizes(self) -> Weights:
        return Weights(self.weights)

    def whiten(self, a: Matrix) -> Matrix:
        return self.correlation.whiten(self._sizes.whiten(a))

    def whiten_transposed(self, a: Matrix) -> Matrix:
        return self._sizes.whiten(self.correlation.whiten_transposed(a))

    def colour(self, a: Matrix) -> Matrix:
        return self._sizes.colour(self.correlation.colour(a))

    def variances(self) -> Vector:
        return np.asarray(self.correlation.variances() / self.weights)

    def precisions(self) -> Vector:
        return np.asarray(self.correlation.precisions() * self.weights)

    def log_det(self) -> float:
        return self.correlation.log_det() + self._sizes.log_det()
