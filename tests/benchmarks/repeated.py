"""Generalised mixed models and repeated measures, with their errors."""

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.workload import Peer, Workload, in_r

TERMS = "x0 + x1 + x2 + x3"


def binary(rows, *counts):
    def make(scale):
        rng, size = np.random.default_rng(0), round(rows * scale)
        frame = pd.DataFrame(rng.normal(size=(size, 4))).add_prefix("x")
        eta = frame @ np.linspace(-0.5, 0.5, 4)
        for name, count in zip("ab", (round(counts[0] * scale), *counts[1:]), strict=False):
            frame[name] = rng.integers(count, size=size)
            eta += 0.7 * rng.normal(size=count)[frame[name]]
        return frame.assign(y=1.0 * (eta > rng.logistic(size=size)))

    return make


def glmer(name, make, random, speedup, tolerance):
    formula = f"y ~ {TERMS} + {random}"
    calls = {
        "lme4": f"as.matrix(vcov(glmer({formula}, d, binomial)))",
        "glmmTMB": f"vcov(glmmTMB({formula}, d, binomial))$cond",
    }
    peers = [
        Peer(
            f"R {package}",
            in_r(f"library({package}); run <- function(d) sqrt(diag({call}))"),
            speedup,
            tolerance,
            f"R:{package}",
            self_timed=True,
        )
        for package, call in calls.items()
    ]
    return Workload(
        name, make, lambda data: linstat.glmer(formula, data).fit().bse, peers, scales=(0.1, 1)
    )


def trial(scale):
    rng, count = np.random.default_rng(0), round(3000 * scale)
    subject, visit = np.divmod(np.arange(8 * count), 8)
    frame = pd.DataFrame({"id": subject, "visit": visit, "arm": subject % 2})
    frame["base"] = rng.normal(size=count)[subject]
    frame["y"] = rng.normal(size=(count, 8)).cumsum(axis=1).ravel() + frame.base
    return frame[visit < rng.integers(3, 20, count)[subject]].astype(float)


def mmrm(data):
    options = {"correlation": "unstructured", "groups": "id", "time": "visit"}
    return (
        linstat.gls("y ~ arm * C(visit) + base", data, **options).fit().coef_table()["se"]["base"]
    )


MMRM = """library(mmrm); run <- function(d) {
  d <- transform(d, id = factor(id), visit = factor(visit))
  coef(summary(mmrm(y ~ arm * visit + base + us(visit | id), d)))["base", 2]
}"""
WORKLOADS = [
    glmer("glmer, 100,000 rows, 2,500 groups", binary(100_000, 2500), "(1 | a)", 10, 1e-2),
    glmer(
        "glmer, 40,000 rows, 1,000 by 200", binary(40_000, 1000, 200), "(1 | a) + (1 | b)", 5, 1e-2
    ),
    Workload(
        "unstructured gls, 3,000 subjects, 8 visits",
        trial,
        mmrm,
        [Peer("R mmrm", in_r(MMRM), 10, 1e-4, "R:mmrm", self_timed=True)],
        scales=(0.1, 1),
    ),
]
