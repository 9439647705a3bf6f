"""Robust and quantile fits against R (tests/reference/robust.R), statsmodels and linprog."""

import json
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import linstat.api as ours
from linstat import (
    RLM,
    ArgumentError,
    ConvergenceWarning,
    DataWarning,
    QuantReg,
    RankWarning,
    quantreg,
    rlm,
)

R = json.loads((Path(__file__).parents[1] / "reference/robust.json").read_text())
DATA = pd.DataFrame(R["data"])


@pytest.mark.parametrize("norm", list(R["rlm"]))
def test_rlm_matches_mass(norm):
    fit = rlm(f"y ~ {'far' if norm == 'mm' else 'x'} + z + g", DATA).fit(norm)
    expected = R["rlm"][norm]
    assert_allclose(fit.fittedvalues[:8], expected["fitted"], rtol=1e-4, atol=1e-4)
    assert_allclose(fit.weights[:8], expected["weights"], atol=1e-4)
    assert_allclose(fit.scale, expected["scale"], rtol=1e-4)


@pytest.mark.parametrize("name", ["HuberT", "TukeyBiweight"])
def test_rlm_matches_statsmodels(name):
    exog = sm.add_constant(DATA[["x", "z"]])
    fit = ours.RLM(DATA.y, exog, M=getattr(ours.robust.norms, name)(3.0)).fit(use_t=False)
    theirs = sm.RLM(DATA.y, exog, M=getattr(sm.robust.norms, name)(3.0)).fit(
        maxiter=999, tol=1e-13, conv="coefs"
    )
    for member in ("params", "bse", "pvalues", "scale", "weights", "sresid"):
        assert_allclose(getattr(fit, member), getattr(theirs, member), rtol=1e-6)


def test_the_sandwich_of_rlm_matches_r():
    assert_allclose(rlm("y ~ x + z", DATA).fit(cov_type="HC0").bse, R["sandwich"], rtol=1e-4)
    with pytest.raises(ArgumentError, match="rests on least squares"):
        rlm("y ~ x", DATA).fit(cov_type="fixed scale")


def test_mm_resists_bad_leverage_points():
    data = DATA.assign(y=2 * DATA.x + DATA.z / 5)
    fit = rlm("y ~ far", data).fit("mm")
    assert abs(fit.params["far"] - 2) < 0.02 < 1 < abs(rlm("y ~ far", data).fit().params["far"] - 2)
    assert (fit.weights[:20] == 0).all()
    assert_allclose(fit.plot_weights().axes[0].collections[-1].get_offsets()[:, 1], fit.weights)


@pytest.mark.parametrize("norm", ["huber", "bisquare"])
def test_many_rows_solve_the_same_equations(norm):
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(9000), rng.normal(size=9000), np.arange(9000) < 12]
    for columns in (x[:, :2], x):
        fit = RLM(x[:, 1] + rng.standard_t(2, 9000), columns).fit(norm)
        assert_allclose((fit.weights * fit.resid) @ columns, 0, atol=1e-5)


def test_rlm_says_when_it_fails():
    with pytest.warns(ConvergenceWarning):
        assert rlm("y ~ x", DATA).fit(maxiter=1).bse.isna().all()
    with pytest.warns(RankWarning, match="scale is 0"):
        assert_allclose(
            rlm("y ~ x", DATA.assign(y=DATA.x + (DATA.z > 0.9))).fit("mm").params["x"], 1
        )


def test_quantreg_matches_rq():
    with warnings.catch_warnings(action="ignore"):
        fit = quantreg("y ~ x + z + g", DATA).fit(R["levels"])
    assert_allclose([fit[q].loss for q in fit], R["loss"], rtol=1e-12)
    assert_allclose(fit.predict(DATA)[0.31], fit[0.31].fittedvalues)
    line = fit.plot_coefficients(terms="x").axes[0].lines[0]
    assert_allclose(line.get_xydata(), np.c_[R["levels"], fit.params.loc["x"]])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0.25, 0.5, 0.9]), st.booleans())
def test_quantreg_solves_the_linear_programme_and_knows_when_others_do(seed, q, tied):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(12, 40))
    x = np.c_[np.ones(n), np.arange(n) % 2, rng.integers(4, size=n) if tied else rng.normal(size=n)]
    y = rng.integers(5, size=n) * 1.0 if tied else rng.normal(size=n)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = QuantReg(y, x).fit(q)
    costs = np.r_[0, 0, 0, np.full(n, q), np.full(n, 1 - q)]
    limits = {
        "A_eq": np.c_[x, np.eye(n), -np.eye(n)],
        "b_eq": y,
        "bounds": [(None, None)] * 3 + [(0, None)] * 2 * n,
    }
    assert_allclose(fit.loss, least := optimize.linprog(costs, **limits).fun, rtol=1e-10)
    probe = np.r_[1, np.e, np.pi**2, np.zeros(2 * n)]
    width = -sum(
        optimize.linprog(side * probe, [costs], [least + 1e-11], **limits).fun for side in (1, -1)
    )
    assert any("not unique" in str(each.message) for each in caught) == (width > 1e-5)


@pytest.mark.parametrize("q", [0.02, 0.5])
@pytest.mark.filterwarnings("ignore::linstat.RankWarning")
def test_thinning_many_rows_is_exact(q):
    rng = np.random.default_rng(1)
    x = np.c_[np.ones(30_001), np.sort(rng.exponential(size=30_001)), np.arange(30_001) < 3]
    fit = QuantReg(x[:, 1] * rng.standard_cauchy(30_001), x).fit(q)
    basis = np.argsort(np.abs(fit.resid))[:3]
    duals = np.linalg.solve(
        x[basis].T, -np.delete(q - (fit.resid < 0), basis) @ np.delete(x, basis, 0)
    )
    assert ((duals > q - 1 - 1e-7) & (duals < q + 1e-7)).all()


def test_quantreg_has_statsmodels_errors_on_request():
    for vcov, tolerance in (("iid", 1e-4), ("robust", 0.03)):
        fit = quantreg("y ~ x + z", DATA).fit(0.4, vcov)
        theirs = smf.quantreg("y ~ x + z", DATA).fit(0.4, vcov, p_tol=1e-10)
        assert_allclose(fit.bse, theirs.bse, rtol=tolerance)
        assert_allclose(fit.prsquared, theirs.prsquared, rtol=1e-5)


def test_ratings_that_clearly_differ_are_told_apart():
    rng, x = np.random.default_rng(0), np.arange(1000) % 2
    y = rng.choice(5, 1000, p=[0.1, 0.2, 0.4, 0.2, 0.1]) + x
    fit = quantreg("y ~ x", {"y": y, "x": x}).fit()
    assert fit.params["x"] == pytest.approx(1)
    assert fit.pvalues["x"] < 1e-4
    assert_allclose(fit.anova()["pvalue"], fit.pvalues["x"])


def test_the_adaptive_errors_tend_to_the_true_ones():
    rng, x = np.random.default_rng(0), np.arange(40_001) % 4 == 0
    fit = QuantReg(rng.normal(size=len(x)) * (1 + 4 * x), np.c_[x, ~x] * 1.0).fit(0.90001)
    # The normal density at its ninth decile is 0.1755.
    assert_allclose(fit.bse, 0.3 / 0.1755 * np.array([5 / 100, 1 / 30_000**0.5]), rtol=0.1)


def test_the_sandwich_covers_under_unequal_spreads():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        x = rng.uniform(-1, 1, 400)
        lower, upper = (
            QuantReg((0.3 + x**2) * rng.normal(size=400), np.c_[x**0, x]).fit().conf_int()[1]
        )
        covered += lower < 0 < upper
    assert 0.91 < covered / 300 < 0.99


@pytest.mark.parametrize("q", [0, 1, 50, [0.5, -0.1], []])
def test_q_must_be_a_probability(q):
    with pytest.raises(ArgumentError, match="q"):
        quantreg("y ~ x", DATA).fit(q)


@pytest.mark.parametrize(
    ("make", "settings"), [(rlm, {"norm": "bisquare"}), (quantreg, {"q": 0.4})]
)
def test_dask_gives_the_same(make, settings):
    fits = (
        make("y ~ x + z", data).fit(cluster="firm", **settings)
        for data in (DATA, dd.from_pandas(DATA, 2))
    )
    assert_allclose(*(fit.coef_table() for fit in fits), rtol=1e-7)


def test_rejected_leverage_points_lend_no_precision():
    fit = rlm("y ~ far + z + g", DATA).fit("mm")
    # MASS divides the variance of the slopes by n - 1, and statsmodels by n.
    assert_allclose(fit.bse.iloc[[0, 3, 4, 1, 2]], R["rlm"]["mm"]["weighted_se"], rtol=3e-4)
    data = DATA.assign(y=DATA.x + DATA.z, x=DATA.x.where(DATA.index > 0, 99_999))
    assert_allclose(rlm("y ~ x", data).fit("mm").bse, rlm("y ~ x", data[1:]).fit().bse, rtol=0.1)


def test_the_errors_of_the_bisquare_leave_out_rejected_leverage():
    data = DATA.assign(y=DATA.z, x=DATA.x.where(DATA.index > 1, 30))
    data.loc[:1, "y"] = [-9, 9]
    fit = rlm("y ~ x", data).fit("bisquare")
    assert_allclose(fit.bse, rlm("y ~ x", data[2:]).fit("bisquare").bse, rtol=0.1)
    theirs = smf.rlm("y ~ x", data, M=sm.robust.norms.TukeyBiweight()).fit(tol=1e-13, conv="coefs")
    assert_allclose(rlm("y ~ x", data).fit("bisquare", cov="H1").bse, theirs.bse, rtol=1e-6)


def lines(seed, n=120):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "y"])
    data["g"] = rng.choice(list("abc"), n)
    return data.assign(y=data.y + 2 * data.x - 2 * data.z, k=np.arange(n) // 2)


@pytest.mark.parametrize("far", [1e6, -1e9, 1e15, 9.97e36])
@pytest.mark.parametrize("columns", ["y", "x", "xz", "xzy"])
def test_mm_does_not_care_how_far_a_rejected_row_is(columns, far):
    for seed, options in enumerate([{}, {"cluster": "k"}]):
        data, tables = lines(seed), []
        for size in (60, far):
            data.loc[:3, list(columns)] = size * np.array([1, 1.5, -3])[: len(columns)]
            fit = rlm("y ~ x + z + g", data).fit("mm", **options)
            tables.append(fit.coef_table()[["coef", "se"]])
        assert_allclose(*tables, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "setting"), [(rlm, "huber"), (rlm, "bisquare"), (quantreg, 0.413)]
)
def test_a_fill_value_in_the_response_is_one_more_outlier(make, setting):
    for data in map(lines, range(8)):
        fits = (
            make("y ~ x + z + g", data.assign(y=data.y.mask(data.index == 0, size))).fit(setting)
            for size in (100, 9.97e36)
        )
        assert_allclose(*(fit.coef_table()[["coef", "se"]] for fit in fits), atol=1e-6)


def test_far_rows_on_the_line_keep_their_weight():
    data = lines(0)
    data.loc[:2, ["x", "y"]] += np.outer([1, 2, 3], [1e9, 2e9])
    for norm in ("mm", "huber"):
        with pytest.warns(DataWarning, match="'x' are so far"):
            fit = rlm("y ~ x + z", data).fit(norm)
        assert_allclose(fit.params["x"], 2, atol=1e-8)
        assert_allclose(fit.bse, smf.ols("y ~ x + z", data).fit().bse, rtol=0.25)


@pytest.mark.parametrize("norm", ["huber", "bisquare", "mm"])
@pytest.mark.parametrize("level", [0, 3.7])
@pytest.mark.parametrize("others", [1, 12, 30])
def test_a_mostly_constant_response_has_no_scale(norm, level, others):
    data = lines(0).assign(y=level + (np.arange(120) < others) * np.arange(1, 121))
    with pytest.warns((RankWarning, ConvergenceWarning)):
        fit = rlm("y ~ x", data).fit(norm, cov_type="HC1")
    assert fit.pvalues.isna().all()


@pytest.mark.parametrize(
    ("make", "setting", "gross"),
    [(quantreg, 0.31, 1e12), (quantreg, 0.31, 1e100), (rlm, "huber", 1e37), (rlm, "mm", 1e16)],
)
def test_the_size_of_an_outlier_does_not_matter(make, setting, gross):
    fits = [
        make("y ~ x + z", DATA.assign(y=DATA.y.where(DATA.index != 3, size))).fit(setting)
        for size in (1e3, gross)
    ]
    assert_allclose(*(fit.coef_table()[["coef", "se"]] for fit in fits), rtol=1e-7)


def test_a_quantile_beyond_the_rows_warns():
    with pytest.warns(DataWarning, match="too few to trust"):
        quantreg("y ~ x", DATA).fit(1e-4)


def test_statsmodels_defaults_may_be_spelt_out():
    rlm("y ~ x", DATA).fit(tol=1e-8, scale_est="mad", cov="H1", conv="coefs")
    quantreg("y ~ x", DATA).fit(0.31, kernel="epa", bandwidth="hsheather")
    with pytest.raises(ArgumentError, match="cov"):
        rlm("y ~ x", DATA).fit(cov="H2")


@pytest.mark.parametrize("vcov", ["sandwich", "robust"])
def test_quantile_errors_do_not_depend_on_units(vcov):
    fits = (quantreg(f"I(y * {unit}) ~ x", DATA).fit(0.31, vcov) for unit in (1, 1e18))
    assert_allclose(*(fit.tvalues for fit in fits))


def test_quantiles_of_single_clusters_have_no_clustered_error():
    data = pd.DataFrame({"k": np.arange(204) % 4, "y": np.random.default_rng(0).normal(size=204)})
    fit = quantreg("y ~ C(k)", data)
    with pytest.warns(RankWarning):
        fit = fit.fit(cluster="k")
    assert fit.pvalues.isna().all()


@pytest.mark.parametrize("norm", ["huber", "bisquare", "mm"])
@pytest.mark.parametrize("outlier", [50, 1e20])
def test_a_huge_effect_is_no_outlier(norm, outlier):
    data = lines(0).assign(rare=np.arange(120) >= 105)
    data.loc[0, "y"] = outlier
    small = rlm("y ~ x + z + rare", data).fit(norm)
    huge = rlm("I(y + 1e5 * rare) ~ x + z + rare", data).fit(norm)
    assert_allclose(huge.params - [0, 1e5, 0, 0], small.params, atol=1e-6)
    assert_allclose(huge.bse, small.bse, rtol=1e-6)
