"""Each row of docs/differences.rst, in its order: what linstat does, and that the peer does not."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats as laws
from statsmodels.iolib import summary2
from statsmodels.stats.outliers_influence import OLSInfluence, variance_inflation_factor

import linstat
from linstat import (
    OLS,
    ArgumentError,
    DataError,
    LinstatError,
    LinstatWarning,
    RankWarning,
    anova_lm,
    gls,
    ols,
    summary_col,
    wls,
)
from linstat.api import graphics, stats
from tests.drawn import close_figures, points, texts  # noqa: F401
from tests.regression.workflow_cases import CR2, GAP, R, close
from tests.regression.workflow_cases import DATA as D

pytestmark = pytest.mark.filterwarnings(
    "ignore:::statsmodels",
    "ignore:The design matrix is rank-deficient",
    "ignore:covariance of constraints",
)

X = sm.add_constant(D[["x", "z"]])
HOLED = D.assign(x=D["x"].mask(D.index == 1))
TWICE = D.assign(twice=2 * D["x"])
LONE = D.assign(lone=1.0 * (D.index == 0))
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": D["cl"]}, "use_t": True}


def both(formula, data=D, **options):
    return ols(formula, data).fit(**options), smf.ols(formula, data).fit(**options)


def both_warned(formula, data, **options):
    with pytest.warns(RankWarning):
        return both(formula, data, **options)


def both_weighted(formula, weights=D["w"]):
    return wls(formula, D, weights=weights).fit(), smf.wls(formula, D, weights=weights).fit()


def differ(ours, theirs):
    assert not np.allclose(ours, theirs, rtol=1e-3, atol=0)


def ar1(formula="y ~ x + a"):
    return gls(formula, D, correlation="ar1", groups="cl")


def test_arrays_drop_incomplete_rows():
    y = D["y"].mask(D.index == 0)
    assert OLS(y, X).fit().nobs == 89
    assert sm.OLS(y, X).fit().params.isna().all()
    with pytest.raises(DataError):
        OLS(y, X, missing="none")


def test_zero_weights_do_not_count():
    ours, theirs = both_weighted("y ~ x", D["w"].mask(D.index < 3, 0))
    assert (ours.nobs, theirs.nobs) == (87, 90)


def test_hasconst_must_agree():
    assert sm.OLS(D["y"], X, hasconst=False).k_constant == 0
    with pytest.raises(DataError, match="hasconst"):
        OLS(D["y"], X, hasconst=False)


def test_no_drop_cols():
    assert smf.ols("y ~ x + z", D, drop_cols=["z"]).exog_names == ["Intercept", "x"]
    with pytest.raises(TypeError):
        ols("y ~ x + z", D, drop_cols=["z"])


def test_values_by_row_must_be_columns():
    outside = D["z"]  # noqa: F841
    assert "outside" in smf.ols("y ~ outside", D).exog_names
    with pytest.raises(LinstatError, match="outside"):
        ols("y ~ outside", D)


def test_adding_minus_one_removes_the_intercept():
    assert [len(fit.params) for fit in both("y ~ x + -1")] == [1, 2]


def test_unused_levels_are_dropped():
    assert [len(fit.params) for fit in both("y ~ C(c, levels=['no', 'yes', 'maybe'])")] == [2, 3]


def test_splines_extrapolate():
    ours, theirs = both("y ~ bs(x, df=4)")
    with pytest.warns(LinstatWarning):
        assert np.isfinite(ours.predict({"x": [10.0]})).all()
    with pytest.raises(patsy.PatsyError):
        theirs.predict({"x": [10.0]})


@pytest.mark.parametrize("term", ["cl**2", "I(cl^2)"])
def test_false_squares_are_errors(term):
    differ(smf.ols(f"y ~ {term}", D).exog[:, 1], D["cl"] ** 2)
    with pytest.raises(LinstatError, match=r"I\(cl\*\*2\)"):
        ols(f"y ~ {term}", D)


def test_gaps_survive_comparisons():
    assert [fit.nobs for fit in both("y ~ I(x > 3)", HOLED)] == [89, 90]


def test_predictions_keep_incomplete_rows():
    ours, theirs = (fit.get_prediction(HOLED[:3]).predicted_mean for fit in both("y ~ x"))
    close(ours, [theirs[0], np.nan, theirs[1]])


def test_aliased_coefficients_are_nan():
    ours, theirs = both_warned("y ~ x + twice", TWICE)
    close(ours.params, [*ols("y ~ x", D).fit().params, np.nan])
    assert theirs.params.notna().all()


def test_a_perfect_fit_has_no_tests():
    ours, theirs = both_warned("twice ~ x", TWICE)
    assert ours.pvalues.isna().all()
    assert theirs.pvalues["x"] < 1e-100


def test_weighted_leverage_sums_to_the_rank():
    ours, theirs = both_weighted("y ~ x")
    close(ours.get_influence().hat_matrix_diag.sum(), 2)
    close(ar1().fit().leverage.sum(), 4)
    differ(OLSInfluence(theirs).hat_matrix_diag.sum(), 2)


def test_hc3_at_leverage_one():
    ours, _ = both_warned("y ~ x + lone", LONE, cov_type="HC3")
    assert ours.bse.isna().tolist() == [False, False, True]


def test_degenerate_robust_variances_are_nan():
    ours, theirs = both_warned("y ~ 0 + C(cl)", D, **CLUSTERED)
    assert ours.bse.isna().all()
    assert theirs.bse.max() < 1e-10
    ours, theirs = both("y ~ a * b", cov_type="cluster", cov_kwds={"groups": D["cl"] % 3})
    assert theirs.f_test(np.eye(9)[1:]).df_num < 8
    with pytest.warns(RankWarning, match="cannot test"):
        assert np.isnan(ours.f_test(np.eye(9)[1:]).pvalue)


def test_clustered_predictions_use_the_clusters():
    ours, theirs = both("y ~ x", **CLUSTERED)
    close(ours.get_prediction({"x": [0]}).conf_int(), theirs.conf_int()[:1])
    differ(theirs.get_prediction({"x": [0]}).conf_int(), theirs.conf_int()[:1])


@pytest.mark.parametrize("kind", ["hac-panel", "hac-groupsum"])
def test_panel_covariances_follow_the_time(kind):
    firms = linstat.datasets.load("grunfeld")
    options = {"maxlags": 2, "time": "year"} | ({"groups": "firm"} if kind == "hac-panel" else {})
    fit, shuffled = (
        linstat.ols("invest ~ value", rows).fit(cov_type=kind, cov_kwds=options)
        for rows in (firms, firms.sample(frac=1, random_state=0))
    )
    close(shuffled.bse, fit.bse)
    assert fit.df_resid_inference == (10 if kind == "hac-panel" else 19)


def test_the_overall_pvalue_does_not_depend_on_what_was_read_first():
    ours, theirs = both("y ~ x + z", **CLUSTERED)
    read_first = theirs.f_pvalue
    close(ours.f_pvalue, laws.f.sf(theirs.fvalue, 2, D["cl"].nunique() - 1))
    differ(ours.f_pvalue, read_first)


def test_labels_are_kept():
    for fit, kind in zip(both("y ~ x"), (pd.Series, np.ndarray), strict=True):
        values = fit.get_robustcov_results().bse, fit.resid_pearson, fit.predict()
        assert {type(each) for each in values} == {kind}


def test_influence_members_are_arrays():
    ours, theirs = both("y ~ x")
    assert type(stats.OLSInfluence(ours).cooks_distance[0]) is np.ndarray
    assert type(OLSInfluence(theirs).cooks_distance[0]) is pd.Series


def test_counts_are_ints():
    for fit, kind in zip(both("y ~ x"), (int, float), strict=True):
        assert all(isinstance(count, kind) for count in (fit.nobs, fit.df_model, fit.df_resid))


def test_the_summary_has_no_date():
    assert ["Date:" in str(fit.summary()) for fit in both("y ~ x")] == [False, True]


def test_type_one_order():
    ours, theirs = both("y ~ x + a")
    assert (anova_lm(ours).index[0], sm.stats.anova_lm(theirs).index[0]) == ("x", "a")


def test_type_three_coding():
    ours, theirs = both("y ~ a * b")
    summed = smf.ols("y ~ C(a, Sum) * C(b, Sum)", D).fit()
    close(anova_lm(ours, typ=3), sm.stats.anova_lm(summed, typ=3))
    differ(anova_lm(ours, typ=3).loc["a", "F"], sm.stats.anova_lm(theirs, typ=3).loc["a", "F"])


def test_anova_follows_the_rank():
    ours, theirs = both_warned("y ~ a * b", GAP)
    assert (anova_lm(ours).loc["a:b", "df"], sm.stats.anova_lm(theirs).loc["a:b", "df"]) == (3, 4)


def test_anova_uses_weights():
    ours, theirs = both_weighted("y ~ a + x")
    close(anova_lm(ours)["sum_sq"].sum(), theirs.centered_tss)
    differ(sm.stats.anova_lm(theirs)["sum_sq"].sum(), theirs.centered_tss)


@pytest.mark.filterwarnings("ignore:F test for comparison")
def test_a_robust_covariance_reaches_every_test():
    (ours, theirs), (small, their_small) = both("y ~ a + x", cov_type="HC3"), both("y ~ a")
    wald = theirs.f_test("x").fvalue
    close([anova_lm(ours).loc["x", "F"], ours.compare_f_test(small)[0]], [wald, wald])
    differ(sm.stats.anova_lm(theirs).loc["x", "F"], wald)
    differ(theirs.compare_f_test(their_small)[0], wald)


def test_robust_sums_of_squares():
    ours, theirs = both("y ~ a + x", **CLUSTERED)
    classical = ols("y ~ a + x", D).fit().anova(2)["sum_sq"]
    close(ours.anova(2)["sum_sq"], classical)
    differ(sm.stats.anova_lm(theirs, typ=2)["sum_sq"], classical)
    assert ours.anova(2).loc["a", "df_denom"] == 14


def test_nested_fits_share_the_largest_df():
    ours, theirs = zip(*map(both, ["y ~ x", "y ~ x + a", "y ~ x + I(x**2) + a * z"]), strict=True)
    close(anova_lm(*ours).loc[1, "Pr(>F)"], R["nested"][1][5])
    differ(sm.stats.anova_lm(*theirs).loc[1, "Pr(>F)"], R["nested"][1][5])


@pytest.mark.parametrize("smaller", [("y ~ z", D), ("y ~ x", HOLED)])
def test_fits_that_do_not_compare(smaller):
    (ours, theirs), (small, their_small) = both("y ~ x + a"), both(*smaller)
    assert np.isfinite(theirs.compare_f_test(their_small)[0])
    with pytest.raises(DataError):
        ours.compare_f_test(small)


def test_anova_options_are_checked():
    ours, theirs = both("y ~ a + x")
    close(sm.stats.anova_lm(theirs, type=2), sm.stats.anova_lm(theirs))
    with pytest.raises(TypeError):
        anova_lm(ours, type=2)
    assert not sm.stats.anova_lm(theirs, test="Cp")["Cp"].any()
    with pytest.raises(ArgumentError):
        anova_lm(ours, test="Cp")


def test_contradictory_constraints():
    ours, theirs = both("y ~ x")
    assert np.isfinite(theirs.f_test("x = 0, x = 1").pvalue)
    with pytest.raises(ArgumentError, match="contradict"):
        ours.f_test("x = 0, x = 1")


def test_options_that_are_absent():
    fit = ols("y ~ x", D).fit()
    with pytest.raises(ArgumentError, match="large_sample"):
        fit.compare_lr_test(ols("y ~ 1", D).fit(), large_sample=True)
    with pytest.raises(TypeError):
        stats.acorr_breusch_godfrey(fit, store=True)


def test_auxiliary_regressions_count_independent_columns():
    ours, theirs = both("y ~ C(b, Sum) + x")
    repeated, expected = X.assign(again=D["x"]), sm.stats.het_breuschpagan(theirs.resid, X)
    close(stats.het_breuschpagan(ours.resid, repeated), expected)
    close(stats.het_breuschpagan(ours.resid, D[["x", "z"]]), expected)
    differ(sm.stats.het_breuschpagan(theirs.resid, repeated), expected)
    # The squares of a factor's columns are combinations of those columns.
    assert stats.linear_reset(ours, 2, "exog", use_f=True).df_num == 1
    assert sm.stats.linear_reset(theirs, 2, "exog", use_f=True).df_num == 3


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_checks_use_the_weights():
    ours, theirs = both_weighted("y ~ x")
    whitened = sm.OLS(theirs.model.wendog, theirs.model.wexog).fit()
    lag = np.r_[0, whitened.resid[:-1]]
    expected = sm.OLS(whitened.resid, np.c_[theirs.model.wexog, lag]).fit().pvalues[-1]
    close(stats.acorr_breusch_godfrey(ours, 1).fpval, expected)
    differ(sm.stats.acorr_breusch_godfrey(theirs, 1)[3], expected)
    expected = smf.wls("y ~ x + I(x**2)", D, weights=D["w"]).fit().pvalues.iloc[-1]
    close(stats.linear_reset(ours, 2, use_f=True).pvalue, expected)
    differ(sm.stats.linear_reset(theirs, 2, use_f=True).pvalue, expected)


@pytest.mark.filterwarnings("ignore:The design matrix is poorly conditioned")
def test_an_aliased_column_has_infinite_vif():
    columns = TWICE[["x", "twice", "z"]]
    assert stats.variance_inflation_factor(columns, 0) == np.inf
    assert np.isfinite(variance_inflation_factor(columns, 0))


@pytest.mark.filterwarnings("ignore:het_goldfeldquandt")
def test_goldfeld_quandt_with_unequal_parts():
    ordered = D.sort_values("x", kind="stable")
    early, late = (smf.ols("y ~ x + z", rows).fit() for rows in (ordered[:20], ordered[20:]))
    ratio, pvalue, _ = stats.het_goldfeldquandt(D["y"], X, idx=1, split=20)
    close(ratio, late.scale / early.scale)
    close(pvalue, laws.f.sf(ratio, late.df_resid, early.df_resid))
    differ(pvalue, sm.stats.het_goldfeldquandt(D["y"], X, idx=1, split=20)[1])
    with pytest.raises(DataError, match="more rows"):
        stats.het_goldfeldquandt(D["y"], X, split=3)


def test_summary_col_adds_the_count_and_notes():
    ours, theirs = both("y ~ x", cov_type="HC3")
    assert summary_col(ours).tables[0].loc["N"].tolist() == [str(len(D))]
    assert "HC3" in summary_col(ours).as_text()
    assert "N" not in summary2.summary_col([theirs]).tables[0].index
    assert "HC3" not in summary2.summary_col([theirs]).as_text()


def test_summary_col_shows_tiny_and_aliased_coefficients():
    ours, theirs = both_warned("y ~ x + twice + z", TWICE.assign(z=1e8 * D["z"]))
    cells = summary_col(ours).tables[0].iloc[:, 0]
    assert cells["z"] == f"{ours.params['z']:.3e}"
    assert cells["twice"] == "aliased"
    their_cells = summary2.summary_col([theirs]).tables[0].iloc[:, 0]
    assert float(their_cells["z"]) == 0
    assert float(their_cells["twice"]) != 0


def test_summary2_prints_as_summary_does_in_the_given_format():
    ours, theirs = both("y ~ x")
    assert ours.summary2().as_text().count("\n") == ours.summary().as_text().count("\n")
    slope = f"{theirs.params['x']:.7f}"
    assert slope in ours.summary2(float_format="%.7f").as_text()
    assert slope not in theirs.summary2(float_format="%.7f").as_text()


def test_graphics_use_the_weights():
    ours, theirs = both_weighted("y ~ x + z")
    x, y = points(graphics.plot_partregress_grid(ours, ["x"]).axes[0]).T
    close(x @ y / (x @ x), theirs.params["x"])
    x, y = sm.graphics.plot_partregress_grid(theirs, ["x", "z"]).axes[0].lines[0].get_xydata().T
    differ(x @ y / (x @ x), theirs.params["x"])


@pytest.mark.filterwarnings("ignore:plot_partregress")
def test_graphics_label_few_rows():
    arguments = "y", "x", ["z"], D
    assert 10 <= len(texts(graphics.plot_partregress(*arguments).axes[0])) <= 20
    assert len(texts(sm.graphics.plot_partregress(*arguments).axes[0])) == len(D)
    ours, theirs = both("y ~ x + z")
    assert 10 <= len(texts(graphics.influence_plot(ours, alpha=0.75).axes[0])) <= 20
    assert len(texts(sm.graphics.influence_plot(theirs, alpha=0.75).axes[0])) > 20


def test_qqplot_drops_missing_values():
    ours, theirs = (qq(HOLED["x"]).axes[0] for qq in (graphics.qqplot, sm.qqplot))
    complete = sm.qqplot(HOLED["x"].dropna()).axes[0].lines[0].get_xydata()
    close(ours.lines[0].get_xydata(), complete)
    assert "1 value missing" in ours.get_title()
    differ(theirs.lines[0].get_xydata()[:-1], complete)


def test_aic_counts_no_variance():
    close([ols("y ~ a + x + z", D).fit().aic + 2, ar1().fit("ml").aic + 2], R["aic"])


def test_the_scale_of_gls_by_ml():
    close(ar1().fit("ml").scale * 86 / 90, R["ml_sigma"][0] ** 2, rtol=1e-5)


def test_cr2_of_gls_is_that_of_the_whitened_rows():
    fit = ar1().fit("ml", **CR2)
    whitened = OLS(fit.model.wendog, fit.model.wexog)
    close(fit.bse, whitened.fit(cov_type="CR2", cov_kwds={"groups": D["cl"].to_numpy()}).bse)
    differ(fit.bse.iloc[[0, 3, 1, 2]], R["gls_cr2"])


def test_no_likelihood_ratio_from_reml():
    with pytest.raises(ArgumentError, match="REML"):
        ar1().fit().compare_lr_test(ar1("y ~ x").fit())


def test_type_three_with_an_empty_cell():
    fit, _ = both_warned("y ~ x + a * b", GAP)
    with pytest.warns(RankWarning, match="estimable"):
        close(fit.anova(3).loc["a", ["df", "sum_sq"]], R["empty_anova"][2]["a"][:2])


def test_an_aliased_term_keeps_its_line():
    fit, _ = both_warned("y ~ x + twice", TWICE)
    assert fit.anova().loc["twice", "df"] == 0


def test_nesting_is_not_guessed():
    fit, _ = both_warned("y ~ half + C(cl)", D.assign(half=D["cl"] > 7))
    with pytest.warns(RankWarning, match="do not determine"):
        assert fit.adjusted_means("half")["mean"].isna().all()
    chosen = fit.adjusted_means("half", at={"half": False, "cl": range(1, 8)})
    close(chosen["mean"], [D.loc[D["cl"] <= 7, "y"].mean()])


def test_weighted_breusch_pagan():
    ours, theirs = both_weighted("y ~ a + x + z")
    statistic, pvalue = ours.check_assumptions().loc["Breusch-Pagan", ["statistic", "pvalue"]]
    close(statistic, sm.stats.het_breuschpagan(theirs.wresid, theirs.model.exog)[0])
    close(pvalue, laws.chi2.sf(statistic, 4))
    differ(statistic, R["weighted_pagan"][0])
    with pytest.warns(UserWarning, match="means a level"):
        advice = ours.check_assumptions(alpha=0.999).loc["Breusch-Pagan", "advice"]
    assert advice.endswith("other weights")
