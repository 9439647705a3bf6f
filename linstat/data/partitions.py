"""A model's data in a Dask frame. Each partition becomes `Rows`, as a whole pandas frame does."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.factor import Factor
from linstat.core.types import Matrix, Vector
from linstat.data.design import Design
from linstat.data.formula.outline import Options, Outline
from linstat.data.frames import Columns, is_dask
from linstat.data.new_data import request_for
from linstat.data.reading import read_table
from linstat.data.rows import Rows
from linstat.data.sample import Sample, label_rows, refuse_gaps
from linstat.data.scheduling import empty_like, map_partitions, reduce_partitions
from linstat.data.survey import (
    RESPONSE,
    SUBSET,
    WEIGHTS,
    Survey,
    checksum,
    chosen_rows,
    depends_on_other_rows,
    riders,
    survey,
)
from linstat.exceptions import DataError

T = TypeVar("T")

# Loose enough for a column that Dask derives in float32, in another order on each pass.
_CHECKSUM_TOLERANCE = 1e-6


def columns_of(data: Any) -> Columns:
    """Return a Dask frame's columns, without rows."""
    return Columns(empty_like(data))


@dataclass(frozen=True)
class _Reader:
    """Turns a partition into rows. `extras` says of each extra whether it may have gaps."""

    design: Design
    weighted: bool
    keep_gaps: bool
    extras: dict[str, bool] = field(default_factory=dict)

    def read(self, frame: pd.DataFrame, start: int = 0) -> Rows:
        if not len(frame := chosen_rows(frame)):
            return self._no_rows(frame, start)
        columns = Columns(frame)
        request = request_for(self.design, response=True, keep_gaps=self.keep_gaps)
        table = read_table(request, columns, *riders(frame, "weights"))
        extras = {}
        for what, allow_missing in self.extras.items():
            values = frame[_rider(what)]
            values = values if table.kept is None else values.iloc[table.kept]
            if not allow_missing:
                refuse_gaps(values, what)
            extras[what] = values.array
        return replace(Rows.of(self.design, table, columns), extras=extras, start=start)

    def _no_rows(self, frame: pd.DataFrame, start: int) -> Rows:
        inputs = self.design.inputs
        width = sum(variable.width for variable in inputs if variable.levels is None)
        return Rows(
            self.design,
            np.empty((0, width)),
            [np.empty(0, dtype=np.intp) for variable in inputs if variable.levels is not None],
            frame.index,
            self.design.response is not None,
            np.empty(0) if self.weighted else None,
            {str(name): column.array for name, column in frame.items()},
            {what: frame[_rider(what)].array for what in self.extras},
            start,
        )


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

    is_lazy: ClassVar[bool] = True

    @property
    def frame(self) -> Any:
        """The columns that the model reads."""
        names = [name for variable in self.design.inputs for name in variable.columns]
        return _project(self.source, names, self.carried)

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
            sizes, sums, result = reduce_partitions(
                self.frame, apply, partial(_merge_counted, merge)
            )
        changed = abs(sums - self.checksum).max() > _CHECKSUM_TOLERANCE * self.checksum[1]
        if changed or sum(sizes) != self.nobs or (ordered and sizes != self.sizes):
            raise DataError(
                f"The Dask frame's {sum(sizes):,} usable rows are not the {self.nobs:,} that the "
                "model was made from, or are split differently. It must give the same rows each "
                "time it is read: persist it, or write it to Parquet."
            )
        self.sizes = sizes
        return result

    def per_row(
        self,
        function: Callable[[Block], Matrix],
        columns: Sequence[Any] | pd.Index | None = None,
        name: str | None = None,
    ) -> Any:
        gather = partial(_gather, self.reader, function, columns, name)
        return map_partitions(self.frame, gather, columns, name)

    def factor(self) -> Factor:
        return self.known_factor or self._factor

    def attach(self, *, allow_missing: bool = False, **values: Any) -> "LazySample":
        carried = {
            _rider(what): _column(self.source, given, what) for what, given in values.items()
        }
        extras = self.reader.extras | dict.fromkeys(values, allow_missing)
        # Dask may join files into partitions differently once more columns are read.
        return replace(
            self,
            carried=self.carried | carried,
            reader=replace(self.reader, extras=extras),
            sizes=None,
        )


def prepare(outline: Outline, data: Any, options: Options, endog: Any = None) -> LazySample:
    """Read the frame until the design is known: once, and again for each level of transforms."""
    carried = {}
    if endog is not None:
        carried[RESPONSE] = _column(data, endog, "endog")
    if options.weights is not None:
        is_number = np.isscalar(options.weights) and not isinstance(options.weights, str)
        carried[WEIGHTS] = (
            options.weights if is_number else _column(data, options.weights, "weights")
        )
    if options.subset is not None:
        if not is_dask(options.subset) or not pd.api.types.is_bool_dtype(options.subset.dtype):
            raise DataError("With a Dask frame, subset must be a lazy mask, such as data.x > 0.")
        carried[SUBSET] = options.subset
    frame = _project(data, [name for v in outline.inputs for name in v.columns], carried)
    weight_column = options.weights if isinstance(options.weights, str) else None
    # Neither the caller's variables nor lazy collections may travel to the workers.
    plain = replace(options, subset=None, weights=weight_column or "weights")
    look = partial(survey, replace(outline, scope={}), plain)
    with _aligning(carried):
        while (found := reduce_partitions(frame, look, Survey.merge)).lessons:
            found.teach(outline.inputs)
    found.tally.check(options.missing, options.missing_advice)
    widths = [width for _, width in found.widths or []]
    design = outline.design(
        widths, found.censuses, columns_of(data), options.max_columns, whole=False
    )
    weighted = options.weights is not None
    return LazySample(
        design=design,
        nobs=found.tally.used,
        notes=found.tally.notes() + outline.notes,
        weighted=weighted,
        weight_column=weight_column,
        source=data,
        carried=carried,
        reader=_Reader(design, weighted, options.missing == "keep"),
        checksum=found.checksum,
        sizes=found.sizes,
        known_factor=found.factor,
    )


def map_new(
    design: Design,
    data: Any,
    function: Callable[[pd.DataFrame], Any],
    columns: Sequence[Any] | pd.Index | None,
    name: str | None,
    needed: Iterable[str],
) -> Any:
    """Return `function` of each partition of new rows, lazily, reading the `needed` columns."""
    for variable in design.variables:
        if variable.expression is not None and not variable.expression.row_wise:
            raise depends_on_other_rows(variable.name)
    each = partial(_unless_empty, function, columns, name)
    return map_partitions(_project(data, needed, {}), each, columns, name)


def _rider(what: str) -> str:
    return f"__linstat_extra_{what}__"


def _column(data: Any, values: Any, what: str) -> Any:
    if isinstance(values, str):
        columns = columns_of(data)
        return data[columns.labels[columns.position(values)]]
    if not is_dask(values) or not hasattr(values, "map_partitions") or values.ndim != 1:
        raise DataError(f"With a Dask frame, {what} must be a column's name or a Dask Series.")
    return values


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


def _apply(
    reader: _Reader,
    function: Callable[[Rows], T],
    starts: list[int] | None,
    frame: pd.DataFrame,
    number: int,
) -> tuple[list[int], Vector, T]:
    rows = reader.read(frame, 0 if starts is None else starts[min(number, len(starts) - 1)])
    return [len(rows)], checksum(rows.numbers), function(rows)


def _merge_counted(
    merge: Callable[[T, T], T],
    left: tuple[list[int], Vector, T],
    right: tuple[list[int], Vector, T],
) -> tuple[list[int], Vector, T]:
    return left[0] + right[0], left[1] + right[1], merge(left[2], right[2])


def _gather(
    reader: _Reader,
    function: Callable[[Block], Matrix],
    columns: Sequence[Any] | pd.Index | None,
    name: str | None,
    frame: pd.DataFrame,
) -> Any:
    rows = reader.read(frame)
    return label_rows(rows.gather(function), rows.index, columns, name)


def _unless_empty(
    function: Callable[[pd.DataFrame], Any],
    columns: Sequence[Any] | pd.Index | None,
    name: str | None,
    frame: pd.DataFrame,
) -> Any:
    if len(frame):
        return function(frame)
    shape = (0,) if columns is None else (0, len(columns))
    return label_rows(np.empty(shape), frame.index, columns, name)
