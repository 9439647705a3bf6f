"""Every family times every follow-up: a value checked by brute force, or the stated reason."""

import inspect
import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linstat
from linstat import LinstatError, SurveyDesign, UnavailableError
from linstat.results.capabilities import FOLLOW_UPS
from tests.contract.case import DATA, TERMS, cases, first, fit_of
from tests.thresholds import lowered

pytestmark = pytest.mark.filterwarnings("ignore::linstat.exceptions.LinstatWarning")
each_family = pytest.mark.parametrize("family", list(cases()))


def table(fit):
    return fit.coef_table()


def covariance(fit):
    if hasattr(type(fit), "posterior"):
        return fit.posterior.cov
    if not hasattr(fit, "cov_params"):
        return fit.coef_distribution().cov
    return fit.cov_params()


def predictions(fit, data=DATA):
    return np.asarray(fit.predict(data)).reshape(len(data), -1)


def smaller(case):
    return first(case.fit("x + z"))


def left_out(case, rows):
    return table(first(case.fit(data=DATA.drop(rows))))["coef"].to_numpy()


def bse(case, fit):
    assert_allclose(table(fit)["se"], np.sqrt(np.diag(covariance(fit))), rtol=1e-9)


def conf_int(case, fit):
    lower, upper = np.asarray(fit.conf_int(0.1)).T
    coef, se = table(fit)[["coef", "se"]].to_numpy().T
    # Within the difference between normal, t and inverted tests.
    assert_allclose((upper - lower) / se, 2 * stats.norm.ppf(0.95), rtol=0.5)
    assert ((lower < coef) & (coef < upper)).all()


def t_test(case, fit):
    contrast = np.arange(len(table(fit))) - 1.5
    test = fit.t_test(contrast)
    assert_allclose(test.effect, contrast @ table(fit)["coef"])
    assert_allclose(test.sd.item() ** 2, contrast @ np.asarray(covariance(fit)) @ contrast)


def dropped(case, fit):
    """Return the Wald statistic and the count of the coefficients that `smaller` lacks."""
    own = ~table(fit).index.isin(table(smaller(case)).index)
    coef, cov = table(fit)["coef"].to_numpy()[own], np.asarray(covariance(fit))[np.ix_(own, own)]
    return coef @ np.linalg.solve(cov, coef), own.sum()


def anova(case, fit):
    line, (wald, df) = fit.anova(2, test="Chisq").loc["g"], dropped(case, fit)
    if "deviance" in line:
        small = smaller(case)
        # A negative binomial's analysis holds alpha, so it has the greater rise.
        rise = 2 * (fit.llf - small.llf)
        if hasattr(fit, "alpha") and hasattr(fit, "deviance"):
            assert rise <= line["deviance"] < 1.1 * rise
        else:
            rise = small.deviance - fit.deviance if hasattr(fit, "deviance") else rise
            assert line["deviance"] == pytest.approx(rise, rel=1e-6)
    else:
        assert line.get("statistic", line.get("Chisq")) == pytest.approx(wald)
    assert line["df"] == df


def compare_f_test(case, fit):
    test, (wald, df) = fit.compare_f_test(smaller(case)), dropped(case, fit)
    unbiased = fit.df_resid / fit.nobs if case.make is linstat.mle else 1
    if fit.cov_type == "CR2" or case.make is linstat.quantreg:
        # Hotelling's test shrinks F by the degrees of freedom that it loses.
        df_denom = fit.anova(2).loc["g", "df_denom"]
        unbiased = df_denom / (df_denom + df - 1)
    assert (test.statistic, test.df_diff) == (pytest.approx(unbiased * wald / df), df)


def compare_lr_test(case, fit):
    small = smaller(case)
    test, rise = fit.compare_lr_test(small), 2 * (fit.llf - small.llf)
    if case.model.get("family") == "gamma":
        rise = (small.deviance - fit.deviance) / fit.scale
    assert test.statistic == pytest.approx(rise, rel=1e-6)
    assert test.df_diff == dropped(case, fit)[1]


def delta_method(case, fit):
    at = table(fit).index.get_loc(case.slope)
    value, variance = table(fit)["coef"].iloc[at], np.asarray(covariance(fit))[at, at]
    found = fit.delta_method(f"exp({case.slope})").iloc[0]
    assert_allclose(found[["estimate", "se"]], np.exp(value) * np.array([1, variance**0.5]))


def get_prediction(case, fit):
    found = fit.get_prediction(DATA[:5])
    assert_allclose(np.reshape(found.predicted_mean, (5, -1)), predictions(fit, DATA[:5]))
    frame = found.summary_frame()
    assert frame["mean"].between(frame["mean_ci_lower"], frame["mean_ci_upper"]).all()
    found = fit.get_prediction(DATA[:5], **case.latent)
    names = table(fit).index.tolist()
    if "|" not in case.formula and names == fit.model.exog_names and hasattr(fit, "bse"):
        x, found = fit.model.exog[:5], getattr(found, "linpred", found)
        assert_allclose(found.se_mean**2, np.diag(x @ np.asarray(covariance(fit)) @ x.T))


def on_grid(case, fit):
    """Return the linear predictor at each level of g, averaged over any groups."""
    options = {"random_effects": False} if "(1" in case.formula else case.latent
    means = DATA[["x", "z", "u"] if "s(u" in case.formula else ["x", "z"]].mean()
    grids = (DATA.assign(**means, g=level) for level in "abc")
    link = case.link or np.asarray
    if case.make is linstat.glmer:
        options, link = options | {"which": "linear"}, np.asarray
    return np.array([np.mean(link(np.asarray(fit.predict(g, **options)))) for g in grids])


def adjusted_means(case, fit):
    assert_allclose(fit.adjusted_means("g")["mean"], on_grid(case, fit), atol=1e-9)


def adjusted_differences(case, fit):
    a, b, c = on_grid(case, fit)
    assert_allclose(fit.adjusted_differences("g")["difference"], [a - b, a - c, b - c])


def vif(case, fit):
    assert fit.vif().loc["z", "vif"] == pytest.approx(1, abs=0.1)
    copied = first(case.fit(data=DATA.assign(z=DATA.x + 0.1 * DATA.z)))
    assert copied.vif().loc["z", "vif"] > 50


def predict(case, fit):
    assert_allclose(predictions(fit), np.reshape(fit.fittedvalues, (len(DATA), -1)), atol=1e-10)


def evaluate(case, fit):
    scores, response = fit.evaluate(DATA), DATA[fit.model.endog_names]
    if response.dtype == "category":
        chances = predictions(fit)[range(len(DATA)), response.cat.codes]
        assert scores["deviance"] == pytest.approx(-2 * np.log(chances).mean())
    else:
        assert scores["rmse"] == pytest.approx(
            np.sqrt(np.mean((fit.predict(DATA) - response) ** 2))
        )


def average(case, fit, **changes):
    data = DATA.assign(**changes)
    # A new group stands for the population.
    return predictions(fit, data.assign(firm=-1) if "(1" in case.formula else data).mean(axis=0)


def marginal_effects(case, fit):
    up, down = (average(case, fit, z=DATA.z + step) for step in (1e-5, -1e-5))
    assert_allclose(fit.marginal_effects("z")["estimate"], (up - down) / 2e-5, 1e-6, 1e-9)
    changes = [average(case, fit, g=level) - average(case, fit, g="a") for level in "bc"]
    assert_allclose(fit.marginal_effects("g")["estimate"], np.ravel(changes), atol=1e-10)


def average_predictions(case, fit):
    assert_allclose(fit.average_predictions({"z": 1})["estimate"], average(case, fit, z=1))


def plot_diagnostics(case, fit):
    assert sum(ax.has_data() for ax in fit.plot_diagnostics().axes) >= 4


def check_assumptions(case, fit):
    # Under the right mean the test of its shape is quiet, and it finds a bent predictor.
    assert fit.check_assumptions().loc["RESET", "pvalue"] > 0.001
    bent = DATA.assign(x=np.exp(2.5 * (DATA.eta + 3 * DATA.x).rank(pct=True) ** 3), z=DATA.v)
    bent = bent.assign(u=bent.x + 0.1 * DATA.u, v=DATA.z)
    copies = [bent.assign(pair=DATA.pair + 60 * at) for at in range(12)]
    wrong = first(case.fit(data=pd.concat(copies, ignore_index=True)))
    assert wrong.check_assumptions().loc["RESET", "verdict"] == "doubtful"


def leverage(case, fit):
    values = np.asarray(fit.leverage)
    assert ((values >= 0) & (values < 1)).all()
    if case.linear:
        moved = first(case.fit(data=DATA.assign(y=DATA.y + 1e-4 * (DATA.index == 7))))
        assert (moved.fittedvalues - fit.fittedvalues)[7] == pytest.approx(1e-4 * values[7], 1e-4)
    elif hasattr(fit, "df_resid") and "(1" not in case.formula:
        assert -1e-6 < values.sum() - (fit.nobs - fit.df_resid) < (1e-6 if case.is_concave else 1)


def get_influence(case, fit):
    influence = fit.get_influence()
    assert_allclose(influence.hat_matrix_diag, fit.leverage)
    assert influence.summary_frame()["cooks_d"].between(0, np.inf, inclusive="left").all()
    if hasattr(fit, "t_test") and case.one_step:
        changes = [table(fit)["coef"] - left_out(case, row) for row in (3, 50, 111)]
        bound = case.one_step * np.abs(changes).max()
        assert_allclose(influence.dfbeta[[3, 50, 111]], changes, atol=bound)


def hat_matrix(case, fit):
    hat = np.asarray(fit.hat_matrix)
    if case.link is None:
        assert_allclose(hat @ DATA.y, fit.fittedvalues, atol=1e-9)
    else:
        assert_allclose(hat @ hat, hat, atol=1e-9)


def get_robustcov_results(case, fit):
    clusters = DATA.firm // 3
    found = table(fit.get_robustcov_results("CR3", groups=clusters))["se"]
    assert_allclose(table(first(case.fit(cov_type="CR3", cluster=clusters)))["se"], found)
    if case.one_step:
        changes = [left_out(case, DATA.index[clusters == at]) for at in range(10)]
        squares = np.sum((changes - table(fit)["coef"].to_numpy()) ** 2, axis=0)
        assert_allclose(found, np.sqrt(0.9 * squares), rtol=case.one_step)


def bootstrap(case, fit):
    draws = fit.bootstrap(25).draws
    assert draws.columns.tolist() == table(fit).index.tolist()
    centre, spread = draws[case.slope].mean(), draws[case.slope].std()
    assert abs(centre - table(fit)["coef"][case.slope]) < spread
    if hasattr(fit, "bse"):
        assert 0.5 < spread / table(fit)["se"][case.slope] < 2.5


def aic(case, fit):
    small = smaller(case)
    rise, count = 2 * (fit.llf - small.llf), dropped(case, fit)[1]
    assert fit.aic - small.aic == pytest.approx(2 * count - rise)
    assert fit.bic - small.bic == pytest.approx(np.log(fit.nobs) * count - rise)


def under(case, **model):
    """Return the case without its own weights."""
    others = {name: value for name, value in case.model.items() if name != "weights"}
    return replace(case, model=others | model)


def design(case, fit):
    units = DATA.firm // 3
    found = first(under(case, design=SurveyDesign(psu=units)).fit())
    plain = first(under(case).fit()) if "weights" in case.model else fit
    # A quantile's scores nearly cancel, and what is left is taken out in another way.
    expected = table(plain.get_robustcov_results("CR0", groups=units))["se"] * np.sqrt(10 / 9)
    assert_allclose(table(found)["se"], expected, 0.1 if case.make is linstat.quantreg else 1e-6)
    assert found.anova(2).loc["g", "df_denom"] < 10
    assert "design-based" in str(found.summary())
    if "|" in case.formula or "groups" in case.model:
        return
    weights = 1 + (DATA.eta > 0.3)
    found = first(under(case, design=SurveyDesign(100 * weights, psu=units)).fit())
    whole = first(under(case).fit(data=DATA.loc[DATA.index.repeat(weights)]))
    atol = 2e-3 if case.make is linstat.rlm else 1e-6
    assert_allclose(table(found)["coef"], table(whole)["coef"], atol=atol)
    effects = (each.marginal_effects("z")["estimate"] for each in (found, whole))
    assert_allclose(*effects, atol=atol)


def pool(case, fit):
    kept = DATA.index % 5 > 0
    imputed = DATA.assign(z=DATA.z.where(kept, DATA.v), y=DATA.y.where(kept, DATA.y + DATA.v / 9))
    other = first(case.fit(data=imputed))
    pooled, fits = linstat.pool([fit, other]), (fit, other)

    def check(member, column):
        tables = [member(each) for each in fits]
        values, errors = (np.array([t[name] for t in tables]) for name in (column, "se"))
        total = np.mean(errors**2, axis=0) + 1.5 * values.var(axis=0, ddof=1)
        assert_allclose(member(pooled)[[column, "se"]].T, [values.mean(axis=0), total**0.5], 1e-7)

    check(table, "coef")
    assert case.slope in str(pooled.summary())
    assert f"{table(pooled)['se'][case.slope]:.4f}" in str(linstat.summary_col([pooled]))
    if hasattr(fit, "by_period"):
        check(lambda each: each.by_period(), "estimate")
        return
    check(lambda each: each.marginal_effects("z"), "estimate")
    if not fit.capabilities()["adjusted_means"]:
        check(lambda each: each.adjusted_means("g"), "mean")
    line = pooled.anova().loc["g"]
    names = table(fit).index[table(fit).index.str.contains("g[", regex=False)]
    joint = pooled.f_test(np.eye(len(table(fit)))[table(fit).index.get_indexer(names)][:9])
    assert 0 < line["pvalue"] < 1
    if line["df"] == len(names):
        # Satterthwaite's degrees of freedom depend a little on how a hypothesis is written.
        assert line["statistic"] == pytest.approx(joint.fvalue)
        assert line["df_denom"] == pytest.approx(joint.df_denom, 1e-2)


CALLS = {
    "pool": None,
    "design": None,
    "t_test": lambda fit: fit.t_test(np.ones(len(table(first(fit))))).pvalue,
    "compare_f_test": None,
    "compare_lr_test": None,
    "delta_method": None,
    "get_prediction": lambda fit: fit.get_prediction(DATA).summary_frame(),
    "adjusted_means": lambda fit: fit.adjusted_means("g"),
    "adjusted_differences": lambda fit: fit.adjusted_differences("g"),
    "predict": lambda fit: fit.predict(DATA),
    "evaluate": lambda fit: fit.evaluate(DATA),
    "plot_diagnostics": None,
    "check_assumptions": lambda fit: fit.check_assumptions()["statistic"],
    "get_influence": lambda fit: fit.get_influence().summary_frame(),
    "get_robustcov_results": None,
    "bootstrap": None,
}


def value_of(fit, name):
    """Return the numbers that a follow-up gives with the simplest arguments."""
    if name in CALLS:
        return CALLS[name](fit)
    member = getattr(fit, name)
    return member() if callable(member) else member


def cheap(fit):
    reasons = fit.capabilities()
    return [name for name in reasons.index[reasons == ""] if CALLS.get(name, True)]


@each_family
@pytest.mark.parametrize("name", list(FOLLOW_UPS))
def test_a_cell_is_right_or_says_why_not(family, name):
    case, fit = cases()[family], first(fit_of(family))
    if name in case.apart:
        pytest.skip("tested with its family")
    if not (reason := fit_of(family).capabilities()[name]):
        globals()[name](case, fit)
        return
    if name == "design":
        assert "design" not in inspect.signature(case.make).parameters
        return
    if name == "pool":
        with pytest.raises(UnavailableError, match=re.escape(reason)):
            linstat.pool([fit, fit])
        return
    arguments = {"adjusted_means": ["g"], "adjusted_differences": ["g"]}.get(name, [])
    with pytest.raises(UnavailableError) as refusal:
        getattr(fit, name)(*[fit] * name.startswith("compare"), *arguments)
    assert reason in str(refusal.value)


@each_family
def test_large_data_paths_give_the_same(family):
    fit = fit_of(family)
    with lowered():
        large = cases()[family].fit()
        found = {name: value_of(large, name) for name in cheap(fit)}
    for name, value in found.items():
        expected = np.asarray(value_of(fit, name), dtype=float)
        size = np.nanmedian(np.abs(expected[np.isfinite(expected)]))
        # The search of a large mixed model stops at a gain of 1e-10, which is 1e-5 in a variance.
        rtol = 1e-4 if "(1" in cases()[family].formula else 2e-6
        assert_allclose(value, expected, rtol, rtol * size, err_msg=name)


@each_family
@pytest.mark.parametrize("remove_data", [False, True])
def test_a_saved_fit_does_what_it_says_it_can(family, remove_data):
    fit = fit_of(family)
    fit.save(file := io.BytesIO(), remove_data=remove_data)
    saved = linstat.load(file)
    assert remove_data or saved.capabilities().equals(fit.capabilities())
    for name in cheap(fit):
        if name in cheap(saved):
            assert_allclose(value_of(saved, name), value_of(fit, name), 1e-9, 1e-12, err_msg=name)
        else:
            with pytest.raises(LinstatError, match="rows"):
                value_of(saved, name)


@each_family
def test_dask_does_what_it_says_it_can(family):
    dd = pytest.importorskip("dask.dataframe")
    fit, case = fit_of(family), cases()[family]
    if not case.on_dask:
        with pytest.raises(LinstatError, match="in memory"):
            case.fit(data=dd.from_pandas(DATA, 2))
        return
    lazy = first(case.fit(TERMS, dd.from_pandas(DATA, 2)))
    for name in {"marginal_effects", "get_influence", "bse"}.intersection(cheap(lazy)):
        found = value_of(lazy, name)
        found = found.compute() if hasattr(found, "compute") else found
        assert_allclose(found, value_of(first(fit), name), 1e-6, 1e-8, err_msg=name)


def test_several_fits_forward_to_each():
    both, small = fit_of("ols, several"), cases()["ols, several"].fit("x + z")
    for name in both:
        assert both.anova(2).loc[name].equals(both[name].anova(2))
        assert both.aic[name] == both[name].aic
        assert both.compare_f_test(small).pvalue[name] == both[name].compare_f_test(small[name])[1]
        assert_allclose(both.get_prediction(DATA)[name].se, both[name].get_prediction(DATA).se)
    assert linstat.anova_lm(small, both).loc["y2"].equals(linstat.anova_lm(small["y2"], both["y2"]))
