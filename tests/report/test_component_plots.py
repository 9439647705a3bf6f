import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import linstat
from linstat import ArgumentError, continuum, datasets, pca, pls, ppca

PENGUINS = datasets.load("penguins")
TECATOR = datasets.load("tecator")
SIZES = "~ bill_length_mm + bill_depth_mm + flipper_length_mm + body_mass_g"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def sizes():
    return pca(SIZES, PENGUINS, standardize=True, missing="drop").fit(3)


@pytest.fixture(scope="module")
def fat():
    return pls("fat ~ . - water - protein", TECATOR).fit()


def points(figure, number=0):
    return np.asarray(figure.axes[0].collections[number].get_offsets())


def test_the_scree_plot_counts_from_one_and_goes_past_the_kept_components(sizes):
    bars = sizes.plot_scree().axes[0].patches
    assert [bar.get_center()[0] for bar in bars] == pytest.approx([1, 2, 3, 4])
    shares = np.linalg.eigvalsh(PENGUINS.filter(regex="_(mm|g)$").corr())[::-1] / 4
    assert_allclose([bar.get_height() for bar in bars], shares)


@pytest.mark.parametrize("color", ["species", PENGUINS["species"][::-1]])
def test_scores_are_coloured_by_a_column_outside_the_model(sizes, color):
    figure = sizes.plot_scores((1, 3), color=color)
    names = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert names == ["Adelie", "Chinstrap", "Gentoo"]
    gentoo = sizes.scores[PENGUINS["species"].loc[sizes.scores.index] == "Gentoo"]
    assert_allclose(points(figure, 2), gentoo[["PC1", "PC3"]])
    assert figure.axes[0].get_ylabel() == "PC3 (9.1%)"


def test_a_biplot_draws_names_as_plain_text_in_the_callers_axes():
    data = PENGUINS.filter(regex="_(mm|g)$").set_axis(["$a^{$", "_b", "c", "d"], axis=1)
    figure, ax = pyplot.subplots()
    assert ppca(data).fit(2).plot_biplot(color=PENGUINS["sex"], ax=ax) is figure
    figure.canvas.draw()
    assert {text.get_text() for text in ax.texts} >= {r"\$a^{\$", "_b", "c", "d"}


@pytest.mark.parametrize("components", [(0, 1), (1, 4), (2, 2), (1, 2, 3), "PC1"])
def test_components_that_cannot_be_plotted_are_refused(sizes, components):
    with pytest.raises(ArgumentError, match="components"):
        sizes.plot_scores(components)


def test_many_rows_are_thinned_but_a_stray_one_is_named():
    x = np.random.default_rng(0).standard_normal((30_000, 3)) * [3, 2, 1]
    x[123, 2] = 40
    figure = pca(pd.DataFrame(x)).fit(2).plot_outliers()
    assert len(points(figure)) < 15_000
    assert figure.axes[0].texts[0].get_text() == "123"


def test_spectra_are_curves(fat):
    assert_allclose(fat.plot_coefficients().axes[0].lines[0].get_ydata(), fat.params[1:])
    assert_allclose(fat.plot_vip().axes[0].lines[0].get_ydata(), fat.vip)
    assert_allclose(fat.plot_loadings(2).axes[0].lines[0].get_ydata(), fat.loadings["Comp2"])


def test_calibration_plots_show_the_fits_numbers(fat):
    assert_allclose(fat.plot_cv().axes[0].lines[0].get_ydata(), fat.cv_results["mse"])
    assert_allclose(points(fat.plot_predicted()).T, [TECATOR["fat"], fat.fittedvalues])
    new = TECATOR[:9]
    assert_allclose(points(fat.plot_outliers(new)), fat.outlier_scores(new)[["t2", "q"]])


def test_the_surface_has_a_cell_for_each_psi_and_count():
    fit = continuum("body_mass_g ~ species + bill_depth_mm", PENGUINS).fit(psi=[0.2, 0.7], cv=3)
    cells = fit.plot_cv().axes[0].collections[0].get_array()
    assert_allclose(np.ravel(cells) ** 2, fit.cv_results["mse"])


def test_a_spectrums_biplot_spreads_its_arrows_over_the_wavelengths(fat):
    names = [text.get_text() for text in fat.plot_biplot().axes[0].texts if text.get_text()]
    places = np.sort([int(name.removeprefix("x_")) for name in names])
    assert len(places) >= 10
    assert np.diff(places).max() < 40


def test_vip_is_drawn_against_a_line_at_one(fat):
    assert list(fat.plot_vip().axes[0].lines[-1].get_ydata()) == [1, 1]


def named_table(names):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, len(names))), columns=names)
    return data.assign(y=data.iloc[:, -1] * 3 + data.iloc[:, 0])


def test_many_named_columns_are_bars_chosen_whatever_their_units():
    names = [first + second for first in "abcdefg" for second in "abcdefghij"]
    data = named_table(names).eval("gj = gj * 1e6")
    fit = pls("y ~ .", data).fit(8)
    for figure in (fit.plot_coefficients(), fit.plot_vip()):
        shown = [label.get_text() for label in figure.axes[0].get_yticklabels()]
        assert (len(shown), shown[0], shown[-1]) == (30, "aa", "gj")
    assert "gj" in fit.summary().tables[2].frame.index
    assert pca(data[names[:25]]).fit(5).summary().tables[2].frame.index.tolist() == names[:25]


def test_a_curve_breaks_only_at_an_excluded_band():
    places = [*range(900, 950, 2), *np.arange(1100, 1150, 2.5).round()]
    fit = pls("y ~ .", named_table([f"{place:g} nm" for place in places])).fit(2)
    drawn = fit.plot_coefficients().axes[0].lines[0].get_xdata()
    assert_allclose(drawn, np.insert(places, 25, np.nan))


def test_the_cv_plot_shows_its_minimum_the_rule_and_the_counts():
    model = linstat.lasso("y ~ .", named_table(list("abcdefgh")).eval("y = y + b * c"))
    fit, ax = model.fit(), model.fit().plot_cv().axes[0]
    assert ax.get_yscale() == "log"
    assert ax.lines[2].get_xdata()[0] == model.fit(rule="1se").alpha
    for alpha, label in zip(
        ax.child_axes[0].get_xticks(), ax.child_axes[0].get_xticklabels(), strict=True
    ):
        assert int(label.get_text()) == len(model.fit(alpha).selected)
    assert ax.lines[1].get_xdata()[0] == fit.alpha


def test_scores_with_labels_ellipses_and_long_names(sizes):
    groups = "How satisfied are you with the service that you had from " + PENGUINS["species"]
    figure = sizes.plot_scores(color=groups, labels=1, ellipses=True)
    figure.canvas.draw()
    ax, scores = figure.axes[0], sizes.scores[["PC1", "PC2"]]
    assert ax.get_position().width > 0.5
    assert ax.texts[0].get_text() == str((scores**2 / scores.var()).sum(axis=1).idxmax())
    own = scores[PENGUINS["species"][scores.index] == "Adelie"]
    gaps = ax.lines[0].get_xydata() - own.mean().to_numpy()
    assert_allclose(np.sum(gaps @ np.linalg.inv(own.cov()) * gaps, axis=1), 5.991465)


def test_contributions_of_one_row(fat):
    assert_allclose(
        fat.plot_contributions(7).axes[0].lines[0].get_ydata(), fat.contributions().loc[7]
    )
    with pytest.raises(ArgumentError, match="999"):
        fat.plot_contributions(999)
