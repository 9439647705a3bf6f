"""What fits share whose penalty can set coefficients to zero."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_count, check_probability, random_generator
from linstat.exceptions import ArgumentError
from linstat.linalg.types import Indices, Vector
from linstat.models.penalised.base import PenalisedResults
from linstat.report.progress import progress_bar


class SelectingResults(PenalisedResults):
    """A fit that may leave columns out."""

    @property
    def l1_ratio(self) -> float:
        """The lasso's share of the penalty."""
        return self._l1_ratio

    @property
    def selected(self) -> list[Any]:
        """The names of the predictors whose coefficient is not zero."""
        return [self._design.predictors[at] for at in np.flatnonzero(self._rule.slopes)]

    def selection_frequencies(
        self,
        subsamples: int = 100,
        fraction: float = 0.5,
        *,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> pd.Series:
        """Return the share of random subsamples in which each predictor is selected at `alpha`.

        Parameters
        ----------
        subsamples : int
            How many to fit.
        fraction : float
            The share of the rows in each, drawn without replacement.
        random_state : int, Generator or None
            Draws the subsamples.
        progress : bool, optional
            Show a bar; by default only if the fits take long.

        Examples
        --------
        >>> from linstat import datasets, lasso
        >>> formula = "body_mass_g ~ flipper_length_mm + bill_depth_mm"
        >>> fit = lasso(formula, datasets.load("penguins")).fit(alpha=200)
        >>> fit.selection_frequencies(20).tolist()
        [1.0, 0.0]
        """
        count, generator = check_count("subsamples", subsamples), random_generator(random_state)
        size = int(check_probability("fraction", fraction) * self.nobs)
        if size < 2:
            raise ArgumentError(f"fraction={fraction} of {self.nobs} rows leaves fewer than two.")
        self._sample.rows("selection_frequencies")
        times, violation = np.zeros(len(self._column_scale)), 0.0
        with progress_bar(progress, "Subsamples", count) as step:
            for _ in range(count):
                positions = np.sort(generator.choice(self.nobs, size, replace=False))
                slopes, missed = self._slopes_of(positions)
                times += slopes != 0
                violation = max(violation, missed)
                step()
        self._warn_of_subsample(violation)
        index = self._design.index[self._design.intercept :]
        return pd.Series(times / count, index, name="frequency")

    @abstractmethod
    def _slopes_of(self, positions: Indices) -> tuple[Vector, float]:
        """Return the slopes fitted to some of the rows, and how far they are from converging."""

    @abstractmethod
    def _warn_of_subsample(self, violation: float) -> None:
        """Warn if a fit that was so far from converging has not."""

    def _sizes(self) -> Indices | None:
        tried = self._choice.curve("alpha")["alpha"]
        counts = np.count_nonzero(self._path.slopes, axis=0)
        return np.asarray(counts[np.searchsorted(-self._alphas, -tried)])

    def _selected_table(self) -> tuple[pd.DataFrame, Vector]:
        """Return the coefficients that are not zero, and the importance of each."""
        first, slopes = self._design.intercept, self._rule.slopes
        shown = np.append(np.ones(int(first), dtype=bool), slopes != 0)
        importance = np.append(np.ones(int(first)), slopes * self._column_scale)
        return self.coef_table()[shown], importance[shown]
