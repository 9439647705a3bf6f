"""Sums of squares of types I, II and III, from the solution alone.

In orthonormal coordinates a hypothesis is a set of orthonormal directions. Its sum of squares is
the squared length of the effects along them, and its test is their Wald test. Dropping columns
from a model removes the directions of the estimable functions of just those coefficients, so one
routine, `directions`, serves every type, with or without empty cells.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth

from linstat.arguments import check_choice
from linstat.data.design import Coding, Design, Term
from linstat.data.frames import listing
from linstat.exceptions import RankWarning, warn
from linstat.inference.estimates import Estimates, Wald, warn_untestable
from linstat.linalg.rank import eliminate
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms, triangle
from linstat.linalg.types import Indices, Matrix, Vector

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


def directions(solution: Solution, contrasts: Matrix) -> tuple[Matrix, Indices]:
    """Return orthonormal rows q that span the estimable part of some independent contrasts.

    Also return, for each q, the contrast that added it to the span of those before.
    """
    owners: Indices = np.arange(len(contrasts))
    z = solution.basis.contrasts(contrasts)
    q = solution.orthonormal(z)
    if len(solution.basis.aliased) and len(contrasts):
        r = triangle(_departures(solution, contrasts, z, q).T)
        echelon = eliminate(r, 1e-8 * column_norms(r))
        owners = echelon.dropped
        q = q[owners] - echelon.relations.T @ q[echelon.kept]
    if not len(q):
        return q, owners
    # With the constant's coordinate last it stays exactly zero, and a mean of y costs no digits.
    return np.linalg.qr(q[:, ::-1].T)[0].T[:, ::-1], owners


def _departures(solution: Solution, contrasts: Matrix, z: Matrix, q: Matrix) -> Matrix:
    """Return how far each contrast is from obeying each aliased column's relation."""
    basis = solution.basis
    own = contrasts[:, basis.aliased + basis.intercept]
    level = z[:, : basis.constant].sum(axis=1, keepdims=True) * basis.shift[basis.aliased]
    departures = own - level - z @ basis.relations
    noise = column_norms(q.T)[:, None] * basis.tolerance + 1e-13 * (np.abs(own) + np.abs(level))
    departures[np.abs(departures) <= noise] = 0.0
    units = column_norms(solution.r @ basis.relations)
    return np.asarray(departures / np.where(units > 0, units, 1.0))


def along(estimates: Estimates, q: Matrix) -> Vector:
    """Return the values of the functions with rows `q`."""
    solution = estimates.solution
    values = q @ estimates.effects
    return values + q[:, 0] * solution.r[0, 0] * solution.y_shift if solution.y_shift else values


def source(estimates: Estimates, name: str, q: Matrix, tested: Matrix | None = None) -> Source:
    """Return the sum of squares along `q`, with the test of `tested`, by default the same rows."""
    values, tested = along(estimates, q), q if tested is None else tested
    if np.isnan(tested).any():
        test = Wald(np.nan, np.nan, len(q), estimates.covariance.df)
    else:
        test = estimates.wald(along(estimates, tested), tested)
    return Source(name, 0.0 if estimates.solution.is_flat else float(values @ values), test)


def _terms(design: Design, solution: Solution) -> list[Term]:
    """Return the terms, less a constant column that serves arrays as their intercept."""
    unit = solution.basis.unit
    if design.formula is None and unit is not None and np.count_nonzero(unit) == 1:
        return [term for term in design.terms if not unit[term.start]]
    return design.terms


def _sequential(design: Design, solution: Solution) -> Iterator[Hypothesis]:
    terms = sorted(_terms(design, solution), key=lambda t: (len(t.variables), t.written))
    q, owners = directions(solution, selecting(design, terms)[::-1])
    stop = sum(term.stop - term.start for term in terms)
    for term in terms:
        start = stop - (term.stop - term.start)
        # The owners rise, so this is a view.
        later = q[: np.searchsorted(owners, start)]
        yield Hypothesis(term.name, q[(start <= owners) & (owners < stop)], later)
        stop = start


def _hierarchical(
    design: Design, solution: Solution, *, as_sas: bool = False
) -> Iterator[Hypothesis]:
    interactions = [term for term in design.terms if len(term.variables) > 1]
    for term in _terms(design, solution):
        above = [other for other in interactions if set(term.variables) < set(other.variables)]
        if as_sas:
            added = ((other, set(other.variables) - set(term.variables)) for other in above)
            above = [
                other for other, more in added if all(design.variables[v].levels for v in more)
            ]
        q, owners = directions(solution, selecting(design, [*above, term]))
        is_own = owners >= sum(other.stop - other.start for other in above)
        yield Hypothesis(term.name, q[is_own], q[~is_own])


def _given(estimates: Estimates, q: Matrix, others: Matrix) -> Matrix:
    """Return `q` made uncorrelated with `others` under a robust covariance, as car::Anova does."""
    meat = estimates.covariance.meat
    if meat is None or not len(others):
        return q
    if np.isnan(estimates.wald(np.zeros(len(others)), others).chi2):
        return np.full_like(q, np.nan)
    return np.asarray(q - np.linalg.solve(others @ meat @ others.T, others @ meat @ q.T).T @ others)


def _marginal(design: Design, solution: Solution) -> Iterator[Hypothesis]:
    groups: dict[frozenset[int], list[tuple[int, list[Coding]]]] = {}
    hypotheses: list[tuple[str, list[list[Coding]]]] = [("Intercept", [[]])] * design.intercept
    hypotheses += [(term.name, term.products) for term in design.terms]
    start, partial = 0, []
    for _, products in hypotheses:
        for product in products:
            groups.setdefault(_numeric(design, product), []).append((start, product))
            start += int(np.prod([coding.width for coding in product]))
    for name, products in hypotheses:
        rows = [_averaged(design, each, groups[_numeric(design, each)]) for each in products]
        contrasts = np.vstack([np.empty((0, start)), *rows])
        q, _ = directions(solution, contrasts)
        if len(q) < len(contrasts):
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


def term_hypotheses(design: Design, solution: Solution, typ: int) -> Iterator[Hypothesis]:
    """Yield what an analysis of this type tests of each term."""
    return (_sequential, _hierarchical, _marginal)[typ - 1](design, solution)


def written_hypotheses(
    design: Design, solution: Solution, typ: int
) -> Iterator[tuple[str, Matrix]]:
    """Yield each term's hypothesis as lmerTest writes it, in rows for the working columns.

    Satterthwaite's joint test depends a little on the writing. In type II a term lies within
    another only if that adds factors alone, as in SAS.
    """
    found = (
        _hierarchical(design, solution, as_sas=True)
        if typ == 2
        else term_hypotheses(design, solution, typ)
    )
    rows, terms = solution.coefficient_rows(), {term.name: term for term in design.terms}
    kept = rows.any(axis=1)
    for name, q, given in found:
        if (term := terms.get(name)) is None:
            continue
        own = np.linalg.solve(rows[kept].T, q.T).T @ selecting(design, [term])[:, kept].T
        if own.shape[1] == len(own) > 0 and kept.all():
            turn, triangular = np.linalg.qr(own)
            is_plain = typ == 3 or (typ == 2 and not len(given))
            q = np.linalg.solve(own, q) if is_plain else turn.T @ q / triangular.diagonal()[:, None]
        yield name, q @ solution.r


def term_sources(design: Design, estimates: Estimates, typ: int) -> list[Source]:
    """Return the Wald test of each term."""
    return [
        source(estimates, name, q, _given(estimates, q, given) if typ == 2 else q)
        for name, q, given in term_hypotheses(design, estimates.solution, typ)
    ]


def anova_table(design: Design, estimates: Estimates, typ: int, test: str) -> pd.DataFrame:
    """Return the table of one fit, under statsmodels' headings."""
    table = tests_frame(estimates, term_sources(design, estimates, typ), test)
    solution = estimates.solution
    residual = {"df": solution.df_resid, "sum_sq": 0.0 if solution.is_perfect else solution.rss}
    table = pd.concat([table, pd.DataFrame(residual, ["Residual"], dtype=np.float64)])
    if typ == 1:
        table.insert(2, "mean_sq", table["sum_sq"] / table["df"].where(table["df"] > 0))
    else:
        table.insert(0, "sum_sq", table.pop("sum_sq"))
    return table.rename(columns={"pvalue": f"PR(>{test})"})
