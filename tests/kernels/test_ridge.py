from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from linstat.linalg.ridge import Spectrum
from linstat.models.bayes.evidence import log_evidence, maximise_evidence


def problem(n, p):
    rng = np.random.default_rng(n)
    x = rng.standard_normal((n, p)) * np.geomspace(3, 0.05, p)
    return x, x @ rng.standard_normal(p) + 2 * rng.standard_normal(n)


def exact_ridge(x, y, lam):
    x, y = (np.vectorize(Fraction)(values) for values in (x, y))
    system = np.c_[x.T @ x + Fraction(lam) * np.eye(x.shape[1], dtype=int), x.T @ y]
    for j in range(len(system)):
        pivot = system[j] / system[j, j]
        system = system - np.outer(system[:, j], pivot)
        system[j] = pivot
    return system[:, -1].astype(float)


@pytest.mark.parametrize("shape", [(12, 6), (5, 8)])
@pytest.mark.parametrize("decades", [0, 9])
def test_coefficients_equal_exact_arithmetic_however_columns_are_scaled(shape, decades):
    x, y = problem(*shape)
    x *= np.random.default_rng(0).permutation(np.logspace(-decades, decades, shape[1]))
    assert_allclose(Spectrum.of(x, y).coef(np.array([0.5]))[0], exact_ridge(x, y, 0.5), rtol=1e-10)


def test_dependent_and_empty_columns_add_no_direction():
    x, y = problem(20, 3)
    spectrum = Spectrum.of(np.c_[x, x[:, 0] - x[:, 1], np.zeros(20)], y)
    assert len(spectrum.values) == 3
    assert spectrum.determined.tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("df", [1e-3, 2.5, 5.999])
def test_penalty_gives_the_degrees_of_freedom(df):
    x, y = problem(20, 6)
    lam = Spectrum.of(x, y).penalty_for(df)
    assert np.trace(np.linalg.solve(x.T @ x + lam * np.eye(6), x.T @ x)) == pytest.approx(df)


def marginal(x, y, sigma2, prior_sd):
    return stats.multivariate_normal(cov=sigma2 * np.eye(len(y)) + prior_sd**2 * x @ x.T).logpdf(y)


@pytest.mark.parametrize("shape", [(30, 5), (20, 25)])
@pytest.mark.parametrize("given", [(None, None), (1.5, None), (None, 0.7)])
def test_evidence_peak_equals_a_direct_search(shape, given):
    x, y = problem(*shape)

    def variances(logs):
        return [known or np.exp(log) for known, log in zip(given, logs, strict=True)]

    search = optimize.minimize(
        lambda logs: -marginal(x, y, *variances(logs)), [0, 0], method="Powell", tol=1e-12
    )
    spectrum = Spectrum.of(x, y)
    best = maximise_evidence(spectrum, len(y), *given)
    assert best.vanishing is None
    assert_allclose([best.sigma2, best.prior_sd], variances(search.x), rtol=1e-5)
    sigma2 = np.array([best.sigma2])
    value = log_evidence(spectrum, len(y), sigma2 / best.prior_sd**2, sigma2)
    assert_allclose(value, -search.fun, rtol=1e-11)


def test_a_variance_that_runs_to_zero_is_named():
    x, y = problem(30, 5)
    noise = y - x @ np.linalg.lstsq(x, y, rcond=None)[0]
    assert maximise_evidence(Spectrum.of(x, noise), 30, None, None).vanishing == "prior_sd"
    x, _ = problem(8, 20)
    smooth = np.linalg.svd(x)[0][:, 0]
    assert maximise_evidence(Spectrum.of(x, smooth), 8, None, None).vanishing == "sigma2"
