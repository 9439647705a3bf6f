"""The analysis of variance in statsmodels' form, within a fit and between nested ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_choice, check_positive
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.covariance.sandwich import estimate_covariance
from linstat.inference.estimates import CovarianceRequest, Estimates
from linstat.inference.hypotheses.anova import check_type, term_sources, tests_frame
from linstat.inference.hypotheses.comparison import nested_table
from linstat.inference.hypotheses.likelihood_ratio import LRComparison
from linstat.inference.nesting import SAME_MODEL, Span
from linstat.inference.working import WorkingScores, solution_of
from linstat.linalg.types import Matrix
from linstat.results.base import RegressionResults
from linstat.results.normal import NormalResults, check_fit, correlation_of
from linstat.results.several import SeveralFits
from linstat.results.wald import added_by, compare_nested, f_estimates_of, working_rows_of


def anova_lm(
    *fits: Any,
    typ: int | str = 1,
    test: str | None = None,
    scale: float | None = None,
    robust: str | None = None,
) -> pd.DataFrame:
    """Return the analysis of variance of one fit, or compare nested fits.

    A term's sum of squares is the fall in RSS when it is added to a smaller model. Its F is that
    over ``df * scale``, or under a robust covariance the Wald test of the same hypothesis.

    Parameters
    ----------
    *fits : results
        One fit, or several from the smallest to the largest, on the same rows.
    typ : {1, 2, 3, "I", "II", "III"}
        Type I adds terms in written order, with interactions last. Type II adds each after all
        that do not contain it. Type III tests each averaged with equal weights over the other
        factors, whatever their coding.
    test : {"F", "Chisq"}
        The reference distribution.
    scale : float, optional
        The error variance; by default that of the largest fit.
    robust : {"hc0", "hc1", "hc2", "hc3"}, optional
        A covariance to use in place of the fit's own.

    Returns
    -------
    DataFrame
        With statsmodels' columns, and ``df_denom`` if the errors are clustered.

    Examples
    --------
    >>> from linstat import anova_lm, datasets, ols
    >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
    >>> anova_lm(fit, typ=2)[["df", "F"]].round(1)
                    df      F
    species        2.0  749.0
    sex            1.0  387.5
    species:sex    2.0    8.8
    Residual     327.0    NaN
    """
    number = check_type(typ)
    if not fits:
        raise ArgumentError("anova_lm needs a fit, or several nested ones.")
    if len(fits) > 1 and number != 1:
        raise ArgumentError(f"typ={typ!r} is for one fit. Several are compared in turn, as type I.")
    if isinstance(fits[-1], SeveralFits):
        options: dict[str, Any] = {"typ": typ, "test": test, "scale": scale, "robust": robust}
        tables = {key: anova_lm(*(fit[key] for fit in fits), **options) for key in fits[-1]}
        return pd.concat(tables.values(), keys=list(tables))
    if isinstance(fits[-1], RegressionResults) and not isinstance(fits[-1], NormalResults):
        if scale is not None or robust is not None:
            raise ArgumentError(
                "scale and robust are for least squares. For other fits give cov_type= to fit(), "
                "or scale= to that of a glm."
            )
        # A fit that has no anova says why.
        anova: Callable[..., pd.DataFrame] = cast(Any, fits[-1]).anova
        return compare_nested(fits, test) if len(fits) > 1 else anova(typ, test=test)
    test = check_choice("test", test or "F", ("F", "Chisq"))
    for fit in fits:
        check_fit(fit, "anova_lm", absorbed=True)
    estimates = _tested_estimates(fits[-1], scale, robust)
    if len(fits) == 1:
        return anova_table(estimates, number, test)
    table = nested_table(estimates, added_by(fits), test)
    # With an estimated correlation, sums of squares compare only at the largest fit's rho.
    at_one_rho = fits[-1].ssr + table["sum_sq"][::-1].cumsum().shift(fill_value=0.0)[::-1]
    has_rho = correlation_of(fits[-1].model)[0] is not None
    table.insert(0, "ssr", at_one_rho if has_rho else [fit.ssr for fit in fits])
    table.insert(0, "df_resid", [float(fit.df_resid) for fit in fits])
    return table.rename(columns={"df": "df_diff", "sum_sq": "ss_diff", "pvalue": f"Pr(>{test})"})


def _tested_estimates(fit: NormalResults, scale: float | None, robust: str | None) -> Estimates:
    estimates = f_estimates_of(fit)
    covariance = estimates.covariance
    if robust is not None:
        kind = check_choice("robust", str(robust).lower(), ("hc0", "hc1", "hc2", "hc3"))
        scores, request = (
            WorkingScores(solution_of(estimates)),
            CovarianceRequest(kind.upper(), True),
        )
        covariance = estimate_covariance(working_rows_of(fit), scores, request)
    if scale is not None:
        if covariance.matrix is not None:
            raise ArgumentError("scale has no part in a test under a robust covariance.")
        covariance = replace(covariance, scale=check_positive("scale", scale))
    return estimates.under(covariance)


def anova_table(estimates: Estimates, typ: int, test: str) -> pd.DataFrame:
    """Return the table of one fit, with its sums of squares."""
    table, solution = (
        tests_frame(estimates, term_sources(estimates, typ), test),
        solution_of(estimates),
    )
    table["sum_sq"] *= not solution.is_flat
    residual = {"df": solution.df_resid, "sum_sq": 0.0 if solution.is_perfect else solution.rss}
    table = pd.concat([table, pd.DataFrame(residual, ["Residual"], dtype=np.float64)])
    if typ == 1:
        table.insert(2, "mean_sq", table["sum_sq"] / table["df"].where(table["df"] > 0))
    else:
        table.insert(0, "sum_sq", table.pop("sum_sq"))
    return table.rename(columns={"pvalue": f"PR(>{test})"})


def score_test(
    span: Span, removed: Matrix, ssr: float, is_robust: bool, demean: bool, own_residuals: bool
) -> LRComparison:
    """Test whether the directions `removed` explain the residuals left without them."""
    if not (df := len(removed)):
        raise DataError(SAME_MODEL)
    score = span.solution.along(removed)
    variance = np.eye(df) * (ssr or np.nan) / span.solution.nobs
    if is_robust:
        q, residuals = span.solution.whitened(span.sample.rows("A robust compare_lm_test").block())
        added = q @ removed.T
        scores = added * (residuals if own_residuals else residuals + added @ score)[:, None]
        scores -= demean * scores.mean(axis=0)
        variance = scores.T @ scores
    statistic = float(score @ np.linalg.solve(variance, score))
    return LRComparison(statistic, float(special.chdtrc(df, statistic)), df)
