"""The wild restricted efficient bootstrap of Davidson and MacKinnon (2010), by cluster.

Under the null the errors are ``u = e + (estimate - null) d``. The first stage is fitted with u as
one more regressor, which keeps the test's level when the instruments are weak. A draw gives both
equations' residuals the same weights, and its t follows from sums by cluster.

All columns are taken less the controls, and are mixes of e, d and the orthonormal instruments z.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import mul
from typing import Any

import numpy as np

from linstat.arguments import check_count
from linstat.exceptions import LimitError
from linstat.inference.resampling.wild import Columns, Sums, WildBootstrap
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector

_MOST_WEIGHTS = 50_000_000


def columns_of_stages(reduced: Solution, instruments: Matrix) -> Columns:
    """Return what reads e, d and z from blocks that have e as response, and d as last column."""
    return partial(_columns, reduced, instruments)


def _columns(reduced: Solution, instruments: Matrix, block: Block) -> tuple[Matrix, Matrix]:
    q = reduced.whitened(replace(block, x=block.x[:, :-1]))[0]
    own = block.whitener.whiten(np.column_stack([block.y, block.x[:, -1]]))
    return q, np.vstack([own.T, instruments @ q.T])


@dataclass(frozen=True, eq=False)
class Efficient:
    """The draws' `weights`, the `instruments`' rows q, and the columns' cross-products `gram`."""

    sums: Sums
    instruments: Matrix
    gram: Matrix
    weights: list[Matrix]

    @classmethod
    def of(
        cls,
        sums: Sums,
        instruments: Matrix,
        gram: Matrix,
        draws: int,
        generator: np.random.Generator,
    ) -> "Efficient":
        """Draw the weights, which every null value then shares."""
        if sums.n_clusters * check_count("draws", draws) > _MOST_WEIGHTS:
            raise LimitError(
                f"The wild bootstrap is too costly with {sums.n_clusters:,} clusters. Lower draws; "
                "with that many clusters the fit's own tests serve."
            )
        return cls(sums, instruments, gram, list(sums.weights(draws, generator)))

    @property
    def scores(self) -> Vector:
        """Each cluster's part in the estimate, for a row q of length 1."""
        first = self.gram[2:, 1]
        return np.asarray(
            self.sums.products[0] @ self.instruments.T @ first / np.linalg.norm(first)
        )

    def statistics(self, unit: float, distance: float) -> tuple[Vector, Vector]:
        """Return each draw's departure and variance, for a null `distance` of a `unit` below."""
        gram, (products, absorbed), z = self.gram, self.sums, self.instruments
        errors = np.r_[1.0, unit * distance, np.zeros(len(z))]
        errors /= np.sqrt(errors @ gram @ errors)
        along = gram[2:] @ errors
        slope = (gram[1] @ errors - gram[2:, 1] @ along) / max(1 - along @ along, 1e-300)
        first = gram[2:, 1] - slope * along
        mixes = errors, np.r_[0.0, 1.0, -first]
        summed = [np.tensordot(mix, products, 1) for mix in mixes]
        own = [each @ z.T for each in summed]
        # What refitting the controls, and any effects, takes from the clusters' scores.
        refits: list[tuple[Any, Any]] = [
            (products, [each - part @ z for each, part in zip(summed, own, strict=True)])
        ]
        for left, right in absorbed:
            refits.append((left, [sum(map(mul, mix, right)) for mix in mixes]))
        explained = np.tensordot(first, products[2:], 1) @ z.T
        found = []
        for v in self.weights:
            reduced, stage = own[0].T @ v, first[:, None] + own[1].T @ v
            departures = np.einsum("kb,kb->b", stage, reduced)
            change = departures / np.einsum("kb,kb->b", stage, stage)
            scores = v * (own[0] @ stage) - change * (v * (own[1] @ stage) + explained @ stage)
            for left, right in refits:
                moved = right[0].T @ v - change * (right[1].T @ v)
                for each, weight in zip(left[2:], stage, strict=True):
                    scores -= each @ (moved * weight)
            found.append([departures, np.einsum("gb,gb->b", scores, scores)])
        departures, variances = np.hstack(found)
        return departures, variances


@dataclass(frozen=True, eq=False, repr=False)
class EfficientBootstrap(WildBootstrap):
    """Its t is no ratio of low polynomials, so it has no terms, and each null is worked out."""

    _drawn: Efficient

    def _statistics(self, d: float) -> tuple[Vector, Vector]:
        return self._drawn.statistics(self._se, d)
