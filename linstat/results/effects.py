"""Averages over the fitted rows: of predictions, and of their slopes and changes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, checked_settings
from linstat.data.counterfactual import levels_of, spreads, unknown_variable
from linstat.data.sample import Sample
from linstat.inference.effects.margins import Averaging, averages
from linstat.inference.effects.predictors import rule_predictor
from linstat.inference.effects.quantities import Contrast, Quantity, effect_contrasts
from linstat.inference.estimates import Estimates
from linstat.inference.protocols import Predictor, Scores
from linstat.results.base import RegressionResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class AverageMethods(RegressionResults):
    """Results that supply a `Predictor`. With `Estimates` too, their averages have errors."""

    def marginal_effects(
        self,
        variable: str | Sequence[str] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        weights: Any = None,
        comparison: str = "difference",
        pairs: str = "reference",
        elasticity: str | None = None,
        between: str | None = None,
        which: str = "mean",
    ) -> pd.DataFrame:
        """Return the average over rows of ``d E(y) / d variable``, through every term and the link.

        For a factor, or a column of 0 and 1, it is the average change between two levels.

        Parameters
        ----------
        variable : str or list of str, optional
            Columns of the frame; by default all that the predictors are made from.
        by : str or list of str, optional
            Average within the groups of these columns, which need not be in the model. If they
            group a mixed fit's random effects, each group's own are included.
        at : dict, optional
            Values to give a column in every row. Each combination has its own result.
        alpha : float
            The intervals have level ``1 - alpha``.
        weights : column name, Series, array or number, optional
            The weights of the average. By default a row counts as its trials or its frequency, and
            precision weights do not count. ``weights=1`` counts every row once.
        comparison : {"difference", "ratio", "odds_ratio"}
            How two average predictions are compared: "ratio" gives risk ratios, and for a numeric
            column that of a rise of 1. Ratios have their tests and intervals on the log scale.
        pairs : {"reference", "all"}
            Compare each level with the reference, or with every other.
        elasticity : {"eyex", "eydx", "dyex"}, optional
            Take ``d log(y) / d log(x)``, ``d log(y) / dx`` or ``dy / d log(x)`` in each row.
        between : str, optional
            A column of `by` or `at`, to compare the effects between its values: an interaction.
        which : str
            What is predicted, in a family that has more than its "mean".

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``df``, ``tvalue``, ``pvalue``, ``ci_lower`` and ``ci_upper``, by
            the delta method under the fit's covariance. A Bayesian fit has no tests, and a
            penalised one only the estimates. `linstat.summary_col` takes this frame as a column.

        Examples
        --------
        >>> from linstat import datasets, logit
        >>> fit = logit("sex ~ np.log(body_mass_g) + species", datasets.load("penguins")).fit()
        >>> effects = fit.marginal_effects("body_mass_g", by="species")
        >>> (100 * effects["estimate"]).round(3).tolist()
        [0.074, 0.097, 0.061]
        """
        self._require("marginal_effects")
        how = Averaging(by, at, alpha, weights, comparison, elasticity, between)
        all_pairs = check_choice("pairs", pairs, ("reference", "all")) == "all"
        is_ratio = comparison != "difference"
        contrasts = effect_contrasts(
            self._sample, self._constant_columns, variable, all_pairs=all_pairs, is_ratio=is_ratio
        )
        levels = is_ratio or elasticity in ("eyex", "eydx")
        return self._averages(contrasts, how, which, levels=levels)

    def average_predictions(
        self,
        at: Mapping[str, Any] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        alpha: float = 0.05,
        weights: Any = None,
        between: str | None = None,
        comparison: str = "difference",
        which: str = "mean",
    ) -> pd.DataFrame:
        """Return the average over rows of ``E(y)``, with every row given the values in `at`.

        The arguments and the frame are those of `marginal_effects`. The interval of a probability
        is made on the logit scale, and that of a positive mean on the log scale.

        Examples
        --------
        >>> from linstat import datasets, logit
        >>> fit = logit("sex ~ body_mass_g + species", datasets.load("penguins")).fit()
        >>> fit.average_predictions({"body_mass_g": [3500, 4500]})["estimate"].round(2).tolist()
        [0.13, 0.65]
        """
        self._require("average_predictions")
        how = Averaging(by, at, alpha, weights, comparison, None, between)
        return self._averages([Contrast("mean", Quantity())], how, which, levels=True)

    def plot_predictions(
        self,
        variable: str,
        by: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        which: str = "mean",
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot `average_predictions` along a column, with their intervals.

        `by` gives a curve for each value of a predictor, with all rows set to that value, so the
        curves differ by its effect alone. For any other column, they average over its groups.
        """
        from linstat.report.plots import margins

        settings, levels = checked_settings(at), levels_of(self._design, variable)
        if variable not in self._design.columns:
            raise unknown_variable(variable, self._design.columns)
        values = settings.pop(variable, levels)
        if values is None and (spread := spreads(self._sample, [variable]).get(variable)):
            values = np.linspace(spread.low, spread.high, 2 if spread.two_valued else 40).tolist()
        # Averaging within its groups would give each line the other columns of its own rows.
        if by is not None and by in self._design.columns and by != variable:
            settings, by = {by: self._few_values(by), **settings}, None
        table = self.average_predictions(
            {variable: values, **settings}, by=by, alpha=alpha, which=which
        )
        is_smooth = levels is None and len(values or ()) > 2
        name = getattr(self, "_response", self.model.endog_names)  # It names a modelled level.
        name = (
            f"Chance of {name}" if self._mean.outcomes else name + f" ({which})" * (which != "mean")
        )
        return margins.estimates(
            ax, table, "Average predictions", name, alpha, continuous=is_smooth
        )

    def _few_values(self, name: str) -> list[Any]:
        """Return a column's levels, or else its two values, or its ends and its middle."""
        if (levels := levels_of(self._design, name)) is not None:
            return list(levels)
        spread = spreads(self._sample, [name])[name]
        values: list[Any] = np.linspace(
            spread.low, spread.high, 2 if spread.two_valued else 3
        ).tolist()
        return values

    @property
    def _mean(self) -> Predictor:
        return rule_predictor(self._design, self._rule)

    def _averaged(
        self, how: Averaging, *, levels: bool
    ) -> tuple[Sample, Estimates | None, Predictor]:
        """Return what is averaged. Without `levels`, only changes in the mean are needed."""
        return self._sample, None, self._mean

    @property
    def _population_scores(self) -> Scores | None:
        """The scores, if averages stand for a survey's population."""
        return None

    def _averages(
        self, contrasts: list[Contrast], how: Averaging, which: str, *, levels: bool
    ) -> pd.DataFrame:
        sample, estimates, mean = self._averaged(how, levels=levels)
        scores = self._population_scores
        table = averages(sample, estimates, mean.predicting(which), contrasts, how, scores)
        if not hasattr(type(self), "t_test"):
            table = table.drop(columns=["df", "tvalue", "pvalue"], errors="ignore")
        table.attrs.update(response=self.model.endog_names, nobs=self.nobs)
        return table
