"""Leverage, influence and checks of assumptions, for any regression."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from linstat.arguments import check_count, check_probability, listed
from linstat.data.labelled import Values
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.inference.diagnostics.assumptions import CURVED, NOT_NORMAL, Check, checks_table
from linstat.inference.diagnostics.auxiliary import checked_lags
from linstat.inference.diagnostics.curvature import gam_advice
from linstat.inference.diagnostics.influence import Influence
from linstat.inference.diagnostics.one_step import Hat, OneStepInfluence
from linstat.inference.diagnostics.residual_checks import ResidualChecks
from linstat.inference.plotting.residuals import ResidualRows, one_step_rows
from linstat.linalg.block import RowFunction
from linstat.results.base import RegressionResults
from linstat.results.effects import AverageMethods

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class DiagnosticMethods(RegressionResults):
    """Results that supply a `Hat`, and a list of checks."""

    @derived
    def leverage(self) -> Values:
        """How far each row can pull its own fitted value. The sum is the rank, or the effective df.

        For least squares it is the diagonal of the whitened model's projection.
        """
        return self._hat_rows.per_row(self._leverage())

    def get_influence(self) -> Influence | OneStepInfluence:
        """Return the influence of each row: studentised residuals, Cook's distance and the rest."""
        return self._influence()

    def check_assumptions(self, alpha: float = 0.05, nlags: int | None = None) -> pd.DataFrame:
        """Test what this family assumes: the shape of the mean, the variance, and the rest.

        The tests take the rows, or the random effects, as independent. For least squares they are
        the classical ones, on the whitened residuals in the order of the rows; where a test's
        chi-squared distribution does not suit the design, its p-value is simulated on that design.

        Parameters
        ----------
        alpha : float
            An assumption is "doubtful" if its test has a p-value below this.
        nlags : int, optional
            Lags in the Breusch-Godfrey test; by default a fifth of the rows, up to 10.

        Returns
        -------
        DataFrame
            A row for each test: ``assumption``, ``statistic``, ``pvalue``, ``verdict``, ``advice``.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value + capital", datasets.load("grunfeld")).fit()
        >>> fit.check_assumptions().loc["Breusch-Pagan", ["verdict", "advice"]].tolist()
        ['doubtful', "use cov_type='HC3', or wls"]
        """
        self._require("check_assumptions")
        alpha, lags = check_probability("alpha", alpha), checked_lags(nlags, self.nobs)
        checks = self._checks(lags)
        for at, check in enumerate(checks):
            if check.advice == CURVED and check.pvalue < alpha:
                checks[at] = check._replace(advice=self._curvature_advice)
        return checks_table(checks, alpha)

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

    @property
    @abstractmethod
    def _hat(self) -> Hat:
        """The leverage and the scaled residual of each of `_hat_rows`."""

    @property
    def _hat_rows(self) -> Sample:
        return self._sample

    @property
    def _panels(self) -> Sequence[str]:
        # A fit that shrinks has no tests, and its fourth panel shows the shrinkage.
        last = "resid_leverage" if hasattr(type(self), "t_test") else "observed"
        return "residuals", "qq", "scale_location", last

    @property
    def _curvature_advice(self) -> str:
        return gam_advice(self._sample, self._glm_arguments)

    def _leverage(self) -> RowFunction:
        return self._hat.leverage

    def _influence(self) -> Influence | OneStepInfluence:
        return OneStepInfluence(self._hat_rows, self._hat)

    def _influence_rows(self, labels: int) -> ResidualRows:
        check_count("labels", labels, 0)
        return self._digest_influence()

    def _digest_influence(self) -> ResidualRows:
        return one_step_rows(self._hat_rows, self._hat, self._rule)

    def _checks(self, lags: int) -> list[Check]:
        """Return the checks of a fit that shrinks, and has errors of one variance."""
        checks, residuals = ResidualChecks(self._sample, self._rule.fitted), self._hat.residual
        return [
            checks.curvature(checks.on_fitted(residuals)),
            checks.variance(residuals, "transform the response, or give weights"),
            checks.normality(residuals, "normal errors", NOT_NORMAL),
        ]


class DistributionPlots(AverageMethods, DiagnosticMethods):
    """The plots of a fit whose mean is no function of one linear predictor."""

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
        """Draw `plot_predictions` along one column of the frame, or along each."""
        from linstat.report.plots import effects as effect_plots

        def draw(ax: "Axes | None", name: str) -> "Figure":
            return self.plot_predictions(name, by, alpha=alpha, ax=ax)

        every = [name for name in self._design.columns if name != by]
        return effect_plots.draw_each(
            draw, every if variable is None else listed(variable), ax, fig
        )
