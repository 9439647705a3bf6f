"""Modest inputs that could cost far more than the job needs."""

from functools import partial

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.workload import Peer, Workload, in_r

FIXEST = """
for (name in c("a", "b", "c")) d[[name]] <- as.integer(d[[name]])
fixest::setFixest_nthreads(0)
run <- function(d) tryCatch(
  coef(fixest::feols(y ~ x | a + b + c, d, vcov = "iid", notes = FALSE)), error = function(e) NA)
"""


def with_factors(rows, scale=1, **levels):
    rng, rows = np.random.default_rng(0), int(rows * scale)
    columns = {name: rng.integers(count, size=rows) for name, count in levels.items()}
    return pd.DataFrame(columns).assign(x=rng.normal(size=rows), y=rng.standard_t(3, size=rows))


def chain(scale):
    """Return a core of rows, and a chain whose links become singletons one by one."""
    core, links = with_factors(500, a=10, b=10), np.arange(int(200_000 * scale))
    tail = with_factors(len(links)).assign(a=links // 2 + 10, b=(links + 1) // 2 + 9)
    return pd.concat([core, tail], ignore_index=True)


def slope(formula, data, make=linstat.ols, options=(), **model):
    return make(formula, data, **model).fit(*options).params[["x"]]


# Past 15,000 levels, dropping singletons leaves no rows.
WORKLOADS = [
    *(
        Workload(
            f"three factors of {count:,} levels, 40,000 rows",
            partial(with_factors, 40_000, a=count, b=count, c=count),
            partial(slope, "y ~ x | a + b + c"),
            [Peer("fixest", in_r(FIXEST), 1 / 3, 1e-2, "R:fixest", True)],
        )
        for count in (100, 1000, 4500, 5000, 8000, 11_000, 12_000, 13_000, 14_000)
    ),
    Workload("a chain of singletons", chain, partial(slope, "y ~ x | a + b"), scales=(0.1, 1)),
    Workload(
        "MM, 5,000 rows and 100 levels",
        partial(with_factors, 5000, g=100),
        partial(slope, "y ~ x + C(g)", make=linstat.rlm, options=["mm"]),
    ),
    Workload(
        "exchangeable gls, 60,000 rows and 100 levels",
        partial(with_factors, 60_000, f=100, g=6000),
        partial(slope, "y ~ x + C(f)", make=linstat.gls, correlation="exchangeable", groups="g"),
        memory_limit=2 * 60_000 * 101 * 8,
    ),
]
