"""Covariance matrices, often singular, in forms that need far less than n x n."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import qr, solve_triangular

from linstat.core.triangular import column_norms, triangle
from linstat.core.types import Matrix, Vector
from linstat.core.whiten import Whitener


class Spread(Protocol):
    """A covariance matrix C of some size m."""

    @property
    def rank(self) -> int:
        """The rank of C."""

    def deviations(self) -> Vector:
        """Return the square roots of the diagonal."""

    def dense(self) -> Matrix:
        """Return C."""

    def draw(self, generator: np.random.Generator, count: int) -> Matrix:
        """Return `count` columns from N(0, C)."""

    def log_det(self) -> float:
        """Return the log of the product of the eigenvalues that are not zero."""

    def split(self, columns: Matrix) -> tuple[Vector, Matrix]:
        """Return each column's squared Mahalanobis length, and its part outside the range of C."""


@dataclass(frozen=True, eq=False)
class Root:
    """C = AA', where A is `root`, of shape (m, rank) and with independent columns."""

    root: Matrix

    @property
    def rank(self) -> int:
        """The rank of C."""
        return int(self.root.shape[1])

    @cached_property
    def _decomposed(self) -> tuple[Matrix, Matrix]:
        # Large rows first and pivoted columns keep QR accurate when the rows' units differ.
        order = np.argsort(-self.deviations())
        q, r, _ = qr(self.root[order], mode="economic", pivoting=True)
        return q[np.argsort(order)], r

    def deviations(self) -> Vector:
        """Return the square roots of the diagonal."""
        return column_norms(self.root.T)

    def dense(self) -> Matrix:
        """Return C."""
        return np.asarray(self.root @ self.root.T)

    def draw(self, generator: np.random.Generator, count: int) -> Matrix:
        """Return `count` columns from N(0, C)."""
        return np.asarray(self.root @ generator.standard_normal((count, self.rank)).T)

    def log_det(self) -> float:
        """Return the log of the product of the eigenvalues that are not zero."""
        return 2 * float(np.log(np.abs(self._decomposed[1].diagonal())).sum())

    def split(self, columns: Matrix) -> tuple[Vector, Matrix]:
        """Return each column's squared Mahalanobis length, and its part outside the range of C."""
        q, r = self._decomposed
        inside = q.T @ columns
        standard = solve_triangular(r, inside, check_finite=False)
        return np.sum(standard**2, axis=0), (columns - q @ inside) * (self.rank < len(q))


@dataclass(frozen=True, eq=False)
class Projected:
    """C = scale * L(I - QQ')L', where S = LL' is the whitener's and Q has orthonormal columns."""

    whitener: Whitener
    q: Matrix
    scale: float

    @property
    def rank(self) -> int:
        """The rank of C."""
        return int(self.q.shape[0] - self.q.shape[1])

    def deviations(self) -> Vector:
        """Return the square roots of the diagonal."""
        explained = np.sum(self.whitener.colour(self.q) ** 2, axis=1)
        return np.asarray(
            np.sqrt(self.scale * np.maximum(self.whitener.variances() - explained, 0))
        )

    def dense(self) -> Matrix:
        """Return C."""
        projection = self.q @ -self.q.T
        projection[np.diag_indices(len(self.q))] += 1
        dense = self.whitener.colour(self.whitener.colour(projection).T)
        dense *= self.scale
        return dense

    def draw(self, generator: np.random.Generator, count: int) -> Matrix:
        """Return `count` columns from N(0, C)."""
        white = np.sqrt(self.scale) * generator.standard_normal((count, len(self.q))).T
        return self.whitener.colour(white - self.q @ (self.q.T @ white))

    def log_det(self) -> float:
        """Return the log of the product of the eigenvalues that are not zero."""
        # With N the complement of Q, det(N'AN) = det(A) det(Q'A^-1 Q) for A = L'L.
        removed = triangle(self.whitener.whiten_transposed(self.q)).diagonal()
        return float(
            self.rank * np.log(self.scale) + self.whitener.log_det() + 2 * np.log(removed).sum()
        )

    def split(self, columns: Matrix) -> tuple[Vector, Matrix]:
        """Return each column's squared Mahalanobis length, and its part outside the range of C."""
        white = self.whitener.whiten(columns)
        outside = self.q @ (self.q.T @ white)
        return np.sum((white - outside) ** 2, axis=0) / self.scale, self.whitener.colour(outside)
