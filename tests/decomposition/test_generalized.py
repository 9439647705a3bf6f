import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linstat import DataError, gpca
from tests.decomposition.deviance_cases import MIXED, deviance, simulate, votes


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_new_rows_are_scored_by_one_product(family):
    fit = gpca(simulate(family, gaps=0.2)[0], family=family).fit(m=3)
    new = simulate(family, gaps=0.2, seed=1)[0]
    saturated = 3 * (2 * new - 1) if family == "binomial" else np.log(new.replace(0, np.exp(-3)))
    assert_allclose(fit.transform(new), (saturated - fit.mean).fillna(0) @ fit.loadings)
    assert fit.deviance_trace[-1] == pytest.approx(fit.deviance, rel=1e-12)


def test_a_few_gaps_do_not_spoil_new_rows_with_gaps():
    x = votes().dropna()
    hidden = np.random.default_rng(0).random(x.shape) < 0.15

    def error(table):
        filled = gpca(table, family="binomial").fit().impute(x.mask(hidden))
        return deviance("binomial", x.where(hidden), filled)

    for seed in range(4):
        few = np.random.default_rng(seed).random(x.shape) < 0.001
        assert error(x.mask(few)) < 1.06 * error(x)


def test_row_weights_count_as_repeats():
    x = simulate(MIXED, gaps=0.1)[0]
    times = pd.Series(np.arange(len(x)) % 4, index=x.index)
    expected = gpca(x.loc[x.index.repeat(times)], family=MIXED).fit(tol=1e-14)
    named = x.assign(w=times)
    for model in (
        gpca(x, family=MIXED, weights=times[::-1]),
        gpca(named, family=MIXED, weights="w"),
        gpca("~ . - w", named, family=MIXED, weights="w"),
    ):
        fit = model.fit(tol=1e-14)
        assert fit.nobs == 45
        assert fit.deviance == pytest.approx(expected.deviance)
        assert_allclose(fit.loadings, expected.loadings, atol=1e-5)


def test_cell_weights_multiply_the_deviance_and_zero_is_a_gap():
    x = simulate("binomial")[0]
    weights = x * 0 + np.random.default_rng(0).integers(4, size=x.shape)
    fit = gpca(x, family="binomial", weights=weights.iloc[::-1, ::-1]).fit()
    total = sum(
        w * deviance("binomial", x.where(weights == w), fit.fittedvalues) for w in (1, 2, 3)
    )
    assert fit.deviance == pytest.approx(total)
    gappy = gpca(x.mask(weights == 0), family="binomial", weights=weights.to_numpy()).fit()
    assert_allclose(gappy.scores, fit.scores)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: -w["a"], "negative"),
        (lambda w: 0 * w["a"], "All weights are zero"),
        (lambda w: w["a"].mask(w.index == 103), "missing in row 103"),
        (lambda w: w.assign(b=-1), "'b' are negative"),
        (lambda w: w.assign(b=0), "zero in 'b'"),
        (lambda w: w.assign(b="x"), "must hold numbers"),
        (lambda w: w.drop(columns="b"), "no column 'b'"),
        (lambda w: w.drop(index=103), "lacks row 103"),
        (lambda w: w.to_numpy().T, "shape"),
    ],
)
def test_bad_weights(change, message):
    x = simulate("binomial")[0]
    with pytest.raises(DataError, match=message):
        gpca(x, family="binomial", weights=change(x * 0 + 1))


def test_a_weight_column_is_not_also_a_variable():
    with pytest.raises(DataError, match="both the weights and a variable"):
        gpca("~ .", simulate("poisson")[0], family="poisson", weights="a")
