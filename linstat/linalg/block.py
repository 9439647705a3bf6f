"""A block of rows: the unit in which every estimator reads its data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from linstat.linalg.types import Indices, Matrix, Vector
from linstat.linalg.whitening import WeightedCorrelation, Weights, Whitener

# The rows in a block. Columns a power of two apart would compete for the same lines of the cache.
_SHORTEST, _LONGEST = 2056, 6000


class PartBlock(NamedTuple):
    """A part of the formula in a block's rows.

    `x` has its columns, shape (m, q), with that of a random intercept first. `groups` has each
    row's group, shape (m,), and is empty if the part has no groups.
    """

    x: Matrix
    groups: Indices


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows of a design. The arrays may be views, so never write to them.

    Attributes
    ----------
    x : Matrix
        The predictors, shape (m, p), without the intercept's column.
    y : Vector
        The response, shape (m,), or (m, k) for several. Empty where the rows have none.
    weights : Vector or None
        Inverse variances, shape (m,).
    start : int
        Position of the first row among all rows used.
    extras : Mapping
        Further values by row, such as cluster labels.
    correlation : Whitener or None
        Set when errors are correlated. The block then holds every row.
    offset : Vector or None
        The sum of the offsets and the log of the exposure, shape (m,). It is not taken from `y`.
    parts : Mapping
        The parts that were read, by role: "absorbed", "instruments" or "random".
    absorbed_leverage : Vector or float
        For working rows, the leverage of the effects that were taken out, if it was asked for.
    """

    x: Matrix
    y: Vector
    weights: Vector | None = None
    start: int = 0
    extras: Mapping[str, Any] = field(default_factory=dict)
    correlation: Whitener | None = None
    offset: Vector | None = None
    parts: Mapping[str, list[PartBlock]] = field(default_factory=dict)
    absorbed_leverage: Vector | float = 0.0

    def __len__(self) -> int:
        return len(self.x)

    @cached_property
    def whitener(self) -> Whitener:
        """The map that gives these rows' errors unit covariance."""
        if self.weights is None:
            return Whitener() if self.correlation is None else self.correlation
        if self.correlation is None:
            return Weights(self.weights)
        return WeightedCorrelation(self.weights, self.correlation)


# Called once for each walk over the blocks.
Blocks: TypeAlias = Callable[[], Iterable[Block]]


RowFunction: TypeAlias = Callable[[Block], Vector]
T = TypeVar("T")


class Reducer(Protocol):
    """Maps over all blocks and merges the results, in one pass."""

    def __call__(self, function: Callable[[Block], T], merge: Callable[[T, T], T]) -> T: ...


def add_each(left: list[Matrix], right: list[Matrix]) -> list[Matrix]:
    """Merge two lists of sums."""
    return list(map(np.add, left, right))


def gathered(read: Reducer, function: Callable[[Block], Matrix]) -> Matrix:
    """Return what `function` gives for each row, in one array in memory."""
    return np.concatenate(read(partial(_in_list, function), list.__add__))


def _in_list(function: Callable[[Block], Matrix], block: Block) -> list[Matrix]:
    return [function(block)]


def block_length(width: int) -> int:
    """Return a row count that keeps a block in cache, yet long enough for BLAS."""
    return max(_SHORTEST, min(_LONGEST, 1_000_000 // max(width, 1)))
