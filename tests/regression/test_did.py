"""Staggered treatment, against R and against the estimators' definitions."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linstat
from linstat import ArgumentError, DataError, RankWarning, did, ols, summary_col

REFERENCE = Path(__file__).parents[1] / "reference"
R = json.loads((REFERENCE / "staggered.json").read_text())
FULL = pd.read_csv(REFERENCE / "staggered.csv")
HOLES = FULL[FULL.kept == 1]
METHODS = ("imputation", "sun-abraham", "callaway-santanna")
each_method = pytest.mark.parametrize("method", METHODS)


def model(data=FULL, terms="1", **options):
    return did(f"y ~ {terms}", data, **{"unit": "id", "time": "year", "cohort": "first"} | options)


def treated(data):
    return (data["first"] > 0) & (data.year >= data["first"])


def everything(fit):
    tables = fit.by_period(), fit.by_cohort()
    return np.vstack([np.r_[fit.params, fit.bse], *(each[["estimate", "se"]] for each in tables)])


@pytest.mark.parametrize(
    ("method", "name", "made", "options"),
    [
        ("sun-abraham", "plain", {}, {}),
        (
            "sun-abraham",
            "full",
            {"data": HOLES, "terms": "x", "weights": "w"},
            {"cluster": "state"},
        ),
        ("callaway-santanna", "plain", {}, {}),
        ("callaway-santanna", "never", {}, {"control": "never", "anticipation": 1}),
        ("callaway-santanna", "full", {"terms": "u + x", "weights": "w"}, {}),
        ("imputation", "plain", {}, {}),
        ("imputation", "full", {"data": HOLES, "terms": "x"}, {"cluster": "state"}),
        ("imputation", "weighted", {"weights": "w"}, {}),
    ],
)
def test_against_r(method, name, made, options):
    fit = model(**made).fit(method, "CR1" if method == "sun-abraham" else "CR0", **options)
    expected, periods = R[method][name], fit.by_period()[["estimate", "se"]]
    assert_allclose(np.r_[fit.params, fit.bse], expected["overall"], 1e-6)
    # fixest lists any covariate first.
    assert_allclose(periods, expected["period"][(method, name) == ("sun-abraham", "full") :], 1e-6)
    assert_allclose(fit.by_cohort()[["estimate", "se"]], expected["cohort"], 1e-6)


def test_imputation_averages_what_the_untreated_rows_do_not_predict():
    after = HOLES[treated(HOLES)]
    first = ols("y ~ x + C(id) + C(year)", HOLES[~treated(HOLES)], weights="w").fit()
    effects = (after.y - first.predict(after)) * after.w
    fit = model(HOLES, "x", weights="w").fit()
    assert fit.params["ATT"] == pytest.approx(effects.sum() / after.w.sum(), 1e-10)
    for table, by in (
        (fit.by_period().loc[0:], after.year - after["first"]),
        (fit.by_cohort(), after["first"]),
    ):
        assert_allclose(table.estimate, effects.groupby(by).sum() / after.w.groupby(by).sum(), 1e-9)


def test_growing_effects_mislead_the_two_way_fit_alone():
    rng, (unit, year) = np.random.default_rng(0), np.divmod(np.arange(1200), 12)
    data = pd.DataFrame(
        {"id": unit, "year": year + 1, "first": np.array([3, 3, 6, 9, 0])[unit % 5]}
    )
    data["on"] = 1.0 * treated(data)
    effects = data.on * (1 + data.year - data["first"])
    truth, found = effects[data.on == 1].mean(), []
    for _ in range(25):
        data["y"] = effects + rng.normal(size=100)[unit] + year + rng.normal(size=1200)
        fits = [model(data).fit(method) for method in METHODS]
        fits.append(ols("y ~ on | id + year", data).fit(cluster="id"))
        found.append([fit.params.item() for fit in fits])
    bias, noise = np.mean(found, axis=0) - truth, np.std(found, axis=0) / 5
    assert (np.abs(bias[:3]) < 3 * noise[:3]).all()
    assert bias[3] < -truth / 3
    assert any("linstat.did" in note for note in fits[3].summary().notes)


@pytest.mark.parametrize("on", ["year >= 2005 and first > 0", "x > 0", "year >= first + 9"])
def test_other_dummies_get_no_note(on):
    fit = ols(
        "y ~ I(on * 1.0) + x | id + year", FULL.assign(on=FULL.eval(on) & (FULL.year > 2001))
    ).fit()
    assert not any("linstat.did" in note for note in fit.summary().notes)


@each_method
@settings(max_examples=3, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_order_units_and_fixed_effects_change_nothing(method, seed):
    rng, data = np.random.default_rng(seed), HOLES.sample(frac=1, random_state=seed)
    moved = rng.normal(size=91)[data.id] + rng.normal(size=7)[data.year - 2001]
    data = data.assign(
        y=3 * data.y + 100 * moved, x=1e4 * data.x + 1e6, id="u" + data.id.astype(str)
    )
    fits = [model(each, "x", weights="w").fit(method) for each in (data, HOLES)]
    assert_allclose(everything(fits[0]), 3 * everything(fits[1]), 1e-6)


@each_method
def test_the_timing_may_be_given_in_any_way(method):
    expected, start = everything(model().fit(method)), FULL["first"].where(FULL["first"] > 0)

    def dates(years):
        return pd.to_datetime(years.astype("Int64").astype(str), format="%Y", errors="coerce")

    for other in (
        model(cohort=start),
        model(cohort=start.fillna(np.inf)),
        model(cohort=None, treatment=treated(FULL)),
        model(FULL.assign(on=treated(FULL)), cohort=None, treatment="on"),
        model(time=dates(FULL.year), cohort=dates(start)),
    ):
        assert_allclose(everything(other.fit(method)), expected, 1e-9)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.concat([FULL, FULL[:1]], ignore_index=True), {}, "several for"),
        (FULL.assign(on=FULL.year == 2003), {"cohort": None, "treatment": "on"}, "switches off"),
        (FULL.assign(first=FULL.year), {}, "varies within"),
        (FULL.assign(first=2001), {}, "no untreated rows"),
        (FULL.assign(first=0), {}, "ever treated"),
        (FULL.assign(first=2004), {}, "untreated units to be compared"),
        (FULL, {"treatment": "kept"}, "either cohort="),
        (FULL, {"terms": "x | state"}, "takes no |"),
    ],
)
def test_what_is_no_staggered_design(data, options, message):
    with pytest.raises((DataError, ArgumentError), match=message):
        model(data, **options).fit()


@each_method
def test_units_treated_from_the_start_are_dropped_and_counted(method):
    fit = model(FULL.assign(first=FULL["first"].mask(FULL.id <= 3, 1999))).fit(method)
    assert_allclose(everything(fit), everything(model(FULL[FULL.id > 3]).fit(method)))
    assert "Dropped, as treated from the start: 3 units with 21 rows." in fit.summary().notes


@each_method
def test_one_treated_unit_has_no_error(method):
    with pytest.warns(RankWarning, match="of one id"):
        fit = model(FULL[(FULL["first"] == 0) | (FULL.id == 1)]).fit(method)
    assert np.isfinite(fit.params["ATT"])
    assert np.isnan(fit.bse["ATT"])


@each_method
def test_bands_and_pretrends(method):
    fit = model().fit(method)
    each, band = fit.by_period(), fit.by_period(simultaneous=True)
    bonferroni = fit.by_period(0.05 / len(each))
    assert ((each.ci_upper < band.ci_upper) & (band.ci_upper < bonferroni.ci_upper)).all()
    assert fit.pretrend_test(1).pvalue == pytest.approx(each.pvalue[-2])
    drifting = FULL.assign(y=FULL.y + (FULL["first"] > 0) * FULL.year)
    assert model(drifting).fit(method).pretrend_test().pvalue < 1e-4


def test_tables_plots_and_files():
    fits = [model().fit(method) for method in METHODS]
    table = summary_col(fits, "%.3f").tables[0]
    assert table.loc["ATT"].tolist() == [f"{fit.params.item():.3f}" for fit in fits]
    assert table.loc["year FE"].tolist() == ["Yes"] * 3
    assert table.loc["Method"].tolist() == ["Imputation", "Sun-Abraham", "Callaway-Sant'Anna"]
    (ax,) = fits[0].plot_event_study(fits[1:], window=(0, 3)).axes
    for at, fit in enumerate(fits):
        drawn = ax.collections[3 * at + 1].get_offsets()[:, 1]
        assert_allclose(drawn, fit.by_period().estimate.loc[0:3])
    for remove in (False, True):
        fits[2].save(file := io.BytesIO(), remove_data=remove)
        file.seek(0)
        assert str(linstat.load(file).summary()) == str(fits[2].summary())


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("lags", "y ~ lag(x) + lead(x) + diff(x, 2) | id", {"cluster": "id"}),
        ("i", "y ~ i(year, u, ref=2004) | id + year", {"cluster": "id"}),
        ("slopes", "y ~ x + I(x**2) | id[year]", {}),
        ("clustered", "y ~ x + I(x**2) | id[year] + year", {"cluster": "id"}),
    ],
)
@pytest.mark.filterwarnings("ignore:345 of 552 rows")
def test_formulas_against_fixest(name, formula, options):
    made = ols(formula, HOLES, panel=("id", "year"))
    fit = made.fit(cov_type="CR1" if options else "nonrobust", **options)
    assert_allclose(fit.coef_table()[["coef", "se"]], R["fixest"][name], 1e-6)


@pytest.mark.parametrize("never", [0, -1])
def test_a_code_for_never_that_reads_as_a_period_warns(never):
    start = FULL.year.min()
    first = (FULL["first"] - start).where(FULL["first"] > 0)
    data = FULL.assign(year=FULL.year - start, first=first)
    assert_allclose(model(data).fit().params, model().fit().params)
    with pytest.warns(linstat.DataWarning, match=f"cohort {never} stands for never treated"):
        model(data.fillna({"first": never})).fit()


def test_months_written_as_numbers_follow_each_other_across_a_new_year():
    def spelled(year):
        months = year - FULL.year.min() + 9
        return (201901 + months // 12 * 100 + months % 12).where(year > 0, 0)

    fit = model(FULL.assign(year=spelled(FULL.year), first=spelled(FULL["first"]))).fit()
    pd.testing.assert_frame_equal(fit.by_period(), model().fit().by_period())
