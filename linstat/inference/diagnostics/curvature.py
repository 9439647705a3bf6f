"""The call of ``gam`` that would show the curvature that a check has found."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from linstat.data.formula.lexing import quoted
from linstat.data.rows import Rows
from linstat.data.sample import Sample

# A column with fewer values is better made a factor.
_FEWEST_VALUES, _LONGEST_CALL = 6, 160


def gam_advice(sample: Sample, arguments: Mapping[str, object]) -> str:
    """Name the call that smooths each straight term. `arguments` has any family and link."""
    design = sample.design.equations[0][0]
    options: dict[str, object] = dict(arguments)
    lone = {t.name: design.variables[t.variables[0]] for t in design.terms if len(t.variables) == 1}
    lone = {name: v for name, v in lone.items() if v.levels is None and v.width == 1}
    values = sample.reduce(partial(_few_values, [v.slot for v in lone.values()]), _unions)
    bent = [name for name, own in zip(lone, values, strict=True) if len(own) >= _FEWEST_VALUES]
    if not bent:
        return "try an interaction, or transform the response"
    if design.formula is None:
        return "try a smooth, as in gam('y ~ s(x)', data), or an interaction"
    response = design.formula.partition("~")[0].strip()
    if len(levels := design.response_levels or []) > 2:
        response, options = f"I({response} == {levels[-1]!r})", {"family": "binomial"}

    def written(at: int) -> str:
        variable = design.variables[at]
        return quoted(variable.name) if variable.column == variable.name else variable.name

    terms = []
    for term in sorted(design.terms, key=lambda each: each.written):
        text = ":".join(map(written, term.variables))
        terms.append(f"s({text})" if term.name in bent else text)
    for part in design.parts:
        if part.grouping is not None:
            terms.append(f"(1 | {':'.join(quoted(v.columns[0]) for v in part.grouping.variables)})")
        elif part.name.startswith("offset("):
            terms.append(part.name)
        elif part.role == "offset":
            options[part.name] = part.variables[0].column or ...
    if sample.weighted:
        options["weights"] = sample.weight_column or ...
    more = "".join(f", {name}={'...' if v is ... else repr(v)}" for name, v in options.items())
    call = f"gam({f'{response} ~ ' + ' + '.join(dict.fromkeys(terms))!r}, data{more})"
    if len(call) > _LONGEST_CALL:
        call = f"gam, with s({bent[0]}) for {bent[0]} and so on"
    return f"see the curves with {call}"


def _few_values(slots: list[int], rows: Rows) -> list[np.ndarray]:
    return [pd.unique(rows.numbers[:, slot])[:_FEWEST_VALUES] for slot in slots]


def _unions(left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    return [np.union1d(*pair)[:_FEWEST_VALUES] for pair in zip(left, right, strict=True)]
