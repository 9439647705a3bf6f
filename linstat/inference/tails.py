"""Tail areas and quantiles, where infinite degrees of freedom mean the normal law."""

import numpy as np
from scipy import special

from linstat.arguments import check_probability
from linstat.core.types import Vector


def two_sided(statistics: Vector, df: Vector | float) -> Vector:
    """Return ``P(|T| > |statistic|)``."""
    lower = -np.abs(statistics)
    normal = np.isinf(df)
    student = special.stdtr(np.where(normal, 1.0, df), lower)
    return np.asarray(2 * np.where(normal, special.ndtr(lower), student))


def critical(alpha: float, df: Vector | float) -> Vector:
    """Return the number of standard errors in half of a ``1 - alpha`` interval."""
    tail = check_probability("alpha", alpha) / 2
    # Rows of a prediction mostly share their degrees of freedom, and this quantile is slow.
    distinct, places = np.unique(df, return_inverse=True)
    normal = np.isinf(distinct)
    student = _student_quantile(np.where(normal, 1.0, distinct), tail)
    return np.asarray(-np.where(normal, special.ndtri(tail), student)[places].reshape(np.shape(df)))


def _student_quantile(df: Vector, tail: float) -> Vector:
    # Older scipy gives nine digits; one Newton step supplies the rest.
    t = special.stdtrit(df, tail)
    log_density = -(df + 1) / 2 * np.log1p(t * t / df) - special.betaln(df / 2, 0.5)
    return np.asarray(t - (special.stdtr(df, t) - tail) * np.sqrt(df) / np.exp(log_density))
