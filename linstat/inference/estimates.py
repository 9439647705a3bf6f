"""Estimates, standard errors and Wald tests of linear functions of least-squares coefficients.

Everything happens in orthonormal coordinates. There the estimates are the `effects`, whose
classical covariance is ``scale * I``, and a linear function is a row q with value ``q @ effects``.
So no badly scaled matrix is ever inverted.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import solve_triangular

from linstat.arguments import check_probability
from linstat.data.design import Design
from linstat.exceptions import DataError, RankWarning, warn
from linstat.inference.satterthwaite import Adjustment, Satterthwaite
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.stored import stored

if TYPE_CHECKING:
    from scipy import sparse

# A robust variance this far below the largest one is rounding error.
_UNRESOLVED = 1e-13
_PAIR_CELLS = 2**19


@stored("covariance_request")
@dataclass(frozen=True, eq=False)
class CovarianceRequest:
    """A checked request for a covariance, which can serve other regressions on the same rows.

    `labels` has the clusters, units and times, as `Sample.attach` takes them, and `columns` the
    names of those that are columns of the frame.
    """

    kind: str
    use_t: bool
    options: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)

    def __without_rows__(self) -> "CovarianceRequest":
        return replace(self, labels=dict.fromkeys(self.labels))


@stored("covariance")
@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of the effects, and the reference law that goes with it.

    Attributes
    ----------
    kind : str
        The user's ``cov_type``.
    scale : float
        The error variance at weight 1.
    df : float
        Degrees of freedom of t and F tests. NaN where they are undefined, as for a perfect fit.
    meat : Matrix or None
        A robust covariance; None for ``scale * I``.
    blind : Matrix or None
        Rows q of leverage 1. A function that depends on one has no robust variance.
    adjustment : Adjustment, Satterthwaite or None
        Gives each test its own degrees of freedom.
    settings : dict
        The options in force, without any values by row.
    noise : float
        A variance up to this may be only the rounding error of `meat`.
    request : CovarianceRequest or None
        What was asked for, if it is robust.
    """

    kind: str
    scale: float
    df: float
    use_t: bool
    meat: Matrix | None = None
    blind: Matrix | None = None
    adjustment: Adjustment | Satterthwaite | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    noise: float = 0.0
    request: CovarianceRequest | None = None

    @property
    def adjusts_df(self) -> bool:
        """Whether each test has degrees of freedom of its own."""
        is_cr2 = self.kind == "CR2" and self.meat is not None
        return self.use_t and (is_cr2 or isinstance(self.adjustment, Satterthwaite))

    @property
    def floor(self) -> float:
        """The variance, of a function with a unit row q, that cannot be told from zero."""
        largest = 0.0 if self.meat is None else float(np.abs(self.meat).max(initial=0))
        return max(_UNRESOLVED * max(largest, 1e-6 * self.scale), self.noise)

    def __without_rows__(self) -> "Covariance":
        return replace(self, adjustment=None) if isinstance(self.adjustment, Adjustment) else self


@stored("linear_estimates")
@dataclass(frozen=True, eq=False)
class Linear:
    """Estimates with their standard errors and degrees of freedom (inf for a normal law)."""

    value: Vector
    se: Vector
    df: Vector

    def statistics(self, null: Vector | float = 0.0) -> Vector:
        """Return the t or z statistics, NaN where they are undefined."""
        return np.asarray((self.value - null) / np.where(self.se > 0, self.se, np.nan))

    def pvalues(self, null: Vector | float = 0.0) -> Vector:
        """Return the two-sided p-values."""
        return two_sided(self.statistics(null), self.df)

    def intervals(self, alpha: float) -> Matrix:
        """Return the ends of the ``1 - alpha`` intervals, shape (k, 2)."""
        reach = critical(alpha, self.df) * self.se
        return np.column_stack([self.value - reach, self.value + reach])

    def table(
        self, index: pd.Index, alpha: float, *, df: bool = False, tests: bool = True
    ) -> pd.DataFrame:
        """Return the frame of every family's ``coef_table``."""
        columns = {"coef": self.value, "se": self.se}
        if df:
            columns["df"] = self.df
        if tests:
            columns |= {"tvalue": self.statistics(), "pvalue": self.pvalues()}
        lower, upper = self.intervals(alpha).T
        return pd.DataFrame(columns | {"ci_lower": lower, "ci_upper": upper}, index.view())

    def conf_int(self, design: Design, alpha: float) -> pd.DataFrame | Matrix:
        """Return the intervals of a design's coefficients, labelled unless its data were arrays."""
        ends = self.intervals(alpha)
        return pd.DataFrame(ends, design.index.view()) if design.labelled else ends


class Wald(NamedTuple):
    """A joint test. `fvalue` is `chi2` over `df_num`, and under CR2 is also shrunk."""

    chi2: float
    fvalue: float
    df_num: int
    df_denom: float

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return float(special.fdtrc(self.df_num, self.df_denom, self.fvalue))

    @property
    def chi2_pvalue(self) -> float:
        """The p-value of `chi2`."""
        return float(special.chdtrc(self.df_num, self.chi2))


@dataclass(frozen=True, eq=False)
class Estimates:
    """A solution with a covariance. Results that the covariance cannot give are NaN."""

    solution: Solution
    covariance: Covariance

    @cached_property
    def effects(self) -> Vector:
        """The estimates in orthonormal coordinates; the first is about the response's shift."""
        return np.asarray(self.solution.r @ self.solution.coefficients)

    @cached_property
    def coefficient_rows(self) -> Matrix:
        """The row q of each coefficient; zero for an aliased one."""
        return self.solution.coefficient_rows()

    def coefficients(self) -> Linear:
        """Return the coefficients with their errors."""
        return self.at(self.solution.params(), self.coefficient_rows)

    def functions(self, contrasts: Matrix) -> tuple[Vector, Matrix]:
        """Return ``contrasts @ params``, with aliased coefficients as zero, and the rows q."""
        z = self.solution.basis.contrasts(contrasts)
        return self.solution.value(z), self.solution.orthonormal(z)

    def determined(self, contrasts: Matrix) -> Mask:
        """Tell which contrasts have the same value whichever columns are taken as aliased."""
        basis = self.solution.basis
        z = basis.contrasts(contrasts)
        q = self.solution.orthonormal(z)
        known = basis.determined(contrasts[:, basis.intercept :], z, column_norms(q.T))
        return known & self.solution.is_bounded(q)

    def answerable(self, contrasts: Matrix) -> Mask:
        """Tell which contrasts are determined, or else leave the aliased coefficients alone.

        The latter are read in the model without those columns, as the summary's rows are.
        """
        basis = self.solution.basis
        touched = contrasts[:, basis.aliased + basis.intercept].any(axis=1)
        bounded = self.solution.is_bounded(self.functions(contrasts)[1])
        return np.asarray((~touched & bounded) | self.determined(contrasts))

    def at(self, values: Vector, q: Matrix) -> Linear:
        """Return the functions with these values and rows, with their errors."""
        covariance, se = self.covariance, self.errors(q)
        shared = covariance.df if covariance.use_t or np.isnan(covariance.df) else np.inf
        df = np.full(len(q), shared)
        if covariance.adjusts_df:
            df = np.where(se > 0, self._adjustment.separately(_unit_rows(q)[0]), np.nan)
        return Linear(values, np.where(np.isnan(values), np.nan, se), df)

    def errors(self, q: Matrix) -> Vector:
        """Return the standard errors of the functions with rows `q`."""
        if self.covariance.meat is None:
            errors = column_norms(q.T) * np.sqrt(self.covariance.scale)
            return np.where(self._is_blind(q), np.nan, errors)
        unit, lengths = _unit_rows(q)
        variances = np.einsum("ij,ij->i", unit @ self.covariance.meat, unit)
        known = (variances > self._floor) & ~self._is_blind(unit)
        return np.where(lengths > 0, lengths * np.sqrt(np.where(known, variances, np.nan)), 0.0)

    def combinations(self, contrasts: Matrix, weights: "sparse.csr_array") -> Linear:
        """Return ``weights @ contrasts @ params``, a few at a time; NaN where not determined."""
        basis, parts = self.solution.basis, []
        z = basis.contrasts(contrasts)
        q, step = self.solution.orthonormal(z), 1 + _PAIR_CELLS // contrasts.shape[1]
        for start in range(0, weights.shape[0], step):
            some = weights[start : start + step]
            working, rows = np.asarray(some @ z), np.asarray(some @ q)
            values = self.solution.value(working)
            if len(basis.aliased):
                x = np.asarray(some @ contrasts)[:, basis.intercept :]
                values[~basis.determined(x, working, column_norms(rows.T))] = np.nan
            values[~self.solution.is_bounded(rows)] = np.nan
            found = self.at(values, rows)
            parts.append([found.value, found.se, np.where(np.isnan(values), np.nan, found.df)])
        return Linear(*np.concatenate(parts, axis=1))

    def between(self, q: Matrix) -> Matrix:
        """Return the covariance matrix of the functions with rows `q`."""
        meat = self.covariance.meat
        matrix = self.covariance.scale * (q @ q.T) if meat is None else q @ meat @ q.T
        blind = self._is_blind(q)
        return np.where(blind | blind[:, None], np.nan, (matrix + matrix.T) / 2)

    def wald(self, departures: Vector, q: Matrix) -> Wald:
        """Test that some functions, `departures` away from their null values, equal them.

        The rows `q` must be independent.
        """
        covariance, count = self.covariance, len(q)
        undefined = Wald(np.nan, np.nan, count, covariance.df)
        if not count or np.isnan(covariance.df) or self._is_blind(q).any():
            return undefined
        lengths = column_norms(q.T)
        directions, r = np.linalg.qr((q / lengths[:, None]).T)
        standard = solve_triangular(r, departures / lengths, trans=1, check_finite=False)
        if covariance.meat is None:
            chi2 = float(standard @ standard / covariance.scale)
        else:
            variances, axes = np.linalg.eigh(directions.T @ covariance.meat @ directions)
            if variances[0] <= self._floor:
                return undefined
            chi2 = float(np.sum((standard @ axes) ** 2 / variances))
        if not covariance.adjusts_df:
            return Wald(chi2, chi2 / count, count, covariance.df)
        shrink, df = self._adjustment.jointly(np.linalg.svd((r * lengths).T)[2] @ directions.T)
        return Wald(chi2, chi2 / count * shrink, count, df) if df > 0 else undefined

    @cached_property
    def _floor(self) -> float:
        return self.covariance.floor

    @property
    def _adjustment(self) -> Adjustment | Satterthwaite:
        if self.covariance.adjustment is None:
            raise DataError(
                "The degrees of freedom of a new CR2 test or interval need the fitted rows, which "
                "were not saved with this fit. Fit again, or save without remove_data."
            )
        return self.covariance.adjustment

    def _is_blind(self, q: Matrix) -> Mask:
        blind, lost = self.covariance.blind, ~self.solution.is_bounded(q)
        if blind is not None:
            lost |= np.abs(q @ blind.T).max(axis=1) > 1e-7 * column_norms(q.T)
        return lost


def two_sided(statistics: Vector, df: Vector | float) -> Vector:
    """Return ``P(|T| > |statistic|)``."""
    lower = -np.abs(statistics)
    normal = np.isinf(df)
    student = special.stdtr(np.where(normal, 1.0, df), lower)
    return np.asarray(2 * np.where(normal, special.ndtr(lower), student))


def critical(alpha: float, df: Vector | float) -> Vector:
    """Return the number of standard errors in half of a ``1 - alpha`` interval."""
    tail = check_probability("alpha", alpha) / 2
    # Rows of a prediction mostly share their degrees of freedom, and this quantile is slow.
    distinct, places = np.unique(df, return_inverse=True)
    normal = np.isinf(distinct)
    student = _student_quantile(np.where(normal, 1.0, distinct), tail)
    return np.asarray(-np.where(normal, special.ndtri(tail), student)[places].reshape(np.shape(df)))


def _student_quantile(df: Vector, tail: float) -> Vector:
    # Older scipy gives nine digits; one Newton step supplies the rest.
    t = special.stdtrit(df, tail)
    log_density = -(df + 1) / 2 * np.log1p(t * t / df) - special.betaln(df / 2, 0.5)
    return np.asarray(t - (special.stdtr(df, t) - tail) * np.sqrt(df) / np.exp(log_density))


def warn_untestable(estimates: Estimates, what: str) -> None:
    """Say why a test is NaN, unless the fit is perfect and has said so already."""
    if not np.isnan(estimates.covariance.df):
        warn(
            f"The {estimates.covariance.kind} covariance cannot test {what}, so the result is "
            "NaN. There are too few clusters for that, or it rests on a single row or cluster.",
            RankWarning,
        )


def _unit_rows(q: Matrix) -> tuple[Matrix, Vector]:
    lengths = column_norms(q.T)
    return q / np.where(lengths > 0, lengths, 1.0)[:, None], lengths


def differences(first: Indices, second: Indices, size: int) -> "sparse.csr_array":
    """Return the weights that take entries `second` from entries `first`, among `size`."""
    from scipy import sparse

    cells = sparse.eye_array(size, format="csr")
    return cells[first] - cells[second]
