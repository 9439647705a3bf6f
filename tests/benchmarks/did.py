"""Staggered treatment, a gravity equation and Conley's errors."""

from functools import partial

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.workload import Peer, Workload, in_r

SUNAB = """
fixest::setFixest_nthreads(0)
suppressMessages(library(fixest))
run <- function(d) {
  fit <- fixest::feols(y ~ sunab(first, year) | id + year, d, cluster = ~id)
  aggregate(fit, "att")[, 1:2]
}
"""
DID = """
run <- function(d) {
  cells <- did::att_gt("y", "year", "id", "first", data = d, control_group = "notyettreated",
    base_period = "universal", bstrap = FALSE, cband = FALSE)
  types <- c("simple", "dynamic", "group")
  by <- lapply(types, did::aggte, MP = cells, bstrap = FALSE, cband = FALSE)
  c(by[[1]]$overall.att, by[[1]]$overall.se)
}
"""
GRAVITY = "trade ~ pact | exporter^year + importer^year + exporter^importer"
FEPOIS = f"""
for (name in c("exporter", "importer", "year")) d[[name]] <- as.integer(d[[name]])
fixest::setFixest_nthreads(0)
run <- function(d) {{
  fit <- fixest::fepois({GRAVITY}, d, cluster = ~exporter^importer, notes = FALSE)
  fixest::coeftable(fit)[, 1:2]
}}
"""
CONLEY = """
fixest::setFixest_nthreads(0)
run <- function(d) {
  near <- fixest::vcov_conley(lat = "lat", lon = "lon", cutoff = 100 * 6376 / 6371.0088)
  fixest::se(fixest::feols(y ~ x + z, d, vcov = near))
}
"""


def staggered(scale):
    """Return 20 periods of units in 8 cohorts, and a ninth that is never treated."""
    rng, units = np.random.default_rng(0), int(50_000 * scale)
    unit, year = np.divmod(np.arange(20 * units), 20)
    first = np.r_[0, 4:20:2][unit % 9]
    effect = (first > 0) * np.maximum(year + 2 - first, 0) / 5
    y = rng.standard_normal(units)[unit] + year / 10 + effect + rng.standard_normal(len(unit))
    return pd.DataFrame({"y": y, "id": unit + 1, "year": year + 1, "first": first})


def overall(method, data):
    fit = linstat.did("y ~ 1", data, unit="id", time="year", cohort="first").fit(method)
    fit.by_period(), fit.by_cohort()
    return np.r_[fit.params, fit.bse]


def flows(scale):
    """Return the trade between 110 countries over 25 years, with pacts that begin at random."""
    rng, count = np.random.default_rng(0), int(110 * scale**0.5)
    exporter, importer, year = np.indices((count, count, 25)).reshape(3, -1)
    pact = 1.0 * (year >= rng.integers(80, size=(count, count))[exporter, importer])
    eta = 0.3 * pact + rng.standard_normal((count, count))[exporter, importer]
    for side in (exporter, importer):
        eta += (rng.standard_normal((count, 1)) + 0.3 * rng.standard_normal((count, 25)))[
            side, year
        ]
    trade = rng.poisson(np.exp(2 + eta) * rng.gamma(4, 1 / 4, len(eta)))
    columns = {"trade": trade, "pact": pact, "exporter": exporter, "importer": importer}
    return pd.DataFrame(columns | {"year": year})[exporter != importer].reset_index(drop=True)


def gravity(data):
    fit = linstat.poisson(GRAVITY, data).fit(cov_type="CR1", cluster="exporter^importer")
    return np.r_[fit.params, fit.bse]


def places(scale):
    """Return points over an area like that of the United States, with more points in more area."""
    rng, count = np.random.default_rng(0), int(100_000 * scale)
    data = pd.DataFrame(rng.standard_normal((count, 3)), columns=["y", "x", "z"])
    return data.assign(lat=rng.uniform(25, 49, count), lon=rng.uniform(0, 58 * scale, count))


def conley(data):
    near = {"lat": "lat", "lon": "lon", "cutoff": 100}
    return linstat.ols("y ~ x + z", data).fit(cov_type="conley", cov_kwds=near).bse


def study(method, *peers):
    name, run = f"did, 50,000 x 20, {method}", partial(overall, method)
    return Workload(name, staggered, run, list(peers), scales=(0.1, 1))


# The default errors are adjusted for leverage, which at this size moves the fifth digit.
WORKLOADS = [
    study("imputation"),
    study("sun-abraham", Peer("fixest", in_r(SUNAB), 100, 1e-5, "R:fixest", True)),
    study("callaway-santanna", Peer("did", in_r(DID), 10, 1e-5, "R:did", True)),
    Workload(
        "poisson, gravity of 110 countries x 25 years",
        flows,
        gravity,
        [Peer("fixest", in_r(FEPOIS), 1, 1e-4, "R:fixest", True)],
    ),
    # fixest's default distance is a fast approximation, which moves some pairs across the cutoff.
    Workload(
        "ols, Conley errors for 100,000 points",
        places,
        conley,
        [Peer("fixest", in_r(CONLEY), 1, 1e-2, "R:fixest", True)],
        scales=(0.1, 1),
    ),
]
