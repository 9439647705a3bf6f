"""What gpca and epca must both do."""

import io
import pickle
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA
from sklearn.model_selection import GroupKFold, KFold

from linstat import (
    ArgumentError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    datasets,
    epca,
    gpca,
    load,
)
from tests.decomposition.deviance_cases import MIXED, REFERENCE, deviance, simulate, votes

# Tables that are small enough to refit by hand are too small to predict well.
POOR_FITS_ALLOWED = pytest.mark.filterwarnings(
    "ignore:.*(predicts worse than|at the edge of the values):linstat.LinstatWarning"
)

pytestmark = pytest.mark.parametrize("method", [gpca, epca])
each_family = pytest.mark.parametrize("family", [*REFERENCE, MIXED], ids=[*REFERENCE, "mixed"])
TUNING = {gpca: "m", epca: "penalty"}


@pytest.mark.parametrize(
    ("complete", "count", "figure"),
    [(False, 1, 0.464257), (False, 2, 0.563464), (False, 3, 0.640797), (True, 2, 0.557422)],
)
def test_votes_reach_landgrafs_r_package_run_to_the_end(method, complete, count, figure):
    fit = method(votes().dropna() if complete else votes(), family="binomial").fit(count)
    assert fit.converged
    assert fit.deviance_explained > figure - 1e-6


def test_first_score_separates_the_parties(method):
    data = datasets.load("house_votes")
    side = method("~ . - party", data, family="binomial").fit().scores["PC1"] > 0
    assert np.mean(side == (data["party"] == "republican")) > 0.85


@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1.7e9)])
def test_gaussian_family_is_pca(method, scale, origin):
    x = simulate("gaussian")[0].round(2).to_numpy()
    fit = method(x * scale + origin, family="gaussian").fit(3)
    reference = PCA(3, svd_solver="full").fit(x)
    signs = np.sign(np.sum(fit.loadings * reference.components_.T, axis=0))
    atol = 1e-5 if origin else 1e-10
    assert_allclose(fit.loadings, reference.components_.T * signs, atol=atol)
    assert_allclose(fit.scores / scale, reference.transform(x) * signs, atol=atol)
    assert_allclose((fit.mean - origin) / scale, reference.mean_, atol=atol)
    shares = fit.summary().tables[1].frame["share of deviance"]
    assert_allclose(shares, reference.explained_variance_ratio_, atol=atol)


@each_family
def test_members_agree_with_their_definitions(method, family):
    x = simulate(family, gaps=0.15)[0]
    fit = method(x, family=family).fit(2)
    kinds = family if family is MIXED else dict.fromkeys(x, family)
    real = pd.Series(kinds).eq("gaussian") & (family is MIXED)
    assert_allclose(fit.dispersion, x.var(ddof=0).where(real, 1))
    theta = fit.mean + fit.scores @ fit.loadings.T * np.sqrt(fit.dispersion)
    means = pd.DataFrame({c: REFERENCE[kinds[c]].fitted(theta[c].to_numpy()) for c in x})
    assert_allclose(fit.fittedvalues, means)
    fitted = np.array([deviance(kinds[c], x[c], means[c]) for c in x]) / fit.dispersion
    null = np.array([deviance(kinds[c], x[c], x[c].mean()) for c in x]) / fit.dispersion
    assert fit.deviance == pytest.approx(fitted.sum())
    assert fit.null_deviance == pytest.approx(null.sum())
    assert_allclose(fit.deviance_explained_by_column, 1 - fitted / null)
    assert fit.converged
    assert np.all(np.diff(fit.deviance_trace) < 0)

    loadings, covariance = fit.loadings.to_numpy(), fit.scores.cov().to_numpy()
    assert_allclose(loadings.T @ loadings, np.eye(2), atol=1e-12)
    assert np.all(loadings.max(axis=0) > -loadings.min(axis=0))
    assert covariance[0, 0] > covariance[1, 1] > 1e8 * abs(covariance[0, 1])

    pd.testing.assert_frame_equal(fit.transform(x[x.columns[::-1]]), fit.scores, atol=1e-7)
    pd.testing.assert_frame_equal(fit.inverse_transform(fit.scores), fit.fittedvalues)
    pd.testing.assert_frame_equal(fit.impute(), x.fillna(fit.fittedvalues))
    pd.testing.assert_frame_equal(fit.impute(x.iloc[[3, 3, 1]]), fit.impute().iloc[[3, 3, 1]])
    assert fit.transform(x.iloc[:0]).shape == (0, 2)


@pytest.mark.parametrize(("family", "strength"), [("binomial", 1.5), ("poisson", 0.6)])
def test_finds_the_subspace_and_predicts_hidden_cells_better_than_pca(method, family, strength):
    x, truth = simulate(family, n=500, p=40, strength=strength)
    hidden = np.random.default_rng(1).random(x.shape) < 0.15
    seen = x.mask(hidden)
    fit = method(seen, family=family).fit(2)
    plain = PCA(2).fit(filled := seen.fillna(seen.mean()).to_numpy())
    guess = plain.inverse_transform(plain.transform(filled))
    guess = np.clip(guess, 0.01, 0.99 if family == "binomial" else None)
    angle = subspace_angles(fit.loadings, truth).max()
    assert angle < min(np.radians(20), subspace_angles(plain.components_.T, truth).max())
    ours, actual = fit.impute().to_numpy()[hidden], x.to_numpy()[hidden]
    assert deviance(family, actual, ours) < deviance(family, actual, guess[hidden])
    assert np.mean((ours - actual) ** 2) < np.mean((guess[hidden] - actual) ** 2)


@settings(max_examples=6)
@given(st.integers(0, 99), st.floats(-12, 12), st.floats(-1e4, 1e4))
def test_order_units_and_origins_do_not_decide_a_mixed_fit(method, seed, power, origin):
    x = simulate(MIXED, gaps=0.1)[0]
    other = x.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    other["a"] = (other["a"] + origin) * 10**power
    one, two = (method(each, family=MIXED).fit(tol=1e-14) for each in (x, other))
    assert two.deviance == pytest.approx(one.deviance, rel=1e-6)
    assert_allclose(two.scores.loc[x.index], one.scores, atol=1e-4)


@pytest.mark.parametrize("dtype", [bool, "boolean", "Int8", np.float32, object])
def test_column_types_make_no_difference(method, dtype):
    x = simulate("binomial")[0]
    expected = method(x, family="binomial").fit().deviance
    assert method(x.astype(dtype), family="binomial").fit().deviance == expected


def test_arrays_give_arrays_and_take_families_by_position(method):
    x = simulate(MIXED)[0]
    expected = method(x, family=MIXED).fit().scores.to_numpy()
    for family in (list(MIXED.values()), dict(enumerate(MIXED.values()))):
        fit = method(x.to_numpy(), family=family).fit()
        assert isinstance(fit.impute(), np.ndarray)
        assert_array_equal(fit.scores, expected)


def test_proportions_are_binomial(method):
    x = (sum(simulate("binomial", seed=seed)[0] for seed in range(3))) / 3
    fit = method(x, family="binomial").fit()
    assert fit.deviance == pytest.approx(deviance("binomial", x, fit.fittedvalues))


@pytest.mark.parametrize(
    ("family", "level"), [("binomial", 0), ("binomial", 1), ("poisson", 0), ("gaussian", 7)]
)
def test_constant_columns_and_empty_rows_change_nothing(method, family, level):
    x = simulate(family, gaps=0.1)[0]
    padded = x.assign(flat=level).reindex([*x.index, 999])
    plain, fit = (method(each, family=family).fit() for each in (x, padded))
    assert fit.deviance == pytest.approx(plain.deviance)
    assert_allclose(fit.loadings, [*plain.loadings.to_numpy(), [0, 0]], atol=1e-9)
    assert np.isfinite(fit.mean).all()
    assert_allclose(fit.fittedvalues["flat"], level, atol=1e-7)
    assert_allclose(fit.scores.loc[999], 0, atol=1e-4)
    assert np.isnan(fit.deviance_explained_by_column["flat"])
    assert "'flat'" in str(fit.summary())
    assert "row 999" in str(fit.summary())


@pytest.mark.parametrize(
    ("family", "value"), [("binomial", 2), ("binomial", -1), ("poisson", -1), ("poisson", np.inf)]
)
def test_values_out_of_range_name_their_column(method, family, value):
    x = simulate(family)[0]
    wrong = x.assign(c=x["c"].mask(x.index == 105, value))
    with pytest.raises(DataError, match="'c'"):
        method(wrong, family=family)
    with pytest.raises(DataError, match="'c'"):
        method(x, family=family).fit().transform(wrong)


def test_fractional_counts_warn(method):
    x = simulate("poisson")[0].eval("b = b / 7")
    with pytest.warns(DataWarning, match="'b' are not all whole"):
        model = method(x, family="poisson")
    assert "whole numbers" in model.fit().summary().notes[0]


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("bernoulli", "must be one of"),
        (None, "must be one of"),
        ({"a": "gaussian"}, "says nothing of 'b'"),
        (MIXED | {"z": "poisson"}, "names 'z'"),
        (MIXED | {"a": "normal"}, "family of 'a'"),
        (["gaussian"], "9 columns"),
    ],
)
def test_bad_families(method, family, message):
    with pytest.raises(ArgumentError, match=message):
        method(simulate(MIXED)[0], family=family)


def test_bad_settings(method):
    model = method(simulate("binomial")[0], family="binomial")
    for name, value in [
        *[("n_components", value) for value in (0, 1.5, [], [1, -1], "2")],
        *[(TUNING[method], value) for value in (-1, np.nan, "cv")],
        *[("cv", 1), ("tol", 0), ("max_iter", 0), ("n_init", 0), ("progress", "yes")],
    ]:
        with pytest.raises(ArgumentError, match=name):
            model.fit(**{name: value})
    with pytest.raises(TypeError):
        model.fit(k=2)
    with pytest.raises(DataError, match="rank of the data, which is 9"):
        model.fit(10)
    with pytest.raises(DataError, match="Every column is constant"):
        method(np.ones((5, 3)), family="binomial").fit()


def test_a_dask_frame_is_refused_but_can_be_scored(method):
    x = simulate("binomial", gaps=0.1)[0]
    lazy = dd.from_pandas(x, npartitions=2)
    with pytest.raises(DataError, match=rf"(?s){method.__name__}.*Dask"):
        method(lazy, family="binomial")
    fit = method(x, family="binomial").fit()
    assert_allclose(fit.transform(lazy).compute(), fit.scores, atol=1e-7)


def test_stopping_early_warns(method):
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 steps"):
        fit = method(votes(), family="binomial").fit(max_iter=2)
    assert not fit.converged
    assert "did not converge" in str(fit.summary())
    with pytest.warns(ConvergenceWarning) as caught:
        fit = method(votes(), family="binomial").fit([1, 2], cv=2, max_iter=2)
    assert "cross-validation" in str(caught[0].message)
    assert not fit.cv_results["converged"].any()


@pytest.mark.parametrize(("family", "strength"), [("binomial", 1.5), ("poisson", 0.6)])
def test_cross_validation_finds_the_number_of_components(method, family, strength):
    model = method(simulate(family, n=150, p=25, strength=strength)[0], family=family)
    fit = model.fit([1, 2, 4], cv=4)
    assert fit.n_components == 2
    assert fit.deviance == model.fit(2).deviance


@POOR_FITS_ALLOWED
def test_held_out_deviance_equals_refits_by_hand(method):
    x, name = simulate("binomial", gaps=0.1)[0], TUNING[method]
    labels = np.random.default_rng(0).integers(3, size=x.shape)
    fit = method(x, family="binomial").fit([1, 2], cv=labels, **{name: [2, 3]})
    table = fit.cv_results
    assert list(table) == ["n_components", name, "deviance", "se", "converged", "mse"]
    assert table["mse"].equals(table["deviance"])
    for count, tuning, pooled in zip(*(table[column] for column in list(table)[:3]), strict=True):
        total = 0
        for hidden in (labels == label for label in range(3)):
            fold = method(x.mask(hidden), family="binomial").fit(count, **{name: tuning})
            total += deviance("binomial", x.where(hidden), fold.fittedvalues)
        assert pooled == pytest.approx(total / x.count().sum(), rel=1e-3)
    best = table.loc[table["deviance"].idxmin()]
    assert (fit.n_components, getattr(fit, name)) == (best["n_components"], best[name])


@POOR_FITS_ALLOWED
def test_folds_of_rows(method):
    x = simulate("binomial", n=24, strength=1.5)[0]
    model = method(x, family="binomial")

    def score(cv):
        return model.fit(1, cv=cv).cv_results["deviance"][0]

    thirds = pd.Series(np.repeat(list("xyz"), 8), index=x.index)
    expected = pytest.approx(score(thirds[::-1]))
    assert score(KFold(3)) == expected
    assert score(list(KFold(3).split(x))) == expected
    assert score("loo") == pytest.approx(score(np.arange(24)))
    assert score("loo") > model.fit(1).deviance / x.size
    for cv, error, message in [
        (GroupKFold(3), ArgumentError, "pass the labels"),
        ([(np.arange(20), np.arange(19, 24))], ArgumentError, "also trains"),
        ([(np.arange(20), np.arange(20, 30))], ArgumentError, "among 24 rows"),
        (np.zeros(24), DataError, "only one fold"),
        (np.zeros((24, 3)), DataError, "shape"),
        (1000, DataError, "216 cells"),
    ]:
        with pytest.raises(error, match=message):
            score(cv)


@POOR_FITS_ALLOWED
def test_folds_are_repeatable_and_cv_alone_searches_the_components(method):
    model = method(simulate("binomial", p=4, strength=2)[0], family="binomial")
    one, same, other = (model.fit(cv=2, random_state=seed).cv_results for seed in (0, 0, 1))
    assert list(one["n_components"]) == [1, 2, 3]
    assert one.equals(same)
    assert not one.equals(other)


@POOR_FITS_ALLOWED
def test_saving(method, tmp_path):
    x = simulate(MIXED, n=77, gaps=0.1)[0]
    by_row = {"weights" if method is gpca else "offset": np.linspace(1, 2, 77)}
    for_new = {} if method is gpca else by_row
    fit = method(x, family=MIXED, **by_row).fit([1, 2], cv=2)
    fit.save(tmp_path / "whole")
    fit.save(tmp_path / "bare", remove_data=True)
    whole, bare = load(tmp_path / "whole"), load(tmp_path / "bare")
    for copy in (whole, bare, pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary())
        assert copy.transform(x, **for_new).equals(fit.transform(x, **for_new))
        assert copy.cv_results.equals(fit.cv_results)
    assert whole.impute().equals(fit.impute())
    assert whole.model.fit(1).deviance == fit.model.fit(1).deviance
    with pytest.raises(DataError, match="not saved"):
        bare.impute()
    with zipfile.ZipFile(tmp_path / "bare") as archive:
        arrays = [io.BytesIO(archive.read(name)) for name in archive.namelist()[1:]]
    assert not any(77 in np.load(array).shape for array in arrays)


def test_the_fit_and_the_frame_leave_each_other_alone(method):
    x = simulate(MIXED, gaps=0.1)[0]
    before = x.copy()
    model = method(x, family=MIXED)
    filled = model.fit().impute()
    assert x.equals(before)
    x.iloc[:, :] = 0.0
    assert model.fit().impute().equals(filled)


def test_plots_and_progress(method, capsys):
    model = method("~ . - party", datasets.load("house_votes"), family="binomial")
    fit = model.fit(2, cv=2, progress=True, **{TUNING[method]: [2, 4]})
    assert method.__name__ in capsys.readouterr().err
    assert_array_equal(fit.plot_trace().axes[0].lines[0].get_ydata(), fit.deviance_trace)
    assert_array_equal(fit.plot_cv().axes[0].lines[0].get_ydata(), fit.cv_results["deviance"])
    assert fit.plot_scree().axes[0].lines[0].get_ydata()[-1] == pytest.approx(
        fit.deviance_explained
    )
    assert_allclose(fit.plot_scores().axes[0].collections[0].get_offsets(), fit.scores)
    assert len(fit.plot_biplot(color="party").axes[0].collections) == 2
    assert len(fit.plot_loadings().axes[0].patches) == 32
    with pytest.raises(ArgumentError, match="not cross-validated"):
        model.fit().plot_cv()
    plt.close("all")
