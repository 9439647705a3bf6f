"""Plots of a penalised fit: its coefficients and its cross-validated error against the penalty."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from linstat.report.plots import figures


def plot_path(path: pd.DataFrame, alpha: float, ylabel: str, ax: Axes | None) -> Figure:
    """Draw each column of `path` against its index, naming those that are largest at `alpha`."""
    ax = figures.axes(ax, (7.2, 4.4))
    path = path.loc[path.index > 0].sort_index()
    alphas, values = path.index.to_numpy(), path.to_numpy()
    at_fit = np.abs(values[np.abs(alphas - alpha).argmin()])
    reach = np.abs(values).max(axis=0, initial=0)
    order = np.lexsort((-reach, -at_fit))[: np.count_nonzero(reach)]
    named, rest = np.split(order, [len(figures.PALETTE)])
    others = [np.column_stack([alphas, values[:, j]]) for j in rest]
    ax.add_collection(LineCollection(others, colors=figures.GUIDE, linewidths=0.6, alpha=0.4))
    ax.axhline(0, color=figures.GUIDE, linewidth=0.8)
    handles = [
        ax.plot(alphas, values[:, j], color=colour, linewidth=1.6)[0]
        for j, colour in zip(named, figures.PALETTE, strict=False)
    ]
    labels = [path.columns[j] for j in named]
    if alpha > 0:
        handles.append(ax.axvline(alpha, color=figures.GUIDE, linestyle="--", linewidth=1))
        labels.append(f"alpha = {alpha:.3g}")
    ax.set_xscale("log")
    ax.autoscale_view()
    figures.legend(ax, handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return figures.finish(ax, "Coefficient path", "alpha", ylabel)


def plot_cv(
    results: pd.DataFrame, alpha: float, origin: str, method: str, ax: Axes | None
) -> Figure:
    """Draw the error with a band of one standard error, and mark the minimum and `alpha`."""
    ax = figures.axes(ax)
    shown = results[results["alpha"] > 0].sort_values("alpha")
    alphas, mse, se = (shown[name].to_numpy() for name in ("alpha", "mse", "se"))
    entries = {"mean squared error": ax.plot(alphas, mse, ".-", color=figures.POINTS, ms=4)[0]}
    band = ax.fill_between(alphas, mse - se, mse + se, color=figures.POINTS, alpha=0.18, lw=0)
    best = results.loc[results["mse"].idxmin(), "alpha"]
    marks = {origin: (alpha, figures.ACCENT, "--")}
    if best != alpha:
        marks["minimum"] = (best, figures.GUIDE, ":")
    for name, (at, colour, style) in marks.items():
        entries[f"{name}: alpha = {at:.3g}"] = ax.axvline(at, color=colour, linestyle=style)
    ax.set_xscale("log")
    bands = {"one standard error": band} if np.isfinite(se).any() else {}
    figures.legend(ax, [*entries.values(), *bands.values()], [*entries, *bands])
    return figures.finish(ax, method, "alpha", "Mean squared error")
