"""The hypotheses of a mixed fit's analysis of variance."""

from collections.abc import Iterator

import numpy as np

from linstat.data.design import Design
from linstat.inference.estimates import Equation
from linstat.inference.hypotheses.anova import hierarchical, selecting, term_hypotheses
from linstat.inference.protocols import Coordinates
from linstat.linalg.types import Matrix


def written_hypotheses(
    design: Design, solution: Coordinates, typ: int
) -> Iterator[tuple[str, Matrix]]:
    """Yield each term's hypothesis as lmerTest writes it, in rows for the working columns.

    Satterthwaite's joint test depends a little on the writing.
    """
    equation = Equation(design, solution)
    found = hierarchical(equation, as_sas=True) if typ == 2 else term_hypotheses(equation, typ)
    rows, terms = solution.coefficient_rows(), {term.name: term for term in design.terms}
    kept = rows.any(axis=1)
    for name, q, given in found:
        if (term := terms.get(name)) is None:
            continue
        own = np.linalg.solve(rows[kept].T, q.T).T @ selecting(design, [term])[:, kept].T
        if own.shape[1] == len(own) > 0 and kept.all():
            turn, triangular = np.linalg.qr(own)
            is_plain = typ == 3 or (typ == 2 and not len(given))
            q = np.linalg.solve(own, q) if is_plain else turn.T @ q / triangular.diagonal()[:, None]
        yield name, q @ solution.r
