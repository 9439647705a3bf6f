import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from linstat.core.threads import serial_blas, serial_scipy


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
