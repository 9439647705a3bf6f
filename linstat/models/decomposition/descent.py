"""Preconditioned L-BFGS whose objective never rises (Nocedal and Wright, 2006, chapter 7).

scipy's L-BFGS takes no preconditioner, and on counts that span orders of magnitude it then
needs hundreds of steps more.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from linstat.linalg.types import EPS, Vector

Solver = Callable[[Vector], Vector]

_MEMORY = 20
_REFRESH = 8
_CALM_STEPS = 3
_TRIALS = 40
# With counts in the billions, rounding can hide gains up to this share of the value.
_STALL = 1e-7


class Objective(Protocol):
    """A smooth function to minimise."""

    def evaluate(self, point: Vector) -> tuple[float, Vector]:
        """Return the value and the gradient."""

    def preconditioner(self, point: Vector) -> Solver:
        """Return a product with a positive definite stand-in for the inverse Hessian."""

    def retract(self, point: Vector) -> Vector:
        """Return the standard one, nearby, of the points that describe the same fit."""


@dataclass(frozen=True)
class Search:
    """When a descent ends, how many starts there are, and whom to tell of each step."""

    tol: float = 1e-10
    max_iter: int = 2000
    n_init: int = 1
    seed: int = 0
    on_step: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Descent:
    """Where a search ended; `trace` has the value at the start and after each step."""

    point: Vector
    trace: Vector
    converged: bool


def minimise(problem: Objective, starts: Iterable[Vector], scale: float, search: Search) -> Descent:
    """Descend from each start and keep the lowest end, or the earliest of those that tie."""
    descents = (_descend(problem, start, scale, search) for start in starts)
    best = next(descents)
    for found in descents:
        if found.trace[-1] < best.trace[-1] * (1 - 100 * search.tol) - 16 * EPS * scale:
            best = found
    return best


def _descend(problem: Objective, start: Vector, scale: float, search: Search) -> Descent:
    """Descend from `start` until the gain in sight is below `search.tol` times the value.

    The gain in sight adds up what the quasi-Newton model and a fresh preconditioner each
    promise, so that a poor memory cannot pass for convergence. `scale` is the size of the terms
    that cancel in the value, which sets its rounding error.
    """
    # Trial points may overflow; the line search then rejects them.
    with np.errstate(over="ignore", invalid="ignore"):
        point = problem.retract(start)
        value, gradient = problem.evaluate(point)
        trace = [value]
        pairs: deque[tuple[Vector, Vector, float]] = deque(maxlen=_MEMORY)
        age = calm = 0
        while True:
            if age % _REFRESH == 0 or age == 3 or calm == _CALM_STEPS - 1:
                solve = problem.preconditioner(point)
            direction = -_inverse_hessian_product(gradient, pairs, solve)
            slope = float(direction @ gradient)
            # In absolute value, since rounding can leave a preconditioner indefinite.
            in_sight = (abs(slope) + abs(gradient @ solve(gradient))) / 2
            small = search.tol * value + 16 * EPS * scale
            calm = calm + 1 if in_sight <= small else 0
            if calm == _CALM_STEPS or len(trace) > search.max_iter:
                return Descent(point, np.array(trace), calm == _CALM_STEPS)
            found = _line_search(problem, point, value, direction, slope)
            if found is None:
                if age == 0:
                    return Descent(point, np.array(trace), bool(in_sight <= small + _STALL * value))
                pairs.clear()
                age = calm = 0
                continue
            step, change = found[0] - point, found[2] - gradient
            if (curvature := float(step @ change)) > 0:
                pairs.append((step, change, curvature))
            point, value, gradient = found
            age += 1
            trace.append(value)
            search.on_step()


def _inverse_hessian_product(
    gradient: Vector, pairs: deque[tuple[Vector, Vector, float]], solve: Solver
) -> Vector:
    """Apply the L-BFGS two-loop recursion around the preconditioner."""
    if not pairs:
        return solve(gradient)
    result, shares = gradient.copy(), []
    for step, change, curvature in reversed(pairs):
        shares.append(step @ result / curvature)
        result -= shares[-1] * change
    _, change, curvature = pairs[-1]
    result = solve(result) * (curvature / (change @ solve(change)))
    for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        result += (share - change @ result / curvature) * step
    return np.asarray(result)


def _line_search(
    problem: Objective, point: Vector, value: float, direction: Vector, slope: float
) -> tuple[Vector, float, Vector] | None:
    """Return a lower point along `direction` with its value and gradient, if there is one.

    Steps shrink until Armijo's condition holds, or grow while the slope stays as steep.
    """
    length, best = 1.0, None
    may_grow = True
    for _ in range(_TRIALS):
        if not -slope * length > EPS * abs(value):
            break
        trial = problem.retract(point + length * direction)
        new_value, gradient = problem.evaluate(trial)
        bound = value + 1e-4 * length * slope if best is None else best[1]
        if new_value < bound and np.isfinite(gradient).all():
            best = trial, new_value, gradient
            if not may_grow or gradient @ direction > 0.9 * slope:
                break
            length *= 4
        elif best is not None:
            break
        else:
            # The minimum of the parabola through both values, kept within reason.
            excess = new_value - value - length * slope
            shrink = -slope * length / (2 * excess) if excess > 0 else 0.0
            length *= min(max(shrink, 0.1), 0.5)
            may_grow = False
    return best
