"""fit_regularized against statsmodels, and against its objective where statsmodels stops short."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from linstat import OLS, ConvergenceWarning, DataWarning, LinstatError, ols, wls
from linstat.models.penalised.regularized import fit_regularized

FORMULA = "y ~ a + b + c"
rng = np.random.default_rng(0)
DATA = pd.DataFrame(rng.normal(size=(50, 4)), columns=list("abcy"))
DATA = DATA.assign(y=2 + DATA.a - 0.6 * DATA.b + DATA.y, w=rng.uniform(1, 5, 50))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.2},
        {"alpha": 0.2, "L1_wt": 0.4},
        {"alpha": 0.2, "L1_wt": 0},
        {"alpha": [0, 0.1, 0.3, 0.5]},
        {"alpha": [0.4, 0, 0.3, 0.5], "L1_wt": 0},
        {"alpha": 0.3, "refit": True},
    ],
)
def test_equals_statsmodels(weighted, options):
    ours = wls(FORMULA, DATA, weights="w") if weighted else ols(FORMULA, DATA)
    peer = smf.wls(FORMULA, DATA, weights=DATA.w) if weighted else smf.ols(FORMULA, DATA)
    fit, expected = ours.fit_regularized(**options), peer.fit_regularized(maxiter=999, **options)
    assert fit.converged
    assert_allclose(fit.params, expected.params, atol=1e-7)
    assert_allclose(fit.predict(DATA), fit.model.exog @ np.asarray(expected.params), atol=1e-6)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + a + b", "y ~ 0 + C(a > 0) + b"])
def test_r_squared_is_centred_as_that_of_least_squares(formula):
    peer = smf.ols(formula, DATA).fit()
    for model in (ols(formula, DATA), OLS(peer.model.endog, peer.model.exog)):
        fit = model.fit_regularized(alpha=0.1)
        total = peer.centered_tss if peer.k_constant else peer.uncentered_tss
        assert fit.rsquared == pytest.approx(1 - fit.resid @ fit.resid / total)
        assert ("uncentered" in fit.summary().as_text()) == (not peer.k_constant)


def test_a_constant_or_extreme_response():
    with pytest.warns(DataWarning, match="response is constant"):
        assert np.isnan(ols(FORMULA, DATA.assign(y=0.1)).fit_regularized(alpha=0.01).rsquared)
    with pytest.raises(LinstatError, match="Change its units"):
        ols(FORMULA, DATA.assign(y=DATA.y * 1e200)).fit_regularized(alpha=1)


def test_the_square_root_lasso_is_optimal():
    fit = ols(FORMULA, DATA).fit_regularized("sqrt_lasso", alpha=12)
    slope = fit.resid @ fit.model.exog / np.sqrt(np.mean(fit.resid**2)) / 12
    assert fit.params.ne(0).tolist() == [True, True, False, False]
    assert_allclose(slope[:2], np.sign(fit.params[:2]))
    assert np.abs(slope[2:]).max() < 1


def test_the_profile_likelihood_is_stationary():
    fit = ols(FORMULA, DATA).fit_regularized(alpha=0.05, L1_wt=0.5, profile_scale=True)
    slope = fit.resid @ fit.model.exog / np.sum(fit.resid**2)
    assert_allclose(slope, 0.025 * (np.sign(fit.params) + fit.params))


def test_the_summary_says_that_the_intercept_is_penalised():
    model = ols(FORMULA, DATA)
    assert "intercept is penalised" in " ".join(model.fit_regularized(alpha=1).summary().notes)
    assert "intercept" not in " ".join(model.fit_regularized(alpha=[0, 1, 1, 1]).summary().notes)


def test_options_that_cannot_work_are_never_silent():
    with pytest.warns(DataWarning, match="do nothing"):
        ols(FORMULA, DATA).fit_regularized(alpha=1, L1_wt=0, refit=True)
    with pytest.warns(ConvergenceWarning, match="did not settle"):
        fit = ols(FORMULA, DATA[:4]).fit_regularized(alpha=1e-3, profile_scale=True)
    assert not fit.converged
    assert fit_regularized(ols(FORMULA, DATA), zero_tol=0.3).params["c"] == 0


@pytest.mark.parametrize(
    "options",
    [{"alpha": -1}, {"alpha": [1, 2]}, {"L1_wt": 2}, {"method": "l1"}, {"start_params": [0]}],
)
def test_bad_arguments(options):
    with pytest.raises(LinstatError, match=next(iter(options))):
        ols(FORMULA, DATA).fit_regularized(**options)
