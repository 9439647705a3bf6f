import numpy as np
import pandas as pd
import pytest
from scipy import stats as laws

from linstat import ArgumentError, DataError, DataWarning, RankWarning, gls, ols, wls
from linstat.api import diagnostics
from tests.regression.workflow_cases import CR2, DATA, GAP, R, close

PLAIN = "y ~ a + x + z"
CROSSED = "y ~ a * b + log(x) + flag + a:z"


@pytest.fixture(scope="module")
def plain():
    return ols(PLAIN, DATA).fit()


@pytest.fixture(scope="module")
def crossed():
    return ols(CROSSED, DATA).fit()


@pytest.fixture(scope="module")
def empty():
    with pytest.warns(RankWarning):
        return ols("y ~ x + a * b", GAP).fit()


def test_a_hypothesis_equals_car(plain):
    test = plain.f_test("a[T.q] = 2*a[T.r] + 0.5, x + z = 1")
    close([test.fvalue, test.pvalue], R["hypothesis"])


@pytest.mark.parametrize(("key", "weights"), [("htz", 1.0), ("htz_weighted", "w")])
def test_cr2_tests_equal_clubsandwich(key, weights):
    fit = wls(PLAIN, DATA, weights=weights).fit(**CR2)
    test = fit.wald_test("a[T.q], a[T.r]")
    close([test.fvalue, test.df_num, test.df_denom, test.pvalue], R[key])
    close(fit.wald_test_terms().table.loc["a"].iloc[[0, 2, 3, 1]], R[key])
    close(fit.t_test(np.eye(5)).df_denom, fit.coef_table()["df"])


def test_tests_ignore_units_and_offsets(plain):
    fit = ols(PLAIN, DATA.assign(x=DATA["x"] * 1e12 + 1e13, z=DATA["z"] * 1e-12)).fit()
    close(fit.f_test("x, z").fvalue, plain.f_test("x, z").fvalue)
    close(fit.t_test("Intercept + 1e13 * x").tvalue, plain.t_test("Intercept").tvalue)


def test_redundant_constraints_are_not_counted_and_contradictory_ones_are_refused(plain):
    with pytest.warns(RankWarning, match="Only 2 of the 3"):
        test = plain.f_test("x = 1, z = 2, x + z = 3")
    close([test.fvalue, test.df_num], [plain.f_test("x = 1, z = 2").fvalue, 2])
    with pytest.raises(ArgumentError, match="contradict"):
        plain.f_test("x = 1, z = 2, x + z = 4")


def test_aliased_coefficients_are_tested_only_where_determined():
    with pytest.warns(RankWarning):
        fit = ols("y ~ x + twice", DATA.assign(twice=2 * DATA["x"])).fit()
    close(fit.t_test("x + 2 * twice").pvalue, ols("y ~ x", DATA).fit().pvalues["x"])
    for test in (fit.t_test, fit.f_test):
        with pytest.warns(RankWarning, match="aliased"):
            assert np.isnan(test("twice").pvalue)
    assert fit.wald_test_terms().df_constraints.tolist() == [1, 1, 0]
    with pytest.warns(RankWarning, match="without the aliased 'twice'"):
        close(fit.vif()["vif"], [1, np.inf])
    assert fit.check_assumptions().loc["VIF", "advice"] == "see aliased"


def test_results_print(plain):
    assert "null" in repr(plain.t_test("x = 1"))
    assert "<table" in plain.t_test("x")._repr_html_()
    assert "df_denom=85, df_num=2" in repr(plain.f_test("x, z"))
    with pd.option_context("display.max_columns", 2):
        assert "verdict" in repr(plain.check_assumptions())
    assert "P>F" in repr(plain.wald_test_terms())
    assert "q-p" in repr(plain.t_test_pairwise("a"))


def test_adjusted_means_equal_emmeans(crossed):
    expected = R["means"]
    close(crossed.adjusted_means("a"), expected["crossed"])
    close(crossed.adjusted_means(["a", "b"]), expected["cells"])
    close(crossed.adjusted_means("flag"), expected["flag"])
    at = {"x": 2, "z": [0, 3], "b": ["u", "w"]}
    close(crossed.adjusted_means("a", at=at), expected["at"])
    weighted = wls("y ~ a * b + poly(x, 2)", DATA, weights="w").fit()
    close(weighted.adjusted_means("b"), expected["weighted"])
    close(
        ols(CROSSED, DATA).fit(cov_type="HC3", use_t=True).adjusted_means("a"), expected["robust"]
    )
    close(ols(PLAIN, DATA).fit(**CR2).adjusted_means("a"), expected["cr2"])
    correlated = gls("y ~ a + x", DATA, correlation="exchangeable", groups="cl").fit()
    close(correlated.adjusted_means("a")[["mean", "se"]], expected["gls"], rtol=1e-5)


def test_adjusted_means_do_not_depend_on_the_coding(crossed):
    fit = ols("y ~ 0 + C(b, Helmert) * C(a, Sum) + log(x) + C(flag) + C(a, Sum):z", DATA).fit()
    for name in ("a", "C(a, Sum)"):
        pd.testing.assert_frame_equal(fit.adjusted_means(name), crossed.adjusted_means("a"))


def test_variables_made_from_a_factor_follow_its_level():
    fit = ols("y ~ a + I(x * (a == 'q')) + I(x > 3) + I(z > 0)", DATA).fit()
    grid = pd.DataFrame({"a": list("ppqqrr"), "x": DATA["x"].mean(), "z": DATA["z"].mean()})
    close(fit.adjusted_means("a")["mean"], fit.predict(grid).groupby(grid["a"]).mean())
    assert fit.adjusted_means("I(z > 0)").index.tolist() == [False, True]


# R's qtukey is documented as accurate to four decimal places.
@pytest.mark.parametrize("adjust", ["tukey", "holm", "bonferroni", "sidak", "none"])
def test_differences_equal_emmeans(crossed, adjust):
    table, expected = crossed.adjusted_differences("a", adjust=adjust), R["differences"][adjust]
    assert table.index.tolist() == ["p - q", "p - r", "q - r"]
    close(table, expected, atol=1e-6 * (adjust == "tukey"))


def test_differences_within_another_factor(crossed):
    table = crossed.adjusted_differences("a", by="b")
    assert table.index[3] == ("v", "p - q")
    close(table, R["differences"]["by"], atol=1e-6)


def test_what_needs_an_empty_cell_is_nan(empty):
    with pytest.warns(RankWarning, match="do not determine 'r'"):
        means = empty.adjusted_means("a")
    close(means.drop(columns="df"), np.delete(np.array(R["means"]["empty"], dtype=float), 2, 1))
    with pytest.warns(RankWarning, match="'p - r' and 'q - r'"):
        close(empty.adjusted_differences("a"), R["differences"]["empty"])


@pytest.mark.parametrize(
    ("factor", "at", "message"),
    [
        ("A", None, "not a predictor"),
        ("x", None, "is numeric"),
        (["a", "a"], None, "only once"),
        ("a", {"xx": 1}, "not a predictor"),
        ("a", {"b": "k"}, "no level 'k'"),
        ("a", {"x": -1}, "not a finite number"),
        ("a", {"z": "high"}, "not a finite number"),
        ("a", {"z": []}, "no value"),
    ],
)
def test_bad_grids(crossed, factor, at, message):
    with pytest.raises((ArgumentError, DataError), match=message):
        crossed.adjusted_means(factor, at=at)


def test_vif_equals_car():
    table = wls("y ~ a + poly(x, 2) + z * b", DATA, weights="w").fit().vif()
    close(table.loc[list(R["vif"])], list(R["vif"].values()))
    with pytest.warns(DataWarning, match="no constant"):
        ols("y ~ 0 + x + z", DATA).fit().vif()


def test_weighted_outlier_test_equals_car():
    table = wls(PLAIN, DATA, weights="w").fit().outlier_test(order=True).iloc[:3]
    assert table.index.tolist() == R["outliers"]["rows"]
    close(table.iloc[:, :2], R["outliers"]["values"])


def test_checks_equal_lmtest(plain):
    table = plain.check_assumptions(nlags=3)[["statistic", "pvalue"]]
    close(table.loc[list(R["checks"])], list(R["checks"].values()))
    close(table.loc["Jarque-Bera"], laws.jarque_bera(plain.resid))
    original = diagnostics.het_breuschpagan(plain.resid, plain.model.exog, robust=False)
    close(original[:2], R["original_pagan"])


@pytest.mark.parametrize("formula", [PLAIN, "y ~ 0 + a + x + z"])
def test_checks_ignore_units_offsets_and_how_the_constant_enters(plain, formula):
    moved = DATA.assign(x=DATA["x"] + 1e5, z=DATA["z"] * 1e-30, y=(DATA["y"] + 1e5) * 1e40)
    columns = ["statistic", "pvalue"]
    checks = ols(formula, moved).fit().check_assumptions()
    close(checks[columns], plain.check_assumptions()[columns], rtol=1e-7)


def test_checks_find_each_fault_and_pass_the_cure():
    random = np.random.default_rng(1)
    x, e = random.uniform(1, 5, 20_000), random.normal(size=20_000)

    def doubts(y, **weights):
        table = wls("y ~ x", {"x": x, "y": y}, **weights).fit().check_assumptions(alpha=1e-3)
        return set(table.loc[table["verdict"] == "doubtful", "assumption"])

    assert doubts(x + e) == set()
    assert doubts(x**2 / 10 + e) == {"linear mean"}
    assert doubts(x + e + np.roll(e, 1) / 5) == {"uncorrelated errors"}
    assert doubts(x + np.abs(e)) == {"normal errors"}
    assert "constant variance" in doubts(x + e * x)
    assert doubts(x + e * x, weights=1 / x**2) == set()


def test_checks_that_cannot_be_made_say_so():
    assert (
        ols("y ~ a", DATA).fit().check_assumptions().loc["RESET", "verdict"] == "cannot be tested"
    )
    assert ols("y ~ 1", DATA).fit().check_assumptions()["pvalue"].notna().sum() == 3
    assert "White (fitted values)" in ols("y ~ a * b * x", DATA).fit().check_assumptions().index
    with pytest.warns(RankWarning):
        perfect = ols("y ~ x", DATA.assign(y=DATA["x"])).fit()
    assert perfect.check_assumptions()["pvalue"].isna().all()


def test_reset_uses_the_weights_and_named_clusters():
    fit = wls(PLAIN, DATA, weights="w").fit()
    wider = wls(PLAIN + " + I(f**2) + I(f**3)", DATA.assign(f=fit.fittedvalues), weights="w")
    for options in ({}, {"cov_type": "cluster", "cov_kwds": {"groups": "cl"}}):
        expected = wider.fit(**options).f_test("I(f**2), I(f**3)")
        close(diagnostics.linear_reset(fit, use_f=True, **options).pvalue, expected.pvalue)


def test_residuals_are_matched_to_columns_by_label(plain):
    columns = DATA[["x", "z"]]
    test = diagnostics.het_white
    close(test(plain.resid, columns[::-1]), test(plain.resid, columns))
    with pytest.raises(DataError, match="89 rows"):
        test(plain.resid, columns[1:])
    with pytest.raises(DataError, match="finite"):
        diagnostics.durbin_watson([1, np.nan, 2])
