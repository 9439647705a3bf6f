"""Imputation and pooling, against R's mice, and on awkward input."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import linstat
from linstat import DataWarning, LinstatError, SurveyDesign, impute, logit, ols, pool
from linstat.models.imputation.rubin import _joint_df

REFERENCE = Path(__file__).parents[1] / "reference"
R = json.loads((REFERENCE / "imputations.json").read_text())
DATA, *FRAMES = (
    frame.drop(columns=".imp").reset_index(drop=True)
    for _, frame in pd.read_csv(REFERENCE / "imputations.csv").groupby(".imp")
)
FITS = [ols("y ~ g + x", frame).fit() for frame in FRAMES]


@pytest.mark.parametrize(("name", "response"), [("ols", "y"), ("logit", "flag")])
def test_rubins_rules_are_mices(name, response):
    fit = pool(getattr(linstat, name)(f"{response} ~ g + x", frame).fit() for frame in FRAMES)
    found = {"estimate": fit.params, "t": fit.bse**2, "riv": fit.riv}
    found |= {"df": fit.coef_table()["df"], "fmi": fit.fmi}
    for column, values in found.items():
        assert_allclose(values, R[name][column], 1e-6, err_msg=column)


def test_a_joint_test_is_d1():
    fits = [logit("flag ~ g + x", frame).fit() for frame in FRAMES]
    values = np.array([fit.params[1:] for fit in fits])
    within, mean = np.mean([fit.cov_params().iloc[1:, 1:] for fit in fits], 0), values.mean(0)
    increase = 1.2 * np.trace(np.linalg.solve(within, np.cov(values.T))) / 3
    statistic = mean @ np.linalg.solve(within, mean) / (3 * (1 + increase))
    df = 4 + 8 * (1 + (1 - 2 / 12) / increase) ** 2
    test = pool(fits).f_test(np.eye(4)[1:])
    assert test.fvalue == pytest.approx(statistic)
    # Reiter's degrees of freedom rise with the rows, to Li, Raghunathan and Rubin's.
    assert test.df_denom == pytest.approx(_joint_df(increase, 3, 5, 56))
    assert test.df_denom < 56 < df == pytest.approx(_joint_df(increase, 3, 5, 1e12))
    assert test.pvalue == pytest.approx(stats.f.sf(statistic, 3, test.df_denom))


def test_nested_pooled_fits_are_compared():
    full, small = pool(FITS), pool(ols("y ~ x", frame).fit() for frame in FRAMES)
    assert full.compare_f_test(small)[1] == pytest.approx(full.anova().loc["g", "pvalue"])
    assert full.anova().loc["g", "df_denom"] < 56


def test_imputations_agree_with_mices():
    fit = pool(ols("y ~ g + x", frame).fit() for frame in impute(DATA, 50, iterations=3))
    errors = np.sqrt(R["many"]["t"])
    assert_allclose((fit.params - R["many"]["estimate"]) / errors, 0, atol=0.3)
    assert_allclose(fit.bse, errors, 0.1)


def test_each_kind_of_column_is_drawn_from_its_model():
    rng = np.random.default_rng(0)
    z = rng.normal(size=4000)
    latent = z[:, None] + rng.logistic(size=(4000, 3))
    whole = pd.DataFrame(
        {
            "number": z + rng.normal(size=4000),
            "whole": pd.array(np.rint(latent[:, 0]), "Int64"),
            "flag": pd.array(latent[:, 1] > 0, "boolean"),
            "rating": pd.cut(latent[:, 2], [-99, -1, 1, 99], labels=["low", "mid", "high"]),
            "kind": np.array(list("abc"))[
                np.argmax(np.outer(z, [0, 2, 1]) + rng.gumbel(size=(4000, 3)), 1)
            ],
        }
    )
    lost = rng.random(whole.shape) < special.expit(z - 1)[:, None]
    data = whole.mask(lost).assign(z=z)
    frames = impute(data, 3, iterations=3)
    methods = frames.summary().tables[1].frame["method"].tolist()
    assert methods == ["pmm", "pmm", "logit", "ordinal", "mnlogit"]
    for frame in frames:
        assert frame.where(data.notna()).equals(data)
        assert frame.dtypes.equals(data.dtypes)
        assert frame["number"].isin(data["number"]).all()
    truth, imputed, seen = (
        pd.get_dummies(e).astype(float) for e in (whole, pd.concat(frames), data.dropna())
    )
    gaps = [((each.mean() - truth.mean()) / truth.std()).abs().max() for each in (imputed, seen)]
    assert gaps[0] < 0.04 < 0.4 < gaps[1]
    assert len(frames.plot().axes) == len(frames.plot_trace().axes) == 5


def test_matching_keeps_a_floor_and_reaches_past_its_donors():
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(2, 3000))
    whole = pd.DataFrame({"z": z, "pay": np.maximum(z + noise, 0)})
    imputed = impute(whole.assign(pay=whole.pay.where(whole.index % 2 > 0)), 1)[0]
    assert (imputed.pay == 0).mean() == pytest.approx(0.5, abs=0.03)
    data = pd.DataFrame({"z": z, "y": np.where(z > 1, np.nan, z + 2 * noise)})
    beyond = pd.concat(impute(data, 20)).query("z > 1")
    assert np.polyfit(beyond.z, beyond.y, 1)[0] == pytest.approx(1, abs=0.25)


@settings(max_examples=5)
@given(st.integers(0, 999), st.floats(1e-20, 1e20))
def test_the_draws_follow_the_seed_and_not_the_units(seed, unit):
    data = DATA.assign(y=unit * (DATA.y + 9)).set_axis(["row"] * 60)
    found, same, other = (
        impute(each, 1, iterations=2, random_state=seed + step)[0]
        for each, step in ((data, 0), (DATA, 0), (DATA, 1))
    )
    assert found.x.tolist() == same.x.tolist() != other.x.tolist()
    assert found.index.equals(data.index)


def test_separation_copies_and_constants_are_imputed():
    lost = DATA.index % 6 == 0
    data = DATA.assign(sign=(1.0 * (DATA.y > 0)).mask(lost), copy=DATA.y.mask(lost), one=1)
    frame = impute(data, 1, method={"copy": "normal"})[0]
    assert_allclose(frame["copy"], DATA.y, atol=1e-6)
    assert (frame["sign"] == (DATA.y > 0))[lost].mean() > 0.6


def test_identifiers_are_left_alone():
    data = DATA.assign(name=[f"p{at}" for at in range(60)])
    with pytest.warns(DataWarning, match="'name' holds times, identifiers"):
        frame = impute(data, 1, iterations=2)[0]
    assert frame.equals(impute(data, 1, iterations=2, exclude="name")[0])


def test_chains_that_still_drift_are_named():
    z, a, b = np.random.default_rng(0).normal(size=(3, 4000))
    data = pd.DataFrame({"z": z, "a": z + a, "b": z + a + b})
    data.loc[z > 0, ["a", "b"]] = np.nan
    with pytest.warns(DataWarning, match="'a' were still drifting"):
        impute(data, 8, iterations=4)


def test_progress_is_shown(capsys):
    impute(DATA, 1, iterations=2, progress=True)
    assert "Imputations" in capsys.readouterr().err


def test_losing_most_rows_names_impute():
    with pytest.warns(DataWarning, match=r"linstat\.impute"):
        ols("y ~ x", DATA.assign(x=DATA.x.where(DATA.index < 25)))


def test_a_surveys_fits_are_pooled_within_its_degrees_of_freedom():
    design = SurveyDesign(1 + DATA.flag, psu=DATA.index % 12)
    fits = [ols("y ~ x", frame, design=design).fit() for frame in FRAMES]
    fit = pool(fits)
    assert_allclose(fit.bse**2 / (1 + fit.riv), np.mean([each.bse**2 for each in fits], axis=0))
    assert fit.coef_table()["df"].between(4, 10).all()


@pytest.mark.parametrize("remove_data", [False, True])
def test_a_pooled_fit_is_saved(remove_data):
    fit = pool(FITS)
    fit.save(file := io.BytesIO(), remove_data=remove_data)
    saved = linstat.load(file)
    assert str(saved.summary()) == str(fit.summary())
    assert saved.adjusted_means("g").equals(fit.adjusted_means("g"))
    assert saved.anova().equals(fit.anova())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pool(FITS[0]), "at least two"),
        (lambda: pool(FRAMES), "not of DataFrame"),
        (lambda: pool([FITS[0], ols("y ~ x", FRAMES[1]).fit()]), "differ in their formula"),
        (lambda: pool([FITS[0], FITS[1].get_robustcov_results("HC3")]), "their covariance"),
        (lambda: pool([pool(FITS)] * 2), "pooled already"),
        (lambda: pool(FITS).aic, "no likelihood"),
        (lambda: pool(FITS).resid, "one of the fits"),
        (lambda: impute(DATA.to_numpy()), "frame in memory"),
        (lambda: impute(DATA, 0), "m must"),
        (lambda: impute(DATA.assign(x=np.nan)), "Every value of 'x'"),
        (lambda: impute(DATA.assign(y=np.inf)), "'y' is infinite"),
        (lambda: impute(DATA, method={"g": "pmm"}), "does not suit 'g'"),
        (lambda: impute(DATA, exclude="X"), "no column 'X'"),
        (lambda: impute(DATA.assign(y=DATA.y[:4])), "'y' is observed in 4 rows"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(LinstatError, match=message):
        call()


def test_pairwise_tests_of_several_outcomes_name_what_works():
    fit = pool(linstat.mnlogit("g ~ C(flag) + x", frame).fit() for frame in FRAMES)
    with pytest.raises(LinstatError, match="between="):
        fit.t_test_pairwise("C(flag)")
    assert len(fit.average_predictions(at={"flag": [0, 1]}, between="flag")) == 3


@pytest.mark.parametrize("tie", ["units", "three units", "some rows", "total"])
def test_columns_that_fix_each_other_do_not_keep_their_random_start(tie):
    generator = np.random.default_rng(1)
    x, noise, other = generator.normal(size=(3, 1500))
    gaps = generator.random((3, 1500)) < 0.4
    data = pd.DataFrame({"y": x + noise, "x": np.where(gaps[0], np.nan, x)})
    if tie == "total":
        data["other"] = np.where(gaps[1], np.nan, other)
        data.insert(0, "total", data.x + data.other)
    else:
        data["cm"] = np.where(gaps[1], np.nan, 2.54 * x) if tie == "some rows" else 2.54 * data.x
    if tie == "three units":
        data["mm"] = 25.4 * data.x
    frames = impute(data, m=3)
    # Random starts that stayed would give 0.6.
    slope = pool(ols("y ~ x", frame).fit() for frame in frames).params["x"]
    assert slope == pytest.approx(1, abs=0.07)
    made = frames[0].eval("total - x - other" if tie == "total" else "cm / 2.54 - x")
    assert made.std() < 0.15


def test_a_pooled_gam_reports_no_basis_coefficients():
    fits = [linstat.gam("y ~ s(x, k=5) + g", frame).fit() for frame in FRAMES[:2]]
    assert "s(x)[" not in str(pool(fits).summary())
    assert_allclose(pool(fits).edf, (fits[0].edf + fits[1].edf) / 2)
