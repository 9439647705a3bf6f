"""Ordered, unordered, zero-heavy and censored outcomes."""

import numpy as np
import pandas as pd
from scipy.special import expit

from linstat import hurdle, mnlogit, ordinal, tobit, zeroinflated
from tests.calibration.measure import Row, first_line


def design(count, clusters=None):
    """Return data in which x matters and z does not. Clusters share an error, and their z."""

    def draw(rng):
        firm = np.arange(count) % (clusters or count)
        x, z = rng.normal(size=count), rng.normal(size=count)[firm]
        eta = 0.5 * x + (0.6 * rng.normal(size=count)[firm] if clusters else 0)
        mean, is_counted = np.exp(1 + eta), rng.random(count) > expit(x / 2 - 1)
        return pd.DataFrame(
            {
                "x": x,
                "z": z,
                "firm": firm,
                "rating": np.searchsorted([-1.2, 0, 1.2], eta + rng.logistic(size=count)),
                "choice": np.argmax(np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(count, 3)), 1),
                "plain": rng.poisson(mean),
                "catch": rng.poisson(mean) * is_counted,
                "spread": rng.poisson(mean * rng.gamma(2, 0.5, count)) * is_counted,
                "hours": np.maximum(eta + rng.normal(size=count), 0),
            }
        )

    return draw


def slope(make, response, name="z", options=None, **model):
    def answer(data):
        fit = make(f"{response} ~ x + z", data, **model).fit(**options or {})
        return first_line(fit.coef_table().loc[[name]])

    return answer


def only_p(test):
    return lambda data: (test(data).pvalue, None, None)


NB, BY_FIRM = {"family": "negative_binomial"}, {"cluster": "firm"}
ROWS = [
    Row("ordinal, 60 rows", design(60), slope(ordinal, "rating"), quick=True),
    Row("ordinal, 12 clusters", design(240, 12), slope(ordinal, "rating", options=BY_FIRM)),
    Row(
        "ordinal, effect on the lowest level, 100 rows",
        design(100),
        lambda data: first_line(ordinal("rating ~ x + z", data).fit().marginal_effects("z")),
    ),
    Row(
        "ordinal, parallel_test, 150 rows",
        design(150),
        only_p(lambda data: ordinal("rating ~ x + z", data).fit().parallel_test()),
    ),
    Row("mnlogit, 80 rows", design(80), slope(mnlogit, "choice", "1:z")),
    Row("mnlogit, 12 clusters", design(240, 12), slope(mnlogit, "choice", "1:z", BY_FIRM)),
    Row("zeroinflated, 100 rows", design(100), slope(zeroinflated, "catch", zero="~ x")),
    Row("zeroinflated, no excess zeros", design(100), slope(zeroinflated, "plain")),
    Row(
        "zeroinflated, negative binomial, 200 rows",
        design(200),
        slope(zeroinflated, "spread", zero="~ x", **NB),
    ),
    Row("hurdle, negative binomial, 150 rows", design(150), slope(hurdle, "spread", **NB)),
    Row("hurdle, 12 clusters", design(240, 12), slope(hurdle, "catch", options=BY_FIRM)),
    Row(
        "excess_zeros, 100 Poisson rows",
        design(100),
        only_p(lambda data: hurdle("plain ~ x + z", data).fit().excess_zeros()),
    ),
    Row("tobit, 40 rows", design(40), slope(tobit, "hours")),
    Row("tobit, 12 clusters", design(240, 12), slope(tobit, "hours", options=BY_FIRM)),
]
