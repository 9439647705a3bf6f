"""Multiple imputation by chained equations (van Buuren and Groothuis-Oudshoorn, 2011)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, listed, random_generator
from linstat.data.columns import as_floats, is_time, plain, refuse_text_column
from linstat.data.frames import as_frame, is_dask, is_labelled, listing, name_rows, plural
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.linalg.threads import serial_blas
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.models.imputation.draws import drawn_levels, drawn_slopes, independent, matched
from linstat.models.imputation.order import Part, plan
from linstat.report.progress import progress_bar
from linstat.report.tables import Summary, Table, facts_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHODS = ("pmm", "normal", "logit", "ordinal", "mnlogit")
_MOST_LEVELS, _MOST_PANELS = 50, 12


def impute(
    data: Any,
    m: int = 20,
    *,
    iterations: int = 10,
    method: Mapping[Any, str] | None = None,
    exclude: Any = (),
    random_state: object = 0,
    progress: bool | None = None,
) -> "Imputations":
    """Return `m` copies of a frame, each with its missing values drawn anew. See `linstat.pool`.

    Each incomplete column is drawn in turn from its regression on all the others, which is right
    if values are missing at random given those. So the frame must have every column of the later
    model, its response included. Columns that nearly fix each other, such as items and their
    total, are drawn last, and each without those that are still to be drawn in the same row.

    Parameters
    ----------
    data : pandas or polars frame, or dict of columns
        It is not changed. The copies are pandas frames with its index and types.
    m : int
        The number of imputations. It should be about the percentage of incomplete rows.
    iterations : int
        How often each imputation goes through the columns. Once is enough if only one lacks values.
    method : dict, optional
        By column: "pmm", the default for numbers, takes the value of one of the rows whose
        predictions are nearest, adds the predictions' difference, and rounds to an observed
        value; "normal" adds an error to the prediction. "logit" is the default for two values,
        "ordinal" for ordered categories, and "mnlogit" for other categories or text.
    exclude : column name, or list of them
        Columns to copy as they are, and to predict nothing from, such as identifiers.
    random_state : int, Generator or None
        The source of the draws.
    progress : bool, optional
        Whether to show a bar. By default one appears after two seconds.

    Returns
    -------
    Imputations
        A list of frames, which also has ``summary``, ``plot`` and ``plot_trace``.

    Examples
    --------
    >>> from linstat import datasets, impute
    >>> frames = impute(datasets.load("penguins"), m=3)
    >>> len(frames), int(frames[0].isna().sum().sum())
    (3, 0)
    """
    m, iterations = check_count("m", m), check_count("iterations", iterations)
    if is_dask(data) or not is_labelled(data):
        raise DataError("impute takes a frame in memory, such as pd.DataFrame(data).")
    frame = as_frame(data)
    columns, notes = _read(frame, method, listed(exclude))
    incomplete = [column for column in columns if len(column.missing)]
    iterations = iterations if len(incomplete) > 1 else 1
    frames, traces = [], np.empty((m, iterations, len(incomplete)))
    generators = random_generator(random_state).spawn(m)
    visits = plan(
        _with_gaps(columns, len(frame)),
        [column.places for column in columns],
        [column.missing for column in columns],
    )
    # Thousands of small solves alternate between numpy's threads and scipy's, which then compete.
    with serial_blas(), progress_bar(progress, "Imputations", m * iterations) as step:
        for generator, trace in zip(generators, traces, strict=True):
            chain = _Chain(columns, len(frame), generator)
            for means in trace:
                drawn = {
                    columns[at]: chain.draw(columns[at], parts) for at, parts in visits.items()
                }
                means[:] = [drawn[column] for column in incomplete]
                step()
            frames.append(chain.filled(frame))
    notes += _unsettled(incomplete, traces)
    return Imputations(frames, incomplete, traces, notes)


@dataclass(frozen=True, eq=False)
class _Column:
    """A column at `position`. Its `values` are numbers, or else the places of its `levels`.

    `places` are its columns in the table of predictors, where numbers are standardised.
    """

    name: Any
    position: int
    method: str
    values: Vector
    levels: pd.Index | None
    observed: Indices
    missing: Indices
    places: slice
    centre: float
    spread: float

    def shifted(self, donors: Indices, gaps: Vector, generator: np.random.Generator) -> Indices:
        """Return rows whose values are on average those of the `donors` plus the `gaps`."""
        distinct, rows, is_heap = self._distinct
        values = self.values[donors]
        # A floor or a ceiling that many rows share, such as no income, is a state of its own.
        stays = (values == distinct[0]) & is_heap[0] | (values == distinct[-1]) & is_heap[-1]
        places = np.interp(np.where(stays, values, values + gaps), distinct, np.arange(len(rows)))
        return np.asarray(rows[(places + generator.random(len(places))).astype(np.intp)])

    @cached_property
    def _distinct(self) -> tuple[Vector, Indices, Mask]:
        values, first, counts = np.unique(self.values[self.observed], True, False, True)
        return values, self.observed[first], counts > 1

    def coded(self, values: Vector) -> Matrix:
        """Return the predictors that some values make."""
        if self.levels is None:
            return ((values - self.centre) / self.spread)[:, None]
        return np.asarray(values[:, None] == np.arange(1, len(self.levels)), np.float64)


def _read(
    frame: pd.DataFrame, methods: Mapping[Any, str] | None, excluded: list[Any]
) -> tuple[list[_Column], list[str]]:
    if not isinstance(methods, Mapping | None):
        raise ArgumentError("method must be a dict by column, such as {'income': 'normal'}.")
    methods = methods or {}
    if unknown := [name for name in [*methods, *excluded] if name not in frame.columns]:
        raise ArgumentError(f"The frame has no column {listing(map(repr, unknown), joiner='or')}.")
    if not len(frame):
        raise DataError("The data have no rows.")
    columns, unusable, width = [], [], 0
    for position, (name, given) in enumerate(frame.items()):
        if name in excluded:
            continue
        if (column := _column(name, position, plain(given), methods.get(name), width)) is None:
            unusable.append(name)
            continue
        columns.append(column)
        width = column.places.stop
    for column in columns:
        count = width - (column.places.stop - column.places.start)
        if len(column.missing) and len(column.observed) < count + 3:
            raise DataError(
                f"{column.name!r} is observed in {plural(len(column.observed), 'row')}, too few to "
                f"predict it from {count:,} others. Give exclude= that column, or some of those."
            )
    if not unusable:
        return columns, []
    message = (
        f"{listing(map(repr, unusable))} holds times, identifiers or over {_MOST_LEVELS} levels, "
        "so it is neither imputed nor used to predict. Turn it into numbers, or give exclude=."
    )
    return columns, [warn(message)]


def _column(
    name: Any, position: int, column: pd.Series, method: str | None, start: int
) -> _Column | None:
    """Return how a column is drawn and coded, or None if it can be neither."""
    is_missing = column.isna().to_numpy()
    if is_missing.all():
        raise DataError(f"Every value of {name!r} is missing. Give exclude={name!r}.")
    if is_time(column):
        return None
    is_number, observed = column.dtype.kind in "iuf", np.flatnonzero(~is_missing)
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    if not (is_number or is_category or column.dtype.kind == "b"):
        refuse_text_column(str(name), column)
    codes, levels = pd.factorize(column, sort=is_number or is_category)
    usual = "ordinal" if is_category and column.cat.ordered else "mnlogit"
    usual = "logit" if len(levels) <= 2 else "pmm" if is_number else usual
    method = usual if method is None else check_choice(f"method[{name!r}]", method, _METHODS)
    is_possible = {"logit": len(levels) <= 2, "ordinal": is_number or usual != "mnlogit"}
    if not is_possible.get(method, is_number or method == "mnlogit"):
        raise ArgumentError(f"The method {method!r} does not suit {name!r}. Try {usual!r}.")
    values, rows = as_floats(column) if is_number else codes, (observed, np.flatnonzero(is_missing))
    if np.isinf(values).any():
        raise DataError(
            f"{name!r} is infinite in {name_rows(column.index[np.isinf(values)])}. Correct those "
            "values, or set them to NaN to impute them."
        )
    if method in ("pmm", "normal"):
        size = np.abs(values[observed]).max() or 1.0
        centre, spread = (size * each(values[observed] / size) for each in (np.mean, np.std))
        places = slice(start, start + 1)
        return _Column(name, position, method, values, None, *rows, places, centre, spread or 1.0)
    if len(levels) > min(_MOST_LEVELS, max(len(observed) / 2, 2)):
        return None
    places = slice(start, start + len(levels) - 1)
    return _Column(name, position, method, 1.0 * codes, pd.Index(levels), *rows, places, 0.0, 1.0)


def _with_gaps(columns: list[_Column], count: int) -> Matrix:
    """Return the table of predictors, with NaN where a value is missing."""
    table = np.empty((count, columns[-1].places.stop if columns else 0), order="F")
    for column in columns:
        table[:, column.places] = column.coded(column.values)
        table[column.missing, column.places] = np.nan
    return table


class _Chain:
    """One imputation: the table of predictors ``[X 1]`` as now filled in, and its products."""

    def __init__(self, columns: list[_Column], count: int, generator: np.random.Generator) -> None:
        self._generator, self._starts = generator, dict[Part, Vector]()
        self._drawn: dict[_Column, Vector] = {}
        self._donors: dict[_Column, Indices] = {}
        self._table = np.ones((count, 1 + (columns[-1].places.stop if columns else 0)), order="F")
        for column in columns:
            values = column.values.copy()
            values[column.missing] = values[generator.choice(column.observed, len(column.missing))]
            self._table[:, column.places] = column.coded(values)
        self._products = self._table.T @ self._table

    def draw(self, column: _Column, parts: list[Part]) -> float:
        """Draw a column's missing values again, and return their mean."""
        table, own = self._table, column.places
        wanted = table[column.missing]
        # Only the incomplete rows change, so the others' products need no pass over them.
        products = self._products - wanted.T @ wanted
        values, donors = np.empty(len(wanted)), np.empty(len(wanted), np.intp)
        for part in parts:
            values[part.rows], donors[part.rows] = self._values(
                column, part, wanted[part.rows], products
            )
        if column.method != "normal":
            self._donors[column] = donors
        wanted[:, own] = table[column.missing, own] = column.coded(values)
        self._products, self._drawn[column] = products + wanted.T @ wanted, values
        return float(values.mean())

    def _values(
        self, column: _Column, part: Part, wanted: Matrix, products: Matrix
    ) -> tuple[Vector, Indices | int]:
        """Return values for the `wanted` rows, and any observed rows that have them."""
        own, count = column.places, len(column.observed)
        means = products[-1] / count
        centred = products - count * np.outer(means, means)
        kept, r = independent(centred[np.ix_(part.predictors, part.predictors)])
        kept, generator = part.predictors[kept], self._generator
        if column.levels is not None:
            return self._levels(column, part, np.sort(kept), wanted, means)
        x = wanted[:, kept] - means[kept]
        sums, df = (centred[kept, own.start], centred[own.start, own.start]), count - len(r) - 1
        fitted, slopes, spread = drawn_slopes(r, *sums, df, generator)
        predicted = x @ slopes + spread * generator.standard_normal() / np.sqrt(count)
        if column.method == "normal":
            predicted += means[own.start] + spread * generator.standard_normal(len(x))
            return column.centre + column.spread * predicted, -1
        whole = np.zeros(len(means))
        whole[kept], whole[-1] = fitted, -means[kept] @ fitted
        own_predictions = (self._table @ whole)[column.observed]
        found = matched(own_predictions, predicted, generator)
        # Where observed rows are scarce, the nearest all lie to one side. Their values are moved by
        # the gap, which would otherwise bias slopes.
        gaps = column.spread * (predicted - own_predictions[found])
        donors = column.shifted(column.observed[found], gaps, generator)
        return column.values[donors], donors

    def _levels(
        self, column: _Column, part: Part, kept: Indices, wanted: Matrix, means: Vector
    ) -> tuple[Vector, Indices]:
        y = column.values[column.observed]
        places: Indices = np.zeros(len(wanted), np.intp)
        if y.any():
            x = self._table.T[kept].take(column.observed, axis=1).T - means[kept]
            how = column.method == "ordinal", self._starts.get(part), self._generator
            places, self._starts[part] = drawn_levels(x, y, wanted[:, kept] - means[kept], *how)
        examples = np.empty(int(y.max()) + 1, np.intp)
        examples[y.astype(np.intp)] = column.observed
        return 1.0 * places, examples[places]

    def filled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a copy of the frame with what was last drawn."""
        result = frame.copy()
        for column, values in self._drawn.items():
            if column in self._donors:
                # A value that is taken from another row keeps the column's type.
                sources = np.arange(len(frame))
                sources[column.missing] = self._donors[column]
                result.isetitem(column.position, frame.iloc[:, column.position].array.take(sources))
            else:
                whole = column.values.copy()
                whole[column.missing] = values
                result.isetitem(column.position, whole)
        return result


def _unsettled(columns: list[_Column], traces: Matrix) -> list[str]:
    """Warn if the imputations were all still moving the same way in their second half."""
    count, length = traces.shape[:2]
    if count < 5 or length < 4:
        return []
    from scipy import special

    moves = traces[:, -1] - traces[:, length // 2 - 1]
    drift, errors = np.abs(moves.mean(axis=0)), moves.std(axis=0, ddof=1) / np.sqrt(count)
    limit = -special.stdtrit(count - 1, 0.0005 / max(len(columns), 1))
    is_moving = (drift > limit * errors) & (drift > traces[:, -1].std(axis=0, ddof=1) / 2)
    # A chain that has not arrived was already moving that way in its first half.
    early = np.mean(traces[:, length // 2 - 1] - traces[:, 0], axis=0)
    is_moving &= early * np.sign(moves.mean(axis=0)) > drift / 4
    for at, each in enumerate(columns):
        # A drift matters only if it moves the column's mean by a good part of its error.
        error = each.values[each.observed].std() / np.sqrt(len(each.values))
        is_moving[at] &= drift[at] * len(each.missing) / len(each.values) > error / 4
    if not (names := [each.name for each, flag in zip(columns, is_moving, strict=True) if flag]):
        return []
    return [
        warn(
            f"The imputations of {listing(map(repr, names))} were still drifting after {length} "
            f"iterations. Give iterations={4 * length}, and see plot_trace()."
        )
    ]


class Imputations(list[pd.DataFrame]):
    """The frames that `linstat.impute` filled in, as a list."""

    def __init__(
        self, frames: list[pd.DataFrame], columns: list[_Column], traces: Matrix, notes: list[str]
    ) -> None:
        super().__init__(frames)
        self._columns, self._traces, self._notes = columns, traces, notes

    def summary(self) -> Summary:
        """Return how many values of each column were imputed, and how."""
        lines = [
            (len(each.missing), len(each.missing) / len(each.values), each.method)
            for each in self._columns
        ]
        names = pd.Index([each.name for each in self._columns], tupleize_cols=False)
        incomplete = np.unique(np.concatenate([[], *(each.missing for each in self._columns)]))
        facts = [
            ("Imputations", len(self)),
            ("Iterations", self._traces.shape[1]),
            ("Rows", len(self[0])),
            ("Incomplete Rows", len(incomplete)),
        ]
        table = Table(pd.DataFrame(lines, names, ["missing", "share", "method"]))
        return Summary("Imputation by Chained Equations", [facts_table(facts), table], self._notes)

    def plot(self, columns: Any = None, *, fig: "Figure | None" = None) -> "Figure":
        """Plot the observed values of each incomplete column against those of each imputation.

        They need not agree, if the rows that lack a value differ from the others. But the imputed
        ones must be plausible. By default the `columns` are the twelve that lack most.
        """
        from linstat.report.plots import imputations

        panels = []
        for each in self._chosen(columns):
            drawn = [plain(frame.iloc[each.missing, each.position]) for frame in self]
            if each.levels is None:
                imputed = np.array([as_floats(values) for values in drawn])
            else:
                imputed = np.array([each.levels.get_indexer(pd.Index(values)) for values in drawn])
            panels.append((each.name, each.levels, each.values[each.observed], imputed))
        return imputations.against_observed(fig, panels)

    def plot_trace(self, columns: Any = None, *, fig: "Figure | None" = None) -> "Figure":
        """Plot the mean of each column's imputed values by iteration, a line for each imputation.

        The lines should mingle, and show no common trend by the end.
        """
        from linstat.report.plots import imputations

        chosen = self._chosen(columns)
        traces = [self._traces[:, :, self._columns.index(each)] for each in chosen]
        return imputations.traces(fig, [(e.name, e.levels) for e in chosen], traces)

    def __repr__(self) -> str:
        count = sum(len(each.missing) for each in self._columns)
        return f"<{plural(len(self), 'imputation')} of {plural(count, 'value')}; see .summary()>"

    def _chosen(self, names: Any) -> Sequence[_Column]:
        known = {each.name: each for each in self._columns}
        if not known:
            raise DataError("No value was imputed, so there is nothing to plot.")
        if not listed(names):
            most = sorted(self._columns, key=lambda each: -len(each.missing))[:_MOST_PANELS]
            return [each for each in self._columns if each in most]
        return [known[check_choice("columns", name, known)] for name in listed(names)]
