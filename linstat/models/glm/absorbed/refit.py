"""The deviance of a fit with absorbed effects, under constraints on its slopes."""

from dataclasses import dataclass, replace

import numpy as np

from linstat.data.design import Design
from linstat.inference.estimates import Equation
from linstat.inference.protocols import Refit
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector
from linstat.models.glm.absorbed.conditional import ConditionalProblem
from linstat.models.glm.absorbed.rule import AbsorbedMeanRule
from linstat.models.glm.absorbed.solver import Problem


@dataclass(frozen=True, eq=False)
class AbsorbedRefit(Refit):
    """The objective of a `problem`, which is `objective` at the `rule`.

    `own` has the coordinates of its curvature, and `plain` those of least squares, whose weights
    sum to `total`.
    """

    problem: Problem | ConditionalProblem
    design: Design
    rule: AbsorbedMeanRule
    own: Solution
    plain: Solution
    total: float
    objective: float

    @property
    def coordinates(self) -> Solution:
        """The fit's own."""
        return self.own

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
        return self.total

    @property
    def least(self) -> float:
        """The objective at the estimates."""
        return self.objective

    def restricted(self, q: Matrix, origin: Vector | None = None) -> float:
        """Return the least objective where the rows `q` have the values they have at `origin`."""
        if not len(q):
            return self.least
        own, problem = self.own, self.problem
        free = self.plain.root @ np.linalg.qr(q.T, mode="complete")[0][:, len(q) :]
        nearest = origin = 0 * own.coefficients if origin is None else origin
        if free.size:
            gap = own.r @ (own.coefficients - origin)
            nearest = origin + free @ np.linalg.lstsq(own.r @ free, gap, rcond=None)[0]
        if isinstance(problem, ConditionalProblem):
            r = problem.rule.solution.r
            point, converged, _ = problem.maximise(r @ nearest, np.linalg.qr(r @ free)[0])
            return point.objective if converged else np.nan
        problem, end = replace(problem, free=own.basis.lift(free)), None
        sizes, centre = list(map(len, problem.zero.tables)), problem.zero.centre
        for start in (nearest, origin):
            eta = replace(self.rule, solution=replace(own, coefficients=start)).eta(sizes, centre)
            end = problem.maximise(eta) or problem.maximise(problem.flat(eta.slopes))
            if end is not None and end.converged:
                return problem.objective(end.eta)
        return np.inf if end is None else np.nan
