"""Likelihood-ratio tests and profile intervals, by refitting within subspaces of a design."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linstat.data.frames import listing
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, warn
from linstat.inference.estimates import Covariance, Estimates, critical, warn_untestable
from linstat.inference.hypotheses.anova import all_hypotheses
from linstat.inference.nesting import SAME_MODEL
from linstat.inference.protocols import Refit
from linstat.linalg.types import Matrix, Vector

# How often the search for the end of a profile interval doubles its reach before it gives up.
_MOST_DOUBLINGS = 12


class LRComparison(NamedTuple):
    """The likelihood-ratio test of a restricted fit."""

    statistic: float
    pvalue: float
    df_diff: int


def ratio_pvalue(statistic: float, df: float, on_edge: bool) -> float:
    """Return the p-value by chi-squared, or `on_edge` by its even mixture with ``df - 1``."""
    pvalue = float(special.chdtrc(df, statistic))
    if on_edge and statistic > 1e-8:
        return (pvalue + (float(special.chdtrc(df - 1, statistic)) if df > 1 else 0.0)) / 2
    return pvalue


def likelihood_ratio_test(
    estimates: Estimates, statistic: float, q: Matrix, others: int = 0, *, on_edge: bool = False
) -> LRComparison:
    """Test that the orthonormal rows `q` are zero, with some `others` that are no coefficients.

    If one of those is `on_edge` of its range under the null, the statistic is an even mixture of
    two chi-squares. A robust covariance divides it by the design effect, the ratio of the classical
    Wald statistic to the robust one (after Rao and Scott, 1984), and lends its degrees of freedom.
    A survey's has their second-order correction, by the mean and the spread of the design effects.
    """
    df, statistic, covariance = (
        len(q) + others,
        float(np.maximum(statistic, 0)),
        estimates.covariance,
    )
    if not df:
        raise DataError(SAME_MODEL)
    if not covariance.is_robust:
        return LRComparison(statistic, ratio_pvalue(statistic, df, on_edge), df)
    if others:
        raise ArgumentError(
            f"These fits differ in their variances, and a test of that trusts the likelihood, "
            f"which {covariance.kind} errors do not. Compare fits with classical errors."
        )
    if covariance.kind == "survey" and covariance.matrix is not None:
        effects = np.linalg.eigvalsh(q @ covariance.matrix @ q.T) / covariance.scale
        total, count = effects.sum(), effects.sum() ** 2 / (effects @ effects)
        pvalue = float(special.fdtrc(count, covariance.df, statistic / total))
        return LRComparison(float(statistic * df / total), pvalue, df)
    robust, values = estimates.test_zero(q), estimates.coordinates.along(q)
    if np.isnan(robust.chi2):
        warn_untestable(estimates, "what the smaller fit leaves out")
    share = statistic * covariance.scale / (float(values @ values) or 1.0)
    test = robust._replace(chi2=robust.chi2 * share, fvalue=robust.fvalue * share)
    return LRComparison(test.chi2, test.f_pvalue if covariance.use_t else test.chi2_pvalue, df)


def profile_intervals(refit: Refit, estimates: Estimates, params: Vector, alpha: float) -> Matrix:
    """Return each parameter's ``1 - alpha`` profile interval, by F(1, df) if the fit uses t."""
    covariance = estimates.covariance
    if covariance.is_robust:
        raise ArgumentError(
            "A profile interval trusts the likelihood, and so would ignore the "
            f"{covariance.kind} covariance. Use the Wald interval, or the classical covariance."
        )
    df = covariance.df if covariance.use_t else np.inf
    rise = covariance.scale * float(critical(alpha, df)) ** 2
    ends = np.array([_profile(refit, place, value, rise) for place, value in enumerate(params)])
    failed = np.isnan(ends).any(axis=1) & refit.geometry.coefficient_rows().any(axis=1)
    _warn_unsettled(estimates.index[failed].tolist())
    return ends


def signed_roots(refit: Refit, estimates: Estimates, params: Vector) -> Vector:
    """Return the root of the likelihood-ratio statistic of each parameter, with its sign."""
    rows, rises = refit.geometry.coefficient_rows(), np.full(len(params), np.nan)
    for place in np.flatnonzero(rows.any(axis=1)):
        rises[place] = refit.restricted(rows[[place]] / np.linalg.norm(rows[place])) - refit.least
    _warn_unsettled(estimates.index[np.isnan(rises) & rows.any(axis=1)].tolist())
    statistics = np.maximum(rises, 0.0) / (estimates.covariance.scale or np.nan)
    return np.asarray(np.copysign(np.sqrt(statistics), params))


def _profile(refit: Refit, place: int, estimate: float, rise: float) -> list[float]:
    """Return the values of one parameter at which the deviance has risen by `rise`."""
    coordinates = refit.coordinates
    own, plain = coordinates.coefficient_rows()[place], refit.geometry.coefficient_rows()[place]
    if not own.any():
        return [np.nan, np.nan]
    centre, length = coordinates.params()[place], float(np.linalg.norm(own))
    # Along this path the other coefficients stay at their best, to first order.
    path = coordinates.root @ (own / length)

    @functools.cache
    def excess(distance: float) -> float:
        origin = coordinates.coefficients + distance * path
        height = refit.restricted(plain[None] / np.linalg.norm(plain), origin) - refit.least
        return float(np.sqrt(np.clip(height, 0, 1e6 * rise)) - np.sqrt(rise))

    inside, step = 0.0, float(np.sqrt(rise))
    if not np.isfinite(estimate):
        # A step that moves the linear predictors by about 1.
        step = float(np.linalg.norm(plain) * np.sqrt(refit.weight) / length)
        side = -1.0 if estimate < 0 else 1.0
        tried = (side * step * (2**power - 1) for power in range(_MOST_DOUBLINGS))
        inside = next((at for at in tried if excess(at) < 0), np.nan)
    ends = [
        side * np.inf if estimate == side * np.inf else _crossing(excess, inside, side * step)
        for side in (-1, 1)
    ]
    return [centre + length * end for end in ends]


def _crossing(excess: Callable[[float], float], inside: float, step: float) -> float:
    from scipy.optimize import brentq

    for _ in range(_MOST_DOUBLINGS):
        if np.isnan(inside) or np.isnan(height := excess(inside + step)):
            return np.nan
        if height > 0:
            # An estimate on the edge of what is possible is an end itself.
            if height > 100 * abs(step) and excess(inside + 1e-7 * step) == height:
                return inside
            try:
                return float(brentq(excess, inside, inside + step, xtol=1e-10 * abs(step)))
            except ValueError:
                return np.nan
        inside, step = inside + step, 2 * step
    return float(step * np.inf)


def deviance_table(refit: Refit, estimates: Estimates, typ: int, test: str) -> pd.DataFrame:
    """Return the rise in deviance without each term, and its test."""
    least: dict[bytes, float] = {}

    def deviance(rows: Matrix) -> float:
        # In sequence, each model is the larger one of one test and the smaller one of the next.
        if (key := rows.tobytes()) not in least:
            least[key] = refit.restricted(rows) if len(rows) else refit.least
        return least[key]

    names, df, rises = [], [], []
    for name, q, given in all_hypotheses(refit.equations, typ):
        names.append(name)
        df.append(len(q))
        rises.append(deviance(np.vstack([given, q])) - deviance(given))
    table = pd.DataFrame({"df": df, "deviance": np.maximum(rises, 0.0)}, names, dtype=np.float64)
    table["deviance"] = table["deviance"].where(np.isfinite(rises))
    _warn_unsettled(table.index[table["deviance"].isna()].tolist())
    return with_tests(table, estimates.covariance, test)


def with_tests(table: pd.DataFrame, covariance: Covariance, test: str) -> pd.DataFrame:
    """Add the statistic and p-value of each rise in ``deviance`` on its ``df``."""
    df = table["df"].where(table["df"] > 0)
    statistic = table["deviance"].where(df > 0) / (covariance.scale or np.nan)
    if test == "Chisq":
        return table.assign(statistic=statistic, pvalue=special.chdtrc(df, statistic))
    pvalue = special.fdtrc(df, covariance.df, statistic / df)
    return table.assign(statistic=statistic / df, pvalue=pvalue)


def _warn_unsettled(names: list[Any]) -> None:
    if names:
        warn(
            f"A refit for {listing(map(repr, names))} did not converge, so the result there is "
            "NaN.",
            ConvergenceWarning,
        )
