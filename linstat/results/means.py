"""What estimates and a predictor give together: intervals of predictions, and adjusted means."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, listed
from linstat.data.new_data import NewRowRequest
from linstat.data.sample import Sample
from linstat.derived import is_available, kept
from linstat.exceptions import ArgumentError
from linstat.inference.effects.delta import delta_table
from linstat.inference.effects.grid import ReferenceGrid, Typical, typical_values
from linstat.inference.effects.margins import Averaging
from linstat.inference.effects.means import BackTransform, Means
from linstat.inference.effects.prediction import (
    MeanPrediction,
    Moments,
    Prediction,
    linear_moments,
    outcome_moments,
    tabulate_moments,
)
from linstat.inference.effects.predictors import LinkPredictor
from linstat.inference.estimates import Estimates, single_equation
from linstat.inference.protocols import Predictor
from linstat.linalg.block import Block
from linstat.linalg.types import Vector
from linstat.results.each import Each
from linstat.results.effects import AverageMethods

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PredictionMethods(AverageMethods):
    """Results that supply the `Moments` of a prediction."""

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, row_labels: Any = None
    ) -> Prediction | Each:
        """Return predictions with intervals for their means and for new responses.

        At a row x of weight w, the mean has variance ``x' cov_params() x``, and a new response
        adds ``scale / w`` to that. A fit that has several outcomes gives each its own prediction.

        Parameters
        ----------
        exog, transform
            As for `predict`.
        weights : column name, Series, array or number, optional
            The weights of new rows. By default, the column that the model's weights came from,
            or else the fitted rows' mean variance.
        row_labels : sequence, optional
            An index for the result.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
        >>> fit.get_prediction({"species": "Gentoo"}).conf_int(obs=True).round()
        array([[4163., 5989.]])
        """
        return self._prediction(exog, transform, self._requested, weights, row_labels)

    @property
    @abstractmethod
    def _noise(self) -> float | None:
        """The variance at weight 1 of normal errors about the mean; None if there are no such."""

    @abstractmethod
    def _moments(self, exog: Any, outcome: int) -> Moments:
        """Return what gives the moments of blocks of `exog`, on the scale of `_link_name`."""

    @property
    def _link_name(self) -> str:
        mean = self._mean
        return mean.link_name if isinstance(mean, LinkPredictor) else mean.range_link

    @kept
    def _mean_variance(self) -> float:
        """The mean of ``1 / weights``."""
        if not self._sample.weighted:
            return 1.0
        return float(self._sample.sum_blocks(_summed_variances)[0]) / self.nobs

    def _prediction(
        self,
        exog: Any,
        transform: bool,
        requested: NewRowRequest,
        weights: Any = None,
        row_labels: Any = None,
        moments: Moments | None = None,
    ) -> Prediction | Each:
        self._require("get_prediction")

        def variance() -> float:
            return self._mean_variance if is_available(self, "_mean_variance") else np.nan

        def of(outcome: int) -> Prediction:
            own, has_noise = moments or self._moments(exog, outcome), self._noise is not None
            asked = exog, transform, requested, weights, row_labels, variance if has_noise else None
            table = tabulate_moments(self._sample, own, *asked)
            return Prediction(table) if has_noise else MeanPrediction(table, self._link_name)

        if (outcomes := self._mean.outcomes) is None:
            return of(0)
        return Each(pd.Index(outcomes, name="outcome"), list(map(of, range(len(outcomes)))))


def _summed_variances(block: Block) -> Vector:
    return np.atleast_1d(np.sum(np.broadcast_to(block.whitener.variances(), len(block))))


class MeansMethods(PredictionMethods):
    """Results that supply `Estimates` and a `Predictor`."""

    def adjusted_means(
        self,
        factor: str | Sequence[str],
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        scale: str = "link",
        weights: str = "equal",
        slope: str | None = None,
        letters: bool = False,
    ) -> pd.DataFrame:
        """Return the predicted mean at each level of a factor, as R's emmeans does.

        Predictions are averaged with equal weights over the levels of the other factors, and of
        numeric columns that take two values. Other numeric columns are held at their means.

        Parameters
        ----------
        factor : str or list of str
            A factor, or several for a row in each of their cells.
        at : dict, optional
            Values of columns, to use in place of their mean or their levels.
        alpha : float
            The intervals have level ``1 - alpha``.
        scale : {"link", "response"}
            "response" maps each mean and its interval back through the link, or through a
            logarithm, root, logit or reciprocal on the formula's left side.
        weights : {"equal", "observed"}
            "observed" weights the other factors' cells by how many rows they have.
        slope : str, optional
            A numeric column, to get the slopes along it in place of the means, as emtrends does.
        letters : bool
            Add letters, one of which two means share unless Tukey's test tells them apart.

        Returns
        -------
        DataFrame
            ``mean`` or ``slope``, ``se``, ``df``, ``ci_lower`` and ``ci_upper``. A mean that needs
            an empty cell is NaN, with a warning.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.adjusted_means("species")["mean"].round().tolist()
        [3706.0, 3733.0, 5082.0]
        """
        self._require("adjusted_means")
        means = self._means(listed(factor), at, scale, weights, slope)
        table = means.table("mean" if slope is None else "slope", alpha)
        return table.assign(letters=means.letters(alpha)) if letters else table

    def adjusted_differences(
        self,
        factor: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        adjust: str | None = None,
        alpha: float = 0.05,
        control: Any = None,
        contrasts: str | Mapping[str, Any] | None = None,
        scale: str = "link",
        weights: str = "equal",
        slope: str | None = None,
    ) -> pd.DataFrame:
        """Compare `adjusted_means`, by default in all pairs, allowing for the number of tests.

        Parameters
        ----------
        factor, at, alpha, weights, slope
            As for `adjusted_means`.
        by : str or list of str, optional
            Compare within each level of these factors, each as a family of its own.
        adjust : str, optional
            "tukey", "dunnett", "holm", "bonferroni", "sidak", "holm-sidak", "simes-hochberg",
            "hommel", "fdr_bh", "fdr_by" or "none". A stepwise method gets Bonferroni's intervals.
            The default is "tukey" for pairs, "dunnett" for a control and "none" for `contrasts`.
        control : optional
            A level, to compare each of the others with it alone.
        contrasts : "poly", "interaction" or dict, optional
            Trends over equally spaced levels; differences of differences among several factors;
            or named weights, ``{"a - rest": [1, -0.5, -0.5]}``, which may also be a dict by level.
        scale : {"link", "response"}
            With "response", differences of logarithms become a ``ratio`` and those of logits an
            ``odds_ratio``. Under any other transform they are differences of the responses.

        Returns
        -------
        DataFrame
            ``difference``, ``se``, ``df``, ``tvalue``, and the adjusted ``pvalue``, ``ci_lower``
            and ``ci_upper``.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.adjusted_differences("species")["pvalue"].round(2).to_dict()
        {'Adelie - Chinstrap': 0.82, 'Adelie - Gentoo': 0.0, 'Chinstrap - Gentoo': 0.0}
        """
        self._require("adjusted_differences")
        factors = listed(by) + listed(factor)
        means = self._means(factors, at, scale, weights, slope, levels=False)
        return means.compare(len(listed(by)), control, contrasts, adjust, alpha)

    def delta_method(
        self, expression: str | Sequence[str] | Mapping[str, str], *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return a function f of the coefficients, whose variance is ``f' cov_params f'``.

        `expression` is text, a list of texts, or a dict of them by name. It may have the names in
        ``params``, numbers, ``+ - * / ** ^``, brackets, exp, log, log10, sqrt, abs and expit. It
        is never run as Python. The frame is that of `marginal_effects`.

        Examples
        --------
        >>> from linstat import datasets, logit
        >>> fit = logit("sex ~ body_mass_g + species", datasets.load("penguins")).fit()
        >>> fit.delta_method("-Intercept / body_mass_g")[["estimate", "se"]].round().values.tolist()
        [[3680.0, 36.0]]
        """
        return delta_table(self._estimates, self._rule.params(), expression, alpha)

    def plot_means(
        self,
        factor: str,
        by: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        scale: str = "link",
        weights: str = "equal",
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot `adjusted_means` with their intervals, and a line for each level of `by`.

        Lines that are not parallel show an interaction.
        """
        from linstat.report.plots import margins

        self._require("adjusted_means")
        table = self._means([factor, *listed(by)], at, scale, weights, None).table(
            "estimate", alpha
        )
        name, link = self.model.endog_names, self._link_name
        if scale == "response" and BackTransform.of(self._design, link) != BackTransform(link):
            name = (self._design.responses[0].columns or [name])[0]
        elif not isinstance(self._mean, LinkPredictor):
            name = f"{name} (latent scale)"
        elif scale == "link" and link != "identity":
            name = f"{name} ({link} scale)"
        return margins.estimates(ax, table, "Adjusted means", name, alpha, continuous=False)

    @property
    @abstractmethod
    def _estimates(self) -> Estimates:
        """The parameters with their covariance."""

    @property
    def _noise(self) -> float | None:
        return self._estimates.covariance.scale

    @kept
    def _typical_values(self) -> Typical:
        return typical_values(self._sample, self._mean.weights)

    def _moments(self, exog: Any, outcome: int) -> Moments:
        mean, estimates = self._mean, self._estimates
        if not isinstance(mean, LinkPredictor):
            return partial(outcome_moments, estimates, mean, outcome)
        linear, noise = self._predictor(exog, mean.linear), self._noise
        return partial(
            linear_moments, estimates, mean.basis, linear, np.nan if noise is None else noise
        )

    def _averaged(self, how: Averaging, *, levels: bool) -> tuple[Sample, Estimates, Predictor]:
        return self._sample, self._estimates, self._mean

    def _means(
        self,
        factors: list[Any],
        at: Mapping[str, Any] | None,
        scale: str,
        weights: str,
        slope: str | None,
        *,
        levels: bool = True,
    ) -> Means:
        back = BackTransform()
        if check_choice("scale", scale, ("link", "response")) == "response":
            if not isinstance(self._mean, LinkPredictor):
                raise ArgumentError(
                    "The mean of this fit is no function of one linear predictor. For the scale "
                    "of the response, use average_predictions()."
                )
            back = BackTransform.of(self._design, self._link_name)
        levels = slope is None and (levels or (back != BackTransform() and not back.ratio_name))
        sample, estimates, mean = self._averaged(Averaging(), levels=levels)
        estimates, design = single_equation(estimates)
        grid = ReferenceGrid(design, self._typical_values, factors, at)
        if check_choice("weights", weights, ("equal", "observed")) == "observed":
            grid.weigh_as_observed(sample, mean.weights)
        offsets = np.zeros(len(grid.index))
        if slope is None:
            return Means(estimates, grid.index, grid.contrasts(), offsets + grid.offsets(), back)
        if back != BackTransform():
            raise ArgumentError("For slopes on the scale of the response, use marginal_effects.")
        return Means(estimates, grid.index, grid.slopes(sample, slope), offsets, back)
