"""Profile intervals for the standard deviations and correlations of a mixed model.

As in lme4, the likelihood is the full one, whatever the fit's method was.
"""

import functools
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from linstat.arguments import check_probability
from linstat.exceptions import LimitError
from linstat.linalg.types import Matrix, Vector
from linstat.models.mixed.likelihood import MixedState
from linstat.models.mixed.random_effects import RandomFactor, blocks_of
from linstat.models.mixed.variances import Correlated

_MOST_DOUBLINGS, _MOST_RESTARTS = 14, 5


class Natural:
    """The deviance in terms of log sigma, standard deviations and partial correlations.

    The first partial correlation of a block is the plain one of its first two columns. A standard
    deviation is measured in `units` of the best sigma.
    """

    has_scale = True

    def __init__(
        self, best: MixedState, factors: list[RandomFactor], blocks: list[Correlated]
    ) -> None:
        self.best, self._blocks = best, blocks
        self._backs = [np.linalg.inv(factor.turn) for factor in factors]
        self.units: list[Vector] = []
        start, self.bounds = [0.0], [(-np.inf, np.inf)]
        for at, places in blocks:
            turn = factors[at].turn[places]
            covariance = turn @ best.psi[at] @ turn.T
            floor = np.sum(turn**2, axis=1) * len(factors[at].levels) / best.data.nobs
            self.units.append(np.sqrt(covariance.diagonal() + floor))
            sizes = np.sqrt(covariance.diagonal())
            partials = _partials(covariance / np.maximum(np.outer(sizes, sizes), 1e-300))
            start += [*sizes / self.units[-1], *partials]
            self.bounds += [(0.0, np.inf)] * len(places) + [(-1.0, 1.0)] * len(partials)
        self.start = np.array(start)

    def psi(self, x: Vector) -> list[Matrix]:
        """Return the relative covariance of each factor."""
        psi, at = [np.zeros_like(each) for each in self.best.psi], 1
        for (factor, places), units in zip(self._blocks, self.units, strict=True):
            middle, stop = at + len(places), at + len(places) * (len(places) + 1) // 2
            root = (x[at:middle] * units / np.exp(x[0]))[:, None] * _root(
                x[middle:stop], len(places)
            )
            root = self._backs[factor][:, places] @ root
            psi[factor] += root @ root.T
            at = stop
        return psi

    def deviance(self, x: Vector) -> tuple[float, Vector]:
        """Return the rise in the deviance from its least, and its gradient."""
        best = self.best
        state, scale = MixedState(best.data, self.psi(x), False), best.scale * np.exp(2 * x[0])
        value = state.log_det - best.log_det + state.rss / scale + best.df * (2 * x[0] - 1)
        gradient = self._chained(x, state.gradient(scale))
        gradient[0] += 2 * (best.df - state.rss / scale)
        return float(value), gradient

    def _chained(self, x: Vector, slopes: list[Matrix]) -> Vector:
        """Return the gradient in these coordinates, from that in each Psi."""
        gradient = np.zeros(len(x))
        for at, step in enumerate(1e-6 * np.eye(len(x))):
            high, low = (np.clip(x + side * step, *np.transpose(self.bounds)) for side in (1, -1))
            changes = zip(slopes, self.psi(high), self.psi(low), strict=True)
            gradient[at] = sum(np.sum(g * (a - b)) for g, a, b in changes) / (
                (high - low)[at] or 1.0
            )
        return gradient

    def interval(self, place: int, rise: float) -> Vector:
        """Return the values of one coordinate at which the least deviance has risen by `rise`."""
        from scipy.optimize import brentq, minimize

        bounds = list(self.bounds)
        # At zero a standard deviation has no gradient, so none starts there.
        start = np.where(
            (np.array(bounds) == (0, np.inf)).all(axis=1),
            np.maximum(self.start, 0.1),
            np.clip(self.start, -0.99, 0.99),
        )

        @functools.cache
        def excess(value: float) -> float:
            if value == self.start[place]:
                return -float(np.sqrt(rise))
            bounds[place], start[place] = (value, value), value
            options: Any = {"ftol": 1e-13, "gtol": 1e-6}
            at, least = start, np.inf
            for _ in range(_MOST_RESTARTS):
                found = minimize(
                    self.deviance, at, jac=True, method="L-BFGS-B", bounds=bounds, options=options
                )
                # Rounding ends a line search at the least value too, and a restart then gains none.
                at, least, gain = found.x, found.fun, least - found.fun
                if np.isfinite(least) and (found.success or gain < 1e-8):
                    break
            else:
                raise LimitError(
                    "The profile likelihood of a variance could not be maximised, so it gives no "
                    "interval. Simplify the random terms."
                )
            return float(np.sqrt(max(least, 0.0)) - np.sqrt(rise))

        ends = []
        for side, limit in zip((-1, 1), self.bounds[place], strict=True):
            inside, step, end = float(self.start[place]), side * 0.2, limit
            for _ in range(_MOST_DOUBLINGS):
                outside = float(np.clip(inside + step, *self.bounds[place]))
                if outside != inside and excess(outside) > 0:
                    end = brentq(excess, inside, outside, xtol=1e-7)
                    break
                inside, step = outside, 2 * step
            ends.append(end)
        return np.array(ends)


def _root(partials: Vector, size: int) -> Matrix:
    """Return the triangular root of the correlation matrix with these partial correlations."""
    root, values = np.zeros((size, size)), iter(partials)
    for i in range(size):
        left = 1.0
        for j in range(i):
            root[i, j] = next(values) * np.sqrt(left)
            left = max(left - root[i, j] ** 2, 0.0)
        root[i, i] = np.sqrt(left)
    return root


def _partials(correlation: Matrix) -> Vector:
    root = np.linalg.cholesky(
        (1 - 1e-10) * (correlation - np.diag(correlation.diagonal())) + np.eye(len(correlation))
    )
    left = 1 - np.cumsum(root**2, axis=1) + root**2
    below = np.tril_indices(len(root), -1)
    return np.asarray(np.clip(root[below] / np.sqrt(left[below]), -1, 1))


def variance_intervals(
    natural_of: Callable[[list[Correlated]], Natural], factors: list[RandomFactor], alpha: float
) -> dict[tuple[str, str], Vector]:
    """Return the interval of each standard deviation and correlation, and of any scale."""
    rise, blocks = float(special.chdtri(1, check_probability("alpha", alpha))), blocks_of(factors)
    natural, found, at = natural_of(blocks), {}, 1
    sigma = np.sqrt(natural.best.scale)
    for number, (factor, places) in enumerate(blocks):
        group, names = factors[factor].name, factors[factor].names
        for row, place in enumerate(places):
            ends = natural.interval(at + row, rise)
            found[group, f"sd {names[place]}"] = ends * natural.units[number][row] * sigma
        for pair in combinations(places, 2):
            order = (factor, [*pair, *(place for place in places if place not in pair)])
            turned = natural_of([*blocks[:number], order, *blocks[number + 1 :]])
            label = f"corr {names[pair[0]]}, {names[pair[1]]}"
            found[group, label] = turned.interval(at + len(places), rise)
        at += len(places) * (len(places) + 1) // 2
    if not natural.has_scale:
        return found
    return found | {("Residual", "sd"): sigma * np.exp(natural.interval(0, rise))}
