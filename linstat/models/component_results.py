"""The results of PCR, PLS and continuum regression."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.latent import Components
from linstat.core.rule import Rule
from linstat.core.subspace import Subspace
from linstat.core.types import Vector
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError
from linstat.inference.outliers import Monitor
from linstat.inference.prediction import Prediction, predict_with_intervals
from linstat.models.base import RegressionResults
from linstat.report.component_views import OutlierViews
from linstat.stored import stored
from linstat.tuning.search import Choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from linstat.models.component_model import ComponentModel
    from linstat.report.tables import Summary

_SUMMARY_COEFFICIENTS = 20
_EXACT_INTERVALS = (
    "The components reach the rank, so the fit and its prediction intervals are those of least "
    "squares."
)
_APPROXIMATE_INTERVALS = (
    "Prediction intervals are approximate: Student's t with the leverage of the scores, and an "
    "error variance that is no less than cross-validation shows. Intervals for the mean ignore "
    "the bias of leaving components out, and can be far too narrow."
)


@stored("pcr_results")
@dataclass(frozen=True, eq=False, repr=False)
class ComponentResults(RegressionResults, OutlierViews):
    """A regression on components.

    With Z the centred, and perhaps standardised, predictors, `scores` is ``Z @ x_weights`` and
    ``scores @ loadings.T`` approximates Z. `params` are in the data's own units.
    """

    model: "ComponentModel"
    _projection: Subspace
    _psi: float
    _score_slopes: Vector
    # With 0, 1, ..., k components.
    _residual_squares: Vector
    _variance_shares: Vector
    _is_least_squares: bool
    _is_exact: bool
    _choice: Choice | None

    _title: ClassVar[str] = "Principal Component Regression"
    _share_label: ClassVar[str] = "Share of the predictors' variance"

    @derived
    def x_weights(self) -> Any:
        """The unit vectors that give the scores, a column for each component."""
        weights = self._projection.weights
        return self._by_variable(weights) if self._design.labelled else weights

    @derived
    def leverage(self) -> Any:
        """Each row's leverage in the regression on the scores, with the intercept's share."""
        return self._sample.per_row(partial(_leverage, self._projection, self._design.intercept))

    @derived
    def cv_results(self) -> pd.DataFrame | None:
        """The ``mse`` and its ``se`` for each ``n_components``; None without cross-validation."""
        return None if self._choice is None else self._choice.table.drop(columns="psi")

    def get_prediction(
        self, exog: Any = None, transform: bool = True, *, row_labels: Any = None
    ) -> Prediction:
        """Return predictions with approximate intervals. The arguments are those of `predict`.

        A new response has variance ``v (1 + h)`` about its prediction, where h is the row's
        leverage on the scores. v is the residual variance, raised to match the cross-validated
        error if that is greater, since components fit their own rows too well. With as many
        components as the rank, the intervals are those of least squares. With fewer, intervals
        for the mean ignore the bias of the fit, and can be far too narrow.
        """
        spare = self._df_resid
        variances = (np.nan, np.nan) if self._is_exact else (self._scale, self._error_variance)
        moments = partial(
            _moments,
            self._rule,
            self._projection,
            self._design.intercept,
            *variances,
            spare or np.nan,
        )
        options = {"transform": transform, "row_labels": row_labels}
        return predict_with_intervals(self._sample, moments, exog, **options)

    def summary(self) -> "Summary":
        """Return the fit's errors, what each component adds, and the coefficients."""
        from linstat.report.tables import Summary, Table, facts_table

        squares, shares = self._residual_squares, self._variance_shares
        facts = [
            ("Dep. Variable", self.model.endog_names),
            ("Rows", self.nobs),
            ("Predictors", len(self._design.predictors)),
            ("Standardised", "yes" if self.model._standardize else "no"),
            *self._settings(),
            ("R-squared", self.rsquared),
            ("RMSE, fitted rows", np.sqrt(squares[-1] / self.nobs)),
        ]
        columns = {"X explained": np.cumsum(shares)}
        columns["R-squared"] = 1 - squares[1:] / (squares[0] or np.nan)
        columns["RMSE"] = np.sqrt(squares[1:] / self.nobs)
        if self._choice is not None:
            facts.append(("RMSE, cross-validated", np.sqrt(self._choice.error())))
            columns["CV RMSE"] = np.sqrt(self._curve()["mse"].to_numpy()[: self.n_components])
        by_count = pd.DataFrame(columns, index=pd.RangeIndex(1, len(shares) + 1, name="components"))
        tables = [
            facts_table(facts),
            Table(by_count, "The fit with the first components"),
            Table(*self._leading_coefficients()),
        ]
        return Summary(self._title, tables, [*self._notes, *self._methods()])

    def plot_coefficients(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the slopes as bars, or as a curve if there are many, as in a spectrum."""
        return self._plot_column("coef", "Coefficients", "Coefficient", ax)

    def plot_cv(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the cross-validated error against the number of components."""
        from linstat.report.plots.components import plot_cv_curve

        return plot_cv_curve(self._curve(), self.n_components, self._searched().method, ax)

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        return float(self._residual_squares[-1]), float(self._residual_squares[0])

    @property
    def _cv_error(self) -> float:
        return self._choice.error() if self._choice else np.nan

    @property
    def _df_resid(self) -> int:
        return self.nobs - self.n_components - self._design.intercept

    @property
    def _scale(self) -> float:
        return float(self._residual_squares[-1] / self._df_resid)

    @kept
    def _error_variance(self) -> float:
        """The variance of a prediction's error, as it would be at zero leverage."""
        if self._is_exact or self._is_least_squares:
            return np.nan if self._is_exact else self._scale
        choice = self._choice
        mse = choice.error() if choice else self.model._search([self._psi]).error(self.n_components)
        mean_leverage = 1 - self._df_resid / self.nobs
        return max(self._scale, mse / (1 + mean_leverage))

    def _monitor(self) -> Monitor:
        return self._residual_monitor

    @kept
    def _residual_monitor(self) -> Monitor:
        return Monitor.of(self._projection, self.model._calibration().x)

    def _shares(self) -> Vector:
        return self._variance_shares

    def _settings(self) -> list[tuple[str, object]]:
        return [("Components", self.n_components)]

    def _searched(self) -> Choice:
        if self._choice is None:
            raise ArgumentError(
                "This fit was not cross-validated. Pass cv=10 to fit, or leave out n_components."
            )
        return self._choice

    def _curve(self) -> pd.DataFrame:
        table = self._searched().table
        return table[table["psi"] == self._psi]

    def _plot_column(
        self, name: str, title: str, label: str, ax: "Axes | None", guide: float = 0
    ) -> "Figure":
        from linstat.report.plots.components import plot_by_variable

        values = self.coef_table()[[name]].iloc[int(self._design.intercept) :]
        return plot_by_variable(values, title, label, ax, guide)

    def _leading_coefficients(self) -> tuple[pd.DataFrame, str]:
        table, first = self.coef_table(), int(self._design.intercept)
        table = table.astype(object).where(table.notna(), None)
        if len(table) <= first + _SUMMARY_COEFFICIENTS:
            return table, "Coefficients"
        sizes = np.abs(self._projection.weights @ self._score_slopes)
        largest = np.sort(np.argsort(-sizes, kind="stable")[:_SUMMARY_COEFFICIENTS])
        kind = "largest when standardised" if self.model._standardize else "largest"
        title = (
            f"Coefficients: the {_SUMMARY_COEFFICIENTS} {kind} of {len(sizes):,}; see coef_table()"
        )
        return table.iloc[np.r_[:first, first + largest]], title

    def _methods(self) -> list[str]:
        """Say how the fit was tuned, and how its intervals are made."""
        notes = []
        if (choice := self._choice) is not None:
            chosen = {
                None: "The number of components was given.",
                "min": f"The error is least with {self.n_components}.",
                "1se": f"{self.n_components} is the fewest within one standard error of the least.",
            }[choice.rule]
            psis, counts = choice.table["psi"].nunique(), choice.table["n_components"].max()
            over = f" and chose among {psis} values of psi" * (psis > 1)
            notes.append(f"{choice.method} tried 1 to {counts} components{over}. {chosen}")
        return [*notes, _EXACT_INTERVALS if self._is_least_squares else _APPROXIMATE_INTERVALS]


@stored("pls_results")
@dataclass(frozen=True, eq=False, repr=False)
class PLSResults(ComponentResults):
    """A partial least squares fit, which also ranks the predictors."""

    _title: ClassVar[str] = "Partial Least Squares"
    _prefix: ClassVar[str] = "Comp"

    @derived
    def vip(self) -> Any:
        """Each predictor's importance in projection. The squares average 1."""
        space = self._projection
        components = Components(space.weights, space.loadings, self._score_slopes, space.norms)
        values, index = components.importance(), self._design.index[int(self._design.intercept) :]
        return pd.Series(values, index=index, name="vip") if self._design.labelled else values

    def coef_table(self) -> pd.DataFrame:
        """Return a frame with each coefficient and its predictor's `vip`."""
        return super().coef_table().assign(vip=np.r_[[np.nan] * self._design.intercept, self.vip])

    def plot_vip(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot `vip` as bars, or as a curve if there are many predictors, with a line at 1."""
        return self._plot_column("vip", "Variable importance in projection", "VIP", ax, guide=1)


@stored("continuum_results")
@dataclass(frozen=True, eq=False, repr=False)
class ContinuumResults(ComponentResults):
    """A continuum regression fit."""

    _title: ClassVar[str] = "Continuum Regression"
    _prefix: ClassVar[str] = "Comp"

    @property
    def psi(self) -> float:
        """The place on the continuum: 0 is least squares, 0.5 is PLS and 1 is PCR."""
        return self._psi

    @derived
    def cv_results(self) -> pd.DataFrame | None:
        """The ``mse`` and ``se`` by ``psi`` and ``n_components``; None without cross-validation."""
        return None if self._choice is None else self._choice.table

    def plot_cv(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the cross-validated error over psi and the components; a curve if psi was given."""
        from linstat.report.plots.components import plot_cv_surface

        choice = self._searched()
        if choice.table["psi"].nunique() == 1:
            return super().plot_cv(ax=ax)
        return plot_cv_surface(choice.table, self.psi, self.n_components, choice.method, ax)

    def _settings(self) -> list[tuple[str, object]]:
        return [*super()._settings(), ("psi", f"{self.psi:g}")]


def _leverage(subspace: Subspace, intercept: bool, block: Block) -> Vector:
    return subspace.leverage(block) + intercept / subspace.nobs


def _moments(
    rule: Rule,
    subspace: Subspace,
    intercept: bool,
    scale: float,
    error: float,
    df: float,
    block: Block,
) -> tuple[Vector, Vector, float, float]:
    """Count all of the prediction error, past the residual variance, as error in the mean."""
    variances = error * _leverage(subspace, intercept, block) + (error - scale)
    return rule.fitted(block), variances, scale, df
