"""The plots of residuals and of influence."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linstat.data.frames import name_rows, plural
from linstat.exceptions import LimitError
from linstat.inference.digest import Digest
from linstat.inference.estimates import critical
from linstat.inference.plotting.guides import normal_envelope, normal_scores, standard_envelope
from linstat.inference.plotting.residuals import ResidualRows
from linstat.linalg.types import Vector
from linstat.report.plots import clouds, figures
from linstat.report.plots.discrete import binned
from linstat.report.plots.effects import name_levels

_ENVELOPE_POINTS = 200
_LARGEST_BUBBLE = 500
_FEW_VALUES = 6
# What a panel of the diagnostics looks like if the model holds.
HINTS = {
    "residuals": "Good: no bend; a level line fits in the band.",
    "qq": "Good: the points stay within the envelope.",
    "scale_location": "Good: no trend; a level line fits in the band.",
    "observed": "Good: a straight trend. Shrinkage makes it steeper.",
    "resid_leverage": "Good: the largest Cook's distance is below 0.5.",
    "leverage": "Good: no leverage is above about 0.2.",
    "below": "Good: about 95% of the points are in the band.",
    "binned_residuals": "Good: about 95% of the points are in the band.",
    "calibration": "Good: most intervals reach the diagonal.",
    "rootogram": "Good: the bars end near zero.",
}


def residuals(
    ax: Axes | None,
    rows: ResidualRows,
    labels: int,
    along: pd.Series | None = None,
    color: pd.Series | None = None,
) -> Figure:
    """Plot residuals against fitted values, or `along` a column, perhaps in a `color` for each."""
    ax, digest, levels = figures.axes(ax), rows.digest, None
    title, name = "Residuals against fitted", _fitted(rows)
    if along is not None:
        name = figures.shortened(along.name or "x", 28)
        title, (x, levels) = f"Residuals against {name}", _positions(along)
        jitter = 0.0 if levels is None else np.random.default_rng(0).uniform(-0.25, 0.25, len(x))
        digest = replace(digest, rows=digest.rows.assign(fitted=x + jitter, place=x))
    clouds.guide(ax, y=0)
    if color is None:
        clouds.points(ax, digest, "fitted", "resid")
    else:
        _coloured(ax, digest, color)
    if levels is None:
        clouds.smoother(ax, digest, "fitted", "resid", robust=rows.is_robust, level=rows.level)
    else:
        _by_level(ax, digest, rows.level)
        name_levels(ax, levels)
    clouds.remark(ax, digest)
    clouds.label_largest(ax, digest, digest["fitted"], digest["resid"], labels, rows.surprise)
    return figures.finish(ax, title, name, rows.resid_name)


def _positions(column: pd.Series) -> tuple[Vector, list[Any] | None]:
    """Return a column as numbers, with its levels unless it has many numeric values."""
    if column.dtype.kind in "mM":
        return np.asarray((column - column.min()) / pd.Timedelta(days=1), dtype=np.float64), None
    if column.dtype.kind in "iuf" and column.nunique() > _FEW_VALUES:
        return column.to_numpy(np.float64, na_value=np.nan), None
    codes, levels = pd.factorize(
        column,
        sort=column.dtype.kind != "O"
        or pd.api.types.is_string_dtype(column.dropna())
        or column.dtype == "category",
    )
    return np.where(codes < 0, np.nan, codes), levels.tolist()


def _by_level(ax: Axes, digest: Digest, level: float | None) -> None:
    """Mark each level's mean residual with its 95% interval, or else its quantile."""
    groups = digest.rows[digest.sampled].groupby("place")["resid"]
    centres = groups.mean() if level is None else groups.quantile(level)
    reach = critical(0.05, np.maximum(groups.count() - 1, 1)) * groups.sem() * (level is None)
    ax.errorbar(
        centres.index,
        centres,
        reach.fillna(0),
        fmt="D",
        color=figures.ACCENT,
        markersize=5,
        zorder=3,
    )


def _coloured(ax: Axes, digest: Digest, color: pd.Series) -> None:
    (values, levels), shown = _positions(color), digest.shown("fitted", "resid")
    x, y, title = digest["fitted"], digest["resid"], figures.plain(color.name or "", 24)
    if levels is None:
        points = figures.scatter(ax, x[shown], y[shown], c=values[shown], cmap="viridis", alpha=0.8)
        ax.figure.colorbar(points, ax=ax, label=title)
        return
    if len(levels) > len(figures.PALETTE):
        raise LimitError(
            f"color has {len(levels):,} levels, and at most {len(figures.PALETTE)} can be told "
            "apart. Give it as against= instead."
        )
    handles = [
        figures.scatter(ax, x[own := shown & (values == at)], y[own], color=colour, marker=marker)
        for at, colour, marker in zip(
            range(len(levels)), figures.PALETTE, figures.MARKERS, strict=False
        )
    ]
    figures.scatter(ax, x[own := shown & np.isnan(values)], y[own], color=figures.GUIDE, marker=".")
    figures.legend(ax, handles, levels, title=title, loc="upper left", bbox_to_anchor=(1, 1))


def below(ax: Axes | None, rows: ResidualRows, labels: int) -> Figure:
    """Plot the share of rows below a quantile fit, in bins of the fitted values."""
    assert rows.level is not None
    sampled, level = rows.digest.rows[rows.digest.sampled], rows.level
    count = int(np.clip(np.sqrt(len(sampled) * min(level, 1 - level)), 2, 30))
    # Rows on the fit, of which there are many if the response has ties, count on either side.
    shares = np.where(np.abs(sampled["resid"]) <= 1e-9 * rows.scale, level, sampled["resid"] < 0)
    bins = sampled.assign(share=shares).groupby(
        np.ceil(sampled["fitted"].rank(pct=True).to_numpy() * count)
    )
    errors = np.sqrt(level * (1 - level) / bins.size().to_numpy())
    ax = binned(
        ax, bins["fitted"].mean().to_numpy(), bins["share"].mean().to_numpy(), errors, level
    )
    return figures.finish(ax, "Rows below the fit", _fitted(rows), "Share below")


def qq(ax: Axes | None, rows: ResidualRows, labels: int) -> Figure:
    """Plot the ordered residuals against normal quantiles."""
    ax = figures.axes(ax)
    digest, scale = rows.digest, rows.scale
    values, ranks = digest.order_statistics("scaled")
    summary = digest.ranked["scaled"]
    count = summary.count
    figures.scatter(ax, normal_scores(ranks, count), values / scale, alpha=0.8)
    if count > 3:
        # Evenly along the axis, which puts most of the ranks in the tails.
        scores = normal_scores(ranks, count)
        picks = np.searchsorted(scores, np.linspace(scores[0], scores[-1], _ENVELOPE_POINTS))
        picks = np.unique(picks)
        centre, spread = summary.mean / scale, math.sqrt(summary.spread / (count - 1)) / scale
        if rows.is_standard:
            centre, spread = 0.0, 1.0
        envelope = standard_envelope if rows.is_standard else normal_envelope
        lower, upper = (centre + spread * edge for edge in envelope(ranks[picks], count))
        band = ax.fill_between(
            scores[picks], lower, upper, color=figures.GUIDE, alpha=0.22, linewidth=0, zorder=0.8
        )
        ends = scores[[0, -1]]
        ax.plot(ends, centre + spread * ends, color=figures.ACCENT, linewidth=1.2, zorder=0.9)
        figures.legend(ax, [band], ["95% envelope"])
    clouds.remark(ax, digest, _undefined(rows))

    # The rows in either tail are all kept, so their ranks can be counted from that end.
    scaled = digest["scaled"] / scale
    from_below = np.argsort(np.argsort(scaled)) + 1
    rank = np.where(scaled < 0, from_below, from_below + count - np.isfinite(scaled).sum())
    clouds.label_largest(
        ax, digest, normal_scores(rank, count), scaled, labels, _ranking(rows, scaled)
    )
    return figures.finish(ax, "Normal Q-Q", "Normal quantile", rows.scaled_name)


def scale_location(ax: Axes | None, rows: ResidualRows, labels: int) -> Figure:
    """Plot the size of the residuals against fitted values."""
    ax = figures.axes(ax)
    digest, scale = rows.digest, math.sqrt(rows.scale)
    clouds.points(ax, digest, "fitted", "root", scale)
    clouds.smoother(ax, digest, "fitted", "root", scale)
    ax.set_ylim(0, 1.08 * np.nanmax(digest["root"] / scale, initial=0.1))
    clouds.remark(ax, digest, _undefined(rows))
    root = digest["root"] / scale
    clouds.label_largest(ax, digest, digest["fitted"], root, labels, _ranking(rows, root))
    return figures.finish(ax, "Scale-location", _fitted(rows), f"√|{rows.scaled_name}|")


def observed(ax: Axes | None, rows: ResidualRows, labels: int) -> Figure:
    """Plot the response against fitted values, where shrinkage shows as a slope above one."""
    ax = figures.axes(ax)
    digest = rows.digest
    fitted = digest["fitted"]
    ends = [fitted.min(), fitted.max()]
    ax.plot(ends, ends, color=figures.GUIDE, linewidth=0.8)
    clouds.points(ax, digest, "fitted", "observed")
    clouds.smoother(ax, digest, "fitted", "observed")
    clouds.remark(ax, digest)
    clouds.label_largest(ax, digest, fitted, digest["observed"], labels, digest["resid"])
    return figures.finish(ax, "Observed against fitted", _fitted(rows), rows.response)


def resid_leverage(ax: Axes | None, rows: ResidualRows, labels: int) -> Figure:
    """Plot studentised residuals against leverage, with contours of Cook's distance."""
    ax = figures.axes(ax)
    digest = rows.digest
    clouds.guide(ax, y=0)
    clouds.points(ax, digest, "pull", "scaled")
    _fit_leverage_axis(ax, digest, "scaled")
    height = 1.12 * np.nanmax(np.abs(digest["scaled"]), initial=2)
    ax.set_ylim(-height, height)
    greatest, pull = np.nanmax(digest["cooks"], initial=0), np.minimum(digest["pull"], 1 - 1e-10)
    # A fit that resists outliers moves far less than their residuals would suggest.
    usual = np.nanmax(digest["scaled"] ** 2 * pull / (1 - pull), initial=0) / max(rows.rank, 1)
    if 0.7 * greatest <= usual <= 1.5 * greatest:
        _cook_contours(ax, rows)
    clouds.remark(
        ax, digest, _undefined(rows), f"largest Cook's distance {greatest:.2g}" if greatest else ""
    )
    clouds.label_largest(ax, digest, digest["pull"], digest["scaled"], labels, digest["cooks"])
    return figures.finish(ax, "Residuals against leverage", "Leverage", rows.scaled_name)


def leverage(ax: Axes | None, rows: ResidualRows, labels: int) -> Figure:
    """Plot the leverage of each row in turn."""
    ax = figures.axes(ax)
    digest = rows.digest
    order, heights = digest["order"], digest["leverage"]
    if digest.nobs <= 500:
        ax.vlines(order, 0, heights, color=figures.POINTS, linewidth=0.6, alpha=0.4)
    clouds.points(ax, digest, "order", "leverage")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    high = high_leverage(rows)
    ax.set_ylim(0, 1.12 * max(heights.max(), min(high, 1), 1 / digest.nobs))
    _mark_level(ax, high / 2, "mean", ":", "top")
    _mark_level(ax, high, "twice\nthat", "--", "bottom")
    clouds.remark(ax, digest)
    clouds.label_largest(ax, digest, order, heights, labels, _above_average(rows, "leverage"))
    return figures.finish(ax, "Leverage", "Row", "Leverage")


def influence(
    ax: Axes | None,
    rows: ResidualRows,
    labels: int,
    *,
    y: str = "external",
    area: str = "cooks",
    cutoff: float | None = None,
    largest: float = _LARGEST_BUBBLE,
    **style: Any,
) -> Figure:
    """Plot the residual `y` against leverage, with the column `area` as each bubble's area.

    With a `cutoff` for the residuals, only rows beyond it or of high leverage are labelled.
    """
    ax = figures.axes(ax)
    digest = rows.digest
    # A row without which the fit is exact has an infinite external residual.
    infinite = np.isinf(digest[y])
    shown = digest.shown("pull", y) | infinite
    x, heights, sizes = digest["pull"], _capped(digest[y]), np.abs(_capped(digest[area]))
    areas = np.maximum(largest * sizes / np.nanmax(sizes, initial=1e-300), 10)
    options: dict[str, Any] = {"alpha": 0.4, "edgecolors": "white", "linewidths": 0.3} | style
    figures.scatter(ax, x[shown], heights[shown], **({"s": areas[shown]} | options))
    ax.margins(y=0.15)
    clouds.guide(ax, y=0)
    clouds.guide(ax, y=-(cutoff or 2), linestyle="--")
    clouds.guide(ax, x=high_leverage(rows), y=cutoff or 2, linestyle="--")
    _fit_leverage_axis(ax, digest, y)
    capped = f"infinite in {name_rows(digest.rows.index[infinite])}" if infinite.any() else ""
    clouds.remark(ax, digest, _undefined(rows), capped)
    scores = [sizes, heights, _above_average(rows, "pull")]
    if cutoff is not None:
        scores = [heights * (np.abs(heights) > cutoff), x * (x > high_leverage(rows))]
    clouds.label_largest(ax, digest, x, heights, labels, *scores)
    measure = "Cook's distance" if area == "cooks" else "|DFFITS|"
    title = f"Influence (area: {measure}, up to {np.nanmax(np.abs(digest[area]), initial=0):.2g})"
    name = "Externally studentised residual" if y == "external" else rows.scaled_name
    return figures.finish(ax, title, "Leverage", name)


def _cook_contours(ax: Axes, rows: ResidualRows) -> None:
    """Draw r^2 h / (p (1 - h)) = 0.5 and 1. In clean data they are out of sight."""
    right, top = min(ax.get_xlim()[1], 1.0), ax.get_ylim()[1]
    h = right * np.linspace(0, 1, 200)[1:] ** 2
    handles, names = [], []
    for level, dashes in ((0.5, "--"), (1.0, "-.")):
        r = np.sqrt(level * rows.rank * (1 - h) / h)
        if r[-1] < top:
            lines = ax.plot(h, r, h, -r, color=figures.ACCENT, linewidth=1, linestyle=dashes)
            handles.append(lines[0])
            names.append(f"Cook's distance {level:g}")
    if handles:
        figures.legend(ax, handles, names)


def _fit_leverage_axis(ax: Axes, digest: Digest, y: str) -> None:
    drawn = digest["pull"][~np.isnan(digest[y])]
    ax.set_xlim(0, 1.12 * (drawn.max(initial=0) or 1))
    ax.locator_params(axis="x", nbins=6)


def _mark_level(ax: Axes, level: float, name: str, dashes: str, side: str) -> None:
    if level <= 1:
        clouds.guide(ax, y=level, color=figures.ACCENT, linestyle=dashes, zorder=2)
        ax.annotate(
            name,
            (1, level),
            xycoords=("axes fraction", "data"),
            xytext=(3, 0),
            textcoords="offset points",
            va=side,
            fontsize="x-small",
            color=figures.ACCENT,
        )


def high_leverage(rows: ResidualRows) -> float:
    """Return twice the mean leverage, the customary threshold."""
    return 2 * rows.rank / rows.digest.nobs


def _capped(values: Vector) -> Vector:
    """Bring infinite values in to just beyond the finite ones."""
    limit = 1.5 * np.abs(values[np.isfinite(values)]).max(initial=3)
    return np.asarray(np.clip(values, -limit, limit))


def _above_average(rows: ResidualRows, column: str) -> Vector:
    """Return leverage, or zero where it is no more than average, as in a balanced design."""
    heights = rows.digest[column]
    return np.where(heights > 1.001 * high_leverage(rows) / 2, heights, 0)


def _ranking(rows: ResidualRows, usual: Vector) -> Vector:
    return rows.surprise if "surprise" in rows.digest.rows else usual


def _fitted(rows: ResidualRows) -> str:
    return rows.fitted_name or f"Fitted {rows.response}"


def _undefined(rows: ResidualRows) -> str:
    """Account for the rows that have no scaled residual."""
    drawn = rows.digest.ranked["scaled"].count
    if drawn == 0:
        return "the fit is exact, so the residuals have no scale"
    missing = rows.digest.nobs - drawn
    kept = rows.digest.rows.index[np.isnan(rows.digest["scaled"])]
    which = name_rows(kept) if len(kept) == missing <= 3 else plural(missing, "row")
    return f"not shown: {which}, of leverage 1" if missing else ""


def weights(ax: Axes | None, digest: Digest, labels: int) -> Figure:
    """Plot the weight that a robust fit gives each row."""
    ax, order, heights = figures.axes(ax), digest["order"], digest["weight"]
    if digest.nobs <= 500:
        ax.vlines(order, heights, 1, color=figures.POINTS, linewidth=0.6, alpha=0.4)
    clouds.points(ax, digest, "order", "weight")
    ax.locator_params(axis="x", integer=True)
    ax.set_ylim(-0.1, 1.05)
    clouds.remark(ax, digest)
    clouds.label_largest(ax, digest, order, heights, labels, digest["resid"] * (heights < 0.9))
    return figures.finish(ax, "Weights in the robust fit", "Row", "Weight")
