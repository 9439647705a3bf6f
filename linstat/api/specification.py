"""Further tests of a model's form, with the arguments and results of ``statsmodels.stats``."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from linstat.api.diagnostics import finite_numbers
from linstat.arguments import check_choice, check_count, check_probability, listed
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.estimates import two_sided
from linstat.inference.terms import design_column
from linstat.linalg.factor import factorise_arrays
from linstat.linalg.solution import Solution, solve
from linstat.linalg.triangular import triangle, with_positive_diagonal
from linstat.linalg.types import Matrix, Vector
from linstat.results.base import sample_of
from linstat.results.linear import working_of
from linstat.results.normal import NormalResults, check_fit

_SIMULATED_SIZE, _DRAWS = 100, 20_000


class Test(NamedTuple):
    """A statistic and its p-value."""

    statistic: float
    pvalue: float


def linear_rainbow(
    res: NormalResults, frac: float = 0.5, order_by: Any = None, use_distance: bool = False
) -> Test:
    """Test linearity by Utts's F, which compares the fit with that of the middle `frac` of rows.

    The rows are in their own order, or in that of `order_by`: columns of the design, or the rows'
    positions. With `use_distance` the middle rows are those of least leverage.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("invest ~ value", datasets.load("grunfeld")).fit()
    >>> linear_rainbow(fit, order_by="value").pvalue < 0.001
    True
    """
    if use_distance and order_by is not None:
        raise ArgumentError("Give order_by or use_distance, not both.")
    q, e = _whitened(res, "linear_rainbow", order_by)
    n, size = len(e), int(check_probability("frac", frac) * len(e))
    rows = int(np.ceil((1 - frac) * n / 2)) + np.arange(size)
    if use_distance:
        # Ties go by the columns, so that the order of the rows does not matter.
        rows = np.lexsort([*res.model.exog.T, np.sum(q**2, axis=1).round(12)])[:size]
    if size <= q.shape[1] or (middle := _regress(q[rows], e[rows])).is_perfect:
        raise DataError("The middle rows are fitted perfectly. Raise frac.")
    df = res.df_resid - middle.df_resid
    ratio = (e @ e - middle.rss) / df / (middle.rss / middle.df_resid)
    return Test(float(ratio), float(special.fdtrc(df, middle.df_resid, ratio)))


def linear_harvey_collier(
    res: NormalResults, order_by: Any = None, skip: int | None = None
) -> Test:
    """Test linearity by the t statistic of the mean of the recursive residuals.

    Each is a row's error when predicted from those before it, in the order of `order_by` as in
    `linear_rainbow`. The first `skip` rows, by default one for each coefficient, only start it.
    """
    q, e = _whitened(res, "linear_harvey_collier", order_by)
    rows, rank = np.column_stack([q, e]), q.shape[1]
    skip = rank if skip is None else check_count("skip", skip, rank)
    if skip > len(e) - 2 or np.linalg.matrix_rank(q[:skip], 1e-12) < rank:
        raise DataError(
            f"The first {skip} rows must determine every coefficient, and two more must follow. "
            "Change skip or order_by."
        )
    r, residuals, start = triangle(rows[:skip])[:rank], [], skip
    while start < len(e):
        new = rows[start : start + min(start - skip + 1, 128)]
        u = solve_triangular(r[:, :rank], new[:, :rank].T, trans="T")
        # Whitening a run's prediction errors in order makes each one recursive.
        root = triangle(np.vstack([u, np.eye(len(new))]))
        root = with_positive_diagonal(root)
        residuals += list(solve_triangular(root, new[:, -1] - r[:, -1] @ u, trans="T"))
        r, start = triangle(np.vstack([r, new]))[:rank], start + len(new)
    count = len(residuals)
    return _two_sided(np.mean(residuals) / np.std(residuals, ddof=1) * count**0.5, count - 1)


def compare_j(
    results_x: NormalResults, results_z: NormalResults, *, result_object: bool | None = None
) -> Test:
    """Test `results_z` by the t of the rival's fitted values, added to it (Davidson-MacKinnon)."""
    _, missed, _, e = _rivals(results_x, results_z, "compare_j")
    added = _regress(missed[:, None], e)
    df = results_z.df_resid - 1
    return _two_sided(missed @ e / np.sqrt(missed @ missed * added.rss / df), df)


def compare_cox(
    results_x: NormalResults, results_z: NormalResults, *, result_object: bool | None = None
) -> Test:
    """Test `results_x` by Cox's z: whether the rival's variance is what it would imply."""
    q, missed, own, rival = _rivals(results_x, results_z, "compare_cox")
    n, implied = len(own), own @ own + missed @ missed
    spread = np.linalg.norm(missed - q @ (q.T @ missed)) * np.sqrt(n * (own @ own)) / implied
    return _two_sided(n / 2 * np.log(rival @ rival / implied) / spread, np.inf)


def lilliefors(x: Any, dist: str = "norm", pvalmethod: str = "table") -> Test:
    """Return the Kolmogorov-Smirnov distance from the fitted "norm" or "exp", and its p-value.

    For the normal distribution a p-value below 0.1 is Dallal and Wilkinson's approximation. Any
    other is from 20,000 seeded simulations, whatever `pvalmethod` is.

    Examples
    --------
    >>> lilliefors(np.arange(100.0) ** 3).pvalue < 0.001
    True
    """
    is_normal = check_choice("dist", dist, ("norm", "exp")) == "norm"
    check_choice("pvalmethod", pvalmethod, ("table", "approx"))
    values = finite_numbers(x, "x").squeeze()
    if values.ndim != 1 or len(values) < 4 or not np.ptp(values):
        raise DataError("lilliefors needs a vector of four values or more, not all equal.")
    if not is_normal and values.min() < 0:
        raise DataError("An exponential distribution has no negative values.")
    distance, n = float(_distance(values, is_normal)), len(values)
    m = min(n, _SIMULATED_SIZE)
    # The distance that is as extreme in m values, by the usual correction of sqrt(n) D.
    d = (distance * n**0.5 + 0.18 * (n**-0.5 - m**-0.5)) / m**0.5
    exponent = np.polyval([-7.01256, 2.99587, -0.122119], d * (m + 2.78019) ** 0.5)
    pvalue = np.exp(exponent + 0.974598 / m**0.5 + 1.67997 / m)
    if not is_normal or pvalue > 0.1:
        pvalue = (1 + np.sum(_null_distances(m, is_normal) >= d)) / (1 + _DRAWS)
    return Test(distance, float(pvalue))


def wls_prediction_std(
    res: NormalResults, exog: Any = None, weights: Any = None, alpha: float = 0.05
) -> tuple[Vector, Vector, Vector]:
    """Return the standard error of predicting each response, and the ends of its interval."""
    found = check_fit(res, "wls_prediction_std").get_prediction(exog, False, weights)
    lower, upper = found.conf_int(obs=True, alpha=alpha).T
    return found.se_obs, lower, upper


def _distance(values: Matrix, is_normal: bool) -> Any:
    x, n = np.sort(values), values.shape[-1]
    mean = x.mean(axis=-1, keepdims=True)
    spread = x.std(axis=-1, ddof=1, keepdims=True)
    levels = special.ndtr((x - mean) / spread) if is_normal else -np.expm1(-x / mean)
    return np.abs(levels - (np.arange(n) + 0.5) / n).max(axis=-1) + 0.5 / n


@cache
def _null_distances(n: int, is_normal: bool) -> Any:
    generator = np.random.default_rng(0)
    draw = generator.standard_normal if is_normal else generator.standard_exponential
    return _distance(draw((_DRAWS, n)), is_normal)


def _two_sided(statistic: Any, df: float) -> Test:
    return Test(float(statistic), float(two_sided(np.asarray(statistic), df)))


def _regress(x: Matrix, y: Vector) -> Solution:
    return solve(factorise_arrays(x, y), intercept=False)


def _whitened(res: NormalResults, caller: str, order_by: Any = None) -> tuple[Matrix, Vector]:
    """Return the orthonormal design and the residuals, in the order asked for."""
    sample, solution = working_of(check_fit(res, caller))
    if solution.is_perfect:
        raise DataError(f"The fit is perfect, so {caller} has no residuals to test.")
    q, e = solution.whitened(sample.rows(caller).block())
    if order_by is None:
        return q, e
    order = np.asarray(listed(order_by))
    if order.dtype.kind in "OU":
        places = [design_column(sample.design, str(name)) for name in order]
        order = np.lexsort(res.model.exog[:, places[::-1]].T)
    elif not np.array_equal(np.sort(order), np.arange(len(e))):
        raise ArgumentError("order_by must name columns, or be positions such as np.argsort(x).")
    return q[order.astype(int)], e[order.astype(int)]


def _rivals(
    first: NormalResults, second: NormalResults, caller: str
) -> tuple[Matrix, Vector, Vector, Vector]:
    """Return the first's design, what the second misses of its fit, and both fits' residuals."""
    (q, own), (other, rival) = _whitened(first, caller), _whitened(second, caller)
    y = [sample_of(fit).rows().whitener.whiten(fit.model.endog) for fit in (first, second)]
    if len(own) != len(rival) or not np.allclose(y[0], y[1], rtol=1e-12, atol=0):
        raise DataError(f"{caller} needs fits of the same response, rows and weights.")
    if np.sum((q.T @ other) ** 2) > min(q.shape[1], other.shape[1]) - 1e-9:
        raise DataError("One fit is nested in the other. Use compare_f_test.")
    # The fitted values differ by the residuals' difference, and the second's are in its span.
    gap = rival - own
    return q, gap - other @ (other.T @ gap), own, rival
