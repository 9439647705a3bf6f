"""Drawing one column's missing values, from its regression on the others.

Each draw first draws the regression's parameters, so that imputations vary as much as they should.
The predictors `x` are centred and independent in the rows that were observed.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np
from scipy.linalg import lapack, solve_triangular

from linstat.likelihood.density import Density, Predictors
from linstat.likelihood.newton import Point, Problem
from linstat.linalg.block import Block
from linstat.linalg.stacked import CONSTANT, plain_basis
from linstat.linalg.triangular import cholesky
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.multinomial.model import Multinomial
from linstat.models.ordinal.density import Ordered

T = TypeVar("T")

_DONORS = 10
# A predictor is left out if the others leave this share of its variance.
_REDUNDANT = 1e-9
# The steps of a search that begins where the last one ended, before it begins afresh.
_WARM_STEPS = 4


def independent(products: Matrix) -> tuple[Indices, Matrix]:
    """Return the columns that add something, and the triangle of their centred `products`."""
    sizes = np.sqrt(np.maximum(products.diagonal(), 0))
    # The columns have a variance of about 1 in the whole table.
    varying = np.flatnonzero(sizes > 1e-5)
    if not len(varying):
        return varying, np.empty((0, 0))
    unit = products[np.ix_(varying, varying)] / np.outer(sizes[varying], sizes[varying])
    # Pivots would be chosen by rounding errors, and a seed's draws with them.
    if (r := cholesky(unit)) is not None and r.diagonal().min() ** 2 > _REDUNDANT:
        return varying, r * sizes[varying]
    r, order, rank, _ = lapack.dpstrf(unit, tol=_REDUNDANT)
    kept = varying[order[:rank] - 1]
    return kept, np.triu(r[:rank, :rank]) * sizes[kept]


def drawn_slopes(
    r: Matrix, products: Vector, squares: float, df: int, generator: np.random.Generator
) -> tuple[Vector, Vector, float]:
    """Return least squares, a draw from its posterior, and a draw of the errors' spread."""
    if not len(r):
        return products, products, float(np.sqrt(squares / generator.chisquare(df)))
    effects = solve_triangular(r, products, trans=1, check_finite=False)
    spread = float(np.sqrt(max(squares - float(effects @ effects), 0) / generator.chisquare(df)))
    noise = spread * generator.standard_normal(len(r))
    both = solve_triangular(r, np.column_stack([effects, effects + noise]), check_finite=False)
    return both[:, 0], both[:, 1], spread


def matched(observed: Vector, wanted: Vector, generator: np.random.Generator) -> Indices:
    """Return, for each `wanted` prediction, one of the few `observed` rows that are nearest."""
    order = np.argsort(observed)
    ranked, count = observed[order], min(_DONORS, (len(observed) + 3) // 4)
    # Where many rows share a few donors, their distribution is little known. Random weights on them
    # stand for that (Rubin's Bayesian bootstrap).
    totals = np.r_[0, np.cumsum(generator.exponential(size=len(ranked)))]

    def between(starts: Indices, stops: Indices) -> Indices:
        places = np.searchsorted(totals, generator.uniform(totals[starts], totals[stops])) - 1
        return np.asarray(np.clip(places, starts, stops - 1))

    first = np.searchsorted((ranked[:-count] + ranked[count:]) / 2, wanted)
    chosen, is_new = between(first, first + count), np.diff(ranked) > 1e-10
    if not is_new.all():
        # Rows with the same predictors are equally near.
        starts = np.r_[0, np.flatnonzero(is_new) + 1, len(ranked)]
        run = np.searchsorted(starts, chosen, side="right")
        chosen = between(starts[run - 1], starts[run])
    return np.asarray(order[chosen])


def drawn_levels(
    x: Matrix,
    y: Vector,
    wanted: Matrix,
    is_ordered: bool,
    start: Vector | None,
    generator: np.random.Generator,
) -> tuple[Indices, Vector]:
    """Return a level for each `wanted` row, and the estimates of a logit for the levels `y`.

    Pseudo-observations of every level, which weigh as much as one row for each coefficient, keep
    the estimates finite (White, Daniel and Royston, 2010).
    """
    totals, width = np.bincount(y.astype(np.intp)), x.shape[1]
    count, basis = len(totals), plain_basis(np.zeros(width), intercept=True)
    steps = np.diag(np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)))
    points = np.vstack([steps, -steps]) if width else np.empty((1, 0))
    weights = np.full(len(points) * count, (width + 1) / (len(points) * count))
    levels = np.repeat(np.arange(float(count)), len(points))
    blocks = [Block(x, y), Block(np.tile(points, (count, 1)), levels, weights)]
    density: Density = Ordered("logit") if is_ordered else Multinomial(0)
    if is_ordered:
        cuts = np.log(np.cumsum(totals)[:-1] / np.cumsum(totals[::-1])[-2::-1])
        predictors = Predictors([basis, *[CONSTANT] * (count - 2)], [0] + [-1] * (count - 2))
        guess = np.r_[-cuts[0], np.zeros(width), cuts[1:] - cuts[0]]
    else:
        predictors = Predictors([basis] * (count - 1), [0] * (count - 1))
        guess = np.outer(np.log(totals[1:] / totals[0]), np.eye(1, width + 1)).ravel()
    problem = Problem(partial(_read, blocks), density, predictors, np.eye(len(guess)), 1.0)
    point = None
    if start is not None and len(start) == len(guess):
        point = _near_peak(problem, start, _WARM_STEPS)
    point = point or problem.maximise_from(problem.evaluate(guess))
    bends, axes = np.linalg.eigh(point.information)
    noise = generator.standard_normal(len(bends)) @ axes / np.sqrt(np.maximum(bends, 1e-8))
    block = Block(wanted, np.empty(0))
    eta = predictors.linear(predictors.rows(block), point.at + axes @ noise, block)
    # The cuts of a rare level may cross in a draw.
    below = np.cumsum(np.maximum(density.means("mean", eta), 0), axis=0)
    return np.sum(below < generator.random(len(wanted)) * below[-1], axis=0), point.at


def _near_peak(problem: Problem, start: Vector, most_steps: int) -> Point | None:
    """Return the end of the first step that is under half a standard error, if one is soon.

    Newton's method is then far nearer than that, and the draw that follows is not exact either.
    """
    point = problem.evaluate(start)
    for _ in range(most_steps):
        if not np.isfinite(point.value) or (r := cholesky(point.information)) is None:
            break
        effects = solve_triangular(r, point.gradient, trans=1, check_finite=False)
        if effects @ effects < 0.25:
            return point._replace(at=point.at + solve_triangular(r, effects, check_finite=False))
        point = replace(problem, most_steps=1).maximise_from(point)
    return None


def _read(blocks: list[Block], function: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
    return reduce(merge, map(function, blocks))
