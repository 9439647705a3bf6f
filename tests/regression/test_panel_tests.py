"""Conley's errors, Hausman's test, and the test of absorbed effects."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linstat
from linstat import ArgumentError, DataError, hausman, iv, lmer, ols, poisson, quantreg, summary_col
from linstat.inference.covariance import spatial
from tests.regression.test_did import FULL, HOLES, R

PLACED = HOLES.assign(lat=40 + 6 * np.sin(HOLES.id), lon=10 * np.cos(7 * HOLES.id))
PLACED["count"] = PLACED.y.abs().round()
PANEL = FULL.assign(z=np.sin(FULL.year * FULL.id))


def near(cutoff, **more):
    return {"cov_type": "conley", "cov_kwds": {"lat": "lat", "lon": "lon", "cutoff": cutoff} | more}


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("ols", lambda: ols("y ~ x + u", PLACED, weights="w")),
        ("absorbed", lambda: ols("y ~ x + u | state + year", PLACED)),
        ("iv", lambda: iv("y ~ [x ~ u]", PLACED)),
        ("poisson", lambda: poisson("count ~ x + u | year", PLACED)),
    ],
)
def test_conley_against_fixest(name, make):
    # fixest's Earth has a radius of 6,376 km.
    fit = make().fit(**near(150 * spatial.EARTH_RADIUS / 6376))
    assert_allclose(fit.coef_table()[["coef", "se"]], R["conley"][name], 1e-6)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.integers(0, 1000),
    st.sampled_from(["uniform", "bartlett"]),
    st.sampled_from([1, 500, spatial._LEAF_PAIRS]),
    st.sampled_from([(0, 180, 20), (89, 0, 1), (45, 7, 1e-4), (0, 0, 90)]),
)
def test_conley_is_the_sum_over_all_pairs(seed, kernel, leaf, region):
    rng, (lat, lon, size) = np.random.default_rng(seed), region
    data = pd.DataFrame(rng.normal(size=(150, 2)), columns=["y", "x"])
    places = rng.uniform(-size, size, (120, 2))[rng.integers(120, size=150)]
    data["lat"], data["lon"] = lat + places[:, 0], (lon + places[:, 1] + 180) % 360 - 180
    a, b = np.radians(data[["lat", "lon"]].to_numpy().T)
    sines = [np.sin((each - each[:, None]) / 2) ** 2 for each in (a, b)]
    km = 2 * 6371.0088 * np.arcsin(np.sqrt(sines[0] + np.outer(np.cos(a), np.cos(a)) * sines[1]))
    cutoff = rng.uniform(10, 40) * size
    weights = km <= cutoff if kernel == "uniform" else np.maximum(1 - km / cutoff, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spatial, "_LEAF_PAIRS", leaf)
        fit = ols("y ~ x", data).fit(**near(cutoff, kernel=kernel, use_correction=False))
    parts = np.linalg.pinv(fit.model.exog) * fit.resid.to_numpy()
    assert_allclose(fit.cov_params(), parts @ weights @ parts.T, 1e-6, 1e-10)
    assert fit.df_resid_inference == round(150**2 / weights.sum()) - 1


def test_conley_on_dask_in_tables_and_in_files():
    fit = ols("y ~ x", PLACED).fit(**near(150))
    lazy = ols("y ~ x", dd.from_pandas(PLACED, npartitions=3)).fit(**near(150))
    assert_allclose(lazy.coef_table(), fit.coef_table())
    assert "Conley standard errors, uniform kernel to 150 km" in summary_col([fit]).as_text()
    with pytest.raises(DataError, match="regions to draw"):
        fit.bootstrap()
    fit.save(file := io.BytesIO())
    file.seek(0)
    assert_allclose(linstat.load(file).coef_table(), fit.coef_table())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (near(None), "needs each row's place"),
        (near(-1), "cutoff"),
        (near(1e5), "Lower the cutoff"),
        (near(50, lat="year"), "degrees, from -90 to 90"),
        (near(50, lon=PLACED.lon.astype(str)), "degrees"),
        (near(50, lon=PLACED.lon.where(PLACED.id > 1)), "lon is missing"),
        (near(50, kernel="flat"), "kernel"),
    ],
)
def test_conley_refuses(options, message):
    with pytest.raises((ArgumentError, DataError), match=message):
        ols("y ~ x", PLACED).fit(**options)


def both(terms="x + z", data=PANEL, **options):
    within = ols(f"y ~ {terms} | id", data).fit(**options)
    return within, lmer(f"y ~ {terms} + (1 | id)", data).fit()


def test_hausman_contrasts_the_two_fits():
    within, random = both()
    difference = within.params - random.params[1:]
    variance = within.cov_params() - random.cov_params().iloc[1:, 1:]
    test = hausman(within, random)
    assert test.statistic == pytest.approx(difference @ np.linalg.solve(variance, difference))
    assert (test.df_num, test.distribution) == (2, "chi2")
    assert hausman(random, within).pvalue == test.pvalue


def test_clustered_hausman_against_plm():
    assert 2 * hausman(*both(), cov_type="CR0").statistic == pytest.approx(R["plm"]["robust"][0])
    for by in ("id", "state"):
        assert hausman(*both(cluster=by)).pvalue == hausman(*both(), cluster=by).pvalue


def test_hausman_leaves_out_what_cannot_differ():
    within = ols("y ~ x + z | id + year", PANEL).fit()
    random = lmer("y ~ x + z + u + C(year) + (1 | id)", PANEL).fit()
    assert hausman(within, random).df_num == 2
    assert hausman(*both("x + z + C(year)")).df_num == 2
    with pytest.raises(DataError, match="nothing to test"):
        hausman(*both("C(year)"))


def test_hausman_refuses_other_pairs():
    within, random = both()
    for other in (both("x")[1], both(data=PANEL[7:])[1]):
        with pytest.raises(DataError, match="differ only in"):
            hausman(within, other)
    for other in (within, linstat.glmer("kept ~ x + (1 | id)", PANEL, family="poisson").fit()):
        with pytest.raises(ArgumentError, match="compares a fit"):
            hausman(within, other)
    with pytest.raises(DataError, match="whole groups"):
        hausman(within, random, cluster="year")


def test_absorbed_against_pooled_is_plms():
    within, pooled = (ols(f"y ~ x + z{more}", PANEL).fit() for more in (" | id + year", ""))
    assert_allclose(within.compare_f_test(pooled)[:2], R["plm"]["pooled"], 1e-6)


@pytest.mark.parametrize("smaller", ["x", "1", "x + u", "x | year", "x | state"])
def test_absorbed_effects_are_tested_as_dummies_are(smaller):
    data = PANEL[(PANEL.kept == 1) & ((PANEL.id > 2) | (PANEL.year == 2001))]
    dummies = smaller.replace("| year", "+ C(year)").replace("| state", "+ C(state)")
    ours, theirs = (
        ols(f"y ~ {large}", data, weights="w")
        .fit()
        .compare_f_test(ols(f"y ~ {small}", data, weights="w").fit())
        for large, small in (("x | id + year", smaller), ("x + C(id) + C(year)", dummies))
    )
    assert_allclose(ours, theirs, 1e-7)


@pytest.mark.parametrize(
    ("smaller", "rows", "options", "message"),
    [
        ("y ~ z", PANEL, {}, "nested"),
        ("u ~ x", PANEL, {}, "different responses"),
        ("y ~ x", PANEL[1:], {}, "different rows"),
        ("y ~ x", PANEL, {"cluster": "id"}, "hausman"),
    ],
)
def test_what_absorbed_effects_cannot_be_tested_against(smaller, rows, options, message):
    with pytest.raises((ArgumentError, DataError), match=message):
        ols("y ~ x | id", PANEL).fit(**options).compare_f_test(ols(smaller, rows).fit())


def test_quantreg_takes_weights_and_clusters_together():
    fit = quantreg("y ~ x", PANEL, weights="w").fit(0.4, "sandwich", cov_type="CR0", cluster="id")
    scaled = PANEL.assign(y=PANEL.y * PANEL.w, x=PANEL.x * PANEL.w)
    same = quantreg("y ~ 0 + w + x", scaled).fit(0.4, "sandwich", cov_type="CR0", cluster="id")
    assert_allclose(fit.coef_table(), same.coef_table(), 1e-7)
