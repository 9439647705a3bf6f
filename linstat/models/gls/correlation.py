"""Estimating an AR(1) or exchangeable correlation by profile likelihood.

The data enter as orthonormal columns, the last being the least-squares residual. Their whitened
cross-products at any rho follow from a few small matrices, so the rows are read once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linstat.inference.satterthwaite import Satterthwaite
from linstat.linalg.block import block_length
from linstat.linalg.solvers import least_between
from linstat.linalg.triangular import cholesky, invert
from linstat.linalg.types import Indices, Matrix
from linstat.linalg.whitening import group_sums, in_sequence, take_rows

# rho is searched through the logit of its share of the allowed range.
_GRID = np.linspace(-18, 18, 145)
_ENOUGH_GROUPS, _FEWEST_DF = 10, 4


class Profile(NamedTuple):
    """`at(rho)` gives the whitened cross-products and log det S, for rho from `lowest` to 1."""

    at: Callable[[float], tuple[Matrix, float]]
    lowest: float


def autoregressive_profile(
    columns: Matrix, groups: Indices, periods: Indices | None = None
) -> Profile:
    """Return the profile for correlation rho^k between rows k steps apart in a group."""
    order, gaps = in_sequence(groups, periods)
    first = take_rows(columns, order[np.r_[True, gaps == 0]])
    (distinct, counts), products = np.unique(gaps[gaps > 0], return_counts=True), []
    previous, lags = np.zeros_like(order), np.zeros_like(order)
    previous[order[1:]], lags[order[1:]] = order[:-1], gaps
    for gap in distinct:
        # Taken in the rows' own order and a block at a time, they stay in the cache.
        later = np.flatnonzero(lags == gap)
        blocks = np.array_split(later, 1 + len(later) // block_length(columns.shape[1]))
        products.append(sum(_step_products(columns, previous[rows], rows) for rows in blocks))
    starts, stacked = first.T @ first, np.array(products)

    def at(rho: float) -> tuple[Matrix, float]:
        powers = rho**distinct
        shares = (1 - powers) * (1 + powers)
        weights = (1 - powers[:, None]) ** np.arange(3) / shares[:, None]
        return starts + np.tensordot(weights, stacked), float(counts @ np.log(shares))

    return Profile(at, -1.0)


def _step_products(columns: Matrix, earlier: Indices, later: Indices) -> Matrix:
    """Return the products of steps with steps, with their starts, and of starts with starts."""
    lagged = take_rows(columns, earlier)
    steps = take_rows(columns, later) - lagged
    mixed = steps.T @ lagged
    return np.array([steps.T @ steps, mixed + mixed.T, lagged.T @ lagged])


def exchangeable_profile(columns: Matrix, groups: Indices) -> Profile:
    """Return the profile for correlation rho between any two rows of a group."""
    sizes = np.bincount(groups)
    means = group_sums(columns, groups, len(sizes)) / sizes[:, None]
    within, step = np.zeros((columns.shape[1],) * 2), block_length(columns.shape[1])
    for start in range(0, len(groups), step):
        deviations = columns[start : start + step] - means[groups[start : start + step]]
        within += deviations.T @ deviations
    distinct, counts = np.unique(sizes, return_counts=True)
    between = np.array([size * means[sizes == size].T @ means[sizes == size] for size in distinct])

    def at(rho: float) -> tuple[Matrix, float]:
        eigenvalues = 1 + (distinct - 1) * rho
        log_det = (len(groups) - len(sizes)) * np.log1p(-rho) + counts @ np.log(eigenvalues)
        return within / (1 - rho) + np.tensordot(1 / eigenvalues, between, 1), float(log_det)

    return Profile(at, -1 / (sizes.max() - 1))


class Correlation(NamedTuple):
    """The best rho, whether it is at the end of its range, and whether any other is as good."""

    rho: float
    at_edge: bool
    is_flat: bool
    uncertainty: Satterthwaite | None


def estimate_rho(profile: Profile, nobs: int, *, restricted: bool) -> Correlation:
    """Maximise the likelihood, or the restricted likelihood, over the whole range of rho."""

    def rho_at(logit: float) -> float:
        return float(profile.lowest + (1 - profile.lowest) / (1 + np.exp(-logit)))

    def deviance(logit: float) -> float:
        gram, log_det = profile.at(rho_at(logit))
        if (r := cholesky(gram)) is None:
            return np.inf
        logs = 2 * np.log(r.diagonal())
        if restricted:
            return float((nobs - len(logs) + 1) * logs[-1] + log_det + logs[:-1].sum())
        return float(nobs * logs[-1] + log_det)

    values = np.array([deviance(logit) for logit in _GRID])
    middle = values[np.abs(_GRID) <= 4]
    # The likelihood can grow without bound at an end, so a peak inside the range is preferred.
    dips = np.minimum(values[:-2], values[2:]) - values[1:-1] > 1e-9
    peaks = 1 + np.flatnonzero(dips & (np.abs(_GRID[1:-1]) < 15))
    best = int(peaks[values[peaks].argmin()] if len(peaks) else values.argmin())
    is_flat = bool(np.ptp(middle) < 1e-9 * nobs)
    if abs(_GRID[best]) >= 15:
        return Correlation(rho_at(_GRID[best]), True, is_flat, None)
    found = least_between(deviance, _GRID[best - 1], _GRID[best + 1], 1e-10)
    # A search on values stops at half the digits; one Newton step on differences adds a few.
    step = 1e-4
    left, centre, right = (deviance(found + move) for move in (-step, 0, step))
    bend = left - 2 * centre + right
    correction = step * (left - right) / (2 * bend) if bend > abs(left - right) else 0.0
    logit, step = found + correction, 1e-3
    around = [logit - step, logit, logit + step]
    bend = np.dot([1, -2, 1], [deviance(each) for each in around])
    grams = [profile.at(rho_at(each))[0] for each in around]
    uncertainty = _uncertainty(grams, bend, nobs) if bend > 0 else None
    return Correlation(rho_at(logit), False, is_flat, uncertainty)


def is_poorly_negative(rho: float, groups: Indices) -> bool:
    """Tell whether a negative exchangeable rho rests on the few largest of unequal groups.

    It then gives their means a variance near zero, and tests far too small a p-value.
    """
    others = np.bincount(groups) - 1
    if rho >= 0 or not np.ptp(others):
        return False
    information = (others / (1 + others * rho)) ** 2
    return bool(information.sum() ** 2 < _ENOUGH_GROUPS * np.sum(information**2))


def at_zero(profile: Profile, nobs: int) -> Correlation:
    """Return an exchangeable rho of 0, with the uncertainty that REML expects there."""
    step = -1e-3 * profile.lowest
    grams, log_dets = zip(*(profile.at(rho) for rho in (-step, 0.0, step)), strict=True)
    low, middle, high = np.add(log_dets, [np.linalg.slogdet(each[:-1, :-1])[1] for each in grams])
    bend = 2 * middle - low - high - ((high - low) / 2) ** 2 / (nobs - len(grams[0]) + 1)
    fewest = min(_FEWEST_DF, (nobs - len(grams[0]) + 1) / 2)
    # Where rho is barely known the approximation gives under 1 df, and intervals of no use.
    while (uncertainty := _uncertainty(list(grams), max(bend, 1e-12), nobs)).least() < fewest:
        bend = 1.1 * max(bend, 1e-12)
    return Correlation(0.0, False, False, uncertainty)


def _uncertainty(grams: list[Matrix], bend: float, nobs: int) -> Satterthwaite:
    """Use the cross-products at rho and a step to each side, over which the deviance has `bend`."""
    lower, middle, upper = (np.linalg.cholesky(gram).T for gram in grams)
    # Both sets of orthonormal coordinates are triangular in the design's columns.
    to_fit, identity = invert(middle[:-1, :-1]), np.eye(len(middle) - 1)
    precision = to_fit.T @ (grams[2] - grams[0])[:-1, :-1] @ to_fit / 2
    by_rho = np.log(upper[-1, -1] / lower[-1, -1]) * identity - precision
    by_scale = identity * np.sqrt(2 / (nobs - len(identity)))
    return Satterthwaite(np.array([by_rho * np.sqrt(2 / bend), by_scale]))
