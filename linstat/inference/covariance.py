"""From the user's ``cov_type`` and ``cov_kwds`` to a covariance."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, check_positive
from linstat.core.small_sample import bias_reduced
from linstat.core.solution import Solution
from linstat.core.types import Vector
from linstat.data.frames import is_dask, listing, name_rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, RankWarning, warn
from linstat.inference import scores
from linstat.inference.estimates import Covariance

FEW_CLUSTERS = 50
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
    if solution.is_perfect:
        return Covariance("nonrobust", 0.0 if solution.df_resid else np.nan, np.nan, True)
    return Covariance("nonrobust", solution.rss / solution.df_resid, solution.df_resid, True)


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
    summed = partial(scores.Squares.of, solution, _LEVERAGE_POWERS[base.kind])
    squares = sample.reduce(summed, scores.Squares.merge)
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
    series = sample.rows("cov_type='HAC'").gather(partial(scores.scores, solution))
    meat = series.T @ correlate1d(series, np.r_[weights[:0:-1], weights], axis=0, mode="constant")
    corrected = options.get("use_correction", False)
    meat = (meat + meat.T) / 2 * (solution.nobs / solution.df_resid if corrected else 1.0)
    name = "custom" if callable(kernel) else kernel
    note = (
        f"Standard errors are robust to heteroskedasticity and autocorrelation (HAC, {name} "
        f"kernel, {lags} lags), taking the rows used as consecutive in time."
    )
    settings = {"maxlags": int(lags), "kernel": name, "use_correction": corrected}
    return replace(base, meat=meat, settings=settings, notes=[note])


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
    summed = partial(scores.cluster_sums, solution, list(ways))
    cells = sample.attach(**ways).reduce(summed, scores.merge_sums)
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
    if min(counts) < FEW_CLUSTERS:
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
    spanned = partial(scores.cluster_spans, solution, "groups")
    spans = sample.attach(**ways).reduce(spanned, scores.merge_spans)
    clusters, distinct = pd.factorize(spans.labels[0])
    count = _check_clusters(len(distinct))
    meat, adjustment = bias_reduced(spans.rows, clusters, solution.rank, solution.leverage_noise)
    reference = "Satterthwaite degrees of freedom" if base.use_t else "a normal reference"
    note = f"Standard errors are clustered (CR2), with {count:,} clusters and {reference}."
    settings = {"n_groups": [count]}
    return replace(
        base, meat=meat, df=count - 1, adjustment=adjustment, settings=settings, notes=[note]
    )
