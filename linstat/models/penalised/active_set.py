"""Exact lasso and elastic-net paths by an active-set method.

For each alpha the problem is

    ||y - Xb||^2 / 2 + alpha * sum_j f_j (l1_ratio |b_j| + (1 - l1_ratio) b_j^2 / 2).

Once the non-zero coefficients and their signs are known, this is one linear system. The solver
takes Newton steps on that system, stops a step where a coefficient reaches zero, and admits the
columns that break the optimality (KKT) conditions, until none does. X may be the data or any
matrix with the same cross-products, such as their triangular factor.

With many columns, a run of penalties is solved on a working set of likely columns, and one matrix
product then checks the whole run against every column. A run is kept only as far as it passes.

The linear systems go through scipy's BLAS, because alternating with numpy's thread pool is slow.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from linstat.linalg.ridge import Spectrum
from linstat.linalg.solvers import checked
from linstat.linalg.threads import serial_scipy
from linstat.linalg.types import Indices, Matrix, Vector

KKT_TOLERANCE = 1e-8
_TARGET = 1e-9
# Rounding hides violations below about 1e-16 |x||y|, so no smaller threshold is a fair yardstick.
_SMALLEST_THRESHOLD = 1e-5
# What the controls leave of a column is rounding error if it is below this share.
_REPRODUCED = 1e-11
_MAX_ROUNDS = 500
_MAX_REFINEMENTS = 6
_RUN = 8
_SPARE_COLUMNS = 300
# Warm starts are far cheaper than a long jump, so penalties further apart get stops between them.
_LONGEST_JUMP = 0.7
# Columns join together only while each keeps this share of its sum of squares.
_INDEPENDENT = 1e-9
# A column in the span of the others gets this pivot, relative to its norm. The next step is then
# a long one along the null direction, which ends where another coefficient reaches zero: a swap.
_PIVOT_FLOOR = 1e-9
_REFLECTOR_BLOCK = 8


@dataclass(frozen=True)
class LassoPath:
    """Solutions in the order of the penalties asked for."""

    coef: Matrix  # (penalties, columns)
    violation: Vector  # the largest relative violation of the optimality conditions
    aliased: Indices  # unpenalised columns that repeat earlier ones, and are left at zero


def largest_alpha(x: Matrix, y: Vector, factors: Vector) -> float:
    """Return the smallest lasso penalty at which every penalised coefficient is zero."""
    controls = Controls(x, factors == 0)
    slopes = np.abs(controls.residual(y) @ controls.residual(x))
    return float(np.max(slopes[factors > 0] / factors[factors > 0], initial=0.0))


def lasso_path(
    x: Matrix,
    y: Vector,
    alphas: Vector,
    l1_ratio: float,
    factors: Vector,
    step: Callable[[], object] = lambda: None,
    start: Vector | None = None,
) -> LassoPath:
    """Solve the problem at each of `alphas`, calling `step` as each is done.

    `start` holds coefficients that are near the solution at the largest of them.
    """
    x = np.asfortranarray(x)
    norms = np.sqrt(np.einsum("ij,ij->j", x, x))
    floor = _SMALLEST_THRESHOLD * norms * np.sqrt(y @ y)
    coef = np.zeros((len(alphas), x.shape[1]))
    violation = np.zeros(len(alphas))
    aliased = np.empty(0, dtype=np.intp)
    for rows, weights in ((alphas > 0, factors), (alphas == 0, np.zeros_like(factors))):
        if not rows.any():
            continue
        controls = Controls(x, weights == 0)
        aliased = np.union1d(aliased, controls.aliased[norms[controls.aliased] > 0])
        penalised = np.flatnonzero((weights > 0) & (floor > 0))
        solved = np.zeros((rows.sum(), x.shape[1]))
        if len(penalised):
            part = x if len(penalised) == x.shape[1] else controls.residual(x[:, penalised])
            solver = _Solver(
                part, controls.residual(y), l1_ratio, weights[penalised], floor[penalised]
            )
            with serial_scipy(part.size):
                near = None if start is None else start[penalised]
                solved[:, penalised], violation[rows] = solver.path(alphas[rows], step, near)
        if len(controls.kept):
            solved[:, controls.kept] = controls.solve(y[:, None] - x @ solved.T).T
        coef[rows] = solved
    return LassoPath(coef, violation, aliased)


class Controls:
    """Least squares on the unpenalised columns, which are projected out of the rest."""

    def __init__(self, x: Matrix, free: Vector) -> None:
        candidates = np.flatnonzero(free)
        basis = np.empty((len(x), min(len(x), len(candidates))), order="F")
        kept: list[int] = []
        for j in candidates:
            known = basis[:, : len(kept)]
            left = x[:, j] - known @ (x[:, j] @ known)
            left -= known @ (left @ known)
            size = np.linalg.norm(left)
            if size > _REPRODUCED * np.linalg.norm(x[:, j]):
                basis[:, len(kept)] = left / size
                kept.append(int(j))
        self.kept = np.array(kept, dtype=np.intp)
        self.aliased = np.setdiff1d(candidates, self.kept)
        self.q = basis[:, : len(kept)]
        self._r = self.q.T @ x[:, self.kept]

    def residual(self, values: Matrix) -> Matrix:
        """Return what the controls leave of `values`."""
        if not len(self.kept):
            return values
        left = values - self.q @ (self.q.T @ values)
        real = np.linalg.norm(left, axis=0) > _REPRODUCED * np.linalg.norm(values, axis=0)
        return np.asfortranarray(left * real)

    def solve(self, values: Matrix) -> Matrix:
        """Return the coefficients of the kept controls for each column of `values`."""
        coef: Matrix = solve_triangular(self._r, self.q.T @ values)
        return coef


class _Solver:
    """The state carried along a path on which every column is penalised."""

    def __init__(
        self, x: Matrix, y: Vector, l1_ratio: float, factors: Vector, floor: Vector
    ) -> None:
        self.x, self.y, self.floor = x, y, floor
        self.l1, self.l2 = l1_ratio * factors, (1 - l1_ratio) * factors
        self.has_ridge = l1_ratio < 1
        self.active = np.empty(0, dtype=np.intp)
        self.coef, self.signs = np.empty(0), np.empty(0)
        self.system: ColumnSystem | RowSystem = ColumnSystem(x[:, :0], self.coef)

    def path(
        self, alphas: Vector, step: Callable[[], object], start: Vector | None
    ) -> tuple[Matrix, Vector]:
        """Return the coefficients and their violations."""
        if not self.l1.any():
            return self._ridge_path(alphas)
        if start is not None:
            self._restart(start, alphas.max())
        slope = blas.dgemv(1.0, self.x, self._residual(), trans=1)
        stops = _with_stops(
            alphas, np.max(np.abs(slope) / self.l1) if start is None else alphas.max()
        )
        asked = np.isin(stops, alphas)
        coef, violation = np.zeros((len(stops), len(slope))), np.zeros(len(stops))
        missed = np.empty(0, dtype=np.intp)
        done = 0
        while done < len(stops):
            run = stops[done : done + _RUN]
            working = self._working_set(slope, missed)
            columns = self.x if len(working) == len(slope) else self.x[:, working]
            solved = coef[done : done + len(run)]
            solved[:] = 0
            residuals = np.empty((len(self.y), len(run)), order="F")
            for i, alpha in enumerate(run):
                residuals[:, i] = self._solve(alpha, working, columns)
                solved[i, self.active] = self.coef
            slopes = blas.dgemm(1.0, self.x, residuals, trans_a=1).T
            gaps = self._violations(run, solved, slopes)
            violation[done : done + len(run)] = gaps.max(axis=1)
            gaps[:, working] = 0
            failed = np.flatnonzero(gaps.max(axis=1) > _TARGET)
            passed = int(failed[0]) if len(failed) else len(run)
            overlooked = np.flatnonzero((gaps > _TARGET).any(axis=0))
            missed = overlooked if passed else np.union1d(missed, overlooked)
            slope = slopes[-1]
            if passed < len(run):
                self._restart(solved[passed], run[passed])
            for _ in range(asked[done : done + passed].sum()):
                step()
            done += passed
        positions = np.searchsorted(-stops, -alphas)
        return coef[positions], violation[positions]

    def _ridge_path(self, alphas: Vector) -> tuple[Matrix, Vector]:
        roots = np.sqrt(self.l2)
        coef = Spectrum.of(self.x / roots, self.y).coef(alphas) / roots
        slopes = (self.y - coef @ self.x.T) @ self.x
        return coef, self._violations(alphas, coef, slopes).max(axis=1)

    def _violations(self, alphas: Vector, coef: Matrix, slopes: Matrix) -> Matrix:
        """Return how far each slope X'r is from what optimality needs, relative to alpha."""
        thresholds = np.outer(alphas, self.l1)
        gaps = np.maximum(np.abs(slopes) - thresholds, 0)
        rows, columns = used = np.divmod(np.flatnonzero(coef != 0), coef.shape[1])
        needed = thresholds[used] * np.sign(coef[used])
        needed += alphas[rows] * self.l2[columns] * coef[used]
        gaps[used] = np.abs(slopes[used] - needed)
        gaps /= np.maximum(thresholds, self.floor)
        return np.asarray(gaps)

    def _working_set(self, slope: Vector, missed: Indices) -> Indices:
        """Return the columns in use, those missed before, and those nearest to entering."""
        size = 2 * len(self.active) + _SPARE_COLUMNS
        if 2 * size >= len(slope):
            return np.arange(len(slope))
        nearest = np.argpartition(np.abs(slope) / self.l1, -size)[-size:]
        return np.unique(np.concatenate([self.active, missed, nearest]))

    def _restart(self, coef: Vector, alpha: float) -> None:
        self.active = np.flatnonzero(coef)
        self.coef = coef[self.active]
        self.signs = np.sign(self.coef)
        self._refactor(alpha)

    def _refactor(self, alpha: float, *, by_qr: bool = False) -> None:
        x, ridge = self.x[:, self.active], alpha * self.l2[self.active]
        if self.has_ridge and x.shape[1] > 1.5 * len(x) and not by_qr:
            self.system = RowSystem(x, ridge)
        else:
            self.system = ColumnSystem(x, ridge, by_qr=by_qr)

    def _solve(self, alpha: float, working: Indices, columns: Matrix) -> Vector:
        """Move to the optimum among the `working` columns, and return the residual."""
        if self.has_ridge:
            self._refactor(alpha)
        threshold = alpha * self.l1[working]
        yardstick = np.maximum(threshold, self.floor[working])
        if len(self.active):
            slope = blas.dgemv(1.0, self.system.x, self._residual(), trans=1)
            self._step(slope - self._penalty_slope(alpha))
        refinements = 0
        for _ in range(_MAX_ROUNDS):
            residual = self._residual()
            slope = blas.dgemv(1.0, columns, residual, trans=1)
            inside = working.searchsorted(self.active)
            pull = slope[inside] - self._penalty_slope(alpha)
            excess = (np.abs(slope) - threshold) / yardstick
            excess[inside] = 0
            # An excess no larger than the error of the last step says nothing yet.
            error = (np.abs(pull) / yardstick[inside]).max(initial=0.0)
            entering = (excess > max(_TARGET, 2 * error)).nonzero()[0]
            if len(entering):
                entering = entering[np.argsort(-excess[entering].round(10), kind="stable")]
                entering = entering[: 10 + len(self.active) // 4]
                new = columns[:, entering]
                entering = entering[self.system.add(new, alpha * self.l2[working[entering]])]
                signs = np.sign(slope[entering])
                self.active = np.concatenate([self.active, working[entering]])
                self.signs = np.concatenate([self.signs, signs])
                self.coef = np.concatenate([self.coef, np.zeros(len(signs))])
                pull = np.concatenate([pull, slope[entering] - signs * threshold[entering]])
            elif max(error, excess.max()) <= _TARGET or refinements == _MAX_REFINEMENTS:
                return residual
            else:
                refinements += 1
                if refinements % 3 == 2:
                    self._refactor(alpha, by_qr=True)
            self._step(pull)
        return self._residual()

    def _penalty_slope(self, alpha: float) -> Vector:
        slope = self.l1[self.active] * self.signs
        if self.has_ridge:
            slope += self.l2[self.active] * self.coef
        return np.asarray(alpha * slope)

    def _residual(self) -> Vector:
        if not len(self.active):
            return self.y
        residual: Vector = blas.dgemv(-1.0, self.system.x, self.coef, beta=1.0, y=self.y)
        return residual

    def _step(self, pull: Vector) -> None:
        """Go to the optimum for the present signs, dropping each coefficient that reaches zero."""
        while len(self.active):
            step = self.system.solve(pull)
            target = self.coef + step
            crossing = (target * self.signs < 0).nonzero()[0]
            if not len(crossing):
                self.coef = target
                return
            reach = np.maximum(-self.coef[crossing] / step[crossing], 0)
            length = reach.min()
            kept = np.ones(len(step), dtype=bool)
            for position in crossing[reach == length][::-1]:
                self.system.remove(position)
                kept[position] = False
            self.coef = (self.coef + length * step)[kept]
            self.active, self.signs = self.active[kept], self.signs[kept]
            pull = (1 - length) * pull[kept]


def _with_stops(alphas: Vector, largest: float) -> Vector:
    """Return the distinct penalties in falling order, with no long jump below `largest`."""
    stops: list[float] = []
    previous = largest
    for alpha in np.unique(alphas)[::-1]:
        while alpha < _LONGEST_JUMP * previous and previous > 1e-12 * largest:
            previous *= _LONGEST_JUMP
            stops.append(previous)
        stops.append(alpha)
        previous = min(alpha, largest)
    return np.array(stops)


class ColumnSystem:
    """Keeps the Cholesky factor of X'X + diag(ridge) as columns come and go, at O(k^2) each."""

    def __init__(self, x: Matrix, ridge: Vector, *, by_qr: bool = False) -> None:
        self._size = 0
        self._x = np.empty((len(x), 0), order="F")
        self._r = np.empty((0, 0), order="F")
        self._reserve(x.shape[1])
        self._size = k = x.shape[1]
        if k:
            self._x[:, :k] = x
            self._r[:k, :k] = _triangle(self.x, ridge, by_qr)

    @property
    def x(self) -> Matrix:
        """The current columns."""
        return self._x[:, : self._size]

    def solve(self, slope: Vector) -> Vector:
        """Return the step for `slope`."""
        return self._substitute(self._substitute(slope, transposed=True), transposed=False)

    def add(self, new: Matrix, ridge: Vector) -> Indices:
        """Append the columns of `new` that are independent, or else its first; return which."""
        k = self._size
        inner = _gram(new, ridge)
        norms = np.sqrt(inner.diagonal())
        above = np.empty((0, len(ridge)))
        if k:
            above = self._substitute(blas.dgemm(1.0, self.x, new, trans_a=1), transposed=True)
            inner -= blas.dsyrk(1.0, above, trans=1)
        inner /= np.outer(norms, norms)
        # Rounding must not reorder columns that tie: of two duplicates, the first is taken.
        inner.flat[:: len(ridge) + 1] *= 1 - 1e-14 * np.arange(len(ridge)) / len(ridge)
        if inner.diagonal().max() > _INDEPENDENT:
            corner, order, rank, _ = lapack.dpstrf(inner, tol=_INDEPENDENT)
            taken: Indices = order[:rank] - 1
            corner = corner[:rank, :rank] * norms[taken]
        else:
            taken = np.zeros(1, dtype=np.intp)
            left = new[:, 0] - blas.dgemv(1.0, self.x, self._substitute(above[:, 0], False))
            pivot = np.sqrt(max(left @ left + ridge[0], inner[0, 0] * norms[0] ** 2))
            corner = max(pivot, _PIVOT_FLOOR * norms[0])
        end = k + len(taken)
        self._reserve(end)
        self._x[:, k:end] = new[:, taken]
        self._r[:k, k:end] = above[:, taken]
        self._r[k:end, k:end] = corner
        self._size = end
        return taken

    def remove(self, position: int) -> None:
        """Take out one column; those after it move up."""
        j, k, r = position, self._size, self._r
        self._size = k - 1
        if j == k - 1:
            return
        self._x[:, j : k - 1] = self._x[:, j + 1 : k]
        block = min(_REFLECTOR_BLOCK, k - j - 1)
        corner = lapack.dtpqrt(0, block, r[j + 1 : k, j + 1 : k], r[j : j + 1, j + 1 : k])[0]
        r[:j, j : k - 1] = r[:j, j + 1 : k]
        r[j : k - 1, j : k - 1] = corner

    def _substitute(self, right: Matrix, transposed: bool) -> Matrix:
        # LAPACK reads only the leading upper triangle of the buffer, so nothing is copied.
        solution: Matrix = checked(lapack.dtrtrs(self._r[:, : self._size], right, trans=transposed))
        return solution

    def _reserve(self, size: int) -> None:
        if size > len(self._r):
            k, room = self._size, size + size // 2 + 8
            x, r = np.empty((len(self._x), room), order="F"), np.zeros((room, room), order="F")
            x[:, :k], r[:k, :k] = self.x, self._r[:k, :k]
            self._x, self._r = x, r


class RowSystem:
    """The same equations by Woodbury's identity, for an elastic net with more columns than rows."""

    def __init__(self, x: Matrix, ridge: Vector) -> None:
        self.x, self._ridge = np.asfortranarray(x), ridge
        self._kernel = blas.dsyrk(1.0, self.x / np.sqrt(ridge)) + np.eye(len(x))

    def solve(self, slope: Vector) -> Vector:
        """Return the step for `slope`."""
        right = blas.dgemv(1.0, self.x, slope / self._ridge)
        _, dual, failed = lapack.dposv(self._kernel, right)
        if failed:
            # Rounding has lost the identity in the kernel. QR does not square the columns.
            r = _triangle((self.x / np.sqrt(self._ridge)).T, np.ones(len(right)), by_qr=True)
            dual = checked(lapack.dpotrs(r, right))
        step: Vector = (slope - blas.dgemv(1.0, self.x, dual, trans=1)) / self._ridge
        return step

    def add(self, new: Matrix, ridge: Vector) -> Indices:
        """Append all the columns of `new`; return which."""
        self.x = np.concatenate([self.x.T, new.T]).T
        self._ridge = np.concatenate([self._ridge, ridge])
        self._kernel += blas.dsyrk(1.0, new / np.sqrt(ridge))
        return np.arange(len(ridge))

    def remove(self, position: int) -> None:
        """Take out one column; those after it move up."""
        self._kernel -= blas.dsyrk(1 / self._ridge[position], self.x[:, [position]])
        self.x[:, position:-1] = self.x[:, position + 1 :]
        self.x = self.x[:, :-1]
        self._ridge = np.delete(self._ridge, position)


def _gram(x: Matrix, ridge: Vector) -> Matrix:
    """Return the upper triangle of X'X + diag(ridge)."""
    gram: Matrix = blas.dsyrk(1.0, x, trans=1)
    gram.flat[:: len(ridge) + 1] += ridge
    return gram


def _triangle(x: Matrix, ridge: Vector, by_qr: bool) -> Matrix:
    if not by_qr:
        r, failed = lapack.dpotrf(_gram(x, ridge), overwrite_a=True)
        if not failed:
            return np.asarray(r)
    k = len(ridge)
    floor = _PIVOT_FLOOR**2 * np.einsum("ij,ij->j", x, x)
    return np.asarray(lapack.dtpqrt(0, min(k, 32), np.diag(np.sqrt(ridge + floor)), x)[0])
