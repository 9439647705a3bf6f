"""Cross-validation of any estimator that works from a factor, in one pass over the data."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_count, seed_of
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, LimitError
from linstat.linalg.block import block_length
from linstat.linalg.factor import Factor
from linstat.linalg.rule import Rule
from linstat.linalg.threads import map_in_threads
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.linalg.whitening import take_rows
from linstat.tuning.factors import FoldFactors, held_out_squares, reflect
from linstat.tuning.left_out import LeftOut
from linstat.tuning.search import Scores, Splitting

Splits = Callable[[], Iterator[tuple[Factor, Factor]]]
AtOnce = Callable[[LeftOut], Matrix]
# Gives the positions of a partition's training rows, and of its test rows.
Sides = Callable[[Rows], tuple[Indices, Indices]]

_SHUFFLED_TOGETHER = 8192
_MAX_LAZY_FOLDS = 1000
_SMALL_CELLS = 400_000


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
    splitting : Splitting
    each_row : Sample or None
        The sample, if each of its rows is left out in turn.
    """

    whole: Factor
    count: int
    method: str
    splits: Splits
    splitting: Splitting
    each_row: Sample | None = None

    def score(
        self, fit: Callable[[Factor], Matrix], *, intercept: bool, at_once: AtOnce | None = None
    ) -> Scores:
        """Score the slopes, in the data's units, that `fit` returns for `held_out_squares`.

        `at_once` gives the errors of many left-out rows together, and NaN for those to refit.
        """
        losses, weights, splits = [], [], self.splits
        sample = self.each_row if intercept else None
        if sample and (errors := _errors_at_once(sample, self.whole, at_once)) is not None:
            known, given = ~np.isnan(errors[:, 0]), sample.rows().weights
            losses.append(errors[known, None] ** 2)
            weights.append(np.ones(known.sum()) if given is None else given[known])
            splits = functools.partial(_leave_out, sample, list(np.argwhere(~known)))
        for train, test in splits():
            losses.append(held_out_squares(train, test, fit(train), intercept)[None])
            weights.append(np.array([test.weight]))
        stacked, totals = np.concatenate(losses), np.concatenate(weights)
        each = [Scores.pool(own, totals) for own in stacked.swapaxes(0, 1)]
        return (
            replace(Scores.pool(stacked.mean(axis=1), totals), each=each) if each[1:] else each[0]
        )


def held_out_predictions(
    sample: Sample, splitting: Splitting, fit: Callable[[Factor], Rule], at_once: AtOnce | None
) -> Vector:
    """Return each row's prediction by the `fit` that had not seen it: the mean if several, or NaN.

    `at_once` is as for `Folds.score`, and its last candidate is the one wanted.
    """
    rows, cv = sample.rows("cv_predictions"), splitting.cv
    totals, counts = np.zeros(len(rows)), np.zeros(len(rows))
    if isinstance(cv, int):
        cv = _shuffled(cv, len(rows), splitting.seed, rows)
    if isinstance(cv, str):
        at_once = at_once if sample.design.intercept else None
        if (errors := _errors_at_once(sample, short_factor(sample), at_once)) is not None:
            roots = 1.0 if rows.weights is None else np.sqrt(rows.weights)
            counts += ~np.isnan(errors[:, -1])
            totals += np.nan_to_num(rows.y - errors[:, -1] / roots)
        tests = list(np.argwhere(counts == 0))
    elif isinstance(cv, np.ndarray):
        tests = np.split(np.argsort(cv, kind="stable"), np.cumsum(np.bincount(cv))[:-1])
    else:
        tests = [np.asarray(test) for _, test in cv or ()]
    splits = (
        _from_rows(sample, cv, "").splits() if isinstance(cv, list) else _leave_out(sample, tests)
    )
    for test, (train, _) in zip(tests, splits, strict=True):
        np.add.at(totals, test, _take(rows, test).gather(fit(train).fitted))
        np.add.at(counts, test, 1)
    return totals / np.where(counts > 0, counts, np.nan)


def sides_of(sample: Sample, splitting: Splitting, cv: object = None) -> tuple[Sample, list[Sides]]:
    """Return the splits, for an estimator that reads rows, and the sample to which they apply.

    `cv` is what `make_folds` was given, since the labels of a Dask frame are not kept.
    """
    labels: Callable[[Rows], Vector]
    names: Iterable[Hashable]
    if isinstance(kept := splitting.cv, int):
        labels, names = functools.partial(_shuffled, kept, sample.nobs, splitting.seed), range(kept)
    elif sample.is_lazy:
        sample, labels = sample.attach(cv=cv), _given
        names = sample.reduce(_distinct, operator.or_)
    elif isinstance(kept, str | np.ndarray):
        codes = np.arange(sample.nobs) if isinstance(kept, str) else kept
        labels, names = lambda rows: codes, range(codes.max() + 1)
    else:
        return sample, [functools.partial(lambda pair, rows: pair, pair) for pair in kept or ()]
    return sample, [functools.partial(_sides, labels, name) for name in names]


def _distinct(rows: Rows) -> dict[Hashable, None]:
    return dict.fromkeys(pd.Series(_given(rows)).unique())


def _sides(labels: Callable[[Rows], Vector], name: Hashable, rows: Rows) -> tuple[Indices, Indices]:
    is_tested = np.asarray(labels(rows) == name, dtype=bool)
    return np.flatnonzero(~is_tested), np.flatnonzero(is_tested)


def _errors_at_once(sample: Sample, whole: Factor, at_once: AtOnce | None) -> Matrix | None:
    if at_once is None or sample.design.further_responses:
        return None
    batches = [at_once(left) for left in LeftOut.batches(whole, sample.rows().block())]
    return np.vstack(batches) if batches else None


def _leave_out(sample: Sample, tests: Sequence[Indices]) -> Iterator[tuple[Factor, Factor]]:
    """Yield the factors without, and of, each of some disjoint sets of rows."""
    everyone = np.arange(sample.nobs)
    if _is_wide(sample):
        for test in tests:
            yield factor_of(sample, np.delete(everyone, test)), factor_of(sample, test)
    elif len(tests):
        parts = [factor_of(sample, test) for test in tests]
        others = np.delete(everyone, np.concatenate(tests))
        rest = [factor_of(sample, others)] if len(others) else []
        for part, train in zip(parts, FoldFactors(parts + rest).training(), strict=False):
            yield train, part


def short_factor(sample: Sample) -> Factor:
    """Return the factor of all rows, without a QR if the data are wide."""
    return reflect(sample.rows().block()) if _is_wide(sample) else sample.factor()


def factor_of(sample: Sample, positions: Indices) -> Factor:
    """Return the factor of the rows at `positions`, without a QR if the data are wide."""
    part = _take(sample.rows(), positions)
    return reflect(part.block()) if _is_wide(sample) else part.factor()


def make_folds(sample: Sample, cv: object, random_state: object = 0) -> Folds:
    """Split by a fold count, "loo", fold labels, a splitter, or a list of (train, test) pairs."""
    seed, cv = seed_of(random_state), list(cv) if isinstance(cv, Iterator) else cv
    if isinstance(cv, str) and cv == "loo":
        sample.rows("Leave-one-out cross-validation")
        _check_several(sample.nobs)
        splits = functools.partial(_leave_out, sample, list(np.arange(sample.nobs)[:, None]))
        method = "Leave-one-out cross-validation"
        return Folds(short_factor(sample), sample.nobs, method, splits, Splitting("loo"), sample)
    if isinstance(cv, str) and cv == "gcv":
        raise ArgumentError("cv='gcv' is only for ridge. Use a fold count, such as 10, or 'loo'.")
    if not isinstance(cv, str) and (np.isscalar(cv) or cv is None):
        count = check_count("cv", cv, minimum=2)
        if count > sample.nobs:
            raise DataError(
                f"cv={count} asks for more folds than the {sample.nobs} rows. Use fewer, or 'loo'."
            )
        labels = functools.partial(_shuffled, count, sample.nobs, seed)
        return _by_label(sample, labels, "{}-fold cross-validation", Splitting(count, seed))
    if (pairs := read_pairs(sample, cv)) is not None:
        return _by_pairs(sample, pairs)
    return _by_label(sample.attach(cv=cv), _given, "Cross-validation over {} groups")


def _is_wide(sample: Sample) -> bool:
    return sample.in_memory and sample.nobs <= len(sample.design.predictors) + 1


def _is_splitter(cv: object) -> bool:
    return not isinstance(cv, str) and callable(getattr(type(cv), "split", None))


def _is_pair(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and not np.isscalar(item[0])


def _given(rows: Rows) -> Vector:
    labels: Vector = rows.extras["cv"]
    return labels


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
    sample: Sample, labels: Callable[[Rows], Vector], method: str, dealt: Splitting | None = None
) -> Folds:
    """Hold out the rows with each label in turn. Labels that were `dealt` need the rows' order."""
    codes: Indices = np.empty(0, dtype=np.intp)
    if _is_wide(sample) or (sample.in_memory and not dealt):
        codes = pd.factorize(pd.Series(labels(sample.rows()), copy=False))[0]
    if _is_wide(sample):
        _check_several(codes.max() + 1)
        pairs = [(np.flatnonzero(codes != k), np.flatnonzero(codes == k)) for k in np.unique(codes)]
        folds = _from_rows(sample, pairs, method.format(len(pairs)))
        return replace(folds, splitting=dealt or Splitting(codes))
    each = functools.partial(_factor_by_label, labels, sample.is_lazy)
    parts = list(sample.reduce(each, _merge_by_label, ordered=bool(dealt)).values())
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
        dealt or Splitting(codes),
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


def _factor_by_label(
    labels: Callable[[Rows], Vector], lazy: bool, rows: Rows
) -> dict[Hashable, Factor]:
    codes, distinct = pd.factorize(pd.Series(labels(rows), copy=False))
    _check_lazy_count(len(distinct) * lazy)
    names = list(distinct)
    factors: dict[Hashable, Factor] = {}
    # Sorting a stretch by fold reads it once; picking out each fold would read it many times.
    step = 10 * block_length(len(rows.design.predictors))
    for start in range(0, len(rows), step):
        stretch = codes[start : start + step]
        small = stretch.astype(np.min_scalar_type(len(names)))
        ordered = _take(rows, start + np.argsort(small, kind="stable"))
        sizes = np.bincount(stretch)
        stops = np.cumsum(sizes)
        present = np.flatnonzero(sizes)
        parts = [_take(ordered, slice(stops[at] - sizes[at], stops[at])) for at in present]
        found = map_in_threads(Rows.factor, parts, ordered.numbers.size)
        labelled = {names[code]: factor for code, factor in zip(present, found, strict=True)}
        factors = _merge_by_label(factors, labelled)
    return factors


def _merge_by_label(
    left: dict[Hashable, Factor], right: dict[Hashable, Factor]
) -> dict[Hashable, Factor]:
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


def read_pairs(sample: Sample, cv: Any) -> list[tuple[Indices, Indices]] | None:
    """Return the training and test positions of each split, if that is what `cv` gives."""
    if not (_is_splitter(cv) or (isinstance(cv, list | tuple) and len(cv) and _is_pair(cv[0]))):
        return None
    rows = sample.rows("A cv given as a splitter or as pairs of positions")
    if _is_splitter(cv):
        block = rows.block()
        try:
            cv = list(cv.split(block.x, block.y) if rows.has_response else cv.split(block.x))
        except (TypeError, ValueError) as error:
            raise ArgumentError(
                f"cv could not split the {len(rows):,} rows: {error} For folds by group, pass the "
                "labels themselves as cv, or list(splitter.split(data, groups=labels))."
            ) from error
    if not cv or not all(map(_is_pair, cv)):
        raise ArgumentError("cv must give at least one pair of training and test positions.")
    pairs = [(np.asarray(train), np.asarray(test)) for train, test in cv]
    used = f"the {len(rows):,} rows used" if rows.has_response else f"{len(rows):,} rows"
    for train, test in pairs:
        for part in (train, test):
            usable = part.ndim == 1 and len(part) and part.dtype.kind in "iu"
            if not usable or part.min() < 0 or part.max() >= len(rows):
                raise ArgumentError(
                    f"Each split of cv must give positions among {used}, and neither side may be "
                    "empty. If rows were dropped, pass fold labels instead."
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
        Splitting(list(pairs)),
    )
