"""fit(by=), and what a long fit reports."""

import io
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import linstat as ls
from linstat.report import progress
from tests.contract.case import DATA
from tests.thresholds import lowered


def loop(make, formula, data, by, model=None, **options):
    return {
        key: make(formula, rows, **model or {}).fit(**options) for key, rows in data.groupby(by)
    }


@pytest.mark.filterwarnings("ignore::linstat.LinstatWarning")
@settings(max_examples=12)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0, 1e6, 1.7e9]), st.booleans())
def test_groups_solved_at_once_are_those_fitted_alone(seed, weighted, origin, small):
    rng = np.random.default_rng(seed)
    data = DATA.assign(id=10**12 + rng.geometric(0.3, len(DATA)), x=DATA.x + origin)
    data.loc[data.id == 10**12 + 2, "z"] = 0.1
    data.loc[data.id == 10**12 + 3, "y"] = data.z
    data.loc[data.id == 10**12 + 4, "z"] = data.x - origin + 1e-6 * data.v
    model = {"weights": "w"} if weighted else {}
    with lowered() if small else mock.MagicMock():
        fit = ls.ols("y ~ x + z", data, **model).fit(by="id")
    alone = loop(ls.ols, "y ~ x + z", data, "id", model)
    expected = pd.concat({key: each.coef_table() for key, each in alone.items()}, names=["id"])
    assert_frame_equal(fit.coef_table(), expected, rtol=1e-10, atol=1e-14)
    assert_frame_equal(
        fit.pvalues, pd.DataFrame({k: v.pvalues for k, v in alone.items()}), rtol=1e-9
    )
    assert_allclose(fit.rsquared, [each.rsquared for each in alone.values()], 1e-10, 1e-14)


@pytest.mark.filterwarnings("ignore::linstat.LinstatWarning")
@pytest.mark.parametrize(
    ("make", "formula", "options"),
    [
        (ls.ols, "y ~ x | firm", {"cluster": "firm"}),
        (ls.ols, "y ~ 0 + x", {}),
        (ls.logit, "cbind(hits, n - hits) ~ x", {"cov_type": "HC3"}),
        (ls.poisson, "count ~ x | firm", {}),
        (ls.rlm, "y ~ x", {"norm": "bisquare"}),
        (ls.quantreg, "y ~ x", {"q": 0.37}),
    ],
)
def test_other_fits_by_group(make, formula, options):
    data = DATA.assign(x=DATA.x.mask(DATA.index % 17 == 0))[::-1]
    fit, alone = (
        make(formula, data).fit(by="g", **options),
        loop(make, formula, data, "g", **options),
    )
    assert_allclose(fit.bse.T, [each.bse for each in alone.values()], rtol=1e-7)
    expected = pd.concat([each.resid for each in alone.values()])
    assert_allclose(fit.resid[expected.index], expected, atol=1e-7)


def test_several_columns_new_rows_tables_and_saving():
    fit = ls.ols("y ~ x", DATA).fit(by=["g", "flag"])
    alone = ls.ols("y ~ x", DATA.query("g == 'b' and flag == 1")).fit()
    assert_allclose(fit.predict(DATA)["b", 1], alone.predict(DATA))
    assert_allclose(fit.conf_int().loc["b", 1], alone.conf_int())
    assert f"{alone.params['x']:.4f}" in str(fit.summary()).partition("b, 1, x")[2].split()[0]
    assert "b, 1" in str(ls.summary_col(fit))
    for remove_data in (False, True):
        fit.save(file := io.BytesIO(), remove_data=remove_data)
        assert_allclose(ls.load(file)["c", 0].bse, fit.bse["c", 0])


def test_a_warning_or_an_error_names_its_group():
    with pytest.warns(ls.RankWarning, match="In the group b: The design has rank"):
        ls.ols("y ~ x", DATA.assign(x=DATA.x.where(DATA.g != "b", 1))).fit(by="g")
    with pytest.raises(ls.DataError, match="In the group 0: All rows used are in one cluster"):
        ls.ols("y ~ x", DATA).fit(by="firm", cluster="firm")


def test_an_iterative_fit_counts_its_passes_and_shows_progress(capsys):
    reads = []
    lazy = dd.from_pandas(DATA, 1).map_partitions(lambda rows: reads.append(1) or rows, meta=DATA)
    model = ls.logit("flag ~ x", lazy)
    reads.clear()
    watched = mock.patch.multiple(progress, _PATIENCE_SECONDS=0, _is_watched=lambda: True)
    with watched:
        fit = model.fit()
    assert "Logit" in capsys.readouterr().err
    assert fit.passes == len(reads) > 2


def test_a_summary_does_not_test_contrasts_with_a_level_that_the_group_lacks():
    generator = np.random.default_rng(0)
    data = pd.DataFrame({"y": generator.normal(size=24), "g": list("abc") * 4 + list("bc") * 6})
    with pytest.warns(ls.RankWarning, match="In the group 1"):
        summary = ls.ols("y ~ g", data).fit(by=np.arange(24) // 12).summary()
    lines = {line[:9]: line for line in str(summary).splitlines()}
    assert lines["1, g[T.b]"].count("nan") == 4
    assert "nan" not in lines["0, g[T.b]"]
    assert "not tested: '1, Intercept' and '1, g[T.b]'" in summary.notes[-1]
