"""Bayesian linear regression with a normal prior."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from linstat.arguments import check_choice, check_positive, listed
from linstat.data import prepare
from linstat.data.labelled import Frame, Values
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, warn
from linstat.inference.diagnostics.one_step import Hat, scaled_residuals
from linstat.inference.distributions import Normal, Rescaled, Spread, by_labels
from linstat.inference.effects.prediction import Moments
from linstat.inference.effects.predictors import LinkPredictor
from linstat.inference.estimates import Covariance, Estimates, Linear
from linstat.inference.plotting.coefficients import chosen_coefficients
from linstat.inference.plotting.effects import Curves, Effect, effects
from linstat.inference.protocols import Predictor
from linstat.inference.terms import check_panels
from linstat.linalg.basis import Basis
from linstat.linalg.block import Block
from linstat.linalg.penalty import Centring, Problem, rule_with_constant, with_constant
from linstat.linalg.ridge import Spectrum
from linstat.linalg.rule import Rule
from linstat.linalg.stacked import Stacked, plain_basis
from linstat.linalg.triangular import column_norms, triangle
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.bayes.evidence import (
    Mixture,
    integrate_evidence,
    log_evidence,
    maximise_evidence,
)
from linstat.models.bayes.posterior import Posterior
from linstat.models.penalised.base import check_problem, is_perfect, named
from linstat.report.tables import Summary
from linstat.results.base import FromFormula, Model, Scope, build
from linstat.results.diagnostics import DiagnosticMethods
from linstat.results.means import MeansMethods
from linstat.results.normal import error_log_det
from linstat.results.tuned import total_about_mean
from linstat.stored import stored
from linstat.tuning.folds import short_factor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_VANISHING = {
    "prior_sd": (
        "The evidence is greatest as prior_sd goes to zero: the data show no effect of the "
        "predictors. The slopes and their intervals have collapsed to zero, which overstates what "
        "is known. Give prior_sd, or use method='integrate'."
    ),
    "sigma2": (
        "The evidence is greatest as sigma2 goes to zero: the fit passes through every row, and "
        "its intervals allow for no noise. Give sigma2."
    ),
    "either": (
        "These rows cannot tell noise from effects: the evidence is the same however the variance "
        "is split between sigma2 and prior_sd, and each was given half. Give one of them."
    ),
}
_UNEVEN = 10
_EXTREME = 1e130
_WIDEST = 1e8


def bayes(
    formula: str,
    data: Any,
    prior_sd: Any = None,
    sigma2: float | None = None,
    penalize_intercept: bool = False,
    *,
    prior_mean: Any = 0.0,
    weights: Any = None,
    subset: Any = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "Bayes":
    """Bayesian regression, with errors ``N(0, sigma2)`` and the prior ``b ~ N(0, prior_sd^2 I)``.

    With ``l = sigma2 / prior_sd^2`` the posterior is normal, with mean ``(X'X + l I)^-1 X'y`` and
    covariance ``sigma2 (X'X + l I)^-1``. There may be more columns than rows.

    Parameters
    ----------
    formula : str
        As for `linstat.ols`. Columns are not scaled, so the prior is in their own units.
    data : frame
        A pandas, polars or Dask frame, or a dict of columns.
    prior_sd, sigma2 : float, optional
        The prior's standard deviation and the error variance. Without `prior_sd` the fit
        averages over it. Without `sigma2` alone, that maximises the marginal likelihood.
    penalize_intercept : bool
        Give the intercept the same prior. By default its prior is flat.
    prior_mean : float, dict or array
        The centre of the prior. This and `prior_sd` may have a value for each coefficient that has
        a prior, in order or by name. A mean that a dict leaves out is zero.
    weights : column name, Series or array, optional
        A row's error has the variance ``sigma2 / weight``.
    subset, panel, missing, eval_env
        As for `linstat.ols`.

    Returns
    -------
    Bayes

    Examples
    --------
    >>> from linstat import bayes, datasets
    >>> fit = bayes("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> fit.conf_int().loc["flipper_length_mm"].round(1).tolist()
    [46.6, 52.6]
    """
    options = prepare.Options(prepare.check_missing(missing), subset=subset, weights=weights)
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env, panel=panel)
    return build(Bayes, sample, prior_sd, sigma2, penalize_intercept, prior_mean)


@stored("bayes_model")
class Bayes(Model):
    """Bayesian regression from arrays, with the prior ``b ~ N(0, prior_sd^2 I)``.

    Parameters
    ----------
    endog : Series or array
        The response.
    exog : frame or array
        The predictors, without a constant.
    intercept : bool
        Add a constant.
    prior_sd, sigma2, penalize_intercept, prior_mean, weights, subset, missing
        As for `linstat.bayes`.

    Examples
    --------
    >>> from linstat import Bayes
    >>> Bayes([2.1, 3.9, 6.2, 7.8], [1, 2, 3, 4], prior_sd=1, sigma2=5).fit().params.round(3)
    array([2.575, 0.97 ])
    """

    _prior_sd: float | None
    _sigma2: float | None
    _penalize_intercept: bool
    # For each coefficient with a prior: its mean, and its deviation in units of `_prior_sd`.
    _prior_mean: Vector | None
    _prior_scales: Vector | None

    _name = "Bayes"
    from_formula = FromFormula(bayes)

    def __init__(
        self,
        endog: Any,
        exog: Any,
        prior_sd: Any = None,
        sigma2: float | None = None,
        penalize_intercept: bool = False,
        *,
        prior_mean: Any = 0.0,
        weights: Any = None,
        intercept: bool = True,
        subset: Any = None,
        missing: str = "drop",
    ) -> None:
        options = prepare.Options(prepare.check_missing(missing), subset=subset, weights=weights)
        intercept = bool(check_choice("intercept", intercept, (True, False)))
        sample = prepare.from_arrays(endog, exog, options, intercept=intercept)
        self._initialise(sample, prior_sd, sigma2, penalize_intercept, prior_mean)

    def fit(self, method: str = "integrate") -> "BayesResults":
        """Return the posterior.

        Parameters
        ----------
        method : {"integrate", "evidence"}
            What to do without `prior_sd`. "integrate" averages over it, and over any unknown
            `sigma2`, and returns the normal distribution with the mean and covariance of that
            mixture. "evidence" takes the values that maximise the marginal likelihood as known.
        """
        check_choice("method", method, ("integrate", "evidence"))
        problem, (total, about_mean), notes = self._problem()
        # In terms of (b - mean) / scales, every coefficient has the same prior about zero.
        if self._prior_mean is not None:
            problem = replace(problem, y=problem.y - problem.x @ self._prior_mean)
        if self._prior_scales is not None:
            problem = replace(problem, x=problem.x * self._prior_scales)
        spectrum = Spectrum.of(problem.x, problem.y)
        is_integrated = method == "integrate" and self._can_integrate(problem, spectrum)
        warnings: list[str] = []
        if is_integrated:
            mixture = integrate_evidence(spectrum, problem.size, self._sigma2)
            prior_sd = float(np.sqrt(mixture.mean(mixture.sigma2 / mixture.lams)))
        else:
            mixture, prior_sd, warnings = self._at_best(problem, spectrum)
        lams, sigma2 = mixture.lams, float(mixture.mean(mixture.sigma2))
        coef, centring = mixture.mean(spectrum.coef(lams)), problem.centring
        if self._prior_scales is not None:
            coef, units = coef * self._prior_scales, np.append(self._prior_scales, 1.0)
            centring = replace(centring, shift=centring.shift * units, rest=centring.rest * units)
        coef = coef if self._prior_mean is None else coef + self._prior_mean
        weight = self.nobs * problem.mean_weight
        constants = problem.centring.intercept * np.log(weight) + error_log_det(self._sample)
        remaining = spectrum.response * mixture.mean(spectrum.remainder(lams))
        return BayesResults(
            self,
            rule_with_constant(coef) if self._shrinks_intercept else problem.centring.rule(coef),
            notes + warnings,
            _posterior=Posterior(
                centring, *_axes(spectrum, mixture), prior_sd, np.sqrt(sigma2 / weight)
            ),
            _sigma2=sigma2,
            _log_evidence=float(mixture.log_evidence - constants / 2),
            _df_effective=float(mixture.mean(spectrum.shrinkage(lams)).sum()),
            _squares=(
                float(spectrum.unexplained + remaining @ remaining),
                total if about_mean is None else about_mean,
            ),
            _spans_constant=about_mean is not None,
            _is_integrated=is_integrated,
        )

    @property
    def _shrinks_intercept(self) -> bool:
        return self._penalize_intercept and self._sample.design.intercept

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        prior_sd, sigma2, penalize_intercept, prior_mean = settings
        check_choice("penalize_intercept", penalize_intercept, (False, True))
        self._sample, self._penalize_intercept = sample, bool(penalize_intercept)
        names = sample.design.index[sample.design.intercept and not penalize_intercept :]
        means = _for_each("prior_mean", prior_mean, names, 0.0)
        self._prior_mean, self._prior_scales = means if means.any() else None, None
        if isinstance(prior_sd, Mapping) or np.asarray(prior_sd, dtype=object).ndim:
            sizes = _for_each("prior_sd", prior_sd, names)
            if not (sizes > 0).all() or sizes.max(initial=0) > _WIDEST * sizes.min(initial=np.inf):
                raise ArgumentError(
                    f"prior_sd must be above zero, and vary by a factor of at most {_WIDEST:g}."
                )
            prior_sd, self._prior_scales = 1.0, sizes
        self._prior_sd = None if prior_sd is None else check_positive("prior_sd", prior_sd)
        self._sigma2 = None if sigma2 is None else check_positive("sigma2", sigma2)
        deviations = [self._prior_sd or 1.0, (self._sigma2 or 1.0) ** 0.5]
        if self._prior_sd and self._sigma2:
            deviations.append(deviations[1] / deviations[0])
        if not all(1 / _EXTREME < deviation < _EXTREME for deviation in deviations):
            raise ArgumentError(
                "prior_sd or sigma2 is too extreme to compute with. Change the data's units; for "
                "a flat prior, use ols."
            )

    def _problem(self) -> tuple[Problem, tuple[float, float | None], list[str]]:
        """Return the columns that have the prior, the totals of squares, and any warning."""
        factor, design = short_factor(self._sample), self._sample.design
        ones = np.ones(len(design.predictors))
        problem = Problem.of(factor, ones, intercept=design.intercept, standardize=False)
        centred, remarks = problem.y, self._column_notes(problem)
        if self._shrinks_intercept:
            ones = np.append(1.0, ones)
            problem = Problem.of(with_constant(factor), ones, intercept=False, standardize=False)
        notes = check_problem(problem, centred) + remarks
        # A problem has weights of mean 1, but sigma2 is the variance at the user's weight of 1.
        size, about_mean = problem.mean_weight, total_about_mean(design, factor)
        if size != 1:
            problem = replace(problem, x=problem.x * size**0.5, y=problem.y * size**0.5)
        totals = size * float(centred @ centred), None if about_mean is None else size * about_mean
        return problem, totals, notes

    def _column_notes(self, problem: Problem) -> list[str]:
        """Name the columns whose results owe more to their units, or to the prior, than to data."""
        design, notes = self._sample.design, []
        varying = np.flatnonzero(~problem.constant)
        norms = column_norms(problem.x)[varying]
        if self._prior_scales is None and len(norms) and norms.max() > _UNEVEN * norms.min():
            large, small = (named(design, varying[[at]]) for at in (norms.argmax(), norms.argmin()))
            notes.append(
                f"{large} varies {norms.max() / norms.min():.3g} times as much as {small}, so "
                f"their shared prior shrinks {small} much harder. Standardise the columns, unless "
                "you expect slopes of similar size in these units."
            )
        if design.intercept and problem.constant.any():
            notes.append(
                "The data cannot tell constant columns from the intercept, so the prior decides "
                f"between them: {named(design, problem.constant)}."
            )
        return notes

    def _can_integrate(self, problem: Problem, spectrum: Spectrum) -> bool:
        """Tell whether prior_sd is unknown, and has a posterior."""
        if self._prior_sd is not None or not len(spectrum.values):
            return False
        return self._sigma2 is not None or bool(
            problem.y.any() and not _is_exact(problem, spectrum)
        )

    def _at_best(self, problem: Problem, spectrum: Spectrum) -> tuple[Mixture, float, list[str]]:
        """Return the one value of lam that is given or most likely, prior_sd, and any warning."""
        sigma2, prior_sd, warnings = self._variances(problem, spectrum)
        # A constant response leaves sigma2 undefined, and its slopes are zero at any penalty.
        lams = np.array([1.0 if np.isnan(sigma2) else sigma2 / prior_sd**2])
        evidence = log_evidence(spectrum, problem.size, lams, np.array([sigma2]))[0]
        return Mixture(lams, np.ones(1), np.array([sigma2]), evidence), prior_sd, warnings

    def _variances(self, problem: Problem, spectrum: Spectrum) -> tuple[float, float, list[str]]:
        """Return sigma2, prior_sd, and the warnings about them."""
        if self._sigma2 is None and not problem.y.any():
            return np.nan, self._prior_sd or np.nan, []
        if self._prior_sd is None and not len(spectrum.values):
            raise DataError(
                "No predictor varies, so the evidence cannot choose prior_sd. Give prior_sd, or "
                "use ols for a mean alone."
            )
        best = maximise_evidence(spectrum, problem.size, self._sigma2, self._prior_sd)
        vanishing = best.vanishing
        if self._sigma2 is None and _is_exact(problem, spectrum):
            vanishing = "sigma2"
        notes = [] if vanishing is None else [warn(_VANISHING[vanishing], ConvergenceWarning)]
        return best.sigma2, best.prior_sd, notes


def _is_exact(problem: Problem, spectrum: Spectrum) -> bool:
    return len(spectrum.values) < problem.size and is_perfect(spectrum.unexplained, problem)


def _axes(spectrum: Spectrum, mixture: Mixture) -> tuple[Matrix, Vector]:
    """Return the posterior's principal axes among the directions seen, and its deviations."""
    precisions = spectrum.values**2 + mixture.lams[:, None]
    within = np.sqrt(mixture.mean(mixture.sigma2[:, None] / precisions))
    if len(mixture.lams) == 1:
        return spectrum.directions, within
    means = spectrum.values * spectrum.response / precisions
    between = (means - mixture.mean(means)) * np.sqrt(mixture.weights)[:, None]
    # The widest columns go first, so that the narrow ones keep their digits.
    order = np.argsort(-within)
    _, deviations, axes = np.linalg.svd(triangle(np.vstack([np.diag(within), between])[:, order]))
    return spectrum.directions[:, order] @ axes.T, deviations


@stored("bayes_results")
@dataclass(frozen=True, eq=False, repr=False)
class BayesResults(MeansMethods, DiagnosticMethods):
    """A normal posterior. `params` is its mean, which is also its mode (the MAP estimate).

    Examples
    --------
    >>> from linstat import bayes, datasets
    >>> fit = bayes("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> print(f"{fit.posterior.marginal('flipper_length_mm').sf(50):.2f}")
    0.40
    """

    model: Bayes
    _posterior: Posterior
    _sigma2: float
    _log_evidence: float
    _df_effective: float
    _squares: tuple[float, float]
    _spans_constant: bool
    _is_integrated: bool

    _lacks: ClassVar[Mapping[str, str]] = {
        "estimates": "It has a posterior and no tests: use conf_int() or delta_method().",
        "vif": "The prior, and not the design alone, decides its variances. See posterior.",
        "scores": "A posterior trusts the model's variances. Use bootstrap(cluster=...).",
        "likelihood": "It maximises no likelihood. Compare fits by log_evidence.",
        "linearity": "Its fitted values depend on the prior too. See leverage.",
    }

    @property
    def prior_sd(self) -> Values:
        """The prior's standard deviation: as given, as chosen, or its root mean square."""
        return self._posterior.unseen if self._scales is None else self.prior.std

    @property
    def prior(self) -> Normal:
        """The prior distribution of the coefficients, without an intercept whose prior is flat."""
        flat, mean = int(self._posterior.centring.intercept), vars(self.model)["_prior_mean"]
        index = self._design.index[flat:]
        zeros = np.zeros(len(index) + 1)
        spread = Posterior(
            Centring(zeros, zeros, False),
            np.empty((len(index), 0)),
            np.empty(0),
            self._posterior.unseen,
            0.0,
        )
        return Normal(
            "the coefficients, before the data",
            zeros[1:] if mean is None else mean,
            spread if self._scales is None else Rescaled(spread, self._scales),
            index if self._design.labelled else None,
        )

    @property
    def sigma2(self) -> float:
        """The error variance: as given, its posterior mean, or the evidence's choice."""
        return self._sigma2

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood. A flat prior on the intercept counts as density 1."""
        return self._log_evidence

    @property
    def df_effective(self) -> float:
        """``sum(d^2 / (d^2 + l))``: how many directions the data decide, rather than the prior."""
        return self._df_effective

    @derived
    def posterior(self) -> Normal:
        """The joint distribution of the coefficients, given the data."""
        index = self._design.index if self._design.labelled else None
        spread: Spread = self._posterior
        if self._scales is not None:
            flat = [1.0] * self._posterior.centring.intercept
            spread = Rescaled(spread, np.append(flat, self._scales))
        return Normal("the coefficients, given the data", self._rule.params(), spread, index)

    @derived
    def bse(self) -> Values:
        """The coefficients' posterior standard deviations."""
        return self.posterior.std

    def conf_int(self, alpha: float = 0.05) -> Frame:
        """Return the central ``1 - alpha`` credible interval of each coefficient."""
        return self._coefficients.conf_int(self._design, alpha)

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each posterior mean, standard deviation and ``1 - alpha`` credible interval."""
        return self._coefficients.table(self._design.index, alpha, tests=False)

    def plot_prior_posterior(
        self, terms: Any = None, *, ax: "Axes | None" = None, fig: "Figure | None" = None
    ) -> "Figure":
        """Plot the prior density beside the posterior: of the `terms` named, or of every slope."""
        from linstat.report.plots import effects as effect_plots
        from linstat.report.plots import teaching

        flat, names = int(self._posterior.centring.intercept), self._design.names
        places: Indices
        if terms is None:
            check_panels(len(places := np.arange(flat, len(names))))
        elif (places := chosen_coefficients(self._design, listed(terms))).min() < flat:
            raise ArgumentError("The intercept's prior is flat. Use posterior.plot('Intercept').")
        prior, posterior = (np.array([law.mean, law.std]).T for law in (self.prior, self.posterior))
        laws = [(names[at], prior[at - flat], posterior[at]) for at in places]
        return effect_plots.draw_each(teaching.prior_and_posterior, laws, ax, fig)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the prior, the evidence and the ``1 - alpha`` credible intervals."""
        facts = [
            ("Effective Df", self.df_effective),
            ("prior_sd", f"{self.prior_sd:.6g}" if self._scales is None else "by coefficient"),
            ("sigma2", f"{self.sigma2:.6g}"),
            ("Log evidence", self.log_evidence),
            self._rsquared_fact,
        ]
        table = self.coef_table(alpha)
        importance = (table["coef"] / table["se"]).to_numpy()
        table = table.rename(columns={"se": "post. sd"})
        title = "Bayesian Regression Results"
        return self._summary(
            title, facts, table, self._meaning(), alpha=alpha, importance=importance
        )

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        return self._squares

    @property
    def _is_centred(self) -> bool:
        return self._design.intercept or self._spans_constant

    @property
    def _coefficients(self) -> Linear:
        means = self._rule.params()
        return Linear(means, np.asarray(self.bse), np.full(len(means), np.inf))

    @property
    def _scales(self) -> Vector | None:
        scales: Vector | None = vars(self.model)["_prior_scales"]
        return scales

    @property
    def _noise(self) -> float:
        return self.sigma2

    def _moments(self, exog: Any = None, outcome: int = 0) -> Moments:
        constant = self._design.intercept and not self._posterior.centring.intercept
        return partial(_moments, self._rule, self._posterior, self._scales, self.sigma2, constant)

    @derived
    def _estimates(self) -> Estimates:
        """The posterior, as normal estimates. Only this needs a p x p matrix."""
        posterior, basis, params = self._posterior, self._basis, self._rule.params()
        root = posterior.slope_root() * np.reshape(
            1.0 if self._scales is None else self._scales, (-1, 1)
        )
        if posterior.centring.intercept:
            root = block_diag([[posterior.level]], root)
            params = np.r_[self._rule.fitted(Block(basis.shift[None], np.empty(0))), params[1:]]
        covariance = Covariance("posterior", 1.0, np.inf, False)
        return Estimates.of(self._design, Stacked([basis], params, root), covariance)

    @property
    def _basis(self) -> Basis:
        centring, shift = self._posterior.centring, np.zeros(len(self._design.predictors))
        if centring.intercept:
            shift = centring.means / (1.0 if self._scales is None else self._scales)
        return plain_basis(shift, intercept=self._design.intercept)

    @property
    def _mean(self) -> Predictor:
        return LinkPredictor(self._basis, self._rule.params(), self._rule.fitted)

    @property
    def _hat(self) -> Hat:
        residuals = partial(scaled_residuals, self._rule.residuals, self.sigma2)
        rank = self.df_effective + self._posterior.centring.intercept
        return Hat(partial(_leverage, self._moments()), residuals, rank)

    def _effects_along(self, variable: Any, alpha: float, by: Any) -> list[Effect]:
        return effects(
            self._sample, Curves(self._moments()), variable, alpha, by=by, rule=self._rule
        )

    def _interval_ends(self, alpha: float) -> Matrix:
        return self._coefficients.intervals(alpha)

    def _meaning(self) -> list[str]:
        prior = "each coefficient"
        if self._posterior.centring.intercept:
            prior = "each slope, and is flat on the intercept"
        mean, size = "0", "|b|^2/prior_sd^2"
        if self._scales is not None or vars(self.model)["_prior_mean"] is not None:
            mean, size = "prior_mean", "|(b - prior_mean)/prior_sd|^2"
        notes = [
            f"coef is the posterior mean and mode, which minimises RSS/sigma2 + {size}. "
            f"The prior is N({mean}, prior_sd^2) in the data's own units on {prior}.",
            "The intervals are credible intervals: each holds its coefficient with that "
            "probability, given the data and this prior.",
        ]
        if chosen := [
            name for name in ("prior_sd", "sigma2") if vars(self.model)[f"_{name}"] is None
        ]:
            how = "Chosen by maximising the evidence, then treated as known"
            if self._is_integrated:
                notes[0] = f"coef is the posterior mean. {notes[0].partition('. ')[2]}"
                how = (
                    "Integrated over, with a Beta(1.5, 1) prior on the share of variance explained"
                )
            notes.append(f"{how}: {', '.join(chosen)}.")
        return notes


def _moments(
    rule: Rule,
    posterior: Posterior,
    scales: Vector | None,
    sigma2: float,
    constant: bool,
    block: Block,
) -> tuple[Vector, Vector, float, float]:
    x = np.insert(block.x, 0, 1.0, axis=1) if constant else block.x
    return (
        rule.fitted(block),
        posterior.variances(x if scales is None else x * scales),
        sigma2,
        np.inf,
    )


def _leverage(moments: Moments, block: Block) -> Vector:
    _, variances, sigma2, _ = moments(block)
    return np.asarray(variances / sigma2 / block.whitener.variances())


def _for_each(what: str, given: Any, names: pd.Index, default: float | None = None) -> Vector:
    """Return a finite number for each of the coefficients `names`."""
    if isinstance(given, Mapping | pd.Series):
        given = ({} if default is None else dict.fromkeys(names, default)) | dict(given)
    values = by_labels([given] * len(names) if np.isscalar(given) else given, names, what)
    if values.ndim != 1 or not np.isfinite(values).all():
        raise ArgumentError(f"{what} must hold a finite number for each coefficient.")
    return values.copy()
