import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from linstat.linalg import principal
from linstat.linalg.principal import SOLVERS, column_noise, fixed_signs, principal_axes


def with_spectrum(rows, columns, values, seed=0):
    rng = np.random.default_rng(seed)
    left = np.linalg.qr(rng.standard_normal((rows, len(values))))[0]
    right = np.linalg.qr(rng.standard_normal((columns, len(values))))[0]
    return (left * values) @ right.T, right * fixed_signs(right)


def axes_of(x, count, solver="auto", mean=0.0):
    return principal_axes(x, count, column_noise(x, np.asarray(mean), len(x)), solver)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(120, 60), (60, 200)])
@pytest.mark.parametrize(("decay", "tolerance"), [(0.99, 1e-11), (0.3, 1e-10), (0.08, 1e-7)])
def test_every_solver_finds_a_known_spectrum(solver, shape, decay, tolerance):
    values = decay ** np.arange(50)
    x, vectors = with_spectrum(*shape, values)
    axes = axes_of(x, 8, solver)
    assert_allclose(axes.values, values[:8], rtol=tolerance)
    assert_allclose(axes.vectors, vectors[:, :8], atol=tolerance)
    assert_allclose(axes.vectors.T @ axes.vectors, np.eye(8), atol=1e-12)


def test_a_few_strong_axes_of_a_large_matrix_need_no_full_decomposition(monkeypatch):
    rng = np.random.default_rng(0)
    x = with_spectrum(700, 800, np.array([900.0, 800, 700]))[0] + rng.standard_normal((700, 800))
    expected = np.linalg.svd(x, compute_uv=False)[:3]
    monkeypatch.delattr(principal, "eigh")
    monkeypatch.delattr(principal, "accurate_svd")
    assert_allclose(axes_of(x, 3).values, expected, rtol=1e-13)


@pytest.mark.parametrize("solver", SOLVERS)
def test_repeated_values_are_all_found(solver):
    x, _ = with_spectrum(80, 60, np.r_[[5.0] * 4, 0.1 * 0.9 ** np.arange(30)])
    assert_allclose(axes_of(x, 5, solver).values, [5, 5, 5, 5, 0.1])


@pytest.mark.parametrize("solver", SOLVERS)
def test_small_units_keep_their_relative_accuracy(solver):
    x = np.random.default_rng(1).standard_normal((30, 3))
    units = np.array([1e-9, 1e9, 1.0])
    # With units so far apart, each axis is what the larger columns leave of the next.
    expected = np.abs(np.diag(np.linalg.qr(x[:, [1, 2, 0]], mode="r"))) * [1e9, 1, 1e-9]
    assert_allclose(axes_of(x * units, 3, solver).values, expected, rtol=1e-12)


@given(
    seed=st.integers(0, 1000),
    rank=st.integers(1, 5),
    offset=st.sampled_from([0, 1e9]),
    spread=st.sampled_from([0, 2, 8]),
    solver=st.sampled_from(SOLVERS),
    rows=st.sampled_from([7, 40]),
)
def test_rank_ignores_units_and_offsets(seed, rank, offset, spread, solver, rows):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, 9)) + offset
    x *= 10 ** rng.uniform(-spread, spread, 9)
    centred = x - x[0]
    centred -= centred.mean(axis=0)
    assert len(axes_of(centred, 9, solver, x.mean(axis=0)).values) == rank


def test_a_zero_matrix_has_no_axes():
    assert axes_of(np.zeros((4, 3)), 2).vectors.shape == (3, 0)


def test_a_tie_in_magnitude_is_decided_by_the_first_entry():
    assert fixed_signs(np.array([[0.7, -0.7], [-0.7 - 1e-15, 0.7 + 1e-15]])).tolist() == [1, -1]
