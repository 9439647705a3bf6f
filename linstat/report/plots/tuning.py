"""Plots along a penalty or a number of components: the coefficients and the held-out error."""

from typing import cast

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from linstat.linalg.types import Indices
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
    curve: pd.DataFrame,
    at: float,
    origin: str,
    method: str | None,
    counts: Indices | None,
    ax: Axes | None,
    loss: str = "Mean squared error",
) -> Figure:
    """Draw ``mse`` and one ``se`` against the index; mark `at`, the least and the one-error rule.

    `counts` of the coefficients that are not zero go along the top.
    """
    ax, is_penalty = figures.axes(ax), curve.index.name == "alpha"
    order = np.argsort(curve.index)[int((curve.index <= 0).sum()) :]
    x, mse, se = (np.asarray(each)[order] for each in (curve.index, curve["mse"], curve["se"]))
    entries: dict[str, Artist] = {}
    entries[loss.lower()] = ax.plot(x, mse, ".-", color=figures.POINTS, ms=5)[0]
    band = ax.fill_between(x, mse - se, mse + se, color=figures.POINTS, alpha=0.18, lw=0)
    best = curve.iloc[int(np.nanargmin(curve["mse"]))]
    marks = {at: (origin, figures.ACCENT, "--")}
    marks.setdefault(cast(float, best.name), ("minimum", figures.GUIDE, ":"))
    if len(near := curve.index[curve["mse"] <= best["mse"] + best["se"]]):
        entries["one standard error"] = band
        simplest = near.max() if is_penalty else near.min()
        marks.setdefault(simplest, ("one-error rule", figures.PALETTE[2], "-."))
    for place, (name, colour, style) in marks.items():
        # Named once: the other entries would grow too long for a legend beside the axes.
        setting = "alpha = " if place == at else ""
        label = f"{name}: {setting}{place:.3g}" if is_penalty else f"{name}: {place:g}"
        entries[label] = ax.axvline(place, color=colour, linestyle=style, linewidth=1.2)
    least, most = best["mse"], curve["mse"].max()
    if 0 < 3 * least < most:
        # Poor fits would otherwise flatten the part that decides the choice.
        ax.set_yscale("log")
        ax.set_ylim(least / 1.6, min(1.3 * most, 200 * least))
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(NullFormatter())
    if is_penalty:
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if counts is not None:
        top, ticks = ax.secondary_xaxis("top"), slice(None, None, 1 + len(x) // 12)
        top.set_xticks(x[ticks], list(map(str, counts[order][ticks])), fontsize="small")
        top.set_xticks([], minor=True)
        top.set_xlabel("Coefficients that are not zero", fontsize="small")
    beside = {} if counts is None else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    figures.legend(ax, list(entries.values()), entries, **beside)
    return figures.finish(ax, method, "alpha" if is_penalty else "Components", loss)


def plot_cv_surface(
    results: pd.DataFrame, psi: float, chosen: int, title: str, ax: Axes | None
) -> Figure:
    """Draw the root of `mse` as a colour over `n_components` and `psi`."""
    ax = figures.axes(ax, (7.2, 4.4))
    grid = results.pivot(index="psi", columns="n_components", values="mse") ** 0.5
    # Poor fits would take up the colours that are needed to tell the good ones apart.
    least, most = grid.min().min(), grid.max().max()
    top = min(most, 2 * least) if least > 0 else most
    edges = np.arange(len(grid.columns) + 1) + 0.5
    mesh = ax.pcolormesh(edges, np.arange(len(grid) + 1) - 0.5, grid, cmap="viridis_r", vmax=top)
    extend = "max" if top < most else "neither"
    ax.figure.colorbar(mesh, ax=ax, label="Root mean squared error", extend=extend)
    names = {0.0: "0 (OLS)", 0.5: "0.5 (PLS)", 1.0: "1 (PCR)"}
    ax.set_yticks(range(len(grid)), [names.get(value, f"{value:g}") for value in grid.index])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.plot(chosen, grid.index.tolist().index(psi), "*", color=figures.ACCENT, ms=14, mec="white")
    # In a legend the star would lie on the surface, and read as a second choice.
    return figures.finish(ax, f"{title}: chose {chosen} at psi = {psi:g}", "Components", "psi")
