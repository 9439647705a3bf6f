"""Analysis of variance, within one least-squares fit or between nested ones."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_choice, check_positive
from linstat.core.types import Matrix
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.inference import anova, nesting
from linstat.inference.covariance import estimate_covariance
from linstat.inference.estimates import Estimates
from linstat.regression.linear import LinearResults

_TYPES: dict[Any, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


class FComparison(NamedTuple):
    """The F test of a restricted fit."""

    statistic: float
    pvalue: float
    df_diff: int


class LRComparison(NamedTuple):
    """The likelihood-ratio test of a restricted fit."""

    statistic: float
    pvalue: float
    df_diff: int


def anova_lm(
    *fits: Any,
    typ: int | str = 1,
    test: str = "F",
    scale: float | None = None,
    robust: str | None = None,
) -> pd.DataFrame:
    """Return the analysis of variance of one fit, or compare nested fits.

    A term's sum of squares is the fall in RSS when it is added to a smaller model. Its F is that
    over ``df * scale``, or under a robust covariance the Wald test of the same hypothesis.

    Parameters
    ----------
    *fits : results of ols, wls or gls
        One fit, or several from the smallest to the largest, on the same rows.
    typ : {1, 2, 3, "I", "II", "III"}
        Type I adds terms in written order, with interactions last. Type II adds each after all
        that do not contain it. Type III tests each averaged with equal weights over the other
        factors, whatever their coding.
    test : {"F", "Chisq"}
        The reference law.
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
    number = _TYPES[check_choice("typ", typ, _TYPES)]
    check_choice("test", test, ("F", "Chisq"))
    if not fits:
        raise ArgumentError("anova_lm needs a fit, or several nested ones.")
    for fit in fits:
        check_fit(fit, "anova_lm")
    estimates = _estimates(fits[-1], scale, robust)
    if len(fits) == 1:
        return anova.anova_table(fits[0]._design, estimates, number, test)
    if number != 1:
        raise ArgumentError(f"typ={typ!r} is for one fit. Several are compared in turn, as type I.")
    return _nested_table(fits, estimates, test)


def check_fit(fit: Any, caller: str) -> None:
    """Refuse anything but the results of least squares."""
    if not isinstance(fit, LinearResults):
        advice = " Call .fit() first." if hasattr(fit, "fit") else ""
        advice = " Give an option by its name, as typ=2." if isinstance(fit, int | str) else advice
        raise ArgumentError(
            f"{caller} takes fits of ols, wls or gls, not {type(fit).__name__}.{advice}"
        )


def compare_f(full: LinearResults, restricted: Any) -> FComparison:
    """Return the Wald test, under the covariance of `full`, of what `restricted` leaves out."""
    check_fit(restricted, "compare_f_test")
    line = _nested_table((restricted, full), full._estimates, "F").iloc[1]
    return FComparison(float(line["F"]), float(line["Pr(>F)"]), _some(int(line["df_diff"])))


def compare_lr(full: LinearResults, restricted: Any) -> LRComparison:
    """Return twice the gain in log-likelihood, with its chi-squared p-value."""
    check_fit(restricted, "compare_lr_test")
    if any(getattr(fit, "_method", None) == "reml" for fit in (full, restricted)):
        raise ArgumentError(
            "A restricted (REML) likelihood changes its meaning with the formula, so it gives no "
            "likelihood-ratio test. Fit with method='ml'."
        )
    sample = restricted._sample
    is_plain = not sample.weighted and sample.in_memory and sample.rows().correlation is None
    _removed(full, restricted, tests_rho=is_plain and _correlation(full) is not None)
    df = _some(full._parameter_count - restricted._parameter_count)
    if {full._covariance.kind, restricted._covariance.kind} != {"nonrobust"}:
        warn(
            "The likelihood-ratio test ignores cov_type, and holds only if the classical errors "
            "do. compare_f_test uses the robust covariance."
        )
    statistic = float(np.maximum(2 * (full.llf - restricted.llf), 0.0))
    return LRComparison(statistic, float(special.chdtrc(df, statistic)), df)


def _some(df: int) -> int:
    if not df:
        raise DataError("The two fits are the same model, so there is no restriction to test.")
    return df


def _estimates(fit: LinearResults, scale: float | None, robust: str | None) -> Estimates:
    covariance = fit._covariance
    if robust is not None:
        kind = check_choice("robust", str(robust).lower(), ("hc0", "hc1", "hc2", "hc3"))
        covariance = estimate_covariance(fit._sample, fit._rule, kind, None, True)
    elif covariance.kind == "nonrobust":
        # An F test needs the unbiased variance, where mle reports RSS / n.
        covariance = estimate_covariance(fit._sample, fit._rule, "nonrobust", None, True)
    if scale is not None:
        if covariance.meat is not None:
            raise ArgumentError("scale has no part in a test under a robust covariance.")
        covariance = replace(covariance, scale=check_positive("scale", scale))
    return Estimates(fit._rule, covariance)


def _correlation(fit: LinearResults) -> str | None:
    return getattr(fit.model, "_structure", None)


def _removed(full: LinearResults, restricted: LinearResults, *, tests_rho: bool = False) -> Matrix:
    """Return the directions that `restricted` lacks. Each fit may have estimated its own rho."""
    groups = [getattr(fit.model, "_groups", None) for fit in (full, restricted)]
    estimated = _correlation(full) is not None and _correlation(full) == _correlation(restricted)
    alike = tests_rho or (estimated and np.array_equal(*groups))  # type: ignore[arg-type]
    return nesting.removed_directions(
        full._sample, full._estimates, restricted._sample, restricted._rule, same_errors=not alike
    )


def _nested_table(fits: tuple[LinearResults, ...], estimates: Estimates, test: str) -> pd.DataFrame:
    largest = fits[-1]
    removed = [_removed(largest, fit) for fit in fits[:-1]]
    removed.append(np.empty((0, largest._rule.rank)))
    if any(len(wider) < len(narrower) for wider, narrower in itertools.pairwise(removed)):
        raise DataError("Give the fits in order, from the fewest coefficients to the most.")
    sources = [
        anova.source(estimates, f"what fit {number} adds", nesting.between(*pair))
        for number, pair in enumerate(itertools.pairwise(removed), 1)
    ]
    table = anova.tests_frame(estimates, sources, test).set_axis(range(1, len(fits)))
    table = table.reindex(range(len(fits))).fillna({"df": 0.0})
    # With an estimated correlation, sums of squares compare only at the largest fit's rho.
    at_one_rho = largest.ssr + table["sum_sq"][::-1].cumsum().shift(fill_value=0.0)[::-1]
    table.insert(0, "ssr", at_one_rho if _correlation(largest) else [fit.ssr for fit in fits])
    table.insert(0, "df_resid", [float(fit.df_resid) for fit in fits])
    return table.rename(columns={"df": "df_diff", "sum_sq": "ss_diff", "pvalue": f"Pr(>{test})"})
