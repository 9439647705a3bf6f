"""The scores and plots of any fit that has a family and a link."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, check_probability
from linstat.data.new_data import NewRowRequest
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.diagnostics.assumptions import Check
from linstat.inference.diagnostics.residual_checks import ResidualChecks
from linstat.inference.effects.evaluation import Scoring
from linstat.inference.effects.predictors import LinkPredictor, through_link
from linstat.inference.mean_rule import Means
from linstat.inference.plotting.discrete import (
    Counts,
    calibration,
    frequencies,
    quantile_rows,
    rows_along,
)
from linstat.inference.plotting.residuals import ResidualRows
from linstat.inference.protocols import Predictor
from linstat.likelihood.glm import Likelihood
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector
from linstat.models.glm.response import MeanScoring
from linstat.results.effects import AverageMethods

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class MeanViews(AverageMethods):
    """Results whose rule gives `Means`."""

    @property
    def rsquared(self) -> float:
        """Not defined for this family: see `pseudo_rsquared`."""
        raise AttributeError("A generalised linear fit has no R-squared. See pseudo_rsquared().")

    def pred_table(self, threshold: float = 0.5) -> Matrix:
        """Count a binomial fit's outcomes (rows) by whether the chance exceeds `threshold`."""
        self._require_family("pred_table", "binomial", self._likelihood.is_binomial)
        cut = check_probability("threshold", threshold)
        return self._sample.sum_blocks(partial(_confusion, self._mean_rule, cut))

    def evaluate(
        self,
        data: object,
        endog: object = None,
        *,
        path: bool = False,
        unseen: str = "error",
        offset: object = None,
        exposure: object = None,
    ) -> pd.Series | pd.DataFrame:
        """Score the predicted means of rows that the fit has not seen.

        Beside ``rmse``, ``mae``, ``r2`` and ``bias`` is ``deviance``, the mean of the rows'. A
        binomial fit adds the ``accuracy`` of guessing the likelier outcome, and ``auc``, the area
        under the ROC curve; its ``rmse`` is the root of the Brier score. `endog` is the response,
        if it is not in `data`, and the other arguments are those of `predict`.
        """
        requested = NewRowRequest(
            offset=offset, exposure=exposure, response=True, unseen=unseen, endog=endog
        )
        return self._evaluate(data, requested, path)

    def plot_calibration(self, bins: int = 10, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the share of successes against the fitted chance, in `bins` of like size.

        The bars are Wilson's 95% intervals. If the model holds, most cross the diagonal.
        """
        from linstat.report.plots import discrete

        self._require_family("plot_calibration", "binomial", self._likelihood.is_binomial)
        table = calibration(
            self._sample, partial(_chances, self._checked_rule), check_count("bins", bins)
        )
        return discrete.calibration(ax, table, self._response)

    def plot_binned_residuals(
        self, bins: int | None = None, *, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot the mean residual in bins of the fitted chance, by default about root n of them.

        If the model holds, about 95% of the means lie in the band.
        """
        from linstat.report.plots import discrete

        self._require_family("plot_binned_residuals", "binomial", self._likelihood.is_binomial)
        count = (
            int(np.clip(np.sqrt(self.nobs), 3, 40)) if bins is None else check_count("bins", bins)
        )
        table = calibration(self._sample, partial(_chances, self._checked_rule), count)
        return discrete.binned_residuals(ax, table, self._response)

    def plot_rootogram(self, *, ax: "Axes | None" = None) -> "Figure":
        """Hang the root of how often each count occurs from the root of how often it should.

        A bar that ends below zero is a count that is commoner than the model allows.
        """
        from linstat.report.plots import discrete

        is_count = self._likelihood.family.is_discrete and not self._likelihood.is_binomial
        self._require_family("plot_rootogram", "poisson", is_count)
        if not self._has_distribution:
            raise DataError(
                "A rootogram needs whole counts, and their distribution: no quasi family."
            )
        return discrete.rootogram(
            ax, frequencies(self._sample, partial(_counts, self._mean_rule)), self._response
        )

    @property
    def _likelihood(self) -> Likelihood:
        return self._mean_rule.likelihood

    @property
    def _response(self) -> str:
        levels = self._design.response_levels
        return self.model.endog_names + (f" = {levels[1]}" if levels else "")

    def _require_family(self, what: str, kind: str, is_met: bool) -> None:
        if not is_met:
            raise ArgumentError(
                f"{what} is for {kind} fits, and this one is {self._likelihood.name}."
            )

    @property
    def _mean(self) -> Predictor:
        plain = super()._mean
        assert isinstance(plain, LinkPredictor)
        return through_link(plain, self._likelihood, self._mean_rule.linear)

    def _family_checks(self, robust_advice: str) -> list[Check]:
        """Test the variance function and the distribution, where the response can show them."""
        rule, likelihood = self._mean_rule, self._likelihood
        if likelihood.is_binomial and likelihood.whole:
            return []
        checks = ResidualChecks(self._sample, rule.linear)
        residuals = partial(rule.residuals_of, "pearson")
        if self._has_distribution:
            residuals = partial(rule.quantile_residuals, self._dispersion, 0)
        found = [checks.variance(residuals, robust_advice, "variance function")]
        if self._has_distribution:
            advice = "see plot_qq; try another family"
            found.append(checks.normality(residuals, f"{likelihood.name} distribution", advice))
        return found

    @property
    def _scoring(self) -> Scoring:
        return MeanScoring(self._mean_rule)

    def _asked(self, exog: Any, which: str, offset: Any, exposure: Any) -> NewRowRequest:
        check_choice("which", which, ("mean", "linear"))
        return NewRowRequest.beside(exog, offset, exposure)

    @property
    def _panels(self) -> Sequence[str]:
        likelihood, last = (
            self._likelihood,
            "resid_leverage" if hasattr(type(self), "t_test") else "leverage",
        )
        if likelihood.is_binomial:
            # A response of 0 or 1 has no distribution to get wrong.
            return (
                "residuals",
                "binned_residuals" if likelihood.whole else "qq",
                "calibration",
                last,
            )
        is_count = likelihood.family.is_discrete and self._has_distribution
        return "residuals", "qq", "rootogram" if is_count else "scale_location", last

    @property
    def _has_ratios(self) -> bool:
        return self._likelihood.link_name in ("log", "logit", "cloglog")

    def _digest_residuals(self) -> ResidualRows:
        rule, scale = self._checked_rule, self._dispersion
        if self._has_distribution:
            return quantile_rows(self._sample, rule.linear, partial(rule.quantile_residuals, scale))
        pearson, deviance = (
            partial(_scaled, rule, kind, scale) for kind in ("pearson", "deviance")
        )
        names = "Scaled Pearson residual", "Scaled deviance residual"
        return rows_along(self._sample, rule.linear, (pearson, deviance, deviance), names)

    @property
    def _checked_rule(self) -> Means:
        """The means against which plots check the fitted rows."""
        return self._mean_rule

    @property
    def _mean_rule(self) -> Means:
        assert isinstance(self._rule, Means)
        return self._rule

    @property
    @abstractmethod
    def _has_distribution(self) -> bool:
        """Whether the fit gives each response a distribution, not only a mean and a variance."""

    @property
    @abstractmethod
    def _dispersion(self) -> float:
        """What squared residuals are divided by."""

    @property
    def _glm_arguments(self) -> Mapping[str, object]:
        likelihood = self._likelihood
        is_usual = likelihood.link_name == likelihood.family.links[0]
        return {"family": likelihood.name} | ({} if is_usual else {"link": likelihood.link_name})

    @property
    def _choices(self) -> Mapping[str, str]:
        return {
            "Family": self._likelihood.title,
            "Link": self._likelihood.link_name.replace("_", " "),
        }


def _confusion(rule: Means, threshold: float, block: Block) -> Matrix:
    (y, weights), above = rule.likelihood.observed(block), rule.fitted(block) > threshold
    return np.asarray((np.array([1 - y, y]) * weights) @ np.column_stack([~above, above]))


def _scaled(rule: Means, kind: str, scale: float, block: Block) -> Vector:
    return np.asarray(rule.residuals_of(kind, block) / np.sqrt(scale or np.nan))


def _chances(rule: Means, block: Block) -> tuple[Vector, Vector, Vector]:
    return *rule.likelihood.observed(block), rule.fitted(block)


def _counts(rule: Means, block: Block) -> Counts:
    (y, weights), copies = rule.likelihood.observed(block), rule.likelihood.copies(block)
    size, mean, tails = weights / copies, rule.fitted(block), rule.likelihood.family.tails
    return Counts(np.rint(size * y), copies, lambda count: tails((count - 1) / size, mean, size)[1])
