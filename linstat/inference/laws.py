"""The sampling laws of a least-squares fit, under normal errors."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_positive
from linstat.core.types import Matrix, Vector
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.distributions import Normal, by_labels
from linstat.inference.estimates import Estimates
from linstat.inference.hat import unwhitened
from linstat.inference.spreads import Projected, Root


class Laws:
    """The laws at a true `beta` and `sigma2`, each replaced by its estimate where it is None."""

    def __init__(self, sample: Sample, estimates: Estimates, beta: Any, sigma2: Any) -> None:
        self._sample, self._estimates, self._solution = sample, estimates, estimates.solution
        self._beta = None if beta is None else self._checked(beta)
        self._is_estimated = sigma2 is None
        scale = estimates.covariance.scale
        self._scale = scale if sigma2 is None else check_positive("sigma2", sigma2)

    def coefficients(self) -> Normal:
        """Return the law of the estimated coefficients."""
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
        """Return the law of the fitted values."""
        rows = self._sample.rows("fitted_distribution")
        root = rows.gather(partial(unwhitened, self._solution)) @ self._effects_root()
        return Normal("the fitted values", self._mean(rows), Root(root), self._index(rows))

    def residuals(self) -> Normal:
        """Return the law of the residuals."""
        rows = self._sample.rows("resid_distribution")
        q = rows.whitener.whiten(rows.gather(partial(unwhitened, self._solution)))
        spread = Projected(rows.whitener, q, self._scale)
        return Normal("the residuals", np.zeros(len(rows)), spread, self._index(rows))

    def response(self) -> Normal:
        """Return the law of the response."""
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
        if covariance.meat is None or not self._is_estimated:
            return np.asarray(np.sqrt(self._scale) * np.eye(self._solution.rank))
        variances, axes = np.linalg.eigh(covariance.meat)
        noise = 1e-13 * variances[-1]
        if variances[0] < -noise or covariance.blind is not None:
            raise DataError(
                f"The {covariance.kind} covariance of this fit is not that of any distribution: "
                "it is incomplete or not positive. Pass sigma2=fit.scale for the classical law."
            )
        return np.asarray(axes[:, variances > noise] * np.sqrt(variances[variances > noise]))
