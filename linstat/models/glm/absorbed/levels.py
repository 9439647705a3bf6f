"""Absorbed levels that say nothing about the coefficients, and leaving their rows out."""

from collections.abc import Callable
from functools import partial

import numpy as np

from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import FormulaError
from linstat.inference.absorbed import (
    SINGLETONS,
    in_levels,
    level_counts,
    sloped_factors,
    with_singletons,
    without_singletons,
)
from linstat.likelihood.glm import Likelihood
from linstat.linalg.block import Block, add_each
from linstat.linalg.types import Mask, Matrix, Vector

Counts = Callable[[Rows], list[Vector]]


def drop_uninformative(sample: Sample, likelihood: Likelihood) -> Sample:
    """Leave out singletons, and the levels whose effects are infinite, until there are none."""
    if sloped := sloped_factors(sample.design):
        part = sample.design.parts_of("absorbed")[sloped[0]]
        slope, *groups = (variable.name for variable in part.variables)
        raise FormulaError(
            f"Only ols, wls and iv absorb slopes such as {part.name}. Here, absorb the groups and "
            f"write {':'.join([slope, *map('C({})'.format, groups)])} among the predictors."
        )
    whole, bounds = sample, [end.bound for end in likelihood.limits if end.separates]
    values = "zero" if bounds == [0] else " or all ".join(f"{bound:g}" for bound in bounds)
    reason = f"from absorbed levels whose responses are all {values}"
    while level_counts(sample.design):
        if bounds:
            sample = _while_enough(sample, partial(_others, likelihood, bounds), 0, reason)
        before = sample.nobs
        if likelihood.counted:
            sample = _while_enough(sample, _frequencies, 1, SINGLETONS)
        else:
            sample = without_singletons(sample)
        if sample.nobs == before or not bounds:
            break
    return with_singletons(whole, sample, partial(exact_eta, likelihood))


def lost_rows(whole: Sample, narrowed: Sample) -> list[Sample]:
    """Return the sample of the rows whose levels were dropped, if there are any."""
    if narrowed.nobs == whole.nobs:
        return []
    pairs = zip(*(each.design.parts_of("absorbed") for each in (whole, narrowed)), strict=True)
    kept = [old.levels.isin(new.levels) for old, new in pairs]
    return [whole.narrow(partial(_outside, kept), "as they were fitted")]


def exact_eta(likelihood: Likelihood, block: Block) -> Vector:
    """Return the eta, less the offset, that fits each row exactly. It is infinite at a bound."""
    with np.errstate(all="ignore"):
        eta = likelihood.link.link(likelihood.observed(block)[0])
    return eta if block.offset is None else eta - block.offset


def _outside(kept: list[Mask], rows: Rows) -> Mask:
    return ~in_levels(kept, rows)


def _while_enough(sample: Sample, counts: Counts, least: float, reason: str) -> Sample:
    """Keep the levels in which each of the rows' `counts` sums to over `least`, copying once."""
    kept: list[Mask] = [np.ones(size, bool) for size in level_counts(sample.design)]
    while True:
        totals = sample.reduce(partial(_totals, counts, kept), add_each)
        before, kept = kept, [np.asarray(each.min(axis=0) > least) for each in totals]
        if len(kept) == 1 or all(map(np.array_equal, before, kept)):
            break
    return sample if all(map(np.all, kept)) else sample.narrow(partial(in_levels, kept), reason)


def _totals(counts: Counts, kept: list[Mask], rows: Rows) -> list[Matrix]:
    is_kept = all(map(np.all, kept)) or in_levels(kept, rows)
    columns = [each * is_kept for each in counts(rows)]
    return [
        np.array([np.bincount(groups, column, len(own)) for column in columns])
        for groups, own in zip(rows.groups("absorbed"), kept, strict=True)
    ]


def _others(likelihood: Likelihood, bounds: list[float | None], rows: Rows) -> list[Vector]:
    y = rows.y if rows.y.ndim == 1 else likelihood.observed(Block(rows.numbers, rows.y))[0]
    return [y != bound for bound in bounds]


def _frequencies(rows: Rows) -> list[Vector]:
    assert rows.weights is not None
    return [rows.weights]
