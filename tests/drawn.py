"""Reading back what a plot drew."""

import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.collections import PathCollection


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def points(ax):
    clouds = [each for each in ax.collections if isinstance(each, PathCollection)]
    return np.vstack([np.ma.filled(cloud.get_offsets(), np.nan) for cloud in clouds])


def texts(ax):
    return [text.get_text() for text in ax.texts]


def curves(ax, label="fit"):
    return [line.get_xydata() for line in ax.lines if line.get_label() == label]


def band(ax, label, x):
    """Return the lower and upper edge of a band at each x."""
    (shape,) = [each for each in ax.collections if each.get_label() == label]
    corners = np.vstack([path.vertices for path in shape.get_paths()])
    heights = [corners[corners[:, 0] == at, 1] for at in x]
    return np.array([[each.min(), each.max()] for each in heights])
