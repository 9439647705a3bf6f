"""The normal distributions that fits hand to the user.

A `Spread` holds a covariance, often singular, in a form that needs far less than n x n.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import qr, solve_triangular

from linstat.arguments import check_count, check_positive, check_probability, random_generator
from linstat.data.frames import listing
from linstat.data.labelled import Array, Frame, Values
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError, DataError, LimitError
from linstat.inference.estimates import Estimates
from linstat.inference.working import solution_of
from linstat.linalg.triangular import column_norms, triangle
from linstat.linalg.types import EPS, Matrix, Vector
from linstat.linalg.whitening import Whitener

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


MAX_DENSE = 20_000


def check_dense(what: str, rows: int, columns: int, instead: str) -> None:
    """Refuse a dense result with more cells than a square of `MAX_DENSE` rows."""
    if rows * columns > MAX_DENSE**2:
        raise LimitError(
            f"{what} would be a dense {rows:,} x {columns:,} matrix of "
            f"{rows * columns * 8e-9:,.1f} GB, and the limit is {MAX_DENSE:,} x {MAX_DENSE:,}. "
            f"Use {instead}."
        )


def by_labels(values: Any, index: pd.Index, what: str) -> Matrix:
    """Return a vector, or rows of vectors, in the order of `index`, matching any labels."""
    if isinstance(values, dict):
        values = pd.Series(values)
    if isinstance(values, pd.Series | pd.DataFrame) and not values.axes[-1].equals(index):
        labels = values.axes[-1]
        if not (labels.is_unique and index.is_unique and set(labels) == set(index)):
            raise ArgumentError(f"{what} must have the labels {listing(map(repr, index))}.")
        values = values.loc[index] if isinstance(values, pd.Series) else values[index]
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise ArgumentError(f"{what} must hold numbers.") from None
    if array.ndim not in (1, 2) or array.shape[-1] != len(index):
        raise ArgumentError(f"{what} must have {len(index):,} entries, not shape {array.shape}.")
    return array


class Spread(Protocol):
    """A covariance matrix C of some size m."""

    @property
    def rank(self) -> int:
        """The rank of C."""

    def deviations(self) -> Vector:
        """Return the square roots of the diagonal."""

    def dense(self) -> Matrix:
        """Return C."""

    def draw(self, generator: np.random.Generator, count: int) -> Matrix:
        """Return `count` columns from N(0, C)."""

    def log_det(self) -> float:
        """Return the log of the product of the eigenvalues that are not zero."""

    def split(self, columns: Matrix) -> tuple[Vector, Matrix]:
        """Return each column's squared Mahalanobis length, and its part outside the range of C."""


@dataclass(frozen=True, eq=False)
class Root:
    """C = AA', where A is `root`, of shape (m, rank) and with independent columns."""

    root: Matrix

    @property
    def rank(self) -> int:
        """The rank of C."""
        return int(self.root.shape[1])

    @cached_property
    def _decomposed(self) -> tuple[Matrix, Matrix]:
        # Large rows first and pivoted columns keep QR accurate when the rows' units differ.
        order = np.argsort(-self.deviations())
        q, r, _ = qr(self.root[order], mode="economic", pivoting=True)
        return q[np.argsort(order)], r

    def deviations(self) -> Vector:
        """Return the square roots of the diagonal."""
        return column_norms(self.root.T)

    def dense(self) -> Matrix:
        """Return C."""
        return np.asarray(self.root @ self.root.T)

    def draw(self, generator: np.random.Generator, count: int) -> Matrix:
        """Return `count` columns from N(0, C)."""
        return np.asarray(self.root @ generator.standard_normal((count, self.rank)).T)

    def log_det(self) -> float:
        """Return the log of the product of the eigenvalues that are not zero."""
        return 2 * float(np.log(np.abs(self._decomposed[1].diagonal())).sum())

    def split(self, columns: Matrix) -> tuple[Vector, Matrix]:
        """Return each column's squared Mahalanobis length, and its part outside the range of C."""
        q, r = self._decomposed
        inside = q.T @ columns
        standard = solve_triangular(r, inside, check_finite=False)
        return np.sum(standard**2, axis=0), (columns - q @ inside) * (self.rank < len(q))


@dataclass(frozen=True, eq=False)
class Projected:
    """C = scale * L(I - QQ')L', where S = LL' is the whitener's and Q has orthonormal columns."""

    whitener: Whitener
    q: Matrix
    scale: float

    @property
    def rank(self) -> int:
        """The rank of C."""
        return int(self.q.shape[0] - self.q.shape[1])

    def deviations(self) -> Vector:
        """Return the square roots of the diagonal."""
        explained = np.sum(self.whitener.colour(self.q) ** 2, axis=1)
        return np.asarray(
            np.sqrt(self.scale * np.maximum(self.whitener.variances() - explained, 0))
        )

    def dense(self) -> Matrix:
        """Return C."""
        projection = self.q @ -self.q.T
        projection[np.diag_indices(len(self.q))] += 1
        dense = self.whitener.colour(self.whitener.colour(projection).T)
        dense *= self.scale
        return dense

    def draw(self, generator: np.random.Generator, count: int) -> Matrix:
        """Return `count` columns from N(0, C)."""
        white = np.sqrt(self.scale) * generator.standard_normal((count, len(self.q))).T
        return self.whitener.colour(white - self.q @ (self.q.T @ white))

    def log_det(self) -> float:
        """Return the log of the product of the eigenvalues that are not zero."""
        # With N the complement of Q, det(N'AN) = det(A) det(Q'A^-1 Q) for A = L'L.
        removed = triangle(self.whitener.whiten_transposed(self.q)).diagonal()
        return float(
            self.rank * np.log(self.scale) + self.whitener.log_det() + 2 * np.log(removed).sum()
        )

    def split(self, columns: Matrix) -> tuple[Vector, Matrix]:
        """Return each column's squared Mahalanobis length, and its part outside the range of C."""
        white = self.whitener.whiten(columns)
        outside = self.q @ (self.q.T @ white)
        return np.sum((white - outside) ** 2, axis=0) / self.scale, self.whitener.colour(outside)


@dataclass(frozen=True, eq=False)
class Rescaled:
    """C = DBD, where B is that of `inner` and has full rank, and D has the diagonal `scales`."""

    inner: Spread
    scales: Vector

    @property
    def rank(self) -> int:
        """The rank of C."""
        return self.inner.rank

    def deviations(self) -> Vector:
        """Return the square roots of the diagonal."""
        return self.inner.deviations() * self.scales

    def dense(self) -> Matrix:
        """Return C."""
        return np.asarray(self.inner.dense() * self.scales * self.scales[:, None])

    def draw(self, generator: np.random.Generator, count: int) -> Matrix:
        """Return `count` columns from N(0, C)."""
        return self.inner.draw(generator, count) * self.scales[:, None]

    def log_det(self) -> float:
        """Return the log determinant."""
        return self.inner.log_det() + 2 * float(np.log(self.scales).sum())

    def split(self, columns: Matrix) -> tuple[Vector, Matrix]:
        """Return each column's squared Mahalanobis length; no part lies outside the support."""
        return self.inner.split(columns / self.scales[:, None])


class Normal:
    """A multivariate normal distribution, which may be singular.

    Only `cov` forms the covariance matrix. Entries that the data do not determine, such as
    aliased coefficients, are NaN throughout and take no part in `logpdf`.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> spread = fit.coef_distribution()
    >>> spread.std.round(2).tolist()
    [305.81, 1.52]
    >>> spread.rvs(1000).shape
    (1000, 2)
    >>> print(f"{spread.marginal('flipper_length_mm').sf(50):.2f}")
    0.42
    """

    def __init__(self, name: str, mean: Vector, spread: Spread, index: pd.Index | None) -> None:
        # The spread covers the entries whose mean is not NaN. Without an index, arrays go out.
        self._name, self._mean, self._spread = name, mean, spread
        self._labelled = index is not None
        self._index = pd.RangeIndex(len(mean)) if index is None else index
        self._defined = ~np.isnan(mean)

    @property
    def rank(self) -> int:
        """The dimension of the subspace on which the distribution lies."""
        return self._spread.rank

    @property
    def mean(self) -> Values:
        """The mean of each entry."""
        return self._series(self._mean.copy())

    @property
    def std(self) -> Values:
        """The standard deviation of each entry."""
        return self._series(self._deviations.copy())

    @property
    def var(self) -> Values:
        """The variance of each entry."""
        return self._series(self._deviations**2)

    @property
    def cov(self) -> Frame:
        """The covariance matrix, for up to 20,000 entries."""
        size = len(self._mean)
        check_dense("cov", size, size, "var for its diagonal, or leverage and hat_block of the fit")
        dense = self._padded(self._padded(self._spread.dense()).T)
        if not self._labelled:
            return dense
        return pd.DataFrame(dense, self._index.view(), self._index.view(), copy=False)

    def rvs(self, size: int | None = None, random_state: Any = 0) -> Frame:
        """Return `size` draws, one in each row; or one draw as a vector if `size` is None.

        The same `random_state` gives the same draws. Pass None for fresh ones.
        """
        count = 1 if size is None else check_count("size", size)
        draws = (
            self._mean + self._padded(self._spread.draw(random_generator(random_state), count)).T
        )
        if size is None:
            return self._series(draws[0])
        return pd.DataFrame(draws, columns=self._index.view()) if self._labelled else draws

    def logpdf(self, x: Any) -> Array:
        """Return the log density at a vector, or at each row of a table.

        A singular distribution has its density on its own subspace, and is ``-inf`` off it.
        """
        points = by_labels(x, self._index, "x")
        mean = self._mean[self._defined]
        columns = (np.atleast_2d(points)[:, self._defined] - mean).T
        if not np.all(np.isfinite(self._deviations[self._defined])) or not self._deviations.any():
            return np.nan if points.ndim == 1 else np.full(len(points), np.nan)
        distances, outside = self._spread.split(columns)
        length = column_norms(columns) + np.linalg.norm(self._deviations[self._defined])
        rounding = 1e-7 * length + 64 * EPS * np.linalg.norm(mean)
        density = -(self.rank * np.log(2 * np.pi) + self._spread.log_det() + distances) / 2
        density[column_norms(outside) > rounding] = -np.inf
        return float(density[0]) if points.ndim == 1 else density

    def interval(self, confidence: float = 0.95) -> Frame:
        """Return the `lower` and `upper` ends of the central interval of each entry."""
        reach = -special.ndtri((1 - check_probability("confidence", confidence)) / 2)
        ends = self._mean[:, None] + self._deviations[:, None] * [-reach, reach]
        if not self._labelled:
            return ends
        return pd.DataFrame(ends, self._index.view(), ["lower", "upper"])

    def marginal(self, label: Any) -> Any:
        """Return the distribution of one entry, as a frozen ``scipy.stats.norm``."""
        from scipy import stats

        found = self._place(label)
        return stats.norm(self._mean[found].item(), self._deviations[found].item())

    def plot(self, *labels: Any, alpha: float = 0.05, ax: "Axes | None" = None) -> "Figure":
        """Plot the density of one entry, or the ellipse that holds ``1 - alpha`` of two.

        The labels may be left out of a distribution with only one or two entries. The variance is
        taken as known, so with few rows the region of a t or F test is somewhat larger.
        """
        from linstat.report.plots import teaching

        labels = tuple(labels[0]) if labels and isinstance(labels[0], list) else labels
        places = list(dict.fromkeys(map(self._place, labels or self._index[:3])))
        if len(places) not in (1, 2):
            raise ArgumentError(f"Name one or two entries, of {listing(map(repr, self._index))}.")
        names, mean, sd = list(self._index[places]), self._mean[places], self._deviations[places]
        if not (np.isfinite(mean + sd) & (sd > 0)).all():
            raise DataError(
                f"There is no density: {listing(names, 2, 'or')} is fixed or undefined."
            )
        title, alpha = f"Distribution of {self._name}", check_probability("alpha", alpha)
        if len(places) == 1:
            return teaching.density(ax, title, names[0], mean[0], sd[0], alpha)
        rho = np.asarray(self.cov)[places[0], places[1]] / sd.prod()
        return teaching.ellipse(ax, title, names, mean, sd, rho, alpha)

    def _place(self, label: Any) -> int:
        found = np.arange(len(self._index))[
            self._index.get_loc(label) if label in self._index else []
        ]
        if np.size(found) != 1:
            raise ArgumentError(
                f"{np.size(found)} entries have the label {label!r}, and one is needed. The "
                f"labels are {listing(map(repr, self._index))}."
            )
        return int(found.item())

    def __repr__(self) -> str:
        table = pd.DataFrame({"mean": self._mean, "std": self._deviations}, index=self._index)
        heading = f"Normal distribution of {self._name}: {len(table):,} entries, rank {self.rank:,}"
        return f"{heading}\n{table.to_string(max_rows=12)}"

    @derived
    def _deviations(self) -> Vector:
        return self._padded(self._spread.deviations())

    def _series(self, values: Vector) -> Any:
        return pd.Series(values, index=self._index.view()) if self._labelled else values

    def _padded(self, values: Matrix) -> Matrix:
        if self._defined.all():
            return values
        padded = np.full((len(self._mean), *values.shape[1:]), np.nan)
        padded[self._defined] = values
        return padded


class SamplingDistributions:
    """The distributions at a true `beta` and `sigma2`; either is estimated where it is None."""

    def __init__(self, sample: Sample, estimates: Estimates, beta: Any, sigma2: Any) -> None:
        self._sample, self._estimates, self._solution = sample, estimates, solution_of(estimates)
        self._beta = None if beta is None else self._checked(beta)
        self._is_estimated = sigma2 is None
        scale = estimates.covariance.scale
        self._scale = scale if sigma2 is None else check_positive("sigma2", sigma2)

    def coefficients(self) -> Normal:
        """Return the distribution of the estimated coefficients."""
        basis, mean = self._solution.basis, self._solution.params()
        if self._beta is not None:
            # The effect of an aliased column lands on the columns that it is made of.
            aliased = basis.aliased + basis.intercept
            absorbed = basis.lift(basis.relations) @ self._beta[aliased]
            if basis.unit is not None:
                absorbed += basis.unit * (basis.shift[basis.aliased] @ self._beta[aliased])
            mean = np.where(np.isnan(mean), np.nan, self._beta + absorbed)
        root = self._estimates.coefficient_rows[~np.isnan(mean)] @ self._effects_root()
        design = self._sample.design
        return Normal(
            "the coefficients", mean, Root(root), design.index if design.labelled else None
        )

    def fitted(self) -> Normal:
        """Return the distribution of the fitted values."""
        rows = self._sample.rows("fitted_distribution")
        root = rows.gather(self._solution.unwhitened) @ self._effects_root()
        return Normal("the fitted values", self._mean(rows), Root(root), self._index(rows))

    def residuals(self) -> Normal:
        """Return the distribution of the residuals."""
        rows = self._sample.rows("resid_distribution")
        q = rows.whitener.whiten(rows.gather(self._solution.unwhitened))
        spread = Projected(rows.whitener, q, self._scale)
        return Normal("the residuals", np.zeros(len(rows)), spread, self._index(rows))

    def response(self) -> Normal:
        """Return the distribution of the response."""
        rows = self._sample.rows("response_distribution")
        spread = Projected(rows.whitener, np.empty((len(rows), 0)), self._scale)
        return Normal("the response", self._mean(rows), spread, self._index(rows))

    def _checked(self, beta: Any) -> Vector:
        values = by_labels(beta, self._sample.design.index, "beta")
        values = np.where(np.isnan(values) & np.isnan(self._solution.params()), 0.0, values)
        if values.ndim != 1 or not np.isfinite(values).all():
            raise ArgumentError("beta must hold one finite number for each coefficient.")
        return values

    def _mean(self, rows: Rows) -> Vector:
        beta, design = self._beta, rows.design
        if beta is None:
            return rows.gather(self._solution.fitted)
        return rows.gather(lambda block: design.with_intercept(block.x) @ beta)

    def _index(self, rows: Rows) -> pd.Index | None:
        return rows.index if rows.design.labelled else None

    def _effects_root(self) -> Matrix:
        covariance = self._estimates.covariance
        if covariance.matrix is None or not self._is_estimated:
            return np.asarray(np.sqrt(self._scale) * np.eye(self._solution.rank))
        variances, axes = np.linalg.eigh(covariance.matrix)
        noise = 1e-13 * variances[-1]
        if variances[0] < -noise or covariance.non_estimable is not None:
            raise DataError(
                f"The {covariance.kind} covariance of this fit is not that of any distribution: "
                "it is incomplete or not positive. Pass sigma2=fit.scale for the classical "
                "distribution."
            )
        return np.asarray(axes[:, variances > noise] * np.sqrt(variances[variances > noise]))
