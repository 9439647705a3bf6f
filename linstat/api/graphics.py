"""statsmodels' regression plots, by their names and arguments there.

``exog_idx`` is the name or position of a column of the design. The methods of a fit, such as
``plot_added_variable`` and ``plot_fit``, also treat a factor or a spline as one thing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linstat.arguments import check_positive
from linstat.exceptions import ArgumentError
from linstat.inference import choosing
from linstat.inference.added_variables import added_variables, adjusted_pair
from linstat.inference.digest import Digest
from linstat.inference.plot_rows import column_rows, leverage_rows, studentised_rows
from linstat.inference.quantiles import quantiles
from linstat.inference.tails import critical
from linstat.regression.linear import LinearResults
from linstat.regression.partial_fit import partial_fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = [
    "abline_plot",
    "influence_plot",
    "plot_ccpr",
    "plot_ccpr_grid",
    "plot_fit",
    "plot_leverage_resid2",
    "plot_partregress",
    "plot_partregress_grid",
    "plot_regress_exog",
    "qqplot",
]

# Rows named for each measure. Up to _FEW_ROWS, plot_partregress names them all.
_LABELS, _FEW_ROWS = 10, 60


class PartRegressPlotResult(NamedTuple):
    """The figure, and the x and y of every row."""

    fig: "Figure"
    coords: tuple[Any, Any]


def qqplot(
    data: Any,
    dist: Any = None,
    distargs: Sequence[float] = (),
    a: float = 0,
    loc: float = 0,
    scale: float = 1,
    fit: bool = False,
    line: str | None = None,
    ax: "Axes | None" = None,
    **plotkwargs: Any,
) -> "Figure":
    """Plot the value of rank i among n against a law's quantile at ``(i - a) / (n + 1 - 2a)``.

    Parameters
    ----------
    data : array or Series
        Missing and infinite values are left out, and counted in the title.
    dist, distargs, loc, scale : optional
        A law from ``scipy.stats`` and its parameters; by default the standard normal.
    a : float
        The offset of the plotting positions.
    fit : bool
        Estimate the parameters, and standardise the data by them.
    line : {None, "45", "s", "r", "q"}
        The diagonal, or a line from the mean and deviation, least squares, or the quartiles.
    ax, **plotkwargs : optional
        Where to draw, and the style of the markers.

    Examples
    --------
    >>> qqplot([3.0, 1.0, 2.0]).axes[0].lines[0].get_xydata().round(2).tolist()
    [[-0.67, 1.0], [0.0, 2.0], [0.67, 3.0]]
    """
    from linstat.report import ported_plots

    pairs = quantiles(data, dist, (*distargs, loc, scale), a, fit=fit, line=line)
    return ported_plots.qq(ax, pairs, plotkwargs)


def abline_plot(
    intercept: float | None = None,
    slope: float | None = None,
    horiz: float | None = None,
    vert: float | None = None,
    model_results: Any = None,
    ax: "Axes | None" = None,
    **kwargs: Any,
) -> "Figure":
    """Draw ``intercept + slope * x``, or a fit's line, and lines at `horiz` and `vert`."""
    from linstat.report import ported_plots

    span = None
    if model_results is not None:
        params = np.asarray(model_results.params)
        if len(params) != 2 or np.isnan(params).any():
            raise ArgumentError(
                "model_results must have just an intercept and a slope. Use fit.plot_fit() instead."
            )
        constant = choosing.constant_columns(_least_squares(model_results)._rule.basis)
        if not constant:
            raise ArgumentError("model_results has no constant, so its coefficients are no line.")
        intercept, slope = params[constant[0]], params[1 - constant[0]]
        if ax is None:
            x = _digest(model_results, 1 - constant[0])["x"]
            span = np.array([x.min(), x.max()])
    line = None if intercept is None or slope is None else (intercept, slope)
    if line is None and (intercept is not None or slope is not None or horiz is vert is None):
        raise ArgumentError("Give intercept and slope, or model_results, horiz or vert.")
    return ported_plots.abline(ax, line, span, horiz, vert, kwargs)


def influence_plot(
    results: Any,
    external: bool = True,
    alpha: float = 0.05,
    criterion: str = "cooks",
    size: float = 48,
    plot_alpha: float = 0.75,
    ax: "Axes | None" = None,
    **kwargs: Any,
) -> "Figure":
    """Plot studentised residuals against leverage, with "cooks" or "dffits" as the area.

    Residuals significant at `alpha`, and leverages above twice the mean, are labelled: the ten
    greatest of each. The largest bubble is `size` points wide.
    """
    from linstat.report.plots import residuals as residual_plots

    fit = _least_squares(results)
    area = {"coo": "cooks", "dff": "dffits"}.get(str(criterion).lower()[:3])
    if area is None:
        raise ArgumentError(f"criterion must be 'cooks' or 'dffits', not {criterion!r}.")
    return residual_plots.influence(
        ax,
        studentised_rows(fit._sample, fit._rule),
        _LABELS,
        y="external" if external else "scaled",
        area=area,
        cutoff=float(critical(alpha, fit.df_resid or np.inf)),
        largest=check_positive("size", size) ** 2,
        alpha=plot_alpha,
        **kwargs,
    )


def plot_leverage_resid2(
    results: Any, alpha: float = 0.05, ax: "Axes | None" = None, **kwargs: Any
) -> "Figure":
    """Plot leverage against squared standardised residuals, labelled as `influence_plot` is."""
    from linstat.report import ported_plots

    fit = _least_squares(results)
    rows, cutoff = leverage_rows(fit._sample, fit._rule), float(critical(alpha, np.inf))
    return ported_plots.leverage_resid2(ax, rows, cutoff, _LABELS, kwargs)


def plot_partregress(
    endog: Any,
    exog_i: Any,
    exog_others: Any,
    data: Any = None,
    title_kwargs: Mapping[str, Any] | None = None,
    obs_labels: Any = True,
    label_kwargs: Mapping[str, Any] | None = None,
    ax: "Axes | None" = None,
    ret_coords: bool = False,
    eval_env: int = 1,
    *,
    result_object: bool | None = None,
    **kwargs: Any,
) -> "Figure | PartRegressPlotResult":
    """Plot `endog` against `exog_i`, each less its regression on `exog_others`.

    Each is an array, or a piece of a formula over `data`; only a formula adds a constant.
    `obs_labels` is True for the index, False, or a label for each row. With `ret_coords` or
    `result_object` the result is ``(figure, (x, y))``.

    Examples
    --------
    >>> from linstat import datasets
    >>> data = datasets.load("stackloss")
    >>> plot_partregress("STACKLOSS", "AIRFLOW", ["WATERTEMP"], data).axes[0].get_xlabel()
    'e(AIRFLOW | X)'
    """
    from linstat.report import ported_plots

    fit, column = partial_fit(endog, exog_i, exog_others, data, eval_env)
    (plot,) = added_variables(fit._sample, fit._estimates, column, 0.05)
    count = fit.nobs if fit.nobs <= _FEW_ROWS else _LABELS
    if not isinstance(obs_labels, bool | np.bool_):
        sample = fit._sample.attach(allow_missing=True, obs_labels=obs_labels)
        names = sample.rows("obs_labels").extras["obs_labels"][plot.digest.positions]
        plot = replace(plot, digest=replace(plot.digest, rows=plot.digest.rows.set_axis(names)))
    elif not obs_labels:
        count = 0
    styles = kwargs, label_kwargs or {}, title_kwargs or {}
    figure = ported_plots.partial_regression(ax, plot, count, *styles)
    if not (ret_coords or result_object):
        return figure
    return PartRegressPlotResult(figure, adjusted_pair(fit._sample, fit._estimates, column))


def plot_partregress_grid(
    results: Any,
    exog_idx: Any = None,
    grid: tuple[int, int] | None = None,
    fig: "Figure | None" = None,
) -> "Figure":
    """Draw an added-variable plot for each design column, in a `grid` of (rows, columns)."""
    from linstat.report.plots import effects as effect_plots

    fit = _least_squares(results)
    plots = added_variables(fit._sample, fit._estimates, _columns(fit, exog_idx, []), 0.05)
    for ax, plot in zip(_panels(fig, len(plots), grid), plots, strict=True):
        figure = effect_plots.added_variable(ax, plot, 0)
    return figure


def plot_ccpr(results: Any, exog_idx: Any, ax: "Axes | None" = None) -> "Figure":
    """Plot ``coefficient * x + resid`` against the design column x."""
    from linstat.report import ported_plots

    fit = _least_squares(results)
    column, name = _column(fit, exog_idx)
    return ported_plots.ccpr(ax, _digest(fit, column), name, fit._rule.params()[column])


def plot_ccpr_grid(
    results: Any,
    exog_idx: Any = None,
    grid: tuple[int, int] | None = None,
    fig: "Figure | None" = None,
) -> "Figure":
    """Draw `plot_ccpr` for each design column but the constant, in a `grid` of (rows, columns)."""
    fit = _least_squares(results)
    columns = _columns(fit, exog_idx, choosing.constant_columns(fit._rule.basis))
    for ax, column in zip(_panels(fig, len(columns), grid), columns, strict=True):
        figure = plot_ccpr(fit, column, ax)
    return figure


def plot_fit(
    results: Any,
    exog_idx: Any,
    y_true: Any = None,
    ax: "Axes | None" = None,
    vlines: bool = True,
    **kwargs: Any,
) -> "Figure":
    """Plot the response, the fitted values and any `y_true` against a design column.

    With `vlines`, each row gets its 95% prediction interval.
    """
    from linstat.report import ported_plots

    fit = _least_squares(results)
    column, name = _column(fit, exog_idx)
    truth = None if y_true is None else np.ravel(y_true).astype(np.float64)
    if truth is not None and len(truth) != fit.nobs:
        raise ArgumentError(f"y_true has {len(truth):,} values for {fit.nobs:,} fitted rows.")
    digest = _digest(fit, column, limits=vlines)
    return ported_plots.fit(ax, digest, name, fit.model.endog_names, truth, kwargs)


def plot_regress_exog(results: Any, exog_idx: Any, fig: "Figure | None" = None) -> "Figure":
    """Draw the fit, residuals, added variable and partial residuals of one design column."""
    from linstat.report import ported_plots
    from linstat.report.plots import effects as effect_plots
    from linstat.report.plots import figures

    fit = _least_squares(results)
    column, name = _column(fit, exog_idx)
    digest = _digest(fit, column, limits=True)
    (plot,) = added_variables(fit._sample, fit._estimates, column, 0.05)
    panels = figures.panels(fig, 4)
    ported_plots.fit(panels[0], digest, name, fit.model.endog_names, None, {})
    ported_plots.residuals_along(panels[1], digest, name)
    effect_plots.added_variable(panels[2], plot, 0)
    return ported_plots.ccpr(panels[3], digest, name, plot.slope)


def _least_squares(results: Any) -> LinearResults:
    if not isinstance(results, LinearResults):
        raise ArgumentError(
            f"This plot needs the fit of ols, wls, gls or mle, not {type(results).__name__}. "
            "Every regression's fit has plot_diagnostics()."
        )
    return results


def _column(fit: LinearResults, exog_idx: Any) -> tuple[int, str]:
    column = choosing.design_column(fit._design, exog_idx)
    name = str(fit._design.names[column])
    if np.isnan(fit._rule.params()[column]):
        raise choosing.aliased_error(name)
    return column, name


def _columns(fit: LinearResults, exog_idx: Any, skipped: list[int]) -> list[int]:
    if exog_idx is not None:
        return [_column(fit, each)[0] for each in choosing.as_list(exog_idx)]
    columns = np.setdiff1d(np.flatnonzero(~np.isnan(fit._rule.params())), skipped)
    choosing.check_panels(len(columns))
    return [int(column) for column in columns]


def _digest(fit: LinearResults, column: int, *, limits: bool = False) -> Digest:
    return column_rows(fit._sample, fit._estimates, column, limits=limits)


def _panels(fig: "Figure | None", count: int, grid: tuple[int, int] | None) -> list["Axes"]:
    from linstat.report.plots import figures

    if grid is not None and (np.shape(grid) != (2,) or min(grid) < 1 or np.prod(grid) < count):
        raise ArgumentError(f"grid must be (rows, columns) with room for {count}, not {grid!r}.")
    return figures.panels(fig, count, 2 if grid is None else grid[1])
