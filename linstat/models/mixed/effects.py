"""Averages within the groups of a mixed fit, which include each group's own effects."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from linstat.arguments import listed
from linstat.data.counterfactual import own_column
from linstat.data.design import Design, Part
from linstat.exceptions import ArgumentError
from linstat.inference.effects.margins import Averaging
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.protocols import Predictor
from linstat.linalg.block import Block, PartBlock
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.mixed.random_effects import MixedRule


@dataclass(frozen=True, eq=False)
class GroupPredictor(Predictor):
    """The fixed effects, with the random `parts` whose groups are averaged apart.

    Its totals end with the sums of the random terms' columns, whose effects have errors too.
    """

    rule: MixedRule
    design: Design
    parts: list[int]

    def mean(self, block: Block) -> Matrix:
        """Return each row's prediction."""
        return self.rule.fitted(self._own(block))[:, None]

    def jacobian(self, block: Block) -> Matrix:
        """Return its derivatives, through the effects too, and then the random columns."""
        block = self._own(block)
        z = self.rule.unexplained(block) @ self.rule.solution.r
        return np.hstack([z, *(part.x for part in block.parts["random"])])[:, None]

    def with_errors(
        self, estimates: Estimates, values: Vector, gradients: Matrix, cells: pd.DataFrame
    ) -> Linear:
        """Add the variance of each group's effects, given the data and the coefficients."""
        parts = self.design.parts_of("random")
        ends = np.cumsum([self.rule.solution.rank, *(len(part.design.names) for part in parts)])
        z, *columns, _ = np.split(gradients, ends, axis=1)
        groups = [
            _groups_of(part, cells) if at in self.parts else np.full(len(cells), -1)
            for at, part in enumerate(parts)
        ]
        block = Block(z, values, parts={"random": list(map(PartBlock, columns, groups))})
        found = super().with_errors(estimates, values, z, cells)
        own = self.rule.state.scale * self.rule.random_variances(block)
        df = np.where(found.se > 0, found.df, estimates.covariance.df)
        return Linear(values, np.sqrt(found.se**2 + own), df)

    def _own(self, block: Block) -> Block:
        parts = [
            part if at in self.parts else PartBlock(0 * part.x, part.groups)
            for at, part in enumerate(block.parts["random"])
        ]
        return replace(block, parts={"random": parts})


def _groups_of(part: Part, cells: pd.DataFrame) -> Indices:
    names = _columns(part)
    keys = pd.MultiIndex.from_frame(cells[names]) if names[1:] else pd.Index(cells[names[0]])
    return part.levels.get_indexer(keys)


def _columns(part: Part) -> list[str | None]:
    assert part.grouping is not None
    return [own_column(variable) for variable in part.grouping.variables]


def parts_within(design: Design, how: Averaging) -> list[int]:
    """Return the random terms that have one group in each of the averages that are asked for."""
    parts, by = design.parts_of("random"), listed(how.by)
    grouped = {name for part in parts for name in _columns(part)}
    if fixed := [name for name in [how.between, *(how.at or {})] if name in grouped and name]:
        raise ArgumentError(
            f"{fixed[0]!r} groups the random effects, so it can be named only in by=, which gives "
            "each group with its own effects."
        )
    return [at for at, part in enumerate(parts) if all(name in by for name in _columns(part))]
