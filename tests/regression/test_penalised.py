"""What all the shrinking families share: invariants, awkward input, output, saving and Dask."""

import io

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linstat
from linstat import ConvergenceWarning, DataWarning, LinstatError, bayes, elastic_net, lasso, ridge

PENALISED = [ridge, lasso, elastic_net]
FAMILIES = [*PENALISED, bayes]


def frame(n=60, p=8, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.integers(-40, 40, (n, p)) / 16 + rng.integers(-20, 20, (n, 1)) / 16
    data = pd.DataFrame(x).add_prefix("x")
    return data.assign(y=x[:, 0] - x[:, 1] + rng.integers(-40, 40, n) / 16)


def fixed(family, formula, data, **options):
    if family is bayes:
        return bayes(formula, data, prior_sd=1, sigma2=2, **options).fit()
    return family(formula, data, **options).fit(alpha=0.1)


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from([3, 25]), st.sampled_from([1e3, 1.7e12]))
def test_row_order_offsets_and_units_do_not_matter(family, seed, width, offset):
    data = frame(20, width, seed)
    moved = (data + offset).sample(frac=1, random_state=seed)
    unit = 1 if family is bayes else 2.0**-40
    moved["x0"] *= unit
    fit, other = fixed(family, "y ~ .", data), fixed(family, "y ~ .", moved)
    slopes = other.params[1:] * np.r_[unit, np.ones(width - 1)]
    assert_allclose(slopes, fit.params[1:], atol=1e-9)
    assert other.rsquared == pytest.approx(fit.rsquared)


@pytest.mark.parametrize("family", PENALISED)
def test_weights_count_as_repeats_whatever_their_scale(family):
    data, counts = frame(), np.arange(60) % 4
    fit = fixed(family, "y ~ .", data, weights=counts * 1e-6)
    assert fit.nobs == 45
    assert_allclose(fit.params, fixed(family, "y ~ .", data.loc[data.index.repeat(counts)]).params)


@pytest.mark.parametrize("family", PENALISED)
@pytest.mark.parametrize("constant", [7.3, np.resize([0.3, 0.1 + 0.2], 60)])
def test_a_constant_column_gets_zero(family, constant):
    data = frame().assign(c=constant)
    fit, without = family("y ~ .", data).fit(), family("y ~ . - c", data).fit()
    assert_allclose(fit.params, [*without.params, 0])
    assert "'c'" in fit.summary().notes[0]
    with pytest.warns(DataWarning, match="as the intercept"):
        assert fixed(family, "y ~ 0 + c + x0", data).params["c"] == 0
    own = fixed(family, "y ~ 0 + c + x0", data, penalty_factor={"c": 0})
    assert_allclose(own.fittedvalues, fixed(family, "y ~ x0", data).fittedvalues)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_constant_response_warns(family):
    with pytest.warns(DataWarning, match="response is constant"):
        fit = family("y ~ x0 + x1", frame().assign(y=2.5)).fit()
    assert fit.params.tolist() == [2.5, 0, 0]
    assert np.isnan(fit.rsquared)
    assert "response is constant" in fit.summary().notes[0]


@pytest.mark.parametrize("family", [ridge, lasso, bayes])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_choice_of_penalty_follows_the_units_of_the_response(family, unit):
    data = frame()
    fit = family("y ~ .", data.assign(y=unit * data["y"])).fit()
    assert_allclose(fit.params / unit, family("y ~ .", data).fit().params)
    with pytest.raises(LinstatError, match="Change its units"):
        family("y ~ .", data.assign(y=unit**2 * data["y"])).fit()


@pytest.mark.parametrize("family", PENALISED)
def test_rules_and_edges(family):
    model = family("y ~ .", frame())
    least, simpler = model.fit(cv=5), model.fit(cv=5, rule="1se")
    table = least.cv_results
    best = table.loc[table["mse"].idxmin()]
    assert least.alpha == best["alpha"]
    assert simpler.alpha == table["alpha"][table["mse"] <= best["mse"] + best["se"]].max()
    assert_allclose(least.params, model.path([9, least.alpha]).iloc[1], atol=1e-12)
    assert not table.equals(model.fit(cv=5, random_state=1).cv_results)
    with pytest.warns(ConvergenceWarning, match="smaller alphas"):
        assert "edge" in model.fit(alphas=[0.8, 1.2, 1]).summary().notes[0]
    with pytest.warns(ConvergenceWarning, match="larger alphas"):
        model.fit(alphas=[1e-5, 1e-4])


@pytest.mark.parametrize("family", PENALISED)
def test_a_given_penalty_is_kept_and_scored(family):
    model = family("y ~ .", frame())
    fit = model.fit(alpha=0.7, cv=5)
    assert fit.alpha == 0.7
    assert_allclose(fit.params, model.fit(alpha=0.7).params)
    errors = []
    for fold in range(3):
        out = np.arange(60) % 3 == fold
        part = family("y ~ .", frame()[~out]).fit(alpha=0.7)
        errors.extend(frame()["y"][out] - part.predict(frame()[out]))
    table = model.fit(lam=fit.lam, cv=np.arange(60) % 3, alphas=[0.1, 2]).cv_results
    assert_allclose(table["alpha"], [2, 0.7, 0.1])
    assert table["mse"][1] == pytest.approx(np.mean(np.square(errors)))
    assert "alpha was given" in reloaded(fit, True).summary().as_text()
    assert "given: alpha = 0.7" in [t.get_text() for t in fit.plot_cv().axes[0].get_legend().texts]
    plt.close("all")


@pytest.mark.parametrize("family", PENALISED)
@pytest.mark.parametrize("data", [frame(4, 3), frame().eval("y = x0 / 3 - x1")])
def test_a_perfect_fit_warns(family, data):
    with pytest.warns(linstat.RankWarning, match="perfect"):
        fit = family("y ~ .", data).fit(alpha=0)
    assert fit.rsquared == pytest.approx(1)
    assert "perfect" in fit.summary().notes[0]
    assert family is not ridge or fit.bse.isna().all()


@pytest.mark.parametrize("family", PENALISED)
def test_one_row_cannot_be_cross_validated(family):
    with pytest.raises(LinstatError, match="at least two rows"):
        family("y ~ .", frame(1)).fit()


@pytest.mark.parametrize("family", PENALISED)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "zero or more"),
        ({"alpha": np.nan}, "finite"),
        ({"alpha": [1, 2]}, "alphas="),
        ({"alpha": 1, "lam": 1}, "only one"),
        ({"alpha": 1e308}, "at most"),
        ({"alpha": [[1], [1, 2]]}, "alphas="),
        ({"alphas": [[1], [1, 2]]}, "finite number"),
        ({"cv": 5, "random_state": -1}, "random_state"),
        ({"lam": 1, "rule": "1se"}, "nothing to choose"),
        ({"rule": "best"}, "'1se'"),
        ({"alphas": 100}, "list of penalties"),
        ({"alphas": [1, -1]}, "zero or more"),
        ({"alpha": 1, "progress": "yes"}, "progress"),
    ],
)
def test_bad_arguments(family, options, message):
    with pytest.raises(LinstatError, match=message):
        family("y ~ x0", frame()).fit(**options)


@pytest.mark.parametrize("family", PENALISED)
def test_plots_and_progress(family, capsys):
    model = family("y ~ .", frame())
    fit = model.fit(cv=3, progress=True)
    assert model._name in capsys.readouterr().err
    _, (left, right) = plt.subplots(1, 2)
    assert fit.plot_cv(ax=left) is fit.plot_path(ax=right)
    assert_allclose(left.lines[0].get_ydata()[::-1], fit.cv_results["mse"])
    alphas, values = right.lines[1].get_data()
    strongest = (fit.params * frame().std(ddof=0)).abs().max()
    assert abs(values[alphas == fit.alpha][0]) == pytest.approx(strongest)
    plt.close("all")
    with pytest.raises(LinstatError, match="not cross-validated"):
        model.fit(alpha=1).plot_cv()


def reloaded(fit, remove_data):
    file = io.BytesIO()
    fit.save(file, remove_data=remove_data)
    return linstat.load(file)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("remove_data", [False, True])
@pytest.mark.parametrize("width", [8, 70])
@pytest.mark.filterwarnings("ignore::linstat.ConvergenceWarning")
def test_saving(family, remove_data, width):
    data = frame(30, width)
    fit = family("y ~ .", data).fit(**{} if family is bayes else {"cv": 2, "alphas": [1, 0.3]})
    again = reloaded(fit, remove_data)
    assert again.summary().as_text() == fit.summary().as_text()
    assert again.predict(data).equals(fit.predict(data))
    if family is lasso and remove_data and width > 30:
        with pytest.raises(LinstatError, match="debiased needs the fitted rows"):
            again.debiased()
    elif family is lasso:
        assert again.debiased().summary().as_text() == fit.debiased().summary().as_text()


@pytest.mark.parametrize(
    ("family", "options"),
    [(ridge, {}), (ridge, {"cv": "fold"}), (lasso, {}), (elastic_net, {"cv": "fold"}), (bayes, {})],
)
def test_dask_equals_pandas(family, options):
    data = frame(90).assign(g=list("abc") * 30, fold=np.arange(90) // 20, w=np.arange(90) % 5)
    data.loc[18:35, "x3"] = np.nan
    formula = "y ~ g + x0 + x1 + x2 + x3 + x4 + x5"
    weights = {} if family is bayes else {"weights": "w"}
    fit = family(formula, data, **weights).fit(**options)
    lazy = family(formula, dd.from_pandas(data, npartitions=5), **weights).fit(**options)
    assert_allclose(lazy.params, fit.params, atol=1e-10)
    assert_allclose(lazy.resid.compute(), fit.resid, atol=1e-10)
    if family is bayes:
        frames = (
            lazy.get_prediction().summary_frame().compute(),
            fit.get_prediction().summary_frame(),
        )
        assert_allclose(*frames, atol=1e-10)
    else:
        assert_allclose(lazy.cv_results, fit.cv_results, rtol=1e-10)
    if family is ridge:
        assert_allclose(lazy.leverage.compute(), fit.leverage)
    if family is lasso:
        assert_allclose(reloaded(lazy, False).debiased().bse, fit.debiased().bse)
        for needs_rows in (lazy.selection_frequencies, lambda: lazy.model.fit(cv="loo")):
            with pytest.raises(LinstatError, match="Dask"):
                needs_rows()
