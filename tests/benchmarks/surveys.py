"""Survey logits and multiple imputation, from the frame to standard errors."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import linstat
from tests.benchmarks.workload import Peer, Workload, in_r

FORMULA = "y ~ " + " + ".join(f"x{at}" for at in range(10))
SVYGLM = """
run <- function(d) {{
  design <- survey::{}
  fit <- survey::svyglm({}, design, family = quasibinomial)
  cbind(coef(fit), survey::SE(fit))
}}
"""
UNITS = "svydesign(~psu, strata = ~stratum, weights = ~w, data = d)"
REPLICATES = "svrepdesign(data = d, weights = ~w, repweights = '^r', type = 'Fay', rho = 0.5)"
MICE = """
run <- function(d) {
  d[is.nan(as.matrix(d))] <- NA
  for (name in c("x16", "x17", "x18")) d[[name]] <- factor(d[[name]])
  imputed <- mice::mice(d, m = 20, maxit = 10, printFlag = FALSE, seed = 1)
  fits <- lapply(mice::complete(imputed, "all"), function(each) lm(x0 ~ x1 + x2 + x3, each))
  summary(mice::pool(fits))[, c("estimate", "std.error")]
}
"""


def sampled(scale, replicates=0):
    """Return 500,000 rows in 80 strata of two units, with Fay's replicate weights if asked."""
    rng, count = np.random.default_rng(0), int(500_000 * scale)
    x, psu = rng.standard_normal((count, 10)), np.arange(count) % 160
    eta = x @ np.linspace(-0.5, 0.5, 10) + 0.3 * rng.standard_normal(160)[psu]
    columns = {f"x{at}": column for at, column in enumerate(x.T)}
    columns |= {"y": 1.0 * (rng.random(count) < special.expit(eta)), "stratum": psu // 2}
    columns |= {"psu": psu, "w": rng.lognormal(6, 0.6, count)}
    for at, halves in enumerate(rng.integers(2, size=(replicates, 80))):
        columns[f"r{at}"] = columns["w"] * (0.5 + (halves[psu // 2] == psu % 2))
    return pd.DataFrame(columns)


def survey_logit(design, data):
    fit = linstat.logit(FORMULA, data, design=design).fit()
    return np.r_[fit.params, fit.bse]


def incomplete(scale):
    """Return 10,000 rows of 17 numbers and 3 flags, each missing in a tenth of the rows."""
    rng, count = np.random.default_rng(0), int(10_000 * scale)
    x = rng.standard_normal((count, 20)) + rng.standard_normal((count, 1))
    x[:, 16:19] = x[:, 16:19] > 0
    return pd.DataFrame(np.where(rng.random(x.shape) < 0.1, np.nan, x)).add_prefix("x")


def pooled(data):
    fit = linstat.pool(linstat.ols("x0 ~ x1 + x2 + x3", d).fit() for d in linstat.impute(data, 20))
    return np.r_[fit.params, fit.bse]


def svyglm(design):
    return [Peer("svyglm", in_r(SVYGLM.format(design, FORMULA)), 10, 1e-5, "R:survey", True)]


WORKLOADS = [
    Workload(
        "survey logit, 500,000 x 10",
        sampled,
        partial(survey_logit, linstat.SurveyDesign("w", "stratum", "psu")),
        svyglm(UNITS),
        scales=(0.1, 1),
    ),
    Workload(
        "survey logit, 500,000 x 10, 80 replicates",
        partial(sampled, replicates=80),
        partial(survey_logit, linstat.SurveyDesign("w", replicates="r", fay=0.5)),
        svyglm(REPLICATES),
    ),
    # The two make different draws, so they agree only within the imputations' own noise.
    Workload(
        "impute and pool, 20 of 10,000 x 20",
        incomplete,
        pooled,
        [Peer("mice", in_r(MICE), 3, 0.05, "R:mice", True)],
    ),
]
