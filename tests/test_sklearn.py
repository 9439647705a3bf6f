"""The scikit-learn adapters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_transformer_get_feature_names_out,
    check_transformer_get_feature_names_out_pandas,
    parametrize_with_checks,
)

from linstat import ArgumentError, DataError, datasets, mixedlm, ols, pls, rlm, wls
from linstat.sklearn import Classifier, Regressor, Transformer

PENGUINS = datasets.load("penguins").dropna()
X, MASS = PENGUINS[["bill_length_mm", "bill_depth_mm", "flipper_length_mm"]], PENGUINS.body_mass_g


@pytest.mark.filterwarnings("ignore::linstat.LinstatWarning")
@parametrize_with_checks([Regressor(), Classifier(), Transformer()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_search_over_options_matches_scikit_learn():
    alphas = np.array([0.01, 1, 30])
    ours = Regressor("ridge", model_options={"standardize": False})
    found = GridSearchCV(ours, {"fit_options__lam": alphas}).fit(X, MASS)
    theirs = GridSearchCV(Ridge(), {"alpha": alphas}).fit(X, MASS)
    assert_allclose(found.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_formulas_read_text_columns():
    fitted = Regressor(formula="mass ~ species * sex").fit(PENGUINS, MASS)
    assert_allclose(fitted.results_.bse, ols("body_mass_g ~ species * sex", PENGUINS).fit().bse)


def test_pipelines():
    pipeline = make_pipeline(Transformer(), Classifier("glm")).fit(X, PENGUINS.sex)
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, PENGUINS.sex)
    assert_allclose(pipeline.predict_proba(X), theirs.predict_proba(X), atol=1e-8)
    scores = Transformer("pls", fit_options={"n_components": 2}).set_output(transform="pandas")
    expected = pls("body_mass_g ~ .", X.join(MASS)).fit(2).transform(X)
    assert_allclose(scores.fit_transform(X, MASS), expected)


def test_the_response_is_no_predictor_of_itself():
    fitted = Regressor(formula="body_mass_g ~ .").fit(X.join(MASS), MASS)
    assert_allclose(fitted.predict(X.join(MASS)), Regressor().fit(X, MASS).predict(X))


def test_several_quantiles_give_a_column_each():
    fitted = Regressor("quantreg", fit_options={"q": [0.31, 0.71]}).fit(X, MASS)
    assert fitted.predict(X).shape == (len(X), 2)


@pytest.mark.parametrize("own", ["bill_depth_mm", X.bill_depth_mm[::-1]], ids=["name", "series"])
def test_sample_weight_multiplies_the_models_weights(own):
    weights, frame = np.linspace(1, 3, len(X)), X if isinstance(own, str) else X.iloc[:, [0, 2]]
    fitted = Regressor("wls", ".", {"weights": own}).fit(frame, MASS, weights)
    formula = "body_mass_g ~ bill_length_mm + flipper_length_mm"
    expected = wls(formula, PENGUINS, weights=weights * X.bill_depth_mm).fit()
    assert_allclose(fitted.predict(frame), expected.fittedvalues)


def test_whole_weights_repeat_the_rows_of_a_robust_fit():
    counts = np.arange(len(X)) % 3
    expected = rlm("body_mass_g ~ .", X.join(MASS).loc[X.index.repeat(counts)]).fit()
    assert_allclose(Regressor("rlm").fit(X, MASS, counts).results_.params, expected.params)
    with pytest.raises(ArgumentError, match="whole numbers"):
        Regressor("rlm").fit(X, MASS, counts / 2)


@pytest.mark.parametrize("name", ["ols", "ridge", "lasso", "pls", "continuum", "rlm", "bayes"])
def test_the_tag_of_several_responses_is_true(name):
    options = {"alpha": 1} if name in ("ridge", "lasso") else {}
    model, both = Regressor(name, fit_options=options), np.c_[MASS, np.log(MASS)]
    if get_tags(model).target_tags.multi_output:
        assert model.fit(X, both).predict(X).shape == both.shape
    else:
        with pytest.raises(ValueError, match="several responses"):
            model.fit(X, both)


def test_tags_follow_the_model():
    models = [Transformer("ppca"), Regressor(formula="x"), Transformer(), Regressor()]
    assert [get_tags(each).input_tags.allow_nan for each in models] == [True, True, False, False]
    models = [Regressor("poisson"), Regressor("glm", None, {"family": "gamma"}), Regressor("glm")]
    assert [get_tags(each).target_tags.positive_only for each in models] == [True, True, False]
    assert get_tags(Transformer("pls")).target_tags.required
    with pytest.raises(DataError, match="requires y"):
        Transformer("pls").fit(X)


def test_feature_names_are_checked():
    for check in (
        check_transformer_get_feature_names_out,
        check_transformer_get_feature_names_out_pandas,
    ):
        check("Transformer", Transformer(fit_options={"n_components": 2}))


def test_a_column_may_be_named_self():
    fitted = Regressor("ols", "self ~ .").fit(X, MASS)
    assert_allclose(fitted.predict(X), Regressor().fit(X, MASS).predict(X))
    fit = mixedlm(
        "body_mass_g ~ 1", PENGUINS.rename(columns={"species": "self"}), groups="self"
    ).fit()
    assert_allclose(fit.get_prediction({"x": [0]}).predicted_mean, fit.params)
