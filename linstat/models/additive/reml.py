"""Penalties by restricted maximum likelihood, in Laplace's approximation (Wood, 2011).

With the penalty S, the information G and the least penalised deviance D, the criterion is
``D / scale + log|G + S| - log|S|``. An unknown scale is profiled out, which leaves a multiple of
``log D``. Each round reads the rows for a `Quadratic`: the same criterion with the deviance to
second order, and the change of G with the coefficients to first. It has the criterion's exact
value and gradient, and Newton's method finds its minimum without the rows. For least squares it is
the criterion itself. For other families `_remainder` gives what its Hessian lacks.
"""

import itertools
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linstat.likelihood.dense import GLMProblem, Point, ProblemRows, evaluate, maximise
from linstat.likelihood.irls import Proposal, Stopping, iterate
from linstat.linalg.block import Block, add_each
from linstat.linalg.triangular import cholesky, invert
from linstat.linalg.types import EPS, Mask, Matrix, Vector

# How far a penalty's logarithm may go past the point where it balances the data in any column.
_REACH, _LONGEST_STEP = 17.0, 3.0
# The change in the fit, in standard errors, at which the search ends.
_TOLERANCE = 1e-7
# The Hessian's remainder costs a cross-product for each penalty, and fades as the rows grow. It is
# found for a search that takes more rounds than this, and for the errors of at most so many rows.
_PLAIN_ROUNDS, _EXACT_ROWS = 8, 50_000
# It is never found if those cross-products take more multiplications than this.
_MOST_PRODUCTS = 4e9


@dataclass(frozen=True, eq=False)
class Criterion:
    """The `roughness` of each penalty over the working columns, and how D is scaled.

    `spare` is the number of observations left for an unknown scale, and None if `scale` is known.
    `floor` is added to D, or else a perfect fit would choose its penalties by rounding error.
    """

    roughness: Matrix
    scale: float = 1.0
    spare: float | None = None
    floor: float = 0.0

    @property
    def is_rough(self) -> Mask:
        """Which columns are penalised."""
        return np.asarray(self.roughness.any(axis=0))

    def penalty(self, logs: Vector) -> Vector:
        """Return the diagonal of S."""
        return np.asarray(np.exp(logs) @ self.roughness)

    def of_deviance(self, base: float, rise: float) -> tuple[float, float, float]:
        """Return what a `rise` of D adds, and the first two derivatives in D."""
        if self.spare is None:
            return rise / self.scale, 1 / self.scale, 0.0
        # Past this, what is left of D is the rounding error of a difference.
        share = max(rise / base, 1e-9 - 1)
        slope = self.spare / (base * (1 + share))
        return self.spare * float(np.log1p(share)), slope, -(slope**2) / self.spare

    def bounds(self, information: Vector) -> Matrix:
        """Return the least, the first and the greatest logarithm of each penalty."""
        ratios = [np.log(information[own > 0] / own[own > 0]) for own in self.roughness]
        ends = [(each.min() - _REACH, each.mean(), each.max() + _REACH) for each in ratios]
        return np.reshape(ends, (-1, 3)).T


class Trial(NamedTuple):
    """A `Quadratic` at some `logs`. `moves` has the derivative of `shift` in each."""

    logs: Vector
    objective: float
    gradient: Vector
    hessian: Matrix
    shift: Vector
    moves: Matrix
    shrinkage: Vector


class Quadratic:
    """The criterion about the maximum `point` at `logs`, with the unpenalised columns swept out.

    `drift` is the gradient of ``log|G + S|`` in the coefficients.
    """

    def __init__(self, criterion: Criterion, logs: Vector, point: Point, drift: Vector) -> None:
        assert point.share is not None
        is_rough = criterion.is_rough
        axes, r = np.linalg.qr(point.r[:, ~is_rough])
        # What the coefficients do when one penalised one moves, and the others follow it.
        self.lift = np.eye(len(is_rough))[:, is_rough]
        self.lift[~is_rough] = -invert(r) @ (axes.T @ point.r[:, is_rough])
        own = point.r @ self.lift
        self._gram, self._drift = own.T @ point.share @ own, drift @ self.lift
        self._criterion, self._roughness = criterion, criterion.roughness[:, is_rough]
        self._penalty, self._start = np.exp(logs) @ self._roughness, point.coefficients[is_rough]
        self._deviance, self._logs = point.objective + criterion.floor, logs
        self.remainder = np.zeros((len(logs),) * 2)

    def at(self, logs: Vector) -> Trial | None:
        """Return the value and its derivatives, or None if the information is not definite."""
        each = np.exp(logs)[:, None] * self._roughness
        penalty, start = each.sum(axis=0), self._start
        if (r := cholesky(self._gram + np.diag(penalty))) is None:
            return None
        root, pull = invert(r), (penalty - self._penalty) * start
        inverse = root @ root.T
        shift = -inverse @ pull
        value, slope, bend = self._criterion.of_deviance(self._deviance, pull @ (start + shift))
        value += 2 * np.log(r.diagonal()).sum() - np.log(penalty).sum() + self._drift @ shift
        pulls, shares = each * (start + shift), each / penalty
        moves, costs = -pulls @ inverse, pulls @ (start + shift)
        gradient = slope * costs + each @ inverse.diagonal() - shares.sum(axis=1)
        gradient += moves @ self._drift
        mixed = (slope * pulls - each * (inverse @ self._drift)) @ moves.T
        hessian = np.diag(gradient) + mixed + mixed.T + bend * np.outer(costs, costs)
        hessian += shares @ shares.T - each @ inverse**2 @ each.T
        # The remainder holds only near the point, so its effect is bounded.
        near = np.tanh(logs - self._logs)
        push, rate = self.remainder @ near, 1 - near**2
        value, gradient = value + near @ push / 2, gradient + push * rate
        hessian += self.remainder * np.outer(rate, rate) - np.diag(2 * push * near * rate)
        return Trial(logs, value, gradient, hessian, shift, moves, penalty * inverse.diagonal())

    def minimum(self, start: Trial, bounds: Matrix) -> Trial:
        """Descend from `start`, within the `bounds` of the logarithms."""

        def propose(trial: Trial) -> Proposal[Vector]:
            logs, gradient, step = trial.logs, trial.gradient, np.zeros(len(trial.logs))
            free = np.where(gradient > 0, logs > bounds[0], logs < bounds[2])
            # Far out the criterion flattens, and its derivatives shrink together.
            sizes = np.sqrt(np.maximum(np.abs(trial.hessian.diagonal()[free]), 1e-12))
            values, axes = np.linalg.eigh(
                trial.hessian[np.ix_(free, free)] / sizes / sizes[:, None]
            )
            along = (gradient[free] / sizes) @ axes / np.maximum(np.abs(values), 1e-4)
            step[free] = -axes @ along / sizes
            step /= max(1.0, np.abs(step).max() / _LONGEST_STEP)
            return Proposal(step, float(np.sqrt(abs(step @ gradient))))

        def advance(trial: Trial, step: Vector, share: float) -> Trial | None:
            return self.at(np.clip(trial.logs + share * step, bounds[0], bounds[2]))

        return iterate(propose, advance, start, Stopping(1e-9, 200, 1e-6)).point


class Round(NamedTuple):
    """The maximum `point` of a `problem` whose penalties have these `logs`, and the criterion."""

    logs: Vector
    problem: GLMProblem
    point: Point
    objective: float


class Choice(NamedTuple):
    """The last round, the `hessian` there, and how each logarithm `moves` the coefficients."""

    last: Round
    hessian: Matrix
    moves: Matrix
    converged: bool


def fitted_at(
    criterion: Criterion, logs: Vector, problem: GLMProblem, start: Vector, before: Point | None
) -> Round | None:
    """Return the round under some penalties, or None if its `start` is impossible."""
    problem = replace(problem, penalty=criterion.penalty(logs))
    point = evaluate(problem, start, before)
    return None if point is None else round_at(criterion, logs, problem, point)


def round_at(criterion: Criterion, logs: Vector, problem: GLMProblem, point: Point) -> Round:
    """Go on from a `point` to the maximum, and take its observed information."""
    penalty, is_canonical = criterion.penalty(logs), problem.likelihood.is_canonical
    point = point if point.converged else maximise(problem, point)
    if not point.converged:
        return Round(logs, problem, point, np.inf)
    if not is_canonical and (last := evaluate(problem, point.coefficients, point, observed=True)):
        point = replace(last, converged=True, steps=point.steps)
    value = point.objective / criterion.scale
    if criterion.spare is not None:
        value = criterion.spare * np.log(point.objective + criterion.floor)
    value += 2 * np.log(point.r.diagonal()).sum() - np.log(penalty[penalty > 0]).sum()
    return Round(logs, problem, point, value)


def approached(
    criterion: Criterion, logs: Vector, problem: GLMProblem, start: Vector, bounds: Matrix
) -> tuple[Vector, Vector]:
    """Move the penalties and the coefficients together, a pass for each step.

    From a good `start` on many rows, this saves finding the maximum under poor penalties.
    """
    for _ in range(3):
        point = evaluate(replace(problem, penalty=criterion.penalty(logs)), start)
        if point is None or np.linalg.norm(problem.metric @ (step := point.step(None))) > 0.5:
            break
        least = point.objective - point.effects @ point.effects
        point = replace(point, coefficients=start + step, objective=least)
        quadratic = Quadratic(criterion, logs, point, 0 * start)
        if least <= 0 or (here := quadratic.at(logs)) is None:
            break
        best = quadratic.minimum(here, bounds)
        logs, start = best.logs, point.coefficients + quadratic.lift @ best.shift
    return logs, start


def choose(criterion: Criterion, first: Round, bounds: Matrix) -> Choice:
    """Return the penalties that make the criterion least, searching from the `first` round."""
    hessian, moves = (
        np.zeros((len(first.logs),) * 2),
        np.zeros((len(first.logs), len(first.point.r))),
    )
    if not (len(first.logs) and first.point.converged):
        return Choice(first, hessian, moves, first.point.converged)

    rounds = itertools.count(1)

    def propose(now: Round) -> Proposal[tuple[Vector, Vector]]:
        nonlocal hessian, moves
        quadratic = Quadratic(criterion, now.logs, now.point, _drift(now.problem, now.point))
        if (here := quadratic.at(now.logs)) is None:
            return Proposal((0 * now.logs, 0 * now.point.coefficients), 0.0)
        hessian, moves = here.hessian, here.moves @ quadratic.lift.T
        if next(rounds) > _PLAIN_ROUNDS:
            quadratic.remainder = _remainder(criterion, now, moves)
            here = here._replace(hessian=hessian + quadratic.remainder)
        best = quadratic.minimum(here, bounds)
        if here.gradient @ (best.logs - now.logs) > 0:
            # The way to a far minimum may begin uphill, where halving the step finds nothing.
            near = np.clip(now.logs + np.c_[[-1, 0, 1]], bounds[0], bounds[2])
            best = quadratic.minimum(here, near)
        shift = quadratic.lift @ best.shift
        noise = criterion.of_deviance(now.point.objective + criterion.floor, 0.0)[1]
        move = np.linalg.norm(now.point.r @ shift) * np.sqrt(noise)
        move = max(move, np.abs(best.shrinkage - here.shrinkage).max())
        # A gain that the criterion's rounding hides is none.
        is_lost = here.objective - best.objective < 64 * EPS * abs(now.objective) and move < 1e-3
        return Proposal((best.logs - now.logs, shift), float(min(move, 9e-6) if is_lost else move))

    def advance(now: Round, step: tuple[Vector, Vector], share: float) -> Round | None:
        logs, start = now.logs + share * step[0], now.point.coefficients
        found = fitted_at(criterion, logs, now.problem, start + share * step[1], now.point)
        return found if found and found.point.converged else None

    # The observed information has seven digits, which limits the objective's.
    slack = 0.0 if first.problem.likelihood.is_canonical else 1e-9
    end = iterate(
        propose, advance, first, Stopping(_TOLERANCE, first.problem.max_steps, 1e-3, slack)
    )
    return Choice(end.point, hessian, moves, end.converged)


def with_exact_hessian(criterion: Criterion, choice: Choice, alpha_se: float) -> Choice:
    """Add the Hessian's remainder, and what an estimated alpha leaves open of the penalties.

    Both are negligible, and are not sought, if the rows are many.
    """
    if not (choice.converged and choice.hessian.any()) or choice.last.problem.nobs > _EXACT_ROWS:
        return choice
    remainder = _remainder(criterion, choice.last, choice.moves)
    choice = choice._replace(hessian=choice.hessian + remainder)
    return _over_alpha(criterion, choice, alpha_se) if alpha_se > 0 else choice


def _over_alpha(criterion: Criterion, choice: Choice, alpha_se: float) -> Choice:
    """Return the derivatives when alpha follows the penalties, from a fit on either side of it."""
    logs, problem, point, _ = choice.last
    alpha, step, sides = problem.likelihood.alpha, 1e-2, []
    assert alpha is not None
    for factor in np.exp([-step, step]):
        moved = replace(problem, likelihood=problem.likelihood.with_alpha(alpha * factor))
        found = fitted_at(criterion, logs, moved, point.coefficients, point)
        if found is None or not found.point.converged:
            return choice
        drift = _drift(found.problem, found.point)
        if (trial := Quadratic(criterion, logs, found.point, drift).at(logs)) is None:
            return choice
        sides.append(np.r_[trial.gradient, found.point.coefficients])
    mixed, move = np.split((sides[1] - sides[0]) / (2 * step), [len(logs)])
    follows = -mixed * (alpha_se / alpha) ** 2 / 2
    hessian, moves = (
        choice.hessian + np.outer(follows, mixed),
        choice.moves + np.outer(follows, move),
    )
    return choice._replace(hessian=hessian, moves=moves)


def _remainder(criterion: Criterion, now: Round, moves: Matrix) -> Matrix:
    """Return what the change of G with the coefficients adds to a `Quadratic`'s Hessian."""
    if (
        now.problem.likelihood.is_least_squares
        or now.problem.nobs * len(moves) * now.point.r.size > _MOST_PRODUCTS
    ):
        return np.zeros((len(moves),) * 2)
    point, moves = now.point, moves @ now.point.r.T
    summed = partial(_block_changes, now.problem.rows(point.coefficients), point.root, moves)
    # In orthonormal coordinates, how each logarithm changes G and S.
    of_g, drift, second = now.problem.read(summed, add_each)
    each = np.exp(now.logs)[:, None] * criterion.roughness
    of_s = np.array([(point.root.T * own) @ point.root for own in each])
    mixed = np.tensordot(of_g, of_g / 2 + of_s, ([1, 2], [1, 2]))
    return np.asarray(second - (of_g @ drift) @ moves.T - mixed - mixed.T)


def _block_changes(rows: ProblemRows, root: Matrix, moves: Matrix, block: Block) -> list[Matrix]:
    z, y, weights, eta = rows.of(block)
    q, step = root.T @ z.T, 1e-2 * (np.abs(eta) if rows.likelihood.link.has_units else 1.0)
    # The information is minus the score's slope, so it has the score's next two derivatives.
    with np.errstate(all="ignore"):
        scores = np.array(
            [rows.likelihood.derivatives(y, eta + at * step)[0] for at in range(-2, 3)]
        )
        rate = np.nan_to_num(weights * (np.array([1, -16, 30, -16, 1]) @ scores) / (12 * step**2))
        bend = np.nan_to_num(weights * (np.array([1, -2, 0, 2, -1]) @ scores) / (2 * step**3))
    along, squares = moves @ q, np.einsum("ij,ij->j", q, q)
    of_g = np.array([(q * (rate * own)) @ q.T for own in along])
    return [of_g, q @ (rate * squares), (along * (bend * squares)) @ along.T]


def _drift(problem: GLMProblem, point: Point) -> Vector:
    if problem.likelihood.is_least_squares:
        return np.zeros(len(point.r))
    rows = problem.rows(point.coefficients)
    return problem.read(partial(_block_drift, rows, point.root), np.add)


def _block_drift(rows: ProblemRows, root: Matrix, block: Block) -> Vector:
    z, y, weights, eta = rows.of(block)
    likelihood, q = rows.likelihood, root.T @ z.T
    step = 1e-3 * (np.abs(eta) if likelihood.link.has_units else 1.0)
    low, high = (likelihood.derivatives(y, eta + side * step) for side in (-1, 1))
    if likelihood.is_canonical:
        rate = (high[1] - low[1]) / (2 * step)
    else:
        rate = (2 * likelihood.derivatives(y, eta)[0] - low[0] - high[0]) / step**2
    return np.asarray(np.nan_to_num(weights * rate * np.einsum("ij,ij->j", q, q)) @ z)
