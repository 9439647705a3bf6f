"""Noticing that a two-way fit has a treatment which units begin at different times."""

from itertools import permutations

import numpy as np

from linstat.data.rows import Rows
from linstat.linalg.types import Indices, Mask

# Among a few units, any dummy may happen never to switch off.
_FEWEST_ROWS = 12


def staggered_notes(rows: Rows) -> list[str]:
    """Return a note for the first dummy that, by two absorbed factors, switches on and stays on."""
    design = rows.design
    factors = [each for each in rows.parts if each.part.role == "absorbed"]
    factors = [each for each in factors if not each.part.design.variables]
    if len(factors) < 2 or len(rows) < _FEWEST_ROWS:
        return []
    lone = [term for term in design.terms if term.stop - term.start == 1]
    first = rows.block(0, 1000).x
    for term in (each for each in lone if np.isin(first[:, each.start], (0, 1)).all()):
        values = rows.gather(lambda block: block.x[:, term.start])  # noqa: B023
        if not np.isin(values, (0, 1)).all():
            continue
        for unit, time in permutations(factors, 2):
            is_timed = time.part.levels.nlevels == 1 and len(time.part.levels) > 2
            if is_timed and _is_staggered(values == 1, unit.groups, time.groups):
                return [
                    f"{term.name} begins at different times for different units. If its effect "
                    "differs between them or changes with time, this coefficient is not the mean "
                    "effect, and can even have the wrong sign. Use linstat.did, with "
                    f"unit={unit.part.name!r} and time={time.part.name!r}."
                ]
    return []


def _is_staggered(is_treated: Mask, units: Indices, times: Indices) -> bool:
    count, never = int(units.max()) + 1, int(times.max()) + 1
    first_on, last_off = np.full(count, never), np.full(count, -1)
    np.minimum.at(first_on, units[is_treated], times[is_treated])
    np.maximum.at(last_off, units[~is_treated], times[~is_treated])
    switches = (first_on < never) & (last_off >= 0)
    if not switches.any() or (last_off >= first_on).any():
        return False
    return bool(last_off[switches].max() >= first_on[switches].min())
