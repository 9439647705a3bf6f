import numpy as np
import pytest
from statsmodels.nonparametric.smoothers_lowess import lowess as reference_lowess

from linstat.inference.plotting.guides import normal_envelope, normal_scores, trend


def lowess(x, y):
    return trend(x, y)[:2]


@pytest.mark.parametrize(("count", "tolerance"), [(60, 1e-9), (1500, 5e-3)])
def test_lowess_equals_statsmodels(count, tolerance):
    rng = np.random.default_rng(count)
    x = rng.normal(size=count)
    y = np.sin(2 * x) + rng.standard_t(3, size=count)
    knots, curve = lowess(x, y)
    expected = np.interp(knots, *reference_lowess(y, x).T)
    np.testing.assert_allclose(curve, expected, atol=tolerance)


def test_lowess_ignores_units_and_offsets():
    x = np.arange(40.0)
    y = np.cos(x)
    np.testing.assert_allclose(lowess(x + 1e9, y * 1e-20)[1] * 1e20, lowess(x, y)[1], atol=1e-12)


def test_lowess_of_two_groups_joins_their_centres():
    knots, curve = lowess(np.repeat([0.0, 1.0], [8, 2]), np.array([1, 3] * 4 + [6, 8.0]))
    assert (knots.tolist(), curve) == ([0, 1], pytest.approx([2, 7]))
    assert len(lowess(np.ones(5), np.arange(5.0))[0]) == 0


def test_normal_scores_are_those_of_r():
    # qnorm(ppoints(5))[1] and qnorm(ppoints(20))[1]
    assert normal_scores(np.array([1]), 5) == pytest.approx(-1.179761, abs=1e-6)
    assert normal_scores(np.array([1]), 20) == pytest.approx(-1.959964, abs=1e-6)


@pytest.mark.parametrize("count", [8, 50, 400])
def test_envelope_holds_95_percent_of_whole_samples(count):
    z = np.sort(np.random.default_rng(1).normal(size=(4000, count)), axis=1)
    z = (z - z.mean(axis=1, keepdims=True)) / z.std(axis=1, ddof=1, keepdims=True)
    lower, upper = normal_envelope(np.arange(1, count + 1), count)
    assert ((lower <= z) & (z <= upper)).all(axis=1).mean() == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("count", [20, 100, 400])
def test_envelope_holds_for_studentised_residuals_too(count):
    rng = np.random.default_rng(2)
    q = np.linalg.qr(np.c_[np.ones(count), rng.normal(size=(count, 4))])[0]
    errors = rng.normal(size=(4000, count))
    t = np.sort((errors - errors @ q @ q.T) / np.sqrt(1 - np.sum(q**2, axis=1)), axis=1)
    z = (t - t.mean(axis=1, keepdims=True)) / t.std(axis=1, ddof=1, keepdims=True)
    lower, upper = normal_envelope(np.arange(1, count + 1), count)
    assert ((lower <= z) & (z <= upper)).all(axis=1).mean() == pytest.approx(0.95, abs=0.015)
