"""A user's penalty arguments, and the choice of a penalty by cross-validation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_positive
from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.linalg.types import Vector
from linstat.tuning.folds import Folds, make_folds
from linstat.tuning.search import RULES, Axis, Choice, Splitting, Trials, choose, search

Penalties = Sequence[float] | Vector

_FOLDS = 10
_LARGEST_PENALTY = 1e200
# If the error still falls at the end of the default grid, the grid goes on by `_FURTHER`: once
# in any case, and again if its last ten steps gained a hundredth.
_GAINS_TO_GO_ON = (0.0, 0.01)
_FURTHER = np.geomspace(1, 1e-2, 41)[1:]


def describe_choice(choice: Choice) -> str:
    """Return a sentence on where the penalty came from."""
    if choice.table is None:
        return "alpha was given."
    if choice.rule is None:
        chosen = "l1_ratio" if "l1_ratio" in choice.settings else "nothing"
        return f"alpha was given. {choice.method} measured its error, and chose {chosen}."
    picked = {
        "min": "has the least error",
        "1se": "is the largest whose error is within one standard error of the least",
    }[choice.rule]
    text = f"{choice.method}: of {len(choice.curve('alpha'))} values tried, this alpha {picked}."
    if "l1_ratio" in choice.settings:
        text += f" Of {choice.table['l1_ratio'].nunique()} values of l1_ratio, this did best."
    return text


def describe_penalty(l1_ratio: float) -> str:
    """Return the penalty as a formula."""
    mixed = f"alpha * ({l1_ratio:g} * |b|_1 + {1 - l1_ratio:g}/2 * |b|^2)"
    return {0.0: "alpha/2 * |b|^2", 1.0: "alpha * |b|_1"}.get(l1_ratio, mixed)


def given_penalty(sizes: Mapping[str, object], rule: str) -> tuple[str, float] | None:
    """Return the name and value of the one entry of `sizes` that was given, if any was."""
    check_choice("rule", rule, RULES)
    given = [name for name, value in sizes.items() if value is not None]
    if not given:
        return None
    name = given[0]
    if len(given) > 1:
        raise ArgumentError(f"{name} and {given[1]} both set the penalty. Give only one.")
    if np.asarray(sizes[name], dtype=object).ndim:
        raise ArgumentError(
            f"{name} must be one number. To choose among several penalties pass alphas=; to "
            "penalise terms differently pass penalty_factor= to the model."
        )
    if rule != "min":
        raise ArgumentError(f"{name} is given, so rule has nothing to choose. Leave one out.")
    return name, _read_penalty(name, sizes[name])


def is_validated(given: object, cv: object, alphas: object, nobs: int) -> bool:
    """Tell whether to cross-validate: to choose a penalty, or to score one that is `given`."""
    wanted = given is None or cv is not None or alphas is not None
    if wanted and nobs < 2:
        raise DataError("Cross-validation needs at least two rows. Give alpha, and no cv.")
    return wanted


@dataclass(frozen=True)
class Plan:
    """The arguments of a fit, checked. `alpha` is None unless it was given."""

    ratios: list[float]
    alpha: float | None
    alphas: Vector | None
    folds: Folds | None
    cv: object
    rule: str
    progress: bool | None


def plan_fit(
    sample: Sample,
    ratios: list[float],
    given: tuple[str, float] | None,
    cv: object,
    rule: str,
    alphas: Penalties | None,
    random_state: object,
    progress: bool | None,
) -> Plan:
    """Read the arguments of a fit that by default is chosen on ten folds."""
    alpha, folds = None, None
    if given:
        name, size = given
        alpha = size if name == "alpha" else size / (sample.nobs * (1 + ratios[0]))
        if name == "lam" and ratios[1:]:
            raise ArgumentError("lam depends on l1_ratio. With a list of those, give alpha.")
    grid = None if alphas is None else read_alphas(alphas)
    if is_validated(None if ratios[1:] else given, cv, alphas, sample.nobs):
        folds = make_folds(sample, min(_FOLDS, sample.nobs) if cv is None else cv, random_state)
    return Plan(ratios, alpha, grid, folds, cv, rule, progress)


def including(given: float | None, alphas: Vector) -> Vector:
    """Return the penalties to score, with the one that is `given` among them."""
    return alphas if given is None else np.union1d(alphas, [given])[::-1]


def read_alphas(alphas: Any) -> Vector:
    """Return a user's list of penalties."""
    if np.asarray(alphas, dtype=object).ndim != 1 or not len(alphas):
        raise ArgumentError(
            f"alphas must be a list of penalties, such as [1, 0.1, 0.01], not {alphas!r}."
        )
    return np.array([_read_penalty("Each of alphas", alpha) for alpha in alphas])


def read_l1_ratio(name: str, value: object) -> float:
    """Return the lasso's share of a penalty."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ArgumentError(
            f"{name} must be one number from 0 (ridge) to 1 (lasso), not {value!r}."
        )
    return float(value)


def read_factors(given: Any, design: Design) -> Vector:
    """Return each predictor's share of the penalty, from a list or a dict by term or column."""
    count = len(design.predictors)
    if given is None:
        return np.ones(count)
    if not isinstance(given, Mapping | pd.Series):
        if np.shape(given) != (count,):
            raise ArgumentError(
                f"penalty_factor must be a dict by term, like {{'age': 0}}, or have a number for "
                f"each of the {count} columns besides the intercept: {listing(design.predictors)}."
            )
        return np.array([check_positive("penalty_factor", value, or_zero=True) for value in given])
    terms = {term.name: slice(term.start, term.stop) for term in design.terms}
    columns = {str(name): slice(at, at + 1) for at, name in enumerate(design.predictors)}
    factors = np.ones(count)
    # Terms go first, so that one of a term's columns can differ from the rest.
    for name, value in sorted(given.items(), key=lambda item: str(item[0]) in columns):
        place = columns.get(str(name)) or terms.get(str(name))
        if place is None:
            raise ArgumentError(
                f"penalty_factor names {name!r}, which is not a term or column that can be "
                f"penalised. The terms are {listing(map(repr, terms))}."
            )
        factors[place] = check_positive(f"penalty_factor[{name!r}]", value, or_zero=True)
    return factors


def search_penalties(
    score: Callable[[float, Trials], Trials],
    usual: Callable[[float], Vector],
    alphas: Vector | None,
    given: float | None,
    ratios: list[float],
) -> Trials:
    """Score each of the l1 `ratios` at the `alphas`, or else at its `usual` ones and beyond."""

    def further(gains: Iterator[float], trials: Trials) -> Trials | None:
        mse, gain = trials["mse"], next(gains, None)
        if gain is None or np.nanargmin(mse) < len(mse) - 1 or mse[-1] > (1 - gain) * mse[-10]:
            return None
        return {"alpha": trials["alpha"][-1] * _FURTHER}

    each = []
    for ratio in ratios:
        first = usual(ratio) if alphas is None else alphas
        gains = iter(_GAINS_TO_GO_ON if alphas is None and given is None else ())
        found = search(
            {"alpha": including(given, first)}, partial(score, ratio), partial(further, gains)
        )
        each.append(
            {"l1_ratio": np.full(len(found["mse"]), ratio)} | found if ratios[1:] else found
        )
    return {name: np.concatenate([found[name] for found in each]) for name in each[0]}


def choose_penalty(
    trials: Trials,
    method: str,
    splitting: Splitting,
    rule: str,
    given: float | None,
    *,
    matters: bool,
    is_usual_grid: bool = False,
) -> Choice:
    """Pick an ``alpha``, unless it is `given`. Where no penalty `matters`, no edge warns."""
    if np.isnan(trials["mse"]).all():
        raise DataError(
            "The cross-validated error is undefined, because some row alone decides an unpenalised "
            "coefficient. Give alpha, or use a fold count such as cv=10."
        )
    larger = "Try larger alphas; if the slopes are already near zero, the predictors do not help."
    smaller = "Try smaller alphas; if the error has levelled off, the data need no penalty."
    best = int(np.nanargmin(trials["mse"]))
    # At the end of the usual grid a level error only says that least squares does as well.
    is_level = is_usual_grid and best > 9 and trials["mse"][best] > 0.999 * trials["mse"][best - 10]
    edges = (larger, smaller if trials["alpha"].min() > 0 else None) if matters else (None, None)
    axis, others = (
        Axis("alpha", True, edges[0], edges[1], not is_level),
        ["l1_ratio"] * ("l1_ratio" in trials),
    )
    return choose(trials, axis, method, rule, given=given, others=others, splitting=splitting)


def _read_penalty(name: str, value: object) -> float:
    penalty = check_positive(name, value, or_zero=True)
    if penalty > _LARGEST_PENALTY:
        raise ArgumentError(f"{name} must be at most {_LARGEST_PENALTY:g}, not {penalty:g}.")
    return penalty
