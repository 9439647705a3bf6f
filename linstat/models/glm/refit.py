"""The deviance of a generalised linear model under constraints."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from linstat.data.design import Design
from linstat.inference.estimates import Equation
from linstat.inference.mean_rule import MeanRule
from linstat.inference.protocols import Refit
from linstat.likelihood.irls import GLMProblem, evaluate, first_point, is_settled, maximise
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector


@dataclass(frozen=True, eq=False)
class GLMRefit(Refit):
    """The deviance of a `problem` on a `design`, which is `objective` at the `rule`."""

    problem: GLMProblem
    design: Design
    plain: Solution
    rule: MeanRule
    objective: float

    @property
    def coordinates(self) -> Solution:
        """The fit's own."""
        return self.rule.solution

    @property
    def geometry(self) -> Solution:
        """Those of least squares on the same columns."""
        return self.plain

    @property
    def equations(self) -> list[Equation]:
        """The one equation."""
        return [Equation(self.design, self.plain)]

    @property
    def weight(self) -> float:
        """The sum of the weights."""
        return self.problem.weight

    @property
    def least(self) -> float:
        """The deviance at the estimates, less any penalty of Firth's."""
        return self.objective

    def restricted(self, q: Matrix, origin: Vector | None = None) -> float:
        """Return the least deviance where the rows `q` have the values they have at `origin`."""
        if not len(q):
            return self.least
        free = self.plain.root @ np.linalg.qr(q.T, mode="complete")[0][:, len(q) :]
        is_near = origin is not None and self.rule.separation is None
        origin = np.zeros(self.plain.rank) if origin is None else origin
        starts = [evaluate(self.problem, origin)] if is_near else []
        if not any(start and start.objective < 2 * self.least + 100 for start in starts):
            starts.append(first_point(self.problem, origin, free))
        if not (possible := [start for start in starts if start is not None]):
            return np.inf
        start = min(possible, key=attrgetter("objective"))
        point = maximise(self.problem, start, free, until_settled=True)
        return point.objective if is_settled(self.problem, point) else np.nan
