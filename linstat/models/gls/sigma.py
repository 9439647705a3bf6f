"""Reading a known covariance of the errors, and matching it to the rows used."""

from typing import Any

import numpy as np
import pandas as pd

from linstat.data.columns import as_floats
from linstat.data.frames import Columns, as_array
from linstat.data.sample import MemorySample
from linstat.exceptions import DataError
from linstat.linalg.triangular import cholesky
from linstat.linalg.types import EPS, Indices
from linstat.linalg.whitening import Dense


def is_matrix(sigma: Any) -> bool:
    """Tell a whole covariance matrix from a vector of variances."""
    return np.ndim(sigma) == 2 and np.shape(sigma)[1] > 1


def _numbers(sigma: Any) -> Any:
    try:
        if isinstance(sigma, pd.Series):
            return as_floats(sigma)
        return np.asarray(as_array(sigma, "sigma"), dtype=np.float64)
    except DataError:
        raise
    except (TypeError, ValueError):
        raise DataError("sigma must hold numbers.") from None


def as_weights(sigma: Any, data: Any) -> Any:
    """Return the inverses of a vector of variances, keeping its index."""
    sigma = Columns(data)[sigma] if isinstance(sigma, str) else sigma
    variances = _numbers(sigma)
    if np.any(variances <= 0) or np.any(np.isinf(variances)):
        raise DataError("sigma holds variances, which must be finite and above zero.")
    if isinstance(sigma, pd.Series | pd.DataFrame):
        return pd.Series(1 / variances.ravel(), sigma.index, name="sigma")
    return 1 / variances if variances.ndim else 1 / float(variances)


def with_dense(sample: MemorySample, sigma: Any) -> MemorySample:
    """Return the sample with the rows and columns of `sigma` that belong to it."""
    matrix = _numbers(sigma)
    if matrix.shape[0] != matrix.shape[1]:
        raise DataError(f"sigma must be square, not of shape {matrix.shape}.")
    down = _places(sample, sigma, 0)
    matrix = matrix[np.ix_(down, _places(sample, sigma, 1, down))]
    variances = matrix.diagonal().copy()
    if not np.isfinite(matrix).all() or not (variances > 0).all():
        raise DataError("In the rows used, sigma must be finite, with a positive diagonal.")
    if (np.abs(matrix - matrix.T) > 1e-8 * np.sqrt(np.outer(variances, variances))).any():
        raise DataError("sigma is not symmetric, so it is not a covariance matrix.")
    upper = cholesky(matrix)
    if upper is None or (upper.diagonal() ** 2 < 4 * len(matrix) * EPS * variances).any():
        raise DataError(
            "sigma is not positive definite: it gives some combination of the errors a variance "
            "of zero or less."
        )
    correlated = sample.with_rows(correlation=Dense(upper.T))
    correlated.weighted = not np.allclose(variances, 1)
    return correlated


def _places(sample: MemorySample, sigma: Any, axis: int, rows: Indices | None = None) -> Indices:
    """Return where each row used is along one axis of `sigma`."""
    places: Any = np.arange(np.shape(sigma)[axis])
    if isinstance(sigma, pd.DataFrame):
        labels = sigma.axes[axis]
        if (
            rows is not None
            and labels.equals(pd.RangeIndex(len(labels)))
            and not labels.isin(sigma.index).all()
        ):
            return rows
        places = pd.Series(places, index=labels)
    return np.asarray(sample.values(places, "sigma"), dtype=np.intp)
