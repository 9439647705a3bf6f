"""The plots of residuals and of influence."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linstat.data.frames import name_rows, plural
from linstat.inference.digest import Digest
from linstat.inference.plotting.guides import normal_envelope, normal_scores
from linstat.inference.plotting.residuals import ResidualRows
from linstat.linalg.types import Vector
from linstat.report.plots import clouds, figures

_ENVELOPE_POINTS = 200
_LARGEST_BUBBLE = 500


def diagnostics(fig: Figure | None, rows: ResidualRows, labels: int) -> Figure:
    """Draw the four panels."""
    last = resid_leverage if "pull" in rows.digest.rows else observed
    panels = figures.panels(fig, 4)
    for draw, ax in zip((residuals, qq, scale_location, last), panels, strict=True):
        draw(ax, rows, labels)
    return figures.finish(panels[0])


def residuals(ax: Axes | None, rows: ResidualRows, labels: int) -> Figure:
    """Plot residuals against fitted values."""
    ax = figures.axes(ax)
    digest = rows.digest
    clouds.guide(ax, y=0)
    clouds.points(ax, digest, "fitted", "resid")
    clouds.smoother(ax, digest, "fitted", "resid")
    clouds.remark(ax, digest)
    clouds.label_largest(ax, digest, digest["fitted"], digest["resid"], labels, digest["resid"])
    return figures.finish(ax, "Residuals against fitted", _fitted(rows), rows.resid_name)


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
        lower, upper = (centre + spread * edge for edge in normal_envelope(ranks[picks], count))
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
    clouds.label_largest(ax, digest, normal_scores(rank, count), scaled, labels, scaled)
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
    clouds.label_largest(ax, digest, digest["fitted"], root, labels, root)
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
    _cook_contours(ax, rows)
    clouds.remark(ax, digest, _undefined(rows))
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
    """Draw r^2 h / (p (1 - h)) = 0.5 and 1, and a lower contour if those are out of sight."""
    right, top = min(ax.get_xlim()[1], 1.0), ax.get_ylim()[1]
    h = right * np.linspace(0, 1, 200)[1:] ** 2
    levels = [0.5, 1.0]
    greatest = np.nanmax(rows.digest["cooks"], initial=0)
    if greatest > 0 and 0.5 * rows.rank * (1 - right) / right > top**2:
        decade = 10.0 ** math.floor(math.log10(greatest))
        levels.append(decade * max(step for step in (0.5, 1, 2, 5) if decade * step < greatest))
    handles, names = [], []
    for level, dashes in zip(levels, ("--", "-.", ":"), strict=False):
        r = np.sqrt(level * rows.rank * (1 - h) / h)
        lines = ax.plot(h, r, h, -r, color=figures.ACCENT, linewidth=1, linestyle=dashes)
        if r[-1] < top:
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
