"""Who is treated when: each row's unit, period and cohort, checked and counted in steps."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from linstat.data.columns import plain
from linstat.data.frames import listing
from linstat.data.periods import periods, refuse_repeats
from linstat.exceptions import DataError
from linstat.linalg.types import Indices, Vector
from linstat.stored import stored


@stored("did_timing")
@dataclass(frozen=True, eq=False)
class Timing:
    """The `steps` of the periods, and the `starts` of the `cohorts`, both in order.

    One more cohort, the last, starts at infinity. `units` and `times` are by row, and `members`
    has each unit's cohort.
    """

    steps: Vector
    starts: Vector
    cohorts: pd.Index
    unit_name: str
    time_name: str
    units: Indices
    times: Indices
    members: Indices

    def __without_rows__(self) -> "Timing":
        none = self.units[:0]
        return replace(self, units=none, times=none, members=none)


def first_treated(units: pd.Series, times: pd.Series, treatment: pd.Series) -> pd.Series:
    """Return for each row the first time at which its unit is treated, if there is one."""
    known = np.flatnonzero(units.notna().to_numpy() & times.notna() & treatment.notna())
    given = plain(treatment.iloc[known])
    if given.dtype.kind not in "biuf" or not given.isin([0, 1]).all():
        raise DataError(
            "treatment must be 0 or 1, or boolean. For the first treated period, use cohort=."
        )
    is_treated, (codes, labels) = np.zeros(len(units), dtype=bool), pd.factorize(units)
    is_treated[known] = given.to_numpy(bool)
    order = known[np.lexsort((periods(times.iloc[known]), codes[known]))]
    is_same, change = np.diff(codes[order]) == 0, np.diff(1 * is_treated[order])
    if len(off := np.unique(codes[order][1:][is_same & (change < 0)])):
        raise DataError(
            f"Treatment switches off for {listing(map(repr, labels[off].tolist()))}. These "
            "estimators need it to last. Drop those rows, or give as cohort= the first treated "
            "period, for the effect of having been treated."
        )
    treated = order[is_treated[order]]
    firsts = np.full(len(labels), -1)
    firsts[codes[treated[::-1]]] = treated[::-1]
    return times.iloc[firsts[codes]].set_axis(times.index).mask(firsts[codes] < 0)


def read_timing(units: pd.Series, times: pd.Series, cohorts: pd.Series) -> Timing:
    """Check the three columns, and number them."""
    unit_codes, labels = pd.factorize(units)
    time_codes, seen = pd.factorize(times)
    cohort_codes, given = pd.factorize(cohorts)
    dates, onsets = pd.Series(seen), pd.Series(given)
    if dates.dtype.kind in "iuf" and onsets.dtype == "category":
        onsets = pd.Series(onsets.tolist())
    is_real = np.ones(len(onsets), dtype=bool)
    if onsets.dtype.kind in "iuf":
        has_zero = dates.dtype.kind in "iuf" and dates.min() <= 0
        is_real = np.isfinite(onsets.to_numpy(float)) & (has_zero | (onsets != 0).to_numpy(bool))
    steps, starts = _steps(dates, onsets[is_real])
    by_code = np.r_[np.full(len(onsets), np.inf), np.inf]
    by_code[:-1][is_real] = starts
    by_unit = np.empty(len(labels))
    by_unit[unit_codes] = by_row = by_code[cohort_codes]
    if len(varying := np.unique(unit_codes[by_unit[unit_codes] != by_row])):
        raise DataError(
            f"cohort must be a unit's first treated period, the same in all its rows, but it "
            f"varies within {listing(map(repr, labels[varying].tolist()))}. For a column that "
            "says whether each row is treated, use treatment=."
        )
    steps, places = np.unique(steps, return_inverse=True)
    time_codes = places[time_codes]
    cells = unit_codes * len(steps) + time_codes
    if not (np.diff(cells) > 0).all() and (repeated := pd.Index(cells).duplicated()).any():
        refuse_repeats(units, times, repeated)
    starts, firsts = np.unique(starts, return_index=True)
    names: pd.Index = pd.Index(onsets[is_real].iloc[firsts], name="cohort")
    if dates.dtype.kind in "iu" and not (names.to_numpy(float) % 1).any():
        names = names.astype(np.int64)
    starts = np.r_[starts, np.inf]
    members = np.searchsorted(starts, by_unit)
    return Timing(
        steps, starts, names, str(units.name), str(times.name), unit_codes, time_codes, members
    )


def _steps(dates: pd.Series, onsets: pd.Series) -> tuple[Vector, Vector]:
    """Return the periods and the cohorts' starts on one scale."""
    if not len(onsets):
        raise DataError("No unit is ever treated: every cohort is missing, infinite or 0.")
    if isinstance(dates.dtype, pd.CategoricalDtype) and dates.dtype.ordered:
        places = dates.dtype.categories.get_indexer(pd.Index(onsets.tolist()))
        if (places >= 0).all():
            return 1.0 * periods(dates), 1.0 * places
    elif _kind(dates) == _kind(onsets):
        own = periods(dates)
        at = pd.Index(dates.tolist()).get_indexer(pd.Index(onsets.tolist()))
        if (at >= 0).all():
            return 1.0 * own, 1.0 * own[at]
        # A start that is no period of the data counts from the first step that it reaches.
        known, wanted = _numbers(dates), _numbers(onsets)
        order = np.argsort(known)
        step = np.ptp(known) / max(np.ptp(own), 1) or 1.0
        beyond = (wanted - np.clip(wanted, known.min(), known.max())) / step
        inside = np.ceil(np.interp(wanted, known[order], own[order]) - 1e-9)
        return 1.0 * own, inside + np.sign(beyond) * np.maximum(np.rint(np.abs(beyond)), 1)
    raise DataError(
        f"cohort must be a unit's first treated period, written as time is: time has values such "
        f"as {dates.tolist()[0]!r}, and cohort has {onsets.tolist()[0]!r}. For a column that says "
        "whether each row is treated, use treatment=."
    )


def _kind(values: pd.Series) -> str:
    kind = pd.api.types.infer_dtype(pd.Index(values.tolist()))
    if kind.startswith("date"):
        return "date"
    return "number" if kind in ("integer", "floating", "mixed-integer-float") else kind


def _numbers(values: pd.Series) -> Vector:
    index = pd.Index(values.tolist())
    if _kind(values) == "date":
        index = pd.to_datetime(index, utc=True).as_unit("us")
    return np.asarray(index if index.dtype.kind in "iuf" else index.astype(np.int64), float)
