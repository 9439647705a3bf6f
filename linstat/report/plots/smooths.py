"""The plots of smooth terms: curves, surfaces and random intercepts."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linstat.inference.digest import Digest
from linstat.linalg.types import Vector
from linstat.report.plots import clouds, figures

_MOST_TICKS = 600
# A surface is left blank this far from any row, as a share of the axes.
_TOO_FAR = 0.1


def curve(
    ax: Axes, table: pd.DataFrame, rows: Digest | None, residuals: bool, title: str, label: str
) -> Figure:
    """Draw a curve with its band, and for any `rows` a rug and perhaps their partial residuals."""
    x = table.index.to_numpy(float)
    clouds.guide(ax, y=0)
    ax.fill_between(
        x, table["ci_lower"], table["ci_upper"], color=figures.ACCENT, alpha=0.25, lw=0, zorder=2
    )
    ax.plot(x, table["estimate"], color=figures.ACCENT, linewidth=1.8, zorder=3)
    if rows is not None:
        if residuals:
            clouds.points(ax, rows, "x0", "y")
        ticks = np.sort(rows["x0"][rows.sampled])
        ticks = np.append(ticks[:: 1 + len(ticks) // _MOST_TICKS], ticks[-1:])
        low, high = ax.get_ylim()
        ax.set_ylim(low - 0.03 * (high - low), high)
        style = {"color": "black", "linewidth": 0.5, "alpha": 0.5, "label": "rug"}
        ax.vlines(ticks, 0, 0.025, transform=ax.get_xaxis_transform(), **style)  # type: ignore[arg-type]
    return figures.finish(ax, title, table.index.name, label)


def surface(ax: Axes, table: pd.DataFrame, rows: Digest | None, title: str, label: str) -> Figure:
    """Draw the contours of a smooth of two variables, as far as the `rows` reach."""
    from scipy.spatial import KDTree

    heights = table["estimate"].unstack()
    x, y, z = heights.index.to_numpy(float), heights.columns.to_numpy(float), heights.to_numpy()
    if rows is not None:
        sizes, grid = np.array([np.ptp(x), np.ptp(y)]), table.index.to_frame().to_numpy(float)
        gaps = KDTree(np.column_stack([rows["x0"], rows["x1"]]) / sizes).query(grid / sizes)[0]
        z = np.where(np.reshape(gaps, z.shape) > _TOO_FAR, np.nan, z)
    reach = float(np.nanmax(np.abs(z))) or 1.0
    filled = ax.contourf(x, y, z.T, 12, cmap="RdBu_r", vmin=-1.2 * reach, vmax=1.2 * reach)
    lines = ax.contour(x, y, z.T, filled.levels, colors="black", linewidths=0.4, alpha=0.6)
    ax.clabel(lines, list(lines.levels)[::2], fontsize="x-small")
    if rows is not None:
        clouds.points(ax, rows, "x0", "x1", color="black", s=3, alpha=0.35)
    ax.figure.colorbar(filled, ax=ax, label=figures.plain(label)).ax.tick_params(labelsize="small")
    return figures.finish(ax, title, *table.index.names)


def intercepts(ax: Axes, table: pd.DataFrame, quantiles: Vector, title: str, label: str) -> Figure:
    """Draw random intercepts in rising order, against the `quantiles` of normal ones."""
    table = table.sort_values("estimate")
    clouds.guide(ax, y=0)
    ax.vlines(quantiles, table["ci_lower"], table["ci_upper"], color=figures.POINTS, alpha=0.35)
    figures.scatter(ax, quantiles, table["estimate"], alpha=1)
    return figures.finish(ax, title, "Normal quantile", label)
