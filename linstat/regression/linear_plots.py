"""The plots that need leverage or standard errors."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linstat.arguments import check_choice, check_count, check_probability
from linstat.inference import choosing
from linstat.inference.added_variables import added_variables
from linstat.inference.effects import effects
from linstat.inference.plot_rows import ResidualRows, studentised_rows
from linstat.regression.linear import LinearResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class LinearPlots(LinearResults):
    """Leverage, influence, coefficient and partial plots. Bands follow the fit's covariance."""

    def plot_resid_leverage(self, *, labels: int = 3, ax: "Axes | None" = None) -> "Figure":
        """Plot studentised residuals t against leverage h, with contours of Cook's distance.

        The distance is ``t**2 h / (rank (1 - h))``, and the `labels` greatest are named.
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.resid_leverage(ax, self._residual_rows(labels), labels)

    def plot_leverage(self, *, labels: int = 3, ax: "Axes | None" = None) -> "Figure":
        """Plot `leverage` row by row, with lines at its mean and at twice that.

        The `labels` greatest are named, unless the design is balanced.
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.leverage(ax, self._residual_rows(labels), labels)

    def plot_influence(self, *, labels: int = 3, ax: "Axes | None" = None) -> "Figure":
        """Plot externally studentised residuals against leverage, with Cook's distance as area.

        Dashed lines mark residuals of 2 and twice the mean leverage. The `labels` greatest in
        each of the three measures are named.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("STACKLOSS ~ .", datasets.load("stackloss")).fit()
        >>> [text.get_text() for text in fit.plot_influence(labels=1).axes[0].texts]
        ['20', '16']
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.influence(ax, self._residual_rows(labels), labels)

    def plot_coefficients(
        self, alpha: float = 0.05, *, intercept: bool = False, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot each coefficient with its ``1 - alpha`` confidence interval.

        The constant, which usually dwarfs the rest, is drawn only with `intercept` or if alone.
        """
        from linstat.report.plots import effects as effect_plots

        ends, places = self._coefficients.intervals(alpha), np.arange(len(self._design.names))
        if not check_choice("intercept", intercept, (False, True)) and len(places) > 1:
            places = np.setdiff1d(places, choosing.constant_columns(self._rule.basis))
        names, values = self._design.index[places].tolist(), self._coefficients.value[places]
        return effect_plots.coefficients(ax, names, values, ends[places], alpha)

    def plot_added_variable(
        self,
        term: Any = None,
        *,
        alpha: float = 0.05,
        labels: int = 2,
        ax: "Axes | None" = None,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Plot the response against a term, each less its regression on the other columns.

        The line through the points has the term's coefficient as its slope, and leaves the fit's
        own residuals. A term of several columns, such as a factor or a spline, is plotted by its
        adjusted contribution to the fit, so its slope is 1. Both axes are whitened.

        Parameters
        ----------
        term : name, position or list of them, optional
            A term, a coefficient, or a column of the frame. By default, a panel for every term.
        alpha : float
            The wedge holds the slopes in the coefficient's ``1 - alpha`` interval.
        labels : int
            How many of the largest residuals, and of the farthest points, to name.
        ax, fig : optional
            Axes for one panel, or a figure for any number.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ flipper_length_mm + species", datasets.load("penguins")).fit()
        >>> [ax.get_xlabel() for ax in fit.plot_added_variable().axes]
        ['Contribution of species | others', 'flipper_length_mm | others']
        """
        from linstat.report.plots import effects as effect_plots

        _check(alpha, labels)
        plots = added_variables(self._sample, self._estimates, term, alpha)
        draw = partial(effect_plots.added_variable, labels=labels)
        return effect_plots.draw_each(draw, plots, ax, fig)

    def plot_component_residual(
        self,
        variable: Any = None,
        *,
        alpha: float = 0.05,
        labels: int = 3,
        ax: "Axes | None" = None,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Plot the partial residuals ``f(x) - mean f(x) + resid`` against a column x of the frame.

        The component f sums every term made from x. A smoother that strays from it suggests
        another shape. Columns that interact with x are held as in `plot_fit`, whose arguments
        these are.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ bs(bill_length_mm, df=4)", datasets.load("penguins")).fit()
        >>> fit.plot_component_residual().axes[0].get_xlabel()
        'bill_length_mm'
        """
        from linstat.report.plots import effects as effect_plots

        _check(alpha, labels)
        plots = effects(self._sample, self._estimates, variable, alpha, centred=True)
        draw = partial(effect_plots.component_residual, labels=labels, alpha=alpha)
        return effect_plots.draw_each(draw, plots, ax, fig)

    def plot_fit(
        self,
        variable: Any = None,
        *,
        by: Any = None,
        alpha: float = 0.05,
        labels: int = 3,
        ax: "Axes | None" = None,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Plot the fitted mean along a column of the frame, with the bands of `get_prediction`.

        Other columns are held at their median or commonest level. Each point is the curve plus
        that row's residual, which is the response itself if no column is held.

        Parameters
        ----------
        variable : name, position or list of them, optional
            A column of the frame, or a term or coefficient made from one. By default, a panel
            for every column that the model uses.
        by : name, optional
            Another of those columns, to draw a curve for each of its (at most eight) values.
        alpha : float
            The bands have level ``1 - alpha`` at each point.
        labels : int
            How many of the largest residuals to name.
        ax, fig : optional
            Axes for one panel, or a figure for any number.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ flipper_length_mm * species", datasets.load("penguins")).fit()
        >>> fit.plot_fit("flipper_length_mm", by="species").axes[0].get_title()
        'Fit along flipper_length_mm, by species'
        """
        from linstat.report.plots import effects as effect_plots

        _check(alpha, labels)
        plots = effects(self._sample, self._estimates, variable, alpha, by=by)
        draw = partial(effect_plots.fit, labels=labels, alpha=alpha)
        return effect_plots.draw_each(draw, plots, ax, fig)

    def _digest_residuals(self) -> ResidualRows:
        return studentised_rows(self._sample, self._rule)


def _check(alpha: float, labels: int) -> None:
    check_probability("alpha", alpha)
    check_count("labels", labels, 0)
