"""Awkward input, through least squares. Every family reads its data through the same layer."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import linstat
from linstat import (
    OLS,
    DataWarning,
    LinstatError,
    RankWarning,
    add_constant,
    gls,
    ols,
    wls,
)

SLOPE = np.polyfit(range(1, 9), [2.1, 3.9, 6.2, 7.8, 10.3, 11.7, 14.4, 15.6], 1)[0]


@pytest.fixture
def d():
    return pd.DataFrame(
        {
            "y": [2.1, 3.9, 6.2, 7.8, 10.3, 11.7, 14.4, 15.6],
            "x": range(1, 9),
            "z": [3, 1, 4, 1, 5, 9, 2, 6],
            "g": list("abcabcab"),
            "w": [1, 2, 1, 4, 1, 3, 9, 2],
            "cl": [1, 1, 2, 2, 3, 3, 4, 4],
        }
    )


def gap(d, column, row=2):
    return d.assign(**{column: d[column].mask(d.index == row)})


def same(first, second):
    assert first.nobs == second.nobs
    assert_allclose(first.params, second.params, rtol=1e-10)
    assert_allclose(first.bse, second.bse, rtol=1e-10)


def refused(message, formula, data):
    with pytest.raises(LinstatError, match=message):
        ols(formula, data).fit()


class TestRankAndScale:
    @pytest.mark.parametrize("copy", ["2 * x", "0.1 * x + 1e6", "x / 3 - 7", "0 * x + 0.1"])
    def test_aliased_column(self, d, copy):
        d["x2"] = d.eval(copy)
        with pytest.warns(RankWarning, match="'x2'"):
            fit = ols("y ~ x + x2", d).fit()
        plain = ols("y ~ x", d).fit()
        assert fit.aliased == ["x2"]
        assert_allclose(fit.coef_table().iloc[:2], plain.coef_table())
        assert fit.coef_table().loc["x2"].isna().all()
        assert_allclose([fit.aic, fit.fvalue], [plain.aic, plain.fvalue])
        assert "'x2'" in fit.summary().notes[0]
        assert_allclose(fit.predict(d), plain.fittedvalues)
        for predict in (fit.predict, fit.get_prediction):
            with pytest.warns(RankWarning, match="do not determine"):
                predict({"x": 1, "x2": 5})

    def test_difference_of_timestamps_is_aliased(self, d):
        d = d.assign(start=1.7e9 + d.x / 7, length=d.z / 3)
        with pytest.warns(RankWarning):
            fit = ols("y ~ start + end + length", d.assign(end=d.start + d.length)).fit()
        assert fit.aliased == ["length"]

    def test_empty_cell(self, d):
        with pytest.warns(RankWarning):
            fit = ols("y ~ g * h", d.assign(h=list("uuuvvuvv"))).fit()
        assert (fit.aliased, fit.df_resid) == (["g[T.c]:h[T.v]"], 3)

    def test_a_category_without_rows(self, d):
        declared = d.assign(g=pd.Categorical(d.g, ["none", "a", "b", "c"]))
        same(ols("y ~ g", declared).fit(), ols("y ~ g", d).fit())
        d.loc[d.g == "a", "y"] = np.nan
        assert ols("y ~ g", d).exog_names == ["Intercept", "g[T.c]"]

    @pytest.mark.parametrize("time", ["1.7e12 + 864e5 * x", "1.7e9 + x", "1e-30 * x"])
    @pytest.mark.parametrize("constant", ["1", "0 + g"])
    def test_offsets_and_units(self, d, time, constant):
        fit = ols(f"y ~ {constant} + t", d.assign(t=d.eval(time))).fit()
        plain = ols(f"y ~ {constant} + x", d).fit()
        assert_allclose(fit.rsquared, plain.rsquared, rtol=1e-13)
        assert_allclose(fit.pvalues["t"], plain.pvalues["x"], rtol=1e-10)
        assert_allclose(fit.leverage, plain.leverage, rtol=1e-12)
        assert fit.summary().notes == []

    @pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
    @pytest.mark.parametrize(
        ("response", "rows", "params"),
        [("0 * x + 0.1", 8, [0.1, 0]), ("0.1 + x / 3", 8, [0.1, 1 / 3]), ("y", 2, [0.3, 1.8])],
    )
    def test_nothing_left_to_estimate_the_error(self, d, response, rows, params, cov_type):
        with pytest.warns(RankWarning, match="undefined"):
            fit = ols("v ~ x", d.assign(v=d.eval(response))[:rows]).fit(cov_type=cov_type)
        assert_allclose(fit.params, params, atol=1e-14)
        assert np.isnan([*fit.pvalues, *fit.tvalues, *fit.conf_int()[0], fit.f_pvalue]).all()
        assert np.isnan(fit.rsquared) if params[1] == 0 else fit.rsquared == 1
        assert fit.get_influence().summary_frame()["cooks_d"].isna().all()
        assert fit.get_prediction().summary_frame()["obs_ci_lower"].isna().all()
        assert "undefined" in str(fit.summary())

    def test_more_columns_than_rows(self, d):
        with pytest.warns(RankWarning):
            fit = ols("y ~ x + z + w + cl", d[:3]).fit()
        assert fit.aliased == ["w", "cl"]
        assert_allclose(fit.fittedvalues, d.y[:3])

    def test_leverage_one(self, d):
        model = ols("y ~ x + I(x == 4)", d.set_axis(list("abcdefgh")))
        table = model.fit().get_influence().summary_frame()
        for column in ("standard_resid", "student_resid", "cooks_d"):
            assert table.index[table[column].isna()].tolist() == ["d"]
        for kind in ("HC2", "HC3"):
            with pytest.warns(RankWarning, match="row 'd'"):
                fit = model.fit(cov_type=kind)
            without = ols("y ~ x", d[d.x != 4]).fit(cov_type=kind)
            assert_allclose(fit.bse, [without.bse.iloc[0], np.nan, without.bse.iloc[1]])

    def test_notes_name_collinearity_and_a_missing_constant(self, d):
        near = ols("y ~ x + v", d.assign(v=d.x + d.z / 100)).fit()
        assert "collinear" in near.summary().notes[0]
        assert ols("y ~ v + I(v**2) + v * z", d.assign(v=d.x + 2000)).fit().summary().notes == []
        assert "uncentred" in ols("y ~ 0 + x", d).fit().summary().notes[0]


class TestMissingWeightsClusters:
    def test_one_mask_and_counts_by_column(self, d):
        holes = gap(gap(d, "x", 1), "w", 5)
        options = {"cov_type": "cluster", "cov_kwds": {"groups": d.cl.to_numpy()}}
        fit = wls("y ~ x", holes, weights="w").fit(**options)
        options["cov_kwds"] = {"groups": "cl"}
        same(fit, wls("y ~ x", d.drop([1, 5]), weights="w").fit(**options))
        assert "x (1)" in fit.summary().notes[0]
        assert "w (1)" in fit.summary().notes[0]
        sigma = 0.5 ** abs(np.arange(8) - np.arange(8)[:, None])
        kept = np.delete(np.delete(sigma, 1, 0), 1, 1)
        same(gls("y ~ x", holes, sigma=sigma).fit(), gls("y ~ x", d.drop(1), sigma=kept).fit())
        with pytest.raises(LinstatError, match=r"x \(1\)"):
            ols("y ~ x", holes, missing="raise")

    @pytest.mark.parametrize(
        "term",
        [
            "center(x)",
            "standardize(x)",
            "bs(x, df=3)",
            "poly(x, 2)",
            "ns(x, df=2)",
            "I(x > 3)",
            "I(x != 3.5) : z",
            "I(~(x > 3))",
            "np.where(x > 3, 1, 0)",
            "C(x > 3)",
            "I(x.isin([1, 2]))",
            "I((x > 3).astype(int))",
            "pd.cut(x, [0, 4, 9])",
        ],
    )
    @pytest.mark.parametrize("dtype", ["float64", "Int64"])
    def test_a_gap_inside_a_term_drops_that_row(self, d, term, dtype):
        term = term.replace("x != 3.5", "x != 4")
        holes = gap(d, "x").astype({"x": dtype})
        same(ols(f"y ~ {term}", holes).fit(), ols(f"y ~ {term}", d.drop(2)).fit())

    def test_filling_and_lagging_see_every_row(self, d):
        holes = gap(d, "x")
        same(ols("y ~ x.fillna(0)", holes).fit(), ols("y ~ x", holes.fillna(0)).fit())
        holes = gap(d, "y")
        same(ols("y ~ z.shift(1)", holes).fit(), ols("y ~ z", holes.assign(z=d.z.shift(1))).fit())

    def test_replace_fills_gaps_and_makes_them(self, d):
        holes = gap(d, "x")
        same(ols("y ~ x.replace(np.nan, 0)", holes).fit(), ols("y ~ x", holes.fillna(0)).fit())
        same(ols("y ~ x.replace(3, np.nan)", d).fit(), ols("y ~ x", holes).fit())
        assert ols("y ~ g.astype(str).str.replace('a', 'q')", gap(d, "g")).nobs == 7

    def test_log_of_a_negative_number(self, d):
        with pytest.warns(DataWarning, match=r"log\(x - 1.5\)"):
            fit = ols("y ~ log(x - 1.5)", d).fit()
        assert fit.nobs == 7
        assert "log(x - 1.5) is undefined" in " ".join(fit.summary().notes)

    def test_unusable_values(self, d):
        refused("'x' is infinite in row 2", "y ~ x", gap(d, "x").fillna(np.inf))
        refused(r"log\(0\)", "y ~ log(x - 1)", d)
        refused("Every value of 'x'", "y ~ x", d.assign(x=np.nan))
        refused("Every value of 'x'", "y ~ x", d.assign(x=None))
        refused("no rows", "y ~ x + g", d[:0])

    def test_levels_spelled_like_gaps(self, d):
        fit = ols("y ~ g", d.assign(g=d.g.map({"a": "NA", "b": "Nan", "c": "None"}))).fit()
        same(fit, ols("y ~ g", d).fit())

    def test_zero_weights_do_not_count(self, d):
        fit = wls("y ~ x", d, weights=[0, 0, 0, 1, 1, 1, 1, 1]).fit()
        assert (fit.nobs, fit.df_resid) == (5, 3)
        same(fit, ols("y ~ x", d[3:]).fit())

    @pytest.mark.parametrize(
        ("weights", "message"),
        [(-np.ones(8), "negative"), (np.zeros(8), "All weights are zero"), ([1, 2], "2 values")],
    )
    def test_bad_weights(self, d, weights, message):
        with pytest.raises(LinstatError, match=message):
            wls("y ~ x", d, weights=weights)

    @pytest.mark.parametrize("kind", ["cluster", "CR2"])
    def test_bad_clusters(self, d, kind):
        for groups, message in ((gap(d, "cl").cl, "missing in row 2"), (["a"] * 8, "one cluster")):
            with pytest.raises(LinstatError, match=message):
                ols("y ~ x", d).fit(cov_type=kind, cov_kwds={"groups": groups})

    def test_bad_sigma(self, d):
        ones = np.ones((8, 8))
        for sigma, message in (
            (np.triu(ones), "not symmetric"),
            (2 * ones - np.eye(8), "not positive definite"),
            (ones, "not positive definite"),
            (np.eye(7), "7 values"),
            (-ones[0], "above zero"),
        ):
            with pytest.raises(LinstatError, match=message):
                gls("y ~ x", d, sigma=sigma)

    def test_series_are_aligned(self, d):
        def fit(weights, groups, data=d):
            model = wls("y ~ x", data, weights=weights)
            return model.fit(cov_type="cluster", cov_kwds={"groups": groups})

        order = [3, 0, 7, 1, 6, 2, 5, 4]
        same(fit(d.w[order], d.cl[order]), fit("w", "cl"))
        for weights, groups in ((d.w.set_axis(d.index + 1), "cl"), ("w", d.cl[1:])):
            with pytest.raises(LinstatError, match="cannot be aligned"):
                fit(weights, groups)
        repeated = d.set_axis(d.index // 2)
        with pytest.raises(LinstatError, match="repeated labels"):
            fit(repeated.w[::-1], "cl", repeated)

    def test_few_clusters_point_to_cr2(self, d):
        fit = ols("y ~ x", d).fit(cov_type="cluster", cov_kwds={"groups": "cl"})
        assert "CR2" in fit.summary().notes[-1]

    def test_clusters_are_as_they_were_when_the_model_was_made(self, d):
        model, clusters = ols("y ~ x", d), d.cl.copy()
        d.loc[0, "cl"] = 4
        d["cl"] = d["cl"][::-1].to_numpy()
        by_name = model.fit(cov_type="cluster", cov_kwds={"groups": "cl"})
        if int(pd.__version__[0]) < 3:
            clusters[0] = 4  # Without copy-on-write, a column outside the model is shared.
        same(by_name, model.fit(cov_type="cluster", cov_kwds={"groups": clusters}))

    def test_weights_of_new_rows(self, d):
        fit = wls("y ~ x", d, weights="w").fit()
        assert_allclose(fit.get_prediction(d).se_obs, fit.get_prediction().se_obs)
        with pytest.warns(DataWarning, match="mean variance"):
            assumed = fit.get_prediction(d[["x"]])
        assert_allclose(assumed.var_resid, (fit.scale / d.w).mean())
        assert_allclose(fit.get_prediction(d[["x"]], weights=d.w[::-1]).var_resid, fit.scale / d.w)


class TestColumns:
    @pytest.mark.parametrize(
        "dtype", ["Int64", "Float32", "int8", "uint8", "float32", "object", "int64[pyarrow]"]
    )
    @pytest.mark.parametrize("text", ["object", "string", "string[pyarrow]", "category"])
    def test_dtypes(self, d, dtype, text):
        formula = "y ~ x + I(x**3 - z * 100) + g"
        same(
            ols(formula, d.astype({"x": dtype, "z": dtype, "g": text})).fit(), ols(formula, d).fit()
        )

    def test_other_containers(self, d):
        holes = gap(gap(d.assign(b=d.z > 3), "x"), "g", 5)
        formula = "y ~ x + g + b"
        lists = {name: [None if pd.isna(v) else v for v in holes[name].tolist()] for name in holes}
        for data in (
            holes.convert_dtypes(),
            holes.convert_dtypes(dtype_backend="pyarrow"),
            holes.assign(x=[v and Decimal(v) for v in lists["x"]]),
            lists,
            pl.DataFrame(lists),
        ):
            same(ols(formula, data).fit(), ols(formula, d.assign(b=d.z > 3).drop([2, 5])).fit())

    @pytest.mark.parametrize("dtype", ["bool", "boolean", "object"])
    def test_boolean_response(self, d, dtype):
        fit = ols("b ~ x", d.assign(b=(d.z > 3).astype(dtype))).fit()
        same(fit, ols("b ~ x", d.assign(b=(d.z > 3) * 1.0)).fit())
        same(fit, ols("I(z > 3) ~ x", d).fit())

    @pytest.mark.parametrize("pattern", ["{},5", "{} 200", "${}", "{}%", "{}"])
    def test_numbers_as_text(self, d, pattern):
        d["price"] = [pattern.format(value) for value in d.cl[:7]] + ["n/a"]
        for formula in ("y ~ price", "price ~ x", "y ~ log(price)", "y ~ x:price"):
            refused("'price' holds numbers stored as text", formula, d)
        assert ols("y ~ C(price)", d).rank == 5

    def test_look_alike_levels(self, d):
        with pytest.warns(DataWarning, match="case or outer spaces"):
            fit = ols("y ~ g", d.assign(g=["a", "A", "a ", "b"] * 2)).fit()
        assert len(fit.params) == 4

    @pytest.mark.parametrize("twin", ["e\u0301 a", "é  a", "é a.", "é\xa0a", "é a\u200b"])
    def test_levels_that_read_the_same(self, d, twin):
        with pytest.warns(DataWarning, match="kept apart"):
            assert ols("y ~ g", d.assign(g=["é a", twin] * 4)).rank == 2

    def test_measurements_with_units_are_not_doses(self, d):
        many = pd.concat([d] * 5, ignore_index=True)
        refused("Remove the unit", "y ~ s", many.assign(s=[f"{k / 2} mm" for k in range(40)]))
        assert ols("y ~ s", many.assign(s=[f"{k % 4} mg" for k in range(40)])).rank == 4

    def test_nested_polars_columns_matter_only_if_used(self, d):
        data = pl.DataFrame({"y": d.y.tolist(), "x": d.x.tolist(), "s": [{"a": 1, "b": 2}] * 8})
        assert_allclose(ols("y ~ x", data).fit().params["x"], SLOPE)
        refused("cannot be levels", "y ~ s", data)
        refused("must be numeric", "s ~ x", data)

    def test_times(self, d):
        d["t"] = pd.to_datetime("2020-01-01") + pd.to_timedelta(gap(d, "x").x, "D")
        for column in (d.t, d.t - d.t[0], d.t.dt.date, d.t.dt.tz_localize("UTC")):
            refused(r"'t' holds dates.*C\(\)", "y ~ t", d.assign(t=column))
        fit = ols("y ~ I((t - pd.Timestamp('2020-01-01')).dt.days)", d).fit()
        same(fit, ols("y ~ x", d.drop(2)).fit())
        assert ols("y ~ C(t)", d).nobs == 7

    def test_repeated_names(self, d):
        twice = pd.concat([d, d.z], axis=1)
        refused("several columns named 'z'", "y ~ z", twice)
        assert_allclose(ols("y ~ x", twice).fit().params["x"], SLOPE)

    def test_unknown_names(self, d):
        refused("Did you mean 'Height'", "y ~ height", d.assign(Height=1))
        refused("stray spaces", "y ~ log(x)", d.rename(columns={"x": " x"}))
        refused("Did you mean 'weight'", "y ~ wieght", d.assign(weight=1))
        refused("no column 'zz'", "y ~ . - zz", d)
        refused("reset_index", "y ~ x", d.set_index("x"))

    def test_one_level(self, d):
        refused("'g' has only one level", "y ~ x + g", d[d.g == "a"])

    def test_the_frame_and_the_fit_are_independent(self, d):
        d = d.astype({"x": float})
        before = d.copy()
        fit = wls("y ~ x + g", d, weights="w").fit()
        pd.testing.assert_frame_equal(d, before)
        d.loc[0, ["x", "y", "w", "g"]] = [99, 99, 99, "b"]
        params = fit.params
        params.iloc[0] = 0
        expected = wls("y ~ x + g", before, weights="w").fit()
        same(fit, expected)
        assert_allclose(fit.resid, expected.resid)
        with pytest.raises(AttributeError):
            fit.params = params


class TestFormulas:
    @pytest.mark.parametrize("term", ["x**2", "x*x", "I(x^2)", "x + x^2", "x:x"])
    def test_squares(self, d, term):
        refused(r"I\(x\*\*2\)", f"y ~ {term}", d)

    def test_crossing_keeps_its_meaning(self, d):
        assert ols("y ~ (x + z)**2", d).exog_names == ["Intercept", "x", "z", "x:z"]

    def test_arithmetic_is_in_floats(self, d):
        d = d.assign(k=(d.x * 100_000).astype("int32"), a=d.z > 2, b=d.x > 4)
        assert_allclose(ols("y ~ I(k**2)", d).exog[:, 1], d.x**2 * 1e10)
        assert_allclose(ols("y ~ I(a + b)", d).exog[:, 1], d.a * 1 + d.b)
        assert ols("y ~ C(cl)", d).exog_names[1] == "C(cl)[T.2]"

    def test_random_effects(self, d):
        refused("no random effects", "y ~ x + (1|cl)", d)
        refused("no random effects", "y ~ x + (x||cl)", d)

    def test_nothing_is_written_into_a_column(self, d):
        refused("another base", "y ~ log(x, z)", d)
        refused("takes 2 arguments", "y ~ np.maximum(x, z, w)", d)
        refused("must not change the data", "y ~ x.fillna(0, inplace=True)", d)

    @pytest.mark.parametrize(
        ("name", "term"),
        [
            ("unit price", "`unit price`"),
            ("unit price", 'Q("unit price")'),
            ("unit price", "I(`unit price` * 1)"),
            ("µ", "µ"),
            ("µ", "I(µ + 0)"),
            ("µ", "µ.map(lambda é: é)"),
            ("价格", "价格"),
            ("मूल्य", "मूल्य"),
            ("Sepal.Length", "Sepal.Length"),
            ("class", "`class`"),
        ],
    )
    def test_names(self, d, name, term):
        renamed = d.rename(columns={"x": name})
        fit = ols(f"y ~ {term}", renamed).fit()
        assert_allclose(fit.params.iloc[1], SLOPE)
        assert_allclose(fit.predict(renamed), fit.fittedvalues)

    def test_unquoted_spaces(self, d):
        refused("`unit price`", "y ~ unit price", d.rename(columns={"x": "unit price"}))

    @pytest.mark.parametrize("name", ["C", "I", "np", "log", "Q"])
    def test_columns_named_like_functions(self, d, name):
        fit = ols(f"y ~ {name} + C(g) + I(np.sqrt(z)) + log(w)", d.rename(columns={"x": name}))
        same(fit.fit(), ols("y ~ x + g + sqrt(z) + np.log(w)", d).fit())

    def test_dot(self, d):
        same(ols("y ~ . - z", d).fit(), ols("y ~ x + g + w + cl", d).fit())
        assert "y" not in ols("log(y) ~ .", d).exog_names

    def test_names_are_never_evaluated(self, d, capsys):
        hostile = d[["y", "x", "z"]].set_axis(["y", "print('ran')", "a`b\"'"], axis=1)
        assert ols("y ~ .", hostile).fit().params.index[1] == "print('ran')"
        assert capsys.readouterr().out == ""

    def test_the_callers_functions_and_numbers(self, d):
        def double(values):
            return 2 * values

        shift = 3  # noqa: F841
        assert_allclose(ols("y ~ double(x + shift)", d).fit().params.iloc[1], SLOPE / 2)

    def test_responses(self, d):
        refused("both sides", "y ~ x + y", d)
        refused("both sides", "log(y) ~ y", d)
        with pytest.raises(linstat.LinstatError, match="several responses"):
            linstat.lasso("y + z ~ x", d)
        refused("must be numeric", "g ~ x", d)

    def test_misspelt_arguments(self, d):
        with pytest.raises(TypeError):
            ols("y ~ x", d).fit(covtype="HC3")
        with pytest.raises(TypeError):
            ols("y ~ x", d, weight="w")
        with pytest.raises(LinstatError, match="between 0 and 1"):
            ols("y ~ x", d).fit().conf_int(95)
        with pytest.raises(LinstatError, match="no options"):
            ols("y ~ x", d).fit(cov_kwds={"groups": "cl"})

    @pytest.mark.parametrize("make", [wls, gls])
    def test_weights_given_by_position_are_not_read_as_a_subset(self, d, make):
        with pytest.raises(TypeError):
            make("y ~ x", d, d.cl)

    def test_subset(self, d):
        with pytest.raises(LinstatError, match="boolean mask"):
            ols("y ~ x", d, np.eye(8))
        same(ols("y ~ x", d, subset=(d.z > 1)[::-1]).fit(), ols("y ~ x", d[d.z > 1]).fit())
        same(ols("y ~ x", d, subset=[0, 2, 5, 7]).fit(), ols("y ~ x", d.loc[[0, 2, 5, 7]]).fit())


class TestPrediction:
    def test_one_row_out_for_each_row_in(self, d):
        fit = ols("y ~ center(x) + g", d).fit()
        new = gap(gap(d, "x"), "g", 4).set_axis([7, 7, 3, 3, 3, 0, 0, 0])
        expected = fit.fittedvalues.mask(d.index.isin([2, 4])).set_axis(new.index)
        pd.testing.assert_series_equal(fit.predict(new), expected)
        table = fit.get_prediction(new).summary_frame()
        pd.testing.assert_series_equal(table["mean"], expected, check_names=False)
        assert fit.predict(new.assign(x=np.nan)).isna().all()
        assert len(fit.predict(new[:0])) == len(fit.get_prediction(new[:0]).summary_frame()) == 0

    def test_a_column_of_nothing_but_gaps(self, d):
        fit = ols("y ~ g.str.upper()", gap(d, "g").astype({"g": object})).fit()
        assert_allclose(fit.predict({"g": ["a", None]}), [d.y[d.g == "a"].mean(), np.nan])
        assert fit.predict({"g": [None, None]}).isna().tolist() == [True, True]

    def test_levels(self, d):
        fit = ols("y ~ g", d).fit()
        with pytest.raises(LinstatError, match="'g' has the level 'q'"):
            fit.predict({"g": ["a", "q"]})
        fewer = pd.DataFrame({"g": pd.Categorical(["c", "a"], ["q", "c", "a"])})
        assert_allclose(fit.predict(fewer), fit.fittedvalues[[2, 0]])

    def test_columns_are_matched_by_name(self, d):
        exog = add_constant(d[["x", "z"]])
        fit = OLS(d.y, exog).fit()
        assert_allclose(fit.predict(exog.iloc[:, ::-1]), fit.fittedvalues)
        assert_allclose(fit.predict(exog.to_numpy()), fit.fittedvalues)

    @pytest.mark.parametrize("term", ["z", "log(z)"])
    def test_the_callers_variable_is_not_a_column(self, d, term):
        z = d.z  # noqa: F841
        with pytest.raises(LinstatError, match="no column 'z'"):
            ols(f"y ~ x + {term}", d).fit().predict(d[["x"]])

    @pytest.mark.parametrize(
        "term", ["I(x - x.mean())", "I(x / np.max(x))", "z.rank()", "z.diff()"]
    )
    def test_terms_that_depend_on_other_rows(self, d, term):
        fit = ols(f"y ~ {term}", d).fit()
        with pytest.warns(DataWarning, match=r"center\(x\)"):
            fit.predict(d[:3])
