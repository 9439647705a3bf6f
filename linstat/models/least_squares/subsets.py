"""Searches among the terms of a regression, on the triangle of its centred ``[X y]``.

Best subsets is the branch and bound of Hofmann, Gatu and Kontoghiorghes (2007): dropping terms
never lowers the residual sum of squares, so one fit bounds all of its subsets.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from linstat.linalg.solvers import checked
from linstat.linalg.types import Indices, Matrix, Vector

Chosen = frozenset[int]


@dataclass(frozen=True)
class Candidates:
    """Each term has some `columns` of `r`, and may be chosen only with those that it `needs`."""

    r: Matrix
    columns: Sequence[Indices]
    needs: Sequence[Chosen]
    kept: Chosen

    def width(self, chosen: Chosen) -> int:
        """Return the number of columns of some terms."""
        return sum(len(self.columns[term]) for term in chosen)

    def allows(self, chosen: Chosen) -> bool:
        """Tell whether the terms include those kept, and all that they need."""
        return self.kept <= chosen and all(self.needs[term] <= chosen for term in chosen)

    def rss(self, chosen: Chosen) -> float:
        """Return the residual sum of squares of some terms."""
        return float(self._triangle(sorted(chosen))[-1, -1] ** 2)

    def steps(self, nobs: int, price: float, direction: str) -> list[Chosen]:
        """Add or drop the term that most lowers ``n log(RSS) + price * width``, until none does."""
        every = frozenset(range(len(self.columns)))
        path = [self.kept if direction == "forward" else every]
        while True:
            now = path[-1]
            movable = {"forward": every - now, "backward": now, "both": every}[direction]
            moves = [now, *filter(self.allows, (now ^ {term} for term in sorted(movable)))]
            scores = [nobs * np.log(self.rss(each)) + price * self.width(each) for each in moves]
            if min(scores) > scores[0] - 1e-7:
                return path
            path.append(moves[int(np.argmin(scores))])

    def best(self) -> list[Chosen]:
        """Return the best terms of each width, unless some that are narrower fit as well."""
        widths = np.array([len(each) for each in self.columns], dtype=np.intp)
        # The least RSS so far with at most so many columns.
        least, found = np.full(widths.sum() + 1, np.inf), {}
        terms = range(len(widths))
        needed_by = [{other for other in terms if term in self.needs[other]} for term in terms]

        def visit(fixed: list[int], free: Indices, r: Matrix) -> None:
            """Search the subsets of `free`, whose triangle after the `fixed` terms is `r`."""
            losses, overlap = _losses(r, widths[free])
            # With the strongest terms first, the large branches have the worst bounds.
            order = np.argsort(-losses, kind="stable")
            moved = np.argsort(np.repeat(np.argsort(order), widths[free]), kind="stable")
            r, free, losses = _reduced(r[:, np.append(moved, -1)]), free[order], losses[order]
            edges, base = np.append(0, np.cumsum(widths[free])), widths[fixed].sum()
            rss = np.cumsum(r[::-1, -1] ** 2)[::-1][edges]
            for at in np.flatnonzero(rss < least[base + edges]):
                if self.allows(chosen := frozenset([*fixed, *free[:at].tolist()])):
                    width = int(base + edges[at])
                    found[width], least[width:] = chosen, np.minimum(least[width:], rss[at])
            # Branch `at` drops that term, and up to `later - 1` of the columns after it.
            own, later = widths[free], edges[-1] - edges[1:, None]
            more = np.cumsum(np.append(0, np.sort(np.repeat(losses / own, own))))
            bounds = rss[-1] + np.maximum(losses[:, None], (losses[:, None] + more) / overlap)
            spare = later - np.arange(len(more))
            sizes = base + edges[:-1, None] + np.maximum(spare, 0)
            bounds[spare < 1] = np.inf
            for at in np.flatnonzero((bounds < least[sizes]).any(axis=1))[::-1]:
                taken = [*fixed, *free[:at].tolist()]
                if (bounds[at] < least[sizes[at]]).any() and needed_by[free[at]].isdisjoint(taken):
                    visit(taken, free[at + 1 :], _reduced(r[edges[at] :, edges[at + 1] :]))

        kept, start = sorted(self.kept), self.width(self.kept)
        free = [term for term in terms if term not in self.kept]
        visit(kept, np.array(free, dtype=np.intp), self._triangle(kept + free)[start:, start:])
        return [found[at] for at in sorted(found) if not at or least[at] < least[at - 1]]

    def _triangle(self, terms: list[int]) -> Matrix:
        places = np.concatenate([*(self.columns[term] for term in terms), [-1]])
        return _reduced(self.r[:, places])


def _reduced(a: Matrix) -> Matrix:
    # The matrices are tiny and many, so numpy's wrapper would cost more than LAPACK does.
    return np.asarray(np.triu(lapack.dgeqrf(a)[0][: a.shape[1]]))


def _losses(r: Matrix, widths: Indices) -> tuple[Vector, float]:
    """Return what dropping each term adds to the RSS, and how far the terms overlap.

    Dropping several adds at least the sum of their losses over that overlap.
    """
    if not len(widths):
        return np.empty(0), 1.0
    rows, starts = checked(lapack.dtrtri(r[:-1, :-1])), np.cumsum(widths) - widths
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    for at in np.flatnonzero(widths > 1):
        own = slice(starts[at], starts[at] + widths[at])
        rows[own] = np.linalg.qr(rows[own].T)[0].T
    overlap = checked(lapack.dsyev(rows @ rows.T, compute_v=0))[-1]
    return np.add.reduceat((rows @ r[:-1, -1]) ** 2, starts), float(overlap)
