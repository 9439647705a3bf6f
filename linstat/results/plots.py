"""The plots that every regression has, and the scales on which its coefficients can be shown."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, check_probability, listed
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.digest import require_rows
from linstat.inference.estimates import exponentiated
from linstat.inference.plotting.coefficients import chosen_coefficients, time_course
from linstat.inference.plotting.effects import Curves, Effect, effects
from linstat.inference.plotting.residuals import ResidualRows, column_of, standardised_rows
from linstat.inference.terms import check_panels
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor, factorise_arrays
from linstat.linalg.types import Indices, Matrix

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class RegressionPlots:
    """A part of `RegressionResults`."""

    def plot_coefficients(
        self: Any,
        alpha: float = 0.05,
        *,
        terms: Any = None,
        intercept: bool = False,
        exponentiate: bool = False,
        standardize: bool = False,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot each coefficient with its ``1 - alpha`` interval, if the fit has them.

        `terms` chooses terms, coefficients or columns of the frame, by a name or a list of them.
        One term whose levels are numbers is drawn along them, as an event study, with its
        reference level at zero. The constant, which usually dwarfs the rest, is drawn only with
        `intercept`, by name, or if alone. `exponentiate` and `standardize` are as in ``summary``.
        """
        from linstat.report.plots import effects as effect_plots

        if not self._parameters.names:
            raise DataError("The fit has only absorbed effects, and no coefficient to plot.")
        design, values = self._parameters, self._rule.params()
        ends = self._interval_ends(check_probability("alpha", alpha))
        table = pd.DataFrame(
            np.column_stack([values, ends]), design.index, ["coef", "ci_lower", "ci_upper"]
        )
        places: Indices = np.arange(len(design.names))
        if terms is not None:
            places = chosen_coefficients(design, listed(terms))
            if (course := time_course(design, places)) is not None and not (
                exponentiate or standardize
            ):
                name, response = course.name, self.model.endog_names
                drawn = np.vstack([np.column_stack([values, ends]), np.zeros(3)])[course.places]
                is_fixed = course.places < 0
                return effect_plots.event_study(
                    ax, course.times, drawn, is_fixed, (name, response), alpha
                )
        else:
            places = places[~design.index.isin(design.basis_names)]
            if not check_choice("intercept", intercept, (False, True)) and len(places) > 1:
                places = np.setdiff1d(places, self._constant_parameters)
        table = self._rescaled(table.iloc[places], exponentiate, standardize)
        scale = "Standardised coefficient" if standardize else "Coefficient"
        scale, shown = f"exp({scale.lower()})" if exponentiate else scale, table.to_numpy()
        return effect_plots.coefficients(
            ax, table.index.tolist(), shown[:, 0], shown[:, 1:], alpha, scale
        )

    def plot_fit(
        self: Any,
        variable: Any = None,
        *,
        by: Any = None,
        alpha: float = 0.05,
        labels: int = 3,
        ax: "Axes | None" = None,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Plot the fitted mean along a column of the frame, with any bands that the fit has.

        Along a number, other columns are held at their median or commonest level. A factor gets
        its `adjusted_means`. Each point is the curve plus that row's residual, which is the
        response itself if the model has no other column. Absorbed effects are held at their
        average, and such a curve has no bands.

        Parameters
        ----------
        variable : str, position or list of them, optional
            A column of the frame, or a term or coefficient made from one. By default, a panel
            for every column that the model uses.
        by : str, optional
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

        check_probability("alpha", alpha)
        check_count("labels", labels, 0)
        require_rows(self._sample)
        draw = partial(effect_plots.fit, labels=labels, alpha=alpha)
        return effect_plots.draw_each(draw, self._effects_along(variable, alpha, by), ax, fig)

    def plot_diagnostics(
        self: Any, *, labels: int = 3, hints: bool = True, fig: "Figure | None" = None
    ) -> "Figure":
        """Draw four plots that check the fit, beginning with `plot_residuals`.

        For least squares the others are `plot_qq`, `plot_scale_location` and `plot_resid_leverage`.
        Each family has those that test what it assumes. ``plot()`` is the same.

        Parameters
        ----------
        labels : int
            How many of the most extreme rows to label by their index, in each panel.
        hints : bool
            Say under each panel what a good one looks like.
        fig : Figure, optional
            An empty figure, or one with four axes.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
        >>> [ax.get_title() for ax in fit.plot_diagnostics().axes]
        ['Residuals against fitted', 'Normal Q-Q', 'Scale-location', 'Residuals against leverage']
        """
        from linstat.report.plots import figures
        from linstat.report.plots import residuals as residual_plots

        rows, panels = self._residual_rows(labels), figures.panels(fig, 4)
        for name, ax in zip(self._panels, panels, strict=True):
            if name in ("residuals", "qq", "scale_location", "observed", "below") or (
                name == "resid_leverage" and "pull" in rows.digest.rows
            ):
                getattr(residual_plots, name)(ax, rows, labels)
            else:
                getattr(self, f"plot_{name}")(
                    ax=ax, **({"labels": labels} if "leverage" in name else {})
                )
            if check_choice("hints", hints, (False, True)):
                figures.hint(ax, residual_plots.HINTS[name])
        return figures.finish(panels[0])

    plot = plot_diagnostics

    def plot_residuals(
        self: Any,
        against: Any = None,
        *,
        color: Any = None,
        labels: int = 3,
        ax: "Axes | None" = None,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Plot the residuals against the fitted values, with a smoother and its 95% band.

        A bend that no straight line in the band can follow points to a missing term.

        Parameters
        ----------
        against : column name, Series, list of them or True, optional
            Plot against these instead, which need not be in the model; True is each predictor.
        color : column name, Series or array, optional
            Colour the points by its values.
        labels : int
            How many of the most surprising rows to name.
        ax, fig : optional
            Axes for one panel, or a figure for any number.
        """
        from linstat.report.plots import effects as effect_plots
        from linstat.report.plots import residuals as residual_plots

        rows = self._residual_rows(labels)

        def read(column: object) -> pd.Series | None:
            return None if column is None else column_of(self._sample, column, rows.digest)

        colours, columns = read(color), against if isinstance(against, list | tuple) else [against]
        if against is True:
            check_panels(len(columns := self._design.columns))
        return effect_plots.draw_each(
            lambda ax, each: residual_plots.residuals(ax, rows, labels, read(each), colours),
            columns,
            ax,
            fig,
        )

    def plot_qq(self: Any, *, labels: int = 3, ax: "Axes | None" = None) -> "Figure":
        """Plot the ordered, scaled residuals against normal quantiles.

        About 95% of normal samples lie wholly inside the envelope. It is that of N(0, 1) where
        the fit says what the spread should be, as with quantile residuals or a robust scale.
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.qq(ax, self._residual_rows(labels), labels)

    def plot_scale_location(self: Any, *, labels: int = 3, ax: "Axes | None" = None) -> "Figure":
        """Plot the square root of each scaled residual's size against the fitted values.

        A trend means that the variance changes with the mean. The `labels` largest are named.
        """
        from linstat.report.plots import residuals as residual_plots

        return residual_plots.scale_location(ax, self._residual_rows(labels), labels)

    def _interval_ends(self: Any, alpha: float) -> Matrix:
        return np.full((len(self._parameters.names), 2), np.nan)

    def _effects_along(self: Any, variable: Any, alpha: float, by: Any) -> list[Effect]:
        moments = Curves.bare(self._rule)
        return effects(self._sample, moments, variable, alpha, by=by, rule=self._rule)

    def _residual_rows(self: Any, labels: int) -> ResidualRows:
        check_count("labels", labels, 0)
        rows: ResidualRows = self._digest_residuals()
        return rows

    def _digest_residuals(self: Any) -> ResidualRows:
        return standardised_rows(self._sample, self._rule)

    @property
    def _constant_parameters(self: Any) -> list[int]:
        return list(self._constant_columns)

    @property
    def _panels(self) -> Sequence[str]:
        """The panels of `plot_diagnostics`, by the names of their plots."""
        return "residuals", "qq", "scale_location", "observed"

    @property
    def _has_ratios(self) -> bool:
        """Whether exp(coefficient) is a ratio of odds, means or hazards."""
        return False

    def _rescaled(
        self: Any, table: pd.DataFrame, exponentiate: bool, standardize: bool
    ) -> pd.DataFrame:
        """Return a coefficient table for one standard deviation of each column, or as ratios."""
        if check_choice("standardize", standardize, (False, True)):
            sizes = self._standard_deviations().reindex(table.index)
            scaled = table.columns.intersection(["coef", "se", "ci_lower", "ci_upper"])
            table = table.assign(**table[scaled].mul(sizes, axis=0))[sizes > 0]
        if not check_choice("exponentiate", exponentiate, (False, True)):
            return table
        if not self._has_ratios:
            raise ArgumentError(
                "Without a log, logit or cloglog link, exp(coefficient) is no ratio of anything. "
                "marginal_effects() gives effects on the scale of the response."
            )
        return exponentiated(table)

    def _standard_deviations(self: Any) -> pd.Series:
        """Return that of each coefficient's column, over the response's unless there is a link."""
        require_rows(self._sample)
        factor = self._sample.reduce_blocks(_spread, Factor.merge)
        *sizes, response = np.linalg.norm(factor.centred, axis=0) / np.sqrt(
            factor.weight * (1 - 1 / self.nobs)
        )
        design, own = self._design, self._parameters
        by_name = dict(
            zip(
                design.predictors,
                np.divide(sizes, 1.0 if self._has_link else response),
                strict=True,
            )
        )
        names = [
            (name, own.prefix_of(term))
            for term in own.terms
            for name in own.predictors[term.start : term.stop]
        ]
        return pd.Series(
            {
                name: by_name[name if name in by_name else name.removeprefix(prefix)]
                for name, prefix in names
            },
            dtype=np.float64,
        )

    @property
    def _has_link(self: Any) -> bool:
        return bool(self._choices.get("Link", "identity") != "identity" or self._has_ratios)


def _spread(block: Block) -> Factor:
    return factorise_arrays(block.x, block.y.reshape(len(block), -1)[:, 0], block.weights)
