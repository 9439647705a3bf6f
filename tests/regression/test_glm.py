"""Generalised linear models against R (tests/reference/glm.R) and statsmodels."""

import json
import re
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import linstat
import linstat.api as ours
from linstat import (
    ArgumentError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    RankWarning,
    anova_lm,
    glm,
    logit,
    negativebinomial,
    poisson,
)

R = json.loads((Path(__file__).parents[1] / "reference/glm.json").read_text())
DATA = pd.DataFrame(R["data"])
every_case = pytest.mark.parametrize("name", list(R["cases"]))


def model_of(name, data=DATA):
    case = R["cases"][name]
    return glm(case["formula"], data, **{key: case[key] for key in ("family", "link", "weights")})


def in_order(values):
    """Sort by R's names of the coefficients."""
    names = values.index.str.replace(r"\[T\.(.)\]", r"\1", regex=True)
    return values.set_axis(names.str.replace("Intercept", "(Intercept)")).sort_index()


@every_case
def test_estimates_match_r(name):
    fit, expected = model_of(name).fit(), R["cases"][name]
    for member in ("params", "bse", "pvalues"):
        assert_allclose(in_order(getattr(fit, member)), expected[member], rtol=1e-6)
    for member in ("deviance", "null_deviance", "llf", "aic", "scale", "alpha", "alpha_se"):
        if expected[member] is not None:
            value = np.nan if expected[member] == "NA" else expected[member]
            if member == "aic" and fit.use_t:
                value -= 2  # R counts the dispersion.
            assert_allclose(getattr(fit, member), value, rtol=1e-6, err_msg=member)
    for kind in ("HC0", "HC1", "HC3"):
        assert_allclose(in_order(fit.get_robustcov_results(kind).bse), expected[kind], rtol=1e-6)
    assert_allclose(
        in_order(fit.model.fit(cov_type="CR1", cluster="firm").bse), expected["cluster"], rtol=1e-6
    )


@every_case
def test_rows_match_r(name):
    fit, expected = model_of(name).fit(), R["cases"][name]["rows"]
    found = {
        "leverage": fit.leverage,
        "cooks": fit.get_influence().cooks_distance[0],
        "pearson": fit.resid_pearson,
        "deviance": fit.resid_deviance,
        "working": fit.resid_working,
        "mean": fit.predict(DATA[:5]),
        "mean_se": fit.get_prediction(DATA[:5]).se_mean,
    }
    if fit.scale == 1 and name != "negative_binomial":
        found["student"] = fit.get_influence().resid_studentized_external
    for key, values in found.items():
        assert_allclose(values[:5], expected[key], rtol=1e-6, err_msg=key)
    hat = fit.hat_matrix.to_numpy()
    assert_allclose(hat @ hat.T, hat, atol=1e-12)
    assert_allclose(np.diag(hat), fit.leverage)


@every_case
def test_likelihood_ratios_match_r(name):
    fit, expected = model_of(name).fit(), R["cases"][name]
    # R refers the profile to chi-squared even where the dispersion is estimated.
    profile = fit.model.fit(use_t=False).conf_int(method="profile")
    assert_allclose(profile.loc["x"], expected["profile"], rtol=1e-6)
    if expected["anova1"] is not None:
        assert_allclose(fit.anova(1)["deviance"], expected["anova1"], rtol=1e-6)
        table = fit.anova(2, test="Chisq")
        assert_allclose(np.sort(table["statistic"]), np.sort(expected["anova2"]), rtol=1e-6)


def test_type_three_matches_car():
    table = model_of("logit").fit().anova(3)
    assert_allclose(table["statistic"][["x", "g", "z", "x:g"]], R["anova3"], rtol=1e-6)


@pytest.mark.parametrize("name", list(R["firth"]))
def test_firth_matches_brglm2(name):
    fit = getattr(linstat, name)("split ~ x + g", DATA).fit(method="firth")
    assert_allclose(in_order(fit.params), R["firth"][name]["params"], rtol=1e-6)
    assert_allclose(in_order(fit.bse), R["firth"][name]["bse"], rtol=1e-6)
    assert np.isfinite(fit.conf_int(method="profile")).all(axis=None)


@pytest.mark.parametrize(
    ("response", "family", "link", "more"),
    [
        ("flag", "Binomial", "CLogLog", {"freq_weights": DATA.w}),
        ("flag", "Binomial", "LogLog", {}),
        ("count", "Poisson", "Log", {"exposure": DATA.t, "freq_weights": DATA.w}),
        ("clumped", "NegativeBinomial", "Log", {"offset": DATA.z}),
        ("size", "Gamma", "Log", {"var_weights": DATA.t, "freq_weights": DATA.w}),
        ("size", "Gaussian", "Identity", {}),
        ("size", "InverseGaussian", "Log", {"var_weights": DATA.t}),
    ],
)
def test_statsmodels_calls(response, family, link, more):
    fits = []
    for api in (ours, sm):
        given = {"alpha": 0.6} if family == "NegativeBinomial" else {}
        law = getattr(api.families, family)(getattr(api.families.links, link)(), **given)
        model = api.GLM(DATA[response], api.add_constant(DATA[["x", "z"]]), law, **more)
        options = {"tol_criterion": "params"} if api is sm else {"use_t": False}
        fits.append(model.fit(tol=1e-15, **options))
    at_pearson = family in ("Gamma", "InverseGaussian")
    same = fits[0].model.fit(scale=fits[0].scale) if at_pearson else fits[0]
    assert_allclose([same.llf, same.aic], [fits[1].llf, fits[1].aic], rtol=1e-6)
    members = "params bse pvalues deviance null_deviance pearson_chi2 scale df_resid mu"
    for member in [*members.split(), "resid_pearson", "resid_deviance", "resid_anscombe"]:
        assert_allclose(*(getattr(fit, member) for fit in fits), rtol=1e-6, err_msg=member)
    new = {key: more[key].to_numpy() for key in more.keys() & {"offset", "exposure"}}
    frames = [fit.get_prediction(fit.model.exog, **new).summary_frame() for fit in fits]
    assert_allclose(*frames, rtol=1e-6)


def test_statsmodels_logit():
    fit, theirs = logit("flag ~ x + g", DATA).fit(), smf.logit("flag ~ x + g", DATA).fit(disp=0)
    for member in ("bse", "llnull", "llr", "llr_pvalue", "prsquared", "bic", "resid_dev"):
        assert_allclose(getattr(fit, member), getattr(theirs, member), rtol=1e-6)
    assert_allclose(fit.pred_table(), theirs.pred_table())
    assert_allclose(fit.coef_table(exponentiate=True).iloc[:, -2:], np.exp(theirs.conf_int()))
    assert_allclose(fit.predict(DATA, which="linear"), theirs.fittedvalues)
    assert_allclose(fit.model.fit(fit.params + 0.3).params, fit.params)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3"])
def test_frequencies_repeat_rows(cov_type):
    settings = {"formula": "size ~ x + g", "family": "gamma"}
    fit = glm(data=DATA, freq_weights="w", **settings).fit(cov_type=cov_type)
    long = glm(data=DATA.loc[DATA.index.repeat(DATA.w)], **settings).fit(cov_type=cov_type)
    assert_allclose(fit.coef_table(), long.coef_table())
    assert_allclose([fit.llf, fit.bic], [long.llf, long.bic])


@pytest.mark.parametrize("name", ["logit", "probit", "poisson", "gamma", "negative_binomial"])
def test_units_and_origins_leave_t_values_alone(name):
    fit, moved = model_of(name).fit(), model_of(name, DATA.assign(z=DATA.z * 1e9 + 1e12)).fit()
    assert_allclose(moved.tvalues[1:], fit.tvalues[1:], rtol=1e-9)


@pytest.mark.parametrize("name", ["trials", "negative_binomial", "gaussian"])
def test_dask_gives_the_same(name):
    fit, lazy = (model_of(name, data).fit() for data in (DATA, dd.from_pandas(DATA, 2)))
    assert_allclose(lazy.coef_table(), fit.coef_table(), rtol=1e-8)
    assert_allclose(lazy.resid_quantile().compute().std(), fit.resid_quantile().std(), rtol=0.1)
    assert_allclose(
        lazy.get_prediction().summary_frame().compute(), fit.get_prediction().summary_frame()
    )
    assert_allclose(lazy.llf, fit.llf)


def test_a_large_fit_starts_from_a_pilot_and_ends_at_the_maximum():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(130_000), rng.normal(size=130_000), np.arange(130_000) < 9]
    y = rng.poisson(np.exp(x @ [0.1, 0.5, 1]))
    for columns in (x[:, :2], x):
        assert_allclose(linstat.Poisson(y, columns).fit().resid @ columns, 0, atol=1e-8)


def test_offsets_follow_new_rows():
    named = poisson("count ~ x", DATA, exposure="t").fit()
    given = poisson("count ~ x", DATA, exposure=DATA.t.to_numpy()).fit()
    assert_allclose(named.predict(DATA.assign(t=2 * DATA.t)), 2 * named.fittedvalues)
    assert_allclose(given.predict(DATA, exposure=1), named.fittedvalues / DATA.t)
    with pytest.raises(DataError, match="pass exposure="):
        given.predict(DATA)


def test_nested_fits():
    small, large = (poisson(f, DATA).fit() for f in ("clumped ~ x", "clumped ~ x + g"))
    gain = 2 * (large.llf - small.llf)
    assert_allclose(large.compare_lr_test(small), [gain, stats.chi2.sf(gain, 2), 2])
    assert_allclose(anova_lm(small, large).loc[1, ["df", "statistic"]], [2, gain])
    robust = large.get_robustcov_results("HC1")
    wald = robust.wald_test("g[T.b] = g[T.c] = 0", use_f=False).statistic
    assert_allclose(
        [anova_lm(small, robust)["statistic"][1], robust.anova(2)["statistic"]["g"]], wald
    )
    wide = negativebinomial("clumped ~ x", DATA).fit()
    assert_allclose(
        wide.compare_lr_test(small)[1], stats.chi2.sf(2 * (wide.llf - small.llf), 1) / 2
    )
    for other, cause in [
        (poisson("clumped ~ z", DATA), "not nested"),
        (poisson("clumped ~ x", DATA, exposure="t"), "offset"),
        (poisson("count ~ x", DATA), "responses"),
        (glm("clumped ~ 1", DATA, family="poisson", link="sqrt"), "link"),
    ]:
        with pytest.raises(DataError, match=cause):
            large.compare_lr_test(other.fit())


def test_aliased_columns_are_left_out():
    with pytest.warns(RankWarning, match="linear combination"):
        fit = logit("flag ~ x + I(2 * x) + z", DATA).fit()
    expected = logit("flag ~ x + z", DATA).fit()
    assert_allclose(fit.coef_table().dropna(), expected.coef_table())
    assert_allclose(fit.conf_int(method="profile").dropna(), expected.conf_int(method="profile"))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: logit("count ~ x", DATA), "between 0 and 1"),
        (lambda: logit("I(0 * flag) ~ x", DATA), "both classes"),
        (lambda: logit("g ~ x", DATA), "3"),
        (lambda: logit("cbind(hits, -trials) ~ x", DATA), "two counts"),
        (lambda: poisson("x ~ z", DATA), "zero or more"),
        (lambda: poisson("count ~ z", DATA, exposure="x"), "must be positive"),
        (lambda: logit("flag ~ z", DATA, exposure="t"), "log link"),
        (lambda: glm("count ~ z", DATA, family="gamma"), "must be positive"),
        (lambda: glm("count ~ z", DATA, family="poison"), "'poisson'"),
        (lambda: glm("count ~ z", DATA, family="poisson", link="logit"), "link of a poisson"),
        (lambda: glm("size ~ z", DATA).fit(method="firth"), "binomial and Poisson"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(linstat.LinstatError, match=cause):
        make()


def test_proportions_without_trials_are_doubted():
    with pytest.warns(DataWarning, match="whole counts"):
        logit("I(hits / trials) ~ x", DATA).fit()
    assert logit("I(hits / trials) ~ x", DATA).fit(cov_type="HC1").converged


def test_a_fit_that_stopped_early_shows_it():
    with pytest.warns(ConvergenceWarning):
        fit = logit("flag ~ x", DATA).fit(maxiter=1)
    assert not fit.converged
    assert fit.coef_table().iloc[:, 1:].isna().all(axis=None)
    assert "NOT CONVERGED" in str(fit.summary())
    with pytest.raises(DataError, match="did not converge"):
        fit.anova()


def test_counts_that_are_not_clumped_have_alpha_zero():
    fit = negativebinomial("flag ~ x", DATA).fit()
    assert fit.alpha == 0
    assert_allclose(fit.coef_table(), poisson("flag ~ x", DATA).fit().coef_table())


def test_overdispersion_is_noted_only_where_it_is_real():
    rng, alarms = np.random.default_rng(0), 0
    for mean in np.tile([0.3, 3], 40):
        data = DATA.assign(
            y=rng.poisson(mean * np.exp(DATA.x / 2)), s=rng.binomial(4, mean / 4, 80)
        )
        for model in (poisson("y ~ x", data), logit("cbind(s, 4 - s) ~ x", data)):
            alarms += "overdispersed" in " ".join(model.fit()._notes)
    assert alarms <= 3
    assert "overdispersed" in str(poisson("clumped ~ x", DATA).fit().summary())
    assert "overdispersed" in str(
        logit("cbind(3 * hits, 3 * (trials - hits)) ~ x", DATA).fit().summary()
    )


@pytest.mark.parametrize(
    "family", ["binomial", "poisson", "negative_binomial", "gamma", "inverse_gaussian"]
)
def test_quantile_residuals_are_normal_under_the_model(family):
    rng = np.random.default_rng(1)
    mean = np.exp(x := rng.uniform(-2, -0.5, 4000))
    y = {
        "binomial": rng.binomial(1, mean),
        "poisson": rng.poisson(mean),
        "negative_binomial": rng.negative_binomial(0.5, 0.5 / (0.5 + mean)),
        "gamma": rng.gamma(2, mean / 2),
        "inverse_gaussian": rng.wald(mean, 2),
    }[family]
    fit = glm("y ~ x", {"x": x, "y": y}, family=family, link="log").fit()
    assert stats.kstest(fit.resid_quantile(), "norm").pvalue > 0.01


@pytest.mark.parametrize("name", ["trials", "negative_binomial", "quasipoisson", "gamma"])
def test_plots(name):
    fit = model_of(name).fit()
    for plot in (fit.plot_diagnostics, fit.plot_component_residual, fit.plot_added_variable):
        assert isinstance(plot(), Figure)
    curve = next(line for line in fit.plot_fit("x").axes[0].lines if line.get_label() == "fit")
    typical = {"x": curve.get_xdata(), "g": DATA.g.mode()[0], "z": DATA.z.median(), "t": 1}
    assert_allclose(curve.get_ydata(), fit.predict(pd.DataFrame(typical)))


def test_rootogram_and_calibration_show_the_frequencies():
    fit = poisson("count ~ x", DATA).fit()
    ax = fit.plot_rootogram().axes[0]
    assert_allclose(ax.patches[1].get_height() ** 2, (DATA["count"] == 1).sum())
    assert_allclose(ax.lines[0].get_ydata()[1] ** 2, stats.poisson.pmf(1, fit.fittedvalues).sum())
    points = logit("flag ~ g", DATA).fit().plot_calibration().axes[0].collections[-1].get_offsets()
    assert_allclose(points.T, [np.sort(DATA.groupby("g").flag.mean())] * 2)
    with pytest.raises(ArgumentError, match="binomial"):
        fit.plot_calibration()


def test_a_maximum_on_the_edge_is_not_silent():
    data = {"y": [0, 0, 1, 0, 1, 0, 1, 1, 1, 1], "x": range(10)}
    with pytest.warns(ConvergenceWarning, match="1 row on the edge"):
        fit = glm("y ~ x", data, family="binomial", link="log").fit()
    assert fit.converged
    assert_allclose(fit.fittedvalues.max(), 1)


def test_ported_code_is_told_which_level_is_modelled():
    data = pd.DataFrame({"y": list("nnynynyy"), "x": range(8)})
    with pytest.warns(DataWarning, match="the other sign"):
        fit = glm("y ~ x", data, family=ours.families.Binomial()).fit()
    theirs = smf.glm("y ~ x", data, family=sm.families.Binomial()).fit()
    assert_allclose(fit.params, -theirs.params, rtol=1e-6)


def test_one_large_count_is_not_taken_for_a_total():
    data = sm.datasets.cpunish.load().data
    assert "totals" not in str(poisson("EXECUTIONS ~ INCOME + SOUTH", data).fit().summary())


@pytest.mark.parametrize("seed", [0, 1, 3, 13])
def test_a_chance_of_one_leaves_the_leverages_and_the_notes_sound(seed):
    rng = np.random.default_rng(seed)
    x, z = rng.integers(0, 4, 100) / 3, rng.integers(0, 2, 100)
    data = {"x": x - 3, "z": z + 1, "y": rng.random(100) < np.exp(-1.5 * x - 0.3 * z)}
    with pytest.warns(ConvergenceWarning, match="on the edge"):
        fit = glm("y ~ x + z", data, family="binomial", link="log").fit()
    assert fit.get_influence().hat_matrix_diag.sum() == pytest.approx(3, abs=1e-3)
    assert np.isfinite(fit.resid_pearson).all()
    assert len(fit.summary().notes) == 2  # The edge, and the tests that it calls for.


def test_a_row_on_the_edge_does_not_make_predictors_collinear():
    rng = np.random.default_rng(0)
    x, z = np.vstack([[0, 0], rng.uniform(0.5, 1, (99, 2))]).T
    data = {"x": x, "z": z, "y": rng.poisson(9 * (x + z) ** 2)}
    with pytest.warns(ConvergenceWarning, match="edge"):
        fit = glm("y ~ x + z", data, family="poisson", link="identity").fit()
    assert not any("collinear" in note for note in fit.summary().notes)


@pytest.mark.parametrize("seed", [5, 19, 27])
def test_a_mean_of_zero_is_noticed_wherever_the_search_stops(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 4, [30, 100, 1000][seed % 3]) / 3
    data = {"x": x, "y": rng.poisson((500 if seed == 5 else 5) * x)}
    with pytest.warns(ConvergenceWarning, match=f"{np.sum(x == 0)} rows on the edge"):
        glm("y ~ x", data, family="poisson", link="identity").fit()


@pytest.mark.parametrize(
    ("family", "link"), [("Binomial", "CLogLog"), ("Gamma", "InversePower"), ("Poisson", "Sqrt")]
)
def test_a_fit_gives_its_family_as_an_object(family, link):
    data = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [0.2, 0.5, 0.3, 0.6, 0.7]})
    name = {"Gamma": "gamma"}.get(family, f"quasi{family}")
    fit = glm("y ~ x", data, family=name, link=link).fit()
    theirs = getattr(sm.families, family)(getattr(sm.families.links, link)())
    mean, own = fit.fittedvalues, fit.family
    eta = fit.params["Intercept"] + fit.params["x"] * data["x"]
    pd.testing.assert_series_equal(own.link.inverse(eta), mean, check_names=False)
    assert own.link(mean[0]) == pytest.approx(eta[0])
    assert_allclose(own.link.deriv(mean), theirs.link.deriv(mean))
    assert_allclose(own.link.inverse_deriv(eta), theirs.link.inverse_deriv(eta))
    assert_allclose(own.variance(mean), theirs.variance(mean))
    assert_allclose(glm("y ~ x", data, family=fit.model.family).fit().bse, fit.bse)
    assert ours.families.Binomial().link.inverse(0) == 0.5


def test_a_negative_binomial_object_estimates_alpha_unless_it_is_given():
    model = glm("clumped ~ x + g", DATA, family=ours.families.NegativeBinomial())
    expected = negativebinomial("clumped ~ x + g", DATA).fit()
    for fit in (model.fit(), glm("clumped ~ x + g", DATA, family=model.family).fit()):
        assert_allclose(
            [fit.alpha, fit.aic, *fit.bse], [expected.alpha, expected.aic, *expected.bse]
        )
    assert glm("clumped ~ x", DATA, family=ours.families.NegativeBinomial(alpha=1)).fit().alpha == 1
    with pytest.raises(ArgumentError, match="cannot estimate"):
        linstat.ridge("clumped ~ x", DATA, family=ours.families.NegativeBinomial())


@pytest.mark.parametrize(
    "family", [None, "gaussian", ours.families.Gaussian(), sm.families.Gaussian()]
)
def test_a_gaussian_glm_is_least_squares(family):
    fit = glm("size ~ x + g", DATA, family=family, weights="t").fit()
    expected = linstat.wls("size ~ x + g", DATA, weights="t").fit()
    assert_allclose(fit.coef_table(), expected.coef_table())
    assert_allclose(fit.conf_int(method="profile"), expected.conf_int())
    assert_allclose([fit.llf, fit.aic, fit.bic], [expected.llf, expected.aic, expected.bic])
    assert_allclose(fit.anova(2)["pvalue"], expected.anova(2)["PR(>F)"][:-1])
    assert_allclose(fit.get_prediction().conf_int(), expected.get_prediction().conf_int())


@pytest.mark.parametrize(
    ("family", "scale", "use_t"),
    [
        (ours.families.Gamma(), None, True),
        (ours.families.Gamma(), 0.5, False),
        (ours.families.Poisson(), None, False),
        (ours.families.Poisson(), "X2", True),
        (ours.families.Poisson(), "dev", True),
    ],
)
def test_an_estimated_dispersion_gives_t_tests(family, scale, use_t):
    fit = glm("I(count + 1) ~ x", DATA, family=family).fit(scale=scale)
    reference = stats.t(fit.df_resid) if use_t else stats.norm
    assert_allclose(fit.pvalues, 2 * reference.sf(abs(fit.tvalues)))
    row = fit.anova().loc["x"]
    assert_allclose(row["pvalue"], 2 * reference.sf(np.sqrt(row["deviance"] / fit.scale)))


def test_successes_and_failures_are_named_as_written():
    formula, name = "cbind(hits, trials - hits) ~ x", "cbind(hits, trials - hits)"
    for fit in (
        logit(formula, DATA).fit(),
        linstat.ridge(formula, DATA, family="binomial").fit(0.1),
    ):
        assert fit.model.endog_names == name
        assert name in str(fit.summary())


@pytest.mark.parametrize("formula", ["flag ~ x", "cbind(hits, trials - hits) ~ x"])
def test_fractional_weights_are_not_blamed_on_the_response(formula):
    with pytest.warns(DataWarning, match="The weights times .* sampling weights"):
        logit(formula, DATA, weights="t").fit()
    # The advice gives errors that do not depend on the weights' unit.
    fits = [logit(formula, DATA, weights=unit * DATA.t).fit(cov_type="HC1") for unit in (1, 900)]
    assert_allclose(fits[0].bse, fits[1].bse)


@pytest.mark.parametrize(
    ("formula", "method"),
    [("clumped ~ x", "irls"), ("clumped ~ x", "firth"), ("clumped ~ x | g", "irls")],
)
def test_advice_on_overdispersion_can_be_followed(formula, method):
    fit = poisson(formula, DATA).fit(method=method)
    (note,) = (note for note in fit.summary().notes if "overdispersed" in note)
    families = re.findall(r"'(\w+)'", note.partition("family=")[2])
    assert families
    for family in families:
        assert glm(formula, DATA, family=family).fit(method=method).bse["x"] > fit.bse["x"]


def test_atexog_counts_the_constant():
    fit, at = logit("flag ~ x + z", DATA).fit(), {0: 1.0, 1: 0.5}
    theirs = smf.logit("flag ~ x + z", DATA).fit(disp=0)
    for given in (at, np.array([[1, 0.5, 2]])):
        found, expected = (each.get_margeff("mean", atexog=given) for each in (fit, theirs))
        assert_allclose(found.summary_frame(), expected.summary_frame(), rtol=1e-5)
    for given, cause in [
        ({0: 0.5}, "constant"),
        ([1, 2], "3 columns"),
        ({1: [1, 2]}, "one finite"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            fit.get_margeff(atexog=given)


def test_an_exposure_is_not_taken_for_transform():
    fit = poisson("count ~ x", DATA, exposure="t").fit()
    for method in (fit.predict, fit.get_prediction):
        with pytest.raises(ArgumentError, match="exposure= and offset= by name"):
            method(DATA, 2.0)


@pytest.mark.parametrize("api", [ours, sm])
@pytest.mark.parametrize("name", ["Poisson", "NegativeBinomial"])
def test_a_replaced_variance_function_is_refused(api, name):
    with warnings.catch_warnings(action="ignore"):
        family = getattr(api.families, name)()
    family.variance = sm.families.varfuncs.mu_squared
    with pytest.raises(ArgumentError, match="variance function"):
        glm("count ~ x", DATA, family=family)


def test_a_link_object_is_known_by_its_values():
    links = sm.families.links
    for family, response in [
        (sm.families.Binomial(links.Probit(dbn=stats.logistic)), "flag"),
        (sm.families.Poisson(links.Power(0.5), check_link=False), "count"),
    ]:
        with warnings.catch_warnings(action="ignore"):
            theirs = smf.glm(f"{response} ~ x", DATA, family=family).fit(tol=1e-14)
        assert_allclose(
            glm(f"{response} ~ x", DATA, family=family).fit().params, theirs.params, 1e-5
        )
    with pytest.raises(ArgumentError, match="computes none"):
        glm("flag ~ x", DATA, family="binomial", link=links.Probit(dbn=stats.t(3)))


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negative_binomial"])
def test_advice_on_separation_can_be_followed(family):
    data = DATA.assign(y=DATA.clumped * (DATA.g != "c"))
    with pytest.warns(RankWarning, match="method='firth'") as caught:
        fit = glm("y ~ x + g", data, family=family).fit()
    advised = re.search(r"on a (\w+) glm", str(caught[0].message))
    finite = glm("y ~ x + g", data, family=advised[1] if advised else family).fit(method="firth")
    assert np.isfinite(finite.coef_table()).all(axis=None)
    assert finite.bse["x"] > 0.7 * fit.bse["x"]
    assert fit.anova(2).loc["g", "pvalue"] < 0.01
    assert np.isfinite(fit.conf_int(method="profile").loc["g[T.c]", 1])
