"""A model's variables and terms before any row is read, and the design that they become."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from linstat.data.design import Design, Variable
from linstat.data.formula.coding import code_terms
from linstat.data.formula.expressions import (
    compile_expression,
    factor_options,
    outside_variable_error,
)
from linstat.data.formula.lexing import quoted, shorten
from linstat.data.formula.terms import MAX_TERMS, Atom, Expansion, parse
from linstat.data.frames import Columns, listing
from linstat.data.levels import Census, choose_levels
from linstat.exceptions import ArgumentError, DataError, FormulaError, warn


@dataclass(frozen=True)
class Options:
    """How a model family wants its data.

    `missing` is "drop", "raise" or "keep", and `missing_advice` ends the error of "raise".
    """

    missing: str = "drop"
    missing_advice: str = ""
    subset: Any = None
    weights: Any = None
    max_columns: int = 5 * MAX_TERMS


@dataclass
class Outline:
    """`terms` index `variables`. With `numeric`, categories are refused and booleans are 0/1."""

    formula: str | None
    response: Variable | None
    variables: list[Variable]
    terms: list[tuple[int, ...]]
    intercept: bool
    numeric: bool
    scope: Mapping[str, Any] = field(default_factory=dict)
    labels: list[Any] | None = None
    labelled: bool = True
    notes: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> list[Variable]:
        """The variables and then the response."""
        return self.variables if self.response is None else [*self.variables, self.response]

    @property
    def kinds(self) -> list[bool | None]:
        """For each input, True if it must be numeric."""
        kinds: list[bool | None] = [self.numeric or None] * len(self.variables)
        return kinds if self.response is None else [*kinds, True]

    def design(
        self,
        widths: Sequence[int],
        censuses: Sequence[Census],
        columns: Columns,
        max_columns: int,
        *,
        whole: bool,
    ) -> Design:
        """Settle each variable's kind and levels from what was read, and code the terms."""
        contrasts, slot, factors = {}, 0, 0
        for number, (variable, width) in enumerate(zip(self.inputs, widths, strict=True)):
            if width:
                variable.width, variable.slot = width, slot
                slot += width
                continue
            options = {}
            if variable.expression is not None:
                options = factor_options(variable.name, columns, self.scope, whole=whole)
            variable.levels, notes = choose_levels(
                variable.name, censuses[factors], options.get("levels")
            )
            variable.slot, contrasts[number] = factors, options.get("contrast")
            self.notes += notes
            factors += 1
        self._check_response()
        count = len(self.variables)
        terms, names = None, [variable.name for variable in self.variables]
        is_plain = set(widths) == {1} and len(self.terms) == count == sum(map(len, self.terms))
        if not is_plain or count > max_columns:
            terms, names = code_terms(
                self.variables, self.terms, self.intercept, contrasts, max_columns
            )
        predictors = names if self.labels is None else self.labels
        design = Design(
            self.formula,
            self.response,
            self.variables,
            terms,
            self.intercept,
            predictors,
            self.labelled,
        )
        if len(set(design.names)) < len(predictors) + self.intercept:
            repeated = design.index[design.index.duplicated()].unique()
            raise DataError(
                f"The design would have several columns named {listing(map(repr, repeated))}. "
                "Rename the column or the level that clashes."
            )
        return design

    def _check_response(self) -> None:
        response = self.response
        if response is None or self.formula is None:
            return
        if response.width > 1:
            raise _several_responses(response.name)
        # A lag of the response is a fair predictor, and so is x in I(y - x) ~ x.
        own = response.columns if len(response.columns) == 1 and _is_row_wise(response) else ()
        for variable in self.variables:
            if variable.name == response.name or (
                own and own[0] in variable.columns and _is_row_wise(variable)
            ):
                raise FormulaError(
                    f"The response {response.name!r} is on both sides of the formula, in "
                    f"{variable.name!r}. Remove it from the right-hand side."
                )


def _is_row_wise(variable: Variable) -> bool:
    return variable.expression is None or variable.expression.row_wise


def _several_responses(names: str) -> FormulaError:
    return FormulaError(
        f"The formula has several responses ({names}). Fit one at a time, or write I(a + b) for "
        "their sum."
    )


def outline_formula(
    formula: str, columns: Columns, scope: Mapping[str, Any], *, has_response: bool
) -> Outline:
    """Expand a formula against a frame's columns."""
    if not isinstance(formula, str):
        raise ArgumentError(
            f"The formula must be text such as 'y ~ x', not {type(formula).__name__}. For arrays "
            "use the class, as in OLS(y, X)."
        )
    tree, protected = parse(formula)
    expansion = Expansion(protected, columns.positions)
    if (len(tree.args) == 2) != has_response:
        wanted = (
            "needs a response, as in 'y ~ x'" if has_response else "takes no response: '~ a + b'"
        )
        raise FormulaError(f"The formula {shorten(formula)!r} {wanted}.")
    response = None
    if has_response:
        left = expansion.expand(tree.args[0])
        if len(expansion.atoms) > 1:
            raise _several_responses(listing(atom.name for atom in expansion.atoms))
        if not left.terms or left.intercept is not None:
            raise FormulaError(
                f"The left of {shorten(formula)!r} must be one variable. Put arithmetic inside I()."
            )
        response = _variable(expansion.atoms[0], columns, scope)
    taken = () if response is None else response.columns
    expansion.dot = [name for name in columns.names if name not in taken]
    right = expansion.expand(tree.args[-1])
    # Subtracted terms are checked too: a typo there would leave the real column in.
    known = [_variable(atom, columns, scope) for atom in expansion.atoms]
    used = dict.fromkeys(itertools.chain.from_iterable(right.terms.values()))
    renumber = dict(zip(used, itertools.count())).__getitem__
    terms = [tuple(map(renumber, term)) for term in right.terms.values()]
    variables = [known[atom] for atom in used]
    intercept = has_response and right.intercept is not False
    if not terms and not intercept:
        raise FormulaError(f"The formula {shorten(formula)!r} has no terms.")
    outline = Outline(formula, response, variables, terms, intercept, not has_response, scope)
    if expansion.used_dot:
        outline.notes += _warn_of_row_numbers(variables)
    return outline


def outline_table(
    columns: Columns, response: Variable | None, *, intercept: bool, labelled: bool
) -> Outline:
    """Take every column as a numeric predictor."""
    variables = [Variable(name, name) for name in columns.names]
    terms: list[tuple[int, ...]] = [(number,) for number in range(len(variables))]
    outline = Outline(None, response, variables, terms, intercept, True)
    outline.labels, outline.labelled = columns.labels, labelled
    outline.notes += _warn_of_row_numbers(variables)
    return outline


def _variable(atom: Atom, columns: Columns, scope: Mapping[str, Any]) -> Variable:
    if atom.column is None:
        return Variable(atom.name, expression=compile_expression(atom.name, columns, scope))
    if atom.column not in columns.positions:
        if isinstance(scope.get(atom.column), pd.Series):
            raise outside_variable_error(atom.column, columns)
        raise columns.not_found(atom.column)
    return Variable(*atom)


def _warn_of_row_numbers(variables: list[Variable]) -> list[str]:
    name = "Unnamed: 0"
    if not any(variable.column == name for variable in variables):
        return []
    return [
        warn(
            f"The column {quoted(name)} is in the model, but looks like row numbers that were "
            "saved with the file. Read it with index_col=0 to leave them out."
        )
    ]
