"""The distributions of the checks of assumptions on the design at hand, by simulation.

Their chi-squared distributions need many rows for each coefficient. In a small factorial, residuals
sum to zero within each cell, so they look correlated and unequal whatever the errors are. Under
normal errors the residuals' direction has a distribution that depends on the design alone, so it
can be drawn.
"""

import operator
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from linstat.data.sample import Sample
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector

# The textbook p-value is kept where a 5% test that uses it has a size in this range.
_HONEST_SIZES = (0.036, 0.07)
_MOST_CELLS = 30_000_000
_BATCH_CELLS = 2**19


class NullResiduals:
    """A fit's whitened residuals, beside those that normal errors leave on the same design."""

    def __init__(self, sample: Sample, solution: Solution) -> None:
        self._sample = sample
        rows = self.gather(lambda block: np.column_stack(solution.whitened(block)))
        self._q, self._observed = rows[:, :-1], rows[:, -1:].T / np.sqrt(solution.rss)
        self._draws = int(np.clip(2e8 // (rows.size + 30 * len(rows)), 399, 2999))

    @staticmethod
    def fit_in_memory(nobs: int, width: int) -> bool:
        """Tell whether the rows are few enough to be gathered."""
        return nobs * width <= _MOST_CELLS

    def gather(self, function: Callable[[Block], Matrix]) -> Matrix:
        """Return what `function` gives for all rows."""
        parts = self._sample.reduce_blocks(lambda block: [function(block)], operator.add)
        return np.concatenate(parts)

    def pvalue(self, statistic: Callable[[Matrix], Vector], df: int, textbook: float) -> float:
        """Return the `textbook` p-value if chi-squared suits this design, or else a simulated one.

        `statistic` takes residuals of length 1, a set in each row. NaN if it cannot vary.
        """
        drawn = np.concatenate([statistic(batch) for batch in self._batches()])
        if np.isnan(textbook) or not np.ptp(drawn) > 1e-8 * drawn.max():
            return np.nan
        if _HONEST_SIZES[0] <= np.mean(drawn > special.chdtri(df, 0.05)) <= _HONEST_SIZES[1]:
            return textbook
        observed = statistic(self._observed)[0]
        return (int(np.sum(drawn >= observed * (1 - 1e-9))) + 1) / (len(drawn) + 1)

    def serial(self, lags: int, residuals: Matrix) -> Vector:
        """Return the Breusch-Godfrey statistics."""
        count, n = residuals.shape
        lagged = np.zeros((count, lags, n))
        for lag in range(1, lags + 1):
            lagged[:, lag - 1, lag:] = residuals[:, :-lag]
        explained = (lagged.reshape(-1, n) @ self._q).reshape(count, lags, -1)
        gram = lagged @ lagged.swapaxes(1, 2) - explained @ explained.swapaxes(1, 2)
        pull = lagged @ residuals[:, :, None]
        # The ridge matters only where the lags outnumber the residual degrees of freedom.
        solved = np.linalg.solve(gram + 1e-12 * np.eye(lags), pull)
        return np.asarray(n * np.sum(pull * solved, axis=(1, 2)))

    def _batches(self) -> Iterator[Matrix]:
        generator, n = np.random.default_rng(0), len(self._q)
        step = 1 + _BATCH_CELLS // n
        for start in range(0, self._draws, step):
            errors = generator.standard_normal((min(step, self._draws - start), n))
            errors -= errors @ self._q @ self._q.T
            yield errors / column_norms(errors.T)[:, None]


def unequal_variance(columns: Matrix, residuals: Matrix) -> Vector:
    """Return ``n R^2`` of the squared residuals on orthonormal, centred `columns`."""
    squares = residuals**2 - 1 / residuals.shape[1]
    total = np.maximum(np.sum(squares**2, axis=1), 1e-20)
    return np.asarray(residuals.shape[1] * np.sum((squares @ columns) ** 2, axis=1) / total)


def jarque_bera_statistics(residuals: Matrix) -> Vector:
    """Return ``n/6 (S**2 + (K - 3)**2 / 4)``."""
    centred = residuals - residuals.mean(axis=1, keepdims=True)
    squares = centred * centred
    second, third, fourth = (np.mean(squares * each, axis=1) for each in (1, centred, squares))
    n = residuals.shape[1]
    return np.asarray(n / 6 * (third**2 / second**3 + (fourth / second**2 - 3) ** 2 / 4))
