"""From the user's ``cov_type`` and ``cov_kwds`` to a covariance.

A robust one is built from the fit's `Scores`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from linstat.arguments import check_positive
from linstat.data.design import Design
from linstat.data.frames import listing, name_rows, plural
from linstat.data.periods import periods, series_positions
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import DataError, RankWarning, each_warning_once, warn
from linstat.inference.absorbed import level_counts, with_leverage
from linstat.inference.covariance.clustered import cluster_correction, clustered
from linstat.inference.covariance.clusters import cluster_sums
from linstat.inference.covariance.request import BY_PERIOD, CLUSTERED, JACKKNIVES, read_request
from linstat.inference.covariance.spatial import conley
from linstat.inference.covariance.survey import design_based
from linstat.inference.estimates import Covariance, CovarianceRequest, Estimates
from linstat.inference.protocols import Scores
from linstat.inference.satterthwaite import Adjustment, ByCoefficient, Satterthwaite
from linstat.inference.working import WorkingRule, WorkingScores
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Indices, Matrix

# A series of T periods gets this times T ** (2 / 3) cosines.
_COSINES = 0.3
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

    `cluster` alone leaves the method to linstat. With a `cov_type` it asks for fixest's
    conventions, and the ``groups`` of `cov_kwds` ask for statsmodels'.
    """
    scores = fit if isinstance(fit, Scores) else WorkingScores(fit)
    if use_t is None and level_counts(sample.design) and scores.classical.use_t:
        use_t = True
    with each_warning_once() as slips:
        request = read_request(sample, cov_type, cov_kwds, use_t, cluster)
    covariance = estimate_covariance(sample, scores, request)
    covariance = replace(covariance, notes=[*covariance.notes, *slips]) if slips else covariance
    if covariance.matrix is None or np.isnan(covariance.df):
        return covariance
    if covariance.non_estimable is not None and request.kind in _LEVERAGE_POWERS:
        return covariance
    estimates = Estimates(scores.coordinates, covariance)
    rows = estimates.coefficient_rows
    lost = np.flatnonzero(np.isnan(estimates.errors(rows)) & scores.coordinates.is_bounded(rows))
    if not len(lost):
        return covariance
    cause = "a coefficient rests on one row or cluster, or with two ways of clustering"
    if covariance.settings.get("kernel", "bartlett") != "bartlett":
        fewer = "a lower cutoff" if request.kind == "conley" else "fewer lags"
        cause = f"the kernel is not positive definite; use kernel='bartlett', or {fewer}"
    state = "undefined" if request.kind in JACKKNIVES else "zero or negative"
    names = scores.names(sample.design)
    named = listing(repr(names[at]) for at in lost)
    message = (
        f"The robust variance of {named} is {state}, so its error is NaN. This happens when "
        f"{cause}."
    )
    if request.options.get("is_default") and covariance.non_estimable is not None:
        message = (
            f"One cluster alone determines {named}, as when a single cluster is treated or has a "
            "dummy. Nothing shows how that varies between clusters, so the error is NaN."
        )
        if _are_cluster_effects(sample.design, lost, covariance):
            return replace(covariance, notes=[*covariance.notes, message])
    return replace(covariance, notes=[*covariance.notes, warn(message, RankWarning)])


def _are_cluster_effects(design: Design, lost: Indices, covariance: Covariance) -> bool:
    """Tell whether the `lost` coefficients only give each cluster its own level or slope."""
    is_effect = np.arange(max(len(design.names), lost.max() + 1)) < design.intercept
    for term in design.terms:
        if term.stop - term.start >= max(min(covariance.settings["n_groups"]) - 1, 2):
            is_effect[design.intercept + term.start : design.intercept + term.stop] = True
    return bool(is_effect[lost].all() and len(lost) < len(is_effect))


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
        elif kind == "survey":
            base = design_based(base, sample, scores, request.options["survey"])
        else:
            estimator = clustered if kind in CLUSTERED else _autocorrelated
            estimator = conley if kind == "conley" else estimator
            base = estimator(base, sample.attach(**request.labels), scores, request)
        if (prior := scores.prior) is not None and base.matrix is not None:
            rivals = [each + prior for each in base.rivals]
            base = replace(base, matrix=base.matrix + prior, rivals=rivals)
    return base if scores.bread is None or np.isnan(base.df) else _between(scores.bread, base)


def _between(bread: Matrix, covariance: Covariance) -> Covariance:
    """Return the covariance of the estimates, from that of their estimating equations."""
    meat, non_estimable = covariance.matrix, covariance.non_estimable
    if meat is None:
        return replace(covariance, matrix=covariance.scale * bread)
    # Scores that cancel in every cluster leave only rounding error, which is no variance.
    meat = bread @ (meat * (np.abs(meat).max() > covariance.floor)) @ bread.T
    if non_estimable is not None:
        turned = non_estimable @ bread.T
        lengths = column_norms(turned.T)
        non_estimable = (
            turned * (column_norms(non_estimable.T) / np.where(lengths > 0, lengths, 1.0))[:, None]
        )
    if isinstance(covariance.adjustment, Adjustment):
        covariance = replace(covariance, adjustment=replace(covariance.adjustment, bread=bread))
    rivals = [bread @ each @ bread.T for each in covariance.rivals]
    return replace(covariance, matrix=meat, non_estimable=non_estimable, rivals=rivals, noise=0.0)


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
    non_estimable = squares.non_estimable if squares.labels else None
    return replace(base, matrix=correction * squares.meat, non_estimable=non_estimable, notes=notes)


def _autocorrelated(
    base: Covariance, sample: Sample, scores: Scores, request: CovarianceRequest
) -> Covariance:
    from scipy.ndimage import correlate1d

    kind, options = request.kind, request.options
    lags = options.get("maxlags", 0)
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
    if "maxlags" not in options:
        return _by_cosines(base, scores, series, steps, title)
    weights = options["weights"]
    if request.labels:
        positions = series_positions(units, steps, lags)
        values, series = series, np.zeros((positions.max() + 1, scores.coordinates.rank), order="F")
        series[positions] = values
    meat = series.T @ correlate1d(series, np.r_[weights[:0:-1], weights], axis=0, mode="constant")
    usual = "cluster" if kind in BY_PERIOD else "hac"
    corrected = options.get("use_correction", kind != "HAC" and usual)
    correction = scores.nobs / scores.df_resid if corrected else 1.0
    if (usual if corrected is True else corrected) == "cluster":
        correction = cluster_correction(count, scores.nobs, scores.df_resid)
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
        matrix=(meat + meat.T) / 2 * correction,
        df=count - 1 if fewer_df else base.df,
        # A flat kernel can cancel a variance exactly, and then only rounding error is left.
        noise=64 * EPS * np.abs(weights).sum() * float(column_norms(series).max()) ** 2,
        settings=settings | request.columns,
        notes=[note],
    )


def _by_cosines(
    base: Covariance, scores: Scores, series: Matrix, steps: Indices, title: str
) -> Covariance:
    """Average the squares of the scores' slowest cosines (Lazarus, Lewis, Stock and Watson, 2018).

    Each is nearly an independent draw, so their count is the degrees of freedom.
    """
    from scipy.fft import dct

    series_positions(np.zeros_like(steps), steps, 0)
    length, count = len(steps), max(int(_COSINES * len(steps) ** (2 / 3)), 1)
    # Closing a gap only moves rows that are less correlated next to each other.
    waves = dct(series[np.argsort(steps)], axis=0, norm="ortho")[1 : count + 1]
    factor = length / count * cluster_correction(length, scores.nobs, scores.df_resid)
    rows = scores.coordinates.coefficient_rows()
    return replace(
        base,
        matrix=factor * waves.T @ waves,
        df=count,
        adjustment=ByCoefficient.of(rows, np.full(len(rows), float(count))),
        settings={"cosines": count},
        notes=[f"Standard errors are robust to {title}, {count} cosines of {length:,} periods)."],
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


def _scores(scores: Scores, block: Block) -> Matrix:
    return scores.of(block).scores


@dataclass(frozen=True, eq=False)
class Squares:
    """The summed outer products of the scores, and the rows of leverage 1 with their labels."""

    meat: Matrix
    non_estimable: Matrix
    labels: list[Any]

    @classmethod
    def of(cls, scores: Scores, power: float, rows: Rows) -> "Squares":
        """Sum over `rows`, dividing each score by ``(1 - leverage) ** power``."""
        meat = np.zeros((scores.coordinates.rank,) * 2)
        non_estimable, labels = [meat[:0]], []
        for block in rows.blocks():
            own, repeats = scores.of(block), block.extras.get("frequency")
            values = own.scores
            if repeats is not None:
                values /= np.sqrt(repeats)[:, None]
            if power:
                leverage = own.leverage() + block.absorbed_leverage
                slack = 1 - (leverage if repeats is None else leverage / repeats)
                if len(exact := np.flatnonzero(slack <= scores.leverage_noise)):
                    non_estimable += list(own.information()[0][exact])
                    labels += rows.index[exact + block.start - rows.start].tolist()
                    slack[exact] = np.inf
                values /= slack[:, None] ** power
            meat += values.T @ values
        return cls(meat, np.concatenate(non_estimable), labels)

    def merge(self, other: "Squares") -> "Squares":
        """Return the sums over the rows of both."""
        non_estimable = np.concatenate([self.non_estimable, other.non_estimable])
        return Squares(self.meat + other.meat, non_estimable, self.labels + other.labels)


def with_uncertainty(covariance: Covariance, uncertainty: Satterthwaite | None) -> Covariance:
    """Let a classical covariance's tests allow for an estimated correlation within groups."""
    if uncertainty is None or covariance.kind != "nonrobust":
        return covariance
    note = (
        "Tests and intervals have Satterthwaite's degrees of freedom, for the estimated covariance."
    )
    return replace(covariance, adjustment=uncertainty, notes=[note] * covariance.use_t)
