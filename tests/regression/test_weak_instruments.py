"""The conditional likelihood-ratio test, against its definition."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linstat import iv, load
from linstat.models.iv.weak import conditional_pvalues


def weak(strength=0.25, n=120):
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(n, 7)), columns=list("abcxuvw"))
    frame = frame.eval(f"d = {strength} * (a + b + c) + x + v").eval("e = (a - b) / 2 + w")
    return frame.eval("y = 0.3 * d + x + v + u").assign(g=np.arange(n) % 20, h=np.arange(n) // 12)


@pytest.mark.parametrize(("tested", "spare", "strength"), [(1, 1, 0.5), (1, 9, 12), (2, 3, 400)])
def test_the_conditional_distribution_is_that_of_its_definition(tested, spare, strength):
    own, others = np.random.default_rng(0).chisquare([tested, spare], (400_000, 2)).T
    gap = own + others - strength
    ratios = (gap + np.sqrt(gap**2 + 4 * own * strength)) / 2
    found = conditional_pvalues(np.quantile(ratios, [0.5, 0.95]), strength, tested, spare)
    assert_allclose(found, [0.5, 0.05], rtol=0.02)


def test_the_classical_test_is_moreiras():
    data = weak()
    controls, both = np.c_[data.x**0, data.x], data[["y", "d"]].to_numpy()
    q = np.linalg.qr(np.c_[controls, data[list("abc")]])[0]
    effects, left = q[:, 2:].T @ both, both - q @ (q.T @ both)
    omega, b = left.T @ left / (len(data) - 5), np.array([1, -0.5])
    a = np.linalg.solve(omega, [0.5, 1])
    s, t = (effects @ each / np.sqrt(each @ omega @ each) for each in (b, a))
    ratio = (s @ s - t @ t + np.sqrt((s @ s - t @ t) ** 2 + 4 * (s @ t) ** 2)) / 2
    fit = iv("y ~ x + [d ~ a + b + c]", data).fit(use_t=False)
    assert_allclose(
        fit.t_test("d = 0.5").pvalue, conditional_pvalues(np.array([ratio]), t @ t, 1, 2)
    )


@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC1"}, {"cluster": "g"}, {"cluster": ["g", "h"]}]
)
def test_one_instrument_gives_anderson_and_rubins_test_and_set(options):
    fit = iv("y ~ x + [d ~ a]", weak(1.0)).fit(inference="clr", **options)
    test = fit.anderson_rubin()
    assert_allclose(fit.pvalues["d"], test.pvalue)
    assert_allclose(fit.conf_int().loc[["d"]], test.intervals)


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}])
@pytest.mark.parametrize("formula", ["y ~ x + [d ~ a + b + c]", "y ~ x + [d + e ~ a + b + c] | h"])
def test_every_follow_up_has_the_summarys_test(formula, options, tmp_path):
    fit = iv(formula, weak(0.45)).fit(**options)
    p, ends = fit.pvalues["d"], fit.conf_int()
    assert abs(p / fit.model.fit(inference="wald", **options).pvalues["d"] - 1) > 0.01
    effect = fit.marginal_effects().loc["d"]
    others = [fit.t_test("2 * d").pvalue, fit.f_test("d").pvalue, fit.anova(3)["pvalue"]["d"]]
    assert_allclose([*others, effect["pvalue"]], p, rtol=1e-6)
    assert_allclose(effect[["ci_lower", "ci_upper"]], ends.loc["d"], rtol=1e-6)
    for name, tolerance in (("d", 1e-8), ("x", 0.01)):
        at_ends = [fit.t_test({name: end}).pvalue for end in ends.loc[name]]
        assert_allclose(at_ends, 0.05, rtol=tolerance)
    fit.save(tmp_path / "fit.linstat", remove_data=True)
    assert_allclose(
        load(tmp_path / "fit.linstat").f_test("d = 1").pvalue, fit.f_test("d = 1").pvalue
    )


def test_strong_instruments_keep_walds_test_which_the_other_approaches():
    model = iv("y ~ x + [d + e ~ a + b + c]", weak(1, 20_000))
    auto, wald, clr = (model.fit(inference=each) for each in ("auto", "wald", "clr"))
    assert_allclose(auto.conf_int(), wald.conf_int(), rtol=0)
    assert (abs(clr.conf_int() - wald.conf_int()).max(axis=1) < 0.1 * wald.bse).all()
    for null in ("d = 0.31, e = 0.02", "d = 0.31, x = 1"):
        assert_allclose(clr.f_test(null).pvalue, wald.f_test(null).pvalue, rtol=0.1)
