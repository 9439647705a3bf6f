"""Sums over rows of the mean's slope along a column of the frame, through every term."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linstat.data.counterfactual import (
    ColumnRange,
    evaluated,
    moved,
    numeric_column,
    offset_after,
    offset_columns,
    readers,
)
from linstat.data.design import Smooth, Variable
from linstat.data.rows import Rows
from linstat.exceptions import DataError
from linstat.inference.effects.predictors import LinkPredictor
from linstat.inference.effects.quantities import Quantity
from linstat.inference.protocols import Predictor
from linstat.linalg.block import Block
from linstat.linalg.types import Indices, Matrix, Vector

# On a fine grid, a continuous variable is never this much steeper than it is on both sides.
_JUMP = 10


def slope_totals(
    predictor: Predictor, rows: Rows, weights: Vector, quantities: list[Quantity], in_logs: bool
) -> list[Matrix]:
    """Return for each slope what `Predictor.total` has, and then the sums of the design's columns.

    Slopes are along the logarithms of the columns if `in_logs`.
    """
    if isinstance(predictor, LinkPredictor) and not in_logs and quantities:
        return list(_through_link(predictor, rows, weights, quantities)[:, None])
    return [_by_differences(predictor, rows, weights, each, in_logs) for each in quantities]


def _through_link(
    predictor: LinkPredictor, rows: Rows, weights: Vector, quantities: list[Quantity]
) -> Matrix:
    """Use the chain rule, which needs one prediction for all the slopes."""
    design, basis, params, block = rows.design, predictor.basis, predictor.slopes, rows.block()
    first, second = (weights * each for each in predictor.derivatives(predictor.linear(block)))
    along = np.zeros((len(rows), len(quantities)), order="F")
    steered, plain = np.zeros((2, len(quantities), len(params)))
    scratch = rows.numbers.copy(order="F")
    for at, (name, _, spread, _) in enumerate(quantities):
        assert spread is not None
        for places, change in _column_derivatives(rows, scratch, name, spread):
            along[:, at] += np.dot(change, params[places])
            steered[at, places] += first @ change
            plain[at, places] += weights @ change
        if name in offset_columns(design):
            along[:, at] += _derivative(rows, name, spread, offset_after)[:, 0]
    values, gradients = first @ along, basis.contrasts(steered)
    if second.any():
        along *= second[:, None]
        gradients = gradients + along.T @ basis.rows(block.x)
    return np.column_stack([values, gradients, plain])


def _by_differences(
    predictor: Predictor, rows: Rows, weights: Vector, quantity: Quantity, in_logs: bool
) -> Matrix:
    """Sum the slope of a parabola through three points, which is linear in their means."""
    name, spread, x = quantity.name, quantity.spread, numeric_column(rows, quantity.name)
    assert spread is not None
    assert x is not None
    weights, plain = weights * x if in_logs else weights, np.zeros(len(rows.design.names))
    for places, change in _column_derivatives(rows, rows.numbers.copy(order="F"), name, spread):
        plain[places] += weights @ change
    total = sum(predictor.total(at, weights * share) for at, share in _parabola(rows, quantity))
    return np.column_stack([total, np.tile(plain, (len(np.asarray(total)), 1))])


def row_slopes(predictor: Predictor, rows: Rows, quantity: Quantity, in_logs: bool) -> Matrix:
    """Return each row's slope, with a column for each outcome."""
    slopes = sum(predictor.mean(at).T * share for at, share in _parabola(rows, quantity))
    x = numeric_column(rows, quantity.name)
    assert x is not None
    return np.transpose(slopes * x if in_logs else slopes)


def _parabola(rows: Rows, quantity: Quantity) -> Iterator[tuple[Block, Vector]]:
    """Yield the rows at up to three points, and the weight of each in the slope."""
    spread, x = quantity.spread, numeric_column(rows, quantity.name)
    assert spread is not None
    assert x is not None
    step = spread.steps(x)
    points, lean = spread.stencil(x, step)
    for at, share in zip(points, (lean - 0.5, -2 * lean, lean + 0.5), strict=True):
        if share.any():
            yield moved(rows, quantity.name, at).block(), share / step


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
            if number not in term.variables:
                continue
            places = np.arange(term.start, term.stop) + design.intercept
            if isinstance(term, Smooth) and number in [each.variable for each in term.margins]:
                slopes = np.empty((len(rows), len(places)), order="F")
                design.fill_smooth(slopes, term, rows.numbers, rows.codes, number)
                yield places, slopes * scratch[:, slots]
            else:
                alone = replace(term, start=0, stop=len(places))
                own = replace(design, coded_terms=[alone], predictors=[None] * alone.stop)
                yield places, own.fill(scratch, rows.codes)
        scratch[:, slots] = rows.numbers[:, slots]


def refuse_steps(variable: Variable, rows: Rows, name: str, spread: ColumnRange) -> None:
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
