"""statsmodels' ``fit_regularized``, for ported code: no scaling, and the intercept is penalised."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from linstat.arguments import check_choice, check_count, check_positive
from linstat.data.frames import listing
from linstat.exceptions import ArgumentError, ConvergenceWarning, warn
from linstat.inference.distributions import by_labels
from linstat.linalg.penalty import Problem, rule_with_constant, with_constant
from linstat.linalg.types import Vector
from linstat.models.penalised import sparse_path
from linstat.models.penalised.active_set import KKT_TOLERANCE, Controls, LassoPath
from linstat.models.penalised.base import check_problem, is_perfect
from linstat.report.tables import Summary
from linstat.results.base import Model, RegressionResults, family_name, sample_of
from linstat.results.capabilities import SHRUNK
from linstat.results.normal import LinearModel
from linstat.stored import stored
from linstat.tuning.folds import short_factor
from linstat.tuning.penalties import describe_penalty, read_l1_ratio

_MAX_ROUNDS = 1000


@stored("regularized_results")
@dataclass(frozen=True, eq=False, repr=False)
class RegularizedResults(RegressionResults):
    """What ``fit_regularized`` returns. It has no standard errors, even after a refit.

    Attributes
    ----------
    converged : bool
        Whether the optimality conditions were met.

    Examples
    --------
    >>> from linstat import OLS
    >>> OLS([2.1, 3.9, 6.2, 7.8], [1, 2, 3, 4]).fit_regularized(alpha=1.5).params.round(2)
    array([1.79])
    """

    _lacks: ClassVar[Mapping[str, str]] = {
        **SHRUNK,
        "predictor": "It is there for ported code. linstat.elastic_net has this.",
    }

    converged: bool
    _meaning: list[str]
    _squares: tuple[float, float]
    _centred: bool

    def summary(self) -> Summary:
        """Return the coefficients, and what they minimise."""
        table = self.coef_table()
        facts = [
            ("Not zero", int(np.count_nonzero(table["coef"]))),
            self._rsquared_fact,
        ]
        title = f"Regularised {family_name(self.model)} Results"
        return self._summary(
            title, facts, table, self._meaning, importance=table["coef"].to_numpy()
        )

    @property
    def _is_centred(self) -> bool:
        return self._centred

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        return self._squares


def fit_regularized(
    model: LinearModel,
    method: str = "elastic_net",
    alpha: object = 0.0,
    L1_wt: float = 1.0,
    start_params: object = None,
    profile_scale: bool = False,
    refit: bool = False,
    *,
    maxiter: int | None = None,
    cnvrg_tol: float | None = None,
    zero_tol: float | None = None,
) -> RegularizedResults:
    """Minimise ``RSS / (2n) + sum(alpha * (L1_wt * |b| + (1 - L1_wt) / 2 * b^2))`` exactly.

    `alpha` is one number or one for each coefficient. With `profile_scale` the loss is
    ``log(RSS) / 2``, and ``method="sqrt_lasso"`` minimises ``sqrt(RSS / n) + alpha * |b|_1 / n``.
    `refit` gives least squares on the columns selected. Coefficients below `zero_tol` become zero.
    The solver is exact, so `start_params`, `maxiter` and `cnvrg_tol` are only checked.
    """
    design = sample_of(model).design
    check_choice("method", method, ("elastic_net", "sqrt_lasso"))
    check_choice("profile_scale", profile_scale, (False, True))
    check_choice("refit", refit, (False, True))
    l1_ratio, alphas = read_l1_ratio("L1_wt", L1_wt), _read_alpha(alpha, model)
    if start_params is not None:
        by_labels(start_params, design.index, "start_params")
    check_count("maxiter", 1 if maxiter is None else maxiter)
    check_positive("cnvrg_tol", cnvrg_tol or 0, or_zero=True)
    smallest = check_positive("zero_tol", zero_tol or 0, or_zero=True)
    notes = []
    if method == "sqrt_lasso" and (l1_ratio != 1 or profile_scale):
        raise ArgumentError("method='sqrt_lasso' takes neither L1_wt nor profile_scale.")
    if l1_ratio == 0 and (profile_scale or refit):
        notes.append(warn("As in statsmodels, profile_scale and refit do nothing with L1_wt=0."))
        profile_scale = refit = False

    sample, shrunk = sample_of(model), bool(design.intercept and alphas[0])
    correlation = sample.rows().correlation if sample.in_memory else None
    factor = short_factor(sample) if correlation is None else sample.factor()
    if correlation is not None:
        # statsmodels takes the mean weight from the diagonal of sigma.
        alphas = alphas * np.sum(1 / correlation.variances()) / factor.weight
    problem = Problem.of(
        with_constant(factor) if shrunk else factor,
        alphas[design.intercept and not shrunk :],
        intercept=design.intercept and not shrunk,
        standardize=False,
    )
    # Arrays bring their own constant. As many columns as rows span one, which spares a solve.
    centred = bool(design.intercept or model.nobs <= len(design.names) or model.k_constant)
    response = Problem.of(
        factor, alphas[design.intercept :], intercept=centred, standardize=False
    ).y
    notes += check_problem(problem, response)
    power = 0.5 if method == "sqrt_lasso" else float(profile_scale)
    gain = problem.nobs**-1.0 if method == "sqrt_lasso" else 1.0
    path, settled = _solve(problem, l1_ratio, gain, power)
    names = design.names if shrunk else design.predictors
    notes += sparse_path.path_notes(path, lambda at: listing([repr(names[j]) for j in at]))
    if not settled:
        message = (
            "The variance, which scales this penalty, did not settle above zero. Raise alpha, "
            "or use method='elastic_net' without profile_scale."
        )
        notes.append(warn(message, ConvergenceWarning))
    coef = np.where(np.abs(path.coef[0]) < smallest, 0.0, path.coef[0])
    if refit and coef.any():
        chosen, coef = Controls(problem.x, coef != 0), np.zeros(len(coef))
        coef[chosen.kept] = chosen.solve(problem.y)
    rule = rule_with_constant(coef) if shrunk else problem.centring.rule(coef)
    converged = settled and bool(path.violation[0] <= KKT_TOLERANCE)
    meaning = _meaning(method, l1_ratio, profile_scale, refit, shrunk)
    if sample_of(model).weighted:
        meaning.insert(1, "RSS is weighted, and alpha is multiplied by the mean weight.")
    squares = problem.sums_of_squares(coef)[0], float(response @ response)
    return RegularizedResults(model, rule, notes, converged, meaning, squares, centred)


def _read_alpha(alpha: Any, model: Model) -> Vector:
    index = sample_of(model).design.index
    if not np.ndim(alpha) and not isinstance(alpha, dict):
        return np.full(len(index), check_positive("alpha", alpha, or_zero=True))
    given = by_labels(alpha, index, "alpha").tolist()
    return np.array([check_positive("Each alpha", value, or_zero=True) for value in given])


def _solve(problem: Problem, l1_ratio: float, gain: float, power: float) -> tuple[LassoPath, bool]:
    """Solve at the penalty ``gain * variance**power``, where the variance is the fit's own.

    Each round lowers the variance, so they end at the first optimum met on the way from zero.
    """
    rss = float(problem.y @ problem.y)
    for _ in range(_MAX_ROUNDS):
        penalty = gain * (problem.mean_weight * rss / problem.nobs) ** power
        path = sparse_path.solve(problem, np.array([penalty]), l1_ratio)
        before, rss = rss, problem.sums_of_squares(path.coef[0])[0]
        if not power or abs(rss - before) <= 1e-12 * before:
            return path, True
        if is_perfect(rss, problem):
            break
    return path, False


def _meaning(
    method: str, l1_ratio: float, profile_scale: bool, refit: bool, shrunk: bool
) -> list[str]:
    loss = "log(RSS)/2" if profile_scale else "RSS/(2n)"
    objective = f"{loss} + {describe_penalty(l1_ratio)}"
    if method == "sqrt_lasso":
        objective = "sqrt(RSS/n) + alpha/n * |b|_1"
    notes = [f"Minimises {objective}, with the columns in their own units."]
    if shrunk:
        notes.append("As in statsmodels, the intercept is penalised too; lasso() leaves it free.")
    if refit:
        notes.append("The coefficients shown are least squares on the columns selected.")
    return [*notes, "Ordinary p-values would be invalid here; see lasso(...).fit().debiased()."]
