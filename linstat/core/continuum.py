"""Continuum regression (Stone and Brooks, 1990).

Each unit direction w maximises Cov(y, Xw)^2 Var(Xw)^(g - 1), where g = psi / (1 - psi). In the
singular basis, with eigenvalues L and covariances c, a stationary w is c / (L + delta), where
delta = psi / (1 - 2 psi) Var(Xw). So one component is a search for the scalar delta. The problem
is then restricted to the directions whose scores are uncorrelated with this one, and made
diagonal again, so that every component is found as the first was.
"""

from collections.abc import Sequence

import numpy as np

from linstat.core.latent import Components, krylov_basis, regress_on, singular_coordinates
from linstat.core.principal import accurate_svd
from linstat.core.types import EPS, Matrix, Vector


def continuum(x: Matrix, y: Vector, count: int, noise: Vector, *, psi: float) -> Components:
    """Regress on directions between least squares (psi 0), PLS (0.5) and PCR (1)."""
    return continuum_grid(x, y, count, noise, [psi])[0]


def continuum_grid(
    x: Matrix, y: Vector, count: int, noise: Vector, psis: Sequence[float]
) -> list[Components]:
    """Return a fit for each of `psis`, from one decomposition of `x`."""
    values, vectors, rotated = singular_coordinates(x, y, noise)
    count = min(count, len(values))
    return [regress_on(x, y, vectors @ _directions(values, rotated, count, psi)) for psi in psis]


def _directions(values: Vector, response: Vector, count: int, psi: float) -> Matrix:
    """Return the directions, shape (rank, count), for the predictors diag(`values`)."""
    if psi == 1 or not response.any():
        return np.eye(len(values), count)
    if psi == 0.5:
        return krylov_basis(np.diag(values), response, count)
    search = _toward_least_squares if psi < 0.5 else _toward_variance
    basis = np.eye(len(values))
    directions = np.empty((len(values), count))
    for k in range(count):
        values = values / values[0]
        response = _unit(response) if response.any() else np.ones(len(values))
        direction = _unit(search(values**2, values * response, psi))
        directions[:, k] = basis @ direction
        if k + 1 < count:
            residual = _residual_direction(values, response, direction)
            allowed = _complement(_unit(values**2 * direction))
            left, values, right = _diagonalize(values[:, None] * allowed, values[-1])
            basis, response = basis @ (allowed @ right), residual @ left
    return directions


def _toward_least_squares(eigenvalues: Vector, covariances: Vector, psi: float) -> Vector:
    """Return the best direction for psi < 0.5: a ridge solution, of which several may be peaks."""
    from scipy.optimize import brentq

    ratio = psi / (1 - 2 * psi)
    if ratio < EPS * eigenvalues[-1]:
        return np.asarray(covariances / eigenvalues)

    def direction(log_variance: Vector | float) -> Matrix:
        return np.asarray(covariances / np.add.outer(ratio * np.exp(log_variance), eigenvalues))

    def ascent(log_variance: Vector | float) -> Vector:
        squares = direction(log_variance) ** 2
        return np.asarray(np.log(squares @ eigenvalues / squares.sum(axis=-1)) - log_variance)

    def criterion(candidate: Vector) -> float:
        unit, power = _unit(candidate), psi / (1 - psi) - 1
        return float(2 * np.log(covariances @ unit) + power * np.log(unit**2 @ eigenvalues))

    # The variance of any direction lies between the extreme eigenvalues.
    grid = np.arange(np.log(eigenvalues[-1]) - 0.07, 0.2, 0.1)
    rising = ascent(grid) > 0
    peaks = [
        brentq(ascent, grid[i] - 1e-9, grid[i + 1] + 1e-9, xtol=1e-14)
        for i in np.flatnonzero(rising[:-1] & ~rising[1:])
    ]
    return max(map(direction, peaks), key=criterion)


def _toward_variance(eigenvalues: Vector, covariances: Vector, psi: float) -> Vector:
    """Return the best direction for psi > 0.5: the one root with -delta above every eigenvalue.

    The search is over the log of the margin -delta - 1, which shrinks to nothing as psi nears 1.
    """
    from scipy.optimize import brentq

    gaps = 1 - eigenvalues
    widest = (1 - psi) / (2 * psi - 1)
    # The best direction can lean on the first axis even if y is uncorrelated with it.
    floor = EPS * np.abs(covariances).max()
    covariances = np.r_[
        np.copysign(max(abs(covariances[0]), floor), covariances[0]), covariances[1:]
    ]

    def excess(log_share: float) -> float:
        margin = widest * np.exp(log_share)
        squares = (covariances * (margin / (gaps + margin))) ** 2
        return float(squares @ gaps / squares.sum() + (margin - widest) / (1 + widest))

    margin = widest * np.exp(brentq(excess, -150, 1, xtol=1e-14, maxiter=500))
    return np.asarray(covariances / (gaps + margin))


def _residual_direction(values: Vector, response: Vector, direction: Vector) -> Vector:
    """Return a multiple of what the score of `direction` leaves of the response.

    At a stationary point the response lies in the plane of the score t and t / L, so either has
    the same residual. Near psi = 0 the response's own is lost to cancellation.
    """
    score = _unit(values * direction)
    candidates = (response, _unit(direction / values))
    return max((v - score * (score @ v) for v in candidates), key=lambda v: float(v @ v))


def _complement(unit: Vector) -> Matrix:
    """Return an orthonormal basis of the vectors orthogonal to `unit`, by a reflection."""
    pivot = int(np.argmax(np.abs(unit)))
    normal = unit.copy()
    normal[pivot] += np.sign(unit[pivot])
    reflection = np.eye(len(unit)) - np.outer(normal, normal / abs(normal[pivot]))
    return np.delete(reflection, pivot, axis=1)


def _diagonalize(x: Matrix, least: float) -> tuple[Matrix, Vector, Matrix]:
    """Return the SVD of `x`, whose singular values lie between `least` and 1."""
    if least < 1e-2:
        left, values, right = accurate_svd(x, x.shape[1])
        return left, np.maximum(values, least), right
    squares, right = np.linalg.eigh(-(x.T @ x))
    values = np.sqrt(-squares)
    return x @ right / values, values, right


def _unit(vector: Vector) -> Vector:
    return np.asarray(vector / np.sqrt(vector @ vector))
