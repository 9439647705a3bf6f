"""Liang and Zeger's (1986) estimating equations: a GLM with a working correlation within groups."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count
from linstat.data import prepare
from linstat.data.sample import Aligned, MemorySample, Sample
from linstat.exceptions import (
    ArgumentError,
    ConvergenceWarning,
    DataError,
    collecting_warnings,
    warn,
)
from linstat.inference.covariance.survey import check_groups
from linstat.inference.estimates import Covariance
from linstat.inference.terms import response_name
from linstat.inference.working import warn_of_aliasing
from linstat.likelihood.glm import Likelihood
from linstat.linalg.triangular import invert, triangle
from linstat.models.gee.moments import estimate_correlation, is_near_singular
from linstat.models.gee.results import GEEResults, GEERule, gee_covariance
from linstat.models.glm.fitting import GLMOutcome
from linstat.models.glm.model import GLM, GLMOptions, glm
from linstat.models.glm.response import with_trials
from linstat.models.glm.results import parts_of
from linstat.models.gls.structure import ErrorStructure, periods_by_place
from linstat.results.base import Model, build, with_sample
from linstat.results.survey import takes_design
from linstat.stored import stored

CORRELATIONS = ("independence", "exchangeable", "ar1", "unstructured")
# statsmodels' names of covariances and of correlations.
_COVARIANCES = {"robust": "CR0", "naive": "nonrobust", "bias_reduced": "CR3"}
_STRUCTURES = {"autoregressive": "ar1"}
_HELD = (
    "rho is held at 0. Its estimate of {:.3g} would let the few largest groups decide the fit, "
    "and tests there reject too often."
)


@stored("gee_model")
class GEE(Model):
    """Estimating equations from arrays, with statsmodels' arguments. See `linstat.glm`.

    `cov_struct` is the name of a correlation, or an object of ``linstat.api.cov_struct``.
    """

    _likelihood: Likelihood
    _errors: ErrorStructure
    _group_name: str

    def __init__(
        self,
        endog: Any,
        exog: Any,
        groups: Any,
        time: Any = None,
        family: Any = None,
        cov_struct: Any = None,
        missing: str = "drop",
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
    ) -> None:
        reader = partial(prepare.from_arrays, endog, exog, intercept=False)
        read = GLMOptions(family, None, missing, None, offset, exposure, weights).read(reader)
        self._initialise(*read, _correlation_of(cov_struct), groups, time)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        groups: Any,
        data: Any,
        subset: Any = None,
        time: Any = None,
        *,
        cov_struct: Any = None,
        **options: Any,
    ) -> "GEE":
        """Make the model from a formula. The further `options` are those of `linstat.glm`."""
        model = glm(
            formula,
            data,
            subset,
            correlation=_correlation_of(cov_struct),
            groups=groups,
            time=time,
            **options,
        )
        assert isinstance(model, GEE)
        return model

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return response_name(self._sample)

    @takes_design
    def fit(
        self,
        maxiter: int = 200,
        *,
        cov_type: str | None = None,
        cluster: Any = None,
        use_t: bool | None = None,
    ) -> GEEResults:
        """Solve the equations, with the correlation estimated by the residuals' moments.

        Parameters
        ----------
        cov_type : str, optional
            By default the errors are clustered by the groups, as ``cluster=`` does elsewhere. "CR0"
            is the plain sandwich, and "nonrobust" trusts the correlation. statsmodels' "robust",
            "naive" and "bias_reduced" are "CR0", "nonrobust" and "CR3".
        cluster : column name, Series or array, optional
            Larger clusters, which hold whole groups.
        """
        self._sample.rows("Estimating equations")
        assert isinstance(self._sample, MemorySample)
        sample, structure = self._sample.with_rows(correlation=None), self._structure()
        with collecting_warnings([]):
            start = build(GLM, sample, self._likelihood).fit()
        if np.isinf(np.asarray(start.params)).any() or not start.converged:
            raise DataError(
                "The fit without a correlation has no finite estimates, and so neither has this. "
                "Fit that to see why."
            )
        rule, plain, totals = parts_of(start)
        rule = GEERule(replace(rule.solution, known_scale=None), rule.likelihood)
        working, notes = structure, []
        for steps in range(1, check_count("maxiter", maxiter) + 1):  # noqa: B007
            residuals = sample.rows().gather(partial(rule.residuals_of, "pearson"))
            whitener, estimate = estimate_correlation(working, residuals)
            if is_near_singular(working, estimate):
                notes.append(_HELD.format(float(estimate)))
                working = replace(structure, correlation="independence")
                whitener, estimate = estimate_correlation(working, residuals)
            sample = sample.with_rows(correlation=whitener)
            rule, change = _step(sample, rule)
            if not change > 1e-9:
                break
        converged, notes = change <= 1e-9, notes + warn_of_aliasing(sample, plain)
        covariance = Covariance("nonrobust", np.nan, np.nan, False)
        if converged:
            covariance = self._covariance(sample, rule, structure, cov_type, cluster, use_t)
        else:
            message = (
                "The equations were not solved, so standard errors and tests are NaN. Try a "
                "simpler correlation, or raise maxiter."
            )
            notes.append(warn(message, ConvergenceWarning))
        deviance = float(np.sum(sample.rows().gather(partial(rule.residuals_of, "deviance")) ** 2))
        outcome = GLMOutcome(deviance, deviance, converged, steps, False, None)
        return GEEResults(
            with_sample(self, sample),
            rule,
            notes,
            covariance,
            plain,
            totals,
            outcome,
            structure,
            estimate,
        )

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        likelihood, correlation, groups, time = settings
        check_choice("correlation", correlation, CORRELATIONS)
        sample.rows("A glm with correlation=")
        if groups is None or (correlation == "unstructured" and time is None):
            raise ArgumentError("correlation= needs groups, and 'unstructured' needs time too.")
        if likelihood.counted or sample.design.parts_of("absorbed"):
            raise ArgumentError(
                "correlation= takes neither freq_weights nor absorbed effects. Use cluster=."
            )
        self._sample, self._likelihood = with_trials(sample), likelihood
        labels = self._sample.values(groups, "groups")
        codes, self._group_name = (
            pd.factorize(labels)[0],
            groups if isinstance(groups, str) else "groups",
        )
        check_groups(self._sample, codes)
        if time is not None:
            self._sample.values(time, "time")
        is_timed = correlation in ("ar1", "unstructured")
        self._errors = ErrorStructure.of(
            self._sample, correlation, codes, time if is_timed else None, None
        )
        assert isinstance(self._sample, MemorySample)
        if correlation == "ar1" and time is None:
            self._errors = replace(
                self._errors, times=periods_by_place(self._sample, groups, codes)
            )
        self._sample = self._sample.attach(place=Aligned(np.arange(len(codes))))

    def _structure(self) -> ErrorStructure:
        """Return the structure of the present rows, in which each copy of a group is its own."""
        own, places = self._errors, self._sample.rows().extras["place"]
        assert own.groups is not None and own.cells is not None  # noqa: PT018
        copies = pd.Series(places).groupby(places).cumcount().to_numpy()
        groups = pd.factorize(own.groups[places] + len(own.groups) * copies)[0]
        return replace(
            own,
            groups=groups,
            cells=own.cells[places],
            times=None if own.times is None else own.times[places],
        )

    def _covariance(
        self,
        sample: MemorySample,
        rule: GEERule,
        structure: ErrorStructure,
        cov_type: str | None,
        cluster: Any,
        use_t: bool | None,
    ) -> Covariance:
        kind = _COVARIANCES.get(str(cov_type), cov_type)
        if kind not in ("nonrobust", "survey") and cluster is None:
            cluster = pd.Series(structure.groups, sample.rows().index, name=self._group_name)
        if use_t is None and kind in ("CR0", "nonrobust"):
            use_t = False
        return gee_covariance(sample, rule, structure, kind or "nonrobust", None, use_t, cluster)


def _step(sample: Sample, rule: GEERule) -> tuple[GEERule, float]:
    """Return the fit after a scoring step, and the step's length in standard errors."""
    old, block = rule.solution, rule.working(sample.rows().block())
    q, residuals = old.whitened(block)
    r = triangle(np.column_stack([q, residuals]))
    if not np.isfinite(r).all():
        return rule, np.nan
    inverse, pull = invert(r[:-1, :-1]), r[:-1, -1]
    root, rss = old.root @ inverse, float(residuals @ residuals)
    solution = replace(
        old, coefficients=old.coefficients + root @ pull, r=r[:-1, :-1] @ old.r, root=root, rss=rss
    )
    return replace(rule, solution=solution), float(np.sqrt(pull @ pull * len(q) / (rss or 1.0)))


def _correlation_of(structure: object) -> str:
    name = (
        "independence"
        if structure is None
        else structure
        if isinstance(structure, str)
        else type(structure).__name__
    )
    return _STRUCTURES.get(name.lower(), name.lower())


def gee(
    formula: str, groups: Any, data: Any, subset: Any = None, time: Any = None, **options: Any
) -> GEE:
    """Make estimating equations from statsmodels' arguments. New code should use `linstat.glm`."""
    return GEE.from_formula(formula, groups, data, subset, time, **options)
