"""The regression behind a partial regression plot, from arrays or pieces of a formula."""

from typing import Any

import numpy as np
import pandas as pd

from linstat.data.formula.lexing import quoted
from linstat.data.frames import Columns, as_frame, is_dask
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.choosing import named_terms
from linstat.models.least_squares import OLS
from linstat.regression.linear import LinearResults


def partial_fit(
    endog: Any, exog_i: Any, others: Any, data: Any, eval_env: int
) -> tuple[LinearResults, int]:
    """Return the regression on `others` and `exog_i`, and the design column of the latter."""
    if isinstance(others, list | tuple) and all(isinstance(each, str) for each in others):
        others = " + ".join(others) or "1"
    if data is None and any(isinstance(each, str) for each in (endog, exog_i, others)):
        raise ArgumentError("Names need data=, the frame that holds those columns.")
    if isinstance(others, str):
        return _from_formula(endog, exog_i, others, data, eval_env)
    endog, exog_i = (
        Columns(as_frame(data))[each] if isinstance(each, str) else each for each in (endog, exog_i)
    )
    return _from_arrays(endog, exog_i, others)


def _from_arrays(endog: Any, exog_i: Any, others: Any) -> tuple[LinearResults, int]:
    given = [others, exog_i] if np.size(others) else [exog_i]
    if len({len(each) for each in (endog, *given)}) > 1:
        raise DataError("endog, exog_i and exog_others must have the same number of rows.")
    labelled = pd.Series | pd.DataFrame
    index = next((each.index for each in (*given, endog) if isinstance(each, labelled)), None)
    *rest, focus = (
        pd.DataFrame(each, None if isinstance(each, labelled) else index) for each in given
    )
    if focus.shape[1] != 1:
        raise ArgumentError(f"exog_i must be one column, not {focus.shape[1]}.")
    parts = [*(each.add_prefix("other ") for each in rest), focus.rename(columns={0: "x"})]
    exog = pd.concat(parts, axis=1)
    return OLS(endog, exog, missing="drop").fit(), exog.shape[1] - 1


def _from_formula(
    endog: Any, exog_i: Any, others: str, data: Any, eval_env: int
) -> tuple[LinearResults, int]:
    pieces, frame = [], data if is_dask(data) else as_frame(data)
    for piece, default in ((endog, "endog"), (exog_i, "exog_i")):
        if not isinstance(piece, str):
            name = str(getattr(piece, "name", None) or default)
            frame = frame.assign(**{name: piece})
            piece = name if name.isidentifier() else quoted(name)
        pieces.append(piece)
    response, focus = pieces
    # statsmodels counts the plotting function's own frame.
    depth = max(eval_env - 1, 0)
    fit = OLS.from_formula(f"{response} ~ {others} + {focus}", frame, eval_env=depth).fit()
    terms = named_terms(fit._design, focus)
    if len(terms) != 1 or terms[0].stop - terms[0].start != 1:
        raise ArgumentError(
            f"exog_i must be one column, and {focus!r} is not. For a factor or a spline, use "
            "fit.plot_added_variable()."
        )
    return fit, terms[0].start + fit._design.intercept
