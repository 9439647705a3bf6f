"""Which averages a table of effects needs, in terms of the frame's own columns."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from linstat.arguments import listed
from linstat.data.counterfactual import (
    ColumnRange,
    levels_of,
    own_column,
    readers,
    spreads,
    unknown_variable,
)
from linstat.data.design import Design, Role
from linstat.data.frames import listing
from linstat.data.sample import Sample
from linstat.exceptions import DataError, warn


class Quantity(NamedTuple):
    """An average over rows: of the mean, with `name` at a `level` or after a `rise`; or of a slope.

    A slope has the `spread` of its column.
    """

    name: str = ""
    level: Any = None
    spread: ColumnRange | None = None
    rise: float = 0.0


class Contrast(NamedTuple):
    """A quantity, compared with any `base`."""

    label: str
    quantity: Quantity
    base: Quantity | None = None


def effect_contrasts(
    sample: Sample, constants: list[int], chosen: Any, *, all_pairs: bool, is_ratio: bool
) -> list[Contrast]:
    """Return the slope or the changes of each `chosen` column, by default of all.

    `constants` has the place of a column that stands in for the intercept. A ratio has no slope,
    so it is for a rise of 1.
    """
    design, sign = sample.design, "/" if is_ratio else "-"
    constant = [str(design.names[at]) for at in constants]
    absorbed = grouping_columns(design, "absorbed")
    _refuse_absorbed_columns(absorbed, map(str, listed(chosen)))
    names = [name for name in design.columns if name not in constant + absorbed]
    computed = [v.name for v in design.variables if v.levels and not own_column(v)]
    # The groups of a random intercept have effects, but too many to be wanted unasked.
    groups = [design.variables[v] for t in design.smooths if not t.margins for v in t.variables]
    usual = [name for name in names if not all(v in groups for v in readers(design, name))]
    asked = usual if chosen is None else list(map(str, listed(chosen)))
    if unknown := [name for name in asked if name not in names + computed]:
        raise unknown_variable(unknown[0], names + computed)
    found = spreads(sample, [name for name in asked if levels_of(design, name) is None])
    contrasts: dict[str, Contrast] = {}
    for name in asked:
        spread, factors = found.get(name), [v.name for v in readers(design, name) if v.levels]
        changes = {name: levels_of(design, name)}
        if spread == ColumnRange(0, 1, True):
            changes = {name: [0, 1]}
        elif spread is not None and len(factors) < len(readers(design, name)):
            contrasts[name], changes = Contrast(name, Quantity(name, spread=spread)), {}
            if is_ratio:
                contrasts[name] = Contrast(f"{name}: +1", Quantity(name, rise=1.0), Quantity())
            if factors:
                warn(f"The slope along {name!r} leaves out the jumps of {listing(factors)}.")
        elif changes[name] is None:
            changes = {factor: levels_of(design, factor) for factor in factors}
            if not changes and chosen is not None:
                raise DataError(f"{name!r} is neither a number nor a factor, so it has no effect.")
        for factor, levels in changes.items():
            pairs = _from_reference(design, factor, levels or [])
            for low, high in itertools.combinations(levels or [], 2) if all_pairs else pairs:
                label = f"{factor}: {high} {sign} {low}"
                contrasts[label] = Contrast(label, Quantity(factor, high), Quantity(factor, low))
    if not contrasts:
        raise DataError("The model has no predictor whose effect could be given.")
    return list(contrasts.values())


def grouping_columns(design: Design, role: Role) -> list[str]:
    """Return the frame's columns that name the groups of the parts in `role`."""
    groupings = (part.grouping for part in design.parts_of(role) if part.grouping)
    return [name for each in groupings for v in each.variables for name in v.columns]


def _refuse_absorbed_columns(absorbed: list[str], names: Iterable[str]) -> None:
    if found := [name for name in names if name in absorbed]:
        raise DataError(
            f"The effects of {found[0]!r} are absorbed, so its own effect would leave them out. "
            f"Fit them as predictors, as in C({found[0]})."
        )


def _from_reference(design: Design, name: str, levels: list[Any]) -> list[tuple[Any, Any]]:
    """Pair each level with the one that treatment coding leaves out, or else with the first."""
    codings = (coding for term in design.terms for product in term.products for coding in product)
    references = (
        int(coding.dummies.argmin())
        for coding in codings
        if coding.dummies is not None
        and design.variables[coding.variable] in readers(design, name)
        and design.variables[coding.variable].levels == levels
    )
    reference = levels[next(references, 0)]
    return [(reference, level) for level in levels if level != reference]
