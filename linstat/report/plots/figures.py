"""What every plot shares: its axes, colours and labels.

A plot starts with `axes` or `panels` and returns `finish`. This module imports matplotlib, so
import it, and any module that draws, inside the method that plots.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure, SubFigure
from numpy.typing import ArrayLike

from linstat.exceptions import ArgumentError
from linstat.report.cells import format_label
from linstat.report.plots.point_labels import PointLabels

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8C6D31", "#555555")
# These tell curves apart in grey too.
DASHES: tuple[Any, ...] = ("-", "--", ":", "-.") * 2
MARKERS = "os^Dv<>P"
POINTS, ACCENT, GUIDE = PALETTE[0], PALETTE[1], "#888888"

_LONGEST_POINT_LABEL = 24
# The characters that fit across one panel.
_LEGEND_WIDTH = 62


def axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.4)) -> Axes:
    """Return the caller's axes untouched, or those of a new figure of `size` inches."""
    if ax is None:
        return _styled(_new_figure(size).add_subplot())
    if not isinstance(ax, Axes):
        raise ArgumentError(
            f"ax must be one matplotlib Axes, not {type(ax).__name__}. "
            "Make one with fig, ax = plt.subplots(), or leave it out."
        )
    return ax


def panels(
    fig: Figure | SubFigure | None,
    count: int,
    columns: int = 2,
    size: tuple[float, float] = (4.8, 3.7),
) -> list[Axes]:
    """Return `count` axes in the caller's figure, or in a new one with `size` inches for each.

    A figure that already has `count` axes lends them, and an empty one gets a grid.
    """
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    if fig is None:
        fig = _new_figure((size[0] * columns, size[1] * rows))
    elif not isinstance(fig, Figure | SubFigure):
        raise ArgumentError(
            f"fig must be a matplotlib Figure, not {type(fig).__name__}. "
            "Make one with plt.figure(), or leave it out."
        )
    existing = fig.axes
    if not existing:
        return [_styled(fig.add_subplot(rows, columns, place + 1)) for place in range(count)]
    if len(existing) != count:
        raise ArgumentError(
            f"This plot has {count} panels, but fig has {len(existing)} axes. "
            f"Pass an empty figure, or one with {count} axes."
        )
    return list(existing)


def finish(ax: Axes, title: object = None, xlabel: object = None, ylabel: object = None) -> Figure:
    """Set any labels given, as plain text, and return the figure that holds `ax`."""
    if title is not None:
        rows = getattr(ax.get_legend(), "rows_above", 0)
        pad = 10 + 12 * rows if rows else None
        ax.set_title(plain(title), fontsize="medium", fontweight="bold", pad=pad)
    if xlabel is not None:
        ax.set_xlabel(plain(xlabel))
    if ylabel is not None:
        ax.set_ylabel(plain(ylabel))
    figure: Any = ax.figure.figure  # The second step leads from a subfigure to the whole.
    figure._repr_mimebundle_ = partial(_leave_pyplot, figure)
    whole: Figure = figure
    return whole


def hint(ax: Axes, text: str) -> None:
    """Write a line under a panel."""
    place = {"xycoords": ("axes fraction", ax.xaxis.label), "textcoords": "offset points"}
    style: dict[str, Any] = {
        "ha": "center",
        "va": "top",
        "fontsize": "small",
        "style": "italic",
    } | place
    ax.annotate(text, (0.5, 0), (0, -3), alpha=0.75, annotation_clip=False, **style)


def plain(text: object, longest: int | None = None) -> str:
    """Return `text` so that matplotlib draws it literally, cut in the middle to `longest`."""
    return shortened(text, longest).replace("$", r"\$")


def shortened(text: object, longest: int | None) -> str:
    """Return `text` as one line, cut in the middle to `longest`."""
    label = format_label(text)
    if longest is None or len(label) <= longest:
        return label
    return label[: longest // 2] + "…" + label[-((longest - 1) // 2) :]


def scatter(ax: Axes, x: ArrayLike, y: ArrayLike, **style: Any) -> PathCollection:
    """Draw points that get smaller and fainter as they get more numerous."""
    count = np.size(x)
    area, opacity = marker_style(count)
    defaults = {"s": area, "alpha": opacity, "linewidths": 0, "rasterized": count > 5000}
    colour = {} if "c" in style else {"color": POINTS}
    options: dict[str, Any] = defaults | colour | style
    return ax.scatter(x, y, **options)


def marker_style(count: int) -> tuple[float, float]:
    """Return the area and opacity that suit one of `count` points."""
    crowding, steps = math.log10(max(count, 1)), [1.5, 3, 4]
    area, opacity = (np.interp(crowding, steps, each) for each in ([26, 11, 6], [0.8, 0.5, 0.3]))
    return float(area), float(opacity)


def legend(ax: Axes, handles: Sequence[Artist], labels: Iterable[object], **style: Any) -> None:
    """Add a legend of plain text off the data: under the title, unless it is anchored elsewhere.

    Call it before `finish`, which makes room for it.
    """
    # A legend beside the axes takes its width from them.
    texts = [plain(label, 28 if "bbox_to_anchor" in style else 60) for label in labels]
    options: dict[str, Any] = {"fontsize": "small", "frameon": False} | style
    rows = 0
    if "bbox_to_anchor" not in style:
        widths = sorted((len(text) + 6 for text in texts), reverse=True)
        across = max(1, int(np.sum(np.cumsum(widths) <= _LEGEND_WIDTH)))
        rows = math.ceil(len(texts) / across)
        options |= {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0.1}
        options |= {"ncols": across, "columnspacing": 1, "handlelength": 1.6, "handletextpad": 0.5}
    # matplotlib drops an entry that starts with an underscore, so the text is set afterwards.
    box = ax.legend(handles, ["entry"] * len(handles), **options)
    vars(box)["rows_above"] = rows
    for text, label in zip(box.get_texts(), texts, strict=True):
        text.set_text(label)


def label_points(
    ax: Axes, x: ArrayLike, y: ArrayLike, labels: Iterable[object], **style: Any
) -> None:
    """Write each label near its point, clear of the others. Earlier labels get the best places.

    The places are chosen whenever the figure is drawn, so they suit its final size and limits.
    """
    options: dict[str, Any] = {"fontsize": "small", "ha": "center", "va": "center"} | style
    texts = [
        ax.annotate(
            plain(label, _LONGEST_POINT_LABEL),
            (at_x, at_y),
            xytext=(0, 8),
            textcoords="offset points",
            in_layout=False,
            **options,
        )
        for at_x, at_y, label in zip(np.asarray(x), np.asarray(y), labels, strict=True)
        if np.isfinite(at_x) and np.isfinite(at_y)
    ]
    placer = next((each for each in ax.artists if isinstance(each, PointLabels)), None)
    if placer is None:
        ax.add_artist(placer := PointLabels(ax, GUIDE))
    placer.texts += texts


def _new_figure(size: tuple[float, float]) -> Figure:
    # Through pyplot, so that plt.show() and the end of a notebook cell both find the figure.
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def _styled(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize="small")
    return ax


def _leave_pyplot(figure: Figure, **_: object) -> None:
    """Keep a figure that a notebook shows as a value from being shown again when the cell ends.

    IPython calls this hook just before it draws the figure in its usual way.
    """
    from matplotlib import pyplot

    if matplotlib.get_backend().endswith("inline"):
        pyplot.close(figure)
