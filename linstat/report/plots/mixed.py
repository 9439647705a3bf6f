"""The plots of a mixed fit's groups."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linstat.inference.digest import Digest
from linstat.inference.plotting.residuals import ResidualRows
from linstat.report.plots import clouds, figures, residuals


def effects_qq(ax: Axes, effect: tuple[str, pd.Series], labels: int) -> Figure:
    """Plot one effect's standardised predictions against normal quantiles."""
    name, values = effect
    digest = Digest.of(
        {"scaled": values.to_numpy()}, values.index, np.arange(len(values)), (), ["scaled"]
    )
    residuals.qq(ax, ResidualRows(digest, "", "", "Standardised effect"), labels)
    return figures.finish(ax, figures.shortened(name, 40))


def curves(
    fig: Figure | None,
    groups: Sequence[tuple[object, pd.DataFrame]],
    names: Sequence[str],
    count: int,
) -> Figure:
    """Plot each group's ``observed`` along ``x``, with its ``own`` fit and the ``population``."""
    panels = figures.panels(fig, len(groups), 6 if len(groups) > 12 else 4, (2.0, 1.8))
    for ax, (name, rows) in zip(panels, groups, strict=True):
        ax.sharex(panels[0])
        ax.sharey(panels[0])
        figures.scatter(ax, rows["x"], rows["observed"], s=12)
        ax.plot(rows["x"], rows["own"], color=figures.ACCENT, linewidth=1.4)
        ax.plot(rows["x"], rows["population"], "--", color=figures.GUIDE, linewidth=1.2)
        ax.set_title(figures.plain(name, 20), fontsize="small")
        ax.tick_params(labelleft=ax.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    owner, (x, y, group) = panels[0].figure, map(figures.plain, names)
    owner.supxlabel(x, fontsize="medium")
    owner.supylabel(y, fontsize="medium")
    shown = f" ({len(groups)} of {count:,})" if len(groups) < count else ""
    owner.suptitle(
        f"Each {group}'s fit{shown}; the population's is dashed",
        fontsize="medium",
        fontweight="bold",
    )
    return figures.finish(panels[0])


def influence(ax: Axes | None, distances: pd.Series, name: str, labels: int) -> Figure:
    """Plot Cook's distance for each group in turn."""
    ax, places = figures.axes(ax), np.arange(len(distances), dtype=np.float64)
    columns = {"order": places, "cooks": distances.to_numpy()}
    digest = Digest.of(
        columns, distances.index.to_flat_index(), np.arange(len(places)), [("order", "cooks")]
    )
    if len(places) <= 500:
        ax.vlines(places, 0, distances, color=figures.POINTS, linewidth=0.6, alpha=0.4)
    clouds.points(ax, digest, "order", "cooks")
    clouds.guide(ax, y=0.5, color=figures.ACCENT, linestyle="--")
    ax.set_ylim(0, 1.12 * max(distances.max(), 0.5))
    ax.locator_params(axis="x", integer=True)
    clouds.label_largest(ax, digest, digest["order"], digest["cooks"], labels, digest["cooks"])
    return figures.finish(
        ax, "Influence on the fixed effects", f"{name}, in order", "Cook's distance"
    )
