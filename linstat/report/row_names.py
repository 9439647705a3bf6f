"""Which coefficients of several fits belong on one row of a table."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from linstat.data.design import Coding, Design, Variable
from linstat.report.cells import format_label


class Row(NamedTuple):
    """A coefficient under the first name that a fit gave it.

    `meaning` is the same in any order of an interaction, and differs between contrasts. Those
    compare with the levels in `against`.
    """

    name: Hashable
    meaning: Hashable = None
    against: tuple[str, ...] = ()


def shared_rows(designs: Sequence[Design]) -> list[dict[Hashable, Row]]:
    """Return for each design the rows of its factors and interactions, by its own names."""
    seen: dict[Hashable, Row] = {}
    found = [
        {row.name: seen.setdefault(row.meaning, row) for row in _rows(design)} for design in designs
    ]
    # Arrays say nothing but their columns' names.
    by_name = {name: row for rows in reversed(found) for name, row in rows.items()}
    return [by_name if d.formula is None else rows for d, rows in zip(designs, found, strict=True)]


def _rows(design: Design) -> Iterator[Row]:
    for term in design.terms if design.formula is not None else ():
        if len(term.variables) == 1 and not design.variables[term.variables[0]].levels:
            continue
        names = iter(design.predictors[term.start : term.stop])
        for product in term.products:
            columns = [_columns(design.variables[c.variable], c) for c in reversed(product)]
            for pieces in itertools.product(*columns):
                against = tuple(level for _, levels in reversed(pieces) for level in levels)
                yield Row(next(names), (design.prefix_of(term), frozenset(pieces)), against)


def _columns(variable: Variable, coding: Coding) -> list[tuple[Hashable, tuple[str, ...]]]:
    """Return what identifies each column of a variable, and the levels that it compares with."""
    levels = tuple(map(format_label, variable.levels or ()))
    if coding.dummies is not None:
        level_at = dict(zip(coding.dummies.tolist(), levels, strict=True))
        reference = (level_at[-1],) if -1 in level_at else ()
        return [((variable.name, level_at[at]), reference) for at in range(coding.width)]
    contrast = None if coding.matrix is None else coding.matrix.tobytes()
    return [((variable.name, at, contrast), levels) for at in range(coding.width)]
