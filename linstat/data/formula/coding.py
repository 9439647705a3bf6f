"""Turning terms into columns: their order, their contrasts and their names, as patsy has them."""

import heapq
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
import patsy
from patsy.contrasts import code_contrast_matrix

from linstat.data.design import Coding, Term, Variable
from linstat.data.formula.lexing import shorten
from linstat.exceptions import FormulaError, LimitError

# Each term is the places of its variables in a list.
Terms: TypeAlias = list[tuple[int, ...]]


class Omitting(NamedTuple):
    """The contrast of ``i(x, ref=)``: its `references` have no column, whatever the other terms."""

    references: list[Any]


def code_terms(
    variables: list[Variable],
    terms: Terms,
    intercept: bool,
    contrasts: Mapping[int, object],
    max_columns: int,
    beside: Sequence[list[Variable]] = (),
) -> tuple[list[Term], list[str]]:
    """Return the terms in column order, and the names of their columns.

    What the terms `beside` these span is left out, as it is for earlier terms.
    """
    categorical = {number for number, variable in enumerate(variables) if variable.levels}
    # patsy groups terms by their numeric variables, and puts low orders first within a group.
    groups: dict[frozenset[int], list[int]] = {frozenset(): []}
    for written, term in enumerate(terms):
        groups.setdefault(frozenset(term) - categorical, []).append(written)
    coder = _Coder(variables, contrasts, max_columns)
    if categorical:
        coder.check_size(terms)
    for numeric, members in groups.items():
        covered: set[frozenset[int]] = {frozenset()} if intercept and not numeric else set()
        for other in beside:
            if {v.name for v in other if not v.levels} == {variables[at].name for at in numeric}:
                names = {variable.name for variable in other}
                _choose_codings([at for at in categorical if variables[at].name in names], covered)
        if len(members) == 1 and numeric and len(terms[members[0]]) == 1:
            coder.add_numeric(terms[members[0]], members[0])
            continue
        beside_fixed: dict[frozenset[int], set[frozenset[int]]] = {}
        for written in sorted(members, key=lambda written: len(terms[written])):
            factors = [number for number in terms[written] if number in categorical]
            # Such a factor is coded in one way only, so it enters its term as a number does.
            fixed = {at: False for at in factors if isinstance(contrasts.get(at), Omitting)}
            free = [number for number in factors if number not in fixed]
            spanned = beside_fixed.setdefault(frozenset(fixed), set()) if fixed else covered
            choices = [choice | fixed for choice in _choose_codings(free, spanned)]
            coder.add(terms[written], written, choices)
    return coder.terms, coder.names


def _choose_codings(factors: Sequence[int], covered: set[frozenset[int]]) -> list[dict[int, bool]]:
    """Return a term's products, each saying which factors it codes in full; extend `covered`.

    ``a:b`` spans ``1 + a- + b- + a-:b-``, where ``a-`` is coded without its reference level. The
    parts that earlier terms span are left out, and the rest are joined where they can be:
    ``b- + a-:b-`` is ``a:b-``. This makes patsy's choices in patsy's order, but by look-up, since
    its search takes minutes for a dozen factors.
    """
    subsets = [
        frozenset(subset)
        for size in range(len(factors) + 1)
        for subset in itertools.combinations(factors, size)
    ]
    # A part is its reduced factors and its full ones.
    parts = {at: (s, frozenset[int]()) for at, s in enumerate(subsets) if s not in covered}
    covered.update(subsets)
    places = {part: at for at, part in parts.items()}
    pending = list(parts)
    while pending:
        if (at := heapq.heappop(pending)) not in parts:
            continue
        reduced, full = parts[at]
        longer = [(places.get((reduced | {f}, full), -1), f) for f in factors if f not in reduced]
        if not (later := [pair for pair in longer if pair[0] > at]):
            continue
        target, factor = min(later)
        del places[parts.pop(at)], places[parts[target]]
        full |= {factor}
        parts[target], places[reduced, full] = (reduced, full), target
        # The joined part may now join a longer one, or take in a shorter one.
        for part in [(reduced, full), *((reduced - {f}, full) for f in reduced)]:
            if part in places:
                heapq.heappush(pending, places[part])
    return [dict.fromkeys(r, False) | dict.fromkeys(f, True) for r, f in parts.values()]


def refuse_width(term: str, columns: int, limit: int) -> NoReturn:
    """Raise the error for a design that is too wide."""
    raise LimitError(
        f"With the term {shorten(term)!r} the design has at least {columns:,} columns, and the "
        f"limit is {limit:,}. Merge rare levels, absorb a factor with y ~ x | group, or drop "
        "terms; ridge, lasso and pls take more numeric columns."
    )


class _Coder:
    def __init__(
        self, variables: list[Variable], contrasts: Mapping[int, object], limit: int
    ) -> None:
        self._variables, self._contrasts, self._limit = variables, contrasts, limit
        self._codings: dict[tuple[int, bool], tuple[Coding, list[str]]] = {}
        self.terms: list[Term] = []
        self.names: list[str] = []

    def check_size(self, terms: Terms) -> None:
        """Refuse a design that is sure to be too wide, before any of it is coded."""
        fewest = 0
        for term in terms:
            chosen = [self._variables[number] for number in term]
            fewest += math.prod(len(v.levels) - 1 if v.levels else v.width for v in chosen)
            spanned = math.prod(len(v.levels) if v.levels else v.width for v in chosen)
            self._check(term, max(fewest, spanned - 1))

    def add_numeric(self, term: tuple[int, ...], written: int) -> None:
        """Add a lone numeric variable, which is most terms and needs no coding."""
        variable, start = self._variables[term[0]], len(self.names)
        self.names += self._numeric_names(variable)
        self._check(term, len(self.names))
        products = [[Coding(term[0], variable.width)]]
        self.terms.append(Term(variable.name, term, written, start, len(self.names), products))

    def add(self, term: tuple[int, ...], written: int, choices: list[dict[int, bool]]) -> None:
        """Add a term, given which factors each of its products codes in full."""
        start, products = len(self.names), []
        for choice in choices:
            parts = [
                self._coding(number, choice.get(number, False))
                for number in term
                if not self._variables[number].levels or number in choice
            ]
            self._check(term, len(self.names) + math.prod(coding.width for coding, _ in parts))
            products.append([coding for coding, _ in parts])
            combinations = itertools.product(*(names for _, names in reversed(parts)))
            self.names += [":".join(reversed(names)) or "Intercept" for names in combinations]
        self.terms.append(Term(self._name(term), term, written, start, len(self.names), products))

    def _name(self, term: tuple[int, ...]) -> str:
        return ":".join(self._variables[number].name for number in term)

    def _check(self, term: tuple[int, ...], columns: int) -> None:
        if columns > self._limit:
            refuse_width(self._name(term), columns, self._limit)

    def _numeric_names(self, variable: Variable) -> list[str]:
        if variable.width == 1:
            return [variable.name]
        return [f"{variable.name}[{column}]" for column in range(variable.width)]

    def _coding(self, number: int, full: bool) -> tuple[Coding, list[str]]:
        variable = self._variables[number]
        if not variable.levels:
            return Coding(number, variable.width), self._numeric_names(variable)
        if (number, full) not in self._codings:
            try:
                coding, suffixes = _contrast(
                    number, variable.levels, self._contrasts.get(number), full
                )
            except Exception as error:
                raise FormulaError(
                    f"Cannot code {variable.name!r}: {getattr(error, 'message', error)}. The rows "
                    f"used have the levels {shorten(str(variable.levels))}."
                ) from error
            self._codings[number, full] = coding, [variable.name + suffix for suffix in suffixes]
        return self._codings[number, full]


def _contrast(
    number: int, levels: list[Any], contrast: Any, full: bool
) -> tuple[Coding, list[str]]:
    if isinstance(contrast, Omitting):
        for absent in (each for each in contrast.references if each not in levels):
            raise ValueError(f"it has no level {absent!r}")
        is_kept = np.array([level not in contrast.references for level in levels])
        kept = [v if isinstance(v, str) else repr(v) for v in itertools.compress(levels, is_kept)]
        places = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
        return Coding(number, len(kept), places), [f"[T.{label}]" for label in kept]
    contrast = patsy.Treatment() if contrast is None or contrast is patsy.Treatment else contrast
    if type(contrast) is not patsy.Treatment:
        coded = code_contrast_matrix(full, levels, contrast)
        matrix = np.array(coded.matrix, dtype=np.float64)
        if len(matrix) != len(levels) or not np.isfinite(matrix).all():
            raise ValueError("the contrast needs a row of finite numbers for each level")
        return Coding(number, matrix.shape[1], matrix=matrix), list(coded.column_suffixes)
    # Dummies are kept as positions, since patsy's matrix takes 200 MB for 5,000 levels.
    labels = [level if isinstance(level, str) else repr(level) for level in levels]
    dummies = np.arange(len(levels))
    reference = _reference(levels, contrast.reference)
    if full:
        return Coding(number, len(levels), dummies, None, reference), [
            f"[{label}]" for label in labels
        ]
    dummies[reference:] -= 1
    dummies[reference] = -1
    del labels[reference]
    return Coding(number, len(labels), dummies), [f"[T.{label}]" for label in labels]


def _reference(levels: list[Any], reference: Any) -> int:
    """Find the reference level by value, or else by position."""
    if reference is None:
        return 0
    if reference in levels:
        return levels.index(reference)
    if isinstance(reference, int) and -len(levels) <= reference < len(levels):
        return reference % len(levels)
    raise ValueError(f"it has no level {reference!r}")
