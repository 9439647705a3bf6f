"""The event study: effects along the periods since treatment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from linstat.linalg.types import Indices, Matrix, Vector
from linstat.report.plots import clouds, figures


class Course(NamedTuple):
    """One fit's effects, with the `ends` of their intervals and of any simultaneous `band`."""

    name: str
    periods: Indices
    values: Vector
    ends: Matrix
    band: Matrix | None
    reference: int | None


def event_study(
    ax: Axes | None, courses: Sequence[Course], response: str | None, alpha: float
) -> Figure:
    """Plot the courses side by side. A reference period, or an effect with no error, is hollow."""
    ax, count, level = figures.axes(ax), len(courses), f"{100 * (1 - alpha):.10g}%"
    clouds.guide(ax, y=0)
    clouds.guide(ax, x=-0.5, linestyle="--")
    handles: list[Any] = []
    for at, course in enumerate(courses):
        colour, marker = (each[at % len(each)] for each in (figures.PALETTE, figures.MARKERS))
        shift = (at - (count - 1) / 2) * min(0.22, 0.7 / count)
        x, is_bare = course.periods + shift, np.isnan(course.ends[:, 0])
        bars = ax.vlines(x, *course.ends.T, color=colour, linewidth=1.5)
        style: dict[str, Any] = {"marker": marker, "s": 26 if count == 1 else 16, "zorder": 3}
        points = ax.scatter(x[~is_bare], course.values[~is_bare], color=colour, **style)
        hollow = np.column_stack([x, course.values])[is_bare]
        if course.reference is not None:
            hollow = np.vstack([hollow, [course.reference + shift, 0.0]])
        ax.scatter(hollow[:, 0], hollow[:, 1], facecolor="white", edgecolor=colour, **style)
        handles.append(points if count > 1 else bars)
        if course.band is not None:
            band = ax.vlines(
                x, *course.band.T, color=colour, linewidth=6 if count == 1 else 4, alpha=0.22
            )
    names = [course.name for course in courses] if count > 1 else [f"{level} interval"]
    if courses[-1].band is not None:
        handles, names = [*handles, band], [*names, "simultaneous band"]
    ax.xaxis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 5, 10]))
    figures.legend(ax, handles, names)
    title = (
        f"Event study, with {level} intervals" if count > 1 else f"Event study: {courses[0].name}"
    )
    return figures.finish(
        ax, title, "Periods since treatment", f"Effect on {response}" if response else "Effect"
    )
