"""What a term adds to a least-squares fit once the other columns are accounted for.

In orthonormal coordinates, the rows q of a term's coefficients span just the part of its columns
that the others cannot explain. So the plots follow from the one fit, with no refitting.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from linstat.data.design import Design
from linstat.data.sample import Sample
from linstat.inference.digest import Digest, digest_sample
from linstat.inference.estimates import Estimates
from linstat.inference.terms import (
    aliased_error,
    as_list,
    check_panels,
    design_column,
    named_terms,
    response_name,
)
from linstat.inference.working import solution_of
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Matrix, Vector


@dataclass(frozen=True)
class AddedVariable:
    """The columns `x` and `y` of `digest`, whose least-squares line through zero has `slope`.

    For one coefficient, `interval` is its own. A term of several has slope 1 and no interval.
    """

    name: str
    response: str
    digest: Digest
    x: str
    y: str
    slope: float
    interval: Vector | None
    pvalue: float
    whitened: bool


def added_variables(
    sample: Sample, estimates: Estimates, chosen: Any, alpha: float
) -> list[AddedVariable]:
    """Return a plot's worth for each term or coefficient `chosen`, or for every term."""
    solution = solution_of(estimates)
    groups = _groups(sample.design, solution, chosen)
    params, rows = solution.params(), estimates.coefficient_rows
    if solution.is_perfect:
        # With no residuals to set the scale, a slope that is rounding error would fill the plot.
        params[np.abs(params) <= solution.noise * column_norms(rows.T)] = 0.0
    directions = np.column_stack([_direction(params[at], rows[at]) for _, at in groups])
    slopes = np.array([params[at[0]] if len(at) == 1 else 1.0 for _, at in groups])
    views = [(f"x{number}", f"y{number}") for number in range(len(groups))]
    digest = digest_sample(sample, partial(_measure, solution, directions, slopes), views)
    whitened = sample.weighted or (sample.in_memory and sample.rows().correlation is not None)
    plots = []
    for (name, at), view, slope in zip(groups, views, slopes, strict=True):
        if len(at) == 1:
            single = estimates.at(params[at], rows[at])
            interval, pvalue = single.intervals(alpha)[0], float(single.pvalues()[0])
        else:
            test = estimates.wald(params[at], rows[at])
            interval = None
            pvalue = test.f_pvalue if estimates.covariance.use_t else test.chi2_pvalue
        response = response_name(sample)
        plots.append(
            AddedVariable(name, response, digest, *view, slope, interval, pvalue, whitened)
        )
    return plots


def _groups(design: Design, solution: Solution, chosen: Any) -> list[tuple[str, Indices]]:
    """Return names, each with the places of its coefficients that are not aliased."""
    known = np.flatnonzero(~np.isnan(solution.params()))
    if chosen is None:
        known = np.setdiff1d(known, solution.constant_columns)
        asked = [_coefficients(design, term.name) for term in design.terms]
    else:
        asked = [_coefficients(design, each) for each in as_list(chosen)]
    groups = [(name, np.intersect1d(places, known)) for name, places in asked]
    if chosen is None:
        groups = [(name, places) for name, places in groups if len(places)]
        check_panels(len(groups))
    for name, places in groups:
        if not len(places):
            raise aliased_error(name)
    return groups


def _coefficients(design: Design, chosen: Any) -> tuple[str, Indices]:
    if terms := named_terms(design, chosen):
        places = np.concatenate([np.arange(term.start, term.stop) for term in terms])
        name = terms[0].name if len(terms) == 1 else chosen
        name = str(design.predictors[places[0]]) if len(places) == 1 else name
        return name, places + design.intercept
    place = design_column(design, chosen)
    return str(design.names[place]), np.array([place])


def _direction(params: Vector, q: Matrix) -> Vector:
    """Return d such that ``Q @ d`` is a column, or a term's fit, less what the others explain."""
    lengths = column_norms(q.T)
    span, r = np.linalg.qr((q / lengths[:, None]).T)
    sizes = (params if len(params) > 1 else 1.0) / lengths
    return np.asarray(span @ solve_triangular(r, sizes, trans=1))


def _along(solution: Solution, direction: Vector, block: Block) -> Vector:
    return np.asarray(solution.orthonormal(solution.basis.rows(block.x)) @ direction)


def _measure(
    solution: Solution, directions: Matrix, slopes: Vector, block: Block
) -> dict[str, Vector]:
    q, resid = solution.whitened(block)
    columns = {"resid": np.zeros(len(block)) if solution.is_perfect else resid}
    for number, x in enumerate(directions.T @ q.T):
        columns |= {f"x{number}": x, f"y{number}": slopes[number] * x + columns["resid"]}
    return columns


def adjusted_pair(sample: Sample, estimates: Estimates, column: int) -> tuple[Any, Any]:
    """Return the two coordinates of every row in the plot of one design column."""
    solution = solution_of(estimates)
    direction = _direction(np.ones(1), estimates.coefficient_rows[[column]])
    x = sample.per_row(partial(_along, solution, direction))
    return x, solution.params()[column] * x + sample.per_row(solution.residuals)
