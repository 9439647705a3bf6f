"""Lags within units, i(), and absorbed slopes."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linstat
from linstat import DataError, DataWarning, FormulaError, iv, ols, poisson

pytestmark = pytest.mark.filterwarnings("ignore::linstat.exceptions.RankWarning")
PANEL = ("firm", "year")


def panel(seed=0, firms=12, years=9, share=0.85):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    data = pd.DataFrame({"firm": firm, "year": year + 2000, "treat": firm % 2 == 0})
    data[["x", "z", "y"]] = rng.normal(size=(len(data), 3))
    data["w"], data["x"] = rng.uniform(0.5, 2, len(data)), data.x + data.z
    return data.sample(frac=share, random_state=seed)


def lagged(formula, data, **options):
    return ols(formula, data, **{"panel": PANEL} | options)


def merged(data, k):
    """Return x of k years before, by a join."""
    earlier = data.set_index(["firm", "year"]).x
    return earlier.reindex(list(zip(data.firm, data.year - k, strict=True))).to_numpy()


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 3))
def test_lags_respect_units_and_gaps_in_any_order(seed, k):
    data = panel(seed, firms=30)
    expected = np.c_[merged(data, k), merged(data, -1), data.x - merged(data, k)]
    with warnings.catch_warnings(action="ignore"):
        model = lagged(f"y ~ 0 + lag(x, {k}) + lead(x) + diff(x, k={k})", data)
    assert_allclose(model.exog, expected[~np.isnan(expected).any(axis=1)])


@pytest.mark.parametrize(
    "times",
    [
        lambda year: year * 5,
        lambda year: year + 18_000,
        lambda year: 20191 + (year - 2000) // 4 * 10 + (year - 2000) % 4,
        lambda year: 201901.0 + (year - 1992) // 12 * 100 + (year - 1992) % 12,
        lambda year: 20190101 + (year - 1992) // 12 * 10_000 + (year - 1992) % 12 * 100,
        lambda year: pd.to_datetime(year.astype(str) + "-12-31"),
        lambda year: pd.to_datetime(year.astype(str)).dt.to_period("Y"),
        lambda year: pd.Categorical(year.astype(str), ordered=True),
        lambda year: pd.bdate_range("2021-03-10 09:00", periods=9, tz="US/Eastern")[year - 2000],
    ],
)
def test_any_regular_times_give_the_same_lags(times):
    data = panel()
    other = data.assign(year=times(data.year), firm="f" + data.firm.astype(str))
    fits = [lagged("y ~ lag(x)", each).fit() for each in (data, other)]
    assert_allclose(fits[0].params, fits[1].params)
    fits[1].save(file := io.BytesIO(), remove_data=True)
    saved = linstat.load(file)
    assert_allclose(saved.predict(other), fits[0].predict(data))
    # Every other period is not a panel with a longer step.
    assert saved.predict(other[data.year % 2 == 0]).isna().all()


def test_lags_nest_and_take_factors_responses_and_instruments():
    data = panel().assign(g=lambda d: np.where(d.x > 0, "up", "down"))
    assert_allclose(
        lagged("diff(y) ~ lag(diff(x))", data).exog[:, 1],
        lagged("diff(y) ~ I(lag(x) - lag(x, 2))", data).exog[:, 1],
    )
    by_hand = data.assign(before=merged(data, 1)).dropna()
    assert_allclose(lagged("y ~ lag(g)", data).exog[:, 1], by_hand.before > 0)
    fit = iv("y ~ [x ~ lag(x)] | firm", data, panel=PANEL).fit()
    assert_allclose(fit.params, iv("y ~ [x ~ before] | firm", by_hand).fit().params)
    assert lagged("y ~ . + lag(y)", data[["y", "x", *PANEL]]).exog_names[1:] == ["x", "lag(y)"]


def test_what_a_lag_cannot_do():
    data = panel(share=1)
    with pytest.raises(FormulaError, match=r"panel=\('firm', 'year'\)"):
        ols("y ~ lag(x)", data)
    with pytest.raises(DataError, match="several for firm 0 at year 2003"):
        lagged("y ~ lag(x)", pd.concat([data, data.loc[[3]]]))
    with pytest.raises(FormulaError, match="whole number"):
        lagged("y ~ lag(x, 0.5)", data)
    with pytest.raises(linstat.ArgumentError, match="panel must name"):
        lagged("y ~ x", data, panel="firm")
    with pytest.raises(DataError, match="no column 'yr'"):
        lagged("y ~ x", data, panel=("firm", "yr"))
    dd = pytest.importorskip("dask.dataframe")
    with pytest.raises(DataError, match="Add the lagged column"):
        lagged("y ~ lag(x)", dd.from_pandas(data, 2))


@pytest.mark.parametrize("term", ["x.shift(1)", "x.diff()", "log(w).pct_change()"])
def test_a_shift_by_position_warns_where_there_are_units(term):
    data = panel()
    with pytest.warns(DataWarning, match=r"lag\(x\).*panel="):
        ols(f"y ~ {term} | firm", data)
    with pytest.warns(DataWarning, match=r"lag\(x\)"):
        linstat.lmer(f"y ~ {term} + (1 | firm)", data)
    with warnings.catch_warnings(action="error"):
        ols(f"y ~ {term}", data)
        ols("y ~ x.groupby(firm).shift(1) | firm", data)


def test_i_has_a_column_for_each_level_but_the_references():
    data, base = panel(), 2004
    years = [year for year in range(2000, 2009) if year != base]
    model = ols("y ~ i(year, treat, ref=base) | firm + year", data)
    assert model.exog_names == [f"i(year, ref=base)[T.{year}]:treat" for year in years]
    assert_allclose(model.exog, np.equal.outer(data.year.values, years) * data[["treat"]].values)
    assert_allclose(ols("y ~ i(year, firm % 2 == 0, ref=2004) | firm", data).exog, model.exog)
    assert len(ols("y ~ 0 + i(year, x)", data).exog_names) == 9
    assert len(ols("y ~ 0 + i(year, ref=[2000, 2004])", data).exog_names) == 7
    assert model.fit().anova(3)["df"].iloc[0] == 8
    assert model.fit().plot_coefficients(terms="year").axes[0].get_xlabel() == "year"


def test_i_bins_its_ends_and_leaves_references_alone():
    data = panel().assign(since=lambda d: (d.year - 2004).where(d.treat, -1000))
    fit = ols("y ~ i(since, ref=[-1, -1000], bin=(-3, 2)) | firm + year", data).fit()
    binned = data.assign(since=data.since.clip(-3, 2).where(data.treat, -1))
    expected = ols("y ~ C(since, Treatment(-1)) | firm + year", binned).fit()
    assert_allclose(fit.params, expected.params)
    assert_allclose(fit.predict(data[:9]), expected.fittedvalues[:9])
    assert ols("y ~ i(year, bin=(None, 2001))", data).exog_names[1].endswith("[T.2001]")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("i(year, treat, ref=-1)", "no level -1"),
        ("i(year, treat, 2004)", "ref="),
        ("i(year, bin=3)", "lowest and the highest"),
        ("i(year, name)", "numbers or booleans"),
    ],
)
def test_i_refuses(term, message):
    with pytest.raises(FormulaError, match=message):
        ols(f"y ~ {term}", panel().assign(name="a"))


@pytest.mark.parametrize(
    ("absorbed", "dummies"),
    [
        ("firm[year]", "C(firm) * t"),
        ("firm[year] + year", "C(firm) * t + C(year)"),
        ("year + firm[year, z]", "C(firm) * (t + z) + C(year)"),
        ("treat[year] + firm", "C(firm) + treat:t"),
        ("firm[flat]", "C(firm) * flat"),
    ],
)
def test_absorbed_slopes_are_the_regression_with_dummies(absorbed, dummies):
    data = panel().assign(t=lambda d: d.year - 2004, flat=lambda d: d.z * (d.firm > 3) + d.firm)
    ours, theirs = (
        ols(f"y ~ x {way}", data, weights="w") for way in (f"| {absorbed}", f"+ {dummies}")
    )
    for options in ({}, {"cov_type": "HC3", "use_t": True}, {"cov_type": "CR2", "cluster": "firm"}):
        tables = (each.fit(**options).coef_table().loc["x"] for each in (ours, theirs))
        assert_allclose(*tables, rtol=1e-7)
    ours, theirs = ours.fit(), theirs.fit()
    assert ours.df_resid == theirs.df_resid
    assert_allclose(ours.hat_matrix, theirs.hat_matrix, atol=1e-9)
    assert_allclose(ours.predict(data[:5]), theirs.fittedvalues[:5])
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(*(fit.get_prediction(data[:5]).se_mean for fit in (ours, theirs)))
    for cluster in ("firm", "year"):
        tests = [fit.wild_bootstrap("x", cluster=cluster, draws=199) for fit in (ours, theirs)]
        assert_allclose(tests[0].conf_int(), tests[1].conf_int(), rtol=1e-6)


def test_absorbed_slopes_are_reported_and_work_at_any_size():
    data = panel(firms=1500, years=5, share=0.95)
    fit = ols("y ~ x | firm[year] + year", data).fit()
    effects, used = fit.absorbed_effects, data.loc[fit.fittedvalues.index]
    parts = used.firm.map(effects["firm"]) + used.firm.map(effects["firm[year]"]) * used.year
    parts += used.year.map(effects["year"]) + fit.params["x"] * used.x
    assert_allclose(parts, fit.fittedvalues, atol=1e-8)
    assert fit.df_resid == fit.nobs - 1 - 2 * used.firm.nunique() - 3
    dd = pytest.importorskip("dask.dataframe")
    lazy = ols("y ~ x | firm[year] + year", dd.from_pandas(data, 2)).fit()
    assert_allclose(lazy.coef_table(), fit.coef_table())
    with pytest.raises(FormulaError, match=r"year:C\(firm\)"):
        poisson("w ~ x | firm[year]", data).fit()


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        *((name, "y ~ {}", {}) for name in "wls gls mle rlm quantreg bayes tobit".split()),
        *((name, "y ~ {}", {}) for name in "ridge lasso elastic_net".split()),
        *(
            (name, "count ~ {}", {})
            for name in "poisson ordinal mnlogit zeroinflated hurdle".split()
        ),
        ("glm", "count ~ {} | firm", {"family": "poisson"}),
        ("lmer", "y ~ {} + (1 | firm)", {}),
        ("glmer", "count ~ {} + (1 | firm)", {"family": "poisson"}),
    ],
)
def test_every_family_takes_a_panel(name, formula, options):
    data = panel().assign(count=lambda d: d.y.abs().round().clip(0, 2), y=lambda d: d.y.clip(0))
    data["before"] = merged(data, 1)
    make = getattr(linstat, name)
    ours = make(formula.format("lag(x)"), data, panel=PANEL, **options)
    assert_allclose(ours.exog, make(formula.format("before"), data, **options).exog)


def test_the_effect_of_a_lag_is_refused_with_a_way_out():
    firms = linstat.datasets.load("grunfeld")
    fit = ols("invest ~ lag(value) + capital", firms, panel=PANEL).fit()
    with pytest.raises(linstat.DataError, match="other predictors by name"):
        fit.marginal_effects()
    assert_allclose(fit.marginal_effects("capital")["estimate"], fit.params["capital"])
