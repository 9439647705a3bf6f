"""Finding columns in the user's frame, and lining other values up with its rows."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linstat.data.formula.lexing import quoted, shorten
from linstat.exceptions import ArgumentError, DataError
from linstat.linalg.types import Indices, Mask


def is_dask(data: object) -> bool:
    """Tell a Dask collection without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


def _is_polars(data: object) -> bool:
    return type(data).__module__.startswith("polars.")


def is_labelled(data: object) -> bool:
    """Tell whether `data` has named columns, as opposed to being a bare array."""
    return isinstance(data, pd.DataFrame | pd.Series | Mapping) or _is_polars(data)


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas frame of a frame, a Series, a polars frame, a dict or a record array."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data := as_pandas_series(data), pd.Series):
        return data.to_frame()
    if _is_polars_frame(data):
        return pd.DataFrame({column.name: _from_polars(column) for column in data.iter_columns()})
    if isinstance(data, Mapping):
        data = {k: _from_polars(v) if _is_polars_series(v) else v for k, v in data.items()}
    elif not getattr(getattr(data, "dtype", None), "names", None):
        raise ArgumentError(
            "data must be a pandas, polars or Dask frame, or a dict of columns, not "
            f"{type(data).__name__}."
        )
    try:
        return pd.DataFrame(data)
    except (ValueError, TypeError) as error:
        raise DataError(f"The data do not form a table: {error}.") from None


def as_pandas_series(values: Any) -> Any:
    """Return a polars Series as one of pandas, and anything else as it is."""
    if not _is_polars_series(values):
        return values
    return pd.Series(_from_polars(values), name=values.name or None, copy=False)


def _is_polars_frame(data: object) -> bool:
    return _is_polars(data) and hasattr(data, "iter_columns")


def _is_polars_series(data: object) -> bool:
    return _is_polars(data) and hasattr(type(data), "dtype")


def _from_polars(column: Any) -> Any:
    """Return an array that means what the column does. polars' own way needs pyarrow."""
    dtype, kind = column.dtype, type(column.dtype).__name__
    if kind == "Enum":
        return pd.Categorical(column.to_list(), categories=list(dtype.categories), ordered=True)
    if kind == "Categorical":
        return pd.Categorical(column.to_list())
    if dtype.is_nested() or kind.endswith("Int128"):
        return np.fromiter(column.to_list(), dtype=object, count=len(column))
    if kind == "Boolean" and column.null_count():
        return pd.array(column.to_list(), dtype="boolean")
    if dtype.is_integer() and column.null_count():
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if zone := getattr(dtype, "time_zone", None):
        return pd.DatetimeIndex(column.to_numpy()).tz_localize("UTC").tz_convert(zone).array
    return column.to_numpy()


def as_array(values: Any, what: str) -> Any:
    """Return an array of array-like `values`, with masked cells as gaps."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    if hasattr(values, "toarray"):
        raise DataError(f"{what} is a sparse matrix, and linstat needs dense data: use .toarray().")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise DataError(f"{what} is not a rectangular array: {error}") from None


class Columns:
    """The columns of a table, looked up by the text of their labels.

    A polars column is converted only when it is asked for, so `frame` then has only an index.
    """

    def __init__(self, data: Any) -> None:
        self._polars = data if _is_polars_frame(data) else None
        self._converted: dict[str, pd.Series] = {}
        self.frame = (
            as_frame(data) if self._polars is None else pd.DataFrame(index=range(len(data)))
        )
        self.labels: list[Any] = (
            self.frame.columns.tolist() if self._polars is None else data.columns
        )
        self.names = list(map(str, self.labels))
        self.positions = dict(zip(self.names, range(len(self.names)), strict=True))
        self._repeated: set[str] = set()
        if len(self.positions) < len(self.names):
            self._repeated = {n for at, n in enumerate(self.names) if self.positions[n] != at}

    def __contains__(self, name: object) -> bool:
        return name in self.positions

    def __getitem__(self, name: str) -> pd.Series:
        label = self.labels[self.position(name)]
        if name not in self._converted:
            self._converted[name] = (
                self.frame[label]
                if self._polars is None
                else pd.Series(_from_polars(self._polars[label]), self.frame.index, name=label)
            )
        return self._converted[name]

    def take(self, rows: Indices) -> "Columns":
        """Return the columns in some of the rows."""
        if self._polars is None:
            return Columns(self.frame.iloc[rows])
        taken = Columns(self._polars[rows])
        taken.frame = self.frame.iloc[rows]
        return taken

    def snapshot(self) -> object:
        """Return the table, sharing its memory but safe from columns being replaced."""
        return self.frame.copy(deep=False) if self._polars is None else self._polars.clone()

    def kinds(self) -> list[str]:
        """Return numpy's kind of each column, or "O" if it has none that is known yet."""
        dtypes = self.frame.dtypes.tolist() or [None] * len(self.names)
        return [dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in dtypes]

    def position(self, name: str) -> int:
        """Return where the one column of this name is."""
        if name in self._repeated:
            raise DataError(
                f"The frame has several columns named {name!r}. Rename or drop the extra ones."
            )
        if name not in self.positions:
            raise self.not_found(name)
        return self.positions[name]

    def not_found(self, name: str, advice: str = "") -> DataError:
        """Return the error for a name that is no column, with its likely cause."""
        if name in self.frame.index.names:
            cause = "It is in the index, and data.reset_index() makes it a column."
        else:
            cause = self._misread(name) or self._nearest(name)
        return DataError(f"The frame has no column {shorten(name)!r}. {cause} {advice}".strip())

    def look_shifted(self) -> bool:
        """Tell what ``read_csv`` makes of rows with one more separator than their header.

        It takes the first column for the index, moves the rest left and leaves the last empty.
        """
        index = self.frame.index
        if index.name is not None or index.dtype.kind not in "fOU" or not self.frame.size:
            return False
        is_empty = pd.isna(self.frame.iloc[0, -1]) and self.frame.iloc[:, -1].isna().all()
        return bool(is_empty) and index.nlevels == 1 and not self.names[-1].startswith("Unnamed: ")

    def _nearest(self, name: str) -> str:
        folded = {_fold(column): column for column in self.names}
        target = _fold(name)
        near = [folded[target]] if target in folded else []
        near = near or [folded[match] for match in difflib.get_close_matches(target[:200], folded)]
        near = near or [column for key, column in folded.items() if target in re.split(r"\W", key)]
        if not near:
            return f"Its columns are {listing(map(repr, self.names), 12)}."
        text = f"Did you mean {listing(map(repr, near), 3, 'or')}?"
        if near[0] != near[0].strip():
            return f"{text} It has stray spaces, which data.rename(columns=str.strip) removes."
        return text if near[0].isidentifier() else f"{text} In a formula, write {quoted(near[0])}."

    def _misread(self, name: str) -> str:
        target = _fold(name)
        for separator in ";\t|,":
            for column in self.names[:3]:
                parts = [_fold(part) for part in column.split(separator)]
                if len(parts) > 1 and (target in parts or len(self.names) == 1):
                    return (
                        f"The frame looks read with the wrong separator, as one column is named "
                        f"{shorten(column)!r}: try sep={separator!r}."
                    )
        if any(_fold(column) == target for column in self.names):
            return ""
        head = self.frame.iloc[:20, :200] if self._polars is None else self._polars[:20, :200]
        cells = " ; ".join(map(str, [*head.to_numpy().ravel(), *self.frame.index[:20]]))
        in_cells = target in map(_fold, re.split(r"[;,\t|()']", cells))
        unnamed = sum(column.startswith("Unnamed: ") for column in self.names)
        if in_cells or unnamed > max(1, len(self.names) / 2):
            return (
                "The frame looks read with the wrong header row, as its column names are "
                f"{listing(map(repr, self.names), 3)}: try header= or skiprows=."
            )
        return ""


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip(' \t"\ufeff').casefold()


def listing(items: Iterable[Any], most: int = 5, joiner: str = "and") -> str:
    """Return "a, b and c" for a message, naming at most `most` items."""
    texts = [shorten(str(item)) for item in items]
    if len(texts) > most:
        return f"{', '.join(texts[:most])} and {len(texts) - most:,} more"
    return f" {joiner} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def plural(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def name_rows(labels: Sequence[Any] | pd.Index) -> str:
    """Return "row 3" or "rows 3 and 7" for a message."""
    shown = [repr(label) if isinstance(label, str) else str(label) for label in labels[:5]]
    names = (
        listing(shown) if len(labels) <= 5 else f"{', '.join(shown)} and {len(labels) - 5:,} more"
    )
    return f"row{'' if len(labels) == 1 else 's'} {names}"


def align(
    values: Any, index: pd.Index, chosen: Indices | None, what: str, *, by_label: bool = True
) -> tuple[pd.Series, Mask | None]:
    """Return `values` for the `chosen` rows of a frame, and which rows they do not cover.

    A Series is matched on its labels. An array has a value for each row of the frame, or for
    each chosen row.
    """
    wanted = index if chosen is None else index[chosen]
    if is_dask(values):
        raise DataError(f"{what} is a Dask collection but the data are not. Call .compute() on it.")
    if _is_polars(values):
        values, by_label = as_frame(values), False
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        array: Any = (
            values
            if isinstance(values, pd.api.extensions.ExtensionArray)
            else as_array(values, what)
        )
        array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
        if array.ndim != 1:
            raise DataError(f"{what} must have one value for each row, not shape {array.shape}.")
        values, by_label = pd.Series(array, copy=False), False
    if by_label and values.index.nlevels > 1:
        values = values.set_axis(_levels_like(index, values.index, what))
    if by_label and not values.index.equals(index) and not values.index.equals(wanted):
        if not (values.index.is_unique and index.is_unique):
            raise DataError(
                f"{what} cannot be aligned with the data: the indexes differ and have repeated "
                "labels. Put it in the frame as a column, or pass an array in row order."
            )
        found = values.index.get_indexer(wanted)
        taken = values.array.take(found, allow_fill=True)
        return pd.Series(taken, index=wanted, name=values.name), found < 0
    if len(values) == len(index) and not (by_label and values.index.equals(wanted)):
        values = values if chosen is None else values.iloc[chosen]
    elif len(values) != len(wanted):
        raise DataError(
            f"{what} has {len(values):,} values, but the data have {len(index):,} rows."
        )
    return values.set_axis(wanted), None


def _levels_like(index: pd.Index, labels: pd.Index, what: str) -> pd.Index:
    """Return `labels` with their levels in the order that those of the same names have."""
    ours, theirs = list(index.names), list(labels.names)
    moved = [n for at, n in enumerate(theirs) if n in ours and ours[at : at + 1] != [n]]
    if not isinstance(labels, pd.MultiIndex) or not set(moved) - {None}:
        return labels
    if len(ours) != len(set(ours)) or len(ours) != len(theirs) or set(ours) != set(theirs):
        raise DataError(
            f"{what} cannot be aligned with the data: its index has the levels {theirs}, and "
            f"theirs has {ours}. Give it the frame's index, or pass an array in row order."
        )
    return labels.reorder_levels([theirs.index(name) for name in ours])


def uncovered_error(what: str, labels: pd.Index) -> DataError:
    """Return the error for rows that a Series has no label for."""
    return DataError(
        f"{what} cannot be aligned with the data: its index lacks {name_rows(labels)}. Give it "
        "the frame's index, or pass an array in row order."
    )


def choose_subset(subset: Any, index: pd.Index, what: str = "subset") -> Indices:
    """Return the positions that a boolean mask or a list of index labels picks."""
    if isinstance(subset, slice):
        return np.asarray(pd.Series(np.arange(len(index)), index=index).loc[subset])
    if _is_polars_series(subset):
        subset = as_pandas_series(subset).array
    elif isinstance(subset, pd.MultiIndex):
        subset = _levels_like(index, subset, what)
    if not pd.api.types.is_list_like(subset) or getattr(subset, "ndim", 1) > 1:
        raise ArgumentError(
            f"{what} must be a boolean mask, such as data.x > 0, or index labels, not "
            f"{shorten(repr(subset))}."
        )
    if pd.api.types.infer_dtype(subset, skipna=True) == "boolean":
        mask, uncovered = align(subset, index, None, what)
        if uncovered is not None and uncovered.any():
            raise uncovered_error(what, index[uncovered])
        return np.flatnonzero(mask.to_numpy(dtype=bool, na_value=False))
    labels = pd.Index(list(subset))
    if labels.has_duplicates and index.has_duplicates:
        raise ArgumentError(
            f"{what} and the index both repeat labels. Pass a boolean mask instead."
        )
    if len(labels) == len(index) > 2 and labels.isin([0, 1]).all():
        raise ArgumentError(
            f"{what} holds 0 and 1, which would be read as labels. Use .astype(bool)."
        )
    positions = index.get_indexer_for(labels)
    if (positions < 0).any():
        absent = labels[~labels.isin(index)]
        raise DataError(f"{what} names {name_rows(absent)}, which the data do not have.")
    return np.asarray(positions)
