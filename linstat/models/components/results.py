"""The results of regressions on components."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from linstat.arguments import check_count
from linstat.data.design import Design
from linstat.data.frames import is_dask, plural
from linstat.data.labelled import Frame, Values, ValuesOrFrame
from linstat.data.responses import ResponseSample, with_all_responses
from linstat.data.sample import Sample
from linstat.derived import derived, is_available, kept
from linstat.exceptions import ArgumentError, warn
from linstat.inference.diagnostics.one_step import Hat, scaled_residuals
from linstat.inference.diagnostics.outliers import Monitor
from linstat.inference.effects.evaluation import Predictions
from linstat.inference.effects.prediction import Moments, Prediction
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor
from linstat.linalg.rule import LinearRule, Rule
from linstat.linalg.subspace import Subspace
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector
from linstat.models.components.latent import Components
from linstat.models.components.tuning import ComponentSearch, calibrate, left_out_kernel
from linstat.report.component_views import OutlierViews
from linstat.report.summary import most_listed
from linstat.report.tables import Summary, Table
from linstat.results.base import (
    predictor_of,
)
from linstat.results.each import Each
from linstat.results.means import PredictionMethods
from linstat.results.tuned import SeveralTuned, TunedResults, plot_choice
from linstat.stored import stored
from linstat.tuning.folds import AtOnce, make_folds, short_factor
from linstat.tuning.search import Choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from linstat.models.components.model import ComponentModel

_Moments = tuple[Vector, Vector, float, float]
_DEFAULT_FOLDS = 10
# Real spectra have heavy tails, and often pass a limit for normal rows several times over.
_Q_ALPHA, _FAR_PAST = 0.001, 30
_EXACT_INTERVALS = (
    "The components reach the rank, so the fit and its prediction intervals are those of least "
    "squares."
)
_APPROXIMATE_INTERVALS = (
    "Prediction intervals are approximate: Student's t with the leverage of the scores, and an "
    "error variance that is no less than cross-validation shows. Intervals for the mean allow "
    "for the average bias of leaving components out."
)


@stored("pcr_results")
@dataclass(frozen=True, eq=False, repr=False)
class ComponentResults(TunedResults, PredictionMethods, OutlierViews):
    """A regression on components.

    With Z the centred, and perhaps standardised, predictors, `scores` is ``Z @ x_weights`` and
    ``scores @ loadings.T`` approximates Z. `params` are in the data's own units.
    """

    model: "ComponentModel"
    _projection: Subspace
    _score_slopes: Vector
    # In the data's units, a row for each greater number of components that was tried.
    _further_slopes: Matrix
    # With 0, 1, ..., k components.
    _residual_squares: Vector
    _variance_shares: Vector
    _column_norms: Vector
    _is_least_squares: bool
    _is_exact: bool
    _mean_weight: float

    _title: ClassVar[str] = "Principal Component Regression"
    _share_label: ClassVar[str] = "Share of the predictors' variance"

    @derived
    def x_weights(self) -> Frame:
        """The unit vectors that give the scores, a column for each component."""
        weights = self._projection.weights
        return self._by_variable(weights) if self._design.labelled else weights

    @derived
    def cv_results(self) -> pd.DataFrame | None:
        """The ``mse`` and its ``se`` for each ``n_components``; None without cross-validation."""
        return _without_psi(self._choice)

    def predict(
        self,
        exog: object = None,
        transform: bool = True,
        *,
        unseen: str = "error",
        n_components: int | None = None,
    ) -> ValuesOrFrame:
        """Return ``X @ params`` for new rows, or else the fitted values.

        `n_components` asks for fewer, or for more if cross-validation tried them. `unseen` is
        "error", "nan" or "average", for a level that the fitted rows do not have.
        """
        return self._predict(_predictor_with(self, n_components), exog, transform, unseen)

    def get_prediction(
        self,
        exog: object = None,
        transform: bool = True,
        weights: object = None,
        row_labels: object = None,
    ) -> Prediction | Each:
        """Return predictions with approximate intervals. The arguments are those of `predict`.

        A new response has variance ``v (1 + h)`` about its prediction, where h is the row's
        leverage on the scores. v is the residual variance, raised to match the cross-validated
        error if that is greater, since components fit their own rows too well. With as many
        components as the rank, the intervals are those of least squares. With fewer, the fit is
        biased. Intervals for the mean then count as its error all of v that least squares on every
        column could explain. With more columns than rows that is all of it.

        New rows far past the Q limit of `outlier_scores` give a warning. In a Dask frame their
        intervals are NaN instead.
        """
        moments = self._moments(exog, 0)
        far: list[float] | None = None if is_dask(exog) else []
        if exog is not None:
            limit = self._monitor().limits(_Q_ALPHA, new=True)[1]
            moments = partial(_checked_moments, moments, self._projection, limit, far)
        prediction = self._prediction(
            exog, transform, self._requested, weights, row_labels, moments
        )
        if far:
            warn(
                f"Q is up to {max(far):.3g} times its limit in {plural(len(far), 'new row')}, so "
                "the components have not seen that pattern, and neither the predictions nor their "
                "intervals can be trusted there. Check units and preprocessing; outlier_scores and "
                "contributions show which rows and variables."
            )
        return prediction

    def summary(self) -> Summary:
        """Return the fit's errors, what each component adds, and the coefficients."""
        squares, shares = self._residual_squares, self._variance_shares
        facts = [
            ("Standardised", "yes" if self.model.standardize else "no"),
            *self._settings(),
            self._rsquared_fact,
            ("RMSE, fitted rows", np.sqrt(squares[-1] / self.nobs)),
        ]
        columns = {"X explained": np.cumsum(shares)}
        columns["R-squared"] = 1 - squares[1:] / (self._sums_of_squares[1] or np.nan)
        columns["RMSE"] = np.sqrt(squares[1:] / self.nobs)
        if self._choice.table is not None:
            facts.append(("RMSE, cross-validated", np.sqrt(self._cv_error)))
            errors = self._choice.curve("n_components")["mse"].to_numpy()
            columns["CV RMSE"] = np.sqrt(errors[: self.n_components])
        by_count = pd.DataFrame(columns, index=pd.RangeIndex(1, len(shares) + 1, name="components"))
        table = self.coef_table()
        return self._summary(
            self._title,
            facts,
            table.astype(object).where(table.notna(), None),
            self._methods(),
            importance=np.append(np.ones(int(self._design.intercept)), self._effects),
            most=most_listed(self._design.predictors),
            caption="Coefficients",
            before=[Table(by_count, "The fit with the first components")],
        )

    def plot_coefficients(self, *, ax: "Axes | None" = None) -> "Figure":  # type: ignore[override]
        """Plot the slopes as bars, or as a curve if the predictors are a spectrum."""
        return self._plot_column("coef", "Coefficients", "Coefficient", ax, sizes=self._effects)

    def plot_cv(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the cross-validated error against the number of components."""
        return plot_choice(self._choice, "n_components", ax)

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        total = self._residual_squares[0] if self._centred_total is None else self._centred_total
        return float(self._residual_squares[-1]), float(total)

    @property
    def _effects(self) -> Vector:
        """The slopes' sizes per standard deviation, so that units do not decide what is shown."""
        return np.asarray(np.abs(self._rule.slopes) * self._projection.scale * self._column_norms)

    @property
    def _psi(self) -> float:
        return self._choice.settings["psi"]

    @derived
    def _path(self) -> LinearRule:
        """The rule with a column of slopes for each number of components."""
        space, rule = self._projection, self._rule
        fewer = np.cumsum(space.weights * self._score_slopes, axis=1) / space.scale[:, None]
        slopes = np.hstack([fewer, self._further_slopes.T])
        levels = rule.level + space.offset @ (rule.slopes[:, None] - slopes)
        return replace(rule, level=levels, slopes=slopes)

    def _path_predictor(self) -> tuple[pd.Index, Predictions]:
        return pd.RangeIndex(
            1, self._path.slopes.shape[1] + 1, name="n_components"
        ), self._path.fitted

    def _refit(self, response: int, train: Factor) -> LinearRule:
        data = calibrate(train, self._design, self.model.standardize)
        return data.rule(data.components(self.n_components, [self._psi])[0], response)

    def _left_out_kernel(self) -> AtOnce | None:
        return left_out_kernel([self._psi], self.n_components, self.model.standardize)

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
        if np.isnan(mse := self._cv_error):
            sample, response = with_all_responses(self._sample)
            search = search_components(sample, self.model.standardize, [self._psi])
            mse = search.errors(self.n_components)[response]
        mean_leverage = 1 - self._df_resid / self.nobs
        return max(self._scale, mse / (1 + mean_leverage))

    @kept
    def _pure_variance(self) -> float:
        """A low estimate of the error variance, from least squares, which leaves no bias."""
        if self._is_exact or self._is_least_squares:
            return np.inf
        sample, response = with_all_responses(self._sample)
        both = calibrate(short_factor(sample), self._design, self.model.standardize)
        x, y = both.x.matrix / np.maximum(column_norms(both.x.matrix), 1e-300), both.y[:, response]
        slopes, _, rank, _ = np.linalg.lstsq(x, y, rcond=None)
        if (df := self.nobs - int(rank) - self._design.intercept) < 1:
            return 0.0
        rss = float(np.sum((y - x @ slopes) ** 2))
        # Less one standard error of its difference from the fit's own residual variance.
        return max(rss / df * (1 - float(np.sqrt(2 / df - 2 / max(self._df_resid, df)))), 0.0)

    @property
    def _noise(self) -> float:
        return np.nan if self._is_exact or not self._df_resid else self._scale * self._mean_weight

    def _moments(self, exog: Any, outcome: int) -> Moments:
        error = np.nan if self._is_exact else self._error_variance
        space, intercept, df = self._projection, self._design.intercept, self._df_resid or np.nan
        scale = self._noise / self._mean_weight
        scale = min(scale, self._pure_variance) if is_available(self, "_pure_variance") else scale
        return partial(_moments, self._rule, space, intercept, scale, error, df, self._mean_weight)

    @property
    def _hat(self) -> Hat:
        leverage = partial(_pull, self._projection, self._design.intercept, self._mean_weight)
        residuals = partial(scaled_residuals, self._rule.residuals, self._noise)
        return Hat(leverage, residuals, self.nobs - self._df_resid)

    def _refusals(self) -> dict[str, str]:
        if self._design.preprocessing is None:
            return {}
        return {"marginal_effects": "Preprocessing mixes the columns, so none moves by itself."}

    def _monitor(self) -> Monitor:
        return self._residual_monitor

    @kept
    def _residual_monitor(self) -> Monitor:
        factor = short_factor(with_all_responses(self._sample)[0])
        return Monitor.of(
            self._projection, calibrate(factor, self._design, self.model.standardize).x
        )

    def _shares(self) -> Vector:
        return self._variance_shares

    def _settings(self) -> list[tuple[str, object]]:
        return [("Components", self.n_components)]

    def _plot_column(
        self,
        name: str,
        title: str,
        label: str,
        ax: "Axes | None",
        guide: float = 0,
        sizes: Vector | None = None,
    ) -> "Figure":
        from linstat.report.plots.components import plot_by_variable

        values = self.coef_table()[[name]].iloc[int(self._design.intercept) :]
        return plot_by_variable(values, title, label, ax, guide, sizes)

    def _methods(self) -> list[str]:
        """Say how the fit was tuned, and how its intervals are made."""
        notes, pooled = [], " responses' mean" * isinstance(self._sample, ResponseSample)
        if (choice := self._choice).table is not None:
            chosen = {
                None: "The number of components was given.",
                "min": f"The{pooled} error is least with {self.n_components}.",
                "1se": f"{self.n_components} is the fewest within one standard error of the least.",
            }[choice.rule]
            psis, counts = choice.table["psi"].nunique(), choice.table["n_components"].max()
            over = f" and chose among {psis} values of psi" * (psis > 1)
            notes.append(f"{choice.method} tried 1 to {counts} components{over}. {chosen}")
        return [*notes, _EXACT_INTERVALS if self._is_least_squares else _APPROXIMATE_INTERVALS]

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {"n_components": self.n_components}


@stored("pls_results")
@dataclass(frozen=True, eq=False, repr=False)
class PLSResults(ComponentResults):
    """A partial least squares fit, which also ranks the predictors."""

    _title: ClassVar[str] = "Partial Least Squares"
    _prefix: ClassVar[str] = "Comp"

    @derived
    def vip(self) -> Values:
        """Each predictor's importance in projection. The squares average 1."""
        return _importance(self._design, self._projection, self._score_slopes)

    def coef_table(self) -> pd.DataFrame:
        """Return a frame with each coefficient and its predictor's `vip`."""
        return super().coef_table().assign(vip=np.r_[[np.nan] * self._design.intercept, self.vip])

    def plot_vip(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot `vip` as bars, or as a curve if the predictors are a spectrum, with a line at 1."""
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
        return self._choice.table

    def plot_cv(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the cross-validated error over psi and the components; a curve if psi was given."""
        from linstat.report.plots.tuning import plot_cv_surface

        choice = self._choice
        if choice.table is None or choice.table["psi"].nunique() == 1:
            return super().plot_cv(ax=ax)
        return plot_cv_surface(choice.table, self.psi, self.n_components, str(choice.method), ax)

    def _settings(self) -> list[tuple[str, object]]:
        return [*super()._settings(), ("psi", f"{self.psi:g}")]

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {"n_components": self.n_components, "psi": self.psi}


@stored("several_pcr_results")
@dataclass(frozen=True, eq=False, repr=False)
class SeveralComponentResults(SeveralTuned[ComponentResults], OutlierViews):
    """Several responses regressed on the same components. ``fit["a"]`` is the fit of one."""

    _share_label: ClassVar[str] = "Share of the predictors' variance"

    @property
    def x_weights(self) -> Frame:
        """The unit vectors that give the scores, a column for each component."""
        return self._fits[0].x_weights

    @derived
    def y_loadings(self) -> Frame:
        """The slopes on the scores, with a row for each response."""
        slopes = np.array([fit._score_slopes for fit in self._fits])  # noqa: SLF001
        return (
            pd.DataFrame(slopes, self.responses, self._components)
            if self._sample.design.labelled
            else slopes
        )

    @derived
    def cv_results(self) -> pd.DataFrame | None:
        """The responses' mean ``mse`` for each ``n_components``; None without cross-validation."""
        return _without_psi(self._choice)

    def predict(
        self,
        exog: object = None,
        transform: bool = True,
        *,
        unseen: str = "error",
        n_components: int | None = None,
    ) -> Frame:
        """Return a column of predictions for each response, as `ComponentResults.predict` does."""
        return self._predict(
            [_predictor_with(fit, n_components) for fit in self._fits], exog, transform, unseen
        )

    def plot_cv(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the responses' mean cross-validated error against the number of components."""
        return plot_choice(self._choice, "n_components", ax)

    @property
    def _df_resid(self) -> int:
        return self.nobs - self.n_components - self._sample.design.intercept

    @property
    def _projection(self) -> Subspace:
        return self._fits[0]._projection  # noqa: SLF001

    def _shares(self) -> Vector:
        return self._fits[0]._shares()  # noqa: SLF001

    def _monitor(self) -> Monitor:
        return self._fits[0]._monitor()  # noqa: SLF001


@stored("several_pls_results")
@dataclass(frozen=True, eq=False, repr=False)
class SeveralPLSResults(SeveralComponentResults):
    """Partial least squares of several responses (PLS2). ``fit["a"]`` is the fit of one.

    Examples
    --------
    >>> from linstat import datasets, pls
    >>> fit = pls("fat + water + protein ~ .", datasets.load("tecator")).fit(n_components=14)
    >>> fit.rsquared.round(2).tolist()
    [0.98, 0.97, 0.96]
    """

    _prefix: ClassVar[str] = "Comp"

    @derived
    def vip(self) -> Frame:
        """Each predictor's importance in projection, for all responses. The squares average 1."""
        return _importance(self._sample.design, self._projection, np.asarray(self.y_loadings))


def search_components(
    sample: Sample,
    standardize: bool,
    psis: Sequence[float],
    cv: object = None,
    random_state: object = 0,
    tick: Callable[[], None] = lambda: None,
) -> ComponentSearch:
    """Return the cross-validation of the components."""
    folds = make_folds(sample, min(_DEFAULT_FOLDS, sample.nobs) if cv is None else cv, random_state)
    return ComponentSearch(folds, psis, sample.design, standardize, tick)


def _without_psi(choice: Choice) -> pd.DataFrame | None:
    return None if choice.table is None else choice.table.drop(columns="psi")


def _predictor_with(fit: ComponentResults, count: int | None) -> Predictions:
    if count is None:
        return predictor_of(fit, None)
    path = fit._path  # noqa: SLF001
    if check_count("n_components", count) > (most := path.slopes.shape[1]):
        raise ArgumentError(
            f"This fit can predict with up to {plural(most, 'component')}, not {count}. Fit again "
            "with a greater n_components or max_components."
        )
    return replace(
        path, level=np.ravel(path.level)[count - 1], slopes=path.slopes[:, count - 1]
    ).fitted


def _importance(design: Design, space: Subspace, slopes: Matrix) -> pd.Series | Vector:
    values = Components(space.weights, space.loadings, slopes, space.norms).importance()
    return (
        pd.Series(values, design.index[int(design.intercept) :], name="vip")
        if design.labelled
        else values
    )


def _pull(subspace: Subspace, intercept: bool, mean_weight: float, block: Block) -> Vector:
    return _leverage(subspace, intercept, block) * block.whitener.precisions() / mean_weight


def _moments(
    rule: Rule,
    subspace: Subspace,
    intercept: bool,
    scale: float,
    error: float,
    df: float,
    mean_weight: float,
    block: Block,
) -> _Moments:
    """Count all of the prediction error, past the pure one in `scale`, as error in the mean."""
    variances = error * _leverage(subspace, intercept, block) + (error - scale)
    return rule.fitted(block), variances, scale * mean_weight, df


def _checked_moments(
    moments: Callable[[Block], _Moments],
    subspace: Subspace,
    limit: float,
    far: list[float] | None,
    block: Block,
) -> _Moments:
    """List in `far` how far rows are past the Q limit. A worker has no list, and gives them NaN."""
    mean, variances, scale, df = moments(block)
    excess = subspace.distances(block)[:, 1] / (limit or np.nan)
    if far is None:
        return mean, np.where(excess > _FAR_PAST, np.nan, variances), scale, df
    far += excess[excess > _FAR_PAST].tolist()
    return mean, variances, scale, df


def _leverage(subspace: Subspace, intercept: bool, block: Block) -> Vector:
    return subspace.leverage(block) + intercept / subspace.nobs
