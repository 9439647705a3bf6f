"""A model's data, wherever it is. Every estimator reads it through this one interface."""

import copy
import functools
import operator
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from linstat.data.copying import LARGEST
from linstat.data.design import Design
from linstat.data.formula.lexing import quoted
from linstat.data.frames import Columns, align, as_pandas_series, name_rows, plural, uncovered_error
from linstat.data.levels import look_alike_groups
from linstat.data.rows import Narrowing, Rows, check_squares
from linstat.data.survey import Survey
from linstat.derived import derived
from linstat.exceptions import DataError, warn
from linstat.linalg.block import Block, add_each
from linstat.linalg.factor import Factor
from linstat.linalg.scramble import scrambled
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.steps import tick
from linstat.stored import stored

T = TypeVar("T")

_PILOT_ROWS, _PILOT_ROWS_PER_COLUMN = 30_000, 200


@stored("aligned")
@dataclass(frozen=True, eq=False)
class Aligned:
    """Codes that are known to be those of the rows used, in their order."""

    codes: Indices


@stored("removed_sample")
class Sample:
    """The interface, and by itself a sample whose rows were removed when it was saved.

    Functions given to `reduce`, `reduce_blocks` and `per_row` may be sent to other processes, so
    they should hold small plain values, not a model or a fit.

    Attributes
    ----------
    design : Design
    nobs : int
        The number of rows used.
    notes : list of str
        What was dropped, and the warnings given about the data.
    weighted : bool
    weight_column : str or None
        The column that the weights came from, if they were given by name.
    survey : Survey or None
        The design by which the rows were sampled. Their weights are then sampling weights.
    """

    design: Design
    nobs: int
    notes: list[str]
    weighted: bool
    weight_column: str | None
    survey: Survey | None = None

    in_memory: ClassVar[bool] = False
    is_lazy: ClassVar[bool] = False

    def rows(self, purpose: str = "This") -> Rows:
        """Return all rows, or raise an error that says why `purpose` cannot have them."""
        raise DataError(
            f"{purpose} needs the fitted rows, which were not saved with this fit (it was saved "
            "with remove_data=True, or fitted on a Dask frame). Predict on new data, or fit again."
        )

    def reduce(
        self, function: Callable[[Rows], T], merge: Callable[[T, T], T], *, ordered: bool = False
    ) -> T:
        """Map over the partitions and merge neighbours, left with right, in one pass.

        A partition may be empty. Ask for `ordered` if `function` reads ``start``.
        """
        tick()
        return function(self.rows())

    def reduce_blocks(
        self, function: Callable[[Block], T], merge: Callable[[T, T], T], *, ordered: bool = False
    ) -> T:
        """Map over the blocks and merge neighbours in one pass. A block may be empty."""
        return self.reduce(functools.partial(_fold, function, merge), merge, ordered=ordered)

    def sum_blocks(self, function: Callable[[Block], Matrix]) -> Matrix:
        """Return the sum of what `function` gives for each block."""
        return self.reduce_blocks(function, operator.add)

    def per_row(
        self,
        function: Callable[[Block], Matrix],
        columns: Sequence[Any] | pd.Index | None = None,
        name: str | None = None,
    ) -> Any:
        """Return a Series, or a frame with `columns`, of what `function` gives for each block.

        The result is lazy for a Dask frame, and a bare array if the data were arrays.
        """
        rows = self.rows()
        values = rows.gather(function)
        return label_rows(values, rows.index, columns, name) if self.design.labelled else values

    def factor(self) -> Factor:
        """Return the factor of ``[1 X y]``, reading the data only the first time."""
        return self._factor

    @derived
    def _factor(self) -> Factor:
        return check_squares(self.design, self._read_factor(), smallest=1 / LARGEST)

    def response_factors(self) -> list[Factor]:
        """Return the factor of the predictors with each response."""
        return self._response_factors

    @derived
    def _response_factors(self) -> list[Factor]:
        return self.factor().each_response(len(self.design.predictors))

    def _read_factor(self) -> Factor:
        return self.reduce(Rows.factor, Factor.merge)

    def pilot(self, width: int) -> "Sample | None":
        """Return a few of very many rows in memory: enough to start a fit of `width` parameters."""
        return None

    def narrow(self, keep: Callable[[Rows], Mask], reason: str) -> Self:
        """Return the sample of the rows that `keep` marks, in one pass; itself if that is all.

        Groups that lose all their rows leave the design, and the others are numbered afresh. A
        note counts the rows dropped, and ends with the `reason`, such as "as singletons".
        """
        count, sums, *present = self.reduce(functools.partial(_survivors, keep), add_each)
        if (dropped := self.nobs - int(count)) == 0 and all(map(np.all, present)):
            return self
        if not count:
            raise DataError(f"No row is left: all {self.nobs:,} were dropped {reason}.")
        masks, parts = iter(present), []
        for part in self.design.parts:
            mask = None if part.role == "offset" else next(masks)
            if part.grouping is not None and mask is not None:
                part = replace(part, grouping=replace(part.grouping, levels=part.levels[mask]))
            parts.append(part)
        step = Narrowing(keep, replace(self.design, parts=tuple(parts), singletons=None), present)
        narrowed = self._narrowed(step, sums)
        note = f"{plural(dropped, 'row')} {'was' if dropped == 1 else 'were'} dropped {reason}."
        narrowed.design, narrowed.nobs = step.design, int(count)
        narrowed.notes = [*self.notes, note] if dropped else self.notes
        return narrowed

    def _narrowed(self, step: Narrowing, sums: Vector) -> Self:
        """Return a copy that gives the rows left by `step`, whose checksum is `sums`."""
        return copy.copy(self)

    def redesigned(self, design: Design) -> Self:
        """Return the same rows under a design that reads the same variables."""
        sample = copy.copy(self)
        sample.design = design
        return sample

    def attach(self, *, allow_missing: bool = False, **values: Any) -> "Sample":
        """Return a sample whose blocks carry `values` in their `extras`.

        Each is a column name, a Series or an array. The keyword names it in errors.
        """
        self.rows()
        return self

    def values(self, values: Any, what: str, *, allow_missing: bool = False) -> pd.Series:
        """Return a column name, a Series or an array as a Series over the rows used."""
        self.rows(what)
        raise AssertionError

    def warn_of_look_alikes(self, name: str, labels: pd.Index) -> list[str]:
        """Warn of distinct `labels` that read alike, unless reading the formula's columns did."""
        return [warn(note) for note in look_alike_groups(name, labels) if note not in self.notes]

    def __without_rows__(self) -> "Sample":
        removed = Sample()
        for name in ("design", "nobs", "notes", "weighted", "weight_column", "survey"):
            setattr(removed, name, getattr(self, name))
        return removed


@stored("sample")
@dataclass(eq=False)
class MemorySample(Sample):
    """Rows in memory. `positions` places them in the frame that had `frame_index`."""

    design: Design
    nobs: int
    notes: list[str]
    weighted: bool
    weight_column: str | None
    held: Rows
    frame_index: pd.Index
    positions: Indices | None
    survey: Survey | None = None

    in_memory: ClassVar[bool] = True

    def __post_init__(self) -> None:
        # The frame's other columns can be named as clusters or colours, but are never saved.
        self._frame: object = None

    def remember(self, frame: object) -> None:
        """Keep the frame's columns within reach of `attach`."""
        self._frame = frame

    def rows(self, purpose: str = "This") -> Rows:
        """Return all rows."""
        return self.held

    def with_rows(self, **changes: Any) -> Self:
        """Return a sample whose rows have other `weights`, `extras` or `correlation`."""
        held = replace(self.held, **changes)
        return self._replace(held=held, weighted=held.weights is not None)

    def drawn(self, which: Indices) -> Self:
        """Return the sample of the rows at some positions, which may be repeated."""
        positions = which if self.positions is None else self.positions[which]
        return self._replace(held=self.held.take(which), nobs=len(which), positions=positions)

    def pilot(self, width: int) -> Self | None:
        if (step := self.nobs // max(_PILOT_ROWS, _PILOT_ROWS_PER_COLUMN * width)) < 4:
            return None
        # A stride could fall in with the period of a designed experiment.
        starts = np.arange(0, self.nobs - step, step)
        return self.drawn(starts + (scrambled(starts) % np.uint64(step)).astype(np.intp))

    def _narrowed(self, step: Narrowing, sums: Vector) -> Self:
        held, kept = step.apply(self.held)
        positions = kept if self.positions is None else self.positions[kept]
        return self._replace(held=held, positions=positions)

    def redesigned(self, design: Design) -> Self:
        return self._replace(design=design, held=replace(self.held, design=design))

    def _replace(self, **changes: Any) -> Self:
        sample = replace(self, **changes)
        sample.remember(getattr(self, "_frame", None))
        return sample

    def values(self, values: Any, what: str, *, allow_missing: bool = False) -> pd.Series:
        """Return a column name, a Series or an array as a Series over the rows used."""
        frame = getattr(self, "_frame", None)
        name = values if isinstance(values, str) else getattr(values, "name", None) or what
        if not allow_missing:
            warn_if_dotted(self.design, values, what, frame)
        if isinstance(values, str):
            known = self.design.columns if frame is None else Columns(frame)
            if names := crossed_names(values, what, known):
                ways = [self.values(name, what, allow_missing=allow_missing) for name in names]
                return pd.Series(crossing(ways)[0], ways[0].index, name=values)
            if frame is not None:
                values = Columns(frame)[values].array
            elif values in self.design.columns:
                return self.held.column(values)
            else:
                raise DataError(
                    f"{what}={values!r} names a column, but this fit does not hold the frame. "
                    "Pass the column itself."
                )
        aligned, uncovered = align(
            values, self.frame_index, self.positions, what, by_label=self.design.labelled
        )
        if uncovered is not None and uncovered.any():
            raise uncovered_error(what, aligned.index[uncovered])
        if not allow_missing:
            refuse_gaps(aligned, what)
            if aligned.dtype.kind in "OU" and what.startswith(("cluster", "groups", "cv")):
                self.warn_of_look_alikes(str(name), pd.Index(aligned.unique()))
        return aligned

    def places_within(self, groups: Any, codes: Indices) -> Indices:
        """Return each row's place among its group's rows in the frame, dropped ones included.

        `codes` number the `groups` of the rows used. A dropped row whose group is not known counts
        for the group that has the rows on both sides of it.
        """
        used = np.arange(self.nobs) if self.positions is None else self.positions
        owners = np.full(used[-1] + 1, np.nan)
        if groups is not None and self.positions is not None:
            # An array or a Series may cover only the rows used.
            with suppress(DataError):
                labels = self._replace(positions=None).values(groups, "groups", allow_missing=True)
                every = pd.factorize(labels)[0]
                known = np.arange(every.max() + 1.0) + len(codes)
                known[every[used]] = codes
                owners = np.where(every < 0, np.nan, known[every])
        owners[used] = codes
        before, after = pd.Series(owners).ffill(), pd.Series(owners).bfill()
        series = before.where(before == after, -1)
        return np.asarray(series.groupby(series).cumcount().to_numpy(np.intp)[used])

    def attach(self, *, allow_missing: bool = False, **values: Any) -> "MemorySample":
        """Return a sample whose blocks carry `values` in their `extras`."""
        extras = {
            what: given.codes
            if isinstance(given, Aligned)
            else self.values(given, what, allow_missing=allow_missing).array.copy()
            for what, given in values.items()
        }
        return self.with_rows(extras=self.held.extras | extras)


def crossed_names(text: str, what: str, columns: Container[str]) -> list[str]:
    """Return the columns that clusters such as "a^b" cross; none if the text is a plain name."""
    if "^" not in text or text in columns or not what.startswith(("cluster", "groups")):
        return []
    return [name.strip().strip("`") for name in text.split("^")]


def crossing(ways: Sequence[pd.Series]) -> tuple[Indices, Indices]:
    """Return a code for each row's combination of labels, and the first row that has each."""
    codes = np.zeros(len(ways[0]), dtype=np.intp)
    for way in ways:
        inner, labels = pd.factorize(way, use_na_sentinel=False)
        codes = pd.factorize(codes * len(labels) + inner)[0]
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def warn_if_dotted(design: Design, values: object, what: str, frame: object = None) -> list[str]:
    """Warn if `values` name, or are, a column of `frame` that ``.`` made a predictor."""
    name = values if isinstance(values, str) else getattr(values, "name", None)
    if not isinstance(name, str) or name not in design.dotted:
        return []
    if not isinstance(values, str) and not (
        frame is not None and Columns(frame)[name].equals(as_pandas_series(values))
    ):
        return []
    return [
        warn(
            f"The column {name!r} is given as {what}, and the dot in the formula makes it a "
            f"predictor too. Write . - {quoted(name)} to leave it out, or . + {quoted(name)} to "
            "keep it."
        )
    ]


def checksum(numbers: Matrix, *, skip_last: bool) -> Vector:
    """Return the sum of the last numeric variable and of its size, to know the rows again.

    A response's levels have no numbers when the rows are first read, so they need `skip_last`.
    """
    last = np.nan_to_num((numbers[:, :-1] if skip_last else numbers)[:, -1:])
    return np.array([last.sum(), np.abs(last).sum()])


def _survivors(keep: Callable[[Rows], Mask], rows: Rows) -> list[Vector]:
    """Return the count and checksum of the rows to keep, and which groups of each part have any."""
    kept = np.flatnonzero(keep(rows))
    found = [
        np.array(len(kept)),
        checksum(rows.numbers[kept, -2:], skip_last=bool(rows.design.response_levels)),
    ]
    for each in rows.parts:
        groups = each.groups[kept] if each.part.grouping else each.groups
        found.append(np.bincount(groups, minlength=len(each.part.levels)) > 0)
    return found


def refuse_gaps(values: pd.Series, what: str) -> None:
    """Raise if labels that every fitted row needs are missing."""
    if values.hasnans:
        raise DataError(
            f"{what} is missing in {name_rows(values.index[values.isna()])}. Fill it in, or drop "
            "those rows before fitting."
        )


def label_rows(
    values: Matrix, index: pd.Index, columns: Sequence[Any] | pd.Index | None, name: str | None
) -> pd.Series | pd.DataFrame:
    """Return a Series, or a frame if there are `columns`."""
    if columns is None:
        return pd.Series(values, index=index.view(), name=name, copy=False)
    return pd.DataFrame(values, index=index.view(), columns=pd.Index(columns).view(), copy=False)


def _fold(function: Callable[[Block], T], merge: Callable[[T, T], T], rows: Rows) -> T:
    return functools.reduce(merge, rows.map_blocks(function))
