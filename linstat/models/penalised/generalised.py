"""Ridge, the lasso and the elastic net with a family: the deviance in place of RSS."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np
import pandas as pd

from linstat.data.labelled import ValuesOrFrame
from linstat.data.new_data import map_new
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError, RankWarning, warn
from linstat.inference.diagnostics.assumptions import Check
from linstat.inference.diagnostics.one_step import Hat
from linstat.inference.diagnostics.residual_checks import ResidualChecks
from linstat.inference.effects.evaluation import Scoring
from linstat.inference.mean_rule import LinkRule, Means
from linstat.inference.plotting.effects import Curves, Effect, effects
from linstat.inference.working import WorkingSample
from linstat.likelihood.glm import Likelihood
from linstat.linalg.block import Block
from linstat.linalg.rule import LinearRule
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.glm.response import MeanScoring, checked_totals
from linstat.models.glm.views import MeanViews
from linstat.models.penalised import sparse_path
from linstat.models.penalised.base import PenalisedModel, data_notes, named, rule_at
from linstat.models.penalised.irls import EXACT, ROUGH, Search, Step
from linstat.models.penalised.likelihood_path import Fitter, convergence_notes, held_out_deviances
from linstat.models.penalised.selection import SelectingResults
from linstat.report.progress import progress_bar
from linstat.report.tables import Summary
from linstat.results.base import family_name, sample_of
from linstat.results.tuned import plot_choice
from linstat.stored import stored
from linstat.tuning.folds import Folds, sides_of
from linstat.tuning.penalties import Penalties, Plan, choose_penalty, read_alphas, search_penalties
from linstat.tuning.search import Choice, Scores, Splitting, Trials

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@stored("penalised_glm_results")
@dataclass(frozen=True, eq=False, repr=False)
class PenalisedGLMResults(MeanViews, SelectingResults):
    """A fit that minimises ``deviance / (2n) + alpha * penalty``, with weights that sum to n.

    `fittedvalues` are means. The coefficients are shrunk, so there are no standard errors.

    Examples
    --------
    >>> from linstat import datasets, lasso
    >>> formula = "sex ~ body_mass_g + bill_depth_mm + flipper_length_mm"
    >>> lasso(formula, datasets.load("penguins"), family="binomial").fit(alpha=0.05).selected
    ['body_mass_g', 'bill_depth_mm']
    """

    _rule: LinkRule
    _converged: bool

    _loss: ClassVar[str] = "Deviance"

    @property
    def converged(self) -> bool:
        """Whether the minimum was found, at finite coefficients."""
        return self._converged

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood that a perfect fit would add, at a dispersion of 1."""
        return self._squares[0]

    @property
    def null_deviance(self) -> float:
        """The deviance of the constant, the offset and any unpenalised columns."""
        return self._squares[1]

    @property
    def rsquared(self) -> float:
        """Not defined for this family: see `deviance` and `null_deviance`."""
        raise AttributeError("A generalised linear fit has no R-squared. See deviance.")

    @derived
    def cv_results(self) -> pd.DataFrame | None:
        """The settings tried, with their mean ``deviance`` and its ``se``; None if none were."""
        table = self._choice.table
        return None if table is None else table.rename(columns={"mse": "deviance"})

    def predict(
        self,
        exog: object = None,
        transform: bool = True,
        *,
        which: str = "mean",
        offset: object = None,
        exposure: object = None,
        unseen: str = "error",
        alpha: float | None = None,
    ) -> ValuesOrFrame:
        """Return the "mean" or the "linear" predictor, as a `linstat.glm` fit does.

        `alpha` asks for another penalty, at which the model is fitted again.
        """
        requested = replace(self._asked(exog, which, offset, exposure), unseen=unseen)
        rule = self._rule if alpha is None else rule_at(self, alpha)
        assert isinstance(rule, LinkRule)
        function = rule.linear if which == "linear" else rule.fitted
        if exog is None:
            return self._sample.per_row(function)
        return map_new(self._design, exog, function, transform=transform, requested=requested)

    def debiased(self, *args: object, **kwargs: object) -> NoReturn:
        """Raise an error: the correction is for least squares."""
        raise ArgumentError(
            f"debiased() is for a least-squares lasso, and this fit is {self._likelihood.name}. "
            "Use bootstrap(), or fit glm to columns that were chosen on other rows."
        )

    def plot_cv(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the cross-validated deviance against the penalty, with one standard error."""
        sizes = self._sizes() if self._l1_ratio and self._sample.in_memory else None
        return plot_choice(self._choice, "alpha", ax, sizes, "Mean deviance")

    def summary(self) -> Summary:
        """Return the penalty, the fit and the coefficients that are not zero."""
        facts = [
            ("Family", self._likelihood.title),
            ("Link", self._likelihood.link_name),
            *[("Selected", len(self.selected))] * (self._l1_ratio > 0),
            *[("l1_ratio", f"{self.l1_ratio:g}")] * ("l1_ratio" in self._choice.settings),
            ("alpha", f"{self.alpha:.5g}"),
            ("Effective Df", self.df_effective),
            ("Deviance", self.deviance),
            ("Null Deviance", self.null_deviance),
            *[("Mean CV Deviance", self._choice.error())] * (self._choice.table is not None),
        ]
        notes = [
            *[f"The chance modelled is that of {self._response}."]
            * bool(self._design.response_levels),
            *self._penalty_notes(),
            "Coefficients that are not listed are zero. The others are shrunk, so ordinary "
            "p-values would be invalid.",
        ]
        title = f"{family_name(self.model).title()} Regression Results"
        title += "" if self.converged else " (NOT CONVERGED)"
        table, importance = self._selected_table()
        return self._summary(title, facts, table, notes, importance=importance)

    def _checks(self, lags: int) -> list[Check]:
        rows, rule = WorkingSample(self._sample, partial(_reweighted, self._rule)), self._rule
        checks = ResidualChecks(rows, rule.linear)
        curvature = checks.curvature(checks.on_fitted(attrgetter("y")))
        return [curvature, *self._family_checks("try another family")]

    @property
    def _hat(self) -> Hat:
        residuals = partial(_pearson, self._rule, self._dispersion)
        return self._active_hat(partial(_information, self._rule), residuals)

    @property
    def _fitter(self) -> Fitter:
        return Fitter(self.model, self._likelihood)

    @kept
    def _has_distribution(self) -> bool:
        family = self._likelihood.family
        is_known = family.has_cdf and not family.has_dispersion
        return is_known and checked_totals(self._sample, self._likelihood).events

    @property
    def _dispersion(self) -> float:
        spare = max(self.nobs - self.df_effective - self._design.intercept, 1.0)
        return 1.0 if self._has_distribution else self.deviance / spare

    @property
    def _cv_error(self) -> float:
        return np.nan

    @property
    def _path_scoring(self) -> Scoring:
        assert isinstance(self._path, LinkRule)
        return MeanScoring(self._path)

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        mixes = family_name(self.model) == "Elastic net"
        return {"alpha": self.alpha} | ({"l1_ratio": self._l1_ratio} if mixes else {})

    def _effects_along(self, variable: Any, alpha: float, by: Any) -> list[Effect]:
        rule = self._mean_rule
        rows = WorkingSample(self._sample, partial(_with_observed, rule))
        curves = Curves(lambda block: (rule.linear(block), np.nan, np.nan, np.inf))
        plots = effects(rows, curves, variable, alpha, by=by, rule=self._rule)
        return [
            replace(plot.through(self._likelihood.link), response=self._response) for plot in plots
        ]

    def _default_alphas(self) -> Vector:
        _, null = self._fitter.run(self._fitter.start())
        return sparse_path.default_alphas(null.problem, self._l1_ratio)

    def _rule_at(self, alphas: Vector) -> LinearRule:
        rule, converged = self._fitter.run(self._fitter.path(alphas, self._l1_ratio, EXACT))
        convergence_notes(converged, "The path")
        return rule

    def _search_again(self) -> Search[tuple[LinkRule, bool]]:
        return self._fitter.path(np.array([self.alpha]), self._l1_ratio, EXACT)

    def _held_out(self, splitting: Splitting) -> Vector:
        sample, splits = sides_of(self._sample, splitting)
        rows, (totals, counts) = sample.rows(), np.zeros((2, self.nobs))
        found = self._fitter.run_each(sample, splits, self._search_again)
        for sides, (rule, _) in zip(splits, found, strict=True):
            test = sides(rows)[1]
            np.add.at(totals, test, rows.take(test).gather(rule.fitted)[:, 0])
            np.add.at(counts, test, 1)
        return np.asarray(totals / np.where(counts > 0, counts, np.nan))

    def _slopes_of(self, positions: Indices) -> tuple[Vector, float]:
        splits = [lambda rows: (positions, positions)]
        ((rule, converged),) = self._fitter.run_each(self._sample, splits, self._search_again)
        return rule.slopes[:, 0], float(not converged)

    def _warn_of_subsample(self, violation: float) -> None:
        convergence_notes(not violation, "The fit to a subsample")


def _information(rule: LinkRule, block: Block) -> Matrix:
    y, weights = rule.likelihood.observed(block)
    return np.column_stack([weights, weights * rule.terms(y, rule.linear(block)).information])


def _pearson(rule: LinkRule, dispersion: float, block: Block) -> Vector:
    return np.asarray(rule.residuals_of("pearson", block) / np.sqrt(dispersion or np.nan))


def _reweighted(rule: LinkRule, block: Block) -> Block:
    """Return the rows at their working weights, with the Pearson residuals as their response."""
    return replace(block, y=_pearson(rule, 1.0, block), weights=_information(rule, block)[:, 1])


def fit(model: PenalisedModel, likelihood: Likelihood, plan: Plan) -> PenalisedGLMResults:
    """Fit at the penalty that the `plan` gives, or that its folds choose."""
    fitter, design = Fitter(model, likelihood), sample_of(model).design
    descent, null = fitter.run(fitter.start())
    notes = _null_notes(model, null)
    if plan.folds:
        choice, warnings = _choose(fitter, null, plan, plan.folds)
        notes += warnings + choice.notes
    else:
        assert plan.alpha is not None
        choice = Choice({"alpha": plan.alpha})
    alpha, l1_ratio = choice.settings["alpha"], choice.settings.get("l1_ratio", plan.ratios[0])

    def search() -> Search[tuple[Step, float]]:
        last = yield from descent.to(alpha, l1_ratio, EXACT)
        return last, (yield last.rule).deviance

    with progress_bar(plan.progress, family_name(model), 1):
        last, deviance = fitter.run(search())
    notes += convergence_notes(last.converged, "The fit")
    notes += sparse_path.aliased_notes(last.aliased, partial(named, design))
    if last.drifts and not alpha:
        message = (
            "The columns can predict some rows perfectly, so without a penalty the coefficients "
            "are infinite, and these are not the estimates. Use an alpha above zero."
        )
        notes.append(warn(message, RankWarning))
    rule = last.rule
    if l1_ratio == 1:
        notes += sparse_path.tie_notes(design, last.problem, rule.slopes, alpha)
    return PenalisedGLMResults(
        model,
        LinkRule(rule.centre, rule.level, rule.slopes, rule.intercept, likelihood),
        notes,
        _choice=choice,
        _centred_total=None,
        _l1_ratio=l1_ratio,
        _df_effective=sparse_path.effective_df(last.problem, rule.slopes, alpha, l1_ratio),
        _squares=(max(deviance, 0.0), max(null.deviance, 0.0)),
        _column_scale=last.problem.scale,
        _converged=last.converged and not (last.drifts and not alpha),
    )


def path(
    model: PenalisedModel,
    likelihood: Likelihood,
    alphas: Penalties | None,
    l1_ratio: float,
    progress: bool | None,
) -> pd.DataFrame:
    """Return the coefficients in the data's units, a row for each of `alphas`."""
    fitter = Fitter(model, likelihood)
    _, null = fitter.run(fitter.start())
    _null_notes(model, null)
    usual = sparse_path.default_alphas(null.problem, l1_ratio)
    grid = usual if alphas is None else read_alphas(alphas)
    with progress_bar(progress, family_name(model), len(grid)) as step:
        rule, converged = fitter.run(fitter.path(grid, l1_ratio, EXACT, step))
    convergence_notes(converged, "The path")
    each = zip(np.ravel(rule.level), rule.slopes.T, strict=True)
    params = [replace(rule, level=level, slopes=slopes).params() for level, slopes in each]
    return pd.DataFrame(params, pd.Index(grid, name="alpha"), sample_of(model).design.index.view())


def _null_notes(model: PenalisedModel, null: Step) -> list[str]:
    """Return the notes on the data, and refuse those that no penalty gives a finite fit."""
    if null.drifts:
        raise DataError(
            f"The unpenalised columns {named(sample_of(model).design, model.penalty_factor == 0)} "
            "can predict some rows perfectly, so their coefficients would be infinite. Give them "
            "a penalty_factor above zero, or leave those rows out."
        )
    return data_notes(model, null.problem) if null.converged else []


def _choose(fitter: Fitter, null: Step, plan: Plan, folds: Folds) -> tuple[Choice, list[str]]:
    sample, splits = sides_of(sample_of(fitter.model), folds.splitting, plan.cv)
    converged: list[bool] = []

    def score(l1_ratio: float, candidates: Trials) -> Trials:
        grid = candidates["alpha"]
        with progress_bar(
            plan.progress, family_name(fitter.model), len(splits) * len(grid)
        ) as step:
            found = fitter.run_each(
                sample, splits, lambda: fitter.path(grid, l1_ratio, ROUGH, step)
            )
        converged.extend(each for _, each in found)
        held_out = partial(held_out_deviances, splits, [rule for rule, _ in found])
        sums = sample.reduce(held_out, operator.add, ordered=True)
        with np.errstate(invalid="ignore"):
            return Scores.pool(sums[:, 1:], sums[:, 0]).columns()

    problem = null.problem
    usual = partial(sparse_path.default_alphas, problem)
    choice = choose_penalty(
        search_penalties(score, usual, plan.alphas, plan.alpha, plan.ratios),
        folds.method,
        folds.splitting,
        plan.rule,
        plan.alpha,
        matters=bool(problem.y.any() and problem.factors[~problem.constant].any()),
        is_usual_grid=plan.alphas is None,
    )
    return choice, convergence_notes(all(converged), "A fold's fit")


def cv_deviance_of(fit: PenalisedGLMResults) -> float:
    """Return a fit's cross-validated mean deviance, or NaN."""
    return fit._choice.error()  # noqa: SLF001


def _with_observed(rule: Means, block: Block) -> Block:
    y = rule.likelihood.observed(block)[0]
    if block.offset is not None and rule.likelihood.link_name == "log":
        y = y * np.exp(-block.offset)
    return replace(block, extras={**block.extras, "observed": y})
