"""Least squares, generalised linear models and their effects."""

import numpy as np
from scipy.special import expit

import linstat as ls
from tests.calibration.measure import Row, coefficient, first_line, line

UNEVEN = np.repeat(np.arange(3), [4, 8, 20])


def skewed(rng):
    return rng.exponential(size=15), line(rng.lognormal(size=15))


def rare(n, rate, predictor):
    def data(rng):
        while (y := 1.0 * (rng.random(n) < rate)).sum() < 2:
            pass
        return y, line(predictor(rng))

    return data


def groups(response):
    return lambda rng: {"y": response(rng), "g": UNEVEN, "x": rng.normal(size=len(UNEVEN))}


def binary(rng):
    x = rng.normal(size=80)
    return {"y": 1.0 * (rng.random(80) < expit(x - 1)), "x": x}


def logit(data):
    return coefficient(ls.Logit(*data).fit())


def average_slope(d):
    truth = np.mean(expit(d["x"] - 1) * expit(1 - d["x"]))
    return first_line(ls.logit("y ~ x", d).fit().marginal_effects(), truth)


def dispersed(test):
    def answer(d):
        table = ls.glm("y ~ C(g)", d, family="gamma", link="log").fit().anova(test=test)
        return table["pvalue"].iloc[0], None, None

    return answer


ROWS = [
    Row(
        "ols, 15 rows, skewed predictor and errors", skewed, lambda d: coefficient(ls.OLS(*d).fit())
    ),
    Row(
        "adjusted means of unbalanced groups",
        groups(lambda rng: rng.normal(size=32)),
        lambda d: first_line(ls.ols("y ~ C(g) + x", d).fit().adjusted_means("g")),
    ),
    Row(
        "poisson, adjusted mean of a group of 4",
        groups(lambda rng: rng.poisson(3, size=32)),
        lambda d: first_line(ls.poisson("y ~ C(g) + x", d).fit().adjusted_means("g"), np.log(3)),
    ),
    Row("logit, 6 events in 200 rows", rare(200, 0.03, lambda rng: rng.normal(size=200)), logit),
    Row(
        "logit, 8 events, a skewed predictor",
        rare(200, 0.04, lambda rng: rng.lognormal(size=200)),
        logit,
    ),
    Row("logit, average marginal effect in 80 rows", binary, average_slope),
    Row(
        "gamma glm, anova of unbalanced groups",
        groups(lambda rng: rng.gamma(4, size=32)),
        dispersed(None),
        dispersed("Chisq"),
        "chi-squared",
    ),
]


def rare_group(rate, other):
    x = np.arange(40) >= 20
    return lambda rng: (1.0 * (rng.random(40) < np.where(x, other, rate)), line(x))


def on_edge(name, link, rate, truth):
    def under(**options):
        def answer(data):
            fit = ls.GLM(*data, family="binomial", link=link).fit()
            return None, *(np.asarray(fit.conf_int(**options))[0] - truth)

        return answer

    return Row(name, rare_group(rate, 0.5), under(), under(method="wald"), "Wald")


ROWS += [
    on_edge("log-binomial, a risk of 0.95 in 20 rows", "log", 0.95, np.log(0.95)),
    on_edge("identity-link binomial, a risk of 0.08 in 20 rows", "identity", 0.08, 0.08),
]
