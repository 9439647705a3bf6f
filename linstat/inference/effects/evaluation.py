"""How well a fit predicts rows: scores made of sums, which merge across blocks and partitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
import pandas as pd

from linstat.data.frames import plural
from linstat.data.rows import Rows
from linstat.exceptions import DataError
from linstat.inference.digest import Digest, digest_columns
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector

# For a block, one prediction a row, or a column for each point of a path.
Predictions = Callable[[Block], Matrix]
NOTHING_TO_SCORE = (
    "No row can be scored: each lacks the response or a predictor, or has a level that the fitted "
    "rows do not."
)


class Scoring:
    """What predictions are compared with, and a family's further scores. It goes to workers."""

    def usable(self, rows: Rows) -> Rows:
        """Return the rows that can be scored, and raise for an impossible response."""
        return rows

    def observed(self, block: Block) -> Vector:
        """Return the response, on the scale of the predictions."""
        return block.y

    def losses(self, block: Block, predicted: Matrix) -> dict[str, Matrix]:
        """Return further scores to be averaged over the rows, each shaped like `predicted`."""
        return {}

    def outcomes(self, block: Block) -> Matrix | None:
        """Return each row's failures and successes, shape (m, 2), if there is to be an ``auc``."""
        return None


@dataclass(frozen=True, eq=False)
class Errors:
    """Sums over `count` rows. The response has `mean`, and the squares `spread` about it."""

    count: int = 0
    mean: float = 0.0
    spread: float = 0.0
    sums: dict[str, Vector] = field(default_factory=dict)
    # Ranks do not merge, so each row's outcomes and predictions are kept for them.
    ranked: Sequence[Matrix] = ()

    @classmethod
    def of(cls, predictor: Predictions, scoring: Scoring, block: Block) -> "Errors":
        """Sum over one block."""
        if not len(block):
            return cls()
        predicted, y = predictor(block).reshape(len(block), -1), scoring.observed(block)
        errors, ones = predicted - y[:, None], np.ones(len(y))
        sums = {"squares": np.einsum("ij,ij->j", errors, errors), "bias": ones @ errors}
        sums["mae"] = ones @ np.abs(errors, out=errors)
        sums |= {name: loss.sum(axis=0) for name, loss in scoring.losses(block, predicted).items()}
        outcomes, mean = scoring.outcomes(block), float(y[0] + np.mean(y - y[0]))
        ranked = [] if outcomes is None else [np.hstack([outcomes, predicted])]
        return cls(len(y), mean, float(np.sum((y - mean) ** 2)), sums, ranked)

    def merge(self, other: "Errors") -> "Errors":
        """Return the sums over the rows of both."""
        if not self.count or not other.count:
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        return Errors(
            count,
            self.mean + gap * other.count / count,
            self.spread + other.spread + gap**2 * self.count * other.count / count,
            {name: total + other.sums[name] for name, total in self.sums.items()},
            [*self.ranked, *other.ranked],
        )

    def scores(self, index: pd.Index | None = None) -> pd.DataFrame | pd.Series:
        """Return the scores: of one prediction, or with a row for each point of a path."""
        if not self.count:
            raise DataError(NOTHING_TO_SCORE)
        means = {name: total / self.count for name, total in self.sums.items()}
        mse = means.pop("squares")
        r2 = 1 - mse * self.count / (self.spread or np.nan)
        columns = {"rmse": np.sqrt(mse), "mae": means.pop("mae"), "r2": r2} | means
        if self.ranked:
            failures, successes, *predicted = np.vstack(self.ranked).T
            columns["auc"] = np.array([_auc(failures, successes, each) for each in predicted])
        table = pd.DataFrame(columns, index)
        table.attrs["nobs"] = self.count
        return table.iloc[0].rename(plural(self.count, "row")) if index is None else table


def _auc(failures: Vector, successes: Vector, predicted: Vector) -> float:
    """Return the chance that a success is predicted higher than a failure, a tie counting half."""
    if not (pairs := failures.sum() * successes.sum()) or np.isnan(predicted).any():
        return np.nan
    places = np.unique(predicted, return_inverse=True)[1]
    tied = np.bincount(places, failures)
    return float(np.bincount(places, successes) @ (np.cumsum(tied) - tied / 2) / pairs)


def sum_errors(predictor: Predictions, scoring: Scoring, rows: Rows) -> Errors:
    """Sum over the rows of one partition."""
    each = scoring.usable(rows).map_blocks(partial(Errors.of, predictor, scoring))
    return reduce(Errors.merge, each)


def errors_and_digest(
    predictor: Predictions, scoring: Scoring, rows: Rows
) -> tuple[Errors, Digest]:
    """Return the sums, and the ``observed`` and ``predicted`` values that a plot needs."""

    def pairs(block: Block) -> Matrix:
        return np.column_stack([scoring.observed(block), predictor(block)])

    return sum_errors(predictor, scoring, rows), digest_columns(
        pairs, ["observed", "predicted"], scoring.usable(rows)
    )


def merge_both(left: tuple[Errors, Digest], right: tuple[Errors, Digest]) -> tuple[Errors, Digest]:
    """Merge what `errors_and_digest` gives."""
    return left[0].merge(right[0]), left[1].merge(right[1])
