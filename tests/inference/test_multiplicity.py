import numpy as np
import pytest
from scipy import stats

from linstat.inference.hypotheses.multiplicity import (
    adjusted_pvalues,
    pairwise_critical,
    tukey_tail,
)
from tests.regression.workflow_cases import R, close

R_NAMES = {"hochberg": "simes-hochberg", "BH": "fdr_bh", "BY": "fdr_by"}


@pytest.mark.parametrize("method", R["p_adjust"])
def test_adjustments_equal_r_and_skip_nan(method):
    pvalues = np.array([np.nan, 0.04, 0.001, 0.3, 0.012, 0.02, 0.7])
    close(adjusted_pvalues(pvalues, R_NAMES.get(method, method)), [np.nan, *R["p_adjust"][method]])


@pytest.mark.parametrize("df", [1, 2.5, 12, 400, np.inf])
@pytest.mark.parametrize(("t", "means"), [(0.3, 3), (2.5, 6), (4.5, 100)])
def test_tukey_equals_scipy(t, means, df):
    expected = stats.studentized_range.sf(t * np.sqrt(2), means, df)
    close(tukey_tail(t, means, df), expected, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("df", [1, 7, 300, 1e7, np.inf])
@pytest.mark.parametrize("t", [0, 1, 8, 30])
def test_tukey_of_two_means_is_student_far_into_the_tail(t, df):
    close(tukey_tail(t, 2, df), 2 * stats.t.sf(t, df))


def test_the_tukey_quantile_inverts_the_tail():
    (t,) = pairwise_critical(0.01, np.array([9.5]), "tukey", 5, 10)
    close(stats.studentized_range.sf(t * np.sqrt(2), 5, 9.5), 0.01, rtol=1e-8)
