"""From a sample with absorbed effects to its estimates, and what the user must be told."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from linstat.data.sample import Sample
from linstat.exceptions import DataError, RankWarning, warn
from linstat.inference.covariance.survey import is_self_weighting
from linstat.likelihood.dense import find_alpha
from linstat.likelihood.edges import Edges
from linstat.likelihood.glm import Likelihood
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector
from linstat.models.glm.absorbed import corrections
from linstat.models.glm.absorbed.conditional import ConditionalProblem
from linstat.models.glm.absorbed.corrections import EffectVariances, biases_slopes, needed_factors
from linstat.models.glm.absorbed.levels import drop_uninformative, lost_rows
from linstat.models.glm.absorbed.rule import AbsorbedMeanRule, rule_at
from linstat.models.glm.absorbed.solver import End, Eta, Problem, running
from linstat.models.glm.fitting import GLMOutcome, no_start, warn_of_search
from linstat.models.glm.response import ResponseTotals, checked_totals
from linstat.stored import stored

# The barrier leaves a row that belongs on an edge no further from it than this.
_NEAR_EDGE = 1e-4
# The first term is not all of the bias with fewer observations than this for each effect, or if it
# is over this share of the slopes.
_FEWEST, _LARGE_BIAS = 3.5, 0.3
# One step is enough if the next would be under this share of it. None moves the slopes by more
# than the second share of themselves.
_ENOUGH, _LONGEST = 0.25, 0.4


@stored("incidental")
@dataclass(frozen=True, eq=False)
class Incidental:
    """What a fit did about the bias that its effects cause.

    The `method` is "ML", "Corrected" or "Conditional". The bias of slopes and of averages is in
    proportion to `dispersion`, which is 0 if they have none. `bread` is the inverse of the observed
    information, and `conditional` has the coordinates of a conditional likelihood.
    """

    method: str = "ML"
    dispersion: float = 0.0
    bread: Matrix | None = None
    conditional: Solution | None = None


@dataclass
class AbsorbedFit:
    """The estimates on a `sample`, with the rows that it `lost` and any corrected `dispersion`."""

    sample: Sample
    totals: ResponseTotals
    rule: AbsorbedMeanRule
    outcome: GLMOutcome
    lost: list[Sample]
    notes: list[str]
    incidental: Incidental = field(default_factory=Incidental)
    dispersion: float | None = None


def fit_absorbed(
    sample: Sample, likelihood: Likelihood, totals: ResponseTotals, method: str, most_steps: int
) -> AbsorbedFit:
    """Fit the rows that are left once the separated ones are dropped."""
    problem = replace(Problem.of(sample, likelihood, totals.mean), max_steps=most_steps)
    problem, end, lost = _without_separation(problem)
    sample, alpha_se = problem.sample, None
    totals = checked_totals(sample, likelihood) if lost else totals
    is_ml = method == "ml" or not end.converged
    if likelihood.lacks_alpha:
        problem, end, alpha_se = _with_alpha(problem, end, is_adjusted=not is_ml)
    rule, absorption = rule_at(problem, end.eta, totals.count)
    deviance = problem.deviance(end.eta)
    on_edge = 0
    if likelihood.has_edge and end.converged:
        count = partial(_on_edge, Edges(likelihood, totals.mean), end.eta)
        on_edge = sample.reduce_blocks(count, int.__add__)
    outcome = GLMOutcome(deviance, deviance, end.converged, end.steps, False, alpha_se, on_edge > 0)
    fit = AbsorbedFit(sample, totals, rule, outcome, lost, absorption.notes())
    if lost:
        message = (
            f"Separation: the predictors and effects can predict some {_bounds(likelihood)} "
            "perfectly, so those rows are dropped. A coefficient that only they would determine "
            "is infinite, and is shown as NaN."
        )
        fit.notes.append(warn(message, RankWarning))
    if not is_ml and end.converged:
        if method != "corrected" and _has_conditional(sample, likelihood, totals):
            _condition(fit, problem, end.eta)
        elif rule.solution.df_resid > 0:
            _correct(fit, problem, end.eta)
    fit.notes += warn_of_search(likelihood, on_edge, fit.outcome.converged, fit.outcome.steps)
    return fit


def _bounds(likelihood: Likelihood) -> str:
    return "outcomes" if likelihood.is_binomial else "zeros"


def _on_edge(edges: Edges, eta: Eta, block: Block) -> int:
    return edges.count(edges.likelihood.observed(block)[0], eta.with_offset(block), _NEAR_EDGE)


def _without_separation(problem: Problem) -> tuple[Problem, End, list[Sample]]:
    """Maximise, dropping the rows that run off. Return the samples of those too."""
    likelihood, lost, steps = problem.terms.likelihood, list[Sample](), 0
    while True:
        if (end := problem.maximise()) is None:
            raise no_start(likelihood)
        steps += end.steps
        if end.converged or end.steps >= problem.max_steps:
            return problem, end._replace(steps=steps), lost
        sample, reason = problem.sample, f"as {_bounds(likelihood)} that are predicted perfectly"
        try:
            rest = sample.narrow(partial(running, likelihood, end.step, False), reason)
            informative = drop_uninformative(rest, likelihood)
        except DataError:
            raise DataError(
                "Complete separation: the predictors and the absorbed effects can predict every "
                "response perfectly, so the estimates are infinite. Leave out the predictor that "
                "does so, or fit the factors as predictors with method='firth'."
            ) from None
        lost.append(sample.narrow(partial(running, likelihood, end.step, True), "as fitted"))
        lost += lost_rows(rest, informative)
        fresh = Problem.of(informative, likelihood, problem.terms.mean)
        problem = replace(fresh, max_steps=problem.max_steps)


def _with_alpha(problem: Problem, end: End, *, is_adjusted: bool) -> tuple[Problem, End, float]:
    """From a Poisson fit, estimate the negative binomial's alpha too, with its standard error."""
    sample, factors = problem.sample, needed_factors(problem.sample)

    def sums() -> Vector:
        variances = EffectVariances.of(sample, problem.terms.likelihood, end.eta, factors)
        return sample.sum_blocks(partial(corrections.alpha_sums, variances, is_adjusted))

    def refitted(alpha: float) -> Vector | None:
        nonlocal problem, end
        problem = problem.under(problem.terms.likelihood.with_alpha(alpha))
        found = problem.maximise(end.eta) or end._replace(converged=False)
        end = found._replace(steps=end.steps + found.steps)
        return sums() if end.converged else None

    error = find_alpha(sums(), refitted, problem.max_steps) if end.converged else None
    return problem, end._replace(converged=error is not None), np.nan if error is None else error


def _has_conditional(sample: Sample, likelihood: Likelihood, totals: ResponseTotals) -> bool:
    """Tell whether the rows are whole numbers of trials in sets, under the logit link."""
    is_logit = (likelihood.name, likelihood.link_name) == ("binomial", "logit")
    if not (is_logit and totals.events and len(sample.design.parts_of("absorbed")) == 1):
        return False
    if sample.survey is not None and not is_self_weighting(sample):
        return False  # Sampling weights are no trials, even if they are whole.
    return sample.reduce_blocks(partial(_has_whole_trials, likelihood), min)


def _has_whole_trials(likelihood: Likelihood, block: Block) -> bool:
    trials = likelihood.observed(block)[1]
    return bool((np.abs(trials - np.rint(trials)) < 1e-9).all())


def _move_to(fit: AbsorbedFit, problem: Problem, eta: Eta, slopes: Vector) -> None:
    """Give the fit other slopes, and the effects that are best with them."""
    # The effects start where they keep each level's mean eta.
    start = replace(fit.rule, solution=replace(fit.rule.solution, coefficients=slopes)).eta(
        list(map(len, eta.tables)), eta.centre
    )
    end = replace(problem, free=np.empty((len(eta.slopes), 0))).maximise(start)
    if end is None or not end.converged:
        fit.outcome = replace(fit.outcome, converged=False)
        return
    fit.rule, deviance = rule_at(problem, end.eta, fit.totals.count)[0], problem.deviance(end.eta)
    fit.outcome = replace(fit.outcome, deviance=deviance, objective=deviance)


def _condition(fit: AbsorbedFit, problem: Problem, eta: Eta) -> None:
    """Replace the estimates by those of the conditional likelihood."""
    own = fit.rule.solution
    conditional = replace(ConditionalProblem.of(fit.sample, fit.rule), max_steps=problem.max_steps)
    start = own.r @ own.coefficients * (1 - own.absorbed / fit.totals.weight)
    point, converged, steps = conditional.maximise(start)
    if not converged or (solution := conditional.solution(point)) is None:
        fit.outcome = replace(fit.outcome, converged=False, steps=steps)
        return
    _move_to(fit, problem, eta, solution.coefficients)
    fit.outcome = replace(fit.outcome, objective=point.objective)
    fit.incidental = Incidental("Conditional", 1.0, None, replace(solution, known_scale=1.0))


def _debias(
    fit: AbsorbedFit, problem: Problem, variances: EffectVariances, dispersion: float
) -> None:
    """Take the bias from the slopes, in one step from the maximum if that is enough.

    It overshoots if levels are very small or well predicted. Broyden's method then finds the slopes
    at which the score balances its own bias.
    """
    sample, own, eta = fit.sample, fit.rule.solution, variances.eta
    at = own.r @ own.coefficients
    first = gap = own.r @ corrections.slope_step(sample, fit.rule, variances, dispersion)
    inverse, noise = np.eye(own.rank), np.sqrt(dispersion)
    for steps in range(problem.max_steps):
        step = inverse @ gap
        longest = _LONGEST * (float(np.linalg.norm(at)) + noise)
        share = min(1.0, longest / (float(np.linalg.norm(step)) or 1.0))
        at = at + (step := share * step)
        _move_to(fit, problem, eta, own.root @ at)
        if not fit.outcome.converged:
            return
        eta = fit.rule.eta(list(map(len, eta.tables)), eta.centre)
        variances = EffectVariances.of(sample, variances.likelihood, eta, list(variances.tables))
        before, gap = gap, own.r @ corrections.slope_step(sample, fit.rule, variances, dispersion)
        enough = _ENOUGH * np.linalg.norm(first) if share == 1 and not steps else 0.0
        if np.linalg.norm(gap) <= max(enough, 1e-6 * noise):
            return
        turned = inverse @ (before - gap)
        if step @ turned > 0:
            inverse = inverse + np.outer(step - turned, step @ inverse) / (step @ turned)
    fit.outcome = replace(fit.outcome, converged=False)


def _correct(fit: AbsorbedFit, problem: Problem, eta: Eta) -> None:
    """Take the first term of its bias from each estimate that has one."""
    sample, likelihood, own = fit.sample, problem.terms.likelihood, fit.rule.solution
    family, is_biased = likelihood.family, biases_slopes(likelihood) and not fit.outcome.on_edge
    is_linear = getattr(family, "var_power", None) in (0, 1)
    if is_linear and likelihood.is_canonical:
        return
    factors, dispersion, bread = needed_factors(sample), 1.0, None
    variances = EffectVariances.of(sample, likelihood, eta, factors)
    if family.has_dispersion or not fit.totals.events:
        dispersion = own.rss / own.df_resid
        if not (is_linear or own.is_perfect):
            dispersion = corrections.corrected_dispersion(sample, variances, dispersion)
            fit.dispersion = dispersion if family.has_dispersion else None
    if is_biased:
        _debias(fit, problem, variances, dispersion)
    if not (likelihood.is_canonical or likelihood.is_binomial or fit.outcome.on_edge):
        bread = corrections.observed_bread(sample, fit.rule, factors)
    fit.incidental = Incidental("Corrected", dispersion * is_biased, bread)
    if is_biased and own.rank and fit.outcome.converged:
        fit.notes += _warn_of_remaining_bias(fit, own, dispersion)


def _warn_of_remaining_bias(fit: AbsorbedFit, plain: Solution, dispersion: float) -> list[str]:
    taken = plain.coefficients - fit.rule.solution.coefficients
    size, whole = (float(np.linalg.norm(plain.r @ each)) for each in (taken, plain.coefficients))
    is_binary = fit.rule.likelihood.is_binomial
    count = (
        fit.totals.weight if is_binary and fit.totals.events else fit.totals.count
    ) / plain.absorbed
    if size <= max(_LARGE_BIAS * whole, np.sqrt(dispersion)) and not (
        is_binary and count < _FEWEST
    ):
        return []
    message = (
        f"The correction changed the coefficients by {size / (whole or 1.0):.0%}, with {count:.2g} "
        "observations for each absorbed effect, so some bias remains."
    )
    return [warn(message + (" A logit with one absorbed factor has none." if is_binary else ""))]
