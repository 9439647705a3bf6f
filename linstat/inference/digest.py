"""A summary of many rows that is small enough to plot, and that merges across blocks.

Up to `SAMPLE_SIZE` rows are all kept. Of more rows, the digest keeps

- a random sample, which shows where the rows are dense and feeds the smoothers;
- the `EXTREMES` lowest and highest rows of every column, which get the labels;
- for each pair of columns to be plotted, one row from every occupied cell of a fine grid, so
  that the outline of the cloud is that of all the rows and no stray point is lost.

Each choice takes the rows of least key, and a row's key is a hash of its position. The result
is therefore repeatable, and the same however the rows are cut into blocks or merged.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.linalg.block import Block
from linstat.linalg.scramble import scrambled
from linstat.linalg.types import Indices, Mask, Matrix, Vector

SAMPLE_SIZE = 10_000
EXTREMES = 50
_GRID_CELLS = 128


@dataclass(frozen=True)
class OrderStatistics:
    """Some of the finite values of a column, in order, each with its exact rank among all.

    `counts[i]` values lie above `values[i - 1]` and up to `values[i]`. The column's `mean` and
    its sum of squares about that, `spread`, are exact too.
    """

    values: Vector
    counts: Indices
    mean: float
    spread: float

    @classmethod
    def of(cls, column: Vector) -> Self:
        """Summarise the finite values of `column`."""
        values = np.sort(column[np.isfinite(column)])
        mean = float(values.mean()) if len(values) else 0.0
        spread = float(np.sum((values - mean) ** 2))
        return cls(*_tops_of_bins(values, np.ones(len(values), np.int64)), mean, spread)

    @property
    def count(self) -> int:
        """The number of values summarised."""
        return int(self.counts.sum())

    def merge(self, other: Self) -> Self:
        """Summarise the values of both."""
        values = np.concatenate([self.values, other.values])
        order = np.argsort(values, kind="stable")
        counts = np.concatenate([self.counts, other.counts])[order]
        share = other.count / max(self.count + other.count, 1)
        gap = other.mean - self.mean
        spread = self.spread + other.spread + gap**2 * share * self.count
        return type(self)(*_tops_of_bins(values[order], counts), self.mean + gap * share, spread)


@dataclass(frozen=True)
class Digest:
    """Some `rows` that stand for `nobs` rows. The frame's index holds their labels.

    `views` are the pairs of columns whose outline is kept. `ranked` has the order statistics of
    the columns for which they were asked.
    """

    rows: pd.DataFrame
    positions: Indices
    nobs: int
    views: Sequence[tuple[str, str]]
    ranked: Mapping[str, OrderStatistics]

    @classmethod
    def of(
        cls,
        columns: Mapping[str, Vector],
        labels: pd.Index,
        positions: Indices,
        views: Sequence[tuple[str, str]] = (),
        ranked: Sequence[str] = (),
    ) -> Self:
        """Digest one block of rows, whose `positions` no other block shares."""
        statistics = {name: OrderStatistics.of(columns[name]) for name in ranked}
        rows = pd.DataFrame(columns, index=labels, dtype=np.float64)
        return cls(rows, positions, len(rows), views, statistics)._thinned()  # noqa: SLF001

    def merge(self, other: Self) -> Self:
        """Return the digest of the rows of both."""
        if not (self.nobs and other.nobs):
            return self if self.nobs else other
        return type(self)(  # noqa: SLF001
            pd.concat([self.rows, other.rows]),
            np.concatenate([self.positions, other.positions]),
            self.nobs + other.nobs,
            self.views,
            {name: mine.merge(other.ranked[name]) for name, mine in self.ranked.items()},
        )._thinned()

    def __getitem__(self, name: str) -> Vector:
        column: Vector = self.rows[name].to_numpy()
        return column

    @property
    def sampled(self) -> Mask:
        """Which of the kept rows make up the random sample."""
        return _least(scrambled(self.positions), SAMPLE_SIZE)

    def shown(self, x: str, y: str) -> Mask:
        """Say which of the kept rows belong in a plot of `y` against `x`."""
        if self.nobs <= SAMPLE_SIZE:
            return self.sampled
        return self._kept([(x, y)], [x, y])

    def order_statistics(self, name: str) -> tuple[Vector, Indices]:
        """Return values of a ranked column in rising order, and their ranks (from 1) among all."""
        kept = np.sort(self[name][np.isfinite(self[name])])
        summary = self.ranked[name]
        if len(kept) == summary.count:
            return kept, np.arange(1, len(kept) + 1)
        tail = np.arange(min(EXTREMES, len(kept)))
        ranks = np.concatenate([tail + 1, summary.count - tail, np.cumsum(summary.counts)])
        values = np.concatenate([kept[tail], kept[-1 - tail], summary.values])
        ranks, first = np.unique(ranks, return_index=True)
        return values[first], ranks

    def _thinned(self) -> Self:
        if len(self.rows) <= SAMPLE_SIZE:
            return self
        keep = self._kept(self.views, list(self.rows.columns))
        return type(self)(self.rows[keep], self.positions[keep], self.nobs, self.views, self.ranked)

    def _kept(self, views: Sequence[tuple[str, str]], names: Sequence[str]) -> Mask:
        keys = scrambled(self.positions)
        keep = _least(keys, SAMPLE_SIZE)
        for name in names:
            keep[_lowest(self[name], keys)] = keep[_lowest(-self[name], keys)] = True
        for x, y in views:
            keep[_one_for_each_cell(self[x], self[y], keys)] = True
        return keep


def _least(values: Vector, count: int) -> Mask:
    """Mark the `count` least values, and any that tie with them."""
    if len(values) <= count:
        return np.ones(len(values), bool)
    marked: Mask = values <= np.partition(values, count - 1)[count - 1]
    return marked


def _lowest(column: Vector, keys: Vector) -> Indices:
    rows = np.flatnonzero(np.isfinite(column))
    rows = rows[_least(column[rows], EXTREMES)]
    lowest: Indices = rows[np.lexsort((keys[rows], column[rows]))[:EXTREMES]]
    return lowest


def _one_for_each_cell(x: Vector, y: Vector, keys: Vector) -> Indices:
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not len(rows):
        return rows
    cells = _cells(x[rows]) * (_GRID_CELLS + 1) + _cells(y[rows])
    least = np.full((_GRID_CELLS + 1) ** 2, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, cells, keys[rows])
    chosen: Indices = rows[keys[rows] == least[cells]]
    return chosen


def _cells(values: Vector) -> Indices:
    """Return the cell of each value. Widths are powers of two, so coarser grids nest."""
    span = np.ptp(values)
    if span == 0:
        return np.zeros(len(values), np.intp)
    cells = np.floor(np.ldexp(values, -np.frexp(span / _GRID_CELLS)[1]))
    numbers: Indices = (cells - cells.min()).astype(np.intp)
    return numbers


def _tops_of_bins(values: Vector, counts: Indices) -> tuple[Vector, Indices]:
    """Keep the last of each run of sorted values that share sign, exponent and 7 leading bits.

    The bins need no knowledge of the scale, and each is under 1% of its values wide.
    """
    if not len(values):
        return values, counts
    bins = (values + 0.0).view(np.int64) >> 45  # Adding zero turns -0.0 into 0.0.
    tops = np.flatnonzero(np.append(bins[1:] != bins[:-1], True))
    return values[tops], np.diff(np.cumsum(counts)[tops], prepend=0)


def plotted_rows(
    sample: Sample, function: Callable[[Block], Matrix], columns: Sequence[str], color: Any = None
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Return one or two `columns` of what `function` gives, and `color` for the same rows.

    `color` is a column name, a Series or an array. Without it the frame has the rows' labels.
    """
    if color is not None:
        sample = sample.attach(allow_missing=True, color=color)
    digest = sample.reduce(
        partial(digest_columns, function, list(columns)), Digest.merge, ordered=True
    )
    if color is None:
        return digest.rows, None
    name = color if isinstance(color, str) else getattr(color, "name", None)
    return digest.rows, pd.Series(digest.rows.index, name=name)


def digest_columns(function: Callable[[Block], Matrix], columns: list[str], rows: Rows) -> Digest:
    """Digest the one or two `columns` that `function` gives for a partition."""
    values = dict(zip(columns, rows.gather(function).T, strict=True))
    # A digest keeps only numbers and labels, so colours travel as the labels.
    labels = pd.Index(rows.extras.get("color", rows.index), tupleize_cols=False)
    return Digest.of(values, labels, rows.start + np.arange(len(rows)), [(columns[0], columns[-1])])


Measure = Callable[[Block], Mapping[str, Vector]]
Views = Sequence[tuple[str, str]]


def digest_sample(
    sample: Sample, measure: Measure, views: Views, ranked: Sequence[str] = ()
) -> Digest:
    """Digest the columns that `measure` gives for each block."""
    require_rows(sample)
    function = partial(digest_rows, measure, views, ranked)
    return sample.reduce(function, Digest.merge, ordered=True)


def digest_rows(
    measure: Measure, views: Views, ranked: Sequence[str], rows: Rows, **more: Vector
) -> Digest:
    """Digest one partition, with any `more` columns that are already at hand."""
    parts = [measure(block) for block in rows.blocks()]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    positions = rows.start + np.arange(len(rows))
    return Digest.of(columns | more, rows.index, positions, views, ranked)


def require_rows(sample: Sample) -> None:
    """Raise if the fit was saved without its rows."""
    if not sample.is_lazy:
        sample.rows("This plot")
