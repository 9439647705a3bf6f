import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from linstat.models.decomposition.descent import Search, minimise


class Plain:
    def __init__(self, function, gradient, sign=1.0):
        self.evaluate = lambda point: (float(function(point)), gradient(point))
        self.preconditioner = lambda point: lambda vector: sign * vector
        self.retract = lambda point: point


START = np.array([-1.2, 1.0, -0.5, 0.3])


def test_descends_rosenbrocks_valley_without_ever_rising():
    steps = []
    found = minimise(Plain(rosen, rosen_der), [START], 1.0, Search(on_step=lambda: steps.append(1)))
    assert found.converged
    assert_allclose(found.point, 1, atol=1e-6)
    assert np.all(np.diff(found.trace) < 0)
    assert len(steps) == len(found.trace) - 1


def test_running_out_of_steps_is_not_convergence():
    found = minimise(Plain(rosen, rosen_der), [START], 1.0, Search(max_iter=5))
    assert not found.converged
    assert len(found.trace) == 6


def test_an_uphill_direction_is_not_convergence():
    assert not minimise(Plain(rosen, rosen_der, sign=-1.0), [START], 1.0, Search()).converged


def test_steps_that_overflow_are_shortened():
    problem = Plain(lambda t: np.sum(np.exp(t) - 1e6 * t + 2e7), lambda t: np.exp(t) - 1e6)
    found = minimise(problem, [np.zeros(1)], 1.0, Search())
    assert found.converged
    assert_allclose(found.point, np.log(1e6), rtol=1e-6)


def test_the_lowest_of_several_starts_wins():
    tilted = Plain(lambda t: np.sum((t**2 - 1) ** 2 + t / 4 + 1), lambda t: 4 * t**3 - 4 * t + 0.25)
    right, left = np.array([0.9]), np.array([-0.9])
    assert minimise(tilted, [right], 1.0, Search()).point[0] > 0
    assert minimise(tilted, [right, left, right], 1.0, Search()).point[0] < 0
