"""Zero-inflated and hurdle models of counts."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from linstat.arguments import check_choice
from linstat.data import prepare
from linstat.data.design import Second
from linstat.data.formula.lexing import protect
from linstat.data.formula.sections import Sections, cut
from linstat.data.frames import is_labelled
from linstat.data.sample import Sample
from linstat.data.survey import SurveyDesign
from linstat.exceptions import DataError, FormulaError
from linstat.inference.density import DensityRule
from linstat.inference.diagnostics.zeros import count_level
from linstat.likelihood.counts import Counts, Hurdle, Inflated
from linstat.likelihood.density import Predictors
from linstat.likelihood.link_objects import read_name
from linstat.likelihood.newton import Problem
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector
from linstat.models.zeros.results import ZerosResults, with_inflation
from linstat.results.base import Scope, build
from linstat.results.density_model import Declared, DensityModel, density_options
from linstat.stored import stored

# With no more rows than this, a likelihood may well have several peaks, and they are cheap to seek.
_FEW_ROWS = 20_000
_NO_ALPHA = "The counts vary no more than Poisson ones, so alpha is 0."
_LOGARITHMIC = (
    "The positive counts are so skewed that alpha is infinite and their intercept minus infinity: "
    "they follow a logarithmic series. The slopes, predictions and effects hold."
)
_NO_INFLATION = (
    "There are no excess zeros: the chance of a structural zero is 0, the edge of its range. The "
    "other coefficients and their errors are those of the plain count model."
)


class ZerosModel(DensityModel[ZerosResults]):
    """A model with one linear predictor for the counts and one for the zeros."""

    _results = ZerosResults
    _prefix: ClassVar[str]
    _kind: ClassVar[type[Counts]]

    def _declare(self, plains: list[Solution]) -> list[Declared]:
        assert isinstance(self._density, Counts)
        (weight, level), zeros = count_level(self._sample), float(self._sample.sum_blocks(_zeros))
        if not zeros:
            raise DataError(f"{self.endog_names!r} has no zeros. Use poisson or negativebinomial.")
        if not self._sample.reduce_blocks(_has_counts, max):
            raise DataError(f"{self.endog_names!r} is only 0 or 1, so it has no counts. Use logit.")
        share, zero = zeros / weight, Declared(1, special.logit(1 - zeros / weight))
        if self._kind is Inflated:
            share /= 2
            zero = Declared(1, special.logit(share), at_boundary=_NO_INFLATION)
        alpha = [Declared(None, -1.0, at_boundary=_NO_ALPHA)] * self._density.has_alpha
        return [Declared(0, level - np.log1p(-share)), zero, *alpha]

    def _other_starts(self, problem: Problem, start: Vector) -> list[Vector]:
        if self._kind is not Inflated or self.nobs > _FEW_ROWS:
            return []
        # The count part at its best, beside few and beside many structural zeros.
        at, starts = problem.predictors.places[1], []
        free = np.delete(np.eye(len(start)), at, axis=1)
        for change in (-2.0, 1.5):
            moved = start.copy()
            moved[at.start] += change * problem.predictors.bases[1].constant
            starts.append(
                problem.root @ problem.maximise_from(problem.evaluate(problem.r @ moved), free).at
            )
        return starts

    def _names(self) -> list[Any]:
        (count, _), (zero, _) = self._sample.design.equations
        return [*count.names, *[self._prefix + "Intercept"] * zero.intercept, *zero.predictors]


@stored("inflated_model")
class ZeroInflated(ZerosModel):
    """A zero-inflated model, as `linstat.zeroinflated` makes it."""

    _name, _prefix, _kind = "Zero-Inflated", "inflate_", Inflated


@stored("hurdle_model")
class HurdleModel(ZerosModel):
    """A hurdle model, as `linstat.hurdle` makes it."""

    _name, _prefix, _kind = "Hurdle", "hurdle_", Hurdle

    def _at_infinity(
        self, rule: DensityRule, declared: list[Declared]
    ) -> tuple[DensityRule, list[str]]:
        assert rule.direction is not None
        assert rule.coordinates.unbounded is not None
        if len(declared) == 3 and rule.direction[-1] > 0 and len(rule.coordinates.unbounded) == 1:
            return rule, [_LOGARITHMIC]
        return super()._at_infinity(rule, declared)


@stored("inflated_poisson_model")
class ZeroInflatedPoisson(ZeroInflated):
    """A zero-inflated Poisson model from arrays. See `linstat.zeroinflated`.

    As in statsmodels, `params` begin with those of `exog_infl`, which is a constant unless given.
    """

    _has_alpha: ClassVar[bool] = False

    def __init__(
        self,
        endog: Any,
        exog: Any,
        exog_infl: Any = None,
        offset: Any = None,
        exposure: Any = None,
        inflation: str = "logit",
        missing: str = "drop",
    ) -> None:
        check_choice("inflation", inflation, ("logit",))
        options = density_options(["offset"], missing, None, None, None, offset, exposure)
        table, width = with_inflation(exog, exog_infl), with_inflation(exog, None).shape[1]
        sample = prepare.from_arrays(endog, table, options, intercept=False)
        second = Second(self._prefix, width, (False, exog_infl is None))
        labelled = is_labelled(exog) or is_labelled(endog)
        design = replace(
            sample.design, second=second, intercept=exog_infl is None, labelled=labelled
        )
        self._initialise(sample.redesigned(design), Inflated(self._has_alpha), False)

    def _report(self, predictors: Predictors, declared: list[Declared]) -> Matrix:
        return np.roll(super()._report(predictors, declared), predictors.bases[1].width, axis=0)

    def _names(self) -> list[Any]:
        (count, _), (zero, _) = self._sample.design.equations
        return [*["inflate_const"] * zero.intercept, *zero.predictors, *count.names]


@stored("inflated_negative_binomial_model")
class ZeroInflatedNegativeBinomialP(ZeroInflatedPoisson):
    """`ZeroInflatedPoisson` with negative binomial counts. Their ``alpha`` is not in `params`."""

    _has_alpha = True


def zeroinflated(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    zero: str = "~ 1",
    family: str = "poisson",
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> ZeroInflated:
    """Make a model of counts that are a structural zero with chance p, and else have the mean mu.

    ``log(mu) = X b + offset`` and ``log(p / (1 - p)) = Z g``, so ``E y = (1 - p) mu``. The names of
    g begin with ``inflate_``.

    Parameters
    ----------
    formula, data, subset, offset, exposure, design, panel, missing, eval_env
        As in `glm`. They are for the count part.
    zero : str
        The terms of Z, as in ``"~ age + sex"``.
    family : {"poisson", "negative_binomial"}
    weights, freq_weights
        As in `ordinal`.

    Examples
    --------
    >>> from linstat import zeroinflated
    >>> data = {"fish": [0, 0, 0, 3, 5, 4, 0, 0, 9, 7, 0, 8], "boat": list("nnnnnnyyyyyy")}
    >>> zeroinflated("fish ~ boat", data).fit().params.round(2).to_dict()
    {'Intercept': 1.37, 'boat[T.y]': 0.71, 'inflate_Intercept': -0.02}
    """
    options = density_options(["offset"], missing, subset, weights, freq_weights, offset, exposure)
    sample = _read(
        formula, zero, data, replace(options, second="inflate_"), eval_env, design, panel
    )
    return build(ZeroInflated, sample, Inflated(_has_alpha(family)), freq_weights is not None)


def hurdle(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    zero: str | None = None,
    family: str = "poisson",
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> HurdleModel:
    """Make a logit for whether a count is positive, and a count model cut off at zero for its size.

    With ``log(p / (1 - p)) = Z g`` and ``log(mu) = X b + offset``, ``E y = p mu / (1 - f(0))``,
    where f is the count distribution. The names of g begin with ``hurdle_``. The arguments are
    those of `zeroinflated`, but Z has the terms of X unless `zero` is given.

    Examples
    --------
    >>> from linstat import hurdle
    >>> data = {"fish": [0, 0, 0, 3, 5, 4, 0, 0, 9, 7, 6, 8], "boat": list("nnnnnnyyyyyy")}
    >>> hurdle("fish ~ boat", data).fit().predict({"boat": ["n", "y"]}).round(6).tolist()
    [2.0, 5.0]
    """
    options = density_options(["offset"], missing, subset, weights, freq_weights, offset, exposure)
    sample = _read(formula, zero, data, replace(options, second="hurdle_"), eval_env, design, panel)
    return build(HurdleModel, sample, Hurdle(_has_alpha(family)), freq_weights is not None)


def _read(
    formula: str,
    zero: object,
    data: Any,
    options: prepare.Options,
    scope: Scope,
    design: SurveyDesign | None,
    panel: tuple[str, str] | None,
) -> Sample:
    """Prepare both parts as one formula, so that they share their rows."""
    if isinstance(formula, str):
        if cut(protect(formula).code, ["offset"]).absorbed is not None:
            raise FormulaError(
                "This model absorbs no effects after |. Give the terms for the zeros as "
                "zero='~ a + b', and write C(group) for an effect of each group."
            )
        if zero is not None:
            terms = zero.strip().removeprefix("~").strip() if isinstance(zero, str) else ""
            code = protect(terms).code
            if not terms or "~" in code or cut(f"~ {code}", ["offset"]) != Sections(f"~ {code}"):
                raise FormulaError(
                    f"zero must be plain terms, such as '~ 1' or '~ a + b', not {zero!r}."
                )
            formula = f"{formula} | {terms}"
    return prepare.from_formula(formula, data, options, eval_env=scope, design=design, panel=panel)


def _has_alpha(family: object) -> bool:
    return read_name("family", family, ("poisson", "negative_binomial")) == "negative_binomial"


def _has_counts(block: Block) -> bool:
    return bool((block.y > 1).any())


def _zeros(block: Block) -> Any:
    return np.sum((block.y == 0) * (1.0 if block.weights is None else block.weights))
