"""The design: plain data that says how a frame's columns become a model's columns."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from linstat.data.cubic import CubicBasis
from linstat.data.formula.expressions import Expression
from linstat.linalg.basis import References
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.stored import stored

Role: TypeAlias = Literal["offset", "absorbed", "instruments", "random"]


@stored("variable")
@dataclass(eq=False, slots=True)
class Variable:
    """One factor of a formula: a bare `column`, an `expression`, or values given directly.

    A variable with `levels` is categorical, and `slot` is its place among a table's codes. Any
    other is numeric, and fills `width` columns of the table's numbers from `slot` on. A factor
    has the `counts` of fitted rows at its levels, unless it was saved in format 1.
    """

    name: str
    column: str | None = None
    expression: Expression | None = None
    levels: list[Any] | None = None
    width: int = 1
    slot: int = 0
    counts: list[int] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The frame's columns that it reads."""
        if self.expression is not None:
            return self.expression.columns
        return () if self.column is None else (self.column,)

    @property
    def row_wise(self) -> bool:
        """Whether a row's value is the same beside any other rows."""
        return self.expression is None or self.expression.row_wise


@stored("coding")
@dataclass(eq=False, slots=True)
class Coding:
    """How one variable enters a product of columns.

    A categorical one has either `dummies`, the column that each level sets to 1 (-1 for none), or
    a contrast `matrix` with a row for each level. A numeric one has neither. If there is a dummy
    for every level, `reference` is the one that would otherwise be left out.
    """

    variable: int
    width: int
    dummies: Indices | None = None
    matrix: Matrix | None = None
    reference: int | None = None


@stored("term")
@dataclass(eq=False, slots=True)
class Term:
    """A term, and its predictors from `start` to `stop` (which do not count the intercept).

    `variables` index the design's, and `written` is the term's place in the formula. The columns
    are those of each of `products` in turn, with a product's first variable varying fastest.
    """

    name: str
    variables: tuple[int, ...]
    written: int
    start: int
    stop: int
    products: list[list[Coding]]


@stored("smooth_term")
@dataclass(eq=False, slots=True)
class Smooth(Term):
    """A term whose coefficients are penalised.

    Its columns are those `kept` of the product of its `margins`, less their `centre`, times the one
    column of any `by`. A random intercept has no margins, and `products` as any factor has.
    """

    margins: list[CubicBasis]
    kept: Indices
    centre: Vector
    by: Coding | None = None

    @property
    def roughness(self) -> Matrix:
        """The diagonal of each of its penalties, in a row."""
        if not self.margins:
            return np.ones((1, self.stop - self.start))
        grids = np.meshgrid(*(margin.roughness for margin in self.margins), indexing="ij")
        return np.array([grid.ravel()[self.kept] for grid in grids])

    def basis(
        self, values: Sequence[Vector], along: int | None = None, out: Matrix | None = None
    ) -> Matrix:
        """Return the columns at each margin's `values`, or their slopes `along` a variable."""
        weights = [
            margin.weights(x, slope=margin.variable == along)
            for margin, x in zip(self.margins, values, strict=True)
        ]
        out = np.empty((len(values[0]), len(self.kept)), order="F") if out is None else out
        if len(weights) == 1:
            np.dot(self.margins[0].mixture[:, self.kept].T, weights[0], out=out.T)
        else:
            first, second = (m.mixture.T @ w for m, w in zip(self.margins, weights, strict=True))
            slow, fast = np.divmod(self.kept, len(second))
            np.multiply(first[slow], second[fast], out=out.T)
        if along is None:
            out -= self.centre
        return out


@stored("grouping")
@dataclass(eq=False)
class Grouping:
    """Variables whose values name each row's group. A group's code is its place in `levels`.

    The levels are sorted and all have rows. For several variables they are a MultiIndex.
    """

    name: str
    variables: list[Variable]
    levels: pd.Index


@stored("part")
@dataclass(eq=False)
class Part:
    """What a formula has besides responses and predictors: further columns, groups, or both.

    An offset has one column, instruments have several, an absorbed effect has only a grouping, and
    an absorbed slope or a random term has both. The effects of ``(x || g)`` are not `correlated`.
    """

    role: Role
    name: str
    design: "Design"
    grouping: Grouping | None = None
    correlated: bool = True

    @property
    def variables(self) -> list[Variable]:
        """The variables of its columns, and then those of its groups."""
        return self.design.variables + (self.grouping.variables if self.grouping else [])

    @property
    def levels(self) -> pd.Index:
        """The groups, if it has any."""
        return self.grouping.levels if self.grouping else pd.Index([])


@stored("singletons")
@dataclass(frozen=True, eq=False)
class Singletons:
    """Rows that were dropped for being alone in an absorbed level, and fix that level's effect.

    `levels` has, for each factor, those that follow the fitted ones. `rows` and `alone` are as
    `linstat.linalg.singletons.peel` gives them, and `values` is those rows' ``[X Z y]``.
    """

    levels: list[pd.Index]
    rows: Indices
    alone: Indices
    values: Matrix

    def __without_rows__(self) -> "Singletons":
        return Singletons(self.levels, self.rows[:0], self.alone[:0], self.values[:0])


@stored("second_equation")
@dataclass(frozen=True)
class Second:
    """The terms from the one `written` in this place on belong to a second linear predictor.

    Its names begin with `prefix`. `intercepts` says which of the two has one.
    """

    prefix: str
    written: int
    intercepts: tuple[bool, bool]


@stored("design")
@dataclass(eq=False)
class Design:
    """Terms in column order, which is patsy's, with all that was learned from the data.

    `coded_terms` is None if each variable is one numeric column and a term by itself, in order.
    `formula` is None for arrays and whole tables; `labelled` is False if results should be arrays.
    A response with `response_levels` is its place among them. `endogenous` has places among
    `predictors`, and `dotted` the frame's columns that are predictors only through ``.``.
    `preprocessing` has places among `predictors`, and the steps taken along them in each row.
    """

    formula: str | None
    response: Variable | None
    variables: list[Variable]
    coded_terms: list[Term] | None
    intercept: bool
    predictors: list[Any]
    labelled: bool = True
    further_responses: tuple[Variable, ...] = ()
    response_levels: list[Any] | None = None
    parts: tuple[Part, ...] = ()
    endogenous: tuple[int, ...] = ()
    dotted: tuple[str, ...] = ()
    preprocessing: tuple[Indices, tuple[Callable[[Matrix], Matrix], ...]] | None = None
    singletons: Singletons | None = None
    second: Second | None = None

    @property
    def responses(self) -> list[Variable]:
        """Every response, from `response` on."""
        return [] if self.response is None else [self.response, *self.further_responses]

    def parts_of(self, role: Role) -> list[Part]:
        """Return the parts that have one role, in the order in which blocks carry them."""
        return [part for part in self.parts if part.role == role]

    @cached_property
    def equations(self) -> "list[tuple[Design, int]]":
        """The design of each linear predictor, and the place of its first among `predictors`."""
        if (second := self.second) is None:
            return [(self, 0)]
        found, start = [], 0
        for is_second, intercept in enumerate(second.intercepts):
            own = [term for term in self.terms if (term.written >= second.written) == is_second]
            terms = [replace(t, start=t.start - start, stop=t.stop - start) for t in own]
            names = self.predictors[start : own[-1].stop if own else start]
            design = replace(self, coded_terms=terms, intercept=intercept, predictors=names)
            found.append((replace(design, second=None), start))
            start += len(names)
        return found

    def prefix_of(self, term: Term) -> str:
        """Return what stands before the names of a term that is not of the only predictor."""
        return term.name[: -len(":".join(self.variables[at].name for at in term.variables))]

    def known_levels(self, part: Part) -> pd.Index:
        """Return the groups that a part of new rows may have: the fitted ones, then singletons'."""
        if self.singletons is None or part.role != "absorbed":
            return part.levels
        at = [each.name for each in self.parts_of("absorbed")].index(part.name)
        levels: pd.Index = part.levels.append(self.singletons.levels[at])
        return levels

    @cached_property
    def references(self) -> References:
        """The span of each interaction that has columns for a reference level, and those."""
        found = []
        for term in self.coded_terms or ():
            if len(term.variables) > 1 and term.products:
                marks = np.concatenate([_at_reference(product) for product in term.products])
                found.append((term.start, term.stop, term.start + np.flatnonzero(marks)))
        return tuple(each for each in found if len(each[2]))

    @property
    def reference_columns(self) -> list[int]:
        """The predictors that stand for a reference level."""
        return [at for _, _, columns in self.references for at in columns.tolist()]

    @cached_property
    def terms(self) -> list[Term]:
        """The terms. A wide table's are made only if something asks for them."""
        if self.coded_terms is not None:
            return self.coded_terms
        return [
            Term(variable.name, (at,), at, at, at + 1, [[Coding(at, 1)]])
            for at, variable in enumerate(self.variables)
        ]

    @property
    def smooths(self) -> list[Smooth]:
        """The terms that are penalised. They follow all others."""
        return [term for term in self.coded_terms or () if isinstance(term, Smooth)]

    @property
    def ordinary(self) -> list[Term]:
        """The terms that are not penalised."""
        return [term for term in self.terms if type(term) is Term]

    @property
    def basis_names(self) -> list[Any]:
        """The columns of the `smooths`, whose single coefficients mean little."""
        return [name for term in self.smooths for name in self.predictors[term.start : term.stop]]

    @property
    def names(self) -> list[Any]:
        """The name of every column, the intercept's too."""
        return ["Intercept"] * self.intercept + self.predictors

    @cached_property
    def index(self) -> pd.Index:
        """`names` as an index."""
        names = self.names
        is_usual = len(names) < 100 and all(type(name) is str for name in names)
        return (_index if is_usual else _index.__wrapped__)(tuple(names))

    @property
    def inputs(self) -> list[Variable]:
        """The variables and then the responses, in the order of their slots."""
        return self.variables + self.responses

    @property
    def columns(self) -> list[str]:
        """The frame's columns that the predictors are made from."""
        return list(dict.fromkeys(name for variable in self.variables for name in variable.columns))

    def crossing_units(self) -> list[str]:
        """Return what to say, if the rows have units, of each term that shifts rows by position."""
        variables = self.inputs + [v for part in self.parts for v in part.variables]
        return [
            f"{each.name} takes the neighbouring row of the frame, whichever unit and time that "
            "has. In a panel write lag(x), lead(x) or diff(x), and name the columns of the units "
            "and the times, as in panel=('firm', 'year')."
            for each in variables
            if each.expression is not None and each.expression.shifts_rows
        ]

    def label(self, values: Matrix, name: str | None = None) -> Any:
        """Label a vector or square matrix by coefficient, unless the data were arrays."""
        if not self.labelled:
            return values
        if values.ndim == 2:
            return pd.DataFrame(values, index=self.index.view(), columns=self.index.view())
        return pd.Series(values, index=self.index.view(), name=name)

    def with_intercept(self, x: Matrix) -> Matrix:
        """Return a copy of predictors `x` with the intercept's column, if there is one."""
        return np.column_stack([np.ones((len(x), int(self.intercept))), x])

    def fill(self, numbers: Matrix, codes: Sequence[Indices]) -> Matrix:
        """Return the predictors for some rows of a table; a view, if they are its numbers."""
        x = self._coded(numbers, codes)
        if self.preprocessing is None or not len(x):
            return x
        (columns, steps), x = self.preprocessing, np.array(x, order="F")
        x[:, columns] = reduce(lambda rows, step: step(rows), steps, x[:, columns])
        return x

    def _coded(self, numbers: Matrix, codes: Sequence[Indices]) -> Matrix:
        runs, others = self._layout
        if not others and len(runs) == 1:
            return numbers[:, runs[0][1]]
        x = np.zeros((len(numbers), len(self.predictors)), order="F")
        for target, source in runs:
            x[:, target] = numbers[:, source]
        for term in others:
            start = term.start
            if isinstance(term, Smooth) and term.margins:
                self.fill_smooth(x[:, start : term.stop], term, numbers, codes)
            for product in term.products:
                width = int(np.prod([coding.width for coding in product]))
                self._fill_product(x[:, start : start + width], product, numbers, codes)
                start += width
        return x

    def fill_smooth(
        self,
        out: Matrix,
        term: Smooth,
        numbers: Matrix,
        codes: Sequence[Indices],
        along: int | None = None,
    ) -> None:
        """Write a smooth's columns, or their slopes `along` the variable of a margin."""
        term.basis([numbers[:, self.variables[m.variable].slot] for m in term.margins], along, out)
        if term.by is not None:
            self._fill_product(by := np.zeros((len(out), 1)), [term.by], numbers, codes)
            out *= by

    @cached_property
    def _layout(self) -> tuple[list[tuple[slice, slice]], list[Term]]:
        """Runs of columns that are copied as they are, and the terms that need more."""
        if self.coded_terms is None:
            return [(slice(len(self.variables)), slice(len(self.variables)))], []
        runs: list[list[int]] = []
        others = []
        for term in self.terms:
            variable = self.variables[term.variables[0]]
            if len(term.variables) > 1 or variable.levels is not None or type(term) is not Term:
                others.append(term)
            elif runs and runs[-1][1] == term.start and runs[-1][2] == variable.slot - term.start:
                runs[-1][1] = term.stop
            else:
                runs.append([term.start, term.stop, variable.slot - term.start])
        return [(slice(a, b), slice(a + lag, b + lag)) for a, b, lag in runs], others

    def _fill_product(
        self, out: Matrix, product: list[Coding], numbers: Matrix, codes: Sequence[Indices]
    ) -> None:
        """Multiply the dense parts together, and let the dummies choose where they land."""
        count = len(out)
        dense, offsets = np.ones((count, 1)), np.zeros(1, dtype=np.intp)
        landing, lands = np.zeros(count, dtype=np.intp), np.ones(count, dtype=bool)
        stride = 1
        for coding in product:
            slot = self.variables[coding.variable].slot
            if coding.dummies is not None:
                chosen = coding.dummies[codes[slot]]
                landing += stride * chosen
                lands &= chosen >= 0
            else:
                part = (
                    numbers[:, slot : slot + coding.width]
                    if coding.matrix is None
                    else coding.matrix[codes[slot]]
                )
                dense = (part[:, :, None] * dense[:, None, :]).reshape(
                    count, coding.width * len(offsets)
                )
                offsets = (stride * np.arange(coding.width)[:, None] + offsets).ravel()
            stride *= coding.width
        if len(offsets) == out.shape[1] and lands.all():
            out[:] = dense
        else:
            rows = np.flatnonzero(lands)
            out[rows[:, None], landing[rows, None] + offsets] = dense[rows]


def _at_reference(product: list[Coding]) -> Mask:
    marks = np.zeros(1, dtype=bool)
    for coding in product:
        marks = np.logical_or.outer(np.arange(coding.width) == coding.reference, marks).ravel()
    return marks


# A loop of small fits would spend a tenth of its time in making the same index.
@functools.lru_cache(64)
def _index(names: tuple[Any, ...]) -> pd.Index:
    index: pd.Index = pd.Index(list(names), tupleize_cols=False)
    return index
