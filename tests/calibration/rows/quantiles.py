"""Quantile and robust regression."""

import numpy as np
from scipy import stats

import linstat as ls
from tests.calibration.measure import Row, coefficient, line


def normal(n, columns=1):
    return lambda rng: (rng.normal(size=n), line(*rng.normal(size=(columns, n))))


def spread_group(rng):
    x = np.arange(402) < 41
    return rng.normal(size=402) * np.where(x, 50, 1), line(x)


def small_group(rng):
    return rng.normal(size=300), line(np.arange(300) < 25)


def fan(rng):
    x = rng.lognormal(sigma=0.7, size=200)
    return (0.5 + x) * (rng.normal(size=200) - stats.norm.ppf(0.75)), line(x)


def bowl(rng):
    x = rng.uniform(-1, 1, 400)
    return (0.3 + x**2) * rng.normal(size=400), line(x)


def heavy(rng):
    return rng.standard_t(3, size=200), line(rng.normal(size=200))


def ratings(shares, n):
    return lambda rng: (rng.choice(5, n, p=shares) + 1.0, line(np.arange(n) % 2))


def counts(rng):
    return 1.0 * rng.poisson(20, size=300), line(np.arange(300) % 2)


def quantile(name, draw, q, at=-1, truth=0.0, **options):
    def under(vcov):
        return lambda data: coefficient(ls.QuantReg(*data).fit(q, vcov), at, truth)

    return Row(
        f"quantreg, {name}", draw, under("adaptive"), under("robust"), "statsmodels", **options
    )


def robust(name, draw, norm="huber", **options):
    def under(**named):
        return lambda data: coefficient(ls.RLM(*data).fit(norm, **named))

    return Row(
        f"rlm, {name}", draw, under(), under(use_t=False, cov="H1"), "statsmodels", **options
    )


ROWS = [
    quantile("median of 25 rows", normal(25), 0.5),
    quantile("median of 100 rows", normal(100), 0.5),
    quantile("median of 100 rows, 8 predictors", normal(100, 8), 0.5),
    quantile("q = 0.9 of 1,000 rows", normal(1000), 0.9),
    quantile("q = 0.95 of 100 rows", normal(100), 0.95),
    quantile("q = 0.99 of 100 rows", normal(100), 0.99, quick=True),
    quantile("q = 0.99 of 100 rows, intercept", normal(100), 0.99, 0, stats.norm.ppf(0.99)),
    quantile("q = 0.95, heavy tails", heavy, 0.95),
    quantile("q = 0.9, a group of 25 in 300", small_group, 0.9),
    quantile("a small group with 50 times the spread", spread_group, 0.5, quick=True),
    quantile("q = 0.75, spread rising with a skewed predictor", fan, 0.75),
    quantile(
        "ratings, median between two", ratings([0.1, 0.15, 0.25, 0.3, 0.2], 602), 0.5, quick=True
    ),
    quantile("ratings, median near the next", ratings([0.1, 0.15, 0.28, 0.27, 0.2], 602), 0.5),
    quantile("median, more spread at both ends", bowl, 0.5),
    quantile("counts of about 20", counts, 0.5),
    robust("12 rows", normal(12)),
    robust("bisquare, 20 rows", normal(20), "bisquare"),
    robust("MM, 30 rows", normal(30), "mm"),
    robust("200 rows, heavy tails", heavy),
]
