"""The three ways in: a formula and a frame, a response and a matrix, or one table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.columns import plain, refuse_text_column
from linstat.data.dask import partitions
from linstat.data.formula.coding import refuse_width
from linstat.data.formula.outline import Options, Outline, outline_formula, outline_table
from linstat.data.formula.scope import caller_scope
from linstat.data.frames import (
    Columns,
    align,
    as_array,
    as_frame,
    as_pandas_series,
    choose_subset,
    is_dask,
    is_labelled,
    listing,
    uncovered_error,
)
from linstat.data.reading import read_table
from linstat.data.rows import Rows
from linstat.data.sample import MemorySample, Sample, warn_if_dotted
from linstat.data.survey import PLACE, WEIGHT, SurveyDesign, design_columns, read_survey
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.linalg.types import Mask, Matrix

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
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
) -> Sample:
    """Prepare a formula's data. Without a response there is no intercept and no factor."""
    if isinstance(data, str) and not isinstance(formula, str):
        raise ArgumentError("The formula comes first and the data second.")
    columns = partitions.columns_of(data) if is_dask(data) else Columns(data)
    scope, options = (
        caller_scope(eval_env),
        _under(design, options if panel is None else replace(options, panel=panel), data, columns),
    )
    outline = outline_formula(formula, columns, scope, options, has_response=has_response)
    if is_dask(data):
        return partitions.prepare(outline, data, options, {})
    return _surveyed(_read(outline, columns, options, {}), design, columns)


def _under(design: SurveyDesign | None, options: Options, data: Any, columns: Columns) -> Options:
    """Return the options that read the weights of any survey `design`."""
    if design is None:
        return options
    if not isinstance(design, SurveyDesign):
        raise ArgumentError(
            f"design must be a SurveyDesign, such as SurveyDesign(weights='w', strata='region', "
            f"psu='village'), not {type(design).__name__}."
        )
    if options.weights is not None and not (np.isscalar(options.weights) and options.weights == 1):
        raise ArgumentError(
            "A model with design= takes no other weights. Put sampling weights in the "
            "SurveyDesign, and write trials as cbind(successes, failures)."
        )
    if is_dask(data):
        raise DataError("design= needs the rows in memory. Call .compute() on the columns needed.")
    reserved = [*options.reserved, *design_columns(design, columns)]
    weights = 1.0 if design.weights is None else design.weights
    return replace(options, weights=weights, reserved=reserved)


def _surveyed(sample: MemorySample, design: SurveyDesign | None, columns: Columns) -> MemorySample:
    """Return the sample under any survey `design`, with weights that average 1."""
    if design is None or (weights := sample.held.weights) is None:
        return sample
    survey = read_survey(design, columns, sample.positions, weights, sample.design.labelled)
    weights = weights / weights.mean()
    extras = sample.held.extras | {PLACE: np.arange(sample.nobs), WEIGHT: weights}
    sample = sample.with_rows(weights=weights, extras=extras)
    sample.survey = survey
    return sample


def from_arrays(endog: Any, exog: Any, options: Options, *, intercept: bool) -> Sample:
    """Prepare the responses and a matrix or frame of numeric predictors."""
    if isinstance(endog, str):
        raise ArgumentError(
            "For a formula use the lower-case function, or the class's from_formula."
        )
    names, values = split_responses(endog)
    given = {f"endog {number}": each for number, each in enumerate(values)}
    if is_dask(exog):
        columns = partitions.columns_of(exog)
        outline = outline_table(columns, names, options, intercept=intercept, labelled=True)
        return partitions.prepare(outline, exog, options, given)
    frame = as_table(exog, "exog", options, name_constant=True)
    by_label = isinstance(exog, pd.DataFrame | pd.Series)
    has_index = isinstance(endog, pd.DataFrame | pd.Series)
    if has_index and not by_label and len(endog) == len(frame):
        frame = frame.set_axis(endog.index)
    columns, labelled = Columns(frame), is_labelled(exog) or has_index
    outline = outline_table(columns, names, options, intercept=intercept, labelled=labelled)
    for key, each in given.items():
        given[key], uncovered = align(each, frame.index, None, "endog", by_label=by_label)
        if uncovered is not None and uncovered.any():
            raise uncovered_error("endog", frame.index[uncovered])
        if len(each) != len(frame):
            raise DataError(f"endog has {len(each):,} values, but exog has {len(frame):,} rows.")
    return _read(outline, columns, options, given)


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
        columns = partitions.columns_of(data)
        outline = outline_table(columns, [], options, intercept=False, labelled=True)
        return partitions.prepare(outline, data, options, {})
    columns = Columns(as_table(data, "data", options, name_constant=False))
    outline = outline_table(columns, [], options, intercept=False, labelled=is_labelled(data))
    return _read(outline, columns, options, {})


def split_responses(endog: Any) -> tuple[list[str], list[Any]]:
    """Return the name and the values of each column of `endog`."""
    if not is_labelled(endog) and not is_dask(endog) and np.ndim(endog) == 2:
        array = as_array(endog, "endog")
        names = [f"y{number + 1}" for number in range(array.shape[1])]
        names = ["y"] if len(names) == 1 else names
        names = endog.design_info.column_names if hasattr(endog, "design_info") else names
        values = list(array.T)
    elif getattr(endog, "ndim", 1) == 2 or hasattr(endog, "iter_columns"):
        names, values = list(map(str, endog.columns)), [endog[label] for label in endog.columns]
    else:
        name = getattr(as_pandas_series(endog), "name", None)
        names, values = ["y" if name is None else str(name)], [endog]
    if not names:
        raise DataError("endog has no columns.")
    return names, values


def as_table(data: Any, what: str, options: Options, *, name_constant: bool) -> pd.DataFrame:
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
        if array.shape[1] > options.max_columns:
            refuse_width(f"x{options.max_columns + 1}", array.shape[1], options.max_columns)
        names = [f"x{number}" for number in range(1, array.shape[1] + 1)]
        if hasattr(data, "design_info"):
            names = data.design_info.column_names
        elif name_constant and (constant := constant_column(array)) is not None:
            names = [*names[:constant], "const", *names[constant:-1]]
        frame = pd.DataFrame(array, columns=pd.Index(names, dtype=object), copy=False)
    if not frame.shape[1]:
        raise DataError(f"{what} has no columns.")
    return frame


def constant_column(array: Matrix) -> int | None:
    """Return the position of the first column that holds one value other than zero."""
    if not len(array) or array.dtype.kind not in "biuf":
        return None
    for column in np.flatnonzero((array[:64] == array[0]).all(axis=0) & (array[0] != 0)):
        if (array[:, column] == array[0, column]).all():
            return int(column)
    return None


def _refuse_text(outline: Outline, columns: Columns) -> None:
    """Name all the columns of text at once. For a single one, reading says more."""
    used = {variable.column for variable in outline.draft.variables}
    kinds = columns.kinds()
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
    outline: Outline, everything: Columns, options: Options, given: dict[str, pd.Series]
) -> MemorySample:
    index, columns, chosen = everything.frame.index, everything, None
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
        chosen = choose_subset(options.subset, index)
        columns = everything.take(chosen)
        given = {key: values.iloc[chosen] for key, values in given.items()}
    uncovered: dict[str, Mask] = {}
    for what, values in options.by_row.items():
        if isinstance(values, str):
            given[what] = columns[values]
            continue
        if what == "weights":
            outline.notes += warn_if_dotted(outline.draft, values, what, everything.snapshot())
        values = np.full(len(index), values) if np.isscalar(values) else values
        aligned, lacking = align(values, index, chosen, what, by_label=outline.draft.labelled)
        given[what] = aligned.rename(what)
        if lacking is not None:
            # Values taken from an earlier fit lack its dropped rows, which is no misalignment.
            given[what], uncovered[what] = given[what].mask(lacking, 1), lacking
    request = outline.request(options, whole=True)
    reading = read_table(request, columns, given)
    for what, lacking in uncovered.items():
        if (needed := lacking if reading.kept is None else lacking[reading.kept]).any():
            raise uncovered_error(what, reading.index[needed])
    reading.tally.check(options.missing, options.missing_advice)
    for number in reading.mixes_rows:
        if (expression := request.variables[number].expression) is not None:
            expression.row_wise = False
    findings = [section.finding() for section in reading.sections]
    design, notes = outline.design(findings, reading.tally, columns, options, whole=True)
    positions = reading.kept
    if chosen is not None:
        positions = chosen if positions is None else chosen[positions]
    sample = MemorySample(
        design=design,
        nobs=reading.tally.used,
        notes=reading.tally.notes() + notes + reading.totals.notes(),
        weighted=options.weights is not None,
        weight_column=options.weights if isinstance(options.weights, str) else None,
        held=Rows.of(design, reading, columns),
        frame_index=reading.index if positions is None else index.copy(),
        positions=positions,
    )
    sample.remember(everything.snapshot())
    return sample
