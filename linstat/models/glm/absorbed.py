"""Generalised linear models with absorbed effects: each step is an absorbed least squares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linstat.data.frames import plural
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import ConvergenceWarning, RankWarning, warn
from linstat.inference.absorbed import (
    Absorption,
    Within,
    absorb,
    in_levels,
    level_counts,
    with_singletons,
    without_singletons,
)
from linstat.inference.mean_rule import MeanRule
from linstat.inference.plotting.effects import Effect
from linstat.inference.working import WorkingSample
from linstat.likelihood.dense import GLMProblem
from linstat.likelihood.glm import Likelihood
from linstat.likelihood.irls import Proposal, Stopping, iterate
from linstat.linalg.absorbing import Effects, groups_of
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Mask, Vector
from linstat.models.glm.fitting import null_deviance
from linstat.models.glm.results import GLMOutcome, GLMResults
from linstat.models.least_squares.absorbed import AbsorbingResults, sum_effects
from linstat.stored import stored

_TOLERANCE, _STILL = 1e-8, 1e-5
_LEAST_INFORMATION = 1e-100


def drop_uninformative(sample: Sample, likelihood: Likelihood) -> Sample:
    """Leave out singletons, and the levels whose effects are infinite, until there are none."""
    whole, bounds = sample, [end.bound for end in likelihood.limits if end.separates]
    reason = "from absorbed levels whose responses are all " + " or all ".join(
        "zero" if bound == 0 else f"{bound:g}" for bound in bounds
    )
    while level_counts(sample.design):
        before = sample.nobs
        for bound in bounds:
            counted = partial(_others, likelihood, bound)
            totals = sample.reduce(counted, lambda left, right: list(map(np.add, left, right)))
            if not all(each.all() for each in totals):
                sample = sample.narrow(partial(in_levels, [each > 0 for each in totals]), reason)
        if (sample := without_singletons(sample)).nobs == before:
            break
    return with_singletons(whole, sample, partial(_exact_eta, likelihood))


def _exact_eta(likelihood: Likelihood, block: Block) -> Vector:
    with np.errstate(all="ignore"):
        eta = likelihood.link.link(likelihood.observed(block)[0])
    return np.asarray(np.where(np.isfinite(eta), eta, np.nan) - _offset(block))


def _others(likelihood: Likelihood, bound: float | None, rows: Rows) -> list[Vector]:
    """Count in each level the responses that are not `bound`."""
    is_other = likelihood.observed(Block(rows.numbers, rows.y))[0] != bound
    pairs = zip(rows.groups("absorbed"), level_counts(rows.design), strict=True)
    return [np.bincount(groups, is_other, size) for groups, size in pairs]


@stored("absorbed_mean_rule")
@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedMeanRule(MeanRule):
    """Means whose eta also has the `effects` of the last reweighted step."""

    effects: Effects

    def working(self, block: Block) -> Block:
        """Return the swept rows of the last reweighted step."""
        return replace(super().working(block), x=self.effects.sweep(block).x)

    def _linear(self, block: Block) -> tuple[Vector, Vector]:
        own, eta = super()._linear(self.effects.sweep(block))
        return own, eta + self.effects.level(block)


class _Eta(NamedTuple):
    """``(x - centre) @ slopes`` plus a value from each of the `tables`; without the offset."""

    centre: Vector
    slopes: Vector
    tables: list[Vector]

    @classmethod
    def of(cls, absorption: Absorption, solution: Solution) -> "_Eta":
        slopes, shift = np.nan_to_num(solution.params()), absorption.effects.shift
        first, *others = (table @ np.r_[-slopes, 1] for table in absorption.effects.tables)
        return cls(shift[:-1], slopes, [first + shift[-1], *others])

    def at(self, block: Block) -> Vector:
        effects = (
            table[groups] for table, groups in zip(self.tables, groups_of(block), strict=True)
        )
        return np.asarray((block.x - self.centre) @ self.slopes + sum(effects))

    def towards(self, other: "_Eta", share: float) -> "_Eta":
        tables = [a + share * (b - a) for a, b in zip(self.tables, other.tables, strict=True)]
        return _Eta(self.centre, self.slopes + share * (other.slopes - self.slopes), tables)

    def flat(self, level: float) -> "_Eta":
        first, *others = (0 * table for table in self.tables)
        return _Eta(self.centre, 0 * self.slopes, [first + level, *others])


def _offset(block: Block) -> Vector | float:
    return 0.0 if block.offset is None else block.offset


def _reweighted(likelihood: Likelihood, mean: float, eta: _Eta | None, block: Block) -> Block:
    y, weights = likelihood.observed(block)
    if eta is None:
        start = (y + mean) / 2
        own = likelihood.link.link(np.where(start > likelihood.link.means[0], start, mean))
        own = own - _offset(block)
    else:
        own = eta.at(block)
    score, information = likelihood.derivatives(
        y, own if block.offset is None else own + block.offset
    )
    np.maximum(information, _LEAST_INFORMATION, out=information)
    return replace(block, y=own + score / information, weights=weights * information)


class _Measures(NamedTuple):
    """The deviance after a step, and its largest move in any row.

    A row that is `running` went far towards a response that it can never reach. `unsettled` is the
    largest move that was not in such a direction.
    """

    deviance: float
    move: float
    unsettled: float
    running: bool

    def merge(self, other: "_Measures") -> "_Measures":
        move, unsettled = max(self.move, other.move), max(self.unsettled, other.unsettled)
        running = self.running or other.running
        return _Measures(self.deviance + other.deviance, move, unsettled, running)


def _measure(likelihood: Likelihood, old: _Eta | None, new: _Eta, block: Block) -> _Measures:
    (y, weights), eta = likelihood.observed(block), new.at(block)
    with np.errstate(all="ignore"):
        deviance = float(weights @ likelihood.terms(y, eta + _offset(block)).deviance)
    if old is None:
        return _Measures(deviance, np.inf, np.inf, False)
    move = eta - old.at(block)
    largest = max(move.max(initial=0), -move.min(initial=0))
    if largest <= _STILL:
        return _Measures(deviance, largest, largest, False)
    outward = likelihood.sides(y) * move
    unsettled = np.max(np.abs(move) * (outward <= 0), initial=0)
    return _Measures(deviance, largest, unsettled, bool(outward.max() > _far(likelihood)))


def _far(likelihood: Likelihood) -> float:
    """Return half a separated row's step, which is less where the link has a thin tail."""
    return 0.5 if likelihood.link_name in ("log", "logit") else 0.02


def _not_running(likelihood: Likelihood, old: _Eta, new: _Eta, rows: Rows) -> Mask:
    def outward(block: Block) -> Vector:
        return np.asarray(
            likelihood.sides(likelihood.observed(block)[0]) * (new.at(block) - old.at(block))
        )

    return rows.gather(outward) <= _far(likelihood)


class _Point(NamedTuple):
    """An `eta` and its deviance. Without one, each row starts from its own response."""

    eta: _Eta | None
    objective: float


class _Step(NamedTuple):
    absorption: Absorption
    solution: Solution
    eta: _Eta
    measures: _Measures


@dataclass
class _Solver:
    """Reweighted steps on a `sample` whose response has this `mean`."""

    sample: Sample
    likelihood: Likelihood
    mean: float
    counted: Absorption | None = None

    def propose(self, point: _Point) -> Proposal[_Step]:
        step = partial(_reweighted, self.likelihood, self.mean, point.eta)
        self.counted = absorption = absorb(WorkingSample(self.sample, step), self.counted)
        solution = absorption.solve(self.sample.design)
        found = self._measure(point.eta, eta := _Eta.of(absorption, solution))
        unit = abs(self._level) if self.likelihood.link.has_units else 1.0
        if self.likelihood.link.has_units and point.eta is not None:
            unit = max(unit, *(np.abs(table).max() for table in eta.tables))
        drifts = found.running and found.unsettled <= _STILL * unit
        return Proposal(_Step(absorption, solution, eta, found), found.move / (unit or 1.0), drifts)

    def advance(self, point: _Point, step: _Step, share: float) -> _Point | None:
        eta, deviance = step.eta, step.measures.deviance
        if share < 1:
            eta = (point.eta or eta.flat(self._level)).towards(eta, share)
            deviance = self._measure(None, eta).deviance
        return _Point(eta, deviance) if np.isfinite(deviance) else None

    @property
    def _level(self) -> float:
        return float(self.likelihood.link.link(np.array(self.mean)))

    def _measure(self, old: _Eta | None, new: _Eta) -> _Measures:
        measure = partial(_measure, self.likelihood, old, new)
        return self.sample.reduce_blocks(measure, _Measures.merge)


def fit_absorbed(
    sample: Sample, likelihood: Likelihood, mean: float, most_steps: int
) -> tuple[Sample, AbsorbedMeanRule, GLMOutcome, list[str]]:
    """Maximise the likelihood, on the rows that are left once the separated ones are dropped.

    A step that lowers only zeros and moves nothing else can be repeated for ever, and so proves
    that their means go to zero (Correia, Guimaraes and Zylkin, 2020). So it is at any bound.
    """
    steps, given, what = 0, sample.nobs, "outcomes" if likelihood.is_binomial else "zeros"
    while True:
        solver = _Solver(sample, likelihood, mean)
        stopping = Stopping(_TOLERANCE, most_steps - steps, slack=1e-9)
        end = iterate(solver.propose, solver.advance, _Point(None, np.inf), stopping)
        steps += end.steps
        if end.converged or steps >= most_steps or end.point.eta is None:
            break
        keep = partial(_not_running, likelihood, end.point.eta, end.step.eta)
        sample = sample.narrow(keep, f"as {what} that are predicted perfectly")
        sample = drop_uninformative(sample, likelihood)
    absorption, solution, _, (deviance, *_) = end.step
    notes = absorption.notes()
    if sample.nobs < given:
        message = (
            f"Separation: the predictors and effects can predict some {what} perfectly, so those "
            "rows are dropped. A coefficient that only they would determine is infinite, and is "
            "shown as NaN."
        )
        notes.append(warn(message, RankWarning))
    if not end.converged:
        message = (
            f"The fit did not converge in {plural(steps, 'step')}, so its errors and tests are NaN."
        )
        notes.append(warn(f"{message} Raise maxiter.", ConvergenceWarning))
    outcome = GLMOutcome(deviance, deviance, end.converged, steps, False, None)
    return (
        sample,
        AbsorbedMeanRule(solution, likelihood, effects=absorption.effects),
        outcome,
        notes,
    )


@stored("absorbed_glm_results")
@dataclass(frozen=True, eq=False, repr=False)
class AbsorbedGLMResults(AbsorbingResults, GLMResults):
    """A Poisson fit with absorbed effects, which are on the scale of the log of the mean."""

    @property
    def _within(self) -> Within:
        assert isinstance(self._rule, AbsorbedMeanRule)
        return Within(self._solution, self._rule.effects)

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {"scale": "X2"}

    @property
    def _parameter_count(self) -> int:
        return self._solution.rank + self._solution.absorbed

    def _refusals(self) -> dict[str, str]:
        reason = "It needs the errors of the absorbed effects. Fit them as predictors, as in C(g)."
        names = "marginal_effects", "average_predictions", "adjusted_means"
        tests = "compare_lr_test", "compare_f_test"
        return super()._refusals() | dict.fromkeys(names + tests, reason)

    @property
    def _refit(self) -> None:  # type: ignore[override]
        return None

    @derived
    def _null(self) -> tuple[Likelihood, float]:
        totals, basis = self._totals, self._solution.basis
        constant = replace(basis, intercept=True, unit=np.ones(1))
        problem = GLMProblem(
            self._sample.reduce_blocks,
            self._likelihood,
            constant,
            np.ones((1, 1)),
            self.nobs,
            totals.weight,
            totals.mean,
        )
        return null_deviance(self._sample, problem)

    def _effects_along(self, variable: Any, alpha: float, by: Any) -> list[Effect]:
        return list(map(self._on_response_scale, super()._effects_along(variable, alpha, by)))

    def _average_effect(self) -> float:
        # Averaged as factors of the mean, so that the curve is an average prediction.
        total = self._sample.sum_blocks(partial(sum_effects, self._within, np.exp))
        return float(np.log(total / self.nobs))

    def _informative(self, sample: Sample) -> Sample:
        return drop_uninformative(sample, self._likelihood)
