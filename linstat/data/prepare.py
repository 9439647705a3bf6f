"""The three ways in: a formula and a frame, a response and a matrix, or one table."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.columns import plain, refuse_text_column
from linstat.data.design import Variable
from linstat.data.formula.outline import Options, Outline, outline_formula, outline_table
from linstat.data.formula.scope import caller_scope
from linstat.data.frames import (
    Columns,
    align,
    as_array,
    as_frame,
    choose_subset,
    is_dask,
    is_labelled,
    listing,
    uncovered_error,
)
from linstat.data.reading import Request, read_table
from linstat.data.rows import Rows
from linstat.data.sample import MemorySample, Sample
from linstat.exceptions import ArgumentError, DataError, warn

__all__ = ["Options", "check_missing", "from_arrays", "from_formula", "from_table"]


def check_missing(missing: str) -> str:
    """Return a user's `missing` as "drop" or "raise". statsmodels' "none" raises."""
    return check_choice("missing", "raise" if missing == "none" else missing, ("drop", "raise"))


def from_formula(
    formula: str,
    data: Any,
    options: Options,
    *,
    has_response: bool = True,
    eval_env: int | Mapping[str, Any] | None = None,
) -> Sample:
    """Prepare a formula's data. Without a response there is no intercept and no factor."""
    scope = caller_scope(eval_env)
    if is_dask(data):
        from linstat.data import partitions

        columns = partitions.columns_of(data)
        outline = outline_formula(formula, columns, scope, has_response=has_response)
        return partitions.prepare(outline, data, options)
    if isinstance(data, str) and not isinstance(formula, str):
        raise ArgumentError("The formula comes first and the data second.")
    columns = Columns(as_frame(data))
    with _without_collections(columns):
        outline = outline_formula(formula, columns, scope, has_response=has_response)
        return _read(outline, columns, options)


def from_arrays(endog: Any, exog: Any, options: Options, *, intercept: bool) -> Sample:
    """Prepare a response and a matrix or frame of numeric predictors."""
    if isinstance(endog, str):
        raise ArgumentError(
            "For a formula use the lower-case function, or the class's from_formula."
        )
    name = _response_name(endog)
    if is_dask(exog):
        from linstat.data import partitions

        outline = outline_table(
            partitions.columns_of(exog), Variable(name), intercept=intercept, labelled=True
        )
        return partitions.prepare(outline, exog, options, endog)
    frame = _as_table(exog, "exog", name_constant=True)
    by_label = isinstance(exog, pd.DataFrame | pd.Series)
    has_index = isinstance(endog, pd.DataFrame | pd.Series)
    if has_index and not by_label and len(endog) == len(frame):
        frame = frame.set_axis(endog.index)
    if np.ndim(endog) == 2 and np.shape(endog)[1] > 1:
        raise DataError(f"endog has {np.shape(endog)[1]} columns. Fit one response at a time.")
    response, uncovered = align(endog, frame.index, None, "endog", by_label=by_label)
    if uncovered is not None and uncovered.any():
        raise uncovered_error("endog", frame.index[uncovered])
    if len(endog) != len(frame):
        raise DataError(f"endog has {len(endog):,} values, but exog has {len(frame):,} rows.")
    columns = Columns(frame)
    labelled = is_labelled(exog) or has_index
    with _without_collections(columns):
        outline = outline_table(columns, Variable(name), intercept=intercept, labelled=labelled)
        return _read(outline, columns, options, response)


def from_table(data: Any, frame: Any, options: Options) -> Sample:
    """Prepare a decomposition's data: a frame, an array, or a formula `data` with its `frame`."""
    if data is None:
        data, frame = frame, None
    if data is None:
        raise ArgumentError("Pass a table, or a formula and then its frame.")
    if isinstance(data, str):
        if frame is None:
            raise ArgumentError("A formula needs a frame as well, as in pca('~ a + b', data).")
        return from_formula(data, frame, options, has_response=False)
    if frame is not None:
        raise ArgumentError("Pass one table, or a formula and then its frame.")
    if is_dask(data):
        from linstat.data import partitions

        outline = outline_table(partitions.columns_of(data), None, intercept=False, labelled=True)
        return partitions.prepare(outline, data, options)
    columns = Columns(_as_table(data, "data", name_constant=False))
    with _without_collections(columns):
        outline = outline_table(columns, None, intercept=False, labelled=is_labelled(data))
        return _read(outline, columns, options)


@contextmanager
def _without_collections(columns: Columns) -> Iterator[None]:
    """Pause the garbage collector, which a few objects for each of many columns would keep busy."""
    pause = len(columns.names) > 1000 and gc.isenabled()
    if pause:
        gc.disable()
    try:
        yield
    finally:
        if pause:
            gc.enable()


def _response_name(endog: Any) -> str:
    if isinstance(endog, pd.DataFrame) and endog.shape[1]:
        return str(endog.columns[0])
    name = getattr(endog, "name", None)
    if name is None and hasattr(endog, "design_info"):
        name = endog.design_info.column_names[0]
    return "y" if name is None else str(name)


def _as_table(data: Any, what: str, *, name_constant: bool) -> pd.DataFrame:
    """Return a frame, naming an array's columns x1, x2, ... and const as statsmodels does."""
    if isinstance(data, pd.Series):
        frame = data.to_frame("x1" if data.name is None else data.name)
    elif is_labelled(data) and np.ndim(data) != 1:
        frame = as_frame(data)
    else:
        array = as_array(data, what)
        if array.ndim not in (1, 2):
            raise DataError(
                f"{what} must be a table of rows and columns, not of shape {array.shape}."
            )
        array = array[:, None] if array.ndim == 1 else array
        names = [f"x{number}" for number in range(1, array.shape[1] + 1)]
        if hasattr(data, "design_info"):
            names = data.design_info.column_names
        elif name_constant and (constant := constant_column(array)) is not None:
            names = [*names[:constant], "const", *names[constant:-1]]
        frame = pd.DataFrame(array, columns=pd.Index(names, dtype=object), copy=False)
    if not frame.shape[1]:
        raise DataError(f"{what} has no columns.")
    return frame


def constant_column(array: Any) -> int | None:
    """Return the position of the first column that holds one value other than zero."""
    if not len(array) or array.dtype.kind not in "biuf":
        return None
    for column in np.flatnonzero((array[:64] == array[0]).all(axis=0) & (array[0] != 0)):
        if (array[:, column] == array[0, column]).all():
            return int(column)
    return None


def _refuse_text(outline: Outline, columns: Columns) -> None:
    """Name all the columns of text at once. For a single one, reading says more."""
    used = {variable.column for variable in outline.variables}
    kinds = [dtype.kind for dtype in columns.frame.dtypes.tolist()]
    suspects = [
        n for n, kind in zip(columns.names, kinds, strict=True) if kind in "OU" and n in used
    ]
    text = [name for name in suspects if plain(columns[name]).dtype.kind in "OU"]
    if len(text) > 1:
        for name in text:
            refuse_text_column(name, columns[name])
        raise DataError(
            f"{listing(map(repr, text), 10)} must be numeric here, but hold categories or text. "
            "Convert them, or leave them out with data.select_dtypes('number')."
        )


def _read(
    outline: Outline, everything: Columns, options: Options, response: pd.Series | None = None
) -> MemorySample:
    frame, columns, chosen = everything.frame, everything, None
    if everything.look_shifted():
        outline.notes.append(
            warn(
                f"The last column, {everything.names[-1]!r}, is empty and the index holds values "
                "such as a column would. If the file's rows end in a separator, every column has "
                "moved one to the left: read it with index_col=False."
            )
        )
    if outline.numeric:
        _refuse_text(outline, everything)
    if options.subset is not None:
        chosen = choose_subset(options.subset, frame.index)
        columns = Columns(frame.iloc[chosen])
        response = None if response is None else response.iloc[chosen]
    weights, uncovered = options.weights, None
    if isinstance(weights, str):
        weights = columns[weights]
    elif weights is not None:
        given = np.full(len(frame), weights) if np.isscalar(weights) else weights
        weights, uncovered = align(given, frame.index, chosen, "weights", by_label=outline.labelled)
        # Weights taken from an earlier fit lack its dropped rows, which is no misalignment.
        weights = (
            weights.rename("weights")
            if uncovered is None
            else weights.rename("weights").mask(uncovered, 1)
        )
    request = Request(
        outline.inputs, outline.kinds, options.missing == "keep", whole=True, probe=True
    )
    table = read_table(request, columns, response, weights)
    if uncovered is not None:
        needed = uncovered if table.kept is None else uncovered[table.kept]
        if needed.any():
            raise uncovered_error("weights", table.index[needed])
    table.tally.check(options.missing, options.missing_advice)
    for number in table.mixes_rows:
        if (expression := outline.inputs[number].expression) is not None:
            expression.row_wise = False
    censuses = [coded.census() for coded in table.coded]
    design = outline.design(table.widths, censuses, columns, options.max_columns, whole=True)
    positions = table.kept
    if chosen is not None:
        positions = chosen if positions is None else chosen[positions]
    sample = MemorySample(
        design=design,
        nobs=table.tally.used,
        notes=table.tally.notes() + outline.notes,
        weighted=weights is not None,
        weight_column=options.weights if isinstance(options.weights, str) else None,
        held=Rows.of(design, table, columns),
        frame_index=table.index if positions is None else frame.index.copy(),
        positions=positions,
    )
    sample.remember(frame)
    return sample
