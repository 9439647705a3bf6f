"""The fitted rows as they would be with other values in some of the frame's columns."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.data.columns import as_floats
from linstat.data.design import Design, Variable
from linstat.data.frames import Columns, listing
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.linalg.types import EPS, Indices, Matrix, Vector

# The step of a difference quotient, in quarters of its column's range.
_STEP = 1e-5
# A step is divided by 16 until that no longer changes the quotient, at most this often.
_MOST_SHORTENINGS = 8


def own_column(variable: Variable) -> str | None:
    """Return the column whose values are this variable's, as in ``g`` and ``C(g, Sum)``."""
    if variable.expression is None:
        return variable.column
    if len(variable.columns) == 1:
        name = re.escape(variable.columns[0])
        if re.match(rf"""C\((`?{name}`?|Q\(["']{name}["']\))\s*[,)]""", variable.name):
            return variable.columns[0]
    return None


def readers(design: Design, name: str) -> list[Variable]:
    """Return the variables that a column enters, or the computed factor of this name."""
    return [v for v in design.variables if name in v.columns or (name == v.name and v.levels)]


def levels_of(design: Design, name: str) -> list[Any] | None:
    """Return the levels of a column or a computed factor, or None if it is no factor."""
    own = (v.levels for v in design.variables if v.levels and name in (own_column(v), v.name))
    return next(own, None)


def unknown_variable(name: object, known: Collection[str]) -> ArgumentError:
    """Return the error for a name that is no predictor, with the nearest that are."""
    folded = {each.casefold(): each for each in known}
    near = [folded[each] for each in difflib.get_close_matches(str(name).casefold(), folded)]
    near = near or [each for each in known if each in re.split(r"\W", str(name))]
    hint = f" Did you mean {listing(map(repr, near), joiner='or')}?" if near else ""
    return ArgumentError(
        f"{name!r} is not a predictor that can be set in this model, which has "
        f"{listing(map(repr, known), 8) or 'none'}.{hint}"
    )


def checked_values(variable: Variable, values: Any, count: int) -> Any:
    """Return a numeric variable as a matrix, and a factor as the positions of its levels."""
    if variable.levels is not None:
        codes, distinct = pd.factorize(pd.Series(values), use_na_sentinel=False)
        places = {level: place for place, level in enumerate(variable.levels)}
        if unseen := [value for value in distinct if value not in places]:
            raise DataError(
                f"{variable.name!r} has no level {unseen[0]!r}. Its levels are "
                f"{listing(map(repr, variable.levels), 8)}."
            )
        return np.array([places[value] for value in distinct], dtype=np.intp)[codes]
    numbers = np.asarray(values).reshape(count, -1)
    if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
        raise DataError(
            f"{variable.name!r} is not a finite number at the values where the fit is to be "
            "evaluated. Choose other values with at=."
        )
    return numbers.astype(np.float64)


def evaluated(variable: Variable, rows: Rows, changes: Mapping[str, Any]) -> Any:
    """Return `checked_values` of a variable after some columns get a value, or one for each row."""
    name = variable.name if variable.name in changes else own_column(variable)
    if name is not None and name in changes:
        is_one = not pd.api.types.is_list_like(changes[name])
        values = checked_values(
            variable, [changes[name]] if is_one else changes[name], 1 if is_one else len(rows)
        )
        return np.repeat(values, len(rows), axis=0) if is_one else values
    assert variable.expression is not None
    if variable.expression.has_lags:
        raise DataError(
            f"{variable.name} takes another period's row, so it cannot be evaluated at other "
            "values. Ask for the effects of the other predictors by name, or add the lagged column "
            "to the frame."
        )
    if not variable.row_wise:
        raise DataError(
            f"{variable.name} depends on other rows, so it cannot be evaluated at other values. "
            "Use center(x) or standardize(x), or compute the column beforehand."
        )
    columns = {c: changes[c] if c in changes else rows.column(c).array for c in variable.columns}
    frame = pd.DataFrame(columns, pd.RangeIndex(len(rows)))
    return checked_values(variable, variable.expression.evaluate(Columns(frame)).values, len(rows))


def altered(rows: Rows, changes: Mapping[str, Any]) -> Rows:
    """Return the rows with each column of `changes` set to its value."""
    if not changes:
        return rows
    sources = {
        c: pd.Series([changes[c]]).repeat(len(rows)).array for c in changes if c in rows.sources
    }
    return replace(_recomputed(rows, changes, factors=True), sources=rows.sources | sources)


def moved(rows: Rows, name: str, values: Vector) -> Rows:
    """Return the rows with other `values` in a numeric column. Factors made from it stay."""
    return _recomputed(rows, {name: values}, factors=False)


def _recomputed(rows: Rows, changes: Mapping[str, Any], *, factors: bool) -> Rows:
    def table(design: Design, numbers: Matrix, codes: list[Indices]) -> dict[str, Any]:
        numbers, codes = numbers.copy(order="F"), list(codes)
        for variable in dict.fromkeys(v for name in changes for v in readers(design, name)):
            if variable.levels is None:
                columns = slice(variable.slot, variable.slot + variable.width)
                numbers[:, columns] = evaluated(variable, rows, changes)
            elif factors:
                codes[variable.slot] = evaluated(variable, rows, changes)
        return {"numbers": numbers, "codes": codes}

    parts = tuple(
        replace(each, **table(each.part.design, each.numbers, each.codes))
        if each.part.role == "random"
        else each
        for each in rows.parts
    )
    own = table(rows.design, rows.numbers, rows.codes)
    return replace(rows, **own, parts=parts, offset=offset_after(rows, changes))


def offset_columns(design: Design) -> list[str]:
    """Return the frame's columns that the offset is made from."""
    return [c for part in design.parts_of("offset") for c in part.variables[0].columns]


def offset_after(rows: Rows, changes: Mapping[str, Any]) -> Vector | None:
    """Return the offset after some columns have changed."""
    design, total = rows.design, np.zeros(len(rows))
    if not (touched := changes.keys() & offset_columns(design)):
        return rows.offset
    for part in design.parts_of("offset"):
        variable = part.variables[0]
        if not variable.columns or set(variable.columns) - {*changes, *design.columns}:
            raise DataError(
                f"The offset is made from more than {listing(map(repr, touched))}, and only its "
                "total is kept. Set all its columns with at=."
            )
        given = {c: rows.column(c).array for c in variable.columns if c not in changes}
        values = evaluated(variable, rows, {**given, **changes})[:, 0]
        if part.name == "exposure" and (values <= 0).any():
            raise DataError(f"An exposure must be positive, so {variable.name!r} must be.")
        total += np.log(values) if part.name == "exposure" else values
    return total


@dataclass(frozen=True)
class ColumnRange:
    """A numeric column's range, and whether it has only the values at its ends."""

    low: float
    high: float
    two_valued: bool

    def merge(self, other: "ColumnRange") -> "ColumnRange":
        """Return the spread of the rows of both."""
        ends = {self.low, self.high, other.low, other.high}
        return ColumnRange(
            min(ends), max(ends), self.two_valued and other.two_valued and len(ends) < 3
        )

    def steps(self, x: Vector) -> Vector:
        """Return the step of a difference quotient at each `x`: a power of two, so it is exact."""
        step = np.full(len(x), _STEP * (self.high - self.low) / 4)
        if self.low > 0:
            # A logarithm or a root bends on the scale of x itself.
            step = np.where(x > 0, np.minimum(step, _STEP * x), step)
        return np.asarray(np.exp2(np.floor(np.log2(np.maximum(step, 4 * np.spacing(np.abs(x)))))))

    def derivative(self, function: Callable[[Vector], Matrix], x: Vector) -> Matrix:
        """Differentiate, with shorter steps where the function bends sharply, as log1p does at 0.

        The result is infinite where the quotient grows without end, as that of a root does at 0.
        """
        step, least = self.steps(x), 4 * np.spacing(np.abs(x))
        slope, size = self._quotient(function, x, step)
        # Values that are large beside their changes, as far from the origin, need longer steps.
        share = np.max(size / np.maximum(np.abs(slope).mean(axis=0), 1e-200))
        needed = min(1e9 * EPS * share, (self.high - self.low) / 64)
        if needed > step.min():
            step = np.maximum(step, np.exp2(np.floor(np.log2(needed))))
            slope, _ = self._quotient(function, x, step)
        for _ in range(_MOST_SHORTENINGS):
            shorter = np.maximum(step / 16, np.minimum(least, step))
            finer, _ = self._quotient(function, x, shorter)
            # Small values may hide the rounding of larger ones, as in log(1 + x).
            noise = 64 * EPS * np.maximum(size, 1.0) / shorter[:, None]
            typical = np.abs(finer).mean(axis=0)
            moving = (np.abs(finer - slope) > 1e-7 * typical + noise).any(axis=1)
            if not moving.any():
                return slope
            grows = moving[:, None] & (np.abs(finer) > 1.2 * np.abs(slope) + noise)
            slope, step = np.where(moving[:, None], finer, slope), np.where(moving, shorter, step)
        return np.where(grows, np.inf, slope)

    def stencil(self, x: Vector, step: Vector) -> tuple[list[Vector], Vector]:
        """Return three points in the range about each `x`, and its steps from the middle one."""
        low, high = np.minimum(self.low, x), np.maximum(self.high, x)
        middle = np.clip(x, low + step, high - step)
        # Rounding must not take a point past the end of a spline.
        points = [np.clip(middle + side * step, low, high) for side in (-1, 0, 1)]
        return points, (x - middle) / step

    def _quotient(
        self, function: Callable[[Vector], Matrix], x: Vector, step: Vector
    ) -> tuple[Matrix, Vector]:
        """Return the slope of a parabola through three points in the range, and its height."""
        points, lean = self.stencil(x, step)
        below, centre, above = map(function, points)
        bend = lean[:, None] * (above - 2 * centre + below)
        return ((above - below) / 2 + bend) / step[:, None], np.abs(centre).max(axis=0)


def spreads(sample: Sample, names: Collection[str]) -> dict[str, ColumnRange]:
    """Return the spread of those of the named columns that are numeric."""
    return sample.reduce(partial(spreads_in, list(names)), merge_spreads) if names else {}


def numeric_column(rows: Rows, name: str) -> Vector | None:
    """Return a column that the predictors are made from, if it holds numbers. Do not change it."""
    for variable in rows.design.variables:
        if variable.column == name and variable.levels is None:
            return rows.numbers[:, variable.slot]
    column = rows.column(name)
    return as_floats(column) if column.dtype.kind in "biuf" else None


def spreads_in(names: list[str], rows: Rows) -> dict[str, ColumnRange]:
    """Return the `spreads` of one partition."""
    found = {}
    for name in names if len(rows) else ():
        if (x := numeric_column(rows, name)) is not None:
            low, high = float(np.nanmin(x)), float(np.nanmax(x))
            is_two = all(((part == low) | (part == high)).all() for part in (x[:99], x))
            found[name] = ColumnRange(low, high, is_two)
    return found


def merge_spreads(
    left: dict[str, ColumnRange], right: dict[str, ColumnRange]
) -> dict[str, ColumnRange]:
    """Return the spreads of the rows of both."""
    return left | right | {name: left[name].merge(right[name]) for name in left.keys() & right}
