"""Times as whole numbers of steps, so that lags do not depend on the order of rows or on gaps."""

from typing import Any

import numpy as np
import pandas as pd

from linstat.exceptions import DataError
from linstat.linalg.types import Indices


def periods(times: Any) -> Indices:
    """Return each time as a count of steps from the first.

    The step is the longest that reaches every time, in months if all dates fall on the same day of
    theirs. The step of an ordered Categorical is one category.
    """
    column = pd.Series(times, copy=False)
    if isinstance(column.array, pd.Categorical) and column.array.ordered:
        return column.array.codes.astype(np.intp)
    codes, found = pd.factorize(column)
    distinct = pd.Index(found.tolist())
    if distinct.inferred_type == "date":
        distinct = pd.DatetimeIndex(distinct)
    counts = _counts(distinct)
    counts = counts - counts.min()
    return np.asarray(counts // max(np.gcd.reduce(counts), 1))[codes]


def _counts(times: pd.Index) -> Indices:
    if isinstance(times, pd.PeriodIndex | pd.TimedeltaIndex):
        return times.astype(np.int64).to_numpy()
    if isinstance(times, pd.DatetimeIndex):
        local = times.tz_localize(None)
        if (local != local.normalize()).any():
            return times.astype(np.int64).to_numpy()
        if local.is_month_end.all() or (local.day == local.day[0]).all():
            return (12 * local.year + local.month).to_numpy(np.intp)
        return local.astype(np.int64).to_numpy()
    if times.dtype.kind in "iu":
        return times.to_numpy(np.intp)
    if times.dtype.kind != "f":
        raise DataError(
            f"time has values such as {times[0]!r}, whose order and spacing are unknown. Give "
            "numbers, dates, periods or an ordered Categorical."
        )
    values = times.to_numpy(np.float64)
    steps = values - values.min()
    if (steps % 1).any():
        steps = steps / np.diff(np.sort(steps)).min()
    if not (np.abs(steps - np.rint(steps)) < 0.01).all():
        raise DataError("The times are not whole steps apart. Number the periods, or give dates.")
    return np.asarray(np.rint(steps), dtype=np.intp)


def series_positions(units: Indices, steps: Indices, reach: int) -> Indices:
    """Place the rows on one line, where those of a unit within `reach` steps keep their distance.

    All others end up further apart than that.
    """
    order = np.lexsort((steps, units))
    gaps = np.where(np.diff(units[order]) == 0, np.diff(steps[order]), reach + 1)
    if not gaps.all():
        raise DataError(
            "Several rows of one series have the same time. If they belong to different units, "
            "give the column of the units as groups; otherwise remove the repeats."
        )
    positions = np.empty_like(order)
    positions[order] = np.r_[0, np.cumsum(np.minimum(gaps, reach + 1))]
    return positions
