"""The results of linear mixed models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, random_generator
from linstat.data.frames import is_dask, listing
from linstat.data.labelled import Values
from linstat.data.new_data import NewRowRequest, map_new, new_frame
from linstat.data.sample import Sample
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.inference.covariance.request import kind_of
from linstat.inference.diagnostics.assumptions import (
    NOT_NORMAL,
    Check,
    Shape,
    collinearity_check,
    variance_advice,
)
from linstat.inference.diagnostics.one_step import Hat
from linstat.inference.diagnostics.residual_checks import ResidualChecks, normality_check
from linstat.inference.distributions import check_dense
from linstat.inference.effects.margins import Averaging
from linstat.inference.effects.prediction import Prediction
from linstat.inference.effects.predictors import LinkPredictor
from linstat.inference.estimates import Covariance, Estimates
from linstat.inference.hypotheses.anova import (
    source,
    tests_frame,
)
from linstat.inference.hypotheses.likelihood_ratio import ratio_pvalue
from linstat.inference.nesting import Span
from linstat.inference.plotting.effects import Effect, effects
from linstat.inference.plotting.residuals import ResidualRows, one_step_rows
from linstat.inference.protocols import Predictor, Scores
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.factor import Factor, factorise_arrays
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import invert, merged_triangle, triangle
from linstat.linalg.types import Matrix, Vector
from linstat.models.mixed.anova import written_hypotheses
from linstat.models.mixed.by_group import GroupMethods
from linstat.models.mixed.effects import GroupPredictor, parts_within
from linstat.models.mixed.groups import standardised_effects
from linstat.models.mixed.influence import MixedScores, mixed_hat
from linstat.models.mixed.likelihood import square_root
from linstat.models.mixed.random_effects import MixedRule, blocks_of
from linstat.models.mixed.variance_profile import Natural, variance_intervals
from linstat.models.mixed.variances import Correlated
from linstat.report.summary import Facts, summarise
from linstat.report.tables import Summary, Table
from linstat.results.base import HatPlot, sample_of
from linstat.results.each import Each
from linstat.results.normal import check_fit, error_log_det
from linstat.results.wald import spans_of
from linstat.stored import stored

if TYPE_CHECKING:
    pass


@stored("mixed_results")
@dataclass(frozen=True, eq=False, repr=False)
class MixedResults(GroupMethods, HatPlot):
    """A linear mixed fit: generalised least squares with ``Cov(y) = Z Cov(u) Z' + scale I``.

    `params` are the fixed effects. `fittedvalues` and `resid` include the predicted random ones.
    Adjusted means and marginal effects are those of the population.
    """

    _rule: MixedRule
    _plain: Solution
    # The rank of each block of correlated effects.
    _ranks: list[int]
    _converged: bool

    _predicts_groups = True
    _anova_type = 3

    @property
    def converged(self) -> bool:
        """Whether the maximum was found. If not, every error and test is NaN."""
        return self._converged

    @property
    def method(self) -> str:
        """The likelihood that was maximised: "REML" or "ML"."""
        return "REML" if self._rule.reml else "ML"

    @property
    def singular(self) -> bool:
        """Whether a variance is 0, or some effects are perfectly correlated."""
        return bool(self._singular_notes)

    @property
    def scale(self) -> float:
        """The residual variance, at weight 1."""
        return self._rule.state.scale

    @property
    def llf(self) -> float:
        """The log-likelihood; the restricted one under REML."""
        rows = self._plain.coefficient_rows()
        volume = np.linalg.slogdet(rows[rows.any(axis=1)])[1] * self._rule.reml
        return float(volume - (self._rule.state.deviance + self._log_det) / 2)

    @derived
    def variance_components(self) -> pd.DataFrame:
        """Each ``variance``, with its ``sd`` and its correlation with each effect before it."""
        lines: dict[tuple[str, str], dict[str, float]] = {}
        for factor, covariance in zip(self._rule.factors, self._rule.covariances(), strict=True):
            sizes = np.sqrt(covariance.diagonal())
            for places in factor.blocks:
                for at in places:
                    lines[factor.name, factor.names[at]] = {
                        "variance": covariance[at, at],
                        "sd": sizes[at],
                    } | {
                        f"corr {factor.names[other]}": np.clip(
                            covariance[at, other] / (sizes[at] * sizes[other] or np.nan), -1, 1
                        )
                        for other in range(places[0], at)
                    }
        lines["Residual", ""] = {"variance": self.scale, "sd": self.scale**0.5}
        index = pd.MultiIndex.from_tuples(list(lines), names=["group", "term"])
        return pd.DataFrame(list(lines.values()), index)

    @property
    def random_effects(self) -> dict[Any, Any]:
        """By grouping, a frame of the effects that are predicted for each of its groups."""
        return self._by_group(self._rule.predicted_effects)

    @property
    def random_effects_se(self) -> dict[str, pd.DataFrame]:
        """The standard deviations of `random_effects`, given the data and the estimates."""
        return self._by_group(self._rule.effect_errors)

    @property
    def icc(self) -> float:
        """The intraclass correlation: the random effects' share of the unexplained variance.

        With random slopes or weights, each variance is its mean over the rows.
        """
        _, random, residual = self._variances
        return random / (random + residual)

    @property
    def rsquared_marginal(self) -> float:
        """The fixed effects' share of the variance (Nakagawa and Schielzeth, 2013)."""
        return self._variances[0] / sum(self._variances)

    @property
    def rsquared_conditional(self) -> float:
        """The share of the fixed and the random effects together."""
        return 1 - self._variances[2] / sum(self._variances)

    @property
    def rsquared(self) -> float:
        """Not defined for this family: see `rsquared_marginal` and `rsquared_conditional`."""
        raise AttributeError("A mixed fit has rsquared_marginal and rsquared_conditional.")

    @property
    def hat_matrix(self) -> pd.DataFrame:
        """The matrix H with ``fittedvalues = H @ y``, for up to 20,000 rows."""
        rows = self._sample.rows("hat_matrix")
        check_dense("hat_matrix", len(rows), len(rows), "leverage for the diagonal")
        return pd.DataFrame(self._rule.hat(rows.block()), rows.index, rows.index)

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``1 - alpha`` profile interval of each standard deviation and correlation.

        As in lme4's ``confint``, they come from the full likelihood, also after REML.
        """
        found = variance_intervals(self._profile(), self._rule.factors, alpha)
        index = pd.MultiIndex.from_tuples(list(found), names=["group", "term"])
        return pd.DataFrame(list(found.values()), index, ["ci_lower", "ci_upper"])

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        unseen: str | None = None,
        random_effects: bool | None = None,
    ) -> Values:
        """Return ``X b + Z u``, or without `random_effects` the population's ``X b``.

        The random effects are included by default, except in a fit by ``mixedlm``. By default a
        new group gets the population's prediction, and a new level of a fixed factor is an error.
        `unseen` treats both alike: as an "error", as "nan", or by the "average".
        """
        predictor, requested = self._asked(exog, random_effects)
        if exog is None:
            return self._sample.per_row(predictor)
        if isinstance(exog, np.ndarray) and "random" not in requested.roles:
            # A fit to arrays reads the columns as they are, so their order is enough.
            transform = transform and not set(self._design.names) <= set(self._design.columns)
        return map_new(
            self._design,
            exog,
            predictor,
            transform=transform,
            requested=with_unseen(requested, unseen),
        )

    def evaluate(
        self, data: object, endog: object = None, *, path: bool = False, unseen: str | None = None
    ) -> pd.Series | pd.DataFrame:
        """Score the predictions, with their random effects, for rows that the fit has not seen.

        The scores are those of a least-squares fit, and `unseen` is as for `predict`.
        """
        requested = replace(with_unseen(_ALL, unseen), response=True, endog=endog)
        return self._evaluate(data, requested, path)

    def get_prediction(  # type: ignore[override]
        self, exog: Any = None, *, weights: Any = None, random_effects: bool | None = None
    ) -> Prediction | Each:
        """Return what `predict` does, with intervals for the means and for new responses.

        The error of a mean includes that of its groups' effects, which for a new group is their
        whole variance. Without `random_effects`, the mean is the population's, and the response is
        that of a row in new groups. `weights` are those of the new rows.
        """
        predictor, requested = self._asked(exog, random_effects)
        moments = partial(
            _moments, self._rule, self._estimates, predictor, "random" in requested.roles
        )
        if "random" not in requested.roles and exog is not None:
            requested, exog = _ALL, self._in_any_groups(exog)
        return self._prediction(exog, True, requested, weights, moments=moments)

    def simulate(
        self, draws: int = 1, *, new_groups: bool = True, random_state: Any = 0
    ) -> pd.DataFrame:
        """Return responses drawn from the fitted model, a column for each draw.

        Each draw has new random effects; without `new_groups` it keeps the predicted ones.
        """
        rows, generator, rule = (
            self._sample.rows("simulate"),
            random_generator(random_state),
            self._rule,
        )
        block = rows.block()
        values = generator.standard_normal((len(rows), check_count("draws", draws)))
        values = block.whitener.colour(values)
        for factor, psi in zip(rule.factors, rule.psi, strict=True) if new_groups else ():
            effects = square_root(psi) @ generator.standard_normal(
                (len(psi), len(factor.levels) * draws)
            )
            values += factor.design(block) @ effects.reshape(-1, draws)
        mean = rule.population(block) if new_groups else rule.fitted(block)
        return pd.DataFrame(mean[:, None] + np.sqrt(self.scale) * values, rows.index)

    def summary(
        self, alpha: float = 0.05, *, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Return the facts of the fit, its variance components, its fixed effects, and notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        groups = [(f"Groups ({f.name})", len(f.levels)) for f in self._rule.factors]
        facts: Facts = [
            ("Dep. Variable", self.model.endog_names),
            *self._facts,
            ("No. Observations", self.nobs),
            *groups,
            ("Intraclass Correlation", self.icc),
            *self._likelihood_facts,
            ("R-squared, marginal", self.rsquared_marginal),
            ("R-squared, conditional", self.rsquared_conditional),
        ]
        components = self.variance_components
        components = components.astype(object).where(components.notna(), "")
        title = f"{self._family_name} Results" + ("" if self.converged else " (NOT CONVERGED)")
        layout: dict[str, Any] = {
            "caption": "Fixed effects",
            "before": [Table(components, "Random effects"), *self._error_tables],
        }
        return summarise(
            title,
            facts,
            self._tested_table(alpha, exponentiate, standardize),
            self._notes,
            alpha=alpha,
            **layout,
        )

    @property
    def _facts(self) -> Facts:
        return [("Method", self.method)]

    @property
    def _error_tables(self) -> list[Table]:
        return []

    def _profile(self) -> Callable[[list[Correlated]], Natural]:
        return partial(Natural, self._rule.by_ml(), self._rule.factors)

    @property
    def _notes(self) -> list[str]:
        return [*super()._notes, *self._singular_notes]

    @property
    def _singular_notes(self) -> list[str]:
        notes = []
        for (at, places), rank in zip(blocks_of(self._rule.factors), self._ranks, strict=True):
            factor = self._rule.factors[at]
            names = listing(repr(factor.names[place]) for place in places)
            if not rank:
                notes.append(
                    f"The fit is singular: the variance of {names} by {factor.name!r} is 0. "
                    "The other estimates are those of the model without it, and need no change."
                )
            elif rank < len(places):
                notes.append(
                    f"The fit is singular: the effects of {names} by {factor.name!r} are perfectly "
                    "correlated. It is still the best fit of this model. Before keeping a simpler "
                    "term, such as lmer's || with no correlations, test it by compare_lr_test: "
                    "leaving out an effect that varies makes errors too small."
                )
        return notes

    @kept
    def _unweighted(self) -> Solution:
        """Least squares without the weights, which the hypotheses of `anova` must not depend on."""
        if not self._sample.weighted:
            return self._plain
        r = self._sample.reduce_blocks(partial(_design_triangle, self._plain), merged_triangle)
        return replace(self._plain, r=r, root=invert(r), origin=None)

    @kept
    def _log_det(self) -> float:
        return error_log_det(self._sample)

    @property
    def _parameter_count(self) -> int:
        return self._plain.rank + len(self._rule.covariance_names)

    @property
    def _variances(self) -> tuple[float, float, float]:
        pairs = zip(self._rule.factors, self._rule.covariances(), strict=True)
        random = sum(float(np.sum(factor.moments * covariance)) for factor, covariance in pairs)
        return self._fixed_variance, random, self.scale * self._mean_variance

    @kept
    def _fixed_variance(self) -> float:
        factor = self._sample.reduce_blocks(partial(_fixed_factor, self._solution), Factor.merge)
        return float(np.sum(factor.centred**2)) / (self.nobs - 1)

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        return self._variances[2], sum(self._variances)

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {"method": self.method}

    def _independent_units(self) -> Callable[[np.random.Generator], Vector]:
        return lambda generator: self.simulate(random_state=generator).to_numpy()[:, 0]

    @property
    def _mean(self) -> Predictor:
        solution = self._solution
        return LinkPredictor(
            solution.basis, np.nan_to_num(solution.params()), self._rule.population
        )

    def _averaged(self, how: Averaging, *, levels: bool) -> tuple[Sample, Estimates, Predictor]:
        parts = parts_within(self._design, how)
        mean = GroupPredictor(self._rule, self._design, parts) if parts else self._mean
        return self._sample, self._estimates, mean

    @property
    def _scores(self) -> Scores:
        return MixedScores(self._rule)

    @property
    def _hat(self) -> Hat:
        return mixed_hat(self._rule, self._design.names)

    @derived
    def _spans(self) -> list[Span]:
        return [Span(self._sample, self._plain)]

    def _other_covariance(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None
    ) -> Covariance:
        if not self.converged or kind_of(cov_type, None) == "nonrobust":
            raise ArgumentError("For the classical covariance, or to converge, fit again.")
        return super()._other_covariance(cov_type, cov_kwds, use_t)

    def _anova(self, typ: int, test: str) -> pd.DataFrame:
        sources = [
            source(self._estimates, name, self._solution.orthonormal(z))
            for name, z in written_hypotheses(self._design, self._unweighted, typ)
        ]
        table = tests_frame(self._estimates, sources, test)
        table["sum_sq"] = table[test] * (table["df"] if test == "F" else 1) * self.scale
        columns = [name for name in ("sum_sq", "df", "df_denom", test, "pvalue") if name in table]
        return table[columns].rename(columns={"pvalue": f"PR(>{test})"})

    def _checks(self, lags: int) -> list[Check]:
        rule, residuals = self._rule, partial(_studentised, self._hat)
        checks = ResidualChecks(self._sample, rule.population)
        advice = variance_advice(self.cov_type, "transform the response, or give cluster=")
        found = [
            checks.curvature(checks.on_fitted(residuals)),
            checks.variance(residuals, advice),
            checks.normality(residuals, "normal errors", NOT_NORMAL),
        ]
        return [*found, *self._effect_checks()]

    def _effect_checks(self) -> list[Check]:
        advice = "see plot_random_qq; variances suffer most"
        found = [
            normality_check(name, Shape.of(values.dropna().to_numpy()), "normal effects", advice)
            for name, values in standardised_effects(self._rule)
        ]
        return [*found, collinearity_check(self._design, self._solution)]

    def _effects_along(self, variable: Any, alpha: float, by: Any) -> list[Effect]:
        # The curve is the population's, so the points keep their groups' effects.
        plots = effects(
            self._sample, self._estimates, variable, alpha, by=by, rule=_Population(self._rule)
        )
        return [
            replace(plot, curves=[replace(each, prediction=None) for each in plot.curves])
            for plot in plots
        ]

    def _check_comparable(self, other: object) -> None:
        if not isinstance(other, MixedResults):
            check_fit(other, "A comparison with a mixed fit")

    def _likelihood_ratio(self, restricted: Any) -> tuple[float, bool]:
        statistic = float(self._by_likelihood([restricted, self])["statistic"].iloc[1])
        smaller = _rule_of(restricted) if isinstance(restricted, MixedResults) else None
        return statistic, _adds_variance(smaller, self._rule)

    @property
    def _requested(self) -> NewRowRequest:
        return _ALL

    def _asked(self, exog: Any, random_effects: bool | None) -> tuple[RowFunction, NewRowRequest]:
        if check_choice("random_effects", random_effects, (None, True, False)) is None:
            random_effects = self._predicts_groups
        if random_effects:
            return self._predictor(exog), _ALL
        return self._predictor(exog, self._rule.population), NewRowRequest(["offset"])

    def _in_any_groups(self, exog: Any) -> Any:
        """Give rows the columns of the groupings that they lack: only their slopes' are needed."""
        frame = exog if is_dask(exog) else new_frame(self._design, exog)
        groupings = (part.grouping for part in self._design.parts_of("random") if part.grouping)
        first = {
            v.column: each.levels.get_level_values(at)[0]
            for each in groupings
            for at, v in enumerate(each.variables)
        }
        frame = frame.copy(deep=False)
        for name, level in first.items():
            if name and name not in frame:
                frame[name] = level
        return frame

    def _compare(self, fits: Sequence[Any], test: str | None) -> pd.DataFrame:
        if self._covariance.is_robust or check_choice("test", test, (None, "F", "Chisq")) == "F":
            return super()._compare(fits, test)
        return self._by_likelihood(fits)

    def _by_likelihood(self, fits: Sequence[Any]) -> pd.DataFrame:
        rules = [_rule_of(fit) if isinstance(fit, MixedResults) else None for fit in fits]
        same_fixed = not any(map(len, self._added(fits[:-1])))
        plains = [spans_of(fit)[0].solution for fit in fits]
        random = nested_variances(fits)
        restricted = [rule.reml for rule in rules if rule]
        if not (reml := all(restricted) and same_fixed) and any(restricted):
            warn("The fits were refitted by ML, since REML cannot compare different fixed parts.")
        deviances = [
            (rule.state if reml else rule.by_ml()).deviance
            if rule
            else _plain_deviance(plain, reml)
            for rule, plain in zip(rules, plains, strict=True)
        ]
        counts = np.add([float(plain.rank) for plain in plains], list(map(len, random)))
        top = self.llf + self._rule.state.deviance / 2 if reml else -self._log_det / 2
        llf = top - np.array(deviances) / 2
        return likelihood_table(fits, counts, llf).rename_axis(columns="REML" if reml else "ML")

    def _digest_residuals(self) -> ResidualRows:
        # Shrunken effects leave residuals that rise with their own fitted values.
        rows = one_step_rows(self._sample, self._hat, self._rule, left_out=True)
        return replace(rows, fitted_name=f"Fitted {rows.response}, from the other rows")

    @property
    def _choices(self) -> Mapping[str, str]:
        return {"Method": self.method.upper()}


@dataclass(frozen=True)
class _Population:
    rule: MixedRule

    def fitted(self, block: Block) -> Vector:
        return self.rule.population(block)

    def residuals(self, block: Block) -> Vector:
        return block.y - self.fitted(block)

    def params(self) -> Vector:
        return self.rule.params()


# The criteria of REML fits do not compare if their fixed parts differ.
_BY_AIC = "Fit each with method='ml', and compare them by aic."
_ALL = NewRowRequest(("offset", "random"), new_groups=True)


def with_unseen(requested: NewRowRequest, unseen: str | None) -> NewRowRequest:
    """Return the request with a user's rule for new levels, which then holds for groups too."""
    if unseen is None:
        return requested
    return replace(requested, unseen=unseen, new_groups=unseen != "error")


def nested_variances(fits: Sequence[Any]) -> list[set[Any]]:
    """Return the variances and covariances of each fit, if the fits are nested in this order."""
    rules = [_rule_of(fit) if isinstance(fit, MixedResults) else None for fit in fits]
    random: list[set[Any]] = [rule.covariance_names if rule else set() for rule in rules]
    if not all(small <= large for small, large in pairwise(random)):
        raise DataError(f"The random terms are not nested in this order. {_BY_AIC}")
    _check_same_groups([fit for fit in fits if isinstance(fit, MixedResults)])
    if not all(getattr(fit, "converged", True) for fit in fits):
        raise DataError("A fit did not converge, so it gives no test.")
    return random


def likelihood_table(fits: Sequence[Any], counts: Vector, llf: Vector) -> pd.DataFrame:
    """Return the test of each of some nested fits against the one before."""
    df, statistic = (
        np.diff(counts, prepend=np.nan),
        np.maximum(2 * np.diff(llf, prepend=np.nan), 0),
    )
    rules = [_rule_of(fit) if isinstance(fit, MixedResults) else None for fit in fits]
    on_edge = [False, *(_adds_variance(*pair) for pair in pairwise(rules))]
    pvalue = list(map(ratio_pvalue, statistic, np.where(df > 0, df, np.nan), on_edge))
    columns = {"n_params": counts, "llf": llf, "aic": 2 * (counts - llf), "df": df}
    return pd.DataFrame(columns | {"statistic": statistic, "pvalue": pvalue})


def _check_same_groups(fits: Sequence[MixedResults]) -> None:
    """Raise if groupings of one name, and so far of one size, divide the rows differently."""
    seen: dict[frozenset[str], Vector] = {}
    for fit in fits:
        if sample_of(fit).in_memory:
            groups = sample_of(fit).rows().groups("random")
            for factor in _rule_of(fit).factors:
                codes = pd.factorize(groups[factor.parts[0]])[0]
                if (seen.setdefault(frozenset(factor.name.split(":")), codes) != codes).any():
                    raise DataError(
                        f"{factor.name!r} groups the rows differently in these fits, so they are "
                        f"not nested. {_BY_AIC}"
                    )


def _adds_variance(smaller: MixedRule | None, larger: MixedRule | None) -> bool:
    """Tell whether the larger fit has a variance that the smaller one puts at zero."""
    before, after = (rule.covariance_names if rule else set() for rule in (smaller, larger))
    return any(len(effects) == 1 for *_, effects in after - before)


def _rule_of(fit: MixedResults) -> MixedRule:
    return fit._rule  # noqa: SLF001


def _studentised(hat: Hat, block: Block) -> Vector:
    return hat.measures(block)["scaled"]


def _plain_deviance(plain: Solution, reml: bool) -> float:
    df = plain.df_resid if reml else plain.nobs
    return float(df * (1 + np.log(2 * np.pi * plain.rss / df)))


def _design_triangle(solution: Solution, block: Block) -> Matrix:
    return triangle(solution.basis.rows(block.x))


def _fixed_factor(solution: Solution, block: Block) -> Factor:
    return factorise_arrays(solution.fitted(block)[:, None])


def _moments(
    rule: MixedRule, estimates: Estimates, predict: RowFunction, by_group: bool, block: Block
) -> tuple[Vector, Vector, Vector | float, Vector]:
    scale, own = estimates.covariance.scale, rule.solution.unwhitened(block)
    df = estimates.at(np.zeros(len(block)), own).df
    if by_group:
        variances = estimates.errors(rule.unexplained(block)) ** 2 + scale * rule.random_variances(
            block
        )
        return predict(block), variances, scale, df
    between = rule.prior_variances(block) / block.whitener.variances()
    return predict(block), estimates.errors(own) ** 2, scale * (1 + between), df
