"""What the models and the results of all decompositions share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd

from linstat.arguments import random_generator
from linstat.data.formula.lexing import shorten
from linstat.data.frames import is_dask, listing, plural
from linstat.data.labelled import Frame, Values
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import DataError, warn
from linstat.inference.projection import (
    Projection,
    fitted_rows,
    map_scores,
)
from linstat.linalg.block import Block
from linstat.linalg.principal import chance_variances
from linstat.linalg.subspace import Scaled
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector
from linstat.report.component_views import ComponentViews
from linstat.report.progress import progress_bar
from linstat.report.summary import Facts, most_listed
from linstat.report.tables import Summary, Table, facts_table
from linstat.storage import archive

_SUMMARY_COMPONENTS = 6
_DOMINANT = 0.9


class Decomposition(archive.Picklable):
    """A table of numbers, ready to be decomposed by ``fit``."""

    _sample: Sample

    _name: ClassVar[str]

    @property
    def nobs(self) -> int | None:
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
        return f"<{self._name} model of {_described(self)}; call .fit()>"

    def _refuse_dask(self, *given: object) -> None:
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
    def nobs(self) -> int | None:
        """The number of rows used; None for a covariance matrix that came without one."""
        return self.model.nobs

    @derived
    def mean(self) -> Values:
        """The centre of each variable."""
        return self._sample.design.label(self._projection.mean, "mean")

    @derived
    def fittedvalues(self) -> Frame:
        """The fitted rows as the components reproduce them, on the data's scale."""
        function = partial(fitted_rows, self._projection)
        return self._sample.per_row(function, self._sample.design.index)

    def transform(self, data: object) -> Frame:
        """Return the scores of new rows, with NaN for a row that cannot be scored.

        Columns are matched by name if the fit had names, and otherwise by position.
        """
        self._require("transform", mean=True)
        return super().transform(data)

    def inverse_transform(self, scores: object) -> Frame:
        """Return the rows, on the data's scale, that scores stand for.

        Parameters
        ----------
        scores : DataFrame or array
            A column for each component, as `transform` gives.
        """
        self._require("inverse_transform", mean=True)
        function = partial(_reconstruct, self._projection)
        return map_scores(scores, list(self._components), function, self._sample.design.index)

    def __repr__(self) -> str:
        size = plural(self.n_components, self._noun)
        if self.nobs:
            size = f"{plural(self.nobs, 'row')}, {size}"
        return (
            f"<{type(self.model).__name__} fit of {_described(self.model)}: {size}; see .summary()>"
        )

    @property
    def _sample(self) -> Sample:
        return table_of(self.model)

    def __has_rows__(self) -> bool:
        return self._sample.in_memory

    def _require(self, what: str, *, nobs: bool = False, mean: bool = False) -> None:
        lacking = ["nobs="] * (nobs and not self._sample.nobs)
        lacking += ["mean="] * (mean and bool(np.isnan(self._projection.mean[0])))
        if lacking:
            raise DataError(
                f"{what} needs more than the covariance matrix: pass {listing(lacking)} to "
                f"{type(self.model).__name__}.from_covariance."
            )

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
        facts: Facts,
        by_component: dict[str, Vector],
        notes: Sequence[str] = (),
    ) -> Summary:
        """Return a summary of `facts`, columns with a value for each component, and loadings."""
        loadings = self._loadings().iloc[:, :_SUMMARY_COMPONENTS]
        heading, most = "Loadings", most_listed(self.model.names)
        if self.n_components > _SUMMARY_COMPONENTS:
            heading += f" on the first {_SUMMARY_COMPONENTS} components"
        if len(loadings) > most:
            sizes = loadings.abs().max(axis=1).to_numpy()
            loadings = loadings.iloc[np.sort(np.argsort(-sizes, kind="stable")[:most])]
            heading += f": the {most} largest of {len(sizes):,} variables"
        return self._summary_of(title, facts, by_component, [Table(loadings, heading)], notes)

    def _summary_of(
        self,
        title: str,
        facts: Facts,
        by_component: dict[str, Vector],
        more: list[Table],
        notes: Sequence[str],
    ) -> Summary:
        shape = [
            ("Rows", self.nobs or "unknown"),
            ("Variables", len(self.model.names)),
            (f"{self._noun.title()}s", self.n_components),
        ]
        tables = [
            facts_table([*shape, *facts]),
            Table(pd.DataFrame(by_component, index=self._components)),
            *more,
        ]
        return Summary(title, tables, [*self._sample.notes, *self._notes, *notes])


def _reconstruct(projection: Projection, block: Block) -> Matrix:
    return projection.reconstruct(block.x)


def parallel_analysis(
    data: Scaled, values: Vector, random_state: object, progress: bool | None
) -> tuple[int, Vector, list[str]]:
    """Return how many singular `values` of `data` beat chance, the values by chance, and notes."""
    spreads = column_norms(data.matrix)[~data.constant]
    unit = spreads.max()
    with progress_bar(progress, "Parallel analysis") as step:
        rng = random_generator(random_state)
        variances = chance_variances(spreads / unit, data.nobs, rng, step)
    chance = unit * np.sqrt(np.maximum(variances, 0))[: len(values)]
    count = int(np.argmin(np.append(values[: len(chance)] > chance * (1 + 1e-12), False)))
    if not count:
        message = (
            "Parallel analysis finds no component that independent variables would not give by "
            "chance. The first is kept all the same."
        )
        return 1, chance, [warn(message)]
    note = (
        f"Parallel analysis chose {plural(count, 'component')}: those whose variance exceeds the "
        "95th percentile of what independent variables give."
    )
    return count, chance, [note]


def warn_of_covariance(data: object, name: str) -> list[str]:
    """Warn if what the class `name` was given as rows is a labelled covariance matrix."""
    if not isinstance(data, pd.DataFrame) or isinstance(data.columns, pd.RangeIndex):
        return []
    if not data.index.equals(data.columns):
        return []
    values = data.to_numpy(dtype=float, na_value=np.nan)
    if not (np.allclose(values, values.T, atol=0) and (values.diagonal() > 0).all()):
        return []
    return [
        warn(
            "The data look like a covariance or correlation matrix, but are taken as rows "
            f"of observations. To decompose the matrix itself, use {name}.from_covariance."
        )
    ]


def _described(model: Decomposition) -> str:
    return shorten(model.formula or plural(len(model.names), "variable"))


def refuse_constant(names: pd.Index) -> None:
    """Raise if there are constant columns to standardise."""
    if len(names):
        raise DataError(
            "standardize=True cannot scale a constant column to unit variance: "
            f"{listing(map(repr, names))}. Leave it out, or pass standardize=False."
        )


def table_of(model: Decomposition) -> Sample:
    """Return the data of a model."""
    return model._sample  # noqa: SLF001
