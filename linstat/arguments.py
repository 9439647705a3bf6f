"""Checks of the argument values that many calls share."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np

from linstat.exceptions import ArgumentError, warn

T = TypeVar("T")


def check_choice(name: str, value: T, options: Collection[Any]) -> T:
    """Return `value` if it is one of `options`."""
    value = value.item() if isinstance(value, np.generic) else value
    if not any(isinstance(value, type(option)) and value == option for option in options):
        raise ArgumentError(
            f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}."
        )
    return value


def check_probability(name: str, value: Any) -> float:
    """Return `value` if it lies strictly between 0 and 1."""
    if not _is_number(value) or not 0 < value < 1:
        meaning = ": alpha=0.05 gives a 95% interval" if name == "alpha" else ""
        raise ArgumentError(f"{name} must lie between 0 and 1, not {value!r}{meaning}.")
    if name == "alpha" and value >= 0.8:
        warn(
            f"alpha={value:g} means a level of {1 - value:.0%}. "
            f"For {value:.0%}, give alpha={1 - value:.3g}."
        )
    return float(value)


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    """Return `value` if it is a finite number above zero, or zero where that is allowed."""
    if not _is_number(value) or value < 0 or (value == 0 and not or_zero):
        bound = "zero or more" if or_zero else "above zero"
        raise ArgumentError(f"{name} must be a finite number, {bound}, not {value!r}.")
    return float(value)


def check_count(name: str, value: object, minimum: int = 1) -> int:
    """Return `value` if it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ArgumentError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def check_each(name: str, setting: object, check: Callable[[str, Any], T]) -> list[T]:
    """Return the distinct values of a setting that is one value, or a list to choose among."""
    is_list = (
        isinstance(setting, Iterable)
        and not isinstance(setting, str)
        and getattr(setting, "ndim", 1) > 0
    )
    values = [
        check(name, value) for value in (cast(Iterable[object], setting) if is_list else [setting])
    ]
    if not values:
        raise ArgumentError(f"{name} is an empty list. Give one value, or several to choose among.")
    return list(dict.fromkeys(values))


def random_generator(random_state: Any) -> np.random.Generator:
    """Return the generator for a seed, a Generator, a RandomState, or None for fresh entropy."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31, size=4)
    try:
        if isinstance(random_state, bool):
            raise TypeError
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ArgumentError(
            f"random_state must be a whole number, a numpy Generator or None, not {random_state!r}."
        ) from None


def seed_of(random_state: Any) -> int:
    """Return one number from which every partition can rebuild the same random draws."""
    generator = random_generator(random_state)
    is_seed = isinstance(random_state, int | np.integer)
    return int(random_state if is_seed else generator.integers(2**63))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def listed(names: Any) -> list[Any]:
    """Return None, one value or several as a list."""
    if names is None:
        return []
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def checked_settings(at: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    """Return the values that the argument `at` gives each column."""
    if not isinstance(at, Mapping | None):
        raise ArgumentError("at must be a dict, such as {'age': 40}.")
    settings = {str(name): listed(values) for name, values in (at or {}).items()}
    if empty := [name for name, values in settings.items() if not values]:
        raise ArgumentError(f"at gives no value for {empty[0]!r}.")
    return settings
