"""From the user's ``cov_type`` and ``cov_kwds`` to a covariance.

A robust one is built from the fit's `Scores`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_positive
from linstat.data.frames import listing, name_rows, plural
from linstat.data.periods import periods, series_positions
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import DataError, RankWarning, each_warning_once, warn
from linstat.inference.absorbed import clustered_df, dummy_columns, with_leverage
from linstat.inference.covariance.clusters import cluster_spans, cluster_sums, spans_of_information
from linstat.inference.covariance.request import BY_PERIOD, CLUSTERED, JACKKNIVES, read_request
from linstat.inference.estimates import Covariance, CovarianceRequest, Estimates
from linstat.inference.protocols import Scores
from linstat.inference.satterthwaite import Satterthwaite, bias_reduced, jackknife
from linstat.inference.working import WorkingRule, WorkingScores
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Indices, Matrix
from linstat.linalg.whitening import group_sums

FEW_CLUSTERS = 50
_SINGLE_ROWS = (
    "Every row is its own cluster, so these are {} errors, and allow for no correlation between "
    "rows. Give the column that says which rows belong together."
)
_LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}


def covariance_of_fit(
    sample: Sample,
    fit: Scores | Solution | WorkingRule,
    cov_type: str = "nonrobust",
    cov_kwds: Mapping[str, Any] | None = None,
    use_t: bool | None = None,
    cluster: Any = None,
) -> Covariance:
    """Return a fit's covariance, warning of any coefficient for which it has no variance.

    `cluster` asks for fixest's conventions, and the ``groups`` of `cov_kwds` for statsmodels'.
    """
    scores = fit if isinstance(fit, Scores) else WorkingScores(fit)
    with each_warning_once() as slips:
        request = read_request(sample, cov_type, cov_kwds, use_t, cluster)
    covariance = estimate_covariance(sample, scores, request)
    covariance = replace(covariance, notes=[*covariance.notes, *slips]) if slips else covariance
    if covariance.meat is None or np.isnan(covariance.df):
        return covariance
    if covariance.blind is not None and request.kind in _LEVERAGE_POWERS:
        return covariance
    estimates = Estimates(scores.coordinates, covariance)
    rows = estimates.coefficient_rows
    lost = np.flatnonzero(np.isnan(estimates.errors(rows)) & scores.coordinates.is_bounded(rows))
    if not len(lost):
        return covariance
    cause = "a coefficient rests on one row or cluster, or with two ways of clustering"
    if covariance.settings.get("kernel", "bartlett") != "bartlett":
        cause = "the kernel is not positive definite; use kernel='bartlett', or fewer lags"
    state = "undefined" if request.kind in JACKKNIVES else "zero or negative"
    names = scores.names(sample.design)
    message = (
        f"The robust variance of {listing(repr(names[at]) for at in lost)} is "
        f"{state}, so its error is NaN. This happens when {cause}."
    )
    return replace(covariance, notes=[*covariance.notes, warn(message, RankWarning)])


def estimate_covariance(sample: Sample, scores: Scores, request: CovarianceRequest) -> Covariance:
    """Return the covariance that was asked for, reading the rows if it is robust."""
    kind, usual = request.kind, scores.classical
    base = replace(usual, kind=kind, use_t=request.use_t, request=request)
    if kind == "fixed scale":
        scale = check_positive("scale", request.options.get("scale", 1.0))
        note = f"Standard errors take the error variance as known to be {scale:g}."
        base = replace(base, scale=scale, df=scores.df_resid or np.inf, notes=[note])
    elif kind != "nonrobust" and not np.isnan(usual.df) and scores.coordinates.rank:
        sample = scores.rows(sample, request)
        if kind in _LEVERAGE_POWERS:
            base = _heteroskedastic(base, sample, scores)
        else:
            estimator = _clustered if kind == "cluster" else _by_deletion
            estimator = estimator if kind in CLUSTERED else _autocorrelated
            base = estimator(base, sample.attach(**request.labels), scores, request)
    return base if scores.bread is None or np.isnan(base.df) else _between(scores.bread, base)


def _between(bread: Matrix, covariance: Covariance) -> Covariance:
    """Return the covariance of the estimates, from that of their estimating equations."""
    meat, blind = covariance.meat, covariance.blind
    if meat is None:
        return replace(covariance, meat=covariance.scale * bread)
    # Scores that cancel in every cluster leave only rounding error, which is no variance.
    meat = bread @ (meat * (np.abs(meat).max() > covariance.floor)) @ bread
    return replace(covariance, meat=meat, blind=None if blind is None else blind @ bread, noise=0.0)


def _heteroskedastic(base: Covariance, sample: Sample, scores: Scores) -> Covariance:
    summed = partial(Squares.of, scores, _LEVERAGE_POWERS[base.kind])
    sample = with_leverage(sample, base.kind) if _LEVERAGE_POWERS[base.kind] else sample
    squares = sample.reduce(summed, Squares.merge)
    correction = scores.nobs / scores.df_resid if base.kind == "HC1" else 1.0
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
    base: Covariance, sample: Sample, scores: Scores, request: CovarianceRequest
) -> Covariance:
    from scipy.ndimage import correlate1d

    kind, options = request.kind, request.options
    lags, weights = options["maxlags"], options["weights"]
    units: Indices
    if kind in BY_PERIOD:
        sums = cluster_sums(sample, ["time"], partial(_scores, scores))
        if (count := len(sums.rows)) <= max(lags, 1):
            raise DataError(f"{plural(count, 'period')} are too few for maxlags={lags}.")
        series, units, steps = sums.rows, np.zeros(count, np.intp), periods(sums.labels[0])
        title = "correlation between units and over time (Driscoll-Kraay"
    else:
        rows = sample.rows(f"cov_type={kind!r}")
        series, (units, steps) = rows.gather(partial(_scores, scores)), _series(rows, kind)
        count, title = int(units.max()) + 1, "heteroskedasticity and autocorrelation (HAC"
    if request.labels:
        positions = series_positions(units, steps, lags)
        values, series = series, np.zeros((positions.max() + 1, scores.coordinates.rank), order="F")
        series[positions] = values
    meat = series.T @ correlate1d(series, np.r_[weights[:0:-1], weights], axis=0, mode="constant")
    usual = "cluster" if kind in BY_PERIOD else "hac"
    corrected = options.get("use_correction", kind != "HAC" and usual)
    correction = scores.nobs / scores.df_resid if corrected else 1.0
    if (usual if corrected is True else corrected) == "cluster":
        correction = _cluster_correction(count, scores.nobs, scores.df_resid)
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
    base: Covariance, sample: Sample, scores: Scores, request: CovarianceRequest
) -> Covariance:
    """Add the sandwich of each way, and take away what their crossings would count twice."""
    ways, options, rank = range(len(request.labels)), request.options, scores.coordinates.rank
    summed = partial(_scores_and_shares, scores, scores.coordinates.coefficient_rows())
    cells = cluster_sums(sample, list(request.labels), summed)
    totals = {way: cells.totals(way) for size in ways for way in combinations(ways, size + 1)}
    counts = [check_clusters(len(totals[way,])) for way in ways]
    df_resid = scores.df_resid
    if options["fixest"] and isinstance(scores, WorkingScores):
        df_resid = clustered_df(sample, scores.coordinates, list(request.labels))
    meat = np.zeros((rank, rank))
    for crossing, sums in totals.items():
        count = min(counts) if options["fixest"] else len(sums)
        factor = _cluster_correction(count, scores.nobs, df_resid)
        factor = factor if options.get("use_correction", True) else 1.0
        meat -= (-1) ** len(crossing) * factor * (sums[:, :rank].T @ sums[:, :rank])
    notes = _carrier_notes(scores.names(sample.design), totals[int(np.argmin(counts)),][:, rank:])
    slips = _label_notes(sample, request, cells.labels)
    if min(counts) == scores.nobs:
        notes.append(_SINGLE_ROWS.format("HC1" if options.get("use_correction", True) else "HC0"))
    elif min(counts) < FEW_CLUSTERS:
        way = " on one way of clustering" * (len(ways) > 1)
        advice = "" if notes else f" Use cov_type='CR2'{way}, which corrects for that."
        notes.insert(0, f"With only {min(counts)} clusters these tests reject too often.{advice}")
    return _with_clusters(replace(base, meat=meat, notes=notes + slips), request, counts, "")


def _by_deletion(
    base: Covariance, sample: Sample, scores: Scores, request: CovarianceRequest
) -> Covariance:
    """Return CR2 or a jackknife, which allow for how much each cluster pulls the fit to itself."""
    (name,), rank, is_cr2 = request.labels, scores.coordinates.rank, request.kind == "CR2"
    noise, is_doubled = scores.leverage_noise, False
    if isinstance(scores, WorkingScores):
        # Working rows may have weights that the data have not.
        is_doubled = is_cr2 and sample.reduce(_has_weights, max)
        dummies = dummy_columns(sample, name, request.kind, is_doubled)
        spans = cluster_spans(sample, name, partial(_span, scores, dummies, is_cr2))
        noise = max(noise, 1e-9 * (dummies is not None))
    else:
        spans = spans_of_information(sample, name, scores)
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
    shares = (spans.rows[:, -1 - width :][:, :rank] @ scores.coordinates.coefficient_rows().T) ** 2
    notes = [_SINGLE_ROWS.format("HC2" if is_cr2 else "HC3")] * (count == scores.nobs)
    notes += _carrier_notes(scores.names(sample.design), group_sums(shares, clusters, count))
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


def _scores(scores: Scores, block: Block) -> Matrix:
    return scores.of(block).scores


def _scores_and_shares(scores: Scores, coefficient_rows: Matrix, block: Block) -> Matrix:
    """Return the scores, and each row's part in the classical variance of each coefficient."""
    own, rank = scores.of(block), scores.coordinates.rank
    left, right = own.information()
    values = np.empty((rank + len(coefficient_rows), len(block)))
    values[:rank] = own.scores.T
    if left is right and left.shape[1] == 1:
        np.square(coefficient_rows @ left[:, 0].T, out=values[rank:])
    else:
        values[rank:] = np.einsum("ijk,ijk->ki", *(x @ coefficient_rows.T for x in (left, right)))
    return values.T


def _span(
    scores: WorkingScores, dummies: Callable[[Block], Matrix] | None, is_cr2: bool, block: Block
) -> Matrix:
    """Return the whitened [q e], or for CR2 under weights [U V e]."""
    q, residuals = scores.whitened(block)
    if dummies is not None:
        q = np.hstack([q, block.whitener.whiten(dummies(block))])
    if block.weights is None or not is_cr2:
        return np.column_stack([q, residuals])
    roots = np.sqrt(block.weights)[:, None]
    return np.column_stack([q / roots, q * roots, residuals[:, None] / roots])


def _carrier_notes(parameters: list[Any], shares: Matrix) -> list[str]:
    """Name the slopes that rest on few clusters, by the effective number of Carter et al. (2017).

    `shares` has each cluster's part in the variance of each coefficient.
    """
    if shares.shape[1] != len(parameters):
        return []  # An auxiliary regression, whose columns have no names.
    with np.errstate(invalid="ignore"):
        effective = 1 / np.sum((shares / shares.sum(axis=0)) ** 2, axis=0)
    effective[[name == "Intercept" for name in parameters]] = np.inf
    # One treated cluster gives under 1.8, and a normal predictor by cluster about a third of all.
    few = np.flatnonzero(effective < np.clip(len(shares) / 5, 1.8, 4))
    if not len(few):
        return []
    names = listing(f"{parameters[at]!r} ({effective[at]:.1f})" for at in few)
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
    def of(cls, scores: Scores, power: float, rows: Rows) -> "Squares":
        """Sum over `rows`, dividing each score by ``(1 - leverage) ** power``."""
        meat = np.zeros((scores.coordinates.rank,) * 2)
        blind, labels = [meat[:0]], []
        for block in rows.blocks():
            own, repeats = scores.of(block), block.extras.get("frequency")
            values = own.scores
            if repeats is not None:
                values /= np.sqrt(repeats)[:, None]
            if power:
                leverage = own.leverage() + block.absorbed_leverage
                slack = 1 - (leverage if repeats is None else leverage / repeats)
                if len(exact := np.flatnonzero(slack <= scores.leverage_noise)):
                    blind += list(own.information()[0][exact])
                    labels += rows.index[exact + block.start - rows.start].tolist()
                    slack[exact] = np.inf
                values /= slack[:, None] ** power
            meat += values.T @ values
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
