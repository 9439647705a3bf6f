"""The posterior and the evidence, against dense formulas and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import BayesianRidge

from linstat import Bayes, ConvergenceWarning, LinstatError, Ridge

SHAPES = [(40, 4), (25, 35)]


def problem(n, p):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 1
    return x, 3 + x @ rng.normal(size=p) + 3 * rng.normal(size=n)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("prior", ["flat", "shared", "absent"])
def test_posterior_equals_the_dense_formula(shape, prior):
    x, y = problem(*shape)
    x[:, 1] = 2 * x[:, 0]
    fit = Bayes(y, x, 0.7, 2.0, prior == "shared", intercept=prior != "absent").fit()
    z = fit.model.exog
    precisions = np.r_[prior != "flat", np.ones(z.shape[1] - 1)] / 0.49
    cov = np.linalg.inv(z.T @ z / 2 + np.diag(precisions))
    law = stats.multivariate_normal(cov @ z.T @ y / 2, cov)
    assert_allclose(fit.params, law.mean)
    assert_allclose(fit.posterior.cov, cov, atol=1e-11)
    ends = stats.norm(law.mean, np.sqrt(cov.diagonal())).interval(0.9)
    assert_allclose(fit.conf_int(0.1).T, ends)
    draws = fit.posterior.rvs(4000)
    assert_allclose(fit.posterior.logpdf(draws[:5]), law.logpdf(draws[:5]))
    white = (draws - law.mean) @ np.linalg.cholesky(np.linalg.inv(cov))
    assert_allclose(white.T @ white / 4000, np.eye(len(cov)), atol=0.09)
    new = np.c_[z[:3, : prior != "absent"], x[:3, ::-1]]
    prediction = fit.get_prediction(x[:3, ::-1])
    assert_allclose(prediction.predicted_mean, new @ law.mean)
    assert_allclose(prediction.se_obs**2, 2 + np.sum(new @ cov * new, axis=1))
    # Bayes' rule at any point: evidence = likelihood * prior / posterior.
    at = draws[0]
    joint = stats.norm.logpdf(y, z @ at, 2**0.5).sum()
    joint += stats.norm.logpdf(at[precisions > 0], 0, 0.7).sum()
    assert fit.log_evidence == pytest.approx(joint - law.logpdf(at))
    assert fit.rsquared == pytest.approx(
        1 - fit.resid @ fit.resid / np.sum((y - (prior != "absent") * y.mean()) ** 2)
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_the_mode_is_ridge(shape):
    x, y = problem(*shape)
    expected = Ridge(y, x, standardize=False).fit(lam=8).params
    assert_allclose(Bayes(y, x, prior_sd=0.5, sigma2=2).fit().params, expected)


def test_evidence_equals_scikit_learn():
    x, y = problem(40, 4)
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(tol=1e-14, fit_intercept=False, **flat).fit(x, y)
    fit = Bayes(y, x, intercept=False).fit("evidence")
    assert_allclose([fit.sigma2, fit.prior_sd**2], [1 / peer.alpha_, 1 / peer.lambda_])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("given", [{}, {"sigma2": 4.0}, {"prior_sd": 0.6}])
def test_chosen_variances_maximise_the_evidence(shape, given):
    x, y = problem(*shape)
    fit = Bayes(y, x, **given).fit("evidence")
    best = {"sigma2": fit.sigma2, "prior_sd": fit.prior_sd}
    assert best | given == best
    for name in best.keys() - given.keys():
        for change in (0.999, 1.001):
            moved = Bayes(y, x, **best | {name: best[name] * change}).fit()
            assert moved.log_evidence < fit.log_evidence


@pytest.mark.parametrize("shape", [(12, 3), (6, 9)])
@pytest.mark.parametrize("sigma2", [None, 2.0])
def test_the_default_is_the_mixture_over_prior_sd(shape, sigma2):
    (x, y), (n, p) = problem(*shape), shape
    nodes, weights = np.polynomial.legendre.leggauss(400)
    angles = (nodes + 1) * np.pi / 4
    # The share of variance explained, sin(angle)**2, is Beta(1.5, 1).
    lams, weights = (
        np.sum(x**2) / n / np.tan(angles) ** 2,
        weights * np.sin(2 * angles) * np.sin(angles),
    )
    inverses = np.linalg.inv(x.T @ x + lams[:, None, None] * np.eye(p))
    marginals = np.eye(n) + x @ x.T / lams[:, None, None]
    means, misfit = inverses @ (x.T @ y), np.linalg.inv(marginals) @ y @ y
    weights *= np.linalg.det(marginals) ** -0.5
    weights *= np.exp(-misfit / 2 / sigma2) if sigma2 else misfit ** (-n / 2)
    within = np.tensordot(weights * (sigma2 or misfit / (n - 2)), inverses, 1) / weights.sum()
    fit = Bayes(y, x, sigma2=sigma2, intercept=False).fit()
    assert_allclose(fit.params, np.average(means, 0, weights), rtol=1e-5)
    between = np.cov(means.T, aweights=weights, ddof=0)
    assert_allclose(fit.posterior.cov, within + between, rtol=1e-4)


def test_a_huge_column_keeps_its_digits_beside_a_constant_one():
    x, y = problem(40, 2)
    alone = Bayes(y, x * [1e9, 1], 1, 1).fit()
    both = Bayes(y, np.c_[x * [1e9, 1], np.ones(40)], 1, 1).fit()
    assert_allclose(both.bse[1:], [*alone.bse[1:], 1])
    assert_allclose(both.posterior.cov.diagonal(), both.bse**2)


@pytest.mark.parametrize("count", [2, 5])
def test_variances_that_the_rows_cannot_tell_apart_warn(count):
    y = np.arange(count) ** 2.0
    with pytest.warns(ConvergenceWarning, match="cannot tell noise"):
        fit = Bayes(y, np.eye(count)).fit("evidence")
    assert_allclose(fit.fittedvalues, (y + y.mean()) / 2)
    assert fit.log_evidence == pytest.approx(
        Bayes(y, np.eye(count), sigma2=0.1).fit("evidence").log_evidence
    )


def test_a_tiny_error_variance_leaves_the_spread_of_least_squares():
    x, y = problem(40, 4)
    slopes = np.linalg.lstsq(x - x.mean(axis=0), y, rcond=None)[0]
    assert Bayes(y, x, sigma2=1e-20).fit("evidence").prior_sd == pytest.approx(
        np.mean(slopes**2) ** 0.5
    )


def test_the_summary_names_columns_that_the_prior_decides():
    x, y = problem(40, 2)
    notes = Bayes(y, np.c_[x * [1, 1e3], np.full(40, 2)], 1, 1).fit().summary().notes
    assert "shrinks 'x1' much harder" in notes[0]
    assert "constant columns" in notes[1]


def test_a_variance_that_vanishes_warns():
    x = np.arange(8.0)
    with pytest.warns(ConvergenceWarning, match="Give prior_sd"):
        Bayes([1, -1, -1, 1, 1, -1, -1, 1], x).fit("evidence")
    with pytest.warns(ConvergenceWarning, match="Give sigma2"):
        assert_allclose(Bayes(1 + 0.3 * x, x).fit().params, [1, 0.3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_sd": 0}, "above zero"),
        ({"prior_sd": [1, 2]}, "prior_sd must have"),
        ({}, "No predictor"),
        ({"prior_sd": 1e200}, "extreme"),
        ({"prior_sd": 1e-100, "sigma2": 1e200}, "extreme"),
    ],
)
def test_bad_priors(options, message):
    with pytest.raises(LinstatError, match=message):
        Bayes([1, 2, 4], [1, 1, 1], **options).fit()
