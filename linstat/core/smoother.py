"""Ridge regression as a linear smoother, at every penalty.

The centred predictors times `basis` have orthonormal columns U. The first span the unpenalised
columns and are kept whole; the others are singular vectors of what those leave of the penalised
columns, and are shrunk. With shares s, the hat matrix is 11'/n + U diag(s) U'.
"""

from dataclasses import dataclass

import numpy as np

from linstat.core.block import Block
from linstat.core.lasso import Controls
from linstat.core.penalty import Centring, Problem
from linstat.core.ridge import Spectrum, leave_one_out
from linstat.core.types import Matrix, Vector
from linstat.stored import stored

# A leverage this close to 1 is 1.
_ALONE = 1e-10


@stored("ridge_smoother")
@dataclass(frozen=True, eq=False)
class Smoother:
    """`response` is U'y and `loadings` U'X."""

    centring: Centring
    basis: Matrix
    response: Vector
    loadings: Matrix
    spectrum: Spectrum
    nobs: int
    mean_weight: float

    @classmethod
    def of(cls, problem: Problem) -> "Smoother":
        """Decompose `problem`."""
        penalised = np.flatnonzero(problem.factors)
        roots = np.sqrt(problem.factors[penalised])
        controls = Controls(problem.x, problem.factors == 0)
        columns = problem.x[:, penalised] / roots
        spectrum = Spectrum.of(controls.residual(columns), controls.residual(problem.y))
        free = len(controls.kept)
        shrunk = spectrum.directions / spectrum.values
        basis = np.zeros((len(problem.scale), free + len(spectrum.values)))
        basis[penalised, free:] = shrunk / roots[:, None]
        if free:
            basis[controls.kept] = controls.solve(np.hstack([controls.q, -columns @ shrunk]))
        response = np.append(problem.y @ controls.q, spectrum.response)
        basis /= problem.scale[:, None]
        loadings = np.zeros(basis.shape[::-1])
        loadings[:free] = controls.q.T @ problem.x
        loadings[free:, penalised] = (spectrum.directions * spectrum.values).T * roots
        loadings *= problem.scale
        return cls(
            problem.centring, basis, response, loadings, spectrum, problem.nobs, problem.mean_weight
        )

    @property
    def free(self) -> int:
        """The number of unpenalised columns of U."""
        return len(self.response) - len(self.spectrum.values)

    @property
    def spare(self) -> int:
        """The residual degrees of freedom without a penalty."""
        return self.nobs - self.centring.intercept - len(self.response)

    def shares(self, lams: Vector) -> Matrix:
        """Return the share of each column of U that is kept, a row per penalty."""
        return np.hstack([np.ones((len(lams), self.free)), self.spectrum.shrinkage(lams)])

    def slopes(self, lams: Vector) -> Matrix:
        """Return the slopes in the data's units, a row per penalty."""
        return np.asarray((self.shares(lams) * self.response) @ self.basis.T)

    def df_resid(self, lam: float) -> float:
        """Return the trace of (I - H)^2, which the variance multiplies to give the expected RSS."""
        return self.spare + float(np.sum(self.spectrum.remainder(np.array([lam])) ** 2))

    def generalised_error(self, lams: Vector) -> Vector:
        """Return n RSS / (n - trace H)^2 at each penalty; NaN where the fit interpolates."""
        left = self.spare + self.spectrum.remainder(lams).sum(axis=1)
        return np.asarray(
            self.nobs * self.spectrum.rss(lams) / np.where(left > 0, left, np.nan) ** 2
        )

    def weights(self, block: Block) -> Vector:
        """Return the rows' weights on the scale where they average 1."""
        return np.ones(len(block)) if block.weights is None else block.weights / self.mean_weight

    def coordinates(self, x: Matrix) -> Matrix:
        """Return the rows of U for predictors `x`, before weighting."""
        return self.centring.centre(x) @ self.basis

    def hat_root(self, lam: float, x: Matrix) -> Matrix:
        """Return G such that the hat matrix is G G' diag(weights)."""
        constant = np.full((len(x), int(self.centring.intercept)), self.nobs**-0.5)
        return np.hstack([constant, self.coordinates(x) * np.sqrt(self.shares(np.array([lam])))])

    def leverage(self, lam: float, block: Block) -> Vector:
        """Return the diagonal of the hat matrix."""
        root = self.hat_root(lam, block.x)
        return np.asarray(self.weights(block) * np.einsum("ij,ij->i", root, root))

    def coef_root(self, lam: float) -> Matrix:
        """Return F such that the coefficients' covariance is sigma^2 F F'."""
        root = self.basis * self.shares(np.array([lam]))
        if not self.centring.intercept:
            return np.asarray(root)
        first = np.append(self.nobs**-0.5, -self.centring.means @ root)
        return np.vstack([first, np.insert(root, 0, 0.0, axis=1)])

    def expected(self, lam: float, beta: Vector) -> Vector:
        """Return the mean of the coefficients when the true ones are `beta`."""
        true = beta[self.centring.intercept :]
        slopes = self.basis @ (self.shares(np.array([lam]))[0] * (self.loadings @ true))
        if not self.centring.intercept:
            return np.asarray(slopes)
        return np.append(beta[0] + self.centring.means @ (true - slopes), slopes)

    def left_out_moments(self, lams: Vector, unit: float, block: Block) -> Matrix:
        """Return the weighted sums of e^2 / unit and of its square, leaving each row out.

        They are NaN at a penalty where some row decides a coefficient by itself.
        """
        weights = self.weights(block)
        u = self.coordinates(block.x)
        y = block.y - self.centring.shift[-1] - self.centring.rest[-1]
        if block.weights is not None:
            u *= np.sqrt(weights)[:, None]
            y *= np.sqrt(weights)
        free, shrunk = u[:, : self.free], u[:, self.free :]
        room = 1 - self.centring.intercept * weights / self.nobs - np.einsum("ij,ij->i", free, free)
        slack = room - np.einsum("ij,ij->i", shrunk, shrunk)
        resid = y - u @ self.response
        interpolated = (slack < _ALONE) | (self.spare == 0)
        slack[interpolated] = resid[interpolated] = 0
        slack[room < _ALONE] = np.nan
        with np.errstate(invalid="ignore"):
            squares = leave_one_out(self.spectrum, lams, shrunk, resid, slack)
            squares *= squares
            squares /= unit
        return np.array([squares.sum(axis=0), (1 / weights) @ np.square(squares, out=squares)])
