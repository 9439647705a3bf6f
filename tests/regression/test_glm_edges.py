"""Fits whose maximum puts a mean on the edge of its range."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import linstat
from linstat import glm

pytestmark = pytest.mark.filterwarnings("ignore:The best fit puts the mean")
RISE = stats.chi2.ppf(0.9, 1)
# Family, link, a response for a risk t from 0 to 1, and the score of eta.
KINDS = [
    ("binomial", "log", lambda r, t: r.random(len(t)) < np.exp(-2 * t), lambda m: 1 / (1 - m)),
    ("binomial", "identity", lambda r, t: r.random(len(t)) < t, lambda m: 1 / (m - m**2)),
    ("poisson", "identity", lambda r, t: r.poisson(9 * t), lambda m: 1 / m),
    ("poisson", "sqrt", lambda r, t: r.poisson(9 * t**2), lambda m: 2 / np.sqrt(m)),
]


def draw(kind, seed, rows=60):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, 2)) if seed % 2 else rng.integers(0, 3, (rows, 2)) / 2
    y = kind[2](rng, np.clip(1.4 * x.mean(axis=1) - 0.2, 0, 1))
    return pd.DataFrame({"y": 1.0 * y, "a": 100 * x[:, 0] + 7, "b": x[:, 1]})


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10_000))
def test_only_the_rows_on_the_edge_hold_the_score_back(kind, seed):
    data = draw(kind, seed)
    fit = glm("y ~ a + b", data, family=kind[0], link=kind[1]).fit()
    q, mean = np.linalg.qr(fit.model.exog)[0], fit.fittedvalues.to_numpy()
    sides = 1.0 * (mean > 1 - 1e-8) * (kind[0] == "binomial") - (mean < 1e-8)
    score = q.T @ ((data.y.to_numpy() - mean) * kind[3](mean))
    assert fit.converged
    assert optimize.nnls(q.T * sides, score)[1] < 1e-4


@pytest.mark.parametrize(
    ("family", "link", "expected"),
    [
        ("poisson", "identity", [0, RISE / 14]),
        ("poisson", "sqrt", [0, np.sqrt(RISE / 14)]),
        ("binomial", "identity", [0, -np.expm1(-RISE / 14)]),
        ("binomial", "log", [-RISE / 14, 0]),
    ],
)
def test_a_group_on_the_edge_has_its_likelihood_ratio_interval(family, link, expected):
    data = {"y": [int(link == "log")] * 7 + [0, 1, 1, 0], "x": [0] * 7 + [1] * 4}
    fit = glm("y ~ x", data, family=family, link=link).fit()
    assert_allclose(fit.conf_int(0.1).loc["Intercept"], expected, atol=1e-7)
    assert_allclose(fit.coef_table(0.1)[["ci_lower", "ci_upper"]], fit.conf_int(0.1))
    assert_allclose(fit.pvalues, [1, fit.anova().loc["x", "pvalue"]], atol=1e-4)
    wald = fit.conf_int(method="wald")
    assert_allclose(wald[1] - fit.params, stats.norm.ppf(0.975) * fit.bse)
    assert "likelihood-ratio tests" in " ".join(fit.summary().notes)


def test_a_profile_keeps_the_other_rows_in_range():
    data = draw(KINDS[2], 1)
    fit = glm("y ~ a + b", data, family="poisson", link="identity").fit()
    x = np.column_stack([np.ones(60), data.a / 100])
    for end in fit.conf_int(0.1).loc["b"]:

        def mean(w, end=end):
            return x @ w + end * data.b.to_numpy()

        best = optimize.minimize(
            lambda w: -2 * stats.poisson.logpmf(data.y, np.maximum(mean(w), 1e-12)).sum(),
            [1.0, 5.0],
            method="SLSQP",
            constraints={"type": "ineq", "fun": mean},
            tol=1e-12,
        )
        assert best.fun + 2 * fit.llf == pytest.approx(RISE, abs=1e-4)


def test_an_edge_fit_is_the_same_on_dask_and_without_its_rows():
    data, family = draw(KINDS[0], 3), {"family": "binomial", "link": "log"}
    fit = glm("y ~ a + b", data, **family).fit()
    assert fit.fittedvalues.max() == pytest.approx(1)
    assert_allclose(glm("y ~ a + b", dd.from_pandas(data, 3), **family).fit().params, fit.params)
    fit.save(file := io.BytesIO(), remove_data=True)
    file.seek(0)
    assert_allclose(linstat.load(file).coef_table(), fit.coef_table())
