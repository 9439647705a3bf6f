"""The results of any fit whose coefficients are those of least squares."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.solution import Solution
from linstat.core.triangular import column_norms
from linstat.core.types import Matrix, Vector
from linstat.data.frames import is_dask, plural
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, RankWarning, warn
from linstat.inference import hat
from linstat.inference.distributions import Normal, by_labels
from linstat.inference.estimates import Covariance, Estimates, Linear
from linstat.inference.influence import Influence
from linstat.inference.laws import Laws
from linstat.inference.prediction import Prediction, predict_with_intervals
from linstat.models.base import RegressionResults


@dataclass(frozen=True, eq=False, repr=False)
class LinearResults(RegressionResults):
    """Coefficients with their errors, the hat matrix, influence and the sampling laws."""

    _rule: Solution
    _covariance: Covariance
    _coefficients: Linear

    @derived
    def bse(self) -> Any:
        """The standard errors of the coefficients."""
        return self._design.label(self._coefficients.se.copy())

    @derived
    def tvalues(self) -> Any:
        """Each coefficient over its standard error."""
        return self._design.label(self._coefficients.statistics())

    @derived
    def pvalues(self) -> Any:
        """The two-sided p-value of each coefficient."""
        return self._design.label(self._coefficients.pvalues())

    @property
    def aliased(self) -> list[Any]:
        """The columns that are combinations of earlier ones, and whose coefficients are NaN."""
        return [self._design.predictors[column] for column in self._rule.basis.aliased]

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t, or else the normal law."""
        return self._covariance.use_t

    @property
    def scale(self) -> float:
        """The error variance at weight 1: ``RSS / (n - rank)``, or ``RSS / n`` for ``mle``."""
        return self._covariance.scale

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals, RSS."""
        return 0.0 if self._rule.is_perfect else self._rule.rss

    @property
    def df_resid(self) -> int:
        """The number of rows less the rank of the design."""
        return self._rule.df_resid

    @property
    def df_model(self) -> int:
        """The rank of the design, not counting a constant."""
        return self._rule.rank - self.k_constant

    @property
    def k_constant(self) -> int:
        """1 if the design spans a constant, as an intercept or otherwise; else 0."""
        return self._rule.basis.constant

    @property
    def llf(self) -> float:
        """The log-likelihood, ``-n/2 (log(2 pi RSS / n) + 1) - log(det S) / 2``."""
        n = self.nobs
        return float(
            -n / 2 * (np.log(2 * np.pi * (self.ssr or np.nan) / n) + 1) - self._log_det / 2
        )

    @property
    def aic(self) -> float:
        """``-2 llf + 2 k``. As in statsmodels, k does not count the error variance."""
        return -2 * self.llf + 2 * self._parameter_count

    @property
    def bic(self) -> float:
        """``-2 llf + k log(n)``, with the k of `aic`."""
        return float(-2 * self.llf + np.log(self.nobs) * self._parameter_count)

    @derived
    def leverage(self) -> Any:
        """The diagonal of the whitened model's projection, which sums to the rank."""
        return self._sample.per_row(partial(hat.leverage, self._rule))

    @property
    def hat_matrix(self) -> Any:
        """The matrix H with ``fittedvalues = H @ y``, for up to 20,000 rows."""
        return hat.hat_block(self._sample, self._rule, slice(None), slice(None), "hat_matrix")

    def hat_block(self, rows: Any, columns: Any = None) -> Any:
        """Return part of `hat_matrix`, however many rows were fitted.

        Parameters
        ----------
        rows, columns : list of index labels, boolean mask or slice
            A slice of whole numbers counts positions among the rows used. By default the columns
            are the rows.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
        >>> fit.hat_block([0, 200], [1, 201]).round(4).abs()
                1       201
        0    0.0066  0.0000
        200  0.0000  0.0081
        """
        columns = rows if columns is None else columns
        return hat.hat_block(self._sample, self._rule, rows, columns, "hat_block")

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return the ``1 - alpha`` confidence interval of each coefficient, in columns 0 and 1."""
        ends = self._coefficients.intervals(alpha)
        return pd.DataFrame(ends, self._design.index.view()) if self._design.labelled else ends

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each coefficient with its error, test and ``1 - alpha`` interval."""
        estimates = self._coefficients
        lower, upper = estimates.intervals(alpha).T
        columns = {"coef": estimates.value, "se": estimates.se}
        if self._covariance.adjusts_df:
            columns["df"] = estimates.df
        columns |= {"tvalue": estimates.statistics(), "pvalue": estimates.pvalues()}
        columns |= {"ci_lower": lower, "ci_upper": upper}
        return pd.DataFrame(columns, self._design.index.view())

    def cov_params(self, r_matrix: Any = None, column: Any = None) -> Any:
        """Return the covariance of the coefficients, or of ``r_matrix @ params``.

        `column` picks some coefficients by name or position.
        """
        if r_matrix is not None:
            if column is not None:
                raise ArgumentError("Give r_matrix or column, not both.")
            contrasts = np.atleast_2d(by_labels(r_matrix, self._design.index, "r_matrix"))
            known = self._estimates.answerable(contrasts)
            matrix = self._estimates.between(self._estimates.functions(contrasts)[1])
            return np.where(known & known[:, None], matrix, np.nan)
        matrix = self._by_coefficient(self._estimates.between(self._estimates.coefficient_rows))
        if column is None:
            return self._design.label(matrix)
        names = self._design.names
        try:
            at = [names.index(c) if c in names else range(len(names))[c] for c in np.ravel(column)]
        except (IndexError, TypeError):
            raise ArgumentError(
                f"column={column!r} does not name or number coefficients."
            ) from None
        return matrix[np.ix_(at, at)] if np.ndim(column) else matrix[at[0], at[0]]

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, row_labels: Any = None
    ) -> Prediction:
        """Return predictions with intervals for their means and for new responses.

        At a row x of weight w, the mean has variance ``x' cov_params() x``, and a new response
        adds ``scale / w`` to that.

        Parameters
        ----------
        exog, transform
            As for `predict`.
        weights : column name, Series, array or number, optional
            The weights of new rows. By default, the column that the model's weights came from.
        row_labels : sequence, optional
            An index for the result.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
        >>> fit.get_prediction({"species": "Gentoo"}).conf_int(obs=True).round()
        array([[4163., 5989.]])
        """
        moments = partial(_moments, self._estimates, self._predictor(exog))
        return predict_with_intervals(
            self._sample, moments, exog, transform=transform, weights=weights, row_labels=row_labels
        )

    def get_influence(self) -> Influence:
        """Return the influence of each row: studentised residuals, Cook's distance and the rest."""
        return Influence(self._sample, self._rule)

    def coef_distribution(self, beta: Any = None, sigma2: float | None = None) -> Normal:
        """Return the law of the coefficients, ``N(beta, sigma2 (X'S^-1 X)^-1)``.

        Parameters
        ----------
        beta : Series, dict or array, optional
            The true coefficients; by default their estimates.
        sigma2 : float, optional
            The true error variance. Without it the covariance is `cov_params`, robust or not.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ sex", datasets.load("penguins")).fit()
        >>> fit.coef_distribution(beta=[4000, 0], sigma2=700**2).interval(0.95).round()
                      lower   upper
        Intercept    3893.0  4107.0
        sex[T.male]  -150.0   150.0
        """
        return Laws(self._sample, self._estimates, beta, sigma2).coefficients()

    def fitted_distribution(self, beta: Any = None, sigma2: float | None = None) -> Normal:
        """Return the law of the fitted values, ``N(X beta, sigma2 HS)``.

        The arguments are those of `coef_distribution`.
        """
        return Laws(self._sample, self._estimates, beta, sigma2).fitted()

    def resid_distribution(self, beta: Any = None, sigma2: float | None = None) -> Normal:
        """Return the law of the residuals, ``N(0, sigma2 (I - H) S)``, whatever `beta` is."""
        return Laws(self._sample, self._estimates, beta, sigma2).residuals()

    def response_distribution(self, beta: Any = None, sigma2: float | None = None) -> Normal:
        """Return the law of the response, ``N(X beta, sigma2 S)``."""
        return Laws(self._sample, self._estimates, beta, sigma2).response()

    @derived
    def _estimates(self) -> Estimates:
        return Estimates(self._rule, self._covariance)

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        return self.ssr, self.ssr + (0.0 if self._rule.is_flat else self._rule.ess)

    @property
    def _parameter_count(self) -> int:
        return self._rule.rank

    @kept
    def _log_det(self) -> float:
        """The log determinant of the errors' covariance at unit scale."""
        sample = self._sample
        return (
            sample.reduce(_log_det, float.__add__) if sample.weighted or sample.in_memory else 0.0
        )

    def _by_coefficient(self, matrix: Matrix) -> Matrix:
        """Put NaN in the rows and columns of aliased coefficients."""
        aliased = self._rule.basis.aliased + self._design.intercept
        matrix[aliased] = matrix[:, aliased] = np.nan
        return matrix

    def _predictor(self, exog: Any) -> Callable[[Block], Vector]:
        if exog is None or not self.aliased:
            return self._rule.fitted
        if is_dask(exog):
            message = "The fit has aliased columns, so rows that it does not determine get NaN."
            warn(message, RankWarning)
        return partial(_predict_where_determined, self._rule, is_dask(exog))


def _log_det(rows: Any) -> float:
    return float(rows.whitener.log_det())


def _predict_where_determined(solution: Solution, is_lazy: bool, block: Block) -> Vector:
    z = solution.basis.rows(block.x)
    determined = solution.basis.determined(block.x, z, column_norms(solution.orthonormal(z).T))
    fitted = solution.fitted(block)
    if is_lazy:
        # A warning raised on a worker might never reach the user.
        return np.where(determined, fitted, np.nan)
    if not determined.all():
        warn(
            "The fitted rows do not determine the prediction for "
            f"{plural(int(np.sum(~determined)), 'new row')}: it would change with the choice of "
            "which aliased column to leave out.",
            RankWarning,
        )
    return fitted


def _moments(
    estimates: Estimates, predict: Callable[[Block], Vector], block: Block
) -> tuple[Vector, Vector, float, Vector]:
    means = estimates.at(predict(block), hat.unwhitened(estimates.solution, block))
    return means.value, means.se**2, estimates.covariance.scale, means.df
