"""Cross-validation of a low-rank fit on cells that it has not seen.

A row's own scores fit it better with every component, so whole rows cannot be held out and then
scored. Either cells are hidden from the fit, or rows are left out of it and each part of such a
row is then predicted from the rest.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from linstat.arguments import check_count
from linstat.data.cells import by_cell, is_by_cell
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.linalg.types import Indices, Mask, Vector
from linstat.models.decomposition.cells import Cells
from linstat.models.decomposition.descent import Search
from linstat.models.decomposition.lowrank import Kernel, Observations, learn_coding, solve_table
from linstat.tuning.folds import read_pairs
from linstat.tuning.search import Scores, Trials

_PARTS_OF_A_ROW = 5


@dataclass(frozen=True)
class Split:
    """The cells `hidden` from the fit. With `rows`, those are predicted part by part."""

    hidden: Mask
    rows: Mask | None = None


@dataclass(frozen=True)
class CellSearch:
    """A kernel, and how each fold's table is prepared for it."""

    kernel: Kernel
    families: tuple[str, ...]
    dispersed: bool
    search: Search

    def score(self, data: Observations, splits: Iterable[Split], settings: Trials) -> Trials:
        """Score each count and tuning by the mean ``deviance`` of its held-out cells.

        Beside it are its ``se``, whether all its fits ``converged``, the ``null`` deviance of one
        mean a column, and the ratio of the two models' ``squares`` of errors in counts.
        """
        candidates = list(zip(*(column.tolist() for column in settings.values()), strict=True))
        try:
            folds = [self._fold(data, split, candidates) for split in splits]
        except DataError as error:
            raise DataError(f"In a fold of the cross-validation: {error}") from None
        folds = [fold for fold in folds if fold[1] > 0]
        if not folds:
            raise DataError(
                "cv holds out no cell that could be predicted: each is missing, or in a column "
                "that is constant without it. Use other folds."
            )
        deviances, weights, converged, nulls, squares = map(np.array, zip(*folds, strict=True))
        # A fit that ran off has an infinite deviance, and no standard error.
        with np.errstate(over="ignore", invalid="ignore"):
            scores = Scores.pool(np.where(np.isnan(deviances), np.inf, deviances), weights)
            squares = squares.sum(axis=0)
            ratios = squares[1:] / (squares[0] or np.nan)
        return {
            "deviance": scores.mse,
            "se": scores.se,
            "converged": converged.all(axis=0),
            "null": np.full(len(candidates), nulls.sum() / weights.sum()),
            "squares": ratios,
        }

    def _fold(
        self, data: Observations, split: Split, candidates: Sequence[tuple[int, float]]
    ) -> tuple[Vector, float, Mask, float, Vector]:
        train = data.without(split.hidden)
        # A column that is constant in the fold is left out of the score, for all candidates alike.
        coding = learn_coding(train, self.families, self.dispersed)
        parts: list[tuple[Cells | None, Cells]]
        if split.rows is None:
            parts = [(None, coding.cells(data.without(~split.hidden)))]
        else:
            test = data.take(split.rows)
            labels = _deal(test.counted, _PARTS_OF_A_ROW, self.search.seed)
            parts = [
                (coding.cells(test.without(part)), coding.cells(test.without(~part)))
                for part in (labels == label for label in range(_PARTS_OF_A_ROW))
            ]
        deviances, converged = np.zeros(len(candidates)), np.ones(len(candidates), dtype=bool)
        squares = np.zeros(len(candidates) + 1)
        for place, (count, tuning) in enumerate(candidates):
            fitted = solve_table(self.kernel, train, coding, count, tuning, self.search)[1]
            subspace, converged[place] = fitted.subspace, fitted.converged
            for seen, unseen in parts:
                scores = fitted.scores if seen is None else subspace.score(seen)
                with np.errstate(over="ignore", invalid="ignore"):
                    each = unseen.column_deviance(subspace.mean, scores, subspace.loadings)
                    deviances[place] += each.sum()
                    theta = subspace.mean + scores @ subspace.loadings.T
                    squares[place + 1] += unseen.count_squares(theta)
        weight = sum(c.x.size if c.weights is None else c.weights.sum() for _, c in parts)
        mean = coding.cells(train).null_mean
        null = sum(
            c.column_deviance(mean, np.zeros((len(c.x), 1)), np.zeros((len(mean), 1))).sum()
            for _, c in parts
        )
        squares[0] = sum(c.count_squares(np.broadcast_to(mean, c.x.shape)) for _, c in parts)
        return deviances, float(weight), converged, float(null), squares


def make_splits(sample: Sample, data: Observations, cv: object, seed: int) -> Iterator[Split]:
    """Split cells by a fold count or a table of labels, or rows by "loo", labels or a splitter."""
    if not isinstance(cv, str) and np.isscalar(cv):
        count, cells = check_count("cv", cv, minimum=2), int(data.counted.sum())
        if count > cells:
            raise DataError(f"cv={count} asks for more folds than the {cells} cells. Use fewer.")
        return map(Split, _each_label(_deal(data.counted, count, seed)))
    if isinstance(cv, str) and cv == "loo":
        tests = _each_label(np.arange(len(data.x)))
    elif (pairs := read_pairs(sample, cv)) is not None:
        return (_of_rows(*_row_masks(pair, len(data.x))) for pair in pairs)
    elif is_by_cell(cv):
        codes = pd.factorize(by_cell(sample, cv, "cv").ravel())[0]
        return map(Split, _each_label(codes.reshape(data.x.shape)))
    else:
        tests = _each_label(pd.factorize(pd.Series(sample.attach(cv=cv).rows().extras["cv"]))[0])
    return (_of_rows(~test, test) for test in tests)


def _deal(counted: Mask, count: int, seed: int) -> Indices:
    """Deal each row's cells, shuffled, to the folds in turn, so that no row loses many more."""
    keys = np.where(counted, np.random.default_rng(seed).random(counted.shape), 2.0)
    turns = keys.argsort(axis=1).argsort(axis=1) + np.cumsum(counted.sum(axis=1))[:, None]
    return np.where(counted, (turns - counted.sum(axis=1)[:, None]) % count, -1)


def _each_label(codes: Indices) -> Iterator[Mask]:
    if codes.max() < 1:
        raise DataError("cv has only one fold. Cross-validation needs at least two.")
    return (codes == code for code in range(codes.max() + 1))


def _of_rows(train: Mask, test: Mask) -> Split:
    return Split(~train[:, None], test)


def _row_masks(pair: tuple[Indices, Indices], count: int) -> tuple[Mask, Mask]:
    train, test = masks = [np.isin(np.arange(count), side) for side in pair]
    if any(mask.sum() != len(side) for mask, side in zip(masks, pair, strict=True)):
        raise ArgumentError(f"Each split of cv must give distinct positions among {count:,} rows.")
    return train, test
