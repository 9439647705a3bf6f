"""The scikit-learn adapters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from linstat import datasets, ols, pls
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
