import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles

from linstat import ArgumentError, ConvergenceWarning, DataError, RankWarning, datasets, epca
from tests.decomposition.deviance_cases import REFERENCE, simulate, votes

EFFORT = np.random.default_rng(5).normal(size=60)


@pytest.mark.parametrize("family", REFERENCE)
def test_fit_meets_the_conditions_for_a_penalised_optimum(family):
    """With residuals R and AB' = U D V': R'1 = 0, R V = penalty U and R'U = penalty V."""
    x = simulate(family, gaps=0.1)[0]
    fit = epca(x, family=family).fit(2, penalty=1.5, tol=1e-14)
    residuals, right = (x - fit.fittedvalues).fillna(0).to_numpy(), fit.loadings.to_numpy()
    sizes = np.linalg.norm(fit.scores, axis=0)
    left = fit.scores.to_numpy() / sizes
    assert_allclose(residuals.sum(axis=0), 0, atol=1e-4)
    assert_allclose(residuals @ right, 1.5 * left, atol=1e-4)
    assert_allclose(residuals.T @ left, 1.5 * right, atol=1e-4)
    assert fit.deviance_trace[-1] == pytest.approx(fit.deviance + 2 * 1.5 * sizes.sum())


def test_without_a_penalty_a_new_row_is_a_poisson_regression():
    x = simulate("poisson", offset=EFFORT + 2)[0]
    fit = epca(x, family="poisson", offset=EFFORT).fit(penalty=0)
    row = pd.Series([9, 30, 4, np.nan, 12, 7, 50, 0, 21], index=x.columns)
    seen = row.dropna().index
    offset = fit.mean[seen] + 0.3
    glm = sm.GLM(row[seen], fit.loadings.loc[seen], REFERENCE["poisson"], offset=offset).fit()
    assert_allclose(fit.transform(row, offset=0.3).iloc[0], glm.params, rtol=1e-6)


def test_no_penalty_on_votes_is_reported_as_running_off():
    with pytest.warns(ConvergenceWarning, match="at infinity"):
        fit = epca(votes()[:40], family="binomial").fit(penalty=0, max_iter=200)
    assert not fit.converged


def test_a_penalty_that_removes_a_component_warns():
    with pytest.warns(RankWarning, match="shrinks PC2"):
        fit = epca(votes(), family="binomial").fit(penalty=16)
    assert fit.scores["PC2"].abs().max() < 1e-3


def test_default_penalty_follows_the_units_of_gaussian_data():
    x = simulate("gaussian", gaps=0.2)[0]
    one, two = (epca(x * unit, family="gaussian").fit(tol=1e-14) for unit in (1, 1e-9))
    assert_allclose(two.impute() * 1e9, one.impute(), atol=1e-5)


def test_offsets_keep_effort_out_of_the_components():
    effort = np.random.default_rng(0).normal(size=200)
    x, truth = simulate("poisson", n=200, p=20, strength=0.4, offset=effort)
    aware, blind = (epca(x, family="poisson", offset=each).fit() for each in (effort, None))
    assert subspace_angles(aware.loadings, truth).max() < np.radians(10)
    assert subspace_angles(blind.loadings, truth).max() > np.radians(45)


def test_offsets_enter_the_null_model_and_the_fitted_counts():
    x = simulate("poisson", offset=EFFORT)[0]
    fit = epca(x, family="poisson", offset=EFFORT).fit()
    nulls = [sm.GLM(x[c], np.ones(60), REFERENCE["poisson"], offset=EFFORT).fit() for c in x]
    assert fit.null_deviance == pytest.approx(sum(null.deviance for null in nulls))
    assert_allclose(fit.fittedvalues, fit.inverse_transform(fit.scores) * np.exp(EFFORT)[:, None])
    moved = epca(x, family="poisson", offset=EFFORT + 20).fit()
    assert_allclose(moved.mean + 20, fit.mean, atol=1e-6)
    assert_allclose(moved.scores, fit.scores, atol=1e-6)


def test_a_named_offset_is_found_in_new_rows():
    x = simulate("poisson", gaps=0.1, offset=EFFORT)[0]
    named = x.assign(effort=EFFORT)
    fit = epca(named, family="poisson", offset="effort").fit()
    assert fit.model.names == list(x)
    assert_allclose(fit.transform(named), fit.scores, atol=1e-7)
    assert_allclose(fit.impute(x, offset=named["effort"][::-1]), fit.impute(), rtol=1e-6)
    with pytest.raises(DataError, match="no column 'effort'"):
        fit.transform(x)


def test_bad_offsets():
    x = simulate("poisson")[0]
    for offset, message in [
        (1000 * np.exp(EFFORT), "np.log"),
        (np.r_[-np.inf, EFFORT[1:]], "infinite in row 100"),
        (np.r_[np.nan, EFFORT[1:]], "missing in row 100"),
        (EFFORT[1:], "59 values"),
    ]:
        with pytest.raises(DataError, match=message):
            epca(x, family="poisson", offset=offset)
    with pytest.raises(ArgumentError, match="no column has the poisson family"):
        epca(x, family="gaussian", offset=EFFORT)
    with pytest.raises(ArgumentError, match="new rows need one"):
        epca(x, family="poisson", offset=EFFORT).fit().transform(x)
    with pytest.raises(ArgumentError, match="had no offset"):
        epca(x, family="poisson").fit().transform(x, offset=EFFORT)


def test_more_starts_find_a_lower_optimum():
    model = epca("~ . - year", datasets.load("portal_rodents"), family="poisson")
    assert model.fit(3, n_init=8).deviance_trace[-1] < 0.99 * model.fit(3).deviance_trace[-1]
