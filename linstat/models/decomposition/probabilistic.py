"""Probabilistic PCA (Tipping and Bishop, 1999): x = mean + W z + e, with NaN for a missing cell.

The EM steps are parameter-expanded (Liu, Rubin and Wu, 1998) and extrapolated (Varadhan and
Roland, 2008). Plain EM all but stops when the noise is small beside the components.

A tall table with few gaps in a row has a quicker EM, which takes only the gaps as unknown. It fills
in the covariance and applies the closed form to that, at a cost that does not grow with W.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from linstat.linalg.block import Block
from linstat.linalg.principal import Axes, fixed_signs
from linstat.linalg.types import Matrix, Vector
from linstat.models.decomposition.cells import outer_rows
from linstat.stored import stored

_Step = Callable[[Vector], tuple[float, Vector]]

_LOG_2PI = float(np.log(2 * np.pi))
# Below this share of the mean variance, the noise is taken to be on its way to zero.
_LEAST_NOISE = 1e-14
# Filling in works on cross-products, so it hands over where the noise is small, or it is slow.
_LEAST_NOISE_TO_FILL = 1e-5
_MOST_FILLS = 100


@stored("ppca_parameters")
@dataclass(frozen=True, eq=False)
class Parameters:
    """The `mean` (p,), `loadings` W (p, k) with orthogonal columns, and the `noise` variance.

    The last two are of the rows divided by `scale`.
    """

    mean: Vector
    loadings: Matrix
    noise: float
    scale: Vector | float = 1.0

    @property
    def variances(self) -> Vector:
        """The variance of x along each column of W."""
        return np.asarray(np.sum(self.loadings**2, axis=0) + self.noise)

    def scores(self, block: Block) -> Matrix:
        """Return the posterior mean of z for each row."""
        scores: Matrix = (block.x - self.mean) @ (
            self.loadings.T / self.scale / self.variances[:, None]
        ).T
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
        return np.asarray(self.mean + scores @ self.loadings.T * self.scale)

    def impute(self, block: Block) -> Matrix:
        """Return the rows with each missing cell at its mean given the observed ones."""
        return np.where(np.isnan(block.x), self.reconstruct(self.scores(block)), block.x)


@dataclass(frozen=True)
class Maximum:
    """Parameters with their log-likelihood, which is infinite if they leave no noise."""

    parameters: Parameters
    llf: float
    iterations: int = 0
    converged: bool = True


@dataclass(frozen=True)
class ScoreLaw:
    """The `means` (n, k) and `covariances` (n, k, k) of z, and each row's log-likelihood."""

    means: Matrix
    covariances: Matrix
    loglikes: Vector


def count_parameters(width: int, count: int) -> int:
    """Return the free parameters: the mean, the loadings up to a rotation, and the noise."""
    return width + width * count - count * (count - 1) // 2 + 1


def closed_form(axes: Axes, count: int, discarded: float, mean: Vector, nobs: int) -> Maximum:
    """Return the maximum for complete rows; `discarded` is the sum of squares past `count` axes."""
    width = len(mean)
    variances = axes.values[:count] ** 2 / nobs
    noise = discarded / nobs / (width - count)
    loadings = axes.vectors[:, :count] * np.sqrt(np.maximum(variances - noise, 0))
    llf = greatest_loglike(axes.values[:count], discarded, width, nobs)
    return Maximum(Parameters(mean, loadings, float(noise)), llf)


def greatest_loglike(values: Vector, discarded: float, width: int, nobs: int) -> float:
    """Return the log-likelihood of `closed_form`, from the kept singular `values` alone."""
    rest = width - len(values)
    log_determinant = np.log(values**2 / nobs).sum() + rest * np.log(discarded / nobs / rest)
    return float(-nobs / 2 * (width * (_LOG_2PI + 1) + log_determinant))


def posterior(x: Matrix, parameters: Parameters) -> ScoreLaw:
    """Return the distribution of z given the observed cells of each row."""
    observed = ~np.isnan(x)
    centred = np.where(observed, (x - parameters.mean) / parameters.scale, 0.0)
    return _posterior(centred, observed.astype(float), parameters.loadings, parameters.noise)


class Gaps:
    """The rows `x` less `mean` and over `unit`, sorted by how many cells they lack."""

    def __init__(self, x: Matrix, mean: Vector) -> None:
        gaps = np.isnan(x)
        sizes = gaps.sum(axis=1)
        order = np.argsort(sizes, kind="stable")
        self.mean, self.unit = mean, float(np.sqrt(np.nanmean((x - mean) ** 2)))
        self.cells = np.where(gaps, 0.0, (x - mean) / self.unit)[order]
        self.observed = (~gaps[order]).astype(float)
        self.total = float(self.observed.sum())
        width = x.shape[1]
        self.are_few = bool(width <= min(len(x) // 2, 300) and np.mean(sizes**3.0) <= 4000)
        # For each count of gaps: their places in `cells`, each row's pattern, and the patterns'
        # places in a covariance matrix.
        self._groups = []
        for size in np.unique(sizes[sizes > 0]) if self.are_few else ():
            rows = np.flatnonzero(sizes[order] == size)
            columns = np.nonzero(gaps[order[rows]])[1].reshape(-1, size)
            patterns, which = np.unique(columns, axis=0, return_inverse=True)
            pairs = patterns[:, :, None] * width + patterns[:, None]
            self._groups.append((rows[:, None] * width + columns, which.ravel(), pairs))

    def moments(self, mean: Vector, cov: Matrix) -> tuple[float, Vector, Matrix]:
        """Return the normal log-likelihood, and the rows' expected mean and covariance."""
        precision, nobs = np.linalg.inv(cov), len(self.cells)
        filled = (self.cells - mean) * self.observed
        pulls, spread = (filled @ precision).ravel(), np.zeros(cov.size)
        constant = self.total * _LOG_2PI + nobs * np.linalg.slogdet(cov)[1]
        for places, which, pairs in self._groups:
            blocks, counts = precision.ravel()[pairs], np.bincount(which)
            inverses = np.linalg.inv(blocks)
            np.put(filled, places, -np.einsum("iab,ib->ia", inverses[which], pulls[places]))
            constant += counts @ np.linalg.slogdet(blocks)[1]
            inverses *= counts[:, None, None]
            spread += np.bincount(pairs.ravel(), inverses.ravel(), cov.size)
        products, shift = filled.T @ filled, filled.mean(axis=0)
        llf = float(-(constant + np.vdot(products, precision)) / 2)
        scatter = (products + spread.reshape(cov.shape)) / nobs - np.outer(shift, shift)
        return llf, mean + shift, scatter

    def variances(self, parameters: Parameters) -> Vector:
        """Return the falling eigenvalues of the covariance that `parameters` expect of the rows."""
        mean, loadings = (parameters.mean - self.mean) / self.unit, parameters.loadings / self.unit
        cov = loadings @ loadings.T + parameters.noise / self.unit**2 * np.eye(len(mean))
        return np.asarray(np.linalg.eigvalsh(self.moments(mean, cov)[2])[::-1])


def expectation_maximization(
    x: Matrix | Gaps, start: Parameters, max_iter: int, tol: float, tick: Callable[[], object]
) -> Maximum:
    """Maximise the likelihood of the observed cells, calling `tick` at each iteration.

    It stops when an iteration gains less than `tol` in log-likelihood for each observed cell.
    """
    gaps = x if isinstance(x, Gaps) else Gaps(x, start.mean)
    (width, count), unit, iterations = start.loadings.shape, gaps.unit, 0

    def maximise_from(
        step: _Step, point: Vector, most: int, least: float
    ) -> tuple[Vector, float, bool]:
        nonlocal iterations
        llf, points = -np.inf, _extrapolated(step, point)
        while True:
            reached, point = next(points)
            converged, llf = reached - llf < tol * gaps.total, reached
            if point[-1] < np.log(least):
                return point, np.inf, converged
            if converged or iterations >= most:
                return point, llf, converged
            iterations += 1
            tick()

    mean, loadings = (start.mean - gaps.mean) / unit, start.loadings / unit
    log_noise, llf, converged = np.log(start.noise / unit**2), np.inf, False
    if gaps.are_few and log_noise > np.log(_LEAST_NOISE_TO_FILL):
        point = np.r_[mean, (loadings @ loadings.T).ravel(), log_noise]
        most, step = min(max_iter, _MOST_FILLS), partial(_fill_step, gaps, count)
        point, llf, converged = maximise_from(step, point, most, _LEAST_NOISE_TO_FILL)
        mean, loadings, log_noise = point[:width], _root(point, width, count), point[-1]
    if not converged or llf == np.inf:
        # A point holds the mean and loadings of each column in turn, then the log of the noise.
        point = np.append(np.column_stack([mean, loadings]), log_noise)
        step = partial(_em_step, gaps.cells, gaps.observed)
        point, llf, converged = maximise_from(step, point, max_iter, _LEAST_NOISE)
        columns = point[:-1].reshape(width, -1)
        mean, loadings, log_noise = columns[:, 0], columns[:, 1:], point[-1]
    left, lengths, _ = np.linalg.svd(loadings * unit, full_matrices=False)
    loadings, noise = left * (lengths * fixed_signs(left)), float(np.exp(log_noise) * unit**2)
    parameters = Parameters(gaps.mean + mean * unit, loadings, noise)
    return Maximum(parameters, float(llf - gaps.total * np.log(unit)), iterations, bool(converged))


def _root(point: Vector, width: int, count: int) -> Matrix:
    """Return W from a point that holds the mean, about W W', and the log of the noise."""
    values, vectors = np.linalg.eigh(point[width:-1].reshape(width, width))
    return np.asarray(vectors[:, -count:] * np.sqrt(np.maximum(values[-count:], 0)))


def _fill_step(gaps: Gaps, count: int, point: Vector) -> tuple[float, Vector]:
    """Return the log-likelihood at `point`, and the closed form on the covariance it expects."""
    width = len(gaps.mean)
    loadings = _root(point, width, count)
    cov = loadings @ loadings.T + np.exp(point[-1]) * np.eye(width)
    llf, mean, scatter = gaps.moments(point[:width], cov)
    values, vectors = np.linalg.eigh(scatter)
    noise, axes = max(values[:-count].mean(), _LEAST_NOISE_TO_FILL / 2), vectors[:, -count:]
    return llf, np.r_[mean, (axes * (values[-count:] - noise) @ axes.T).ravel(), np.log(noise)]


def _extrapolated(step: _Step, point: Vector) -> Iterator[tuple[float, Vector]]:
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
    moments = (observed.T @ outer_rows(regressors)).reshape(width, size, size)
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


def _posterior(centred: Matrix, observed: Matrix, loadings: Matrix, noise: float) -> ScoreLaw:
    count = loadings.shape[1]
    scaled = loadings / np.sqrt(noise)
    precisions = (observed @ outer_rows(scaled)).reshape(-1, count, count) + np.eye(count)
    covariances = np.linalg.inv(precisions)
    means = np.einsum("iab,ib->ia", covariances, centred @ loadings / noise)
    errors = (centred - means @ loadings.T) * observed
    # Woodbury's form of this distance is a difference, which cancels when the noise is small.
    distances = np.einsum("ij,ij->i", errors, errors) / noise + np.einsum("ia,ia->i", means, means)
    constants = observed.sum(axis=1) * (_LOG_2PI + np.log(noise)) + np.linalg.slogdet(precisions)[1]
    return ScoreLaw(means, covariances, -(constants + distances) / 2)
