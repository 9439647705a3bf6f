"""The names of ``statsmodels.tools``."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linstat import ported
from linstat.data.constant import add_constant
from linstat.exceptions import DataError

__all__ = ["add_constant", "meanabs", "mse", "rmse"]


def mse(x1: Any, x2: Any, axis: int | None = 0) -> Any:
    """Return ``mean((x1 - x2)**2)``, pairing the values by position."""
    return np.mean(_errors(x1, x2) ** 2, axis=axis)


def rmse(x1: Any, x2: Any, axis: int | None = 0) -> Any:
    """Return the square root of `mse`.

    Examples
    --------
    >>> float(rmse([1, 2], [4, 5]))
    3.0
    """
    return np.sqrt(mse(x1, x2, axis))


def meanabs(x1: Any, x2: Any, axis: int | None = 0) -> Any:
    """Return ``mean(abs(x1 - x2))``, pairing the values by position."""
    return np.mean(np.abs(_errors(x1, x2)), axis=axis)


def _errors(x1: Any, x2: Any) -> Any:
    first, second = np.asarray(x1, dtype=float), np.asarray(x2, dtype=float)
    try:
        errors = first - second
    except ValueError:
        errors = None
    # A column less a row would compare every pair.
    if errors is None or errors.shape not in (first.shape, second.shape):
        raise DataError(f"x1 has shape {first.shape} and x2 {second.shape}, so they do not pair.")
    return errors


if not TYPE_CHECKING:
    __getattr__ = partial(ported.find, "tools", asked=__name__)
