"""The same calls on statsmodels and on linstat give the same names, shapes and numbers.

Each call is the text of an expression, which is evaluated once with each package. The calls that
differ on purpose are in test_differences.py.
"""

import functools
import inspect
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api
import statsmodels.formula.api
from matplotlib.figure import Figure
from statsmodels.graphics import regressionplots
from statsmodels.stats.outliers_influence import OLSInfluence, variance_inflation_factor

import linstat.api
import linstat.formula.api
from tests.regression.workflow_cases import DATA

D = DATA.set_axis(DATA.index * 2 + 100)
LAGS = np.abs(np.arange(len(D)) - np.arange(len(D))[:, None])
SHARED = {"np": np, "patsy": patsy, "d": D, "sigma": 0.4**LAGS, "new": D.iloc[[5, 3, 8]]}
THEIRS = SHARED | {"sm": statsmodels.api, "smf": statsmodels.formula.api}
OURS = SHARED | {"sm": linstat.api, "smf": linstat.formula.api}
THEIRS["vif"], OURS["vif"] = variance_inflation_factor, linstat.api.stats.variance_inflation_factor
THEIRS["OLSInfluence"], OURS["OLSInfluence"] = OLSInfluence, linstat.api.stats.OLSInfluence

FRAME = "sm.add_constant(d[['x', 'z', 'flag']])"
ARRAY = "sm.add_constant(d[['x', 'z', 'flag']].to_numpy())"
MODELS = {
    "formula": "smf.ols('y ~ a + x + np.log(w) + a:z', d)",
    "no constant": "smf.ols('y ~ 0 + x + z + w', data=d)",
    "implicit constant": "smf.ols('y ~ 0 + a + x', d)",
    "subset": "sm.OLS.from_formula('y ~ C(c, Sum) + x', d, subset=d['x'] > 2)",
    "missing": "smf.ols('y ~ x + z', d.assign(x=d['x'].where(d['x'] < 8)))",
    "frame": f"sm.OLS(d['y'], {FRAME})",
    "array": f"sm.OLS(d['y'].to_numpy(), {ARRAY})",
    "series and array": f"sm.OLS(d['y'], {ARRAY})",
    "dmatrices": "sm.OLS(*patsy.dmatrices('y ~ a + x', d, return_type='dataframe'))",
    "wls": "smf.wls('y ~ a + x + z', d, weights=d['w'])",
    "wls array": f"sm.WLS(d['y'].to_numpy(), {ARRAY}, weights=d['w'].to_numpy())",
    "gls": "smf.gls('y ~ a + x + z', d, sigma=sigma)",
    "gls vector": f"sm.GLS(d['y'], {FRAME}, sigma=d['w'].to_numpy())",
}
UNWEIGHTED = [name for name in MODELS if "ls" not in name]
COVARIANCES = [
    *(f"cov_type='HC{number}'" for number in range(4)),
    "cov_type='HC3', use_t=True",
    "use_t=False",
    "cov_type='HAC', cov_kwds={'maxlags': 3}",
    "cov_type='HAC', cov_kwds={'maxlags': 2, 'kernel': 'uniform', 'use_correction': True}",
    "cov_type='cluster', cov_kwds={'groups': d['cl']}",
    "cov_type='cluster', cov_kwds={'groups': d['cl']}, use_t=True",
    "cov_type='cluster', cov_kwds={'groups': d['cl'], 'use_correction': False}",
    "cov_type='cluster', cov_kwds={'groups': d['cl'], 'df_correction': False}, use_t=True",
    "cov_type='cluster', cov_kwds={'groups': np.c_[d['cl'], np.arange(90) % 45]}, use_t=True",
    "cov_type='fixed scale', cov_kwds={'scale': 2.0}",
]


def members(prefix, names):
    return [f"{prefix}.{name}" for name in names.split()]


INFERENCE = [
    *members("fit", "bse tvalues pvalues conf_int() conf_int(0.1) cov_params() use_t cov_type"),
    *members("fit", "fvalue f_pvalue"),
    *members("fit.t_test(eye[1])", "effect sd tvalue statistic pvalue conf_int() distribution"),
    *members("fit.t_test((eye[1:3], [1, 2]))", "effect sd tvalue pvalue summary_frame()"),
    *members("fit.f_test(eye[1:3])", "fvalue statistic pvalue df_num df_denom distribution"),
    *members("fit.wald_test(eye[1:3], scalar=True)", "statistic pvalue df_denom distribution"),
    *members("fit.wald_test_terms(scalar=True)", "table summary_frame() pvalues statistic"),
    *members("fit.get_prediction()", "predicted_mean se_mean var_pred_mean"),
]
RESULTS = [
    *INFERENCE,
    *members("fit", "params fittedvalues resid wresid nobs df_model df_resid"),
    *members("fit", "rsquared rsquared_adj llf aic bic scale ssr ess centered_tss uncentered_tss"),
    *members("fit", "mse_model mse_resid mse_total condition_number normalized_cov_params"),
    *members("fit", "HC0_se HC1_se HC2_se HC3_se k_constant summary2().tables[1]"),
    *members("fit.model", "exog endog exog_names endog_names wexog wendog nobs df_model df_resid"),
    "fit.get_prediction().conf_int(alpha=0.1)",
    *members("fit", "eigenvals cov_HC0 cov_HC1 cov_HC2 cov_HC3"),
    "fit.summary2(float_format='%.1f').tables[1]",
    "fit.t_test(eye).df_denom",
    "len(fit.summary().tables)",
    "fit.summary().tables[1].data[0]",
    "np.asarray(fit.predict())",
    "np.asarray(fit.resid_pearson)",
    "np.asarray(fit.get_robustcov_results('HC1').pvalues)",
    "fit.t_test(eye[1], cov_p=2 * fit.cov_params(), use_t=False).pvalue",
    "fit.f_test(eye[1:3], invcov=np.eye(2)).fvalue",
    "fit.wald_test(eye[1:3], use_f=True, df_constraints=1, scalar=False).statistic",
]
INFLUENCE = [
    *members("influence", "hat_matrix_diag hat_diag_factor resid_studentized resid_var resid_std"),
    *members("influence", "resid_studentized_internal resid_studentized_external resid_press"),
    *members(
        "influence", "ess_press influence cooks_distance dffits dffits_internal dfbeta dfbetas"
    ),
    *members("influence", "cov_ratio sigma2_not_obsi params_not_obsi summary_frame()"),
    *members("fit.get_prediction()", "summary_frame() se_obs conf_int(obs=True)"),
    "fit.outlier_test()",
    "fit.outlier_test('fdr_bh', order=True, cutoff=0.99)",
    "fit.outlier_test('sidak', labels=[f'row{at}' for at in range(int(fit.nobs))])",
    "sm.stats.durbin_watson(fit.resid)",
    "sm.stats.jarque_bera(fit.resid)",
    "tuple(sm.stats.omni_normtest(fit.resid))",
    "sm.stats.acorr_breusch_godfrey(fit)",
    "sm.stats.acorr_breusch_godfrey(fit, nlags=2)",
    *members("sm.stats.linear_reset(fit)", "statistic pvalue df_denom"),
    "sm.stats.linear_reset(fit, [2, 4], use_f=True, cov_type='HC1').pvalue",
    "sm.stats.linear_reset(fit, 2, 'exog').pvalue",
    "vif(fit.model.exog[:, -2:], 1)",
    "vif(fit.model.exog, 1, standardize=False)",
]
SMALL = "smf.ols('y ~ a + x', d).fit()"
FORMULA = [
    "fit.predict(new)",
    "fit.predict(fit.model.exog[:2], transform=False)",
    "fit.get_prediction(new).summary_frame(alpha=0.1)",
    "fit.t_test('a[T.q] = a[T.r], 2 * x - np.log(w) = 1').summary_frame(['one', 'two'])",
    "fit.f_test(['a[q]:z = 0', 'x = 0.5']).pvalue",
    "fit.wald_test_terms(True, [('both', 'x, np.log(w)')], ['a'], scalar=True).table",
    *members("fit.t_test_pairwise('a')", "result_frame contrasts contrast_labels"),
    "fit.t_test_pairwise('a', ['b', 'holm', 'sh', 'ho'], 0.1, list('PQR')).result_frame",
    f"tuple(fit.compare_f_test({SMALL}))",
    f"tuple(fit.compare_lr_test({SMALL}))",
    f"fit.compare_lr_test({SMALL}).pvalue",
    f"sm.stats.anova_lm({SMALL}, fit)",
    "sm.stats.anova_lm(smf.ols('y ~ a + b + x + a:x', d).fit())",
    "sm.stats.anova_lm(smf.ols('y ~ x + a * b', d).fit(), typ=2)",
    "sm.stats.anova_lm(smf.ols('y ~ a * b', d).fit(), typ='II', robust='hc3').iloc[:, 1:]",
    "sm.stats.anova_lm(smf.ols('y ~ C(a, Sum) * C(b, Sum) + x', d).fit(), typ=3)",
    "sm.stats.het_breuschpagan(fit.resid, fit.model.exog)",
    "sm.stats.het_breuschpagan(fit.resid, fit.model.exog, robust=False)",
    "sm.stats.het_white(fit.resid, fit.model.exog)",
    f"sm.stats.het_white(fit.resid, {FRAME}, interaction_terms=False)",
    "fit.f_test('(a[T.q] = a[T.r]), (x / 2 = 1)').pvalue",
    "sm.stats.diagnostic.het_goldfeldquandt(fit.resid, fit.model.exog)",
    f"sm.stats.het_goldfeldquandt(d['y'], {FRAME}, None, 40, 10, 'decreasing')",
    f"sm.stats.het_goldfeldquandt(d['y'], {FRAME}, None, 50, 0.1, 'two-sided')",
    "sm.stats.stattools.durbin_watson(fit.resid)",
    "OLSInfluence(fit).summary_frame()",
    "sm.tools.add_constant(d['x'])",
    "sm.stats.durbin_watson(d[['x', 'z']])",
    "sm.stats.jarque_bera(d[['x', 'z']].T, axis=1)",
    f"[vif({FRAME}, column) for column in range(4)]",
    FRAME,
    ARRAY,
    "sm.add_constant(d['x'], prepend=False)",
    f"sm.OLS(d['y'], {FRAME}).fit().predict({FRAME}.iloc[:3])",
    f"sm.OLS(d['y'].to_numpy(), {ARRAY}).fit().predict([[1, 2, 3, 0]])",
    f"sm.OLS(d['y'].to_numpy(), {ARRAY}).fit().get_prediction({ARRAY}[:3]).summary_frame()",
    f"{MODELS['wls']}.fit().get_prediction(new, weights=new['w']).summary_frame()",
    f"{MODELS['wls']}.weights",
]
PLOTS = {
    "qqplot": "fit.resid, line='s'",
    "abline_plot": "intercept=1, slope=2",
    "influence_plot": "fit, criterion='cooks'",
    "plot_leverage_resid2": "fit",
    "plot_partregress": "'y', 'x', ['z'], data=d, obs_labels=False",
    "plot_partregress_grid": "fit",
    "plot_ccpr": "fit, 'x'",
    "plot_ccpr_grid": "fit",
    "plot_regress_exog": "fit, 'x'",
    "plot_fit": "fit, 'x'",
}


def assert_same(ours, theirs):
    if isinstance(theirs, pd.DataFrame | pd.Series):
        assert type(ours) is type(theirs)
        assert [axis.tolist() for axis in ours.axes] == [axis.tolist() for axis in theirs.axes]
        ours, theirs = ours.to_numpy(float), theirs.to_numpy(float)
    if isinstance(theirs, tuple | list):
        assert isinstance(ours, type(theirs))
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, str):
        assert ours == theirs
    else:
        assert not isinstance(ours, pd.DataFrame | pd.Series | tuple | list)
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-11)


@functools.cache
def namespaces(model, options=""):
    spaces = [dict(OURS), dict(THEIRS)]
    for space in spaces:
        fit = space["fit"] = eval(f"{MODELS[model]}.fit({options})", space)
        space["eye"] = np.eye(len(fit.params))
        space["influence"] = fit.get_influence() if model in UNWEIGHTED else None
    return spaces


def assert_parity(calls, model, options=""):
    ours, theirs = namespaces(model, options)
    mismatches = []
    for call in calls:
        with warnings.catch_warnings(action="ignore"):
            expected = eval(call, theirs)
        try:
            assert_same(eval(call, ours), expected)
        except AssertionError as error:
            mismatches.append(f"{call}: {' '.join(str(error).split())[:200]}")
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize("model", MODELS)
def test_results_and_model(model):
    assert_parity(RESULTS, model)


@pytest.mark.parametrize("model", UNWEIGHTED)
def test_influence_and_checks(model):
    assert_parity(INFLUENCE, model)


@pytest.mark.parametrize("options", COVARIANCES)
@pytest.mark.parametrize("model", ["formula", "array", "wls", "gls"])
def test_covariances(model, options):
    assert_parity(INFERENCE, model, options)


def test_calls_that_name_columns():
    assert_parity(FORMULA, "formula")


def test_reset_on_a_principal_component():
    ours, theirs = (
        eval("sm.stats.linear_reset(fit, 3, 'princomp')", s) for s in namespaces("frame")
    )
    # statsmodels stops its iteration for the component at 5e-8.
    assert ours.pvalue == pytest.approx(theirs.pvalue, rel=1e-5)


@pytest.mark.parametrize("name", PLOTS)
def test_plots_take_the_same_arguments(name):
    ours = getattr(linstat.api.graphics, name)
    theirs = getattr(regressionplots, name, statsmodels.api.qqplot)
    named = [
        parameter.name
        for parameter in inspect.signature(theirs).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    assert list(inspect.signature(ours).parameters)[: len(named)] == named
    figure = eval(f"plot({PLOTS[name]})", namespaces("formula")[0] | {"plot": ours})
    assert isinstance(figure, Figure)
    assert figure.axes[0].has_data()
    plt.close(figure)
