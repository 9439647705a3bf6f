"""Plots of components: their shares, scores and loadings, and the rows that they fit badly."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from matplotlib.typing import ColorType

from linstat.data.spectra import breaks, is_spectrum, places_along
from linstat.exceptions import ArgumentError
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.report.plots import figures

_MOST_BARS = 30
_MOST_ARROWS = 20
_LEAST_TIP_GAP = 0.12
_MOST_LABELS = 8
_MOST_GROUPS = 20
_INK = "#333333"
_BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.5}


def plot_scree(
    shares: Vector, kept: int, ylabel: str, chance: Vector | None, ax: Axes | None
) -> Figure:
    """Draw each share as a bar, faint past the `kept`, with their total and those by `chance`."""
    ax = figures.axes(ax)
    numbers = np.arange(1, len(shares) + 1)
    bars = ax.bar(numbers, shares, color=figures.POINTS)
    for bar in bars[kept:]:
        bar.set_alpha(0.35)
    (total,) = ax.plot(numbers, np.cumsum(shares), "o-", color=figures.ACCENT, markersize=4)
    ax.set_xlim(0.4, len(shares) + 0.6)
    ax.set_xticks(numbers[:: 1 + (len(shares) - 1) // 20])
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    entries: dict[str, Artist] = {"cumulative": total, "each component": bars[0]}
    if chance is not None:
        line = ax.plot(numbers, chance[: len(numbers)], "--", color=_INK, linewidth=1)[0]
        entries["95th percentile by chance"] = line
    figures.legend(ax, list(entries.values()), entries)
    return figures.finish(ax, "Scree plot", "Component", ylabel)


def plot_scores(
    scores: pd.DataFrame, color: pd.Series | None, labels: int, ellipses: bool, ax: Axes | None
) -> Figure:
    """Draw the two columns of `scores` against each other, or a lone one against the row."""
    ax, values = figures.axes(ax), scores.to_numpy()
    is_lone = scores.shape[1] == 1
    x, y = (np.arange(1.0, len(values) + 1), values[:, 0]) if is_lone else values.T
    groups = _draw_points(ax, x, y, color)
    for rows, colour in groups if ellipses else ():
        _draw_ellipse(ax, values[rows], colour)
    spreads = np.nanstd(values, axis=0)
    distances = np.nansum((values / np.where(spreads > 0, spreads, 1)) ** 2, axis=1)
    if len(outermost := np.argsort(-distances, kind="stable")[:labels]):
        figures.label_points(ax, x[outermost], y[outermost], scores.index[outermost])
    if is_lone:
        return figures.finish(ax, "Scores", "Row", scores.columns[0])
    _draw_origin(ax)
    return figures.finish(ax, "Scores" + ", with 95% ellipses" * ellipses, *scores.columns)


def plot_biplot(
    scores: pd.DataFrame, loadings: pd.DataFrame, color: pd.Series | None, ax: Axes | None
) -> Figure:
    """Draw two columns of scores, with an arrow for each of the variables that load most."""
    ax = figures.axes(ax, (7.2, 5.6))
    points = scores.to_numpy()
    _draw_points(ax, points[:, 0], points[:, 1], color, alpha=0.45)
    _draw_origin(ax)

    # Each axis has its own scale, so that a weak second component does not flatten the arrows.
    reach = np.nanmax(np.abs(points), axis=0, initial=0)
    longest = np.abs(loadings.to_numpy()).max(axis=0)
    shares = loadings.to_numpy() / np.where(longest > 0, longest, 1)
    stretch = 0.85 * np.where(reach > 0, reach, 1)
    shown = _distinct_arrows(shares)
    tips = shares[shown] * stretch
    for tip in tips:
        arrow = {"arrowstyle": "-|>", "color": _INK, "linewidth": 0.9, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", tuple(tip), (0, 0), arrowprops=arrow)
    ax.update_datalim(1.2 * tips)
    ax.autoscale_view()
    figures.label_points(
        ax, tips[:, 0], tips[:, 1], loadings.index[shown], color=_INK, bbox=_BACKING
    )
    part = f": {len(shown)} of {len(loadings):,} arrows" * (len(shown) < len(loadings))
    return figures.finish(ax, f"Biplot{part}", *scores.columns)


def plot_by_variable(
    values: pd.DataFrame,
    title: str,
    label: str,
    ax: Axes | None,
    guide: float = 0,
    sizes: Vector | None = None,
) -> Figure:
    """Draw each column of `values` over the variables: as curves for a spectrum, else as bars.

    Of many bars, those with the greatest `sizes` are drawn; by default the longest.
    """
    places = places_along(values.index) if is_spectrum(values.index.tolist()) else None
    if places is None and len(values) > _MOST_BARS:
        sizes = values.abs().max(axis=1).to_numpy() if sizes is None else sizes
        title += f": the {_MOST_BARS} strongest of {len(values):,}"
        values = values.iloc[np.sort(np.argsort(-sizes, kind="stable")[:_MOST_BARS])]
    count, series = values.shape
    colours = _colours(series)
    handles: list[Artist]
    if places is not None:
        ax = figures.axes(ax, (7.2, 4.0))
        gaps, curves = breaks(places), values.to_numpy(float)
        x, y = (np.insert(each, gaps, np.nan, axis=0) for each in (places, curves))
        handles = [ax.plot(x, y[:, j], color=colours[j], lw=1.3)[0] for j in range(series)]
        ax.axhline(guide, color=figures.GUIDE, linewidth=0.8, zorder=0)
        peaks = np.abs(np.nan_to_num(curves)).argmax(axis=0)
        figures.label_points(
            ax, places[peaks], curves[peaks, range(series)], values.index[peaks], bbox=_BACKING
        )
        labels = ("Variable", label)
    else:
        ax = figures.axes(ax, (6.4, max(3.2, 1 + count * (0.18 + 0.04 * series))))
        rows, height = np.arange(count), 0.8 / series
        handles = [
            ax.barh(rows - 0.4 + (j + 0.5) * height, values.iloc[:, j], height, color=colours[j])[0]
            for j in range(series)
        ]
        ax.set_yticks(rows, [figures.plain(name, 32) for name in values.index])
        ax.set_ylim(count - 0.5, -0.5)
        ax.axvline(guide, color=figures.GUIDE, linewidth=0.8)
        labels = (label, "")
    if series > 1:
        figures.legend(ax, handles, values.columns, loc="upper left", bbox_to_anchor=(1, 1))
    return figures.finish(ax, title, *labels)


def plot_outliers(rows: pd.DataFrame, alpha: float, ax: Axes | None) -> Figure:
    """Draw `q` against `t2` with their limits, and name the rows that are farthest past them."""
    ax = figures.axes(ax)
    values = rows[["t2", "q"]].to_numpy()
    limits = rows[["t2_limit", "q_limit"]].max().to_numpy()
    figures.scatter(ax, *values.T)
    line = ax.axvline(limits[0], color=figures.ACCENT, linestyle="--", linewidth=1)
    ax.axhline(limits[1], color=figures.ACCENT, linestyle="--", linewidth=1)
    excess = np.nan_to_num(values / np.where(limits > 0, limits, np.nan)).max(axis=1)
    worst = np.argsort(-excess, kind="stable")[: min(_MOST_LABELS, int(np.sum(excess > 1)))]
    figures.label_points(ax, values[worst, 0], values[worst, 1], rows.index[worst])
    ax.margins(0.08)
    figures.legend(ax, [line], [f"{100 * (1 - alpha):g}% limits"])
    return figures.finish(ax, "Outliers", "Hotelling's T²", "Q (squared residual)")


def plot_predicted(rows: pd.DataFrame, response: str, note: str, ax: Axes | None) -> Figure:
    """Draw the column `predicted` against `observed`, with the line on which they agree."""
    ax = figures.axes(ax, (5.2, 5.0))
    figures.scatter(ax, rows["observed"], rows["predicted"])
    ends = [rows.min().min(), rows.max().max()]
    ax.plot(ends, ends, color=figures.GUIDE, linewidth=1, zorder=0)
    return figures.finish(ax, note, f"Observed {response}", f"Predicted {response}")


def _distinct_arrows(tips: Matrix) -> list[int]:
    """Return the longest arrows. If some must go, first those that end beside a longer one.

    In a spectrum the longest are all neighbours, and would make one unreadable bundle.
    """
    lengths = np.hypot(*tips.T)
    order = np.argsort(-lengths, kind="stable")
    if len(order) <= _MOST_BARS:
        return [int(at) for at in order[:_MOST_ARROWS]]
    shown: list[int] = []
    while len(order) and len(shown) < _MOST_ARROWS:
        shown.append(int(order[0]))
        order = order[np.hypot(*(tips[order] - tips[order[0]]).T) > _LEAST_TIP_GAP]
    return shown


def _draw_points(
    ax: Axes, x: Vector, y: Vector, color: pd.Series | None, **style: float
) -> list[tuple[Mask, ColorType]]:
    """Draw points, with a colour bar for a measurement and a legend for groups.

    Returns the rows and the colour of each group: of one, if there is no legend.
    """
    drawn: list[tuple[Mask, ColorType]] = [(np.ones(len(x), dtype=bool), figures.POINTS)]
    if color is None:
        figures.scatter(ax, x, y, **style)
        return drawn
    known = color.notna().to_numpy()
    measured = color.dtype.kind in "fiu" and color.nunique() > len(figures.PALETTE)
    # One size for all the groups, however many rows each has.
    size = {"s": float(np.interp(np.log10(max(len(x), 1)), [1.5, 3, 4], [26, 11, 6]))} | style
    entries = {}
    if not known.all():
        entries["(missing)"] = figures.scatter(ax, x[~known], y[~known], color="#BBBBBB", **size)
    if measured:
        shades = figures.scatter(ax, x[known], y[known], c=color[known].to_numpy(float), **size)
        ax.figure.colorbar(shades, ax=ax, label=figures.plain(color.name, 48))
    else:
        groups = pd.Categorical(color).remove_unused_categories()
        if len(groups.categories) > _MOST_GROUPS:
            raise ArgumentError(
                f"color has {len(groups.categories)} groups, and no more than {_MOST_GROUPS} "
                "colours can be told apart. Merge the rare groups, or colour by a number."
            )
        colours, drawn = _colours(len(groups.categories)), []
        for code, level in enumerate(groups.categories):
            rows = groups.codes == code
            entries[level] = figures.scatter(ax, x[rows], y[rows], color=colours[code], **size)
            drawn.append((rows, colours[code]))
    if entries:
        beside = {
            "loc": "upper left",
            "bbox_to_anchor": (1, 1),
            "title": figures.plain(color.name, 24),
        }
        figures.legend(ax, list(entries.values()), entries, **({} if measured else beside))
    return drawn


def _draw_ellipse(ax: Axes, points: Matrix, colour: ColorType) -> None:
    if len(points := points[np.isfinite(points).all(axis=1)]) < 3:
        return
    variances, axes = np.linalg.eigh(np.cov(points.T))
    angles, radii = np.linspace(0, 2 * np.pi, 101), np.sqrt(-2 * np.log(0.05) * np.abs(variances))
    outline = (
        points.mean(axis=0) + np.column_stack([np.cos(angles), np.sin(angles)]) * radii @ axes.T
    )
    ax.plot(*outline.T, color=colour, linewidth=1.1)


def _draw_origin(ax: Axes) -> None:
    ax.axhline(0, color=figures.GUIDE, linewidth=0.6, zorder=0)
    ax.axvline(0, color=figures.GUIDE, linewidth=0.6, zorder=0)


def _colours(count: int) -> list[ColorType]:
    if count <= len(figures.PALETTE):
        return list(figures.PALETTE[:count])
    return list(colormaps["tab20"](np.arange(count) % 20))
