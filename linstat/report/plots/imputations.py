"""Plots of imputed values: against the observed ones, and by iteration."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from linstat.linalg.types import Matrix, Vector
from linstat.report.plots import figures

_SIZE, _MOST_STEPS = (4.0, 3.1), 500


def against_observed(
    fig: Figure | None, columns: Sequence[tuple[object, pd.Index | None, Vector, Matrix]]
) -> Figure:
    """Draw a panel for each name, levels, observed values, and imputed ones by imputation."""
    panels = figures.panels(fig, len(columns), 2 if len(columns) == 4 else 3, _SIZE)
    for ax, (name, levels, observed, imputed) in zip(panels, columns, strict=True):
        if levels is None:
            handles = _distributions(ax, observed, imputed)
        else:
            handles = _shares(ax, levels, observed, imputed)
        ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
        labels = f"{len(observed):,} observed", f"{imputed.shape[1]:,} imputed"
        figures.legend(ax, handles, labels)
        figure = figures.finish(ax, name, None, "Share at or below" if levels is None else "Share")
    return figure


def _distributions(ax: Axes, observed: Vector, imputed: Matrix) -> list[Artist]:
    """Draw cumulative distributions, which need no bandwidth and hide no ties."""

    def draw(values: Vector, **style: object) -> Artist:
        places = np.unique(np.linspace(0, len(values) - 1, _MOST_STEPS).round().astype(np.intp))
        x, y = np.sort(values)[places], (places + 1) / len(values)
        return ax.step(np.r_[x[0], x], np.r_[0, y], where="post", **style)[0]  # type: ignore[arg-type]

    lines = [draw(values, color=figures.ACCENT, linewidth=0.8, alpha=0.45) for values in imputed]
    return [draw(observed, color=figures.POINTS, linewidth=2.2), lines[0]]


def _shares(ax: Axes, levels: pd.Index, observed: Vector, imputed: Matrix) -> list[Artist]:
    places = np.arange(len(levels))
    bars = ax.bar(
        places, (observed[:, None] == places).mean(axis=0), color=figures.POINTS, alpha=0.6
    )
    shares = (imputed[:, :, None] == places).mean(axis=1)
    across = places + np.linspace(-0.3, 0.3, len(imputed) + 2)[1:-1, None]
    dots = ax.scatter(across.ravel(), shares.ravel(), 12, figures.ACCENT, zorder=3, clip_on=False)
    labels = [figures.plain(level, 14) for level in levels]
    ax.set_xticks(places, labels, rotation=90 if sum(map(len, labels)) > 36 else 0)
    return [bars[0], dots]


def traces(
    fig: Figure | None, columns: Sequence[tuple[object, pd.Index | None]], means: Sequence[Matrix]
) -> Figure:
    """Draw, for each name and its levels, the `means` by imputation and iteration."""
    panels = figures.panels(fig, len(columns), 2 if len(columns) == 4 else 3, _SIZE)
    for ax, (name, levels), own in zip(panels, columns, means, strict=True):
        steps = np.arange(1, own.shape[1] + 1)
        ax.plot(steps, own.T, color=figures.POINTS, linewidth=0.8, alpha=0.45)
        ax.plot(steps, own.mean(axis=0), "o-", color=figures.ACCENT, markersize=3)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        label = "Mean of imputed values" if levels is None else "Mean place among the levels"
        figure = figures.finish(ax, name, "Iteration", label)
    return figure
