"""Generalised and exponential-family PCA of binary and count tables."""

import numpy as np
import pandas as pd
from scipy.special import expit

import linstat
from tests.benchmarks.workload import Peer, Workload

COMPONENTS, M = 5, 4


def table(family, rows, columns):
    def make(scale):
        rng = np.random.default_rng(0)
        scores = rng.normal(size=(round(rows * scale), COMPONENTS))
        theta = scores @ rng.normal(size=(COMPONENTS, columns)) + rng.normal(size=columns)
        if family == "binomial":
            values = rng.random(theta.shape) < expit(theta)
        else:
            values = rng.poisson(np.exp(0.4 * theta))
        return pd.DataFrame(values.astype(float)).add_prefix("v")

    return make


def fit(method, family, **settings):
    def run(data):
        model = getattr(linstat, method)(data, family=family)
        return model.fit(COMPONENTS, progress=False, **settings).deviance

    return run


def logisticpca(data):
    from logisticpca import LogisticPCA

    return LogisticPCA(n_components=COMPONENTS, m=M).fit(data.to_numpy()).reconstruction_deviance_


def excess_deviance(ours, theirs):
    return max(ours / theirs - 1, 0.0)


WORKLOADS = [
    Workload(
        "gpca, binary 5,000 x 200, k = 5",
        table("binomial", 5_000, 200),
        fit("gpca", "binomial", m=M),
        [Peer("logisticpca", logisticpca, speedup=5, tolerance=1e-12, needs="logisticpca")],
        matrix=pd.DataFrame.to_numpy,
        disagreement=excess_deviance,
    ),
    Workload(
        "gpca, binary 200 x 10,000, k = 5",
        table("binomial", 200, 10_000),
        fit("gpca", "binomial", m=M),
    ),
    *(
        Workload(
            f"{method}, {kind} 50,000 x 200, k = 5",
            table(family, 50_000, 200),
            fit(method, family),
            scales=(0.1, 1),
        )
        for method, kind, family in [("gpca", "binary", "binomial"), ("epca", "counts", "poisson")]
    ),
]
