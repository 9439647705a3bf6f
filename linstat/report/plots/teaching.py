"""Plots of a model's mathematics: the hat matrix, densities, priors and a profile likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import special

from linstat.linalg.types import Vector
from linstat.report.plots import figures

_MOST_TICKS = 25


def hat_matrix(ax: Axes | None, hat: pd.DataFrame) -> Figure:
    """Draw the matrix with zero as white, red above it and blue below."""
    ax, values = figures.axes(ax, (5.8, 4.8)), hat.to_numpy()
    # A few high leverages would leave everything else white.
    sizes = np.abs(values)
    top = np.quantile(sizes[sizes >= 1e-12 * sizes.max()], 0.995)
    image = ax.imshow(values, cmap="RdBu_r", vmin=-top, vmax=top)
    beyond = "neither" if top >= 0.999 * sizes.max() else "both"
    ax.figure.colorbar(image, ax=ax, extend=beyond, label="Weight of the response in the fit")
    places = np.arange(len(hat))[:: 1 + (len(hat) - 1) // _MOST_TICKS]
    names = [figures.plain(name, 14) for name in hat.index[places]]
    ax.set_xticks(places, names, rotation=90)
    ax.set_yticks(places, names)
    return figures.finish(ax, f"Hat matrix, trace {np.trace(values):.4g}", "Response", "Fitted row")


def density(ax: Axes | None, title: str, name: Any, mean: float, sd: float, alpha: float) -> Figure:
    """Plot a normal density, shaded over its central ``1 - alpha``."""
    ax, reach = figures.axes(ax), -special.ndtri(alpha / 2)
    _bell(ax, mean, sd, figures.POINTS)
    band = ax.fill_between(*_heights(mean, sd, reach), color=figures.POINTS, alpha=0.25, lw=0)
    ends = f"{mean - reach * sd:.5g} to {mean + reach * sd:.5g}"
    figures.legend(ax, [band], [f"central {100 * (1 - alpha):g}%: {ends}"])
    ax.set_ylim(bottom=0)
    return figures.finish(ax, title, name, "Density")


def ellipse(
    ax: Axes | None,
    title: str,
    names: Sequence[Any],
    mean: Vector,
    sd: Vector,
    rho: float,
    alpha: float,
) -> Figure:
    """Plot the ellipse that holds ``1 - alpha`` of a normal pair, and the box of its intervals."""
    ax, turn = figures.axes(ax, (5.4, 4.8)), np.linspace(0, 2 * np.pi, 361)
    circle = np.cos([turn, turn - np.arccos(np.clip(rho, -1, 1))]) * np.sqrt(-2 * np.log(alpha))
    square = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) * special.ndtri(alpha / 2)
    outline, box = (mean[:, None] + sd[:, None] * each for each in (circle, square))
    ax.fill(*outline, color=figures.POINTS, alpha=0.15, linewidth=0)
    lines = ax.plot(*outline, color=figures.POINTS) + ax.plot(*box, "--", color=figures.GUIDE, lw=1)
    ax.plot(*mean, "o", color=figures.POINTS)
    level = f"{100 * (1 - alpha):g}%"
    figures.legend(ax, lines, [f"{level} together", f"{level} each"])
    return figures.finish(ax, title, *names)


def prior_and_posterior(ax: Axes, normals: tuple[Any, Vector, Vector]) -> Figure:
    """Plot two normal densities of a named coefficient, each given by its mean and deviation."""
    name, *pairs = normals
    colours = figures.ACCENT, figures.POINTS
    lines = [_bell(ax, mean, sd, colour) for (mean, sd), colour in zip(pairs, colours, strict=True)]
    lines[0].set_linestyle("--")
    figures.legend(ax, lines, ["prior", "posterior"])
    ax.set_ylim(bottom=0)
    return figures.finish(ax, figures.shortened(name, 40), "Coefficient", "Density")


def profile(
    ax: Axes | None, llf: pd.Series, power: float, interval: tuple[float, float], alpha: float
) -> Figure:
    """Plot the profile log-likelihood of a Box-Cox power."""
    ax = figures.axes(ax)
    ax.plot(llf.index, llf.to_numpy(), color=figures.POINTS)
    line = ax.axvline(power, color=figures.ACCENT, linewidth=1)
    low, high = np.clip(interval, llf.index[0], llf.index[-1])
    band = ax.axvspan(low, high, color=figures.ACCENT, alpha=0.15, linewidth=0)
    figures.legend(ax, [line, band], [f"power {power:.3g}", f"{100 * (1 - alpha):g}% interval"])
    return figures.finish(ax, "Box-Cox profile", "Power (0 is the logarithm)", "Log-likelihood")


def _heights(mean: float, sd: float, reach: float) -> tuple[Vector, Vector]:
    z = np.linspace(-reach, reach, 201)
    return mean + sd * z, np.exp(-(z**2) / 2) / (sd * np.sqrt(2 * np.pi))


def _bell(ax: Axes, mean: float, sd: float, colour: str) -> Line2D:
    return ax.plot(*_heights(mean, sd, 4), color=colour)[0]
