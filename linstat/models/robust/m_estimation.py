"""M-estimates (Huber, 1981) and the S-estimate that starts an MM fit (Yohai, 1987).

Both move the orthonormal effects of least squares by a `shift`.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import special

from linstat.linalg.block import Block, Reducer, gathered
from linstat.linalg.extended import two_sum
from linstat.linalg.rank import independent_rows
from linstat.linalg.scramble import uniforms
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Indices, Matrix, Vector
from linstat.stored import stored

T = TypeVar("T")

_MAD_TO_SD = float(special.ndtri(0.75))
_TOLERANCE = 1e-10
# With this constant the S-estimate resists half of the rows, and is consistent for normal errors.
_S_TUNING = 1.548
_SUBSETS, _CANDIDATES, _SEARCH_ROWS = 500, 5, 2000
_BATCH_CELLS = 500_000
_ROWS_PER_COLUMN = 2000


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


def shifted(plain: Solution, shift: Vector) -> Solution:
    """Return the solution whose orthonormal effects are `shift` further."""
    return replace(plain, coefficients=plain.coefficients + plain.root @ shift)


def settled(
    read: Reducer, plain: Solution, search: Callable[[Solution], tuple[Vector, T]]
) -> tuple[Solution, T]:
    """Return the solution at the shift that `search` finds, and what else it returns.

    One gross response swamps the digits of all residuals of least squares. The search is then
    repeated from its own answer, with the rounding error and the spread that are typical there.
    """
    start = plain
    while True:
        shift, found = search(start)
        solution = shifted(start, shift)
        nearer = _restarted(solution)
        sizes = np.abs(gathered(read, nearer.residuals))
        sizes = sizes[sizes > nearer.noise]
        rss = plain.nobs * np.median(sizes, overwrite_input=True) ** 2 if len(sizes) else np.inf
        if not rss < 1e-8 * start.rss:
            return replace(solution, rss=plain.rss, noise=max(start.noise, nearer.noise)), found
        start = replace(nearer, rss=float(rss))


def _restarted(solution: Solution) -> Solution:
    coefficients, level = solution.coefficients.copy(), solution.y_shift
    if solution.basis.constant:
        (level,), coefficients[:1] = two_sum(coefficients[:1], level)
    terms = column_norms(solution.r) @ np.abs(coefficients)
    return replace(
        solution,
        y_shift=float(level),
        coefficients=coefficients,
        remainder=np.zeros(solution.rank),
        noise=float(EPS * (8 * terms + np.sqrt(solution.nobs) * abs(level))),
    )


def median_scale(residuals: Vector) -> float:
    """Return the median absolute residual, as an estimate of a normal standard deviation."""
    return float(np.median(np.abs(residuals), overwrite_input=True)) / _MAD_TO_SD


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
    rescale: Callable[[Vector], float],
    max_steps: int,
) -> MEstimate:
    """Reweight from `start`, taking the scale anew from the residuals at each step."""
    shift, last, scale = start, np.inf, 0.0
    # With many rows the curvature is nearly a multiple of the identity, and need not be summed.
    is_round = plain.nobs > _ROWS_PER_COLUMN * plain.rank
    for _ in range(max_steps):
        solution = shifted(plain, shift)
        residuals = gathered(read, solution.residuals)
        scale = rescale(residuals)
        if scale * np.sqrt(plain.nobs) <= 8 * plain.noise:
            return MEstimate(shift, 0.0, True)
        sums = read(partial(_sums, solution, norm, scale, is_round), operator.add)
        if is_round:
            step = sums[0] @ plain.root / max(float(norm.slopes(residuals / scale).mean()), 0.3)
            length = np.linalg.norm(step)
        else:
            step = np.linalg.lstsq(sums[1:], sums[0], rcond=1e-13)[0]
            # Rows without weight must not count, however far the step moves their predictions.
            length = np.sqrt(abs(step @ sums[0]))
        shift, move = shift + step, float(length) / scale
        if move < _TOLERANCE * np.sqrt(plain.nobs) + plain.noise / scale:
            return MEstimate(shift, scale, True)
        is_round, last = is_round and move < last / 2, move
    return MEstimate(shift, scale, False)


def _sums(solution: Solution, norm: Norm, scale: float, only_score: bool, block: Block) -> Matrix:
    """Return the score in Z; or else the score in q, over the weighted products of q."""
    z = solution.basis.rows(block.x)
    residuals = solution.residuals(block, z)
    weights = norm.weights(residuals / scale)
    if only_score:
        return np.asarray((weights * residuals) @ z)[None]
    q = solution.orthonormal(z)
    return np.vstack([(weights * residuals) @ q, (q.T * weights) @ q])


def s_estimate(read: Reducer, plain: Solution, generator: np.random.Generator) -> MEstimate:
    """Return the fit of least `s_scale`, from exact fits to random subsets of the rows.

    The search is that of Salibian-Barrera and Yohai (2006). `read` must keep the rows' order.
    """
    share = max(_SEARCH_ROWS, 10 * plain.rank) / plain.nobs
    rows = gathered(read, partial(_sampled, plain, share, int(generator.integers(2**62))))
    q, y, norm = rows[:, :-1], rows[:, -1], Norm("bisquare", _S_TUNING)
    orders = (generator.permutation(len(q)) / (4 * plain.rank) for _ in range(_SUBSETS))
    subsets = np.array([independent_rows(q, np.exp(-20 * np.minimum(o, 1))) for o in orders])
    batches = np.array_split(subsets, min(1 + _SUBSETS * q.size // _BATCH_CELLS, _SUBSETS))
    found = [_improved(q, y, norm, batch) for batch in batches]
    starts, scales = map(np.concatenate, zip(*found, strict=True))
    shifts = list(starts[np.argsort(scales, kind="stable")[: 10 * _CANDIDATES]])
    shifts.sort(key=lambda shift: s_scale(y - q @ shift, len(q) - plain.rank))
    rescale = partial(s_scale, df=plain.df_resid)
    best = shifts[: _CANDIDATES if share >= 1 else 1]
    return min(
        (m_estimate(read, plain, norm, each, rescale, 500) for each in best),
        key=attrgetter("scale"),
    )


def _improved(q: Matrix, y: Vector, norm: Norm, subsets: Indices) -> tuple[Matrix, Vector]:
    """Return each subset's exact fit after three reweightings, and its median absolute residual."""
    shifts = np.einsum("sij,sj->si", np.linalg.pinv(q[subsets], 1e-10), y[subsets])
    for _ in range(3):
        residuals = y - shifts @ q.T
        scales = np.median(np.abs(residuals), axis=1, keepdims=True) / _MAD_TO_SD
        weights = norm.weights(residuals / np.where(scales > 0, 1.5 * scales, np.inf)) * (
            scales > 0
        )
        inverses = np.linalg.pinv((q.T * weights[:, None]) @ q, 1e-10, hermitian=True)
        shifts += np.einsum("sij,sj->si", inverses, (weights * residuals) @ q)
    return shifts, np.median(np.abs(y - shifts @ q.T), axis=1)


def swamped_columns(read: Reducer, plain: Solution) -> Indices:
    """Return the columns with values so far out that the search cannot tell the others apart."""
    x = gathered(read, partial(_sampled_columns, plain, _SEARCH_ROWS / plain.nobs))
    spreads = column_norms(plain.r[plain.basis.constant :, plain.basis.constant :])
    gaps = np.abs(x - np.median(x, axis=0) * plain.basis.constant).T
    typical = np.array([np.median(each[each > 0]) if each.any() else np.inf for each in gaps])
    return np.asarray(plain.basis.columns[spreads > 1e5 * np.sqrt(plain.nobs) * typical])


def _sampled_columns(plain: Solution, share: float, block: Block) -> Matrix:
    return plain.basis.kept(block.x)[uniforms(block.start + np.arange(len(block))) < share]


def _sampled(plain: Solution, share: float, seed: int, block: Block) -> Matrix:
    return np.column_stack(plain.whitened(block))[
        uniforms(block.start + np.arange(len(block)), seed) < share
    ]
