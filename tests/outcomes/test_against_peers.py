"""Ordered, unordered, zero-heavy and censored outcomes against R and statsmodels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

import linstat
from linstat import hurdle, mnlogit, ordinal, tobit, zeroinflated
from linstat.discrete.count_model import ZeroInflatedNegativeBinomialP, ZeroInflatedPoisson
from linstat.miscmodels.ordinal_model import OrderedModel

FOLDER = Path(__file__).parents[1] / "reference"
DATA, R = pd.read_csv(FOLDER / "outcomes.csv"), json.loads((FOLDER / "outcomes.json").read_text())
X = linstat.add_constant(DATA[["x", "years"]])


def assert_same(fit, values):
    table = fit.coef_table()
    assert_allclose(table["coef"], values["params"], 1e-5, 2e-6)
    assert_allclose(table["se"], values["bse"], 1e-4)
    assert fit.llf == pytest.approx(values["llf"], abs=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_ordinal_is_clm(link):
    fit = ordinal("rating ~ g + x + offset(z)", DATA, link=link, weights="w").fit()
    assert_same(fit, values := R[f"ordinal {link}"])
    assert fit.params.index[-2:].tolist() == ["3|4", "4|5"]
    assert_allclose(fit.predict(DATA[:3]), values["chances"], 1e-6)
    assert_allclose(fit.anova(2)["deviance"], values["drop"], 1e-6)
    # R interpolates its profiles.
    assert_allclose(fit.conf_int(method="profile")[:3], values["profile"], atol=1e-4)
    assert fit.parallel_test()[::2] == (pytest.approx(values["parallel"], 1e-6), 9)


def test_mnlogit_is_multinom():
    fit = mnlogit("rating ~ g + x", DATA, reference=3, weights="w").fit()
    assert_same(fit, R["mnlogit"])
    assert fit.params.columns.tolist() == fit.bse.columns.tolist() == [1, 2, 4, 5]
    assert fit.params.loc["x", 4] == fit.coef_table().loc["4:x", "coef"]


@pytest.mark.parametrize("make", [zeroinflated, hurdle])
@pytest.mark.parametrize("family", ["poisson", "negbin"])
def test_counts_are_pscl(make, family):
    name = "negative_binomial" if family == "negbin" else family
    model = make("catch ~ g + x", DATA, zero="~ z", family=name, exposure="years")
    assert_same(fit := model.fit(), values := R[f"{make.__name__} {family}"])
    assert getattr(fit, "alpha", 0) == pytest.approx(values["alpha"], 1e-5)
    assert_allclose(fit.fittedvalues[:3], values["means"], 1e-5)
    assert_allclose(fit.predict(DATA[:3], which="zero"), values["zeros"], 1e-5)
    # R's sandwich takes an estimated alpha as known.
    if family == "poisson":
        assert_allclose(model.fit(cov_type="CR0", cluster="firm").bse, values["clustered"], 1e-4)


def test_tobit_is_aer():
    model = tobit("hours ~ g + x", DATA, right=3.5)
    assert_same(fit := model.fit(), values := R["tobit"])
    assert_allclose([fit.sigma, fit.sigma_se], [values["sigma"], values["sigma_se"]], 1e-6)
    assert_allclose(fit.delta_method("sigma").iloc[0, :2], [fit.sigma, fit.sigma_se])
    assert_allclose(model.fit(cov_type="CR0", cluster="firm").bse, values["clustered"], 1e-5)


def test_tobit_predicts_the_mean_of_what_is_observed():
    fit = tobit("hours ~ g + x", DATA, right=3.5).fit()
    errors = fit.sigma * ndtri((np.arange(10**5) + 0.5) / 10**5)
    latent = fit.predict(DATA[:4], which="latent").to_numpy()[:, None] + errors
    assert_allclose(fit.predict(DATA[:4]), latent.clip(0, 3.5).mean(axis=1), atol=1e-7)
    inside = np.mean((latent > 0) & (latent < 3.5), axis=1)
    assert_allclose(fit.predict(DATA[:4], which="uncensored"), inside, atol=2e-5)
    effect = fit.marginal_effects("x", which="latent").iloc[0]
    assert_allclose(effect[["estimate", "se"]], [fit.params["x"], fit.bse["x"]], 1e-7)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("arrays", [False, True])
def test_classes_are_those_of_statsmodels(arrays):
    sm = pytest.importorskip("statsmodels.api")
    from statsmodels.miscmodels.ordinal_model import OrderedModel as Theirs

    rating, catch, x, z = (
        each.to_numpy() if arrays else each
        for each in (DATA.rating, DATA.catch, X, linstat.add_constant(DATA[["z"]]))
    )
    ours, theirs = (owner.MNLogit(rating, x).fit(disp=0) for owner in (linstat, sm))
    for name in ("params", "bse", "pvalues", "llnull", "llr_pvalue", "aic", "bic", "df_resid"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-5, err_msg=name)
    assert_allclose(ours.predict(x[:5]), theirs.predict(x[:5]), 1e-7)
    assert_allclose(ours.pred_table(), theirs.pred_table())
    effects = ours.marginal_effects("x1" if arrays else "x")
    assert_allclose(effects["estimate"], theirs.get_margeff().margeff[0], 1e-6)
    assert_allclose(effects["se"], theirs.get_margeff().margeff_se[0], 1e-5)

    for inflation in (None, z):
        ours = ZeroInflatedPoisson(catch, x, inflation).fit()
        theirs = sm.ZeroInflatedPoisson(catch, x, inflation).fit(gtol=1e-10, maxiter=500, disp=0)
        assert ours.coef_table().index.tolist() == theirs.model.exog_names
        assert type(ours.params) is type(theirs.params)
        assert_allclose(ours.params, theirs.params, 1e-5)
        assert_allclose(ours.predict(), theirs.predict(), 1e-5)
        if inflation is not None:
            new = {"exog": x[:5], "exog_infl": z[:5]}
            assert_allclose(ours.predict(**new), theirs.predict(**new), 1e-5)
    ours = ZeroInflatedNegativeBinomialP(catch, x).fit()
    theirs = sm.ZeroInflatedNegativeBinomialP(catch, x).fit(gtol=1e-10, maxiter=500, disp=0)
    assert_allclose([*ours.params, ours.alpha], theirs.params, 1e-5)
    assert_allclose(ours.predict(x[:5]), theirs.predict()[:5], 1e-5)

    slopes = x[:, 1:] if arrays else x.iloc[:, 1:]
    ours, theirs = (
        OrderedModel(rating, slopes).fit(),
        Theirs(rating, slopes).fit(method="newton", disp=0),
    )
    assert_allclose(ours.params[:2], theirs.params[:2], 1e-5)
    assert_allclose(ours.predict(slopes[:5]), theirs.predict(slopes[:5]), 1e-5)


def test_scikit_learn_takes_them_all():
    adapters = pytest.importorskip("linstat.sklearn")
    names = pd.Categorical.from_codes(DATA.rating - 1, list("edbca"), ordered=True)
    for name in ("ordinal", "mnlogit"):
        fitted = adapters.Classifier(name, "g + x").fit(DATA, pd.Series(names), DATA.w)
        own = getattr(linstat, name)("names ~ g + x", DATA.assign(names=names), weights="w").fit()
        assert_allclose(fitted.predict_proba(DATA), own.predict()[list("abcde")], 1e-7)
        assert fitted.predict(DATA).tolist() == own.predict().idxmax(axis=1).tolist()
    with pytest.raises(linstat.DataError, match="no order"):
        adapters.Classifier("ordinal", "x").fit(DATA, np.asarray(names))
    for name in ("tobit", "hurdle", "zeroinflated"):
        own = getattr(linstat, name)("catch ~ x", DATA).fit()
        assert_allclose(
            adapters.Regressor(name, "x").fit(DATA, DATA.catch).predict(DATA), own.predict()
        )
