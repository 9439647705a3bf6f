"""The levels of a categorical variable: counting, ordering and checking them."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.types import Indices
from linstat.data.columns import refuse_numbers_as_text
from linstat.data.frames import listing
from linstat.exceptions import DataError, FormulaError, LimitError, warn

MAX_LEVELS = 5_000
_INVISIBLE = re.compile(r"[\x00-\x08\xad\u200b-\u200f\u2060\ufeff]")


@dataclass(frozen=True)
class Census:
    """The rows at each level, the order a Categorical declares, and whether it is bare text."""

    counts: Counter[Any]
    declared: list[Any] | None
    is_text: bool

    def merge(self, other: "Census") -> "Census":
        """Return the census of both sets of rows."""
        if not self.counts or not other.counts:
            return self if self.counts else other
        declared = self.declared if self.declared == other.declared else None
        counts = self.counts if len(self.counts) > MAX_LEVELS else self.counts + other.counts
        return Census(counts, declared, self.is_text or other.is_text)


@dataclass(frozen=True)
class Coded:
    """A categorical column as positions in `values`, with -1 for a gap."""

    codes: Indices
    values: pd.Index
    declared: bool
    is_text: bool

    @classmethod
    def of(cls, name: str, column: pd.Series, *, is_text: bool) -> "Coded":
        """Code a column."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            return cls(column.array.codes, column.array.categories, True, False)
        try:
            codes, values = pd.factorize(column)
            return cls(codes, values, False, is_text)
        except TypeError as error:
            raise DataError(f"{name!r} holds values that cannot be levels: {error}.") from None

    def take(self, rows: Indices | None) -> "Coded":
        """Return the chosen rows."""
        codes = self.codes if rows is None else self.codes[rows]
        return Coded(codes, self.values, self.declared, self.is_text)

    def _present(self) -> tuple[Indices, Indices]:
        counts = np.bincount(self.codes, minlength=len(self.values))
        return np.flatnonzero(counts), counts

    def census(self) -> Census:
        """Count the rows, which must have no gaps. Counting stops just past the limit."""
        present, counts = self._present()
        present = present[: MAX_LEVELS + 1]
        by_level = dict(zip(_python(self.values[present]), counts[present].tolist(), strict=True))
        return Census(
            Counter(by_level), _python(self.values) if self.declared else None, self.is_text
        )

    def recode(self, name: str, levels: list[Any]) -> Indices:
        """Return the rows as positions in `levels`."""
        places = {level: place for place, level in enumerate(levels)}
        present, _ = self._present()
        values = _python(self.values[present])
        if unseen := [value for value in values if value not in places]:
            raise DataError(
                f"{name!r} has the level {listing(map(repr, unseen), 3)}, which the fitted rows "
                f"do not have. Their levels are {listing(map(repr, levels), 8)}."
            )
        table = np.zeros(len(self.values), dtype=np.int16)
        table[present] = [places[value] for value in values]
        return table[self.codes]


def _python(values: pd.Index) -> list[Any]:
    """Return levels as Python's own scalars, which print the same under every numpy."""
    return [
        v.item() if isinstance(v, np.number | np.bool_ | np.str_) else v for v in values.tolist()
    ]


def choose_levels(name: str, census: Census, given: Any) -> tuple[list[Any], list[str]]:
    """Return the levels that have rows, in order, and the warnings given about them."""
    if census.is_text:
        refuse_numbers_as_text(name, census.counts)
    if len(census.counts) > MAX_LEVELS:
        raise LimitError(
            f"{name!r} has more than {MAX_LEVELS:,} levels, the limit for one factor. If it is an "
            "identifier, leave it out; otherwise merge rare levels."
        )
    order = census.declared if given is None else _given_order(name, given, census)
    levels = (
        _sorted(list(census.counts)) if order is None else [v for v in order if v in census.counts]
    )
    if len(levels) < 2:
        raise DataError(
            f"{name!r} has only one level, {levels[0]!r}, in the rows used, so it has no effect "
            "to estimate. Leave it out of the formula."
        )
    return levels, _look_alikes(name, levels)


def _given_order(name: str, given: Any, census: Census) -> list[Any]:
    if not pd.api.types.is_list_like(given) or not all(map(pd.api.types.is_hashable, given)):
        raise FormulaError(f"In {name!r}: levels must be a list of values.")
    order = dict.fromkeys(_python(pd.Index(list(given), dtype=object, tupleize_cols=False)))
    if unlisted := [level for level in census.counts if level not in order]:
        raise DataError(
            f"{name!r} has {listing(map(repr, unlisted))}, which levels= does not list."
        )
    return list(order)


def _sorted(levels: list[Any]) -> list[Any]:
    try:
        return sorted(levels)
    except TypeError:
        return sorted(levels, key=lambda v: (0, v, "") if isinstance(v, Real) else (1, 0, str(v)))


def _appearance(level: Any) -> str:
    """Return a level as it reads, whatever its case, spacing, Unicode form or final full stop."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", str(level))).casefold()
    return " ".join(text.split()).removesuffix(".") or text.strip()


def _look_alikes(name: str, levels: list[Any]) -> list[str]:
    groups: dict[str, list[Any]] = {}
    for level in levels:
        groups.setdefault(_appearance(level), []).append(level)
    notes = []
    if alike := [" / ".join(map(repr, group)) for group in groups.values() if len(group) > 1]:
        notes.append(
            f"Some levels of {name!r} differ only in case or outer spaces, or in how the same "
            f"text is typed, and are kept apart: {listing(alike, 3)}."
        )
    if "" in groups:
        notes.append(f"{name!r} has a blank level, which counts as a level and not as missing.")
    return [warn(note) for note in notes]
