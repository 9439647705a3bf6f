"""Functions of the parameters, with errors by the delta method."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import listed
from linstat.exceptions import DataError
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.hypotheses.constraints import differentiate
from linstat.inference.hypotheses.wald import explained
from linstat.linalg.types import Vector


def effects_frame(found: Linear, index: pd.Index, alpha: float) -> pd.DataFrame:
    """Return the frame of estimates with their errors, tests and intervals."""
    return found.table(index, alpha, df=True).rename(columns={"coef": "estimate"})


def delta_table(
    estimates: Estimates, params: Vector, expressions: Any, alpha: float
) -> pd.DataFrame:
    """Return the value of each expression, with its error by the delta method."""
    labels = listed(expressions)
    texts = list(expressions.values()) if isinstance(expressions, Mapping) else labels
    rows = np.array([differentiate(text, estimates.index, params) for text in texts or [None]])
    finite = np.isfinite(rows).all(axis=1)
    gradients = np.where(finite[:, None], rows[:, :-1], 0.0)
    values = np.where(finite & estimates.answerable(gradients), rows[:, -1], np.nan)
    found = estimates.at(values, estimates.functions(gradients)[1])
    if np.isfinite(params).all() and not finite.all():
        raise DataError(
            f"{texts[int(finite.argmin())]!r} or its slope is not finite at the estimates."
        )
    return effects_frame(explained(estimates, found, labels), pd.Index(labels, name="term"), alpha)
