"""Ridge against its closed forms, scikit-learn, and refitting."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

from linstat import LimitError, LinstatError, RankWarning, Ridge, ridge

SHAPES = [(40, 5), (15, 30)]
ALPHAS = np.array([1e3, 1e-4, 0.03, 0.3, 3.0])


def problem(n, p):
    rng = np.random.default_rng(4)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    y = x[:, :3].sum(axis=1) + 2 * rng.normal(size=n) + 5
    return x * rng.uniform(0.5, 3, p) + 2, y, rng.uniform(0.5, 4, n)


def dense_form(x, w, lam, factors, standardize=True, intercept=True):
    """Return the design, the scaled weights, and the penalty matrix."""
    w = w / w.mean()
    variances = np.average((x - np.average(x, 0, w)) ** 2, 0, w) if standardize else 1
    penalty = lam * factors * variances
    if intercept:
        x, penalty = np.c_[np.ones(len(x)), x], np.r_[0, penalty]
    return x, w, np.diag(penalty)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
def test_closed_forms(shape, standardize, intercept):
    x, y, w = problem(*shape)
    factors = np.r_[1, 0, 2.5, 0, np.ones(shape[1] - 4)]
    fit = Ridge(y, x, w, standardize, intercept=intercept, penalty_factor=factors).fit(lam=7)
    z, w, penalty = dense_form(x, w, 7, factors, standardize, intercept)
    smoother = np.linalg.solve(z.T * w @ z + penalty, z.T * w)
    hat, cov = z @ smoother, smoother / w @ smoother.T
    scale = w @ (y - hat @ y) ** 2 / (len(y) - np.trace(2 * hat - hat @ hat))
    assert_allclose(fit.params, smoother @ y, rtol=1e-8)
    assert_allclose(fit.hat_matrix, hat, atol=1e-10)
    assert_allclose(fit.leverage, hat.diagonal())
    assert_allclose(fit.df_effective, np.trace(hat) - intercept)
    assert_allclose(fit.bse, np.sqrt(scale * cov.diagonal()))
    total = w @ (y - intercept * np.average(y, weights=w)) ** 2
    assert_allclose(fit.rsquared, 1 - w @ fit.resid**2 / total)
    beta = np.linspace(-1, 2, z.shape[1])
    law = fit.coef_distribution(beta=beta, sigma2=3)
    assert_allclose(law.mean, smoother @ z @ beta, atol=1e-9)
    assert_allclose(law.cov, 3 * cov, atol=1e-9)
    assert_allclose(fit.coef_distribution().mean, fit.params)


def test_orthonormal_columns_shrink_by_one_factor():
    x, y, _ = problem(30, 4)
    q = np.linalg.qr(x - x.mean(axis=0))[0]
    assert_allclose(Ridge(y, q, standardize=False).fit(lam=3).params[1:], y @ q / 4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.filterwarnings("ignore:.*edge of the values")
def test_equals_scikit_learn(shape):
    x, y, _ = problem(*shape)
    peer = linear_model.RidgeCV(len(y) * ALPHAS, store_cv_results=True).fit(x, y)
    fit = Ridge(y, x, standardize=False).fit(alphas=ALPHAS)
    assert_allclose(fit.cv_results["mse"], peer.cv_results_.mean(axis=0))
    assert_allclose(fit.cv_results["se"], peer.cv_results_.std(axis=0, ddof=1) / len(y) ** 0.5)
    assert_allclose([fit.lam, *fit.params], [peer.alpha_, peer.intercept_, *peer.coef_])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.filterwarnings("ignore:.*edge of the values")
def test_leave_one_out_and_gcv_with_weights_and_controls(shape):
    x, y, w = problem(*shape)
    factors = np.r_[0, np.ones(shape[1] - 1)]
    left_out, generalised = [], []
    for alpha in ALPHAS:
        z, v, penalty = dense_form(x, w, len(y) * alpha, factors)
        errors = [
            y[i] - z[i] @ np.linalg.solve(z.T * rest @ z + penalty, z.T * rest @ y)
            for i, rest in enumerate(v * (1 - np.eye(len(y))))
        ]
        left_out.append(np.average(np.square(errors), weights=v))
        hat = z @ np.linalg.solve(z.T * v @ z + penalty, z.T * v)
        generalised.append(len(y) * v @ (y - hat @ y) ** 2 / (len(y) - np.trace(hat)) ** 2)
    model = Ridge(y, x, w, penalty_factor=factors)
    assert_allclose(model.fit(alphas=ALPHAS).cv_results["mse"], left_out, rtol=1e-6)
    assert_allclose(model.fit(alphas=ALPHAS, cv="gcv").cv_results["mse"], generalised, rtol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_folds_learn_their_own_scaling(shape):
    x, y, _ = problem(*shape)
    labels = np.arange(len(y)) % 3
    errors = np.empty((len(y), len(ALPHAS)))
    for test in labels == np.arange(3)[:, None]:
        path = Ridge(y[~test], x[~test]).path(ALPHAS).to_numpy()
        errors[test] = y[test, None] - path[:, 0] - x[test] @ path[:, 1:].T
    fit = Ridge(y, x).fit(cv=labels, alphas=ALPHAS)
    assert_allclose(fit.cv_results["mse"], np.mean(errors**2, axis=0))


def test_three_ways_to_give_a_penalty_agree():
    x, y, _ = problem(40, 5)
    model = Ridge(y, x)
    fit = model.fit(df=2.5)
    assert fit.df_effective == pytest.approx(2.5)
    assert fit.cv_results is None
    assert_allclose(model.fit(alpha=fit.alpha).params, fit.params)
    assert_allclose(model.fit(lam=40 * fit.alpha).params, fit.params)
    assert_allclose(model.fit(df=5).params, np.linalg.lstsq(model.exog, y, rcond=None)[0])
    with pytest.raises(LinstatError, match="at most 5, the rank"):
        model.fit(df=6)
    with pytest.raises(LinstatError, match="standard error"):
        model.fit(cv="gcv", rule="1se")


def test_default_grid_reaches_the_optimum_of_a_strong_signal():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_001, 3))
    fit = Ridge(x.sum(axis=1) + 0.1 * rng.normal(size=len(x)), x).fit()
    assert fit.cv_results["alpha"].min() < fit.alpha < 1e-5
    with pytest.raises(LimitError, match="leverage"):
        _ = fit.hat_matrix


def test_a_row_that_alone_decides_a_coefficient():
    x, y, _ = problem(40, 2)
    data = pd.DataFrame({"y": y, "x": x[:, 0], "g": ["b"] + ["a"] * 39})
    table = ridge("y ~ x + g", data).fit(alphas=[0.0, 50.0, 99.0]).cv_results
    assert table["mse"].isna().tolist() == [True, False, False]
    with pytest.raises(LinstatError, match="alone decides"):
        ridge("y ~ x + g", data, penalty_factor={"g": 0}).fit()


def test_collinear_columns():
    x, y, _ = problem(40, 2)
    twins = x[:, [0, 0, 1]]
    assert_allclose(*Ridge(y, twins).fit(alpha=1).params[1:3])
    with pytest.warns(RankWarning, match="shortest"):
        Ridge(y, twins).fit(alpha=0)
    with pytest.warns(RankWarning, match="unpenalised columns are collinear"):
        Ridge(y, twins, penalty_factor=[0, 0, 1]).fit(alpha=1)
    fit = Ridge(y, twins, penalty_factor=[0, 1, 1]).fit(alpha=1)
    alone = Ridge(y, x, penalty_factor=[0, 1]).fit(alpha=1)
    assert_allclose(fit.bse, np.insert(alone.bse, 2, 0))
