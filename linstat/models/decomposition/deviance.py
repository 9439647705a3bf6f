"""What the models of `gpca` and `epca` share: reading the table, and the search for a fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from linstat.arguments import check_count, check_positive, seed_of
from linstat.core.descent import Search
from linstat.core.lowrank import Coding, Kernel, LowRank, Observations, fit_table, learn_coding
from linstat.data.cells import check_ranges, read_families, warn_of_fractions
from linstat.data.frames import Columns, as_frame, is_labelled, listing, name_rows, plural
from linstat.data.prepare import Options, from_table
from linstat.data.sample import MemorySample
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, warn
from linstat.models.decomposition.base import Decomposition
from linstat.models.decomposition.deviance_results import (
    Components,
    Outcome,
    count_ceilings,
    observations,
)
from linstat.report.progress import progress_bar
from linstat.tuning.cells import CellSearch, make_splits
from linstat.tuning.search import Axis, Choice, Trials, choose, grid, taken

T = TypeVar("T")

_FOLDS = 5
_MOST_TRIED = 8
# Held-out deviances have standard errors of a percent or so, and need no more digits than this.
_FOLD_TOL = 1e-7
_CLEARLY_WORSE = 1.01
# A held-out deviance this many times that of the column means comes from a few wild counts.
_BLOWN_UP = 3.0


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

    def _read(self, table: Any, data: Any, family: Any, weights: Any = None) -> MemorySample:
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
        kernel: Kernel,
        n_components: Any,
        tunings: Any,
        cv: Any,
        search: Search,
        progress: bool | None,
    ) -> tuple[Components, list[str], Outcome]:
        """Choose among the settings if there are several, and fit."""
        data, name = self._observations(), self._tuning_name
        coding = learn_coding(data, self._families, self._dispersed)
        if n_components is None:
            room = max(min(int(coding.varying.sum()) - 1, (self.nobs - 1) // 2), 1)
            tried = range(1, min(room, _MOST_TRIED) + 1)
            n_components = min(2, int(coding.varying.sum())) if cv is None else tried
        counts = _listed("n_components", n_components, check_count)
        values = _listed(name, tunings, self._check_tuning)
        count, tuning, table, notes = counts[0], values[0], None, []
        with progress_bar(progress, self._name.lower()) as step:
            search = replace(search, on_step=step)
            if cv is not None or is_list(n_components) or is_list(tunings):
                loose = replace(search, tol=max(search.tol, _FOLD_TOL))
                scorer = CellSearch(kernel, self._families, self._dispersed, loose)
                splits = make_splits(self._sample, data, _FOLDS if cv is None else cv, search.seed)
                candidates = grid(n_components=counts, **{name: values})
                trials = candidates | scorer.score(data, splits, candidates)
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
        components = Components(fit, self.names, count_ceilings(data, self._families))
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

    def _check_tuning(self, name: str, value: Any) -> float:
        return check_positive(name, value)

    def _data_notes(self, data: Observations, coding: Coding) -> list[str]:
        notes = []
        if not coding.varying.all():
            constant = self._sample.design.index[~coding.varying]
            notes.append(f"Constant, and so with loadings of 0: {listing(map(repr, constant))}.")
        if (empty := ~data.counted.any(axis=1)).any():
            notes.append(
                f"No cell counts in {name_rows(self._sample.rows().index[empty])}. Such a row does "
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


def check_search(tol: Any, max_iter: Any, n_init: Any, random_state: Any) -> Search:
    """Return the search that a user's arguments ask for."""
    return Search(
        check_positive("tol", tol),
        check_count("max_iter", max_iter),
        check_count("n_init", n_init),
        seed_of(random_state),
    )


def is_list(setting: Any) -> bool:
    """Tell whether a setting gives values to choose among."""
    return bool(pd.api.types.is_list_like(setting))


def set_aside(data: Any, values: Any) -> tuple[Any, Any]:
    """Return a whole table without the column that `values` names, if it does, and that column."""
    if not isinstance(values, str) or not is_labelled(data):
        return data, values
    columns = Columns(as_frame(data))
    label = columns.labels[columns.position(values)]
    return columns.frame.drop(columns=[label]), columns[values]


def refuse_as_variable(sample: MemorySample, what: str, values: Any) -> None:
    """Raise if the column that `values` names is also among the variables."""
    if isinstance(values, str) and values in sample.design.names:
        raise DataError(
            f"{values!r} is both the {what} and a variable. Subtract it from the formula, as in "
            "'~ . - name'."
        )


def _listed(name: str, setting: Any, check: Callable[[str, Any], T]) -> list[T]:
    values = [check(name, value) for value in (setting if is_list(setting) else [setting])]
    if not values:
        raise ArgumentError(f"{name} is an empty list. Give one value, or several to choose among.")
    return list(dict.fromkeys(values))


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
    wild = trials["deviance"] > _BLOWN_UP * null
    if not wild.any() or wild.all():
        return []
    value = trials[tuning][0]
    others = (
        value * np.array([1, 4, 16] if tuning == "penalty" else [0.25, 0.5, 1])
    )
    message = (
        f"With {tuning}={value:g}, n_components {listing(map(str, trials['n_components'][wild]))} "
        f"predicted some held-out counts wildly (deviance up to {trials['deviance'].max():.4g}, "
        f"against {null:.4g} for one mean a column), so the choice says little about how many "
        "components the data have. The counts vary more than Poisson counts do: cross-validate "
        f"{tuning}=[{', '.join(f'{each:g}' for each in others)}] as well."
    )
    return [warn(message)]
