"""Ridge regression as a linear smoother, at every penalty.

The centred predictors times `basis` have orthonormal columns U. The first span the unpenalised
columns and are kept whole; the others are singular vectors of what those leave of the penalised
columns, and are shrunk. With shares s, the hat matrix is 11'/n + U diag(s) U'.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linstat.linalg.block import Block
from linstat.linalg.penalty import Centring, Problem
from linstat.linalg.ridge import Spectrum, leave_one_out
from linstat.linalg.types import Matrix, Vector
from linstat.models.penalised.active_set import Controls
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
    def each(cls, problems: Sequence[Problem]) -> list["Smoother"]:
        """Decompose the predictors once, for `problems` that differ only in their response."""
        problem = problems[0]
        penalised = np.flatnonzero(problem.factors)
        roots = np.sqrt(problem.factors[penalised])
        controls = Controls(problem.x, problem.factors == 0)
        columns = problem.x[:, penalised] / roots
        responses = [controls.residual(each.y) for each in problems]
        spectra = Spectrum.each(controls.residual(columns), responses)
        spectrum, free = spectra[0], len(controls.kept)
        shrunk = spectrum.directions / spectrum.values
        basis = np.zeros((len(problem.scale), free + len(spectrum.values)))
        basis[penalised, free:] = shrunk / roots[:, None]
        if free:
            basis[controls.kept] = controls.solve(np.hstack([controls.q, -columns @ shrunk]))
        basis /= problem.scale[:, None]
        loadings = np.zeros(basis.shape[::-1])
        loadings[:free] = controls.q.T @ problem.x
        loadings[free:, penalised] = (spectrum.directions * spectrum.values).T * roots
        loadings *= problem.scale
        size = problem.nobs, problem.mean_weight
        return [
            cls(
                each.centring,
                basis,
                np.append(each.y @ controls.q, own.response),
                loadings,
                own,
                *size,
            )
            for each, own in zip(problems, spectra, strict=True)
        ]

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

    def left_out_errors(self, lams: Vector, block: Block) -> Matrix:
        """Return each row's weighted error when it is left out, a column for each penalty.

        It is NaN where the row decides a coefficient by itself.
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
            return leave_one_out(self.spectrum, lams, shrunk, resid, slack)


def left_out_moments(
    smoothers: Sequence[Smoother], lams: Vector, unit: float, block: Block
) -> Matrix:
    """Return the weighted sums of e^2 / unit and of its square, shape (2, 1 + responses, lams).

    The first of the middle axis is for the mean of the responses' squares; one has no others.
    """
    each = []
    for smoother, y in zip(smoothers, np.atleast_2d(block.y.T), strict=True):
        errors = smoother.left_out_errors(lams, replace(block, y=y))
        errors *= errors
        errors /= unit
        each.append(errors)
    each[:0] = [np.mean(each, axis=0)] if len(each) > 1 else []
    inverse, sums = 1 / smoothers[0].weights(block), [squares.sum(axis=0) for squares in each]
    return np.array([sums, [inverse @ np.square(squares, out=squares) for squares in each]])
