"""Generalised linear models: their arguments, and `fit`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from linstat.arguments import check_choice, check_count, check_positive
from linstat.data import prepare
from linstat.data.formula.outline import Feature
from linstat.data.sample import Sample
from linstat.data.survey import SurveyDesign
from linstat.derived import derived
from linstat.exceptions import ArgumentError, warn
from linstat.inference.absorbed import refuse_absorbed
from linstat.inference.covariance.request import kind_of
from linstat.inference.distributions import by_labels
from linstat.inference.terms import response_name
from linstat.inference.working import plain_solution, warn_of_degeneracy
from linstat.likelihood.family import Family
from linstat.likelihood.glm import Likelihood
from linstat.linalg.solution import Solution
from linstat.linalg.types import Vector
from linstat.models.glm.absorbed.conditional_results import ConditionalLogitResults
from linstat.models.glm.absorbed.fitting import fit_absorbed
from linstat.models.glm.absorbed.levels import drop_uninformative, lost_rows
from linstat.models.glm.absorbed.results import AbsorbedGLMResults
from linstat.models.glm.fitting import (
    NO_COVARIANCE,
    GLMOutcome,
    count_on_edge,
    find_maximum,
    mean_rule,
    set_up,
    warn_of_small_groups,
    warn_of_trouble,
)
from linstat.models.glm.response import (
    ResponseTotals,
    check_exposure,
    checked_totals,
    formula_features,
    read_family,
    with_counted_levels,
    with_trials,
)
from linstat.models.glm.results import Fit, GLMResults, with_covariance
from linstat.results.base import FromFormula, Model, Scope, build, with_sample
from linstat.results.groups import takes_by
from linstat.results.normal import data_options
from linstat.results.survey import takes_design
from linstat.stored import stored

if TYPE_CHECKING:
    from linstat.models.gee.model import GEE

# statsmodels' optimisers. They all seek the same maximum, so linstat accepts them and uses its own.
_OPTIMISERS = ("irls", "newton", "bfgs", "lbfgs", "nm", "cg", "ncg", "powell")


@dataclass(frozen=True)
class GLMOptions:
    """The arguments that a formula and arrays share."""

    family: object
    link: object
    missing: str
    subset: Any
    offset: Any
    exposure: Any
    weights: Any
    var_weights: Any = None
    freq_weights: Any = None

    def read(
        self, reader: Callable[[prepare.Options], Sample], terms: Feature = "absorbed"
    ) -> tuple[Sample, Likelihood]:
        """Return the sample and its likelihood. The formula may have `terms` of one more kind."""
        likelihood = replace(
            read_family(self.family, self.link), counted=self.freq_weights is not None
        )
        if self.weights is not None and self.var_weights is not None:
            raise ArgumentError("weights and var_weights mean the same. Give one of them.")
        check_exposure(likelihood, self.exposure)
        precisions = self.var_weights if self.weights is None else self.weights
        options = replace(
            data_options(
                self.missing, self.subset, self.freq_weights if likelihood.counted else precisions
            ),
            takes=[terms, *formula_features(likelihood)],
            offset=self.offset,
            exposure=self.exposure,
            reserved=[precisions],
        )
        sample = reader(options)
        if (levels := sample.design.response_levels) and not isinstance(self.family, str):
            warn(
                f"The chance modelled is that of {levels[1]!r}, as in R. statsmodels' glm models "
                f"{levels[0]!r}, so its coefficients have the other sign. To silence this, write "
                "family='binomial', or make the response 0 and 1."
            )
        if likelihood.counted and precisions is not None:
            sample = sample.attach(var_weights=precisions)
        return sample, likelihood


def glm(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    family: Any = None,
    link: Any = None,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    freq_weights: Any = None,
    var_weights: Any = None,
    correlation: str | None = None,
    groups: Any = None,
    time: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "GLM | GEE":
    """Make a generalised linear model: ``g(E y) = X b + offset``, ``Var y = phi V(E y) / weight``.

    Parameters
    ----------
    formula, data, subset, design, panel, missing, eval_env
        As in `linstat.ols`. A binomial response is 0 or 1, a boolean, text of two levels (the
        second is modelled), a proportion with the trials as `weights`, or
        ``cbind(successes, failures)``.
    family : str or an object of ``linstat.api.families``
        "gaussian", "binomial", "poisson", "negative_binomial", "gamma", "inverse_gaussian",
        "quasibinomial", "quasipoisson" or "tweedie", or a subclass of ``Family``. The negative
        binomial's alpha is estimated, unless it is given as in ``NegativeBinomial(alpha=0.5)``.
        The Tweedie power is 1.5, unless it is given as in ``Tweedie(var_power=1.2)``.
    link : str, optional
        "identity", "log", "logit", "probit", "cloglog", "loglog", "cauchit", "inverse",
        "inverse_squared" or "sqrt". The default is R's.
    weights, var_weights : column name, Series or array, optional
        Two names for the number of trials or observations of which a response is the mean.
    freq_weights : column name, Series or array, optional
        How often each row is repeated. Unlike `weights`, it adds degrees of freedom.
    offset, exposure : column name, Series or array, optional
        ``offset + log(exposure)`` is added to the linear predictor, as is any ``offset(...)`` in
        the formula. A column that is named is also read from new rows.
    correlation : {"exchangeable", "ar1", "unstructured", "independence"}, optional
        Solve estimating equations with this working correlation within `groups`; see `linstat.GEE`.
    groups, time
        As in `linstat.gls`.

    Examples
    --------
    >>> from linstat import datasets, glm
    >>> penguins = datasets.load("penguins")
    >>> fit = glm("body_mass_g ~ species + sex", penguins, family="gamma", link="log").fit()
    >>> fit.coef_table(exponentiate=True)["coef"].round(2).tolist()
    [3408.43, 1.01, 1.37, 1.17]
    """
    given = GLMOptions(
        family, link, missing, subset, offset, exposure, weights, var_weights, freq_weights
    )
    read = given.read(
        partial(prepare.from_formula, formula, data, eval_env=eval_env, design=design, panel=panel)
    )
    if correlation is not None:
        from linstat.models.gee.model import GEE

        return build(GEE, *read, correlation, groups, time)
    if groups is not None or time is not None:
        raise ArgumentError(
            "groups and time need correlation=. For robust errors use fit(cluster=)."
        )
    return build(GLM, *read)


class _Formula(Protocol):
    def __call__(
        self,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        design: SurveyDesign | None = None,
        panel: tuple[str, str] | None = None,
        missing: str = "drop",
        eval_env: Scope = None,
    ) -> "GLM": ...


@stored("glm_model")
class GLM(Model):
    """A generalised linear model from arrays. See `linstat.glm` for the model and its arguments.

    No constant is added to `exog`. A binomial `endog` may have two columns, of successes and of
    failures.

    Examples
    --------
    >>> from linstat import GLM
    >>> GLM([1, 3, 8, 4], [[1, 0], [1, 0], [1, 1], [1, 1]], "poisson").fit().fittedvalues.round(6)
    array([2., 2., 6., 6.])
    """

    _likelihood: Likelihood
    # The rows that were dropped for their absorbed levels.
    _lost: list[Sample]

    def __init__(
        self,
        endog: Any,
        exog: Any,
        family: Any = None,
        offset: Any = None,
        exposure: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "drop",
        *,
        link: Any = None,
        weights: Any = None,
        subset: Any = None,
    ) -> None:
        given = (missing, subset, offset, exposure, weights, var_weights, freq_weights)
        reader = partial(prepare.from_arrays, endog, exog, intercept=False)
        self._initialise(*GLMOptions(family, link, *given).read(reader))

    from_formula = FromFormula(glm)

    @property
    def family(self) -> Family:
        """The family as an object; ``family.link.inverse`` turns a linear predictor into a mean."""
        return self._likelihood.declared()

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return response_name(self._sample)

    @property
    def endog(self) -> Vector:
        """The response in the rows used; for successes and failures, the proportion."""
        return self._sample.rows("endog").gather(lambda block: self._likelihood.observed(block)[0])

    @takes_by
    @takes_design
    def fit(
        self,
        start_params: Any = None,
        *,
        method: str = "irls",
        maxiter: int = 100,
        scale: float | str | None = None,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        cluster: Any = None,
        by: Any = None,
        tol: float | None = None,
        disp: Any = None,
    ) -> GLMResults:
        """Maximise the likelihood.

        Parameters
        ----------
        start_params : array, optional
            Coefficients to start from. They are rarely needed.
        method : str
            "firth" adds half the log determinant of the information, which makes every estimate of
            a binomial or Poisson model finite and less biased. The names of statsmodels' optimisers
            all give the default, which is the maximum likelihood. With absorbed effects the
            default removes the bias that they cause: a logit with one factor is conditional on each
            level's total, and any other fit is "corrected" analytically. "ml" leaves the bias in.
        maxiter : int
            The most steps to take.
        scale : float, "X2" or "dev", optional
            The dispersion, or how to estimate it: by Pearson's statistic or by the deviance, over
            ``df_resid``. By default it is 1 in the binomial, Poisson and negative binomial
            families, and else "X2".
        cov_type, cov_kwds, use_t, cluster
            As in `linstat.OLS.fit`. Tests are t and F where the dispersion is estimated, and z
            and chi-squared where it is known.
        by
            As in `linstat.OLS.fit`.
        tol, disp
            Accepted for statsmodels' sake. A fit is silent, and runs to the limit of float64.
        """
        likelihood = self._likelihood
        chosen = method.lower() if isinstance(method, str) else method
        chosen = check_choice("method", chosen, ("firth", "ml", "corrected", *_OPTIMISERS))
        is_firth, is_absorbed = chosen == "firth", bool(self._sample.design.parts_of("absorbed"))
        if chosen == "corrected" and not is_absorbed:
            raise ArgumentError(
                "method='corrected' is for absorbed effects, as in y ~ x | group. Without them, "
                "method='firth' reduces the bias of small samples."
            )
        if is_firth and (
            likelihood.lacks_alpha or not (likelihood.is_binomial or likelihood.is_poisson)
        ):
            raise ArgumentError(
                f"method='firth' is for binomial and Poisson models, not {likelihood.name} ones."
            )
        most_steps = check_count("maxiter", maxiter)
        if is_absorbed:
            if is_firth:
                refuse_absorbed(self._sample.design, "method='firth'")
            fit = self._fit_absorbed(chosen, most_steps, scale)
        else:
            fit = self._fit_dense(is_firth, most_steps, scale, start_params)
        return self._with_errors(fit, scale, cov_type, cov_kwds, use_t, cluster)

    def _with_errors(
        self,
        fit: Fit,
        scale: float | str | None,
        cov_type: str,
        cov_kwds: Mapping[str, Any] | None,
        use_t: bool | None,
        cluster: Any,
    ) -> Fit:
        is_plain = cov_type == "nonrobust" and cluster is None
        if use_t is None and kind_of(cov_type, cluster) != "CR2":
            is_absorbed, family = self._sample.design.parts_of("absorbed"), self._likelihood.family
            is_estimated = family.has_dispersion if scale is None else isinstance(scale, str)
            if is_plain or cluster is not None or (is_absorbed and is_estimated):
                use_t = is_estimated
        return with_covariance(fit, cov_type, cov_kwds, use_t, cluster)

    def _fit_dense(
        self, is_firth: bool, most_steps: int, scale: float | str | None, start_params: Any
    ) -> GLMResults:
        sample, plain, totals = self._sample, self._plain, self._totals
        problem = set_up(sample, self._likelihood, plain, totals)
        problem = replace(problem, firth=is_firth, max_steps=most_steps)
        problem, point, alpha_se = find_maximum(sample, problem, self._start(start_params))
        known = self._known_scale(scale, point.deviance, totals.count - plain.rank)
        rule = mean_rule(problem, point, totals.count, known)
        on_edge = count_on_edge(sample, rule, problem.mean) if point.converged else 0
        warnings = warn_of_trouble(sample, rule, point, on_edge)
        if point.converged and not is_firth:
            trials = totals.weight if totals.events else totals.count
            warnings += warn_of_small_groups(sample, rule, trials)
        outcome = GLMOutcome(
            point.deviance,
            point.objective,
            point.converged,
            point.steps,
            is_firth,
            alpha_se if self._likelihood.lacks_alpha else None,
            on_edge > 0,
        )
        return GLMResults(self, rule, warnings, NO_COVARIANCE, plain, totals, outcome)

    def _fit_absorbed(self, method: str, most_steps: int, scale: float | str | None) -> GLMResults:
        fit = fit_absorbed(self._sample, self._likelihood, self._totals, method, most_steps)
        solution, incidental = fit.rule.solution, fit.incidental
        known = self._known_scale(scale, fit.outcome.deviance, solution.df_resid)
        solution = replace(
            solution, known_scale=known or (fit.dispersion if scale is None else None)
        )
        rule, model = replace(fit.rule, solution=solution), with_sample(self, fit.sample)
        warnings = fit.notes + warn_of_degeneracy(fit.sample, solution)
        results = AbsorbedGLMResults if incidental.conditional is None else ConditionalLogitResults
        fields = warnings, NO_COVARIANCE, solution, fit.totals, fit.outcome, incidental
        return results(model, rule, *fields, self._lost + fit.lost)

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        (self._likelihood,) = settings
        self._sample = drop_uninformative(sample := with_trials(sample), self._likelihood)
        self._lost = lost_rows(sample, self._sample)
        for each in self._lost:
            each.reduce(partial(ResponseTotals.of, self._likelihood), ResponseTotals.merge)
        self._likelihood = replace(self._likelihood, whole=self._totals.whole)
        self._sample = with_counted_levels(self._sample, self._likelihood)

    def _of_group(self, sample: Sample) -> Self:
        return build(type(self), sample, self._likelihood)

    @derived
    def _totals(self) -> ResponseTotals:
        return checked_totals(self._sample, self._likelihood)

    @derived
    def _plain(self) -> Solution:
        return plain_solution(self._sample)

    def _start(self, start_params: Any) -> Vector | None:
        if start_params is None:
            return None
        values = by_labels(start_params, self._sample.design.index, "start_params")
        rows = self._plain.coefficient_rows()
        kept = rows.any(axis=1)
        if values.ndim != 1 or not np.isfinite(values[kept]).all():
            raise ArgumentError("start_params must hold one finite number for each coefficient.")
        return np.asarray(self._plain.root @ np.linalg.solve(rows[kept], values[kept]))

    def _known_scale(self, scale: float | str | None, deviance: float, df: float) -> float | None:
        if scale is None:
            return None if self._likelihood.family.has_dispersion else 1.0
        if not isinstance(scale, str):
            return check_positive("scale", scale)
        is_pearson = check_choice("scale", scale.lower(), ("x2", "dev")) == "x2"
        return None if is_pearson or df <= 0 else deviance / df


class _Named(GLM):
    """A model whose class fixes its family and link."""

    _family: ClassVar[tuple[str, str]]

    def __init__(
        self,
        endog: Any,
        exog: Any,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "drop",
        *,
        weights: Any = None,
        subset: Any = None,
    ) -> None:
        family, link = self._family
        more = {"link": link, "weights": weights, "subset": subset}
        super().__init__(endog, exog, family, offset, exposure, missing=missing, **more)


def _function_of(cls: type[_Named], name: str, doc: str) -> _Formula:
    """Return the lower-case function of a class, which also becomes its ``from_formula``."""

    def function(
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        design: SurveyDesign | None = None,
        panel: tuple[str, str] | None = None,
        missing: str = "drop",
        eval_env: Scope = None,
    ) -> GLM:
        given = GLMOptions(*cls._family, missing, subset, offset, exposure, weights)
        reader = partial(
            prepare.from_formula, formula, data, eval_env=eval_env, design=design, panel=panel
        )
        return build(cls, *given.read(reader))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    cls.from_formula = FromFormula(function)  # type: ignore[arg-type]
    return function


@stored("logit_model")
class Logit(_Named):
    """Logistic regression from arrays. See `linstat.logit`."""

    _family = "binomial", "logit"


@stored("probit_model")
class Probit(_Named):
    """Probit regression from arrays. See `linstat.probit`."""

    _family = "binomial", "probit"


@stored("poisson_model")
class Poisson(_Named):
    """Poisson regression from arrays. See `linstat.poisson`."""

    _family = "poisson", "log"


@stored("negative_binomial_model")
class NegativeBinomial(_Named):
    """Negative binomial regression from arrays. See `linstat.negativebinomial`."""

    _family = "negative_binomial", "log"


logit = _function_of(
    Logit,
    "logit",
    """Make a logistic regression: ``log(p / (1 - p)) = X b``. The arguments are those of `glm`.

    Examples
    --------
    >>> from linstat import datasets, logit
    >>> fit = logit("sex ~ body_mass_g + species", datasets.load("penguins")).fit()
    >>> round(float(fit.params["body_mass_g"]), 4)
    0.0074
    """,
)
probit = _function_of(
    Probit,
    "probit",
    """Make a probit regression: ``p = Phi(X b)``. The arguments are those of `glm`.

    Examples
    --------
    >>> from linstat import datasets, probit
    >>> fit = probit("sex ~ body_mass_g + species", datasets.load("penguins")).fit()
    >>> round(float(fit.params["body_mass_g"]), 4)
    0.0042
    """,
)
poisson = _function_of(
    Poisson,
    "poisson",
    """Make a Poisson regression: ``E y = exposure * exp(X b)``. The arguments are those of `glm`.

    Examples
    --------
    >>> from linstat import poisson
    >>> data = {"cases": [2, 4, 9, 15], "years": [1, 2, 1, 3], "site": list("aabb")}
    >>> fit = poisson("cases ~ site", data, exposure="years").fit()
    >>> fit.coef_table(exponentiate=True)["coef"].round(6).tolist()
    [2.0, 3.0]
    """,
)
negativebinomial = _function_of(
    NegativeBinomial,
    "negativebinomial",
    """Make a regression of counts with ``E y = exp(X b)`` and ``Var y = E y + alpha (E y)^2``.

    ``alpha`` is estimated by maximum likelihood. The arguments are those of `glm`.

    Examples
    --------
    >>> from linstat import negativebinomial
    >>> data = {"eggs": [0, 9, 2, 1, 27, 4, 11, 3], "site": list("aaaabbbb")}
    >>> round(negativebinomial("eggs ~ site", data).fit().alpha, 2)
    0.79
    """,
)
