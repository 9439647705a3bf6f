"""Instrumental variables against the textbook matrices. test_absorbed.py has fixest's values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigvals

from linstat import DataError, DataWarning, FormulaError, RankWarning, iv, ols
from tests.regression.panel_cases import KEPT

FORMULA = "y ~ x + [d ~ z1 + z2]"
N, Y = len(KEPT), KEPT.y.to_numpy()
X, Z = (np.c_[np.ones(N), KEPT[names]] for names in (["x", "d"], ["x", "z1", "z2"]))
P = Z @ np.linalg.pinv(Z)
KINDS = [
    {},
    {"cov_type": "HC1", "use_t": True},
    {"cluster": "state"},
    {"cov_type": "CR2", "cluster": "firm"},
]


def test_liml_is_the_k_class_at_the_least_variance_ratio():
    both, m = KEPT[["y", "d"]].to_numpy(), np.eye(N) - P
    kappa = eigvals(
        both.T @ (both - X[:, :2] @ np.linalg.pinv(X[:, :2]) @ both), both.T @ m @ both
    ).real.min()
    bread = np.linalg.inv(X.T @ X - kappa * X.T @ m @ X)
    beta = bread @ (X.T @ Y - kappa * X.T @ m @ Y)
    fit, e = iv(FORMULA, KEPT).fit("liml"), Y - X @ beta
    assert_allclose([fit.kappa, *fit.params], [kappa, *beta])
    assert_allclose(fit.resid, e)
    assert_allclose(fit.cov_params(), bread * (e @ e) / (N - 3))
    scores = P @ X * e[:, None] @ bread
    assert_allclose(iv(FORMULA, KEPT).fit("liml", "HC0").cov_params(), scores.T @ scores)


def test_sargan_and_hansen():
    fit = iv(FORMULA, KEPT).fit()
    e = fit.resid.to_numpy()
    assert_allclose(fit.sargan().statistic, N * (e @ P @ e) / (e @ e))
    sums = (KEPT.state.to_numpy() == np.unique(KEPT.state)[:, None]) @ (Z * e[:, None])
    w = np.linalg.inv(sums.T @ sums)
    gmm = np.linalg.solve(X.T @ Z @ w @ Z.T @ X, X.T @ Z @ w @ Z.T @ Y)
    g, test = Z.T @ (Y - X @ gmm), iv(FORMULA, KEPT).fit(cluster="state").sargan()
    assert (test.name, test.df) == ("Hansen J", 1)
    assert_allclose(test.statistic, g @ w @ g)


@pytest.mark.parametrize("absorbed", ["", " | firm + year"])
@pytest.mark.parametrize("options", KINDS)
def test_the_tests_are_those_of_the_auxiliary_regressions(options, absorbed):
    def on_instruments(values):
        return ols("v ~ x + z1 + z2" + absorbed, KEPT.assign(v=values)).fit(**options)

    fit, first = iv(FORMULA + absorbed, KEPT).fit(**options), on_instruments(KEPT.d)
    stage = fit.first_stage().loc["d"]
    assert_allclose(stage["F"], first.f_test("z1, z2").fvalue)
    z = np.column_stack([ols(f"{n} ~ x" + absorbed, KEPT).fit().resid for n in ("z1", "z2")])
    pi, v = first.params.iloc[-2:], first.cov_params().iloc[-2:, -2:].to_numpy()
    assert_allclose(stage["effective_F"], pi @ z.T @ z @ pi / np.trace(v @ z.T @ z))
    control = ols("y ~ x + d + v" + absorbed, KEPT.assign(v=first.resid)).fit(**options)
    assert_allclose(fit.wu_hausman().pvalue, control.pvalues["v"])
    test = fit.anderson_rubin(0.3, alpha=0.01)
    (ends,) = test.intervals
    found = [on_instruments(KEPT.y - b * KEPT.d).f_test("z1, z2").pvalue for b in (0.3, *ends)]
    assert_allclose(found, [test.pvalue, 0.01, 0.01])


def test_absorbed_effects_are_dummies():
    fit = iv(FORMULA + " | firm + year", KEPT, weights="w").fit("liml")
    full = iv(FORMULA + " + C(firm) + C(year)", KEPT, weights="w").fit("liml")
    assert_allclose(fit.coef_table(), full.coef_table().loc[["x", "d"]])
    for name in "resid", "leverage", "rsquared":
        assert_allclose(getattr(fit, name), getattr(full, name))
    assert_allclose(fit.sargan().statistic, full.sargan().statistic)
    assert_allclose(fit.absorbed_effects["year"].iloc[1:], full.params.filter(like="year"))


def test_units_and_a_missing_constant():
    data = KEPT.round(0)
    moved = data.assign(z1=data.z1 + 1.7e12, d=data.d * 2.0**40, x=data.x + 1e9)
    fits = [iv(FORMULA, each).fit("liml", cluster="firm") for each in (data, moved)]
    assert_allclose(*(fit.tvalues[1:] for fit in fits))
    assert_allclose(*(fit.first_stage() for fit in fits))
    projected = Z[:, 1:] @ np.linalg.pinv(Z[:, 1:]) @ X[:, 1:]
    assert_allclose(iv(FORMULA + " - 1", KEPT).fit().params, np.linalg.pinv(projected) @ Y)


def test_weak_instruments_are_named_and_their_set_is_unbounded():
    fit = iv("y ~ x + [d ~ w]", KEPT).fit()
    assert "instruments are weak" in str(fit.summary())
    assert "instruments are weak" not in str(iv(FORMULA, KEPT).fit().summary())
    intervals = fit.anderson_rubin().intervals
    assert (intervals[0][0], intervals[-1][1]) == (-np.inf, np.inf)
    assert iv(FORMULA, KEPT.assign(y=KEPT.y + 5 * KEPT.z2)).fit().anderson_rubin().intervals == []


def test_two_columns_with_one_strong_instrument_between_them_are_weak():
    data = KEPT.assign(e=KEPT.d + np.random.default_rng(0).normal(size=N))
    fit = iv("y ~ x + [d + e ~ z1 + z2]", data).fit()
    first = fit.first_stage()
    assert first["F"].min() > 30
    rest = iv("d ~ x + [e ~ z1 + z2]", data).fit().resid
    expected = 2 * ols("v ~ x + z1 + z2", data.assign(v=rest)).fit().f_test("z1, z2").fvalue
    assert_allclose(first.loc["d", "conditional_F"], expected)
    assert "conditional F is below 10" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x + [d + e ~ z1]", "too few instruments: 'd'.*'e'.*'z1'"),
        ("y ~ x + [d ~ z1 + I(2 * x + 1)]", r"'I\(2 \* x \+ 1\)' cannot move 'd'"),
        ("y ~ x | firm | d ~ sector", "'sector' cannot move 'd'.*absorbed"),
        ("y ~ x | firm | sector ~ z1", "explain all of 'sector'"),
        ("y ~ x + [d + twin ~ z1 + z2]", "do not identify"),
        ("y ~ x", "needs instruments"),
    ],
)
def test_unidentified_models(formula, cause):
    data = KEPT.assign(twin=KEPT.d + KEPT.e - P @ KEPT.e)
    with pytest.raises((DataError, FormulaError), match=cause):
        iv(formula, data).fit()


def test_a_repeated_instrument_is_left_out():
    with pytest.warns(RankWarning, match="repeat"):
        fit = iv("y ~ x + [d ~ z1 + z2 + I(z1 + z2)]", KEPT).fit()
    assert_allclose(fit.first_stage(), iv(FORMULA, KEPT).fit().first_stage())
    with pytest.raises(DataError, match="none is left"):
        iv("y ~ x + [d ~ z1]", KEPT).fit().sargan()


def test_liml_of_a_perfect_fit():
    with pytest.warns(RankWarning, match="perfect"):
        fit = iv(FORMULA, KEPT.assign(y=2 * KEPT.d - KEPT.x)).fit("liml")
    assert_allclose(fit.params, [0, -1, 2], atol=1e-12)


@pytest.mark.parametrize("term", ["d:x", "I(d**2)"])
def test_a_control_made_from_an_endogenous_column_warns(term):
    with pytest.warns(DataWarning, match="treated as exogenous"):
        iv(f"y ~ x + {term} + [d ~ z1 + z2]", KEPT).fit()
    assert "as exogenous" not in str(iv(f"y ~ x + [d + {term} ~ z1 + z2]", KEPT).fit().summary())
