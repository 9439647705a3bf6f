"""statsmodels' marginal effects, which move one column of the design at a time."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.design import Design
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, warn
from linstat.inference.effects.margins import MeanFunction
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.hypotheses.wald import explained
from linstat.inference.terms import columns_of, constant_columns, design_column, response_name
from linstat.linalg.block import Block
from linstat.linalg.types import Indices, Mask, Matrix, Vector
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
    mean: MeanFunction,
    at: str,
    method: str,
    atexog: Any,
    dummy: bool,
) -> ColumnEffects:
    """Return the effects, averaged "overall" or at the columns' "mean", "median" or zero."""
    check_choice("at", at, ("overall", "mean", "median", "zero"))
    design, basis = sample.design, estimates.solution.basis
    if check_choice("method", method, _HEADINGS).endswith("ex") and dummy:
        raise ArgumentError("A dummy has no logarithm, so dummy=True needs 'dydx' or 'eydx'.")
    used = [name for term in design.terms for name in columns_of(design, term)]
    if len(set(used)) < len(used) or any(v.width > 1 for v in design.variables):
        warn(
            "get_margeff moves one column at a time, although a variable enters several of them. "
            "marginal_effects() moves them together, which is nearly always what is meant."
        )
    places = np.setdiff1d(np.arange(design.intercept, len(design.names)), constant_columns(basis))
    fixed = _fixed_columns(design, places, atexog)
    is_dummy = (
        sample.sum_blocks(_other_values)[places - design.intercept] == 0 if dummy else places < 0
    )
    summed = partial(_sums, mean, method, places, is_dummy, fixed)
    if at == "overall":
        sums = sample.sum_blocks(summed)
    else:
        block = sample.rows(f"at={at!r}").block()
        weights = mean.weights(block)
        point = np.median(block.x, axis=0) if at == "median" else weights @ block.x / weights.sum()
        point[places - design.intercept] *= at != "zero"
        offset = None if block.offset is None else np.average(block.offset, weights=weights)[None]
        sums = summed(Block(point[None], np.empty(0), offset=offset))
    means, names = sums[:, 1:] / sums[:, :1], design.index[places]
    values = np.where(estimates.answerable(np.eye(len(design.names))[places]), means[:, 0], np.nan)
    found = estimates.at(values, estimates.solution.orthonormal(means[:, 1:]))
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


def _other_values(block: Block) -> Vector:
    return np.asarray(((block.x != 0) & (block.x != 1)).sum(axis=0))


def _sums(
    mean: MeanFunction,
    method: str,
    places: Indices,
    is_dummy: Mask,
    fixed: dict[int, float],
    block: Block,
) -> Matrix:
    """Return for each column the weight, and the sums of the effect and of its gradient in Z."""
    basis, weights = mean.solution.basis, mean.weights(block)

    def at(changes: Mapping[int, float]) -> tuple[Matrix, Matrix, Vector, Vector, Vector]:
        x = block.x.copy() if changes else block.x
        for column, value in changes.items():
            x[:, column] = value
        eta = mean.linear(replace(block, x=x))
        y, (first, second) = mean.link.mean(eta), mean.derivatives(eta)
        if method.startswith("ey"):
            y, first, second = np.log(y), first / y, second / y - (first / y) ** 2
        return x, basis.rows(x), y, first, second

    (x, z, _, first, second), params = at(fixed), np.nan_to_num(mean.solution.params())
    scales = (
        x[:, places - basis.intercept] * weights[:, None]
        if method.endswith("ex")
        else weights[:, None]
    )
    level = np.broadcast_to(first @ scales, len(places))
    gradients = params[places, None] * ((scales.T * second) @ z)
    gradients += level[:, None] * basis.contrasts(np.eye(len(params))[places])
    sums = np.column_stack([np.full(len(places), weights.sum()), params[places] * level, gradients])
    for row in np.flatnonzero(is_dummy):
        sums[row, 1:] = 0.0
        for value in (0, 1):
            _, z, y, first, _ = at(fixed | {places[row] - basis.intercept: value})
            sums[row, 1:] += (2 * value - 1) * np.append(weights @ y, (weights * first) @ z)
    return sums
