import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from linstat.linalg.principal import Axes, fixed_signs
from linstat.models.decomposition.probabilistic import (
    Parameters,
    closed_form,
    expectation_maximization,
    posterior,
)


def simulate(rows, columns, count, noise, gaps, seed=0):
    rng = np.random.default_rng(seed)
    x = 3 + rng.standard_normal((rows, count)) @ rng.standard_normal((count, columns))
    x += noise * rng.standard_normal(x.shape)
    return np.where(rng.random(x.shape) < gaps, np.nan, x)


def run_em(x, count, max_iter=500):
    loadings = np.random.default_rng(1).standard_normal((x.shape[1], count))
    start = Parameters(np.nanmean(x, axis=0), loadings, 1.0)
    return expectation_maximization(x, start, max_iter, 1e-13, lambda: None)


def direct_loglike(x, mean, loadings, noise, scale=1.0):
    x, mean = x / scale, mean / scale
    cov = loadings @ loadings.T + noise * np.eye(len(mean))
    total = 0.0
    for seen in np.unique(~np.isnan(x), axis=0):
        rows = x[(~np.isnan(x) == seen).all(axis=1)][:, seen]
        if seen.any():
            total += np.sum(multivariate_normal.logpdf(rows, mean[seen], cov[np.ix_(seen, seen)]))
    return total


def test_em_on_complete_rows_reaches_the_closed_form():
    x = simulate(80, 6, 2, 0.5, 0)
    _, values, right = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    axes = Axes(values, right.T * fixed_signs(right.T))
    exact, found = closed_form(axes, 2, np.sum(values[2:] ** 2), x.mean(axis=0), 80), run_em(x, 2)
    assert exact.llf == pytest.approx(direct_loglike(x, **vars(exact.parameters)), rel=1e-12)
    assert found.llf == pytest.approx(exact.llf, rel=1e-12)
    assert_allclose(found.parameters.loadings, exact.parameters.loadings, atol=1e-6)


def test_em_with_gaps_reaches_the_maximum_that_a_general_optimiser_finds():
    x = simulate(40, 3, 1, 0.5, 0.15)
    search = minimize(
        lambda v: -direct_loglike(x, v[:3], v[3:6, None], np.exp(v[6])), [3, 3, 3, 1, 1, 1, 0]
    )
    found = run_em(x, 1)
    assert found.llf == pytest.approx(-search.fun, abs=1e-7)
    assert found.parameters.noise == pytest.approx(np.exp(search.x[6]), rel=1e-4)


def test_the_posterior_is_the_conditional_normal_law():
    x = simulate(30, 5, 2, 0.5, 0.4)
    x[0] = np.nan
    fitted = run_em(x, 2).parameters
    law = posterior(x, fitted)
    for row, mean, cov in zip(x, law.means, law.covariances, strict=True):
        seen = ~np.isnan(row)
        w = fitted.loadings[seen]
        gain = w.T @ np.linalg.inv(w @ w.T + fitted.noise * np.eye(seen.sum()))
        assert_allclose(mean, gain @ (row - fitted.mean)[seen], atol=1e-12)
        assert_allclose(cov, np.eye(2) - gain @ w, atol=1e-12)
    assert law.loglikes.sum() == pytest.approx(direct_loglike(x, **vars(fitted)))


def test_em_converges_quickly_when_the_noise_is_tiny():
    found = run_em(simulate(200, 12, 3, 1e-4, 0.2), 3)
    assert found.converged
    assert found.iterations < 50
    assert found.parameters.noise == pytest.approx(1e-8, rel=0.15)


def test_the_likelihood_never_falls_and_an_early_stop_is_reported():
    x = simulate(60, 8, 3, 0.7, 0.4)
    runs = [run_em(x, 3, max_iter) for max_iter in range(1, 7)]
    assert np.all(np.diff([run.llf for run in runs]) > 0)
    assert not any(run.converged for run in runs)


def test_data_without_noise_have_an_unbounded_likelihood():
    assert run_em(simulate(50, 6, 2, 0, 0.1), 2).llf == np.inf
