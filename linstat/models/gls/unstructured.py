"""Errors with a free covariance over some cells, such as visits, of which a group has any few.

Groups are padded to all cells, and share the inverse of their pattern. The covariances are the
parameters, so the likelihood's derivatives are exact, and Newton's method takes few steps.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linstat.exceptions import DataError
from linstat.inference.satterthwaite import Satterthwaite
from linstat.linalg.triangular import cholesky, invert
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.linalg.whitening import Whitener
from linstat.stored import stored

_MOST_STEPS = 200


@stored("unstructured")
@dataclass(frozen=True, eq=False)
class Unstructured(Whitener):
    """Two rows of one of the `groups` have the entry of `covariance` at their `cells`."""

    covariance: Matrix
    groups: Indices
    cells: Indices

    @cached_property
    def patterns(self) -> tuple[Mask, Indices]:
        """The distinct sets of cells, and which of them each group has."""
        seen = np.zeros((self.groups.max() + 1, len(self.covariance)), dtype=bool)
        seen[self.groups, self.cells] = True
        _, first, owners = np.unique(seen @ 2 ** np.arange(seen.shape[1]), True, True)
        return seen[first], owners

    def padded(self, a: Matrix) -> Matrix:
        """Return the rows by group and cell, with zeros where there are none."""
        padded = np.zeros((len(self.patterns[1]), len(self.covariance), a.size // len(a)))
        padded[self.groups, self.cells] = a.reshape(len(a), -1)
        return padded

    def whiten(self, a: Matrix) -> Matrix:
        """Return L^-1 a."""
        return self._applied(self._inverses, a)

    def whiten_transposed(self, a: Matrix) -> Matrix:
        """Return L^-T a."""
        return self._applied(self._inverses.swapaxes(1, 2), a)

    def colour(self, a: Matrix) -> Matrix:
        """Return L a."""
        return self._applied(self._roots, a)

    def variances(self) -> Vector:
        """Return the diagonal of S."""
        return self.covariance.diagonal()[self.cells]

    def precisions(self) -> Vector:
        """Return the diagonal of S^-1."""
        return np.asarray(
            np.sum(self._inverses**2, axis=1)[self.patterns[1][self.groups], self.cells]
        )

    def log_det(self) -> float:
        """Return log det S."""
        return 2 * float(
            np.log(np.einsum("kii->ki", self._roots)).sum(axis=1)[self.patterns[1]].sum()
        )

    @cached_property
    def _roots(self) -> Matrix:
        return _roots(self.covariance, self.patterns[0])

    @cached_property
    def _inverses(self) -> Matrix:
        return np.asarray(np.linalg.inv(self._roots))

    def _applied(self, matrices: Matrix, a: Matrix) -> Matrix:
        if not a.size:
            return a
        product = matrices[self.patterns[1]] @ self.padded(a)
        return np.asarray(product[self.groups, self.cells].reshape(a.shape))


def _roots(covariance: Matrix, patterns: Mask) -> Matrix:
    """Return each pattern's Cholesky factor, which is the identity at the cells that it lacks."""
    both = patterns[:, :, None] & patterns[:, None]
    return np.asarray(np.linalg.cholesky(np.where(both, covariance, np.eye(len(covariance)))))


class _Point(NamedTuple):
    """`moves` has how the orthonormal coefficients' covariance follows each parameter."""

    deviance: float
    gradient: Vector
    observed: Matrix
    expected: Matrix
    moves: Matrix


def estimate_unstructured(
    columns: Matrix, groups: Indices, cells: Indices, *, restricted: bool
) -> tuple[Matrix, Satterthwaite]:
    """Return the covariance of the last column given the others, and its uncertainty.

    It is NaN for two cells that no group has together.
    """
    count = int(cells.max()) + 1
    layout = Unstructured(np.eye(count), groups, cells)
    (patterns, owners), padded = layout.patterns, layout.padded(columns)
    sizes, order = np.bincount(owners), np.argsort(owners, kind="stable")
    padded, together = padded[order], patterns.T * sizes @ patterns
    rows, others = np.nonzero(np.triu(together))
    basis = np.zeros((len(rows), count, count))
    basis[range(len(rows)), rows, others] = basis[range(len(rows)), others, rows] = 1

    def evaluate(at: Vector) -> _Point | None:
        try:
            roots = _roots(np.tensordot(at, basis, 1), patterns)
            return _evaluate(padded, roots, patterns, sizes, basis, restricted)
        except np.linalg.LinAlgError:
            return None

    start = padded[:, :, -1].T @ padded[:, :, -1] / np.maximum(together, 1)
    point = evaluate(at := np.where(rows == others, 1, 0.9) * start[rows, others])
    point = point or evaluate(at := (rows == others) * start[rows, others])
    for _ in range(_MOST_STEPS):
        if point is None or (metric := cholesky(point.expected)) is None:
            break
        turn = invert(metric)
        bends, axes = np.linalg.eigh(turn.T @ point.observed @ turn)
        axes, slopes = turn @ axes, point.gradient @ turn @ axes
        moves = -slopes / np.where(bends > 0.02, bends, np.maximum(np.abs(bends), 0.3))
        if (gain := float(-moves @ slopes)) < 1e-13 * len(at):
            if bends[0] < 1e-6:
                break
            changes = np.tensordot((axes * np.sqrt(2 / bends)).T, point.moves, 1)
            return np.where(together > 0, np.tensordot(at, basis, 1), np.nan), Satterthwaite(
                changes
            )
        for halving in range(30):
            trial = evaluate(moved := at + axes @ moves / 2**halving)
            if trial is not None and trial.deviance <= point.deviance + (gain < 1e-6) * 1e-6:
                break
        else:
            break
        at, point = moved, trial
    raise DataError(
        f"An unstructured covariance of {count} times has {len(at)} parameters, and these "
        f"{len(owners):,} groups do not determine them: the fewest that have some two times are "
        f"{together[together > 0].min():,}. Leave out sparse times, or use correlation='ar1' or "
        "'exchangeable', with variance= for a variance at each time."
    )


def _evaluate(
    padded: Matrix, roots: Matrix, patterns: Mask, sizes: Indices, basis: Matrix, restricted: bool
) -> _Point:
    """Return minus twice the log-likelihood with its derivatives. Groups are sorted by pattern."""
    (_, count, width), flat = padded.shape, basis.reshape(len(basis), -1)
    halves = np.linalg.inv(roots) * patterns[:, None]
    inverses, starts = halves.swapaxes(1, 2) @ halves, np.cumsum(sizes) - sizes
    solved = inverses.repeat(sizes, axis=0) @ padded
    root = np.linalg.cholesky(padded.reshape(-1, width).T @ solved.reshape(-1, width)).T
    turn, logs = invert(root), 2 * np.log(root.diagonal()[:-1]).sum() * restricted
    turn[:, -1] *= root[-1, -1]
    # V^-1 times the orthonormal columns, and times the residuals.
    solved = (solved.reshape(-1, width) @ turn).reshape(padded.shape)
    own = solved if restricted else solved[:, :, -1:]
    squares = np.add.reduceat(own @ own.swapaxes(1, 2), starts)
    wide = solved.reshape(len(solved), -1)
    by_cells = (wide.T @ wide).reshape(count, width, count, width).swapaxes(1, 2)
    products = (flat @ by_cells.reshape(count**2, -1)).reshape(-1, width, width)
    moves, pulls, totals = (
        products[:, :-1, :-1],
        products[:, :-1, -1],
        sizes[:, None, None] * inverses,
    )

    def traces(other: Matrix) -> Matrix:
        both = np.tensordot(inverses, other, (0, 0)).transpose(3, 0, 1, 2)
        return np.asarray(flat @ both.reshape(count**2, -1) @ flat.T)

    observed = traces(2 * squares - totals) - 2 * pulls @ pulls.T
    observed -= restricted * np.tensordot(moves, moves, ((1, 2), (1, 2)))
    deviance = (
        2 * sizes @ np.log(np.einsum("kii->ki", roots)).sum(axis=1) + logs + root[-1, -1] ** 2
    )
    gradient = flat @ (totals - squares).sum(axis=0).ravel()
    return _Point(float(deviance), gradient, (observed + observed.T) / 2, traces(totals), moves)
