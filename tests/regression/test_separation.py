"""Separation, against a linear programme over all rows and against fits to the other rows."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import linstat
from linstat import RankWarning, logit
from tests.regression.test_glm import DATA


def separable_rows(x, y, counts):
    """Return the rows that some direction predicts perfectly while it harms none."""
    signed = x * np.where(y > 0, 1, -1)[:, None]
    tied = (y > 0) & counts
    n, p = x.shape
    answer = optimize.linprog(
        np.r_[np.zeros(p), -np.ones(n)],
        np.c_[-signed, np.eye(n)],
        np.zeros(n),
        np.c_[x, np.zeros((n, n))][tied],
        np.zeros(tied.sum()),
        [(None, None)] * p + [(0, 1)] * n,
    )
    return answer.x[p:] > 0.5


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["Logit", "Probit", "Poisson"]), st.booleans())
def test_the_rows_are_those_of_the_linear_programme(seed, name, coarse):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(8, 30), rng.integers(1, 5)
    x = np.c_[np.ones(n), rng.integers(-1, 2, (n, p)) if coarse else rng.normal(size=(n, p))]
    y = 1.0 * (x @ rng.normal(size=p + 1) * 2 + rng.logistic(size=n) > 2 * (name == "Poisson"))
    y[:2] = 0, 1
    expected, units = separable_rows(x, y, name == "Poisson"), 10.0 ** rng.integers(-6, 6, p + 1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = getattr(linstat, name)(y, x * units).fit()
    assert fit.converged
    assert any("separation" in str(each.message) for each in caught) == expected.any()
    assert_array_equal(np.isinf(fit.predict(which="linear")), expected)
    assert_allclose(fit.fittedvalues[expected], y[expected])
    if name != "Probit":
        assert_allclose(fit.resid @ x, 0, atol=1e-9)


@pytest.mark.parametrize("name", ["logit", "probit", "poisson", "negativebinomial"])
@pytest.mark.parametrize("lazy", [False, True])
def test_the_other_coefficients_are_their_limits(name, lazy):
    make = getattr(linstat, name)
    data = DATA.assign(y=DATA.split * (DATA.clumped if name[0] == "n" else 1))
    with pytest.warns(RankWarning, match=r"'g\[T.c\]' can predict.*firth"):
        fit = make("y ~ g + x", dd.from_pandas(data, 2) if lazy else data).fit(cov_type="HC0")
    rest = make("y ~ g + x", data[data.g != "c"]).fit(cov_type="HC0")
    assert fit.params["g[T.c]"] == -np.inf
    assert fit.coef_table().loc["g[T.c]"][1:].isna().all()
    assert_allclose(fit.coef_table().drop("g[T.c]"), rest.coef_table(), rtol=1e-7)
    assert_allclose(fit.llf, rest.llf)


def test_tests_and_intervals_under_separation():
    with pytest.warns(RankWarning):
        fit = logit("split ~ g + x", DATA).fit()
    gain = logit("split ~ x", DATA).fit().deviance - fit.deviance
    assert_allclose(fit.anova(2)["statistic"]["g"], gain)
    lower, upper = fit.conf_int(method="profile").loc["g[T.c]"]
    held = logit("split ~ I(g == 'b') + x", DATA, offset=upper * (DATA.g == "c")).fit()
    assert lower == -np.inf
    assert_allclose(held.deviance - fit.deviance, stats.chi2.ppf(0.95, 1), rtol=1e-7)
    with pytest.warns(RankWarning, match="separation"):
        assert fit.adjusted_means("g")["mean"].isna().tolist() == [False, False, True]
    with pytest.warns(RankWarning):
        assert np.isnan(fit.t_test("g[T.c]").pvalue)
    assert "inf" in str(fit.summary())
    fit.plot_diagnostics()


def test_a_narrow_overlap_is_no_separation():
    x = np.r_[np.linspace(-1, 0, 50), np.linspace(0, 1, 50)]
    x[49] = 1e-7
    data = pd.DataFrame({"x": x, "y": np.repeat([0, 1], 50)})
    assert np.isfinite(logit("y ~ x", data).fit().coef_table()).all(axis=None)
    with pytest.warns(RankWarning, match="Complete"):
        fit = logit("y ~ x", data.assign(x=x + data.y * 1e-6)).fit()
    assert fit.params["x"] == np.inf
    assert fit.deviance == 0
