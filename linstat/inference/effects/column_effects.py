"""statsmodels' marginal effects, which move one column of the design at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.counterfactual import ColumnRange, merge_spreads, spreads_in
from linstat.data.design import Design, Variable
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, warn
from linstat.inference.effects.margins import Summer, Sums, compared, merge_sums, quantities_of
from linstat.inference.effects.quantities import Contrast, Quantity
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.hypotheses.wald import explained
from linstat.inference.protocols import Predictor
from linstat.inference.terms import columns_of, design_column, response_name
from linstat.linalg.block import block_length
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.report.summary import Facts, summarise
from linstat.report.tables import Summary

_HEADINGS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}


class ColumnEffects:
    """The effect of each column of the design but the constant, from ``get_margeff``."""

    def __init__(self, found: Linear, names: pd.Index, method: str, facts: Facts) -> None:
        self._found, self._names, self._method, self._facts = found, names, method, facts

    @property
    def margeff(self) -> Vector:
        """The effects."""
        return self._found.value.copy()

    @property
    def margeff_se(self) -> Vector:
        """Their standard errors, by the delta method."""
        return self._found.se.copy()

    @property
    def tvalues(self) -> Vector:
        """Each effect over its standard error."""
        return self._found.statistics()

    @property
    def pvalues(self) -> Vector:
        """The two-sided p-values."""
        return self._found.pvalues()

    def conf_int(self, alpha: float = 0.05) -> Matrix:
        """Return the ends of the ``1 - alpha`` intervals."""
        return self._found.intervals(alpha)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects with their errors, tests and intervals."""
        columns = [_HEADINGS[self._method], "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low"]
        return self._found.table(self._names, alpha).set_axis([*columns, "Cont. Int. Hi."], axis=1)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the same as a printed table."""
        table = self._found.table(self._names, alpha).rename(
            columns={"coef": _HEADINGS[self._method]}
        )
        statistic = "z" if np.isinf(self._found.df).all() else "t"
        return summarise(
            "Marginal Effects", self._facts, table, [], alpha=alpha, statistic=statistic
        )


def column_effects(
    sample: Sample,
    estimates: Estimates,
    mean: Predictor,
    at: str,
    method: str,
    atexog: Any,
    dummy: bool,
) -> ColumnEffects:
    """Return the effects, averaged "overall" or at the columns' "mean", "median" or zero."""
    check_choice("at", at, ("overall", "mean", "median", "zero"))
    design, constant = sample.design, estimates.coordinates.constant_columns
    if check_choice("method", method, _HEADINGS).endswith("ex") and dummy:
        raise ArgumentError("A dummy has no logarithm, so dummy=True needs 'dydx' or 'eydx'.")
    used = [name for term in design.terms for name in columns_of(design, term)]
    if len(set(used)) < len(used) or any(v.width > 1 for v in design.variables):
        warn(
            "get_margeff moves one column at a time, although a variable enters several of them. "
            "marginal_effects() moves them together, which is nearly always what is meant."
        )
    places = np.setdiff1d(np.arange(design.intercept, len(design.names)), constant)
    fixed = {str(at): value for at, value in _fixed_columns(design, places, atexog).items()}
    ranges, contrasts = sample.reduce(partial(_ranges, mean), merge_spreads), []
    for name in map(str, places - design.intercept):
        is_dummy = dummy and ranges[name] == ColumnRange(0, 1, True)
        pair = (Quantity(name, 1), Quantity(name, 0)) if is_dummy else ()
        contrasts.append(Contrast(name, *pair or [Quantity(name, spread=ranges[name])]))
    elasticity = None if method == "dydx" else method
    summer = Summer(mean, attrgetter("weights"), quantities_of(contrasts), [fixed], [], elasticity)
    if at == "overall":
        sums = sample.reduce(partial(_by_column, summer), merge_sums)
    else:
        rows = _as_columns(mean, sample.rows(f"at={at!r}"))
        sums = summer(_centre(rows, at, places - design.intercept))
    (weight, totals), names = sums[()], design.index[places]
    means = compared(contrasts, totals[0] / weight)[:, : -len(design.names)]
    values = np.where(estimates.answerable(np.eye(len(design.names))[places]), means[:, 0], np.nan)
    found = estimates.at(values, estimates.coordinates.orthonormal(means[:, 1:]))
    facts = [("Dep. Variable", response_name(sample)), ("Method", method), ("At", at)]
    return ColumnEffects(explained(estimates, found, names.tolist()), names, method, facts)


def _fixed_columns(design: Design, places: Indices, atexog: Any) -> dict[int, float]:
    """Return the value that `atexog` gives each predictor, by its place among the predictors."""
    if atexog is None:
        return {}
    if not isinstance(atexog, Mapping | pd.Series):
        if np.size(atexog) != len(design.names):
            raise ArgumentError(
                f"atexog must be a dict, or one value for each of the {len(design.names)} columns."
            )
        atexog = dict(enumerate(np.ravel(atexog)))
    fixed = {}
    for key, value in atexog.items():
        column = design_column(design, key)
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise ArgumentError(f"atexog must give {design.names[column]!r} one finite number.")
        if column in places:
            fixed[column - design.intercept] = float(value)
        elif value != 1:
            raise ArgumentError(
                f"atexog sets the constant, {design.names[column]!r}, to {value}. Positions count "
                "from 0 and include the constant; names are safer."
            )
    return fixed


def _as_columns(mean: Predictor, rows: Rows) -> Rows:
    """Return the rows with each of the design's columns as a variable, named by its place."""
    own, block = rows.design, rows.block()
    variables = [Variable(str(at), str(at), slot=at) for at in range(len(own.predictors))]
    design = Design(None, None, variables, None, own.intercept, own.predictors)
    return Rows(design, block.x, [], rows.index, False, mean.weights(block), offset=rows.offset)


def _pieces(mean: Predictor, rows: Rows) -> Iterator[Rows]:
    for start in range(0, len(rows), step := 8 * block_length(len(rows.design.predictors))):
        yield _as_columns(mean, rows.take(slice(start, start + step)))


def _ranges(mean: Predictor, rows: Rows) -> dict[str, ColumnRange]:
    each = (spreads_in(piece.design.columns, piece) for piece in _pieces(mean, rows))
    return reduce(merge_spreads, each, {})


def _by_column(summer: Summer, rows: Rows) -> Sums:
    return reduce(merge_sums, map(summer, _pieces(summer.predictor, rows)), {})


def _centre(rows: Rows, at: str, places: Indices) -> Rows:
    """Return one row of the columns' means or medians, or with zeros in some `places`."""
    x, weights = rows.numbers, rows.weights
    assert weights is not None
    point = np.average(x, axis=0, weights=weights)
    if at == "median":
        point = np.array([_median(column, weights) for column in x.T])
    point[places] *= at != "zero"
    offset = None if rows.offset is None else np.average(rows.offset, weights=weights)[None]
    return replace(rows.take(slice(1)), numbers=point[None], offset=offset)


def _median(values: Vector, counts: Vector) -> float:
    order = np.argsort(values)
    below = np.cumsum(counts[order])
    ends = [np.searchsorted(below, below[-1] / 2, side) for side in ("left", "right")]
    return float(values[order[ends]].mean())
