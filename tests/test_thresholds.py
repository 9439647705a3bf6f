"""Every family gives the same answers on both sides of the sizes in tests/thresholds.py."""

import io

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import linstat as ls
from linstat.results.base import sample_of
from tests.storage.fits import DATA, MAKERS, PLAIN, apply, fit_of
from tests.thresholds import SAMPLING, WIDE, lowered

pytestmark = pytest.mark.filterwarnings("ignore::linstat.LinstatWarning")
MEMBERS = ("params", "bse", "resid", "llf", "rsquared", "leverage", "loadings")
# Their searches stop on the objective, which fixes half as many digits of the estimates.
SEARCHED = ("gls_ar1", "gls_exchangeable", "lmer", "mixedlm", "epca", "gpca", "ppca", "rotated")
SEARCHED += ("lmer_ar1",)
# Enough dummies for their products to be taken as sums by level.
LEVELS = "w ~ x + C(firm)"
MORE = {
    "dummies": lambda d: ls.wls(LEVELS, d, weights="w").fit(cov_type="HC3"),
    "dummies_absorbed": lambda d: ls.wls(f"{LEVELS} | g", d, weights="w").fit(),
    "dummies_iv": lambda d: ls.iv("y ~ C(firm) + [x ~ v + z]", d).fit(),
    "dummies_poisson": lambda d: ls.poisson(LEVELS, d).fit(),
    "dummies_absorbed_poisson": lambda d: ls.poisson(f"{LEVELS} | g", d).fit(),
    "three_factors": lambda d: ls.ols("y ~ x | firm + g + w", d).fit("qr", "CR2", cluster="firm"),
    "mm": lambda d: ls.rlm(PLAIN, d).fit("mm"),
}


def answers(fit):
    file = io.BytesIO()
    fit.save(file, remove_data=True)
    file.seek(0)
    assert str(ls.load(file).summary()) == str(fit.summary())
    found = {name: getattr(fit, name, None) for name in MEMBERS}
    return {name: np.asarray(value, float) for name, value in found.items() if value is not None}


def assert_same(found, expected, tolerance=1e-8):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(found[name], value, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", list(MAKERS))
def test_every_family_on_both_sides(name):
    expected = answers(fit_of(name)) | {"new": apply(name, fit_of(name))}
    with lowered():
        fit = MAKERS[name]()
        found = answers(fit) | {"new": apply(name, fit)}
    assert_same(found, expected, 1e-5 if name in SEARCHED else 1e-8)


@pytest.mark.parametrize("more", [{}, WIDE], ids=["narrow", "wide"])
@pytest.mark.parametrize("name", list(MORE))
def test_many_levels_on_both_sides(name, more):
    expected = answers(MORE[name](DATA))
    with lowered(more):
        assert_same(answers(MORE[name](DATA)), expected)


def test_absorbed_effects_on_large_partitions():
    expected = MORE["dummies_absorbed"](DATA)
    with lowered():
        fit = MORE["dummies_absorbed"](dd.from_pandas(DATA.reset_index(drop=True), 3))
        assert str(fit.summary()) == str(expected.summary())


def test_a_part_of_the_rows_can_stand_for_all():
    data = DATA.iloc[np.arange(240) % 47].reset_index(drop=True)
    expected = ls.rlm(PLAIN, data).fit("mm")
    with lowered(SAMPLING):
        found = ls.rlm(PLAIN, data).fit("mm")
        assert (abs(found.params - expected.params) < expected.bse / 4).all()
        fit = ls.ols(PLAIN, data).fit()
        assert len(fit.plot_diagnostics().axes) >= 4
        assert 0 < ls.ridge(PLAIN, data).fit(cv=5).alpha < 1


def test_lowering_reaches_the_paths_and_is_undone():
    rows = sample_of(fit_of("ols").model).rows()
    with lowered():
        assert len(list(rows.blocks())) == 3
    assert len(list(rows.blocks())) == 1
