"""Choosing the number of components, and continuum regression's psi, by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from linstat.data.design import Design
from linstat.exceptions import DataError, warn
from linstat.linalg.factor import Factor
from linstat.linalg.types import Matrix
from linstat.models.components.calibration import PCR_PSI, PLS_PSI, Calibration
from linstat.tuning.folds import AtOnce, Folds
from linstat.tuning.left_out import pcr_errors, pls_errors
from linstat.tuning.search import Axis, Choice, Trials, choose, grid, search, taken

_FIRST_REACH = 20
# Errors that differ by less than this share tie, and then the simpler fit wins.
_TIE = 1e-9
_LEFT_OUT: dict[tuple[float, ...], Callable[..., Matrix]] = {
    (PLS_PSI,): pls_errors,
    (PCR_PSI,): pcr_errors,
}


def calibrate(factor: Factor, design: Design, standardize: bool) -> Calibration:
    """Return the rows that `factor` stands for, as components see them."""
    width = len(design.predictors)
    return Calibration.of(factor, width, intercept=design.intercept, standardize=standardize)


def left_out_kernel(psis: Sequence[float], count: int, standardize: bool) -> AtOnce | None:
    """Return the shortcut for leave-one-out with up to `count` components, if there is one."""
    kernel = _LEFT_OUT.get(tuple(psis))
    return None if kernel is None else partial(kernel, count=count, standardize=standardize)


@dataclass
class ComponentSearch:
    """Cross-validation over `psis`, in rising order. `tick` is called after each fold."""

    folds: Folds
    psis: Sequence[float]
    design: Design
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
        method, splitting = self.folds.method, self.folds.splitting
        choice = choose(
            trials, axis, method, rule, given=count, others=["psi"], tie=_TIE, splitting=splitting
        )
        if choice.error() > self._mean_only * (1 + _TIE):
            message = (
                "In cross-validation this fit predicts worse than one with no predictors: the mean "
                f"squared error is {choice.error():.4g} against {self._mean_only:.4g}."
            )
            choice.notes.append(warn(message))
        return choice

    def errors(self, count: int) -> list[float]:
        """Return each response's mean squared error with `count` components at the first psi."""
        columns = self._score(self._candidates(count - 1, count))
        names = [name for name in columns if name.startswith("mse ")] or ["mse"]
        return [float(columns[name][0]) for name in names]

    @property
    def _greatest_rank(self) -> int:
        design = self.design
        return max(min(len(design.predictors), self.folds.whole.nobs - design.intercept), 1)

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
            data = calibrate(train, self.design, self.standardize)
            fits = data.components(most, self.psis)
            self._reached, refitted = max(self._reached, fits[0].count), refitted + 1
            self.tick()
            return np.concatenate([data.slopes(fit, most) for fit in fits], axis=1)

        at_once = left_out_kernel(self.psis, most, self.standardize)
        scores = self.folds.score(slopes, intercept=self.design.intercept, at_once=at_once)
        if refitted < self.folds.count:
            self._reached = most
        if not self._reached:
            raise DataError(
                "No predictor varies within the training rows of any fold, so cross-validation "
                "has no components to compare."
            )
        self._mean_only = float(scores.mse[0])
        places = (most + 1) * np.searchsorted(self.psis, candidates["psi"]) + candidates[
            "n_components"
        ]
        return taken(scores.columns(), places)
