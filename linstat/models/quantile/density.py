"""Each row's density at the fitted quantile, which sets the errors, and how well it is known.

Residuals are divided by a fitted spread. The spacings of those near the quantile give their
density, on the logit scale, where a tail is nearly straight. A kernel then shares that among the
rows, as far as there are enough near the fit. A tied response has steps, and no density.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from linstat.data.sample import Sample
from linstat.linalg.block import Block, gathered
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector

# The fewest spacings on each side of the quantile.
_FEWEST = 5
# The kernel has half of the say with this many rows near the fit for each coefficient.
_TRUSTED = 7
# A row whose quantile may lie at the next value has an error of a step over this.
_NEAREST = 1.9
# Set by simulation: what the spacings, and the rows beyond the fit, each add to 1 / df.
_SPACING, _TAIL = 1.4, 0.04


class Density(NamedTuple):
    """The sum of ``density * q q'``, and each coefficient's degrees of freedom."""

    curvature: Matrix
    df: Vector


def hall_sheather(level: float, nobs: int) -> float:
    """Return the bandwidth of Hall and Sheather (1988), as a probability."""
    z = special.ndtri(level)
    shape = 1.5 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1)
    return float((special.ndtri(0.975) ** 2 * shape / nobs) ** (1 / 3))


def density_at(rows: Sample, solution: Solution, level: float, residuals: Vector) -> Density | None:
    """Return the density, unless every residual is zero. Those on the fit must be exactly so."""
    n, rank, sizes = len(residuals), solution.rank, np.abs(residuals[residuals != 0])
    if not len(sizes) or not rank:
        return None
    # How far off an outlier lies must not matter, and no row's spread is beyond what is seen.
    places = [3 * (len(sizes) - 1) // 4, max(len(sizes) - 3, len(sizes) // 2)]
    quartile, third_largest = np.partition(sizes, places)[places]
    logs = np.log(np.minimum(sizes, min(third_largest, 1000 * quartile)))
    limits = float(logs.min()), float(logs.max())
    model = _Model(solution, level, float(logs.mean()), limits, np.zeros((3, rank + 1)))
    model = replace(model, fits=_fits(rows.sum_blocks(model.regressions), float(logs.var())))
    standard = gathered(rows.reduce_blocks, model.standardised)
    reach = max(hall_sheather(level, n), _FEWEST / n)
    sparsity, count = _sparsity(standard, level, reach, rank)
    is_tied = n - len(sizes) > rank and (not sparsity or n - len(sizes) - rank > count / 10)
    model = replace(model, sparsity=sparsity, step=float(sizes.min()) * is_tied)
    near = _kernel(standard, reach * sparsity).sum() if sparsity and not is_tied else 0.0
    trust = count / (count + _TRUSTED * rank) if near else 0.0
    model = replace(model, bandwidth=reach * sparsity, trust=trust, gain=n / (near or 1.0))
    units = solution.coefficient_rows()
    units /= np.maximum(column_norms(units.T), 1e-300)[:, None]
    sums = rows.sum_blocks(partial(model.sums, units))
    # The reciprocal of the number of rows on which each coefficient in effect rests.
    scarcity = sums[rank:, 0]
    noise = _SPACING / count * (1 - trust**2 + trust**2 * n * scarcity)
    with np.errstate(divide="ignore"):
        df = 1 / (noise + _TAIL * scarcity / (level * (1 - level)))
    return Density(sums[:rank], np.clip(df, 1, max(solution.df_resid, 1)))


def _fits(sums: Matrix, variance: float) -> Matrix:
    """Return the `fits` of a `_Model` from its `regressions`.

    Effects on the spread that may be chance are shrunk, after James and Stein.
    """
    fits, distance, square = sums[:3].copy(), sums[3, :-1], sums[3, -1]
    slopes, left = fits[0, :-1], square - distance @ distance
    bend = (fits[0, -1] - slopes @ distance) / left if left > 1e-8 * square else 0.0
    bend *= max(1 - 3 * variance / (bend**2 * left or 1.0), 0.0)
    slopes = slopes * max(1 - len(slopes) * variance / (slopes @ slopes or 1.0), 0.0)
    fits[0] = np.r_[slopes - bend * distance, bend]
    return fits


def _sparsity(values: Vector, level: float, reach: float, rank: int) -> tuple[float, int]:
    """Return one over the density at `level`, and the number of spacings that it is made of."""
    # The rows that the fit was made to meet count as one.
    values = np.delete(values, np.flatnonzero(values == 0)[1:rank])
    n = len(values)
    low, high = max(int((level - reach) * n), 0), min(int(np.ceil((level + reach) * n)), n - 1)
    window = np.sort(np.partition(values, [low, high])[low : high + 1])
    below = np.arange(low + 1, high + 1)
    slope = np.mean(np.diff(window) * below * (n - below) / n)
    return float(slope / (level * (1 - level))), high - low


def _lengths(q: Matrix) -> Vector:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", q, q)))


def _kernel(standard: Vector, bandwidth: float) -> Vector:
    return np.asarray((1 - np.minimum(np.abs(standard) / bandwidth, 1) ** 2) * (standard != 0))


@dataclass(frozen=True, eq=False)
class _Model:
    """`fits` has the effects of q on ``log|e| - centre``, ``e < 0`` and ``e <= 0``.

    The first also has that of the length of q, since spread at the extremes matters most.
    """

    solution: Solution
    level: float
    centre: float
    limits: tuple[float, float]
    fits: Matrix
    sparsity: float = 0.0
    step: float = 0.0
    bandwidth: float = 0.0
    trust: float = 0.0
    gain: float = 0.0

    def regressions(self, block: Block) -> Matrix:
        q, residuals, _ = self._rows(block)
        logs = np.log(np.where(residuals == 0, np.exp(self.centre), np.abs(residuals)))
        logs = np.minimum(logs, self.limits[1])
        sides = [(residuals < 0) - self.level, (residuals <= 0) - self.level]
        lengths = _lengths(q)
        responses = np.array([logs - self.centre, *sides, lengths])
        return np.column_stack([responses @ q, responses @ lengths])

    def standardised(self, block: Block) -> Vector:
        _, residuals, spreads = self._rows(block)
        return residuals / spreads

    def sums(self, units: Matrix, block: Block) -> Matrix:
        """Return the curvature, over the summed fourth powers of the rows along each of `units`."""
        q, residuals, spreads = self._rows(block)
        sparsities = spreads * self.sparsity
        if self.step:
            # The next value is as many errors away as the score test would put it.
            margins = np.minimum(-q @ self.fits[1, :-1], q @ self.fits[2, :-1])
            errors = np.sqrt(self.level * (1 - self.level)) * _lengths(q)
            margins = np.maximum(margins, _NEAREST * errors + 1e-300)
            sparsities = np.maximum(sparsities, self.step / margins)
        densities = 1 / sparsities
        if self.trust:
            near = self.gain * _kernel(residuals / spreads, self.bandwidth)
            densities *= 1 - self.trust + self.trust * near
        squares = (units @ q.T) ** 2
        fourth = np.einsum("ij,ij->i", squares, squares)
        return np.vstack([q.T * densities @ q, np.tile(fourth[:, None], q.shape[1])])

    def _rows(self, block: Block) -> tuple[Matrix, Vector, Vector]:
        q, residuals = self.solution.whitened(block)
        residuals[np.abs(residuals) <= self.solution.noise] = 0.0
        logs = self.centre + q @ self.fits[0, :-1] + _lengths(q) * self.fits[0, -1]
        return q, residuals, np.exp(np.clip(logs, *self.limits))
