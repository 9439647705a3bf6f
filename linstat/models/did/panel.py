"""The panel as a table of units by periods, and the averages that are made of its cells.

A *cell* is a cohort in a period. Each estimator finds an effect for each cell that it can, and the
reported effects are their averages, weighted by the cells' rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from linstat.data.rows import Rows
from linstat.exceptions import LimitError
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.models.did.timing import Timing

# The table may have this many cells, or so many for each row.
_MOST_CELLS, _CELLS_A_ROW = 20_000_000, 10
OVERALL, PERIOD, COHORT = range(3)


class Leverage(NamedTuple):
    """A cluster's `share` in a weighted mean, and how much of its variance its residual `keeps`."""

    share: Matrix
    keeps: Matrix

    @classmethod
    def of(cls, share: Matrix, squares: Matrix | float) -> "Leverage":
        """Return that of clusters which vary alike. `squares` sums all their squared shares."""
        return cls(share, 1 - 2 * share + squares)

    @property
    def is_alone(self) -> Mask:
        """Where one cluster makes the whole mean, so that it has no residual."""
        return self.share > 1 - 1e-7

    def inflation(self) -> Matrix:
        """Return the factor that gives a residual the variance of its error."""
        return np.where(self.is_alone, 0.0, 1 / np.sqrt(np.maximum(self.keeps, 1e-300)))

    def dependence(self) -> Matrix:
        """Return the factor by which correlation with other residuals costs degrees of freedom."""
        return np.where(self.is_alone, 0.0, self.keeps / np.maximum(1 - self.share, 1e-7) ** 2)

    def unless(self, mask: Mask, other: "Leverage") -> "Leverage":
        """Return the `other` where the `mask` is set."""
        return Leverage(*(np.where(mask, b, a) for a, b in zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Panel:
    """Units in the order of their `cohorts`, with the never treated last.

    `y` and `w` have shape (units, periods) and `x` has the covariates in front of that. All are
    zero where there is no row. `since` has each cell's periods since treatment, and `clusters` each
    unit's cluster, unless it is its own.
    """

    y: Matrix
    w: Matrix
    x: Matrix
    cohorts: Indices
    since: Matrix
    anticipation: int
    clusters: Indices | None

    @classmethod
    def of(cls, rows: Rows, timing: Timing, anticipation: int, clusters: Indices | None) -> "Panel":
        """Lay out the rows. `clusters` are by unit."""
        shape = len(timing.members), len(timing.steps)
        if shape[0] * shape[1] > max(_MOST_CELLS, _CELLS_A_ROW * len(rows)):
            raise LimitError(
                f"{len(rows):,} rows fill too little of {shape[0]:,} units by {shape[1]:,} "
                "periods. Use longer periods, such as months for days."
            )
        # A cohort that starts after the data end is never treated in them.
        is_late = timing.starts - anticipation > timing.steps[-1]
        members = np.where(is_late[timing.members], len(is_late) - 1, timing.members)
        order = np.argsort(members.astype(np.min_scalar_type(len(is_late))), kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        cells, block = places[timing.units] * shape[1] + timing.times, rows.block()
        table = np.zeros((2 + block.x.shape[1], shape[0] * shape[1]))
        weights = 1.0 if block.weights is None else block.weights / block.weights.mean()
        table[0, cells], table[1, cells] = block.y - block.y[0], weights
        table[2:, cells] = block.x.T
        table, since = table.reshape(-1, *shape), timing.steps - timing.starts[:, None]
        clusters = None if clusters is None else clusters[order]
        return cls(table[0], table[1], table[2:], members[order], since, anticipation, clusters)

    @cached_property
    def spans(self) -> list[slice]:
        """The units of each cohort."""
        ends = np.searchsorted(self.cohorts, np.arange(len(self.since) + 1))
        return [slice(*pair) for pair in pairwise(ends.tolist())]

    @property
    def untreated(self) -> Mask:
        """The cells that the treatment cannot have moved."""
        return self.since < -self.anticipation

    @cached_property
    def bases(self) -> Indices:
        """Each cohort's last untreated period that has rows, or -1."""
        is_seen = self.untreated & (self.totals(self.w) > 0)
        return np.asarray(np.where(is_seen, np.arange(is_seen.shape[1]), -1).max(axis=1))

    @cached_property
    def events(self) -> Indices:
        """A number for each cell's periods since treatment."""
        return np.unique(self.since, return_inverse=True)[1].reshape(self.since.shape)

    def keeping(self, rows: Mask) -> "Panel":
        """Return the panel in which only some rows count."""
        return replace(self, w=self.w * rows)

    def spread(self, cells: Matrix) -> Matrix:
        """Return each cell's value in its rows."""
        return np.asarray(cells.take(self.cohorts, axis=0))

    def totals(self, values: Matrix) -> Matrix:
        """Return the sum of the rows of each cell."""
        return np.array([values[span].sum(axis=0) for span in self.spans])

    def means(self, values: Matrix, weights: Matrix) -> Matrix:
        """Return the weighted mean of each cell, or zero."""
        return ratio(self.totals(values * weights), self.totals(weights))

    def times(self, rows: Matrix, by_cell: Matrix) -> Matrix:
        """Return each unit's sum of `rows` times their cells' values for each average."""
        found = np.empty((len(rows), by_cell.shape[2]))
        for span, own in zip(self.spans, by_cell, strict=True):
            np.matmul(rows[span], own, out=found[span])
        return found

    def by_cluster(self, values: Matrix) -> Matrix:
        """Return the sums by cluster of a matrix that has a row for each unit."""
        from scipy import sparse

        if self.clusters is None:
            return values
        count = len(self.clusters)
        return np.asarray(
            sparse.csc_array((np.ones(count), self.clusters, np.arange(count + 1))) @ values
        )

    def count_clusters(self) -> int:
        """Return the number of clusters that have rows."""
        return int(np.count_nonzero(self.by_cluster(self.w.sum(axis=1))))

    def leverage(self, weights: Matrix, pools: Indices, *, is_once: bool = True) -> Leverage:
        """Return that of each row's cluster in the mean of the cells with its number in `pools`.

        Unless `is_once`, a pool may have several rows of one unit.
        """
        count, labels = int(pools.max()) + 1, self.spread(pools)
        totals = np.bincount(pools.ravel(), self.totals(weights).ravel(), count)
        share = own = weights * self.spread(ratio(np.ones(count), totals)[pools])
        if self.clusters is not None or not is_once:
            clusters = np.arange(len(weights)) if self.clusters is None else self.clusters
            pairs = pd.factorize((clusters[:, None] * count + labels).ravel())[0]
            share = np.bincount(pairs, own.ravel())[pairs].reshape(own.shape) * (weights > 0)
        squares = np.bincount(pools.ravel(), self.totals(share * own).ravel(), count)
        return Leverage.of(share, self.spread(squares[pools]))


def ratio(above: Matrix, below: Matrix) -> Matrix:
    """Return the quotient, which is zero where the divisor is."""
    return np.asarray(above / np.where(below > 0, below, np.inf))


class Averages(NamedTuple):
    """The `weights` of the cells in each average, shape (cohorts, periods, averages).

    An average is of one of the `kinds` OVERALL, PERIOD or COHORT, and has among the `keys` its
    periods since treatment or its cohort's number. It `is_alone` if its rows are of one cluster.
    """

    weights: Matrix
    kinds: Indices
    keys: Indices
    is_alone: Mask

    @classmethod
    def of(cls, panel: Panel, used: Matrix) -> "Averages":
        """Return all that can be made of the rows with weights `used`."""
        totals, since = panel.totals(used), panel.since
        after, cohorts = (totals > 0) & (since >= 0), np.arange(len(since))[:, None]
        marks = {(OVERALL, 0): after} if after.any() else {}
        events = np.unique(since[totals > 0])
        if since.size * (len(events) + len(since)) > 5 * _MOST_CELLS:
            raise LimitError(
                f"There are too many cohorts and periods: {len(since):,} by {since.shape[1]:,}. "
                "Use longer periods, such as months for days."
            )
        marks |= {(PERIOD, int(each)): since == each for each in events}
        marks |= {
            (COHORT, int(at)): after & (cohorts == at) for at in np.flatnonzero(after.any(axis=1))
        }
        weights = np.stack([*marks.values(), after], axis=2)[:, :, :-1] * totals[:, :, None]
        clusters = np.arange(len(used)) if panel.clusters is None else panel.clusters
        # The least and the greatest cluster of each average are the same if it has only one.
        ends = []
        for signed in (clusters + 1, len(used) - clusters):
            cells = (used > 0) * signed[:, None]
            most = np.array([cells[span].max(axis=0, initial=0) for span in panel.spans])
            ends.append(((weights > 0) * most[:, :, None]).max(axis=(0, 1)))
        kinds, keys = np.array(list(marks), dtype=np.intp).reshape(-1, 2).T
        return cls(
            weights / weights.sum(axis=(0, 1)), kinds, keys, ends[0] + ends[1] == len(used) + 1
        )


class Effects(NamedTuple):
    """Averages, with each cluster's `scores` for them, shape (clusters, averages), and their `df`.

    Their variances are the sums of the squared scores times the `factors`, which may be NaN.
    """

    kinds: Indices
    keys: Indices
    values: Vector
    scores: Matrix
    df: Vector
    factors: Vector


def small_sample(
    averages: Averages, variances: Matrix, dependent: Matrix, unseen: Vector
) -> tuple[Vector, Vector]:
    """Return a factor on each average's variance, and Satterthwaite's degrees of freedom.

    The arguments are under a working model of independent rows. `variances` has each cluster's part
    in what the residuals show, `dependent` the same times its `Leverage.dependence`, and `unseen`
    is what they cannot show. That is made up for in proportion, unless it is half of the whole.
    """
    seen = variances.sum(axis=0)
    df = np.maximum(ratio(seen**2, np.einsum("ij,ij->j", variances, dependent)), 1.0)
    is_known = (unseen < 0.999 * seen) & ~averages.is_alone
    return np.where(is_known, 1 + ratio(unseen, seen), np.nan), np.where(is_known, df, np.nan)
