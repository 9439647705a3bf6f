"""gam against mgcv, exact arithmetic and its own invariants."""

import ast
import re
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from scipy.interpolate import CubicSpline

import linstat as ls
from linstat import gam
from linstat.data.cubic import CubicBasis
from linstat.inference.hypotheses.quadratic_forms import weighted_tail
from linstat.results.base import sample_of
from tests.additive.cases import DATA, MGCV, MODELS, fit_of
from tests.thresholds import SAMPLING, lowered


@pytest.mark.parametrize("name", list(MODELS))
def test_mgcv(name):
    fit, theirs = fit_of(name), {key: np.array(value) for key, value in MGCV[name].items()}
    linear = fit.get_prediction(DATA[:40], which="linear")
    assert_allclose(fit.edf, theirs["edf"], atol=0.005)
    assert np.abs((linear.predicted_mean - theirs["linear"]) / theirs["se"]).max() < 0.002
    assert_allclose(linear.se_mean, theirs["se"], rtol=0.01)
    assert_allclose(fit.leverage[:40], theirs["leverage"], atol=5e-4)
    count = (fit.aic + 2 * fit.llf) / 2 - (name == "negative_binomial")
    assert name == "quasipoisson" or count == pytest.approx(theirs["parameters"], abs=0.35)
    # mgcv's own tails are good to about 1e-6.
    assert_allclose(fit.smooth_table()["pvalue"], theirs["pvalue"], rtol=0.07, atol=2e-6)


@pytest.mark.parametrize("cyclic", [False, True])
def test_the_basis_is_scipys_spline_and_its_roughness_the_integral(cyclic):
    knots = np.array([2.0, 2.1, 3, 7, 7.5, 12])
    basis, x = CubicBasis.at(0, "x", knots, cyclic), np.linspace(2, 12, 20_001)
    spline = CubicSpline(knots, basis.mixture[:6], bc_type="periodic" if cyclic else "natural")
    assert_allclose(basis.weights(x).T @ basis.mixture, spline(x), atol=1e-12)
    assert_allclose(basis.weights(x, slope=True).T @ basis.mixture, spline(x, 1), atol=1e-11)
    second = spline(x, 2)
    products = 1000 * integrate.simpson(second[:, :, None] * second[:, None], x=x, axis=0)
    assert_allclose(products, np.diag(basis.roughness), atol=1e-8 * basis.roughness.max())


@pytest.mark.parametrize("df", [np.inf, 3, 200])
@pytest.mark.parametrize("count", [1, 2, 9, 500])
def test_equal_weights_give_f(count, df):
    law = stats.chi2(count, scale=1 / count) if np.isinf(df) else stats.f(count, df)
    for tail in (0.999, 0.5, 0.05, 1e-9):
        found = weighted_tail(3 * count * law.isf(tail), np.full(count, 3.0), df)
        assert found == pytest.approx(tail, rel=1e-6)


def test_unequal_weights_give_the_sum_of_exponentials():
    for x in (0.1, 5, 80):
        expected = (3 * np.exp(-x / 6) - np.exp(-x / 2)) / 2
        assert weighted_tail(x, np.array([3.0, 3, 1, 1])) == pytest.approx(expected, rel=1e-9)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(-8, 8), st.integers(-8, 8), st.sampled_from([0, 1e4]))
def test_units_change_nothing(x_power, y_power, origin):
    moved = DATA.assign(x=(DATA.x + origin) * 10.0**x_power, y=(DATA.y + origin) * 10.0**y_power)
    fit, expected = gam(MODELS["gaussian"][0], moved).fit(), fit_of("gaussian")
    assert_allclose(fit.smooth_table(), expected.smooth_table(), rtol=1e-5)
    assert_allclose(
        fit.get_prediction().se_mean / 10.0**y_power, expected.get_prediction().se_mean, 1e-5
    )


def test_a_straight_truth_is_least_squares():
    # Errors with no curve in them at all, since by chance a third of samples show a slight one.
    data = DATA.assign(
        y=DATA.z + ls.ols("hour ~ cr(z, df=9, constraints='center') + g", DATA).fit().resid / 7
    )
    line, fit = ls.ols("y ~ z + g", data).fit(), gam("y ~ s(z) + g", data).fit()
    assert fit.edf.item() == pytest.approx(1, abs=1e-5)
    assert_allclose(
        fit.get_prediction().summary_frame(), line.get_prediction().summary_frame(), 1e-4, 1e-5
    )
    assert fit.smooth_table()["pvalue"].item() == pytest.approx(line.pvalues["z"], rel=1e-3)
    with pytest.warns(ls.LinstatWarning, match="perfect"):
        assert gam("y ~ s(x)", DATA.assign(y=2 * DATA.x)).fit().edf.item() < 1.001


def test_a_random_intercept_is_lmers():
    fit, mixed = gam("y ~ z + (1 | site)", DATA).fit(), ls.lmer("y ~ z + (1 | site)", DATA).fit()
    assert_allclose(fit.fittedvalues, mixed.fittedvalues, atol=1e-5)
    assert_allclose(
        np.sqrt(fit.scale / fit.penalties), mixed.variance_components["sd"].iloc[0], 1e-5
    )


def test_held_penalties_give_the_ridge_formulas():
    fit = gam("y ~ s(x) + z", DATA).fit(1e-3, cov_type="HC0")
    x, (term,) = fit.model.exog, sample_of(fit).design.smooths
    penalty = np.diag(np.r_[0, 0, 1e-3 * term.roughness[0]])
    inverse = np.linalg.inv(x.T @ x + penalty)
    assert_allclose(fit.params, inverse @ x.T @ DATA.y)
    meat = (x.T * fit.resid.to_numpy() ** 2) @ x + fit.scale * penalty
    assert_allclose(fit.cov_params(), inverse @ meat @ inverse, atol=1e-12)
    rest = np.linalg.solve(x[1:].T @ x[1:] + penalty, x[1:].T @ DATA.y[1:])
    assert_allclose(fit.get_influence().dfbeta[0], fit.params - rest, atol=1e-12)


@pytest.mark.parametrize("name", ["by_number", "by_factor", "tensor", "binary"])
def test_slopes_are_those_of_the_predictions(name):
    fit = fit_of(name)
    for column in "xz":
        with warnings.catch_warnings(action="ignore"):
            up, down = (
                fit.predict(DATA.assign(**{column: DATA[column] + h})) for h in (1e-6, -1e-6)
            )
        expected = (up - down).mean() / 2e-6
        assert fit.marginal_effects(column)["estimate"].item() == pytest.approx(expected, rel=1e-5)


def test_past_the_data_a_curve_is_straight_and_a_cyclic_one_repeats():
    with pytest.warns(ls.LinstatWarning, match="'x' lie outside"):
        far = fit_of("period").smooth("x", [1, 2, 3])["estimate"]
    assert np.diff(far, 2).item() == pytest.approx(0, abs=1e-12)
    assert_allclose(*(fit_of("period").smooth("hour", [at, at + 5]) for at in (0, 48)))


def test_a_difference_is_that_of_two_predictions():
    fit = fit_of("by_factor")
    table = fit.smooth_difference("b", "a")
    a, b = (fit.predict({"x": table.index, "g": [level] * 100, "z": [0] * 100}) for level in "ab")
    assert_allclose(table["estimate"], b - a)
    joint = fit.smooth_difference("b", "a", simultaneous=True)
    assert (
        1.2 < ((joint.ci_upper - joint.ci_lower) / (table.ci_upper - table.ci_lower)).mean() < 1.7
    )
    assert_allclose(fit.plot_smooth_difference("b", "a").axes[0].lines[-1].get_ydata(), b - a)


def test_the_plot_has_the_curve_and_each_levels_partial_residuals():
    fit = fit_of("by_factor")
    ax, own = fit.plot_smooths().axes[1], DATA.g == "b"
    assert_allclose(ax.lines[-1].get_ydata(), fit.smooth("s(x):g[b]")["estimate"])
    expected = fit.smooth("s(x):g[b]", DATA.x[own])["estimate"].to_numpy() + fit.resid[own]
    assert_allclose(ax.collections[1].get_offsets(), np.column_stack([DATA.x[own], expected]))
    labels = [
        (ax.get_xlabel(), ax.has_data()) for ax in fit_of("binary_tensor").plot_smooths().axes
    ]
    assert labels[:2] == [("x", True), ("Normal quantile", True)]


def test_nested_fits():
    line, curve = ls.ols("y ~ x + z", DATA).fit(), gam("y ~ s(x) + z", DATA).fit()
    beyond = gam("y ~ x + s(x) + z", DATA).fit().smooth_table().iloc[0]
    assert_allclose(curve.compare_f_test(line), beyond[["statistic", "pvalue", "df"]], rtol=1e-5)
    table = ls.anova_lm(line, curve, fit_of("random"))
    assert table["pvalue"].iloc[2] == pytest.approx(fit_of("random").anova()["pvalue"].iloc[-1])
    binary = fit_of("binary").compare_lr_test(ls.logit("flag ~ x + z + g", DATA).fit())
    alone = gam("flag ~ x + s(x) + z + g", DATA, family="binomial").fit().smooth_table().iloc[0]
    assert binary.pvalue == pytest.approx(alone["pvalue"], rel=1e-3)
    with pytest.raises(ls.LinstatError, match="not nested"):
        fit_of("tensor").compare_f_test(curve)


def test_checks_find_too_few_knots_and_concurvity():
    noise = np.random.default_rng(0).normal(size=(2, len(DATA)))
    data = DATA.assign(y=np.sin(30 * DATA.x) + 0.3 * noise[0], v=DATA.x**2 + 0.01 * noise[1])
    checks = gam("y ~ s(x) + s(z)", data).fit().check_assumptions()
    assert checks.loc["Basis of s(x)", "advice"] == "fit again with k=20"
    assert checks.loc[["Basis of s(z)", "Concurvity of s(z)"], "advice"].eq("").all()
    assert (
        gam("y ~ s(x, k=30)", data).fit().check_assumptions().loc["Basis of s(x)", "advice"] == ""
    )
    checks = gam("y ~ s(x, k=30) + s(v)", data).fit().check_assumptions()
    assert checks.loc["Concurvity of s(v)", "verdict"] == "doubtful"


@pytest.mark.parametrize(
    "make",
    [
        lambda d: ls.wls("y ~ `the x` + flag + g", d, weights="w"),
        lambda d: ls.poisson("count ~ `the x` | site", d, exposure="w"),
        lambda d: ls.rlm("y ~ `the x` + flag", d),
        lambda d: ls.lmer("y ~ `the x` + (1 | site)", d),
        lambda d: ls.ordinal("rank ~ `the x`", d),
        lambda d: ls.hurdle("count ~ `the x`", d),
    ],
)
def test_the_call_that_a_check_names_runs_and_cures(make):
    rng, data = np.random.default_rng(1), DATA.rename(columns={"x": "the x"})
    eta = 3 * data["the x"] + 2 * np.cos(6 * data["the x"])
    data = data.assign(y=eta + rng.normal(size=300), count=rng.poisson(data.w * np.exp(eta / 2)))
    data["rank"] = pd.qcut(data.y, 3, ["low", "mid", "high"])
    call = re.search(r"gam\(.*", make(data).fit().check_assumptions().loc["RESET", "advice"])[0]
    tree = ast.parse(call, mode="eval").body
    options = {each.arg: ast.literal_eval(each.value) for each in tree.keywords}
    fit = gam(tree.args[0].value, data, **options).fit()
    assert fit.edf.iloc[0] > 2.5
    assert fit.check_assumptions().loc["RESET", "pvalue"] > 0.01


def test_separation_by_a_level_leaves_the_smooth_of_the_other_rows():
    data = DATA.assign(flag=DATA.flag * (DATA.g != "c"))
    with pytest.warns(ls.LinstatWarning, match="Partial separation"):
        fit = gam("flag ~ s(x) + g", data, family="binomial").fit()
    others = gam("flag ~ s(x) + g", data[data.g != "c"], family="binomial").fit()
    assert fit.params["g[T.c]"] == -np.inf
    assert_allclose(fit.fittedvalues[data.g != "c"], others.fittedvalues, atol=0.01)
    with pytest.warns(ls.LinstatWarning, match="every response perfectly"):
        gam("flag ~ s(x)", DATA.assign(flag=DATA.x.between(0.3, 0.7)), family="binomial").fit()


def test_frequencies_are_repeated_rows():
    counted = gam("flag ~ s(x)", DATA, family="binomial", freq_weights="trials").fit()
    repeated = gam("flag ~ s(x)", DATA.loc[DATA.index.repeat(DATA.trials)], family="binomial").fit()
    assert_allclose(counted.predict(DATA), repeated.predict(DATA), rtol=1e-6)


def test_survey_weights_and_replicates_keep_the_penalty():
    units = ls.SurveyDesign("w", psu="site")
    fit = gam("flag ~ s(x) + z", DATA, family="binomial", design=units).fit()
    jackknife = pd.get_dummies(DATA.site).rsub(1).mul(DATA.w * 20 / 19, axis=0)
    design = ls.SurveyDesign("w", replicates=jackknife, method="jackknife")
    replicated = gam("flag ~ s(x) + z", DATA, family="binomial", design=design).fit()
    assert_allclose(replicated.get_prediction().se_mean, fit.get_prediction().se_mean, rtol=0.2)


def test_knots_of_many_values_do_not_depend_on_the_partitions():
    formula = "y ~ s(x, by=g) + g + te(z, u) + (1 | site)"
    with lowered(SAMPLING):
        fits = [gam(formula, data).fit() for data in (DATA, dd.from_pandas(DATA, 3))]
    assert_allclose(*(fit.smooth_table() for fit in fits), rtol=1e-5)
    exact = gam(formula, DATA).fit()
    assert 0 < np.mean(np.abs(fits[0].resid - exact.resid) / exact.get_prediction().se_mean) < 0.5


def test_few_values_lower_k():
    fit = gam("y ~ s(trials)", DATA).fit()
    assert len(fit.params) == 8
    assert "k was lowered to 8" in str(fit.summary())


@pytest.mark.parametrize(
    ("make", "formula", "message"),
    [
        (gam, "y ~ s(flag)", "only 2 distinct values"),
        (gam, "y ~ s(g)", "one column of numbers"),
        (gam, "y ~ s(x, z)", r"te\(x, z"),
        (gam, "y ~ s(x):g", "by=g"),
        (gam, "y ~ s(x) + s(x, k=5)", "twice"),
        (gam, "y ~ s(x, k=2)", "from 3"),
        (gam, "y ~ s(hour, cyclic=(0, 12))", "not within"),
        (gam, "y ~ s(x) + (z | site)", "random slope"),
        (gam, "y ~ te(x, z, k=50)", "2,499 columns"),
        (ls.ols, "y ~ s(x)", "gam"),
        (ls.logit, "flag ~ te(x, z)", "gam"),
    ],
)
def test_bad_formulas(make, formula, message):
    s = DATA.x  # noqa: F841
    with pytest.raises(ls.LinstatError, match=message):
        make(formula, DATA).fit()


def test_points_of_a_surface_are_read_by_name_and_never_reshaped():
    fit, at = fit_of("tensor"), DATA[["z", "x"]][:3]
    expected = fit.smooth("te(x, z)", [at.x, at.z])
    assert expected.index.tolist() == list(zip(at.x, at.z, strict=True))
    for given_as in (at, at.to_dict("list")):
        pd.testing.assert_frame_equal(fit.smooth("te(x, z)", given_as), expected)
    for wrong in (at.to_numpy(), at[["x"]], [0.1, 0.2, 0.3, 0.4]):
        with pytest.raises(ls.ArgumentError, match="an array for each"):
            fit.smooth("te(x, z)", wrong)


@pytest.mark.parametrize("name", ["gaussian", "binary"])
def test_wald_test_terms_has_the_smooths_own_tests(name):
    fit = fit_of(name)
    table, own = fit.wald_test_terms().table, fit.smooth_table()
    assert_allclose(table.loc[own.index].iloc[:, :3], own[["statistic", "pvalue", "df"]])
    assert table.loc["g", "pvalue"] == pytest.approx(fit.anova().loc["g", "pvalue"])


def test_the_search_converges_on_few_binary_rows():
    # Without the Hessian's remainder some of these searches zigzag for 100 rounds.
    for seed in (18, 61, 63, 98):
        generator = np.random.default_rng(seed)
        x, z = generator.uniform(size=30), generator.lognormal(size=30)
        data = {"x": x, "z": z, "y": generator.binomial(1, special.expit(2 * np.sin(6 * x)))}
        assert gam("y ~ s(x, k=8) + s(z, k=8)", data, family="binomial").fit().converged
