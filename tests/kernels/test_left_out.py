"""Leave-one-out for many rows at once, against a fit for each row."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from linstat import PCR, PLS, ElasticNet, datasets
from linstat.tuning import folds


def draw(kind):
    rng = np.random.default_rng(0)
    if kind == "spectra":
        meat = datasets.load("tecator")[:50]
        return meat.filter(like="x_").to_numpy()[:, ::4], meat["fat"].to_numpy()
    x = rng.normal(size=(24, 60) if kind == "wide" else (50, 6))
    x = (x + x[:, :1]) * rng.uniform(0.2, 5, x.shape[1])
    y = x[:, 0] - x[:, 1] + 3 * rng.normal(size=len(x))
    if kind == "awkward":
        x[:, 2], x[7, 3], y[9] = np.arange(50) == 3, 1e4, 1e3
    if kind == "repeated":
        x[:, 2], x[:, 4] = x[:, 1], 7
    return x + 1e6 * (kind == "offset"), y


def both_ways(fit, count, monkeypatch):
    """Return the errors by "loo" and by a label for each row, and how many "loo" refitted."""
    refits, score = [], folds.held_out_squares
    monkeypatch.setattr(folds, "held_out_squares", lambda *a: refits.append(1) or score(*a))
    with warnings.catch_warnings(action="ignore"):
        quick, refitted = fit("loo").cv_results, len(refits)
        return quick, fit(np.arange(count)).cv_results, refitted


KINDS = {"tall": 0, "offset": 0, "wide": 0, "spectra": 0, "awkward": 3, "repeated": 50}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("family", [PLS, PCR])
def test_components(family, standardize, kind, monkeypatch):
    x, y = draw(kind)
    model = family(y, x, standardize=standardize)
    quick, slow, refitted = both_ways(
        lambda cv: model.fit(cv=cv, max_components=8), len(x), monkeypatch
    )
    assert_allclose(quick, slow, rtol=1e-9)
    assert refitted <= KINDS[kind]


@pytest.mark.parametrize("kind", ["tall", "offset", "awkward", "repeated"])
@pytest.mark.parametrize(("l1_ratio", "standardize"), [(1, True), (0.5, True), (0.8, False)])
def test_elastic_net(l1_ratio, standardize, kind, monkeypatch):
    x, y = draw(kind)
    weights, factors = 1 + np.arange(50) % 4, [1, 0, 1, 2, 1, 1]
    model = ElasticNet(y, x, weights, standardize, penalty_factor=factors)
    alphas = np.geomspace(10, 0.01, 12)
    quick, slow, refitted = both_ways(
        lambda cv: model.fit(l1_ratio=l1_ratio, cv=cv, alphas=alphas), len(x), monkeypatch
    )
    assert_allclose(quick, slow, rtol=1e-8)
    assert refitted <= KINDS[kind]


def test_pls_against_scikit_learn():
    x, y = draw("tall")
    predicted = cross_val_predict(PLSRegression(3), x, y, cv=LeaveOneOut())
    found = PLS(y, x, standardize=True).fit(3, cv="loo").cv_results["mse"].iloc[2]
    assert found == pytest.approx(np.mean((y - predicted) ** 2), rel=1e-10)
