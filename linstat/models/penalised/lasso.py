"""The lasso and the elastic net."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from linstat.arguments import check_each
from linstat.data import prepare
from linstat.linalg.factor import Factor
from linstat.linalg.penalty import Problem
from linstat.linalg.rule import LinearRule
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.penalised import generalised, sparse_path
from linstat.models.penalised.base import (
    PenalisedModel,
    data_notes,
    is_interpolated,
    named,
    perfect_note,
    problem_of,
    read_data,
)
from linstat.models.penalised.debiased import DebiasedResults, correct
from linstat.models.penalised.generalised import PenalisedGLMResults
from linstat.models.penalised.selection import SelectingResults
from linstat.report.progress import progress_bar
from linstat.report.tables import Summary
from linstat.results.base import FromFormula, Scope, build, family_name
from linstat.results.capabilities import SHRUNK
from linstat.results.tuned import total_about_mean
from linstat.stored import stored
from linstat.tuning.folds import AtOnce, Folds, factor_of, short_factor
from linstat.tuning.left_out import LeftOut, lasso_errors
from linstat.tuning.penalties import (
    Penalties,
    choose_penalty,
    given_penalty,
    plan_fit,
    read_alphas,
    read_l1_ratio,
    search_penalties,
)
from linstat.tuning.search import Choice, Trials

R = TypeVar("R", bound="ElasticNetResults")

# A fold's fit only ranks the penalties, so it need not be as exact as the final one.
_FOLD_TOLERANCE = 1e-6


def lasso(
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
) -> "Lasso":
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
    options, likelihood = read_data(missing, subset, weights, family, link, offset, exposure)
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env, panel=panel)
    return build(Lasso, sample, standardize, penalty_factor, likelihood)


def elastic_net(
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
) -> "ElasticNet":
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
    options, likelihood = read_data(missing, subset, weights, family, link, offset, exposure)
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env, panel=panel)
    return build(ElasticNet, sample, standardize, penalty_factor, likelihood)


class _Sparse(PenalisedModel):
    """What the lasso and the elastic net share."""

    def _fit(
        self,
        results: type[R],
        ratios: list[float],
        sizes: Mapping[str, object],
        cv: object,
        rule: str,
        alphas: Penalties | None,
        random_state: object,
        progress: bool | None,
    ) -> R | PenalisedGLMResults:
        sample = self._sample
        given = given_penalty(sizes, rule)
        plan = plan_fit(sample, ratios, given, cv, rule, alphas, random_state, progress)
        if self._likelihood is not None:
            return generalised.fit(self, self._likelihood, plan)
        alpha, grid, folds = plan.alpha, plan.alphas, plan.folds
        factor = folds.whole if folds else short_factor(sample)
        problem = problem_of(self, factor)
        notes = data_notes(self, problem)
        if folds:
            choice, warnings = self._search(folds, problem, grid, alpha, ratios, rule, progress)
            notes += warnings + choice.notes
        else:
            assert alpha is not None
            choice = Choice({"alpha": alpha})
        alpha, l1_ratio = choice.settings["alpha"], choice.settings.get("l1_ratio", ratios[0])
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
            _centred_total=total_about_mean(sample.design, factor),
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
        ratios: list[float],
        rule: str,
        progress: bool | None,
    ) -> tuple[Choice, list[str]]:
        violations = [0.0]

        def score(l1_ratio: float, candidates: Trials) -> Trials:
            grid = candidates["alpha"]

            def slopes(train: Factor) -> Matrix:
                path = sparse_path.solve(problem_of(self, train), grid, l1_ratio, step)
                violations.append(path.violation.max())
                return path.coef

            at_once = partial(_left_out_errors, problem, grid, l1_ratio, self._standardize)
            with progress_bar(progress, self._name, folds.count * len(grid)) as step:
                scores = folds.score(slopes, intercept=problem.centring.intercept, at_once=at_once)
            return scores.columns()

        usual = partial(sparse_path.default_alphas, problem)
        trials = search_penalties(score, usual, alphas, given, ratios)
        matters = bool(problem.y.any() and problem.factors[~problem.constant].any())
        notes = sparse_path.convergence_notes(np.max(violations), "A fold's fit", _FOLD_TOLERANCE)
        choice = choose_penalty(
            trials,
            folds.method,
            folds.splitting,
            rule,
            given,
            matters=matters,
            is_usual_grid=alphas is None,
        )
        return choice, notes

    def _path(
        self, alphas: Penalties | None, l1_ratio: float, progress: bool | None
    ) -> pd.DataFrame:
        if self._likelihood is not None:
            return generalised.path(self, self._likelihood, alphas, l1_ratio, progress)
        problem = problem_of(self, short_factor(self._sample))
        data_notes(self, problem)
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

    from_formula = FromFormula(lasso)

    def fit(
        self,
        alpha: float | None = None,
        *,
        lam: float | None = None,
        cv: object = None,
        rule: str = "min",
        alphas: Penalties | None = None,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "LassoResults | PenalisedGLMResults":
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
        LassoResults, or with a ``family`` PenalisedGLMResults

        Examples
        --------
        >>> from linstat import datasets, lasso
        >>> formula = "body_mass_g ~ flipper_length_mm + bill_length_mm + bill_depth_mm"
        >>> lasso(formula, datasets.load("penguins")).fit(alpha=100).selected
        ['flipper_length_mm']
        """
        sizes = {"alpha": alpha, "lam": lam}
        return self._fit(LassoResults, [1.0], sizes, cv, rule, alphas, random_state, progress)

    def path(
        self, alphas: Penalties | None = None, *, progress: bool | None = None
    ) -> pd.DataFrame:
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

    from_formula = FromFormula(elastic_net)

    def fit(
        self,
        alpha: float | None = None,
        l1_ratio: float | Iterable[float] = 0.5,
        *,
        lam: float | None = None,
        cv: object = None,
        rule: str = "min",
        alphas: Penalties | None = None,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "ElasticNetResults | PenalisedGLMResults":
        """Fit at a given penalty, or at the one that cross-validation chooses.

        Parameters
        ----------
        alpha, lam : float, optional
            The penalty, or else ``lam = n * alpha * (1 + l1_ratio)``, which is ridge's `lam` at
            one end and the lasso's at the other.
        l1_ratio : float or list of float
            The lasso's share of the penalty, from 0 to 1. Cross-validation takes the one of a list
            that reaches the least error, on the same folds, and `rule` then applies to `alpha`.
        cv, rule, alphas, random_state, progress
            As for `linstat.Lasso.fit`.

        Returns
        -------
        ElasticNetResults, or with a ``family`` PenalisedGLMResults
        """
        ratios = sorted(check_each("l1_ratio", l1_ratio, read_l1_ratio))
        sizes = {"alpha": alpha, "lam": lam}
        return self._fit(ElasticNetResults, ratios, sizes, cv, rule, alphas, random_state, progress)

    def path(
        self,
        alphas: Penalties | None = None,
        l1_ratio: float = 0.5,
        *,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Return the coefficients in the data's units, a row for each of `alphas`."""
        return self._path(alphas, read_l1_ratio("l1_ratio", l1_ratio), progress)


@stored("elastic_net_results")
@dataclass(frozen=True, eq=False, repr=False)
class ElasticNetResults(SelectingResults):
    """An elastic-net fit. It has no standard errors, because its columns were selected.

    Examples
    --------
    >>> from linstat import datasets, elastic_net
    >>> formula = "body_mass_g ~ flipper_length_mm + bill_length_mm"
    >>> elastic_net(formula, datasets.load("penguins")).fit(alpha=1).kkt_violation < 1e-8
    True
    """

    _violation: float
    _factor: Factor | None

    _lacks: ClassVar[Mapping[str, str]] = {
        **SHRUNK,
        "estimates": f"{SHRUNK['estimates']} For a lasso, debiased() has valid tests.",
    }

    @property
    def kkt_violation(self) -> float:
        """The largest departure from the optimality conditions, as a share of the penalty.

        A penalty below ``1e-5 |x_j| |y| / n`` counts as that, since rounding hides the rest.
        """
        return self._violation

    def summary(self) -> Summary:
        """Return the penalty, the fit and the coefficients that are not zero."""
        table, importance = self._selected_table()
        facts = [
            ("Selected", len(self.selected)),
            *[("l1_ratio", f"{self.l1_ratio:g}")] * ("l1_ratio" in self._choice.settings),
            *self._penalty_facts(),
            ("KKT violation", f"{self.kkt_violation:.1e}"),
        ]
        notes = [
            *self._penalty_notes(),
            "Coefficients that are not listed are zero. The others are shrunk, and were selected "
            f"on these data, so ordinary p-values would be invalid. {self._advice}",
        ]
        title = f"{family_name(self.model).title()} Regression Results"
        return self._summary(title, facts, table, notes, importance=importance)

    @property
    def _advice(self) -> str:
        return "selection_frequencies() shows how stable the selection is."

    def _whole_problem(self, purpose: str) -> Problem:
        if self._factor is None:
            self._sample.rows(purpose)
        return problem_of(self.model, self._factor or short_factor(self._sample))

    def _default_alphas(self) -> Vector:
        return sparse_path.default_alphas(self._whole_problem("The path"), self.l1_ratio)

    def _rule_at(self, alphas: Vector) -> LinearRule:
        problem = self._whole_problem("The path")
        path = sparse_path.solve(problem, alphas, self.l1_ratio)
        sparse_path.convergence_notes(path.violation.max(), "The path", _FOLD_TOLERANCE)
        return problem.centring.rule(path.coef.T)

    def _sizes(self) -> Indices | None:
        return None if self._factor is None and not self._sample.in_memory else super()._sizes()

    def _slopes_of(self, positions: Indices) -> tuple[Vector, float]:
        problem = problem_of(self.model, factor_of(self._sample, positions))
        path = sparse_path.solve(problem, np.array([self.alpha]), self.l1_ratio)
        return path.coef[0], path.violation[0]

    def _warn_of_subsample(self, violation: float) -> None:
        sparse_path.convergence_notes(violation, "The fit to a subsample")

    def _refit(self, response: int, train: Factor) -> LinearRule:
        problem = problem_of(self.model, train)
        return problem.centring.rule(
            sparse_path.solve(problem, np.array([self.alpha]), self.l1_ratio).coef[0]
        )

    def _left_out_kernel(self) -> AtOnce:
        problem, alphas = self._whole_problem("cv_predictions"), np.array([self.alpha])
        return partial(_left_out_errors, problem, alphas, self.l1_ratio, self.model.standardize)

    def __without_rows__(self) -> Self:
        # With no more rows than columns, the factor is the data in another form.
        return replace(self, _factor=None) if self.nobs <= len(self._column_scale) + 2 else self

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        mixes = isinstance(self.model, ElasticNet)
        return {"alpha": self.alpha} | ({"l1_ratio": self._l1_ratio} if mixes else {})


@stored("lasso_results")
@dataclass(frozen=True, eq=False, repr=False)
class LassoResults(ElasticNetResults):
    """A lasso fit. Its intervals and p-values come from `debiased`."""

    def debiased(
        self, *, cov_type: str | None = None, cluster: object = None, progress: bool | None = None
    ) -> DebiasedResults:
        """Return estimates of all coefficients without the lasso's bias, with intervals.

        Each is ``b_j + m / (m - s) * z_j'r / z_j'x_j``, where r is the residual, s the number of
        columns selected, m the number of rows less the intercept, and z_j what other columns
        leave of x_j. With at most 0.8 m columns this is least squares on all of them, and exact.
        With more it is approximate, and assumes that few true coefficients are far from zero.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "CR1", "CR2"}, optional
            By default errors are taken as independent with equal variances, or with `cluster`
            as "CR2". "HC3" allows for unequal variances.
        cluster : column name, Series or array, optional
            Groups within which errors may be correlated.
        progress : bool, optional
            Show a bar; by default only if it takes long.

        Examples
        --------
        >>> from linstat import datasets, lasso
        >>> formula = "body_mass_g ~ flipper_length_mm + bill_length_mm + bill_depth_mm"
        >>> fit = lasso(formula, datasets.load("penguins")).fit(alpha=100)
        >>> fit.debiased().pvalues.round(2).tolist()
        [0.0, 0.0, 0.44, 0.14]
        """
        problem = self._whole_problem("debiased")
        return correct(self, problem, self._rule.slopes, cov_type, cluster, progress)

    @property
    def _advice(self) -> str:
        return f"debiased() gives intervals, and {super()._advice}"


def _left_out_errors(
    problem: Problem, alphas: Vector, l1_ratio: float, standardize: bool, left: LeftOut
) -> Matrix:
    start, penalties = (
        sparse_path.solve(problem, alphas, l1_ratio).coef,
        np.outer(alphas, problem.factors),
    )
    return lasso_errors(left, start, l1_ratio * penalties, (1 - l1_ratio) * penalties, standardize)
