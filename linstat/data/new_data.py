"""New rows for a fitted design: one row out for each row in, with NaN where one is incomplete."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.types import Indices, Matrix
from linstat.data.design import Design, Variable
from linstat.data.formula.coding import code_terms
from linstat.data.frames import Columns, as_array, as_frame, is_dask, is_labelled, listing
from linstat.data.reading import Request, read_table
from linstat.data.rows import Rows
from linstat.data.sample import label_rows
from linstat.exceptions import DataError, warn


@dataclass(frozen=True, eq=False)
class NewRows:
    """The complete `rows`, and where they were `kept` from among those of `index`."""

    rows: Rows
    index: pd.Index
    kept: Indices | None
    labelled: bool

    def gather(self, function: Callable[[Block], Matrix]) -> Matrix:
        """Return what `function` gives for each row, and NaN for the incomplete ones."""
        values = self.rows.gather(function)
        if self.kept is None:
            return values
        padded = np.full((len(self.index), *values.shape[1:]), np.nan)
        padded[self.kept] = values
        return padded


def read_new(
    design: Design, data: Any, *, keep_gaps: bool = False, transform: bool = True
) -> NewRows:
    """Read new rows that are in memory. Without `transform` they are the design's own columns."""
    if not transform:
        design = _untransformed(design)
    labelled = is_labelled(data) or _is_records(data)
    columns = Columns(new_frame(design, data))
    for variable in design.variables:
        if variable.expression is not None and not variable.expression.row_wise:
            warn(
                f"{variable.name} depends on other rows, so on new data it is not what it was in "
                "the fit. Use center(x), standardize(x) or another transform that remembers the "
                "fitted rows, or compute the column beforehand."
            )
    table = read_table(request_for(design, response=False, keep_gaps=keep_gaps), columns)
    for variable, width in zip(design.variables, table.widths, strict=True):
        if width and width != variable.width:
            raise DataError(
                f"{variable.name!r} had {variable.width} columns in the fit but has {width} on "
                "the new data."
            )
    table.tally.warn_undefined("The result there is NaN.")
    return NewRows(Rows.of(design, table), columns.frame.index, table.kept, labelled)


def request_for(design: Design, *, response: bool, keep_gaps: bool) -> Request:
    """Return the request that reads rows exactly as the fitted ones were."""
    variables = design.inputs if response else design.variables
    return Request(variables, [variable.levels is None for variable in variables], keep_gaps)


def map_new(
    design: Design,
    data: Any,
    function: Callable[[Block], Matrix],
    columns: Sequence[Any] | pd.Index | None = None,
    name: str | None = None,
    *,
    keep_gaps: bool = False,
    transform: bool = True,
    weights: str | None = None,
) -> Any:
    """Return what `function` gives for each new row, as `Sample.per_row` does for fitted rows.

    With `keep_gaps`, blocks hold NaN cells rather than leaving such rows out. `weights` names a
    column for the blocks to carry.
    """
    if is_dask(data):
        from linstat.data import partitions

        def on_partition(frame: pd.DataFrame) -> Any:
            options: dict[str, Any] = {"keep_gaps": keep_gaps, "transform": transform}
            return map_new(design, frame, function, columns, name, weights=weights, **options)

        needed = (design if transform else _untransformed(design)).columns
        needed += [] if weights is None else [weights]
        return partitions.map_new(design, data, on_partition, columns, name, needed)
    new = read_new(design, data, keep_gaps=keep_gaps, transform=transform)
    if weights is not None:
        new = with_weights(new, Columns(new_frame(design, data))[weights])
    values = new.gather(function)
    return label_rows(values, new.index, columns, name) if new.labelled else values


def with_weights(new: NewRows, weights: pd.Series) -> NewRows:
    """Return the rows carrying `weights`, which has a value or NaN for each row given."""
    try:
        values = weights.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise DataError("The weights of new rows must be numbers.") from None
    if (values < 0).any():
        raise DataError("The weights of new rows must not be negative.")
    rows = replace(new.rows, weights=values if new.kept is None else values[new.kept])
    return replace(new, rows=rows)


def _is_records(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and isinstance(data[0], Mapping)


def new_frame(design: Design, data: Any) -> pd.DataFrame:
    """Return new data as a frame. A dict of scalars, or a row of a frame, is one row."""
    needed = design.columns
    if isinstance(data, pd.Series):
        if needed and set(needed) <= set(map(str, data.index)):
            return pd.DataFrame([data.to_dict()], index=[0 if data.name is None else data.name])
        data = data.to_frame(needed[0] if len(needed) == 1 and data.name is None else data.name)
    elif isinstance(data, Mapping) and not any(map(pd.api.types.is_list_like, data.values())):
        return pd.DataFrame([dict(data)])
    elif _is_records(data):
        return pd.DataFrame(data)
    if is_labelled(data):
        frame = as_frame(data)
        is_positional = design.formula is None and not design.labelled
        if not is_positional or (set(needed) - {"const"}) & set(map(str, frame.columns)):
            return frame
        return _by_position(needed, frame.to_numpy()).set_axis(frame.index)
    if design.formula is not None:
        raise DataError(
            f"This model was fitted from a formula, so new data must be a frame or a dict with "
            f"the columns {listing(map(repr, needed))}."
        )
    return _by_position(needed, as_array(data, "The new data"))


def _by_position(names: list[str], array: Matrix) -> pd.DataFrame:
    if array.ndim < 2:
        array = array.reshape((-1, 1) if len(names) == 1 else (1, -1))
    if array.ndim != 2 or array.shape[1] != len(names):
        raise DataError(
            f"The new data have shape {array.shape}, but the model has {len(names)} columns: "
            f"{listing(names)}."
        )
    return pd.DataFrame(array, columns=pd.Index(names, dtype=object), copy=False)


def _untransformed(design: Design) -> Design:
    """Return a design that reads this one's columns, the intercept's too, and keeps the rest."""
    variables = [
        Variable(str(name), str(name), slot=slot) for slot, name in enumerate(design.names)
    ]
    kept: list[tuple[int, ...]] = [(n,) for n in range(design.intercept, len(variables))]
    terms, _ = code_terms(variables, kept, design.intercept, {}, len(variables))
    return Design(None, None, variables, terms, design.intercept, design.predictors, labelled=False)
