"""From a draft to a design: the kinds and levels of its variables, and the coding of its terms."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real

from pandas.api.types import is_list_like

from linstat.data.design import Design, Term, Variable
from linstat.data.formula.coding import Omitting, Terms, code_terms
from linstat.data.formula.expressions import (
    factor_options,
)
from linstat.data.formula.lexing import quoted
from linstat.data.frames import Columns, listing
from linstat.data.levels import Census, choose_levels
from linstat.data.reading import Finding, Tally
from linstat.exceptions import DataError, FormulaError, warn

_MOST_CLASSES = 50


@dataclass
class Settler:
    """Makes designs of drafts, which it leaves as they are, since other threads read them."""

    scope: Mapping[str, object]
    columns: Columns
    tally: Tally
    limit: int
    whole: bool
    takes: Collection[str]
    notes: list[str] = field(default_factory=list)

    def settle(
        self, draft: Design, terms: Terms, found: Finding, beside: Sequence[list[Variable]] = ()
    ) -> Design:
        """Return the design, coded so as not to repeat what the terms `beside` it span."""
        inputs, slot = [], 0
        contrasts: dict[int, object] = {}
        count, response_levels = len(draft.variables), None
        for number, (variable, width) in enumerate(zip(draft.inputs, found.widths, strict=True)):
            if number in found.censuses:
                levels, contrast = self._levels(variable, found, number, draft.dotted)
                if number < count:
                    counts = [found.censuses[number].counts[level] for level in levels]
                    inputs.append(
                        replace(variable, levels=levels, slot=len(contrasts), counts=counts)
                    )
                    contrasts[number] = contrast
                    continue
                response_levels = self._of_response(variable, found.censuses[number], levels)
            if number >= count and width > 1:
                raise FormulaError(
                    f"{variable.name!r} makes several responses. Name each one, as in a + b ~ x."
                )
            is_settled = variable.slot == slot and width == 1
            if not is_settled:
                variable = Variable(
                    variable.name, variable.column, variable.expression, None, width, slot
                )
            inputs.append(variable)
            slot += width
        variables, coded = inputs[:count], None
        names: list[object] = draft.predictors or [variable.name for variable in variables]
        if (second := draft.second) is not None:
            coded, names = [], []
            halves = terms[: second.written], terms[second.written :]
            for own, intercept, prefix in zip(
                halves, second.intercepts, ("", second.prefix), strict=True
            ):
                more, labels = code_terms(variables, own, intercept, contrasts, self.limit)
                coded += [
                    _placed(t, prefix, second.written * bool(prefix), len(names)) for t in more
                ]
                names += [prefix + label for label in labels]
        elif set(found.widths) != {1} or not len(terms) == count == sum(map(len, terms)):
            coded, labels = code_terms(
                variables, terms, draft.intercept, contrasts, self.limit, beside
            )
            names = [*labels]
        design = replace(
            draft,
            variables=variables,
            response=inputs[count] if draft.response else None,
            further_responses=tuple(inputs[count + 1 :]),
            response_levels=response_levels,
            coded_terms=coded,
            predictors=names,
        )
        if len(set(design.names)) < len(names) + design.intercept:
            repeated = design.index[design.index.duplicated()].unique()
            raise DataError(
                f"The design would have several columns named {listing(map(repr, repeated))}. "
                "Rename the column or the level that clashes."
            )
        return design

    def _levels(
        self, variable: Variable, found: Finding, number: int, dotted: Collection[str]
    ) -> tuple[list[object], object]:
        name, census, options = variable.name, found.censuses[number], {}
        if variable.expression is not None:
            options = factor_options(name, self.columns, self.scope, whole=self.whole)
        gaps = self.tally.blame(besides=name) if census.had_others or not self.whole else ""
        levels, notes = choose_levels(name, census, options.get("levels"), gaps)
        if len(levels) > max(9, 0.8 * self.tally.used) and variable.column in dotted:
            notes.append(
                f"{name!r} has {len(levels):,} levels in {self.tally.used:,} rows, so it looks "
                f"like an identifier. Write . - {quoted(name)} to leave it out."
            )
        self.notes += [warn(note) for note in notes if note not in self.notes]
        if (reference := options.get("ref")) is not None:
            return levels, Omitting(list(reference) if is_list_like(reference) else [reference])
        return levels, options.get("contrast")

    def _of_response(
        self, variable: Variable, census: Census, levels: list[object]
    ) -> list[object]:
        name, shown = variable.name, listing(map(repr, levels))
        if "levels" not in self.takes and len(levels) > 2:
            raise DataError(
                f"The response {name!r} has {len(levels):,} levels ({shown}), but must have two. "
                f"Choose the one to model, as in I({name} == {levels[-1]!r}), or use mnlogit or "
                "ordinal."
            )
        if len(levels) > _MOST_CLASSES:
            raise DataError(
                f"The response {name!r} has {len(levels):,} levels, and at most {_MOST_CLASSES} "
                "can be modelled. Merge some, as with pandas.cut, or model it as a number."
            )
        is_ordered = any(census.orders.values()) or all(isinstance(v, Real) for v in levels)
        if variable.expression is not None and not is_ordered:
            is_ordered = "levels" in factor_options(
                name, self.columns, self.scope, whole=self.whole
            )
        if "order" in self.takes and not is_ordered:
            column = quoted(variable.columns[0]) if variable.columns else "y"
            raise DataError(
                f"The levels of {name!r} have no order: {shown}. List them from lowest to highest, "
                f"as in C({column}, levels=[...]), or with "
                "pandas.Categorical(values, categories=[...], ordered=True)."
            )
        if empty := [v for order in census.orders for v in order if v not in census.counts]:
            self.notes.append(
                f"No row used has {name!r} at {listing(map(repr, dict.fromkeys(empty)))}, so the "
                "model leaves that out."
            )
        return levels


def _placed(term: Term, prefix: str, written: int, start: int) -> Term:
    """Return a term of an equation that follows some `written` terms and their `start` columns."""
    places = term.written + written, term.start + start, term.stop + start
    return Term(prefix + term.name, term.variables, *places, term.products)
