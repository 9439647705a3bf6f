"""``lag``, ``lead`` and ``diff``: a unit's value in another period, in any order of the rows."""

import ast
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from linstat.data.formula.transforms import needs_all_rows
from linstat.data.periods import periods, refuse_repeats
from linstat.exceptions import ArgumentError
from linstat.linalg.types import Indices

# The keys, among an expression's states, of the panel's two columns and of some fitted times.
PANEL, _TIMES = "panel", "panel times"
_BY_POSITION = ("shift", "diff", "pct_change")


@dataclass(frozen=True)
class Lag:
    """Looks k periods back if `sign` is 1 and ahead if it is -1, and perhaps `subtracts` that."""

    sign: int
    subtracts: bool = False

    def bind(self, x: Any, k: Any = 1) -> int:
        """Return how many periods a call looks back."""
        if not isinstance(x, pd.Series):
            raise TypeError("it needs one column of the frame")
        if not isinstance(k, Integral):
            raise TypeError("k must be one whole number of periods. Write a term for each lag")
        return self.sign * int(k)


def check_panel(panel: object) -> tuple[str, str] | None:
    """Return the names of the units' and the times' columns, if there is a panel."""
    match panel:
        case None:
            return None
        case [str(unit), str(time)] if unit != time:
            return unit, time
    raise ArgumentError(
        "panel must name the columns of the units and of the times, as in panel=('firm', 'year')."
    )


def earlier_rows(
    units: pd.Series, times: pd.Series, back: int, states: dict[str, Any], *, whole: bool
) -> Indices:
    """Return the row that has each row's unit `back` periods before, or -1 if there is none."""
    if _TIMES not in states and not whole:
        raise needs_all_rows("A lag", "Add the lagged column to the frame first.")
    found = np.full(len(units), -1)
    if not len(known := np.flatnonzero(units.notna().to_numpy() & times.notna().to_numpy())):
        return found
    units, times = units.iloc[known], times.iloc[known]
    codes = pd.factorize(units)[0]
    if _TIMES not in states:
        # Dates have their step within each unit, and other times over all of them.
        is_dated = times.dtype.kind in "mMO" and not isinstance(times.dtype, pd.CategoricalDtype)
        fullest = times[codes == np.bincount(codes).argmax()] if is_dated else times
        states[_TIMES] = fullest.drop_duplicates().reset_index(drop=True)
    # The fitted times go along as one more unit, so that a few new rows keep the fit's step.
    fitted = states[_TIMES]
    every = pd.concat([times, fitted], ignore_index=True)
    steps = periods(every, np.r_[codes, np.full(len(fitted), codes.max() + 1)])[: len(known)]
    steps = steps - steps.min()
    span = int(steps.max()) + 1
    places = pd.Index(codes * span + steps)
    if not places.is_unique:
        refuse_repeats(units, times, places.duplicated())
    if abs(back) < span:
        at = places.get_indexer(places - back)
        is_there = (at >= 0) & (steps >= back) & (steps - back < span)
        found[known[is_there]] = known[at[is_there]]
    return found


def moves_by_position(tree: ast.expr) -> bool:
    """Tell whether code has a call such as ``x.shift(1)``, other than within a groupby."""
    return any(
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr in _BY_POSITION
        and not any(getattr(inner, "attr", "") == "groupby" for inner in ast.walk(node.func))
        for node in ast.walk(tree)
    )
