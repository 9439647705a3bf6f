"""Ridge, the lasso and the elastic net with a family."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import TimeSeriesSplit

import linstat as ls
from linstat.api import families
from linstat.sklearn import Classifier

R = json.loads((Path(__file__).parents[1] / "reference/glmnet_families.json").read_text())
TALL = R["data"]["tall"]
DATA = pd.DataFrame(TALL["x"], columns=list("abcdefgh")).assign(
    **{name: TALL[name] for name in ("binomial", "poisson", "gamma", "w", "offset", "fold")}
)
RIGHT = " ~ a + b + c + d + e + f + g + h"


def model_of(family, data=DATA, make=ls.lasso, **more):
    return make(family + RIGHT, data, family=family, **more)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["shape"] + case["link"])
def test_paths_and_fits_match_glmnet(case):
    data = R["data"][case["shape"]]
    more = {"weights": data["w"], "offset": data["offset"]} if case["rich"] else {}
    more |= {name: case[name] for name in ("family", "link", "standardize")}
    model = ls.ElasticNet(data[case["family"]], data["x"], penalty_factor=case["factors"], **more)
    assert_allclose(model.path(R["alphas"], case["l1_ratio"]), case["coef"], atol=1e-6)
    fit = model.fit(R["alphas"][-1], case["l1_ratio"])
    assert_allclose(fit.params, case["coef"][-1], atol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_cross_validation_matches_glmnet(family):
    model, expected = model_of(family, weights="w", offset="offset"), R["cv"][family]
    fit = model.fit(0.05, cv="fold", alphas=R["alphas"])
    assert_allclose(fit.cv_results["deviance"], expected["deviance"], rtol=1e-5)
    assert_allclose(fit.cv_results["se"], expected["se"], rtol=1e-4)
    mean = expit if family == "binomial" else np.exp
    assert_allclose(fit.cv_predictions, mean(expected["linear"]), rtol=1e-6)


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("binomial", families.Binomial(families.links.CLogLog())),
        ("poisson", families.NegativeBinomial(alpha=0.5)),
        ("gamma", "gamma"),
        ("gamma", "gaussian"),
    ],
)
def test_no_penalty_is_glm(response, family):
    formula = f"{response} ~ a + b + offset(w / 10)"
    fit, plain = (make(formula, DATA, family=family) for make in (ls.ridge, ls.glm))
    fit, plain = fit.fit(0), plain.fit()
    assert_allclose(fit.params, plain.params, rtol=1e-8)
    assert_allclose([fit.deviance, fit.null_deviance], [plain.deviance, plain.null_deviance])


def test_a_plain_gaussian_family_is_least_squares():
    fit = ls.ridge("gamma ~ a + b", DATA, family="gaussian").fit()
    assert_allclose(fit.bse, ls.ridge("gamma ~ a + b", DATA).fit().bse)


def test_counts_text_and_single_trials_agree():
    data = DATA.assign(a=DATA.a.round(), b=DATA.b > 2, no=1 - DATA.binomial)
    data["text"] = np.where(data.binomial, "yes", "no")
    counts = data.groupby(["a", "b"], as_index=False)[["binomial", "no"]].sum()
    fit = ls.ridge("text ~ a + b", data, family="binomial").fit(0.02)
    grouped = ls.ridge("cbind(binomial, no) ~ a + b", counts, family="binomial")
    assert_allclose(grouped.fit(0.02, cv=3, alphas=[1]).params, fit.params)
    assert_allclose(grouped.endog, counts.binomial / (counts.binomial + counts.no))
    assert "text = yes" in str(fit.summary())


def test_units_and_offsets_of_columns_change_nothing():
    moved = DATA.assign(a=DATA.a * 1e9 + 1e12, b=DATA.b * 1e-9)
    fits = [model_of("poisson", data).fit(0.01) for data in (DATA, moved)]
    assert_allclose(fits[0].fittedvalues, fits[1].fittedvalues, rtol=1e-9)


def test_the_usual_path_starts_where_nothing_is_selected():
    path = model_of("poisson", exposure="w", penalty_factor={"a": 0}).path()
    assert (path.iloc[:2, 2:] != 0).any(axis=1).tolist() == [False, True]


def test_predictions_and_scores_along_the_path(tmp_path):
    model, new = model_of("binomial", DATA[:55], offset="offset"), DATA[55:]
    fit = model.fit(0.05, cv=TimeSeriesSplit(2), alphas=[0.1, 0.01])
    assert fit.cv_predictions.isna().sum() == 19
    chances = model.fit(0.01).predict(new)
    assert_allclose(expit(fit.predict(new, which="linear", alpha=0.01)), chances)
    scores = fit.evaluate(new, path=True)
    assert_allclose(scores.loc[0.05], fit.evaluate(new))
    assert_allclose(scores.loc[0.01, "deviance"], 2 * log_loss(new.binomial, chances))
    assert_allclose(scores.loc[0.01, "auc"], roc_auc_score(new.binomial, chances))
    assert fit.plot_cv().axes[0].get_ylabel() == "Mean deviance"
    assert fit.plot_path().axes[0].get_xlabel() == "alpha"
    assert len(fit.plot_diagnostics().axes) == 4
    fit.save(tmp_path / "fit", remove_data=True)
    loaded = ls.load(tmp_path / "fit")
    assert_allclose(loaded.predict(new), fit.predict(new))
    assert str(loaded.summary()) == str(fit.summary())
    with pytest.raises(ls.DataError, match="another penalty needs the fitted rows"):
        loaded.predict(new, alpha=1)


def test_leaving_one_out_fits_again():
    data = DATA[:20]
    fit = model_of("poisson", data, ls.ridge).fit(0.3, cv="loo", alphas=[0.3])
    alone = model_of("poisson", data[1:], ls.ridge).fit(0.3).predict(data[:1])
    assert_allclose(fit.cv_predictions[:1], alone)


def test_resampling_fits_at_the_same_penalty():
    fit = model_of("poisson", make=ls.elastic_net).fit(0.2, 0.9)
    rows = np.sort(np.random.default_rng(0).choice(80, 40, replace=False))
    half = model_of("poisson", DATA.iloc[rows], ls.elastic_net).fit(0.2, 0.9)
    assert_allclose(fit.selection_frequencies(1), half.params[1:] != 0)
    pairs = ls.ridge("cbind(poisson, fold) ~ a", DATA, family="binomial").fit(1e-6)
    plain = ls.glm("cbind(poisson, fold) ~ a", DATA, family="binomial").fit()
    draws = [each.bootstrap(3, cluster="fold").draws for each in (pairs, plain)]
    assert_allclose(*draws, atol=1e-4)


@pytest.mark.parametrize("cv", [3, "fold"])
def test_dask_gives_the_same_fit(cv):
    fits = [
        model_of("poisson", data, exposure="w").fit(0.1, cv=cv, alphas=[0.2])
        for data in (DATA, dd.from_pandas(DATA, npartitions=2))
    ]
    assert_allclose(fits[0].params, fits[1].params, atol=1e-10)
    assert_allclose(fits[0].cv_results, fits[1].cv_results)


def test_the_classifier_takes_a_penalty():
    x, y = DATA[list("abcdefgh")], np.where(DATA.binomial, "yes", "no")
    found = Classifier("lasso", fit_options={"alpha": 0.05}).fit(x, y).predict_proba(x)
    assert_allclose(found[:, 1], model_of("binomial").fit(0.05).fittedvalues)


def test_separation_needs_a_penalty():
    data = DATA.assign(a=DATA.binomial * (DATA.b > 4))
    fit = model_of("binomial", data).fit(1e-6)
    pull = data.a @ fit.resid / 80
    assert_allclose(pull, 1e-6 * data.a.std(ddof=0), rtol=1e-6)
    with pytest.warns(ls.RankWarning, match="perfectly"):
        assert not model_of("binomial", data).fit(0).converged
    with pytest.warns(ls.ConvergenceWarning, match="perfectly"):
        model_of("binomial", data).path([0.1, 0])
    with pytest.raises(ls.DataError, match="'a' can predict"):
        model_of("binomial", data, penalty_factor={"a": 0}).fit(0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model_of("binomial").fit(0.1).debiased(), "least-squares lasso"),
        (lambda: model_of("poisson", make=ls.ridge).fit(df=2), "rest on least squares"),
        (lambda: model_of("poisson", make=ls.ridge).fit(cv="gcv"), "rest on least squares"),
        (lambda: model_of("binomial").fit(cv="binomial"), "only one class"),
        (lambda: model_of("binomial", exposure="w"), "needs the log link"),
        (lambda: ls.lasso("poisson ~ a", DATA, family="binomial"), "between 0 and 1"),
        (lambda: ls.lasso("poisson ~ a", DATA, family="negative_binomial"), "dispersion"),
    ],
)
def test_what_cannot_apply_is_refused(call, message):
    with pytest.raises(ls.LinstatError, match=message):
        call()


def test_ridge_has_no_exact_law():
    with pytest.raises(AttributeError, match="bootstrap"):
        model_of("poisson", make=ls.ridge).fit(0.1).coef_distribution()
