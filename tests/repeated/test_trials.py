"""Structured errors, estimating equations and meta-analysis, against R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from linstat import ArgumentError, DataError, LimitError, glm, gls, lmer, metareg, ols

FOLDER = Path(__file__).parents[1] / "reference"
DATA, R = pd.read_csv(FOLDER / "trial.csv"), json.loads((FOLDER / "repeated.json").read_text())
STUDIES = DATA[DATA.visit == 1][:14].eval("v = day / 10 - 0.45")
PLAIN, CELLS = "y ~ arm + base + visit", "y ~ arm * C(visit) + base"
FREE = {"correlation": "unstructured", "groups": "id", "time": "visit"}


def assert_same(fit, values, rtol=2e-4):
    table = np.array(values["table"])
    assert_allclose(fit.coef_table().iloc[:, : table.shape[1]], table, rtol, rtol / 10)
    assert -1e-7 < fit.llf - values["llf"] < 1e-5


def test_unstructured_is_mmrm():
    fit = gls(CELLS, DATA.sample(frac=1, random_state=0), **FREE).fit()
    assert_same(fit, R["mmrm"]["pooled"])
    assert_allclose(fit.error_covariance, R["mmrm"]["pooled"]["covariance"], 2e-4)
    assert_same(fit := gls(CELLS, DATA, variance="arm", **FREE).fit(), R["mmrm"]["by_arm"])
    expected = R["mmrm"]["by_arm"]["covariance"]["drug"]
    assert_allclose(fit.error_covariance.loc["drug", "drug"], expected, 5e-4)
    assert fit.error_covariance.loc["drug", "placebo"].isna().all(axis=None)


def test_complete_visits_give_the_t_test_of_each():
    whole = DATA[DATA.groupby("id").y.transform("size") == 4]
    fit = gls("y ~ arm * C(visit)", whole, **FREE).fit()
    last = ols("y ~ arm", whole[whole.visit == 4]).fit()
    found = fit.adjusted_differences("arm", by="visit").iloc[-1]
    assert_allclose(found, last.adjusted_differences("arm").iloc[0], 1e-6)
    new = whole[whole.visit == 4][:2]
    assert_allclose(*(each.get_prediction(new).summary_frame() for each in (fit, last)), 1e-6)


def test_a_variance_for_each_arm_is_welch():
    first = DATA[DATA.visit == 1][:13]
    line = gls("y ~ arm", first, variance="arm").fit().coef_table().iloc[1]
    test = stats.ttest_ind(*(rows.y for _, rows in first.groupby("arm")), equal_var=False)
    assert_allclose(line[["df", "pvalue"]], [test.df, test.pvalue], 1e-5)


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("variance", "reml", {"variance": "arm"}),
        (
            "exchangeable",
            "reml",
            {"correlation": "exchangeable", "groups": "id", "variance": "visit"},
        ),
        ("ar1", "ml", FREE | {"correlation": "ar1", "variance": "arm"}),
        ("uneven", "reml", FREE | {"correlation": "ar1", "time": "day"}),
        ("mixed_ar1", "reml", {"correlation": "ar1", "time": "visit"}),
        ("mixed_variance", "reml", {"variance": "visit"}),
    ],
)
def test_structures_are_those_of_nlme(name, method, options):
    model = (
        lmer(f"{PLAIN} + (1 | id)", DATA, **options)
        if "mixed" in name
        else gls(PLAIN, DATA, **options)
    )
    assert_same(fit := model.fit(method), R[name])
    if "rho" in R[name]:
        assert fit.rho == pytest.approx(R[name]["rho"], 1e-3)
    assert_allclose(fit.hat_matrix @ DATA.y, fit.fittedvalues, atol=1e-9)
    assert fit.leverage.sum() == pytest.approx(np.trace(fit.hat_matrix))


def test_structures_are_compared_only_if_nested():
    free, by_arm = gls(PLAIN, DATA, **FREE).fit("ml"), gls(PLAIN, DATA, variance="arm").fit("ml")
    simple = gls(PLAIN, DATA, **FREE | {"correlation": "ar1"}).fit("ml")
    assert free.compare_lr_test(simple)[::2] == (pytest.approx(2 * (free.llf - simple.llf)), 8)
    assert by_arm.compare_lr_test(ols("y ~ arm", DATA).fit()).df_diff == 3
    with pytest.raises(DataError, match="no special case"):
        free.compare_lr_test(by_arm)
    large, small = (
        lmer(f"{PLAIN} + (1 | id)", DATA, variance=each).fit() for each in ("visit", None)
    )
    assert large.compare_lr_test(small)[::2] == (pytest.approx(2 * (large.llf - small.llf)), 3)


@pytest.mark.parametrize(
    ("data", "options", "error", "text"),
    [
        (DATA, {"time": None}, ArgumentError, "needs groups and time"),
        (DATA, {"time": "day"}, LimitError, "limit is 40"),
        (pd.concat([DATA, DATA[:1]], ignore_index=True), {}, DataError, "same time"),
        (DATA[DATA.id.isin(DATA.id[DATA.visit == 4][:4])], {}, DataError, "do not determine"),
    ],
)
def test_an_impossible_covariance_says_why(data, options, error, text):
    with pytest.raises(error, match=text):
        gls("y ~ C(visit)", data, **FREE | options).fit()


@pytest.mark.parametrize("method", ["REML", "ML"])
@pytest.mark.parametrize("terms", ["1", "base"])
def test_metareg_is_metafor(method, terms):
    fit, values = metareg(f"y ~ {terms}", STUDIES, variance="v").fit(method), R[f"{method} {terms}"]
    assert_allclose(fit.coef_table()[["coef", "se", "pvalue"]], values["table"], 1e-7)
    found = [fit.tau2, 100 * fit.i2, fit.heterogeneity_test().statistic]
    assert_allclose(found, [values[name] for name in ("tau2", "i2", "q")], 1e-7)
    assert_allclose(fit.get_prediction({"base": 1}).conf_int(obs=True)[0], values["new"], 1e-7)
    # Under REML metafor adds half the log determinant of X'X.
    volume = np.linalg.slogdet(fit.model.exog.T @ fit.model.exog)[1] / 2 if method == "REML" else 0
    assert fit.llf + volume == pytest.approx(values["llf"])
    ticks = [each.get_text() for each in fit.plot_forest("id").axes[0].get_yticklabels()]
    assert ticks[:14] == STUDIES.id.astype(str).tolist()
    assert_allclose(fit.plot_funnel().axes[0].collections[-1].get_offsets()[:, 1], STUDIES.v**0.5)


def test_metareg_reaches_zero_and_refuses_impossible_variances():
    assert metareg("y ~ 1", STUDIES, variance=100 * STUDIES.v).fit().tau2 == 0
    assert metareg("y ~ 1", STUDIES, variance=STUDIES.v.mask(STUDIES.id < 3)).fit().nobs < 14
    with pytest.raises(DataError, match="positive"):
        metareg("y ~ 1", STUDIES, variance=STUDIES.v - STUDIES.v.min())


@pytest.mark.parametrize("correlation", ["independence", "exchangeable", "ar1", "unstructured"])
@pytest.mark.parametrize(
    ("response", "family"), [("flag", "binomial"), ("events", "poisson"), ("y", "gaussian")]
)
def test_estimating_equations_are_geepack(correlation, response, family):
    visits, values = DATA.groupby("id").visit, R[f"{correlation} {response}"]
    # geepack fails on an unstructured correlation with gaps.
    data = (
        DATA[visits.transform("max") == visits.transform("size")]
        if correlation == "unstructured"
        else DATA
    )
    options = FREE | {"correlation": correlation, "family": family}
    fit = glm(response + PLAIN[1:], data.sample(frac=1, random_state=0), **options).fit(
        cov_type="CR0"
    )
    assert_allclose(fit.coef_table()[["coef", "se"]], values["table"], 1e-6)
    if correlation == "unstructured":
        assert_allclose(
            fit.working_correlation.to_numpy()[np.triu_indices(4, 1)], values["alpha"], 1e-6
        )
    else:
        assert fit.rho == pytest.approx(values["alpha"] or 0, 1e-6)


def test_the_class_is_that_of_statsmodels():
    sm = pytest.importorskip("statsmodels.api")
    import linstat.api

    fits = [
        owner.GEE.from_formula(
            "flag ~ arm + base",
            "id",
            DATA,
            family=owner.families.Binomial(),
            cov_struct=owner.cov_struct.Exchangeable(),
        ).fit(cov_type="robust")
        for owner in (linstat.api, sm)
    ]
    # statsmodels' moments have degrees of freedom, and geepack's have none.
    for name in ("params", "bse", "pvalues"):
        assert_allclose(*(getattr(fit, name) for fit in fits), atol=2e-3)
    arrays = linstat.GEE(
        DATA.flag, fits[0].model.exog, DATA.id, None, "binomial", "exchangeable"
    ).fit()
    assert_allclose(arrays.params, fits[0].params)
    assert arrays.cov_type == "CR2"
    with pytest.raises(DataError, match="whole groups"):
        arrays.model.fit(cluster=DATA.visit)


def test_one_large_group_does_not_decide_estimating_equations():
    rng = np.random.default_rng(0)
    y = np.r_[np.outer(rng.normal(size=40), [1, -1]).ravel(), np.zeros(8)] + rng.normal(0, 0.5, 88)
    data = {"y": y, "x": rng.normal(size=88), "g": np.minimum(np.arange(88) // 2, 40)}
    fit = glm("y ~ x", data, correlation="exchangeable", groups="g").fit()
    assert_allclose(fit.bse, ols("y ~ x", data).fit(cluster="g").bse)
    assert "rho is held at 0" in str(fit.summary())


def test_a_variance_outside_the_subset_does_not_matter():
    data = pd.DataFrame({"y": [0.1, 0.5, 0.3, 0.9, 2], "v": [0.02, 0.03, 0.01, 0.05, 0]})
    fit = metareg("y ~ 1", data, data.v > 0, variance="v").fit()
    assert_allclose(fit.params, metareg("y ~ 1", data[:4], variance="v").fit().params)
    with pytest.raises(DataError):
        metareg("y ~ 1", data, data.y > 0.2, variance="v").fit()
