"""Generalised least squares with estimated variances: the model and its results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.sample import MemorySample, Sample
from linstat.derived import kept
from linstat.exceptions import DataError
from linstat.inference.covariance.sandwich import covariance_of_fit, with_uncertainty
from linstat.inference.covariance.survey import check_groups
from linstat.inference.effects.prediction import Prediction
from linstat.inference.satterthwaite import Satterthwaite
from linstat.inference.working import solve_sample, warn_of_degeneracy
from linstat.linalg.types import Indices, Matrix
from linstat.linalg.whitening import Whitener
from linstat.models.gls.structure import (
    ErrorStructure,
    EstimatedErrors,
    Fitted,
    estimate_structure,
    periods_by_place,
)
from linstat.models.gls.unstructured import Unstructured, estimate_unstructured
from linstat.models.least_squares.results import LeastSquaresResults
from linstat.report.summary import Facts, summarise
from linstat.report.tables import Summary
from linstat.results.base import with_sample
from linstat.results.each import Each
from linstat.results.normal import LinearModel, correlation_of, removed_at_own_errors
from linstat.results.survey import takes_design
from linstat.results.wald import WaldResults
from linstat.stored import stored


@stored("structured_model")
class StructuredGLS(LinearModel):
    """A linear model whose errors' variances are estimated, as `linstat.gls` makes it."""

    _name = "GLS"
    _errors: ErrorStructure

    @takes_design
    def fit(
        self,
        method: str = "reml",
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        *,
        cluster: Any = None,
    ) -> "StructuredResults":
        """Estimate the covariance by "reml" or "ml", with Satterthwaite's degrees of freedom.

        The other arguments are those of `linstat.OLS.fit`.
        """
        restricted = check_choice("method", str(method).lower(), ("reml", "ml")) == "reml"
        self._sample.rows("Estimating a covariance")
        assert isinstance(self._sample, MemorySample)
        sample, structure, notes = (
            self._sample.with_rows(correlation=None),
            self._errors,
            list[str](),
        )
        if (plain := solve_sample(sample)).is_perfect:
            raise DataError("The fit is perfect, so there are no variances to estimate.")
        whitener: Whitener
        if structure.correlation == "unstructured":
            assert structure.groups is not None and structure.cells is not None  # noqa: PT018
            columns = sample.rows().gather(lambda block: np.column_stack(plain.whitened(block)))
            columns[:, -1] *= np.sqrt(plain.nobs / plain.rss)
            layout = structure.groups, structure.cells
            covariance, uncertainty = estimate_unstructured(columns, *layout, restricted=restricted)
            covariance /= covariance.diagonal()[structure.cells].mean()
            count = int(np.isfinite(covariance[np.triu_indices(len(covariance))]).sum()) - 1
            whitener, errors = (
                Unstructured(covariance, *layout),
                EstimatedErrors(structure, covariance, None, count),
            )
        else:
            at, changes, notes = estimate_structure(
                sample, structure, partial(_fitted, restricted), restricted=restricted
            )
            by_scale = np.sqrt(2 / plain.df_resid) * np.eye(plain.rank)[None]
            whitener, errors = structure.whitener(at), EstimatedErrors.at(structure, at)
            uncertainty = Satterthwaite(np.concatenate([changes, by_scale]))
        solution = solve_sample(sample := sample.with_rows(correlation=whitener))
        notes = warn_of_degeneracy(sample, solution) + notes
        found = with_uncertainty(
            covariance_of_fit(sample, solution, cov_type, cov_kwds, use_t, cluster), uncertainty
        )
        model, name = with_sample(self, sample), "reml" if restricted else "ml"
        return StructuredResults(
            model, solution, notes, found, name, errors.rho, uncertainty, _errors=errors
        )

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        correlation, groups, time, variance = settings
        codes = None if correlation is None else np.zeros(sample.nobs, np.intp)
        if groups is not None:
            codes = pd.factorize(sample.values(groups, "groups"))[0]
        if codes is not None and codes.max() + 1 == sample.nobs:
            raise DataError("A correlation cannot be estimated: no group has two rows.")
        if correlation is not None:
            check_groups(sample, codes)
        self._sample, self._errors = (
            sample,
            ErrorStructure.of(sample, correlation, codes, time, variance),
        )
        if correlation == "ar1" and time is None:
            assert isinstance(sample, MemorySample) and codes is not None  # noqa: PT018
            self._errors = replace(self._errors, times=periods_by_place(sample, groups, codes))

    @property
    def _correlation(self) -> tuple[str | None, Indices | None]:
        return self._errors.correlation or "independent", self._errors.groups


def _fitted(restricted: bool, sample: MemorySample) -> Fitted:
    solution = solve_sample(sample)
    df = solution.df_resid if restricted else solution.nobs
    return Fitted(float(df * np.log(solution.rss)), solution, solution.rss)


@stored("structured_results")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StructuredResults(LeastSquaresResults):
    """A `linstat.gls` fit with estimated variances. `scale` is their mean over the rows."""

    _errors: EstimatedErrors

    _anova_type = 3

    @property
    def error_covariance(self) -> pd.DataFrame:
        """The errors' covariance between times, or their variance at each level of `variance`."""
        return self._errors.frame(self._estimated_scale)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, row_labels: Any = None
    ) -> Prediction | Each:
        """Return predictions with intervals. A new row has the variance of its time or level."""
        weights = self._errors.weights(self._sample, exog, weights)
        return super().get_prediction(exog, transform, weights, row_labels)

    def summary(  # type: ignore[override]
        self, alpha: float = 0.05, *, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Return the facts of the fit, its errors' covariance, its coefficients, and notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        groups = self._group_count
        facts: Facts = [
            ("Dep. Variable", self.model.endog_names),
            *self._choices.items(),
            ("No. Observations", self.nobs),
            *([("Groups", groups)] if groups else []),
            ("Covariance Type", self.cov_type),
            *([] if self._rho is None else [("Correlation (rho)", self._rho)]),
            *self._likelihood_facts,
        ]
        table, before = (
            self._tested_table(alpha, exponentiate, standardize),
            self._errors.table(self._estimated_scale),
        )
        layout: dict[str, Any] = {"before": before, "caption": "Coefficients" if before else None}
        return summarise(
            "GLS Regression Results",
            facts,
            table,
            self._notes,
            alpha=alpha,
            statistic=self._statistic,
            **layout,
        )

    @kept
    def _group_count(self) -> int:
        groups = self._errors.structure.groups
        return 0 if groups is None else int(groups.max()) + 1

    @property
    def _estimated_scale(self) -> float:
        return self.ssr / (self.df_resid if self._method == "reml" else self.nobs)

    @property
    def _choices(self) -> Mapping[str, str]:
        return {
            "Method": str(self._method).upper(),
            "Correlation": self._errors.structure.correlation or "none",
        }

    @property
    def _parameter_count(self) -> int:
        return self._solution.rank + self._errors.count

    def _removed(self, other: WaldResults) -> list[Matrix]:
        self._check_comparable(other)
        return [removed_at_own_errors(self, other)]

    def _likelihood_ratio(self, restricted: Any) -> tuple[float, bool]:
        kind, layout = correlation_of(restricted.model)
        theirs = restricted._errors.structure if isinstance(restricted, StructuredResults) else None  # noqa: SLF001
        if theirs is None and layout is not None:
            groups = np.atleast_2d(layout)[0]
            theirs = ErrorStructure(kind, groups, None, 0 * groups, pd.Index([]), [])
        if not self._errors.structure.nests(theirs):
            raise DataError(
                "The smaller fit's errors are no special case of these. Compare the fits by aic."
            )
        return super()._likelihood_ratio(restricted)
