"""A fitted linear prediction rule, held in a form that large offsets cannot spoil."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from linstat.linalg.block import Block
from linstat.linalg.extended import exact_dot
from linstat.linalg.types import Vector
from linstat.stored import stored


class Rule(Protocol):
    """What every regression's results need of their estimator."""

    def fitted(self, block: Block) -> Vector:
        """Return the prediction for each row."""

    def residuals(self, block: Block) -> Vector:
        """Return the response less the prediction."""

    def params(self) -> Vector:
        """Return a coefficient for each column of the design."""


@stored("linear_rule")
@dataclass(frozen=True, eq=False)
class LinearRule:
    """``level + (x - centre) @ slopes``. Without an intercept, `level` and `centre` are zero.

    With a level and a column of slopes for each, `fitted` gives several predictions at once.
    """

    centre: Vector
    level: float | Vector
    slopes: Vector
    intercept: bool

    def _deviation(self, block: Block) -> Vector:
        used = np.flatnonzero(np.atleast_2d(self.slopes.T).any(axis=0))
        some = used if 2 * len(used) < len(self.slopes) else slice(None)
        # Transposed, so that several predictions are column-major like the rows.
        return np.asarray((self.slopes[some].T @ (block.x[:, some] - self.centre[some]).T).T)

    def fitted(self, block: Block) -> Vector:
        """Return the prediction for each row."""
        predicted = self._deviation(block)
        predicted += self.level
        return predicted

    def residuals(self, block: Block) -> Vector:
        """Return the response less the prediction."""
        return np.asarray((block.y - self.level) - self._deviation(block))

    def params(self) -> Vector:
        """Return a coefficient for each column of the design."""
        if not self.intercept:
            return self.slopes
        return np.concatenate(
            [[exact_dot(-self.centre, self.slopes, float(self.level))], self.slopes]
        )
