"""What a user says about a table's cells: their families, weights and offsets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.design import Design
from linstat.data.frames import Columns, as_array, listing, name_rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.likelihood.families import NATURAL
from linstat.linalg.types import Matrix, Vector

_RANGES = {
    "binomial": (1.0, "0 and 1, booleans, or proportions between them"),
    "poisson": (np.inf, "counts, which cannot be negative"),
}
# Efforts that differ by more than e^50 are surely not logarithms.
_WIDEST_OFFSETS = 50.0


def read_families(family: Any, design: Design) -> tuple[str, ...]:
    """Return each column's family, from one name, a dict by column or a list in column order."""
    names = [str(name) for name in design.names]
    if not pd.api.types.is_list_like(family):
        return (check_choice("family", family, NATURAL),) * len(names)
    if not isinstance(family, Mapping | pd.Series):
        if len(family) != len(names):
            raise ArgumentError(
                f"family lists {len(family)} families, but the data have {len(names)} columns."
            )
        family = dict(zip(names, family, strict=True))
    positions: dict[Any, str] = {} if design.labelled else dict(enumerate(names))
    given = {positions.get(key, str(key)): value for key, value in family.items()}
    if unknown := given.keys() - set(names):
        raise ArgumentError(
            f"family names {listing(map(repr, sorted(unknown)))}, which the model does not have. "
            f"Its columns are {listing(map(repr, names), 12)}."
        )
    if absent := [name for name in names if name not in given]:
        raise ArgumentError(
            f"family says nothing of {listing(map(repr, absent))}. Give every column a family, or "
            "leave the others out of the data."
        )
    return tuple(check_choice(f"The family of {name!r}", given[name], NATURAL) for name in names)


def check_ranges(x: Matrix, families: Sequence[str], names: Sequence[Any]) -> None:
    """Raise if a column holds a value that its family cannot have."""
    low, high = np.fmin.reduce(x, axis=0, initial=0.0), np.fmax.reduce(x, axis=0, initial=0.0)
    for family, (top, meaning) in _RANGES.items():
        outside = np.flatnonzero((np.asarray(families) == family) & ((low < 0) | (high > top)))
        if len(outside):
            first, *others = map(int, outside)
            value = float(low[first] if low[first] < 0 else high[first])
            also = listing(repr(names[column]) for column in others)
            raise DataError(
                f"Column {names[first]!r} holds {value:.16g}, but the {family} family is for "
                f"{meaning}. Recode it, write NaN for a missing value, or give it another family "
                f"with a dict by column.{f' The same goes for {also}.' if others else ''}"
            )


def warn_of_fractions(x: Matrix, families: Sequence[str], names: Sequence[Any]) -> list[str]:
    """Warn of counts that are not whole numbers, and return the notes."""
    counts = [column for column, family in enumerate(families) if family == "poisson"]
    broken = [names[column] for column in counts if np.any(x[:, column] > np.floor(x[:, column]))]
    if not broken:
        return []
    message = (
        f"The counts in {listing(map(repr, broken))} are not all whole numbers. They are fitted as "
        "they are, so the result depends on their units. For rates, give epca the raw counts and "
        "the logarithm of the effort as offset."
    )
    return [warn(message)]


def is_by_cell(values: Any) -> bool:
    """Tell a table of values from one value a row."""
    return np.ndim(values) == 2 and np.shape(values)[1] > 1


def by_cell(sample: Sample, table: Any, what: str) -> Any:
    """Return an array of a value for each cell. A frame is matched on its labels."""
    names = sample.design.names
    if not (isinstance(table, pd.DataFrame) and sample.design.labelled):
        array = as_array(table, what)
        if array.shape != (sample.nobs, len(names)):
            raise DataError(
                f"{what} has shape {array.shape}, but the data have {sample.nobs:,} rows and "
                f"{len(names):,} columns. Give a value for each cell, or for each row."
            )
        return array
    columns = Columns(table)
    if absent := [name for name in names if str(name) not in columns]:
        raise DataError(
            f"{what} has no column {listing(map(repr, absent))}. Give it the data's columns, or "
            "pass an array."
        )
    places = pd.Series(np.arange(len(table)), index=table.index)
    rows = np.asarray(
        sample.attach(allow_missing=False, **{what: places}).rows().extras[what], dtype=np.intp
    )
    return table.iloc[rows, [columns.position(str(name)) for name in names]].to_numpy()


def read_cell_weights(sample: Sample, weights: Any, x: Matrix) -> Matrix:
    """Return a weight for each cell of `x`. That of a gap may be missing, and becomes 0."""
    values = np.where(np.isnan(x), 0.0, _floats(by_cell(sample, weights, "weights"), "weights"))
    names, index = sample.design.names, sample.rows().index
    if (wrong := ~(np.isfinite(values) & (values >= 0))).any():
        column = int(wrong.any(axis=0).argmax())
        raise DataError(
            f"Weights must be finite and not negative, but those of {names[column]!r} are "
            f"negative, infinite or missing in {name_rows(index[wrong[:, column]])}."
        )
    if unused := [names[column] for column in np.flatnonzero(~values.any(axis=0))]:
        raise DataError(
            f"All weights are zero in {listing(map(repr, unused))}. Leave out a column that "
            "should not count."
        )
    return values


def read_offset(offset: pd.Series) -> Vector:
    """Return the logarithm of each row's effort."""
    values = _floats(offset.to_numpy(), "offset")
    if not (finite := np.isfinite(values)).all():
        raise DataError(
            f"offset is missing or infinite in {name_rows(offset.index[~finite])}, as from "
            "log(0). Leave out rows that had no effort."
        )
    if len(values) and np.ptp(values) > _WIDEST_OFFSETS:
        raise DataError(
            f"offset runs from {values.min():g} to {values.max():g}, but it is the logarithm of "
            "the effort. Pass np.log(effort)."
        )
    return values


def _floats(values: Any, what: str) -> Matrix:
    try:
        if values.dtype.kind in "Mm":
            raise TypeError
        return np.asarray(np.where(pd.isna(values), np.nan, values), dtype=np.float64)
    except (TypeError, ValueError):
        raise DataError(f"{what} must hold numbers, not text, dates or categories.") from None
