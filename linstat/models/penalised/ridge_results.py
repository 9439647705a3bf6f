"""A fitted ridge regression, and its sampling distribution."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_positive
from linstat.core.smoother import Smoother
from linstat.core.triangular import column_norms
from linstat.core.types import Matrix, Vector
from linstat.derived import derived
from linstat.exceptions import ArgumentError
from linstat.inference.distributions import Normal, Root, by_labels, check_dense
from linstat.models.penalised.base import PenalisedResults
from linstat.models.penalised.shrinkage import summarise
from linstat.stored import stored

if TYPE_CHECKING:
    from linstat.models.penalised.ridge import Ridge
    from linstat.report.tables import Summary


def default_alphas(smoother: Smoother) -> Vector:
    """Return penalties from almost full shrinkage to below any that could be best."""
    spectrum = smoother.spectrum
    if not len(spectrum.values):
        return np.geomspace(1e3, 1e-3, 100)
    high, low = 1e3 * spectrum.values.max() ** 2, 1e-3 * spectrum.values.min() ** 2
    if smoother.spare and spectrum.response.any():
        # The risk falls until lam reaches sigma^2 / max(b^2) (Hoerl and Kennard, 1970).
        steepest = np.max((spectrum.response / spectrum.values) ** 2)
        low = np.clip(0.1 * spectrum.unexplained / smoother.spare / steepest, 1e-6 * low, low)
    return np.geomspace(high, low, max(100, int(6 * np.log10(high / low)))) / smoother.nobs


@stored("ridge_results")
@dataclass(frozen=True, eq=False, repr=False)
class RidgeResults(PenalisedResults):
    """A ridge fit: a biased linear smoother, with ``fittedvalues = hat_matrix @ y``.

    Examples
    --------
    >>> from linstat import datasets, ridge
    >>> fit = ridge("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit(alpha=1)
    >>> round(fit.df_effective, 6), round(float(fit.leverage.sum()), 6)
    (0.5, 1.5)
    """

    model: "Ridge"
    _smoother: Smoother

    @property
    def df_resid(self) -> float:
        """``n - trace(2H - H^2)``, where H is the hat matrix."""
        return self._smoother.df_resid(self.lam)

    @property
    def scale(self) -> float:
        """``RSS / df_resid``: the error variance at the mean weight. Bias inflates it."""
        unexplained = self._squares[0]
        return unexplained / self.df_resid if self.df_resid and unexplained else np.nan

    @derived
    def bse(self) -> Any:
        """The coefficients' standard deviations at this penalty. They leave out the bias."""
        root = self._smoother.coef_root(self.lam)
        return self._design.label(np.sqrt(self.scale) * column_norms(root.T))

    @derived
    def leverage(self) -> Any:
        """The diagonal of `hat_matrix`."""
        return self._sample.per_row(partial(self._smoother.leverage, self.lam), name="leverage")

    @property
    def hat_matrix(self) -> Any:
        """The matrix H with ``fittedvalues = H y``, for up to 20,000 rows."""
        rows = self._sample.rows("hat_matrix")
        check_dense("hat_matrix", self.nobs, self.nobs, "leverage for its diagonal")
        block = rows.block()
        root = self._smoother.hat_root(self.lam, block.x)
        hat = root @ (root.T * self._smoother.weights(block))
        if not self._design.labelled:
            return hat
        return pd.DataFrame(hat, rows.index.view(), rows.index.view(), copy=False)

    def coef_distribution(self, beta: Any = None, sigma2: float | None = None) -> Normal:
        """Return the law of the coefficients, ``N(A X'X beta, sigma2 A X'X A)``.

        Here ``A = (X'X + lam I)^-1``. The law is not centred on `beta`: the gap is ridge's bias.

        Parameters
        ----------
        beta : Series, dict or array, optional
            The true coefficients. Without them the law is centred on `params`, which are the
            unbiased estimate of ``A X'X beta``.
        sigma2 : float, optional
            The true error variance; by default `scale`.

        Examples
        --------
        >>> from linstat import datasets, ridge
        >>> fit = ridge("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit(alpha=1)
        >>> fit.coef_distribution(beta=[0, 50]).mean.round(1).tolist()
        [5022.9, 25.0]
        """
        design, mean = self._design, self._rule.params().copy()
        if beta is not None:
            true = by_labels(beta, design.index, "beta")
            if true.ndim != 1 or not np.isfinite(true).all():
                raise ArgumentError("beta must be one finite number for each coefficient.")
            mean = self._smoother.expected(self.lam, true)
        variance = self.scale if sigma2 is None else check_positive("sigma2", sigma2)
        spread = Root(np.sqrt(variance) * self._smoother.coef_root(self.lam))
        return Normal("the coefficients", mean, spread, design.index if design.labelled else None)

    def coef_table(self) -> pd.DataFrame:
        """Return each coefficient with its standard deviation."""
        return super().coef_table().assign(se=np.asarray(self.bse))

    def summary(self) -> "Summary":
        """Return the penalty, the fit and the coefficients, with what they mean."""
        table = self.coef_table()
        facts = [*self._penalty_facts(), ("Residual Std. Error", np.sqrt(self.scale))]
        notes = [
            *self._penalty_notes(),
            "Ridge is biased towards zero. The standard errors give the spread about its own mean "
            "at this penalty, not about the true coefficients, so there are no tests or intervals.",
        ]
        importance = (table["coef"] / table["se"]).to_numpy()
        return summarise(self, "Ridge Regression Results", facts, table, importance, notes)

    def _default_alphas(self) -> Vector:
        return default_alphas(self._smoother)

    def _path_slopes(self, alphas: Vector) -> Matrix:
        return self._smoother.slopes(self.nobs * alphas)
