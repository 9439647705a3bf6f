"""What the models and the results of all decompositions share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.types import Matrix, Vector
from linstat.data.frames import plural
from linstat.data.new_data import map_new
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError
from linstat.inference.plotted_rows import plotted_rows
from linstat.inference.projection import (
    Projection,
    chosen_scores,
    component_positions,
    fitted_rows,
    map_scores,
    plane_positions,
)
from linstat.storage import archive

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from linstat.report.tables import Summary

_SUMMARY_VARIABLES, _SUMMARY_COMPONENTS = 20, 6


class Decomposition(archive.Saveable):
    """A table of numbers, ready to be decomposed by ``fit``."""

    _sample: Sample

    @property
    def nobs(self) -> Any:
        """The number of rows used; None for a covariance matrix that came without one."""
        return self._sample.nobs or None

    @property
    def names(self) -> list[Any]:
        """The names of the variables."""
        return list(self._sample.design.names)

    @property
    def formula(self) -> str | None:
        """The formula, if the model was made from one."""
        return self._sample.design.formula

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._shape()}>"

    def _shape(self) -> str:
        variables = plural(len(self.names), "variable")
        return f"{plural(self.nobs, 'row')}, {variables}" if self.nobs else variables

    def _has_storable_rows(self) -> bool:
        return self._sample.in_memory


M = TypeVar("M", bound=Decomposition)
P = TypeVar("P", bound=Projection)


@dataclass(frozen=True, eq=False, repr=False)
class DecompositionResults(archive.Saveable, Generic[M, P]):
    """A fitted decomposition. Its members are labelled, unless the data were an array."""

    model: M
    _projection: P
    _notes: list[str]

    # Whether a new row with missing cells still gets scores.
    _keeps_gaps: ClassVar[bool] = False
    _share_label: ClassVar[str] = "Share of variance"

    @property
    def nobs(self) -> Any:
        """The number of rows used; None for a covariance matrix that came without one."""
        return self.model.nobs

    @property
    def n_components(self) -> int:
        """The number of components."""
        return int(self._projection.loadings.shape[1])

    @derived
    def mean(self) -> Any:
        """The centre of each variable."""
        return self._sample.design.label(self._projection.mean, "mean")

    @derived
    def loadings(self) -> Any:
        """The loadings, with a row for each variable and a column for each component."""
        return self._loadings() if self._sample.design.labelled else self._projection.loadings

    @derived
    def scores(self) -> Any:
        """The scores, with a row for each fitted row and a column for each component."""
        return self._sample.per_row(self._projection.scores, self._components)

    @derived
    def fittedvalues(self) -> Any:
        """The fitted rows as the components reproduce them, on the data's scale."""
        function = partial(fitted_rows, self._projection)
        return self._sample.per_row(function, self._sample.design.index)

    def transform(self, data: Any) -> Any:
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

    def inverse_transform(self, scores: Any) -> Any:
        """Return the rows, on the data's scale, that scores stand for.

        Parameters
        ----------
        scores : DataFrame or array
            A column for each component, as `transform` gives.
        """
        function = partial(_reconstruct, self._projection)
        return map_scores(scores, list(self._components), function, self._sample.design.index)

    def plot_scree(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot each component's share as a bar, and their running total."""
        from linstat.report.component_plots import plot_scree

        return plot_scree(self._shares(), self.n_components, self._share_label, ax)

    def plot_scores(
        self,
        components: Sequence[int] | None = None,
        *,
        color: Any = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot the scores on two components against each other.

        Parameters
        ----------
        components : pair of int, optional
            Numbered from 1. By default the first two.
        color : str, Series or array, optional
            A column of the frame, which need not be in the model, or a value for each row.
        ax : Axes, optional
            Where to draw.
        """
        from linstat.report.component_plots import plot_scores

        return plot_scores(*self._points(plane_positions(components, self.n_components), color), ax)

    def plot_biplot(
        self,
        components: Sequence[int] | None = None,
        *,
        color: Any = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot two components' scores, with an arrow for each variable's loadings.

        The arguments are those of `plot_scores`. The arrows are stretched to the reach of the
        scores along each axis.
        """
        from linstat.report.component_plots import plot_biplot

        positions = plane_positions(components, self.n_components)
        if len(positions) < 2:
            raise ArgumentError("A biplot needs two components. For one, use plot_loadings.")
        points, colours = self._points(positions, color)
        return plot_biplot(points, self._loadings().iloc[:, positions], colours, ax)

    def plot_loadings(
        self, components: Sequence[int] | int | None = None, *, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot loadings as bars, or as curves if there are many variables, as in a spectrum.

        `components` are numbered from 1, and are by default the first three.
        """
        from linstat.report.component_plots import plot_by_variable

        positions = component_positions(components, self.n_components, 3)
        return plot_by_variable(self._loadings().iloc[:, positions], "Loadings", "Loading", ax)

    def save(self, path: str | os.PathLike[str] | IO[bytes], remove_data: bool = False) -> None:
        """Write the fit to a file that `linstat.load` opens.

        Parameters
        ----------
        path : str, path or binary file
            Where to write.
        remove_data : bool
            Leave out the fitted rows; `summary` and `transform` still work. The rows of a Dask
            frame are never saved.
        """
        archive.save(self, path, remove_data=remove_data or not self._has_storable_rows())

    def __repr__(self) -> str:
        count = plural(self.n_components, "component")
        return f"<{type(self).__name__}: {count}, {self.model._shape()}>"

    def _shares(self) -> Vector:
        """Return the height of each bar of the scree plot: of the kept components, or of more."""
        raise AssertionError("subclasses say what each component explains")

    @property
    def _sample(self) -> Sample:
        return self.model._sample

    @property
    def _components(self) -> pd.Index:
        return pd.Index([f"PC{number}" for number in range(1, self.n_components + 1)])

    def _has_storable_rows(self) -> bool:
        return self._sample.in_memory

    def _by_component(self, values: Vector, name: str) -> Any:
        labelled = self._sample.design.labelled
        return pd.Series(values, index=self._components, name=name) if labelled else values

    def _loadings(self) -> pd.DataFrame:
        index = self._sample.design.index.view()
        return pd.DataFrame(self._projection.loadings, index=index, columns=self._components)

    def _points(self, positions: list[int], color: Any) -> tuple[pd.DataFrame, pd.Series | None]:
        shares = self._shares()
        labels = [f"{self._components[each]} ({shares[each]:.1%})" for each in positions]
        function = partial(chosen_scores, self._projection, positions)
        return plotted_rows(self._sample, function, labels, color)

    def _summary(
        self,
        title: str,
        facts: Sequence[tuple[str, object]],
        by_component: dict[str, Vector],
        notes: Sequence[str] = (),
    ) -> "Summary":
        """Return a summary of `facts`, columns with a value for each component, and loadings."""
        from linstat.report.tables import Summary, Table, facts_table

        loadings = self._loadings().iloc[:, :_SUMMARY_COMPONENTS]
        width, heading = len(loadings), "Loadings"
        if self.n_components > _SUMMARY_COMPONENTS:
            heading += f" on the first {_SUMMARY_COMPONENTS} components"
        if width > _SUMMARY_VARIABLES:
            sizes = loadings.abs().max(axis=1).to_numpy()
            loadings = loadings.iloc[
                np.sort(np.argsort(-sizes, kind="stable")[:_SUMMARY_VARIABLES])
            ]
            heading += f": the {_SUMMARY_VARIABLES} largest of {width:,} variables"
        shape = [
            ("Rows", self.nobs or "unknown"),
            ("Variables", width),
            ("Components", self.n_components),
        ]
        tables = [
            facts_table([*shape, *facts]),
            Table(pd.DataFrame(by_component, index=self._components)),
            Table(loadings, heading),
        ]
        return Summary(title, tables, [*self._sample.notes, *self._notes, *notes])


def _reconstruct(projection: Projection, block: Block) -> Matrix:
    return projection.reconstruct(block.x)
