"""The base class of lasso and elastic-net results."""

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from linstat.arguments import check_count, check_probability, random_generator
from linstat.derived import derived
from linstat.exceptions import ArgumentError
from linstat.inference.diagnostics.one_step import Hat, scaled_residuals
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.rule import Rule
from linstat.linalg.types import Indices, Matrix, Vector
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

    @property
    def _hat(self) -> Hat:
        spare = max(self.nobs - self.df_effective - self._design.intercept, 1.0)
        residuals = partial(scaled_residuals, self._rule.residuals, self._residual_squares / spare)
        return self._active_hat(_weights, residuals)

    @derived
    def _residual_squares(self) -> float:
        return float(self._sample.sum_blocks(partial(_squares, self._rule))[0])

    def _active_hat(self, weights: RowFunction, residuals: RowFunction) -> Hat:
        """Return the leverage of ridge on the selected columns: the fit's slope in each response.

        `weights` gives each row's prior weight and its working weight.
        """
        rule, intercept = self._rule, self._design.intercept
        active = np.flatnonzero(rule.slopes)
        columns = partial(_columns, active, rule.centre, self._column_scale, intercept)
        sums = self._sample.sum_blocks(partial(_products, columns, weights))
        shares = np.r_[[0.0] * intercept, self.model.penalty_factor[active]]
        ridge = np.diag(sums[0, 0] * self.alpha * (1 - self._l1_ratio) * shares)
        inverse = np.linalg.pinv(sums[1:, 1:] + ridge, hermitian=True)
        leverage = partial(_leverage, columns, weights, inverse)
        return Hat(leverage, residuals, float(np.sum(inverse * sums[1:, 1:])))


def _weights(block: Block) -> Matrix:
    return np.asarray(np.ones((len(block), 2)) * np.reshape(block.whitener.precisions(), (-1, 1)))


def _squares(rule: Rule, block: Block) -> Vector:
    return np.atleast_1d(np.sum(block.whitener.whiten(rule.residuals(block)) ** 2))


def _columns(
    active: Indices, centre: Vector, scale: Vector, intercept: bool, block: Block
) -> Matrix:
    x = (block.x[:, active] - centre[active]) / scale[active]
    return np.column_stack([np.ones((len(x), int(intercept))), x])


def _products(columns: RowFunction, weights: RowFunction, block: Block) -> Matrix:
    x, (prior, working) = columns(block), weights(block).T
    return np.asarray(block_diag(prior.sum(), x.T * working @ x))


def _leverage(columns: RowFunction, weights: RowFunction, inverse: Matrix, block: Block) -> Vector:
    x = columns(block)
    return np.asarray(weights(block)[:, 1] * np.einsum("ij,ij->i", x @ inverse, x))
