"""Mixed models against lme4, lmerTest and pbkrtest (tests/reference/mixed.R), and dense algebra."""

import functools
import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

import linstat
from linstat import DataWarning, LimitError, LinstatError, RankWarning, anova_lm, lmer, ols
from linstat.models.mixed import likelihood as mixed
from linstat.models.mixed import variances
from tests.regression.test_glm import in_order

R = json.loads((Path(__file__).parents[1] / "reference/mixed.json").read_text())
DATA = pd.DataFrame(R["data"])
every_case = pytest.mark.parametrize("name", list(R["cases"]))


def model_of(name, data=DATA):
    return lmer(R["cases"][name]["formula"], data, weights="w" if name == "weighted" else None)


@functools.cache
def fit_of(name):
    return model_of(name).fit()


def table_of(fit):
    return fit.coef_table()[["coef", "se", "df"]].apply(in_order)


def f_tests(table):
    return np.array(sorted(np.asarray(table).tolist()))


@every_case
def test_estimates_match_lme4(name):
    fit, expected = fit_of(name), R["cases"][name]
    assert_allclose(
        [fit.llf, fit.model.fit("ml").llf], [expected["llf"], expected["ml"]], atol=1e-6
    )
    assert_allclose(fit.aic + 2, expected["aic"])  # R counts the scale.
    assert fit.singular == expected["singular"]
    assert_allclose(table_of(fit), expected["table"], rtol=1e-4)
    assert_allclose(np.sort(fit.variance_components["variance"]), expected["variances"], 1e-4, 1e-9)
    means = fit.adjusted_means("arm")[["mean", "se", "df"]]
    assert_allclose(means, expected["means"], rtol=1e-4)
    group = "site" if name == "nested" else "s"
    assert_allclose(fit.random_effects[group].iloc[:5, 0], expected["effects"], rtol=1e-4)
    if expected["effect_sd"]:
        assert_allclose(fit.random_effects_se[group].iloc[:5, 0], expected["effect_sd"], rtol=1e-4)
    rows = np.column_stack([fit.fittedvalues, fit.leverage, fit.get_influence().cooks_distance[0]])
    assert_allclose(rows[:5], expected["rows"], rtol=1e-4)


@every_case
def test_tests_match_lmertest_and_pbkrtest(name):
    fit, expected = fit_of(name), R["cases"][name]
    for typ, table in enumerate(expected["anova"], 1):
        assert_allclose(f_tests(fit.anova(typ)[["F", "df_denom"]]), f_tests(table), rtol=1e-3)
    if expected["kr_table"]:
        fit = fit.model.fit(df_method="kenward-roger")
        assert_allclose(table_of(fit), expected["kr_table"], rtol=1e-4)
        assert_allclose(
            f_tests(fit.anova()[["F", "df_denom"]]), f_tests(expected["kr_anova"]), 1e-4
        )


def test_profile_intervals_match_lme4():
    found = f_tests(fit_of("nested").variance_intervals())
    assert_allclose(found, f_tests(R["cases"]["nested"]["profile"]), rtol=1e-3, atol=1e-3)


def test_profile_intervals_end_where_the_dense_likelihood_has_fallen():
    """lme4 interpolates its profile, and is 0.01 off for this correlation."""
    data = DATA[DATA.s <= 10]
    fit = lmer("y ~ time + (time | s)", data).fit("ml")
    x, same = fit.model.exog, data.s.to_numpy() == data.s.to_numpy()[:, None]

    def deviance(free, place, value):
        first, second, correlation, sigma = np.insert(free, place, value)
        z = x * [first, second]
        v = z @ [[1, correlation], [correlation, 1]] @ z.T * same + sigma**2 * np.eye(len(x))
        root = np.linalg.cholesky(v)
        squares = np.linalg.lstsq(*(np.linalg.solve(root, each) for each in (x, data.y)))[1][0]
        return squares + np.log(2 * np.pi * root.diagonal() ** 2).sum()

    bounds = np.array([(0, 9), (0, 9), (-1, 1), (0.1, 9)])
    for place, ends in enumerate(fit.variance_intervals().to_numpy()):
        for end in set(ends) - set(bounds[place]):
            start, limits = np.delete([1.5, 0.4, 0.1, 1.5], place), np.delete(bounds, place, 0)
            least = optimize.minimize(deviance, start, (place, end), bounds=limits).fun
            assert_allclose(least + 2 * fit.llf, stats.chi2.ppf(0.95, 1), rtol=1e-4)


@pytest.mark.parametrize("df_method", ["satterthwaite", "kenward-roger"])
def test_a_balanced_split_plot_is_aov(df_method):
    fit = lmer("y ~ arm * f + (1 | block / arm)", R["plots"]).fit(df_method=df_method)
    assert_allclose(fit.anova()[["F", "PR(>F)"]], R["split"], rtol=1e-6)


@pytest.mark.parametrize("name", ["nested", "crossed", "three", "singular"])
def test_sparse_algebra_gives_the_same(name, monkeypatch):
    expected = fit_of(name)
    monkeypatch.setattr(mixed, "_DENSE_CELLS", 0)
    monkeypatch.setattr(mixed, "_DENSE_SHARE", 2)
    monkeypatch.setattr(mixed.MixedProducts, "is_costly", True)
    fit = model_of(name).fit()
    assert_allclose(table_of(fit), table_of(expected), rtol=1e-4)
    assert_allclose(fit.leverage, expected.leverage, rtol=1e-4)


def test_units_and_origins_change_nothing():
    fit = fit_of("crossed")
    moved = model_of("crossed", DATA.assign(time=DATA.time * 1e6 + 1e9, y=DATA.y * 1e-8)).fit()
    assert_allclose(moved.tvalues[1:], fit.tvalues[1:], rtol=1e-7)
    assert_allclose(moved.fittedvalues, fit.fittedvalues * 1e-8, rtol=1e-7)


def test_dask_gives_the_same():
    fit, lazy = fit_of("weighted"), model_of("weighted", dd.from_pandas(DATA, 3)).fit()
    assert_allclose(lazy.coef_table(), fit.coef_table(), rtol=1e-6)
    assert_allclose(lazy.leverage.compute(), fit.leverage, rtol=1e-6)
    assert_allclose(lazy.llf, fit.llf)


def test_predictions_for_known_and_new_groups():
    fit = fit_of("intercept")
    between, within = fit.variance_components["variance"]
    assert_allclose(fit.hat_matrix @ DATA.y, fit.fittedvalues)
    assert_allclose(fit.get_prediction().var_pred_mean, within * fit.leverage)
    new, population = (
        DATA.assign(s=99),
        fit.get_prediction(DATA[["time", "arm"]], random_effects=False),
    )
    assert_allclose(fit.predict(new), fit.model.exog @ fit.params)
    assert_allclose(fit.predict(DATA[["time", "arm"]], random_effects=False), fit.predict(new))
    assert_allclose(fit.get_prediction(new).var_pred_mean, population.var_pred_mean + between)
    assert_allclose(fit.get_prediction(new).se_obs, population.se_obs)
    assert_allclose(fit.icc, between / (between + within))
    fixed = fit.predict(new).var()
    assert_allclose(fit.rsquared_conditional, (fixed + between) / (fixed + between + within))
    assert_allclose(fit.evaluate(DATA)["rmse"], np.sqrt(np.mean(fit.resid**2)))
    draws = fit.simulate(4000).loc[DATA.s == 1]
    assert_allclose(np.cov(draws), between + within * np.eye(len(draws)), rtol=0.15)


def test_likelihood_ratios():
    small, large = fit_of("intercept"), fit_of("slope")
    gain = 2 * (R["cases"]["slope"]["ml"] - R["cases"]["intercept"]["ml"])
    with pytest.warns(DataWarning, match="refitted by ML"):
        test = large.compare_lr_test(small)
    assert_allclose(test, [gain, stats.chi2.sf(gain, [5, 6]).mean(), 6], rtol=1e-5)
    one = anova_lm(ols("y ~ time + arm", DATA).fit(), small).iloc[1]
    assert_allclose(one["pvalue"], stats.chi2.sf(one["statistic"], 1) / 2)
    table = anova_lm(ols("y ~ time + arm", DATA).fit(), small, fit_of("apart"))
    assert_allclose(table["llf"][1:], [small.llf, fit_of("apart").llf])
    with pytest.raises(LinstatError, match="not nested"):
        anova_lm(fit_of("apart"), small)


def test_a_variance_on_the_boundary_is_zero():
    fit = lmer(
        "y ~ 1 + (1 | s)", DATA.assign(y=DATA.y - DATA.groupby("s").y.transform("mean"))
    ).fit()
    assert fit.variance_components["variance"].iloc[0] == 0
    assert "variance of 'Intercept' by 's' is 0" in " ".join(fit.summary().notes)
    assert_allclose(fit.coef_table()["df"], 149)


def test_statsmodels_calls():
    settings = {"groups": DATA.s, "re_formula": "~time"}
    fit = linstat.mixedlm("y ~ time", DATA, **settings).fit(reml=False)
    theirs = smf.mixedlm("y ~ time", DATA, **settings).fit(reml=False, gtol=1e-9)
    for member in ("fe_params", "cov_re", "scale", "llf", "fittedvalues"):
        assert_allclose(getattr(fit, member), getattr(theirs, member), rtol=1e-4)
    pd.testing.assert_series_equal(
        fit.random_effects[3], theirs.random_effects[3], rtol=1e-4, check_names=False
    )
    assert_allclose(fit.predict(DATA), theirs.predict(DATA), rtol=1e-4)
    exog = linstat.add_constant(DATA[["time"]])
    assert_allclose(linstat.MixedLM(DATA.y, exog, DATA.s, exog).fit(reml=False).llf, fit.llf)
    nested = linstat.mixedlm("y ~ x + arm * f", DATA, "1", {"s": "0 + C(s)"}, groups="site").fit()
    assert_allclose(nested.llf, fit_of("nested").llf)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x", "no random term"),
        ("y ~ x + (1 | one)", r"\(1 \| one\) has one group"),
        ("y ~ x + (1 | row)", "one row in every group"),
        ("y ~ x + (one | s)", "'one' is zero, or a combination"),
        ("y ~ x + (1 | s) + (x | s)", "same effect"),
        ("site ~ x + (1 | s)", "does not vary within"),
    ],
)
def test_bad_input(formula, cause):
    with pytest.raises(LinstatError, match=cause):
        lmer(formula, DATA.assign(one=1, row=DATA.index)).fit()


def test_trouble_is_never_silent(monkeypatch):
    with pytest.warns(RankWarning, match="do not determine the variances of 'f'"):
        lmer("y ~ f + (1 | s) + (1 | f)", DATA).fit()
    rng = np.random.default_rng(0)
    huge = {
        "y": rng.normal(size=60_000),
        "a": rng.integers(12_000, size=60_000),
        "b": rng.integers(11_000, size=60_000),
    }
    with pytest.raises(LimitError, match="crossed"):
        lmer("y ~ (1 | a) + (1 | b)", huge).fit()
    monkeypatch.setattr(variances, "_MOST_STEPS", 1)
    with pytest.warns(linstat.ConvergenceWarning):
        fit = model_of("slope").fit()
    assert fit.bse.isna().all()
    assert fit.anova()["F"].isna().all()
    assert "NOT CONVERGED" in str(fit.summary())


def test_plots():
    fit = fit_of("crossed")
    points = fit.plot_random_effects("s").axes[1].collections[-1].get_offsets()
    assert_allclose(points[:, 0], np.sort(fit.random_effects["s"]["time"]))
    assert len(fit.plot_diagnostics().axes) == 4


def test_statsmodels_variance_components():
    settings = {"groups": "site", "re_formula": "1", "vc_formula": {"t": "0+time", "s": "0+C(s)"}}
    fit = linstat.mixedlm("y ~ time", DATA, **settings).fit()
    same = lmer("y ~ time + (time || site) + (1 | site:s)", DATA).fit().variance_components
    assert_allclose(fit.vcomp, same["variance"][[("site:s", "Intercept"), ("site", "time")]])
    assert_allclose(fit.cov_re, [[same["variance"]["site", "Intercept"]]])


def test_values_given_apart_replace_no_column_and_keep_their_rows():
    data = DATA.assign(Group=DATA.x).sample(frac=1, random_state=0)
    expected, exog = lmer("y ~ x + (1 | s)", DATA).fit().params, np.c_[data.x**0, data.x]
    assert_allclose(linstat.mixedlm("y ~ Group", data, groups=data.s).fit().params, expected)
    fit = linstat.MixedLM(data.y, exog, data.s).fit()
    assert_allclose(fit.params, expected)
    assert_allclose(fit.predict(exog), exog @ expected)
    with pytest.raises(LinstatError, match="groups"):
        linstat.mixedlm("y ~ x", data, groups=data.s[5:])


def test_shares_of_variance_do_not_depend_on_units():
    scaled = model_of("weighted", DATA.assign(w=DATA.w * 1000, y=DATA.y * 1e100, x=DATA.x * 1e100))
    fits = fit_of("weighted"), scaled.fit()
    assert_allclose(*([f.icc, f.rsquared_marginal, f.rsquared_conditional] for f in fits))


def test_groups_must_be_the_same_to_be_matched():
    fit = fit_of("intercept")
    with pytest.raises(LinstatError, match="text in the other"):
        fit.predict(DATA.astype({"s": str}))
    assert_allclose(fit.predict(DATA.assign(s="new")), fit.predict(random_effects=False))
    with pytest.raises(LinstatError, match="not nested"):
        fit_of("apart").compare_lr_test(model_of("intercept", DATA.assign(s=DATA.site)).fit())


def test_groups_of_one_name_and_count_must_hold_the_same_rows():
    small = model_of("intercept", DATA.assign(s=np.roll(DATA.s, 1))).fit()
    with pytest.raises(LinstatError, match="groups the rows differently"):
        fit_of("apart").compare_lr_test(small)
