"""Least squares against exact rational arithmetic on the same float64 numbers."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linstat import OLS, WLS, DataError, ols

exact = np.vectorize(Fraction, otypes=[object])


def exact_fit(x, y, weights=None):
    x, y = exact(x), exact(y)
    weights = exact(np.ones(len(y)) if weights is None else weights)
    p = x.shape[1]
    work = np.column_stack([x.T * weights @ x, x.T * weights @ y, exact(np.eye(p))])
    for pivot in range(p):
        work[pivot] /= work[pivot, pivot]
        for row in set(range(p)) - {pivot}:
            work[row] -= work[row, pivot] * work[pivot]
    params = work[:, p]
    rss = weights @ (y - x @ params) ** 2
    variances = work[:, p + 1 :].diagonal() * rss / (len(y) - p)
    return params.astype(float), np.sqrt(variances.astype(float)), float(rss)


def problem(kind, seed):
    rng = np.random.default_rng(seed)
    n = 60
    if kind == "polynomial":
        x = rng.uniform(-9, -3, n)[:, None] ** np.arange(11)
        return x, np.sin(x[:, 1]) + 0.003 * rng.normal(size=n)
    if kind == "large residuals":
        x = np.arange(21.0)[:, None] ** np.arange(6)
        return x, x.sum(axis=1) + rng.integers(-(10**7), 10**7, 21)
    x = np.column_stack([np.ones(n), rng.normal(size=(n, 4))])
    if kind == "offsets":
        x[:, 1:] += [1e9, -1.7e12, 1e5, 0]
    elif kind == "units":
        x[:, 1:] *= [1e-40, 1e40, 1e-3, 1e12]
    elif kind == "collinear":
        x[:, 2:] = x[:, 1:2] + 1e-7 * x[:, 2:]
    elif kind == "no constant":
        x = x[:, 1:] + 1e6
    return x, (x - x.mean(axis=0)) @ (
        1 / np.maximum(x.std(axis=0), x.var(axis=0) == 0)
    ) + 5 + rng.normal(size=n)


KINDS = ["plain", "polynomial", "large residuals", "offsets", "units", "collinear", "no constant"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_every_digit(kind, seed):
    x, y = problem(kind, seed)
    params, errors, rss = exact_fit(x, y)
    fit = OLS(y, x).fit()
    assert_allclose(fit.params, params, rtol=1e-15)
    assert_allclose(fit.bse, errors, rtol=1e-13)
    assert_allclose(fit.ssr, rss, rtol=1e-14)


@pytest.mark.parametrize("kind", KINDS)
def test_every_digit_with_weights(kind):
    x, y = problem(kind, 7)
    weights = 10.0 ** np.random.default_rng(7).uniform(-3, 3, len(y))
    params, errors, _ = exact_fit(x, y, weights)
    fit = WLS(y, x, weights).fit()
    assert_allclose(fit.params, params, rtol=1e-15)
    assert_allclose(fit.bse, errors, rtol=1e-13)


@pytest.mark.parametrize("kind", KINDS)
def test_many_rows_keep_eleven_digits(kind):
    x, y = problem(kind, 1)
    params, errors, _ = exact_fit(x, y)
    (n, p), copies = x.shape, 120_000 // len(y)
    fit = OLS(np.repeat(y, copies), np.repeat(x, copies, axis=0)).fit()
    assert_allclose(fit.params, params, rtol=1e-11)
    assert_allclose(fit.bse, errors * np.sqrt((n - p) / (n * copies - p)), rtol=1e-11)


def test_one_way_anova_with_a_huge_common_offset():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(list("abc"), 50), "y": 1e12 + rng.integers(0, 9, 150) / 10})
    fit = ols("y ~ g", data).fit()
    rss = exact_fit(fit.model.exog, data.y.to_numpy())[2]
    tss = exact_fit(np.ones((150, 1)), data.y.to_numpy())[2]
    assert_allclose(fit.fvalue, (tss - rss) / 2 / (rss / 147), rtol=1e-12)


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_units_whose_squares_do_not_fit_are_refused(unit):
    x, y = problem("plain", 0)
    with pytest.raises(DataError, match=r"'y' .*units"):
        OLS(y * unit, x).fit()
