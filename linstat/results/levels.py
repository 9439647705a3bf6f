"""The results of a fit whose response has levels, and whose predictions are their chances."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_count
from linstat.data.frames import plural
from linstat.data.labelled import Frame
from linstat.data.new_data import NewRowRequest, reduce_new
from linstat.data.rows import Rows
from linstat.derived import derived
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.density import DensityRule
from linstat.inference.effects.evaluation import NOTHING_TO_SCORE
from linstat.inference.plotting.discrete import calibration
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.types import Matrix, Vector
from linstat.results.density import DensityResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class LevelResults(DensityResults):
    """Values by row have a column for each of `levels`, and effects a row for each."""

    @property
    def levels(self) -> list[Any]:
        """The levels of the response, in order."""
        return list(self._rule.levels or ())

    @derived
    def fittedvalues(self) -> Frame:
        """The chance of each level in each row used."""
        return self.predict()

    @derived
    def resid(self) -> Frame:
        """1 at each row's level and 0 at the others, less `fittedvalues`."""
        return self._sample.per_row(partial(_residuals, self._rule), self.levels)

    def pred_table(self) -> pd.DataFrame:
        """Count the observed levels (rows) by which level the fit takes to be likeliest."""
        counts = self._sample.sum_blocks(partial(_confusion, self._rule))
        names = (pd.Index(self.levels, name=name) for name in ("observed", "predicted"))
        return pd.DataFrame(counts, *names)

    def plot_calibration(self, bins: int = 10, *, ax: "Axes | None" = None) -> "Figure":
        """Plot how often a level occurs against its fitted chance, all levels together."""
        from linstat.report.plots import discrete

        table = calibration(self._sample, partial(_chances, self._rule), check_count("bins", bins))
        return discrete.calibration(ax, table, "each level")

    def _plot_predicted(
        self, data: object, requested: NewRowRequest, ax: "Axes | None"
    ) -> "Figure":
        raise ArgumentError(
            "A response with levels has no one prediction to plot against it. Use "
            "plot_calibration(), or evaluate() on new rows."
        )

    def _evaluate(
        self, data: object, requested: NewRowRequest, path: bool
    ) -> pd.Series | pd.DataFrame:
        if path:
            self._path_predictor()
        summed = partial(_losses, self._predictor(data, self._rule.mean))
        count, *sums = reduce_new(self._design, data, requested, summed, operator.add)
        if not count:
            raise DataError(NOTHING_TO_SCORE)
        names, count = ["deviance", "accuracy", "brier"], int(count)
        scores = pd.Series(np.divide(sums, count), names, name=plural(count, "row"))
        scores.attrs["nobs"] = count
        return scores

    @property
    def _panels(self) -> Sequence[str]:
        return "residuals", "qq", "calibration", "resid_leverage"


def _indicators(block: Block, count: int) -> Matrix:
    return np.asarray(block.y[:, None] == np.arange(count), dtype=np.float64)


def _residuals(rule: DensityRule, block: Block) -> Matrix:
    chances = rule.mean(block)
    return _indicators(block, chances.shape[1]) - chances


def _confusion(rule: DensityRule, block: Block) -> Matrix:
    chances = rule.mean(block)
    likeliest = np.eye(chances.shape[1])[chances.argmax(axis=1)]
    return np.asarray(_indicators(block, chances.shape[1]).T * rule.weights(block) @ likeliest)


def _chances(rule: DensityRule, block: Block) -> tuple[Vector, Vector, Vector]:
    chances = rule.mean(block)
    count = chances.shape[1]
    return _indicators(block, count).ravel(), rule.weights(block).repeat(count), chances.ravel()


def _losses(predict: RowFunction, rows: Rows) -> Vector:
    sums = np.zeros(4)
    for block in rows.blocks():
        chances = predict(block)
        seen = _indicators(block, chances.shape[1])
        with np.errstate(divide="ignore"):
            deviance = -2 * np.log(np.sum(seen * chances, axis=1)).sum()
        hits = np.sum(chances.argmax(axis=1) == block.y)
        sums += len(block), deviance, hits, np.sum((seen - chances) ** 2)
    return sums
