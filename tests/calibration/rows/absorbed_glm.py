"""Generalised linear models with absorbed effects."""

from functools import partial

import numpy as np
from scipy import special, stats

import linstat as ls
from tests.calibration.measure import Row, coefficient, first_line

RESPONSES = {
    "logit": lambda rng, eta: 1 * (eta + rng.logistic(size=len(eta)) > 0),
    "probit": lambda rng, eta: 1 * (eta + rng.normal(size=len(eta)) > 0),
    "gamma": lambda rng, eta: np.exp(eta) * rng.gamma(1, 1, len(eta)),
    "counts": lambda rng, eta: rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, len(eta))),
}
gamma = partial(ls.glm, family="gamma", link="log")


def panel(response, count, periods, slope):
    unit, time = np.divmod(np.arange(count * periods), periods)

    def draw(rng):
        effect = 0.7 * rng.normal(size=count)[unit]
        x = rng.normal(size=len(unit)) + effect / 2
        eta = effect + slope * x
        return {"y": RESPONSES[response](rng, eta), "x": x, "unit": unit, "time": time, "eta": eta}

    return draw


def slope_row(name, make, response, shape, slope=0.0, factors="unit", **options):
    def answer(data, **method):
        return coefficient(make(f"y ~ x | {factors}", data).fit(**options, **method), truth=slope)

    name = f"{name}, {shape[0]} groups of {shape[1]}"
    return Row(name, panel(response, *shape, slope), answer, partial(answer, method="ml"), "fixest")


def effect_row(name, make, response, density, shape, factors="unit"):
    def answer(data, **method):
        table = make(f"y ~ x | {factors}", data).fit(**method).marginal_effects("x")
        return first_line(table, 0.5 * density(data["eta"]).mean())

    name = f"{name}, marginal effect, {shape[0]} groups of {shape[1]}"
    return Row(name, panel(response, *shape, 0.5), answer, partial(answer, method="ml"), "fixest")


def logistic(eta):
    return special.expit(eta) * special.expit(-eta)


ROWS = [
    slope_row("Conditional logit", ls.logit, "logit", (200, 2), 0.5),
    slope_row("Conditional logit, clustered", ls.logit, "logit", (40, 4), cluster="unit"),
    slope_row("Logit, two factors", ls.logit, "logit", (150, 8), 0.5, "unit + time"),
    slope_row("Probit, two factors", ls.probit, "probit", (150, 8), 0.5, "unit + time"),
    slope_row("Negative binomial", ls.negativebinomial, "counts", (100, 4)),
    slope_row("Gamma", gamma, "gamma", (100, 3)),
    effect_row("Conditional logit", ls.logit, "logit", logistic, (150, 6)),
    effect_row("Probit, two factors", ls.probit, "probit", stats.norm.pdf, (150, 8), "unit + time"),
]
