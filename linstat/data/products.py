"""The cross-products of many narrow rows: in threads, and with a factor's dummies as group sums."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from linstat.data.design import Design, Term
from linstat.linalg.block import Block, block_length
from linstat.linalg.factor import near_mean, shifted_rows
from linstat.linalg.threads import map_in_threads
from linstat.linalg.types import Indices, Matrix, Vector

# Wider rows give BLAS's own threads enough to do.
NARROW = 256
_BLOCKS_TOGETHER = 8


def dummy_terms(design: Design) -> list[Term]:
    """Return the terms that are the dummies of one factor, if they have many columns."""
    found = [
        term
        for term in design.coded_terms or ()
        if len(term.variables) == len(term.products) == 1
        and term.products[0][0].dummies is not None
    ]
    return found if sum(term.stop - term.start for term in found) > 5 else []


def without_terms(design: Design, left_out: list[Term]) -> Design:
    """Return the design of the other terms, on the same table."""
    if not left_out:
        return design
    terms, start = [], 0
    for term in design.terms:
        if term not in left_out:
            terms.append(replace(term, start=start, stop=start + term.stop - term.start))
            start = terms[-1].stop
    return replace(design, coded_terms=terms, predictors=[None] * start)


def products(
    design: Design,
    dense: Callable[[int, int], Block],
    codes: list[Indices],
    weights: Vector | None,
    count: int,
) -> tuple[Matrix, Vector]:
    """Return the products of ``[1, X - shift, y - shift]`` over `count` rows, and the shift.

    `dense` gives the block between two rows, without the `dummy_terms`, whose shift is zero.
    """
    terms = dummy_terms(design)
    codings = (term.products[0][0] for term in terms)
    factors = [(codes[design.variables[c.variable].slot], np.asarray(c.dummies)) for c in codings]
    step = block_length(len(design.predictors) - sum(term.stop - term.start for term in terms))
    first = dense(0, step)
    shift = near_mean(first, first.x.shape[1] + first.y.size // len(first))
    width = len(shift) + 1

    def summed(start: int) -> list[Matrix]:
        buffer = np.empty((step, width), order="F")
        sums = [
            np.zeros((width, width)),
            *(np.zeros((len(levels), width)) for _, levels in factors),
        ]
        for at in range(start, min(start + step * _BLOCKS_TOGETHER, count), step):
            block = dense(at, at + step)
            with np.errstate(over="ignore", invalid="ignore"):
                rows = shifted_rows(block, shift, buffer[: len(block)])
                sums[0] += np.dot(rows.T, rows)
                for total, (own, _) in zip(sums[1:], factors, strict=True):
                    total += _by_level(rows, own[at : at + step], len(total))
        return sums

    parts = map_in_threads(summed, range(0, count, step * _BLOCKS_TOGETHER), count * width)
    gram, *by_level = (reduce(np.add, each) for each in zip(*parts, strict=True))
    size = width + sum(term.stop - term.start for term in terms)
    spans = [slice(term.start + 1, term.stop + 1) for term in terms]
    others = np.delete(np.arange(size), np.r_[(*spans, slice(0))])
    whole, shifts = np.zeros((size, size)), np.zeros(size)
    whole[np.ix_(others, others)], shifts[others[1:]] = gram, shift
    for at, (span, (own, columns), sums) in enumerate(zip(spans, factors, by_level, strict=True)):
        levels = _levels_of(columns)
        whole[span, others], whole[others, span] = sums[levels], sums[levels].T
        whole[span, span] = np.diag(sums[levels, 0])
        for other, (theirs, their_columns) in zip(spans[:at], factors, strict=False):
            cells = own.astype(np.intp) * len(their_columns) + theirs
            table = np.bincount(cells, weights, len(columns) * len(their_columns)).reshape(
                len(columns), -1
            )
            whole[span, other] = table[np.ix_(levels, _levels_of(their_columns))]
            whole[other, span] = whole[span, other].T
    return whole, shifts[1:]


def _by_level(rows: Matrix, codes: Indices, count: int) -> Matrix:
    from scipy import sparse

    starts = np.arange(len(rows) + 1, dtype=np.int32)
    dummies = sparse.csc_array(
        (rows[:, 0], codes.astype(np.int32), starts), shape=(count, len(rows))
    )
    return np.asarray(dummies @ rows)


def _levels_of(columns: Indices) -> Indices:
    """Return the level that sets each column."""
    return np.argsort(columns)[np.count_nonzero(columns < 0) :]
