"""Cross-products by threads and group sums, against those of the dense design."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linstat import DataError, ols
from linstat.data.prepare import Options, from_formula


@pytest.mark.parametrize(
    ("formula", "weights"),
    [("y ~ x + g + h", None), ("y + x ~ 0 + C(h, Treatment(3)) + g * w", "w"), ("y ~ g", "w")],
)
def test_the_factor_has_the_products_of_the_design(formula, weights):
    rng, count = np.random.default_rng(0), 60_000
    data = pd.DataFrame(rng.uniform(1, 2, (count, 3)), columns=[*"xyw"])
    data["g"] = np.sort(rng.choice([*"abcdefg"], count))
    data["h"] = pd.Categorical(rng.integers(5, size=count))
    sample = from_formula(formula, data, Options(weights=weights, takes=["responses"]))
    block, r = sample.rows().block(), sample.factor().about(0 * sample.factor().shift)
    dense = block.whitener.whiten(np.c_[np.ones(count), block.x, block.y])
    assert_allclose(r.T @ r, dense.T @ dense, rtol=1e-11, atol=1e-8)


@pytest.mark.parametrize("order", ["C", "F"])
def test_flaws_late_in_a_large_table_are_found(order):
    values = np.random.default_rng(0).normal(size=(100_000, 3)).copy(order)
    values[-2, 1] = np.nan
    data = pd.DataFrame(values, columns=[*"xzy"], copy=False)
    assert_allclose(
        ols("y ~ x + z", data).fit().params, ols("y ~ x + z", data.dropna()).fit().params
    )
    with pytest.raises(DataError, match="'x' is infinite"):
        ols("y ~ x + z", data.assign(x=data.x.where(data.index != 70_000, np.inf)))
