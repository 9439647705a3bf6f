"""The multivariate normal laws that fits hand to the user."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_count, check_probability, random_generator
from linstat.core.triangular import column_norms
from linstat.core.types import EPS, Matrix, Vector
from linstat.data.frames import listing
from linstat.derived import derived
from linstat.exceptions import ArgumentError, LimitError
from linstat.inference.spreads import Spread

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
        values = values.reindex(index, axis=values.ndim - 1)
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise ArgumentError(f"{what} must hold numbers.") from None
    if array.ndim not in (1, 2) or array.shape[-1] != len(index):
        raise ArgumentError(f"{what} must have {len(index):,} entries, not shape {array.shape}.")
    return array


class Normal:
    """A multivariate normal law, which may be singular.

    Only `cov` forms the covariance matrix. Entries that the data do not determine, such as
    aliased coefficients, are NaN throughout and take no part in `logpdf`.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> law = fit.coef_distribution()
    >>> law.std.round(2).tolist()
    [305.81, 1.52]
    >>> law.rvs(1000).shape
    (1000, 2)
    >>> print(f"{law.marginal('flipper_length_mm').sf(50):.2f}")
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
        """The dimension of the subspace on which the law lies."""
        return self._spread.rank

    @property
    def mean(self) -> Any:
        """The mean of each entry."""
        return self._series(self._mean.copy())

    @property
    def std(self) -> Any:
        """The standard deviation of each entry."""
        return self._series(self._deviations.copy())

    @property
    def var(self) -> Any:
        """The variance of each entry."""
        return self._series(self._deviations**2)

    @property
    def cov(self) -> Any:
        """The covariance matrix, for up to 20,000 entries."""
        size = len(self._mean)
        check_dense("cov", size, size, "var for its diagonal, or leverage and hat_block of the fit")
        dense = self._padded(self._padded(self._spread.dense()).T)
        if not self._labelled:
            return dense
        return pd.DataFrame(dense, self._index.view(), self._index.view(), copy=False)

    def rvs(self, size: int | None = None, random_state: Any = 0) -> Any:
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

    def logpdf(self, x: Any) -> Any:
        """Return the log density at a vector, or at each row of a table.

        A singular law has its density on its own subspace, and is ``-inf`` off it.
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

    def interval(self, confidence: float = 0.95) -> Any:
        """Return the `lower` and `upper` ends of the central interval of each entry."""
        reach = -special.ndtri((1 - check_probability("confidence", confidence)) / 2)
        ends = self._mean[:, None] + self._deviations[:, None] * [-reach, reach]
        if not self._labelled:
            return ends
        return pd.DataFrame(ends, self._index.view(), ["lower", "upper"])

    def marginal(self, label: Any) -> Any:
        """Return the law of one entry, as a frozen ``scipy.stats.norm``."""
        from scipy import stats

        found = np.arange(len(self._index))[
            self._index.get_loc(label) if label in self._index else []
        ]
        if np.size(found) != 1:
            raise ArgumentError(
                f"{np.size(found)} entries have the label {label!r}, and marginal needs one. The "
                f"labels are {listing(map(repr, self._index))}."
            )
        return stats.norm(self._mean[found].item(), self._deviations[found].item())

    def __repr__(self) -> str:
        table = pd.DataFrame({"mean": self._mean, "std": self._deviations}, index=self._index)
        heading = f"Normal law of {self._name}: {len(table):,} entries, rank {self.rank:,}"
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
