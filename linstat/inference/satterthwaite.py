"""Degrees of freedom for each test: of the CR2 covariance, and of estimated variance parameters.

CR2 follows Bell and McCaffrey (2002) and Pustejovsky and Tipton (2018), with independent errors of
equal variance as the working model. The hat matrix is H = UV', where U holds the rows in
orthonormal coordinates and V = WU. A cluster matters only through the cross-products of its
[U V e], so a long cluster is first shortened to a triangle and nothing n x n is formed.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.stored import stored

# A cluster that comes this close to fixing a coefficient would cancel digits in the fast sums.
_DOMINANT = 1e-3
_BATCH_CELLS = 2**22
# Without its rows a fit keeps the fourth power of its rank in numbers, up to this rank.
_MOST_KEPT, _MOST_CELLS = 30, 30_000_000


def by_size(clusters: Indices) -> Iterator[Indices]:
    """Yield the rows of all clusters of one size, a cluster in each line."""
    sizes = np.bincount(clusters)
    # Short integers are sorted by radix.
    order = np.argsort(clusters.astype(np.min_scalar_type(len(sizes))), kind="stable")
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        yield order[starts[sizes == size, None] + np.arange(size)]


def shorten_clusters(rows: Matrix, clusters: Indices) -> tuple[Matrix, Indices]:
    """Return at most as many rows for each cluster as there are columns, and their clusters."""
    width = rows.shape[1]
    parts, owners = [rows[:0]], [clusters[:0]]
    for members in by_size(clusters):
        stack = rows.take(members, axis=0)
        if stack.shape[1] > width:
            stack = np.asarray(np.linalg.qr(stack, mode="r"))
        parts.append(stack.reshape(-1, width))
        owners.append(np.repeat(clusters[members[:, 0]], stack.shape[1]))
    return np.concatenate(parts), np.concatenate(owners)


class DfRule(ABC):
    """Gives each test its own degrees of freedom. Contrasts are orthonormal rows q of length 1."""

    @abstractmethod
    def separately(self, contrasts: Matrix) -> Vector:
        """Return the degrees of freedom of each row of `contrasts`."""

    @abstractmethod
    def jointly(self, contrasts: Matrix) -> tuple[float, float]:
        """Return the factor on the F of all `contrasts`, and its degrees of freedom."""


def hotelling(wishart: float, count: int) -> tuple[float, float]:
    """Return the factor on F and its df, if the covariance has `wishart` degrees of freedom."""
    return (wishart - count + 1) / wishart, wishart - count + 1


@stored("coefficient_df")
@dataclass(frozen=True, eq=False)
class ByCoefficient(DfRule):
    """Each coefficient has its `df`, and a contrast the harmonic mean of those in it.

    `duals` give the weight of each coefficient in a row q, in units of its classical error.
    """

    duals: Matrix
    df: Vector

    @classmethod
    def of(cls, rows: Matrix, df: Vector) -> "ByCoefficient":
        """Return the rule for coefficients with these rows q. Any `df` may be NaN."""
        return cls(cls.duals_of(rows)[df > 0], df[df > 0])

    @staticmethod
    def duals_of(rows: Matrix) -> Matrix:
        """Return the `duals` of coefficients with these rows q."""
        lengths = column_norms(rows.T)
        return np.linalg.pinv(rows / np.where(lengths > 0, lengths, 1.0)[:, None]).T

    def separately(self, contrasts: Matrix) -> Vector:
        """Return the degrees of freedom of each row of `contrasts`."""
        weights = (contrasts @ self.duals.T) ** 2
        with np.errstate(invalid="ignore"):
            return np.asarray(weights.sum(axis=1) / (weights @ (1 / self.df)))

    def jointly(self, contrasts: Matrix) -> tuple[float, float]:
        """Return Hotelling's factor on F, and its degrees of freedom."""
        weights = np.sum((contrasts @ self.duals.T) ** 2, axis=0)
        return hotelling(float(weights.sum() / (weights @ (1 / self.df))), len(contrasts))


@stored("cluster_moments")
@dataclass(frozen=True, eq=False)
class Moments(DfRule):
    """An `Adjustment` summed over its clusters.

    With P the covariance of two clusters' adjusted scores, `mean` sums it over each cluster with
    itself, and `squares` sums ``P[i, j] P[k, l]`` over all pairs.
    """

    mean: Matrix
    squares: Matrix

    def separately(self, contrasts: Matrix) -> Vector:
        """Return the degrees of freedom of each row of `contrasts`."""
        outer = (contrasts[:, :, None] * contrasts[:, None]).reshape(-1, self.mean.size)
        variances = np.einsum("ij,ij->i", outer @ self.squares.reshape(self.mean.size, -1), outer)
        with np.errstate(all="ignore"):
            return np.asarray((outer @ self.mean.ravel()) ** 2 / variances)

    def jointly(self, contrasts: Matrix) -> tuple[float, float]:
        """Return the factor on F, and its degrees of freedom, from the matching Wishart."""
        s = contrasts.T @ np.linalg.solve(contrasts @ self.mean @ contrasts.T, contrasts)
        variance = np.einsum("ijkl,jk,li", self.squares + self.squares.swapaxes(0, 2), s, s)
        return hotelling(float(len(contrasts) * (len(contrasts) + 1) / variance), len(contrasts))


@stored("cluster_adjustment")
@dataclass(frozen=True, eq=False)
class Adjustment(DfRule):
    """With T = U, or [U V] under weights, ``(I - H)(I - H)' = I + T @ middle @ T'``.

    `spans` holds T and `adjusted` holds AV, stacked for the clusters of each size. A is the
    inverse root of a cluster's own block of that matrix. Any `bread` maps the scores to the
    estimates.
    """

    spans: list[Matrix]
    adjusted: list[Matrix]
    middle: Matrix
    dominant: Mask
    bread: Matrix | None = None

    def separately(self, contrasts: Matrix) -> Vector:
        """Return the degrees of freedom of each row of `contrasts`."""
        width, rows = len(self._reduced[1]), sum(len(span) * span.shape[1] for span in self.spans)
        step = max(1, _BATCH_CELLS // ((len(self.dominant) + width) * width + rows))
        df = np.empty(len(contrasts))
        for start in range(0, len(contrasts), step):
            reach, own = self._moments(contrasts[start : start + step, None, :])
            with np.errstate(all="ignore"):
                df[start : start + step] = (
                    2 * own.sum(axis=(1, 2, 3)) ** 2 / self._variance(reach, own)
                )
        return df

    def jointly(self, contrasts: Matrix) -> tuple[float, float]:
        """Return the factor on F, and its degrees of freedom, from the matching Wishart."""
        values, vectors = np.linalg.eigh(self._moments(contrasts[None])[1][0].sum(axis=0))
        standard = (vectors / np.sqrt(values)).T @ contrasts
        count = len(contrasts)
        wishart = float(count * (count + 1) / self._variance(*self._moments(standard[None]))[0])
        return hotelling(wishart, count)

    def summed(self, rank: int) -> DfRule:
        """Return a rule that holds nothing of any cluster: the same one, unless `rank` is large."""
        axes = np.eye(rank)
        cells = rank * len(self._reduced[1])
        if rank > _MOST_KEPT or cells * max(cells, len(self.dominant)) > _MOST_CELLS:
            return ByCoefficient.of(axes, self.separately(axes))
        (reach,), (own,) = self._moments(axes[None])
        turned, flat = reach @ self._reduced[1], own.reshape(len(own), -1)
        squares = flat.T @ flat
        for cluster in np.flatnonzero(self.dominant):
            pairs = turned[cluster] @ reach.swapaxes(1, 2)
            pairs[cluster] = 0
            both = np.vstack([pairs, pairs[~self.dominant].swapaxes(1, 2)]).reshape(-1, rank**2)
            squares += both.T @ both
        reach, turned = reach[~self.dominant], turned[~self.dominant]
        flat = (turned @ reach.swapaxes(1, 2)).reshape(-1, rank**2)
        total = (squares - flat.T @ flat).reshape((rank,) * 4)
        left, right = (np.tensordot(each, each, (0, 0)) for each in (turned, reach))
        total += np.einsum("iakb,jalb->ijkl", left, right, optimize=True)
        return Moments(own.sum(axis=0), total)

    @cached_property
    def _reduced(self) -> tuple[list[Matrix], Matrix]:
        """`spans` and `middle`, less the directions that no contrast reaches.

        A dummy for each cluster is such a direction, so it then costs nothing.
        """
        pairs = list(zip(self.spans, self.adjusted, strict=True))
        rank = self.adjusted[0].shape[2]
        stacked = np.concatenate([adjusted.reshape(-1, rank) for _, adjusted in pairs])
        values, vectors = np.linalg.eigh(stacked.T @ stacked)
        kept = vectors[:, values > 1e-14 * values[-1]]
        if 2 * kept.shape[1] > rank or not kept.size:
            return self.spans, self.middle
        if len(self.middle) > rank:
            kept = block_diag(np.eye(rank), kept)
        return [span @ kept for span in self.spans], kept.T @ self.middle @ kept

    def _moments(self, contrasts: Matrix) -> tuple[Matrix, Matrix]:
        """Return T'AVc, and the covariance of c'V'Ae, by hypothesis and cluster.

        `contrasts` has shape (hypotheses, constraints, rank), and is zero on any absorbed columns.
        """
        contrasts = contrasts if self.bread is None else contrasts @ self.bread
        absorbed = self.adjusted[0].shape[2] - contrasts.shape[2]
        contrasts = np.pad(contrasts, [(0, 0), (0, 0), (0, absorbed)])
        batch, count, rank = contrasts.shape
        (spans, middle), reaches, squares = self._reduced, [], []
        for span, adjusted in zip(spans, self.adjusted, strict=True):
            applied = adjusted.reshape(-1, rank) @ contrasts.reshape(-1, rank).T
            applied = applied.reshape(*span.shape[:2], -1).transpose(0, 2, 1)
            reaches.append((applied @ span).reshape(len(span), batch, count, -1))
            applied = applied.reshape(len(span), batch, count, -1)
            squares.append(applied @ applied.swapaxes(2, 3))
        reach, own = np.concatenate(reaches).swapaxes(0, 1), np.concatenate(squares).swapaxes(0, 1)
        return reach, own + reach @ middle @ reach.swapaxes(2, 3)

    def _variance(self, reach: Matrix, own: Matrix) -> Vector:
        """Return the summed variance of the entries of each hypothesis's estimated covariance."""
        total = _wishart_terms(own).sum(axis=1)
        middle = self._reduced[1]
        turned = reach @ middle
        for cluster in np.flatnonzero(self.dominant):
            pairs = _wishart_terms(turned[:, cluster, None] @ reach.swapaxes(2, 3))
            pairs[:, cluster] = 0
            total += pairs @ (2.0 - self.dominant)
        # The sum over the other pairs factorises, which makes it linear in the clusters.
        reach, turned = reach[:, ~self.dominant], turned[:, ~self.dominant]
        total -= _wishart_terms(turned @ reach.swapaxes(2, 3)).sum(axis=1)
        batch, clusters, count, width = reach.shape
        flat = reach.reshape(batch, clusters, count * width)
        for constraint in range(count):
            products = reach[:, :, constraint].swapaxes(1, 2) @ flat
            products = products.reshape(batch, width, count, width).swapaxes(1, 2)
            both = middle @ (products + products.swapaxes(2, 3))
            total += np.einsum("btij,btji->b", middle @ products, both)
        return np.asarray(total)


def _wishart_terms(blocks: Matrix) -> Matrix:
    """Return tr(PP) + tr(P)^2 for each matrix P in the last two axes."""
    squares = np.einsum("...st,...ts->...", blocks, blocks)
    return np.asarray(squares + np.einsum("...ss->...", blocks) ** 2)


def bias_reduced(
    rows: Matrix, clusters: Indices, rank: int, tolerance: float, power: float = 0.5
) -> tuple[Matrix, Adjustment, Matrix]:
    """Return the CR2 covariance in orthonormal coordinates, from rows [U e] or [U V e].

    A `power` of 1 gives CR3. Also return the unit directions that some cluster determines alone.
    """
    middle = -np.eye(rank)
    if rows.shape[1] > rank + 1:
        v = rows[:, rank:-1]
        middle = np.block([[v.T @ v, middle], [middle, 0 * middle]])
    meat = np.zeros((rank, rank))
    spans, adjusted, dominant, non_estimable = [], [], [], []
    for members in by_size(clusters):
        span, residuals = rows[members, :-1], rows[members, -1]
        pulled = (span.reshape(-1, len(middle)) @ middle).reshape(span.shape)
        own = np.eye(members.shape[1]) + pulled @ span.swapaxes(1, 2)
        values, vectors = np.linalg.eigh(own)
        values[values <= tolerance] = np.inf
        turned = vectors.swapaxes(1, 2) @ span
        non_estimable.append(turned[np.isinf(values), :rank])
        adjusted.append(vectors @ (turned[:, :, -rank:] / values[:, :, None] ** power))
        scores = np.einsum("gmr,gm->gr", adjusted[-1], residuals)
        meat += scores.T @ scores
        spans.append(span)
        dominant.append(values.min(axis=1) < _DOMINANT)
    alone = np.concatenate(non_estimable)
    alone /= column_norms(alone.T)[:, None]
    return meat, Adjustment(spans, adjusted, middle, np.concatenate(dominant)), alone


def jackknife(rows: Matrix, clusters: Indices, tolerance: float) -> tuple[Matrix, Matrix]:
    """Return how the estimates change without each cluster, from whitened rows [q e].

    The change is ``q'(I - qq')^-1 e`` over the cluster's rows. Also return the directions that
    some cluster determines alone, along which there is no estimate without it.
    """
    changes, non_estimable = [], []
    for members in by_size(clusters):
        q, residuals = rows[members, :-1], rows[members, -1]
        values, vectors = np.linalg.eigh(np.eye(members.shape[1]) - q @ q.swapaxes(1, 2))
        turned = vectors.swapaxes(1, 2) @ q
        non_estimable.append(turned[values <= tolerance])
        values[values <= tolerance] = np.inf
        errors = np.einsum("gmk,gm->gk", vectors, residuals) / values
        changes.append(np.einsum("gkr,gk->gr", turned, errors))
    return np.concatenate(changes), np.concatenate(non_estimable)


@stored("satterthwaite")
@dataclass(frozen=True, eq=False)
class Satterthwaite(DfRule):
    """The uncertainty that estimated variance parameters leave in the covariance of the effects.

    Each matrix of `changes` is how that covariance, relative to itself, moves with one standard
    error of one parameter. The parameters are taken in uncorrelated combinations.
    """

    changes: Matrix

    def separately(self, contrasts: Matrix) -> Vector:
        """Return the degrees of freedom of each row of `contrasts`, which has length 1."""
        moves = np.einsum("kij,ij->ki", contrasts @ self.changes, contrasts)
        with np.errstate(divide="ignore"):
            return np.asarray(2 / np.sum(moves**2, axis=0))

    def least(self) -> float:
        """Return the degrees of freedom along the axis whose variance is least certain."""
        axes = np.linalg.eigh(np.sum(self.changes @ self.changes, axis=0))[1]
        return float(self.separately(axes.T).min(initial=np.inf))

    def jointly(self, contrasts: Matrix) -> tuple[float, float]:
        """Return 1 and the degrees of freedom of the F with the mean of the summed t**2.

        After Fai and Cornelius (1996), along axes that do not depend on how the test is written.
        """
        changes = contrasts @ self.changes @ contrasts.T
        df = self.separately(np.linalg.eigh(np.sum(changes @ changes, axis=0))[1].T @ contrasts)
        return 1.0, pooled_df(df)


def pooled_df(df: Vector) -> float:
    """Return the degrees of freedom of the F with the mean of independent t**2 on `df`."""
    return float(df.min() if df.min() <= 2 else 2 + len(df) / np.sum(1 / (df - 2)))
