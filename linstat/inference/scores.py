"""The passes over the data that robust covariances need. A score is a row q times its residual."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.small_sample import shorten_clusters
from linstat.core.solution import Solution
from linstat.core.types import Indices, Matrix
from linstat.core.whiten import group_sums
from linstat.data.rows import Rows
from linstat.exceptions import LimitError

# What a Dask frame may send back, in numbers: 400 MB.
_MAX_GATHERED = 50_000_000


def scores(solution: Solution, block: Block) -> Matrix:
    """Return the score of each row."""
    q, residuals = solution.whitened(block)
    q *= residuals[:, None]
    return q


@dataclass(frozen=True, eq=False)
class Squares:
    """The summed outer products of the scores, and the rows of leverage 1 with their labels."""

    meat: Matrix
    blind: Matrix
    labels: list[Any]

    @classmethod
    def of(cls, solution: Solution, power: float, rows: Rows) -> "Squares":
        """Sum over `rows`, dividing each residual by ``(1 - leverage) ** power``."""
        meat = np.zeros((solution.rank, solution.rank))
        blind, labels = [meat[:0]], []
        for block in rows.blocks():
            q, residuals = solution.whitened(block)
            if power:
                slack = 1 - np.einsum("ij,ij->i", q, q)
                if len(exact := np.flatnonzero(slack <= solution.leverage_noise)):
                    blind.append(q[exact])
                    labels += rows.index[exact + block.start - rows.start].tolist()
                    slack[exact] = np.inf
                residuals = residuals / slack**power
            q *= residuals[:, None]
            meat += q.T @ q
        return cls(meat, np.concatenate(blind), labels)

    def merge(self, other: "Squares") -> "Squares":
        """Return the sums over the rows of both."""
        blind = np.concatenate([self.blind, other.blind])
        return Squares(self.meat + other.meat, blind, self.labels + other.labels)


def _number(labels: list[Any]) -> tuple[Indices, list[pd.Index]]:
    """Return a code for each combination of one or two labels, and the combinations."""
    codes, distinct = pd.factorize(pd.Series(labels[0], copy=False))
    if len(labels) == 1:
        return codes, [distinct]
    inner, (second,) = _number(labels[1:])
    codes, pairs = pd.factorize(codes * np.int64(len(second)) + inner)
    return codes, [distinct[pairs // max(len(second), 1)], second[pairs % max(len(second), 1)]]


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
        return np.concatenate([self.rows, other.rows]), *_number(labels)

    def totals(self, way: int) -> Matrix:
        """Return the sums of the rows within the clusters of one way."""
        codes, (distinct,) = _number([self.labels[way]])
        return group_sums(self.rows, codes, len(distinct))


def cluster_sums(solution: Solution, names: list[str], rows: Rows) -> ByCluster:
    """Return the summed scores of each cluster, or of each pair of crossed clusters."""
    codes, labels = _number([rows.extras[name] for name in names])
    sums = np.zeros((len(labels[0]), solution.rank), order="F")
    for block in rows.blocks():
        members = codes[block.start - rows.start :][: len(block)]
        for total, column in zip(sums.T, scores(solution, block).T, strict=True):
            np.add.at(total, members, column)
    return ByCluster(sums, labels)


def merge_sums(left: ByCluster, right: ByCluster) -> ByCluster:
    """Return the sums over the rows of both."""
    if not len(left.rows) or not len(right.rows):
        return left if len(left.rows) else right
    rows, codes, labels = left.joined(right)
    return ByCluster(group_sums(rows, codes, len(labels[0])), labels)


def cluster_spans(solution: Solution, name: str, rows: Rows) -> ByCluster:
    """Return the shortened [U e], or [U V e] under weights, of each cluster."""
    return _shortened(rows.gather(partial(_span, solution)), *_number([rows.extras[name]]))


def merge_spans(left: ByCluster, right: ByCluster) -> ByCluster:
    """Return the shortened rows of both."""
    if not len(left.rows) or not len(right.rows):
        return left if len(left.rows) else right
    return _shortened(*left.joined(right))


def _shortened(rows: Matrix, codes: Indices, labels: list[pd.Index]) -> ByCluster:
    rows, owners = shorten_clusters(rows, codes)
    return ByCluster(rows, [labels[0][owners]])


def _span(solution: Solution, block: Block) -> Matrix:
    q, residuals = solution.whitened(block)
    if block.weights is None:
        return np.column_stack([q, residuals])
    roots = np.sqrt(block.weights)[:, None]
    return np.column_stack([q / roots, q * roots, residuals[:, None] / roots])
