"""Difference in differences, where units begin their treatment at different times."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count
from linstat.data import prepare
from linstat.data.frames import Columns, is_dask, listing, plural
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, RankWarning, warn
from linstat.linalg.rank import eliminate, rounding_noise
from linstat.linalg.triangular import column_norms, invert, triangle
from linstat.linalg.types import Indices
from linstat.models.did.comparisons import callaway_santanna
from linstat.models.did.panel import OVERALL, Effects, Panel, ratio
from linstat.models.did.regression import imputation, sun_abraham
from linstat.models.did.results import METHODS, DiDResults, Study
from linstat.models.did.timing import Timing, first_treated, read_timing
from linstat.results.base import Model, Scope, build
from linstat.results.normal import data_options
from linstat.stored import stored


def did(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    unit: Any,
    time: Any,
    cohort: Any = None,
    treatment: Any = None,
    weights: Any = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "DiD":
    """Make a model of a treatment that units begin at different times, and then keep.

    Untreated, a row would be ``unit effect + period effect + X b + error``. The effects of the
    treatment may differ in any way between units and over time, and ``ATT`` is their mean over the
    treated rows.

    Parameters
    ----------
    formula : str
        ``"y ~ 1"``, or with covariates ``"y ~ x"``. It has no term for the treatment, the units or
        the periods. ``lag``, ``lead`` and ``diff`` follow `unit` and `time`, if those are names.
    data, subset, missing, eval_env
        As for `ols`. The data must be in memory, and the panel need not be balanced.
    unit, time : column name, Series or array
        Times are numbers, dates, periods or an ordered Categorical.
    cohort : column name, Series or array
        Each unit's first treated period. For never it is missing, infinite, or 0 if the data begin
        after 0.
    treatment : column name, Series or array
        In place of `cohort`: 1 in the treated rows and 0 in the others.
    weights : column name, Series or array, optional
        How much each row counts, in the comparisons and in the averages.

    Returns
    -------
    DiD

    Examples
    --------
    >>> import numpy as np
    >>> from linstat import did
    >>> state, year = np.divmod(np.arange(400), 10)
    >>> start = np.array([3, 5, 7, np.inf])[state % 4]
    >>> y = state + year + 2 * (year >= start) + np.random.default_rng(0).normal(size=400)
    >>> data = {"y": y, "state": state, "year": year, "start": start}
    >>> did("y ~ 1", data, unit="state", time="year", cohort="start").fit().params.round(1)
    ATT    2.0
    dtype: float64
    """
    if (cohort is None) == (treatment is None):
        raise ArgumentError(
            "Give either cohort=, each unit's first treated period, or treatment=, which is 1 in "
            "the treated rows."
        )
    if is_dask(data):
        raise DataError(
            "did needs its rows in memory, and these are a Dask frame. Call .compute()."
        )
    is_named = isinstance(unit, str) and isinstance(time, str)
    options = replace(
        data_options(missing, subset, weights, ["absorbed"]),
        reserved=[unit, time, cohort, treatment],
    )
    panel = (unit, time) if is_named and unit != time else None
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env, panel=panel)
    if sample.design.parts:
        raise ArgumentError(
            "did has the effects of the units and the periods already, so its formula takes no |. "
            "For effects such as region by year, write C(region):C(year), or with "
            "method='callaway-santanna' just C(region)."
        )
    given = {"unit": unit, "time": time, "treatment": treatment}
    if cohort is not None:
        starts = sample.values(cohort, "cohort", allow_missing=True)
    elif all(isinstance(name, str) for name in given.values()):
        # Rows that lack a response still show when the treatment began.
        columns = Columns(data)
        sample.values(treatment, "treatment")
        starts = sample.values(
            first_treated(*(columns[n] for n in given.values())).array, "cohort", allow_missing=True
        )
    else:
        starts = first_treated(*(_named(sample, each, what) for what, each in given.items()))
    return build(
        DiD, sample, read_timing(_named(sample, unit, "unit"), _named(sample, time, "time"), starts)
    )


def _named(sample: Sample, given: Any, what: str) -> pd.Series:
    """Return values in the rows used, under the name that messages should give them."""
    name = given if isinstance(given, str) else getattr(given, "name", None)
    return sample.values(given, what).rename(name or what)


@stored("did_model")
class DiD(Model):
    """A staggered treatment, as `linstat.did` makes it."""

    _timing: Timing

    def fit(
        self,
        method: str = "imputation",
        cov_type: str = "adjusted",
        *,
        control: str | None = None,
        anticipation: int = 0,
        cluster: Any = None,
    ) -> DiDResults:
        """Estimate the effects, with errors that are clustered by unit.

        Parameters
        ----------
        method : {"imputation", "sun-abraham", "callaway-santanna"}
            Imputation predicts the treated rows from all untreated ones, and is the most precise.
            The others compare each cohort's change since its last untreated period with that of the
            controls. The first two take covariates as regressors. The last lets the trends depend
            on their values before treatment, and is doubly robust.
        cov_type : {"adjusted", "CR0", "CR1"}
            "adjusted" allows for each cluster's leverage and has Satterthwaite's degrees of
            freedom, so it holds with few clusters or small cohorts. "CR0" is the plain sandwich
            with z tests, as in R's did. "CR1" is fixest's.
        control : {"not-yet", "never"}, optional
            The units to compare with: all that are not yet treated, or only the never treated. The
            latter is Sun and Abraham's only choice, and the former the others' default.
        anticipation : int
            How many periods before its start the treatment may have an effect. They are reported
            by period, and are neither controls nor part of ``ATT``.
        cluster : column name, Series or array, optional
            Groups of whole units, such as the states that chose the treatment.

        Returns
        -------
        DiDResults
        """
        method = check_choice("method", str(method).lower(), METHODS)
        kind = check_choice("cov_type", cov_type, ("adjusted", "CR0", "CR1"))
        choices = ("never",) if method == "sun-abraham" else ("not-yet", "never")
        never = (
            check_choice("control", choices[0] if control is None else control, choices) == "never"
        )
        rows, (clusters, name) = self._sample.rows("A fit"), self._clusters(cluster)
        whole = Panel.of(rows, self._timing, check_count("anticipation", anticipation, 0), clusters)
        panel, notes = _with_untreated_rows(whole, self._timing.cohorts)
        has_never = bool(panel.w[panel.spans[-1]].any())
        if never and not has_never and method != "sun-abraham":
            raise DataError("No unit is never treated. Use control='not-yet'.")
        adjusts, before = kind == "adjusted", np.count_nonzero(panel.w)
        if method == "callaway-santanna":
            found, panel, separated = callaway_santanna(panel, never=never, adjusts=adjusts)
            notes += [warn(_SEPARATED.format(plural(separated, "comparison")))] if separated else []
        else:
            panel, swallowed = _with_own_covariates(panel, self._sample.design.predictors)
            notes += swallowed
            if method == "imputation":
                found, panel = imputation(panel, never=never, adjusts=adjusts)
            else:
                found, panel = sun_abraham(panel, adjusts=adjusts)
        if not found or OVERALL not in found[0].kinds:
            raise DataError(
                "No treated row has untreated units to be compared with in its period. Some units "
                "must be treated later than others, or never, and no covariate may single them out."
            )
        if (lost := before - np.count_nonzero(panel.w)) > 0:
            left = plural(int(lost), "row")
            notes.append(f"Left out, for want of a comparison with untreated rows: {left}.")
        controls = (
            "Not yet treated" if not never else "Never treated" if has_never else "Last cohort"
        )
        study = _study(found, panel, kind, self._timing)
        if np.isnan(study.covariance[0, 0]):
            notes.append(warn(_ALONE.format(name), RankWarning))
        return DiDResults(self, study, method, kind, controls, name, notes)

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        self._sample, (self._timing,) = sample, settings

    def _clusters(self, cluster: Any) -> tuple[Indices | None, str]:
        """Return each unit's cluster, unless it is its own, and what the clusters are called."""
        timing = self._timing
        if isinstance(cluster, list | tuple) and len(cluster) <= 4 < self.nobs:
            if len(cluster) != 1:
                raise ArgumentError("did takes one way of clustering, such as cluster='state'.")
            (cluster,) = cluster
        if cluster is None:
            return None, timing.unit_name
        given = _named(self._sample, cluster, "cluster")
        (codes, labels), found = pd.factorize(given), np.empty_like(timing.members)
        found[timing.units] = codes
        if (found[timing.units] != codes).any():
            raise DataError(
                "cluster must keep each unit's rows together, since they share its effect. Give "
                "groups of units, such as each unit's first state."
            )
        return None if len(labels) == len(found) else found, str(given.name)


def effects_of_did(model: Model) -> list[str]:
    """Return the names of the units and of the periods, whose effects every estimator removes."""
    assert isinstance(model, DiD)
    timing = model._timing  # noqa: SLF001
    return [timing.unit_name, timing.time_name]


_SEPARATED = (
    "In {} the covariates set a cohort wholly apart from its controls, so there is no propensity "
    "score, and the effect rests on the regression alone. Use fewer covariates, or merge cohorts."
)
_ALONE = (
    "The treated rows, or most of their controls, are of one {}. Nothing shows how such a change "
    "varies between clusters, so the error is NaN."
)


def _with_untreated_rows(panel: Panel, cohorts: pd.Index) -> tuple[Panel, list[str]]:
    """Leave out the units that are treated in all their rows."""
    is_kept = (panel.w * panel.spread(panel.untreated)).sum(axis=1) > 0
    if not is_kept.any():
        raise DataError(
            "There are no untreated rows: every unit is treated from its first period. cohort must "
            "be the first treated period, written as time is."
        )
    if not (panel.w * panel.spread(panel.since >= 0))[is_kept].any():
        raise DataError(
            "No unit has rows both before and after its treatment begins. cohort must be the first "
            "treated period, written as time is. For a column of 0 and 1, use treatment=."
        )
    if is_kept.all():
        return panel, []
    count, rows = int(np.sum(~is_kept)), int(np.count_nonzero(panel.w[~is_kept]))
    note = (
        f"Dropped, as treated from the start: {plural(count, 'unit')} with {plural(rows, 'row')}."
    )
    first = cohorts[0]
    if isinstance(first, Real) and float(first) <= 0 and not panel.w[panel.spans[-1]].any():
        note = warn(f"{note} If the cohort {first:g} stands for never treated, make it missing.")
    return panel.keeping(is_kept[:, None]), [note]


def _with_own_covariates(panel: Panel, names: list[Any]) -> tuple[Panel, list[str]]:
    """Make the covariates orthonormal within units, and warn of those that never vary there."""
    if not names:
        return panel, []
    shares, roots = ratio(panel.w, panel.w.sum(axis=1, keepdims=True)), np.sqrt(panel.w)
    x = panel.x - np.einsum("pit,it->pi", panel.x, shares)[:, :, None]
    r = triangle((x * roots).reshape(len(x), -1).T)
    sizes = column_norms((panel.x * roots).reshape(len(x), -1).T)
    noise = 8 * rounding_noise(column_norms(r), sizes)
    kept = eliminate(r, noise).kept
    x = np.tensordot(invert(triangle(r[:, kept])).T, x[kept], 1) if len(kept) else x[:0]
    if not len(fixed := np.flatnonzero(column_norms(r) <= noise)):
        return replace(panel, x=x), []
    message = (
        f"The units' effects already hold {listing(repr(names[at]) for at in fixed)}, which never "
        "changes within a unit and so adjusts nothing. To let the trends depend on such a column, "
        "write x:C(year), or use method='callaway-santanna'."
    )
    return replace(panel, x=x), [warn(message, RankWarning)]


def _study(found: list[Effects], panel: Panel, kind: str, timing: Timing) -> Study:
    kinds, keys, values, scores, df, factors = (
        np.hstack(each) if len(each) > 1 else each[0] for each in zip(*found, strict=True)
    )
    count = panel.count_clusters()
    if kind == "CR0":
        factors, df = np.ones(len(df)), np.full(len(df), np.inf)
    elif kind == "CR1":
        factors = factors * (count / (count - 1) if count > 1 else np.nan)
    order = np.lexsort((keys, kinds))
    covariance = (scores.T @ scores * np.sqrt(np.outer(factors, factors)))[np.ix_(order, order)]
    after = (panel.w > 0) & panel.spread(panel.since >= 0)
    counts: dict[str, Any] = {
        "rows": np.count_nonzero(panel.w),
        "units": np.count_nonzero(panel.w.any(axis=1)),
        "treated": np.count_nonzero(after.any(axis=1)),
        "periods": np.count_nonzero(panel.w.any(axis=0)),
        "clusters": count,
    }
    sizes = {name: int(each) for name, each in counts.items()}
    return Study(
        kinds[order],
        keys[order],
        values[order],
        covariance,
        df[order],
        timing.cohorts,
        panel.anticipation,
        sizes,
    )
