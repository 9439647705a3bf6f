"""Robust and quantile regression, and several responses."""

import numpy as np

import linstat
from tests.benchmarks.least_squares import MILLION, formula, numeric, slopes
from tests.benchmarks.workload import Peer, Workload, in_r

RQ = """
f <- reformulate(setdiff(names, "y"), "y")
run <- function(d) coef(quantreg::rq(f, 0.5, d, method = "pfn"))
"""


def heavy(rows, columns):
    data = numeric(rows, columns)
    return data.assign(y=data.x0 + np.random.default_rng(1).standard_t(3, len(data)))


def fitting(module, name):
    def run(data):
        api = __import__(f"{module}.formula.api", fromlist=[name])
        fit = getattr(api, name)(formula(data), data).fit()
        assert fit.pvalues.notna().all()
        return fit.params

    return run


def responses(scale):
    data = numeric(200_000 * scale, 69)
    return data.rename(columns={f"x{j}": f"y{j}" for j in range(20, 69)}).copy()


def every_response(data):
    left = " + ".join(name for name in data if name.startswith("y"))
    return linstat.ols(f"{left} ~ {' + '.join(slopes(data))}", data).fit().pvalues["y"]


WORKLOADS = [
    Workload(
        "rlm 1e6 x 20",
        lambda scale: heavy(MILLION * scale, 20),
        fitting("linstat", "rlm"),
        [Peer("statsmodels", fitting("statsmodels", "rlm"), 10, 1e-6)],
        scales=(0.1, 1),
    ),
    Workload(
        "quantreg 200,000 x 10",
        lambda scale: heavy(200_000 * scale, 10),
        fitting("linstat", "quantreg"),
        [
            Peer("statsmodels", fitting("statsmodels", "quantreg"), 5, 1e-3),
            Peer("R's rq, pfn", in_r(RQ), 1, 1e-6, "R:quantreg", True),
        ],
        scales=(1, 10),
    ),
    Workload(
        "50 responses, 200,000 x 20",
        responses,
        every_response,
        [Peer("one response", lambda data: linstat.ols(formula(data), data).fit().pvalues, 0.2)],
    ),
]
