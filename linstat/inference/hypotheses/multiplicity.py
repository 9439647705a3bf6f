"""P-values and intervals that allow for making many comparisons."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import special

from linstat.arguments import check_choice, check_probability
from linstat.inference.estimates import Linear, critical, two_sided
from linstat.linalg.types import Matrix, Vector

_TAIL_KNOTS, _DRAWS = 1000, 20_000


def _sidak(p: Vector, count: Vector | int) -> Vector:
    with np.errstate(divide="ignore"):
        return np.asarray(-np.expm1(count * np.log1p(-p)))


def _step_up(p: Vector) -> Vector:
    return np.minimum.accumulate(p[::-1])[::-1]


def _hommel(p: Vector, _: Vector) -> Vector:
    """Return the largest Simes p-value among the sets that hold each hypothesis."""
    adjusted = p.copy()
    for size in range(2, len(p) + 1):
        simes = np.min(size * p[-size:] / np.arange(1, size + 1))
        adjusted = np.maximum(adjusted, np.minimum(size * p, simes))
    return adjusted


# Each takes the rising p-values, and their ranks from 1.
_RULES: dict[str, Callable[[Vector, Vector], Vector]] = {
    "none": lambda p, _: p,
    "bonferroni": lambda p, _: p * len(p),
    "sidak": lambda p, _: _sidak(p, len(p)),
    "holm": lambda p, rank: np.maximum.accumulate(p * rank[::-1]),
    "holm-sidak": lambda p, rank: np.maximum.accumulate(_sidak(p, rank[::-1])),
    "simes-hochberg": lambda p, rank: _step_up(p * rank[::-1]),
    "hommel": _hommel,
    "fdr_bh": lambda p, rank: _step_up(p * len(p) / rank),
    "fdr_by": lambda p, rank: _step_up(p * len(p) / rank * np.sum(1 / rank)),
}
_SHORT = {
    "b": "bonferroni",
    "bonf": "bonferroni",
    "s": "sidak",
    "h": "holm",
    "hs": "holm-sidak",
    "sh": "simes-hochberg",
    "ho": "hommel",
}


def method_name(argument: str, method: str, *, joint: bool) -> str:
    """Return the full name of an adjustment."""
    name = str(method).lower()
    return check_choice(
        argument, _SHORT.get(name, name), ["tukey", "dunnett"] * joint + list(_RULES)
    )


def adjusted_pvalues(pvalues: Vector, method: str) -> Vector:
    """Return the p-values adjusted as one family. A NaN is no test, and is not counted."""
    order = np.argsort(pvalues)[: np.count_nonzero(~np.isnan(pvalues))]
    adjusted = np.full(len(pvalues), np.nan)
    adjusted[order] = _RULES[method](pvalues[order], np.arange(1.0, len(order) + 1))
    return np.asarray(np.minimum(adjusted, 1.0))


def pairwise_pvalues(
    statistics: Vector, pvalues: Vector, df: Vector, method: str, means: int
) -> Vector:
    """Return the adjusted p-values of all differences between some `means`."""
    if method != "tukey":
        return adjusted_pvalues(pvalues, method)
    sizes, known = np.abs(statistics), np.isfinite(statistics)
    if known.sum() <= 2 * _TAIL_KNOTS or not np.allclose(df[known], df[known][0], 1e-9, 0):
        return np.array([tukey_tail(t, means, d) for t, d in zip(sizes, df, strict=True)])
    from scipy.interpolate import make_interp_spline

    # The log of the tail is smooth, so many pairs can share a few of these integrals.
    knots = np.linspace(0, np.arcsinh(sizes[known].max()) + 0.1, _TAIL_KNOTS)
    tails = np.array([tukey_tail(t, means, df[known][0]) for t in np.sinh(knots)])
    spline = make_interp_spline(knots[tails > 1e-300], np.log(tails[tails > 1e-300]), k=5)
    logs = np.nan_to_num(spline(np.arcsinh(sizes), extrapolate=False), nan=-np.inf)
    return np.where(np.isnan(sizes), np.nan, np.minimum(np.exp(logs), 1.0))


def pairwise_critical(alpha: float, df: Vector, method: str, means: int, pairs: int) -> Vector:
    """Return half the width, in standard errors, of intervals that hold together.

    A stepwise method has no intervals of its own, and gets Bonferroni's.
    """
    check_probability("alpha", alpha)
    if method == "none" or pairs == 1:
        return critical(alpha, df)
    if method == "sidak":
        return critical(float(-np.expm1(np.log1p(-alpha) / pairs)), df)
    if method != "tukey":
        return critical(alpha / pairs, df)
    distinct, places = np.unique(df, return_inverse=True)
    tails = {each: partial(tukey_tail, means=means, df=each) for each in distinct}
    return np.array([_quantile(tail, alpha, means**2, each) for each, tail in tails.items()])[
        places
    ]


def tukey_tail(t: float, means: int, df: float) -> float:
    """Return the chance that the largest ``|t|`` among all pairs of equal means is above `t`."""
    return _studentised(lambda z: _range_tail(np.sqrt(2) * z, means), t, df)


def _studentised(normal_tail: Callable[[Vector], Vector], t: float, df: float) -> float:
    """Average a tail of normal statistics over the distribution of their estimated standard error.

    Both integrals are by the trapezoid rule, which converges geometrically for these smooth
    integrands. Their grids follow the peak, so that a tiny tail keeps its relative accuracy.
    """
    if np.isnan(t) or np.isnan(df):
        return np.nan
    q = np.sqrt(2) * t
    if df > 1e9:
        return min(float(normal_tail(np.array([t]))[0]), 1.0)
    # u is the log of the estimated standard error over the true one.
    width, peak = 1 / np.sqrt(2 * df), -np.log1p(t**2 / df) / 2
    left, right = 30 / df + 8 * width, 8 * width
    step = min(0.05, width / 2)
    u = np.arange(peak - left, max(peak, -np.log(max(q / 10, 1.0))) + right, step)
    whole = np.arange(-left, right, step)
    density, total = (np.exp(df * (at - np.expm1(2 * at) / 2)) for at in (u, whole))
    return min(float(density @ normal_tail(t * np.exp(u)) / total.sum()), 1.0)


def _range_tail(ranges: Vector, means: int) -> Vector:
    """Return the chance that the range of standard normal values is above each of `ranges`."""
    step, ranges = 0.125, np.minimum(ranges, 60.0)[:, None]
    largest = ranges / 2 + np.arange(-8, 8, step)
    below = special.ndtr(largest)
    any_far = _sidak(np.minimum(special.ndtr(largest - ranges) / below, 1.0), means - 1)
    density = means * below ** (means - 1) * np.exp(-(largest**2) / 2) / np.sqrt(2 * np.pi)
    return np.asarray(step * np.sum(density * any_far, axis=1))


def _quantile(tail: Callable[[float], float], alpha: float, count: int, df: float) -> float:
    """Return where the `tail` of the largest of fewer than `count` statistics is `alpha`."""
    from scipy.optimize import brentq

    if np.isnan(df):
        return np.nan
    ends = 0.99 * float(critical(alpha, df)), float(critical(alpha / count, df))
    return float(brentq(lambda t: tail(t) - alpha, *ends, xtol=1e-12))


def joint_level(covariance: Matrix, alpha: float, generator: np.random.Generator) -> float:
    """Return the alpha at which each interval must be made, for all to hold at `alpha`."""
    if len(covariance) < 2:
        return alpha
    errors = np.sqrt(covariance.diagonal())
    values, axes = np.linalg.eigh(covariance / errors / errors[:, None])
    root = (axes * np.sqrt(values.clip(0)))[:, values > 1e-12]
    draws = generator.standard_normal((_DRAWS, root.shape[1])) @ root.T
    largest = np.quantile(np.abs(draws).max(axis=1), 1 - alpha)
    return float(np.clip(two_sided(largest, np.inf), alpha / len(errors), alpha))


def largest_t(found: Linear, covariance: Matrix, alpha: float) -> tuple[Vector, Vector]:
    """Return Dunnett's p-values and critical values, by the distribution of the largest ``|t|``.

    `covariance` is that of the estimates that are not NaN.
    """
    usable = covariance.diagonal() > 0
    errors = np.sqrt(covariance.diagonal()[usable])
    correlation = covariance[np.ix_(usable, usable)] / np.outer(errors, errors)
    if len(errors) < 2:
        return found.pvalues(), critical(alpha, found.df)
    tail, alpha = partial(_largest_tail, correlation), check_probability("alpha", alpha)
    pvalues = [tail(t, df) for t, df in zip(np.abs(found.statistics()), found.df, strict=True)]
    distinct, places = np.unique(found.df, return_inverse=True)
    reach = [_quantile(partial(tail, df=df), alpha, len(errors) + 1, df) for df in distinct]
    return np.array(pvalues), np.array(reach)[places]


def _largest_tail(correlation: Matrix, t: float, df: float) -> float:
    """Integrate over the one factor that independent means have, and else by quasi-Monte Carlo."""
    from scipy.stats import multivariate_t

    count, off = len(correlation), correlation - np.eye(len(correlation))
    with np.errstate(all="ignore"):
        cubes, rest = np.diag(off @ off @ off), np.sum(off**2) - 2 * np.sum(off**2, axis=0)
        loadings = np.sqrt(cubes / rest if count > 2 else np.full(2, abs(off[0, 1])))
        misfit = np.abs(off) - np.outer(loadings, loadings) * (1 - np.eye(count))
    if np.isnan(t + df) or (np.abs(misfit).max() < 1e-9 and loadings.max() < 0.999):
        return _studentised(partial(_one_factor_tail, loadings), t, df)
    law: Any = multivariate_t(shape=correlation, df=cast(int, min(df, 1e7)), allow_singular=True)
    inside = law.cdf(
        np.full(count, t), lower_limit=np.full(count, -t), maxpts=20_000, random_state=0
    )
    single = float(two_sided(np.array(t), df))
    # Far out, the simulation's error is larger than the tail, and Sidak's bound is nearly exact.
    bound = float(_sidak(np.array(single), count))
    return bound if bound < 1e-4 else float(np.clip(1 - inside, single, bound))


def _one_factor_tail(loadings: Vector, limits: Vector) -> Vector:
    """Return the chance that any of some standard normal values is beyond each of `limits`."""
    own = np.sqrt(1 - loadings**2)
    step, limits = min(0.125, own.min() / 3), np.minimum(limits, 40.0)[:, None]
    common = np.arange(step / 2, limits.max() + 8, step)
    log_inside = np.zeros((len(limits), len(common)))
    for loading, spread in zip(loadings, own, strict=True):
        beyond = sum(special.ndtr((side * loading * common - limits) / spread) for side in (-1, 1))
        log_inside += np.log1p(-np.minimum(beyond, 1 - 1e-16))
    return np.asarray(-np.expm1(log_inside) @ np.exp(-(common**2) / 2) * step * np.sqrt(2 / np.pi))
