"""The fits of tests/reference/smooths.R."""

import functools
import json
from pathlib import Path

import pandas as pd

from linstat import gam

REFERENCE = Path(__file__).parents[1] / "reference"
DATA = pd.read_csv(REFERENCE / "smooths.csv")
MGCV = json.loads((REFERENCE / "smooths.json").read_text())
BOTH = "~ s(x) + s(z) + g"
MODELS = {
    "gaussian": ("y ~ s(x) + s(z) + s(u) + g", {}),
    "weighted": ("y ~ s(x, k=20) + z", {"weights": "w"}),
    "by_factor": ("y ~ s(x, by=g) + g + z", {}),
    "by_number": ("y ~ s(x) + s(x, by=z)", {}),
    "cyclic": ("y ~ s(hour, cyclic=True) + s(x) + z", {}),
    "period": ("y ~ s(hour, k=6, cyclic=(0, 24)) + s(x) + z", {}),
    "tensor": ("y ~ te(x, z) + g", {}),
    "random": ("y ~ s(x) + z + (1 | site)", {}),
    "binary": (f"flag {BOTH}", {"family": "binomial"}),
    "probit": (f"flag {BOTH}", {"family": "binomial", "link": "probit"}),
    "trials": (f"cbind(hits, trials - hits) {BOTH}", {"family": "binomial"}),
    "poisson": (f"count {BOTH}", {"family": "poisson", "exposure": "w"}),
    "quasipoisson": (f"count {BOTH}", {"family": "quasipoisson"}),
    "negative_binomial": (f"count {BOTH}", {"family": "negative_binomial"}),
    "gamma": (f"size {BOTH}", {"family": "gamma", "link": "log"}),
    "tweedie": (f"claim {BOTH}", {"family": "tweedie"}),
    "binary_tensor": ("flag ~ te(x, z) + (1 | site)", {"family": "binomial"}),
    "few_binary": ("flag ~ s(x) + s(u)", {"family": "binomial", "subset": DATA.index < 50}),
    "few_gamma": (
        "size ~ s(x) + s(u)",
        {"family": "gamma", "link": "log", "subset": DATA.index < 50},
    ),
}


@functools.cache
def fit_of(name):
    formula, options = MODELS[name]
    return gam(formula, DATA, **options).fit()
