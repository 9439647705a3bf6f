"""Adjusted means, and the differences between them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from linstat.exceptions import ArgumentError
from linstat.inference.estimates import Estimates
from linstat.inference.hypotheses import separately
from linstat.inference.multiplicity import pairwise_critical, pairwise_pvalues
from linstat.inference.reference_grid import Grid


def means_table(estimates: Estimates, grid: Grid, alpha: float) -> pd.DataFrame:
    """Return the mean of each cell with its interval."""
    contrasts, index = grid.contrasts(), grid.index
    means = separately(estimates, contrasts, estimates.determined(contrasts), index.tolist())
    lower, upper = means.intervals(alpha).T
    columns = {"mean": means.value, "se": means.se, "df": means.df}
    return pd.DataFrame(columns | {"ci_lower": lower, "ci_upper": upper}, index)


def differences_table(
    estimates: Estimates, grid: Grid, by: int, method: str, alpha: float
) -> pd.DataFrame:
    """Return each mean less each later one, within the cells of the first `by` factors."""
    contrasts, cells = grid.contrasts(), grid.index.to_frame(index=False)
    size = len(cells.iloc[:, by:].drop_duplicates())
    if size < 2:
        raise ArgumentError("Differences need at least two levels.")
    first, second = np.triu_indices(size, 1)
    names = [
        " ".join(f"{value:.15g}" if isinstance(value, float) else str(value) for value in cell)
        for cell in cells.iloc[:size, by:].itertuples(index=False)
    ]
    labels = [f"{names[a]} - {names[b]}" for a, b in zip(first, second, strict=True)]
    tables = []
    for start in range(0, len(cells), size):
        rows = contrasts[start + first] - contrasts[start + second]
        known = estimates.determined(rows)
        found = separately(estimates, rows, known, labels)
        found = replace(found, df=np.where(known, found.df, np.nan))
        means = max(len(np.union1d(first[known], second[known])), 2)
        statistics = found.statistics()
        reach = found.se * pairwise_critical(alpha, found.df, method, means)
        columns = {
            "difference": found.value,
            "se": found.se,
            "df": found.df,
            "tvalue": statistics,
            "pvalue": pairwise_pvalues(statistics, found.pvalues(), found.df, method, means),
            "ci_lower": found.value - reach,
            "ci_upper": found.value + reach,
        }
        keys = cells.iloc[[start] * len(labels), :by].copy()
        keys.insert(by, "contrast", labels, allow_duplicates=True)
        index = pd.MultiIndex.from_frame(keys) if by else pd.Index(labels, name="contrast")
        tables.append(pd.DataFrame(columns, index))
    return pd.concat(tables)
