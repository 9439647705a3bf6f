"""From a sample with smooths to its penalised maximum, and the uncertainty of the penalties."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linstat.data.sample import Sample
from linstat.likelihood.dense import (
    GLMProblem,
    Point,
    ProblemRows,
    estimate,
    evaluate,
    find_alpha,
    first_point,
    maximise,
    shape_sums,
)
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms, triangle
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.models.additive.bases import by_knot, roughness
from linstat.models.additive.reml import (
    Choice,
    Criterion,
    Round,
    approached,
    choose,
    fitted_at,
    round_at,
    with_exact_hessian,
)
from linstat.models.glm.fitting import log_likelihood, no_start, pilot
from linstat.stored import stored


@stored("smooth_solution")
@dataclass(frozen=True, eq=False, kw_only=True)
class SmoothSolution(Solution):
    """A penalised fit, whose `r` is the triangle of the information plus the penalty.

    In its orthonormal coordinates `share` is the information, and `correction` the covariance that
    the choice of the `penalties` adds, over the scale. They sum to the diagonal `penalty`.
    """

    penalties: Vector
    penalty: Vector
    share: Matrix
    correction: Matrix

    @property
    def df_resid(self) -> Any:
        """The number of rows less the effective degrees of freedom."""
        return self.nobs - float(np.trace(self.share))

    @property
    def prior(self) -> Matrix:
        """The penalty in orthonormal coordinates."""
        return np.asarray((self.root.T * self.penalty) @ self.root)

    def freedom(self) -> Matrix:
        """Return the diagonals of F and ``2 F - F F``, where ``F = (G + S)^-1 G``."""
        twice = 2 * self.share - self.share @ self.share
        return np.array([np.einsum("ij,ji->i", self.root @ m, self.r) for m in (self.share, twice)])

    @classmethod
    def of(cls, plain: Solution, found: "Penalised", scale: float | None) -> "SmoothSolution":
        """Return the solution with what is `found` of its penalties."""
        assert found.point.share is not None
        own = {each.name: getattr(plain, each.name) for each in fields(plain)}
        penalties, share = np.exp(found.choice.last.logs), found.point.share
        penalty = penalties @ found.roughness
        solution = cls(
            **own, penalties=penalties, penalty=penalty, share=share, correction=0 * share
        )
        scale = scale or solution.rss / max(solution.df_resid, 1e-8)
        return replace(solution, correction=_correction(solution, found, scale))


class Penalised(NamedTuple):
    """The `point` with its expected information, how it was chosen, and any error of alpha."""

    problem: GLMProblem
    point: Point
    roughness: Matrix
    by_knot: Matrix
    choice: Choice
    alpha_se: float


def find_penalised(
    sample: Sample, problem: GLMProblem, count: float, scale: float | None, given: Vector | None
) -> Penalised:
    """Return the maximum for `count` observations, under `given` penalties or those of REML."""
    basis, likelihood = problem.basis, problem.likelihood
    rough = np.pad(roughness(sample.design)[:, basis.columns], ((0, 0), (basis.constant, 0)))
    spare = max(count - np.sum(~rough.any(axis=0)), 1e-3)
    size = problem.weight
    if likelihood.name == "gaussian":
        size = float(np.sum(sample.factor().centred[:, len(basis.shift)] ** 2)) or 1.0
    criterion = Criterion(rough, scale or 1.0, None if scale else spare, 1e-22 * size)
    mean = np.array([problem.mean])
    typical = likelihood.terms(mean, likelihood.link.link(mean)).information
    spreads = column_norms(problem.metric[basis.constant :])
    bounds = criterion.bounds(problem.weight * typical * spreads**2)
    logs = bounds[1] if given is None else np.log(given)
    problem = replace(problem, strict=True, penalty=criterion.penalty(logs))
    compressed, level = _compressed(sample, problem)
    start = None if compressed else pilot(sample, problem)
    if start is not None and given is None and len(logs):
        logs, start = approached(criterion, logs, problem, start, bounds)
    first = _first_round(compressed or problem, criterion, logs, start)

    def chosen(start: Round) -> Choice:
        if given is None:
            return choose(criterion, start, bounds)
        return Choice(start, np.zeros((len(logs),) * 2), 0 * rough, start.point.converged)

    choice, error = chosen(first), np.nan
    if likelihood.lacks_alpha and choice.converged:
        choice, error = _with_alpha(criterion, choice, chosen)
    elif given is None and not scale and likelihood.name != "gaussian":
        choice = _with_scale(sample, criterion, choice, bounds, count)
    choice = with_exact_hessian(criterion, choice, error)
    last = choice.last
    point = last.point
    if not last.problem.likelihood.is_canonical:
        point = evaluate(last.problem, point.coefficients, point) or point
    point = replace(
        point,
        coefficients=point.coefficients + level * np.eye(1, basis.rank)[0],
        converged=choice.converged,
        steps=last.point.steps if choice.converged else problem.max_steps,
    )
    problem = replace(last.problem, read=problem.read, basis=basis)
    return Penalised(problem, point, rough, by_knot(sample.design, basis), choice, error)


def _compressed(sample: Sample, problem: GLMProblem) -> tuple[GLMProblem | None, float]:
    """Return least squares on the rows of its triangle, and the level taken from the response."""
    likelihood, basis = problem.likelihood, problem.basis
    is_plain = likelihood.is_least_squares and not likelihood.counted
    if not is_plain or sample.design.parts_of("offset"):
        return None, 0.0
    factor, columns = sample.factor(), np.append(basis.columns, len(basis.shift))
    rows = factor.r[:, np.r_[0, columns + 1]] if basis.constant else factor.uncentred[:, columns]
    block = Block(rows[:, :-1], rows[:, -1])

    def read(function: Callable[[Block], Any], merge: object) -> Any:
        return function(block)

    bare = replace(basis, unit=None, intercept=False, columns=np.arange(basis.rank))
    return replace(problem, read=read, basis=bare), float(factor.shift[-1]) * basis.constant


def _first_round(
    problem: GLMProblem, criterion: Criterion, logs: Vector, start: Vector | None
) -> Round:
    problem = replace(problem, penalty=criterion.penalty(logs))
    point = None if start is None else evaluate(problem, start)
    if (point := point or first_point(problem, np.zeros(problem.basis.rank))) is None:
        raise no_start(problem.likelihood)
    point = maximise(problem, point, until_settled=problem.likelihood.can_separate)
    if not point.converged and problem.likelihood.can_separate:
        problem = _separated(problem, ~criterion.is_rough)
        point = first_point(problem, np.zeros(problem.basis.rank)) or point
    return round_at(criterion, logs, problem, point)


def _separated(problem: GLMProblem, is_free: Mask) -> GLMProblem:
    """Leave out the rows that the unpenalised columns predict perfectly. Only those can run off."""
    basis = replace(problem.basis, columns=problem.basis.columns[is_free[problem.basis.constant :]])
    free = replace(problem, basis=basis, metric=triangle(problem.metric[:, is_free]), penalty=None)
    start = first_point(free, np.zeros(basis.rank))
    if start is None or (found := estimate(free, start)[0].separation) is None:
        return problem
    lift = np.eye(len(is_free))[:, is_free]
    separation = replace(found, direction=lift @ found.direction, null=lift @ found.null)
    return replace(problem, separation=separation)


def _with_alpha(
    criterion: Criterion, choice: Choice, chosen: Callable[[Round], Choice]
) -> tuple[Choice, float]:
    """From a Poisson fit, estimate the negative binomial's alpha by the same criterion."""

    def sums() -> Vector:
        problem, point = choice.last.problem, choice.last.point
        summed = partial(_alpha_sums, problem.rows(point.coefficients), point.root)
        return problem.read(summed, np.add)

    def refitted(alpha: float) -> Vector | None:
        nonlocal choice
        logs, problem, point, _ = choice.last
        problem = replace(problem, likelihood=problem.likelihood.with_alpha(alpha))
        if (start := fitted_at(criterion, logs, problem, point.coefficients, point)) is None:
            return None
        choice = chosen(start)
        return sums() if choice.converged else None

    error = find_alpha(sums(), refitted, choice.last.problem.max_steps)
    return choice._replace(converged=error is not None), np.nan if error is None else error


def _alpha_sums(rows: ProblemRows, root: Matrix, block: Block) -> Vector:
    """Add to `shape_sums` the score of ``-log|G + S| / 2``, as it is under a log link."""
    z, y, weights, eta = rows.of(block)
    alpha, mean, q = rows.likelihood.alpha, rows.likelihood.link.mean(eta), root.T @ z.T
    spread = 1 + alpha * mean
    rate = mean * (y * spread - 2 * mean * (1 + alpha * y)) / spread**3
    rate *= (rows.likelihood.link.slope(eta) / mean) ** 2 * (alpha / 2 if alpha else 1.0)
    change = (weights * rate) @ np.einsum("ij,ij->j", q, q)
    return np.asarray(shape_sums(rows, block) - [change, 0.0])


def _with_scale(
    sample: Sample, criterion: Criterion, choice: Choice, bounds: Matrix, count: float
) -> Choice:
    """Allow for how the saturated likelihood falls with the scale: not as n normal rows' does."""
    likelihood, plain = choice.last.problem.likelihood, criterion.spare
    assert plain is not None
    for _ in range(20 if likelihood.family.has_likelihood and len(choice.last.logs) else 0):
        logs, problem, point, _ = choice.last
        scale, last = point.objective / (criterion.spare or plain), criterion.spare or plain
        low, high = (
            log_likelihood(sample, likelihood, 0, scale * np.exp(s)) for s in (-1e-3, 1e-3)
        )
        criterion = replace(criterion, spare=plain - count + (low - high) / 1e-3)
        if not (choice.converged and 1e-7 * last < abs((criterion.spare or 0) - last) < 9 * last):
            break
        if (start := fitted_at(criterion, logs, problem, point.coefficients, point)) is not None:
            choice = choose(criterion, start, bounds)
    return choice


def _correction(solution: SmoothSolution, found: Penalised, scale: float) -> Matrix:
    """Return what the penalties' own uncertainty adds (Wood, Pya and Saefken, 2016).

    It moves the coefficients, and it moves the Cholesky root of their covariance. As there, that
    root is of the values at the knots, and a logarithm that the data leave open has variance 10.
    """
    choice, root = found.choice, solution.root
    values, axes = np.linalg.eigh(choice.hessian / 2)
    if not (scale > 0 and values.any()):
        return 0 * solution.share
    is_known = values > 1e-10
    moves = (axes[:, is_known] / np.sqrt(values[is_known])).T @ choice.moves @ solution.r.T
    correction = moves.T @ moves / scale
    turn = np.linalg.qr(solution.r @ found.by_knot)[0]
    root = root @ turn
    for weights in (axes / np.sqrt(values.clip(0) + 0.1)).T:
        change = (root.T * ((weights * solution.penalties) @ found.roughness)) @ root
        change = turn @ (np.triu(change) - np.diag(change.diagonal()) / 2)
        correction += change @ change.T
    return np.asarray(correction)
