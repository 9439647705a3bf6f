"""A model's data, wherever it is. Every estimator reads it through this one interface."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.factor import Factor
from linstat.core.types import Indices, Matrix
from linstat.data.design import Design
from linstat.data.frames import Columns, align, name_rows, uncovered_error
from linstat.data.rows import Rows
from linstat.derived import derived
from linstat.exceptions import DataError
from linstat.stored import stored

T = TypeVar("T")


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
    """

    design: Design
    nobs: int
    notes: list[str]
    weighted: bool
    weight_column: str | None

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
        return function(self.rows())

    def reduce_blocks(
        self, function: Callable[[Block], T], merge: Callable[[T, T], T], *, ordered: bool = False
    ) -> T:
        """Map over the blocks and merge neighbours in one pass. A block may be empty."""
        return self.reduce(functools.partial(_fold, function, merge), merge, ordered=ordered)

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
        return self.reduce(Rows.factor, Factor.merge)

    def attach(self, *, allow_missing: bool = False, **values: Any) -> "Sample":
        """Return a sample whose blocks carry `values` in their `extras`.

        Each is a column name, a Series or an array. The keyword names it in errors.
        """
        self.rows()
        return self

    def __without_rows__(self) -> "Sample":
        removed = Sample()
        for name in ("design", "nobs", "notes", "weighted", "weight_column"):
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

    in_memory: ClassVar[bool] = True

    def __post_init__(self) -> None:
        # The frame's other columns can be named as clusters or colours, but are never saved.
        self._frame: pd.DataFrame | None = None

    def remember(self, frame: pd.DataFrame) -> None:
        """Keep the frame's columns within reach of `attach`."""
        self._frame = frame.copy(deep=False)

    def rows(self, purpose: str = "This") -> Rows:
        """Return all rows."""
        return self.held

    def with_rows(self, **changes: Any) -> "MemorySample":
        """Return a sample whose rows have other `weights`, `extras` or `correlation`."""
        held = replace(self.held, **changes)
        sample = replace(self, held=held, weighted=held.weights is not None)
        sample._frame = getattr(self, "_frame", None)
        return sample

    def values(self, values: Any, what: str, *, allow_missing: bool = False) -> pd.Series:
        """Return a column name, a Series or an array as a Series over the rows used."""
        if isinstance(values, str):
            frame = getattr(self, "_frame", None)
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
        return aligned

    def has_gaps_within(self, groups: Indices) -> bool:
        """Tell whether a row was left out between neighbouring rows of one group."""
        if self.positions is None:
            return False
        return bool(((np.diff(self.positions) > 1) & (np.diff(groups) == 0)).any())

    def attach(self, *, allow_missing: bool = False, **values: Any) -> "MemorySample":
        """Return a sample whose blocks carry `values` in their `extras`."""
        extras = {
            what: self.values(given, what, allow_missing=allow_missing).array.copy()
            for what, given in values.items()
        }
        return self.with_rows(extras=self.held.extras | extras)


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
    return functools.reduce(merge, map(function, rows.blocks()))
