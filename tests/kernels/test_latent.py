from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import hadamard, null_space
from scipy.optimize import minimize

from linstat import datasets
from linstat.linalg.principal import column_noise
from linstat.models.components.continuum import continuum
from linstat.models.components.latent import pcr, pls

KERNELS = {"pcr": pcr, "pls": pls} | {
    f"psi={psi}": partial(continuum, psi=psi) for psi in (0, 0.1, 0.4, 0.6, 0.9)
}
every_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def problem(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns)) * rng.uniform(0.3, 3, columns)
    y = x @ rng.standard_normal(columns) + rng.standard_normal(rows)
    return x - x.mean(axis=0), y - y.mean()


def run(kernel, x, y, count, **options):
    return kernel(x, y, count, column_noise(x, np.zeros(x.shape[1]), len(x)), **options)


def shortened(x, y):
    r = np.linalg.qr(np.column_stack([x, y]), mode="r")
    return r[:, :-1], r[:, -1]


def log_criterion(w, x, y, psi):
    score = x @ w / np.linalg.norm(w)
    return np.log((y @ score) ** 2) + (psi / (1 - psi) - 1) * np.log(score @ score)


@every_kernel
@given(seed=st.integers(0, 1000), rows=st.integers(5, 20), columns=st.integers(1, 12))
def test_all_components_give_least_squares_of_least_norm(kernel, seed, rows, columns):
    x, y = problem(rows, columns, seed)
    fit = run(kernel, *shortened(x, y), 99)
    assert fit.count == min(rows - 1, columns)
    assert_allclose(fit.path()[:, -1], np.linalg.pinv(x, 1e-12) @ y, atol=1e-9)


@every_kernel
@pytest.mark.parametrize("shape", [(40, 8), (12, 30)])
def test_a_triangular_factor_stands_for_the_rows(kernel, shape):
    x, y = problem(*shape)
    rows, short = run(kernel, x, y, 5), run(kernel, *shortened(x, y), 5)
    assert_allclose(short.weights, rows.weights, atol=1e-9)
    assert_allclose(short.loadings, rows.loadings, atol=1e-9)
    assert_allclose(short.path(), rows.path(), atol=1e-10)


@every_kernel
def test_tecator_scores_stay_uncorrelated_at_30_components(kernel):
    data = datasets.load("tecator")
    data -= data.mean()
    x = data.filter(like="x_").to_numpy()
    fit = run(kernel, *shortened(x, data["fat"]), 30)
    assert_allclose(np.corrcoef((x @ fit.weights).T), np.eye(30), atol=1e-10)
    assert_allclose(np.linalg.norm(fit.weights, axis=0), 1)


@every_kernel
def test_all_components_give_least_squares_in_any_units(kernel):
    x, y = problem(30, 5)
    units = np.array([1e-7, 1, 1e7, 1e3, 1e-3])
    fit = run(kernel, *shortened(x * units, y), 5)
    assert_allclose(fit.path()[:, -1] * units, np.linalg.lstsq(x, y, rcond=None)[0], rtol=1e-9)


@every_kernel
def test_an_orthogonal_design_leaves_later_components_harmless(kernel):
    x = hadamard(8)[:, 1:5].astype(float)
    fit = run(kernel, *shortened(x, 2 * x[:, 1]), 4)
    assert_allclose(fit.path()[:, -1], [0, 2, 0, 0], atol=1e-13)
    assert_allclose(fit.norms, np.sqrt(8))


@every_kernel
def test_a_zero_response_gets_zero_coefficients(kernel):
    x, y = problem(10, 3)
    assert not run(kernel, *shortened(x, 0 * y), 3).path().any()


def test_pls_stays_in_the_row_space_after_it_has_converged():
    x, y = problem(40, 3000)
    weights = run(pls, x, y, 35).weights
    assert_allclose(np.linalg.pinv(x, 1e-12) @ (x @ weights), weights, atol=1e-12)


@pytest.mark.parametrize("shape", [(40, 8), (12, 30)])
@pytest.mark.parametrize("step", [0, 1e-15, 1e-9, 1e-6])
def test_continuum_meets_least_squares_pls_and_pcr(shape, step):
    x, y = problem(*shape)
    least_squares = np.tile(np.linalg.pinv(x, 1e-12) @ y, (4, 1)).T
    partial_path, principal_path = run(pls, x, y, 4).path(), run(pcr, x, y, 4).path()
    for psi, expected in [
        (step, least_squares),
        (0.5 - step, partial_path),
        (0.5 + step, partial_path),
        (1 - step, principal_path),
    ]:
        assert_allclose(run(continuum, x, y, 4, psi=psi).path(), expected, atol=1e-11 + 500 * step)


@pytest.mark.parametrize("psi", [0.05, 0.3, 0.45, 0.55, 0.8, 0.97])
@pytest.mark.parametrize("shape", [(25, 5), (6, 9)])
def test_continuum_matches_direct_maximisation(psi, shape):
    x, y = problem(*shape, seed=3)
    weights = run(continuum, x, y, 3, psi=psi).weights
    rng = np.random.default_rng(0)
    for k in range(3):
        constraints = np.vstack([null_space(x).T, weights[:, :k].T @ x.T @ x])
        free = null_space(constraints) if len(constraints) else np.eye(shape[1])
        searches = [
            minimize(lambda a, free=free: -log_criterion(free @ a, x, y, psi), start, tol=1e-9)
            for start in rng.standard_normal((4, free.shape[1]))
        ]
        best = min(searches, key=lambda search: search.fun)
        assert log_criterion(weights[:, k], x, y, psi) == pytest.approx(-best.fun, abs=1e-8)
        assert abs(weights[:, k] @ free @ best.x) == pytest.approx(np.linalg.norm(best.x))


def test_continuum_takes_the_higher_of_two_peaks():
    x, y = np.diag([1, 1e-2]), np.array([0.3, 1.0])
    angles = np.linspace(1e-4, np.pi / 2, 20001)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    winners = set()
    for psi in (0.18, 0.2, 0.22, 0.24):
        values = np.log((circle @ x @ y) ** 2) + (psi / (1 - psi) - 1) * np.log(
            circle**2 @ [1, 1e-4]
        )
        assert np.sum((values[1:-1] > values[:-2]) & (values[1:-1] > values[2:])) == 2
        found = run(continuum, x, y, 1, psi=psi).weights[:, 0]
        assert_allclose(found, circle[values.argmax()], atol=1e-4)
        winners.add(found.argmax())
    assert winners == {0, 1}


def test_continuum_leans_on_a_large_axis_that_is_uncorrelated_with_y():
    # With u = w2^2 the criterion is u (4 - 3u)^3, which peaks at u = 1/3.
    fit = run(continuum, np.diag([2.0, 1.0]), np.array([0.0, 1.0]), 1, psi=0.8)
    assert_allclose(fit.weights[:, 0] ** 2, [2 / 3, 1 / 3])


@pytest.mark.parametrize("psi", [0.2, 0.8])
@pytest.mark.parametrize("gap", [0, 1e-15, 1e-14])
def test_continuum_is_continuous_at_tied_singular_values(psi, gap):
    values, y = np.repeat([1, 0.5, 0.1], 4), np.random.default_rng(0).standard_normal(12)
    tied, apart = (
        run(continuum, np.diag(values * (1 + step * np.arange(12))), y, 3, psi=psi)
        for step in (gap, 1e-12)
    )
    assert_allclose(tied.path()[:, 0], apart.path()[:, 0], atol=1e-8)
    assert_allclose(tied.slopes**2 @ tied.norms**2, apart.slopes**2 @ apart.norms**2, rtol=1e-6)
