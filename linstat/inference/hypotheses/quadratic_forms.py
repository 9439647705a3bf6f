"""The distribution of a weighted sum of independent chi-squares."""

import numpy as np

from linstat.linalg.types import Vector

_STEP = 0.04
_NODES = np.arange(_STEP / 2, 50, _STEP)


def weighted_tail(statistic: float, weights: Vector, df: float = np.inf) -> float:
    """Return the chance that ``sum(weights * chi2(1))``, over ``chi2(df) / df``, exceeds a value.

    The moment generating function is inverted along a hyperbola through its saddle point, which
    keeps the digits of a tiny tail.
    """
    from scipy.optimize import brentq

    if not statistic > 0 or np.isnan(df) or not weights.max(initial=0) > 0:
        return 1.0 if statistic == 0 and weights.any() else np.nan
    x, weights = statistic / weights.max(), weights[weights > 0] / weights.max()
    if not 1e-30 < x < 1e12:
        return float(x < 1)
    df, is_upper = min(df, 1e15), x > weights.sum()

    def slope(s: float) -> float:
        return float(np.sum(weights / (1 - 2 * weights * s)) - x / (1 + 2 * x * s / df) - 1 / s)

    far = 0.5 if is_upper else -min(df / 2, len(weights) + 2) / x
    low, high = sorted([1e-14 * far, (1 - 1e-14) * far])
    centre = brentq(slope, low, high, xtol=1e-300, rtol=1e-10)
    bend = 2 * np.sum((weights / (1 - 2 * weights * centre)) ** 2) + centre**-2
    width = (bend + 2 * (x / (1 + 2 * x * centre / df)) ** 2 / df) ** -0.5
    # Leaning right damps the oscillation, if the denominator is steady enough to pay for it.
    lean = 0.3 if df > len(weights) else 0.0
    s = centre + width * (lean * (np.cosh(_NODES) - 1) + 1j * np.sinh(_NODES))
    along = width * (lean * np.sinh(_NODES) + 1j * np.cosh(_NODES))
    logs = -np.log(1 - 2 * np.outer(s, weights)).sum(axis=1) / 2
    logs -= x * s if df > 1e8 else df / 2 * np.log(1 + 2 * x * s / df)
    with np.errstate(under="ignore"):
        area = float(np.sum((np.exp(logs) * along / s).imag) * _STEP / np.pi)
    return float(np.clip(area if is_upper else 1 + area, 0, 1))
