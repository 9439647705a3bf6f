"""A log-likelihood in a few linear predictors: all that a family needs to say of itself.

Arrays of predictors have a row for each predictor and a column for each observation.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import ClassVar, NamedTuple

import numpy as np

from linstat.linalg.basis import Basis
from linstat.linalg.block import Block
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.stored import stored

# A chance below this may be on its way to zero.
VANISHING = 1e-5


class Derivatives(NamedTuple):
    """Each row's log-likelihood, its `first` derivatives, and its `information`.

    That is minus the second derivative in predictors a <= b. Pairs that are left out are zero.
    """

    value: Vector
    first: Sequence[Vector]
    information: Mapping[tuple[int, int], Vector]


class Margin(NamedTuple):
    """A combination of each row's predictors, with `weights` by predictor.

    `side` is the sign of the infinity to which the fit may be taking it, or else 0. A direction
    that moves each margin only to its side loses no likelihood.
    """

    weights: Mapping[int, Vector | float]
    side: Vector


class Density(ABC):
    """The distribution of a response, given its linear predictors. It goes to workers."""

    # What can be predicted, each with the link that maps its range onto all numbers.
    ranges: ClassVar[Mapping[str, str]] = {"mean": "logit"}
    # Whether the likelihood levels off away from its maximum, so that long steps must be avoided.
    has_plateaus: ClassVar[bool] = False

    @abstractmethod
    def derivatives(self, y: Vector, eta: Matrix) -> Derivatives:
        """Return the log-likelihood of each row, with its derivatives."""

    @abstractmethod
    def margins(self, y: Vector, eta: Matrix) -> list[Margin]:
        """Return the combinations of the predictors on which each row's likelihood depends."""

    @abstractmethod
    def means(self, which: str, eta: Matrix) -> Matrix:
        """Return a prediction, with a row for each of its k outcomes."""

    @abstractmethod
    def slopes(self, which: str, eta: Matrix) -> Matrix:
        """Return its derivatives, shape (k, predictors, observations)."""

    def impossible(self, y: Vector) -> tuple[Mask, str]:
        """Mark the responses that cannot occur, and say what they must be."""
        return np.zeros(len(y), dtype=bool), ""

    def tails(self, y: Vector, eta: Matrix) -> tuple[Vector, Vector, Vector]:
        """Return the chances below, above and at each response; by default, a level's place."""
        chances = self.means("mean", eta)
        side = np.sign(np.arange(len(chances))[:, None] - y)
        below, above, equal = (np.sum(chances * (side == each), axis=0) for each in (-1, 1, 0))
        return below, above, equal


@stored("linear_predictors")
@dataclass(frozen=True, eq=False)
class Predictors:
    """The `bases` of some linear predictors, and where each one's columns start in a block.

    Any offset is added to the first.
    """

    bases: list[Basis]
    starts: list[int]

    @cached_property
    def places(self) -> list[slice]:
        """Where each one's working coefficients are."""
        ends = accumulate((basis.rank for basis in self.bases), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    def rows(self, block: Block, root: Matrix | None = None) -> list[Matrix]:
        """Return each one's working columns, times its block of a block-diagonal `root`."""
        made: dict[tuple[int, int], Matrix] = {}
        for basis, start, at in zip(self.bases, self.starts, self.places, strict=True):
            if (start, len(basis.shift)) not in made:
                z = basis.rows(block.x[:, start : start + len(basis.shift)])
                made[start, len(basis.shift)] = z if root is None else (root[at, at].T @ z.T).T
        return [made[start, len(b.shift)] for b, start in zip(self.bases, self.starts, strict=True)]

    def linear(self, rows: list[Matrix], coefficients: Vector, block: Block) -> Matrix:
        """Return the predictors, from their `rows`."""
        eta = np.empty((len(rows), len(block)))
        for own, z, at in zip(eta, rows, self.places, strict=True):
            np.dot(z, coefficients[at], out=own)
        if block.offset is not None:
            eta[0] += block.offset
        return eta
