"""The normal linear model, which least squares and maximum likelihood share."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_positive
from linstat.data import prepare
from linstat.data.formula.outline import Feature
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.absorbed import refuse_absorbed
from linstat.inference.diagnostics.assumptions import (
    Check,
    collinearity_check,
    least_squares_checks,
    residual_shape,
)
from linstat.inference.distributions import Normal, SamplingDistributions, by_labels
from linstat.inference.estimates import Estimates
from linstat.inference.nesting import Span, removed_directions
from linstat.inference.resampling.units import Units
from linstat.inference.working import MAX_COLUMNS, classical, solve_sample
from linstat.linalg.solution import Solution
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.results.base import Model, sample_of
from linstat.results.likelihood import LikelihoodMethods
from linstat.results.linear import LinearResults
from linstat.results.wald import WaldResults, spans_of

# statsmodels' choices of algorithm. linstat accepts both and picks its own.
ALGORITHMS = ("pinv", "qr")
# With fewer groups than this, a bootstrap draws the whitened rows.
_FEW_GROUPS = 10


def data_options(
    missing: str, subset: Any, weights: Any = None, takes: Collection[Feature] = ()
) -> prepare.Options:
    """Return how least squares wants its data."""
    return prepare.Options(prepare.check_missing(missing), "", subset, weights, MAX_COLUMNS, takes)


class LinearModel(Model):
    """A model whose coefficients are those of least squares."""

    _takes: ClassVar[tuple[Feature, ...]] = ()

    def __init__(
        self,
        endog: Any,
        exog: Any,
        missing: str = "drop",
        hasconst: bool | None = None,
        *,
        subset: Any = None,
    ) -> None:
        self._read_arrays(endog, exog, data_options(missing, subset, None, self._takes), hasconst)

    @property
    def wexog(self) -> Matrix:
        """The whitened design matrix."""
        return self._sample.rows("wexog").whitener.whiten(self.exog)

    @property
    def wendog(self) -> Vector:
        """The whitened response."""
        return self._sample.rows("wendog").whitener.whiten(self.endog)

    @property
    def rank(self) -> int:
        """The rank of the design, with any absorbed effects."""
        return self._solution.rank + self._solution.absorbed

    @property
    def k_constant(self) -> int:
        """1 if the design spans a constant, else 0."""
        return int(self._solution.basis.constant or self._solution.absorbed > 0)

    @property
    def df_model(self) -> int:
        """The rank, not counting a constant."""
        return self.rank - self.k_constant

    @property
    def df_resid(self) -> int:
        """The number of rows less the rank."""
        return self._solution.df_resid

    @property
    def data(self) -> SimpleNamespace:
        """The rows used and their names, as statsmodels holds them.

        It has ``endog``, ``exog``, ``orig_endog``, ``orig_exog``, ``row_labels``, ``ynames``,
        ``xnames``, ``param_names`` and ``k_constant``.
        """
        index, is_labelled = self._sample.rows("data").index, self._sample.design.labelled
        y, x, names = self.endog, self.exog, self.exog_names
        responses = [each.name for each in self._sample.design.responses]
        return SimpleNamespace(
            endog=y,
            exog=x,
            orig_endog=pd.DataFrame(y, index, responses).squeeze(axis=1) if is_labelled else y,
            orig_exog=pd.DataFrame(x, index, names) if is_labelled else x,
            row_labels=index if is_labelled else None,
            ynames=self.endog_names,
            xnames=names,
            param_names=names,
            k_constant=self.k_constant,
        )

    def predict(self, params: Any, exog: Any = None) -> Vector:
        """Return ``exog @ params``, by default for the model's own design. NaN counts as zero."""
        design = self._sample.design
        refuse_absorbed(design, "A prediction from params alone")
        values = by_labels(params, design.index, "params")
        x = self.exog if exog is None else by_labels(exog, design.index, "exog")
        return np.asarray(x @ np.where(np.isnan(values), 0.0, values))

    def whiten(self, x: Any) -> Matrix:
        """Return ``L^-1 x``, where ``L L'`` is the errors' covariance at unit scale."""
        values = np.array(x, dtype=np.float64)
        if values.ndim not in (1, 2) or len(values) != self.nobs:
            raise DataError(f"x has shape {values.shape}, and the model {self.nobs:,} rows.")
        if self._correlation[0] and self._sample.rows("whiten").correlation is None:
            raise ArgumentError("The correlation is not known before fitting. Use fit.model.")
        return self._sample.rows("whiten").whitener.whiten(values)

    def loglike(self, params: Any, scale: float | None = None) -> float:
        """Return the normal log-likelihood, at the error variance `scale` or else at the best."""
        rss = float(np.sum(self.whiten(self.endog - self.predict(params)) ** 2))
        scale = rss / self.nobs if scale is None else check_positive("scale", scale)
        misfit = self.nobs * np.log(2 * np.pi * (scale or np.nan)) + rss / (scale or np.nan)
        return float(-(misfit + error_log_det(self._sample)) / 2)

    @derived
    def _solution(self) -> Solution:
        return solve_sample(self._sample)

    def _read_arrays(
        self, endog: Any, exog: Any, wanted: prepare.Options, hasconst: bool | None
    ) -> None:
        self._sample = prepare.from_arrays(endog, exog, wanted, intercept=False)
        if check_choice("hasconst", hasconst, (None, True, False)) is None:
            return
        if hasconst != self.k_constant:
            raise DataError(
                f"hasconst={hasconst}, but the columns span {'no' if hasconst else 'a'} constant. "
                "Leave hasconst out: it is found from the data."
            )

    @property
    def _correlation(self) -> tuple[str | None, Indices | None]:
        return None, None


def correlation_of(model: LinearModel) -> tuple[str | None, Indices | None]:
    """Return the kind of correlation that a model estimates, if any, and its groups."""
    return model._correlation  # noqa: SLF001


@dataclass(frozen=True, eq=False, repr=False)
class NormalResults(LinearResults, LikelihoodMethods):
    """A least-squares solution, with its likelihood and distributions under normal errors."""

    model: LinearModel

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals, RSS."""
        return 0.0 if self._solution.is_perfect else self._solution.rss

    @property
    def llf(self) -> float:
        """The log-likelihood, ``-n/2 (log(2 pi RSS / n) + 1) - log(det S) / 2``."""
        n = self.nobs
        return float(
            -n / 2 * (np.log(2 * np.pi * (self.ssr or np.nan) / n) + 1) - self._log_det / 2
        )

    def fitted_distribution(self, beta: Any = None, sigma2: float | None = None) -> Normal:
        """Return the distribution of the fitted values, ``N(X beta, sigma2 HS)``.

        The arguments are those of `coef_distribution`.
        """
        refuse_absorbed(self._design, "fitted_distribution")
        return SamplingDistributions(self._sample, self._estimates, beta, sigma2).fitted()

    def resid_distribution(self, beta: Any = None, sigma2: float | None = None) -> Normal:
        """Return the distribution of the residuals, ``N(0, sigma2 (I - H) S)``, for any `beta`."""
        refuse_absorbed(self._design, "resid_distribution")
        return SamplingDistributions(self._sample, self._estimates, beta, sigma2).residuals()

    def response_distribution(self, beta: Any = None, sigma2: float | None = None) -> Normal:
        """Return the distribution of the response, ``N(X beta, sigma2 S)``."""
        refuse_absorbed(self._design, "response_distribution")
        return SamplingDistributions(self._sample, self._estimates, beta, sigma2).response()

    @property
    def _notes(self) -> list[str]:
        uncentred = (
            "The model has no constant, so R-squared is uncentred: it compares the fit with "
            "predicting zero, and not with predicting the mean."
        )
        return super()._notes + [uncentred] * (not self.k_constant)

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        return self.ssr, self.ssr + (0.0 if self._solution.is_flat else self._solution.ess)

    @property
    def _parameter_count(self) -> int:
        return self._solution.rank + self._solution.absorbed

    @derived
    def _spans(self) -> list[Span]:
        return [Span(self._working, self._solution)]

    @property
    def _f_estimates(self) -> Estimates:
        if self.cov_type != "nonrobust":
            return self._estimates
        # An F test needs the unbiased variance, where mle reports RSS / n.
        unbiased = replace(classical(self._solution), adjustment=self._covariance.adjustment)
        return self._estimates.under(unbiased)

    def _check_comparable(self, other: object) -> None:
        check_fit(other, "A comparison with least squares", absorbed=True)

    def _removed(self, other: WaldResults) -> list[Matrix]:
        self._check_comparable(other)
        assert isinstance(other, NormalResults)
        (kind, groups), (theirs, their_groups) = map(correlation_of, (self.model, other.model))
        rows = sample_of(other)
        is_plain = rows.in_memory and rows.rows().correlation is None
        # Each fit may have estimated its own correlation, and the smaller one may have none.
        is_alike = kind == theirs and np.array_equal(np.asarray(groups), np.asarray(their_groups))
        same_errors = kind is None or not (is_plain or is_alike)
        if not same_errors and self._sample.in_memory and rows.in_memory:
            ours, other_weights = (np.asarray(s.rows().weights) for s in (self._sample, rows))
            same_errors = not np.array_equal(ours, other_weights)
        return [removed_directions(self._spans[0], spans_of(other)[0], same_errors=same_errors)]

    def _independent_units(self) -> Units | Callable[[np.random.Generator], Vector]:
        groups = correlation_of(self.model)[1]
        if groups is not None and (groups := np.atleast_2d(groups)[0]).max() >= _FEW_GROUPS:
            return Units.of_clusters([groups], "groups")
        return Units.of_rows(self.nobs)

    def _checks(self, lags: int) -> list[Check]:
        sample, solution = self._working, self._solution
        checks = least_squares_checks(sample, solution, self._shape, self.cov_type, lags)
        return [*checks, collinearity_check(self._design, solution)]

    @property
    def _shape(self) -> dict[str, float]:
        return residual_shape(self._working, self._solution)

    def _refitter(self) -> Solution | Callable[[Sample], Vector]:
        return self._solution

    @kept
    def _log_det(self) -> float:
        return error_log_det(self._sample)


def removed_at_own_errors(fit: WaldResults, other: WaldResults) -> Matrix:
    """Return what a nested fit lacks, where each has estimated a covariance beyond its weights."""
    rows = [sample_of(each) for each in (fit, other)]
    is_other = all(each.in_memory for each in rows) and not np.array_equal(
        np.asarray(rows[0].rows().weights), np.asarray(rows[1].rows().weights)
    )
    return removed_directions(spans_of(fit)[0], spans_of(other)[0], same_errors=is_other)


def error_log_det(sample: Sample) -> float:
    """Return the log determinant of the errors' covariance at unit scale."""
    return sample.reduce(_log_det, float.__add__) if sample.weighted or sample.in_memory else 0.0


def _log_det(rows: Rows) -> float:
    return float(rows.whitener.log_det())


def check_fit(fit: object, caller: str, *, absorbed: bool = False) -> NormalResults:
    """Return `fit` if it is the results of least squares, by default without absorbed effects."""
    if not isinstance(fit, NormalResults):
        advice = " Call .fit() first." if hasattr(fit, "fit") else ""
        advice = " Give an option by its name, as typ=2." if isinstance(fit, int | str) else advice
        raise ArgumentError(
            f"{caller} takes fits of ols, wls or gls, not {type(fit).__name__}.{advice}"
        )
    if not absorbed:
        refuse_absorbed(sample_of(fit).design, caller)
    return fit
