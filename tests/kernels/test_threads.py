import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import linstat
from linstat.linalg.threads import serial_blas, serial_scipy


def counts():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_the_users_thread_counts_come_back_after_nesting_and_errors():
    def fail():
        with serial_blas():
            with serial_scipy(10_000):
                assert counts() <= {1}
            assert counts() <= {1}
            raise KeyError

    with threadpool_limits(2):
        before = counts()
        with pytest.raises(KeyError):
            fail()
        with serial_scipy(10_000):
            pass
        assert counts() == before


@pytest.mark.parametrize(
    "work",
    [
        lambda data: linstat.ols("y ~ .", data).fit().bse,
        lambda data: linstat.pca(data).fit(3).explained_variance,
        lambda data: linstat.pls("y ~ .", data).fit(3, cv=4).cv_results["mse"],
        lambda data: linstat.ridge("y ~ .", data).fit(alpha=1).evaluate(data, path=True),
    ],
)
def test_threads_give_what_one_thread_gives(work):
    values = np.random.default_rng(0).normal(size=(30_000, 80)).cumsum(axis=1) + 50
    data = pd.DataFrame(values).add_prefix("x").rename(columns={"x79": "y"})
    with threadpool_limits(1):
        expected = work(data)
    with threadpool_limits(2):
        assert_allclose(work(data), expected, rtol=1e-9, atol=1e-12)
