"""What working rows give: the hat matrix, exact deletion measures, and plots of each term."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from linstat.arguments import check_count, check_probability
from linstat.data.labelled import Frame
from linstat.data.sample import Sample
from linstat.inference.absorbed import refuse_absorbed
from linstat.inference.diagnostics.influence import Influence, hat_block, leverage, outlier_test
from linstat.inference.plotting.added_variables import added_variables
from linstat.inference.plotting.effects import Effect, effects
from linstat.inference.plotting.residuals import ResidualRows, studentised_rows
from linstat.linalg.block import RowFunction
from linstat.linalg.solution import Solution
from linstat.results.base import HatPlot
from linstat.results.wald import WaldResults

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

    @property
    def hat_matrix(self) -> Frame:
        """The matrix H with ``fittedvalues = H @ y``, for up to 20,000 rows."""
        return hat_block(
            self._working,
            self._solution,
            slice(None),
            slice(None),
            "hat_matrix",
            self._hat_is_symmetric,
        )

    def hat_block(self, rows: Any, columns: Any = None) -> Frame:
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

    def outlier_test(
        self,
        method: str = "bonf",
        alpha: float = 0.05,
        labels: Any = None,
        order: bool = False,
        cutoff: float | None = None,
    ) -> Frame:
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
        term : str, position or list of them, optional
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
        draw = partial(
            effect_plots.component_residual,
            labels=labels,
            alpha=alpha,
            robust=self._noise is not None,
        )
        return effect_plots.draw_each(draw, plots, ax, fig)

    def _effects_along(self, variable: Any, alpha: float, by: Any) -> list[Effect]:
        typical = self._typical_values
        plots = effects(self._working, self._estimates, variable, alpha, by=by, typical=typical)
        return list(map(self._on_response_scale, plots))

    def _on_response_scale(self, effect: Effect) -> Effect:
        return effect

    def _influence(self) -> Influence:
        return Influence(self._hat_rows, self._solution)

    def _leverage(self) -> RowFunction:
        return partial(leverage, self._solution)

    def _digest_influence(self) -> ResidualRows:
        return studentised_rows(self._hat_rows, self._solution)

    def _digest_residuals(self) -> ResidualRows:
        return studentised_rows(self._hat_rows, self._solution)


def working_of(fit: LinearResults) -> tuple[Sample, Solution]:
    """Return the rows on which a fit is least squares, and their solution."""
    return fit._hat_rows, fit._solution  # noqa: SLF001


def _check(alpha: float, labels: int) -> None:
    check_probability("alpha", alpha)
    check_count("labels", labels, 0)
