"""The conditional logit: against survival::clogit, statsmodels and exact arithmetic."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import linstat
from linstat import ArgumentError, RankWarning, logit
from linstat.discrete.conditional_models import ConditionalLogit
from tests.regression.test_absorbed_glm import DATA, REFERENCE, SLOPES

CLOGIT = json.loads((REFERENCE / "conditional_logit.json").read_text())
FORMULA = "case ~ x + z | set"


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("clogit", FORMULA, {}),
        ("offset", FORMULA, {"offset": "shift"}),
        ("trials", "cbind(hits, trials - hits) ~ x + z | set", {}),
        ("trials", "I(hits / trials) ~ x + z | set", {"weights": "trials"}),
    ],
)
def test_it_is_clogit(name, formula, options):
    fit, known = logit(formula, DATA, **options).fit(), CLOGIT[name]
    assert_allclose([fit.params, fit.bse], [known["coef"], known["se"]], rtol=1e-7)
    assert fit.llr == pytest.approx(2 * (known["llf"] - known["llnull"]))
    if name != "trials":
        assert_allclose([fit.llf, fit.aic], [known["llf"], 4 - 2 * known["llf"]])


def test_clustered_errors_are_clogits():
    one = DATA[DATA.groupby("set").case.transform("sum") == 1]
    fit = logit(FORMULA, one).fit(cov_type="CR0", cluster="state")
    assert_allclose(fit.bse, CLOGIT["robust"]["se"], rtol=1e-6)


def test_robust_errors_keep_sets_whole():
    model = logit(FORMULA, DATA)
    assert_allclose(model.fit(cov_type="HC2").bse, model.fit(cov_type="CR2", cluster="set").bse)
    with pytest.raises(ArgumentError, match="whole sets"):
        model.fit(cluster="year")
    assert model.fit(cluster="year", method="corrected").bse.notna().all()


def test_the_jackknife_of_sets_is_near_refitting():
    fit = logit(FORMULA, DATA).fit(cov_type="CR3", cluster="state")
    changes = [logit(FORMULA, DATA[DATA.state != at]).fit().params - fit.params for at in range(12)]
    assert_allclose(fit.bse, np.sqrt(11 / 12 * np.square(changes).sum(axis=0)), rtol=0.06)
    assert fit.leverage.sum() == pytest.approx(2, abs=0.02)


def by_recursion(eta, y):
    sums = np.r_[0.0, np.full(int(y.sum()), -np.inf)]
    for each in eta:
        sums[1:] = np.logaddexp(sums[1:], sums[:-1] + each)
    return eta @ y - sums[-1]


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.integers(0, 10**6), st.sampled_from([10, 60, 130, 1500]), st.floats(-5, 5), st.floats(0, 3)
)
def test_the_likelihood_is_exact_in_sets_of_any_size(seed, size, level, slope):
    rng = np.random.default_rng(seed)
    sets = np.repeat(np.arange(42), [size, size // 2, *[6] * 40])
    data = pd.DataFrame({"set": sets, "x": rng.normal(size=len(sets))})
    data["y"] = rng.binomial(1, special.expit(level * (sets == 0) + slope * data.x))
    fit = logit("y ~ x | set", data.sample(frac=1, random_state=0)).fit()
    step, groups = fit.bse["x"] / 100, [(g.x.values, g.y.values) for _, g in data.groupby("set")]
    low, at, high = (
        sum(by_recursion((fit.params["x"] + side * step) * x, y) for x, y in groups)
        for side in (-1, 0, 1)
    )
    assert fit.llf == pytest.approx(at, rel=1e-11)
    assert_allclose([high - low, 2 * at - high - low], [0, 1e-4], rtol=1e-4, atol=3e-7)


@pytest.mark.parametrize("size", [1, 300])
def test_a_table_gives_fishers_conditional_odds_ratio(size):
    table = size * np.array([[12, 5], [7, 19]])
    data = {"yes": table[:, 0], "no": table[:, 1], "x": [1, 0], "set": 0}
    fit = logit("cbind(yes, no) ~ x | set", pd.DataFrame(data)).fit()
    expected = stats.contingency.odds_ratio(table).statistic
    assert np.exp(fit.params["x"]) == pytest.approx(expected, rel=1e-7)


def test_profiles_and_nested_tests():
    fit, small = logit(FORMULA, DATA).fit(), logit("case ~ x | set", DATA).fit()
    assert fit.anova(2).loc["z", "deviance"] == pytest.approx(fit.compare_lr_test(small).statistic)
    for end in fit.conf_int(method="profile").loc["z"]:
        held = logit("case ~ x | set", DATA, offset=end * DATA.z).fit()
        assert 2 * (fit.llf - held.llf) == pytest.approx(stats.chi2.ppf(0.95, 1))


def test_predictions_use_the_effects_that_are_best_with_the_coefficients():
    fit = logit("cbind(hits, trials - hits) ~ x + z | set", DATA).fit()
    rows = DATA.loc[fit.resid.index]
    assert_allclose((fit.resid * rows.trials).groupby(rows.set).sum(), 0, atol=1e-9)
    assert fit.evaluate(rows)["rmse"] == pytest.approx(np.sqrt(np.mean(fit.resid**2)))
    eta = fit.predict(rows.assign(x=0, z=1), which="linear")
    found = fit.adjusted_means("z", at={"x": 0, "z": 1})["mean"].item()
    assert found == pytest.approx(np.average(eta, weights=rows.trials))


def pairs(ahead, behind, tied=0):
    x = [1, 0] * ahead + [0, 1] * behind + [1, 1] * tied
    return pd.DataFrame({"pair": np.arange(len(x)) // 2, "case": [1, 0] * (len(x) // 2), "x": x})


def test_each_copy_of_a_set_is_its_own_in_the_bootstrap():
    draws = logit("case ~ x | pair", pairs(40, 20)).fit().bootstrap(8).draws["x"]
    ahead = 60 * special.expit(draws)
    assert_allclose(ahead, np.rint(ahead))
    assert draws.std() > 0.1


def test_separation_is_found():
    with pytest.warns(RankWarning) as caught:
        fit = logit("case ~ x | pair", pairs(6, 0, 4)).fit()
    assert "Separation" in str(caught[0].message)
    assert np.isnan(fit.params["x"])


def test_the_summary_and_tables_count_the_rows_that_matter():
    fit, used = (
        logit(FORMULA, DATA).fit(),
        (DATA.groupby("set").case.transform("nunique") == 2).sum(),
    )
    assert fit.summary().title == "Conditional Logit Regression Results"
    assert str(used) in linstat.summary_col([fit]).as_text().split()


def test_weights_that_are_no_trials_get_the_correction():
    fit = logit(FORMULA, DATA, weights=DATA.set / 7.3).fit(cluster="set")
    assert "Corrected" in str(fit.summary())


def test_statsmodels_class():
    from statsmodels.discrete import conditional_models

    given = DATA.case, DATA[SLOPES]
    with pytest.warns(UserWarning, match="Dropped"):
        theirs = conditional_models.ConditionalLogit(*given, groups=DATA.set).fit(method="newton")
    for model in (
        ConditionalLogit(*given, groups=DATA.set),
        ConditionalLogit(*(each.to_numpy() for each in given), groups=DATA.set.to_numpy()),
        ConditionalLogit.from_formula("case ~ 0 + x + z", DATA, groups="set"),
        ConditionalLogit.from_formula("case ~ x + z", DATA, groups=DATA.set),
    ):
        fit = model.fit(method="BFGS")
        assert_allclose([fit.params, fit.bse], [theirs.params, theirs.bse], rtol=1e-5)
        assert (fit.llf, fit.nobs) == (pytest.approx(theirs.llf), theirs.nobs)
        assert "Conditional" in str(fit.summary())
    with pytest.raises(ArgumentError, match="groups="):
        ConditionalLogit(*given)


def panel(rng, sets, size, bend=0.0):
    g, x = np.arange(sets * size) // size, rng.normal(size=sets * size)
    eta = rng.normal(size=sets)[g] + x + bend * x**2
    return pd.DataFrame({"g": g, "x": x, "y": 1 * (eta > rng.logistic(size=len(g)))})


def test_plots_check_the_chances_given_the_totals():
    data = panel(np.random.default_rng(0), 300, 2)
    data = data[data.groupby("g").y.transform("sum") == 1]
    fit = logit("y ~ x | g", data).fit()
    difference = 2 * data.x - data.groupby("g").x.transform("sum")
    found = fit._sample.rows().gather(fit._checked_rule.fitted)
    assert_allclose(found, special.expit(fit.params["x"] * difference), atol=1e-9)


def test_the_check_of_curvature_holds_its_level_and_has_power():
    rng = np.random.default_rng(0)

    def pvalue(sets, bend):
        fit = logit("y ~ x | g", panel(rng, sets, 3, bend)).fit()
        return fit.check_assumptions().loc["RESET", "pvalue"]

    assert stats.kstest([pvalue(400, 0.0) for _ in range(60)], "uniform").pvalue > 0.01
    assert pvalue(1000, 0.5) < 1e-4


def test_the_effect_in_matched_sets_is_within_what_a_logit_allows():
    data = panel(np.random.default_rng(0), 600, 3)
    fit = logit("y ~ x | g", data[data.groupby("g").y.transform("sum") == 1]).fit()
    expected = fit.params["x"] * np.mean(fit.mu * (1 - fit.mu))
    assert_allclose(fit.marginal_effects()["estimate"], expected, rtol=1e-5)
