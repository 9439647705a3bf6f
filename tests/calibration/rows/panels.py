"""Panels and places."""

import numpy as np

import linstat as ls
from tests.calibration.measure import Row, coefficient
from tests.calibration.rows.instruments import draw


def panel(units, periods=5, rho=0.0):
    """Return data whose effects are unrelated to the predictors, which partly persist."""
    unit = np.repeat(np.arange(units), periods)
    root = np.linalg.cholesky(rho ** np.abs(np.subtract.outer(*[np.arange(periods)] * 2)))

    def data(rng):
        x, z, errors = (rng.normal(size=(3, units, periods)) @ root.T).reshape(3, -1)
        own = rng.normal(size=(3, units))[:, unit]
        errors = errors * np.exp(rho * x / 2)
        return {"y": own[0] + errors, "x": x + own[1], "z": z + own[2], "unit": unit}

    return data


def hausman(name, data, cluster=None):
    def answer(d):
        fits = ls.ols("y ~ x + z | unit", d).fit(), ls.lmer("y ~ x + z + (1 | unit)", d).fit()
        return ls.hausman(*fits, cluster=cluster).pvalue, None, None

    return Row(f"hausman, {name}", data, answer)


def conley(name, count, side):
    """Rows in a square of `side` degrees share the shocks within half a degree of them."""

    def data(rng):
        places, sources = rng.uniform(0, side, (2, count)), rng.uniform(0, side, (2, 2 * side**2))
        near = 1.0 * (np.hypot(*(places[:, :, None] - sources[:, None])) < 0.5)
        y, x = rng.normal(size=(2, len(near.T))) @ near.T + rng.normal(size=(2, count))
        return {"y": y, "x": x, "lat": places[0], "lon": places[1]}

    def under(**more):
        near = {"lat": "lat", "lon": "lon", "cutoff": 112} | more
        return lambda d: coefficient(ls.ols("y ~ x", d).fit(cov_type="conley", cov_kwds=near))

    return Row(f"Conley, {name}", data, under(), under(df_correction=False), "fixest")


def instrumented(name, data, **options):
    def answer(d):
        return coefficient(ls.iv("y ~ x + [d ~ z0 + z2 + z4]", d).fit("gmm", **options))

    return Row(f"iv, GMM, {name}", data, answer)


def wild(d):
    fit = ls.iv("y ~ x + [d ~ z0]", d).fit(cov_type="CR1", cluster="g", inference="wald")
    return fit.wild_bootstrap("d", draws=199).pvalue, None, None


def weighted_median(rng):
    return panel(30, 8, 0.5)(rng) | {"w": rng.lognormal(0, 0.6, 240)}


ROWS = [
    hausman("30 units", panel(30)),
    hausman("15 units, clustered", panel(15, rho=0.6), "unit"),
    conley("500 places in 80 areas", 500, 15),
    conley("300 places in 25 areas", 300, 8),
    instrumented("3 strong instruments, unequal spread", draw(3, 150, 400, spread=0.4)),
    instrumented("3 weak instruments, 25 clusters", draw(3, 6, clusters=25), cluster="g"),
    Row("iv, wild bootstrap, a weak instrument, 10 clusters", draw(1, 4, clusters=10), wild),
    Row(
        "quantreg, weights and 30 clusters",
        weighted_median,
        lambda d: coefficient(ls.quantreg("y ~ z", d, weights="w").fit(cluster="unit")),
    ),
]
