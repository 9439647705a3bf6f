"""The fitted response along one column of the frame, with the others held at typical values.

All the terms made from the column move together, so a polynomial or a spline is one curve. Each
point is the curve at its row plus its residual.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from linstat.data.columns import as_floats
from linstat.data.design import Design, Variable
from linstat.data.frames import listing
from linstat.data.new_data import NewRowRequest, read_new
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, LimitError
from linstat.inference.digest import Digest, digest_rows, require_rows
from linstat.inference.effects.grid import ReferenceGrid, Typical
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.plotting.residuals import visible_residuals
from linstat.inference.terms import (
    as_list,
    check_panels,
    columns_of,
    design_column,
    named_terms,
    response_name,
    term_holding,
)
from linstat.inference.working import solution_of
from linstat.likelihood.links import Link
from linstat.linalg.block import Block
from linstat.linalg.rule import Rule
from linstat.linalg.types import Indices, Mask, Matrix, Vector

Residuals = Callable[[Block], Vector]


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
    def of(cls, sample: Sample, design: Design, residuals: Residuals, plotted: list[str]) -> Self:
        """Read the rows once, keeping the outline of the residuals along the `plotted` columns."""
        require_rows(sample)
        read = partial(cls._of_rows, design, residuals, plotted)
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
            if column.dtype.kind in "iuf" and not _factors(self.design, str(name)):
                row[name] = [column.median()]
            else:
                row[name] = column.mode(dropna=False).array[:1]
        return pd.DataFrame(row)

    @classmethod
    def _of_rows(cls, design: Design, residuals: Residuals, plotted: list[str], rows: Rows) -> Self:
        rows = replace(rows, design=design)
        places = {_place(name): _positions_along(rows, name) for name in plotted if len(rows)}
        views = [(place, "resid") for place in places]
        digest = digest_rows(partial(_measure, residuals), views, (), rows, **places)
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


def _measure(residuals: Residuals, block: Block) -> dict[str, Vector]:
    variance = np.broadcast_to(block.whitener.variances(), len(block))
    observed = block.extras.get("observed", block.y)
    return {"resid": residuals(block), "variance": variance, "observed": observed}


MOST_CURVES = 8
_GRID_SIZE = 200
_MEDIAN_WEIGHT = "prediction at the median weight"


@dataclass(frozen=True)
class Curve:
    """The fit at each `x`, and the ends of its intervals for the mean and for a new response."""

    label: Any
    x: Vector
    value: Vector
    confidence: Matrix
    prediction: Matrix | None


@dataclass(frozen=True)
class Effect:
    """Curves, and a digest of ``x``, ``y``, ``resid`` and the number of each row's ``curve``.

    With `levels`, ``x`` counts them from zero. `held` has the values of the other columns that
    the curves depend on, and `remarks` whatever else the reader must know.
    """

    name: str
    response: str
    by: str | None
    levels: list[Any] | None
    digest: Digest
    curves: list[Curve]
    held: dict[str, Any]
    remarks: list[str]
    band: str = "confidence"
    adjusted: bool = True

    def through(self, link: Link) -> "Effect":
        """Return the mean for which this is the linear predictor, over the observed responses."""
        curves = [
            Curve(each.label, each.x, link.mean(each.value), link.ends(each.confidence), None)
            for each in self.curves
        ]
        points = replace(self.digest, rows=self.digest.rows.assign(y=self.digest["observed"]))
        remarks = [remark for remark in self.remarks if remark != _MEDIAN_WEIGHT]
        return replace(self, digest=points, curves=curves, remarks=remarks, adjusted=False)


@dataclass(frozen=True)
class Curves:
    """Stands in for the estimates of a fit that has no sampling covariance.

    For a block, `of` gives the means, their posterior variances and the error variance, or NaN.
    """

    of: Callable[[Block], tuple[Vector, Any, float, float]]

    @classmethod
    def bare(cls, rule: Rule) -> "Curves":
        """Return those of a rule that only predicts."""
        return cls(lambda block: (rule.fitted(block), np.nan, np.nan, np.inf))

    def at(self, x: Matrix) -> tuple[Linear, float]:
        """Return the means at rows of predictors, and the error variance."""
        means, variances, scale, df = self.of(Block(x, np.empty(0)))
        ones = np.ones(len(x))
        return Linear(means, np.sqrt(variances) * ones, df * ones), scale


def effects(
    sample: Sample,
    estimates: Estimates | Curves,
    chosen: Any,
    alpha: float,
    *,
    by: Any = None,
    typical: Typical | None = None,
    rule: Rule | None = None,
) -> list[Effect]:
    """Return the effect of each column `chosen`, or of all.

    With the `typical` values of a reference grid it is the fitted mean, and for a factor the
    adjusted means. Without them it is taken about its own mean. A fit that is not least squares
    on `sample` gives its `rule`, for the residuals.
    """
    design = row_by_row(sample.design)
    coordinates = estimates.coordinates if isinstance(estimates, Estimates) else None
    by = None if by is None else _frame_column(design, by)
    if chosen is None:
        places = [] if coordinates is None else coordinates.constant_columns
        constant = [design.names[at] for at in places]
        names = [name for name in design.columns if name not in (by, *map(str, constant))]
        check_panels(len(names))
    else:
        names = [_frame_column(design, each) for each in as_list(chosen)]
    if by in names:
        raise ArgumentError(
            f"by={by!r} is the column being plotted. Name another, or leave it out."
        )
    residuals = (
        rule.residuals
        if rule
        else partial(visible_residuals, solution_of(cast(Estimates, estimates)))
    )
    cases = Cases.of(sample, design, residuals, names if by is None else [*names, by])
    tracer = _Tracer(cases, cases.typical(), estimates, by, typical is None and rule is None)
    traced = {
        name: replace(tracer, grid=_grid(sample.design, typical, cases, name, by)).effect(
            name, response_name(sample), alpha
        )
        for name in names
    }
    drawn = [effect for effect in traced.values() if np.isfinite(effect.digest["y"]).any()]
    if lost := [name for name in traced if name not in [effect.name for effect in drawn]]:
        if chosen is not None or not drawn:
            raise DataError(
                f"The fit does not determine the effect of {listing(map(repr, lost))} with the "
                "other columns held still, because of aliased columns. Remove those and fit again."
            )
        drawn[0].remarks.append(f"no panel for {listing(lost)} (aliased)")
    return drawn


@dataclass(frozen=True)
class _Tracer:
    """Evaluates the fit at the `typical` row with one or two of its columns changed."""

    cases: Cases
    typical: pd.DataFrame
    estimates: Estimates | Curves
    by: str | None
    centred: bool
    grid: ReferenceGrid | None = None

    def effect(self, name: str, response: str, alpha: float) -> Effect:
        cases, digest = self.cases, self.cases.digest
        moving = [name] if self.by is None else [name, self.by]
        rows, known = self._design_rows({each: cases.values[each].array for each in moving})
        origin = self._origin(rows[known & digest.sampled])
        at_rows, scale = self._estimate(rows, known, origin)
        y = at_rows.value + digest["resid"]
        x, levels = cases.levels(name) if cases.is_discrete(name) else (None, None)
        groups, labels = self._groups()
        noise = np.median(digest["variance"][digest.sampled]) * scale
        curves = []
        for group, label in enumerate(labels):
            grid = cases.grid(name, groups == group, _GRID_SIZE) if levels is None else levels.array
            changes = {name: grid}
            if self.by is not None:
                changes[self.by] = labels.array.take(np.full(len(grid), group))
            mean = self._estimate(*self._design_rows(changes), origin)[0]
            new = replace(mean, se=np.sqrt(mean.se**2 + noise))
            along = grid if levels is None else np.arange(len(grid), dtype=np.float64)
            prediction = None if np.isnan(scale) else new.intervals(alpha)
            curves.append(Curve(label, along, mean.value, mean.intervals(alpha), prediction))
        columns = {
            "x": as_floats(cases.values[name]) if x is None else x,
            "y": y,
            "resid": digest["resid"],
            "curve": groups,
            "observed": digest["observed"],
            "variance": digest["variance"],
        }
        points = replace(digest, rows=pd.DataFrame(columns, digest.rows.index, dtype=np.float64))
        names = None if levels is None else levels.tolist()
        held, remarks = self._held(moving), self._remarks(known, predicts=not np.isnan(scale))
        if self.grid is not None and held:
            held, remarks = {}, [f"means adjusted for {listing(held, 3)}", *remarks]
        band = "credible" if isinstance(self.estimates, Curves) else "confidence"
        return Effect(name, response, self.by, names, points, curves, held, remarks, band)

    def _groups(self) -> tuple[Any, pd.Series]:
        if self.by is None:
            return np.zeros(len(self.cases.values)), pd.Series([None])
        groups, labels = self.cases.levels(self.by)
        if len(labels) > MOST_CURVES:
            raise LimitError(
                f"by={self.by!r} has more than {MOST_CURVES} values, too many for a curve each. "
                "Use get_prediction for the ones that matter."
            )
        return groups, labels

    def _design_rows(self, changes: dict[str, Any]) -> tuple[Matrix, Mask]:
        """Return rows of the design, and say at which of them the fit is determined."""
        if self.grid is not None and isinstance(self.estimates, Estimates):
            cells = pd.MultiIndex.from_frame(self.grid.index.to_frame())
            places = cells.get_indexer(pd.MultiIndex.from_arrays(list(changes.values())))
            rows = self.grid.contrasts()
            return rows[places], self.estimates.determined(rows)[places] & (places >= 0)
        design, count = self.cases.design, len(next(iter(changes.values())))
        frame = self.typical.take(np.zeros(count, np.intp)).reset_index(drop=True)
        for name, values in changes.items():
            frame[name] = values
        rows = design.with_intercept(
            read_new(design, frame, requested=NewRowRequest(roles=())).gather(attrgetter("x"))
        )
        known = np.asarray(np.isfinite(rows).all(axis=1))
        rows[~known] = 0
        if isinstance(self.estimates, Curves):
            return rows, known
        # Aliased columns that stay still are left out of the model, as they are in the summary.
        aliased = [
            term_holding(design, at - design.intercept) for at in self.estimates.coordinates.aliased
        ]
        if any(changes.keys() & columns_of(design, term) for term in aliased):
            known &= self.estimates.determined(rows)
            if len(np.unique(rows[known], axis=0)) < 2:
                known[:] = False
        return rows, known

    def _origin(self, rows: Matrix) -> Vector | float:
        if not self.centred or not len(rows):
            return 0.0
        # Taking the first row out makes the columns that stay still cancel exactly.
        return np.asarray(rows[0] + (rows - rows[0]).mean(axis=0))

    def _estimate(self, rows: Matrix, known: Mask, origin: Vector | float) -> tuple[Linear, float]:
        """Return the fit at rows of the design, and the variance of an error."""
        if isinstance(self.estimates, Curves):
            means, scale = self.estimates.at(rows[:, int(self.cases.design.intercept) :])
            return replace(means, value=np.where(known, means.value, np.nan)), scale
        values, q = self.estimates.functions(rows - origin)
        means = self.estimates.at(np.where(known, values, np.nan), q)
        return means, self.estimates.covariance.scale

    def _held(self, moving: list[str]) -> dict[str, Any]:
        design = self.cases.design
        made_from = [columns_of(design, term) for term in design.terms]
        # Centring removes every column but those that share a term with the moving one.
        felt = {
            name for each in made_from if not self.centred or moving[0] in each for name in each
        }
        return {
            name: column.iloc[0]
            for name, column in self.typical.items()
            if name in felt and name not in moving and self.cases.values[name].nunique() > 1
        }

    def _remarks(self, known: Mask, *, predicts: bool) -> list[str]:
        remarks = ["at offset 0"] * (
            not self.centred and bool(self.cases.design.parts_of("offset"))
        )
        if not known.all():
            remarks.append("blank where the fit is not determined")
        elif isinstance(self.estimates, Estimates) and len(self.estimates.coordinates.aliased):
            remarks.append("aliased columns left out")
        if predicts and not self.centred and np.ptp(self.cases.digest["variance"]) > 1e-12:
            remarks.append(_MEDIAN_WEIGHT)
        return remarks


def _frame_column(design: Design, chosen: Any) -> str:
    """Return the frame's column that a name of a column, a term or a coefficient stands for."""
    if isinstance(chosen, str) and chosen in design.columns:
        return chosen
    terms = named_terms(design, chosen)
    if not terms:
        place = design_column(design, chosen) - design.intercept
        terms = [term_holding(design, place)] if place >= 0 else []
    columns = columns_of(design, terms[0]) if terms else []
    if len(columns) != 1:
        raise ArgumentError(
            f"{chosen!r} is not made from exactly one column, so it has no axis to be plotted "
            f"along. Name one of {listing(map(repr, columns or design.columns), 12, 'or')}, or use "
            "plot_added_variable."
        )
    return columns[0]


def _grid(
    design: Design, typical: Typical | None, cases: Cases, name: str, by: str | None
) -> ReferenceGrid | None:
    """Return the grid of a factor's adjusted means, if it has them."""
    if typical is None or not cases.is_discrete(name):
        return None
    moving = [name] if by is None else [name, by]
    try:
        return ReferenceGrid(
            design, typical, moving, {each: cases.levels(each)[1].tolist() for each in moving}
        )
    except ArgumentError:
        return None
