import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from linstat.models.penalised.active_set import lasso_path
from linstat.models.penalised.debias import debias


def corrected(x, y, alpha=10.0, free=()):
    factors = np.ones(x.shape[1])
    factors[list(free)] = 0
    coef = lasso_path(x, y, np.array([alpha]), 1.0, factors).coef[0]
    return debias(x, y, coef, factors == 0, np.eye(len(coef))[0], len(y))


def problem(n, p):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, p))
    x[:, 1] += 2 * x[:, 0]
    return x, x[:, :3].sum(axis=1) + rng.standard_normal(n)


def test_with_rows_to_spare_it_is_least_squares():
    x, y = problem(50, 6)
    result, expected = corrected(x, y), sm.OLS(y, x).fit()
    assert result.exact
    assert result.df_resid == expected.df_resid
    assert_allclose([result.coef[:-1], result.se[:-1]], [expected.params, expected.bse])


@pytest.mark.parametrize("p", [6, 90])
@pytest.mark.parametrize("free", [(), (2,)])
def test_columns_that_others_reproduce_get_no_estimate(p, free):
    x, y = problem(50, p)
    x[:, 4], x[:, 5] = -3 * x[:, 2], 0
    result = corrected(x, y, free=free)
    assert np.flatnonzero(np.isnan(result.coef)).tolist() == [2, 4, 5]
    assert np.flatnonzero(np.isnan(result.se)).tolist() == [2, 4, 5]


def test_wide_estimate_follows_its_formula():
    x, y = problem(60, 80)
    coef = lasso_path(x, y, np.array([10.0]), 1.0, np.ones(80)).coef[0]
    resid, df_resid = y - x @ coef, 60 - np.count_nonzero(coef)
    z = sm.OLS(x[:, 0], x[:, 1]).fit().resid
    result = corrected(x, y)
    assert result.coef[0] == pytest.approx(coef[0] + 60 / df_resid * (z @ resid) / (z @ x[:, 0]))
    assert_allclose([result.coef[-1], result.se[-1]], [result.coef[0], result.se[0]])
    assert result.se[0] == pytest.approx(np.sqrt(60 * (resid @ resid) / (z @ z)) / df_resid)


def test_only_the_cross_products_matter():
    x, y = problem(50, 45)
    r = np.linalg.qr(np.c_[x, y], mode="r")
    coef = lasso_path(x, y, np.array([10.0]), 1.0, np.ones(45)).coef[0]
    free = np.arange(45) == 1
    short = debias(r[:, :-1], r[:, -1], coef, free, np.ones(45), 50)
    full = debias(x, y, coef, free, np.ones(45), 50)
    assert not short.exact
    assert_allclose([short.coef, short.se], [full.coef, full.se], rtol=1e-9)
