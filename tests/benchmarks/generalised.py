"""Generalised linear models, marginal effects and the bootstrap."""

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.least_squares import MILLION, formula, numeric, pvalues, slopes
from tests.benchmarks.workload import Peer, Workload, in_r, untold

FEGLM = """
fixest::setFixest_nthreads(0)
f <- reformulate(setdiff(names, "y"), "y")
run <- function(d) tail(fixest::pvalue(fixest::feglm(f, d, "binomial")), 5)
"""


def binary(rows):
    data = numeric(rows)
    eta = data[slopes(data)[:10]].sum(axis=1) / 3 - 0.5
    return data.assign(y=1.0 * (np.random.default_rng(1).logistic(size=len(data)) < eta))


def statsmodels_logit(data):
    import statsmodels.formula.api as smf

    return smf.logit(formula(data), data).fit(disp=0).pvalues.iloc[-5:]


def glum_logit(data):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8)
    return model.fit(data[slopes(data)], data.y).coef_


def coefficients(data):
    fit = linstat.logit(formula(data), data).fit()
    assert fit.pvalues.notna().all()
    return fit.params.iloc[1:]


def average_slopes(data):
    return linstat.logit(formula(data), data).fit().marginal_effects()["estimate"].sort_index()


def marginaleffects_slopes(data):
    import marginaleffects
    import statsmodels.formula.api as smf

    table = marginaleffects.avg_slopes(smf.logit(formula(data), data).fit(disp=0))
    return pd.Series(table["estimate"].to_list(), table["term"].to_list()).sort_index()


def bootstrap(data):
    return linstat.ols(formula(data), data).fit().bootstrap(1000).bse


def statsmodels_loop(data):
    import statsmodels.api as sm

    x, y, rng = (
        sm.add_constant(data[slopes(data)].to_numpy()),
        data.y.to_numpy(),
        np.random.default_rng(0),
    )
    draws = (rng.integers(len(y), size=len(y)) for _ in range(1000))
    return np.std([sm.OLS(y[rows], x[rows]).fit().params for rows in draws], axis=0)


WORKLOADS = [
    Workload(
        "logit 1e6 x 20",
        lambda scale: binary(MILLION * scale),
        pvalues(family="logit"),
        [
            Peer("statsmodels", statsmodels_logit, 5),
            Peer("fixest", in_r(FEGLM), 3, 1e-5, "R:fixest", True),
        ],
        scales=(0.1, 1),
        memory_limit=MILLION * 21 * 8 / 2,
    ),
    Workload(
        "logit 1e6 x 20, coefficients",
        lambda scale: binary(MILLION * scale),
        coefficients,
        [Peer("glum", glum_logit, 1.5, 1e-6, "glum")],
    ),
    Workload(
        "logit 1e6 x 20 and its average slopes",
        lambda scale: binary(MILLION * scale),
        average_slopes,
        [Peer("the fit alone", untold(coefficients), 1 / 4)],
    ),
    Workload(
        "logit 100,000 x 20 and its average slopes",
        lambda scale: binary(100_000 * scale),
        average_slopes,
        [Peer("marginaleffects", marginaleffects_slopes, 10, 1e-5, "marginaleffects")],
    ),
    Workload(
        "bootstrap of OLS 10,000 x 10, 1,000 draws",
        lambda scale: numeric(10_000 * scale, 10),
        bootstrap,
        [Peer("statsmodels in a loop", statsmodels_loop, 20, 0.15)],
    ),
]
