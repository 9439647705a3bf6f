"""Plots of estimates with intervals: means, predictions, random effects and quantiles."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linstat.exceptions import LimitError
from linstat.report.cells import format_label
from linstat.report.plots import clouds, figures
from linstat.report.plots.effects import name_levels

_MOST_GROUPS, _MOST_NAMED = 500, 50


def estimates(
    ax: Axes | None,
    table: pd.DataFrame,
    title: str,
    response: str,
    alpha: float,
    *,
    continuous: bool,
) -> Figure:
    """Plot estimates along the first level of the index, with a line for each cell of the rest."""
    keys = table.index.to_frame(index=False)
    along, others = keys.iloc[:, 0], keys.iloc[:, 1:]
    others = others.loc[:, others.nunique() > 1]
    lines = pd.Series([", ".join(map(format_label, row)) for row in others.to_numpy()])
    if (count := lines.nunique()) > len(figures.PALETTE):
        raise LimitError(
            f"There would be {count} lines, and at most {len(figures.PALETTE)} can be told apart."
        )
    ax, (places, levels) = figures.axes(ax), pd.factorize(along)
    handles = []
    for number, (line, colour) in enumerate(zip(lines.unique(), figures.PALETTE, strict=False)):
        own = (lines == line).to_numpy()
        value, lower, upper = (
            table[own].reindex(columns=["estimate", "ci_lower", "ci_upper"]).to_numpy().T
        )
        if continuous:
            x = along[own].to_numpy(dtype=float)
            ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)
        else:
            x = places[own] + min(0.08, 0.4 / count) * (number - (count - 1) / 2)
            ax.vlines(x, lower, upper, color=colour, linewidth=1.6)
        marker = "" if continuous else figures.MARKERS[number]
        handles += ax.plot(
            x, value, figures.DASHES[number], color=colour, linewidth=1.4, marker=marker
        )
    if not continuous:
        name_levels(ax, levels.tolist())
    if count > 1:
        heading = figures.plain(", ".join(map(str, others.columns)))
        figures.legend(
            ax, handles, lines.unique(), title=heading, loc="upper left", bbox_to_anchor=(1, 1)
        )
    if "ci_lower" in table:
        title = f"{title}, with {100 * (1 - alpha):.10g}% intervals"
    return figures.finish(ax, title, along.name, response)


def caterpillars(
    fig: Figure | None, groupings: Sequence[tuple[str, pd.DataFrame, pd.DataFrame]], alpha: float
) -> Figure:
    """Plot each grouping's effects in rising order, with the half-widths of their intervals."""
    each = [
        (name, effects[term], reach[term]) for name, effects, reach in groupings for term in effects
    ]
    panels = figures.panels(fig, len(each), 3, (4.2, 5.2))
    for ax, (name, effects, reach) in zip(panels, each, strict=True):
        ranks = np.unique(np.linspace(0, len(effects) - 1, _MOST_GROUPS).round().astype(np.intp))
        shown = np.argsort(effects.to_numpy(), kind="stable")[ranks]
        values, widths = effects.to_numpy()[shown], reach.to_numpy()[shown]
        clouds.guide(ax, x=0)
        ax.hlines(
            ranks + 1,
            values - widths,
            values + widths,
            color=figures.POINTS,
            linewidth=0.8,
            alpha=0.6,
        )
        figures.scatter(ax, values, ranks + 1, alpha=1)
        if is_named := len(effects) <= _MOST_NAMED:
            ax.set_yticks(
                ranks + 1,
                [figures.plain(level, 18) for level in effects.index[shown]],
                fontsize="xx-small",
            )
        label = f"Effect, with {100 * (1 - alpha):.10g}% interval"
        figure = figures.finish(
            ax,
            figures.shortened(f"{effects.name} by {name}", 40),
            label,
            None if is_named else "Rank",
        )
    return figure


def across_quantiles(
    fig: Figure | None, table: pd.DataFrame, least_squares: pd.Series, alpha: float
) -> Figure:
    """Plot each coefficient of `least_squares` against the quantile, the table's first level."""
    panels = figures.panels(fig, len(least_squares), 2 if len(least_squares) == 4 else 3)
    for ax, (name, mean) in zip(panels, least_squares.items(), strict=True):
        own = table[table.index.get_level_values(1) == name].droplevel(1).sort_index()
        ax.fill_between(
            own.index,
            own["ci_lower"],
            own["ci_upper"],
            color=figures.POINTS,
            alpha=0.2,
            linewidth=0,
        )
        ax.plot(own.index, own["coef"], color=figures.POINTS, marker="o", markersize=3)
        clouds.guide(ax, y=mean, color=figures.ACCENT, linestyle="--")
        label = f"Coefficient, with {100 * (1 - alpha):.10g}% interval"
        figure = figures.finish(
            ax, figures.shortened(name, 40), "Quantile (dashed: least squares)", label
        )
    return figure
