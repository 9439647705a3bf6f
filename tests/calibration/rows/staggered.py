"""Staggered treatment."""

import numpy as np

import linstat as ls
from tests.calibration.measure import Row, coefficient

METHODS = ("imputation", "sun-abraham", "callaway-santanna")
NEVER = np.inf


def draw(starts, *, rho=0.5, spread=1.0, kept=1.0, size=1, weighted=False, trend=0.0, periods=8):
    """Return a panel with autoregressive errors, in which the treatment does nothing.

    The treated units' errors are `spread` times as large, and each cluster has `size` units.
    """
    state = np.repeat(np.arange(len(starts)), size)
    unit, time = np.divmod(np.arange(len(state) * periods), periods)
    start = np.array(starts, dtype=float)[state]
    root = np.linalg.cholesky(rho ** np.abs(np.subtract.outer(*[np.arange(periods)] * 2)))

    def data(rng):
        errors = rng.normal(size=(len(starts), periods))[state]
        errors = errors + rng.normal(size=errors.shape) * (size > 1)
        errors = errors @ root.T * np.where(start < NEVER, spread, 1.0)[:, None]
        x = (rng.normal(size=len(state)) + 0.5 * (start < NEVER))[unit]
        columns = {"y": errors.ravel() + unit % 3 + time * (1 + trend * x), "x": x}
        columns |= {"unit": unit, "time": time, "start": start[unit], "state": state[unit]}
        columns["w"] = rng.lognormal(0, 0.8 * weighted, len(state))[unit]
        is_kept = (rng.random(len(unit)) < kept) | (time == 0)
        return {name: values[is_kept] for name, values in columns.items()}

    return data


def pretrend(fit):
    return fit.pretrend_test().pvalue, None, None


def band(fit):
    """Return a p-value of 0 if the band misses zero anywhere."""
    table = fit.by_period(simultaneous=True)
    return 1.0 * (table.ci_lower.max() <= 0 <= table.ci_upper.min()), None, None


def periods(fit):
    table = fit.by_period()
    return table.pvalue.to_numpy(), table.ci_lower.to_numpy(), table.ci_upper.to_numpy()


def row(method, name, starts, answer=coefficient, quick=False, miss="", **design):
    terms = "1" if "trend" not in design else "x" if method == METHODS[2] else "x:C(time)"
    cluster = "state" if "size" in design else None
    roles = {"unit": "unit", "time": "time", "cohort": "start"}
    roles |= {"weights": "w"} if "weighted" in design else {}
    kind, versus = ("CR1", "fixest") if method == METHODS[1] else ("CR0", "CR0")

    def under(cov_type):
        return lambda data: answer(
            ls.did(f"y ~ {terms}", data, **roles).fit(method, cov_type, cluster=cluster)
        )

    ours, theirs = under("adjusted"), under(kind)
    return Row(
        f"did, {method}, {name}",
        draw(starts, **design),
        ours,
        theirs,
        versus,
        quick=quick,
        miss=miss,
    )


def cohorts(count):
    return [(3, 5, NEVER, 6, NEVER)[at % 5] for at in range(count)]


SINGLE = [2, 3, 4, 5, 6, 7] + [NEVER] * 24
WIDE = {"sun-abraham": "Intervals are 1.18 times as wide as fixest's, which hold here."}
ROWS = [
    each
    for method in METHODS
    for each in (
        row(method, "10 units", cohorts(10), quick=method == METHODS[0], miss=WIDE.get(method, "")),
        row(method, "30 units", cohorts(30)),
        row(method, "50 units", cohorts(50)),
        row(method, "6 cohorts of one unit, twice as noisy", SINGLE, spread=2.0),
        row(method, "2 cohorts of two, in 50 units", [3, 3, 5, 5] + [NEVER] * 46),
        row(method, "30 units, weights and gaps", cohorts(30), weighted=True, kept=0.85),
        row(method, "15 clusters of 4 units", cohorts(15), size=4),
        row(method, "50 units, a covariate", cohorts(50), trend=0.3),
        row(method, "30 units, each period", cohorts(30), periods),
        row(method, "30 units, band", cohorts(30), band),
        row(method, "10 units, pre-trend", cohorts(10), pretrend),
        row(method, "50 units, pre-trend", cohorts(50), pretrend),
    )
]
