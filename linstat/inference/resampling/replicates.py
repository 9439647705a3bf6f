"""The estimates under each of a survey's replicate weights, as moves in orthonormal coordinates."""

from collections.abc import Callable
from functools import partial

import numpy as np

from linstat.data.sample import MemorySample, Sample
from linstat.data.survey import PLACE, WEIGHT
from linstat.exceptions import LinstatError, collecting_warnings
from linstat.inference.covariance.survey import factors_of
from linstat.inference.mean_rule import MeanRule
from linstat.inference.working import working_rows
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector

_MOST_STEPS, _TOLERANCE = 25, 1e-8
# The rows, and the replicates, whose means stay in cache together.
_ROWS, _CELLS = 512, 40_000
_MOST_PRODUCTS = 2000


def solved_together(sample: Sample, rule: Solution | MeanRule, factors: Matrix) -> Matrix:
    """Return each replicate's move, or NaN where it does not settle.

    One step with its own information is exact for least squares. A generalised linear fit repeats
    that step, for all replicates in one pass, and gains as many digits each time as they are near.
    """
    rows, solution = working_rows(sample, rule)
    sums = rows.sum_blocks(partial(_products, solution, factors))
    information, moves = sums[:, :-1, :-1], np.zeros((len(sums), solution.rank))
    is_singular = np.linalg.eigvalsh(information)[:, 0] < 100 * solution.leverage_noise
    information[is_singular], moves[is_singular] = np.eye(solution.rank), np.nan
    inverses = np.linalg.inv(information)
    moves += np.einsum("rij,rj->ri", inverses, sums[:, :-1, -1])
    if isinstance(rule, Solution):
        return moves
    last = np.linalg.norm(moves, axis=1)
    active = np.flatnonzero(last > 0)
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        chosen = slice(None) if len(active) == len(moves) else active
        totals = sample.sum_blocks(partial(_scores, rule, factors, chosen, moves[active]))
        steps = np.einsum("rij,rj->ri", inverses[active], totals)
        sizes, whole = np.linalg.norm(steps, axis=1), np.linalg.norm(moves[active], axis=1)
        moves[active] += steps
        is_settled = sizes**2 <= last[active] * _TOLERANCE * (whole + 1e-4)
        is_failing = ~is_settled & ~(sizes < last[active])
        moves[active[is_failing]], last[active] = np.nan, sizes
        active = active[~is_settled & ~is_failing]
    moves[active] = np.nan
    return moves


def _products(solution: Solution, factors: Matrix, block: Block) -> Matrix:
    """Return the cross-products of ``[q e]`` under each replicate."""
    both, own = (
        np.vstack([*solution.whitened(block)[0].T, solution.whitened_residuals(block)]),
        (factors_of(factors, block)),
    )
    first, second = np.triu_indices(len(both))
    if len(first) * len(block) > _MOST_PRODUCTS * 6000:
        return np.array([(both * column) @ both.T for column in own.T])
    sums = np.empty((own.shape[1], len(both), len(both)))
    sums[:, first, second] = sums[:, second, first] = ((both[first] * both[second]) @ own).T
    return sums


def _scores(rule: MeanRule, factors: Matrix, chosen: object, moves: Matrix, block: Block) -> Matrix:
    """Return the total score of each `chosen` replicate, after its move."""
    q, eta = rule.solution.unwhitened(block), rule.linear(block)
    (y, weights), own = rule.likelihood.observed(block), factors_of(factors, block).T[chosen]  # type: ignore[call-overload]
    totals, step = np.empty_like(moves), max(_CELLS // max(len(block), _ROWS), 1)
    weighted, responses = q * weights[:, None], np.tile(y, step)
    for start in range(0, len(moves), step):
        some = slice(start, start + step)
        moved = moves[some] @ q.T + eta
        score = rule.likelihood.derivatives(responses[: moved.size], moved.ravel())[0]
        with np.errstate(all="ignore"):
            totals[some] = (score.reshape(moved.shape) * own[some]) @ weighted
    return totals


def refitted(
    sample: MemorySample, refit: Callable[[MemorySample], Vector], factors: Vector
) -> Vector | None:
    """Return the parameters under one replicate's `factors`, or None if it cannot be fitted."""
    own = factors[sample.held.extras[PLACE]]
    drawn, own = sample.drawn(np.flatnonzero(own)), own[own > 0]
    rows = drawn.held
    assert rows.weights is not None
    drawn = drawn.with_rows(
        weights=rows.weights * own, extras=rows.extras | {WEIGHT: rows.extras[WEIGHT] * own}
    )
    drawn.survey = None
    try:
        with collecting_warnings([]):
            return refit(drawn) if drawn.nobs else None
    except LinstatError:
        return None
