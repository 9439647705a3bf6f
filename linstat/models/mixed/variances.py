"""Estimating the covariances of random effects, and the uncertainty that they leave.

Newton's method works on a triangular root of each covariance, taken anew at each step in that
covariance's own axes. So it needs no bounds and no units, a variance that belongs at zero gets
there quadratically, and one that does not is pushed off by its negative curvature.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TypeAlias

import numpy as np

from linstat.inference.estimates import critical
from linstat.inference.satterthwaite import Satterthwaite, pooled_df
from linstat.linalg.types import Matrix, Vector
from linstat.models.mixed.likelihood import Direction, MixedProducts, MixedState
from linstat.stored import stored

# A block is a factor's number and the places of some of its columns whose effects are correlated.
Correlated: TypeAlias = tuple[int, list[int]]

_MOST_STEPS = 100
# A variance this small, beside that of one group's mean, is zero.
_ZERO = 1e-9


@dataclass(frozen=True, eq=False)
class Parameterisation:
    """Coordinates around a `state`: each block is ``B L L' B'``, with L diagonal at the state."""

    state: MixedState
    blocks: list[Correlated]

    @cached_property
    def axes(self) -> list[tuple[Matrix, Vector]]:
        """B, with a row for each of the factor's columns, and the diagonal of L."""
        found, data = [], self.state.data
        for factor, places in self.blocks:
            floor = data.shapes[factor][1] / data.nobs
            values, vectors = np.linalg.eigh(self.state.psi[factor][np.ix_(places, places)])
            values = np.where(values > max(_ZERO * floor, 1e-14 * values[-1]), values, 0.0)[::-1]
            basis = np.zeros((data.shapes[factor][0], len(places)))
            basis[places] = vectors[:, ::-1] * np.sqrt(values + floor)
            found.append((basis, np.sqrt(values / (values + floor))))
        return found

    @cached_property
    def entries(self) -> list[tuple[int, int, int]]:
        """The block, row and column of each coordinate."""
        sizes = enumerate(len(places) for _, places in self.blocks)
        return [(block, i, j) for block, size in sizes for i in range(size) for j in range(i + 1)]

    @cached_property
    def directions(self) -> list[Direction]:
        """For each entry, the change along its row's axis, plus its column's if that differs."""
        return [
            Direction(self.blocks[block][0], self.axes[block][0][:, list({i, j})].sum(axis=1))
            for block, i, j in self.entries
        ]

    @cached_property
    def jacobian(self) -> Matrix:
        """How far each coordinate moves along each direction, a row for each coordinate."""
        jacobian, place = np.zeros((len(self.entries),) * 2), self.entries.index
        for at, (block, i, j) in enumerate(self.entries):
            size = self.axes[block][1][j]
            jacobian[at, [place((block, i, i)), place((block, j, j))]] = -size
            jacobian[at, at] = size * (1 + (i == j))
        return jacobian

    @cached_property
    def gradient(self) -> Vector:
        """The gradient of the deviance."""
        return self.jacobian @ self.along(self.state.gradient())

    def along(self, gradients: list[Matrix]) -> Vector:
        """Return the slope in each direction."""
        return np.array([w @ gradients[factor] @ w for factor, w in self.directions])

    def hessian(self, *, exact: bool) -> Matrix:
        """Return the deviance's curvature; unless `exact`, from the average information."""
        state = self.state
        if exact:
            inner = self.differences[0]
        else:
            squares = self.along(state.squares)
            crossed = state.crossings(self.directions, slice(-1, None))[:, 0, :, 0]
            inner = (crossed - np.outer(squares, squares / state.rss)) / state.scale
        hessian, gradients = self.jacobian @ inner @ self.jacobian.T, state.gradient()
        for (a, (block, i, j)), (b, (other, k, column)) in product(
            enumerate(self.entries), repeat=2
        ):
            if (block, j) == (other, column):
                basis = self.axes[block][0]
                hessian[a, b] += 2 * basis[:, i] @ gradients[self.blocks[block][0]] @ basis[:, k]
        return np.asarray(hessian)

    @cached_property
    def differences(self) -> Matrix:
        """The second derivatives, in the directions, of the deviance and of the log determinant."""
        state = self.state

        def slopes(at: MixedState) -> Matrix:
            return np.array([self.along(at.gradient()), self.along(at.traces)])

        def quotients(step: float) -> Matrix:
            moved = []
            for factor, w in self.directions:
                psi = list(state.psi)
                psi[factor] = psi[factor] + step * np.outer(w, w)
                moved.append(slopes(MixedState(state.data, psi, state.reml)) - slopes(state))
            return np.asarray(np.stack(moved, axis=1) / step)

        found = quotients(1e-6) if state.data.is_costly else 2 * quotients(2e-5) - quotients(4e-5)
        return np.asarray((found + found.swapaxes(1, 2)) / 2)

    def moved(self, step: Vector) -> MixedState:
        """Return the state after a step in these coordinates."""
        roots = [np.diag(diagonal) for _, diagonal in self.axes]
        for (block, i, j), change in zip(self.entries, step, strict=True):
            roots[block][i, j] += change
        psi = [np.zeros_like(each) for each in self.state.psi]
        for (factor, _), (basis, _), root in zip(self.blocks, self.axes, roots, strict=True):
            root[:, np.sum(root**2, axis=0) < _ZERO] = 0.0
            psi[factor] += (basis @ root) @ (basis @ root).T
        return MixedState(self.state.data, psi, self.state.reml)

    def information(self) -> Matrix:
        """Return the expected information in the directions, after that of the scale."""
        traces = self.along(self.state.traces)
        return np.asarray((-self.differences[1] - np.outer(traces, traces) / self.state.df) / 2)


def estimate_variances(
    data: MixedProducts, blocks: list[Correlated], reml: bool, start: list[Matrix] | None = None
) -> tuple[Parameterisation, bool]:
    """Return the parameterisation at the maximum likelihood, and whether the search converged."""
    if start is not None:
        return _descend(MixedState(data, start, reml), blocks)
    # Only a small sample is likely to have two maxima, and it is cheap to look for them.
    sizes = (0.5,) if data.is_costly else (1.0, 0.02, 30.0)
    used = [
        np.isin(range(q), [p for at, own in blocks if at == f for p in own])
        for f, (q, _) in enumerate(data.shapes)
    ]
    starts = ([size * np.diag(each) for each in used] for size in sizes)
    best, *others = (_descend(MixedState(data, psi, reml), blocks) for psi in starts)
    for other in others:
        # At one height, a search that converged is the better.
        margin = 1e-7 if other[1] and not best[1] else -1e-7
        best = other if other[0].state.deviance < best[0].state.deviance + margin else best
    return best


def _descend(state: MixedState, blocks: list[Correlated]) -> tuple[Parameterisation, bool]:
    tolerance, last, exact = 1e-10 if state.data.is_costly else 1e-18, np.inf, False
    for _ in range(_MOST_STEPS):
        parameterisation = Parameterisation(state, blocks)
        if not np.isfinite(state.deviance):
            break
        bends, axes = np.linalg.eigh(parameterisation.hessian(exact=exact))
        slopes = parameterisation.gradient @ axes
        moves = -slopes / np.maximum(np.abs(bends), 1e-9 * max(bends[-1], 1.0))
        gain = float(-moves @ slopes)
        if bends[0] < -1e-6 * max(bends[-1], 1.0) and abs(moves[0]) < 0.3:
            moves[0], gain = np.copysign(0.3, moves[0]), max(gain, 1.0)
        # Only rounding error keeps so small a gain from shrinking.
        if gain < tolerance or (exact and last / 2 < gain < 1e-8):
            return parameterisation, True
        exact, last = exact or last / 5 < gain < 0.1, gain
        step = axes @ moves / max(1.0, np.abs(moves).max() / 2)
        for halving in range(30):
            trial = parameterisation.moved(step / 2**halving)
            if trial.deviance < state.deviance + (gain < 1e-5) * 1e-5:
                break
        else:
            return parameterisation, False
        state = trial
    return Parameterisation(state, blocks), False


def satterthwaite(parameterisation: Parameterisation) -> "MixedSatterthwaite":
    """Return the uncertainty that the observed information gives, as lmerTest has it."""
    state, moves = parameterisation.state, _moves(parameterisation)
    # The best scale moves with the other parameters.
    moves -= (parameterisation.along(state.squares) / state.rss)[:, None, None] * np.eye(
        len(state.r)
    )
    spread = _inverse_root(parameterisation.hessian(exact=True) / 2).T @ parameterisation.jacobian
    return MixedSatterthwaite(_with_scale(np.tensordot(spread, moves, 1), state))


def kenward_roger(parameterisation: Parameterisation) -> tuple["KenwardRoger", Matrix]:
    """Return the uncertainty that the expected information gives, and the inflated covariance."""
    state, moves, identity = (
        parameterisation.state,
        _moves(parameterisation),
        np.eye(len(parameterisation.state.r)),
    )
    moves -= (parameterisation.along(state.traces) / state.df)[:, None, None] * identity
    spread = _inverse_root(parameterisation.information())
    crossed = state.crossings(parameterisation.directions, slice(-1))
    inflated = identity + 2 * np.einsum("ij,iajb->ab", spread @ spread.T, crossed)
    return KenwardRoger(_with_scale(np.tensordot(spread.T, moves, 1), state)), inflated


def of_known_scale(parameterisation: Parameterisation) -> "FullLikelihood":
    """Return the uncertainty of a working model at a scale of 1, whose variances are by ML."""
    spread = _inverse_root(-parameterisation.differences[1] / 2)
    return FullLikelihood(np.tensordot(spread.T, _moves(parameterisation), 1))


def _moves(parameterisation: Parameterisation) -> Matrix:
    """Return how the covariance of the orthonormal effects changes in each direction."""
    scores = (
        np.tensordot(w, parameterisation.state.scores[at], 1)[:, :-1]
        for at, w in parameterisation.directions
    )
    return np.array([each.T @ each for each in scores])


def _with_scale(changes: Matrix, state: MixedState) -> Matrix:
    return np.concatenate([changes, np.sqrt(2 / state.df) * np.eye(len(state.r))[None]])


def _inverse_root(information: Matrix) -> Matrix:
    values, axes = np.linalg.eigh(information)
    kept = values > 1e-8 * max(values[-1], 1.0)
    return np.asarray(axes[:, kept] / np.sqrt(values[kept]))


@stored("mixed_satterthwaite")
@dataclass(frozen=True, eq=False)
class MixedSatterthwaite(Satterthwaite):
    """Satterthwaite's degrees of freedom along the principal axes of a test as it is written."""

    def jointly(self, contrasts: Matrix) -> tuple[float, float]:
        """Return 1 and the degrees of freedom, as lmerTest does."""
        return 1.0, pooled_df(self.separately(contrasts))


@stored("kenward_roger")
@dataclass(frozen=True, eq=False)
class KenwardRoger(Satterthwaite):
    """The F approximation of Kenward and Roger (1997)."""

    def jointly(self, contrasts: Matrix) -> tuple[float, float]:
        """Return the factor for the Wald F statistic, and its degrees of freedom."""
        count, changes = len(contrasts), contrasts @ self.changes @ contrasts.T
        a1, a2 = float(np.sum(np.trace(changes, axis1=1, axis2=2) ** 2)), float(np.sum(changes**2))
        if count * a2 - a1 < 1e-7 * a1:
            # The test is exact, and the general formula may be 0 / 0.
            return 1.0, 2 * count / a2
        b = (a1 + 6 * a2) / (2 * count)
        g = ((count + 1) * a1 - (count + 4) * a2) / ((count + 2) * a2)
        c1, c2, c3 = np.array([g, count - g, count + 2 - g]) / (3 * count + 2 * (1 - g))
        rho = ((1 - a2 / count) / (1 - c2 * b)) ** 2 * (1 + c1 * b) / (1 - c3 * b) / count
        df = float(4 + (count + 2) / (count * rho - 1))
        return df * (1 - a2 / count) / (df - 2), df


@stored("full_likelihood_df")
@dataclass(frozen=True, eq=False)
class FullLikelihood(Satterthwaite):
    """Degrees of freedom that also make up for the bias of variances that are estimated by ML.

    One scoring step towards REML would multiply a variance by ``1 + sum(change * trace / 2)``. The
    errors are left alone, and t gets the 5% point that Satterthwaite's would have with that factor.
    """

    def separately(self, contrasts: Matrix) -> Vector:
        """Return the degrees of freedom of each row of `contrasts`, which has length 1."""
        moves = np.einsum("kij,ij->ki", contrasts @ self.changes, contrasts)
        factor = np.maximum(1 + np.einsum("kii->k", self.changes) @ moves / 2, 1)
        inverses = np.r_[0, np.geomspace(1e-7, 2, 400)]
        points = np.log(critical(0.05, np.r_[np.inf, 1 / inverses[1:]]))
        own = np.interp(1 / super().separately(contrasts), inverses, points)
        with np.errstate(divide="ignore"):
            return np.asarray(1 / np.interp(own + np.log(factor) / 2, points, inverses))
