"""Effects, adjusted means and the bootstrap, against R (tests/reference/effects.R) and theory."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from linstat import DataWarning, LinstatError, RankWarning, glm, lmer, logit, ols, poisson, probit
from tests.regression.test_glm import DATA as BASE

R = json.loads((Path(__file__).parents[1] / "reference/effects.json").read_text())
DATA = BASE.assign(h=np.where(BASE.w > 3, "v", "u"), treated=1 * (BASE.trials > 7))
LOGIT = logit("flag ~ ns(x, df=3) + g * z + treated", DATA).fit()
PROBIT = probit("flag ~ x * g + I(x**2) + log(size)", DATA).fit()
RATES = poisson("count ~ x * g + h + offset(log(t))", DATA).fit()
LOGGED = ols("np.log(size) ~ g * h + x * g + I(x**2)", DATA).fit()
DOSES = ols("size ~ C(w) + x", DATA).fit()

EFFECTS = {
    "spline": lambda: LOGIT.marginal_effects("x"),
    "by": lambda: LOGIT.marginal_effects("z", by="g"),
    "factor": lambda: LOGIT.marginal_effects("g"),
    "dummy": lambda: LOGIT.marginal_effects("treated"),
    "square": lambda: PROBIT.marginal_effects("x"),
    "log": lambda: PROBIT.marginal_effects("size"),
    "at": lambda: PROBIT.marginal_effects("g", at={"x": 1}),
    "robust": lambda: RATES.get_robustcov_results("HC3").marginal_effects("x"),
    "linear": lambda: LOGGED.marginal_effects("x"),
    "predictions": lambda: RATES.average_predictions({"g": ["a", "b", "c"]}),
    "groups": lambda: LOGIT.average_predictions(by="h"),
}
MEANS = {
    "link": (RATES, {}),
    "rates": (RATES, {"scale": "response"}),
    "unit": (RATES, {"scale": "response", "at": {"t": 1}}),
    "logged": (LOGGED, {"scale": "response"}),
    "observed": (LOGGED, {"weights": "observed"}),
    "chances": (LOGIT, {"scale": "response", "weights": "observed"}),
    "trends": (LOGIT, {"slope": "z"}),
}
CUSTOM = {"a": [0.5, 0.5, -0.5, -0.5], "b": {3: 1, 4: -1}}
DIFFERENCES = {
    "ratios": (LOGGED, "g", {"scale": "response"}),
    "odds": (LOGIT, "g", {"scale": "response", "adjust": "bonferroni"}),
    "regridded": (PROBIT, "g", {"scale": "response"}),
    "poly": (DOSES, "w", {"contrasts": "poly"}),
    "custom": (DOSES, "w", {"contrasts": CUSTOM, "adjust": "sidak"}),
    "trends": (LOGGED, "g", {"slope": "x"}),
}


@pytest.mark.parametrize("name", list(EFFECTS))
def test_effects_match_marginaleffects(name):
    assert_allclose(EFFECTS[name]()[["estimate", "se"]], R["effects"][name], rtol=1e-5)


@pytest.mark.parametrize("name", list(MEANS))
def test_means_match_emmeans(name):
    fit, settings = MEANS[name]
    assert_allclose(
        fit.adjusted_means("g", **settings).drop(columns="df"), R["means"][name], rtol=1e-6
    )


@pytest.mark.parametrize("name", list(DIFFERENCES))
def test_differences_match_emmeans(name):
    fit, factor, settings = DIFFERENCES[name]
    table = fit.adjusted_differences(factor, **settings).drop(columns=["df", "tvalue"])
    assert_allclose(table, R["differences"][name], rtol=1e-6)


def test_dunnett():
    assert_allclose(DOSES.adjusted_differences("w", control=2)["pvalue"], R["dunnett"], atol=2e-4)
    table = ols("size ~ C(w)", DATA).fit().adjusted_differences("w", control=1)
    first, *others = (group["size"] for _, group in DATA.groupby("w"))
    theirs = stats.dunnett(*others, control=first, random_state=0)
    assert_allclose(table["pvalue"], theirs.pvalue, atol=1e-3)
    edge = (
        ols("size ~ C(w)", DATA)
        .fit()
        .adjusted_differences("w", control=1, alpha=table["pvalue"].iloc[0])
    )
    assert_allclose(edge[["ci_lower", "ci_upper"]].iloc[0].abs().min(), 0, atol=1e-9)


def test_letters_are_shared_by_the_means_that_do_not_differ():
    fit = ols("I(size + 0.6 * w) ~ C(w)", DATA).fit()
    letters = fit.adjusted_means("w", letters=True)["letters"].map(set).tolist()
    shared = [bool(letters[a] & letters[b]) for a, b in zip(*np.triu_indices(4, 1), strict=True)]
    assert shared == (fit.adjusted_differences("w")["pvalue"] >= 0.05).tolist()
    assert 0 < sum(shared) < 6


def test_delta_method_matches_car():
    table = RATES.delta_method(["-Intercept / x", "exp(x + g[T.b])^2 * sqrt(g[T.b])"])
    assert_allclose(table[["estimate", "se"]], R["delta"], rtol=1e-6)
    assert_allclose(RATES.delta_method("-x ** 2")["estimate"], -(RATES.params["x"] ** 2))


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_effects_follow_a_change_of_units(factor):
    moved = probit(
        PROBIT.model.formula, DATA.assign(x=DATA.x * factor, size=DATA["size"] * factor)
    ).fit()
    ours, expected = (fit.marginal_effects(["x", "size"]) for fit in (moved, PROBIT))
    assert_allclose(ours[["estimate", "se"]] * factor, expected[["estimate", "se"]], rtol=1e-8)


def test_effects_on_dask_and_with_frequencies():
    formula, asked = "count ~ log(size) * g + x", {"by": "h", "at": {"x": [0, 1]}}
    expected = poisson(formula, DATA.loc[DATA.index.repeat(DATA.w)]).fit().marginal_effects(**asked)
    fit = glm(formula, dd.from_pandas(DATA, 3), family="poisson", freq_weights="w").fit()
    pd.testing.assert_frame_equal(fit.marginal_effects(**asked), expected)


def test_an_offset_moves_with_its_column():
    fit = poisson("count ~ t", DATA, exposure="t").fit()
    slope = (fit.fittedvalues * (fit.params["t"] + 1 / DATA.t)).mean()
    assert_allclose(fit.marginal_effects("t")["estimate"], slope, rtol=1e-8)
    assert_allclose(
        RATES.average_predictions({"t": 1})["estimate"], (RATES.fittedvalues / DATA.t).mean()
    )


def test_what_the_data_cannot_determine_is_nan():
    with pytest.warns(RankWarning):
        fit = ols("size ~ g * h + x", DATA.query("g != 'c' or h == 'u'")).fit()
    with pytest.warns(RankWarning, match="do not determine"):
        assert fit.marginal_effects()["estimate"].isna().tolist() == [False, True, True, False]
    with pytest.warns(RankWarning):
        separated = logit("split ~ g + x", DATA).fit()
    with pytest.warns(RankWarning):
        assert separated.marginal_effects()["se"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: LOGIT.marginal_effects("Treat"), "Did you mean 'treated'"),
        (lambda: LOGIT.average_predictions({"g": "d"}), "no level 'd'"),
        (lambda: PROBIT.average_predictions({"size": -1}), "not a finite number"),
        (lambda: ols("size ~ np.floor(x)", DATA).fit().marginal_effects(), "jumps"),
        (lambda: ols("size ~ I(x - x.mean())", DATA).fit().marginal_effects(), "other rows"),
        (lambda: RATES.delta_method("__import__('os')"), "No coefficient"),
        (lambda: RATES.delta_method("log(-x)"), "not finite"),
        (lambda: ols("I(size**3) ~ g", DATA).fit().adjusted_means("g", scale="response"), "undo"),
        (lambda: DOSES.adjusted_differences("w", control=9), "no level 9"),
        (lambda: DOSES.adjusted_differences("w", contrasts={"a": [1, -1]}), "each of 4"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(LinstatError, match=cause):
        call()


@pytest.mark.parametrize(
    "settings",
    [{}, {"at": "mean"}, {"at": "median", "method": "eydx"}, {"method": "eyex"}, {"dummy": True}],
)
def test_get_margeff_matches_statsmodels(settings):
    fits = logit("flag ~ x + z + h", DATA).fit(), smf.logit("flag ~ x + z + h", DATA).fit(disp=0)
    ours, theirs = (fit.get_margeff(**settings).summary_frame() for fit in fits)
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6)
    with pytest.warns(DataWarning, match="one column at a time"):
        PROBIT.get_margeff()


def test_effect_sizes():
    fit = ols("size ~ C(w)", DATA).fit()
    row, f = fit.anova(effect_sizes=True).iloc[0], fit.fvalue
    assert_allclose(row["partial_eta_sq"], fit.rsquared)
    assert_allclose(row[["omega_sq", "partial_omega_sq"]], 3 * (f - 1) / (3 * (f - 1) + 80))


def test_plots_draw_the_tables():
    line = RATES.plot_means("g", "h", scale="response").axes[0].lines[1]
    assert_allclose(
        line.get_ydata(), RATES.adjusted_means(["h", "g"], scale="response")["mean"]["v"]
    )
    x, y = LOGIT.plot_predictions("x", "g").axes[0].lines[0].get_xydata()[5]
    assert_allclose(y, LOGIT.predict(DATA.assign(x=x, g="a")).mean())


def test_the_bootstrap_agrees_with_scipy_and_with_the_sandwich():
    skewed = DATA.clumped.to_numpy(float)
    found = ols("clumped ~ 1", DATA).fit().bootstrap(20_000)
    for method in ("percentile", "bca"):
        theirs = stats.bootstrap(
            [skewed], np.mean, n_resamples=20_000, method=method, random_state=1
        )
        assert_allclose(
            found.conf_int(method=method).iloc[0], theirs.confidence_interval, atol=0.06
        )
    model = ols("I(size + firm / 4) ~ x", DATA)
    sandwich = model.fit(cov_type="cluster", cov_kwds={"groups": "firm", "use_correction": False})
    assert_allclose(model.fit().bootstrap(4000, cluster="firm").bse, sandwich.bse, rtol=0.1)


def test_failed_draws_are_counted_and_warned_of_once():
    data = DATA.assign(rare=np.where(DATA.index < 2, "a", "b"))
    for model in (ols("many ~ rare", data), poisson("many ~ rare", data)):
        with pytest.warns(RankWarning, match="lost a level") as caught:
            found = model.fit().bootstrap(100)
        assert len(caught) == 1
        assert 5 < found.n_failed == 100 - len(found.draws) < 25
        assert "lost a level" in str(found.summary())


@pytest.mark.parametrize("top", [1e3, 1e7, 1e11])
def test_slopes_are_right_where_a_transform_bends_sharply(top):
    data = DATA.assign(pay=np.where(DATA.w > 2, top * DATA.t / DATA.t.max(), 0))
    for term, slope in [("log1p", 1 / (1 + data.pay)), ("arcsinh", 1 / np.hypot(1, data.pay))]:
        fit = ols(f"size ~ np.{term}(pay)", data).fit()
        expected = fit.params.iloc[1] * slope.mean()
        assert_allclose(fit.marginal_effects()["estimate"], expected, rtol=1e-6)


def test_slopes_that_do_not_exist_are_refused():
    data = DATA.assign(visits=DATA.w - DATA.w.min(), gappy=DATA.x.where(DATA.w > 1))
    with pytest.raises(LinstatError, match="infinite at 0"):
        ols("size ~ np.sqrt(visits)", data).fit().marginal_effects()
    with pytest.raises(LinstatError, match="missing in some fitted rows"):
        ols("size ~ gappy.fillna(0)", data).fit().marginal_effects()
    assert np.isfinite(ols("size ~ I(visits**1.5)", data).fit().marginal_effects()["se"]).all()


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 1.0), (0.0, 1e-4)])
def test_slopes_are_not_lost_in_rounding(origin, unit):
    data = DATA.assign(x=origin + unit * DATA.x)
    fit = ols("size ~ np.log(1 + x)", data).fit()
    expected = fit.params.iloc[1] * np.mean(1 / (1 + data.x))
    assert_allclose(fit.marginal_effects()["estimate"], expected, rtol=1e-4 if origin else 1e-6)


def test_absorbed_and_random_effects_are_not_silently_left_out():
    fit = ols("size ~ x + x:w | w", DATA).fit()
    assert fit.marginal_effects().index.tolist() == ["x"]
    with pytest.raises(LinstatError, match="'w' are absorbed"):
        fit.marginal_effects("w")
    mixed = lmer("count ~ x + (1 | g)", DATA).fit()
    own = mixed.fittedvalues.groupby(DATA.g).mean()
    assert_allclose(mixed.average_predictions(by="g")["estimate"], own)


def test_a_fit_of_effects_alone_has_nothing_to_test():
    fit = ols("size ~ 1 | w", DATA).fit()
    for call in (lambda: fit.t_test("x"), lambda: fit.delta_method("x"), fit.plot_coefficients):
        with pytest.raises(LinstatError, match="coefficient"):
            call()


def test_repeated_values_are_one_cell_of_the_grid():
    twice, once = (DOSES.adjusted_differences("x", at={"x": x}) for x in ([1, 1, 2], [1, 2]))
    pd.testing.assert_frame_equal(twice, once)


def test_the_bootstrap_minds_the_clusters_of_the_fit():
    fit = ols("size ~ x", DATA).fit(cluster=["w"])
    assert_allclose(fit.bootstrap(5).draws, fit.bootstrap(5, cluster="w").draws)
    text = str(fit.bootstrap(50, cluster=["w", "g"]).summary(0.5))
    assert "4 and 3 clusters" in " ".join(text.split())


def test_the_bootstrap_does_not_repeat_the_warnings_of_the_fit():
    with pytest.warns(RankWarning):
        fit = poisson("count ~ x + I(2 * x)", DATA).fit()
    assert "warnings" not in str(fit.bootstrap(50).summary())
