"""What fits share whose penalty or number of components can be cross-validated."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, TypeVar

import pandas as pd

from linstat.data.design import Design
from linstat.data.labelled import Frame, Values
from linstat.data.responses import with_all_responses
from linstat.data.sample import label_rows
from linstat.derived import derived
from linstat.exceptions import DataError
from linstat.linalg.factor import Factor
from linstat.linalg.penalty import centred_total
from linstat.linalg.rule import LinearRule
from linstat.linalg.types import Indices, Vector
from linstat.results.capabilities import SHRUNK
from linstat.results.diagnostics import DiagnosticMethods
from linstat.results.effects import AverageMethods
from linstat.results.several import SeveralResults
from linstat.tuning.folds import AtOnce, held_out_predictions
from linstat.tuning.search import Choice, Splitting

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class TunedResults(AverageMethods, DiagnosticMethods):
    """A fit at one point of a path."""

    _rule: LinearRule
    _choice: Choice
    # The squares of the response about its mean, if columns stand in for an intercept.
    _centred_total: float | None

    _lacks: ClassVar[Mapping[str, str]] = SHRUNK

    @derived
    def cv_results(self) -> pd.DataFrame | None:
        """The settings tried, each with its ``mse`` and ``se``; None without cross-validation."""
        return self._choice.table

    @derived
    def cv_predictions(self) -> Values:
        """Each row's prediction when it was held out; None without cross-validation.

        The folds are those behind `cv_results`, and the settings are this fit's. A row that a
        splitter tests several times gets the mean, and one that it never tests gets NaN.
        """
        if self._choice.table is None:
            return None
        rows = self._sample.rows("cv_predictions")
        if self._choice.splitting is None:
            raise DataError(
                "This fit was saved by a release that did not keep its folds. Fit again."
            )
        values = self._held_out(self._choice.splitting)
        return label_rows(values, rows.index, None, None) if self._design.labelled else values

    @property
    def _cv_error(self) -> float:
        return self._choice.error()

    @property
    def _is_centred(self) -> bool:
        return self._design.intercept or self._centred_total is not None

    def _held_out(self, splitting: Splitting) -> Vector:
        sample, position = with_all_responses(self._sample)
        refit = partial(self._refit, position)
        return held_out_predictions(sample, splitting, refit, self._left_out_kernel())

    def _left_out_kernel(self) -> AtOnce | None:
        return None

    def _refit(self, response: int, train: Factor) -> LinearRule:
        """Return one response's rule at this fit's settings, from a factor of all responses."""
        raise NotImplementedError


T = TypeVar("T", bound=TunedResults)


@dataclass(frozen=True, eq=False, repr=False)
class SeveralTuned(SeveralResults[T]):
    """Fits to several responses at one setting, chosen by the mean of their squared errors."""

    _choice: Choice

    @derived
    def cv_results(self) -> pd.DataFrame | None:
        """The settings tried, with the responses' mean ``mse``; None without cross-validation."""
        return self._choice.table

    @property
    def cv_predictions(self) -> Frame:
        """Each row's predictions when it was held out; None without cross-validation."""
        if self._choice.table is None:
            return None
        return self._each.cv_predictions


def plot_choice(
    choice: Choice,
    axis: str,
    ax: "Axes | None",
    counts: Indices | None = None,
    loss: str = "Mean squared error",
) -> "Figure":
    """Plot the cross-validated error along one setting, with any `counts` of coefficients."""
    from linstat.report.plots.tuning import plot_cv

    curve, origin = choice.curve(axis).set_index(axis), "chosen" if choice.rule else "given"
    return plot_cv(curve, choice.settings[axis], origin, choice.method, counts, ax, loss)


def total_about_mean(design: Design, factor: Factor) -> float | None:
    """Return the response's centred squares, if predictors stand in for an intercept."""
    if design.intercept:
        return None
    return centred_total(factor, (slice(term.start, term.stop) for term in design.terms))
