"""The lasso and the elastic net."""

from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from linstat.core.factor import Factor
from linstat.core.left_out import LeftOut, lasso_errors
from linstat.core.penalty import Problem
from linstat.core.types import Matrix, Vector
from linstat.models.penalised import sparse_path
from linstat.models.penalised.base import PenalisedModel
from linstat.models.penalised.lasso_results import ElasticNetResults, LassoResults
from linstat.models.penalised.shrinkage import is_interpolated, named, perfect_note
from linstat.report.progress import progress_bar
from linstat.stored import stored
from linstat.tuning.folds import Folds, make_folds, short_factor
from linstat.tuning.penalties import (
    choose_penalty,
    given_penalty,
    including,
    is_validated,
    read_alphas,
    read_l1_ratio,
)
from linstat.tuning.search import Choice, Trials, search

R = TypeVar("R", bound=ElasticNetResults)

_FOLDS = 10
# A fold's fit only ranks the penalties, so it need not be as exact as the final one.
_FOLD_TOLERANCE = 1e-6
# If the error still falls at the end of the default grid, the grid goes on by `_FURTHER`: once
# in any case, and again if its last ten steps gained a hundredth.
_GAINS_TO_GO_ON = (0.0, 0.01)
_FURTHER = np.geomspace(1, 1e-2, 41)[1:]


class _Sparse(PenalisedModel):
    """What the lasso and the elastic net share."""

    def _fit(
        self,
        results: type[R],
        l1_ratio: float,
        sizes: Mapping[str, Any],
        cv: Any,
        rule: str,
        alphas: Any,
        random_state: Any,
        progress: bool | None,
    ) -> R:
        sample = self._sample
        alpha, folds = None, None
        if given := given_penalty(sizes, rule):
            name, size = given
            alpha = size if name == "alpha" else size / (sample.nobs * (1 + l1_ratio))
        grid = None if alphas is None else read_alphas(alphas)
        if is_validated(given, cv, alphas, sample.nobs):
            folds = make_folds(sample, min(_FOLDS, sample.nobs) if cv is None else cv, random_state)
        factor = folds.whole if folds else short_factor(sample)
        problem = self._problem(factor)
        notes = self._data_notes(problem)
        if folds:
            choice, warnings = self._search(folds, problem, grid, alpha, l1_ratio, rule, progress)
            notes += warnings + choice.notes
        else:
            assert alpha is not None
            choice = Choice({"alpha": alpha})
        alpha = choice.settings["alpha"]
        with progress_bar(progress, self._name, 1) as step:
            path = sparse_path.solve(problem, np.array([alpha]), l1_ratio, step)
        slopes = path.coef[0]
        squares = problem.sums_of_squares(slopes)
        notes += sparse_path.path_notes(path, partial(named, sample.design))
        if is_interpolated(squares[0], problem) and not len(path.aliased):
            notes.append(perfect_note())
        if l1_ratio == 1:
            notes += sparse_path.tie_notes(sample.design, problem, slopes, alpha)
        return results(
            self,
            problem.centring.rule(slopes),
            notes,
            _choice=choice,
            _l1_ratio=l1_ratio,
            _df_effective=sparse_path.effective_df(problem, slopes, alpha, l1_ratio),
            _squares=squares,
            _column_scale=problem.scale,
            _violation=float(path.violation[0]),
            _factor=factor,
        )

    def _search(
        self,
        folds: Folds,
        problem: Problem,
        alphas: Vector | None,
        given: float | None,
        l1_ratio: float,
        rule: str,
        progress: bool | None,
    ) -> tuple[Choice, list[str]]:
        violations, gains = [0.0], iter(_GAINS_TO_GO_ON if alphas is None and given is None else ())

        def score(candidates: Trials) -> Trials:
            grid = candidates["alpha"]

            def slopes(train: Factor) -> Matrix:
                path = sparse_path.solve(self._problem(train), grid, l1_ratio, step)
                violations.append(path.violation.max())
                return path.coef

            def at_once(left: LeftOut) -> Matrix:
                start = sparse_path.solve(problem, grid, l1_ratio).coef
                penalties = np.outer(grid, problem.factors)
                l1, l2 = l1_ratio * penalties, (1 - l1_ratio) * penalties
                return lasso_errors(left, start, l1, l2, self._standardize)

            with progress_bar(progress, self._name, folds.count * len(grid)) as step:
                scores = folds.score(slopes, intercept=problem.centring.intercept, at_once=at_once)
            return {"mse": scores.mse, "se": scores.se}

        def further(trials: Trials) -> Trials | None:
            mse, gain = trials["mse"], next(gains, None)
            if gain is None or np.nanargmin(mse) < len(mse) - 1 or mse[-1] > (1 - gain) * mse[-10]:
                return None
            return {"alpha": trials["alpha"][-1] * _FURTHER}

        first = sparse_path.default_alphas(problem, l1_ratio) if alphas is None else alphas
        trials = search({"alpha": including(given, first)}, score, further)
        matters = bool(problem.y.any() and problem.factors[~problem.constant].any())
        notes = sparse_path.convergence_notes(np.max(violations), "A fold's fit", _FOLD_TOLERANCE)
        return choose_penalty(trials, folds.method, rule, given, matters=matters), notes

    def _path(self, alphas: Any, l1_ratio: float, progress: bool | None) -> pd.DataFrame:
        problem = self._problem(short_factor(self._sample))
        self._data_notes(problem)
        grid = (
            sparse_path.default_alphas(problem, l1_ratio) if alphas is None else read_alphas(alphas)
        )
        with progress_bar(progress, self._name, len(grid)) as step:
            path = sparse_path.solve(problem, grid, l1_ratio, step)
        sparse_path.path_notes(path, partial(named, self._sample.design))
        return self._path_frame(problem.centring, grid, path.coef)


@stored("lasso_model")
class Lasso(_Sparse):
    """The lasso from arrays: minimise ``RSS / (2n) + alpha * |b|_1``.

    The parameters are those of `linstat.Ridge`.

    Examples
    --------
    >>> from linstat import Lasso
    >>> fit = Lasso([2.1, 3.9, 6.2, 7.8], [[1, 3], [2, 1], [3, 4], [4, 1]]).fit(alpha=0.5)
    >>> fit.params.round(3), fit.selected
    (array([1.268, 1.493, 0.   ]), ['x1'])
    """

    _name = "Lasso"

    def fit(
        self,
        alpha: float | None = None,
        *,
        lam: float | None = None,
        cv: Any = None,
        rule: str = "min",
        alphas: Any = None,
        random_state: Any = 0,
        progress: bool | None = None,
    ) -> LassoResults:
        """Fit at a given penalty, or at the one that cross-validation chooses.

        Parameters
        ----------
        alpha, lam : float, optional
            The penalty, or else ``lam = 2n * alpha``, as in ``RSS + lam * |b|_1``. Given together
            with `cv` or `alphas` it is kept, and `cv_results` shows its error among the others.
        cv : int, "loo", fold labels or splitter, optional
            By default 10 folds. Labels, or the name of a column of them, keep groups together. A
            splitter has scikit-learn's ``split``. Centring and scaling are learned in each fold.
        rule : {"min", "1se"}
            The penalty with the least error, or the largest within one standard error of it.
        alphas : array, optional
            The penalties to try. By default those of `path`, and smaller ones if the error is
            still falling at the last.
        random_state : int, Generator or None
            Deals the rows to a number of folds.
        progress : bool, optional
            Show a bar; by default only if the fit takes long.

        Returns
        -------
        LassoResults

        Examples
        --------
        >>> from linstat import datasets, lasso
        >>> formula = "body_mass_g ~ flipper_length_mm + bill_length_mm + bill_depth_mm"
        >>> lasso(formula, datasets.load("penguins")).fit(alpha=100).selected
        ['flipper_length_mm']
        """
        sizes = {"alpha": alpha, "lam": lam}
        return self._fit(LassoResults, 1.0, sizes, cv, rule, alphas, random_state, progress)

    def path(self, alphas: Any = None, *, progress: bool | None = None) -> pd.DataFrame:
        """Return the coefficients in the data's units, a row for each of `alphas`.

        By default 100 penalties fall from the smallest that selects nothing to 1e-4 of it, or to
        1e-2 of it if there are no more rows than predictors.
        """
        return self._path(alphas, 1.0, progress)


@stored("elastic_net_model")
class ElasticNet(_Sparse):
    """The elastic net from arrays; see `linstat.elastic_net` for what it minimises.

    The parameters are those of `linstat.Ridge`.

    Examples
    --------
    >>> from linstat import ElasticNet
    >>> twins = [[1, 1], [2, 2], [3, 3], [4, 4]]
    >>> ElasticNet([2.1, 3.9, 6.2, 7.8], twins).fit(alpha=0.5).params.round(3)
    array([1.186, 0.763, 0.763])
    """

    _name = "Elastic net"

    def fit(
        self,
        alpha: float | None = None,
        l1_ratio: float = 0.5,
        *,
        lam: float | None = None,
        cv: Any = None,
        rule: str = "min",
        alphas: Any = None,
        random_state: Any = 0,
        progress: bool | None = None,
    ) -> ElasticNetResults:
        """Fit at a given penalty, or at the one that cross-validation chooses.

        Parameters
        ----------
        alpha, lam : float, optional
            The penalty, or else ``lam = n * alpha * (1 + l1_ratio)``, which is ridge's `lam` at
            one end and the lasso's at the other.
        l1_ratio : float
            The lasso's share of the penalty, from 0 to 1.
        cv, rule, alphas, random_state, progress
            As for `linstat.Lasso.fit`.

        Returns
        -------
        ElasticNetResults
        """
        ratio, sizes = read_l1_ratio("l1_ratio", l1_ratio), {"alpha": alpha, "lam": lam}
        return self._fit(ElasticNetResults, ratio, sizes, cv, rule, alphas, random_state, progress)

    def path(
        self, alphas: Any = None, l1_ratio: float = 0.5, *, progress: bool | None = None
    ) -> pd.DataFrame:
        """Return the coefficients in the data's units, a row for each of `alphas`."""
        return self._path(alphas, read_l1_ratio("l1_ratio", l1_ratio), progress)


def lasso(
    formula: str,
    data: Any,
    weights: Any = None,
    standardize: bool = True,
    *,
    penalty_factor: Any = None,
    subset: Any = None,
    missing: str = "drop",
    eval_env: int | Mapping[str, Any] | None = None,
) -> Lasso:
    """Make a lasso, which minimises ``RSS / (2n) + alpha * |b|_1`` and so selects columns.

    The parameters are those of `linstat.ridge`.

    Examples
    --------
    >>> from linstat import datasets, lasso
    >>> formula = "body_mass_g ~ sex + flipper_length_mm + bill_depth_mm"
    >>> model = lasso(formula, datasets.load("penguins"), penalty_factor={"sex": 0})
    >>> model.fit(alpha=600).selected
    ['sex[T.male]', 'flipper_length_mm']
    """
    return Lasso.from_formula(
        formula,
        data,
        weights,
        standardize,
        penalty_factor=penalty_factor,
        subset=subset,
        missing=missing,
        eval_env=eval_env,
    )


def elastic_net(
    formula: str,
    data: Any,
    weights: Any = None,
    standardize: bool = True,
    *,
    penalty_factor: Any = None,
    subset: Any = None,
    missing: str = "drop",
    eval_env: int | Mapping[str, Any] | None = None,
) -> ElasticNet:
    """Make an elastic net, which selects columns and keeps correlated ones together.

    It minimises ``RSS / (2n) + alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|_2^2)``. The
    parameters are those of `linstat.ridge`.

    Examples
    --------
    >>> from linstat import datasets, elastic_net
    >>> formula = "body_mass_g ~ flipper_length_mm + bill_length_mm"
    >>> elastic_net(formula, datasets.load("penguins")).fit(alpha=1, l1_ratio=0.9).selected
    ['flipper_length_mm', 'bill_length_mm']
    """
    return ElasticNet.from_formula(
        formula,
        data,
        weights,
        standardize,
        penalty_factor=penalty_factor,
        subset=subset,
        missing=missing,
        eval_env=eval_env,
    )
