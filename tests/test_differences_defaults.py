"""The rows under "Defaults" in docs/differences.rst: the default, and the peer's number."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize_scalar
from sklearn.linear_model import BayesianRidge

import linstat as ls
from tests.regression.panel_cases import KEPT as D

PLAIN = "y ~ x + d"


def only_by_option(default, option, theirs, rtol=1e-6):
    assert_allclose(option, theirs, rtol=rtol)
    assert not np.allclose(default, theirs, rtol=max(rtol, 1e-3), atol=0)


@pytest.mark.parametrize("kind", ["CR0", "CR1"])
def test_clusters(kind):
    model, options = ls.ols(PLAIN, D), {"groups": D.state, "use_correction": kind == "CR1"}
    theirs = smf.ols(PLAIN, D).fit(cov_type="cluster", cov_kwds=options, use_t=True)
    fits = model.fit(cluster="state"), model.fit(cov_type=kind, cluster="state"), theirs
    only_by_option(*(fit.pvalues for fit in fits))


@pytest.mark.parametrize(
    ("family", "formula"), [(ls.ols, "y ~ x | firm"), (ls.iv, "y ~ [d ~ I(d + z1 / 9)] | firm")]
)
def test_robust_errors_have_t_tests(family, formula):
    fit, normal = (family(formula, D).fit(cov_type="HC1", use_t=each) for each in (None, False))
    assert_allclose(fit.pvalues, 2 * stats.t.sf(abs(fit.params / fit.bse), fit.df_resid))
    assert_allclose(normal.pvalues, 2 * stats.norm.sf(abs(fit.params / fit.bse)))


def test_weak_instruments():
    fit, wald = (ls.iv("y ~ [d ~ z1]", D).fit(inference=each) for each in ("auto", "wald"))
    theirs = 2 * stats.t.sf(abs(fit.params / fit.bse), fit.df_resid)
    only_by_option(fit.pvalues, wald.pvalues, theirs)


def test_rlm_has_t_tests():
    model, theirs = ls.rlm(PLAIN, D), smf.rlm(PLAIN, D).fit(tol=1e-13, conv="coefs")
    only_by_option(model.fit().pvalues, model.fit(use_t=False).pvalues, theirs.pvalues)


def test_the_bisquare_counts_rows_by_weight():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=60), 8, 8]
    y = np.r_[rng.normal(size=60), 30, -30]
    model, norm = ls.RLM(y, sm.add_constant(x)), sm.robust.norms.TukeyBiweight()
    theirs = sm.RLM(y, sm.add_constant(x), norm).fit(tol=1e-13, conv="coefs")
    only_by_option(model.fit("bisquare").bse, model.fit("bisquare", cov="H1").bse, theirs.bse)


def test_quantreg():
    x = np.random.default_rng(0).lognormal(size=301)
    data = {"x": x, "y": x * np.random.default_rng(1).normal(size=301)}
    model, theirs = ls.quantreg("y ~ x", data), smf.quantreg("y ~ x", data).fit(0.4, p_tol=1e-10)
    only_by_option(model.fit(0.4).bse, model.fit(0.4, "robust").bse, theirs.bse, 0.05)


def test_bayes():
    x, flat = D[["x", "d"]], dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    theirs = BayesianRidge(tol=1e-14, fit_intercept=False, **flat).fit(x, D.y)
    model = ls.Bayes(D.y, x, intercept=False)
    only_by_option(model.fit().params, model.fit("evidence").params, theirs.coef_)


def test_a_negative_correlation():
    g = np.repeat(np.arange(6), [2, 3, 5, 8, 20, 30])
    y = np.random.default_rng(0).normal(size=len(g))
    y -= 0.5 * pd.Series(y).groupby(g).transform("mean").to_numpy()
    x, same = np.ones((len(g), 1)), (g == g[:, None]) - np.eye(len(g))

    def dense(rho):
        return sm.GLS(y, x, np.eye(len(g)) + rho * same).fit()

    model = ls.GLS(y, x, correlation="exchangeable", groups=g)
    kept = model.fit("ml", negative_rho=True, df_method="residual")
    near = (max(kept.rho - 0.002, -0.03448), kept.rho + 0.002)
    best = minimize_scalar(lambda rho: -dense(rho).llf, bounds=near, options={"xatol": 1e-10}).x
    assert model.fit("ml").rho == 0 > best
    only_by_option(model.fit("ml").pvalues, kept.pvalues, dense(best).pvalues, 1e-4)


def test_stepwise():
    fit = ls.stepwise("y ~ x + d + z1", D).fit
    only_by_option(
        fit.pvalues, fit.model.fit().pvalues, smf.ols(fit.model.formula, D).fit().pvalues
    )


def test_the_ratio_test_of_a_variance():
    test = ls.lmer("y ~ x + (1 | firm)", D).fit().compare_lr_test(ls.ols("y ~ x", D).fit())
    assert_allclose(test.pvalue, stats.chi2.sf(test.statistic, 1) / 2)


def test_hac_without_lags():
    model, theirs = ls.ols(PLAIN, D), smf.ols(PLAIN, D).fit("qr", "HAC", {"maxlags": None})
    fit = model.fit(cov_type="HAC")
    only_by_option(fit.pvalues, model.fit("qr", "HAC", {"maxlags": None}).pvalues, theirs.pvalues)
    n, count, x = fit.nobs, fit.df_resid_inference, theirs.model.exog
    cosines = np.cos(np.pi * np.outer(np.arange(1, count + 1), np.arange(n) + 0.5) / n)
    waves = 2**0.5 * cosines @ (np.linalg.pinv(x) * theirs.resid.to_numpy()).T
    assert_allclose(fit.cov_params(), waves.T @ waves / count * n / (n - 3))


def test_lags_that_reach_no_row():
    time = np.r_[0, np.cumsum(np.tile([2, 3], len(D)))][: len(D)]
    with pytest.raises(ls.LinstatError, match="maxlags"):
        ls.ols(PLAIN, D).fit("qr", "HAC", {"maxlags": 1, "time": time})


def test_the_summary_leaves_out_arbitrary_tests():
    with pytest.warns(ls.RankWarning):
        fit = ls.ols("y ~ x + d + I(x + d)", D).fit()
    assert_allclose(fit.pvalues[:3], smf.ols(PLAIN, D).fit().pvalues)
    rows = [line.split() for line in str(fit.summary()).splitlines()]
    assert not any(f"{fit.tvalues['d']:.3f}" in row for row in rows)
    assert any(f"{fit.tvalues['Intercept']:.3f}" in row for row in rows)
