"""The dense solver of generalised linear models: Newton's method over blocks of rows.

Each pass sums the score and the information. The score is exact, so the estimate is as accurate as
the rows allow however roughly the information steers. Where cross-products would lose digits, they
are taken in the orthonormal coordinates of the pass before.

Under separation the deviance settles while eta does not, and then a linear programme is asked.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from linstat.likelihood.edges import STIFF, Constraints, Edges
from linstat.likelihood.families import NegativeBinomial
from linstat.likelihood.family import TINY
from linstat.likelihood.glm import Likelihood
from linstat.likelihood.irls import SAFE_MOVE, Proposal, Stopping, iterate
from linstat.likelihood.separation import Separation, find_separation
from linstat.linalg.basis import Basis
from linstat.linalg.block import Block, Reducer
from linstat.linalg.triangular import cholesky, column_norms, invert
from linstat.linalg.types import Mask, Matrix, Vector

# The root mean square of the last change in eta. What remains after it is about its square.
_TOLERANCE = 1e-10
_SETTLED = 1e-10
_SAFE_CONDITION = 300.0


@dataclass(frozen=True, eq=False)
class GLMProblem:
    """The rows, and what is to be maximised on them.

    `metric` is the triangle of the working columns at weights that sum to 1, `weight` the sum of
    the `nobs` weights, and `mean` that of the response. `firth` adds half the log determinant of
    the information. The rows of a `separation` are left out. If it is `strict`, no mean may be on
    the edge of its range. `held` has orthonormal rows along which a refit will not move.
    `penalty` times the square of each coefficient is added to the deviance.
    """

    read: Reducer
    likelihood: Likelihood
    basis: Basis
    metric: Matrix
    nobs: int
    weight: float
    mean: float
    firth: bool = False
    separation: Separation | None = None
    max_steps: int = 100
    strict: bool = False
    held: Matrix | None = None
    penalty: Vector | None = None

    @property
    def edges(self) -> Edges | None:
        """The edges of the mean's range, if the search may lie on them."""
        is_allowed = self.likelihood.has_edge and not (self.strict or self.firth)
        return Edges(self.likelihood, self.mean) if is_allowed else None

    def rows(self, coefficients: Vector) -> "ProblemRows":
        return ProblemRows(self.likelihood, self.basis, self.separation, coefficients, self.edges)

    def constraints(self, free: Matrix | None, *margins: float) -> Constraints:
        columns, edges = self.rows(np.empty(0)).columns, Edges(self.likelihood, self.mean)
        return Constraints(self.read, columns, edges, self.metric, free, *margins)

    @cached_property
    def anchor(self) -> Matrix:
        """Rows that hold still what is `held`, and what only separated rows could determine."""
        rows = self.metric[:0]
        if self.held is not None and self.edges is not None:
            rows = np.sqrt(STIFF * self.weight * self.edges.information) * self.held @ self.metric
        if self.separation is None:
            return rows
        directions = np.linalg.qr(self.metric @ self.separation.null)[0]
        return np.vstack([rows, np.sqrt(self.weight) / 4 * directions.T @ self.metric])


@dataclass(frozen=True, eq=False)
class Point:
    """The sums at some `coefficients`.

    `r` is the triangle of the information that steers, and `effects` the score in its orthonormal
    coordinates. `objective` is the deviance with any penalty. Under a quadratic one, `share` is
    the rows' part of that information, in the same coordinates.
    """

    coefficients: Vector
    deviance: float
    objective: float
    pearson: float
    r: Matrix
    effects: Vector
    converged: bool = False
    steps: int = 0
    share: Matrix | None = None

    @cached_property
    def root(self) -> Matrix:
        return invert(self.r)

    def step(self, free: Matrix | None) -> Vector:
        """Return Newton's step, within the span of the columns of `free` if that is given."""
        if free is None:
            return self.root @ self.effects
        return np.asarray(free @ np.linalg.lstsq(self.r @ free, self.effects, rcond=1e-15)[0])


class ProblemRows(NamedTuple):
    """What a worker needs of a problem to find each row's eta."""

    likelihood: Likelihood
    basis: Basis
    separation: Separation | None
    coefficients: Vector
    edges: Edges | None

    def of(self, block: Block) -> tuple[Matrix, Vector, Vector, Vector]:
        """Return the working columns, response, weights and eta of the rows that count."""
        z = self.basis.rows(block.x)
        y, weights = self.likelihood.observed(block)
        eta = z @ self.coefficients
        if block.offset is not None:
            eta += block.offset
        if self.edges is not None:
            eta = self.edges.clip(y, eta)
        kept = self._kept(z)
        return (
            (z, y, weights, eta) if kept is None else (z[kept], y[kept], weights[kept], eta[kept])
        )

    def columns(self, block: Block) -> tuple[Matrix, Vector, Vector]:
        """Return the working columns, response and offset of those rows."""
        z, y = self.basis.rows(block.x), self.likelihood.observed(block)[0]
        offset = np.zeros(len(y)) if block.offset is None else block.offset
        kept = self._kept(z)
        return (z, y, offset) if kept is None else (z[kept], y[kept], offset[kept])

    def _kept(self, z: Matrix) -> Mask | None:
        return None if self.separation is None else self.separation.sides(z) == 0


class _Sums(NamedTuple):
    deviance: float
    pearson: float
    score: Vector
    gram: Matrix

    def merge(self, other: "_Sums") -> "_Sums":
        return _Sums._make(map(operator.add, self, other))


def _sums(
    rows: ProblemRows, frame: Matrix | None, observed: bool, guess: float | None, block: Block
) -> _Sums:
    """Sum one block. With a `guess` of the mean, start from each row's own response."""
    z, y, weights, eta = rows.of(block)
    with np.errstate(all="ignore"):
        at = eta if guess is None else rows.likelihood.starting_eta(y, weights, guess)
        deviance, score, information = rows.likelihood.terms(y, at)
        pearson = weights @ (score**2 / np.maximum(information, TINY))
        if guess is not None:
            score = score + information * (at - eta)
        elif rows.edges is not None:
            information = rows.edges.curvature(y, at, score, information, convex=not observed)
        elif observed:
            information = rows.likelihood.curvature(y, at, score)
        return _Sums(
            float(weights @ deviance),
            float(pearson),
            *_products(z, frame, weights, score, information, z is not block.x),
        )


def _products(
    z: Matrix,
    frame: Matrix | None,
    weights: Vector,
    score: Vector,
    information: Vector,
    is_own: bool,
) -> tuple[Vector, Matrix]:
    """Return the sums of the score and the information, overwriting `z` if it `is_own`."""
    z = z if frame is None else (frame.T @ z.T).T
    total = (weights * score) @ z
    information = weights * information
    if information.min(initial=0) < 0:
        return total, (z.T * information) @ z
    scaled = np.multiply(z, np.sqrt(information)[:, None], out=z if is_own else None)
    return total, np.dot(scaled.T, scaled)


def _jeffreys(rows: ProblemRows, root: Matrix, block: Block) -> _Sums:
    """Sum the score of half the log determinant, and the main part of its curvature."""
    z, y, weights, eta = rows.of(block)
    q, step = (root.T @ z.T).T, 1e-4 * (np.abs(eta) if rows.likelihood.link.has_units else 1.0)
    low, middle, high = (
        rows.likelihood.terms(y, eta + side * step).information for side in (-1, 0, 1)
    )
    half_leverage = weights * middle * np.einsum("ij,ij->i", q, q) / 2
    low, middle, high = (np.log(np.maximum(each, TINY)) for each in (low, middle, high))
    slope, bend = (high - low) / (2 * step), np.maximum(2 * middle - low - high, 0) / step**2
    return _Sums(0.0, 0.0, *_products(q, None, half_leverage, slope, bend, True))


def evaluate(
    problem: GLMProblem,
    coefficients: Vector,
    before: Point | None = None,
    *,
    observed: bool = False,
    cold: bool = False,
) -> Point | None:
    """Return the sums at `coefficients`, or None if they are impossible.

    The `observed` information steers if it is positive definite, and else the expected one; or
    where that could be infinite, the observed one without its negative rows.
    """
    rows = problem.rows(coefficients)
    rows = rows._replace(edges=None) if cold else rows
    r = problem.metric if before is None else before.r
    is_plain = _condition(r) < _SAFE_CONDITION
    for _ in range(6):
        frame = None if is_plain else invert(r)
        summed = partial(_sums, rows, frame, observed, problem.mean if cold else None)
        sums = problem.read(summed, _Sums.merge)
        if not np.isfinite(sums.deviance):
            return None
        anchor = problem.anchor if frame is None else problem.anchor @ frame
        gram = own = sums.gram + anchor.T @ anchor
        score, cost = sums.score, 0.0
        if (penalty := problem.penalty) is not None:
            axes = np.eye(len(r)) if frame is None else frame
            gram, pull = own + (axes.T * penalty) @ axes, penalty * coefficients
            score, cost = score - pull @ axes, float(pull @ coefficients)
        exact = cholesky(gram) if np.isfinite(gram).all() else None
        if exact is None and observed:
            return evaluate(problem, coefficients, before)
        inner = cholesky(gram + np.diag(1e-12 * gram.diagonal())) if exact is None else exact
        if inner is None or not np.isfinite(inner).all():
            return None
        r, is_plain = inner if frame is None else inner @ r, False
        if exact is not None and _condition(inner) < 10 * _SAFE_CONDITION:
            deviance, root = float(sums.deviance), invert(inner)
            point = Point(coefficients, deviance, deviance + cost, sums.pearson, r, score @ root)
            point = point if penalty is None else replace(point, share=root.T @ own @ root)
            return _penalised(problem, rows, point) if problem.firth and not cold else point
    return None


def _penalised(problem: GLMProblem, rows: ProblemRows, point: Point) -> Point | None:
    more = problem.read(partial(_jeffreys, rows, point.root), _Sums.merge)
    inner = cholesky(np.eye(len(point.r)) + more.gram)
    if inner is None:
        return None
    return replace(
        point,
        objective=point.deviance - 2 * float(np.log(point.r.diagonal()).sum()),
        r=inner @ point.r,
        effects=(point.effects + more.score) @ invert(inner),
    )


def _condition(r: Matrix) -> float:
    return float(column_norms((column_norms(r)[:, None] * invert(r)).T).max(initial=1))


def first_point(problem: GLMProblem, origin: Vector, free: Matrix | None = None) -> Point | None:
    """Return a possible point near the responses, that differs from `origin` along `free`."""
    cold = evaluate(problem, origin, cold=True)
    if cold is None:
        return None
    start = origin + cold.step(free)
    level = np.eye(1, len(start))[0] * problem.likelihood.link.link(np.array(problem.mean))
    if free is not None:
        gap = problem.metric @ (level - origin)
        level = origin + free @ np.linalg.lstsq(problem.metric @ free, gap, rcond=None)[0]
    # A link that cannot give every mean may start out of range: go towards the plain mean.
    for share in (1.0, 0.5, 0.25, 0.1, 0.0):
        if point := evaluate(problem, level + share * (start - level), cold):
            return point
    return point_inside(problem, start, free)


def point_inside(problem: GLMProblem, origin: Vector, free: Matrix | None) -> Point | None:
    """Return a point near `origin`, along `free`, whose means are in range, if there is one."""
    if not problem.likelihood.edges:
        return None
    for margin in (1e-2, 1e-5, 1e-9):
        inside = moved_inside(problem, origin, free, 0.0 if problem.edges else margin, margin)
        if inside is not None and (point := evaluate(problem, inside)):
            return point
    return None


def moved_inside(
    problem: GLMProblem, origin: Vector, free: Matrix | None, *margins: float
) -> Vector | None:
    """Return the coefficients nearest to `origin` that keep the `margins` of `Constraints`."""
    constraints = problem.constraints(free, *margins)
    step = constraints.step(origin, problem.metric, 0 * origin, is_inside=False)
    return None if step is None else origin + step


def maximise(
    problem: GLMProblem, point: Point, free: Matrix | None = None, *, until_settled: bool = False
) -> Point:
    """Search from `point`, along the columns of `free` if they are given.

    With `until_settled`, stop also where the deviance has converged and the coefficients have not.
    """
    likelihood, family, edges = problem.likelihood, problem.likelihood.family, problem.edges
    if point.steps >= problem.max_steps:
        return point
    constraints = None if edges is None else problem.constraints(free)
    root_weight = np.inf if edges is None else np.sqrt(problem.weight * edges.information)
    # The deviance of a typical row, where it can settle before eta does.
    typical = problem.weight / problem.nobs if family.includes_bounds else 0.0
    if until_settled and typical:
        mean = np.array(problem.mean)
        typical *= min(problem.mean, 1.0) if family.is_discrete else mean**2 / family.variance(mean)

    def propose(point: Point) -> Proposal[tuple[Vector, bool]]:
        step = None
        if constraints is not None:
            step = constraints.step(point.coefficients, point.r, point.effects)
        step = point.step(free) if step is None else step
        has_units, gain = likelihood.link.has_units, np.linalg.norm(point.r @ step)
        size = np.linalg.norm(problem.metric @ point.coefficients) if has_units else 1.0
        # A row that is leaving an edge moves little and gains much.
        move = float(max(np.linalg.norm(problem.metric @ step), gain / root_weight) / (size or 1.0))
        drifts = gain**2 < _SETTLED * typical and move * np.sqrt(problem.nobs) > 1e-3
        observed = not (likelihood.is_canonical or problem.firth) and move < 0.5
        return Proposal((step, observed), move, until_settled and bool(drifts))

    def advance(point: Point, step: tuple[Vector, bool], share: float) -> Point | None:
        return evaluate(problem, point.coefficients + share * step[0], point, observed=step[1])

    # Only rounding error makes small steps stop shrinking.
    noise = SAFE_MOVE / np.sqrt(problem.nobs)
    end = iterate(
        propose, advance, point, Stopping(_TOLERANCE, problem.max_steps - point.steps, noise)
    )
    coefficients = end.point.coefficients + (end.step[0] if end.converged else 0.0)
    steps = point.steps + end.steps
    return replace(end.point, coefficients=coefficients, converged=end.converged, steps=steps)


def is_settled(problem: GLMProblem, point: Point) -> bool:
    """Tell whether the deviance of what `maximise` returned is its least."""
    return point.converged or point.steps < problem.max_steps


def _suspects(rows: ProblemRows, least: float, block: Block) -> tuple[Matrix, Vector]:
    z, y, _, eta = rows._replace(separation=None).of(block)
    with np.errstate(all="ignore"):
        is_near = np.abs(y - rows.likelihood.link.mean(eta)) < least
    if rows.separation is not None:
        is_near |= rows.separation.sides(z) != 0
    return z, np.where(is_near, rows.likelihood.sides(y), 0.0)


def estimate(problem: GLMProblem, point: Point) -> tuple[GLMProblem, Point]:
    """Return the maximum, and the problem without any rows that it predicts perfectly."""
    likelihood, basis = problem.likelihood, problem.basis
    can_separate = likelihood.can_separate and not problem.firth
    shift = np.concatenate([np.zeros(basis.constant), basis.shift[basis.columns]])
    while not (point := maximise(problem, point, until_settled=can_separate)).converged:
        if not can_separate:
            break
        rows = problem.rows(point.coefficients)
        suspects = partial(_suspects, rows, 1e-3 * min(problem.mean, 1.0))
        found = find_separation(problem.read, suspects, point.coefficients, problem.metric, shift)
        if found is None or (problem.separation and found.count <= problem.separation.count):
            can_separate = False
            continue
        problem = replace(problem, separation=found)
        # Nothing is lost by leaving out the part that was running off, and digits are gained.
        metric, at = problem.metric, point.coefficients
        away = np.linalg.lstsq(metric @ found.null, metric @ at, rcond=None)[0]
        point = evaluate(problem, at - found.null @ away) or point
    return problem, point


def shape_sums(rows: ProblemRows, block: Block) -> Vector:
    """Return the score and the information of log(alpha), or at alpha = 0 their limits' parts."""
    _, y, weights, eta = rows.of(block)
    mean, likelihood = rows.likelihood.link.mean(eta), rows.likelihood
    if not isinstance(family := likelihood.family, NegativeBinomial):
        return np.array([weights @ ((y - mean) ** 2 - y), weights @ mean**2])
    return np.array([weights @ each for each in family.alpha_derivatives(y, mean)])


def estimate_alpha(problem: GLMProblem, point: Point) -> tuple[GLMProblem, Point, float]:
    """From a Poisson fit, estimate the negative binomial's alpha too, with its standard error."""
    steps = point.steps

    def sums() -> Vector:
        return problem.read(partial(shape_sums, problem.rows(point.coefficients)), np.add)

    def refitted(alpha: float) -> Vector | None:
        nonlocal problem, point, steps
        problem = replace(problem, likelihood=problem.likelihood.with_alpha(alpha))
        if (start := evaluate(problem, point.coefficients, point)) is None:
            return None
        point = maximise(problem, start)
        steps += point.steps
        return sums() if point.converged else None

    error = find_alpha(sums(), refitted, problem.max_steps) if point.converged else None
    point = replace(point, steps=steps, converged=error is not None)
    return problem, point, np.nan if error is None else error


def find_alpha(
    at_zero: Vector, refitted: Callable[[float], Vector | None], max_steps: int
) -> float | None:
    """Call `refitted` until its score of log(alpha) is zero. Return alpha's error, or None.

    Alpha and the coefficients are orthogonal, so taking them in turn converges quickly.
    """
    score, information = at_zero
    if score <= 0:
        return np.nan
    alpha, step = float(score / information), np.nan
    for _ in range(max_steps):
        if (sums := refitted(alpha)) is None:
            break
        secant, (score, information) = (score - sums[0]) / step, sums
        if information > 0 and abs(score) < 1e-9 * max(information, np.sqrt(information)):
            return alpha / float(np.sqrt(information))
        # The curvature in log(alpha) differs from that information by the score.
        bend = max(information + score, information / 2, abs(score) / 1.5)
        step = score / (secant if abs(step) < 0.2 and bend / 4 < secant < 4 * bend else bend)
        alpha *= float(np.exp(step))
    return None
