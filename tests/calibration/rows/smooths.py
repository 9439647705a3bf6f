"""Smooth terms."""

import numpy as np
from scipy.special import expit

import linstat as ls
from tests.calibration.measure import Row, coefficient

GRID = np.linspace(0.05, 0.95, 30)


def wave(x):
    return np.sin(2 * np.pi * x)


def draw(count, family="gaussian", shape=wave, clustered=False):
    """Return rows whose response follows a `shape` in x, and owes nothing to z, v or the site."""

    def data(rng):
        x, z, v = rng.random((3, count))
        site, eta = np.arange(count) % 25, shape(x)
        z, errors = (z + x) / 2, rng.normal(size=count)
        if clustered:
            z, errors = z + rng.random(25)[site], errors + rng.normal(size=25)[site]
        responses = {
            "gaussian": lambda: eta + errors,
            "binomial": lambda: rng.binomial(1, expit(1.5 * eta)),
            "poisson": lambda: rng.poisson(np.exp(eta)),
        }
        truth = (shape(GRID) - eta.mean()) * (1.5 if family == "binomial" else 1)
        return {"y": responses[family](), "x": x, "z": z, "v": v, "site": site}, family, truth

    return data


def fit(terms, drawn, **options):
    return ls.gam(f"y ~ {terms}", drawn[0], family=drawn[1]).fit(**options)


def last_test(terms, **options):
    return lambda drawn: (
        fit(terms, drawn, **options).smooth_table()["pvalue"].iloc[-1],
        None,
        None,
    )


def band(drawn):
    table = fit("s(x) + s(z)", drawn).smooth("x", GRID)
    return None, table.ci_lower.to_numpy() - drawn[2], table.ci_upper.to_numpy() - drawn[2]


def whole_band(drawn):
    """Return a p-value of 0 if the band misses the curve anywhere."""
    table = fit("s(x)", drawn).smooth("x", GRID, simultaneous=True)
    return 1.0 * ((table.ci_lower <= drawn[2]) & (drawn[2] <= table.ci_upper)).all(), None, None


ROWS = [
    Row("gam, test of a smooth, 100 rows", draw(100), last_test("s(x) + s(z)"), quick=True),
    Row("gam, test of a smooth, 300 binary rows", draw(300, "binomial"), last_test("s(x) + s(z)")),
    Row("gam, test of te, 200 rows", draw(200), last_test("s(x) + te(z, v)")),
    Row("gam, test of a cyclic smooth", draw(100), last_test("s(x) + s(v, cyclic=(0, 1))")),
    Row("gam, test of a random intercept", draw(150), last_test("s(x) + (1 | site)")),
    Row("gam, test of a curve against a line", draw(100, shape=np.negative), last_test("x + s(x)")),
    Row(
        "gam, test of a smooth, 25 clusters",
        draw(200, clustered=True),
        last_test("s(x) + s(z)", cluster="site"),
    ),
    Row("gam, slope beside a smooth", draw(100), lambda d: coefficient(fit("s(x) + z", d), 1)),
    Row("gam, band across the curve, 100 rows", draw(100), band),
    Row("gam, band across a nearly straight curve", draw(200, shape=np.square), band),
    Row("gam, band across the curve, 300 binary rows", draw(300, "binomial"), band),
    Row("gam, band across the curve, 150 counts", draw(150, "poisson"), band),
    Row("gam, simultaneous band, 200 rows", draw(200), whole_band),
]
