"""From a sample to the maximum of its likelihood, and what the user must be told about it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from linstat.data.frames import listing, plural
from linstat.data.sample import Sample
from linstat.exceptions import ConvergenceWarning, DataError, RankWarning, warn
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.estimates import Covariance
from linstat.inference.mean_rule import MeanRule
from linstat.inference.protocols import Scores
from linstat.inference.working import warn_of_degeneracy
from linstat.likelihood.dense import (
    GLMProblem,
    Point,
    estimate,
    estimate_alpha,
    evaluate,
    first_point,
    maximise,
    moved_inside,
)
from linstat.likelihood.edges import OFF_EDGE, Edges
from linstat.likelihood.glm import Likelihood
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Vector
from linstat.models.glm.response import ResponseTotals
from linstat.stored import stored

_MANY_GROUPS, _SMALL_SHARE = 15, 0.04
NO_COVARIANCE = Covariance("nonrobust", np.nan, np.nan, False)


@stored("glm_outcome")
@dataclass(frozen=True)
class GLMOutcome:
    """How the search ended. `objective` is the deviance less any penalty of Firth's.

    `alpha_se` is None unless the negative binomial's alpha was estimated. A maximum `on_edge` has
    some mean at an end of its range.
    """

    deviance: float
    objective: float
    converged: bool
    steps: int
    is_firth: bool
    alpha_se: float | None
    on_edge: bool = False


def set_up(
    sample: Sample, likelihood: Likelihood, plain: Solution, totals: ResponseTotals
) -> GLMProblem:
    """Return the problem of maximising the likelihood of a sample."""
    metric = plain.r / np.sqrt(sample.factor().weight)
    read = sample.reduce_blocks
    return GLMProblem(
        read, likelihood, plain.basis, metric, sample.nobs, totals.weight, totals.mean
    )


def find_maximum(
    sample: Sample, problem: GLMProblem, start: Vector | None
) -> tuple[GLMProblem, Point, float]:
    """Return the maximum with its expected information, and the error of an estimated alpha."""
    start = pilot(sample, problem) if start is None else start
    point = None if start is None else evaluate(problem, start)
    point = point or first_point(problem, np.zeros(problem.basis.rank))
    if point is None:
        raise no_start(problem.likelihood)
    (problem, point), error = estimate(problem, point), np.nan
    if problem.likelihood.lacks_alpha:
        problem, point, error = estimate_alpha(problem, point)
    if problem.edges is not None:
        if (inside := moved_inside(problem, point.coefficients, None, OFF_EDGE)) is None:
            raise no_start(problem.likelihood)
        point = replace(point, coefficients=inside)
    if problem.firth or problem.edges or not problem.likelihood.is_canonical:
        plain = replace(problem, firth=False, strict=True)
        last = evaluate(plain, point.coefficients, point) or point
        point = replace(
            last, objective=point.objective, converged=point.converged, steps=point.steps
        )
    return problem, point, error


def no_start(likelihood: Likelihood) -> DataError:
    """Return the error of a search that found no possible point."""
    return DataError(
        f"No starting point was found at which the {likelihood.link_name} link gives "
        f"every row a mean that a {likelihood.name} response can have. Check the "
        "offset, choose another link, or pass start_params."
    )


def pilot(sample: Sample, problem: GLMProblem) -> Vector | None:
    """Return the coefficients of a fit to a few of many rows."""
    if (few := sample.pilot(problem.basis.rank)) is None:
        return None
    weight = problem.weight * few.nobs / sample.nobs
    small = replace(problem, read=few.reduce_blocks, nobs=few.nobs, weight=weight, max_steps=12)
    point = first_point(small, np.zeros(problem.basis.rank))
    point = point and maximise(small, point)
    return point.coefficients if point and point.converged else None


def mean_rule(problem: GLMProblem, point: Point, count: float, scale: float | None) -> MeanRule:
    """Return the fit at a point, for `count` observations. `scale` is the dispersion, if known."""
    basis, separation, r = problem.basis, problem.separation, point.r
    explained = (r @ point.coefficients)[basis.constant :]
    with np.errstate(over="ignore"):  # A search that failed may have stopped anywhere.
        ess = float(explained @ explained)
    terms = column_norms(r) @ (np.abs(point.coefficients)) + np.abs(r[:1, :1]).sum() * (
        not problem.likelihood.link.has_units
    )
    solution = Solution(
        basis=basis,
        y_shift=0.0,
        coefficients=point.coefficients,
        remainder=np.zeros(basis.rank),
        r=r,
        root=point.root,
        rss=point.pearson,
        ess=ess,
        noise=float(16 * EPS * terms),
        nobs=cast(int, int(count) if count % 1 == 0 else count),
        known_scale=scale,
        unbounded=None if separation is None else np.linalg.qr(r @ separation.null)[0].T,
    )
    return MeanRule(solution, problem.likelihood, separation)


def warn_of_trouble(
    sample: Sample, rule: MeanRule, point: Point, on_edge: int, *, has_firth: bool = True
) -> list[str]:
    """Warn of aliased columns, separation, rows `on_edge` and a search that failed."""
    messages = warn_of_degeneracy(sample, rule.solution)
    if rule.separation is not None:
        bounded = rule.solution.is_bounded(rule.solution.coefficient_rows())
        names = sample.design.index[~bounded].tolist()
        extent = "Complete" if rule.separation.count == sample.nobs else "Partial"
        is_plain = rule.likelihood.is_binomial or rule.likelihood.is_poisson
        where = "" if is_plain and rule.likelihood.alpha is None else " on a quasipoisson glm"
        advice = (
            f"For finite estimates use fit(method='firth'){where}. Under the classical covariance, "
            "anova() and conf_int(method='profile') hold as they are."
            if has_firth
            else "For finite estimates merge levels, or write a factor as (1 | g)."
        )
        message = (
            f"{extent} separation: {listing(map(repr, names), 10)} can predict "
            f"{rule.separation.count:,} of {plural(sample.nobs, 'row')} perfectly. Such "
            "coefficients are infinite and have no standard errors, and any others are fitted to "
            f"the remaining rows. {advice}"
        )
        messages.append(warn(message, RankWarning))
    return messages + warn_of_search(rule.likelihood, on_edge, point.converged, point.steps)


def warn_of_search(likelihood: Likelihood, on_edge: int, converged: bool, steps: int) -> list[str]:
    """Warn of rows `on_edge`, and of a search that failed."""
    messages = []
    if on_edge:
        message = (
            f"The best fit puts the mean of {plural(on_edge, 'row')} on the edge of its range, "
            "where standard errors, Wald tests and measures of influence do not hold. Under the "
            "classical covariance pvalues, conf_int() and anova() use likelihood ratios, which do. "
            f"For anything else use the {likelihood.family.links[0]} link."
        )
        messages.append(warn(message, ConvergenceWarning))
    if not converged:
        message = (
            f"The fit did not converge in {plural(steps, 'step')}, so its coefficients are "
            "not the estimates, and its standard errors and tests are NaN. Raise maxiter, or try "
            "another link."
        )
        messages.append(warn(message, ConvergenceWarning))
    return messages


def warn_of_small_groups(sample: Sample, rule: MeanRule, count: float) -> list[str]:
    """Warn if the dummies of many small groups, in `count` trials, bias the other coefficients."""
    design, solution = sample.design, rule.solution
    terms = [t for t in design.terms if all(design.variables[v].levels for v in t.variables)]
    if not terms or not rule.likelihood.is_binomial or rule.likelihood.link.tails is None:
        return []
    term = max(terms, key=lambda each: each.stop - each.start)
    levels, others = (
        term.stop - term.start + 1,
        np.r_[: term.start, term.stop : len(design.predictors)],
    )
    if levels < _MANY_GROUPS or not len(others) or (share := levels / count) < _SMALL_SHARE:
        return []
    errors = column_norms(solution.coefficient_rows()[others + design.intercept].T)
    with np.errstate(all="ignore"):
        sizes = np.abs(rule.params()[others + design.intercept]) / errors
    # The bias is about this share of a coefficient, and of the variance behind its test.
    if share < 0.2 and not (share * sizes[np.isfinite(sizes)] > 0.5).any():
        return []
    group = "^".join(design.variables[v].columns[0] for v in term.variables)
    return [
        warn(
            f"{term.name} has {levels:,} levels of about {1 / share:.2g} observations each. "
            "Dummies for such small groups bias the other coefficients away from zero, however "
            "many groups there are: with pairs, an odds ratio is squared. Absorb them, as in "
            f"y ~ x | {group}, for estimates without that bias."
        )
    ]


def count_on_edge(sample: Sample, rule: MeanRule, mean: float) -> int:
    """Count the means that a finite eta has taken to an end of their range."""
    if not rule.likelihood.has_edge:
        return 0
    return sample.reduce_blocks(partial(_on_edge, rule, Edges(rule.likelihood, mean)), int.__add__)


def _on_edge(rule: MeanRule, edges: Edges, block: Block) -> int:
    return edges.count(rule.likelihood.observed(block)[0], rule.linear(block))


def null_deviance(sample: Sample, problem: GLMProblem) -> tuple[Likelihood, float]:
    """Return the likelihood and deviance of a constant alone; of nothing, without one."""
    basis, likelihood = problem.basis, problem.likelihood
    if not basis.constant:
        return likelihood, sample.reduce_blocks(
            partial(_deviance_of_offset, likelihood), float.__add__
        )
    only = replace(basis, columns=basis.columns[:0])
    null = replace(problem, basis=only, metric=np.ones((1, 1)), firth=False, separation=None)
    start = (
        None if sample.design.parts_of("offset") else likelihood.link.link(np.array([problem.mean]))
    )
    try:
        null, point, _ = find_maximum(sample, null, start)
    except DataError:
        return likelihood, np.nan
    return null.likelihood, point.deviance if point.converged else np.nan


def _deviance_of_offset(likelihood: Likelihood, block: Block) -> float:
    y, weights = likelihood.observed(block)
    return float(
        weights @ likelihood.terms(y, 0 * y if block.offset is None else block.offset).deviance
    )


def log_likelihood(sample: Sample, likelihood: Likelihood, deviance: float, scale: float) -> float:
    """Return the log-likelihood of a fit with this deviance and dispersion."""
    if not likelihood.family.has_likelihood or not scale > 0:
        return np.nan
    saturated = sample.reduce_blocks(partial(_saturated, likelihood, scale), float.__add__)
    return saturated - deviance / scale / 2


def _saturated(likelihood: Likelihood, scale: float, block: Block) -> float:
    (y, weights), copies = likelihood.observed(block), likelihood.copies(block)
    return float(copies @ likelihood.family.saturated(y, weights / copies / scale))


def glm_covariance(
    sample: Sample,
    scores: Scores,
    converged: bool,
    cov_type: str,
    cov_kwds: Mapping[str, Any] | None,
    use_t: bool | None,
    cluster: Any = None,
) -> Covariance:
    """Return the covariance that was asked for, or none if the search failed."""
    if not converged:
        return NO_COVARIANCE
    if scores.df_resid <= 0 and (cov_type != "nonrobust" or cluster is not None):
        raise DataError(
            "The model has a coefficient for each row, so no residuals are left from which to "
            "estimate a robust covariance."
        )
    return covariance_of_fit(sample, scores, cov_type, cov_kwds, use_t, cluster)
