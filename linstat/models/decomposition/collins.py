"""Exponential-family PCA by two free factors (Collins, Dasgupta and Schapire, 2001).

    T = 1 mu' + A B',    minimising    deviance + penalty (||A||^2 + ||B||^2).

A point is A, shape (n, k), followed by [mu, B], shape (p, k + 1).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from linstat.linalg.types import EPS, Mask, Matrix, Vector
from linstat.models.decomposition.cells import (
    CAUTION,
    Cells,
    NaturalSubspace,
    SubspaceFit,
    apply_blocks,
    invert_blocks,
    nearest_orthonormal,
    outer_rows,
    principal_rotation,
    with_ones,
)
from linstat.models.decomposition.descent import Search, Solver, minimise
from linstat.stored import stored

_START_M = 2.0
_NEWTON_STEPS = 200
_HALVINGS = 60
_LEAST_VARIANCE = 1e-13


@stored("row_fitter")
@dataclass(frozen=True)
class RowFitter(NaturalSubspace):
    """Scores a row by its penalised fit on mu and B, which are `intercept` and `factor`."""

    intercept: Vector
    factor: Matrix
    penalty: float

    def score(self, cells: Cells) -> Matrix:
        """Return the scores of any rows, or NaN where the fit does not settle."""
        start = np.zeros((len(cells.x), self.factor.shape[1]))
        rows, settled = fit_rows(cells, self.intercept, self.factor, self.penalty, start)
        rows[~settled] = np.nan
        origin = (self.intercept - self.mean) @ self.loadings
        return np.asarray(origin + rows @ (self.factor.T @ self.loadings))


def fit_factors(cells: Cells, n_components: int, penalty: float, search: Search) -> SubspaceFit:
    """Minimise the penalised deviance, then make the loadings orthonormal and order them."""
    problem = Factors(cells, n_components, penalty)
    found = minimise(problem, problem.starts(search), cells.null_deviance.sum(), search)
    rows, columns = problem.unpack(found.point)
    intercept, factor = columns[:, 0].copy(), columns[:, 1:].copy()
    # Ending on the fit that new rows get makes a training row score the same either way.
    rows, settled = fit_rows(cells, intercept, factor, penalty, rows)
    last = problem.evaluate(problem.pack(rows, columns))[0]
    trace = np.append(found.trace[:-1], min(last, found.trace[-1]))
    centre = rows.mean(axis=0)
    basis, triangle = np.linalg.qr(factor)
    scores = (rows - centre) @ triangle.T
    rotation = principal_rotation(scores, basis, np.full(len(rows), 1 / len(rows)))
    fitter = RowFitter(intercept + factor @ centre, basis @ rotation, intercept, factor, penalty)
    converged = found.converged and settled.all() and not problem.runs_off(rows, columns)
    return SubspaceFit(fitter, scores @ rotation, trace, bool(converged))


def fit_rows(
    cells: Cells, intercept: Vector, factor: Matrix, penalty: float, start: Matrix
) -> tuple[Matrix, Mask]:
    """Return each row's a that minimises its deviance + penalty ||a||^2, and whether it settled.

    The problems are convex. Newton's method runs on all rows at once, each with its own step
    length, and drops rows as they finish.
    """
    n, rows = len(start), start.copy()
    products = outer_rows(factor)
    active = np.arange(n)

    def objective(part: Cells, at: Matrix) -> tuple[Vector, Matrix]:
        value, gradient = penalty / 2 * (at**2).sum(axis=1), penalty * at
        for block in part.blocks():
            half, slope = part.misfit(block, intercept + at[block] @ factor.T)
            value[block] += half.sum(axis=1)
            gradient[block] += slope @ factor
        return value, gradient

    with np.errstate(over="ignore", invalid="ignore"):
        value, gradient = objective(cells, rows)
        for _ in range(_NEWTON_STEPS):
            if not len(active):
                break
            at = rows[active]
            curvatures = (cells.curvature(b, intercept + at[b] @ factor.T) for b in cells.blocks())
            hessians = np.vstack([curvature @ products for curvature in curvatures])
            step = -apply_blocks(invert_blocks(hessians, penalty), gradient)
            gain = -(step * gradient).sum(axis=1)
            # Values cannot tell a gain this small from rounding, and Newton's step is then exact.
            done = gain <= 1e-12 * np.abs(value) + EPS**2
            rows[active[done]] += step[done]
            trying = ~done
            for _ in range(_HALVINGS):
                if not trying.any():
                    break
                which = np.flatnonzero(trying)
                new_value, new_gradient = objective(cells.take(trying), at[which] + step[which])
                lower = new_value < value[which] - 1e-4 * gain[which]
                moved = which[lower]
                rows[active[moved]] += step[moved]
                value[moved], gradient[moved] = new_value[lower], new_gradient[lower]
                trying[moved] = False
                step[trying] /= 2
                gain[trying] /= 2
            going = ~(done | trying)
            active, cells = active[going], cells.take(going)
            value, gradient = value[going], gradient[going]
    return rows, ~np.isin(np.arange(n), active)


class Factors:
    """The penalised deviance of two factors, as a problem for `minimise`."""

    def __init__(self, cells: Cells, n_components: int, penalty: float) -> None:
        self.cells, self.k, self.penalty = cells, n_components, penalty

    def starts(self, search: Search) -> Iterator[Vector]:
        """Yield projections of the saturated parameters, around the null model."""
        deviations = self.cells.centred_saturated(_START_M)[1]
        for axes in self.cells.starting_axes(deviations, self.k, search):
            yield self.pack(deviations @ axes, np.column_stack([self.cells.null_mean, axes]))

    def runs_off(self, rows: Matrix, columns: Matrix) -> bool:
        """Tell whether, with no penalty, a mean has reached the end of its range."""
        if self.penalty > 0:
            return False
        variance = self.cells.curvature(slice(None), with_ones(rows) @ columns.T)
        floor = _LEAST_VARIANCE * (1.0 if self.cells.weights is None else self.cells.weights)
        return bool(np.any(variance < floor))

    def pack(self, rows: Matrix, columns: Matrix) -> Vector:
        """Return the point of A and [mu, B]."""
        return np.concatenate([rows.ravel(), columns.ravel()])

    def unpack(self, point: Vector) -> tuple[Matrix, Matrix]:
        """Return A and [mu, B]."""
        split = len(self.cells.x) * self.k
        return point[:split].reshape(-1, self.k), point[split:].reshape(-1, self.k + 1)

    def retract(self, point: Vector) -> Vector:
        """Return the nearest factors of the same T with the least penalty: A centred, A'A = B'B."""
        rows, columns = self.unpack(point)
        centre = rows.mean(axis=0)
        left, left_triangle = np.linalg.qr(rows - centre)
        right, right_triangle = np.linalg.qr(columns[:, 1:])
        u, sizes, vt = np.linalg.svd(left_triangle @ right_triangle.T)
        root = np.sqrt(sizes)[:, None] * nearest_orthonormal(
            np.sqrt(sizes)[:, None] * vt @ right_triangle
        )
        mean = columns[:, 0] + columns[:, 1:] @ centre
        return self.pack(left @ (u @ root), np.column_stack([mean, right @ (vt.T @ root)]))

    def evaluate(self, point: Vector) -> tuple[float, Vector]:
        """Return the penalised deviance and its gradient, in one pass over the rows."""
        rows, columns = self.unpack(point)
        gradient = self.penalty * point
        by_row, by_column = self.unpack(gradient)
        by_column[:, 0] = 0
        value = float(gradient @ point) / 2
        left, factor = with_ones(rows), np.ascontiguousarray(columns[:, 1:])
        for block in self.cells.blocks():
            half, slope = self.cells.misfit(block, left[block] @ columns.T)
            value += half.sum()
            by_row[block] += slope @ factor
            by_column += slope.T @ left[block]
        return 2 * value, 2 * gradient

    def preconditioner(self, point: Vector) -> Solver:
        """Invert the Hessian of each row and of each column on its own."""
        rows, columns = self.unpack(point)
        left, products = with_ones(rows), outer_rows(columns[:, 1:])
        by_row = np.empty((len(rows), self.k**2))
        by_column = np.zeros((len(columns), (self.k + 1) ** 2))
        for block in self.cells.blocks():
            curvature = self.cells.curvature(block, left[block] @ columns.T, CAUTION)
            by_row[block] = curvature @ products
            by_column += curvature.T @ outer_rows(left[block])
        ridge = self.penalty * (np.arange(self.k + 1) > 0)
        inverses = invert_blocks(by_row, self.penalty), invert_blocks(by_column, ridge)
        return lambda gradient: self.pack(*map(apply_blocks, inverses, self.unpack(gradient))) / 2
