"""Paths, held-out predictions, several responses and preprocessing."""

import io
import json
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import savgol_filter
from sklearn.linear_model import ElasticNetCV
from sklearn.model_selection import KFold, ShuffleSplit

import linstat
from linstat import (
    ArgumentError,
    DataError,
    DataWarning,
    datasets,
    elastic_net,
    lasso,
    ols,
    pcr,
    pls,
    ridge,
)
from linstat.preprocess import MSC, SNV, SavitzkyGolay

R = json.loads((Path(__file__).parents[1] / "reference/calibration.json").read_text())
MEAT = datasets.load("tecator")
TRAIN, TEST, SPECTRA = MEAT[:172], MEAT[172:], MEAT.filter(like="x_")
FORMULAS = {"fat": "fat ~ . - water - protein", "y": "fat + water + protein ~ ."}
FAT = FORMULAS["fat"]
SETTINGS = {
    ridge: {"alpha": 0.2},
    lasso: {"alpha": 0.1},
    pls: {"n_components": 2},
    pcr: {"n_components": 2},
}


def frame(rows=40, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("pqrs"))
    data[["p", "q"]] *= 2
    data["g"] = np.resize(list("uvw"), rows)
    return data.assign(
        a=data.p + data.q + rng.normal(size=rows), b=9 + data.r + rng.normal(size=rows)
    )


def reloaded(fit, remove_data=True):
    fit.save(file := io.BytesIO(), remove_data=remove_data)
    return linstat.load(file)


@pytest.mark.parametrize("case", [name for name in R if name.startswith(("pls", "pcr"))])
def test_against_rs_pls(case):
    (family, response, rows), expected = case.split(), R[case]
    model = getattr(linstat, family)(
        FORMULAS[response], MEAT[: int(rows)], standardize=rows == "40"
    )
    fit = model.fit(10, cv=np.arange(int(rows)) % 5)
    assert_allclose(fit.params.iloc[[1, 50, 100]], expected["slopes"], rtol=1e-7)
    assert_allclose(fit.cv_results["mse"], np.mean(expected["cv_mse"], axis=0), rtol=1e-8)
    assert_allclose(fit.cv_predictions[:8], expected["cv_predictions"], rtol=1e-8)
    rmse = np.reshape(expected["test_rmse"], (10, -1)).T.ravel()
    assert_allclose(reloaded(fit).evaluate(TEST, path=True)["rmse"], rmse, rtol=1e-8)
    assert_allclose(fit.predict(TEST[:4], n_components=4), expected["predicted"], rtol=1e-8)
    if response == "y":
        assert_allclose(fit["protein"].cv_results["mse"], expected["cv_mse"][2], rtol=1e-8)


@pytest.mark.parametrize("family", SETTINGS)
def test_a_point_of_the_path_is_the_fit_there(family):
    model, new, (name,) = family("a ~ p + q + r + s + g", frame()), frame(seed=1), SETTINGS[family]
    fit = reloaded(
        model.fit(**SETTINGS[family], cv=4, **({"max_components": 6} if name != "alpha" else {}))
    )
    path = fit.evaluate(new, path=True)
    assert path.index.name == name
    assert_allclose(path.loc[SETTINGS[family][name]], fit.evaluate(new))
    for value in path.index[[0, len(path) // 2, -1]]:
        there = model.fit(**{name: value})
        assert_allclose(path.loc[value], there.evaluate(new), atol=1e-9)
        assert_allclose(fit.predict(new, **{name: value}), there.predict(new), atol=1e-9)
    with pytest.raises(ArgumentError, match=name):
        fit.predict(new, **{name: -1 if name == "alpha" else 7})


@pytest.mark.parametrize(
    "cv", [4, "loo", "g", KFold(3), ShuffleSplit(1, test_size=9, random_state=0)]
)
@pytest.mark.parametrize("family", SETTINGS)
def test_held_out_predictions_give_the_cross_validated_error(family, cv):
    data, ((name, value),) = frame(), SETTINGS[family].items()
    weights = {"weights": 1.0 + np.arange(40) % 3} if name == "alpha" else {}
    model = family("a ~ p + q + r + s", data, **weights)
    fit = reloaded(model.fit(**SETTINGS[family], cv=cv), remove_data=False)
    squares = ((fit.cv_predictions - data.a) ** 2).dropna()
    mse = np.average(squares, weights=weights["weights"][squares.index] if weights else None)
    assert_allclose(mse, fit.cv_results.set_index(name)["mse"][value])
    assert model.fit(**SETTINGS[family]).cv_predictions is None
    with pytest.raises(DataError, match="remove_data"):
        assert reloaded(fit).cv_predictions


def test_a_list_of_l1_ratios_is_searched_as_scikit_learn_does():
    data, ratios, alphas = frame(), [0.1, 0.6, 1.0], np.geomspace(1, 0.003, 15)
    fit = elastic_net("a ~ p + q + r + s", data, standardize=False).fit(
        l1_ratio=ratios, alphas=alphas, cv=KFold(4)
    )
    peer = ElasticNetCV(l1_ratio=ratios, alphas=alphas, cv=KFold(4), tol=1e-12).fit(
        data[list("pqrs")], data.a
    )
    assert (fit.l1_ratio, fit.alpha) == (peer.l1_ratio_, peer.alpha_)
    assert_allclose(fit.cv_results["mse"], peer.mse_path_.mean(axis=2).ravel(), rtol=1e-6)
    assert len(fit.evaluate(data, path=True)) == len(alphas)
    with pytest.raises(ArgumentError, match="lam depends"):
        fit.model.fit(lam=1, l1_ratio=ratios)


@pytest.mark.parametrize(("rows", "cv"), [(40, "loo"), (40, "gcv"), (40, 4), (6, 3)])
def test_ridge_fits_each_response_as_if_alone(rows, cv):
    data, tuning = frame(rows), {"alpha": 0.3, "alphas": [1, 0.1], "cv": cv}
    fits = [
        ridge(f"{y} ~ p + q + r + s + g", data, 1 + data.s**2).fit(**tuning)
        for y in ("a", "b", "a + b")
    ]
    *alone, both = fits
    for name, fit in zip("ab", alone, strict=True):
        for member in ("params", "fittedvalues", "resid", "rsquared", "cv_predictions"):
            assert_allclose(getattr(both, member)[name], getattr(fit, member), atol=1e-12)
        assert_allclose(both[name].cv_results, fit.cv_results)
        assert_allclose(both[name].bse, fit.bse)
        assert_allclose(both.resid_cov[name][name], fit.scale)
    assert_allclose(
        both.cv_results["mse"], np.mean([fit.cv_results["mse"] for fit in alone], axis=0)
    )


@pytest.mark.parametrize("family", [ridge, pls, pcr])
def test_several_responses_as_arrays_on_dask_and_saved(family):
    data, new, tuning = frame(), frame(seed=1), SETTINGS[family]
    fit = family("a + b ~ p + q + r + s", data).fit(**tuning)
    bare = type(fit.model)(data[["a", "b"]].values, data[list("pqrs")].values).fit(**tuning)
    assert_allclose(bare.params, fit.params)
    assert_allclose(
        bare.evaluate(new[list("pqrs")].values, new[["a", "b"]].values), fit.evaluate(new)
    )
    lazy = family("cbind(a, b) ~ p + q + r + s", dd.from_pandas(data, npartitions=2)).fit(**tuning)
    assert_allclose(lazy.resid.compute(), fit.resid)
    assert_allclose(lazy["a"].resid.compute(), fit.resid["a"])
    for again in (lazy, reloaded(lazy), reloaded(fit, remove_data=False)):
        assert_allclose(again.predict(new), fit.predict(new))
        assert_allclose(again.resid_cov, fit.resid_cov)
    assert str(reloaded(fit).summary()) == str(fit.summary())
    with pytest.raises(ArgumentError, match="'a' or 'b', not 'c'"):
        fit["c"]


def test_the_intervals_of_pls2_use_its_own_cross_validation():
    model = pls("a + b ~ p + q + r + s", frame())
    given, tried = (model.fit(1, cv=cv)["b"].get_prediction(frame(seed=1)) for cv in (None, 10))
    assert_allclose(given.se_obs, tried.se_obs)


def test_a_response_is_bootstrapped_with_the_others():
    def errors(family, responses):
        fit = family(f"{responses} ~ p + q + r + s", frame()).fit(**SETTINGS[family])
        return (fit if responses == "b" else fit["b"]).bootstrap(10).bse

    assert_allclose(errors(ridge, "a + b"), errors(ridge, "b"))
    assert_allclose(errors(pls, "a + b"), errors(pls, "b + a"))
    assert not np.allclose(errors(pls, "a + b"), errors(pls, "b"))


@pytest.mark.parametrize("rows", [40, 5])
@pytest.mark.parametrize("family", [*SETTINGS, linstat.bayes])
def test_a_full_set_of_dummies_makes_r_squared_centred(family, rows):
    data = frame(rows).eval("a = a + 3")
    with warnings.catch_warnings(action="ignore"):
        fit, plain = (
            family(f"a ~ 0 + p + q + r{g}", data).fit(**SETTINGS.get(family, {}))
            for g in (" + g", "")
        )
    assert_allclose(fit.rsquared, 1 - np.mean(fit.resid**2) / data.a.var(ddof=0))
    assert_allclose(plain.rsquared, 1 - np.mean(plain.resid**2) / np.mean(data.a**2))
    assert ["uncentered" in str(each.summary()) for each in (fit, plain)] == [False, True]


def test_only_rows_far_past_the_q_limit_are_doubted():
    for seed in range(10):
        rows = MEAT.sample(frac=1, random_state=seed)
        assert np.isfinite(
            pls(FAT, rows[:129]).fit(3 + seed).get_prediction(rows[129:]).se_obs
        ).all()
    fit, new = pcr(FAT, TRAIN).fit(8), TEST[:3].copy()
    new.loc[173, "x_050"] += 0.5
    with pytest.warns(DataWarning, match="its limit in 1 new row"):
        fit.get_prediction(new)
    lazy = fit.get_prediction(dd.from_pandas(new, npartitions=1)).se_obs.compute()
    assert lazy.isna().tolist() == [False, True, False]


def test_steps_agree_with_scipy_and_r():
    model = pls(FAT, MEAT, preprocess=[SNV(), SavitzkyGolay(11, 2, deriv=1)])
    snv = SPECTRA.sub(SPECTRA.mean(axis=1), axis=0).div(SPECTRA.std(axis=1), axis=0)
    assert_allclose(model.exog[:, 1:], savgol_filter(snv, 11, 2, deriv=1), atol=1e-13)
    smoothed = pls(FAT, MEAT, preprocess=[SavitzkyGolay(7, 3, 2)]).exog[:, 1:]
    assert_array_equal(smoothed, savgol_filter(SPECTRA, 7, 3, deriv=2))
    corrected = MSC(SPECTRA[:172].mean().to_numpy())(SPECTRA.to_numpy())
    assert_allclose(corrected[172:174, [0, 49, 99]], R["msc"], rtol=1e-10)
    fit, by_hand = (
        pls(FAT, TRAIN, preprocess=[MSC()]).fit(5),
        linstat.PLS(TRAIN.fat, corrected[:172]).fit(5),
    )
    assert_allclose(fit.predict(TEST), by_hand.predict(corrected[172:]))


def test_preprocessing_stays_with_the_fit_and_spares_factors():
    data, steps = MEAT.assign(lab=np.resize(["a", "b"], len(MEAT))), [SavitzkyGolay(5, 2), MSC()]
    fit = pls(FAT, data[:172], preprocess=steps).fit(6)
    assert set(fit.model.exog[:, 1]) == {0, 1}
    assert_allclose(fit.predict(data[:172]), fit.fittedvalues)
    assert_allclose(fit.predict(fit.model.exog, transform=False), fit.fittedvalues)
    lazy = dd.from_pandas(data, npartitions=3)
    assert_allclose(reloaded(fit).predict(lazy).compute(), fit.predict(data))
    assert_allclose(
        pls(FAT, lazy.loc[:171], preprocess=steps).fit(6).predict(data), fit.predict(data)
    )


def test_slips_in_preprocessing():
    with pytest.raises(ArgumentError, match="window=101 is wider than the spectrum, which has 100"):
        pls(FAT, MEAT, preprocess=[SavitzkyGolay(101, 2)])
    with pytest.raises(ArgumentError, match="list of steps"):
        pls(FAT, MEAT, preprocess=[SNV])
    with pytest.raises(DataError, match="same value in every column"):
        pls(FAT, MEAT, preprocess=[SNV()]).fit(2).predict(0 * TEST)
    with pytest.warns(DataWarning, match="treats 'water' as part"):
        pls("fat ~ . - protein", MEAT, preprocess=[SNV()])
    with pytest.warns(DataWarning, match="not in the order"):
        pls(FAT, MEAT.sample(frac=1, axis=1, random_state=0), preprocess=[SavitzkyGolay(5, 2)])


def test_a_table_compares_held_out_errors():
    data, new = frame(), frame(seed=1)
    fits = [ols("a ~ p + q", data).fit(), pls("a ~ p + q + r", data).fit(1, cv=4)]
    table = linstat.summary_col(fits, "%.6f", include_cv=True, test=new).tables[0]
    assert table.loc["CV RMSE"].tolist() == ["", f"{fits[1].cv_results['mse'][0] ** 0.5:.6f}"]
    assert table.loc["Test RMSE"].tolist() == [
        f"{np.mean((f.predict(new) - new.a) ** 2) ** 0.5:.6f}" for f in fits
    ]
