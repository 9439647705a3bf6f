"""A digest of a fit's residuals that keeps each row's values in the frame's own columns."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.solution import Solution
from linstat.core.types import Indices, Vector
from linstat.data.columns import as_floats
from linstat.data.design import Design, Variable
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import DataError
from linstat.inference.digest import Digest
from linstat.inference.plot_rows import digest_rows, require_rows, visible_residuals


def row_by_row(design: Design) -> Design:
    """Return the design with each variable that depends on other rows as a column of its own.

    ``I(x - x.mean())`` cannot be evaluated again on a grid, but its fitted values can be varied.
    """
    return replace(design, variables=[_row_by_row(variable) for variable in design.variables])


@dataclass(frozen=True)
class Cases:
    """`values` has the frame's columns for the rows of `digest`, in the same order.

    The digest has ``resid``, the ``variance`` of each error at unit scale, and a number that
    places each row along every column that is to be plotted.
    """

    design: Design
    digest: Digest
    values: pd.DataFrame

    @classmethod
    def of(cls, sample: Sample, design: Design, solution: Solution, plotted: list[str]) -> Self:
        """Read the rows once, keeping the outline of the residuals along the `plotted` columns."""
        require_rows(sample)
        read = partial(cls._of_rows, design, solution, plotted)
        return sample.reduce(read, cls._merge, ordered=True)

    def is_discrete(self, name: str) -> bool:
        """Tell whether a column's values are categories, as those of ``C(x)`` are."""
        column = self.values[name]
        most = max((len(each.levels or ()) for each in _factors(self.design, name)), default=0)
        return column.dtype.kind not in "iuf" or column.nunique() <= most

    def levels(self, name: str) -> tuple[Indices, pd.Series]:
        """Return the level of each row, and the levels in the model's order."""
        column = self.values[name]
        codes = pd.factorize(column, sort=True, use_na_sentinel=False)[0]
        first = np.unique(codes, return_index=True)[1]
        order = np.argsort(self.digest[_place(name)][first], kind="stable")
        return np.argsort(order)[codes], column.iloc[first[order]]

    def grid(self, name: str, rows: Any, size: int) -> Vector:
        """Return values that span a numeric column in some of the rows."""
        seen = np.unique(as_floats(self.values[name])[rows])
        seen = seen[np.isfinite(seen)]
        if _factors(self.design, name) or len(seen) < 2:
            # A value between these might fall in a category that the fit never saw.
            return np.asarray(seen[:: 1 + len(seen) // (5 * size)])
        return np.asarray(np.linspace(seen[0], seen[-1], size))

    def typical(self) -> pd.DataFrame:
        """Return one row of the median of each number and the commonest of each category."""
        sampled, row = self.values[self.digest.sampled], {}
        for name, column in sampled.items():
            if column.dtype.kind in "iuf" and not _factors(self.design, name):
                row[name] = [column.median()]
            else:
                row[name] = column.mode(dropna=False).array[:1]
        return pd.DataFrame(row)

    @classmethod
    def _of_rows(cls, design: Design, solution: Solution, plotted: list[str], rows: Rows) -> Self:
        rows = replace(rows, design=design)
        places = {_place(name): _positions_along(rows, name) for name in plotted if len(rows)}
        views = [(place, "resid") for place in places]
        digest = digest_rows(partial(_measure, solution), views, (), rows, **places)
        kept = digest.positions - rows.start
        values = {name: rows.column(name).array[kept] for name in design.columns}
        return cls(design, digest, pd.DataFrame(values, index=digest.positions))

    def _merge(self, other: Self) -> Self:
        if not (self.digest.nobs and other.digest.nobs):
            return self if self.digest.nobs else other
        digest = self.digest.merge(other.digest)
        values = pd.concat([self.values, other.values]).loc[digest.positions]
        return type(self)(self.design, digest, values)


def _row_by_row(variable: Variable) -> Variable:
    if variable.expression is None or (variable.expression.row_wise and variable.columns):
        return variable
    if variable.width > 1:
        raise DataError(
            f"{variable.name!r} depends on other rows, so its curve cannot be drawn. Use bs, cr "
            "or poly, which remember the fitted rows, or use plot_added_variable."
        )
    return replace(variable, column=variable.name, expression=None)


def _factors(design: Design, name: str) -> list[Variable]:
    return [each for each in design.variables if each.levels is not None and name in each.columns]


def _place(name: str) -> str:
    return f"along {name}"


def _positions_along(rows: Rows, name: str) -> Vector:
    column = rows.column(name)
    if column.dtype.kind in "biuf":
        return as_floats(column)
    factors = _factors(rows.design, name)
    return rows.codes[factors[0].slot].astype(np.float64) if factors else np.zeros(len(rows))


def _measure(solution: Solution, block: Block) -> dict[str, Vector]:
    variance = np.broadcast_to(block.whitener.variances(), len(block))
    return {"resid": visible_residuals(solution, block), "variance": variance}
