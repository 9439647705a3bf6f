"""The fits to several imputations of the same data, as one fit."""

# This class is a view of other fits, whose inner members it passes on.
# ruff: noqa: SLF001

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NoReturn

import numpy as np
import pandas as pd

from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.data.labelled import Values
from linstat.derived import derived
from linstat.exceptions import (
    ArgumentError,
    DataError,
    RankWarning,
    UnavailableError,
    each_warning_once,
    warn,
)
from linstat.inference.effects.delta import effects_frame
from linstat.inference.effects.margins import Averaging, on_own_scale
from linstat.inference.effects.means import Means
from linstat.inference.effects.quantities import Contrast
from linstat.inference.estimates import Covariance, Estimates, Linear
from linstat.inference.protocols import Predictor
from linstat.linalg.solution import Solution
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.models.did.results import DiDResults, choices_of_did
from linstat.models.imputation.rubin import (
    Rubin,
    pooled_functions,
    pooled_parameters,
    pooled_separately,
)
from linstat.models.imputation.studies import pooled_study
from linstat.models.least_squares.selection import was_selected
from linstat.report.summary import Facts, summarise
from linstat.report.tables import Summary, Table
from linstat.results.base import choices_of, notes_of, parameters_of
from linstat.results.capabilities import FOLLOW_UPS, Capable
from linstat.results.each import Each
from linstat.results.means import MeansMethods
from linstat.results.several import SeveralFits
from linstat.results.wald import WaldResults, added_by
from linstat.stored import stored

_EACH_ITS_OWN = "Each imputation has its own rows. Ask one of the fits, as in fits[0]."
_NO_LIKELIHOOD = "Pooled estimates maximise no likelihood. Use anova() or compare_f_test()."
_REFUSED = {
    "get_prediction": "Use predict(), or for intervals average_predictions() or adjusted_means().",
    **dict.fromkeys(
        "vif evaluate plot_diagnostics check_assumptions leverage get_influence".split(),
        _EACH_ITS_OWN,
    ),
    **dict.fromkeys(
        ("get_robustcov_results", "bootstrap"), "Give each fit its covariance, and pool them again."
    ),
}
# What else a family reports, which is averaged over the fits.
_AVERAGED = frozenset(
    "rsquared_adj rsquared_within prsquared rsquared_marginal rsquared_conditional scale sigma "
    "alpha rho tau2 icc variance_components edf".split()
)


def pool(fits: Iterable[Any]) -> Any:
    """Combine the fits of one model to several imputations, by Rubin's rules.

    An estimate is the mean of the m fits'. Its variance is ``W + (1 + 1 / m) B``, where W is the
    mean of their variances and B the variance between them.

    Parameters
    ----------
    fits : list
        Two fits or more, of any family that has standard errors, under any covariance or survey
        design. Any program may have made the imputations.

    Returns
    -------
    PooledResults
        Or for fits to several responses or quantiles, a mapping that has one for each. Fits of
        `linstat.did` give one more of those.

    Examples
    --------
    >>> from linstat import datasets, impute, ols, pool
    >>> frames = impute(datasets.load("penguins"), m=5)
    >>> fit = pool([ols("body_mass_g ~ sex + species", each).fit() for each in frames])
    >>> fit.params.round(-2).tolist()
    [3400.0, 700.0, 0.0, 1400.0]
    """
    if isinstance(fits, SeveralFits | pd.DataFrame | str) or not isinstance(fits, Iterable):
        fits = [fits]
    fits = list(fits.values() if isinstance(fits, Mapping) else fits)
    if len(fits) > 1 and all(isinstance(fit, SeveralFits) for fit in fits):
        if any(list(fit) != list(fits[0]) for fit in fits):
            raise DataError("The fits differ in their responses or quantiles. Pool one model.")
        with each_warning_once():
            return Each(fits[0]._keys, [pool(fit[key] for fit in fits) for key in fits[0]])
    _check(fits)
    if isinstance(fits[0], DiDResults):
        return pooled_study(fits)
    params = np.array([fit._rule.params() for fit in fits])
    is_known = np.isfinite(params).all(axis=0)
    notes = _warnings(fits, params)
    rule = MeanParameters(np.where(is_known, params, np.nan).mean(axis=0))
    own = fits[0]._estimates.covariance
    covariance = Covariance(own.kind, np.nan, own.df, True, settings=own.settings)
    return PooledResults(fits[0].model, rule, notes, covariance, fits)  # type: ignore[arg-type]


def _check(fits: list[Any]) -> None:
    for fit in fits:
        if isinstance(fit, Capable) and (reason := fit._reason("pool")):
            raise UnavailableError(f"{fit._family_name} fits cannot be pooled. {reason}")
        if not isinstance(fit, MeansMethods | SeveralFits | DiDResults):
            raise ArgumentError(
                f"pool takes a list of fits, not of {type(fit).__name__}, as in "
                "pool([ols('y ~ x', frame).fit() for frame in impute(data)])."
            )
    if len(fits) < 2:
        raise ArgumentError(
            "pool needs the fits to at least two imputations, since one cannot show how they vary."
        )
    first = _identity(fits[0])
    for number, fit in enumerate(fits):
        for what, value in _identity(fit).items():
            if value != first[what]:
                raise DataError(
                    f"Fits 0 and {number} differ in their {what}: {_told(first[what], value)}. "
                    "Pool one model, fitted in the same way to each imputation."
                )
        if isinstance(fit, MeansMethods) and was_selected(fit):
            raise DataError(
                "The terms were chosen on these same rows, so pooled tests would not hold. Fit a "
                "formula that was fixed beforehand."
            )
        if np.isnan(fit._estimates.covariance.df):
            raise DataError(f"Fit {number} has no standard errors. See the notes of its summary.")


def _identity(fit: Any) -> dict[str, Any]:
    """Return what all fits must share. They may differ in their rows."""
    if isinstance(fit, SeveralFits):
        return {"kind": "several fits"}
    if isinstance(fit, DiDResults):
        return {
            "kind": fit._family_name,
            "formula": fit.model.formula,
            "settings": [*choices_of_did(fit).items(), fit.cov_type, *fit.cov_kwds["cluster"]],
            "periods and cohorts": [*fit._study.keys.tolist(), *fit._study.cohorts],
        }
    design, estimates = parameters_of(fit), fit._estimates
    request = estimates.covariance.request
    is_default = request is not None and request.options.get("is_default")
    return {
        "kind": fit._family_name,
        "formula": design.formula and "".join(design.formula.split()),
        "response": [fit.model.endog_names, *(design.response_levels or ())],
        "coefficients, as when a level has no rows in some": list(design.names),
        "aliased columns": [design.names[at] for at in estimates.coordinates.aliased],
        "settings": [*choices_of(fit).items(), getattr(fit, "q", None)],
        "covariance": "clustered" if is_default else estimates.covariance.kind,
    }


def _told(one: Any, other: Any) -> str:
    if isinstance(one, list):
        odd = [each for each in one + other if (each in one) != (each in other)]
        return listing(map(repr, odd)) or "their order"
    return f"{one!r} and {other!r}"


def _warnings(fits: list[Any], params: Matrix) -> list[str]:
    first, notes = fits[0]._estimates, []
    is_lost = np.asarray(~np.isfinite(params).all(axis=0))
    is_lost[first.coordinates.aliased] = False
    if is_lost.any():
        message = (
            f"{listing(map(repr, first.index[is_lost]))} is infinite in some of the fits, so its "
            "pooled estimate is NaN. See their notes."
        )
        notes.append(warn(message, RankWarning))
    if parameters_of(fits[0]).smooths:
        notes.append(
            "Each fit has its own knots, so the smooths' coefficients are not comparable, and "
            "anova() leaves them out. For their pooled curves use plot_predictions() or "
            "marginal_effects()."
        )
    if any(fit._estimates.tests is not None for fit in fits):
        message = (
            "Some of the fits replace Wald's tests, as for weak instruments. Pooled tests are "
            "Wald's, and may reject too often."
        )
        notes.append(warn(message))
    if (params == params[0])[:, ~np.isnan(params[0])].all():
        notes.append("All fits have the same estimates, so nothing in this model was imputed.")
    return notes


@stored("mean_parameters")
@dataclass(frozen=True, eq=False)
class MeanParameters:
    """The mean of the fits' parameters."""

    values: Vector

    def params(self) -> Vector:
        """Return them."""
        return self.values.copy()


@stored("pooled_results")
@dataclass(frozen=True, eq=False, repr=False)
class PooledResults(WaldResults):
    """Fits to several imputations, combined by `linstat.pool`.

    Each test has Barnard and Rubin's degrees of freedom, and a joint test is D1 with Reiter's.
    Means and effects are found in each fit, and then pooled. Variances, R-squared and the like are
    the means of the fits'.
    """

    _fits: list[Any]

    _anova_type: ClassVar[int] = 2
    _lacks: ClassVar[Mapping[str, str]] = {"likelihood": _NO_LIKELIHOOD, "linearity": _EACH_ITS_OWN}

    @property
    def fits(self) -> list[Any]:
        """The fit to each imputation."""
        return list(self._fits)

    @property
    def m(self) -> int:
        """The number of imputations."""
        return len(self._fits)

    @derived
    def riv(self) -> Values:
        """The relative increase in each variance that missing values cause: ``(1 + 1/m) B / W``."""
        return self._by_parameter(self._shares / (1 - self._shares))

    @derived
    def fmi(self) -> Values:
        """The fraction of missing information: ``(riv + 2 / (df + 3)) / (riv + 1)``."""
        return self._by_parameter(self._missing_information)

    @property
    def rsquared(self) -> float:
        """The mean of the fits' R-squared."""
        return float(np.mean([fit.rsquared for fit in self._fits]))

    @property
    def df_resid(self) -> int:
        """That of the first fit."""
        return int(self._fits[0].df_resid)

    @property
    def df_model(self) -> int:
        """That of the first fit."""
        return int(self._fits[0].df_model)

    @property
    def fittedvalues(self) -> Any:
        """The mean of the fits' predictions for their own rows."""
        return self.predict()

    def predict(self, exog: Any = None, *args: Any, **options: Any) -> Any:
        """Return the mean of the fits' predictions. The arguments are theirs."""
        with each_warning_once():
            return sum(fit.predict(exog, *args, **options) for fit in self._fits) / self.m

    def coef_table(self, alpha: float = 0.05, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return each parameter with its error, test and interval; as ratios, if `exponentiate`."""
        table = self._coefficients.table(self._parameters.index, alpha, df=True)
        return self._rescaled(table, exponentiate, False)

    def summary(
        self, alpha: float = 0.05, *, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Return the coefficients with ``1 - alpha`` intervals, what was lost of each, and notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        facts: Facts = [
            ("Dep. Variable", self.model.endog_names),
            *((name, value) for name, value in self._choices.items() if value),
            ("No. Observations", self.nobs),
            ("Covariance Type", self.cov_type),
        ]
        lost = {"variance increase": self._shares / (1 - self._shares)}
        lost["missing information"] = self._missing_information
        after = [Table(pd.DataFrame(lost, self._parameters.index)[self._is_shown])]
        table = self._tested_table(alpha, exponentiate, standardize)
        title = f"Pooled {self._fits[0]._family_name} Results"
        return summarise(title, facts, table, self._notes, alpha=alpha, after=after)

    def __repr__(self) -> str:
        return f"<Pooled over {self.m} imputations: {super().__repr__()[1:]}"

    @property
    def _family_name(self) -> str:
        return f"pooled {self._fits[0]._family_name}"

    @derived
    def _estimates(self) -> Estimates:
        params = np.array([fit._rule.params() for fit in self._fits])
        return pooled_parameters([fit._estimates for fit in self._fits], params)

    @property
    def _shares(self) -> Vector:
        rule = self._estimates.covariance.adjustment
        assert isinstance(rule, Rubin)
        shares = rule.shares(self._estimates.coefficient_rows)
        return np.where(np.isnan(self._coefficients.se), np.nan, shares)

    @property
    def _is_shown(self) -> Mask:
        """Which parameters a summary lists: all but those of the smooths' bases."""
        return ~self._parameters.index.isin(self._parameters.basis_names)

    @property
    def _missing_information(self) -> Vector:
        return np.asarray(self._shares + (1 - self._shares) * 2 / (self._coefficients.df + 3))

    @property
    def _notes(self) -> list[str]:
        each = list(map(notes_of, self._fits))
        shared = [note for note in each[0] if all(note in notes for notes in each)]
        notes = [*shared, *self._warnings]
        if others := [at for at, own in enumerate(each) if set(own) - set(shared)]:
            example = next(note for note in each[others[0]] if note not in shared)
            notes.append(f"Some fits have notes of their own. That of fits[{others[0]}]: {example}")
        # The rule of White, Royston and Wood (2011), but for a little missing information.
        if (needed := 100 * np.nanmax(self._shares[self._is_shown], initial=0)) > 2 * self.m:
            notes.append(
                f"So much information is missing that other imputations would give noticeably "
                f"other errors. Impute again with m={10 * int(np.ceil(needed / 10))}."
            )
        return notes

    @property
    def _choices(self) -> Mapping[str, str]:
        return {**choices_of(self._fits[0]), "Imputations": str(self.m)}

    def _by_parameter(self, values: Vector) -> Any:
        return self._fits[0]._by_parameter(values)

    def _refusals(self) -> dict[str, str]:
        own = {name: self._fits[0]._refusal(name) for name in FOLLOW_UPS}
        return own | _REFUSED | {"pool": "It is pooled already. Pool all the fits at once."}

    def _needs_rows(self, name: str) -> bool:
        return name != "anova" and bool(self._fits[0]._needs_rows(name))

    def _missing(self, name: str) -> object:
        if name in _AVERAGED and hasattr(type(self._fits[0]), name):
            return sum(getattr(fit, name) for fit in self._fits) / self.m
        if name == "first_stage" and hasattr(self._fits[0], name):
            return lambda: sum(fit.first_stage() for fit in self._fits) / self.m
        return super()._missing(name)

    def _added(self, smaller: Sequence[WaldResults]) -> list[Matrix]:
        for other in smaller:
            self._check_comparable(other)
            assert isinstance(other, PooledResults)
        firsts: list[Any] = [*smaller, self]
        return added_by([each._fits[0] for each in firsts])

    def _averages(
        self, contrasts: list[Contrast], how: Averaging, which: str, *, levels: bool
    ) -> pd.DataFrame:
        with each_warning_once():
            tables = [fit._averages(contrasts, how, which, levels=levels) for fit in self._fits]
        if not all(table.index.equals(tables[0].index) for table in tables):
            raise DataError("The groups of by= differ between imputations. Use coarser groups.")
        each = []
        for table in tables:
            value, se = table["estimate"].to_numpy(), table["se"].to_numpy()
            if how.comparison != "difference":
                value, se = np.log(value), se / value
            df = np.array(table.get("df", np.full(len(se), np.inf)))
            each.append(Linear(value, se, np.where(np.isinf(df), self._covariance.df, df)))
        found = pooled_separately(each)
        is_level = not contrasts[0].quantity.name and how.between is None
        link = self._mean.predicting(which).range_link if is_level else "identity"
        table = on_own_scale(effects_frame(found, tables[0].index, how.alpha), found, how, link)
        table.attrs.update(tables[0].attrs)
        return table

    def _means(self, *args: Any, **options: Any) -> Means:
        with each_warning_once():
            each: list[Means] = [fit._means(*args, **options) for fit in self._fits]
        if not all(one.index.equals(each[0].index) for one in each):
            raise DataError("The levels of the means differ between imputations. Give at=.")
        cells = pooled_functions(
            *zip(*((e.estimates, e.rows, e.offsets) for e in each), strict=True)
        )
        count = len(each[0].index)
        return replace(each[0], estimates=cells, rows=np.eye(count), offsets=np.zeros(count))

    @property
    def _parameters(self) -> Design:
        return parameters_of(self._fits[0])

    @property
    def _solution(self) -> Solution:
        solution: Solution = self._fits[0]._solution
        return solution

    @property
    def _mean(self) -> Predictor:
        mean: Predictor = self._fits[0]._mean
        return mean

    @property
    def _constant_columns(self) -> list[int]:
        return list(self._fits[0]._constant_columns)

    @property
    def _unidentified(self) -> list[Any]:
        return list(getattr(self._fits[0], "_unidentified", ()))

    @property
    def _has_ratios(self) -> bool:
        return bool(self._fits[0]._has_ratios)

    @property
    def _is_centred(self) -> bool:
        return bool(self._fits[0]._is_centred)

    def _standard_deviations(self) -> pd.Series:
        each: list[pd.Series] = [fit._standard_deviations() for fit in self._fits]
        return pd.concat(each, axis=1).mean(axis=1)


def _refuse(name: str, reason: str, fit: PooledResults) -> NoReturn:
    raise UnavailableError(f"A pooled fit has no {name!r}. {reason}")


_OF_ONE_FIT = {
    **dict.fromkeys(("plot", "plot_scale_location", "resid", "coef_distribution"), _EACH_ITS_OWN),
    **dict.fromkeys(("_typical_values", "_mean_variance", "_sums_of_squares"), _EACH_ITS_OWN),
    **{
        member: reason
        for name, reason in _REFUSED.items()
        for member in [name, *FOLLOW_UPS[name].alongside.split()]
        if member != "cov_type"
    },
}
for _name, _reason in _OF_ONE_FIT.items():
    setattr(PooledResults, _name, property(partial(_refuse, _name, _reason), doc=_reason))
