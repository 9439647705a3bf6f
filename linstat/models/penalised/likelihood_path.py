"""Paths of penalised generalised linear fits to a sample or its folds, with their warnings."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ConvergenceWarning, DataError, warn
from linstat.inference.mean_rule import LinkRule
from linstat.likelihood.glm import Likelihood
from linstat.linalg.block import Block
from linstat.linalg.rule import LinearRule
from linstat.linalg.types import Matrix, Vector
from linstat.models.penalised.base import PenalisedModel
from linstat.models.penalised.irls import (
    EXACT,
    Descent,
    NoStartError,
    Search,
    Step,
    Sums,
    working_sums,
)
from linstat.results.base import sample_of
from linstat.tuning.folds import Sides

T = TypeVar("T")
Asked = dict[int, LinearRule | None]

# A design of up to this many cells is built once, and not at every step.
_HELD_CELLS = 20_000_000


@dataclass(frozen=True)
class Fitter:
    """A model and its family. Each method without `Sides` reads all of the model's rows."""

    model: PenalisedModel
    likelihood: Likelihood

    def start(self) -> Search[tuple[Descent, Step]]:
        """Fit the columns that have no penalty."""
        model, intercept = self.model, sample_of(self.model).design.intercept
        return Descent.start(
            self.likelihood,
            model.penalty_factor,
            intercept=intercept,
            standardize=model.standardize,
        )

    def path(
        self,
        alphas: Vector,
        l1_ratio: float,
        tolerance: float,
        step: Callable[[], object] = lambda: None,
    ) -> Search[tuple[LinkRule, bool]]:
        """Return a rule with a column for each penalty, and whether every fit converged."""
        descent, _ = yield from self.start()
        centre, converged = descent.rule.centre, True
        levels, slopes = np.empty(len(alphas)), np.empty((len(centre), len(alphas)))
        for at in np.argsort(-alphas):
            found = yield from descent.to(alphas[at], l1_ratio, tolerance)
            runs_off = found.drifts and not alphas[at] and tolerance == EXACT
            converged = converged and found.converged and not runs_off
            slopes[:, at] = found.rule.slopes
            levels[at] = found.rule.level + (centre - found.rule.centre) @ found.rule.slopes
            step()
        return LinkRule(centre, levels, slopes, descent.rule.intercept, self.likelihood), converged

    def run(self, search: Search[T]) -> T:
        """Return what a search finds on all rows."""
        return self.run_each(sample_of(self.model), [None], lambda: search)[0]

    def run_each(
        self, sample: Sample, splits: Sequence[Sides | None], search: Callable[[], Search[T]]
    ) -> list[T]:
        """Return what a `search` finds on each split's training rows."""
        try:
            if sample.is_lazy:
                return _drive([search() for _ in splits], partial(self._read, sample, splits))
            rows = sample.rows("A fit at another penalty")
            return [_drive([search()], self._reader(_train(rows, each)))[0] for each in splits]
        except NoStartError:
            raise DataError(
                f"No constant under the {self.likelihood.link_name} link gives every row a mean "
                f"that a {self.likelihood.name} response can have. Check the offset, or "
                "choose another link."
                if splits[0] is None
                else "The training rows of some split have only one class, or no positive count. "
                "Use folds that share out the rare outcome, such as StratifiedKFold's."
            ) from None

    def _read(
        self, sample: Sample, splits: Sequence[Sides | None], asked: Asked
    ) -> dict[int, Sums]:
        summed = partial(_partition_sums, self.likelihood, splits, asked)
        return sample.reduce(summed, _merge_each, ordered=splits[0] is not None)

    def _reader(self, rows: Rows) -> Callable[[Asked], dict[int, Sums]]:
        width = len(rows.design.predictors)
        if len(rows) <= width + 1:
            whole = rows.block()
            return lambda asked: {0: working_sums(self.likelihood, asked[0], True, whole)}
        held = list(rows.blocks()) if len(rows) * width <= _HELD_CELLS else None
        return lambda asked: {0: _sums(self.likelihood, asked[0], iter(held or rows.blocks()))}


def _drive(searches: list[Search[T]], read: Callable[[Asked], dict[int, Sums]]) -> list[T]:
    """Answer all the searches in step, with one `read` for each round."""
    asked, found = {at: next(search) for at, search in enumerate(searches)}, {}
    while asked:
        for at, sums in read(dict(asked)).items():
            try:
                asked[at] = searches[at].send(sums)
            except StopIteration as end:
                found[at] = end.value
                del asked[at]
    return [found[at] for at in range(len(searches))]


def _train(rows: Rows, sides: Sides | None) -> Rows:
    return rows if sides is None else replace(rows, sources={}).take(sides(rows)[0])


def _sums(likelihood: Likelihood, rule: LinearRule | None, blocks: Iterator[Block]) -> Sums:
    return reduce(Sums.merge, (working_sums(likelihood, rule, False, block) for block in blocks))


def _partition_sums(
    likelihood: Likelihood, splits: Sequence[Sides | None], asked: Asked, rows: Rows
) -> dict[int, Sums]:
    return {
        at: _sums(likelihood, rule, _train(rows, splits[at]).blocks()) for at, rule in asked.items()
    }


def _merge_each(left: dict[int, Sums], right: dict[int, Sums]) -> dict[int, Sums]:
    return {at: sums.merge(right[at]) for at, sums in left.items()}


def held_out_deviances(splits: Sequence[Sides], rules: Sequence[LinkRule], rows: Rows) -> Matrix:
    """Return a line for each split: the weight of its test rows, and their deviances."""
    tested = (rows.take(sides(rows)[1]) for sides in splits)
    return np.array(
        [sum(map(rule.deviances, test.blocks())) for rule, test in zip(rules, tested, strict=True)]
    )


def convergence_notes(converged: bool, where: str) -> list[str]:
    """Warn of a search that failed."""
    message = (
        f"{where} did not converge, so its coefficients are not the estimates. The penalty may be "
        "too small for data that can be predicted perfectly, or the link may put a mean on the "
        "edge of its range. Raise alpha, or try another link."
    )
    return [] if converged else [warn(message, ConvergenceWarning)]
