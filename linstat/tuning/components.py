"""Choosing the number of components, and continuum regression's psi, by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from linstat.core.calibration import PCR_PSI, PLS_PSI, Calibration
from linstat.core.factor import Factor
from linstat.core.left_out import pcr_errors, pls_errors
from linstat.core.types import Matrix
from linstat.exceptions import DataError, warn
from linstat.tuning.folds import Folds
from linstat.tuning.search import Axis, Choice, Trials, choose, grid, search, taken

_FIRST_REACH = 20
# Errors that differ by less than this share tie, and then the simpler fit wins.
_TIE = 1e-9
_LEFT_OUT = {(PLS_PSI,): pls_errors, (PCR_PSI,): pcr_errors}


@dataclass
class ComponentSearch:
    """Cross-validation over `psis`, in rising order. `tick` is called after each fold."""

    folds: Folds
    psis: Sequence[float]
    intercept: bool
    standardize: bool
    tick: Callable[[], None] = lambda: None
    # The most components that a fold had, and the error with none.
    _reached: int = 0
    _mean_only: float = np.nan

    def choose(self, count: int | None, most: int | None, rule: str) -> Choice:
        """Try up to `most` components, and choose among them unless `count` is given."""
        limit = max(count or 0, most or 0)
        trials = search(
            self._candidates(0, limit or _FIRST_REACH),
            self._score,
            lambda trials: None if limit else self._further(trials),
        )
        tried = max(self._reached, count or 0)
        trials = taken(trials, np.lexsort([trials["n_components"], trials["psi"]]))
        trials = taken(trials, trials["n_components"] <= tried)
        at_limit = tried == most and tried < self._greatest_rank
        axis = Axis("n_components", last="Raise max_components." if at_limit else None)
        choice = choose(
            trials, axis, self.folds.method, rule, given=count, others=["psi"], tie=_TIE
        )
        if choice.error() > self._mean_only * (1 + _TIE):
            message = (
                "In cross-validation this fit predicts worse than one with no predictors: the mean "
                f"squared error is {choice.error():.4g} against {self._mean_only:.4g}."
            )
            choice.notes.append(warn(message))
        return choice

    def error(self, count: int) -> float:
        """Return the mean squared error with `count` components at the first psi."""
        return float(self._score(self._candidates(count - 1, count))["mse"][0])

    @property
    def _greatest_rank(self) -> int:
        whole = self.folds.whole
        return max(min(len(whole.shift) - 1, whole.nobs - self.intercept), 1)

    def _candidates(self, done: int, most: int) -> Trials:
        counts = np.arange(done, min(most, self._greatest_rank)) + 1
        return grid(psi=self.psis, n_components=counts)

    def _further(self, trials: Trials) -> Trials | None:
        """Double the components for as long as the last quarter of them still helps."""
        counts, mse = trials["n_components"], trials["mse"]
        most = int(counts.max())
        if self._reached < most or most >= self._greatest_rank:
            return None
        helps = mse.min() < 0.999 * mse[counts <= 3 * most // 4].min()
        return self._candidates(most, 2 * most) if helps else None

    def _score(self, candidates: Trials) -> Trials:
        most, refitted = int(candidates["n_components"].max()), 0

        def slopes(train: Factor) -> Matrix:
            nonlocal refitted
            data = Calibration.of(train, intercept=self.intercept, standardize=self.standardize)
            fits = data.components(most, self.psis)
            self._reached, refitted = max(self._reached, fits[0].count), refitted + 1
            self.tick()
            return np.vstack([0 * data.x.scale, *(data.slopes(fit, most) for fit in fits)])

        kernel = _LEFT_OUT.get(tuple(self.psis))
        at_once = kernel and partial(kernel, count=most, standardize=self.standardize)
        scores = self.folds.score(slopes, intercept=self.intercept, at_once=at_once)
        if refitted < self.folds.count:
            self._reached = most
        if not self._reached:
            raise DataError(
                "No predictor varies within the training rows of any fold, so cross-validation "
                "has no components to compare."
            )
        self._mean_only = float(scores.mse[0])
        places = most * np.searchsorted(self.psis, candidates["psi"]) + candidates["n_components"]
        return {"mse": scores.mse[places], "se": scores.se[places]}
