"""The names that a formula can use besides the frame's columns."""

import builtins
import inspect
import unicodedata
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
import patsy

from linstat.data.formula.lags import Lag
from linstat.data.formula.splines import BSplines, CubicSplines, NaturalSplines, TensorProduct
from linstat.data.formula.transforms import Center, Foreign, Poly, Standardize, Transform
from linstat.exceptions import ArgumentError

# These are syntax more than functions: nothing can shadow them in a call.
SPECIAL_CALLS = ("C", "I", "Q", "i")

_BUILTINS = (
    "abs all any bool dict float int len list max min pow range round set sorted str sum tuple zip"
)
_CONTRASTS = "ContrastMatrix Diff Helmert Poly Sum Treatment"
LIBRARY: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in _BUILTINS.split()},
    **{name: getattr(patsy, name) for name in _CONTRASTS.split()},
    **{name: getattr(np, name) for name in "exp expm1 log log10 log1p log2 sqrt sin cos".split()},
    "np": np,
    "pd": pd,
    "center": Center(),
    "standardize": Standardize(),
    "scale": Standardize(),
    "poly": Poly(),
    "lag": Lag(1),
    "lead": Lag(-1),
    "diff": Lag(1, subtracts=True),
    "bs": BSplines(),
    "ns": NaturalSplines(),
    "cr": CubicSplines(cyclic=False),
    "cc": CubicSplines(cyclic=True),
    "te": TensorProduct(),
}
_PATSY_TRANSFORMS = ("center", "standardize", "bs", "cr", "cc", "te")

ABSENT = object()


def caller_scope(eval_env: int | Mapping[str, Any] | None = None) -> Mapping[str, Any]:
    """Return the variables of the code that called linstat, or those that `eval_env` names."""
    if isinstance(eval_env, Mapping):
        return eval_env
    if isinstance(eval_env, patsy.EvalEnvironment):
        # patsy's public view of these cannot be listed, and only look-ups are needed.
        return cast("Mapping[str, Any]", eval_env.namespace)
    if eval_env is not None and not isinstance(eval_env, int):
        raise ArgumentError(f"eval_env must be a dict of names or a depth, not {eval_env!r}.")
    frame = inspect.currentframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("linstat."):
        frame = frame.f_back
    for _ in range(eval_env or 0):
        frame = None if frame is None else frame.f_back
    if frame is None or eval_env == -1:
        return {}
    return ChainMap(frame.f_locals, frame.f_globals)


def from_caller(name: str, scope: Mapping[str, Any], *, called: bool) -> Any:
    """Return the caller's value of `name`, or ABSENT if it has none that beats the library's."""
    value = scope.get(unicodedata.normalize("NFKC", name), ABSENT)
    if name not in LIBRARY or value is ABSENT:
        return value
    # A star import must not swap log or poly for a namesake that does something else.
    home = str(getattr(value, "__module__", "")).partition(".")[0]
    is_namesake = home in ("math", "numpy", "patsy") or value is LIBRARY[name]
    return ABSENT if is_namesake or (called and not callable(value)) else value


def as_transform(function: Any) -> Transform | None:
    """Return the transform that `function` stands for, if it learns from the data."""
    if isinstance(function, Transform):
        return function
    make = getattr(function, "__patsy_stateful_transform__", None)
    if make is None:
        return None
    known = [name for name in _PATSY_TRANSFORMS if getattr(patsy, name) is function]
    return LIBRARY[known[0]] if known else Foreign(make)
