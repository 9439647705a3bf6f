"""Coefficients whose values depend on which of some redundant columns was left out."""

from dataclasses import replace
from typing import Any

import numpy as np

from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms


def unidentified(design: Design, solution: Solution) -> list[Any]:
    """Name the coefficients that have a value only because another is aliased.

    A reference level that is left out does not count: the others are differences from it.
    """
    basis = solution.basis
    chance = ~np.isin(basis.aliased, design.reference_columns)
    if not chance.any():
        return []
    checks: dict[str, Any] = {
        "relations": basis.relations[:, chance],
        "tolerance": basis.tolerance[chance],
    }
    rows = np.eye(len(design.names))
    z = basis.contrasts(rows)
    known = replace(basis, aliased=basis.aliased[chance], **checks).determined(
        rows[:, basis.intercept :], z, column_norms(solution.orthonormal(z).T)
    )
    known[basis.aliased + basis.intercept] = True
    return [design.names[at] for at in np.flatnonzero(~known)]


def unidentified_notes(names: list[Any]) -> list[str]:
    """Say why a summary has no tests of such coefficients."""
    if not names:
        return []
    return [
        f"These coefficients are not identified, and so are not tested: {listing(map(repr, names))}"
        ". Their values depend on which aliased column is left out. Leave out of the formula what "
        "you take to be zero."
    ]
