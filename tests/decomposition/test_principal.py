import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn import decomposition

import linstat
from linstat import PCA, ArgumentError, DataError, DataWarning, datasets, pca

R = json.loads((Path(__file__).parents[1] / "reference/components.json").read_text())["prcomp"]
PENGUINS = datasets.load("penguins")
SIZES = PENGUINS.filter(regex="_(mm|g)$").dropna()
SPECTRA = datasets.load("tecator").iloc[:, :100]
every_solver = pytest.mark.parametrize("solver", ["auto", "svd", "eigh", "truncated"])


def table(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    return (
        rng.standard_normal((rows, columns))
        * 0.8 ** np.arange(columns)
        @ (np.linalg.qr(rng.standard_normal((columns, columns)))[0])
    )


@every_solver
@pytest.mark.parametrize(
    ("name", "data", "standardize"),
    [
        ("penguins", SIZES, False),
        ("penguins_scaled", SIZES, True),
        ("tecator_wide", SPECTRA[:40], False),
    ],
)
def test_agrees_with_prcomp(name, data, standardize, solver):
    sdev, rotation, scores = (np.array(R[name][key]) for key in ("sdev", "rotation", "scores"))
    fit = pca(data, standardize=standardize).fit(len(sdev), solver=solver)
    signs = np.sign(rotation[np.abs(rotation).argmax(axis=0), np.arange(len(sdev))])
    assert_allclose(fit.explained_variance, sdev**2, rtol=1e-10)
    assert_allclose(fit.loadings, rotation * signs, atol=1e-10)
    assert_allclose(fit.scores[:5], scores * signs, atol=1e-9)
    assert fit.scores.index.equals(data.index)
    assert fit.loadings.index.equals(data.columns)


@pytest.mark.parametrize("shape", [(9000, 12), (15, 40)])
@pytest.mark.parametrize("n_components", [3, 0.9])
def test_arrays_agree_with_scikit_learn(shape, n_components):
    x, new = table(*shape), table(5, shape[1], seed=1)
    fit = pca(x).fit(n_components)
    theirs = decomposition.PCA(n_components, svd_solver="full").fit(x)
    assert isinstance(fit.scores, np.ndarray)
    assert_allclose(fit.explained_variance_ratio, theirs.explained_variance_ratio_)
    assert_allclose(fit.singular_values, theirs.singular_values_)
    assert_allclose(fit.mean, theirs.mean_)
    assert_allclose(fit.transform(new), theirs.transform(new), atol=1e-12)
    assert_allclose(fit.fittedvalues, theirs.inverse_transform(theirs.transform(x)), atol=1e-12)


@every_solver
@given(
    seed=st.integers(0, 99),
    shape=st.sampled_from([(60, 6), (7, 12)]),
    offset=st.sampled_from([1e9, -1.7e12]),
    standardize=st.booleans(),
)
def test_offsets_and_row_order_change_nothing(solver, seed, shape, offset, standardize):
    x = np.round(table(*shape, seed) * 256) / 256
    order = np.random.default_rng(seed).permutation(len(x))
    plain = pca(x, standardize=standardize).fit(3, solver="svd")
    moved = pca(x[order] + offset, standardize=standardize).fit(3, solver=solver)
    assert_allclose(moved.explained_variance, plain.explained_variance, rtol=1e-11)
    assert_allclose(moved.scores, plain.scores[order], atol=1e-9)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("count", [3, 6])
@pytest.mark.parametrize("unit", [1, 2.0**-500, 2.0**520])
def test_many_collinear_rows_keep_the_accuracy_of_the_svd(offset, count, unit):
    rng = np.random.default_rng(0)
    x = table(9000, 3) @ rng.standard_normal((3, 8)) + 1e-4 * rng.standard_normal((9000, 8))
    x = np.round(x * 2**22) / 2**22
    _, values, right = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    fit = pca((x + offset) * unit).fit(count)
    assert_allclose(fit.singular_values / unit, values[:count], rtol=1e-10)
    expected = (x - x.mean(axis=0)) @ right[:count].T
    assert_allclose(np.abs(fit.scores / unit), np.abs(expected), atol=1e-11)


def test_standardising_removes_the_units():
    rescaled = pca(SIZES * [1e-170, 1, 1e9, 1e170], standardize=True).fit()
    assert_allclose(rescaled.scores, pca(SIZES, standardize=True).fit().scores, atol=1e-11)


def test_tecator_scores_stay_uncorrelated_at_30_components():
    assert_allclose(pca(SPECTRA).fit(30).scores.corr(), np.eye(30), atol=1e-9)


def test_all_components_reproduce_the_data():
    fit = pca(SIZES, standardize=True).fit()
    assert_frame_equal(fit.fittedvalues, SIZES.astype(float))
    assert_frame_equal(fit.inverse_transform(fit.scores.iloc[:, ::-1]), SIZES.astype(float))
    assert_allclose(fit.scale, SIZES.std())
    assert not fit.outlier_scores()["q"].any()


def test_new_rows_are_matched_by_name_and_gaps_stay_in_place():
    fit = pca("~ bill_length_mm + log(body_mass_g)", PENGUINS, missing="drop").fit(1)
    scores = fit.transform(PENGUINS.iloc[:, ::-1])
    assert len(scores) == 344
    assert_frame_equal(scores.dropna(), fit.scores)
    assert "2 of 344 rows were dropped" in str(fit.summary())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: pca(PENGUINS[SIZES.columns]), "ppca.*missing='drop'"),
        (lambda: pca(PENGUINS.dropna()), "'species', 'island' and 'sex' must be numeric"),
        (lambda: pca(SIZES.assign(k=0.1), standardize=True).fit(), "constant column.*'k'"),
        (lambda: pca(SIZES.assign(k=SIZES.sum(axis=1))).fit(5), "rank of the data, which is 4"),
        (lambda: pca(SPECTRA[:10]).fit(10), "rank of the data, which is 9"),
        (lambda: pca(np.ones((5, 2))).fit(), "rank 0"),
        (lambda: pca(SIZES[:1]), "two rows"),
        (lambda: pca(SIZES).fit(0), "at least 1"),
        (lambda: pca(SIZES).fit(1.0), "share of the variance"),
        (lambda: pca(SIZES).fit(solver="arpack"), "solver must be"),
        (lambda: pca(SIZES).fit(2).inverse_transform(np.ones((1, 3))), "2 columns"),
        (lambda: pca(SIZES).fit(2).outlier_scores(alpha=5), "alpha"),
        (lambda: PCA.from_covariance(SIZES), "square"),
        (lambda: PCA.from_covariance([[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda: PCA.from_covariance([[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: PCA.from_covariance([[-1, 0], [0, 1]]), "negative variance"),
        (lambda: PCA.from_covariance([[1, 1], [1, 1]]).fit(2), "which is 1"),
        (lambda: PCA.from_covariance(SIZES.cov()).fit().transform(SIZES), "pass mean="),
        (lambda: PCA.from_covariance(SIZES.cov()).fit().singular_values, "pass nobs="),
        (lambda: PCA.from_covariance(SIZES.cov()).fit().scores, "from a covariance matrix"),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises((DataError, ArgumentError), match=message):
        attempt()


@pytest.mark.parametrize("standardize", [False, True])
def test_a_covariance_matrix_gives_the_fit_of_its_rows(standardize):
    rows = pca(SIZES, standardize=standardize).fit(2)
    known = {"nobs": len(SIZES), "mean": SIZES.mean()[::-1], "standardize": standardize}
    fit = pickle.loads(pickle.dumps(PCA.from_covariance(SIZES.cov()[::-1], **known).fit(2)))
    assert_allclose(fit.singular_values, rows.singular_values)
    assert_frame_equal(fit.transform(SIZES), rows.scores, atol=1e-9)
    assert_frame_equal(fit.outlier_scores(SIZES), rows.outlier_scores(SIZES), atol=1e-9)


def test_a_correlation_matrix_needs_no_row_count():
    fit = PCA.from_covariance(SIZES.corr()).fit(0.85)
    assert_allclose(fit.explained_variance, np.array(R["penguins_scaled"]["sdev"][:2]) ** 2)
    assert fit.nobs is None
    assert "unknown" in str(fit.summary())


def test_a_covariance_matrix_passed_as_rows_is_noticed():
    with pytest.warns(DataWarning, match="from_covariance"):
        pca(SIZES.corr())


def test_outlier_scores_follow_their_definitions_and_tell_the_two_kinds_apart():
    fit = pca(SPECTRA).fit(3)
    scores = fit.outlier_scores()
    assert_allclose(scores["t2"], (fit.scores**2 / fit.explained_variance).sum(axis=1))
    assert_allclose(scores["q"], ((SPECTRA - fit.fittedvalues) ** 2).sum(axis=1))
    extreme = fit.mean + 10 * fit.scores["PC1"].std() * fit.loadings["PC1"]
    spiked = fit.mean + np.eye(100)[50]
    new = fit.outlier_scores(pd.DataFrame([extreme, spiked]))
    assert (new["t2"] > new["t2_limit"]).tolist() == [True, False]
    assert (new["q"] > new["q_limit"]).tolist() == [False, True]


def test_rounding_is_no_outlier_when_the_components_reach_the_rank():
    data = SIZES.assign(total=SIZES.sum(axis=1))
    fit = pca(data).fit()
    for scores in (fit.outlier_scores(), fit.outlier_scores(data)):
        assert (scores["q"] <= scores["q_limit"]).all()
    broken = fit.outlier_scores(data.assign(total=data["total"] + 1e-3))
    assert (broken["q"] > broken["q_limit"]).all()


@pytest.mark.parametrize("remove_data", [False, True])
def test_a_saved_fit_works_as_before(remove_data):
    fit, file = pca(SIZES, standardize=True).fit(2), io.BytesIO()
    fit.save(file, remove_data=remove_data)
    loaded = linstat.load(file)
    assert str(loaded.summary()) == str(fit.summary())
    assert_frame_equal(loaded.outlier_scores(SIZES), fit.outlier_scores(SIZES))
    if remove_data:
        assert len(file.getvalue()) < SIZES.to_numpy().nbytes
        with pytest.raises(DataError, match="remove_data"):
            _ = loaded.scores
    else:
        assert_frame_equal(loaded.scores, fit.scores)


def test_reprs_say_what_was_fitted_and_what_to_call():
    model = pca("~ bill_length_mm + body_mass_g", SIZES)
    assert repr(model) == "<PCA model of ~ bill_length_mm + body_mass_g; call .fit()>"
    expected = "<PCA fit of 4 variables: 342 rows, 2 components; see .summary()>"
    assert repr(pca(SIZES).fit(2)) == expected
    given = PCA.from_covariance(SIZES.cov()).fit(1)
    assert repr(given) == "<PCA fit of 4 variables: 1 component; see .summary()>"
