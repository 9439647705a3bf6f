"""One of several responses, seen as a sample of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import pandas as pd

from linstat.data.design import Design
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.data.survey import Survey
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor
from linstat.linalg.types import Matrix
from linstat.stored import stored

T = TypeVar("T")


@stored("response_sample")
@dataclass(eq=False)
class ResponseSample(Sample):
    """The rows of `source` with only the response at `position`. Nothing is copied."""

    design: Design
    nobs: int
    notes: list[str]
    weighted: bool
    weight_column: str | None
    source: Sample
    position: int
    survey: Survey | None = None

    @property
    def in_memory(self) -> bool:  # type: ignore[override]
        return self.source.in_memory

    @property
    def is_lazy(self) -> bool:  # type: ignore[override]
        return self.source.is_lazy

    def rows(self, purpose: str = "This") -> Rows:
        return _narrowed(self.design, self.position, self.source.rows(purpose))

    def reduce(
        self, function: Callable[[Rows], T], merge: Callable[[T, T], T], *, ordered: bool = False
    ) -> T:
        narrowed = partial(_of_rows, function, self.design, self.position)
        return self.source.reduce(narrowed, merge, ordered=ordered)

    def per_row(
        self,
        function: Callable[[Block], Matrix],
        columns: Sequence[Any] | pd.Index | None = None,
        name: str | None = None,
    ) -> Any:
        return self.source.per_row(partial(_of_block, function, self.position), columns, name)

    def _read_factor(self) -> Factor:
        return self.source.response_factors()[self.position]

    def attach(self, *, allow_missing: bool = False, **values: object) -> "ResponseSample":
        return replace(self, source=self.source.attach(allow_missing=allow_missing, **values))


def each_response(sample: Sample) -> list[Sample]:
    """Return a sample for each response: itself, if it has only one."""
    design, shared = (
        sample.design,
        (sample.nobs, sample.notes, sample.weighted, sample.weight_column),
    )
    if not design.further_responses:
        return [sample]
    return [
        ResponseSample(
            replace(design, response=response, further_responses=()),
            *shared,
            sample,
            at,
            sample.survey,
        )
        for at, response in enumerate(design.responses)
    ]


def with_all_responses(sample: Sample) -> tuple[Sample, int]:
    """Return the sample that `each_response` was given, and this one's place in it."""
    return (sample.source, sample.position) if isinstance(sample, ResponseSample) else (sample, 0)


def _narrowed(design: Design, position: int, rows: Rows) -> Rows:
    # The responses are the last numbers, so this one is last once those after it are cut off.
    stop = rows.numbers.shape[1] - len(rows.design.further_responses) + position
    return replace(rows, design=design, numbers=rows.numbers[:, :stop])


def _of_rows(function: Callable[[Rows], T], design: Design, position: int, rows: Rows) -> T:
    return function(_narrowed(design, position, rows))


def _of_block(function: Callable[[Block], Matrix], position: int, block: Block) -> Matrix:
    return function(replace(block, y=block.y[:, position]))
