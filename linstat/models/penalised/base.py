"""What ridge, the lasso and the elastic net share: their data, and their results' penalty."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.core.factor import Factor
from linstat.core.penalty import Centring, Problem
from linstat.core.types import Matrix, Vector
from linstat.data import prepare
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.models.base import Model, RegressionResults
from linstat.models.penalised.shrinkage import check_problem, named
from linstat.tuning.penalties import describe_choice, describe_penalty, read_factors
from linstat.tuning.search import Choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PenalisedModel(Model):
    """Data, and how a penalty is shared among their columns."""

    _standardize: bool
    _factors: Vector

    def __init__(
        self,
        endog: Any,
        exog: Any,
        weights: Any = None,
        standardize: bool = True,
        *,
        intercept: bool = True,
        penalty_factor: Any = None,
        subset: Any = None,
        missing: str = "drop",
    ) -> None:
        options = prepare.Options(prepare.check_missing(missing), subset=subset, weights=weights)
        intercept = bool(check_choice("intercept", intercept, (True, False)))
        sample = prepare.from_arrays(endog, exog, options, intercept=intercept)
        self._hold(sample, standardize, penalty_factor)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        weights: Any = None,
        standardize: bool = True,
        *,
        penalty_factor: Any = None,
        subset: Any = None,
        missing: str = "drop",
        eval_env: int | Mapping[str, Any] | None = None,
    ) -> Self:
        """Make the model from a formula, as the function of the same name does."""
        options = prepare.Options(prepare.check_missing(missing), subset=subset, weights=weights)
        sample = prepare.from_formula(formula, data, options, eval_env=eval_env)
        model = cls.__new__(cls)
        model._hold(sample, standardize, penalty_factor)
        return model

    def _hold(self, sample: Sample, standardize: bool, penalty_factor: Any) -> None:
        if not sample.design.predictors:
            raise DataError("The model has no predictors to penalise. For a mean alone, use ols.")
        self._sample = sample
        self._standardize = bool(check_choice("standardize", standardize, (True, False)))
        self._factors = read_factors(penalty_factor, sample.design)

    def _problem(self, factor: Factor) -> Problem:
        intercept = self._sample.design.intercept
        return Problem.of(factor, self._factors, intercept=intercept, standardize=self._standardize)

    def _data_notes(self, problem: Problem) -> list[str]:
        """Return the notes on constant columns and a constant response."""
        design, notes = self._sample.design, check_problem(problem)
        if not problem.constant.any():
            return notes
        note = f"Constant columns get coefficient 0: {named(design, problem.constant)}."
        if design.intercept or not self._standardize:
            return [*notes, note]
        advice = "To use one as the intercept give it penalty_factor 0, or let the model add one."
        return [*notes, warn(f"{note} {advice}")]

    def _path_frame(self, centring: Centring, alphas: Vector, slopes: Matrix) -> pd.DataFrame:
        index = pd.Index(alphas, name="alpha")
        return pd.DataFrame(centring.params(slopes), index, self._sample.design.index.view())


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedResults(RegressionResults):
    """A fit at one penalty."""

    model: PenalisedModel
    _choice: Choice
    _l1_ratio: float
    _df_effective: float
    _squares: tuple[float, float]
    _column_scale: Vector

    @property
    def alpha(self) -> float:
        """The penalty, on the scale where the loss is ``RSS / (2n)``."""
        return self._choice.settings["alpha"]

    @property
    def lam(self) -> float:
        """The penalty where the loss is RSS: ``n alpha`` for ridge, ``2n alpha`` for the lasso.

        For the elastic net it is the sum of the weights on ``|b|_1`` and ``|b|_2^2``, which is
        ``n alpha (1 + l1_ratio)``.
        """
        return self.nobs * self.alpha * (1 + self._l1_ratio)

    @property
    def df_effective(self) -> float:
        """The trace of the fit's derivative in the response, not counting the intercept."""
        return self._df_effective

    @property
    def cv_results(self) -> Any:
        """A frame of each `alpha` tried, with its `mse` and `se`. None if none was tried."""
        return None if self._choice.table is None else self._choice.table.copy()

    def plot_path(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the coefficients against the penalty, and mark this fit's.

        With ``standardize=True`` each is the effect of one standard deviation of its column.
        """
        from linstat.report.plots.penalties import plot_path

        table = self._choice.table
        alphas = self._default_alphas() if table is None else table["alpha"].to_numpy()
        if 0 < self.alpha < alphas.min():
            alphas = np.append(alphas, np.geomspace(alphas.min(), self.alpha, 20))
        alphas = np.unique(np.append(alphas, self.alpha))
        path = pd.DataFrame(
            self._path_slopes(alphas) * self._column_scale,
            alphas,
            self._design.index[self._design.intercept :],
        )
        label = "Coefficient per standard deviation" if self.model._standardize else "Coefficient"
        return plot_path(path, self.alpha, label, ax)

    def plot_cv(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the cross-validated error against the penalty, with one standard error."""
        from linstat.report.plots.penalties import plot_cv

        if self._choice.table is None or self._choice.method is None:
            raise ArgumentError(
                "This fit's penalty was given, not cross-validated. Pass cv= to fit(), or "
                "leave out the penalty."
            )
        origin = "given" if self._choice.rule is None else "chosen"
        return plot_cv(self._choice.table, self.alpha, origin, self._choice.method, ax)

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        return self._squares

    def _default_alphas(self) -> Vector:
        raise AssertionError("subclasses know their range of penalties")

    def _path_slopes(self, alphas: Vector) -> Matrix:
        raise AssertionError("subclasses solve their own path")

    def _penalty_facts(self) -> list[tuple[str, Any]]:
        facts: list[tuple[str, Any]] = [
            ("alpha", f"{self.alpha:.5g}"),
            ("lam", f"{self.lam:.5g}"),
            ("Effective Df", self.df_effective),
            ("R-squared" if self._design.intercept else "R-squared (uncentered)", self.rsquared),
        ]
        if self._choice.table is not None:
            facts.append(("RMSE, cross-validated", np.sqrt(self._choice.error())))
        return facts

    def _penalty_notes(self) -> list[str]:
        """Return the objective in words, and where the penalty came from."""
        model, penalty = self.model, describe_penalty(self._l1_ratio)
        columns = "scaled to unit variance" if model._standardize else "in their own units"
        parts = [f"Minimises RSS/(2n) + {penalty}, where b holds the slopes of columns {columns}."]
        if model._standardize:
            parts.append("The coefficients shown are in the data's units.")
        if self._sample.weighted:
            parts.append("RSS is weighted, with the weights scaled to sum to n.")
        if self._design.intercept:
            parts.append("The intercept is not penalised.")
        if not model._factors.all():
            parts.append(f"Unpenalised columns: {named(self._design, model._factors == 0)}.")
        if not np.isin(model._factors, (0, 1)).all():
            parts.append("Each column's penalty is multiplied by its penalty_factor.")
        return [" ".join(parts), describe_choice(self._choice)]
