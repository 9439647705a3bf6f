"""Adjusted means and their differences, on a reference grid as in R's emmeans.

Each column of the frame is an axis: a factor has its levels, a number that takes only two values
has both, and any other number has its mean. The grid of all axes is never formed, because each
term can be averaged over the few axes that it reads.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.types import Matrix, Vector
from linstat.data.design import Design, Term, Variable
from linstat.data.frames import Columns, listing
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.anova import coding_matrix, column_places
from linstat.inference.estimates import Estimates
from linstat.inference.hypotheses import explained, separately
from linstat.inference.multiplicity import pairwise_critical, pairwise_pvalues

# The axis of each numeric column, and the mean of each numeric variable.
Typical = tuple[dict[str, list[float]], Vector]


@dataclass(frozen=True)
class _ColumnTotals:
    """The sum of each numeric variable and column, and up to three values of each column."""

    variables: Vector
    columns: dict[str, tuple[float, frozenset[float]]]

    @classmethod
    def of(cls, rows: Rows) -> "_ColumnTotals":
        columns = {}
        for name in rows.design.columns:
            column = rows.column(name)
            if pd.api.types.is_numeric_dtype(column) or not len(column):
                values = (
                    column.to_numpy(np.float64, na_value=np.nan) if len(column) else np.empty(0)
                )
                others = values[values != values[:1]]
                few = [*values[:1], *others[:1], *others[others != others[:1]][:1]]
                columns[name] = float(values.sum()), frozenset(map(float, few))
        return cls(rows.numbers.sum(axis=0), columns)

    def merge(self, other: "_ColumnTotals") -> "_ColumnTotals":
        columns = {
            name: (total + theirs[0], frozenset(list(few | theirs[1])[:3]))
            for name, (total, few) in self.columns.items()
            if (theirs := other.columns.get(name)) is not None
        }
        return _ColumnTotals(self.variables + other.variables, columns)


def typical_values(sample: Sample) -> Typical:
    """Return the axis of each numeric column, and the mean of each numeric variable."""
    totals = sample.reduce(_ColumnTotals.of, _ColumnTotals.merge)
    axes = {
        name: sorted(few) if len(few) <= 2 else [total / sample.nobs]
        for name, (total, few) in totals.columns.items()
        if np.isfinite(total)
    }
    return axes, totals.variables / sample.nobs


def _own_column(variable: Variable) -> str | None:
    """Return the column whose values are this variable's, as in ``g`` and ``C(g, Sum)``."""
    if variable.expression is None:
        return variable.column
    if len(variable.columns) == 1:
        name = re.escape(variable.columns[0])
        if re.match(rf"""C\((`?{name}`?|Q\(["']{name}["']\))\s*[,)]""", variable.name):
            return variable.columns[0]
    return None


class ReferenceGrid:
    """The axes for the means of some `factors`, with the user's `at` in place of the defaults."""

    def __init__(
        self,
        design: Design,
        typical: Typical,
        factors: list[Any],
        at: Mapping[str, Any] | None,
    ) -> None:
        if not isinstance(at, Mapping | None):
            raise ArgumentError("at must be a dict, such as {'age': 40}.")
        self._design, self._means = design, typical[1]
        self._axes: dict[str, list[Any]] = dict(typical[0])
        # The axis of each variable that is not computed from other axes.
        self._own = {v.name: column for v in design.variables if (column := _own_column(v))}
        for variable in design.variables:
            if variable.levels is not None and variable.name in self._own:
                self._axes[self._own[variable.name]] = variable.levels
        for variable in design.variables:
            if variable.levels is not None and variable.name not in self._own:
                self._place_computed_factor(variable, [*factors, *(at or {})])
        for name, values in (at or {}).items():
            values = list(values) if pd.api.types.is_list_like(values) else [values]
            if not values:
                raise ArgumentError(f"at gives no value for {name!r}.")
            self._axes[self._axis(name)] = values
        self.factors = [self._axis(name) for name in factors]
        if not factors or len(set(self.factors)) < len(factors):
            raise ArgumentError("Name at least one factor, and each of them only once.")
        for axis in self.factors:
            if len(self._axes[axis]) < 2 and axis not in (at or {}):
                raise ArgumentError(
                    f"{axis!r} is numeric, so it has no levels. Write C({axis}) in the formula, or "
                    f"choose values with at={{{axis!r}: [...]}}."
                )

    @property
    def index(self) -> pd.Index:
        """The cells of `factors`, with the last varying fastest."""
        levels = [pd.Index(self._axes[a], name=a, tupleize_cols=False) for a in self.factors]
        return levels[0] if len(levels) == 1 else pd.MultiIndex.from_product(levels)

    def contrasts(self) -> Matrix:
        """Return the design's row for each cell, averaged over the other axes."""
        cells = self._places(self.factors)
        count = len(cells[self.factors[0]])
        parts = [np.ones((count, int(self._design.intercept)))]
        for term in self._design.terms:
            reads = [a for v in term.variables for a in self._reads(self._design.variables[v])]
            shared = [axis for axis in self.factors if axis in reads]
            axes = list(dict.fromkeys(shared + reads))
            shape = [len(self._axes[axis]) for axis in shared]
            columns = self._columns(term, self._places(axes))
            means = columns.reshape(*shape, -1, columns.shape[1]).mean(axis=-2)
            parts.append(means[tuple(cells[a] for a in shared)] + np.zeros((count, 1)))
        return np.hstack(parts)

    def _place_computed_factor(self, variable: Variable, named: list[Any]) -> None:
        """Let it follow its columns, as ``I(x > 5)`` does, or else average over its levels."""
        others = {c for v in self._design.variables if v is not variable for c in v.columns}
        reads = self._reads(variable)
        follows = bool(reads) and bool((others | set(named)) & set(reads))
        if reads and not follows and not variable.name.startswith("C("):
            with suppress(DataError):
                self._values(variable, self._frame(self._places(reads)))
                follows = True
        if variable.name in named or not follows:
            self._own[variable.name] = variable.name
            self._axes[variable.name] = list(variable.levels or [])

    def _reads(self, variable: Variable) -> list[str]:
        """Return the axes that give a variable its value; none if it is held at its own mean."""
        if variable.name in self._own:
            return [self._own[variable.name]]
        assert variable.expression is not None
        known = variable.expression.row_wise and all(c in self._axes for c in variable.columns)
        return list(variable.columns) if known else []

    def _axis(self, name: Any) -> str:
        axis = self._own.get(str(name), str(name))
        used = dict.fromkeys(
            a for variable in self._design.variables for a in self._reads(variable)
        )
        if axis not in used:
            raise ArgumentError(
                f"{name!r} is not a predictor that can be set in this model, which has "
                f"{listing(map(repr, used), 8) or 'none'}."
            )
        return axis

    def _places(self, axes: list[str]) -> dict[str, Any]:
        shape = [len(self._axes[axis]) for axis in axes]
        return dict(
            zip(axes, np.indices(shape).reshape(len(axes), np.prod(shape, dtype=int)), strict=True)
        )

    def _frame(self, places: dict[str, Any]) -> pd.DataFrame:
        return pd.DataFrame(
            {a: pd.Series(self._axes[a]).take(at).to_numpy() for a, at in places.items()},
            index=None if places else [0],
        )

    def _columns(self, term: Term, places: dict[str, Any]) -> Matrix:
        frame = self._frame(places)
        values = {v: self._values(self._design.variables[v], frame) for v in term.variables}
        blocks = [np.empty((len(frame), 0))]
        for product in term.products:
            block = np.ones((len(frame), 1))
            for coding, columns in zip(product, column_places(product), strict=True):
                part = values[coding.variable]
                block = (
                    block * (part if part.ndim == 2 else coding_matrix(coding)[part])[:, columns]
                )
            blocks.append(block)
        return np.hstack(blocks)

    def _values(self, variable: Variable, frame: pd.DataFrame) -> Any:
        """Return a numeric variable as a matrix, and a factor as the positions of its levels."""
        if not self._reads(variable):
            return np.tile(self._means[variable.slot :][: variable.width], (len(frame), 1))
        if variable.name in self._own:
            values = frame[self._own[variable.name]]
        else:
            assert variable.expression is not None
            values = variable.expression.evaluate(Columns(frame)).values
        if variable.levels is not None:
            places = {level: place for place, level in enumerate(variable.levels)}
            if unseen := [value for value in values if value not in places]:
                raise DataError(
                    f"{variable.name!r} has no level {unseen[0]!r}. Its levels are "
                    f"{listing(map(repr, variable.levels), 8)}."
                )
            return np.array([places[value] for value in values])
        numbers = np.asarray(values).reshape(len(frame), -1)
        if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
            raise DataError(
                f"{variable.name!r} is not a finite number where the means are taken. Choose "
                "other values with at=."
            )
        return numbers.astype(np.float64)


def means_table(estimates: Estimates, grid: ReferenceGrid, alpha: float) -> pd.DataFrame:
    """Return the mean of each cell with its interval."""
    contrasts, index = grid.contrasts(), grid.index
    means = separately(estimates, contrasts, estimates.determined(contrasts), index.tolist())
    lower, upper = means.intervals(alpha).T
    columns = {"mean": means.value, "se": means.se, "df": means.df}
    return pd.DataFrame(columns | {"ci_lower": lower, "ci_upper": upper}, index)


def differences_table(
    estimates: Estimates, grid: ReferenceGrid, by: int, method: str, alpha: float
) -> pd.DataFrame:
    """Return each mean less each later one, within the cells of the first `by` factors."""
    contrasts, cells = grid.contrasts(), grid.index.to_frame(index=False)
    size = len(cells.iloc[:, by:].drop_duplicates())
    if size < 2:
        raise ArgumentError("Differences need at least two levels.")
    first, second = np.triu_indices(size, 1)
    names = [
        " ".join(f"{value:.15g}" if isinstance(value, float) else str(value) for value in cell)
        for cell in cells.iloc[:size, by:].itertuples(index=False)
    ]
    labels = [f"{names[a]} - {names[b]}" for a, b in zip(first, second, strict=True)]
    tables = []
    for start in range(0, len(cells), size):
        found = estimates.differences(contrasts[start : start + size], first, second)
        known = ~np.isnan(explained(estimates, found, labels).value)
        means = max(len(np.union1d(first[known], second[known])), 2)
        statistics = found.statistics()
        reach = found.se * pairwise_critical(alpha, found.df, method, means)
        columns = {
            "difference": found.value,
            "se": found.se,
            "df": found.df,
            "tvalue": statistics,
            "pvalue": pairwise_pvalues(statistics, found.pvalues(), found.df, method, means),
            "ci_lower": found.value - reach,
            "ci_upper": found.value + reach,
        }
        keys = cells.iloc[[start] * len(labels), :by].copy()
        keys.insert(by, "contrast", labels, allow_duplicates=True)
        index = pd.MultiIndex.from_frame(keys) if by else pd.Index(labels, name="contrast")
        tables.append(pd.DataFrame(columns, index))
    return pd.concat(tables)
