"""Intervals and tests for the coefficients behind a lasso fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.design import Design
from linstat.data.labelled import Frame, Values
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, RankWarning, warn
from linstat.inference.covariance.clustered import FEW_CLUSTERS
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.working import solve_sample
from linstat.linalg.penalty import Problem
from linstat.linalg.types import Matrix, Vector
from linstat.models.penalised.base import PenalisedResults, is_perfect, named
from linstat.models.penalised.debias import Sandwich, debias, has_rows_to_spare
from linstat.report.progress import progress_bar
from linstat.report.summary import summarise
from linstat.report.tables import Summary
from linstat.results.base import Model, described, notes_of, sample_of
from linstat.results.capabilities import Capable
from linstat.storage import archive
from linstat.stored import stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_EXACT = (
    "There are rows to spare, so the lasso's bias is removed in full: these are the least-squares "
    "estimates from all columns, selected or not{}."
)
_APPROXIMATE = (
    "Each lasso coefficient is corrected by the residual's regression on what other columns leave "
    "of its own. The intervals are approximate, and assume that few true coefficients are far "
    "from zero."
)
_UNDERFITTED = (
    "The lasso's residual still follows some predictors far more than chance would allow, so too "
    "much bias remains for these intervals to be trusted. Fit with a smaller alpha."
)
_MEANING = (
    "Each interval is for one true coefficient in the model with all columns{}. The p-values are "
    "not adjusted for making many tests."
)
_CLASSICAL = ", under independent errors of equal variance (after any weights)"
_OTHERWISE = (
    "If the variances differ or the errors are correlated, these intervals can cover far too "
    "rarely. Pass cov_type='HC3' or cluster= to debiased()."
)
_FEW_CLUSTERS = "With only {} clusters these tests may reject too often."
# How far residuals are grown towards those of a fit without their row or cluster.
_CLUSTER_POWERS = {"cluster": 0.0, "CR1": 0.0, "CR2": 0.5}
_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0} | _CLUSTER_POWERS


@stored("debiased_results")
@dataclass(frozen=True, eq=False, repr=False)
class DebiasedResults(Capable, archive.Saveable):
    """The debiased lasso: an estimate, error, test and interval for every coefficient.

    Examples
    --------
    >>> from linstat import datasets, lasso
    >>> fit = lasso("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit(alpha=100)
    >>> fit.debiased().conf_int().round(1)
                            0       1
    Intercept         -6382.4 -5179.3
    flipper_length_mm    46.7    52.7
    """

    _fit: PenalisedResults
    _estimates: Linear
    _sigma: float
    _notes: list[str]
    _df_resid: float
    _cov_type: str

    _lacks: ClassVar[Mapping[str, str]] = {
        "estimates": "It corrects and tests each coefficient by itself, with no joint covariance.",
        "scores": "Give cov_type= or cluster= to debiased().",
        **dict.fromkeys(
            ("predictor", "linearity", "refit", "likelihood"),
            "It only tests each coefficient: predict and plot with the fit that it came from.",
        ),
    }

    @property
    def model(self) -> Model:
        """The lasso model."""
        return self._fit.model

    @property
    def params(self) -> Values:
        """The corrected coefficients, in the data's units. They are not sparse."""
        return self._design.label(self._estimates.value.copy())

    @property
    def bse(self) -> Values:
        """Their standard errors."""
        return self._design.label(self._estimates.se.copy())

    @property
    def tvalues(self) -> Values:
        """``params / bse``."""
        return self._design.label(self._estimates.statistics())

    @property
    def pvalues(self) -> Values:
        """Two-sided p-values for each true coefficient being zero."""
        return self._design.label(self._estimates.pvalues())

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom. Robust tests may have fewer, as `coef_table` shows."""
        return self._df_resid

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the errors."""
        return self._cov_type

    def conf_int(self, alpha: float = 0.05) -> Frame:
        """Return the ``1 - alpha`` confidence interval of each coefficient, in columns 0 and 1."""
        return self._estimates.conf_int(self._design, alpha)

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each coefficient with its error, test and ``1 - alpha`` interval."""
        df = self._estimates.df
        return self._estimates.table(self._design.index, alpha, df=bool((df < self.df_resid).any()))

    def plot_coefficients(self, alpha: float = 0.05, *, ax: "Axes | None" = None) -> "Figure":
        """Plot each debiased slope with its ``1 - alpha`` confidence interval."""
        from linstat.report.plots import effects

        table = self.coef_table(alpha).drop("Intercept", errors="ignore")
        ends = table[["ci_lower", "ci_upper"]].to_numpy()
        return effects.coefficients(ax, list(table.index), table["coef"].to_numpy(), ends, alpha)

    @property
    def _family_name(self) -> str:
        return "debiased"

    @property
    def _sample(self) -> Sample:
        return sample_of(self._fit)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the coefficients with their ``1 - alpha`` intervals, and what those mean."""
        facts = [
            ("Dep. Variable", self.model.endog_names),
            ("No. Observations", self.model.nobs),
            ("Predictors", len(self._design.predictors)),
            ("Covariance Type", self.cov_type),
            ("Lasso alpha", f"{self._fit.alpha:.5g}"),
            ("Df Residuals", int(self.df_resid)),
            ("Residual Std. Error", self._sigma),
        ]
        table, notes = self.coef_table(alpha), [*notes_of(self._fit), *self._notes]
        notes += [_OTHERWISE] * (self.cov_type == "nonrobust")
        title, importance = "Debiased Lasso Results", self._estimates.statistics()
        return summarise(title, facts, table, notes, alpha=alpha, importance=importance)

    @property
    def _design(self) -> Design:
        return sample_of(self._fit).design

    def __has_rows__(self) -> bool:
        return self._fit.__has_rows__()

    def __repr__(self) -> str:
        return f"<Debiased lasso of {described(self._fit.model)}; see .summary()>"


def correct(
    fit: PenalisedResults,
    problem: Problem,
    slopes: Vector,
    cov_type: str | None,
    cluster: object,
    progress: bool | None,
) -> DebiasedResults:
    """Debias the lasso's `slopes`, and warn of whatever has no interval."""
    kind = _kind(cov_type, cluster)
    sample, centring, scale = sample_of(fit), problem.centring, problem.scale
    x, y, sandwich = problem.x, problem.y, None
    if kind != "nonrobust" and not has_rows_to_spare(x, problem.size):
        x, y, sandwich = _rows_and_sandwich(sample, problem, kind, cluster)
    with progress_bar(progress, "Debiasing", len(scale)) as step:
        free, means = problem.factors == 0, centring.means / scale
        found = debias(x, y, slopes * scale, free, means, problem.size, step, sandwich)
    value, se = found.coef[:-1] / scale, found.se[:-1] / scale
    undefined = np.isnan(value)
    if centring.intercept:
        value = np.append(centring.shift[-1] + centring.rest[-1] - found.coef[-1], value)
        of_mean = 0.0 if sandwich else found.sigma / np.sqrt(problem.nobs)
        se = np.append(np.hypot(found.se[-1], of_mean), se)
    df, assumed = np.full(len(se), float(found.df_resid)), []
    if sandwich:
        df = df if found.df is None else np.roll(found.df, 1)[-len(se) :]
        assumed = [f"Standard errors are robust to heteroskedasticity ({kind})."]
        if cluster is not None:
            count = int(sandwich.clusters.max()) + 1
            assumed = [f"Standard errors are clustered ({kind}), with {count:,} clusters."]
            assumed += [_FEW_CLUSTERS.format(count)] * (kind != "CR2" and count < FEW_CLUSTERS)
    elif kind != "nonrobust":
        solution = solve_sample(sample)
        asked = "nonrobust" if cov_type is None else kind
        covariance = covariance_of_fit(sample, solution, asked, use_t=True, cluster=cluster)
        kind = covariance.kind
        robust, assumed = Estimates(solution, covariance).coefficients(), covariance.notes
        se, df = np.where(np.isnan(value), np.nan, robust.se), robust.df
    messages = []
    if not found.df_resid:
        messages.append(
            "The lasso uses as many columns as the rows allow, so nothing is left to estimate the "
            "errors from, and all results are NaN. Fit with a larger alpha."
        )
    elif undefined.any():
        messages.append(
            "The data cannot tell these columns from others or from a constant, so their results "
            f"are NaN: {named(sample.design, undefined)}."
        )
    if is_perfect(found.sigma**2 * found.df_resid, problem):
        se = np.full(len(se), np.nan)
        messages.append("The fit is perfect, so standard errors, tests and intervals are NaN.")
    notes = [warn(message, RankWarning) for message in messages]
    if found.underfitted:
        notes.append(warn(_UNDERFITTED))
    is_classical = kind == "nonrobust"
    method = (
        _EXACT.format(", with exact t intervals" * is_classical) if found.exact else _APPROXIMATE
    )
    notes += [method, *assumed, _MEANING.format(_CLASSICAL * is_classical)]
    return DebiasedResults(
        fit, Linear(value, se, df), found.sigma, notes, float(found.df_resid), kind
    )


def _kind(cov_type: str | None, cluster: object) -> str:
    if cov_type is None:
        return "nonrobust" if cluster is None else "CR2"
    kinds = {kind.casefold(): kind for kind in ("nonrobust", *_POWERS)}
    kind = check_choice("cov_type", kinds.get(str(cov_type).casefold(), cov_type), kinds.values())
    if kind in _CLUSTER_POWERS and cluster is None:
        raise ArgumentError(f"cov_type={kind!r} needs cluster=, such as a column's name.")
    if kind not in _CLUSTER_POWERS and cluster is not None:
        raise ArgumentError(f"cov_type={kind!r} ignores clusters. Use 'CR2' or 'CR1' with them.")
    return kind


def _rows_and_sandwich(
    sample: Sample, problem: Problem, kind: str, cluster: object
) -> tuple[Matrix, Vector, Sandwich]:
    """Return the centred, scaled and weighted rows themselves, which a sandwich needs."""
    block, centring = sample.rows(f"debiased(cov_type={kind!r})").block(), problem.centring
    clusters = np.arange(len(block))
    if cluster is not None:
        clusters = pd.factorize(pd.Series(sample.attach(cluster=cluster).rows().extras["cluster"]))[
            0
        ]
        if not clusters.any():
            raise DataError(
                "All rows used are in one cluster, and clustered errors need at least two."
            )
    roots = (
        np.ones(len(block))
        if block.weights is None
        else np.sqrt(block.weights / problem.mean_weight)
    )
    x = centring.centre(block.x) * (~problem.constant / problem.scale) * roots[:, None]
    y = (block.y - centring.shift[-1] - centring.rest[-1]) * roots
    constant = centring.intercept * roots / np.sqrt(len(block))
    return x, y, Sandwich(clusters, constant, _POWERS[kind])
