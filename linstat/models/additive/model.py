"""Generalised additive models: their arguments, and `fit`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_count, check_positive
from linstat.data import prepare
from linstat.data.sample import Sample
from linstat.data.survey import SurveyDesign
from linstat.derived import derived
from linstat.exceptions import ArgumentError, RankWarning, warn
from linstat.inference.distributions import by_labels
from linstat.linalg.solution import Solution
from linstat.linalg.types import Vector
from linstat.models.additive.bases import penalised_solution, penalty_names, with_bases
from linstat.models.additive.fitting import SmoothSolution, find_penalised
from linstat.models.additive.results import GAMResults
from linstat.models.glm.fitting import (
    NO_COVARIANCE,
    GLMOutcome,
    mean_rule,
    set_up,
    warn_of_trouble,
)
from linstat.models.glm.model import GLM, GLMOptions
from linstat.results.base import FromFormula, Scope, build
from linstat.results.survey import takes_design
from linstat.stored import stored

_PERFECT = (
    "The smooths predict every response perfectly, so nothing bounds their size, and their errors "
    "and tests mean nothing. The response may be a function of the predictors."
)


def gam(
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
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "GAM":
    """Make a generalised additive model: ``g(E y) = X b + f1(x1) + f2(x2) + ... + offset``.

    Each f is a cubic spline. The fit makes ``deviance + sum(penalty * integral(f'' ** 2))`` least,
    and the data choose each penalty.

    Parameters
    ----------
    formula : str
        Beside ordinary terms it may have ``s(x, k=10, by=None, cyclic=False)``, ``te(x, z, k=5)``
        with the same options, and random intercepts ``(1 | g)``. A smooth has `k` knots, which
        limit how much it can bend. A factor as `by` gives each level a curve, and a number
        multiplies the curve. ``cyclic=(0, 24)`` joins the curve at 24 to itself at 0, and True
        joins it at the ends of the data.
    data, subset, family, link, weights, offset, exposure, freq_weights
        As in `linstat.glm`. The default family is Gaussian.
    design, panel, missing, eval_env
        As in `linstat.ols`.

    Examples
    --------
    >>> from linstat import datasets, gam
    >>> fit = gam("body_mass_g ~ s(flipper_length_mm) + sex", datasets.load("penguins")).fit()
    >>> fit.edf.round(1).to_dict()
    {'s(flipper_length_mm)': 5.6}
    """
    given = GLMOptions(family, link, missing, subset, offset, exposure, weights, None, freq_weights)
    reader = partial(
        prepare.from_formula, formula, data, eval_env=eval_env, design=design, panel=panel
    )
    return build(GAM, *given.read(reader, "smooths"))


@stored("gam_model")
class GAM(GLM):
    """A generalised additive model. Make one with `linstat.gam`."""

    from_formula = FromFormula(gam)  # type: ignore[assignment]

    @takes_design
    def fit(  # type: ignore[override]
        self,
        penalties: Any = None,
        *,
        maxiter: int = 100,
        scale: float | None = None,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        cluster: Any = None,
    ) -> GAMResults:
        """Choose the penalties by REML, and maximise the penalised likelihood.

        Parameters
        ----------
        penalties : number, Series, dict or array, optional
            Hold them at these values, in the form of a fit's ``penalties``.
        scale : float, optional
            The dispersion. By default it is 1 in the binomial, Poisson and negative binomial
            families, and else Pearson's statistic over ``df_resid``.
        maxiter, cov_type, cov_kwds, use_t, cluster
            As in `linstat.GLM.fit`.
        """
        sample, plain, totals = self._sample, self._plain, self._totals
        known = self._known_scale(None if scale is None else check_positive("scale", scale), 0, 0)
        problem = set_up(sample, self._likelihood, plain, totals)
        problem = replace(problem, max_steps=check_count("maxiter", maxiter))
        found = find_penalised(sample, problem, totals.count, known, self._penalties(penalties))
        point = found.point
        rule = mean_rule(found.problem, point, totals.count, known)
        rule = replace(rule, solution=SmoothSolution.of(rule.solution, found, known))
        warnings = warn_of_trouble(sample, rule, point, 0, has_firth=False)
        if totals.whole and rule.separation is None and point.deviance < 1e-3 * totals.count**0.5:
            warnings.append(warn(_PERFECT, RankWarning))
        alpha_se = found.alpha_se if self._likelihood.lacks_alpha else None
        ending = point.deviance, point.objective, point.converged, point.steps, False, alpha_se
        fit = GAMResults(self, rule, warnings, NO_COVARIANCE, plain, totals, GLMOutcome(*ending))
        return self._with_errors(fit, scale, cov_type, cov_kwds, use_t, cluster)

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        super()._initialise(sample, *settings)
        self._sample = with_bases(self._sample)

    @derived
    def _plain(self) -> Solution:
        return penalised_solution(self._sample)

    def _penalties(self, given: Any) -> Vector | None:
        if given is None:
            return None
        names = pd.Index(penalty_names(self._sample.design))
        values = by_labels(
            [given] * len(names) if np.isscalar(given) else given, names, "penalties"
        )
        if values.ndim != 1 or not (np.isfinite(values) & (values > 0)).all():
            raise ArgumentError(f"penalties must hold a positive number for each of {list(names)}.")
        return values
