"""What ridge, the lasso and the elastic net share: their data, their warnings and their penalty."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_positive
from linstat.data import prepare
from linstat.data.copying import LARGEST
from linstat.data.design import Design
from linstat.data.formula.outline import Feature
from linstat.data.frames import listing
from linstat.data.labelled import ValuesOrFrame
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError, DataError, RankWarning, warn
from linstat.inference.effects.evaluation import Predictions
from linstat.inference.terms import response_name
from linstat.likelihood.glm import Likelihood
from linstat.linalg.factor import Factor
from linstat.linalg.penalty import Centring, Problem
from linstat.linalg.rank import rounding_noise
from linstat.linalg.rule import LinearRule
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.models.glm.response import (
    check_exposure,
    checked_totals,
    formula_features,
    read_family,
    with_trials,
)
from linstat.results.base import Model, predictor_of, sample_of
from linstat.results.tuned import TunedResults, plot_choice
from linstat.tuning.penalties import describe_choice, describe_penalty, including, read_factors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Penalties and cross-validated errors multiply squares further, so this is below the data's limit.
_LARGEST = LARGEST / 1e10


def read_data(
    missing: str,
    subset: object,
    weights: object,
    family: object = None,
    link: object = None,
    offset: object = None,
    exposure: object = None,
    takes: Collection[Feature] = (),
) -> tuple[prepare.Options, Likelihood | None]:
    """Return how a penalised model wants its data, and any family that was asked for."""
    options = prepare.Options(
        prepare.check_missing(missing), subset=subset, weights=weights, takes=takes
    )
    if all(each is None for each in (family, link, offset, exposure)):
        return options, None
    likelihood = read_family(family, link)
    check_exposure(likelihood, exposure)
    if likelihood.lacks_alpha:
        raise ArgumentError(
            "A penalised fit cannot estimate the negative binomial's dispersion. Fix it, as in "
            "family=linstat.api.families.NegativeBinomial(alpha=0.5), or use 'poisson'."
        )
    takes = formula_features(likelihood)
    return replace(options, takes=takes, offset=offset, exposure=exposure), likelihood


class PenalisedModel(Model):
    """Data, and how a penalty is shared among their columns."""

    _standardize: bool
    _factors: Vector
    # None for least squares.
    _likelihood: Likelihood | None

    _takes: ClassVar[tuple[Feature, ...]] = ()

    def __init__(
        self,
        endog: object,
        exog: object,
        weights: object = None,
        standardize: bool = True,
        *,
        intercept: bool = True,
        penalty_factor: object = None,
        family: object = None,
        link: object = None,
        offset: object = None,
        exposure: object = None,
        subset: object = None,
        missing: str = "drop",
    ) -> None:
        asked = missing, subset, weights, family, link, offset, exposure
        options, likelihood = read_data(*asked, self._takes)
        intercept = bool(check_choice("intercept", intercept, (True, False)))
        sample = prepare.from_arrays(endog, exog, options, intercept=intercept)
        self._initialise(sample, standardize, penalty_factor, likelihood)

    @property
    def standardize(self) -> bool:
        """Whether the penalty is on the slopes of columns scaled to unit variance."""
        return self._standardize

    @property
    def endog(self) -> Vector:
        """The response in the rows used; for successes and failures, the proportion."""
        y = super().endog
        return y if self._likelihood is None or y.ndim == 1 else y[:, 0] / y.sum(axis=1)

    @property
    def endog_names(self) -> str:
        """The name of the response, or those of several as in a formula."""
        return super().endog_names if self._likelihood is None else response_name(self._sample)

    @property
    def penalty_factor(self) -> Vector:
        """The multiplier of each predictor's penalty."""
        return self._factors.copy()

    def _initialise(
        self,
        sample: Sample,
        standardize: bool,
        penalty_factor: object,
        likelihood: Likelihood | None = None,
    ) -> None:
        if not sample.design.predictors:
            raise DataError("The model has no predictors to penalise. For a mean alone, use ols.")
        if likelihood == Likelihood("gaussian", "identity") and not sample.design.parts:
            likelihood = None
        if likelihood is not None:
            sample = with_trials(sample)
            likelihood = replace(likelihood, whole=checked_totals(sample, likelihood).whole)
        self._sample, self._likelihood = sample, likelihood
        self._standardize = bool(check_choice("standardize", standardize, (True, False)))
        self._factors = read_factors(penalty_factor, sample.design)

    def _path_frame(self, centring: Centring, alphas: Vector, slopes: Matrix) -> pd.DataFrame:
        index = pd.Index(alphas, name="alpha")
        return pd.DataFrame(centring.params(slopes), index, self._sample.design.index.view())


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedResults(TunedResults):
    """A fit at one penalty."""

    model: PenalisedModel
    _l1_ratio: float
    _df_effective: float
    _squares: tuple[float, float]
    _column_scale: Vector

    _loss: ClassVar[str] = "RSS"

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

    def predict(
        self,
        exog: object = None,
        transform: bool = True,
        *,
        unseen: str = "error",
        alpha: float | None = None,
    ) -> ValuesOrFrame:
        """Return ``X @ params`` for new rows, or else the fitted values.

        `alpha` asks for another penalty, and reads no fitted row again. `unseen` is "error", "nan"
        or "average", for a level that the fitted rows do not have.
        """
        return self._predict(predictor_at(self, alpha), exog, transform, unseen)

    def plot_path(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the coefficients against the penalty, and mark this fit's.

        With ``standardize=True`` each is the effect of one standard deviation of its column.
        """
        from linstat.report.plots.tuning import plot_path

        alphas = self._alphas
        if 0 < self.alpha < alphas.min():
            alphas = np.append(alphas, np.geomspace(alphas.min(), self.alpha, 20))
        alphas = np.unique(np.append(alphas, self.alpha))
        path = pd.DataFrame(
            self._rule_at(alphas).slopes.T * self._column_scale,
            alphas,
            self._design.index[self._design.intercept :],
        )
        label = "Coefficient per standard deviation" if self.model.standardize else "Coefficient"
        return plot_path(path, self.alpha, label, ax)

    def plot_cv(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the cross-validated error against the penalty, with one standard error.

        Lines mark this fit's penalty, the least error and the choice of ``rule="1se"``.
        """
        return plot_choice(self._choice, "alpha", ax, self._sizes())

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        return self._squares[0], self._squares[
            1
        ] if self._centred_total is None else self._centred_total

    @derived
    def _alphas(self) -> Vector:
        """The penalties of the path, falling: those tried or the usual ones, and this fit's."""
        tried = self._choice.table is not None
        alphas = (
            self._choice.curve("alpha")["alpha"].to_numpy() if tried else self._default_alphas()
        )
        return including(self.alpha, alphas)

    @derived
    def _path(self) -> LinearRule:
        return self._rule_at(self._alphas)

    def _path_predictor(self) -> tuple[pd.Index, Predictions]:
        return pd.Index(self._alphas, name="alpha"), self._path.fitted

    def _sizes(self) -> Indices | None:
        """Return the number of columns selected at each penalty tried, if the fit selects."""
        return None

    @abstractmethod
    def _default_alphas(self) -> Vector:
        """Return the usual range of penalties."""

    @abstractmethod
    def _rule_at(self, alphas: Vector) -> LinearRule:
        """Return the rule with a column of slopes for each penalty."""

    def _penalty_facts(self) -> list[tuple[str, object]]:
        facts: list[tuple[str, object]] = [
            ("alpha", f"{self.alpha:.5g}"),
            ("lam", f"{self.lam:.5g}"),
            ("Effective Df", self.df_effective),
            self._rsquared_fact,
        ]
        if self._choice.table is not None:
            facts.append(("RMSE, cross-validated", np.sqrt(self._choice.error())))
        return facts

    def _penalty_notes(self) -> list[str]:
        """Return the objective in words, and where the penalty came from."""
        model, penalty = self.model, describe_penalty(self._l1_ratio)
        columns = "scaled to unit variance" if model.standardize else "in their own units"
        loss = f"{self._loss}/(2n)"
        parts = [f"Minimises {loss} + {penalty}, where b holds the slopes of columns {columns}."]
        if model.standardize:
            parts.append("The coefficients shown are in the data's units.")
        if self._sample.weighted:
            parts.append(f"{self._loss} is weighted, with the weights scaled to sum to n.")
        if self._design.intercept:
            parts.append("The intercept is not penalised.")
        if not model.penalty_factor.all():
            parts.append(f"Unpenalised columns: {named(self._design, model.penalty_factor == 0)}.")
        if not np.isin(model.penalty_factor, (0, 1)).all():
            parts.append("Each column's penalty is multiplied by its penalty_factor.")
        return [" ".join(parts), describe_choice(self._choice)]

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {"alpha": self.alpha}


def predictor_at(fit: PenalisedResults, alpha: float | None) -> Predictions:
    """Return the function that predicts at a penalty, by default the fit's own."""
    return predictor_of(fit, None) if alpha is None else rule_at(fit, alpha).fitted


def rule_at(fit: PenalisedResults, alpha: float) -> LinearRule:
    """Return the fit's rule at another penalty."""
    rule = fit._rule_at(np.array([check_positive("alpha", alpha, or_zero=True)]))  # noqa: SLF001
    return replace(rule, level=np.ravel(rule.level)[0], slopes=rule.slopes[:, 0])


def problem_of(model: PenalisedModel, factor: Factor) -> Problem:
    """Centre and scale one response's `factor` as the model asks."""
    intercept, factors = sample_of(model).design.intercept, model.penalty_factor
    return Problem.of(factor, factors, intercept=intercept, standardize=model.standardize)


def named(design: Design, columns: Indices | Mask) -> str:
    """Return the quoted names of some predictors."""
    positions = np.arange(len(design.predictors))[columns]
    return listing([repr(design.predictors[position]) for position in positions])


def check_problem(problem: Problem, response: Vector | None = None) -> list[str]:
    """Refuse numbers that cannot be squared, and warn of a response that does not vary.

    `response` is the centred one, for a `problem` that holds its constant as a column.
    """
    size = np.abs(problem.y).max()
    if column_norms(problem.x).max(initial=size) > _LARGEST or 0 < size < 1 / _LARGEST:
        raise DataError(
            "The response or a predictor is on so extreme a scale that its squares do not fit in "
            "a float. Change its units."
        )
    if (problem.y if response is None else response).any():
        return []
    return [
        warn(
            "The response is constant, so the predictors have nothing to explain, and R-squared "
            "and any estimate of the error variance are undefined."
        )
    ]


def is_perfect(rss: float, problem: Problem) -> bool:
    """Tell whether residuals with this sum of squares are only rounding error."""
    offset = np.sqrt(problem.nobs) * problem.centring.shift[-1:]
    noise = rounding_noise(np.array([np.linalg.norm(problem.y)]), offset)
    return bool(np.sqrt(rss) <= 8 * noise[0])


def is_interpolated(rss: float, problem: Problem) -> bool:
    """Tell whether the fit is perfect although the response varies."""
    return bool(problem.y.any()) and is_perfect(rss, problem)


def perfect_note() -> str:
    """Warn of a fit that leaves no residual."""
    message = (
        "The fit is perfect, up to rounding error, so the error variance is undefined. There are "
        "too few rows for so small a penalty, or the response is computed from the predictors."
    )
    return warn(message, RankWarning)


def data_notes(model: PenalisedModel, problem: Problem) -> list[str]:
    """Return the notes on constant columns and a constant response."""
    design, notes = sample_of(model).design, check_problem(problem)
    if not problem.constant.any():
        return notes
    note = f"Constant columns get coefficient 0: {named(design, problem.constant)}."
    if design.intercept or not model.standardize:
        return [*notes, note]
    advice = "To use one as the intercept give it penalty_factor 0, or let the model add one."
    return [*notes, warn(f"{note} {advice}")]
