"""A model's data in a Dask frame. Each partition becomes `Rows`, as a whole pandas frame does.

Two things are asked of Dask, which is imported only then: a tree reduction, and a lazy map.
"""

import functools
import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from linstat.data.dask.scan import Survey, rider, survey, unpack
from linstat.data.design import Design
from linstat.data.formula.outline import Options, Outline
from linstat.data.frames import Columns, is_dask
from linstat.data.reading import Request, read_table
from linstat.data.rows import Narrowing, Rows
from linstat.data.sample import (
    Sample,
    checksum,
    crossed_names,
    crossing,
    label_rows,
    refuse_gaps,
    warn_if_dotted,
)
from linstat.exceptions import DataError
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor
from linstat.linalg.threads import serial_blas
from linstat.linalg.types import Matrix, Vector
from linstat.steps import tick

T = TypeVar("T")

# Loose enough for a column that Dask derives in float32, in another order on each pass.
_CHECKSUM_TOLERANCE = 1e-6
_FAN_IN = 8


def columns_of(data: Any) -> Columns:
    """Return a Dask frame's columns, without rows and reading nothing."""
    from dask.dataframe.utils import make_meta

    if not hasattr(data, "map_partitions") or data.ndim != 2:
        raise DataError(
            f"Of Dask's collections linstat takes a DataFrame, not this {type(data).__name__}. "
            "Use dask.dataframe.from_dask_array or .to_frame()."
        )
    return Columns(make_meta(data))


@dataclass(frozen=True)
class _Reader:
    """Turns a partition into rows. `extras` says of each extra whether it may have gaps."""

    design: Design
    weighted: bool
    keep_gaps: bool
    extras: dict[str, bool] = field(default_factory=dict)
    narrowings: tuple[Narrowing, ...] = ()

    def read(self, frame: pd.DataFrame, start: int = 0) -> Rows:
        frame, given = unpack(frame)
        if len(frame):
            columns = Columns(frame)
            reading = read_table(Request(self.design, self.keep_gaps), columns, given)
            rows, kept = Rows.of(self.design, reading, columns), reading.kept
        else:
            rows, kept = Rows.empty(self.design, frame, weighted=self.weighted), None
        extras = {what: given[f"extra_{what}"].array for what in self.extras}
        rows = replace(rows, extras={k: v if kept is None else v[kept] for k, v in extras.items()})
        for narrowing in self.narrowings:
            rows = narrowing.apply(rows)[0]
        for what, allow_missing in self.extras.items():
            if not allow_missing:
                refuse_gaps(pd.Series(rows.extras[what], rows.index, copy=False), what)
        return replace(rows, start=start)


@dataclass(eq=False)
class LazySample(Sample):
    """Rows in a Dask frame: `source` is the user's, and `carried` what travels beside it."""

    design: Design
    nobs: int
    notes: list[str]
    weighted: bool
    weight_column: str | None
    source: Any
    carried: dict[str, Any]
    reader: _Reader
    checksum: Vector
    # The usable rows in each partition, and the factor, if a pass has found them already.
    sizes: list[int] | None
    known_factor: Factor | None
    # The row count and checksum up to each partition, if the first pass joined none of them.
    milestones: Matrix | None = None

    is_lazy: ClassVar[bool] = True

    @property
    def frame(self) -> Any:
        """The columns that the model reads."""
        return _project(self.source, Request(self.design).columns, self.carried)

    def rows(self, purpose: str = "This") -> Rows:
        raise DataError(
            f"{purpose} needs all rows in memory, and the data are a Dask frame. Fit on "
            "data.compute(), or on a part such as data.sample(frac=0.01).compute()."
        )

    def reduce(
        self, function: Callable[[Rows], T], merge: Callable[[T, T], T], *, ordered: bool = False
    ) -> T:
        if ordered and self.sizes is None:
            self.reduce(len, max)
        starts = [0, *itertools.accumulate(self.sizes or [])] if ordered else None
        apply = partial(_apply, self.reader, function, starts)
        result: T
        with _aligning(self.carried):
            sizes, sums, result = _compute(self.frame, apply, partial(_merge_counted, merge))
        _refuse_change(self.nobs, self.checksum, (sizes, sums))
        if ordered and sizes != self.sizes:
            raise _changed_error()
        self.sizes = sizes
        tick(is_pass=True)
        return result

    def per_row(
        self,
        function: Callable[[Block], Matrix],
        columns: Sequence[Any] | pd.Index | None = None,
        name: str | None = None,
    ) -> Any:
        import dask

        gather = partial(_gather, self.reader, self.milestones, function, columns, name)
        if self.milestones is not None:
            return _map_partitions(self.frame, gather, columns, name)
        # No partition can be checked by itself, so the values wait for a pass over all of them.
        counted = partial(_apply, self.reader, len, None)
        found = _tree(self.frame.to_delayed(), counted, partial(_merge_counted, max))
        checked = dask.delayed(_Opaque(partial(_refuse_change, self.nobs, self.checksum)))(found)
        return _map_partitions(self.frame, gather, columns, name, checked)

    def _read_factor(self) -> Factor:
        return self.known_factor or super()._read_factor()

    def _narrowed(self, step: Narrowing, sums: Vector) -> Self:
        reader = replace(self.reader, narrowings=(*self.reader.narrowings, step))
        return replace(
            self, reader=reader, checksum=sums, sizes=None, known_factor=None, milestones=None
        )

    def redesigned(self, design: Design) -> Self:
        reader = replace(self.reader, design=design)
        if steps := self.reader.narrowings:
            # Partitions are read with every level, and the last step gives them their design.
            last = replace(steps[-1], design=design)
            reader = replace(self.reader, narrowings=(*steps[:-1], last))
        return replace(self, design=design, reader=reader, known_factor=None)

    def attach(self, *, allow_missing: bool = False, **values: Any) -> "LazySample":
        carried = {}
        for what, given in values.items():
            carried[rider(f"extra_{what}")] = _column(self.source, given, what)
            if not allow_missing:
                warn_if_dotted(self.design, given, what)
        extras = self.reader.extras | dict.fromkeys(values, allow_missing)
        # Dask may join files into partitions differently once more columns are read.
        return replace(
            self,
            carried=self.carried | carried,
            reader=replace(self.reader, extras=extras),
            sizes=None,
        )


def prepare(outline: Outline, data: Any, options: Options, endog: dict[str, Any]) -> LazySample:
    """Read the frame until the design is known: once, and again for each level of transforms."""
    carried = {rider(key): _column(data, values, "endog") for key, values in endog.items()}
    for what, values in options.by_row.items():
        is_number = np.isscalar(values) and not isinstance(values, str)
        carried[rider(what)] = values if is_number else _column(data, values, what)
    if (subset := options.subset) is not None:
        if not is_dask(subset) or not pd.api.types.is_bool_dtype(getattr(subset, "dtype", object)):
            raise DataError("With a Dask frame, subset must be a lazy mask, such as data.x > 0.")
        carried[rider("subset")] = subset
    request = outline.request(options, whole=False)
    frame = _project(data, request.columns, carried)
    weight_column = options.weights if isinstance(options.weights, str) else None
    # Neither the caller's variables nor lazy collections may travel to the workers.
    plain = Options(
        options.missing, "", None, weight_column or "weights", options.max_columns, options.takes
    )
    look = partial(survey, replace(outline, scope={}), plain)
    inputs = [outline.draft.inputs, *(part.variables for part in outline.draft.parts)]
    with _aligning(carried):
        while (found := _compute(frame, look, partial(Survey.merge, inputs=inputs))).lessons:
            found.teach(request.variables)
    found.tally.check(options.missing, options.missing_advice)
    design, notes = outline.design(
        found.findings, found.tally, columns_of(data), options, whole=False
    )
    weighted = options.weights is not None
    milestones = np.cumsum([np.zeros(3), *np.column_stack([found.sizes, found.checksums])], axis=0)
    return LazySample(
        design=design,
        nobs=found.tally.used,
        notes=found.tally.notes() + notes + found.totals.notes(),
        weighted=weighted,
        weight_column=weight_column,
        source=data,
        carried=carried,
        reader=_Reader(design, weighted, options.missing == "keep"),
        checksum=milestones[-1, 1:],
        sizes=found.sizes,
        known_factor=found.factor,
        milestones=milestones if len(found.sizes) == frame.npartitions else None,
    )


def map_new(
    data: Any,
    function: Callable[[pd.DataFrame], object],
    columns: Sequence[Any] | pd.Index | None,
    name: str | None,
    needed: Iterable[str],
) -> Any:
    """Return `function` of each partition of new rows, lazily, reading the `needed` columns."""
    each = partial(_unless_empty, function, columns, name)
    return _map_partitions(_project(data, needed, {}), each, columns, name)


def reduce_new(
    data: Any,
    function: Callable[[pd.DataFrame], T],
    merge: Callable[[T, T], T],
    needed: Iterable[str],
) -> T:
    """Return the merge of `function` over the partitions of new rows that are not empty."""
    found: list[T] = _compute(
        _project(data, needed, {}),
        lambda frame, _: [function(frame)] if len(frame) else [],
        lambda left, right: [merge(*left, *right)] if left and right else left + right,
    )
    if not found:
        raise DataError("The new data have no rows.")
    return found[0]


def _column(data: Any, values: Any, what: str) -> Any:
    if isinstance(values, str):
        columns = columns_of(data)
        if names := crossed_names(values, what, columns):
            return _project(data, names, {}).map_partitions(_combinations, meta=(values, object))
        return data[columns.labels[columns.position(values)]]
    if not is_dask(values) or not hasattr(values, "map_partitions") or values.ndim != 1:
        raise DataError(f"With a Dask frame, {what} must be a column's name or a Dask Series.")
    return values


def _combinations(frame: pd.DataFrame) -> pd.Series:
    """Label each row by the tuple of its values, which means the same in every partition."""
    codes, first = crossing([column for _, column in frame.items()])
    labels = np.fromiter(frame.iloc[first].itertuples(index=False, name=None), object)
    return pd.Series(labels[codes], frame.index).mask(frame.isna().any(axis=1).to_numpy())


@contextmanager
def _aligning(carried: dict[str, Any]) -> Iterator[None]:
    """Explain the error that pandas raises on a worker when a Series does not fit the frame."""
    try:
        yield
    except ValueError as error:
        if not carried or "duplicate labels" not in str(error):
            raise
        raise DataError(
            "A Dask Series given as weights, groups, subset or response cannot be aligned with "
            "the frame: their rows differ and the index repeats labels. Compute it from the "
            "frame's own columns, such as with fit.predict(data) in place of fit.fittedvalues."
        ) from error


def _project(data: Any, names: Iterable[str], carried: dict[str, Any]) -> Any:
    """Select columns by name, and add the `carried` ones."""
    columns = columns_of(data)
    # In the frame's own order, which spares a copy of every partition.
    labels = [columns.labels[at] for at in sorted(set(map(columns.position, names)))]
    # With no columns at all, Dask would lose count of the rows.
    chosen = data if labels == columns.labels else data[labels or columns.labels[:1]]
    return chosen.assign(**carried) if carried else chosen


class _Opaque:
    """A function that Dask neither hashes nor searches for collections."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function, self._token = function, uuid.uuid4().hex
        self.__name__ = "linstat"

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._function(*args, **kwargs)

    def __dask_tokenize__(self) -> str:
        return self._token


def _tree(
    parts: list[Any], function: Callable[[pd.DataFrame, int], T], merge: Callable[[T, T], T]
) -> Any:
    """Return the delayed merge of what `function` gives for each partition and its number."""
    import dask

    mapped = dask.delayed(_Opaque(function), traverse=False)
    merged = dask.delayed(_Opaque(partial(_merge_all, merge)), traverse=False)
    parts = [mapped(part, number) for number, part in enumerate(parts)]
    while len(parts) > 1:
        parts = [merged(*parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
    return parts[0]


def _compute(
    frame: Any, function: Callable[[pd.DataFrame, int], T], merge: Callable[[T, T], T]
) -> T:
    parts = frame.to_delayed()
    with serial_blas() if len(parts) >= (os.cpu_count() or 1) else nullcontext():
        result: T = _tree(parts, function, merge).compute()
    return result


def _merge_all(merge: Callable[[T, T], T], *parts: T) -> T:
    return functools.reduce(merge, parts)


def _map_partitions(
    frame: Any,
    function: Callable[..., object],
    columns: Sequence[Any] | pd.Index | None,
    name: str | None,
    *awaited: object,
) -> Any:
    """Return a lazy Series of floats, or a lazy frame if there are `columns`."""
    meta = _no_values(columns_of(frame).frame.index, columns, name)
    return frame.map_partitions(_Opaque(function), *awaited, meta=meta, enforce_metadata=False)


def _no_values(
    index: pd.Index, columns: Sequence[Any] | pd.Index | None, name: str | None
) -> pd.Series | pd.DataFrame:
    return label_rows(
        np.empty((0,) if columns is None else (0, len(columns))), index, columns, name
    )


def _changed_error() -> DataError:
    return DataError(
        "The Dask frame's usable rows are not those that the model was made from, or are split "
        "differently. It must give the same rows each time it is read: persist it, or write it to "
        "Parquet."
    )


def _refuse_change(nobs: int, expected: Vector, found: tuple[Any, ...]) -> None:
    sizes, sums = found[:2]
    if sum(sizes) != nobs or abs(sums - expected).max() > _CHECKSUM_TOLERANCE * expected[1]:
        raise _changed_error()


def _checksum(rows: Rows) -> Vector:
    return checksum(rows.numbers, skip_last=bool(rows.design.response_levels))


def _apply(
    reader: _Reader,
    function: Callable[[Rows], T],
    starts: list[int] | None,
    frame: pd.DataFrame,
    number: int,
) -> tuple[list[int], Vector, T]:
    rows = reader.read(frame, 0 if starts is None else starts[min(number, len(starts) - 1)])
    return [len(rows)], _checksum(rows), function(rows)


def _merge_counted(
    merge: Callable[[T, T], T],
    left: tuple[list[int], Vector, T],
    right: tuple[list[int], Vector, T],
) -> tuple[list[int], Vector, T]:
    return left[0] + right[0], left[1] + right[1], merge(left[2], right[2])


def _gather(
    reader: _Reader,
    milestones: Matrix | None,
    function: Callable[[Block], Matrix],
    columns: Sequence[Any] | pd.Index | None,
    name: str | None,
    frame: pd.DataFrame,
    *_: object,
) -> pd.Series | pd.DataFrame:
    rows = reader.read(frame)
    if milestones is not None:
        # Dask may have joined neighbouring partitions, so any run of them will do.
        ends = np.searchsorted(milestones[:, 0], milestones[:, 0] + len(rows))
        runs = milestones[np.minimum(ends, len(milestones) - 1)] - milestones
        found = np.r_[len(rows), _checksum(rows)]
        slack = _CHECKSUM_TOLERANCE * found[2] + 1e-12 * milestones[-1, 2]
        if not (abs(runs - found) <= [0, slack, slack]).all(axis=1).any():
            raise _changed_error()
    return label_rows(rows.gather(function), rows.index, columns, name)


def _unless_empty(
    function: Callable[[pd.DataFrame], object],
    columns: Sequence[Any] | pd.Index | None,
    name: str | None,
    frame: pd.DataFrame,
) -> object:
    return function(frame) if len(frame) else _no_values(frame.index, columns, name)
