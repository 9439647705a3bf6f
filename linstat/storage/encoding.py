"""Objects to and from plain data: a JSON tree beside a list of numeric arrays.

Whatever JSON cannot say directly is an object ``{"is": kind, ...}``. Nothing of pandas' or patsy's
internals, and no linstat module path, is written.
"""

import contextlib
import datetime
import importlib
import math
import sys
from decimal import Decimal
from types import ModuleType
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from linstat.derived import UNAVAILABLE, kept_values
from linstat.exceptions import StorageError
from linstat.storage.records import Record
from linstat.stored import TAGS, field_names

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_FROM_TEXT: dict[str, Any] = {
    "float": float,
    "decimal": Decimal,
    "uuid": UUID,
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
}


class Encoder:
    """Turns objects into a JSON tree, collecting their arrays in `arrays`."""

    def __init__(self, *, remove_data: bool = False) -> None:
        self.arrays: list[np.ndarray[Any, Any]] = []
        self._remove_data = remove_data
        # Each object is held beside its number, so that its id cannot be reused.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._numbers: dict[int, tuple[int, object]] = {}

    def encode(self, value: Any) -> Any:
        """Return the plain form of `value`."""
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.encode(item) for item in value]
        if kind in TAGS or (self._remove_data and hasattr(kind, "__without_rows__")):
            return self._instance(value)
        if kind in (tuple, set, frozenset):
            return {"is": kind.__name__, "items": self.encode(list(value))}
        # A mapping with defaults would come back without them.
        if isinstance(value, dict) and not hasattr(value, "__missing__"):
            return self._node("dict", keys=list(value), values=list(value.values()))
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(
            value, pd.DataFrame | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
        ):
            return self._labelled(value)
        return self._scalar(value)

    def _node(self, kind: str, /, **parts: Any) -> dict[str, Any]:
        return {"is": kind} | {name: self.encode(part) for name, part in parts.items()}

    def _instance(self, value: Any) -> Any:
        if id(value) in self._seen:
            return {"is": "same", "id": self._seen[id(value)][0]}
        number = len(self._seen)
        self._seen[id(value)] = number, value
        node = {"is": "object", "id": number}
        cache = kept_values(value) if self._remove_data else {}
        if self._remove_data and hasattr(value, "__without_rows__"):
            value = value.__without_rows__()
        fields = {name: self.encode(getattr(value, name)) for name in field_names(type(value))}
        return node | {"tag": TAGS[type(value)], "fields": fields, "kept": self.encode(cache)}

    def _array(self, array: np.ndarray[Any, Any]) -> Any:
        if array.dtype.kind in "OT":
            return self._node("objects", shape=array.shape, items=array.ravel().tolist())
        if id(array) in self._numbers:
            return {"is": "array", "number": self._numbers[id(array)][0]}
        self._numbers[id(array)] = len(self.arrays), array
        # A cut from a column-major matrix should come back column-major.
        by_column = array.ndim == 2 and array.strides[0] < array.strides[1]
        self.arrays.append(np.asfortranarray(array) if by_column else array)
        return {"is": "array", "number": len(self.arrays) - 1}

    def _labelled(self, value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            columns = [column.array for _, column in value.items()]
            return self._node("frame", index=value.index, labels=value.columns, columns=columns)
        if isinstance(value, pd.Series):
            return self._node("series", index=value.index, name=value.name, values=value.array)
        if isinstance(value, pd.RangeIndex):
            bounds = [value.start, value.stop, value.step]
            return self._node("range_index", bounds=bounds, name=value.name)
        if isinstance(value, pd.MultiIndex):
            levels = [value.get_level_values(level) for level in range(value.nlevels)]
            return self._node("multi_index", levels=levels)
        if isinstance(value, pd.Index):
            frequency = getattr(value, "freqstr", None) if value.dtype.kind in "Mm" else None
            return self._node("index", values=value.array, name=value.name, frequency=frequency)
        if isinstance(value, pd.Categorical):
            parts = {"codes": value.codes, "categories": value.categories, "ordered": value.ordered}
            return self._node("categorical", **parts)
        if isinstance(value.dtype, pd.DatetimeTZDtype):
            return self._node("zoned", utc=np.asarray(value.tz_convert(None)), zone=_zone(value.tz))
        if value.dtype.kind in "Mm" or type(value) is pd.arrays.NumpyExtensionArray:
            return self._array(np.asarray(value))
        items = value.to_numpy(dtype=object, na_value=None).tolist()
        return self._node("column", dtype=_portable(value.dtype), items=items)

    def _scalar(self, value: Any) -> Any:
        if value is UNAVAILABLE:
            return {"is": "unavailable"}
        if value is pd.NA or value is pd.NaT:
            return {"is": "na" if value is pd.NA else "nat"}
        if isinstance(value, datetime.datetime | np.datetime64):
            return self._node("first", of=pd.DatetimeIndex([value]))
        if isinstance(value, datetime.timedelta | np.timedelta64):
            return self._node("first", of=pd.TimedeltaIndex([value]))
        if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
            return self.encode(float(value) if isinstance(value, np.floating) else value.item())
        if isinstance(value, float | Decimal | datetime.date | datetime.time):
            return {"is": type(value).__name__.lower(), "text": str(value)}
        if isinstance(value, UUID):
            return {"is": "uuid", "text": str(value)}
        if isinstance(value, bytes):
            return {"is": "bytes", "text": value.hex()}
        if isinstance(value, range):
            return self._node("range", bounds=[value.start, value.stop, value.step])
        if isinstance(value, pd.Interval):
            return self._node("interval", left=value.left, right=value.right, closed=value.closed)
        if isinstance(value, pd.Period):
            return self._node("period", ordinal=value.ordinal, frequency=value.freqstr)
        return _importable(value)


class Decoder:
    """Rebuilds what an `Encoder` wrote, with a `Record` for each stored object."""

    def __init__(self, arrays: list[np.ndarray[Any, Any]]) -> None:
        self._arrays = arrays
        self._seen: dict[int, Record] = {}

    def decode(self, node: Any) -> Any:
        """Return the object that `node` describes."""
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        kind = node["is"]
        if kind == "object":
            return self._instance(node)
        if kind == "same":
            return self._seen[node["id"]]
        if kind == "array":
            return self._arrays[node["number"]]
        if kind in _FROM_TEXT:
            return _FROM_TEXT[kind](node["text"])
        parts = {name: self.decode(part) for name, part in node.items() if name != "is"}
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](parts["items"])
        return _BUILDERS[kind](**parts)

    def _instance(self, node: dict[str, Any]) -> Record:
        record = self._seen[node["id"]] = Record(node["tag"])
        record.fields = {name: self.decode(part) for name, part in node["fields"].items()}
        record.kept = self.decode(node["kept"])
        return record


def _zone(zone: datetime.tzinfo) -> str | float:
    """Return a time zone's name, or its fixed offset in seconds."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    offset = zone.utcoffset(None)
    return str(name) if name else (offset or datetime.timedelta()).total_seconds()


def _zoned(utc: Any, zone: str | float) -> Any:
    target = zone if isinstance(zone, str) else datetime.timezone(datetime.timedelta(seconds=zone))
    return pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert(target).array


def _portable(dtype: Any) -> str | None:
    """Return a dtype's name if it needs no optional package; otherwise it is inferred."""
    if isinstance(dtype, pd.ArrowDtype | pd.StringDtype):
        return {"i": "Int64", "u": "UInt64", "f": "Float64", "b": "boolean"}.get(dtype.kind)
    return str(dtype)


def _importable(value: Any) -> dict[str, Any]:
    """Name a module, function or class that another process can import."""
    if isinstance(value, ModuleType) and value.__name__ != "__main__":
        return {"is": "import", "module": value.__name__, "name": ""}
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    homes = [getattr(value, "__module__", None), "numpy", "scipy.special"]
    for home in homes:
        if home != "__main__" and getattr(sys.modules.get(str(home)), str(name), None) is value:
            return {"is": "import", "module": home, "name": name}
    if isinstance(value, type):
        raise StorageError(
            f"The fit uses the class {name!r}, which cannot be stored because another process "
            "could not import it. Define it at the top level of a module, and import it from there."
        )
    if callable(value):
        raise StorageError(
            f"The formula uses the function {name or value!r}, which cannot be stored because "
            "another process could not import it. Move it into a module, or put its result in a "
            "column of the frame."
        )
    raise StorageError(
        f"The fit holds a value of type {type(value).__name__}, which cannot be stored. Use "
        "numbers, text or dates for labels, and put what a formula computes from such an object "
        "in a column of the frame."
    )


def _imported(module: str, name: str) -> Any:
    try:
        found = importlib.import_module(module)
        return getattr(found, name) if name else found
    except (ImportError, AttributeError) as error:
        wanted = f"{module}.{name}".rstrip(".")
        raise StorageError(f"The fit needs {wanted}, which cannot be imported.") from error


def _objects(shape: tuple[int, ...], items: list[Any]) -> Any:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _frame(index: Any, labels: Any, columns: list[Any]) -> Any:
    return pd.DataFrame(dict(enumerate(columns)), index=index).set_axis(labels, axis=1)


def _index(values: Any, name: Any, frequency: str | None) -> Any:
    index = pd.Index(values, name=name, tupleize_cols=False)
    # A custom calendar's name does not say which days it skips.
    with contextlib.suppress(ValueError):
        index = type(index)(index, freq=frequency) if frequency else index
    return index


_BUILDERS: dict[str, Any] = {
    "unavailable": lambda: UNAVAILABLE,
    "na": lambda: pd.NA,
    "nat": lambda: pd.NaT,
    "first": lambda of: of[0],
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "range": lambda bounds: range(*bounds),
    "interval": pd.Interval,
    "period": lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    "import": _imported,
    "objects": _objects,
    "column": lambda dtype, items: pd.Series(items, dtype=dtype).array,
    "categorical": pd.Categorical.from_codes,
    "zoned": _zoned,
    "index": _index,
    "range_index": lambda bounds, name: pd.RangeIndex(*bounds).rename(name),
    "multi_index": lambda levels: pd.MultiIndex.from_arrays(levels),
    "series": lambda index, name, values: pd.Series(values, index=index, name=name),
    "frame": _frame,
}
