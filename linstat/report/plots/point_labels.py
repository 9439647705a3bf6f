"""Placing the labels of points so that they do not cover each other."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.text import Annotation
from matplotlib.transforms import IdentityTransform

from linstat.linalg.types import Matrix, Vector

# Candidate places: twelve directions, sideways first, at each of these gaps (in points).
_ANGLES = np.radians([0, 180, 90, 270, 30, 150, 330, 210, 60, 120, 300, 240])
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_GAPS = np.array([3.5, 10, 17, 25, 35, 48, 64, 84, 110])
_MOST_MARKERS = 2000


class PointLabels(Artist):
    """Moves `texts` to free places just before they are drawn, and ties far ones to their points.

    A label for which no free place is left is hidden.
    """

    zorder = 2.9  # Just below text.

    def __init__(self, ax: Axes, colour: str) -> None:
        super().__init__()
        self.texts: list[Annotation] = []
        self._ax = ax
        self._colour = colour
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        """Place the labels for this renderer's size and resolution."""
        ax = self._ax
        point = float(np.asarray(renderer.points_to_pixels(1.0)))
        anchors = ax.transData.transform(np.reshape([text.xy for text in self.texts], (-1, 2)))
        markers = self._markers()
        fixed = [text for text in ax.texts if text not in self.texts] + [ax.get_legend()]
        taken = [each.get_window_extent(renderer).extents for each in fixed if each is not None]
        frame = ax.bbox.extents
        gaps = np.repeat(_GAPS, len(_DIRECTIONS))
        directions = np.tile(_DIRECTIONS, (len(_GAPS), 1))
        leaders = []
        for text, anchor in zip(self.texts, anchors, strict=True):
            text.set_visible(True)
            half = np.array(text.get_window_extent(renderer).size) / 2 + 0.5 * point
            tips = anchor + directions * gaps[:, None] * point
            centres = tips + half * directions / np.abs(directions).max(axis=1, keepdims=True)
            boxes = np.hstack([centres - half, centres + half])
            free = (boxes[:, :2] >= frame[:2]).all(axis=1) & (boxes[:, 2:] <= frame[2:]).all(axis=1)
            free &= _overlaps(boxes, np.reshape(taken, (-1, 4))) == 0
            if not free.any():
                text.set_visible(False)
                continue
            covered = _overlaps(boxes, _squares(markers, 2 * point))
            covered_anchors = _overlaps(boxes, _squares(anchors, 3 * point))
            cost = gaps + 9 * np.log2(1 + covered) + 40 * covered_anchors
            best = int(np.argmin(np.where(free, cost, np.inf)))
            text.xyann = tuple((centres[best] - anchor) / point)
            taken.append(boxes[best])
            if gaps[best] > _GAPS[0]:
                leaders.append([anchor + 2 * point * directions[best], tips[best]])
        lines = LineCollection(
            np.reshape(leaders, (-1, 2, 2)).tolist(),
            colors=self._colour,
            linewidths=0.6,
            transform=IdentityTransform(),
        )
        lines.set_figure(ax.figure)
        lines.draw(renderer)

    def _markers(self) -> Matrix:
        """Return the pixels of the plotted points, thinned where they are many."""
        clouds = [each for each in self._ax.collections if isinstance(each, PathCollection)]
        offsets = [np.asarray(cloud.get_offsets()) for cloud in clouds]
        thinned = [each[:: 1 + len(each) // _MOST_MARKERS] for each in offsets]
        return self._ax.transData.transform(np.vstack([np.empty((0, 2)), *thinned]))


def _squares(centres: Matrix, radius: float) -> Matrix:
    return np.hstack([centres - radius, centres + radius])


def _overlaps(boxes: Matrix, others: Matrix) -> Vector:
    """Count the `others` that each box meets. A box is (left, bottom, right, top)."""
    left, bottom, right, top = boxes.T[:, :, None]
    meets = (left < others[:, 2]) & (right > others[:, 0])
    meets &= (bottom < others[:, 3]) & (top > others[:, 1])
    counts: Vector = meets.sum(axis=1)
    return counts
