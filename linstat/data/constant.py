"""Adding a column of ones, for the classes that add none themselves."""

from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.frames import as_array, as_frame, is_dask, is_labelled
from linstat.data.prepare import constant_column
from linstat.exceptions import DataError


def add_constant(data: Any, prepend: bool = True, has_constant: str = "skip") -> Any:
    """Return `data` with a column of ones named ``const``.

    Parameters
    ----------
    data : array, Series or frame
        The predictors.
    prepend : bool
        Put the column first, or else last.
    has_constant : {"skip", "add", "raise"}
        What to do if a column is constant already. A Dask frame is not searched for one.

    Returns
    -------
    array or frame
        An array for an array, otherwise a frame.

    Examples
    --------
    >>> from linstat import add_constant
    >>> add_constant([2.0, 3.0])
    array([[1., 2.],
           [1., 3.]])
    """
    check_choice("has_constant", has_constant, ("skip", "add", "raise"))
    if is_dask(data):
        frame = data.to_frame() if data.ndim == 1 else data
        names = [name for name in frame.columns if name != "const"]
        if len(names) < len(frame.columns):
            return frame
        return frame.assign(const=1.0)[["const", *names] if prepend else [*names, "const"]]
    table: Any = as_frame(data) if is_labelled(data) else as_array(data, "data")
    if table.ndim not in (1, 2):
        raise DataError(f"data must be a table of rows and columns, not of shape {table.shape}.")
    table = table[:, None] if table.ndim == 1 else table
    is_frame = isinstance(table, pd.DataFrame)
    if has_constant != "add":
        parts = [column.to_numpy()[:, None] for _, column in table.items()] if is_frame else [table]
        if any(constant_column(part) is not None for part in parts):
            if has_constant == "raise":
                raise DataError("The data have a constant column already.")
            return table
    if not is_frame:
        return np.column_stack([np.ones(len(table)), table][:: 1 if prepend else -1])
    ones = pd.DataFrame({"const": 1.0}, index=table.index)
    return pd.concat([ones, table] if prepend else [table, ones], axis=1)
