"""The random part of a mixed model: its columns, its cross-products, and its values by row."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linstat.data.design import Part
from linstat.data.frames import listing
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.derived import CACHE, derived
from linstat.exceptions import DataError, FormulaError, LimitError
from linstat.inference.working import WorkingRule
from linstat.linalg.block import Block, PartBlock
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms, invert, merged_triangle, triangle
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.mixed.likelihood import AnyMatrix, MixedProducts, MixedState, row_products
from linstat.models.mixed.variances import Correlated, estimate_variances
from linstat.stored import stored

# The inverse for crossed factors may have this many cells: 800 MB, and a few times that in all.
_MOST_COLUMNS = 40
_MOST_DENSE_CELLS = 10_000**2
_PIECE_ROWS, _PIECE_CELLS = 100_000, 4_000_000


@stored("random_factor")
@dataclass(frozen=True, eq=False)
class RandomFactor:
    """The random terms that share a grouping: `parts` are their places among the design's.

    Their columns, times `turn`, are the standardised ones with which the kernel works, and
    `blocks` has the places of those whose effects are correlated. `moments` holds the mean
    products of the terms' own columns.
    """

    name: str
    levels: pd.Index
    names: list[str]
    parts: list[int]
    blocks: list[list[int]]
    turn: Matrix
    moments: Matrix

    def columns(self, block: Block) -> tuple[Matrix, Indices]:
        """Return the standardised columns, and each row's group, which is -1 if it is new."""
        parts = block.parts["random"]
        return _joined(self.parts, block) @ self.turn, parts[self.parts[0]].groups

    def design(self, block: Block) -> AnyMatrix:
        """Return the block's rows of Z."""
        z, groups = self.columns(block)
        count, width = len(self.levels), z.shape[1]
        z *= (groups >= 0)[:, None]
        places = np.maximum(groups, 0)[:, None] + count * np.arange(width)
        starts = np.arange(len(z) + 1) * width
        return sparse.csr_array((z.ravel(), places.ravel(), starts), shape=(len(z), count * width))


def _joined(parts: list[int], block: Block) -> Matrix:
    return np.hstack([block.parts["random"][at].x for at in parts])


def random_factors(sample: Sample, *, has_residual: bool = True) -> list[RandomFactor]:
    """Return the factors, with the most effects first, or raise if one cannot be estimated."""
    parts, sharing = sample.design.parts_of("random"), defaultdict(list)
    if not parts:
        raise FormulaError(
            "The formula has no random term, such as (1 | group). Add one, or use ols or glm."
        )
    for at, part in enumerate(parts):
        assert part.grouping is not None
        sharing[part.grouping.name].append(at)
        _check_groups(part, sample.nobs, has_residual)
    summed = partial(_triangles, list(sharing.values()))
    triangles, weight = sample.reduce(summed, _merge_triangles), sample.factor().weight
    factors = []
    for (name, members), r in zip(sharing.items(), triangles, strict=True):
        names: list[str] = []
        blocks = []
        for at in members:
            places = list(range(len(names), len(names) + len(parts[at].design.names)))
            blocks += [places] if parts[at].correlated else [[place] for place in places]
            names += map(str, parts[at].design.names)
        if len(set(names)) < len(names):
            raise FormulaError(
                f"Two random terms give {name!r} the same effect. A term has an intercept unless "
                f"it starts with 0, as in (1 | {name}) + (0 + x | {name})."
            )
        turn, r = np.zeros((len(names),) * 2), r / np.sqrt(sample.nobs)
        for places in blocks:
            own = triangle(r[:, places])
            if (lost := np.abs(own.diagonal()) <= 1e-12 * column_norms(own)).any():
                raise DataError(
                    f"In the random term of {name!r}, {names[places[int(lost.argmax())]]!r} is "
                    "zero, or a combination of the columns before it. Leave it out."
                )
            turn[np.ix_(places, places)] = invert(own) * np.sqrt(sample.nobs / weight)
        factors.append(
            RandomFactor(name, parts[members[0]].levels, names, members, blocks, turn, r.T @ r)
        )
    return sorted(factors, key=lambda factor: -len(factor.levels) * len(factor.names))


def _check_groups(part: Part, nobs: int, has_residual: bool) -> None:
    count, width = len(part.levels), len(part.design.names) if part.correlated else 1
    if count < 2:
        raise DataError(f"({part.name}) has one group in the rows used, and a variance needs two.")
    if (columns := len(part.design.names)) > _MOST_COLUMNS:
        raise LimitError(
            f"({part.name}) has {columns:,} columns, each with a variance of its own, and the "
            f"limit is {_MOST_COLUMNS}. For one variance over all the levels of a factor k, write "
            f"(1 | {part.grouping.name if part.grouping else 'g'}:k)."
        )
    if count * width >= nobs and has_residual:
        has = (
            "one row in every group"
            if count == nobs
            else f"{count * width:,} effects for {nobs:,} rows"
        )
        raise DataError(
            f"({part.name}) has {has}, so its variance cannot be told from the residual's. "
            "Simplify the term, or leave it out."
        )


def _triangles(sharing: list[list[int]], rows: Rows) -> list[Matrix]:
    each = ([triangle(_joined(parts, block)) for parts in sharing] for block in rows.blocks())
    return reduce(_merge_triangles, each)


def _merge_triangles(left: list[Matrix], right: list[Matrix]) -> list[Matrix]:
    return list(map(merged_triangle, left, right))


def cross_products(sample: Sample, plain: Solution, factors: list[RandomFactor]) -> MixedProducts:
    """Return the products of Z, of the orthonormal X and of the residuals of least squares."""
    zz, zf, ff = sample.reduce(partial(_products, plain, factors), _add_products)
    shapes = [(len(factor.names), len(factor.levels)) for factor in factors]
    data = MixedProducts.of(shapes, zz, zf, ff, sample.nobs)
    if data.dense_cells > _MOST_DENSE_CELLS:
        raise LimitError(
            f"Beside {factors[0].name!r}, the effects of "
            f"{listing(repr(factor.name) for factor in factors[1:])} are so many and so crossed "
            f"that they need a dense matrix of {data.dense_cells * 8e-9:,.1f} GB; the limit is "
            "10,000 crossed effects. Drop a slope or a factor, or absorb them with ols."
        )
    return data


def _products(plain: Solution, factors: list[RandomFactor], rows: Rows) -> tuple[Any, ...]:
    # Each piece adds to every effect's sums, so pieces are no shorter than those.
    step = max(_PIECE_ROWS * 20 // (plain.rank + 20), len(factors[0].levels))
    step = step if rows.correlation is None else len(rows)

    def piece(start: int) -> tuple[Any, ...]:
        block = rows.block(start, start + step)
        block = replace(block, y=block.y if block.offset is None else block.y - block.offset)
        whitened = _whitened_effects(block)
        z = sparse.hstack([factor.design(whitened) for factor in factors], format="csr")
        fixed, turned = np.column_stack(plain.whitened(block)), z.T.tocsr()
        return turned @ z, turned @ fixed, fixed.T @ fixed

    return reduce(_add_products, map(piece, range(0, max(len(rows), 1), step)))


def _whitened_effects(block: Block) -> Block:
    """Whiten the random columns. Errors are correlated only between rows that share all groups."""
    parts = [
        PartBlock(block.whitener.whiten(part.x), part.groups) for part in block.parts["random"]
    ]
    return replace(block, parts={"random": parts})


def _add_products(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(a + b for a, b in zip(left, right, strict=True))


@stored("mixed_rule")
@dataclass(frozen=True, eq=False)
class MixedRule(WorkingRule):
    """``X b + Z u + offset``, where u is predicted at the relative covariances `psi`."""

    factors: list[RandomFactor]
    data: MixedProducts
    psi: list[Matrix]
    reml: bool

    @derived
    def _state(self) -> MixedState:
        return MixedState(self.data, self.psi, self.reml)

    @derived
    def _effects(self) -> list[Matrix]:
        return self._state.effects()

    @property
    def state(self) -> MixedState:
        """The likelihood and its derivatives at the estimates."""
        return self._state

    @property
    def covariance_names(self) -> set[tuple[frozenset[str], int, frozenset[str]]]:
        """The grouping, its size and the effects of each variance and covariance."""
        return {
            (
                frozenset(factor.name.split(":")),
                len(factor.levels),
                frozenset({factor.names[a], factor.names[b]}),
            )
            for factor in self.factors
            for places in factor.blocks
            for a, b in itertools.product(places, repeat=2)
        }

    def by_ml(self) -> MixedState:
        """Return the state at the maximum of the full likelihood."""
        parameterisation, converged = estimate_variances(self.data, blocks_of(self.factors), False)
        if not converged:
            raise DataError("The fit by ML did not converge. Simplify the random terms.")
        return parameterisation.state

    def population(self, block: Block) -> Vector:
        """Return the prediction without the random effects."""
        fixed = self.solution.fitted(block)
        return fixed if block.offset is None else fixed + block.offset

    def fitted(self, block: Block) -> Vector:
        """Return the prediction with the effects of each row's groups; a new group has none."""
        return self.population(block) + self._random(block, slice(-1, None))[:, 0]

    def working(self, block: Block) -> Block:
        """Return the rows less their random effects and offset."""
        return replace(block, y=self.solution.fitted(block) + self.residuals(block), offset=None)

    def covariances(self) -> list[Matrix]:
        """Return the covariance of each factor's effects, in the units of its columns."""
        pairs = zip(self.factors, self.psi, strict=True)
        return [self._state.scale * factor.turn @ psi @ factor.turn.T for factor, psi in pairs]

    def predicted_effects(self, number: int) -> Matrix:
        """Return a factor's effects, a row for each group."""
        return np.asarray((self.factors[number].turn @ self._effects[number][:, :, -1]).T)

    def effect_errors(self, number: int) -> Matrix:
        """Return the standard deviations of those effects, given the data and the estimates."""
        factor, (width, _) = self.factors[number], self.data.shapes[0]
        count, errors = len(factor.levels), []
        for row in factor.turn:
            own = sparse.kron(row[None], sparse.eye_array(count), format="csr")
            others = [
                own if at == number else sparse.csr_array((count, math.prod(shape)))
                for at, shape in enumerate(self.data.shapes)
            ]
            z = np.zeros((count, width)) + (0 if number else row)
            rest = sparse.hstack([sparse.csr_array((count, 0)), *others[1:]], format="csr")
            errors.append(self._conditional(z, np.arange(count) * (not number), rest))
        return np.asarray(np.sqrt(self._state.scale * np.maximum(errors, 0)).T)

    def unexplained(self, block: Block) -> Matrix:
        """Return the orthonormal fixed columns, less what the random effects can stand in for."""
        return self.solution.unwhitened(block) - self._random(block, slice(-1))

    def random_variances(self, block: Block) -> Vector:
        """Return the relative variance of each row's ``Z u``, given the data and coefficients."""
        return self._conditional(*self._rows_of_z(block)) + self.prior_variances(
            block, only_new=True
        )

    def prior_variances(self, block: Block, *, only_new: bool = False) -> Vector:
        """Return the same without the data, for all of a row's groups or only for its new ones."""
        variances = np.zeros(len(block))
        for factor, psi in zip(self.factors, self.psi, strict=True):
            z, groups = factor.columns(block)
            variances += ((groups < 0) | (not only_new)) * row_products(z @ psi, z)
        return variances

    def leverage(self, block: Block) -> Vector:
        """Return the diagonal of the matrix that maps the response to the fitted values."""
        q = block.whitener.whiten(self.unexplained(block))
        return np.asarray(
            np.einsum("ij,ij->i", q, q) + self.random_variances(_whitened_effects(block))
        )

    def hat(self, block: Block) -> Matrix:
        """Return that whole matrix, for a block of all rows."""
        (z, groups, rest), q = self._rows_of_z(block), self.unexplained(block)
        own, left, right = self._state.conditional(z, groups, rest)
        hat = (own @ z.T) * (groups[:, None] == groups) + q @ q.T + left @ right.T
        return block.whitener.whiten_transposed(block.whitener.whiten(hat.T)).T

    def _random(self, block: Block, columns: slice) -> Matrix:
        pairs = zip(self.factors, self._effects, strict=True)
        total = 0.0
        for factor, effects in pairs:
            z, groups = factor.columns(block)
            total = total + np.einsum(
                "mi,imc->mc", z * (groups >= 0)[:, None], effects[:, groups, columns]
            )
        return np.asarray(total)

    def _rows_of_z(self, block: Block) -> tuple[Matrix, Indices, AnyMatrix]:
        z, groups = self.factors[0].columns(block)
        others = [sparse.csr_array((len(z), 0)), *(each.design(block) for each in self.factors[1:])]
        return z * (groups >= 0)[:, None], groups, sparse.hstack(others, format="csr")

    def _conditional(self, z: Matrix, groups: Indices, rest: AnyMatrix) -> Vector:
        variances, step = np.empty(len(z)), _PIECE_CELLS // (rest.shape[1] + 1) + 1
        for start in range(0, len(z), step):
            some = slice(start, start + step)
            own, left, right = self._state.conditional(z[some], groups[some], rest[some])
            variances[some] = row_products(own, z[some]) + row_products(left, right)
        return variances


def mixed_rule(plain: Solution, factors: list[RandomFactor], state: MixedState) -> MixedRule:
    """Return the fit at a state, whose coefficients are a step away from those of `plain`."""
    r, coefficients = state.r @ plain.r, plain.coefficients + plain.root @ state.shift
    explained = (r @ coefficients)[plain.basis.constant :]
    solution = replace(
        plain,
        coefficients=coefficients,
        r=r,
        root=plain.root @ invert(state.r),
        rss=state.rss,
        ess=float(explained @ explained),
        origin=None if plain.origin is None else plain.origin @ invert(state.r),
    )
    rule = MixedRule(solution, factors, state.data, state.psi, state.reml)
    vars(rule)[CACHE] = {"_state": state}
    return rule


def blocks_of(factors: list[RandomFactor]) -> list[Correlated]:
    """Return every set of correlated effects, with the number of its factor."""
    return [(at, places) for at, factor in enumerate(factors) for places in factor.blocks]
