"""Reading the variables of a factor analysis, or the items of a scale."""

from typing import Any

import numpy as np
import pandas as pd

from linstat.data.frames import listing, plural
from linstat.data.prepare import Options, check_missing, from_table
from linstat.data.sample import Sample
from linstat.exceptions import DataError
from linstat.linalg.subspace import Centred, Scaled
from linstat.linalg.types import Matrix
from linstat.models.decomposition.pca import CovarianceSample

Levels = dict[Any, list[Any]]


def read_items(table: object, data: object, missing: str, subset: object) -> tuple[Sample, Levels]:
    """Return the rows, with ordered categories as 1, 2, ..., and those columns' levels."""
    frame = table if data is None else data
    levels = {
        name: column.cat.categories.tolist()
        for name, column in (frame.items() if isinstance(frame, pd.DataFrame) else ())
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
    }
    options = Options(check_missing(missing), subset=subset)
    return from_table(numbered(table, levels), numbered(data, levels), options), levels


def numbered(data: Any, levels: Levels) -> Any:
    """Return a frame with each rating replaced by its place among its column's `levels`."""
    if not levels or not isinstance(data, pd.DataFrame):
        return data
    data = data.copy()
    for name in levels.keys() & set(data.columns):
        places = pd.Index(levels[name]).get_indexer(data[name])
        if len(unknown := data[name][(places < 0) & data[name].notna()]):
            raise DataError(
                f"{name!r} has the rating {unknown.tolist()[0]!r}, which is none of "
                f"{listing(map(repr, levels[name]))}. Correct it, or make it missing."
            )
        data[name] = np.where(places < 0, np.nan, places + 1)
    return data


def standardised(sample: Sample, least: int, purpose: str) -> Scaled:
    """Return the standardised columns, of which `purpose` needs at `least` so many."""
    if (width := len(sample.design.names)) < least:
        raise DataError(f"{purpose} needs at least {least} variables, and the data have {width}.")
    if isinstance(sample, CovarianceSample):
        data = sample.scaled(standardize=True)
    elif sample.nobs < 4:
        raise DataError(f"{purpose} needs more than the {plural(sample.nobs, 'row')} of the data.")
    else:
        data = Centred.of_factor(sample.factor()).scaled(standardize=True)
    if data.constant.any():
        raise DataError(
            f"{listing(map(repr, sample.design.index[data.constant]))} is constant in the rows "
            "used, so it has no correlations. Leave it out."
        )
    return data


def correlations_of(data: Scaled) -> Matrix:
    """Return Pearson's correlations."""
    matrix = data.matrix.T @ data.matrix / (data.nobs - 1)
    np.fill_diagonal(matrix, 1)
    return np.asarray(matrix)


def why_singular(correlations: Matrix, sample: Sample) -> str:
    """Say why Pearson's correlations have no inverse, and how to give them one."""
    if 0 < sample.nobs <= len(correlations):
        return f"There are {len(correlations):,} variables and only {sample.nobs:,} rows."
    sizes = np.abs(np.linalg.eigh(correlations)[1][:, 0])
    names = sample.design.index[sizes > 1e-4 * sizes.max()]
    return (
        f"{listing(map(repr, names))} are linearly dependent, as copies are, or items and their "
        "total. Leave one of them out."
    )
