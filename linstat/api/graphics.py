"""statsmodels' regression plots, by their names and arguments there.

``exog_idx`` is the name or position of a column of the design. The methods of a fit, such as
``plot_added_variable`` and ``plot_fit``, also treat a factor or a spline as one thing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linstat import ported
from linstat.api.quantiles import quantiles
from linstat.arguments import check_choice, check_positive
from linstat.data.formula.lexing import quoted
from linstat.data.frames import Columns, as_frame, is_dask
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.digest import Digest, digest_sample
from linstat.inference.estimates import Estimates, critical
from linstat.inference.plotting.added_variables import added_variables, adjusted_pair
from linstat.inference.plotting.residuals import (
    ResidualRows,
    resid_name,
    studentised_columns,
    studentised_rows,
    visible_residuals,
)
from linstat.inference.terms import (
    aliased_error,
    as_list,
    check_panels,
    design_column,
    named_terms,
    response_name,
)
from linstat.inference.working import solution_of
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix
from linstat.models.least_squares.model import OLS
from linstat.results.base import sample_of
from linstat.results.linear import working_of
from linstat.results.normal import NormalResults
from linstat.results.wald import estimates_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = [
    "abline_plot",
    "influence_plot",
    "interaction_plot",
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
    """Plot the value of rank i among n against the quantile at ``(i - a) / (n + 1 - 2a)``.

    Parameters
    ----------
    data : array or Series
        Missing and infinite values are left out, and counted in the title.
    dist, distargs, loc, scale : optional
        A distribution from ``scipy.stats`` and its parameters; by default the standard normal.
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
    from linstat.api import plots

    pairs = quantiles(data, dist, (*distargs, loc, scale), a, fit=fit, line=line)
    return plots.qq(ax, pairs, plotkwargs)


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
    from linstat.api import plots

    span = None
    if model_results is not None:
        params = np.asarray(model_results.params)
        if len(params) != 2 or np.isnan(params).any():
            raise ArgumentError(
                "model_results must have just an intercept and a slope. Use fit.plot_fit() instead."
            )
        constant = working_of(_least_squares(model_results))[1].constant_columns
        if not constant:
            raise ArgumentError("model_results has no constant, so its coefficients are no line.")
        intercept, slope = params[constant[0]], params[1 - constant[0]]
        if ax is None:
            x = _digest(model_results, 1 - constant[0])["x"]
            span = np.array([x.min(), x.max()])
    line = None if intercept is None or slope is None else (intercept, slope)
    if line is None and (intercept is not None or slope is not None or horiz is vert is None):
        raise ArgumentError("Give intercept and slope, or model_results, horiz or vert.")
    return plots.abline(ax, line, span, horiz, vert, kwargs)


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
        studentised_rows(*working_of(fit)),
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
    from linstat.api import plots

    fit = _least_squares(results)
    rows, cutoff = _leverage_rows(*working_of(fit)), float(critical(alpha, np.inf))
    return plots.leverage_resid2(ax, rows, cutoff, _LABELS, kwargs)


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
    from linstat.api import plots

    fit, column = _partial_fit(endog, exog_i, exog_others, data, eval_env)
    (plot,) = added_variables(sample_of(fit), estimates_of(fit), column, 0.05)
    count = fit.nobs if fit.nobs <= _FEW_ROWS else _LABELS
    if not isinstance(obs_labels, bool | np.bool_):
        sample = sample_of(fit).attach(allow_missing=True, obs_labels=obs_labels)
        names = sample.rows("obs_labels").extras["obs_labels"][plot.digest.positions]
        plot = replace(plot, digest=replace(plot.digest, rows=plot.digest.rows.set_axis(names)))
    elif not obs_labels:
        count = 0
    styles = kwargs, label_kwargs or {}, title_kwargs or {}
    figure = plots.partial_regression(ax, plot, count, *styles)
    if not (ret_coords or result_object):
        return figure
    return PartRegressPlotResult(figure, adjusted_pair(sample_of(fit), estimates_of(fit), column))


def plot_partregress_grid(
    results: Any,
    exog_idx: Any = None,
    grid: tuple[int, int] | None = None,
    fig: "Figure | None" = None,
) -> "Figure":
    """Draw an added-variable plot for each design column, in a `grid` of (rows, columns)."""
    from linstat.report.plots import effects as effect_plots

    fit = _least_squares(results)
    plots = added_variables(sample_of(fit), estimates_of(fit), _columns(fit, exog_idx, []), 0.05)
    for ax, plot in zip(_panels(fig, len(plots), grid), plots, strict=True):
        figure = effect_plots.added_variable(ax, plot, 0)
    return figure


def plot_ccpr(results: Any, exog_idx: Any, ax: "Axes | None" = None) -> "Figure":
    """Plot ``coefficient * x + resid`` against the design column x."""
    from linstat.api import plots

    fit = _least_squares(results)
    column, name = _column(fit, exog_idx)
    return plots.ccpr(ax, _digest(fit, column), name, working_of(fit)[1].params()[column])


def plot_ccpr_grid(
    results: Any,
    exog_idx: Any = None,
    grid: tuple[int, int] | None = None,
    fig: "Figure | None" = None,
) -> "Figure":
    """Draw `plot_ccpr` for each design column but the constant, in a `grid` of (rows, columns)."""
    fit = _least_squares(results)
    columns = _columns(fit, exog_idx, working_of(fit)[1].constant_columns)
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
    from linstat.api import plots

    fit = _least_squares(results)
    column, name = _column(fit, exog_idx)
    truth = None if y_true is None else np.ravel(y_true).astype(np.float64)
    if truth is not None and len(truth) != fit.nobs:
        raise ArgumentError(f"y_true has {len(truth):,} values for {fit.nobs:,} fitted rows.")
    digest = _digest(fit, column, limits=vlines)
    return plots.fit(ax, digest, name, fit.model.endog_names, truth, kwargs)


def plot_regress_exog(results: Any, exog_idx: Any, fig: "Figure | None" = None) -> "Figure":
    """Draw the fit, residuals, added variable and partial residuals of one design column."""
    from linstat.api import plots
    from linstat.report.plots import effects as effect_plots
    from linstat.report.plots import figures

    fit = _least_squares(results)
    column, name = _column(fit, exog_idx)
    digest = _digest(fit, column, limits=True)
    (plot,) = added_variables(sample_of(fit), estimates_of(fit), column, 0.05)
    panels = figures.panels(fig, 4)
    plots.fit(panels[0], digest, name, fit.model.endog_names, None, {})
    plots.residuals_along(panels[1], digest, name)
    effect_plots.added_variable(panels[2], plot, 0)
    return plots.ccpr(panels[3], digest, name, plot.slope)


def interaction_plot(
    x: Any,
    trace: Any,
    response: Any,
    func: Any = "mean",
    ax: "Axes | None" = None,
    plottype: str = "b",
    xlabel: str | None = None,
    ylabel: str | None = None,
    colors: Any = None,
    markers: Any = None,
    linestyles: Any = None,
    legendloc: Any = "best",
    legendtitle: str | None = None,
    **kwargs: Any,
) -> "Figure":
    """Plot `func` of the response at each `x`, with a line for each level of `trace`.

    Lines that are not parallel show an interaction. The legend is beside the axes, whatever
    `legendloc` is. For adjusted means with intervals, use ``plot_means`` of a fit.
    """
    from linstat.api import plots

    kind = check_choice("plottype", plottype, ("b", "both", "l", "line", "s", "scatter"))[0]
    if not len(x) == len(trace) == len(response):
        raise DataError("x, trace and response must be equally long.")
    rows = pd.DataFrame({"x": x, "trace": trace, "y": response})
    table = rows.groupby(["x", "trace"], observed=True)["y"].agg(func).unstack()
    hidden = {"l": {"marker": ""}, "s": {"linestyle": ""}}.get(kind, {})
    styles = [kwargs | hidden for _ in table.columns]
    for key, values in (("color", colors), ("marker", markers), ("linestyle", linestyles)):
        if values is not None and len(values) != len(styles):
            raise ArgumentError(f"{key}s needs a value for each of the {len(styles)} traces.")
        for style, value in zip(styles, () if values is None else values, strict=False):
            style.setdefault(key, value)
    along, by, name = (getattr(each, "name", None) for each in (x, trace, response))
    height = f"{getattr(func, '__name__', func)} of {ylabel or name or 'response'}"
    labels = xlabel or along or "X", height, legendtitle or by or "Trace"
    return plots.interaction(ax, table, styles, labels)


def _least_squares(results: Any) -> NormalResults:
    if not isinstance(results, NormalResults):
        raise ArgumentError(
            f"This plot needs the fit of ols, wls, gls or mle, not {type(results).__name__}. "
            "Every regression's fit has plot_diagnostics()."
        )
    return results


def _column(fit: NormalResults, exog_idx: Any) -> tuple[int, str]:
    column = design_column(sample_of(fit).design, exog_idx)
    name = str(sample_of(fit).design.names[column])
    if np.isnan(working_of(fit)[1].params()[column]):
        raise aliased_error(name)
    return column, name


def _columns(fit: NormalResults, exog_idx: Any, skipped: list[int]) -> list[int]:
    if exog_idx is not None:
        return [_column(fit, each)[0] for each in as_list(exog_idx)]
    columns = np.setdiff1d(np.flatnonzero(~np.isnan(working_of(fit)[1].params())), skipped)
    check_panels(len(columns))
    return [int(column) for column in columns]


def _digest(fit: NormalResults, column: int, *, limits: bool = False) -> Digest:
    return _column_rows(sample_of(fit), estimates_of(fit), column, limits=limits)


def _panels(fig: "Figure | None", count: int, grid: tuple[int, int] | None) -> list["Axes"]:
    from linstat.report.plots import figures

    if grid is not None and (np.shape(grid) != (2,) or min(grid) < 1 or np.prod(grid) < count):
        raise ArgumentError(f"grid must be (rows, columns) with room for {count}, not {grid!r}.")
    return figures.panels(fig, count, 2 if grid is None else grid[1])


def _partial_fit(
    endog: Any, exog_i: Any, others: Any, data: Any, eval_env: int
) -> tuple[NormalResults, int]:
    """Return the regression on `others` and `exog_i`, and the design column of the latter."""
    if isinstance(others, list | tuple) and all(isinstance(each, str) for each in others):
        others = " + ".join(others) or "1"
    if data is None and any(isinstance(each, str) for each in (endog, exog_i, others)):
        raise ArgumentError("Names need data=, the frame that holds those columns.")
    if isinstance(others, str):
        return _from_formula(endog, exog_i, others, data, eval_env)
    endog, exog_i = (
        Columns(as_frame(data))[each] if isinstance(each, str) else each for each in (endog, exog_i)
    )
    return _from_arrays(endog, exog_i, others)


def _from_arrays(endog: Any, exog_i: Any, others: Any) -> tuple[NormalResults, int]:
    given = [others, exog_i] if np.size(others) else [exog_i]
    if len({len(each) for each in (endog, *given)}) > 1:
        raise DataError("endog, exog_i and exog_others must have the same number of rows.")
    labelled = pd.Series | pd.DataFrame
    index = next((each.index for each in (*given, endog) if isinstance(each, labelled)), None)
    *rest, focus = (
        pd.DataFrame(each, None if isinstance(each, labelled) else index) for each in given
    )
    if focus.shape[1] != 1:
        raise ArgumentError(f"exog_i must be one column, not {focus.shape[1]}.")
    parts = [*(each.add_prefix("other ") for each in rest), focus.rename(columns={0: "x"})]
    exog = pd.concat(parts, axis=1)
    return OLS(endog, exog, missing="drop").fit(), exog.shape[1] - 1


def _from_formula(
    endog: Any, exog_i: Any, others: str, data: Any, eval_env: int
) -> tuple[NormalResults, int]:
    pieces, frame = [], data if is_dask(data) else as_frame(data)
    for piece, default in ((endog, "endog"), (exog_i, "exog_i")):
        if not isinstance(piece, str):
            name = str(getattr(piece, "name", None) or default)
            frame = frame.copy(deep=False)
            frame[name] = piece
            piece = name if name.isidentifier() else quoted(name)
        pieces.append(piece)
    response, focus = pieces
    # statsmodels counts the plotting function's own frame.
    depth = max(eval_env - 1, 0)
    fit = OLS.from_formula(f"{response} ~ {others} + {focus}", frame, eval_env=depth).fit()
    terms = named_terms(sample_of(fit).design, focus)
    if len(terms) != 1 or terms[0].stop - terms[0].start != 1:
        raise ArgumentError(
            f"exog_i must be one column, and {focus!r} is not. For a factor or a spline, use "
            "fit.plot_added_variable()."
        )
    return fit, terms[0].start + sample_of(fit).design.intercept


def _leverage_rows(sample: Sample, solution: Solution) -> ResidualRows:
    """Digest the same columns for a plot of leverage against ``resid``, which is ranked."""
    measure, name = partial(studentised_columns, solution), resid_name(sample)
    digest = digest_sample(sample, measure, [("resid", "leverage")], ["resid"])
    return ResidualRows(digest, response_name(sample), name, name, rank=solution.rank)


def _column_rows(sample: Sample, estimates: Estimates, column: int, *, limits: bool) -> Digest:
    """Digest ``observed``, ``fitted``, ``resid`` and ``partial`` residuals along a design column.

    The column is ``x``. With `limits`, ``lower`` and ``upper`` bound 95% prediction intervals.
    """
    views = [("x", name) for name in ("observed", "fitted", "resid", "partial")]
    measure = partial(_along_column, estimates, column, limits)
    return digest_sample(sample, measure, views)


def _along_column(
    estimates: Estimates, column: int, limits: bool, block: Block
) -> dict[str, Matrix]:
    solution = solution_of(estimates)
    predictor = column - solution.basis.intercept
    x = block.x[:, predictor].copy() if predictor >= 0 else np.ones(len(block))
    fitted, resid = solution.fitted(block), visible_residuals(solution, block)
    columns = {"x": x, "observed": block.y, "fitted": fitted, "resid": resid}
    columns["partial"] = solution.params()[column] * x + resid
    if limits:
        mean = estimates.at(fitted, solution.unwhitened(block))
        noise = estimates.covariance.scale * block.whitener.variances()
        new = replace(mean, se=np.sqrt(mean.se**2 + noise))
        columns["lower"], columns["upper"] = new.intervals(0.05).T
    return columns


if not TYPE_CHECKING:
    __getattr__ = partial(ported.find, "graphics", asked=__name__)
