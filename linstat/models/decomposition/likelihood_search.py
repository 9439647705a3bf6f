"""Estimating probabilistic PCA on one table, for one number of components or for many."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.factor import factorise_arrays
from linstat.core.principal import principal_axes
from linstat.core.probabilistic import (
    Estimate,
    closed_form,
    count_parameters,
    expectation_maximization,
    greatest_loglike,
)
from linstat.core.subspace import Centred
from linstat.core.types import Matrix
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, warn
from linstat.inference.projection import check_rank

# Each EM step costs the square of the number of components, so an open search stops here.
_MOST_BY_EM = 20
_PATIENCE = 2


class LikelihoodSearch:
    """Maximum likelihood for the rows `x`, each of which has an observed cell.

    The closed form on rows whose gaps hold the column means is the answer if there are no gaps,
    and otherwise the start of EM.
    """

    def __init__(self, x: Matrix, max_iter: int, tol: float, tick: Callable[[], None]) -> None:
        self._x, self._settings = x, (max_iter, tol, tick)
        self._estimates: dict[int, Estimate] = {}
        gaps = np.isnan(x)
        self._complete = not gaps.any()
        filled = x if self._complete else np.where(gaps, _observed_means(x, gaps), x)
        is_wide = x.shape[0] <= x.shape[1]
        centred = (
            Centred.of_rows(filled) if is_wide else Centred.of_factor(factorise_arrays(filled))
        )
        self._data = centred.scaled(standardize=False)
        self._axes = principal_axes(self._data.matrix, x.shape[1], self._data.noise)
        self._discarded = np.cumsum(self._axes.values[::-1] ** 2)[::-1]

    def estimate(self, count: int) -> Estimate:
        """Return the maximum with `count` components."""
        self._check(count)
        mean = self._data.centre + self._data.offset
        start = closed_form(self._axes, count, self._discarded[count], mean, len(self._x))
        if self._complete:
            return start
        if count not in self._estimates:
            self._estimates[count] = expectation_maximization(
                self._x, start.parameters, *self._settings
            )
        return self._estimates[count]

    @property
    def unsettled(self) -> list[int]:
        """The counts for which EM ran out of iterations on its way to a finite maximum."""
        found = self._estimates.items()
        return [count for count, each in found if not each.converged and np.isfinite(each.llf)]

    def compare(self, counts: Sequence[int] | None) -> tuple[pd.DataFrame, list[str]]:
        """Return the criteria of `counts`, or of enough counts to pass the best, and notes."""
        if counts is not None:
            self._check(max(counts))
            return pd.DataFrame([self._criteria(count) for count in counts]), []
        self._check(1)
        # With more columns than rows, the likelihood soars as the count nears the number of rows.
        most = min(len(self._axes.values) - 1, max(len(self._x) // 2, 1))
        rows = [self._criteria(count, filled=True) for count in range(1, most + 1)]
        if not self._complete:
            most, guess, rows = min(most, _MOST_BY_EM), _best(rows), []
            for count in range(1, most + 1):
                rows.append(self._criteria(count))
                if np.isnan(rows[-1]["bic"]) or count >= max(guess, _best(rows) + _PATIENCE):
                    break
        notes = []
        if _best(rows) == most < self._x.shape[1] - 1:
            message = (
                f"BIC still fell at {most} components, the most that were tried, so it has not "
                "found a best number. Pass n_components, as a number or a list to compare."
            )
            notes.append(warn(message, ConvergenceWarning))
        return pd.DataFrame(rows), notes

    def _criteria(self, count: int, *, filled: bool = False) -> dict[str, Any]:
        nobs, width = self._x.shape
        if self._complete or filled:
            llf = greatest_loglike(self._axes.values[:count], self._discarded[count], width, nobs)
        else:
            llf = self.estimate(count).llf
        # An unbounded likelihood is no maximum, so that count cannot be chosen.
        llf = llf if np.isfinite(llf) else np.nan
        free = count_parameters(width, count)
        aic, bic = 2 * free - 2 * llf, np.log(nobs) * free - 2 * llf
        return {"n_components": count, "llf": llf, "aic": aic, "bic": bic}

    def _check(self, count: int) -> None:
        rank = len(self._axes.values)
        check_rank(1, rank)
        if rank == 1:
            raise DataError(
                "The data have rank 1, which leaves nothing for the noise beside one component. "
                "Use pca."
            )
        if count >= rank:
            raise ArgumentError(
                f"n_components={count} leaves nothing for the noise, as the rank of the data is "
                f"{rank}. Ask for at most {rank - 1}, or use pca."
            )


def _observed_means(x: Matrix, gaps: Matrix) -> Matrix:
    """Return the mean of each column's observed cells, exact if they are all the same."""
    first = x[gaps.argmin(axis=0), np.arange(x.shape[1])]
    return np.asarray(first + np.nanmean(x - first, axis=0))


def _best(rows: list[dict[str, Any]]) -> int:
    return int(min(rows, key=lambda row: np.nan_to_num(row["bic"], nan=np.inf))["n_components"])
