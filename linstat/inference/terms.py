"""Finding the terms and coefficients that the user names."""

from numbers import Integral
from typing import Any

import pandas as pd

from linstat.data.design import Design, Term
from linstat.data.frames import listing
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, LimitError

MOST_PANELS = 24


def as_list(chosen: Any) -> list[Any]:
    """Return one name or position, or several, as a list."""
    choices = list(chosen) if pd.api.types.is_list_like(chosen) else [chosen]
    if not choices:
        raise ArgumentError("The list of predictors to plot is empty.")
    return choices


def check_panels(count: int) -> None:
    """Raise unless a plot of every predictor has a readable number of panels."""
    if not count:
        raise DataError(
            "The model has no predictor to plot, only a constant or aliased columns. "
            "plot_diagnostics() shows its residuals."
        )
    if count > MOST_PANELS:
        raise LimitError(
            f"The model has {count:,} predictors, and at most {MOST_PANELS} are plotted unasked. "
            "Pass a name, or a list of names."
        )


def aliased_error(name: str) -> DataError:
    """Return the error for plotting a column or term that has no coefficient."""
    return DataError(
        f"{name!r} is aliased: it is a combination of earlier columns, so it adds nothing to "
        "plot. Remove one of those columns and fit again."
    )


def design_column(design: Design, chosen: Any) -> int:
    """Return the place in ``design.names`` of a coefficient given by name or by position."""
    names = [str(name) for name in design.names]
    if isinstance(chosen, Integral) and not isinstance(chosen, bool):
        if -len(names) <= int(chosen) < len(names):
            return int(chosen) % len(names)
        raise ArgumentError(f"There is no column {chosen}: the design has {len(names):,}.")
    if isinstance(chosen, str) and chosen in names:
        return names.index(chosen)
    raise ArgumentError(
        f"{chosen!r} is not in the model, whose columns are {listing(map(repr, names), 12)}."
    )


def named_terms(design: Design, chosen: Any) -> list[Term]:
    """Return the term of this name, or else those made from this one column of the frame."""
    if not isinstance(chosen, str):
        return []
    exact = [term for term in design.terms if "".join(term.name.split()) == "".join(chosen.split())]
    return exact or [term for term in design.terms if columns_of(design, term) == [chosen]]


def columns_of(design: Design, term: Term) -> list[str]:
    """Return the frame's columns that a term is made from."""
    variables = [design.variables[number] for number in term.variables]
    return list(dict.fromkeys(name for variable in variables for name in variable.columns))


def term_holding(design: Design, predictor: int) -> Term:
    """Return the term that a predictor, counted without the intercept, belongs to."""
    return next(term for term in design.terms if term.start <= predictor < term.stop)


def response_name(sample: Sample) -> str:
    """Return the name of a regression's response, which for two columns is as in a formula."""
    names = [response.name for response in sample.design.responses]
    return names[0] if len(names) == 1 else f"cbind({', '.join(names)})"
