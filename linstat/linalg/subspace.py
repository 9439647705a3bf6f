"""Centred and scaled columns, and the subspace that linear components span among them.

The limits of a row's distances assume normal rows. That of Hotelling's T-squared follows Tracy,
Young and Mason (1992). The squared residual Q is a weighted sum of chi-squares, matched to one
scaled chi-square (Box, 1954). A row that the components were fitted to lies closer to them than
a new row does, so each has its own limits.
"""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import special
from scipy.linalg import lapack

from linstat.linalg.block import Block, Reducer
from linstat.linalg.factor import Factor
from linstat.linalg.principal import column_noise
from linstat.linalg.triangular import cholesky, column_norms
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.stored import stored

# Columns within this many standard deviations of zero lose no digit if centred after projecting.
_NEAR_ZERO = 4


@dataclass(frozen=True, eq=False)
class Centred:
    """A `matrix` with the cross-products of the rows less their mean, ``centre + offset``.

    The mean is held in two parts because a sum near 1e12 would be rounded by 1e-4.
    """

    matrix: Matrix
    centre: Vector
    offset: Vector
    nobs: int

    @classmethod
    def of_factor(cls, factor: Factor) -> Self:
        """Centre the rows that `factor` stands for."""
        return cls(factor.centred, factor.shift, factor.r[0, 1:] / factor.r[0, 0], factor.nobs)

    @classmethod
    def of_rows(cls, x: Matrix) -> Self:
        """Centre a copy of `x`. A constant column becomes exactly zero."""
        matrix = x - x[0]
        offset = matrix.mean(axis=0)
        matrix -= offset
        return cls(matrix, x[0].copy(), offset, len(x))

    @classmethod
    def of_cross_products(cls, first: Block, read: Reducer, nobs: int) -> Self | None:
        """Centre rows in one quick pass, which blurs axes far smaller than the largest.

        Returns None if the squares leave float64's range, or centring them would cancel.
        """
        head = cls.of_rows(first.x[:: 1 + len(first) // 256])
        centre, width = head.centre + head.offset, first.x.shape[1]
        if np.all(np.abs(centre) * np.sqrt(head.nobs) <= column_norms(head.matrix)):
            centre = np.zeros(width)
        with np.errstate(over="ignore", invalid="ignore"):
            both = read(partial(_sums_over_products, centre), operator.add)
            sums, gram = both[0], both[1:]
            centred = gram - np.outer(sums, sums / nobs)
        squares = centred.diagonal()
        if not np.all((squares > 1e-280) & (squares < 1e280) & (squares > gram.diagonal() / 16)):
            return None
        norms = np.sqrt(squares)
        correlations = centred / norms / norms[:, None]
        root = cholesky(correlations)
        if root is None or root.diagonal().min() < 1e-4:
            pivoted, order, rank, _ = lapack.dpstrf(correlations)
            root = np.triu(pivoted)[:rank, np.argsort(order)]
        return cls(root * norms, centre, sums / nobs, nobs)

    def scaled(self, *, standardize: bool) -> "Scaled":
        """Return the columns as components see them."""
        mean, norms = self.centre + self.offset, column_norms(self.matrix)
        noise = column_noise(self.matrix, mean, self.nobs)
        constant, spread = norms <= noise, norms / np.sqrt(max(self.nobs - 1, 1))
        matrix, scale = self.matrix, np.ones(len(mean))
        if constant.any():
            matrix, noise = matrix * ~constant, noise * ~constant
        if standardize:
            scale = np.where(constant, 1.0, spread)
            matrix = matrix / scale
        near_zero = bool(np.all(np.abs(mean) <= _NEAR_ZERO * spread))
        centre, offset = (np.zeros_like(mean), mean) if near_zero else (self.centre, self.offset)
        return Scaled(matrix, centre, offset, self.nobs, scale, noise / scale, constant)


def _sums_over_products(centre: Vector, block: Block) -> Matrix:
    with np.errstate(over="ignore", invalid="ignore"):
        x = block.x - centre if centre.any() else block.x
        return np.vstack([np.einsum("ij->j", x), x.T @ x])


@dataclass(frozen=True, eq=False)
class Scaled(Centred):
    """Centred columns divided by `scale`, with the length of each one's rounding `noise`."""

    scale: Vector
    noise: Vector
    constant: Mask

    def subspace(self, weights: Matrix, loadings: Matrix, norms: Vector) -> "Subspace":
        """Return the subspace of components that were found in `matrix`."""
        return Subspace(self.centre, self.offset, self.scale, weights, loadings, norms, self.nobs)


@stored("subspace")
@dataclass(frozen=True, eq=False)
class Subspace:
    """With z = (x - mean) / `scale`, scores are z `weights`, and stand for scores `loadings`'.

    The scores of the `nobs` fitted rows are uncorrelated, and their columns have lengths `norms`.
    """

    centre: Vector
    offset: Vector
    scale: Vector
    weights: Matrix
    loadings: Matrix
    norms: Vector
    nobs: int

    @property
    def mean(self) -> Vector:
        return self.centre + self.offset

    def scores(self, block: Block) -> Matrix:
        weights = self.weights / self.scale[:, None]
        shifted = block.x - self.centre if self.centre.any() else block.x
        # Transposed, so that the result is column-major like the array that gathers it.
        return np.asarray((weights.T @ shifted.T).T - self.offset @ weights)

    def reconstruct(self, scores: Matrix) -> Matrix:
        return np.asarray((scores @ self.loadings.T * self.scale + self.offset) + self.centre)

    def leverage(self, block: Block) -> Vector:
        """Return each row's leverage in a regression on the scores, without an intercept."""
        return _squared_lengths(self.scores(block) / self.norms)

    def residuals(self, scaled: Matrix) -> Matrix:
        """Return what the components leave of centred and scaled rows."""
        if self.weights.shape[1] == len(self.scale):
            return np.zeros_like(scaled)
        return np.asarray(scaled - (scaled @ self.weights) @ self.loadings.T)

    def distances(self, block: Block) -> Matrix:
        """Return Hotelling's T-squared and the squared residual Q of each row, shape (m, 2)."""
        residuals = self.residuals(self._scaled(block))
        return np.column_stack(
            [(self.nobs - 1) * self.leverage(block), _squared_lengths(residuals)]
        )

    def q_parts(self, block: Block) -> Matrix:
        """Return each variable's part of each row's Q."""
        return self.residuals(self._scaled(block)) ** 2

    def t2_parts(self, block: Block) -> Matrix:
        """Return each variable's part of each row's T-squared."""
        scaled, unit = self._scaled(block), self.weights / self.norms
        return np.asarray((self.nobs - 1) * scaled * (scaled @ unit @ unit.T))

    def _scaled(self, block: Block) -> Matrix:
        return np.asarray(((block.x - self.centre) - self.offset) / self.scale)


def _squared_lengths(rows: Matrix) -> Vector:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def residual_moments(residuals: Matrix) -> tuple[float, float]:
    """Return the trace of E'E, and the trace of its square as a share of the squared trace."""
    wide = residuals.shape[0] < residuals.shape[1]
    products = residuals @ residuals.T if wide else residuals.T @ residuals
    total = float(np.trace(products))
    return total, float(np.sum((products / total) ** 2)) if total else 1.0


def t2_limit(nobs: int, count: int, alpha: float, *, new: bool) -> float:
    """Return the value of T-squared that a share `alpha` of ordinary rows exceed."""
    spare = nobs - count - 1
    if new:
        scale = count * (nobs**2 - 1) / (nobs * (nobs - count))
        return float(scale * special.fdtri(count, nobs - count, 1 - alpha))
    if spare == 0:
        return np.nan
    return float((nobs - 1) ** 2 / nobs * special.betaincinv(count / 2, spare / 2, 1 - alpha))


def q_limit(
    moments: tuple[float, float], nobs: int, count: int, alpha: float, *, new: bool
) -> float:
    """Return the value of Q that about a share `alpha` of ordinary rows exceed."""
    total, concentration = moments
    spare = nobs - count - 1
    if spare < 2:
        return np.nan
    if total == 0:
        return 0.0
    # Sample eigenvalues spread more than true ones; this removes that bias (Srivastava, 2005).
    concentration = max(concentration - 1 / spare, 0) * spare**2 / ((spare - 1) * (spare + 2))
    # Q is also proportional to 1 + leverage for a new row, and to 1 - leverage for a fitted one.
    if new:
        leverage = 1 / nobs + count * (nobs + 1) / (nobs * (spare - 1))
        mean = total / spare * (1 + leverage)
        freedom = 1 / (concentration + count / (nobs * spare))
        return float(mean * special.fdtri(freedom, freedom * spare, 1 - alpha))
    freedom = 1 / (concentration + count / (nobs * spare))
    return float(total / nobs * special.chdtri(freedom, alpha) / freedom)
