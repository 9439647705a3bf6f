"""What ``cluster=`` chooses, and that every follow-up keeps to it."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linstat as ls
from linstat.inference.covariance import clustered
from tests.regression.panel_cases import KEPT, lazy


def grouped(count, size=4, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    frame = pd.DataFrame(rng.normal(size=(len(g), 3)), columns=list("yxz"))
    return frame.assign(g=g, t=np.arange(len(g)) % size, y=frame.y + rng.normal(size=count)[g])


@pytest.mark.parametrize(
    "model",
    [
        lambda: ls.ols("y ~ x + d | firm + year", KEPT),
        lambda: ls.wls("y ~ x + d | firm", KEPT, weights="w"),
        lambda: ls.ols("y + e ~ x + d", KEPT),
        lambda: ls.mle("y ~ x + d", KEPT),
        lambda: ls.gls("y ~ x + d", KEPT, correlation="ar1", groups="firm"),
        lambda: ls.poisson("count ~ x + d", KEPT),
        lambda: ls.poisson("count ~ x + d | firm", KEPT),
        lambda: ls.iv("y ~ x + [d ~ z1 + z2]", KEPT),
        lambda: ls.lmer("y ~ x + d + (1 | firm)", KEPT),
        lambda: ls.rlm("y ~ x + d", KEPT),
        lambda: ls.quantreg("y ~ x + d", KEPT),
    ],
)
def test_few_clusters_get_cr2_in_every_family(model):
    fit, named = (model().fit(cluster="state", **kind) for kind in ({}, {"cov_type": "CR2"}))
    assert_allclose(fit.coef_table(), named.coef_table())
    assert fit.coef_table()["df"].max() < 11
    if np.ndim(fit.params) == 1:
        assert_allclose(fit.t_test("d = 0").pvalue, fit.pvalues["d"])
        assert_allclose(fit.f_test("d = 0").pvalue, fit.pvalues["d"])


@pytest.mark.parametrize("frame", [lambda d: d, lazy])
def test_cr1_serves_only_where_it_agrees(frame):
    data = grouped(400)
    model = ls.ols("y ~ x + z", frame(data))
    fit, cr1, cr2 = (model.fit(cov_type=k, cluster="g") for k in ("nonrobust", "CR1", "CR2"))
    assert fit.cov_type == "CR1"
    assert_allclose(fit.coef_table(), cr1.coef_table())
    assert_allclose(fit.conf_int(), cr2.conf_int(), atol=0.01 * cr2.bse.max())
    assert_allclose(fit.f_pvalue, cr2.f_pvalue, rtol=0.05)
    assert ls.ols("y ~ x + I(g < 9)", frame(data)).fit(cluster="g").cov_type == "CR2"
    cr0 = model.fit(cov_type="CR0", cluster="g")
    assert_allclose((cr1.bse / cr0.bse) ** 2, 400 / 399 * 1599 / 1597)


@pytest.mark.parametrize("limit", [{}, {"_MOST_WORK": 0}, {"_MOST_CELLS": 0}])
@pytest.mark.parametrize("effects", [" | g + t", " + C(g) + C(t)"])
def test_one_treated_cluster_has_no_error(effects, limit):
    data = grouped(20).eval("treated = 1.0 * (g == 0) * (t > 1)")
    with mock.patch.dict(vars(clustered), limit), pytest.warns(ls.RankWarning, match="One cluster"):
        fit = ls.ols("y ~ x + treated" + effects, data).fit(cluster="g")
    assert fit.pvalues[["x", "treated"]].isna().tolist() == [False, True]


def test_a_dummy_for_each_cluster_is_absorbing_them():
    absorbed, dummies = (
        ls.ols(f"y ~ x {each}", grouped(12)).fit(cluster="g") for each in ("| g", "+ C(g)")
    )
    assert_allclose(dummies.coef_table().loc["x"], absorbed.coef_table().loc["x"])
    assert dummies.bse.drop("x").isna().all()


@pytest.mark.parametrize(("limit", "kind"), [("_MOST_WORK", "CR3"), ("_MOST_CELLS", "CR1")])
def test_past_the_limits_of_cr2_another_method_is_near_it(limit, kind):
    model = ls.ols("y ~ x + I(1.0 * (g < 8) * (t > 1)) | g + t", grouped(40))
    with mock.patch.object(clustered, limit, 0):
        fit = model.fit(cluster="g")
    exact = model.fit(cluster="g").coef_table()
    assert fit.cov_type == kind
    assert_allclose(fit.coef_table()[["se", "df"]], exact[["se", "df"]], rtol=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_two_ways_are_never_below_one(seed):
    model, contrast = ls.ols("y ~ x + z", grouped(8, 8, seed)), "x + 2 * z = 0"
    both = model.fit(cluster=["g", "t"])
    for way in "gt":
        for one in (model.fit(cluster=way), model.fit(cov_type="CR1", cluster=way)):
            assert (both.bse >= one.bse * (1 - 1e-12)).all()
            assert both.t_test(contrast).sd >= one.t_test(contrast).sd * (1 - 1e-12)
    assert_allclose(np.diag(both.cov_params()), both.bse**2)
    assert np.linalg.eigvalsh(both.cov_params())[0] > 0
    assert_allclose(both.f_test("x = 0").pvalue, both.pvalues["x"])


@pytest.mark.parametrize("formula", ["y ~ x + d + z1", "y ~ x + d + z1 | firm + year"])
def test_a_fit_without_rows_has_the_same_degrees_of_freedom(formula, tmp_path):
    data = KEPT.assign(z1=KEPT.z1 * np.where(KEPT.state == KEPT.state.iloc[0], 500, 1))
    fit = ls.wls(formula, data, weights="w").fit(cluster="state")
    fit.save(tmp_path / "fit.linstat", remove_data=True)
    saved = ls.load(tmp_path / "fit.linstat")
    for test in ("x + 3 * d = 0", "z1 = 0", "x = 0, d = z1"):
        assert_allclose(saved.f_test(test).df_denom, fit.f_test(test).df_denom, rtol=1e-6)
        assert_allclose(saved.t_test(test).pvalue, fit.t_test(test).pvalue, rtol=1e-6)


def test_averages_and_bands_keep_the_degrees_of_freedom():
    fit = ls.ols("y ~ x + z | t", grouped(9)).fit(cluster="g")
    assert_allclose(fit.marginal_effects()["pvalue"], fit.pvalues)
    fit = ls.ols("y ~ 0 + x", grouped(9)).fit(cluster="g")
    band = fit.scheffe_band({"x": [1.0]})
    assert_allclose(band[["lower", "upper"]], fit.conf_int())
