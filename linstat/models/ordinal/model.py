"""Regression of an ordered response: the model and its results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data import prepare
from linstat.data.formula.outline import Feature
from linstat.data.sample import Sample
from linstat.data.survey import SurveyDesign
from linstat.exceptions import DataError
from linstat.inference.diagnostics.assumptions import Check
from linstat.inference.hypotheses.likelihood_ratio import LRComparison
from linstat.likelihood.density import Predictors
from linstat.likelihood.links import LINKS
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix
from linstat.models.ordinal.density import LATENT, Ordered
from linstat.report.cells import format_label
from linstat.results.base import Scope, build
from linstat.results.density_model import (
    Declared,
    DensityModel,
    density_options,
    level_totals,
    mean_offset,
)
from linstat.results.levels import LevelResults
from linstat.stored import stored

_TAKES: list[Feature] = ["levels", "order", "offset"]


@stored("ordinal_results")
@dataclass(frozen=True, eq=False, repr=False)
class OrdinalResults(LevelResults):
    """An ordinal fit. `params` has the slopes, and then the cuts, named as ``"low|mid"``."""

    def parallel_test(self, *, by_term: bool = False) -> LRComparison | pd.DataFrame:
        """Test that the slopes are the same at every cut: for a logit, that odds are proportional.

        This is the likelihood ratio against a fit with slopes of its own at each cut, under the
        fit's covariance. With `by_term`, each term is tested while the others' slopes are free.
        """
        if len(self.levels) < 3 or not self.df_model:
            raise DataError(
                "A test of parallel slopes needs a predictor, and three levels or more."
            )
        free, terms = self._widened(gaps := range(1, len(self.levels) - 1)), self._design.terms
        if not by_term:
            return free.test(gaps, slice(1, None))
        tests = [free.test(gaps, slice(term.start + 1, term.stop + 1)) for term in terms]
        return pd.DataFrame(tests, [term.name for term in terms])

    @property
    def _choices(self) -> Mapping[str, str]:
        assert isinstance(self._rule.density, Ordered)
        return {"Link": self._rule.density.link}

    @property
    def _has_ratios(self) -> bool:
        return self._choices["Link"] != "probit"

    def _error_checks(self) -> list[Check]:
        if len(self.levels) < 3 or not self.df_model:
            return []
        test, advice = (
            self.parallel_test(),
            "see parallel_test(by_term=True); try another link, or mnlogit",
        )
        assert isinstance(test, LRComparison)
        return [Check("Likelihood ratio", "parallel slopes", test.statistic, test.pvalue, advice)]


def ordinal(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    link: str = "logit",
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "OrderedModel":
    """Make a regression of an ordered response: ``P(y <= j) = F(c_j - X b - offset)``.

    The cuts c take the place of an intercept, and a positive slope moves the response up.

    Parameters
    ----------
    formula, data, subset, offset, panel, missing, eval_env
        As in `glm`. The response is numbers, an ordered Categorical, or ``C(y, levels=[...])``.
    link : {"logit", "probit", "cloglog"}
        F is the logistic, the normal or the minimum extreme-value distribution.
    weights, freq_weights : column name, Series or array
        Either multiplies each row's log-likelihood. `freq_weights` also counts as so many rows in
        robust errors and in the bootstrap; for sampling weights use `weights` and robust errors.

    Examples
    --------
    >>> import pandas as pd
    >>> from linstat import datasets, ordinal
    >>> birds = datasets.load("penguins")
    >>> birds["size"] = pd.qcut(birds["body_mass_g"], 3, ["low", "mid", "high"])
    >>> ordinal("size ~ bill_length_mm", birds).fit().params.round(2).to_dict()
    {'bill_length_mm': 0.21, 'low|mid': 8.25, 'mid|high': 10.01}
    """
    options = density_options(_TAKES, missing, subset, weights, freq_weights, offset)
    sample = prepare.from_formula(
        formula, data, options, eval_env=eval_env, design=design, panel=panel
    )
    return build(OrderedModel, sample, link, freq_weights is not None)


@stored("ordinal_model")
class OrderedModel(DensityModel[OrdinalResults]):
    """An ordinal regression from arrays that have no constant. See `linstat.ordinal`.

    As in statsmodels, `distr` names the link, and is "probit" unless given.
    """

    _name, _results = "Ordinal", OrdinalResults

    def __init__(
        self,
        endog: Any,
        exog: Any,
        offset: Any = None,
        distr: str = "probit",
        missing: str = "drop",
        *,
        weights: Any = None,
        freq_weights: Any = None,
    ) -> None:
        options = density_options(_TAKES, missing, None, weights, freq_weights, offset)
        sample = prepare.from_arrays(endog, exog, options, intercept=True)
        self._initialise(sample, distr, freq_weights is not None)

    @classmethod
    def from_formula(
        cls, formula: str, data: Any, subset: Any = None, *, distr: str = "probit", **options: Any
    ) -> "OrderedModel":
        """Make the model from a formula, as `linstat.ordinal` does with ``link=distr``."""
        return ordinal(formula, data, subset, link=distr, **options)

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        if not sample.design.intercept:
            sample = sample.redesigned(replace(sample.design, intercept=True))
        super()._initialise(sample, Ordered(check_choice("link", settings[0], LATENT)), settings[1])

    def _declare(self, plains: list[Solution]) -> list[Declared]:
        assert isinstance(self._density, Ordered)
        totals = level_totals(self._sample)
        cuts = LINKS[self._density.link].link(np.cumsum(totals)[:-1] / totals.sum())
        level = -cuts[0] - mean_offset(self._sample)
        return [Declared(0, level), *(Declared(None, gap) for gap in cuts[1:] - cuts[0])]

    def _report(self, predictors: Predictors, declared: list[Declared]) -> Matrix:
        # The intercept is minus the first cut, and the other cuts lie their gaps above that.
        own, width = (
            np.eye(predictors.bases[0].width + len(declared) - 1),
            predictors.bases[0].width,
        )
        return np.vstack([own[1:width], -own[:1], own[width:] - own[0]])

    def _names(self) -> list[Any]:
        design = self._sample.design
        cuts = pairwise(map(format_label, design.response_levels or ()))
        return [*design.predictors, *(f"{low}|{high}" for low, high in cuts)]
