"""Tests that hold however weak the instruments are, and the intervals that invert them.

The test is Moreira's (2003) conditional likelihood ratio, in Kleibergen's (2005) form for any
covariance, with other endogenous coefficients at their best under the null. With no instrument to
spare it is Anderson and Rubin's. It needs only the regressions on the instruments of the fit's
residuals and of each endogenous column. A *mix* is a row of weights on those columns.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from linstat.inference.estimates import Estimates, Linear, OwnTests, Wald, critical
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.stored import stored

# Null values are tried at these angles, whose tangents are distances from the estimate.
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 101)
_FINE_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 4001)
_PARTS = 16
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_BATCH_CELLS = 2**21
# Wald's test stands for a function that no endogenous column moves by this many standard errors.
_MOVED = 2.5
_LEAST_P = 1e-300


@stored("reduced_form")
@dataclass(frozen=True, eq=False)
class ReducedForm(OwnTests):
    """The regressions on `count` instruments, in orthonormal coordinates.

    Attributes
    ----------
    values : Matrix
        The instruments' effects, shape (k, 1 + m).
    covariances : Matrix
        Their covariances, shape (rivals, 1 + m, 1 + m, k, k).
    shrink, df : float
        The factor on F, and its degrees of freedom, in a test of all the instruments.
    rows, units, spreads
        For each endogenous column: its coefficient's row q, the factor that it has here, and its
        residual standard deviation.
    """

    values: Matrix
    covariances: Matrix
    count: int
    shrink: float
    df: float
    rows: Matrix
    units: Vector
    spreads: Vector

    def separately(self, estimates: Estimates, found: Linear, q: Matrix) -> Linear:
        """Return functions whose tests allow for their part in the endogenous coefficients."""
        loadings, rest = self._split(q)
        lengths = column_norms(rest.T)
        is_pure = lengths <= 1e-8 * column_norms(q.T)
        is_moved = (np.abs(loadings) > _MOVED * self.spreads * lengths[:, None]).any(axis=1)
        noise = np.where(is_pure, 0.0, estimates.errors(rest))
        applies = is_moved & (found.se > 0) & (noise >= 0)
        return Inverted(found.value, found.se, found.df, self, loadings, noise, applies)

    def jointly(self, estimates: Estimates, departures: Vector, q: Matrix, test: Wald) -> Wald:
        """Test what the hypothesis says of the endogenous coefficients alone, and add the rest."""
        count, df = len(q), test.df_denom
        if count == 1:
            p = float(estimates.at(departures, q).pvalues()[0])
        else:
            lengths = column_norms(q.T)
            q, departures = q / lengths[:, None], departures / lengths
            loadings, rest = self._split(q)
            axes, sizes, _ = np.linalg.svd(rest, full_matrices=False)
            if not len(pure := axes.T[sizes < 1e-8]):
                return test
            restrictions = pure @ loadings * self.units
            mix = np.r_[1.0, np.linalg.pinv(restrictions) @ pure @ departures]
            (p,), (growth,) = self.pvalues(mix[None], restrictions)
            if others := count - len(pure):
                left = test.chi2 - estimates.plain_wald(pure @ departures, pure @ q).chi2
                left *= test.fvalue * count / (test.chi2 or 1.0) / growth
                chi2 = special.chdtri(len(pure), p) + _as_chi2(np.array(max(left, 0.0)), others, df)
                p = float(special.chdtrc(count, chi2))
        p = np.maximum(p, _LEAST_P)
        chi2 = float(special.chdtri(count, p))
        return Wald(chi2, _f_quantile(count, df, p), count, df)

    def after_level(self) -> "ReducedForm":
        """Return the same tests, for coordinates that have one more in front."""
        return replace(self, rows=np.pad(self.rows, [(0, 0), (1, 0)]))

    def pvalues(self, mixes: Matrix, restrictions: Matrix) -> tuple[Vector, Vector]:
        """Test each mix, which may move in any way that the `restrictions` leave free.

        Also return the variance of the best such mix, relative to that of the fit's residuals.
        """
        free = np.linalg.svd(restrictions)[2][len(restrictions) :]
        free = np.broadcast_to(np.pad(free, [(0, 0), (1, 0)]).T, (*mixes.shape, len(free)))
        spans = np.concatenate([mixes[:, :, None], free], axis=2)
        omega = np.einsum("ijkk->ij", self.covariances[-1])
        inverse = np.linalg.inv(np.linalg.cholesky(_turned(spans) @ omega @ spans))
        spans = spans @ _turned(inverse)
        effects = self.values @ spans
        # The first column of each basis is the mix that the instruments explain least.
        bases = np.linalg.qr(
            spans @ np.linalg.eigh(_turned(effects) @ effects)[1], mode="complete"
        )[0]
        pieces = np.array_split(bases, 1 + len(bases) * self.covariances[0].size // _BATCH_CELLS)
        each = [
            np.concatenate([self._test(piece, one, len(restrictions)) for piece in pieces])
            for one in self.covariances
        ]
        best = bases[:, :, 0]
        growth = np.sum(best @ omega * best, axis=1) / omega[0, 0]
        return np.fmax.reduce(each), growth / np.maximum(best[:, 0] ** 2, 1e-40)

    def along(self, loading: Vector, shifts: Vector) -> tuple[Vector, Vector]:
        """Test that ``loading @ coefficients`` is its estimate plus each of the `shifts`."""
        restriction = loading * self.units
        mixes = np.c_[
            np.ones(len(shifts)), np.outer(-shifts, restriction / (restriction @ restriction))
        ]
        return self.pvalues(mixes / column_norms(mixes.T)[:, None], restriction[None])

    def curve(self, loading: Vector) -> tuple[float, Vector, Vector]:
        """Return a unit of shifts, and `along` at the tangents of `_ANGLES` in that unit."""
        size = loading[np.abs(loading).argmax()]
        if (key := (direction := loading / size + 0.0).tobytes()) not in self._curves:
            variance = np.einsum("kk", self.covariances[-1, 0, 0]) / len(self.values)
            unit = 3 * float(np.sqrt(variance) * np.linalg.norm(direction @ self.rows))
            self._curves[key] = unit, *self.along(direction, unit * np.tan(_ANGLES))
        unit, p, growth = self._curves[key]
        step = int(np.sign(size))
        return unit * abs(size), p[::step], growth[::step]

    @cached_property
    def _curves(self) -> dict[bytes, tuple[float, Vector, Vector]]:
        return {}

    def _split(self, q: Matrix) -> tuple[Matrix, Matrix]:
        """Return the weights of the endogenous coefficients in each row, and what is left."""
        lengths = column_norms(self.rows.T)
        loadings = q @ np.linalg.pinv(self.rows / lengths[:, None]) / lengths
        return loadings, q - loadings @ self.rows

    def _test(self, bases: Matrix, covariances: Matrix, tested: int) -> Vector:
        """Return the p-value of the first mix in each basis. The last `tested` are not free."""
        size, free = len(self.values), len(self.rows) - tested
        turned = np.einsum("bjy,ijkl->biykl", bases, covariances)
        turned = np.einsum("bix,biykl->bxykl", bases, turned)
        variances, axes = np.linalg.eigh(turned[:, 0, 0])
        is_known = variances[:, 0] > 1e-13 * variances[:, -1]
        root = axes / np.sqrt(np.where(is_known[:, None], variances, 1.0))[:, None]
        white = _turned(root)[:, None, None] @ turned @ root[:, None, None]
        effects = _turned(root) @ self.values @ bases
        own, cross = effects[:, :, 0], white[:, 1:, 0]
        # The first stages, made independent of the mix that is tested.
        stages = effects[:, :, 1:] - np.einsum("bxkl,bl->bkx", cross, own)
        directions, r = np.linalg.qr(stages)
        parts = np.einsum("bkx,bk->bx", directions, own) ** 2
        whole = np.maximum(np.sum(own**2, axis=1) - parts[:, :free].sum(axis=1), 1e-300)
        share, spare = parts[:, free:].sum(axis=1) / whole, self.count - len(self.rows)
        whole = _as_chi2(whole * self.shrink, spare + tested, self.df)
        if not spare:
            return np.where(is_known, special.chdtrc(tested, whole), np.nan)
        noise = np.einsum("bxykk->bxy", white[:, 1:, 1:]) - np.einsum(
            "bxkl,bylk->bxy", cross, cross
        )
        inverse = np.linalg.pinv(r)
        weakness = np.linalg.eigvalsh(_turned(inverse) @ noise @ inverse)[:, -1] / size
        strength = _as_chi2(self.shrink / np.maximum(weakness, 1e-12), self.count - free, self.df)
        gap = whole - strength
        ratio = (gap + np.sqrt(gap**2 + 4 * share * whole * strength)) / 2
        return np.where(is_known, conditional_pvalues(ratio, strength, tested, spare), np.nan)


def conditional_pvalues(ratio: Vector, strength: Vector, tested: int, spare: int) -> Vector:
    """Return ``P(A + B ratio / (ratio + strength) > ratio)``, for independent chi-squares.

    A has `tested` degrees of freedom and B has `spare`. Their sum is independent of the angle
    between their roots, so one integral over that angle is left.
    """
    angles = (_NODES + 1) * np.pi / 4
    density = _WEIGHTS * np.sin(angles) ** (tested - 1) * np.cos(angles) ** (spare - 1)
    weight = (ratio / (ratio + strength + 1e-300))[:, None]
    limits = ratio[:, None] / (np.sin(angles) ** 2 + weight * np.cos(angles) ** 2)
    return np.asarray(special.chdtrc(tested + spare, limits) @ density / density.sum())


def _turned(stack: Matrix) -> Matrix:
    return stack.swapaxes(-1, -2)


def _as_chi2(statistic: Vector, count: int, df: float) -> Vector:
    """Return the chi-square that has the p-value of F = `statistic` / `count`."""
    if np.isinf(df):
        return statistic
    p = special.fdtrc(count, df, statistic / count)
    return np.asarray(special.chdtri(count, np.maximum(p, _LEAST_P)))


def _f_quantile(count: int, df: float, p: float) -> float:
    if np.isinf(df):
        return float(special.chdtri(count, p)) / count
    share = special.betaincinv(df / 2, count / 2, p)
    return float(df / count * (1 - share) / np.maximum(share, _LEAST_P))


@stored("inverted_estimates")
@dataclass(frozen=True, eq=False)
class Inverted(Linear):
    """Functions with `loadings` on the endogenous coefficients, and an error `noise` given those.

    Where the `form` `applies`, the statistic is the t that has the p-value of its test. A function
    with noise takes the least, over those coefficients, of the two squared z statistics together.
    """

    form: ReducedForm
    loadings: Matrix
    noise: Vector
    applies: Mask

    def statistics(self, null: Vector | float = 0.0) -> Vector:
        """Return the t or z statistics that match the p-values."""
        statistics, shifts = super().statistics(null), null - self.value
        for at in np.flatnonzero(self.applies).tolist():
            (p,), _ = self.form.along(self.loadings[at], shifts[at : at + 1])
            if self.noise[at]:
                centres, squares, errors = self._profile(at)
                least = np.fmin.reduce(squares + ((shifts[at] - centres) / errors) ** 2)
                p = np.fmax(p, special.chdtrc(1, least))
            size = _f_quantile(1, self.df[at], np.maximum(p, _LEAST_P)) ** 0.5
            statistics[at] = np.copysign(size, -shifts[at])
        return statistics

    def intervals(self, alpha: float) -> Matrix:
        """Return the least and the greatest value that each test does not reject."""
        ends = super().intervals(alpha)
        for at in np.flatnonzero(self.applies).tolist():
            ends[at] = self.value[at] + self._reach(at, alpha)
        return ends

    def _profile(self, at: int) -> tuple[Vector, Vector, Vector]:
        """Return fine shifts of the endogenous part, the z**2 of each, and the noise there."""
        unit, p, growth = self.form.curve(self.loadings[at])
        z = np.interp(_FINE_ANGLES, _ANGLES, special.ndtri(np.maximum(p, _LEAST_P) / 2))
        spread = np.interp(_FINE_ANGLES, _ANGLES, np.sqrt(growth) * np.cos(_ANGLES))
        widening = critical(0.05, self.df[at]) / critical(0.05, np.inf)
        errors = self.noise[at] * widening * spread / np.cos(_FINE_ANGLES)
        return unit * np.tan(_FINE_ANGLES), z**2, errors

    def _reach(self, at: int, alpha: float) -> Vector:
        unit, p, _ = self.form.curve(self.loadings[at])
        if not len(inside := np.flatnonzero(p >= alpha)):
            return np.full(2, np.nan)
        if max(p[0], p[-1]) >= alpha:
            return np.array([-np.inf, np.inf])
        if self.noise[at]:
            centres, squares, errors = self._profile(at)
            room = special.chdtri(1, alpha) - squares
            centres, reach = centres[room > 0], errors[room > 0] * np.sqrt(room[room > 0])
            return np.array([np.min(centres - reach), np.max(centres + reach)])

        starts, step = _ANGLES[[inside[0] - 1, inside[-1]]], _ANGLES[1] - _ANGLES[0]
        for _ in range(3):
            step /= _PARTS
            angles = starts[:, None] + step * np.arange(_PARTS + 1)
            p = self.form.along(self.loadings[at], unit * np.tan(angles.ravel()))[0].reshape(2, -1)
            before = np.diff(p >= alpha, axis=1).argmax(axis=1)
            starts = angles[[0, 1], before]
        first, second = p[[0, 1], before], p[[0, 1], before + 1]
        return np.asarray(unit * np.tan(starts + step * (alpha - first) / (second - first)))
