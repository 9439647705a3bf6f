"""Code written for statsmodels, after the rename."""

import importlib
import pkgutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as their
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.sandbox.regression.predstd import wls_prediction_std

import linstat
import linstat.api as sm
from linstat import ArgumentError, DataError, ols, ported
from tests.storage.fits import fit_of

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
RNG = np.random.default_rng(5)
D = pd.DataFrame(RNG.normal(size=(300, 4)), columns=list("xzue"))
D = D.assign(y=D.x + D.z + D.e * (1 + D.x.abs()), g=RNG.choice(list("abcd"), 300), w=1 + D.u**2)
X = sm.add_constant(D[["x", "z"]])


def both(formula):
    return ols(formula, D).fit(), smf.ols(formula, D).fit()


def test_imports_work_in_a_fresh_process():
    script = """
import linstat.stats.api as sms, linstat.stats.multicomp, linstat.genmod.families as families
from linstat.regression.linear_model import OLS, WLS, GLS
from linstat.genmod.families import Binomial, links
from linstat.stats.anova import anova_lm
from linstat.stats.diagnostic import het_white, lilliefors
from linstat.stats.stattools import durbin_watson
from linstat.stats.outliers_influence import variance_inflation_factor, OLSInfluence
from linstat.stats.multitest import multipletests
from linstat.graphics.api import interaction_plot, abline_plot
from linstat.graphics.gofplots import qqplot
from linstat.graphics.regressionplots import *
from linstat.tools.tools import add_constant
from linstat.tools.eval_measures import rmse
from linstat.tools.sm_exceptions import ConvergenceWarning
from linstat.nonparametric.smoothers_lowess import lowess
from linstat.iolib.summary2 import summary_col
from linstat.stats import diagnostic
import linstat.api as sm
assert sm.stats.multicomp.MultiComparison is linstat.stats.multicomp.MultiComparison
assert sm.nonparametric.lowess is lowess and sm.graphics.gofplots.qqplot is qqplot
assert sm.regression.linear_model.OLS is OLS and sms.het_white is diagnostic.het_white
assert sm.graphics.plot_ccpr is plot_ccpr and families.links.Log is links.Log
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_submodule_is_one_of_statsmodels_and_offers_some_of_its_names():
    found = [each.name for each in pkgutil.walk_packages(linstat.__path__, "linstat.")]
    paths = [
        name.removeprefix("linstat.") for name in found if name.split(".")[1] in ported.PACKAGES
    ]
    assert "genmod.families.links" in paths
    for path in paths:
        ours, theirs = (importlib.import_module(f"{p}.{path}") for p in ("linstat", "statsmodels"))
        shared = [name for name in dir(ours) if name[0] != "_" and hasattr(theirs, name)]
        assert hasattr(theirs, "__path__") or shared, path


def test_importing_linstat_is_lazy_and_leaves_the_import_system_alone():
    script = """
import sys
finders = list(sys.meta_path)
import linstat
assert sys.meta_path == finders and not {"numpy", "linstat.stats"} & set(sys.modules)
assert linstat.stats.anova.anova_lm is linstat.anova_lm
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_what_is_out_of_scope_says_so():
    with pytest.raises(AttributeError, match="Use lmer"):
        _ = sm.stats.AnovaRM
    for module, name in (sm, "tsa"), (sm.graphics, "tsaplots"), (sm.formula, "phreg"):
        with pytest.raises(AttributeError, match="scope"):
            getattr(module, name)


@pytest.mark.parametrize("method", ["b", "sidak", "holm", "hs", "sh", "hommel", "fdr_bh", "fdr_n"])
def test_multipletests(method):
    p = np.random.default_rng(0).uniform(size=30) ** 4
    pairs = zip(*(m.stats.multipletests(p, 0.1, method) for m in (sm, their)), strict=True)
    for ours, theirs in pairs:
        assert_allclose(ours, theirs, 1e-9)


@pytest.mark.parametrize("use_var", ["equal", "unequal"])
def test_tukey(use_var):
    y = D.y + (D.g == "a")
    ours, theirs = (m.stats.multicomp.pairwise_tukeyhsd(y, D.g, 0.1, use_var) for m in (sm, their))
    pd.testing.assert_frame_equal(ours.summary_frame(), theirs.summary_frame(), atol=1e-9)
    assert ours.summary().data[1][:2] == ["a", "b"]
    bars = ours.plot_simultaneous("a").axes[0].collections[0].get_segments()
    if use_var == "equal":
        theirs.plot_simultaneous()
        assert_allclose([np.ptp(bar[:, 0]) / 2 for bar in bars], theirs.halfwidths, 1e-6)
    with pytest.raises(DataError, match="missing"):
        sm.stats.pairwise_tukeyhsd(D.y.mask(D.x > 2), D.g)


@pytest.mark.parametrize(
    "options",
    [{}, {"frac": 0.2, "it": 0}, {"delta": 0.1}, {"return_sorted": False}, {"xvals": [0.5, -1]}],
)
def test_lowess(options):
    y = D.y.mask(D.index == 3)
    assert_allclose(*(m.nonparametric.lowess(y, D.x, **options) for m in (sm, their)), atol=1e-9)


def test_measures_and_the_interaction_plot():
    assert sm.tools.rmse(D.y, D.x) == pytest.approx(their.tools.eval_measures.rmse(D.y, D.x))
    with pytest.raises(DataError, match="pair"):
        sm.tools.rmse(D[["y"]], D.x)
    lines = sm.graphics.interaction_plot(D.g, D.x > 0, D.y, colors=["r", "b"], ms=9).axes[0].lines
    assert_allclose(lines[1].get_ydata(), D[D.x > 0].groupby("g").y.mean())


@pytest.mark.parametrize(("dist", "n"), [("norm", 12), ("norm", 900), ("exp", 12), ("exp", 900)])
def test_lilliefors_has_statsmodels_distance_and_uniform_p_values(dist, n):
    draws = getattr(stats, {"exp": "expon"}.get(dist, dist)).rvs(size=(1000, n), random_state=1)
    tests = np.array([sm.stats.lilliefors(each, dist) for each in draws])
    assert tests[0, 0] == pytest.approx(their.stats.lilliefors(draws[0], dist)[0])
    assert stats.kstest(tests[:, 1], "uniform").pvalue > 0.01
    assert 0.03 < np.mean(tests[:, 1] < 0.05) < 0.07


def test_tests_of_form():
    (ours, theirs), (rival, their_rival) = both("y ~ x + z"), both("y ~ x + u")
    for name, options in [
        ("linear_rainbow", {}),
        ("linear_rainbow", {"frac": 0.33, "order_by": "x"}),
        ("linear_harvey_collier", {"order_by": np.argsort(D.x.to_numpy())}),
    ]:
        expected = getattr(their.stats, name)(theirs, **options)
        if name == "linear_harvey_collier":
            ordered = smf.ols("y ~ x + z", D.sort_values("x")).fit()
            expected = their.stats.linear_harvey_collier(ordered)
        assert_allclose(getattr(sm.stats, name)(ours, **options), tuple(expected), 1e-7)
    for name in ("compare_j", "compare_cox"):
        expected = getattr(their.stats, name)(theirs, their_rival)
        assert_allclose(getattr(sm.stats, name)(ours, rival), expected, 1e-9)
        with pytest.raises(DataError, match="nested"):
            getattr(sm.stats, name)(ours, both("y ~ x")[0])
    assert_allclose(sm.stats.wls_prediction_std(ours), wls_prediction_std(theirs))


def test_harvey_collier_uses_every_recursive_residual():
    ours, theirs = both("y ~ x + z + u")
    recursive = their.stats.recursive_olsresiduals(theirs)[4][4:]
    recursive_t = tuple(stats.ttest_1samp(recursive, 0))
    assert_allclose(sm.stats.linear_harvey_collier(ours), recursive_t)
    assert their.stats.linear_harvey_collier(theirs)[0] != pytest.approx(recursive_t[0])


def test_rainbow_uses_weights_and_the_rows_nearest_the_centre():
    fit = sm.WLS(D.y, X, D.w).fit()
    middle = sm.WLS(D.y, X, D.w, subset=fit.leverage.rank() <= 150).fit()
    expected = (fit.ssr - middle.ssr) / 150 / middle.scale
    assert sm.stats.linear_rainbow(fit, use_distance=True)[0] == pytest.approx(expected)


def test_score_tests():
    (ours, theirs), (small, their_small) = both("y ~ x + z + u"), both("y ~ x")
    assert_allclose(ours.compare_lm_test(small), theirs.compare_lm_test(their_small._results))
    # Wooldridge's recipe: n less the RSS of ones on the products of two kinds of residual.
    products = np.column_stack([both(f"{v} ~ x")[1].resid * their_small.resid for v in "zu"])
    expected = len(D) - their.OLS(np.ones(len(D)), products).fit().ssr
    found = ours.model.fit(cov_type="HC0").compare_lm_test(small, demean=False)
    assert found.statistic == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "more"),
    [("OLS", ()), ("WLS", (D.w,)), ("GLS", (0.5 ** np.abs(np.subtract.outer(*[range(300)] * 2)),))],
)
def test_members_of_models(name, more):
    ours, theirs = (getattr(m, name)(D.y, X, *more) for m in (sm, their))
    beta = np.array([0.1, 1, 2])
    assert_allclose(ours.predict(beta), theirs.predict(beta))
    assert_allclose(ours.loglike(beta), theirs.loglike(beta))
    assert_allclose(ours.whiten(X), theirs.whiten(X), atol=1e-12)
    assert ours.data.xnames == theirs.data.xnames
    pd.testing.assert_frame_equal(ours.data.orig_exog, theirs.data.orig_exog)
    for crit in ("aic", "bic", "aicc", "hqic"):
        assert_allclose(*(m.fit().info_criteria(crit, 1) for m in (ours, theirs)))
    ridges = (m.fit_regularized(alpha=0.3, L1_wt=0).params for m in (ours, theirs))
    assert_allclose(*ridges)
    with pytest.raises(ArgumentError, match="params"):
        ours.predict([1, 2])


def test_remove_data_leaves_the_model_whole():
    model = ols("y ~ x", D)
    fit = model.fit()
    fit.remove_data()
    assert_allclose(fit.predict(D), model.fit().fittedvalues)
    with pytest.raises(DataError):
        _ = fit.resid


def test_a_family_says_what_it_lacks():
    for name, member, advice in [
        ("ridge", "conf_int", "shrunk.*bootstrap"),
        ("lasso", "pvalues", "debiased"),
        ("bayes", "t_test", "posterior"),
        ("pls2", "pvalues", "shrunk"),
        ("lmer", "rsquared", "rsquared_marginal"),
    ]:
        with pytest.raises(AttributeError, match=advice):
            getattr(fit_of(name), member)
    with pytest.raises(AttributeError, match="the fit that it came from"):
        _ = fit_of("lasso").debiased().plot_fit
    assert not hasattr(linstat.ridge("y ~ x", D).fit(), "conf_int")


def test_groupsum_counts_periods():
    options = {"time": np.tile(np.arange(30), 10), "maxlags": 2}
    ours, theirs = (
        m.OLS(D.y, X).fit(cov_type="nw-groupsum", cov_kwds=options) for m in (sm, their)
    )
    assert_allclose(ours.bse, theirs.bse)
    assert (ours.df_resid_inference, theirs.df_resid_inference) == (29, 9)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("cov_cluster", (np.arange(300) // 30,)),
        ("cov_cluster", (np.arange(300) // 30, False, "cluster-crv3")),
        ("cov_cluster_2groups", (np.arange(300) // 30, np.arange(300) % 30)),
        ("cov_cluster_2groups", (np.column_stack(np.divmod(np.arange(300), 30)),)),
        ("cov_hac", ()),
        ("cov_hac_simple", (3, lambda lags: np.ones(lags + 1), False)),
        ("cov_nw_panel", (2, [(0, 100), (100, 130), (130, 300)])),
        ("cov_nw_groupsum", (2, np.arange(300) % 30)),
    ],
)
def test_sandwich_functions(name, more):
    ours, theirs = (
        getattr(m.stats.sandwich_covariance, name)(m.WLS(D.y, X, D.w).fit(), *more)
        for m in (sm, their)
    )
    assert_allclose(ours, theirs, 1e-9)


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_white_functions_use_the_weights(kind):
    ours, theirs = (m.WLS(D.y.to_numpy(), X.to_numpy(), D.w.to_numpy()).fit() for m in (sm, their))
    expected, name = getattr(theirs, f"cov_{kind}"), f"cov_{kind.lower()}"
    assert_allclose(getattr(sm.stats, name)(ours), expected, 1e-9)
    assert not np.allclose(getattr(their.stats, name)(theirs), expected, 0.1, 0)


def test_a_fit_and_its_model_cannot_be_edited():
    fit = ols("y ~ x", D).fit()
    for owner, name in (fit.model, "df_resid"), (fit.model, "df_model"), (fit, "use_t"):
        with pytest.raises(AttributeError):
            setattr(owner, name, 1)


def test_a_robust_f_test_allows_for_an_implicit_constant():
    dummies = pd.get_dummies(D.g, dtype=float)
    ours, theirs = (m.OLS(D.y, dummies).fit(cov_type="HC1") for m in (sm, their))
    assert ours.fvalue == pytest.approx(smf.ols("y ~ g", D).fit(cov_type="HC1").fvalue)
    assert np.isnan(theirs.fvalue)


def test_a_correction_of_true_is_the_usual_one():
    ours, theirs = sm.stats.sandwich_covariance, their.stats.sandwich_covariance
    rng = np.random.default_rng(0)
    y, x = rng.normal(size=40), np.c_[np.ones(40), rng.normal(size=40)]
    fit, other = linstat.OLS(y, x).fit(), their.OLS(y, x).fit()
    for name, units, usual in [
        ("cov_nw_panel", [(at, at + 8) for at in range(0, 40, 8)], "hac"),
        ("cov_nw_groupsum", np.arange(40) % 8, "cluster"),
    ]:
        mine, peer = getattr(ours, name), getattr(theirs, name)
        assert_allclose(
            mine(fit, 2, units, use_correction=True), peer(other, 2, units, use_correction=usual)
        )
        assert_allclose(
            mine(fit, 2, units, use_correction=False), peer(other, 2, units, use_correction=True)
        )


def test_rainbow_by_distance_ignores_the_order_of_tied_rows():
    grid = pd.DataFrame(np.indices((7, 7)).reshape(2, -1).T, columns=["a", "b"]).assign(y=D.y)
    found = [
        sm.stats.linear_rainbow(ols("y ~ a + b", rows).fit(), use_distance=True)
        for rows in (grid, grid.sample(frac=1, random_state=0))
    ]
    assert_allclose(*found)


def test_cov_cluster_names_a_wrong_kind():
    with pytest.raises(ArgumentError, match="crv_type"):
        sm.stats.cov_cluster(both("y ~ x")[0], D.g, crv_type="HC1")


def test_names_and_arguments_that_are_absent():
    fit = both("y ~ x")[0]
    for owner, names in [
        (fit.model, "score hessian hessian_factor"),
        (fit, "diagn el_test conf_int_el"),
        (fit.get_influence(), "d_params resid"),
        (sm.stats, "MLEInfluence GLMInfluence compare_encompassing recursive_olsresiduals"),
    ]:
        assert not [name for name in names.split() if hasattr(owner, name)]
    for call in (
        lambda: sm.GLM(D.y, X).fit(attach_wls=True),
        lambda: sm.OLS(D.y, X, offset=1),
        lambda: fit.cov_params(cov_p=fit.cov_HC0),
        lambda: fit.model.fit(cov_type="HC3", use_correction=False),
    ):
        with pytest.raises(TypeError):
            call()
