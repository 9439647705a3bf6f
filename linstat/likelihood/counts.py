"""The likelihoods of counts: plain, zero-inflated, and behind a hurdle.

The predictors are the log of the count's mean; then any log odds of the part for zeros; then, for a
negative binomial, log alpha. Alpha is the same in every row.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from linstat.likelihood.density import VANISHING, Density, Derivatives, Margin
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.stored import stored

# Sums over 0 to y - 1 are taken term by term up to this count, and by Stirling's series beyond.
_TABULATED = 1024
_FAR = -np.log(VANISHING)


@stored("count_density")
@dataclass(frozen=True)
class Counts(Density):
    """Poisson counts, or negative binomial ones if it `has_alpha`."""

    has_alpha: bool

    ranges: ClassVar[Mapping[str, str]] = {"mean": "log", "count": "log", "zero": "logit"}
    has_plateaus = True

    def impossible(self, y: Vector) -> tuple[Mask, str]:
        """Mark what is no count."""
        return (y < 0) | (y != np.rint(y)), "a whole number, zero or more"

    def derivatives(self, y: Vector, eta: Matrix) -> Derivatives:
        """Return the log of the chance of each count, with its derivatives."""
        value, first, information = self._of_zero(eta)
        value = value + y * eta[0] - special.gammaln(y + 1)
        if not self.has_alpha:
            return Derivatives(value, [first[0] + y, *first[1:]], information)
        last, excess = len(eta) - 1, np.exp(np.minimum(eta[0] + eta[-1], 300))
        share, sums = y / (1 + excess), rising_sums(y, float(np.exp(eta[-1].max(initial=-700))))
        information = {
            pair: own + share * excess / (1 + excess) for pair, own in information.items()
        }
        information[last, last] -= sums[2]
        first = [first[0] + share, *first[1:last], first[last] + sums[1] - share * excess]
        return Derivatives(value + sums[0] - y * np.log1p(excess), first, information)

    def margins(self, y: Vector, eta: Matrix) -> list[Margin]:
        """Return the log mean, which may fall for ever at a zero, and log alpha."""
        return self._margins(eta, np.ones(len(y), dtype=bool), y == 0)

    def means(self, which: str, eta: Matrix) -> Matrix:
        """Return the "mean", that of the "count" part alone, or the chance of a "zero"."""
        return np.exp(self._log_mean(which, eta)[0])[None]

    def slopes(self, which: str, eta: Matrix) -> Matrix:
        """Return their derivatives."""
        logs, slopes = self._log_mean(which, eta)
        return np.asarray(np.exp(logs) * slopes)[None]

    def tails(self, y: Vector, eta: Matrix) -> tuple[Vector, Vector, Vector]:
        """Return the chances below, above and at each count."""
        above, equal = self.at_least(y + 1, eta), np.exp(self.derivatives(y, eta).value)
        return np.maximum(1 - above - equal, 0) * (y > 0), above, equal

    def at_least(self, count: Vector | float, eta: Matrix) -> Vector:
        """Return the chance of this count or more."""
        positive, excess = np.maximum(count, 1), np.exp(eta[0] + eta[-1])
        chance = special.gammainc(positive, np.exp(eta[0]))
        if self.has_alpha:
            mixed = special.betainc(positive, np.exp(-eta[-1]), excess / (1 + excess))
            chance = np.where(excess > 1e-7, mixed, chance)
        return np.where(np.greater(count, 0), np.exp(self._log_share(eta)[0]) * chance, 1.0)

    def _log_share(self, eta: Matrix) -> tuple[Vector, Matrix]:
        """Return the log of the factor on the chance of every positive count, and its slopes."""
        return np.zeros(eta.shape[1]), np.zeros(eta.shape)

    def _log_mean(self, which: str, eta: Matrix) -> tuple[Vector, Matrix]:
        if which == "zero":
            found = self.derivatives(np.zeros(eta.shape[1]), eta)
            return found.value, np.array(found.first)
        logs, slopes = (self if which == "mean" else Counts(self.has_alpha))._log_share(eta)  # noqa: SLF001
        slopes[0] += 1
        return logs + eta[0], slopes

    def _of_zero(self, eta: Matrix) -> Derivatives:
        """Return the log of the count's own chance of a zero."""
        mean, last = np.exp(np.minimum(eta[0], 150)), len(eta) - 1
        others = [np.zeros(len(mean))] * (last - self.has_alpha)
        if not self.has_alpha:
            return Derivatives(-mean, [-mean, *others], {(0, 0): mean})
        excess = np.maximum(mean * np.exp(np.minimum(eta[-1], 150)), 1e-300)
        ratio, shrunk = np.log1p(excess) / excess, 1 / (1 + excess)
        # The ratio less `shrunk` would cancel near a Poisson distribution.
        small = np.minimum(excess, 1e-3)
        series = small * (1 / 2 - small * (2 / 3 - small * (3 / 4 - small * 4 / 5)))
        slope, bend = mean * np.where(excess < 1e-3, series, ratio - shrunk), mean * shrunk**2
        information = {(0, 0): bend, (0, last): -bend * excess, (last, last): slope - bend * excess}
        return Derivatives(-mean * ratio, [-mean * shrunk, *others, slope], information)

    def _margins(self, eta: Matrix, matters: Mask, is_least: Mask) -> list[Margin]:
        """Return those of the count, in the rows where it `matters`."""
        vanishes = is_least & (eta[0] < -_FAR)
        margins = [Margin({0: 1.0 * matters}, -1.0 * (matters & vanishes))]
        if self.has_alpha:
            matters = matters & ~vanishes
            is_poisson = np.maximum(eta[0], 0) + eta[-1] < -_FAR
            margins.append(Margin({len(eta) - 1: 1.0 * matters}, -1.0 * (matters & is_poisson)))
        return margins


@stored("inflated_density")
@dataclass(frozen=True)
class Inflated(Counts):
    """A structural zero, whose log odds are the second predictor, or else a count."""

    ranges: ClassVar[Mapping[str, str]] = {**Counts.ranges, "inflation": "logit"}

    def derivatives(self, y: Vector, eta: Matrix) -> Derivatives:
        """Return the log of the chance of each count, with its derivatives."""
        (value, first, information), is_zero = super().derivatives(y, eta), y == 0
        # The chances that a row is a structural zero and is not, before and after seeing it.
        prior, rest, logs = _logistic(eta[1])
        after, counted, raised = _logistic(np.where(is_zero, eta[1] - value, -np.inf))
        doubt, slopes = after * counted, [first[0], -np.ones(len(y)), *first[2:]]
        found = {
            (a, b): counted * information.get((a, b), 0.0) - doubt * slopes[a] * slopes[b]
            for a in range(len(eta))
            for b in range(a, len(eta))
        }
        found[1, 1] += prior * rest
        first = [
            counted * first[0],
            after * rest - counted * prior,
            *(counted * each for each in first[2:]),
        ]
        value = np.where(after > 0.5, eta[1] - np.log(np.maximum(after, 0.5)), value - raised)
        return Derivatives(value + logs, first, found)

    def margins(self, y: Vector, eta: Matrix) -> list[Margin]:
        """Return the count's, and the log odds. If one makes a zero sure, the other is free."""
        is_sure = (y == 0) & (eta[1] > _FAR)
        matters = is_sure | (y > 0) | (eta[0] > -_FAR)
        side = 1.0 * is_sure - (matters & (eta[1] < -_FAR))
        return [*self._margins(eta, ~is_sure, y == 0), Margin({1: 1.0 * matters}, side)]

    def _log_share(self, eta: Matrix) -> tuple[Vector, Matrix]:
        (prior, _, logs), slopes = _logistic(eta[1]), np.zeros(eta.shape)
        slopes[1] = -prior
        return logs, slopes

    def _log_mean(self, which: str, eta: Matrix) -> tuple[Vector, Matrix]:
        if which != "inflation":
            return super()._log_mean(which, eta)
        logs, slopes = self._log_share(-eta)
        return logs, -slopes


@stored("hurdle_density")
@dataclass(frozen=True)
class Hurdle(Counts):
    """A count that is cut off at zero, once a hurdle is passed with the second predictor's odds."""

    def derivatives(self, y: Vector, eta: Matrix) -> Derivatives:
        """Return the log of the chance of each count, with its derivatives."""
        own, zero, passed = super().derivatives(y, eta), self._of_zero(eta), y > 0
        odds, (chance, rest, logs) = 1 / np.expm1(-zero.value), _logistic(eta[1])
        pulls = [odds * each for each in zero.first]
        information = {
            (a, b): np.where(
                passed,
                second + odds * zero.information[a, b] - pulls[a] * (pulls[b] + zero.first[b]),
                0,
            )
            for (a, b), second in own.information.items()
        }
        first = [np.where(passed, a + b, 0) for a, b in zip(own.first, pulls, strict=True)]
        first[1], information[1, 1] = np.where(passed, rest, -chance), chance * rest
        positive = eta[1] + own.value - np.log(-np.expm1(zero.value))
        return Derivatives(logs + np.where(passed, positive, 0), first, information)

    def margins(self, y: Vector, eta: Matrix) -> list[Margin]:
        """Return the positive counts', and the log odds."""
        margins, side = self._margins(eta, y > 0, y == 1), np.where(y > 0, 1.0, -1.0)
        if self.has_alpha and eta[-1].max(initial=0) > _FAR:
            # The limit is a logarithmic series, in which only alpha times the mean matters.
            passed = 1.0 * (y > 0)
            falls = (y == 1) & (eta[0] + eta[-1] < -_FAR)
            margins = [Margin({0: passed, 2: passed}, -1.0 * falls), Margin({2: passed}, passed)]
        return [*margins, Margin({1: 1.0}, side * (side * eta[1] > _FAR))]

    def _log_share(self, eta: Matrix) -> tuple[Vector, Matrix]:
        zero, (rest, _, logs) = self._of_zero(eta), _logistic(-eta[1])
        slopes = np.array(zero.first) / np.expm1(-zero.value)
        slopes[1] = rest
        return logs - np.log(-np.expm1(zero.value)), slopes


def _logistic(eta: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the chance with these log odds, one less that, and the logarithm of the latter."""
    odds = np.exp(np.minimum(eta, 700))
    rest = 1 / (1 + odds)
    return odds * rest, rest, np.where(eta > 700, -eta, np.log(rest))


def rising_sums(y: Vector, alpha: float) -> Matrix:
    """Return the sum of ``log(1 + alpha j)`` for j below y, and two derivatives in log alpha."""
    near = np.minimum(y, _TABULATED)
    steps = alpha * np.arange(near.max(initial=0))
    terms = np.log1p(steps), steps / (1 + steps), steps / (1 + steps) ** 2
    sums = np.cumsum(np.pad(terms, [(0, 0), (1, 0)]), axis=1).take(near.astype(np.intp), axis=1)
    if len(far := np.flatnonzero(y > _TABULATED)):
        theta, more = 1 / alpha, y[far] - _TABULATED
        low, high = theta + _TABULATED, theta + y[far]
        logs, gaps = np.log1p(more / low), [high**-power - low**-power for power in (1, 2, 3)]
        digammas, trigammas = (
            logs - gaps[0] / 2 - gaps[1] / 12,
            -more / low / high + gaps[1] / 2 + gaps[2] / 6,
        )
        sums[0, far] += (
            (high - 0.5) * logs + more * (np.log1p(alpha * _TABULATED) - 1) + gaps[0] / 12
        )
        sums[1, far] += more - theta * digammas
        sums[2, far] += theta * (digammas + theta * trigammas)
    return np.asarray(sums)
