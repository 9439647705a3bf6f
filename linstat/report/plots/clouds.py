"""Drawing a digest of rows: its points, their smoother, and the labels of the extreme ones."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from linstat.inference.digest import SAMPLE_SIZE, Digest
from linstat.inference.plotting.guides import trend
from linstat.linalg.types import Vector
from linstat.report.plots import figures

_REMARK_WIDTH = 72
_CROWD = 1000
_STRAY_GRID = 30


def points(ax: Axes, digest: Digest, x: str, y: str, scale: float = 1.0, **style: Any) -> None:
    """Plot the column `y`, divided by `scale`, against the column `x`."""
    shown = digest.shown(x, y)
    scatter(ax, digest[x][shown], digest[y][shown] / scale, **style)


def scatter(ax: Axes, x: Vector, y: Vector, **style: Any) -> None:
    """Draw a cloud whose stray points stay bold, however faint the crowd must be."""
    finite = np.isfinite(x) & np.isfinite(y)
    if finite.sum() > _CROWD:
        cells = [
            np.floor(_STRAY_GRID * (v - v.min()) / (np.ptp(v) or 1)) for v in (x[finite], y[finite])
        ]
        numbers = (cells[0] * (_STRAY_GRID + 1) + cells[1]).astype(np.intp)
        strays = np.zeros(len(x), bool)
        strays[finite] = np.bincount(numbers)[numbers] <= 2
        area, opacity = figures.marker_style(len(x))
        style = {"s": np.where(strays, 14, area), "alpha": np.where(strays, 0.8, opacity)} | style
    figures.scatter(ax, x, y, **style)


def smoother(ax: Axes, digest: Digest, x: str, y: str, scale: float = 1.0, **kind: Any) -> None:
    """Draw the `trend` of the random sample, which the extra rows in the tails would bend."""
    sampled = digest.sampled
    found = trend(digest[x][sampled], digest[y][sampled] / scale, **kind)
    band(ax, found.knots, found.lower, found.upper, figures.ACCENT)
    ax.plot(found.knots, found.heights, color=figures.ACCENT, linewidth=1.6, label="smoother")


def band(ax: Axes, x: Vector, lower: Vector, upper: Vector, colour: str) -> None:
    """Shade a smoother's band, which may be cut off: it does not widen the axes."""
    if len(x):
        outline = np.column_stack([np.r_[x, x[::-1]], np.r_[lower, upper[::-1]]])
        ax.add_artist(
            Polygon(outline, color=colour, alpha=0.2, linewidth=0, label="band", in_layout=False)
        )


def label_largest(
    ax: Axes, digest: Digest, x: Vector, y: Vector, count: int, *scores: Vector, **style: Any
) -> None:
    """Label the `count` rows of greatest magnitude in each of `scores` by their index."""
    ranked = [_largest(np.where(np.isnan(x + y), np.nan, score), digest, count) for score in scores]
    rows = list(dict.fromkeys(row for each in ranked for row in each))
    figures.label_points(ax, x[rows], y[rows], digest.rows.index[rows], **style)


def guide(ax: Axes, *, x: float | None = None, y: float | None = None, **style: Any) -> None:
    """Draw a quiet reference line across the axes, upright at `x` or level at `y`."""
    options: dict[str, Any] = {"color": figures.GUIDE, "linewidth": 0.8, "zorder": 0.9} | style
    if x is not None:
        ax.axvline(x, **options)
    if y is not None:
        ax.axhline(y, **options)


def remark(ax: Axes, digest: Digest, *remarks: str) -> None:
    """Say under the axes' title what the plot leaves out."""
    if digest.nobs > SAMPLE_SIZE:
        remarks = (f"{digest.nobs:,} rows, thinned where dense", *remarks)
    lines = textwrap.wrap("; ".join(filter(None, remarks)), _REMARK_WIDTH, max_lines=3)
    if lines:
        ax.annotate(
            "\n".join(map(figures.plain, lines)),
            (0.5, 1),
            xycoords="axes fraction",
            ha="center",
            va="top",
            fontsize="x-small",
            alpha=0.75,
            bbox={"facecolor": ax.get_facecolor(), "alpha": 0.8, "linewidth": 0, "pad": 1},
            xytext=(0, -2),
            textcoords="offset points",
            in_layout=False,
        )
        bottom, top = ax.get_ylim()
        ax.set_ylim(bottom, top + 0.05 * len(lines) * (top - bottom))


def _largest(score: Vector, digest: Digest, count: int) -> list[int]:
    sizes = np.abs(score)
    order = np.lexsort((digest.positions, -sizes))[:count]
    return [int(row) for row in order if sizes[row] > 0]
