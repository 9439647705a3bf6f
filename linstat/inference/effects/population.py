"""Standard errors of averages over a survey's population, whose predictors were sampled too.

A row moves an average through the estimates, and by its own distance from that average (Graubard
and Korn, 1999). The design's variance is taken of the two together.
"""

from collections.abc import Callable

import numpy as np

from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.data.survey import PLACE
from linstat.inference.covariance.survey import (
    between_replicates,
    replicate_totals,
    unit_totals,
)
from linstat.inference.protocols import Scores
from linstat.linalg.types import Matrix, Vector
from linstat.linalg.whitening import group_sums

_CELLS = 2**21


def widening(
    sample: Sample,
    scores: Scores,
    q: Matrix,
    moves: Callable[[Rows], Matrix],
    size: int,
) -> Vector:
    """Return the factor on the error of each average, whose row in the estimates is in `q`.

    `moves` gives what each of some rows adds to each average, and needs `size` numbers for a row.
    """
    survey, rows, step = sample.survey, sample.rows(), 1 + _CELLS // size
    assert survey is not None
    q = q if scores.bread is None else q @ scores.bread
    places, scored = rows.extras[PLACE], scores.rows(sample)
    if survey.factors is not None:
        total = through_fit = replicate_totals(scored, scores, survey.factors) @ q.T
        for start in range(0, len(rows), step):
            some = np.arange(start, min(start + step, len(rows)))
            total = total + (survey.factors[places[some]] - 1).T @ moves(rows.take(some))
        whole, part = (between_replicates(survey, e).diagonal() for e in (total, through_fit))
    else:
        assert survey.units is not None
        assert survey.strata is not None
        assert survey.sizes is not None
        units, totals = survey.units[places], unit_totals(scored, scores, survey)
        order, sizes = np.argsort(units, kind="stable"), survey.sizes
        squares, sums = np.zeros(2 * len(q)), np.zeros((len(sizes), 2 * len(q)))
        starts = np.unique(np.searchsorted(units[order], units[order[::step]]))
        for some in np.split(order, starts[1:]):
            present, codes = np.unique(units[some], return_inverse=True)
            through_fit, strata = totals[present] @ q.T, survey.strata[present]
            both = np.hstack([through_fit, through_fit])
            for cut in (slice(at, at + step) for at in range(0, len(some), step)):
                own = moves(rows.take(some[cut]))
                both[:, : len(q)] += group_sums(own, codes[cut], len(present))
            squares += survey.scales[strata] @ both**2
            sums += group_sums(both, strata, len(sizes))
        whole, part = np.split(
            squares - survey.scales / np.where(sizes > 1, sizes, np.inf) @ sums**2, 2
        )
    with np.errstate(invalid="ignore", divide="ignore"):
        factors = np.sqrt(whole / part)
    return np.where(np.isfinite(factors), factors, 1.0)
