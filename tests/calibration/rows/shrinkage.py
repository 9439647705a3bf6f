"""Priors, selection and components."""

import numpy as np

import linstat as ls
from tests.calibration.measure import Row


def linear(n, slopes):
    """Return data whose slopes are fixed, or drawn by a function."""

    def data(rng):
        truth = slopes(rng) if callable(slopes) else np.array(slopes)
        x = rng.normal(size=(n, len(truth)))
        return x @ truth + rng.normal(size=n), x, truth

    return data


def slopes_of(fit, truth):
    return None, *(np.asarray(fit.conf_int())[1:].T - truth)


def bayes(name, draw, **options):
    def under(method):
        return lambda d: slopes_of(ls.Bayes(*d[:2]).fit(method), d[2])

    return Row(
        f"bayes, {name}", draw, under("integrate"), under("evidence"), "scikit-learn", **options
    )


def debiased(d):
    fit = ls.Lasso(*d[:2]).fit(alpha=0.2).debiased()
    return np.asarray(fit.pvalues)[1:][d[2] == 0], *slopes_of(fit, d[2])[1:]


def stepwise(refit):
    def answer(d):
        frame = {"y": d[0]} | dict(zip("abcdefgh", d[1].T, strict=True))
        fit = ls.stepwise("y ~ .", frame).fit
        return (fit.model.fit() if refit else fit).pvalues.to_numpy()[1:], None, None

    return answer


def factors(n, p, hidden):
    """Return spectra of three factors, and a mean with a `hidden` part that lies outside them."""

    def data(rng):
        scores, noise = rng.normal(size=(n + 20, 3)), 0.5 * rng.normal(size=(n + 20, p))
        x = scores @ (loadings := rng.normal(size=(3, p))) + noise
        mean = x @ (np.linalg.pinv(loadings) @ np.ones(3) + hidden * rng.normal(size=p))
        return mean[:n] + rng.normal(size=n), x[:n], x[n:], mean[n:]

    return data


def means(family):
    def answer(d):
        fit = family(*d[:2]).fit(n_components=3)
        return None, *(fit.get_prediction(d[2]).conf_int().T - d[3])

    return answer


ROWS = [
    bayes("a weak signal in 40 rows", linear(40, [0.15, 0.1, 0]), quick=True),
    bayes("one weak predictor", linear(40, [0.3])),
    bayes("a strong signal in 15 rows", linear(15, [2, -1, 1.5])),
    bayes("20 small slopes in 60 rows", linear(60, lambda rng: 0.1 * rng.normal(size=20))),
    bayes("60 slopes in 30 rows", linear(30, lambda rng: 0.2 * rng.normal(size=60))),
    Row("debiased lasso, 3 of 60 slopes in 50 rows", linear(50, [1] * 3 + [0] * 57), debiased),
    Row(
        "stepwise, 8 null predictors",
        linear(60, [0] * 8),
        stepwise(False),
        stepwise(True),
        "R",
        withheld=True,
        quick=True,
    ),
    Row("pcr, the mean, with too few components", factors(100, 12, 1), means(ls.PCR)),
    Row("pcr, the mean, with a little bias", factors(100, 12, 0.15), means(ls.PCR)),
    Row("pcr, the mean, 40 columns in 30 rows", factors(30, 40, 0.3), means(ls.PCR)),
    Row("pls, the mean", factors(100, 12, 1), means(ls.PLS)),
]
