"""Least squares from a factor."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linstat.linalg.basis import Basis, References, choose_basis
from linstat.linalg.block import Block
from linstat.linalg.extended import Sliced, exact_dot, two_sum
from linstat.linalg.factor import Factor
from linstat.linalg.triangular import column_norms, invert, triangle
from linstat.linalg.types import EPS, Indices, Mask, Matrix, Vector
from linstat.stored import stored

# Past this condition number, the terms of a prediction cancel enough to need extended precision.
_CANCELLING = 1e3


@stored("solution")
@dataclass(frozen=True, eq=False)
class Solution:
    """A least-squares fit of ``y - y_shift`` on the working columns Z of `basis`.

    Attributes
    ----------
    coefficients, remainder : Vector
        The coefficients of Z, and the digits beyond float64 that refinement found.
    r, root : Matrix
        The triangle of the whitened Z, and its inverse. ``Z @ root``, whitened, is orthonormal:
        these coordinates, q, are where all inference happens.
    rss, ess : float
        The residual and explained sums of squares; `ess` is centred if Z has a constant.
    noise : float
        The length of a residual vector that rounding alone would explain.
    origin : Vector or None
        The row q of the point X = 0, if refinement found it better than `root` can give it.
    absorbed : int
        The degrees of freedom that were spent in making the rows, as by taking out group means.
    known_scale : float or None
        The error variance, where it is not to be estimated.
    unbounded : Matrix or None
        Orthonormal rows q along which the estimate is infinite.
    """

    basis: Basis
    y_shift: float
    coefficients: Vector
    remainder: Vector
    r: Matrix
    root: Matrix
    rss: float
    ess: float
    noise: float
    nobs: int
    refined: bool = False
    origin: Vector | None = None
    absorbed: int = 0
    known_scale: float | None = None
    unbounded: Matrix | None = None

    @property
    def rank(self) -> int:
        """The rank of the design."""
        return self.basis.rank

    @property
    def aliased(self) -> Indices:
        """The places in `params` of the coefficients that are NaN."""
        return self.basis.aliased + self.basis.intercept

    @property
    def constant_columns(self) -> list[int]:
        """The place of the intercept, or of the one column that stands in for it, if any."""
        return self.basis.constant_columns

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom."""
        return self.nobs - self.rank - self.absorbed

    @property
    def is_perfect(self) -> bool:
        """Whether the residuals are only rounding error."""
        return self.known_scale is None and (self.df_resid == 0 or self.rss <= self.noise**2)

    @property
    def is_flat(self) -> bool:
        """Whether the response varies only by rounding error."""
        return self.rss + self.ess <= self.noise**2

    @cached_property
    def condition(self) -> float:
        """An upper estimate of the condition number of Z with its columns scaled."""
        return float(np.linalg.norm(column_norms(self.r)[:, None] * self.root))

    @cached_property
    def leverage_noise(self) -> float:
        """How close to 1 a leverage must be to count as 1."""
        return min(1e-11 + 16 * EPS * self.condition, 1e-6)

    def is_bounded(self, q: Matrix) -> Mask:
        """Tell which functions, with rows `q`, have a finite estimate."""
        return is_bounded(q, self.unbounded)

    def working(self, contrasts: Matrix) -> Matrix:
        """Return the rows z of functions ``contrasts @ params``."""
        return self.basis.contrasts(contrasts)

    def determined(self, contrasts: Matrix, z: Matrix, q: Matrix) -> Mask:
        """Tell which contrasts have the same value whichever columns are taken as aliased."""
        return self.basis.determined(contrasts[:, self.basis.intercept :], z, column_norms(q.T))

    def departures(self, contrasts: Matrix, z: Matrix, q: Matrix) -> Matrix:
        """Return how far each contrast is from obeying each aliased column's relation."""
        return self.basis.departures(contrasts, z, column_norms(q.T), self.r)

    def along(self, q: Matrix) -> Vector:
        """Return the values of the functions with rows `q`."""
        values: Vector = q @ (self.r @ self.coefficients)
        return values + q[:, 0] * self.r[0, 0] * self.y_shift if self.y_shift else values

    def params(self) -> Vector:
        """Return a coefficient for each column of the design, NaN where it is aliased."""
        basis = self.basis
        params = np.zeros(basis.intercept + len(basis.shift))
        params[basis.columns + basis.intercept] = self.coefficients[basis.constant :]
        if basis.unit is not None:
            shift = basis.shift[basis.columns]
            small = self.remainder[0] - shift @ self.remainder[1:]
            level = exact_dot(
                -shift, self.coefficients[1:], self.coefficients[0], self.y_shift, small
            )
            params += level * basis.unit
        params[basis.aliased + basis.intercept] = np.nan
        return params

    def shifted(self, shift: Vector) -> "Solution":
        """Return the solution whose orthonormal effects are `shift` further."""
        return replace(self, coefficients=self.coefficients + self.root @ shift)

    def coefficient_rows(self) -> Matrix:
        """Return the row q of each of the design's coefficients; zero for an aliased one."""
        return self.basis.lift(self.root, self.origin)

    def value(self, z: Matrix) -> Vector:
        """Return the estimate for rows in working coordinates."""
        value = z @ self.coefficients
        return np.asarray(value + z[:, 0] * self.y_shift if self.basis.constant else value)

    def fitted(self, block: Block) -> Vector:
        """Return the prediction for each row."""
        z = self.basis.rows(block.x)
        cancels = self.refined and self.condition > _CANCELLING
        if not cancels or (self.basis.constant and (z[:, 0] != 1).any()):
            return self.value(z)
        value, error = self.extended_rows(block).times(self.coefficients, self.remainder)
        return np.asarray((value + self.y_shift) + error)

    def orthonormal(self, z: Matrix) -> Matrix:
        """Return q for rows in working coordinates, column by column in memory."""
        return np.asarray((self.root.T @ z.T).T)

    def unwhitened(self, block: Block) -> Matrix:
        """Return U, the block's rows in orthonormal coordinates. Then ``H = U U'S^-1``."""
        return self.orthonormal(self.basis.rows(block.x))

    def residuals(self, block: Block, z: Matrix | None = None) -> Vector:
        """Return the response less the prediction; pass `z` if it is at hand."""
        if self.refined:
            return self.extended_residuals(block, self.extended_rows(block))[0]
        z = self.basis.rows(block.x) if z is None else z
        return np.asarray((block.y - self.y_shift) - z @ self.coefficients)

    def whitened_residuals(self, block: Block) -> Vector:
        """Return the residuals of rows that were fitted, with errors of one variance."""
        return block.whitener.whiten(self.residuals(block))

    def whitened(self, block: Block) -> tuple[Matrix, Vector]:
        """Return q and the residuals for rows that were fitted, both whitened and new arrays."""
        z = self.basis.rows(block.x)
        whiten = block.whitener.whiten
        return whiten(self.orthonormal(z)), whiten(self.residuals(block, z))

    def extended_rows(self, block: Block) -> Sliced:
        """Return Z for rows that were fitted, without the rounding of the shift."""
        basis = self.basis
        x = basis.kept(block.x)
        if basis.unit is None:
            return Sliced(x)
        high = np.ones((len(x), self.rank), order="F")
        low = np.zeros_like(high)
        high[:, 1:], low[:, 1:] = two_sum(x, -basis.shift[basis.columns])
        return Sliced(high, low)

    def extended_residuals(self, block: Block, z: Sliced) -> tuple[Vector, Vector]:
        """Return the residuals as rounded values and their errors."""
        y, y_error = two_sum(block.y, -self.y_shift)
        fitted, fitted_error = z.times(self.coefficients, self.remainder)
        residuals, error = two_sum(y, -fitted)
        return two_sum(residuals, error + (y_error - fitted_error))


def is_bounded(q: Matrix, unbounded: Matrix | None) -> Mask:
    """Tell which rows `q` are orthogonal to all the orthonormal rows `unbounded`."""
    if unbounded is None:
        return np.ones(len(q), dtype=bool)
    return np.asarray(np.abs(q @ unbounded.T).max(axis=1) <= 1e-8 * column_norms(q.T))


def solve(
    factor: Factor, intercept: bool, errors: Vector | None = None, references: References = ()
) -> Solution:
    """Regress the factor's last column on the others, and on a constant if `intercept`.

    `errors` has the length of what each column may be off by, from the way that it was made.
    """
    errors = np.zeros(len(factor.shift)) if errors is None else errors
    basis, echelon = choose_basis(factor, intercept, errors[:-1], references)
    rank = basis.rank
    if basis.constant and not len(echelon.dropped):
        reduced, root = factor.r, echelon.inverse
    else:
        columns = (
            factor.r[:, echelon.kept] if basis.constant else factor.uncentred[:, basis.columns]
        )
        response = factor.r[:, -1] if basis.constant else factor.uncentred[:, -1]
        reduced = triangle(np.column_stack([columns, response]))
        root = invert(reduced[:rank, :rank])
    r, effects, unexplained = reduced[:rank, :rank], reduced[:rank, -1], reduced[rank:, -1]
    coefficients = root @ effects
    # An inverse is less accurate than back-substitution until it has corrected itself once.
    coefficients += root @ (effects - r @ coefficients)
    explained = effects[basis.constant :]
    terms = column_norms(r) @ np.abs(coefficients)
    return Solution(
        basis=basis,
        y_shift=float(factor.shift[-1]) * basis.constant,
        coefficients=coefficients,
        remainder=np.zeros(rank),
        r=r,
        root=root,
        rss=float(unexplained @ unexplained),
        ess=float(explained @ explained),
        noise=float(EPS * (8 * terms + abs(factor.r[0, 0] * factor.shift[-1])) + errors[-1]),
        nobs=factor.nobs,
    )
