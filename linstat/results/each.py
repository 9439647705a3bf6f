"""Like results by key, on which one call acts for all."""

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from numbers import Real
from types import MethodType
from typing import Any

import numpy as np
import pandas as pd

from linstat.data.frames import listing
from linstat.exceptions import ArgumentError, each_warning_once


class Each(Mapping[Any, Any]):
    """One result for each response, quantile or outcome. ``each[key]`` is one of them.

    Any member or method of those is also this one's. Series and numbers come back side by side,
    arrays along a last axis, and frames stacked under their keys.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("bill_length_mm + bill_depth_mm ~ sex", datasets.load("penguins")).fit()
    >>> fit.f_test("sex[T.male] = 0").statistic.round().to_dict()
    {'bill_length_mm': 44.0, 'bill_depth_mm': 53.0}
    """

    def __init__(self, keys: pd.Index, members: Sequence[Any]) -> None:
        self._keys, self._members = keys, members
        self._places = {key: at for at, key in enumerate(keys.tolist())}

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Hashable) and isinstance(at := self._places.get(key), int):
            return self._members[at]
        for at, own in enumerate(self._keys):
            if isinstance(own, float) and isinstance(key, Real) and math.isclose(own, key):
                return self._members[at]
        raise _NoKeyError(
            f"The {self._keys.name or 'key'} must be {listing(map(repr, self), joiner='or')}, not "
            f"{key!r}."
        )

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys.tolist())

    def __len__(self) -> int:
        return len(self._keys)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._combined([getattr(member, name) for member in self._members])

    def __repr__(self) -> str:
        return "\n".join(f"{key}: {member!r}" for key, member in self.items())

    def _combined(self, values: list[Any]) -> Any:
        keys, first = self._keys, values[0]
        if inspect.isroutine(first):
            forward = functools.wraps(first)(lambda each, *a, **k: each._called(values, *a, **k))  # noqa: SLF001
            return MethodType(forward, self)
        if isinstance(first, pd.DataFrame):
            return pd.concat(values, keys=keys, names=[*keys.names, *first.index.names])
        if isinstance(first, pd.Series):
            return pd.concat(values, axis=1, keys=keys.tolist())
        if isinstance(first, np.ndarray) and first.ndim:
            return np.stack(values, axis=-1)
        if np.isscalar(first) or isinstance(first, np.ndarray):
            return pd.Series([np.asarray(each).item() for each in values], keys.view())
        return Each(keys, values)

    def _called(self, methods: list[Callable[..., Any]], /, *args: Any, **options: Any) -> Any:
        def own(key: Any, value: Any) -> Any:
            # Another container, as in compare_f_test, gives each call its own member.
            return value[key] if hasattr(type(value), "_each") else value

        with each_warning_once():
            results = [
                method(*(own(key, v) for v in args), **{k: own(key, v) for k, v in options.items()})
                for key, method in zip(self._keys, methods, strict=True)
            ]
        return self._combined(results)


class _NoKeyError(ArgumentError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])
