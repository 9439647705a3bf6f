"""From the user's ``cov_type`` and ``cov_kwds`` to a covariance.

A robust one is built from the scores: each working row's q times its residual.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, check_positive
from linstat.core.block import Block
from linstat.core.small_sample import Satterthwaite, bias_reduced, shorten_clusters
from linstat.core.solution import Solution
from linstat.core.triangular import column_norms
from linstat.core.types import EPS, Indices, Matrix, Vector
from linstat.core.whiten import group_sums
from linstat.data.frames import is_dask, listing, name_rows
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, LimitError, RankWarning, warn
from linstat.inference.estimates import Covariance, Estimates
from linstat.inference.working import WorkingRule, working_rows

FEW_CLUSTERS = 50
_SINGLE_ROWS = (
    "Every row is its own cluster, so these are {} errors, and allow for no correlation between "
    "rows. Give the column that says which rows belong together."
)
_LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
_OPTIONS: dict[str, tuple[str, ...]] = {
    "nonrobust": (),
    "fixed scale": ("scale",),
    **dict.fromkeys(_LEVERAGE_POWERS, ()),
    "HAC": ("maxlags", "kernel", "weights_func", "use_correction"),
    "cluster": ("groups", "use_correction", "df_correction"),
    "CR2": ("groups",),
}
_KERNELS: dict[str, Callable[[int], Vector]] = {
    "bartlett": lambda lags: 1 - np.arange(lags + 1) / (lags + 1),
    "uniform": lambda lags: np.ones(lags + 1),
}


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
) -> Covariance:
    """Return a fit's covariance, warning of any coefficient for which it has no variance."""
    working, solution = working_rows(sample, rule)
    covariance = estimate_covariance(working, solution, cov_type, cov_kwds, use_t)
    if covariance.meat is None or covariance.blind is not None or np.isnan(covariance.df):
        return covariance
    estimates = Estimates(solution, covariance)
    rows = estimates.coefficient_rows
    if not len(
        lost := np.flatnonzero(np.isnan(estimates.errors(rows)) & solution.is_bounded(rows))
    ):
        return covariance
    cause = "a coefficient rests on one row or cluster, or with two ways of clustering"
    if covariance.settings.get("kernel", "bartlett") != "bartlett":
        cause = "the kernel is not positive definite; use kernel='bartlett', or fewer lags"
    message = (
        f"The robust variance of {listing(repr(sample.design.names[at]) for at in lost)} is zero "
        f"or negative, so its error is NaN. This happens when {cause}."
    )
    return replace(covariance, notes=[*covariance.notes, warn(message, RankWarning)])


def estimate_covariance(
    sample: Sample,
    solution: Solution,
    cov_type: str,
    cov_kwds: Mapping[str, Any] | None,
    use_t: bool | None,
) -> Covariance:
    """Return the covariance that the user asked for, reading the data once if it is robust."""
    kind, options = _checked(cov_type, cov_kwds)
    check_choice("use_t", use_t, (None, True, False))
    use_t = kind in ("nonrobust", "CR2") if use_t is None else use_t
    base = replace(classical(solution), kind=kind, use_t=use_t)
    if kind == "fixed scale":
        scale = check_positive("scale", options.get("scale", 1.0))
        note = f"Standard errors take the error variance as known to be {scale:g}."
        return replace(base, scale=scale, df=solution.df_resid or np.inf, notes=[note])
    if kind == "nonrobust" or solution.is_perfect or not solution.rank:
        return base
    if kind in _LEVERAGE_POWERS:
        return _heteroskedastic(base, sample, solution)
    estimator = {"HAC": _autocorrelated, "cluster": _clustered, "CR2": _bias_reduced}[kind]
    return estimator(base, sample, solution, options)


def _checked(cov_type: str, cov_kwds: Mapping[str, Any] | None) -> tuple[str, dict[str, Any]]:
    spellings = {kind.casefold(): kind for kind in _OPTIONS} | {"fixed_scale": "fixed scale"}
    kind = check_choice("cov_type", spellings.get(str(cov_type).casefold(), cov_type), _OPTIONS)
    if not isinstance(cov_kwds, Mapping | None):
        raise ArgumentError("cov_kwds must be a dict, such as {'groups': 'firm'}.")
    options = dict(cov_kwds or {})
    if unknown := [name for name in options if name not in _OPTIONS[kind]]:
        known = listing(map(repr, _OPTIONS[kind])) or "no options"
        raise ArgumentError(f"cov_type={kind!r} takes {known}, not {listing(map(repr, unknown))}.")
    for name, example in (("groups", "'firm'"), ("maxlags", "4")):
        if name in _OPTIONS[kind] and name not in options:
            raise ArgumentError(f"cov_type={kind!r} needs cov_kwds={{{name!r}: {example}}}.")
    for name in {"use_correction", "df_correction"} & options.keys():
        options[name] = check_choice(name, options[name], (None, True, False, 0, 1)) not in (0,)
    return kind, options


def _heteroskedastic(base: Covariance, sample: Sample, solution: Solution) -> Covariance:
    summed = partial(Squares.of, solution, _LEVERAGE_POWERS[base.kind])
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
    base: Covariance, sample: Sample, solution: Solution, options: dict[str, Any]
) -> Covariance:
    from scipy.ndimage import correlate1d

    lags = options["maxlags"]
    lags = int(4 * (solution.nobs / 100) ** (2 / 9)) if lags is None else lags
    if check_count("maxlags", lags, 0) >= solution.nobs:
        raise ArgumentError(f"maxlags={lags} must be below the {solution.nobs:,} rows used.")
    kernel = options.get("kernel", options.get("weights_func", "bartlett"))
    weigh = kernel if callable(kernel) else _KERNELS[check_choice("kernel", kernel, _KERNELS)]
    weights = np.asarray(weigh(lags), dtype=float)
    if weights.shape != (lags + 1,):
        raise ArgumentError(f"The kernel must give {lags + 1} weights, for lags 0 to {lags}.")
    series = sample.rows("cov_type='HAC'").gather(partial(scores, solution))
    meat = series.T @ correlate1d(series, np.r_[weights[:0:-1], weights], axis=0, mode="constant")
    corrected = options.get("use_correction", False)
    meat = (meat + meat.T) / 2 * (solution.nobs / solution.df_resid if corrected else 1.0)
    name = "custom" if callable(kernel) else kernel
    note = (
        f"Standard errors are robust to heteroskedasticity and autocorrelation (HAC, {name} "
        f"kernel, {lags} lags), taking the rows used as consecutive in time."
    )
    settings = {"maxlags": int(lags), "kernel": name, "use_correction": corrected}
    # A flat kernel can cancel a variance exactly, and then only rounding error is left.
    noise = 64 * EPS * np.abs(weights).sum() * float(column_norms(series).max()) ** 2
    return replace(base, meat=meat, noise=noise, settings=settings, notes=[note])


def _ways(groups: Any) -> dict[str, Any]:
    """Split `groups` into one or two sets of labels, named as errors should name them."""
    if isinstance(groups, pd.DataFrame) or (is_dask(groups) and groups.ndim == 2):
        ways = [groups.iloc[:, [way]].squeeze(axis=1) for way in range(groups.shape[1])]
    elif isinstance(groups, list | tuple) and len(groups) <= 2:
        ways = list(groups)
    elif not isinstance(groups, str | pd.Series) and not is_dask(groups) and np.ndim(groups) == 2:
        ways = list(np.asarray(groups).T)
    else:
        ways = [groups]
    if len(ways) not in (1, 2):
        raise ArgumentError(f"groups must give one or two ways of clustering, not {len(ways)}.")
    names = ["groups"] if len(ways) == 1 else ["groups[0]", "groups[1]"]
    return dict(zip(names, ways, strict=True))


def _check_clusters(count: int) -> int:
    if count < 2:
        raise DataError("All rows used are in one cluster, and clustered errors need at least two.")
    return count


def _clustered(
    base: Covariance, sample: Sample, solution: Solution, options: dict[str, Any]
) -> Covariance:
    ways = _ways(options["groups"])
    summed = partial(cluster_sums, solution, list(ways))
    cells = sample.attach(**ways).reduce(summed, merge_sums)
    corrected, fewer_df = options.get("use_correction", True), options.get("df_correction", True)

    def meat_of(sums: Any) -> Any:
        count = _check_clusters(len(sums))
        correction = count / (count - 1) * (solution.nobs - 1) / solution.df_resid
        return sums.T @ sums * (correction if corrected else 1.0)

    totals = [cells.rows] if len(ways) == 1 else [cells.totals(0), cells.totals(1)]
    meat = meat_of(totals[0])
    if len(ways) == 2:
        meat += meat_of(totals[1]) - meat_of(cells.rows)
    counts = [len(sums) for sums in totals]
    notes = [f"Standard errors are clustered, with {listing(f'{n:,}' for n in counts)} clusters."]
    if min(counts) == solution.nobs:
        notes.append(_SINGLE_ROWS.format("HC1" if corrected else "HC0"))
    elif min(counts) < FEW_CLUSTERS:
        notes.append(
            f"With only {min(counts)} clusters these tests reject too often. Use cov_type='CR2'"
            f"{' on one way of clustering' * (len(ways) - 1)}, which corrects for that."
        )
    settings = {"n_groups": counts, "use_correction": corrected, "df_correction": fewer_df}
    df = min(counts) - 1 if fewer_df else base.df
    return replace(base, meat=meat, df=df, settings=settings, notes=notes)


def _bias_reduced(
    base: Covariance, sample: Sample, solution: Solution, options: dict[str, Any]
) -> Covariance:
    ways = _ways(options["groups"])
    if len(ways) > 1:
        raise ArgumentError("CR2 takes one way of clustering. For two, use cov_type='cluster'.")
    spanned = partial(cluster_spans, solution, "groups")
    spans = sample.attach(**ways).reduce(spanned, merge_spans)
    clusters, distinct = pd.factorize(spans.labels[0])
    count = _check_clusters(len(distinct))
    meat, adjustment = bias_reduced(spans.rows, clusters, solution.rank, solution.leverage_noise)
    reference = "Satterthwaite degrees of freedom" if base.use_t else "a normal reference"
    note = f"Standard errors are clustered (CR2), with {count:,} clusters and {reference}."
    settings = {"n_groups": [count]}
    notes = [note] + [_SINGLE_ROWS.format("HC2")] * (count == solution.nobs)
    return replace(
        base, meat=meat, df=count - 1, adjustment=adjustment, settings=settings, notes=notes
    )


# What a Dask frame may send back, in numbers: 400 MB.
_MAX_GATHERED = 50_000_000


def scores(solution: Solution, block: Block) -> Matrix:
    """Return the score of each row."""
    q, residuals = solution.whitened(block)
    q *= residuals[:, None]
    return q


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
                slack = 1 - np.einsum("ij,ij->i", q, q)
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


def _number(labels: list[Any]) -> tuple[Indices, list[pd.Index]]:
    """Return a code for each combination of one or two labels, and the combinations."""
    codes, distinct = pd.factorize(pd.Series(labels[0], copy=False))
    if len(labels) == 1:
        return codes, [distinct]
    inner, (second,) = _number(labels[1:])
    codes, pairs = pd.factorize(codes * np.int64(len(second)) + inner)
    return codes, [distinct[pairs // max(len(second), 1)], second[pairs % max(len(second), 1)]]


@dataclass(frozen=True, eq=False)
class ByCluster:
    """Rows that stand for clusters, and their labels in each way of clustering."""

    rows: Matrix
    labels: list[pd.Index]

    def joined(self, other: "ByCluster") -> tuple[Matrix, Indices, list[pd.Index]]:
        """Return the rows of both, the number of each row's cluster, and the clusters' labels."""
        if self.rows.size + other.rows.size > _MAX_GATHERED:
            raise LimitError(
                "There are so many clusters that their sums would take over 400 MB. Use coarser "
                "clusters, or cov_type='HC1' if most clusters are single rows."
            )
        pairs = zip(self.labels, other.labels, strict=True)
        labels = [pd.Index(np.concatenate([np.asarray(a), np.asarray(b)])) for a, b in pairs]
        return np.concatenate([self.rows, other.rows]), *_number(labels)

    def totals(self, way: int) -> Matrix:
        """Return the sums of the rows within the clusters of one way."""
        codes, (distinct,) = _number([self.labels[way]])
        return group_sums(self.rows, codes, len(distinct))


def cluster_sums(solution: Solution, names: list[str], rows: Rows) -> ByCluster:
    """Return the summed scores of each cluster, or of each pair of crossed clusters."""
    codes, labels = _number([rows.extras[name] for name in names])
    sums = np.zeros((len(labels[0]), solution.rank), order="F")
    for block in rows.blocks():
        members = codes[block.start - rows.start :][: len(block)]
        for total, column in zip(sums.T, scores(solution, block).T, strict=True):
            np.add.at(total, members, column)
    return ByCluster(sums, labels)


def merge_sums(left: ByCluster, right: ByCluster) -> ByCluster:
    """Return the sums over the rows of both."""
    if not len(left.rows) or not len(right.rows):
        return left if len(left.rows) else right
    rows, codes, labels = left.joined(right)
    return ByCluster(group_sums(rows, codes, len(labels[0])), labels)


def cluster_spans(solution: Solution, name: str, rows: Rows) -> ByCluster:
    """Return the shortened [U e], or [U V e] under weights, of each cluster."""
    return _shortened(rows.gather(partial(_span, solution)), *_number([rows.extras[name]]))


def merge_spans(left: ByCluster, right: ByCluster) -> ByCluster:
    """Return the shortened rows of both."""
    if not len(left.rows) or not len(right.rows):
        return left if len(left.rows) else right
    return _shortened(*left.joined(right))


def _shortened(rows: Matrix, codes: Indices, labels: list[pd.Index]) -> ByCluster:
    rows, owners = shorten_clusters(rows, codes)
    return ByCluster(rows, [labels[0][owners]])


def _span(solution: Solution, block: Block) -> Matrix:
    q, residuals = solution.whitened(block)
    if block.weights is None:
        return np.column_stack([q, residuals])
    roots = np.sqrt(block.weights)[:, None]
    return np.column_stack([q / roots, q * roots, residuals[:, None] / roots])


def with_uncertainty(covariance: Covariance, uncertainty: Satterthwaite | None) -> Covariance:
    """Let a classical covariance's tests allow for an estimated correlation within groups."""
    if uncertainty is None or covariance.kind != "nonrobust":
        return covariance
    note = "Tests and intervals have Satterthwaite's degrees of freedom, since rho was estimated."
    return replace(covariance, adjustment=uncertainty, notes=[note] * covariance.use_t)
