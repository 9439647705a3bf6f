"""What a mixed fit shows of its groups and of its random terms."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count
from linstat.exceptions import DataError
from linstat.inference.estimates import critical
from linstat.inference.hypotheses.likelihood_ratio import ratio_pvalue
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix
from linstat.models.mixed.groups import group_influence, standardised_effects, without_each_effect
from linstat.models.mixed.likelihood import MixedState
from linstat.models.mixed.random_effects import MixedRule, RandomFactor, blocks_of, cross_products
from linstat.models.mixed.variances import Correlated, estimate_variances
from linstat.results.likelihood import LikelihoodMethods

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS, _MOST_IN_PANEL = 24, 1000


class GroupMethods(LikelihoodMethods):
    """A part of `MixedResults`. A `group` is the name of a grouping; by default the largest."""

    _rule: MixedRule

    def random_terms_test(self) -> pd.DataFrame:
        """Test each random effect by the likelihood ratio against the fit without it.

        An intercept is not tested while it is correlated with a slope. The p-values allow for a
        variance of zero being the edge of its range.
        """
        whole = self._least_deviance(self._rule.factors, blocks_of(self._rule.factors))
        lines = {}
        for name, factors, blocks, df in without_each_effect(self._rule.factors):
            statistic = float(np.maximum(self._least_deviance(factors, blocks) - whole, 0))
            lines[name] = statistic, df, ratio_pvalue(statistic * (statistic > 1e-8), df, True)
        index = pd.MultiIndex.from_tuples(list(lines), names=["group", "term"])
        return pd.DataFrame(list(lines.values()), index, ["statistic", "df", "pvalue"])

    def group_influence(self, group: str | None = None) -> pd.DataFrame:
        """Return what leaving out each group does to the fixed effects, with the variances held.

        ``cooks_d`` is Cook's distance, and each ``dfb_`` column a change in standard errors.
        """
        return group_influence(
            self._hat_rows, self._linear_rule, self._factor(group), self._design.index
        )

    def plot_group_influence(
        self, group: str | None = None, *, labels: int = 3, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot Cook's distance for each group, with a line at 0.5."""
        from linstat.report.plots import mixed

        distances = self.group_influence(group)["cooks_d"]
        return mixed.influence(
            ax, distances, self._factor(group).name, check_count("labels", labels, 0)
        )

    def plot_random_effects(
        self, group: str | None = None, *, alpha: float = 0.05, fig: "Figure | None" = None
    ) -> "Figure":
        """Plot the effects of each group in order, with intervals: a panel for each effect.

        `group` names one grouping; by default all are drawn.
        """
        from linstat.report.plots import margins

        effects, errors = (
            self._by_group(self._rule.predicted_effects),
            self._by_group(self._rule.effect_errors),
        )
        names = list(effects) if group is None else [check_choice("group", group, effects)]
        reach = float(critical(alpha, np.inf))
        return margins.caterpillars(
            fig, [(name, effects[name], reach * errors[name]) for name in names], alpha
        )

    def plot_random_qq(
        self, *, labels: int = 3, ax: "Axes | None" = None, fig: "Figure | None" = None
    ) -> "Figure":
        """Plot each effect's standardised predictions against normal quantiles."""
        from linstat.report.plots import effects, mixed

        if not (
            varying := [each for each in standardised_effects(self._rule) if each[1].notna().any()]
        ):
            raise DataError("Every variance of a random effect is 0, so there is nothing to plot.")
        return effects.draw_each(
            partial(mixed.effects_qq, labels=check_count("labels", labels, 0)), varying, ax, fig
        )

    def plot_groups(
        self, variable: Any, group: str | None = None, *, fig: "Figure | None" = None
    ) -> "Figure":
        """Plot each group's rows along a column, with its own fit and the population's.

        Of more than 24 groups, those shown are spread evenly from the lowest effect to the highest.
        """
        from linstat.report.plots import mixed

        rows, factor = self._sample.rows("plot_groups"), self._factor(group)
        x, codes = (
            self._sample.values(variable, "variable", allow_missing=True),
            rows.groups("random")[factor.parts[0]],
        )
        order = np.argsort(self._rule.predicted_effects(self._rule.factors.index(factor))[:, 0])
        panels = []
        for code in np.unique(
            order[np.linspace(0, len(order) - 1, _MOST_PANELS).round().astype(np.intp)]
        ):
            own = np.flatnonzero((codes == code) & x.notna().to_numpy())[:_MOST_IN_PANEL]
            frame = pd.DataFrame(
                self._curves(rows.take(own).block()), columns=["observed", "own", "population"]
            )
            panels.append((factor.levels[code], frame.assign(x=x.array[own]).sort_values("x")))
        return mixed.curves(
            fig,
            panels,
            [
                variable if isinstance(variable, str) else str(getattr(variable, "name", "x")),
                self.model.endog_names,
                factor.name,
            ],
            len(order),
        )

    def _curves(self, block: Block) -> Matrix:
        return np.column_stack([block.y, self._rule.fitted(block), self._rule.population(block)])

    @property
    def _linear_rule(self) -> MixedRule:
        """The fit as a linear one of `_hat_rows`."""
        return self._rule

    def _factor(self, group: str | None) -> RandomFactor:
        factors = {factor.name: factor for factor in self._rule.factors}
        return (
            self._rule.factors[0]
            if group is None
            else factors[check_choice("group", group, factors)]
        )

    def _least_deviance(self, factors: list[RandomFactor], blocks: list[Correlated]) -> float:
        data, reml = cross_products(self._sample, self._spans[0].solution, factors), self._rule.reml
        if not blocks:
            return MixedState(data, [0 * each for each in self._rule.psi], reml).deviance
        parameterisation, converged = estimate_variances(data, blocks, reml)
        return parameterisation.state.deviance if converged else np.nan

    def _by_group(self, values: Callable[[int], Matrix]) -> dict[str, pd.DataFrame]:
        return {
            factor.name: pd.DataFrame(values(at), factor.levels.view(), factor.names)
            for at, factor in enumerate(self._rule.factors)
        }
