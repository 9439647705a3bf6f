"""The two estimators that are least squares with effects of units and of periods.

Imputation (Borusyak, Jaravel and Spiess, 2024) fits the untreated rows, and averages the residuals
of the others. Sun and Abraham (2021) fit all rows, with a dummy for each treated cohort's cell. All
these dummies are constant in a cell, so once the units' effects are eliminated the normal equations
are sums of one small matrix for each cohort. Each estimate is a weighted sum of the responses, and
a cluster's score is the same sum of its residuals.
"""

from dataclasses import replace

import numpy as np

from linstat.exceptions import LimitError
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.models.did.panel import (
    Averages,
    Effects,
    Leverage,
    Panel,
    ratio,
    small_sample,
)

_MOST_DUMMIES = 5000
# A scaled eigenvalue below this is rounding error.
_DEPENDENT = 1e-11


class TwoWay:
    """Least squares on the cells that it `fits`, with each unit's effect from its `anchors`.

    Besides the periods' dummies, a cell has the one that is numbered in `extra`, unless that is -1.
    """

    def __init__(self, panel: Panel, fits: Mask, anchors: Mask, extra: Indices) -> None:
        from scipy import sparse

        self.panel, self._fits, periods = panel, fits, fits.shape[1]
        self._width = width = periods + int(extra.max()) + 1
        if width > _MOST_DUMMIES:
            raise LimitError(
                f"This would take {width:,} dummies for periods and cells, and the limit is "
                f"{_MOST_DUMMIES:,}. Use longer periods, or method='callaway-santanna'."
            )
        cells, own = np.arange(extra.size), np.flatnonzero(extra >= 0)
        places = np.r_[cells, own], np.r_[cells % periods, periods + extra.ravel()[own]]
        self._dummies = z = sparse.csr_array((np.ones(len(places[0])), places), (extra.size, width))
        self.w, anchored = panel.w * panel.spread(fits), panel.w * panel.spread(anchors)
        self._anchors = ratio(anchored, anchored.sum(axis=1, keepdims=True))
        self._x = x = np.array([self._within(each) for each in panel.x]).reshape(panel.x.shape)
        blocks = sparse.block_diag(list(self._swept(self.w)), format="csr")
        normal = np.zeros((width + len(x),) * 2)
        normal[:width, :width] = (z.T @ blocks @ z).toarray()
        for at, each in enumerate(x, width):
            normal[at] = normal[:, at] = self._sums(each)
        scale = np.r_[np.sqrt(z.T @ panel.totals(self.w).ravel()), np.ones(len(x))]
        scale[scale == 0] = 1.0
        values, axes = np.linalg.eigh(normal / scale / scale[:, None])
        axes, is_kept = axes / scale[:, None], values > _DEPENDENT
        self._root, self.rank = axes[:, is_kept] / np.sqrt(values[is_kept]), int(is_kept.sum())
        # A change to the coefficients that moves no fitted row.
        loose = axes[:, ~is_kept] @ np.random.default_rng(0).normal(size=len(scale) - self.rank)
        self._loose = loose / np.abs(loose).max()
        self._coefficients, self.residuals = np.zeros(len(scale)), self._within(panel.y)
        # The second round regains the digits that the normal equations lose.
        for _ in range(1 + bool(len(x) or values[is_kept].min(initial=1) < 1e-4)):
            step = self._solve(self._sums(self.residuals))
            self._coefficients += step
            self.residuals -= self._fitted(step)

    @property
    def extras(self) -> Vector:
        """The coefficients of the extra dummies; NaN where the rows do not determine them."""
        own = slice(self._fits.shape[1], self._width)
        return np.where(np.abs(self._loose[own]) < 1e-6, self._coefficients[own], np.nan)

    def determined(self) -> Mask:
        """Tell which rows have one prediction, however the coefficients are normalised."""
        is_anchored = self._anchors.any(axis=1, keepdims=True)
        return (np.abs(self._fitted(self._loose)) < 1e-6) & is_anchored

    def effects(
        self,
        averages: Averages,
        values: Vector,
        residuals: Matrix,
        leverage: Leverage | None,
        direct: Matrix | None = None,
    ) -> Effects:
        """Return averages of the extra coefficients, or of the residuals with weights `direct`.

        With `leverage` the errors are adjusted for small samples.
        """
        panel, width, used = self.panel, self._width, self.w
        flat = averages.weights.reshape(self._fits.size, -1)
        right, by_cell = np.zeros((len(self._root), flat.shape[1])), 0 * averages.weights
        if direct is None:
            right[self._fits.shape[1] : width] = (self._dummies.T @ flat)[self._fits.shape[1] :]
        else:
            by_cell, used = ratio(averages.weights, panel.totals(direct)[:, :, None]), used + direct
            right[:width] = -(self._dummies.T @ (self._swept(direct) @ by_cell).reshape(flat.shape))
            for at, each in enumerate(self._x, width):
                right[at] = -np.tensordot(panel.totals(direct * each), by_cell, 2)
        solved = self._solve(right)
        by_cell += (self._dummies @ solved[:width]).reshape(by_cell.shape) * self._fits[:, :, None]
        if leverage is not None:
            residuals = residuals * leverage.inflation()
        residuals = self._within(residuals)
        scores = panel.times(used * residuals, by_cell)
        if len(self._x):
            scores += np.einsum("pit,it->ip", self._x, self.w * residuals) @ solved[width:]
        count, nobs = panel.count_clusters(), int(np.count_nonzero(self.w))
        if leverage is None:
            factor = (nobs - 1) / max(nobs - self.rank - 1, 1) if direct is None else 1.0
            factors, df = np.full(len(values), factor), np.full(len(values), count - 1.0)
        else:
            level = -panel.times(used, by_cell)

            def squares(marks: Matrix) -> Matrix:
                """Return each cluster's sum of its rows' squared weights, times their `marks`."""
                marked = marks * used
                total = level * np.einsum("it,it->i", marks, self._anchors**2)[:, None]
                total += panel.times(2 * marked * self._anchors, by_cell)
                return panel.by_cluster(total * level + panel.times(marked * used, by_cell**2))

            alone = leverage.is_alone
            unseen = squares(1.0 * alone).sum(axis=0) if alone.any() else 0 * values
            shown = squares(1.0 - alone), squares(leverage.dependence())
            factors, df = small_sample(averages, *shown, unseen)
            spare = max(nobs - int(np.count_nonzero(self.w.any(axis=1))) - self.rank, 1)
            factors *= 1 + len(self._x) / spare
        return Effects(averages.kinds, averages.keys, values, panel.by_cluster(scores), df, factors)

    def _within(self, values: Matrix) -> Matrix:
        return np.asarray(values - np.einsum("it,it->i", self._anchors, values)[:, None])

    def _swept(self, weights: Matrix) -> Matrix:
        """Return by cohort the weighted products of the periods' dummies with the swept ones."""
        return np.array(
            [
                np.diag(weights[span].sum(axis=0)) - self._anchors[span].T @ weights[span]
                for span in self.panel.spans
            ]
        )

    def _sums(self, swept: Matrix) -> Vector:
        weighted = self.w * swept
        by_dummy = self._dummies.T @ self.panel.totals(weighted).ravel()
        return np.concatenate([by_dummy, np.tensordot(self._x, weighted, 2)])

    def _solve(self, right: Matrix) -> Matrix:
        return np.asarray(self._root @ (self._root.T @ right))

    def _fitted(self, coefficients: Vector) -> Matrix:
        cells = (self._dummies @ coefficients[: self._width]).reshape(self._fits.shape)
        fitted = self._within(self.panel.spread(cells))
        if len(self._x):
            fitted += np.tensordot(coefficients[self._width :], self._x, 1)
        return fitted


def imputation(panel: Panel, *, never: bool, adjusts: bool) -> tuple[list[Effects], Panel]:
    """Return the effects and the leads, and the panel of the rows that were used.

    With `never`, the periods' effects and the covariates' are those of the never treated.
    """
    untreated = panel.untreated
    fits = np.isinf(panel.since) if never else untreated
    fit = TwoWay(panel, fits, untreated, np.full(untreated.shape, -1))
    is_untreated = panel.spread(untreated)
    direct = panel.w * (fit.determined() & ~is_untreated)
    fit.panel = panel = panel.keeping(is_untreated | (direct > 0))
    if not direct.any():
        return [], panel
    averages, effects = Averages.of(panel, direct), panel.means(fit.residuals, direct)
    leverage = None
    if adjusts:
        periods, cells = np.indices(fits.shape)[1], _numbered(np.ones_like(fits))
        leverage = panel.leverage(fit.w + direct, np.where(untreated, periods, cells + len(fits.T)))
        centres, leverage = _pooled(panel, effects, direct, leverage)
    else:
        centres = panel.means(fit.residuals, direct**2)
    values, residuals = (
        np.tensordot(effects, averages.weights, 2),
        fit.residuals - panel.spread(centres),
    )
    found = fit.effects(averages, values, residuals, leverage, direct)
    return [found, *_leads(panel.keeping(is_untreated), adjusts)], panel


def _leads(panel: Panel, adjusts: bool) -> list[Effects]:
    """Regress the untreated rows on dummies of the periods before treatment, but for the last.

    If all units are treated in the end, a trend in those is one in time, so the first goes too.
    """
    untreated, since = panel.untreated, panel.since
    is_lead = np.isfinite(since) & (panel.totals(panel.w) > 0)
    is_lead &= since < since[is_lead].max()
    for _ in range(2):
        if not is_lead.any():
            return []
        leads, places = np.unique(since[is_lead], return_inverse=True)
        extra = np.full(since.shape, -1)
        extra[is_lead] = places
        fit = TwoWay(panel, untreated, untreated, extra)
        if not np.isnan(fit.extras).any():
            break
        is_lead &= since > leads[0]
    values = fit.extras
    if not (is_known := is_lead & ~np.isnan(values)[extra]).any():
        return []
    averages = Averages.of(panel, panel.w * panel.spread(is_known))
    # The never treated are a pool in each period, and the others at each lead.
    pools = np.where(
        np.isinf(since), panel.events.max() + 1 + np.arange(len(since.T)), panel.events
    )
    leverage = panel.leverage(panel.w, pools) if adjusts else None
    return [fit.effects(averages, values[~np.isnan(values)], fit.residuals, leverage)]


def sun_abraham(panel: Panel, *, adjusts: bool) -> tuple[list[Effects], Panel]:
    """Return the effects, and the panel of the rows that were used.

    If no unit is never treated, the last cohort serves as such until it is treated.
    """
    if not (is_seen := panel.totals(panel.w) > 0)[-1].any():
        last = int(np.flatnonzero(is_seen.any(axis=1))[-1])
        since = panel.since.copy()
        since[last] = -np.inf
        panel = replace(panel, w=panel.w * panel.untreated[last], since=since)
        is_seen &= panel.totals(panel.w) > 0
    is_treated = is_seen & np.isfinite(panel.since)
    has_dummy = is_treated & (np.arange(is_seen.shape[1]) != panel.bases[:, None])
    if not has_dummy.any():
        return [], panel
    fit, effects = TwoWay(panel, is_seen, is_seen, _numbered(has_dummy)), np.zeros(is_seen.shape)
    effects[has_dummy] = fit.extras
    is_known, effects = ~np.isnan(effects), np.nan_to_num(effects)
    if not (used := panel.w * panel.spread(has_dummy & is_known)).any():
        return [], panel
    averages, residuals, leverage = Averages.of(panel, used), fit.residuals, None
    if adjusts:
        leverage = panel.leverage(panel.w, _numbered(np.ones_like(is_seen)))
        centres, leverage = _pooled(
            panel, effects, panel.w * panel.spread(is_treated & is_known), leverage
        )
        residuals = residuals + panel.spread(effects - centres)
    found = fit.effects(averages, np.tensordot(effects, averages.weights, 2), residuals, leverage)
    return [found], panel.keeping(panel.spread(is_known))


def _numbered(cells: Mask) -> Indices:
    return np.where(cells, np.cumsum(cells).reshape(cells.shape) - 1, -1)


def _pooled(
    panel: Panel, effects: Matrix, weights: Matrix, leverage: Leverage
) -> tuple[Matrix, Leverage]:
    """Return what each cell's residuals are taken about, and their leverage.

    A cell of one cluster fits that exactly. It is compared with all cells as long since treatment,
    or if it is alone there too, with all on its side of the start. Real differences between these
    effects then count as noise, which errs on the safe side.
    """
    centres, totals = effects, panel.totals(weights)
    for pools, is_once in ((panel.events, True), (1 * (panel.since >= 0), False)):
        if not (is_alone := leverage.is_alone & (weights > 0)).any():
            break
        sums = (np.bincount(pools.ravel(), each.ravel()) for each in (totals * effects, totals))
        centres = np.where(panel.totals(is_alone) > 0, ratio(*sums)[pools], centres)
        leverage = leverage.unless(is_alone, panel.leverage(weights, pools, is_once=is_once))
    return centres, leverage
