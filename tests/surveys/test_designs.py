"""Survey designs against R's survey, against refits, and on awkward input."""

import io
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import linstat
from linstat import LinstatError, SurveyDesign, glm, gls, lmer, logit, ols, ordinal, rlm
from linstat.inference.effects import population

REFERENCE = Path(__file__).parents[1] / "reference"
R = json.loads((REFERENCE / "surveys.json").read_text())
DATA = pd.read_csv(REFERENCE / "surveys.csv")
DATA["unit"] = DATA.groupby(["stratum", "psu"], sort=False).ngroup()
FULL = SurveyDesign(weights="w", strata="stratum", psu="psu")
MODELS = {
    "ols": (ols, "y"),
    "logit": (logit, "flag"),
    "probit": (linstat.probit, "flag"),
    "poisson": (linstat.poisson, "count"),
}


def replicates(kind):
    return np.array(R["factors"][kind])[DATA.unit] * DATA[["w"]].to_numpy()


def replicated(method, kind=None, **options):
    return SurveyDesign("w", replicates=replicates(kind or method), method=method, **options)


DESIGNS = {
    "weights": SurveyDesign("w"),
    "strata": SurveyDesign("w", "stratum"),
    "full": FULL,
    "fpc": SurveyDesign("w", "stratum", "psu", "size"),
    "domain": FULL,
    **{
        lonely: SurveyDesign("w", "lone", "psu", lonely=lonely)
        for lonely in ("adjust", "average", "certainty")
    },
    **{method: replicated(method) for method in ("brr", "jackknife", "jkn", "bootstrap")},
    **dict.fromkeys(("fay", "replicate_domain"), replicated("fay", fay=0.3)),
    **{method: replicated(method, "fay") for method in ("sdr", "jk2")},
}


@pytest.mark.parametrize("name", list(DESIGNS))
def test_fits_are_those_of_svyglm(name):
    subset = DATA.domain == 1 if "domain" in name else None
    for family, (make, response) in MODELS.items():
        model = make(f"{response} ~ x + g", DATA, subset=subset, design=DESIGNS[name])
        table, expected = model.fit().coef_table().iloc[[0, 3, 1, 2]], R[name][family]
        assert_allclose(table["coef"], expected["coef"], 1e-6, 1e-8)
        assert_allclose(table["se"], expected["se"], 1e-6, err_msg=family)
        assert (table["df"] == expected["df"]).all()


def test_an_ordinal_fit_is_that_of_svyolr():
    table = ordinal("rating ~ x + g", DATA, design=FULL).fit().coef_table().iloc[[2, 0, 1, 3, 4, 5]]
    assert_allclose(table["coef"], R["ordinal"]["coef"], atol=1e-5)
    assert_allclose(table["se"], R["ordinal"]["se"], 1e-4)


def test_tests_are_wald_and_rao_and_scott():
    full, no_x, no_g = (logit(f"flag ~ {t}", DATA, design=FULL).fit() for t in ("x + g", "g", "x"))
    assert full.anova(2).loc["g", "pvalue"] == pytest.approx(R["tests"]["wald"], 1e-5)
    for small, expected in ((no_x, R["tests"]["one"]), (no_g, R["tests"]["two"])):
        test = full.compare_lr_test(small)
        assert test.statistic == pytest.approx(expected["chisq"] / np.mean(expected["lambda"]))
        # R's p-value is a saddlepoint approximation, even where the F distribution is exact.
        assert np.log(test.pvalue) == pytest.approx(np.log(expected["p"]), 0.02)


def test_a_joint_test_of_many_coefficients_is_korn_and_graubards():
    fit = ols("y ~ C(count.clip(0, 6))", DATA, design=FULL).fit()
    values, cov = fit.params[1:], fit.cov_params().iloc[1:, 1:]
    statistic = values @ np.linalg.solve(cov, values) * (18 - 6 + 1) / (18 * 6)
    assert fit.f_pvalue == pytest.approx(stats.f.sf(statistic, 6, 13))


@pytest.mark.parametrize(
    ("make", "formula"),
    [
        (linstat.tobit, "cut ~ x"),
        (linstat.negativebinomial, "count ~ x"),
        (ols, "y ~ x | g"),
        (rlm, "y ~ x"),
    ],
)
def test_replicates_are_refitted_in_any_family(make, formula):
    data = DATA.assign(cut=DATA.y.clip(0))
    each = [make(formula, data, design=SurveyDesign(w)).fit().params for w in replicates("brr").T]
    found = make(formula, data, design=DESIGNS["brr"]).fit().bse
    assert_allclose(found, np.std(each, axis=0), 1e-6)


@pytest.mark.parametrize("make", [ols, rlm, linstat.quantreg])
def test_a_sampling_weight_counts_its_row(make):
    data = DATA.assign(w=1 + DATA.w // 500)
    population = make("y ~ x + g", data.loc[data.index.repeat(data.w)]).fit()
    fit = make("y ~ x + g", data, design=FULL).fit()
    # The median of the residuals is interpolated between rows that stand for several.
    assert_allclose(fit.params, population.params, atol=2e-3 if make is rlm else 1e-9)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "gamma"])
def test_averages_are_over_the_population(family):
    response = {"gaussian": "y", "binomial": "flag", "gamma": "np.exp(y)"}[family]
    options = {"family": family, "link": "log" if family == "gamma" else None, "design": FULL}
    fit = glm(f"{response} ~ x * g", DATA, **options).fit()
    means = [np.average(fit.predict(DATA.assign(g=g)), weights=DATA.w) for g in "ab"]
    effect = fit.marginal_effects("g").iloc[0]
    assert (effect.estimate, effect.df) == (pytest.approx(means[1] - means[0]), 13)
    at_mean = fit.predict({"x": np.average(DATA.x, weights=DATA.w), "g": "a"})
    linear = fit.family.link(np.asarray(at_mean))
    assert fit.adjusted_means("g")["mean"]["a"] == pytest.approx(linear.item())


def test_a_sampling_weight_is_no_precision():
    fit = ols("y ~ x", DATA, design=FULL).fit()
    for rows in (None, DATA):
        assert_allclose(fit.get_prediction(rows).var_resid, fit.scale)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.floats(1e-6, 1e9))
def test_order_labels_and_the_unit_of_weights_do_not_matter(seed, unit):
    moved = DATA.sample(frac=1, random_state=seed).eval("w = w * @unit")
    found = logit("flag ~ x", moved, design=SurveyDesign("w", DATA.stratum.astype(str), "unit"))
    expected = logit("flag ~ x", DATA, design=FULL).fit()
    assert_allclose(found.fit().coef_table(), expected.coef_table(), 1e-7)


def test_rows_with_missing_values_or_no_weight_are_outside_the_domain():
    inside = DATA.domain == 1
    expected = ols("y ~ x", DATA, subset=inside, design=FULL).fit().coef_table()
    for change in ({"x": DATA.x.where(inside)}, {"w": DATA.w * inside}):
        found = ols("y ~ x", DATA.assign(**change), design=FULL).fit().coef_table()
        assert_allclose(found, expected)
    assert not np.allclose(ols("y ~ x", DATA[inside], design=FULL).fit().bse, expected["se"], 1e-3)


def test_replicates_by_name_stay_out_of_the_dot():
    columns = pd.DataFrame(replicates("brr")).add_prefix("w")
    data = DATA[["y", "x", "w"]].join(columns)
    for names in ("w", r"w\d+$", list(columns)):
        fit = ols("y ~ .", data, design=SurveyDesign("w", replicates=names, method="BRR")).fit()
        assert_allclose(fit.bse, ols("y ~ x", DATA, design=DESIGNS["brr"]).fit().bse)


@pytest.mark.parametrize("name", ["full", "brr"])
@pytest.mark.parametrize("remove_data", [False, True])
def test_a_saved_fit_keeps_its_design(name, remove_data):
    fit = logit("flag ~ x + g", DATA, design=DESIGNS[name]).fit()
    fit.save(file := io.BytesIO(), remove_data=remove_data)
    saved = linstat.load(file)
    assert str(saved.summary()) == str(fit.summary())
    assert saved.anova(2).equals(fit.anova(2))
    assert "AIC" not in str(saved.summary())
    assert not remove_data or len(file.getvalue()) < 30_000


def test_what_would_ignore_the_design_is_refused():
    model = logit("flag ~ x", DATA, design=FULL)
    fit = model.fit()
    for call in (
        lambda: fit.aic,
        lambda: fit.bic,
        fit.bootstrap,
        fit.check_assumptions,
        fit.get_robustcov_results,
        lambda: fit.conf_int(method="profile"),
        lambda: model.fit(cov_type="HC1"),
        lambda: model.fit(cluster="psu"),
        lambda: logit("flag ~ x", DATA, weights="w", design=FULL),
        lambda: logit("flag ~ x", DATA).fit(cov_type="survey"),
        lambda: rlm("y ~ x", DATA, design=FULL).fit("mm"),
        lambda: lmer("y ~ x + (1 | unit)", DATA, design=FULL),
    ):
        with pytest.raises(LinstatError, match=r"design|survey"):
            call()


def test_correlated_rows_must_be_sampled_together():
    with pytest.raises(LinstatError, match="vary within a group"):
        gls("y ~ x", DATA, correlation="exchangeable", groups="unit", design=FULL)
    with pytest.raises(LinstatError, match="different sampling units"):
        gls("y ~ x", DATA, correlation="exchangeable", groups="stratum", design=FULL)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strata": "lone", "psu": "psu"}, "stratum 11 has only one.*lonely="),
        ({"psu": DATA.psu.where(DATA.index != 4)}, "psu is missing in row 4"),
        ({"psu": 1}, "one sampling unit"),
        ({"psu": ["psu", "g"]}, "first stage"),
        ({"strata": "stratum", "fpc": "w"}, "varies within"),
        ({"strata": "stratum", "psu": "psu", "fpc": 3}, "but 5 were drawn"),
        ({"replicates": replicates("brr")}, "method="),
        ({"replicates": replicates("brr"), "method": "fay"}, "fay=0.5"),
        ({"replicates": replicates("jkn"), "method": "jackknife"}, "stratified"),
        ({"replicates": replicates("bootstrap"), "method": "jkn"}, "scale="),
        ({"replicates": replicates("brr") / 1000, "method": "brr"}, "multiply"),
        ({"replicates": -replicates("brr"), "method": "brr"}, "not negative"),
        ({"replicates": "rep", "method": "brr"}, "matches 0 columns"),
        ({"replicates": replicates("brr"), "method": "brr", "psu": "psu"}, "not both"),
    ],
)
def test_a_faulty_design_is_named(arguments, message):
    with pytest.raises(LinstatError, match=message):
        ols("y ~ x", DATA, design=SurveyDesign("w", **arguments))


def test_too_few_units_for_the_model_are_named():
    with pytest.warns(linstat.RankWarning, match="2 degrees of freedom, too few for 4"):
        fit = ols("y ~ x + g", DATA, design=SurveyDesign("w", psu=DATA.unit % 3)).fit()
    assert fit.df_resid_inference == 1


@pytest.mark.parametrize(
    ("make", "response"), [(logit, "flag"), (linstat.poisson, "count"), (ordinal, "rating")]
)
def test_sampling_weights_do_not_pass_as_counts(make, response):
    with pytest.warns(linstat.DataWarning, match="design=SurveyDesign"):
        fit = make(f"{response} ~ g", DATA, weights="w").fit()
    assert "taken as counts" in str(fit.summary())
    with warnings.catch_warnings(action="error"):
        make(f"{response} ~ g", DATA, weights=1 + DATA.index % 4).fit()
        table = DATA.groupby(["stratum", "g", response], as_index=False)["w"].sum()
        make(f"{response} ~ g + stratum", table, weights="w").fit()
        glm("flag ~ g", DATA, family="binomial", freq_weights="w").fit()


@pytest.mark.parametrize("name", ["weights", "fpc", "adjust", "domain", "brr"])
@pytest.mark.parametrize("cells", [7, population._CELLS])
def test_an_average_prediction_has_the_error_of_the_populations_mean(name, cells, monkeypatch):
    monkeypatch.setattr(population, "_CELLS", 40 * cells)
    options = {"design": DESIGNS[name], "subset": DATA.domain == 1 if name == "domain" else None}
    # With an effect for each group, a group's average prediction is its mean response.
    found = ols("y ~ x + g", DATA, **options).fit().average_predictions(by="g")
    expected = ols("y ~ 0 + g", DATA, **options).fit().coef_table()
    assert_allclose(found["estimate"], expected["coef"])
    assert_allclose(found["se"], expected["se"], 0.1 if name == "brr" else 1e-9)


@pytest.mark.parametrize(
    ("make", "formula", "options"),
    [
        (ols, "y ~ x * g + I(x**2)", {}),
        (ordinal, "rating ~ x + g", {"by": "flag", "between": "flag"}),
        (logit, "flag ~ C(domain) + g", {"comparison": "ratio"}),
        (linstat.poisson, "count ~ x", {"elasticity": "eyex"}),
    ],
)
def test_the_error_of_an_effect_is_how_it_moves_with_the_units_weights(make, formula, options):
    def effects(unit=None, step=0):
        weights = DATA.w * (1 + step * (DATA.unit % 5 == unit))
        design = SurveyDesign(weights, psu=DATA.unit % 5, df=20)
        return make(formula, DATA, design=design).fit().marginal_effects(**options)

    with warnings.catch_warnings(action="ignore"):
        found = effects()
        moves = [(effects(unit, 1e-4).estimate - found.estimate) / 1e-4 for unit in range(5)]
    assert_allclose(found["se"], np.sqrt(5 * np.var(moves, axis=0, ddof=1)), 1e-3)
