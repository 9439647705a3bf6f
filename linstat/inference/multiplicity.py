"""P-values and intervals that allow for making many comparisons."""

from collections.abc import Callable

import numpy as np
from scipy import special

from linstat.arguments import check_choice, check_probability
from linstat.core.types import Vector
from linstat.inference.estimates import critical

_TAIL_KNOTS = 1000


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


def method_name(argument: str, method: str, *, tukey: bool) -> str:
    """Return the full name of an adjustment."""
    name = str(method).lower()
    return check_choice(argument, _SHORT.get(name, name), ["tukey"] * tukey + list(_RULES))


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


def pairwise_critical(alpha: float, df: Vector, method: str, means: int) -> Vector:
    """Return half the width, in standard errors, of intervals that hold together.

    A stepwise method has no intervals of its own, and gets Bonferroni's.
    """
    alpha, pairs = check_probability("alpha", alpha), means * (means - 1) // 2
    if method == "none" or pairs == 1:
        return critical(alpha, df)
    if method == "sidak":
        return critical(float(-np.expm1(np.log1p(-alpha) / pairs)), df)
    if method != "tukey":
        return critical(alpha / pairs, df)
    distinct, places = np.unique(df, return_inverse=True)
    return np.array([_tukey_quantile(alpha, means, each) for each in distinct])[places]


def tukey_tail(t: float, means: int, df: float) -> float:
    """Return the chance that the largest ``|t|`` among all pairs of equal means is above `t`.

    Both integrals are by the trapezoid rule, which converges geometrically for these smooth
    integrands. Their grids follow the peak, so that a tiny tail keeps its relative accuracy.
    """
    if np.isnan(t) or np.isnan(df):
        return np.nan
    q = np.sqrt(2) * t
    if df > 1e9:
        return min(float(_range_tail(np.array([q]), means)[0]), 1.0)
    # u is the log of the estimated standard error over the true one.
    width, peak = 1 / np.sqrt(2 * df), -np.log1p(t**2 / df) / 2
    left, right = 30 / df + 8 * width, 8 * width
    step = min(0.05, width / 2)
    u = np.arange(peak - left, max(peak, -np.log(max(q / 10, 1.0))) + right, step)
    whole = np.arange(-left, right, step)
    density, total = (np.exp(df * (at - np.expm1(2 * at) / 2)) for at in (u, whole))
    return min(float(density @ _range_tail(q * np.exp(u), means) / total.sum()), 1.0)


def _range_tail(ranges: Vector, means: int) -> Vector:
    """Return the chance that the range of standard normal values is above each of `ranges`."""
    step, ranges = 0.125, np.minimum(ranges, 60.0)[:, None]
    largest = ranges / 2 + np.arange(-8, 8, step)
    below = special.ndtr(largest)
    any_far = _sidak(np.minimum(special.ndtr(largest - ranges) / below, 1.0), means - 1)
    density = means * below ** (means - 1) * np.exp(-(largest**2) / 2) / np.sqrt(2 * np.pi)
    return np.asarray(step * np.sum(density * any_far, axis=1))


def _tukey_quantile(alpha: float, means: int, df: float) -> float:
    from scipy.optimize import brentq

    if np.isnan(df):
        return np.nan
    ends = float(critical(alpha, df)), float(critical(alpha / means**2, df))
    return float(brentq(lambda t: tukey_tail(t, means, df) - alpha, *ends, xtol=1e-12))
