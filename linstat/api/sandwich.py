"""The functions of ``statsmodels.stats.sandwich_covariance``: a fit's covariance of another kind.

Each returns an array, and is ``cov_params()`` of ``get_robustcov_results``.
"""

from typing import Any

import numpy as np

from linstat.arguments import check_choice
from linstat.exceptions import ArgumentError
from linstat.inference.covariance.request import JACKKNIVES
from linstat.linalg.types import Matrix, Vector
from linstat.results.linear import LinearResults


def cov_hc0(results: LinearResults) -> Matrix:
    """Return White's covariance."""
    return _covariance(results, "HC0")


def cov_hc1(results: LinearResults) -> Matrix:
    """Return White's covariance times ``n / df_resid``."""
    return _covariance(results, "HC1")


def cov_hc2(results: LinearResults) -> Matrix:
    """Return White's covariance with each squared residual over ``1 - leverage``."""
    return _covariance(results, "HC2")


def cov_hc3(results: LinearResults) -> Matrix:
    """Return White's covariance with each residual over ``1 - leverage``."""
    return _covariance(results, "HC3")


def cov_cluster(
    results: LinearResults, group: Any, use_correction: bool = True, crv_type: str = "cluster"
) -> Matrix:
    """Return the covariance clustered by `group`.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> firms = datasets.load("grunfeld")
    >>> se_cov(cov_cluster(ols("invest ~ value", firms).fit(), firms["firm"])).round(3).tolist()
    [12.266, 0.014]
    """
    check_choice("crv_type", crv_type, ("cluster", *JACKKNIVES))
    return _covariance(results, crv_type, groups=group, use_correction=use_correction)


def cov_cluster_2groups(
    results: LinearResults,
    group: Any,
    group2: Any = None,
    use_correction: bool = True,
    crv_type: str = "cluster",
) -> tuple[Matrix, Matrix, Matrix]:
    """Return the covariances clustered both ways, by `group`, and by `group2`.

    Without `group2`, `group` has the two ways as its columns.
    """
    if group2 is None:
        if np.ndim(group) != 2 or np.shape(group)[1] != 2:
            raise ArgumentError("Give group2, or a group with two columns.")
        group, group2 = (getattr(group, "iloc", np.asarray(group))[:, way] for way in (0, 1))
    both, first, second = (
        cov_cluster(results, ways, use_correction, crv_type)
        for ways in ([group, group2], group, group2)
    )
    return both, first, second


def cov_hac(
    results: LinearResults,
    nlags: int | None = None,
    weights_func: Any = "bartlett",
    use_correction: bool = True,
) -> Matrix:
    """Return Newey and West's covariance for one series, by default of ``4 (n/100)^(2/9)`` lags."""
    return _lagged(results, "HAC", nlags, weights_func, use_correction)


def cov_nw_panel(
    results: LinearResults,
    nlags: int,
    groupidx: Any,
    weights_func: Any = "bartlett",
    use_correction: Any = "hac",
) -> Matrix:
    """Return Newey and West's covariance within units, whose rows are ``(start, stop)`` pairs."""
    ends = np.asarray(groupidx)
    is_paired = ends.ndim == 2 and ends.shape[1] == 2
    if not is_paired or not np.array_equal([0, *ends[:, 1]], [*ends[:, 0], results.nobs]):
        raise ArgumentError("groupidx must be (start, stop) pairs that cover the rows in order.")
    units = np.repeat(np.arange(len(ends)), ends[:, 1] - ends[:, 0])
    return _lagged(results, "hac-panel", nlags, weights_func, use_correction, groups=units)


def cov_nw_groupsum(
    results: LinearResults,
    nlags: int,
    time: Any,
    weights_func: Any = "bartlett",
    use_correction: Any = False,
) -> Matrix:
    """Return Driscoll and Kraay's covariance, from the sum of the scores in each period."""
    return _lagged(results, "hac-groupsum", nlags, weights_func, use_correction, time=time)


def se_cov(cov: Any) -> Vector:
    """Return the square roots of the diagonal."""
    return np.asarray(np.sqrt(np.diag(cov)))


def _lagged(
    results: LinearResults, kind: str, lags: int | None, kernel: Any, correction: Any, **rows: Any
) -> Matrix:
    options = {"maxlags": lags, "kernel": kernel, "use_correction": correction}
    return _covariance(results, kind, **options, **rows)


def _covariance(results: Any, kind: str, **options: Any) -> Matrix:
    if not isinstance(results, LinearResults):
        raise ArgumentError(
            f"A sandwich needs a fit that has get_robustcov_results, not {type(results).__name__}."
        )
    return np.array(results.get_robustcov_results(kind, **options).cov_params())
