import io
import itertools

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linstat import (
    OLS,
    ArgumentError,
    DataError,
    RankWarning,
    add_constant,
    anova_lm,
    gls,
    load,
    mle,
    ols,
    wls,
)
from tests.regression.workflow_cases import CR2, DATA, GAP, R, close

COLUMNS = ["df", "sum_sq", "F", "PR(>F)"]


def assert_table(table, expected, columns=COLUMNS, rtol=1e-9):
    def key(name):
        name = {"Residuals": "Residual", "(Intercept)": "Intercept"}.get(name, name)
        return frozenset(name.split(":"))

    ours = dict(zip(map(key, table.index), table[columns].to_numpy(), strict=True))
    assert set(ours) == set(map(key, expected))
    for name, values in expected.items():
        close(ours[key(name)], values, rtol)


def with_aliasing(formula, data=GAP):
    with pytest.warns(RankWarning, match="rank"):
        return ols(formula, data).fit()


@pytest.mark.parametrize("typ", [1, 2, 3])
@pytest.mark.parametrize("formula", R["anova"])
def test_tables_equal_r(formula, typ):
    summed = formula.replace("0 + a * b", "0 + a * C(b, Sum)") if typ == 2 else formula
    for key, model in [
        ("anova", ols(summed, DATA)),
        ("weighted_anova", wls(summed, DATA, weights="w")),
    ]:
        table = model.fit().anova(typ).rename(lambda name: name.replace("C(b, Sum)", "b"))
        assert_table(table, R[key][formula][typ - 1])


def test_type_one_is_in_written_order_with_interactions_last():
    table = anova_lm(ols("y ~ a:x + z + a + x", DATA).fit())
    assert table.index.tolist() == ["z", "a", "x", "a:x", "Residual"]


@pytest.mark.parametrize("typ", [2, 3])
@pytest.mark.parametrize("formula", R["robust_anova"])
def test_robust_tables_equal_car(formula, typ):
    table = ols(formula, DATA).fit(cov_type="HC3", use_t=True).anova(typ)
    close(anova_lm(ols(formula, DATA).fit(cov_type="HC3"), typ=typ), table)
    assert_table(table, R["robust_anova"][formula][typ - 2], ["df", "F", "PR(>F)"])
    close(anova_lm(ols(formula, DATA).fit(), typ=typ, robust="hc3"), table)


@pytest.mark.parametrize("coding", ["a", "C(a, Sum)", "C(a, Helmert)", "C(a, Treatment('r'))"])
def test_an_empty_cell_under_any_coding(coding):
    fit = with_aliasing(f"y ~ x + {coding} * b")
    with pytest.warns(RankWarning, match="estimable part"):
        third = fit.anova(3).drop(["Intercept", "Residual"])
    for table, expected in zip([fit.anova(1), fit.anova(2), third], R["empty_anova"], strict=True):
        assert_table(table.rename(lambda name: name.replace(coding, "a")), expected)


@pytest.mark.parametrize("coding", ["Sum", "Poly", "Diff", "Treatment(1)"])
def test_type_three_does_not_depend_on_the_coding(coding):
    recoded = ols(f"y ~ C(a, {coding}) * C(b, {coding}) * x", DATA).fit()
    close(recoded.anova(3), ols("y ~ a * b * x", DATA).fit().anova(3))


def test_an_aliased_term_keeps_its_row_and_the_written_order_decides():
    data = DATA.assign(q=1e6 * (DATA["a"] == "q"), twice=2 * DATA["x"])
    table = with_aliasing("y ~ q + x + twice + a", data).anova()
    assert table["df"].tolist() == [1, 1, 0, 1, 86]
    close(table.loc["q", "sum_sq"], ols("y ~ q", data).fit().ess)
    assert np.isnan(table.loc["twice", "F"])


@given(st.floats(-8, 8), st.sampled_from([0, 2.0**20, 2.0**30]), st.integers(0, 99))
def test_tables_ignore_units_offsets_and_row_order(power, offset, seed):
    data = GAP.assign(x=(GAP["x"] * 4).round(), y=(GAP["y"] * 64).round())
    moved = data.assign(x=data["x"] + offset, y=data["y"] + offset, z=data["z"] * 10**power)
    formula = "y ~ x + a * b + z * c"
    first = with_aliasing(formula, data)
    second = with_aliasing(formula, moved.sample(frac=1, random_state=seed))
    for typ in (1, 2):
        close(second.anova(typ), first.anova(typ))


@pytest.mark.filterwarnings("ignore::linstat.RankWarning")
@given(st.integers(0, 10**6), st.integers(30, 70))
def test_sparse_layouts_equal_refitting(seed, count):
    data = DATA.sample(count, random_state=seed)
    formula = "y ~ C(a, Sum) * C(b, Sum) * C(c, Sum) + C(a, Sum) * C(b, Sum) * x"
    fit = ols(formula.replace(", Sum", ""), data).fit()
    y, x = patsy.dmatrices(formula, data)
    columns = {n.replace(", Sum", ""): x[:, at] for n, at in x.design_info.term_name_slices.items()}

    def refit(names):
        _, values, rows = np.linalg.svd(
            np.hstack([columns[n] for n in names]).T, full_matrices=False
        )
        span = rows[values > 1e-10 * values[0]]
        return np.array([len(span), np.sum((span @ y) ** 2)])

    for typ in (1, 2, 3):
        table = fit.anova(typ).drop(["Intercept", "Residual"], errors="ignore")
        for place, name in enumerate(table.index):
            before = {
                1: ["Intercept", *table.index[:place]],
                2: [n for n in columns if not set(name.split(":")) <= set(n.split(":"))],
                3: [n for n in columns if n != name],
            }[typ]
            close(
                table.loc[name, ["df", "sum_sq"]], refit([*before, name]) - refit(before), atol=1e-8
            )


def test_arrays_have_a_term_for_each_column_but_the_constant():
    fit = OLS(DATA["y"], add_constant(DATA[["x", "z"]], prepend=False)).fit()
    for typ in (1, 2):
        close(fit.anova(typ), ols("y ~ x + z", DATA).fit().anova(typ))


def test_gls_equals_nlme():
    fit = gls("y ~ a + x", DATA, correlation="exchangeable", groups="cl").fit()
    assert_table(fit.anova().drop("Residual"), R["gls_anova"], ["df", "F", "PR(>F)"], rtol=1e-4)


def test_cr2_carries_into_every_table():
    fit, smaller = ols("y ~ x + z + a", DATA).fit(**CR2), ols("y ~ x + z", DATA).fit()
    for typ in (1, 2, 3):
        close(fit.anova(typ).loc["a", ["F", "df", "df_denom", "PR(>F)"]], R["htz"])
    close(anova_lm(smaller, fit).loc[1, ["F", "df_diff", "df_denom", "Pr(>F)"]], R["htz"])


def test_too_few_clusters_give_nan_with_a_warning():
    fit = ols("y ~ a * b", DATA).fit(cov_type="cluster", cov_kwds={"groups": DATA["cl"] % 3})
    with pytest.warns(RankWarning, match="cannot test .*'a:b'"):
        assert np.isnan(fit.anova(2).loc["a:b", "F"])


def test_a_perfect_fit_has_sums_of_squares_and_no_tests():
    with pytest.warns(RankWarning):
        fit = ols("y ~ x + a", DATA.assign(y=2 * DATA["x"])).fit()
    close(fit.anova().loc["x", "sum_sq"], fit.ess)
    assert fit.anova()["PR(>F)"].isna().all()


def test_scale_chi_squared_and_mle():
    fit = ols("y ~ a + x", DATA).fit()
    table = anova_lm(fit, scale=2.0, test="Chisq")
    close(table["Chisq"].iloc[:2], table["sum_sq"].iloc[:2] / 2)
    close(anova_lm(mle("y ~ a + x", DATA).fit()), fit.anova())


def test_nested_fits_equal_r():
    small, middle, large = (
        ols(f"y ~ {right}", DATA).fit() for right in ("x", "x + a", "poly(x, 2) + a * z")
    )
    expected = np.array(R["nested"], dtype=float)
    expected[0, 2] = 0
    close(anova_lm(small, middle, large), expected)
    close(large.compare_f_test(middle), expected[2, [4, 5, 2]])
    close(large.compare_lr_test(middle)[:2], R["likelihood_ratio"])
    robust = ols("y ~ x + a * z", DATA).fit(cov_type="HC3")
    close(robust.compare_f_test(middle)[:2], R["nested_robust"])
    plain = ols("y ~ x + a * z", DATA).fit()
    effect = plain.compare_f_test(middle).statistic / R["nested_robust"][0]
    close(robust.compare_lr_test(middle)[0], plain.compare_lr_test(middle)[0] / effect)


def test_likelihood_ratios_with_an_estimated_correlation():
    small, large = (gls(f, DATA, correlation="ar1", groups="cl") for f in ("y ~ x", "y ~ x + a"))
    fit = large.fit("ml")
    close(fit.compare_lr_test(small.fit("ml"))[:2], R["ar1_ratio"], rtol=1e-6)
    close(fit.compare_lr_test(ols("y ~ x + a", DATA).fit())[:2], R["rho_ratio"], rtol=1e-6)
    close(fit.compare_f_test(small.fit())[0], fit.anova(2).loc["a", "F"])
    table = anova_lm(small.fit(), fit)
    close(-table["ssr"].diff(), table["ss_diff"])
    with pytest.raises(ArgumentError, match="method='ml'"):
        large.fit().compare_lr_test(small.fit())
    close(fit.compare_f_test(ols("y ~ x", DATA).fit()), fit.compare_f_test(small.fit()))
    with pytest.raises(DataError, match="different weights, sigma or correlation"):
        fit.compare_f_test(gls("y ~ x", DATA, correlation="ar1", groups="c").fit())


@pytest.mark.parametrize("method", ["compare_f_test", "compare_lr_test"])
@pytest.mark.parametrize(
    ("restricted", "message"),
    [
        (ols("y ~ x", DATA.iloc[1:]), "different rows: only one of them has row 0"),
        (ols("y ~ x", DATA.iloc[::-1]), "another order"),
        (ols("w ~ x", DATA), "different responses"),
        (wls("y ~ x", DATA, weights="w"), "different weights"),
        (ols("y ~ z", DATA), "not nested"),
        (ols("y ~ x", DATA.assign(x=DATA["x"] + DATA["z"] / 1000)), "not nested"),
        (ols("y ~ x * a", DATA), "Swap"),
        (ols("y ~ 0 + a + x", DATA), "same model"),
    ],
)
def test_fits_that_cannot_be_compared(method, restricted, message):
    with pytest.raises(DataError, match=message):
        getattr(ols("y ~ x + a", DATA).fit(), method)(restricted.fit())


def test_each_fit_must_contain_the_one_before():
    fits = [ols(f"y ~ {right}", DATA).fit() for right in ("z", "x + a", "x + a + z")]
    with pytest.raises(DataError, match="not nested"):
        anova_lm(*fits)
    with pytest.raises(DataError, match="in order"):
        anova_lm(fits[1], fits[0], fits[2])


def test_bad_arguments():
    fit = ols("y ~ x", DATA).fit()
    with pytest.raises(TypeError):
        anova_lm(fit, type=2)
    for fits, options in [
        ((), {}),
        ((fit, 2), {}),
        ((fit.model,), {}),
        ((fit,), {"typ": 4}),
        ((fit, fit), {"typ": 2}),
        ((fit,), {"robust": "hc3", "scale": 1}),
    ]:
        with pytest.raises(ArgumentError):
            anova_lm(*fits, **options)


def without_rows(fit):
    file = io.BytesIO()
    fit.save(file, remove_data=True)
    return load(io.BytesIO(file.getvalue()))


def test_a_fit_saved_without_rows_still_tests_and_compares():
    fit, small = wls("y ~ a * b + log(x)", DATA, weights="w"), wls("y ~ a", DATA, weights="w")
    fit, small = fit.fit(), small.fit()
    saved = without_rows(fit)
    for call in (
        lambda f: f.anova(3),
        lambda f: f.adjusted_means("a"),
        lambda f: f.vif(),
        lambda f: f.compare_f_test(small),
        lambda f: f.compare_lr_test(without_rows(small)),
    ):
        close(call(saved), call(fit))
    with pytest.raises(DataError, match="rows, response or weights"):
        saved.compare_f_test(ols("y ~ a", DATA).fit())
    with pytest.raises(DataError, match="same name"):
        saved.compare_f_test(ols("y ~ z", DATA).fit())


def test_dask_equals_pandas():
    dd = pytest.importorskip("dask.dataframe")
    # Partitions shorter than the lags of the serial tests, and an empty one.
    parts = [DATA[start:stop] for start, stop in itertools.pairwise([0, 1, 3, 3, 40, 90])]
    lazy = dd.from_map(pd.DataFrame, parts, meta=DATA[:0])
    formula = "y ~ a * c + log(x) + flag"
    fits = [
        (wls(formula, data, weights="w").fit(cov_type="HC1"), wls("y ~ a", data, weights="w").fit())
        for data in (lazy, DATA)
    ]
    for call in (
        lambda f, _: f.anova(2),
        lambda f, _: f.adjusted_means("a"),
        lambda f, _: f.check_assumptions()[["statistic", "pvalue"]],
        lambda f, small: anova_lm(small, f),
    ):
        close(call(*fits[0]), call(*fits[1]))
