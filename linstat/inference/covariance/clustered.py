"""Clustered covariances: CR0, CR1, CR2, the jackknife, and the choice among them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linstat.data.frames import listing
from linstat.data.rows import Rows
from linstat.data.sample import Aligned, Sample
from linstat.exceptions import DataError
from linstat.inference.absorbed import clustered_df, dummy_columns, level_counts, nested_factors
from linstat.inference.covariance.clusters import cluster_spans, cluster_sums, spans_of_information
from linstat.inference.estimates import Covariance, CovarianceRequest, Estimates
from linstat.inference.protocols import Scores
from linstat.inference.satterthwaite import ByCoefficient, bias_reduced, jackknife
from linstat.inference.working import WorkingScores
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector
from linstat.linalg.whitening import group_sums

FEW_CLUSTERS = 50
# CR1 agrees with CR2 once every coefficient has this many effective clusters, and more for each.
_ENOUGH, _ENOUGH_EACH = 60, 5
# What the default spends on CR2: numbers held, and operations on the absorbed effects' columns.
_MOST_CELLS, _MOST_WORK = 50_000_000, 4e8
# Without exact leverages, a cluster with this share of a variance is taken to carry it alone.
_ALONE = 0.7
_SINGLE_ROWS = (
    "Every row is its own cluster, so these are {} errors, and allow for no correlation between "
    "rows. Give the column that says which rows belong together."
)


def cluster_correction(count: int, nobs: int, df_resid: int) -> float:
    """Return the small-sample factor of CR1."""
    return check_clusters(count) / (count - 1) * (nobs - 1) / df_resid


def check_clusters(count: int) -> int:
    """Return a number of clusters, if it is enough."""
    if count < 2:
        raise DataError("All rows used are in one cluster, and clustered errors need at least two.")
    return count


def clustered(
    base: Covariance, sample: Sample, scores: Scores, request: CovarianceRequest
) -> Covariance:
    """Return the clustered covariance that was asked for. The `sample` has its labels."""
    if request.options.get("is_default"):
        estimator = _one_way if len(request.labels) == 1 else _several_ways
        return estimator(base, sample, scores, request)
    if request.kind in ("cluster", "CR0", "CR1"):
        sums = _Sums.of(sample, scores, request)
        found, count = _by_sums(base, sample, scores, request, sums), min(sums.counts)
        shares, advice = sums.shares(int(np.argmin(sums.counts))), []
        if count < min(FEW_CLUSTERS, scores.nobs):
            advice = [
                f"With only {count} clusters these tests reject too often. Give cluster= without "
                "cov_type, which corrects for that with CR2."
            ]
    else:
        (found, shares), advice = _by_deletion(base, sample, scores, request), []
    notes = [*advice, *_carrier_notes(scores.names(sample.design), shares)]
    return replace(found, notes=[found.notes[0], *notes, *found.notes[1:]])


class _Sums(NamedTuple):
    """Each cluster's scores and parts in the classical variances, by crossing of the ways."""

    totals: dict[tuple[int, ...], Matrix]
    labels: list[pd.Index]
    rank: int

    @classmethod
    def of(cls, sample: Sample, scores: Scores, request: CovarianceRequest) -> "_Sums":
        summed = partial(_scores_and_shares, scores, scores.coordinates.coefficient_rows())
        cells, ways = cluster_sums(sample, list(request.labels), summed), range(len(request.labels))
        totals = {way: cells.totals(way) for size in ways for way in combinations(ways, size + 1)}
        return cls(totals, cells.labels, scores.coordinates.rank)

    @property
    def counts(self) -> list[int]:
        return [check_clusters(len(self.totals[way,])) for way in range(len(self.labels))]

    def shares(self, way: int = 0) -> Matrix:
        return self.totals[way,][:, self.rank :]

    def grown(self) -> "_Sums":
        """Return one way's scores grown as by the jackknife, with a typical share as leverage."""
        totals, whole = self.totals[0,].copy(), self.shares().sum(axis=0)
        leverage = np.median(self.shares()[:, whole > 0] / whole[whole > 0], axis=1)
        totals[:, : self.rank] /= 1 - np.minimum(leverage, _ALONE)[:, None]
        return self._replace(totals={(0,): totals})

    def only(self, way: int) -> "_Sums":
        return _Sums({(0,): self.totals[way,]}, [self.labels[way]], self.rank)


def _effective(shares: Matrix) -> Vector:
    """Return each coefficient's effective number of clusters (Carter and others, 2017)."""
    with np.errstate(invalid="ignore"):
        shares = shares / shares.sum(axis=0)
        return np.asarray(1 / np.einsum("ij,ij->j", shares, shares))


def _one_way(
    base: Covariance,
    sample: Sample,
    scores: Scores,
    request: CovarianceRequest,
    sums: _Sums | None = None,
) -> Covariance:
    """Return CR1 where it agrees with CR2, and otherwise CR2 or the nearest that is affordable."""
    ((name, labels),) = request.labels.items()
    enough = _ENOUGH + _ENOUGH_EACH * scores.coordinates.rank
    count = int(labels.codes.max()) + 1 if isinstance(labels, Aligned) else enough
    is_affordable = _is_affordable(scores, count)
    if count >= enough or not is_affordable:
        sums = sums or _Sums.of(sample, scores, request)
        effective, is_affordable = _effective(sums.shares()), _is_affordable(scores, sums.counts[0])
        if (least := float(np.nanmin(effective))) >= enough or not is_affordable:
            sums = sums if least >= enough else sums.grown()
            found = _by_sums(replace(base, kind="CR1"), sample, scores, request, sums)
            if least >= enough:
                return replace(found, settings=found.settings | {"effective_clusters": least})
            rows = scores.coordinates.coefficient_rows()
            note = (
                "CR2 would be too large, so large clusters and tests are adjusted by their shares."
            )
            return replace(
                found,
                adjustment=ByCoefficient.of(rows, np.maximum(effective - 1, 0.5)),
                non_estimable=_carried_alone(rows, sums.shares()),
                notes=[*found.notes, note],
            )
    # Under weights the exact CR2 needs every absorbed effect. That of whitened rows does not.
    sizes, nested = level_counts(sample.design), nested_factors(sample, [name])
    is_exact = scores.nobs * sum(sizes) ** 2 <= _MOST_WORK
    crossing = sum(sizes) - max((sizes[at] for at in nested), default=0)
    if len(nested) == len(sizes) or scores.nobs * crossing**2 <= _MOST_WORK:
        return _by_deletion(base, sample, scores, request, is_exact=is_exact)[0]
    # The jackknife's larger adjustment stands in for the leverage of the effects.
    found, shares = _by_deletion(replace(base, kind="CR3"), sample, scores, request, is_exact=False)
    assert found.matrix is not None
    assert isinstance(scores, WorkingScores)
    rank, df = scores.coordinates.rank, clustered_df(sample, scores.coordinates, [name])
    alone = _carried_alone(scores.coordinates.coefficient_rows(), shares)
    return replace(
        found,
        matrix=found.matrix * (scores.nobs - rank) / df,
        non_estimable=_stacked([found.non_estimable, alone]),
    )


def _is_affordable(scores: Scores, count: int) -> bool:
    rank = scores.coordinates.rank
    rows = min(count * rank, scores.nobs if isinstance(scores, WorkingScores) else np.inf)
    return bool(rows * rank <= _MOST_CELLS)


def _carried_alone(rows: Matrix, shares: Matrix) -> Matrix | None:
    """Return rows that pick out the coefficients which rest on one cluster."""
    alone = shares.max(axis=0) > _ALONE * shares.sum(axis=0)
    return ByCoefficient.duals_of(rows)[alone] if alone.any() else None


def _stacked(parts: list[Matrix | None]) -> Matrix | None:
    present = [each for each in parts if each is not None]
    return np.vstack(present) if present else None


def _several_ways(
    base: Covariance, sample: Sample, scores: Scores, request: CovarianceRequest
) -> Covariance:
    """Give each test the largest of its errors: in all ways at once, and in each way alone.

    This is the rule of MacKinnon, Nielsen and Webb (2024).
    """
    sums, plain = _Sums.of(sample, scores, request), replace(base, kind="CR1")
    found, singles, others = _by_sums(plain, sample, scores, request, sums), [], []
    for at, (name, labels) in enumerate(request.labels.items()):
        one = replace(request, labels={name: labels})
        singles.append(_one_way(base, sample, scores, one, sums.only(at)))
        if singles[-1].kind != "CR1":
            others.append(_by_sums(plain, sample, scores, one, sums.only(at)))
    rivals = [each.matrix for each in (found, *singles, *others) if each.matrix is not None]
    values, axes = np.linalg.eigh(rivals[0])
    meat = rivals[0] if values[0] > 0 else (axes * values.clip(0)) @ axes.T + 1e-3 * rivals[1]
    note = "Each error is the largest of those clustered in all ways, and in each way alone."
    found = replace(
        found,
        matrix=meat,
        rivals=rivals,
        non_estimable=_stacked([each.non_estimable for each in singles]),
        notes=[*found.notes, note],
    )
    if all(least := [each.settings.get("effective_clusters", 0.0) for each in singles]):
        return replace(found, settings=found.settings | {"effective_clusters": min(least)})
    coordinates = scores.coordinates
    df = [Estimates(coordinates, replace(one, use_t=True)).coefficients().df for one in singles]
    fewest = ByCoefficient.of(coordinates.coefficient_rows(), np.fmin.reduce(df))
    note = note[:-1] + ", where that is CR2 unless the clusters are many."
    return replace(found, kind="CR2", adjustment=fewest, notes=[*found.notes[:-1], note])


def _by_sums(
    base: Covariance, sample: Sample, scores: Scores, request: CovarianceRequest, sums: _Sums
) -> Covariance:
    """Add the sandwich of each way, and take away what their crossings would count twice."""
    options, rank, counts = request.options, sums.rank, sums.counts
    df_resid, is_corrected = scores.df_resid, options.get("use_correction", base.kind != "CR0")
    if options["fixest"] and isinstance(scores, WorkingScores):
        ways, is_named = list(request.labels), not options.get("is_default")
        df_resid = clustered_df(sample, scores.coordinates, ways, counts_slopes=is_named)
    meat = np.zeros((rank, rank))
    for crossing, totals in sums.totals.items():
        count = min(counts) if options["fixest"] else len(totals)
        factor = cluster_correction(count, scores.nobs, df_resid) if is_corrected else 1.0
        meat -= (-1) ** len(crossing) * factor * (totals[:, :rank].T @ totals[:, :rank])
    notes = _label_notes(sample, request, sums.labels)
    if min(counts) == scores.nobs:
        notes.insert(0, _SINGLE_ROWS.format("HC1" if is_corrected else "HC0"))
    method = "" if base.kind == "cluster" or len(counts) > 1 else f" ({base.kind})"
    return _with_clusters(replace(base, matrix=meat, notes=notes), request, counts, method)


def _by_deletion(
    base: Covariance,
    sample: Sample,
    scores: Scores,
    request: CovarianceRequest,
    *,
    is_exact: bool = True,
) -> tuple[Covariance, Matrix]:
    """Return CR2 or a jackknife, which allow for how much each cluster pulls the fit to itself.

    Also return each cluster's part in the classical variance of each coefficient.
    """
    (name,), rank, is_cr2 = request.labels, scores.coordinates.rank, base.kind == "CR2"
    noise, is_doubled = scores.leverage_noise, False
    is_default = request.options.get("is_default", False)
    if isinstance(scores, WorkingScores):
        # Working rows may have weights that the data have not.
        is_doubled = is_cr2 and is_exact and sample.reduce(_has_weights, max)
        dummies = dummy_columns(sample, name, base.kind, is_doubled) if is_cr2 or is_exact else None
        spans = cluster_spans(sample, name, partial(_span, scores, dummies, is_doubled))
        noise = max(noise, 1e-9 * (is_default or bool(level_counts(sample.design))))
    else:
        spans = spans_of_information(sample, name, scores)
    clusters, distinct = pd.factorize(spans.labels[0])
    count = check_clusters(len(distinct))
    width = (spans.rows.shape[1] - 1) // (1 + is_doubled)
    if is_cr2 or is_default:
        power = 0.5 if is_cr2 else 1.0
        meat, adjustment, non_estimable = bias_reduced(spans.rows, clusters, width, noise, power)
        base = replace(base, matrix=meat[:rank, :rank], adjustment=adjustment)
        non_estimable = non_estimable if is_default else non_estimable[:0]
        method = f"{base.kind}, with Satterthwaite degrees of freedom" if base.use_t else base.kind
    else:
        changes, non_estimable = jackknife(spans.rows, clusters, noise)
        changes = changes[:, :rank] - changes[:, :rank].mean(axis=0) * (base.kind == "cluster-jk")
        factor = (count - 1) / count if request.options.get("use_correction", True) else 1.0
        base, method = replace(base, matrix=factor * (changes.T @ changes)), "by the jackknife"
    shares = (spans.rows[:, -1 - width :][:, :rank] @ scores.coordinates.coefficient_rows().T) ** 2
    notes = _label_notes(sample, request, spans.labels)
    if count == scores.nobs:
        notes.insert(0, _SINGLE_ROWS.format("HC2" if is_cr2 else "HC3"))
    base = replace(
        base, non_estimable=non_estimable[:, :rank] if len(non_estimable) else None, notes=notes
    )
    shares = group_sums(shares, clusters, count)
    return _with_clusters(base, request, [count], f" ({method})"), shares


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
    if request.kind not in ("CR0", "CR1", "CR2"):
        settings |= {k: request.options.get(k, True) for k in ("use_correction", "df_correction")}
    by = ""
    if len(request.columns) == len(counts):
        settings["cluster"] = list(request.columns.values())
        by = f" by {listing(settings['cluster'])}"
    sizes = listing(f"{count:,}" for count in counts)
    note = f"Standard errors are clustered{by}{method}, with {sizes} clusters."
    df = min(counts) - 1 if settings.get("df_correction", True) else covariance.df
    return replace(covariance, df=df, settings=settings, notes=[note, *covariance.notes])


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
    scores: WorkingScores, dummies: Callable[[Block], Matrix] | None, is_doubled: bool, block: Block
) -> Matrix:
    """Return the whitened [q e], or for CR2 under weights [U V e]."""
    q, residuals = scores.whitened(block)
    if dummies is not None:
        q = np.hstack([q, block.whitener.whiten(dummies(block))])
    if block.weights is None or not is_doubled:
        return np.column_stack([q, residuals])
    roots = np.sqrt(block.weights)[:, None]
    return np.column_stack([q / roots, q * roots, residuals[:, None] / roots])


def _carrier_notes(parameters: list[Any], shares: Matrix) -> list[str]:
    """Name the slopes that rest on few clusters.

    `shares` has each cluster's part in the variance of each coefficient.
    """
    if shares.shape[1] != len(parameters):
        return []  # An auxiliary regression, whose columns have no names.
    effective = _effective(shares)
    effective[[name == "Intercept" for name in parameters]] = np.inf
    # One treated cluster gives under 1.8, and a normal predictor by cluster about a third of all.
    few = np.flatnonzero(effective < np.clip(len(shares) / 5, 1.8, 4))
    if not len(few):
        return []
    names = listing(f"{parameters[at]!r} ({effective[at]:.1f})" for at in few)
    return [
        f"Few of the {len(shares):,} clusters carry {names}; the effective number is in brackets. "
        "This happens when few clusters are treated, or a few outweigh the rest. Give cluster= "
        "without cov_type for tests that allow for it."
    ]
