"""statsmodels' ways of asking for a mixed model, and conventions shared with other families."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from linstat import ArgumentError, DataError, MixedLM, anova_lm, gls, lmer, mixedlm, ols

_rng = np.random.default_rng(4)
_g, _k = np.repeat(np.arange(10), 12), np.tile([0, 1, 2], 40)
DATA = pd.DataFrame({"g": _g, "k": _k, "x": _rng.normal(size=120), "late": _k > 0, "const": 1.0})
DATA["y"] = (
    2 * _rng.normal(size=10)[_g]
    + _rng.normal(size=(10, 3))[_g, _k]
    + DATA.x * (_rng.normal(size=10)[_g] + _rng.normal(size=(10, 3))[_g, _k])
    + _rng.normal(size=120) / 2
    + 2 * _rng.normal(size=10)[_g] * DATA.late
)


@pytest.mark.parametrize(
    ("own", "components"),
    [
        ("1", {"b": "0 + C(k)", "a": "0 + x"}),
        ("1", {"a": "0 + late"}),
        ("0", {"a": "0 + C(k)"}),
        (None, {"a": "C(k) - 1", "b": "0 + C(k):x"}),
    ],
)
def test_variance_components_match_statsmodels(own, components):
    options = {"groups": "g", "re_formula": own, "vc_formula": components}
    fit = mixedlm("y ~ x", DATA, **options).fit()
    with warnings.catch_warnings(action="ignore"):
        theirs = smf.mixedlm("y ~ x", DATA, **options).fit(gtol=1e-8)
    assert_allclose([fit.llf, *fit.vcomp], [theirs.llf, *theirs.vcomp], rtol=1e-3)
    assert_allclose(fit.cov_re, theirs.cov_re, rtol=1e-3)
    found, expected = (pd.DataFrame(each.random_effects) for each in (fit, theirs))
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)
    assert_allclose(fit.predict(), theirs.predict(), atol=1e-3)
    assert_allclose(fit.fittedvalues, theirs.fittedvalues, atol=1e-3)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda d: d.to_dict("list"),
        lambda d: d.astype({"k": object}),
        lambda d: dd.from_pandas(d, 2),
    ],
)
def test_a_slope_is_one_in_every_kind_of_frame(convert):
    fit = mixedlm("y ~ x", convert(DATA), "1", {"a": "0 + k"}, groups="g").fit()
    assert_allclose(fit.llf, lmer("y ~ x + (k || g)", DATA).fit().llf)


@pytest.mark.parametrize(
    ("own", "components", "cause"),
    [
        ("0", None, "no random effects"),
        ("1", {"a": "0 + x + k"}, "one term"),
        ("1", {"a": "C(k)"}, "one term"),
    ],
)
def test_components_that_cannot_be_fitted(own, components, cause):
    with pytest.raises(ArgumentError, match=cause):
        mixedlm("y ~ x", DATA, own, components, groups="g")


def test_exog_re_is_matched_by_label_and_keeps_its_names():
    exog, expected = DATA[["const", "x"]], lmer("y ~ x + (x | g)", DATA).fit()
    fit = MixedLM(DATA.y, exog, DATA.g, exog[::-1]).fit()
    assert_allclose(fit.llf, expected.llf)
    assert list(fit.cov_re) == list(fit.random_effects[3].index) == ["const", "x"]
    assert list(MixedLM(DATA.y, exog, DATA.g, exog.to_numpy()).fit().cov_re) == ["x_re1", "x_re2"]
    doubled = MixedLM(DATA.y, exog, DATA.g, exog.assign(x=2 * DATA.x)).fit()
    assert_allclose(4 * doubled.cov_re.iloc[1, 1], fit.cov_re.iloc[1, 1], rtol=1e-5)
    with pytest.raises(DataError, match="exog_re"):
        MixedLM(DATA.y, exog, DATA.g, exog[5:])


def test_unseen_applies_to_groups():
    fit, new = lmer("y ~ x + (1 | g)", DATA).fit(), {"x": [1.0], "g": [99], "y": [0.0]}
    for unseen in (None, "average"):
        assert_allclose(fit.predict(new, unseen=unseen), fit.params.sum())
    assert fit.predict(new, unseen="nan").isna().all()
    for method in (fit.predict, fit.evaluate):
        with pytest.raises(DataError, match="99"):
            method(new, unseen="error")


def test_one_model_has_one_aic():
    fit, plain = lmer("y ~ x + (1 | g)", DATA).fit("ml"), ols("y ~ x", DATA).fit()
    same = gls("y ~ x", DATA, correlation="exchangeable", groups="g").fit("ml")
    assert_allclose([fit.aic, fit.bic], [same.aic, same.bic])
    assert_allclose(anova_lm(plain, fit)["aic"], [plain.aic, fit.aic])


def test_advice_on_a_singular_fit_keeps_the_slope_that_varies():
    rng, singular = np.random.default_rng(0), 0
    for _ in range(6):
        data = DATA.assign(y=rng.normal(size=10)[_g] * DATA.x + rng.normal(size=120))
        fit = lmer("y ~ x + (x | g)", data).fit()
        if fit.singular:
            singular += 1
            (note,) = (note for note in fit.summary().notes if "singular" in note)
            assert "||" in note
            assert "Drop" not in note
            assert_allclose(lmer("y ~ x + (x || g)", data).fit().bse["x"], fit.bse["x"], rtol=0.05)
            assert fit.compare_lr_test(lmer("y ~ x + (1 | g)", data).fit()).pvalue < 0.001
    assert singular
