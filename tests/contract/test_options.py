"""Weights, clusters and the options of effects, against R, statsmodels and brute force."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import linstat
from linstat import bayes, glm, gls, lmer, logit, ols, poisson, quantreg, rlm, summary_col, wls

FOLDER = Path(__file__).parents[1] / "reference"
DATA, R = pd.read_csv(FOLDER / "outcomes.csv"), json.loads((FOLDER / "weights.json").read_text())
DATA["y"] = DATA.hours + DATA.rating / 2 + np.sin(DATA.firm) + np.cos((DATA.index + 1.0) ** 2)
DATA["flag"], DATA["late"] = 1 * (DATA.rating > 3), np.where(DATA.z > 0.5, "yes", "no")
FORMULA, BINARY = "y ~ g + x", "flag ~ g * late + x + years"


def test_weights_are_those_of_r():
    # MASS rounds the constant of its scale to 0.6745.
    assert_allclose(rlm(FORMULA, DATA, weights="years").fit().params, R["rlm"], atol=1e-5)
    assert_allclose(quantreg(FORMULA, DATA, weights="years").fit(0.37).params, R["quantreg"], 1e-8)
    fit = gls(FORMULA, DATA, correlation="exchangeable", groups="firm", weights="years").fit()
    assert_allclose(fit.coef_table()[["coef", "se"]], R["gls"], 1e-5)
    assert (
        ols(FORMULA, DATA, weights="w")
        .fit()
        .params.equals(wls(FORMULA, DATA, weights="w").fit().params)
    )


@pytest.mark.parametrize("name", ["pls", "pcr"])
def test_whole_weights_give_the_components_of_repeated_rows(name):
    make, rows = getattr(linstat, name), DATA.loc[DATA.index.repeat(DATA.w)]
    fits = make(FORMULA, DATA, weights="w"), make(FORMULA, rows)
    assert_allclose(*(each.fit(n_components=2).params for each in fits))


def test_bayes_takes_weights_as_precisions():
    fit = bayes("y ~ 0 + x + z", DATA, weights="years", prior_sd=0.1, sigma2=2).fit()
    x = DATA[["x", "z"]].to_numpy()
    covariance = np.linalg.inv(x.T * DATA.years.to_numpy() @ x / 2 + 100 * np.eye(2))
    assert_allclose(fit.posterior.cov, covariance)
    assert_allclose(fit.params, covariance @ x.T @ (DATA.years * DATA.y) / 2)


def test_clusters_of_a_mixed_fit_are_clubsandwich():
    model = lmer(f"{FORMULA} + (1 | firm)", DATA)
    assert_allclose(model.fit(cov_type="CR0", cluster="firm").bse, R["lmer_plain"], 1e-5)
    # Both adjustments make CR2 unbiased, but ours is symmetric in the whitened rows.
    assert_allclose(
        model.fit(cov_type="CR2", cluster="firm").coef_table()[["se", "df"]], R["lmer"], 1e-3
    )


def by_delta(fit, function):
    """Return a function of the coefficients, and its error by differences."""
    params = fit.params.to_numpy()
    slopes = [
        (function(params + h) - function(params - h)) / 2e-6 for h in 1e-6 * np.eye(len(params))
    ]
    return function(params), np.sqrt(slopes @ fit.cov_params().to_numpy() @ slopes)


def chances(**values):
    """Return the chance in every row, with some columns set, as a function of the coefficients."""
    x = logit(BINARY, pd.concat([DATA, DATA.assign(**values)])).exog[len(DATA) :]
    return lambda params: expit(x @ params)


def test_ratios_pairs_and_interactions():
    fit = logit(BINARY, DATA).fit(cluster="firm")
    b, c = chances(g="b"), chances(g="c")
    line = fit.marginal_effects("g", comparison="ratio", pairs="all").iloc[-1]
    log, error = by_delta(fit, lambda p: np.log(c(p).mean() / b(p).mean()))
    assert_allclose(line[["estimate", "tvalue"]], [np.exp(log), log / error], 1e-6)
    assert line["ci_lower"] * line["ci_upper"] == pytest.approx(line["estimate"] ** 2)

    line = fit.marginal_effects("g", weights="years").iloc[0]
    a = chances(g="a")
    expected = by_delta(fit, lambda p: np.average(b(p) - a(p), weights=DATA.years))
    assert_allclose(line[["estimate", "se"]], expected, 1e-6)

    cells = [chances(g=g, late=late) for late in ("yes", "no") for g in "ba"]
    line = fit.marginal_effects("g", at={"late": ["no", "yes"]}, between="late").iloc[0]
    expected = by_delta(fit, lambda p: np.dot([1, -1, -1, 1], [cell(p).mean() for cell in cells]))
    assert_allclose(line[["estimate", "se"]], expected, 1e-6)

    line = fit.adjusted_differences(["g", "late"], contrasts="interaction").iloc[0]
    name = "g[T.b]:late[T.yes]"
    assert_allclose(line[["difference", "se"]], [fit.params[name], fit.bse[name]])


@pytest.mark.parametrize("kind", ["eyex", "eydx", "dyex"])
def test_elasticities_are_those_of_statsmodels(kind):
    smf = pytest.importorskip("statsmodels.formula.api")
    theirs = smf.logit("flag ~ x + years", DATA).fit(disp=0).get_margeff(method=kind)
    ours = logit("flag ~ x + years", DATA).fit().marginal_effects(elasticity=kind)
    assert_allclose(ours[["estimate", "se"]].T, [theirs.margeff, theirs.margeff_se], 1e-6)


def test_effects_are_a_column_of_a_table():
    fit = logit(BINARY, DATA).fit()
    effects = fit.marginal_effects()
    table = summary_col([fit, effects], "%.6f").tables[0]
    assert float(table.loc["x"].iloc[1]) == pytest.approx(effects.loc["x", "estimate"], abs=1e-6)
    assert table.loc["N"].tolist() == ["400", "400"]


def test_intervals_of_average_chances_stay_in_range():
    line = logit("I(catch > 14) ~ x", DATA).fit().average_predictions({"x": -3}).iloc[0]
    assert line["estimate"] < 1.96 * line["se"]
    assert 0 < line["ci_lower"] < line["estimate"] < line["ci_upper"] < 1


def test_a_link_and_a_transform_are_both_undone():
    fit = glm("np.sqrt(catch + 1) ~ g", DATA, family="gamma", link="log").fit()
    expected = np.exp(fit.adjusted_means("g")["mean"]) ** 2
    fit = glm(
        "np.sqrt(more) ~ g", DATA.assign(more=DATA.catch + 1), family="gamma", link="log"
    ).fit()
    assert_allclose(fit.adjusted_means("g", scale="response")["mean"], expected)


def test_new_rows_have_no_units_of_weight():
    small, large = (wls(FORMULA, DATA, weights=DATA.w * k).fit() for k in (1, 1000))
    with pytest.warns(linstat.DataWarning, match="mean variance"):
        assert_allclose(*(fit.get_prediction(DATA[:3]).summary_frame() for fit in (small, large)))


def test_effects_by_group_have_the_groups_own_slopes():
    fit = lmer("y ~ x + (x | firm)", DATA.assign(y=DATA.y + DATA.x * np.cos(DATA.firm))).fit()
    own = fit.params["x"] + fit.random_effects["firm"]["x"]
    assert_allclose(fit.marginal_effects("x", by="firm")["estimate"], own)


def test_absorbed_means_are_those_of_dummies():
    absorbed, dummies = (ols(f"{FORMULA} {way}", DATA).fit() for way in ("| firm", "+ C(firm)"))
    assert_allclose(absorbed.adjusted_means("g"), dummies.adjusted_means("g"))
    assert_allclose(*(fit.average_predictions({"x": 1}) for fit in (absorbed, dummies)))


def test_a_clustered_fit_tests_and_draws_its_clusters():
    """Five copies of each row are no more evidence than one."""
    once = DATA.assign(row=DATA.index)
    copies = once.loc[once.index.repeat(5)].reset_index(drop=True)
    fits = [
        poisson("catch ~ x + z", data).fit(cov_type="CR0", cluster="row") for data in (once, copies)
    ]
    assert fits[0].llr_pvalue == pytest.approx(fits[1].llr_pvalue)
    assert_allclose(fits[1].bootstrap(100).bse, fits[0].bse, 0.3)
    both = [
        ols("y + hours ~ g + z", data).fit(cov_type="CR0", cluster="row") for data in (once, copies)
    ]
    assert_allclose(*(fit.manova().iloc[:, 2:] for fit in both))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x | pair", {}),
        ("y ~ x", {"cov_type": "HAC", "cov_kwds": {"maxlags": 8}}),
        ("y ~ x", {"cluster": ["firm", "turn"]}),
    ],
)
def test_the_bootstrap_has_the_errors_of_its_fit(formula, options):
    rng, rows = np.random.default_rng(0), np.arange(1600)
    x, y = (np.convolve(rng.normal(size=1603), np.ones(4), "valid") for _ in range(2))
    data = pd.DataFrame({"x": x, "y": y, "pair": rows // 2, "firm": rows // 40, "turn": rows % 40})
    fit = ols(formula, data).fit(**options)
    assert fit.bootstrap(300).bse["x"] == pytest.approx(fit.bse["x"], rel=0.25)
