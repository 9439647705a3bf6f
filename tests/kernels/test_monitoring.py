import numpy as np
import pytest
from scipy import stats

from linstat.linalg.subspace import q_limit, residual_moments, t2_limit


@pytest.mark.parametrize(("rows", "columns", "decay"), [(30, 8, 0), (120, 30, 1), (50, 200, 0.5)])
def test_one_ordinary_row_in_twenty_passes_each_limit(rows, columns, decay):
    rng = np.random.default_rng(0)
    spread = np.r_[[4 * columns**0.5] * 3, np.arange(1.0, columns - 2) ** -decay]
    rates = []
    for _ in range(120):
        fitted, fresh = rng.standard_normal((2, rows, columns)) * spread
        fitted, fresh = fitted - fitted.mean(axis=0), fresh - fitted.mean(axis=0)
        _, values, right = np.linalg.svd(fitted, full_matrices=False)
        moments = residual_moments(fitted @ right[3:].T)
        for x, new in [(fitted, False), (fresh, True)]:
            scores = x @ right[:3].T
            t2 = (rows - 1) * np.sum((scores / values[:3]) ** 2, axis=1)
            q = np.sum((x - scores @ right[:3]) ** 2, axis=1)
            rates.append(np.mean(t2 > t2_limit(rows, 3, 0.05, new=new)))
            rates.append(np.mean(q > q_limit(moments, rows, 3, 0.05, new=new)))
    assert np.reshape(rates, (-1, 4)).mean(axis=0) == pytest.approx([0.05] * 4, abs=0.015)


@pytest.mark.parametrize("new", [False, True])
def test_with_many_rows_the_limits_are_chi_square(new):
    nobs = 10**7
    moments = residual_moments(np.eye(4) * np.sqrt(2 * nobs))
    assert t2_limit(nobs, 3, 0.01, new=new) == pytest.approx(stats.chi2.isf(0.01, 3), rel=1e-5)
    expected = 2 * stats.chi2.isf(0.01, 4)
    assert q_limit(moments, nobs, 3, 0.01, new=new) == pytest.approx(expected, rel=1e-5)
