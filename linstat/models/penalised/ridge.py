"""Ridge regression."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_positive
from linstat.data import prepare
from linstat.data.labelled import Frame, Values
from linstat.data.responses import each_response
from linstat.derived import derived
from linstat.exceptions import ArgumentError, RankWarning, warn
from linstat.inference.diagnostics.one_step import Hat
from linstat.inference.distributions import Normal, Root, by_labels, check_dense
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor
from linstat.linalg.penalty import Problem
from linstat.linalg.rule import LinearRule
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector
from linstat.models.penalised import generalised
from linstat.models.penalised.base import (
    PenalisedModel,
    PenalisedResults,
    data_notes,
    is_interpolated,
    perfect_note,
    predictor_at,
    problem_of,
    read_data,
)
from linstat.models.penalised.generalised import PenalisedGLMResults
from linstat.models.penalised.smoother import Smoother, left_out_moments
from linstat.report.progress import progress_bar
from linstat.report.tables import Summary
from linstat.results.base import FromFormula, HatPlot, Scope, build, sample_of, with_sample
from linstat.results.tuned import SeveralTuned, plot_choice, total_about_mean
from linstat.stored import stored
from linstat.tuning.folds import Folds, make_folds, short_factor
from linstat.tuning.penalties import (
    Penalties,
    choose_penalty,
    given_penalty,
    including,
    is_validated,
    plan_fit,
    read_alphas,
)
from linstat.tuning.search import Choice, Scores, Splitting

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CLOSED_FORMS = {
    "loo": "Leave-one-out at fixed lam and scales",
    "gcv": "Generalised cross-validation",
}


def ridge(
    formula: str,
    data: object,
    weights: object = None,
    standardize: bool = True,
    *,
    penalty_factor: object = None,
    family: object = None,
    link: object = None,
    offset: object = None,
    exposure: object = None,
    subset: object = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "Ridge":
    """Ridge regression: minimise ``RSS / (2n) + alpha / 2 * |b|_2^2``.

    The intercept is not penalised, and coefficients are reported in the data's units.

    Parameters
    ----------
    formula : str
        As for `linstat.ols`. Several responses, as in ``"a + b ~ x"``, share one penalty.
    data : frame
        A pandas, polars or Dask frame, or a dict of columns.
    weights : column name, Series or array, optional
        Weights of the squared residuals, which are scaled to sum to n.
    standardize : bool
        Penalise the slopes of columns scaled to unit variance (divisor n).
    penalty_factor : dict or array, optional
        A multiplier of the penalty, by term or column; 0 leaves a control unpenalised. Those not
        named get 1. An array has one for each column besides the intercept.
    family, link, offset, exposure
        As for `linstat.glm`. The deviance then takes the place of RSS.
    subset, panel, missing, eval_env
        As for `linstat.ols`.

    Returns
    -------
    Ridge

    Examples
    --------
    >>> from linstat import datasets, ridge
    >>> fit = ridge("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit(alpha=0.1)
    >>> fit.params.round(2).tolist()
    [-4873.32, 45.17]
    """
    options, likelihood = read_data(
        missing, subset, weights, family, link, offset, exposure, ["responses"]
    )
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env, panel=panel)
    return build(Ridge, sample, standardize, penalty_factor, likelihood)


@stored("ridge_model")
class Ridge(PenalisedModel):
    """Ridge regression from arrays: minimise ``RSS / (2n) + alpha / 2 * |b|_2^2``.

    Parameters
    ----------
    endog : Series or array
        The response, or a column for each of several.
    exog : frame or array
        The predictors, without a constant.
    intercept : bool
        Add an unpenalised constant.
    weights, standardize, penalty_factor, family, link, offset, exposure, subset, missing
        As for `linstat.ridge`.

    Examples
    --------
    >>> from linstat import Ridge
    >>> Ridge([2.1, 3.9, 6.2, 7.8], [1, 2, 3, 4]).fit(alpha=1).params.round(3)
    array([2.575, 0.97 ])
    """

    _name = "Ridge"
    _takes = ("responses",)

    from_formula = FromFormula(ridge)

    def fit(
        self,
        alpha: float | None = None,
        *,
        lam: float | None = None,
        df: float | None = None,
        cv: Any = None,
        rule: str = "min",
        alphas: Penalties | None = None,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "RidgeResults | SeveralRidgeResults | PenalisedGLMResults":
        """Fit at a given penalty, or at the one that cross-validation chooses.

        Parameters
        ----------
        alpha, lam, df : float, optional
            At most one of: the penalty; ``lam = n * alpha``, as in ``RSS + lam * |b|^2``; or the
            effective degrees of freedom, not counting the intercept. Given together with `cv` or
            `alphas` it is kept, and `cv_results` shows its error among the others.
        cv : "loo", "gcv", int, fold labels or splitter, optional
            The default, "loo", is the closed form ``e / (1 - h)``, which holds `lam` and the
            columns' scales fixed. With folds, `alpha` is held fixed and the scales are learned
            in each. Labels, or the name of a column of them, keep groups together. With a
            ``family`` there is no closed form, and the default is 10 folds.
        rule : {"min", "1se"}
            The penalty with the least error, or the largest within one standard error of it.
        alphas : array, optional
            The penalties to try.
        random_state : int, Generator or None
            Deals the rows to a number of folds.
        progress : bool, optional
            Show a bar over the folds; by default only if they take long.

        Returns
        -------
        RidgeResults, SeveralRidgeResults, or with a ``family`` PenalisedGLMResults

        Examples
        --------
        >>> from linstat import datasets, ridge
        >>> model = ridge("body_mass_g ~ flipper_length_mm + sex", datasets.load("penguins"))
        >>> round(model.fit(df=1.5).df_effective, 6)
        1.5
        """
        given = given_penalty({"alpha": alpha, "lam": lam, "df": df}, rule)
        if self._likelihood is not None:
            if df is not None or (isinstance(cv, str) and cv == "gcv"):
                raise ArgumentError(
                    f"df and cv='gcv' rest on least squares, so a {self._likelihood.name} ridge "
                    "has neither. Give alpha, or a fold count such as cv=10."
                )
            plan = plan_fit(self._sample, [0.0], given, cv, rule, alphas, random_state, progress)
            return generalised.fit(self, self._likelihood, plan)
        validated = is_validated(given, cv, alphas, self.nobs)
        check_choice("progress", progress, (None, True, False))
        grid = None if alphas is None else read_alphas(alphas)
        cv = "loo" if cv is None else cv
        closed = isinstance(cv, str) and cv in _CLOSED_FORMS
        folds = None if closed else make_folds(self._sample, cv, random_state)
        factors = _each_response(self, folds.whole if folds else short_factor(self._sample))
        problems = [problem_of(self, factor) for factor in factors]
        notes = [data_notes(self, problem) for problem in problems]
        smoothers = Smoother.each(problems)
        alpha = None if given is None else _alpha_from(*given, smoothers[0])
        if alpha is not None and not validated:
            choice = Choice({"alpha": alpha})
        else:
            if grid is None:
                grid = min(map(_default_alphas, smoothers), key=np.min)
            grid = including(alpha, grid)
            if folds is None:
                scores, method = self._closed_form(cv, smoothers, grid), _CLOSED_FORMS[cv]
            else:
                scores, method = self._refit_scores(folds, grid, progress), folds.method
            matters = any(smoother.spectrum.response.any() for smoother in smoothers)
            trials = {"alpha": grid} | scores.columns()
            splitting = folds.splitting if folds else Splitting("loo")
            choice = choose_penalty(trials, method, splitting, rule, alpha, matters=matters)
        alpha, fits = choice.settings["alpha"], []
        lams, rank_notes = (
            np.array([self.nobs * alpha]),
            _rank_notes(problems[0], smoothers[0], alpha),
        )
        for at, sample in enumerate(each_response(self._sample)):
            problem, smoother, warnings = problems[at], smoothers[at], rank_notes
            rss = float(smoother.spectrum.rss(lams)[0])
            if is_interpolated(rss, problem):
                rss, warnings = 0.0, warnings or [perfect_note()]
            fit = RidgeResults(
                with_sample(self, sample),
                problem.centring.rule(smoother.slopes(lams)[0]),
                notes[at] + choice.notes + warnings,
                _choice=choice.of_response(at),
                _centred_total=total_about_mean(sample.design, factors[at]),
                _l1_ratio=0.0,
                _df_effective=float(smoother.shares(lams).sum()),
                _squares=(rss, float(problem.y @ problem.y)),
                _column_scale=problem.scale,
                _smoother=smoother,
            )
            fits.append(fit)
        return SeveralRidgeResults(self, fits, choice.of_response(None)) if fits[1:] else fits[0]

    def path(self, alphas: Penalties | None = None) -> pd.DataFrame:
        """Return the coefficients in the data's units, a row for each of `alphas`.

        By default the penalties run from almost full shrinkage to almost none. The columns of
        several responses are under their names.
        """
        if self._likelihood is not None:
            return generalised.path(self, self._likelihood, alphas, 0.0, None)
        problems = _problems(self, short_factor(self._sample))
        smoothers, frames = Smoother.each(problems), []
        grid = (
            min(map(_default_alphas, smoothers), key=np.min)
            if alphas is None
            else read_alphas(alphas)
        )
        _rank_notes(problems[0], smoothers[0], grid.min())
        for problem, smoother in zip(problems, smoothers, strict=True):
            data_notes(self, problem)
            frames.append(
                self._path_frame(problem.centring, grid, smoother.slopes(self.nobs * grid))
            )
        names = [response.name for response in self._sample.design.responses]
        return pd.concat(frames, axis=1, keys=names) if frames[1:] else frames[0]

    def _closed_form(self, cv: str, smoothers: list[Smoother], alphas: Vector) -> Scores:
        count, lams = self.nobs, self.nobs * alphas
        if cv == "gcv":
            mse = np.array([smoother.generalised_error(lams) for smoother in smoothers])
            mse = np.vstack([mse.mean(axis=0), mse]) if smoothers[1:] else mse
            se = mse * np.nan
        else:
            # Fourth powers are taken in the response's own unit, lest they overflow.
            unit = max(float(each.spectrum.rss(lams).max()) for each in smoothers) / count or 1.0
            moments = partial(left_out_moments, smoothers, lams, unit)
            mse, fourth = self._sample.reduce_blocks(moments, operator.add) / count
            mse, se = unit * mse, unit * np.sqrt(np.maximum(fourth - mse**2, 0) / max(count - 1, 1))
        return Scores(mse[0], se[0], list(map(Scores, mse[1:], se[1:])))

    def _refit_scores(self, folds: Folds, alphas: Vector, progress: bool | None) -> Scores:
        with progress_bar(progress, "Ridge", folds.count) as step:

            def slopes(train: Factor) -> Matrix:
                smoothers = Smoother.each(_problems(self, train))
                step()
                return np.array([each.slopes(train.nobs * alphas) for each in smoothers])

            return folds.score(slopes, intercept=self._sample.design.intercept)


@stored("ridge_results")
@dataclass(frozen=True, eq=False, repr=False)
class RidgeResults(PenalisedResults, HatPlot):
    """A ridge fit: a biased linear smoother, with ``fittedvalues = hat_matrix @ y``.

    Examples
    --------
    >>> from linstat import datasets, ridge
    >>> fit = ridge("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit(alpha=1)
    >>> round(fit.df_effective, 6), round(float(fit.leverage.sum()), 6)
    (0.5, 1.5)
    """

    model: Ridge
    _smoother: Smoother

    @property
    def df_resid(self) -> float:
        """``n - trace(2H - H^2)``, where H is the hat matrix."""
        return self._smoother.df_resid(self.lam)

    @property
    def scale(self) -> float:
        """``RSS / df_resid``: the error variance at the mean weight. Bias inflates it."""
        unexplained = self._squares[0]
        return unexplained / self.df_resid if self.df_resid and unexplained else np.nan

    @derived
    def bse(self) -> Values:
        """The coefficients' standard deviations at this penalty. They leave out the bias."""
        root = self._smoother.coef_root(self.lam)
        return self._design.label(np.sqrt(self.scale) * column_norms(root.T))

    @property
    def hat_matrix(self) -> Frame:
        """The matrix H with ``fittedvalues = H y``, for up to 20,000 rows."""
        rows = self._sample.rows("hat_matrix")
        check_dense("hat_matrix", self.nobs, self.nobs, "leverage for its diagonal")
        block = rows.block()
        root = self._smoother.hat_root(self.lam, block.x)
        hat = root @ (root.T * self._smoother.weights(block))
        if not self._design.labelled:
            return hat
        return pd.DataFrame(hat, rows.index.view(), rows.index.view(), copy=False)

    def coef_distribution(self, beta: object = None, sigma2: float | None = None) -> Normal:
        """Return the distribution of the coefficients, ``N(A X'X beta, sigma2 A X'X A)``.

        Here ``A = (X'X + lam I)^-1``. The distribution is not centred on `beta`: the gap is ridge's
        bias.

        Parameters
        ----------
        beta : Series, dict or array, optional
            The true coefficients. Without them the distribution is centred on `params`, which are
            the unbiased estimate of ``A X'X beta``.
        sigma2 : float, optional
            The true error variance; by default `scale`.

        Examples
        --------
        >>> from linstat import datasets, ridge
        >>> fit = ridge("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit(alpha=1)
        >>> fit.coef_distribution(beta=[0, 50]).mean.round(1).tolist()
        [5022.9, 25.0]
        """
        design, mean = self._design, self._rule.params().copy()
        if beta is not None:
            true = by_labels(beta, design.index, "beta")
            if true.ndim != 1 or not np.isfinite(true).all():
                raise ArgumentError("beta must be one finite number for each coefficient.")
            mean = self._smoother.expected(self.lam, true)
        variance = self.scale if sigma2 is None else check_positive("sigma2", sigma2)
        spread = Root(np.sqrt(variance) * self._smoother.coef_root(self.lam))
        return Normal("the coefficients", mean, spread, design.index if design.labelled else None)

    def coef_table(self) -> pd.DataFrame:
        """Return each coefficient with its standard deviation."""
        return super().coef_table().assign(se=np.asarray(self.bse))

    def summary(self) -> Summary:
        """Return the penalty, the fit and the coefficients, with what they mean."""
        table = self.coef_table()
        facts = [*self._penalty_facts(), ("Residual Std. Error", np.sqrt(self.scale))]
        notes = [
            *self._penalty_notes(),
            "Ridge is biased towards zero. The standard errors give the spread about its own mean "
            "at this penalty, not about the true coefficients, so there are no tests or intervals.",
        ]
        importance = (table["coef"] / table["se"]).to_numpy()
        return self._summary("Ridge Regression Results", facts, table, notes, importance=importance)

    def _default_alphas(self) -> Vector:
        return _default_alphas(self._smoother)

    def _rule_at(self, alphas: Vector) -> LinearRule:
        return self._smoother.centring.rule(self._smoother.slopes(self.nobs * alphas).T)

    def _refit(self, response: int, train: Factor) -> LinearRule:
        (smoother,) = Smoother.each(
            [problem_of(self.model, _each_response(self.model, train)[response])]
        )
        return smoother.centring.rule(smoother.slopes(np.array([train.nobs * self.alpha]))[0])

    def _held_out(self, splitting: Splitting) -> Vector:
        if not isinstance(splitting.cv, str):
            return super()._held_out(splitting)

        def left_out(block: Block) -> Vector:
            errors = self._smoother.left_out_errors(np.array([self.lam]), block)[:, 0]
            return np.asarray(block.y - errors / np.sqrt(self._smoother.weights(block)))

        return self._sample.rows().gather(left_out)

    @property
    def _hat(self) -> Hat:
        leverage, rank = partial(self._smoother.leverage, self.lam), self.df_effective
        residuals = partial(_scaled, self._smoother, self._rule, self.scale)
        return Hat(leverage, residuals, rank + self._design.intercept)


@stored("several_ridge_results")
@dataclass(frozen=True, eq=False, repr=False)
class SeveralRidgeResults(SeveralTuned[RidgeResults]):
    """Ridge fits to several responses at one penalty. ``fit["a"]`` is that of one response.

    Examples
    --------
    >>> from linstat import datasets, ridge
    >>> fit = ridge("fat + water ~ . - protein", datasets.load("tecator")).fit(alpha=1e-6)
    >>> fit.params.shape, fit["fat"].params.shape
    ((101, 2), (101,))
    """

    @property
    def alpha(self) -> float:
        """The penalty, on the scale where each response's loss is ``RSS / (2n)``."""
        return self._fits[0].alpha

    @property
    def lam(self) -> float:
        """``n alpha``."""
        return self._fits[0].lam

    @property
    def df_effective(self) -> float:
        """The trace of the hat matrix, not counting the intercept."""
        return self._fits[0].df_effective

    def predict(
        self,
        exog: object = None,
        transform: bool = True,
        *,
        unseen: str = "error",
        alpha: float | None = None,
    ) -> Frame:
        """Return a column of predictions for each response, as `RidgeResults.predict` does."""
        return self._predict(
            [predictor_at(fit, alpha) for fit in self._fits], exog, transform, unseen
        )

    def plot_cv(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the responses' mean cross-validated error against the penalty."""
        return plot_choice(self._choice, "alpha", ax)

    @property
    def _df_resid(self) -> float:
        return self._fits[0].df_resid


def _scaled(smoother: Smoother, rule: LinearRule, scale: float, block: Block) -> Vector:
    return np.asarray(rule.residuals(block) * np.sqrt(smoother.weights(block) / scale))


def _each_response(model: Ridge, factor: Factor) -> list[Factor]:
    return factor.each_response(len(sample_of(model).design.predictors))


def _problems(model: Ridge, factor: Factor) -> list[Problem]:
    return [problem_of(model, each) for each in _each_response(model, factor)]


def _default_alphas(smoother: Smoother) -> Vector:
    """Return penalties from almost full shrinkage to below any that could be best."""
    spectrum = smoother.spectrum
    if not len(spectrum.values):
        return np.geomspace(1e3, 1e-3, 100)
    high, low = 1e3 * spectrum.values.max() ** 2, 1e-3 * spectrum.values.min() ** 2
    if smoother.spare and spectrum.response.any():
        # The risk falls until lam reaches sigma^2 / max(b^2) (Hoerl and Kennard, 1970).
        steepest = np.max((spectrum.response / spectrum.values) ** 2)
        low = np.clip(0.1 * spectrum.unexplained / smoother.spare / steepest, 1e-6 * low, low)
    return np.geomspace(high, low, max(100, int(6 * np.log10(high / low)))) / smoother.nobs


def _alpha_from(name: str, value: float, smoother: Smoother) -> float:
    if name != "df":
        return value if name == "alpha" else value / smoother.nobs
    rank = len(smoother.response)
    if not smoother.free < value <= rank:
        raise ArgumentError(
            f"df must be above {smoother.free}, the number of unpenalised columns, and at most "
            f"{rank}, the rank of the predictors, not {value:g}."
        )
    return smoother.spectrum.penalty_for(value - smoother.free) / smoother.nobs


def _rank_notes(problem: Problem, smoother: Smoother, alpha: float) -> list[str]:
    """Warn if neither the data nor the penalty determine the coefficients."""
    varying = ~problem.constant
    messages = []
    if smoother.free < np.count_nonzero(varying & (problem.factors == 0)):
        messages.append(
            "The unpenalised columns are collinear, so those that repeat earlier ones get "
            "coefficient 0. Remove them, or penalise them."
        )
    elif alpha == 0 and len(smoother.response) < np.count_nonzero(varying):
        messages.append(
            "Without a penalty these columns do not determine the coefficients, and the shortest "
            "solution is given. Use a penalty above zero."
        )
    return [warn(message, RankWarning) for message in messages]
