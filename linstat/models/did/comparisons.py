"""Callaway and Sant'Anna's (2021) estimator: each cell by a comparison of two groups' changes.

With covariates the comparison is Sant'Anna and Zhao's (2020) doubly robust one. The scores include
what a unit adds to its cohort's weight in an average.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from linstat.linalg.rank import eliminate, rounding_noise
from linstat.linalg.triangular import column_norms, invert, triangle
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.did.panel import PERIOD, Averages, Effects, Leverage, Panel, ratio, small_sample

_MOST_STEPS, _DEPENDENT = 60, 1e-10


class Comparison(NamedTuple):
    """An `effect`, its treated units' own effects, and both groups' further scores for it."""

    effect: float
    own: Vector
    treated: Vector | float
    controls: Vector


class Balance(NamedTuple):
    """What a comparison needs of the covariates, whatever the responses.

    `q` has their columns for the treated and then the controls, orthonormal over both. `inverse` is
    that of the controls' cross-products, `odds` their shares by the propensity score, and `pulls`
    each unit's part in its coefficients. Those are None if the covariates separate the groups.
    """

    q: Matrix
    inverse: Matrix
    leverage: Vector
    odds: Vector
    pulls: Matrix | None


def _balance(x: Matrix, weights: Vector, count: int) -> Balance | None:
    """Return the balance, unless the controls cannot predict the first `count` units."""
    mean, roots = weights @ x / weights.sum(), np.sqrt(weights)[:, None]
    r = triangle((x := x - mean) * roots)
    kept = eliminate(r, rounding_noise(column_norms(r), mean * weights.sum() ** 0.5)).kept
    x = x[:, kept] @ invert(triangle(r[:, kept])) if len(kept) else x[:, :0]
    q = np.column_stack([np.full(len(x), weights.sum() ** -0.5), x])
    others, own = q[count:], weights[count:]
    if np.linalg.eigvalsh(gram := others.T * own @ others)[0] < _DEPENDENT:
        return None
    inverse, is_treated = np.linalg.inv(gram), np.arange(len(q)) < count
    leverage = own * np.einsum("ij,ij->i", others @ inverse, others)
    if (eta := _log_odds(q, weights, is_treated)) is None:
        return Balance(q, inverse, leverage, own / own.sum(), None)
    chances, odds = special.expit(eta), own * np.exp(eta[count:] - eta[count:][own > 0].max())
    information = np.linalg.pinv(q.T * (weights * chances * (1 - chances)) @ q, _DEPENDENT)
    pulls = (weights * (is_treated - chances))[:, None] * q @ information
    return Balance(q, inverse, leverage, odds / odds.sum(), pulls)


def _log_odds(q: Matrix, weights: Vector, is_treated: Vector) -> Vector | None:
    """Return the logit's linear predictor, or None if the two groups do not overlap at all."""
    signs = np.where(is_treated, -1.0, 1.0)
    eta = np.full(len(q), special.logit(weights @ is_treated / weights.sum()))
    first = loss = float(weights @ np.logaddexp(0, signs * eta))
    for _ in range(_MOST_STEPS):
        chances = special.expit(eta)
        slope = (weights * (is_treated - chances)) @ q
        step = np.linalg.lstsq(q.T * (weights * chances * (1 - chances)) @ q, slope, 1e-14)[0]
        move = (q @ step) * (weights > 0)
        # Some controls may be unlike any treated unit. Their odds and the gain go to zero.
        if slope @ step < 1e-14 * first:
            return np.asarray(eta + move)
        while (trial := float(weights @ np.logaddexp(0, signs * (eta + move)))) > loss * (
            1 + 1e-12
        ):
            move /= 2
        eta, loss = eta + move, trial
        if (signs * eta < 0)[weights > 0].all() and q.shape[1] > 1:
            return None
    return None


def _compare(
    changes: list[Vector], weights: list[Vector], balance: Balance | None, inflation: Vector | float
) -> Comparison:
    """Compare the treated, who come first, with the controls, whose residuals get `inflation`."""
    shares = weights[0] / weights[0].sum()
    if balance is None:
        odds = weights[1] / weights[1].sum()
        trend = odds @ changes[1]
        own = changes[0] - trend
        return Comparison(shares @ own, own, 0.0, (trend - changes[1]) * odds * inflation)
    ours, theirs, odds = balance.q[: len(shares)], balance.q[len(shares) :], balance.odds
    slopes = balance.inverse @ ((weights[1] * changes[1]) @ theirs)
    residuals = changes[1] - theirs @ slopes
    left = odds @ residuals
    own = changes[0] - ours @ slopes - left
    imbalance = balance.inverse @ (shares @ ours - odds @ theirs)
    controls = (
        -(odds * (residuals - left) + weights[1] * residuals * (theirs @ imbalance)) * inflation
    )
    if balance.pulls is None:
        return Comparison(shares @ own, own, 0.0, controls)
    moved = balance.pulls @ ((odds * (residuals - left)) @ theirs)
    return Comparison(shares @ own, own, -moved[: len(own)], controls - moved[len(own) :])


def _leverage(weights: Vector, clusters: Indices | None, balance: Balance | None) -> Leverage:
    """Return that of the controls' clusters in their mean, and of their rows in the regression."""
    share = own = weights / weights.sum()
    if clusters is not None:
        share = np.bincount(clusters, own)[clusters] * (own > 0)
    found = Leverage.of(share, float(share @ own))
    if balance is None:
        return found
    spare = ratio(1 - balance.leverage, 1 - own)
    return Leverage(np.where(spare > 1e-7, share, 1.0), found.keeps * spare)


def callaway_santanna(
    panel: Panel, *, never: bool, adjusts: bool
) -> tuple[list[Effects], Panel, int]:
    """Return the effects, the panel of the rows used, and how many cells had no overlap."""
    y, w, x = (np.ascontiguousarray(each.swapaxes(-1, -2)) for each in (panel.y, panel.w, panel.x))
    since, spans, count = panel.since, panel.spans, len(panel.y)
    is_seen, is_used, used = w > 0, np.zeros(w.shape, dtype=bool), np.zeros(w.shape)
    # Sums by period since treatment and by cohort, which are not yet divided by their weights.
    events, cohorts = np.zeros((panel.events.max() + 1, count)), np.zeros((len(since), count))
    own, effects = np.zeros(w.shape), np.zeros(since.shape)
    # For each cell, its first cohort of controls, their weight, and the share without residuals.
    firsts, (masses, unseen) = np.zeros(since.shape, np.intp), np.zeros((2, *since.shape))
    balanced: tuple[Matrix, Vector, Balance | None] = np.empty(0), np.empty(0), None
    separated = 0
    for cohort, period in zip(*np.nonzero(panel.totals(panel.w)[:-1]), strict=True):
        if (base := panel.bases[cohort]) == period:
            continue
        first = max(cohort + 1, int(panel.untreated[:, max(period, base)].argmax()))
        groups = spans[cohort], slice(spans[-1 if never else first].start, count)
        weights = [w[period, group] * is_seen[base, group] for group in groups]
        if not all(each.any() for each in weights):
            continue
        balance: Balance | None = None
        if len(x):
            given = (
                np.hstack([x[:, min(period, base), group] for group in groups]).T,
                np.hstack(weights),
            )
            if not all(map(np.array_equal, given, balanced[:2])):
                balanced = *given, _balance(*given, len(weights[0]))
            if (balance := balanced[2]) is None:
                continue
            separated += balance.pulls is None
        inflation: Vector | float = 1.0
        if adjusts:
            clusters = None if panel.clusters is None else panel.clusters[groups[1]]
            leverage = _leverage(weights[1], clusters, balance)
            inflation = leverage.inflation()
            unseen[cohort, period] = weights[1] @ leverage.is_alone / weights[1].sum()
        changes = [y[period, group] - y[base, group] for group in groups]
        found, total = _compare(changes, weights, balance, inflation), weights[0].sum()
        effects[cohort, period], masses[cohort, period] = found.effect, weights[1].sum()
        firsts[cohort, period] = len(since) - 1 if never else first
        used[period, groups[0]], own[period, groups[0]] = weights[0], weights[0] * found.own
        for group, each, scores in zip(groups, weights, found[2:], strict=True):
            is_used[[period, base], group] |= each > 0
            events[panel.events[cohort, period], group] += total * scores
            if since[cohort, period] >= 0:
                cohorts[cohort, group] += total * scores
    panel = panel.keeping(is_used.T)
    if not used.any():
        return [], panel, separated
    averages = Averages.of(panel, used.T)
    values = np.tensordot(effects, averages.weights, 2)
    by_cell = ratio(averages.weights, panel.totals(used.T)[:, :, None])
    sums = [cohorts.sum(axis=0)[None], events, cohorts]
    places = np.where(
        averages.kinds == PERIOD, np.searchsorted(np.unique(since), averages.keys), averages.keys
    )
    others = np.array([sums[kind][at] for kind, at in zip(averages.kinds, places, strict=True)]).T
    others = panel.by_cluster(others * by_cell.max(axis=(0, 1)))
    shares, scores = (panel.by_cluster(panel.times(each.T, by_cell)) for each in (used, own))
    scores -= shares * values
    factors, df = np.ones(len(values)), np.full(len(values), panel.count_clusters() - 1.0)
    if adjusts:
        leverage = Leverage.of(shares, np.einsum("ij,ij->j", shares, shares))
        scores *= leverage.inflation()
        working = _working(panel, by_cell, averages.weights, firsts, masses, unseen)
        # A cluster with no treated row in an average has the leverage of its part in the rest.
        parts = np.sqrt(working[0]) * (shares == 0)
        parts = ratio(parts, parts.sum(axis=0))
        as_control = Leverage.of(np.minimum(parts, 0.5), np.einsum("ij,ij->j", parts, parts))
        dependence = np.maximum(as_control.unless(shares > 0, leverage).dependence(), 1.0)
        factors, df = small_sample(averages, working[0], working[0] * dependence, working[1])
    return (
        [Effects(averages.kinds, averages.keys, values, scores + others, df, factors)],
        panel,
        separated,
    )


def _working(
    panel: Panel, by_cell: Matrix, weights: Matrix, firsts: Indices, masses: Matrix, unseen: Matrix
) -> tuple[Matrix, Vector]:
    """Return each cluster's part in the variances if rows are independent, and the part unseen."""
    cells = np.zeros((2, *by_cell.shape))
    for cohort, period in zip(*np.nonzero(masses), strict=True):
        hidden, each = unseen[cohort, period], weights[cohort, period] / masses[cohort, period]
        for at, sign in ((period, 1), (panel.bases[cohort], -1)):
            cells[0, cohort, at] += sign * by_cell[cohort, period]
            cells[:, firsts[cohort, period] :, at] -= np.outer(
                [sign - sign * hidden, sign * hidden], each
            )[:, None]
    squares = panel.w**2
    lost = np.tensordot(panel.totals(squares), cells[1] ** 2, 2)
    return panel.by_cluster(panel.times(squares, cells[0] ** 2)), lost
