"""The shape of a series of residuals: its moments and its runs, found block by block."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from linstat.core.block import Block
from linstat.core.solution import Solution
from linstat.core.types import Vector


@dataclass(frozen=True, eq=False)
class Shape:
    """`powers` sums ``(e - centre) ** k`` for k up to 4, and `steps` sums ``diff(e) ** 2``."""

    centre: float
    powers: Vector
    steps: float
    first: float
    last: float

    @classmethod
    def of(cls, values: Vector) -> "Shape":
        """Summarise consecutive values."""
        if not len(values):
            return cls(0.0, np.zeros(5), 0.0, 0.0, 0.0)
        centre = float(values.mean())
        deviations, steps = values - centre, np.diff(values)
        squares = deviations**2
        sums = [deviations.sum(), squares.sum(), (squares * deviations).sum(), (squares**2).sum()]
        return cls(centre, np.array([len(values), *sums]), (steps**2).sum(), values[0], values[-1])

    @classmethod
    def of_residuals(cls, solution: Solution, block: Block) -> "Shape":
        """Summarise a block's whitened residuals, scaled so that their powers cannot overflow."""
        return cls.of(block.whitener.whiten(solution.residuals(block)) / math.sqrt(solution.rss))

    def merge(self, other: "Shape") -> "Shape":
        """Return the shape of these values followed by the other's."""
        if not self.powers[0] or not other.powers[0]:
            return self if self.powers[0] else other
        share = other.powers[0] / (self.powers[0] + other.powers[0])
        centre = self.centre + share * (other.centre - self.centre)
        steps = self.steps + other.steps + (other.first - self.last) ** 2
        powers = self._about(centre) + other._about(centre)
        return Shape(centre, powers, steps, self.first, other.last)

    def statistics(self) -> dict[str, float]:
        """Return skewness, kurtosis, Durbin-Watson and two tests of normality."""
        count, _, second, third, fourth = self.powers
        with np.errstate(all="ignore"):
            skew, kurtosis = third / second * np.sqrt(count / second), count * fourth / second**2
            durbin_watson = self.steps / self._about(0.0)[2]
            omnibus = _omnibus(count, skew, kurtosis)
        jarque_bera = count / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
        statistics = {
            "skew": skew,
            "kurtosis": kurtosis,
            "durbin_watson": durbin_watson,
            "jarque_bera": jarque_bera,
            "jarque_bera_pvalue": special.chdtrc(2, jarque_bera),
            "omnibus": omnibus,
            "omnibus_pvalue": special.chdtrc(2, omnibus),
        }
        return {name: float(value) for name, value in statistics.items()}

    def _about(self, centre: float) -> Vector:
        move = self.centre - centre
        return np.array(
            [
                sum(math.comb(k, j) * self.powers[j] * move ** (k - j) for j in range(k + 1))
                for k in range(5)
            ]
        )


def _omnibus(n: float, skew: float, kurtosis: float) -> float:
    """Return K-squared of D'Agostino, Belanger and D'Agostino (1990), which needs 8 values."""
    if n < 8:
        return np.nan
    y = skew * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    tails = 3 * (n**2 + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w2 = np.sqrt(2 * (tails - 1)) - 1
    z_skew = np.arcsinh(y * np.sqrt((w2 - 1) / 2)) / np.sqrt(np.log(w2) / 2)
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    x = (kurtosis - 3 * (n - 1) / (n + 1)) / np.sqrt(variance)
    lean = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9))
    lean *= np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    a = 6 + 8 / lean * (2 / lean + np.sqrt(1 + 4 / lean**2))
    root = np.cbrt((1 - 2 / a) / (1 + x * np.sqrt(2 / (a - 4))))
    z_kurtosis = (1 - 2 / (9 * a) - root) / np.sqrt(2 / (9 * a))
    return float(z_skew**2 + z_kurtosis**2)
