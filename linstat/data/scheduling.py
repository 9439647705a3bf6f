"""The two things that linstat asks of Dask: a tree reduction, and a lazy map."""

import functools
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

import dask
import pandas as pd
from dask.dataframe.utils import make_meta

from linstat.core.threads import serial_blas
from linstat.exceptions import DataError

T = TypeVar("T")

_FAN_IN = 8


class _Opaque:
    """A function that Dask neither hashes nor searches for collections."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._token = function, uuid.uuid4().hex
        self.__name__ = "linstat"

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def __dask_tokenize__(self) -> str:
        return self._token


def empty_like(frame: Any) -> pd.DataFrame:
    """Return a pandas frame with the columns of a Dask frame and no rows, reading nothing."""
    if not hasattr(frame, "map_partitions") or frame.ndim != 2:
        raise DataError(
            f"Of Dask's collections linstat takes a DataFrame, not this {type(frame).__name__}. "
            "Use dask.dataframe.from_dask_array or .to_frame()."
        )
    return make_meta(frame)


def reduce_partitions(
    frame: Any, function: Callable[[pd.DataFrame, int], T], merge: Callable[[T, T], T]
) -> T:
    """Read the frame once, calling `function` with each partition and its number."""
    mapped = dask.delayed(_Opaque(function), traverse=False)
    merged = dask.delayed(_Opaque(functools.partial(_merge_all, merge)), traverse=False)
    parts = [mapped(part, number) for number, part in enumerate(frame.to_delayed())]
    fills_the_cores = len(parts) >= (os.cpu_count() or 1)
    while len(parts) > 1:
        parts = [merged(*parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
    with serial_blas() if fills_the_cores else nullcontext():
        result: T = parts[0].compute()
    return result


def _merge_all(merge: Callable[[T, T], T], *parts: T) -> T:
    return functools.reduce(merge, parts)


def map_partitions(
    frame: Any,
    function: Callable[[pd.DataFrame], Any],
    columns: Sequence[Any] | pd.Index | None,
    name: str | None,
) -> Any:
    """Return a lazy Series of floats, or a lazy frame if there are `columns`."""
    index = empty_like(frame).index
    if columns is None:
        meta = pd.Series(index=index, name=name, dtype=float)
    else:
        meta = pd.DataFrame(index=index, columns=columns, dtype=float)
    return frame.map_partitions(_Opaque(function), meta=meta, enforce_metadata=False)
