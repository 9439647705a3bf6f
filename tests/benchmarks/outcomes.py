"""Ordered, unordered, zero-heavy and censored outcomes, with their errors."""

import numpy as np
import pandas as pd
from scipy.special import expit

import linstat
from tests.benchmarks.workload import Peer, Workload, in_r

ROWS, NAMES = 500_000, [f"x{at}" for at in range(10)]
TERMS = " + ".join(NAMES)


def outcome(kind):
    def make(scale):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(rows := round(ROWS * scale), 10))
        eta = x @ np.linspace(-0.3, 0.3, 10)
        if kind == "ordered":
            y = np.searchsorted([-1.5, -0.5, 0.5, 1.5], eta + rng.logistic(size=rows))
        elif kind == "unordered":
            y = np.argmax(x @ rng.normal(0, 0.2, (10, 5)) + rng.gumbel(size=(rows, 5)), axis=1)
        elif kind == "counts":
            y = rng.poisson(np.exp(0.7 + eta)) * (rng.random(rows) > expit(x[:, 0] / 2 - 1))
        else:
            y = np.maximum(eta + rng.normal(size=rows), 0)
        return pd.DataFrame(x, columns=NAMES).assign(y=y.astype(float))

    return make


def errors(make, **options):
    return lambda data: make(f"y ~ {TERMS}", data, **options).fit().bse


def mnlogit(data):
    import statsmodels.formula.api as smf

    return smf.mnlogit(f"y ~ {TERMS}", data).fit(disp=0).bse


def in_package(package, call, order="", speedup=None):
    code = f"library({package}); run <- function(d) sqrt(diag(vcov({call}))){order}"
    return Peer(f"R {package}", in_r(code), speedup, 1e-4, f"R:{package}", self_timed=True)


WORKLOADS = [
    Workload(f"{name}, 500,000 x 10", outcome(kind), run, [peer], memory_limit=2 * 8 * 11 * ROWS)
    for name, kind, run, peer in [
        (
            "ordinal, 5 levels",
            "ordered",
            errors(linstat.ordinal),
            in_package("ordinal", f"clm(factor(y) ~ {TERMS}, data = d)", "[c(5:14, 1:4)]", 10),
        ),
        (
            "mnlogit, 5 levels",
            "unordered",
            errors(linstat.mnlogit),
            Peer("statsmodels", mnlogit, 5, 1e-6),
        ),
        (
            "zeroinflated",
            "counts",
            errors(linstat.zeroinflated, zero=TERMS),
            in_package("pscl", f"zeroinfl(y ~ {TERMS}, d)", speedup=10),
        ),
        (
            "tobit",
            "censored",
            errors(linstat.tobit),
            in_package("AER", f"tobit(y ~ {TERMS}, data = d)", "[1:11]"),
        ),
    ]
]
