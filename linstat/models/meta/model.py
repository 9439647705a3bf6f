"""Random-effects meta-analysis and meta-regression."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_choice
from linstat.data import prepare
from linstat.data.frames import Columns, as_pandas_series, is_dask
from linstat.data.sample import MemorySample
from linstat.exceptions import ArgumentError, DataError, LimitError
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.effects.prediction import Moments, Prediction
from linstat.inference.estimates import critical
from linstat.inference.hypotheses.likelihood_ratio import LRComparison
from linstat.inference.working import solve_sample, warn_of_degeneracy
from linstat.linalg.block import Block
from linstat.linalg.triangular import cholesky, invert
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.linalg.whitening import Weights
from linstat.models.least_squares.results import LeastSquaresResults
from linstat.report.summary import Facts, summarise
from linstat.report.tables import Summary
from linstat.results.base import Scope, build, with_sample
from linstat.results.each import Each
from linstat.results.normal import LinearModel, data_options, removed_at_own_errors
from linstat.results.wald import WaldResults
from linstat.stored import stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_IN_FOREST = 200

_ALIKE = 1e3


def metareg(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    variance: Any,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "MetaRegression":
    """Make a meta-regression of studies' estimates: ``Var y = variance + tau2``, ``E y = X b``.

    Parameters
    ----------
    formula, data, subset, missing, eval_env
        As in `ols`; ``"y ~ 1"`` is a plain meta-analysis. The data must be in memory.
    variance : column name, Series or array
        Each estimate's sampling variance: its standard error, squared.

    Examples
    --------
    >>> from linstat import metareg
    >>> trials = {"y": [0.1, 0.5, 0.3, 0.9, -0.1], "v": [0.02, 0.03, 0.01, 0.05, 0.04]}
    >>> fit = metareg("y ~ 1", trials, variance="v").fit()
    >>> round(float(fit.params["Intercept"]), 2), round(fit.tau2, 3)
    (0.33, 0.091)
    """
    if is_dask(data):
        raise DataError(
            "metareg needs its rows in memory, and these are a Dask frame. Call .compute()."
        )
    given = Columns(data)[variance] if isinstance(variance, str) else as_pandas_series(variance)
    values = given if isinstance(given, pd.Series) else np.asarray(given)
    is_numeric = values.dtype.kind in "iuf"
    # With a subset, the weights are checked in the rows that it leaves.
    if not is_numeric or (subset is None and ((values <= 0) | np.isinf(values)).any()):
        raise DataError("variance must hold positive, finite numbers: the squared standard errors.")
    with np.errstate(divide="ignore"):
        options = replace(data_options(missing, subset, 1 / values), reserved=[variance])
    return build(MetaRegression, prepare.from_formula(formula, data, options, eval_env=eval_env))


@stored("meta_model")
class MetaRegression(LinearModel):
    """A meta-regression, as `linstat.metareg` makes it. Its weights are the inverse variances."""

    _name = "Meta-Regression"

    def fit(
        self,
        method: str = "reml",
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        *,
        cluster: Any = None,
    ) -> "MetaResults":
        """Estimate tau2 by "reml" or "ml", with Knapp and Hartung's (2003) t tests.

        `cluster` gives robust errors for estimates that come from one study.
        """
        restricted = check_choice("method", str(method).lower(), ("reml", "ml")) == "reml"
        rows = self._sample.rows("metareg")
        assert isinstance(self._sample, MemorySample) and rows.weights is not None  # noqa: PT018
        sample, variances = self._sample.with_rows(correlation=None), 1 / rows.weights
        if (fixed := solve_sample(sample)).df_resid < 1:
            raise DataError("With no more studies than coefficients, tau2 has no estimate.")
        q, residuals = fixed.whitened(sample.rows().block())
        tau2 = _between_studies(np.column_stack([q, residuals]), variances, restricted)
        typical = fixed.df_resid / float((1 - np.sum(q**2, axis=1)) @ rows.weights)
        solution = solve_sample(
            sample := sample.with_rows(correlation=Weights(variances / (variances + tau2)))
        )
        notes = warn_of_degeneracy(sample, solution)
        covariance = covariance_of_fit(sample, solution, cov_type, cov_kwds, True, cluster)
        return MetaResults(
            with_sample(self, sample),
            solution,
            notes,
            covariance,
            "reml" if restricted else "ml",
            _tau2=tau2,
            _typical=typical,
            _heterogeneity=fixed.rss,
        )

    @property
    def _correlation(self) -> tuple[str | None, Indices | None]:
        return "between studies", None


def _between_studies(columns: Matrix, variances: Vector, restricted: bool) -> float:
    """Return tau2, from the orthonormal columns and the residuals of the fit at tau2 = 0."""
    from scipy.optimize import brentq

    def evaluate(tau2: float) -> tuple[float, float]:
        weights = 1 / (variances + tau2)
        scaled = columns * np.sqrt(variances * weights)[:, None]
        # The columns' condition is at most the root of how much the variances differ.
        r = cholesky(scaled.T @ scaled) if variances.max() < _ALIKE * variances.min() else None
        q, r = np.linalg.qr(scaled) if r is None else (scaled @ invert(r), r)
        squares, logs = (q[:, -1] * r[-1, -1]) ** 2, 2 * np.log(np.abs(r.diagonal()[:-1])).sum()
        slope = weights @ (1 - squares - restricted * np.sum(q[:, :-1] ** 2, axis=1))
        return float(squares.sum() - np.log(weights).sum() + restricted * logs), float(slope)

    # The likelihood can have a peak at 0 and another beyond, so every one is found.
    most = 4 * float(np.sum(columns[:, -1] ** 2 * variances)) + variances.max()
    grid = np.r_[0, np.geomspace(variances.min() / 100, most, 40)]
    slopes = np.array([evaluate(each)[1] for each in grid])
    peaks = [
        brentq(lambda at: evaluate(at)[1], low, high, xtol=1e-14 * high)
        for (low, high), (before, after) in zip(pairwise(grid), pairwise(slopes), strict=True)
        if before < 0 <= after
    ]
    return float(min([0.0, *peaks], key=lambda at: evaluate(at)[0]))


@stored("meta_results")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MetaResults(LeastSquaresResults):
    """Least squares with weights ``1 / (variance + tau2)``; `scale` is Knapp and Hartung's."""

    _tau2: float
    # The typical sampling variance of Higgins and Thompson (2002), and Cochran's Q.
    _typical: float
    _heterogeneity: float

    @property
    def tau2(self) -> float:
        """The variance of the true effects about the regression."""
        return self._tau2

    @property
    def i2(self) -> float:
        """The share, from 0 to 1, of a typical estimate's variance that is due to `tau2`."""
        return self._tau2 / (self._tau2 + self._typical)

    @property
    def llf(self) -> float:
        """The log-likelihood; the restricted one under REML."""
        count, rows = self.nobs, self._estimates.coefficient_rows
        volume = 0.0
        if self._method == "reml":
            count, volume = self.df_resid, np.linalg.slogdet(rows[rows.any(axis=1)])[1]
        return float(volume - (count * np.log(2 * np.pi) + self._log_det + self.ssr) / 2)

    def heterogeneity_test(self) -> LRComparison:
        """Return Cochran's Q test that `tau2` is 0, with its p-value and degrees of freedom."""
        return LRComparison(
            self._heterogeneity,
            float(special.chdtrc(self.df_resid, self._heterogeneity)),
            self.df_resid,
        )

    def get_prediction(  # type: ignore[override]
        self, exog: Any = None, transform: bool = True
    ) -> Prediction | Each:
        """Return the mean effects. The ``obs`` interval is for the true effect in a new study.

        Its variance is that of the mean plus `tau2`.
        """
        moments = partial(_true_effects, self._moments(exog, 0), self._tau2)
        return self._prediction(
            exog, transform, self._requested, None if exog is None else 1.0, moments=moments
        )

    def summary(  # type: ignore[override]
        self, alpha: float = 0.05, *, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Return the heterogeneity, the coefficients with ``1 - alpha`` intervals, and notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        test, notes = self.heterogeneity_test(), self._notes
        facts: Facts = [
            ("Dep. Variable", self.model.endog_names),
            ("Method", str(self._method).upper()),
            ("No. Observations", self.nobs),
            ("Covariance Type", self.cov_type if self._covariance.is_robust else "Knapp-Hartung"),
            ("tau2", self.tau2),
            ("I2", self.i2),
            ("Cochran's Q", test.statistic),
            ("Prob (Q)", test.pvalue),
        ]
        if self._is_pooled:
            _, _, _, low, high = self._pooled(alpha)
            notes = [
                *notes,
                f"The true effect in a new study lies between {low:.4g} and {high:.4g}, "
                f"with {100 * (1 - alpha):.10g}% confidence.",
            ]
        return summarise(
            "Meta-Regression Results",
            facts,
            self._tested_table(alpha, exponentiate, standardize),
            notes,
            alpha=alpha,
        )

    def plot_forest(
        self, names: Any = None, *, alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot each study's estimate and interval, with the pooled effect or the fitted ones.

        `names` is a column that labels the studies; by default the index does.
        """
        from linstat.report.plots import meta

        studies = self._studies
        if len(studies) > _MOST_IN_FOREST:
            raise LimitError(f"A forest plot can show {_MOST_IN_FOREST} studies. Use plot_funnel.")
        if names is not None:
            studies = studies.set_axis(self._sample.values(names, "names", allow_missing=True))
        pooled = self._pooled(alpha) if self._is_pooled else None
        return meta.forest(
            ax, studies, float(critical(alpha, np.inf)), pooled, self.model.endog_names, alpha
        )

    def plot_funnel(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot standard errors against the estimates, or a regression's residuals.

        If the model holds and no results are missing, 95% of them lie in the funnel, evenly.
        """
        from linstat.report.plots import meta

        studies, name = self._studies, self.model.endog_names
        if self._is_pooled:
            return meta.funnel(
                ax, studies["y"], studies["se"], studies["fitted"].iloc[0], self.tau2, name
            )
        return meta.funnel(
            ax, studies["y"] - studies["fitted"], studies["se"], 0.0, self.tau2, "Residual"
        )

    @property
    def _is_pooled(self) -> bool:
        return self._design.intercept and not self._design.predictors

    def _pooled(self, alpha: float) -> Vector:
        """Return the pooled effect, the ends of its interval, and those of a new study's."""
        own = self._coefficients
        new = replace(own, se=np.sqrt(own.se**2 + self._tau2))
        return np.concatenate([own.value, own.intervals(alpha)[0], new.intervals(alpha)[0]])

    @property
    def _studies(self) -> pd.DataFrame:
        rows = self._sample.rows("A plot of the studies")
        assert rows.weights is not None
        columns = {"y": rows.y, "se": rows.weights**-0.5, "fitted": np.asarray(self.fittedvalues)}
        return pd.DataFrame(columns, rows.index).assign(weight=1 / (1 / rows.weights + self._tau2))

    @property
    def _parameter_count(self) -> int:
        return self._solution.rank + 1

    def _removed(self, other: WaldResults) -> list[Matrix]:
        if not isinstance(other, MetaResults):
            raise ArgumentError("A metareg fit can be compared only with another.")
        return [removed_at_own_errors(self, other)]

    def _refusals(self) -> dict[str, str]:
        reason = "Its rows are studies, whose weights are their precisions, and no survey's sample."
        return super()._refusals() | {"design": reason}


def _true_effects(moments: Moments, tau2: float, block: Block) -> tuple[Any, Any, Any, Any]:
    means, variances, _, df = moments(block)
    return means, variances, tau2 / block.whitener.variances(), df
