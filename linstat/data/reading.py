"""Reading a frame's rows into one compact table of numbers and codes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.types import Indices, Mask, Matrix, Vector
from linstat.data.columns import as_floats, is_text, is_time, plain, refuse_text_column, time_error
from linstat.data.copying import Copier, Source
from linstat.data.design import Variable
from linstat.data.formula.expressions import Evaluated
from linstat.data.frames import Columns, name_rows
from linstat.data.levels import Coded
from linstat.data.tally import Tally
from linstat.exceptions import DataError

# With this many short columns, pandas' cost per column outweighs that of one more copy.
_MANY_COLUMNS, _SHORT = 32, 20_000


@dataclass(frozen=True)
class Request:
    """What to read.

    `numeric` says for each variable whether it must be numeric (True), must be categorical
    (False), or is whatever its values are (None). With `keep_gaps`, rows keep their NaN cells.
    """

    variables: list[Variable]
    numeric: list[bool | None]
    keep_gaps: bool = False
    whole: bool = False
    probe: bool = False


@dataclass(eq=False)
class Table:
    """The usable rows. `widths` is 0 for a factor, and `kept` is None if all rows are usable.

    Of the variables, by number, the `probed` might depend on other rows and `mixes_rows` do.
    """

    numbers: Matrix
    widths: list[int]
    coded: list[Coded]
    weights: Vector | None
    index: pd.Index
    kept: Indices | None
    tally: Tally
    probed: list[int]
    mixes_rows: list[int]


@dataclass
class _Gaps:
    """Masks of missing rows, by the column or term to blame."""

    missing: dict[str, Mask] = field(default_factory=dict)
    undefined: dict[str, Mask] = field(default_factory=dict)

    def add(self, name: str, mask: Mask) -> None:
        if mask.any():
            self.missing[name] = self.missing.get(name, False) | mask

    def add_term(self, name: str, result: Evaluated, sources: Mapping[str, pd.Series]) -> None:
        if result.gaps is None:
            return
        rest = result.gaps
        if result.undefined is not None and result.undefined.any():
            self.undefined[name], rest = result.undefined, rest & ~result.undefined
        unexplained = rest
        for column, values in sources.items():
            absent = values.isna().to_numpy()
            self.add(column, rest & absent)
            unexplained = unexplained & ~absent
        self.add(name, unexplained)

    def any(self) -> Mask | None:
        masks = [*self.missing.values(), *self.undefined.values()]
        return np.logical_or.reduce(masks) if masks else None


def read_table(
    request: Request,
    columns: Columns,
    response: pd.Series | None = None,
    weights: pd.Series | None = None,
) -> Table:
    """Evaluate the variables and drop unusable rows. `response` serves one that names no column."""
    index, gaps = columns.frame.index, _Gaps()
    bulk = _bulk_columns(request, columns)
    sources: list[Source] = []
    widths, coded, probed, mixes_rows, bulk_slots = [], [], [], [], []
    slot = 0
    for number, variable in enumerate(request.variables):
        if number in bulk:
            bulk_slots.append(slot)
            widths.append(1)
            slot += 1
            continue
        if (expression := variable.expression) is not None:
            result = expression.evaluate(columns, whole=request.whole)
            if request.probe and result.opaque:
                probed.append(number)
                if not expression.is_row_wise(columns, result):
                    mixes_rows.append(number)
            gaps.add_term(variable.name, result, expression.sources(columns))
            values = _interpret(variable, request.numeric[number], result.values, columns)
            if result.gaps is not None and not isinstance(values, Coded):
                values = np.where(result.gaps[:, None], np.nan, values)
        else:
            column = response if variable.column is None else columns[variable.column]
            values = _interpret(variable, request.numeric[number], plain(column), columns)
            if isinstance(values, Coded):
                gaps.add(variable.name, values.codes < 0)
        if isinstance(values, Coded):
            coded.append(values)
            widths.append(0)
        else:
            sources.append(Source(slot, values))
            widths.append(values.shape[1])
            slot += values.shape[1]
    if bulk:
        block = columns.frame.iloc[:, list(bulk.values())].to_numpy(np.float64)
        starts = [0, *(np.flatnonzero(np.diff(bulk_slots) > 1) + 1).tolist(), len(bulk)]
        sources += [Source(bulk_slots[a], block[:, a:b]) for a, b in pairwise(starts)]
    weight_values = None if weights is None else _check_weights(weights, gaps)
    copier = Copier(sorted(sources, key=lambda source: source.slot), len(index), slot)
    kept = _usable_rows(request, copier, widths, index, gaps, weight_values)
    numbers = copier.copy(kept)
    incomplete = None if request.keep_gaps else gaps.any()
    tally = Tally(
        total=len(index),
        used=len(numbers),
        zero_weights=len(index)
        - len(numbers)
        - (0 if incomplete is None else int(incomplete.sum())),
        missing=Counter({name: int(mask.sum()) for name, mask in gaps.missing.items()}),
        undefined=Counter({name: int(mask.sum()) for name, mask in gaps.undefined.items()}),
    )
    if weight_values is not None:
        weight_values = weight_values.copy() if kept is None else weight_values[kept]
    index = index.copy() if kept is None else index[kept]
    coded = [values.take(kept) for values in coded]
    return Table(numbers, widths, coded, weight_values, index, kept, tally, probed, mixes_rows)


def _bulk_columns(request: Request, columns: Columns) -> dict[int, int]:
    """Return the frame positions of plain numeric variables, if it pays to fetch them at once."""
    if len(request.variables) <= _MANY_COLUMNS or len(columns.frame) > _SHORT:
        return {}
    is_plain = [
        isinstance(dtype, np.dtype) and dtype.kind in "iuf"
        for dtype in columns.frame.dtypes.tolist()
    ]
    return {
        number: position
        # The last is often a response kept elsewhere; without it pandas can give a view.
        for number, variable in enumerate(request.variables[:-1])
        if variable.column is not None
        and request.numeric[number] is not False
        and is_plain[position := columns.position(variable.column)]
    }


def _interpret(variable: Variable, numeric: bool | None, values: Any, columns: Columns) -> Any:
    """Return a variable's values as a matrix of floats, or coded as levels."""
    declared = variable.expression is not None and variable.expression.is_factor
    if not isinstance(values, pd.Series):
        if declared or numeric is False:
            raise DataError(f"{variable.name!r} must be one column to serve as a factor.")
        return values
    kind = values.dtype.kind
    if not declared and numeric is not False and (kind in "iuf" or (numeric and kind == "b")):
        return as_floats(values)[:, None]
    if not declared and is_time(values) and numeric is not False:
        raise time_error(variable.name)
    if not numeric:
        from_text = variable.expression is None or any(
            is_text(plain(columns[name])) for name in variable.columns
        )
        return Coded.of(
            variable.name, values, is_text=from_text and is_text(values) and not declared
        )
    present = values.dropna()
    if not len(present):
        return np.full((len(values), 1), np.nan)
    refuse_text_column(variable.name, values)
    raise DataError(
        f"{variable.name!r} must be numeric here, but it holds categories or text such as "
        f"{present.iloc[:1].tolist()[0]!r}. Convert it to numbers or leave it out."
    )


def _check_weights(weights: pd.Series, gaps: _Gaps) -> Vector:
    name = "weights" if weights.name is None else str(weights.name)
    values = _interpret(Variable(name), True, plain(weights), Columns(pd.DataFrame()))[:, 0]
    for problem, rows in (("negative", values < 0), ("infinite", np.isinf(values))):
        if rows.any():
            raise DataError(
                f"Weights must be finite and not negative, but {name!r} is {problem} in "
                f"{name_rows(weights.index[rows])}."
            )
    gaps.add(name, np.isnan(values))
    return np.asarray(values)


def _usable_rows(
    request: Request,
    copier: Copier,
    widths: list[int],
    index: pd.Index,
    gaps: _Gaps,
    weights: Vector | None,
) -> Indices | None:
    """Return the rows to keep, or None for all. Gaps are recorded, and infinities refused."""
    missing, infinite = copier.flaws()
    owners = np.repeat(np.arange(len(widths)), widths).tolist() if missing or infinite else []
    unusable = [] if weights is None or weights.all() else [weights == 0]
    for slot, rows in missing.items():
        if (variable := request.variables[owners[slot]]).expression is None:
            gaps.add(variable.name, rows)
        elif not request.keep_gaps:
            unusable.append(rows)
    if not request.keep_gaps and (incomplete := gaps.any()) is not None:
        unusable.append(incomplete)
    usable = ~np.logical_or.reduce(unusable) if unusable else None
    for slot, rows in infinite.items():
        if (used := rows if usable is None else rows & usable).any():
            variable = request.variables[owners[slot]]
            cause = "" if variable.expression is None else ", as from log(0) or a division by zero"
            raise DataError(
                f"{variable.name!r} is infinite in {name_rows(index[used])}{cause}. Correct those "
                "values, or set them to NaN to drop the rows."
            )
    return None if usable is None else np.flatnonzero(usable)
