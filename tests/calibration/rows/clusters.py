"""Clusters."""

from functools import partial
from unittest import mock

import numpy as np
from scipy.special import expit

import linstat as ls
from linstat.inference.covariance import clustered
from tests.calibration.measure import Row, coefficient, first_line, line

SIX, TWELVE, FORTY = (np.repeat(np.arange(count), 10) for count in (6, 12, 40))
TEN = np.repeat(np.arange(10), [5, 6, 8, 10, 12, 15, 20, 26, 38, 60])
FIFTY = np.repeat(np.arange(50), (3 + 150 * 0.75 ** np.arange(50)).astype(int))


def shared(rng, g, between=0.7, within=1.0):
    return between * rng.normal(size=g.max() + 1)[g] + within * rng.normal(size=len(g))


def draw(g, treated=0, response=lambda rng, y: y):
    def data(rng):
        x = 1.0 * (g < treated) if treated else shared(rng, g, 1, 0.5)
        return {"y": response(rng, shared(rng, g)), "x": x, "g": g}

    return data


def crossed(between):
    g, h = np.divmod(np.arange(100), 10)

    def data(rng):
        x, y = (shared(rng, g, between) + shared(rng, h, between) for _ in range(2))
        return {"y": y, "x": x, "g": np.c_[g, h]}

    return data


def panel(treated):
    g, t = np.divmod(np.arange(240), 8)
    return lambda rng: {
        "y": rng.normal(size=(30, 8)).cumsum(axis=1).ravel(),
        "x": 1.0 * (g < treated) * (t > 3),
        "g": g,
        "t": t,
    }


def weighted(rng):
    return draw(TEN)(rng) | {"w": rng.lognormal(size=len(TEN))}


def instrumented(rng):
    z, v = shared(rng, TWELVE, 1, 0.5), shared(rng, TWELVE)
    return {"y": 0.5 * v + shared(rng, TWELVE), "x": 2 * z + v, "z": z, "g": TWELVE}


def slopes(rng):
    x = rng.normal(size=len(TWELVE))
    return {"y": shared(rng, TWELVE) + x * shared(rng, TWELVE, 0.5, 0), "x": x, "g": TWELVE}


def levels(count):
    g = np.repeat(np.arange(count), 3)
    return lambda rng: {"y": shared(rng, g), "x": g % 6, "g": g}


def arrays(family):
    return lambda d: family(d["y"], line(d["x"]))


def formula(family, text, **options):
    return lambda d: family(text, d, **options)


def row(name, data, model=None, answer=coefficient, **options):
    def fit(d, **named):
        return answer((model or arrays(ls.OLS))(d).fit(cluster=d["g"], **named))

    return Row(name, data, fit, partial(fit, cov_type="CR1"), "CR1", **options)


def past(limit, model):
    """Return the default's answer as it would be on data too large for CR2."""

    def answer(d):
        with mock.patch.object(clustered, limit, 0):
            return coefficient(model(d).fit(cluster=d["g"]))

    return answer


def by_period(rng):
    t = rng.integers(6, size=len(FIFTY))
    x, y = rng.normal(size=(2, 50, 6)).cumsum(axis=2)[:, FIFTY, t]
    return {"y": y / 2 + rng.normal(size=len(t)), "x": x, "g": FIFTY, "t": t}


def joint(fit):
    return fit.anova()["PR(>F)"].iloc[0], None, None


ROWS = [
    row("ols, 6 clusters", draw(SIX)),
    row("ols, 10 unequal clusters", draw(TEN)),
    row("ols, 50 unequal clusters", draw(FIFTY), quick=True),
    row("ols, 300 even clusters", draw(np.repeat(np.arange(300), 3))),
    row("ols, 5 of 40 clusters treated", draw(FORTY, 5)),
    row("ols, 2 of 40 clusters treated", draw(FORTY, 2)),
    row("ols, 1 of 40 clusters treated", draw(FORTY, 1), withheld=True, quick=True),
    row("ols, two ways of 10, independent rows", crossed(0)),
    row("ols, two ways of 10, effects in both", crossed(1)),
    row("anova of 6 levels in 30 clusters", levels(30), formula(ls.ols, "y ~ C(x)"), joint),
    row(
        "adjusted means of 6 levels in 30 clusters",
        levels(30),
        formula(ls.ols, "y ~ C(x)"),
        lambda fit: first_line(fit.adjusted_means("x")),
    ),
    row("wls, 10 unequal clusters", weighted, lambda d: ls.WLS(d["y"], line(d["x"]), d["w"])),
    row("absorbed effects, 4 of 30 units treated", panel(4), formula(ls.ols, "y ~ x | g + t")),
    Row(
        "too many effects for CR2, 50 unequal clusters",
        by_period,
        past("_MOST_WORK", formula(ls.ols, "y ~ x | t")),
    ),
    Row(
        "too many columns for CR2, 50 unequal clusters",
        draw(FIFTY),
        past("_MOST_CELLS", arrays(ls.OLS)),
    ),
    Row(
        "too many columns for CR2, 5 of 40 treated",
        draw(FORTY, 5),
        past("_MOST_CELLS", arrays(ls.OLS)),
    ),
    row(
        "logit, 12 clusters",
        draw(TWELVE, response=lambda rng, y: 1.0 * (rng.random(len(y)) < expit(y))),
        arrays(ls.Logit),
    ),
    row(
        "poisson, 12 clusters",
        draw(TWELVE, response=lambda rng, y: rng.poisson(np.exp(1 + y / 2))),
        arrays(ls.Poisson),
    ),
    row("iv, 12 clusters", instrumented, formula(ls.iv, "y ~ [x ~ z]")),
    row("lmer without its random slope, 12 clusters", slopes, formula(ls.lmer, "y ~ x + (1 | g)")),
    row("rlm, 10 unequal clusters", draw(TEN), arrays(ls.RLM)),
    row(
        "quantreg, 12 clusters",
        draw(TWELVE),
        arrays(ls.QuantReg),
        miss="CR1 is just within the level here, so CR2's wider intervals count against it.",
    ),
    Row(
        "wild bootstrap, 10 unequal clusters",
        draw(TEN),
        lambda d: (
            ls.ols("y ~ x", d).fit().wild_bootstrap("x", cluster="g", draws=399).pvalue,
            None,
            None,
        ),
    ),
]
