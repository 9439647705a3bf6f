"""Derivatives, infinite estimates, boundaries and bad input in fits of a density."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import linstat
from linstat import (
    ArgumentError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    RankWarning,
    hurdle,
    logit,
    mnlogit,
    negativebinomial,
    ols,
    ordinal,
    poisson,
    summary_col,
    tobit,
    zeroinflated,
)
from linstat.likelihood.counts import Counts, Hurdle, Inflated
from linstat.models.multinomial.model import Multinomial
from linstat.models.ordinal.density import Ordered
from linstat.models.tobit.model import Censored
from tests.contract.case import DATA

NB = {"family": "negative_binomial"}
DENSITIES = [
    *((Ordered(link), 3) for link in ("logit", "probit", "cloglog")),
    (Multinomial(1), 3),
    (Censored(0, 3), 2),
    *((kind(alpha), 2 + alpha) for kind in (Inflated, Hurdle) for alpha in (False, True)),
    (Counts(True), 2),
]
MODELS = {
    "ordinal": (ordinal, "rating", {}),
    "mnlogit": (mnlogit, "rating", {}),
    "zeroinflated": (zeroinflated, "catch", {"zero": "~ u", **NB}),
    "hurdle": (hurdle, "catch", {}),
    "tobit": (tobit, "hours", {"left": -1, "right": 3}),
}
each_model = pytest.mark.parametrize("name", list(MODELS))


def model(name, terms="x + g", data=DATA, **options):
    make, response, usual = MODELS[name]
    return make(f"{response} ~ {terms}", data, **usual | options)


@pytest.mark.parametrize(("density", "count"), DENSITIES)
@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1.5, 1.5), min_size=3, max_size=3))
def test_derivatives_are_differences(density, count, values):
    y, eta = np.arange(4.0), np.tile(np.array(values)[:count, None], 4)
    if isinstance(density, Ordered):
        eta[1:] = np.cumsum(np.exp(eta[1:] / 2), axis=0) / 2
    found = density.derivatives(y, eta)
    for a, step in enumerate(1e-5 * np.eye(count)[:, :, None]):
        up, down = density.derivatives(y, eta + step), density.derivatives(y, eta - step)
        assert_allclose(found.first[a], (up.value - down.value) / 2e-5, 1e-6, 1e-8)
        for b in range(a, count):
            bend = (down.first[b] - up.first[b]) / 2e-5
            assert_allclose(found.information.get((a, b), 0), bend, 1e-6, 1e-8)
        for which in density.ranges:
            slopes = (density.means(which, eta + step) - density.means(which, eta - step)) / 2e-5
            assert_allclose(density.slopes(which, eta)[:, a], slopes, 1e-6, 1e-8)
    assert_allclose(sum(density.tails(y, eta)), 1)


@pytest.mark.parametrize("alpha", [1e-4, 0.3, 40])
def test_large_counts_are_exact(alpha):
    y = np.array([0, 7, 1023, 1024, 1025, 5000, 3e6])
    eta = np.array([np.log(y + 20), np.full(7, np.log(alpha))])
    found, theta = Counts(True).derivatives(y, eta), 1 / alpha
    assert_allclose(found.value, stats.nbinom.logpmf(y, theta, theta / (theta + y + 20)), 1e-7)
    up, down = (Counts(True).derivatives(y, np.add(eta, [[0], [step]])) for step in (1e-3, -1e-3))
    assert_allclose(found.first[1], (up.value - down.value) / 2e-3, 1e-4)
    assert_allclose(found.information[1, 1], (down.first[1] - up.first[1]) / 2e-3, 1e-4, 1e-5)


def test_special_cases_are_the_simpler_models():
    binary = logit("flag ~ x + g", DATA).fit()
    for fit, sign in (
        (mnlogit("flag ~ x + g", DATA).fit(), 1),
        (ordinal("flag ~ x + g", DATA).fit(), -1),
    ):
        table = fit.coef_table() if sign > 0 else fit.coef_table().iloc[[3, 0, 1, 2]]
        assert_allclose(table["coef"], binary.params * [sign, 1, 1, 1])
        assert_allclose(table["se"], binary.bse, 1e-6)
        assert_allclose(fit.leverage, binary.leverage, 1e-6)
    for options in ({"cov_type": "HC3"}, {"cluster": "firm"}):
        ours = mnlogit("flag ~ x + g", DATA).fit(**options).coef_table()
        assert_allclose(ours, logit("flag ~ x + g", DATA).fit(**options).coef_table(), 1e-5)
    plain, free = ols("y ~ x + g", DATA).fit(), tobit("y ~ x + g", DATA, left=None).fit()
    assert_allclose([*free.params, free.llf], [*plain.params, plain.llf])
    passed = logit("I(catch > 0) ~ x + g", DATA).fit()
    assert_allclose(model("hurdle").fit().params.filter(like="hurdle_"), passed.params)


@each_model
@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}, {"cluster": "firm"}])
def test_frequencies_are_repeated_rows(name, options):
    counted = model(name, freq_weights="n").fit(**options)
    repeated = model(name, data=DATA.loc[DATA.index.repeat(DATA.n)]).fit(**options)
    for call in (
        lambda fit: fit.coef_table(),
        lambda fit: fit.marginal_effects(),
        lambda fit: [fit.bic, fit.llr, fit.df_resid],
        lambda fit: fit.check_assumptions().loc["RESET", "statistic"],
    ):
        assert_allclose(call(counted), call(repeated), 1e-5, 1e-9)


@each_model
def test_effects_have_the_errors_of_the_delta_method(name):
    fit = model(name).fit()
    rule, moved = fit._rule, []
    for step in 1e-4 * rule.coordinates.root.T:
        ends = []
        for coefficients in (
            rule.coordinates.coefficients + step,
            rule.coordinates.coefficients - step,
        ):
            other = replace(rule, coordinates=replace(rule.coordinates, coefficients=coefficients))
            ends.append(replace(fit, _rule=other).marginal_effects("x")["estimate"])
        moved.append((ends[0] - ends[1]) / 2e-4)
    assert_allclose(fit.marginal_effects("x")["se"], np.linalg.norm(moved, axis=0), 1e-4)


@pytest.mark.parametrize(
    ("name", "response", "value", "expected"),
    [
        ("ordinal", "rating", "z", {"g[T.c]": np.inf}),
        ("mnlogit", "rating", "w", dict.fromkeys(["x:g[T.c]", "y:g[T.c]", "z:g[T.c]"], -np.inf)),
        ("tobit", "hours", -1.0, {"g[T.c]": -np.inf}),
        ("zeroinflated", "catch", 0, {"g[T.c]": -np.inf}),
        ("hurdle", "catch", 0, {"g[T.c]": np.nan, "hurdle_g[T.c]": -np.inf}),
    ],
)
def test_a_separated_level_is_infinite_and_leaves_the_rest(name, response, value, expected):
    data = DATA.assign(**{response: DATA[response].where(DATA.g != "c", value)})
    with pytest.warns(RankWarning, match="Separation"):
        fit = model(name, data=data).fit()
    table, rest = fit.coef_table(), model(name, data=data[data.g != "c"]).fit().coef_table()
    assert_allclose(table.loc[rest.index], rest, 1e-5, 1e-8)
    assert_allclose(table.loc[list(expected), "coef"], list(expected.values()))
    assert table.loc[list(expected), ["se", "pvalue"]].isna().all(axis=None)
    assert fit.anova(2).loc["hurdle_g" if name == "hurdle" else "g", "pvalue"] < 1e-10
    fit.save(file := io.BytesIO(), remove_data=True)
    assert str(linstat.load(file).summary()) == str(fit.summary())


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_complete_separation_is_told_from_one_overlap(link):
    data = pd.DataFrame({"x": np.arange(60.0) * 1e6 + 1e12, "y": np.arange(60) // 20})
    with pytest.warns(RankWarning, match="Separation"):
        fit = ordinal("y ~ x", data, link=link).fit()
    assert fit.params["x"] == np.inf
    assert_allclose(fit.predict(), np.eye(3)[data.y], atol=1e-7)
    data.loc[[19, 20], "y"] = 1, 0
    assert np.isfinite(ordinal("y ~ x", data, link=link).fit().bse).all()


@pytest.mark.parametrize("zero", ["~ 1", "~ g"])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_no_excess_zeros_is_a_boundary_with_a_note(zero, family):
    data = DATA.assign(y=np.random.default_rng(0).binomial(4, special.expit(DATA.x / 4)))
    fit, plain = (
        zeroinflated("y ~ x", data, zero=zero, family=family).fit(),
        poisson("y ~ x", data).fit(),
    )
    assert_allclose(fit.coef_table()[:2], plain.coef_table(), 1e-6)
    assert fit.params["inflate_Intercept"] == -np.inf
    assert fit.params[3:].isna().all()
    assert "no excess zeros" in " ".join(fit.summary().notes)
    assert getattr(fit, "alpha", 0) == 0
    assert_allclose(fit.marginal_effects("x"), plain.marginal_effects("x"), 1e-5)
    assert_allclose(fit.get_prediction(data).se_mean, plain.get_prediction(data).se_mean, 1e-5)
    assert fit.excess_zeros().pvalue > 0.5


def test_a_level_with_no_positive_count_has_no_count_coefficient():
    data = DATA.assign(catch=DATA.catch.where(DATA.g != "c", 0))
    with pytest.warns(RankWarning, match=r"do not determine 'g\[T.c\]'"):
        table = model("hurdle", data=data, zero="~ 1").fit().coef_table()
    assert table.isna().all(axis=1).tolist() == [False, False, True, False, False]


def test_a_hurdle_can_end_at_a_logarithmic_series():
    counts = np.repeat([0, 1, 2, 3, 60, 200], [20, 30, 5, 2, 1, 1])
    fit = hurdle("y ~ 1", {"y": counts}, **NB).fit()
    assert (fit.alpha, fit.params["Intercept"]) == (np.inf, -np.inf)
    assert "logarithmic series" in " ".join(fit.summary().notes)
    mean = fit.average_predictions().iloc[0]
    assert mean["estimate"] == pytest.approx(counts.mean())
    assert 0 < mean["se"] < np.inf


def test_excess_zeros_are_found_in_every_count_model():
    plain, mixed = poisson("catch ~ x", DATA).fit(), negativebinomial("catch ~ x", DATA).fit()
    for fit, options in ((plain, {}), (mixed, NB)):
        assert_allclose(
            fit.excess_zeros(), hurdle("catch ~ x", DATA, **options).fit().excess_zeros()
        )
    assert plain.excess_zeros()[:2] == (
        (DATA.catch == 0).sum(),
        pytest.approx(np.exp(-plain.mu).sum()),
    )
    assert plain.check_assumptions().loc["Zeros", "verdict"] == "doubtful"
    assert "negative_binomial" in " ".join(hurdle("catch ~ x", DATA).fit().summary().notes)


@each_model
def test_a_fit_that_did_not_converge_has_no_tests(name):
    with pytest.warns(ConvergenceWarning, match="Raise maxiter"):
        fit = model(name).fit(maxiter=1, cluster="firm")
    assert fit.coef_table()[["se", "pvalue"]].isna().all(axis=None)
    assert "NOT CONVERGED" in str(fit.summary())
    assert np.isnan(fit.llr_pvalue)
    with pytest.raises(DataError, match="did not converge"):
        fit.anova()


@each_model
def test_an_aliased_column_changes_nothing_else(name):
    with pytest.warns(RankWarning, match="aliased|Aliased"):
        fit = model(name, "x + g + twice", DATA.assign(twice=2 * DATA.x)).fit()
    table = model(name).fit().coef_table()
    assert_allclose(fit.coef_table().loc[table.index], table, 1e-6)
    assert all(each.endswith("twice") for each in fit.aliased)
    assert "not identified" in " ".join(fit.summary().notes)
    with pytest.warns(RankWarning, match="do not determine"):
        fit.predict(DATA.assign(twice=0.0))


def test_both_parts_share_their_rows_and_keep_their_coding():
    data = DATA.assign(u=DATA.u.mask(DATA.index < 9))
    fit = hurdle("catch ~ 0 + g", data, zero="~ u + g").fit()
    assert fit.nobs == 171
    assert_allclose(fit.params[3:], logit("I(catch > 0) ~ u + g", data).fit().params)
    assert fit.params.index[[0, 3, 4]].tolist() == ["g[a]", "hurdle_Intercept", "hurdle_g[T.b]"]
    assert fit.predict(data)[:9].isna().all()


def test_the_order_of_levels_is_never_guessed():
    text = DATA.assign(rating=DATA.rating.astype(str))
    for data in (text, text.astype({"rating": "category"})):
        with pytest.raises(DataError, match=r"C\(rating, levels=\[\.\.\.\]\)"):
            ordinal("rating ~ x", data)
    fit = ordinal("C(rating, levels=['z', 'y', 'x', 'w']) ~ x", text).fit()
    assert fit.params["x"] == pytest.approx(-model("ordinal", "x").fit().params["x"])
    fewer = model("ordinal", data=DATA[DATA.rating != "x"]).fit()
    assert fewer.levels == ["w", "y", "z"]
    assert "'x'" in fewer.summary().notes[0]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: tobit("hours ~ x", DATA), DataError, "between left=0.*rows 1, 2"),
        (lambda: tobit("flag ~ x", DATA, right=1), DataError, "at a limit"),
        (lambda: tobit("y ~ x", DATA, left=1, right=0), ArgumentError, "must be below"),
        (lambda: tobit("y ~ x", DATA, left="w"), ArgumentError, "one number"),
        (lambda: hurdle("size ~ x", DATA), DataError, "whole number.*rows 0, 1"),
        (lambda: hurdle("n ~ x", DATA), DataError, "no zeros"),
        (lambda: zeroinflated("I(0 * n) ~ x", DATA), DataError, "0 in all rows"),
        (lambda: zeroinflated("catch ~ x | u", DATA), FormulaError, "zero='~"),
        (lambda: zeroinflated("catch ~ x", DATA, zero="catch ~ u"), FormulaError, "plain terms"),
        (lambda: zeroinflated("catch ~ x", DATA, zero="~ offset(u)"), FormulaError, "plain terms"),
        (lambda: zeroinflated("catch ~ x", DATA, zero="~ 0"), FormulaError, "no terms"),
        (lambda: mnlogit("rating ~ x", DATA, reference="q"), ArgumentError, "'w', 'x', 'y' or 'z'"),
        (lambda: mnlogit("y ~ x", DATA), DataError, "180 levels"),
        (lambda: ordinal("rating ~ x", DATA, freq_weights="w"), DataError, "whole numbers"),
    ],
)
def test_bad_input_names_its_cause(call, error, text):
    with pytest.raises(error, match=text):
        call().fit()


def test_sampling_weights_need_robust_errors():
    with pytest.warns(DataWarning, match="HC1"):
        model("ordinal", weights="w").fit()
    small, large = (model("ordinal", weights=DATA.w * k).fit(cov_type="HC1") for k in (1e-9, 1e9))
    assert_allclose(small.coef_table(), large.coef_table(), 1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_tobit_has_no_units(unit):
    data = DATA.assign(hours=(DATA.hours + 1000) * unit)
    fit = model("tobit", data=data, left=999 * unit, right=1003 * unit).fit()
    assert_allclose(fit.tvalues[1:], model("tobit").fit().tvalues[1:], 1e-7)


def test_tables_keep_the_parts_apart():
    fits = [model(name).fit() for name in MODELS]
    table = summary_col(fits, labels={"x": "Age"}).tables[0]
    assert {"Age", "hurdle_Age", "y:Age", "g = b", "hurdle_g = b", "w|x"} <= set(table.index)
    assert table.loc["hurdle_Age"].ne("").tolist() == [False, False, False, True, False]


def test_a_rounded_limit_is_noticed():
    rng = np.random.default_rng(0)
    data = {"y": np.minimum(rng.normal(size=50), np.log(2)), "x": rng.normal(size=50)}
    with pytest.warns(linstat.DataWarning, match="none is censored"):
        tobit("y ~ x", data, left=None, right=0.69315).fit()
    with pytest.raises(DataError, match=r"right=0\.6931471 "):
        tobit("y ~ x", data, left=None, right=0.6931471).fit()


@pytest.mark.parametrize("make", [linstat.hurdle, linstat.zeroinflated])
def test_a_binary_response_is_sent_to_logit(make):
    with pytest.raises(linstat.DataError, match="Use logit"):
        make("y ~ x", {"y": [0, 1, 1, 0, 1, 0], "x": range(6)}).fit()
