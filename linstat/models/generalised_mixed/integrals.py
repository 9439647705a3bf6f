"""Minus twice the log-likelihood with the random effects integrated out, and its exact gradient.

Laplace's approximation uses the observed information at the modes, and the linear model's
factorisation under those weights. Adaptive quadrature serves one scalar effect.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from linstat.linalg.block import Block
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.generalised_mixed.conditional import Conditional, Terms
from linstat.models.mixed.likelihood import MixedProducts, MixedState
from linstat.models.mixed.random_effects import RandomFactor

_MOST_STEPS = 200


class Slopes(NamedTuple):
    """The deviance, and its gradient in the coefficients, in each Psi and in the spread."""

    value: float
    beta: Vector
    psi: list[Matrix]
    spread: float


class Integral(ABC):
    """The likelihood of a block of all rows, whose fixed columns are `x`.

    It remembers the `modes` of its last evaluation, and starts from them.
    """

    nodes = 1

    def __init__(
        self, rows: Conditional, x: Matrix, factors: list[RandomFactor], block: Block
    ) -> None:
        self.rows, self.x, self.offset = rows, x, 0.0 if block.offset is None else block.offset
        self.shapes = [(len(factor.names), len(factor.levels)) for factor in factors]
        self.z, self.groups = factors[0].columns(block)
        self.modes = np.zeros(sum(map(prod, self.shapes)))

    @abstractmethod
    def evaluate(self, beta: Vector, psi: list[Matrix], spread: float) -> Slopes:
        """Return the deviance and its gradient. The deviance is infinite if it cannot be found."""

    @abstractmethod
    def curvature(self, beta: Vector, psi: list[Matrix], spread: float) -> Matrix:
        """Return the deviance's second derivatives in beta, roughly, at the last evaluation."""

    def by_factor(self, effects: Vector) -> list[Matrix]:
        """Cut values for every effect into an array (q, G) for each factor."""
        ends = pairwise(accumulate(map(prod, self.shapes), initial=0))
        return [
            effects[a:b].reshape(shape) for (a, b), shape in zip(ends, self.shapes, strict=True)
        ]


class Laplace(Integral):
    """The deviance at the modes u, plus ``u'Psi^-1 u + log det(I + Psi Z'WZ)``."""

    def __init__(
        self, rows: Conditional, x: Matrix, factors: list[RandomFactor], block: Block
    ) -> None:
        super().__init__(rows, x, factors, block)
        designs = [factor.design(block) for factor in factors]
        self._design = sparse.hstack(designs, format="csr")
        self._turned = self._design.T.tocsr()
        self._known: dict[str, Indices] = {}
        self._rest = sparse.hstack(designs[1:], format="csr") if designs[1:] else None

    def evaluate(self, beta: Vector, psi: list[Matrix], spread: float) -> Slopes:
        """Find the modes, and follow their movement through the determinant."""
        fixed, design, turned = self.x @ beta + self.offset, self._design, self._turned
        if (found := self._find_modes(fixed, psi, spread)) is None:
            return Slopes(np.inf, beta, psi, spread)
        self.modes, pulls, eta = found
        terms = self.rows.terms(eta, spread)
        self._state = state = self._factorise(terms.information, psi)
        self._weights, variances = (
            terms.information,
            state.row_variances(self.z, self.groups, self._rest),
        )
        # The slope of the determinant in each eta, and what that becomes through the modes.
        direct = terms.third * variances
        solved = state.solve((turned @ direct)[:, None])
        through = design @ state.spread(solved)[:, 0]
        pairs = zip(state.traces, self.by_factor(pulls), self.by_factor(solved[:, 0]), strict=True)
        by_psi = [trace - s @ s.T + (a @ s.T + s @ a.T) / 2 for trace, s, a in pairs]
        by_spread = 0.0
        if self.rows.has_spread:
            slopes = self.rows.spread_slopes(eta, spread)
            by_spread = variances @ slopes.information + through @ slopes.score
            by_spread -= 2 * (slopes.value.sum() + self.rows.constant_slope(spread))
        value = (
            pulls @ self.modes
            + state.log_det
            - 2 * (terms.value.sum() + self.rows.constant(spread))
        )
        by_beta = (direct - terms.information * through - 2 * terms.score) @ self.x
        return Slopes(float(value), by_beta, by_psi, float(by_spread))

    def curvature(self, beta: Vector, psi: list[Matrix], spread: float) -> Matrix:
        """Return twice ``X'V^-1 X``."""
        weighted = self.x * self._weights[:, None]
        linked = self._turned @ weighted
        return np.asarray(
            2 * (weighted.T @ self.x - linked.T @ self._state.spread(self._state.solve(linked)))
        )

    def _factorise(self, weights: Vector, psi: list[Matrix]) -> MixedState:
        turned = self._turned
        scaled = sparse.csr_array(
            (turned.data * weights[turned.indices], turned.indices, turned.indptr), turned.shape
        )
        none = np.zeros((turned.shape[0], 1))
        data = MixedProducts.of(
            self.shapes, scaled @ self._design, none, np.ones((1, 1)), len(weights)
        )
        # Which effects are connected does not depend on the weights.
        vars(data).update(self._known)
        self._known = self._known or ({"labels": data.labels} if psi[1:] else {})
        return MixedState(data, psi, False)

    def _find_modes(
        self, fixed: Vector, psi: list[Matrix], spread: float
    ) -> tuple[Vector, Vector, Vector] | None:
        """Return the modes u, the s with ``u = Psi s``, and eta. Factorisations are reused."""
        design, turned, rows = self._design, self._turned, self.rows
        random = design @ self.modes
        terms = rows.terms(fixed + random, spread)
        state, last = self._factorise(terms.information, psi), np.inf
        step = state.solve((turned @ (terms.score + terms.information * random))[:, None])
        pulls, least = 0 * step, -2 * float(rows.terms(fixed, spread, whole=False).value.sum())
        for _ in range(_MOST_STEPS):
            for halving in range(40):
                trial = pulls + step / 2**halving
                modes = state.spread(trial)[:, 0]
                terms = rows.terms(eta := fixed + design @ modes, spread)
                if (value := trial[:, 0] @ modes - 2 * terms.value.sum()) <= least + 1e-12 * abs(
                    least
                ):
                    break
            else:
                return None
            pulls, least, gradient = trial, value, (turned @ terms.score)[:, None] - trial
            gain = abs(float(gradient[:, 0] @ state.spread(step := state.solve(gradient))[:, 0]))
            if gain < 1e-19 or last / 2 < gain < 1e-13:
                pulls = pulls + step
                return modes, pulls[:, 0], eta
            if halving or gain > last / 30:
                state = self._factorise(terms.information, psi)
                step = state.solve(gradient)
            last = gain
        return None


class Quadrature(Integral):
    """Gauss-Hermite `nodes` about each group's mode, on the scale of its curvature there."""

    def __init__(
        self, rows: Conditional, x: Matrix, factors: list[RandomFactor], block: Block, nodes: int
    ) -> None:
        super().__init__(rows, x, factors, block)
        self.nodes, self._column = nodes, self.z[:, 0]
        self._reach = np.full(len(self.modes), 1e-300)
        np.maximum.at(self._reach, self.groups, np.abs(self._column))

    def evaluate(self, beta: Vector, psi: list[Matrix], spread: float) -> Slopes:
        """Sum over the nodes, and allow for how they move. Effects are in standard deviations."""
        fixed, sd = self.x @ beta + self.offset, max(float(np.sqrt(psi[0].item())), 1e-8)
        z, groups, rows, sums = self._column, self.groups, self.rows, self._sums
        centre = self.modes / sd if sd > 1e-3 else 0 * self.modes
        for _ in range(_MOST_STEPS):
            terms = rows.terms(eta := fixed + z * (sd * centre)[groups], spread)
            score, information = sums(z * terms.score), sums(z * z * terms.information)
            step = (sd * score - centre) / (1 + sd**2 * information)
            if not np.max(step**2 * (1 + sd**2 * information)) > 1e-18:
                break
            centre = centre + np.clip(step, *(side / (sd * self._reach) for side in (-1.5, 1.5)))
        width, top = (1 + sd**2 * information) ** -0.5, sums(terms.value) - centre**2 / 2
        self._placed = fixed, sd, centre, width, top
        moments, scores = np.zeros((5, len(centre))), np.zeros(len(z))
        for node, effects, weights, at, own in self._nodes(spread, whole=False):
            pull = sums(z * own.score)
            by_spread = (
                sums(rows.spread_slopes(at, spread, whole=False).value)
                if rows.has_spread
                else 0 * pull
            )
            slope = sd * pull - effects
            moments += weights * np.array(
                [1 + 0 * pull, slope, slope * node, pull * effects, by_spread]
            )
            scores += weights[groups] * own.score
        self._totals = total = moments[0]
        value = -2 * (np.sum(top + np.log(total * width)) + rows.constant(spread))
        if not np.isfinite(value):
            return Slopes(np.inf, beta, psi, spread)
        self.modes, (_, by_centre, by_width, by_sd, by_spread) = sd * centre, moments / total
        # What a change in each group's curvature is worth, and one in its score at the mode.
        third = sums(z**3 * terms.third)
        bent = -(1 / width + by_width) * width**3 / 2
        pushed = (by_centre + bent * sd**3 * third) * width**2
        on_bend, on_score = sd**2 * z * z * bent[groups], sd * z * pushed[groups]
        by_eta = scores / total[groups] + on_bend * terms.third - on_score * terms.information
        by_sd = by_sd + bent * sd * (2 * information + sd * third * centre)
        by_sd += pushed * (score - sd * information * centre)
        moved = 0.0
        if rows.has_spread:
            slopes = rows.spread_slopes(eta, spread)
            moved = by_spread.sum() + on_bend @ slopes.information + on_score @ slopes.score
            moved += rows.constant_slope(spread)
        return Slopes(
            float(value), -2 * by_eta @ self.x, [np.array([[-by_sd.sum() / sd]])], -2 * moved
        )

    def curvature(self, beta: Vector, psi: list[Matrix], spread: float) -> Matrix:
        """Return those in beta and then in the standard deviation, by Louis's (1982) identity."""
        z, groups, count, width = self._column, self.groups, len(self.modes), self.x.shape[1]
        x, starts = np.ascontiguousarray(self.x), np.arange(len(z) + 1)
        means, squares = np.zeros((count, width + 1)), np.zeros((width + 1,) * 2)
        bends, last = np.zeros((2, len(z))), 0.0
        for _, effects, weights, _, own in self._nodes(spread, whole=True):
            share = weights / self._totals
            summed = sparse.csc_array((own.score, groups, starts), shape=(count, len(z))) @ x
            scores = np.column_stack([summed, self._sums(z * own.score) * effects])
            means += share[:, None] * scores
            squares += scores.T * share @ scores
            bend, column = share[groups] * own.information, z * effects[groups]
            bends += bend, bend * column
            last += float(bend @ column**2)
        mixed = bends[1] @ x
        expected = np.block([[x.T * bends[0] @ x, mixed[:, None]], [mixed, last]])
        return np.asarray(2 * (expected - squares + means.T @ means))

    def _nodes(
        self, spread: float, *, whole: bool
    ) -> Iterator[tuple[float, Vector, Vector, Vector, Terms]]:
        """Yield each node, the effects and the groups' weights there, and eta with its terms."""
        fixed, sd, centre, width, top = self._placed
        for node, weight in zip(*special.roots_hermitenorm(self.nodes), strict=True):
            effects = centre + width * node
            terms = self.rows.terms(
                eta := fixed + self._column * (sd * effects)[self.groups], spread, whole=whole
            )
            height = self._sums(terms.value) - top + (node**2 - effects**2) / 2
            yield node, effects, np.exp(height + np.log(weight / np.sqrt(2 * np.pi))), eta, terms

    def _sums(self, values: Vector) -> Vector:
        return np.bincount(self.groups, values, len(self.modes))
