"""A table of exponential-family cells, and what a low-rank fit to it needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from linstat.exceptions import DataError
from linstat.likelihood.family import NaturalForm
from linstat.linalg.principal import column_noise, fixed_signs, principal_axes
from linstat.linalg.threads import map_in_threads
from linstat.linalg.types import EPS, Mask, Matrix, Vector
from linstat.models.decomposition.descent import Search
from linstat.models.decomposition.families import family_of

# Larger blocks push their temporaries out of the cache; on smaller ones threads wait for the GIL.
_BLOCK_CELLS = 64_000
_FEWEST_ROWS = 16
_SMALL_SIDE = 256
_POWER_STEPS = 4

CAUTION = 0.05


@dataclass(frozen=True)
class Cells:
    """Values `x`, shape (n, p), with a family for each column.

    `weights` multiply each cell's deviance. A gap has weight 0 and value 0, and None stands for
    weight 1 throughout. `offset`, one a row, is added to the natural parameter of every count.
    """

    x: Matrix
    families: tuple[str, ...]
    weights: Matrix | None = None
    offset: Vector | None = None

    @cached_property
    def family(self) -> NaturalForm:
        """The functions of all the columns at once."""
        return family_of(self.families)

    @cached_property
    def gaps(self) -> Mask | None:
        """Where the cells of weight 0 are, if there are any."""
        return None if self.weights is None or self.weights.all() else self.weights == 0

    @cached_property
    def row_weights(self) -> Vector:
        """The share of each row in means and variances of scores: its largest weight."""
        largest = np.ones(len(self.x)) if self.weights is None else self.weights.max(axis=1)
        return np.asarray(largest / largest.sum())

    @cached_property
    def _anchor(self) -> Matrix:
        return self.family.anchor(self.x)

    @cached_property
    def _is_count(self) -> Mask:
        return np.asarray(np.asarray(self.families) == "poisson")

    def blocks(self) -> Iterator[slice]:
        """Yield the rows a few at a time."""
        n, p = self.x.shape
        size = max(_BLOCK_CELLS // p, _FEWEST_ROWS)
        return (slice(start, start + size) for start in range(0, n, size))

    def summed(self, function: Callable[[slice], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Return the sum over `blocks` of each thing that `function` gives, using threads."""

        def total(blocks: list[slice]) -> tuple[Any, ...]:
            return reduce(_add_each, map(function, blocks))

        blocks = list(self.blocks())
        runs = [blocks[at * len(blocks) // 4 : (at + 1) * len(blocks) // 4] for at in range(4)]
        return reduce(_add_each, map_in_threads(total, list(filter(None, runs)), 8 * self.x.size))

    def take(self, rows: Mask) -> "Cells":
        """Return the table of some rows."""
        weights, offset = (None if a is None else a[rows] for a in (self.weights, self.offset))
        return Cells(self.x[rows], self.families, weights, offset)

    def misfit(self, rows: slice, theta: Matrix) -> tuple[Matrix, Matrix]:
        """Return half the weighted deviance of each cell, and its derivative in `theta`."""
        x = self.x[rows]
        half, slope = self.family.misfit(x, self._anchor[rows], self._shifted(rows, theta))
        slope -= x
        if self.weights is not None:
            half *= self.weights[rows]
            slope *= self.weights[rows]
        return half, slope

    def curvature(self, rows: slice, theta: Matrix, caution: float = 0.0) -> Matrix:
        """Return the second derivative of half the weighted deviance of each cell.

        It all but vanishes where a fit is sure and wrong, which invites huge steps. So `caution`
        takes it at a mean that has moved by that share towards the data.
        """
        mean = self.family.mean(self._shifted(rows, theta))
        if caution:
            mean += caution * (self.x[rows] - mean)
        variance = self.family.variance(mean)
        return variance if self.weights is None else variance * self.weights[rows]

    def column_deviance(self, mean: Vector, scores: Matrix, loadings: Matrix) -> Vector:
        """Return each column's deviance at ``mean + scores @ loadings.T``."""
        (total,) = self.summed(
            lambda rows: (self.misfit(rows, mean + scores[rows] @ loadings.T)[0].sum(axis=0),)
        )
        return np.asarray(2 * np.maximum(total, 0))

    def keeping_totals(self, mean: Vector, scores: Matrix, loadings: Matrix) -> Vector:
        """Return `mean`, moved so that each column of counts has the total that was observed."""
        if not self._is_count.any():
            return mean
        excess = np.zeros(len(mean))
        for rows in self.blocks():
            excess += self.misfit(rows, mean + scores[rows] @ loadings.T)[1].sum(axis=0)
        totals = (self.x if self.weights is None else self.x * self.weights).sum(axis=0)
        share = np.divide(excess, totals, out=np.zeros(len(mean)), where=self._is_count)
        return np.asarray(mean - np.log1p(np.maximum(share, EPS - 1)))

    def column_means(self, values: Matrix) -> Vector:
        """Return the weighted mean of each column of `values` over the observed cells."""
        if self.weights is None:
            return np.asarray(values.mean(axis=0))
        return np.asarray(np.einsum("ij,ij->j", values, self.weights) / self.weights.sum(axis=0))

    @cached_property
    def null_mean(self) -> Vector:
        """The natural parameters of the model with one mean a column, offsets apart."""
        theta = self.family.natural(self.column_means(self.x)[None])[0]
        if self.offset is None:
            return np.asarray(theta)
        top = self.offset.max()
        effort = self.column_means(np.exp(self.offset - top)[:, None] * np.ones(len(theta)))
        return np.asarray(theta - self._is_count * (np.log(effort) + top))

    @cached_property
    def null_deviance(self) -> Vector:
        """Each column's deviance in that model."""
        n, p = self.x.shape
        return self.column_deviance(self.null_mean, np.zeros((n, 1)), np.zeros((p, 1)))

    def centred_saturated(self, m: float) -> tuple[Vector, Matrix]:
        """Return the saturated parameters as column means and deviations, which are 0 in gaps."""
        theta = self.family.capped_natural(self.x, m)
        if self.offset is not None:
            theta -= np.outer(self.offset, self._is_count)
        centre = self.column_means(theta)
        theta -= centre
        if self.gaps is not None:
            theta[self.gaps] = 0
        return centre, theta

    def starting_axes(self, deviations: Matrix, count: int, search: Search) -> Iterator[Matrix]:
        """Yield loadings to search from: the principal axes, then random ones."""
        yield self._principal_axes(deviations, count)
        random = np.random.default_rng(search.seed)
        for _ in range(search.n_init - 1):
            yield np.linalg.qr(random.standard_normal((deviations.shape[1], count)))[0]

    def _principal_axes(self, deviations: Matrix, count: int) -> Matrix:
        """Return the first principal axes of `deviations`.

        They are exact for a small table and for plain PCA. A large one is sketched first, so that
        no square matrix of its size is formed.
        """
        if self.weights is not None:
            deviations = deviations * np.sqrt(self.row_weights * len(deviations))[:, None]
        noise = column_noise(deviations, np.zeros(deviations.shape[1]), len(deviations))
        is_pca = self.gaps is None and set(self.families) == {"gaussian"}
        width = 2 * count + 10
        if min(deviations.shape) > max(_SMALL_SIDE, width) and not is_pca:
            sketch = np.random.default_rng(0).standard_normal((width, deviations.shape[1]))
            for _ in range(_POWER_STEPS):
                sketch = np.linalg.qr(deviations @ sketch.T)[0].T @ deviations
            deviations = sketch
        axes = principal_axes(deviations, count, noise).vectors
        if axes.shape[1] < count:
            raise DataError(
                f"n_components={count} is more than the rank of the data, which is "
                f"{axes.shape[1]}. Ask for at most {axes.shape[1]}."
            )
        return axes

    def count_squares(self, theta: Matrix) -> float:
        """Return the weighted sum of squared errors in the columns of counts."""
        counts = self._is_count
        errors = (np.exp(self._shifted(slice(None), theta)[:, counts]) - self.x[:, counts]) ** 2
        weights = 1.0 if self.weights is None else self.weights[:, counts]
        return float(np.sum(np.where(weights, errors, 0.0) * weights))

    def _shifted(self, rows: slice, theta: Matrix) -> Matrix:
        return theta if self.offset is None else theta + np.outer(self.offset[rows], self._is_count)


@dataclass(frozen=True)
class NaturalSubspace(ABC):
    """Natural parameters ``mean + scores @ loadings.T``, and a rule that gives a row its scores."""

    mean: Vector
    loadings: Matrix

    @abstractmethod
    def score(self, cells: Cells) -> Matrix:
        """Return the scores of any rows."""


@dataclass(frozen=True)
class SubspaceFit:
    """A subspace, the scores of the rows that it was fitted to, and how the search went."""

    subspace: NaturalSubspace
    scores: Matrix
    trace: Vector
    converged: bool


def principal_rotation(scores: Matrix, loadings: Matrix, row_weights: Vector) -> Matrix:
    """Return the rotation that makes scores uncorrelated, by falling variance, with fixed signs."""
    centred = (scores - row_weights @ scores) * np.sqrt(row_weights)[:, None]
    rotation = np.linalg.svd(centred, full_matrices=False)[2].T
    return np.asarray(rotation * fixed_signs(loadings @ rotation))


def outer_rows(rows: Matrix) -> Matrix:
    """Return each row's outer product with itself, flattened: shape (n, k * k)."""
    return (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)


def invert_blocks(flat: Matrix, ridge: Matrix | float) -> Matrix:
    """Invert many small Hessians, given flattened, after adding `ridge` to their diagonals.

    The diagonals also grow by a hair, so that a singular Hessian still gives a descent step.
    """
    size = round(flat.shape[1] ** 0.5)
    diagonal = flat[:, :: size + 1]
    diagonal += ridge
    diagonal += 1e-10 * diagonal + EPS**2 * diagonal.max(axis=0)
    diagonal[diagonal == 0] = 1.0
    return np.asarray(np.linalg.inv(flat.reshape(-1, size, size)))


def apply_blocks(blocks: Matrix, rows: Matrix) -> Matrix:
    """Multiply each of `rows` by its own small matrix."""
    return np.asarray(np.einsum("iab,ib->ia", blocks, rows))


def with_ones(scores: Matrix) -> Matrix:
    """Return `scores` after a column of ones, which meets the main effects."""
    left = np.ones((len(scores), scores.shape[1] + 1))
    left[:, 1:] = scores
    return left


def nearest_orthonormal(matrix: Matrix) -> Matrix:
    """Return the polar factor: the matrix with orthonormal columns that is closest."""
    u, _, vt = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(u @ vt)


def _add_each(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(a + b for a, b in zip(left, right, strict=True))
