"""Continuum regression (Stone and Brooks, 1990).

Each unit direction w maximises Cov(y, Xw)^2 Var(Xw)^(g - 1), where g = psi / (1 - psi). In the
singular basis, with eigenvalues L and covariances c, a stationary w is c / (L + delta), where
delta = psi / (1 - 2 psi) Var(Xw). So one component is a search for the scalar delta. The problem
is then restricted to the directions whose scores are uncorrelated with this one, and made
diagonal again, so that every component is found as the first was.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from linstat.linalg.principal import accurate_svd
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Matrix, Vector
from linstat.models.components.latent import (
    Components,
    krylov_basis,
    regress_on,
    singular_coordinates,
)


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
            covariances = values * _residual_direction(values, response, direction)
            values, rotation = _restrict(values, _unit(values * direction))
            basis, response = basis @ rotation, covariances @ rotation / values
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
        brentq(lambda at: float(ascent(at)), grid[i] - 1e-9, grid[i + 1] + 1e-9, xtol=1e-14)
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
    return np.asarray(covariances * (margin / (gaps + margin)))


def _residual_direction(values: Vector, response: Vector, direction: Vector) -> Vector:
    """Return a multiple of what the score of `direction` leaves of the response.

    At a stationary point the response lies in the plane of the score t and t / L, so either has
    the same residual. Near psi = 0 the response's own is lost to cancellation.
    """
    score = _unit(values * direction)
    candidates = (response, _unit(direction / values))
    own, other = (v - score * (score @ v) for v in candidates)
    return np.asarray(own if own @ own > other @ other else other)


def _restrict(values: Vector, score: Vector) -> tuple[Vector, Matrix]:
    """Return d and V of diag(`values`) on the directions whose scores are orthogonal to `score`."""
    moving = np.flatnonzero(np.abs(score) > EPS)[::-1]
    poles, part = values[moving], score[moving]
    roots, rotation = values.copy(), np.eye(len(values))
    solved = _by_secular_equation(poles, part) or _by_reflection(poles, part)
    roots[moving[:-1]], rotation[np.ix_(moving, moving[:-1])] = solved
    order = np.argsort(-roots, kind="stable")
    order = order[order != moving[-1]]
    return roots[order], rotation[:, order]


def _by_secular_equation(poles: Vector, score: Vector) -> tuple[Vector, Matrix] | None:
    """Restrict in O(rank^2), as the limit of a huge rank-one update; None if poles nearly tie.

    The vectors are exact for a normal that is recomputed from the roots (Gu and Eisenstat, 1995),
    so comparing it with the given one checks the result.
    """
    if not np.all(np.diff(poles) > 0):
        return None
    normal = _unit(poles * score)
    roots, gaps = np.empty(len(poles) - 1), np.empty((len(poles) - 1, len(poles)))
    for i, gap in enumerate(gaps):
        differences, roots[i], sums, failed = lapack.dlasd4(i, poles, normal, 1e20)
        if failed:
            return None
        np.multiply(differences, sums, out=gap)
    # Each root is paired with a neighbouring pole, so that the product cannot overflow.
    between = np.subtract.outer(poles, poles) * np.add.outer(poles, poles)
    paired = np.where(np.tri(*gaps.shape, dtype=bool), between[1:], between[:-1])
    implied = np.copysign(np.sqrt(np.abs(np.prod(gaps / paired, axis=0))), normal)
    if not (gaps.all() and np.abs(_unit(implied / poles) - score).max() < 1e-12):
        return None
    vectors = (implied / gaps).T
    return roots, vectors / column_norms(vectors)


def _by_reflection(poles: Vector, score: Vector) -> tuple[Vector, Matrix]:
    """Restrict in O(rank^3), by the SVD on an explicit basis of the allowed directions."""
    mirror = _unit(poles * score)
    pivot = int(np.argmax(np.abs(mirror)))
    mirror[pivot] += np.sign(mirror[pivot])
    reflection = np.eye(len(poles)) - np.outer(mirror, mirror / abs(mirror[pivot]))
    allowed = np.delete(reflection, pivot, axis=1)
    roots, vectors = accurate_svd(poles[:, None] * allowed, len(poles) - 1)
    return np.maximum(roots, poles[0]), allowed @ vectors


def _unit(vector: Vector) -> Vector:
    return np.asarray(vector / np.sqrt(vector @ vector))
