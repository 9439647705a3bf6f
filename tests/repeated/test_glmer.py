"""Generalised mixed models against glmmTMB, lme4 and integration by brute force."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from linstat import ArgumentError, DataError, anova_lm, glmer, logit, poisson
from tests.repeated import designs

R = json.loads(designs.RECORD.read_text())
BINARY, COUNTS = designs.design(35)[1], designs.design(25)[1]
GRID = np.linspace(-9, 9, 721)
NORMAL = stats.norm.pdf(GRID) * (GRID[1] - GRID[0])


@pytest.mark.parametrize("number", range(0, 42, 3))
def test_laplace_is_glmmtmb(number):
    fit, theirs = designs.fit(number), R[number]
    assert fit.converged
    assert fit.llf == pytest.approx(theirs["llf"], abs=1e-4)
    assert_allclose(fit.params, theirs["params"], atol=5e-4)
    assert_allclose(
        np.sort(fit.variance_components["sd"]), np.sort(np.ravel(theirs["sd"])), atol=3e-3
    )
    if theirs["regular"] and not fit.singular:
        assert_allclose(fit.bse, theirs["bse"], 1e-3)
    if hasattr(fit, "alpha"):
        assert fit.alpha == pytest.approx(1 / theirs["sigma"], 1e-3)


@pytest.mark.parametrize("number", [at for at, each in enumerate(R) if "quadrature" in each])
def test_quadrature_is_lme4(number):
    fit, theirs = designs.fit(number, None), R[number]["quadrature"]
    assert fit.quadrature > 1
    assert_allclose(
        [*fit.params, *fit.variance_components["sd"]], [*theirs["params"], theirs["sd"]], atol=1e-4
    )
    assert_allclose(fit.bse, theirs["bse"], 1e-3)


def deviance(data, at):
    eta = (at[0] + at[1] * data.x).to_numpy()[:, None] + at[2] * GRID
    logs = pd.DataFrame(special.log_expit((2 * data.y.to_numpy() - 1)[:, None] * eta))
    return -2 * np.log(np.exp(logs.groupby(data.a.to_numpy()).sum()) @ NORMAL).sum()


def test_the_profile_and_the_averages_are_integrals():
    fit = glmer("y ~ x + (1 | a)", BINARY).fit()
    at = np.r_[fit.params, fit.variance_components["sd"]]
    assert deviance(BINARY, at) == pytest.approx(-2 * fit.llf, abs=1e-6)
    upper = fit.variance_intervals()["ci_upper"].item()
    least = optimize.minimize(lambda b: deviance(BINARY, [*b, upper]), at[:2]).fun
    assert least + 2 * fit.llf == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-4)

    def average(at):
        return special.expit(at[0] + 2 * at[1] + at[2] * GRID) @ NORMAL

    steps = 1e-3 * np.eye(3)
    slopes = np.array([average(at + h) - average(at - h) for h in steps]) / 2e-3
    hessian = [
        [
            sum(i * j * deviance(BINARY, at + i * a + j * b) for i in (1, -1) for j in (1, -1))
            for a in steps
        ]
        for b in steps
    ]
    expected = average(at), np.sqrt(slopes @ np.linalg.solve(np.divide(hessian, 8e-6), slopes))
    assert_allclose(fit.average_predictions({"x": 2}).iloc[0, :2], expected, 1e-4)
    for found in (
        fit.get_prediction({"x": 2, "a": -1}),
        fit.get_prediction({"x": 2}, random_effects=False),
    ):
        assert_allclose(found.summary_frame().iloc[0, :2], expected, 1e-4)
    assert fit.predict({"x": 2}, random_effects=False, which="linear").item() == pytest.approx(
        at[0] + 2 * at[1]
    )
    by_group = fit.average_predictions(by="a")["estimate"]
    assert_allclose(by_group, fit.fittedvalues.groupby(BINARY.a).mean())


def test_large_variances_get_more_nodes():
    rng, a = np.random.default_rng(0), np.arange(2400) // 4
    data = pd.DataFrame({"a": a, "x": rng.normal(size=2400)})
    data["y"] = 1 * (data.x + 4 * rng.normal(size=600)[a] > rng.logistic(size=2400))
    fit = glmer("y ~ x + (1 | a)", data).fit()
    assert fit.quadrature > 15
    assert deviance(data, np.r_[fit.params, fit.variance_components["sd"]]) == pytest.approx(
        -2 * fit.llf, abs=2e-3
    )


@settings(max_examples=2, derandomize=True, deadline=None)
@given(st.integers(-8, 8), st.integers(-6, 6))
def test_units_and_origins_do_not_matter(power, origin):
    moved = COUNTS.assign(x=(COUNTS.x + 1000 * origin) * 10.0**power).sample(frac=1, random_state=0)
    fits = [
        glmer("y ~ x + (x | a)", each, family="poisson", exposure="n").fit()
        for each in (COUNTS, moved)
    ]
    assert_allclose(*([fit.llf, fit.tvalues["x"], fit.pvalues["x"]] for fit in fits), 1e-3)


def test_a_variance_reaches_zero_and_leaves_the_glm():
    data = BINARY.assign(a=BINARY.groupby("y").cumcount() % 5)
    for terms in ("(1 | a)", "(1 | a) + (1 | c)"):
        fit = glmer(f"y ~ 1 + {terms}", data.assign(c=data.groupby("y").cumcount() % 3)).fit()
        assert fit.singular
        assert not fit.variance_components["variance"].any()
        assert_allclose(fit.bse, logit("y ~ 1", data).fit().bse, 1e-5)


def test_nested_fits():
    options = {"family": "poisson", "exposure": "n"}
    plain, one = (
        poisson("y ~ x", COUNTS, exposure="n").fit(),
        glmer("y ~ x + (1 | a)", COUNTS, **options).fit(),
    )
    test = one.compare_lr_test(plain)
    assert test.pvalue == pytest.approx(stats.chi2.sf(2 * (one.llf - plain.llf), 1) / 2)
    two = glmer("y ~ x + z + (1 | a) + (1 | b)", COUNTS, **options).fit()
    assert_allclose(anova_lm(one, two)["llf"], [one.model.fit(1).llf, two.llf])
    with pytest.raises(DataError, match="offset"):
        one.compare_lr_test(poisson("y ~ x", COUNTS).fit())


def test_trials_are_repeated_rows_and_can_be_simulated():
    data = designs.design(10)[1]
    rows = data.loc[data.index.repeat(data.n)]
    rows = rows.assign(y=rows.groupby(level=0).cumcount() < rows.y)
    fits = [
        glmer("cbind(y, n - y) ~ x + (1 | a)", data).fit(),
        glmer("I(y / n) ~ x + (1 | a)", data, weights="n").fit(),
        glmer("y ~ x + (1 | a)", rows).fit(),
    ]
    for fit in fits[:2]:
        assert_allclose(fit.coef_table(), fits[2].coef_table(), 1e-3)
        assert_allclose(
            fit.marginal_effects().iloc[0, :2], fits[2].marginal_effects().iloc[0, :2], 1e-4
        )
    shares = fits[0].simulate(400).sum() / data.n.sum()
    assert shares.mean() == pytest.approx(
        fits[0].average_predictions()["estimate"].item(), abs=0.01
    )
    assert fits[0].bootstrap(20).bse["x"] == pytest.approx(fits[0].bse["x"], rel=0.5)


def test_residuals_are_normal_if_the_model_holds_and_show_overdispersion():
    rng, a = np.random.default_rng(1), np.arange(3000) // 2
    mean = np.exp(1 + rng.normal(size=1500)[a])
    fit = glmer("y ~ 1 + (1 | a)", {"a": a, "y": rng.poisson(mean)}, family="poisson").fit()
    assert fit.resid_quantile().std() == pytest.approx(1, abs=0.04)
    assert len(fit.summary().notes) == 1
    data = {"a": a // 10, "y": rng.poisson(3 * rng.gamma(2, 0.5, 3000)), "row": range(3000)}
    assert (
        "overdispersed"
        in glmer("y ~ 1 + (1 | a)", data, family="poisson").fit().summary().notes[-1]
    )
    assert (
        glmer("y ~ 1 + (1 | row)", data, family="poisson").fit().variance_components["sd"].item()
        > 0.5
    )


def test_groups_with_no_events_are_kept():
    data = COUNTS.assign(y=COUNTS.y.where(COUNTS.a > 1, 0))
    fit = glmer("y ~ x + (1 | a)", data, family="poisson").fit()
    assert fit.nobs == len(data)
    assert set(fit.random_effects["a"]["Intercept"].nsmallest(2).index) == {0, 1}


@pytest.mark.parametrize(
    ("formula", "options", "error", "text"),
    [
        ("high ~ x + (1 | a)", {}, DataError, "Separation: .*'x'"),
        ("odd ~ x + (1 | a)", {}, DataError, "variance is infinite"),
        ("y ~ x + (1 | one)", {}, DataError, "one group"),
        ("y ~ x + (1 | row)", {}, DataError, "one row in every group"),
        ("I(y / 2) ~ x + (1 | a)", {}, DataError, "whole"),
        ("x ~ z + (1 | a)", {"family": "gaussian"}, ArgumentError, "use lmer"),
        ("y ~ x + (1 | a)", {"family": "poisson", "link": "sqrt"}, ArgumentError, "'log'"),
    ],
)
def test_bad_input_names_its_cause(formula, options, error, text):
    with pytest.raises(error, match=text):
        glmer(
            formula,
            BINARY.assign(one=1, row=BINARY.index, high=BINARY.x > 0, odd=BINARY.a % 2),
            **options,
        ).fit()
