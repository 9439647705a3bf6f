"""The wild bootstrap, errors by time and unit, and statsmodels' names for them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linstat
from linstat import ArgumentError, DataError, RankWarning, gls, ols, wls
from tests.regression.panel_cases import KEPT, R, lazy

BALANCED = KEPT.sort_values("firm").assign(
    firm=lambda d: np.arange(len(d)) // 10, year=lambda d: np.arange(len(d)) % 10
)


@pytest.mark.parametrize(
    ("absorbed", "cluster"),
    [
        ("", "state"),
        ("| firm + year", "state"),
        ("| firm + year + boss", "sector"),
        ("| firm", "boss"),
    ],
)
def test_the_wild_bootstrap_is_refitting(absorbed, cluster):
    def t(y):
        fit = wls(f"y ~ x + d {absorbed}", KEPT.assign(y=y), weights="w")
        fit = fit.fit(cov_type="CR1", cluster=cluster)
        return abs(fit.params["x"] - null) / fit.bse["x"]

    fit = wls(f"y ~ x + d {absorbed}", KEPT, weights="w").fit("qr", "CR1", cluster=KEPT[cluster])
    null, (codes, labels) = fit.params["x"] - fit.bse["x"], pd.factorize(KEPT[cluster])
    restricted = wls(f"I(y - {null} * x) ~ d {absorbed}", KEPT, weights="w").fit().resid
    points = np.sqrt([0.5, 1, 1.5] * 2) * np.repeat([-1, 1], 3) if len(labels) <= 12 else [-1, 1]
    weights = np.random.default_rng(3).choice(points, (24, len(labels)))
    drawn = np.array([t(KEPT.y + (v[codes] - 1) * restricted) for v in weights])
    test = fit.wild_bootstrap("x", null, draws=24, random_state=3)
    assert test.pvalue == (1 + np.sum(drawn >= 1 - 1e-9)) / 25
    departures, variances = test._statistics(test._distance)
    assert_allclose(abs(departures) / np.sqrt(variances) / test._distance, drawn, rtol=1e-6)


def test_the_interval_inverts_the_test_on_dask_too():
    fit, far = (
        ols("y ~ x | firm + year", each).fit(cluster="state") for each in (KEPT, lazy(KEPT))
    )
    ends = fit.wild_bootstrap("x").conf_int(0.1)
    assert_allclose([fit.wild_bootstrap("x", end).pvalue for end in ends], 0.1, atol=3e-4)
    assert_allclose(far.wild_bootstrap("x").conf_int(0.1), ends)
    with pytest.raises(ArgumentError, match="cluster="):
        ols("y ~ x", KEPT).fit().wild_bootstrap("x")


def test_the_wild_bootstrap_holds_its_size_in_ten_unequal_clusters():
    rng, g = (
        np.random.default_rng(0),
        np.repeat(np.arange(10), [5, 6, 8, 10, 12, 15, 20, 26, 38, 60]),
    )
    rejected = []
    for seed in range(600):
        x, y = rng.normal(size=(2, 200)) + rng.normal(size=(2, 10))[:, g]
        fit = ols("y ~ x", {"x": x, "y": y}).fit(cov_type="CR1", cluster=g)
        rejected.append(
            [fit.wild_bootstrap("x", draws=199, random_state=seed).pvalue, fit.pvalues["x"]]
        )
    wild, plain = np.mean(np.array(rejected) <= 0.05, axis=0)
    assert 0.03 < wild < 0.085
    assert plain > 0.12


@pytest.mark.parametrize("kind", ["cluster", "CR2"])
def test_one_treated_cluster_is_noted(kind):
    data = KEPT.assign(treated=1.0 * (KEPT.firm == 3) * (KEPT.year > 2004))
    text = " ".join(
        str(
            ols("y ~ z1 + treated | firm + year", data).fit(cov_type=kind, cluster="firm").summary()
        ).split()
    )
    assert "clusters carry 'treated' (1.1);" in text


def test_the_jackknife_has_no_error_for_one_treated_cluster():
    with pytest.warns(RankWarning, match="undefined"):
        fit = ols("y ~ x + I(firm == 3)", KEPT).fit(cov_type="CR3", cluster="firm")
    assert fit.bse.isna().tolist() == [False, True, False]


def test_lags_by_time_are_fixests_in_any_order_and_with_gaps():
    months = pd.to_datetime({"year": 2020, "month": KEPT.year - 2000, "day": 1})
    model = ols("y ~ x + d | firm + year", KEPT)
    for time in (
        "year",
        months,
        months.dt.to_period("M"),
        months + pd.offsets.MonthEnd(),
        KEPT.year / 4,
    ):
        lags = {"maxlags": 2, "time": time}
        assert_allclose(model.fit(cov_type="DK", cov_kwds=lags).bse, R["DK"], rtol=1e-7)
        assert_allclose(
            model.fit(cov_type="HAC", cov_kwds=lags | {"groups": "firm"}).bse, R["NW"], rtol=1e-7
        )
    with pytest.raises(DataError, match="same time"):
        model.fit(cov_type="HAC", cov_kwds=lags)
    with pytest.raises(DataError, match="order and spacing"):
        model.fit(cov_type="DK", cov_kwds=lags | {"time": KEPT.year.astype(str)})


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("nw-panel", {"maxlags": 2, "groups": BALANCED.firm.to_numpy()}),
        (
            "hac-panel",
            {"maxlags": 2, "time": BALANCED.year.to_numpy(), "use_correction": "cluster"},
        ),
        ("nw-groupsum", {"maxlags": 2, "time": BALANCED.year.to_numpy(), "df_correction": False}),
        ("cluster-crv3", {"groups": BALANCED.state.to_numpy()}),
        ("cluster-jk", {"groups": BALANCED.state.to_numpy(), "use_correction": False}),
    ],
)
def test_statsmodels_names(kind, options):
    ours, theirs = (
        family("y ~ x + d", BALANCED, weights=BALANCED.w).fit(
            cov_type=kind, cov_kwds=options | {"use_t": True}
        )
        for family in (wls, smf.wls)
    )
    assert_allclose(ours.conf_int(), theirs.conf_int())


def test_ar1_by_time_is_the_dense_covariance_at_the_best_rho():
    def dense(rho):
        year, firm = KEPT.year.to_numpy(), KEPT.firm.to_numpy()
        return gls(
            "y ~ x", KEPT, sigma=rho ** abs(year - year[:, None]) * (firm == firm[:, None])
        ).fit()

    fit = gls("y ~ x", KEPT, correlation="ar1", groups="firm", time="year").fit("ml")
    assert_allclose(
        [fit.llf, *fit.bse, *fit.params], [(d := dense(fit.rho)).llf, *d.bse, *d.params]
    )
    assert max(dense(fit.rho + step).llf for step in (-1e-3, 1e-3)) < fit.llf


def test_maximum_likelihood_takes_clusters():
    firms = linstat.datasets.load("grunfeld")
    fit, plain = (
        make("invest ~ value", firms).fit(cluster="firm") for make in (linstat.mle, linstat.ols)
    )
    assert_allclose(fit.bse, plain.bse)
    assert_allclose(fit.scale, np.mean(plain.resid**2))
    assert "Errors come from the Fisher" not in str(fit.summary())


@pytest.mark.parametrize("is_lazy", [False, True])
def test_clusters_may_cross_columns(is_lazy):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(90, 2)), columns=["x", "y"])
    frame = frame.assign(a=rng.choice(["p", "q", "r"], 90), b=rng.integers(0, 4, 90))
    frame["both"] = frame["a"] + frame["b"].astype(str)
    frame["b^a"], frame["gap"] = frame["b"], frame["b"].where(frame.index != 7)
    model = linstat.ols("y ~ x", lazy(frame) if is_lazy else frame)
    for kind in ("cluster", "CR2"):
        crossed, named = (model.fit(cov_type=kind, cluster=each) for each in ("a ^ b", "both"))
        assert_allclose(crossed.pvalues, named.pvalues)
    assert_allclose(model.fit(cluster="b^a").bse, model.fit(cluster="b").bse)
    with pytest.raises(linstat.DataError, match="missing in row 7"):
        model.fit(cluster="a^gap")


def test_a_robust_fit_of_cluster_means_has_no_clustered_errors():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(size=240), "k": rng.integers(0, 4, 240)})
    with pytest.warns(RankWarning, match="One cluster alone"):
        fit = linstat.rlm("y ~ C(k)", frame).fit(cluster="k")
    assert fit.bse.isna().all()
    assert fit.pvalues.isna().all()
