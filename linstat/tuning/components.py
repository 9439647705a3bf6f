"""Choosing the number of components, and continuum regression's psi, by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from linstat.core.calibration import Calibration
from linstat.core.factor import Factor
from linstat.core.types import Matrix
from linstat.exceptions import DataError, warn
from linstat.stored import stored
from linstat.tuning.folds import Folds, Scores

_FIRST_REACH = 20
# Errors that differ by less than this share tie, and then the simpler fit wins.
_TIE = 1e-9


@stored("component_choice")
@dataclass(frozen=True, eq=False)
class Choice:
    """What `method` found. `rule` is None if the number of components was given."""

    count: int
    psi: float
    method: str
    rule: str | None
    table: pd.DataFrame
    mse: float
    notes: list[str]


@dataclass(frozen=True, eq=False)
class _Surface:
    """Errors with a row for each psi and a column for each count, and the most that a fold had."""

    mse: Matrix
    se: Matrix
    mean_only: float
    reached: int


@dataclass(frozen=True)
class Search:
    """Cross-validation over `psis`, in rising order. `tick` is called after each fold."""

    folds: Folds
    psis: Sequence[float]
    intercept: bool
    standardize: bool
    tick: Callable[[], None]

    def choose(self, count: int | None, most: int | None, rule: str) -> Choice:
        """Try up to `most` components, and choose among them unless `count` is given."""
        if count is not None:
            surface = self._surface(max(count, most or 0))
        else:
            surface = self._surface(most) if most else self._open_surface()
        tried = max(surface.reached, count or 0)
        mse, se = surface.mse[:, :tried], surface.se[:, :tried]
        by_psi = mse.min(axis=1) if count is None else mse[:, count - 1]
        # Of tied psis the greatest, which shrinks most.
        row = int(np.flatnonzero(by_psi <= by_psi.min() * (1 + _TIE))[-1])
        notes, chosen = [], count
        if chosen is None:
            least = mse[row].min()
            scores = Scores(np.where(mse[row] <= least * (1 + _TIE), least, mse[row]), se[row])
            chosen = 1 + scores.choose(rule)
            if tried == most and most < self._greatest_rank:
                counts = np.arange(1, tried + 1)
                notes += scores.warn_at_edge("n_components", counts, None, "Raise max_components.")
        error = float(mse[row, chosen - 1])
        if error > surface.mean_only * (1 + _TIE):
            message = (
                "In cross-validation this fit predicts worse than one with no predictors: the mean "
                f"squared error is {error:.4g} against {surface.mean_only:.4g}."
            )
            notes.append(warn(message))
        table = pd.DataFrame(
            {
                "psi": np.repeat(self.psis, tried),
                "n_components": np.tile(np.arange(1, tried + 1), len(self.psis)),
                "mse": mse.ravel(),
                "se": se.ravel(),
            }
        )
        used = rule if count is None else None
        return Choice(chosen, self.psis[row], self.folds.method, used, table, error, notes)

    def error(self, count: int) -> float:
        """Return the mean squared error with `count` components at the first psi."""
        return float(self._surface(count).mse[0, -1])

    @property
    def _greatest_rank(self) -> int:
        whole = self.folds.whole
        return min(len(whole.shift) - 1, whole.nobs - self.intercept)

    def _open_surface(self) -> _Surface:
        """Double the components for as long as the last quarter of them still helps."""
        most = _FIRST_REACH
        while True:
            surface = self._surface(most)
            helps = surface.mse.min() < 0.999 * surface.mse[:, : 3 * most // 4].min()
            if not helps or surface.reached < most or most >= self._greatest_rank:
                return surface
            most *= 2

    def _surface(self, most: int) -> _Surface:
        most, reached = max(min(most, self._greatest_rank), 1), 0

        def slopes(train: Factor) -> Matrix:
            nonlocal reached
            data = Calibration.of(train, intercept=self.intercept, standardize=self.standardize)
            fits = data.components(most, self.psis)
            reached = max(reached, fits[0].count)
            self.tick()
            return np.vstack([*(data.slopes(fit, most) for fit in fits), 0 * data.x.scale])

        scores = self.folds.score(slopes, intercept=self.intercept)
        if not reached:
            raise DataError(
                "No predictor varies within the training rows of any fold, so cross-validation "
                "has no components to compare."
            )
        mse, se = (values[:-1].reshape(-1, most) for values in (scores.mse, scores.se))
        return _Surface(mse, se, float(scores.mse[-1]), reached)
