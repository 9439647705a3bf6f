"""Rows that are in memory: a pandas frame's, or one partition of a Dask frame's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from linstat.data.columns import plain
from linstat.data.copying import LARGEST
from linstat.data.design import Design, Part, Role, Variable
from linstat.data.frames import Columns, name_rows
from linstat.data.products import NARROW, dummy_terms, products, without_terms
from linstat.data.reading import Reading, Section, unsquarable_error
from linstat.exceptions import DataError
from linstat.linalg.block import Block, PartBlock, block_length
from linstat.linalg.factor import Factor, factorise, near_mean, shifted_rows
from linstat.linalg.threads import map_in_threads
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.linalg.whitening import Whitener
from linstat.stored import stored

T = TypeVar("T")

_MANY_ROWS = 20_000


@stored("part_rows")
@dataclass(frozen=True, eq=False)
class PartRows:
    """The variables of one part, and its `groups`, which are empty if it has none."""

    part: Part
    numbers: Matrix
    codes: list[Indices]
    groups: Indices

    def take(self, which: Indices | slice) -> "PartRows":
        """Return some of the rows."""
        groups = self.groups[which] if self.part.grouping else self.groups
        return PartRows(
            self.part, _take(self.numbers, which), [c[which] for c in self.codes], groups
        )

    def block(self) -> PartBlock:
        """Return the part's columns and groups."""
        design = self.part.design
        x = design.fill(self.numbers, self.codes)
        return PartBlock(design.with_intercept(x) if design.intercept else x, self.groups)


@stored("rows")
@dataclass(frozen=True, eq=False)
class Rows:
    """The variables of the usable rows, from which blocks of the design are made on demand.

    Attributes
    ----------
    numbers : Matrix
        The numeric variables, column-major, with the responses last if `has_response`.
    codes : list of Indices
        The level of each categorical variable.
    sources : dict
        The raw columns that computed variables were made from.
    extras : dict
        Further arrays by row, which blocks carry along.
    start : int
        Position of the first row among all rows used.
    offset : Vector or None
        The sum of the design's offsets.
    parts : tuple of PartRows
        Those of its other parts that were read.
    """

    design: Design
    numbers: Matrix
    codes: list[Indices]
    index: pd.Index
    has_response: bool
    weights: Vector | None = None
    sources: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    start: int = 0
    correlation: Whitener | None = None
    offset: Vector | None = None
    parts: tuple[PartRows, ...] = ()

    @classmethod
    def of(
        cls,
        design: Design,
        reading: Reading,
        columns: Columns | None = None,
        *,
        new_groups: bool = False,
        advice: str | None = "",
    ) -> "Rows":
        """Code what was read as the design does. With `columns`, keep the raw sources too.

        `advice` is for a predictor's new levels, as in `Coded.recode`.
        """
        main, request = reading.sections[0], reading.request
        codes = _codes(design, main, advice)
        if (outcome := main.coded.get(len(design.variables))) is not None:
            name = design.responses[0].name
            main.numbers[:, -1] = outcome.recode(name, design.response_levels or [])
        sources = {}
        computed = [variable for variable in design.variables if variable.expression is not None]
        for name in {name: None for variable in computed for name in variable.columns}:
            if columns is not None:
                values = plain(columns[name], narrow=True).array
                sources[name] = values.copy() if reading.kept is None else values[reading.kept]
        parts, offset = [], None
        for part, section in zip(request.parts(design), reading.sections[1:], strict=True):
            if part.role == "offset":
                term = _offset_term(part, section.numbers[:, 0], reading.index)
                offset = term if offset is None else offset + term
                continue
            groups: Indices = np.empty(0, dtype=np.intp)
            if section.groups is not None:
                groups = section.groups.recode(
                    part.name, design.known_levels(part), allow_new=new_groups
                )
            parts.append(PartRows(part, section.numbers, _codes(part.design, section), groups))
        has_response = request.response and design.response is not None
        fields = design, main.numbers, codes, reading.index, has_response, reading.weights, sources
        return cls(*fields, offset=offset, parts=tuple(parts))

    @classmethod
    def empty(cls, design: Design, frame: pd.DataFrame, *, weighted: bool) -> "Rows":
        """Return the rows of an empty frame, on which no formula can be relied on to run."""
        none = np.empty(0, dtype=np.intp)

        def table(inputs: list[Variable]) -> tuple[Matrix, list[Indices]]:
            width = sum(variable.width for variable in inputs if variable.levels is None)
            return np.empty((0, width)), [none for variable in inputs if variable.levels]

        others = [part for part in design.parts if part.role != "offset"]
        return cls(
            design,
            *table(design.inputs),
            frame.index,
            design.response is not None,
            np.empty(0) if weighted else None,
            {str(name): column.array for name, column in frame.items()},
            offset=np.empty(0) if design.parts_of("offset") else None,
            parts=tuple(PartRows(part, *table(part.design.inputs), none) for part in others),
        )

    def take(self, which: Indices | slice) -> "Rows":
        """Return some of the rows, with everything that they carry. Errors must be independent."""
        return replace(
            self,
            numbers=_take(self.numbers, which),
            codes=[codes[which] for codes in self.codes],
            index=self.index[which],
            weights=None if self.weights is None else self.weights[which],
            sources={name: values[which] for name, values in self.sources.items()},
            extras={name: values[which] for name, values in self.extras.items()},
            offset=None if self.offset is None else self.offset[which],
            parts=tuple(part.take(which) for part in self.parts),
        )

    def groups(self, role: Role) -> list[Indices]:
        """Return the group codes of each part in `role`."""
        return [each.groups for each in self.parts if each.part.role == role]

    @property
    def y(self) -> Vector:
        """The response, shape (n,), or (n, k) for several; empty if there is none."""
        if not self.has_response:
            return np.empty(0)
        further = len(self.design.further_responses)
        return self.numbers[:, -1 - further :] if further else self.numbers[:, -1]

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def whitener(self) -> Whitener:
        """The map that gives the errors of all these rows unit covariance."""
        return Block(self.numbers, np.empty(0), self.weights, correlation=self.correlation).whitener

    def block(self, start: int = 0, stop: int | None = None) -> Block:
        """Return the rows from `start` to `stop`: by default all, as one dense matrix."""
        part = slice(start, stop)
        parts: dict[str, list[PartBlock]] = {}
        for each in self.parts:
            parts.setdefault(each.part.role, []).append(each.take(part).block())
        return Block(
            x=self.design.fill(self.numbers[part], [codes[part] for codes in self.codes]),
            y=self.y[part],
            weights=None if self.weights is None else self.weights[part],
            start=self.start + start,
            extras={name: values[part] for name, values in self.extras.items()},
            correlation=self.correlation,
            offset=None if self.offset is None else self.offset[part],
            parts=parts,
        )

    def blocks(self) -> Iterator[Block]:
        """Yield cache-sized blocks; at least one, and only one if errors are correlated."""
        step = block_length(len(self.design.predictors)) if self.correlation is None else len(self)
        for start in range(0, max(len(self), 1), step):
            yield self.block(start, start + step)

    def map_blocks(self, function: Callable[[Block], T]) -> Iterable[T]:
        """Return what `function` gives for each block, using threads for many narrow rows."""
        if (starts := self._threaded_starts()) is None:
            return map(function, self.blocks())
        return self._in_threads(lambda at: function(self.block(at, at + starts.step)), starts)

    def map_runs(self, function: Callable[[Iterator[Block]], T], count: int) -> list[T]:
        """Do likewise for up to `count` runs of blocks, if what `function` gives is large."""
        if (starts := self._threaded_starts()) is None:
            return [function(self.blocks())]
        length = -(-len(starts) // count)
        runs = [starts[at : at + length] for at in range(0, len(starts), length)]
        return self._in_threads(
            lambda run: function(self.block(at, at + run.step) for at in run), runs
        )

    def _threaded_starts(self) -> range | None:
        width = len(self.design.predictors)
        if width > NARROW or len(self) <= _MANY_ROWS or self.correlation is not None:
            return None
        return range(0, len(self), block_length(width) * (2 if width <= NARROW // 4 else 1))

    def _in_threads(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        return map_in_threads(function, items, len(self) * (len(self.design.predictors) + 4))

    def predictors(self, positions: Indices) -> Matrix:
        """Return the predictors of the rows at `positions`."""
        return self.design.fill(self.numbers[positions], [codes[positions] for codes in self.codes])

    def factor(self) -> Factor:
        """Return the factor of ``[1 X y]``, with every response but no offset or part."""
        responses = len(self.design.responses) * self.has_response
        blocks = self.blocks if responses < 2 else self._joined_blocks
        width = len(self.design.predictors) + responses
        factor = factorise(blocks, width, len(self), self._fast_products(responses))
        return check_squares(self.design, factor)

    def _fast_products(self, responses: int) -> Callable[[], tuple[Matrix, Vector]] | None:
        """Return a way to the cross-products that does not go through `blocks`, if one pays."""
        if self.correlation is not None and len(self) > _MANY_ROWS and responses < 2:
            return self._correlated_products
        dense = without_terms(self.design, dummy_terms(self.design))
        is_narrow = len(dense.predictors) + responses <= NARROW or dense is not self.design
        if not is_narrow or len(self) <= _MANY_ROWS or self.correlation is not None:
            return None
        block = replace(self, design=dense, extras={}, parts=()).block
        return partial(products, self.design, block, self.codes, self.weights, len(self))

    def _correlated_products(self) -> tuple[Matrix, Vector]:
        """Whiten all rows in one array, a few columns at a time."""
        apart = replace(self, correlation=None, weights=None, extras={}, parts=())
        width = len(self.design.predictors) + self.has_response
        shift, whitener = near_mean(next(apart.blocks()), width), self.whitener
        rows = apart.gather(
            lambda b: shifted_rows(b, shift, np.empty((len(b), width + 1), order="F"))
        )
        for some in np.array_split(np.arange(width + 1), min(width + 1, 16)):
            columns = rows[:, some[0] : some[-1] + 1]
            columns[:] = whitener.whiten(columns)
        return rows.T @ rows, shift

    def _joined_blocks(self) -> Iterator[Block]:
        for block in self.blocks():
            yield replace(block, x=np.vstack([block.x.T, block.y.T]).T, y=np.empty(0))

    def gather(self, function: Callable[[Block], Matrix]) -> Matrix:
        """Return the rows that `function` gives for each block, stacked in a new array."""
        result = None
        for block in self.blocks():
            values = function(block)
            if result is None:
                result = np.empty((len(self), *values.shape[1:]), dtype=values.dtype, order="F")
            result[block.start - self.start :][: len(block)] = values
        assert result is not None
        return result

    def column(self, name: str) -> pd.Series:
        """Return one of the frame's columns that the predictors are made from."""
        if name in self.sources:
            return pd.Series(self.sources[name], index=self.index, name=name, copy=True)
        (variable,) = [variable for variable in self.design.inputs if variable.column == name]
        if variable.levels is None:
            return pd.Series(self.numbers[:, variable.slot], index=self.index, name=name, copy=True)
        levels = pd.Index(variable.levels, tupleize_cols=False)
        values = pd.Categorical.from_codes(self.codes[variable.slot], levels)
        return pd.Series(values, index=self.index, name=name)


@dataclass(frozen=True, eq=False)
class Narrowing:
    """Leaves out the rows that `keep` rejects, and renumbers the groups that `design` still has."""

    keep: Callable[[Rows], Mask]
    design: Design
    present: list[Mask]

    def apply(self, rows: Rows) -> tuple[Rows, Indices]:
        """Return the remaining rows, and where they were."""
        kept = np.flatnonzero(self.keep(rows))
        rows = rows.take(kept)
        own = [part for part in self.design.parts if part.role != "offset"]
        parts = tuple(
            replace(old, part=part, groups=(np.cumsum(present) - 1)[old.groups])
            for old, part, present in zip(rows.parts, own, self.present, strict=True)
        )
        return replace(rows, design=self.design, parts=parts), kept


def check_squares(design: Design, factor: Factor, smallest: float = 0.0) -> Factor:
    """Return a regression's factor, unless the squares of some column do not fit in float64.

    Reading refuses huge values, but products, weights and tiny values show only here.
    """
    if design.response is None or not factor.nobs:
        return factor
    with np.errstate(all="ignore"):
        sizes = np.abs(factor.r[:, 1:]).max(axis=0) + np.abs(factor.shift) * factor.r[0, 0]
    if not (usable := (sizes < LARGEST) & ((sizes > smallest) | (sizes == 0))).all():
        names = [*design.predictors, *(response.name for response in design.responses)]
        raise unsquarable_error(names[int(usable.argmin())])
    return factor


def _take(numbers: Matrix, which: Indices | slice) -> Matrix:
    return numbers[which] if isinstance(which, slice) else numbers.T.take(which, axis=1).T


def _codes(design: Design, section: Section, advice: str | None = "") -> list[Indices]:
    variables = design.variables
    return [
        coded.recode(variables[at].name, variables[at].levels or [], advice)
        for at, coded in section.coded.items()
        if at < len(variables)
    ]


def _offset_term(part: Part, values: Vector, index: pd.Index) -> Vector:
    if part.name != "exposure":
        return values
    if (wrong := values <= 0).any():
        raise DataError(
            f"An exposure must be positive, but {part.variables[0].name!r} is not in "
            f"{name_rows(index[wrong])}. Leave out rows that had no exposure."
        )
    return np.log(values)
