"""What t, F and Wald tests return, with statsmodels' members."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.core.types import Matrix, Vector
from linstat.exceptions import ArgumentError
from linstat.inference.estimates import Linear, Wald

if TYPE_CHECKING:
    from linstat.report.tables import Table


@dataclass(frozen=True, eq=False, repr=False)
class TTest:
    """A test of each constraint by itself: ``(effect - null) / sd``.

    The shapes are statsmodels': for one constraint `sd` and `tvalue` are 1 x 1, and `pvalue` has
    no dimensions.
    """

    _linear: Linear
    _nulls: Vector
    # "t" or "norm".
    distribution: str
    # Under CR2 with several constraints, an array with an entry for each.
    df_denom: Any

    @property
    def effect(self) -> Vector:
        """The estimate of each constraint's left side."""
        return self._linear.value.copy()

    @property
    def sd(self) -> Vector:
        """The standard error of each `effect`."""
        return self._shaped(self._linear.se)

    @property
    def tvalue(self) -> Vector:
        """The t or z statistics."""
        return self._shaped(self._linear.statistics(self._nulls))

    statistic = tvalue

    @property
    def pvalue(self) -> Vector:
        """The two-sided p-values."""
        return np.squeeze(self._linear.pvalues(self._nulls))

    def conf_int(self, alpha: float = 0.05) -> Matrix:
        """Return the ``1 - alpha`` interval of each `effect`."""
        return self._linear.intervals(alpha)

    def summary_frame(
        self, xname: Sequence[str] | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return a row for each constraint, named by `xname` or else c0, c1, ..."""
        linear, letter = self._linear, "t" if self.distribution == "t" else "z"
        names = [f"c{at}" for at in range(len(linear.value))] if xname is None else list(xname)
        if len(names) != len(linear.value):
            raise ArgumentError(f"xname must list {len(linear.value)} names.")
        values = [linear.value, linear.se, linear.statistics(self._nulls), np.ravel(self.pvalue)]
        columns = ["coef", "std err", letter, f"P>|{letter}|", "Conf. Int. Low", "Conf. Int. Upp."]
        return pd.DataFrame(np.column_stack([*values, self.conf_int(alpha)]), names, columns)

    def summary(
        self, xname: Sequence[str] | None = None, alpha: float = 0.05, title: str | None = None
    ) -> "Table":
        """Return `summary_frame` as a table to print."""
        from linstat.report.tables import Table

        frame = self.summary_frame(xname, alpha)
        frame.columns = [*frame.columns[:4], f"[{alpha / 2:.6g}", f"{1 - alpha / 2:.10g}]"]
        if self._nulls.any():
            frame.insert(1, "null", self._nulls)
        return Table(frame, "Test for Constraints" if title is None else title or None)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _shaped(self, values: Vector) -> Vector:
        return np.array(values, ndmin=2 if len(values) == 1 else 1)


@dataclass(frozen=True, eq=False, repr=False)
class WaldTest:
    """A test of `df_num` constraints together, against the `distribution` "F" or "chi2".

    As in statsmodels, `df_denom` of a chi-squared test is its number of constraints too.
    """

    statistic: Any
    pvalue: np.float64
    distribution: str
    df_num: int
    df_denom: float

    @property
    def fvalue(self) -> Any:
        """The F statistic."""
        if self.distribution != "F":
            raise AttributeError("A chi-squared test has no fvalue. Use statistic, or use_f=True.")
        return self.statistic

    def summary(self) -> str:
        """Return the test in one line."""
        value, p = f"{np.ravel(self.statistic)[0]:.6g}", f"{self.pvalue:.4g}"
        if self.distribution == "F":
            return f"<F test: F={value}, p={p}, df_denom={self.df_denom:.7g}, df_num={self.df_num}>"
        return f"<Wald test (chi2): statistic={value}, p-value={p}, df={self.df_num}>"

    def __repr__(self) -> str:
        return self.summary()


def wald_result(test: Wald, use_f: bool, df: int | None = None, *, scalar: bool = True) -> WaldTest:
    """Return a joint test in F or chi-squared form; `df` replaces its count of constraints."""
    df = test.df_num if df is None else df
    if use_f:
        statistic = test.fvalue * test.df_num / (df or np.nan)
        pvalue = special.fdtrc(df, test.df_denom, statistic)
        pvalue = special.chdtrc(df, test.chi2) if np.isinf(test.df_denom) else pvalue
    else:
        statistic, pvalue = test.chi2, special.chdtrc(df, test.chi2)
    shaped = statistic if scalar else np.array([[statistic]])
    return WaldTest(shaped, pvalue, "F" if use_f else "chi2", df, test.df_denom if use_f else df)


@dataclass(frozen=True, eq=False, repr=False)
class TermTests:
    """A Wald test of each term, in `table`, against the `distribution` "F" or "chi2"."""

    table: pd.DataFrame
    distribution: str

    @property
    def statistic(self) -> Any:
        """The statistic of each term."""
        return self.table["statistic"].to_numpy()

    @property
    def pvalues(self) -> Any:
        """The p-value of each term."""
        return self.table["pvalue"].to_numpy()

    @property
    def df_constraints(self) -> Any:
        """The number of constraints in each test."""
        return self.table["df_constraint"].to_numpy()

    @property
    def df_denom(self) -> Any:
        """The denominator's degrees of freedom in each F test."""
        if self.distribution != "F":
            raise AttributeError("Chi-squared tests have no df_denom.")
        return self.table["df_denom"].to_numpy()

    def summary_frame(self) -> pd.DataFrame:
        """Return `table` under headings that name the distribution."""
        names = [self.distribution, f"P>{self.distribution}", "df constraint", "df denom"]
        return self.table.set_axis(names[: self.table.shape[1]], axis=1)

    def __repr__(self) -> str:
        return str(self.summary_frame().to_string())

    def _repr_html_(self) -> str:
        return str(self.summary_frame().to_html())


@dataclass(frozen=True, eq=False, repr=False)
class PairwiseTests:
    """Tests of all differences between a factor's levels, in `result_frame`."""

    result_frame: pd.DataFrame
    contrasts: Matrix
    contrast_labels: list[str]

    def __repr__(self) -> str:
        return str(self.result_frame.to_string())

    def _repr_html_(self) -> str:
        return str(self.result_frame.to_html())
