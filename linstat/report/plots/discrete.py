"""The plots that check a fitted distribution for binary data or counts."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linstat.linalg.types import Vector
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


def binned_residuals(ax: Axes | None, table: pd.DataFrame, response: str) -> Figure:
    """Plot each bin's observed share less its fitted chance."""
    fitted, observed, trials = table[["fitted", "observed", "trials"]].to_numpy().T
    ax = binned(ax, fitted, observed - fitted, np.sqrt(fitted * (1 - fitted) / trials), 0.0)
    name = figures.shortened(response, 30)
    return figures.finish(ax, "Binned residuals", f"Fitted chance of {name}", "Mean residual")


def binned(ax: Axes | None, x: Vector, means: Vector, errors: Vector, expected: float) -> Axes:
    """Plot the means of bins in the band that should hold 95% of them, and mark those outside."""
    ax, outside = figures.axes(ax), np.abs(means - expected) > 1.96 * errors
    clouds.guide(ax, y=expected)
    ends = expected - 1.96 * errors, expected + 1.96 * errors
    figures.scatter(ax, x[~outside], means[~outside], alpha=1, zorder=2)
    figures.scatter(
        ax, x[outside], means[outside], alpha=1, color=figures.ACCENT, marker="D", zorder=2
    )
    ax.fill_between(x, *ends, color=figures.GUIDE, alpha=0.22, linewidth=0, zorder=0.8)
    return ax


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
