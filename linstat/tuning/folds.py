"""Cross-validation of any estimator that works from a factor, in one pass over the data."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, seed_of
from linstat.core.block import block_length
from linstat.core.factor import Factor
from linstat.core.folds import FoldFactors, held_out_squares, reflect
from linstat.core.types import Indices, Matrix, Vector
from linstat.core.whiten import take_rows
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, LimitError, warn

RULES = ("min", "1se")
_SHUFFLED_TOGETHER = 8192
_MAX_LAZY_FOLDS = 1000
_SMALL_CELLS = 400_000
_LABELS = "cv"


@dataclass(frozen=True)
class Scores:
    """Each candidate's error, pooled over the held-out rows, and its standard error."""

    mse: Vector
    se: Vector

    @classmethod
    def pool(cls, squares: Matrix, weights: Vector) -> "Scores":
        """Pool sums of squared errors, a row per fold, over folds with these total weights."""
        mse = squares.sum(axis=0) / weights.sum()
        if len(weights) == 1:
            return cls(mse, np.full_like(mse, np.nan))
        unit = np.where(mse > 0, mse, 1.0)
        spread = weights @ ((squares / weights[:, None] - mse) / unit) ** 2 / weights.sum()
        return cls(mse, unit * np.sqrt(spread / (len(weights) - 1)))

    @property
    def best(self) -> int:
        """The position of the least error."""
        return int(np.nanargmin(self.mse))

    def choose(self, rule: str) -> int:
        """Return the position that `rule` picks, among candidates ordered simplest first."""
        if check_choice("rule", rule, RULES) == "min":
            return self.best
        if np.isnan(self.se[self.best]):
            raise ArgumentError(
                "rule='1se' needs a standard error, which comes from two or more splits. "
                "Use rule='min', or another cv."
            )
        return int(np.argmax(self.mse <= self.mse[self.best] + self.se[self.best]))

    def warn_at_edge(
        self, name: str, values: Sequence[float] | Vector, first: str | None, last: str | None
    ) -> list[str]:
        """Warn if the least error is at an end of `values`, and return the notes.

        `first` and `last` say what to do about that end; None if nothing lies beyond it.
        """
        advice = {0: first, len(values) - 1: last}.get(self.best)
        if advice is None or len(values) == 1:
            return []
        message = (
            f"The cross-validated error is least at {name} = {values[self.best]:.4g}, the edge of "
            f"the values tried. {advice}"
        )
        return [warn(message, ConvergenceWarning)]


@dataclass(frozen=True)
class Folds:
    """The data, split.

    Attributes
    ----------
    whole : Factor
        Of all rows.
    count : int
        The number of splits.
    method : str
        A name for summaries and plots.
    splits : callable
        Yields the factors of each split's training and test rows. With wide data these and
        `whole` come from `reflect`, and are not triangular.
    """

    whole: Factor
    count: int
    method: str
    splits: Callable[[], Iterator[tuple[Factor, Factor]]]

    def score(self, fit: Callable[[Factor], Matrix], *, intercept: bool) -> Scores:
        """Score the slopes, a row per candidate and in the data's units, that `fit` returns."""
        squares, weights = [], []
        for train, test in self.splits():
            squares.append(held_out_squares(train, test, fit(train), intercept))
            weights.append(test.weight)
        return Scores.pool(np.array(squares), np.array(weights))


def short_factor(sample: Sample) -> Factor:
    """Return the factor of all rows, without a QR if the data are wide."""
    return reflect(sample.rows().block()) if _is_wide(sample) else sample.factor()


def factor_of(sample: Sample, positions: Indices) -> Factor:
    """Return the factor of the rows at `positions`, without a QR if the data are wide."""
    part = _take(sample.rows(), positions)
    return reflect(part.block()) if _is_wide(sample) else part.factor()


def make_folds(sample: Sample, cv: Any, random_state: Any = 0) -> Folds:
    """Split by a fold count, "loo", fold labels, a splitter, or a list of (train, test) pairs."""
    seed = seed_of(random_state)
    if isinstance(cv, str) and cv == "loo":
        sample.rows("Leave-one-out cross-validation")
        return _by_label(sample, _positions, "Leave-one-out cross-validation")
    if isinstance(cv, str) and cv == "gcv":
        raise ArgumentError("cv='gcv' is only for ridge. Use a fold count, such as 10, or 'loo'.")
    if not isinstance(cv, str) and (np.isscalar(cv) or cv is None):
        count = check_count("cv", cv, minimum=2)
        if count > sample.nobs:
            raise DataError(
                f"cv={count} asks for more folds than the {sample.nobs} rows. Use fewer, or 'loo'."
            )
        labels = functools.partial(_shuffled, count, sample.nobs, seed)
        return _by_label(sample, labels, "{}-fold cross-validation", ordered=True)
    if isinstance(cv, Iterator):
        cv = list(cv)
    if _is_splitter(cv) or (isinstance(cv, list | tuple) and len(cv) and _is_pair(cv[0])):
        return _by_pairs(sample, _read_pairs(sample, cv))
    return _by_label(sample.attach(**{_LABELS: cv}), _given, "Cross-validation over {} groups")


def _is_wide(sample: Sample) -> bool:
    return sample.in_memory and sample.nobs <= len(sample.design.predictors) + 1


def _is_splitter(cv: Any) -> bool:
    return not isinstance(cv, str) and callable(getattr(type(cv), "split", None))


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and not np.isscalar(item[0])


def _positions(rows: Rows) -> Indices:
    return np.arange(len(rows))


def _given(rows: Rows) -> Any:
    return rows.extras[_LABELS]


def _shuffled(count: int, nobs: int, seed: int, rows: Rows) -> Indices:
    """Deal each run of rows evenly to the folds, so that a partition can find its own labels."""
    length = count * -(-_SHUFFLED_TOGETHER // count)
    first = rows.start // length
    runs = [
        np.random.default_rng([seed, run]).permutation(min(length, nobs - run * length)) % count
        for run in range(first, (rows.start + len(rows)) // length + 1)
    ]
    return np.concatenate(runs)[rows.start - first * length :][: len(rows)]


def _by_label(
    sample: Sample, labels: Callable[[Rows], Any], method: str, *, ordered: bool = False
) -> Folds:
    """Hold out the rows with each label in turn."""
    if _is_wide(sample):
        codes, names = pd.factorize(pd.Series(labels(sample.rows()), copy=False))
        _check_several(len(names))
        pairs = [(np.flatnonzero(codes != k), np.flatnonzero(codes == k)) for k in np.unique(codes)]
        return _from_rows(sample, pairs, method.format(len(pairs)))
    each = functools.partial(_factor_by_label, labels, sample.is_lazy)
    parts = list(sample.reduce(each, _merge_by_label, ordered=ordered).values())
    _check_several(len(parts))
    _check_lazy_count(len(parts) * sample.is_lazy)
    merged = FoldFactors(parts)
    # Where another pass costs little, the final fit does not depend on the folds even by rounding.
    is_small = sample.in_memory and sample.nobs * len(sample.design.predictors) <= _SMALL_CELLS
    return Folds(
        sample.factor() if is_small else merged.whole,
        len(parts),
        method.format(len(parts)),
        lambda: zip(merged.training(), parts, strict=True),
    )


def _check_several(count: int) -> None:
    if count < 2:
        raise DataError("cv puts every row in the same fold. Cross-validation needs at least two.")


def _check_lazy_count(count: int) -> None:
    if count > _MAX_LAZY_FOLDS:
        raise LimitError(
            f"cv makes more than {_MAX_LAZY_FOLDS:,} folds of a Dask frame, and each is held in "
            "memory. Combine the labels into about ten folds, as in ids % 10."
        )


def _factor_by_label(labels: Callable[[Rows], Any], lazy: bool, rows: Rows) -> dict[Any, Factor]:
    codes, names = pd.factorize(pd.Series(labels(rows), copy=False))
    _check_lazy_count(len(names) * lazy)
    names = list(names)
    factors: dict[Any, Factor] = {}
    # Sorting a stretch by fold reads it once; picking out each fold would read it many times.
    step = 10 * block_length(len(rows.design.predictors))
    for start in range(0, len(rows), step):
        stretch = codes[start : start + step]
        small = stretch.astype(np.min_scalar_type(len(names)))
        ordered = _take(rows, start + np.argsort(small, kind="stable"))
        sizes = np.bincount(stretch)
        stops = np.cumsum(sizes)
        found = {
            names[code]: _take(ordered, slice(stops[code] - sizes[code], stops[code])).factor()
            for code in np.flatnonzero(sizes)
        }
        factors = _merge_by_label(factors, found)
    return factors


def _merge_by_label(left: dict[Any, Factor], right: dict[Any, Factor]) -> dict[Any, Factor]:
    return left | {
        label: left[label].merge(factor) if label in left else factor
        for label, factor in right.items()
    }


def _take(rows: Rows, which: Indices | slice) -> Rows:
    """Return some rows, with only what a factor needs."""
    numbers = rows.numbers
    return replace(
        rows,
        numbers=numbers[which] if isinstance(which, slice) else take_rows(numbers, which),
        codes=[codes[which] for codes in rows.codes],
        weights=None if rows.weights is None else rows.weights[which],
        extras={},
    )


def _read_pairs(sample: Sample, cv: Any) -> list[tuple[Indices, Indices]]:
    rows = sample.rows("A cv given as a splitter or as pairs of positions")
    if _is_splitter(cv):
        block = rows.block()
        try:
            cv = list(cv.split(block.x, block.y))
        except ValueError as error:
            raise ArgumentError(
                f"cv could not split the {len(rows):,} rows: {error} For folds by group, pass the "
                "labels themselves as cv, or list(splitter.split(data, groups=labels))."
            ) from error
    if not cv or not all(map(_is_pair, cv)):
        raise ArgumentError("cv must give at least one pair of training and test positions.")
    pairs = [(np.asarray(train), np.asarray(test)) for train, test in cv]
    for train, test in pairs:
        for part in (train, test):
            usable = part.ndim == 1 and len(part) and part.dtype.kind in "iu"
            if not usable or part.min() < 0 or part.max() >= len(rows):
                raise ArgumentError(
                    f"Each split of cv must give positions among the {len(rows):,} rows used, and "
                    "neither side may be empty. If rows were dropped, pass fold labels instead."
                )
        if np.isin(test, train).any():
            raise ArgumentError("A split of cv tests on rows that it also trains on.")
    return pairs


def _by_pairs(sample: Sample, pairs: list[tuple[Indices, Indices]]) -> Folds:
    method = f"Cross-validation over {len(pairs)} split{'s' * (len(pairs) > 1)}"
    labels = np.full(sample.nobs, -1)
    for number, (_, test) in enumerate(pairs):
        labels[test] = number
    tested_once = labels.min() == 0 and sum(len(test) for _, test in pairs) == sample.nobs
    if tested_once and all(
        np.array_equal(np.sort(train), np.flatnonzero(labels != number))
        for number, (train, _) in enumerate(pairs)
    ):
        return _by_label(sample, lambda rows: labels, method)
    return _from_rows(sample, pairs, method)


def _from_rows(sample: Sample, pairs: Sequence[tuple[Indices, Indices]], method: str) -> Folds:
    """Factor each side of each split from its own rows."""
    return Folds(
        short_factor(sample),
        len(pairs),
        method,
        lambda: ((factor_of(sample, train), factor_of(sample, test)) for train, test in pairs),
    )
