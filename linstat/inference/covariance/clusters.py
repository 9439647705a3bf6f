"""Sums over the rows of each cluster, in a form that partitions can merge."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import iadd
from typing import Any

import numpy as np
import pandas as pd

from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import LimitError
from linstat.inference.protocols import Scores
from linstat.inference.satterthwaite import by_size, shorten_clusters
from linstat.linalg.block import Block
from linstat.linalg.types import Indices, Matrix
from linstat.linalg.whitening import group_sums

# What a Dask frame may send back, in numbers: 400 MB.
_MAX_GATHERED = 50_000_000
# Clusters are shortened whenever so many numbers have been read.
_PIECE_CELLS = 2**20


def number(labels: list[Any]) -> tuple[Indices, list[pd.Index]]:
    """Return a code for each combination of some labels, and the combinations."""
    codes = labels[0]
    # Only linstat's own codes come as a bare array, and they mostly need no numbering.
    if (
        type(codes) is np.ndarray
        and codes.dtype.kind == "i"
        and 0 <= codes.min() <= codes.max() < len(codes)
        and (seen := np.bincount(codes)).all()
    ):
        distinct = pd.Index(np.arange(len(seen)))
    else:
        codes, distinct = pd.factorize(pd.Series(codes, copy=False))
    if len(labels) == 1:
        return codes, [distinct]
    inner, rest = number(labels[1:])
    count = max(len(rest[0]), 1)
    codes, pairs = pd.factorize(codes * np.int64(count) + inner)
    return codes, [distinct[pairs // count], *(each[pairs % count] for each in rest)]


@dataclass(frozen=True, eq=False)
class ByCluster:
    """Rows that stand for clusters, and their labels in each way of clustering."""

    rows: Matrix
    labels: list[pd.Index]

    def joined(self, other: "ByCluster") -> tuple[Matrix, Indices, list[pd.Index]]:
        """Return the rows of both, the number of each row's cluster, and the clusters' labels."""
        if self.rows.size + other.rows.size > _MAX_GATHERED:
            raise LimitError(
                "There are so many clusters that their sums would take over 400 MB. Use coarser "
                "clusters, or cov_type='HC1' if most clusters are single rows."
            )
        pairs = zip(self.labels, other.labels, strict=True)
        labels = [pd.Index(np.concatenate([np.asarray(a), np.asarray(b)])) for a, b in pairs]
        return np.concatenate([self.rows, other.rows]), *number(labels)

    def totals(self, ways: Sequence[int]) -> Matrix:
        """Return the sums of the rows within the crossings of some of the ways."""
        if len(ways) == len(self.labels):
            return self.rows
        codes, labels = number([self.labels[way] for way in ways])
        return group_sums(self.rows, codes, len(labels[0]))


def cluster_sums(sample: Sample, names: list[str], values: Callable[[Block], Matrix]) -> ByCluster:
    """Return the sums of `values` in each crossing of the clusters in the extras `names`."""
    return sample.reduce(partial(_sums, names, values), _merge_sums)


def cluster_spans(sample: Sample, name: str, values: Callable[[Block], Matrix]) -> ByCluster:
    """Return, for each cluster, few rows that have the cross-products of its `values`."""
    return sample.reduce(partial(_spans, name, values), _merge_spans)


def spans_of_information(sample: Sample, name: str, scores: Scores) -> ByCluster:
    """Return rows [U e] for each cluster, such that U'U is its information and U'e its score.

    With these, any fit has the CR2 and the jackknife of least squares.
    """
    rank = scores.coordinates.rank
    found = sample.reduce(partial(_information, name, scores), _merge_sums)
    both = found.rows.reshape(-1, rank + 1, rank)
    values, axes = np.linalg.eigh((both[:, 1:] + both[:, 1:].swapaxes(1, 2)) / 2)
    roots = np.sqrt(np.clip(values, 1e-12, 1))[:, :, None]
    turned = axes.swapaxes(1, 2)
    rows = np.concatenate([turned * roots, turned @ both[:, 0, :, None] / roots], axis=2)
    return ByCluster(rows.reshape(-1, rank + 1), [found.labels[0].repeat(rank)])


def _information(name: str, scores: Scores, rows: Rows) -> ByCluster:
    (codes, labels), rank = number([rows.extras[name]]), scores.coordinates.rank
    if len(labels[0]) * rank**2 > _MAX_GATHERED:
        raise LimitError(
            f"The information of {len(labels[0]):,} clusters on {rank:,} parameters would take "
            "over 400 MB. With so many clusters, cluster= without cov_type does as well."
        )
    sums = np.zeros((len(labels[0]), rank + 1, rank))
    for block in rows.blocks():
        own, members = scores.of(block), codes[block.start - rows.start :][: len(block)]
        left, right = own.information()
        for at in by_size(members):
            lefts, rights = (each[at].reshape(len(at), -1, rank) for each in (left, right))
            sums[members[at[:, 0]], 0] += own.scores[at].sum(axis=1)
            sums[members[at[:, 0]], 1:] += lefts.swapaxes(1, 2) @ rights
    return ByCluster(sums.reshape(len(sums), (rank + 1) * rank), labels)


def _sums(names: list[str], values: Callable[[Block], Matrix], rows: Rows) -> ByCluster:
    codes, labels = number([rows.extras[name] for name in names])

    def summed(blocks: Iterator[Block]) -> Matrix:
        sums = None
        for block in blocks:
            members, summands = codes[block.start - rows.start :][: len(block)], values(block)
            if sums is None:
                sums = np.zeros((len(labels[0]), summands.shape[1]), order="F")
            for total, column in zip(sums.T, summands.T, strict=True):
                np.add.at(total, members, column)
        assert sums is not None
        return sums

    runs = int(np.clip(len(rows) // (4 * len(labels[0]) + 1), 1, 4))
    return ByCluster(reduce(iadd, rows.map_runs(summed, runs)), labels)


def _merge_sums(left: ByCluster, right: ByCluster) -> ByCluster:
    if not len(left.rows) or not len(right.rows):
        return left if len(left.rows) else right
    rows, codes, labels = left.joined(right)
    return ByCluster(group_sums(rows, codes, len(labels[0])), labels)


def _spans(name: str, values: Callable[[Block], Matrix], rows: Rows) -> ByCluster:
    codes, labels = number([rows.extras[name]])
    short, waiting, start, stop = [], [], 0, 0
    for block in rows.blocks():
        waiting.append(values(block))
        stop += len(block)
        if stop == len(rows) or (stop - start) * waiting[0].shape[1] > _PIECE_CELLS:
            piece = np.empty((stop - start, waiting[0].shape[1]))
            short.append(shorten_clusters(np.concatenate(waiting, out=piece), codes[start:stop]))
            waiting, start = [], stop
    if len(short) == 1:
        return ByCluster(short[0][0], [labels[0][short[0][1]]])
    stacked, owners = map(np.concatenate, zip(*short, strict=True))
    return _shortened(stacked, owners, labels)


def _merge_spans(left: ByCluster, right: ByCluster) -> ByCluster:
    if not len(left.rows) or not len(right.rows):
        return left if len(left.rows) else right
    return _shortened(*left.joined(right))


def _shortened(rows: Matrix, codes: Indices, labels: list[pd.Index]) -> ByCluster:
    rows, owners = shorten_clusters(rows, codes)
    return ByCluster(rows, [labels[0][owners]])
