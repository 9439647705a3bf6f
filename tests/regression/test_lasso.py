"""The lasso and elastic net against glmnet, scikit-learn and their optimality conditions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import KFold

import linstat
from linstat import (
    ConvergenceWarning,
    DataWarning,
    ElasticNet,
    Lasso,
    LinstatError,
    RankWarning,
    Ridge,
    lasso,
)
from linstat.models.penalised import active_set as kernel
from tests.reference.debiased_coverage import coverage, draw, robust_coverage

GLMNET = json.loads((Path(__file__).parents[1] / "reference" / "glmnet.json").read_text())


def problem(n, p, seed=0):
    return draw(np.random.default_rng(seed), n, p, min(p, 3))[:2]


@pytest.mark.parametrize("case", GLMNET["cases"])
def test_path_equals_glmnet(case):
    data = GLMNET["data"][case["shape"]]
    weights = data["w"] if case["weighted"] else None
    model = ElasticNet(
        data["y"], data["x"], weights, case["standardize"], penalty_factor=case["factors"]
    )
    assert_allclose(model.path(GLMNET["alphas"], case["l1_ratio"]), case["coef"], atol=1e-8)


@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.filterwarnings("ignore:.*edge of the values")
def test_cross_validation_equals_glmnet(shape):
    data, expected = GLMNET["data"][shape], GLMNET["cv"][shape]
    model = Lasso(data["y"], data["x"], data["w"])
    for rule, name in [("min", "min"), ("1se", "one_se")]:
        fit = model.fit(cv=data["fold"], alphas=GLMNET["alphas"], rule=rule)
        assert fit.alpha == expected[name]
        assert_allclose(fit.cv_results[["mse", "se"]].T, [expected["mse"], expected["se"]])


def test_cross_validation_equals_scikit_learn():
    x, y = problem(60, 12)
    peer = linear_model.LassoCV(cv=KFold(5), tol=1e-13, max_iter=10**5).fit(x, y)
    fit = Lasso(y, x, standardize=False).fit(cv=KFold(5), alphas=peer.alphas_)
    assert_allclose(fit.cv_results["mse"], peer.mse_path_.mean(axis=1))
    assert_allclose([fit.alpha, *fit.params], [peer.alpha_, peer.intercept_, *peer.coef_])


def test_orthonormal_columns_are_soft_thresholded_at_half_of_lam():
    x, y = problem(30, 6)
    q = np.linalg.qr(x - x.mean(axis=0))[0]
    fit = Lasso(y, q, standardize=False).fit(lam=3)
    assert_allclose(fit.params[1:], np.sign(y @ q) * np.maximum(np.abs(y @ q) - 1.5, 0))
    assert (fit.alpha, fit.lam, fit.df_effective) == (3 / 60, 3, len(fit.selected))


def test_the_net_ends_in_ridge_and_the_lasso():
    x, y = problem(30, 6)
    for ratio, model in [(0, Ridge), (1, Lasso)]:
        net, end = ElasticNet(y, x).fit(lam=9, l1_ratio=ratio), model(y, x).fit(lam=9)
        assert_allclose([net.df_effective, *net.params], [end.df_effective, *end.params])


def test_effective_df_is_the_trace_of_the_derivative():
    x, y = problem(12, 20)
    fit = ElasticNet(y, x).fit(alpha=0.3)
    moved = [ElasticNet(y + 1e-6 * e, x).fit(alpha=0.3).fittedvalues @ e for e in np.eye(12)]
    assert np.sum(moved - fit.fittedvalues) / 1e-6 == pytest.approx(fit.df_effective + 1)


def test_optimal_with_duplicates_and_a_full_active_set():
    x, y = problem(20, 40)
    x = np.c_[x, x[:, :2], x[:, 0] + x[:, 1]]
    fit = Lasso(y, x, standardize=False).fit(alpha=1e-4)
    slope, used = fit.resid @ x / 20 / 1e-4, fit.params[1:] != 0
    assert used.sum() == 19
    assert_allclose(slope[used], np.sign(fit.params[1:][used]), atol=1e-8)
    assert np.abs(slope).max() < 1 + 1e-8
    assert fit.kkt_violation < 1e-8


def test_a_tie_is_noted_and_an_undetermined_column_warns():
    x, y = problem(30, 2)
    model = Lasso(y, np.c_[x, 2 * x[:, 0]])
    assert "reproduce 'x3'" in model.fit(alpha=0.1).summary().notes[0]
    with pytest.warns(RankWarning, match="'x3'"):
        model.fit(alpha=0)


def test_default_path_starts_where_the_first_column_enters():
    x, y = problem(40, 6)
    path = Lasso(y, x).path()
    assert path.shape == (100, 7)
    assert np.count_nonzero(path.iloc[:2, 1:], axis=1)[0] == 0 < np.count_nonzero(path.iloc[1, 1:])


def test_the_default_grid_goes_on_while_the_error_falls():
    x, y = problem(30, 60)
    fit = Lasso(y + 100 * x[:, 0], x).fit(cv=3)
    assert fit.alpha < fit.cv_results["alpha"].max() / 100


def test_failure_to_converge_warns(monkeypatch):
    monkeypatch.setattr(kernel, "_MAX_ROUNDS", 0)
    x, y = problem(30, 6)
    with pytest.warns(ConvergenceWarning) as caught:
        fit = Lasso(y, x).fit(alphas=[0.1])
    assert [str(each.message)[:7] for each in caught] == ["A fold'", "The fit"]
    assert fit.kkt_violation > 1
    assert "did not converge" in fit.summary().notes[0]


def test_penalty_factors_by_term_and_column():
    x, y = problem(30, 2)
    data = pd.DataFrame({"y": y, "a": x[:, 0], "b": x[:, 1], "g": list("uvw") * 10})

    def selected(factors):
        return lasso("y ~ g + a + b", data, penalty_factor=factors).fit(alpha=99).selected

    assert selected({"g": 0}) == ["g[T.v]", "g[T.w]"]
    assert selected({"g[T.v]": 1, "g": 0, "b": 0}) == ["g[T.w]", "b"]
    for bad, message in [
        ({"G": 0}, "'g', 'a' and 'b'"),
        ([1, 0], "4 columns"),
        ({"a": -1}, "zero"),
    ]:
        with pytest.raises(LinstatError, match=message):
            selected(bad)


def test_selection_frequencies_equal_refitting():
    x, y = problem(40, 8)
    rng = np.random.default_rng(3)
    subsamples = [rng.choice(40, 20, replace=False) for _ in range(9)]
    expected = [Lasso(y[rows], x[rows]).fit(alpha=0.2).params[1:] != 0 for rows in subsamples]
    found = Lasso(y, x).fit(alpha=0.2).selection_frequencies(9, random_state=3)
    assert_allclose(found, np.mean(expected, axis=0))


def test_debiasing_tall_data_gives_least_squares():
    x, y = problem(50, 6)
    w = np.linspace(1, 5, 50)
    ours = Lasso(y, x + 3, w).fit(alpha=0.4).debiased()
    peer = sm.WLS(y, sm.add_constant(x + 3), w).fit()
    assert_allclose([ours.params, ours.bse, ours.pvalues], [peer.params, peer.bse, peer.pvalues])
    assert_allclose(ours.conf_int(0.1), peer.conf_int(0.1))


@pytest.mark.parametrize(("n", "p"), [(100, 20), (80, 120)])
def test_debiased_intervals_cover(n, p):
    found = coverage(n, p, 5, repeats=80, alpha=0.15)
    assert 0.92 < found["all"] < 0.98
    assert 0.92 < found["non-zero"] < 0.98


@pytest.mark.parametrize("offset", [0, 3, 1e9])
def test_the_debiased_intercept_covers_when_all_columns_are_correlated(offset):
    rng, scores = np.random.default_rng(0), []
    for _ in range(60):
        x = (rng.normal(size=(60, 100)) + rng.normal(size=(60, 1))) / 2**0.5 + offset
        found = Lasso(2 + x[:, :3].sum(axis=1) + rng.normal(size=60), x).fit(0.3).debiased()
        scores.append((found.params[0] - 2) / found.bse[0])
    assert np.mean(np.abs(scores) < 2) > 0.88
    assert 0.7 < np.std(scores) < 1.3


def test_debiasing_warns_of_a_penalty_that_leaves_the_signal():
    x, y, _ = draw(np.random.default_rng(0), 100, 120, 3)
    with pytest.warns(DataWarning, match="smaller alpha"):
        assert "smaller alpha" in Lasso(y, x).fit(alpha=10).debiased().summary().notes[0]


def test_one_row_cannot_be_debiased():
    with pytest.warns(DataWarning, match="constant"):
        fit = Lasso([1.0], [[2.0, 3.0]]).fit(alpha=1)
    with pytest.warns(RankWarning, match="nothing is left"):
        assert np.isnan(fit.debiased().bse).all()


def test_the_default_penalties_are_not_rounding_error():
    x, y = problem(30, 1)
    assert Lasso(y, x * [1, 3], penalty_factor=[0, 1]).path().index[0] == 1


def test_gcv_is_only_for_ridge():
    with pytest.raises(LinstatError, match="only for ridge"):
        Lasso([1, 2, 4], [1, 2, 3]).fit(cv="gcv")


def test_debiasing_says_what_it_cannot_give():
    x, y = problem(20, 40)
    with pytest.warns(RankWarning, match="larger alpha"):
        assert np.isnan(Lasso(y, x).fit(alpha=1e-5).debiased().pvalues).all()
    with pytest.warns(RankWarning, match="'x1' and 'x3'"):
        twins = Lasso(y, x[:, [0, 1, 0]]).fit(alpha=0.1).debiased()
    assert np.isnan(twins.pvalues).tolist() == [False, True, False, True]
    with pytest.warns(RankWarning, match="perfect"):
        assert np.isnan(Lasso(x[:, 0], x[:, :3]).fit(alpha=0.1).debiased().pvalues).all()


def test_data_that_need_no_penalty_give_no_warning():
    x = np.random.default_rng(0).normal(size=(200, 4))
    fit = Lasso(x.sum(axis=1), x[:, :3]).fit()
    assert fit.alpha == fit.cv_results["alpha"].min()
    assert "edge" in str(fit.summary())


@pytest.mark.parametrize("cov_type", ["HC1", "HC3", "cluster"])
def test_robust_debiasing_of_tall_data_gives_robust_least_squares(cov_type):
    (x, y), w = problem(50, 6), np.linspace(1, 5, 50)
    groups = np.arange(50) % 10 if cov_type == "cluster" else None
    ours = Lasso(y, x, w).fit(alpha=0.4).debiased(cov_type=cov_type, cluster=groups)
    options = {} if groups is None else {"groups": groups}
    peer = sm.WLS(y, sm.add_constant(x), w).fit(cov_type=cov_type, cov_kwds=options, use_t=True)
    assert_allclose([ours.params, ours.bse, ours.pvalues], [peer.params, peer.bse, peer.pvalues])
    assert "equal variance" not in " ".join(ours.summary().notes)


@pytest.mark.parametrize(("groups", "cov_type"), [(None, "HC3"), (25, "cluster"), (25, None)])
def test_robust_intervals_of_wide_data_cover(groups, cov_type):
    found = robust_coverage(100, 90, groups, repeats=100, alpha=0.15, cov_type=cov_type)
    assert 0.92 < found["all"] < 0.98
    assert min(found["first"], found["intercept"]) > 0.9 > found["first, classical"]


def test_robust_debiasing_of_wide_data_ignores_units_and_the_weights_scale():
    (x, y), w = problem(30, 40), np.linspace(1, 5, 30)
    first, second = (
        Lasso(y, x * k, w * k).fit(alpha=0.4).debiased(cov_type="HC3") for k in (1, 50)
    )
    assert_allclose(first.tvalues, second.tvalues)
    assert_allclose(first.params, Lasso(y, x, w).fit(alpha=0.4).debiased().params)


@pytest.mark.parametrize(
    "options",
    [{"cov_type": "CR2"}, {"cov_type": "HC3", "cluster": np.arange(50) % 5}, {"cov_type": "HAC"}],
)
def test_a_covariance_that_debiasing_cannot_give(options):
    x, y = problem(50, 6)
    with pytest.raises(linstat.ArgumentError, match="cov_type"):
        Lasso(y, x).fit(alpha=0.4).debiased(**options)
