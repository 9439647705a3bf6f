"""What the first passes over a Dask frame learn: transforms' states, levels and row counts."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from linstat.data.design import Variable
from linstat.data.formula.expressions import Expression
from linstat.data.formula.interpreter import Lesson, Unlearned
from linstat.data.formula.outline import Options, Outline
from linstat.data.frames import Columns
from linstat.data.reading import Finding, Tally, read_table
from linstat.data.rows import Rows
from linstat.data.sample import checksum
from linstat.data.totals import Totals
from linstat.exceptions import DataError, LinstatError
from linstat.linalg.factor import Factor
from linstat.linalg.types import Vector

_RIDER = "__linstat_{}__"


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


@dataclass(frozen=True)
class Survey:
    """The findings in some partitions, and the size and checksum of each.

    While a transform has no state there are only `lessons`, by variable and transform. `findings`
    is empty until a usable row is seen. The `factor` is found at once if no variable has levels to
    wait for.
    """

    sizes: list[int] = field(default_factory=lambda: [0])
    checksums: list[Vector] = field(default_factory=lambda: [np.zeros(2)])
    tally: Tally = field(default_factory=lambda: Tally(0, 0, 0, Counter(), Counter()))
    totals: Totals = field(default_factory=lambda: Totals(0, {}, []))
    lessons: dict[tuple[int, str], Lesson] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    factor: Factor | None = None
    witnesses: dict[int, Witnesses] = field(default_factory=dict)

    def merge(self, other: "Survey", inputs: list[list[Variable]]) -> "Survey":
        """Return the findings in the partitions of both. `inputs` has those of each finding."""
        lessons = self.lessons | other.lessons
        for key in self.lessons.keys() & other.lessons.keys():
            summaries = self.lessons[key].summaries + other.lessons[key].summaries
            lessons[key] = lessons[key]._replace(summaries=summaries)
        found = other if other.findings else self
        if self.findings and other.findings:
            findings = list(map(Finding.merge, self.findings, other.findings, inputs))
            factor = self.factor and other.factor and self.factor.merge(other.factor)
            witnesses = self.witnesses | other.witnesses
            for number in self.witnesses.keys() & other.witnesses.keys():
                witnesses[number] = self.witnesses[number].merge(other.witnesses[number])
            found = replace(found, findings=findings, factor=factor, witnesses=witnesses)
        return replace(
            found,
            sizes=self.sizes + other.sizes,
            checksums=self.checksums + other.checksums,
            tally=self.tally.merge(other.tally),
            totals=self.totals.merge(other.totals),
            lessons=lessons,
        )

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


def rider(what: str) -> str:
    """Return the name under which values that are no column travel with the frame."""
    return _RIDER.format(what)


def unpack(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """Return the rows of a partition that are in the subset, and the values that ride with them."""
    if rider("subset") in frame:
        frame = frame[frame[rider("subset")].to_numpy(dtype=bool, na_value=False)]
    start, end = _RIDER.split("{}")
    names = [name for name in map(str, frame.columns) if name.startswith(start)]
    return frame, {name[len(start) : -len(end)]: frame[name] for name in names}


def depends_on_other_rows(name: str) -> DataError:
    """Return the error for a term that partitions cannot compute."""
    return DataError(
        f"{name} depends on other rows, so it cannot be computed partition by partition. Use "
        "center(x) or standardize(x), or add the column to the Dask frame first."
    )


def survey(outline: Outline, options: Options, frame: pd.DataFrame, _: int) -> Survey:
    """Return the findings in one partition. `options.weights` is the name of the weights."""
    frame, given = unpack(frame)
    if not len(frame):
        return Survey()
    if "weights" in given:
        given["weights"] = given["weights"].rename(str(options.weights))
    columns, request = Columns(frame), outline.request(options, whole=False)
    variables = request.variables
    try:
        reading = read_table(request, columns, given)
    except Unlearned:
        return Survey(lessons=_lessons(variables, columns))
    if reading.mixes_rows:
        raise depends_on_other_rows(variables[reading.mixes_rows[0]].name)
    tally, totals = reading.tally, reading.totals.portable()
    if not tally.used:
        return Survey(tally=tally, totals=totals)
    findings, factor = [section.finding() for section in reading.sections], None
    has_levels = len(outline.draft.variables) in findings[0].censuses
    sums = checksum(reading.sections[0].numbers, skip_last=has_levels)
    if not any(finding.censuses for finding in findings) and not request.keep_gaps:
        design = outline.design(findings, tally, columns, options, whole=False)[0]
        factor = Rows.of(design, reading).factor()
    witnesses = {
        number: Witnesses(expression, expression.telling_rows(columns))
        for number in reading.probed
        if (expression := variables[number].expression) is not None
    }
    return Survey([tally.used], [sums], tally, totals, {}, findings, factor, witnesses)


def _lessons(variables: list[Variable], columns: Columns) -> dict[tuple[int, str], Lesson]:
    lessons = {}
    for number, variable in enumerate(variables):
        try:
            if variable.expression is not None:
                variable.expression.evaluate(columns)
        except Unlearned as unlearned:
            lessons[number, unlearned.key] = unlearned.lesson
    return lessons
