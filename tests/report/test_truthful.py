"""A diagnostic is clean under a right model and shows the fault under a wrong one."""

import re

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import PathCollection
from numpy.testing import assert_allclose
from scipy import stats

import linstat as ls
from linstat.inference.plotting.guides import standard_envelope, trend
from tests.report.sheet import FITS, data, fit_of

DATA = data(0, wrong=False)


def holds_a_level(ax):
    """Tell whether a level line fits in the smoother's band."""
    outline = next(each for each in ax.patches if each.get_label() == "band").get_xy()[:-1, 1]
    lower, upper = np.split(outline, 2)
    return lower.max() <= upper.min()


def outside_envelope(ax):
    cloud = next(each for each in ax.collections if isinstance(each, PathCollection))
    band = next(each for each in ax.collections if not isinstance(each, PathCollection))
    return np.mean(~band.get_paths()[0].contains_points(cloud.get_offsets() * [0.9999, 1]))


@pytest.mark.parametrize("name", list(FITS))
def test_residuals_bend_only_under_a_wrong_mean(name):
    ax, against = pyplot.figure().add_subplot(), "x" if name != "iv" else None
    for wrong in (False, True):
        level = []
        for seed in range(3):
            ax.clear()
            fit_of(name, seed, wrong).plot_residuals(against, labels=0, ax=ax)
            level.append(holds_a_level(ax))
        assert (sum(level) >= 2) != wrong


@pytest.mark.parametrize("name", ["ols", "rlm", "lmer", "poisson", "gamma", "zeroinflated"])
def test_points_leave_the_envelope_only_under_a_wrong_distribution(name):
    right, wrong = (
        outside_envelope(fit_of(name, 1, each).plot_qq().axes[0]) for each in (False, True)
    )
    assert right < 0.01 < wrong


@pytest.mark.parametrize("kind", [{}, {"robust": False}, {"level": 0.8}])
def test_the_band_holds_most_straight_truths(kind):
    rng, held = np.random.default_rng(0), []
    for _ in range(150):
        x, y = rng.normal(size=(2, 80))
        found, truth = trend(x, y, **kind), stats.norm.ppf(kind.get("level", 0.5))
        held.append(found.lower.max() <= truth <= found.upper.min())
    assert 0.87 < np.mean(held) < 0.995


@pytest.mark.parametrize("count", [6, 100, 1000])
def test_the_standard_envelope_holds_95_percent_of_samples(count):
    samples = np.sort(np.random.default_rng(0).normal(size=(3000, count)))
    lower, upper = standard_envelope(np.arange(1, count + 1), count)
    assert ((lower < samples) & (samples < upper)).all(axis=1).mean() == pytest.approx(
        0.95, abs=0.015
    )


def test_small_groups_leave_no_trend():
    rng, group = np.random.default_rng(0), np.arange(3000) // 3
    fit = ls.lmer(
        "y ~ 1 + (1 | g)", {"g": group, "y": rng.normal(size=1000)[group] + rng.normal(size=3000)}
    ).fit()
    assert holds_a_level(fit.plot_residuals().axes[0])


def test_hints_colours_and_other_columns():
    fit = fit_of("logit", 0, False)
    hints = [
        sum(t.get_text().startswith("Good") for ax in f.axes for t in ax.texts)
        for f in (fit.plot(), fit.plot(hints=False))
    ]
    assert hints == [4, 0]
    ax = fit.plot_residuals("y", color="arm").axes[0]
    for cloud, (_, rows) in zip(ax.collections, DATA.groupby("arm"), strict=False):
        assert_allclose(cloud.get_offsets()[:, 0], rows.y)
    assert [each.get_xlabel() for each in fit.plot_residuals(["arm", "z"], color="y").axes[:2]] == [
        "arm",
        "z",
    ]
    dd = pytest.importorskip("dask.dataframe")
    lazy = ls.ols("y ~ x", dd.from_pandas(DATA, 3)).fit().plot_residuals("z").axes[0]
    assert_allclose(np.sort(lazy.collections[0].get_offsets()[:, 0]), np.sort(DATA.z))


def test_curves_by_a_predictor_differ_by_its_effect():
    fit = ls.ols("y ~ x + z + high", DATA.assign(high=DATA.z > 0)).fit()
    low, high = (line.get_ydata() for line in fit.plot_predictions("x", by="high").axes[0].lines)
    assert_allclose(high - low, fit.params["high[T.True]"])


@pytest.mark.parametrize(
    ("make", "response", "method"), [(ls.lmer, "nested", "reml"), (ls.glmer, "events", 1)]
)
def test_random_terms_and_groups_against_refits(make, response, method):
    def fit(random, rows=DATA):
        return make(f"{response} ~ x + {random}", rows).fit(method)

    whole = fit("(x + z | group) + (1 | arm)" if make is ls.lmer else "(x | group) + (1 | arm)")
    without = fit("(z | group) + (1 | arm)" if make is ls.lmer else "(1 | group) + (1 | arm)")
    found = whole.random_terms_test().loc["group", "x"]
    assert_allclose(found, np.array(whole.compare_lr_test(without))[[0, 2, 1]], 1e-4)
    one = fit("(1 | group)")
    plain = (ls.logit if make is ls.glmer else ls.ols)(f"{response} ~ x", DATA).fit()
    assert one.random_terms_test()["statistic"].item() == pytest.approx(
        one.compare_lr_test(plain)[0]
    )
    influence = one.group_influence()
    worst = influence["cooks_d"].idxmax()
    change = (one.params - fit("(1 | group)", DATA[DATA.group != worst]).params) / one.bse
    assert_allclose(influence.loc[worst][1:], change, atol=0.08)


def test_ratios_and_standardised_coefficients():
    fit, plain = fit_of("logit", 0, False), fit_of("ols", 0, False)
    assert_allclose(fit.summary(exponentiate=True).tables[1].frame["exp(coef)"], np.exp(fit.params))
    assert_allclose(
        fit.conf_int(method="profile", exponentiate=True), np.exp(fit.conf_int(method="profile"))
    )
    points = (
        fit.plot_coefficients(exponentiate=True, standardize=True)
        .axes[0]
        .collections[-1]
        .get_offsets()
    )
    assert_allclose(points[:, 0], np.exp(fit.params[1:] * DATA[["x", "z"]].std()))
    scaled = ls.ols("y ~ x + z", DATA[["y", "x", "z"]].apply(lambda c: c / c.std())).fit()
    assert_allclose(plain.summary(standardize=True).tables[1].frame, scaled.coef_table()[1:])
    table = ls.summary_col([fit, plain], exponentiate=True, statistic="t", keep=[re.compile("^x")])
    assert_allclose(
        table.tables[0].iloc[0].astype(float),
        [np.exp(fit.params["x"]), plain.params["x"]],
        atol=1e-4,
    )
    assert table.tables[0].iloc[1, 1] == f"({plain.tvalues['x']:.4f})"
    assert table.notes == [
        "t statistics in parentheses.",
        "Coefficients of flag are exponentiated.",
    ]
    with pytest.raises(ls.ArgumentError, match="no ratio"):
        plain.summary(exponentiate=True)


def test_a_firth_summary_has_likelihood_ratios():
    fit = ls.logit("flag ~ x + z", DATA[:40]).fit(method="firth")
    assert_allclose(fit.summary().tables[1].frame["P>|z|"][1:], fit.anova(2)["pvalue"], 1e-6)


def test_only_marked_labels_are_mathematics():
    fit = ls.ols("y ~ x + z + arm", DATA).fit()
    table = ls.summary_col(fit, labels={"x": ls.Math(r"\beta_1"), "z": r"$\gamma$"}, drop=["arm*"])
    assert r"$\beta_1$" in table.as_latex()
    assert r"$\gamma$" not in table.as_latex()
    assert "arm" not in table.as_text()


def test_a_bare_fit_is_a_short_table_of_text():
    html = (
        ls.ols("y ~ C(name)", DATA.assign(name="<b>" + DATA.group.astype(str))).fit()._repr_html_()
    )
    assert (html.count("<tr>"), "<b>" in html, "first 12 of 40" in html) == (13, False, True)


def test_slips_get_a_helpful_line():
    with pytest.raises(AttributeError, match=r"Call \.fit\(\) first"):
        ls.logit("flag ~ x", DATA).summary()
    with pytest.raises(AttributeError, match="Use 'params'"):
        fit_of("ols", 0, False).coef_  # noqa: B018
    with pytest.raises(ls.FormulaError, match="needs brackets"):
        ls.glmer("flag ~ x + 1 | group", DATA)
    with pytest.raises(ls.DataError, match="mnlogit"):
        ls.ols("arm ~ x", DATA)
    with pytest.warns(ls.DataWarning, match="glmer"):
        ls.lmer("flag ~ x + (1 | group)", DATA)
    with pytest.warns(ls.DataWarning, match="give alpha=0.05"):
        fit_of("ols", 0, False).conf_int(0.95)
