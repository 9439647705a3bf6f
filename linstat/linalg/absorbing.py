"""Regression on the dummies D of some factors, without making them.

D'WD is a table of weights for each pair of factors. The largest factor's block is diagonal, so it
is eliminated exactly. That leaves the Schur complement ``S = C - B' N^-1 B`` over the levels of the
others, which is solved by conjugate gradients if the factors are well connected and is factorised
if they are not. Both stop on the residual of the normal equations.

A slope for each level is one more factor, whose dummies hold a variable's values in place of ones.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, pairwise, starmap
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from linstat.exceptions import LimitError
from linstat.linalg.block import Block, PartBlock
from linstat.linalg.threads import map_in_threads
from linstat.linalg.triangular import invert
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.linalg.whitening import group_sums, take_rows
from linstat.steps import tick
from linstat.stored import stored

# A scipy.sparse array. The package is imported on first use, since that takes a while.
Sparse = Any
Slopes = Mapping[int, Vector]
_NONE: Slopes = MappingProxyType({})

TOLERANCE = 1e-11
# Conjugate gradients have stalled if so many steps do not gain a digit.
_PATIENCE, _MOST_STEPS = 20, 50_000
# A step costs about this many of a factorisation's operations, for each cell and column.
_STEP_FLOPS = 10
_MOST_CELLS, _MOST_FLOPS = 50_000_000, 1e11
_FEW_CELLS, _STRIP_LEVELS, _BATCH_CELLS = 300_000, 10_000, 2_000_000
_SHORT_ROW = 12
# A scaled pivot or a probe's square below this is rounding error.
_DEPENDENT = 1e-10
# Redundant levels are counted by a dense factorisation up to this width, and else by probes that
# may touch so many cells in all, unless a few suffice.
_DENSE_WIDTH, _PROBE_CELLS, _FEW_PROBES = 1200, 2e7, 4


def groups_of(block: Block) -> list[Indices]:
    """Return the level of each row in each absorbed factor."""
    return [part.groups for part in block.parts.get("absorbed", ())]


def slopes_of(block: Block) -> dict[int, Vector]:
    """Return, by factor, the values in the dummies of those that are slopes."""
    parts = block.parts.get("absorbed", ())
    return {at: part.x[:, 0] for at, part in enumerate(parts) if part.x.shape[1]}


def by_row(tables: Sequence[Matrix], block: Block) -> list[Matrix]:
    """Return what each factor's table of effects adds to each row."""
    found = [take_rows(t, groups) for t, groups in zip(tables, groups_of(block), strict=True)]
    for at, values in slopes_of(block).items():
        found[at] = (found[at].T * values).T
    return found


def columns_of(block: Block) -> list[Matrix]:
    """Return the predictors, any instruments and the response, each as a matrix."""
    instruments = [part.x for part in block.parts.get("instruments", ())]
    return [block.x, *instruments, block.y[:, None]]


@stored("absorbed_effects")
@dataclass(frozen=True, eq=False)
class Effects:
    """The regression on the dummies of each of ``[X Z y] - shift``: a row for each level.

    `loose` is a random change to one column's effects that moves none of its fitted values.
    """

    shift: Vector
    tables: list[Matrix]
    loose: list[Vector]

    def sweep(self, block: Block) -> Block:
        """Return the rows less their effects. New rows may lack instruments and a response."""
        if not self.tables:
            return block
        first, *others = by_row(self.tables, block)
        for each in others:
            first += each

        def less(values: Matrix, start: int) -> Matrix:
            part = slice(start, start + values.shape[1])
            swept = np.subtract(values, self.shift[part], order="F")
            swept -= first[:, part]
            return swept

        parts = dict(block.parts)
        for each_part in parts.get("instruments", ()):
            parts["instruments"] = [
                PartBlock(less(each_part.x, block.x.shape[1]), each_part.groups)
            ]
        has_one = block.y.ndim == 1 and len(block.y)
        y = less(block.y[:, None], len(self.shift) - 1)[:, 0] if has_one else block.y
        return replace(block, x=less(block.x, 0), y=y, parts=parts)

    def level(self, block: Block) -> Vector | float:
        """Return what `sweep` takes from the response."""
        if not self.tables:
            return 0.0
        return np.asarray(
            sum(by_row([table[:, -1] for table in self.tables], block)) + self.shift[-1]
        )

    def determined(self, block: Block) -> Mask:
        """Tell which rows have a combination of levels that the fitted rows connect."""
        moves = [*by_row(self.loose, block), np.zeros(len(block))]
        return np.asarray(np.abs(np.sum(moves, axis=0)) <= 1e-6 * np.max(np.abs(moves), axis=0))


@dataclass(frozen=True, eq=False)
class Crossing:
    """D'WD: the weight of each level, and for each pair of factors that of each cell."""

    totals: list[Vector]
    tables: dict[tuple[int, int], Sparse]
    sloped: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, groups: list[Indices], sizes: list[int], weights: Vector | None, slopes: Slopes = _NONE
    ) -> "Crossing":
        """Tabulate some rows. The factor with more levels goes down each table."""
        from scipy import sparse

        weights = np.ones(len(groups[0])) if weights is None else weights

        def products(*pair: int) -> Vector:
            return reduce(np.multiply, [slopes[at] for at in pair if at in slopes], weights)

        totals = [group_sums(products(at, at), groups[at], size) for at, size in enumerate(sizes)]
        short, order = (
            [g.astype(np.int32) for g in groups],
            np.argsort(-np.array(sizes), kind="stable"),
        )

        def table(pair: tuple[int, int]) -> Sparse:
            i, j = pair
            return sparse.csr_array((products(i, j), (short[i], short[j])), (sizes[i], sizes[j]))

        pairs = list(combinations(order.tolist(), 2))
        tables = map_in_threads(table, pairs, 4 * len(pairs) * len(weights))
        return cls(totals, dict(zip(pairs, tables, strict=True)), tuple(slopes))

    def merge(self, other: "Crossing") -> "Crossing":
        tables = {pair: table + other.tables[pair] for pair, table in self.tables.items()}
        return Crossing(list(map(np.add, self.totals, other.totals)), tables, self.sloped)

    def table(self, down: int, across: int) -> Sparse:
        if (down, across) in self.tables:
            return self.tables[down, across]
        return self.tables[across, down].T.tocsr()


class Redundancy(NamedTuple):
    """The dummies' `rank`, or an upper bound, and random effects that add up to 0 in every row."""

    rank: int
    is_exact: bool
    loose: list[Vector]


class Dummies:
    """The normal equations of the dummies. The factor `first` is eliminated, and the `rest` solved.

    A factor that merely groups another's levels adds nothing, and is in neither. `first` is the
    largest of the `preferred` factors, or else of all.
    """

    def __init__(self, crossing: Crossing, preferred: Sequence[int] = ()) -> None:
        from scipy import sparse

        self.sizes = sizes = [len(each) for each in crossing.totals]
        self._sloped = sloped = set(crossing.sloped)
        self._coarser = {
            coarse: (fine, table.indices)
            for (fine, coarse), table in crossing.tables.items()
            if table.nnz == sizes[fine] and not sloped & {fine, coarse}
        }
        needed = [at for at in range(len(sizes)) if at not in self._coarser]
        self.first, *self.rest = sorted(
            needed, key=lambda at: (at in sloped, at not in preferred, -sizes[at])
        )
        # Whether the connected sets explain every redundancy.
        self._is_plain = len(self.rest) < 2 and not sloped
        self.totals = crossing.totals[self.first]
        self._starts = np.cumsum([0, *(sizes[at] for at in self.rest)])
        self.width = int(self._starts[-1])
        self._b: Sparse = sparse.csr_array((len(self.totals), 0))
        self._factorised: Callable[[Matrix], Matrix] | None = None
        self._set_count = self._steps = 0
        if not self.rest:
            return
        tables = [crossing.table(self.first, at) for at in self.rest]
        self._b = tables[0] if len(tables) == 1 else sparse.hstack(tables, format="csr")
        self._own = own = np.concatenate([crossing.totals[at] for at in self.rest])
        spans = dict(zip(self.rest, starmap(slice, pairwise(self._starts)), strict=True))
        # The tables of C off its diagonal, each with its transpose and its place.
        self._crossed = [
            (table, table.T, spans[i], spans[j])
            for (i, j), table in crossing.tables.items()
            if i in spans and j in spans
        ]
        self._cells = self._b.nnz + self.width + 2 * sum(each[0].nnz for each in self._crossed)
        b = self._b
        squares = sparse.csr_array((b.data**2, b.indices, b.indptr), shape=b.shape)
        diagonal = own - squares.T @ (1 / self.totals)
        is_seen = diagonal > 1e-10 * own
        self._scale = np.where(is_seen, diagonal, np.where(own > 0, own, 1.0))[:, None]
        # Each connected set of a factor's levels can trade a constant with the first factor.
        # So can a slope whose variable that factor explains. Other slopes are in a last, empty set.
        labels = [
            np.where(is_seen[start:stop], self.width, np.arange(start, stop))
            if at in sloped
            else start + _components(table)
            for at, (start, stop), table in zip(
                self.rest, pairwise(self._starts), tables, strict=True
            )
        ]
        distinct, self._sets = np.unique(np.concatenate(labels), return_inverse=True)
        self._set_count = int(np.sum(distinct < self.width))
        members = 1.0 * (self._sets < self._set_count)
        self._by_set = sparse.csr_array((members, (self._sets, np.arange(self.width))))
        self._set_scales = self._by_set @ self._scale
        self._set_scales[self._set_count :] = 1.0

    def solve(self, sums: list[Matrix], allowed: Vector) -> list[Matrix]:
        """Return effects whose fitted values have these `sums`, to the `allowed` error's length."""
        means = sums[self.first] / self.totals[:, None]
        tables = [np.zeros(each.shape, order="F") for each in sums]
        if self.rest:
            right = np.concatenate([sums[at] for at in self.rest]) - self._b.T @ means
            others = self.solve_rest(right, allowed)
            means -= self._b @ others / self.totals[:, None]
            for at, part in zip(self.rest, np.split(others, self._starts[1:-1]), strict=True):
                tables[at] += part
        tables[self.first] += means
        return tables

    def solve_rest(self, right: Matrix, allowed: Vector) -> Matrix:
        """Solve ``S a = right``."""
        solution = np.zeros(right.shape)

        def descend(steps: int, patience: int = _MOST_STEPS) -> bool:
            residual = right - self._times(solution) if solution.any() else right
            return self._descend(solution, residual, allowed, steps, patience)

        if "_band" not in vars(self) and descend(_MOST_STEPS, _PATIENCE):
            return solution
        if self._factorised is None and self._band is not None:
            # Factorising is put off until the steps have cost as much as it would.
            s, order, flops = self._band
            worth = flops / (_STEP_FLOPS * self._cells * len(allowed))
            if descend(min(int(worth), _MOST_STEPS)):
                return solution
            self._factorised = self._factorise(s, order)
        if descend(_MOST_STEPS):
            return solution
        raise LimitError(
            f"The absorbed effects did not converge in {_MOST_STEPS:,} steps: their levels are "
            "barely connected, or the weights differ enormously. Absorb fewer or coarser factors."
        )

    def redundancy(self, nobs: int) -> Redundancy:
        """Count the independent dummies, of so many rows."""
        random, count, is_exact = np.random.default_rng(1), 0, True
        effects: list[Vector] = [np.zeros(size) for size in self.sizes]
        if self.rest:
            extra = np.zeros(self.width)
            if not self._is_plain:
                extra, count, is_exact = self._find_redundancies(random)
            others = np.r_[random.normal(size=self._set_count), 0.0][self._sets]
            others += extra / (np.abs(extra).max() or 1.0)
            effects[self.first] -= self._b @ others / self.totals
            for at, part in zip(self.rest, np.split(others, self._starts[1:-1]), strict=True):
                effects[at] += part
        for coarse, (fine, parents) in self._coarser.items():
            change = random.normal(size=self.sizes[coarse])
            effects[coarse] += change
            effects[fine] -= change[parents]
        rank = len(self.totals) + self.width - self._set_count - count
        return Redundancy(min(rank, nobs), is_exact, effects)

    def reduced(self, sums: list[Sparse]) -> Sparse:
        """Return sums of the dummies of the `rest`, less their means within the first factor."""
        from scipy import sparse

        others = sparse.hstack([sums[at] for at in self.rest], format="csr")
        return others - sums[self.first] @ sparse.diags_array(1 / self.totals) @ self._b

    def coordinates(self, groups: list[Indices], slopes: Slopes = _NONE) -> Matrix:
        """Return rows u, so that the hat matrix of the `rest` after the first factor is uu'W."""
        present, places = np.unique(groups[self.first], return_inverse=True)
        rows = -(self._b[present] @ self.root / self.totals[present, None])[places]
        for at, start in zip(self.rest, self._starts, strict=False):
            own = self.root[groups[at] + start]
            rows += own * slopes[at][:, None] if at in slopes else own
        return np.asarray(rows)

    def variances(self, groups: list[Indices], slopes: Slopes = _NONE) -> Vector:
        """Return ``d'(D'WD)^-1 d`` for each row, which times its weight is its leverage."""
        variances = 1 / self.totals[groups[self.first]]
        step = 1 + _BATCH_CELLS // max(self.width, 1)
        for start in range(0, len(variances) * bool(self.rest), step):
            some = slice(start, start + step)
            u = self.coordinates([g[some] for g in groups], {k: v[some] for k, v in slopes.items()})
            variances[some] += np.einsum("ij,ij->i", u, u)
        return variances

    @cached_property
    def root(self) -> Matrix:
        """A dense L for which LL' inverts S on its range."""
        if not self.rest:
            return np.zeros((0, 0))
        triangle, order = self._pivoted()
        root = np.zeros((self.width, len(order)))
        root[order] = invert(triangle) / np.sqrt(self._scale[order])
        return root

    def _pivoted(self) -> tuple[Matrix, Indices]:
        """Return the Cholesky factor of the scaled S for independent levels, and which they are."""
        roots, levels = np.sqrt(self._scale), np.arange(self.width)
        # The heaviest level of each connected set stands for it, so that its rank is not in doubt.
        by_weight = np.argsort(-self._scale[:, 0])
        heaviest = by_weight[np.unique(self._sets[by_weight], return_index=True)[1]]
        levels = np.delete(levels, heaviest[: self._set_count])
        if not len(levels):
            return np.zeros((0, 0)), levels
        scaled = (self._schur().toarray() / roots / roots.T)[np.ix_(levels, levels)]
        r, order, rank, _ = lapack.dpstrf(scaled, tol=0.0 if self._is_plain else _DEPENDENT)
        return np.triu(r[:rank, :rank]), levels[order[:rank] - 1]

    def __getstate__(self) -> dict[str, object]:
        # A sparse factorisation cannot be sent to a worker.
        return vars(self) | {"_factorised": None}

    def _times(self, values: Matrix) -> Matrix:
        def through(strip: tuple[Sparse, Matrix]) -> Matrix:
            means = strip[0] @ values
            means /= strip[1]
            return np.asarray(strip[0].T @ means)

        is_cached = self._b.nnz < _FEW_CELLS or len(self.totals) < 2 * _STRIP_LEVELS
        if values.shape[1] <= 2 and is_cached:
            # scipy multiplies by one vector much faster than by two.
            forth, back = self._halves
            return np.array([self._c_times(v) - back @ (forth @ v) for v in values.T]).T
        values = np.ascontiguousarray(values)
        parts = map_in_threads(through, self._strips, self._b.nnz * values.shape[1])
        return np.asarray(self._c_times(values) - sum(parts))

    def _c_times(self, values: Matrix) -> Matrix:
        product: Matrix = (values.T * self._own).T
        for table, turned, down, across in self._crossed if values.ndim > 1 else self._thin:
            product[down] += table @ values[across]
            product[across] += turned @ values[down]
        return product

    @cached_property
    def _thin(self) -> list[tuple[Sparse, Sparse, slice, slice]]:
        """`_crossed`, for one vector."""
        return [(own := _for_products(each[0]), own.T, *each[2:]) for each in self._crossed]

    @cached_property
    def _halves(self) -> tuple[Sparse, Sparse]:
        """B and B' N^-1."""
        b = self._b
        shares = b.data / np.repeat(self.totals, np.diff(b.indptr))
        return _for_products(b), _for_products(type(b)((shares, b.indices, b.indptr), b.shape)).T

    @cached_property
    def _strips(self) -> list[tuple[Sparse, Matrix]]:
        """Runs of the rows of B, with their totals: short enough to stay in cache, for threads."""
        step = max(_STRIP_LEVELS, len(self.totals) // 8 + 1)
        runs = (slice(start, start + step) for start in range(0, len(self.totals), step))
        return [(self._b[run], self.totals[run, None]) for run in runs]

    def _schur(self) -> Sparse:
        from scipy import sparse

        c = sparse.diags_array(self._own, format="csr")
        for table, _, down, across in self._crossed:
            cells = table.tocoo()
            places = cells.row + down.start, cells.col + across.start
            half = sparse.csr_array((cells.data, places), shape=c.shape)
            c = c + half + half.T
        return c - self._b.T @ (sparse.diags_array(1 / self.totals) @ self._b)

    def _attainable(self, residual: Matrix) -> Matrix:
        """Take out what rounding has put in the directions where S is zero."""
        known = (self._by_set @ residual / self._set_scales).take(self._sets, axis=0)
        return np.asarray(residual - self._scale * known)

    def _descend(
        self, solution: Matrix, residual: Matrix, allowed: Vector, steps: int, patience: int
    ) -> bool:
        """Improve `solution` in place by conjugate gradients, and tell whether it has converged."""
        # A row for each right-hand side keeps the arithmetic on contiguous memory.
        active, before, scale = np.arange(len(allowed)), np.ones(len(allowed)), self._scale.T
        residual = np.array(residual.T, order="C")
        direction, change = np.zeros(residual.shape), np.zeros(residual.shape)
        earlier = np.full(len(allowed), np.inf)
        for step in range(steps):
            if self._factorised or step % 8 == 0:
                residual = np.ascontiguousarray(self._attainable(residual.T).T)
            steered = residual / scale
            now = np.einsum("ij,ij->i", residual, steered)
            if not (left := now > allowed[active] ** 2).all():
                solution[:, active[~left]] += change[~left].T
                state = active, before, now, residual, steered, direction, change
                active, before, now, residual, steered, direction, change = (a[left] for a in state)
            if not len(active):
                return True
            if step % patience == 0:
                if (now > earlier[active] / 100).any():
                    break
                earlier[active] = now
            if self._factorised:
                steered = self._factorised(residual.T).T
                now = np.einsum("ij,ij->i", residual, steered)
            direction *= (now / before)[:, None]
            direction += steered
            moved, before = self._times(direction.T).T, now
            length = (now / np.einsum("ij,ij->i", direction, moved))[:, None]
            change += length * direction
            residual -= length * moved
            self._steps += 1
            tick()
        solution[:, active] += change.T
        return not len(active)

    @cached_property
    def _band(self) -> tuple[Sparse, Indices, float] | None:
        """Nearly S in a banded order, that order, and the cost of factorising it, if bearable."""
        from scipy import sparse
        from scipy.sparse import csgraph

        if min(np.sum(np.diff(self._b.indptr) ** 2.0), self.width**2) > 4 * _MOST_CELLS:
            return None
        s = sparse.csr_array(
            self._schur() + sparse.diags_array(1e-10 * self._scale[:, 0] + 1e-13 * self._own)
        )
        # Levels that meet most others, as years do, go last. The band of the rest bounds the fill.
        is_hub = np.diff(s.indptr) > 10 * np.sqrt(self.width)
        band = np.flatnonzero(~is_hub)
        if len(band):
            band = band[csgraph.reverse_cuthill_mckee(s[band][:, band], symmetric_mode=True)]
        order = np.r_[band, np.flatnonzero(is_hub)]
        s = s[order][:, order]
        reach = np.arange(self.width) - np.minimum.reduceat(s.indices, s.indptr[:-1])
        heights = reach[: len(band)] + float(is_hub.sum())
        flops = float(heights @ heights + float(is_hub.sum()) ** 3 / 3)
        return None if reach.sum() > _MOST_CELLS or flops > _MOST_FLOPS else (s, order, flops)

    def _factorise(self, s: Sparse, order: Indices) -> Callable[[Matrix], Matrix]:
        """Return a solver for nearly S."""
        from scipy.sparse.linalg import splu

        factors, back = splu(s.tocsc(), "NATURAL", diag_pivot_thresh=0.0), np.argsort(order)

        def solved(residual: Matrix) -> Matrix:
            return np.asarray(factors.solve(residual[order])[back])

        # Where S is singular in unknown directions, the ridge would magnify their rounding error.
        return solved if self._is_plain else lambda r: solved(self._times(solved(r)))

    def _find_redundancies(self, random: np.random.Generator) -> tuple[Vector, int, bool]:
        """Return a random null vector of S, and count those that the connected sets do not explain.

        The last value tells whether the count is exact. If that is too costly it is a lower bound:
        the squares of the probes are chi-squared, with that many degrees of freedom each.
        """
        before = self._steps
        probes = self._probes(random, 1)
        cost = (self._steps - before + 1) * self._cells
        null = probes[:, 0] / np.sqrt(self._scale[:, 0])
        if probes[:, 0] @ probes[:, 0] < _DEPENDENT:
            return 0 * null, 0, True
        if self.width <= _DENSE_WIDTH:
            return null, self.width - self._set_count - len(self._pivoted()[1]), True
        foreseen = self._foreseen()
        while True:
            probes -= foreseen @ (foreseen.T @ probes)
            values, made = np.linalg.svd(probes, compute_uv=False), probes.shape[1]
            if (found := int(np.sum(values**2 > _DEPENDENT))) < made:
                return null, foreseen.shape[1] + found, True
            squares = float(values @ values)
            more = max(int(squares / made) + 2 - made, made // 2, 1)
            if made + more > _FEW_PROBES and (made + more) * cost > _PROBE_CELLS:
                least = max(int(special.chdtriv(1 - 1e-4, squares) / made), found)
                return null, foreseen.shape[1] + least, False
            probes = np.hstack([probes, self._probes(random, more)])

    def _probes(self, random: np.random.Generator, count: int) -> Matrix:
        """Return standard normal null vectors of the scaled S: what ``S a = S v`` loses of v."""
        roots = np.sqrt(self._scale)
        probes = random.normal(size=(self.width, count)) / roots
        probes -= self.solve_rest(self._times(probes), np.full(count, 1e-12 * self.width**0.5))
        return np.asarray(self._attainable(probes * self._scale) / roots)

    def _foreseen(self) -> Matrix:
        """Return orthonormal null vectors of the scaled S, from connected sets within the `rest`.

        Exporters by year and importers by year, for instance, can trade a constant in each year.
        """
        plain = [self._starts[n] for n, at in enumerate(self.rest) if at not in self._sloped]
        vectors = [np.zeros((self.width, 0))]
        for table, _, one, other in self._crossed:
            if one.start not in plain or other.start not in plain:
                continue
            across = _components(table)
            if (count := int(across.max()) + 1) ** 2 * self.width <= 50 * _PROBE_CELLS:
                vectors.append(sets := np.zeros((self.width, count)))
                sets[other] = across[:, None] == np.arange(count)
                sets[one] = -sets[other][table.indices[table.indptr[:-1]]]
        scaled = np.hstack(vectors) * np.sqrt(self._scale)
        scaled *= np.sqrt(self._scale) / np.linalg.norm(scaled, axis=0)
        axes, values, _ = np.linalg.svd(self._attainable(scaled) / np.sqrt(self._scale), False)
        return np.asarray(axes[:, values**2 > _DEPENDENT])


def _for_products(table: Sparse) -> Sparse:
    """Return a table in the form that multiplies a vector fastest. Short rows defeat prediction."""
    return table.tocoo() if table.nnz < _SHORT_ROW * table.shape[0] else table


def _components(table: Sparse) -> Indices:
    """Label the columns of a table alike where a chain of its rows joins them."""
    from scipy import sparse
    from scipy.sparse import csgraph

    down, across = table.shape
    if np.diff(table.indptr).max() == across:
        return np.zeros(across, dtype=np.intp)
    starts = np.concatenate([np.zeros(across, table.indptr.dtype), table.indptr])
    graph = sparse.csr_array((table.data, table.indices, starts), shape=(across + down,) * 2)
    labels = csgraph.connected_components(graph, directed=False)[1][:across]
    return np.unique(labels, return_inverse=True)[1]
