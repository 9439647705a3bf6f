"""From the user's ``cov_type`` and ``cov_kwds`` to a covariance.

A robust one is built from the scores: each working row's q times its residual.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_positive
from linstat.data.design import Design
from linstat.data.frames import listing, name_rows, plural
from linstat.data.periods import periods, series_positions
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import DataError, RankWarning, each_warning_once, warn
from linstat.inference.absorbed import clustered_df, dummy_columns, with_leverage
from linstat.inference.covariance.clusters import cluster_spans, cluster_sums, scores
from linstat.inference.covariance.request import BY_PERIOD, CLUSTERED, JACKKNIVES, read_request
from linstat.inference.estimates import Covariance, CovarianceRequest, Estimates
from linstat.inference.satterthwaite import Satterthwaite, bias_reduced, jackknife
from linstat.inference.working import WorkingRule, working_rows
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Indices, Matrix
from linstat.linalg.whitening import group_sums

FEW_CLUSTERS = 50
USE_CR2 = " Use cov_type='CR2'"
_SINGLE_ROWS = (
    "Every row is its own cluster, so these are {} errors, and allow for no correlation between "
    "rows. Give the column that says which rows belong together."
)
_LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}


def classical(solution: Solution) -> Covariance:
    """Return ``RSS / (n - rank)`` times the identity."""
    if solution.known_scale is not None:
        return Covariance("nonrobust", solution.known_scale, solution.df_resid or np.inf, False)
    if solution.is_perfect:
        return Covariance("nonrobust", 0.0 if solution.df_resid else np.nan, np.nan, True)
    return Covariance("nonrobust", solution.rss / solution.df_resid, solution.df_resid, True)


def covariance_of_fit(
    sample: Sample,
    rule: Solution | WorkingRule,
    cov_type: str = "nonrobust",
    cov_kwds: Mapping[str, Any] | None = None,
    use_t: bool | None = None,
    cluster: Any = None,
) -> Covariance:
    """Return a fit's covariance, warning of any coefficient for which it has no variance.

    `cluster` asks for fixest's conventions, and the ``groups`` of `cov_kwds` for statsmodels'.
    """
    working, solution = working_rows(sample, rule)
    with each_warning_once() as slips:
        request = read_request(sample, cov_type, cov_kwds, use_t, cluster)
    covariance = estimate_covariance(working, solution, request)
    covariance = replace(covariance, notes=[*covariance.notes, *slips]) if slips else covariance
    if covariance.meat is None or np.isnan(covariance.df):
        return covariance
    if covariance.blind is not None and request.kind in _LEVERAGE_POWERS:
        return covariance
    estimates = Estimates(solution, covariance)
    rows = estimates.coefficient_rows
    lost = np.flatnonzero(np.isnan(estimates.errors(rows)) & solution.is_bounded(rows))
    if not len(lost):
        return covariance
    cause = "a coefficient rests on one row or cluster, or with two ways of clustering"
    if covariance.settings.get("kernel", "bartlett") != "bartlett":
        cause = "the kernel is not positive definite; use kernel='bartlett', or fewer lags"
    state = "undefined" if request.kind in JACKKNIVES else "zero or negative"
    message = (
        f"The robust variance of {listing(repr(sample.design.names[at]) for at in lost)} is "
        f"{state}, so its error is NaN. This happens when {cause}."
    )
    return replace(covariance, notes=[*covariance.notes, warn(message, RankWarning)])


def estimate_covariance(
    sample: Sample, solution: Solution, request: CovarianceRequest
) -> Covariance:
    """Return the covariance of a solution of working rows, reading them if it is robust."""
    kind = request.kind
    base = replace(classical(solution), kind=kind, use_t=request.use_t, request=request)
    if kind == "fixed scale":
        scale = check_positive("scale", request.options.get("scale", 1.0))
        note = f"Standard errors take the error variance as known to be {scale:g}."
        return replace(base, scale=scale, df=solution.df_resid or np.inf, notes=[note])
    if kind == "nonrobust" or solution.is_perfect or not solution.rank:
        return base
    if kind in _LEVERAGE_POWERS:
        return _heteroskedastic(base, sample, solution)
    estimator = _clustered if kind == "cluster" else _by_deletion
    estimator = estimator if kind in CLUSTERED else _autocorrelated
    return estimator(base, sample.attach(**request.labels), solution, request)


def _heteroskedastic(base: Covariance, sample: Sample, solution: Solution) -> Covariance:
    summed = partial(Squares.of, solution, _LEVERAGE_POWERS[base.kind])
    sample = with_leverage(sample, base.kind) if _LEVERAGE_POWERS[base.kind] else sample
    squares = sample.reduce(summed, Squares.merge)
    correction = solution.nobs / solution.df_resid if base.kind == "HC1" else 1.0
    notes = [f"Standard errors are robust to heteroskedasticity ({base.kind})."]
    if squares.labels:
        message = (
            f"Leverage is 1 in {name_rows(squares.labels)}, where {base.kind} divides zero by "
            "zero. Whatever depends on such a row has no standard error."
        )
        notes.append(warn(message, RankWarning))
    blind = squares.blind if squares.labels else None
    return replace(base, meat=correction * squares.meat, blind=blind, notes=notes)


def _autocorrelated(
    base: Covariance, sample: Sample, solution: Solution, request: CovarianceRequest
) -> Covariance:
    from scipy.ndimage import correlate1d

    kind, options = request.kind, request.options
    lags, weights = options["maxlags"], options["weights"]
    units: Indices
    if kind in BY_PERIOD:
        sums = cluster_sums(sample, ["time"], partial(scores, solution))
        if (count := len(sums.rows)) <= max(lags, 1):
            raise DataError(f"{plural(count, 'period')} are too few for maxlags={lags}.")
        series, units, steps = sums.rows, np.zeros(count, np.intp), periods(sums.labels[0])
        title = "correlation between units and over time (Driscoll-Kraay"
    else:
        rows = sample.rows(f"cov_type={kind!r}")
        series, (units, steps) = rows.gather(partial(scores, solution)), _series(rows, kind)
        count, title = int(units.max()) + 1, "heteroskedasticity and autocorrelation (HAC"
    if request.labels:
        positions = series_positions(units, steps, lags)
        values, series = series, np.zeros((positions.max() + 1, solution.rank), order="F")
        series[positions] = values
    meat = series.T @ correlate1d(series, np.r_[weights[:0:-1], weights], axis=0, mode="constant")
    usual = "cluster" if kind in BY_PERIOD else "hac"
    corrected = options.get("use_correction", kind != "HAC" and usual)
    correction = solution.nobs / solution.df_resid if corrected else 1.0
    if (usual if corrected is True else corrected) == "cluster":
        correction = _cluster_correction(count, solution.nobs, solution.df_resid)
    note = f"Standard errors are robust to {title}, {options['kernel']} kernel, {lags} lags)"
    if kind in BY_PERIOD:
        note += f", from {count:,} periods"
    elif count > 1:
        note += f", within each of {count:,} units"
    note += "." if "time" in request.labels else ", taking the rows used as consecutive in time."
    settings = {"maxlags": lags, "kernel": options["kernel"], "use_correction": corrected}
    fewer_df = kind != "HAC" and options.get("df_correction", True) and count > 1
    return replace(
        base,
        meat=(meat + meat.T) / 2 * correction,
        df=count - 1 if fewer_df else base.df,
        # A flat kernel can cancel a variance exactly, and then only rounding error is left.
        noise=64 * EPS * np.abs(weights).sum() * float(column_norms(series).max()) ** 2,
        settings=settings | request.columns,
        notes=[note],
    )


def _series(rows: Rows, kind: str) -> tuple[Indices, Indices]:
    """Return the unit and the period of each row."""
    units, steps = rows.extras.get("groups"), rows.extras.get("time")
    if units is None:
        units = np.zeros(len(rows), np.intp)
        if kind == "hac-panel" and steps is not None:
            # statsmodels' reading of a sorted panel: a unit starts where the time falls.
            units[1:] = np.cumsum(np.diff(steps) < 0)
    return units, np.argsort(np.argsort(units, kind="stable")) if steps is None else steps


def _cluster_correction(count: int, nobs: int, df_resid: int) -> float:
    return check_clusters(count) / (count - 1) * (nobs - 1) / df_resid


def check_clusters(count: int) -> int:
    """Return a number of clusters, if it is enough."""
    if count < 2:
        raise DataError("All rows used are in one cluster, and clustered errors need at least two.")
    return count


def _clustered(
    base: Covariance, sample: Sample, solution: Solution, request: CovarianceRequest
) -> Covariance:
    """Add the sandwich of each way, and take away what their crossings would count twice."""
    ways, options, rank = range(len(request.labels)), request.options, solution.rank
    summed = partial(_scores_and_shares, solution, solution.coefficient_rows())
    cells = cluster_sums(sample, list(request.labels), summed)
    totals = {way: cells.totals(way) for size in ways for way in combinations(ways, size + 1)}
    counts = [check_clusters(len(totals[way,])) for way in ways]
    df_resid = solution.df_resid
    if options["fixest"]:
        df_resid = clustered_df(sample, solution, list(request.labels))
    meat = np.zeros((rank, rank))
    for crossing, sums in totals.items():
        count = min(counts) if options["fixest"] else len(sums)
        factor = _cluster_correction(count, solution.nobs, df_resid)
        factor = factor if options.get("use_correction", True) else 1.0
        meat -= (-1) ** len(crossing) * factor * (sums[:, :rank].T @ sums[:, :rank])
    notes = _carrier_notes(sample.design, totals[int(np.argmin(counts)),][:, rank:])
    slips = _label_notes(sample, request, cells.labels)
    if min(counts) == solution.nobs:
        notes.append(_SINGLE_ROWS.format("HC1" if options.get("use_correction", True) else "HC0"))
    elif min(counts) < FEW_CLUSTERS:
        way = " on one way of clustering" * (len(ways) > 1)
        advice = "" if notes else f"{USE_CR2}{way}, which corrects for that."
        notes.insert(0, f"With only {min(counts)} clusters these tests reject too often.{advice}")
    return _with_clusters(replace(base, meat=meat, notes=notes + slips), request, counts, "")


def _by_deletion(
    base: Covariance, sample: Sample, solution: Solution, request: CovarianceRequest
) -> Covariance:
    """Return CR2 or a jackknife, which allow for how much each cluster pulls the fit to itself."""
    (name,), rank, is_cr2 = request.labels, solution.rank, request.kind == "CR2"
    # Working rows may have weights that the data have not.
    is_doubled = is_cr2 and sample.reduce(_has_weights, max)
    dummies = dummy_columns(sample, name, request.kind, is_doubled)
    spans = cluster_spans(sample, name, partial(_span, solution, dummies, is_cr2))
    noise = max(solution.leverage_noise, 1e-9 * (dummies is not None))
    clusters, distinct = pd.factorize(spans.labels[0])
    count = check_clusters(len(distinct))
    width = (spans.rows.shape[1] - 1) // (1 + is_doubled)
    if is_cr2:
        meat, adjustment = bias_reduced(spans.rows, clusters, width, noise)
        base = replace(base, meat=meat[:rank, :rank], adjustment=adjustment)
        method = "CR2, with Satterthwaite degrees of freedom" if base.use_t else "CR2"
    else:
        changes, blind = jackknife(spans.rows, clusters, noise)
        changes = changes[:, :rank] - changes[:, :rank].mean(axis=0) * (base.kind == "cluster-jk")
        factor = (count - 1) / count if request.options.get("use_correction", True) else 1.0
        meat, method = factor * (changes.T @ changes), "by the jackknife"
        base = replace(base, meat=meat, blind=blind[:, :rank] if len(blind) else None)
    shares = (spans.rows[:, -1 - width :][:, :rank] @ solution.coefficient_rows().T) ** 2
    notes = [_SINGLE_ROWS.format("HC2" if is_cr2 else "HC3")] * (count == solution.nobs)
    notes += _carrier_notes(sample.design, group_sums(shares, clusters, count))
    notes += _label_notes(sample, request, spans.labels)
    return _with_clusters(replace(base, notes=notes), request, [count], f" ({method})")


def _label_notes(sample: Sample, request: CovarianceRequest, labels: list[pd.Index]) -> list[str]:
    """Warn of a Dask frame's labels, which are first seen here. Those in memory are codes."""
    names = [request.columns.get(way, way) for way in request.labels]
    pairs = zip(names, labels, strict=True)
    return [note for pair in pairs for note in sample.warn_of_look_alikes(*pair)]


def _has_weights(rows: Rows) -> bool:
    return rows.block(0, 1).weights is not None


def _with_clusters(
    covariance: Covariance, request: CovarianceRequest, counts: list[int], method: str
) -> Covariance:
    """Add the degrees of freedom, the settings and the note that every clustered kind has."""
    settings: dict[str, Any] = {"n_groups": counts}
    if request.kind != "CR2":
        settings |= {k: request.options.get(k, True) for k in ("use_correction", "df_correction")}
    by = ""
    if len(request.columns) == len(counts):
        settings["cluster"] = list(request.columns.values())
        by = f" by {listing(settings['cluster'])}"
    sizes = listing(f"{count:,}" for count in counts)
    note = f"Standard errors are clustered{by}{method}, with {sizes} clusters."
    df = min(counts) - 1 if settings.get("df_correction", True) else covariance.df
    return replace(covariance, df=df, settings=settings, notes=[note, *covariance.notes])


def _scores_and_shares(solution: Solution, coefficient_rows: Matrix, block: Block) -> Matrix:
    """Return the scores, and each row's part in the classical variance of each coefficient."""
    q, residuals = solution.whitened(block)
    values = np.empty((solution.rank + len(coefficient_rows), len(block)))
    np.multiply(q.T, residuals, out=values[: solution.rank])
    np.square(coefficient_rows @ q.T, out=values[solution.rank :])
    return values.T


def _span(
    solution: Solution, dummies: Callable[[Block], Matrix] | None, is_cr2: bool, block: Block
) -> Matrix:
    """Return the whitened [q e], or for CR2 under weights [U V e]."""
    q, residuals = solution.whitened(block)
    if dummies is not None:
        q = np.hstack([q, block.whitener.whiten(dummies(block))])
    if block.weights is None or not is_cr2:
        return np.column_stack([q, residuals])
    roots = np.sqrt(block.weights)[:, None]
    return np.column_stack([q / roots, q * roots, residuals[:, None] / roots])


def _carrier_notes(design: Design, shares: Matrix) -> list[str]:
    """Name the slopes that rest on few clusters, by the effective number of Carter et al. (2017).

    `shares` has each cluster's part in the variance of each coefficient.
    """
    if shares.shape[1] != len(design.names):
        return []  # An auxiliary regression, whose columns have no names.
    with np.errstate(invalid="ignore"):
        effective = 1 / np.sum((shares / shares.sum(axis=0)) ** 2, axis=0)[design.intercept :]
    # One treated cluster gives under 1.8, and a normal predictor by cluster about a third of all.
    few = np.flatnonzero(effective < np.clip(len(shares) / 5, 1.8, 4))
    if not len(few):
        return []
    names = listing(f"{design.predictors[at]!r} ({effective[at]:.1f})" for at in few)
    return [
        f"Few of the {len(shares):,} clusters carry {names}; the effective number is in brackets. "
        "This happens when few clusters are treated, or a few outweigh the rest. No clustered test "
        "of such a coefficient can be trusted, CR2 and the wild bootstrap included."
    ]


@dataclass(frozen=True, eq=False)
class Squares:
    """The summed outer products of the scores, and the rows of leverage 1 with their labels."""

    meat: Matrix
    blind: Matrix
    labels: list[Any]

    @classmethod
    def of(cls, solution: Solution, power: float, rows: Rows) -> "Squares":
        """Sum over `rows`, dividing each residual by ``(1 - leverage) ** power``."""
        meat = np.zeros((solution.rank, solution.rank))
        blind, labels = [meat[:0]], []
        for block in rows.blocks():
            q, residuals = solution.whitened(block)
            if (frequency := block.extras.get("frequency")) is not None:
                q /= np.sqrt(frequency)[:, None]
            if power:
                slack = 1 - np.einsum("ij,ij->i", q, q) - block.absorbed_leverage
                if len(exact := np.flatnonzero(slack <= solution.leverage_noise)):
                    blind.append(q[exact])
                    labels += rows.index[exact + block.start - rows.start].tolist()
                    slack[exact] = np.inf
                residuals = residuals / slack**power
            q *= residuals[:, None]
            meat += q.T @ q
        return cls(meat, np.concatenate(blind), labels)

    def merge(self, other: "Squares") -> "Squares":
        """Return the sums over the rows of both."""
        blind = np.concatenate([self.blind, other.blind])
        return Squares(self.meat + other.meat, blind, self.labels + other.labels)


def with_uncertainty(covariance: Covariance, uncertainty: Satterthwaite | None) -> Covariance:
    """Let a classical covariance's tests allow for an estimated correlation within groups."""
    if uncertainty is None or covariance.kind != "nonrobust":
        return covariance
    note = "Tests and intervals have Satterthwaite's degrees of freedom, since rho was estimated."
    return replace(covariance, adjustment=uncertainty, notes=[note] * covariance.use_t)
