"""Ridge regression, ||y - Xb||^2 + lam ||b||^2, at every penalty from one SVD."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, svd

from linstat.linalg.threads import serial_scipy
from linstat.linalg.types import EPS, Mask, Matrix, Vector
from linstat.stored import stored

# Past this ratio of column norms, the usual SVD loses the small columns' digits.
_GRADED = 1e3


@stored("ridge_spectrum")
@dataclass(frozen=True)
class Spectrum:
    """X = U diag(values) directions', without the directions that are only rounding noise."""

    values: Vector  # (rank,)
    directions: Matrix  # (columns, rank)
    response: Vector  # U'y
    unexplained: float  # ||y - UU'y||^2

    @classmethod
    def of(cls, x: Matrix, y: Vector) -> "Spectrum":
        """Decompose `x`, which may be any matrix with the cross-products of the data."""
        return cls.each(x, [y])[0]

    @classmethod
    def each(cls, x: Matrix, responses: Sequence[Vector]) -> list["Spectrum"]:
        """Decompose `x` once, for several responses."""
        norms = np.linalg.norm(x, axis=0)
        used = np.flatnonzero(norms)
        if not len(used):
            nothing = np.empty(0), np.empty((len(norms), 0)), np.empty(0)
            return [cls(*nothing, float(y @ y)) for y in responses]
        with serial_scipy(x.size):
            u, values, v = _svd(x[:, used], norms[used].max() > _GRADED * norms[used].min())
        noise = 8 * EPS * max(x.shape) * np.linalg.norm(norms[used, None] * v, axis=0)
        real = values > noise
        directions = np.zeros((len(norms), real.sum()))
        directions[used] = v[:, real]
        u, spectra = u[:, real], []
        for y in responses:
            left = y - u @ (response := y @ u)
            spectra.append(cls(values[real], directions, response, float(left @ left)))
        return spectra

    @property
    def determined(self) -> Mask:
        """Which columns take no part in a linear dependence."""
        return np.asarray(np.sum(self.directions**2, axis=1) > 1 - 1e-12)

    def shrinkage(self, lams: Vector) -> Matrix:
        """Return d^2 / (d^2 + lam), a row per penalty. A row sums to the degrees of freedom."""
        return np.asarray(self.values**2 / (self.values**2 + lams[:, None]))

    def remainder(self, lams: Vector) -> Matrix:
        """Return 1 - shrinkage, without the cancellation."""
        return np.asarray(lams[:, None] / (self.values**2 + lams[:, None]))

    def coef(self, lams: Vector) -> Matrix:
        """Return (X'X + lam I)^-1 X'y, a row per penalty."""
        return np.asarray((self.shrinkage(lams) * self.response / self.values) @ self.directions.T)

    def rss(self, lams: Vector) -> Vector:
        """Return the residual sum of squares at each penalty."""
        return np.asarray(self.unexplained + self.remainder(lams) ** 2 @ self.response**2)

    def penalty_for(self, df: float) -> float:
        """Return the penalty with `df` effective degrees of freedom, 0 < df <= rank."""
        from scipy.optimize import brentq

        rank = len(self.values)
        if df == rank:
            return 0.0
        # Each direction keeps the share df / rank at its own value of this.
        bounds = np.log(self.values**2 * (rank - df) / df)

        def surplus(log_lam: float) -> float:
            return float(self.shrinkage(np.exp([log_lam])).sum() - df)

        return float(np.exp(brentq(surplus, bounds.min() - 1, bounds.max() + 1, xtol=1e-14)))


def leave_one_out(
    spectrum: Spectrum, lams: Vector, u: Matrix, resid: Vector, slack: Vector
) -> Matrix:
    """Return each row's error when it is left out, e / (1 - h), a column per penalty.

    `u` holds those rows of U, and `resid` and `slack` their e and 1 - h at lam = 0. Adding the
    penalty's share to these keeps full accuracy when the fit nearly interpolates.
    """
    remainder = spectrum.remainder(lams).T
    errors = u @ (remainder * spectrum.response[:, None])
    errors += resid[:, None]
    room = (u * u) @ remainder
    room += slack[:, None]
    errors /= room
    return np.asarray(errors)


def _svd(x: Matrix, graded: bool) -> tuple[Matrix, Vector, Matrix]:
    if x.shape[0] < x.shape[1]:
        v, values, u = _svd(x.T, graded)
        return u, values, v
    if not graded:
        u, values, vt = svd(x, full_matrices=False, check_finite=False)
        return u, values, vt.T
    # Jacobi's method with full pivoting is accurate however rows and columns are scaled.
    values, u, v, scaling, _, failed = lapack.dgejsv(x, joba=2, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("The Jacobi SVD did not converge.")
    return u, values * scaling[0] / scaling[1], v
