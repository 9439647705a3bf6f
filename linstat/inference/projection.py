"""What every model with components asks of them: scores for rows, and rows for scores."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any, Protocol

import numpy as np
import pandas as pd

from linstat.data.new_data import map_new
from linstat.data.prepare import Options, from_table
from linstat.exceptions import ArgumentError, DataError
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector


class Projection(Protocol):
    """Fitted components, as plain data that can be saved and sent to another process."""

    @property
    def mean(self) -> Vector:
        """The centre, shape (p,)."""

    @property
    def loadings(self) -> Matrix:
        """The loadings, shape (p, k)."""

    def scores(self, block: Block) -> Matrix:
        """Return the scores of each row, shape (m, k)."""

    def reconstruct(self, scores: Matrix) -> Matrix:
        """Return the rows, on the data's scale, that `scores` stand for."""


def fitted_rows(projection: Projection, block: Block) -> Matrix:
    """Return each row as the components reproduce it."""
    return projection.reconstruct(projection.scores(block))


def chosen_scores(projection: Projection, positions: list[int], block: Block) -> Matrix:
    """Return the scores on the components at `positions`."""
    return projection.scores(block)[:, positions]


def map_scores(
    scores: Any, names: Sequence[str], function: Callable[[Block], Matrix], columns: pd.Index
) -> Any:
    """Return what `function` gives for a user's table of scores, read by name or else in order."""
    template = pd.DataFrame(np.zeros((1, len(names))), columns=list(names))
    design = from_table(template, None, Options()).design
    design.labelled = False
    return map_new(design, scores, function, columns)


def check_rank(count: int, rank: int) -> None:
    """Raise if the data have fewer than `count` components."""
    if not rank:
        raise DataError("The data have rank 0: no column varies, so there are no components.")
    if count > rank:
        raise ArgumentError(
            f"n_components={count} is more than the rank of the data, which is {rank}. "
            f"Ask for at most {rank}."
        )


def component_positions(components: Any, count: int, default: int) -> list[int]:
    """Return the positions of a user's component numbers, or of the first `default`."""
    if components is None:
        return list(range(min(count, default)))
    numbers = list(components) if isinstance(components, Iterable) else [components]
    in_range = all(isinstance(number, Integral) and 1 <= int(number) <= count for number in numbers)
    if not numbers or not in_range or len(set(numbers)) < len(numbers):
        raise ArgumentError(
            f"components must be different numbers from 1 to {count}, as this fit has "
            f"n_components={count}, not {components!r}."
        )
    return [int(number) - 1 for number in numbers]


def plane_positions(components: Any, count: int) -> list[int]:
    """Return the positions of the one or two components that span a plot."""
    positions = component_positions(components, count, 2)
    if len(positions) > 2:
        raise ArgumentError(f"A plot has room for two components, not {len(positions)}.")
    return positions
