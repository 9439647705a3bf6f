"""How far correlation among the predictors inflates the variance of their coefficients."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.exceptions import RankWarning, warn
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms, invert, triangle
from linstat.linalg.types import Indices, Vector

NOTABLE_INFLATION = 10


def working_columns(solution: Solution, start: int, stop: int) -> Indices:
    """Return where the predictors from `start` to `stop` are among the basis's `columns`."""
    return np.arange(*np.searchsorted(solution.basis.columns, [start, stop]))


def log_inflation(solution: Solution, groups: Sequence[Indices]) -> Vector:
    """Return the log of each group's generalised VIF (Fox and Monette, 1992) among the groups.

    Groups hold `working_columns`, and none may be empty.
    """
    constant, order = solution.basis.constant, np.concatenate(groups)
    r, inverse = solution.r[constant:, constant:], solution.root[constant:, constant:]
    if not np.array_equal(order, np.arange(len(r))):
        r = triangle(r[:, order])
        inverse = invert(r)
    sizes = np.array([len(group) for group in groups])
    starts = np.cumsum(sizes) - sizes
    logs = np.log(column_norms(r) * column_norms(inverse.T))[starts]
    for group in np.flatnonzero(sizes > 1):
        part = slice(starts[group], starts[group] + sizes[group])
        volumes = triangle(r[:, part]).diagonal() * triangle(inverse[part].T).diagonal()
        logs[group] = np.log(volumes).sum()
    return np.asarray(2 * logs)


def collinearity_notes(design: Design, solution: Solution) -> list[str]:
    """Name the variables that are nearly explained by the others.

    Interactions are left out, and powers of one column are taken together, because their
    correlation comes and goes with the origin of the scale.
    """
    by_source: dict[tuple[str, ...], list[tuple[str, Indices]]] = {}
    for term in design.terms:
        columns = working_columns(solution, term.start, term.stop)
        if len(term.variables) == 1 and len(columns):
            source = design.variables[term.variables[0]].columns
            by_source.setdefault(source, []).append((term.name, columns))
    if len(by_source) < 2:
        return []
    names = [terms[0][0] for terms in by_source.values()]
    groups = [np.concatenate([columns for _, columns in terms]) for terms in by_source.values()]
    inflation = np.exp(log_inflation(solution, groups) / [len(group) for group in groups])
    worst = [at for at in np.argsort(-inflation) if inflation[at] > NOTABLE_INFLATION]
    if not worst:
        return []
    factors = listing(f"{names[at]} ({_rounded(inflation[at])})" for at in worst)
    return [
        f"The predictors are collinear, with variance inflation factors above "
        f"{NOTABLE_INFLATION} for {factors}. The data say little about their separate effects."
    ]


def _rounded(inflation: float) -> str:
    return f"{inflation:,.0f}" if inflation < 1e6 else f"{inflation:.1e}"


def inflation_table(design: Design, solution: Solution) -> pd.DataFrame:
    """Return each term's generalised VIF; inf if all its columns are aliased."""
    aliased = set(solution.basis.aliased.tolist())
    found = [(term, working_columns(solution, term.start, term.stop)) for term in design.terms]
    found = [(term, columns) for term, columns in found if len(columns) or term.start in aliased]
    df = np.array([len(columns) for _, columns in found], dtype=int)
    logs = np.full(len(df), np.inf)
    if df.any():
        logs[df > 0] = log_inflation(solution, [columns for _, columns in found if len(columns)])
    with np.errstate(over="ignore"):
        columns = {"vif": np.exp(logs), "df": df, "se_factor": np.exp(logs / np.maximum(2 * df, 1))}
    return pd.DataFrame(columns, [term.name for term, _ in found])


def warn_about_inflation(design: Design, solution: Solution) -> None:
    """Say when `inflation_table` does not mean what it usually does."""
    if len(aliased := solution.basis.aliased):
        names = listing(repr(design.predictors[column]) for column in aliased)
        warn(f"These factors are those of the model without the aliased {names}.", RankWarning)
    if not solution.basis.constant and not solution.absorbed:
        warn("The model has no constant, so these factors are uncentred: they grow with the means.")
