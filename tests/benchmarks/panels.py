"""Absorbed effects with clustered errors, from frame and formula to p-values."""

from functools import partial

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.workload import Peer, Workload, in_r

SLOPES = " + ".join(f"x{j}" for j in range(5))
FIXEST = """
for (name in c("worker", "year", "firm")) d[[name]] <- as.integer(d[[name]])
fixest::setFixest_nthreads(0)
run <- function(d) fixest::coeftable(fixest::feols({}, d, cluster = ~worker))[, 1:2]
"""


def panel(scale, *, chained=False):
    """Return workers followed for ten years, in firms drawn at random or strung along a chain."""
    rng, workers = np.random.default_rng(0), int(100_000 * scale)
    rows, firms = np.arange(10 * workers), workers // 23
    firm = rows % firms if chained else rng.integers(firms, size=len(rows))
    data = pd.DataFrame({"worker": rows // 10, "year": rows % 10, "firm": firm})
    effects = sum(rng.standard_normal(data[name].max() + 1)[data[name]] for name in data)
    for j in range(5):
        data[f"x{j}"] = rng.standard_normal(len(rows)) + effects / 2
    return data.assign(y=data.x0 / 500 + effects + rng.standard_normal(len(rows)))


def ours(formula, data):
    table = linstat.ols(formula, data).fit(cluster="worker").coef_table()
    return np.r_[table["coef"], table["se"]]


def pyfixest(formula, data):
    import pyfixest

    table = pyfixest.feols(formula, data, vcov={"CRV1": "worker"}).tidy()
    return np.r_[table["Estimate"], table["Std. Error"]]


def absorbing(name, factors, speedups, tolerance=1e-6, **layout):
    formula = f"y ~ {SLOPES} | {factors}"
    peers = [Peer("fixest", in_r(FIXEST.format(formula)), speedups[0], tolerance, "R:fixest", True)]
    if len(speedups) > 1:
        peers.append(
            Peer("pyfixest", partial(pyfixest, formula), speedups[1], tolerance, "pyfixest")
        )
    columns = 6 + len(factors.split("+"))
    make, run = partial(panel, **layout), partial(ours, formula)
    return Workload(f"ols, 1e6 x 5, {name}", make, run, peers, memory_limit=4 * 8e6 * columns)


def by_state(data):
    return linstat.ols(f"y ~ {SLOPES} | worker + year", data).fit(cluster=data.worker % 50)


def fitted_by_state(scale):
    return (data := panel(scale)), by_state(data)


WORKLOADS = [
    absorbing("worker + year", "worker + year", (1, 1.5)),
    absorbing("worker + year + random firm", "worker + year + firm", (2, 1.5)),
    # On a chain fixest stops short of the solution, and pyfixest takes minutes.
    absorbing("worker + year + chained firm", "worker + year + firm", (8,), 1e-3, chained=True),
    Workload(
        "wild bootstrap, 9,999 draws of 50 clusters",
        fitted_by_state,
        lambda made: [made[1].params["x0"], made[1].wild_bootstrap("x0").pvalue][:1],
        [Peer("one more fit", lambda made: [by_state(made[0]).params["x0"]], 1)],
    ),
]
