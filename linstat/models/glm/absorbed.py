"""Poisson regression with absorbed effects: each reweighted step is an absorbed least squares."""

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
from linstat.likelihood.glm import Likelihood
from linstat.likelihood.irls import GLMProblem
from linstat.linalg.absorbing import Effects, groups_of
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Mask, Vector
from linstat.models.glm.fitting import null_deviance
from linstat.models.glm.results import GLMOutcome, GLMResults
from linstat.models.least_squares.absorbed import AbsorbingResults, sum_effects
from linstat.stored import stored

_TOLERANCE, _STILL = 1e-8, 1e-5
_MOST_HALVINGS = 30


def drop_uninformative(sample: Sample) -> Sample:
    """Leave out singletons, and the levels whose counts are all zero, until there are none."""
    whole = sample
    while level_counts(sample.design):
        before = sample.nobs
        totals = sample.reduce(_totals, lambda left, right: list(map(np.add, left, right)))
        if not all(each.all() for each in totals):
            keep = partial(in_levels, [each > 0 for each in totals])
            sample = sample.narrow(keep, "from absorbed levels whose responses are all zero")
        if (sample := without_singletons(sample)).nobs == before:
            break
    return with_singletons(whole, sample, _exact_eta)


def _exact_eta(block: Block) -> Vector:
    return np.asarray(np.log(np.where(block.y > 0, block.y, np.nan)) - _offset(block))


def _totals(rows: Rows) -> list[Vector]:
    pairs = zip(rows.groups("absorbed"), level_counts(rows.design), strict=True)
    return [np.bincount(groups, rows.y != 0, size) for groups, size in pairs]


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

    def halfway(self, other: "_Eta") -> "_Eta":
        tables = [(a + b) / 2 for a, b in zip(self.tables, other.tables, strict=True)]
        return _Eta(self.centre, (self.slopes + other.slopes) / 2, tables)


def _offset(block: Block) -> Vector | float:
    return 0.0 if block.offset is None else block.offset


def _reweighted(likelihood: Likelihood, mean: float, eta: _Eta | None, block: Block) -> Block:
    y, weights = likelihood.observed(block)
    own = np.log((y + mean) / 2) - _offset(block) if eta is None else eta.at(block)
    fitted = np.maximum(np.exp(own + _offset(block)), 1e-100 * mean)
    return replace(block, y=own + y / fitted - 1, weights=weights * fitted)


def _measure(likelihood: Likelihood, old: _Eta | None, new: _Eta, block: Block) -> Vector:
    """Return the deviance, and how many rows moved: at all, a little, and as no zero should."""
    (y, weights), eta = likelihood.observed(block), new.at(block)
    move = np.full(len(y), np.inf) if old is None else eta - old.at(block)
    with np.errstate(all="ignore"):
        deviance = weights @ likelihood.terms(y, eta + _offset(block)).deviance
    unsettled = np.where(y > 0, np.abs(move), move) > _STILL
    return np.array(
        [deviance, np.sum(np.abs(move) > _TOLERANCE), unsettled.sum(), np.sum(move < -0.5)]
    )


def _not_falling(old: _Eta, new: _Eta, rows: Rows) -> Mask:
    return rows.gather(lambda block: new.at(block) - old.at(block) > -0.5).astype(bool)


def fit_absorbed(
    sample: Sample, likelihood: Likelihood, mean: float, most_steps: int
) -> tuple[Sample, AbsorbedMeanRule, GLMOutcome, list[str]]:
    """Maximise the likelihood, on the rows that are left once the separated ones are dropped.

    A step that lowers only zeros and moves nothing else can be repeated for ever, and so proves
    that their means go to zero (Correia, Guimaraes and Zylkin, 2020).
    """
    eta, deviance, moved, given = None, np.inf, 1.0, sample.nobs
    counted = None
    for steps in range(1, most_steps + 1):
        rows = WorkingSample(sample, partial(_reweighted, likelihood, mean, eta))
        counted = absorption = absorb(rows, None if eta is None else counted)
        solution = absorption.solve(sample.design)
        trial = _Eta.of(absorption, solution)
        for halvings in range(_MOST_HALVINGS):  # noqa: B007
            found, moved, unsettled, falling = sample.sum_blocks(
                partial(_measure, likelihood, eta, trial)
            )
            if eta is None or not unsettled or found <= deviance * (1 + 1e-9):
                break
            trial = eta.halfway(trial)
        if not moved and not halvings:
            break
        if eta is not None and falling and not unsettled and steps < most_steps:
            keep = partial(_not_falling, eta, trial)
            sample = drop_uninformative(
                sample.narrow(keep, "as zeros that are predicted perfectly")
            )
            eta, deviance = None, np.inf
        else:
            eta, deviance = trial, found
    notes = absorption.notes()
    if sample.nobs < given:
        message = (
            "Separation: the predictors and effects can predict some zeros perfectly, so those "
            "rows are dropped. A coefficient that only they would determine is infinite, and is "
            "shown as NaN."
        )
        notes.append(warn(message, RankWarning))
    if moved or halvings:
        message = (
            f"The fit did not converge in {plural(steps, 'step')}, so its errors and tests are NaN."
        )
        notes.append(warn(f"{message} Raise maxiter.", ConvergenceWarning))
    outcome = GLMOutcome(float(found), float(found), not (moved or halvings), steps, False, None)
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
        return drop_uninformative(sample)
