"""Code in a formula means what it means in pandas, on new rows and partitions too."""

import gc
import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from linstat import DataError, DataWarning, load, ols, ridge

RNG = np.random.default_rng(0)
DOSES = ["low", "mid", "high"]
DATA = pd.DataFrame(RNG.normal(size=(30, 2)), columns=["y", "x"]).assign(
    dose=pd.Categorical(DOSES * 10, DOSES, ordered=True), c=pd.Categorical([*"abc"] * 10)
)


def in_pandas(code, data):
    return np.asarray(eval(code, {"np": np, "pd": pd, **data}), dtype=float)


@pytest.mark.parametrize(
    "code",
    [
        "c.cat.codes",
        "x / x.size",
        "x / x.shape[0]",
        "x.values[::-1]",
        "x * x.is_unique + x.rank()",
    ],
)
def test_code_that_depends_on_other_rows_is_found(code):
    fit = ols(f"y ~ I({code})", DATA).fit()
    assert_allclose(fit.model.exog[:, 1], in_pandas(code, DATA))
    with pytest.warns(DataWarning, match="other rows"):
        fit.predict(DATA[2:3])
    with pytest.raises(DataError, match="other rows"):
        ols(f"y ~ I({code})", dd.from_pandas(DATA, 2))


@pytest.mark.parametrize(
    "code", ["dose.cat.codes", "dose > 'low'", "np.where(dose < 'high', x, 0)"]
)
def test_new_rows_get_the_fitted_order_of_categories(code):
    file = io.BytesIO()
    ols(f"y ~ I({code})", DATA).fit().save(file)
    fit = load(io.BytesIO(file.getvalue()))
    for dose in ["high"], pd.Categorical(["high"]), pd.Categorical(["high"], sorted(DOSES), True):
        assert_allclose(fit.predict(DATA[2:3].assign(dose=dose)), fit.fittedvalues[2])
    with pytest.raises(DataError, match="'huge'"):
        fit.predict(DATA.assign(dose="huge"))
    assert_allclose(ols(f"y ~ I({code})", dd.from_pandas(DATA, 2)).fit().params, fit.params)


@pytest.mark.parametrize(
    "code",
    [
        "x.rolling(3).mean()",
        "x.expanding(2).std()",
        "x.ewm(span=2).mean()",
        "x.rolling(2, min_periods=1).max()",
        "x.groupby(c, observed=True).shift(1)",
        "x.groupby(c, observed=True).transform('mean')",
    ],
)
def test_windows(code):
    data = DATA.assign(x=DATA.x.mask(DATA.index == 9))
    expected = in_pandas(code, data)
    assert_allclose(ols(f"y ~ {code}", data).exog[:, 1], expected[~np.isnan(expected)])


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]"])
@pytest.mark.parametrize(
    "code",
    [
        "u > 0.6",
        "u == 0.6",
        "u.between(0.5, 0.6)",
        "u.le(0.6)",
        "u.fillna(0) > 0.6",
        "np.where(u <= 0.6, 1, 0)",
    ],
)
def test_float32_is_compared_in_its_own_precision(dtype, code):
    data = DATA.assign(u=np.float32([0.4, 0.6, 0.8] * 10))
    assert_array_equal(
        ols(f"y ~ I({code})", data.astype({"u": dtype})).exog[:, 1], in_pandas(code, data)
    )


@pytest.mark.parametrize(
    ("function", "dropped"),
    [
        (lambda v: v.fillna(0), []),
        (lambda v: np.where(v != v, 7.0, v), []),
        (lambda v: v.isna(), []),
        (lambda v: v.shift(1), [0, 10]),
        (lambda v: v > 0, [9]),
        (lambda v: np.where(v.notna() & (v < 0), 1.0, 0.0), [9]),
        (lambda v: np.digitize(v, [0]), [9]),
        (lambda v: v > v.median(), [9]),
        (lambda v: 2 * v, [9]),
    ],
)
def test_the_callers_function_keeps_a_gap_that_it_takes_for_a_value(function, dropped):
    data = DATA.assign(x=DATA.x.mask(DATA.index == 9))
    model = ols("y ~ f(x)", data, eval_env={"f": function})
    assert_allclose(model.exog[:, 1], np.delete(np.asarray(function(data.x), float), dropped))


def test_an_f_string_reaches_python_as_it_was_written():
    data = DATA.assign(m=[f"{month % 12:02d}" for month in range(30)])
    model = ols("y ~ I(m >= f'{month:02d}')", data, eval_env={"month": 7})
    assert_array_equal(model.exog[:, 1], data.m >= "07")


def test_fits_in_threads_leave_the_process_as_it_was(monkeypatch):
    wide = pd.DataFrame(RNG.normal(size=(8, 1010))).add_prefix("v")
    square = pd.DataFrame(RNG.normal(size=(80, 50))).add_prefix("v")

    def work(number):
        ols(f"y ~ I(x + {number}) + c.isin(['a'])", DATA).fit()
        ridge("v0 ~ .", wide)
        ols("v0 ~ .", square).fit()

    work(0)
    with threadpool_limits(2), monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        before = threadpool_info(), list(warnings.filters)
        patch.setattr(gc, "disable", pytest.fail)
        list(pool.map(work, range(12)))
        assert (threadpool_info(), warnings.filters) == before
