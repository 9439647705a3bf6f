"""Tests of several responses at once, from the eigenvalues of ``E^-1 H``."""

import numpy as np
from scipy import special

from linstat.data.sample import Sample
from linstat.exceptions import DataError
from linstat.linalg.basis import Basis
from linstat.linalg.triangular import column_norms, invert, triangle
from linstat.linalg.types import Matrix, Vector

TESTS = ("pillai", "wilks", "hotelling", "roy")


def residual_root(sample: Sample, basis: Basis) -> Matrix:
    """Return the triangle of the residuals of all responses, from the one factor."""
    factor, width = sample.factor(), len(sample.design.predictors)
    columns = np.r_[basis.columns, width : width + len(sample.design.responses)]
    r = factor.r[:, np.r_[0, columns + 1]] if basis.constant else factor.uncentred[:, columns]
    return triangle(r)[basis.rank :, basis.rank :]


def check_root(root: Matrix, df: float) -> Matrix:
    """Return the residuals' triangle, if no combination of the responses is fitted exactly."""
    if df < root.shape[1] or (np.abs(root.diagonal()) <= 1e-10 * column_norms(root)).any():
        raise DataError(
            "The residuals of the responses are collinear, so they cannot be tested together. One "
            "response may be made of the others, as shares of a total are, or the rows are too few."
        )
    return root


def eigenvalues(root: Matrix, effects: Matrix) -> Vector:
    """Return those of ``E^-1 H``, where ``E = root' root`` and ``H = effects' effects``."""
    return np.asarray(np.linalg.svd(effects @ invert(root), compute_uv=False) ** 2)


def multivariate_test(test: str, values: Vector, p: int, q: int, df: float) -> list[float]:
    """Return the statistic, its F with both degrees of freedom, and the p-value, as R does.

    There are `p` responses, `q` restrictions on each, and `df` residual degrees of freedom.
    """
    if not q:
        return [np.nan] * 5
    s, most = min(p, q), max(p, q)
    if test == "pillai":
        statistic, first, second = np.sum(values / (1 + values)), p * q, s * (df - p + s)
        ratio = statistic / np.sum(1 / (1 + values))
    elif test == "wilks":
        power = np.sqrt((p * p * q * q - 4) / (p * p + q * q - 5)) if p * p + q * q > 5 else 1.0
        first, second = p * q, (df - (p - q + 1) / 2) * power - (p * q - 2) / 2
        statistic, ratio = np.prod(1 / (1 + values)), np.expm1(np.log1p(values).sum() / power)
    elif test == "hotelling":
        statistic, first, second = values.sum(), p * q, s * (df - p - 1) + 2
        ratio = statistic / s
    else:
        statistic, ratio, first, second = values.max(), values.max(), most, df - most + q
    f = ratio * second / first if second > 0 else np.nan
    return [statistic, f, first, second, float(special.fdtrc(first, second, f))]
