"""The plots that check a fitted law for binary data or counts."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linstat.report.plots import clouds, figures


def calibration(ax: Axes | None, table: pd.DataFrame, response: str) -> Figure:
    """Plot each bin's observed share, with its interval, against its fitted chance."""
    ax = figures.axes(ax)
    ends = [
        table[["fitted", "lower"]].to_numpy().min(),
        table[["fitted", "upper"]].to_numpy().max(),
    ]
    ax.plot(ends, ends, color=figures.GUIDE, linewidth=0.8)
    ax.vlines(table["fitted"], table["lower"], table["upper"], color=figures.POINTS, linewidth=1.2)
    figures.scatter(ax, table["fitted"], table["observed"], alpha=1)
    name = figures.shortened(response, 30)
    return figures.finish(
        ax, "Calibration, with 95% intervals", f"Fitted chance of {name}", "Observed share"
    )


def rootogram(ax: Axes | None, table: pd.DataFrame, response: str) -> Figure:
    """Hang the roots of the observed frequencies from those of the expected ones."""
    ax = figures.axes(ax)
    starts, step = table["start"].to_numpy(), table["start"].diff().iloc[-1]
    observed, expected = np.sqrt(np.maximum(table[["observed", "expected"]].to_numpy(), 0)).T
    middles = starts + (step - 1) / 2
    bars = ax.bar(
        middles, observed, 0.85 * step, expected - observed, color=figures.POINTS, alpha=0.5
    )
    (line,) = ax.plot(middles, expected, color=figures.ACCENT, marker="o", markersize=3)
    clouds.guide(ax, y=0)
    ax.use_sticky_edges = False
    ax.margins(y=0.12)
    ax.locator_params(axis="x", integer=True)
    figures.legend(ax, [bars[0], line], ["observed", "expected"])
    label = f"{figures.shortened(response, 24)} (last bar: {starts[-1]:,.0f} or more)"
    return figures.finish(ax, "Hanging rootogram", label, "√frequency")
