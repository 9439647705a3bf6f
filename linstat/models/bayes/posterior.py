"""The posterior covariance under a normal prior, without any p x p matrix.

With X = U diag(d) V', the slopes' covariance over sigma^2 is V diag(1 / (d^2 + lam)) V' along the
directions that the data see, and the prior's 1 / lam across the rest. With a flat intercept, the
level at the predictors' means is independent of the slopes, with variance sigma^2 / n.
"""

from dataclasses import dataclass

import numpy as np

from linstat.linalg.penalty import Centring
from linstat.linalg.types import Matrix, Vector
from linstat.stored import stored


@stored("posterior_covariance")
@dataclass(frozen=True, eq=False)
class Posterior:
    """`directions` is V, `seen` the deviation along each, and `unseen` that across them."""

    centring: Centring
    directions: Matrix
    seen: Vector
    unseen: float
    level: float

    @property
    def rank(self) -> int:
        """The number of coefficients."""
        return len(self.directions) + self.centring.intercept

    def variances(self, x: Matrix) -> Vector:
        """Return the variance of the mean response at each row of `x`."""
        spread = self._times_root(self.centring.centre(x))
        level = self.centring.intercept * self.level**2
        return np.asarray(level + np.einsum("ij,ij->i", spread, spread))

    def deviations(self) -> Vector:
        """Return each coefficient's standard deviation."""
        across, small = self._across_diagonal()
        across[small] = np.sum(self._across(self._unit_rows(small)) ** 2, axis=1)
        slopes = self.directions**2 @ self.seen**2 + self.unseen**2 * across
        at_zero = self.variances(np.zeros((int(self.centring.intercept), len(slopes))))
        return np.asarray(np.sqrt(np.append(at_zero, slopes)))

    def dense(self) -> Matrix:
        """Return the covariance matrix of the coefficients."""
        dense = self.directions @ -self.directions.T
        dense[np.diag_indices(len(dense))] += 1
        _, small = self._across_diagonal()
        dense[small] = self._across(self._across(self._unit_rows(small)))
        dense[:, small] = dense[small].T
        dense *= self.unseen**2
        root = self.directions * self.seen
        dense += root @ root.T
        if not self.centring.intercept:
            return np.asarray(dense)
        edge = -self._times_root(self._times_root(self.centring.means[None]))
        corner = self.variances(np.zeros_like(edge))[:, None]
        return np.block([[corner, edge], [edge.T, dense]])

    def slope_root(self) -> Matrix:
        """Return the symmetric root of the slopes' covariance."""
        return self._times_root(np.eye(len(self.directions)))

    def draw(self, generator: np.random.Generator, count: int) -> Matrix:
        """Return `count` columns of departures from the posterior mean."""
        white = generator.standard_normal((count, self.rank))
        slopes = self._times_root(white[:, self.centring.intercept :])
        if not self.centring.intercept:
            return slopes.T
        return np.vstack([self.level * white[:, 0] - slopes @ self.centring.means, slopes.T])

    def log_det(self) -> float:
        """Return the log determinant of the covariance."""
        unseen = np.full(len(self.directions) - len(self.seen), self.unseen)
        return 2 * float(
            np.log([*self.seen, *unseen, *[self.level] * self.centring.intercept]).sum()
        )

    def split(self, columns: Matrix) -> tuple[Vector, Matrix]:
        """Return each column's squared Mahalanobis length; no part lies outside the support."""
        slopes = columns[self.centring.intercept :].T
        lengths = np.sum((slopes @ self.directions / self.seen) ** 2, axis=1)
        lengths += np.sum((self._across(slopes) / self.unseen) ** 2, axis=1)
        if self.centring.intercept:
            lengths += ((columns[0] + slopes @ self.centring.means) / self.level) ** 2
        return lengths, np.zeros_like(columns)

    def _times_root(self, rows: Matrix) -> Matrix:
        """Multiply by the symmetric root of the slopes' covariance."""
        along = (rows @ self.directions * self.seen) @ self.directions.T
        return np.asarray(along + self.unseen * self._across(rows))

    def _across(self, rows: Matrix) -> Matrix:
        if len(self.seen) == len(self.directions):
            return np.zeros_like(rows)
        return np.asarray(rows - rows @ self.directions @ self.directions.T)

    def _across_diagonal(self) -> tuple[Vector, Vector]:
        """Return the diagonal of I - VV', and where it has lost its digits to cancellation."""
        diagonal = 1 - np.sum(self.directions**2, axis=1)
        return diagonal, np.flatnonzero(diagonal < 1e-4)

    def _unit_rows(self, positions: Vector) -> Matrix:
        return np.asarray(positions[:, None] == np.arange(len(self.directions)), dtype=np.float64)
