import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linstat import RankWarning, datasets, gls, ols, wls

R = json.loads((Path(__file__).parents[1] / "reference" / "least_squares.json").read_text())
FORMULA = "invest ~ value + capital"
NEW_FIRMS = pd.DataFrame({"value": [100, 2500], "capital": [10, 900], "w": [0.01, 0.0004]})
NEW_PENGUINS = pd.DataFrame({"flipper_length_mm": [170, 201.5, 240], "species": "Gentoo"})


def close(ours, theirs, rtol=1e-9):
    assert_allclose(np.asarray(ours, dtype=float), np.asarray(theirs, dtype=float), rtol=rtol)


@pytest.fixture(scope="module")
def firms():
    data = datasets.load("grunfeld")
    data = data[((data.index + 1) % 7 != 0) & ~((data.firm == "IBM") & (data.year > 1937))]
    spike = np.where(data.firm == "Chrysler", data.capital, data.value / 1e5)
    return data.assign(w=1 / data.value, spike=spike).reset_index(drop=True)


@pytest.fixture(params=["penguins", "through_origin", "weighted"])
def case(request, firms):
    if request.param == "penguins":
        model = ols("body_mass_g ~ species + flipper_length_mm", datasets.load("penguins"))
        return model.fit(), NEW_PENGUINS, R["penguins"]
    if request.param == "weighted":
        return wls(FORMULA, firms, weights="w").fit(), NEW_FIRMS, R["weighted"]
    return ols(FORMULA + " - 1", firms).fit(), NEW_FIRMS, R["through_origin"]


def test_summary_lm(case):
    fit, _, r = case
    close(np.c_[fit.params, fit.bse, fit.tvalues, fit.pvalues], r["coef"])
    close(fit.conf_int(), r["conf"])
    ours = [fit.scale**0.5, fit.rsquared, fit.rsquared_adj, fit.fvalue, fit.llf]
    close(ours, [r[name] for name in ("sigma", "r2", "adj", "f", "llf")])


def test_influence_measures(case):
    fit, _, r = case
    found = fit.get_influence()
    singles = [found.dffits[0], found.cov_ratio, found.cooks_distance[0], found.hat_matrix_diag]
    close(np.column_stack([found.dfbetas, *singles])[:12], r["influence"])
    close(found.resid_studentized_internal[:12], r["rstandard"])
    close(found.resid_studentized_external[:12], r["rstudent"])
    close(found.dfbeta[:12], r["dfbeta"])
    close(found.ess_press, r["press"])


def test_predict(case):
    fit, new, r = case
    table = fit.get_prediction(new).summary_frame()
    close(table[["mean", "mean_ci_lower", "mean_ci_upper"]], r["confidence"])
    close(table[["mean", "obs_ci_lower", "obs_ci_upper"]], r["prediction"])
    close(fit.predict(new), table["mean"], 1e-14)


def test_empty_cells_alias_the_columns_that_r_does():
    with pytest.warns(RankWarning):
        fit = ols("body_mass_g ~ species * island", datasets.load("penguins")).fit()
    close(fit.params, R["aliased"])


def robust_model(name, firms):
    if name == "weighted":
        return wls(FORMULA, firms, weights="w")
    return ols(FORMULA if name == "plain" else "invest ~ value + spike", firms)


@pytest.mark.parametrize("name", ["plain", "weighted"])
@pytest.mark.parametrize(
    ("key", "kind", "options"),
    [
        *[(f"HC{n}", f"HC{n}", None) for n in range(4)],
        ("HAC", "HAC", {"maxlags": 3}),
        ("cluster", "cluster", {"groups": "firm"}),
        ("twoway", "cluster", {"groups": ["firm", "year"]}),
    ],
)
def test_sandwich(name, key, kind, options, firms):
    fit = robust_model(name, firms).fit(cov_type=kind, cov_kwds=options)
    close(fit.cov_params(), R["robust"][name][key])
    close(fit.bse**2, np.diag(R["robust"][name][key]))


@pytest.mark.parametrize("name", ["plain", "weighted", "spiked"])
def test_club_sandwich(name, firms):
    fit = robust_model(name, firms).fit(cov_type="CR2", cov_kwds={"groups": "firm"})
    r = R["robust"][name]
    # R forms I - H, which for the spike keeps only about eight digits.
    rtol = 1e-6 if name == "spiked" else 1e-9
    close(fit.cov_params(), r["CR2"], rtol)
    close(fit.coef_table()["df"], r["df"], rtol)
    close(fit.pvalues, r["p"], rtol)
    close([fit.fvalue, fit.f_pvalue], r["joint"][::2], rtol)


def test_cr2_with_a_dummy_for_each_cluster(firms):
    fit = ols(FORMULA + " + firm", firms).fit(cov_type="CR2", cov_kwds={"groups": "firm"})
    table = fit.coef_table().loc[["value", "capital"]]
    close(table["se"], R["fixed_effects"]["se"])
    close(table["df"], R["fixed_effects"]["df"])
    assert "no F-statistic" in fit.summary().notes[-1]


@pytest.mark.parametrize("key", list(R["gls"]))
def test_nlme(key, firms):
    structure, method = ("ar1", "reml") if key == "one_series" else key.split("_")
    groups = None if key == "one_series" else "firm"
    fit = gls(FORMULA, firms, correlation=structure, groups=groups).fit(method=method)
    r = R["gls"][key]
    # nlme's optimiser stops within about 1e-6 of rho, where the likelihood is flat.
    close(fit.llf, r["llf"], 1e-11)
    assert fit.llf >= r["llf"] - 1e-10
    close(fit.rho, r["rho"], 1e-6)
    close(np.c_[fit.params, fit.bse, fit.tvalues], np.array(r["coef"])[:, :3], 1e-4)
    close(fit.ssr / (fit.df_resid if method == "reml" else fit.nobs), r["sigma"] ** 2, 1e-4)


@pytest.mark.parametrize("term", list(R["bases"]))
def test_poly_and_ns(term, firms):
    fit = ols(f"invest ~ 0 + {term}", firms).fit()
    assert_allclose(fit.model.exog[:12], R["bases"][term]["fitted"], atol=1e-13)
    expected = np.array(R["bases"][term]["new"]) @ fit.params
    close(fit.predict({"capital": [-50, 3, 700, 3000]}), expected)
