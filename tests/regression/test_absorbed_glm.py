"""Absorbed effects in every family: against dummies, fixest and simulation."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import linstat
from linstat import DataError, DataWarning, LimitError, RankWarning, glm, logit, probit
from linstat.api.families import Family
from linstat.models.glm.absorbed import averages
from tests.regression.test_separation import separable_rows

REFERENCE = Path(__file__).parents[1] / "reference"
DATA = pd.read_csv(REFERENCE / "absorbed_glm.csv")
FIXEST = json.loads((REFERENCE / "absorbed_glm.json").read_text())
SLOPES = ["x", "z"]
quiet = pytest.mark.filterwarnings("ignore::linstat.exceptions.LinstatWarning")


class Quartic(Family):
    def variance(self, mu):
        return mu**4

    def unit_deviance(self, y, mu):
        return (y - mu) ** 2 * (mu + 2 * y) / (3 * y**2 * mu**3)


def panel(count, periods, seed=0):
    rng = np.random.default_rng(seed)
    unit, time = np.divmod(np.arange(count * periods), periods)
    effect = rng.normal(size=count)[unit]
    x = rng.normal(size=len(unit)) + effect / 2
    return rng, pd.DataFrame({"unit": unit, "time": time, "x": x, "eta": effect + 0.5 * x})


@pytest.mark.parametrize(
    ("name", "response", "family", "link"),
    [
        ("logit", "case", "binomial", "logit"),
        ("probit", "case", "binomial", "probit"),
        ("cloglog", "case", "binomial", "cloglog"),
        ("gamma", "size", "gamma", "log"),
        ("negbin", "count", "negative_binomial", "log"),
    ],
)
def test_the_plain_maximum_is_fixests(name, response, family, link):
    model, known = (
        glm(f"{response} ~ x + z | set + year", DATA, family=family, link=link),
        FIXEST[name],
    )
    fit = model.fit(method="ml")
    assert fit.nobs == known["nobs"]
    assert_allclose(fit.params, known["coef"], rtol=1e-5)
    if name == "negbin":
        # fixest's errors are from the observed information, and those of glm.nb from the expected.
        assert_allclose([fit.alpha, fit.llf], [known["alpha"], known["llf"]], rtol=1e-5)
        return
    assert_allclose(fit.bse, known["se"], rtol=1e-4)
    assert_allclose(
        fit.get_robustcov_results("CR0", groups="set").bse, known["clustered"], rtol=1e-4
    )


@quiet
@pytest.mark.parametrize(
    ("response", "family", "link", "options"),
    [
        ("case", "binomial", "logit", {}),
        ("case", "binomial", "probit", {"offset": "shift"}),
        ("case", "binomial", "loglog", {"freq_weights": "trials"}),
        ("cbind(hits, trials - hits)", "binomial", "cauchit", {}),
        ("cbind(hits, trials - hits)", "binomial", "log", {}),
        ("count", "poisson", "log", {"exposure": "trials"}),
        ("count", "poisson", "identity", {}),
        ("count", "negative_binomial", "log", {}),
        ("I(count + 0.5)", "tweedie", "log", {"weights": "trials"}),
        ("size", "gamma", "inverse", {}),
        ("size", "gamma", "log", {"freq_weights": "trials"}),
        ("size", "inverse_gaussian", "log", {}),
        ("size", "gaussian", "identity", {"offset": "shift"}),
        ("I(size + 3)", Quartic(), "log", {}),
    ],
)
def test_the_plain_maximum_is_that_with_dummies(response, family, link, options):
    options = {"family": family, "link": link, **options}
    fit = glm(f"{response} ~ x + z | set + year", DATA, **options).fit(method="ml")
    full = glm(f"{response} ~ x + z + C(set) + C(year)", DATA, **options).fit()
    assert_allclose(fit.params, full.params[SLOPES], rtol=1e-5)
    assert_allclose(fit.fittedvalues, full.fittedvalues[fit.resid.index], 1e-5, 1e-6)
    small = glm(f"{response} ~ z + C(set) + C(year)", DATA, **options).fit()
    if family != "negative_binomial":
        rise = fit.anova(2).loc["x", "deviance"]
        assert rise == pytest.approx(small.deviance - full.deviance, rel=1e-6)
    assert fit._outcome.on_edge == full._outcome.on_edge
    if fit._outcome.on_edge:
        return
    assert_allclose(fit.bse, full.bse[SLOPES], rtol=1e-5)
    for call in (
        lambda each: each.marginal_effects(SLOPES),
        lambda each: each.marginal_effects("x", by="state", weights="trials"),
        lambda each: each.marginal_effects("z", comparison="ratio"),
        lambda each: each.average_predictions({"z": [0, 1]}),
    ):
        assert_allclose(call(fit)[["estimate", "se"]], call(full)[["estimate", "se"]], 2e-5, 1e-9)


@quiet
def test_rows_that_are_dropped_count_in_averages():
    data = DATA.assign(set=DATA.set.where(DATA.index % 9 > 0, 100 + DATA.index.to_numpy()))
    fit = linstat.poisson("count ~ x + kind | set", data.assign(kind=data.set % 2)).fit()
    full = linstat.poisson("count ~ x + C(set)", data).fit()
    assert fit.nobs < len(data) - 30
    for call in (lambda f: f.marginal_effects("x"), lambda f: f.average_predictions({"x": 1})):
        assert_allclose(call(fit)[["estimate", "se"]], call(full)[["estimate", "se"]], rtol=1e-6)
    assert fit.marginal_effects("kind")["estimate"].isna().all()
    assert fit.marginal_effects("x", elasticity="eydx")["se"].item() == pytest.approx(fit.bse["x"])


def test_robust_errors_of_averages_are_near_those_with_dummies():
    rng, data = panel(20, 40)
    data["y"] = rng.poisson(np.exp(data.eta) * rng.gamma(1, 1, len(data)))
    fit, full = (
        linstat.poisson(f"y ~ x {f}", data).fit(cov_type="HC2") for f in ("| unit", "+ C(unit)")
    )
    assert_allclose(fit.average_predictions()["se"], full.average_predictions()["se"], rtol=0.08)


def test_too_many_groups_are_refused(monkeypatch):
    monkeypatch.setattr(averages, "_MOST_CELLS", 1000)
    fit = probit("case ~ x | set", DATA).fit()
    assert len(fit.marginal_effects(by="year")) == 4
    with pytest.raises(LimitError, match="50 groups"):
        fit.marginal_effects(by="set")


def test_levels_that_never_vary_are_dropped_in_turn():
    rows = [(0, 0, 1), (0, 1, 1), (1, 0, 0), (1, 2, 1), (2, 2, 1), (2, 3, 0), (3, 2, 0), (3, 3, 1)]
    data = pd.DataFrame(rows * 2, columns=["a", "b", "y"])
    fit = logit("y ~ 1 | a + b", data).fit(method="ml")
    assert (fit.nobs, set(data.a[fit.resid.index])) == (8, {2, 3})
    assert "8 rows were dropped from absorbed levels whose" in str(fit.summary().notes)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from(["logit", "probit"]), st.sampled_from(["a", "a + b"]))
def test_separation_is_found_exactly(seed, link, factors):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"a": np.arange(36) // 6, "b": rng.integers(4, size=36)})
    data["x"], data["z"] = rng.integers(-2, 3, 36), 1 * (rng.random(36) < 0.15)
    data["y"] = 1.0 * (data.x * rng.uniform(0, 3) + 2 * data.z + rng.logistic(size=36) > 0)
    columns = pd.get_dummies(data[["x", "z", *factors.split(" + ")]], columns=factors.split(" + "))
    expected = separable_rows(columns.to_numpy(float), data.y.to_numpy(), False)
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = glm(f"y ~ x + z | {factors}", data, family="binomial", link=link).fit()
        except DataError:
            assert expected.all()
            return
    assert fit.converged
    assert fit.resid.index.tolist() == np.flatnonzero(~expected).tolist()


def test_separation_is_reported():
    data = DATA.assign(flag=DATA.case * (DATA.index % 7 == 0))
    with pytest.warns(RankWarning) as caught:
        fit = probit("case ~ x + flag | set + year", data).fit()
    assert "Separation" in str(caught[0].message)
    assert np.isnan(fit.params["flag"])
    assert fit.params["x"] == pytest.approx(
        probit("case ~ x | set + year", data[data.flag == 0]).fit().params["x"]
    )
    with pytest.raises(DataError, match="Complete separation"):
        logit("case ~ x | set", DATA.assign(x=DATA.case + DATA.x / 100)).fit()


def test_rows_that_are_only_well_predicted_are_kept():
    rng, data = panel(2000, 4)
    data["y"] = 1 * (6 * data.x + rng.logistic(size=len(data)) > 0)
    fit = probit("y ~ x | unit", data).fit(method="ml", maxiter=40)
    assert fit.converged
    assert fit.nobs == (data.groupby("unit").y.transform("nunique") == 2).sum()


def test_the_cauchit_link_can_separate():
    data = DATA.assign(flag=DATA.case * (DATA.index % 7 == 0))
    with pytest.warns(RankWarning, match="separation"):
        fit = glm("case ~ x + flag", data, family="binomial", link="cauchit").fit()
    assert fit.params["flag"] == np.inf


def test_the_correction_is_that_of_fernandez_val_and_weidner():
    model = probit("case ~ x + z | set + year", DATA)
    plain, fit = model.fit(method="ml"), model.fit()
    rows, eta = DATA.loc[plain.resid.index], plain.predict(which="linear")
    weights = stats.norm.pdf(eta) ** 2 / stats.norm.cdf(eta) / stats.norm.sf(eta)
    rows = rows.assign(w=weights)
    swept = pd.DataFrame(
        {x: linstat.wls(f"{x} ~ 1 | set + year", rows, weights="w").fit().resid for x in SLOPES}
    )
    bias = sum(
        swept.mul(weights * eta, axis=0)
        .groupby(rows[f])
        .sum()
        .div(rows.groupby(f).w.sum(), axis=0)
        .sum()
        for f in ("set", "year")
    )
    assert_allclose(fit.params, plain.params - plain.cov_params() @ bias / 2, rtol=1e-6)
    assert "taken from the coefficients" in str(fit.summary().notes)


def test_tests_and_profiles_of_a_corrected_fit_agree():
    fit, small = (probit(f"case ~ {x} | set + year", DATA).fit() for x in ("x + z", "x"))
    test = fit.compare_lr_test(small)
    assert test.statistic == pytest.approx(fit.tvalues["z"] ** 2, rel=0.05)
    assert test.statistic == pytest.approx(fit.anova(2).loc["z", "deviance"])
    assert test.pvalue == pytest.approx(linstat.anova_lm(small, fit)["pvalue"][1])
    assert_allclose(fit.conf_int(method="profile"), fit.conf_int(), atol=0.02)
    with pytest.raises(DataError, match="method"):
        fit.compare_lr_test(small.model.fit(method="ml"))


def test_slopes_and_marginal_effects_lose_their_bias():
    rng, data = panel(3000, 8)
    data["y"] = 1 * (data.eta + rng.normal(size=len(data)) > 0)
    model = probit("y ~ x | unit + time", data)
    plain, fit = model.fit(method="ml"), model.fit()
    assert plain.params["x"] - 0.5 > 4 * plain.bse["x"] > 2 * abs(fit.params["x"] - 0.5)
    found = fit.marginal_effects().iloc[0]
    assert abs(found["estimate"] - 0.5 * stats.norm.pdf(data.eta).mean()) < 2.5 * found["se"]


def test_alpha_and_the_dispersion_lose_their_bias():
    rng, data = panel(1500, 4)
    data["size"] = np.exp(data.eta) * rng.gamma(1, 1, len(data))
    data["count"] = rng.poisson(10 * np.exp(data.eta) * rng.gamma(2, 0.5, len(data)))
    model = linstat.negativebinomial("count ~ x | unit", data)
    assert model.fit(method="ml").alpha < 0.36
    assert model.fit().alpha == pytest.approx(0.5, abs=0.03)
    model = glm("size ~ x | unit", data, family="gamma", link="log")
    assert model.fit(method="ml").scale < 0.85
    assert model.fit().scale == pytest.approx(1, abs=0.05)


def test_alpha_maximises_the_adjusted_likelihood():
    rng, data = panel(60, 5)
    data["y"] = rng.poisson(8 * np.exp(data.eta - data.x / 2) * rng.gamma(2, 0.5, len(data)))
    mean = data.groupby("unit").y.transform("mean")

    def adjusted(alpha):
        own = stats.nbinom.logpmf(data.y, 1 / alpha, 1 / (1 + alpha * mean)).sum()
        return own - np.log(mean / (1 + alpha * mean)).sum() / 10

    best = optimize.minimize_scalar(
        lambda a: -adjusted(a), bounds=(0.1, 2), options={"xatol": 1e-9}
    )
    fit = linstat.negativebinomial("y ~ 1 | unit", data).fit()
    assert fit.alpha == pytest.approx(best.x, rel=1e-5)
    test = fit.compare_lr_test(linstat.poisson("y ~ 1 | unit", data).fit())
    assert test.statistic == pytest.approx(2 * (adjusted(best.x) - adjusted(1e-8)), rel=1e-4)


def test_the_correction_does_not_overshoot_when_rows_are_well_predicted():
    rng, data = panel(600, 4)
    data["y"] = 1 * (2.5 * data.x + rng.logistic(size=len(data)) > 0)
    with pytest.warns(DataWarning, match="some bias remains"):
        fit = logit("y ~ x | unit + time", data).fit()
    assert fit.params["x"] == pytest.approx(2.5, rel=0.2)


def test_very_small_groups_warn():
    rng, data = panel(200, 2)
    data["y"] = 1 * (data.eta + rng.normal(size=len(data)) > 0)
    with pytest.warns(DataWarning, match="some bias remains"):
        probit("y ~ x | unit", data).fit()


@pytest.mark.parametrize(
    ("count", "periods", "warns"), [(40, 4, True), (50, 30, False), (12, 12, False)]
)
def test_dummies_for_small_groups_warn(count, periods, warns):
    rng, data = panel(count, periods)
    data["y"] = rng.binomial(1, special.expit(data.eta))
    with warnings.catch_warnings(action="ignore"):
        notes = str(logit("y ~ x + C(unit)", data).fit().summary().notes)
    assert ("y ~ x | unit" in notes) == warns


@quiet
@pytest.mark.parametrize(
    ("make", "formula"),
    [
        (logit, "cbind(hits, trials - hits) ~ x + z | set"),
        (probit, "case ~ x + z | set + year"),
    ],
)
def test_dask_gives_the_same(make, formula):
    dd = pytest.importorskip("dask.dataframe")
    data = DATA.sample(frac=1, random_state=0).reset_index(drop=True)
    fit, lazy = (
        make(formula, each).fit(cov_type="HC1") for each in (data, dd.from_pandas(data, 2))
    )
    assert_allclose(lazy.coef_table(), fit.coef_table(), rtol=1e-6)
    assert_allclose(lazy.marginal_effects("x"), fit.marginal_effects("x"), rtol=1e-5)
