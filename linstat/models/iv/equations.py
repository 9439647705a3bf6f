"""The samples of the first stages and of the reduced form, as models of their own."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from linstat.data.design import Design, Term, Variable
from linstat.data.rows import PartRows, Rows
from linstat.data.sample import MemorySample, Sample
from linstat.exceptions import DataError
from linstat.linalg.types import Indices, Matrix


def on_instruments(sample: Sample, column: int | None) -> Sample:
    """Return the regression on the controls and the instruments of a predictor, or the response."""
    rows, design = sample.rows("A fit of the first stage or the reduced form"), sample.design
    assert isinstance(sample, MemorySample)
    (given,) = [each for each in rows.parts if each.part.role == "instruments"]
    controls = [term for term in design.terms if term.start not in design.endogenous]
    sources: list[tuple[Design, list[Term], Rows | PartRows]] = [
        (design, controls, rows),
        (given.part.design, given.part.design.terms, given),
    ]
    variables: dict[str, Variable] = {}
    numbers: list[Matrix] = []
    codes: list[Indices] = []
    terms: list[Term] = []
    names: list[str] = []
    for source, own, held in sources:
        for term in own:
            for each in (source.variables[at] for at in term.variables):
                if each.name in variables:
                    continue
                if each.levels is None:
                    variables[each.name] = replace(each, slot=sum(n.shape[1] for n in numbers))
                    numbers.append(held.numbers[:, each.slot : each.slot + each.width])
                else:
                    variables[each.name] = replace(each, slot=len(codes))
                    codes.append(held.codes[each.slot])
            places = {at: list(variables).index(source.variables[at].name) for at in term.variables}
            products = [[replace(c, variable=places[c.variable]) for c in p] for p in term.products]
            start, names = len(names), names + source.predictors[term.start : term.stop]
            terms.append(
                Term(term.name, tuple(places.values()), len(terms), start, len(names), products)
            )
    if column is None:
        response, values = design.responses[0], rows.y
    else:
        name = design.predictors[column]
        response = next((v for v in design.variables if v.name == name), Variable(name))
        values = rows.gather(lambda block: block.x[:, column])
    response = replace(response, slot=sum(each.shape[1] for each in numbers))
    absorbed = tuple(design.parts_of("absorbed"))
    right = " + ".join(["0"] * (not design.intercept and not absorbed) + [t.name for t in terms])
    formula = " | ".join(
        filter(None, [f"{response.name} ~ {right}", " + ".join(p.name for p in absorbed)])
    )
    made = Design(
        formula, response, list(variables.values()), terms, design.intercept, names, parts=absorbed
    )
    raw = dict(rows.sources)
    for name in {n for v in made.variables if v.expression for n in v.columns}.difference(raw):
        # A fit that was saved no longer has the columns that its instruments were computed from.
        with suppress(DataError):
            raw[name] = sample.values(name, name, allow_missing=True).array
    table = np.asfortranarray(np.column_stack([*numbers, values]))
    parts = tuple(each for each in rows.parts if each is not given)
    return sample.redesigned(made).with_rows(numbers=table, codes=codes, parts=parts, sources=raw)
