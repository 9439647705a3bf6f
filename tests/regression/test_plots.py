import io
import subprocess
import sys
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose

import linstat
from linstat import OLS, ArgumentError, DataError, LimitError, datasets, gls, mle, ols, pls, wls
from tests.drawn import band, close_figures, curves, points, texts  # noqa: F401

FORMULA = "body_mass_g ~ flipper_length_mm + species"
ROW_PLOTS = ["plot_diagnostics", "plot_leverage", "plot_influence"]
TERM_PLOTS = ["plot_added_variable", "plot_component_residual", "plot_fit"]


@pytest.fixture(scope="module")
def penguins():
    return datasets.load("penguins").dropna().astype({"species": object, "sex": object})


def small(n=30):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "y"])
    return frame.assign(g=np.resize(["a", "b", "c"], n), w=rng.uniform(0.5, 4, n))


def quietly(model):
    with warnings.catch_warnings(action="ignore", category=linstat.RankWarning):
        return model.fit()


def test_diagnostics_show_what_statsmodels_computes(penguins):
    theirs = smf.ols(FORMULA, penguins).fit()
    influence = theirs.get_influence()
    t, h = influence.resid_studentized_internal, influence.hat_matrix_diag
    fit = ols(FORMULA, penguins).fit()
    resid, qq, spread, leverage = fit.plot_diagnostics().axes
    assert_allclose(points(resid), np.c_[theirs.fittedvalues, theirs.resid])
    assert_allclose(points(qq)[:, 1], np.sort(t))
    assert_allclose(points(spread)[:, 1], np.abs(t) ** 0.5)
    assert_allclose(points(leverage), np.c_[h, t])
    worst = penguins.index[np.argsort(-influence.cooks_distance[0])[:3]]
    assert texts(leverage)[1:4] == [str(label) for label in worst]
    assert texts(leverage)[0] == f"largest Cook's distance {influence.cooks_distance[0].max():.2g}"
    assert_allclose(points(fit.plot_leverage().axes[0]), np.c_[np.arange(len(h)), h])
    bubbles = fit.plot_influence().axes[0]
    assert_allclose(points(bubbles), np.c_[h, influence.resid_studentized_external])
    assert bubbles.collections[0].get_sizes().argmax() == influence.cooks_distance[0].argmax()


@pytest.mark.parametrize("model", [{"sigma": 1 / small()["w"]}, {"correlation": "ar1"}])
def test_contours_and_points_give_cooks_distance(model):
    frame = small().assign(y=lambda d: d["y"] + d["y"].shift(fill_value=0))
    fit = gls("y ~ x + g", frame, **model).fit()
    ax = fit.plot_resid_leverage().axes[0]
    h, t = points(ax).T
    assert_allclose(t**2 * h / (4 * (1 - h)), fit.get_influence().cooks_distance[0])
    h, t = ax.lines[1].get_xydata().T
    assert_allclose(t**2 * h / (4 * (1 - h)), 0.5)
    assert points(fit.plot_leverage().axes[0])[:, 1].sum() == pytest.approx(4)


def test_weights_scale_the_residuals():
    fit = wls("y ~ x", small(), weights="w").fit()
    ax = fit.plot_residuals().axes[0]
    assert_allclose(points(ax)[:, 1], fit.resid * small()["w"] ** 0.5)
    assert ax.get_ylabel() == "Weighted residual"


def test_other_families_scale_by_the_root_mean_square(penguins):
    fit = pls(FORMULA, penguins).fit(n_components=1)
    _, qq, _, observed = fit.plot_diagnostics().axes
    assert_allclose(points(qq)[:, 1], np.sort(fit.resid) / np.sqrt(np.mean(fit.resid**2)))
    assert_allclose(points(observed), np.c_[fit.fittedvalues, penguins["body_mass_g"]])


def test_coefficient_plot_has_the_fits_intervals(penguins):
    fit = ols(FORMULA, penguins).fit(cov_type="HC3")
    ax = fit.plot_coefficients(0.1).axes[0]
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], fit.conf_int(0.1)[1:])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(fit.params.index[1:])
    assert len(points(fit.plot_coefficients(intercept=True).axes[0])) == 4


def test_added_variable_equals_two_refits():
    frame = small()
    fit = wls("y ~ x + z + g", frame, weights="w").fit(cov_type="HC1")
    ax = fit.plot_added_variable("x").axes[0]
    refits = [smf.wls(f"{name} ~ z + g", frame, weights=frame["w"]).fit() for name in "xy"]
    assert_allclose(points(ax), np.column_stack([each.wresid for each in refits]))
    far = points(ax)[:, 0].max()
    assert_allclose(band(ax, "confidence", [far])[0] / far, fit.conf_int().loc["x"])


def test_added_variable_of_a_factor_is_the_difference_of_two_fits():
    frame = small()
    full, reduced = (smf.ols(formula, frame).fit() for formula in ("y ~ x + g", "y ~ x"))
    ax = ols("y ~ x + g", frame).fit().plot_added_variable("g").axes[0]
    assert_allclose(points(ax), np.c_[full.fittedvalues - reduced.fittedvalues, reduced.resid])
    assert f"p = {full.compare_f_test(reduced)[1]:.4f}" in texts(ax)[0]


@pytest.mark.parametrize("terms", ["x", "x + I(x**2)", "bs(x, df=5)", "np.exp(x)"])
def test_component_sums_every_term_of_a_column(terms):
    frame = small()
    theirs = smf.ols(f"y ~ z + g + {terms}", frame).fit()
    own = ["x" in name for name in theirs.params.index]
    columns = theirs.model.exog[:, own] - theirs.model.exog[:, own].mean(axis=0)
    ax = ols(f"y ~ z + g + {terms}", frame).fit().plot_component_residual("x").axes[0]
    assert_allclose(points(ax), np.c_[frame["x"], columns @ theirs.params[own] + theirs.resid])
    first = columns[frame["x"].argmin()]
    contrast = np.zeros(len(own))
    contrast[own] = first
    assert_allclose(band(ax, "confidence", [frame["x"].min()]), theirs.t_test(contrast).conf_int())


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_fit_bands_equal_statsmodels_at_the_typical_row(cov_type):
    frame, formula = small(31), "y ~ cr(x, df=3, constraints='center') * z + g"
    theirs = smf.wls(formula, frame, weights=frame["w"]).fit(cov_type=cov_type)
    fit = wls(formula, frame, weights="w").fit(cov_type=cov_type)
    ax = fit.plot_fit("x", alpha=0.1).axes[0]
    x, mean = curves(ax)[0].T
    new = pd.DataFrame({"x": x, "z": frame["z"].median(), "g": "a"})
    table = theirs.get_prediction(new, weights=frame["w"].median()).summary_frame(0.1)
    assert_allclose(mean, table["mean"])
    assert_allclose(band(ax, "confidence", x), table[["mean_ci_lower", "mean_ci_upper"]])
    assert_allclose(band(ax, "prediction", x), table[["obs_ci_lower", "obs_ci_upper"]])
    assert "g = a" in texts(ax)[0]


def test_fit_by_a_factor_shows_the_raw_rows(penguins):
    fit = ols("body_mass_g ~ flipper_length_mm * species", penguins).fit()
    ax = fit.plot_fit("flipper_length_mm", by="species").axes[0]
    ordered = penguins.sort_values("species", kind="stable")
    assert_allclose(points(ax), ordered[["flipper_length_mm", "body_mass_g"]])
    for curve, (_, rows) in zip(curves(ax), penguins.groupby("species"), strict=True):
        line = np.polyfit(rows["flipper_length_mm"], rows["body_mass_g"], 1)
        assert_allclose(curve[:, 1], np.polyval(line, curve[:, 0]))


@pytest.mark.parametrize(
    ("term", "order"), [("g", "abc"), ("C(g, levels=['c', 'a', 'b'])", "cab"), ("0 + g", "abc")]
)
def test_levels_keep_the_models_order(term, order):
    ax = ols(f"y ~ {term}", small()).fit().plot_fit().axes[0]
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list(order)
    assert_allclose(curves(ax)[0][::3, 1], small().groupby("g")["y"].mean()[list(order)])


def test_an_empty_cell_is_left_blank():
    frame = small(60).assign(h=lambda d: np.where((d["x"] > 0) & (d["g"] != "a"), "p", "q"))
    ax = quietly(ols("y ~ g * h", frame)).plot_fit("g", by="h").axes[0]
    means = frame.pivot_table("y", "h", "g")
    assert_allclose([curve[::3, 1] for curve in curves(ax)], means)
    assert means.isna().sum().sum() == 1


def test_a_term_that_depends_on_other_rows_is_plotted_as_it_was_fitted():
    frame = small()
    ax = ols("y ~ I(x - x.mean())", frame).fit().plot_fit().axes[0]
    assert_allclose(points(ax), np.c_[frame["x"] - frame["x"].mean(), frame["y"]])


def test_offsets_do_not_move_the_partial_plots():
    frame = small().assign(x=np.arange(30.0))
    near, far = (ols("y ~ x + z", frame.assign(x=frame["x"] + by)).fit() for by in (0, 1.7e9))
    for name in ("plot_added_variable", "plot_component_residual"):
        a, b = (points(getattr(fit, name)("x").axes[0])[:, 1] for fit in (near, far))
        assert_allclose(a, b, atol=1e-8)


HOSTILE = "5%&$_#^{$"
AWKWARD = {
    "perfect": lambda d: ols("y ~ x + g", d.assign(y=2 * d["x"])),
    "constant response": lambda d: ols("y ~ x", d.assign(y=3.0)),
    "no residual df": lambda d: ols("y ~ x", d[:2]),
    "one residual df": lambda d: ols("y ~ x", d[:3]),
    "exact without one row": lambda d: ols("y ~ x", d.assign(y=d["x"] + (d.index == 4))),
    "leverage one": lambda d: ols("y ~ g", d.assign(g=["lone", *d["g"][1:]])),
    "aliased": lambda d: ols("y ~ x + v + z", d.assign(v=2 * d["x"])),
    "no constant": lambda d: mle("y ~ 0 + x", d),
    "repeated labels": lambda d: ols("y ~ x", d.set_axis([7] * len(d))),
    "two-level index": lambda d: ols("y ~ x", d.set_index(["g", "z"])),
    "arrays": lambda d: OLS(d["y"].to_numpy(), np.c_[np.ones(len(d)), d["x"]]),
    "booleans and codes": lambda d: ols("y ~ b + C(k)", d.assign(b=d["x"] > 0, k=d.index % 4)),
    "cut in a formula": lambda d: ols("y ~ C(x > 0)", d),
    "hostile": lambda d: ols(
        f"Q('{HOSTILE}') ~ Q('_{HOSTILE}') + g",
        d.assign(g=d["g"] + HOSTILE).rename(
            columns={"y": HOSTILE, "x": "_" + HOSTILE}, index=lambda i: f"{HOSTILE}{i}"
        ),
    ),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_fits_draw(case):
    fit = quietly(AWKWARD[case](small()))
    for name in [*ROW_PLOTS, *TERM_PLOTS, "plot_coefficients"]:
        figure = getattr(fit, name)()
        assert all(np.isfinite(ax.axis()).all() for ax in figure.axes)
        assert len(points(figure.axes[0])) in (fit.nobs, len(fit.params) - 1, 1)
        if case == "hostile":
            figure.canvas.draw()


def test_plots_say_what_they_leave_out():
    perfect, lone, exact = (
        quietly(AWKWARD[case](small()))
        for case in ("perfect", "leverage one", "exact without one row")
    )
    assert not points(perfect.plot_residuals().axes[0])[:, 1].any()
    assert not points(perfect.plot_added_variable("g[T.b]").axes[0])[:, 1].any()
    assert "exact" in texts(perfect.plot_qq().axes[0])[0]
    assert texts(lone.plot_resid_leverage().axes[0])[0].startswith(
        "not shown: row 0, of leverage 1"
    )
    assert texts(exact.plot_influence().axes[0])[:2] == ["infinite in row 4", "4"]


def test_a_constant_alone_has_only_row_plots():
    fit = ols("y ~ 1", small()).fit()
    assert len(points(fit.plot_diagnostics().axes[0])) == 30
    assert_allclose(points(fit.plot_coefficients().axes[0]), [[small()["y"].mean(), 0]])
    for name in TERM_PLOTS:
        with pytest.raises(DataError, match="no predictor"):
            getattr(fit, name)()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: fit.plot_fit("w"), ArgumentError, "'w' is not in the model"),
        (lambda fit: fit.plot_fit("x:g"), ArgumentError, "'g' or 'x'|'x' or 'g'"),
        (lambda fit: fit.plot_fit("Intercept"), ArgumentError, "no axis"),
        (lambda fit: fit.plot_fit("x", by="x"), ArgumentError, "being plotted"),
        (lambda fit: fit.plot_fit("g", by="x"), LimitError, "more than 8"),
        (lambda fit: fit.plot_fit("v"), DataError, "aliased"),
        (lambda fit: fit.plot_fit([]), ArgumentError, "empty"),
        (lambda fit: fit.plot_added_variable("v"), DataError, "'v' is aliased"),
        (lambda fit: fit.plot_added_variable(99), ArgumentError, "no column 99"),
        (lambda fit: fit.plot_added_variable(ax=plt.gca()), ArgumentError, "one panel"),
        (lambda fit: fit.plot_component_residual(alpha=95), ArgumentError, "alpha"),
        (lambda fit: fit.plot_qq(labels=-1), ArgumentError, "labels"),
    ],
)
def test_bad_requests_are_explained(call, error, message):
    fit = quietly(ols("y ~ x * g + z + v", small().assign(v=lambda d: 2 * d["z"])))
    with pytest.raises(error, match=message):
        call(fit)


def test_a_fit_without_rows_plots_only_its_coefficients():
    buffer = io.BytesIO()
    ols("y ~ x", small()).fit().save(buffer, remove_data=True)
    fit = linstat.load(io.BytesIO(buffer.getvalue()))
    assert len(points(fit.plot_coefficients().axes[0])) == 1
    for name in [*ROW_PLOTS, *TERM_PLOTS]:
        with pytest.raises(DataError, match="This plot needs the fitted rows"):
            getattr(fit, name)()


def test_many_rows_are_thinned_alike_in_memory_and_on_dask():
    frame = small(30_000)
    frame.loc[12_345, "y"], frame.loc[29_999, "g"] = 40, "rare"
    frame.loc[29_998, "g"], frame.loc[:7_499, "z"] = "rare", np.nan
    formula = "y ~ np.exp(x) + z + C(g)"
    here, there = (ols(formula, data).fit() for data in (frame, dd.from_pandas(frame, 4)))
    for name in ("plot_residuals", "plot_influence", *TERM_PLOTS):
        for a, b in zip(*(getattr(fit, name)().axes for fit in (here, there)), strict=True):
            assert len(points(a)) < 13_000
            assert "12345" in texts(a)
            assert_allclose(points(a), points(b), atol=1e-8)
    ticks = there.plot_fit("g").axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["a", "b", "c", "rare"]


def test_fitting_and_tables_do_not_import_matplotlib():
    code = (
        "import sys, linstat, linstat.api.graphics;"
        "str(linstat.summary_col(linstat.OLS([1, 2, 4], [1, 2, 3]).fit()));"
        "sys.exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
