"""No tests of the terms that a search chose on the same rows."""

from dataclasses import dataclass, replace

import numpy as np

from linstat.inference.estimates import Estimates, Linear, OwnTests, Wald
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Mask, Matrix, Vector


@dataclass(frozen=True, eq=False)
class Withheld(OwnTests):
    """Leaves contrasts of the chosen coefficients, which `duals` pick out, with no distribution.

    Means and predictions keep their intervals.
    """

    duals: Matrix

    def separately(self, estimates: Estimates, found: Linear, q: Matrix) -> Linear:
        """Return the functions, with NaN degrees of freedom where they are withheld."""
        is_contrast = np.abs(q[:, 0]) <= 1e-8 * column_norms(q.T)
        return replace(found, df=np.where(is_contrast & self._is_chosen(q), np.nan, found.df))

    def jointly(self, estimates: Estimates, departures: Vector, q: Matrix, test: Wald) -> Wald:
        """Return the test, without its denominator's degrees of freedom if it is withheld."""
        return test._replace(df_denom=np.nan) if self._is_chosen(q).any() else test

    def _is_chosen(self, q: Matrix) -> Mask:
        return np.asarray(column_norms(self.duals @ q.T) > 1e-8 * column_norms(q.T))
