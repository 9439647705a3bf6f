"""Tables for the tests of gpca and epca, and their deviances by statsmodels."""

import numpy as np
import pandas as pd
from scipy.special import expit
from statsmodels.genmod import families

from linstat import datasets

REFERENCE = {
    "gaussian": families.Gaussian(),
    "binomial": families.Binomial(),
    "poisson": families.Poisson(),
}
MIXED = dict(zip("abcdefghi", ["gaussian", "binomial", "poisson"] * 3, strict=True))


def votes():
    return datasets.load("house_votes").drop(columns="party")


def simulate(family, n=60, p=9, gaps=0.0, strength=0.7, seed=0, offset=0.0):
    """Return a table with two true components, and their loadings."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(p, 2))
    theta = 0.5 * rng.normal(size=p) + strength * rng.normal(size=(n, 2)) @ loadings.T
    draws = {
        "gaussian": theta + rng.normal(size=(n, p)),
        "binomial": rng.random((n, p)) < expit(theta),
        "poisson": rng.poisson(np.exp(theta + 1 + np.reshape(offset, (-1, 1)))),
    }
    kinds = list(family.values()) if isinstance(family, dict) else [family] * p
    x = np.column_stack([draws[kind][:, j] for j, kind in enumerate(kinds)]).astype(float)
    x[rng.random((n, p)) < gaps] = np.nan
    names = list(MIXED) if p == len(MIXED) else [f"v{j}" for j in range(p)]
    return pd.DataFrame(x, columns=names, index=np.arange(n) + 100), loadings


def deviance(family, x, mean):
    x, mean = np.broadcast_arrays(np.asarray(x, float), np.asarray(mean, float))
    seen = ~np.isnan(x)
    return REFERENCE[family].deviance(x[seen], mean[seen])
