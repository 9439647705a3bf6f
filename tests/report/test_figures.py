from itertools import combinations

import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from linstat import ArgumentError
from linstat.report.plots import figures


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("size", [(6, 4), (3, 2.5)])
def test_labels_of_one_spot_do_not_overlap_at_any_size(size):
    ax = figures.axes()
    figures.scatter(ax, [0, 1], [0, 1])
    figures.label_points(ax, np.ones(4), np.ones(4), [f"first {i}" for i in range(4)])
    figures.label_points(ax, np.ones(3), np.ones(3), [f"then {i}" for i in range(3)])
    ax.figure.set_size_inches(size)
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts if text.get_visible()]
    assert len(boxes) == 7
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.bbox.contains(*box.p0) and ax.bbox.contains(*box.p1) for box in boxes)


@pytest.mark.parametrize("name", ["$5%&_#^{$", r"\$a$ $", "_hidden", r"$\bad$"])
def test_labels_are_drawn_literally(name, monkeypatch):
    ax = figures.axes()
    cloud = figures.scatter(ax, [0, 1], [0, 1])
    figures.legend(ax, [cloud], [name])
    figures.label_points(ax, [0], [0], [name])
    canvas = figures.finish(ax, name, name, name).canvas
    drawn = []

    def record(self, gc, x, y, text, prop, angle, ismath=False, mtext=None):
        drawn.append((text, ismath))

    monkeypatch.setattr(type(canvas.get_renderer()), "draw_text", record)
    canvas.draw()
    assert drawn.count((name, False)) == 5


def test_the_callers_axes_and_figure_are_used():
    figure = Figure()
    inner = figure.subfigures(1, 2)[0]
    made = figures.panels(inner, 3)
    assert figures.panels(inner, 3) == made
    assert figures.finish(figures.axes(made[0])) is figure
    assert plt.get_fignums() == []


def test_the_wrong_kind_of_target_is_refused():
    figure, pair = plt.subplots(2)
    with pytest.raises(ArgumentError, match="one matplotlib Axes"):
        figures.axes(pair)
    with pytest.raises(ArgumentError, match="matplotlib Figure"):
        figures.panels(pair[0], 4)
    with pytest.raises(ArgumentError, match="4 panels, but fig has 2"):
        figures.panels(figure, 4)


@pytest.mark.parametrize(("backend", "left_open"), [("inline", 0), ("agg", 1)])
def test_a_figure_shown_as_a_value_is_not_left_for_the_end_of_the_cell(
    backend, left_open, monkeypatch
):
    figure = figures.finish(figures.axes())
    assert len(plt.get_fignums()) == 1
    monkeypatch.setattr("matplotlib.get_backend", lambda: backend)
    figure._repr_mimebundle_(include=None, exclude=None)
    assert len(plt.get_fignums()) == left_open
