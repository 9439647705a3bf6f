"""Average predictions, and their slopes and changes, in terms of the frame's own columns.

Each is a sum over rows, taken together with its gradient in the coefficients, so the delta method
needs one pass and no matrix with a row for each row.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from linstat.arguments import checked_settings, listed
from linstat.data.counterfactual import (
    ColumnRange,
    altered,
    evaluated,
    levels_of,
    numeric_column,
    offset_after,
    offset_columns,
    own_column,
    readers,
    spreads,
    unknown_variable,
)
from linstat.data.design import Design, Role, Variable
from linstat.data.frames import listing
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.hypotheses.constraints import differentiate
from linstat.inference.hypotheses.wald import explained
from linstat.inference.terms import constant_columns
from linstat.likelihood.links import LINKS, Link
from linstat.linalg.basis import Basis
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.solution import Solution
from linstat.linalg.types import Indices, Matrix, Vector

_PIECE_CELLS = 600_000
# On a fine grid, a continuous variable is never this much steeper than it is on both sides.
_JUMP = 10


@dataclass(frozen=True, eq=False)
class MeanFunction:
    """The mean ``link.mean(linear(block))``. `counted` weights are frequencies."""

    solution: Solution
    linear: RowFunction
    link_name: str = "identity"
    counted: bool = False

    @property
    def link(self) -> Link:
        """The link."""
        return LINKS[self.link_name]

    def weights(self, block: Block) -> Vector:
        """Return each row's weight in an average."""
        return block.weights if self.counted and block.weights is not None else np.ones(len(block))

    def derivatives(self, eta: Vector) -> tuple[Vector, Vector]:
        """Return the first two derivatives of the mean, which vanish where eta is infinite."""
        step, finite = 1e-5 * (np.abs(eta) if self.link.has_units else 1.0), np.isfinite(eta)
        with np.errstate(all="ignore"):
            slope = self.link.slope(eta)
            if self.link_name in ("identity", "log", "logit"):
                factor = -np.tanh(eta / 2) if self.link_name == "logit" else self.link_name == "log"
                bend = slope * factor
            else:
                bend = (self.link.slope(eta + step) - self.link.slope(eta - step)) / (2 * step)
        return np.where(finite, slope, 0.0), np.where(finite, bend, 0.0)

    def total(self, design: Design, block: Block) -> Vector:
        """Return the sums of the mean, of its gradient in Z, and of the design's columns."""
        eta, weights = self.linear(block), self.weights(block)
        gradient = (weights * self.derivatives(eta)[0]) @ self.solution.basis.rows(block.x)
        with np.errstate(all="ignore"):
            value = weights @ self.link.mean(eta)
        constant = [weights.sum()] * design.intercept
        return np.concatenate([[value], gradient, constant, weights @ block.x])


class Quantity(NamedTuple):
    """The prediction; the slope along `name`; or the change as `name` moves between `levels`."""

    label: str
    name: str = ""
    levels: tuple[Any, Any] | None = None
    spread: ColumnRange | None = None


Sums = dict[tuple[Any, ...], Matrix]


@dataclass(frozen=True, eq=False)
class _Summer:
    """Sums `quantities` under each of the `settings`, within the groups of the columns `by`."""

    mean: MeanFunction
    quantities: list[Quantity]
    settings: list[dict[str, Any]]
    by: list[str]

    def __call__(self, rows: Rows) -> Sums:
        groups: Mapping[Any, Any] = {(): None} if len(rows) else {}
        if self.by:
            keys = {
                n: rows.extras[f"by={n}"] if f"by={n}" in rows.extras else rows.column(n).array
                for n in self.by
            }
            groups = pd.DataFrame(keys).groupby(self.by, observed=True, sort=False).indices
        for _, name, _, spread in self.quantities if len(rows) else ():
            for variable in readers(rows.design, name):
                if spread and variable.expression and not variable.levels:
                    _refuse_steps(variable, rows, name, spread)
        step, sums = max(2000, _PIECE_CELLS // (len(rows.design.predictors) + 1)), {}
        for key, members in groups.items():
            cuts = [
                slice(at, at + step)
                for at in range(0, len(rows if members is None else members), step)
            ]
            pieces = (rows.take(cut if members is None else members[cut]) for cut in cuts)
            sums[key if isinstance(key, tuple) else (key,)] = reduce(
                np.add, map(self._piece, pieces)
            )
        return sums

    def _piece(self, rows: Rows) -> Matrix:
        """Return, by setting and quantity, the weight and then what `MeanFunction.total` has."""
        rows = replace(rows, correlation=None)
        totals = np.array([self._setting(altered(rows, setting)) for setting in self.settings])
        weight = self.mean.weights(Block(rows.numbers, rows.y, rows.weights)).sum()
        return np.concatenate([np.full((*totals.shape[:2], 1), weight), totals], axis=2)

    def _setting(self, rows: Rows) -> list[Vector]:
        @functools.cache
        def total(name: str, level: Any) -> Vector:
            changed = altered(rows, {name: level} if name else {})
            return self.mean.total(rows.design, changed.block())

        slopes = iter(self._slopes(rows, [each for each in self.quantities if each.spread]))
        return [
            next(slopes)
            if spread
            else total(name, levels[1]) - total(name, levels[0])
            if levels
            else total("", None)
            for _, name, levels, spread in self.quantities
        ]

    def _slopes(self, rows: Rows, quantities: list[Quantity]) -> Matrix:
        if not quantities:
            return np.empty((0, 0))
        design, solution, block = rows.design, self.mean.solution, rows.block()
        weights, params = self.mean.weights(block), np.nan_to_num(solution.params())
        first, second = (weights * each for each in self.mean.derivatives(self.mean.linear(block)))
        along = np.zeros((len(rows), len(quantities)), order="F")
        steered, plain = np.zeros((2, len(quantities), len(params)))
        scratch = rows.numbers.copy(order="F")
        for at, (_, name, _, spread) in enumerate(quantities):
            assert spread is not None
            for places, change in _column_derivatives(rows, scratch, name, spread):
                along[:, at] += np.dot(change, params[places])
                steered[at, places] += first @ change
                plain[at, places] += weights @ change
            if name in offset_columns(design):
                along[:, at] += _derivative(rows, name, spread, offset_after)[:, 0]
        values, gradients = first @ along, solution.basis.contrasts(steered)
        if second.any():
            along *= second[:, None]
            gradients = gradients + along.T @ solution.basis.rows(block.x)
        return np.column_stack([values, gradients, plain])


def _derivative(
    rows: Rows, name: str, spread: ColumnRange, compute: Callable[[Rows, dict[str, Any]], Any]
) -> Matrix:
    x = numeric_column(rows, name)
    assert x is not None
    instead = f"Compare average_predictions(at={{{name!r}: [...]}}) instead."
    if np.isnan(x).any():
        raise DataError(f"{name!r} is missing in some fitted rows, which have no slope. {instead}")
    slopes = spread.derivative(lambda at: compute(rows, {name: at}).reshape(len(x), -1), x)
    if (steep := np.isinf(slopes).any(axis=1)).any():
        raise DataError(f"The slope along {name!r} is infinite at {x[steep][0]:g}. {instead}")
    return slopes


def _column_derivatives(
    rows: Rows, scratch: Matrix, name: str, spread: ColumnRange
) -> Iterator[tuple[Indices, Matrix]]:
    """Yield places in the design and the derivatives of those columns, by the product rule."""
    design = rows.design
    for variable in readers(design, name):
        if variable.levels is not None:
            continue
        slots, number = (
            slice(variable.slot, variable.slot + variable.width),
            design.variables.index(variable),
        )
        if variable.expression is None:
            scratch[:, slots] = 1.0
        else:
            scratch[:, slots] = _derivative(rows, name, spread, partial(evaluated, variable))
        for term in design.terms:
            if number in term.variables:
                alone = replace(term, start=0, stop=term.stop - term.start)
                own = replace(design, coded_terms=[alone], predictors=[None] * alone.stop)
                yield (
                    np.arange(term.start, term.stop) + design.intercept,
                    own.fill(scratch, rows.codes),
                )
        scratch[:, slots] = rows.numbers[:, slots]


def _refuse_steps(variable: Variable, rows: Rows, name: str, spread: ColumnRange) -> None:
    """Refuse a variable that jumps somewhere in the column's range."""
    middle = (np.geomspace if spread.low > 0 else np.linspace)(spread.low, spread.high, 2000)
    # Any other columns are held at a few of their values.
    for row in {0, len(rows) // 2, len(rows) - 1} if len(variable.columns) > 1 else {0}:
        copies = rows.take(np.full(len(middle), row))
        try:
            values = evaluated(variable, copies, {name: middle})
        except DataError:
            continue  # No row need have this mix of values.
        changes = np.abs(np.diff(values, axis=0)).max(axis=1)
        beside = np.maximum(np.r_[0, changes[:-1]], np.r_[changes[1:], 0])
        suspects = np.flatnonzero((changes > _JUMP * beside) & (changes > 1e-6 * changes.sum()))
        if any(_is_jump(variable, copies, name, middle[at : at + 2]) for at in suspects[:5]):
            raise DataError(
                f"{variable.name} jumps as {name!r} changes, so it has no slope. Compare "
                f"average_predictions(at={{{name!r}: [...]}}) instead."
            )


def _is_jump(variable: Variable, copies: Rows, name: str, ends: Vector) -> bool:
    """Tell a jump from a steep rise, which shrinks as one looks more closely."""
    largest = []
    for _ in range(4):
        points = np.linspace(ends[0], ends[1], len(copies))
        changes = np.abs(np.diff(evaluated(variable, copies, {name: points}), axis=0)).max(axis=1)
        ends = points[changes.argmax() :][:2]
        largest.append(changes.max())
    return bool(largest[-1] > largest[0] / 2)


def _merge(left: Sums, right: Sums) -> Sums:
    return left | right | {key: left[key] + right[key] for key in left.keys() & right}


def effect_quantities(sample: Sample, basis: Basis, chosen: Any) -> list[Quantity]:
    """Return the slope or the changes of each `chosen` column, by default of all."""
    design = sample.design
    constant = [str(design.names[at]) for at in constant_columns(basis)]
    absorbed = _grouping_columns(design, "absorbed")
    _refuse_absorbed_columns(absorbed, map(str, listed(chosen)))
    names = [name for name in design.columns if name not in constant + absorbed]
    computed = [v.name for v in design.variables if v.levels and not own_column(v)]
    asked = names if chosen is None else list(map(str, listed(chosen)))
    if unknown := [name for name in asked if name not in names + computed]:
        raise unknown_variable(unknown[0], names + computed)
    found = spreads(sample, [name for name in asked if levels_of(design, name) is None])
    quantities: dict[str, Quantity] = {}
    for name in asked:
        spread, factors = found.get(name), [v.name for v in readers(design, name) if v.levels]
        changes = {name: levels_of(design, name)}
        if spread == ColumnRange(0, 1, True):
            changes = {name: [0, 1]}
        elif spread is not None and len(factors) < len(readers(design, name)):
            quantities[name], changes = Quantity(name, name, None, spread), {}
            if factors:
                warn(f"The slope along {name!r} leaves out the jumps of {listing(factors)}.")
        elif changes[name] is None:
            changes = {factor: levels_of(design, factor) for factor in factors}
            if not changes and chosen is not None:
                raise DataError(f"{name!r} is neither a number nor a factor, so it has no effect.")
        for factor, levels in changes.items():
            for pair in _from_reference(design, factor, levels or []):
                label = f"{factor}: {pair[1]} - {pair[0]}"
                quantities[label] = Quantity(label, factor, pair)
    if not quantities:
        raise DataError("The model has no predictor whose effect could be given.")
    return list(quantities.values())


def _grouping_columns(design: Design, role: Role) -> list[str]:
    groupings = (part.grouping for part in design.parts_of(role) if part.grouping)
    return [name for each in groupings for v in each.variables for name in v.columns]


def _refuse_absorbed_columns(absorbed: list[str], names: Iterable[str]) -> None:
    if found := [name for name in names if name in absorbed]:
        raise DataError(
            f"The effects of {found[0]!r} are absorbed, so its own effect would leave them out. "
            f"Fit them as predictors, as in C({found[0]})."
        )


def _from_reference(design: Design, name: str, levels: list[Any]) -> list[tuple[Any, Any]]:
    """Pair each level with the one that treatment coding leaves out, or else with the first."""
    codings = (coding for term in design.terms for product in term.products for coding in product)
    references = (
        int(coding.dummies.argmin())
        for coding in codings
        if coding.dummies is not None
        and design.variables[coding.variable] in readers(design, name)
        and design.variables[coding.variable].levels == levels
    )
    reference = levels[next(references, 0)]
    return [(reference, level) for level in levels if level != reference]


def averages(
    sample: Sample,
    estimates: Estimates,
    mean: MeanFunction,
    quantities: list[Quantity],
    by: Any,
    at: Mapping[str, Any] | None,
    alpha: float,
) -> pd.DataFrame:
    """Return each quantity, averaged over the rows of each group under each setting."""
    design, grid = sample.design, checked_settings(at)
    known = [
        *design.columns,
        *offset_columns(design),
        *(v.name for v in design.variables if v.levels),
    ]
    if unknown := [name for name in grid if name not in known]:
        raise unknown_variable(unknown[0], dict.fromkeys(known))
    if not all(isinstance(name, str) for name in listed(by)):
        raise ArgumentError("by must be the name of a column, or a list of names.")
    by = [name for name in dict.fromkeys(listed(by)) if name not in grid]
    if random := [name for name in [*by, *grid] if name in _grouping_columns(design, "random")]:
        warn(
            f"These averages are of the fixed effects alone: they leave out the random effects of "
            f"{random[0]!r}. See random_effects."
        )
    if outside := {f"by={name}": name for name in by if name not in design.columns}:
        sample = sample.attach(**outside)
    cells = list(itertools.product(*grid.values()))
    settings = [dict(zip(grid, cell, strict=True)) for cell in cells]
    sums = sample.reduce(_Summer(mean, quantities, settings, by), _merge)
    orders = [levels_of(design, name) for name in by]
    groups = sorted(
        sums, key=lambda key: [o.index(k) if o else k for o, k in zip(orders, key, strict=True)]
    )
    totals = np.array([sums[group] for group in groups]).transpose(2, 1, 0, 3)
    totals = totals.reshape(-1, totals.shape[-1])
    keys = [(each, *cell, *group) for each in quantities for cell in cells for group in groups]
    index: pd.Index = pd.MultiIndex.from_tuples(
        [(key[0].label, *key[1:]) for key in keys], names=["term", *grid, *by]
    )
    if not quantities[0].name and index.nlevels > 1:
        index = cast(pd.MultiIndex, index).droplevel(0)
    index = index.get_level_values(0) if index.nlevels == 1 else index
    found = _delta(estimates, totals[:, 1:] / totals[:, :1], [key[0] for key in keys])
    return effects_frame(explained(estimates, found, index.tolist()), index, alpha)


def _delta(estimates: Estimates, means: Matrix, quantities: list[Quantity]) -> Linear:
    solution = estimates.solution
    values, gradients, plain = means[:, 0], *np.split(means[:, 1:], [solution.rank], axis=1)
    bounded = solution.is_bounded(estimates.functions(plain)[1])
    estimable = Estimates(replace(solution, unbounded=None), estimates.covariance).determined(plain)
    is_slope, is_change = np.array([[bool(q.spread), bool(q.levels)] for q in quantities]).T
    found = estimates.at(
        np.where(estimable & (bounded | ~is_slope), values, np.nan), solution.orthonormal(gradients)
    )
    # At a mean of exactly 0 or 1 the delta method sees no uncertainty.
    return replace(found, se=np.where(~bounded & (is_change | (found.se == 0)), np.nan, found.se))


def effects_frame(found: Linear, index: pd.Index, alpha: float) -> pd.DataFrame:
    """Return the frame of estimates with their errors, tests and intervals."""
    return found.table(index, alpha, df=True).rename(columns={"coef": "estimate"})


def delta_table(
    design: Design, estimates: Estimates, params: Vector, expressions: Any, alpha: float
) -> pd.DataFrame:
    """Return the value of each expression, with its error by the delta method."""
    labels = listed(expressions)
    texts = list(expressions.values()) if isinstance(expressions, Mapping) else labels
    rows = np.array([differentiate(text, design.index, params) for text in texts or [None]])
    finite = np.isfinite(rows).all(axis=1)
    gradients = np.where(finite[:, None], rows[:, :-1], 0.0)
    values = np.where(finite & estimates.answerable(gradients), rows[:, -1], np.nan)
    found = estimates.at(values, estimates.functions(gradients)[1])
    if np.isfinite(params).all() and not finite.all():
        raise DataError(
            f"{texts[int(finite.argmin())]!r} or its slope is not finite at the estimates."
        )
    return effects_frame(explained(estimates, found, labels), pd.Index(labels, name="term"), alpha)
