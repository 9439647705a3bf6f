from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, xlogy

from linstat.likelihood.families import NATURAL
from linstat.models.decomposition.families import family_of

THETA = np.array([[-3.0, -0.2, 0.0, 0.7, 4.0]])
VALUES = {
    "gaussian": np.array([[-1.0, 0.0, 2.5, 0.7, 9.0]]),
    "binomial": np.array([[0.0, 1.0, 0.25, 0.0, 1.0]]),
    "poisson": np.array([[0.0, 1.0, 3.0, 0.0, 70.0]]),
}


def deviance_of(family, x, theta):
    return 2 * family.misfit(x, family.anchor(x), theta)[0]


def test_deviance_is_twice_the_gap_in_log_likelihood():
    x = VALUES["gaussian"]
    gap = stats.norm.logpdf(x, x) - stats.norm.logpdf(x, THETA)
    assert_allclose(deviance_of(NATURAL["gaussian"], x, THETA), 2 * gap, atol=1e-14)
    x, p = VALUES["binomial"], expit(THETA)
    gap = xlogy(x, x / p) + xlogy(1 - x, (1 - x) / (1 - p))
    assert_allclose(deviance_of(NATURAL["binomial"], x, THETA), 2 * gap, rtol=1e-13)
    x = VALUES["poisson"]
    gap = stats.poisson.logpmf(x, x) - stats.poisson.logpmf(x, np.exp(THETA))
    assert_allclose(deviance_of(NATURAL["poisson"], x, THETA), 2 * gap, rtol=1e-12)


@pytest.mark.parametrize("name", NATURAL)
def test_mean_and_variance_are_derivatives_of_the_deviance(name):
    family, x, h = NATURAL[name], VALUES[name], 1e-5
    mean = family.mean(THETA)
    slope = (deviance_of(family, x, THETA + h) - deviance_of(family, x, THETA - h)) / (4 * h)
    bend = (family.mean(THETA + h) - family.mean(THETA - h)) / (2 * h)
    assert_allclose(mean - x, slope, atol=1e-7)
    assert_allclose(family.variance(mean), bend, rtol=1e-8)
    assert_allclose(family.misfit(x, family.anchor(x), THETA)[1], mean, rtol=1e-15)
    assert_allclose(family.natural(mean), THETA, atol=1e-14)


def test_binomial_keeps_its_digits_at_extreme_parameters():
    family, theta = NATURAL["binomial"], np.array([[-1e5, -50.0, 50.0, 1e5]])
    expected = np.array([[2e5, 100, 2 * np.exp(-50), 0]])
    assert_allclose(deviance_of(family, np.ones((1, 4)), theta), expected, rtol=1e-14)
    assert_allclose(deviance_of(family, np.zeros((1, 4)), -theta), expected, rtol=1e-14)
    assert_allclose(family.mean(theta), expit(theta), rtol=1e-14, atol=1e-300)


def test_poisson_stays_finite_at_extreme_parameters():
    deviance = deviance_of(
        NATURAL["poisson"], np.array([[0, 1, 1.0]]), np.array([[-1e5, -1e5, 1e5]])
    )
    assert_allclose(deviance[0, :2], [0, 2e5 - 2])
    assert 1e300 < deviance[0, 2] < np.inf


def test_poisson_deviance_of_a_large_count_matches_exact_arithmetic():
    x, theta = 1e8, float(np.log(1.001e8))
    with localcontext(prec=50):
        count, t = Decimal(x), Decimal(theta)
        exact = float(2 * (t.exp() - count - count * (t - count.ln())))
    found = deviance_of(NATURAL["poisson"], np.array([[x]]), np.array([[theta]]))
    assert found[0, 0] == pytest.approx(exact, rel=1e-8)


def test_m_replaces_only_the_infinite_saturated_parameters():
    binomial, poisson = NATURAL["binomial"], NATURAL["poisson"]
    assert_array_equal(binomial.capped_natural(np.array([[0.0, 1.0]]), 3), [[-3, 3]])
    assert_allclose(binomial.capped_natural(np.array([[0, 0.99, 1]]), 3), [[-3, np.log(99), 3]])
    assert_allclose(poisson.capped_natural(np.array([[0, 1, 100.0]]), 3), [[-3, 0, np.log(100)]])


def test_mixed_family_treats_each_column_by_its_own():
    names = ["poisson", "gaussian", "binomial", "poisson"]
    x = np.vstack([VALUES[name] for name in names]).T
    theta = np.tile(THETA.T, 4)
    mixed = family_of(names)
    for j, name in enumerate(names):
        own = NATURAL[name]
        assert_allclose(deviance_of(mixed, x, theta)[:, j], deviance_of(own, x[:, j], theta[:, j]))
        assert_allclose(mixed.mean(theta)[:, j], own.mean(theta[:, j]))
        assert_allclose(mixed.variance(x)[:, j], own.variance(x[:, j]))
        assert_allclose(mixed.capped_natural(x, 4)[:, j], own.capped_natural(x[:, j], 4))
