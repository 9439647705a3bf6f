"""What the results of `gpca` and `epca` share."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.lowrank import LowRank, Observations
from linstat.core.types import Matrix, Vector
from linstat.data.cells import check_ranges
from linstat.data.frames import listing, plural
from linstat.data.new_data import map_new
from linstat.data.sample import MemorySample, Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError, ConvergenceWarning, warn
from linstat.models.decomposition.base import DecompositionResults
from linstat.stored import stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from linstat.models.decomposition.deviance import DevianceModel
    from linstat.report.tables import Summary

M = TypeVar("M", bound="DevianceModel")

# An imputed count is wild past this multiple of its column's largest, or of the whole table's.
_PAST_COLUMN, _PAST_TABLE = 10.0, 3.0
_LEAST_WILD = 10.0


def observations(block: Block) -> Observations:
    """Return a block's cells, with the weights and offsets that it carries."""
    weights = block.extras.get("cell_weights") if block.weights is None else block.weights[:, None]
    return Observations(block.x, weights, block.extras.get("offset"))


def count_ceilings(data: Observations, families: tuple[str, ...]) -> Vector:
    """Return the logarithm of each column's greatest believable count per unit of effort."""
    counts, ceilings = np.asarray(families) == "poisson", np.full(len(families), np.inf)
    if counts.any():
        rates = _log_rates(data.x[:, counts], data.offset)
        tops = np.fmax.reduce(rates, axis=0, initial=-np.inf)
        ceilings[counts] = np.minimum(tops + np.log(_PAST_COLUMN), tops.max() + np.log(_PAST_TABLE))
    return ceilings


def _log_rates(counts: Matrix, offset: Vector | None) -> Matrix:
    with np.errstate(divide="ignore"):
        return np.log(counts) - (0 if offset is None else offset[:, None])


@stored("deviance_components")
@dataclass(frozen=True, eq=False)
class Components:
    """A low-rank fit as a projection. Blocks of fitted rows carry their scores as an extra."""

    fit: LowRank
    names: list[Any]
    ceilings: Vector

    @property
    def mean(self) -> Vector:
        """The main effects."""
        return self.fit.mean

    @property
    def loadings(self) -> Matrix:
        """The loadings."""
        return self.fit.loadings

    def scores(self, block: Block) -> Matrix:
        """Return the scores of each row."""
        if "scores" in block.extras:
            return np.asarray(block.extras["scores"])
        check_ranges(block.x, self.fit.coding.families, self.names)
        if not len(block):
            return np.empty((0, len(self.fit.score_variance)))
        scores = self.fit.score(observations(block))
        if failed := int(np.isnan(scores).any(axis=1).sum()):
            warn(
                f"The fit of {plural(failed, 'new row')} did not converge, so the scores there are "
                "NaN. A larger penalty keeps them finite.",
                ConvergenceWarning,
            )
        return scores

    def reconstruct(self, scores: Matrix) -> Matrix:
        """Return the mean of each cell, at an offset of 0."""
        return self.fit.expected(scores, None)

    def fitted(self, block: Block) -> Matrix:
        """Return the mean of each cell, at the rows' own offsets."""
        return self.fit.expected(self.scores(block), block.extras.get("offset"))

    def filled(self, block: Block) -> Matrix:
        """Return the rows with fitted means in their gaps."""
        means = self.fitted(block)
        if "scores" not in block.extras:  # The fit itself warned of its own rows.
            self.warn_of_wild_counts(observations(block), means)
        return np.where(np.isnan(block.x), means, block.x)

    def warn_of_wild_counts(self, data: Observations, means: Matrix) -> list[str]:
        """Warn of gaps whose `means` dwarf the fitted counts, and return the notes."""
        suspects = np.where(np.isnan(data.x) & (means > _LEAST_WILD), means, 0.0)
        wild = _log_rates(suspects, data.offset) > self.ceilings
        if not wild.any():
            return []
        names = listing(repr(self.names[at]) for at in np.flatnonzero(wild.any(axis=0)))
        message = (
            f"Gaps in {names} get counts of up to {means[wild].max():,.0f}, far above those "
            "observed. Such an extrapolation often comes from overfitting: use fewer components, "
            "or cross-validate the settings."
        )
        return [warn(message)]


@stored("deviance_outcome")
@dataclass(frozen=True, eq=False)
class Outcome:
    """The fitted rows' scores, the m or penalty used and how it was chosen, and the gap count."""

    scores: Matrix | None
    tuning: float
    cv_results: pd.DataFrame | None
    gaps: int

    def __without_rows__(self) -> Self:
        return replace(self, scores=None)


@dataclass(frozen=True, eq=False, repr=False)
class DevianceResults(DecompositionResults[M, Components]):
    """Components of the natural parameters. `mean` holds the main effects, on that scale too."""

    _outcome: Outcome

    _keeps_gaps: ClassVar[bool] = True
    _share_label: ClassVar[str] = "Share of null deviance"
    _title: ClassVar[str]
    _trace_label: ClassVar[str] = "Deviance"

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood gap to the saturated model, summed over observed cells."""
        return float(self._fit.deviances[-1].sum())

    @property
    def null_deviance(self) -> float:
        """The deviance of the model with one mean a column."""
        return float(self._fit.deviances[0].sum())

    @property
    def deviance_explained(self) -> float:
        """``1 - deviance / null_deviance``."""
        return 1 - self.deviance / self.null_deviance

    @derived
    def deviance_explained_by_column(self) -> Any:
        """The share of each column's null deviance that is explained; NaN if it is constant."""
        null, fitted = self._fit.deviances[[0, -1]]
        shares = 1 - fitted / np.where(null > 0, null, np.nan)
        return self._sample.design.label(shares, "deviance_explained")

    @derived
    def deviance_trace(self) -> Vector:
        """What the search minimises, at the start and after each step. It never rises.

        For `gpca` it ends at `deviance`. For `epca` it is the deviance plus the penalty term.
        """
        return self._fit.trace

    @property
    def converged(self) -> bool:
        """Whether the search ended at an optimum. If not, the fit gave a warning."""
        return self._fit.converged

    @derived
    def dispersion(self) -> Any:
        """What each column's deviance is divided by: 1, or a Gaussian variance in a mixed table."""
        return self._sample.design.label(self._fit.coding.scale**2, "dispersion")

    @derived
    def cv_results(self) -> pd.DataFrame | None:
        """Each setting's mean held-out `deviance`, its `se`, and whether its fits `converged`.

        `mse`, the name that every other model uses, repeats `deviance`: it is the mean squared
        deviance residual. None if the fit was not cross-validated.
        """
        table = self._outcome.cv_results
        return None if table is None else table.assign(mse=table["deviance"])

    @derived
    def fittedvalues(self) -> Any:
        """The fitted mean of every cell, gaps included: a probability, a count or a value."""
        return self._sample.per_row(self._projection.fitted, self._sample.design.index)

    def impute(self, data: Any = None) -> Any:
        """Return the rows with a fitted mean in each gap, and the other cells as they were.

        Parameters
        ----------
        data : DataFrame or array, optional
            New rows. By default the fitted ones.
        """
        design, function = self._sample.design, self._projection.filled
        if data is None:
            return self._sample.per_row(function, design.index)
        return map_new(design, data, function, design.index, keep_gaps=True)

    def summary(self) -> "Summary":
        """Return the deviances, each component's share of them, the loadings and any notes."""
        families = Counter(self.model._families)
        mixed = ", ".join(f"{count} {name}" for name, count in sorted(families.items()))
        facts: list[tuple[str, object]] = [
            ("Family", "mixed" if len(families) > 1 else self.model._families[0]),
            ("Missing cells", self._outcome.gaps),
            (self.model._tuning_name, f"{self._outcome.tuning:g}"),
            ("Deviance", self.deviance),
            ("Null deviance", self.null_deviance),
            ("Deviance explained", self.deviance_explained),
            ("Steps", len(self._fit.trace) - 1),
            ("Converged", "yes" if self.converged else "no"),
        ]
        columns = {
            "score std": np.sqrt(self._fit.score_variance),
            "share of deviance": self._shares(),
            "cumulative": np.cumsum(self._shares()),
        }
        notes = [f"Columns by family: {mixed}."] * (len(families) > 1)
        if self.model._dispersed and "gaussian" in families:
            notes.append("Each Gaussian column's deviance is divided by its variance.")
        if np.any(np.diff(self._shares()) > 1e-6):
            notes.append(
                "Components are ordered by the spread of their scores. Each share is what one "
                "adds to those before it, which need not fall in that order."
            )
        return self._summary(self._title, facts, columns, notes)

    def plot_trace(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot `deviance_trace` against the step."""
        from linstat.report.plots.deviance import plot_trace

        return plot_trace(self._fit.trace, self.converged, self._trace_label, ax)

    def plot_cv(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the held-out deviance of each setting, and mark the chosen one."""
        from linstat.report.plots.deviance import plot_cv

        table = self._outcome.cv_results
        if table is None:
            raise ArgumentError(
                "This fit was not cross-validated. Give fit a list, as in n_components=[1, 2, 3]."
            )
        return plot_cv(table, table.loc[table["deviance"].idxmin()], self.model._tuning_name, ax)

    def _shares(self) -> Vector:
        return np.asarray(-np.diff(self._fit.deviances.sum(axis=1)) / self.null_deviance)

    @property
    def _fit(self) -> LowRank:
        return self._projection.fit

    @property
    def _sample(self) -> Sample:
        sample = self.model._sample
        if not isinstance(sample, MemorySample):
            return sample
        return sample.with_rows(extras=sample.held.extras | {"scores": self._outcome.scores})
