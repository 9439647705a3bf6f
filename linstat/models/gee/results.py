"""The results of estimating equations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.sample import MemorySample, Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.covariance.request import CLUSTERED, kind_of
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.estimates import Covariance
from linstat.inference.mean_rule import MeanRule
from linstat.inference.nesting import Span
from linstat.inference.resampling.units import Units
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector
from linstat.linalg.whitening import WeightedCorrelation
from linstat.models.glm.results import GLMResults
from linstat.models.gls.structure import ErrorStructure
from linstat.report.summary import Facts, summarise
from linstat.report.tables import Summary
from linstat.results.wald import WaldResults
from linstat.stored import stored

_NO_LIKELIHOOD = "Estimating equations have no likelihood. Use compare_f_test() or anova()."


@stored("gee_rule")
@dataclass(frozen=True, eq=False)
class GEERule(MeanRule):
    """Means whose working rows keep the correlation of the data's."""

    def working(self, block: Block) -> Block:
        """Return the rows of the last reweighted step."""
        own = super().working(block)
        if block.correlation is None:
            return own
        weights = np.asarray(own.whitener.precisions())
        return replace(own, correlation=WeightedCorrelation(weights, block.correlation))


def gee_covariance(
    sample: Sample,
    rule: GEERule,
    structure: ErrorStructure,
    cov_type: str,
    cov_kwds: Mapping[str, Any] | None,
    use_t: bool | None,
    cluster: Any = None,
) -> Covariance:
    """Return a covariance, unless it would take rows of one group as independent."""
    if (kind := kind_of(cov_type, cluster)) not in ("nonrobust", "survey", *CLUSTERED):
        raise ArgumentError(
            f"{kind} errors take the rows of a group as independent. Leave cov_type out."
        )
    covariance = covariance_of_fit(sample, rule, cov_type, cov_kwds, use_t, cluster)
    for way in covariance.request.labels.values() if covariance.request else ():
        if pd.Series(way.codes).groupby(np.asarray(structure.groups)).nunique().max() > 1:
            raise DataError(
                "Some groups lie in several clusters. Choose clusters that hold whole groups."
            )
    return covariance


@stored("gee_results")
@dataclass(frozen=True, eq=False, repr=False)
class GEEResults(GLMResults):
    """A GLM fitted under a working correlation. Its coefficients are averages over the groups."""

    _rule: GEERule
    _structure: ErrorStructure
    _estimate: Matrix

    @property
    def rho(self) -> float:
        """The working correlation of two rows of a group; for "ar1", of neighbours."""
        if self._estimate.ndim:
            raise AttributeError("An unstructured correlation has no rho. See working_correlation.")
        return float(self._estimate)

    @property
    def working_correlation(self) -> pd.DataFrame:
        """The unstructured correlation of each pair of times."""
        if not self._estimate.ndim:
            raise AttributeError("This correlation has one parameter. See rho.")
        labels = self._structure.labels
        return pd.DataFrame(self._estimate, labels.view(), labels.view(), copy=True)

    @property
    def llf(self) -> float:
        """NaN: there is no likelihood."""
        return np.nan

    llnull = llr = llr_pvalue = llf

    def summary(
        self,
        alpha: float = 0.05,
        *,
        title: str | None = None,
        exponentiate: bool = False,
        standardize: bool = False,
    ) -> Summary:
        """Return the facts of the fit, the coefficients with ``1 - alpha`` intervals, and notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        facts: Facts = [
            ("Dep. Variable", self._response),
            *self._choices.items(),
            ("No. Observations", self.nobs),
            ("Covariance Type", self.cov_type),
            ("Dispersion", float(self.scale)),
            *([] if self._likelihood.alpha is None else [("Alpha", self._likelihood.alpha)]),
            *([] if self._estimate.ndim else [("Correlation (rho)", self.rho)]),
        ]
        title = (title or "GEE Regression Results") + ("" if self.converged else " (NOT CONVERGED)")
        return summarise(
            title,
            facts,
            self._tested_table(alpha, exponentiate, standardize),
            self._notes,
            alpha=alpha,
            statistic=self._statistic,
        )

    @property
    def _choices(self) -> Mapping[str, str]:
        return {
            **super()._choices,
            "Method": "GEE",
            "Correlation": str(self._structure.correlation),
        }

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {"cov_type": "nonrobust"}

    @property
    def _refit(self) -> None:  # type: ignore[override]
        return None

    def _conf_int(self, alpha: float, method: str) -> Any:
        return super()._conf_int(
            alpha, check_choice("With no likelihood, method", method, ("wald",))
        )

    def _refusals(self) -> dict[str, str]:
        return dict.fromkeys(["compare_lr_test", "aic"], _NO_LIKELIHOOD)

    def info_criteria(self, crit: str, dk_params: int = 0) -> float:
        """Raise an error: there is no likelihood."""
        self._require("aic")
        raise AssertionError

    def _needs_rows(self, name: str) -> bool:
        return name != "anova" and super()._needs_rows(name)

    def _independent_units(self) -> Units | Callable[[np.random.Generator], Vector]:
        return Units.of_clusters([self._structure.groups], "groups")

    @derived
    def _spans(self) -> list[Span]:
        sample = self._sample
        return [
            Span(
                sample.with_rows(correlation=None) if isinstance(sample, MemorySample) else sample,
                self._plain,
            )
        ]

    def _compare(self, fits: Sequence[Any], test: str | None) -> pd.DataFrame:
        return WaldResults._compare(self, fits, test)  # noqa: SLF001

    def _other_covariance(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None
    ) -> Covariance:
        return gee_covariance(self._sample, self._rule, self._structure, cov_type, cov_kwds, use_t)
