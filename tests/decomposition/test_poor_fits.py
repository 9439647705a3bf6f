"""A decomposition that should not be trusted says so."""

import warnings

import numpy as np
import pytest
from sklearn.datasets import load_wine

from linstat import ConvergenceWarning, DataWarning, datasets, epca, gpca, pca, ppca
from tests.decomposition.deviance_cases import deviance, simulate, votes

RODENTS = datasets.load("portal_rodents").set_index("year")


@pytest.mark.parametrize("method", [gpca, epca])
def test_predicting_worse_than_the_column_means_warns(method):
    rng = np.random.default_rng(0)
    x, labels = 1.0 * (rng.random((60, 9)) < 0.5), rng.integers(3, size=(60, 9))
    null = 0
    for hidden in (labels == label for label in range(3)):
        means = np.nanmean(np.where(hidden, np.nan, x), axis=0)
        null += deviance("binomial", np.where(hidden, x, np.nan), means) / x.size
    with pytest.warns(DataWarning, match=f"worse than one mean a column.* against {null:.4g}"):
        fit = method(x, family="binomial").fit(2, cv=labels)
    assert "predicts worse" in fit.summary().notes[0]


def test_a_choice_at_the_edge_of_several_values_warns():
    model = gpca(votes(), family="binomial")
    with pytest.warns(ConvergenceWarning, match="m=3 .* edge"):
        model.fit(1, m=[1, 2, 3], cv=2)
    assert "edge" in model.fit(1, m=[1, 2], cv=2).summary().notes[0]


def test_a_negative_deviance_explained_warns():
    x = np.random.default_rng(0).random((200, 3)) < 0.05
    with pytest.warns(DataWarning, match="deviance_explained is negative"):
        assert gpca(x, family="binomial").fit(3, m=0.1).deviance_explained < 0


@pytest.mark.parametrize("offset", [None, 700.0])
def test_wild_imputed_counts_warn_for_fitted_and_new_rows(offset):
    gappy = RODENTS.mask(np.random.default_rng(0).random(RODENTS.shape) < 0.3)
    with pytest.warns(DataWarning, match="far above those observed"):
        fit = epca(gappy, family="poisson", offset=offset).fit(3, penalty=0.5)
    largest = fit.impute().max().max()
    assert largest > 3 * RODENTS.max().max()
    assert any(f"{largest:,.0f}" in note for note in fit.summary().notes)
    with pytest.warns(DataWarning, match="far above those observed"):
        fit.impute(gappy, offset=offset)


def test_much_effort_is_no_sign_of_wild_counts():
    x = simulate("poisson", strength=0.3)[0]
    fit = epca(x, family="poisson", offset=0.0).fit(2)
    filled = fit.impute((1000 * x).assign(a=np.nan), offset=np.log(1000))
    assert filled["a"].min() > 10 * x["a"].max()


def test_bic_names_every_count_whose_em_was_cut_short():
    with pytest.warns(ConvergenceWarning, match="n_components 1.* 2, so BIC may mislead"):
        ppca(votes()).fit([1, 2], max_iter=1)


@pytest.mark.parametrize("method", [pca, ppca])
def test_the_summary_names_a_variable_whose_units_dominate(method):
    wine = load_wine(as_frame=True).data
    assert wine.var()["proline"] > 0.9 * wine.var().sum()
    assert "'proline' alone" in method(wine).fit(2).summary().notes[0]
    assert not method(wine / wine.std()).fit(2).summary().notes


def clumped_counts(seed):
    """Species that are mostly absent and sometimes swarm, as in soil cores."""
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=(70, 2)) @ rng.normal(0, 0.4, (2, 30)) + rng.normal(0.5, 1, 30)
    return rng.poisson(np.exp(theta) * rng.gamma(0.25, 4, theta.shape)).astype(float)


def imputation(method, counts, seed):
    """Return the squared error of imputing a hidden tenth over that of the means, and warnings."""
    hidden = np.random.default_rng(seed).random(counts.shape) < 0.1
    gappy = np.where(hidden, np.nan, counts)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        filled = method(gappy, family="poisson").fit(2).impute()
    means = np.where(hidden, np.nanmean(gappy, axis=0), counts)
    ratio = np.sum((filled - counts) ** 2) / np.sum((means - counts) ** 2)
    return ratio, any(each.category is DataWarning for each in seen)


@pytest.mark.parametrize("method", [gpca, epca])
def test_imputing_counts_worse_than_the_means_warns(method):
    found = [imputation(method, clumped_counts(seed), seed) for seed in range(4)]
    assert any(ratio > 1.2 for ratio, _ in found)
    assert all(warned for ratio, warned in found if ratio > 1.2)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        healthy = rng.poisson(np.exp(1 + rng.normal(size=(70, 2)) @ rng.normal(0, 0.4, (2, 30))))
        ratio, warned = imputation(method, healthy.astype(float), seed)
        assert not warned or ratio > 1


def test_a_cross_validation_that_blows_up_warns():
    counts = clumped_counts(0)
    model = epca(counts, family="poisson", offset=np.log(counts.sum(axis=1)))
    with pytest.warns(DataWarning) as seen:
        model.fit([1, 2, 3], penalty=4, cv=5)
    assert any("wildly" in str(each.message) for each in seen)


def test_the_default_penalty_grows_until_held_out_counts_are_tame():
    counts = clumped_counts(0)
    with warnings.catch_warnings(action="ignore"):
        fit = epca(counts, family="poisson", offset=np.log(counts.sum(axis=1))).fit([1, 2, 3], cv=5)
    by_penalty = fit.cv_results.groupby("penalty")["deviance"]
    assert by_penalty.max()[fit.penalty] < by_penalty.min()[4]
