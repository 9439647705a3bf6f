"""What turns any family's ``fit`` into a design-based one."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from linstat.data.sample import MemorySample
from linstat.data.survey import Survey
from linstat.exceptions import DataError, RankWarning, warn
from linstat.inference.covariance.request import survey_kind
from linstat.inference.covariance.survey import between_replicates, replicate_totals
from linstat.inference.directions import least_moves
from linstat.inference.mean_rule import MeanRule
from linstat.inference.resampling.replicates import refitted, solved_together
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix
from linstat.report.progress import progress_bar
from linstat.results.base import sample_of
from linstat.results.several import SeveralFits
from linstat.results.wald import WaldResults

P = ParamSpec("P")
R = TypeVar("R")


def takes_design(fit: Callable[P, R]) -> Callable[P, R]:
    """Let a ``fit`` ask for the covariance of its model's design, and refit any replicates."""
    signature = inspect.signature(fit)

    @wraps(fit)
    def under_design(*args: P.args, **kwargs: P.kwargs) -> R:
        if (survey := sample_of(cast(Any, args[0])).survey) is None:
            return fit(*args, **kwargs)
        call = signature.bind(*args, **kwargs)
        given = call.arguments
        given["cov_type"] = survey_kind(given.get("cov_type") or "survey", given.get("cluster"))
        results = fit(*call.args, **call.kwargs)
        return results if survey.factors is None else cast(R, _replicated(results, survey))

    return under_design


def _replicated(fit: Any, survey: Survey) -> Any:
    """Return the fit with the covariance of its estimates under each replicate."""
    if isinstance(fit, SeveralFits):
        return replace(fit, _fits=[_replicated(fit[key], survey) for key in fit])
    covariance = fit._covariance  # noqa: SLF001
    if covariance.matrix is None or "replicates" in covariance.settings:
        return fit
    moves = _moves(fit, survey)
    count, notes = len(moves), covariance.notes
    if failed := int(np.sum(~np.isfinite(moves).all(axis=1))):
        cause = f"{failed:,} of {count:,} replicates lost a level or had no finite estimate"
        if failed > count / 2:
            raise DataError(f"{cause}. Merge rare levels, or fit fewer terms.")
        message = f"{cause}, and are left out, which may make the standard errors too small."
        notes = [*notes, warn(message, RankWarning)]
    matrix, settings = between_replicates(survey, moves), {"replicates": count - failed}
    if (prior := fit._scores.prior) is not None:  # noqa: SLF001
        matrix = matrix + prior
    covariance = replace(
        covariance, matrix=matrix, settings=covariance.settings | settings, notes=notes
    )
    return replace(fit, _covariance=covariance)


def _moves(fit: WaldResults, survey: Survey) -> Matrix:
    """Return how far each replicate moves the estimates, in their orthonormal coordinates."""
    sample, factors = sample_of(fit), survey.factors
    assert factors is not None
    rule, scores, refit = fit._rule, fit._scores, fit._refitter()  # noqa: SLF001
    if isinstance(refit, Solution):
        return solved_together(sample, refit, factors)
    assert isinstance(sample, MemorySample)
    moves = np.full((factors.shape[1], scores.coordinates.rank), np.nan)
    if type(rule) is MeanRule and _is_plain(rule, fit._fit_settings):  # noqa: SLF001
        moves = solved_together(sample, rule, factors)
    if not len(left := np.flatnonzero(np.isnan(moves[:, 0]))):
        return moves
    # One step serves for what the parameters do not show, such as a tobit's sigma.
    steps = replicate_totals(scores.rows(sample), scores, factors)
    steps = steps if scores.bread is None else steps @ scores.bread.T
    params = rule.params()
    known = np.isfinite(params)
    rows = scores.coordinates.coefficient_rows()[known]
    back = least_moves(rows)
    with progress_bar(None, "Replicates", len(left)) as step:
        for at in left:
            found = refitted(sample, refit, factors[:, at])
            if found is not None and found.shape == params.shape:
                with np.errstate(invalid="ignore"):
                    moves[at] = steps[at] + back @ (found[known] - params[known] - rows @ steps[at])
            step()
    return moves


def _is_plain(rule: MeanRule, settings: Mapping[str, object]) -> bool:
    """Tell whether a generalised linear fit does nothing but set its scores to zero."""
    likelihood = rule.likelihood
    is_regular = rule.separation is None and likelihood.alpha is None and not likelihood.has_edge
    return is_regular and settings.get("method") != "firth" and "penalties" not in settings
