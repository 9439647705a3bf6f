"""The results of zero-inflated and hurdle fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.data import prepare
from linstat.data.frames import is_labelled
from linstat.data.labelled import Values
from linstat.derived import kept
from linstat.exceptions import DataError
from linstat.inference.density import DensityRule
from linstat.inference.diagnostics.assumptions import Check
from linstat.inference.diagnostics.zeros import ExcessZeros, excess_zeros
from linstat.inference.plotting import discrete as tallies
from linstat.likelihood.counts import Counts
from linstat.likelihood.density import Density
from linstat.linalg.block import Block
from linstat.linalg.types import Vector
from linstat.results.density import DensityResults
from linstat.stored import stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@stored("zeros_results")
@dataclass(frozen=True, eq=False, repr=False)
class ZerosResults(DensityResults):
    """A fit of counts with a part for their zeros.

    Predictions and effects are of the mean. They take ``which="count"`` for the mean of the count
    part alone, "zero" for the chance of a zero, or "inflation" for that of a structural one.
    """

    _ancillary_name = "alpha"

    @property
    def alpha(self) -> float:
        """The negative binomial's alpha: the count part has the variance ``mu + alpha mu^2``."""
        if not self._has_ancillary:
            raise AttributeError("Only a negative binomial fit has alpha.")
        return self._ancillary

    @property
    def alpha_se(self) -> float:
        """The standard error of `alpha`, under the fit's covariance; NaN if alpha is 0."""
        return self._ancillary_error if self.alpha else np.nan

    def predict(
        self, exog: Any = None, transform: bool = True, *, exog_infl: Any = None, **options: Any
    ) -> Values:
        """Return the prediction ``which``, of new rows or else of the fitted ones.

        It also takes ``offset``, ``exposure`` and ``unseen``. `exog_infl` is for a fit to arrays.
        """
        if exog_infl is not None:
            table = with_inflation(exog, exog_infl)
            exog = table if is_labelled(exog) else table.to_numpy()
        return super().predict(exog, transform, **options)

    def excess_zeros(self) -> ExcessZeros:
        """Test whether the count part, fitted by itself, leaves too many zeros.

        If it does not, a plain count model will do. Vuong's test is not valid for this question.
        """
        return excess_zeros(self._sample, self._solution, self._has_ancillary)

    def plot_rootogram(self, *, ax: "Axes | None" = None) -> "Figure":
        """Hang the root of how often each count occurs from the root of how often it should."""
        from linstat.report.plots import discrete

        table = tallies.frequencies(self._sample, partial(_counts, self._rule))
        return discrete.rootogram(ax, table, self.model.endog_names)

    @property
    def _has_ancillary(self) -> bool:
        assert isinstance(self._rule.density, Counts)
        return self._rule.density.has_alpha

    @property
    def _glm_arguments(self) -> Mapping[str, object]:
        return {"family": "negative_binomial"}

    @property
    def _choices(self) -> Mapping[str, str]:
        return {"Family": "negative binomial" if self._has_ancillary else "poisson"}

    @property
    def _notes(self) -> list[str]:
        second = self._design.second
        assert second is not None
        event = "a positive count" if second.prefix == "hurdle_" else "a structural zero"
        note = f"Names that begin with {second.prefix} are for the log odds of {event}."
        return [note, *super()._notes, *self._overdispersion]

    @kept
    def _overdispersion(self) -> list[str]:
        if self._has_ancillary or self._covariance.is_robust or not self.converged:
            return []
        excess, variance = self._sample.sum_blocks(partial(_excess_variance, self._rule))
        note = (
            "The counts vary more than this model allows, so its standard errors are too small. "
            "Use family='negative_binomial'."
        )
        return [note] if excess > 3.09 * np.sqrt(variance) else []

    def _refusals(self) -> dict[str, str]:
        reason = (
            "Its mean has two linear predictors. Use average_predictions() or marginal_effects()."
        )
        return dict.fromkeys(["adjusted_means", "adjusted_differences"], reason)

    def _error_checks(self) -> list[Check]:
        advice = (
            "try the other of zeroinflated and hurdle"
            if self._has_ancillary
            else "use family='negative_binomial'"
        )
        return self._shape_checks("count distribution", advice)

    def _nests(self, density: Density) -> bool:
        own = self._rule.density
        return density == own or (
            isinstance(own, Counts) and density == replace(own, has_alpha=False)
        )

    def _likelihood_ratio(self, restricted: Any) -> tuple[float, bool]:
        return 2 * (self.llf - restricted.llf), self._has_ancillary != restricted._has_ancillary

    @property
    def _panels(self) -> Sequence[str]:
        return "residuals", "qq", "rootogram", "resid_leverage"


def _counts(rule: DensityRule, block: Block) -> tallies.Counts:
    assert isinstance(rule.density, Counts)
    at_least = partial(rule.density.at_least, eta=rule.predictors_of(block))
    return tallies.Counts(block.y, rule.weights(block), at_least)


def _excess_variance(rule: DensityRule, block: Block) -> Vector:
    """Return the sum of the scores for a small alpha, and a bound on its variance."""
    assert isinstance(rule.density, Counts)
    eta = np.vstack([rule.predictors_of(block), np.full(len(block), -40.0)])
    with np.errstate(all="ignore"):
        scores = replace(rule.density, has_alpha=True).derivatives(block.y, eta).first[-1] * np.exp(
            40
        )
    variances = rule.fitted(block) * rule.predicting("count").fitted(block) / 2
    return np.asarray(np.array([scores, variances]) @ rule.weights(block))


def with_inflation(exog: Any, exog_infl: Any) -> pd.DataFrame:
    """Return one table of both parts' columns."""
    table = prepare.as_table(exog, "exog", prepare.Options(), name_constant=True)
    if exog_infl is None:
        return table
    more = prepare.as_table(exog_infl, "exog_infl", prepare.Options(), name_constant=True)
    if len(more) != len(table):
        raise DataError(f"exog_infl has {len(more):,} rows, but exog has {len(table):,}.")
    if not (is_labelled(exog) and is_labelled(exog_infl)):
        more = more.set_axis(table.index)
    return pd.concat([table, more.add_prefix("inflate_")], axis=1)
