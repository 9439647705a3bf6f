"""The plots that every regression's results offer."""

from typing import TYPE_CHECKING

from linstat.arguments import check_count
from linstat.inference.plot_rows import ResidualRows, standardised_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from linstat.core.rule import Rule
    from linstat.data.sample import Sample


class ResidualPlots:
    """Plots of the residuals. Each reads the rows once, and draws a bounded number of them."""

    if TYPE_CHECKING:
        # Annotations that exist at run time would become saved fields.
        @property
        def _sample(self) -> Sample: ...

        @property
        def _rule(self) -> Rule: ...

    def plot_diagnostics(self, *, labels: int = 3, fig: "Figure | None" = None) -> "Figure":
        """Draw `plot_residuals`, `plot_qq`, `plot_scale_location` and a fourth panel.

        For least squares the fourth is `plot_resid_leverage`. For other fits it is the response
        against the fitted values, where shrinkage shows as a slope above one.

        Parameters
        ----------
        labels : int
            How many of the most extreme rows to label by their index, in each panel.
        fig : Figure, optional
            An empty figure, or one with four axes.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
        >>> [ax.get_title() for ax in fit.plot_diagnostics().axes]
        ['Residuals against fitted', 'Normal Q-Q', 'Scale-location', 'Residuals against leverage']
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.diagnostics(fig, self._residual_rows(labels), labels)

    def plot_residuals(self, *, labels: int = 3, ax: "Axes | None" = None) -> "Figure":
        """Plot ``sqrt(weight) * resid`` against the fitted values, with a lowess smoother.

        A bend in the smoother points to a missing term. The `labels` largest residuals are named.
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.residuals(ax, self._residual_rows(labels), labels)

    def plot_qq(self, *, labels: int = 3, ax: "Axes | None" = None) -> "Figure":
        """Plot the ordered, scaled residuals against normal quantiles.

        About 95% of normal samples lie wholly inside the envelope. Least squares studentises each
        residual; other fits divide by the root mean square. The `labels` largest are named.
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.qq(ax, self._residual_rows(labels), labels)

    def plot_scale_location(self, *, labels: int = 3, ax: "Axes | None" = None) -> "Figure":
        """Plot the square root of each scaled residual's size against the fitted values.

        A trend means that the variance changes with the mean. The `labels` largest are named.
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.scale_location(ax, self._residual_rows(labels), labels)

    def _residual_rows(self, labels: int) -> ResidualRows:
        check_count("labels", labels, 0)
        return self._digest_residuals()

    def _digest_residuals(self) -> ResidualRows:
        return standardised_rows(self._sample, self._rule)
