"""The members that decompositions and regressions on components have in common."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count
from linstat.data.frames import is_dask
from linstat.data.labelled import Frame
from linstat.data.new_data import map_new
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError
from linstat.inference.diagnostics.outliers import Monitor
from linstat.inference.digest import plotted_rows
from linstat.inference.projection import (
    Projection,
    chosen_scores,
    component_positions,
    plane_positions,
)
from linstat.linalg.types import Matrix, Vector
from linstat.report.overview import Overview

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LABELS = 300


class ComponentViews(Overview, ABC):
    """Scores, loadings and their plots, for results that have a sample and a projection."""

    _share_label: ClassVar[str] = "Share of variance"
    _prefix: ClassVar[str] = "PC"
    _noun: ClassVar[str] = "component"

    if TYPE_CHECKING:

        @property
        def _sample(self) -> Sample: ...

        @property
        def _projection(self) -> Projection: ...

    @property
    def n_components(self) -> int:
        """The number of components."""
        return int(self._projection.loadings.shape[1])

    @derived
    def loadings(self) -> Frame:
        """The loadings, with a row for each variable and a column for each component."""
        return self._loadings() if self._sample.design.labelled else self._projection.loadings

    @derived
    def scores(self) -> Frame:
        """The scores, with a row for each fitted row and a column for each component."""
        return self._sample.per_row(self._projection.scores, self._components)

    def transform(self, data: object) -> Frame:
        """Return the scores of new rows.

        Parameters
        ----------
        data : DataFrame or array
            Columns are matched by name if the fit had names, and otherwise by position.

        Returns
        -------
        DataFrame or ndarray
            A row for each row given, with NaN for one that cannot be scored.
        """
        design, function = self._sample.design, self._projection.scores
        return map_new(design, data, function, self._components, keep_gaps=self._keeps_gaps)

    def plot_scree(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot each component's share as a bar, and their running total."""
        from linstat.report.plots.components import plot_scree

        return plot_scree(
            self._scree(), self.n_components, self._share_label, self._chance_shares(), ax
        )

    def plot_scores(
        self,
        components: Sequence[int] | None = None,
        *,
        color: object = None,
        labels: int | bool = 0,
        ellipses: bool = False,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot the scores on two components against each other.

        Parameters
        ----------
        components : pair of int, optional
            Numbered from 1. By default the first two.
        color : str, Series or array, optional
            A column of the frame, which need not be in the model, or a value for each row.
        labels : int or True
            How many of the outermost rows to label by their index; True for all that have room.
        ellipses : bool
            Around each group of `color`, or all rows, draw the ellipse that would hold 95% of
            normal scores.
        ax : Axes, optional
            Where to draw.
        """
        from linstat.report.plots.components import plot_scores

        positions = plane_positions(components, self.n_components)
        points, colours = self._points(positions, color)
        if check_choice("ellipses", ellipses, (False, True)) and len(positions) < 2:
            raise ArgumentError("Ellipses need two components.")
        count = (
            _MOST_LABELS * labels if isinstance(labels, bool) else check_count("labels", labels, 0)
        )
        if count and color is not None:
            points = self._points(positions, None)[0]
        return plot_scores(points, colours, count, ellipses, ax)

    def plot_biplot(
        self,
        components: Sequence[int] | None = None,
        *,
        color: object = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot two components' scores, with an arrow for each variable's loadings.

        The arguments are as in `plot_scores`. The arrows are stretched to the reach of the
        scores along each axis.
        """
        from linstat.report.plots.components import plot_biplot

        positions = plane_positions(components, self.n_components)
        if len(positions) < 2:
            raise ArgumentError("A biplot needs two components. For one, use plot_loadings.")
        points, colours = self._points(positions, color)
        return plot_biplot(points, self._loadings().iloc[:, positions], colours, ax)

    def plot_loadings(
        self, components: Sequence[int] | int | None = None, *, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot loadings as bars, the largest if there are many, or as curves for a spectrum.

        `components` are numbered from 1, and are by default the first three.
        """
        from linstat.report.plots.components import plot_by_variable

        positions = component_positions(components, self.n_components, 3)
        title = "Loadings"
        if len(positions) < self.n_components:
            title += f" ({len(positions)} of {self.n_components} {self._noun}s)"
        return plot_by_variable(self._loadings().iloc[:, positions], title, "Loading", ax)

    @abstractmethod
    def _shares(self) -> Vector:
        """Return the share of each of the kept components, or of more."""

    def _scree(self) -> Vector:
        """Return the height of each bar of the scree plot."""
        return self._shares()

    @property
    def _keeps_gaps(self) -> bool:
        """Whether a new row with missing cells still gets scores."""
        return False

    def _chance_shares(self) -> Vector | None:
        """Return the shares that parallel analysis compared with, if there was one."""
        return None

    @property
    def _components(self) -> pd.Index:
        return pd.Index([f"{self._prefix}{number}" for number in range(1, self.n_components + 1)])

    def _by_component(self, values: Vector, name: str) -> Any:
        labelled = self._sample.design.labelled
        return pd.Series(values, index=self._components, name=name) if labelled else values

    def _by_variable(self, values: Matrix) -> pd.DataFrame:
        design = self._sample.design
        return pd.DataFrame(
            values, index=design.index[int(design.intercept) :], columns=self._components
        )

    def _loadings(self) -> pd.DataFrame:
        return self._by_variable(self._projection.loadings)

    def _points(self, positions: list[int], color: object) -> tuple[pd.DataFrame, pd.Series | None]:
        shares = self._shares()
        labels = [f"{self._components[each]} ({shares[each]:.1%})" for each in positions]
        function = partial(chosen_scores, self._projection, positions)
        return plotted_rows(self._sample, function, labels, color)


class OutlierViews(ComponentViews):
    """The same for linear components, which can also say how unusual a row is."""

    def outlier_scores(self, new: object = None, *, alpha: float = 0.05) -> Frame:
        """Return how unusual each row is, within the components and away from them.

        Parameters
        ----------
        new : DataFrame or array, optional
            Rows that were not in the fit. By default the fitted rows, whose limits are tighter.
        alpha : float
            The share of ordinary, normally distributed rows that exceed each limit.

        Returns
        -------
        DataFrame
            ``t2`` is Hotelling's T-squared, the sum of a row's squared scores over their
            variances. ``q`` is the squared distance from the row to its reconstruction, in
            standardised units if the fit used them. ``t2_limit`` and ``q_limit`` follow.
        """
        return self._monitor().table(self._sample, new, alpha)

    def plot_outliers(
        self, new: object = None, *, alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot Q against T-squared from `outlier_scores`, and name the worst rows."""
        from linstat.report.plots.components import plot_outliers

        return plot_outliers(self._monitor().plotted(self._sample, new, alpha), alpha, ax)

    def contributions(self, new: object = None, *, kind: str = "q") -> Frame:
        """Return each variable's part of each row's ``q`` or ``t2`` in `outlier_scores`.

        For a centred and scaled row z with scores t, a part of Q is that variable's squared
        residual. A part of T-squared is ``z_j * sum(w_ja t_a / Var(t_a))``, and can be negative.
        The parts add up to the whole.

        Parameters
        ----------
        new : DataFrame or array, optional
            Rows that were not in the fit. By default the fitted rows.
        kind : {"q", "t2"}
        """
        subspace, names = self._monitor().subspace, self._loadings().index
        is_q = check_choice("kind", kind, ("q", "t2")) == "q"
        function = subspace.q_parts if is_q else subspace.t2_parts
        if new is None:
            return self._sample.per_row(function, names)
        return map_new(self._sample.design, new, function, names)

    def plot_contributions(
        self, row: Hashable, new: object = None, *, kind: str = "q", ax: "Axes | None" = None
    ) -> "Figure":
        """Plot the `contributions` of the row with the label, or for arrays the position, `row`."""
        from linstat.report.plots.components import plot_by_variable

        parts = self.contributions(new, kind=kind)
        parts = (
            pd.DataFrame(parts, columns=self._loadings().index)
            if isinstance(parts, np.ndarray)
            else parts
        )
        found: Any = parts[parts.index == row]
        found = found.compute() if is_dask(found) else found
        if len(found) != 1 or found.isna().any(axis=None):
            raise ArgumentError(f"row must be the label of one complete row, and {row!r} is not.")
        title = f"Contributions to {'Q' if kind == 'q' else 'T²'} of row {row}"
        return plot_by_variable(found.T, title, "Contribution", ax)

    @abstractmethod
    def _monitor(self) -> Monitor:
        """Return how far the fitted rows lie from the components."""
