"""What the first passes over a Dask frame learn: transforms' states, levels and row counts."""

import copy
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.factor import Factor
from linstat.core.types import Matrix, Vector
from linstat.data.design import Variable
from linstat.data.formula.expressions import Expression
from linstat.data.formula.interpreter import Unlearned
from linstat.data.formula.outline import Options, Outline
from linstat.data.formula.transforms import Transform
from linstat.data.frames import Columns
from linstat.data.levels import Census
from linstat.data.reading import Request, read_table
from linstat.data.rows import Rows
from linstat.data.tally import Tally
from linstat.exceptions import DataError, LinstatError

# The names under which values that are not columns travel with the frame.
RESPONSE, WEIGHTS, SUBSET = "__linstat_response__", "__linstat_weights__", "__linstat_subset__"


@dataclass(frozen=True)
class Witnesses:
    """A few rows of some partitions, to try a term on beside those of other partitions.

    ``I(year - year.min())`` looks harmless inside a partition that holds one year.
    """

    expression: Expression
    rows: pd.DataFrame

    def merge(self, other: "Witnesses") -> "Witnesses":
        """Return a few rows of both, or raise if together they change the term's values."""
        both = Columns(pd.concat([self.rows, other.rows]))
        try:
            is_row_wise = self.expression.is_row_wise(both, self.expression.evaluate(both))
        except LinstatError:
            is_row_wise = False
        if not is_row_wise:
            raise depends_on_other_rows(self.expression.text)
        return Witnesses(self.expression, self.expression.telling_rows(both))


def checksum(numbers: Matrix) -> Vector:
    """Return the sum of the last numeric variable and of its size, to know the rows again."""
    last = np.nan_to_num(numbers[:, -1:])
    return np.array([last.sum(), np.abs(last).sum()])


@dataclass(frozen=True)
class Survey:
    """The findings in some partitions.

    While a transform has no state there are only `lessons`: by variable and place in its code,
    the transform, its options and the partitions' summaries. `widths` is None until a usable row
    is seen. The `factor` is found at once if no variable has levels to wait for.
    """

    sizes: list[int]
    tally: Tally = field(default_factory=lambda: Tally(0, 0, 0, Counter(), Counter()))
    lessons: dict[tuple[int, str], tuple[Transform, Any, list[Any]]] = field(default_factory=dict)
    widths: list[tuple[str, int]] | None = None
    censuses: list[Census] = field(default_factory=list)
    factor: Factor | None = None
    witnesses: dict[int, Witnesses] = field(default_factory=dict)
    checksum: Vector = field(default_factory=lambda: np.zeros(2))

    def merge(self, other: "Survey") -> "Survey":
        """Return the findings in the partitions of both."""
        lessons = self.lessons | other.lessons
        for key in self.lessons.keys() & other.lessons.keys():
            lessons[key] = (*lessons[key][:2], self.lessons[key][2] + other.lessons[key][2])
        found = self if other.widths is None else other
        if self.widths is not None and other.widths is not None:
            for (name, width), (_, theirs) in zip(self.widths, other.widths, strict=True):
                if width != theirs:
                    raise DataError(
                        f"{name!r} is not of one kind in all partitions, as when some hold numbers "
                        "and others text. Give the column one type with astype."
                    )
            censuses = list(map(Census.merge, self.censuses, other.censuses))
            factor = self.factor and other.factor and self.factor.merge(other.factor)
            witnesses = self.witnesses | other.witnesses
            for number in self.witnesses.keys() & other.witnesses.keys():
                witnesses[number] = self.witnesses[number].merge(other.witnesses[number])
            sums = self.checksum + other.checksum
            found = replace(
                found, censuses=censuses, factor=factor, witnesses=witnesses, checksum=sums
            )
        tally = self.tally.merge(other.tally)
        return replace(found, sizes=self.sizes + other.sizes, tally=tally, lessons=lessons)

    def teach(self, variables: list[Variable]) -> None:
        """Give each waiting transform its state."""
        for (number, key), (transform, options, summaries) in self.lessons.items():
            variable = variables[number]
            assert variable.expression is not None
            try:
                if not summaries:
                    raise ValueError("every value it was given is missing")
                variable.expression.states[key] = transform.learn(summaries, options)
            except ValueError as error:
                raise DataError(f"Cannot evaluate {variable.name!r}: {error}.") from None


def chosen_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of a partition that are in the subset."""
    return frame[frame[SUBSET].to_numpy(dtype=bool, na_value=False)] if SUBSET in frame else frame


def riders(frame: pd.DataFrame, weight_name: str) -> tuple[pd.Series | None, pd.Series | None]:
    """Return the response and the weights that travel with a partition, if they do."""
    weights = frame[WEIGHTS].rename(weight_name) if WEIGHTS in frame else None
    return frame.get(RESPONSE), weights


def depends_on_other_rows(name: str) -> DataError:
    """Return the error for a term that partitions cannot compute."""
    return DataError(
        f"{name} depends on other rows, so it cannot be computed partition by partition. Use "
        "center(x) or standardize(x), or add the column to the Dask frame first."
    )


def survey(outline: Outline, options: Options, frame: pd.DataFrame, _: int) -> Survey:
    """Return the findings in one partition. `options.weights` is the name of the weights."""
    if not len(frame := chosen_rows(frame)):
        return Survey([0])
    columns = Columns(frame)
    request = Request(outline.inputs, outline.kinds, options.missing == "keep", probe=True)
    try:
        table = read_table(request, columns, *riders(frame, options.weights))
    except Unlearned:
        return Survey([0], lessons=_lessons(outline.inputs, columns))
    if table.mixes_rows:
        raise depends_on_other_rows(outline.inputs[table.mixes_rows[0]].name)
    if not table.tally.used:
        return Survey([0], table.tally)
    factor = None
    if not table.coded and not request.keep_gaps:
        # Making a design settles its variables, which other threads are reading.
        variables, response = list(map(copy.copy, outline.variables)), copy.copy(outline.response)
        own = replace(outline, variables=variables, response=response)
        design = own.design(table.widths, [], columns, options.max_columns, whole=False)
        factor = Rows.of(design, table).factor()
    widths = list(zip([variable.name for variable in outline.inputs], table.widths, strict=True))
    censuses = [coded.census() for coded in table.coded]
    witnesses = {
        number: Witnesses(expression, expression.telling_rows(columns))
        for number in table.probed
        if (expression := outline.inputs[number].expression) is not None
    }
    sums = checksum(table.numbers)
    return Survey([table.tally.used], table.tally, {}, widths, censuses, factor, witnesses, sums)


def _lessons(
    variables: list[Variable], columns: Columns
) -> dict[tuple[int, str], tuple[Transform, Any, list[Any]]]:
    lessons = {}
    for number, variable in enumerate(variables):
        try:
            if variable.expression is not None:
                variable.expression.evaluate(columns)
        except Unlearned as unlearned:
            key, transform, options, summary = unlearned.contribution
            lessons[number, key] = transform, options, [] if summary is None else [summary]
    return lessons
