"""A solver that fails is tried another way, or reported. It never passes for an answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.linalg import lapack

from linstat import LimitError
from linstat.likelihood.separation import _widest
from linstat.linalg.solvers import checked, least_between
from linstat.models.penalised.active_set import RowSystem

MARGINS = np.array([[1.0, 0], [-1, 0], [1, 1]])


def failing(monkeypatch, methods):
    real = optimize.linprog

    def linprog(*args, **options):
        if options["method"] in methods:
            return optimize.OptimizeResult(x=None, status=4, message="Numerical difficulties.")
        return real(*args, **options)

    monkeypatch.setattr(optimize, "linprog", linprog)


def test_a_failed_programme_is_solved_another_way(monkeypatch):
    failing(monkeypatch, ["highs"])
    assert np.sign(MARGINS @ _widest(MARGINS)).tolist() == [0, 0, 1]


def test_a_failed_programme_is_not_read_as_no_separation(monkeypatch):
    failing(monkeypatch, ["highs", "highs-ds", "highs-ipm"])
    with pytest.raises(LimitError, match="whether the responses are separated"):
        _widest(MARGINS)


def test_statuses_are_read():
    with pytest.raises(np.linalg.LinAlgError):
        checked(lapack.dtrtri(np.zeros((2, 2))))
    with pytest.raises(LimitError, match="search"):
        least_between(lambda at: np.nan, 0, 1, 1e-6)


def test_a_kernel_that_rounding_has_spoilt_is_not_used():
    rng = np.random.default_rng(0)
    x, slope = rng.normal(size=(3, 6)), rng.normal(size=5)
    x[:, 5] = 1e12, 1e12, 0
    system = RowSystem(x.copy(), np.ones(6))
    system.remove(5)
    expected = np.linalg.solve(x[:, :5].T @ x[:, :5] + np.eye(5), slope)
    assert_allclose(system.solve(slope), expected)
