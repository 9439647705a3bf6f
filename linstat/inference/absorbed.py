"""Absorbed effects: the working rows are the data less their regression on the dummies.

By Frisch, Waugh and Lovell, coefficients and residuals are then those of the regression with the
dummies. Leverage also needs the dummies' own hat matrix, which is found only when it is asked for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, attrgetter

import numpy as np
import pandas as pd

from linstat.data.copying import LARGEST
from linstat.data.design import Design, Role, Singletons
from linstat.data.rows import Rows, check_squares
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, LimitError
from linstat.inference.working import WorkingRule, WorkingSample
from linstat.linalg.absorbing import (
    TOLERANCE,
    Crossing,
    Dummies,
    Effects,
    columns_of,
    groups_of,
    slopes_of,
)
from linstat.linalg.block import Block, RowFunction, add_each
from linstat.linalg.factor import Factor, factorise, shifted_rows
from linstat.linalg.rank import rounding_noise
from linstat.linalg.refinement import refine
from linstat.linalg.singletons import fit_exactly, peel, tally
from linstat.linalg.solution import Solution, solve
from linstat.linalg.types import EPS, Indices, Mask, Matrix, Vector
from linstat.stored import stored

# The exact hat matrix needs a dense inverse over the levels of all factors but one.
_MOST_LEVELS, _MOST_WORK = 5_000, 1e10
# CR2 and the jackknife hold a column for each level that is not nested in the clusters.
_MOST_CELLS = 50_000_000
_FIRST_ROWS = 1000
SINGLETONS = "for being alone in an absorbed level (singletons)"


@stored("within_rule")
@dataclass(frozen=True, eq=False)
class Within(WorkingRule):
    """Least squares on the rows less their `effects`."""

    effects: Effects

    def working(self, block: Block) -> Block:
        """Return the swept rows."""
        return self.effects.sweep(block)

    def fitted(self, block: Block) -> Vector:
        """Return the prediction, with the effects of each row's levels."""
        return self.solution.fitted(self.effects.sweep(block)) + self.effects.level(block)

    def residuals(self, block: Block) -> Vector:
        """Return the response less the prediction."""
        return self.solution.residuals(self.effects.sweep(block))


@stored("absorption")
@dataclass(frozen=True, eq=False)
class Absorption:
    """The `effects`, the `factor` of the swept ``[1 X Z y]``, and the dummies' `rank`.

    `noise` is the length below which a swept column is only error.
    """

    effects: Effects
    factor: Factor
    noise: Vector
    rank: int = 0
    is_rank_exact: bool = True

    def solve(self, design: Design) -> Solution:
        """Regress the swept response on the other columns."""
        return replace(solve(self.factor, False, self.noise, design.references), absorbed=self.rank)

    def rule(self, sample: Sample) -> Within:
        """Return the refined regression of the swept response on the swept predictors."""
        swept = WorkingSample(sample, self.effects.sweep)
        solution = refine(
            self.solve(sample.design), swept.reduce_blocks, in_memory=sample.in_memory
        )
        return Within(solution, self.effects)

    def notes(self) -> list[str]:
        """Say if the degrees of freedom are only a bound."""
        note = (
            "The absorbed factors overlap in too many ways to count, so the residual degrees of "
            "freedom are a lower bound and the standard errors slightly too large."
        )
        return [] if self.is_rank_exact else [note]


def level_counts(design: Design) -> list[int]:
    """Return the number of levels of each absorbed factor."""
    return [len(part.levels) for part in design.parts_of("absorbed")]


def sloped_factors(design: Design) -> list[int]:
    """Return the places, among the absorbed factors, of those that are slopes."""
    return [at for at, part in enumerate(design.parts_of("absorbed")) if part.design.variables]


def row_slopes(rows: Rows) -> dict[int, Vector]:
    """Return, by factor, the values in the dummies of those that are slopes."""
    parts = [each for each in rows.parts if each.part.role == "absorbed"]
    return {at: parts[at].numbers[:, 0] for at in sloped_factors(rows.design)}


def drop_singletons(sample: Sample) -> Sample:
    """Leave out the rows that are alone in a level, until none is. They can still be predicted."""
    return with_singletons(sample, without_singletons(sample), attrgetter("y"))


def count_singletons(sample: Sample) -> int:
    """Return how many rows were left out for being alone in a level, as the sample's notes say."""
    return sum(int(note.split()[0].replace(",", "")) for note in sample.notes if SINGLETONS in note)


def without_singletons(sample: Sample) -> Sample:
    """Leave out the rows that are alone in a level, until none is."""
    if not (sizes := level_counts(sample.design)):
        return sample
    if all(each.min() > 1 for each in sample.reduce(_counts, add_each)):
        return sample
    sums, starts = sample.reduce(_tally, add), _starts(sizes)
    peel(sums, starts)
    keep = partial(in_levels, np.split(sums[:, -1] > 0, starts[1:]))
    return sample.narrow(keep, SINGLETONS)


def with_singletons(whole: Sample, narrowed: Sample, response: RowFunction) -> Sample:
    """Return `narrowed` with a design that has the singletons which it lost of the `whole`.

    `response` gives what the linear predictor of a row is if that is fitted exactly, if finite.
    """
    # One row cannot fix both an effect and a slope.
    if narrowed is whole or sloped_factors(whole.design):
        return narrowed
    pairs = zip(*(each.design.parts_of("absorbed") for each in (whole, narrowed)), strict=True)
    known = [(old.levels, old.levels.isin(new.levels)) for old, new in pairs]
    read = partial(_lost_rows, [is_fitted for _, is_fitted in known], response)
    groups, values = map(np.concatenate, zip(*whole.reduce(read, list.__add__), strict=True))
    if not len(values):
        return narrowed
    further, columns, are_fitted = [], [], []
    for (levels, is_fitted), codes in zip(known, groups.T, strict=True):
        is_new = ~is_fitted & (np.bincount(codes, minlength=len(levels)) > 0)
        places = np.where(is_fitted, is_fitted.cumsum(), is_fitted.sum() + is_new.cumsum()) - 1
        further.append(levels[is_new])
        columns.append(places[codes])
        are_fitted.append(np.arange(is_fitted.sum() + is_new.sum()) < is_fitted.sum())
    starts = _starts(list(map(len, are_fitted)))
    rows = np.column_stack(columns) + starts
    sums = tally(columns, list(map(len, are_fitted)))
    sums[np.concatenate(are_fitted), -1] += 2
    peeled, alone = peel(sums, starts)
    values[np.lexsort(peeled.T)] = values[np.lexsort(rows.T)]
    singletons = Singletons(further, peeled, alone, values)
    return narrowed.redesigned(replace(narrowed.design, singletons=singletons))


def _lost_rows(
    fitted: list[Mask], response: RowFunction, rows: Rows
) -> list[tuple[Indices, Matrix]]:
    found = []
    for block in rows.take(np.flatnonzero(~in_levels(fitted, rows))).blocks():
        values = np.hstack(columns_of(replace(block, y=response(block))))
        usable = np.isfinite(values[:, -1])
        found.append((np.column_stack(groups_of(block))[usable], values[usable]))
    return found


def extended(effects: Effects, singletons: Singletons | None) -> Effects:
    """Add the levels of the singletons, with the effects that fit those rows exactly."""
    if singletons is None:
        return effects
    random, tables = np.random.default_rng(2), []
    for table, loose, levels in zip(effects.tables, effects.loose, singletons.levels, strict=True):
        # Of the levels that only one row has, all but one stay free.
        free = np.c_[np.zeros((len(levels), table.shape[1])), random.normal(size=len(levels))]
        tables.append(np.vstack([np.c_[table, loose], free]))
    joined = np.vstack(tables)
    values = np.c_[singletons.values - effects.shift, np.zeros(len(singletons.values))]
    fit_exactly(joined, singletons.rows, singletons.alone, values)
    parts = np.split(joined, _starts(list(map(len, tables)))[1:])
    tables = [np.asfortranarray(each[:, :-1]) for each in parts]
    return Effects(effects.shift, tables, [each[:, -1].copy() for each in parts])


def _starts(sizes: list[int]) -> Indices:
    return np.cumsum([0, *sizes[:-1]])


def _counts(rows: Rows) -> list[Vector]:
    pairs = zip(rows.groups("absorbed"), level_counts(rows.design), strict=True)
    return [np.bincount(groups, minlength=size) for groups, size in pairs]


def _tally(rows: Rows) -> Indices:
    return tally(rows.groups("absorbed"), level_counts(rows.design))


def in_levels(chosen: list[Mask], rows: Rows) -> Mask:
    """Mark the rows whose levels are all chosen."""
    pairs = zip(chosen, rows.groups("absorbed"), strict=True)
    return np.asarray(np.all([each[groups] for each, groups in pairs], axis=0))


def sums_by_level(sample: Sample, function: Callable[[Block], Matrix]) -> list[Matrix]:
    """Return for each factor the sums of what `function` gives, with a row for each level."""
    return sample.reduce(partial(_sums_by_level, function), add_each)


def _sums_by_level(function: Callable[[Block], Matrix], rows: Rows) -> list[Matrix]:
    sums: list[Matrix] = []
    for block in rows.blocks():
        values = np.atleast_2d(function(block).T)
        sums = sums or [np.zeros((len(values), size)) for size in level_counts(rows.design)]
        add_by_level(sums, block, values)
    return [table.T for table in sums]


def add_by_level(sums: list[Matrix], block: Block, values: Matrix) -> None:
    """Add each row of `values`, which has a column for each of the block's rows, to its sums."""
    slopes = slopes_of(block)
    for at, (table, groups) in enumerate(zip(sums, groups_of(block), strict=True)):
        for total, column in zip(
            table, values * slopes[at] if at in slopes else values, strict=True
        ):
            np.add.at(total, groups, column)


def dummies_of(sample: Sample, preferred: Sequence[int] = ()) -> Dummies:
    """Return the normal equations of a sample's dummies, under its blocks' weights."""
    return Dummies(sample.reduce(_crossing, Crossing.merge), preferred)


def _crossing(rows: Rows) -> Crossing:
    first = rows.block(0, 1)
    weights = None if first.weights is None and first.correlation is None else rows.gather(_weights)
    return Crossing.of(
        rows.groups("absorbed"), level_counts(rows.design), weights, row_slopes(rows)
    )


def _weights(block: Block) -> Vector:
    return np.zeros(len(block)) + block.whitener.precisions()


def absorb(sample: Sample, *, counts_rank: bool = True) -> Absorption:
    """Regress the predictors, the instruments and the response on the dummies, if there are any.

    Unless it `counts_rank`, the result serves only for the fitted rows, and has no rank.
    """
    if not level_counts(sample.design):
        none = Effects(np.empty(0), [], [])
        factor = sample.reduce(partial(_swept_factor, none), Factor.merge)
        return Absorption(none, factor, np.zeros(len(factor.shift)))
    dummies = dummies_of(sample)
    shift = sample.reduce(_first_rows, lambda a, b: a if len(a) else b).mean(axis=0)
    squares, *sums = sample.reduce(partial(_level_sums, None, shift), add_each)
    spread = np.sqrt(squares)
    effects = Effects(shift, dummies.solve(sums, TOLERANCE * spread), [])
    factor = sample.reduce(partial(_swept_factor, effects), Factor.merge)
    left = factor.centred.diagonal()
    if len(left) < len(spread) or (left < 1e-3 * spread).any():
        # Little is left of some column, so the error that is left in it must be smaller still.
        squares, *sums = sample.reduce(partial(_level_sums, effects, 0 * shift), add_each)
        more = dummies.solve(sums, 1e-14 * np.sqrt(squares) + EPS * spread)
        effects = replace(effects, tables=add_each(effects.tables, more))
        factor = sample.reduce(partial(_swept_factor, effects), Factor.merge)
    noise = TOLERANCE * spread + rounding_noise(spread, factor.r[0, 0] * shift)
    if not counts_rank:
        return Absorption(effects, factor, noise)
    rank, is_exact, loose = dummies.redundancy(sample.nobs)
    effects = extended(replace(effects, loose=loose), sample.design.singletons)
    return Absorption(effects, factor, noise, rank, is_exact)


def _first_rows(rows: Rows) -> Matrix:
    return np.hstack(columns_of(rows.block(0, _FIRST_ROWS)))


def _level_sums(effects: Effects | None, shift: Vector, rows: Rows) -> list[Matrix]:
    """Return each column's sum of squares, and then its sums by the levels of each factor."""
    squares = np.zeros(len(shift))
    sums = [np.zeros((len(shift), size)) for size in level_counts(rows.design)]
    for block in rows.blocks():
        parts = columns_of(block if effects is None else effects.sweep(block))
        values = np.concatenate([part.T for part in parts]) - shift[:, None]
        weighted = values if block.weights is None else values * block.weights
        squares += np.einsum("ij,ij->i", weighted, values)
        add_by_level(sums, block, weighted)
    return [squares, *(table.T for table in sums)]


def _swept_factor(effects: Effects, rows: Rows) -> Factor:
    def swept(block: Block) -> Block:
        *columns, _ = columns_of(block := effects.sweep(block))
        return block if len(columns) == 1 else replace(block, x=np.hstack(columns))

    def gram(block: Block) -> Matrix:
        own = shifted_rows(swept(block), shift, np.empty((len(block), len(shift) + 1), order="F"))
        return np.asarray(np.dot(own.T, own))

    def products() -> tuple[Matrix, Vector]:
        return reduce(np.add, rows.map_blocks(gram)), shift

    design = rows.design
    names = design.predictors + [n for p in design.parts_of("instruments") for n in p.design.names]
    # Swept columns average zero, so they need no shift and their blocks can go to threads.
    shift, faster = np.zeros(len(names) + 1), products if effects.tables else None
    factor = factorise(lambda: map(swept, rows.blocks()), len(shift), len(rows), faster)
    return check_squares(replace(design, predictors=names), factor, smallest=1 / LARGEST)


def effects_by_level(design: Design, rule: Within) -> dict[str, pd.Series]:
    """Return each factor's effects. Those after the first are zero at their first level."""
    effects, slopes = rule.effects, np.nan_to_num(rule.params())
    mix = np.r_[-slopes, np.zeros(len(effects.shift) - len(slopes) - 1), 1.0]
    parts, values = design.parts_of("absorbed"), [table @ mix for table in effects.tables]
    names, sloped = [part.name for part in parts], sloped_factors(design)
    for at in sloped:
        # The slope was fitted about its variable's mean.
        grouping, expression = parts[at].grouping, parts[at].design.variables[0].expression
        assert grouping is not None and expression is not None  # noqa: PT018
        values[names.index(grouping.name)] -= (
            expression.states["transform 0"]["centre"] * values[at]
        )
    for at in set(range(1, len(parts))).difference(sloped):
        values[0], values[at] = values[0] + values[at][0], values[at] - values[at][0]
    values[0] = values[0] + effects.shift @ mix
    found = {}
    for part, each in zip(parts, values, strict=True):
        assert part.grouping is not None
        index = part.levels.set_names([variable.name for variable in part.grouping.variables])
        found[part.name] = pd.Series(each[: len(index)], index, name=part.name)
    return found


def nested_factors(sample: Sample, names: list[str], role: Role = "absorbed") -> list[int]:
    """Return the factors in `role` whose levels each lie in one cluster of some extra `names`."""
    if not sample.design.parts_of(role):
        return []
    owners = sample.reduce(partial(_owners, names, role), _merge_owners)
    return sorted({factor for (factor, _), each in owners.items() if each is not None})


_Owners = dict[tuple[int, str], Vector | None]


def _owners(names: list[str], role: Role, rows: Rows) -> _Owners:
    """Return a number for the cluster of each level that is present, or None if there are two."""
    owners: _Owners = {}
    for name in names:
        marks = rows.extras[name]
        if not isinstance(marks, np.ndarray):
            marks = pd.util.hash_pandas_object(pd.Series(marks), index=False).to_numpy() >> 11
        for at, groups in enumerate(rows.groups(role)):
            each = owners[at, name] = np.full(len(rows.design.parts_of(role)[at].levels), np.nan)
            # The first rows mostly settle it for a factor that is not nested.
            for some in (slice(20 * _FIRST_ROWS), slice(None)):
                each[groups[some]] = marks[some]
                if (each[groups[some]] != marks[some]).any():
                    owners[at, name] = None
                    break
    return owners


def _merge_owners(left: _Owners, right: _Owners) -> _Owners:
    def both(a: Vector | None, b: Vector | None) -> Vector | None:
        return None if a is None or b is None or (np.abs(a - b) > 0).any() else np.fmax(a, b)

    return {key: both(each, right[key]) for key, each in left.items()}


def clustered_df(
    sample: Sample, solution: Solution, names: list[str], *, counts_slopes: bool = False
) -> int:
    """Return fixest's n - K, where K does not count effects that are nested in the clusters.

    fixest `counts_slopes` even there, although they bias the errors no more than the effects do.
    """
    if not (nested := nested_factors(sample, names)):
        return solution.df_resid
    sizes, sloped = level_counts(sample.design), sloped_factors(sample.design)
    nested = [at for at in nested if not (counts_slopes and at in sloped)]
    others = sum(size - (at not in sloped) for at, size in enumerate(sizes) if at not in nested)
    return solution.nobs - solution.rank - min(1 + others, solution.absorbed)


def exact_dummies(sample: Sample, what: str, rows: int, preferred: Sequence[int] = ()) -> Dummies:
    """Return the dummies with their dense inverse, unless that is too costly for so many rows."""
    dummies = dummies_of(sample, preferred)
    if dummies.width > _MOST_LEVELS or dummies.width * rows > _MOST_WORK:
        raise LimitError(
            f"{what} needs the exact leverage of the absorbed effects, which is too costly with "
            f"{dummies.width:,} levels besides those of one factor, in {sample.nobs:,} rows. For "
            "robust errors use cov_type='HC1' or cluster=, which need no leverage."
        )
    # Found once here, and not again on each worker.
    assert dummies.root is not None
    return dummies


def with_leverage(sample: Sample, what: str = "This") -> Sample:
    """Return working rows that carry the leverage of any absorbed effects."""
    if not level_counts(sample.design):
        return sample
    return WorkingSample(sample, partial(_with_leverage, exact_dummies(sample, what, sample.nobs)))


def _with_leverage(dummies: Dummies, block: Block) -> Block:
    leverage = dummies.variances(groups_of(block), slopes_of(block)) * _weights(block)
    return replace(block, absorbed_leverage=np.where(leverage > 1 - 1e-9, 1.0, leverage))


def dummy_columns(
    sample: Sample, name: str, kind: str, exact: bool
) -> Callable[[Block], Matrix] | None:
    """Return what gives the columns u with ``H = uu'W`` for the dummies that span the clusters.

    A factor nested in the clusters `name` has no bearing, and is left out unless `exact`.
    """
    if not level_counts(sample.design):
        return None
    nested = [] if exact else nested_factors(sample, [name])
    if len(nested) == len(level_counts(sample.design)):
        return None
    dummies = exact_dummies(sample, kind, sample.nobs, nested)
    own = 0 if dummies.first in nested else len(dummies.totals)
    if (width := own + dummies.width) * sample.nobs > _MOST_CELLS:
        raise LimitError(
            f"{kind} would need a column for each of {width:,} absorbed levels, in "
            f"{sample.nobs:,} rows. Only one factor that is nested in the clusters is free"
            f"{', and under weights only for CR3' * exact}. Use cluster= alone, or bootstrap()."
        )
    return partial(_dummy_columns, dummies, own)


def _dummy_columns(dummies: Dummies, own: int, block: Block) -> Matrix:
    groups = groups_of(block)
    first = (groups[dummies.first][:, None] == np.arange(own)) / np.sqrt(dummies.totals[:own])
    return np.hstack([first, dummies.coordinates(groups, slopes_of(block))])


def hat_between(
    sample: Sample, rows: Rows, down: Indices, across: Indices, whitened: bool
) -> Matrix:
    """Return some rows and columns of the dummies' hat matrix."""
    dummies = exact_dummies(sample, "The hat matrix", len(down) + len(across))
    left, right = ([groups[at] for groups in rows.groups("absorbed")] for at in (down, across))
    first, weights = left[dummies.first][:, None], rows.gather(_weights)
    slopes = [{at: v[some] for at, v in row_slopes(rows).items()} for some in (down, across)]
    hat = dummies.coordinates(left, slopes[0]) @ dummies.coordinates(right, slopes[1]).T
    hat += (first == right[dummies.first]) / dummies.totals[first]
    hat *= np.sqrt(np.outer(weights[down], weights[across])) if whitened else weights[across]
    return hat


def refuse_absorbed(design: Design, what: str) -> None:
    """Raise if `what` is asked of a fit with absorbed effects."""
    if parts := design.parts_of("absorbed"):
        dummies = ":".join(f"C({variable.name})" for variable in parts[0].variables)
        raise ArgumentError(
            f"{what} is not offered with absorbed effects, since it would need the covariance or "
            f"the columns of the effects themselves. Fit them as predictors, as in {dummies}."
        )
