"""The hypotheses of types I, II and III about each term, and their Wald tests.

In orthonormal coordinates a hypothesis is a set of orthonormal directions. Its sum of squares is
the squared length of the effects along them, and its test is their Wald test. Dropping columns
from a model removes the directions of the estimable functions of just those coefficients, so one
routine, `directions`, serves every type, with or without empty cells.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth

from linstat.arguments import check_choice
from linstat.data.design import Coding, Design, Term
from linstat.data.frames import listing
from linstat.exceptions import RankWarning, warn
from linstat.inference.directions import directions
from linstat.inference.estimates import Equation, Estimates, Wald, warn_untestable
from linstat.linalg.types import Indices, Matrix

_TYPES: dict[object, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


class Hypothesis(NamedTuple):
    """That a term's orthonormal rows `q` are zero, in the model where those `given` are."""

    name: str
    q: Matrix
    given: Matrix


class Source(NamedTuple):
    """A line of the table."""

    name: str
    sum_sq: float
    test: Wald


def coding_matrix(coding: Coding) -> Matrix:
    """Return a factor's columns at each level, or the identity for a numeric variable."""
    if coding.dummies is not None:
        return np.asarray(coding.dummies[:, None] == np.arange(coding.width), dtype=np.float64)
    return np.eye(coding.width) if coding.matrix is None else coding.matrix


def column_places(product: list[Coding]) -> list[Indices]:
    """Return, for each variable of a product, which of its columns is in each of the product's."""
    widths = [coding.width for coding in product]
    return list(np.indices(widths[::-1]).reshape(len(widths), int(np.prod(widths)))[::-1])


def selecting(design: Design, terms: list[Term]) -> Matrix:
    """Return the contrasts that pick the coefficients of `terms`."""
    chosen = [at + design.intercept for term in terms for at in range(term.start, term.stop)]
    contrasts = np.zeros((len(chosen), len(design.predictors) + design.intercept))
    contrasts[range(len(chosen)), chosen] = 1.0
    return contrasts


def _directions(equation: Equation, rows: Matrix) -> tuple[Matrix, Indices]:
    """Return the `directions` of rows of weights on the design's columns."""
    q, owners = directions(equation.coordinates, equation.contrasts(rows))
    return q, owners // equation.width


def source(estimates: Estimates, name: str, q: Matrix, tested: Matrix | None = None) -> Source:
    """Return the sum of squares along `q`, with the test of `tested`, by default the same rows."""
    values, tested = estimates.coordinates.along(q), q if tested is None else tested
    if np.isnan(tested).any():
        test = Wald(np.nan, np.nan, len(q), estimates.covariance.df)
    else:
        test = estimates.test_zero(tested)
    return Source(name, float(values @ values), test)


def _terms(equation: Equation) -> list[Term]:
    """Return the terms, less smooths and any column that serves arrays as their intercept."""
    design, constant = equation.design, equation.coordinates.constant_columns
    if design.formula is not None:
        return design.ordinary
    return [term for term in design.terms if term.start + design.intercept not in constant]


def _sequential(equation: Equation) -> Iterator[Hypothesis]:
    design = equation.design
    terms = sorted(_terms(equation), key=lambda t: (len(t.variables), t.written))
    q, owners = _directions(equation, selecting(design, terms)[::-1])
    stop = sum(term.stop - term.start for term in terms)
    for term in terms:
        start = stop - (term.stop - term.start)
        # The owners rise, so this is a view.
        later = q[: np.searchsorted(owners, start)]
        yield Hypothesis(term.name, q[(start <= owners) & (owners < stop)], later)
        stop = start


def hierarchical(equation: Equation, *, as_sas: bool = False) -> Iterator[Hypothesis]:
    """Yield those of type II. In SAS a term lies within another only if that adds factors alone."""
    design = equation.design
    interactions = [term for term in design.ordinary if len(term.variables) > 1]
    for term in _terms(equation):
        above = [other for other in interactions if set(term.variables) < set(other.variables)]
        if as_sas:
            added = ((other, set(other.variables) - set(term.variables)) for other in above)
            above = [
                other for other, more in added if all(design.variables[v].levels for v in more)
            ]
        q, owners = _directions(equation, selecting(design, [*above, term]))
        is_own = owners >= sum(other.stop - other.start for other in above)
        yield Hypothesis(term.name, q[is_own], q[~is_own])


def _given(estimates: Estimates, q: Matrix, others: Matrix) -> Matrix:
    """Return `q` made uncorrelated with `others` under a robust covariance, as car::Anova does."""
    meat = estimates.covariance.matrix
    if meat is None or not len(others):
        return q
    if np.isnan(estimates.plain_wald(np.zeros(len(others)), others).chi2):
        return np.full_like(q, np.nan)
    return np.asarray(q - np.linalg.solve(others @ meat @ others.T, others @ meat @ q.T).T @ others)


def _marginal(equation: Equation) -> Iterator[Hypothesis]:
    design = equation.design
    groups: dict[frozenset[int], list[tuple[int, list[Coding]]]] = {}
    hypotheses: list[tuple[str, list[list[Coding]]]] = [("Intercept", [[]])] * design.intercept
    hypotheses += [(term.name, term.products) for term in design.ordinary]
    start, partial = 0, []
    for _, products in hypotheses:
        for product in products:
            groups.setdefault(_numeric(design, product), []).append((start, product))
            start += int(np.prod([coding.width for coding in product]))
    for name, products in hypotheses:
        rows = [_averaged(design, each, groups[_numeric(design, each)]) for each in products]
        contrasts = np.vstack([np.empty((0, len(design.names))), *rows])
        q, _ = _directions(equation, contrasts)
        if len(q) < len(contrasts) * equation.width:
            partial.append(name)
        yield Hypothesis(name, q, q[:0])
    if partial:
        warn(
            f"Because of empty cells or aliased columns, type III tests only the estimable part of "
            f"{listing(map(repr, partial))}, on fewer degrees of freedom. Type II may suit better.",
            RankWarning,
        )


def _numeric(design: Design, product: list[Coding]) -> frozenset[int]:
    return frozenset(c.variable for c in product if design.variables[c.variable].levels is None)


def _averaged(
    design: Design, tested: list[Coding], products: list[tuple[int, list[Coding]]]
) -> Matrix:
    """Return contrasts among the levels of `tested`, with equal weights on any other factor.

    `products` are those with the same numeric variables, each with its first coefficient.
    """
    weights, reduced = {}, set()
    for coding in tested:
        matrix = coding_matrix(coding)
        if len(matrix) > coding.width:
            matrix = matrix - matrix.mean(axis=0)
            reduced.add(coding.variable)
        weights[coding.variable] = (matrix if coding.matrix is None else orth(matrix)).T
    sizes = [Coding(variable, len(matrix)) for variable, matrix in weights.items()]
    rows = dict(zip(weights, column_places(sizes), strict=True))
    count = int(np.prod([size.width for size in sizes]))
    contrasts = np.zeros((count, len(design.predictors) + design.intercept))
    for start, product in products:
        absent = weights.keys() - {coding.variable for coding in product}
        if absent & reduced:
            continue
        block = np.ones((count, 1))
        for variable in absent:
            block = block * weights[variable].sum(axis=1)[rows[variable], None]
        for coding, columns in zip(product, column_places(product), strict=True):
            matrix, variable = coding_matrix(coding), coding.variable
            if variable in weights:
                block = block * (weights[variable] @ matrix)[np.ix_(rows[variable], columns)]
            else:
                block = block * matrix.mean(axis=0)[columns]
        contrasts[:, start : start + block.shape[1]] = block
    return contrasts


def tests_frame(estimates: Estimates, sources: list[Source], test: str) -> pd.DataFrame:
    """Return df, sum_sq, the statistic and its pvalue, and df_denom if that is not df_resid."""
    tests = [line.test for line in sources]
    if lost := [line.name for line in sources if line.test.df_num and np.isnan(line.test.chi2)]:
        warn_untestable(estimates, listing(map(repr, lost)))
    columns = {
        "df": [each.df_num for each in tests],
        "sum_sq": [line.sum_sq for line in sources],
        test: [each.fvalue if test == "F" else each.chi2 for each in tests],
        "pvalue": [each.f_pvalue if test == "F" else each.chi2_pvalue for each in tests],
    }
    covariance = estimates.covariance
    if test == "F" and ("n_groups" in covariance.settings or covariance.adjusts_df):
        columns["df_denom"] = [each.df_denom for each in tests]
    return pd.DataFrame(columns, [line.name for line in sources], dtype=np.float64)


def check_type(typ: int | str) -> int:
    """Return the type of an analysis as 1, 2 or 3."""
    return _TYPES[check_choice("typ", typ, _TYPES)]


def term_hypotheses(equation: Equation, typ: int) -> Iterator[Hypothesis]:
    """Yield what an analysis of this type tests of each term."""
    return (_sequential, hierarchical, _marginal)[typ - 1](equation)


def all_hypotheses(equations: Sequence[Equation], typ: int) -> Iterator[Hypothesis]:
    """Yield those of every equation. Only a plain regression has one intercept to test."""
    is_plain = len(equations) == 1 and equations[0].width == 1 and not equations[0].is_latent
    for equation in equations:
        for hypothesis in term_hypotheses(equation, typ):
            if is_plain or hypothesis.name != "Intercept":
                yield hypothesis


def term_sources(estimates: Estimates, typ: int) -> list[Source]:
    """Return the Wald test of each term."""
    return [
        source(estimates, name, q, _given(estimates, q, given) if typ == 2 else q)
        for name, q, given in all_hypotheses(estimates.equations, typ)
    ]


def wald_table(estimates: Estimates, sources: list[Source], test: str) -> pd.DataFrame:
    """Return Wald tests under the headings of an analysis of deviance."""
    table = tests_frame(estimates, sources, test)
    return table.drop(columns="sum_sq").rename(columns={test: "statistic"})
