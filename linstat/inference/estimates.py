"""Estimates, standard errors and Wald tests of linear functions of the parameters.

Everything happens in orthonormal coordinates. There a linear function is a row q, and the classical
covariance is ``scale * I``. So no badly scaled matrix is ever inverted.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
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
from linstat.inference.protocols import Coordinates
from linstat.inference.satterthwaite import Adjustment, DfRule, hotelling
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.stored import stored

if TYPE_CHECKING:
    from scipy import sparse

# A robust variance this far below the largest one is rounding error.
_UNRESOLVED = 1e-13
_UNSEEN = 0.1
_PAIR_CELLS = 2**19
_NAMELESS: pd.Index = pd.Index([])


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
    """The covariance of the effects, and the reference distribution that goes with it.

    Attributes
    ----------
    kind : str
        The user's ``cov_type``.
    scale : float
        The error variance at weight 1.
    df : float
        Degrees of freedom of t and F tests. NaN where they are undefined, as for a perfect fit.
    matrix : Matrix or None
        A robust covariance; None for ``scale * I``.
    non_estimable : Matrix or None
        Rows q of leverage 1. A function that depends on one has no robust variance.
    adjustment : DfRule or None
        Gives each test its own degrees of freedom.
    settings : dict
        The options in force, without any values by row.
    noise : float
        A variance up to this may be only the rounding error of `matrix`.
    request : CovarianceRequest or None
        What was asked for, if it is robust.
    rivals : list of Matrix
        If there are any, each test uses the least favourable of these, and `matrix` gives only the
        correlations.
    """

    kind: str
    scale: float
    df: float
    use_t: bool
    matrix: Matrix | None = None
    non_estimable: Matrix | None = None
    adjustment: DfRule | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    noise: float = 0.0
    request: CovarianceRequest | None = None
    rivals: list[Matrix] = field(default_factory=list)

    @property
    def adjusts_df(self) -> bool:
        """Whether each test has degrees of freedom of its own."""
        is_cr2 = self.kind == "CR2" and self.matrix is not None
        return self.use_t and (is_cr2 or self.adjustment is not None)

    @property
    def is_robust(self) -> bool:
        """Whether it is a sandwich, which does not trust the model's variances."""
        return self.matrix is not None and self.kind not in ("nonrobust", "Kenward-Roger")

    @property
    def floor(self) -> float:
        """The variance, of a function with a unit row q, that cannot be told from zero."""
        largest = 0.0 if self.matrix is None else float(np.abs(self.matrix).max(initial=0))
        return max(_UNRESOLVED * max(largest, 1e-6 * self.scale), self.noise)

    @property
    def matrices(self) -> list[Matrix]:
        """The robust covariances that a test must consult."""
        return self.rivals or ([] if self.matrix is None else [self.matrix])

    def __without_rows__(self) -> "Covariance":
        if not isinstance(self.adjustment, Adjustment) or self.matrix is None:
            return self
        return replace(self, adjustment=self.adjustment.summed(len(self.matrix)))


@stored("linear_estimates")
@dataclass(frozen=True, eq=False)
class Linear:
    """Estimates with their standard errors and degrees of freedom (inf for z tests)."""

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
        if np.isinf(self.df_denom):
            return self.chi2_pvalue
        return float(special.fdtrc(self.df_num, self.df_denom, self.fvalue))

    @property
    def chi2_pvalue(self) -> float:
        """The p-value of `chi2`."""
        return float(special.chdtrc(self.df_num, self.chi2))


@dataclass(frozen=True, eq=False)
class Equation:
    """A design whose columns each have `width` coefficients, in turn, in some `coordinates`.

    `columns` places them among the columns of the fit's whole design. The intercept of a latent
    variable is a convention, and is not tested.
    """

    design: Design
    coordinates: Coordinates
    width: int = 1
    columns: Indices | slice = field(default_factory=lambda: slice(None))
    is_latent: bool = False

    def contrasts(self, rows: Matrix) -> Matrix:
        """Return `width` contrasts for each row of weights on the design's columns."""
        return rows if self.width == 1 else np.kron(rows, np.eye(self.width))


class OwnTests(ABC):
    """What a fit puts in the place of Wald's tests, where those would not hold their level."""

    @abstractmethod
    def separately(self, estimates: "Estimates", found: Linear, q: Matrix) -> Linear:
        """Return the functions `found`, which have rows `q`, with their tests and intervals."""

    @abstractmethod
    def jointly(self, estimates: "Estimates", departures: Vector, q: Matrix, test: Wald) -> Wald:
        """Return what takes the place of a joint `test`."""

    def after_level(self) -> "OwnTests":
        """Return the same tests, for coordinates that have one more in front."""
        return self


@dataclass(frozen=True, eq=False)
class Estimates:
    """Parameters with a covariance. Results that the covariance cannot give are NaN.

    `index` names the parameters, and the `equations` say which terms they belong to. An auxiliary
    regression has neither.
    """

    coordinates: Coordinates
    covariance: Covariance
    index: pd.Index = field(default_factory=lambda: _NAMELESS)
    equations: Sequence[Equation] = ()
    tests: OwnTests | None = None

    @classmethod
    def of(cls, design: Design, coordinates: Coordinates, covariance: Covariance) -> "Estimates":
        """Return those of a fit with one coefficient for each column of its design."""
        return cls(coordinates, covariance, design.index, [Equation(design, coordinates)])

    def under(self, covariance: Covariance) -> "Estimates":
        """Return the same parameters with another covariance."""
        return replace(self, covariance=covariance)

    @cached_property
    def coefficient_rows(self) -> Matrix:
        """The row q of each parameter; zero for an aliased one."""
        return self.coordinates.coefficient_rows()

    def coefficients(self) -> Linear:
        """Return the parameters with their errors."""
        return self.at(self.coordinates.params(), self.coefficient_rows)

    def functions(self, contrasts: Matrix) -> tuple[Vector, Matrix]:
        """Return ``contrasts @ params``, with aliased parameters as zero, and the rows q."""
        z = self.coordinates.working(contrasts)
        return self.coordinates.value(z), self.coordinates.orthonormal(z)

    def determined(self, contrasts: Matrix) -> Mask:
        """Tell which contrasts have one finite value whichever columns are taken as aliased."""
        return np.logical_and(*_estimability(self.coordinates, contrasts))

    def determines_rows(self, rows: Matrix) -> tuple[Mask, Mask]:
        """Tell at which rows of the design all linear predictors are determined, and finite."""
        each = [
            np.reshape(
                _estimability(one.coordinates, one.contrasts(rows[:, one.columns])),
                (2, len(rows), -1),
            )
            for one in self.equations
        ]
        both = np.asarray(np.concatenate(each, axis=2).all(axis=2))
        return both[0], both[1]

    def answerable(self, contrasts: Matrix) -> Mask:
        """Tell which contrasts are determined, or else leave the aliased parameters alone.

        The latter are read in the model without those columns, as the summary's rows are.
        """
        estimable, bounded = _estimability(self.coordinates, contrasts)
        touched = contrasts[:, self.coordinates.aliased].any(axis=1)
        return np.asarray(bounded & (estimable | ~touched))

    def at(self, values: Vector, q: Matrix) -> Linear:
        """Return the functions with these values and rows, with their errors."""
        covariance, se = self.covariance, self.errors(q)
        shared = covariance.df if covariance.use_t or np.isnan(covariance.df) else np.inf
        df = np.full(len(q), shared)
        if covariance.adjusts_df:
            df = np.where(se > 0, self._adjustment.separately(_unit_rows(q)[0]), np.nan)
        found = Linear(values, np.where(np.isnan(values), np.nan, se), df)
        return found if self.tests is None else self.tests.separately(self, found, q)

    def errors(self, q: Matrix) -> Vector:
        """Return the standard errors of the functions with rows `q`."""
        if self.covariance.matrix is None:
            errors = column_norms(q.T) * np.sqrt(self.covariance.scale)
            return np.where(self._is_non_estimable(q), np.nan, errors)
        unit, lengths = _unit_rows(q)
        each = [np.einsum("ij,ij->i", unit @ meat, unit) for meat in self.covariance.matrices]
        variances = np.max(each, axis=0)
        known = (variances > self._floor) & ~self._is_non_estimable(unit)
        return np.where(lengths > 0, lengths * np.sqrt(np.where(known, variances, np.nan)), 0.0)

    def combinations(self, contrasts: Matrix, weights: "sparse.csr_array") -> Linear:
        """Return ``weights @ contrasts @ params``, a few at a time; NaN where not determined."""
        coordinates, parts = self.coordinates, []
        z = coordinates.working(contrasts)
        q, step = coordinates.orthonormal(z), 1 + _PAIR_CELLS // contrasts.shape[1]
        step = step if self.tests is None else max(weights.shape[0], 1)
        for start in range(0, weights.shape[0], step):
            some = weights[start : start + step]
            working, rows = np.asarray(some @ z), np.asarray(some @ q)
            values = coordinates.value(working)
            if len(coordinates.aliased):
                combined = np.asarray(some @ contrasts)
                values[~coordinates.determined(combined, working, rows)] = np.nan
            values[~coordinates.is_bounded(rows)] = np.nan
            found = self.at(values, rows)
            parts.append(replace(found, df=np.where(np.isnan(values), np.nan, found.df)))
        value, se, df = np.concatenate([[each.value, each.se, each.df] for each in parts], axis=1)
        return replace(parts[0], value=value, se=se, df=df)

    def between(self, q: Matrix) -> Matrix:
        """Return the covariance matrix of the functions with rows `q`."""
        meat = self.covariance.matrix
        matrix = self.covariance.scale * (q @ q.T) if meat is None else q @ meat @ q.T
        if self.covariance.rivals:
            growth = self.errors(q) / np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
            matrix = matrix * growth * growth[:, None]
        non_estimable = self._is_non_estimable(q)
        return np.where(non_estimable | non_estimable[:, None], np.nan, (matrix + matrix.T) / 2)

    def wald(self, departures: Vector, q: Matrix) -> Wald:
        """Test that some functions, `departures` away from their null values, equal them.

        The rows `q` must be independent.
        """
        test = self.plain_wald(departures, q)
        if self.tests is None or np.isnan(test.chi2):
            return test
        return self.tests.jointly(self, departures, q, test)

    def plain_wald(self, departures: Vector, q: Matrix) -> Wald:
        """Return Wald's own test, whatever `tests` the fit has."""
        covariance, count = self.covariance, len(q)
        undefined = Wald(np.nan, np.nan, count, covariance.df)
        if not count or np.isnan(covariance.df) or self._is_non_estimable(q).any():
            return undefined
        lengths = column_norms(q.T)
        directions, r = np.linalg.qr((q / lengths[:, None]).T)
        standard = solve_triangular(r, departures / lengths, trans=1, check_finite=False)
        if covariance.matrix is None:
            chi2 = float(standard @ standard / covariance.scale)
        else:
            spectra = [np.linalg.eigh(directions.T @ m @ directions) for m in covariance.matrices]
            each = [np.sum((standard @ axes) ** 2 / v) for v, axes in spectra if v[0] > self._floor]
            if not each:
                return undefined
            chi2 = float(min(each))
        shrink, df = 1.0, covariance.df
        if covariance.adjusts_df:
            shrink, df = self._adjustment.jointly(np.linalg.svd((r * lengths).T)[2] @ directions.T)
        elif count > 1 and covariance.use_t and "effective_clusters" in covariance.settings:
            shrink, df = hotelling(covariance.settings["effective_clusters"] - 1, count)
        return Wald(chi2, chi2 / count * shrink, count, df) if df > 0 else undefined

    def test_zero(self, q: Matrix) -> Wald:
        """Test that the functions with independent rows `q` are all zero."""
        return self.wald(self.coordinates.along(q), q)

    @cached_property
    def _floor(self) -> float:
        return self.covariance.floor

    @property
    def _adjustment(self) -> DfRule:
        if self.covariance.adjustment is None:
            raise DataError(
                "The degrees of freedom of a new CR2 test or interval need the fitted rows, which "
                "were not saved with this fit. Fit again, or save without remove_data."
            )
        return self.covariance.adjustment

    def _is_non_estimable(self, q: Matrix) -> Mask:
        request = self.covariance.request
        non_estimable, lost = self.covariance.non_estimable, ~self.coordinates.is_bounded(q)
        if non_estimable is not None and request is not None and request.options.get("is_default"):
            # What no cluster shows of a variance matters only if it is a fair part of it.
            lost |= column_norms(non_estimable @ q.T) > np.sqrt(_UNSEEN) * column_norms(q.T)
        elif non_estimable is not None:
            lost |= np.abs(q @ non_estimable.T).max(axis=1) > 1e-7 * column_norms(q.T)
        return lost


def single_equation(estimates: Estimates) -> tuple[Estimates, Design]:
    """Return the estimates of the first equation's coefficients, and its design."""
    first = estimates.equations[0]
    assert first.width == 1
    if first.coordinates is not estimates.coordinates:
        estimates = Estimates.of(first.design, first.coordinates, estimates.covariance)
    return estimates, first.design


def _estimability(coordinates: Coordinates, contrasts: Matrix) -> tuple[Mask, Mask]:
    z = coordinates.working(contrasts)
    q = coordinates.orthonormal(z)
    return coordinates.determined(contrasts, z, q), coordinates.is_bounded(q)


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
    if np.isnan(estimates.covariance.df):
        return
    message = (
        f"The {estimates.covariance.kind} covariance cannot test {what}, so the result is "
        "NaN. There are too few clusters for that, or it rests on a single row or cluster."
    )
    if not estimates.coordinates.is_bounded(estimates.coefficient_rows).all():
        message = (
            f"Separation makes some coefficients infinite, so {what} can have no standard error "
            "or Wald test, and the result is NaN."
        )
    warn(message, RankWarning)


def _unit_rows(q: Matrix) -> tuple[Matrix, Vector]:
    lengths = column_norms(q.T)
    return q / np.where(lengths > 0, lengths, 1.0)[:, None], lengths


def differences(first: Indices, second: Indices, size: int) -> "sparse.csr_array":
    """Return the weights that take entries `second` from entries `first`, among `size`."""
    from scipy import sparse

    cells = sparse.eye_array(size, format="csr")
    return cells[first] - cells[second]


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """Return a coefficient table as ratios, whose errors are by the delta method."""
    with np.errstate(over="ignore"):
        table = table.assign(
            **{
                name: np.exp(table[name])
                for name in table.columns.intersection(["coef", "ci_lower", "ci_upper"])
            }
        )
    return table.assign(se=table["se"] * table["coef"]) if "se" in table else table
