"""Reading a user's family, and checking that a response suits it."""

import re
from collections.abc import Callable, Collection
from dataclasses import astuple, dataclass, replace
from functools import partial
from operator import add, and_
from typing import Any

import numpy as np

from linstat.arguments import check_choice, check_positive
from linstat.data.formula.outline import Feature
from linstat.data.frames import listing, name_rows, plural
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.effects.evaluation import Scoring
from linstat.inference.mean_rule import Means
from linstat.inference.terms import response_name
from linstat.likelihood.families import FAMILY_LINKS, Likelihood
from linstat.likelihood.links import LINKS, Function
from linstat.linalg.block import Block
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.stored import stored

# Other spellings, as they are without case or underscores.
_SPELLINGS = {"inversepower": "inverse", "1/mu^2": "inverse_squared", "cauchy": "cauchit"}
# Means that every family allows, at which a user's functions are compared with ours.
_MEANS = np.array([0.01, 0.2, 0.45, 0.7, 0.99])
_RANGES = {
    "binomial": "between 0 and 1. Write cbind(successes, failures) for counts out of trials",
    "poisson": "zero or more",
    "negative_binomial": "zero or more",
    "gamma": "positive",
    "inverse_gaussian": "positive",
}


def read_family(family: object, link: object = None) -> Likelihood:
    """Return the likelihood that a name, or an object of `linstat.api.families`, stands for."""
    law = named_likelihood(family, link)
    variance = getattr(family, "variance", None)
    awaits_alpha = law.family == "negative_binomial" and not law.alpha
    # An alpha that is yet to be estimated leaves nothing to compare a variance function with.
    is_replaced = variance is not None and (
        "variance" in vars(family) if awaits_alpha else not _agree(variance, law.variance, _MEANS)
    )
    if is_replaced:
        raise ArgumentError(
            f"The variance function of this {type(family).__name__} object is not that of the "
            f"{law.family} family, and linstat cannot fit another. Choose the family that has "
            "the variance; cov_type='HC1' gives errors that hold whatever the variance is."
        )
    return law


def named_likelihood(family: object, link: object = None) -> Likelihood:
    """Return the likelihood with the name, link and alpha of `family`."""
    name = _named("family", "gaussian" if family is None else family, FAMILY_LINKS)
    # Only statsmodels' own objects cannot tell a link that was given from their default.
    own = family.given_link if hasattr(family, "given_link") else getattr(family, "link", None)
    if link is not None and own is not None:
        raise ArgumentError("The family has a link already. Give the link in one place.")
    alpha = getattr(family, "alpha", None) if name == "negative_binomial" else None
    link_name = _link_name(name, own if link is None else link)
    return Likelihood(name, link_name, 0.0 if alpha is None else check_positive("alpha", alpha))


def _link_name(family: str, link: Any) -> str:
    """Name a link. An object is known by its values, since its arguments can change them."""
    names = FAMILY_LINKS[family]
    if link is None:
        return names[0]
    if isinstance(link, type) or not callable(link):
        return _named(f"The link of a {family} model", link, names)
    for name in names:
        known = LINKS[name]
        inverse = getattr(link, "inverse", known.mean)
        if _agree(link, known.link, _MEANS) and _agree(inverse, known.mean, known.link(_MEANS)):
            return name
    raise ArgumentError(
        f"The link of a {family} model must be {listing(map(repr, names), 9, 'or')}, and this "
        f"{type(link).__name__} object computes none of them."
    )


def _agree(given: Function, known: Function, values: Vector) -> bool:
    return bool(np.allclose(given(values.copy()), known(values), rtol=1e-9, atol=0))


def _named(what: str, given: object, names: Collection[str]) -> str:
    text = given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    spellings = _SPELLINGS | {name.replace("_", ""): name for name in names}
    return check_choice(what, spellings.get(re.sub("[_. ]", "", text.lower()), text), names)


def check_exposure(law: Likelihood, exposure: object) -> None:
    """Refuse an exposure under a link that gives no rates."""
    if exposure is not None and law.link_name not in ("log", "cloglog"):
        raise ArgumentError(
            f"An exposure multiplies a rate, so it needs the log link, not {law.link_name}. "
            "Use offset= for a term of the linear predictor."
        )


def formula_features(law: Likelihood) -> list[Feature]:
    """Return what a formula may have under this law."""
    if law.family in ("poisson", "quasipoisson") and law.link_name == "log" and not law.counted:
        return ["offset", "absorbed"]
    return ["offset", "binary", "counts"] if law.kind == "binomial" else ["offset"]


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
    def of(cls, law: Likelihood, rows: Rows) -> "ResponseTotals":
        """Sum `rows`, and raise if a response is outside the range of the law."""
        extras = {name: rows.extras[name] for name in rows.extras.keys() & {"var_weights"}}
        block = Block(rows.numbers, rows.y, rows.weights, extras=extras)
        _check_range(law, rows)
        y, weights = law.observed(block)
        if not (positive := (weights > 0) & (weights < np.inf)).all():
            raise DataError(
                f"var_weights must be positive, but are not in {name_rows(rows.index[~positive])}."
            )
        frequency = rows.weights if law.counted else None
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


def with_counted_levels(sample: Sample, law: Likelihood) -> Sample:
    """Return the sample with each factor's levels counted in observations, and not in rows."""
    design = sample.design
    is_counted = sample.weighted or design.further_responses
    if not is_counted or not any(variable.levels for variable in design.variables):
        return sample
    counts = iter(sample.reduce(partial(_level_counts, law), lambda a, b: list(map(np.add, a, b))))
    variables = [
        replace(v, counts=next(counts).tolist()) if v.levels else v for v in design.variables
    ]
    return sample.redesigned(replace(design, variables=variables))


def _level_counts(law: Likelihood, rows: Rows) -> list[Vector]:
    counts = law.observations(Block(rows.numbers, rows.y, rows.weights, extras=rows.extras))
    factors = (variable for variable in rows.design.variables if variable.levels)
    return [np.bincount(rows.codes[v.slot], counts, len(v.levels or ())) for v in factors]


def checked_totals(sample: Sample, law: Likelihood) -> ResponseTotals:
    """Return the totals of a response from which the law can be estimated."""
    totals = sample.reduce(partial(ResponseTotals.of, law), ResponseTotals.merge)
    if totals.low == totals.high and law.sides(np.array([totals.low]))[0]:
        raise DataError(
            f"The response {response_name(sample)!r} is {totals.low:g} in all "
            f"{plural(sample.nobs, 'row')} used, so nothing can be estimated. A {law.family} "
            f"model needs {'both classes' if law.kind == 'binomial' else 'a positive count'}."
        )
    return totals


def _has_trials(rows: Rows) -> Mask:
    return np.asarray(rows.y.any(axis=1))


def _check_range(law: Likelihood, rows: Rows) -> None:
    y, allowed = rows.y, _RANGES.get(law.kind)
    if y.ndim == 2:
        wrong, allowed = np.asarray((y < 0).any(axis=1)), "two counts, of successes and of failures"
    elif law.kind == "binomial":
        wrong = (y < 0) | (y > 1)
    else:
        wrong = y < 0 if law.is_discrete else y <= 0
    if allowed is not None and wrong.any():
        name = ", ".join(response.name for response in rows.design.responses)
        raise DataError(
            f"The response {name!r} is {y[wrong][0].tolist()} in {name_rows(rows.index[wrong][:1])}"
            f", but for a {law.family} model it must be {allowed}."
        )


@dataclass(frozen=True, eq=False)
class MeanScoring(Scoring):
    """Adds each row's deviance, and for a binomial response its accuracy and the AUC."""

    rule: Means

    def usable(self, rows: Rows) -> Rows:
        """Return the rows that have trials."""
        _check_range(self.rule.law, rows)
        return rows.take(np.flatnonzero(_has_trials(rows))) if rows.y.ndim == 2 else rows

    def observed(self, block: Block) -> Vector:
        """Return the response, as a proportion if it has two columns."""
        return self.rule.law.observed(block)[0]

    def losses(self, block: Block, predicted: Matrix) -> dict[str, Matrix]:
        """Return the deviance, which is infinite for what the fit holds to be impossible."""
        law, eta = self.rule.law, self.rule.linear(block).reshape(predicted.shape)
        y, trials = law.observed(block)
        deviance, y = np.column_stack([law.terms(y, each).deviance for each in eta.T]), y[:, None]
        deviance = np.where(np.isinf(eta), np.where(predicted == y, 0.0, np.inf), deviance)
        losses = {"deviance": trials[:, None] * deviance}
        if law.kind == "binomial":
            losses["accuracy"] = np.where(predicted > 0.5, y, 1 - y)
        return {name: np.where(np.isnan(predicted), np.nan, loss) for name, loss in losses.items()}

    def outcomes(self, block: Block) -> Matrix | None:
        """Return the failures and successes of a binomial response."""
        y, trials = self.rule.law.observed(block)
        return (
            np.column_stack([1 - y, y]) * trials[:, None]
            if self.rule.law.kind == "binomial"
            else None
        )
