"""A block of rows: the unit in which every estimator reads its data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from linstat.core.types import Matrix, Vector
from linstat.core.whiten import Weights, Whitener


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows of a design. The arrays may be views, so never write to them.

    Attributes
    ----------
    x : Matrix
        The predictors, shape (m, p), without the intercept's column.
    y : Vector
        The response, shape (m,). Empty where the model or the new data have none.
    weights : Vector or None
        Inverse variances, shape (m,).
    start : int
        Position of the first row among all rows used.
    extras : Mapping
        Further values by row, such as cluster labels.
    correlation : Whitener or None
        Set when errors are correlated. The block then holds every row.
    """

    x: Matrix
    y: Vector
    weights: Vector | None = None
    start: int = 0
    extras: Mapping[str, Any] = field(default_factory=dict)
    correlation: Whitener | None = None

    def __len__(self) -> int:
        return len(self.x)

    @cached_property
    def whitener(self) -> Whitener:
        """The map that gives these rows' errors unit covariance."""
        if self.correlation is not None:
            return self.correlation
        return Whitener() if self.weights is None else Weights(self.weights)


# Called once for each walk over the blocks.
Blocks: TypeAlias = Callable[[], Iterable[Block]]


def block_length(width: int) -> int:
    """Return a row count that keeps a block in cache, yet long enough for BLAS."""
    # Columns a power of two apart would compete for the same lines of the cache.
    return max(2056, min(6000, 1_000_000 // max(width, 1)))
