"""Choosing the terms of a least-squares model: stepwise, or among all subsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, listed
from linstat.data.design import Variable
from linstat.data.formula.lexing import quoted
from linstat.data.frames import listing, plural
from linstat.exceptions import ArgumentError, DataError, FormulaError, LimitError
from linstat.inference.terms import named_terms
from linstat.linalg.triangular import column_norms
from linstat.models.least_squares.model import ols, wls
from linstat.models.least_squares.results import LeastSquaresResults
from linstat.models.least_squares.subsets import Candidates, Chosen
from linstat.report.tables import Table
from linstat.results.base import RegressionResults, Scope, notes_of, sample_of

_MOST_TERMS = 30
_CHOSEN = "The terms were chosen by "
_CAVEAT = _CHOSEN + (
    "{} on these same rows, so their tests would reject far too often, and are withheld. Their "
    "errors are too small. Test on other rows, or use lasso(...).fit().debiased()."
)


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The chosen `fit`, and the `table` of the models on the way to it.

    The fit has no p-value or interval for a term that the search chose.
    """

    fit: LeastSquaresResults
    table: pd.DataFrame

    def __repr__(self) -> str:
        table = self.table.drop(columns="formula" if "change" in self.table else [])
        return f"{Table(table)}\nChosen: {self.fit.model.formula}; see .fit.summary()"


def stepwise(
    formula: str,
    data: Any,
    direction: str = "both",
    criterion: str = "aic",
    *,
    keep: str | Sequence[str] = (),
    weights: Any = None,
    eval_env: Scope = None,
) -> Selection:
    """Add or drop one term at a time while that lowers ``-2 llf + price * k``, as R's step does.

    Every model uses the rows that are complete for `formula`. A factor moves as a whole, and an
    interaction only with the terms that it contains.

    Parameters
    ----------
    formula, data, weights, eval_env
        The largest model, as for `linstat.ols` or `linstat.wls`.
    direction : {"both", "backward", "forward"}
        "forward" starts from `keep`, and the others from the whole formula.
    criterion : {"aic", "bic"}
        The price of a coefficient: 2, or ``log(n)``.
    keep : str or list of str
        Terms that every model has.

    Returns
    -------
    Selection

    Examples
    --------
    >>> from linstat import datasets, stepwise
    >>> stepwise("STACKLOSS ~ .", datasets.load("stackloss")).fit.model.formula
    'STACKLOSS ~ AIRFLOW + WATERTEMP'
    """
    check_choice("direction", direction, ("both", "backward", "forward"))
    search = _Search(formula, data, criterion, keep, weights, eval_env)
    nobs = search.full.nobs
    path = search.candidates.steps(nobs, 2 if criterion == "aic" else np.log(nobs), direction)
    changes = [
        f"{'+' if after > before else '-'} {search.terms[min(after ^ before)].name}"
        for before, after in pairwise(path)
    ]
    table = search.table(path).rename_axis("step")
    table.insert(0, "change", ["", *changes])
    return Selection(search.refit(path[-1], f"stepwise {criterion.upper()}"), table)


def best_subsets(
    formula: str,
    data: Any,
    criterion: str = "bic",
    *,
    keep: str | Sequence[str] = (),
    weights: Any = None,
    eval_env: Scope = None,
) -> Selection:
    """Find the terms of least RSS for each number of coefficients, exactly, among up to 30 terms.

    The arguments are those of `stepwise`, and `criterion` may also be "cp" (Mallows's
    ``RSS / scale - n + 2 k``) or "rsquared_adj". A size at which nothing beats a smaller model
    has no row in the table.

    Examples
    --------
    >>> from linstat import best_subsets, datasets
    >>> best_subsets("STACKLOSS ~ .", datasets.load("stackloss")).table["cp"].round(1).tolist()
    [177.7, 13.3, 2.9, 4.0]
    """
    search = _Search(formula, data, criterion, keep, weights, eval_env, ("cp", "rsquared_adj"))
    if (count := len(search.terms) - len(search.candidates.kept)) > _MOST_TERMS:
        raise LimitError(
            f"best_subsets searches at most {_MOST_TERMS} terms, and there are {count:,}. Use "
            "linstat.lasso, which takes any number."
        )
    found = search.candidates.best()
    table = search.table(found).set_index("n_params")
    best = np.argmin(table[criterion] * (-1 if criterion == "rsquared_adj" else 1))
    return Selection(search.refit(found[best], "best subsets"), table)


def was_selected(fit: RegressionResults) -> bool:
    """Tell whether a search chose the fit's terms."""
    return any(note.startswith(_CHOSEN) for note in notes_of(fit))


class _Search:
    """The largest model, from whose one factor every other is scored."""

    def __init__(
        self,
        formula: str,
        data: Any,
        criterion: str,
        keep: object,
        weights: Any,
        eval_env: Scope,
        others: Sequence[str] = (),
    ) -> None:
        check_choice("criterion", criterion, ("aic", "bic", *others))
        make = ols if weights is None else partial(wls, weights=weights)
        self._make, self._data = partial(make, data=data, eval_env=eval_env), data
        self._sample = sample_of(model := self._make(formula))
        design = self._sample.design
        if design.parts or design.further_responses or not design.intercept:
            raise FormulaError("Choosing terms needs one response, an intercept, and no bar.")
        self.full, self.terms = model.fit(), sorted(design.terms, key=lambda term: term.written)
        if self.full.aliased or not self.full.ssr:
            cause = f"has aliased columns ({listing(self.full.aliased)})"
            raise DataError(
                f"The largest model {cause if self.full.aliased else 'fits perfectly'}. Remove "
                "some terms, or use linstat.lasso."
            )
        held = [set(term.variables) for term in self.terms]
        needs = [frozenset(at for at, each in enumerate(held) if each < own) for own in held]
        kept: set[int] = set()
        for name in listed(keep):
            if not (named := named_terms(design, name)):
                raise ArgumentError(f"keep names {name!r}, which is no term of the formula.")
            kept.update(*({at, *needs[at]} for at in map(self.terms.index, named)))
        r = self._sample.factor().centred
        r = r / np.append(column_norms(r)[:-1], 1.0)
        columns = [np.arange(term.start, term.stop) for term in self.terms]
        self.candidates = Candidates(r, columns, needs, frozenset(kept))

    def table(self, models: list[Chosen]) -> pd.DataFrame:
        full, n = self.full, self.full.nobs
        rss = np.array([self.candidates.rss(each) for each in models])
        k = np.array([1 + self.candidates.width(each) for each in models])
        deviance = n * np.log(rss / full.ssr) - 2 * full.llf
        return pd.DataFrame(
            {
                "n_params": k,
                "ssr": rss,
                "rsquared_adj": np.where(k > 1, 1 - rss / (n - k) / full.mse_total, 0.0),
                "cp": rss / full.scale - n + 2 * k,
                "aic": deviance + 2 * k,
                "bic": deviance + np.log(n) * k,
                "formula": list(map(self._formula, models)),
            }
        )

    def refit(self, chosen: Chosen, method: str) -> LeastSquaresResults:
        formula, nobs = self._formula(chosen), self.full.nobs
        model = self._make(formula)
        if model.nobs != nobs and isinstance(self._data, pd.DataFrame):
            model = self._make(formula, subset=self._data.index.isin(self._sample.rows().index))
        if model.nobs != nobs:
            raise DataError(
                f"The terms left out are missing in {plural(model.nobs - nobs, 'row')}. Drop the "
                "incomplete rows first, so that every model has the same."
            )
        if model.rank != 1 + self.candidates.width(chosen):
            raise FormulaError("The formula must have every term that its interactions contain.")
        fit: LeastSquaresResults = model.fit()
        given = {self.terms[at].name for at in self.candidates.kept}
        found = [term for term in sample_of(model).design.terms if term.name not in given]
        selected = tuple(1 + at for term in found for at in range(term.start, term.stop))
        return replace(fit, _warnings=[_CAVEAT.format(method)], _selected=selected)

    def _formula(self, chosen: Chosen) -> str:
        design = self._sample.design
        terms = [
            ":".join(_written(design.variables[number]) for number in self.terms[at].variables)
            for at in sorted(chosen)
        ]
        return f"{_written(design.responses[0])} ~ {' + '.join(terms) or 1}"


def _written(variable: Variable) -> str:
    """Return a variable as a formula must spell it."""
    return quoted(variable.name) if variable.name == variable.column else variable.name
