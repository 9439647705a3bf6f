"""What the models and the results of all decompositions share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.types import Matrix, Vector
from linstat.data.formula.lexing import shorten
from linstat.data.frames import is_dask, plural
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import DataError
from linstat.inference.projection import (
    Projection,
    fitted_rows,
    map_scores,
)
from linstat.report.component_views import ComponentViews
from linstat.storage import archive

if TYPE_CHECKING:
    from linstat.report.tables import Summary

_SUMMARY_VARIABLES, _SUMMARY_COMPONENTS = 20, 6
_DOMINANT = 0.9


class Decomposition(archive.Picklable):
    """A table of numbers, ready to be decomposed by ``fit``."""

    _sample: Sample

    _name: ClassVar[str]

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
        return f"<{self._name} model of {self._described()}; call .fit()>"

    def _described(self) -> str:
        return shorten(self.formula or plural(len(self.names), "variable"))

    def _refuse_dask(self, *given: Any) -> None:
        """Raise for a Dask frame, before reading it costs a pass over the data."""
        if any(map(is_dask, given)):
            raise DataError(
                f"{self._name.lower()} needs all rows in memory, and the data are a Dask frame. "
                "Fit on data.compute(), or on a part such as data.sample(frac=0.01).compute(); "
                "transform then takes the whole frame."
            )

    def __has_rows__(self) -> bool:
        return self._sample.in_memory


M = TypeVar("M", bound=Decomposition)
P = TypeVar("P", bound=Projection)


@dataclass(frozen=True, eq=False, repr=False)
class DecompositionResults(ComponentViews, archive.Saveable, Generic[M, P]):
    """A fitted decomposition. Its members are labelled, unless the data were an array."""

    model: M
    _projection: P
    _notes: list[str]

    @property
    def nobs(self) -> Any:
        """The number of rows used; None for a covariance matrix that came without one."""
        return self.model.nobs

    @derived
    def mean(self) -> Any:
        """The centre of each variable."""
        return self._sample.design.label(self._projection.mean, "mean")

    @derived
    def fittedvalues(self) -> Any:
        """The fitted rows as the components reproduce them, on the data's scale."""
        function = partial(fitted_rows, self._projection)
        return self._sample.per_row(function, self._sample.design.index)

    def inverse_transform(self, scores: Any) -> Any:
        """Return the rows, on the data's scale, that scores stand for.

        Parameters
        ----------
        scores : DataFrame or array
            A column for each component, as `transform` gives.
        """
        function = partial(_reconstruct, self._projection)
        return map_scores(scores, list(self._components), function, self._sample.design.index)

    def __repr__(self) -> str:
        name, described = self.model._name, self.model._described()
        size = plural(self.n_components, "component")
        if self.nobs:
            size = f"{plural(self.nobs, 'row')}, {size}"
        return f"<{name} fit of {described}: {size}; see .summary()>"

    @property
    def _sample(self) -> Sample:
        return self.model._sample

    def __has_rows__(self) -> bool:
        return self._sample.in_memory

    def _dominance_notes(self, advice: str) -> list[str]:
        """Say if the first component is just the variable with the largest units."""
        first = self._projection.loadings[:, 0]
        squares = (first / (np.abs(first).max() or np.nan)) ** 2
        if len(first) < 3 or not self._shares()[0] / squares.sum() > _DOMINANT:
            return []
        name = self.model.names[int(squares.argmax())]
        return [
            f"{name!r} alone holds over {_DOMINANT:.0%} of the variance. If the variables are in "
            f"different units, {advice}."
        ]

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
