"""The likelihood of a linear mixed model, from cross-products alone (Bates et al., 2015).

With V = I + Z Psi Z' and F = [X y], everything follows from log det V, F'V^-1 F and Z'V^-1 F. The
factor with the most effects is eliminated first, one small matrix to a group. What is left of the
other factors is inverted densely, one connected component at a time, so nesting stays cheap.

Stacks of small matrices keep the group in the last axis, where numpy is fast. A factor's effects
are ordered by column and then by group.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise, product
from operator import add
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from linstat.linalg.triangular import cholesky, invert
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.steps import tick
from linstat.stored import stored

# Sparse, or dense where that is faster.
AnyMatrix: TypeAlias = Any
_DENSE_CELLS, _DENSE_SHARE = 20_000, 0.1

_COSTLY_CELLS, _MOST_PAIRS = 10_000, 10_000_000


class Direction(NamedTuple):
    """The change ``w w'`` in the Psi of one factor. It keeps Psi positive, as differences need."""

    factor: int
    w: Vector


@stored("sparse_entries")
@dataclass(frozen=True, eq=False)
class Entries:
    """A sparse matrix as plain arrays."""

    values: Vector
    rows: Indices
    columns: Indices
    shape: tuple[int, int]

    @classmethod
    def of(cls, matrix: AnyMatrix) -> "Entries":
        """Take a matrix apart."""
        listed = sparse.coo_array(matrix)
        return cls(
            listed.data, listed.row, listed.col, (int(matrix.shape[0]), int(matrix.shape[1]))
        )

    def matrix(self) -> AnyMatrix:
        """Put it together again."""
        matrix = sparse.csr_array((self.values, (self.rows, self.columns)), shape=self.shape)
        is_dense = math.prod(self.shape) < max(_DENSE_CELLS, len(self.values) / _DENSE_SHARE)
        return matrix.toarray() if is_dense else matrix


@stored("mixed_products")
@dataclass(frozen=True, eq=False)
class MixedProducts:
    """The cross-products of ``[Z X y]``, split by the first factor.

    Attributes
    ----------
    shapes : list of (int, int)
        Each factor's columns and groups.
    roots : Matrix
        R, shape (q, q, G), where R'R is a group's Z'Z.
    between, links : Matrix, list of Entries
        ``R^-T Z'F``, shape (q, G, c), and for each of the q columns the same of the other factors.
    within : Matrix
        F'F less the squares of `between`.
    rest, rest_fixed : Entries, Matrix
        Z'Z and Z'F of the other factors.
    """

    shapes: list[tuple[int, int]]
    roots: Matrix
    between: Matrix
    links: list[Entries]
    within: Matrix
    rest: Entries
    rest_fixed: Matrix
    nobs: int

    @classmethod
    def of(
        cls, shapes: list[tuple[int, int]], zz: AnyMatrix, zf: Matrix, ff: Matrix, nobs: int
    ) -> "MixedProducts":
        """Split whole cross-products."""
        (q, count), edge = shapes[0], math.prod(shapes[0])
        stripes = [zz[at * count : (at + 1) * count] for at in range(q)]
        own = np.array([[stripe.diagonal(at * count) for at in range(q)] for stripe in stripes])
        roots, inverse = _roots(own)
        between = _mix(inverse, zf[:edge].reshape(q, count, -1))
        links = _mix_links(inverse, [stripe[:, edge:] for stripe in stripes])
        flat = between.reshape(edge, -1)
        rest = Entries.of(zz[edge:, edge:])
        return cls(
            shapes,
            roots,
            between,
            list(map(Entries.of, links)),
            ff - flat.T @ flat,
            rest,
            zf[edge:],
            nobs,
        )

    @cached_property
    def linked(self) -> list[AnyMatrix]:
        """`links` as matrices."""
        return [each.matrix() for each in self.links]

    @cached_property
    def pairs(self) -> AnyMatrix | None:
        """With one column in the first factor, each group's link times itself, as one long row.

        A weighted sum of those is then one product with a vector, and no product of two sparse
        matrices, which finds its pattern anew each time. None where that would not pay.
        """
        link, *others = self.linked
        if others or not _is_sparse(link) or self.components is not None:
            return None
        sizes, width = np.diff(link.indptr), link.shape[1]
        if np.sum(sizes**2.0) > _MOST_PAIRS or width**2 > 2**31:
            return None
        # Each entry meets itself and those after it in its row, so the diagonal counts by half.
        counts = np.repeat(link.indptr[1:], sizes) - (own := np.arange(link.nnz, dtype=np.int32))
        starts = np.cumsum(counts, dtype=np.int32) - counts
        later = np.arange(counts.sum(), dtype=np.int32) - np.repeat(starts - own, counts)
        values = np.repeat(link.data, counts) * link.data.take(later)
        values[starts] /= 2
        cells = np.repeat(link.indices * width, counts) + link.indices.take(later)
        ends = np.r_[0, np.cumsum(sizes * (sizes + 1) // 2)].astype(cells.dtype)
        return sparse.csr_array((values, cells, ends), shape=(len(sizes), width**2))

    @cached_property
    def rest_matrix(self) -> AnyMatrix:
        """`rest` as a matrix, dense if its inverse will be."""
        matrix = self.rest.matrix()
        return _dense(matrix) if self.components is None else sparse.csr_array(matrix)

    @cached_property
    def labels(self) -> Indices:
        """The connected component of each effect of the other factors."""
        from scipy.sparse.csgraph import connected_components

        size, count = self.rest.shape[0], self.shapes[0][1]
        starts, ends = [self.rest.rows], [self.rest.columns]
        for each in self.links:
            starts, ends = [*starts, each.rows + size], [*ends, each.columns]
        for part, (_, groups) in zip(
            self.split(np.arange(size)[:, None]), self.shapes[1:], strict=True
        ):
            starts, ends = [*starts, part.ravel()[groups:]], [*ends, part.ravel()[:-groups]]
        edges = np.concatenate(starts), np.concatenate(ends)
        graph = sparse.csr_array((np.ones(len(edges[0])), edges), shape=(size + count,) * 2)
        return np.asarray(connected_components(graph, directed=False)[1][:size])

    @property
    def dense_cells(self) -> int:
        """The size of the inverse that the other factors need."""
        return int(np.sum(np.bincount(self.labels) ** 2))

    @cached_property
    def components(self) -> list[Indices] | None:
        """The effects of the components of each size, a row each; None if one matrix is better."""
        if len(self.labels) ** 2 < max(_DENSE_CELLS, 3 * self.dense_cells):
            return None
        order = np.argsort(self.labels, kind="stable")
        sizes = np.bincount(self.labels)[self.labels[order]]
        return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]

    @property
    def is_costly(self) -> bool:
        """Whether an evaluation takes long enough to be worth saving."""
        return self.roots.size + self.dense_cells / 4 > _COSTLY_CELLS

    def split(self, rest: Matrix) -> list[Matrix]:
        """Cut rows for the effects of the other factors into an array (q, G, c) for each."""
        ends = np.cumsum([0, *map(math.prod, self.shapes[1:])])
        pairs = zip(pairwise(ends), self.shapes[1:], strict=True)
        return [rest[start:stop].reshape(*shape, -1) for (start, stop), shape in pairs]


class MixedState:
    """The model at the relative covariances `psi`, one matrix for each factor.

    Attributes
    ----------
    r, shift : Matrix, Vector
        The triangle of X'V^-1 X, and the estimated coefficients.
    rss : float
        The penalised sum of squares, y'Py.
    scores : list of Matrix
        ``Z'V^-1 [X r^-1, e]`` for each factor, shape (q, G, p + 1), where e is ``y - X shift``.
    """

    def __init__(self, data: MixedProducts, psi: list[Matrix], reml: bool) -> None:
        tick()
        self.data, self.psi, self.reml = data, psi, reml
        roots, identity = data.roots, np.eye(len(psi[0]))[:, :, None]
        spread = np.einsum("ikg,jkg->ijg", np.einsum("ijg,jk->ikg", roots, psi[0]), roots)
        self._kept, log_det = _invert_each(spread + identity)
        self._pull = np.einsum("jig,jkg->ikg", roots, self._kept)
        between, width = data.between, len(data.within)
        kept = _mix(self._kept, between)
        gram = data.within + between.reshape(-1, width).T @ kept.reshape(-1, width)
        others = []
        if psi[1:]:
            log_det += self._eliminate_rest(identity - self._kept)
            fixed = data.rest_fixed - self._from_first(between - kept)
            solved = self._rest_inverse @ fixed
            gram, between = gram - fixed.T @ solved, between - self._to_first(solved)
            others = data.split(fixed - self._rest @ solved)
        root = cholesky(gram)
        self.is_possible = root is not None and bool(np.isfinite(root).all())
        root = np.eye(width) if root is None else root
        self.r, self.rss, turn = root[:-1, :-1], float(root[-1, -1] ** 2), invert(root)
        turn[:, -1] *= root[-1, -1]
        self.shift = -turn[:-1, -1]
        self.scores = [each @ turn for each in (_mix(self._pull, between), *others)]
        self.df = data.nobs - (width - 1) * reml
        self.log_det = log_det + 2 * float(np.log(self.r.diagonal()).sum()) * reml

    @property
    def scale(self) -> float:
        """The estimated residual variance."""
        return self.rss / self.df

    @property
    def deviance(self) -> float:
        """Minus twice the log-likelihood, at the best coefficients and scale."""
        value = self.log_det + self.df * (1 + np.log(2 * np.pi * self.scale))
        return float(value) if self.is_possible else np.inf

    @cached_property
    def squares(self) -> list[Matrix]:
        """Minus the gradient of `rss` in each Psi."""
        return [each[:, :, -1] @ each[:, :, -1].T for each in self.scores]

    @cached_property
    def traces(self) -> list[Matrix]:
        """The gradient of `log_det` in each Psi."""
        sums = [np.einsum("ijg,jkg->ik", self._pull, self.data.roots)]
        if self.psi[1:] and self.data.pairs is not None:
            sums[0] -= 2 * self._pull[0, 0] ** 2 @ (self.data.pairs @ self._rest_inverse.ravel())
        elif self.psi[1:]:
            pulled = _mix_links(self._pull, self.data.linked)
            for i, j in zip(*np.tril_indices(len(pulled)), strict=True):
                sums[0][i, j] -= _inner(pulled[i].T @ pulled[j], self._rest_inverse)
                sums[0][j, i] = sums[0][i, j]
        sums += map(self._rest_trace, range(1, len(self.psi)))
        fixed = (each[:, :, :-1].reshape(len(each), -1) for each in self.scores)
        return [total - self.reml * (x @ x.T) for total, x in zip(sums, fixed, strict=True)]

    def gradient(self, scale: float | None = None) -> list[Matrix]:
        """Return the gradient of the deviance in each Psi, by default at the best scale."""
        pairs = zip(self.traces, self.squares, strict=True)
        return [trace - squares / (scale or self.scale) for trace, squares in pairs]

    def crossings(self, directions: list[Direction], columns: slice) -> Matrix:
        """Return ``F'V^-1 V_i P V_j V^-1 F`` for some columns of `scores`, shape (m, c, m, c)."""
        width = self.scores[0][:, :, columns].shape[2]
        moved = [np.zeros((*shape, len(directions), width)) for shape in self.data.shapes]
        for at, (factor, w) in enumerate(directions):
            along = np.tensordot(w, self.scores[factor][:, :, columns], 1)
            moved[factor][:, :, at] = w[:, None, None] * along
        moved = [each.reshape(*each.shape[:2], -1) for each in moved]
        products = _flat(moved).T @ _flat(self._apply(moved))
        fixed = _flat(self.scores)[:, :-1].T @ _flat(moved)
        return np.asarray(products - fixed.T @ fixed).reshape((len(directions), width) * 2)

    def effects(self) -> list[Matrix]:
        """Return ``Psi scores``: the last column holds the predicted random effects."""
        return [np.tensordot(psi, each, 1) for psi, each in zip(self.psi, self.scores, strict=True)]

    def conditional(
        self, z: Matrix, groups: Indices, rest: AnyMatrix
    ) -> tuple[Matrix, AnyMatrix, AnyMatrix]:
        """Return what makes up ``a'(Z'Z + Psi^-1)^-1 b`` for rows a and b of effects.

        A row has `z` at one of the first factor's `groups`, and `rest` at the others. The product
        is ``own[a] @ z[b]`` if they share that group, plus ``left[a] @ right[b]``.
        """
        turned = z @ self.psi[0]
        pulled = np.einsum("mi,ijm->jm", turned, self._pull[:, :, groups])
        own = (z - np.einsum("jm,jkm->mk", pulled, self.data.roots[:, :, groups])) @ self.psi[0]
        if not self.psi[1:]:
            return own, z[:, :0], z[:, :0]
        for weights, link in zip(pulled, self.data.linked, strict=True):
            rest = rest - _scaled(weights, link[groups])
        return own, rest @ self._rest_inverse, rest

    def solve(self, columns: Matrix) -> Matrix:
        """Return ``(I + Z'Z Psi)^-1`` times columns that have a row for each effect."""
        return np.asarray(columns - _flat(self._apply(self._by_factor(self.spread(columns)))))

    def spread(self, columns: Matrix) -> Matrix:
        """Return Psi times such columns."""
        pairs = zip(self.psi, self._by_factor(columns), strict=True)
        return _flat([np.tensordot(psi, each, 1) for psi, each in pairs])

    def row_variances(self, z: Matrix, groups: Indices, rest: AnyMatrix) -> Vector:
        """Return the products of `conditional` of each row with itself, without a dense row.

        `rest` is compressed by row, with as many entries in every row.
        """
        turned = z @ self.psi[0]
        pulled = np.einsum("mi,ijm->jm", turned, self._pull[:, :, groups])
        own = z - np.einsum("jm,jkm->mk", pulled, self.data.roots[:, :, groups])
        found = np.einsum("mi,mi->m", own, turned)
        if not self.psi[1:]:
            return np.asarray(found)
        inverse = self._rest_inverse
        entries = list(
            zip(*(a.reshape(len(z), -1).T for a in (rest.indices, rest.data)), strict=True)
        )
        for (one, a), (other, b) in product(entries, repeat=2):
            found += a * b * inverse[one, other]
        for weights, link in zip(pulled, self.data.linked, strict=True):
            solved = link @ inverse
            found -= 2 * weights * sum(a * solved[groups, one] for one, a in entries)
            for others, each in zip(pulled, self.data.linked, strict=True):
                pair = (solved, each) if _is_sparse(each) else (each, solved)
                found += weights * others * row_products(*pair)[groups]
        return np.asarray(found)

    def _by_factor(self, columns: Matrix) -> list[Matrix]:
        edge = math.prod(self.data.shapes[0])
        return [columns[:edge].reshape(*self.data.shapes[0], -1), *self.data.split(columns[edge:])]

    def _eliminate_rest(self, lost: Matrix) -> float:
        data, linked = self.data, self.data.linked
        if data.pairs is None:
            mixed = _mix_links(lost, linked)
            taken = reduce(add, (a.T @ b for a, b in zip(linked, mixed, strict=True)))
        else:
            half = (lost[0, 0] @ data.pairs).reshape(data.rest.shape)
            taken = half + half.T
        taken = _dense(taken) if data.components is None else sparse.csr_array(taken)
        self._rest = data.rest_matrix - taken
        pairs = zip(self.psi[1:], data.shapes[1:], strict=True)
        self._root = _repeated([(square_root(psi), count) for psi, (_, count) in pairs])
        inner = _sandwich(self._root.T, self._rest)
        self._inner_inverse, log_det = _invert_shifted(inner, data.components)
        self._rest_inverse = _sandwich(self._root, self._inner_inverse)
        return log_det

    def _rest_trace(self, factor: int) -> Matrix:
        """Sum the diagonal blocks of Z'V^-1 Z over the groups of one of the other factors."""
        size = self._rest.shape[0]
        places = self.data.split(np.arange(size)[:, None])[factor - 1][:, :, 0]

        def summed(matrix: AnyMatrix) -> Matrix:
            return np.array([[matrix[a, b].sum() for a in places] for b in places])

        root, own = square_root(self.psi[factor]), summed(self._rest)
        if np.linalg.eigvalsh(root.T @ own @ root)[0] > 1e-3 * places.shape[1]:
            # Away from the boundary, the inverse that is at hand has the answer.
            inverse, shrunk = np.linalg.inv(root), summed(self._inner_inverse)
            return np.asarray(inverse.T @ (places.shape[1] * np.eye(len(root)) - shrunk) @ inverse)
        stripes = [self._rest[each] for each in places]
        solved = [stripe @ self._rest_inverse for stripe in stripes]
        return np.asarray(own - np.array([[_inner(a, b) for a in stripes] for b in solved]))

    def _apply(self, effects: list[Matrix]) -> list[Matrix]:
        """Return Z'V^-1 Z times columns of effects."""
        first = _mix(self.data.roots, effects[0])
        if not effects[1:]:
            return [_mix(self._pull, first)]
        rest = _flat(effects[1:])
        reached = self._from_first(_mix(self._kept, first)) + self._rest @ rest
        solved = self._rest_inverse @ reached
        first = _mix(self._pull, first + self._to_first(rest - solved))
        return [first, *self.data.split(reached - self._rest @ solved)]

    def _to_first(self, rest: Matrix) -> Matrix:
        return np.array([link @ rest for link in self.data.linked])

    def _from_first(self, first: Matrix) -> Matrix:
        return np.asarray(sum(a.T @ b for a, b in zip(self.data.linked, first, strict=True)))


def square_root(psi: Matrix) -> Matrix:
    """Return a matrix L with ``L L' = psi``, which may be singular."""
    values, axes = np.linalg.eigh(psi)
    return np.asarray(axes * np.sqrt(np.maximum(values, 0)))


def row_products(left: AnyMatrix, right: AnyMatrix) -> Vector:
    """Return the product of each row of `left` with the same row of `right`."""
    return np.asarray((right * left).sum(axis=1))


def _roots(grams: Matrix) -> tuple[Matrix, Matrix]:
    """Return each Cholesky factor R and ``R^-T``, with a row of zeros for a dependent column."""
    size = len(grams)
    work = np.concatenate([grams, np.broadcast_to(np.eye(size)[:, :, None], grams.shape)], axis=1)
    for at in range(size):
        pivot = work[at, at]
        work[at] /= np.sqrt(np.where(pivot > 1e-13 * grams[at, at], pivot, np.inf))
        work[at + 1 :] -= work[at, at + 1 : size, None] * work[at]
    return work[:, :size].copy(), work[:, size:]


def _invert_each(matrices: Matrix) -> tuple[Matrix, float]:
    """Invert positive matrices in place by sweeping, and sum their log determinants."""
    log_det = 0.0
    for at in range(len(matrices)):
        pivot, row = matrices[at, at].copy(), matrices[at].copy()
        log_det += float(np.log(np.abs(pivot)).sum())
        scaled = row / pivot
        matrices -= row[:, None] * scaled
        matrices[at], matrices[:, at], matrices[at, at] = scaled, scaled, -1 / pivot
    return -matrices, log_det


def _invert_shifted(matrix: AnyMatrix, components: list[Indices] | None) -> tuple[AnyMatrix, float]:
    """Return the inverse and the log determinant of the identity plus a positive `matrix`."""
    if components is None:
        matrix[np.diag_indices_from(matrix)] += 1
        root, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        log_det = np.nan if failed else 2 * float(np.log(root.diagonal()).sum())
        half = lapack.dpotri(root, overwrite_c=True)[0]
        half[np.diag_indices_from(half)] /= 2
        return half + half.T, log_det
    parts, log_det = [], 0.0
    for members in components:
        rows, columns = (
            a.ravel() for a in np.broadcast_arrays(members[:, :, None], members[:, None])
        )
        blocks = matrix[rows, columns].reshape(*members.shape, -1) + np.eye(members.shape[1])
        log_det += float(np.linalg.slogdet(blocks)[1].sum())
        parts.append((np.linalg.inv(blocks).ravel(), rows, columns))
    values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csr_array((values, (rows, columns)), shape=matrix.shape), log_det


def _repeated(blocks: list[tuple[Matrix, int]]) -> AnyMatrix:
    """Return the matrix that applies each block to all its groups; its diagonal, if that is all."""
    if all(len(block) == 1 for block, _ in blocks):
        return np.concatenate([np.full(count, block[0, 0]) for block, count in blocks])
    return sparse.block_diag([sparse.kron(b, sparse.eye_array(n)) for b, n in blocks], format="csr")


def _sandwich(outer: AnyMatrix, symmetric: AnyMatrix) -> AnyMatrix:
    product = (
        symmetric * outer * outer[:, None] if outer.ndim == 1 else outer @ (outer @ symmetric).T
    )
    return sparse.csr_array(product) if _is_sparse(product) else product


def _mix(weights: Matrix, rows: Matrix) -> Matrix:
    """Multiply each group's rows, shape (q, G, c), by its matrix in `weights`."""
    return np.asarray(np.einsum("ijg,jgc->igc", weights, rows))


def _mix_links(weights: Matrix, links: list[AnyMatrix]) -> list[AnyMatrix]:
    return [reduce(add, map(_scaled, row, links)) for row in weights]


def _scaled(weights: Vector, matrix: AnyMatrix) -> AnyMatrix:
    if not _is_sparse(matrix):
        return weights[:, None] * matrix
    values = matrix.data * np.repeat(weights, np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def _inner(left: AnyMatrix, right: AnyMatrix) -> float:
    if _is_sparse(right):
        return float((right * left).sum())
    return float(np.einsum("ij,ij", _dense(left), right))


def _dense(matrix: AnyMatrix) -> Matrix:
    return np.asarray(matrix.toarray() if _is_sparse(matrix) else matrix)


def _flat(effects: list[Matrix]) -> Matrix:
    return np.concatenate([each.reshape(-1, each.shape[2]) for each in effects])


def _is_sparse(matrix: AnyMatrix) -> bool:
    return not isinstance(matrix, np.ndarray)
