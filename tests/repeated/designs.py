"""Random designs for generalised mixed models.

``python -m tests.repeated.designs FOLDER`` writes them for tests/reference/glmm.R, and without a
folder compares all their log-likelihoods with those that it recorded.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

from linstat import glmer
from linstat.linalg.scramble import uniforms

COUNT, RECORD = 210, Path(__file__).parents[1] / "reference" / "glmm.json"
TERMS = ["(1 | a)", "(x | a)", "(1 | a) + (1 | b)", "(1 | a) + (1 | a:b)", "(1 | a) + (0 + x | a)"]
KINDS = ["logit", "probit", "cloglog", "trials", "poisson", "negative_binomial", "gamma"]


def design(number):
    """Return a formula, a frame and the options. No generator is used whose stream may change."""
    stream = iter(uniforms(np.arange(20 * 500), number + 1).reshape(20, 500))
    size, each, first, second = next(stream)[:4]
    groups, each, kind = 6 + int(25 * size), 5 + int(10 * each), KINDS[number % 7]
    rows = np.arange(groups * each)
    a, b, normal = rows // each, rows % 4, (special.ndtri(values) for values in stream)
    x, z, chance = next(normal)[rows], next(normal)[a], next(stream)[rows]
    eta = 0.5 * x - 0.3 * z + 1.3 * first * next(normal)[a] + 0.6 * second * x * next(normal)[a]
    eta += 0.4 * next(normal)[b] + 0.3 * next(normal)[4 * a + b]
    frame, response = pd.DataFrame({"x": x, "z": z, "a": a, "b": b, "n": 1 + rows % 7}), "y"
    options = {"family": "binomial", "link": kind.replace("trials", "logit")}
    if kind == "trials":
        frame["y"], response = (
            stats.binom.ppf(chance, frame.n, special.expit(eta)),
            "cbind(y, n - y)",
        )
    elif number % 7 < 3:
        frame["y"] = 1 * (chance < special.expit(eta))
    else:
        options, mean = {"family": kind}, np.exp(1 + eta) * frame.n / 4
        draws = {"poisson": stats.poisson(mean), "gamma": stats.gamma(3, scale=mean / 3)}
        frame["y"] = draws.get(kind, stats.nbinom(3, 3 / (3 + mean))).ppf(chance)
    offset = "" if "link" in options else " + offset(log(n))"
    return f"{response} ~ x + z{offset} + {TERMS[number % 5]}", frame, options


def fit(number, quadrature=1):
    formula, frame, options = design(number)
    with warnings.catch_warnings(action="ignore"):
        return glmer(formula.replace("log(", "np.log("), frame, **options).fit(quadrature)


if __name__ == "__main__":
    if sys.argv[1:]:
        listed = []
        for number in range(COUNT):
            formula, frame, options = design(number)
            frame.to_csv(Path(sys.argv[1], f"{number}.csv"), index=False)
            listed.append({"formula": formula, "link": "log"} | options)
        pd.DataFrame(listed).to_csv(Path(sys.argv[1], "designs.csv"), index=False)
    else:
        fits, theirs = list(map(fit, range(COUNT))), json.loads(RECORD.read_text())
        gaps = np.array([a.llf - (b["llf"] or -np.inf) for a, b in zip(fits, theirs, strict=True)])
        print(f"converged {sum(each.converged for each in fits)} of {COUNT}")
        print(f"higher {np.sum(gaps > 1e-3)}, lower {np.flatnonzero(gaps < -1e-3)}")
