"""What working rows give: the hat matrix, influence, robust covariances and their plots."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from linstat.arguments import check_count, check_probability
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.inference.absorbed import refuse_absorbed, with_leverage
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.diagnostics.collinearity import inflation_table, warn_about_inflation
from linstat.inference.diagnostics.influence import Influence, hat_block, leverage, outlier_test
from linstat.inference.effects.prediction import Prediction, predict_with_intervals
from linstat.inference.estimates import Covariance, Estimates
from linstat.inference.plotting.added_variables import added_variables
from linstat.inference.plotting.effects import Effect, effects
from linstat.inference.plotting.residuals import ResidualRows, studentised_rows
from linstat.inference.working import working_rows
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Vector
from linstat.results.base import HatPlot
from linstat.results.wald import WaldResults, estimates_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class LinearResults(WaldResults, HatPlot):
    """A fit that is least squares on its working rows."""

    _hat_is_symmetric: ClassVar[bool] = False

    @property
    def scale(self) -> float:
        """The error variance at weight 1: ``RSS / (n - rank)``, or ``RSS / n`` for ``mle``."""
        return self._covariance.scale

    @derived
    def leverage(self) -> Any:
        """The diagonal of the whitened model's projection, which sums to the rank."""
        return self._hat_rows.per_row(partial(leverage, self._solution))

    @property
    def hat_matrix(self) -> Any:
        """The matrix H with ``fittedvalues = H @ y``, for up to 20,000 rows."""
        return hat_block(
            self._working,
            self._solution,
            slice(None),
            slice(None),
            "hat_matrix",
            self._hat_is_symmetric,
        )

    def hat_block(self, rows: Any, columns: Any = None) -> Any:
        """Return part of `hat_matrix`, however many rows were fitted.

        Parameters
        ----------
        rows, columns : list of index labels, boolean mask or slice
            A slice of whole numbers counts positions among the rows used. By default the columns
            are the rows.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
        >>> fit.hat_block([0, 200], [1, 201]).round(4).abs()
                1       201
        0    0.0066  0.0000
        200  0.0000  0.0081
        """
        columns = rows if columns is None else columns
        return hat_block(
            self._working, self._solution, rows, columns, "hat_block", self._hat_is_symmetric
        )

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, row_labels: Any = None
    ) -> Prediction:
        """Return predictions with intervals for their means and for new responses.

        At a row x of weight w, the mean has variance ``x' cov_params() x``, and a new response
        adds ``scale / w`` to that.

        Parameters
        ----------
        exog, transform
            As for `predict`.
        weights : column name, Series, array or number, optional
            The weights of new rows. By default, the column that the model's weights came from.
        row_labels : sequence, optional
            An index for the result.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
        >>> fit.get_prediction({"species": "Gentoo"}).conf_int(obs=True).round()
        array([[4163., 5989.]])
        """
        moments = partial(moments_of, self._estimates, self._predictor(exog))
        return predict_with_intervals(
            self._sample, moments, exog, transform=transform, weights=weights, row_labels=row_labels
        )

    def get_influence(self) -> Influence:
        """Return the influence of each row: studentised residuals, Cook's distance and the rest."""
        return Influence(self._hat_rows, self._solution)

    def outlier_test(
        self,
        method: str = "bonf",
        alpha: float = 0.05,
        labels: Any = None,
        order: bool = False,
        cutoff: float | None = None,
    ) -> Any:
        """Refer each externally studentised residual to t on ``df_resid - 1`` degrees of freedom.

        Parameters
        ----------
        method : str
            The adjustment for testing every row, as for `adjusted_differences` but not "tukey".
        alpha : float
            For ported code. No adjustment depends on it.
        labels : sequence, optional
            An index for the result.
        order : bool
            Put the largest residuals first.
        cutoff : float, optional
            Keep the rows whose adjusted p-value is below this.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value + capital", datasets.load("grunfeld")).fit()
        >>> fit.outlier_test(cutoff=0.05).columns.tolist()
        ['student_resid', 'unadj_p', 'bonf(p)']
        """
        return outlier_test(self._hat_rows, self._solution, method, alpha, labels, order, cutoff)

    def vif(self) -> pd.DataFrame:
        """Return how far correlation with the other terms inflates each term's variance.

        Returns
        -------
        DataFrame
            ``vif`` is ``1 / (1 - R^2)`` for one column, and Fox and Monette's generalisation for
            a term with ``df`` of them. ``se_factor``, ``vif ** (1 / (2 df))``, compares across
            terms: it is the inflation of a typical standard error.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ flipper_length_mm + species", datasets.load("penguins")).fit()
        >>> fit.vif().round(2)
                            vif  df  se_factor
        species            4.51   2       1.46
        flipper_length_mm  4.51   1       2.12
        """
        warn_about_inflation(self._design, self._solution)
        return inflation_table(self._design, self._solution)

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any
    ) -> Self:
        """Return the same fit under another covariance, whose ``cov_kwds`` are `kwargs`.

        As in statsmodels, `use_t` is by default that of this fit. CR2 uses t unless told not to.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value", datasets.load("grunfeld")).fit()
        >>> fit.get_robustcov_results("CR2", groups="firm").coef_table()["df"].round(1).tolist()
        [7.9, 2.0]
        """
        if not self._sample.in_memory and not self._sample.is_lazy:
            self._sample.rows("Another covariance")
        use_t = self.use_t if use_t is None and str(cov_type).upper() != "CR2" else use_t
        return replace(self, _covariance=self._other_covariance(cov_type, kwargs, use_t))

    def plot_resid_leverage(self, *, labels: int = 3, ax: "Axes | None" = None) -> "Figure":
        """Plot studentised residuals t against leverage h, with contours of Cook's distance.

        The distance is ``t**2 h / (rank (1 - h))``, and the `labels` greatest are named.
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.resid_leverage(ax, self._influence_rows(labels), labels)

    def plot_leverage(self, *, labels: int = 3, ax: "Axes | None" = None) -> "Figure":
        """Plot `leverage` row by row, with lines at its mean and at twice that.

        The `labels` greatest are named, unless the design is balanced.
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.leverage(ax, self._influence_rows(labels), labels)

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

        return residual_plots.influence(ax, self._influence_rows(labels), labels)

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
        plots = added_variables(self._working, self._estimates, term, alpha)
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
        another shape. Columns that interact with x are held at their median or commonest level.
        The arguments are those of `plot_fit`.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ bs(bill_length_mm, df=4)", datasets.load("penguins")).fit()
        >>> fit.plot_component_residual().axes[0].get_xlabel()
        'bill_length_mm'
        """
        from linstat.report.plots import effects as effect_plots

        _check(alpha, labels)
        refuse_absorbed(self._design, "plot_component_residual")
        plots = effects(self._working, self._estimates, variable, alpha)
        draw = partial(effect_plots.component_residual, labels=labels, alpha=alpha)
        return effect_plots.draw_each(draw, plots, ax, fig)

    def _effects_along(self, variable: Any, alpha: float, by: Any) -> list[Effect]:
        typical = self._typical_values
        plots = effects(self._working, self._estimates, variable, alpha, by=by, typical=typical)
        return list(map(self._on_response_scale, plots))

    def _on_response_scale(self, effect: Effect) -> Effect:
        return effect

    def _influence_rows(self, labels: int) -> ResidualRows:
        check_count("labels", labels, 0)
        return studentised_rows(self._hat_rows, self._solution)

    def _digest_residuals(self) -> ResidualRows:
        return studentised_rows(self._hat_rows, self._solution)

    @derived
    def _working(self) -> Sample:
        return working_rows(self._sample, self._rule)[0]

    @derived
    def _hat_rows(self) -> Sample:
        return with_leverage(self._working)

    def _other_covariance(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None
    ) -> Covariance:
        return covariance_of_fit(self._sample, self._rule, cov_type, cov_kwds, use_t)


def swept_of(fit: LinearResults) -> Sample:
    """Return the working rows, for a use that needs no leverage."""
    return fit._working  # noqa: SLF001


def working_of(fit: LinearResults) -> tuple[Sample, Solution]:
    """Return the rows on which a fit is least squares, and their solution."""
    return fit._hat_rows, estimates_of(fit).solution  # noqa: SLF001


def moments_of(
    estimates: Estimates, predict: Callable[[Block], Vector], block: Block
) -> tuple[Vector, Vector, float, Vector]:
    """Return the means, their variances, the error variance and the degrees of freedom."""
    means = estimates.at(predict(block), estimates.solution.unwhitened(block))
    return means.value, means.se**2, estimates.covariance.scale, means.df


def _check(alpha: float, labels: int) -> None:
    check_probability("alpha", alpha)
    check_count("labels", labels, 0)
