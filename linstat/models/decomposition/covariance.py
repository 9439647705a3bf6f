"""A covariance matrix that stands in for the rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from linstat.arguments import check_count
from linstat.core.subspace import Centred
from linstat.core.types import EPS, Matrix, Vector
from linstat.data.design import Design
from linstat.data.new_data import read_new
from linstat.data.prepare import Options, from_table
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import DataError
from linstat.stored import stored


@stored("covariance_sample")
@dataclass(eq=False)
class CovarianceSample(Sample):
    """The covariance is ``root.T @ root``. `nobs` is 0, and `mean` None, if not given."""

    design: Design
    nobs: int
    notes: list[str]
    weighted: bool
    weight_column: str | None
    root: Matrix
    mean: Vector | None

    @classmethod
    def of(cls, cov: Any, nobs: int | None, mean: Any) -> Self:
        """Check a user's covariance matrix, row count and means."""
        advice = "A covariance matrix must be complete."
        table = from_table(cov, None, Options("raise", advice))
        rows, design = table.rows("A covariance matrix"), table.design
        matrix = rows.block().x
        if matrix.shape[0] != matrix.shape[1]:
            raise DataError(
                f"cov must be square, not of shape {matrix.shape}. For rows of data use pca(data)."
            )
        if set(rows.index) == set(design.names):
            matrix = matrix[rows.index.get_indexer(design.index)]
        root = _root(matrix, design.names)
        count = 0 if nobs is None else check_count("nobs", nobs, 2)
        centre = None if mean is None else _read_mean(design, mean)
        notes = ["Fitted from a covariance or correlation matrix, without rows."]
        return cls(design, count, notes, False, None, root, centre)

    def rows(self, purpose: str = "This") -> Rows:
        """Raise, since there are none."""
        raise DataError(
            f"{purpose} needs the fitted rows, but this fit was made from a covariance matrix. "
            "Pass rows to transform, or fit on the data."
        )

    def centred(self) -> Centred:
        """Return a matrix with the cross-products of centred rows: of two, if `nobs` is unknown."""
        nobs, zeros = max(self.nobs, 2), np.zeros(self.root.shape[1])
        offset = zeros + np.nan if self.mean is None else self.mean
        return Centred(self.root * np.sqrt(nobs - 1), zeros, offset, nobs)

    def __without_rows__(self) -> Self:
        return self


def _root(cov: Matrix, names: list[Any]) -> Matrix:
    """Return a square root, found on the scale of correlations so that units do not matter."""
    if (cov.diagonal() < 0).any():
        raise DataError(f"cov gives {names[cov.diagonal().argmin()]!r} a negative variance.")
    spread = np.sqrt(cov.diagonal())
    unit = np.where(spread > 0, spread, 1.0)
    correlation = cov / unit / unit[:, None]
    gaps = np.abs(correlation - correlation.T)
    if gaps.max() > 1e-7:
        row, column = np.unravel_index(gaps.argmax(), gaps.shape)
        raise DataError(
            f"cov is not symmetric: its two entries for {names[row]!r} and {names[column]!r} "
            "differ. Fill in both triangles, or for rows of data use pca(data)."
        )
    values, vectors = np.linalg.eigh((correlation + correlation.T) / 2)
    if values[0] < -1e-7 * values[-1]:
        raise DataError(
            f"cov is not a covariance matrix: as correlations it has the negative eigenvalue "
            f"{values[0]:.3g}. Rounded entries, or pairs computed from different rows, can cause "
            "this; for data with missing cells use ppca."
        )
    real = values > max(16 * EPS * len(values) * values[-1], -2 * values[0])
    return np.asarray((vectors[:, real] * np.sqrt(values[real])).T * spread)


def _read_mean(design: Design, mean: Any) -> Vector:
    given = mean if isinstance(mean, pd.Series | dict) else np.reshape(mean, (1, -1))
    rows = read_new(design, given).rows.block().x
    if len(rows) != 1:
        raise DataError("mean must have one value for each variable, and none missing.")
    return np.array(rows[0])
