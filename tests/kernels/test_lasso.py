import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import enet_path

from linstat.models.penalised import active_set as lasso
from linstat.models.penalised.active_set import ColumnSystem, RowSystem, largest_alpha, lasso_path


def problem(n, p, seed=0, rho=0.5):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    for j in range(1, p):
        x[:, j] = rho * x[:, j - 1] + np.sqrt(1 - rho**2) * x[:, j]
    y = x[:, :4].sum(axis=1) + rng.standard_normal(n)
    return x - x.mean(axis=0), y - y.mean()


def violation(x, y, coef, alpha, l1_ratio, factors):
    slope = (y - x @ coef) @ x - alpha * (1 - l1_ratio) * factors * coef
    bound = alpha * l1_ratio * factors
    gaps = np.where(coef == 0, np.abs(slope) - bound, np.abs(slope - bound * np.sign(coef)))
    return gaps.max() / alpha


def solve_and_check(x, y, l1_ratio=1.0, factors=None, smallest=1e-4, count=20):
    factors = np.ones(x.shape[1]) if factors is None else factors
    alphas = (largest_alpha(x, y, factors) + 1) * np.geomspace(1, smallest, count)
    path = lasso_path(x, y, alphas, l1_ratio, factors)
    for alpha, coef in zip(alphas, path.coef, strict=True):
        assert violation(x, y, coef, alpha, l1_ratio, factors) < 1e-8
    assert path.violation.max() < 1e-8
    return path


@pytest.mark.parametrize("shape", [(80, 12), (30, 90)])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.05])
def test_path_equals_scikit_learn(shape, l1_ratio):
    x, y = problem(*shape)
    alphas = np.geomspace(2, 0.05, 8)
    expected = enet_path(x, y, l1_ratio=l1_ratio, alphas=alphas, tol=1e-14, max_iter=10**6)[1]
    path = lasso_path(x, y, len(y) * alphas, l1_ratio, np.ones(shape[1]))
    assert_allclose(path.coef, expected.T, atol=1e-9)


def test_orthonormal_columns_are_soft_thresholded():
    x, y = problem(30, 6)
    q = np.linalg.qr(x)[0]
    expected = np.sign(y @ q) * np.maximum(np.abs(y @ q) - 1.5, 0)
    assert_allclose(lasso_path(q, y, np.array([1.5]), 1.0, np.ones(6)).coef[0], expected)


@settings(max_examples=120)
@given(
    st.integers(0, 10**6),
    st.integers(3, 30),
    st.integers(1, 40),
    st.sampled_from(["plain", "duplicates", "nearly duplicates", "sums", "binary"]),
    st.sampled_from([0.0, 0.9, 0.99999]),
    st.sampled_from([1.0, 1.0, 0.999999, 0.5, 0.01, 0.0]),
    st.booleans(),
)
def test_awkward_designs_reach_the_optimum(seed, n, p, kind, rho, l1_ratio, controls):
    rng = np.random.default_rng(seed)
    x, y = problem(n, p, seed, rho)
    factors = rng.choice([0, 0.5, 1, 1, 1, 3], p) if controls else np.ones(p)
    if kind == "binary":
        x, y = 1.0 * (x > 0), np.round(y)
    elif kind != "plain":
        extra = {
            "duplicates": -x,
            "nearly duplicates": x + 10.0 ** -rng.integers(5, 15) * rng.standard_normal(x.shape),
            "sums": x @ rng.integers(-1, 2, (p, p)) / 2,
        }[kind]
        x, factors = np.c_[x, extra], np.r_[factors, np.ones(p)]
    if rho < 0.99 or not controls:
        solve_and_check(x, y, l1_ratio, factors, count=8)
    else:
        solve_and_check(x, y, l1_ratio, np.maximum(factors, 0.01), count=8)


def test_active_set_fills_every_dimension():
    x, y = problem(25, 200)
    path = solve_and_check(x, y, smallest=1e-5)
    assert np.count_nonzero(path.coef[-1]) == 24


@pytest.mark.parametrize("l1_ratio", [1.0, 0.1])
def test_columns_that_screening_misses_are_found(monkeypatch, l1_ratio):
    monkeypatch.setattr(lasso, "_SPARE_COLUMNS", 2)
    solve_and_check(*problem(30, 900), l1_ratio, smallest=1e-3)


def test_first_of_two_duplicates_is_taken():
    x, y = problem(40, 5)
    path = solve_and_check(np.c_[x, x], y)
    assert not path.coef[:, 5:].any()


def test_penalties_keep_their_order_and_zero_is_least_squares():
    x, y = problem(40, 5)
    solved = []
    path = lasso_path(
        x, y, np.array([1.0, 0.0, 30.0, 1.0]), 1.0, np.ones(5), lambda: solved.append(1)
    )
    assert_allclose(path.coef[1], np.linalg.lstsq(x, y, rcond=None)[0])
    assert_allclose(path.coef[0], path.coef[3])
    assert violation(x, y, path.coef[2], 30.0, 1.0, np.ones(5)) < 1e-12
    assert sum(solved) == 2


def test_largest_alpha_is_where_the_first_column_enters():
    x, y = problem(40, 6)
    factors = np.array([0, 1, 2, 1, 0, 0.5])
    alphas = largest_alpha(x, y, factors) * np.array([1, 1 - 1e-6])
    coef = lasso_path(x, y, alphas, 1.0, factors).coef
    assert np.count_nonzero(coef[:, factors > 0], axis=1).tolist() == [0, 1]


def test_stopping_early_shows_in_the_violation(monkeypatch):
    monkeypatch.setattr(lasso, "_MAX_ROUNDS", 0)
    x, y = problem(40, 5)
    path = lasso_path(x, y, np.array([1.0]), 1.0, np.ones(5))
    assert path.violation[0] == pytest.approx(violation(x, y, path.coef[0], 1.0, 1.0, np.ones(5)))
    assert path.violation[0] > 1


@pytest.mark.parametrize("kind", [ColumnSystem, RowSystem])
def test_updated_system_equals_a_fresh_solve(kind):
    x, _ = problem(10, 16)
    ridge = np.linspace(0.1, 1, 16)
    system = kind(x[:, :4], ridge[:4])
    order = [0, 1, 2, 3, *(4 + system.add(x[:, 4:], ridge[4:]))]
    for position in (15, 0, 6):
        system.remove(position)
        del order[position]
    slope = np.arange(13.0)
    expected = np.linalg.solve(x[:, order].T @ x[:, order] + np.diag(ridge[order]), slope)
    assert_allclose(system.solve(slope), expected, rtol=1e-10)
