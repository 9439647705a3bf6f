"""First stages as fits, Kleibergen and Paap's F, GMM and the wild bootstrap, by their formulas."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm

import linstat
from linstat import ArgumentError, DataError, iv, ols, summary_col


def _data(count=240):
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(count, 5)), columns=["x", "a", "b", "c", "v"])
    data["g"], data["h"] = np.arange(count) % 20, rng.integers(6, size=count)
    data["kind"], data["w"] = rng.choice(list("pqr"), count), rng.uniform(0.5, 2, count)
    data["d"] = data.a + data.b / 2 + data.x + data.v
    data["e"] = data.c - data.a / 2 + rng.normal(size=count)
    data["y"] = data.d / 4 + data.v + rng.normal(size=count) * np.exp(data.a / 2)
    return data


DATA = _data()


def columns(terms):
    """Return some columns of the design, times the roots of the weights."""
    return ols(f"v ~ {terms}", DATA).exog * np.sqrt(DATA.w.to_numpy())[:, None]


def less(values, controls):
    return values - controls @ np.linalg.lstsq(controls, values, rcond=None)[0]


def meat(scores, by):
    sums = scores if by is None else pd.DataFrame(scores).groupby(DATA[by]).sum().to_numpy()
    return sums.T @ sums


def plain(by):
    return {"cov_type": "CR0", "cluster": by} if by else {"cov_type": "HC0"}


@pytest.mark.parametrize("effects", ["", " | h"])
def test_the_stages_are_ordinary_fits(effects):
    data = DATA.assign(y=DATA.y.mask(DATA.index < 5))
    controls, instruments = "x + kind", "a + np.exp(b) + c:kind"
    fit = iv(f"y ~ {controls} + [d + e ~ {instruments}]{effects}", data, weights="w").fit(
        cluster="g"
    )
    stages = fit.first_stage_fits() | {"y": fit.reduced_form()}
    for name, ours in stages.items():
        made = ols(f"{name} ~ {controls} + {instruments}{effects}", data[5:], weights="w")
        theirs = made.fit(cluster="g")
        pd.testing.assert_frame_equal(ours.coef_table(), theirs.coef_table(), check_like=True)
        assert_allclose(ours.predict(DATA[:9]), theirs.predict(DATA[:9]))
    table = summary_col([*stages.values(), fit]).tables[0]
    assert table.loc["Conditional F, d"].iloc[-1] == f"{fit.first_stage().conditional_F['d']:.1f}"


def test_tables_show_the_effective_f():
    fit = iv("y ~ [d ~ a + b]", DATA).fit(cov_type="HC1")
    shown = summary_col([fit]).tables[0].loc["Effective F, d"].item()
    assert shown == f"{fit.first_stage().effective_F.item():.1f}"


@pytest.mark.parametrize("by", [None, "g"])
def test_kleibergen_paap(by):
    d, z = (less(columns(f"0 + {terms}"), columns("x")) for terms in ("d + e", "a + b + c"))
    z, d = (each @ np.linalg.inv(sqrtm(each.T @ each)) for each in (z, d))
    theta, errors = z.T @ d, less(d, z)
    left, _, right = np.linalg.svd(theta)
    turn = np.kron(right[1:], left[:, 1:].T)
    variance = meat(np.hstack([z * errors[:, [0]], z * errors[:, [1]]]), by)
    value = turn @ theta.T.ravel()
    rk = value @ np.linalg.solve(turn @ variance @ turn.T, value)
    model = iv("y ~ x + [d + e ~ a + b + c]", DATA, weights="w")
    test = model.fit(**plain(by)).kleibergen_paap()
    assert (test.statistic, test.df) == (pytest.approx(rk / 3), 2)
    least = np.linalg.eigvals(np.linalg.solve(errors.T @ errors, theta.T @ theta)).real.min()
    assert model.fit().kleibergen_paap().statistic == pytest.approx(least * (240 - 5) / 3)
    one = iv("y ~ x + [d ~ a + b]", DATA).fit(cluster=by)
    assert one.kleibergen_paap().statistic == pytest.approx(one.first_stage().F.item())


@pytest.mark.parametrize(("by", "effects"), [(None, ""), ("g", ""), ("g", " | h")])
def test_two_step_gmm(by, effects):
    y, x, z = columns("0 + y")[:, 0], columns("x + d"), columns("x + a + b + c")
    if effects:
        y, x, z = (less(each, columns("C(h)")) for each in (y, x[:, 1:], z[:, 1:]))
    first = np.linalg.lstsq(x - less(x, z), y, rcond=None)[0]
    weight = np.linalg.inv(meat(z * (y - x @ first)[:, None], by))
    pull = np.linalg.solve(x.T @ z @ weight @ z.T @ x, x.T @ z @ weight)
    errors = y - x @ pull @ z.T @ y
    fit = iv(f"y ~ x + [d ~ a + b + c]{effects}", DATA, weights="w").fit("gmm", **plain(by))
    assert_allclose(fit.params, pull @ z.T @ y)
    assert_allclose(fit.cov_params(), pull @ meat(z * errors[:, None], by) @ pull.T)
    assert fit.sargan().statistic == pytest.approx(errors @ z @ weight @ z.T @ errors)
    fit.save(file := io.BytesIO())
    file.seek(0)
    assert str(linstat.load(file).summary()) == str(fit.summary())


def test_what_gmm_needs():
    exact, model = iv("y ~ [d ~ a]", DATA), iv("y ~ x + [d ~ a + b + c]", DATA)
    assert_allclose(exact.fit("gmm").coef_table(), exact.fit(cov_type="HC1").coef_table())
    with pytest.raises(DataError, match="too few clusters"):
        model.fit("gmm", cluster="kind")
    with pytest.raises(ArgumentError, match="robust covariance"):
        model.fit("gmm", cov_type="fixed scale")


@pytest.mark.parametrize("effects", ["", "g", "h", "g + h"])
def test_the_wild_bootstrap_refits_both_stages(effects):
    null, draws = 0.27, 99
    controls = columns(
        " + ".join(["x", *(f"C({each})" for each in effects.replace("+", "").split())])
    )
    y, d, *z = less(columns("0 + y + d + a + b"), controls).T
    z = np.transpose(z)

    def statistic(y, d):
        y, d = less(y, controls), less(d, controls)
        fitted = d - less(d, z)
        estimate = fitted @ y / (fitted @ d)
        variance = meat((fitted * (y - estimate * d))[:, None], "g").item()
        return abs(estimate - null) * (fitted @ d) / np.sqrt(variance)

    errors = y - null * d
    explained = z @ np.linalg.lstsq(np.column_stack([z, errors]), d, rcond=None)[0][:2]
    found = []
    for signs in np.random.default_rng(0).choice([-1.0, 1.0], (draws, 20))[:, DATA.g]:
        drawn = explained + signs * (d - explained)
        found.append(statistic(null * drawn + signs * errors, drawn))
    bar = f" | {effects}" if effects else ""
    fit = iv(f"y ~ x + [d ~ a + b]{bar}", DATA, weights="w").fit(cluster="g")
    test = fit.wild_bootstrap("d", null, draws=draws)
    assert test.pvalue == (1 + np.sum(np.array(found) >= statistic(y, d))) / (1 + draws)
    assert 0.05 < test.pvalue < 0.95
    assert fit.wild_bootstrap("d", test.conf_int()[1] + 1e-6, draws=draws).pvalue <= 0.05
    with pytest.raises(ArgumentError, match="one endogenous coefficient"):
        fit.wild_bootstrap("x")
