from functools import reduce
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from linstat.inference.digest import EXTREMES, SAMPLE_SIZE, Digest

N = 120_000


def digest_of(columns, cuts):
    parts = [
        Digest.of(
            {name: values[a:b] for name, values in columns.items()},
            pd.RangeIndex(a, b) + 7,
            np.arange(a, b),
            [("x", "y")],
            ["y"],
        )
        for a, b in pairwise(cuts)
    ]
    return reduce(Digest.merge, parts)


@pytest.fixture(scope="module")
def columns():
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=N)) + 1e9
    y = np.where(x > 1e9, 3, -3) + rng.standard_t(8, size=N) / 2
    y[90_000] = -3  # Unremarkable in either column alone.
    y[::1000][:20] = np.nan
    return {"x": x, "y": y}


@pytest.fixture(scope="module")
def digest(columns):
    return digest_of(columns, range(0, N + 1, 8000))


def test_few_rows_are_all_kept():
    digest = digest_of({"x": np.arange(9.0), "y": np.arange(9.0)[::-1]}, [0, 0, 4, 4, 9])
    assert list(digest.rows.index) == list(range(7, 16))
    assert digest.shown("x", "y").all()
    values, ranks = digest.order_statistics("y")
    assert values.tolist() == (ranks - 1).tolist() == list(range(9))


def test_size_is_bounded_and_the_sample_is_fair(digest):
    assert digest.nobs == N
    assert len(digest.rows) < 2 * SAMPLE_SIZE
    counts = np.bincount(digest.positions[digest.sampled] * 10 // N)
    assert counts.sum() == SAMPLE_SIZE
    assert np.abs(counts - SAMPLE_SIZE / 10).max() < 120


def test_the_cuts_do_not_matter(columns, digest):
    other = digest_of(columns, [0, 3, 50_000, 50_000, 61_234, N])
    pd.testing.assert_frame_equal(other.rows, digest.rows, check_index_type=False)
    np.testing.assert_array_equal(other.order_statistics("y"), digest.order_statistics("y"))


def test_every_row_is_close_to_one_that_is_shown(columns, digest):
    everything = pd.DataFrame(columns).dropna()
    span = everything.max() - everything.min()
    shown = digest.rows[digest.shown("x", "y")].dropna()
    distances, _ = KDTree(shown / span).query(everything / span, p=np.inf)
    assert distances.max() < 1 / 64


def test_extremes_keep_their_labels(columns, digest):
    y = pd.Series(columns["y"], np.arange(N) + 7)
    assert {*y.nlargest(EXTREMES).index, *y.nsmallest(EXTREMES).index} <= set(digest.rows.index)


@pytest.mark.parametrize("decimals", [0, 15])
def test_ranks_and_moments_are_exact(columns, decimals):
    y = columns["y"].round(decimals)
    digest = digest_of({"x": columns["x"], "y": y}, [0, 11_000, 70_000, N])
    ordered = np.sort(y[~np.isnan(y)])
    values, ranks = digest.order_statistics("y")
    np.testing.assert_array_equal(values, ordered[ranks - 1])
    assert (ranks[0], ranks[-1]) == (1, len(ordered))
    assert digest.ranked["y"].mean == pytest.approx(ordered.mean(), abs=1e-12)
    assert digest.ranked["y"].spread == pytest.approx(ordered.var() * len(ordered), rel=1e-12)


def test_constant_and_empty_columns_stay_bounded():
    digest = digest_of({"x": np.ones(30_000), "y": np.full(30_000, np.nan)}, [0, 15_000, 30_000])
    assert len(digest.rows) == SAMPLE_SIZE
    assert len(digest.order_statistics("y")[0]) == 0
