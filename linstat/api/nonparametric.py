"""The smoother of ``statsmodels.nonparametric``."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linstat import ported
from linstat.arguments import check_choice, check_count, check_positive
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.plotting.guides import local_regression
from linstat.linalg.types import Matrix

__all__ = ["lowess"]


def lowess(
    endog: Any,
    exog: Any,
    frac: float = 2 / 3,
    it: int = 3,
    delta: float = 0.0,
    xvals: Any = None,
    is_sorted: bool = False,
    missing: str = "drop",
    return_sorted: bool = True,
) -> Matrix:
    """Smooth `endog` by tricube-weighted lines through the nearest `frac` of the rows.

    The fit is repeated `it` times with less weight on large residuals, and is interpolated over
    steps of up to `delta`. The result has the sorted x and the curve as its columns. It is the
    curve alone at `xvals`, or in the rows' order without `return_sorted`.

    Examples
    --------
    >>> lowess([1, 3, 5, 7], [0, 1, 2, 3], frac=1, xvals=[1.5]).round(6).tolist()
    [4.0]
    """
    y, x = np.asarray(endog, dtype=float), np.asarray(exog, dtype=float)
    if check_positive("frac", frac) > 1:
        raise ArgumentError(f"frac is a share of the rows, so it cannot be {frac}.")
    steps, delta = check_count("it", it, 0), check_positive("delta", delta, or_zero=True)
    if x.ndim != 1 or x.shape != y.shape:
        raise DataError(f"endog and exog must be equal vectors, not {y.shape} and {x.shape}.")
    known = np.isfinite(x) & np.isfinite(y)
    drops = check_choice("missing", missing, ("drop", "none", "raise")) == "drop"
    if known.sum() < 2 or not (drops or known.all()):
        raise DataError("lowess needs two complete rows, and missing='drop' for any others.")
    x, y, places = x[known], y[known], [0]
    values = np.unique(x)
    while places[-1] < len(values) - 1:
        furthest = int(np.searchsorted(values, values[places[-1]] + delta, "right")) - 1
        places.append(max(furthest, places[-1] + 1))
    knots = values[places]
    if xvals is not None:
        return local_regression(x, y, knots, np.asarray(xvals, dtype=float).ravel(), frac, steps)
    curve = np.interp(x, knots, local_regression(x, y, knots, knots, frac, steps))
    if return_sorted:
        return np.column_stack([x, curve])[np.argsort(x)]
    in_place = np.full(len(known), np.nan)
    in_place[known] = curve
    return in_place


if not TYPE_CHECKING:
    __getattr__ = partial(ported.find, "nonparametric", asked=__name__)
