"""The least-squares fit from which a robust one starts, and in whose coordinates it works.

One value of 1e9 would take up most digits of those coordinates and of all residuals. So they come
from the rows with the far ones drawn in towards a central row, which keeps every linear relation
between the columns. The estimate itself is always that of the rows as they are.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linstat.data.sample import Sample
from linstat.inference.working import WorkingSample, solve_sample
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.solution import Solution, solve
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.robust.m_estimation import sampled_rows

_SAMPLED_ROWS = 2000
# In typical distances from the median: where a value is far, and where it is hardly a measurement.
_FAR, _ABSURD = 100.0, 1e7


@dataclass(frozen=True, eq=False)
class FarRows:
    """The `columns` of ``[X y]`` that far values dominate, and a central row.

    `typical` is each column's median distance from its median, among the values that differ.
    """

    columns: Indices
    centre: Vector
    typical: Vector

    @classmethod
    def of(cls, sample: Sample) -> "FarRows":
        """Find them from a scattered part of the rows."""
        read = partial(sample.reduce_blocks, ordered=True)
        rows = sampled_rows(read, _SAMPLED_ROWS / sample.nobs, 0)[:, :-1]
        gaps = np.abs(rows - np.quantile(rows, 0.5, axis=0, method="lower"))
        typical = np.array([np.median(each[each > 0]) if each.any() else np.inf for each in gaps.T])
        spreads = column_norms(sample.factor().centred) / np.sqrt(weight := sample.factor().weight)
        # A response that the predictors explain is as far as it should be.
        spreads[-1] = np.sqrt(solve(sample.factor(), sample.design.intercept).rss / weight)
        centre = rows[(gaps / typical).max(axis=1).argmin()]
        return cls(np.flatnonzero(spreads > _FAR * typical), centre, typical)

    @property
    def predictors(self) -> Indices:
        """Those of the `columns` that are not the response."""
        return self.columns[self.columns < len(self.centre) - 1]

    def start(self, sample: Sample, weights: RowFunction | None = None) -> Solution:
        """Return least squares with the far rows drawn in. Those with `weights` keep their x."""
        if not len(self.columns):
            return solve_sample(sample)
        rows = WorkingSample(sample, partial(self._drawn_in, weights))
        return solve(rows.factor(), sample.design.intercept, None, sample.design.references)

    def counted(self, weights: RowFunction, block: Block) -> Matrix:
        """Count, by column, the far and the absurd values of x in rows that have weight."""
        distances = self._distances(block)[weights(block) > 0]
        return np.array([(distances > limit).sum(axis=0) for limit in (_FAR, _ABSURD)])

    def _distances(self, block: Block) -> Matrix:
        at = self.predictors
        return np.asarray(np.abs(block.x[:, at] - self.centre[at]) / self.typical[at])

    def _drawn_in(self, weights: RowFunction | None, block: Block) -> Block:
        shares = _FAR / self._distances(block).max(axis=1, initial=_FAR)
        if weights is not None:
            shares[weights(block) > 0] = 1.0
        rows, far = np.column_stack([block.x, block.y]), shares < 1
        rows[far] = self.centre + shares[far, None] * (rows[far] - self.centre)
        # A response may be as far out as the predictors that are left beside it.
        left = self._distances(replace(block, x=rows)).max(axis=1, initial=1.0)
        reach = _FAR * self.typical[-1] * left
        y = np.clip(rows[:, -1], self.centre[-1] - reach, self.centre[-1] + reach)
        return replace(
            block, x=rows[:, :-1], y=y if len(self.centre) - 1 in self.columns else rows[:, -1]
        )
