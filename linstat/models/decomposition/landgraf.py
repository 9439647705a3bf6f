"""Generalised PCA: a projection of the saturated natural parameters (Landgraf and Lee, 2015).

    T = 1 mu' + (Ts - 1 mu') U U',    U'U = I,    Ts = mu in a gap.

The deviance depends on U only through its span, so steps leave that span at right angles. A point
is the (p, k + 1) matrix [shift, U], where mu is the column means of Ts plus `shift`.

The drift U'shift matters only through the gaps. Without any, it is set to centre the scores.
With a handful it can grow without end to please those few rows, which gains next to nothing and
ruins the scores of new rows with gaps. So a steep cost, zero until then, fences it in at a share
of a typical row's distance from the column means. The share grows with that of the gaps.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linstat.linalg.types import Matrix, Vector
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

_MOST_COUPLED = 20
_LEAST_FREEDOM = 0.1


@stored("projector")
@dataclass(frozen=True)
class Projector(NaturalSubspace):
    """Scores a row by U'(ts - mu), where `m` stands in for an infinite ts.

    `fenced` tells whether the drift had to be stopped.
    """

    m: float
    fenced: bool

    def score(self, cells: Cells) -> Matrix:
        """Return the scores of any rows, by one matrix product."""
        deviations = cells.family.capped_natural(cells.x, self.m) - self.mean
        if cells.gaps is not None:
            deviations[cells.gaps] = 0
        return np.asarray(deviations @ self.loadings)


def fit_projection(cells: Cells, n_components: int, m: float, search: Search) -> SubspaceFit:
    """Minimise the deviance over the main effects and `n_components` orthonormal loadings."""
    problem = ProjectionDeviance(cells, m)
    starts = map(problem.start, cells.starting_axes(problem.deviations, n_components, search))
    found = minimise(problem, starts, cells.null_deviance.sum(), search)
    shift, basis = problem.unpack(found.point)
    scores = problem.scores(shift, basis)
    if cells.gaps is None:
        drift = cells.row_weights @ scores
        shift, scores = shift + basis @ drift, scores - drift
    rotation = principal_rotation(scores, basis, cells.row_weights)
    cost = problem.fence(shift, basis)[0]
    trace = np.append(found.trace[:-1], found.trace[-1] - cost)
    projector = Projector(problem.centre + shift, basis @ rotation, m, bool(cost > 0))
    return SubspaceFit(projector, scores @ rotation, trace, found.converged)


class ProjectionDeviance:
    """The deviance of a projection, as a problem for `minimise`."""

    def __init__(self, cells: Cells, m: float) -> None:
        self.cells = cells
        self.centre, self.deviations = cells.centred_saturated(m)
        lengths = np.einsum("ij,ij->i", self.deviations, self.deviations)
        self.spread = float(np.sqrt(cells.row_weights @ lengths))
        gap_share = 0.0 if cells.gaps is None else cells.row_weights @ cells.gaps.mean(axis=1)
        self.reach = self.spread * (_LEAST_FREEDOM + 2 * gap_share)

    def start(self, axes: Matrix) -> Vector:
        """Return the point with these loadings and the null model's main effects."""
        shift = self.cells.null_mean - self.centre
        return np.column_stack([shift - axes @ (axes.T @ shift), axes]).ravel()

    def unpack(self, point: Vector) -> tuple[Vector, Matrix]:
        """Return the shift and U."""
        columns = point.reshape(len(self.centre), -1)
        return columns[:, 0].copy(), columns[:, 1:].copy()

    def scores(self, shift: Vector, basis: Matrix) -> Matrix:
        """Return the scores of all rows."""
        return np.vstack([self._block(rows, shift) @ basis for rows in self.cells.blocks()])

    def retract(self, point: Vector) -> Vector:
        """Make the loadings orthonormal again."""
        shift, basis = self.unpack(point)
        return np.column_stack([shift, nearest_orthonormal(basis)]).ravel()

    def evaluate(self, point: Vector) -> tuple[float, Vector]:
        """Return the deviance and its gradient, in one pass over the rows.

        With E = Ts - 1 mu' and G the derivative in T, the gradient in U is G'EU + E'GU.
        """
        cells = self.cells
        shift, basis = self.unpack(point)
        right = np.vstack([self.centre + shift, basis.T])

        def sums(rows: slice) -> tuple[Any, ...]:
            deviations = self._block(rows, shift)
            left = with_ones(deviations @ basis)
            half, slope = cells.misfit(rows, left @ right)
            pull, by_column = slope @ basis, left.T @ slope
            by_column[1:] += pull.T @ deviations
            through_gaps = 0.0 if cells.gaps is None else pull.T @ cells.gaps[rows]
            return half.sum(), by_column, pull.sum(axis=0), through_gaps

        value, by_column, total_pull, through_gaps = cells.summed(sums)
        cost, by_drift, _ = self.fence(shift, basis)
        by_shift = by_column[0] + (
            (np.transpose(through_gaps) - total_pull + by_drift / 2) * basis
        ).sum(axis=1)
        by_basis = by_column[1:].T + np.outer(shift, by_drift / 2)
        by_basis -= basis @ (basis.T @ by_basis)
        return 2 * value + cost, 2 * np.column_stack([by_shift, by_basis]).ravel()

    def preconditioner(self, point: Vector) -> Solver:
        """Invert the Gauss-Newton block of each column, and that of the drift."""
        cells = self.cells
        shift, basis = self.unpack(point)
        p, k = basis.shape
        mean, squares, products = self.centre + shift, basis**2, outer_rows(basis)

        def sums(rows: slice) -> tuple[Any, ...]:
            deviations = self._block(rows, shift)
            scores = deviations @ basis
            projected = scores @ basis.T
            curvature, by_drift = cells.curvature(rows, mean + projected, CAUTION), 0.0
            # A loading also acts through the scores, on every column of the row.
            ridge = ((deviations - projected) ** 2).T @ (curvature @ squares)
            if cells.gaps is not None:
                lost = (cells.gaps[rows] @ products).reshape(-1, k, k)
                by_drift = (lost @ (curvature @ products).reshape(-1, k, k) @ lost).sum(axis=0)
            return curvature.T @ outer_rows(with_ones(scores)), ridge, by_drift

        blocks, ridge, by_drift = cells.summed(sums)
        ridge, by_drift = np.c_[np.zeros(p), ridge], by_drift + self.fence(shift, basis)[2] / 2
        across = _solver_across(basis, invert_blocks(blocks, ridge))
        along = np.linalg.pinv(by_drift, rcond=1e-8, hermitian=True)

        def solve(gradient: Vector) -> Vector:
            columns = gradient.reshape(p, -1)
            step = across(columns)
            step[:, 0] += basis @ (along @ (basis.T @ columns[:, 0]))
            return step.ravel() / 2

        return solve

    def fence(self, shift: Vector, basis: Matrix) -> tuple[float, Vector, Matrix]:
        """Return the cost of a drift U'shift past `reach`, with its gradient and curvature."""
        drift = basis.T @ shift
        size = float(np.linalg.norm(drift))
        if self.cells.gaps is None or size <= self.reach:
            return 0.0, np.zeros(len(drift)), np.zeros((len(drift), len(drift)))
        stiffness = self.cells.null_deviance.sum() / self.spread**2
        excess, outward = size - self.reach, drift / size
        normal = np.outer(outward, outward)
        curvature = 2 * stiffness * (normal + excess / size * (np.eye(len(drift)) - normal))
        return stiffness * excess**2, 2 * stiffness * excess * outward, curvature

    def _block(self, rows: slice, shift: Vector) -> Matrix:
        """Return some rows of Ts - 1 mu'."""
        deviations = self.deviations[rows] - shift
        if self.cells.gaps is not None:
            np.putmask(deviations, self.cells.gaps[rows], 0.0)
        return deviations


def _solver_across(basis: Matrix, inverses: Matrix) -> Solver:
    """Return a solver, by the blocks of each column, for steps at right angles to `basis`.

    Lagrange multipliers keep the step there at the least cost. Their system has k (k + 1)
    unknowns, so with many components the step is just projected.
    """
    k = basis.shape[1]
    coupling = None
    if k <= _MOST_COUPLED and k < len(basis):
        schur = (outer_rows(basis).T @ inverses.reshape(len(basis), -1)).reshape(k, k, k + 1, k + 1)
        coupling = invert_blocks(schur.transpose(0, 2, 1, 3).reshape(1, -1), 0.0)[0]

    def solve(gradient: Matrix) -> Matrix:
        step = apply_blocks(inverses, gradient - basis @ (basis.T @ gradient))
        if coupling is not None:
            multipliers = (coupling @ (basis.T @ step).ravel()).reshape(k, k + 1)
            step -= apply_blocks(inverses, basis @ multipliers)
        return np.asarray(step - basis @ (basis.T @ step))

    return solve
