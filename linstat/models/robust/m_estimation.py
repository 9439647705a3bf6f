"""M-estimates (Huber, 1981) and the S-estimate that starts an MM fit (Yohai, 1987).

Both move the orthonormal effects of least squares by a `shift`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import special

from linstat.data.survey import sampling_weights
from linstat.linalg.block import Block, Reducer, add_each, gathered
from linstat.linalg.rank import independent_rows
from linstat.linalg.scramble import uniforms
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import cholesky, column_norms
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.stored import stored

T = TypeVar("T")

_MAD_TO_SD = float(special.ndtri(0.75))
# The S-estimate is a minimum of its scale, which therefore has twice as many digits.
_TOLERANCE, _S_TOLERANCE = 1e-10, 1e-7
_NEAR, _MOST_HURRIED = 3e-3, 20
# With this constant the S-estimate resists half of the rows, and is consistent for normal errors.
_S_TUNING = 1.548
_SUBSETS, _CANDIDATES, _SEARCH_ROWS = 500, 5, 2000
_BATCH_CELLS = 500_000
_ROWS_PER_COLUMN = 2000
# Below this condition the columns need not be made orthonormal, and past this width the search
# for a start solves its weighted fits roughly.
_ROUND, _WIDE = 100, 30


@stored("norm")
@dataclass(frozen=True)
class Norm:
    """Huber's loss or Tukey's "bisquare", with its `tuning` constant."""

    name: str
    tuning: float

    def weights(self, u: Vector) -> Vector:
        """Return ``psi(u) / u`` at scaled residuals."""
        if self.name == "huber":
            return np.asarray(self.tuning / np.maximum(np.abs(u), self.tuning))
        return np.asarray((1 - np.minimum(np.abs(u / self.tuning), 1) ** 2) ** 2)

    def slopes(self, u: Vector) -> Vector:
        """Return the derivative of psi."""
        squares = np.minimum(np.abs(u / self.tuning), 1) ** 2
        return 1.0 * (squares < 1) if self.name == "huber" else (1 - squares) * (1 - 5 * squares)


class MEstimate(NamedTuple):
    """The estimate, and the scale of its residuals."""

    shift: Vector
    scale: float
    converged: bool


def median_scale(residuals: Vector) -> float:
    """Return the median absolute residual, as an estimate of a normal standard deviation."""
    return float(np.median(np.abs(residuals), overwrite_input=True)) / _MAD_TO_SD


def sampled_units(block: Block) -> Vector | float:
    """Return the root of any sampling weights. They count a row, and say nothing of its spread."""
    weights = sampling_weights(block)
    return 1.0 if weights is None else np.sqrt(weights)


def population_scale(weights: Vector, residuals: Vector) -> float:
    """Return the `median_scale` of a population, from residuals whitened by sampling `weights`."""
    sizes = np.abs(residuals) / np.sqrt(weights)
    own = weights[order := np.argsort(sizes)]
    return float(np.interp(own.sum() / 2, np.cumsum(own) - own / 2, sizes[order])) / _MAD_TO_SD


def s_scale(residuals: Vector, df: int) -> float:
    """Return the scale at which the bisquare losses, each at most 1, sum to half of `df`."""
    scale = median_scale(residuals)
    for _ in range(200 if scale else 0):
        squares = np.minimum(np.abs(residuals / (scale * _S_TUNING)), 1) ** 2
        kept = (1 - squares) ** 2
        share = float(np.sum(1 - kept * (1 - squares))) / (df / 2)
        slope = 6 * float(squares @ kept) / (df / 2)
        # Newton's step, once it is short enough to be safe.
        change = 1 + (share - 1) / slope if abs(share - 1) < 0.1 * slope else share**0.5
        scale *= change
        if abs(change - 1) < 1e-12:
            break
    return scale


def m_estimate(
    read: Reducer,
    plain: Solution,
    norm: Norm,
    start: Vector,
    rescale: Callable[[Vector], float] | float,
    max_steps: int,
    tolerance: float = _TOLERANCE,
) -> MEstimate:
    """Reweight from `start`, at a fixed scale or at one that is taken anew from the residuals."""
    shift, last, scale, size = start, np.inf, 0.0, np.sqrt(plain.nobs)
    # With many rows the curvature is nearly a multiple of the identity, and need not be summed.
    is_round = plain.nobs > _ROWS_PER_COLUMN * plain.rank
    is_median = getattr(rescale, "func", rescale) in (median_scale, population_scale)
    # Reweighting the bisquare is slow to finish. Newton's steps take over near the end.
    hurried = 0 if norm.name == "bisquare" and not is_median else _MOST_HURRIED
    for _ in range(max_steps):
        solution, before = plain.shifted(shift), scale
        scale = (
            rescale(gathered(read, solution.whitened_residuals)) if callable(rescale) else rescale
        )
        if scale * size <= 8 * plain.noise:
            return MEstimate(shift, 0.0, True)
        is_near = hurried < _MOST_HURRIED and not is_round and last < _NEAR * size
        curvature = None if is_round else norm.slopes if is_near else norm.weights
        score, products = read(partial(_sums, solution, norm, scale, curvature), add_each)
        is_whole = True
        if is_round:
            step = score @ plain.root / max(float(products) / plain.nobs, 0.3)
            length = np.linalg.norm(step)
        else:
            step, _, rank, _ = np.linalg.lstsq(products, score, rcond=1e-13)
            # Rows without weight must not count, however far the step moves their predictions.
            length, is_whole = np.sqrt(abs(step @ score)), rank == len(step)
        move = float(length) / scale
        if is_near and (cholesky(products) is None or move > 5 * _NEAR * size):
            hurried = _MOST_HURRIED
            continue
        shift = shift + step
        # A scale that still falls is on its way to zero.
        if move < tolerance * size + plain.noise / scale and scale > 0.99 * before:
            # Huber's loss leaves no direction without weight, unless rounding has lost it.
            return MEstimate(shift, scale, bool(is_whole) or norm.name != "huber")
        hurried += is_near
        is_round, last = is_round and move < last / 2, move
    return MEstimate(shift, scale, False)


def _sums(
    solution: Solution,
    norm: Norm,
    scale: float,
    curvature: Callable[[Vector], Vector] | None,
    block: Block,
) -> list[Matrix]:
    """Return the score in q and the products of q by `curvature`; or that in Z, and the slope."""
    z = solution.basis.rows(block.x)
    z, residuals = map(block.whitener.whiten, (z, solution.residuals(block, z)))
    scaled = residuals / (scale * sampled_units(block))
    scores = norm.weights(scaled) * residuals
    if curvature is None:
        return [scores @ z, np.asarray(norm.slopes(scaled).sum())]
    weights, root = curvature(scaled), solution.root
    if solution.condition > _ROUND:
        z, root = solution.orthonormal(z), np.eye(len(root))
    # The rows of either sign give a symmetric product, which takes half the time.
    rows = z.T * np.sqrt(np.abs(weights))
    falling = rows[:, weights < 0]
    products = np.dot(rows, rows.T) - 2 * np.dot(falling, falling.T)
    return [scores @ z @ root, root.T @ products @ root]


def s_estimate(read: Reducer, plain: Solution, generator: np.random.Generator) -> MEstimate:
    """Return the fit of least `s_scale`, from exact fits to random subsets of the rows.

    The search is that of Salibian-Barrera and Yohai (2006). `read` must keep the rows' order.
    """
    share = max(_SEARCH_ROWS, 10 * plain.rank) / plain.nobs
    rows = sampled_rows(read, share, int(generator.integers(2**62)))
    weights = None if (rows[:, -1] == 1).all() else rows[:, -1]
    block, norm = Block(rows[:, :-2], rows[:, -2], weights), Norm("bisquare", _S_TUNING)
    q, y = plain.whitened(block)
    orders = (generator.permutation(len(q)) / (4 * plain.rank) for _ in range(_SUBSETS))
    subsets = np.array([independent_rows(q, np.exp(-20 * np.minimum(o, 1))) for o in orders])
    cells = len(q) + plain.rank**2 if plain.rank > _WIDE else q.size
    batches = np.array_split(subsets, min(1 + _SUBSETS * cells // _BATCH_CELLS, _SUBSETS))
    found = [_improved(q, y, norm, batch) for batch in batches]
    starts, scales = map(np.concatenate, zip(*found, strict=True))
    shifts = list(starts[np.argsort(scales, kind="stable")[: 10 * _CANDIDATES]])
    shifts.sort(key=lambda shift: s_scale(y - q @ shift, len(q) - plain.rank))
    rescale = partial(s_scale, df=plain.df_resid)
    best, source = (
        (shifts[:_CANDIDATES], partial(_only, block)) if share >= 1 else (shifts[:1], read)
    )
    return min(
        (m_estimate(source, plain, norm, each, rescale, 500, _S_TOLERANCE) for each in best),
        key=attrgetter("scale"),
    )


def _only(block: Block, function: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
    return function(block)


def _improved(q: Matrix, y: Vector, norm: Norm, subsets: Indices) -> tuple[Matrix, Vector]:
    """Return each subset's exact fit after three reweightings, and its median absolute residual."""
    lengths = np.maximum(column_norms(q.T), 1e-300)[subsets, None]
    shifts = _solved((q[subsets] / lengths).transpose(0, 2, 1), y[subsets, None] / lengths)
    for _ in range(3):
        residuals = y - shifts @ q.T
        scales = np.median(np.abs(residuals), axis=1, keepdims=True) / _MAD_TO_SD
        weights = norm.weights(residuals / np.where(scales > 0, 1.5 * scales, np.inf))
        weights *= scales > 0
        if q.shape[1] > _WIDE:
            shifts += _roughly_solved(q, weights, residuals)
        else:
            roots = np.sqrt(weights)
            shifts += _solved(q.T * roots[:, None], (roots * residuals)[..., None])
    return shifts, np.median(np.abs(y - shifts @ q.T), axis=1)


def _solved(columns: Matrix, y: Matrix) -> Matrix:
    """Return least squares for each of a stack. A slight ridge settles any that is singular."""
    products, at = columns @ columns.transpose(0, 2, 1), np.arange(columns.shape[1])
    products[:, at, at] += 1e-13 * products[:, at, at].sum(axis=1, keepdims=True) + 1e-300
    return np.asarray(np.linalg.solve(products, columns @ y)[..., 0])


def _roughly_solved(q: Matrix, weights: Matrix, y: Matrix) -> Matrix:
    """Return weighted least squares for each row of `y`, after a few conjugate gradients."""
    direction = left = (weights * y) @ q
    found, before = np.zeros_like(left), np.sum(left**2, axis=1, keepdims=True)
    for _ in range(6):
        moved = (weights * (direction @ q.T)) @ q
        length = before / np.maximum(np.sum(direction * moved, axis=1, keepdims=True), 1e-300)
        found, left = found + length * direction, left - length * moved
        now = np.sum(left**2, axis=1, keepdims=True)
        direction, before = left + now / np.maximum(before, 1e-300) * direction, now
    return np.asarray(found)


def sampled_rows(read: Reducer, share: float, seed: int) -> Matrix:
    """Return ``[X y weights]`` of about a `share` of the rows, which `read` must keep in order."""
    return gathered(read, partial(_sampled, share, seed))


def _sampled(share: float, seed: int, block: Block) -> Matrix:
    chosen = uniforms(block.start + np.arange(len(block)), seed) < share
    weights = np.broadcast_to(block.whitener.precisions(), len(block))
    return np.column_stack([block.x[chosen], block.y[chosen], weights[chosen]])
