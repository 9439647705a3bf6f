"""Four smooths of a million rows, from frame and formula to edf and errors."""

from functools import partial

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.workload import Peer, Workload, in_r

BAM = """
s <- mgcv::s
run <- function(d) {{
  smooths <- paste0("s(x", 1:4, ", bs = 'cr')", collapse = " + ")
  fit <- mgcv::bam(as.formula(paste("y ~", smooths)), {}, d, discrete = TRUE)
  predict(fit, d[1:200, ])
}}
"""


def curves(family, scale):
    rng, count = np.random.default_rng(0), int(1_000_000 * scale)
    x = rng.random((4, count))
    eta = np.sin(2 * np.pi * x[0]) + np.exp(2 * x[1]) / 4 + 4 * (x[2] - 0.5) ** 3 + x[3] / 2 - 1
    y = eta + rng.standard_normal(count) if family == "gaussian" else rng.logistic(size=count) < eta
    return pd.DataFrame({"y": 1.0 * y} | {f"x{at + 1}": values for at, values in enumerate(x)})


def fitted(family, data):
    fit = linstat.gam("y ~ s(x1) + s(x2) + s(x3) + s(x4)", data, family=family).fit()
    fit.smooth_table(), fit.bse
    return fit.predict(data[:200], which="linear")


# bam rounds each predictor to a thousand values, which moves the third digit.
WORKLOADS = [
    Workload(
        f"gam, {family}, 1,000,000 x 4 smooths",
        partial(curves, family),
        partial(fitted, family),
        [Peer("bam", in_r(BAM.format(family)), goal, 5e-3, "R:mgcv", True)],
        scales=(0.1, 1),
        memory_limit=150e6,
    )
    for family, goal in (("gaussian", 3), ("binomial", 1.5))
]
