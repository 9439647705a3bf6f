"""The one search, table of results and rule for choosing, whatever is being tuned.

A family says which candidates to try and how to score them. Trials are columns of equal length:
one for each setting, and then the errors.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.exceptions import ArgumentError, ConvergenceWarning, warn
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.stored import stored

RULES = ("min", "1se")

Trials = dict[str, Vector]


@dataclass(frozen=True)
class Scores:
    """Each candidate's loss, pooled over what was held out, and its standard error.

    With several responses the loss is their mean, and `each` has their own.
    """

    mse: Vector
    se: Vector
    each: Sequence["Scores"] = ()

    def columns(self) -> Trials:
        """Return the columns of trials. `Choice.of_response` reads those of `each`."""
        own = {
            f"{name} {at}": column
            for at, one in enumerate(self.each)
            for name, column in one.columns().items()
        }
        return {"mse": self.mse, "se": self.se} | own

    @classmethod
    def pool(cls, losses: Matrix, weights: Vector) -> "Scores":
        """Pool sums of losses, a row per fold, over folds with these total weights."""
        mse = losses.sum(axis=0) / weights.sum()
        if len(weights) == 1:
            return cls(mse, np.full_like(mse, np.nan))
        unit = np.where(mse > 0, mse, 1.0)
        spread = weights @ ((losses / weights[:, None] - mse) / unit) ** 2 / weights.sum()
        return cls(mse, unit * np.sqrt(spread / (len(weights) - 1)))

    @property
    def best(self) -> int:
        """The position of the least error."""
        return int(np.nanargmin(self.mse))

    def choose(self, rule: str) -> int:
        """Return the position that `rule` picks, among candidates ordered simplest first."""
        if check_choice("rule", rule, RULES) == "min":
            return self.best
        if np.isnan(self.se[self.best]):
            raise ArgumentError(
                "rule='1se' needs a standard error, which comes from two or more splits. "
                "Use rule='min', or another cv."
            )
        return int(np.argmax(self.mse <= self.mse[self.best] + self.se[self.best]))

    def warn_at_edge(
        self,
        name: str,
        values: Sequence[float] | Vector,
        first: str | None,
        last: str | None,
        warns: bool = True,
    ) -> list[str]:
        """Warn if the least error is at an end of `values`, and return the notes.

        `first` and `last` say what to do about that end; None if nothing lies beyond it.
        """
        advice = {0: first, len(values) - 1: last}.get(self.best)
        if advice is None or len(values) == 1:
            return []
        message = (
            f"The cross-validated error is least at {name} = {values[self.best]:.4g}, the edge of "
            f"the values tried. {advice}"
        )
        return [warn(message, ConvergenceWarning) if warns else message]


@stored("splitting")
@dataclass(frozen=True, eq=False)
class Splitting:
    """What deals rows to the same folds again: a count, "loo", each row's fold, or index pairs."""

    cv: int | str | Indices | Sequence[tuple[Indices, Indices]] | None
    seed: int = 0

    def __without_rows__(self) -> "Splitting":
        return Splitting(None)


@stored("choice")
@dataclass(frozen=True, eq=False)
class Choice:
    """The settings in use, and any `table` of trials by `method`. `rule` is None if given."""

    settings: dict[str, float]
    method: str | None = None
    rule: str | None = None
    table: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)
    splitting: Splitting | None = None

    def of_response(self, position: int | None) -> "Choice":
        """Return the choice with the errors of one of several responses, or else their mean."""
        if self.table is None or "mse 0" not in self.table:
            return self
        suffix = "" if position is None else f" {position}"
        errors = {name: self.table[name + suffix] for name in ("mse", "se")}
        return replace(self, table=self.table[list(self.settings)].assign(**errors))

    def curve(self, axis: str) -> pd.DataFrame:
        """Return the trials that differ from the settings in use only along `axis`."""
        if (table := self.table) is None:
            raise ArgumentError(
                f"This fit's {axis} was given, not cross-validated. Pass cv= to fit(), or leave "
                f"out {axis}."
            )
        for name in self.settings.keys() - {axis}:
            table = table[table[name] == self.settings[name]]
        return table

    def error(self, loss: str = "mse") -> float:
        """Return the loss of the settings in use, or NaN if they were not scored."""
        if self.table is None:
            return np.nan
        here = [self.table[name].to_numpy() == value for name, value in self.settings.items()]
        return float(self.table[loss].to_numpy()[np.all(here, axis=0)][0])


def search(
    candidates: Trials,
    score: Callable[[Trials], Trials],
    further: Callable[[Trials], Trials | None] = lambda trials: None,
) -> Trials:
    """Score the `candidates`, and then whatever `further` makes of the trials so far."""
    trials = candidates | score(candidates)
    while (more := further(trials)) is not None:
        trials = {name: np.append(trials[name], new) for name, new in (more | score(more)).items()}
    return trials


@dataclass(frozen=True)
class Axis:
    """The setting along which a rule looks for the simplest fit.

    `first` and `last` advise on a least error at the simplest or the richest value tried. Unless
    it `warns`, that is only a note.
    """

    name: str
    simplest_is_largest: bool = False
    first: str | None = None
    last: str | None = None
    warns: bool = True


def choose(
    trials: Trials,
    axis: Axis,
    method: str,
    rule: str = "min",
    *,
    given: float | None = None,
    others: Sequence[str] = (),
    loss: str = "mse",
    tie: float = 0.0,
    splitting: Splitting | None = None,
) -> Choice:
    """Take the `others` settings with the least loss, and then apply `rule` along `axis`.

    A `given` value on the axis is kept. Losses within the share `tie` count as equal: the last of
    the other settings then wins, and the simplest on the axis.
    """
    losses, values = trials[loss], trials[axis.name]
    among = np.ones(len(values), dtype=bool) if given is None else values == given
    settings: dict[str, float] = {}
    if others:
        best = np.flatnonzero(among & _ties_least(losses, among, tie))[-1]
        settings = {name: trials[name][best].item() for name in others}
        among = among & np.all([trials[name] == settings[name] for name in others], axis=0)
    table = pd.DataFrame(trials)
    if given is not None:
        return Choice(settings | {axis.name: given}, method, None, table, [], splitting)
    levelled = np.where(_ties_least(losses, among, tie), np.nanmin(losses[among]), losses)
    keys = -values if axis.simplest_is_largest else values
    line = np.flatnonzero(among)[np.unique(keys[among], return_index=True)[1]]
    scores = Scores(levelled[line], trials.get("se", losses * np.nan)[line])
    settings[axis.name] = values[line][scores.choose(rule)].item()
    notes = scores.warn_at_edge(axis.name, values[line], axis.first, axis.last, axis.warns)
    return Choice(settings, method, rule, table, notes, splitting)


def grid(**settings: Sequence[float] | Vector) -> Trials:
    """Return every combination of the settings, with the last one changing fastest."""
    columns = np.meshgrid(*map(np.asarray, settings.values()), indexing="ij")
    return {name: column.ravel() for name, column in zip(settings, columns, strict=True)}


def taken(trials: Mapping[str, Vector], rows: Indices | Mask) -> Trials:
    """Return some of the trials, by a mask or by positions."""
    return {name: column[rows] for name, column in trials.items()}


def _ties_least(losses: Vector, among: Vector, tie: float) -> Vector:
    least = np.nanmin(losses[among])
    return np.asarray(losses <= least + (tie * abs(least) if tie else 0.0))
