"""Which coefficients a plot shows, and whether they make an event study."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.exceptions import ArgumentError
from linstat.inference.hypotheses.anova import coding_matrix
from linstat.linalg.types import Indices, Vector


class TimeCourse(NamedTuple):
    """The levels of the column `name`, and the place of each one's coefficient; -1 for none."""

    name: str
    times: Vector
    places: Indices


def chosen_coefficients(design: Design, names: list[Any]) -> Indices:
    """Return the places of the coefficients, terms or columns of the frame that are named."""
    chosen: list[int] = []
    for name in names:
        terms = [term for term in design.terms if _plain(term.name) == _plain(name)] or [
            term
            for term in design.terms
            if any(name in design.variables[at].columns for at in term.variables)
        ]
        if name in design.names:
            chosen.append(design.names.index(name))
        elif terms:
            chosen += [
                design.intercept + at for term in terms for at in range(term.start, term.stop)
            ]
        else:
            known = listing((repr(term.name) for term in design.terms), 10)
            raise ArgumentError(
                f"{name!r} is no term, coefficient or column. The terms are {known}."
            )
    if not chosen:
        raise ArgumentError("terms is empty. Name a term, or leave it out to draw all.")
    return np.array(list(dict.fromkeys(chosen)))


def _plain(name: object) -> str:
    return "".join(str(name).split())


def time_course(design: Design, places: Indices) -> TimeCourse | None:
    """Return the course, if `places` are one term's, with a dummy for each of some numbers."""
    own = (places - design.intercept).tolist()
    terms = [term for term in design.terms if own == list(range(term.start, term.stop))]
    if len(own) < 2 or not terms or len(terms[0].products) != 1:
        return None
    coding = max(terms[0].products[0], key=lambda each: each.width)
    variable = design.variables[coding.variable]
    levels = variable.levels or []
    if (
        coding.width < len(own)
        or not levels
        or not all(isinstance(level, Real) for level in levels)
    ):
        return None
    matrix = coding_matrix(coding)
    if not np.isin(matrix, (0, 1)).all() or (matrix.sum(axis=0) != 1).any():
        return None
    found, order = (
        np.where(matrix.any(axis=1), places[matrix.argmax(axis=1)], -1),
        np.argsort(levels),
    )
    name = variable.columns[0] if len(variable.columns) == 1 else variable.name
    return TimeCourse(name, np.array(levels, dtype=float)[order], found[order])
