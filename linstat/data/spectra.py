"""Columns that lie along a spectrum, and the steps that are applied along each row of one."""

import operator
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self, cast

import numpy as np

from linstat.data.frames import listing, plural
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.linalg.block import Block
from linstat.linalg.types import Indices, Matrix, Vector

_NUMBERED = re.compile(r"(\D*)(\d+(?:\.\d+)?)(\D*)")
# A step this many times its neighbours' is a band that was left out.
_GAP = 1.9
# With fewer, numbered columns are more likely items than wavelengths, and bars can name them all.
_FEWEST = 31


class Step(ABC):
    """A change made to each row by itself. One that `is_local` mixes neighbouring columns."""

    is_local: ClassVar[bool] = False

    def learned(self, width: int, mean: Callable[[], Vector]) -> Self:
        """Return the step for rows of `width` values. `mean` reads the mean of the fitted rows."""
        return self

    @abstractmethod
    def __call__(self, rows: Matrix) -> Matrix:
        """Return the changed rows."""


Steps = Sequence[Step] | Step | None


def places_along(names: Iterable[object]) -> Vector | None:
    """Return the number in each name, if they differ in nothing else and steadily rise or fall."""
    parts = [_NUMBERED.fullmatch(str(name)) for name in names]
    if len({part and (part[1], part[3]) for part in parts}) != 1 or not parts[0]:
        return None
    places = np.array([float(part[2]) for part in parts if part])
    return places if abs(np.sign(np.diff(places)).sum()) == len(places) - 1 else None


def is_spectrum(names: Sequence[object]) -> bool:
    """Tell whether many columns are numbered in order, unlike the dummies of a factor."""
    return len(names) >= _FEWEST and "[" not in str(names[0]) and places_along(names) is not None


def breaks(places: Vector) -> Indices:
    """Return the positions at which a spectrum resumes after a band that was left out."""
    steps = np.abs(np.diff(places))
    beside = np.minimum(np.append(steps[1:], np.inf), np.insert(steps[:-1], 0, np.inf))
    # Rounded wavelengths make uneven steps, so the usual step counts as well.
    return 1 + np.flatnonzero(steps > _GAP * np.maximum(beside, np.quantile(steps, 0.75)))


def preprocessed(sample: Sample, steps: Steps) -> Sample:
    """Return the sample whose design applies `steps` along its numeric predictors."""
    given = [] if steps is None else list(steps) if isinstance(steps, list | tuple) else [steps]
    if not given:
        return sample
    if strays := [step for step in given if not isinstance(step, Step)]:
        raise ArgumentError(
            "preprocess must be a list of steps from linstat.preprocess, such as "
            f"[SNV(), SavitzkyGolay(11, 2)], not {strays[0]!r}."
        )
    design = sample.design
    alone = [
        (term, design.variables[term.variables[0]])
        for term in design.terms
        if len(term.variables) == 1
    ]
    columns = np.array(
        [at for term, v in alone if v.levels is None for at in range(term.start, term.stop)],
        np.intp,
    )
    if len(columns) < 3:
        raise DataError(
            "preprocess works along a spectrum, and the model has "
            f"{plural(len(columns), 'numeric predictor')}."
        )
    done: list[Step] = []
    for step in cast(list[Step], given):
        done.append(step.learned(len(columns), partial(_mean, sample, columns)))
        sample = sample.redesigned(replace(design, preprocessing=(columns, tuple(done))))
    names = [design.predictors[at] for at in columns]
    note = (
        f"The {len(names):,} predictors from {names[0]!r} to {names[-1]!r} are preprocessed in "
        "each "
        f"row by {', then '.join(map(repr, done))}. The results refer to those values."
    )
    sample.notes = [*sample.notes, note, *_doubts(names, any(step.is_local for step in done))]
    return sample


def _mean(sample: Sample, columns: Indices) -> Vector:
    return np.asarray(sample.reduce_blocks(_sums, operator.add)[columns] / sample.nobs)


def _sums(block: Block) -> Vector:
    return np.asarray(block.x.sum(axis=0))


def _doubts(names: list[object], is_local: bool) -> list[str]:
    """Warn if the names suggest that the columns are not one spectrum, in order."""
    stems = [part and (part[1], part[3]) for part in map(_NUMBERED.fullmatch, map(str, names))]
    usual, count = Counter(stems).most_common(1)[0]
    if not usual or count < 0.8 * len(names):
        return []
    if others := [repr(name) for name, stem in zip(names, stems, strict=True) if stem != usual]:
        return [
            warn(
                f"preprocess treats {listing(others)} as part of the spectrum. Leave out what is "
                "not, as in y ~ . - name."
            )
        ]
    if not is_local:
        return []
    if (places := places_along(names)) is None:
        return [
            warn(
                "The columns are not in the order of the numbers in their names, so smoothing "
                "mixes wavelengths that are not neighbours. Sort them."
            )
        ]
    if len(resumed := breaks(places)):
        return [
            f"Smoothing runs across the gap before {listing(repr(names[at]) for at in resumed)}."
        ]
    return []
