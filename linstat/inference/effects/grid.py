"""The reference grid of adjusted means, as in R's emmeans.

Each column of the frame is an axis: a factor has its levels, a number that takes only two values
has both, and any other number has its mean. The grid of all axes is never formed, because each
term can be averaged over the few axes that it reads.
"""

import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import checked_settings
from linstat.data.columns import as_floats
from linstat.data.counterfactual import (
    checked_values,
    own_column,
    readers,
    spreads,
    unknown_variable,
)
from linstat.data.design import Design, Smooth, Term, Variable
from linstat.data.frames import Columns
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.hypotheses.anova import coding_matrix, column_places
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.types import Matrix, Vector

# The axis of each numeric column, and the mean of each numeric variable.
Typical = tuple[dict[str, list[float]], Vector]


def _counts(weigh: RowFunction, rows: Rows) -> Vector:
    return weigh(Block(rows.numbers, rows.y, rows.weights, extras=rows.extras))


@dataclass(frozen=True)
class _ColumnTotals:
    """The weighted sums of 1, the offset, and each numeric variable and column.

    A column also has up to three of its values.
    """

    sums: Vector
    columns: dict[str, tuple[float, frozenset[float]]]

    @classmethod
    def of(cls, weigh: RowFunction, rows: Rows) -> "_ColumnTotals":
        columns, weights = {}, _counts(weigh, rows)
        for name in rows.design.columns:
            column = rows.column(name)
            if pd.api.types.is_numeric_dtype(column) or not len(column):
                values = (
                    column.to_numpy(np.float64, na_value=np.nan) if len(column) else np.empty(0)
                )
                others = values[values != values[:1]]
                few = [*values[:1], *others[:1], *others[others != others[:1]][:1]]
                columns[name] = float(np.sum(weights * values)), frozenset(map(float, few))
        offset = 0.0 if rows.offset is None else weights @ rows.offset
        return cls(np.r_[weights.sum(), offset, weights @ rows.numbers], columns)

    def merge(self, other: "_ColumnTotals") -> "_ColumnTotals":
        columns = {
            name: (total + theirs[0], frozenset(list(few | theirs[1])[:3]))
            for name, (total, few) in self.columns.items()
            if (theirs := other.columns.get(name)) is not None
        }
        return _ColumnTotals(self.sums + other.sums, columns)


def typical_values(sample: Sample, weigh: RowFunction) -> Typical:
    """Return the axis of each numeric column, and the mean of each numeric variable.

    `weigh` gives the number of observations in each row.
    """
    totals = sample.reduce(partial(_ColumnTotals.of, weigh), _ColumnTotals.merge)
    count, means = float(totals.sums[0]), totals.sums[1:] / totals.sums[0]
    axes = {
        name: sorted(few) if len(few) <= 2 else [total / count]
        for name, (total, few) in totals.columns.items()
        if np.isfinite(total)
    }
    if (offset := _offset_axis(sample.design)) is not None:
        axes.setdefault(offset[0], [float(np.exp(means[0]) if offset[1] else means[0])])
    return axes, means[1:]


def _offset_axis(design: Design) -> tuple[str, bool] | None:
    """Return the name by which the offset is set, and whether the offset is its logarithm."""
    if not (parts := design.parts_of("offset")):
        return None
    variable, is_exposure = parts[0].variables[0], parts[0].name == "exposure"
    if len(parts) == 1 and variable.expression is None:
        return variable.column or parts[0].name, is_exposure
    if len(parts) == 1 and variable.expression and applied_function(variable) == ("log", 0.0):
        return variable.columns[0], True
    return "offset", False


def applied_function(variable: Variable) -> tuple[str, float] | None:
    """Return f and c if the variable is ``f(column + c)``. The f of ``1 / column`` is "inverse"."""
    if variable.expression is None or len(variable.columns) != 1:
        return None
    name = re.escape(variable.columns[0])
    column = rf"""(?:`?{name}`?|Q\(["']{name}["']\))"""
    text = variable.expression.text.strip()
    if re.fullmatch(rf"(I\()?1\.?0?\s*/\s*{column}(?(1)\))", text):
        return "inverse", 0.0
    found = re.fullmatch(rf"(?:np\.|numpy\.)?(\w+)\(\s*{column}\s*(?:\+\s*(\d*\.?\d+))?\s*\)", text)
    return None if found is None else (found[1], float(found[2] or 0))


def _cell_counts(axes: dict[str, list[Any]], weigh: RowFunction, rows: Rows) -> pd.Series:
    places = {}
    for axis, values in axes.items():
        factors = [v for v in rows.design.variables if v.levels and axis in (own_column(v), v.name)]
        wanted = pd.Index(values, tupleize_cols=False)
        if factors:
            places[axis] = wanted.get_indexer(pd.Index(factors[0].levels or []))[
                rows.codes[factors[0].slot]
            ]
        else:
            places[axis] = wanted.astype(float).get_indexer(pd.Index(as_floats(rows.column(axis))))
    frame = pd.DataFrame(places)
    weights = pd.Series(_counts(weigh, rows), frame.index)
    frame = frame[(frame >= 0).all(axis=1)]
    counts: pd.Series = weights[frame.index].groupby([frame[axis] for axis in axes]).sum()
    return counts


def _add_counts(left: pd.Series, right: pd.Series) -> pd.Series:
    both: pd.Series = pd.concat([left, right])
    return both


class ReferenceGrid:
    """The axes for the means of some `factors`, with the user's `at` in place of the defaults."""

    def __init__(
        self,
        design: Design,
        typical: Typical,
        factors: list[Any],
        at: Mapping[str, Any] | None,
    ) -> None:
        at = checked_settings(at)
        self._design, self._means, self._offset = design, typical[1], _offset_axis(design)
        self._counts: pd.Series | None = None
        self._axes: dict[str, list[Any]] = dict(typical[0])
        # The axis of each variable that is not computed from other axes.
        self._own = {v.name: column for v in design.variables if (column := own_column(v))}
        for variable in design.variables:
            if variable.levels is not None and variable.name in self._own:
                self._axes[self._own[variable.name]] = variable.levels
        for variable in design.variables:
            if variable.levels is not None and variable.name not in self._own:
                self._place_computed_factor(variable, [*factors, *at])
        self._discrete = {axis for axis, values in self._axes.items() if len(values) > 1}
        for name, values in at.items():
            self._axes[self._axis(name)] = pd.Series(values).drop_duplicates().tolist()
        self.factors = [self._axis(name) for name in factors]
        if not factors or len(set(self.factors)) < len(factors):
            raise ArgumentError("Name at least one factor, and each of them only once.")
        for axis in self.factors:
            if len(self._axes[axis]) < 2 and axis not in at:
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
            shares = self._shares(axes[len(shared) :])
            means = np.average(columns.reshape(*shape, -1, columns.shape[1]), -2, shares)
            parts.append(means[tuple(cells[a] for a in shared)] + np.zeros((count, 1)))
        return np.hstack(parts)

    def offsets(self) -> Vector | float:
        """Return the offset of each cell."""
        if self._offset is None:
            return 0.0
        axis, is_log = self._offset
        values = checked_values(Variable(axis), self._axes[axis], len(self._axes[axis]))[:, 0]
        if is_log and (values <= 0).any():
            raise DataError(f"An exposure must be positive, so {axis!r} must be.")
        values = np.log(values) if is_log else values
        is_shown = axis in self.factors
        return values[self._places(self.factors)[axis]] if is_shown else float(values.mean())

    def slopes(self, sample: Sample, name: str) -> Matrix:
        """Return the derivative of `contrasts` along a numeric column."""
        axis = self._axis(name)
        variables = readers(self._design, axis)
        if not variables or any(v.levels or not v.row_wise for v in variables):
            raise ArgumentError(
                f"{name!r} does not enter the model as a number, so it has no slope."
            )
        x = np.array(self._axes[axis], dtype=np.float64)

        def at(values: Vector) -> Matrix:
            moved = copy.copy(self)
            moved._axes = self._axes | {axis: values.tolist()}  # noqa: SLF001
            return moved.contrasts()

        step = np.exp2(np.ceil(np.log2(np.abs(x).max() + 1)))
        if self._design.smooths or any(variable.expression for variable in variables):
            step = spreads(sample, [axis])[axis].steps(x).min()
        return np.asarray((at(x + step) - at(x - step)) / (2 * step))

    def weigh_as_observed(self, sample: Sample, weigh: RowFunction) -> None:
        """Average over the other factors in the proportions that their cells have in the rows."""
        read = [a for variable in self._design.variables for a in self._reads(variable)]
        discrete = [a for a in dict.fromkeys(read) if a in self._discrete and a not in self.factors]
        if discrete:
            axes = {axis: self._axes[axis] for axis in discrete}
            counts = sample.reduce(partial(_cell_counts, axes, weigh), _add_counts)
            if not counts.sum():
                raise DataError("No row has the values that at= chooses, so they have no weights.")
            self._counts = counts

    def _shares(self, axes: list[str]) -> Vector | None:
        counted = [] if self._counts is None else [a for a in axes if a in self._counts.index.names]
        if self._counts is None or not counted:
            return None
        table = np.zeros([len(self._axes[axis]) for axis in counted])
        cells = tuple(self._counts.index.get_level_values(axis).to_numpy() for axis in counted)
        np.add.at(table, cells, self._counts.to_numpy())
        return np.asarray(table[tuple(self._places(axes)[axis] for axis in counted)])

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
        if self._offset is not None:
            used[self._offset[0]] = None
        if axis not in used:
            raise unknown_variable(name, used)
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
        products = term.products
        if isinstance(term, Smooth) and term.margins:
            products = [[] if term.by is None else [term.by]]
        for product in products:
            block = np.ones((len(frame), 1))
            for coding, columns in zip(product, column_places(product), strict=True):
                part = values[coding.variable]
                block = (
                    block * (part if part.ndim == 2 else coding_matrix(coding)[part])[:, columns]
                )
            if isinstance(term, Smooth) and term.margins:
                block = block * term.basis([values[m.variable][:, 0] for m in term.margins])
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
        return checked_values(variable, values, len(frame))
