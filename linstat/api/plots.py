"""The plots that statsmodels defines differently from linstat's own.

Points are `Line2D` markers, as there, so ported keywords such as ``markersize`` apply.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from linstat.api.quantiles import Quantiles
from linstat.data.frames import plural
from linstat.inference.digest import Digest
from linstat.inference.plotting.added_variables import AddedVariable
from linstat.inference.plotting.residuals import ResidualRows
from linstat.linalg.types import Mask, Vector
from linstat.report.plots import clouds, figures
from linstat.report.plots.residuals import high_leverage

Style = Mapping[str, Any]


def qq(ax: Axes | None, pairs: Quantiles, style: Style) -> Figure:
    """Plot a sample's quantiles against a distribution's."""
    ax = figures.axes(ax)
    _markers(ax, pairs.theoretical, pairs.sample, style)
    if pairs.line is not None:
        (intercept, slope), ends = pairs.line, pairs.theoretical[[0, -1]]
        ax.plot(ends, intercept + slope * ends, color=figures.ACCENT)
    title = f"{plural(pairs.dropped, 'value')} missing or infinite" if pairs.dropped else None
    return figures.finish(ax, title, "Theoretical Quantiles", "Sample Quantiles")


def abline(
    ax: Axes | None,
    line: tuple[float, float] | None,
    span: Vector | None,
    horiz: float | None,
    vert: float | None,
    style: Style,
) -> Figure:
    """Draw lines across the axes, which keep their limits unless they are new."""
    is_new, ax = ax is None, figures.axes(ax)
    options: dict[str, Any] = {"color": figures.ACCENT} | normalize_kwargs(dict(style), Line2D)
    if line is not None:
        intercept, slope = line
        ends = np.array(span if is_new and span is not None else ax.get_xlim())
        if is_new:
            ax.update_datalim(np.column_stack([ends, intercept + slope * ends]))
        elif ax.has_data():
            ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
        first, last = ((x, intercept + slope * x) for x in ends)
        ax.axline(first, last, **options)
    if horiz is not None:
        ax.axhline(horiz, **options)
    if vert is not None:
        ax.axvline(vert, **options)
    return figures.finish(ax)


def leverage_resid2(
    ax: Axes | None, rows: ResidualRows, cutoff: float, labels: int, style: Style
) -> Figure:
    """Plot leverage against the squared z-scores of the residuals."""
    ax, digest = figures.axes(ax), rows.digest
    summary = digest.ranked["resid"]
    spread = np.sqrt(summary.spread / summary.count) or 1.0
    x, y = ((digest["resid"] - summary.mean) / spread) ** 2, digest["leverage"]
    _markers(ax, x, y, style)
    ax.margins(0.075)
    clouds.remark(ax, digest)
    scores = x * (x > cutoff**2), y * (y > high_leverage(rows))
    clouds.label_largest(ax, digest, x, y, labels, *scores)
    title = "Leverage against squared residuals"
    return figures.finish(ax, title, "Squared normalised residual", "Leverage")


def partial_regression(
    ax: Axes | None, plot: AddedVariable, labels: int, style: Style, text: Style, title: Style
) -> Figure:
    """Plot one added variable, with the caller's styles for its markers, labels and title."""
    ax, digest = figures.axes(ax), plot.digest
    x, y = digest[plot.x], digest[plot.y]
    _markers(ax, x, y, style)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, plot.slope * ends, color=figures.ACCENT)
    clouds.remark(ax, digest)
    clouds.label_largest(ax, digest, x, y, labels, digest["resid"], x, **text)
    ax.set_title("Partial Regression Plot", **title)
    return figures.finish(ax, None, f"e({plot.name} | X)", f"e({plot.response} | X)")


def ccpr(ax: Axes | None, digest: Digest, name: str, slope: float) -> Figure:
    """Plot a design column's partial residuals, and its component."""
    ax, ends = figures.axes(ax), np.array([digest["x"].min(), digest["x"].max()])
    _column(ax, digest, "partial", {})
    ax.plot(ends, slope * ends, color=figures.ACCENT)
    clouds.remark(ax, digest)
    return figures.finish(ax, "Component + residual", name, "Partial residual")


def residuals_along(ax: Axes, digest: Digest, name: str) -> Figure:
    """Plot the residuals against a design column."""
    _column(ax, digest, "resid", {})
    clouds.guide(ax, y=0)
    clouds.remark(ax, digest)
    return figures.finish(ax, f"Residuals against {name}", name, "Residual")


def fit(
    ax: Axes | None, digest: Digest, name: str, response: str, truth: Vector | None, style: Style
) -> Figure:
    """Plot the response and the fitted values, and any prediction limits, along a column."""
    ax, x = figures.axes(ax), digest["x"]
    entries: list[tuple[Any, str]] = [(_column(ax, digest, "observed", {}), response)]
    if truth is not None:
        order = np.argsort(x)
        (line,) = ax.plot(x[order], truth[digest.positions[order]], color=figures.PALETTE[2])
        entries.append((line, "true values"))
    options = {"color": figures.ACCENT, "marker": "D"} | normalize_kwargs(dict(style), Line2D)
    entries.append((_column(ax, digest, "fitted", options), "fitted"))
    if "lower" in digest.rows:
        shown = digest.shown("x", "fitted")
        at, lower, upper = (digest[each][shown] for each in ("x", "lower", "upper"))
        lines = ax.vlines(at, lower, upper, color=figures.GUIDE, linewidth=0.7, alpha=0.6, zorder=1)
        entries.append((lines, "95% prediction"))
    clouds.remark(ax, digest)
    figures.legend(ax, *zip(*entries, strict=True))
    return figures.finish(ax, f"Fitted values against {name}", name, response)


def simultaneous(
    ax: Axes | None,
    size: tuple[float, float],
    names: list[Any],
    means: Vector,
    halves: Vector,
    chosen: int | None,
    differs: Mask,
    labels: tuple[str | None, str | None],
) -> Figure:
    """Plot group means with their intervals, and guides at the ends of the `chosen` one."""
    ax, places = figures.axes(ax, size), np.arange(len(names))
    colours = np.where(differs, figures.ACCENT, figures.POINTS if chosen is None else figures.GUIDE)
    if chosen is not None:
        colours[chosen] = figures.POINTS
        for side in (-1, 1):
            clouds.guide(ax, x=means[chosen] + side * halves[chosen])
    ax.hlines(places, means - halves, means + halves, colors=colours.tolist())
    figures.scatter(ax, means, places, c=colours.tolist(), alpha=1)
    ax.set_yticks(places, list(map(figures.plain, names)))
    return figures.finish(ax, "Comparisons between all pairs (Tukey)", *labels)


def interaction(
    ax: Axes | None,
    table: pd.DataFrame,
    styles: list[dict[str, Any]],
    labels: tuple[object, object, object],
) -> Figure:
    """Plot each column of `table` along its index; `labels` name the axes and the legend."""
    ax, x = figures.axes(ax), table.index.to_numpy()
    if x.dtype.kind not in "iuf":
        x = np.arange(len(x))
        ax.set_xticks(x, list(map(figures.plain, table.index)))
    lines = []
    for at, style in enumerate(styles):
        colour = figures.PALETTE[at % len(figures.PALETTE)]
        options: dict[str, Any] = {"color": colour, "marker": "o"} | normalize_kwargs(style, Line2D)
        lines += ax.plot(x, table.iloc[:, at].to_numpy(float), **options)
    heading = figures.plain(labels[2])
    figures.legend(ax, lines, table.columns, title=heading, loc="upper left", bbox_to_anchor=(1, 1))
    return figures.finish(ax, None, *labels[:2])


def _column(ax: Axes, digest: Digest, y: str, style: Style) -> Line2D:
    shown = digest.shown("x", y)
    return _markers(ax, digest["x"][shown], digest[y][shown], style)


def _markers(ax: Axes, x: Vector, y: Vector, style: Style) -> Line2D:
    area, opacity = figures.marker_style(len(x))
    defaults = {"marker": "o", "linestyle": "none", "color": figures.POINTS, "alpha": opacity}
    options: dict[str, Any] = {"markersize": area**0.5, **defaults}
    return ax.plot(x, y, **(options | normalize_kwargs(dict(style), Line2D)))[0]
