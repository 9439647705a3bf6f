"""The results of generalised linear mixed models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse, special

from linstat.arguments import check_choice, check_count, random_generator, seed_of
from linstat.data.labelled import Values
from linstat.data.new_data import NewRowRequest, map_new
from linstat.data.sample import Sample
from linstat.derived import derived, kept
from linstat.exceptions import DataError
from linstat.inference.diagnostics.assumptions import Check
from linstat.inference.diagnostics.one_step import Hat
from linstat.inference.diagnostics.residual_checks import ResidualChecks
from linstat.inference.effects.evaluation import Scoring
from linstat.inference.effects.margins import Averaging
from linstat.inference.effects.prediction import Prediction
from linstat.inference.effects.predictors import LinkPredictor, through_link
from linstat.inference.estimates import Covariance, Estimates
from linstat.inference.mean_rule import Means
from linstat.inference.plotting.discrete import quantile_rows
from linstat.inference.plotting.residuals import ResidualRows, one_step_rows
from linstat.inference.protocols import Predictor
from linstat.inference.working import WorkingSample
from linstat.likelihood.glm import Likelihood
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.types import Matrix, Vector
from linstat.models.generalised_mixed.conditional import Conditional
from linstat.models.generalised_mixed.rule import (
    AveragedMean,
    GeneralisedRule,
    in_new_groups,
    prediction_moments,
)
from linstat.models.generalised_mixed.search import Objective
from linstat.models.glm.response import MeanScoring
from linstat.models.glm.results import GLMResults
from linstat.models.mixed.effects import parts_within
from linstat.models.mixed.influence import mixed_hat
from linstat.models.mixed.random_effects import MixedRule, RandomFactor
from linstat.models.mixed.results import (
    MixedResults,
    likelihood_table,
    nested_variances,
    with_unseen,
)
from linstat.models.mixed.variance_profile import Natural
from linstat.models.mixed.variances import Correlated
from linstat.report.summary import Facts
from linstat.results.base import sample_of
from linstat.results.capabilities import NOT_LINEAR
from linstat.results.diagnostics import DistributionPlots
from linstat.results.each import Each
from linstat.stored import stored

_NO_SCORES = "Its likelihood has no part for each row. Use bootstrap(cluster=...)."
_LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


@stored("generalised_mixed_outcome")
@dataclass(frozen=True, eq=False)
class GLMMOutcome:
    """The least deviance, by so many `nodes`, the point `at` which it lies, and alpha's error."""

    deviance: float
    nodes: int
    dispersion_se: float
    at: Vector


@stored("generalised_mixed_results")
@dataclass(frozen=True, eq=False, repr=False)
class GLMMResults(DistributionPlots, MixedResults):
    """A generalised mixed fit. Coefficients are for given effects, and averages are over them."""

    _rule: GeneralisedRule
    _outcome: GLMMOutcome

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return -self._outcome.deviance / 2

    @property
    def quadrature(self) -> int:
        """The number of nodes in each group's integral; 1 is Laplace's approximation."""
        return self._outcome.nodes

    @property
    def scale(self) -> float:
        """The dispersion of a gamma family, and otherwise 1."""
        return self._rule.spread**2 if self._likelihood.name == "gamma" else 1.0

    @property
    def alpha(self) -> float:
        """The negative binomial's alpha, in ``Var(y | u) = mean + alpha mean^2``."""
        if self._likelihood.alpha is None:
            raise AttributeError("Only a negative binomial fit has alpha.")
        return self._likelihood.alpha

    @property
    def alpha_se(self) -> float:
        """The standard error of `alpha`; NaN if that is 0."""
        return self._outcome.dispersion_se if self.alpha else np.nan

    @derived
    def variance_components(self) -> pd.DataFrame:
        """Each ``variance`` on the scale of the link, with its ``sd`` and its correlations."""
        return super().variance_components.iloc[:-1]

    @property
    def hat_matrix(self) -> NoReturn:
        """Not defined for this family: see `leverage`."""
        self._require("hat_matrix")
        raise AssertionError

    def resid_quantile(self, random_state: object = 0) -> Values:
        """Return residuals that are independent and standard normal if the model holds.

        They are ``Phi^-1(F(y))`` at one simulation of the effects, given the data.
        """
        return self._sample.per_row(self._quantile_residuals(random_state))

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        unseen: str | None = None,
        random_effects: bool | None = None,
        which: str = "mean",
        offset: object = None,
        exposure: object = None,
    ) -> Values:
        """Return the "mean" given each row's groups, or the "linear" predictor.

        For a new group, or without `random_effects`, the mean is averaged over the effects, and the
        linear predictor is ``X b``. That of a typical group is the link's inverse of the latter.
        """
        is_linear = check_choice("which", which, ("mean", "linear")) == "linear"
        predictor = self._predictor(exog, self._rule.linear if is_linear else None)
        function, exog, requested = self._for_rows(
            predictor, exog, random_effects, offset, exposure
        )
        if exog is None:
            return self._sample.per_row(function)
        return map_new(
            self._design,
            exog,
            function,
            transform=transform,
            requested=with_unseen(requested, unseen),
        )

    def get_prediction(  # type: ignore[override]
        self,
        exog: Any = None,
        *,
        random_effects: bool | None = None,
        offset: object = None,
        exposure: object = None,
    ) -> Prediction | Each:
        """Return the means of `predict`, with intervals that include the error of any effects."""
        moments = partial(prediction_moments, self._rule, self._estimates)
        function, exog, requested = self._for_rows(moments, exog, random_effects, offset, exposure)
        return self._prediction(exog, True, requested, moments=function)

    def coef_table(self, alpha: float = 0.05, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return each coefficient with its error, test and interval; `exponentiate` for ratios."""
        return self._rescaled(super().coef_table(alpha), exponentiate, False)

    def simulate(
        self, draws: int = 1, *, new_groups: bool = True, random_state: Any = 0
    ) -> pd.DataFrame:
        """Return responses drawn from the fitted model, a column for each draw.

        The groups get new effects unless `new_groups` is false. ``cbind`` gives successes.
        """
        rows, generator, rule = (
            self._sample.rows("simulate"),
            random_generator(random_state),
            self._rule,
        )
        block = rows.block()
        design = sparse.hstack([factor.design(block) for factor in rule.factors], format="csr")
        given, values = Conditional.of(rule.likelihood, block), []
        for _ in range(check_count("draws", draws)):
            eta = (
                rule.population(block) + design @ rule.new_effects(generator)
                if new_groups
                else rule.linear(block)
            )
            drawn = given.draw(generator, eta, rule.spread)
            values.append(drawn if block.y.ndim == 1 else np.rint(drawn * block.y.sum(axis=1)))
        return pd.DataFrame(np.column_stack(values), rows.index)

    def _for_rows(
        self,
        function: Any,
        exog: Any,
        random_effects: bool | None,
        offset: object,
        exposure: object,
    ) -> tuple[Any, Any, NewRowRequest]:
        given = NewRowRequest.beside(exog, offset, exposure)
        requested = replace(self._requested, offset=given.offset, exposure=given.exposure)
        if check_choice("random_effects", random_effects, (None, True, False)) is not False:
            return function, exog, requested
        return (
            partial(in_new_groups, function),
            None if exog is None else self._in_any_groups(exog),
            requested,
        )

    def _predictor(self, exog: Any, predict: RowFunction | None = None) -> RowFunction:
        return super()._predictor(exog, predict or self._rule.predicted)

    @property
    def _likelihood(self) -> Likelihood:
        return self._rule.likelihood

    @property
    def _choices(self) -> Mapping[str, str]:
        method = "Laplace" if self.quadrature == 1 else "Quadrature"
        return {
            "Method": method,
            "Family": self._likelihood.title,
            "Link": self._likelihood.link_name,
        }

    @property
    def _facts(self) -> Facts:
        facts: list[tuple[str, object]] = list(self._choices.items())
        if self.quadrature > 1:
            facts[0] = "Method", f"Quadrature, {self.quadrature} nodes"
        if self._likelihood.name in ("negative_binomial", "gamma"):
            facts.append(
                ("Dispersion" if self._likelihood.alpha is None else "Alpha", self._rule.spread**2)
            )
        return facts

    @property
    def _notes(self) -> list[str]:
        notes = super()._notes
        if levels := self._design.response_levels:
            notes.append(f"The chance modelled is that of {levels[1]!r}.")
        if self._likelihood.alpha == 0:
            notes.append(
                "Given the effects, the counts vary no more than Poisson ones, so alpha is 0."
            )
        check = self._overdispersion
        if check is not None and check[0] > 1.1 and check[1] < 0.001:
            notes.append(
                "The response is overdispersed, so these standard errors are too small: "
                f"{self._remedy}."
            )
        return notes

    @property
    def _remedy(self) -> str:
        return (
            "add an effect for each row"
            if self._likelihood.is_binomial
            else "use family='negative_binomial'"
        )

    @kept
    def _overdispersion(self) -> tuple[float, float] | None:
        """The mean square of the quantile residuals and its p-value, if that can show anything."""
        likelihood = self._likelihood
        if (
            not self.converged
            or likelihood.name not in ("poisson", "binomial")
            or (likelihood.is_binomial and likelihood.whole)
        ):
            return None
        squares = float(np.sum(np.asarray(self.resid_quantile()) ** 2))
        return squares / self.nobs, float(special.chdtrc(self.nobs, squares))

    def _quantile_residuals(self, random_state: object = 0) -> RowFunction:
        generator = random_generator(random_state)
        drawn = self._rule.at_draw(self._sample.rows("A residual").block(), generator)
        return partial(drawn.quantile_residuals, self.scale, seed_of(generator))

    def _digest_residuals(self) -> ResidualRows:
        # A row's own effect depends on its residual, and would draw a trend under a right model.
        drawn = self._rule.at_draw(self._sample.rows("A residual").block(), random_generator(0))
        return quantile_rows(
            self._sample, self._rule.population, partial(drawn.quantile_residuals, self.scale)
        )

    def _checks(self, lags: int) -> list[Check]:
        checks, residuals = (
            ResidualChecks(self._sample, self._rule.population),
            self._quantile_residuals(),
        )
        found = [checks.curvature(checks.on_fitted(residuals))]
        if (test := self._overdispersion) is not None:
            found.append(Check("Dispersion", "no overdispersion", *test, self._remedy))
        if not (self._likelihood.is_binomial and self._likelihood.whole):
            found.append(
                checks.normality(
                    residuals,
                    f"{self._likelihood.title} distribution",
                    "see plot_qq; try another family",
                )
            )
        return [*found, *self._effect_checks()]

    def _refusals(self) -> dict[str, str]:
        return {"hat_matrix": NOT_LINEAR, "get_robustcov_results": _NO_SCORES, "design": _NO_SCORES}

    def _other_covariance(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None
    ) -> Covariance:
        self._require("get_robustcov_results")
        raise AssertionError

    @property
    def _parameter_count(self) -> int:
        return super()._parameter_count + (self._likelihood.alpha is not None)

    @property
    def _variances(self) -> tuple[float, float, float]:
        """Nakagawa and others' (2017): the residual one is latent, or else that of a logarithm."""
        (fixed, random, _), likelihood = super()._variances, self._likelihood
        if likelihood.is_binomial:
            return fixed, random, _LATENT_VARIANCES[likelihood.link_name]
        counted = 1 / self._mean_response if likelihood.family.is_discrete else 0.0
        return fixed, random, float(np.log1p(counted + self._rule.spread**2))

    @kept
    def _mean_response(self) -> float:
        rows = self._sample.rows()
        return float(np.average(self._likelihood.observed(rows.block())[0], weights=rows.weights))

    @property
    def _noise(self) -> None:
        return None

    @property
    def _scoring(self) -> Scoring:
        return MeanScoring(_Predicted(self._rule))

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {"quadrature": self.quadrature}

    def _independent_units(self) -> Callable[[np.random.Generator], Vector]:
        y, draw = self._sample.rows().y, super()._independent_units()
        if y.ndim == 1:
            return draw
        return lambda generator: np.column_stack([hits := draw(generator), y.sum(axis=1) - hits])

    @property
    def _mean(self) -> Predictor:
        linear = super()._mean
        assert isinstance(linear, LinkPredictor)
        return through_link(linear, self._likelihood, self._rule.population)

    def _averaged(self, how: Averaging, *, levels: bool) -> tuple[Sample, Estimates, Predictor]:
        mean = AveragedMean(self._rule, self._design, parts_within(self._design, how))
        return self._sample, self._estimates, mean

    @derived
    def _hat_rows(self) -> Sample:
        return WorkingSample(self._sample, self._rule.working)

    @property
    def _hat(self) -> Hat:
        return mixed_hat(self._rule.linearised, self._design.names)

    def _digest_influence(self) -> ResidualRows:
        return one_step_rows(self._hat_rows, self._hat, self._rule.linearised)

    def _anova(self, typ: int, test: str) -> pd.DataFrame:
        table = super()._anova(typ, test).drop(columns="sum_sq")
        return table.rename(columns={test: "statistic", f"PR(>{test})": "pvalue"})

    def _profile(self) -> Callable[[list[Correlated]], Natural]:
        self._sample.rows("variance_intervals")
        objective = self.model._objective(self._plain, self.quadrature)  # type: ignore[attr-defined]
        return partial(_Profile, self._rule, objective, self._outcome)

    def _check_comparable(self, other: object) -> None:
        theirs = (
            getattr(other, "_likelihood", None)
            if isinstance(other, GLMMResults | GLMResults)
            else None
        )
        names = (
            ("poisson", "negative_binomial")
            if self._likelihood.alpha is not None
            else (self._likelihood.name,)
        )
        if (
            theirs is None
            or theirs.name not in names
            or theirs.link_name != self._likelihood.link_name
        ):
            raise DataError(
                "A glmer fit can be compared only with a glmer or glm fit of its family and link."
            )
        rows = [sample_of(fit) for fit in (self, other)]  # type: ignore[arg-type]
        if all(each.in_memory for each in rows) and rows[0].nobs == rows[1].nobs:
            offsets = (each.rows().offset for each in rows)
            own, given = (0.0 if each is None else each for each in offsets)
            if not np.allclose(own, given):
                raise DataError("The fits differ in their offset.")

    def _by_likelihood(self, fits: Sequence[Any]) -> pd.DataFrame:
        self._added(fits[:-1])
        nested_variances(fits)
        # The error of Laplace's approximation cancels only if every fit has it.
        if any(getattr(fit, "quadrature", 0) == 1 for fit in fits):
            fits = [fit.model.fit(1) if getattr(fit, "quadrature", 0) > 1 else fit for fit in fits]
        counts, llf = np.array([(fit._parameter_count, fit.llf) for fit in fits]).T
        return likelihood_table(fits, counts, llf)

    def _likelihood_ratio(self, restricted: Any) -> tuple[float, bool]:
        statistic, on_edge = super()._likelihood_ratio(restricted)
        return statistic, on_edge or self._likelihood.name != restricted._likelihood.name

    @property
    def _has_ratios(self) -> bool:
        return self._likelihood.link_name != "probit"

    @property
    def _linear_rule(self) -> MixedRule:
        return self._rule.linearised

    def _curves(self, block: Block) -> Matrix:
        predicted = self._rule.predicted
        return np.column_stack(
            [self._likelihood.observed(block)[0], predicted(block), in_new_groups(predicted, block)]
        )

    def _least_deviance(self, factors: list[RandomFactor], blocks: list[Correlated]) -> float:
        own = self.model._objective(self._plain, self.quadrature, factors)  # type: ignore[attr-defined]
        objective = replace(own, blocks=blocks)
        peak = objective.minimise(objective.start(self._outcome.at[: objective.width], 0.5))
        return float(peak.deviance) if peak.converged else np.nan


@dataclass(frozen=True, eq=False)
class _Predicted(Means):
    """The means that a fit predicts for new rows, as if they were those of a plain GLM."""

    rule: GeneralisedRule

    @property
    def likelihood(self) -> Likelihood:  # type: ignore[override]
        return self.rule.likelihood

    def linear(self, block: Block) -> Vector:
        with np.errstate(divide="ignore"):
            return self.likelihood.link.link(self.rule.predicted(block))


class _Profile(Natural):
    """The deviance in the natural coordinates, and then in the coefficients and any spread."""

    has_scale = False

    def __init__(
        self,
        rule: GeneralisedRule,
        objective: Objective,
        outcome: GLMMOutcome,
        blocks: list[Correlated],
    ) -> None:
        super().__init__(rule.state, rule.factors, blocks)
        self._integral, self._least, self._count = (
            objective.integral,
            outcome.deviance,
            len(self.start),
        )
        self._beta, psi, self._spread = objective.parameters(outcome.at)
        self._integral.evaluate(self._beta, psi, self._spread)
        bends = self._integral.curvature(self._beta, psi, self._spread)[
            : objective.width, : objective.width
        ]
        self._root = np.linalg.inv(np.linalg.cholesky(bends)).T
        self._unit = len(self._integral.x) ** -0.5
        self.start = np.r_[self.start, np.zeros(objective.width + 1)]
        self.bounds = [(0.0, 0.0), *self.bounds[1:], *[(-np.inf, np.inf)] * (objective.width + 1)]

    def deviance(self, x: Vector) -> tuple[float, Vector]:
        beta, spread = (
            self._beta + self._root @ x[self._count : -1],
            self._spread + self._unit * x[-1],
        )
        with np.errstate(all="ignore"):
            found = self._integral.evaluate(beta, self.psi(x), spread)
        gradient = self._chained(x, found.psi)
        gradient[self._count :] = *(found.beta @ self._root), found.spread * self._unit
        return min(found.value - self._least, 1e10), gradient
