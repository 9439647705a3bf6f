import inspect

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.graphics import regressionplots

from linstat import OLS, ArgumentError, DataError, RankWarning, datasets, ols, pls
from linstat.api import graphics
from tests.drawn import close_figures, points, texts  # noqa: F401

FORMULA = "STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC"
DATA = datasets.load("stackloss")


@pytest.fixture(scope="module")
def pair():
    return ols(FORMULA, DATA).fit(), smf.ols(FORMULA, DATA).fit()


def markers(ax):
    """Return each set of markers, in an order that does not depend on the rows'."""
    sets = [line.get_xydata() for line in ax.lines if line.get_marker() != "None"]
    return [each[np.lexsort(each.round(6).T)] for each in sets or [points(ax)]]


@pytest.mark.parametrize("name", graphics.__all__)
def test_arguments_are_those_of_statsmodels(name):
    theirs = getattr(sm.graphics, name, None) or getattr(regressionplots, name)
    ours = getattr(graphics, name)
    assert list(inspect.signature(ours).parameters) == list(inspect.signature(theirs).parameters)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("influence_plot", ()),
        ("influence_plot", (False, 0.2, "dffits")),
        ("plot_leverage_resid2", ()),
        ("plot_partregress_grid", ()),
        ("plot_ccpr", ("WATERTEMP",)),
        ("plot_ccpr_grid", ([1, 3],)),
        ("plot_fit", (2,)),
        ("plot_regress_exog", ("AIRFLOW",)),
    ],
)
def test_points_and_labels_equal_statsmodels(pair, name, arguments):
    ours = getattr(graphics, name)(pair[0], *arguments)
    theirs = getattr(regressionplots, name)(pair[1], *arguments)
    for a, b in zip(ours.axes, theirs.axes, strict=True):
        assert_allclose(markers(a), markers(b), atol=1e-9)
        if name in ("influence_plot", "plot_leverage_resid2"):
            assert set(texts(a)) == set(texts(b))


def test_fit_has_prediction_limits_and_true_values(pair):
    ax = graphics.plot_fit(pair[0], "AIRFLOW", y_true=2 * DATA["AIRFLOW"], markersize=9).axes[0]
    limits = np.array(ax.collections[0].get_segments())[:, :, 1]
    assert_allclose(limits, pair[1].get_prediction().conf_int(obs=True))
    assert_allclose(ax.lines[1].get_ydata(), 2 * ax.lines[1].get_xdata())
    assert ax.lines[2].get_markersize() == 9


@pytest.mark.parametrize(
    "options",
    [
        {"line": "s"},
        {"line": "q", "a": 0.5},
        {"line": "r", "dist": stats.t, "distargs": (4,), "loc": 3, "scale": 2},
        {"fit": True},
        {"dist": stats.t(5)},
    ],
)
def test_qqplot_equals_statsmodels(pair, options):
    ours, theirs = (each.qqplot(pair[1].resid, **options).axes[0] for each in (graphics, sm))
    assert_allclose(ours.lines[0].get_xydata(), theirs.lines[0].get_xydata(), atol=1e-12)
    if "line" in options:
        a, b = (np.polyfit(*ax.lines[1].get_xydata().T, 1) for ax in (ours, theirs))
        assert_allclose(a, b, atol=1e-9)


def test_qqplot_drops_gaps_and_keeps_the_tails_of_many_values():
    values = np.r_[np.random.default_rng(0).standard_t(3, 50_000), np.nan]
    ax = graphics.qqplot(values).axes[0]
    drawn = ax.lines[0].get_ydata()
    assert len(drawn) < 10_000
    assert_allclose(drawn[-10:], np.sort(values)[-11:-1])
    assert ax.get_title() == "1 value missing or infinite"


@pytest.mark.parametrize(
    "arguments",
    [
        ("STACKLOSS", "np.log(AIRFLOW)", ["WATERTEMP", "ACIDCONC"], DATA),
        ("STACKLOSS", DATA["AIRFLOW"], "WATERTEMP - 1", DATA),
        (DATA["STACKLOSS"], DATA["AIRFLOW"], DATA[["WATERTEMP"]]),
        tuple(DATA.to_numpy(float)[:, columns] for columns in (0, 1, [2, 3])),
    ],
)
def test_partregress_equals_statsmodels(arguments):
    figure, ours = graphics.plot_partregress(*arguments, ret_coords=True)
    theirs = regressionplots.plot_partregress(*arguments, ret_coords=True, obs_labels=False)[1]
    assert_allclose(ours, theirs)
    assert_allclose(figure.axes[0].lines[0].get_xydata().T, theirs)


def test_partregress_labels_follow_their_rows_past_gaps():
    data = DATA.assign(AIRFLOW=DATA["AIRFLOW"].mask(DATA.index == 0))
    names = [f"run {number}" for number in range(21)]
    figure, (x, y) = graphics.plot_partregress(
        "STACKLOSS", "AIRFLOW", ["WATERTEMP"], data, obs_labels=names, ret_coords=True
    )
    placed = {text.get_text(): text.xy for text in figure.axes[0].texts}
    assert_allclose([placed[name] for name in names[1:]], np.c_[x, y])
    bare = graphics.plot_partregress("STACKLOSS", "AIRFLOW", [], data, obs_labels=False)
    assert not bare.axes[0].texts


def test_abline_keeps_the_limits_and_finds_the_constant():
    fit = OLS(DATA["STACKLOSS"], DATA[["AIRFLOW"]].assign(const=1.0)).fit()
    ax = plt.subplots()[1]
    ax.plot(DATA["AIRFLOW"], DATA["STACKLOSS"] + 100, "o")
    before = ax.axis()
    graphics.abline_plot(model_results=fit, horiz=110, ax=ax)
    assert ax.axis() == before
    ax.figure.canvas.draw()
    line = ax.lines[1]
    ends = (line.get_transform() - ax.transData).transform(line.get_xydata())
    assert_allclose(np.polyfit(*ends.T, 1), fit.params)
    assert_allclose(graphics.abline_plot(model_results=fit).axes[0].get_xlim(), [48.5, 81.5])


def test_bad_requests_are_explained(pair):
    with pytest.warns(RankWarning):
        aliased = ols("STACKLOSS ~ AIRFLOW + I(2 * AIRFLOW)", DATA).fit()
    assert len(graphics.plot_ccpr_grid(aliased).axes) == 1
    other = pls(FORMULA, DATA).fit(n_components=1)
    for call, error, message in [
        (lambda: graphics.plot_ccpr(aliased, 2), DataError, "aliased"),
        (lambda: graphics.plot_fit(other, 1), ArgumentError, "ols, wls"),
        (lambda: graphics.plot_fit(pair[0], 1, [1, 2]), ArgumentError, "y_true"),
        (lambda: graphics.influence_plot(pair[0], criterion="x"), ArgumentError, "criterion"),
        (lambda: graphics.plot_ccpr_grid(pair[0], grid=(1, 2)), ArgumentError, "room for 3"),
        (lambda: graphics.abline_plot(slope=1), ArgumentError, "intercept and slope"),
        (lambda: graphics.qqplot([1, 2, 3], stats.t), ArgumentError, "distargs must hold df"),
        (lambda: graphics.qqplot(DATA), DataError, "one column"),
        (lambda: graphics.plot_partregress("a", "b", ["c"]), ArgumentError, "data="),
    ]:
        with pytest.raises(error, match=message):
            call()
