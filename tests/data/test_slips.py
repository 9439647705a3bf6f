"""Slips that a careful colleague would point out, and silence on healthy data."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import linstat
from linstat import OLS, DataError, DataWarning, add_constant, ols, ridge, wls
from linstat.data.totals import Totals

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.uniform(1, 9, size=(40, 3)).round(2), columns=[*"yxw"])
DATA["g"] = np.arange(40) // 4
ANYWHERE = pytest.mark.parametrize("place", [pd.DataFrame, lambda data: dd.from_pandas(data, 3)])


@ANYWHERE
def test_the_dot_and_columns_with_another_role(place):
    data = place(DATA)
    assert wls("y ~ .", data, weights="w").exog_names == ["Intercept", "x", "g"]
    assert "w" in wls("y ~ . + w", data, weights="w").exog_names
    with pytest.warns(DataWarning, match="'g' is given as groups"):
        ols("y ~ .", data).fit(cov_type="cluster", cov_kwds={"groups": "g"})
    with pytest.warns(DataWarning, match="'g' is given as cv"):
        linstat.pls("y ~ .", data.assign(y=data.y + 9 * data.x)).fit(cv="g")
    for formula in "y ~ . + g", "y ~ . - g":
        ols(formula, data).fit(cov_type="cluster", cov_kwds={"groups": "g"})


def test_weights_that_are_a_column_and_weights_made_from_one():
    with pytest.warns(DataWarning, match="'w' is given as weights"):
        wls("y ~ .", DATA, weights=DATA.w)
    assert "x" in wls("y ~ .", DATA, weights=1 / DATA.x).exog_names


@ANYWHERE
def test_identifier(place):
    data = place(DATA.assign(code=[f"id{row // 1.1}" for row in range(40)]))
    with pytest.warns(DataWarning, match="'code' has 36 levels in 40 rows"):
        ridge("y ~ .", data)
    ridge("y ~ x + code", data)
    ridge("y ~ .", place(DATA.assign(pair=[f"p{row // 2}" for row in range(40)])))


@ANYWHERE
def test_gaps_that_cost_a_level_or_most_rows(place):
    data = place(DATA.assign(zone=["u"] * 20 + ["v"] * 20, rare=DATA.w[:15]))
    with pytest.raises(DataError, match=r"only one level.* rare \(25\)"):
        ols("y ~ zone + rare", data)
    with pytest.warns(DataWarning, match=r"25 of 40 rows .* rare \(25\)"):
        ols("y ~ x + rare", data)


def test_gaps_are_not_blamed_for_a_constant():
    with pytest.raises(DataError, match=r"estimate\. Leave it out"):
        ols("y ~ zone + rare", DATA.assign(zone="u", rare=DATA.w[:35]))


@ANYWHERE
@pytest.mark.parametrize("formula", ["y ~ x", "log(y) ~ log(x) + w", "y ~ 1", "y ~ rate + gappy"])
@pytest.mark.parametrize("row", [0, 17, 40])
def test_total_row(place, formula, row):
    data = DATA.assign(gappy=DATA.w[3:])
    data = pd.concat([data[:row], data.sum().to_frame().T, data[row:]], ignore_index=True)
    with pytest.warns(DataWarning, match=f"row {row} holds the sum"):
        ols(formula, place(data.assign(rate=data.y / data.x)))


def test_rounded_totals():
    with pytest.warns(DataWarning, match="row 'All' holds the sum"):
        ols("y ~ x", pd.concat([DATA, DATA.sum().round(1).to_frame("All").T]))


@pytest.mark.parametrize("rows", [6, 12, 50])
def test_healthy_data_seldom_look_like_totals(rows, recwarn):
    rng, index = np.random.default_rng(rows), pd.RangeIndex(rows)
    laws = [
        lambda: rng.normal(size=rows).round(1),
        lambda: rng.poisson(0.3, rows) * 1.0,
        lambda: rng.choice([-10.0, 10.0], rows),
        lambda: np.sort(rng.lognormal(1, 2, rows).round()),
        lambda: 2.0 ** np.arange(rows),
        lambda: np.arange(rows) * 10.0,
    ]
    pairs = [(x, y) for x in laws for y in laws[:4]] * 50
    alarms = sum(bool(Totals.of({"x": x(), "y": y()}, index, None).notes()) for x, y in pairs)
    assert alarms < 0.005 * len(pairs)


def test_constant_added_to_one_new_row():
    for exog in DATA[["x", "w"]], DATA[["x", "w"]].to_numpy():
        fit = OLS(DATA.y, add_constant(exog)).fit()
        with pytest.raises(DataError, match='has_constant="add"'):
            fit.predict(add_constant(exog[:1]))
        found = fit.predict(add_constant(exog[:1], has_constant="add"))
        assert np.asarray(found) == pytest.approx(fit.fittedvalues[0])


@pytest.mark.parametrize("family", "ols mle bayes ridge lasso pcr pls continuum".split())
@pytest.mark.parametrize(("formula", "scale"), [("y ~ x + w", 1e160), ("y ~ x:w + g", 1e100)])
def test_values_too_large_to_square(family, formula, scale):
    with pytest.raises(DataError, match="squares do not fit"):
        getattr(linstat, family)(formula, DATA.assign(x=DATA.x * scale, w=DATA.w * scale)).fit()


@pytest.mark.parametrize("family", "ppca epca gpca".split())
def test_values_too_large_to_square_in_a_table(family):
    options = {} if family == "ppca" else {"family": "gaussian"}
    with pytest.raises(DataError, match="'x' is so large"):
        getattr(linstat, family)(DATA.assign(x=DATA.x * 1e160), **options)


@pytest.mark.parametrize(
    ("model", "formula"), [("ols", "y ~ x | g"), ("ols", "y ~ x | g^h"), ("lmer", "y ~ x + (1|g)")]
)
def test_groups_that_were_typed_in_two_ways(model, formula):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=60), "g": np.arange(60) % 5, "h": np.arange(60) % 2})
    frame["y"] = frame["g"] + rng.normal(size=60)
    with pytest.warns(DataWarning, match="differ only in case"):
        getattr(linstat, model)(formula, frame.assign(g=["a", "b", "c", "d", "A "] * 12))
