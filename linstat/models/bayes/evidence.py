"""The marginal likelihood of a linear model with the prior b ~ N(0, prior_sd^2 I).

With lam = sigma2 / prior_sd^2, and `size` the number of dimensions that y varies in,

    -2 log p(y) = size log(2 pi sigma2) + sum log(1 + d^2 / lam) + Q(lam) / sigma2,

where Q is the minimum of the ridge objective. Whichever variances are unknown, the search is over
lam alone.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from linstat.linalg.ridge import Spectrum
from linstat.linalg.types import Matrix, Vector

_MARGIN = 1e10
_POINTS_PER_E_FOLD, _POINTS = 4, 200


@dataclass(frozen=True)
class Variances:
    """The best variances, and which of them the evidence would take all the way to zero.

    With "either", every split of the response's variance between them has the same evidence.
    """

    sigma2: float
    prior_sd: float
    vanishing: Literal["sigma2", "prior_sd", "either"] | None = None


def log_evidence(spectrum: Spectrum, size: int, lams: Vector, sigma2: Vector) -> Vector:
    """Return log p(y) for each pair of `lams` and `sigma2`."""
    volume = np.log1p(spectrum.values**2 / lams[:, None]).sum(axis=1)
    misfit = _objective(spectrum, lams) / sigma2
    return np.asarray(-(size * np.log(2 * np.pi * sigma2) + volume + misfit) / 2)


def maximise_evidence(
    spectrum: Spectrum, size: int, sigma2: float | None, prior_sd: float | None
) -> Variances:
    """Choose the variances given as None. The evidence can have several peaks: take the highest."""
    from scipy.optimize import brentq

    if sigma2 is not None and prior_sd is not None:
        return Variances(sigma2, prior_sd)
    values = spectrum.values
    is_spherical = len(values) == size and np.ptp(values) <= 1e-8 * values.max()
    if sigma2 is None and prior_sd is None and is_spherical:
        half = float(spectrum.response @ spectrum.response) / size / 2
        return Variances(half, float(np.sqrt(half) / values.max()), "either")

    def noise(lams: Vector) -> Vector:
        if prior_sd is not None:
            return lams * prior_sd**2
        return _objective(spectrum, lams) / size if sigma2 is None else np.full(len(lams), sigma2)

    def slope(log_lams: Vector) -> Vector:
        lams = np.exp(log_lams)
        kept, variance = spectrum.shrinkage(lams), noise(lams)
        penalty = (kept * spectrum.remainder(lams)) @ spectrum.response**2
        if prior_sd is None:
            return np.asarray(kept.sum(axis=1) - penalty / variance)
        return np.asarray(kept.sum(axis=1) - size + spectrum.rss(lams) / variance)

    grid = _search_grid(spectrum, size, sigma2, prior_sd)
    rising = slope(grid) > 0
    peaks = [
        brentq(lambda at: slope(np.array([at]))[0], grid[i], grid[i + 1], xtol=1e-13)
        for i in np.flatnonzero(rising[:-1] & ~rising[1:])
    ]
    lams = np.exp([*peaks, grid[-1], grid[0]])
    # With sigma2 given, what no slope explains adds one constant, which can swamp the rest.
    varying = spectrum if sigma2 is None else replace(spectrum, unexplained=0.0)
    best = int(np.argmax(log_evidence(varying, size, lams, noise(lams))))
    variance = float(noise(lams)[best])
    chosen = prior_sd or float(np.sqrt(variance / lams[best]))
    if best < len(peaks):
        return Variances(variance, chosen)
    return Variances(variance, chosen, "prior_sd" if best == len(peaks) else "sigma2")


class Mixture(NamedTuple):
    """Values of lam with their posterior `weights`, the `sigma2` at each, and the log evidence."""

    lams: Vector
    weights: Vector
    sigma2: Vector
    log_evidence: float

    def mean(self, values: Matrix) -> Matrix:
        """Return the posterior mean of `values`, which have a row for each lam."""
        return np.asarray(self.weights @ values)


def integrate_evidence(spectrum: Spectrum, size: int, sigma2: float | None) -> Mixture:
    """Return the posterior of lam, and of sigma2 unless it is given.

    The share of the response's variance that the prior expects the predictors to explain is
    Beta(1.5, 1), which keeps the slopes from collapsing. The prior of ``log(sigma2)`` is flat.
    """
    centre = np.log(np.sum(spectrum.values**2) / size)
    grid, offset = _search_grid(spectrum, size, sigma2, None), 0.0
    if sigma2 is not None:
        offset, spectrum = spectrum.unexplained / sigma2 / 2, replace(spectrum, unexplained=0.0)
    for _ in range(3):
        lams, step = np.exp(grid), grid[1] - grid[0]
        best = _objective(spectrum, lams) / size if sigma2 is None else np.full(len(lams), sigma2)
        prior = np.log(1.5) + grid - centre - 2.5 * np.logaddexp(0, grid - centre)
        logs = log_evidence(spectrum, size, lams, best) + prior
        held = grid[logs > logs.max() - 30]
        grid = np.linspace(held[0] - step, held[-1] + step, _POINTS)
    weights = np.exp(logs - logs.max())
    evidence = logs.max() + np.log(weights.sum() * step) - offset
    noise = best * (size / max(size - 2, 1) if sigma2 is None else 1.0)
    return Mixture(lams, weights / weights.sum(), noise, float(evidence))


def _objective(spectrum: Spectrum, lams: Vector) -> Vector:
    return np.asarray(spectrum.unexplained + spectrum.remainder(lams) @ spectrum.response**2)


def _search_grid(
    spectrum: Spectrum, size: int, sigma2: float | None, prior_sd: float | None
) -> Vector:
    """Return values of log(lam) that reach well past every scale in the problem."""
    total = spectrum.unexplained + spectrum.response @ spectrum.response
    steepest = np.sum((spectrum.response / spectrum.values) ** 2)
    noises = [total / size if sigma2 is None else sigma2]
    if sigma2 is None and len(spectrum.values) < size:
        noises.append(spectrum.unexplained / size)
    prior = steepest if prior_sd is None else prior_sd**2
    scales = np.array([*spectrum.values**2, *(noise / prior for noise in noises if prior)])
    scales = scales[scales > 0]
    low, high = np.log(scales.min() / _MARGIN), np.log(scales.max() * _MARGIN)
    return np.linspace(low, high, int(_POINTS_PER_E_FOLD * (high - low)))
