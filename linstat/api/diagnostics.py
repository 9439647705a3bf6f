"""Single checks of assumptions, with the arguments and results of ``statsmodels.stats``."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_choice, check_count
from linstat.data.frames import is_dask
from linstat.data.sample import MemorySample
from linstat.exceptions import ArgumentError, DataError, LimitError
from linstat.inference.diagnostics import auxiliary
from linstat.inference.diagnostics.assumptions import Shape
from linstat.inference.diagnostics.auxiliary import Auxiliary, LMTest
from linstat.inference.diagnostics.influence import Influence
from linstat.inference.hypotheses.wald import WaldTest, wald_result
from linstat.inference.working import MAX_COLUMNS
from linstat.linalg.block import Block
from linstat.linalg.factor import factorise_arrays
from linstat.linalg.solution import solve
from linstat.linalg.types import Matrix, Vector
from linstat.models.least_squares.model import OLS
from linstat.results.base import sample_of
from linstat.results.linear import working_of
from linstat.results.normal import NormalResults, check_fit


def het_breuschpagan(resid: Any, exog_het: Any, robust: bool = True) -> LMTest:
    """Test for a variance that changes with some columns: ``n R^2`` of ``resid**2`` on them.

    Parameters
    ----------
    resid : Series or array
        The residuals; for a weighted fit, ``wresid``.
    exog_het : frame or array
        The columns. A constant is added if they have none.
    robust : bool
        Koenker's studentised form. The original, with False, needs normal errors.

    Returns
    -------
    tuple
        The statistic and its p-value, then the F form and its p-value.

    Examples
    --------
    >>> import linstat.api as sm
    >>> fit = sm.formula.ols("invest ~ value", sm.datasets.load("grunfeld")).fit()
    >>> sm.stats.het_breuschpagan(fit.resid, fit.model.exog)[1] < 0.001
    True
    """
    squares, x = _squares_and_columns(resid, exog_het, "exog_het")
    test = Auxiliary.of(factorise_arrays(x, squares), 0, intercept=True)
    return test.lagrange(None if robust else test.added / 2)


def het_white(resid: Any, exog: Any, interaction_terms: bool = True) -> LMTest:
    """Return `het_breuschpagan` on the columns of `exog`, their squares and their products.

    Without `interaction_terms` it is on their squares alone, as in statsmodels.

    Examples
    --------
    >>> import linstat.api as sm
    >>> fit = sm.formula.ols("invest ~ value", sm.datasets.load("grunfeld")).fit()
    >>> sm.stats.het_white(fit.resid, fit.model.exog)[1] < 0.001
    True
    """
    squares, x = _squares_and_columns(resid, exog, "exog")
    if interaction_terms and x.shape[1] * (x.shape[1] + 3) / 2 > MAX_COLUMNS:
        raise LimitError(
            f"White's test of {x.shape[1]:,} columns needs more than {MAX_COLUMNS:,} products. "
            "Use het_breuschpagan, or give the fitted values as exog."
        )
    centre, spread = x.mean(axis=0), x.std(axis=0)
    factor = auxiliary.factor_in_blocks(
        partial(auxiliary.with_products, centre=centre, spread=spread)
        if interaction_terms
        else np.square,
        x,
        squares,
    )
    return Auxiliary.of(factor, 0, intercept=True).lagrange()


def het_goldfeldquandt(
    y: Any,
    x: Any,
    idx: int | None = None,
    split: float | None = None,
    drop: float | None = None,
    alternative: str = "increasing",
    *,
    result_object: bool | None = None,
) -> tuple[float, float, str]:
    """Test whether late rows vary more than early ones: ``F = scale_late / scale_early``.

    Parameters
    ----------
    y, x : Series, frame or array
        The response or residuals, and the design, with its constant. Each part has its own fit.
    idx : int, optional
        The position of a column of `x` to sort the rows by.
    split, drop : int or float, optional
        The rows in the first part, by default half, and those left out after it. A number
        between 0 and 1 is a share of the rows.
    alternative : {"increasing", "decreasing", "two-sided"}
        How the variance would change.

    Returns
    -------
    tuple
        F, its p-value and `alternative`.

    Examples
    --------
    >>> import linstat.api as sm
    >>> fit = sm.formula.ols("invest ~ value", sm.datasets.load("grunfeld")).fit()
    >>> sm.stats.het_goldfeldquandt(fit.resid, fit.model.exog, idx=1)[1] < 0.001
    True
    """
    check_choice("alternative", alternative, ("increasing", "decreasing", "two-sided"))
    response, columns = paired(y, x, "y", "x")
    n, width = columns.shape
    if idx is not None:
        if check_count("idx", idx, -width) >= width:
            raise ArgumentError(f"x has {width} columns, so none at position {idx}.")
        order = np.argsort(columns[:, idx], kind="stable")
        response, columns = response[order], columns[order]
    end = n // 2 if split is None else _row_count("split", split, n)
    start = end + (0 if drop is None else _row_count("drop", drop, n))
    if min(end, n - start) <= width:
        raise DataError(
            f"Each part needs more rows than the {width} columns. Check split and drop."
        )
    early, late = (
        solve(factorise_arrays(columns[part], response[part]), intercept=False)
        for part in (slice(end), slice(start, n))
    )
    if early.is_perfect or late.is_perfect:
        raise DataError("A part is fitted perfectly, so it has no variance to compare.")
    ratio = (late.rss / late.df_resid) / (early.rss / early.df_resid)
    above = special.fdtrc(late.df_resid, early.df_resid, ratio)
    below = special.fdtr(late.df_resid, early.df_resid, ratio)
    pvalues = {"increasing": above, "decreasing": below, "two-sided": 2 * min(above, below)}
    return float(ratio), float(pvalues[alternative]), alternative


def durbin_watson(resids: Any, axis: int = 0) -> Any:
    """Return ``sum(diff(e)**2) / sum(e**2)``: about ``2 (1 - r)`` for lag-one correlation r.

    Examples
    --------
    >>> import linstat.api as sm
    >>> float(sm.stats.durbin_watson([1, -1, 1, -1]))
    3.0
    """
    return _shape(resids, axis, ["durbin_watson"])[0]


def jarque_bera(resids: Any, axis: int = 0) -> tuple[Any, ...]:
    """Return ``n/6 (S**2 + (K - 3)**2 / 4)``, its p-value, the skewness S and the kurtosis K.

    Examples
    --------
    >>> import linstat.api as sm
    >>> [round(float(value), 3) for value in sm.stats.jarque_bera([1, -1, 1, -1])]
    [0.667, 0.717, 0.0, 1.0]
    """
    return _shape(resids, axis, ["jarque_bera", "jarque_bera_pvalue", "skew", "kurtosis"])


def omni_normtest(resids: Any, axis: int = 0) -> tuple[Any, ...]:
    """Return D'Agostino's K-squared and its p-value, which are NaN for under 8 values.

    Examples
    --------
    >>> import linstat.api as sm
    >>> bool(sm.stats.omni_normtest(range(100))[1] < 0.001)
    True
    """
    return _shape(resids, axis, ["omnibus", "omnibus_pvalue"])


def acorr_breusch_godfrey(
    res: NormalResults, nlags: int | None = None, *, result_object: bool | None = None
) -> LMTest:
    """Test for serial correlation: ``n R^2`` of the residuals on the design and their own lags.

    Parameters
    ----------
    res : results of ols, wls or gls
        The fit, whose whitened residuals are taken as consecutive in time.
    nlags : int, optional
        By default a fifth of the rows, up to 10.
    result_object : bool, optional
        For ported code. The result is always a named tuple of four, as for `het_breuschpagan`.

    Examples
    --------
    >>> import linstat.api as sm
    >>> fit = sm.formula.ols("realcons ~ realdpi", sm.datasets.load("macrodata")).fit()
    >>> sm.stats.acorr_breusch_godfrey(fit, nlags=4).lmpval < 0.001
    True
    """
    check_fit(res, "acorr_breusch_godfrey")
    lags = auxiliary.checked_lags(nlags, res.nobs)
    sample, solution = working_of(res)
    if solution.is_perfect:
        return LMTest(np.nan, np.nan, np.nan, np.nan)
    return auxiliary.serial_test(sample, solution, lags).lagrange()


def linear_reset(
    res: NormalResults,
    power: int | Sequence[int] = 3,
    test_type: str = "fitted",
    use_f: bool = False,
    cov_type: str = "nonrobust",
    cov_kwds: Mapping[str, Any] | None = None,
) -> WaldTest:
    """Test for a curved mean, by adding powers of the fitted values to the model (Ramsey's RESET).

    Parameters
    ----------
    res : results of ols, wls or gls
        The fit.
    power : int or list of int
        The highest power, or all of them.
    test_type : {"fitted", "exog", "princomp"}
        Raise the fitted values, each column, or the columns' first principal component.
    use_f : bool
        Use F, or else chi-squared.
    cov_type, cov_kwds
        The covariance of the test, as for ``fit``.

    Examples
    --------
    >>> import linstat.api as sm
    >>> fit = sm.formula.ols("invest ~ value", sm.datasets.load("grunfeld")).fit()
    >>> sm.stats.linear_reset(fit, use_f=True).df_num
    2
    """
    check_fit(res, "linear_reset")
    sample, solution = working_of(res)
    given = power if isinstance(power, Sequence | np.ndarray) else None
    powers = range(2, check_count("power", power, 2) + 1) if given is None else given
    powers = sorted({check_count("power", each, 2) for each in powers})
    if solution.is_perfect or not res.df_model or not powers:
        raise DataError("RESET needs a power, and a fit with a predictor and residuals.")
    extra = partial(auxiliary.fitted_powers, solution, powers)
    if check_choice("test_type", test_type, ("fitted", "exog", "princomp")) != "fitted":
        extra = partial(_column_powers, *_raised_columns(res, test_type, powers), powers)
    test = auxiliary.addition_test(sample, solution, extra)
    if not test.df_num:
        raise DataError("The powers add nothing to this model, as when it has only factors.")
    if cov_type == "nonrobust" and not cov_kwds:
        return wald_result(test, use_f)
    rows = sample.rows("A robust RESET").gather(partial(auxiliary.augmented, solution, extra))
    options = dict(cov_kwds or {})
    if isinstance(sample, MemorySample) and isinstance(options.get("groups"), str | pd.Series):
        options["groups"] = sample.values(options["groups"], "groups").to_numpy()
    useful = ~np.isnan(solve(factorise_arrays(rows), intercept=False).params())
    fit = OLS(rows[:, -1], rows[:, :-1][:, useful]).fit(cov_type=cov_type, cov_kwds=options)
    robust: WaldTest = fit.wald_test(np.eye(useful.sum())[solution.rank :], use_f=use_f)
    return robust


def variance_inflation_factor(exog: Any, exog_idx: int, *, standardize: bool = True) -> float:
    """Return ``1 / (1 - R^2)`` of one column on the others; inf if they determine it.

    Parameters
    ----------
    exog : frame or array
        The columns.
    exog_idx : int
        The position of the one to explain.
    standardize : bool
        Centre the columns. If False, R-squared is centred only if the others span a constant.

    Examples
    --------
    >>> import linstat.api as sm
    >>> firms = sm.datasets.load("grunfeld")
    >>> round(sm.stats.variance_inflation_factor(firms[["value", "capital"]], 0), 1)
    1.4
    """
    x = finite_numbers(exog, "exog")
    if x.ndim != 2 or check_count("exog_idx", exog_idx, -x.shape[-1]) >= x.shape[1]:
        raise ArgumentError(f"exog of shape {x.shape} has no column at position {exog_idx}.")
    column, others = x[:, exog_idx], np.delete(x, exog_idx, axis=1)
    if not others.shape[1] or (standardize and not np.ptp(column)):
        return 1.0
    solution = solve(factorise_arrays(others, column), intercept=standardize)
    return np.inf if solution.is_perfect else 1 + solution.ess / solution.rss


def OLSInfluence(results: NormalResults) -> Influence:
    """Return ``results.get_influence()``.

    Examples
    --------
    >>> import linstat.api as sm
    >>> sm.stats.OLSInfluence(sm.formula.ols("invest ~ value", sm.datasets.load("grunfeld")).fit())
    <Influence of 220 rows; see .summary_frame()>
    """
    check_fit(results, "OLSInfluence", absorbed=True)
    return Influence(*working_of(results))


def finite_numbers(values: Any, what: str) -> Matrix:
    """Return a vector or a table as an array, if it is all numbers."""
    if is_dask(values):
        raise DataError(f"{what} is a Dask collection. Use fit.check_assumptions(), or compute it.")
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise DataError(f"{what} must hold numbers only, with no missing values.") from None
    if array.ndim not in (1, 2) or array.size < 2 or not np.isfinite(array).all():
        raise DataError(f"{what} must be a vector or table of finite numbers, with none missing.")
    return array


def _row_count(what: str, given: Any, n: int) -> int:
    is_share = isinstance(given, float) and 0 < given < 1
    return int(n * given) if is_share else check_count(what, given, 0)


def paired(resid: Any, exog: Any, name: str, what: str) -> tuple[Vector, Matrix]:
    """Return a vector and the rows that go with it, matched by label if both have labels."""
    labelled = isinstance(resid, pd.Series) and isinstance(exog, pd.Series | pd.DataFrame)
    if labelled and exog.index.is_unique and resid.index.isin(exog.index).all():
        exog = exog.loc[resid.index]
    residuals, x = finite_numbers(resid, name).squeeze(), finite_numbers(exog, what)
    x = x.reshape(len(x), -1)
    if residuals.shape != (len(x),):
        raise DataError(f"{name} has shape {residuals.shape}, but {what} has {len(x):,} rows.")
    return residuals, x


def _squares_and_columns(resid: Any, exog: Any, what: str) -> tuple[Vector, Matrix]:
    """Return the squared residuals over their mean, and the columns that are not constant."""
    residuals, x = paired(resid, exog, "resid", what)
    if not (varies := np.ptp(x, axis=0) > 0).any():
        raise DataError(f"{what} needs a column that is not constant.")
    squares = (residuals / (np.abs(residuals).max() or 1.0)) ** 2
    return squares / (squares.mean() or 1.0), x[:, varies]


def _shape(resids: Any, axis: int, names: list[str]) -> tuple[Any, ...]:
    def of_series(values: Vector) -> list[float]:
        statistics = Shape.of(values / (np.abs(values).max() or 1.0)).statistics()
        return [statistics[name] for name in names]

    return tuple(
        np.apply_along_axis(of_series, 0, np.moveaxis(finite_numbers(resids, "resids"), axis, 0))
    )


def _raised_columns(res: NormalResults, test_type: str, powers: list[int]) -> tuple[Vector, Matrix]:
    """Return the centre and the weights that turn the predictors into the columns to raise."""
    x = sample_of(res).rows(f"test_type={test_type!r}").block().x
    low, high = x.min(axis=0), x.max(axis=0)
    if test_type == "exog":
        many = ~((x == low) | (x == high)).all(axis=0)
        centred = res.k_constant and auxiliary.is_consecutive(powers)
        return x.mean(axis=0) * centred, np.eye(len(low))[:, many] / (high - low)[many]
    centre, scale = x.mean(axis=0) * res.k_constant, np.ones(len(low))
    if res.k_constant:
        scale = np.where(low < high, x.std(axis=0), np.inf)
    axes = np.linalg.svd((x - centre) / scale, full_matrices=False)[2]
    return centre, (axes[0] / scale)[:, None]


def _column_powers(centre: Vector, weights: Matrix, powers: list[int], block: Block) -> Matrix:
    columns = (block.x - centre) @ weights
    return np.hstack([columns**power for power in powers])
