"""Values by row for a scatter plot, thinned where dense so that any sample can be drawn."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.types import Matrix
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.inference.digest import Digest


def plotted_rows(
    sample: Sample, function: Callable[[Block], Matrix], columns: Sequence[str], color: Any = None
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Return one or two `columns` of what `function` gives, and `color` for the same rows.

    `color` is a column name, a Series or an array. Without it the frame has the rows' labels.
    """
    if color is not None:
        sample = sample.attach(allow_missing=True, color=color)
    digest = sample.reduce(partial(_digest, function, list(columns)), Digest.merge, ordered=True)
    if color is None:
        return digest.rows, None
    name = color if isinstance(color, str) else getattr(color, "name", None)
    return digest.rows, pd.Series(digest.rows.index, name=name)


def _digest(function: Callable[[Block], Matrix], columns: list[str], rows: Rows) -> Digest:
    values = dict(zip(columns, rows.gather(function).T, strict=True))
    # A digest keeps only numbers and labels, so colours travel as the labels.
    labels = pd.Index(rows.extras.get("color", rows.index), tupleize_cols=False)
    return Digest.of(values, labels, rows.start + np.arange(len(rows)), [(columns[0], columns[-1])])
