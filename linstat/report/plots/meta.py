"""The plots of a meta-analysis."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linstat.linalg.types import Vector
from linstat.report.cells import format_label
from linstat.report.plots import clouds, figures


def forest(
    ax: Axes | None,
    studies: pd.DataFrame,
    reach: float,
    pooled: Vector | None,
    name: str,
    alpha: float,
) -> Figure:
    """Plot each study's ``y`` within `reach` times its ``se``, with an area for its ``weight``.

    Below go the `pooled` effect, its interval and a new study's; or else each ``fitted`` value.
    """
    count, places = len(studies), np.arange(len(studies))
    ax, y, half = figures.axes(ax, (6.4, 1.9 + 0.22 * count)), studies["y"], reach * studies["se"]
    clouds.guide(ax, x=0)
    ax.hlines(places, y - half, y + half, color=figures.POINTS, linewidth=1.2)
    areas = 6 + 70 * studies["weight"] / studies["weight"].max()
    ax.scatter(y, places, areas, marker="s", color=figures.POINTS, zorder=3)
    labels = [figures.plain(format_label(each), 30) for each in studies.index]
    if pooled is None:
        marks = ax.scatter(
            studies["fitted"], places, 22, marker="D", color=figures.ACCENT, zorder=4
        )
        figures.legend(ax, [marks], ["fitted"])
        ax.set_yticks(places, labels)
    else:
        (centre, low, high), at = pooled[:3], count + 0.5
        ax.fill([low, centre, high, centre], [at, at - 0.35, at, at + 0.35], color=figures.ACCENT)
        ax.hlines(at + 1, *pooled[3:], color=figures.ACCENT, linewidth=2)
        ax.set_yticks([*places, at, at + 1], [*labels, "Pooled", "A new study"])
    ax.set_ylim(count + (-0.3 if pooled is None else 2.3), -0.7)
    return figures.finish(ax, f"Studies, with {100 * (1 - alpha):.10g}% intervals", name)


def funnel(
    ax: Axes | None, values: pd.Series, errors: pd.Series, centre: float, tau2: float, name: str
) -> Figure:
    """Plot `errors` against `values`, with the region that holds 95% of them under the model."""
    ax, grid = figures.axes(ax), np.linspace(0, 1.08 * errors.max(), 100)
    reach = 1.96 * np.sqrt(grid**2 + tau2)
    band = ax.fill_betweenx(
        grid, centre - reach, centre + reach, color=figures.GUIDE, alpha=0.2, linewidth=0
    )
    clouds.guide(ax, x=centre)
    figures.scatter(ax, values, errors, alpha=1)
    ax.set_ylim(grid[-1], 0)
    figures.legend(ax, [band], ["95% of studies, with their heterogeneity"])
    return figures.finish(ax, "Funnel plot", name, "Standard error")
