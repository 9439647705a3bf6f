"""Absorbed effects, against fixest, clubSandwich and the regression with dummies."""

import io
import warnings
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linstat
from linstat import ArgumentError, DataError, LimitError, RankWarning, iv, ols, poisson, wls
from linstat.data.sample import MemorySample
from linstat.linalg import absorbing
from tests.regression.panel_cases import KEPT, PANEL, R, errors, lazy
from tests.thresholds import lowered

TWO_WAY = "y ~ x + d | firm + year"
DUMMIES = "y ~ x + d + C(firm) + C(year)"
SLOPES = ["x", "d"]


@pytest.mark.filterwarnings("ignore:The robust variance")
@pytest.mark.parametrize("case", R["fixest"], ids=lambda c: f"{c['formula']} {c['weighted']}")
def test_fixest(case):
    family = iv if case["formula"].count("~") == 2 else wls
    model = family(case["formula"], PANEL, weights="w" if case["weighted"] else 1.0)
    for kind, table in case["tables"].items():
        fit = model.fit(**errors(kind), **({"inference": "wald"} if family is iv else {}))
        ours = fit.coef_table().loc[case["names"], ["coef", "se", "pvalue"]]
        assert_allclose(
            ours, np.array(table, dtype=object).astype(str).astype(float), rtol=1e-6, err_msg=kind
        )
    assert fit.nobs == case["nobs"]
    if family is iv:
        assert_allclose(model.fit(**errors("state")).first_stage()["F"], case["first"], rtol=1e-6)
        return
    assert_allclose(fit.rsquared, case["r2"][0], rtol=1e-8)
    if "firm" in case["formula"]:
        assert_allclose(fit.rsquared_within, case["r2"][1], rtol=1e-8)


@pytest.mark.parametrize("case", R["CR2"])
def test_cr2_is_club_sandwichs(case):
    model = wls(TWO_WAY, PANEL, weights="w") if case["weighted"] else ols(TWO_WAY, PANEL)
    table = model.fit(cov_type="CR2", cluster=case["cluster"]).coef_table()
    assert_allclose(table[["se", "df"]].T, [case["se"], case["df"]], rtol=1e-7)


@pytest.mark.parametrize("cluster", ["state", "year", "boss"])
def test_cr3_leaves_out_each_cluster(cluster):
    fit = wls(TWO_WAY, KEPT, weights="w").fit(cov_type="CR3", cluster=cluster)
    without = [
        wls(TWO_WAY, KEPT[KEPT[cluster] != g], weights="w").fit().params for g in set(KEPT[cluster])
    ]
    changes = np.array(without) - fit.params.to_numpy()
    assert_allclose(fit.cov_params(), changes.T @ changes * (1 - 1 / len(changes)), rtol=1e-8)


@pytest.mark.filterwarnings("ignore:The design has rank")
@pytest.mark.parametrize(
    ("absorbed", "dummies"),
    [
        ("firm", "C(firm)"),
        ("year + firm + boss", "C(firm) + C(year) + C(boss)"),
        ("firm + year + sector^year + state", "C(firm) + C(sector):C(year)"),
    ],
)
def test_all_is_as_with_dummies(absorbed, dummies):
    fit = wls(f"y ~ x + d | {absorbed}", KEPT, weights="w").fit()
    full = wls(f"y ~ x + d + {dummies}", KEPT, weights="w").fit()
    for name in "params bse pvalues HC2_se HC3_se".split():
        assert_allclose(getattr(fit, name), getattr(full, name)[SLOPES], rtol=1e-8, err_msg=name)
    names = "resid fittedvalues wresid leverage hat_matrix rsquared rsquared_adj ess centered_tss"
    for name in f"{names} llf aic bic df_resid df_model scale".split():
        assert_allclose(getattr(fit, name), getattr(full, name), atol=1e-9, err_msg=name)
    ours, theirs = (each.get_influence().summary_frame() for each in (fit, full))
    assert_allclose(ours, theirs[ours.columns], atol=1e-9)
    new = KEPT.assign(x=KEPT.x[::-1].to_numpy())
    assert_allclose(*(f.get_prediction(new).summary_frame() for f in (fit, full)), atol=1e-9)
    assert_allclose(fit.fvalue, full.f_test("x = 0, d = 0").fvalue)
    assert_allclose(fit.anova(2).loc[SLOPES], full.anova(2).loc[SLOPES])
    small = wls(f"y ~ x | {absorbed}", KEPT, weights="w").fit()
    assert_allclose(fit.compare_f_test(small).pvalue, full.pvalues["d"])
    assert_allclose(fit.compare_lr_test(small).statistic, 2 * (fit.llf - small.llf))


def test_effects_slopes_and_bootstrap_are_those_of_dummies():
    fit, full = ols("y ~ x * d | firm + year", KEPT).fit(), ols(DUMMIES + " + x:d", KEPT).fit()
    firms, years = fit.absorbed_effects.values()
    assert_allclose(years, [0, *full.params.filter(like="year")], atol=1e-10)
    assert_allclose(
        firms - full.params["Intercept"], [0, *full.params.filter(like="firm")], atol=1e-10
    )
    assert_allclose(fit.marginal_effects("x"), full.marginal_effects("x"), rtol=1e-7)
    fit = ols(TWO_WAY, KEPT).fit(cluster="firm")
    assert_allclose(fit.bootstrap(60, cluster="firm").bse, fit.bse, rtol=0.3)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 14), min_size=1, max_size=4))
def test_any_factors_have_the_rank_and_residuals_of_their_dummies(seed, sizes):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {f"f{at}": rng.integers(size, size=18).repeat(2) for at, size in enumerate(sizes)}
    )
    dummies = pd.get_dummies(data.astype(str), dtype=float).to_numpy()
    factors = " + ".join(data)
    data = data.assign(x=rng.normal(size=36), y=rng.normal(size=36))
    fit, x = ols(f"y ~ x | {factors}", data).fit(), np.c_[dummies, data.x]
    hat = x @ np.linalg.pinv(x, rcond=1e-10)
    assert fit.df_resid == 36 - np.linalg.matrix_rank(x)
    assert_allclose(fit.fittedvalues, hat @ data.y, atol=1e-9)
    assert_allclose(fit.leverage, hat.diagonal(), atol=1e-9)


def test_a_long_chain_is_solved_exactly():
    rng, rows = np.random.default_rng(0), np.arange(24_000)
    data = pd.DataFrame(
        {"worker": rows // 4, "firm": (rows + 2) // 4, "year": rng.integers(5, size=24_000)}
    )
    effects = rng.normal(size=(2, 6001)).cumsum(axis=1)
    data["x"] = rng.normal(size=24_000) + effects[0, data.firm]
    # Pairs of rows share all their levels and differ in x, so these errors fit nothing.
    data.loc[1::2, "year"] = data.year[::2].to_numpy()
    gap = data.x[::2].to_numpy() - data.x[1::2].to_numpy()
    noise = rng.normal(size=12_000)
    noise = np.outer(noise - gap * (gap @ noise) / (gap @ gap), [1, -1]).ravel()
    data["y"] = 2 * data.x + effects[1, data.worker] + effects[0, data.firm] + data.year + noise
    fit = ols("y ~ x | worker + firm", data.assign(y=data.y - data.year)).fit()
    assert_allclose(fit.params, 2, rtol=1e-12)
    assert_allclose(fit.resid, noise, atol=1e-8)
    with pytest.raises(LimitError, match="exact leverage"):
        _ = fit.leverage
    assert len(fit.plot_residuals().axes) == 1
    assert_allclose(ols("y ~ x | worker + firm + year", data).fit().resid, noise, atol=1e-8)


def test_offsets_and_large_effects_cost_nothing():
    data = KEPT.assign(x=(KEPT.x * 8).round() / 8)
    moved = data.assign(x=data.x + 1.7e12 + 2**20 * data.firm * data.sector + 2**22 * data.year)
    assert_allclose(*(ols(TWO_WAY, each).fit().coef_table() for each in (data, moved)), rtol=1e-6)


def test_swallowed_predictors_are_nan():
    data = KEPT.assign(age=KEPT.year * 0.1 - np.sqrt(KEPT.firm), more=KEPT.x + np.log(KEPT.firm))
    with pytest.warns(RankWarning, match="explain all of 'age'.*'more'"):
        fit = ols("y ~ age + x + more + d | firm + year", data).fit(cluster="firm")
    assert fit.aliased == ["age", "more"]
    assert_allclose(fit.coef_table().dropna(), ols(TWO_WAY, data).fit(cluster="firm").coef_table())
    assert_allclose(fit.predict(data), fit.fittedvalues)
    with pytest.warns(RankWarning, match="do not determine"):
        assert fit.predict(data.assign(age=0.0)).isna().all()


def test_singletons_go_repeatedly_and_unknown_levels_are_refused():
    data = pd.DataFrame({"a": list("ppqqrrssttu"), "b": list("kkllmmmmlnn")})
    data = data.assign(x=np.sin(np.arange(11.0) ** 2), y=np.cos(np.arange(11.0) ** 3))
    fit = ols("y ~ x | a + b", data).fit()
    assert fit.nobs == 8
    assert "3 rows were dropped for being alone" in str(fit.summary())
    with pytest.raises(DataError, match="'a' has the level 'z'"):
        fit.predict({"x": 1, "a": "z", "b": "k"})
    with pytest.warns(RankWarning, match="no chain of rows"):
        found = fit.predict({"x": [1, 1], "a": ["p", "p"], "b": ["k", "m"]})
    assert found.isna().tolist() == [False, True]


def test_effects_alone():
    fit = ols("y ~ 1 | firm", KEPT).fit(cluster="state")
    assert_allclose(fit.absorbed_effects["firm"], KEPT.groupby("firm").y.mean())
    assert "firm (35 levels)" in str(fit.summary())


def test_what_needs_the_effects_columns_is_refused():
    fit = ols(TWO_WAY, KEPT).fit(cluster="firm")
    for call in fit.get_prediction, fit.average_predictions:
        with pytest.raises(ArgumentError, match="errors of the absorbed effects"):
            call()
    with pytest.raises(ArgumentError, match="cannot test the absorbed effects"):
        fit.compare_f_test(ols("y ~ x | firm", KEPT).fit())
    with pytest.raises(DataError, match="absorb different effects"):
        linstat.anova_lm(ols("y ~ x | firm", KEPT).fit(), fit)


@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        (ols, "y ~ x + d | firm + boss + sector^year", {"cluster": ["name", "year"]}),
        (ols, TWO_WAY, {"cov_type": "CR2", "cluster": "state"}),
        (ols, TWO_WAY, {"cov_type": "DK", "cov_kwds": {"time": "year", "maxlags": 2}}),
        (iv, "y ~ x | firm | d ~ z1 + z2", {"cluster": "state"}),
        (poisson, "count ~ x | firm", {"cluster": "state"}),
    ],
)
def test_dask_and_saving(family, formula, options):
    data = PANEL.assign(name="firm " + PANEL.firm.astype(str))
    fit, far = (family(formula, each).fit(**options) for each in (data, lazy(data)))
    assert_allclose(far.coef_table(), fit.coef_table(), rtol=1e-8)
    assert_allclose(far.leverage.compute(), fit.leverage)
    far.save(file := io.BytesIO())
    back = linstat.load(io.BytesIO(file.getvalue()))
    assert_allclose(back.predict(data.loc[fit.resid.index]), fit.fittedvalues)
    assert str(back.summary()) == str(fit.summary())


@pytest.mark.filterwarnings("ignore:The robust variance")
def test_poisson_is_fixests():
    model = poisson("count ~ x + d | firm + year", PANEL, exposure="w")
    for kind, table in R["poisson"]["tables"].items():
        fit = model.fit(**errors(kind) | {"use_t": False})
        if kind == "iid":
            # fixest inflates even these, where R's glm and linstat do not.
            fit = model.fit(scale=(fit.nobs - 1) / fit.df_resid)
        assert_allclose(fit.coef_table()[["coef", "se", "pvalue"]], table, rtol=1e-6, err_msg=kind)
    assert_allclose(
        [fit.nobs, fit.llf, fit.deviance], [R["poisson"][k] for k in ("nobs", "llf", "deviance")]
    )
    assert "responses are all zero" in str(fit.summary())


def test_poisson_is_as_with_dummies():
    fit = poisson("count ~ x | firm + year", PANEL, exposure="w", weights="boss").fit(
        cov_type="HC3"
    )
    used = PANEL.loc[fit.resid.index]
    full = poisson("count ~ x + C(firm) + C(year)", used, exposure="w", weights="boss").fit(
        cov_type="HC3"
    )
    assert_allclose(fit.coef_table(), full.coef_table().loc[["x"]], rtol=1e-7)
    for (
        name
    ) in "fittedvalues resid_deviance leverage hat_matrix null_deviance aic pearson_chi2".split():
        assert_allclose(getattr(fit, name), getattr(full, name), rtol=1e-7, atol=1e-8, err_msg=name)
    assert_allclose(fit.predict(used.assign(x=1)), full.predict(used.assign(x=1)))
    assert len(fit.plot_diagnostics().axes) == 4


def test_poisson_drops_separated_zeros():
    data = KEPT[KEPT.firm != 11]
    data = data.assign(flag=(data["count"] == 0) * data.z1.clip(lower=0))
    with pytest.warns(RankWarning) as caught:
        fit = poisson("count ~ x + flag | firm + year", data).fit()
    assert "Separation" in str(caught[0].message)
    rest = poisson("count ~ x | firm + year", data[data.flag == 0]).fit()
    assert (fit.nobs, fit.aliased) == (rest.nobs, ["flag"])
    assert_allclose(fit.coef_table().dropna(), rest.coef_table())


def test_an_event_study_is_drawn_along_time_with_its_reference():
    data = KEPT.assign(since=(KEPT.year - 2005).where(KEPT.sector == 0, -1))
    fit = ols("y ~ x + C(since, Treatment(-1)) | firm + year", data).fit(cluster="firm")
    ax = fit.plot_coefficients(terms="since").axes[0]
    assert_allclose(ax.collections[-1].get_offsets().T, [[-4, -3, -2, 0, 1, 2, 3], fit.params[:-1]])
    assert [(text.get_text(), text.xy) for text in ax.texts] == [("reference", (-1, 0))]
    assert [t.get_text() for t in fit.plot_coefficients(terms=["x"]).axes[0].get_yticklabels()] == [
        "x"
    ]
    with pytest.raises(ArgumentError, match="'sinc' is no term"):
        fit.plot_coefficients(terms="sinc")


@pytest.mark.parametrize(
    "make",
    [
        lambda data: ols("invest ~ value | firm + year", data),
        lambda data: iv("invest ~ [value ~ capital] | firm", data),
        lambda data: poisson("count ~ value | firm", data),
    ],
)
def test_plot_fit_draws_the_average_prediction(make):
    firms = linstat.datasets.load("grunfeld").eval("count = invest // 1")
    fit = make(firms).fit()
    ax = fit.plot_fit("value").axes[0]
    x, y = next(line for line in ax.lines if line.get_label() == "fit").get_data()
    assert_allclose(y[[0, -1]], [fit.predict(firms.assign(value=at)).mean() for at in x[[0, -1]]])
    adjusted = np.interp(firms["value"], x, y) + fit.resid
    points = firms["count"] if hasattr(fit, "deviance") else adjusted
    assert_allclose(np.sort(ax.collections[0].get_offsets()[:, 1]), np.sort(points), atol=1e-8)


def test_plot_fit_has_no_curve_for_a_column_that_the_effects_swallow():
    data = KEPT.assign(size=KEPT.groupby("firm")["x"].transform("mean"))
    with pytest.warns(RankWarning):
        fit = ols("y ~ x + size | firm", data).fit()
    with pytest.raises(DataError, match="does not determine"):
        fit.plot_fit("size")


def dummy_matrix(data, factors):
    return pd.get_dummies(data[list(factors)].astype(str), dtype=float).to_numpy()


def thin(seed, n, levels):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.integers(levels, size=(n, 3)), columns=list("abc"))
    return data.assign(x=rng.normal(size=n), y=rng.normal(size=n))


@pytest.mark.parametrize("seed", range(6))
def test_three_way_gravity_is_as_with_dummies(seed):
    rng = np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product([range(7), range(7), range(4)], names=list("odt"))
    data = cells.to_frame(index=False).query("o != d")
    data["x"] = rng.normal(size=len(data))
    size = 9 + rng.normal(size=(7, 7))[data.o, data.d] * 2 + rng.normal(size=len(data)) / 3
    data["y"] = np.ceil(np.exp(size + data.x / 4))
    data = data.assign(a=data.o * 9 + data.t, b=data.d * 9 + data.t, c=data.o * 9 + data.d)
    with warnings.catch_warnings(action="ignore"):
        full = poisson("y ~ C(a) + C(b) + C(c) + x", data).fit(cov_type="HC0")
    with lowered() if seed % 2 else nullcontext():
        fit = poisson("y ~ x | o^t + d^t + o^d", data).fit(cov_type="HC0")
    assert fit.df_resid == len(data) - np.linalg.matrix_rank(dummy_matrix(data, "abc")) - 1
    assert_allclose(fit.coef_table(), full.coef_table().loc[["x"]], rtol=1e-7)


@pytest.mark.parametrize("way", ["dense", "probes", "bound"])
@pytest.mark.parametrize("levels", [60, 100, 115])
def test_thin_designs_have_their_rank_or_a_close_bound(way, levels, monkeypatch):
    data = thin(0, 300, levels)
    data = pd.concat([data, data[:150].assign(x=data.y, y=data.x**2)], ignore_index=True)
    if way != "dense":
        monkeypatch.setattr(absorbing, "_DENSE_WIDTH", 0)
    if way == "bound":
        monkeypatch.setattr(absorbing, "_PROBE_CELLS", 0)
    fit = ols("y ~ x | a + b + c", data).fit()
    used = data.loc[fit.resid.index]
    x = np.c_[dummy_matrix(used, "abc"), used.x]
    hat, df = x @ np.linalg.pinv(x, rcond=1e-10), len(x) - np.linalg.matrix_rank(x)
    assert_allclose(fit.fittedvalues, hat @ used.y, atol=1e-8)
    assert_allclose(fit.leverage, hat.diagonal(), atol=1e-7)
    is_bound = "lower bound" in " ".join(fit.summary().notes)
    assert is_bound <= (way == "bound")
    assert df - 40 * is_bound <= fit.df_resid <= df


@pytest.mark.filterwarnings("ignore::linstat.RankWarning")
@pytest.mark.parametrize("place", [lambda data: data, lazy], ids=["memory", "dask"])
@pytest.mark.parametrize("seed", range(3))
def test_singleton_levels_are_predicted_where_the_dummies_determine_them(seed, place):
    data = pd.concat([thin(seed, 60, 5), thin(seed + 9, 70, 45)], ignore_index=True)
    new = data.assign(x=1.0, b=np.roll(data.b, 1) if seed else data.b)
    with lowered() if seed == 1 else nullcontext():
        fit = ols("y ~ x | a + b + c", place(data)).fit()
    fit.save(file := io.BytesIO(), remove_data=True)
    both = pd.concat([data, new])
    x, rows = np.split(np.c_[dummy_matrix(both, "abc"), both.x], 2)
    inverse = np.linalg.pinv(x, rcond=1e-10)
    known = np.abs(rows @ inverse @ x - rows).max(axis=1) < 1e-8
    assert fit.nobs < 110
    for each in (fit, linstat.load(io.BytesIO(file.getvalue()))):
        expected = np.where(known, rows @ inverse @ data.y, np.nan)
        assert_allclose(each.predict(new), expected, atol=1e-8)


def test_poisson_and_iv_predict_singleton_levels():
    data = KEPT[(KEPT.firm > 3) | ~KEPT.firm.duplicated()].eval("count = count + 1")
    for make, terms, options in (
        (poisson, "count ~ x", {"exposure": "w"}),
        (iv, "y ~ x + [d ~ z1]", {}),
    ):
        fit = make(f"{terms} | firm + year", data, **options).fit()
        full = make(f"{terms} + C(firm) + C(year)", data, **options).fit()
        assert fit.nobs < full.nobs
        assert_allclose(fit.predict(KEPT), full.predict(KEPT), rtol=1e-7)
    with pytest.raises(DataError, match="dropped as a singleton"):
        ols(TWO_WAY, data).fit().get_prediction(data)


def test_a_chain_of_singletons_is_dropped_in_a_few_passes(monkeypatch):
    rows, passes, reduce = np.arange(3000), [], MemorySample.reduce
    chain = {"a": np.r_[0, 0, 0, (rows + 1) // 2], "b": np.r_[0, 0, 0, rows // 2 + 1]}
    monkeypatch.setattr(MemorySample, "reduce", lambda *a: passes.append(1) or reduce(*a))
    fit = ols("y ~ 1 | a + b", chain | {"y": np.sin(np.arange(3003.0))}).fit()
    assert (fit.nobs, len(passes) < 20) == (3, True)
    assert_allclose(fit.predict(chain)[3:], np.sin(rows + 3.0), atol=1e-9)


@pytest.mark.parametrize(
    ("make", "formula"),
    [
        (ols, "y ~ {} | firm + year"),
        (ols, "y ~ C(firm) + C(year) + {}"),
        (poisson, "I(count + 1) ~ {} | firm + year"),
        (poisson, "I(count + 1) ~ C(firm) + C(year) + {}"),
        (iv, "y ~ {} | firm + year | d ~ z1"),
        (linstat.rlm, "y ~ C(firm) + C(year) + {}"),
    ],
)
@pytest.mark.parametrize("kind", [float, bool])
def test_a_redundant_interaction_loses_its_reference_level(make, formula, kind):
    data = KEPT.assign(treat=(KEPT.sector == 0).astype(kind), era=(KEPT.year - 2001) // 3)
    by_hand = data.eval("early = 1.0 * (era == 0) * treat").eval("late = 1.0 * (era == 2) * treat")
    expected = make(formula.format("early + late"), by_hand).fit().coef_table()
    with pytest.warns(RankWarning):
        fit = make(formula.format("C(era, Treatment(1)):treat"), data).fit()
    table = fit.coef_table().filter(like=":treat", axis=0)
    lost = table.index[table.coef.isna()]
    assert lost.str.contains(r"\[1\]" if kind is float else "False").all()
    assert_allclose(table.dropna(), expected.loc[["early", "late"]], rtol=1e-6)
    assert not any("not identified" in note and ":treat" in note for note in fit.summary().notes)


@pytest.mark.parametrize("make", [ols, poisson, linstat.mle, linstat.rlm, linstat.quantreg])
def test_a_summary_does_not_test_what_is_not_identified(make):
    with warnings.catch_warnings(action="ignore"):
        summary = make("count ~ x + d + z1 + I(d + z1)", KEPT).fit().summary()
    table = summary.tables[1].frame
    assert table.filter(like="P>").iloc[:, 0].notna().tolist() == [True, True, False, False, False]
    assert table["coef"].notna().sum() == 4
    assert any("not identified, and so are not tested: 'd'" in note for note in summary.notes)


def test_editing_the_effects_leaves_the_fit_alone():
    fit = ols("y ~ 1 | firm", KEPT).fit()
    fit.absorbed_effects["firm"].iloc[:] = 0.0
    assert_allclose(fit.absorbed_effects["firm"], KEPT.groupby("firm").y.mean())


def test_ways_to_write_one_model_have_one_answer():
    def table(effects):
        return ols(f"y ~ x | {effects}", PANEL).fit(cluster="state").coef_table()

    assert_allclose(table("sector:year"), table("sector^year"))
    assert_allclose(table("sector/year"), table("sector^year"))
    assert_allclose(table("firm + state + year"), table("firm + year"))
