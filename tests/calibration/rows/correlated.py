"""Correlated errors and mixed models."""

import numpy as np
from scipy.signal import lfilter

import linstat as ls
from tests.calibration.measure import Row, coefficient, line

UNEQUAL = np.repeat(np.arange(6), [2, 3, 5, 8, 20, 30])
TWENTY = np.repeat(np.arange(20), 5)


def groups(g, between):
    def data(rng):
        y = between * rng.normal(size=g.max() + 1)[g] + rng.normal(size=len(g))
        return {"y": y, "x": g % 2 * 1.0, "g": g}

    return data


def serial(rng, n, rho):
    return lfilter([1], [1, -rho], rng.normal(size=n + 30))[30:]


def series(n, rho, trend=False):
    return lambda rng: {
        "y": serial(rng, n, rho),
        "x": np.arange(n) if trend else serial(rng, n, rho),
    }


def common_shocks(periods):
    t = np.tile(np.arange(periods), 10)

    def data(rng):
        x, y = (serial(rng, periods, 0.5)[t] + rng.normal(size=len(t)) for _ in range(2))
        return {"y": y, "x": x, "t": t}

    return data


def exchangeable(**options):
    def answer(d):
        model = ls.GLS(d["y"], line(d["x"]), correlation="exchangeable", groups=d["g"])
        return coefficient(model.fit(**options))

    return answer


def ar1(df_method):
    return lambda d: coefficient(
        ls.GLS(d["y"], line(d["x"]), correlation="ar1").fit(df_method=df_method)
    )


def lagged(kind, **options):
    def answer(d):
        time = {"time": d["t"]} if "t" in d else {}
        return coefficient(ls.OLS(d["y"], line(d["x"])).fit("qr", kind, options | time))

    return answer


def mixed(d):
    return coefficient(ls.lmer("y ~ x + (1 | g)", d).fit())


def one_variance(d):
    test = ls.lmer("y ~ 1 + (1 | g)", d).fit().compare_lr_test(ls.ols("y ~ 1", d).fit())
    return test.pvalue, None, None


AR1 = ar1("auto"), ar1("residual"), "nlme"
NLME = exchangeable(negative_rho=True, df_method="residual"), "nlme"
ROWS = [
    Row("exchangeable gls, 6 unequal groups, rho = 0", groups(UNEQUAL, 0), exchangeable(), *NLME),
    Row(
        "exchangeable gls, 6 unequal groups, rho = 0.2", groups(UNEQUAL, 0.5), exchangeable(), *NLME
    ),
    Row("exchangeable gls, 20 equal groups, rho = 0", groups(TWENTY, 0), exchangeable(), *NLME),
    Row("AR(1) gls, 30 periods, rho = 0.6", series(30, 0.6), *AR1),
    Row("AR(1) gls, a trend in 30 periods, rho = 0.6", series(30, 0.6, trend=True), *AR1),
    Row("lmer, 6 unequal groups, rho = 0.2", groups(UNEQUAL, 0.5), mixed),
    Row("lmer, likelihood-ratio test of one variance", groups(TWENTY, 0), one_variance),
    Row(
        "HAC, 50 periods, rho = 0.5",
        series(50, 0.5),
        lagged("HAC"),
        lagged("HAC", maxlags=None),
        "statsmodels",
    ),
    Row(
        "HAC, 200 periods, rho = 0.7",
        series(200, 0.7),
        lagged("HAC"),
        lagged("HAC", maxlags=None),
        "statsmodels",
    ),
    Row(
        "HAC, 200 independent periods",
        series(200, 0),
        lagged("HAC"),
        lagged("HAC", maxlags=None),
        "statsmodels",
    ),
    Row(
        "Driscoll-Kraay, 20 periods, rho = 0.5",
        common_shocks(20),
        lagged("DK"),
        lagged("DK", maxlags=2),
        "fixest",
    ),
]
