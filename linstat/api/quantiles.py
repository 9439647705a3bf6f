"""A sample's quantiles beside those of any continuous distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linstat.arguments import check_choice
from linstat.data.frames import is_dask
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.digest import SAMPLE_SIZE
from linstat.linalg.types import Vector


@dataclass(frozen=True)
class Quantiles:
    """Pairs of quantiles, the intercept and slope of a reference line, and the values dropped."""

    theoretical: Vector
    sample: Vector
    line: tuple[float, float] | None
    dropped: int


def quantiles(
    data: Any, dist: Any, arguments: tuple[Any, ...], a: float, *, fit: bool, line: str | None
) -> Quantiles:
    """Pair the value of rank i among n with the quantile at ``(i - a) / (n + 1 - 2a)``.

    `arguments` are the distribution's shapes, location and scale. With `fit` they are estimated
    instead, and the sample is standardised.
    """
    check_choice("line", line, (None, "45", "s", "r", "q"))
    if not 0 <= a < 1:
        raise ArgumentError(f"a must be at least 0 and below 1, not {a!r}.")
    given = _numbers(data)
    values = np.sort(given[np.isfinite(given)])
    if len(values) < 2:
        raise DataError("A Q-Q plot needs at least two finite values.")
    law, values = _frozen(dist, arguments, values, fit)
    count = len(values)
    theoretical = law.ppf((np.arange(1, count + 1) - a) / (count + 1 - 2 * a))
    if np.isnan(theoretical).any():
        raise ArgumentError("dist is undefined at these distargs, loc and scale.")
    reference = None if line is None else _line(line, law, theoretical, values)
    if count > SAMPLE_SIZE:
        # Evenly along each axis, which keeps every point of the tails.
        steps = np.linspace(0, 1, SAMPLE_SIZE // 2)
        picks = [np.searchsorted(v, v[0] + steps * np.ptp(v)) for v in (theoretical, values)]
        kept = np.union1d(np.minimum(np.concatenate(picks), count - 1), [0, count - 1])
        theoretical, values = theoretical[kept], values[kept]
    return Quantiles(theoretical, values, reference, len(given) - count)


def _numbers(data: Any) -> Vector:
    if is_dask(data):
        raise DataError(
            "qqplot needs its values in memory. Use fit.plot_qq(), which works on a Dask frame, "
            "or pass data.compute()."
        )
    try:
        values = np.asarray(data, dtype=np.float64)
    except (TypeError, ValueError):
        raise DataError("qqplot needs numbers, such as fit.resid.") from None
    if np.squeeze(values).ndim > 1:
        raise DataError(f"qqplot needs one column of numbers, not the shape {values.shape}.")
    return values.ravel()


def _frozen(dist: Any, arguments: tuple[Any, ...], values: Vector, fit: bool) -> tuple[Any, Vector]:
    if dist is None:
        from scipy.stats import norm

        dist = norm
    if not hasattr(dist, "ppf"):
        raise ArgumentError(
            f"dist must be a distribution from scipy.stats, such as stats.t, not {dist!r}."
        )
    if not callable(dist):
        if fit or arguments != (0, 1):
            raise ArgumentError("dist is frozen, so it takes no distargs, loc, scale or fit.")
        return dist, values
    if fit:
        *shapes, loc, scale = dist.fit(values)
        return dist(*shapes), (values - loc) / scale
    *shapes, loc, scale = arguments
    try:
        return dist(*shapes, loc=loc, scale=scale), values
    except TypeError:
        wanted = getattr(dist, "shapes", None) or "nothing"
        raise ArgumentError(
            f"For this dist, distargs must hold {wanted}; or pass fit=True."
        ) from None


def _line(kind: str, law: Any, theoretical: Vector, values: Vector) -> tuple[float, float]:
    if kind == "45":
        return 0.0, 1.0
    if kind == "s":
        return float(values.mean()), float(values.std())
    if kind == "q":
        theoretical, values = law.ppf([0.25, 0.75]), np.quantile(values, [0.25, 0.75])
    slope, intercept = np.polyfit(theoretical, values, 1)
    return float(intercept), float(slope)
