"""Times as whole numbers of steps, so that lags do not depend on the order of rows or on gaps."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd

from linstat.data.frames import listing
from linstat.exceptions import DataError
from linstat.linalg.types import Indices, Mask, Vector

# A mean month, a week and a day, in days.
_CALENDAR = (365.2425 / 12, 7.0, 1.0)
# The share of a step by which a gap may be off: months differ, clocks change, holidays intervene.
_SLACK = 0.3
# Times have no regular step if most gaps are longer than so many of the longest that fits them.
_SPARSEST = 4


def periods(times: Any, units: Indices | None = None) -> Indices:
    """Return each time as a count of steps. With `units`, only counts of one unit compare.

    The step of numbers is the longest that reaches them all, and that of an ordered Categorical is
    one category. Dates follow their calendar, also if they are numbers such as 201912.
    """
    column = pd.Series(times, copy=False)
    if isinstance(column.array, pd.Categorical) and column.array.ordered:
        return column.array.codes.astype(np.intp)
    codes, found = pd.factorize(column)
    distinct = found if found.dtype.kind in "mM" else pd.Index(found.tolist())
    if distinct.dtype.kind in "iuf" and len(distinct) > 2:
        distinct = _spelled_dates(distinct)
    if distinct.inferred_type in ("date", "datetime"):
        # Offsets from UTC that differ, as across daylight saving, leave a column of objects.
        distinct = pd.to_datetime(distinct, utc=True)
    if isinstance(distinct, pd.DatetimeIndex | pd.TimedeltaIndex):
        if units is not None:
            return _calendar_counts(distinct[codes], units)
        return _calendar_counts(distinct, np.zeros(len(distinct), np.intp))[codes]
    counts = _counts(distinct)
    return _reduced(counts - counts.min())[codes]


def refuse_repeats(units: pd.Series, times: pd.Series, repeated: Mask) -> NoReturn:
    """Raise the error for rows that have the unit and the time of an earlier one."""
    pairs = zip(units[repeated][:1000].tolist(), times[repeated][:1000].tolist(), strict=True)
    named = dict.fromkeys(f"{units.name} {unit!r} at {times.name} {time}" for unit, time in pairs)
    raise DataError(
        f"A panel has one row for each unit and time, but there are several for "
        f"{listing(named, 3)}. Remove or average the repeats, or name a finer unit."
    )


def _spelled_dates(times: pd.Index) -> pd.Index:
    """Read numbers that all spell a year and its quarter, month or day. Others stay as they are."""
    values = times.to_numpy(np.float64)
    for base, count in ((10, 4), (100, 12), (10_000, 0)):
        if not (values.min() > 1800 * base and values.max() < 2200 * base) or (values % 1).any():
            continue
        if not count:
            dates = pd.to_datetime(
                values.astype(np.int64).astype(str), format="%Y%m%d", errors="coerce"
            )
            return times if dates.hasnans else dates
        year, part = np.divmod(values, base)
        # A few counts of days could pass for quarters by chance.
        if part.min() >= 1 and part.max() <= count and (count > 4 or len(values) > 4):
            return pd.Index(np.asarray(year * count + part, np.intp))
    return times


def _reduced(counts: Indices) -> Indices:
    return np.asarray(counts // max(np.gcd.reduce(counts), 1))


def _calendar_counts(times: pd.DatetimeIndex | pd.TimedeltaIndex, units: Indices) -> Indices:
    """Count the steps between each unit's neighbouring times, and add them up."""
    day = int(np.timedelta64(1, "D") // np.timedelta64(1, times.unit))
    local = times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times
    ticks = times.astype(np.int64).to_numpy()
    order = np.lexsort((ticks, units))
    ticks, clock = ticks[order], local.astype(np.int64).to_numpy()[order]
    is_first = np.r_[True, np.diff(units[order]) != 0]
    later = np.flatnonzero(~is_first[1:] & (np.diff(ticks) > 0)) + 1
    steps = np.zeros(len(order), np.intp)
    if len(later):
        elapsed, by_clock, dates = (a[later] - a[later - 1] for a in (ticks, clock, clock // day))
        steps[later] = _steps(elapsed, by_clock, dates, day)
        is_daily = (np.abs(by_clock / day - steps[later]) < 1).all() and np.median(dates) > 0
        if is_daily and isinstance(times, pd.DatetimeIndex):
            firsts = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
            days: Indices = np.cumsum(steps)
            days = _working_days(days - days[firsts] + clock[firsts] // day)
            steps[later] = days[later] - days[later - 1]
    counts = np.empty_like(steps)
    counts[order] = np.cumsum(_reduced(steps))
    return counts


def _steps(elapsed: Indices, by_clock: Indices, dates: Indices, day: int) -> Indices:
    """Return gaps in steps, given in ticks that elapsed, in ticks on the clock, and in dates."""
    exact = [_reduced(gaps) for gaps in (elapsed, by_clock) if gaps.min() > 0]
    for steps in exact:
        if np.median(steps) == 1:
            return steps
    days = elapsed / day
    usual = days[days < (1 + _SLACK) * np.quantile(days, 0.25, method="lower")].mean()
    for length in (*_CALENDAR, usual):
        whole = np.rint(days / length)
        # Twice a month is a whole number of days too, but is not meant so.
        is_too_fine = length == 1 and usual > 10 and _fits(days / usual)
        if _fits(days / length) and not is_too_fine:
            return np.asarray(whole, dtype=np.intp)
    if dates.min() > 0:
        return dates
    if np.median(steps := min(exact, key=np.sum)) > _SPARSEST:
        raise DataError(
            "The times have no regular step, so a lag has no length. Round them to the step that "
            "is meant, as with time.dt.floor('h'), or number the periods."
        )
    return steps


def _fits(steps: Vector) -> bool:
    return bool((np.abs(steps - np.maximum(np.rint(steps), 1)) < _SLACK).all())


def _working_days(days: Indices) -> Indices:
    """Count days since 1970 without the one or two days of the week that never occur."""
    is_open = np.bincount(days % 7, minlength=7) > 0
    # 1970 began on a Thursday. Days other than the weekend need some weeks to show a rule.
    is_rule = np.flatnonzero(~is_open).tolist() == [2, 3] or np.ptp(days) >= 28
    if is_open.sum() < 5 or not is_rule:
        return days
    return np.asarray(days // 7 * is_open.sum() + np.cumsum(is_open)[days % 7])


def _counts(times: pd.Index) -> Indices:
    if isinstance(times, pd.PeriodIndex):
        return times.astype(np.int64).to_numpy()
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
    within = np.diff(steps[order])[np.diff(units[order]) == 0]
    if reach and len(within) and within.min() > reach:
        raise DataError(
            f"The nearest rows of a series are {within.min():,} steps apart, so maxlags={reach} "
            "reaches none. The times may have no regular step: number the periods, or raise "
            "maxlags."
        )
    positions = np.empty_like(order)
    positions[order] = np.r_[0, np.cumsum(np.minimum(gaps, reach + 1))]
    return positions
