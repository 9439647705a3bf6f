"""The loadings L and uniquenesses psi for which ``L L' + diag(psi)`` is nearest to correlations R.

Given psi, the best L comes from the lowest eigenvalues of a matrix that is linear in psi, and the
misfit is a sum over the others (Joreskog, 1977). That matrix is ``diag(psi) - R`` for minimum
residuals, and ``diag(psi)`` in the metric of R for maximum likelihood. Neither divides by psi, so
Newton's method can end with a uniqueness of exactly 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from linstat.linalg.principal import fixed_signs
from linstat.linalg.types import Matrix, Vector

_MOST_STEPS, _MOST_HALVINGS, _LONGEST_STEP = 200, 30, 0.3
# The misfit may have several minima, above all with too many factors.
_MORE_STARTS, _MOST_RESTARTED = 5, 100
# Correlations are singular if an eigenvalue is below this.
SINGULAR = 1e-10


class Extraction(NamedTuple):
    """A minimum. Under maximum likelihood the `misfit` is ``log |S / R| + tr(R / S) - p``."""

    loadings: Matrix
    uniquenesses: Vector
    misfit: float
    converged: bool

    @property
    def fitted(self) -> Matrix:
        """The correlations S that the factors imply."""
        return np.asarray(self.loadings @ self.loadings.T + np.diag(self.uniquenesses))


def degrees_of_freedom(width: int, count: int) -> int:
    """Return the number of correlations, less that of the free loadings of `count` factors."""
    return ((width - count) ** 2 - width - count) // 2


def most_factors(width: int) -> int:
    """Return the most factors that the correlations of so many variables determine (Ledermann)."""
    return sum(degrees_of_freedom(width, count) >= 0 for count in range(1, width))


def is_definite(correlations: Matrix) -> bool:
    """Tell whether correlations have a likelihood."""
    return bool(np.linalg.eigvalsh(correlations)[0] > SINGULAR)


def extract(correlations: Matrix, count: int, *, by_likelihood: bool) -> Extraction:
    """Return the best of the minima found from several starts, the first of which is R's."""
    width = len(correlations)
    values, vectors = np.linalg.eigh(correlations)
    # What the other variables leave of each one bounds its uniqueness.
    left = 1 / np.sum(vectors**2 / np.maximum(values, SINGULAR), axis=1)
    root = np.linalg.cholesky(correlations) if by_likelihood else None
    inverse = None if root is None else solve_triangular(root, np.eye(width), lower=True)
    problem = _Problem(correlations, count, inverse)
    best, converged = problem.minimum((1 - count / (2 * width)) * left)
    more = np.random.default_rng(0).uniform(0.05, 1, (_MORE_STARTS, width))
    for shares in more if width <= _MOST_RESTARTED else ():
        point, has_settled = problem.minimum(shares * left)
        if point.misfit < best.misfit - 1e-9:
            best, converged = point, has_settled
    axes, lowest = best.vectors[:, :count], best.values[:count]
    if by_likelihood:
        axes, lowest = correlations @ axes, lowest - 1
    loadings = axes * np.sqrt(np.maximum(-lowest, 0))
    loadings = loadings[:, np.argsort(-np.sum(loadings**2, axis=0), kind="stable")]
    return Extraction(loadings * fixed_signs(loadings), best.at, best.misfit, converged)


class _Point(NamedTuple):
    """Rising `values`, of which the factors take `kept`. Their slopes in psi are ``vectors**2``."""

    at: Vector
    misfit: float
    values: Vector
    vectors: Matrix
    kept: int


@dataclass(frozen=True, eq=False)
class _Problem:
    """The `inverse` of the correlations' Cholesky factor is None for minimum residuals."""

    correlations: Matrix
    count: int
    inverse: Matrix | None

    def evaluate(self, psi: Vector) -> _Point:
        if self.inverse is None:
            values, vectors = np.linalg.eigh(np.diag(psi) - self.correlations)
            kept = int(np.sum(values[: self.count] < 0))
            return _Point(psi, float(values[kept:] @ values[kept:]) / 2, values, vectors, kept)
        values, vectors = np.linalg.eigh(self.inverse * psi @ self.inverse.T)
        kept = int(np.sum(values[: self.count] < 1))
        rest = values[kept:]
        misfit = float(np.sum(np.log(rest) + (1 - rest) / rest)) if rest[0] > 1e-12 else np.inf
        return _Point(psi, misfit, values, self.inverse.T @ vectors, kept)

    def derivatives(self, point: _Point) -> tuple[Vector, Matrix]:
        rest, others = point.values[point.kept :], point.vectors[:, point.kept :]
        if self.inverse is None:
            slopes, hessian = rest, (others @ others.T) ** 2
        else:
            slopes, once = (rest - 1) / rest**2, others / rest @ others.T
            hessian = once * (2 * others / rest**2 @ others.T - once)
        for value, axis in zip(point.values[: point.kept], point.vectors.T, strict=False):
            pulls = slopes / np.maximum(rest - value, 1e-8)
            hessian += 2 * np.outer(axis, axis) * (others * pulls @ others.T)
        return others**2 @ slopes, hessian

    def minimum(self, start: Vector) -> tuple[_Point, bool]:
        """Return where Newton's method ends, with psi held at 0 or more, and if it converged."""
        point = self.evaluate(start)
        for _ in range(_MOST_STEPS):
            step, gain = self._step(point)
            for halvings in range(_MOST_HALVINGS):
                trial = self.evaluate(np.maximum(point.at - step / 2**halvings, 0))
                # Near the minimum, rounding hides what a step gains.
                if trial.misfit < point.misfit + 1e-12 * (gain < 1e-11):
                    break
            else:
                return point, gain < 1e-8
            point = trial
            if gain < 1e-14:
                return point._replace(at=np.where(point.at > 1e-12, point.at, 0.0)), True
        return point, False

    def _step(self, point: _Point) -> tuple[Vector, float]:
        """Return what to take from psi, and twice the fall in misfit that it promises."""
        gradient, hessian = self.derivatives(point)
        units = np.sqrt(np.maximum(np.abs(hessian.diagonal()), 1e-8))
        # A uniqueness that is all but 0, and pressed against it, goes there.
        free = ~((gradient > 0) & (point.at <= np.minimum(gradient / units**2, 1e-4)))
        units, step = units[free], point.at.copy()
        bends, axes = np.linalg.eigh(hessian[np.ix_(free, free)] / np.outer(units, units))
        along = axes.T @ (gradient[free] / units) / np.maximum(np.abs(bends), 1e-9)
        step[free] = axes @ along / units
        gain = float(gradient @ step)
        step[free] /= max(np.abs(step).max() / _LONGEST_STEP, 1)
        return step, gain
