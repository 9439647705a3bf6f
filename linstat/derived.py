"""Read-only attributes that are computed once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
# Past this many cells an array is handed out read-only, since a copy would cost too much.
_COPY_LIMIT = 2**22

CACHE = "_cache"
# Stands for a kept value that a fit saved by an earlier release, without its rows, never had.
UNAVAILABLE = ...

if TYPE_CHECKING:
    from functools import cached_property as derived
    from functools import cached_property as kept
else:

    class derived(property):
        """A cached property whose value the caller cannot change for the next caller."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            super().__init__(compute)
            self.__doc__ = compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            cache = instance.__dict__.setdefault(CACHE, {})
            name = self.fget.__name__
            if cache.get(name, UNAVAILABLE) is UNAVAILABLE:
                cache[name] = self.fget(instance)
            return cache[name] if name.startswith("_") else _private_copy(cache[name])

    class kept(derived):
        """A derived value that needs the rows, and is saved when they are removed."""


def kept_names(cls: type) -> list[str]:
    """Return the names of the class's `kept` attributes."""
    return [name for name in dir(cls) if isinstance(getattr(cls, name, None), kept)]


def is_available(instance: object, name: str) -> bool:
    """Tell whether a `kept` attribute is known or can be computed."""
    return getattr(instance, CACHE, {}).get(name) is not UNAVAILABLE


def kept_values(instance: object) -> dict[str, object]:
    """Return the values of the instance's `kept` attributes."""
    return {
        name: getattr(instance, name) if is_available(instance, name) else UNAVAILABLE
        for name in kept_names(type(instance))
    }


def _private_copy(value: Any) -> Any:
    if isinstance(value, pd.Series | pd.DataFrame):
        # Copy-on-write does not see a write through `.array`.
        return value.copy(deep=not _COPY_ON_WRITE or value.size <= _COPY_LIMIT)
    if isinstance(value, np.ndarray) and value.size > _COPY_LIMIT:
        view = value.view()
        view.flags.writeable = False
        return view
    if isinstance(value, np.ndarray | set):
        return value.copy()
    if isinstance(value, dict):
        copied = value.copy()
        copied.update((key, _private_copy(each)) for key, each in value.items())
        return copied
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return tuple.__new__(type(value), map(_private_copy, value))
    return type(value)(map(_private_copy, value)) if type(value) in (tuple, list) else value


__all__ = ["CACHE", "UNAVAILABLE", "derived", "is_available", "kept", "kept_names", "kept_values"]
