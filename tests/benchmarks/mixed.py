"""Mixed models from frame to p-values, against lme4's fit alone."""

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.workload import Peer, Workload, in_r


def slopes(scale):
    rng, count = np.random.default_rng(0), int(20_000 * scale)
    g, x = np.repeat(np.arange(count), 10), rng.standard_normal(10 * count)
    y = x + rng.normal(size=count)[g] + x * rng.normal(0, 0.5, count)[g] + rng.normal(size=len(x))
    return pd.DataFrame({"g": g, "x": x, "y": y})


def crossed(scale):
    rng, rows = np.random.default_rng(0), int(70_000 * scale)
    a, b, x = rng.integers(3000, size=rows), rng.integers(1100, size=rows), rng.normal(size=rows)
    y = x + rng.normal(0, 0.4, 3000)[a] + rng.normal(0, 0.6, 1100)[b] + rng.normal(size=rows)
    return pd.DataFrame({"a": a, "b": b, "x": x, "y": y})


def against_lme4(name, make, formula, speedup, **more):
    def run(data):
        return linstat.lmer(formula, data).fit().coef_table()["coef"]

    peer = in_r(f"run <- function(d) lme4::fixef(lme4::lmer({formula}, d))")
    return Workload(name, make, run, [Peer("lme4", peer, speedup, 1e-4, "R:lme4", True)], **more)


WORKLOADS = [
    against_lme4("lmer, 20,000 groups with a slope", slopes, "y ~ x + (x | g)", 10, scales=(1, 10)),
    against_lme4("lmer, 3,000 x 1,100 crossed", crossed, "y ~ x + (1 | a) + (1 | b)", 4),
]
