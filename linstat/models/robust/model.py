"""Robust regression: M-estimates and MM-estimates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linstat.arguments import check_choice, check_count, check_positive, random_generator
from linstat.data import prepare
from linstat.data.frames import listing
from linstat.data.labelled import Values
from linstat.data.sample import Sample
from linstat.data.survey import WEIGHT, SurveyDesign
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, RankWarning, warn
from linstat.inference.covariance.scores import (
    ScoreRule,
    inverse_curvature,
    sandwich,
    with_non_estimable,
)
from linstat.inference.diagnostics.assumptions import Check, variance_advice
from linstat.inference.diagnostics.residual_checks import ResidualChecks
from linstat.inference.digest import digest_sample
from linstat.inference.estimates import Covariance
from linstat.inference.plotting.residuals import ResidualRows
from linstat.inference.working import warn_of_degeneracy
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector
from linstat.models.robust.far_rows import FarRows
from linstat.models.robust.m_estimation import (
    MEstimate,
    Norm,
    m_estimate,
    median_scale,
    population_scale,
    s_estimate,
    sampled_units,
)
from linstat.report.tables import Summary
from linstat.results.base import FromFormula, Model, Scope, build
from linstat.results.estimating import EstimatingResults
from linstat.results.groups import takes_by
from linstat.results.normal import data_options
from linstat.results.survey import takes_design
from linstat.stored import stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each is 95% efficient for normal errors.
_TUNINGS = {"huber": 1.345, "bisquare": 4.685, "mm": 4.685}
# Huber's errors stand while the weights leave every direction this share of its information.
_ALIKE = 0.7
# statsmodels' classes, and their names for the constant.
_PORTED = {"HuberT": ("huber", "t"), "TukeyBiweight": ("bisquare", "c")}


def rlm(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    M: Any = None,
    weights: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "RLM":
    """Make a robust regression, whose ``fit()`` minimises ``sum(rho((y - X b) / scale))``.

    The arguments are those of `linstat.ols`: `weights` are inverse variances, as in MASS. `M` is
    statsmodels' way to give the ``norm`` of `fit`.

    Examples
    --------
    >>> from linstat import datasets, rlm
    >>> fit = rlm("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", datasets.load("stackloss")).fit()
    >>> fit.weights.nsmallest(2).round(2).to_dict()
    {20: 0.37, 3: 0.5}
    """
    sample = prepare.from_formula(
        formula,
        data,
        data_options(missing, subset, weights),
        eval_env=eval_env,
        design=design,
        panel=panel,
    )
    return build(RLM, sample, M)


@stored("rlm_model")
class RLM(Model):
    """Robust regression from arrays. See `linstat.rlm`. No constant is added to `exog`."""

    _norm: Norm

    def __init__(
        self,
        endog: Any,
        exog: Any,
        M: Any = None,
        missing: str = "drop",
        *,
        subset: Any = None,
        weights: Any = None,
    ) -> None:
        self._initialise(
            prepare.from_arrays(
                endog, exog, data_options(missing, subset, weights), intercept=False
            ),
            M,
        )

    from_formula = FromFormula(rlm)

    @takes_by
    @takes_design
    def fit(
        self,
        norm: Any = None,
        *,
        tuning: float | None = None,
        maxiter: int = 500,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool = True,
        cluster: Any = None,
        by: Any = None,
        random_state: Any = 0,
        tol: float | None = None,
        conv: str | None = None,
        scale_est: str = "mad",
        cov: str | None = None,
    ) -> "RobustResults":
        """Reweight the rows until the estimate settles.

        Parameters
        ----------
        norm : {"huber", "bisquare", "mm"}, optional
            Huber's loss, the default, is quadratic and then linear. The bisquare gives far rows no
            weight. Both start from least squares, with the scale ``median|resid| / 0.6745``, and
            resist only outlying responses. "mm" starts the bisquare from an S-estimate, and keeps
            its scale, so it also resists bad leverage points.
        tuning : float, optional
            Where the loss bends, in scales: by default 1.345 for Huber's and else 4.685.
        maxiter : int
            The most steps to take.
        by
            As in `linstat.OLS.fit`.
        cov_type, cov_kwds, cluster
            By default Huber's covariance, for errors of one spread, in which "mm" counts each row
            by its weight, as the bisquare does if it rejects leverage. Else as in
            `linstat.OLS.fit`.
        use_t : bool
            Use t and F, since the scale is estimated. False gives statsmodels' z tests.
        random_state : int, Generator or None
            The source of the subsets from which the S-estimate is sought.
        cov : {"H1"}, optional
            Count all rows alike in the bisquare's covariance, as statsmodels does.
        tol, conv, scale_est
            Accepted for statsmodels' sake. The fit always runs until the coefficients settle, and
            the last must keep its default.
        """
        check_choice("scale_est", str(scale_est).lower(), ["mad"])
        use_t = bool(check_choice("use_t", use_t, (True, False)))
        check_choice("cov", str(cov or "H1").upper(), ["H1"])
        asked = self._norm if norm is None else _read_norm(norm)
        asked = asked if tuning is None else replace(asked, tuning=check_positive("tuning", tuning))
        sample, is_mm = self._sample, asked.name == "mm"
        loss = replace(asked, name="bisquare") if is_mm else asked
        generator, maxiter = random_generator(random_state), check_count("maxiter", maxiter)

        far, warnings = FarRows.of(sample), []
        median: Callable[[Vector], float] = median_scale
        if sample.in_memory and (sampled := sample.rows().extras.get(WEIGHT)) is not None:
            if is_mm:
                raise ArgumentError(
                    "The breakdown point of norm='mm' counts rows, and not their sampling weights. "
                    "With design=, use 'huber' or 'bisquare'."
                )
            median = partial(population_scale, sampled)

        def search(plain: Solution) -> tuple[Solution, RobustRule, bool]:
            start = MEstimate(np.zeros(plain.rank), 0.0, True)
            if is_mm and not plain.is_perfect:
                start = s_estimate(partial(sample.reduce_blocks, ordered=True), plain, generator)
            elif loss.name == "bisquare" and len(far.columns) > len(far.predictors):
                # The far responses that are genuine would be rejected with the others.
                huber, zeros = _read_norm("huber"), start.shift
                start = m_estimate(sample.reduce_blocks, plain, huber, zeros, median, maxiter)
            rescale = start.scale if is_mm else median
            found = m_estimate(sample.reduce_blocks, plain, loss, start.shift, rescale, maxiter)
            rule = RobustRule(plain.shifted(found.shift), loss, found.scale)
            return plain, rule, found.converged and start.converged

        plain, rule, converged = search(far.start(sample, None if is_mm else _full_weights))
        if len(far.predictors):
            kept_far, absurd = sample.sum_blocks(partial(far.counted, rule.weights))
            if is_mm and kept_far.any():
                # Far rows that agree with the others do set the scale of the coordinates.
                plain, rule, converged = search(far.start(sample, rule.weights))
            if absurd.any():
                names = listing(
                    repr(sample.design.predictors[c]) for c in far.predictors[absurd > 0]
                )
                warnings.append(warn(_DECISIVE.format(names) + ("" if is_mm else _USE_MM)))
        warnings += warn_of_degeneracy(sample, plain)
        covariance = Covariance("nonrobust", np.nan, np.nan, False)
        if not converged:
            warnings.append(warn(_UNSETTLED, ConvergenceWarning))
        elif not rule.scale:
            warnings += [] if plain.is_perfect else [warn(_EXACT, RankWarning)]
        elif cov_type == "nonrobust" and cluster is None:
            covariance = _huber_covariance(sample, rule, np.inf if is_mm else 0 if cov else _ALIKE)
            covariance = replace(covariance, use_t=use_t)
        else:
            covariance = sandwich(sample, rule, cov_type, cov_kwds, use_t, cluster)
        return RobustResults(self, rule, warnings, covariance, asked, converged)

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        self._sample, self._norm = sample, _read_norm(settings[0] or "huber")


_UNSETTLED = (
    "The robust fit did not converge, so its coefficients are not the estimates, and its standard "
    "errors and tests are NaN. Raise maxiter, or use norm='mm', whose scale stays fixed."
)
_DECISIVE = (
    "Some values of {} are so far from the rest that they alone decide a coefficient. If they "
    "stand for missing values, make them NaN."
)
_USE_MM = " Only norm='mm' can resist them."
_WEIGHTED = (
    "Rows of high leverage lost their weight, so the standard errors count each row by its weight. "
    "cov='H1' gives Huber's, which count all rows alike and are too small here."
)
_EXACT = (
    "Half of the rows or more lie exactly on the fit, so its scale is 0, and its standard errors "
    "and tests are NaN. A response with few distinct values is better served by a glm."
)


def _read_norm(given: object) -> Norm:
    if (ported := _PORTED.get(type(given).__name__)) is not None:
        return Norm(ported[0], check_positive("tuning", getattr(given, ported[1])))
    name = check_choice(
        "norm", given.lower() if isinstance(given, str) else type(given).__name__, _TUNINGS
    )
    return Norm(name, _TUNINGS[name])


@stored("robust_rule")
@dataclass(frozen=True, eq=False)
class RobustRule(ScoreRule):
    """An M-estimate, at the `scale` of its residuals."""

    norm: Norm
    scale: float

    def weights(self, block: Block) -> Vector:
        """Return the weight of each row."""
        return self.norm.weights(
            self.solution.whitened_residuals(block)
            / self.units(block)
            / max(self.scale, self.solution.noise, 1e-150)
        )

    def units(self, block: Block) -> Vector | float:
        """Return the root of any sampling weights."""
        return sampled_units(block)

    def scores(self, residuals: Vector) -> Vector:
        """Return the residuals times their weights."""
        return residuals * self.norm.weights(residuals / self.scale)

    def slopes(self, residuals: Vector) -> Vector:
        """Return the derivative of the scores."""
        return self.norm.slopes(residuals / self.scale)


def _huber_covariance(sample: Sample, rule: RobustRule, least: float) -> Covariance:
    """Return Huber's (1981, section 7.6) multiple of ``(X'X)^-1``.

    If the weights leave some direction under the `least` share of its information, the rows enter
    by their relative weights (Yohai, Stahel and Zamar, 1991): a rejected row lends no precision.
    """
    squares, slope, slope_squares = sample.sum_blocks(partial(_moments, rule)) / sample.nobs
    solution = rule.solution
    correction = 1 + solution.rank / sample.nobs * (slope_squares / slope**2 - 1)
    scale = squares * sample.nobs / solution.df_resid * (correction / slope) ** 2
    covariance = Covariance("nonrobust", float(scale), solution.df_resid, False)
    if rule.norm.name == "huber" or not solution.rank:
        return covariance
    sums = sample.sum_blocks(partial(_weighted_products, rule))
    products = sums[1:, 1:] * sample.nobs / sums[0, 0]
    if np.linalg.eigvalsh(products)[0] > least - 1e-9:
        return covariance
    inverse, non_estimable = inverse_curvature(products)
    notes = [] if np.isinf(least) else [_WEIGHTED]
    return with_non_estimable(
        replace(covariance, matrix=scale * inverse, notes=notes), non_estimable
    )


def _full_weights(block: Block) -> Vector:
    return np.ones(len(block))


def _weighted_products(rule: RobustRule, block: Block) -> Matrix:
    rows = np.column_stack([np.ones(len(block)), rule.solution.whitened(block)[0]])
    return np.asarray((rows.T * rule.weights(block)) @ rows)


def _moments(rule: RobustRule, block: Block) -> Vector:
    residuals = rule.solution.whitened_residuals(block)
    scores, slopes = rule.scores(residuals), rule.slopes(residuals)
    return np.array([scores @ scores, slopes.sum(), slopes @ slopes])


@stored("robust_results")
@dataclass(frozen=True, eq=False, repr=False)
class RobustResults(EstimatingResults):
    """A robust fit: least squares with the `weights` that its own residuals give."""

    _rule: RobustRule
    _norm: Norm
    _converged: bool

    @property
    def converged(self) -> bool:
        """Whether the estimate settled. If not, every error and test is NaN."""
        return self._converged

    @property
    def scale(self) -> float:
        """The robust standard deviation of the residuals."""
        return self._rule.scale

    @derived
    def weights(self) -> Values:
        """The weight that the fit gives each row, from 1 down to 0."""
        return self._sample.per_row(self._rule.weights)

    @property
    def sresid(self) -> Values:
        """`resid` over `scale`, times the root of any weight that the model was given."""
        return self._sample.per_row(self._solution.whitened_residuals) / (self.scale or np.nan)

    def plot_weights(self, *, labels: int = 5, ax: "Axes | None" = None) -> "Figure":
        """Plot the weight of each row in turn. The `labels` that lost most are named."""
        from linstat.report.plots import residuals as residual_plots

        digest = digest_sample(
            self._sample, partial(_weight_columns, self._rule), [("order", "weight")]
        )
        return residual_plots.weights(ax, digest, check_count("labels", labels, 0))

    def summary(
        self, alpha: float = 0.05, *, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Return the facts of the fit, the coefficients with ``1 - alpha`` intervals, and notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        facts = [
            ("Norm", f"{self._norm.name} ({self._norm.tuning:g})"),
            ("Scale", self.scale),
            ("Rows Below Half Weight", self._doubted),
            ("Covariance Type", self.cov_type),
        ]
        title = "Robust Regression Results" + ("" if self.converged else " (NOT CONVERGED)")
        return self._summary(
            title,
            facts,
            self._tested_table(alpha, exponentiate, standardize),
            alpha=alpha,
            statistic=self._statistic,
        )

    @kept
    def _doubted(self) -> int:
        return self._sample.reduce_blocks(partial(_count_doubted, self._rule), int.__add__)

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {"norm": self._norm.name, "tuning": self._norm.tuning}

    @property
    def _noise(self) -> float:
        return self.scale**2

    def _check_comparable(self, other: object) -> None:
        super()._check_comparable(other)
        if getattr(other, "_norm", None) != self._norm:
            raise DataError("The fits have different norms. Fit both with the same.")

    def _error_checks(self) -> list[Check]:
        checks = ResidualChecks(self._sample, self._rule.fitted)
        advice = variance_advice(self.cov_type, "use cov_type='HC1'")
        return [checks.variance(partial(_psi, self._rule), advice)] if self.scale else []

    def _digest_residuals(self) -> ResidualRows:
        rows = super()._digest_residuals()
        return replace(rows, scale=self.scale or rows.scale, is_standard=bool(self.scale))

    @property
    def _choices(self) -> Mapping[str, str]:
        return {"Norm": self._norm.name}


def _weight_columns(rule: RobustRule, block: Block) -> dict[str, Vector]:
    return {
        "order": block.start + np.arange(len(block), dtype=np.float64),
        "weight": rule.weights(block),
        "resid": rule.residuals(block),
    }


def _psi(rule: RobustRule, block: Block) -> Vector:
    return rule.scores(rule.solution.whitened_residuals(block)) / rule.scale


def _count_doubted(rule: RobustRule, block: Block) -> int:
    return int(np.sum(rule.weights(block) < 0.5))
