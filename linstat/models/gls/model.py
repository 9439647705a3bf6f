"""Generalised least squares: errors with a known covariance, or an estimated correlation."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data import prepare
from linstat.data.frames import is_dask
from linstat.data.periods import periods, series_positions
from linstat.data.sample import MemorySample, Sample
from linstat.data.survey import SurveyDesign
from linstat.derived import CACHE
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, each_warning_once, warn
from linstat.inference.covariance.sandwich import covariance_of_fit, with_uncertainty
from linstat.inference.covariance.survey import check_groups
from linstat.inference.estimates import Estimates, critical, two_sided
from linstat.inference.working import classical, solve_sample, warn_of_degeneracy
from linstat.linalg.solution import Solution
from linstat.linalg.types import Indices
from linstat.linalg.whitening import Autoregressive, Exchangeable
from linstat.models.gls import correlation as profiles
from linstat.models.gls.correlation import Correlation
from linstat.models.gls.repeated import StructuredGLS
from linstat.models.gls.sigma import as_weights, is_matrix, with_dense
from linstat.models.gls.structure import counted_times, periods_by_place
from linstat.models.least_squares.results import LeastSquaresResults
from linstat.results.base import FromFormula, Scope, build, sample_of
from linstat.results.normal import ALGORITHMS, LinearModel, data_options
from linstat.results.survey import takes_design
from linstat.stored import stored

_STRUCTURES: dict[str, Any] = {
    "ar1": (Autoregressive, profiles.autoregressive_profile),
    "exchangeable": (Exchangeable, profiles.exchangeable_profile),
}


def gls(
    formula: str,
    data: Any,
    *,
    subset: Any = None,
    sigma: Any = None,
    correlation: str | None = None,
    groups: Any = None,
    time: Any = None,
    weights: Any = None,
    variance: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "GLS | StructuredGLS":
    """Make a generalised least-squares model, whose errors have covariance ``scale * S``.

    Parameters
    ----------
    formula, data, subset, design, panel, missing, eval_env
        As for `ols`. The data must be in memory.
    sigma : matrix or vector, optional
        A known S, or its diagonal, with an entry for each row of `data`. Labels are matched on
        the index, and a vector may be a column name.
    correlation : {"ar1", "exchangeable", "unstructured"}, optional
        Estimate S instead. Two rows of a group have correlation ``rho ** k`` if they are k steps
        apart, or ``rho`` wherever they are. This takes O(n) memory. "unstructured" has a variance
        for each `time` and a correlation for each pair: the MMRM of clinical trials.
    groups : column name, Series or array, optional
        Rows of different groups are uncorrelated.
    time : column name, Series or array, optional
        For "ar1", numbers or dates that set the order and the gaps. Without it, each row of a
        group is one step after the one before in `data`, so a row that is left out is a gap.
    weights : column name, Series or array, optional
        Inverse variances, up to a factor, of errors that have the `correlation`.
    variance : column name, Series or array, optional
        A factor with a variance for each level; with "unstructured", a whole covariance for each.

    Returns
    -------
    GLS

    Examples
    --------
    >>> from linstat import datasets, gls
    >>> model = gls("invest ~ value", datasets.load("grunfeld"), correlation="ar1", groups="firm")
    >>> round(model.fit().rho, 3)
    0.973
    """
    wanted = data_options(missing, subset, _weights(data, sigma, correlation, groups, weights))
    sample = prepare.from_formula(
        formula, data, wanted, eval_env=eval_env, design=design, panel=panel
    )
    if variance is not None and sigma is not None:
        raise ArgumentError("Give a known sigma or a variance to estimate, not both.")
    if (correlation == "unstructured" and (groups is None or time is None)) or (
        time is not None and correlation not in ("ar1", "unstructured")
    ):
        raise ArgumentError(
            "correlation='unstructured' needs groups and time, and time needs correlation='ar1' "
            "or 'unstructured'."
        )
    is_uneven = False
    if correlation == "ar1" and time is not None:
        labels = (
            np.zeros(sample.nobs)
            if groups is None
            else sample.values(groups, "groups", allow_missing=True)
        )
        is_uneven = (
            counted_times(sample.values(time, "time"), pd.factorize(labels)[0])[1] is not None
        )
    if variance is not None or correlation == "unstructured" or is_uneven:
        return build(StructuredGLS, sample, correlation, groups, time, variance)
    return build(GLS, sample, sigma, correlation, groups, time)


@stored("gls_model")
class GLS(LinearModel):
    """Generalised least squares from arrays: ``y = X b + e``, with ``Cov(e) = scale * S``.

    Parameters
    ----------
    endog, exog, missing, hasconst, subset
        As for `linstat.OLS`.
    sigma, correlation, groups, time, weights
        As for `linstat.gls`.

    Examples
    --------
    >>> import numpy as np
    >>> from linstat import GLS, add_constant
    >>> lags = abs(np.arange(4) - np.arange(4)[:, None])
    >>> GLS([2.1, 3.9, 6.2, 7.8], add_constant([1, 2, 3, 4]), 0.5**lags).fit().params.round(2)
    array([0.2 , 1.91])
    """

    _structure: str | None
    _groups: Indices | None
    _periods: Indices | None

    _name = "GLS"

    def __init__(
        self,
        endog: Any,
        exog: Any,
        sigma: Any = None,
        missing: str = "drop",
        hasconst: bool | None = None,
        *,
        correlation: str | None = None,
        groups: Any = None,
        time: Any = None,
        weights: Any = None,
        subset: Any = None,
    ) -> None:
        check_choice(
            "correlation of GLS, which has fewer than gls,", correlation, (None, *_STRUCTURES)
        )
        weights = _weights(exog, sigma, correlation, groups, weights)
        self._read_arrays(endog, exog, data_options(missing, subset, weights), hasconst)
        self._initialise(self._sample, sigma, correlation, groups, time)

    from_formula = FromFormula(gls)

    @takes_design
    def fit(
        self,
        method: str = "reml",
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        *,
        cluster: Any = None,
        negative_rho: bool = False,
        df_method: str = "auto",
    ) -> LeastSquaresResults:
        """Minimise ``(y - X b)' S^-1 (y - X b)``, first estimating the correlation if there is one.

        Parameters
        ----------
        method : {"reml", "ml"}
            The likelihood that chooses the correlation. With a known `sigma` it has no effect, and
            statsmodels' "pinv" and "qr" are accepted too.
        cov_type, cov_kwds, use_t, cluster
            As for `linstat.OLS.fit`. Robust covariances are those of the whitened rows.
        negative_rho : bool
            Keep a negative exchangeable rho, as nlme does, even if it rests on the few largest of
            unequal groups. By default such a one is replaced by 0.
        df_method : {"auto", "residual"}
            "auto" gives tests Satterthwaite's degrees of freedom if the residual ones, which nlme
            uses, would flatter any of them.

        Returns
        -------
        LeastSquaresResults
        """
        method = method.lower() if isinstance(method, str) else method
        check_choice("method", method, ("reml", "ml", *(() if self._structure else ALGORITHMS)))
        check_choice("df_method", df_method, ("auto", "residual"))
        check_choice("negative_rho", negative_rho, (True, False))
        model, found, warnings = (
            self._estimate(method, negative_rho) if self._structure else (self, None, [])
        )
        sample = sample_of(model)
        solution = self._solution if found is None else solve_sample(sample)
        warnings += warn_of_degeneracy(sample, solution)
        covariance = covariance_of_fit(sample, solution, cov_type, cov_kwds, use_t, cluster)
        if found is None:
            return LeastSquaresResults(model, solution, warnings, covariance)
        is_adjusted = df_method == "auto" and self._needs_own_df(found, solution)
        uncertainty = found.uncertainty if is_adjusted else None
        covariance = with_uncertainty(covariance, uncertainty)
        return LeastSquaresResults(
            model, solution, warnings, covariance, method, found.rho, uncertainty
        )

    def fit_regularized(self, *args: Any, **kwargs: Any) -> Any:
        """Fit `OLS.fit_regularized`, with the same arguments, to the whitened rows."""
        from linstat.models.penalised.regularized import fit_regularized

        if self._structure:
            raise ArgumentError("fit_regularized needs a known sigma, not correlation=.")
        return fit_regularized(self, *args, **kwargs)

    @property
    def _correlation(self) -> tuple[str | None, Indices | None]:
        labels = self._groups if self._periods is None else np.array([self._groups, self._periods])
        return self._structure, labels

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        sigma, correlation, groups, time = settings
        self._sample, self._structure, self._groups = sample, correlation, None
        assert isinstance(sample, MemorySample)
        if is_matrix(sigma):
            self._sample = with_dense(sample, sigma)
            vars(self).pop(CACHE, None)
        elif groups is not None:
            with each_warning_once() as slips:
                self._groups = pd.factorize(sample.values(groups, "groups"))[0]
            sample.notes = sample.notes + slips
        elif correlation is not None:
            self._groups = np.zeros(sample.nobs, dtype=np.intp)
        if correlation is not None or is_matrix(sigma):
            check_groups(sample, self._groups)
        self._periods = None
        if time is not None:
            if correlation != "ar1" or self._groups is None:
                raise ArgumentError("time needs correlation='ar1'.")
            self._periods = periods(sample.values(time, "time"), self._groups)
            series_positions(self._groups, self._periods, 0)
        elif correlation == "ar1" and self._groups is not None:
            self._periods = periods_by_place(sample, groups, self._groups)

    def _estimate(self, method: str, negative_rho: bool) -> tuple[Self, Correlation, list[str]]:
        """Return the model at the best rho, that rho, and the notes about it."""
        rows, groups = self._sample.rows("Estimating a correlation"), self._groups
        sample, start = self._sample, self._solution
        assert isinstance(sample, MemorySample)
        assert groups is not None
        if rows.correlation is not None:
            sample = sample.with_rows(correlation=None)
            rows, start = sample.rows(), solve_sample(sample)
        if start.is_perfect or start.df_resid < 2 or groups.max() + 1 == len(groups):
            raise DataError(
                "A correlation cannot be estimated: that needs residuals, and a group with at "
                "least two rows."
            )
        whitener, profile = _STRUCTURES[str(self._structure)]
        layout = (groups,) if self._periods is None else (groups, self._periods)
        columns = rows.gather(lambda block: np.column_stack(start.whitened(block)))
        columns[:, -1] /= np.sqrt(start.rss)
        likelihood = profile(columns, *layout)
        del columns
        found = profiles.estimate_rho(likelihood, len(rows), restricted=method == "reml")
        if found.is_flat:
            raise DataError(
                "The likelihood is the same at every correlation, as when the formula has a term "
                "for each group. Leave out either that term or the correlation."
            )
        notes, is_checked = [], self._structure == "exchangeable" and not negative_rho
        if is_checked and profiles.is_poorly_negative(found.rho, groups):
            notes.append(
                f"rho is held at 0. The likelihood is greatest at {found.rho:.3g}, but that rests "
                "on the few largest groups, and tests there reject too often."
            )
            found = profiles.at_zero(likelihood, len(rows))
        if found.at_edge:
            message = (
                f"The likelihood has no peak: it rises up to rho = {found.rho:.6g}, the edge of "
                "the allowed range. The standard errors are unreliable; try another correlation or "
                "formula."
            )
            notes.append(warn(message, ConvergenceWarning))
        return self._at(sample.with_rows(correlation=whitener(found.rho, *layout))), found, notes

    def _needs_own_df(self, found: Correlation, solution: Solution) -> bool:
        """Tell whether the residual degrees of freedom, which nlme uses, would flatter a test."""
        if found.uncertainty is None or solution.rank != self.rank:
            return False
        covariance = with_uncertainty(classical(solution), found.uncertainty)
        df = Estimates(solution, covariance).coefficients().df
        # The size of a 5% test in the worst direction, which is often that of the adjusted means.
        size = two_sided(critical(0.05, solution.df_resid), found.uncertainty.least())
        return bool(size > 0.075 or (np.any(self._groups) and (2 * df < solution.df_resid).any()))

    def _at(self, sample: MemorySample) -> Self:
        model = copy.copy(self)
        vars(model).pop(CACHE, None)
        vars(model)["_sample"] = sample
        return model

    def __without_rows__(self) -> Self:
        model = copy.copy(self)
        vars(model).update(_groups=None, _periods=None)
        return model


def _weights(data: Any, sigma: Any, correlation: str | None, groups: Any, weights: Any) -> Any:
    """Check how the arguments go together, and return the weights, which `sigma` may give."""
    if is_dask(data):
        raise DataError(
            "gls needs its rows in memory, and these are a Dask frame. For unequal variances use "
            "wls with a column of weights; for correlated rows use ols with cov_type='cluster'."
        )
    check_choice("correlation", correlation, (None, *_STRUCTURES, "unstructured"))
    if correlation is not None and sigma is not None:
        raise ArgumentError("Give a known sigma or a correlation to estimate, not both.")
    if correlation is None and groups is not None:
        raise ArgumentError("groups needs correlation='ar1', 'exchangeable' or 'unstructured'.")
    if correlation == "exchangeable" and groups is None:
        raise ArgumentError(
            "correlation='exchangeable' needs groups: a correlation that all rows share cannot be "
            "told from the intercept."
        )
    if sigma is not None and weights is not None:
        raise ArgumentError("sigma has the variances already. Give sigma or weights, not both.")
    return weights if sigma is None or is_matrix(sigma) else as_weights(sigma, data)
