"""Lasso and elastic-net paths on the user's scale of penalties, with their warnings."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linstat.data.design import Design
from linstat.exceptions import ConvergenceWarning, RankWarning, warn
from linstat.linalg.penalty import Problem
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Vector
from linstat.models.penalised.active_set import (
    KKT_TOLERANCE,
    Controls,
    LassoPath,
    largest_alpha,
    lasso_path,
)
from linstat.models.penalised.base import named
from linstat.models.penalised.smoother import Smoother

# Ridge has no penalty at which every slope is zero; its path starts where this one's would.
_LEAST_L1_RATIO = 1e-3


def solve(
    problem: Problem, alphas: Vector, l1_ratio: float, step: Callable[[], None] = lambda: None
) -> LassoPath:
    """Return the path with slopes in the data's units, calling `step` after each penalty."""
    path = lasso_path(problem.x, problem.y, problem.nobs * alphas, l1_ratio, problem.factors, step)
    return replace(path, coef=path.coef / problem.scale)


def default_alphas(problem: Problem, l1_ratio: float) -> Vector:
    """Return 100 penalties, falling from the smallest that leaves every slope at zero."""
    top = largest_alpha(problem.x, problem.y, problem.factors) / problem.nobs or 1.0
    depth = 1e-4 if problem.nobs > len(problem.scale) else 1e-2
    unit = top
    if l1_ratio < 1 and not problem.constant.all():
        # The ridge part acts on the scale of the columns' variances, whatever the response's is.
        unit = min(top, np.median(column_norms(problem.x)[~problem.constant]) ** 2 / problem.nobs)
    return np.geomspace(top / max(l1_ratio, _LEAST_L1_RATIO), depth * unit, 100)


def convergence_notes(violation: float, where: str, tolerance: float = KKT_TOLERANCE) -> list[str]:
    """Warn if the optimality conditions were not met."""
    if violation <= tolerance:
        return []
    message = (
        f"{where} did not converge: the optimality conditions are off by {violation:.1e} of the "
        f"penalty, where {tolerance:.0e} is wanted. The columns are too nearly collinear, or "
        "too different in scale, for so small a penalty. Standardise them, or raise alpha."
    )
    return [warn(message, ConvergenceWarning)]


def path_notes(path: LassoPath, names: Callable[[Indices], str]) -> list[str]:
    """Warn of a path that is not optimal, or that neither data nor penalty determine."""
    return convergence_notes(float(path.violation.max()), "The fit") + aliased_notes(
        path.aliased, names
    )


def aliased_notes(aliased: Indices, names: Callable[[Indices], str]) -> list[str]:
    """Warn of unpenalised columns that repeat others."""
    if not len(aliased):
        return []
    message = (
        f"These columns have no penalty and repeat earlier ones, so they get coefficient 0: "
        f"{names(aliased)}. Remove them, or penalise them."
    )
    return [warn(message, RankWarning)]


def tie_notes(design: Design, problem: Problem, slopes: Vector, alpha: float) -> list[str]:
    """Name the columns that the lasso could have taken in place of those it did."""
    thresholds = problem.nobs * alpha * problem.factors
    pull = np.abs((problem.y - problem.x @ (slopes * problem.scale)) @ problem.x)
    tied = np.flatnonzero((slopes == 0) & (thresholds > 0) & (pull > thresholds * (1 - 1e-7)))
    if len(tied):
        tied = tied[~Controls(problem.x, slopes != 0).residual(problem.x[:, tied]).any(axis=0)]
    if not len(tied):
        return []
    return [
        "Other coefficients would give the same fit and penalty, because the selected columns "
        f"reproduce {named(design, tied)}. The elastic net shares weight among such columns."
    ]


def effective_df(problem: Problem, slopes: Vector, alpha: float, l1_ratio: float) -> float:
    """Return the degrees of freedom of ridge on the columns in use: for the lasso, their count."""
    used = np.flatnonzero(slopes)
    if l1_ratio == 1 or not len(used):
        return float(len(used))
    part = replace(
        problem, x=problem.x[:, used], scale=problem.scale[used], factors=problem.factors[used]
    )
    (smoother,) = Smoother.each([part])
    return float(smoother.shares(np.array([problem.nobs * alpha * (1 - l1_ratio)])).sum())
