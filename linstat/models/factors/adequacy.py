"""Whether correlations suit factor analysis, and whether so many factors account for them."""

import numpy as np
from scipy import special
from scipy.linalg import orth

from linstat.linalg.types import Matrix, Vector
from linstat.models.factors.extraction import Extraction, degrees_of_freedom, is_definite
from linstat.models.factors.polychoric import Polychoric

_CELLS, _ROWS_FOR_SPREAD = 2**21, 1500


def sampling_adequacy(correlations: Matrix) -> tuple[float, Vector]:
    """Return Kaiser, Meyer and Olkin's measure, overall and for each variable."""
    if not is_definite(correlations):
        return np.nan, np.full(len(correlations), np.nan)
    inverse, apart = np.linalg.inv(correlations), 1 - np.eye(len(correlations))
    partial = np.sum(apart * inverse**2 / np.outer(inverse.diagonal(), inverse.diagonal()), axis=0)
    plain = np.sum(apart * correlations**2, axis=0)
    with np.errstate(invalid="ignore"):
        return float(plain.sum() / (plain + partial).sum()), plain / (plain + partial)


def bartlett_statistic(found: Extraction, nobs: int) -> float:
    """Return the likelihood ratio against free correlations, with Bartlett's correction."""
    width, count = found.loadings.shape
    return max((nobs - 1 - (2 * width + 5) / 6 - 2 * count / 3) * found.misfit, 0.0)


def adjusted_statistic(found: Extraction, ratings: Polychoric) -> float:
    """Return n times the squared residuals, given the mean and variance of their chi-squared.

    That is the scaled and shifted statistic of Asparouhov and Muthen (2010).
    """
    (width, count), nobs = found.loadings.shape, ratings.codes.shape[1]
    first, second = np.triu_indices(width, 1)
    pairs, slopes = np.arange(len(first)), np.zeros((len(first), width, count))
    slopes[pairs, first], slopes[pairs, second] = found.loadings[second], found.loadings[first]
    free, cells = orth(slopes.reshape(len(first), -1), 1e-9), ratings.cell_influences()

    def unexplained(rows: slice) -> Matrix:
        moves = ratings.influences(cells, rows)
        return np.asarray(moves - moves @ free @ free.T)

    step = 1 + _CELLS // len(first)
    mean = sum(np.sum(unexplained(slice(at, at + step)) ** 2) for at in range(0, nobs, step)) / nobs
    # Products of different rows estimate the trace of the squared covariance without bias.
    some = unexplained(slice(None, None, 1 + nobs // _ROWS_FOR_SPREAD))
    products = some @ some.T if len(some) < len(first) else some.T @ some
    squares = np.sum(products**2) - np.sum(np.sum(some**2, axis=1) ** 2)
    df = degrees_of_freedom(width, count)
    spread = max(squares / (len(some) * (len(some) - 1)), mean**2 / df)
    residuals = ratings.values - found.fitted[first, second]
    return max(float(df + (nobs * residuals @ residuals - mean) * np.sqrt(df / spread)), 0.0)


def noncentrality_interval(statistic: float, df: int, alpha: float) -> Vector:
    """Return the noncentralities that a chi-squared `statistic` does not reject."""
    if np.isnan(statistic):
        return np.full(2, np.nan)
    shares = np.array([1 - alpha / 2, alpha / 2])
    is_positive = special.chdtr(df, statistic) > shares
    return np.where(is_positive, special.chndtrinc(statistic, df, shares), 0.0)
