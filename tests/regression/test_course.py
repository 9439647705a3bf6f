"""Choosing terms, Box-Cox, Scheffe's band, priors, and the plots for teaching."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import linstat
from linstat import ArgumentError, DataError, LimitError, bayes, best_subsets, ols, stepwise

R = json.loads((Path(__file__).parents[1] / "reference" / "course.json").read_text())
D = pd.DataFrame(R["data"])
WHOLE = "y ~ V1 * V3 + V2 * g + V4 + V5 + V6 + V7"


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize("direction", ["both", "backward", "forward"])
def test_stepwise_walks_as_r_does(direction, criterion):
    found = stepwise(WHOLE, D, direction, criterion)
    assert_allclose(found.table["ssr"], R[criterion][direction])
    assert_allclose(found.table[["aic", "bic"]].iloc[-1], [found.fit.aic, found.fit.bic])
    assert "are withheld" in " ".join(found.fit.summary().notes)


def test_best_subsets_are_those_of_leaps():
    found = best_subsets("y ~ . - g", D)
    expected = np.transpose([R["rss"], R["cp"], R["adjr2"]])
    assert_allclose(found.table[["ssr", "cp", "rsquared_adj"]][1:], expected)
    assert found.fit.model.exog_names[1:] == R["chosen"]


@given(st.integers(0, 10**6), st.booleans())
def test_best_subsets_with_factors_and_interactions_equal_enumeration(seed, keeps):
    frame = D.assign(y=np.random.default_rng(seed).normal(size=len(D)))
    terms = {"V1": [], "V2": [], "V3": [], "g": [], "V1:V2": ["V1", "V2"], "V3:g": ["V3", "g"]}
    formula = "y ~ " + " + ".join(terms)
    x, least = ols(formula, frame).fit().model.data.orig_exog, {}
    owners = x.columns.str.replace(r"\[.*\]", "", regex=True)
    for mask in itertools.product([0, 1], repeat=len(terms)):
        chosen = set(itertools.compress(terms, mask))
        if all(set(terms[term]) <= chosen for term in chosen) and (not keeps or "g" in chosen):
            part = x.to_numpy()[:, owners.isin([*chosen, "Intercept"])]
            rss = np.linalg.lstsq(part, frame.y)[1].item()
            least[part.shape[1]] = min(rss, least.get(part.shape[1], np.inf))
    expected = pd.Series(least).sort_index().cummin().drop_duplicates()
    found = best_subsets(formula, frame, keep=["g"] * keeps).table["ssr"]
    assert found.to_dict() == pytest.approx(expected.to_dict())


def test_the_chosen_fit_has_the_same_rows_and_needs_only_its_own_columns():
    holed = D.assign(V12=D.V12.mask(D.index < 5), w=1 + D.V4**2).rename(columns={"V1": "a b"})
    found = stepwise("y ~ Q('a b') + V12", holed, criterion="bic", weights="w")
    assert (found.fit.nobs, found.fit.df_model) == (65, 1)
    assert found.fit.bic == pytest.approx(found.table["bic"].iloc[-1])
    assert found.fit.predict(holed[["a b"]]).notna().all()
    dotted = best_subsets("y ~ .", holed[["y", "a b", "V11"]])
    assert dotted.fit.ssr == pytest.approx(dotted.table["ssr"][2])


def test_searches_that_cannot_be_made():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 32))).add_prefix("x")
    with pytest.raises(LimitError, match="lasso"):
        best_subsets("x0 ~ .", wide)
    assert len(best_subsets("x0 ~ . - x1", wide).table) == 31
    with pytest.raises(ArgumentError, match="keep"):
        stepwise(WHOLE, D, keep="V9")
    with pytest.raises(linstat.FormulaError, match="intercept"):
        stepwise("y ~ 0 + V1", D)


def test_box_cox_is_that_of_mass():
    fit = ols("y ~ V1 + V2 + g", D).fit()
    found = fit.box_cox()
    assert_allclose([found.power, *found.interval], [R["power"], *R["interval"]], atol=1e-4)
    assert_allclose(np.diff(found.profile.loc[[-2, -1, 0, 1, 2]]), np.diff(R["profile"]))
    assert found.profile.loc[1] == pytest.approx(fit.llf)
    assert found.plot().axes[0].lines[1].get_xdata()[0] == found.power
    with pytest.raises(DataError, match="positive"):
        ols("V1 ~ V2", D).fit().box_cox()


def test_scheffes_band_just_holds_a_line_on_the_edge_of_the_f_test():
    fit = ols("y ~ V1", D).fit()
    other = fit.params + np.array([3.0, -4.0])
    grid = pd.DataFrame({"V1": np.linspace(-9, 9, 20_001)})
    band = fit.scheffe_band(grid, alpha=float(fit.f_test((np.eye(2), other)).pvalue))
    gaps = (other["Intercept"] + other["V1"] * grid.V1 - band["mean"]).abs()
    assert (gaps / (band["upper"] - band["mean"])).max() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("shrunk", [False, True])
def test_a_prior_for_each_coefficient(shrunk):
    mean, sd = np.array([70, 5, -2.0]), np.array([10, 0.5, 30.0])
    prior = {"prior_mean": mean[1 - shrunk :], "prior_sd": sd[1 - shrunk :]}
    fit = bayes("y ~ V1 + V2", D, sigma2=300, penalize_intercept=shrunk, **prior).fit()
    x, precision = fit.model.exog, sd**-2 * [shrunk, 1, 1]
    cov = np.linalg.inv(x.T @ x / 300 + np.diag(precision))
    law = stats.multivariate_normal(cov @ (x.T @ D.y / 300 + precision * mean), cov)
    assert_allclose(fit.params, law.mean)
    assert_allclose(fit.posterior.cov, cov)
    assert_allclose(fit.posterior.logpdf(mean), law.logpdf(mean))
    assert_allclose(fit.get_prediction().var_pred_mean, np.diag(x @ cov @ x.T))
    assert_allclose(fit.rsquared, 1 - fit.resid.pow(2).sum() / (D.y - D.y.mean()).pow(2).sum())
    assert_allclose([fit.prior.mean, fit.prior_sd], list(prior.values()))
    evidence = stats.norm.logpdf(D.y, x @ mean, 300**0.5).sum() - law.logpdf(mean)
    assert_allclose(fit.log_evidence, evidence + fit.prior.logpdf(prior["prior_mean"]))
    before, after = fit.plot_prior_posterior("V1").axes[0].lines
    assert_allclose([line.get_xdata()[100] for line in (before, after)], [5, law.mean[1]])
    assert "prior_mean" in " ".join(fit.summary().notes)


def test_priors_by_name():
    fit = bayes("y ~ V1 + V2", D, {"V2": 1e-6, "V1": 9}, prior_mean={"V2": 3}).fit()
    assert fit.params["V2"] == pytest.approx(3)
    for wrong in ({"prior_mean": {"V9": 1}}, {"prior_sd": {"V1": 1}}, {"prior_sd": [1, -1]}):
        with pytest.raises(ArgumentError, match=next(iter(wrong))):
            bayes("y ~ V1 + V2", D, **wrong)


def test_plots_of_the_hat_matrix_and_of_laws():
    fit = ols("y ~ V1 + V2", D).fit()
    assert_allclose(fit.plot_hat_matrix().axes[0].images[0].get_array(), fit.hat_matrix)
    law, pair = fit.coef_distribution(), ["V1", "V2"]
    x, y = law.plot("V1").axes[0].lines[0].get_data()
    assert_allclose(y, law.marginal("V1").pdf(x))
    edge = law.plot(*pair, alpha=0.1).axes[0].lines[0].get_xydata() - law.mean[pair].to_numpy()
    distances = np.sum(edge @ np.linalg.inv(law.cov.loc[pair, pair]) * edge, axis=1)
    assert_allclose(distances, stats.chi2.isf(0.1, 2))
    with pytest.raises(ArgumentError, match="one or two"):
        law.plot()


@pytest.mark.parametrize(
    "name", ["ridge", "lasso", "bayes", "pls", "pcr", "rlm", "quantreg", "iv", "lmer"]
)
def test_every_regression_plots_its_fit_and_its_coefficients(name):
    right = {"iv": "[V1 ~ V3] + V2", "lmer": "V1 + V2 + (1 | g)"}.get(name, "V1 + V2")
    fit = getattr(linstat, name)(f"y ~ {right}", D).fit()
    x, y = next(
        line for line in fit.plot_fit("V1").axes[0].lines if line.get_label() == "fit"
    ).get_data()
    assert_allclose(
        y, fit.params["Intercept"] + fit.params[["V1", "V2"]] @ np.array([x, 0 * x + D.V2.median()])
    )
    assert fit.plot_coefficients().axes[0].has_data()


def test_no_legend_lies_on_the_axes_or_under_the_title():
    fit = ols("y ~ V1 * g", D).fit()
    for figure in (fit.plot_diagnostics(), fit.plot_fit("V1", by="g"), fit.plot_resid_leverage()):
        figure.canvas.draw()
        boxes = [(ax, ax.get_legend().get_window_extent()) for ax in figure.axes if ax.get_legend()]
        assert boxes
        for ax, box in boxes:
            assert not box.overlaps(ax.bbox)
            assert not box.overlaps(ax.title.get_window_extent())


def test_a_debiased_lasso_plots_its_intervals():
    fit = linstat.lasso("y ~ V1 + V2", D).fit(alpha=1).debiased()
    bars = fit.plot_coefficients().axes[0].collections[0].get_segments()
    assert_allclose([bar[:, 0] for bar in bars], fit.conf_int().loc[["V1", "V2"]])


def test_a_table_of_fits_says_which_were_chosen_by_a_search():
    fits = [ols(WHOLE, D).fit(), stepwise(WHOLE, D).fit]
    assert linstat.summary_col(fits).notes[-1].startswith("(2): terms chosen on these same rows")


def test_a_table_shows_the_cross_validated_deviance_of_a_generalised_fit():
    fit = linstat.lasso("I(y > y.median()) ~ V1 + V2", D, family="binomial").fit(cv=3)
    table = linstat.summary_col([fit], "%.6f", include_cv=True).tables[0]
    assert "CV RMSE" not in table.index
    assert table.loc["CV deviance"].item() == f"{fit.cv_results['deviance'].min():.6f}"


def test_chosen_terms_have_no_tests_and_those_that_were_kept_do():
    plant = linstat.datasets.load("stackloss")
    fit = stepwise("STACKLOSS ~ .", plant, keep="AIRFLOW").fit
    plain = fit.model.fit()
    for each in (fit, fit.get_robustcov_results("HC3")):
        assert each.pvalues.isna().tolist() == [False, False, True]
    withheld = [fit.f_pvalue, fit.t_test("WATERTEMP").pvalue, *fit.conf_int().loc["WATERTEMP"]]
    assert np.isnan([*withheld, fit.anova(2)["PR(>F)"]["WATERTEMP"]]).all()
    assert fit.pvalues["AIRFLOW"] == plain.pvalues["AIRFLOW"]
    assert (fit.get_prediction().conf_int() == plain.get_prediction().conf_int()).all()
