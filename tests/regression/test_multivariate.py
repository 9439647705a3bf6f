"""Several responses in least squares, against car::Anova and statsmodels."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.multivariate.manova import MANOVA

import linstat.api as ours
from linstat import OLS, ArgumentError, DataError, RankWarning, ols, wls
from tests.regression.test_robust import DATA, R


@pytest.mark.parametrize("test", list(R["manova"]))
@pytest.mark.parametrize("lazy", [False, True])
def test_manova_matches_car(test, lazy):
    fit = ols("y + z + far ~ g * x", dd.from_pandas(DATA, 2) if lazy else DATA).fit()
    table = fit.manova(test).loc[["g", "x", "g:x"], ["statistic", "F", "df_num", "df_denom"]]
    assert_allclose(table, R["manova"][test], rtol=1e-9)


def test_each_response_has_the_fit_it_would_have_alone():
    data = DATA.assign(w=1 + DATA.firm % 3)
    fit = wls("cbind(y, far) ~ 0 + g + x", data, weights="w").fit(cluster="firm")
    for name in fit:
        alone = wls(f"{name} ~ 0 + g + x", data, weights="w").fit(cluster="firm")
        assert str(fit[name].summary()) == str(alone.summary())
        assert_allclose(fit.bse[name], alone.bse)
        assert_allclose(fit.predict(data)[name], alone.fittedvalues)
    assert_allclose(fit.resid_cov, (fit.resid.T * data.w) @ fit.resid / fit.df_resid)
    arrays = OLS(DATA[["y", "z"]].to_numpy(), DATA[["x"]].to_numpy()).fit()
    assert_allclose(arrays.params, np.linalg.lstsq(DATA[["x"]], DATA[["y", "z"]])[0])


def test_trouble_is_told_once():
    with pytest.warns(RankWarning) as caught:
        fit = ols("y + z + I(y - z) ~ x + I(2 * x)", DATA).fit()
    assert len(caught) == 1
    with pytest.raises(DataError, match="collinear"):
        fit.manova()


@pytest.mark.parametrize(
    "hypotheses", [None, [("own", np.eye(4)[1:3], np.eye(3)[:, :2] - 1, np.ones((2, 2)))]]
)
def test_statsmodels_calls(hypotheses):
    found, theirs = (
        cls.from_formula("y + z + far ~ g + x", DATA)
        .mv_test(hypotheses)
        .summary_frame.astype(float)
        for cls in (ours.MANOVA, MANOVA)
    )
    pd.testing.assert_frame_equal(found, theirs, rtol=1e-8)


def test_hypotheses_as_text():
    model = ours.MANOVA.from_formula("y + z + far ~ x", DATA)
    found = model.mv_test([("gap", ["x"], ["y - z"])])["gap"]["stat"]
    assert_allclose(found["F Value"], ols("I(y - z) ~ x", DATA).fit().fvalue)
    with pytest.raises(ArgumentError, match="constant"):
        model.mv_test([("one", "x = 1")])


def test_tables_take_a_level():
    fit = ols("y + z ~ x", DATA).fit()
    assert_allclose(fit.coef_table(0.1).loc["z"], fit["z"].coef_table(0.1))
    assert "0.95]" in str(fit.summary(alpha=0.1))
