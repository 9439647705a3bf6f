"""A logit with absorbed effects, from frame and formula to standard errors."""

from functools import partial

import numpy as np

import linstat
from tests.benchmarks.panels import SLOPES, panel
from tests.benchmarks.workload import Peer, Workload, in_r

FIXEST = """
for (name in c("worker", "year", "firm")) d[[name]] <- as.integer(d[[name]])
fixest::setFixest_nthreads(0)
run <- function(d) {{
  fit <- fixest::feglm({}, d, binomial, notes = FALSE)
  fixest::coeftable(fit, vcov = "iid", ssc = fixest::ssc(K.adj = FALSE))[, 1:2]
}}
"""


def outcomes(scale):
    data = panel(scale)
    noise = np.random.default_rng(1).logistic(size=len(data))
    eta = (data.y + data.x1 - data.x2 + data.x3 / 2 - data.x4 / 2 + data.x0 / 2) / 3
    return data.assign(y=1.0 * (eta + noise > 0))


def ours(formula, method, data):
    fit = linstat.logit(formula, data).fit(method=method)
    return np.r_[fit.params, fit.bse]


def absorbing(name, factors, method="ml", speedup=1, tolerance=1e-4):
    formula = f"y ~ {SLOPES} | {factors}"
    peer = Peer("fixest", in_r(FIXEST.format(formula)), speedup, tolerance, "R:fixest", True)
    run, limit = partial(ours, formula, method), 2 * 8e6 * (6 + len(factors.split("+")))
    return Workload(f"logit, 1e6 x 5, {name}", outcomes, run, [peer], memory_limit=limit)


WORKLOADS = [
    absorbing("worker + year", "worker + year"),
    absorbing("worker + firm", "worker + firm"),
    # fixest leaves the bias in, which here is an eighth of each coefficient.
    absorbing("worker + year, corrected", "worker + year", "irls", tolerance=0.2),
]
