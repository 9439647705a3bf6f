"""Ridge regression."""

import operator
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.core.factor import Factor
from linstat.core.penalty import Problem
from linstat.core.smoother import Smoother
from linstat.core.types import Matrix, Vector
from linstat.exceptions import ArgumentError, RankWarning, warn
from linstat.models.penalised.base import PenalisedModel
from linstat.models.penalised.ridge_results import RidgeResults, default_alphas
from linstat.models.penalised.shrinkage import is_interpolated, perfect_note
from linstat.report.progress import progress_bar
from linstat.stored import stored
from linstat.tuning.folds import Folds, make_folds, short_factor
from linstat.tuning.penalties import (
    choose_penalty,
    given_penalty,
    including,
    is_validated,
    read_alphas,
)
from linstat.tuning.search import Choice, Scores

_CLOSED_FORMS = {
    "loo": "Leave-one-out at fixed lam and scales",
    "gcv": "Generalised cross-validation",
}


@stored("ridge_model")
class Ridge(PenalisedModel):
    """Ridge regression from arrays: minimise ``RSS / (2n) + alpha / 2 * |b|_2^2``.

    Parameters
    ----------
    endog : Series or array
        The response.
    exog : frame or array
        The predictors, without a constant.
    intercept : bool
        Add an unpenalised constant.
    weights, standardize, penalty_factor, subset, missing
        As for `linstat.ridge`.

    Examples
    --------
    >>> from linstat import Ridge
    >>> Ridge([2.1, 3.9, 6.2, 7.8], [1, 2, 3, 4]).fit(alpha=1).params.round(3)
    array([2.575, 0.97 ])
    """

    _name = "Ridge"

    def fit(
        self,
        alpha: float | None = None,
        *,
        lam: float | None = None,
        df: float | None = None,
        cv: Any = None,
        rule: str = "min",
        alphas: Any = None,
        random_state: Any = 0,
        progress: bool | None = None,
    ) -> RidgeResults:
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
            in each. Labels, or the name of a column of them, keep groups together.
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
        RidgeResults

        Examples
        --------
        >>> from linstat import datasets, ridge
        >>> model = ridge("body_mass_g ~ flipper_length_mm + sex", datasets.load("penguins"))
        >>> round(model.fit(df=1.5).df_effective, 6)
        1.5
        """
        given = given_penalty({"alpha": alpha, "lam": lam, "df": df}, rule)
        validated = is_validated(given, cv, alphas, self.nobs)
        check_choice("progress", progress, (None, True, False))
        grid = None if alphas is None else read_alphas(alphas)
        cv = "loo" if cv is None else cv
        closed = isinstance(cv, str) and cv in _CLOSED_FORMS
        folds = None if closed else make_folds(self._sample, cv, random_state)
        problem = self._problem(folds.whole if folds else short_factor(self._sample))
        notes = self._data_notes(problem)
        smoother = Smoother.of(problem)
        alpha = None if given is None else _alpha_from(*given, smoother)
        if alpha is not None and not validated:
            choice = Choice({"alpha": alpha})
        else:
            grid = including(alpha, default_alphas(smoother) if grid is None else grid)
            if folds is None:
                scores, method = self._closed_form(cv, smoother, grid), _CLOSED_FORMS[cv]
            else:
                scores, method = self._refit_scores(folds, grid, progress), folds.method
            matters = bool(smoother.spectrum.response.any())
            trials = {"alpha": grid, "mse": scores.mse, "se": scores.se}
            choice = choose_penalty(trials, method, rule, alpha, matters=matters)
        alpha = choice.settings["alpha"]
        lams = np.array([problem.nobs * alpha])
        slopes, rss = smoother.slopes(lams)[0], float(smoother.spectrum.rss(lams)[0])
        warnings = _rank_notes(problem, smoother, alpha)
        if is_interpolated(rss, problem):
            rss, warnings = 0.0, warnings or [perfect_note()]
        return RidgeResults(
            self,
            problem.centring.rule(slopes),
            notes + choice.notes + warnings,
            _choice=choice,
            _l1_ratio=0.0,
            _df_effective=float(smoother.shares(lams).sum()),
            _squares=(rss, float(problem.y @ problem.y)),
            _column_scale=problem.scale,
            _smoother=smoother,
        )

    def path(self, alphas: Any = None) -> pd.DataFrame:
        """Return the coefficients in the data's units, a row for each of `alphas`.

        By default the penalties run from almost full shrinkage to almost none.
        """
        problem = self._problem(short_factor(self._sample))
        self._data_notes(problem)
        smoother = Smoother.of(problem)
        grid = default_alphas(smoother) if alphas is None else read_alphas(alphas)
        _rank_notes(problem, smoother, grid.min())
        return self._path_frame(problem.centring, grid, smoother.slopes(problem.nobs * grid))

    def _closed_form(self, cv: str, smoother: Smoother, alphas: Vector) -> Scores:
        count = smoother.nobs
        if cv == "gcv":
            return Scores(smoother.generalised_error(count * alphas), np.full(len(alphas), np.nan))
        # Fourth powers are taken in the response's own unit, lest they overflow.
        unit = float(smoother.spectrum.rss(count * alphas).max()) / count or 1.0
        moments = partial(smoother.left_out_moments, count * alphas, unit)
        mse, fourth = self._sample.reduce_blocks(moments, operator.add) / count
        return Scores(
            unit * mse, unit * np.sqrt(np.maximum(fourth - mse**2, 0) / max(count - 1, 1))
        )

    def _refit_scores(self, folds: Folds, alphas: Vector, progress: bool | None) -> Scores:
        with progress_bar(progress, "Ridge", folds.count) as step:

            def slopes(train: Factor) -> Matrix:
                path = Smoother.of(self._problem(train)).slopes(train.nobs * alphas)
                step()
                return path

            return folds.score(slopes, intercept=self._sample.design.intercept)


def ridge(
    formula: str,
    data: Any,
    weights: Any = None,
    standardize: bool = True,
    *,
    penalty_factor: Any = None,
    subset: Any = None,
    missing: str = "drop",
    eval_env: int | Mapping[str, Any] | None = None,
) -> Ridge:
    """Ridge regression: minimise ``RSS / (2n) + alpha / 2 * |b|_2^2``.

    The intercept is not penalised, and coefficients are reported in the data's units.

    Parameters
    ----------
    formula : str
        As for `linstat.ols`.
    data : frame
        A pandas, polars or Dask frame, or a dict of columns.
    weights : column name, Series or array, optional
        Weights of the squared residuals, which are scaled to sum to n.
    standardize : bool
        Penalise the slopes of columns scaled to unit variance (divisor n).
    penalty_factor : dict or array, optional
        A multiplier of the penalty, by term or column; 0 leaves a control unpenalised. Those not
        named get 1. An array has one for each column besides the intercept.
    subset, missing, eval_env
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
    return Ridge.from_formula(
        formula,
        data,
        weights,
        standardize,
        penalty_factor=penalty_factor,
        subset=subset,
        missing=missing,
        eval_env=eval_env,
    )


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
