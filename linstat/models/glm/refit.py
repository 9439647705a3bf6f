"""The deviance of a generalised linear model under constraints."""

from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from linstat.data.design import Design
from linstat.inference.estimates import Equation
from linstat.inference.mean_rule import MeanRule
from linstat.inference.protocols import Refit
from linstat.likelihood.dense import (
    GLMProblem,
    evaluate,
    first_point,
    is_settled,
    maximise,
    point_inside,
)
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import invert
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
        """The fit's own; but at equal weights if a row on an edge could outweigh the rest."""
        if (edges := self.problem.edges) is None:
            return self.rule.solution
        r = self.problem.metric * np.sqrt(self.weight * edges.information)
        return replace(self.rule.solution, r=r, root=invert(r), unbounded=None)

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
        axes = np.linalg.qr(q.T, mode="complete")[0]
        free, problem = (
            self.plain.root @ axes[:, len(q) :],
            replace(self.problem, held=axes[:, : len(q)].T),
        )
        is_near = origin is not None and self.rule.separation is None
        origin = np.zeros(self.plain.rank) if origin is None else origin
        starts = [evaluate(problem, origin)] if is_near else []
        if is_near and problem.edges and starts[0] is None:
            if (inside := point_inside(problem, origin, free)) is None:
                return np.inf
            starts = [inside]
        if not any(start and start.objective < 2 * self.least + 100 for start in starts):
            starts.append(first_point(problem, origin, free))
        if not (possible := [start for start in starts if start is not None]):
            return np.inf
        start = min(possible, key=attrgetter("objective"))
        point = maximise(problem, start, free, until_settled=True)
        return point.objective if is_settled(problem, point) else np.nan
