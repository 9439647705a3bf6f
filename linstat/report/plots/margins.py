"""The plot of adjusted means or of average predictions."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linstat.exceptions import LimitError
from linstat.report.cells import format_label
from linstat.report.plots import figures
from linstat.report.plots.effects import name_levels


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
        value, lower, upper = table.loc[own, ["estimate", "ci_lower", "ci_upper"]].to_numpy().T
        if continuous:
            x = along[own].to_numpy(dtype=float)
            ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)
        else:
            x = places[own] + min(0.08, 0.4 / count) * (number - (count - 1) / 2)
            ax.vlines(x, lower, upper, color=colour, linewidth=1.6)
        handles += ax.plot(x, value, color=colour, linewidth=1.4, marker="" if continuous else "o")
    if not continuous:
        name_levels(ax, levels.tolist())
    if count > 1:
        heading = figures.plain(", ".join(map(str, others.columns)))
        figures.legend(
            ax, handles, lines.unique(), title=heading, loc="upper left", bbox_to_anchor=(1, 1)
        )
    title = f"{title}, with {100 * (1 - alpha):.10g}% intervals"
    return figures.finish(ax, title, along.name, response)
