"""Hausman's test of random effects against fixed ones."""

from typing import Any

import numpy as np
import pandas as pd

from linstat.data.frames import listing
from linstat.exceptions import ArgumentError, DataError, collecting_warnings
from linstat.inference.covariance.request import CLUSTERED
from linstat.inference.estimates import Wald
from linstat.inference.hypotheses.wald import WaldTest, wald_result
from linstat.linalg.types import Indices, Matrix
from linstat.linalg.whitening import group_sums
from linstat.models.least_squares.absorbed import AbsorbedResults
from linstat.models.least_squares.model import OLS
from linstat.results.base import sample_of
from linstat.results.wald import WaldResults


def hausman(
    within: Any, random: Any, *, cluster: Any = None, cov_type: str | None = None
) -> WaldTest:
    """Test that the groups' effects are unrelated to the predictors, as a random-effects fit needs.

    With classical errors it is ``d' (V_within - V_random)^-1 d``, where d is the difference of the
    coefficients that both fits have. Under clusters neither fit is efficient, so it is Wooldridge's
    (2010) form: the test of the predictors' deviations from their groups' means, added to the
    random-effects regression. That form also serves if the covariances' difference is not positive
    definite, as with dummies for periods.

    Parameters
    ----------
    within : fit
        Of ``ols("y ~ x | firm", data)``. If its errors are robust the test is clustered, by its
        clusters or else by the groups.
    random : fit
        Of ``lmer("y ~ x + (1 | firm)", data)``, on the same rows.
    cluster : column name, Series or array, optional
        Cluster the test by these, whatever errors the fits have.
    cov_type : {"CR0", "CR1", "CR2", "CR3"}, optional
        The clustered covariance. By default it is chosen as in `OLS.fit`.

    Returns
    -------
    WaldTest
        With ``statistic``, ``pvalue`` and ``df_num``. A small p-value speaks for `within`.

    Examples
    --------
    >>> from linstat import datasets, hausman, lmer, ols
    >>> firms = datasets.load("grunfeld")
    >>> within = ols("invest ~ value + capital | firm", firms).fit()
    >>> random = lmer("invest ~ value + capital + (1 | firm)", firms).fit()
    >>> hausman(within, random).df_num, hausman(within, random, cluster="firm").distribution
    (2, 'F')
    """
    if isinstance(random, AbsorbedResults):
        within, random = random, within
    groups, names = _checked(within, random)
    y, x = _augmented(within, random, groups, names)
    is_robust = within.cov_type != "nonrobust" or random.cov_type in CLUSTERED
    if cluster is not None or cov_type is not None or is_robust:
        cluster = _clusters(within, random, groups, cluster)
    # Columns whose means are the same in all groups are aliased, and have no part in the test.
    with collecting_warnings([]):
        fit = OLS(y, x).fit(cov_type=cov_type or "nonrobust", cluster=cluster)
    added = [at for at in range(x.shape[1])[-len(names) :] if not np.isnan(fit.params[at])]
    if not added:
        raise DataError(
            f"Every group has the same mean of {listing(map(repr, names))}, so the fits cannot "
            "differ and there is nothing to test."
        )
    if cluster is None and len(added) == len(names) and (test := _contrast(within, random, names)):
        return wald_result(test, use_f=False)
    found: WaldTest = fit.wald_test(np.eye(x.shape[1])[added], use_f=True, scalar=True)
    return found


def _checked(within: Any, random: Any) -> tuple[Indices, list[Any]]:
    """Return the groups of the random fit's rows, and the coefficients that both fits have."""
    is_linear = isinstance(random, WaldResults) and not hasattr(type(random), "quadrature")
    parts = sample_of(random).design.parts_of("random") if is_linear else []
    if not isinstance(within, AbsorbedResults) or not parts:
        raise ArgumentError(
            "hausman compares a fit of ols('y ~ x | firm', data) with one of "
            "lmer('y ~ x + (1 | firm)', data). For instruments, see a fit's wu_hausman()."
        )
    if len(parts) > 1 or parts[0].design.predictors:
        raise ArgumentError("hausman takes one random intercept, as in (1 | firm), and no slopes.")
    names = within.params.dropna().index.intersection(random.params.dropna().index, sort=False)
    if names.empty:
        raise DataError("The fits share no coefficient of a predictor that varies within groups.")
    return sample_of(random).rows("hausman").groups("random")[0], names.tolist()


def _augmented(
    within: Any, random: Any, groups: Indices, names: list[Any]
) -> tuple[Matrix, Matrix]:
    """Return the whitened response and columns of `random`, and then the deviations of `names`."""
    sample = sample_of(random)
    block, design, count = sample.rows().block(), sample.design, int(groups.max()) + 1
    response = block.y if block.offset is None else block.y - block.offset
    columns = np.column_stack([response, design.with_intercept(block.x)])
    weights = np.ones(len(block)) if block.weights is None else block.weights
    totals, roots = np.bincount(groups, weights), np.sqrt(weights)[:, None]
    if design.intercept:
        columns[:, 2:] -= columns[:, 2:].mean(axis=0)
    means = (group_sums(columns * weights[:, None], groups, count) / totals[:, None])[groups]
    deviations = roots * (columns - means)
    varies = np.abs(deviations).max(axis=0) > 1e-10 * np.abs(roots * columns).max(axis=0)
    with collecting_warnings([]):
        ssr = OLS(deviations[:, 0], deviations[:, 1:] * varies[1:]).fit().ssr
    if abs(ssr - within.ssr) > 1e-7 * ssr:
        raise DataError(
            "The fits must differ only in whether the groups' effects are fixed or random. Give "
            "both the same rows, response, weights and terms; an absorbed year is C(year) in lmer."
        )
    ratio = random.variance_components["sd"].iloc[0] ** 2 / random.scale
    whitened = deviations + roots * means / np.sqrt(1 + ratio * totals)[groups, None]
    added = deviations[:, [1 + design.names.index(name) for name in names]]
    return whitened[:, 0], np.hstack([whitened[:, 1:], added])


def _clusters(within: Any, random: Any, groups: Indices, given: Any) -> Any:
    """Return the clusters of the random fit's rows: those `given`, a fit's own, or the groups."""
    clustered = [fit for fit in (within, random) if fit.cov_type in CLUSTERED]
    if given is None and not clustered:
        return groups
    if given is None and not (given := clustered[0].cov_kwds.get("cluster")):
        raise ArgumentError("The fit's clusters are no column of the frame. Give them as cluster=.")
    ways = given if isinstance(given, list) and len(given) < len(groups) else [given]
    codes = [pd.factorize(sample_of(random).values(way, "cluster"))[0] for way in ways]
    if not any(len(set(zip(groups, each, strict=True))) == groups.max() + 1 for each in codes):
        raise DataError("The clusters must hold whole groups, whose rows share an effect.")
    return codes


def _contrast(within: Any, random: Any, names: list[Any]) -> Wald | None:
    """Return Hausman's own statistic, unless the difference of the covariances is no covariance."""
    scale = within.bse[names].to_numpy()
    difference = (within.params[names] - random.params[names]).to_numpy() / scale
    ours, theirs = (fit.cov_params().loc[names, names].to_numpy() for fit in (within, random))
    values, axes = np.linalg.eigh((ours - theirs) / scale / scale[:, None])
    if values[0] < 1e-8:
        return None
    chi2 = float(np.sum((difference @ axes) ** 2 / values))
    return Wald(chi2, chi2 / len(names), len(names), np.inf)
