"""Iterative refinement, which takes a least-squares solution to the limit of float64.

One pass over the data finds the residuals and Z'r in extended precision and, if Z is badly
conditioned, how far ``Z @ root`` is from orthonormal. Correcting both squares the relative error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from linstat.linalg.block import Block
from linstat.linalg.extended import Sliced, two_product, two_sum
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import cholesky, invert
from linstat.linalg.types import EPS, Matrix, Vector

MAX_PASSES = 3
# A design of up to this many cells is always refined, since it costs milliseconds.
_SMALL = 400_000
# A larger one is refined when its relative error may pass this.
_ACCEPTED_ERROR = 1e-11


@dataclass(frozen=True, eq=False)
class _Defects:
    """Sums over rows. `squares` holds r'r, y'y, 1'y and 1'1, whitened and with y shifted."""

    gradient: Vector
    gradient_error: Vector
    squares: Vector
    gram: Matrix | float

    def merge(self, other: "_Defects") -> "_Defects":
        gradient, error = two_sum(self.gradient, other.gradient)
        error += self.gradient_error + other.gradient_error
        return _Defects(gradient, error, self.squares + other.squares, self.gram + other.gram)


def refine(solution: Solution, reduce_blocks: Callable[..., Any], *, in_memory: bool) -> Solution:
    """Return the solution refined, if the problem is small or its error bound asks for it."""
    condition = solution.condition
    small = in_memory and solution.nobs * solution.rank <= _SMALL
    if not solution.rank or not (small or _error_bound(solution, condition) > _ACCEPTED_ERROR):
        return solution
    correct_root = condition > (4 * solution.rank**0.5 if small else _ACCEPTED_ERROR / EPS / 10)
    for _ in range(MAX_PASSES):
        defects = reduce_blocks(partial(_measure, solution, correct_root), _Defects.merge)
        solution, step = _correct(solution, defects)
        left = EPS * condition * (1 if correct_root else condition) * np.linalg.norm(step)
        if left <= EPS * np.sqrt(solution.rss + solution.ess) / condition:
            break
    return solution


def _error_bound(solution: Solution, condition: float) -> float:
    """Bound the relative error of the coefficients and of the residuals' length."""
    total = solution.rss + solution.ess
    if not solution.rss:
        return np.inf if total else 0.0
    unexplained = np.sqrt(solution.rss / total)
    return float(EPS * condition * (1 + condition * unexplained + 1 / unexplained))


def _measure(solution: Solution, correct_root: bool, block: Block) -> _Defects:
    z = solution.extended_rows(block)
    residuals, error = solution.extended_residuals(block, z)
    whitener = block.whitener
    white = whitener.whiten(
        np.array([residuals, block.y - solution.y_shift, np.ones(len(block))]).T
    )
    if block.correlation is not None:
        residuals, error = whitener.whiten_transposed(white[:, 0]), 0 * error
    elif block.weights is not None:
        residuals, rounding = two_product(residuals, block.weights)
        error = rounding + error * block.weights
    gram: Matrix | float = 0.0
    if correct_root:
        q = whitener.whiten(z.times(solution.root)[0])
        gram = q.T @ q
    # Summing along contiguous memory is pairwise, which a dot product is not.
    squares = (white.T[[0, 1, 2, 2]] * white.T[[0, 1, 1, 2]]).sum(axis=1)
    return _Defects(*z.transposed_times(residuals, error), squares, gram)


def _correct(solution: Solution, defects: _Defects) -> tuple[Solution, Vector]:
    """Return the corrected solution, and the step taken in orthonormal coordinates."""
    r, root, origin = solution.r, solution.root, solution.origin
    if isinstance(defects.gram, np.ndarray) and (skew := cholesky(defects.gram)) is not None:
        straighten = invert(skew)
        if solution.basis.constant:
            origin = Sliced(solution.basis.origin[None, :]).times(root)[0][0] @ straighten
        r, root = skew @ r, root @ straighten
    step = (defects.gradient + defects.gradient_error) @ root
    coefficients, remainder = two_sum(solution.coefficients, solution.remainder + root @ step)
    residual_squares, squares, total, weight = defects.squares.tolist()
    rss = max(residual_squares - float(step @ step), 0.0)
    tss = squares - solution.basis.constant * total * (total / weight)
    explained = (r @ coefficients)[solution.basis.constant :]
    # The difference of two accurate sums is the better value until it cancels.
    ess = tss - rss if rss < 0.9 * tss and len(explained) else float(explained @ explained)
    corrected = replace(
        solution,
        coefficients=coefficients,
        remainder=remainder,
        r=r,
        root=root,
        rss=rss,
        ess=ess,
        refined=True,
        origin=origin,
    )
    return corrected, step
