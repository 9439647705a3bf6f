"""The front end that PCR, PLS and continuum regression share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from linstat.arguments import check_choice, check_count
from linstat.core.calibration import PLS_PSI, Calibration
from linstat.core.factor import Factor
from linstat.core.triangular import column_norms
from linstat.data import prepare
from linstat.data.frames import listing, plural
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, RankWarning, warn
from linstat.inference.projection import check_rank
from linstat.models.base import Model
from linstat.models.component_results import ComponentResults
from linstat.report.progress import progress_bar
from linstat.tuning.components import ComponentSearch
from linstat.tuning.folds import make_folds, short_factor
from linstat.tuning.search import RULES

R = TypeVar("R", bound=ComponentResults)

_DEFAULT_FOLDS = 10


class ComponentModel(Model):
    """A regression on a few uncorrelated combinations of the predictors."""

    _standardize: bool

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        standardize: bool = False,
        intercept: bool = True,
        missing: str = "drop",
        subset: Any = None,
    ) -> None:
        options = prepare.Options(prepare.check_missing(missing), subset=subset)
        intercept = check_choice("intercept", intercept, (True, False))
        self._hold(prepare.from_arrays(endog, exog, options, intercept=intercept), standardize)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        standardize: bool = False,
        *,
        missing: str = "drop",
        subset: Any = None,
        eval_env: int | Mapping[str, Any] | None = None,
    ) -> Self:
        """Return the model of a formula and a frame. The arguments are those of `pls`."""
        options = prepare.Options(prepare.check_missing(missing), subset=subset)
        model = cls.__new__(cls)
        model._hold(prepare.from_formula(formula, data, options, eval_env=eval_env), standardize)
        return model

    def _hold(self, sample: Sample, standardize: bool) -> None:
        if not sample.design.predictors:
            raise DataError(f"{self._name} needs at least one predictor besides the intercept.")
        if sample.nobs < 2:
            raise DataError(f"{self._name} needs at least two rows, and the data have one.")
        self._sample = sample
        self._standardize = check_choice("standardize", standardize, (False, True))

    def _fit(
        self,
        results: type[R],
        psis: Sequence[float],
        count: int | None,
        cv: Any,
        rule: str,
        most: int | None,
        random_state: Any,
        progress: bool | None,
    ) -> R:
        check_choice("rule", rule, RULES)
        count = None if count is None else check_count("n_components", count)
        most = None if most is None else check_count("max_components", most)
        if count is not None and rule != "min":
            raise ArgumentError("n_components is given, so rule has nothing to choose.")
        choice, psi = None, psis[0]
        with progress_bar(progress, "Cross-validating") as tick:
            if count is None or len(psis) > 1 or cv is not None or most is not None:
                search = self._search(psis, cv, random_state, tick)
                data = self._calibration(search.folds.whole)
                if count is not None:
                    check_rank(count, data.components(count, [PLS_PSI])[0].count)
                choice = search.choose(count, most, rule)
                count, psi = int(choice.settings["n_components"]), choice.settings["psi"]
            else:
                data = self._calibration()
        # One more than is wanted shows whether the components use up the rank.
        (components,) = data.components(count + 1, [psi])
        check_rank(count, components.count)
        is_least_squares = components.count == count
        components = components.first(count)
        squares = data.residual_squares(components)
        norms = column_norms(data.x.matrix)
        explained = column_norms(components.loadings) * components.norms
        is_exact = data.is_fitted_exactly(components, squares[-1])
        return results(
            model=self,
            _rule=data.rule(components),
            _warnings=self._remarks(data, count, is_least_squares, is_exact)
            + (choice.notes if choice else []),
            _projection=data.x.subspace(components.weights, components.loadings, components.norms),
            _psi=psi,
            _score_slopes=components.slopes,
            _residual_squares=squares,
            _variance_shares=(explained / column_norms(norms[:, None])) ** 2,
            _is_least_squares=is_least_squares,
            _is_exact=is_exact,
            _choice=choice,
        )

    def _calibration(self, factor: Factor | None = None) -> Calibration:
        factor, intercept = factor or short_factor(self._sample), self._sample.design.intercept
        return Calibration.of(factor, intercept=intercept, standardize=self._standardize)

    def _search(
        self,
        psis: Sequence[float],
        cv: Any = None,
        random_state: Any = 0,
        tick: Callable[[], None] = lambda: None,
    ) -> ComponentSearch:
        cv = min(_DEFAULT_FOLDS, self.nobs) if cv is None else cv
        folds = make_folds(self._sample, cv, random_state)
        return ComponentSearch(folds, psis, self._sample.design.intercept, self._standardize, tick)

    def _remarks(self, data: Calibration, count: int, at_rank: bool, is_exact: bool) -> list[str]:
        """Return the notes on columns and fits that carry no information."""
        notes = []
        if data.x.constant.any():
            names = [self._sample.design.predictors[at] for at in np.flatnonzero(data.x.constant)]
            notes.append(f"Constant, so given coefficient 0: {listing(map(repr, names))}.")
        if at_rank and count < np.count_nonzero(~data.x.constant):
            notes.append(
                f"The predictors have rank {count}, so many coefficients fit equally well, and "
                "these are the shortest. outlier_scores shows new rows that break the pattern."
            )
        if not data.y.any():
            message = (
                f"{self.endog_names!r} is constant, so every slope is 0 and R-squared is undefined."
            )
        elif count + data.intercept >= self.nobs:
            message = (
                f"With {plural(count, 'component')} the fit passes through all {self.nobs} rows, "
                "so intervals are undefined. Use fewer components."
            )
        elif is_exact:
            message = "The fit is perfect but for rounding, so intervals are undefined."
        else:
            return notes
        return [*notes, warn(message, RankWarning)]
