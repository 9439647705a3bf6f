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
from linstat.inference.effects.predictors import LogMean
from linstat.inference.effects.quantities import Contrast, Quantity
from linstat.inference.effects.slopes import refuse_steps, slope_totals
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.hypotheses.wald import explained
from linstat.inference.protocols import Predictor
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
        groups: Mapping[Any, Any] = {(): None} if len(rows) else {}
        if self.by:
            keys = {
                n: rows.extras[f"by={n}"] if f"by={n}" in rows.extras else rows.column(n).array
                for n in self.by
            }
            groups = pd.DataFrame(keys).groupby(self.by, observed=True, sort=False).indices
        for name, _, spread, _ in self.quantities if len(rows) else ():
            for variable in readers(rows.design, name):
                if spread and variable.expression and not variable.levels:
                    refuse_steps(variable, rows, name, spread)
        width = (len(rows.design.predictors) + 1) * len(self.predictor.outcomes or [0])
        step, sums = max(2000, _PIECE_CELLS // width), {}
        for key, members in groups.items():
            starts = range(0, len(rows if members is None else members), step)
            cuts = (slice(at, at + step) for at in starts)
            pieces = (rows.take(cut if members is None else members[cut]) for cut in cuts)
            sums[key if isinstance(key, tuple) else (key,)] = reduce(_add, map(self._piece, pieces))
        return sums

    def _piece(self, rows: Rows) -> tuple[float, Matrix]:
        rows = replace(rows, correlation=None)
        weights = self.weigh(Block(rows.numbers, rows.y, rows.weights, extras=rows.extras))
        totals = [self._setting(altered(rows, setting), weights) for setting in self.settings]
        return float(weights.sum()), np.array(totals)

    def _setting(self, rows: Rows, weights: Vector) -> list[Matrix]:
        elasticity = self.elasticity or ""
        predictor = LogMean(self.predictor) if elasticity.startswith("ey") else self.predictor
        along = [each for each in self.quantities if each.spread]
        slopes = iter(slope_totals(predictor, rows, weights, along, elasticity.endswith("ex")))
        return [
            next(slopes) if each.spread else _total(predictor, rows, weights, each)
            for each in self.quantities
        ]


def _total(predictor: Predictor, rows: Rows, weights: Vector, quantity: Quantity) -> Matrix:
    """Return what `Predictor.total` has, and then the sums of the design's columns."""
    if quantity.rise:
        rows = moved(
            rows, quantity.name, numeric_column(rows, quantity.name) + np.full(1, quantity.rise)
        )
    elif quantity.name:
        rows = altered(rows, {quantity.name: quantity.level})
    total = predictor.total(block := rows.block(), weights)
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
) -> pd.DataFrame:
    """Return each contrast, averaged over the rows of each group under each setting.

    Without `estimates` there are no errors.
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
    return _table(estimates, predictor, contrasts, means, keys, len(design.names), how)


def _table(
    estimates: Estimates | None,
    predictor: Predictor,
    contrasts: list[Contrast],
    means: Matrix,
    keys: pd.DataFrame,
    width: int,
    how: Averaging,
) -> pd.DataFrame:
    """Compare the `means`, whose first axis is the quantities, and add errors and intervals."""
    is_level = not contrasts[0].quantity.name and how.between is None
    if is_level and how.comparison != "difference":
        raise ArgumentError("comparison= needs between=, which names the groups to compare.")
    lines = compared(contrasts, _on_scale(means, width, how.comparison))
    is_slope = np.repeat([bool(c.quantity.spread) for c in contrasts], len(keys) // len(contrasts))
    if how.between is not None:
        first, second, keys = _pairs(
            keys, how.between, "-" if how.comparison == "difference" else "/"
        )
        lines, is_slope = lines[first] - lines[second], is_slope[first]
    shown = keys.iloc[:, int(not contrasts[0].quantity.name and keys.shape[1] > 1) :]
    index = pd.MultiIndex.from_frame(shown) if shown.shape[1] > 1 else pd.Index(shown.iloc[:, 0])
    is_ratio = how.comparison != "difference"
    if estimates is None:
        return pd.DataFrame({"estimate": np.exp(lines[:, 0]) if is_ratio else lines[:, 0]}, index)
    found = with_errors(estimates, predictor, lines, keys, width, is_slope, is_level=is_level)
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
