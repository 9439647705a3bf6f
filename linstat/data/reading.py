"""Reading a frame's rows into one compact table of numbers and codes, under one mask."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from linstat.data.columns import as_floats, is_text, is_time, plain, refuse_text_column, time_error
from linstat.data.copying import Copier, Strip
from linstat.data.design import Design, Part, Role, Variable
from linstat.data.formula.expressions import Evaluated
from linstat.data.frames import Columns, listing, name_rows, plural
from linstat.data.levels import Census, Coded, Groups, merge_levels
from linstat.data.totals import Totals
from linstat.exceptions import DataError, warn
from linstat.linalg.types import Indices, Mask, Matrix, Vector

# What a variable must be. "classes" are levels that get a column of numbers, and an "outcome" is
# numbers or else classes.
Kind: TypeAlias = Literal["numbers", "levels", "any", "outcome", "classes"]

# With this many short columns, pandas' cost per column outweighs that of one more copy.
_MANY_COLUMNS, _SHORT = 32, 20_000
_FETCHED_TOGETHER = 1000


@dataclass(frozen=True)
class Request:
    """What to read of a design: its responses or not, and the parts in `roles`, or else all.

    For a draft, `unsettled` is the kind of its predictors and `outcome` that of a lone response,
    and the rows are the `whole` data or a partition. With `keep_gaps`, rows keep their NaN cells.
    """

    design: Design
    keep_gaps: bool = False
    response: bool = True
    roles: Collection[Role] | None = None
    unsettled: Kind | None = None
    outcome: Kind = "numbers"
    whole: bool = False

    def parts(self, design: Design) -> list[Part]:
        """Return the parts to read, of the draft or of the design that it became."""
        return [part for part in design.parts if self.roles is None or part.role in self.roles]

    @property
    def variables(self) -> list[Variable]:
        """Every variable, in the order of reading."""
        main = self.design.inputs if self.response else self.design.variables
        return main + [v for part in self.parts(self.design) for v in part.variables]

    @property
    def columns(self) -> list[str]:
        """The frame's columns that they read."""
        return [name for variable in self.variables for name in variable.columns]

    def plan(self) -> tuple[list[Kind], dict[int, str]]:
        """Return each variable's kind, and by number the name under which it may be given."""
        design = self.design
        kinds, keys = self._kinds(design), {}
        for number in range(len(design.responses) * self.response):
            keys[len(kinds)] = f"endog {number}"
            kind = "numbers" if design.further_responses else self.outcome
            kinds.append("classes" if design.response_levels else kind)
        for part in self.parts(design):
            if part.role == "offset":
                keys[len(kinds)] = part.name
                kinds.append("numbers")
            else:
                kinds += self._kinds(part.design)
                kinds += ["levels"] * len(part.grouping.variables if part.grouping else ())
        return kinds, keys

    def _kinds(self, design: Design) -> list[Kind]:
        if self.unsettled:
            return [self.unsettled] * len(design.variables)
        return ["numbers" if v.levels is None else "levels" for v in design.variables]


@dataclass(frozen=True)
class Tally:
    """Row counts. `missing` is by column; `undefined` by the term that had no value."""

    total: int
    used: int
    zero_weights: int
    missing: Counter[str]
    undefined: Counter[str]

    def merge(self, other: "Tally") -> "Tally":
        """Return the tally of both sets of rows."""
        return Tally(
            self.total + other.total,
            self.used + other.used,
            self.zero_weights + other.zero_weights,
            self.missing + other.missing,
            self.undefined + other.undefined,
        )

    def check(self, missing: str, advice: str = "") -> None:
        """Raise if no row is left, or if there are gaps and `missing` is "raise"."""
        if not self.total:
            raise DataError("The data have no rows.")
        if self.used == self.total and not self.missing and not self.undefined:
            return
        gaps = self.missing + self.undefined
        if empty := [name for name, count in gaps.items() if count == self.total]:
            raise DataError(
                f"Every value of {listing(map(repr, empty))} is missing or undefined. Leave it "
                "out, or check how the data were read."
            )
        if gaps and missing == "raise":
            advice = advice or "Fill them in, or pass missing='drop' to leave those rows out."
            raise DataError(f"Values are missing in {_by_column(gaps)}. {advice}")
        if not self.used and self.zero_weights:
            raise DataError("All weights are zero, so no row counts.")
        if not self.used:
            raise DataError(f"No row is complete: values are missing in {_by_column(gaps)}.")

    def blame(self, besides: str | None = None) -> str:
        """Say how many rows were dropped for gaps and where, unless only `besides` has any."""
        dropped, gaps = self.total - self.used - self.zero_weights, self.missing + self.undefined
        if not dropped or not gaps.keys() - {besides}:
            return ""
        return (
            f"{dropped:,} of {plural(self.total, 'row')} {'was' if dropped == 1 else 'were'} "
            f"dropped for missing values in {_by_column(gaps)}."
        )

    def notes(self) -> list[str]:
        """Say what was dropped, warning if that is most rows, and of terms that were undefined."""
        notes = []
        if dropped := self.total - self.used - self.zero_weights:
            advice = "To keep them, fill in the values with linstat.impute."
            is_most = dropped > self.total / 2
            notes.append(warn(f"{self.blame()} {advice}") if is_most else self.blame())
        if self.zero_weights:
            notes.append(f"Not counted, for zero weight: {plural(self.zero_weights, 'row')}.")
        return notes + self.warn_undefined("Those rows count as missing.")

    def warn_undefined(self, consequence: str) -> list[str]:
        """Warn of each term that had no value although its columns did."""
        return [
            warn(
                f"{name} is undefined in {plural(count, 'row')}, as when a value lies outside "
                f"a function's domain. {consequence}"
            )
            for name, count in self.undefined.items()
        ]


def _by_column(counts: Counter[str]) -> str:
    return listing((f"{name} ({count:,})" for name, count in counts.most_common()), 10)


class Finding(NamedTuple):
    """What a design needs to know of a `Section`, in a form that partitions can merge."""

    widths: list[int]
    censuses: dict[int, Census]
    groups: pd.Index | None

    def merge(self, other: "Finding", variables: list[Variable]) -> "Finding":
        """Return the finding in both sets of rows."""
        for at, (ours, theirs) in enumerate(zip(self.widths, other.widths, strict=True)):
            if ours != theirs or (at in self.censuses) != (at in other.censuses):
                raise DataError(
                    f"{variables[at].name!r} is not of one kind in all partitions, as when some "
                    "hold numbers and others text. Give the column one type with astype."
                )
        censuses = {at: census.merge(other.censuses[at]) for at, census in self.censuses.items()}
        if self.groups is None or other.groups is None:
            return Finding(self.widths, censuses, None)
        return Finding(self.widths, censuses, merge_levels(self.groups, other.groups))


class Section(NamedTuple):
    """The values of a design's inputs, or a part's. `widths` is 0 for a factor."""

    numbers: Matrix
    widths: list[int]
    coded: dict[int, Coded]
    groups: Groups | None

    def finding(self) -> Finding:
        """Count the levels."""
        censuses = {number: coded.census() for number, coded in self.coded.items()}
        return Finding(self.widths, censuses, None if self.groups is None else self.groups.levels)


@dataclass(eq=False)
class Reading:
    """The usable rows: the main section and one for each part. `kept` is None if all are usable.

    Of the request's variables, by number, the `probed` might depend on other rows and
    `mixes_rows` do. Those two and `totals` are found only for a draft.
    """

    request: Request
    sections: list[Section]
    weights: Vector | None
    index: pd.Index
    kept: Indices | None
    tally: Tally
    probed: list[int]
    mixes_rows: list[int]
    totals: Totals


@dataclass
class _Gaps:
    """Masks of missing rows, by the column or term to blame."""

    missing: dict[str, Mask] = field(default_factory=dict)
    undefined: dict[str, Mask] = field(default_factory=dict)

    def add(self, name: str, mask: Mask) -> None:
        if mask.any():
            self.missing[name] = self.missing.get(name, False) | mask

    def add_term(self, name: str, result: Evaluated, sources: Mapping[str, pd.Series]) -> None:
        if result.gaps is None:
            return
        rest = result.gaps
        if result.undefined is not None and result.undefined.any():
            self.undefined[name], rest = result.undefined, rest & ~result.undefined
        unexplained = rest
        for column, values in sources.items():
            absent = values.isna().to_numpy()
            self.add(column, rest & absent)
            unexplained = unexplained & ~absent
        self.add(name, unexplained)

    def any(self) -> Mask | None:
        masks = [*self.missing.values(), *self.undefined.values()]
        return np.logical_or.reduce(masks) if masks else None


def read_table(request: Request, columns: Columns, given: Mapping[str, pd.Series]) -> Reading:
    """Evaluate the variables and drop unusable rows.

    `given` has values that are no columns: "weights", "offset", "exposure", "endog 0" and so on.
    """
    index, gaps = columns.frame.index, _Gaps()
    variables, (kinds, keys) = request.variables, request.plan()
    bulk = _bulk_columns(variables, kinds, keys, columns)
    strips: list[Strip] = []
    widths, probed, mixes_rows, bulk_slots = [], [], [], []
    coded: dict[int, Coded] = {}
    # Numeric columns by name: their values, or their slots if they are being copied anyway.
    raw: dict[str, Vector | int] = {}
    slot = 0
    for number, variable in enumerate(variables):
        if number in bulk:
            bulk_slots.append(slot)
            widths.append(1)
            slot += 1
            continue
        if (expression := variable.expression) is not None:
            result = expression.evaluate(columns, whole=request.whole)
            if request.unsettled and result.opaque:
                probed.append(number)
                if not expression.is_row_wise(columns, result):
                    mixes_rows.append(number)
            sources = expression.sources(columns)
            gaps.add_term(variable.name, result, sources)
            if request.unsettled:
                raw |= {name: as_floats(v) for name, v in sources.items() if v.dtype.kind in "iuf"}
            values = _interpret(variable, kinds[number], result.values, columns)
            if result.gaps is not None and not isinstance(values, Coded):
                values = np.where(result.gaps[:, None], np.nan, values)
        else:
            key = keys.get(number, "")
            column = given[key] if key in given else columns[variable.column or ""]
            values = _interpret(variable, kinds[number], plain(column), columns)
            if isinstance(values, Coded):
                gaps.add(variable.name, values.codes < 0)
            else:
                raw[variable.name] = slot
        if isinstance(values, Coded):
            coded[number] = values
            values = np.zeros((len(index), int(kinds[number] in ("outcome", "classes"))))
        if width := values.shape[1]:
            strips.append(Strip(slot, values))
        widths.append(width)
        slot += width
    fetched = None
    if bulk:
        fetched = _bulk_strips(columns, list(bulk.values()), bulk_slots)
        raw = {
            variables[at].name: slot for at, slot in zip(bulk, bulk_slots[:2], strict=False)
        } | raw
        if len(bulk) <= _FETCHED_TOGETHER:
            strips, fetched = [*strips, *fetched], None
    weights = _check_weights(given["weights"], gaps) if "weights" in given else None
    copier = Copier(sorted(strips, key=lambda strip: strip.slot), len(index), slot, fetched)
    kept = _usable_rows(request, copier, widths, index, gaps, weights)
    names = [*raw][:2] + [*raw][-1:] if request.unsettled else []
    ends = {name: copier.column(v) if isinstance(v := raw[name], int) else v for name in names}
    totals = Totals.of(ends, index, kept)
    numbers = copier.copy(kept)
    incomplete = None if request.keep_gaps else gaps.any()
    tally = Tally(
        total=len(index),
        used=len(numbers),
        zero_weights=len(index)
        - len(numbers)
        - (0 if incomplete is None else int(incomplete.sum())),
        missing=Counter({name: int(mask.sum()) for name, mask in gaps.missing.items()}),
        undefined=Counter({name: int(mask.sum()) for name, mask in gaps.undefined.items()}),
    )
    if weights is not None:
        weights = weights.copy() if kept is None else weights[kept]
    index = index.copy() if kept is None else index[kept]
    sections = _sections(request, numbers, widths, {at: c.take(kept) for at, c in coded.items()})
    return Reading(request, sections, weights, index, kept, tally, probed, mixes_rows, totals)


def _sections(
    request: Request, numbers: Matrix, widths: list[int], coded: dict[int, Coded]
) -> list[Section]:
    """Share out what was read between the design and its parts."""
    parts = request.parts(request.design)
    main = len(widths) - sum(len(part.variables) for part in parts)
    counts = [(main, main), *((len(p.design.variables), len(p.variables)) for p in parts)]
    sections, first, slot = [], 0, 0
    for own, every in counts:
        width = sum(widths[first : first + own])
        factors = {at - first: values for at, values in coded.items() if 0 <= at - first < own}
        keys = [coded[at] for at in range(first + own, first + every)]
        groups = Groups.of(keys) if keys else None
        part = numbers[:, slot : slot + width]
        sections.append(Section(part, widths[first : first + own], factors, groups))
        first, slot = first + every, slot + width
    return sections


def _bulk_strips(columns: Columns, positions: list[int], slots: list[int]) -> Iterator[Strip]:
    for first in range(0, len(positions), _FETCHED_TOGETHER):
        some = slice(first, first + _FETCHED_TOGETHER)
        block, own = columns.frame.iloc[:, positions[some]].to_numpy(np.float64), slots[some]
        starts = [0, *(np.flatnonzero(np.diff(own) > 1) + 1).tolist(), len(own)]
        yield from (Strip(own[a], block[:, a:b]) for a, b in pairwise(starts))


def _bulk_columns(
    variables: list[Variable], kinds: list[Kind], keys: Collection[int], columns: Columns
) -> dict[int, int]:
    """Return the frame positions of plain numeric variables, if it pays to fetch them at once."""
    if len(variables) <= _MANY_COLUMNS or len(columns.frame) > _SHORT:
        return {}
    dtypes = columns.kinds()
    return {
        number: position
        # The response is often kept elsewhere; without it pandas can give a view.
        for number, variable in enumerate(variables)
        if variable.column is not None
        and number not in keys
        and kinds[number] != "levels"
        and dtypes[position := columns.position(variable.column)] in "iuf"
    }


def unsquarable_error(name: str) -> DataError:
    """Return the error for values beyond `copying.LARGEST`, or all within its inverse."""
    return DataError(
        f"{name!r} is so large or so small that its squares do not fit in float64. Change its "
        "units."
    )


def _interpret(
    variable: Variable, kind: Kind, values: pd.Series | Matrix, columns: Columns
) -> Matrix | Coded:
    """Return a variable's values as a matrix of floats, or coded as levels."""
    declared = variable.expression is not None and variable.expression.is_factor
    kind = "levels" if kind == "classes" else kind
    if not isinstance(values, pd.Series):
        if declared or kind == "levels":
            raise DataError(f"{variable.name!r} must be one column to serve as a factor.")
        return values
    if kind == "levels" and (coded := Coded.of_range(values)) is not None:
        return coded
    is_number = values.dtype.kind in ("iuf" if kind == "any" else "biuf")
    if kind == "levels" or (kind != "numbers" and (declared or not (is_number or is_time(values)))):
        from_text = variable.expression is None or any(
            is_text(plain(columns[name])) for name in variable.columns
        )
        return Coded.of(
            variable.name, values, is_text=from_text and is_text(values) and not declared
        )
    return _numbers(variable.name, values, declared=declared)


def _numbers(name: str, values: pd.Series, *, declared: bool = False) -> Matrix:
    if not declared and values.dtype.kind in "biuf":
        return as_floats(values)[:, None]
    if not declared and is_time(values):
        raise time_error(name)
    present = values.dropna()
    if not len(present):
        return np.full((len(values), 1), np.nan)
    refuse_text_column(name, values)
    is_binary = present.astype(str).nunique() <= 2
    raise DataError(
        f"{name!r} must be numeric here, but it holds categories or text such as "
        f"{present.iloc[:1].tolist()[0]!r}. Convert it to numbers or leave it out. "
        f"Such a response takes {'logit' if is_binary else 'mnlogit or ordinal'}."
    )


def _check_weights(weights: pd.Series, gaps: _Gaps) -> Vector:
    name = "weights" if weights.name is None else str(weights.name)
    values = _numbers(name, plain(weights))[:, 0]
    for problem, rows in (("negative", values < 0), ("infinite", np.isinf(values))):
        if rows.any():
            raise DataError(
                f"Weights must be finite and not negative, but {name!r} is {problem} in "
                f"{name_rows(weights.index[rows])}."
            )
    gaps.add(name, np.isnan(values))
    return np.asarray(values)


def _usable_rows(
    request: Request,
    copier: Copier,
    widths: list[int],
    index: pd.Index,
    gaps: _Gaps,
    weights: Vector | None,
) -> Indices | None:
    """Return the rows to keep, or None for all. Gaps are recorded, and infinities refused."""
    missing, huge = copier.flaws()
    owners = np.repeat(np.arange(len(widths)), widths).tolist() if missing or huge else []
    variables = request.variables if owners else []
    unusable = [] if weights is None or weights.all() else [weights == 0]
    for slot, rows in missing.items():
        if (variable := variables[owners[slot]]).expression is None:
            gaps.add(variable.name, rows)
        elif not request.keep_gaps:
            unusable.append(rows)
    if not request.keep_gaps and (incomplete := gaps.any()) is not None:
        unusable.append(incomplete)
    usable = ~np.logical_or.reduce(unusable) if unusable else None
    for slot, rows in huge.items():
        variable, rows = variables[owners[slot]], rows if usable is None else rows & usable
        if (used := rows & np.isinf(copier.column(slot))).any():
            cause = "" if variable.expression is None else ", as from log(0) or a division by zero"
            raise DataError(
                f"{variable.name!r} is infinite in {name_rows(index[used])}{cause}. Correct those "
                "values, or set them to NaN to drop the rows."
            )
        # Complete tables go to an SVD, which squares nothing.
        if rows.any() and (request.design.response or request.keep_gaps):
            raise unsquarable_error(variable.name)
    return None if usable is None else np.flatnonzero(usable)
