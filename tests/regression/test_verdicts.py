"""No test, table or plot is more confident than the data allow."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from linstat import ArgumentError, RankWarning, gls, mle, ols, summary_col
from linstat.inference.hypotheses.multiplicity import pairwise_pvalues, tukey_tail


def factorial(*sizes):
    cells = pd.DataFrame(itertools.product(*map(range, sizes)), columns=["a", "b", "copy"])
    return cells.astype({"a": "category", "b": "category"})


@pytest.mark.parametrize("sizes", [(2, 3, 3)])
def test_checks_keep_their_size_in_a_factorial_sorted_by_cell(sizes):
    rng, cells = np.random.default_rng(1), factorial(*sizes)
    checks = [
        ols("y ~ a * b", cells.assign(y=rng.normal(size=len(cells)))).fit().check_assumptions()
        for _ in range(400)
    ]
    rates = (pd.concat([each["pvalue"] for each in checks], axis=1).dropna() < 0.05).mean(axis=1)
    assert len(rates) == 5
    assert rates.between(0.03, 0.08).all()


def test_checks_that_pairs_cannot_support_say_so():
    cells = factorial(3, 4, 2).assign(y=np.random.default_rng(0).normal(size=24))
    verdicts = ols("y ~ a * b", cells).fit().check_assumptions()["verdict"]
    assert verdicts["Breusch-Pagan"] == "cannot be tested"


def test_real_correlation_in_a_factorial_is_found_and_no_pvalue_is_zero():
    cells = factorial(2, 2, 2000)
    walk = np.random.default_rng(0).normal(size=len(cells)).cumsum()
    for rows in (slice(None), slice(None, None, 100)):
        table = ols("y ~ a * b", cells.assign(y=walk)[rows]).fit().check_assumptions()
        assert table.loc["Breusch-Godfrey", "verdict"] == "doubtful"
        assert table["pvalue"].min() > 0


def split_plot(rng, subjects=12, times=7):
    data = pd.DataFrame(itertools.product(range(subjects), range(times)), columns=["id", "time"])
    data["arm"] = np.array(list("abc"))[data["id"] % 3]
    return data.assign(y=2 * rng.normal(size=subjects)[data["id"]] + rng.normal(size=len(data)))


def test_exchangeable_gls_of_a_balanced_design_is_its_two_strata():
    data = split_plot(np.random.default_rng(0))
    fit = gls("y ~ arm + time", data, correlation="exchangeable", groups="id").fit()
    between = ols("y ~ arm", data.groupby(["id", "arm"], as_index=False)["y"].mean()).fit()
    within = ols("y ~ C(id) + time", data).fit()
    assert_allclose(fit.coef_table()["df"][1:], [9, 9, 71], rtol=1e-5)
    assert_allclose(fit.pvalues[1:], [*between.pvalues[1:], within.pvalues["time"]], rtol=1e-5)
    assert_allclose(fit.anova(2).loc["arm", "PR(>F)"], between.f_pvalue, rtol=1e-5)
    assert_allclose(fit.adjusted_differences("arm")["df"], 9, rtol=1e-5)
    assert_allclose(fit.get_robustcov_results("nonrobust").pvalues, fit.pvalues)


@pytest.mark.filterwarnings("ignore:The likelihood has no peak")
@pytest.mark.parametrize("correlation", ["exchangeable", "ar1"])
def test_intervals_between_unequal_groups_cover(correlation):
    rng, covered = np.random.default_rng(0), []
    lags = abs(np.arange(7) - np.arange(7)[:, None])
    root = np.linalg.cholesky(0.85 ** (lags if correlation == "ar1" else lags > 0))
    data = split_plot(rng, subjects=6)
    for _ in range(200):
        drawn = data.assign(y=(rng.normal(size=(6, 7)) @ root.T).ravel()).query("time < 7 - id % 4")
        fit = gls("y ~ arm", drawn, correlation=correlation, groups="id").fit()
        covered += list(fit.conf_int().prod(axis=1) < 0)
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("seed", range(5))
def test_a_flat_kernel_over_all_lags_has_no_errors(seed):
    data = pd.DataFrame(np.random.default_rng(seed).normal(size=(40, 2)), columns=["y", "x"])
    with pytest.warns(RankWarning, match="kernel"):
        fit = ols("y ~ x", data).fit(cov_type="HAC", cov_kwds={"maxlags": 39, "kernel": "uniform"})
    assert fit.pvalues.isna().all()


@pytest.mark.parametrize(("kind", "same"), [("cluster", "HC1"), ("CR2", "HC2")])
def test_a_cluster_for_each_row_is_no_clustering(kind, same):
    data = split_plot(np.random.default_rng(0))
    fit = ols("y ~ time", data).fit(cov_type=kind, cov_kwds={"groups": data.index})
    assert_allclose(fit.bse, fit.model.fit(cov_type=same).bse)
    assert f"these are {same} errors" in " ".join(fit.summary().notes)


def test_a_table_gives_no_stars_to_what_the_effects_could_absorb():
    data = split_plot(np.random.default_rng(0)).eval("y = y + time + 9 * (id == 1)")
    with pytest.warns(RankWarning):
        fit = ols("y ~ arm + C(id) + time", data).fit()
    table = summary_col([fit], stars=True, fixed_effects=["id"])
    starred = table.tables[0]["y"].str.contains("*", regex=False)
    assert starred.index[starred].tolist() == ["Intercept", "time"]
    assert "arm[T.b]" in table.notes[-1]
    with pytest.raises(ArgumentError, match=r"'idd'.*'id'"):
        summary_col([fit], fixed_effects=["idd"])


def test_a_threshold_follows_its_column_to_the_mean():
    data = split_plot(np.random.default_rng(0))
    fit = ols("y ~ arm * I(time > 1)", data).fit()
    late = data[data["time"] > 1].groupby("arm")["y"].mean()
    assert_allclose(fit.adjusted_means("arm")["mean"], late)
    assert len(fit.adjusted_means("I(time > 1)")) == 2


def test_the_plot_of_a_factor_shows_its_adjusted_means():
    data = factorial(3, 4, 3)[5:].assign(y=np.random.default_rng(0).normal(size=31))
    fit = ols("y ~ a + b + copy", data).fit()
    drawn = [line.get_ydata() for line in fit.plot_fit("a").axes[0].lines]
    means = fit.adjusted_means("a")["mean"]
    assert any(len(each) == 9 and np.allclose(each[::3], means) for each in drawn)


def test_many_tukey_pvalues_equal_the_single_ones():
    t = np.random.default_rng(0).standard_t(3, 2500)
    many = pairwise_pvalues(t, t, np.full(len(t), 40.0), "tukey", 71)
    assert_allclose(many[:50], [tukey_tail(abs(each), 71, 40.0) for each in t[:50]], rtol=1e-8)


def test_likelihood_fits_have_wald_tests():
    fit = mle("y ~ time + arm", split_plot(np.random.default_rng(0))).fit()
    z = (fit.params["time"] - 0.1) / fit.bse["time"]
    assert_allclose(fit.t_test("time = 0.1").pvalue, 2 * stats.norm.sf(abs(z)))
