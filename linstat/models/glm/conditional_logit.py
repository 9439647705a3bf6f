"""The conditional logit, under statsmodels' name."""

from dataclasses import replace
from typing import Any

import pandas as pd

from linstat.data import prepare
from linstat.data.design import Design, Grouping, Part, Variable
from linstat.data.formula.lexing import quoted
from linstat.data.rows import PartRows
from linstat.data.sample import MemorySample, Sample
from linstat.exceptions import ArgumentError
from linstat.models.glm.model import GLM, GLMOptions
from linstat.results.base import FromFormula, Scope, build
from linstat.stored import stored

_NO_GROUPS = "A conditional logit needs groups=, which says to which set each row belongs."


def logit(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    groups: Any = None,
    offset: Any = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "ConditionalLogit":
    """Make the model from a formula, and `groups`, which is a column or its name."""

    def read(options: prepare.Options) -> Sample:
        if isinstance(groups, str):
            return prepare.from_formula(
                f"{formula} | {quoted(groups)}", data, options, eval_env=eval_env, panel=panel
            )
        return _in_sets(
            prepare.from_formula(formula, data, options, eval_env=eval_env, panel=panel), groups
        )

    return build(ConditionalLogit, *_options(missing, subset, offset).read(read))


@stored("conditional_logit_model")
class ConditionalLogit(GLM):
    """The conditional logit from arrays: ``logit("y ~ x | groups")``. `exog` needs no constant.

    Examples
    --------
    >>> import numpy as np
    >>> from linstat.discrete.conditional_models import ConditionalLogit
    >>> exposed = [1, 0] * 6 + [0, 1] * 2
    >>> fit = ConditionalLogit([1, 0] * 8, exposed, groups=np.arange(16) // 2).fit()
    >>> np.exp(fit.params).round(6)
    array([3.])
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        missing: str = "drop",
        *,
        groups: Any = None,
        offset: Any = None,
    ) -> None:
        def read(options: prepare.Options) -> Sample:
            return _in_sets(prepare.from_arrays(endog, exog, options, intercept=False), groups)

        self._initialise(*_options(missing, None, offset).read(read))

    from_formula = FromFormula(logit)  # type: ignore[assignment]


def _options(missing: str, subset: Any, offset: Any) -> GLMOptions:
    return GLMOptions("binomial", "logit", missing, subset, offset, None, None)


def _in_sets(sample: Sample, groups: Any) -> Sample:
    """Return the sample with `groups` as its absorbed factor."""
    if groups is None:
        raise ArgumentError(_NO_GROUPS)
    if not isinstance(sample, MemorySample):
        raise ArgumentError("With a Dask frame, write logit('y ~ x | set', data).")
    labels = sample.values(groups, "groups")
    name, (codes, levels) = str(labels.name or "groups"), pd.factorize(labels, sort=True)
    grouping = Grouping(name, [Variable(name, name)], pd.Index(levels))
    part = Part("absorbed", name, Design(None, None, [], [], False, []), grouping)
    design = replace(sample.design, intercept=False, parts=(*sample.design.parts, part))
    rows = PartRows(part, sample.held.numbers[:, :0], [], codes)
    return sample.redesigned(design).with_rows(parts=(*sample.held.parts, rows))
