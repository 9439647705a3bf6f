"""Which factors of a term need a column for every level.

``a:b`` spans ``1 + a- + b- + a-:b-``, where ``a-`` is coded without its reference level. The parts
that earlier terms span are left out, and the rest are joined where they can be: ``b- + a-:b-`` is
``a:b-``. This makes patsy's choices in patsy's order, but by look-up, since its search takes
minutes for a dozen factors.
"""

import heapq
import itertools
from collections.abc import Sequence


def choose_codings(factors: Sequence[int], covered: set[frozenset[int]]) -> list[dict[int, bool]]:
    """Return a term's products, each saying which factors it codes in full; extend `covered`."""
    subsets = [
        frozenset(subset)
        for size in range(len(factors) + 1)
        for subset in itertools.combinations(factors, size)
    ]
    # A part is its reduced factors and its full ones.
    parts = {at: (s, frozenset[int]()) for at, s in enumerate(subsets) if s not in covered}
    covered.update(subsets)
    places = {part: at for at, part in parts.items()}
    pending = list(parts)
    while pending:
        if (at := heapq.heappop(pending)) not in parts:
            continue
        reduced, full = parts[at]
        longer = [(places.get((reduced | {f}, full), -1), f) for f in factors if f not in reduced]
        if not (later := [pair for pair in longer if pair[0] > at]):
            continue
        target, factor = min(later)
        del places[parts.pop(at)], places[parts[target]]
        full |= {factor}
        parts[target], places[reduced, full] = (reduced, full), target
        # The joined part may now join a longer one, or take in a shorter one.
        for part in [(reduced, full), *((reduced - {f}, full) for f in reduced)]:
            if part in places:
                heapq.heappush(pending, places[part])
    return [dict.fromkeys(r, False) | dict.fromkeys(f, True) for r, f in parts.values()]
