"""What `gpca` and `epca` share: reading the table, the search for a fit, and its results."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from linstat.arguments import check_count, check_each, check_positive, seed_of
from linstat.data.cells import check_ranges, read_families, warn_of_fractions
from linstat.data.frames import Columns, as_frame, is_labelled, listing, name_rows, plural
from linstat.data.labelled import Frame, Values
from linstat.data.new_data import map_new
from linstat.data.prepare import Options, from_table
from linstat.data.sample import MemorySample, Sample
from linstat.derived import derived, is_available, kept
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, warn
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector
from linstat.models.decomposition.base import Decomposition, DecompositionResults
from linstat.models.decomposition.descent import Search
from linstat.models.decomposition.lowrank import (
    ColumnCoding,
    Kernel,
    LowRank,
    Observations,
    fit_table,
    learn_coding,
)
from linstat.models.decomposition.tuning import CellSearch, make_splits
from linstat.report.progress import progress_bar
from linstat.report.tables import Summary
from linstat.stored import stored
from linstat.tuning.search import Axis, Choice, Trials, choose, grid, taken
from linstat.tuning.search import search as search_trials

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


# An imputed count is wild past this multiple of its column's largest, or of the whole table's.
_PAST_COLUMN, _PAST_TABLE = 10.0, 3.0
_LEAST_WILD = 10.0

_FOLDS = 5
_MOST_TRIED = 8
# Held-out deviances have standard errors of a percent or so, and need no more digits than this.
_FOLD_TOL = 1e-7
_CLEARLY_WORSE = 1.01
# Limits to the squared error of imputed counts, over that of column means. Where the deviance of a
# cell shows counts to be overdispersed, a few cells decide it and the test itself can be lucky.
_FAR_WORSE, _NO_BETTER, _OVERDISPERSED = 1.5, 0.9, 3.0
_WILD = "far above those observed"
# Past this size one fold of cells is enough to judge imputations by.
_MANY_CELLS = 50_000
# A held-out deviance this many times that of the column means comes from a few wild counts.
BLOWN_UP = 3.0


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
class DevianceComponents:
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
            f"Gaps in {names} get counts of up to {means[wild].max():,.0f}, {_WILD}. "
            "Such an extrapolation often comes from overfitting: use fewer components, "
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


class DevianceModel(Decomposition):
    """A table whose columns each have a family."""

    _families: tuple[str, ...]
    _dispersed: bool

    _tuning_name: ClassVar[str]

    @property
    def family(self) -> str | dict[Any, str]:
        """The family of all the columns, or a dict of each column's."""
        if self._dispersed:
            return dict(zip(self.names, self._families, strict=True))
        return self._families[0]

    @property
    @abstractmethod
    def _kernel(self) -> Kernel:
        """What fits a table."""

    def _read(
        self, table: object, data: object, family: object, weights: object = None
    ) -> MemorySample:
        """Read the table, with `weights` by row, and check it against its families."""
        sample = from_table(table, data, Options(missing="keep", weights=weights))
        x = sample.rows().block().x
        assert isinstance(sample, MemorySample)
        self._families = read_families(family, sample.design)
        self._dispersed = not isinstance(family, str)
        check_ranges(x, self._families, sample.design.names)
        sample.notes += warn_of_fractions(x, self._families, sample.design.names)
        return sample

    def _observations(self) -> Observations:
        return observations(self._sample.rows("Fitting").block())

    def _solve(
        self,
        n_components: object,
        tunings: object,
        cv: object,
        search: Search,
        progress: bool | None,
        further: Callable[[Trials], Trials | None] = lambda trials: None,
    ) -> tuple[DevianceComponents, list[str], Outcome]:
        """Choose among the settings if there are several, and any `further` ones, and fit."""
        data, name, kernel = self._observations(), self._tuning_name, self._kernel
        coding = learn_coding(data, self._families, self._dispersed)
        if n_components is None:
            room = max(min(int(coding.varying.sum()) - 1, (len(data.x) - 1) // 2), 1)
            tried = range(1, min(room, _MOST_TRIED) + 1)
            n_components = min(2, int(coding.varying.sum())) if cv is None else tried
        counts = check_each("n_components", n_components, check_count)
        values = check_each(name, tunings, self._check_tuning)
        count, tuning, table, notes = counts[0], values[0], None, []
        with progress_bar(progress, self._name.lower()) as step:
            search = replace(search, on_step=step)
            if cv is not None or is_list(n_components) or is_list(tunings):
                loose = replace(search, tol=max(search.tol, _FOLD_TOL))
                scorer = CellSearch(kernel, self._families, self._dispersed, loose)
                folds = _FOLDS if cv is None else list(cv) if isinstance(cv, Iterator) else cv

                def score(candidates: Trials) -> Trials:
                    splits = make_splits(self._sample, data, folds, search.seed)
                    return scorer.score(data, splits, candidates)

                trials = search_trials(grid(n_components=counts, **{name: values}), score, further)
                null, _ = trials.pop("null")[0], trials.pop("squares")
                choice = choose(trials, Axis("n_components"), "", others=[name], loss="deviance")
                count, tuning = int(choice.settings["n_components"]), choice.settings[name]
                table = choice.table
                notes += _cv_notes(choice, name, null, int(coding.varying.sum()))
                if "poisson" in self._families:
                    notes += _blow_up_notes(taken(trials, trials[name] == tuning), name, null)
            fit, rows = fit_table(kernel, data, coding, count, tuning, search)
        notes += self._data_notes(data, coding) + self._fit_notes(fit, search)
        if fit.deviances[-1].sum() > (1 + _FOLD_TOL) * fit.deviances[0].sum():
            message = (
                "The fit is worse than one mean a column, so deviance_explained is negative. "
                f"Try another {name}."
            )
            notes.append(warn(message))
        gaps = int(np.isnan(data.x).sum())
        components = DevianceComponents(fit, self.names, count_ceilings(data, self._families))
        if gaps and "poisson" in self._families:
            incomplete = np.asarray(np.isnan(data.x).any(axis=1))
            gappy = data.take(incomplete)
            means = fit.expected(rows[incomplete], gappy.offset)
            notes += components.warn_of_wild_counts(gappy, means)
        if gaps and table is None:
            notes.append(
                "A close fit to the observed cells need not predict the missing ones. Before "
                f"relying on impute, cross-validate lists of n_components and {name}."
            )
        return components, notes, Outcome(rows, tuning, table, gaps)

    def _held_out_errors(self, count: int, tuning: float) -> tuple[float, float]:
        """Return the squared error of hidden counts, over that of the means, and their deviance."""
        data, search = self._observations(), Search(tol=_FOLD_TOL)
        folds = 1 if data.x.size > _MANY_CELLS else _FOLDS
        scorer = CellSearch(self._kernel, self._families, self._dispersed, search)
        try:
            splits = islice(make_splits(self._sample, data, _FOLDS, search.seed), folds)
            trials = scorer.score(data, splits, grid(n_components=[count], tuning=[tuning]))
        except DataError:  # Too few cells to hide any.
            return np.nan, np.nan
        return float(trials["squares"][0]), float(trials["deviance"][0])

    def _check_tuning(self, name: str, value: object) -> float:
        return check_positive(name, value)

    def _data_notes(self, data: Observations, coding: ColumnCoding) -> list[str]:
        notes = []
        if not coding.varying.all():
            constant = self._sample.design.index[~coding.varying]
            notes.append(f"Constant, and so with loadings of 0: {listing(map(repr, constant))}.")
        if (empty := ~data.counted.any(axis=1)).any():
            notes.append(
                f"No cell counts in {name_rows(self._sample.rows().index[np.asarray(empty)])}. "
                "Such a row does "
                "not affect the fit, and one with no value is scored at the centre."
            )
        return notes

    def _fit_notes(self, fit: LowRank, search: Search) -> list[str]:
        """Warn of what went wrong in the search, and return the notes."""
        if fit.converged:
            return []
        steps = len(fit.trace) - 1
        advice = "Raise max_iter, or ask" if steps >= search.max_iter else "Ask"
        message = (
            f"{self._name.lower()} did not converge in {plural(steps, 'step')}, so the fit is not "
            f"the optimum. {advice} for fewer components."
        )
        return [warn(message, ConvergenceWarning)]


M = TypeVar("M", bound=DevianceModel)


@dataclass(frozen=True, eq=False, repr=False)
class DevianceResults(DecompositionResults[M, DevianceComponents]):
    """Components of the natural parameters. `mean` holds the main effects, on that scale too."""

    _outcome: Outcome

    _share_label: ClassVar[str] = "Share of null deviance"
    _title: ClassVar[str]
    _tuning_name: ClassVar[str]
    _trace_label: ClassVar[str] = "Deviance"

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood ratio to the saturated model, summed over observed cells."""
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
    def deviance_explained_by_column(self) -> Values:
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
    def dispersion(self) -> Values:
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
    def fittedvalues(self) -> Frame:
        """The fitted mean of every cell, missing or not: a probability, a count or a value."""
        return self._sample.per_row(self._projection.fitted, self._sample.design.index)

    def impute(self, data: object = None) -> Frame:
        """Return the rows with a fitted mean in each missing cell, and the others as they were.

        Parameters
        ----------
        data : DataFrame or array, optional
            New rows. By default the fitted ones.
        """
        design, function = self._sample.design, self._projection.filled
        self._check_imputations(data)
        if data is None:
            return self._sample.per_row(function, design.index)
        return map_new(design, data, function, design.index, keep_gaps=True)

    def summary(self) -> Summary:
        """Return the deviances, each component's share of them, the loadings and any notes."""
        families = Counter(self._fit.coding.families)
        mixed = ", ".join(f"{count} {name}" for name, count in sorted(families.items()))
        facts: list[tuple[str, object]] = [
            ("Family", "mixed" if len(families) > 1 else self._fit.coding.families[0]),
            ("Missing cells", self._outcome.gaps),
            (self._tuning_name, f"{self._outcome.tuning:g}"),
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
        if isinstance(self.model.family, dict) and "gaussian" in families:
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
        return plot_cv(table, table.iloc[int(table["deviance"].argmin())], self._tuning_name, ax)

    @kept
    def _imputation_error(self) -> tuple[float, float]:
        """For hidden counts, the squared error over that of column means, and the mean deviance."""
        if "poisson" not in self._fit.coding.families:
            return np.nan, np.nan
        return self.model._held_out_errors(self.n_components, self._outcome.tuning)  # noqa: SLF001

    def _check_imputations(self, new: object) -> None:
        """Warn if column means would do as well, unless the fit has warned of wild counts."""
        if (new is None and not self._outcome.gaps) or any(_WILD in note for note in self._notes):
            return
        if not is_available(self, "_imputation_error"):
            return
        ratio, deviance = self._imputation_error
        if ratio > (_NO_BETTER if deviance > _OVERDISPERSED else _FAR_WORSE):
            advice = "smaller m" if self._tuning_name == "m" else "larger penalty"
            warn(
                "These settings may impute counts worse than one mean a column. On observed cells "
                f"hidden as a test, the squared error is {ratio:.3g} times that of the means, and "
                f"a cell has deviance {deviance:.3g}, where Poisson counts give about 1. Use fewer "
                f"components or a {advice}, or give fit lists of both to cross-validate."
            )

    @property
    def _keeps_gaps(self) -> bool:
        return True

    def _shares(self) -> Vector:
        return np.asarray(-np.diff(self._fit.deviances.sum(axis=1)) / self.null_deviance)

    @property
    def _fit(self) -> LowRank:
        return self._projection.fit

    @property
    def _sample(self) -> Sample:
        sample = super()._sample
        if not isinstance(sample, MemorySample):
            return sample
        return sample.with_rows(extras=sample.held.extras | {"scores": self._outcome.scores})


def check_search(tol: object, max_iter: object, n_init: object, random_state: object) -> Search:
    """Return the search that a user's arguments ask for."""
    return Search(
        check_positive("tol", tol),
        check_count("max_iter", max_iter),
        check_count("n_init", n_init),
        seed_of(random_state),
    )


def is_list(setting: object) -> bool:
    """Tell whether a setting gives values to choose among."""
    return bool(pd.api.types.is_list_like(setting))


def set_aside(data: object, values: object) -> tuple[object, object]:
    """Return a whole table without the column that `values` names, if it does, and that column."""
    if not isinstance(values, str) or not is_labelled(data):
        return data, values
    columns = Columns(as_frame(data))
    label = columns.labels[columns.position(values)]
    return columns.frame.drop(columns=[label]), columns[values]


def refuse_as_variable(sample: MemorySample, what: str, values: object) -> None:
    """Raise if the column that `values` names is also among the variables."""
    if isinstance(values, str) and values in sample.design.names:
        raise DataError(
            f"{values!r} is both the {what} and a variable. Subtract it from the formula, as in "
            "'~ . - name'."
        )


def _cv_notes(choice: Choice, tuning: str, null: float, width: int) -> list[str]:
    """Say what was chosen. `null` is the held-out deviance of one mean a column."""
    table, notes = choice.table, []
    assert table is not None
    for name in ("n_components", tuning):
        tried, chosen = table[name], choice.settings[name]
        if tried.nunique() > 1:
            bounds = (1, width) if name == "n_components" else (0,)
            note = f"{name}={chosen:g} was chosen by cross-validation on held-out cells."
            if chosen in (tried.min(), tried.max()) and chosen not in bounds:
                note += " It is at the edge of the values tried, so one beyond may be better."
                # Of two values either is an edge, which is no news.
                if tried.nunique() > 2:
                    warn(note, ConvergenceWarning)
            notes.append(note)
    if (least := choice.error("deviance")) > _CLEARLY_WORSE * null:
        message = (
            f"In cross-validation this fit predicts worse than one mean a column: a held-out cell "
            f"has deviance {least:.4g} against {null:.4g}. Try fewer components, or another "
            f"{tuning}."
        )
        notes.append(warn(message))
    if failed := int((~table["converged"]).sum()):
        message = (
            f"For {failed} of {plural(len(table), 'setting')} a fit in the cross-validation did "
            "not converge; cv_results says which. Raise max_iter, or leave those settings out."
        )
        notes.append(warn(message, ConvergenceWarning))
    return notes


def _blow_up_notes(trials: Trials, tuning: str, null: float) -> list[str]:
    """Warn if some counts of components lost only because they extrapolate wildly."""
    wild = trials["deviance"] > BLOWN_UP * null
    if not wild.any() or wild.all():
        return []
    value = trials[tuning][0]
    others = value * np.array([1, 4, 16] if tuning == "penalty" else [0.25, 0.5, 1])
    message = (
        f"With {tuning}={value:g}, n_components {listing(map(str, trials['n_components'][wild]))} "
        f"predicted some held-out counts wildly (deviance up to {trials['deviance'].max():.4g}, "
        f"against {null:.4g} for one mean a column), so the choice says little about how many "
        "components the data have. The counts vary more than Poisson counts do: cross-validate "
        f"{tuning}=[{', '.join(f'{each:g}' for each in others)}] as well."
    )
    return [warn(message)]
