"""What every regression family promises."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import linstat
from linstat import LinstatError

FAMILIES = {
    "ols": ("OLS", {}, {}),
    "wls": ("WLS", {"weights": np.arange(60) % 3 + 1}, {}),
    "gls": ("GLS", {"correlation": "exchangeable", "groups": np.arange(60) // 5}, {}),
    "mle": ("MLE", {}, {}),
    "rlm": ("RLM", {}, {}),
    "quantreg": ("QuantReg", {}, {"q": 0.43}),
    "glm": ("GLM", {}, {}),
    "bayes": ("Bayes", {}, {}),
    "ridge": ("Ridge", {}, {"alpha": 0.1}),
    "lasso": ("Lasso", {}, {"alpha": 0.05}),
    "elastic_net": ("ElasticNet", {}, {"alpha": 0.05, "l1_ratio": 0.5}),
    "pcr": ("PCR", {}, {"n_components": 2}),
    "pls": ("PLS", {}, {"n_components": 2}),
    "continuum": ("Continuum", {}, {"n_components": 2, "psi": 0.3}),
}
FORMULA = "y ~ x + z + g"

pytestmark = pytest.mark.parametrize("family", list(FAMILIES))


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(0, 40, 60) / 8, "z": rng.normal(size=60)})
    frame["g"] = rng.choice(["a", "<b>x</b>", "5%&$_#^{", "a|b"], 60)
    frame["y"] = frame.x - frame.z + (frame.g == "a") + rng.normal(size=60)
    frame.loc[[3, 9], "x"] = np.nan
    return frame.set_axis(pd.Index(np.arange(60)[::-1] * 2, name="id"))


def make(family, formula, data, **more):
    return getattr(linstat, family)(formula, data, **FAMILIES[family][1], **more)


def fitted(family, formula, data, **more):
    return make(family, formula, data, **more).fit(**FAMILIES[family][2])


def test_members_agree_with_each_other(family, data):
    fit, used = fitted(family, FORMULA, data), data.dropna()
    assert fit.nobs == 58
    assert fit.params.index.tolist() == fit.model.exog_names
    assert fit.resid.index.equals(used.index)
    assert_allclose(fit.model.exog @ fit.params, fit.fittedvalues)
    assert_allclose(fit.fittedvalues + fit.resid, used.y)
    assert_allclose(fit.coef_table()["coef"], fit.params)
    pd.testing.assert_series_equal(fit.predict(data), fit.fittedvalues.reindex(data.index))
    if family not in ("wls", "gls", "quantreg", "glm"):
        assert_allclose(fit.rsquared, 1 - (fit.resid**2).mean() / used.y.var(ddof=0))


def test_the_class_takes_arrays_and_formulas(family, data):
    name, settings, tuning = FAMILIES[family]
    cls, expected = getattr(linstat, name), fitted(family, "y ~ x + z", data)
    exog = data[["x", "z"]]
    exog = (
        linstat.add_constant(exog)
        if name in ("OLS", "WLS", "GLS", "MLE", "RLM", "QuantReg", "GLM")
        else exog
    )
    bare = cls(data.y.to_numpy(), exog.to_numpy(), **settings).fit(**tuning)
    assert (
        type(bare.params) is type(bare.resid) is type(bare.predict(exog.to_numpy())) is np.ndarray
    )
    for fit in (bare, cls.from_formula("y ~ x + z", data, **settings).fit(**tuning)):
        assert_allclose(fit.params, expected.params)
    framed = cls(data.y, exog, **settings).fit(**tuning)
    assert_allclose(framed.predict(exog.iloc[:, ::-1]), expected.predict(data))


def test_offsets_change_only_the_intercept(family, data):
    moved = fitted(family, FORMULA, data.assign(x=data.x + 1.7e12))
    fit = fitted(family, FORMULA, data)
    assert_allclose(moved.params[1:], fit.params[1:], rtol=1e-7)
    assert_allclose(moved.fittedvalues, fit.fittedvalues, atol=1e-7)


def test_subset_and_missing(family, data):
    fit = fitted(family, FORMULA, data, subset=data.z > -1)
    expected = fitted(family, FORMULA, data.assign(y=data.y.where(data.z > -1)))
    assert_allclose(fit.params, expected.params)
    with pytest.raises(LinstatError, match=r"x \(2\)"):
        make(family, FORMULA, data, missing="raise")


def test_nothing_can_change_a_fit(family, data):
    model = make(family, FORMULA, data)
    first = model.fit(**FAMILIES[family][2])
    params, resid = first.params.to_numpy().copy(), first.resid.to_numpy().copy()
    data.iloc[:, :2] = 0.0
    for handed_out in (first.params, first.resid, first.coef_table()):
        handed_out.iloc[0] = 99.0
    for fit in (first, model.fit(**FAMILIES[family][2])):
        assert_allclose(fit.params, params)
        assert_allclose(fit.resid, resid)
    with pytest.raises(AttributeError):
        first.params = params


def test_the_bootstrap_refits_drawn_rows(family, data):
    fit, used = fitted(family, "y ~ x + z", data), data.dropna()
    if family == "gls":
        assert "12 groups" in str(fit.bootstrap(50).summary())
        return
    rng, (_, settings, tuning) = np.random.default_rng(0), FAMILIES[family]
    rng.permutation(58)
    drawn = rng.integers(58, size=58)
    settings = {key: values[data.x.notna()][drawn] for key, values in settings.items()}
    expected = getattr(linstat, family)("y ~ x + z", used.iloc[drawn], **settings).fit(**tuning)
    assert_allclose(fit.bootstrap(2).draws.iloc[0], expected.params, rtol=1e-6)


def test_unknown_keywords(family, data):
    with pytest.raises(TypeError):
        make(family, FORMULA, data, wieghts=1)
    with pytest.raises(TypeError):
        make(family, FORMULA, data).fit(covtype="HC3")


def test_reports(family, data):
    fit = fitted(family, "y ~ 0 + x + z + g", data)
    summary = fit.summary()
    assert "2 of 60 rows were dropped" in str(summary)
    assert "<b>x</b>" in str(summary)
    assert "<b>x</b>" not in summary._repr_html_() + summary.as_markdown()
    assert r"5\%\&\$\_\#" in summary.as_latex()
    assert "x + z + g" in repr(fit)
    assert "x + z + g" in repr(fit.model)
    assert isinstance(fit.plot_diagnostics(), Figure)
