"""Principal component regression, partial least squares and continuum regression."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, check_each
from linstat.data import prepare
from linstat.data.design import Design
from linstat.data.frames import is_dask, listing, plural
from linstat.data.labelled import Frame, Values, ValuesOrFrame
from linstat.data.responses import ResponseSample, each_response, with_all_responses
from linstat.data.sample import Sample
from linstat.data.spectra import Steps, preprocessed
from linstat.derived import derived, is_available, kept
from linstat.exceptions import ArgumentError, DataError, RankWarning, warn
from linstat.inference.diagnostics.one_step import Hat, scaled_residuals
from linstat.inference.diagnostics.outliers import Monitor
from linstat.inference.effects.evaluation import Predictions
from linstat.inference.effects.prediction import Moments, Prediction
from linstat.inference.projection import check_rank
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor
from linstat.linalg.rule import LinearRule, Rule
from linstat.linalg.subspace import Subspace
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.models.components.calibration import PCR_PSI, PLS_PSI
from linstat.models.components.latent import Components
from linstat.models.components.tuning import ComponentSearch, calibrate, left_out_kernel
from linstat.report.component_views import OutlierViews
from linstat.report.progress import progress_bar
from linstat.report.summary import most_listed
from linstat.report.tables import Summary, Table
from linstat.results.base import (
    FromFormula,
    Model,
    Scope,
    build,
    predictor_of,
    sample_of,
    with_sample,
)
from linstat.results.each import Each
from linstat.results.means import PredictionMethods
from linstat.results.tuned import SeveralTuned, TunedResults, plot_choice, total_about_mean
from linstat.stored import stored
from linstat.tuning.folds import AtOnce, make_folds, short_factor
from linstat.tuning.search import RULES, Choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

R = TypeVar("R", bound="ComponentResults")
_Moments = tuple[Vector, Vector, float, float]

_DEFAULT_FOLDS = 10
_DEFAULT_PSIS = tuple(tenths / 10 for tenths in range(11))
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


def pls(
    formula: str,
    data: object,
    standardize: bool = False,
    *,
    preprocess: Steps = (),
    weights: object = None,
    missing: str = "drop",
    subset: object = None,
    eval_env: Scope = None,
) -> "PLS":
    """Return a partial least squares model.

    The response is regressed on uncorrelated scores ``X w``, where each unit vector w in turn
    maximises ``Cov(y, X w)**2``.

    Parameters
    ----------
    formula : str
        Such as ``"fat ~ . - water"``. Without an intercept, nothing is centred. With several
        responses, as in ``"fat + water ~ ."``, each w maximises the sum of their squared
        covariances (PLS2). Their units then matter, and `standardize` leaves them as they are.
    data : DataFrame
        A pandas, polars or Dask frame, or a dict of columns.
    standardize : bool
        Scale the predictors to unit variance first. Coefficients stay in the data's units.
    preprocess : list, optional
        Steps from `linstat.preprocess`, applied in order along each row's numeric predictors.
        New rows get them too.
    weights : column name, Series or array, optional
        Inverse variances, up to a factor. They weight every mean, variance and covariance.
    missing : {"drop", "raise"}
        What a row with a missing value gets.
    subset : array, optional
        A boolean mask or index labels of the rows to use.
    eval_env : int or dict, optional
        Where the formula finds names that are not columns. By default, in the calling code.

    Examples
    --------
    >>> from linstat import datasets, pls
    >>> fit = pls("fat ~ . - water - protein", datasets.load("tecator")).fit(n_components=12)
    >>> round(fit.rsquared, 3)
    0.974
    """
    options = _data_options(missing, subset, weights, several=True)
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env)
    return build(PLS, sample, standardize, preprocess)


def pcr(
    formula: str,
    data: object,
    standardize: bool = False,
    *,
    preprocess: Steps = (),
    weights: object = None,
    missing: str = "drop",
    subset: object = None,
    eval_env: Scope = None,
) -> "PCR":
    """Return a principal component regression model. The arguments are those of `pls`.

    With centred ``X = U D V'``, the coefficients from k components are ``V_k D_k^-1 U_k' y``.

    Examples
    --------
    >>> from linstat import datasets, pcr
    >>> fit = pcr("fat ~ . - water - protein", datasets.load("tecator")).fit(n_components=12)
    >>> round(fit.rsquared, 3)
    0.961
    """
    options = _data_options(missing, subset, weights, several=True)
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env)
    return build(PCR, sample, standardize, preprocess)


def continuum(
    formula: str,
    data: object,
    standardize: bool = False,
    *,
    preprocess: Steps = (),
    weights: object = None,
    missing: str = "drop",
    subset: object = None,
    eval_env: Scope = None,
) -> "Continuum":
    """Return a continuum regression model. The arguments are those of `pls`.

    The response is regressed on uncorrelated scores ``X w``, where each unit vector w in turn
    maximises ``Cov(y, X w)**2 * Var(X w)**(psi / (1 - psi) - 1)`` (Stone and Brooks, 1990).

    Examples
    --------
    >>> from linstat import continuum, datasets
    >>> model = continuum("fat ~ . - water - protein", datasets.load("tecator"))
    >>> round(model.fit(n_components=6, psi=0.25).rsquared, 3)
    0.978
    """
    options = _data_options(missing, subset, weights, several=False)
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env)
    return build(Continuum, sample, standardize, preprocess)


class ComponentModel(Model):
    """A regression on a few uncorrelated combinations of the predictors."""

    _standardize: bool

    _takes_several: ClassVar[bool] = True

    def __init__(
        self,
        endog: object,
        exog: object,
        *,
        standardize: bool = False,
        preprocess: Steps = (),
        weights: object = None,
        intercept: bool = True,
        missing: str = "drop",
        subset: object = None,
    ) -> None:
        options = _data_options(missing, subset, weights, several=self._takes_several)
        intercept = check_choice("intercept", intercept, (True, False))
        sample = prepare.from_arrays(endog, exog, options, intercept=intercept)
        self._hold(sample, standardize, preprocess)

    @property
    def standardize(self) -> bool:
        """Whether the predictors are scaled to unit variance."""
        return self._standardize

    def _hold(self, sample: Sample, standardize: bool, preprocess: Steps) -> None:
        if not sample.design.predictors:
            raise DataError(f"{self._name} needs at least one predictor besides the intercept.")
        if sample.nobs < 2:
            raise DataError(f"{self._name} needs at least two rows, and the data have one.")
        self._sample = preprocessed(sample, preprocess)
        self._standardize = check_choice("standardize", standardize, (False, True))

    def _fit(
        self,
        results: type[R],
        psis: Sequence[float],
        count: int | None,
        cv: object,
        rule: str,
        most: int | None,
        random_state: object,
        progress: bool | None,
    ) -> tuple[list[R], Choice]:
        check_choice("rule", rule, RULES)
        count = None if count is None else check_count("n_components", count)
        most = None if most is None else check_count("max_components", most)
        if count is not None and rule != "min":
            raise ArgumentError("n_components is given, so rule has nothing to choose.")
        design = self._sample.design
        with progress_bar(progress, "Cross-validating") as tick:
            if count is None or len(psis) > 1 or cv is not None or most is not None:
                search = _search(self._sample, self._standardize, psis, cv, random_state, tick)
                data = calibrate(factor := search.folds.whole, design, self._standardize)
                if count is not None:
                    check_rank(count, data.components(count, [PLS_PSI])[0].count)
                choice = search.choose(count, most, rule)
                reach = int(choice.curve("n_components")["n_components"].max())
            else:
                data = calibrate(factor := short_factor(self._sample), design, self._standardize)
                choice, reach = Choice({"psi": psis[0], "n_components": count}), count
        count, psi = int(choice.settings["n_components"]), choice.settings["psi"]
        # One more than is wanted shows whether the components use up the rank.
        (path,) = data.components(max(count + 1, reach), [psi])
        check_rank(count, path.count)
        components, further = path.first(count), data.slopes(path, reach)[:, count + 1 :]
        projection = data.x.subspace(components.weights, components.loadings, components.norms)
        norms, fits = column_norms(data.x.matrix), []
        explained = column_norms(components.loadings) * components.norms
        factors = factor.each_response(len(norms))
        for at, sample in enumerate(each_response(self._sample)):
            model, (squares, is_exact) = (
                with_sample(self, sample),
                data.residual_squares(components, at),
            )
            remarks = _remarks(
                model, data.x.constant, data.y[:, at], count, path.count == count, is_exact
            )
            fit = results(
                model=model,
                _rule=data.rule(components, at),
                _warnings=remarks + choice.notes,
                _choice=choice.of_response(at),
                _centred_total=total_about_mean(design, factors[at]),
                _projection=projection,
                _score_slopes=components.slopes[at],
                _further_slopes=further[at],
                _residual_squares=squares,
                _variance_shares=(explained / column_norms(norms[:, None])) ** 2,
                _column_norms=norms,
                _is_least_squares=path.count == count,
                _is_exact=is_exact,
                _mean_weight=factor.weight / factor.nobs,
            )
            fits.append(fit)
        return fits, choice.of_response(None)


@stored("pls_model")
class PLS(ComponentModel):
    """Partial least squares of `endog` on the columns of `exog`; see `pls`.

    An intercept is added unless ``intercept=False``, in which case nothing is centred.
    """

    _name = "PLS"

    from_formula = FromFormula(pls)

    def fit(
        self,
        n_components: int | None = None,
        *,
        cv: object = None,
        rule: str = "min",
        max_components: int | None = None,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "PLSResults | SeveralPLSResults":
        """Fit a given number of components, or the number that cross-validates best.

        Parameters
        ----------
        n_components : int, optional
            At most the rank of the predictors. Given together with `cv` or `max_components`, it
            is kept, and `cv_results` shows how it compares.
        cv : int, "loo", labels or splitter, optional
            A fold count (10 by default), leave-one-out, fold labels or their column's name, or an
            object with scikit-learn's ``split``. Each fold learns its own centring and scaling.
        rule : {"min", "1se"}
            Take the least error, or the fewest components within one standard error of it.
        max_components : int, optional
            The most to try. By default 20, doubled for as long as the error still falls.
        random_state : int or Generator
            Deals the rows to the folds.
        progress : bool, optional
            Show a progress bar. By default it appears after two seconds.
        """
        search = cv, rule, max_components, random_state, progress
        fits, choice = self._fit(PLSResults, [PLS_PSI], n_components, *search)
        return SeveralPLSResults(self, [*fits], choice) if fits[1:] else fits[0]


@stored("pcr_model")
class PCR(ComponentModel):
    """Principal component regression of `endog` on the columns of `exog`; see `pcr`.

    An intercept is added unless ``intercept=False``, in which case nothing is centred.
    """

    _name = "PCR"

    from_formula = FromFormula(pcr)

    def fit(
        self,
        n_components: int | None = None,
        *,
        cv: object = None,
        rule: str = "min",
        max_components: int | None = None,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "ComponentResults | SeveralComponentResults":
        """Fit the components. The arguments are those of `PLS.fit`."""
        search = cv, rule, max_components, random_state, progress
        fits, choice = self._fit(ComponentResults, [PCR_PSI], n_components, *search)
        return SeveralComponentResults(self, fits, choice) if fits[1:] else fits[0]


@stored("continuum_model")
class Continuum(ComponentModel):
    """Continuum regression of `endog` on the columns of `exog`; see `continuum`.

    An intercept is added unless ``intercept=False``, in which case nothing is centred.
    """

    _name = "Continuum"
    _takes_several = False

    from_formula = FromFormula(continuum)

    def fit(
        self,
        n_components: int | None = None,
        *,
        psi: float | Iterable[float] | None = None,
        cv: object = None,
        rule: str = "min",
        max_components: int | None = None,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "ContinuumResults":
        """Fit the components. The arguments other than `psi` are those of `PLS.fit`.

        Parameters
        ----------
        psi : float or list of float, optional
            From 0 (least squares) through 0.5 (PLS) to 1 (PCR). Cross-validation chooses from a
            list, by default 0, 0.1, ..., 1. It takes the psi with the least error, and `rule` then
            applies to the number of components at that psi.
        """
        search = cv, rule, max_components, random_state, progress
        psis = _DEFAULT_PSIS if psi is None else sorted(check_each("psi", psi, _read_psi))
        return self._fit(ContinuumResults, psis, n_components, *search)[0][0]


@stored("pcr_results")
@dataclass(frozen=True, eq=False, repr=False)
class ComponentResults(TunedResults, PredictionMethods, OutlierViews):
    """A regression on components.

    With Z the centred, and perhaps standardised, predictors, `scores` is ``Z @ x_weights`` and
    ``scores @ loadings.T`` approximates Z. `params` are in the data's own units.
    """

    model: ComponentModel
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
        prediction = self._prediction(exog, transform, self._wanted, weights, row_labels, moments)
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
            search = _search(sample, self.model.standardize, [self._psi])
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


def _data_options(
    missing: str, subset: object, weights: object, *, several: bool
) -> prepare.Options:
    return prepare.Options(
        prepare.check_missing(missing),
        subset=subset,
        weights=weights,
        takes=["responses"] if several else [],
    )


def _read_psi(name: str, psi: object) -> float:
    if not isinstance(psi, Real) or not 0 <= float(psi) <= 1:
        raise ArgumentError(f"psi must be a number from 0 to 1, or a list of them, not {psi!r}.")
    return float(psi)


def _search(
    sample: Sample,
    standardize: bool,
    psis: Sequence[float],
    cv: object = None,
    random_state: object = 0,
    tick: Callable[[], None] = lambda: None,
) -> ComponentSearch:
    folds = make_folds(sample, min(_DEFAULT_FOLDS, sample.nobs) if cv is None else cv, random_state)
    return ComponentSearch(folds, psis, sample.design, standardize, tick)


def _remarks(
    model: ComponentModel, constant: Mask, y: Vector, count: int, at_rank: bool, is_exact: bool
) -> list[str]:
    """Return the notes on columns and fits that carry no information."""
    notes, design = [], sample_of(model).design
    if constant.any():
        names = [design.predictors[at] for at in np.flatnonzero(constant)]
        notes.append(f"Constant, so given coefficient 0: {listing(map(repr, names))}.")
    if at_rank and count < np.count_nonzero(~constant):
        notes.append(
            f"The predictors have rank {count}, so many coefficients fit equally well, and "
            "these are the shortest. outlier_scores shows new rows that break the pattern."
        )
    if not y.any():
        message = (
            f"{model.endog_names!r} is constant, so every slope is 0 and R-squared is undefined."
        )
    elif count + design.intercept >= model.nobs:
        message = (
            f"With {plural(count, 'component')} the fit passes through all {model.nobs} rows, "
            "so intervals are undefined. Use fewer components."
        )
    elif is_exact:
        message = "The fit is perfect but for rounding, so intervals are undefined."
    else:
        return notes
    return [*notes, warn(message, RankWarning)]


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


def _leverage(subspace: Subspace, intercept: bool, block: Block) -> Vector:
    return subspace.leverage(block) + intercept / subspace.nobs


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
