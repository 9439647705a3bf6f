"""The search for the maximum, over the coefficients, the roots of the covariances and the spread.

The likelihood is smooth and even in each root, so a variance of 0 is a peak like any other.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linstat.linalg.types import Matrix, Vector
from linstat.models.generalised_mixed.integrals import Integral, Quadrature
from linstat.models.mixed.variances import Correlated
from linstat.steps import tick

_MOST_STEPS = 400
# With fewer nodes, the curvature of the sum is not that of the integral.
_ACCURATE_NODES = 7
# A variance below this, on the scale of eta, is zero.
_ZERO = 1e-9


class Peak(NamedTuple):
    """Where the search ended, with the deviance and its second derivatives."""

    at: Vector
    deviance: float
    hessian: Matrix
    converged: bool


@dataclass(frozen=True, eq=False)
class Objective:
    """The deviance as a function of one vector. A root is measured in its factor's `unit`."""

    integral: Integral
    blocks: list[Correlated]
    unit: float

    @cached_property
    def width(self) -> int:
        """The number of coefficients, which come first."""
        return int(self.integral.x.shape[1])

    @cached_property
    def entries(self) -> list[tuple[int, int, int]]:
        """The factor, row and column of each entry of a root."""
        return [(at, i, j) for at, places in self.blocks for i in places for j in places if j <= i]

    def start(self, beta: Vector, size: float) -> Vector:
        """Return the point where all effects are uncorrelated and of one `size`."""
        roots = [size * (i == j) for _, i, j in self.entries]
        return np.concatenate([beta, roots, [0.5] if self.integral.rows.has_spread else []])

    def roots(self, at: Vector) -> list[Matrix]:
        """Return the triangular root of each factor's covariance."""
        roots = [np.zeros((q, q)) for q, _ in self.integral.shapes]
        for (factor, i, j), value in zip(self.entries, at[self.width :], strict=False):
            roots[factor][i, j] = value * self.unit
        return roots

    def parameters(self, at: Vector) -> tuple[Vector, list[Matrix], float]:
        """Return the coefficients, each Psi and the spread."""
        spread = float(at[-1]) if self.integral.rows.has_spread else 0.0
        return at[: self.width], [root @ root.T for root in self.roots(at)], spread

    def evaluate(self, at: Vector) -> tuple[float, Vector]:
        """Return the deviance and its gradient."""
        tick()
        with np.errstate(all="ignore"):
            found = self.integral.evaluate(*self.parameters(at))
        pulled = [
            2 * self.unit * g @ root for g, root in zip(found.psi, self.roots(at), strict=True)
        ]
        by_root = [pulled[factor][i, j] for factor, i, j in self.entries]
        gradient = np.concatenate([found.beta, by_root, [found.spread]])[: len(at)]
        return found.value if np.isfinite(gradient).all() and np.isfinite(
            found.value
        ) else np.inf, gradient

    def hessian(self, at: Vector, gradient: Vector, *, exact: bool) -> Matrix:
        """Return the second derivatives at the point last evaluated; unless `exact`, a guess."""
        integral, known = self.integral, 0
        groups = [integral.shapes[factor][1] for factor, _, _ in self.entries]
        hessian = np.diag(np.r_[np.zeros(self.width), groups, 2.0 * len(integral.x)][: len(at)])
        is_known = isinstance(integral, Quadrature) and integral.nodes >= _ACCURATE_NODES
        if is_known or not exact:
            with np.errstate(all="ignore"):
                part = integral.curvature(*self.parameters(at))
            known = len(part) if is_known and self.entries else self.width
            sizes = np.r_[np.ones(self.width), np.copysign(self.unit, at[self.width :])][:known]
            hessian[:known, :known] = part[:known, :known] * np.outer(sizes, sizes)
        modes = integral.modes
        for place in range(known, len(at) if exact else 0):
            step = 1e-5 * np.eye(len(at))[place]
            hessian[place] = (self.evaluate(at + step)[1] - gradient) / 1e-5
            hessian[: place + 1, place], integral.modes = hessian[place, : place + 1], modes
        return np.asarray(np.triu(hessian) + np.triu(hessian, 1).T)

    def minimise(self, at: Vector) -> Peak:
        """Take quasi-Newton steps, and end with Newton's when the gradient has vanished."""
        value, gradient = self.evaluate(at)
        if not np.isfinite(value):
            return Peak(at, value, np.eye(len(at)), False)
        hessian, is_exact, last = self.hessian(at, gradient, exact=False), False, np.inf
        for _ in range(_MOST_STEPS):
            if not np.isfinite(hessian).all():
                break
            sizes = np.sqrt(np.abs(hessian.diagonal()) + 1e-3)
            bends, axes = np.linalg.eigh(hessian / np.outer(sizes, sizes))
            slopes = gradient / sizes @ axes
            moves = -slopes / np.maximum(np.abs(bends), 1e-6)
            gain = float(-moves @ slopes)
            if gain < 1e-7 and not is_exact:
                hessian, is_exact, last = self.hessian(at, gradient, exact=True), True, np.inf
                continue
            step = axes @ moves / sizes
            if is_exact and bends[0] < -1e-2:
                step, gain = (
                    np.copysign(0.3, moves[0])
                    * axes[:, 0]
                    / np.abs(axes[:, 0] / sizes).max()
                    / sizes,
                    1.0,
                )
            elif is_exact and (gain < 1e-12 or last / 4 < gain < 1e-8):
                return Peak(at, value, hessian, True)
            step /= max(1.0, np.abs(step).max() / (1 + np.abs(at).max() / 4))
            for _ in range(30):
                trial, slope = self.evaluate(at + step)
                if trial <= value + (gain < 1e-5) * 1e-11 * (abs(value) + 100):
                    break
                step /= 2
            else:
                # A bend that no step can use is only the error of differences.
                value, gradient = self.evaluate(at)
                if is_exact:
                    return Peak(at, value, hessian, float(-moves @ slopes) < 1e-6)
                hessian, is_exact = self.hessian(at, gradient, exact=True), True
                continue
            if gain > 1e-6 or not is_exact:
                hessian, is_exact = (
                    _updated(
                        axes * np.maximum(np.abs(bends), 1e-6) @ axes.T * np.outer(sizes, sizes),
                        step,
                        slope - gradient,
                    ),
                    False,
                )
            at, value, gradient, last = at + step, trial, slope, gain
        return Peak(at, value, hessian, False)

    def snapped(self, psi: list[Matrix]) -> tuple[list[Matrix], list[int]]:
        """Return the covariances with exact zeros, and the rank of each block."""
        found, ranks = [np.zeros_like(each) for each in psi], []
        for factor, places in self.blocks:
            values, axes = np.linalg.eigh(psi[factor][block := np.ix_(places, places)])
            kept = values > _ZERO * max(self.unit**2, 10 * values[-1])
            found[factor][block] = axes[:, kept] * values[kept] @ axes[:, kept].T
            ranks.append(int(kept.sum()))
        return found, ranks


def _updated(hessian: Matrix, step: Vector, change: Vector) -> Matrix:
    """Return the update of Broyden and others, damped as Powell does so that it stays positive."""
    pushed = hessian @ step
    expected, found = float(step @ pushed), float(step @ change)
    if found < expected / 5:
        share = 0.8 * expected / (expected - found)
        change = share * change + (1 - share) * pushed
    return np.asarray(
        hessian - np.outer(pushed, pushed) / expected + np.outer(change, change) / (step @ change)
    )
