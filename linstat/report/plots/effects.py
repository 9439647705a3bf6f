"""The plots of what each predictor does: coefficients, added variables and fitted curves."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from linstat.data.frames import listing
from linstat.exceptions import ArgumentError
from linstat.inference.plotting.added_variables import AddedVariable
from linstat.inference.plotting.effects import Curve, Effect
from linstat.inference.plotting.guides import trend
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.report import cells
from linstat.report.plots import clouds, figures

T = TypeVar("T")

_LONGEST_NAME = 40
_MOST_TICKS = 60
_LEVEL_WIDTH = 0.7


def draw_each(
    draw: Callable[[Axes, T], Figure], items: Sequence[T], ax: Axes | None, fig: Figure | None
) -> Figure:
    """Draw one item on `ax`, or each in its own panel of `fig`."""
    if ax is not None and (fig is not None or len(items) > 1):
        raise ArgumentError(
            "ax holds one panel: name one predictor to draw there, or else pass only fig."
        )
    if len(items) == 1 and fig is None:
        return draw(figures.axes(ax), items[0])
    panels = figures.panels(fig, len(items), 2 if len(items) in (2, 4) else 3)
    for panel, item in zip(panels, items, strict=True):
        figure = draw(panel, item)
    return figure


def coefficients(
    ax: Axes | None,
    names: Sequence[Any],
    values: Vector,
    ends: Matrix,
    alpha: float,
    scale: str = "Coefficient",
) -> Figure:
    """Plot each coefficient with its interval, the first at the top."""
    ax = figures.axes(ax, (6.4, float(np.clip(1.3 + 0.26 * len(names), 2.4, 12))))
    places, is_ratio = np.arange(len(names)), scale.startswith("exp")
    clouds.guide(ax, x=int(is_ratio))
    if is_ratio:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(
            "{x:g}"
            if np.nanmax(np.r_[ends.ravel(), values, 1])
            < 8 * np.nanmin(np.r_[ends.ravel(), values, 1])
            else ""
        )
    ax.hlines(places, ends[:, 0], ends[:, 1], color=figures.POINTS, linewidth=1.6)
    figures.scatter(ax, values, places, alpha=1)
    texts = [
        figures.plain(name, _LONGEST_NAME)
        + " (aliased)" * bool(np.isnan(value))
        + " (infinite)" * bool(np.isinf(value))
        for name, value in zip(names, values, strict=True)
    ]
    step = 1 + (len(names) - 1) // _MOST_TICKS
    ax.set_yticks(places[::step], texts[::step])
    ax.set_ylim(len(names) - 0.4, -0.6)
    has_intervals = np.isfinite(ends).any()
    title = f"Coefficients with {_level(alpha)} intervals" if has_intervals else "Coefficients"
    return figures.finish(ax, title, scale)


def event_study(
    ax: Axes | None,
    times: Vector,
    rows: Matrix,
    is_reference: Mask,
    names: tuple[str, str],
    alpha: float,
) -> Figure:
    """Plot `rows` of a coefficient and its interval along time. Hollow points are fixed at zero."""
    ax = figures.axes(ax, (6.4, 4.0))
    is_aliased = np.isnan(rows[:, 0])
    shown = ~(is_reference | is_aliased)
    clouds.guide(ax, y=0)
    ax.vlines(times[shown], rows[shown, 1], rows[shown, 2], color=figures.POINTS, linewidth=1.6)
    figures.scatter(ax, times[shown], rows[shown, 0], alpha=1)
    for label, fixed in (("reference", times[is_reference]), ("aliased", times[is_aliased])):
        ax.plot(fixed, 0 * fixed, "o", color=figures.POINTS, markerfacecolor="white", zorder=3)
        for time in fixed:
            ax.annotate(
                label,
                (time, 0),
                (0, 8),
                textcoords="offset points",
                ha="center",
                va="bottom",
                rotation=90,
                fontsize="small",
            )
    if not (times % 1).any():
        ax.locator_params(axis="x", integer=True)
    title = f"Coefficients with {_level(alpha)} intervals"
    return figures.finish(ax, title, names[0], f"Effect on {names[1]}")


def added_variable(ax: Axes, plot: AddedVariable, labels: int) -> Figure:
    """Plot the response against a term, both freed of the other columns."""
    digest = plot.digest
    x, y = digest[plot.x], digest[plot.y]
    clouds.guide(ax, x=0, y=0)
    clouds.points(ax, digest, plot.x, plot.y)
    span = np.array([min(x.min(), 0), 0, max(x.max(), 0)])
    ax.plot(span, plot.slope * span, color=figures.ACCENT, linewidth=1.6, label="fit")
    name = _short(plot.name)
    if plot.interval is None:
        fact, xlabel = "joint test", f"Contribution of {name} | others"
    else:
        fact, xlabel = f"slope {plot.slope:.4g}", f"{name} | others"
        _band(ax, span, np.outer(span, plot.interval), figures.ACCENT, 0.2, "confidence")
    test = f"{fact}, p = {cells.format_p_value(plot.pvalue)}".replace("= <", "< ")
    untested = "" if plot.interval is None else fact
    whitened = "both axes weighted as in the fit" * plot.whitened
    clouds.remark(ax, digest, untested if np.isnan(plot.pvalue) else test, whitened)
    clouds.label_largest(ax, digest, x, y, labels, digest["resid"], x * (plot.interval is not None))
    return figures.finish(
        ax, f"Added variable: {name}", xlabel, f"{_short(plot.response)} | others"
    )


def component_residual(ax: Axes, effect: Effect, labels: int, alpha: float, robust: bool) -> Figure:
    """Plot partial residuals, the fitted component with its band, and a smoother."""
    (curve,) = effect.curves
    handles, names = _draw(ax, effect, labels, predict=False), ["component", _level(alpha)]
    names[1] += " confidence"
    if effect.levels is None:
        # Smoothing the residuals alone keeps the smoother from flattening a curved component.
        x, resid, variance = (
            effect.digest[name][effect.digest.sampled] for name in ("x", "resid", "variance")
        )
        knots, *lines = trend(x, resid, weights=None if robust else 1 / variance, robust=robust)
        if len(knots):
            heights, lower, upper = (
                curve.value + np.interp(curve.x, knots, each, left=np.nan, right=np.nan)
                for each in lines
            )
            known = np.isfinite(heights)
            clouds.band(ax, curve.x[known], lower[known], upper[known], figures.PALETTE[2])
            style: dict[str, Any] = {"color": figures.PALETTE[2], "linestyle": "--"}
            handles += ax.plot(curve.x, heights, linewidth=1.6, label="smoother", **style)
            names.append("smoother")
    figures.legend(ax, handles, names, fontsize="x-small")
    name = _short(effect.name)
    return figures.finish(ax, f"Component + residual: {name}", name, "Partial residual")


def fit(ax: Axes, effect: Effect, labels: int, alpha: float) -> Figure:
    """Plot the fitted mean with its confidence and prediction bands, over the rows."""
    predicts = effect.curves[0].prediction is not None
    bands = (1 + predicts) * any(np.isfinite(each.confidence).any() for each in effect.curves)
    handles = _draw(ax, effect, labels, predict=predicts)[: len(effect.curves) + bands]
    names = ["fit"] if effect.by is None else [_short(curve.label) for curve in effect.curves]
    names += [f"{_level(alpha)} {effect.band}", f"{_level(alpha)} prediction"][:bands]
    figures.legend(ax, handles, names, fontsize="x-small")
    name, response = _short(effect.name), _short(effect.response)
    title = f"Fit along {name}" + (f", by {_short(effect.by)}" if effect.by else "")
    return figures.finish(
        ax, title, name, response + ", adjusted" * bool(effect.held and effect.adjusted)
    )


def _draw(ax: Axes, effect: Effect, labels: int, *, predict: bool) -> list[Artist]:
    """Draw the points and curves, and return the legend's handles for curves and bands."""
    digest, count = effect.digest, len(effect.curves)
    x, y, shown = digest["x"], digest["y"], digest.shown("x", "y")
    width = _LEVEL_WIDTH / count
    offsets = width * (np.arange(count) - (count - 1) / 2)
    if effect.levels is not None:
        jitter = np.random.default_rng(0).uniform(-0.35, 0.35, len(x))
        x = x + offsets[digest["curve"].astype(np.intp)] + width * jitter
        name_levels(ax, effect.levels)
    colours = [figures.ACCENT] if effect.by is None else figures.PALETTE[:count]
    faint = {"alpha": 0.45} if shown.sum() < 1000 else {}
    for number, (curve, colour) in enumerate(zip(effect.curves, colours, strict=True)):
        rows = shown & (digest["curve"] == number)
        clouds.scatter(
            ax,
            x[rows],
            y[rows],
            color=figures.POINTS if effect.by is None else colour,
            marker=figures.MARKERS[number],
            **faint,
        )
        if effect.levels is None:
            _line(ax, curve, colour, predict, figures.DASHES[number])
        else:
            _steps(ax, curve, curve.x + offsets[number], 0.9 * width, colour, predict)
    held = listing((f"{_short(name)} = {_value(value)}" for name, value in effect.held.items()), 3)
    clouds.remark(ax, digest, f"at {held}" * bool(held), *effect.remarks)
    clouds.label_largest(ax, digest, x, y, labels, digest["resid"])
    shade = figures.ACCENT if effect.by is None else figures.PALETTE[-1]
    handles: list[Artist] = [
        Line2D(
            [], [], color=colour, linewidth=1.6, linestyle=dashes if effect.levels is None else "-"
        )
        for colour, dashes in zip(colours, figures.DASHES, strict=False)
    ]
    opacities = (0.38, 0.1) if predict else (0.3,)
    return handles + [Patch(color=shade, alpha=each, linewidth=0) for each in opacities]


def _line(ax: Axes, curve: Curve, colour: str, predict: bool, dashes: str = "-") -> None:
    ax.plot(curve.x, curve.value, dashes, color=colour, linewidth=1.6, label="fit")
    _band(ax, curve.x, curve.confidence, colour, 0.3, label="confidence")
    if predict and curve.prediction is not None:
        _band(ax, curve.x, curve.prediction, colour, 0.1, label="prediction")


def _steps(ax: Axes, curve: Curve, x: Vector, width: float, colour: str, predict: bool) -> None:
    """Draw each level as a short flat stretch, with a gap before the next."""
    edges = (x[:, None] + [-width / 2, width / 2, np.nan]).ravel()
    value, confidence = np.repeat(curve.value, 3), np.repeat(curve.confidence, 3, axis=0)
    prediction = None if curve.prediction is None else np.repeat(curve.prediction, 3, axis=0)
    _line(ax, Curve(curve.label, edges, value, confidence, prediction), colour, predict)


def _band(ax: Axes, x: Vector, ends: Matrix, colour: str, opacity: float, label: str) -> None:
    lower, upper = ends.T
    ax.fill_between(x, lower, upper, color=colour, alpha=opacity, linewidth=0, label=label)


def name_levels(ax: Axes, levels: list[Any]) -> None:
    """Label the horizontal axis, on which the levels stand at 0, 1, 2 and so on."""
    step = 1 + (len(levels) - 1) // 25
    texts = [figures.plain(level, 18) for level in levels[::step]]
    crowded = len(texts) * max(map(len, texts)) > 32
    style: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(np.arange(len(levels))[::step], texts, **(style if crowded else {}))
    ax.set_xlim(-0.6, len(levels) - 0.4)


def _short(name: Any) -> str:
    return figures.shortened(name, _LONGEST_NAME)


def _value(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else _short(value)


def _level(alpha: float) -> str:
    return f"{100 * (1 - alpha):.10g}%"
