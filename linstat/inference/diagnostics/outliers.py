"""Hotelling's T-squared and the squared residual Q of rows, beside their limits."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from linstat.arguments import check_probability
from linstat.data.frames import is_dask
from linstat.data.new_data import map_new
from linstat.data.sample import Sample
from linstat.inference.digest import plotted_rows
from linstat.linalg.block import Block
from linstat.linalg.subspace import Scaled, Subspace, q_limit, residual_moments, t2_limit
from linstat.linalg.types import Matrix, Vector
from linstat.stored import stored

_COLUMNS = ["t2", "q", "t2_limit", "q_limit"]


@stored("outlier_monitor")
@dataclass(frozen=True, eq=False)
class Monitor:
    """A subspace, the `moments` of the fitted rows' residuals, and the Q of rounding alone."""

    subspace: Subspace
    moments: tuple[float, float]
    rounding: float

    @classmethod
    def of(cls, subspace: Subspace, data: Scaled) -> Self:
        """Learn how far the rows of `data` lie from the subspace that was fitted to them."""
        moments = residual_moments(subspace.residuals(data.matrix))
        return cls(subspace, moments, float(16 * data.noise @ data.noise / data.nobs))

    def table(self, sample: Sample, new: object, alpha: float) -> Any:
        """Return a frame of both scores and their limits, for `new` rows or the fitted ones."""
        function = partial(_with_limits, self.subspace, self.limits(alpha, new=new is not None))
        if new is None:
            values = sample.per_row(function, _COLUMNS)
        else:
            values = map_new(sample.design, new, function, _COLUMNS)
        return pd.DataFrame(values, columns=_COLUMNS) if isinstance(values, np.ndarray) else values

    def plotted(self, sample: Sample, new: object, alpha: float) -> pd.DataFrame:
        """Return the rows of `table` that a plot needs."""
        if new is not None:
            table = self.table(sample, new, alpha)
            return pd.DataFrame(table.compute() if is_dask(table) else table)
        limits = self.limits(alpha, new=False)
        rows, _ = plotted_rows(sample, self.subspace.distances, _COLUMNS[:2])
        return rows.assign(t2_limit=limits[0], q_limit=limits[1])

    def limits(self, alpha: float, *, new: bool) -> Vector:
        """Return the values of T-squared and Q that a share `alpha` of ordinary rows exceed."""
        size = self.subspace.nobs, len(self.subspace.norms), check_probability("alpha", alpha)
        q = np.maximum(q_limit(self.moments, *size, new=new), self.rounding)
        return np.array([t2_limit(*size, new=new), q])


def _with_limits(subspace: Subspace, limits: Vector, block: Block) -> Matrix:
    return np.column_stack([subspace.distances(block), np.tile(limits, (len(block), 1))])
