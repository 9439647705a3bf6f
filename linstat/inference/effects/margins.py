"""Average predictions, and their slopes and changes.

Each is a sum over rows, taken together with its gradient in the coefficients, so the delta method
needs one pass and no matrix with a row for each row.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_positive, checked_settings, listed
from linstat.data.counterfactual import (
    altered,
    levels_of,
    moved,
    numeric_column,
    offset_columns,
    readers,
    unknown_variable,
)
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.effects.delta import effects_frame
from linstat.inference.effects.population import widening
from linstat.inference.effects.predictors import LogMean
from linstat.inference.effects.quantities import Contrast, Quantity
from linstat.inference.effects.slopes import refuse_steps, row_slopes, slope_totals
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.hypotheses.wald import explained
from linstat.inference.protocols import Predictor, Scores
from linstat.likelihood.links import LINKS
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.types import Indices, Mask, Matrix, Vector

_PIECE_CELLS = 600_000
_WEIGHTS = "weights of the average"
# The scale on which each kind of comparison is a difference.
COMPARISONS = {"difference": "identity", "ratio": "log", "odds_ratio": "logit"}
ELASTICITIES = ("eyex", "eydx", "dyex")

# By group: the weight, and the sums by setting, quantity and outcome.
Sums = dict[tuple[Any, ...], tuple[float, Matrix]]


@dataclass(frozen=True, eq=False)
class Averaging:
    """How to average and compare. The fields are the arguments of ``marginal_effects``."""

    by: Any = None
    at: Mapping[str, Any] | None = None
    alpha: float = 0.05
    weights: Any = None
    comparison: str = "difference"
    elasticity: str | None = None
    between: str | None = None

    def __post_init__(self) -> None:
        check_choice("comparison", self.comparison, COMPARISONS)
        check_choice("elasticity", self.elasticity, (None, *ELASTICITIES))
        if self.elasticity and self.comparison != "difference":
            raise ArgumentError("Give an elasticity or a comparison by ratios, not both.")
        if not all(isinstance(name, str) for name in listed(self.by)):
            raise ArgumentError("by must be the name of a column, or a list of names.")


@dataclass(frozen=True, eq=False)
class Summer:
    """Sums `quantities` under each of the `settings`, within the groups of the columns `by`."""

    predictor: Predictor
    weigh: RowFunction
    quantities: list[Quantity]
    settings: list[dict[str, Any]]
    by: list[str]
    elasticity: str | None

    def __call__(self, rows: Rows) -> Sums:
        """Sum one partition."""
        for name, _, spread, _ in self.quantities if len(rows) else ():
            for variable in readers(rows.design, name):
                if spread and variable.expression and not variable.levels:
                    refuse_steps(variable, rows, name, spread)
        width = (len(rows.design.predictors) + 1) * len(self.predictor.outcomes or [0])
        step, sums = max(2000, _PIECE_CELLS // width), {}
        for key, members in self._groups(rows).items():
            starts = range(0, len(rows if members is None else members), step)
            cuts = (slice(at, at + step) for at in starts)
            pieces = (rows.take(cut if members is None else members[cut]) for cut in cuts)
            sums[key] = reduce(_add, map(self._piece, pieces))
        return sums

    def moves(self, rows: Rows, totals: Mapping[Any, float], means: Matrix) -> Matrix:
        """Return how far each row moves the `means`, whose groups have the weights `totals`.

        The axes are the quantities, settings, groups, outcomes and rows.
        """
        rows, groups = replace(rows, correlation=None), self._groups(rows)
        shares, weights = np.zeros((len(totals), 1, len(rows))), self._weights(rows)
        for own, (key, total) in zip(shares, totals.items(), strict=True):
            members = slice(None) if (members := groups.get(key, [])) is None else members
            own[0, members] = weights[members] / total
        values = np.array([self._each_row(altered(rows, each)) for each in self.settings])
        return np.asarray((values.transpose(1, 0, 3, 2)[:, :, None] - means[..., None]) * shares)

    def _each_row(self, rows: Rows) -> list[Matrix]:
        predictor, in_logs = self._differentiated
        return [
            row_slopes(predictor, rows, each, in_logs)
            if each.spread
            else predictor.mean(_changed(rows, each).block())
            for each in self.quantities
        ]

    def _groups(self, rows: Rows) -> dict[tuple[Any, ...], Any]:
        """Return the positions of each group's rows, or None for all."""
        if not self.by:
            return {(): None} if len(rows) else {}
        keys = {
            n: rows.extras[f"by={n}"] if f"by={n}" in rows.extras else rows.column(n).array
            for n in self.by
        }
        groups = pd.DataFrame(keys).groupby(self.by, observed=True, sort=False).indices
        return {key if isinstance(key, tuple) else (key,): own for key, own in groups.items()}

    def _weights(self, rows: Rows) -> Vector:
        return self.weigh(Block(rows.numbers, rows.y, rows.weights, extras=rows.extras))

    @property
    def _differentiated(self) -> tuple[Predictor, bool]:
        """What slopes are taken of, and whether along logarithms."""
        elasticity = self.elasticity or ""
        predictor = LogMean(self.predictor) if elasticity.startswith("ey") else self.predictor
        return predictor, elasticity.endswith("ex")

    def _piece(self, rows: Rows) -> tuple[float, Matrix]:
        rows, weights = replace(rows, correlation=None), self._weights(rows)
        totals = [self._setting(altered(rows, setting), weights) for setting in self.settings]
        return float(weights.sum()), np.array(totals)

    def _setting(self, rows: Rows, weights: Vector) -> list[Matrix]:
        predictor, in_logs = self._differentiated
        along = [each for each in self.quantities if each.spread]
        slopes = iter(slope_totals(predictor, rows, weights, along, in_logs))
        return [
            next(slopes) if each.spread else _total(predictor, rows, weights, each)
            for each in self.quantities
        ]


def _changed(rows: Rows, quantity: Quantity) -> Rows:
    if quantity.rise:
        values = numeric_column(rows, quantity.name) + np.full(1, quantity.rise)
        return moved(rows, quantity.name, values)
    return altered(rows, {quantity.name: quantity.level}) if quantity.name else rows


def _total(predictor: Predictor, rows: Rows, weights: Vector, quantity: Quantity) -> Matrix:
    """Return what `Predictor.total` has, and then the sums of the design's columns."""
    total = predictor.total(block := _changed(rows, quantity).block(), weights)
    plain = np.append([weights.sum()] * rows.design.intercept, weights @ block.x)
    return np.column_stack([total, np.tile(plain, (len(total), 1))])


def _add(left: tuple[float, Matrix], right: tuple[float, Matrix]) -> tuple[float, Matrix]:
    return left[0] + right[0], left[1] + right[1]


def merge_sums(left: Sums, right: Sums) -> Sums:
    """Return the sums over the rows of both."""
    return left | right | {key: _add(left[key], right[key]) for key in left.keys() & right}


def _weighed(sample: Sample, predictor: Predictor, weights: Any) -> tuple[Sample, RowFunction]:
    """Return the rows, and the function that gives their weights in an average."""
    if weights is None:
        return sample, predictor.weights
    if isinstance(weights, Real):
        check_positive("weights", weights)
        return sample, _alike
    if isinstance(weights, str) and weights == sample.weight_column:
        return sample, attrgetter("weights")
    return sample.attach(**{_WEIGHTS: weights}), _given


def _alike(block: Block) -> Vector:
    return np.ones(len(block))


def _given(block: Block) -> Vector:
    weights = pd.Series(block.extras[_WEIGHTS])
    if not pd.api.types.is_numeric_dtype(weights) or not weights.between(0, 1e150).all():
        raise DataError("The weights of an average must be finite numbers, and not negative.")
    return weights.to_numpy(np.float64)


def averages(
    sample: Sample,
    estimates: Estimates | None,
    predictor: Predictor,
    contrasts: list[Contrast],
    how: Averaging,
    scores: Scores | None = None,
) -> pd.DataFrame:
    """Return each contrast, averaged over the rows of each group under each setting.

    Without `estimates` there are no errors. With a survey's `scores`, the errors are those of
    averages over its population.
    """
    design, grid = sample.design, checked_settings(how.at)
    factors = [variable.name for variable in design.variables if variable.levels]
    known = [*design.columns, *offset_columns(design), *factors]
    if unknown := [name for name in grid if name not in known]:
        raise unknown_variable(unknown[0], dict.fromkeys(known))
    by = [name for name in dict.fromkeys(listed(how.by)) if name not in grid]
    if how.between is not None and how.between not in [*grid, *by]:
        raise ArgumentError(f"between={how.between!r} must name a column of by= or at=.")
    if outside := {f"by={name}": name for name in by if name not in design.columns}:
        sample = sample.attach(**outside)
    sample, weigh = _weighed(sample, predictor, how.weights)
    cells = list(itertools.product(*grid.values()))
    settings = [dict(zip(grid, cell, strict=True)) for cell in cells]
    quantities = quantities_of(contrasts)
    summer = Summer(predictor, weigh, quantities, settings, by, how.elasticity)
    sums = sample.reduce(summer, merge_sums)
    orders = [levels_of(design, name) for name in by]
    groups = sorted(
        (key for key, (weight, _) in sums.items() if weight),
        key=lambda key: [o.index(k) if o else k for o, k in zip(orders, key, strict=True)],
    )
    if not groups:
        raise DataError("The weights of the average are all zero.")
    means = np.array([sums[group][1] / sums[group][0] for group in groups]).transpose(2, 1, 0, 3, 4)
    outcomes = [()] if predictor.outcomes is None else [(each,) for each in predictor.outcomes]
    keys = pd.DataFrame(
        [
            (each.label, *cell, *group, *outcome)
            for each, cell, group, outcome in itertools.product(contrasts, cells, groups, outcomes)
        ],
        columns=["term", *grid, *by, *["outcome"][: len(outcomes[0])]],
    )
    width = len(design.names)
    growth: Vector = np.ones(1)
    if scores is not None:
        totals = {group: sums[group][0] for group in groups}

        def moves(rows: Rows) -> Matrix:
            # Each row's move is compared and rescaled just as a gradient is.
            own = summer.moves(rows, totals, means[..., 0])
            own = np.concatenate([means[..., :1], own, means[..., -width:]], -1)
            return _lines(contrasts, own, keys, width, how)[0][:, 1:-width].T

        gradients = _lines(contrasts, means, keys, width, how)[0][:, 1:-width]
        q = scores.coordinates.orthonormal(gradients)
        growth = widening(sample, scores, q, moves, len(q) + means[..., 0].size)
    return _table(estimates, predictor, contrasts, means, keys, width, how, growth)


def _lines(
    contrasts: list[Contrast], means: Matrix, keys: pd.DataFrame, width: int, how: Averaging
) -> tuple[Matrix, Mask, pd.DataFrame]:
    """Compare the `means`, whose first axis is the quantities. Mark the slopes, and give keys."""
    lines = compared(contrasts, _on_scale(means, width, how.comparison))
    is_slope = np.repeat([bool(c.quantity.spread) for c in contrasts], len(keys) // len(contrasts))
    if how.between is None:
        return lines, is_slope, keys
    first, second, keys = _pairs(keys, how.between, "-" if how.comparison == "difference" else "/")
    return lines[first] - lines[second], is_slope[first], keys


def _table(
    estimates: Estimates | None,
    predictor: Predictor,
    contrasts: list[Contrast],
    means: Matrix,
    keys: pd.DataFrame,
    width: int,
    how: Averaging,
    growth: Vector,
) -> pd.DataFrame:
    """Compare the `means`, and add errors, times their `growth`, and intervals."""
    is_level = not contrasts[0].quantity.name and how.between is None
    if is_level and how.comparison != "difference":
        raise ArgumentError("comparison= needs between=, which names the groups to compare.")
    lines, is_slope, keys = _lines(contrasts, means, keys, width, how)
    shown = keys.iloc[:, int(not contrasts[0].quantity.name and keys.shape[1] > 1) :]
    index = pd.MultiIndex.from_frame(shown) if shown.shape[1] > 1 else pd.Index(shown.iloc[:, 0])
    is_ratio = how.comparison != "difference"
    if estimates is None:
        return pd.DataFrame({"estimate": np.exp(lines[:, 0]) if is_ratio else lines[:, 0]}, index)
    found = with_errors(estimates, predictor, lines, keys, width, is_slope, is_level=is_level)
    found = replace(found, se=found.se * growth)
    table = effects_frame(explained(estimates, found, index.tolist()), index, how.alpha)
    return on_own_scale(table, found, how, predictor.range_link if is_level else "identity")


def on_own_scale(table: pd.DataFrame, found: Linear, how: Averaging, bounds: str) -> pd.DataFrame:
    """Return ratios for their logarithms, or else intervals that keep within a link's `bounds`."""
    if how.comparison != "difference":
        columns = ["estimate", "ci_lower", "ci_upper"]
        table[columns] = np.exp(table[columns])
        table["se"] *= table["estimate"]
    elif bounds != "identity":
        link = LINKS[bounds]
        with np.errstate(all="ignore"):
            eta = link.link(found.value)
            ends = Linear(eta, found.se / link.slope(eta), found.df).intervals(how.alpha)
        table[["ci_lower", "ci_upper"]] = link.ends(ends)
    return table


def quantities_of(contrasts: list[Contrast]) -> list[Quantity]:
    """Return each quantity that the contrasts need, once."""
    return list({each: None for contrast in contrasts for each in contrast[1:] if each is not None})


def compared(contrasts: list[Contrast], means: Matrix) -> Matrix:
    """Return lines for each contrast, from the means of its quantities along the first axis."""
    of = dict(zip(quantities_of(contrasts), means, strict=True))
    lines = [of[each.quantity] - (0 if each.base is None else of[each.base]) for each in contrasts]
    return np.reshape(lines, (-1, means.shape[-1]))


def _on_scale(means: Matrix, width: int, comparison: str) -> Matrix:
    """Return averages and their gradients on the scale where `comparison` is a difference."""
    if comparison == "difference":
        return means
    values, link, is_odds = means[..., 0], LINKS[COMPARISONS[comparison]], comparison != "ratio"
    if (values < 0).any() or (is_odds and (values > 1).any()):
        kind = "probabilities" if is_odds else "positive"
        raise DataError(f"comparison={comparison!r} needs means that are {kind}. Use differences.")
    with np.errstate(all="ignore"):
        eta = link.link(values)[..., None]
        gradients = np.nan_to_num(means[..., 1:-width] / link.slope(eta), posinf=0, neginf=0)
    return np.concatenate(
        [np.where(np.isinf(eta), np.nan, eta), gradients, means[..., -width:]], -1
    )


def _pairs(keys: pd.DataFrame, name: str, sign: str) -> tuple[Indices, Indices, pd.DataFrame]:
    """Pair each row with the earlier ones that differ from it only in the column `name`."""
    alike = keys.groupby([each for each in keys if each != name], sort=False).indices
    pairs = [pair for rows in alike.values() for pair in itertools.combinations(rows, 2)]
    if not pairs:
        raise DataError(f"between={name!r} has only one value, so there is nothing to compare.")
    second, first = np.array(pairs).T
    labels = [f"{keys[name][b]} {sign} {keys[name][a]}" for a, b in np.array(pairs).tolist()]
    return first, second, keys.take(first).assign(**{name: labels})


def with_errors(
    estimates: Estimates,
    predictor: Predictor,
    lines: Matrix,
    keys: pd.DataFrame,
    width: int,
    is_slope: Mask,
    *,
    is_level: bool = False,
) -> Linear:
    """Return the averages in `lines`, which have the value, its gradient and `width` columns."""
    values, gradients, plain = np.split(lines, [1, lines.shape[1] - width], axis=1)
    estimable, bounded = estimates.determines_rows(plain)
    values = np.where(estimable & (bounded | ~is_slope), values[:, 0], np.nan)
    found = predictor.with_errors(estimates, values, gradients, keys)
    # At a mean of exactly 0 or 1 the delta method sees no uncertainty.
    is_lost = ~bounded & ((found.se == 0) | (not is_level))
    return replace(found, se=np.where(is_lost, np.nan, found.se))
