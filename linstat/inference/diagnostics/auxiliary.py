"""Tests that regress residuals, or their squares, on further columns, block by block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from linstat.arguments import check_count
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError
from linstat.inference.estimates import Wald
from linstat.linalg.block import Block, block_length
from linstat.linalg.factor import Factor, factorise_arrays
from linstat.linalg.solution import Solution, solve
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector


class LMTest(NamedTuple):
    """A Lagrange multiplier test and its F form, each with its p-value."""

    lm: float
    lmpval: float
    fval: float
    fpval: float


@dataclass(frozen=True)
class Auxiliary:
    """An auxiliary regression, whose last `df` working columns explain `added`."""

    solution: Solution
    df: int
    added: float

    @classmethod
    def of(cls, factor: Factor, given: int, *, intercept: bool) -> "Auxiliary":
        """Regress the factor's last column on the rest, and test all but the first `given`."""
        solution = solve(factor, intercept)
        if intercept or solution.basis.unit is None:
            df = int(np.count_nonzero(solution.basis.columns >= given))
            effects = solution.r @ solution.coefficients
            return cls(solution, df, float(np.sum(effects[len(effects) - df :] ** 2)))
        # A constant is hidden among the columns, so they are not in their order.
        fewer = solve(factor.select([*range(given), len(factor.shift) - 1]), False)
        return cls(solution, solution.rank - fewer.rank, max(fewer.rss - solution.rss, 0.0))

    @property
    def wald(self) -> Wald:
        """The classical test of the added columns."""
        solution = self.solution
        if not self.df or not solution.df_resid or solution.is_flat:
            return Wald(np.nan, np.nan, self.df, solution.df_resid)
        chi2 = self.added / solution.rss * solution.df_resid if solution.rss else np.inf
        return Wald(chi2, chi2 / self.df, self.df, solution.df_resid)

    def lagrange(self, statistic: float | None = None) -> LMTest:
        """Return the test of ``n R^2``, or of another `statistic`."""
        solution, wald = self.solution, self.wald
        if np.isnan(wald.chi2):
            return LMTest(np.nan, np.nan, np.nan, np.nan)
        if statistic is None:
            statistic = solution.nobs * solution.ess / (solution.ess + solution.rss)
        return LMTest(
            statistic, float(special.chdtrc(self.df, statistic)), wald.fvalue, wald.f_pvalue
        )


def with_products(x: Matrix, centre: Vector, spread: Vector) -> Matrix:
    """Return the columns and their products, which are taken about `centre` to keep digits."""
    standard = (x - centre) / spread
    left, right = np.triu_indices(x.shape[1])
    return np.column_stack([x, standard[:, left] * standard[:, right]])


def factor_in_blocks(expand: Callable[[Matrix], Matrix], x: Matrix, y: Vector) -> Factor:
    """Return the factor of ``[expand(x), y]``, without holding all of that at once."""
    step = block_length(x.shape[1] ** 2)
    parts = (slice(start, start + step) for start in range(0, len(x), step))
    return reduce(Factor.merge, (factorise_arrays(expand(x[part]), y[part]) for part in parts))


def variance_test(sample: Sample, solution: Solution, columns: str) -> Auxiliary:
    """Regress squared whitened residuals on the "predictors", their "products" or the "fitted"."""
    factor = sample.reduce_blocks(partial(_squares, solution, columns), Factor.merge)
    return Auxiliary.of(factor, 0, intercept=True)


def variance_columns(solution: Solution, columns: str, block: Block) -> Matrix:
    """Return the columns that `variance_test` regresses on."""
    basis = solution.basis
    if columns == "fitted":
        return np.asarray(_standard_fit(solution, block, centred=True) ** np.array([1, 2]))
    if columns == "predictors":
        return basis.kept(block.x)
    spread = column_norms(solution.r[:, basis.constant :]) / np.sqrt(solution.nobs)
    return with_products(basis.kept(block.x), basis.shift[basis.columns], spread)


def _squares(solution: Solution, columns: str, block: Block) -> Factor:
    residuals = solution.whitened_residuals(block)
    squares = residuals**2 / (solution.rss / solution.nobs)
    return factorise_arrays(variance_columns(solution, columns, block), squares)


def _standard_fit(solution: Solution, block: Block, *, centred: bool) -> Matrix:
    """Return the fitted values as a column of moderate size."""
    z = solution.basis.rows(block.x)
    fitted = z @ solution.coefficients if centred else solution.value(z)
    return np.asarray(fitted[:, None] / np.sqrt((solution.ess + solution.rss) / solution.nobs))


def fitted_powers(solution: Solution, powers: Sequence[int], block: Block) -> Matrix:
    """Return powers of the fitted values, centred first if that leaves their span as it is."""
    fitted = _standard_fit(solution, block, centred=is_consecutive(powers))
    return np.asarray(fitted ** np.array(powers))


def is_consecutive(powers: Sequence[int]) -> bool:
    """Tell whether the powers are 2, 3, ... with none left out."""
    return list(powers) == list(range(2, len(powers) + 2))


def augmented(solution: Solution, extra: Callable[[Block], Matrix], block: Block) -> Matrix:
    """Return the whitened design in orthonormal coordinates, `extra` columns and the residuals."""
    q, residuals = solution.whitened(block)
    return np.column_stack([q, block.whitener.whiten(extra(block)), residuals])


def addition_test(sample: Sample, solution: Solution, extra: Callable[[Block], Matrix]) -> Wald:
    """Test whether `extra` columns would improve the fit."""
    factor = sample.reduce_blocks(partial(_augmented_factor, solution, extra), Factor.merge)
    return Auxiliary.of(factor, solution.rank, intercept=False).wald


def _augmented_factor(solution: Solution, extra: Callable[[Block], Matrix], block: Block) -> Factor:
    return factorise_arrays(augmented(solution, extra, block))


@dataclass(frozen=True)
class _Lagged:
    """The factor of ``[q, lags of e, e]`` for a run of rows.

    The `head` of rows ``[q, e]`` waits for lags from before the run, and the residuals in `tail`
    are the lags of what follows.
    """

    lags: int
    factor: Factor
    head: Matrix
    tail: Vector

    @classmethod
    def of(cls, solution: Solution, lags: int, block: Block) -> "_Lagged":
        rows = np.column_stack(solution.whitened(block))
        return cls(lags, _with_lags(rows, np.empty(0), lags), rows[:lags], rows[-lags:, -1])

    def merge(self, other: "_Lagged") -> "_Lagged":
        factor = self.factor.merge(_with_lags(other.head, self.tail, self.lags)).merge(other.factor)
        head = np.vstack([self.head, other.head])[: self.lags]
        return _Lagged(self.lags, factor, head, np.r_[self.tail, other.tail][-self.lags :])


def _with_lags(rows: Matrix, before: Vector, lags: int) -> Factor:
    """Return the factor of the rows that have all their lags."""
    series = np.r_[before, rows[:, -1]]
    if len(series) <= lags:
        return Factor.empty(rows.shape[1] + lags)
    windows = np.lib.stride_tricks.sliding_window_view(series, lags + 1)
    return factorise_arrays(np.column_stack([rows[len(rows) - len(windows) :, :-1], windows]))


def checked_lags(nlags: int | None, nobs: int) -> int:
    """Return the number of lags for the Breusch-Godfrey test; by default statsmodels'."""
    if nlags is None:
        return max(1, min(10, nobs // 5))
    if check_count("nlags", nlags) >= nobs:
        raise ArgumentError(f"nlags={nlags} must be below the {nobs:,} rows used.")
    return int(nlags)


def serial_test(sample: Sample, solution: Solution, lags: int) -> Auxiliary:
    """Regress whitened residuals on the design and their own lags, which start as zeros."""
    run = sample.reduce_blocks(partial(_Lagged.of, solution, lags), _Lagged.merge)
    factor = run.factor.merge(_with_lags(run.head, np.zeros(lags), lags))
    # statsmodels gives a constant to a model that has none.
    return Auxiliary.of(factor, solution.rank, intercept=not solution.basis.constant)


@dataclass(frozen=True)
class _Steps:
    """For a run of rows q with first differences D, the matrix D'D and the sum of diff(D)**2.

    `head` and `tail` are its first and last two rows.
    """

    first: Matrix
    second: float
    head: Matrix
    tail: Matrix

    @classmethod
    def of(cls, q: Matrix) -> "_Steps":
        steps = np.diff(q, axis=0)
        return cls(steps.T @ steps, float(np.sum(np.diff(steps, axis=0) ** 2)), q[:2], q[-2:])

    @classmethod
    def of_block(cls, solution: Solution, block: Block) -> "_Steps":
        return cls.of(solution.whitened(block)[0])

    def merge(self, other: "_Steps") -> "_Steps":
        step = np.diff(np.vstack([self.tail[-1:], other.head[:1]]), axis=0)
        bends = np.diff(np.vstack([self.tail, other.head]), 2, axis=0)
        return _Steps(
            self.first + other.first + step.T @ step,
            self.second + other.second + float(np.sum(bends**2)),
            np.vstack([self.head, other.head])[:2],
            np.vstack([self.tail, other.tail])[-2:],
        )


def durbin_watson_moments(sample: Sample, solution: Solution) -> tuple[float, float]:
    """Return the exact mean and variance of the statistic under independent normal errors."""
    n, df = solution.nobs, solution.df_resid
    steps = sample.reduce_blocks(partial(_Steps.of_block, solution), _Steps.merge)
    ends = np.sum(np.diff(steps.head, axis=0) ** 2) + np.sum(np.diff(steps.tail, axis=0) ** 2)
    trace = 2 * (n - 1) - np.trace(steps.first)
    squares = 2 * (3 * n - 4) - 2 * (steps.second + ends) + np.sum(steps.first**2)
    return float(trace / df), float(2 * (squares - trace**2 / df) / (df * (df + 2)))


def durbin_watson_pvalue(sample: Sample, solution: Solution, statistic: float) -> float:
    """Return the two-sided p-value of a normal with the statistic's exact two moments."""
    mean, variance = durbin_watson_moments(sample, solution)
    if solution.df_resid < 2 or variance < 1e-12 / solution.nobs:
        return np.nan
    return float(2 * special.ndtr(-abs(statistic - mean) / np.sqrt(variance)))
