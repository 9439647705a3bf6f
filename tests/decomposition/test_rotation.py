"""Rotation, parallel analysis, standardised PPCA, and what explains an outlier."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linstat
from linstat import PCA, DataError, DataWarning, datasets, pca, pls, ppca
from linstat.linalg.principal import chance_variances
from linstat.preprocess import SNV

R = json.loads((Path(__file__).parents[1] / "reference/calibration.json").read_text())["rotations"]
VOTES = datasets.load("house_votes").drop(columns="party")
METHODS = ["varimax", "promax", "oblimin"]


def items(seed=0, rows=300, factors=3):
    rng = np.random.default_rng(seed)
    common = np.repeat(rng.normal(size=(rows, factors)), 4, axis=1)
    return pd.DataFrame(common + rng.normal(size=common.shape)).add_prefix("q")


@pytest.mark.parametrize("case", R)
def test_against_r(case):
    fit = pca(VOTES.dropna(), standardize=True).fit(4)
    found = fit.rotate(case.removeprefix("raw_"), normalize="raw" not in case).loadings.to_numpy()
    expected = np.array(R[case])
    overlap = (found / np.linalg.norm(found, axis=0)).T @ expected
    order = np.abs(overlap).argmax(axis=0)
    assert_allclose(found[:, order] * np.sign(overlap[order, range(4)]), expected, atol=1e-5)


@given(st.integers(0, 999), st.sampled_from(METHODS), st.integers(1, 4), st.booleans())
def test_rotation_keeps_the_fit_and_the_communalities(seed, method, count, standardize):
    data = items(seed, 60) * np.arange(1, 13)
    fit = pca(data, standardize=standardize).fit(count)
    rotated = fit.rotate(method)
    assert_allclose(rotated.fittedvalues, fit.fittedvalues, atol=1e-9)
    assert_allclose(
        rotated.scores @ rotated.loadings.T * fit.scale + fit.mean, fit.fittedvalues, atol=1e-9
    )
    assert_allclose(rotated.communalities, (fit.fittedvalues / fit.scale).var())
    assert_allclose(rotated.scores.cov(), rotated.correlations, atol=1e-9)
    assert_allclose(rotated.explained_variance_ratio.sum(), fit.explained_variance_ratio.sum())
    assert rotated.explained_variance.is_monotonic_decreasing


def test_two_standardised_variables_leave_their_saddle():
    loadings = PCA.from_covariance([[1, 0.6], [0.6, 1]]).fit().rotate().loadings
    assert_allclose(np.sort(loadings.ravel()) ** 2, [0.1, 0.1, 0.9, 0.9], atol=1e-6)
    with pytest.raises(DataError, match="mean="):
        PCA.from_covariance([[1, 0.6], [0.6, 1]]).fit().rotate().transform([[0, 1]])


def test_a_rotated_ppca_scores_rows_with_gaps_after_saving():
    fit = ppca(VOTES, standardize=True).fit(3)
    (rotated := fit.rotate("oblimin")).save(file := io.BytesIO(), remove_data=True)
    assert_allclose(linstat.load(file).transform(VOTES), rotated.scores, atol=1e-12)
    assert_allclose(rotated.communalities, (fit.loadings**2).sum(axis=1))
    assert_allclose(rotated.fittedvalues, fit.fittedvalues)


def test_the_summary_groups_the_items_and_leaves_small_loadings_blank():
    shuffled = items().sample(frac=1, axis=1, random_state=0)
    table = pca(shuffled, standardize=True).fit(3).rotate().summary().tables[2]
    shown = table.frame.drop(columns="communality").notna().to_numpy()
    assert (shown == np.repeat(np.eye(3), 4, axis=0)).all()
    assert sum(row.count("") for row in table.data[1:]) == 24


@pytest.mark.parametrize(("rows", "standardize"), [(30, True), (30, False), (5, True)])
def test_wishart_draws_give_the_percentiles_of_whole_tables(rows, standardize):
    rng, spreads = np.random.default_rng(0), np.ones(8) if standardize else np.linspace(1, 2, 8)
    x = rng.normal(size=(4000, rows, 8))
    x -= x.mean(axis=1, keepdims=True)
    x *= spreads / x.std(axis=1, ddof=1, keepdims=True)
    expected = np.quantile(np.linalg.svd(x, compute_uv=False) ** 2 / (rows - 1), 0.95, axis=0)
    found = chance_variances(spreads, rows, rng, lambda: None)
    assert_allclose(found, expected[: rows - 1], rtol=0.05)


def test_parallel_analysis_sees_a_correlation_beside_a_dominant_variance():
    # The first variance is 7% above the largest column's, and that column's own noise is 8%.
    covariance = pd.DataFrame([[100.0, 27, 0], [27, 9, 0], [0, 0, 1]])
    fit = PCA.from_covariance(covariance, nobs=300).fit("parallel")
    assert "Parallel analysis chose 1 component" in " ".join(fit.summary().notes)


def test_parallel_analysis_counts_the_factors():
    data = items(factors=5)
    gappy = data.mask(np.random.default_rng(0).random(data.shape) < 0.1)
    models = [pca(data), pca(data, standardize=True), PCA.from_covariance(data.corr(), nobs=300)]
    for model in [*models, ppca(gappy, standardize=True)]:
        assert model.fit("parallel").n_components == 5
    with pytest.warns(DataWarning, match="no component"):
        assert pca(data.iloc[:, ::4], standardize=True).fit("parallel").n_components == 1
    with pytest.raises(DataError, match="nobs="):
        PCA.from_covariance(data.corr()).fit("parallel")


def test_standardised_ppca_imputes_in_the_datas_units():
    sizes = datasets.load("penguins").filter(regex="_(mm|g)$").dropna()
    sizes = sizes.mask(np.random.default_rng(0).random(sizes.shape) < 0.1)
    fit, by_hand = (
        ppca(sizes, standardize=True).fit(2),
        ppca((sizes - sizes.mean()) / sizes.std()).fit(2),
    )
    assert_allclose(fit.loadings, by_hand.loadings, atol=1e-6)
    assert_allclose(fit.transform(sizes), by_hand.scores, atol=1e-6)
    assert_allclose(fit.impute(), by_hand.impute() * sizes.std() + sizes.mean(), rtol=1e-7)
    assert_allclose(fit.rvs(20_000).std(), np.sqrt(np.diag(fit.cov)) * sizes.std(), rtol=0.03)
    with pytest.raises(DataError, match=r"constant column.*'k'"):
        ppca(sizes.assign(k=0.1), standardize=True).fit(1)


def test_contributions_add_up_and_point_at_the_culprit():
    meat = datasets.load("tecator")
    new = meat[:4].assign(x_050=meat.x_050[:4] + 0.1)
    for fit in (
        pca(meat.filter(like="x_"), preprocess=[SNV()]).fit(4),
        pls("fat ~ . - water - protein", meat, True).fit(4),
    ):
        for kind in ("q", "t2"):
            assert_allclose(
                fit.contributions(new, kind=kind).sum(axis=1), fit.outlier_scores(new)[kind]
            )
            assert_allclose(fit.contributions(kind=kind).sum(axis=1), fit.outlier_scores()[kind])
        assert set(fit.contributions(new).idxmax(axis=1)) == {"x_050"}
