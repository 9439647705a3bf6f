import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import KFold, cross_val_predict

import linstat
from linstat import (
    PCR,
    PLS,
    Continuum,
    ConvergenceWarning,
    LinstatError,
    RankWarning,
    continuum,
    datasets,
    pcr,
    pls,
)
from tests.reference.components_coverage import rates, simulate

R = json.loads((Path(__file__).parents[1] / "reference/components.json").read_text())
TECATOR = datasets.load("tecator")
FAT = "fat ~ . - water - protein"
PENGUINS = datasets.load("penguins")
MASS = "body_mass_g ~ species + sex + bill_length_mm + flipper_length_mm"
MODELS = {
    "pcr": (PCR, {}),
    "pls": (PLS, {}),
    "psi=0.2": (Continuum, {"psi": 0.2}),
    "psi=0.8": (Continuum, {"psi": 0.8}),
}
every_model = pytest.mark.parametrize(("model", "options"), MODELS.values(), ids=MODELS)


def problem(rows=60, columns=8, seed=0):
    x, _, y = simulate(np.random.default_rng(seed), rows, columns, 0.5)
    return np.round(y * 256) / 256, np.round(x * 256) / 256


@pytest.mark.parametrize(("name", "method"), [("pls", pls), ("pcr", pcr)])
@pytest.mark.parametrize(("case", "rows"), [("tall", 129), ("wide", 40), ("wide_scaled", 40)])
def test_agrees_with_r(name, method, case, rows):
    expected = R[name][case]
    model = method(FAT, TECATOR[:rows], standardize=case == "wide_scaled")
    three, twelve = model.fit(3), model.fit(12, cv="loo")
    for fit, slopes in zip((three, twelve), expected["slopes"], strict=True):
        assert_allclose(fit.params[1:], slopes, atol=1e-8 * np.abs(slopes).max())
    assert_allclose(twelve.cv_results["mse"], expected["loo_mse"], rtol=1e-8)
    assert_allclose(twelve.predict(TECATOR[210:]), expected["predicted"], rtol=1e-8)
    shares = twelve.summary().tables[1].frame["X explained"]
    assert_allclose(np.diff(shares, prepend=0), expected["x_explained"], rtol=1e-7)
    if name == "pls":
        assert_allclose(three.vip, expected["vip"], rtol=1e-8)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [(63, 8), (23, 40)])
def test_each_fold_learns_its_own_centre_and_scale(shape, standardize):
    y, x = problem(*shape)
    fit = PLS(y, x, standardize=standardize).fit(4, cv=KFold(5))
    held_out = [
        cross_val_predict(PLSRegression(count, scale=standardize), x, y, cv=KFold(5)).ravel()
        for count in range(1, 5)
    ]
    assert_allclose(fit.cv_results["mse"], np.mean((np.array(held_out) - y) ** 2, axis=1))
    assert list(fit.cv_results) == ["n_components", "mse", "se"]


@pytest.mark.parametrize("formula", [MASS, MASS + " - 1"])
@pytest.mark.parametrize("standardize", [False, True])
@every_model
def test_all_components_are_least_squares_with_its_intervals(model, options, formula, standardize):
    theirs = smf.ols(formula, PENGUINS).fit()
    count = len(theirs.params) - ("Intercept" in theirs.params)
    fit = model.from_formula(formula, PENGUINS, standardize).fit(count, **options)
    pd.testing.assert_series_equal(fit.params, theirs.params, rtol=1e-8)
    assert_allclose(fit.leverage, theirs.get_influence().hat_matrix_diag)
    new = PENGUINS.dropna()[::40]
    assert_allclose(
        fit.get_prediction(new).summary_frame(), theirs.get_prediction(new).summary_frame()
    )
    assert "those of least squares" in fit.summary().notes[-1]


@pytest.mark.parametrize("shape", [(60, 8), (20, 50)])
@pytest.mark.parametrize("step", [0, 1e-9])
def test_the_continuum_joins_the_other_three(shape, step):
    y, x = problem(*shape)
    model = Continuum(y, x)
    assert_allclose(model.fit(3, psi=0.5 + step).params, PLS(y, x).fit(3).params, atol=1e-7)
    assert_allclose(model.fit(3, psi=1 - step).params, PCR(y, x).fit(3).params, atol=1e-7)
    least_norm = np.linalg.lstsq(x - x.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    if shape[0] < shape[1] and not step:
        with pytest.warns(RankWarning, match="perfect"):
            fit = model.fit(1, psi=step)
    else:
        fit = model.fit(1, psi=step)
    assert_allclose(fit.params[1:], least_norm, atol=1e-7)


@every_model
def test_the_members_fit_together(model, options):
    fit = model.from_formula(FAT, TECATOR, standardize=True).fit(30, **options)
    spectra = TECATOR.iloc[:, :100]
    scaled = (spectra - spectra.mean()) / spectra.std()
    assert_allclose(fit.scores.corr(), np.eye(30), atol=1e-8)
    assert_allclose(scaled @ fit.x_weights, fit.scores, atol=1e-11)
    assert_allclose(np.linalg.norm(fit.x_weights, axis=0), 1)
    assert_frame_equal(fit.transform(TECATOR), fit.scores)
    assert_allclose(fit.model.exog @ fit.params, fit.fittedvalues, atol=1e-7)
    assert fit.rsquared == pytest.approx(1 - fit.resid.var() / TECATOR["fat"].var())
    assert fit.leverage.sum() == pytest.approx(31)
    q = ((scaled - fit.scores @ fit.loadings.T) ** 2).sum(axis=1)
    assert_allclose(fit.outlier_scores()["q"], q, rtol=1e-5)
    assert fit.cv_results is None


@every_model
@given(
    seed=st.integers(0, 99),
    shape=st.sampled_from([(40, 6), (12, 20)]),
    offset=st.sampled_from([0, 1e9, 1.7e12]),
    unit=st.sampled_from([1, 2.0**-300, 2.0**300]),
)
def test_units_offsets_and_row_order_change_nothing(model, options, seed, shape, offset, unit):
    y, x = problem(*shape, seed)
    order = np.random.default_rng(seed).permutation(len(y))
    plain = model(y, x).fit(2, **options)
    moved = model(y[order] / unit, (x[order] + offset) * unit).fit(2, **options)
    assert_allclose(moved.fittedvalues * unit, plain.fittedvalues[order], atol=1e-9)


def test_the_rules_choose_from_the_table():
    model = pls(FAT, TECATOR)
    least, simple = model.fit(), model.fit(rule="1se")
    table = least.cv_results.set_index("n_components")
    assert least.n_components == table["mse"].idxmin()
    ceiling = table.loc[least.n_components].sum()
    assert simple.n_components == table.index[table["mse"] <= ceiling][0] < least.n_components
    assert_allclose(least.params, model.fit(least.n_components).params, rtol=1e-7)


def test_an_open_search_goes_on_and_a_bounded_one_warns_at_its_edge():
    assert pcr(FAT, TECATOR).fit().n_components > 20
    with pytest.warns(ConvergenceWarning, match="Raise max_components"):
        fit = pls(FAT, TECATOR).fit(max_components=3)
    assert "edge" in str(fit.summary())
    assert len(pls(MASS, PENGUINS).fit(max_components=50).cv_results) == 5


def test_psi_is_chosen_by_cross_validation():
    y, x = problem()
    fit = Continuum(y, x).fit(cv=5)
    table = fit.cv_results.set_index(["psi", "n_components"])["mse"]
    assert table[fit.psi, fit.n_components] == pytest.approx(table.min(), rel=1e-9)
    assert_allclose(table[0.5], PLS(y, x).fit(cv=5).cv_results["mse"])
    assert_allclose(table[1.0], PCR(y, x).fit(cv=5).cv_results["mse"])
    fixed = Continuum(y, x).fit(2, psi=[0.9, 0.1], cv=5)
    assert (fixed.n_components, fixed.psi) == (2, min([0.1, 0.9], key=lambda psi: table[psi, 2]))


@pytest.mark.parametrize("standardize", [False, True])
@every_model
def test_a_constant_column_gets_coefficient_zero(model, options, standardize):
    y, x = problem()
    plain = model(y, x, standardize=standardize).fit(3, cv=4, **options)
    fit = model(y, np.insert(x, 2, 0.1, axis=1), standardize=standardize).fit(3, cv=4, **options)
    assert fit.params[3] == 0
    assert_allclose(np.delete(fit.params, 3), plain.params)
    assert_allclose(fit.cv_results, plain.cv_results)


def test_a_level_seen_in_one_fold_does_not_spoil_the_others():
    data = PENGUINS.dropna().assign(rare=lambda frame: np.arange(len(frame)) == 7)
    fit = pls(MASS + " + rare", data, standardize=True).fit()
    assert np.isfinite(fit.cv_results["mse"]).sum() == 6


def test_fits_without_information_warn_and_have_no_intervals():
    y, x = problem(6, 9)
    for response, count, message in [(y, 5, "passes through"), (0 * y + 0.1, 2, "constant")]:
        with pytest.warns(RankWarning, match=message):
            fit = PLS(response, x).fit(count)
        assert_allclose(fit.fittedvalues, response)
        assert np.isnan(fit.get_prediction(x).conf_int(obs=True)).all()
        assert message in str(fit.summary())
    assert np.isnan(fit.rsquared)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: pls(MASS, PENGUINS).fit(6), "rank of the data, which is 5"),
        (lambda: pcr(FAT, TECATOR[:10]).fit(10, cv=5), "rank of the data, which is 9"),
        (lambda: pls("fat ~ water + I(2 * water)", TECATOR).fit(2), "which is 1"),
        (lambda: pls("fat ~ 1", TECATOR), "at least one predictor"),
        (lambda: pls(MASS, PENGUINS, missing="raise"), "missing"),
        (lambda: pls(MASS, PENGUINS).fit(0.9), "whole number"),
        (lambda: pls(MASS, PENGUINS).fit(2, rule="1se"), "nothing to choose"),
        (lambda: pls(MASS, PENGUINS).fit(2).plot_cv(), "not cross-validated"),
        (lambda: continuum(MASS, PENGUINS).fit(psi=1.5), "psi must be"),
        (lambda: continuum(MASS, PENGUINS).fit(psi=np.nan), "psi must be"),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises(LinstatError, match=message):
        attempt()


@pytest.mark.parametrize("design", [(40, 10, 0.5), (40, 100, 3.0)])
def test_prediction_intervals_cover_even_when_pls_overfits(design):
    rng, (rows, *rest) = np.random.default_rng(0), design
    fits = {"pls": lambda y, x: PLS(y, x).fit(5)}
    found = [rates(*simulate(rng, rows + 100, *rest), rows, fits)["obs", "pls"] for _ in range(30)]
    assert 0.93 < np.mean(found) < 0.98


def test_new_rows_with_gaps_keep_their_places():
    fit = pls(MASS, PENGUINS).fit(2)
    new = PENGUINS.iloc[[0, 3, 0]]
    for frame in (
        fit.get_prediction(new).summary_frame(),
        fit.outlier_scores(new),
        fit.transform(new),
    ):
        assert frame.index.equals(new.index)
        assert frame.isna().any(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize("count", [None, 3])
@every_model
def test_a_fit_saved_without_rows_works_as_before(model, options, count):
    fit = model.from_formula(MASS, PENGUINS, standardize=True).fit(count, **options)
    file = io.BytesIO()
    fit.save(file, remove_data=True)
    loaded = linstat.load(file)
    assert str(loaded.summary()) == str(fit.summary())
    assert_frame_equal(loaded.outlier_scores(PENGUINS), fit.outlier_scores(PENGUINS))
    assert_frame_equal(*(each.get_prediction(PENGUINS).summary_frame() for each in (loaded, fit)))
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).scores, fit.scores)


def test_the_weights_are_scikit_learns_rotations_at_unit_length():
    y, x = problem()
    rotations = PLSRegression(3, scale=False).fit(x, y).x_rotations_
    expected = np.abs(rotations) / np.linalg.norm(rotations, axis=0)
    assert_allclose(np.abs(PLS(y, x).fit(3).x_weights), expected)


def test_collinear_predictors_share_their_coefficient_and_the_summary_says_so():
    fit = pls("fat ~ water + I(2 * water)", TECATOR).fit(1)
    slope = np.polyfit(TECATOR["water"], TECATOR["fat"], 1)[0]
    assert_allclose(fit.params[1:], [slope / 5, 2 * slope / 5])
    assert "rank 1" in fit.summary().notes[0]


def test_predicting_worse_than_the_mean_warns():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((30, 40)), rng.standard_normal(30)
    null = np.mean(((y - y.mean()) * 30 / 29) ** 2)
    with pytest.warns(linstat.DataWarning, match=f"no predictors.* against {null:.4g}"):
        fit = PLS(y, x).fit(5, cv="loo")
    assert "predicts worse" in fit.summary().notes[0]
