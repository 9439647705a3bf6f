"""One model fitted to each group of its rows."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
import pandas as pd

from linstat.data.frames import plural
from linstat.data.labelled import Frame, Values
from linstat.data.rows import Rows
from linstat.data.sample import MemorySample, crossing, label_rows
from linstat.derived import derived
from linstat.exceptions import (
    ArgumentError,
    LinstatError,
    LinstatWarning,
    collecting_warnings,
    warn,
)
from linstat.inference.estimates import Linear
from linstat.inference.identified import unidentified_notes
from linstat.linalg.grouped import GroupSolutions, solve_groups
from linstat.linalg.types import Indices, Mask, Matrix
from linstat.report.summary import summarise
from linstat.report.tables import Summary
from linstat.results.base import Model, RegressionResults, family_name, sample_of
from linstat.results.several import SeveralFits
from linstat.results.wald import unidentified_of
from linstat.steps import tick
from linstat.stored import stored

P = ParamSpec("P")
R = TypeVar("R")

_MOST_LISTED, _MOST_WARNED = 60, 3


def takes_by(fit: Callable[P, R]) -> Callable[P, R]:
    """Let a ``fit`` be made in each group of its argument ``by``."""
    signature = inspect.signature(fit)

    @wraps(fit)
    def by_group(*args: P.args, **kwargs: P.kwargs) -> R:
        if (by := kwargs.pop("by", None)) is None:
            return fit(*args, **kwargs)
        options = dict(signature.bind(*args, **kwargs).arguments)
        return cast(R, _fit_groups(options.pop("self"), by, options))

    return by_group


@stored("group_fits")
@dataclass(eq=False)
class GroupFits(Sequence[Any]):
    """The fits of the runs of `order` between `ends`. Plain ones are `made` on demand."""

    model: Model
    order: Indices
    ends: Indices
    made: dict[int, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, at: Any) -> Any:
        return self.made[at] if at in self.made else self.make(at, {})

    def make(self, at: int, options: dict[str, Any]) -> Any:
        """Fit one group, and keep the fit."""
        whole = cast(MemorySample, sample_of(self.model))
        sample = whole.drawn(self.order[self.ends[at] : self.ends[at + 1]])
        if sample.design.parts_of("absorbed"):
            sample = sample.redesigned(replace(sample.design, singletons=None)).narrow(_all, "")
        model: Any = self.model._of_group(sample)  # noqa: SLF001
        self.made[at] = model.fit(**options)
        return self.made[at]

    def __without_rows__(self) -> "GroupFits":
        return GroupFits(self.model, self.order[:0], self.ends, dict(enumerate(self)))


@stored("group_results")
@dataclass(frozen=True, eq=False, repr=False)
class GroupResults(SeveralFits[RegressionResults]):
    """The fits of ``fit(by=)``. ``fit[group]`` is one of them, and the whole has what that has.

    Series and numbers come back with a column or an entry for each group, and tables stacked under
    the groups. Levels, knots and the centres of transforms are those of all rows.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit(by="species")
    >>> fit.params.round(1)
                       Adelie  Chinstrap  Gentoo
    Intercept         -2535.8    -3037.2 -6787.3
    flipper_length_mm    32.8       34.6    54.6
    >>> fit["Gentoo"].nobs
    123
    """

    _labels: pd.Index
    _warnings: list[str]
    # By group, the coefficients, their errors and df, and R-squared, if all were solved at once.
    _table: Matrix | None

    @property
    def params(self) -> Frame:
        """The coefficients, with a column for each group."""
        return self._column("params", lambda found: found.value)

    @property
    def bse(self) -> Frame:
        """Their standard errors."""
        return self._column("bse", lambda found: found.se)

    @property
    def tvalues(self) -> Frame:
        """Their test statistics."""
        return self._column("tvalues", Linear.statistics)

    @property
    def pvalues(self) -> Frame:
        """Their p-values."""
        return self._column("pvalues", Linear.pvalues)

    @property
    def rsquared(self) -> "pd.Series[float]":
        """The R-squared of each group."""
        if self._table is None:
            return cast("pd.Series[float]", self._each.rsquared)
        return pd.Series(self._table[3, :, 0], self._keys.view(), copy=True)

    @derived
    def fittedvalues(self) -> Values:
        """Each row's prediction by the fit of its own group."""
        return self._by_row("fittedvalues")

    @derived
    def resid(self) -> Values:
        """The response less `fittedvalues`."""
        return self._by_row("resid")

    def predict(self, exog: object = None, transform: bool = True, **options: Any) -> Any:
        """Return a column of predictions for each group's fit, or else `fittedvalues`."""
        if exog is None and not options:
            return self.fittedvalues
        return self._each.predict(exog, transform, **options)

    def coef_table(self, alpha: float = 0.05, **options: Any) -> pd.DataFrame:
        """Return each group's ``coef_table``, under its label."""
        if self._table is None or options:
            return cast(pd.DataFrame, self._each.coef_table(alpha, **options))
        keys, names = self._keys, self._sample.design.index
        levels = [keys.get_level_values(at).repeat(len(names)) for at in range(keys.nlevels)]
        index = pd.MultiIndex.from_arrays([*levels, np.tile(names, len(keys))])
        return self._linear.table(index, alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the groups' coefficients in one table. ``fit[group].summary()`` has the rest."""
        table, first = self.coef_table(alpha), self._fits[0]
        table.index = pd.Index([_label(*key) for key in table.index])
        arbitrary = self._unidentified
        table.loc[table.index.isin(arbitrary), ["tvalue", "pvalue", "ci_lower", "ci_upper"]] = (
            np.nan
        )
        notes = [*self._sample.notes, *self._warnings, *unidentified_notes(arbitrary)]
        if len(table) > _MOST_LISTED:
            notes.append(f"The first {_MOST_LISTED} of {len(table):,} lines; see coef_table().")
        facts = [
            ("Dep. Variable", self.model.endog_names),
            ("No. Observations", self.nobs),
            ("Groups", len(self._keys)),
            ("Covariance Type", getattr(first, "cov_type", "")),
        ]
        title = f"{self._family_name} Results by {', '.join(map(str, self._keys.names))}"
        statistic = "t" if getattr(first, "use_t", True) else "z"
        return summarise(
            title, facts, table[:_MOST_LISTED], notes, alpha=alpha, statistic=statistic
        )

    @property
    def _keys(self) -> pd.Index:
        return self._labels

    @property
    def _unidentified(self) -> list[str]:
        """The lines whose meaning changes in their group, as when it lacks the reference level."""
        # Groups that were solved at once have full rank.
        made = cast(GroupFits, self._fits).made
        keys = self._keys.to_frame().to_numpy(object)
        return [
            _label(*keys[at], name) for at in sorted(made) for name in unidentified_of(made[at])
        ]

    @property
    def _linear(self) -> Linear:
        assert self._table is not None
        return Linear(*(each.flatten() for each in self._table[:3]))

    def _column(self, name: str, pick: Callable[[Linear], Matrix]) -> Any:
        if self._table is None:
            return getattr(self._each, name)
        values, design = pick(self._linear).reshape(len(self._keys), -1).T, self._sample.design
        return (
            pd.DataFrame(values, design.index.view(), self._keys.tolist())
            if design.labelled
            else values
        )

    def _by_row(self, name: str) -> Any:
        whole, values = self._sample, np.full(self.nobs, np.nan)
        index = whole.rows(name).index
        assert isinstance(whole, MemorySample)
        places = np.arange(self.nobs) if whole.positions is None else whole.positions
        order = np.argsort(places)
        for fit in self._fits:
            own = cast(MemorySample, sample_of(fit)).positions
            values[order[np.searchsorted(places, own, sorter=order)]] = getattr(fit, name)  # type: ignore[arg-type]
        return label_rows(values, index, None, None) if whole.design.labelled else values


def _label(*parts: object) -> str:
    return ", ".join(map(str, parts))


def _all(rows: Rows) -> Mask:
    return np.ones(len(rows), dtype=bool)


def _fit_groups(model: Model, by: Any, options: dict[str, Any]) -> GroupResults:
    sample = sample_of(model)
    rows = sample.rows("by=")
    if sample.survey is not None or (
        sample.design.further_responses and not hasattr(model, "family")
    ):
        raise ArgumentError(
            "by= takes one response and no survey design. Fit each group with subset=, which "
            "under a design is a domain."
        )
    is_list = isinstance(by, list | tuple) and 0 < len(by) != len(rows)
    given = by if is_list and all(isinstance(each, str) for each in by) else [by]
    ways = [sample.values(each, "by") for each in given]
    codes, first = crossing(ways)
    names = [v if isinstance(v, str) else getattr(v, "name", None) or "group" for v in given]
    labels = pd.MultiIndex.from_arrays([way.iloc[first] for way in ways], names=names)
    labels, places = labels.sort_values(return_indexer=True)
    codes = np.argsort(places)[codes]
    keys = labels if len(ways) > 1 else labels.get_level_values(0)
    order = np.argsort(codes.astype(np.min_scalar_type(len(keys))), kind="stable")
    fits = GroupFits(model, order, np.r_[0, np.cumsum(np.bincount(codes))])
    # Without an intercept, a constant among the columns changes what R-squared means.
    solved, is_plain = None, sample.design.intercept and not sample.design.parts
    if getattr(model, "_solves_groups", False) and is_plain and not options:
        solved = _solved(rows, fits)
    left = range(len(keys)) if solved is None else np.flatnonzero(~solved.is_safe).tolist()
    warnings = _make(fits, keys, left, options)
    table = None if solved is None else solved.table
    for at in () if table is None else left:
        fit, own = fits[at], fits[at].coef_table()
        assert table is not None
        df = fit.df_resid_inference
        table[:, at] = np.broadcast_arrays(own["coef"], own["se"], df, fit.rsquared)
    return GroupResults(model, fits, keys, warnings, table)  # type: ignore[arg-type]


def _solved(rows: Rows, fits: GroupFits) -> GroupSolutions:
    def read(places: Indices) -> tuple[Matrix, Matrix | None]:
        own = fits.order[places]
        weights = None if rows.weights is None else rows.weights[own]
        return np.vstack([rows.predictors(own).T, rows.y[own]]), weights

    return solve_groups(read, fits.ends, len(rows.design.predictors))


def _make(
    fits: GroupFits, keys: pd.Index, places: Sequence[int], options: dict[str, Any]
) -> list[str]:
    """Fit some groups, naming the group in any error and in the first few warnings."""
    found: list[tuple[str, type[LinstatWarning]]] = []
    for at in places:
        held: list[LinstatWarning] = []
        where = f"In the group {keys[at]}"
        try:
            with collecting_warnings(held):
                fit = fits.make(at, options)
        except LinstatError as error:
            raise type(error)(f"{where}: {error}") from None
        if not isinstance(fit, RegressionResults):
            raise ArgumentError(
                f"by= makes one {family_name(fits.model)} fit in each group. Ask for one."
            )
        found += [(f"{where}: {each}", type(each)) for each in held]
        tick()
    if len(found) > _MOST_WARNED + 1:
        rest = (
            f"{plural(len(found) - _MOST_WARNED, 'more warning')} stand in the groups' summaries."
        )
        found[_MOST_WARNED:] = [(rest, found[_MOST_WARNED][1])]
    return [warn(*each) for each in found]
