"""Plots of a search that lowers a deviance: its progress, and its cross-validation."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from linstat.linalg.types import Vector
from linstat.report.plots import figures


def plot_trace(trace: Vector, converged: bool, ylabel: str, ax: Axes | None) -> Figure:
    """Draw the value at the start, which is step 0, and after each step."""
    ax = figures.axes(ax)
    ax.plot(trace, ".-" if len(trace) <= 60 else "-", color=figures.POINTS)
    if 0 < 20 * trace[-1] < trace[0]:
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figures.finish(ax, "Converged" if converged else "Not converged", "Step", ylabel)


def plot_cv(results: pd.DataFrame, chosen: pd.Series, tuning: str, ax: Axes | None) -> Figure:
    """Draw `deviance` and one `se` along one setting, with a curve for each value of the other."""
    ax = figures.axes(ax, (7.2, 4.4))
    along, by = "n_components", tuning
    if results[along].nunique() < results[by].nunique():
        along, by = by, along
    entries = {}
    for place, (value, curve) in enumerate(results.sort_values(along).groupby(by)):
        x, y, se = (curve[name].to_numpy() for name in (along, "deviance", "se"))
        colour = figures.PALETTE[place % len(figures.PALETTE)]
        entries[f"{by} = {value:g}"] = ax.plot(x, y, "o-", color=colour, markersize=4)[0]
        ax.fill_between(x, y - se, y + se, color=colour, alpha=0.15, lw=0)
    ring: dict[str, Any] = {"marker": "o", "ms": 12, "mfc": "none", "mec": "#333333", "ls": ""}
    entries["chosen"] = ax.plot(chosen[along], chosen["deviance"], **ring)[0]
    values = np.unique(results[along])
    if along == "n_components":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    elif 0 < 10 * values[0] < values[-1]:
        ax.set_xscale("log")
    if 0 < 20 * results["deviance"].min() < results["deviance"].max():
        ax.set_yscale("log")
    figures.legend(ax, list(entries.values()), entries, loc="upper left", bbox_to_anchor=(1, 1))
    xlabel = "Components" if along == "n_components" else along
    title = "Cross-validation, with one standard error"
    return figures.finish(ax, title, xlabel, "Mean deviance of a held-out cell")
