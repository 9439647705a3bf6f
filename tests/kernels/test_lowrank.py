import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit

from linstat.models.decomposition.collins import Factors, fit_factors, fit_rows
from linstat.models.decomposition.descent import Search
from linstat.models.decomposition.families import family_of
from linstat.models.decomposition.landgraf import ProjectionDeviance, fit_projection
from linstat.models.decomposition.lowrank import Observations, learn_coding

TABLES = {
    "gaussian": ("gaussian",) * 6,
    "binomial": ("binomial",) * 6,
    "poisson": ("poisson",) * 6,
    "mixed": ("poisson", "gaussian", "binomial") * 2,
}


def simulate(families, n=40, gaps=0.0, weighted=False, offset=False):
    rng, p = np.random.default_rng(0), len(families)
    theta = 0.7 * rng.normal(size=(n, 2)) @ rng.normal(size=(2, p))
    draws = [theta + rng.normal(size=(n, p)), rng.random((n, p)) < expit(theta)]
    names = np.array(families)
    x = np.select([names == "gaussian", names == "binomial"], draws, rng.poisson(np.exp(theta)))
    x[rng.random((n, p)) < gaps] = np.nan
    weights = rng.uniform(0.5, 2, (n, p)) if weighted else None
    data = Observations(x, weights, rng.normal(size=n) if offset else None)
    return learn_coding(data, families, dispersed=False).cells(data)


def deviance(cells, theta):
    family = family_of(cells.families)
    each = 2 * family.misfit(cells.x, family.anchor(cells.x), theta)[0]
    return np.sum(each if cells.weights is None else each * cells.weights)


def projection_deviance(cells, mu, basis, m=4):
    """The definition, written with the p x p projection."""
    saturated = family_of(cells.families).capped_natural(cells.x, m)
    if cells.gaps is not None:
        saturated = np.where(cells.gaps, mu, saturated)
    return deviance(cells, mu + (saturated - mu) @ basis @ np.linalg.pinv(basis))


def differences(function, point, h=1e-6):
    return [(function(point + s) - function(point - s)) / (2 * h) for s in h * np.eye(len(point))]


@pytest.mark.parametrize("families", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize(("gaps", "weighted"), [(0, False), (0.2, False), (0.2, True)])
def test_projection_gradient_matches_finite_differences_of_the_definition(families, gaps, weighted):
    cells = simulate(families, gaps=gaps, weighted=weighted)
    problem = ProjectionDeviance(cells, 4)
    point = problem.retract(0.3 * np.random.default_rng(1).normal(size=18))

    def definition(point):
        shift, basis = problem.unpack(point)
        return projection_deviance(cells, problem.centre + shift, basis)

    value, gradient = problem.evaluate(point)
    assert value == pytest.approx(definition(point), rel=1e-12)
    assert_allclose(gradient, differences(definition, point), atol=1e-7 * value)


def test_gradient_beyond_the_fence_matches_finite_differences():
    problem = ProjectionDeviance(simulate(TABLES["binomial"], gaps=0.1), 4)
    shift, basis = problem.unpack(problem.retract(np.random.default_rng(1).normal(size=18)))
    shift += basis @ np.full(2, problem.reach)
    point = np.column_stack([shift, basis]).ravel()
    value, gradient = problem.evaluate(point)
    assert value > projection_deviance(problem.cells, problem.centre + shift, basis) + 1
    expected = differences(lambda at: problem.evaluate(problem.retract(at))[0], point)
    assert_allclose(gradient, expected, atol=1e-7 * value)


@pytest.mark.parametrize("families", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize(("gaps", "offset"), [(0, False), (0.2, True)])
def test_factor_gradient_matches_finite_differences_of_the_definition(families, gaps, offset):
    cells = simulate(families, n=15, gaps=gaps, offset=offset)
    problem = Factors(cells, 2, 0.7)
    point = 0.5 * np.random.default_rng(1).normal(size=15 * 2 + 6 * 3)
    effort = np.outer(cells.offset, np.array(families) == "poisson") if offset else 0

    def definition(point):
        a, columns = problem.unpack(point)
        mu, b = columns[:, 0], columns[:, 1:]
        return deviance(cells, effort + mu + a @ b.T) + 0.7 * (np.sum(a**2) + np.sum(b**2))

    value, gradient = problem.evaluate(point)
    assert value == pytest.approx(definition(point), rel=1e-12)
    assert_allclose(gradient, differences(definition, point), atol=1e-7 * value)


@pytest.mark.parametrize("families", TABLES.values(), ids=TABLES)
def test_a_general_optimiser_cannot_improve_the_projection(families):
    cells = simulate(families * 2, n=80, gaps=0.2, weighted=True)
    fit = fit_projection(cells, 2, 4, Search())
    best = optimize.minimize(
        lambda v: projection_deviance(cells, v[:12], v[12:].reshape(12, 2)),
        np.concatenate([fit.subspace.mean, fit.subspace.loadings.ravel()]),
    )
    assert fit.converged
    assert not fit.subspace.fenced
    assert fit.trace[-1] == pytest.approx(best.fun, rel=1e-8)


def test_gaussian_factors_are_soft_thresholded_singular_values():
    cells = simulate(TABLES["gaussian"])
    fit = fit_factors(cells, 2, 3.0, Search(tol=1e-14))
    u, d, vt = np.linalg.svd(cells.x, full_matrices=False)
    expected = u[:, :2] * (d[:2] - 3) @ vt[:2]
    assert_allclose(fit.scores @ fit.subspace.loadings.T, expected, atol=1e-6)


@pytest.mark.parametrize("families", TABLES.values(), ids=TABLES)
def test_rows_fitted_together_equal_rows_fitted_one_by_one(families):
    cells = simulate(families, n=12, gaps=0.2)
    rng = np.random.default_rng(2)
    mu, b = rng.normal(size=6) - 3, 2 * rng.normal(size=(6, 2))
    rows, settled = fit_rows(cells, mu, b, 0.5, np.zeros((12, 2)))
    assert settled.all()
    for i, row in enumerate(rows):
        one = cells.take(np.arange(12) == i)
        best = optimize.minimize(
            lambda a, one=one: deviance(one, (mu + b @ a)[None]) + 0.5 * a @ a, np.zeros(2)
        )
        assert_allclose(row, best.x, atol=2e-5)


@pytest.mark.parametrize("kernel", [fit_projection, fit_factors])
def test_counts_over_many_orders_of_magnitude_reach_a_stationary_point(kernel):
    rng = np.random.default_rng(3)
    theta = 1.5 * rng.normal(size=(60, 2)) @ rng.normal(size=(2, 15))
    data = Observations(rng.poisson(np.exp(theta)).astype(float))
    assert data.x.max() > 1e5
    cells = learn_coding(data, ("poisson",) * 15, dispersed=False).cells(data)
    fit = kernel(cells, 2, 4.0, Search())
    assert fit.converged
    assert fit.trace[-1] < 0.1 * cells.null_deviance.sum()
    assert fit.trace[-1] == pytest.approx(kernel(cells, 2, 4.0, Search(1e-14)).trace[-1], rel=1e-6)


@pytest.mark.parametrize("kernel", [fit_projection, fit_factors])
def test_few_steps_suffice_on_binary_data(kernel):
    fit = kernel(simulate(("binomial",) * 100, n=1000), 2, 4.0, Search())
    assert fit.converged
    assert len(fit.trace) < 25


@pytest.mark.parametrize("kernel", [fit_projection, fit_factors])
def test_memory_follows_the_table_when_there_are_many_columns(kernel):
    cells = simulate(("binomial",) * 4000, n=300)
    tracemalloc.start()
    kernel(cells, 2, 4.0, Search(max_iter=3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * cells.x.nbytes < 8 * 4000**2 / 4
