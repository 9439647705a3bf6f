"""Probabilistic PCA (Tipping and Bishop, 1999): x = mean + W z + e, with NaN for a missing cell.

The EM steps are parameter-expanded (Liu, Rubin and Wu, 1998) and extrapolated (Varadhan and
Roland, 2008). Plain EM all but stops when the noise is small beside the components.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from linstat.core.block import Block
from linstat.core.principal import Axes, fixed_signs
from linstat.core.types import Matrix, Vector
from linstat.stored import stored

_LOG_2PI = float(np.log(2 * np.pi))
# Below this share of the mean variance, the noise is taken to be on its way to zero.
_LEAST_NOISE = 1e-14


@stored("ppca_parameters")
@dataclass(frozen=True, eq=False)
class Parameters:
    """The `mean` (p,), `loadings` W (p, k) with orthogonal columns, and the `noise` variance."""

    mean: Vector
    loadings: Matrix
    noise: float

    @property
    def variances(self) -> Vector:
        """The variance of x along each column of W."""
        return np.asarray(np.sum(self.loadings**2, axis=0) + self.noise)

    def scores(self, block: Block) -> Matrix:
        """Return the posterior mean of z for each row."""
        scores: Matrix = (block.x - self.mean) @ (self.loadings / self.variances)
        if (gaps := np.isnan(block.x).any(axis=1)).any():
            scores[gaps] = posterior(block.x[gaps], self).means
        return scores

    def score_std(self, block: Block) -> Matrix:
        """Return the posterior standard deviation of z for each row."""
        variances = np.tile(self.noise / self.variances, (len(block), 1))
        if (gaps := np.isnan(block.x).any(axis=1)).any():
            variances[gaps] = np.einsum("iaa->ia", posterior(block.x[gaps], self).covariances)
        return np.sqrt(variances)

    def reconstruct(self, scores: Matrix) -> Matrix:
        """Return the mean of x given z."""
        return np.asarray(self.mean + scores @ self.loadings.T)

    def impute(self, block: Block) -> Matrix:
        """Return the rows with each missing cell at its mean given the observed ones."""
        return np.where(np.isnan(block.x), self.reconstruct(self.scores(block)), block.x)


@dataclass(frozen=True)
class Estimate:
    """Parameters with their log-likelihood, which is infinite if they leave no noise."""

    parameters: Parameters
    llf: float
    iterations: int = 0
    converged: bool = True


@dataclass(frozen=True)
class Posterior:
    """The `means` (n, k) and `covariances` (n, k, k) of z, and each row's log-likelihood."""

    means: Matrix
    covariances: Matrix
    loglikes: Vector


def count_parameters(width: int, count: int) -> int:
    """Return the free parameters: the mean, the loadings up to a rotation, and the noise."""
    return width + width * count - count * (count - 1) // 2 + 1


def closed_form(axes: Axes, count: int, discarded: float, mean: Vector, nobs: int) -> Estimate:
    """Return the maximum for complete rows; `discarded` is the sum of squares past `count` axes."""
    width = len(mean)
    variances = axes.values[:count] ** 2 / nobs
    noise = discarded / nobs / (width - count)
    loadings = axes.vectors[:, :count] * np.sqrt(np.maximum(variances - noise, 0))
    llf = greatest_loglike(axes.values[:count], discarded, width, nobs)
    return Estimate(Parameters(mean, loadings, float(noise)), llf)


def greatest_loglike(values: Vector, discarded: float, width: int, nobs: int) -> float:
    """Return the log-likelihood of `closed_form`, from the kept singular `values` alone."""
    rest = width - len(values)
    log_determinant = np.log(values**2 / nobs).sum() + rest * np.log(discarded / nobs / rest)
    return float(-nobs / 2 * (width * (_LOG_2PI + 1) + log_determinant))


def posterior(x: Matrix, parameters: Parameters) -> Posterior:
    """Return the law of z given the observed cells of each row."""
    observed = ~np.isnan(x)
    centred = np.where(observed, x - parameters.mean, 0.0)
    return _posterior(centred, observed.astype(float), parameters.loadings, parameters.noise)


def expectation_maximization(
    x: Matrix, start: Parameters, max_iter: int, tol: float, tick: Callable[[], object]
) -> Estimate:
    """Maximise the likelihood of the observed cells, calling `tick` at each iteration.

    It stops when an iteration gains less than `tol` in log-likelihood for each observed cell.
    """
    observed = (~np.isnan(x)).astype(float)
    unit = float(np.sqrt(np.nanmean((x - start.mean) ** 2)))
    cells = np.where(observed, (x - start.mean) / unit, 0.0)
    total = observed.sum()

    # A point holds the mean and loadings of each column in turn, then the log of the noise.
    def step(point: Vector) -> tuple[float, Vector]:
        return _em_step(cells, observed, point)

    columns = np.column_stack([np.zeros(x.shape[1]), start.loadings / unit])
    point = np.append(columns, np.log(start.noise / unit**2))
    llf, iterations, converged = -np.inf, 0, False
    for reached, point in _extrapolated(step, point):  # noqa: B020
        converged, llf = reached - llf < tol * total, reached
        if point[-1] < np.log(_LEAST_NOISE):
            llf = np.inf
        if converged or iterations == max_iter or llf == np.inf:
            break
        iterations += 1
        tick()

    columns = point[:-1].reshape(x.shape[1], -1) * unit
    left, lengths, _ = np.linalg.svd(columns[:, 1:], full_matrices=False)
    parameters = Parameters(
        start.mean + columns[:, 0],
        left * (lengths * fixed_signs(left)),
        float(np.exp(point[-1]) * unit**2),
    )
    return Estimate(parameters, float(llf - total * np.log(unit)), iterations, bool(converged))


def _extrapolated(
    step: Callable[[Vector], tuple[float, Vector]], point: Vector
) -> Iterator[tuple[float, Vector]]:
    """Yield ever better points with their likelihoods; `step` gives that and the EM update."""
    longest = 4.0
    while True:
        llf, first = step(point)
        yield llf, point
        to_beat, second = step(first)
        change, bend = first - point, second - 2 * first + point
        length = float(np.clip(np.sqrt(change @ change / (bend @ bend + 1e-300)), 1, longest))
        leap = point + 2 * length * change + length**2 * bend
        leap[-1] = np.clip(leap[-1], second[-1] - 2, second[-1] + 2)
        reached, settled = step(leap)
        if reached >= to_beat:
            point, longest = settled, max(longest, 4 * length)
        else:
            point, longest = second, max(length / 4, 2)


def _em_step(cells: Matrix, observed: Matrix, point: Vector) -> tuple[float, Vector]:
    """Return the log-likelihood at `point`, and the next point."""
    nobs, width = cells.shape
    columns = point[:-1].reshape(width, -1)
    size = columns.shape[1]
    centred = (cells - columns[:, 0]) * observed
    law = _posterior(centred, observed, columns[:, 1:], float(np.exp(point[-1])))

    # Each column is regressed on [1, z] over the rows in which it is observed.
    regressors = np.column_stack([np.ones(nobs), law.means])
    spread = (observed.T @ law.covariances.reshape(nobs, -1)).reshape(width, size - 1, size - 1)
    moments = (observed.T @ _outer_rows(regressors)).reshape(width, size, size)
    moments[:, 1:, 1:] += spread
    columns = np.linalg.solve(moments, (cells.T @ regressors)[:, :, None])[:, :, 0]
    loadings = columns[:, 1:]
    errors = (cells - regressors @ columns.T) * observed
    squares = np.vdot(errors, errors) + np.einsum("ja,jab,jb->", loadings, spread, loadings)

    # The expansion: estimate the mean and covariance of z too, and fold them into the columns.
    centre = law.means.mean(axis=0)
    deviations = law.means - centre
    root = np.linalg.cholesky(deviations.T @ deviations / nobs + law.covariances.mean(axis=0))
    columns = np.column_stack([columns[:, 0] + loadings @ centre, loadings @ root])
    return float(law.loglikes.sum()), np.append(columns, np.log(squares / observed.sum()))


def _posterior(centred: Matrix, observed: Matrix, loadings: Matrix, noise: float) -> Posterior:
    count = loadings.shape[1]
    scaled = loadings / np.sqrt(noise)
    precisions = (observed @ _outer_rows(scaled)).reshape(-1, count, count) + np.eye(count)
    covariances = np.linalg.inv(precisions)
    means = np.einsum("iab,ib->ia", covariances, centred @ loadings / noise)
    errors = (centred - means @ loadings.T) * observed
    # Woodbury's form of this distance is a difference, which cancels when the noise is small.
    distances = np.einsum("ij,ij->i", errors, errors) / noise + np.einsum("ia,ia->i", means, means)
    constants = observed.sum(axis=1) * (_LOG_2PI + np.log(noise)) + np.linalg.slogdet(precisions)[1]
    return Posterior(means, covariances, -(constants + distances) / 2)


def _outer_rows(x: Matrix) -> Matrix:
    return np.asarray((x[:, :, None] * x[:, None, :]).reshape(len(x), -1))
