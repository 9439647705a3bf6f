"""Surveys, missing data and factors."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import hadamard

import linstat as ls
from tests.calibration.measure import Row, coefficient, first_line

STRATA, UNITS, PEOPLE = 15, 60, 100
DESIGN = ls.SurveyDesign("w", "stratum", "psu")


@cache
def population():
    """Return 90,000 people in units that differ in their levels and slopes."""
    rng, unit = np.random.default_rng(0), np.arange(STRATA * UNITS * PEOPLE) // PEOPLE
    level, slope, place = 0.3 * rng.standard_normal((3, STRATA * UNITS))[:, unit]
    x = place + rng.standard_normal(len(unit))
    eta = level + (0.5 + slope / 2) * x + unit // UNITS / STRATA - 0.5
    y, flag = eta + rng.standard_normal(len(x)), 1.0 * (rng.random(len(x)) < special.expit(eta))
    columns = {"x": x, "y": y, "flag": flag, "stratum": unit // UNITS, "psu": unit}
    return pd.DataFrame(columns | {"old": rng.random(len(x)) < special.expit(4 * place - 0.5)})


def two_stages(rng):
    """Draw two units from each stratum, and then people by chances that depend on the responses."""
    units = rng.random((STRATA, UNITS)).argsort(axis=1)[:, :2] + UNITS * np.arange(STRATA)[:, None]
    rows = population().take((PEOPLE * units.reshape(-1, 1) + np.arange(PEOPLE)).ravel())
    chance = 0.1 + 0.15 * (rows.y.to_numpy() > 0.5) + 0.1 * rows.flag.to_numpy()
    half = np.arange(len(rows)) // PEOPLE % 2
    return rows.assign(w=UNITS / 2 / chance, half=half)[rng.random(len(rows)) < chance]


def fay(data):
    signs = hadamard(STRATA + 1)[1:][data.stratum] * (1 - 2 * data[["half"]].to_numpy())
    return ls.SurveyDesign("w", replicates=data[["w"]].to_numpy() * (1 + signs / 2), fay=0.5)


def survey(name, make, formula, table=None, design=lambda data: DESIGN, domain=None):
    """Return a row whose truth is the fit to the whole population."""

    def fit(data, **options):
        return make(formula, data, subset=domain and data[domain], **options).fit()

    @cache
    def truth():
        whole = fit(population())
        return table(whole).estimate.iloc[0] if table else whole.params.iloc[-1]

    def answer(found):
        return first_line(table(found), truth()) if table else coefficient(found, truth=truth())

    return Row(
        f"survey, 15 strata of 2 units, {name}",
        two_stages,
        lambda data: answer(fit(data, design=design(data))),
        *((lambda data: answer(fit(data)), "no design") if name in ("ols", "logit") else ()),
        quick=name == "ols",
    )


def at_random(kind):
    """Return 200 rows whose predictor is missing more often where the response is high."""

    def draw(rng):
        z, x, error = rng.standard_normal((3, 200))
        x = 1.0 * (x + z / 2 > 0) if kind == "flag" else x + z / 2
        x = 1.5 * np.expm1(x / 2) if kind == "skewed" else x
        y = z / 2 + x + error
        lost = rng.random(200) < special.expit(1.5 * y - 1.5)
        x = np.where(lost, np.nan, x)
        z = np.where(rng.random(200) < 0.2, np.nan, z) if kind == "both" else z
        return pd.DataFrame({"y": y, "z": z, "x": x, "noise": rng.standard_normal(200)})

    return draw


def pooled(formula, data):
    frames = ls.impute(data, 5, random_state=int(1e6 * abs(data.y[0])))
    return ls.pool(ls.ols(formula, frame).fit() for frame in frames)


def imputed(name, kind, miss=""):
    return Row(
        f"5 imputations, {name}",
        at_random(kind),
        lambda data: coefficient(pooled("y ~ z + x", data), truth=1),
        lambda data: coefficient(ls.ols("y ~ z + x", data).fit(), truth=1),
        "complete cases",
        miss=miss,
    )


def joint_test(data):
    test = pooled("y ~ z + x + noise", data).f_test("x = 1, z = 0.5, noise = 0")
    return test.pvalue, None, None


NOT_LINEAR = (
    "A skewed predictor is not linear in the response, as its imputation assumes, and the rows "
    "that would show this are the missing ones."
)
CUTS = np.array([-0.4, 0.4, 1.0, 1.6])
ONE = np.array([[0.8, 0.7, 0.7, 0.6, 0.5, 0.4]]).T
TWO = np.kron(np.eye(2), [[0.8], [0.7], [0.6], [0.5]])


def items(loadings, count, is_cut=False):
    """Return normal items of variance 1, or ratings from 0 to 4 that are skewed."""
    spreads = np.sqrt(1 - np.sum(loadings**2, axis=1))

    def draw(rng):
        x = rng.standard_normal((count, loadings.shape[1])) @ loadings.T
        x += spreads * rng.standard_normal(x.shape)
        return np.searchsorted(CUTS, x) if is_cut else x

    return draw


def fit_test(correlation):
    return lambda x: (
        ls.factor_analysis(x, correlation=correlation).fit(2).lr_test()[1],
        None,
        None,
    )


def scale(count, is_cut):
    @cache
    def truth():
        found = ls.reliability(items(ONE, 1_000_000, is_cut)(np.random.default_rng(0)))
        return np.array([found.alpha, found.omega])

    return Row(
        f"alpha and omega, {count} rows of 6 {'skewed ratings' if is_cut else 'normal items'}",
        items(ONE, count, is_cut),
        lambda x: (None, *(ls.reliability(x).conf_int().to_numpy().T - truth())),
    )


ROWS = [
    survey("ols", ls.ols, "y ~ x"),
    survey("mean", ls.ols, "y ~ 1"),
    survey("logit", ls.logit, "flag ~ x"),
    survey("logit in a domain", ls.logit, "flag ~ x", domain="old"),
    survey("logit, Fay's replicates", ls.logit, "flag ~ x", design=fay),
    survey("marginal effect", ls.logit, "flag ~ x", lambda fit: fit.marginal_effects()),
    survey("average prediction", ls.ols, "y ~ x", lambda fit: fit.average_predictions()),
    imputed("a number missing at random", "number"),
    imputed("a flag missing at random", "flag"),
    imputed("two numbers missing at random", "both"),
    imputed("a skewed number missing at random", "skewed", NOT_LINEAR),
    Row("5 imputations, joint test", at_random("number"), joint_test),
    Row("factors, test of fit, 150 rows of 8 items", items(TWO, 150), fit_test("pearson")),
    Row(
        "factors, test of fit, 300 rows of 8 ratings", items(TWO, 300, True), fit_test("polychoric")
    ),
    scale(40, False),
    scale(100, True),
]
