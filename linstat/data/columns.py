"""What a column holds, whatever dtype it came in."""

import re
from collections import Counter
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from linstat.data.formula.lexing import quoted
from linstat.exceptions import DataError
from linstat.linalg.types import Mask, Vector

_NUMBER_LIKE = re.compile(
    r"[\s(<>+\-\u2212$€£¥₹]*[.,]?\d[\d\s.,'\u2019]*(?:[eE][-+]?\d+)?[\s)%$€£¥₹-]*"
)
_WITH_UNIT = re.compile(r"\s*[-+]?\d[\d.,]*\s?((?:[^\W\d_]|[°/])+[23]?)\s*")
_THOUSANDS = re.compile(r"\d,\d{3}[.,]\d")
# Up to this many values such as "10 mg" are doses or sizes, and more are measurements.
_MOST_DOSES = 12
_WHOLE: dict[str, tuple[type, pd.api.extensions.ExtensionDtype]] = {
    "b": (bool, pd.BooleanDtype()),
    "i": (np.int64, pd.Int64Dtype()),
    "u": (np.uint64, pd.UInt64Dtype()),
}
_TIMES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period")


def plain(column: pd.Series, *, narrow: bool = False) -> pd.Series:
    """Return numbers and booleans in their simplest dtype; text, categories and times as they are.

    Integers and booleans with gaps become ``Int64`` and ``boolean``, to keep their labels. With
    `narrow`, float32 stays so: as float64 its 0.6 would be greater than 0.6.
    """
    dtype = column.dtype
    if dtype.kind == "f":
        own = getattr(dtype, "numpy_dtype", dtype)
        if narrow and own in (np.float32, np.float16):
            return _like(column, as_floats(column).astype(own))
        return column if dtype == np.float64 else _like(column, as_floats(column))
    if dtype.kind == "c":
        raise DataError(f"{column.name!r} holds complex numbers. Use its real part or modulus.")
    if isinstance(dtype, np.dtype):
        if dtype.kind == "V":
            raise DataError(f"{column.name!r} holds records. Give each field a column of its own.")
        return _from_objects(column) if dtype.kind == "O" else column
    if dtype.kind in "biu":
        return _whole(column, dtype.kind)
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
        arrow: Any = column.array
        return _like(column, arrow.__arrow_array__().to_pandas().array)
    if isinstance(dtype, pd.ArrowDtype | pd.SparseDtype) and dtype.kind in "OV":
        return _from_objects(column.astype(object))
    return column


def as_floats(column: pd.Series) -> Vector:
    """Return a column of numbers or booleans as float64, with NaN for gaps."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        # Given the Series itself, numpy would first try attributes that pandas is slow to refuse.
        return np.asarray(column.values, dtype=np.float64)
    return np.asarray(column.to_numpy(dtype=np.float64, na_value=np.nan))


def incomplete_rows(values: Any) -> Mask:
    """Mark the rows of a column or a matrix that hold a gap."""
    missing = np.asarray(pd.isna(values))
    return missing if missing.ndim == 1 else np.asarray(missing.any(axis=1))


def is_time(column: pd.Series) -> bool:
    """Tell whether a column holds dates, times or durations."""
    if column.dtype == object:
        return pd.api.types.infer_dtype(column, skipna=True) in _TIMES
    return column.dtype.kind in "Mm" or isinstance(column.dtype, pd.PeriodDtype)


def is_text(column: pd.Series) -> bool:
    """Tell whether a `plain` column holds text that nobody declared to be categories."""
    return column.dtype.kind in "OUS" and not isinstance(column.dtype, pd.CategoricalDtype)


def time_error(name: str) -> DataError:
    """Return the error for a term that holds dates or durations."""
    return DataError(
        f"{name!r} holds dates or durations, which have no unit as a number. Choose one, as in "
        "(date - pd.Timestamp('2020-01-01')).dt.days or duration.dt.total_seconds(), or wrap it "
        "in C() if the values are categories."
    )


def refuse_numbers_as_text(name: str, counts: Mapping[Any, int]) -> None:
    """Raise if most of a column's text, given as counts by value, looks like numbers."""
    numeric, words, numeric_rows, word_rows = [], [], 0, 0
    for value, count in counts.items():
        if isinstance(value, Number) or _NUMBER_LIKE.fullmatch(str(value)):
            numeric.append(value)
            numeric_rows += count
        elif str(value).strip():
            words.append(value)
            word_rows += count
        if len(numeric) + len(words) > 10_000:
            break
    if numeric_rows <= word_rows and len(numeric) <= 2 * len(words) + 4:
        _refuse_units(name, words)
        return
    untidy = [value for value in numeric if not _parses(value)]
    example = (untidy or numeric)[0]
    if _THOUSANDS.search(str(example)):
        advice = "Read the file with thousands=',' or convert the column"
    elif "," in str(example):
        advice = "Read the file with decimal=',' (or thousands=',') or convert the column"
    elif words and not untidy:
        advice = (
            f"It also holds {words[0]!r}: if that marks a missing value, read the file with "
            f"na_values=[{words[0]!r}]"
        )
    else:
        advice = "Convert the column, for instance with pandas.to_numeric"
    raise DataError(
        f"Column {name!r} holds numbers stored as text, such as {example!r}. {advice}; write "
        f"C({quoted(name)}) if the values are categories."
    )


def _refuse_units(name: str, words: list[Any]) -> None:
    matches = [match for word in words if (match := _WITH_UNIT.fullmatch(str(word)))]
    for unit, count in Counter(match[1] for match in matches).most_common(1):
        if count > max(_MOST_DOSES, 0.9 * len(words)):
            raise DataError(
                f"Column {name!r} holds numbers stored as text, such as {matches[0][0]!r}. Remove "
                f"the unit with .str.removesuffix({unit!r}) and convert the column with "
                f"pandas.to_numeric; write C({quoted(name)}) if the values are categories."
            )


def refuse_text_column(name: str, column: pd.Series) -> None:
    """Raise if `column` is text that mostly looks like numbers."""
    if is_text(column) and not is_time(column):
        refuse_numbers_as_text(name, Counter(map(str, column.iloc[:10_000].dropna())))


def _parses(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _like(column: pd.Series, values: Any) -> pd.Series:
    return pd.Series(values, index=column.index, name=column.name, copy=False)


def _whole(column: pd.Series, kind: str) -> pd.Series:
    gapless, nullable = _WHOLE[kind]
    if not column.hasnans:
        return _like(column, column.to_numpy(dtype=gapless))
    if column.dtype == object:
        column = column.where(column.notna(), None)
    return column.astype(nullable)


def _from_objects(column: pd.Series) -> pd.Series:
    content = pd.api.types.infer_dtype(column, skipna=True)
    if content == "string":
        return column
    present = column.dropna()
    if len(present) < len(column):
        content = pd.api.types.infer_dtype(present)
    if content == "boolean":
        return _whole(column, "b")
    if content == "integer" and max(-min(present), max(present)) < 2**63:
        return _whole(column, "i")
    if all(issubclass(kind, Number | np.bool_) for kind in set(map(type, present))):
        try:
            return _like(column, as_floats(column))
        except (TypeError, OverflowError) as error:
            raise DataError(
                f"{column.name!r} holds numbers that float64 cannot: {error}."
            ) from None
    return column
