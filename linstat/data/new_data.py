"""New rows for a fitted design: one row out for each row in, with NaN where one is incomplete."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.dask import partitions
from linstat.data.dask.scan import depends_on_other_rows
from linstat.data.design import Coding, Design, Role, Smooth, Variable
from linstat.data.formula.coding import Terms, code_terms
from linstat.data.frames import (
    Columns,
    align,
    as_array,
    as_frame,
    is_dask,
    is_labelled,
    listing,
    uncovered_error,
)
from linstat.data.prepare import split_responses
from linstat.data.reading import Request, read_table
from linstat.data.rows import Rows
from linstat.data.sample import label_rows
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.linalg.block import Block
from linstat.linalg.types import Indices, Matrix

T = TypeVar("T")

_UNSEEN_ADVICE = " predict and evaluate allow it with unseen='average' or unseen='nan'."
_NO_CONSTANT = (
    " add_constant adds nothing if a column looks constant, as each does in one row: pass it "
    'has_constant="add".'
)


@dataclass(frozen=True)
class NewRowRequest:
    """What new rows are to carry besides their predictors.

    Attributes
    ----------
    roles : collection
        The parts to read. The new rows need no columns for the others.
    new_groups : bool
        Give a group that the fit did not have the code -1, rather than raise an error.
    offset, exposure : column name, Series, array or number
        These stand in for the ones that the model was given.
    response : bool
        Read the responses too.
    unseen : {"error", "nan", "average"}
        What a row gets for a level that the fit did not have.
    endog : Series or array
        The response, if it is no column of the new rows.
    """

    roles: Collection[Role] = ("offset", "absorbed")
    new_groups: bool = False
    offset: object = None
    exposure: object = None
    response: bool = False
    unseen: str = "error"
    endog: object = None

    @classmethod
    def beside(cls, exog: object, offset: object, exposure: object) -> "NewRowRequest":
        """Return what a prediction needs that is given an offset or an exposure with its rows."""
        requested = cls(offset=offset, exposure=exposure)
        if exog is None and requested.by_row:
            raise ArgumentError(
                "offset and exposure are for new rows; the fitted ones have theirs."
            )
        return requested

    @property
    def by_row(self) -> dict[str, object]:
        """The offset and exposure, where they are given."""
        given = {"offset": self.offset, "exposure": self.exposure}
        return {what: values for what, values in given.items() if values is not None}

    def request(self, design: Design, *, keep_gaps: bool, transform: bool) -> Request:
        """Return the request that reads rows exactly as the fitted ones were."""
        check_choice("unseen", self.unseen, ("error", "nan", "average"))
        design, given = design if transform else _untransformed(design), self.by_row
        parts = []
        for part in design.parts:
            if part.role == "offset" and (values := given.pop(part.name, None)) is not None:
                name = values if isinstance(values, str) else None
                variables = [Variable(name or part.name, name)]
                part = replace(part, design=replace(part.design, variables=variables))
            elif (
                part.role == "offset" and part.role in self.roles and not part.variables[0].columns
            ):
                raise DataError(
                    f"The model's {part.name} was given as values, so new rows need theirs: pass "
                    f"{part.name}=. One given as a column's name is read from the new rows."
                )
            parts.append(part)
        for what in given:
            raise ArgumentError(f"The model was given no {what}=, so new rows cannot have one.")
        design = replace(design, parts=tuple(parts)) if self.by_row else design
        if self.endog is not None:
            first, *further = (replace(v, column=None, expression=None) for v in design.responses)
            design = replace(design, response=first, further_responses=tuple(further))
        return Request(design, keep_gaps, self.response, self.roles)


USUAL = NewRowRequest()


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
    design: Design,
    data: Any,
    *,
    keep_gaps: bool = False,
    transform: bool = True,
    requested: NewRowRequest = USUAL,
) -> NewRows:
    """Read new rows that are in memory. Without `transform` they are the design's own columns."""
    request = requested.request(design, keep_gaps=keep_gaps, transform=transform)
    design, labelled = request.design, is_labelled(data) or _is_records(data)
    columns = Columns(_new_table(design, data))
    index = columns.frame.index
    if design.formula is None and "const" not in columns and "const" in design.columns:
        raise columns.not_found("const", _NO_CONSTANT.strip())
    for variable in request.variables:
        if not variable.row_wise and not (variable.expression and variable.expression.has_lags):
            warn(
                f"{variable.name} depends on other rows, so on new data it is not what it was in "
                "the fit. Use center(x), standardize(x) or another transform that remembers the "
                "fitted rows, or compute the column beforehand."
            )
    given = _given_responses(design, requested, columns, by_label=labelled)
    for what, values in requested.by_row.items():
        if not isinstance(values, str):
            values = np.full(len(index), values) if np.isscalar(values) else values
            given[what], uncovered = align(values, index, None, what, by_label=labelled)
            if uncovered is not None and uncovered.any():
                raise uncovered_error(what, index[uncovered])
    reading = read_table(request, columns, given)
    designs = [design, *(part.design for part in request.parts(design))]
    for each, section in zip(designs, reading.sections, strict=True):
        for variable, width in zip(each.inputs, section.widths, strict=False):
            if width and width != variable.width:
                raise DataError(
                    f"{variable.name!r} had {variable.width} columns in the fit but has {width} "
                    "on the new data."
                )
    reading.tally.warn_undefined("The result there is NaN.")
    advice, drops = (
        _UNSEEN_ADVICE if requested.unseen == "error" else None,
        requested.unseen == "nan",
    )
    rows = Rows.of(design, reading, new_groups=requested.new_groups or drops, advice=advice)
    if advice:
        return NewRows(rows, index, reading.kept, labelled)
    factors = {at: v for at, v in enumerate(design.variables) if v.levels is not None}
    unseen = {at: rows.codes[v.slot] == len(v.levels or ()) for at, v in factors.items()}
    if not drops:
        averaged = _averaging(design, [at for at, mask in unseen.items() if mask.any()])
        return NewRows(replace(rows, design=averaged), index, reading.kept, labelled)
    groups = [each.groups < 0 for each in rows.parts if each.part.grouping]
    known = np.flatnonzero(~np.any([np.zeros(len(rows), bool), *unseen.values(), *groups], axis=0))
    kept = known if reading.kept is None else reading.kept[known]
    return NewRows(rows.take(known), index, kept, labelled)


def _averaging(design: Design, factors: list[int]) -> Design:
    """Return a design in which some factors have one more level: the mean of the fitted rows."""

    def coded(coding: Coding) -> Coding:
        variable, matrix = design.variables[coding.variable], coding.matrix
        if coding.variable not in factors:
            return coding
        if variable.counts is None:
            raise DataError(
                f"unseen='average' needs the counts of the levels of {variable.name!r}, which "
                "linstat did not keep when this fit was saved. Fit again, or use unseen='nan'."
            )
        if matrix is None:
            matrix = np.equal.outer(np.asarray(coding.dummies), np.arange(coding.width))
        mean = np.average(matrix, axis=0, weights=variable.counts)
        return Coding(coding.variable, coding.width, matrix=np.vstack([matrix, mean]))

    if not factors:
        return design
    terms = [replace(t, products=[list(map(coded, p)) for p in t.products]) for t in design.terms]
    for term in terms:
        if isinstance(term, Smooth) and term.by is not None:
            term.by = coded(term.by)
    return replace(design, coded_terms=terms)


def _given_responses(
    design: Design, requested: NewRowRequest, columns: Columns, *, by_label: bool
) -> dict[str, pd.Series]:
    """Return the responses that formulas do not read: those given apart, or of a fit to arrays."""
    if not requested.response:
        return {}
    index, given = columns.frame.index, {}
    if requested.endog is None:
        if absent := [name for name in _response_columns(design) if name not in columns]:
            raise DataError(
                f"The new rows lack the response, {listing(map(repr, absent))}, so there is "
                "nothing to compare predictions with. Add that column, or pass endog=."
            )
        values = [None if each.columns else columns[each.name] for each in design.responses]
    elif len(values := split_responses(requested.endog)[1]) != len(design.responses):
        raise DataError(f"endog has {len(values)} columns, for {len(design.responses)} in the fit.")
    for number, each in enumerate(values):
        if each is not None:
            by_index = by_label and requested.endog is not None
            given[f"endog {number}"], lacking = align(each, index, None, "endog", by_label=by_index)
            if lacking is not None and lacking.any():
                raise uncovered_error("endog", index[lacking])
    return given


def _response_columns(design: Design) -> list[str]:
    return [name for each in design.responses for name in each.columns or [each.name]]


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
    requested: NewRowRequest = USUAL,
) -> Any:
    """Return what `function` gives for each new row, as `Sample.per_row` does for fitted rows.

    With `keep_gaps`, blocks hold NaN cells rather than leaving such rows out. `weights` names a
    column for the blocks to carry.
    """
    read = partial(read_new, design, keep_gaps=keep_gaps, transform=transform, requested=requested)

    def in_memory(table: object) -> pd.Series | pd.DataFrame | Matrix:
        new = read(table)
        if weights is not None:
            new = with_weights(new, Columns(_new_table(design, table))[weights])
        values = new.gather(function)
        return label_rows(values, new.index, columns, name) if new.labelled else values

    if not is_dask(data):
        return in_memory(data)
    needed = _lazy_columns(
        requested, requested.request(design, keep_gaps=keep_gaps, transform=transform)
    )
    return partitions.map_new(
        data, in_memory, columns, name, needed + ([weights] if weights else [])
    )


def reduce_new(
    design: Design,
    data: object,
    requested: NewRowRequest,
    function: Callable[[Rows], T],
    merge: Callable[[T, T], T],
) -> T:
    """Map over the complete new rows and merge, as `Sample.reduce` does for fitted rows."""

    def in_memory(table: object) -> T:
        return function(read_new(design, table, requested=requested).rows)

    if not is_dask(data):
        return in_memory(data)
    _given_responses(
        design, replace(requested, endog=None), partitions.columns_of(data), by_label=True
    )
    needed = _lazy_columns(requested, requested.request(design, keep_gaps=False, transform=True))
    return partitions.reduce_new(data, in_memory, merge, needed + _response_columns(design))


def _lazy_columns(requested: NewRowRequest, request: Request) -> list[str]:
    """Return the columns to read of a Dask frame, unless its partitions cannot be read apart."""
    for variable in request.variables:
        if not variable.row_wise:
            raise depends_on_other_rows(variable.name)
    for what, values in (requested.by_row | {"endog": requested.endog}).items():
        if values is not None and not np.isscalar(values):
            raise DataError(f"With a Dask frame, give {what} as the name of a column.")
    return request.columns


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


def new_frame(design: Design, data: object) -> pd.DataFrame:
    """Return new data as a frame. A dict of scalars, or a row of a frame, is one row."""
    return as_frame(_new_table(design, data))


def _new_table(design: Design, data: Any) -> object:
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
        is_positional = design.formula is None and not design.labelled
        if not is_positional or (set(needed) - {"const"}) & set(Columns(data).names):
            return data
        frame = as_frame(data)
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
        lacks_one = "const" in names and array.shape[-1] == len(names) - 1
        raise DataError(
            f"The new data have shape {array.shape}, but the model has {len(names)} columns: "
            f"{listing(names)}.{_NO_CONSTANT * lacks_one}"
        )
    return pd.DataFrame(array, columns=pd.Index(names, dtype=object), copy=False)


def _untransformed(design: Design) -> Design:
    """Return a design that reads this one's columns, the intercept's too, and keeps the rest."""
    variables = [
        Variable(str(name), str(name), slot=slot) for slot, name in enumerate(design.names)
    ]
    kept: Terms = [(n,) for n in range(design.intercept, len(variables))]
    terms, _ = code_terms(variables, kept, design.intercept, {}, len(variables))
    return replace(
        design,
        formula=None,
        variables=variables,
        coded_terms=terms,
        labelled=False,
        preprocessing=None,
    )
