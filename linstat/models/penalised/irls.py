"""Penalised generalised linear fits: Newton's method, with an elastic net for each step.

The objective is ``deviance / (2 sum(weights)) + alpha * penalty``. A search is a generator that
asks for sums over its rows, so that one pass over a lazy frame can serve those of many folds.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from linstat.likelihood.family import TINY
from linstat.likelihood.glm import Likelihood
from linstat.likelihood.irls import Proposal, Stopping, search
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor, factorise_arrays
from linstat.linalg.penalty import Problem
from linstat.linalg.rule import LinearRule
from linstat.linalg.types import Indices, Vector
from linstat.models.penalised.active_set import lasso_path
from linstat.tuning.factors import reflect

T = TypeVar("T")

# Bounds on the root mean square of the last change in eta. What remains is about its square.
EXACT, ROUGH = 1e-7, 1e-3
_MOST_STEPS = 100
_LONGEST_JUMP = 0.3
# A penalty that leaves only the unpenalised columns.
_INFINITE = 1e100


class Sums(NamedTuple):
    """The factor of the working rows at some rule, and their deviance."""

    factor: Factor
    deviance: float

    def merge(self, other: "Sums") -> "Sums":
        """Return the sums over the rows of both."""
        return Sums(self.factor.merge(other.factor), self.deviance + other.deviance)


Search: TypeAlias = Generator[LinearRule | None, Sums, T]


def working_sums(
    likelihood: Likelihood, rule: LinearRule | None, whole: bool, block: Block
) -> Sums:
    """Sum a block; if it is the `whole` of the rows, the factor is not to be merged.

    Without a rule the factor is of the offset at the prior weights, and the response is summed in
    place of the deviance.
    """
    y, weights = likelihood.observed(block)
    offset = np.zeros(len(y)) if block.offset is None else block.offset
    if rule is None:
        total, response = float(weights @ y), offset
    else:
        own = rule.fitted(block)
        deviance, score, information = likelihood.terms(y, own + offset)
        if not np.isfinite(total := float(weights @ deviance)):
            return Sums(Factor.empty(block.x.shape[1] + 1), np.inf)
        # The curvature only steers, so it may be raised where the step would be wild.
        if not likelihood.is_canonical:
            information = np.fmax(likelihood.curvature(y, own + offset, score), information / 10)
        least = 0.0 if likelihood.link.has_units else 1e-6 * np.abs(score)
        information = np.maximum(information, least + TINY)
        response, weights = own + score / information, weights * information
    if whole and len(y) <= block.x.shape[1] + 1:
        return Sums(reflect(Block(block.x, response, weights)), total)
    return Sums(factorise_arrays(block.x, response, weights), total)


class Step(NamedTuple):
    """A fit, the `deviance` near it, and the least-squares problem that gave it.

    A fit that `drifts` has a deviance that has converged, and coefficients that have not.
    """

    rule: LinearRule
    deviance: float
    problem: Problem
    converged: bool
    drifts: bool
    aliased: Indices


class _Point(NamedTuple):
    rule: LinearRule
    sums: Sums | None
    objective: float


class _Change(NamedTuple):
    """The solution of a weighted problem, and how its level differs from the last."""

    rule: LinearRule
    rise: float
    unit: float
    aliased: Indices


class NoStartError(ArithmeticError):
    """No constant gives every row a possible mean."""


@dataclass
class Descent:
    """The state carried along a path: the last `rule` that was summed, and what came of it."""

    likelihood: Likelihood
    prior: Problem
    rule: LinearRule
    deviance: float = np.inf
    alpha: float = _INFINITE
    first_weight: float = 0.0

    @classmethod
    def start(
        cls, likelihood: Likelihood, factors: Vector, *, intercept: bool, standardize: bool
    ) -> "Search[tuple[Descent, Step]]":
        """Learn the columns' scales, and fit those that have no penalty."""
        factor, total = yield None
        prior = Problem.of(factor, factors, intercept=intercept, standardize=standardize)
        with np.errstate(all="ignore"):
            level = likelihood.link.link(np.array([total / factor.weight]))[0] - factor.mean[-1]
        if not np.isfinite(level := level if intercept else 0.0):
            raise NoStartError
        rule = LinearRule(prior.centring.means, level, np.zeros(len(factors)), intercept)
        self, sums = cls(likelihood, prior, rule), (yield rule)
        if not np.isfinite(sums.deviance):
            raise NoStartError
        self._move(rule, sums)
        return self, (yield from self._solve(_INFINITE, 1.0, EXACT))

    def to(self, alpha: float, l1_ratio: float, tolerance: float) -> Search[Step]:
        """Go down to a penalty. Stops on the way keep each step's columns few."""
        if l1_ratio > 0 and alpha > 0:
            resid = self.problem.y - self.problem.x @ (self.rule.slopes * self.prior.scale)
            pull = np.abs(resid @ self.problem.x) / self.problem.nobs / l1_ratio
            shares = self.prior.factors
            stop = min(self.alpha, (pull[shares > 0] / shares[shares > 0]).max(initial=0.0))
            for _ in range(12):
                if (stop := stop * _LONGEST_JUMP) > alpha:
                    yield from self._solve(stop, l1_ratio, 0.1)
        self.alpha = alpha
        return (yield from self._solve(alpha, l1_ratio, tolerance))

    def _move(self, rule: LinearRule, sums: Sums) -> None:
        prior = self.prior
        own = Problem.of(sums.factor, prior.factors, intercept=rule.intercept, standardize=False)
        gain = np.sqrt(own.mean_weight / prior.mean_weight)
        x = own.x * np.where(prior.constant, 0.0, gain / prior.scale)
        self.problem = replace(own, x=x, y=gain * own.y, scale=prior.scale, constant=prior.constant)
        self.rule, self.deviance = rule, sums.deviance
        self.first_weight = self.first_weight or own.mean_weight

    def _objective(self, rule: LinearRule, deviance: float, alpha: float, l1_ratio: float) -> float:
        prior, coef = self.prior, rule.slopes * self.prior.scale
        penalty = prior.factors @ (l1_ratio * np.abs(coef) + (1 - l1_ratio) / 2 * coef**2)
        return float(deviance / (2 * prior.nobs * prior.mean_weight) + alpha * penalty)

    def _size(self, problem: Problem, level: float, slopes: Vector) -> float:
        """Return the root mean square of a linear predictor, at the weights of `problem`."""
        middle = level + (problem.centring.means - self.rule.centre) @ slopes
        spread = np.sum((problem.x @ (slopes * problem.scale)) ** 2) / problem.nobs
        return float(np.sqrt(spread + middle**2 * problem.mean_weight / self.prior.mean_weight))

    def _solve(self, alpha: float, l1_ratio: float, tolerance: float) -> Search[Step]:
        def propose(point: _Point) -> Proposal[_Change]:
            if point.sums is not None:
                self._move(point.rule, point.sums)
            problem, old = self.problem, self.rule
            alphas, start = np.array([problem.nobs * alpha]), old.slopes * problem.scale
            path = lasso_path(problem.x, problem.y, alphas, l1_ratio, problem.factors, start=start)
            new = problem.centring.rule(path.coef[0] / problem.scale)
            level = float(new.level + (old.centre - new.centre) @ new.slopes)
            rise, has_units = level - float(old.level), self.likelihood.link.has_units
            unit = (self._size(self.prior, level, new.slopes) if has_units else 0.0) or 1.0
            typical = unit * np.sqrt(self.first_weight / self.prior.mean_weight)
            move = self._size(problem, rise, new.slopes - old.slopes) / typical
            return Proposal(_Change(new, rise, unit, path.aliased), move)

        def advance(point: _Point, change: _Change, share: float) -> Search[_Point | None]:
            old, slopes = point.rule, change.rule.slopes
            slopes = old.slopes + share * (slopes - old.slopes) if share < 1 else slopes
            rule = replace(old, level=old.level + share * change.rise, slopes=slopes)
            sums = yield rule
            objective = self._objective(rule, sums.deviance, alpha, l1_ratio)
            return _Point(rule, sums, objective) if np.isfinite(sums.deviance) else None

        start = _Point(self.rule, None, self._objective(self.rule, self.deviance, alpha, l1_ratio))
        end = yield from search(propose, advance, start, Stopping(tolerance, _MOST_STEPS))
        new, rise, unit, aliased = end.step
        if not end.converged:
            return Step(self.rule, self.deviance, self.problem, False, False, aliased)
        drifts = self._size(self.prior, rise, new.slopes - self.rule.slopes) > 1e-3 * unit
        return Step(new, self.deviance, self.problem, True, drifts, aliased)
