"""Reading a user's family, and checking that a response suits it."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import partial
from operator import add, and_
from typing import Any

import numpy as np

from linstat.arguments import check_choice, check_positive
from linstat.data.formula.outline import Feature
from linstat.data.frames import name_rows, plural
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.effects.evaluation import Scoring
from linstat.inference.mean_rule import Means
from linstat.inference.terms import response_name
from linstat.likelihood.families import NegativeBinomial
from linstat.likelihood.family import Family
from linstat.likelihood.glm import FAMILIES, Likelihood
from linstat.likelihood.link_objects import MEANS, agree, read_link, read_name
from linstat.likelihood.links import LINKS
from linstat.linalg.block import Block, add_each
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.stored import stored

# A name alone gives the family's defaults, but for Tweedie's power, which would be the Poisson one.
_BY_NAME: dict[str, dict[str, Any]] = {"tweedie": {"var_power": 1.5}}


def read_family(family: object, link: object = None) -> Likelihood:
    """Return the likelihood that a name, a `Family` or an object of statsmodels stands for."""
    if isinstance(family, type) and issubclass(family, Family):
        family = family()
    # Only statsmodels' own objects cannot tell a link that was given from their default.
    given = family.given_link if isinstance(family, Family) else getattr(family, "link", None)
    if link is not None and given is not None:
        raise ArgumentError("The family has a link already. Give the link in one place.")
    own = family if isinstance(family, Family) else _shipped(family)
    link_name = read_link(given if link is None else link, own.name, own.links)
    likelihood = Likelihood.of(own, check_choice(f"A link of {own.name}", link_name, LINKS))
    if isinstance(own, NegativeBinomial) and own.alpha is not None:
        likelihood = likelihood.with_alpha(check_positive("alpha", own.alpha))
    if _has_other_variance(family, own, likelihood):
        raise ArgumentError(
            f"The variance function of this {type(family).__name__} object was replaced, so it "
            "need not match the deviance. Subclass linstat.api.families.Family itself, with both."
        )
    if not isinstance(likelihood.definition, str) and not likelihood.lacks_alpha:
        _check_deviance(own)
    return likelihood


def _shipped(family: object) -> Family:
    name = read_name("family", "gaussian" if family is None else family, FAMILIES)
    if family is None or isinstance(family, str):
        return FAMILIES[name](**_BY_NAME.get(name, {}))
    names = FAMILIES[name]().parameters
    return FAMILIES[name](**{key: getattr(family, key) for key in names if hasattr(family, key)})


def _has_other_variance(family: Any, own: Family, likelihood: Likelihood) -> bool:
    if family is not own:
        is_comparable = hasattr(family, "variance") and not likelihood.lacks_alpha
        return is_comparable and not agree(family.variance, own.variance, MEANS)
    # A shipped family's fast paths and likelihood would ignore what a subclass overrides.
    return "variance" in vars(own) or any(
        isinstance(own, shipped) and getattr(type(own), name) is not getattr(shipped, name)
        for shipped in FAMILIES.values()
        for name in ("variance", "unit_deviance")
    )


def _check_deviance(family: Family) -> None:
    """Refuse a deviance that does not belong to the variance, since tests would rest on it."""
    low, high = family.bounds
    if np.isfinite(high - low):
        means = low + (high - low) * MEANS[1:4]
    else:
        means = MEANS[1:4] + (low if low > -np.inf else min(high - 1, 0))
    y, step = np.roll(means, 1), 1e-6 * np.ptp(means)
    rise = family.unit_deviance(y, means + step) - family.unit_deviance(y, means - step)
    is_slope = np.allclose(rise / (2 * step), 2 * (means - y) / family.variance(means), 1e-4, 0)
    at_own_mean = np.abs(family.unit_deviance(y, y))
    if not is_slope or not np.all(at_own_mean <= 1e-6 * family.unit_deviance(y, means)):
        raise ArgumentError(
            f"The unit_deviance of {type(family).__name__} does not match its variance. It must be "
            "0 at mu = y, and its derivative in mu must be 2 (mu - y) / variance(mu)."
        )


def check_exposure(likelihood: Likelihood, exposure: object) -> None:
    """Refuse an exposure under a link that gives no rates."""
    if exposure is not None and likelihood.link_name not in ("log", "cloglog"):
        raise ArgumentError(
            f"An exposure multiplies a rate, so it needs the log link, not {likelihood.link_name}. "
            "Use offset= for a term of the linear predictor."
        )


def formula_features(likelihood: Likelihood) -> list[Feature]:
    """Return what a formula may have under this likelihood."""
    binomial: list[Feature] = ["binary", "counts"]
    return ["offset", *(binomial if likelihood.is_binomial else [])]


@stored("response_totals")
@dataclass(frozen=True)
class ResponseTotals:
    """Sums over the rows of the weights, and of the weighted response and offset.

    `count` is the number of observations, where a frequency counts as so many. The response is
    `whole` if it has only whole numbers, and has `events` if it has them when multiplied by the
    weights.
    """

    weight: float
    response: float
    offset: float
    count: float
    low: float
    high: float
    whole: bool
    events: bool

    @classmethod
    def of(cls, likelihood: Likelihood, rows: Rows) -> "ResponseTotals":
        """Sum `rows`, and raise if a response is outside the range of the family."""
        extras = {name: rows.extras[name] for name in rows.extras.keys() & {"var_weights"}}
        block = Block(rows.numbers, rows.y, rows.weights, extras=extras)
        _check_range(likelihood, rows)
        y, weights = likelihood.observed(block)
        if not (positive := (weights > 0) & (weights < np.inf)).all():
            raise DataError(
                f"var_weights must be positive, but are not in {name_rows(rows.index[~positive])}."
            )
        frequency = rows.weights if likelihood.counted else None
        events = y * (weights if frequency is None else weights / frequency)
        return cls(
            float(weights.sum()),
            float(np.einsum("i,i", weights, y)),
            0.0 if rows.offset is None else float(weights @ (rows.offset * np.hypot(1, y))),
            len(y) if frequency is None else float(frequency.sum()),
            float(y.min(initial=np.inf)),
            float(y.max(initial=-np.inf)),
            rows.y.ndim == 1 and bool((y == np.rint(y)).all()),
            bool((np.abs(events - np.rint(events)) < 1e-3).all()),
        )

    @property
    def mean(self) -> float:
        """The weighted mean of the response."""
        return self.response / self.weight

    def merge(self, other: "ResponseTotals") -> "ResponseTotals":
        """Return the totals of both sets of rows."""
        merges: list[Callable[[Any, Any], Any]] = [add, add, add, add, min, max, and_, and_]
        pairs = zip(merges, astuple(self), astuple(other), strict=True)
        return ResponseTotals(*(merge(mine, theirs) for merge, mine, theirs in pairs))


def with_trials(sample: Sample) -> Sample:
    """Return the sample without the rows that have neither successes nor failures."""
    has_counts = sample.design.further_responses
    return sample.narrow(_has_trials, "for having no trials") if has_counts else sample


def with_counted_levels(sample: Sample, likelihood: Likelihood) -> Sample:
    """Return the sample with each factor's levels counted in observations, and not in rows."""
    design = sample.design
    is_counted = sample.weighted or design.further_responses
    if not is_counted or not any(variable.levels for variable in design.variables):
        return sample
    counts = iter(sample.reduce(partial(_level_counts, likelihood), add_each))
    variables = [
        replace(v, counts=next(counts).tolist()) if v.levels else v for v in design.variables
    ]
    return sample.redesigned(replace(design, variables=variables))


def _level_counts(likelihood: Likelihood, rows: Rows) -> list[Vector]:
    counts = likelihood.observations(Block(rows.numbers, rows.y, rows.weights, extras=rows.extras))
    factors = (variable for variable in rows.design.variables if variable.levels)
    return [np.bincount(rows.codes[v.slot], counts, len(v.levels or ())) for v in factors]


def checked_totals(sample: Sample, likelihood: Likelihood) -> ResponseTotals:
    """Return the totals of a response from which the model can be estimated."""
    totals = sample.reduce(partial(ResponseTotals.of, likelihood), ResponseTotals.merge)
    if totals.low == totals.high and totals.low in likelihood.family.bounds:
        positive = "a positive count" if likelihood.family.is_discrete else "other values"
        raise DataError(
            f"The response {response_name(sample)!r} is {totals.low:g} in all "
            f"{plural(sample.nobs, 'row')} used, so nothing can be estimated. A {likelihood.name} "
            f"model needs {'both classes' if likelihood.is_binomial else positive}."
        )
    return totals


def _has_trials(rows: Rows) -> Mask:
    return np.asarray(rows.y.any(axis=1))


def _check_range(likelihood: Likelihood, rows: Rows) -> None:
    y, family = rows.y, likelihood.family
    low, high = family.bounds
    if y.ndim == 2:
        wrong, allowed = np.asarray((y < 0).any(axis=1)), "two counts, of successes and of failures"
    elif family.includes_bounds:
        wrong, allowed = (y < low) | (y > high), f"between {low:g} and {high:g}"
        allowed = "zero or more" if (low, high) == (0, np.inf) else allowed
        if likelihood.is_binomial:
            allowed += ". Write cbind(successes, failures) for counts out of trials"
    else:
        wrong, allowed = (y <= low) | (y >= high), f"strictly between {low:g} and {high:g}"
        allowed = "positive" if (low, high) == (0, np.inf) else allowed
    if wrong.any():
        name = ", ".join(response.name for response in rows.design.responses)
        raise DataError(
            f"The response {name!r} is {y[wrong][0].tolist()} in {name_rows(rows.index[wrong][:1])}"
            f", but for a {likelihood.name} model it must be {allowed}."
        )


@dataclass(frozen=True, eq=False)
class MeanScoring(Scoring):
    """Adds each row's deviance, and for a binomial response its accuracy and the AUC."""

    rule: Means

    def usable(self, rows: Rows) -> Rows:
        """Return the rows that have trials."""
        _check_range(self.rule.likelihood, rows)
        return rows.take(np.flatnonzero(_has_trials(rows))) if rows.y.ndim == 2 else rows

    def observed(self, block: Block) -> Vector:
        """Return the response, as a proportion if it has two columns."""
        return self.rule.likelihood.observed(block)[0]

    def losses(self, block: Block, predicted: Matrix) -> dict[str, Matrix]:
        """Return the deviance, which is infinite for what the fit holds to be impossible."""
        likelihood, eta = self.rule.likelihood, self.rule.linear(block).reshape(predicted.shape)
        y, trials = likelihood.observed(block)
        deviance, y = (
            np.column_stack([likelihood.terms(y, each).deviance for each in eta.T]),
            y[:, None],
        )
        deviance = np.where(np.isinf(eta), np.where(predicted == y, 0.0, np.inf), deviance)
        losses = {"deviance": trials[:, None] * deviance}
        if likelihood.is_binomial:
            losses["accuracy"] = np.where(predicted > 0.5, y, 1 - y)
        return {name: np.where(np.isnan(predicted), np.nan, loss) for name, loss in losses.items()}

    def outcomes(self, block: Block) -> Matrix | None:
        """Return the failures and successes of a binomial response."""
        y, trials = self.rule.likelihood.observed(block)
        return (
            np.column_stack([1 - y, y]) * trials[:, None]
            if self.rule.likelihood.is_binomial
            else None
        )
