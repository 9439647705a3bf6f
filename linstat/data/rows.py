"""Rows that are in memory: a pandas frame's, or one partition of a Dask frame's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.block import Block, block_length
from linstat.core.factor import Factor, factorise
from linstat.core.types import Indices, Matrix, Vector
from linstat.core.whiten import Whitener
from linstat.data.columns import plain
from linstat.data.design import Design
from linstat.data.frames import Columns
from linstat.data.reading import Table
from linstat.stored import stored


@stored("rows")
@dataclass(frozen=True, eq=False)
class Rows:
    """The variables of the usable rows, from which blocks of the design are made on demand.

    Attributes
    ----------
    numbers : Matrix
        The numeric variables, column-major, with the response last if `has_response`.
    codes : list of Indices
        The level of each categorical variable.
    sources : dict
        The raw columns that computed variables were made from.
    extras : dict
        Further arrays by row, which blocks carry along.
    start : int
        Position of the first row among all rows used.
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

    @classmethod
    def of(cls, design: Design, table: Table, columns: Columns | None = None) -> "Rows":
        """Code a table's levels as the design does. With `columns`, keep the raw sources too."""
        factors = [variable for variable in design.variables if variable.levels is not None]
        codes = [
            coded.recode(variable.name, variable.levels or [])
            for variable, coded in zip(factors, table.coded, strict=True)
        ]
        sources = {}
        computed = [variable for variable in design.variables if variable.expression is not None]
        for name in {name: None for variable in computed for name in variable.columns}:
            if columns is not None:
                values = plain(columns[name]).array
                sources[name] = values.copy() if table.kept is None else values.take(table.kept)
        has_response = len(table.widths) > len(design.variables)
        return cls(design, table.numbers, codes, table.index, has_response, table.weights, sources)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def whitener(self) -> Whitener:
        """The map that gives the errors of all these rows unit covariance."""
        return Block(self.numbers, np.empty(0), self.weights, correlation=self.correlation).whitener

    def block(self, start: int = 0, stop: int | None = None) -> Block:
        """Return the rows from `start` to `stop`: by default all, as one dense matrix."""
        part = slice(start, stop)
        numbers = self.numbers[part]
        return Block(
            x=self.design.fill(numbers, [codes[part] for codes in self.codes]),
            y=numbers[:, -1] if self.has_response else np.empty(0),
            weights=None if self.weights is None else self.weights[part],
            start=self.start + start,
            extras={name: values[part] for name, values in self.extras.items()},
            correlation=self.correlation,
        )

    def blocks(self) -> Iterator[Block]:
        """Yield cache-sized blocks; at least one, and only one if errors are correlated."""
        step = block_length(len(self.design.predictors)) if self.correlation is None else len(self)
        for start in range(0, max(len(self), 1), step):
            yield self.block(start, start + step)

    def predictors(self, positions: Indices) -> Matrix:
        """Return the predictors of the rows at `positions`."""
        return self.design.fill(self.numbers[positions], [codes[positions] for codes in self.codes])

    def factor(self) -> Factor:
        """Return the factor of ``[1 X y]``."""
        return factorise(self.blocks, len(self.design.predictors) + self.has_response, len(self))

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
