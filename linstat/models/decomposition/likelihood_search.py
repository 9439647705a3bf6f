"""Estimating probabilistic PCA on one table, for one number of components or for many."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from linstat.core.factor import factorise_arrays
from linstat.core.principal import principal_axes
from linstat.core.probabilistic import (
    Estimate,
    Gaps,
    closed_form,
    count_parameters,
    expectation_maximization,
    greatest_loglike,
)
from linstat.core.subspace import Centred
from linstat.core.types import EPS, Indices, Matrix, Vector
from linstat.data.frames import plural
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, warn
from linstat.inference.projection import check_rank
from linstat.tuning.search import Axis, Choice, Trials, choose, grid, search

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
        filled = np.where(gaps, _observed_means(x, gaps), x) if gaps.any() else x
        is_wide = x.shape[0] <= x.shape[1]
        centred = (
            Centred.of_rows(filled) if is_wide else Centred.of_factor(factorise_arrays(filled))
        )
        self._data = centred.scaled(standardize=False)
        self._axes = principal_axes(self._data.matrix, x.shape[1], self._data.noise)
        self._check(1)
        self._mean = self._data.centre + self._data.offset
        self._gaps = Gaps(x, self._mean) if gaps.any() else None

    def estimate(self, count: int) -> Estimate:
        """Return the maximum with `count` components."""
        self._check(count)
        discarded = float(np.sum(self._axes.values[count:] ** 2))
        start = closed_form(self._axes, count, discarded, self._mean, len(self._x))
        if self._gaps is None:
            return start
        if count not in self._estimates:
            self._estimates[count] = expectation_maximization(
                self._gaps, start.parameters, *self._settings
            )
        return self._estimates[count]

    @property
    def unsettled(self) -> list[int]:
        """The counts for which EM ran out of iterations on its way to a finite maximum."""
        found = self._estimates.items()
        return [count for count, each in found if not each.converged and np.isfinite(each.llf)]

    def compare(self, counts: Sequence[int] | None) -> Choice:
        """Choose by BIC among `counts`, or among enough counts to pass the best."""
        self._check(max(counts or [1]))
        # With more columns than rows, the likelihood soars as the count nears the number of rows.
        most = min(len(self._axes.values) - 1, max(len(self._x) // 2, 1))
        if counts is not None or self._gaps is None:
            trials = search(grid(n_components=counts or range(1, most + 1)), self._score)
        else:
            limit = min(most, _MOST_BY_EM)
            trials = search(grid(n_components=[1]), self._score, partial(self._next, most, limit))
            most = limit
        if np.isnan(trials["bic"]).all():
            raise DataError(
                f"With {plural(trials['n_components'].min(), 'component')} the observed cells "
                "are fitted exactly, which leaves nothing for the noise. Ask for fewer."
            )
        choice = choose(trials, Axis("n_components"), "BIC", loss="bic")
        if counts is None and choice.settings["n_components"] == most < self._x.shape[1] - 1:
            message = (
                f"BIC still fell at {most} components, the most that were tried, so it has not "
                "found a best number. Pass n_components, as a number or a list to compare."
            )
            choice.notes.append(warn(message, ConvergenceWarning))
        return choice

    def _next(self, most: int, limit: int, trials: Trials) -> Trials | None:
        """Go on past the best count so far, and to the best by the closed form on filled rows."""
        count, bic = len(trials["bic"]), trials["bic"]
        if count == limit or np.isnan(bic[-1]):
            return None
        if count > bic.argmin() + _PATIENCE:
            values = self._axes.values
            if self._gaps is not None and self._gaps.are_few:
                variances = self._gaps.variances(self.estimate(count).parameters)
                values = np.sqrt(np.maximum(variances, EPS * variances[0]))
            counts = np.arange(1, most + 1)
            if count > self._criteria(counts, self._closed(values, counts))["bic"].argmin():
                return None
        return grid(n_components=[count + 1])

    def _score(self, candidates: Trials) -> Trials:
        counts = candidates["n_components"]
        if self._gaps is None:
            return self._criteria(counts, self._closed(self._axes.values, counts))
        return self._criteria(counts, np.array([self.estimate(int(k)).llf for k in counts]))

    def _closed(self, values: Vector, counts: Indices) -> Vector:
        """Return the greatest log-likelihoods of complete rows with these singular values."""
        (nobs, width), discarded = self._x.shape, np.cumsum(values[::-1] ** 2)[::-1]
        return np.array([greatest_loglike(values[:k], discarded[k], width, nobs) for k in counts])

    def _criteria(self, counts: Indices, llf: Vector) -> Trials:
        # An unbounded likelihood is no maximum, so that count cannot be chosen.
        llf = np.where(np.isfinite(llf), llf, np.nan)
        free = np.array([count_parameters(self._x.shape[1], count) for count in counts])
        return {"llf": llf, "aic": 2 * (free - llf), "bic": np.log(len(self._x)) * free - 2 * llf}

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
