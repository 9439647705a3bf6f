"""Large tables are copied in pieces and on threads; pandas' dropna says what must come out."""

import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import linstat
from linstat.linalg.threads import map_in_threads

LAYOUTS = {
    "column-major": np.asfortranarray,
    "row-major": np.ascontiguousarray,
    "backwards": lambda a: np.ascontiguousarray(a[::-1])[::-1],
    "every other column": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
}
SHAPES = [(300_001, 7), (30_011, 70), (7_001, 300)]


def table(shape, layout, cells=()):
    values = np.random.default_rng(0).standard_normal(shape)
    for row, column, value in cells:
        values[row, column] = value
    names = [*(f"x{j}" for j in range(shape[1] - 1)), "y"]
    return pd.DataFrame(LAYOUTS[layout](values), columns=names, copy=False)


@pytest.mark.parametrize("gaps", [[], [(0, 1), (599, 2), (600, 2), (6000, -1), (-1, 0), (-1, 3)]])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_complete_rows_are_copied_and_the_frame_is_left_alone(shape, layout, gaps):
    data = table(shape, layout, [(row, column, np.nan) for row, column in gaps])
    before = data.copy()
    # Out of the frame's order, and with a computed column among the bare ones.
    terms = ["x4", "x0", "x1", "I(x2 * 2)", "x3", *data.columns[5:-1]]
    model = linstat.ols("y ~ 0 + " + " + ".join(terms), data)
    assert_array_equal(data, before)
    data.iloc[:, :] = 0.0
    complete = before.dropna()
    assert_array_equal(
        model.exog, complete.assign(**{terms[3]: complete.x2 * 2})[terms], strict=True
    )
    assert_array_equal(model.endog, complete.y)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_an_infinity_is_refused_only_in_a_row_that_is_used(shape, layout):
    unused = [(5, 3, np.inf), (5, 4, np.nan), (6, 3, -np.inf)]
    weights = np.where(np.arange(shape[0]) == 6, 0.0, 1.0)
    assert linstat.wls("y ~ .", table(shape, layout, unused), weights=weights).nobs == shape[0] - 2
    with pytest.raises(linstat.DataError, match="'x3' is infinite in row 7000\\."):
        linstat.wls("y ~ .", table(shape, layout, [*unused, (7000, 3, np.inf)]), weights=weights)


def test_finite_values_whose_sum_overflows_are_no_gaps():
    data = table(SHAPES[0], "column-major", [(0, 0, 1e308), (1, 0, 1e308)])
    with pytest.raises(linstat.DataError, match="squares do not fit"):
        linstat.ols("y ~ .", data)


@pytest.mark.skipif(not threadpool_info(), reason="This BLAS does not report its threads.")
@pytest.mark.parametrize("limit", [1, 3])
def test_threads_keep_the_order_and_obey_the_limit_on_blas(limit):
    together = threading.Barrier(limit, timeout=60)

    def meet(item):
        together.wait()
        return item, threading.get_ident()

    with threadpool_limits(limit):
        items, threads = zip(*map_in_threads(meet, range(9), 10**9), strict=True)
    assert items == tuple(range(9))
    assert len(set(threads)) == limit


def test_a_thread_that_outlives_the_main_one_can_fit():
    script = """
import threading, numpy as np
from linstat import OLS
x = np.random.default_rng(0).normal(size=(300_000, 8))
def work():
    threading.main_thread().join()
    print(OLS(x[:, 0], x[:, 1:]).fit().nobs)
threading.Thread(target=work).start()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.split() == ["300000"], run.stderr
