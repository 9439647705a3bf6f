"""Factor analysis and reliability, against R's factanal and psych, and on awkward input."""

import io
import json
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import linstat
from linstat import DataWarning, Factor, LinstatError, RankWarning, factor_analysis, reliability
from linstat.models.factors import adequacy, extraction
from linstat.models.factors.polychoric import Polychoric

REFERENCE = Path(__file__).parents[1] / "reference"
R = json.loads((REFERENCE / "factors.json").read_text())
DATA = pd.read_csv(REFERENCE / "factors.csv")
SCALE = DATA.iloc[:, :5]
FIT = factor_analysis(DATA).fit(2)


def assert_same_columns(found, expected, atol):
    """Compare factors, whose order and signs are conventions."""
    found, expected = np.asarray(found), np.asarray(expected)
    turn = np.linalg.lstsq(found, expected, rcond=None)[0].round()
    assert_allclose(turn @ turn.T, np.eye(len(turn)))
    assert_allclose(found @ turn, expected, atol=atol)


def test_maximum_likelihood_is_factanal():
    assert_same_columns(FIT.loadings, R["ml"]["loadings"], 1e-6)
    assert_allclose(FIT.uniquenesses, R["ml"]["uniquenesses"], 1e-6)
    assert_allclose(FIT.lr_test(), R["ml"]["test"], 1e-8)
    assert_allclose(FIT.communalities + FIT.uniquenesses, 1, 1e-10)


@pytest.mark.parametrize("method", ["varimax", "promax", "oblimin"])
def test_a_rotation_changes_only_the_axes(method):
    turned = FIT.rotate("promax").rotate(method)
    common = turned.loadings @ turned.correlations @ turned.loadings.T
    assert_allclose(common + np.diag(turned.uniquenesses), FIT.fitted_cov, atol=1e-12)
    assert_allclose(turned.fittedvalues, FIT.fittedvalues)
    assert turned.lr_test() == FIT.lr_test()
    if method in R:
        assert_same_columns(turned.loadings, R[method], 1e-6)


@pytest.mark.parametrize("kind", ["regression", "bartlett"])
def test_scores_are_factanals(kind):
    fit = factor_analysis(DATA).fit(2, scores=kind).rotate()
    assert_same_columns(fit.scores[:5], R[kind], 1e-5)
    assert_allclose(fit.transform(DATA.iloc[:, ::-1]), fit.scores)
    assert_allclose(FIT.rotate().factor_scoring(DATA, kind), fit.scores)


def test_minimum_residuals_rmsea_and_kmo_are_psychs():
    fit = factor_analysis(DATA).fit(2, method="minres")
    assert_same_columns(fit.loadings, R["minres"], 1e-4)
    assert_allclose(fit.resid_corr @ fit.loadings, 0, atol=1e-10)
    assert fit.lr_test() == FIT.lr_test()
    assert_allclose([FIT.kmo, *FIT.kmo_by_variable], R["kmo"], 1e-8)
    one = factor_analysis(DATA).fit(1)
    # psych divides part of its point estimate by n, and the rest by n - 1.
    assert one.rmsea == pytest.approx(R["rmsea"][0], 3e-3)
    assert_allclose(one.rmsea_interval(), R["rmsea"][1:], 1e-5)


def test_statsmodels_program_runs():
    from statsmodels.multivariate.factor import Factor as Theirs

    from linstat.multivariate.factor import Factor as Ours

    for arguments in ({"endog": DATA}, {"corr": DATA.corr().to_numpy(), "nobs": 300}):
        ours, theirs = (each(n_factor=2, **arguments).fit(maxiter=999) for each in (Ours, Theirs))
        assert_same_columns(ours.loadings, theirs.loadings, 1e-6)
        assert_allclose(ours.uniqueness, theirs.uniqueness, 1e-6)


def test_a_covariance_matrix_or_partitions_stand_for_the_rows():
    given = Factor.from_covariance(DATA.cov(), nobs=300, mean=DATA.mean())
    for model in (given, factor_analysis(dd.from_pandas(DATA, 3))):
        fit = model.fit()
        assert_allclose(fit.transform(DATA), FIT.scores, atol=1e-8)
        assert_allclose(fit.lr_test(), FIT.lr_test())
    bare = Factor.from_covariance(DATA.cov()).fit(2)
    assert "RMSEA" not in str(bare.summary())
    with pytest.raises(LinstatError, match=r"nobs= to Factor\.from_covariance"):
        bare.lr_test()


@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from(["ml", "minres"]), st.integers(1, 4))
def test_a_model_that_holds_is_recovered_in_any_units(seed, method, count):
    rng = np.random.default_rng(seed)
    loadings, own = rng.normal(size=(12, count)), rng.uniform(0.05, 2, 12)
    cov, units = loadings @ loadings.T + np.diag(own), 10 ** rng.uniform(-30, 30, 12)
    fit = Factor.from_covariance(cov * np.outer(units, units)).fit(count, method=method)
    assert_allclose(fit.uniquenesses, own / cov.diagonal(), 1e-8)


@pytest.mark.parametrize("width", [extraction._MOST_RESTARTED, extraction._MOST_RESTARTED + 1])
def test_many_variables_are_fitted(width):
    loadings = np.linspace(0.3, 0.9, width)
    cov = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    assert_allclose(Factor(corr=cov, method="ml").fit().loadings[:, 0], loadings)


@pytest.mark.parametrize("method", ["ml", "minres"])
def test_a_uniqueness_of_zero_is_reported(method):
    sizes = linstat.datasets.load("penguins").filter(regex="_(mm|g)$").dropna()
    with pytest.warns(RankWarning, match="'flipper_length_mm' is 0"):
        fit = factor_analysis(sizes).fit(1, method=method)
    assert fit.uniquenesses["flipper_length_mm"] == 0
    assert "Heywood" in str(fit.rotate().summary())
    assert np.isfinite(fit.factor_scoring()).all(axis=None)
    if method == "ml":
        assert_allclose(fit.loadings["F1"], sizes.corr()["flipper_length_mm"])


@pytest.mark.parametrize("seed", range(4))
def test_too_many_factors_still_reach_the_maximum(seed):
    rows = DATA.sample(60, random_state=seed)
    observed = rows.corr().to_numpy()

    def misfit(cov):
        return np.linalg.slogdet(cov)[1] + np.trace(np.linalg.solve(cov, observed))

    def of(point):
        return misfit(point[:, 1:] @ point[:, 1:].T + np.diag(point[:, 0] ** 2))

    with warnings.catch_warnings(action="ignore", category=RankWarning):
        fit = factor_analysis(rows).fit(4)
    start = np.column_stack([np.sqrt(fit.uniquenesses), fit.loadings]).ravel() + 0.01
    best = optimize.minimize(lambda point: of(point.reshape(8, 5)), start)
    assert misfit(fit.fitted_cov) < best.fun + 1e-10


def test_polychoric_correlations_are_psychs():
    for data, name in ((DATA, "polychoric"), (1 * (DATA > 2), "tetrachoric")):
        assert_allclose(factor_analysis(data, correlation="polychoric").corr, R[name], atol=1e-4)


@pytest.mark.parametrize("rho", [-0.97, 0.1, 0.9])
def test_a_polychoric_correlation_maximises_its_likelihood(rho):
    z = np.random.default_rng(0).multivariate_normal([0, 0], [[1, rho], [rho, 1]], 400)
    x = np.column_stack([np.digitize(z[:, 0], [-1, 0.2]), np.digitize(z[:, 1], [-1, 0, 0.5, 1.5])])
    x[0] = [2, 4]
    table = pd.crosstab(*x.T).to_numpy()
    cuts = [np.r_[-9, stats.norm.ppf(table.sum(at).cumsum()[:-1] / 400), 9] for at in (1, 0)]
    corners = np.stack(np.meshgrid(*cuts, indexing="ij"), -1)

    def misfit(r):
        shares = np.diff(np.diff(stats.multivariate_normal.cdf(corners, cov=[[1, r], [r, 1]])).T).T
        return -table[table > 0] @ np.log(np.maximum(shares[table > 0], 1e-300))

    best = optimize.minimize_scalar(misfit, bounds=(-0.99, 0.99), options={"xatol": 1e-7})
    assert Polychoric.of(x, "ab").values[0] == pytest.approx(best.x, abs=1e-5)


def test_a_rows_influence_on_polychoric_correlations_is_that_of_adding_it():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(100_000, 1)) + rng.normal(size=(100_000, 3))
    x = np.column_stack([z[:, 0] > 0.5, np.digitize(z[:, 1:], [-1, 0, 1.5])])
    found = Polychoric.of(x, "abc")
    for row, own in enumerate(found.influences(found.cell_influences(), slice(3))):
        moved = Polychoric.of(np.vstack([x, x[row]]), "abc").values - found.values
        assert_allclose(own, len(x) * moved, atol=0.03)


def test_ratings_may_be_ordered_categories_and_the_test_may_read_them_in_pieces(monkeypatch):
    words = ["never", "seldom", "sometimes", "often", "always"]
    data = DATA.map(lambda at: words[at - 1]).astype(pd.CategoricalDtype(words, ordered=True))
    expected = factor_analysis(DATA, correlation="polychoric").fit()
    assert (expected.n_factors, expected.method) == (2, "minres")
    assert expected.lr_test().pvalue > 0.05
    assert factor_analysis(DATA, correlation="polychoric").fit(1).lr_test().pvalue < 1e-6
    monkeypatch.setattr(adequacy, "_CELLS", 999)
    fit = factor_analysis(data, correlation="polychoric").fit()
    assert_allclose(fit.lr_test(), expected.lr_test())
    assert_allclose(fit.rotate().transform(data.astype(str)), expected.rotate().scores)
    monkeypatch.setattr(adequacy, "_ROWS_FOR_SPREAD", 150)
    assert fit.rotate().lr_test().statistic == pytest.approx(expected.lr_test().statistic, 0.1)
    with pytest.raises(LinstatError, match="'q1' has the rating 'now'"):
        fit.transform(data.assign(q1="now"))


def test_perfect_and_empty_tables_are_named():
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        with pytest.warns(DataWarning, match="'q1' with 'copy' is perfect"):
            factor_analysis(DATA.assign(copy=DATA.q1), correlation="polychoric").fit(2)
        nested = (1 * (DATA > 2)).assign(top=1 * (DATA.q1 > 4))
        fit = factor_analysis(nested, correlation="polychoric").fit(1)
    assert "empty cell" in str(fit.summary())
    assert 0.5 < fit.model.corr.loc["q1", "top"] < 0.95


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: factor_analysis(DATA).fit(5), "at most 4 factors"),
        (lambda: factor_analysis(DATA).fit(0), "n_factors"),
        (lambda: factor_analysis(DATA).fit(method="pca"), "minres"),
        (lambda: factor_analysis(DATA[["q1", "q2"]]).fit(), "at least 3 variables"),
        (lambda: factor_analysis(DATA.assign(q3=1)).fit(), "'q3' is constant"),
        (lambda: factor_analysis(DATA.eval("t = q1 + q2")).fit(), "'q1', 'q2' and 't' are linear"),
        (lambda: factor_analysis(DATA[:7]).fit(1), "only 7 rows"),
        (lambda: factor_analysis(DATA.assign(n=DATA.index), correlation="polychoric").fit(), "'n'"),
        (lambda: factor_analysis(dd.from_pandas(DATA, 2), correlation="polychoric"), "in memory"),
        (lambda: Factor(corr=np.ones((5, 5))).fit(2), "as well by 1 factor"),
        (lambda: Factor(), "endog"),
        (lambda: reliability(DATA[["q1"]]), "at least 2"),
        (lambda: reliability(SCALE, reverse="q9"), "q9"),
        (lambda: reliability(pd.DataFrame({"a": DATA.q1, "b": 6 - DATA.q1})), "same sum"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(LinstatError, match=message):
        call()


@pytest.mark.parametrize("remove_data", [False, True])
@pytest.mark.parametrize("correlation", ["pearson", "polychoric"])
def test_a_fit_is_saved(correlation, remove_data):
    fit = factor_analysis(DATA, correlation=correlation).fit()
    fit.save(file := io.BytesIO(), remove_data=remove_data)
    saved = linstat.load(file)
    assert str(saved.rotate("oblimin").summary()) == str(fit.rotate("oblimin").summary())
    assert saved.transform(DATA).equals(fit.transform(DATA))


def test_the_scree_plot_has_the_eigenvalues():
    fit = factor_analysis(DATA).fit().rotate()
    heights = [bar.get_height() for bar in fit.plot_scree().axes[0].patches]
    assert_allclose(heights, np.linalg.eigvalsh(DATA.corr())[::-1] / 8)
    assert fit.plot_biplot().axes[0].get_xlabel().startswith("F1")


def test_reliability_is_psychs():
    found, expected = reliability(SCALE, reverse="q4"), R["reliability"]
    assert found.alpha == pytest.approx(expected["alpha"], 1e-9)
    assert found.standardized_alpha == pytest.approx(expected["standardized"], 1e-9)
    assert found.omega == pytest.approx(expected["omega"], 1e-6)
    for name in ("item_rest", "alpha_if_dropped", "loading"):
        assert_allclose(found.items[name], expected[name], 1e-6)
    found.save(file := io.BytesIO())
    assert str(linstat.load(file).summary()) == str(found.summary())
    turned = 1e9 + 1e-3 * SCALE.assign(q4=6 - SCALE.q4)
    assert_allclose(reliability(dd.from_pandas(turned, 3)).conf_int(), found.conf_int(), 1e-3)


def test_the_errors_of_reliabilities_are_the_jackknifes(monkeypatch):
    monkeypatch.setattr(extraction, "_MORE_STARTS", 0)
    rows = SCALE[:100].assign(q4=-3 * SCALE.q4).to_numpy()
    each = [reliability(np.delete(rows, at, 0)) for at in range(100)]
    expected = np.sqrt(99) * np.std([[one.alpha, one.omega] for one in each], axis=0)
    assert_allclose(reliability(rows).summary().tables[1].frame["std err"], expected, 0.1)


def test_reversed_items_are_noticed_with_advice_that_works():
    for reverse in ((), ["q4", "q2"]):
        with pytest.warns(DataWarning, match=r"reverse=\['q4'\]"):
            reliability(SCALE, reverse=reverse)
    noise = np.random.default_rng(0).normal(size=300)
    for sign in (1, -1):
        assert reliability(SCALE.assign(q4=sign * noise)).items["item_rest"].idxmin() == "q4"


def test_omega_needs_three_independent_items():
    pair = reliability(DATA[["q1", "q2"]])
    assert pair.standardized_alpha == pytest.approx(2 / (1 + 1 / DATA.q1.corr(DATA.q2)))
    assert np.isnan(pair.omega)
    assert "three items" in str(pair.summary())
    with pytest.warns(DataWarning, match="Omega is undefined"):
        assert reliability(DATA[["q1", "q2"]].eval("t = q1 + q2")).alpha > pair.alpha
