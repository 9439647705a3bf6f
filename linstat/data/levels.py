"""The levels of a categorical variable: counting, ordering and checking them."""

import re
import threading
import unicodedata
from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linstat.data.columns import refuse_numbers_as_text
from linstat.data.frames import listing
from linstat.exceptions import DataError, FormulaError, LimitError
from linstat.linalg.types import Indices, Vector

MAX_LEVELS = 5_000
# An index builds its hash table on first use, which is not safe from two threads at once.
_LOOKING_UP = threading.Lock()
_INVISIBLE = re.compile(r"[\x00-\x08\xad\u200b-\u200f\u2060\ufeff]")


@dataclass(frozen=True)
class Census:
    """The rows at each level, and whether they are bare text.

    `orders` has each order that a Categorical declares, and whether it calls itself ordered.
    `had_others` is set if there were other levels before any row was dropped.
    """

    counts: Counter[Any]
    orders: dict[tuple[Any, ...], bool]
    is_text: bool
    had_others: bool

    def merge(self, other: "Census") -> "Census":
        """Return the census of both sets of rows."""
        counts = self.counts if len(self.counts) > MAX_LEVELS else self.counts + other.counts
        is_text, had_others = self.is_text or other.is_text, self.had_others or other.had_others
        return Census(counts, self.orders | other.orders, is_text, had_others)

    def order(self, name: str) -> list[Any]:
        """Return the order of the levels, on which partitions need not agree."""
        if not self.orders:
            return _sorted(list(self.counts))
        longest = max(self.orders, key=len)
        if all(_follows(order, longest) for order in self.orders):
            declared = list(longest)
        elif any(self.orders.values()):
            raise DataError(
                f"The partitions declare different orders for the categories of {name!r}. Give "
                "one with .cat.set_categories([...], ordered=True) or levels=."
            )
        else:
            declared = list(dict.fromkeys(level for order in self.orders for level in order))
            if all(list(order) == _sorted(list(order)) for order in self.orders):
                declared = _sorted(declared)
        listed = set(declared)
        return declared + _sorted([level for level in self.counts if level not in listed])


def _follows(order: tuple[Any, ...], longer: tuple[Any, ...]) -> bool:
    rest = iter(longer)
    return all(level in rest for level in order)


@dataclass(frozen=True)
class Coded:
    """A categorical column as positions in `values`, with -1 for a gap.

    `ordered` is None unless a Categorical declares the values.
    """

    codes: Indices
    values: pd.Index
    ordered: bool | None
    is_text: bool

    @classmethod
    def of(cls, name: str, column: pd.Series, *, is_text: bool) -> "Coded":
        """Code a column."""
        if isinstance(array := column.array, pd.Categorical):
            return cls(array.codes, array.categories, bool(array.ordered), False)
        try:
            codes, values = pd.factorize(column)
            return cls(codes, values, None, is_text)
        except TypeError as error:
            raise DataError(f"{name!r} holds values that cannot be levels: {error}.") from None

    @classmethod
    def of_range(cls, column: pd.Series) -> "Coded | None":
        """Code whole numbers without hashing, if they lie close. Some values may have no rows."""
        if column.dtype != np.int64 or not len(column):
            return None
        values = column.to_numpy()
        low, high = int(values.min()), int(values.max())
        if high - low >= len(values) or high == np.iinfo(np.int64).max:
            return None
        return cls(values - low, pd.Index(np.arange(low, high + 1)), None, False)

    def take(self, rows: Indices | None) -> "Coded":
        """Return the chosen rows."""
        codes = self.codes if rows is None else self.codes[rows]
        return Coded(codes, self.values, self.ordered, self.is_text)

    def _present(self) -> tuple[Indices, Indices]:
        counts = np.bincount(self.codes, minlength=len(self.values))
        return np.flatnonzero(counts), counts

    def census(self) -> Census:
        """Count the rows, which must have no gaps. Counting stops just past the limit."""
        present, counts = self._present()
        present = present[: MAX_LEVELS + 1]
        by_level = dict(zip(_python(self.values[present]), counts[present].tolist(), strict=True))
        orders = {} if self.ordered is None else {tuple(_python(self.values)): self.ordered}
        return Census(Counter(by_level), orders, self.is_text, len(self.values) > len(present))

    def recode(self, name: str, levels: list[Any], advice: str | None = "") -> Indices:
        """Return the rows as positions in `levels`.

        Another level is an error that ends with `advice`. With None it gets the next position.
        """
        places = {level: place for place, level in enumerate(levels)}
        present, _ = self._present()
        values = _python(self.values[present])
        if advice is not None and (unseen := [value for value in values if value not in places]):
            raise DataError(
                f"{name!r} has the level {listing(map(repr, unseen), 3)}, which the fitted rows "
                f"do not have. Their levels are {listing(map(repr, levels), 8)}.{advice}"
            )
        table = np.zeros(len(self.values), dtype=np.int16)
        table[present] = [places.get(value, len(levels)) for value in values]
        return table[self.codes]


class Groups(NamedTuple):
    """Each row's place among sorted `levels`, which all have rows and may be millions."""

    codes: Indices
    levels: pd.Index

    @classmethod
    def of(cls, variables: list[Coded]) -> "Groups":
        """Return the groups that the combinations of some variables without gaps make."""
        each = []
        for coded in variables:
            present = np.flatnonzero(np.bincount(coded.codes, minlength=len(coded.values)))
            present = present[_sorting(coded.values[present])]
            places = np.zeros(len(coded.values), dtype=np.intp)
            places[present] = np.arange(len(present))
            each.append(cls(places[coded.codes], coded.values[present]))
        if len(each) == 1:
            return each[0]
        codes, keys = each[0].codes, np.empty(0)
        for other in each[1:]:
            pairs: Vector = codes * len(other.levels) + other.codes
            codes, keys = pd.factorize(pairs, sort=True)
        examples = np.empty(len(keys), dtype=np.intp)
        examples[codes] = np.arange(len(codes))
        levels = [groups.levels[groups.codes[examples]] for groups in each]
        return cls(codes, pd.MultiIndex.from_arrays(levels))

    def recode(self, name: str, levels: pd.Index, *, allow_new: bool) -> Indices:
        """Return the rows as places in `levels`, with -1 for a new group if that is allowed."""
        if levels is self.levels or not len(self.codes):
            return self.codes
        with _LOOKING_UP:
            places = levels.get_indexer(self.levels)
        if not allow_new and (places < 0).any():
            raise DataError(
                f"{name!r} has the level {listing(map(repr, _python(self.levels[places < 0])), 3)}"
                ", which the fitted rows do not have, so its effect is unknown. predict and "
                "evaluate leave such rows out with unseen='nan'."
            )
        if (places < 0).any():
            _refuse_other_type(name, self.levels[places < 0], levels)
        return places[self.codes]


def _refuse_other_type(name: str, new: pd.Index, fitted: pd.Index) -> None:
    """Raise if groups look new only because one side has their numbers as text."""
    for at in range(fitted.nlevels):
        sides = [pd.Index(np.asarray(each.get_level_values(at))) for each in (new, fitted)]
        for text, numbers in (sides, sides[::-1]):
            if numbers.dtype.kind not in "iuf" or text.inferred_type != "string":
                continue
            if pd.to_numeric(text, errors="coerce").isin(numbers).any():
                raise DataError(
                    f"The groups of {name!r} are numbers in one of the fitted and the new rows, "
                    "and text in the other, so they cannot be matched. Convert the column."
                )


def look_alike_groups(name: str, levels: pd.Index) -> list[str]:
    """Return warnings about labels of text."""
    ways = [levels.unique(level=way) for way in range(levels.nlevels)]
    texts = [_suspects(way) for way in ways if way.dtype.kind in "OU"]
    return [note for way in texts for note in _look_alikes(name, _sorted(_python(way)))]


def _suspects(labels: pd.Index) -> pd.Index:
    """Return the labels to compare. Among very many, codes differ in case by chance."""
    if len(labels) <= MAX_LEVELS:
        return labels
    stripped = labels.astype(str).str.strip()
    padded = stripped[stripped != labels.astype(str)]
    return labels[stripped.isin(padded[:MAX_LEVELS])]


def merge_levels(left: pd.Index, right: pd.Index) -> pd.Index:
    """Return the sorted levels of two sets of `Groups`."""
    both: pd.Index = left.append(right).unique()
    return both[_sorting(both)]


def _sorting(values: pd.Index) -> Indices:
    try:
        return values.argsort()
    except TypeError:
        return np.argsort([repr(value) for value in values])


def _python(values: pd.Index) -> list[Any]:
    """Return levels as Python's own scalars, which print the same under every numpy."""
    return [
        v.item() if isinstance(v, np.number | np.bool_ | np.str_) else v for v in values.tolist()
    ]


def choose_levels(name: str, census: Census, given: Any, gaps: str) -> tuple[list[Any], list[str]]:
    """Return the levels that have rows, in order, and warnings to give about them.

    `gaps` says which gaps may have cost the variable some levels.
    """
    if census.is_text:
        refuse_numbers_as_text(name, census.counts)
    if len(census.counts) > MAX_LEVELS:
        raise LimitError(
            f"{name!r} has more than {MAX_LEVELS:,} levels, the limit for one factor. If it is an "
            "identifier, leave it out; otherwise merge rare levels."
        )
    order = census.order(name) if given is None else _given_order(name, given, census)
    levels = [level for level in order if level in census.counts]
    if len(levels) < 2:
        raise DataError(
            f"{name!r} has only one level, {levels[0]!r}, in the rows used, so it has no effect "
            "to estimate. "
            + (f"{gaps} Fill in those values, or leave out a term." if gaps else "Leave it out.")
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
    return notes
