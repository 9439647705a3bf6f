"""The results of a linear mixed model whose errors have a structure too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from linstat.exceptions import DataError, UnavailableError, warn
from linstat.inference.effects.prediction import Prediction
from linstat.inference.satterthwaite import Satterthwaite
from linstat.linalg.types import Matrix
from linstat.models.gls.structure import EstimatedErrors
from linstat.models.mixed.random_effects import RandomFactor
from linstat.models.mixed.results import MixedResults, likelihood_table, nested_variances
from linstat.models.mixed.variance_profile import Natural
from linstat.models.mixed.variances import Correlated
from linstat.report.summary import Facts
from linstat.report.tables import Table
from linstat.results.each import Each
from linstat.results.normal import removed_at_own_errors
from linstat.results.wald import WaldResults
from linstat.stored import stored


@stored("structured_mixed_results")
@dataclass(frozen=True, eq=False, repr=False)
class StructuredMixedResults(MixedResults):
    """A mixed fit with correlated or unequal errors. `scale` is their mean variance."""

    _errors: EstimatedErrors

    @classmethod
    def of(
        cls, fit: MixedResults, errors: EstimatedErrors, changes: Matrix, notes: list[str]
    ) -> "StructuredMixedResults":
        """Return a fit at the estimated errors, with their uncertainty."""
        own = {field.name: getattr(fit, field.name) for field in fields(fit)}
        own["_warnings"], covariance = own["_warnings"] + notes, own["_covariance"]
        if isinstance(known := covariance.adjustment, Satterthwaite):
            both = replace(known, changes=np.concatenate([known.changes, changes]))
            own["_covariance"] = replace(covariance, adjustment=both)
        return cls(**own, _errors=errors)

    @property
    def rho(self) -> float:
        """The correlation of errors that are one step apart."""
        if self._errors.rho is None:
            raise AttributeError("Only a fit with correlation= has rho.")
        return self._errors.rho

    @property
    def error_covariance(self) -> pd.DataFrame:
        """The errors' variance at each level of `variance`, on the diagonal."""
        return self._errors.frame(self.scale)

    def get_prediction(  # type: ignore[override]
        self, exog: Any = None, *, weights: Any = None, random_effects: bool | None = None
    ) -> Prediction | Each:
        """Return predictions with intervals. A new row has the variance of its level."""
        weights = self._errors.weights(self._sample, exog, weights)
        return super().get_prediction(exog, weights=weights, random_effects=random_effects)

    @property
    def _facts(self) -> Facts:
        rho = self._errors.rho
        return [*super()._facts, *([] if rho is None else [("Correlation (rho)", rho)])]

    @property
    def _error_tables(self) -> list[Table]:
        return self._errors.table(self.scale)

    @property
    def _parameter_count(self) -> int:
        return super()._parameter_count + self._errors.count

    def _profile(self) -> Callable[[list[Correlated]], Natural]:
        raise UnavailableError(
            "A profile that holds the errors' correlation or variances still would be too narrow. "
            "Test a random term by compare_lr_test."
        )

    def _least_deviance(self, factors: list[RandomFactor], blocks: list[Correlated]) -> float:
        raise UnavailableError(
            "The errors change with the random terms. Fit both, and use compare_lr_test."
        )

    def _removed(self, other: WaldResults) -> list[Matrix]:
        self._check_comparable(other)
        return [removed_at_own_errors(self, other)]

    def _by_likelihood(self, fits: Sequence[Any]) -> pd.DataFrame:
        same_fixed = not any(map(len, self._added(fits[:-1])))
        nested_variances(fits)
        structures = [
            fit._errors.structure if isinstance(fit, StructuredMixedResults) else None
            for fit in fits
        ]
        for small, large in pairwise(structures):
            if not (small is None if large is None else large.nests(small)):
                raise DataError(
                    "The errors of the fits are not nested in this order. Compare them by aic."
                )
        methods = {getattr(fit, "method", "ML") for fit in fits}
        if "REML" in methods and not (same_fixed and len(methods) == 1):
            warn("The fits were refitted by ML, since REML cannot compare different fixed parts.")
            fits = [fit.model.fit("ml") if hasattr(fit, "method") else fit for fit in fits]
        return likelihood_table(
            fits, *np.array([(fit._parameter_count, fit.llf) for fit in fits]).T
        )
