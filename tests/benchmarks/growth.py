"""Every family at ten times each of its sizes. `python -m tests.benchmarks.growth` is quick.

That command also counts the passes over a Dask frame.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

import linstat as ls
from tests.benchmarks.measure import allocated
from tests.benchmarks.workload import Workload

# The larger of each pair of sizes, unless a family says otherwise.
LARGE = {"rows": 200_000, "columns": 100, "levels": 200, "groups": 5000, "outcomes": 20}
USUAL = {"rows": 20_000, "columns": 4, "levels": 0, "groups": 200, "outcomes": 3}
# A dense solve is quadratic in the columns until the rows are few, and holds a square of them.
POWERS = {"rows": (1, 1), "columns": (2, 1), "levels": (2, 2), "groups": (1, 1), "outcomes": (2, 2)}


def frame(rows, columns, levels, groups, outcomes):
    rng = np.random.default_rng(0)
    x, group = rng.standard_normal((rows, columns)), np.arange(rows) % groups
    eta = x.sum(axis=1) / (2 * columns**0.5) + 0.4 * rng.standard_normal(groups)[group]
    data = pd.DataFrame(x).add_prefix("x")
    data = data.assign(y=eta + rng.standard_normal(rows), flag=1 * (rng.logistic(size=rows) < eta))
    data["count"] = rng.poisson(np.exp(eta + 1) * rng.gamma(4, 0.25, rows)) * (
        rng.random(rows) > 0.2
    )
    data["rank"] = pd.qcut(eta + rng.logistic(size=rows), outcomes, labels=False)
    data["z"], data["w"] = x[:, 0] + rng.standard_normal(rows), rng.uniform(1, 2, rows)
    data = data.assign(g=group, t=np.arange(rows) // groups, k=rng.integers(levels or 1, size=rows))
    responses = pd.DataFrame(eta[:, None] + rng.standard_normal((rows, outcomes))).add_prefix("r")
    terms = " + ".join([f"x{at}" for at in range(columns)] + ["C(k)"] * bool(levels))
    return pd.concat([data, responses], axis=1), terms, " + ".join(responses)


def model(make, formula, options=None, **arguments):
    def run(drawn):
        data, terms, responses = drawn
        text = formula.format(terms, responses=responses, rest=terms.partition("+")[2])
        return make(text, data, **arguments).fit(**options or {})

    return run


def table(make, count):
    return lambda drawn: make(f"~ {drawn[1]}", drawn[0]).fit(count)


def with_holes(drawn):
    data = drawn[0][[name for name in drawn[0].columns if name[0] == "x"]]
    return data.assign(x0=data.x0.mask(data.index % 7 == 0), x1=data.x1.mask(data.index % 9 == 0))


def staggered(drawn):
    """Keep ten periods, so that more rows are more units and more groups are more clusters."""
    data = drawn[0].assign(unit=lambda d: d.index // 10, t=lambda d: d.index % 10 + 1)
    data = data.assign(start=data.unit % 4 * 3, g=data.unit % (data.g.max() + 1))
    return ls.did("y ~ 1", data, unit="unit", time="t", cohort="start").fit(cluster="g")


CLUSTERED, EVERY = {"cluster": "g"}, "rows columns levels"
GROUPED = f"{EVERY} groups"
# By name: the fit, its sizes, and by how much to shrink the rows of a slow one.
FAMILIES = {
    "ols": (model(ls.ols, "y ~ {}"), EVERY, 1),
    "ols, clustered": (model(ls.ols, "y ~ {}", CLUSTERED), GROUPED, 1),
    "ols, several responses": (model(ls.ols, "{responses} ~ {}"), "rows outcomes", 1),
    "ols, by group": (model(ls.ols, "y ~ {}", {"by": "g"}), "rows groups", 2),
    "ols, absorbed": (model(ls.ols, "y ~ {} | g + t"), GROUPED, 1),
    "ols, survey": (model(ls.ols, "y ~ {}", design=ls.SurveyDesign("w", psu="g")), GROUPED, 1),
    "gls, ar1": (model(ls.gls, "y ~ {}", correlation="ar1", groups="g"), GROUPED, 1),
    "gls, exchangeable": (
        model(ls.gls, "y ~ {}", correlation="exchangeable", groups="g"),
        GROUPED,
        1,
    ),
    "iv": (model(ls.iv, "y ~ {rest} + [x0 ~ z]"), EVERY, 1),
    "logit": (model(ls.logit, "flag ~ {}"), EVERY, 1),
    "logit, clustered": (model(ls.logit, "flag ~ {}", CLUSTERED), "rows groups", 1),
    "logit, absorbed": (model(ls.logit, "flag ~ {} | g"), "rows columns groups", 1),
    "poisson, absorbed": (model(ls.poisson, "count ~ {} | g + t"), "rows columns groups", 1),
    "negativebinomial": (model(ls.negativebinomial, "count ~ {}"), EVERY, 1),
    "gee": (
        model(ls.glm, "flag ~ {}", family="binomial", correlation="exchangeable", groups="g"),
        GROUPED,
        0.5,
    ),
    "gam": (model(ls.gam, "flag ~ s(z) + {}", family="binomial"), EVERY, 0.5),
    "ordinal": (model(ls.ordinal, "rank ~ {}"), f"{EVERY} outcomes", 1),
    "mnlogit": (model(ls.mnlogit, "rank ~ {}"), f"{EVERY} outcomes", 0.5),
    "zeroinflated": (model(ls.zeroinflated, "count ~ {}"), EVERY, 0.5),
    "hurdle": (model(ls.hurdle, "count ~ {}"), EVERY, 0.5),
    "tobit": (model(ls.tobit, "count ~ {}"), EVERY, 1),
    "lmer": (model(ls.lmer, "y ~ {} + (z | g)"), GROUPED, 1),
    "glmer": (model(ls.glmer, "flag ~ {} + (1 | g)", family="binomial"), GROUPED, 0.5),
    "metareg": (model(ls.metareg, "y ~ {}", variance="w"), EVERY, 0.5),
    "rlm": (model(ls.rlm, "y ~ {}"), EVERY, 1),
    "rlm, mm": (model(ls.rlm, "y ~ {}", {"norm": "mm"}), EVERY, 0.5),
    "quantreg": (model(ls.quantreg, "y ~ {}"), EVERY, 0.5),
    "bayes": (model(ls.bayes, "y ~ {}"), EVERY, 1),
    "ridge": (model(ls.ridge, "y ~ {}"), EVERY, 1),
    "lasso": (model(ls.lasso, "y ~ {}"), EVERY, 1),
    "lasso, binomial": (model(ls.lasso, "flag ~ {}", family="binomial"), "rows columns", 0.1),
    "pls": (model(ls.pls, "y ~ {}"), EVERY, 1),
    "pca": (table(ls.pca, 2), "rows columns", 1),
    "ppca": (table(ls.ppca, 2), "rows columns", 1),
    "impute": (lambda drawn: ls.impute(with_holes(drawn), m=1), "rows columns", 0.1),
    "did": (staggered, "rows groups", 1),
    "factor_analysis": (table(ls.factor_analysis, 1), "rows columns", 1),
}


def grown(size, share, scale):
    sizes = USUAL | {size: max(round(LARGE[size] * scale), 2)}
    return frame(**sizes | {"rows": int(sizes["rows"] * share)})


def finished(run, drawn):
    fit = run(drawn)
    return getattr(fit, "bse", None)


WORKLOADS = [
    Workload(
        f"{name}, by its {size}",
        partial(grown, size, share),
        partial(finished, run),
        scales=(0.1, 1),
        size=size,
        # CR2 keeps a square of the columns for each cluster.
        powers=(2, 2) if (name, size) == ("ols, clustered", "columns") else POWERS[size],
    )
    for name, (run, sizes, share) in FAMILIES.items()
    for size in sizes.split()
]


def seconds(run, data):
    times = []
    while len(times) < 5 and sum(times) < 0.5:
        start = time.perf_counter()
        run(data)
        times.append(time.perf_counter() - start)
    return min(times)


def passes(run):
    import dask.dataframe as dd

    data, *rest = frame(**USUAL | {"rows": 5000})
    try:
        return getattr(run((dd.from_pandas(data, 2), *rest)), "passes", "not counted")
    except (ls.LinstatError, NotImplementedError, TypeError):
        return "in memory only"


def main(words):
    warnings.simplefilter("ignore")
    for each in (w for w in WORKLOADS if any(word in w.name for word in words or [""])):
        figures = [
            (seconds(each.run, data), allocated(each.run, data))
            for data in map(each.make, each.scales)
        ]
        growth, most = np.divide(figures[1], figures[0]), 1.2 * 10.0 ** np.array(each.powers)
        missed = "  MISSED" if (growth > most).any() else ""
        print(
            f"{each.name:40}{figures[1][0]:7.2f} s {figures[1][1] / 1e6:5.0f} MB  time "
            f"{growth[0]:5.1f}x  memory {growth[1]:5.1f}x{missed}",
            flush=True,
        )
    for name, (run, _, _) in FAMILIES.items() if "passes" in (words or ["passes"]) else ():
        print(f"Passes of {name}: {passes(run)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
