"""The likelihood of an ordered response."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from linstat.likelihood.density import VANISHING, Density, Derivatives, Margin
from linstat.linalg.types import Matrix, Vector
from linstat.stored import stored


def _logistic(t: Matrix) -> tuple[Matrix, ...]:
    odds = np.exp(np.clip(t, -700, 700))
    above = 1 / (1 + odds)
    below = odds * above
    return below, above, below * above, above - below


def _normal(t: Matrix) -> tuple[Matrix, ...]:
    t = np.clip(t, -40, 40)
    return special.ndtr(t), special.ndtr(-t), np.exp(-t * t / 2) / np.sqrt(2 * np.pi), -t


def _gumbel(t: Matrix) -> tuple[Matrix, ...]:
    hazard = np.exp(np.minimum(t, 30))
    above = np.exp(-hazard)
    return -np.expm1(-hazard), above, hazard * above, 1 - hazard


# Each gives the chances below and above t, the density there, and the slope of its logarithm.
LATENT = {"logit": _logistic, "probit": _normal, "cloglog": _gumbel}


@stored("ordered_density")
@dataclass(frozen=True)
class Ordered(Density):
    """``P(y <= j) = F(gap_j - eta)``. The predictors are eta and every gap but the first, 0."""

    link: str

    def derivatives(self, y: Vector, eta: Matrix) -> Derivatives:
        """Return the log of the chance between each row's two thresholds, with its derivatives."""
        below, above, height, tilt = LATENT[self.link](_around(y, eta))
        chance = np.where(below[0] > 0.5, above[0] - above[1], below[1] - below[0])
        down, up = height / chance
        lower, upper, both = down * (down + tilt[0]), up * (up - tilt[1]), -down * up
        first, information = [down - up], {(0, 0): lower + upper + 2 * both}
        for gap in range(1, len(eta)):
            is_upper, is_lower = y == gap, y == gap + 1
            first.append(up * is_upper - down * is_lower)
            information[gap, gap] = upper * is_upper + lower * is_lower
            information[0, gap] = -information[gap, gap] - both * (is_upper | is_lower)
            if gap > 1:
                information[gap - 1, gap] = both * is_upper
        return Derivatives(np.log(chance), first, information)

    def margins(self, y: Vector, eta: Matrix) -> list[Margin]:
        """Return each row's lower threshold, which may fall for ever, and its upper one."""
        below, above, _, _ = LATENT[self.link](_around(y, eta))
        margins = []
        for cut, side in (
            (y - 1, -1.0 * (below[0] < VANISHING)),
            (y, 1.0 * (above[1] < VANISHING)),
        ):
            exists = (cut >= 0) & (cut < len(eta))
            weights = {gap: 1.0 * (cut == gap) for gap in range(1, len(eta))}
            margins.append(Margin({0: -1.0 * exists, **weights}, side * exists))
        return margins

    def means(self, which: str, eta: Matrix) -> Matrix:
        """Return the chance of each level."""
        below, above, _, _ = LATENT[self.link](_thresholds(eta))
        return np.where(below[:-1] > 0.5, -np.diff(above, axis=0), np.diff(below, axis=0))

    def slopes(self, which: str, eta: Matrix) -> Matrix:
        """Return the derivatives of those chances."""
        height = LATENT[self.link](_thresholds(eta))[2]
        slopes, gaps = np.zeros((len(eta) + 1, *eta.shape)), np.arange(1, len(eta))
        slopes[:, 0] = -np.diff(height, axis=0)
        slopes[gaps, gaps], slopes[gaps + 1, gaps] = height[gaps + 1], -height[gaps + 1]
        return slopes


def _thresholds(eta: Matrix) -> Matrix:
    """Return ``gap - eta`` at every cut, between minus and plus infinity."""
    thresholds = np.empty((len(eta) + 2, eta.shape[1]))
    thresholds[0], thresholds[1], thresholds[-1] = -np.inf, -eta[0], np.inf
    np.subtract(eta[1:], eta[0], out=thresholds[2:-1])
    return thresholds


def _around(y: Vector, eta: Matrix) -> Matrix:
    places = y.astype(np.intp) * len(y) + np.arange(len(y))
    return _thresholds(eta).take([places, places + len(y)])
